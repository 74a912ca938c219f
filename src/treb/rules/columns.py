"""A column as rules see it: its values as numbers, the values that it may take, and its rounding.

Numbers are in the column's own units, dates are microseconds, and labels are their codes.
"""

import hashlib
import math
import re
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from treb.table.cells import Cells
from treb.table.domain import Domain
from treb.table.encoding import encode_column
from treb.table.schema import Column, Kind, Schema
from treb.table.values import DAY, NUMERIC, Family, Label, label_text
from treb.util.arrays import BoolArray, FloatArray, IntArray

MAX_MICROSECONDS = 9e15  # either side of 1970; timestamps in nanoseconds end just beyond
UNSEEN_LABEL = -1.0  # the code of a new label, which differs from all that a rule can name
DOUBLE_NOISE = 2e-14  # the relative error of a double, which many programs write with 15 digits
SINGLE_NOISE = 2e-7  # the relative error of a single-precision float
ROUNDING_SAMPLE = 500  # distinct values from which a column's rounding is measured
MIN_ROUND_SHARE = 0.98  # of those values, which must be multiples of a step
MAX_DISTINCT_COUNTS = 12  # whole numbers with no more distinct values are counts or codes, and not rounded
MAX_LABEL_WORDS = 6  # in a label that is searched for in a text

Values = Mapping[Hashable, FloatArray]  # by column's name, `Presence` or `TextKey`: a number for each row
Masks = Mapping[Hashable, BoolArray]


@dataclass(frozen=True)
class Presence:
    """The key in `Values` of an array that is 1 where a column is not blank, and 0 elsewhere."""

    column: Hashable
    if_observed: bool = False  # whether the cell must also have been read as a value


@dataclass(frozen=True)
class TextKey:
    """The key in `Values` of a hash of an identifier or a text.

    Only files before format 4 have the other two sorts: a hash of its first word, and a label that it names.
    """

    column: Hashable
    naming: Hashable = None  # the column whose labels are searched for
    first_word: bool = False

    def read(self, cells: Cells, schema: Schema) -> FloatArray:
        texts = map(label_text, cells.distinct.tolist())
        if self.first_word:
            starts = (re.match(r"\W*([^\W\d_]+)", text.casefold()) for text in texts)
            return cells.per_row([_hash_text(start[1]) if start else math.nan for start in starts])
        if self.naming is None:
            return cells.per_row([_hash_text(text) for text in texts])
        labels = schema.by_name[self.naming].labels
        codes = {_words(label_text(label)): code for code, label in enumerate(labels)}
        lengths = sorted({len(words) for words in codes if 0 < len(words) <= MAX_LABEL_WORDS}, reverse=True)

        def first_label_in(words: tuple[str, ...]) -> float:
            phrases = (words[start : start + length] for start in range(len(words)) for length in lengths)
            return next((codes[phrase] for phrase in phrases if phrase in codes), math.nan)

        return cells.per_row([first_label_in(_words(text)) for text in texts])


def _hash_text(text: str) -> int:
    return int.from_bytes(hashlib.blake2s(text.encode(errors="replace"), digest_size=6).digest())


def _words(text: str) -> tuple[str, ...]:
    return tuple(re.findall(r"\w+", text.casefold()))


def column_of(key: Hashable) -> Hashable:
    return key.column if isinstance(key, Presence | TextKey) else key


def at_rows(values: Mapping[Hashable, Any], rows: Any) -> dict[Hashable, Any]:
    return {name: column[rows] for name, column in values.items()}


@dataclass(frozen=True)
class FillDomains:
    """The values to which rules may move fills, by column. A column that is absent never moves."""

    usual: Mapping[Hashable, Domain]
    wide: Mapping[Hashable, Domain]  # for rows in which no usual value keeps the rules
    typical_errors: Mapping[Hashable, float]  # moves of this size cost the same in every column

    @classmethod
    def from_usual(
        cls, usual: Mapping[Hashable, Domain], schema: Schema, errors: Mapping[Hashable, float]
    ) -> Self:
        wide = {name: widen_domain(schema.by_name[name], domain) for name, domain in usual.items()}
        return cls(usual, wide, errors)


def is_quantity(column: Column) -> bool:
    return column.kind in (Kind.NUMBER, Kind.DATE) or _is_constant_number(column)


def is_flag(column: Column) -> bool:
    """Return whether the column's codes are 0 for false and 1 for true, so that it can be added up."""
    return column.kind is Kind.BOOLEAN and column.labels == (False, True)


def is_movable(column: Column) -> bool:
    """Return whether a rule may choose the column's fills."""
    return column.filled and not _is_constant_number(column)


def _is_constant_number(column: Column) -> bool:
    return column.kind is Kind.CONSTANT and column.family in NUMERIC


def labels_by_code(column: Column) -> dict[float, Label]:
    """Return a column's labels by their codes."""
    first_code = 1 if column.kind is Kind.TICK_BOX else 0
    return {float(code): label for code, label in enumerate(column.labels, first_code)}


def read_column(column: Column, cells: Cells) -> FloatArray:
    """Return a number for each row. Blanks, unparsed values, outliers and unranked labels are NaN."""
    if _is_constant_number(column):
        fill = float(column.labels[0]) if column.filled else np.nan
        return np.where(cells.blank, fill, cells.per_row(cells.numbers()))
    if not is_quantity(column) and not column.labels:
        return np.full(len(cells.blank), np.nan)
    values = encode_column(column, cells)
    if column.labels and column.kind is not Kind.ORDERED:
        values[np.isnan(values) & cells.observed] = UNSEEN_LABEL
    return values


def read_values(
    keys: Iterable[Hashable], schema: Schema, cells: Mapping[Hashable, Cells]
) -> dict[Hashable, FloatArray]:
    """Return the `Values` under some keys. A text that new rows lack is NaN."""
    values: dict[Hashable, FloatArray] = {}
    for key in dict.fromkeys(keys):
        own = cells.get(column_of(key))
        if own is None:
            values[key] = np.full(len(next(iter(cells.values())).index), np.nan)
        elif isinstance(key, Presence):
            values[key] = (own.observed if key.if_observed else ~own.blank).astype(float)
        elif isinstance(key, TextKey):
            values[key] = key.read(own, schema)
        else:
            values[key] = read_column(schema.by_name[key], own)
    return values


def rank_codes(index: IntArray, values: FloatArray) -> tuple[FloatArray, IntArray]:
    """Return the sorted distinct values, and each row's rank among them or -1. `index` is `Cells.index`."""
    distinct = np.full(index.max(initial=0) + 2, np.nan)  # so that the rows need no sorting
    distinct[index] = values
    is_number = ~np.isnan(distinct)
    ranks = np.full(len(distinct), -1)
    levels, ranks[is_number] = np.unique(distinct[is_number], return_inverse=True)
    return levels, ranks[index]


def widen_domain(column: Column, domain: Domain) -> Domain:
    """Allow what a rule may call for: a number between a column's few values, or a date past its range."""
    if column.kind is Kind.NUMBER:
        return replace(domain, values=())
    if column.kind is not Kind.DATE:
        return domain
    low, high = min(domain.low, -MAX_MICROSECONDS), max(domain.high, MAX_MICROSECONDS)
    if column.family is Family.TIME:
        low, high = 0, DAY - 1
    elif column.family is Family.DURATION and domain.low >= 0:
        low = 0
    # Dates that happen to lie a week apart still allow every day.
    step = math.gcd(int(domain.step), DAY)
    low, high = low + (domain.origin - low) % step, high - (high - domain.origin) % step
    return replace(domain, low=low, high=high, step=step)


@dataclass(frozen=True)
class Rounding:
    """How far a column's written numbers may be from the exact results that they were rounded from."""

    decimal: float = 0  # half a unit of the last decimal
    digit: float = 0  # half a unit of the last significant digit, for a number from 1 to 10
    noise: float = DOUBLE_NOISE  # the relative error of its floats

    @classmethod
    @np.errstate(all="ignore")
    def measure(cls, values: FloatArray) -> Self:
        """Measure the rounding of a column from how its numbers are written."""
        distinct = np.unique(values[np.isfinite(values)][: 10 * ROUNDING_SAMPLE])
        numbers = np.abs(distinct[distinct != 0][:: len(distinct) // ROUNDING_SAMPLE + 1])
        if (numbers == np.rint(numbers)).all():
            return cls(0.5 if len(distinct) > MAX_DISTINCT_COUNTS else 0.0)
        has_many_decimals = _half_step(numbers, DOUBLE_NOISE) < 1e-5
        is_single = has_many_decimals and np.allclose(numbers.astype(np.float32), numbers, DOUBLE_NOISE, 0)
        noise = SINGLE_NOISE if is_single else DOUBLE_NOISE
        return cls(_half_step(numbers, noise), _half_step(numbers / _power_of_ten(numbers), noise), noise)

    def step(self, numbers: Any) -> Any:
        """Return the distance from each number to the next one that could have been written."""
        return 2 * np.maximum(self.decimal, self.digit * _power_of_ten(numbers) if self.digit else 0)

    def error(self, numbers: Any) -> Any:
        """Return the largest error that rounding may have caused in each number."""
        return self.step(numbers) / 2 + self.noise * np.abs(numbers)

    @np.errstate(all="ignore")
    def round(self, numbers: FloatArray) -> FloatArray:
        step = self.step(numbers)
        numbers = np.where(step > 0, np.rint(numbers / step) / (1 / step), numbers)
        return numbers.astype(np.float32).astype(float) if self.noise == SINGLE_NOISE else numbers

    def scaled_by(self, factor: float) -> Self:
        return replace(self, decimal=factor * self.decimal, digit=factor * self.digit)


@np.errstate(all="ignore")
def _power_of_ten(numbers: Any) -> Any:
    """Return the place value of each number's first digit."""
    return 10.0 ** np.floor(np.log10(np.abs(numbers)))


def _half_step(numbers: FloatArray, noise: float) -> float:
    """Return half the largest of 1, 0.1, 0.01, ... that nearly all the numbers are multiples of, or 0."""
    scales = 10.0 ** np.arange(16)
    scaled = numbers * scales[:, None]
    is_round = (np.abs(scaled - np.rint(scaled)) <= noise / 2 * scaled).mean(axis=1) >= MIN_ROUND_SHARE
    return float(0.5 / scales[is_round.argmax()]) if is_round.any() else 0.0
