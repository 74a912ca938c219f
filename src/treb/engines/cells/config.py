"""The engine's tuned numbers, and the sizes that depend on the effort and on the table's shape.

Numbers that fix the layout of saved weights, or only bound memory, stand beside the code that uses them.
A saved model also forecasts with the numbers here, and tests/test_released_formats.py notices a change.
"""

import math
from bisect import bisect
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

# The size of a fit
SMALL_TABLE_ROWS = 2500  # below this, one ensemble member has too few held-out cells to stop early by
TINY_TABLE_ROWS = 500  # below this, half the shortlist and narrow output heads do as well
LARGE_TABLE_ROWS = 10_000  # from here on, the steps limit the network more than the rows do
ENSEMBLE_ROWS = (TINY_TABLE_ROWS, 1000, SMALL_TABLE_ROWS)  # at each of these, the ensemble gets smaller
MAX_WIDE_HEAD_OUTPUTS = 12  # with more outputs, wide heads are most of a small network's work
MAX_SELF_ATTENTION_COLUMNS = 64  # its cost grows with their square
TYPICAL_COLUMNS = 10  # a small table with more gets more steps, at a lower learning rate
HELD_OUT_CELLS_RANGE = (12_000, 40_000)  # 2% of the cells are held out, within these bounds
MIN_HELD_OUT_PER_COLUMN = 100
MAX_DONOR_CELLS = 2_000_000
STEPS_POWER = 0.7  # the steps go by this power of the share of the columns that are predicted
MIN_STEPS = 100  # fewer would save a moment and lose simple relations
SOAP_LR_FACTOR = 2.2
GPU_BATCH_FACTOR, GPU_STEPS_FACTOR = 4, 0.5  # on a large table

# Tokens
MAX_ATOMS = 1024  # of a number column: fine enough that a donor's value is copied almost exactly
MAX_LABEL_BINS = 192  # rarer labels share one bin, and donors tell them apart
MIN_TAIL_BIN_CELLS = 3
MAX_DISCRETE_VALUES = 12  # a number column with no more values than this is embedded like labels
POINT_MASS_FACTOR = 3  # a value with this many times a bin's average count is a point mass
SOFT_CLIP = 4.0  # of a z-score
MAX_BIN_GAP = 20.0  # in baseline errors, so that an outlier cannot take over the CRPS
LOG_UNIT_LEVELS = (0.1, 0.5)  # the quantiles of a column's magnitudes that are tried as a signed log's unit
MAX_SUBSET_COLUMNS = 64  # on which rows are compared, so that a cell's cost does not grow with the width

# Masking
# Co-missing cells are hidden less often in training than they are blank, since new rows may have lone blanks.
COMISSING_FACTOR = 0.5
# The attention and the blend also learn from views with random blanks, as new rows and draws may have any.
RANDOM_VIEW_SHARE, MAX_RANDOM_VIEW_RATE = 0.2, 0.8
INPUT_MASK_RATE = 0.05  # for the columns that are only predictors
RANDOM_GAP_SHARE = 0.15  # of training cells, which are hidden in a gap of random length
OPEN_SIDE_SHARE = 0.04  # of training cells, which have no neighbour before them, and as many after
MAX_GAP_ROWS = 64  # to each side of such a cell
VISIBLE_DUPLICATES_PERIOD = 5  # one in so many sets of duplicate rows stays visible in training
COLUMNS_PER_TARGET = 32  # a wide row is asked about several cells at once, and hardly misses them

# Training the network
LABEL_SMOOTHING = 0.7  # the standard deviation, in bins, of the Gaussian that spreads a number's target
LABEL_SMOOTHING_BINS = 2  # to each side
SCORE_WEIGHT = 2.0  # of the CRPS or Brier score, beside the cross-entropy
WEIGHT_DECAY = 0.05
WARM_UP_STEPS = 20
LR_DECAY_SHARE = 0.7  # of the steps, over which the learning rate falls to 0
EMA_SPAN = 0.05  # the share of the steps that the moving average of the weights spans
STEPS_PER_EMA_UPDATE = 3
VALIDATIONS = 12
PATIENCE = 3  # validations without a gain, after which training stops
MAX_VALIDATION_ROWS = 2048
MIN_BFLOAT16_WIDTH = 128  # narrower layers gain less than the casts cost

# SOAP
MAX_ROTATED_SIDE = 512  # of a matrix: a longer side's eigenvectors would cost more than they save
EARLY_ROTATION_STEPS, STEPS_PER_ROTATION = (0, 3, 8), 20  # when the eigenvectors are found
STEPS_PER_COVARIANCE_UPDATE, COVARIANCE_UPDATE_RATE = 2, 0.1

# The search for donors and neighbours
LEAF_ROWS = 128  # of the k-d tree, within a factor of the square root of 2
VARIANCE_COST = 0.3  # a predicted cell adds this share of its variance to a donor's distance
MAX_SKIPPED_DUPLICATES = 128
TREND_NEIGHBOURS = 16  # to each side

# Attention. Each source of rows has a broad head and a sharp one, and these are their initial terms.
DONOR_SHARPNESS, NEIGHBOUR_SHARPNESS, NEIGHBOUR_RECENCY = (-0.5, 1.0), (-2.5, -1.5), (-0.5, -3.0)
# The initial log weight of each way in which another row's cell can differ from the target row's. Where both
# are visible: squared gap, log gap, inequality. Where either is predicted: squared gap, log gap, variance.
DIFFERENCE_LOG_WEIGHTS = (-1.0, -1.5, -1.5, -1.5, -2.0, -2.0)
NEGLIGIBLE_GAP = 0.05  # between two coordinates
ATTENTION_BATCH, ATTENTION_LR = 256, 0.04
ATTENTION_ROUNDS, MAX_BATCHES_PER_ROUND = 4, 16  # each round begins with one search
PASSES_PER_ROUND = 2  # since a search costs more than a step
LOG_LOSS_WEIGHT = 0.15  # beside the CRPS or Brier score
CORRECTION_BATCH, CORRECTION_STEPS, CORRECTION_LR = 1024, 8, 0.22  # of the gate, on held-out cells
# L2 penalties, here and below, are weighed against the loss of one cell, so they fade as a table grows.
DISTANCE_L2, GATE_L2 = 0.15, 1.0
CORRECTION_SHARED_L2, CORRECTION_COLUMN_L2 = 0.3, 3.0

# Stacking
STACKING_STEPS = 30
NUMBER_STACKING_LR, LABEL_STACKING_LR = 0.3, 0.08
NUMBER_SHARED_L2, NUMBER_COLUMN_L2 = 0.02, 0.15  # a column with few held-out cells keeps the shared weights
LABEL_SHARED_L2, LABEL_COLUMN_L2 = 2.0, 6.0
NETWORK_LABEL_POWER = 0.7  # at the start. The experts share the rest.
MIN_LIKELIHOOD_RATIO = 0.003  # so that no expert can rule a label out
MIN_WIDTH = 0.01  # of an expert's forecast, in baseline errors
MIN_LOG_INPUT = 1e-3  # times the column's least value
MAX_FORECAST_LABELS = 256  # a rarer label is in a forecast only if a donor holds it

# The linear experts
MAX_INDICATORS = 32  # for the commonest labels, over all the columns
MIN_INDICATOR_SHARE = 0.02  # of a column's cells
MIN_UNSEEN_LABELS = 3  # of a column, that never come with some number, for it to get no indicators
MIN_EM_ROWS, MAX_EM_ROWS = 200, 4000
MAX_EM_WORK = 3e8  # in a round: the sum over the rows of their number of blanks, cubed
SHRINKAGES = (20, 5, 1, 0.1, 0.003)  # to try in turn, as pseudo-counts of uncorrelated rows
TALL_SHRINKAGES, TALL_ROWS_PER_FEATURE = (1, 0.001), 60  # with this many rows, little is needed
EM_ROUNDS = 15  # shared among the shrinkages, since each starts from the one before
FINAL_EM_ROUNDS = 12
EM_TOLERANCE = 0.05
INDICATOR_NOISE = 0.02  # a share of an indicator's variance
MAX_LABEL_LOGIT = 8.0
ROW_SPREAD_PSEUDO_COUNT = 4  # the number of observed cells at which a row's own errors count for half
MAX_EXTRAPOLATING_STD = 0.05  # of a forecast that may leave the fitted range, as a share of the column's
MAX_RATIO_ROWS = 300  # on which the ratios between columns are measured
MIN_RATIO_SPREAD = 0.01  # of a log ratio, so that rounding makes no row an outlier
MAX_RATIO_SPREAD = 0.25  # of a steady log ratio, as a share of the spread of either column's logarithms
OUTLIER_SPREADS, MAX_OUTLIER_SHARE = 5, 0.2  # how far out an outlying row lies, and how many there may be

# The trends
MIN_EXAMPLES = 20  # to fit a column's trend, or to measure its spread
TREND_EXAMPLES = 2500  # for each column
TREND_ROUNDS = 4  # of iteratively reweighted least squares
TREND_CENTRE_L2, TREND_SPREAD_L2 = 2.0, 3.0
MAX_RELATED_COLUMNS = 12  # whose jumps a column may follow
MAX_SLOPE_REACH = 3  # a slope is extended at most this many times the stretch that it was measured on
MIN_TREND_ERROR, MAX_TREND_Z = 1e-3, 50.0  # in standard deviations

# The network that learns numbers apart from their group's level
LEVEL_ROUNDS, LEVEL_LR, LEVEL_MASK_RATE = 4, 1e-3, 0.2
MIN_INTRACLASS_CORRELATION = 0.1  # of a column's residuals, for it to have levels
REHEARSAL_RATE = 0.2  # how often a column without levels may be a target
HUBER_DELTA, MAX_LEVEL_Z = 2.0, 8.0  # in standard deviations


@dataclass(frozen=True)
class Effort:
    steps_factor: float  # for the network's training
    examples_factor: float  # for the attention and the trends
    width_factor: float  # for the row layer
    members: tuple[int, ...]  # of the ensemble, before and after each of ENSEMBLE_ROWS
    shortlist: int  # how many donors the attention reads
    reach: int  # how many donors a search reads
    max_donors: int
    self_attention: bool = False  # on a large table


EFFORTS = {
    "quick": Effort(0.55, 0.3, 0.67, (2, 2, 2, 1), shortlist=16, reach=1024, max_donors=32_768),
    "normal": Effort(1.0, 1.0, 1.0, (4, 3, 2, 1), shortlist=32, reach=2048, max_donors=131_072),
    "best": Effort(
        2.0, 2.0, 1.5, (8, 8, 8, 2), shortlist=64, reach=8192, max_donors=262_144, self_attention=True
    ),
}


@dataclass(frozen=True)
class Shape:
    """The network's architecture, as it is saved."""

    members: int
    cell_width: int = 16
    row_width: int = 192
    head_width: int = 16
    attention_layers: int = 1
    row_layers: int = 2
    passes: int = 8  # to predict every cell of a row, each pass hiding its share of the outputs


@dataclass(frozen=True)
class Schedule:
    """How the network is trained."""

    steps: int
    batch: int
    lr: float = 3e-3
    dropout: float = 0.0
    mask_rate: float = 0.4
    soap: bool = False


@dataclass(frozen=True)
class Hyperparameters:
    bins: int
    shape: Shape
    schedule: Schedule
    held_out_share: float
    attention_batches: int
    shortlist: int
    each_side: int  # how many neighbours the attention reads before a cell, and as many after
    trend_examples: int
    reach: int
    max_donors: int

    @classmethod
    def for_table(cls, effort: Effort, rows: int, columns: int, outputs: int, on_gpu: bool = False) -> Self:
        def by_rows(*points: float) -> float:
            """Interpolate between the values for 10, 50, 300, 1,000, 5,000, 20,000 and 200,000 rows."""
            return float(np.interp(math.log(rows), np.log([10, 50, 300, 1e3, 5e3, 2e4, 2e5]), points))

        is_tiny, is_small, is_large = (
            rows < TINY_TABLE_ROWS,
            rows < SMALL_TABLE_ROWS,
            rows >= LARGE_TABLE_ROWS,
        )
        attends = effort.self_attention and is_large and columns <= MAX_SELF_ATTENTION_COLUMNS
        has_wide_heads = is_large or (not is_tiny and outputs <= MAX_WIDE_HEAD_OUTPUTS)
        shape = Shape(
            members=effort.members[bisect(ENSEMBLE_ROWS, rows)],
            cell_width=16 if attends else 8,
            row_width=16 * round(effort.width_factor * by_rows(4, 4, 4, 4, 7, 8, 12)),
            head_width=16 if has_wide_heads else 8,
            attention_layers=int(attends),
            row_layers=1,
            passes=8 if is_small else 4,
        )

        breadth = np.clip(columns / TYPICAL_COLUMNS, 0.7, 1.5) if is_small and rows > 600 else 1.0
        predicted_share = outputs / columns
        usual_steps = by_rows(40, 70, 100, 175, 450, 950, 2400)
        steps = effort.steps_factor * breadth * predicted_share**STEPS_POWER * usual_steps
        schedule = Schedule(
            steps=round(max(steps, min(usual_steps, MIN_STEPS))),
            batch=16 * round(by_rows(1, 2, 5, 8, 16, 32, 32)),
            lr=by_rows(6, 6, 7.5, 9, 8, 6, 5) / 1000 / max(1, breadth) * (SOAP_LR_FACTOR if is_large else 1),
            dropout=by_rows(0.2, 0.2, 0.2, 0.2, 0.15, 0, 0),
            mask_rate=0.5 if is_large else 0.4,
            soap=is_large,
        )
        if on_gpu and is_large:  # a GPU takes about as long over a small batch as over a large one
            gpu_steps = round(GPU_STEPS_FACTOR * schedule.steps)
            schedule = replace(schedule, steps=gpu_steps, batch=GPU_BATCH_FACTOR * schedule.batch)

        held_out_cells = np.clip(0.02 * rows * columns, *HELD_OUT_CELLS_RANGE)
        held_out_per_column = max(held_out_cells / columns, MIN_HELD_OUT_PER_COLUMN)
        batches = effort.examples_factor * breadth * predicted_share * by_rows(4, 8, 14, 32, 100, 170, 280)
        return cls(
            bins=int(np.clip(2 * rows**0.5, 16, 64)),
            shape=shape,
            schedule=schedule,
            held_out_share=min(0.1 if is_small else 0.06, held_out_per_column / rows / shape.members),
            attention_batches=max(4, round(batches)),
            shortlist=effort.shortlist // (2 if is_tiny else 1),
            each_side=2 + effort.shortlist // 8,
            trend_examples=round(effort.examples_factor * TREND_EXAMPLES),
            reach=effort.reach,
            max_donors=min(effort.max_donors, MAX_DONOR_CELLS // columns),
        )

    def for_linked_rows(self) -> Self:
        """Halve the attention's training, since the trends learn much of what it would."""
        return replace(self, attention_batches=max(4, self.attention_batches // 2))

    def for_sharing(self) -> Self:
        """Drop the donors, which leaves the attention only the neighbours' heads to train."""
        return replace(self, max_donors=0, attention_batches=max(4, self.attention_batches // 3))
