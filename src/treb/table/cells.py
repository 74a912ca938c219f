"""One column's cells, the same whichever library they came from."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from treb.parse.censored import read_limits
from treb.parse.column import ParsedColumn
from treb.table.domain import Domain
from treb.table.values import Family, family_of, spelling, to_microseconds, to_number, unboxed
from treb.util.arrays import BoolArray, FloatArray, IntArray

BLANK = -1


@dataclass(frozen=True)
class Cells:
    distinct: NDArray[Any]  # each given value once: Booleans, numbers, NumPy times or Python objects
    index: IntArray  # (rows,): the cell's place in `distinct`, or BLANK if it has no value
    family: Family
    limits: Domain = field(default_factory=Domain)  # the numbers that the dtype can hold
    categories: tuple[Any, ...] | None = None  # what a categorical dtype declares
    ordered: bool = False
    holds_anything: bool = False  # an object dtype
    scale: float = 1  # in a sample, how many of the table's rows each stands for
    kept: BoolArray | None = None  # cells with no value that are no blanks either, such as <5 among numbers
    parsed: ParsedColumn | None = None  # what was noticed in a file's column, or in a frame's text
    stored: "Cells | None" = None  # that text, as the frame holds it
    spell: Callable[[Any], Any] | None = None  # from a value to what is stored for it

    @classmethod
    def of_array(cls, given: NDArray[Any], blank: BoolArray, family: Family) -> Self:
        """From the values of the cells that are not `blank`. NaN, which sorts last, is blank too."""
        distinct, places = _unique(given)
        if distinct.dtype.kind == "M":
            distinct = distinct.astype("datetime64[us]")
        elif distinct.dtype in (np.float16, np.float32):
            distinct = distinct.astype(str).astype(float)  # 0.1, not 0.10000000149
        index = np.full(len(blank), BLANK)
        index[~blank] = places
        cells = cls(distinct, index, family, _limits(given.dtype))
        return (
            cells._dropping(distinct != distinct) if len(distinct) and distinct[-1] != distinct[-1] else cells
        )

    @classmethod
    def of_objects(cls, given: Iterable[Any], blank: BoolArray) -> Self:
        """From the values of the cells that are not `blank`. None and NaN are blank too."""
        places: dict[Any, int] = {}
        index = np.full(len(blank), BLANK)
        try:
            index[~blank] = [places.setdefault(value, len(places)) for value in given]
        except TypeError:  # lists and the like, which are never compared
            return cls(np.array([object()]), np.where(blank, BLANK, 0), Family.OTHER)
        distinct = np.fromiter(map(unboxed, places), object, len(places))
        missing = np.array([value is None or value != value for value in distinct], bool)
        return cls(distinct, index, _common_family(distinct[~missing]))._dropping(missing)

    @property
    def blank(self) -> BoolArray:
        """The cells that may be filled."""
        blank: BoolArray = self.index == BLANK
        return blank if self.kept is None else blank & ~self.kept

    @property
    def observed(self) -> BoolArray:
        """The cells that have a value."""
        given: BoolArray = self.index != BLANK
        return given

    @property
    def answered(self) -> BoolArray:
        """The cells that have a value, or a limit on it such as <5."""
        answered = self.observed
        if limits := read_limits(self.parsed):
            answered[limits.rows] = True
        return answered

    @property
    def incomparable(self) -> bool:
        """Whether one placeholder stands for all the values, as it does for lists."""
        return len(self.distinct) == 1 and type(self.distinct[0]) is object

    @property
    def counts(self) -> IntArray:
        """How often each distinct value occurs."""
        return np.bincount(self.index[self.observed], minlength=len(self.distinct))

    def spread(self, by_distinct: FloatArray | Sequence[float]) -> FloatArray:
        """From a number for each distinct value to one for each cell, with NaN for the blanks."""
        return np.concatenate([np.asarray(by_distinct, float), [np.nan]])[self.index]

    def numbers(self) -> FloatArray:
        """Each distinct value as a number, or NaN if it is none."""
        if self.distinct.dtype.kind in "biuf":
            return self.distinct.astype(float)
        return np.array([to_number(value) for value in self.distinct.tolist()], float)

    def microseconds(self) -> FloatArray:
        """Each distinct value as a time, or NaN if it is none."""
        if self.distinct.dtype.kind == "M":
            return self.distinct.astype(np.int64).astype(float)
        return np.array([to_microseconds(value) for value in self.distinct.tolist()], float)

    def without(self, markers: Sequence[object]) -> Self:
        """The same cells, with those that hold one of the `markers` made blank."""
        if not markers:
            return self
        if self.distinct.dtype.kind == "f":
            return self._dropping(np.isin(self.distinct, [to_number(marker) for marker in markers]))
        spellings = {spelling(marker) for marker in markers}
        marked = np.array([spelling(value) in spellings for value in self.distinct.tolist()], bool)
        if self.distinct.dtype.kind == "M":
            marked |= np.isin(self.microseconds(), [to_microseconds(unboxed(marker)) for marker in markers])
        return self._dropping(marked)

    def take(self, rows: IntArray, hidden: BoolArray) -> Self:
        """Some rows, of which the `hidden` ones are made blank. No value stays that no row has."""
        kept = None if self.kept is None else self.kept[rows]
        parsed = self.parsed and replace(self.parsed, locked=())
        if parsed and parsed.unparsed_texts is not None:
            parsed = replace(parsed, unparsed_texts=parsed.unparsed_texts.take(rows))
        taken = replace(self, index=np.where(hidden, BLANK, self.index[rows]), kept=kept, parsed=parsed)
        return taken._dropping(taken.counts == 0)

    def opened(self, rows: IntArray) -> Self:
        """With the entries that were kept in these rows made blank, so that they are filled."""
        return replace(self, kept=~self.blank & ~self.observed & ~np.isin(np.arange(len(self.index)), rows))

    def unread(self) -> Self:
        """With the same blanks, and no value."""
        return replace(
            self, distinct=self.distinct[:0], index=np.full(len(self.index), BLANK), kept=~self.blank
        )

    def _dropping(self, dropped: BoolArray) -> Self:
        places = np.append(np.where(dropped, BLANK, np.cumsum(~dropped) - 1), BLANK)
        return replace(self, distinct=self.distinct[~dropped], index=places[self.index])


def _unique(values: NDArray[Any]) -> tuple[NDArray[Any], IntArray]:
    """The values in order, and each one's place there. A single row is common, and needs no sorting."""
    return (
        (values.copy(), np.zeros(1, np.int64)) if len(values) == 1 else np.unique(values, return_inverse=True)
    )


@cache
def _limits(dtype: np.dtype[Any]) -> Domain:
    if dtype.kind in "iu":
        whole = np.iinfo(dtype)
        high = float(whole.max)  # which rounds up, out of range, for 64 bits
        return Domain(float(whole.min), high if high == whole.max else float(np.nextafter(high, 0)), 0)
    if dtype in (np.float16, np.float32):
        return Domain(float(np.finfo(dtype).min), float(np.finfo(dtype).max))
    return Domain(0.0, 1.0, 0) if dtype.kind == "b" else Domain()


def _common_family(values: Iterable[object]) -> Family:
    families = set(map(family_of, values))
    if families == {Family.INTEGER, Family.FLOAT}:
        return Family.FLOAT
    if Family.OTHER in families:
        return Family.OTHER
    return families.pop() if len(families) == 1 else Family.MIXED
