"""Convert single Python values to numbers, labels and text, and back to a column's storage type."""

import math
import re
import unicodedata
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import StrEnum
from typing import Any

import numpy as np

Label = str | bool | int | float

EPOCH = datetime(1970, 1, 1)
MICROSECOND = timedelta(microseconds=1)
DAY = timedelta(days=1) // MICROSECOND
DASH = re.compile(r"(?<=\d)(\s+[-\u2010-\u2014]\s+|[\s_]+)(?=\d)|[\u2010-\u2014\u2212]")  # or its stand-ins
# Spaces and punctuation. The group holds those between two digits.
SEPARATORS = re.compile(
    r"(?<=\d)(\W+)(?=\d)|[\s_,;:/'\u2019\"()]|\.(?!\d)|(?<=.)-(?=\s*[^\W\d])|(?<=[^\W\d])-(?=\d)"
)


class Family(StrEnum):
    """How a column stores its values, whatever they mean."""

    BOOLEAN = "Booleans"
    INTEGER = "integers"
    FLOAT = "floats"
    DECIMAL = "decimals"
    TEXT = "text"
    DATE = "dates"
    DATETIME = "timestamps"
    ZONED = "timestamps with a time zone"
    TIME = "times of day"
    DURATION = "durations"
    MIXED = "mixed values"
    OTHER = "objects"


NUMERIC = frozenset({Family.INTEGER, Family.FLOAT, Family.DECIMAL})
TEMPORAL = frozenset({Family.DATE, Family.DATETIME, Family.ZONED, Family.TIME, Family.DURATION})

_FAMILY_BY_TYPE: tuple[tuple[type, Family], ...] = (  # a subclass comes before its base
    (str, Family.TEXT),
    (bool, Family.BOOLEAN),
    (int, Family.INTEGER),
    (float, Family.FLOAT),
    (Decimal, Family.DECIMAL),
    (datetime, Family.DATETIME),
    (date, Family.DATE),
    (time, Family.TIME),
    (timedelta, Family.DURATION),
)


def family_of(value: object) -> Family:
    if isinstance(value, datetime) and value.tzinfo:
        return Family.ZONED
    return next((family for kind, family in _FAMILY_BY_TYPE if isinstance(value, kind)), Family.OTHER)


def to_python(value: object) -> Any:
    """Convert a NumPy scalar to a Python one. A float32 keeps the digits that it prints."""
    if isinstance(value, np.floating):
        return float(str(value))
    if isinstance(value, np.datetime64 | np.timedelta64):
        return value.astype(f"{value.dtype.char}8[us]").item()
    return value.item() if isinstance(value, np.generic) else value


def to_label(value: object) -> Label:
    """Return the value in a type that JSON can hold."""
    value = to_python(value)
    if isinstance(value, Decimal):
        return int(value) if value.is_finite() and value == int(value) else float(value)
    if isinstance(value, timedelta):
        return value.total_seconds()
    return value if isinstance(value, Label) else str(value)


def label_text(value: object) -> str:
    """Return the text by which labels are matched: 2, 2.0 and "2" are one label, and "02" is another."""
    label = to_label(value)
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)


def loose_label(value: object) -> str:
    """Return what two spellings of a label share, whatever their case, accents, spaces and punctuation.

    Signs that may be the information stay, as in 1-2, 1.5, -1, A- and C#.
    Between two digits, a space or an underscore is a hyphen.

    >>> loose_label("Retriever, Labrador") == loose_label("retriever-labrador"), loose_label("1.0")
    (True, '1')
    """
    text = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", label_text(value))).strip()
    return SEPARATORS.sub(lambda match: match[1] or "", DASH.sub("-", text).removesuffix(".0")).casefold()


def to_number(value: Any) -> float:
    """Return the number that a value is or spells, or else NaN."""
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def to_microseconds(value: object) -> float:
    """Return the time since 1970 in UTC, the time since midnight, or the length of a duration, or else NaN.

    Text is read as ISO 8601.
    """
    if isinstance(value, str):
        is_time_of_day = value[2:3] == ":"
        try:
            value = time.fromisoformat(value) if is_time_of_day else datetime.fromisoformat(value)
        except ValueError:
            return math.nan
    if isinstance(value, time):
        value = datetime.combine(EPOCH, value)
    if isinstance(value, datetime):
        value = value - (EPOCH.replace(tzinfo=UTC) if value.tzinfo else EPOCH)
    elif isinstance(value, date):
        value = value - EPOCH.date()
    return value // MICROSECOND if isinstance(value, timedelta) else math.nan


def from_microseconds(number: float, family: Family) -> date | time | timedelta:
    if family is Family.DURATION:
        return int(number) * MICROSECOND
    moment = EPOCH + int(number) * MICROSECOND
    match family:
        case Family.DATE:
            return moment.date()
        case Family.TIME:
            return moment.time()
        case Family.ZONED:
            return moment.replace(tzinfo=UTC)
    return moment


def convert_to_family(label: Any, family: Family) -> object:
    """Convert a label, number or time to the family's type. Return None if that type cannot hold it."""
    number = to_number(label)
    match family:
        case Family.MIXED:
            return label
        case Family.TEXT:
            return label_text(label)
        case Family.FLOAT if not math.isnan(number):
            return number
        case Family.DECIMAL if math.isfinite(number):
            return Decimal(label_text(label if isinstance(label, int) else number))
        case Family.INTEGER if number.is_integer():
            return int(label if isinstance(label, int) else number)
        case Family.DURATION if math.isfinite(number):
            return timedelta(seconds=number)
        case Family.BOOLEAN:
            return {"False": False, "0": False, "True": True, "1": True}.get(label_text(label))
    microseconds = to_microseconds(label)
    if family in TEMPORAL and not math.isnan(microseconds):
        return from_microseconds(microseconds, family)
    return None
