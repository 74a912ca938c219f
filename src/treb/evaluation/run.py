"""One evaluation from start to finish. The known table sets the test, and treb never learns from it."""

import math
import time
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import NamedTuple, Self

import numpy as np

from treb.engines import MAX_NARROW_COLUMNS
from treb.engines.links import Links
from treb.errors import TrebError
from treb.evaluation.hiding import hide
from treb.evaluation.processes import PEERS, Outcome, Status, run_peer
from treb.evaluation.results import LEVEL, OURS, Evaluation, HiddenCells, Trial, TrialScore
from treb.evaluation.scoring import Coded, Scorer, are_harder
from treb.evaluation.setup import Peer, Setup
from treb.evaluation.task import Task
from treb.model import fitting
from treb.model.blanks import plan_blanks
from treb.model.estimates import fill_blanks
from treb.model.fills import Fills
from treb.settings import SEEDS, Settings
from treb.table.cells import Cells
from treb.table.decoding import to_values
from treb.table.encoding import encode_column
from treb.table.keys import links_of
from treb.table.kinds import decide
from treb.table.matching import TypedTable, learn_schema
from treb.table.schema import Column, Kind, Schema
from treb.table.values import DAY
from treb.util.arrays import BoolArray, FloatArray, IntArray
from treb.util.progress import progress_bar

HIDING_STREAM = 0x7472_6562  # or the mask would be the table's own, if that was made from the same seed


class SampleRows(NamedTuple):
    """Where a table's rows lie in the larger table that they were sampled from."""

    total_rows: int
    positions: IntArray


@dataclass(frozen=True)
class Known:
    table: TypedTable  # the user's, or a sample of one that is not in memory
    total_rows: int
    schema: Schema
    rows: IntArray  # those of `table` that are evaluated
    positions: IntArray  # of the same rows in the user's table
    truth: Coded  # of those rows, with every column of the table; one that informs nothing is blank
    group: IntArray | None
    line: IntArray | None  # with `time`, their places in `rows` by group and time

    @classmethod
    def of(
        cls, table: TypedTable, settings: Settings, sample: SampleRows | None, max_rows: int, seed: int
    ) -> Self:
        schema, cells = learn_schema(table, settings), table.cells
        keys = schema.keys
        links = links_of(schema, cells, schema.rows)
        rows = _sample(schema.rows, links, max_rows, seed)
        values = np.column_stack([_for_peers(column, cells)[rows] for column in schema.columns])
        is_label = np.array([bool(column.labels) or column.kind is Kind.GROUP for column in schema.columns])
        total_rows, positions = (sample.total_rows, sample.positions[rows]) if sample else (schema.rows, rows)
        group = links.group[rows] if links and keys.group else None
        line = links.position[rows].argsort() if links and keys.time else None
        return cls(table, total_rows, schema, rows, positions, Coded(values, is_label), group, line)

    def scorer(self, setup: Setup, seed: int) -> tuple[Scorer, BoolArray]:
        """With every cell that is taken away: the scored ones, and any that go blank along with them."""
        hideable, times = self._hideable(setup.hide), self.schema.keys.time
        along = np.array([column.informs and column.name not in times for column in self.schema.columns])
        taken = hide(
            self.truth,
            setup.missing,
            setup.rate,
            [seed, HIDING_STREAM],
            hideable,
            along=along,
            line=self.line,
        )
        if not (taken & hideable).any():
            raise TrebError(
                f"No cell was hidden in {len(self.rows):,} rows at a rate of {setup.rate:g}. "
                "Raise the rate, or give more rows."
            )
        return Scorer(self.truth.without(taken & ~hideable), taken & hideable, self.group), taken

    def _hideable(self, asked: Sequence[Hashable]) -> BoolArray:
        columns, names = self.schema.by_name, [self.table.find(name, "hide") for name in asked]
        for name in names:
            if not (column := columns[name]).predicted:
                raise TrebError(
                    f"treb does not predict {name!r} ({column.kind}: {column.reason}), "
                    "so there is nothing to evaluate in it."
                )
        hideable = np.array([c.predicted and (c.name in names or not names) for c in columns.values()])
        if not hideable.any():
            raise TrebError("The table has no column that treb predicts, so there is nothing to evaluate.")
        return hideable


def coded(column: Column, cells: Cells) -> FloatArray:
    """Numbers, days or labels' codes."""
    return encode_column(column, cells) / (DAY if column.kind is Kind.DATE else 1)


def _for_peers(column: Column, cells: Mapping[Hashable, Cells]) -> FloatArray:
    """What treb reads of a column. A group's key is a label like any other."""
    own = cells[column.name]
    if column.kind is Kind.GROUP:
        return np.where(own.observed, own.index, np.nan)
    return coded(column, own) if column.informs else np.full(len(own.index), np.nan)


def _sample(rows: int, links: Links | None, most: int, seed: int) -> IntArray:
    """Rows at random, or else whole groups at random, or the latest stretch of a single series."""
    if rows <= most:
        return np.arange(rows)
    lots = np.random.default_rng([seed, rows]).permutation(rows)  # apart from the stream that hides
    order = lots if links is None else np.lexsort([links.position, lots[links.group]])
    return np.sort(order[-most:])


def run_evaluation(
    table: TypedTable, settings: Settings, setup: Setup, sample: SampleRows | None = None
) -> Evaluation:
    """A model is fitted on the table with cells hidden. `table` may be the `sample` of a larger one."""
    drawn, given = settings.seed, settings.random_state
    seed = int(given) if isinstance(given, Integral) else drawn  # which the results can name
    known = Known.of(table, settings, sample, setup.max_rows, seed)
    scorer, taken = known.scorer(setup, seed)
    settings, columns = _for_holed(settings, known, seed), known.schema.columns
    import torch  # noqa: F401  (before the clock starts, as the peers' libraries are)

    start, holed = time.perf_counter(), table.take(known.rows, taken)
    holed, schema = fitting.with_links(holed, _holed_schema(holed, known, settings), settings, periodic=True)
    blanks = plan_blanks(holed, fitting.fit(holed, schema, settings, new_rows=False), settings)
    fills = fill_blanks(blanks, LEVEL)
    seconds, (ours, *doubts) = time.perf_counter() - start, _as_matrices(fills, columns)
    outcomes = [(OURS, Outcome(Status.DONE, ours, seconds)), *_fill_with_peers(scorer, setup, settings, seed)]
    trials = tuple(_marked(name, outcome, ours, scorer, known) for name, outcome in outcomes)
    hidden = tuple(_hidden_cells(columns, scorer, ours, np.array(doubts)))
    flattered = tuple(_flattered(columns, trials, taken, np.array(doubts)))
    return Evaluation(
        setup, seed, known.positions, known.total_rows, blanks, fills, taken, hidden, trials, flattered
    )


def _for_holed(settings: Settings, known: Known, seed: int) -> Settings:
    """In a sample, row numbers would pass for measurements."""
    ids = {column.name: "ignore" for column in known.schema.columns if column.kind is Kind.IDENTIFIER}
    columns = {**(settings.columns or {}), **ids} if len(known.rows) < known.total_rows else settings.columns
    return replace(settings, random_state=seed, add_indicator=False, columns=columns)


def _holed_schema(holed: TypedTable, known: Known, settings: Settings) -> Schema:
    """Hiding must not turn a column into a tick box, or codes into numbers. Only its kind is carried over."""
    schema = learn_schema(holed, settings)

    def as_known(column: Column) -> Column:
        before = known.schema.by_name[column.name]
        swapped = {before.kind, column.kind} == {Kind.NUMBER, Kind.CATEGORY}
        if before.predicted and (swapped or column.kind is Kind.TICK_BOX):
            return decide(column.name, holed.cells[column.name], before.kind.value)
        return column

    return replace(schema, columns=tuple(map(as_known, schema.columns)))


def _as_matrices(fills: Fills, columns: Sequence[Column]) -> FloatArray:
    """(4, rows, columns) Each fill as the known table codes it, its interval's ends, and its probability."""
    matrices = np.full((4, fills.table.rows, len(columns)), np.nan)
    for place, column in enumerate(columns):
        if column.predicted and column.name in fills.columns:
            own, fitted = fills.columns[column.name].filled, fills.schema.by_name[column.name]
            values = to_values(fitted, fills.table.cells[column.name], own.value, spelled=False)
            matrices[0, own.rows, place] = coded(column, Cells.of_objects(values, np.zeros(len(own), bool)))
            if column.kind is Kind.NUMBER:
                matrices[1:3, own.rows, place] = own.lower, own.upper
            matrices[3, own.rows, place] = own.probability
    return matrices


def _fill_with_peers(
    scorer: Scorer, setup: Setup, settings: Settings, seed: int
) -> Iterator[tuple[str, Outcome]]:
    """The constant fill always takes part, since every relative error rests on it."""
    import torch

    start = time.perf_counter()
    constants = np.broadcast_to(scorer.shown.constants, scorer.hidden.shape)
    yield Peer.CONSTANT.value, Outcome(Status.DONE, constants, time.perf_counter() - start)
    median, threads = settings.strategy == "median", torch.get_num_threads()
    task = Task(scorer.shown, scorer.places, median, seed % SEEDS, threads)
    for name in dict.fromkeys(map(str, setup.against)):
        if name in PEERS and name != Peer.KNN and len(task.is_label) > MAX_NARROW_COLUMNS:
            yield name, Outcome(Status.TOO_WIDE, note="it fits a model of each column on all the others")
        elif name in PEERS:
            with progress_bar(settings.verbose, f"Filling with {name}"):
                outcome = run_peer(PEERS[name], task, setup.time_budget)
            yield name, outcome


def _marked(name: str, outcome: Outcome, ours: FloatArray, scorer: Scorer, known: Known) -> Trial:
    trial, fills = Trial(name, outcome.status, outcome.note, outcome.seconds), outcome.fills
    if fills is None:
        return trial
    relative, overall, is_peer = scorer.relative(fills), scorer.overall(fills).reported(), name != OURS
    differences = scorer.errors(fills, less=ours) if is_peer else {}
    scores = {
        known.schema.columns[place].name: TrialScore(
            error.reported(),
            math.nan if error.is_too_few else relative.get(place, math.nan),
            differences[place].reported() if is_peer else None,
        )
        for place, error in scorer.errors(fills).items()
    }
    difference = scorer.overall(fills, less=ours).reported() if is_peer else None
    return replace(trial, scores=scores, overall=TrialScore(overall, overall.value, difference))


def _hidden_cells(
    columns: Sequence[Column], scorer: Scorer, fills: FloatArray, doubts: FloatArray
) -> Iterator[HiddenCells]:
    for place in scorer.places:
        rows = np.flatnonzero(scorer.hidden[:, place])
        parts = (matrix[rows, place] for matrix in (scorer.truth.values, fills, *doubts[:2]))
        yield HiddenCells(columns[place], rows, *parts)


def _flattered(
    columns: Sequence[Column], trials: Sequence[Trial], taken: BoolArray, doubts: FloatArray
) -> Iterator[Hashable]:
    ours, constant = (trial.scores for trial in trials[:2])
    for place, column in enumerate(columns):
        beats_constant = column.name in ours and constant[column.name].sign > 0
        own = doubts[:, ~taken[:, place], place]
        if beats_constant and are_harder(column, ours[column.name].error.value, *own):
            yield column.name
