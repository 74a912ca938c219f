"""One evaluation from start to finish. The whole table only sets the test: no imputer learns from it."""

import math
import time
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from numbers import Integral

import numpy as np

from treb.engines import MAX_NARROW_COLUMNS
from treb.engines.links import Links
from treb.errors import TrebError
from treb.evaluation import FOR_SERIES, Baseline, Missing, Setup
from treb.evaluation.hiding import hide
from treb.evaluation.results import TREB, ColumnScore, Evaluation, Score, Trial
from treb.evaluation.scoring import CodedTable, Scorer
from treb.evaluation.task import Outcome, Status, Task, run_baseline
from treb.model import fitting
from treb.model.blanks import plan_blanks
from treb.model.estimates import fill_blanks
from treb.model.fills import Fills
from treb.series.grid import Grid
from treb.settings import SEED_LIMIT, Settings
from treb.table.cells import Cells
from treb.table.encoding import encode_column, to_values
from treb.table.keys import POSITION_IN_RUN, ROW, RUN, row_links
from treb.table.kinds import infer_column
from treb.table.schema import Column, Kind, Schema
from treb.table.typed import TypedTable, learn_schema
from treb.table.values import DAY, Family
from treb.uncertainty.assessment import CLEAR, MIN_SCORED_CELLS, Accuracy, Examples
from treb.uncertainty.calibration import REPORTED_LEVEL
from treb.util.arrays import BoolArray, FloatArray, IntArray
from treb.util.progress import progress_bar

# This joins the seed. Otherwise a user who made the table's blanks from the same seed would get that mask.
HIDING_STREAM = 0x7472_6562


def run_evaluation(table: TypedTable, settings: Settings, setup: Setup, total_rows: int) -> Evaluation:
    """Hide cells of a table, which may be a sample of `total_rows`, and score every imputer on them."""
    drawn_seed = settings.seed
    seed = int(settings.random_state) if isinstance(settings.random_state, Integral) else drawn_seed

    # 1. Choose the rows, and the cells to hide in them.
    schema = learn_schema(table, settings)
    linked_table, linked = fitting.with_links(table, schema, settings, periodic=True)
    # A table may just be sorted, so the order of its rows sets the test only if outages are asked for.
    is_sorted = any(name in (ROW, RUN, POSITION_IN_RUN) for name in linked.keys.time)
    is_series = linked.keys.time and (setup.missing == Missing.OUTAGES or not is_sorted)
    keyed = linked if is_series else schema
    links = row_links(keyed, linked_table.cells, schema.rows)
    rows = _sample_rows(schema.rows, links, setup.max_rows, seed)
    scorer, mask = _set_test(table, replace(schema, keys=keyed.keys), links, rows, setup, seed)

    # 2. Fit treb on what is still visible, and fill the rest.
    settings = replace(settings, random_state=seed, add_indicator=False)
    if len(rows) < total_rows:  # in a sample, row numbers would pass for measurements
        keys = [column for column in schema.columns if column.kind is Kind.IDENTIFIER]
        ignored = {column.name: "ignore" for column in keys if column.family is not Family.TEXT}
        settings = replace(settings, columns={**(settings.columns or {}), **ignored})
    import torch  # noqa: F401  (it loads before the clock starts, as the baselines' libraries do)

    start = time.perf_counter()
    masked = table.take(rows, mask)
    masked_schema = _schema_after_hiding(masked, schema, settings)
    masked, masked_schema = fitting.with_links(masked, masked_schema, settings, periodic=True)
    blanks = plan_blanks(masked, fitting.fit(masked, masked_schema, settings, new_rows=False), settings)
    fills = fill_blanks(blanks, REPORTED_LEVEL)
    seconds = time.perf_counter() - start
    values, lower, upper = matrices = _as_matrices(fills, schema.columns)

    # 3. Run the baselines, and score every imputer.
    visible = masked.with_outside_columns(linked.by_name, linked.keys.period)
    baselines = _run_baselines(scorer, row_links(linked, visible.cells, len(rows)), setup, settings, seed)
    outcomes = [(TREB, Outcome(Status.DONE, values, seconds)), *baselines]
    trials = tuple(_score(name, outcome, values, scorer, schema) for name, outcome in outcomes)
    truth, scores = scorer.truth.values, []
    for index in scorer.columns:
        cells = truth[:, index], *matrices[..., index]
        scores.append(_score_column(schema.columns[index], scorer.hidden[:, index], cells, fills, trials))
    coverage = _coverage(*(matrix[scorer.hidden] for matrix in (truth, lower, upper)))
    return Evaluation(setup, seed, rows, total_rows, blanks, fills, mask, scores, trials, coverage)


def _sample_rows(rows: int, links: Links | None, max_rows: int, seed: int) -> IntArray:
    """Choose rows at random, or else whole groups at random, or the latest stretch of a single series."""
    if rows <= max_rows:
        return np.arange(rows)
    shuffled = np.random.default_rng([seed, rows]).permutation(rows)
    order = shuffled if links is None else np.lexsort([links.position, shuffled[links.group]])
    return np.sort(order[-max_rows:])


def _set_test(
    table: TypedTable, schema: Schema, links: Links | None, rows: IntArray, setup: Setup, seed: int
) -> tuple[Scorer, BoolArray]:
    """Return the scorer, and the mask of all hidden cells, which may include some that are not scored."""
    columns, keys = schema.columns, schema.keys
    truth = CodedTable(
        np.column_stack([_encode(column, table.cells[column.name])[rows] for column in columns]),
        np.array([bool(column.labels) or column.kind is Kind.GROUP for column in columns]),
    )
    hideable = _hideable_columns(schema, [table.find(name, "hide") for name in setup.hide])
    mask = hide(
        truth,
        setup.missing,
        setup.rate,
        [seed, HIDING_STREAM],
        hideable,
        also_hidden=np.array([column.informs and column.name not in keys.time for column in columns]),
        links=links[rows] if links else None,
    )
    if not (mask & hideable).any():
        raise TrebError(
            f"No cell was hidden in {len(rows):,} rows at a rate of {setup.rate:g}. "
            "Raise the rate, or give more rows."
        )
    clusters = _clusters(links[rows], mask) if links else None
    return Scorer(truth.without(mask & ~hideable), mask & hideable, clusters), mask


def _clusters(links: Links, mask: BoolArray) -> IntArray:
    """Return the rows whose errors go together: groups or, with few, stretches as long as the longest gap."""
    if links.time is None or len(np.unique(links.group[mask.any(axis=1)])) >= MIN_SCORED_CELLS:
        return links.group
    return np.asarray(links.position // max(links.gaps(column).max() for column in mask.T))


def _hideable_columns(schema: Schema, names: Sequence[Hashable]) -> BoolArray:
    for column in (schema.by_name[name] for name in names):
        if not column.predicted:
            raise TrebError(
                f"treb does not predict {column.name!r} ({column.kind}: {column.reason}), "
                "so there is nothing to evaluate in it."
            )
    # Found keys stay whole, as stated ones do. A date is predicted only if the user asked for its fills.
    keys = {each.name for each in schema.columns if each.kind is not Kind.DATE} & set(schema.keys.found)
    names = names or [each.name for each in schema.columns if each.predicted and each.name not in keys]
    hideable = np.array([column.name in names for column in schema.columns])
    if not hideable.any():
        raise TrebError("The table has no column that treb predicts, so there is nothing to evaluate.")
    return hideable


def _encode(column: Column, cells: Cells) -> FloatArray:
    """Return numbers, days or label codes. A group key is a label, and a column that treb ignores is NaN."""
    if column.kind is Kind.GROUP:
        return np.where(cells.observed, cells.index, np.nan)
    if not column.informs:
        return np.full(len(cells.index), np.nan)
    return encode_column(column, cells) / (DAY if column.kind is Kind.DATE else 1)


def _schema_after_hiding(masked: TypedTable, original: Schema, settings: Settings) -> Schema:
    """Learn the schema again, but do not let hiding turn a column into a tick box or codes into numbers."""
    schema, columns = learn_schema(masked, settings), []
    for column in schema.columns:
        before = original.by_name[column.name]
        is_swapped = {before.kind, column.kind} == {Kind.NUMBER, Kind.CATEGORY}
        if before.predicted and (is_swapped or column.kind is Kind.TICK_BOX):
            columns.append(infer_column(column.name, masked.cells[column.name], before.kind.value))
        else:
            columns.append(column)
    return replace(schema, columns=tuple(columns))


def _as_matrices(fills: Fills, columns: Sequence[Column]) -> FloatArray:
    """Return (3, rows, columns): the fills in the codes of `columns`, and the numbers' intervals."""
    values, lower, upper = matrices = np.full((3, fills.table.rows, len(columns)), np.nan)
    for index, column in enumerate(columns):
        if column.predicted and column.name in fills.columns:
            filled, fitted = fills.columns[column.name].filled, fills.schema.by_name[column.name]
            decoded = to_values(fitted, fills.table.cells[column.name], filled.value, spelled=False)
            cells = Cells.from_objects(decoded, np.zeros(len(filled), bool))
            values[filled.rows, index] = _encode(column, cells)
            if column.kind is Kind.NUMBER:
                lower[filled.rows, index], upper[filled.rows, index] = filled.lower, filled.upper
    return matrices


def _run_baselines(
    scorer: Scorer, links: Links | None, setup: Setup, settings: Settings, seed: int
) -> Iterator[tuple[str, Outcome]]:
    """Yield each baseline's outcome. The constant fill always runs, since every relative error needs it."""
    import torch

    start = time.perf_counter()
    constants = np.broadcast_to(scorer.visible.constant_fills, scorer.hidden.shape)
    yield Baseline.CONSTANT.value, Outcome(Status.DONE, constants, time.perf_counter() - start)

    use_median, threads = settings.strategy == "median", torch.get_num_threads()
    task = Task(scorer.visible, scorer.columns, use_median, seed % SEED_LIMIT, threads, links)
    unsuited = _unsuited_baselines(links)
    against = [name for name in Baseline if name not in unsuited] if setup.against is None else setup.against
    names = dict.fromkeys(str(name) for name in against if name != Baseline.CONSTANT)
    with progress_bar(settings.verbose if names else False, "Running the other imputers") as progress:
        for done, name in enumerate(names):
            progress(done / len(names))
            if name in unsuited:
                yield name, Outcome(Status.NO_SERIES, note=unsuited[name])
            elif name not in (Baseline.KNN, *FOR_SERIES) and len(task.is_label) > MAX_NARROW_COLUMNS:
                yield name, Outcome(Status.TOO_WIDE, note="it fits a model of each column on all the others")
            else:
                module = "series" if name in FOR_SERIES else "baselines"
                yield name, run_baseline(f"treb.evaluation.{module}:{name}", task, setup.time_budget)


def _unsuited_baselines(links: Links | None) -> dict[str, str]:
    """Return the baselines that cannot fill these rows, each with the reason."""
    if not links or links.time is None:
        return dict.fromkeys(FOR_SERIES, "they have no time")
    on_grid = [name for name in FOR_SERIES if name != Baseline.INTERPOLATION]
    if links.past_only:
        return dict.fromkeys(on_grid, "it would read later rows")
    return {} if Grid.long(links, 1) else dict.fromkeys(on_grid, "they form no long, regular series")


def _score_column(
    column: Column, is_hidden: BoolArray, cells: Sequence[FloatArray], fills: Fills, trials: Sequence[Trial]
) -> ColumnScore:
    """Compare treb with the constant fill. `cells` has the truth, the fills and their intervals' ends."""
    treb, constant = (trial.scores[column.name] for trial in trials[:2])
    assert constant.difference
    truth, _, lower, upper = shown = np.array(cells)[:, is_hidden & ~np.isnan(cells[1])]
    # `Accuracy` tests by a fixed number of standard errors. Scale so that it agrees with the t-test.
    gain_error = constant.difference.margin / CLEAR
    figures = treb.error.value, constant.error.value, _coverage(truth, lower, upper), gain_error
    accuracy = Accuracy(column.name, int(is_hidden.sum()), *figures).reported()
    shown = shown[:2] if np.isnan(lower).any() else shown
    examples = Examples(*shown * (DAY if column.kind is Kind.DATE else 1))
    blanks = fills.columns[column.name]
    real, hidden = blanks[~is_hidden[blanks.rows]], blanks[is_hidden[blanks.rows]]
    return ColumnScore(str(column.name), column, accuracy, examples, real, hidden)


def _coverage(truth: FloatArray, lower: FloatArray, upper: FloatArray) -> float | None:
    """Return the share of the intervals that contain the truth, or None if there are too few."""
    count = (~np.isnan(lower)).sum()
    return float(((lower <= truth) & (truth <= upper)).sum() / count) if count >= MIN_SCORED_CELLS else None


def _score(imputer: str, outcome: Outcome, treb_fills: FloatArray, scorer: Scorer, schema: Schema) -> Trial:
    trial, fills = Trial(imputer, outcome.status, outcome.note, outcome.seconds), outcome.fills
    if fills is None:
        return trial
    is_baseline = imputer != TREB
    relative, differences, scores = scorer.relative(fills), scorer.errors(fills, minus=treb_fills), {}
    for index, error in scorer.errors(fills).items():
        ratio = math.nan if error.is_too_few else relative.get(index, math.nan)
        difference = differences[index].reported() if is_baseline else None
        scores[schema.columns[index].name] = Score(error.reported(), ratio, difference)
    overall = scorer.overall(fills).reported()
    difference = scorer.overall(fills, minus=treb_fills).reported() if is_baseline else None
    return replace(trial, scores=scores, overall=Score(overall, overall.value, difference))
