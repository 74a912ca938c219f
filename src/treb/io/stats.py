"""What SPSS and Stata files share. A labelled column is filled as its codes, so that its labels apply."""

import io
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyreadstat

from treb.errors import TrebError
from treb.io import limits
from treb.io.draws import CATEGORIES, OpeningCommands, Stack
from treb.io.export import NANOSECONDS, concatenate, decode, fits_plain_types, to_text, to_ticks, unmix
from treb.io.formats import Code, Format, Metadata, format_of
from treb.io.records import read_unpacked
from treb.io.source import Source
from treb.parse.column import (
    ColumnReader,
    ParsedColumn,
    is_number,
    is_observed_value,
    is_one_of,
    is_text,
    mix_with_texts,
    replace_rows,
    text_of,
    to_mask,
    with_nulls,
)
from treb.parse.interpret import count_texts, read_typed_column, sketch_column, text_readers
from treb.parse.options import ColumnOptions, ReadOptions
from treb.table.domain import MAX_EXACT_INTEGER
from treb.table.schema import Kind

# SPSS calls a new column nominal, so with no labels that is believed only of a few whole codes.
MAX_UNLABELLED_CODES = 30

DAY_SECONDS = 86_400
_MAX_STATA_INTEGER = 2_147_483_620  # larger ones are its missing codes
_VALID_DAYS = (-719_162, 2_932_897)  # the years 1 to 9999, in days from 1970
_LIBRARY_ERRORS = (pyreadstat.ReadstatError, pyreadstat.PyreadstatError)
_ARROW_TYPES = {"string": pa.string(), "float": pa.float32(), "double": pa.float64()}  # the rest are integers
_MEASURES = {Kind.NUMBER: "scale", Kind.ORDERED: "ordinal", Kind.CATEGORY: "nominal"}
_TEXT_FORMAT = "A(HEX)?[0-9]*|%[-~]?[0-9]+s"
_TIME_FORMATS = {  # the first that matches the start of a variable's display format
    "duration": "DTIME",
    "clock": "M?TIME|%t[cC]_?[Hh][Hh]:MM",
    "moment": "DATETIME|YMDHMS|%-?t[cC]",
    "date": "[AEJS]?DATE|QYR|MOYR|WKYR|%-?t?d",
}


@dataclass(frozen=True)
class TimeScale:
    """How a format stores dates and times as numbers."""

    epoch_days: int  # from its epoch to 1970
    per_second: int  # its units in a second, for a time
    per_day: int  # its units in a day, for a date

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


@dataclass
class Variable:
    """One column, on its way to pyreadstat."""

    column: str  # its name in the table
    name: str  # one that the format allows
    cells: pa.Array
    label: str | None
    value_labels: dict[Code, str]
    display_format: str | None
    letters: pa.Array | None = None  # Stata's missing codes, .a to .z, by row
    missing: list[Any] = field(default_factory=list)  # the declared codes, as pyreadstat takes them


class StatsSource(Source):
    """The base of `SpssSource` and `StataSource`, which pyreadstat reads and writes."""

    memory_per_written_cell = limits.MEMORY_PER_PYTHON_CELL

    origin: ClassVar[Format]
    time_scale: ClassVar[TimeScale]
    max_name_bytes: ClassVar[int]
    invalid_in_name: ClassVar[str]  # a pattern, as is the next
    reserved_name: ClassVar[str]
    name_start: ClassVar[str]  # what a name may start with, besides a letter

    # What each of the two formats provides

    @staticmethod
    def _read_file(file: Any, **settings: Any) -> Any:
        """Return pyreadstat's cells and header of an open file."""
        raise NotImplementedError

    def _extend_metadata(self, metadata: Metadata, header: Any, data: bytes) -> Metadata:
        """Add what only this format knows, from pyreadstat's `header` and the file's bytes."""
        raise NotImplementedError

    @classmethod
    def _convert_times(cls, variable: Variable, is_native: bool) -> None:
        """Turn a variable's times into numbers. One that `is_native` was read from this format as it is."""
        raise NotImplementedError

    @classmethod
    def _encode_variable(cls, variable: Variable, metadata: Metadata) -> pd.Series:
        """Return a variable's cells, and set its value labels and missing codes to those that can be kept."""
        raise NotImplementedError

    @classmethod
    def _write_file(
        cls,
        frame: pd.DataFrame,
        variables: list[Variable],
        name: Path,
        target: Path,
        metadata: Metadata,
        settings: dict[str, Any],
    ) -> None:
        """Write the frame, with pyreadstat's `settings` that both formats take, and check the file."""
        raise NotImplementedError

    @classmethod
    def _needs_codes(cls, kind: Kind | None, labels: list[str]) -> bool:
        """Return whether draws must hold a column's text labels as labelled numbers."""
        raise NotImplementedError

    @classmethod
    def _opening(cls, stack: Stack, columns: list[str], name: Path, target: Path) -> OpeningCommands:
        raise NotImplementedError

    # Reading

    @classmethod
    def read(cls, path: Path, options: ReadOptions) -> Source:
        return cls(read_unpacked(path), options)

    def __init__(self, data: bytes, options: ReadOptions) -> None:
        read = partial(self._read_bytes, data, encoding=options.encoding)
        _, header = read(metadataonly=True)
        limits.check_columns(header.number_columns)
        columns: dict[str, list[Any]] = {name: [] for name in header.column_names}
        for piece in _read_pieces(read, header, len(data)):
            for name, values in piece.items():
                columns[name] += values
        if not any(columns.values()):
            raise TrebError("The file has no rows of data.")
        self.metadata = self._extend_metadata(_common_metadata(header, self.origin), header, data)

        self._stored: dict[str, pa.Array] = {}  # with times as the file's own numbers
        self._cells: dict[str, pa.Array] = {}  # with times as times
        self._letters: dict[str, pa.Array] = {}  # Stata's missing codes, .a to .z
        for name, values in columns.items():
            stored_as = header.readstat_variable_types[name]
            if stored_as != "string" and any(isinstance(value, str) for value in values):
                self._letters[name] = pa.array([f".{v}" if isinstance(v, str) else None for v in values])
                values = [None if isinstance(value, str) else value for value in values]
            self._stored[name] = pa.array(values).cast(_ARROW_TYPES.get(stored_as, pa.int64()))
            display_format = self.metadata.display_formats[name] or ""
            self._cells[name] = self.time_scale.to_times(self._stored[name], display_format)

        texts = [name for name, cells in self._cells.items() if is_text(cells)]
        unlabelled = [name for name in texts if name not in self.metadata.value_labels]
        sketches = {name: sketch_column(self._cells[name]) for name in unlabelled}
        readers = text_readers(sketches, options, has_floats=len(texts) < len(columns))
        self.columns = [
            self._parse_column(name, readers.get(name), column_options)
            for name, column_options in options.by_column(list(columns)).items()
        ]

    @classmethod
    def _read_bytes(cls, data: bytes, **settings: Any) -> Any:
        # pyreadstat would make a time of day of a duration, so that 30 hours lost 24.
        settings |= {"user_missing": True, "disable_datetime_conversion": True, "output_format": "dict"}
        try:
            return cls._read_file(io.BytesIO(data), **settings)
        except _LIBRARY_ERRORS as error:
            raise ValueError(str(error)) from error

    def _parse_column(self, name: str, read: ColumnReader | None, options: ColumnOptions) -> ParsedColumn:
        cells, labels = self._cells[name], self.metadata.value_labels.get(name, {})
        blank_labels = {text.casefold() for text in options.blank_texts}  # `na` names a code by its label too
        blank_codes = [text_of(code) for code, label in labels.items() if label.casefold() in blank_labels]
        options = replace(options, blank_texts=(*options.blank_texts, *blank_codes))
        column = read(cells) if read else read_typed_column(name, cells, options)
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
        if name in self._letters:
            return self._letters[name]
        stored = self._stored[name]
        is_declared = np.zeros(len(stored), dtype=bool)
        for low, high in self.metadata.missing_ranges.get(name, ()):
            is_declared |= to_mask(pc.and_(pc.greater_equal(stored, low), pc.less_equal(stored, high)))
        codes = with_nulls(self._cells[name], ~is_declared)
        return to_text(codes) if pa.types.is_temporal(codes.type) else codes.cast(pa.string())

    # Writing a new table

    def completed(self, filled: pa.Table, as_text: Collection[str] = ()) -> pa.Table:
        columns = {
            column.name: column.with_fills(self._cells[column.name], filled) for column in self.columns
        }
        return pa.table({name: self._with_letters(name, values) for name, values in columns.items()})

    def completed_for(self, filled: pa.Table, name: Path, as_text: Collection[str] = ()) -> pa.Table:
        if format_of(name) is not self.origin:
            return self.completed(filled)
        columns = {}
        for column in self.columns:
            stored = self._stored[column.name]
            if pa.types.is_temporal(self._cells[column.name].type):  # each keeps the very number that it was
                rows, fills = column.fills(filled)
                numbers = self.time_scale.to_numbers(fills)
                values = replace_rows(stored.cast(numbers.type), rows, numbers)
            else:
                values = column.with_fills(stored, filled)
            columns[column.name] = self._with_letters(column.name, values)
        return pa.table(columns)

    def _with_letters(self, name: str, values: pa.Array) -> pa.Array:
        letters = self._letters.get(name)
        return (
            values
            if letters is None
            else mix_with_texts(values, with_nulls(letters, is_observed_value(values)))
        )

    @classmethod
    def write_new(cls, pieces: Iterable[pa.Table], name: Path, target: Path, metadata: Metadata) -> None:
        table = concatenate(pieces)
        names = zip(table.column_names, cls._valid_names(table.column_names), strict=True)
        variables = [
            cls._to_variable(column, valid_name, cells.combine_chunks(), metadata)
            for (column, valid_name), cells in zip(names, table.columns, strict=True)
        ]
        frame = pd.DataFrame({item.name: cls._encode_variable(item, metadata) for item in variables})
        settings = {
            "file_label": metadata.title,
            "column_labels": [item.label for item in variables],
            "variable_value_labels": {
                item.name: item.value_labels for item in variables if item.value_labels
            },
            "variable_format": {item.name: item.display_format for item in variables if item.display_format},
        }
        try:
            cls._write_file(frame, variables, name, target, metadata, settings)
        except _LIBRARY_ERRORS as error:
            raise TrebError(f"The table cannot be written as {cls.origin.value}: {error}") from None

    @classmethod
    def _check_written(cls, frame: pd.DataFrame, target: Path, ending: bytes = b"") -> None:
        """Read the file back, since pyreadstat carries on in silence when the system refuses a write."""
        column = frame.columns[0]
        with target.open("rb") as file:
            try:
                cells, _ = cls._read_file(
                    file, usecols=[column], disable_datetime_conversion=True, output_format="dict"
                )
                file.seek(-len(ending), io.SEEK_END)
                is_whole = len(cells[column]) == len(frame) and file.read() == ending
            except (*_LIBRARY_ERRORS, UnicodeDecodeError):
                is_whole = False
        if not is_whole:
            raise OSError("only part of it was written, so the disk may be full")

    @classmethod
    def _valid_names(cls, names: list[str]) -> list[str]:
        fold_case = str.lower if cls.stacking.ignores_case else str
        valid_names, taken = [], set()
        for name in names:
            stem = re.sub(f"(?:{cls.invalid_in_name})+", "_", name)
            starts_well = stem[:1].isalpha() or stem[:1] == cls.name_start
            if not starts_well or re.fullmatch(cls.reserved_name, stem):
                stem = f"v{stem}"
            candidate = _truncate(stem, cls.max_name_bytes).rstrip(".")
            number = 1
            while fold_case(candidate) in taken:
                number += 1
                suffix = f"_{number}"
                candidate = _truncate(stem, cls.max_name_bytes - len(suffix)) + suffix
            taken.add(fold_case(candidate))
            valid_names.append(candidate)
        return valid_names

    @classmethod
    def _to_variable(cls, column: str, name: str, cells: pa.Array, metadata: Metadata) -> Variable:
        letters = None
        if metadata.origin is Format.STATA and pa.types.is_union(cells.type):
            cells, letters = cells.field(0), cells.field(1)
        cells = decode(unmix(cells))
        display_format = metadata.display_formats.get(column)
        was_text = not is_text(cells) and re.fullmatch(_TEXT_FORMAT, display_format or "")
        is_native = metadata.origin is cls.origin and not was_text
        variable = Variable(
            column,
            name,
            cells,
            label=metadata.column_labels.get(column, column if column != name else None),
            value_labels=dict(metadata.value_labels.get(column, {})),
            display_format=display_format if is_native else None,
            letters=letters,
        )
        if not is_native and not cls._can_hold(cells):
            variable.cells = to_text(cells if letters is None else mix_with_texts(cells, letters))
            variable.letters = None
        elif pa.types.is_temporal(cells.type):
            if not is_native:  # the numbers that had labels are others now
                labels = variable.value_labels.items()
                variable.value_labels = {code: text for code, text in labels if isinstance(code, str)}
            cls._convert_times(variable, is_native)
        return variable

    @classmethod
    def _can_hold(cls, cells: pa.Array) -> bool:
        return fits_plain_types(cells)

    # Writing draws

    def _values_for_analysis(
        self, column: ParsedColumn, values: pa.Array, cells: pa.Array, name: Path
    ) -> pa.Array:
        # A missing code stays only where it can be declared again.
        if format_of(name) not in (self.origin, Format.SPSS) or not column.missing_codes:
            return values
        if column.name in self._letters:
            return self._with_letters(column.name, values)
        if is_text(cells) != is_text(values):
            return values
        return pc.if_else(is_observed_value(self._missing_codes(column.name)) & ~column.blank, cells, values)

    @classmethod
    def write_stack(cls, stack: Stack, name: Path, target: Path) -> OpeningCommands:
        table = concatenate(stack.numbered_copies())
        levels = stack.levels()
        value_labels = dict(stack.metadata.value_labels)
        formats = dict(stack.metadata.display_formats)
        missing = dict(stack.metadata.missing_ranges)
        measures = dict(stack.metadata.measures)
        for position, column in enumerate(table.column_names):
            kind, labels = stack.kind(column), levels.get(column, [])
            if measures.get(column, "unknown") == "unknown" and kind in (*CATEGORIES, Kind.NUMBER):
                measures[column] = _MEASURES[kind]
            if labels and cls._needs_codes(kind, labels):
                codes = pc.add(pc.index_in(table[column], pa.array(labels, table[column].type)), 1)
                table = table.set_column(position, column, codes)
                old_labels = value_labels.get(column, {})
                value_labels[column] = {
                    code: old_labels.get(text, text) for code, text in enumerate(labels, 1)
                }
                formats[column] = ""
                missing[column] = ()
            elif is_text(table[column]) and table[column].null_count:
                # To SPSS, empty text is an answer like any other, unless it is one of three declared codes.
                declared = [ends for ends in missing.get(column, ()) if ends != ("", "")]
                missing[column] = [*declared, ("", "")][:3]
        metadata = replace(
            stack.metadata,
            value_labels=value_labels,
            display_formats=formats,
            missing_ranges=missing,
            measures=measures,
        )
        cls.write_new([table], name, target, metadata)
        return cls._opening(stack, table.column_names, name, target)


def _read_pieces(
    read: Callable[..., tuple[Any, Any]], header: Any, file_bytes: int
) -> Iterator[dict[str, list[Any]]]:
    """Read all the rows at once or, if they could expand past the limit, in growing pieces until they do."""
    # Stata stores a long text once for all its rows, and gives it no width.
    row_bytes = sum(width or file_bytes for width in header.variable_storage_width.values())
    if 0 < (header.number_rows or 0) * row_bytes <= limits.max_unpacked_bytes(file_bytes):
        yield read()[0]
        return
    texts = [name for name, kind in header.readstat_variable_types.items() if kind == "string"]
    piece_rows = max(
        1, limits.ALWAYS_UNPACKED // max(row_bytes, limits.MEMORY_PER_PYTHON_CELL * header.number_columns)
    )
    rows_read = bytes_read = 0
    while rows_read != header.number_rows:
        piece, piece_header = read(row_offset=rows_read, row_limit=piece_rows)
        rows_read += piece_header.number_rows
        bytes_read += limits.MEMORY_PER_PYTHON_CELL * piece_header.number_rows * len(piece)
        bytes_read += sum(len(text or "") for name in texts for text in piece[name])
        limits.check_expansion(bytes_read, file_bytes)
        yield piece
        if piece_header.number_rows < piece_rows:
            return
        piece_rows = max(1, min(8 * piece_rows, limits.ALWAYS_UNPACKED * rows_read // bytes_read))


def _common_metadata(header: Any, origin: Format) -> Metadata:
    return Metadata(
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


def _truncate(text: str, size: int) -> str:
    return text.encode()[:size].decode(errors="ignore")


def to_series(cells: pa.Array) -> pd.Series:
    """Return the cells as numbers or as text, which are the types that the two formats have."""
    if pa.types.is_integer(cells.type) or pa.types.is_boolean(cells.type):
        largest = max(abs(bound or 0) for bound in pc.min_max(cells).as_py().values())
        if largest <= MAX_EXACT_INTEGER:
            return pd.Series(cells.to_pylist(), dtype="Int32" if largest <= _MAX_STATA_INTEGER else float)
    elif pa.types.is_floating(cells.type) or pa.types.is_decimal(cells.type):
        return pd.Series(cells.to_pylist(), dtype=float)
    return pd.Series(to_text(cells).fill_null("").to_pylist(), dtype=object)
