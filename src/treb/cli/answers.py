"""All that the imputer says of some rows, as one table with a row for each, which can be sorted and sent."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from treb.arrays import BoolArray
from treb.cli.columns import Plan
from treb.cli.filler import Filler
from treb.imputer import Imputer
from treb.parse.column import ParsedColumn, as_text
from treb.table.schema import Kind

JUDGED = ("lower", "upper", "probability", "reason")


@dataclass(frozen=True)
class Answers:
    """A column is named FIELD/COLUMN. Its type is the same for any rows of one file."""

    table: pa.Table

    @cached_property
    def filled(self) -> pa.Table:
        names = [name for name in self.table.column_names if name.startswith("value/")]
        return self.table.select(names).rename_columns([name.partition("/")[2] for name in names])

    def field(self, field: str, column: str) -> pa.Array | None:
        name = f"{field}/{column}"
        return self.table[name].combine_chunks() if self.table.schema.get_field_index(name) >= 0 else None

    def why_left(self, column: ParsedColumn) -> dict[str, BoolArray]:
        """By reason, the blanks that got no fill."""
        if (reasons := self.field("left", column.name)) is None:
            return {}
        codes = np.where(column.blank, reasons.indices.fill_null(-1), -1)
        left = {reason: codes == code for code, reason in enumerate(reasons.dictionary.to_pylist())}
        return {reason: rows for reason, rows in left.items() if rows.any()}


def answers_of(filler: Filler, filled: pa.Table, level: float | None = None) -> Answers:
    """With a `level`, they have what --cells lists too."""
    columns = {f"value/{name}": filled[name] for name in filled.column_names}
    for name in filler.plan.table.column_names:
        columns[f"left/{name}"] = _reasons(filler.why_left(name, filled), len(filler.plan.table))
    return Answers(pa.table(columns | dict(_judged(filler, level) if level else ())))


def _reasons(left: Mapping[str, BoolArray], rows: int) -> pa.Array:
    codes = np.full(rows, -1, np.int16)
    for code, flags in enumerate(left.values()):
        codes[flags] = code
    return pa.DictionaryArray.from_arrays(pa.array(codes, mask=codes < 0), pa.array(left, pa.string()))


def _judged(filler: Filler, level: float) -> Iterator[tuple[str, pa.Array]]:
    judged, rows = filler.judge(level), len(filler.plan.table)
    for name, column in filler.fitted.items():
        cells = judged.get(name, pa.table(dict.fromkeys(("row", *JUDGED), pa.array([], pa.int64()))))
        places = np.full(rows, -1)
        places[cells["row"].to_numpy()] = np.arange(len(cells))
        for field in JUDGED:  # where dates are filled too, `Imputer.cells` spells every bound as text
            is_number = field == "probability" or (field != "reason" and column.kind is Kind.NUMBER)
            values = cells[field].cast(pa.float64(), safe=False) if is_number else as_text(cells[field])
            yield f"{field}/{name}", values.take(pa.array(places, mask=places < 0))
        blanks = filler.blanks
        if blanks and column.name in blanks.cells and (gaps := blanks.gaps(column)) is not None:
            yield f"gap/{name}", pa.array(gaps)


@dataclass(frozen=True)
class Answerer:
    """Answers any rows of a streamed file. It is what a cluster's workers are sent."""

    plan: Plan
    imputer: Imputer | None
    level: float | None
    typed: frozenset[str]  # the columns that have a value somewhere in the file

    @classmethod
    def of(cls, filler: Filler, level: float | None, typed: frozenset[str]) -> Self:
        plan = replace(filler.plan, table=filler.plan.table.schema.empty_table())
        return cls(plan, filler.imputer, level, typed)

    def __call__(self, table: pa.Table) -> pa.Table:
        if not len(table):
            return pa.table({})
        filler = Filler(replace(self.plan, table=table), self.imputer)
        filled = filler.fill()
        for position, field in enumerate(filled.schema):
            # The imputer gives its own type to a column that is all blank, as one may be in just these rows.
            if field.name in self.typed and field.type != (kind := table.schema.field(field.name).type):
                filled = filled.set_column(position, field.name, filled[position].cast(kind, safe=False))
        return answers_of(filler, filled, self.level).table
