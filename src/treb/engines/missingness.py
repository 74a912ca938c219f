"""The model of a table's blanks, by which observed cells are hidden to test the fills.

A hidden cell is a fair test only if it is as hard as a real blank, so hidden cells copy how real blanks
lie. `choose_held_out` copies their runs, the ends of the table or of its groups, whole groups, and repeated
rows. `CoMissingness` hides with a cell the columns that go blank with it. `Propensity` weights each cell by
how much its row resembles the rows with blanks. The engine, the rules and the extrapolation are all tested on
these same cells.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import bdtrc, entr, ndtr

from treb.engines.features import Features
from treb.engines.links import Links
from treb.engines.protocol import NOT_HELD_OUT, Exclusions, HoldOut, Training, Variable
from treb.util.arrays import BoolArray, FloatArray, IntArray
from treb.util.statistics import correlation_z_scores, logistic_regression

MIN_Z = 3.5  # standard errors, beyond which a pattern of blanks is not put down to chance
MAX_TESTED_ROWS = 20_000  # for co-missingness
MIN_Z_TEST_ROWS = 10  # with fewer rows blank in both columns, a binomial test must agree with the z-test
MIN_RUNS_PER_MEMBER = 2  # a longer gap inside a series is held out as a shorter run
# A block at an end has at most these shares of a column's observed cells, with several members and with one.
MAX_END_SHARE, MAX_END_SHARE_ALONE = 0.25, 0.1
MAX_END_ROWS = 5_000
MAX_PROPENSITY_ROWS, MAX_PROPENSITY_FEATURES = 5_000, 12
MIN_BLANKS = 10  # and observed cells; with fewer, nothing can be said of where a column's blanks fall
MAX_WEIGHT = 10.0  # of a held-out cell, in times the mean


@dataclass(frozen=True)
class HeldOutCells:
    """The observed cells that are hidden from each ensemble member."""

    member: IntArray  # (rows, columns): the member that must not learn from the cell, or NOT_HELD_OUT
    # For each column with long gaps, a code for each row. Rows that are hidden as one block share a code.
    blocks: dict[int, IntArray]
    at_end: dict[int, BoolArray]  # for each column whose blanks lie at ends, the hidden cells that do too


@dataclass(frozen=True)
class ValidationCells:
    """One column's held-out cells, as the rules and the calibration test them."""

    rows: IntArray
    hidden: BoolArray  # (cells, variables): the cell itself, and those of its row that are hidden with it
    block: IntArray  # a code for each row of the table. A cell may learn nothing from the rows with its code.
    at_end: BoolArray  # (cells,)
    weight: FloatArray  # (cells,) with a mean of 1, under which the cells resemble the real blanks


def choose_held_out(
    blank: BoolArray,
    targets: BoolArray,
    hold_out: HoldOut,
    rng: np.random.Generator,
    links: Links | None = None,
    duplicates: Mapping[int, IntArray] | None = None,
) -> HeldOutCells:
    """Deal a share of each target column's observed cells to each member, always leaving the column one."""
    members, share = hold_out.members, hold_out.share
    held_out = HeldOutCells(np.full(blank.shape, NOT_HELD_OUT), {}, {})
    for column in np.flatnonzero(targets & ~blank.all(axis=0)).tolist():
        is_blank = blank[:, column]
        observed = int((~is_blank).sum())
        count = min(round(members * share * observed), observed - 1)
        largest = min(int(observed * (MAX_END_SHARE if members > 1 else MAX_END_SHARE_ALONE)), MAX_END_ROWS)

        # First copy the gaps at ends. At least half of the count is kept for cells inside the data.
        block, inner_blank = np.full(len(blank), NOT_HELD_OUT), is_blank.copy()
        for order, at_end in _gaps_at_ends(is_blank, links):
            budget = count * min(at_end.sum() / is_blank.sum(), 0.5)
            chosen = _blocks_at_ends(~is_blank & (block < 0), at_end, order, budget, largest, rng)
            block = np.where(chosen < 0, block, chosen + block.max() + 1)
            inner_blank &= ~at_end
        if (is_end := block >= 0).any():
            held_out.at_end[column] = is_end
            count = min(max(count - int(is_end.sum()), count // 2), observed - int(is_end.sum()) - 1)

        # Then take the rest, in runs if the rows have a time or if the blanks come in long runs.
        order = links if links and links.time is not None else saved_order(len(blank))
        has_long_gaps = comes_in_runs(inner_blank, order)
        run_order = order if has_long_gaps or order is links else None
        codes = duplicates.get(column) if duplicates else None
        rows, sets = _choose_inside(~is_blank & ~is_end, inner_blank, count, members, run_order, codes, rng)
        turn = block.copy()
        turn[rows] = sets + block.max() + 1
        is_held_out = turn >= 0
        held_out.member[is_held_out, column] = rng.permutation(members)[turn[is_held_out] % members]
        if has_long_gaps or is_end.any():
            in_block = is_held_out if has_long_gaps else is_end
            _, first_rows, turn_index = np.unique(turn, return_index=True, return_inverse=True)
            held_out.blocks[column] = np.where(in_block, first_rows[turn_index], np.arange(len(blank)))
    return held_out


def validation_cells(
    training: Training, tested: Sequence[int] | None, rng: np.random.Generator
) -> dict[int, ValidationCells]:
    """Describe each column's held-out cells. If only some columns were `tested`, only those are looked at."""
    values, columns = training.values, list(range(training.values.shape[1]) if tested is None else tested)
    own = training if tested is None else replace(training, values=values[:, columns], excluded={})
    co_missingness = CoMissingness.estimate(own)
    propensity = Propensity(own.values, tuple(training.variables[j] for j in columns), rng)
    cells = {}
    for position, column in enumerate(columns):
        rows = np.flatnonzero(training.held_out_by[:, column] != NOT_HELD_OUT)
        if not len(rows):
            continue
        hidden = np.zeros((len(rows), values.shape[1]), bool)
        hidden[:, columns] = co_missingness.hidden_with(
            np.full(len(rows), position), co_missingness.row_draws[rows]
        )
        weight, at_end = propensity.weights(position, rows), np.zeros(len(rows), bool)
        if column in training.at_end:
            # The cells at ends weigh as much as the real blanks there do, unless they are very few.
            at_end, blank = training.at_end[column][rows], np.isnan(values[:, column])
            share = blanks_at_ends(blank, training.links).sum() / blank.sum()
            share *= at_end.sum() / (at_end.sum() + 1)
            weight = np.where(
                at_end, share / at_end.sum(), (1 - share) * weight / (weight[~at_end].sum() or 1)
            )
        cells[column] = ValidationCells(
            rows, hidden, hidden_together(training, column), at_end, weight / weight.mean()
        )
    return cells


def hidden_together(training: Training, column: int) -> IntArray:
    """Return a code for each row, shared by a column's duplicates and by each of its held-out blocks."""
    rows = np.arange(len(training.values))
    codes, blocks = training.duplicates.get(column, rows), training.blocks.get(column, rows)
    # A set of duplicates joins the first block that one of its rows is in.
    is_in_block = np.bincount(blocks)[blocks] > 1
    block_of_set = np.full(len(rows), 2 * len(rows))
    np.minimum.at(block_of_set, codes, np.where(is_in_block, blocks, len(rows) + codes))
    return np.unique(np.where(is_in_block, blocks, block_of_set[codes]), return_inverse=True)[1]


def blanks_at_ends(blank: BoolArray, links: Links | None) -> BoolArray:
    """Return a column's blanks that lie past the first or last observed cell, if more do than by chance."""
    return np.asarray(
        np.any([np.zeros_like(blank), *(cells for _, cells in _gaps_at_ends(blank, links))], axis=0)
    )


def saved_order(rows: int) -> Links:
    """Return the rows as one series, in the order in which they were saved."""
    return Links(np.zeros(rows, np.int64), np.arange(rows, dtype=float))


def _gaps_at_ends(blank: BoolArray, links: Links | None) -> Iterator[tuple[Links, BoolArray]]:
    """Yield the gaps at the ends of the table, and then those at the ends of its groups, with their order."""
    orders = [saved_order(len(blank))] if len(blank) and blank.any() else []
    if links and orders:
        orders = [*orders, links] if links.group.any() else [links]
    remaining = blank.copy()
    for order in orders:
        (first, last), (start, end) = order.runs(blank), order.series
        # Without a time a group's rows have no order, so only a group that is wholly blank counts.
        touches = (
            (first == start) | (last == end) if order.time is not None else (first == start) & (last == end)
        )
        at_end = remaining & touches & (start < end)
        # Under chance, the gap at each end has a geometric length.
        ends, rate = 2 * len(np.unique(start[start < end])), min(remaining.mean(), 0.5)
        if at_end.sum() > 1 + (ends * rate + MIN_Z * math.sqrt(ends * rate)) / (1 - rate):
            remaining &= ~at_end
            yield order, at_end


def _blocks_at_ends(
    available: BoolArray,
    at_end: BoolArray,
    order: Links,
    budget: float,
    largest: int,
    rng: np.random.Generator,
) -> IntArray:
    """Return a block's number for each row that is hidden as a real gap at an end is, and -1 for the rest."""
    (first, last), (start, end) = order.runs(at_end), order.series
    series = np.unique(start, return_inverse=True)[1]
    before = np.append(0, available[order.order].cumsum())  # the available cells before each position
    from_start, from_end = (
        before[order.position] - before[start],
        before[end + 1] - before[order.position + 1],
    )

    # Each series copies one real gap. A lone series has only two ends, so it copies the gap at both.
    gap = rng.choice(np.flatnonzero(at_end & (order.position == first)), series.max() + 1)[series]
    is_leading, is_trailing = first[gap] == start[gap], last[gap] == end[gap]
    length = np.where(is_leading & is_trailing, largest, (last - first + 1)[gap].clip(max=largest))
    if not series.any():
        near, far = (from_start, from_end) if is_leading[0] else (from_end, from_start)
        return np.where(available & (near < length), 0, np.where(available & (far < length), 1, NOT_HELD_OUT))
    is_hidden = available & (np.where(is_leading, from_start, from_end) < length)

    # Take series in a random order until the budget is spent.
    rank = rng.permutation(series.max() + 1)[series]
    sizes = np.bincount(rank[is_hidden], minlength=rank.max() + 1)
    is_hidden &= (sizes.cumsum() - sizes < budget)[rank]
    return np.where(is_hidden, (sizes > 0).cumsum()[rank] - 1, NOT_HELD_OUT)


def _gap_lengths(blank: BoolArray, order: Links) -> IntArray:
    first, last = order.runs(blank)
    return np.asarray((last - first + 1)[blank & (order.position == first)])


def comes_in_runs(blank: BoolArray, order: Links) -> bool:
    """Return whether a blank is followed by another far more often than chance would have it."""
    blanks, rate = int(blank.sum()), float(blank.mean())
    followed = blanks - len(_gap_lengths(blank, order)) if blanks else 0
    return followed > max(blanks / 2, blanks * rate + MIN_Z * math.sqrt(blanks * rate * (1 - rate)) + 1)


def _choose_inside(
    available: BoolArray,
    blank: BoolArray,
    count: int,
    members: int,
    run_order: Links | None,
    duplicates: IntArray | None,
    rng: np.random.Generator,
) -> tuple[IntArray, IntArray]:
    """Return up to `count` rows to hide, and the set of each. A run, or a row's duplicates, are one set."""
    if count <= 0:
        return np.zeros(0, np.int64), np.zeros(0, np.int64)
    if run_order is None and duplicates is None:
        return rng.permutation(np.flatnonzero(available))[:count], np.arange(count)
    if run_order is None:
        assert duplicates is not None
        return _in_whole_sets(available, count, rng.permutation(len(duplicates))[duplicates])
    rows, runs = _in_runs(available, blank, count, members, run_order, rng)
    if duplicates is None:
        return rows, runs
    first_run = np.full(len(duplicates), len(duplicates))  # duplicates go with the first run that has one
    np.minimum.at(first_run, duplicates[rows], runs)
    return _in_whole_sets(available, count, first_run[duplicates])


def _in_whole_sets(available: BoolArray, count: int, rank: IntArray) -> tuple[IntArray, IntArray]:
    """Return up to `count` rows in whole sets of equal `rank`, the lowest first, and each row's set."""
    rank = rank[available]
    order = rank.argsort(kind="stable")
    taken = order[rank[order] < rank[order[count]]]
    return np.flatnonzero(available)[taken], np.unique(rank[taken], return_inverse=True)[1]


def _in_runs(
    available: BoolArray, blank: BoolArray, count: int, members: int, order: Links, rng: np.random.Generator
) -> tuple[IntArray, IntArray]:
    """Return rows in runs as long as the column's real gaps, and each row's run."""
    gaps, longest = _gap_lengths(blank, order), max(1, count // (MIN_RUNS_PER_MEMBER * members))
    if len(gaps):
        lengths = rng.choice(gaps, len(blank)).clip(max=longest)
    else:  # new rows may have gaps of any length, so each doubling of it gets as many cells
        gaps = 2 ** np.arange(longest.bit_length())
        lengths = rng.choice(gaps, len(blank), p=1 / gaps / (1 / gaps).sum())
    run = np.searchsorted(lengths.cumsum(), np.arange(len(blank)), side="right")  # by position

    # A run beside a real gap would be longer than was drawn, so such runs are taken last.
    is_gap, is_beside = ~available[order.order], np.zeros(len(blank), bool)
    is_beside[1:] |= is_gap[:-1] & (run[1:] != run[:-1])
    is_beside[:-1] |= is_gap[1:] & (run[1:] != run[:-1])
    priority = (rng.random(run[-1] + 1) + (np.bincount(run, is_beside) > 0))[run]
    taken = np.flatnonzero(~is_gap)[priority[~is_gap].argsort(kind="stable")[:count]]
    return order.order[taken], (np.diff(run[taken], prepend=-1) != 0).cumsum()


def sample_columns(
    blank: BoolArray, variables: Sequence[Variable], count: int, rng: np.random.Generator
) -> IntArray:
    """Sample the columns to test, in proportion to their blanks. A few columns of labels are always taken."""
    observed = (~blank).sum(axis=0) * np.array([variable.predicted for variable in variables])
    is_label = np.array([variable.labels > 0 for variable in variables])
    # Taking the smallest of these keys is weighted sampling without replacement.
    keys = rng.exponential(size=len(observed)) / (len(blank) - observed + 1e-6)
    keys[is_label & (is_label.sum() <= count / 4)] = 0
    return np.sort(np.flatnonzero(observed > 1)[keys[observed > 1].argsort()[:count]])


@dataclass(frozen=True)
class CoMissingness:
    """Blanks come in blocks, such as a skipped page. With its block in view, a cell is misleadingly easy."""

    # (columns, columns): how often to hide the second with the first, for it to be blank as often as it is
    probability: FloatArray
    excluded: Exclusions  # these are always hidden, as they will be when blanks are filled
    row_draws: FloatArray  # (rows,) uniform, so that every test hides the same cells with a held-out one

    @classmethod
    def estimate(cls, training: Training) -> Self:
        values, excluded = training.values, training.excluded
        # An empty row with no neighbours has nothing to be filled from, so it says nothing of other blanks.
        fillable = values if training.links else values[~np.isnan(values).all(axis=1)]
        blank = np.isnan(fillable[:: len(fillable) // MAX_TESTED_ROWS + 1]).astype(np.float32)
        blanks = blank.sum(0)[:, None]
        observed = len(blank) - blanks
        both = blank.T @ blank
        rate = blanks.T / len(blank)
        with np.errstate(divide="ignore", invalid="ignore"):
            # Compare the second column's rate of blanks where the first is blank, and where it is observed.
            rate_if_observed = (blanks.T - both) / observed
            excess = both / blanks - rate_if_observed
            is_significant = excess > MIN_Z * np.sqrt(rate * (1 - rate) * (1 / blanks + 1 / observed))
            first, second = np.nonzero(is_significant & (both < MIN_Z_TEST_ROWS))
            p_value = bdtrc(both[first, second] - 1, blanks[first, 0].astype(int), rate[0, second])
            is_significant[first, second] = (p_value < ndtr(-MIN_Z)) & (both[first, second] > 1)
            probability = np.where(is_significant, excess / (1 - rate_if_observed), 0)
        for column, others in excluded.items():
            probability[column, list(others)] = 1
        return cls(
            probability.astype(float), excluded, np.random.default_rng([training.seed, 1]).random(len(values))
        )

    def hidden_with(self, columns: IntArray, draws: FloatArray) -> BoolArray:
        """Return (cells, columns): each cell and what is hidden with it. One draw serves a whole row."""
        hidden = draws[:, None] < self.probability[columns]
        self.hide_targets(hidden, np.arange(len(columns)), columns)
        return hidden

    def hide_targets(self, hidden: BoolArray, rows: IntArray, columns: IntArray) -> None:
        """In place, hide the targets and the columns that they may not use as predictors."""
        hidden[rows, columns] = True
        for column, others in self.excluded.items():
            hidden[np.ix_(rows[columns == column], others)] = True


class Propensity:
    """A logistic model of which cells are blank, so that held-out cells can be weighted to resemble them."""

    def __init__(self, values: FloatArray, variables: tuple[Variable, ...], rng: np.random.Generator) -> None:
        self._values = values
        sample = values[rng.permutation(len(values))[:MAX_PROPENSITY_ROWS]]
        self._features = Features.fit(sample, variables)
        self._source = np.concatenate([self._features.column, np.arange(len(variables))])
        self._blank, self._design = np.isnan(sample), self._describe(sample)
        self._strength = correlation_z_scores(self._design, self._blank.astype(float))

    def weights(self, column: int, rows: IntArray) -> FloatArray:
        """Return the odds that each of a column's observed cells would have been blank, with a mean of 1."""
        blank, others = self._blank[:, column], np.flatnonzero(self._source != column)
        if min(blank.sum(), (~blank).sum()) < MIN_BLANKS or not len(others):
            return np.ones(len(rows))
        used = others[(-self._strength[others, column]).argsort(kind="stable")[:MAX_PROPENSITY_FEATURES]]
        design = np.c_[np.ones(len(blank)), self._design[:, used]]
        terms = logistic_regression(design, blank, np.r_[0.0, np.ones(len(used))])
        # Keep only the share of the fit that chance, choosing among all the features, would not explain.
        log_loss = np.logaddexp(0, np.where(blank, -1, 1) * (design @ terms))
        likelihood_ratio = 2 * (entr([blank.mean(), 1 - blank.mean()]).sum() - log_loss).sum()
        expected_by_chance = len(used) * (1 + 2 * np.log(len(others) / len(used)))
        shrinkage = max(0, 1 - expected_by_chance / max(likelihood_ratio, 1e-9))
        log_odds = shrinkage * (self._describe(self._values[rows])[:, used] @ terms[1:])
        odds = np.exp(log_odds - log_odds.max())
        odds = np.minimum(odds, MAX_WEIGHT * odds.mean())
        return np.asarray(odds / odds.mean())

    def _describe(self, values: FloatArray) -> FloatArray:
        return np.hstack([np.nan_to_num(self._features(values)), np.isnan(values)])
