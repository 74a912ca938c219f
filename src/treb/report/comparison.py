"""An evaluation, as a report tells it: treb's wins and losses, and its scores on the hidden cells."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, replace

import numpy as np

from treb.evaluation.results import Evaluation, HiddenCells, Trial, TrialScore
from treb.report.scores import Score
from treb.report.subject import Field, Subject
from treb.table.schema import Kind
from treb.table.values import DAY
from treb.uncertainty.assessment import Accuracy, Examples

WIN, TIE, LOSS = 1, 0, -1


@dataclass(frozen=True)
class Comparison:
    evaluation: Evaluation
    subject: Subject  # the holed table

    @property
    def ours(self) -> Trial:
        return self.evaluation.trials[0]

    @property
    def is_rated(self) -> bool:
        """Whether there is a relative error, which needs a constant to make some error."""
        return bool(self.ours.overall and not math.isnan(self.ours.overall.relative))

    @property
    def is_too_few(self) -> bool:
        return bool(self.ours.overall and self.ours.overall.error.is_too_few)

    @property
    def ranked(self) -> list[Trial]:
        """The imputers that finished, the best first."""
        done = [(trial.overall.relative, trial) for trial in self.evaluation.trials if trial.overall]
        return [trial for _, trial in sorted(done, key=lambda pair: pair[0])]

    @property
    def unfinished(self) -> list[Trial]:
        return [trial for trial in self.evaluation.trials if not trial.overall]

    def overall(self, outcome: int) -> list[Trial]:
        """The peers against which treb has that outcome over all the columns."""
        peers = (trial for trial in self.ranked if trial is not self.ours)
        return [peer for peer in peers if peer.overall and peer.overall.sign == outcome]

    def columns(self, peer: Trial, outcome: int) -> list[str]:
        """The columns in which treb has that outcome against a peer."""
        return [str(name) for name, score in peer.scores.items() if score.sign == outcome]

    def results(self, name: Hashable) -> list[TrialScore]:
        """Each ranked imputer's, in one column."""
        return [trial.scores[name] for trial in self.ranked]

    def before_hiding(self) -> Subject:
        """The subject with only the table's own blanks."""
        own = dict(
            zip(self.subject.blanks.cells, ~self.evaluation.taken.T, strict=False)
        )  # found links come last
        return replace(self.subject, fills=self.subject.fills.subset(own))

    def scores(self) -> list[Score]:
        fields = {field.column.name: field for field in self.subject.fields}
        return [self._score(fields[cells.column.name], cells) for cells in self.evaluation.hidden]

    def _score(self, field: Field, cells: HiddenCells) -> Score:
        name, coverage = cells.column.name, None if math.isnan(cells.coverage) else cells.coverage
        ours, constant = (trial.scores[name] for trial in self.evaluation.trials[:2])
        accuracy = Accuracy(name, len(cells.rows), ours.error.value, constant.error.value, coverage)
        return Score(field, cells.column, accuracy.reported(), constant.sign != TIE, _examples(cells))


def _examples(cells: HiddenCells) -> Examples:
    filled, unit = ~np.isnan(cells.fill), DAY if cells.column.kind is Kind.DATE else 1
    ends = () if np.isnan(cells.lower[filled]).any() else (cells.lower, cells.upper)
    return Examples(*(part[filled] * unit for part in (cells.truth, cells.fill, *ends)))
