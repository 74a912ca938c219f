"""What an evaluation found."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from treb.arrays import BoolArray, FloatArray, IntArray
from treb.evaluation.rivals.running import Status
from treb.evaluation.scoring import FEWEST_UNITS, Estimate
from treb.evaluation.setup import Setup
from treb.imputer import Imputer, learned_by
from treb.table.schema import Column, Kind

OURS = "treb"
LEVEL = 0.9
VERDICTS = {1: "treb is better", -1: "treb is worse", 0: "no clear difference"}


@dataclass(frozen=True)
class Score:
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
        return VERDICTS[self.sign] if self.difference.units >= FEWEST_UNITS else "too few cells"


@dataclass(frozen=True)
class Trial:
    """How one imputer did. Only one that is done has scores."""

    imputer: str
    status: Status
    note: str = ""  # what went wrong
    seconds: float | None = None
    scores: Mapping[Hashable, Score] = field(default_factory=dict)  # by column
    overall: Score | None = None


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
    imputer: Imputer  # fitted on the holed table
    holed: Any  # in the input's library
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
            dict.fromkeys(str(feature.column) for feature in self.imputer.schema_.derived if feature.word)
        )

    @property
    def rules_kept(self) -> int:
        return len(learned_by(self.imputer).rulebook.rules)


def _coverage(columns: Sequence[HiddenCells]) -> float:
    """The share of the intervals that take in the truth, or NaN if there are none."""
    covered = sum(((cells.lower <= cells.truth) & (cells.truth <= cells.upper)).sum() for cells in columns)
    intervals = sum((~np.isnan(cells.lower)).sum() for cells in columns)
    return float(covered / intervals) if intervals else np.nan
