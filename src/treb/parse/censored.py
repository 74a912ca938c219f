"""Censored entries among numbers, such as `<5` and `>= 100`: each says on which side of a limit it lies."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from treb.parse.column import ParsedColumn, is_number, matches, replace_rows, with_nulls
from treb.parse.numbers import read_numbers
from treb.util.arrays import BoolArray, FloatArray, IntArray

SIGNS = ("<", "<=", ">", ">=")
# Each cell's state in a packed column. A censored cell has FIRST_SIGN plus the index of its sign.
BLANK = 1
FIRST_SIGN = 2
_SIGN = "(?:<=?|>=?|≤|≥) *"


@dataclass(frozen=True)
class CensoringLimits:
    """One column's censored cells."""

    rows: IntArray
    limit: FloatArray
    is_below: BoolArray
    is_strict: BoolArray  # whether the limit itself is ruled out


def are_censored(texts: pa.Array) -> BoolArray:
    return matches(texts, rf"{_SIGN}[^\pL\pN]{{0,2}}[0-9][0-9.,' ]*(?:[eE][-+]?[0-9]+)? ?[^0-9]{{0,3}}")


def read_limits(column: ParsedColumn | None) -> CensoringLimits | None:
    """Return the limits of the column's censored cells, or None if it has none."""
    if column is None or column.unparsed_texts is None or not is_number(column.values):
        return None
    rows = np.flatnonzero(are_censored(column.unparsed_texts))
    texts = column.unparsed_texts.take(rows)
    readings = read_numbers(pc.replace_substring_regex(texts, f"^{_SIGN}", ""))
    if not readings:
        return None
    decimal_mark = "," if "," in column.spell(0.5) else "."
    reading = readings.get(decimal_mark) or next(iter(readings.values()))
    limit = reading.values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    is_below, is_strict = matches(texts, "[<≤].*"), matches(texts, "[<>][^=].*")
    valid = np.isfinite(limit)
    return (
        CensoringLimits(rows[valid], limit[valid], is_below[valid], is_strict[valid]) if valid.any() else None
    )


def censored_texts(column: ParsedColumn | None) -> dict[str, int]:
    """Return those of the column's unparsed texts that are censored values, with their counts."""
    if column is None or not column.unparsed or not is_number(column.values):
        return {}
    texts = pa.array(column.unparsed, pa.large_string())
    return {text: column.unparsed[text] for text in texts.filter(are_censored(texts)).to_pylist()}


def pack_censored(column: ParsedColumn) -> tuple[pa.Array, pa.Array]:
    """Pack a column into two plain arrays: the values with each limit among them, and each cell's state."""
    values = column.values
    states = np.where(column.blank, BLANK, 0).astype(np.int8)
    if limits := read_limits(column):
        limit = limits.limit
        if pa.types.is_integer(values.type):  # for whole numbers, <0.5 says what <1 does
            limit = np.where(limits.is_below == limits.is_strict, np.ceil(limit), np.floor(limit))
        values = replace_rows(values, limits.rows, pa.array(limit).cast(values.type, safe=False))
        states[limits.rows] = FIRST_SIGN + np.where(limits.is_below, 0, 2) + np.where(limits.is_strict, 0, 1)
    return values, pa.array(states)


def unpack_censored(name: str, values: pa.Array, states: IntArray) -> ParsedColumn:
    rows = np.flatnonzero(states >= FIRST_SIGN)
    if not len(rows):
        return ParsedColumn(name, values, states == BLANK)
    pairs = zip(states[rows].tolist(), values.take(rows).to_pylist(), strict=True)
    # With so many digits, neither decimal mark can pass for the other.
    entries = pa.array(
        [f"{SIGNS[state - FIRST_SIGN]}{limit:.16e}" for state, limit in pairs], pa.large_string()
    )
    texts = replace_rows(pa.nulls(len(values), entries.type), rows, entries)
    return ParsedColumn(name, with_nulls(values, states >= FIRST_SIGN), states == BLANK, unparsed_texts=texts)
