"""What an evaluation found, and the table of it."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from treb.evaluation.processes import Status
from treb.evaluation.scoring import Estimate
from treb.evaluation.setup import Setup
from treb.model.blanks import Blanks
from treb.model.fills import Fills
from treb.table.keys import ROW
from treb.table.schema import Column, Kind
from treb.table.tables import result_table
from treb.uncertainty.assessment import FEWEST_SCORED, TOO_FEW
from treb.util.arrays import BoolArray, FloatArray, IntArray

OURS = "treb"
LEVEL = 0.9
VERDICTS = {1: "treb is better", -1: "treb is worse", 0: "no clear difference"}

OVERALL = "(overall)"
HARDER = "the real blanks look harder to fill than the hidden cells"


@dataclass(frozen=True)
class TrialScore:
    """One imputer's error on one column's hidden cells, or the mean of its relative errors."""

    error: Estimate
    relative: float  # over a constant fill's error; NaN if that makes none
    difference: Estimate | None  # this error less treb's, cell by cell; None for treb itself

    @property
    def sign(self) -> int:
        """1 if the error is clearly above treb's, -1 if it is clearly below, and otherwise 0."""
        return self.difference.sign if self.difference else 0

    @property
    def verdict(self) -> str | None:
        if self.difference is None:
            return None
        return VERDICTS[self.sign] if self.difference.units >= FEWEST_SCORED else TOO_FEW


@dataclass(frozen=True)
class Trial:
    """How one imputer did. Only one that is done has scores."""

    imputer: str
    status: Status
    note: str = ""  # what went wrong
    seconds: float | None = None
    scores: Mapping[Hashable, TrialScore] = field(default_factory=dict)  # by column
    overall: TrialScore | None = None


@dataclass(frozen=True)
class HiddenCells:
    """One column's hidden cells and treb's fills: numbers, days since 1970, or places in `column.labels`."""

    column: Column  # as the table is before hiding
    rows: IntArray  # positions in the holed table
    truth: FloatArray
    fill: FloatArray  # NaN where treb left the cell blank
    lower: FloatArray  # of a number column's intervals at LEVEL, and otherwise NaN
    upper: FloatArray

    @property
    def measure(self) -> str:
        if self.column.labels:
            return "share wrong"
        return "MAE in days" if self.column.kind is Kind.DATE else "MAE"

    @property
    def coverage(self) -> float:
        return _coverage([self])


@dataclass(frozen=True)
class Evaluation:
    setup: Setup
    seed: int
    positions: IntArray  # of the holed table's rows in the user's
    total_rows: int  # more than `rows` if the table was sampled
    blanks: Blanks  # of the holed table, with the model that was fitted on it
    fills: Fills
    taken: BoolArray  # (rows, columns): the cells that it lost, whether they are scored or not
    hidden: tuple[HiddenCells, ...]  # the columns that are scored, in the table's order
    trials: tuple[Trial, ...]  # treb's, then the constant fill's, then those of the other peers
    flattered: tuple[Hashable, ...]  # columns that beat a constant, but whose real blanks look harder

    @property
    def rows(self) -> int:
        return len(self.positions)

    @property
    def hidden_count(self) -> int:
        return sum(len(cells.rows) for cells in self.hidden)

    @property
    def coverage(self) -> float:
        return _coverage(self.hidden)

    @property
    def texts_read(self) -> list[str]:
        """The free-text columns whose words informed treb. Like the rules, they are lost on the peers."""
        return list(
            dict.fromkeys(str(feature.column) for feature in self.blanks.schema.derived if feature.word)
        )

    @property
    def order_read(self) -> bool:
        """Whether treb read the order in which the rows were saved, which no peer is given."""
        return ROW in self.blanks.schema.keys.time

    @property
    def rules_kept(self) -> int:
        return len(self.blanks.rulebook.rules)


def _coverage(columns: Sequence[HiddenCells]) -> float:
    """The share of the intervals that take in the truth, or NaN if there are too few."""
    covered = sum(((cells.lower <= cells.truth) & (cells.truth <= cells.upper)).sum() for cells in columns)
    intervals = sum((~np.isnan(cells.lower)).sum() for cells in columns)
    return float(covered / intervals) if intervals >= FEWEST_SCORED else np.nan


class Row(NamedTuple):
    column: Hashable
    imputer: str
    measure: str
    hidden: int
    error: float
    std_error: float
    relative: float
    difference: float
    difference_std_error: float
    verdict: str | None
    coverage: float
    seconds: float
    status: str
    note: str | None


def as_table(evaluation: Evaluation, library: str) -> Any:
    rows = result_rows(evaluation)
    columns: dict[str, Any] = {field: [getattr(row, field) for row in rows] for field in Row._fields}
    floats = [field for field, kind in Row.__annotations__.items() if kind is float]
    columns |= {field: np.array(columns[field]) for field in floats}
    return result_table(columns, library)


def result_rows(evaluation: Evaluation) -> list[Row]:
    rows = [
        _row(
            trial,
            trial.scores.get(cells.column.name),
            cells.column.name,
            cells.measure,
            len(cells.rows),
            cells.coverage,
        )
        for cells in evaluation.hidden
        for trial in evaluation.trials
    ]
    rows = [
        row._replace(note=HARDER) if row.imputer == OURS and row.column in evaluation.flattered else row
        for row in rows
    ]
    overall = OVERALL, "relative", evaluation.hidden_count, evaluation.coverage
    return rows + [_row(trial, trial.overall, *overall) for trial in evaluation.trials]


def _row(
    trial: Trial, score: TrialScore | None, column: Hashable, measure: str, hidden: int, coverage: float
) -> Row:
    score = score or TrialScore(Estimate(), math.nan, None)
    difference = score.difference or Estimate()
    return Row(
        column=column,
        imputer=trial.imputer,
        measure=measure,
        hidden=hidden,
        error=score.error.value,
        std_error=score.error.std_error,
        relative=score.relative,
        difference=difference.value,
        difference_std_error=difference.std_error,
        verdict=score.verdict,
        coverage=coverage if trial.imputer == OURS else math.nan,
        seconds=math.nan if trial.seconds is None else trial.seconds,
        status=trial.status.value,
        note=trial.note or (TOO_FEW if score.error.is_too_few else None),
    )
