"""Converting changes no value: where a type would lose a digit, an offset or a spelling, text is kept."""

import re
from datetime import UTC, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from treb.parse.column import ParsedColumn, is_number, is_text, python_values, text_of
from treb.parse.numbers import has_flag
from treb.parse.texts import flags, given

FLOAT_DIGITS = 15  # a float holds any number with no more of them
NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_UTC = (None, "UTC", "Etc/UTC", "+00:00")
_PAST_MICROSECONDS = "[.,][0-9]{6}0*[1-9]"
_OFFSET = "(?i)[:.][0-9]+(?: ?[ap]m)? ?(?P<sign>[+-])(?P<hours>[0-9]{2}):?(?P<minutes>[0-9]{2})?$"


def keeps_digits(column: ParsedColumn, cells: pa.Array) -> bool:
    """Whether the values that were read from the cells say all that the cells do, however it was spelled."""
    read = given(column.values)
    values, cells = column.values.filter(read), cells.filter(read)
    if is_number(values) and has_flag(cells).any():
        return False
    if pa.types.is_floating(values.type):
        long = flags(pc.greater(pc.binary_length(cells), FLOAT_DIGITS))
        return all(same_digits(*pair) for pair in _unlike(values.filter(long), cells.filter(long)))
    if not (pa.types.is_timestamp(values.type) or pa.types.is_time(values.type)):
        return True
    if flags(pc.match_substring_regex(cells, _PAST_MICROSECONDS)).any():
        return False
    return not getattr(values.type, "tz", None) or _offsets(cells) <= {_own_offset(column)}


def keeps_text(column: ParsedColumn, cells: pa.Array, or_its_style: bool = False) -> bool:
    """Whether each value, written plainly, is its cell again. A column's style is such as `$1.50`."""
    if column.unparsed:
        return False
    read = given(column.values)
    styled = or_its_style or pa.types.is_boolean(column.values.type)

    def survives(value: object, text: str) -> bool:
        plain = text_of(value)
        if text in (plain, plain.removesuffix(" 00:00:00")):
            return True
        return (styled or text == repr(value)) and text == column.spell(value)

    pairs = _unlike(in_own_zone(column, column.values).filter(read), cells.filter(read))
    return all(survives(*pair) for pair in pairs)


def _unlike(values: pa.Array, cells: pa.Array) -> list[tuple[object, str]]:
    """Arrow settles most cells at once. These are the distinct others, with their values."""
    odd = pc.not_equal(values.cast(cells.type), cells)
    values, cells = values.filter(odd), cells.filter(odd)
    texts = cells.unique()
    return list(zip(values.take(pc.index_in(texts, cells)).to_pylist(), texts.to_pylist(), strict=True))


def same_digits(value: object, text: str) -> bool:
    """0.10000000000000001 is a float's own digits, printed in full."""
    digits = _digits(text)
    return digits in (_digits(repr(value)), _digits(f"{value:.{max(len(digits) - 1, 0)}e}"))


def _digits(text: str) -> str:
    return re.sub("[eE][+-]?[0-9]+|[^0-9]", "", text).strip("0")


def _offsets(cells: pa.Array) -> set[str]:
    found = pc.extract_regex(cells, _OFFSET)
    sign, hours, minutes = (pc.struct_field(found, name) for name in ("sign", "hours", "minutes"))
    offsets = pc.binary_join_element_wise(
        *(each.cast(pa.string()) for each in (sign, hours)),
        ":",
        pc.utf8_rpad(minutes, 2, "0").cast(pa.string()),
        "",
    )
    return {"UTC" if not each or each[1:] == "00:00" else each for each in offsets.unique().to_pylist()}


def _own_offset(column: ParsedColumn) -> str:
    return _offsets(pa.array([column.spell(datetime(2000, 1, 1, tzinfo=UTC))])).pop()


def in_own_zone(column: ParsedColumn, values: pa.Array) -> pa.Array:
    """Times that were read from text are in UTC. These show the offset that the text has."""
    is_zoned = getattr(values.type, "tz", None)
    return values.cast(pa.timestamp(values.type.unit, _own_offset(column))) if is_zoned else values


def decoded(values: pa.Array) -> pa.Array:
    return values.dictionary_decode() if pa.types.is_dictionary(values.type) else values


def ticks(values: pa.Array) -> pa.Array:
    """Times as counts of their unit."""
    return values.view(pa.int64() if values.type.bit_width == 64 else pa.int32()).cast(pa.int64())


def fits_plain_types(values: pa.Array) -> bool:
    """Excel, SPSS and Stata hold a number as a float, and a time to the millisecond with no offset."""
    if pa.types.is_decimal(values.type):
        return all(Decimal(repr(float(each))) == each for each in values.unique().drop_null().to_pylist())
    if not pa.types.is_temporal(values.type) or not hasattr(values.type, "unit"):
        return True
    per_millisecond = max(1, NANOSECONDS["ms"] // NANOSECONDS[values.type.unit])
    is_finer = (ticks(values).fill_null(0).to_numpy() % per_millisecond).any()
    return not is_finer and getattr(values.type, "tz", None) in _UTC


def in_microseconds(values: pa.Array) -> pa.Array:
    """Python has no nanoseconds. They are rounded down."""
    kind = values.type
    if getattr(kind, "unit", None) != "ns":
        return values
    counts = pa.array(ticks(values).fill_null(0).to_numpy() // 1000, mask=~given(values))
    if pa.types.is_timestamp(kind):
        return counts.view(pa.timestamp("us", kind.tz))
    return counts.view(pa.duration("us") if pa.types.is_duration(kind) else pa.time64("us"))


def texts_of(values: pa.Array) -> pa.Array:
    """Any column as text, with every digit. A union has values, and texts that take their place."""
    values = decoded(values)
    if pa.types.is_union(values.type):
        return pc.coalesce(texts_of(values.field(1)), texts_of(values.field(0)))
    if is_text(values) or pa.types.is_integer(values.type) or pa.types.is_string_view(values.type):
        return values.cast(pa.large_string())
    if pa.types.is_duration(values.type):
        unit = NANOSECONDS[values.type.unit]
        texts = [None if count is None else _clock(count * unit) for count in ticks(values).to_pylist()]
        return pa.array(texts, pa.large_string())
    plain = python_values(in_microseconds(values))
    texts = [None if value is None else text_of(value) for value in plain]
    if getattr(values.type, "unit", None) == "ns":
        rest = ticks(values).fill_null(0).to_numpy() % 1000
        for row in np.flatnonzero(rest):
            text = plain[row].isoformat(timespec="microseconds").replace("T", " ")
            texts[row] = re.sub(r"(?<=\.[0-9]{6})", f"{rest[row]:03}", text)
    return pa.array(texts, pa.large_string())


def _clock(nanoseconds: int) -> str:
    """As 44:15:00, since the hours of a duration do not end at 24."""
    seconds, fraction = divmod(abs(nanoseconds), NANOSECONDS["s"])
    clock = f"{'-' * (nanoseconds < 0)}{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    return f"{clock}.{fraction:09}".rstrip("0") if fraction else clock


def unmixed(values: pa.Array) -> pa.Array:
    """For a format whose columns have one type, values with texts among them become text."""
    return texts_of(values).cast(pa.string()) if pa.types.is_union(values.type) else values
