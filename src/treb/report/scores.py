"""Whether a column's fills beat a constant, judged on cells whose truth the model was not shown."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from treb.evaluation.scoring import FEWEST_UNITS
from treb.report.subject import Field
from treb.table.schema import Column
from treb.training import FittedModel
from treb.uncertainty.assessment import Accuracy, Examples

CLEAR = 2  # standard errors


class Verdict(StrEnum):
    BETTER = "better"
    UNCLEAR = "not clearly better"
    NO_BETTER = "no better"
    WORSE = "worse"
    UNMEASURED = "too few cells"


@dataclass(frozen=True, eq=False)
class Score:
    field: Field
    column: Column  # whose units and labels the figures are in
    accuracy: Accuracy
    is_clear: bool  # whether the error and a constant's differ by more than sampling error
    examples: Examples | None  # None for a model that was loaded from a file

    @property
    def verdict(self) -> Verdict:
        error, baseline = self.accuracy.error, self.accuracy.baseline
        if self.accuracy.held_out < FEWEST_UNITS or error is None or baseline is None:
            return Verdict.UNMEASURED
        if error < baseline:
            return Verdict.BETTER if self.is_clear else Verdict.UNCLEAR
        return Verdict.WORSE if self.is_clear else Verdict.NO_BETTER

    @property
    def ratio(self) -> float | None:
        """The error over a constant's."""
        error, baseline = self.accuracy.error, self.accuracy.baseline
        return error / baseline if baseline and error is not None else None


def held_out_scores(model: FittedModel, fields: Sequence[Field]) -> list[Score]:
    by_name, scores = {row.column: row for row in model.accuracy}, []
    for field in fields:
        row = by_name.get(field.column.name, Accuracy(field.column.name))
        is_clear = abs((row.baseline or 0) - (row.error or 0)) > CLEAR * (row.gain_error or 0)
        scores.append(Score(field, field.column, row, is_clear, model.held_out.get(row.column)))
    return scores


def overall_coverage(scores: Sequence[Score]) -> float | None:
    """The share of all the scored numbers that lay inside their intervals."""
    found = [(s.accuracy.held_out, s.accuracy.coverage) for s in scores if s.accuracy.coverage is not None]
    cells = sum(count for count, _ in found)
    return sum(count * share for count, share in found) / cells if cells >= FEWEST_UNITS else None
