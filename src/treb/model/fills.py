"""The one result of filling: for each blank its value, its interval, how it was got, and why.

The filled table, the list of cells, the summary, the warnings and the report all read it.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, fields, replace
from enum import IntEnum
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from treb.table.decoding import to_patch, to_values
from treb.table.matching import TypedTable
from treb.table.schema import Kind, Schema
from treb.table.tables import result_table
from treb.table.writing import Patch, Patches
from treb.util.arrays import BoolArray, FloatArray, IntArray

ANSWERS = ("value", "lower", "upper")
BEYOND = "beyond the fitted range"
FEW_COLUMNS = 4


class How(IntEnum):
    ESTIMATED = 0
    DEDUCED = 1
    LEFT = 2


@dataclass(frozen=True)
class ColumnFills:
    """One column's blanks. A value is a number, microseconds or a label's code, and NaN stands for none."""

    rows: IntArray  # ascending
    value: FloatArray
    lower: FloatArray
    upper: FloatArray
    probability: FloatArray
    how: IntArray
    reason: NDArray[np.object_]  # text or None
    gap: IntArray  # with a time, how many blanks in a row it is one of

    @classmethod
    def left(cls, rows: IntArray, reason: str | None = None) -> Self:
        unknown = [np.full(len(rows), np.nan) for _ in range(4)]
        how, reasons = np.full(len(rows), How.LEFT), np.full(len(rows), reason, object)
        return cls(rows, unknown[0], unknown[1], unknown[2], unknown[3], how, reasons, np.zeros_like(rows))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, cells: IntArray | BoolArray) -> Self:
        return type(self)(*(array[cells] for array in vars(self).values()))

    @property
    def filled(self) -> Self:
        return self[self.how != How.LEFT]


FIELDS = [field.name for field in fields(ColumnFills)]


@dataclass(frozen=True)
class Fills:
    """By column, in the table's order. A column with no blank is absent."""

    table: TypedTable
    schema: Schema
    columns: Mapping[Hashable, ColumnFills]

    def patches(self, complete: bool = False) -> Patches:
        """What makes the filled table of the one that was read. If `complete`, no blank is passed over."""
        table, filled = (
            self.table,
            {name: each if complete else each.filled for name, each in self.columns.items()},
        )
        return {
            table.positions[name]: to_patch(
                self.schema.by_name[name], table.cells[name], each.rows, each.value
            )
            for name, each in filled.items()
            if len(each)
        }

    def as_numbers(self, name: Hashable) -> Patches:
        """A frame's column that was text only for its censored entries, now that those are filled."""
        cells, own = self.table.cells[name], self.columns.get(name)
        if not (cells.stored and own):
            return {}
        numbers = cells.spread(cells.numbers())
        numbers[own.rows] = own.value
        if (np.isnan(numbers) & ~cells.blank).any():  # other text would be lost
            return {}
        values = [None if math.isnan(number) else number for number in numbers.tolist()]
        return {self.table.positions[name]: Patch(np.arange(len(values)), values, retyped=True)}

    def listed(self) -> dict[str, Any]:
        """The list of the blanks, row by row. Its values are those that the filled table has."""
        entries: dict[str, list[Any]] = {field: [] for field in ("column", *ANSWERS)}
        for name, fills in self.columns.items():
            column, cells = self.schema.by_name[name], self.table.cells[name]
            entries["column"] += [self.table.display_name(name)] * len(fills)
            for field in ANSWERS:
                numbers, values = getattr(fills, field), np.full(len(fills), None, object)
                if (known := ~np.isnan(numbers)).any():
                    spelled = field == "value" or column.kind is Kind.DATE
                    values[known] = to_values(column, cells, numbers[known], spelled)
                entries[field] += values.tolist()
        every = _joined(self.columns.values())
        order = every.rows.argsort(kind="stable")
        every, places, hows = every[order], order.tolist(), [how.name.lower() for how in How]
        return {
            "row": every.rows,
            **{field: [values[place] for place in places] for field, values in entries.items()},
            "probability": every.probability,
            "reason": every.reason.tolist(),
            **({"gap": every.gap} if self.schema.without_found_links.keys.time else {}),
            "how": [hows[how] for how in every.how.tolist()],
        }

    def packed(self) -> pa.Table:
        """As one Arrow table, which can be sorted and sent."""
        return _packed({self.table.positions[name]: each for name, each in self.columns.items()})

    @staticmethod
    def none_packed() -> pa.Table:
        return _packed({})

    @classmethod
    def unpacked(cls, packed: pa.Table, table: TypedTable, schema: Schema) -> Self:
        packed = packed.sort_by([("column", "ascending"), ("rows", "ascending")])
        every, places = (
            ColumnFills(*(packed[field].to_numpy() for field in FIELDS)),
            packed["column"].to_numpy(),
        )
        spans = {name: places.searchsorted([at, at + 1]) for name, at in table.positions.items()}
        columns = {
            name: every[np.arange(*spans[name])] for name in sorted(spans, key=table.positions.__getitem__)
        }
        return cls(table, schema, {name: each for name, each in columns.items() if len(each)})

    def sharing_memory_with(self, other: Self) -> Self:
        """Reuse each array of `other` that equals this one's. Draws mostly differ only in their values."""
        columns = dict(self.columns)
        for name in columns.keys() & other.columns.keys():
            own, theirs = vars(columns[name]), vars(other.columns[name])
            equal = {
                field: theirs[field] for field in FIELDS if own[field].tobytes() == theirs[field].tobytes()
            }
            columns[name] = replace(columns[name], **equal)
        return replace(self, columns=columns)

    def among(self, chosen: Mapping[Hashable, BoolArray]) -> Self:
        """Just the blanks that are chosen, by column and row."""
        return replace(
            self, columns={name: each[chosen[name][each.rows]] for name, each in self.columns.items()}
        )


class FillCounts:
    """By column, how many blanks were filled and why the others were left. It adds up a table's chunks."""

    def __init__(self, *chunks: Fills) -> None:
        self.filled, self.deduced = Counter[Hashable](), Counter[Hashable]()
        self.beyond = Counter[Hashable]()
        self.left = defaultdict[Hashable, Counter[str]](Counter)
        for fills in chunks:
            self.add(fills)

    def add(self, fills: Fills) -> None:
        for name, each in fills.columns.items():
            counts = np.bincount(each.how, minlength=len(How)).tolist()
            if filled := len(each) - counts[How.LEFT]:
                self.filled[name] += filled
            if counts[How.DEDUCED]:
                self.deduced[name] += counts[How.DEDUCED]
            if counts[How.LEFT]:
                self.left[name].update(each.reason[each.how == How.LEFT].tolist())
            if any(each.reason):
                reasons = filter(None, each.reason[each.how == How.ESTIMATED])
                if beyond := sum(reason.startswith(BEYOND) for reason in reasons):
                    self.beyond[name] += beyond

    def left_together(self, names: Iterable[Hashable]) -> list[tuple[list[Hashable], int, str]]:
        """Columns, their count of blanks, and why those were left. Many with one reason are one entry."""
        by_reason = defaultdict[str, list[Hashable]](list)
        for name in (name for name in names if name in self.left):
            for reason in self.left[name]:
                by_reason[reason].append(name)
        return [
            (some, sum(self.left[name][reason] for name in some), reason)
            for reason, every in by_reason.items()
            for some in ([every] if len(every) > FEW_COLUMNS else ([name] for name in every))
        ]


def cells_table(chunks: Iterable[Fills], library: str) -> Any:
    """A frame with a row for each blank of a table, from the fills of its chunks in turn."""
    parts, first, kinds = defaultdict[str, list[Any]](list), 0, set[Kind | None]()
    for fills in chunks:
        for field, values in (listed := fills.listed()).items():
            parts[field].append(listed["row"] + first if field == "row" else values)
        first += fills.table.rows
        for name in (name for name, each in fills.columns.items() if (each.how != How.LEFT).any()):
            kind = fills.schema.by_name[name].kind
            kinds.add(None if kind is Kind.NUMBER and fills.table.cells[name].spell else kind)
    columns = {
        field: [value for part in each for value in part]
        if isinstance(each[0], list)
        else np.concatenate(each)
        for field, each in parts.items()
    }
    floats = ANSWERS if kinds <= {Kind.NUMBER} else () if Kind.DATE in kinds else ("lower", "upper")
    return result_table(columns | {field: np.array(columns[field], float) for field in floats}, library)


def _packed(by_position: Mapping[int, ColumnFills]) -> pa.Table:
    every = _joined(by_position.values())
    column = np.repeat(np.array(list(by_position), np.int64), [len(each) for each in by_position.values()])
    return pa.table({"column": column, **vars(every), "reason": pa.array(every.reason, pa.large_string())})


def _joined(parts: Iterable[ColumnFills]) -> ColumnFills:
    arrays = (vars(part).values() for part in (ColumnFills.left(np.zeros(0, np.int64)), *parts))
    return ColumnFills(*map(np.concatenate, zip(*arrays, strict=True)))
