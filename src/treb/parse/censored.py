"""Censored entries among numbers, such as `<5` and `>= 100`: each says on which side of a limit it lies."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from treb.parse.column import ParsedColumn, is_number, replaced
from treb.parse.numbers import read_numbers
from treb.parse.texts import matches, without
from treb.util.arrays import BoolArray, FloatArray, IntArray

SIGNS = ("<", "<=", ">", ">=")
SIGN = "(?:<=?|>=?|≤|≥) *"


@dataclass(frozen=True)
class Limits:
    """One column's censored cells."""

    rows: IntArray
    limit: FloatArray
    is_below: BoolArray
    is_strict: BoolArray  # whether the limit itself is ruled out


def are_censored(texts: pa.Array) -> BoolArray:
    return matches(texts, rf"{SIGN}[^\pL\pN]{{0,2}}[0-9][0-9.,' ]*(?:[eE][-+]?[0-9]+)? ?[^0-9]{{0,3}}")


def read_limits(column: ParsedColumn | None) -> Limits | None:
    """None unless some cell is censored."""
    if column is None or column.unparsed_texts is None or not is_number(column.values):
        return None
    texts = column.unparsed_texts
    if not len(rows := np.flatnonzero(are_censored(texts))):
        return None
    texts = texts.take(rows)
    readings = read_numbers(pc.replace_substring_regex(texts, f"^{SIGN}", ""))
    own_mark = "," if "," in column.spell(0.5) else "."
    if not (reading := readings.get(own_mark) or next(iter(readings.values()), None)):
        return None
    limit = reading.values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    found = (rows, limit, matches(texts, "[<≤].*"), matches(texts, "[<>][^=].*"))
    return Limits(*(each[np.isfinite(limit)] for each in found)) if np.isfinite(limit).any() else None


def censored_texts(column: ParsedColumn | None) -> dict[str, int]:
    """Those of the column's strays that are censored values, with their counts."""
    if column is None or not column.unparsed or not is_number(column.values):
        return {}
    flags = are_censored(pa.array(column.unparsed, pa.large_string()))
    return {text: count for (text, count), flag in zip(column.unparsed.items(), flags, strict=True) if flag}


def packed(column: ParsedColumn) -> tuple[pa.Array, pa.Array]:
    """The values, with each limit among them, and a state for each cell: 1 if blank, and from 2 a sign."""
    values, states = column.values, column.blank.astype(np.int8)
    if limits := read_limits(column):
        limit = limits.limit
        if pa.types.is_integer(values.type):  # for whole numbers, <0.5 says what <1 does
            limit = np.where(limits.is_below == limits.is_strict, np.ceil(limit), np.floor(limit))
        values = replaced(values, limits.rows, pa.array(limit).cast(values.type, safe=False))
        states[limits.rows] = 2 + 2 * ~limits.is_below + ~limits.is_strict
    return values, pa.array(states)


def unpacked(name: str, values: pa.Array, states: IntArray) -> ParsedColumn:
    if not len(rows := np.flatnonzero(states > 1)):
        return ParsedColumn(name, values, states == 1)
    pairs = zip(states[rows].tolist(), values.take(rows).to_pylist(), strict=True)
    # With so many digits, neither decimal mark can pass for the other.
    entries = pa.array([f"{SIGNS[state - 2]}{limit:.16e}" for state, limit in pairs], pa.large_string())
    texts = replaced(pa.nulls(len(values), entries.type), rows, entries)
    return ParsedColumn(name, without(values, states > 1), states == 1, unparsed_texts=texts)
