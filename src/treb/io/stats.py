"""SPSS and Stata files. A labelled column is filled as its codes, so that the labels still apply."""

import io
import re
import struct
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyreadstat

from treb.errors import TrebError
from treb.io import limits
from treb.io.exact import texts_of
from treb.io.formats import Code, Format, Metadata, format_of
from treb.io.records import unpacked
from treb.io.source import Source
from treb.io.stats_write import DAY_SECONDS, EPOCHS, WEIGHT_AT, numeric_places, time_numbers
from treb.parse.column import ParsedColumn, is_number, is_text, mixed, replaced, text_of
from treb.parse.options import ColumnOptions, ReadOptions
from treb.parse.texts import among, flags, given, without
from treb.parse.typed import count_texts, sketch_of, text_readers, typed_column
from treb.util.arrays import BoolArray

# SPSS calls a new column nominal, so with no labels that is believed only of a few whole codes.
MAX_UNLABELLED_CODES = 30
_ARROW_TYPES = {"string": pa.string(), "float": pa.float32(), "double": pa.float64()}  # the rest are integers
_TIME_FORMATS = {  # the first that matches the start of a variable's format
    "duration": "DTIME",
    "clock": "M?TIME|%t[cC]_?[Hh][Hh]:MM",
    "moment": "DATETIME|YMDHMS|%-?t[cC]",
    "date": "[AEJS]?DATE|QYR|MOYR|WKYR|%-?t?d",
}
_YEARS = (-719_162, 2_932_897)  # 1 to 9999, in days from 1970


class StatsSource(Source):
    def __init__(self, path: Path, options: ReadOptions) -> None:
        origin, data = format_of(path), unpacked(path)
        reader = pyreadstat.read_sav if origin is Format.SPSS else pyreadstat.read_dta

        def read(**settings: Any) -> tuple[Any, Any]:
            # pyreadstat would make a time of day of a duration, so that 30 hours lost 24.
            settings |= {"user_missing": True, "disable_datetime_conversion": True, "output_format": "dict"}
            try:
                return reader(io.BytesIO(data), encoding=options.encoding, **settings)
            except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
                raise ValueError(str(error)) from error

        meta = read(metadataonly=True)[1]
        limits.check_columns(meta.number_columns)
        cells: dict[str, list[Any]] = {name: [] for name in meta.column_names}
        for piece in _pieces(read, meta, len(data)):
            for name, values in piece.items():
                cells[name] += values
        if not any(cells.values()):
            raise TrebError("The file has no rows of data.")
        self._origin, self.metadata = origin, _metadata(meta, origin, data)
        self._stored: dict[str, pa.Array] = {}  # with times as the file's own numbers
        self._letters: dict[str, pa.Array] = {}  # Stata's missing codes, .a to .z
        for name, values in cells.items():
            self._keep(name, values, meta.readstat_variable_types[name])
        formats = self.metadata.display_formats
        self._cells = {name: _times(each, formats[name] or "", origin) for name, each in self._stored.items()}
        texts = [name for name, each in self._cells.items() if is_text(each)]
        sketches = {
            name: sketch_of(self._cells[name]) for name in texts if name not in self.metadata.value_labels
        }
        self._readers = text_readers(sketches, options, has_floats=len(texts) < len(cells))
        self.columns = [self._column(name, told) for name, told in options.by_column(list(cells)).items()]

    def _keep(self, name: str, values: list[Any], stored_as: str) -> None:
        if stored_as != "string" and any(isinstance(value, str) for value in values):
            self._letters[name] = pa.array([f".{v}" if isinstance(v, str) else None for v in values])
            values = [None if isinstance(value, str) else value for value in values]
        self._stored[name] = pa.array(values).cast(_ARROW_TYPES.get(stored_as, pa.int64()))

    def _column(self, name: str, told: ColumnOptions) -> ParsedColumn:
        cells, labels = self._cells[name], self.metadata.value_labels.get(name, {})
        folded = {text.casefold() for text in told.blank_texts}  # `na` names a code by its label too
        codes = [text_of(code) for code in labels if labels[code].casefold() in folded]
        told = replace(told, blank_texts=(*told.blank_texts, *codes))
        column = self._readers[name](cells) if name in self._readers else typed_column(name, cells, told)
        if is_text(cells) and labels:  # codes that differ in case may be labelled apart
            doubtful = {text: count for text, count in column.possible_markers.items() if text not in labels}
            values = without(cells, column.blank)
            column = replace(column, values=values, spell=str, respelled={}, possible_markers=doubtful)
        column = _keeping(column, self._missing_codes(name), told.blank_texts)
        if is_number(cells) and self.metadata.display_formats[name].startswith("%t"):
            return replace(column, kind="input")  # Stata's months and quarters are dates too
        return replace(column, kind=_kind(column.values, labels, self.metadata.measures.get(name)))

    def _missing_codes(self, name: str) -> pa.Array:
        """The text of each cell that holds a declared missing code. The others are null."""
        cells = self._cells[name]
        declared = _within(self._stored[name], self.metadata.missing_ranges.get(name, ()))
        return self._letters.get(
            name,
            texts_of(without(cells, ~declared))
            if pa.types.is_temporal(cells.type)
            else without(cells, ~declared).cast(pa.string()),
        )

    def completed(self, filled: pa.Table) -> pa.Table:
        return self._table(
            {each.name: each.completed(self._cells[each.name], filled) for each in self.columns}
        )

    def completed_for(self, filled: pa.Table, name: Path, as_text: Collection[str] = ()) -> pa.Table:
        """In its own format, a time keeps the very number that it was stored as."""
        if format_of(name) is not self._origin:
            return self.completed(filled)
        columns = {}
        for column in self.columns:
            stored, (rows, fills) = self._stored[column.name], column.fills(filled)
            if pa.types.is_temporal(self._cells[column.name].type):
                numbers = time_numbers(fills, self._origin)
                columns[column.name] = replaced(stored.cast(numbers.type), rows, numbers)
            else:
                columns[column.name] = column.completed(stored, filled)
        return self._table(columns)

    def _table(self, columns: Mapping[str, pa.Array]) -> pa.Table:
        return pa.table({name: self._lettered(name, values) for name, values in columns.items()})

    def _lettered(self, name: str, values: pa.Array) -> pa.Array:
        letters = self._letters.get(name)
        return values if letters is None else mixed(values, without(letters, given(values)))

    def _as_modelled(self, column: ParsedColumn, values: pa.Array, cells: pa.Array, name: Path) -> pa.Array:
        """A declared code stays only where it can be declared again."""
        if format_of(name) not in (self._origin, Format.SPSS) or not column.missing_codes:
            return values
        if column.name in self._letters:
            return self._lettered(column.name, values)
        if is_text(cells) != is_text(values):
            return values
        return pc.if_else(given(self._missing_codes(column.name)) & ~column.blank, cells, values)

    def remarks_on(self, filled: pa.Table, name: Path, is_new: bool = False) -> list[str]:
        if not (weight := self.metadata.weight) or format_of(name) is Format.SPSS:
            return []
        return [
            f"The cases were weighted (WEIGHT BY {weight}), which {name} cannot record. Weight them again."
        ]


def _pieces(read: Callable[..., tuple[Any, Any]], meta: Any, packed: int) -> Iterator[dict[str, list[Any]]]:
    """All the rows at once, unless they could unpack to far more than the file. Then it is watched."""
    # Stata stores a long text once for all its rows, and gives it no width.
    row_bytes = sum(width or packed for width in meta.variable_storage_width.values())
    allowed = limits.most_unpacked(packed)
    if 0 < (meta.number_rows or 0) * row_bytes <= allowed:
        yield read()[0]
        return
    texts = [name for name, kind in meta.readstat_variable_types.items() if kind == "string"]
    done, size, rows = (
        0,
        0,
        max(1, limits.ALWAYS_UNPACKED // max(row_bytes, limits.PYTHON_CELL * meta.number_columns)),
    )
    while done != meta.number_rows:
        piece, found = read(row_offset=done, row_limit=rows)
        done, size = done + found.number_rows, size + limits.PYTHON_CELL * found.number_rows * len(piece)
        size += sum(len(text or "") for name in texts for text in piece[name])
        limits.check_expansion(size, packed)
        yield piece
        if found.number_rows < rows:
            return
        rows = max(1, min(8 * rows, limits.ALWAYS_UNPACKED * done // size))


def _times(numbers: pa.Array, display_format: str, origin: Format) -> pa.Array:
    """The dates, times or durations that a variable's format says its numbers are."""
    shown = next((name for name, start in _TIME_FORMATS.items() if re.match(start, display_format)), None)
    if not shown or not is_number(numbers):
        return numbers
    known, counts = given(numbers), np.nan_to_num(numbers.to_numpy(zero_copy_only=False).astype(float))
    per_day = DAY_SECONDS if origin is Format.SPSS else 1 if shown == "date" else 1000 * DAY_SECONDS
    days, rest = np.divmod(counts, per_day)
    days -= EPOCHS[origin] * (shown in ("date", "moment"))
    if not (_YEARS[0] <= days.min() <= days.max() < _YEARS[1]) or (per_day == 1 and rest.any()):
        return numbers
    if shown == "date" and not rest.any():
        return pa.array(days.astype(np.int32), pa.date32(), mask=~known)
    # A float of so many seconds is only within 2 microseconds of the millisecond that it stands for.
    exact, error = (
        rest * (1e6 * DAY_SECONDS / per_day),
        np.spacing(abs(counts)) * (1e6 * DAY_SECONDS / per_day),
    )
    within_day = np.where(abs(exact.round(-3) - exact) <= error, exact.round(-3), exact.round())
    microseconds = days.astype(np.int64) * DAY_SECONDS * 10**6 + within_day.astype(np.int64)
    if shown in ("date", "moment"):
        return pa.array(microseconds, pa.timestamp("us"), mask=~known)
    is_clock = shown == "clock" and not (microseconds // (DAY_SECONDS * 10**6)).any()
    return pa.array(microseconds, pa.time64("us") if is_clock else pa.duration("us"), mask=~known)


def _keeping(column: ParsedColumn, codes: pa.Array, blank_texts: Sequence[str]) -> ParsedColumn:
    """Declared codes are neither learned from nor filled, unless they are named as blank."""
    named = among(codes, blank_texts)
    kept = given(codes) & ~named & ~among(codes, [""])
    kept_counts = count_texts(codes.filter(kept))

    def others(counts: Mapping[str, int]) -> dict[str, int]:
        return {text: count for text, count in counts.items() if text not in kept_counts}

    return replace(
        column,
        values=without(column.values, kept),
        blank=column.blank & ~kept,
        markers=others(column.markers) | count_texts(codes.filter(named)),
        possible_markers=others(column.possible_markers),
        missing_codes=kept_counts,
    )


def _weight(data: bytes, meta: Any) -> str | None:
    order, places = numeric_places(io.BytesIO(data))
    numeric = [name for name in meta.column_names if meta.readstat_variable_types[name] != "string"]
    return dict(zip(places, numeric, strict=False)).get(struct.unpack_from(f"{order}i", data, WEIGHT_AT)[0])


def _metadata(meta: Any, origin: Format, data: bytes) -> Metadata:
    def code(key: Code) -> Code:
        return f".{key}" if origin is Format.STATA and isinstance(key, str) else key

    return Metadata(
        origin,
        title=meta.file_label or "",
        notes=meta.notes,
        column_labels={name: label for name, label in meta.column_names_to_labels.items() if label},
        value_labels={
            name: {code(key): label for key, label in labels.items()}
            for name, labels in meta.variable_value_labels.items()
        },
        missing_ranges={
            name: [(each["lo"], each["hi"]) for each in ranges]
            for name, ranges in meta.missing_ranges.items()
        },
        measures=meta.variable_measure,
        display_formats=meta.original_variable_types,
        display_widths=meta.variable_display_width if origin is Format.SPSS else {},
        weight=_weight(data, meta) if origin is Format.SPSS else None,
    )


def _within(values: pa.Array, ranges: Sequence[tuple[Code, Code]]) -> BoolArray:
    inside = np.zeros(len(values), dtype=bool)
    for low, high in ranges:
        inside |= flags(pc.and_(pc.greater_equal(values, low), pc.less_equal(values, high)))
    return inside


def _kind(values: pa.Array, labels: Mapping[Code, str], measure: str | None) -> str | None:
    """What the labels and the measurement level declare. None leaves it to the values."""
    distinct = values.unique().drop_null().to_pylist()
    all_labelled = bool(distinct) and all(value in labels for value in distinct)
    if not is_number(values):
        return "category" if all_labelled else None
    few_codes = len(distinct) <= MAX_UNLABELLED_CODES and all(value % 1 == 0 for value in distinct)
    if not (all_labelled or (few_codes and measure in ("nominal", "ordinal"))):
        return None
    return "ordered" if measure in ("ordinal", "scale") else "category"
