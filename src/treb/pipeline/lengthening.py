"""A frame or a file with its absent rows added, as blanks for the usual steps to fill."""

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
from treb.parse.column import is_text, mixed, replaced
from treb.parse.options import ReadOptions
from treb.table.absent import NO_ROW, AbsentRows
from treb.table.decoding import to_patch, to_values
from treb.table.matching import TypedTable
from treb.table.tables import INDEX, Frame, index_levels, open_table
from treb.util.arrays import IntArray
from treb.util.notice import Notice, NoticeKind


def longer_frame(data: Any, table: TypedTable, absent: AbsentRows) -> Any:
    """A pandas frame gets a new index, unless a key is among its levels."""
    opened = open_table(data)
    if not isinstance(opened, Frame):
        raise TrebError("`add_rows` needs a data frame.")
    frame, sources, time = opened.native, _sources(table, absent), absent.time_column.name
    levels = index_levels(opened) if table.index.keys() & set(absent.keys) else {}
    if table.library == "pandas":
        import pandas as pd

        sources += [absent.sources(table.index[name], name in absent.keys) for name in levels]
        pairs = zip([*(each for _, each in frame.items()), *levels.values()], sources, strict=True)
        longer = pd.DataFrame(dict(enumerate(each.array.take(rows, allow_fill=True) for each, rows in pairs)))
    elif table.library == "polars":
        import polars as pl

        taken = zip(frame.get_columns(), map(_indices, sources), strict=True)
        longer = pl.DataFrame([column.gather(pl.Series(rows)) for column, rows in taken])
    else:
        longer = pa.table(
            list(map(pa.ChunkedArray.take, frame.columns, map(_indices, sources))), frame.schema.names
        )
    width = len(table.names)
    at = width + list(levels).index(time) if time in levels else table.positions[time]
    patch = to_patch(absent.time_column, table.cells[time], *_added(absent))
    longer = open_table(longer).rebuilt(range(len(sources)), {at: patch}, {})
    if levels:
        names = [None if name == INDEX else name for name in levels]
        longer = longer.set_index(list(range(width, len(sources))))
        longer.index.names = names
    return opened.as_given(longer.set_axis(frame.columns, axis=1) if table.library == "pandas" else longer)


def longer_source(
    source: Source, path: Path, options: ReadOptions, table: TypedTable, absent: AbsentRows
) -> Source:
    """The longer table is written in the file's format and read again, so that any writer can take it."""
    kind = format_of(path)
    name = Path("table.xlsx" if kind is Format.WORKBOOK else f"table{extension(path)}")
    own = source.completed_for(source.table, name, source.inexact({}))
    columns = [
        each.combine_chunks().take(_indices(rows))
        for each, rows in zip(own.columns, _sources(table, absent), strict=True)
    ]

    column, (rows, times) = absent.time_column, _added(absent)
    at = table.positions[column.name]
    parsed, cells = source.columns[at], columns[at]
    values = to_values(column, table.cells[column.name], times)
    if is_text(cells):
        new = pa.array(map(parsed.spell, values), cells.type)
    else:
        new = pa.array(values, parsed.values.type)
        is_mixed = pa.types.is_union(cells.type)
        new = mixed(new, pa.nulls(len(new), cells.type[1].type)) if is_mixed else new.cast(cells.type)
    columns[at] = replaced(cells, rows, new)

    with TemporaryDirectory() as folder:
        export(pa.table(columns, own.column_names), name, Path(folder) / name, source.metadata_for(name))
        header_row = 1 if kind in (Format.TEXT, Format.WORKBOOK) else None
        options = replace(options, sheet=None, no_header=False, header_row=header_row)
        longer = io.read(Path(folder) / name, options)
    is_laid_out = kind is Format.WORKBOOK or (kind is Format.TEXT and bool(source.remarks))
    longer.remarks = list(source.remarks)
    if is_laid_out:
        longer.remarks.append(
            Notice(NoticeKind.FILE_LAYOUT, "With rows added, the output holds the plain table alone.")
        )
    return longer


def _sources(table: TypedTable, absent: AbsentRows) -> list[IntArray]:
    """By the columns' positions."""
    names = sorted(table.cells, key=table.positions.__getitem__)[: len(table.names)]
    return [absent.sources(table.cells[name], name in absent.keys) for name in names]


def _added(absent: AbsentRows) -> tuple[IntArray, Any]:
    """The rows of the longer table that are new, and their times."""
    added = absent.order - len(absent.links.group)
    return np.flatnonzero(added >= 0), absent.time[added[added >= 0]]


def _indices(rows: IntArray) -> pa.Array:
    return pa.array(rows, mask=rows == NO_ROW)
