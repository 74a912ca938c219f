"""A frame or a file with its absent rows added, as blanks for the usual steps to fill."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa

from treb import files
from treb.arrays import IntArray
from treb.errors import TrebError
from treb.files.export import export
from treb.files.formats import Format, extension, format_of
from treb.files.source import Source
from treb.parse.column import is_text, mixed, replaced
from treb.parse.options import ReadOptions
from treb.table.absent import NO_ROW, Absent
from treb.table.decoding import to_patch, to_values
from treb.table.matching import TypedTable
from treb.table.schema import Keys
from treb.table.tables import open_table


def longer_frame(frame: Any, table: TypedTable, keys: Keys, absent: Absent) -> Any:
    """A pandas frame gets a new index."""
    if table.library == "numpy" or not {*keys.group, *keys.time} <= {*map(table.shown, table.cells)} & {
        *table.names
    }:
        raise TrebError("`add_rows` needs a data frame, with the `group` and `time` among its columns.")
    sources = _sources(table, keys, absent)
    if table.library == "pandas":
        import pandas as pd

        columns = {at: frame.iloc[:, at].array.take(rows, allow_fill=True) for at, rows in enumerate(sources)}
        longer = pd.DataFrame(columns).set_axis(frame.columns, axis=1)
    elif table.library == "polars":
        import polars as pl

        taken = zip(frame.get_columns(), map(_indices, sources), strict=True)
        longer = pl.DataFrame([column.gather(pl.Series(rows)) for column, rows in taken])
    else:
        longer = pa.table(
            list(map(pa.ChunkedArray.take, frame.columns, map(_indices, sources))), frame.schema.names
        )
    column, (rows, times) = absent.time_column, _added(absent)
    patch = to_patch(column, table.cells[column.name], rows, times)
    return open_table(longer).rebuilt(range(len(sources)), {table.positions[column.name]: patch}, {})


def longer_source(
    source: Source, path: Path, options: ReadOptions, table: TypedTable, keys: Keys, absent: Absent
) -> Source:
    """The longer table is written in the file's format and read again, so that any writer can take it."""
    kind = format_of(path)
    name = Path("table.xlsx" if kind is Format.WORKBOOK else f"table{extension(path)}")
    own = source.completed_for(source.table, name, source.inexact({}))
    columns = [
        each.combine_chunks().take(_indices(rows))
        for each, rows in zip(own.columns, _sources(table, keys, absent), strict=True)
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
        longer = files.read(Path(folder) / name, options)
    is_laid_out = kind is Format.WORKBOOK or (kind is Format.TEXT and bool(source.remarks))
    longer.remarks = [
        *source.remarks,
        *["With rows added, the output holds the plain table alone."] * is_laid_out,
    ]
    return longer


def _sources(table: TypedTable, keys: Keys, absent: Absent) -> list[IntArray]:
    """By the columns' positions."""
    names = sorted(table.cells, key=table.positions.__getitem__)[: len(table.names)]
    return [absent.sources(table.cells[name], name in (*keys.group, *keys.time)) for name in names]


def _added(absent: Absent) -> tuple[IntArray, Any]:
    """The rows of the longer table that are new, and their times."""
    added = absent.order - len(absent.links.group)
    return np.flatnonzero(added >= 0), absent.time[added[added >= 0]]


def _indices(rows: IntArray) -> pa.Array:
    return pa.array(rows, mask=rows == NO_ROW)
