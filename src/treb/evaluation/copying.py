"""Copy some rows of a user's table with some cells made blank, in its own library and with its own types."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from treb.arrays import BoolArray, IntArray
from treb.table.tables import open_table


def holed_copy(table: Any, rows: IntArray, hidden: BoolArray) -> Any:
    """`hidden` is (rows, columns), for the given `rows`."""
    return COPIERS[open_table(table).library](table, rows, hidden)


def _of_pandas(table: Any, rows: IntArray, hidden: BoolArray) -> Any:
    table = table.take(rows)
    for place in np.flatnonzero(hidden.any(axis=0)).tolist():
        column = table.iloc[:, place]
        if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biu":  # which cannot hold a blank
            column = column.convert_dtypes()
        sources = np.where(hidden[:, place], -1, np.arange(len(rows)))
        cells = column.array.take(sources, allow_fill=True)
        table.isetitem(place, type(column)(cells, column.index, column.dtype))
    return table


def _of_polars(table: Any, rows: IntArray, hidden: BoolArray) -> Any:
    import polars as pl

    sources = (pl.Series(pa.array(rows, mask=flags)) for flags in hidden.T)
    columns = (column.alias("").gather(each) for column, each in zip(table, sources, strict=True))
    return pl.DataFrame(dict(zip(table.columns, columns, strict=True)))


def _of_arrow(table: Any, rows: IntArray, hidden: BoolArray) -> Any:
    def take(column: Any, flags: BoolArray) -> Any:
        if pa.types.is_string_view(column.type):  # which has no take
            column = column.cast(pa.large_string())
        return column.take(pa.array(rows, mask=flags))

    return pa.table(list(map(take, table.columns, hidden.T)), names=table.column_names)


def _of_array(table: Any, rows: IntArray, hidden: BoolArray) -> Any:
    opened = open_table(table)
    columns = [cells.spread(cells.numbers())[rows] for cells in map(opened.cells, range(len(opened.names)))]
    return np.where(hidden, np.nan, np.column_stack(columns))


COPIERS: dict[str, Callable[[Any, IntArray, BoolArray], Any]] = {
    "pandas": _of_pandas,
    "polars": _of_polars,
    "pyarrow": _of_arrow,
    "numpy": _of_array,
}
