"""The list of a table's blanks, as a frame or as a file's table. Each blank comes with its row's keys."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from decimal import Decimal
from typing import Any

import narwhals as nw
import numpy as np
import pyarrow as pa

from treb.io.source import GridSource, Source
from treb.model.fills import VALUE_FIELDS, Fills, How
from treb.parse.column import ParsedColumn, is_text, mix_with_texts, text_of
from treb.table.cells import Cells, read_pandas
from treb.table.domain import MAX_EXACT_INTEGER
from treb.table.identifiers import PSEUDONYMS, identifies_person, personal_details
from treb.table.kinds import infer_column
from treb.table.schema import Column, Kind
from treb.table.tables import Frame, ParsedTable, Table, result_table, to_pandas_series
from treb.util.arrays import IntArray

PROBABILITY_DECIMALS = 4
OWN_HEADINGS = ("row", "column", *VALUE_FIELDS, "probability", "reason", "gap", "line", "how")


def cells_table(chunks: Iterable[tuple[Table, Fills]], library: str) -> Any:
    """Return a frame with a row for each blank of a table, from its chunks and their fills in turn."""
    parts, keys = defaultdict[str, list[Any]](list), defaultdict[str, list[Any]](list)
    first_row, has_dates, are_all_numbers = 0, False, True
    for table, fills in chunks:
        listed = fills.cell_list()
        for field, values in listed.items():
            parts[field].append(values + first_row if field == "row" else values)
        for heading, values in _row_keys(table, fills, listed["row"]).items():
            keys[heading].append(values)
        first_row += table.rows
        for name in (name for name, cells in fills.columns.items() if (cells.how != How.LEFT).any()):
            kind = fills.schema.by_name[name].kind
            has_dates |= kind is Kind.DATE
            are_all_numbers &= kind is Kind.NUMBER and not fills.table.cells[name].spell
    columns: dict[str, Any] = {}
    for field, pieces in parts.items():
        is_list = isinstance(pieces[0], list)
        columns[field] = [value for piece in pieces for value in piece] if is_list else np.concatenate(pieces)
    if not has_dates:
        for field in VALUE_FIELDS if are_all_numbers else ("lower", "upper"):
            columns[field] = np.array(columns[field], float)
    frame = nw.from_native(result_table(columns, library))
    for heading, pieces in keys.items():
        values = pieces[0]  # a frame is one chunk
        if isinstance(table, ParsedTable):
            values = pa.chunked_array(pieces)
            values = to_pandas_series(values) if library == "pandas" else values
        frame = frame.with_columns(nw.from_native(values, series_only=True).alias(heading))
    return frame.to_native()


def cells_for_file(chunk: Source, fills: Fills, first_row: int) -> pa.Table:
    """List each blank with its fill and how sure that is, or why it was left. Rows count from 1."""
    listed = fills.cell_list()
    by_name = {column.name: column for column in chunk.columns}
    columns = [by_name[name] for name in listed["column"]]
    table = {
        "row": first_row + listed["row"] + 1,
        "column": pa.array(listed["column"], pa.string()),
        **{field: to_file_column(listed[field], columns) for field in VALUE_FIELDS},
        "probability": pa.array(listed["probability"].round(PROBABILITY_DECIMALS), from_pandas=True),
        "reason": pa.array(listed["reason"], pa.string()),
    }
    if "gap" in listed:
        table["gap"] = listed["gap"]
    if isinstance(chunk, GridSource):
        table["line"] = chunk.numbers[listed["row"]]
    table["how"] = pa.array(listed["how"], pa.string())
    return pa.table(table | _row_keys(ParsedTable(chunk.columns), fills, listed["row"]))


def _row_keys(table: Table, fills: Fills, rows: IntArray) -> dict[str, Any]:
    """Return some rows' index, identifiers, group and time, in the table's own types so that they join.

    The list may go to people who must not see the table, so names, addresses and the like are left out.
    """
    schema, found = fills.schema, list[tuple[Hashable, Any]]()
    if isinstance(table, Frame) and table.library == "pandas":
        index = table.native.index
        if index.names != [None] or index.dtype.kind != "i" or (index != np.arange(table.rows)).any():
            for level, name in enumerate(index.names):
                values = index.get_level_values(level).to_series()
                cells = read_pandas(values)
                if _may_list(infer_column(name or "", cells, declared=None), cells):
                    found.append(("index" if name is None else name, values.iloc[rows]))
    for name in fills.table.column_names:
        column, position = schema.by_name.get(name), fills.table.positions[name]
        is_key = column and (
            column.kind is Kind.IDENTIFIER or name in (*schema.keys.group, *schema.keys.time)
        )
        may_list = column and is_key and _may_list(column, fills.table.cells[name])
        if may_list and isinstance(table, Frame | ParsedTable):
            found.append((table.names[position], _take(table, position, rows)))

    keys, taken = {}, set(OWN_HEADINGS)
    for name, values in found:
        heading = str(name)
        while heading.casefold() in taken:  # SPSS and SQL ignore case
            heading += "_key"
        taken.add(heading.casefold())
        keys[heading] = values
    return keys


def _may_list(column: Column, cells: Cells) -> bool:
    return not identifies_person(column) or personal_details(column.name, cells) == PSEUDONYMS


def _take(table: Frame | ParsedTable, position: int, rows: IntArray) -> Any:
    if isinstance(table, ParsedTable):
        return table.columns[position].values.take(rows)
    return nw.from_native(table.native)[:, position][rows].to_native()


def to_file_column(values: Sequence[Any], columns: Sequence[ParsedColumn]) -> pa.Array:
    """Return values that come from several columns as one column of numbers and text."""
    values = list(map(_number_or_text, values, columns))
    numbers = pa.array([None if isinstance(value, str) else value for value in values], pa.float64())
    texts = pa.array([value if isinstance(value, str) else None for value in values], pa.string())
    return numbers if texts.null_count == len(texts) else mix_with_texts(numbers, texts)


def _number_or_text(value: Any, column: ParsedColumn) -> float | str | None:
    """Return a label in the file's spelling, a number if a float holds it, and otherwise plain text."""
    if value is None or isinstance(value, str):
        return column.spell(value) if value and is_text(column.values) else value
    if isinstance(value, int | Decimal) and not isinstance(value, bool):
        return float(value) if -MAX_EXACT_INTEGER < value < MAX_EXACT_INTEGER else str(value)
    if isinstance(value, float):
        return float(str(np.float32(value))) if pa.types.is_float32(column.values.type) else value
    return text_of(value)
