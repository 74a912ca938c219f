"""Write an Arrow table as an SPSS or Stata file, with whatever its metadata knows."""

import os
import re
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from string import ascii_lowercase
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyreadstat

from treb.errors import TrebError
from treb.io.exact import NANOSECONDS, decoded, fits_plain_types, texts_of, ticks, unmixed
from treb.io.formats import Code, Format, Metadata
from treb.parse.column import is_text, mixed, python_values
from treb.parse.texts import given
from treb.table.identifiers import EXACT_INTEGERS

# The days from each format's epoch to 1970.
EPOCHS = {Format.SPSS: (date(1970, 1, 1) - date(1582, 10, 14)).days, Format.STATA: 3653}
DAY_SECONDS = 86_400
STATA_14 = 14  # writes format 118. Only Stata/MP opens 119.
STATA_END = b"</stata_dta>"
STATA_FLOATS = 2.0**1023  # from here on they are missing codes
WEIGHT_AT, VARIABLES_AT, BYTE_ORDER_AT = 76, 176, 64  # in the header of an SPSS file
STATA_INTEGERS = 2_147_483_620
_TEXT_FORMAT = "A(HEX)?[0-9]*|%[-~]?[0-9]+s"
_LONGEST_NAME = {Format.SPSS: 64, Format.STATA: 32}
_ILLEGAL = {Format.SPSS: r"[^\w.@#$]", Format.STATA: r"\W"}
_RESERVED = {
    Format.SPSS: re.compile("(?i)all|and|by|eq|ge|gt|le|lt|ne|not|or|to|with"),
    Format.STATA: re.compile(
        "byte|double|float|if|in|int|long|str[0-9L].*|using|with|_(all|b|coef|cons|n|N|pi)"
    ),
}


@dataclass
class StatsVariable:
    name: str
    cells: pd.Series
    label: str | None
    value_labels: dict[Code, str]
    missing: list[Any] = field(default_factory=list)  # as pyreadstat takes them for the format
    display_format: str | None = None


def write_stats(table: pa.Table, extension: str, target: Path, metadata: Metadata) -> None:
    kind = Format.STATA if extension == ".dta" else Format.SPSS
    names = legal_names(table.column_names, kind)
    variables = [
        _variable(old, new, cells.combine_chunks(), kind, metadata)
        for old, new, cells in zip(table.column_names, names, table.columns, strict=True)
    ]

    def renamed(by_column: Mapping[str, Any]) -> dict[str, Any]:
        pairs = zip(table.column_names, names, strict=True)
        return {new: by_column[old] for old, new in pairs if by_column.get(old)}

    frame = pd.DataFrame({variable.name: variable.cells for variable in variables})
    missing = {variable.name: variable.missing for variable in variables if variable.missing}
    common: dict[str, Any] = {
        "file_label": metadata.title,
        "column_labels": [variable.label for variable in variables],
        "variable_value_labels": {each.name: each.value_labels for each in variables if each.value_labels},
        "variable_format": {each.name: each.display_format for each in variables if each.display_format},
    }
    try:
        if kind is Format.STATA:
            pyreadstat.write_dta(frame, target, version=STATA_14, missing_user_values=missing, **common)
        else:
            pyreadstat.write_sav(
                frame,
                target,
                compress=extension == ".zsav",
                row_compress=extension == ".sav",
                note=list(metadata.notes) or None,
                missing_ranges=missing,
                variable_measure=renamed(metadata.measures),
                variable_display_width=renamed(metadata.display_widths),
                **common,
            )
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        raise TrebError(f"The table cannot be written as {kind.value}: {error}") from None
    if not _is_whole(target, kind, names[0], len(table)):
        raise OSError("only part of it was written, so the disk may be full")
    if kind is Format.SPSS and metadata.weight in table.column_names:
        numeric = [
            old for old, each in zip(table.column_names, variables, strict=True) if each.cells.dtype != object
        ]
        with target.open("r+b") as file:
            order, places = numeric_places(file)
            file.seek(WEIGHT_AT)
            file.write(struct.pack(f"{order}i", places[numeric.index(metadata.weight)]))


def _is_whole(target: Path, kind: Format, column: str, rows: int) -> bool:
    """Read the file back, since pyreadstat carries on in silence when the system refuses a write."""
    read = pyreadstat.read_dta if kind is Format.STATA else pyreadstat.read_sav
    with target.open("rb") as file:
        try:
            cells, _ = read(file, usecols=[column], disable_datetime_conversion=True, output_format="dict")
        except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeDecodeError):
            return False
        # The reader does not notice if a Stata file is cut within the value labels that end it.
        file.seek(-len(STATA_END), os.SEEK_END)
        return len(cells[column]) == rows and (kind is Format.SPSS or file.read() == STATA_END)


def numeric_places(file: IO[bytes]) -> tuple[str, list[int]]:
    """An SPSS file's byte order, and each numeric variable's place, by which the header names the weight.

    pyreadstat neither reads nor writes a weight. Places count from 1, and text takes one for every 8 bytes.
    """
    file.seek(BYTE_ORDER_AT)
    order = "<" if file.read(4)[0] else ">"

    def integers(count: int) -> tuple[int, ...]:
        return struct.unpack(f"{order}{count}i", file.read(4 * count))

    def widths() -> Iterator[int]:
        file.seek(VARIABLES_AT)
        while integers(1) == (2,):
            width, has_label, missing_values, *_ = integers(7)
            label_bytes = -(-integers(1)[0] // 4) * 4 if has_label else 0
            file.read(label_bytes + 8 * abs(missing_values))
            yield width

    return order, [place for place, width in enumerate(widths(), 1) if not width]


def legal_names(names: list[str], kind: Format) -> list[str]:
    legal, taken = [], set()
    fold = str.lower if kind is Format.SPSS else str
    for name in names:
        stem = re.sub(f"(?:{_ILLEGAL[kind]})+", "_", name)
        starts_well = stem[:1].isalpha() or stem[:1] == ("@" if kind is Format.SPSS else "_")
        stem = stem if starts_well and not _RESERVED[kind].fullmatch(stem) else f"v{stem}"
        candidate, number = _cut(stem, _LONGEST_NAME[kind]).rstrip("."), 1
        while fold(candidate) in taken:
            number += 1
            candidate = f"{_cut(stem, _LONGEST_NAME[kind] - len(f'_{number}'))}_{number}"
        taken.add(fold(candidate))
        legal.append(candidate)
    return legal


def _cut(text: str, size: int) -> str:
    return text.encode()[:size].decode(errors="ignore")


def _variable(old: str, new: str, cells: pa.Array, kind: Format, metadata: Metadata) -> StatsVariable:
    label = metadata.column_labels.get(old, old if old != new else None)
    labels, ranges = dict(metadata.value_labels.get(old, {})), metadata.missing_ranges.get(old, ())
    is_own, letters = metadata.origin is kind, None
    if metadata.origin is Format.STATA and pa.types.is_union(cells.type):
        cells, letters = cells.field(0), cells.field(1)
    cells, shown = decoded(unmixed(cells)), metadata.display_formats.get(old) if is_own else None
    if not is_text(cells) and re.fullmatch(_TEXT_FORMAT, shown or ""):  # text that was read as values
        is_own, shown = False, None
    if not is_own and not _fits(cells, kind):
        cells, letters = texts_of(cells if letters is None else mixed(cells, letters)), None
    elif not is_own and kind is Format.STATA and pa.types.is_duration(cells.type):
        # Stata's formats show only a time of day.
        cells, label, labels = time_numbers(cells, Format.SPSS), f"{label or old} (seconds)", {}
    elif pa.types.is_temporal(cells.type):
        cells, shown = time_numbers(cells, kind), shown or _time_format(cells, kind)
        labels = labels if is_own else {code: text for code, text in labels.items() if isinstance(code, str)}
    if letters is not None:
        values = [
            value if code is None else code
            for value, code in zip(python_values(cells), letters.to_pylist(), strict=True)
        ]
        series, labels, missing = _with_letters(values, labels, kind)
        return StatsVariable(new, series, label, labels, missing, shown)
    series = _series(cells)
    labels = {
        code: text for code, text in labels.items() if isinstance(code, str) == (series.dtype == object)
    }
    if kind is Format.STATA:  # which labels whole numbers only
        whole = {
            int(code): text for code, text in labels.items() if not isinstance(code, str) and code % 1 == 0
        }
        return StatsVariable(new, series, label, dict(whole.items()), [], shown)
    missing = [
        low if low == high else {"lo": low, "hi": high}
        for low, high in ranges
        if isinstance(low, str) == (series.dtype == object)
    ]
    return StatsVariable(new, series, label, labels, missing, shown)


def _fits(cells: pa.Array, kind: Format) -> bool:
    if pa.types.is_floating(cells.type):
        return (
            kind is Format.SPSS
            or not (np.abs(cells.to_numpy(zero_copy_only=False)) >= np.float64(STATA_FLOATS)).any()
        )
    return fits_plain_types(cells)


def time_numbers(times: pa.Array, kind: Format) -> pa.Array:
    """SPSS counts seconds. Stata counts milliseconds, or for a date, days."""
    is_date, per_second = pa.types.is_date(times.type), 1000 if kind is Format.STATA else 1
    counts = ticks(times.cast(pa.date32()) if is_date else times).fill_null(0).to_numpy()
    if is_date:
        numbers = (counts + EPOCHS[kind]) * (1.0 if kind is Format.STATA else float(DAY_SECONDS))
    else:
        ticks_per_second = NANOSECONDS["s"] // NANOSECONDS[times.type.unit]
        seconds, rest = np.divmod(counts, ticks_per_second)
        seconds += EPOCHS[kind] * DAY_SECONDS * pa.types.is_timestamp(times.type)
        numbers = seconds * per_second + rest * per_second / ticks_per_second
    return pa.array(numbers, mask=~given(times))


def _time_format(times: pa.Array, kind: Format) -> str:
    if pa.types.is_date(times.type):
        return "%td" if kind is Format.STATA else "DATE11"
    is_moment = pa.types.is_timestamp(times.type)
    if kind is Format.STATA:
        return "%tc" if is_moment else "%tcHH:MM:SS"
    has_fraction = (time_numbers(times, Format.STATA).fill_null(0).to_numpy() % 1000).any()
    return (("TIME12", "TIME16.3"), ("DATETIME20", "DATETIME24.3"))[is_moment][bool(has_fraction)]


def _with_letters(
    values: list[Any], labels: dict[Code, str], kind: Format
) -> tuple[pd.Series, dict[Code, str], list[Any]]:
    """Stata's .a to .z. SPSS has none, and gets a declared range of codes above every value."""
    codes: dict[Any, Code] = {f".{letter}": letter for letter in ascii_lowercase}
    missing: list[Any] = list(ascii_lowercase)
    if kind is Format.SPSS:
        largest = max((abs(value) for value in values if isinstance(value, int | float)), default=0)
        first = 9 * 10 ** max(2, len(str(int(largest)))) + 1
        codes = {text: first + place for place, text in enumerate(codes)}
        missing = [{"lo": first, "hi": codes[".z"]}]
    cells = pd.Series(
        [codes.get(value, value) for value in values], dtype=object if kind is Format.STATA else float
    )
    return cells, {codes.get(code, code): text for code, text in labels.items()}, missing


def _series(cells: pa.Array) -> pd.Series:
    """The cells as numbers or as text, which are the types that the two formats have."""
    if pa.types.is_integer(cells.type) or pa.types.is_boolean(cells.type):
        largest = max(abs(bound or 0) for bound in pc.min_max(cells).as_py().values())
        if largest <= EXACT_INTEGERS:
            return pd.Series(cells.to_pylist(), dtype="Int32" if largest <= STATA_INTEGERS else float)
    elif pa.types.is_floating(cells.type) or pa.types.is_decimal(cells.type):
        return pd.Series(cells.to_pylist(), dtype=float)
    return pd.Series(texts_of(cells).fill_null("").to_pylist(), dtype=object)
