"""One column's cells, which are the same whichever library they came from, and the readers of them."""

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from treb.parse.censored import read_limits
from treb.parse.column import TEXT, ParsedColumn, is_number, is_text, with_nulls
from treb.table.domain import Domain
from treb.table.values import Family, family_of, label_text, to_microseconds, to_number, to_python
from treb.util.arrays import BoolArray, FloatArray, IntArray

BLANK = -1

_NUMPY_FAMILIES = {"b": Family.BOOLEAN, "i": Family.INTEGER, "u": Family.INTEGER, "f": Family.FLOAT}
_ARROW_FAMILIES = {  # of the types that are read as Python objects
    pa.types.is_decimal: Family.DECIMAL,
    pa.types.is_date: Family.DATE,
    pa.types.is_time: Family.TIME,
    pa.types.is_duration: Family.DURATION,
}


@dataclass(frozen=True)
class Cells:
    """A dictionary-encoded column: its distinct values, and which of them each row has."""

    distinct: NDArray[Any]  # each observed value once: Booleans, numbers, NumPy times or Python objects
    index: IntArray  # (rows,): an index into `distinct`, or BLANK if the cell has no value
    family: Family
    dtype_limits: Domain = field(default_factory=Domain)  # the numbers that the dtype can hold
    categories: tuple[Any, ...] | None = None  # those that a categorical dtype declares
    ordered: bool = False  # whether it declares their order too
    is_object_dtype: bool = False  # whether the dtype is `object`
    sample_weight: float = 1  # in a sample, how many of the table's rows each row stands for
    unfillable: BoolArray | None = None  # cells with no value that are not blanks, such as <5 among numbers
    parsed: ParsedColumn | None = None  # what was noticed, if the column was parsed from a file or from text
    stored_text: "Cells | None" = None  # the text that was parsed, as the frame holds it
    spell: Callable[[Any], Any] | None = None  # writes a fill in the format of that text

    @classmethod
    def from_array(cls, observed: NDArray[Any], blank: BoolArray, family: Family | None = None) -> Self:
        """Build cells from the values of the rows that are not `blank`. NaN is blank too."""
        distinct, inverse = np.unique(observed, return_inverse=True)
        if distinct.dtype.kind == "M":
            distinct = distinct.astype("datetime64[us]")
        elif distinct.dtype in (np.float16, np.float32):
            distinct = distinct.astype(str).astype(float)  # 0.1, not 0.10000000149
        index = np.full(len(blank), BLANK)
        index[~blank] = inverse
        family = family or _NUMPY_FAMILIES[observed.dtype.kind]
        cells = cls(distinct, index, family, _dtype_limits(observed.dtype))
        has_nan = len(distinct) and distinct[-1] != distinct[-1]  # NaN sorts last
        return cells._without_distinct(distinct != distinct) if has_nan else cells

    @classmethod
    def from_objects(cls, observed: Collection[Any], blank: BoolArray) -> Self:
        """Build cells from the values of the rows that are not `blank`. None and NaN are blank too."""
        index_of: dict[Any, int] = {}
        index = np.full(len(blank), BLANK)
        try:
            index[~blank] = [index_of.setdefault(value, len(index_of)) for value in observed]
        except TypeError:  # lists and the like, which are never compared
            index[~blank] = [BLANK if value is None else 0 for value in observed]
            return cls(np.array([object()]), index, Family.OTHER)
        distinct = np.fromiter(map(to_python, index_of), object, len(index_of))
        is_missing = np.array([value is None or value != value for value in distinct], bool)
        return cls(distinct, index, _common_family(distinct[~is_missing]))._without_distinct(is_missing)

    @property
    def blank(self) -> BoolArray:
        """The cells that may be filled."""
        blank: BoolArray = self.index == BLANK
        return blank if self.unfillable is None else blank & ~self.unfillable

    @property
    def observed(self) -> BoolArray:
        """The cells that have a value."""
        observed: BoolArray = self.index != BLANK
        return observed

    @property
    def answered(self) -> BoolArray:
        """The cells that are observed or censored, such as <5."""
        answered = self.observed
        if limits := read_limits(self.parsed):
            answered[limits.rows] = True
        return answered

    @property
    def is_incomparable(self) -> bool:
        """Whether the values are lists or the like, for all of which one placeholder stands."""
        return len(self.distinct) == 1 and type(self.distinct[0]) is object

    @property
    def counts(self) -> IntArray:
        """How often each distinct value occurs."""
        return np.bincount(self.index[self.observed], minlength=len(self.distinct))

    @property
    def is_in_blocks(self) -> bool:
        """Whether the rows of each value are consecutive, apart from blanks."""
        return int(np.count_nonzero(np.diff(self.index[self.observed]))) < len(self.distinct)

    def per_row(self, by_distinct: FloatArray | Sequence[float]) -> FloatArray:
        """Expand a number for each distinct value to a number for each row, with NaN for the blanks."""
        return np.concatenate([np.asarray(by_distinct, float), [np.nan]])[self.index]

    def numbers(self) -> FloatArray:
        """Return each distinct value as a number, or NaN if it is not one."""
        if self.distinct.dtype.kind in "biuf":
            return self.distinct.astype(float)
        return np.array([to_number(value) for value in self.distinct.tolist()], float)

    def microseconds(self) -> FloatArray:
        """Return each distinct value as a time, or NaN if it is not one."""
        if self.distinct.dtype.kind == "M":
            return self.distinct.astype(np.int64).astype(float)
        return np.array([to_microseconds(value) for value in self.distinct.tolist()], float)

    def with_markers_blank(self, markers: Sequence[object]) -> Self:
        """Return the same cells, with those that hold one of the missing-value `markers` made blank."""
        if not markers:
            return self
        if self.distinct.dtype.kind == "f":
            return self._without_distinct(np.isin(self.distinct, [to_number(marker) for marker in markers]))
        texts = {label_text(marker) for marker in markers}
        is_marker = np.array([label_text(value) in texts for value in self.distinct.tolist()], bool)
        if self.distinct.dtype.kind == "M":
            times = [to_microseconds(to_python(marker)) for marker in markers]
            is_marker |= np.isin(self.microseconds(), times)
        return self._without_distinct(is_marker)

    def take(self, rows: IntArray, hidden: BoolArray) -> Self:
        """Return some rows, with the `hidden` ones made blank. Values that no row has are forgotten."""
        kept = None if self.unfillable is None else self.unfillable[rows]
        parsed = self.parsed and replace(self.parsed, locked=())
        if parsed and parsed.unparsed_texts is not None:
            parsed = replace(parsed, unparsed_texts=parsed.unparsed_texts.take(rows))
        taken = replace(self, index=np.where(hidden, BLANK, self.index[rows]), unfillable=kept, parsed=parsed)
        return taken._without_distinct(taken.counts == 0)

    def with_rows_fillable(self, rows: IntArray) -> Self:
        """Return the same cells, with the unparsed or censored entries of these rows open to filling."""
        kept = ~self.blank & ~self.observed
        kept[rows] = False
        return replace(self, unfillable=kept)

    def without_values(self) -> Self:
        """Return cells that have the same blanks, and no values."""
        index = np.full(len(self.index), BLANK)
        return replace(self, distinct=self.distinct[:0], index=index, unfillable=~self.blank)

    def _without_distinct(self, dropped: BoolArray) -> Self:
        new_index = np.append(np.where(dropped, BLANK, np.cumsum(~dropped) - 1), BLANK)
        return replace(self, distinct=self.distinct[~dropped], index=new_index[self.index])


@cache
def _dtype_limits(dtype: np.dtype[Any]) -> Domain:
    if dtype.kind in "iu":
        integers = np.iinfo(dtype)
        high = float(integers.max)
        if high != integers.max:  # for 64 bits it has rounded up, out of range
            high = float(np.nextafter(high, 0))
        return Domain(float(integers.min), high, decimals=0)
    if dtype in (np.float16, np.float32):
        return Domain(float(np.finfo(dtype).min), float(np.finfo(dtype).max))
    return Domain(0.0, 1.0, decimals=0) if dtype.kind == "b" else Domain()


def _common_family(values: Iterable[object]) -> Family:
    families = set(map(family_of, values))
    if families == {Family.INTEGER, Family.FLOAT}:
        return Family.FLOAT
    if Family.OTHER in families:
        return Family.OTHER
    return families.pop() if len(families) == 1 else Family.MIXED


def read_pandas(column: Any) -> Cells:
    dtype = column.dtype
    if dtype.name == "category":
        return _read_categorical(dtype.categories.tolist(), column.array.codes, dtype.ordered)
    if isinstance(dtype, np.dtype) and dtype.kind in _NUMPY_FAMILIES:
        blank = np.isnan(column.values)
        return Cells.from_array(column.values[~blank], blank)
    if dtype.kind != "O" or hasattr(dtype, "storage"):  # the second finds strings and Arrow's dtypes
        with suppress(TypeError, UnicodeError, pa.ArrowException):  # sparse, complex, or invalid text
            return read_arrow(pa.chunked_array([pa.array(column.array)]))
    blank = np.asarray(column.array.isna())
    return _read_objects(column.array[~blank].tolist(), blank, dtype is np.dtype(object))


def read_polars(column: Any) -> Cells:
    import polars as pl

    if column.dtype == pl.Enum:
        codes = column.to_physical().cast(pl.Int64).fill_null(BLANK).to_numpy()
        return _read_categorical(column.dtype.categories.to_list(), codes, ordered=True)
    if column.dtype == pl.Categorical:  # which declares no categories, and takes any text
        return replace(read_polars(column.cast(pl.String)), categories=())
    if column.dtype != pl.Object:
        with suppress(pa.ArrowException):  # integers of 128 bits
            return read_arrow(pa.chunked_array(column))
    return _read_objects(column.to_list(), np.zeros(len(column), bool), column.dtype == pl.Object)


def read_arrow(column: pa.ChunkedArray) -> Cells:
    dtype = column.type
    if pa.types.is_string_view(dtype) or is_text(column):
        encoded = column.cast(TEXT).combine_chunks().dictionary_encode()
        return Cells(encoded.dictionary.to_numpy(zero_copy_only=False), _codes(encoded), Family.TEXT)
    if pa.types.is_dictionary(dtype):
        encoded = column.combine_chunks()
        return _read_categorical(encoded.dictionary.to_pylist(), _codes(encoded), dtype.ordered)
    if is_number(column) or pa.types.is_boolean(dtype):
        return Cells.from_array(column.drop_null().to_numpy(), column.is_null().to_numpy())
    if pa.types.is_timestamp(dtype):
        family = Family.ZONED if dtype.tz else Family.DATETIME
        return Cells.from_array(column.drop_null().to_numpy(), column.is_null().to_numpy(), family)

    family = next((family for is_type, family in _ARROW_FAMILIES.items() if is_type(dtype)), Family.OTHER)
    cells = replace(Cells.from_objects(column.to_pylist(), np.zeros(len(column), bool)), family=family)
    if family is not Family.DECIMAL:
        return cells
    nines = min(dtype.precision, 15)  # a float holds no more digits
    largest = float(f"{'9' * nines}e{dtype.precision - nines - dtype.scale}")
    return replace(cells, dtype_limits=Domain(-largest, largest, dtype.scale))


def read_parsed(column: ParsedColumn) -> Cells:
    # The results of formulas that read a blank are not learned from.
    values = with_nulls(column.values, np.isin(np.arange(len(column.values)), column.stale))
    cells = read_arrow(pa.chunked_array([values]))
    kept = cells.blank & ~column.blank
    return replace(cells, unfillable=kept if kept.any() else None, parsed=column)


def _codes(encoded: pa.DictionaryArray) -> IntArray:
    return np.array(encoded.indices.cast(pa.int64()).fill_null(BLANK))


def _read_objects(observed: list[Any], blank: BoolArray, is_object_dtype: bool) -> Cells:
    """Read a dtype that Arrow lacks."""
    cells = Cells.from_objects(observed, blank)
    if cells.family is Family.INTEGER and not is_object_dtype:
        return replace(cells, dtype_limits=Domain(decimals=0))
    return replace(cells, is_object_dtype=is_object_dtype)


def _read_categorical(categories: list[Any], codes: IntArray, ordered: bool) -> Cells:
    """Read only the categories that occur, in the order in which they first do."""
    blank = codes < 0
    occurring, first_rows, inverse = np.unique(codes[~blank], return_index=True, return_inverse=True)
    order = first_rows.argsort()
    used = Cells.from_objects([categories[code] for code in occurring[order]], np.zeros(len(order), bool))
    index = np.full(len(blank), BLANK)
    index[~blank] = used.index[order.argsort()][inverse]
    return replace(used, index=index, categories=tuple(categories), ordered=bool(ordered))
