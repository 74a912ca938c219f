"""A user's table, whether a frame or an array: read its columns, and give back a patched copy."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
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
from treb.table.cells import Cells
from treb.table.identifiers import EXACT_INTEGERS
from treb.table.reading import read_arrow, read_pandas, read_parsed, read_polars
from treb.table.values import Family, spelling, to_label
from treb.table.writing import REBUILDERS, Patches
from treb.util.arrays import BoolArray

PARSED, BLANKS = b"treb", "\0"  # mark a packed ParsedTable, and start the names of its columns of blanks
INDEX = "(index)"


class Table(Protocol):
    library: str
    names: tuple[Hashable, ...]  # an array's are its positions
    rows: int

    def cells(self, position: int) -> Cells: ...

    def rebuilt(self, positions: Sequence[int], patches: Patches, extra: Mapping[str, BoolArray]) -> Any:
        """A patched copy that has the columns at `positions`, in that order, and then the `extra` ones."""


def reusable(data: Any) -> Any:
    """A table that gives the same rows each time. A query is run once, and a stream is read to its end."""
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
    if isinstance(data, pa.Table) and PARSED in (data.schema.metadata or ()):
        return ParsedTable.unpacked(data)
    if is_pandas_dataframe(data) and data.columns.is_unique:  # narwhals would take longer than a row's fill
        return Frame(data, "pandas")
    if is_polars_lazyframe(data):
        return Frame(data.collect(), "polars", lambda frame: frame.lazy())
    if _is_column(data := reusable(data)):
        return _one_column(data)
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
    if isinstance(data, str | bytes | PathLike | Mapping) or not (
        hasattr(data, "__array__") or isinstance(data, Sequence)
    ):
        raise _not_a_table(type(data).__name__)
    return Array(data)


def _is_column(data: Any) -> bool:
    is_arrow = isinstance(data, pa.Array | pa.ChunkedArray) and not pa.types.is_struct(data.type)
    return is_arrow or is_pandas_series(data) or is_polars_series(data)


def _one_column(column: Any) -> "Frame":
    """It comes back as a column, unless an indicator is added."""

    def as_given(table: Any) -> Any:
        if table.shape[1] > 1:
            return table
        if isinstance(table, pa.Table):
            return table[0].combine_chunks() if isinstance(column, pa.Array) else table[0]
        return table.to_series() if is_polars_series(column) else table.iloc[:, 0].rename(column.name)

    if is_pandas_series(column) or is_polars_series(column):
        return Frame(column.to_frame(), "pandas" if is_pandas_series(column) else "polars", as_given)
    return Frame(pa.table({"values": column}), "pyarrow", as_given)


def index_levels(table: Table) -> dict[Hashable, Any]:
    """A pandas index's named levels, and one of dates with no name, each as a series."""
    index = table.native.index if isinstance(table, Frame) and table.library == "pandas" else None
    if index is None or (index.nlevels == 1 and index.name is None and index.dtype.kind not in "Mm"):
        return {}
    names = [INDEX if name is None and index.nlevels == 1 else name for name in index.names]
    named = {plain_name(name): level for level, name in enumerate(names) if name is not None}
    return {
        name: index.get_level_values(at).to_series() for name, at in named.items() if name not in table.names
    }


def plain_name(name: object) -> Hashable:
    """A column's name as a model file can hold it."""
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
    arrow = arrow_table(table, with_index=False)
    if library == "polars":
        import polars as pl

        return pl.from_arrow(arrow)
    import pandas as pd

    return pd.DataFrame({name: pandas_series(arrow[name]) for name in arrow.column_names})


def arrow_table(table: Table, with_index: bool = True) -> pa.Table:
    """Convert a frame or an array to Arrow. A pandas column of mixed types becomes text."""
    if not isinstance(table, Frame):
        cells = map(table.cells, range(len(table.names)))
        return pa.table({f"x{at}": each.spread(each.numbers()) for at, each in enumerate(cells)})
    if table.library != "pandas":
        return table.native.to_arrow() if table.library == "polars" else table.native
    frame = table.native.set_axis(list(map(str, table.names)), axis=1)
    for name, dtype in frame.dtypes.items():
        if dtype == np.dtype(object) and frame[name].dropna().map(type).nunique() > 1:
            frame[name] = frame[name].map(spelling, na_action="ignore")
    return pa.Table.from_pandas(frame, preserve_index=None if with_index else False)


def pandas_series(values: pa.Array | pa.ChunkedArray) -> Any:
    """Convert a column to pandas. Integers with nulls become floats, unless that would change them."""
    import pandas as pd

    is_whole = pa.types.is_integer(values.type) and values.null_count
    if is_whole and np.abs(values.drop_null().to_numpy().astype(float)).max(initial=0) >= EXACT_INTEGERS:
        return pd.Series(pd.array(values.to_pylist()))
    return values.to_pandas(date_as_object=False)


def result_table(columns: Mapping[str, Any], library: str) -> Any:
    """A frame of the given library. Arrays get pandas, and Arrow stands in for a library that is absent."""
    backend: Any = "pandas" if library == "numpy" else library
    backend = backend if find_spec(backend) else "pyarrow"
    if backend == "pandas":
        typed = {name: each if len(each) else _no_rows(each) for name, each in columns.items()}
        return nw.from_dict(typed, backend=backend).to_native()
    table = pa.table({name: _arrow_column(values) for name, values in columns.items()})
    return nw.from_arrow(table, backend=backend).to_native()


def _no_rows(values: Any) -> Any:
    """pandas would take an empty list of names or reasons for floats."""
    return np.array([], object) if isinstance(values, list) else values


def _arrow_column(values: Any) -> Any:
    """NaN becomes null. A list of mixed types, which only pandas can hold, becomes text."""
    if isinstance(values, list) and len({type(value) for value in values if value is not None}) != 1:
        return pa.array([None if value is None else spelling(value) for value in values], pa.string())
    return pa.array(values, from_pandas=True)


class Frame:
    def __init__(
        self, native: Any, library: str, as_given: Callable[[Any], Any] = lambda frame: frame
    ) -> None:
        """`as_given` turns a copy into what the user passed, such as a Series."""
        self.as_given = as_given
        if library not in REBUILDERS:
            raise _not_a_table(library)
        self.native, self.library, self.rows = native, library, len(native)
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

    def rebuilt(self, positions: Sequence[int], patches: Patches, extra: Mapping[str, BoolArray]) -> Any:
        return self.as_given(REBUILDERS[self.library](self.native, positions, patches, extra))


class ParsedTable:
    """A file's columns, whose text has been read. Its copies are Arrow tables of their values."""

    library = "pyarrow"

    def __init__(self, columns: Sequence[ParsedColumn]) -> None:
        self.columns, self.rows = columns, len(columns[0].values)
        self.names: tuple[Hashable, ...] = tuple(column.name for column in columns)

    def cells(self, position: int) -> Cells:
        return read_parsed(self.columns[position])

    def rebuilt(self, positions: Sequence[int], patches: Patches, extra: Mapping[str, BoolArray]) -> Any:
        table = pa.table({column.name: column.values for column in self.columns})
        return REBUILDERS[self.library](table, positions, patches, extra)

    def packed(self) -> pa.Table:
        """As one Arrow table, which can be sampled, sorted and sent. `open_table` unpacks it."""
        pairs = {column.name: censored.packed(column) for column in self.columns}
        values = {name: own for name, (own, _) in pairs.items()}
        blanks = {BLANKS + name: states for name, (_, states) in pairs.items()}
        return pa.table(values | blanks, metadata={PARSED: b""})

    @classmethod
    def unpacked(cls, table: pa.Table) -> Self:
        names = table.column_names[: table.num_columns // 2]
        return cls(
            [
                censored.unpacked(name, table[name].combine_chunks(), table[BLANKS + name].to_numpy())
                for name in names
            ]
        )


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
            raise _not_numbers(f"its dtype is {self._values.dtype}")
        self._masked = np.ma.isMaskedArray(data)
        self._mask = np.ma.getmaskarray(data if self._masked else self._values)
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
                raise _not_numbers(f"in column {position} NumPy {error}") from None
            return replace(Cells.of_array(numbers, blank, Family.FLOAT), holds_anything=True)
        family = Family.FLOAT if column.dtype.kind == "f" else Family.INTEGER
        return Cells.of_array(column[~blank], blank, family)

    def rebuilt(self, positions: Sequence[int], patches: Patches, extra: Mapping[str, BoolArray]) -> Any:
        values, mask = self._values.copy(), self._mask.copy()
        for position, patch in patches.items():
            values[patch.rows, position] = patch.values
            mask[patch.rows, position] = False
        if self._masked:
            return np.ma.column_stack([np.ma.array(values, mask=mask)[:, positions], *extra.values()])
        return np.column_stack([values[:, positions], *extra.values()])


def _not_a_table(found: str) -> TrebError:
    return TrebError(
        f"The table must be a data frame, a Series, an Arrow stream or a NumPy array, not a {found}."
    )


def _not_numbers(finding: str) -> TrebError:
    return TrebError(f"An array must hold numbers, but {finding}. Pass a data frame to fill text.")
