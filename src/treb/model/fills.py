"""The result of a single fill or of one draw: each blank's value, its interval, how it was got, and why.

The filled table, the list of cells, the notices and the report all read it, and none asks the engine again.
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

from treb.model.blanks import Blanks, ByColumn
from treb.table.encoding import to_patch, to_values
from treb.table.keys import POSITION_KEY_NAMES
from treb.table.reasons import Explanation, Reason
from treb.table.schema import Column, Kind, Schema
from treb.table.tables import Patch, Patches, Table
from treb.table.typed import TypedTable
from treb.util.arrays import BoolArray, FloatArray, IntArray

VALUE_FIELDS = ("value", "lower", "upper")  # those in the units of their column

LOCKED = Explanation(Reason.LOCKED_CELL, "formulas, or parts of merged cells")
CENSORED = Explanation(Reason.CENSORED, "censored, so estimated beyond its limit")
ONLY_VALUE = Explanation(Reason.PREDICTED, "the only value seen in fitting, so no other can be predicted")
GROUP_CONSTANT = Explanation(Reason.GROUP_CONSTANT, "the same in all the rows of its group")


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
    how: IntArray  # a `How`
    reason: IntArray  # a `Reason`
    reason_text: NDArray[np.object_]  # None for an ordinary estimate
    gap: IntArray  # if the rows have a time, the length of the run of blanks that the cell is in

    @classmethod
    def all_left(cls, rows: IntArray, text: str | None = None) -> Self:
        value, lower, upper, probability = (np.full(len(rows), np.nan) for _ in range(4))
        how, reason = np.full(len(rows), How.LEFT), np.full(len(rows), Reason.COLUMN_NOT_FILLED)
        texts, gap = np.full(len(rows), text, object), np.zeros_like(rows)
        return cls(rows, value, lower, upper, probability, how, reason, texts, gap)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, cells: IntArray | BoolArray) -> Self:
        return type(self)(*(array[cells] for array in vars(self).values()))

    @property
    def filled(self) -> Self:
        return self[self.how != How.LEFT]

    def mark(self, cells: IntArray | BoolArray, how: How, explanation: Explanation | None) -> None:
        """In place, record how some of the cells got their values, and why."""
        self.how[cells] = how
        self.reason[cells], self.reason_text[cells] = explanation or (Reason.PREDICTED, None)


FIELDS = [field.name for field in fields(ColumnFills)]


@dataclass(frozen=True)
class Fills:
    table: TypedTable
    schema: Schema
    columns: Mapping[Hashable, ColumnFills]  # in the table's order, and only those with blanks

    def patches(self, complete: bool = False) -> Patches:
        """Return the changes that turn the table into the filled one. If `complete`, every blank gets one."""
        patches = {}
        for name, column_fills in self.columns.items():
            chosen = column_fills if complete else column_fills.filled
            if len(chosen):
                column, cells = self.schema.by_name[name], self.table.cells[name]
                patches[self.table.positions[name]] = to_patch(column, cells, chosen.rows, chosen.value)
        return patches

    def patch_to_numbers(self, name: Hashable) -> Patches:
        """Return a patch that makes numbers of a frame's column that was text only for its censored cells."""
        cells, column_fills = self.table.cells[name], self.columns.get(name)
        if not (cells.stored_text and column_fills):
            return {}
        numbers = cells.per_row(cells.numbers())
        numbers[column_fills.rows] = column_fills.value
        if (np.isnan(numbers) & ~cells.blank).any():  # other text would be lost
            return {}
        values = [None if math.isnan(number) else number for number in numbers.tolist()]
        return {self.table.positions[name]: Patch(np.arange(len(values)), values, retyped=True)}

    def cell_list(self) -> dict[str, Any]:
        """Return the columns of the list of blanks, in row order, with the filled table's values."""
        entries: dict[str, list[Any]] = {field: [] for field in ("column", *VALUE_FIELDS)}
        for name, column_fills in self.columns.items():
            column, cells = self.schema.by_name[name], self.table.cells[name]
            entries["column"] += [self.table.display_name(name)] * len(column_fills)
            for field in VALUE_FIELDS:
                numbers, values = getattr(column_fills, field), np.full(len(column_fills), None, object)
                if (known := ~np.isnan(numbers)).any():
                    spelled = field == "value" or column.kind is Kind.DATE
                    values[known] = to_values(column, cells, numbers[known], spelled)
                entries[field] += values.tolist()
        blanks = _concatenate(self.columns.values())
        order = blanks.rows.argsort(kind="stable")
        blanks, positions = blanks[order], order.tolist()
        listed: dict[str, Any] = {"row": blanks.rows}
        for field, values_in_column_order in entries.items():
            listed[field] = [values_in_column_order[position] for position in positions]
        listed |= {"probability": blanks.probability, "reason": blanks.reason_text.tolist()}
        if self.schema.without_found_links.keys.time:
            listed["gap"] = blanks.gap
        how_names = [how.name.lower() for how in How]
        return listed | {"how": [how_names[how] for how in blanks.how.tolist()]}

    def to_arrow(self) -> pa.Table:
        """Return the fills as one Arrow table, which can be sorted and sent to another process."""
        return _to_arrow({self.table.positions[name]: each for name, each in self.columns.items()})

    @staticmethod
    def empty_arrow() -> pa.Table:
        return _to_arrow({})

    @classmethod
    def from_arrow(cls, packed: pa.Table, table: TypedTable, schema: Schema) -> Self:
        packed = packed.sort_by([("column", "ascending"), ("rows", "ascending")])
        blanks = ColumnFills(*(packed[field].to_numpy() for field in FIELDS))
        column_positions, columns = packed["column"].to_numpy(), {}
        for name, position in sorted(table.positions.items(), key=lambda item: item[1]):
            start, end = column_positions.searchsorted([position, position + 1])
            if start < end:
                columns[name] = blanks[np.arange(start, end)]
        return cls(table, schema, columns)

    def sharing_memory_with(self, other: Self) -> Self:
        """Reuse each array of `other` that equals this one's. Draws mostly differ only in their values."""
        columns = dict(self.columns)
        for name in columns.keys() & other.columns.keys():
            ours, theirs = vars(columns[name]), vars(other.columns[name])
            equal = [field for field in FIELDS if ours[field].tobytes() == theirs[field].tobytes()]
            columns[name] = replace(columns[name], **{field: theirs[field] for field in equal})
        return replace(self, columns=columns)

    def subset(self, chosen: Mapping[Hashable, BoolArray]) -> Self:
        """Return just the blanks that are chosen, by column and row."""
        columns = {name: each[chosen[name][each.rows]] for name, each in self.columns.items()}
        return replace(self, columns=columns)


def explain_fills(blanks: Blanks, values: ByColumn) -> Fills:
    """Record every blank of a table, given the final values of a single fill or of one draw."""
    columns = {}
    for name in blanks.table.column_names:
        column, cells = blanks.schema.by_name[name], blanks.cells[name]
        rows = np.flatnonzero(cells.blank)
        locked = cells.parsed.locked if cells.parsed else ()
        if not len(rows) and not locked:
            continue
        rows = np.union1d(rows, locked) if locked else rows
        columns[name] = fills = ColumnFills.all_left(rows, column.kind_and_reason)
        fills.mark(rows.searchsorted(locked), How.LEFT, LOCKED)
        for explanation, is_left in blanks.left.get(name, {}).items():
            fills.mark(is_left[rows], How.LEFT, explanation)
        if (gaps := blanks.gap_lengths(column)) is not None:
            fills.gap[:] = gaps[rows]
        if name in values:
            _record_values(fills, blanks, column, values[name])
    return Fills(blanks.table, blanks.schema, columns)


def _record_values(fills: ColumnFills, blanks: Blanks, column: Column, values: FloatArray) -> None:
    """In place, record a column's fills. Where several explanations apply, the later one counts."""
    name, rows = column.name, blanks.rows_to_fill[column.name]
    at = fills.rows.searchsorted(rows)
    fills.value[at] = values
    fills.mark(at, How.ESTIMATED, ONLY_VALUE)
    if column.predicted:
        # A known value that no rule explains below is its group's. It is not if a rule has since moved it.
        index = blanks.index_of[name]
        is_known = blanks.known[rows, index] == values
        fills.mark(at[is_known], How.DEDUCED, GROUP_CONSTANT)
        if index in blanks.group_source and name in blanks.enforcer.deduced:
            is_approximate = blanks.enforcer.deduction.is_approximate(name)[blanks.group_source[index][rows]]
            fills.mark(at[is_known & is_approximate], How.ESTIMATED, GROUP_CONSTANT)
        fills.mark(at[~is_known], How.ESTIMATED, None)

    if extrapolated := blanks.extrapolated.get(name):
        for cause in np.unique(extrapolated.farthest_column).tolist():
            source = blanks.table.display_name(blanks.schema.source_of(cause))
            text = (
                f"beyond the fitted range of {POSITION_KEY_NAMES.get(source) or repr(source)}, so less sure"
            )
            cells = fills.rows.searchsorted(extrapolated.rows[extrapolated.farthest_column == cause])
            fills.mark(cells, How.ESTIMATED, Explanation(Reason.EXTRAPOLATED, text))

    for explanation, is_deduced in blanks.enforcer.deduced.get(name, {}).items():
        is_approximate = blanks.enforcer.deduction.is_approximate(name)
        fills.mark(is_deduced[fills.rows], How.DEDUCED, explanation)
        fills.mark((is_deduced & is_approximate)[fills.rows], How.ESTIMATED, explanation)

    if name in blanks.censored_names:
        was_moved = _keep_within_limits(fills, blanks, name)[at] & ~np.isnan(values)
        fills.mark(at[blanks.is_censored[rows, blanks.index_of[name]] | was_moved], How.ESTIMATED, CENSORED)

    # A value is NaN if the row's other fills made the cell structurally missing.
    if np.isnan(values).any():
        fills.mark(at[np.isnan(values)], How.LEFT, blanks.enforcer.explain_dropped(name))


def _keep_within_limits(fills: ColumnFills, blanks: Blanks, name: Hashable) -> BoolArray:
    """In place, move censored cells to their side of their limits, and return which moved.

    A limit was observed, so it outranks any rule.
    """
    index, column = blanks.index_of[name], np.full(len(blanks.values), np.nan)
    column[fills.rows] = fills.value
    within, limits = blanks.censored.clip_to_intervals(index, column), blanks.censored.limits[index]
    below = limits.rows[limits.is_below & (limits.limit > 0)]
    within[below[blanks.deduced[below, index] == 0]] = 0  # only an estimate is kept above zero
    moved = np.asarray(within[fills.rows] != fills.value)
    fills.value[:] = within[fills.rows]
    return moved


def completed_table(
    table: Table, blanks: Blanks, fills: Fills, in_fitted_order: bool = False, for_analysis: bool = False
) -> Any:
    """Return a copy of the user's table with the fills put in, and any indicator columns added."""
    order = [position for position in blanks.table.positions.values() if position < len(table.names)]
    indicators = blanks.model.indicator_names(blanks.settings)
    extra = {indicator: blanks.cells[name].blank for name, indicator in indicators.items()}
    patches = dict(fills.patches(blanks.settings.complete))
    if for_analysis:
        for name in blanks.censored_names:
            patches |= fills.patch_to_numbers(name)
    return table.patched_copy(order if in_fitted_order else sorted(order), patches, extra)


class FillCounts:
    """For each column, how many blanks were filled and why the others were left, over a table's chunks."""

    def __init__(self, *chunks: Fills) -> None:
        self.filled = Counter[Hashable]()
        self.extrapolated = Counter[Hashable]()
        self.left = defaultdict[Hashable, Counter[Explanation]](Counter)
        for fills in chunks:
            self.add(fills)

    def add(self, fills: Fills) -> None:
        for name, cells in fills.columns.items():
            is_left = cells.how == How.LEFT
            if filled := int((~is_left).sum()):
                self.filled[name] += filled
            if extrapolated := int((cells.reason == Reason.EXTRAPOLATED).sum()):
                self.extrapolated[name] += extrapolated
            pairs = zip(cells.reason[is_left].tolist(), cells.reason_text[is_left].tolist(), strict=True)
            for (reason, text), count in Counter(pairs).items():
                self.left[name][Explanation(Reason(reason), text)] += count


def _to_arrow(by_position: Mapping[int, ColumnFills]) -> pa.Table:
    blanks = _concatenate(by_position.values())
    column = np.repeat(np.array(list(by_position), np.int64), [len(each) for each in by_position.values()])
    texts = pa.array(blanks.reason_text, pa.large_string())
    return pa.table({"column": column, **vars(blanks), "reason_text": texts})


def _concatenate(parts: Iterable[ColumnFills]) -> ColumnFills:
    arrays = (vars(part).values() for part in (ColumnFills.all_left(np.zeros(0, np.int64)), *parts))
    return ColumnFills(*map(np.concatenate, zip(*arrays, strict=True)))
