"""From a column of any frame library to cells.

Plain numbers, text and categories are read directly, which is much quicker. Narwhals reads the rest.
"""

from dataclasses import replace
from itertools import compress
from typing import Any

import narwhals as nw
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from treb.parse.column import ParsedColumn
from treb.table.cells import BLANK, Cells
from treb.table.domain import Domain
from treb.table.values import Family
from treb.util.arrays import BoolArray, IntArray

_FAMILIES = {
    nw.Boolean: Family.BOOLEAN,
    nw.String: Family.TEXT,
    nw.Decimal: Family.DECIMAL,
    nw.Date: Family.DATE,
    nw.Time: Family.TIME,
    nw.Duration: Family.DURATION,
}
_PLAIN = {"b": Family.BOOLEAN, "i": Family.INTEGER, "u": Family.INTEGER, "f": Family.FLOAT}
_PLAIN_POLARS = {"String", "Float32", "Float64", "Int8", "Int16", "Int32", "Int64"}
_FEW_ROWS = 16  # Python reads so few more quickly than Arrow's kernels start
_READ_AS_ARRAYS = {Family.BOOLEAN, Family.INTEGER, Family.FLOAT, Family.DATETIME, Family.ZONED}
_TOO_WIDE_FOR_NUMPY = (nw.Int128, nw.UInt128)


def read_pandas(column: Any) -> Cells:
    dtype = column.dtype
    if hasattr(dtype, "pyarrow_dtype") or getattr(dtype, "storage", None) == "pyarrow":
        return read_arrow(column.array.__arrow_array__())
    if isinstance(dtype, np.dtype) and dtype.kind in _PLAIN:
        values = column.values
        blank = values != values
        return _read_numbers(values[~blank], blank)
    if dtype.kind in _PLAIN and hasattr(dtype, "numpy_dtype"):  # nullable
        blank = column.array.isna()
        return _read_numbers(column.array[~blank].to_numpy(dtype.numpy_dtype), blank)
    if dtype is np.dtype(object):
        blank = column.array.isna()
        return replace(Cells.of_objects(column.values[~blank].tolist(), blank), holds_anything=True)
    if dtype.name == "category":
        return _read_categorical(dtype.categories.tolist(), column.array.codes, dtype.ordered)
    return _read_series(column)


def read_polars(column: Any) -> Cells:
    return (
        read_arrow(pa.chunked_array(column)) if str(column.dtype) in _PLAIN_POLARS else _read_series(column)
    )


def read_arrow(column: pa.ChunkedArray) -> Cells:
    kind = column.type
    if pa.types.is_string_view(kind) or pa.types.is_string(kind) or pa.types.is_large_string(kind):
        if len(column) <= _FEW_ROWS:
            return _read_texts(column.to_pylist())
        encoded = column.cast(pa.large_string()).combine_chunks().dictionary_encode()
        index = np.array(encoded.indices.fill_null(BLANK), np.int64)
        return Cells(encoded.dictionary.to_numpy(zero_copy_only=False), index, Family.TEXT)
    if pa.types.is_dictionary(kind):
        coded = column.combine_chunks()
        codes = np.asarray(coded.indices.cast(pa.int64()).fill_null(BLANK))
        return _read_categorical(coded.dictionary.to_pylist(), codes, kind.ordered)
    if pa.types.is_integer(kind) or pa.types.is_float64(kind) or pa.types.is_float32(kind):
        return _read_numbers(column.drop_null().to_numpy(), column.is_null().to_numpy())
    return _read_series(column)


def read_parsed(column: ParsedColumn) -> Cells:
    values = column.values
    if column.stale:
        rows = np.arange(len(values))
        values = values.take(pa.array(rows, mask=np.isin(rows, column.stale)))
    cells = read_arrow(pa.chunked_array([values]))
    kept = cells.blank & ~column.blank
    return replace(cells, kept=kept if kept.any() else None, parsed=column)


def _read_numbers(given: NDArray[Any], blank: BoolArray) -> Cells:
    return Cells.of_array(given, blank, _PLAIN[given.dtype.kind])


def _read_texts(texts: list[str | None]) -> Cells:
    places: dict[str, int] = {}
    index = [BLANK if text is None else places.setdefault(text, len(places)) for text in texts]
    return Cells(np.array(list(places), object), np.array(index, np.int64), Family.TEXT)


def _read_categorical(categories: list[Any], codes: IntArray, ordered: bool) -> Cells:
    """Only the categories that occur are looked at, in the order in which they first do."""
    blank = codes < 0
    occurring, first, places = np.unique(codes[~blank], return_index=True, return_inverse=True)
    order = first.argsort()
    used = Cells.of_objects([categories[code] for code in occurring[order]], np.zeros(len(order), bool))
    index = np.full(len(blank), BLANK)
    index[~blank] = used.index[order.argsort()][places]
    return replace(used, index=index, categories=tuple(categories), ordered=bool(ordered))


def _read_series(column: Any) -> Cells:
    series = nw.from_native(column, series_only=True)
    dtype, blank = series.dtype, np.asarray(series.is_null().to_numpy(), bool)
    holds_anything = dtype == nw.Object
    family = None if holds_anything else _family(dtype)
    if dtype == nw.Unknown and series.implementation.is_pyarrow():
        family = Family.OTHER
    if family in _READ_AS_ARRAYS and dtype not in _TOO_WIDE_FOR_NUMPY:
        return Cells.of_array(series.drop_nulls().to_numpy(), blank, family)
    # Beside a null, pandas may turn integers into floats. Arrow cannot drop nulls from every type.
    from_pandas = series.implementation.is_pandas()
    given = series.drop_nulls().to_list() if from_pandas else compress(series.to_list(), ~blank)
    cells = Cells.of_objects(given, blank)
    if dtype in _TOO_WIDE_FOR_NUMPY:
        cells = replace(cells, limits=Domain(decimals=0))
    elif isinstance(dtype, nw.Decimal):
        largest = float("9" * min(dtype.precision, 15) + f"e{max(dtype.precision - 15, 0) - dtype.scale}")
        cells = replace(cells, limits=Domain(-largest, largest, dtype.scale))
    elif isinstance(dtype, nw.Enum):
        cells = replace(cells, categories=tuple(dtype.categories), ordered=True)
    elif isinstance(dtype, nw.Categorical):  # of Polars, which declares nothing and takes any text
        cells = replace(cells, categories=(), ordered=nw.is_ordered_categorical(series))
    return replace(cells, family=family or cells.family, holds_anything=holds_anything)


def _family(dtype: nw.dtypes.DType) -> Family | None:
    """None where the dtype does not tell, and the values have to."""
    if isinstance(dtype, nw.Datetime):
        return Family.ZONED if dtype.time_zone else Family.DATETIME
    if dtype.is_integer():
        return Family.INTEGER
    return Family.FLOAT if dtype.is_float() else _FAMILIES.get(dtype.base_type())
