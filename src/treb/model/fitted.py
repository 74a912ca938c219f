"""A fitted model: everything that was learned from a table, and the summary tables that users see of it."""

from collections.abc import Container, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from treb import engines
from treb.engines.protocol import Abilities, Model
from treb.model.series import SeriesModel
from treb.model.text import TextModel
from treb.rules.rulebook import Rulebook
from treb.settings import Settings
from treb.table.schema import Schema
from treb.table.tables import result_table
from treb.uncertainty.assessment import Accuracy, Examples, Overall
from treb.uncertainty.calibration import Calibration
from treb.uncertainty.censoring import Censoring
from treb.uncertainty.extrapolation import Ranges

MAX_SEPARATE_COLUMNS = 8  # of a wide table; the accuracy of more is reported as one figure


@dataclass(frozen=True)
class FittedModel:
    schema: Schema
    engine: str
    calibration: Calibration
    engine_model: Model | None = None  # None if no column needs predicting
    accuracy: tuple[Accuracy, ...] = ()
    rulebook: Rulebook = field(default_factory=Rulebook)
    held_out: Mapping[Hashable, Examples] = field(default_factory=dict)  # empty once saved and loaded
    ranges: Ranges = field(default_factory=Ranges)
    censoring: Censoring = field(default_factory=Censoring)
    series: SeriesModel | None = None
    text: TextModel = field(default_factory=dict)
    shareable: "FittedModel | None" = None  # the same model without rows or rare values, if it was asked for
    is_shareable: bool = False
    leaves_empty_rows: bool = False  # true for `treb.impute`, where a constant would only pad the table

    @property
    def abilities(self) -> Abilities:
        return engines.abilities_of(self.engine)

    @property
    def holds_rows(self) -> bool:
        return bool(self.engine_model and self.engine_model.snapshot().donors)

    @property
    def columns_with_fills(self) -> set[Hashable]:
        """The columns that had blanks when the model was fitted, and that it does not leave whole."""
        names = {column.name for column in self.schema.columns if column.blanks}
        return names - self.rulebook.unfilled.keys()

    def rules_in_force(self, settings: Settings) -> Rulebook:
        return self.rulebook.in_force(self.schema, settings)

    def overall_accuracy(self, names: Container[Hashable]) -> Overall | None:
        """Return one figure for these columns, if they are too many or too short to judge one by one."""
        rows = [row for row in self.accuracy if row.column in names]
        are_few = len(rows) <= MAX_SEPARATE_COLUMNS and all(row.reported().error is not None for row in rows)
        return Overall.of(rows) if self.abilities.is_for_wide_tables and not are_few else None

    def weak_columns(self, names: Container[Hashable]) -> list[Hashable]:
        """Return those of the columns whose fills are no better than a constant."""
        if self.overall_accuracy(names):  # among so many, chance alone would name some
            return []
        return [row.column for row in self.accuracy if row.column in names and row.is_weak]

    def indicator_names(self, settings: Settings) -> dict[Hashable, str]:
        """Return the name of the column that `add_indicator` adds for each filled column that had blanks."""
        if not settings.add_indicator:
            return {}
        names = [column.name for column in self.schema.columns if column.filled and column.blanks]
        return {name: f"{name}_was_blank" for name in names}

    def columns_table(self, library: str) -> Any:
        columns = self.schema.table_columns
        table = {
            "column": [column.name for column in columns],
            "kind": [column.kind.value for column in columns],
            "blanks": [column.blanks for column in columns],
            "reason": [column.reason for column in columns],
        }
        return result_table(table, library)

    def accuracy_table(self, library: str) -> Any:
        rows = [row.reported() for row in self.accuracy]
        table = {
            "column": [row.column for row in rows],
            "held_out": np.array([row.held_out for row in rows], int),
            "error": np.array([row.error for row in rows], float),
            "baseline": np.array([row.baseline for row in rows], float),
            "coverage": np.array([row.coverage for row in rows], float),
            "note": [row.note for row in rows],
        }
        return result_table(table, library)

    def links_table(self, library: str) -> Any:
        keys = self.schema.keys
        names = [*keys.group, *keys.time]
        table = {
            "column": names,
            "role": ["group" if name in keys.group else "time" for name in names],
            "source": ["found" if name in keys.found else "stated" for name in names],
        }
        return result_table(table, library)

    def rules_table(self, settings: Settings, library: str) -> Any:
        rules = self.rules_in_force(settings).rules
        table = {"rule": [rule.text for rule in rules], "source": [rule.source.value for rule in rules]}
        return result_table(table, library)
