"""Whether a column's fills beat a constant, judged on cells whose truth the model was not shown."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from treb.model.fitted import FittedModel
from treb.report.subject import Field
from treb.table.schema import Column
from treb.uncertainty.assessment import TOO_FEW, Accuracy, Examples


class Verdict(StrEnum):
    BETTER = "better"
    UNCLEAR = "not clearly better"
    NO_BETTER = "no better"
    WORSE = "worse"
    UNMEASURED = TOO_FEW


@dataclass(frozen=True, eq=False)
class Score:
    field: Field
    column: Column  # whose units and labels the figures are in
    accuracy: Accuracy  # as reported
    is_clear: bool  # whether the error and a constant's differ by more than sampling error
    examples: Examples | None  # None for a model that was loaded from a file

    @property
    def verdict(self) -> Verdict:
        error, baseline = self.accuracy.error, self.accuracy.baseline
        if error is None or baseline is None:
            return Verdict.UNMEASURED
        if self.accuracy.gains(self.is_clear):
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
        row = by_name.get(field.column.name, Accuracy(field.column.name)).reported()
        scores.append(Score(field, field.column, row, row.is_clear, model.held_out.get(row.column)))
    return scores


def overall_coverage(scores: Sequence[Score]) -> float | None:
    """The share of all the scored numbers that lay inside their intervals."""
    found = [(s.accuracy.held_out, s.accuracy.coverage) for s in scores if s.accuracy.coverage is not None]
    cells = sum(count for count, _ in found)
    return sum(count * share for count, share in found) / cells if cells else None
