"""An imputer at work on a file's columns, under the names that the file gives them."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from treb.arrays import BoolArray
from treb.cli.columns import Plan
from treb.filling import Blanks
from treb.imputer import Imputer, blanks_of, filled_quietly
from treb.parse.texts import given
from treb.table.matching import locate
from treb.table.schema import Column, Keys, Schema
from treb.table.tables import open_table

LOCKED = "formulas, or parts of merged cells"


def by_file_name(schema: Schema, plan: Plan) -> dict[str, Column]:
    if schema.library == "numpy":  # which has no names, and goes by position
        return dict(zip(plan.table.column_names, schema.columns, strict=False))
    return {str(column.name): column for column in schema.columns}


@dataclass(frozen=True)
class Filler:
    plan: Plan
    imputer: Imputer | None  # None if no blank was worth training for

    @cached_property
    def fitted(self) -> dict[str, Column]:
        return by_file_name(self.imputer.schema_, self.plan) if self.imputer else {}

    @property
    def keys(self) -> Keys:
        """The plan's keys by their names in the file."""
        names, keys = {column.name: name for name, column in self.fitted.items()}, self.plan.keys
        group, time = (tuple(names.get(each, each) for each in some) for some in (keys.group, keys.time))
        return Keys(group, time, keys.past_only)

    def check_columns(self) -> None:
        """Stop if the file lacks one that the model needs."""
        if self.imputer:
            locate(self.imputer.schema_, open_table(self._shown), need_ignored=False)

    def fill(self) -> pa.Table:
        return self._released(filled_quietly(self.imputer, self._shown) if self.imputer else self._shown)

    def draw(self, count: int, shift: Mapping[str, float]) -> list[pa.Table]:
        if not self.imputer:
            return [self.fill()] * count
        amounts: dict[Hashable, float] = {self.fitted[name].name: shift[name] for name in shift}
        return [self._released(table) for table in self.imputer.draw(self._shown, count, amounts)]

    def judge(self, level: float) -> dict[str, pa.Table]:
        """By column, what `Imputer.cells` says of each null, of which only some are the file's blanks."""
        if not self.imputer:
            return {}
        cells = self.imputer.cells(self._shown, level).sort_by("column")
        names = {column.name: name for name, column in self.fitted.items()}
        judged, start = {}, 0
        for entry in cells["column"].value_counts().to_pylist():
            judged[names[entry["values"]]] = cells.slice(start, entry["counts"])
            start += entry["counts"]
        return judged

    @cached_property
    def blanks(self) -> Blanks | None:
        return blanks_of(self.imputer, self._shown) if self.imputer else None

    def why_left(self, name: str, filled: pa.Table) -> dict[str, BoolArray]:
        """By reason, a column's nulls that got no fill."""
        left = ~given((filled if filled.schema.get_field_index(name) >= 0 else self.plan.table)[name])
        fitted = self.fitted.get(name)
        if not left.any():
            return {}
        if name in self.plan.withheld or not (fitted and fitted.filled and self.blanks):
            return {self.plan.withheld.get(name) or (why(fitted) if fitted else "not in the model"): left}
        reasons = {reason: rows & left for reason, rows in self.blanks.left(fitted).items()}
        reasons[self.blanks.ruling.why_dropped(fitted.name)] = left & ~np.any([*reasons.values()], axis=0)
        return {reason: rows for reason, rows in reasons.items() if rows.any()}

    @cached_property
    def _shown(self) -> pa.Table:
        """The columns that the imputer knows, with the ignored ones blank. The rest pass through the file."""
        table, declared = self.plan.table, self.plan.declared
        if not self.imputer or self.imputer.schema_.library == "numpy":
            return table
        return pa.table(
            {
                name: pa.nulls(len(cells), cells.type) if declared.get(name) == "ignore" else cells
                for name, cells in zip(table.column_names, table.columns, strict=True)
                if name in self.fitted
            }
        )

    def _released(self, filled: pa.Table) -> pa.Table:
        return filled.drop_columns([name for name in self.plan.withheld if name in filled.column_names])


def why(column: Column) -> str:
    return f"{column.kind}: {column.reason}"
