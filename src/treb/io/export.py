"""Write any Arrow table in any format, without changing a value.

Where a type would lose a digit, a time zone or a spelling, text is written instead. A "mixed" column holds
values with some texts among them, such as "see note" among numbers, as an Arrow union of the two.
"""

import re
from collections.abc import Iterable
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from treb.errors import TrebError
from treb.io.formats import NO_METADATA, Format, Metadata, check_writable_format, extension, format_of
from treb.io.limits import MAX_SHEET_ROWS
from treb.parse.column import (
    ParsedColumn,
    is_number,
    is_observed_value,
    is_text,
    matches,
    mix_with_texts,
    python_values,
    text_of,
    to_mask,
)
from treb.parse.numbers import has_flag

BATCH_ROWS = 10_000  # held as Python objects at a time
FLOAT_DIGITS = 15  # a float holds any number with no more of them
NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}

_UNNAMED_INDEX = ("__index_level_", "__null_dask_index__")
_LIKE_A_FORMULA = "(?s) *[-=+@\t\r].+"
_SIGNED_NUMBER = " *[-+][$£€]?[0-9.,]+([eE][-+]?[0-9]+)?%? *"
_UTC = (None, "UTC", "Etc/UTC", "+00:00")
_PAST_MICROSECONDS = "[.,][0-9]{6}0*[1-9]"
_OFFSET = "(?i)[:.][0-9]+(?: ?[ap]m)? ?(?P<sign>[+-])(?P<hours>[0-9]{2}):?(?P<minutes>[0-9]{2})?$"


def check_exportable(rows: int, name: Path) -> None:
    """Refuse now what `export` would refuse after the training."""
    check_writable_format(name)
    if extension(name) == ".xlsm":
        raise TrebError(f"{name} would be a new workbook, which has no macros. Write .xlsx.")
    if format_of(name) is Format.WORKBOOK and rows >= MAX_SHEET_ROWS:
        raise TrebError(
            f"A sheet holds {MAX_SHEET_ROWS - 1:,} rows, and {name} would have {rows:,}. "
            "Write .parquet or .csv."
        )


def export(table: pa.Table, name: Path, target: Path, metadata: Metadata = NO_METADATA) -> None:
    """Write the table to `target`, in the format that `name` asks for."""
    export_pieces([table], name, target, metadata)


def export_pieces(
    pieces: Iterable[pa.Table], name: Path, target: Path, metadata: Metadata = NO_METADATA
) -> None:
    """Write tables one below the other. Most formats hold only one of them at a time."""
    check_exportable(0, name)
    format_of(name).module.write(pieces, name, target, metadata)


# Tables


def index_columns(schema: pa.Schema) -> set[str]:
    """Return the columns in which pandas has stored an index with no name."""
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    return {name for name in schema.names if name in index and name.startswith(_UNNAMED_INDEX)}


def move_index_first(table: pa.Table) -> pa.Table:
    """Put a pandas index first and with no name, as pandas does in text and in sheets."""
    index, names = index_columns(table.schema), table.column_names
    order = sorted(range(len(names)), key=lambda position: names[position] not in index)
    new_names = ["" if names[position] in index else names[position] for position in order]
    return table.select(order).rename_columns(new_names)


# Columns


def decode(values: pa.Array) -> pa.Array:
    return values.dictionary_decode() if pa.types.is_dictionary(values.type) else values


def is_numeric(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def to_text(values: pa.Array) -> pa.Array:
    """Return any column as text, with every digit. All formats write a value's text through this."""
    values = decode(values)
    if pa.types.is_union(values.type):
        return pc.coalesce(to_text(values.field(1)), to_text(values.field(0)))
    if is_text(values) or pa.types.is_integer(values.type) or pa.types.is_string_view(values.type):
        return values.cast(pa.large_string())
    if pa.types.is_duration(values.type):
        unit = NANOSECONDS[values.type.unit]
        counts = to_ticks(values).to_pylist()
        texts = [None if count is None else _format_duration(count * unit) for count in counts]
        return pa.array(texts, pa.large_string())
    objects = python_values(to_microseconds(values))
    texts = [None if value is None else text_of(value) for value in objects]
    if getattr(values.type, "unit", None) == "ns":
        nanoseconds = to_ticks(values).fill_null(0).to_numpy() % 1000
        for row in np.flatnonzero(nanoseconds):
            text = objects[row].isoformat(timespec="microseconds").replace("T", " ")
            texts[row] = re.sub(r"(?<=\.[0-9]{6})", f"{nanoseconds[row]:03}", text)
    return pa.array(texts, pa.large_string())


def escape_formulas(values: pa.Array) -> pa.Array:
    """Put ' before each text that a spreadsheet would run as a formula on opening a file of text."""
    values = decode(values)
    if pa.types.is_union(values.type):
        return mix_with_texts(escape_formulas(values.field(0)), escape_formulas(values.field(1)))
    if not (is_text(values) or pa.types.is_string_view(values.type)):
        return values
    texts = to_text(values)
    would_run = matches(texts, _LIKE_A_FORMULA) & ~matches(texts, _SIGNED_NUMBER)
    return pc.if_else(would_run, pc.utf8_replace_slice(texts, 0, 0, "'"), texts)


def _format_duration(nanoseconds: int) -> str:
    """Write a duration as 44:15:00, since its hours do not end at 24."""
    seconds, fraction = divmod(abs(nanoseconds), NANOSECONDS["s"])
    sign = "-" if nanoseconds < 0 else ""
    clock = f"{sign}{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    return f"{clock}.{fraction:09}".rstrip("0") if fraction else clock


def unmix(values: pa.Array) -> pa.Array:
    """Turn a mixed column into text, for a format whose columns have one type."""
    return to_text(values).cast(pa.string()) if pa.types.is_union(values.type) else values


def to_ticks(times: pa.Array) -> pa.Array:
    """Return times as counts of their unit."""
    return times.view(pa.int64() if times.type.bit_width == 64 else pa.int32()).cast(pa.int64())


def to_microseconds(values: pa.Array) -> pa.Array:
    """Round any nanoseconds down, since Python has none."""
    kind = values.type
    if getattr(kind, "unit", None) != "ns":
        return values
    counts = pa.array(to_ticks(values).fill_null(0).to_numpy() // 1000, mask=~is_observed_value(values))
    if pa.types.is_timestamp(kind):
        return counts.view(pa.timestamp("us", kind.tz))
    return counts.view(pa.duration("us") if pa.types.is_duration(kind) else pa.time64("us"))


def fits_plain_types(values: pa.Array) -> bool:
    """Return whether Excel, SPSS and Stata can hold the values: as floats, or times to the millisecond."""
    if pa.types.is_decimal(values.type):
        return all(Decimal(repr(float(value))) == value for value in values.unique().drop_null().to_pylist())
    if not pa.types.is_temporal(values.type) or not hasattr(values.type, "unit"):
        return True
    per_millisecond = max(1, NANOSECONDS["ms"] // NANOSECONDS[values.type.unit])
    is_finer = (to_ticks(values).fill_null(0).to_numpy() % per_millisecond).any()
    return not is_finer and getattr(values.type, "tz", None) in _UTC


# Whether values that were parsed from text say all that the text did


def keeps_digits(column: ParsedColumn, cells: pa.Array) -> bool:
    """Return whether the values hold every digit, flag and time zone of the cells, however spelled."""
    is_parsed = is_observed_value(column.values)
    values, cells = column.values.filter(is_parsed), cells.filter(is_parsed)
    if is_number(values) and has_flag(cells).any():
        return False
    if pa.types.is_floating(values.type):
        is_long = to_mask(pc.greater(pc.binary_length(cells), FLOAT_DIGITS))
        pairs = _spelled_differently(values.filter(is_long), cells.filter(is_long))
        return all(has_same_digits(value, text) for value, text in pairs)
    if not (pa.types.is_timestamp(values.type) or pa.types.is_time(values.type)):
        return True
    if to_mask(pc.match_substring_regex(cells, _PAST_MICROSECONDS)).any():
        return False
    return not getattr(values.type, "tz", None) or _utc_offsets(cells) <= {_written_offset(column)}


def keeps_text(column: ParsedColumn, cells: pa.Array, allow_style: bool = False) -> bool:
    """Return whether each value, written plainly or in any allowed style such as $1.50, is its cell again."""
    if column.unparsed:
        return False
    is_parsed = is_observed_value(column.values)
    allow_style = allow_style or pa.types.is_boolean(column.values.type)

    def survives(value: object, text: str) -> bool:
        plain = text_of(value)
        if text in (plain, plain.removesuffix(" 00:00:00")):
            return True
        return (allow_style or text == repr(value)) and text == column.spell(value)

    values = in_written_zone(column, column.values).filter(is_parsed)
    return all(survives(*pair) for pair in _spelled_differently(values, cells.filter(is_parsed)))


def _spelled_differently(values: pa.Array, cells: pa.Array) -> list[tuple[object, str]]:
    """Return the distinct pairs of value and cell in which the cell is not Arrow's own text of the value."""
    differs = pc.not_equal(values.cast(cells.type), cells)
    values, cells = values.filter(differs), cells.filter(differs)
    texts = cells.unique()
    return list(zip(values.take(pc.index_in(texts, cells)).to_pylist(), texts.to_pylist(), strict=True))


def has_same_digits(value: object, text: str) -> bool:
    """Compare a float with its text. 0.10000000000000001 is the float 0.1, printed in full."""
    digits = _significant_digits(text)
    printed_in_full = f"{value:.{max(len(digits) - 1, 0)}e}"
    return digits in (_significant_digits(repr(value)), _significant_digits(printed_in_full))


def _significant_digits(text: str) -> str:
    return re.sub("[eE][+-]?[0-9]+|[^0-9]", "", text).strip("0")


def _utc_offsets(cells: pa.Array) -> set[str]:
    """Return the time zones of some texts, each as "+01:00" or "UTC"."""
    parts = pc.extract_regex(cells, _OFFSET)
    sign, hours, minutes = (
        pc.struct_field(parts, name).cast(pa.string()) for name in ("sign", "hours", "minutes")
    )
    offsets = pc.binary_join_element_wise(sign, hours, ":", pc.utf8_rpad(minutes, 2, "0"), "")
    return {"UTC" if not text or text[1:] == "00:00" else text for text in offsets.unique().to_pylist()}


def _written_offset(column: ParsedColumn) -> str:
    return _utc_offsets(pa.array([column.spell(datetime(2000, 1, 1, tzinfo=UTC))])).pop()


def in_written_zone(column: ParsedColumn, values: pa.Array) -> pa.Array:
    """Give times, which are parsed into UTC, the time zone that their text has."""
    if not getattr(values.type, "tz", None):
        return values
    return values.cast(pa.timestamp(values.type.unit, _written_offset(column)))
