"""One column as it was read: its values for the imputer, and what was noticed on the way."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from treb.parse.texts import flags, given, with_usual_spaces
from treb.util.arrays import BoolArray, IntArray

EXAMPLE_NUMBERS = (1234567, -1234567, 1234.5)
EXAMPLE_TIMES = (datetime(2001, 11, 25, 22, 33, 44, tzinfo=UTC), datetime(2001, 1, 2, 3, 4, 5, tzinfo=UTC))


@dataclass(frozen=True)
class ParsedColumn:
    """A cell is null in `values` if it is blank, or if it must be neither learned from nor filled."""

    name: str
    values: pa.Array
    blank: BoolArray  # the cells that may be filled
    kind: str | None = None  # what the file itself declares, as in `Imputer(columns=...)`
    markers: Mapping[str, int] = field(default_factory=dict)  # texts read as blank, with counts
    possible_markers: Mapping[str, int] = field(default_factory=dict)  # markers that were read as labels
    respelled: Mapping[str, int] = field(default_factory=dict)  # read as a commoner spelling
    unparsed: Mapping[str, int] = field(default_factory=dict)  # entries that are not of the column's kind
    unparsed_texts: pa.Array | None = None  # by row
    missing_codes: Mapping[str, int] = field(default_factory=dict)  # declared by SPSS or Stata
    locked: Sequence[int] = ()  # the rows of empty cells that hold a formula, or lie under a merged cell
    stale: Sequence[int] = ()  # the rows of formulas that read a blank, whose results are not learned from
    spell: Callable[[Any], str] = str

    @property
    def examples(self) -> tuple[str, ...]:
        """Made-up values that show how a column of text spells its numbers, dates or Booleans."""
        if self.spell is str or is_text(self.values):
            return ()
        if pa.types.is_boolean(self.values.type):
            return (self.spell(True),)
        return tuple(map(self.spell, EXAMPLE_NUMBERS if is_number(self.values) else EXAMPLE_TIMES))

    def fills(self, filled: pa.Table) -> tuple[IntArray, pa.Array]:
        """The rows that get a fill, and the fills."""
        is_filled = filled.schema.get_field_index(self.name) >= 0
        values = filled[self.name].combine_chunks() if is_filled else self.values
        is_open = (
            self.blank if self.unparsed_texts is None else self.blank | given(self.unparsed_texts)
        )  # as <5 is
        rows = np.flatnonzero(is_open & given(values))
        return rows, values.take(rows)

    def left(self, filled: pa.Table) -> BoolArray:
        """The blanks that get no fill."""
        left = self.blank.copy()
        left[self.fills(filled)[0]] = False
        return left

    def completed(self, original: pa.Array, filled: pa.Table) -> pa.Array:
        """The original cells in their own type, with the fills put in."""
        rows, fills = self.fills(filled)
        if not len(rows):
            return original
        if is_text(original):
            fills = with_usual_spaces(pa.array(map(self.spell, fills.to_pylist()), original.type), original)
        elif pa.types.is_dictionary(fills.type):  # other parts' labels are not added to this one's
            fills = fills.dictionary_decode().dictionary_encode()
        return replaced(original, rows, fills.cast(original.type))


ColumnReader = Callable[[pa.Array], ParsedColumn]  # reads any of one column's cells, always in the same way


def replaced(values: pa.Array, rows: IntArray, new: pa.Array) -> pa.Array:
    order = np.arange(len(values))
    order[rows] = len(values) + np.arange(len(rows))
    return pa.concat_arrays([values, new]).take(order)


def mixed(values: pa.Array, texts: pa.Array) -> pa.Array:
    """One column of the values and, wherever there is a text, that text instead."""
    return pa.UnionArray.from_sparse(pa.array(given(texts).astype(np.int8)), [values, texts])


def is_text(values: pa.Array) -> bool:
    return bool(pa.types.is_string(values.type) or pa.types.is_large_string(values.type))


def is_number(values: pa.Array) -> bool:
    return bool(pa.types.is_integer(values.type) or pa.types.is_floating(values.type))


def as_number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None


def equal_numbers(values: pa.Array, texts: Iterable[str]) -> BoolArray:
    """Which values are a number that one of the texts names: -200 names -200,0 too."""
    numbers = [number for text in texts if (number := as_number(text)) is not None]
    if not numbers or not (is_number(values) or pa.types.is_decimal(values.type)):
        return np.zeros(len(values), dtype=bool)
    precision = values.type if pa.types.is_float32(values.type) else pa.float64()
    return flags(pc.is_in(values.cast(precision, safe=False), pa.array(numbers, precision)))


def python_values(values: pa.Array) -> list[Any]:
    """With None for NaN, and 0.1 for a float32 that prints so."""
    if pa.types.is_float32(values.type):
        values = values.cast(pa.string()).cast(pa.float64())
    return [None if value != value else value for value in values.to_pylist()]


def text_of(value: object) -> str:
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return "" if value is None else str(value)


def unmixed(values: pa.Array) -> pa.Array:
    """For a format whose columns have one type, a mixed column becomes text, which loses nothing."""
    return as_text(values) if pa.types.is_union(values.type) else values


def as_text(values: pa.Array) -> pa.Array:
    return pa.array(
        [None if value is None else text_of(value) for value in python_values(values)], pa.string()
    )
