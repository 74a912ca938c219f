"""Open a user's frame or array, convert it between libraries, and make a copy with the fills put in."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.util import find_spec
from os import PathLike
from typing import Any, Protocol, Self

import narwhals as nw
import numpy as np
import pyarrow as pa
import scipy
from narwhals.dependencies import (
    is_dask_dataframe,
    is_pandas_dataframe,
    is_pandas_series,
    is_polars_dataframe,
    is_polars_lazyframe,
    is_polars_series,
)
from narwhals.exceptions import DuplicateError

from treb.errors import TrebError
from treb.parse import censored
from treb.parse.column import ParsedColumn
from treb.table.cells import Cells, read_arrow, read_pandas, read_parsed, read_polars
from treb.table.domain import MAX_EXACT_INTEGER
from treb.table.values import Family, label_text, to_label
from treb.util.arrays import BoolArray, IntArray

PACKED_MARK = b"treb"  # in the metadata of a packed ParsedTable
STATES_PREFIX = "\0"  # starts the names of its columns that say which cells are blank or censored
INDEX = "(index)"  # the name of a pandas index of dates that has none


@dataclass(frozen=True)
class Patch:
    """New values for some rows of one column."""

    rows: IntArray
    values: list[Any]
    categories: list[Any] | None = None  # for a categorical dtype: all that it must declare, in order
    retyped: bool = False  # whether the column is all blank, and takes its dtype from the values

    def order(self, length: int) -> IntArray:
        """Return where each row's value lies, once the new values are appended to the column."""
        order = np.arange(length)
        order[self.rows] = length + np.arange(len(self.rows))
        return order


Patches = Mapping[int, Patch]  # by the column's position


class Table(Protocol):
    """What treb needs of a table, whichever library holds it."""

    library: str
    names: tuple[Hashable, ...]  # an array's columns are named by their positions
    rows: int

    def cells(self, position: int) -> Cells: ...

    def patched_copy(self, positions: Sequence[int], patches: Patches, extra: Mapping[str, BoolArray]) -> Any:
        """Return a patched copy that has the columns at `positions`, and then the `extra` ones."""


def make_rereadable(data: Any) -> Any:
    """Return a table that can be read twice. A query is run once, and a stream is read to its end."""
    if is_polars_lazyframe(data):
        return data.collect().lazy()
    is_frame = is_pandas_dataframe(data) or is_polars_dataframe(data) or isinstance(data, pa.Table)
    if is_frame or is_dask_dataframe(data) or _is_column(data):
        return data
    if isinstance(data, pa.RecordBatch | pa.StructArray) or hasattr(data, "__arrow_c_stream__"):
        try:
            return pa.table(data)
        except pa.ArrowException as error:
            raise TrebError(f"The {type(data).__name__} cannot be read as a table: {error}") from None
    return data


def open_table(data: Any) -> Table:
    if is_dask_dataframe(data):
        raise TrebError(
            "Only fit, transform and fit_transform take a Dask DataFrame. "
            "Compute the rows that you need, as with table.partitions[0].compute()."
        )
    if isinstance(data, pa.Table) and PACKED_MARK in (data.schema.metadata or ()):
        return ParsedTable.unpack(data)
    if is_pandas_dataframe(data) and data.columns.is_unique:  # narwhals would take longer than a row's fill
        return Frame(data, "pandas")
    if is_polars_lazyframe(data):
        return Frame(data.collect(), "polars", lambda frame: frame.lazy())
    data = make_rereadable(data)
    if _is_column(data):
        return _frame_of_column(data)
    try:
        frame = nw.from_native(data, pass_through=True)
    except DuplicateError as error:
        raise TrebError(f"Each column needs a name of its own. {' '.join(str(error).split())}.") from None
    if isinstance(frame, nw.LazyFrame):
        raise TrebError(f"The table is a lazy {type(data).__name__}. Collect it first.")
    if isinstance(frame, nw.DataFrame):
        return Frame(frame.to_native(), frame.implementation.value)
    if scipy.sparse.issparse(data):
        raise TrebError(
            f"The table is a sparse matrix ({type(data).__name__}), whose absent cells are zeros. "
            "Make it dense with .toarray(), and mark its blanks with NaN."
        )
    is_array_like = hasattr(data, "__array__") or isinstance(data, Sequence)
    if not is_array_like or isinstance(data, str | bytes | PathLike | Mapping):
        raise _not_a_table_error(type(data).__name__)
    return Array(data)


def _is_column(data: Any) -> bool:
    is_arrow = isinstance(data, pa.Array | pa.ChunkedArray) and not pa.types.is_struct(data.type)
    return is_arrow or is_pandas_series(data) or is_polars_series(data)


def _frame_of_column(column: Any) -> "Frame":
    """Wrap a single column, whose filled copy is a column again unless an indicator is added."""

    def to_column(table: Any) -> Any:
        if table.shape[1] > 1:
            return table
        if isinstance(table, pa.Table):
            return table[0].combine_chunks() if isinstance(column, pa.Array) else table[0]
        return table.to_series() if is_polars_series(column) else table.iloc[:, 0].rename(column.name)

    if is_pandas_series(column):
        return Frame(column.to_frame(), "pandas", to_column)
    if is_polars_series(column):
        return Frame(column.to_frame(), "polars", to_column)
    return Frame(pa.table({"values": column}), "pyarrow", to_column)


def index_levels(table: Table) -> dict[Hashable, Any]:
    """Return a pandas index's named levels, or an unnamed index of dates, each as a series."""
    if not isinstance(table, Frame) or table.library != "pandas":
        return {}
    index = table.native.index
    if index.nlevels == 1 and index.name is None:
        is_time = index.dtype.kind in "Mm"
        levels: dict[Hashable, int] = {INDEX: 0} if is_time else {}
    else:
        levels = {plain_name(name): level for level, name in enumerate(index.names) if name is not None}
    return {
        name: index.get_level_values(level).to_series()
        for name, level in levels.items()
        if name not in table.names
    }


def plain_name(name: object) -> Hashable:
    """Return a column's name in a type that a model file can hold."""
    if type(name) is str:
        return name
    return tuple(map(plain_name, name)) if isinstance(name, tuple | list) else to_label(name)


def as_frame(data: Any, library: str) -> Any:
    """Convert a table of any kind to a "pandas" or "polars" DataFrame, column by column.

    scikit-learn would convert it through one array, which loses the columns' types or transposes it.
    """
    table = open_table(data)
    if type(data) is np.ndarray and data.dtype != object:
        return data  # which scikit-learn converts rightly
    if isinstance(table, Frame) and table.library == library:
        return table.native
    arrow = to_arrow_table(table, with_index=False)
    if library == "polars":
        import polars as pl

        return pl.from_arrow(arrow)
    import pandas as pd

    return pd.DataFrame({name: to_pandas_series(arrow[name]) for name in arrow.column_names})


def to_arrow_table(table: Table, with_index: bool = True) -> pa.Table:
    """Convert a frame or an array to Arrow. A pandas column of mixed types becomes text."""
    if not isinstance(table, Frame):
        columns = enumerate(map(table.cells, range(len(table.names))))
        return pa.table({f"x{position}": cells.per_row(cells.numbers()) for position, cells in columns})
    if table.library != "pandas":
        return table.native.to_arrow() if table.library == "polars" else table.native
    frame = table.native.set_axis(list(map(str, table.names)), axis=1)
    for name, dtype in frame.dtypes.items():
        if dtype == np.dtype(object) and frame[name].dropna().map(type).nunique() > 1:
            frame[name] = frame[name].map(label_text, na_action="ignore")
    return pa.Table.from_pandas(frame, preserve_index=None if with_index else False)


def to_pandas_series(values: pa.Array | pa.ChunkedArray) -> Any:
    """Convert a column to pandas. Integers with nulls become floats, unless that would change them."""
    import pandas as pd

    if pa.types.is_integer(values.type) and values.null_count:
        largest = np.abs(values.drop_null().to_numpy().astype(float)).max(initial=0)
        if largest >= MAX_EXACT_INTEGER:
            return pd.Series(pd.array(values.to_pylist()))
    return values.to_pandas(date_as_object=False)


def result_table(columns: Mapping[str, Any], library: str) -> Any:
    """Build a frame of the given library. NumPy gets pandas, and Arrow replaces one that is not installed."""
    backend: Any = "pandas" if library == "numpy" else library
    backend = backend if find_spec(backend) else "pyarrow"
    if backend == "pandas":
        typed = dict(columns)
        for name, values in columns.items():
            if isinstance(values, list) and not values:  # which pandas would take for floats
                typed[name] = np.array([], object)
        return nw.from_dict(typed, backend=backend).to_native()
    table = pa.table({name: _arrow_column(values) for name, values in columns.items()})
    return nw.from_arrow(table, backend=backend).to_native()


def _arrow_column(values: Any) -> Any:
    """Convert to Arrow. NaN becomes null, and a list of mixed types becomes text."""
    if isinstance(values, list) and len({type(value) for value in values if value is not None}) != 1:
        return pa.array([None if value is None else label_text(value) for value in values], pa.string())
    return pa.array(values, from_pandas=True)


class Frame:
    """A pandas, Polars or Arrow table."""

    def __init__(
        self, native: Any, library: str, as_given: Callable[[Any], Any] = lambda frame: frame
    ) -> None:
        if library not in REBUILDERS:
            raise _not_a_table_error(library)
        self.native = native
        self.library = library
        self.rows = len(native)
        self.to_user_type = as_given  # turns a copy into the type that the user passed, such as a Series
        names = native.column_names if library == "pyarrow" else native.columns
        self.names = tuple(map(plain_name, names.tolist() if library == "pandas" else names))

    def cells(self, position: int) -> Cells:
        if self.library == "pandas":
            return read_pandas(self._series[position])
        if self.library == "polars":  # which reads some names as patterns
            return read_polars(self.native.to_series(position).alias(""))
        return read_arrow(self.native.column(position))

    @cached_property
    def _series(self) -> list[Any]:
        return [column for _, column in self.native.items()]

    def patched_copy(self, positions: Sequence[int], patches: Patches, extra: Mapping[str, BoolArray]) -> Any:
        return self.to_user_type(REBUILDERS[self.library](self.native, positions, patches, extra))


class ParsedTable:
    """A file's parsed columns. Its copies are Arrow tables of their values."""

    library = "pyarrow"

    def __init__(self, columns: Sequence[ParsedColumn]) -> None:
        self.columns = columns
        self.rows = len(columns[0].values)
        self.names: tuple[Hashable, ...] = tuple(column.name for column in columns)

    def cells(self, position: int) -> Cells:
        return read_parsed(self.columns[position])

    def patched_copy(self, positions: Sequence[int], patches: Patches, extra: Mapping[str, BoolArray]) -> Any:
        table = pa.table({column.name: column.values for column in self.columns})
        return REBUILDERS[self.library](table, positions, patches, extra)

    def pack(self) -> pa.Table:
        """Return one Arrow table, which can be sampled, sorted and sent. `open_table` unpacks it."""
        values, states = {}, {}
        for column in self.columns:
            values[column.name], states[STATES_PREFIX + column.name] = censored.pack_censored(column)
        return pa.table(values | states, metadata={PACKED_MARK: b""})

    @classmethod
    def unpack(cls, table: pa.Table) -> Self:
        columns = [
            censored.unpack_censored(
                name, table[name].combine_chunks(), table[STATES_PREFIX + name].to_numpy()
            )
            for name in table.column_names[: table.num_columns // 2]
        ]
        return cls(columns)


class Array:
    """Anything that NumPy reads as a matrix of numbers. A masked cell is blank."""

    library = "numpy"

    def __init__(self, data: Any) -> None:
        from sklearn.utils import check_array

        try:
            self._values = check_array(data, dtype=None, ensure_all_finite=False, ensure_min_samples=0)
        except ValueError as error:
            raise TrebError(str(error)) from None
        if self._values.dtype.kind not in "biufO":
            raise _not_numbers_error(f"its dtype is {self._values.dtype}")
        self._is_masked = np.ma.isMaskedArray(data)
        self._mask = np.ma.getmaskarray(data if self._is_masked else self._values)
        self.names: tuple[Hashable, ...] = tuple(range(self._values.shape[1]))
        self.rows = len(self._values)

    def cells(self, position: int) -> Cells:
        column, blank = self._values[:, position], self._mask[:, position]
        if column.dtype == object:
            if pandas := nw.dependencies.get_pandas():
                blank = blank | pandas.isna(column)
            try:
                numbers = column[~blank].astype(float)
            except ValueError as error:
                raise _not_numbers_error(f"in column {position} NumPy {error}") from None
            return replace(Cells.from_array(numbers, blank, Family.FLOAT), is_object_dtype=True)
        family = Family.FLOAT if column.dtype.kind == "f" else Family.INTEGER
        return Cells.from_array(column[~blank], blank, family)

    def patched_copy(self, positions: Sequence[int], patches: Patches, extra: Mapping[str, BoolArray]) -> Any:
        values, mask = self._values.copy(), self._mask.copy()
        for position, patch in patches.items():
            values[patch.rows, position] = patch.values
            mask[patch.rows, position] = False
        if self._is_masked:
            return np.ma.column_stack([np.ma.array(values, mask=mask)[:, positions], *extra.values()])
        return np.column_stack([values[:, positions], *extra.values()])


def _not_a_table_error(type_name: str) -> TrebError:
    return TrebError(
        f"The table must be a data frame, a Series, an Arrow stream or a NumPy array, not a {type_name}."
    )


def _not_numbers_error(finding: str) -> TrebError:
    return TrebError(f"An array must hold numbers, but {finding}. Pass a data frame to fill text.")


# The functions below write fills into each library, keeping the exact dtypes, which narwhals would coarsen.
# Where a dtype has no quicker way, the fills are appended to the column, and the rows are taken in order.


def _rebuild_arrow(
    table: Any, positions: Sequence[int], patches: Patches, extra: Mapping[str, BoolArray]
) -> Any:
    if not (len(positions) or extra):
        return table.select([])  # which keeps its number of rows
    columns, fields = [], []
    for position in positions:
        column = table[position]
        if position in patches:
            column = _patch_arrow(column, patches[position])
        columns.append(column)
        fields.append(table.field(position).with_type(column.type))
    fields += [pa.field(name, pa.bool_()) for name in extra]
    return pa.table([*columns, *extra.values()], schema=pa.schema(fields, table.schema.metadata))


def _patch_arrow(column: Any, patch: Patch) -> Any:
    if patch.retyped:
        return pa.chunked_array([pa.array(patch.values)])
    dtype = column.type
    if pa.types.is_dictionary(dtype):
        encoded = column.combine_chunks()
        code_of = {category: code for code, category in enumerate(patch.categories or ())}
        recoded = pa.array(map(code_of.get, encoded.dictionary.to_pylist()), dtype.index_type)
        fill_codes = pa.array(map(code_of.get, patch.values), dtype.index_type)
        codes = pa.concat_arrays([recoded.take(encoded.indices), fill_codes])
        categories = pa.array(list(code_of), dtype.value_type)
        joined = pa.chunked_array([pa.DictionaryArray.from_arrays(codes, categories, ordered=dtype.ordered)])
    else:
        joined = pa.chunked_array([*column.chunks, pa.array(patch.values, dtype)])
    if pa.types.is_string_view(dtype):  # which has no take
        return joined.cast(pa.large_string()).take(patch.order(len(column))).cast(dtype)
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

    table = table.copy()
    dtypes = table.dtypes.tolist()
    numeric_positions = defaultdict[Any, list[int]](list)  # by dtype
    for position, patch in patches.items():
        dtype = dtypes[position]
        if isinstance(dtype, np.dtype) and dtype.kind in "biuf" and not patch.retyped:
            numeric_positions[dtype].append(position)
        else:
            table.isetitem(position, _patch_pandas(table.iloc[:, position], patch))
    # These are set a block at a time, since each change takes a time that grows with the number of columns.
    for block_positions in numeric_positions.values():
        block = table.iloc[:, block_positions].to_numpy(copy=True)
        for numbers, position in zip(block.T, block_positions, strict=True):
            numbers[patches[position].rows] = patches[position].values
        table.isetitem(block_positions, block)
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
    if isinstance(column.dtype, pd.ArrowDtype):
        patched = _patch_arrow(column.array.__arrow_array__(), patch)
        return pd.Series(pd.arrays.ArrowExtensionArray(patched), column.index)
    if patch.categories and len(patch.categories) > len(column.cat.categories):
        column = column.cat.set_categories(categories_like(column.cat.categories, patch.categories))
    is_sparse = isinstance(column.dtype, pd.SparseDtype)  # which cannot be assigned to
    values = (column.sparse.to_dense() if is_sparse else column).array.copy()
    values[patch.rows] = pd.array(patch.values, values.dtype)
    return pd.Series(values, column.index, column.dtype)


def categories_like(declared: Any, categories: Sequence[Any]) -> Any:
    """Return the categories as a pandas index, in the declared dtype if possible, since Dask needs that."""
    import pandas as pd

    if len(declared) or not isinstance(declared.dtype, np.dtype):  # or else the dtype is pandas' guess
        with suppress(TypeError, ValueError, OverflowError):
            converted = pd.Index(categories, dtype=declared.dtype)
            if converted.tolist() == list(categories):
                return converted
    return pd.Index(categories)


REBUILDERS = {"pandas": _rebuild_pandas, "polars": _rebuild_polars, "pyarrow": _rebuild_arrow}
