"""Add a table's absent rows to a frame or a file, as blanks for the usual steps to fill."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa

from treb import io
from treb.errors import TrebError
from treb.io.export import export
from treb.io.formats import Format, extension, format_of
from treb.io.source import Source
from treb.parse.column import ParsedColumn, is_text, mix_with_texts, replace_rows
from treb.pipeline.datasets import Dataset, FileDataset, open_frame
from treb.table.encoding import to_patch, to_values
from treb.table.keys import NO_ROW, AbsentRows
from treb.table.tables import INDEX, Frame, index_levels, open_table
from treb.table.typed import TypedTable
from treb.util.arrays import FloatArray, IntArray
from treb.util.notice import Notice, NoticeKind


def with_rows_added(dataset: Dataset, absent: AbsentRows) -> Dataset:
    if not isinstance(dataset, FileDataset):
        return open_frame(_add_to_frame(dataset.frame, dataset.table, absent), dataset.purpose)
    return FileDataset(_add_to_file(dataset, absent), dataset.path, dataset.options, dataset.purpose)


def _add_to_frame(data: Any, table: TypedTable, absent: AbsentRows) -> Any:
    """Return a longer copy. A pandas frame gets a new index, unless a key is among its levels."""
    opened = open_table(data)
    if not isinstance(opened, Frame):
        raise TrebError("`add_rows` needs a data frame.")
    frame, width = opened.native, len(table.names)

    # Copy each cell from its source row. Index levels count as further columns meanwhile.
    levels = index_levels(opened) if table.index.keys() & set(absent.keys) else {}
    sources = _source_rows(table, absent)
    sources += [absent.source_rows(table.index[name], name in absent.keys) for name in levels]
    if table.library == "pandas":
        import pandas as pd

        columns = [*(column for _, column in frame.items()), *levels.values()]
        arrays = [
            column.array.take(rows, allow_fill=True) for column, rows in zip(columns, sources, strict=True)
        ]
        longer = pd.DataFrame(dict(enumerate(arrays)))
    elif table.library == "polars":
        import polars as pl

        pairs = zip(frame.get_columns(), sources, strict=True)
        longer = pl.DataFrame([column.gather(pl.Series(_to_indices(rows))) for column, rows in pairs])
    else:
        pairs = zip(frame.columns, sources, strict=True)
        longer = pa.table([column.take(_to_indices(rows)) for column, rows in pairs], frame.schema.names)

    # Give the new rows their times.
    time = absent.time_column.name
    position = width + list(levels).index(time) if time in levels else table.positions[time]
    patch = to_patch(absent.time_column, table.cells[time], *_new_rows_and_times(absent))
    longer = open_table(longer).patched_copy(range(len(sources)), {position: patch}, {})

    if levels:
        longer = longer.set_index(list(range(width, len(sources))))
        longer.index.names = [None if name == INDEX else name for name in levels]
    if table.library == "pandas":
        longer = longer.set_axis(frame.columns, axis=1)
    return opened.to_user_type(longer)


def _add_to_file(dataset: FileDataset, absent: AbsentRows) -> Source:
    """Write the longer table in the file's format and read it again, so that any writer can take it."""
    source, table, file_format = dataset.source, dataset.table, format_of(dataset.path)
    name = Path("table.xlsx" if file_format is Format.WORKBOOK else f"table{extension(dataset.path)}")
    original = source.completed(source.table, source.text_columns({}, file_format), file_format)
    pairs = zip(original.columns, _source_rows(table, absent), strict=True)
    columns = [column.combine_chunks().take(_to_indices(rows)) for column, rows in pairs]

    time = absent.time_column
    position = table.positions[time.name]
    new_rows, new_times = _new_rows_and_times(absent)
    values = to_values(time, table.cells[time.name], new_times)
    new_cells = _cells_like(values, columns[position], source.columns[position])
    columns[position] = replace_rows(columns[position], new_rows, new_cells)

    with TemporaryDirectory() as folder:
        export(pa.table(columns, original.column_names), name, folder / name, source.metadata_for(name))
        header_row = 1 if file_format in (Format.TEXT, Format.WORKBOOK) else None
        options = replace(dataset.options, sheet=None, no_header=False, header_row=header_row)
        longer = io.read(folder / name, options)
    longer.notices = list(source.notices)
    if file_format is Format.WORKBOOK or (file_format is Format.TEXT and source.notices):
        message = "With rows added, the output holds the plain table alone."
        longer.notices.append(Notice(NoticeKind.FILE_LAYOUT, message))
    return longer


def _cells_like(values: Any, cells: pa.Array, parsed: ParsedColumn) -> pa.Array:
    """Return the values in the type and the spelling of a file's other cells."""
    if is_text(cells):
        return pa.array(map(parsed.spell, values), cells.type)
    typed = pa.array(values, parsed.values.type)
    if pa.types.is_union(cells.type):
        return mix_with_texts(typed, pa.nulls(len(typed), cells.type[1].type))
    return typed.cast(cells.type)


def _source_rows(table: TypedTable, absent: AbsentRows) -> list[IntArray]:
    """Return for each column the rows that the longer table's cells are copied from."""
    return [absent.source_rows(table.cells[name], name in absent.keys) for name in table.column_names]


def _new_rows_and_times(absent: AbsentRows) -> tuple[IntArray, FloatArray]:
    index_among_new = absent.order - len(absent.links.group)
    is_new = index_among_new >= 0
    return np.flatnonzero(is_new), absent.time[index_among_new[is_new]]


def _to_indices(rows: IntArray) -> pa.Array:
    return pa.array(rows, mask=rows == NO_ROW)
