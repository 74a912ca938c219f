"""What a report is about: a table's columns and blanks, the model that fills them, and its scores."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral

import numpy as np

from treb.evaluation.results import ColumnScore
from treb.model import notices
from treb.model.blanks import Blanks
from treb.model.draws import Draws
from treb.model.fills import ColumnFills, FillCounts, Fills
from treb.model.fitted import FittedModel
from treb.table.keys import POSITION_KEY_NAMES
from treb.table.reasons import Explanation, Reason
from treb.table.schema import Column
from treb.table.typed import na_markers
from treb.uncertainty.assessment import Accuracy
from treb.util.arrays import BoolArray, FloatArray, IntArray
from treb.util.notice import INFORMATIONAL, Notice, NoticeKind
from treb.util.wording import counted


@dataclass(frozen=True, eq=False)
class Field:
    """One column of the table with its blanks and fills, under the name that the user knows."""

    name: str
    column: Column
    blank: BoolArray
    fills: ColumnFills  # without the blanks that were left

    @cached_property
    def blank_count(self) -> int:
        return int(self.blank.sum())


@dataclass(frozen=True)
class Subject:
    blanks: Blanks
    fills: Fills
    title: str | None = None
    first_row: int = 0  # a file's rows are numbered from 1
    total_rows: int | None = None  # of a longer table, from which these rows were sampled
    positions: IntArray | None = None  # of the rows in that table
    draws: Draws | None = None
    added_rows: int = 0  # for absent visits or times
    reading_notices: Sequence[Notice] = ()

    def as_drawn(self) -> "Subject":
        """Return the subject as any draws saw it. They have a plan of their own, and never take a sample."""
        if not self.draws:
            return self
        blanks, fills = self.draws.blanks, self.draws.fills[0]
        return replace(self, blanks=blanks, fills=fills, total_rows=None, positions=None)

    @cached_property
    def fields(self) -> list[Field]:
        fields = []
        for name in self.blanks.table.column_names:
            fills = self.fills.columns.get(name) or ColumnFills.all_left(np.zeros(0, np.int64))
            blank = np.zeros(self.rows, bool)
            blank[fills.rows] = self.blanks.cells[name].blank[fills.rows]
            fields.append(Field(self.name_of(name), self.blanks.schema.by_name[name], blank, fills.filled))
        return fields

    @cached_property
    def field_of(self) -> dict[Hashable, Field]:
        return {field.column.name: field for field in self.fields}

    @cached_property
    def filled_fields(self) -> list[Field]:
        return [field for field in self.fields if len(field.fills)]

    @property
    def rows(self) -> int:
        return self.blanks.table.rows

    @property
    def is_sample(self) -> bool:
        return (self.total_rows or 0) > self.rows

    @property
    def model(self) -> FittedModel | None:
        """The model, or None if there was no blank to train one for."""
        model = self.blanks.model
        return model if model.engine_model or self.filled_fields else None

    @property
    def seed(self) -> int | str:
        seed = self.blanks.settings.random_state
        return int(seed) if isinstance(seed, Integral) else "not recorded"

    @cached_property
    def counts(self) -> FillCounts:
        return FillCounts(self.fills)

    @property
    def left_count(self) -> int:
        return sum(reasons.total() for reasons in self.counts.left.values())

    def list_notices(self) -> list[Notice]:
        """Return the decisions that were made for the user, with those that may call for action first."""
        blanks = self.blanks
        listed = [
            *self.reading_notices,
            *notices.about_model(blanks.table, blanks.model, blanks.settings, self.counts.filled),
            *notices.about_fills(blanks, self.counts),
            *(self.draws.notices() if self.draws else ()),
        ]
        # The page's summary already has a verdict on every column, which an evaluation bases on other cells.
        listed = [notice for notice in listed if notice.kind is not NoticeKind.WEAK_FILLS]
        return sorted(listed, key=lambda notice: notice.kind in INFORMATIONAL)

    def list_settings(self) -> list[tuple[str, object]]:
        """Return the settings that the links do not show. `na` is only counted, as it may quote cells."""
        settings, model = self.blanks.settings, self.blanks.model
        is_named = isinstance(settings.engine, str)
        with_markers = sum(bool(na_markers(settings.na, column.name)) for column in model.schema.columns)
        described = {
            "engine": model.engine if is_named else f"{model.engine}, an object with its own settings",
            "effort": settings.effort if is_named else None,
            "strategy": settings.strategy,
            "seed": self.seed,
            "na": f"further values mean blank in {counted(with_markers, 'column')}" if with_markers else None,
            "find rules": "yes" if settings.find_rules else "no",
            "structural": "by column" if isinstance(settings.structural, Mapping) else settings.structural,
            "exclude": f"set for {counted(len(settings.exclude), 'column')}" if settings.exclude else None,
            "censored": settings.censored if self.blanks.censored.limits else None,
            "donors": "yes" if model.holds_rows else "no",
        }
        return [(name, value) for name, value in described.items() if value is not None]

    def list_variables(self) -> list[tuple[str, float, float]]:
        """Return each column that the model uses, with the shares of it that are missing and censored."""
        blanks, rows, variables = self.blanks, max(1, self.rows), []
        limits = dict(zip(blanks.censored_names, blanks.censored.limits.values(), strict=True))
        for field in self.fields:
            if self.uses(field.column.name) or len(field.fills):
                name = field.column.name
                censored = len(limits[name].rows) if name in limits else 0
                variables.append((field.name, blanks.table.cells[name].blank.sum() / rows, censored / rows))
        return variables

    def uses(self, name: Hashable) -> bool:
        """Return whether a column informs the fills, as a predictor or by linking rows."""
        schema = self.blanks.schema
        is_read = name in schema.keys.group or any(name == feature.column for feature in schema.derived)
        return (is_read or name in self.blanks.index_of) and bool(self.blanks.cells[name].observed.any())

    def list_exclusions(self) -> list[tuple[str, list[str]]]:
        """Return each filled column that could not use some others as predictors, with their names."""
        blanks, exclusions = self.blanks, []
        for field in self.filled_fields:
            if excluded := blanks.exclusions.get(blanks.index_of.get(field.column.name, -1)):
                names = dict.fromkeys(map(blanks.schema.source_of, excluded))
                exclusions.append((field.name, list(map(self.name_of, names))))
        return exclusions

    def list_structural(self) -> list[tuple[str, int]]:
        """Return each column whose blanks seem not to apply, with the number that were left for that."""
        rulebook, reasons = self.blanks.model.rulebook, (Reason.STRUCTURAL, Reason.COLUMN_LEFT_WHOLE)
        rules = rulebook.rules if self.blanks.settings.find_rules else ()
        found = [rule.conditional_blank.name for rule in rules if rule.conditional_blank]
        found += rulebook.unfilled
        listed = []
        for field in self.fields:
            left = self.counts.left.get(field.column.name) or Counter[Explanation]()
            count = sum(cells for why, cells in left.items() if why.reason in reasons)
            if count or (field.column.name in found and len(field.fills)):
                listed.append((field.name, count))
        return listed

    def row_number(self, row: int) -> int:
        return int(row if self.positions is None else self.positions[row]) + self.first_row

    def name_of(self, fitted_name: Hashable) -> str:
        return POSITION_KEY_NAMES.get(fitted_name) or str(self.blanks.table.display_name(fitted_name))

    def observed_values(self, field: Field) -> FloatArray:
        """Return a field's observed cells as numbers or label codes, if the model reads it."""
        if not field.column.informs:
            return np.zeros(0)
        values = self.blanks.values[:, self.blanks.index_of[field.column.name]]
        return values[~np.isnan(values)]

    def held_out_scores(self) -> list[ColumnScore]:
        """Score the columns that get fills or, in a table that needs none, all that could."""
        if not (model := self.model):
            return []
        predicted = [field for field in self.fields if field.column.predicted]
        by_name, scores = {accuracy.column: accuracy for accuracy in model.accuracy}, []
        for field in [field for field in predicted if len(field.fills)] or predicted:
            name = field.column.name
            accuracy = by_name.get(name, Accuracy(name)).reported()
            if accuracy.is_tested:
                examples = model.held_out.get(name)
                scores.append(ColumnScore(field.name, field.column, accuracy, examples, field.fills))
        return scores
