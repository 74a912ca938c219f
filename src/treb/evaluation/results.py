"""What an evaluation found. The table, the JSON, the terminal's text and the report all read this."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

import numpy as np

from treb.evaluation import FOR_SERIES, Setup
from treb.evaluation.scoring import Estimate
from treb.evaluation.task import Status
from treb.model.blanks import Blanks
from treb.model.fills import ColumnFills, Fills
from treb.table.keys import ROW
from treb.table.schema import Column, Kind
from treb.table.tables import result_table
from treb.table.values import DAY
from treb.uncertainty.assessment import MIN_SCORED_CELLS, TOO_FEW, Accuracy, Examples
from treb.util.arrays import BoolArray, IntArray
from treb.util.wording import counted, join_some

TREB = "treb"
WIN, TIE, LOSS = 1, 0, -1  # for treb, against a baseline
VERDICTS = {WIN: "treb is better", LOSS: "treb is worse", TIE: "no clear difference"}
MIN_HARDER_RATIO = 2  # blanks are "harder" if their implied error is this many times the measured one
MIN_HARDER_SHARE_WRONG = 0.1  # and, for labels, at least this
WIDTH_PER_ERROR = 4.1  # a normal distribution's 90% interval, divided by its mean absolute error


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


class Verdict(StrEnum):
    """How a column's fills compare with a constant fill."""

    BETTER = "better"
    UNCLEAR = "not clearly better"
    NO_BETTER = "no better"
    WORSE = "worse"
    UNMEASURED = TOO_FEW


@dataclass(frozen=True, eq=False)
class ColumnScore:
    """treb's accuracy on one column's held-out or hidden cells, whose values the model did not see."""

    name: str  # as the user knows it
    column: Column  # in whose units and labels the figures are, as it was before any cell was hidden
    accuracy: Accuracy
    examples: Examples | None  # None for a model that was loaded from a file
    real_blanks: ColumnFills
    hidden_cells: ColumnFills | None = None  # only in an evaluation

    @property
    def measure(self) -> str:
        if self.column.labels:
            return "share wrong"
        return "MAE in days" if self.column.kind is Kind.DATE else "MAE"

    @property
    def verdict(self) -> Verdict:
        return verdict_on(self.accuracy)

    @property
    def has_harder_blanks(self) -> bool:
        """Whether the fills beat a constant, but the model is far less sure of the real blanks.

        Cells that are hidden at random are easier than real blanks that come in blocks or long gaps.
        """
        threshold = MIN_HARDER_RATIO * max(self.accuracy.error or 0, self._implied_error(self.hidden_cells))
        if self.column.labels:
            threshold = max(threshold, MIN_HARDER_SHARE_WRONG)
        return self.verdict is Verdict.BETTER and self._implied_error(self.real_blanks) > threshold

    def _implied_error(self, fills: ColumnFills | None) -> float:
        """Return the mean error that some fills' intervals or probabilities imply, or 0 if they are few."""
        if not fills:
            return 0.0
        width = WIDTH_PER_ERROR * (DAY if self.column.kind is Kind.DATE else 1)
        implied = 1 - fills.probability if self.column.labels else fills.upper / width - fills.lower / width
        implied = implied[~np.isnan(implied)]
        return float((implied / len(implied)).sum()) if len(implied) >= MIN_SCORED_CELLS else 0.0


def verdict_on(accuracy: Accuracy) -> Verdict:
    if accuracy.reported().error is None:
        return Verdict.UNMEASURED
    if accuracy.gains(accuracy.is_clear):
        return Verdict.BETTER if accuracy.is_clear else Verdict.UNCLEAR
    return Verdict.WORSE if accuracy.is_clear else Verdict.NO_BETTER


@dataclass(frozen=True)
class Evaluation:
    setup: Setup
    seed: int
    positions: IntArray  # of the evaluated rows in the user's table
    total_rows: int  # more than `rows` if the table was sampled
    blanks: Blanks  # of the table with cells hidden, and the model that was fitted on it
    fills: Fills
    mask: BoolArray  # (rows, columns): every cell that was hidden, whether it is scored or not
    scores: Sequence[ColumnScore]  # in the table's order
    trials: tuple[Trial, ...]  # treb's, then the constant fill's, then those of the other baselines
    coverage: float | None  # of treb's intervals, over all the hidden numbers

    @property
    def rows(self) -> int:
        return len(self.positions)

    @property
    def hidden_count(self) -> int:
        return sum(score.accuracy.held_out for score in self.scores)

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
        for each in self.scores:
            name, cells, coverage = each.column.name, each.accuracy.held_out, each.accuracy.coverage
            for trial in self.trials:
                score = trial.scores.get(name, NO_SCORE)
                records.append(_record(name, trial, each.measure, cells, score, coverage))
                if trial.imputer == TREB and each.has_harder_blanks:
                    records[-1]["note"] = "the real blanks look harder to fill than the hidden cells"
        return records + [
            _record("(overall)", trial, "relative", self.hidden_count, trial.overall, self.coverage)
            for trial in self.trials
        ]


def as_table(evaluation: Evaluation, library: str) -> Any:
    records, columns = evaluation.records(), dict[str, Any]()
    for name, example in records[-1].items():
        values = [record[name] for record in records]
        columns[name] = np.array(values) if isinstance(example, float) else values
    return result_table(columns, library)


def _record(
    column: Hashable, trial: Trial, measure: str, hidden: int, score: Score, coverage: float | None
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
        "coverage": coverage if trial.imputer == TREB and coverage is not None else math.nan,
        "seconds": math.nan if trial.seconds is None else trial.seconds,
        "status": trial.status.value,
        "note": TOO_FEW if score.error.is_too_few else trial.note or None,
    }
