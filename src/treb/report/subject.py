"""What a report is about: a table's columns and blanks, and the model that fills them."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral
from typing import Any, Self

import numpy as np

from treb.arrays import BoolArray, FloatArray, IntArray
from treb.filling import Blanks
from treb.imputer import Imputer, blanks_of, learned_by
from treb.report.wording import counted
from treb.table.matching import markers
from treb.table.schema import Column
from treb.training import Learned


@dataclass(frozen=True, eq=False)
class Field:
    """One column of the table, under the name that the user knows."""

    name: str
    column: Column
    blank: BoolArray  # the cells that may be filled
    withheld: str = ""  # why none of them is, although the model could
    barred: Mapping[str, int] = field(default_factory=dict)  # by reason, other empty cells

    @cached_property
    def blanks(self) -> int:
        return int(self.blank.sum())

    @property
    def fillable(self) -> bool:
        return self.column.filled and not self.withheld


@dataclass(frozen=True)
class Fit:
    """A fitted imputer, applied to the table."""

    settings: Mapping[str, Any]
    learned: Learned
    blanks: Blanks

    @classmethod
    def of(cls, imputer: Imputer, blanks: Blanks) -> Self:
        return cls(imputer.get_params(deep=False), learned_by(imputer), blanks)

    @cached_property
    def has_donors(self) -> bool:
        return self.learned.holds_rows

    @property
    def seed(self) -> int | None:
        seed = self.settings["random_state"]
        return int(seed) if isinstance(seed, Integral) else None

    def described(self) -> list[tuple[str, object]]:
        """The settings in force. `na` is only counted, since its values may be cells of any column."""
        settings, keys = self.settings, self.learned.schema.keys
        by_name = isinstance(settings["engine"], str)
        marked = sum(bool(markers(settings["na"], column.name)) for column in self.learned.schema.columns)
        described = {
            "engine": self.learned.engine + ("" if by_name else ", an object with its own settings"),
            "effort": settings["effort"] if by_name else None,
            "strategy": settings["strategy"],
            "seed": "not recorded" if self.seed is None else self.seed,
            "group": ", ".join(map(str, keys.group)) or None,
            "time": ", ".join(map(str, keys.time)) or None,
            "past only": "yes" if keys.past_only else None,
            "max gap": settings["max_gap"],
            "na": f"further values mean blank in {counted(marked, 'column')}" if marked else None,
            "find rules": "yes" if settings["find_rules"] else "no",
            "donors": "yes" if self.has_donors else "no",
        }
        return [(name, value) for name, value in described.items() if value is not None]


@dataclass(frozen=True)
class Subject:
    fields: tuple[Field, ...]
    rows: int
    fit: Fit | None  # None if no blank was worth training for
    title: str | None = None
    first_row: int = 0  # a file's rows are numbered from 1
    total_rows: int | None = None  # of a longer table, from which these rows were sampled
    positions: IntArray | None = None  # of the rows in that table
    draws: int | None = None
    shifts: Mapping[str, float] = field(default_factory=dict)

    @classmethod
    def of(cls, imputer: Imputer, table: Any) -> Self:
        blanks = blanks_of(imputer, table)
        present = [column for column in blanks.schema.columns if column.name in blanks.cells]
        fields = tuple(Field(str(each.name), each, blanks.cells[each.name].blank) for each in present)
        return cls(fields, len(blanks.values), Fit.of(imputer, blanks))

    @property
    def is_sample(self) -> bool:
        return (self.total_rows or 0) > self.rows

    def row_number(self, row: int) -> int:
        return int(row if self.positions is None else self.positions[row]) + self.first_row

    def name_of(self, fitted_name: Hashable) -> str:
        return self._names.get(fitted_name, str(fitted_name))

    def to_fill(self, each: Field) -> IntArray:
        """The rows in which a field gets a fill."""
        if not (self.fit and each.fillable):
            return np.zeros(0, np.int64)
        rows = self.fit.blanks.rows(each.column)
        return rows[each.blank[rows]]

    def given(self, each: Field) -> FloatArray:
        """The given cells of a field that the model reads, as numbers or label codes."""
        if not (self.fit and each.column.informs):
            return np.zeros(0)
        values = self.fit.blanks.values[:, self.fit.blanks.places[each.column.name]]
        return values[~np.isnan(values)]

    @cached_property
    def _names(self) -> dict[Hashable, str]:
        return {each.column.name: each.name for each in self.fields}
