"""A parsed column, the distinct texts that it comes from, and the Arrow operations that parsers share."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from treb.util.arrays import BoolArray, IntArray

TEXT = pa.large_string()  # since one array of plain strings holds only 2 GB
MAX_SAMPLE_TEXTS = 500  # enough to tell how a column is spelled

EXAMPLE_NUMBERS = (1234567, -1234567, 1234.5)
EXAMPLE_TIMES = (datetime(2001, 11, 25, 22, 33, 44, tzinfo=UTC), datetime(2001, 1, 2, 3, 4, 5, tzinfo=UTC))
FULL_WIDTH_TO_ASCII = {0x3000: " "} | {0xFF01 + step: chr(0x21 + step) for step in range(94)}


@dataclass(frozen=True)
class ParsedColumn:
    """One column's values for the imputer, and what was noticed in reading them.

    A cell is null in `values` if it is blank, or if it must be neither learned from nor filled.
    """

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
    spell: Callable[[Any], str] = str  # writes a value as the column does

    @property
    def examples(self) -> tuple[str, ...]:
        """Made-up values that show how a column of text spells its numbers, dates or Booleans."""
        if self.spell is str or is_text(self.values):
            return ()
        if pa.types.is_boolean(self.values.type):
            return (self.spell(True),)
        return tuple(map(self.spell, EXAMPLE_NUMBERS if is_number(self.values) else EXAMPLE_TIMES))

    def fills(self, filled: pa.Table) -> tuple[IntArray, pa.Array]:
        """Return the rows that get a fill, and the fills."""
        is_filled = filled.schema.get_field_index(self.name) >= 0
        values = filled[self.name].combine_chunks() if is_filled else self.values
        fillable = self.blank
        if self.unparsed_texts is not None:  # a censored value such as <5 may be filled too
            fillable = fillable | is_observed_value(self.unparsed_texts)
        rows = np.flatnonzero(fillable & is_observed_value(values))
        return rows, values.take(rows)

    def with_fills(self, original: pa.Array, filled: pa.Table) -> pa.Array:
        """Return the original cells in their own type, with the fills put in."""
        rows, fills = self.fills(filled)
        if not len(rows):
            return original
        if is_text(original):
            fills = with_usual_spaces(pa.array(map(self.spell, fills.to_pylist()), original.type), original)
        elif pa.types.is_dictionary(fills.type):  # other parts' labels are not added to this one's
            fills = fills.dictionary_decode().dictionary_encode()
        return replace_rows(original, rows, fills.cast(original.type))


ColumnReader = Callable[[pa.Array], ParsedColumn]  # reads any of one column's cells, always in the same way


@dataclass(frozen=True)
class Texts:
    """A column of text as its distinct values, so that each is parsed only once."""

    distinct: pa.Array
    counts: IntArray
    codes: IntArray  # (rows,) each row's index in `distinct`

    @classmethod
    def from_cells(cls, cells: pa.Array) -> Self:
        encoded = pc.dictionary_encode(cells)
        codes = encoded.indices.to_numpy()
        return cls(encoded.dictionary, np.bincount(codes, minlength=len(encoded.dictionary)), codes)

    def tally(self, chosen: BoolArray) -> dict[str, int]:
        """Return how many rows hold each of the chosen texts."""
        texts = self.distinct.filter(chosen).to_pylist()
        return dict(zip(texts, self.counts[chosen].tolist(), strict=True))


@dataclass(frozen=True)
class Reading:
    """One way to parse a column's distinct texts, and to write a value in the same manner."""

    values: pa.Array  # null where a text cannot be parsed this way
    spell: Callable[[Any], str]
    parser: Callable[[pa.Array], pa.Array] | None = None  # None if the column has nothing to parse

    def parse(self, texts: pa.Array) -> pa.Array:
        """Return the values of any of the column's texts, always in one type."""
        return self.parser(texts) if self.parser else pa.nulls(len(texts), self.values.type)


# Masks


def to_mask(mask: pa.Array) -> BoolArray:
    """Convert an Arrow mask to NumPy, with False for null."""
    return np.array(mask.fill_null(False), dtype=bool)


def is_observed_value(values: pa.Array) -> BoolArray:
    """Return which values are neither null nor NaN."""
    return ~to_mask(pc.is_null(values, nan_is_null=True))


def is_nonempty(texts: pa.Array) -> BoolArray:
    return to_mask(pc.not_equal(texts, ""))


def matches(texts: pa.Array, pattern: str) -> BoolArray:
    """Return which texts match the regular expression from start to end."""
    return to_mask(pc.match_substring_regex(texts, f"^(?:{pattern})$"))


def is_one_of(texts: pa.Array, wanted: Iterable[str]) -> BoolArray:
    """Return which texts are one of the wanted ones, in upper or lower case."""
    return to_mask(pc.is_in(pc.utf8_lower(texts), pc.utf8_lower(pa.array(wanted, texts.type))))


def equal_numbers(values: pa.Array, texts: Iterable[str]) -> BoolArray:
    """Return which values are a number that one of the texts names: -200 names -200,0 too."""
    numbers = [number for number in map(as_number, texts) if number is not None]
    if not numbers or not (is_number(values) or pa.types.is_decimal(values.type)):
        return np.zeros(len(values), dtype=bool)
    precision = values.type if pa.types.is_float32(values.type) else pa.float64()
    return to_mask(pc.is_in(values.cast(precision, safe=False), pa.array(numbers, precision)))


# Changing cells


def with_nulls(values: pa.Array, hidden: BoolArray) -> pa.Array:
    """Return the values, with nulls in place of the hidden ones."""
    return values.take(pa.array(np.arange(len(values)), mask=hidden)) if hidden.any() else values


def replace_rows(values: pa.Array, rows: IntArray, new: pa.Array) -> pa.Array:
    order = np.arange(len(values))
    order[rows] = len(values) + np.arange(len(rows))
    return pa.concat_arrays([values, new]).take(order)


def mix_with_texts(values: pa.Array, texts: pa.Array) -> pa.Array:
    """Return one column of the values and, wherever there is a text, that text instead."""
    return pa.UnionArray.from_sparse(
        pa.array(is_observed_value(texts).astype(np.int8)), [values, texts.cast(TEXT)]
    )


def with_usual_spaces(texts: pa.Array, cells: pa.Array) -> pa.Array:
    """Give each trimmed text the spaces that it most often has around it in a column's `cells`.

    The spelling with the fewest spaces wins a tie. A text that is in no cell stays as it is.
    """
    spellings = Texts.from_cells(cells.drop_null())
    lengths = np.asarray(pc.binary_length(spellings.distinct))
    commonest_first = spellings.distinct.take(np.lexsort((lengths, -spellings.counts)))
    indices = pc.index_in(texts, pc.utf8_trim_whitespace(commonest_first))
    return pc.coalesce(commonest_first.take(indices), texts)


def to_half_width(texts: pa.Array) -> pa.Array:
    """Turn full-width digits and letters into ASCII. NFKC would also turn a footnote's ² into a digit."""
    is_wide = to_mask(pc.match_substring_regex(texts, "[\u3000\uff01-\uff5e]"))
    plain = [text.translate(FULL_WIDTH_TO_ASCII) for text in texts.filter(is_wide).to_pylist()]
    return replace_rows(texts, np.flatnonzero(is_wide), pa.array(plain, texts.type)) if plain else texts


# Types, and Python's values


def is_text(values: pa.Array) -> bool:
    return bool(pa.types.is_string(values.type) or pa.types.is_large_string(values.type))


def is_number(values: pa.Array) -> bool:
    return bool(pa.types.is_integer(values.type) or pa.types.is_floating(values.type))


def as_number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None


def sample_texts(texts: pa.Array) -> list[str]:
    """Return some of the texts, evenly spaced over the column."""
    present = texts.drop_null()
    return list(present[:: 1 + len(present) // MAX_SAMPLE_TEXTS].to_pylist())


def python_values(values: pa.Array) -> list[Any]:
    """Return the values as a list, with None for NaN, and 0.1 for a float32 that prints so."""
    if pa.types.is_float32(values.type):
        values = values.cast(pa.string()).cast(pa.float64())
    return [None if value != value else value for value in values.to_pylist()]


def text_of(value: object) -> str:
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return "" if value is None else str(value)
