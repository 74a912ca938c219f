"""What an evaluation found. The table, the JSON, the terminal's text and the report all read this."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from treb.evaluation import FOR_SERIES, Setup
from treb.evaluation.scoring import Estimate
from treb.evaluation.task import Status
from treb.model.blanks import Blanks
from treb.model.fills import Fills
from treb.table.keys import ROW
from treb.table.schema import Column, Kind
from treb.table.tables import result_table
from treb.uncertainty.assessment import CLEAR, MIN_SCORED_CELLS, TOO_FEW, Accuracy
from treb.util.arrays import BoolArray, FloatArray, IntArray
from treb.util.wording import counted, join_some

TREB = "treb"
WIN, TIE, LOSS = 1, 0, -1  # for treb, against a baseline
VERDICTS = {WIN: "treb is better", LOSS: "treb is worse", TIE: "no clear difference"}


@dataclass(frozen=True)
class Score:
    """One imputer's error on one column's hidden cells, or the mean of its relative errors."""

    error: Estimate
    relative: float  # divided by the constant fill's error; NaN if that is zero
    difference: Estimate | None  # this error minus treb's, cell by cell; None for treb itself

    @property
    def sign(self) -> int:
        """WIN if the error is clearly above treb's, LOSS if it is clearly below, and otherwise TIE."""
        return self.difference.sign if self.difference else TIE

    @property
    def verdict(self) -> str | None:
        if self.difference is None:
            return None
        return VERDICTS[self.sign] if self.difference.sample_size >= MIN_SCORED_CELLS else TOO_FEW


NO_SCORE = Score(Estimate(), math.nan, None)


@dataclass(frozen=True)
class Trial:
    """How one imputer did. Only one that is done has scores."""

    imputer: str
    status: Status
    note: str = ""  # what went wrong
    seconds: float | None = None
    scores: Mapping[Hashable, Score] = field(default_factory=dict)  # by column
    overall: Score = NO_SCORE

    def columns_with(self, sign: int) -> list[Hashable]:
        """Return the columns in which treb has a WIN, TIE or LOSS against this imputer."""
        return [name for name, score in self.scores.items() if score.sign == sign]


@dataclass(frozen=True)
class HiddenCells:
    """One column's hidden cells and treb's fills of them, as numbers, days since 1970 or label codes."""

    column: Column  # as it was before hiding
    rows: IntArray
    truth: FloatArray
    fill: FloatArray  # NaN where treb left the cell blank
    lower: FloatArray  # of a number's interval, and otherwise NaN
    upper: FloatArray

    @property
    def measure(self) -> str:
        if self.column.labels:
            return "share wrong"
        return "MAE in days" if self.column.kind is Kind.DATE else "MAE"

    @property
    def coverage(self) -> float:
        return _coverage([self])

    def accuracy(self, trials: Sequence[Trial]) -> Accuracy:
        """Compare treb with the constant fill, in the form that a model has for its held-out cells."""
        treb, constant = (trial.scores[self.column.name] for trial in trials[:2])
        assert constant.difference
        coverage = None if math.isnan(self.coverage) else self.coverage
        # `Accuracy` tests by a fixed number of standard errors. Scale so that it agrees with the t-test.
        gain_error = constant.difference.margin / CLEAR
        figures = treb.error.value, constant.error.value, coverage, gain_error
        return Accuracy(self.column.name, len(self.rows), *figures).reported()


@dataclass(frozen=True)
class Evaluation:
    setup: Setup
    seed: int
    positions: IntArray  # of the evaluated rows in the user's table
    total_rows: int  # more than `rows` if the table was sampled
    blanks: Blanks  # of the table with cells hidden, and the model that was fitted on it
    fills: Fills
    mask: BoolArray  # (rows, columns): every cell that was hidden, whether it is scored or not
    hidden: tuple[HiddenCells, ...]  # the columns that are scored, in the table's order
    trials: tuple[Trial, ...]  # treb's, then the constant fill's, then those of the other baselines
    harder_columns: tuple[Hashable, ...]  # whose real blanks look harder than the hidden cells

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
    def finished(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.status is Status.DONE]

    @property
    def unfinished(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.status is not Status.DONE]

    @property
    def is_too_few(self) -> bool:
        return self.trials[0].overall.error.is_too_few

    @property
    def has_relative_error(self) -> bool:
        """False if too few cells were hidden, or if the constant fill made no error."""
        return not math.isnan(self.trials[0].overall.relative)

    def baselines_with(self, sign: int) -> list[Trial]:
        """Return the baselines against which treb has a WIN, TIE or LOSS over all the columns."""
        return [] if self.is_too_few else [trial for trial in self.finished[1:] if trial.overall.sign == sign]

    def advantages(self, links_advice: str = "") -> list[str]:
        """Return a sentence for each kind of information that treb had and the baselines did not."""
        if len(self.finished) <= 2:  # only the constant fill, which uses no information
            return []
        schema, sentences = self.blanks.schema, []
        regressions = (each for by_text in self.blanks.model.text.values() for each in by_text)
        if texts := dict.fromkeys(each.vocabulary.column for each in regressions):
            sentences.append(f"Only treb read the words in {join_some(texts)}.")
        if ROW in schema.keys.time and not any(trial.imputer in FOR_SERIES for trial in self.finished):
            sentences.append(f"Only treb read the order of the rows. {links_advice}".strip())
        if rules := self.blanks.rulebook.rules:
            sentences.append(f"Only treb used the table's {counted(len(rules), 'rule')}.")
        return sentences

    def records(self) -> list[dict[str, Any]]:
        """Return a record for each column and imputer, and then an overall one for each imputer."""
        records = []
        for cells in self.hidden:
            name = cells.column.name
            for trial in self.trials:
                score = trial.scores.get(name, NO_SCORE)
                records.append(_record(name, trial, cells.measure, len(cells.rows), score, cells.coverage))
                if trial.imputer == TREB and name in self.harder_columns:
                    records[-1]["note"] = "the real blanks look harder to fill than the hidden cells"
        for trial in self.trials:
            records.append(
                _record("(overall)", trial, "relative", self.hidden_count, trial.overall, self.coverage)
            )
        return records


def as_table(evaluation: Evaluation, library: str) -> Any:
    records, columns = evaluation.records(), dict[str, Any]()
    for name, example in records[-1].items():
        values = [record[name] for record in records]
        columns[name] = np.array(values) if isinstance(example, float) else values
    return result_table(columns, library)


def _record(
    column: Hashable, trial: Trial, measure: str, hidden: int, score: Score, coverage: float
) -> dict[str, Any]:
    difference = score.difference or Estimate()
    return {
        "column": column,
        "imputer": trial.imputer,
        "measure": measure,
        "hidden": hidden,
        "error": score.error.value,
        "std_error": score.error.std_error,
        "relative": score.relative,
        "difference": difference.value,
        "difference_std_error": difference.std_error,
        "verdict": score.verdict,
        "coverage": coverage if trial.imputer == TREB else math.nan,
        "seconds": math.nan if trial.seconds is None else trial.seconds,
        "status": trial.status.value,
        "note": TOO_FEW if score.error.is_too_few else trial.note or None,
    }


def _coverage(columns: Sequence[HiddenCells]) -> float:
    """Return the share of the intervals that contain the truth, or NaN if there are too few."""
    covered = sum(((cells.lower <= cells.truth) & (cells.truth <= cells.upper)).sum() for cells in columns)
    intervals = sum((~np.isnan(cells.lower)).sum() for cells in columns)
    return float(covered / intervals) if intervals >= MIN_SCORED_CELLS else np.nan
