"""SPSS and Stata files, with their labels, missing codes and formats, which pyreadstat reads and writes.

A labelled column is filled as its codes, so that its labels apply. Stata's extended missing values, .a to
.z, are the texts of a mixed column.
"""

import io
import re
import struct
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from functools import partial
from pathlib import Path
from string import ascii_lowercase
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyreadstat

from treb.errors import TrebError
from treb.io import limits
from treb.io.arrow import ArrowSource
from treb.io.compression import read_unpacked
from treb.io.draws import Stack
from treb.io.export import NANOSECONDS, decode, fits_plain_types, to_text, to_ticks, unmix
from treb.io.formats import Code, Format, Metadata, extension, format_of
from treb.io.source import Source
from treb.parse.column import (
    ParsedColumn,
    is_number,
    is_observed_value,
    is_one_of,
    is_text,
    mix_with_texts,
    python_values,
    replace_rows,
    text_of,
    to_mask,
    with_nulls,
)
from treb.parse.interpret import count_texts, read_typed_column
from treb.parse.options import ColumnOptions, ReadOptions
from treb.table.domain import MAX_EXACT_INTEGER
from treb.table.schema import Kind

# SPSS calls a new column nominal, so with no labels that is believed only of a few whole codes.
MAX_UNLABELLED_CODES = 30
MAX_SPSS_LABEL_BYTES = 120
DAY_SECONDS = 86_400

_MAX_STATA_INTEGER, _MAX_STATA_FLOAT = 2_147_483_620, np.float64(2.0**1023)  # larger ones are missing codes
_STATA_VERSION = 14  # writes format 118; only Stata/MP opens 119
_BYTE_ORDER_AT, _WEIGHT_AT, _VARIABLES_AT = 64, 76, 176  # offsets in the header of an SPSS file
_VALID_DAYS = (-719_162, 2_932_897)  # the years 1 to 9999, in days from 1970
_LIBRARY_ERRORS = (pyreadstat.ReadstatError, pyreadstat.PyreadstatError)
_ARROW_TYPES = {"string": pa.string(), "float": pa.float32(), "double": pa.float64()}  # the rest are integers
_MEASURES: dict[Kind | None, str] = {Kind.NUMBER: "scale", Kind.ORDERED: "ordinal", Kind.CATEGORY: "nominal"}
_TEXT_FORMAT = "A(HEX)?[0-9]*|%[-~]?[0-9]+s"
_TIME_FORMATS = {  # the first that matches the start of a variable's display format
    "duration": "DTIME",
    "clock": "M?TIME|%t[cC]_?[Hh][Hh]:MM",
    "moment": "DATETIME|YMDHMS|%-?t[cC]",
    "date": "[AEJS]?DATE|QYR|MOYR|WKYR|%-?t?d",
}


@dataclass(frozen=True)
class Program:
    """How SPSS or Stata stores times as numbers, and which names it allows."""

    read_file: Callable[..., Any]
    epoch_days: int  # from its epoch to 1970
    per_second: int  # its units in a second, for a time
    per_day: int  # its units in a day, for a date
    max_name_bytes: int
    invalid_in_name: str  # a pattern, as is the next
    invalid_name: str
    fold_case: Callable[[str], str]

    def read(self, file: IO[bytes], **settings: Any) -> Any:
        """Return pyreadstat's cells and header. It would make a time of day of 30 hours, and lose 24."""
        try:
            return self.read_file(
                file, user_missing=True, disable_datetime_conversion=True, output_format="dict", **settings
            )
        except _LIBRARY_ERRORS as error:
            raise ValueError(str(error)) from error

    def to_numbers(self, times: pa.Array) -> pa.Array:
        if pa.types.is_date(times.type):
            days = to_ticks(times.cast(pa.date32())).fill_null(0).to_numpy()
            numbers = (days + self.epoch_days) * float(self.per_day)
        else:
            ticks_per_second = NANOSECONDS["s"] // NANOSECONDS[times.type.unit]
            seconds, ticks = np.divmod(to_ticks(times).fill_null(0).to_numpy(), ticks_per_second)
            if pa.types.is_timestamp(times.type):
                seconds += self.epoch_days * DAY_SECONDS
            numbers = seconds * self.per_second + ticks * self.per_second / ticks_per_second
        return pa.array(numbers, mask=~is_observed_value(times))

    def to_times(self, numbers: pa.Array, display_format: str) -> pa.Array:
        """Return the dates, times or durations that a display format says the numbers are, or the numbers."""
        shown = next((name for name, start in _TIME_FORMATS.items() if re.match(start, display_format)), None)
        if not shown or not is_number(numbers):
            return numbers
        is_null = ~is_observed_value(numbers)
        counts = np.nan_to_num(numbers.to_numpy(zero_copy_only=False).astype(float))
        per_day = self.per_day if shown == "date" else self.per_second * DAY_SECONDS
        days, rest = np.divmod(counts, per_day)
        if shown in ("date", "moment"):
            days -= self.epoch_days
        if not (_VALID_DAYS[0] <= days.min() <= days.max() < _VALID_DAYS[1]) or (per_day == 1 and rest.any()):
            return numbers
        if shown == "date" and not rest.any():
            return pa.array(days.astype(np.int32), pa.date32(), mask=is_null)

        # A float of so many seconds is only within 2 microseconds of the millisecond that it stands for.
        unit_microseconds = 1e6 * DAY_SECONDS / per_day
        exact = rest * unit_microseconds
        is_millisecond = abs(exact.round(-3) - exact) <= np.spacing(abs(counts)) * unit_microseconds
        within_day = np.where(is_millisecond, exact.round(-3), exact.round())
        microseconds = days.astype(np.int64) * DAY_SECONDS * 10**6 + within_day.astype(np.int64)
        if shown in ("date", "moment"):
            return pa.array(microseconds, pa.timestamp("us"), mask=is_null)
        is_clock = shown == "clock" and not (microseconds // (DAY_SECONDS * 10**6)).any()
        return pa.array(microseconds, pa.time64("us") if is_clock else pa.duration("us"), mask=is_null)

    def valid_names(self, names: list[str]) -> Iterator[str]:
        def truncate(text: str, suffix: str = "") -> str:
            return text.encode()[: self.max_name_bytes - len(suffix)].decode(errors="ignore") + suffix

        taken = set()
        for name in names:
            stem = re.sub(f"(?:{self.invalid_in_name})+", "_", name)
            stem = f"v{stem}" if re.fullmatch(self.invalid_name, stem) else stem
            candidate, number = truncate(stem).rstrip("."), 1
            while self.fold_case(candidate) in taken:
                number += 1
                candidate = truncate(stem, f"_{number}")
            taken.add(self.fold_case(candidate))
            yield candidate


SPSS = Program(
    pyreadstat.read_sav,
    epoch_days=(date(1970, 1, 1) - date(1582, 10, 14)).days,
    per_second=1,
    per_day=DAY_SECONDS,
    max_name_bytes=64,
    invalid_in_name=r"[^\w.@#$]",
    invalid_name=r"(?i)|[\d_.#$].*|all|and|by|eq|ge|gt|le|lt|ne|not|or|to|with",
    fold_case=str.lower,
)
STATA = Program(
    pyreadstat.read_dta,
    epoch_days=(date(1970, 1, 1) - date(1960, 1, 1)).days,
    per_second=1000,
    per_day=1,
    max_name_bytes=32,
    invalid_in_name=r"\W",
    invalid_name=r"|\d.*|byte|double|float|if|in|int|long|str[0-9L].*|using|with|_(all|b|coef|cons|n|N|pi)",
    fold_case=str,
)
PROGRAMS = {Format.SPSS: SPSS, Format.STATA: STATA}


# Reading


def read(path: Path, options: ReadOptions) -> Source:
    data, origin = read_unpacked(path), format_of(path)
    program = PROGRAMS[origin]

    def read_rows(**settings: Any) -> Any:
        return program.read(io.BytesIO(data), encoding=options.encoding, **settings)

    _, header = read_rows(metadataonly=True)
    limits.check_columns(header.number_columns)
    metadata, stored, extended = _read_metadata(header, origin, data), {}, {}
    for name, values in _read_columns(read_rows, header, len(data)).items():
        stored_as = header.readstat_variable_types[name]
        if stored_as != "string" and any(isinstance(value, str) for value in values):
            extended[name] = pa.array([f".{value}" if isinstance(value, str) else None for value in values])
            values = [None if isinstance(value, str) else value for value in values]
        stored[name] = pa.array(values).cast(_ARROW_TYPES.get(stored_as, pa.int64()))
    cells = {
        name: program.to_times(each, metadata.display_formats[name] or "") for name, each in stored.items()
    }
    source = StatsSource.from_table(pa.table(cells), metadata, options)
    source.stored, source.extended = stored, extended
    by_column = options.by_column(list(cells))
    source.columns = [source.with_declarations(column, by_column[column.name]) for column in source.columns]
    return source


class StatsSource(ArrowSource):
    stored: dict[str, pa.Array]  # the cells, with times as the file's own numbers
    extended: dict[str, pa.Array]  # .a to .z by row, for each column that has any

    def with_declarations(self, column: ParsedColumn, options: ColumnOptions) -> ParsedColumn:
        """Apply a column's labels, missing codes and measurement level."""
        name, cells = column.name, self._cells[column.name]
        if labels := self.metadata.value_labels.get(name, {}):
            named = {text.casefold() for text in options.blank_texts}  # `na` names a code by its label too
            codes = [text_of(code) for code, label in labels.items() if label.casefold() in named]
            options = replace(options, blank_texts=(*options.blank_texts, *codes))
            column = read_typed_column(name, cells, options)
        if is_text(cells) and labels:  # codes that differ in case may be labelled apart
            markers = {text: count for text, count in column.possible_markers.items() if text not in labels}
            values = with_nulls(cells, column.blank)
            column = replace(column, values=values, spell=str, respelled={}, possible_markers=markers)
        column = _set_aside_codes(column, self._missing_codes(name), options.blank_texts)
        if is_number(cells) and self.metadata.display_formats[name].startswith("%t"):
            return replace(column, kind="input")  # Stata's months and quarters are dates too
        return replace(column, kind=_declared_kind(column.values, labels, self.metadata.measures.get(name)))

    def _missing_codes(self, name: str) -> pa.Array:
        """Return the text of each cell that holds a declared missing code, and null for the others."""
        if name in self.extended:
            return self.extended[name]
        stored = self.stored[name]
        is_declared = np.zeros(len(stored), dtype=bool)
        for low, high in self.metadata.missing_ranges.get(name, ()):
            is_declared |= to_mask(pc.and_(pc.greater_equal(stored, low), pc.less_equal(stored, high)))
        codes = with_nulls(self._cells[name], ~is_declared)
        return to_text(codes) if pa.types.is_temporal(codes.type) else codes.cast(pa.string())

    def describe_output(self, filled: pa.Table, name: Path, is_new: bool = False) -> list[str]:
        weight = self.metadata.weight
        remark = (
            f"The cases were weighted (WEIGHT BY {weight}), which {name} cannot record. Weight them again."
        )
        return [remark] if weight and format_of(name) is not Format.SPSS else []

    def writes_back(self, name: Path) -> bool:
        return False

    def completed(
        self, filled: pa.Table, as_text: Collection[str] = (), output: Format | None = None
    ) -> pa.Table:
        columns = {}
        for column, cells in zip(self.columns, super().completed(filled).columns, strict=True):
            values = cells.combine_chunks()
            if output and output is self.metadata.origin and pa.types.is_temporal(values.type):
                rows, fills = column.fills(filled)  # each other time keeps the very number that it was
                numbers = PROGRAMS[output].to_numbers(fills)
                values = replace_rows(self.stored[column.name].cast(numbers.type), rows, numbers)
            columns[column.name] = self._with_extended(column.name, values)
        return pa.table(columns)

    def _with_extended(self, name: str, values: pa.Array) -> pa.Array:
        if name not in self.extended:
            return values
        return mix_with_texts(values, with_nulls(self.extended[name], is_observed_value(values)))

    def _values_for_analysis(
        self, column: ParsedColumn, values: pa.Array, cells: pa.Array, name: Path
    ) -> pa.Array:
        # A missing code stays only where it can be declared again.
        if format_of(name) not in (self.metadata.origin, Format.SPSS) or not column.missing_codes:
            return values
        if column.name in self.extended or is_text(cells) != is_text(values):
            return self._with_extended(column.name, values)
        is_kept = is_observed_value(self._missing_codes(column.name)) & ~column.blank
        return pc.if_else(is_kept, cells.cast(values.type), values)


def _read_columns(read_rows: Callable[..., Any], header: Any, file_bytes: int) -> dict[str, list[Any]]:
    """Read the rows in pieces that cannot unpack past the limit, and refuse the file once all of them do."""
    columns: dict[str, list[Any]] = {name: [] for name in header.column_names}
    # Stata stores a long text once for all its rows, and gives it no width.
    widths = [width or file_bytes for width in header.variable_storage_width.values()]
    piece_rows = max(1, limits.max_unpacked_bytes(file_bytes) // max(1, sum(widths)))
    texts = [name for name, kind in header.readstat_variable_types.items() if kind == "string"]
    rows_read = bytes_read = 0
    while rows_read != header.number_rows:
        piece, piece_header = read_rows(row_offset=rows_read, row_limit=min(piece_rows, 2**31 - 1))
        for name, values in piece.items():
            columns[name] += values
        rows_read += piece_header.number_rows
        bytes_read += limits.MEMORY_PER_CELL * piece_header.number_rows * len(piece)
        bytes_read += sum(len(text or "") for name in texts for text in piece[name])
        limits.check_expansion(bytes_read, file_bytes)
        if piece_header.number_rows < piece_rows:
            break
        piece_rows = max(1, min(8 * piece_rows, limits.ALWAYS_UNPACKED * rows_read // bytes_read))
    return columns


def _read_metadata(header: Any, origin: Format, data: bytes) -> Metadata:
    metadata = Metadata(
        origin,
        title=header.file_label or "",
        notes=header.notes,
        column_labels={name: label for name, label in header.column_names_to_labels.items() if label},
        value_labels=header.variable_value_labels,
        missing_ranges={
            name: [(ends["lo"], ends["hi"]) for ends in ranges]
            for name, ranges in header.missing_ranges.items()
        },
        measures=header.variable_measure,
        display_formats=header.original_variable_types,
    )
    if origin is Format.STATA:
        value_labels = {  # pyreadstat gives the code .a as "a"
            name: {f".{code}" if isinstance(code, str) else code: text for code, text in labels.items()}
            for name, labels in metadata.value_labels.items()
        }
        return replace(metadata, value_labels=value_labels)
    byte_order, indices = _numeric_indices(io.BytesIO(data))
    [weight_index] = struct.unpack_from(f"{byte_order}i", data, _WEIGHT_AT)
    numeric = [name for name in header.column_names if header.readstat_variable_types[name] != "string"]
    weight = dict(zip(indices, numeric, strict=False)).get(weight_index)
    return replace(metadata, display_widths=header.variable_display_width, weight=weight)


def _numeric_indices(file: IO[bytes]) -> tuple[str, list[int]]:
    """Return an SPSS file's byte order, and each numeric variable's index, by which a weight is named.

    pyreadstat neither reads nor writes a weight. Indices count from 1, and text takes one for every 8 bytes.
    """
    file.seek(_BYTE_ORDER_AT)
    byte_order = "<" if file.read(4)[0] else ">"

    def read_integers(count: int) -> tuple[int, ...]:
        return struct.unpack(f"{byte_order}{count}i", file.read(4 * count))

    file.seek(_VARIABLES_AT)
    widths = []
    while read_integers(1) == (2,):  # a variable's record
        width, has_label, missing_values, *_ = read_integers(7)
        label_bytes = read_integers(1)[0] if has_label else 0
        padding = -label_bytes % 4
        file.read(label_bytes + padding + 8 * abs(missing_values))
        widths.append(width)
    return byte_order, [index for index, width in enumerate(widths, 1) if width == 0]


def _set_aside_codes(column: ParsedColumn, codes: pa.Array, blank_texts: Sequence[str]) -> ParsedColumn:
    """Keep declared missing codes from being learned from or filled, unless they are named as blank."""
    is_named = is_one_of(codes, blank_texts)
    is_kept = is_observed_value(codes) & ~is_named & ~is_one_of(codes, [""])
    kept_counts = count_texts(codes.filter(is_kept))

    def without_kept(counts: Mapping[str, int]) -> dict[str, int]:
        return {text: count for text, count in counts.items() if text not in kept_counts}

    return replace(
        column,
        values=with_nulls(column.values, is_kept),
        blank=column.blank & ~is_kept,
        markers=without_kept(column.markers) | count_texts(codes.filter(is_named)),
        possible_markers=without_kept(column.possible_markers),
        missing_codes=kept_counts,
    )


def _declared_kind(values: pa.Array, labels: Mapping[Code, str], measure: str | None) -> str | None:
    """Return the kind that the labels and the measurement level declare. None leaves it to the values."""
    distinct = values.unique().drop_null().to_pylist()
    all_labelled = bool(distinct) and all(value in labels for value in distinct)
    if not is_number(values):
        return "category" if all_labelled else None
    few_codes = len(distinct) <= MAX_UNLABELLED_CODES and all(value % 1 == 0 for value in distinct)
    if not (all_labelled or (few_codes and measure in ("nominal", "ordinal"))):
        return None
    return "ordered" if measure in ("ordinal", "scale") else "category"


# Writing


@dataclass
class _Variable:
    """One column, as pyreadstat takes it."""

    label: str | None
    display_format: str | None
    cells: pd.Series
    value_labels: dict[Code, str]
    missing: list[Any]  # the declared codes


def write(pieces: Iterable[pa.Table], name: Path, target: Path, metadata: Metadata) -> None:
    table, file_format = pa.concat_tables(pieces), format_of(name)
    valid_names = PROGRAMS[file_format].valid_names(table.column_names)
    columns = dict(zip(valid_names, table.column_names, strict=True))
    variables = {
        new: _to_variable(column, new, cells.combine_chunks(), metadata, file_format)
        for (new, column), cells in zip(columns.items(), table.columns, strict=True)
    }

    def by_variable(field: str) -> dict[str, Any]:
        return {new: getattr(item, field) for new, item in variables.items() if getattr(item, field)}

    def renamed(by_column: Mapping[str, Any]) -> dict[str, Any]:
        return {new: by_column[column] for new, column in columns.items() if by_column.get(column)}

    if file_format is Format.STATA:
        write_file = partial(
            pyreadstat.write_dta, version=_STATA_VERSION, missing_user_values=by_variable("missing")
        )
    else:
        write_file = partial(
            pyreadstat.write_sav,
            compress=extension(name) == ".zsav",
            row_compress=extension(name) == ".sav",
            note=list(metadata.notes) or None,
            missing_ranges=by_variable("missing"),
            variable_measure=renamed(metadata.measures),
            variable_display_width=renamed(metadata.display_widths),
        )
    try:
        write_file(
            pd.DataFrame({new: item.cells for new, item in variables.items()}),
            target,
            file_label=metadata.title,
            column_labels=[item.label for item in variables.values()],
            variable_value_labels=by_variable("value_labels"),
            variable_format=by_variable("display_format"),
        )
    except _LIBRARY_ERRORS as error:
        raise TrebError(f"The table cannot be written as {file_format.value}: {error}") from None
    _check_written(target, file_format, next(iter(columns)), len(table))

    numeric = [columns[new] for new, item in variables.items() if item.cells.dtype != object]
    if file_format is Format.SPSS and metadata.weight in numeric:
        with target.open("r+b") as file:
            byte_order, indices = _numeric_indices(file)
            file.seek(_WEIGHT_AT)
            file.write(struct.pack(f"{byte_order}i", indices[numeric.index(metadata.weight)]))


def _check_written(target: Path, file_format: Format, column: str, rows: int) -> None:
    """Read the file back, since pyreadstat carries on in silence when the system refuses a write."""
    ending = b"</stata_dta>" if file_format is Format.STATA else b""  # its reader never gets so far
    with target.open("rb") as file, suppress(ValueError):
        cells, _ = PROGRAMS[file_format].read(file, usecols=[column])
        file.seek(-len(ending), io.SEEK_END)
        if len(cells[column]) == rows and file.read() == ending:
            return
    raise OSError("only part of it was written, so the disk may be full")


def _to_variable(column: str, name: str, cells: pa.Array, metadata: Metadata, output: Format) -> _Variable:
    is_stata, extended = output is Format.STATA, None
    if metadata.origin is Format.STATA and pa.types.is_union(cells.type):
        cells, extended = cells.field(0), cells.field(1)
    cells = decode(unmix(cells))
    label = metadata.column_labels.get(column, column if column != name else None)
    labels, display_format = dict(metadata.value_labels.get(column, {})), metadata.display_formats.get(column)
    was_text = not is_text(cells) and re.fullmatch(_TEXT_FORMAT, display_format or "")
    is_native = metadata.origin is output and not was_text  # read from this format as it is
    display_format = display_format if is_native else None

    is_float = pa.types.is_floating(cells.type)
    is_too_large = is_stata and is_float and (np.abs(np.asarray(cells)) >= _MAX_STATA_FLOAT).any()
    if not is_native and (is_too_large or not fits_plain_types(cells)):
        cells, extended = to_text(cells if extended is None else mix_with_texts(cells, extended)), None
    elif is_stata and not is_native and pa.types.is_duration(cells.type):  # its formats show a time of day
        cells = replace(STATA, per_second=1).to_numbers(cells)
        label, labels = f"{label or column} (seconds)", {}
    elif pa.types.is_temporal(cells.type):
        labels = {code: text for code, text in labels.items() if is_native or isinstance(code, str)}
        display_format = display_format or _time_format(cells, is_stata)
        cells = PROGRAMS[output].to_numbers(cells)
    if extended is not None:
        return _Variable(label, display_format, *_encode_extended(cells, extended, labels, is_stata))

    series = _to_series(cells)
    has_text, missing = series.dtype == object, []
    labels = {code: text for code, text in labels.items() if isinstance(code, str) == has_text}
    if is_stata:  # which labels only whole numbers, and cannot declare one missing
        labels = {
            int(code): text for code, text in labels.items() if not has_text and float(code).is_integer()
        }
    else:
        ranges = [
            ends for ends in metadata.missing_ranges.get(column, ()) if isinstance(ends[0], str) == has_text
        ]
        missing = [low if low == high else {"lo": low, "hi": high} for low, high in ranges]
    return _Variable(label, display_format, series, labels, missing)


def _encode_extended(
    cells: pa.Array, extended: pa.Array, labels: dict[Code, str], is_stata: bool
) -> tuple[pd.Series, dict[Code, str], list[Any]]:
    """Put .a to .z among the values. SPSS lacks them, so it gets a declared range above every value."""
    values = python_values(cells)
    largest = max((abs(value) for value in values if value is not None), default=0)
    first = 9 * 10 ** max(2, len(str(int(largest)))) + 1  # 901, 9001, ...
    codes: dict[Any, Code] = {
        f".{letter}": letter if is_stata else first + index for index, letter in enumerate(ascii_lowercase)
    }
    values = [codes.get(letter, value) for value, letter in zip(values, extended.to_pylist(), strict=True)]
    labels = {codes.get(code, code): text for code, text in labels.items()}
    if is_stata:
        return pd.Series(values, dtype=object), labels, list(ascii_lowercase)
    return pd.Series(values, dtype=float), labels, [{"lo": first, "hi": codes[".z"]}]


def _time_format(times: pa.Array, is_stata: bool) -> str:
    if pa.types.is_date(times.type):
        return "%td" if is_stata else "DATE11"
    has_fraction = (to_ticks(times).fill_null(0).to_numpy() % (10**9 // NANOSECONDS[times.type.unit])).any()
    if pa.types.is_timestamp(times.type):
        return "%tc" if is_stata else "DATETIME24.3" if has_fraction else "DATETIME20"
    return "%tcHH:MM:SS" if is_stata else "TIME16.3" if has_fraction else "TIME12"


def _to_series(cells: pa.Array) -> pd.Series:
    """Return the cells as numbers or as text, which are the types that the two formats have."""
    if pa.types.is_integer(cells.type) or pa.types.is_boolean(cells.type):
        largest = max(abs(bound or 0) for bound in pc.min_max(cells).as_py().values())
        if largest <= MAX_EXACT_INTEGER:
            return pd.Series(cells.to_pylist(), dtype="Int32" if largest <= _MAX_STATA_INTEGER else float)
    elif pa.types.is_floating(cells.type) or pa.types.is_decimal(cells.type):
        return pd.Series(cells.to_pylist(), dtype=float)
    return pd.Series(to_text(cells).fill_null("").to_pylist(), dtype=object)


def write_stack(stack: Stack, target: Path) -> tuple[str, list[str]]:
    """Write stacked draws, and return the program and the commands that open them."""
    table = pa.concat_tables(stack.copies())
    old, levels, is_stata = stack.metadata, stack.levels(), format_of(stack.name) is Format.STATA
    copy, *row = stack.numbering
    value_labels, measures = dict(old.value_labels), {**old.measures, copy: "nominal"}
    formats, missing = dict(old.display_formats), dict(old.missing_ranges)
    for position, column in enumerate(table.column_names):
        kind, labels = stack.kinds.get(column), levels.get(column, [])
        if measures.get(column, "unknown") == "unknown" and kind in _MEASURES:
            measures[column] = _MEASURES[kind]
        # Stata models only numbers, and SPSS orders text by the alphabet.
        are_short = all(len(label.encode()) <= MAX_SPSS_LABEL_BYTES for label in labels)
        if labels and (is_stata or (kind is Kind.ORDERED and are_short)):
            codes = pc.add(pc.index_in(table[column], pa.array(labels, table[column].type)), 1)
            table = table.set_column(position, column, codes)
            old_labels = value_labels.get(column, {})
            value_labels[column] = {code: old_labels.get(text, text) for code, text in enumerate(labels, 1)}
            formats[column], missing[column] = "", ()
        elif is_text(table[column]) and table[column].null_count:
            # To SPSS, empty text is an answer like any other, unless it is one of three declared codes.
            missing[column] = list(dict.fromkeys([*missing.get(column, ()), ("", "")]))[:3]
    metadata = replace(old, value_labels=value_labels, measures=measures)
    write([table], stack.name, target, replace(metadata, display_formats=formats, missing_ranges=missing))

    if not is_stata:
        file = stack.name.as_posix().replace("'", "''")
        return "SPSS", [f"GET FILE='{file}'.", f"SPLIT FILE LAYERED BY {copy}."]
    _, header = pyreadstat.read_dta(target, metadataonly=True)
    variables = zip(table.column_names, header.readstat_variable_types.items(), strict=True)
    imputed = [new for column, (new, kind) in variables if column in stack.drawn_columns and kind != "string"]
    options = f"m({copy}) id({row[0]})" + (f" imputed({' '.join(imputed)})" if imputed else "")
    file = re.sub("[$`]", r"\\\g<0>", stack.name.as_posix())  # or a macro would expand
    quoted = f'`"{file}"\'' if '"' in file else f'"{file}"'
    return "Stata", [f"use {quoted}, clear", f"mi import flong, {options} clear"]
