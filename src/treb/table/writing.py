"""Put values into a column of each frame library, keeping its exact dtype, which narwhals would coarsen.

Where a dtype has no quicker way, the values are appended to the column and the rows are taken in order.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from treb.util.arrays import BoolArray, IntArray


@dataclass(frozen=True)
class Patch:
    """Values for some rows of one column."""

    rows: IntArray
    values: list[Any]
    categories: list[Any] | None = None  # for a categorical dtype: all that it must declare, in order
    retyped: bool = False  # the column is all blank, and takes its dtype from the values

    def at(self, rows: IntArray) -> list[Any]:
        return [self.values[place] for place in np.searchsorted(self.rows, rows).tolist()]

    def order(self, length: int) -> IntArray:
        """Where each row lies, once the values are appended to the column."""
        order = np.arange(length)
        order[self.rows] = length + np.arange(len(self.rows))
        return order


Patches = Mapping[int, Patch]  # by the column's position


def _rebuild_arrow(
    table: Any, positions: Sequence[int], patches: Patches, extra: Mapping[str, BoolArray]
) -> Any:
    import pyarrow as pa

    if not (len(positions) or extra):
        return table.select([])  # which keeps its number of rows
    columns = [_patch_arrow(table[at], patches[at]) if at in patches else table[at] for at in positions]
    fields = [table.field(at).with_type(column.type) for at, column in zip(positions, columns, strict=True)]
    fields += [pa.field(name, pa.bool_()) for name in extra]
    return pa.table([*columns, *extra.values()], schema=pa.schema(fields, table.schema.metadata))


def _patch_arrow(column: Any, patch: Patch) -> Any:
    import pyarrow as pa

    if patch.retyped:
        return pa.chunked_array([pa.array(patch.values)])
    kind = column.type
    if pa.types.is_dictionary(kind):
        coded = column.combine_chunks()
        places = {category: place for place, category in enumerate(patch.categories or ())}
        old, new = (
            pa.array([places.get(value) for value in values], kind.index_type)
            for values in (coded.dictionary.to_pylist(), patch.values)
        )
        indices = pa.concat_arrays([old.take(coded.indices), new])
        categories = pa.array(list(places), kind.value_type)
        joined = pa.chunked_array([pa.DictionaryArray.from_arrays(indices, categories, ordered=kind.ordered)])
    elif len(patch.rows) == len(column):
        return pa.chunked_array([pa.array(patch.values, kind)])
    else:
        joined = pa.chunked_array([*column.chunks, pa.array(patch.values, kind)])
    if pa.types.is_string_view(kind):  # which has no take
        return joined.cast(pa.large_string()).take(patch.order(len(column))).cast(kind)
    return joined.take(patch.order(len(column)))


def _rebuild_polars(
    table: Any, positions: Sequence[int], patches: Patches, extra: Mapping[str, BoolArray]
) -> Any:
    names, columns = table.columns, table.get_columns()
    for position, patch in patches.items():
        columns[position] = _patch_polars(columns[position].alias(""), patch)
    return type(table)({names[position]: columns[position] for position in positions} | dict(extra))


def _patch_polars(column: Any, patch: Patch) -> Any:
    import polars as pl

    if patch.retyped:
        return pl.Series(values=patch.values)
    if isinstance(column.dtype, pl.Enum):
        column = column.cast(pl.String).cast(pl.Enum(patch.categories or ()))
    values = pl.Series(values=patch.values, dtype=column.dtype)
    return pl.concat([column, values]).gather(patch.order(len(column)))


def _rebuild_pandas(
    table: Any, positions: Sequence[int], patches: Patches, extra: Mapping[str, BoolArray]
) -> Any:
    import pandas as pd

    table, dtypes, plain = table.copy(), table.dtypes.tolist(), defaultdict[Any, list[int]](list)
    for position, patch in patches.items():
        if isinstance(dtype := dtypes[position], np.dtype) and dtype.kind in "biuf" and not patch.retyped:
            plain[dtype].append(position)
        else:
            table.isetitem(position, _patch_pandas(table.iloc[:, position], patch))
    for alike in plain.values():  # at once, since each change takes a time that grows with the columns
        block = table.iloc[:, alike].to_numpy(copy=True)
        for numbers, position in zip(block.T, alike, strict=True):
            numbers[patches[position].rows] = patches[position].values
        table.isetitem(alike, block)
    if list(positions) != list(range(table.shape[1])):
        table = table.take(positions, axis=1)
    if not extra:
        return table
    flags = pd.DataFrame(extra, table.index).rename_axis(columns=table.columns.name)
    flags.attrs = table.attrs  # which survive only if both parts have them
    return pd.concat([table, flags], axis=1)


def _patch_pandas(column: Any, patch: Patch) -> Any:
    import pandas as pd

    if patch.retyped:
        return pd.Series(patch.values, column.index)
    if isinstance(column.dtype, pd.StringDtype) and column.dtype.storage == "pyarrow":
        return pd.array(_patch_arrow(column.array.__arrow_array__(), patch), column.dtype)
    if isinstance(column.dtype, pd.ArrowDtype):
        patched = _patch_arrow(column.array.__arrow_array__(), patch)
        return pd.Series(pd.arrays.ArrowExtensionArray(patched), column.index)
    if patch.categories and len(patch.categories) > len(column.cat.categories):
        column = column.cat.set_categories(categories_like(column.cat.categories, patch.categories))
    if hasattr(column.dtype, "numpy_dtype") or patch.categories is not None:
        values = column.array.copy()
        values[patch.rows] = pd.array(patch.values, column.dtype)
        return values
    joined = pd.concat([column, pd.Series(patch.values, dtype=column.dtype)], ignore_index=True)
    return joined.iloc[patch.order(len(column))].set_axis(column.index)


def categories_like(declared: Any, categories: Sequence[Any]) -> Any:
    """A pandas index in the declared one's dtype, if that holds them. Dask unites no others."""
    import pandas as pd

    if len(declared) or not isinstance(declared.dtype, np.dtype):  # or else the dtype is pandas' guess
        with suppress(TypeError, ValueError, OverflowError):
            if (like := pd.Index(categories, dtype=declared.dtype)).tolist() == list(categories):
                return like
    return pd.Index(categories)


REBUILDERS = {"pandas": _rebuild_pandas, "polars": _rebuild_polars, "pyarrow": _rebuild_arrow}
