"""SPSS and Stata files. A labelled column is filled as its codes, so that the labels still apply."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyreadstat

from treb.arrays import BoolArray
from treb.errors import TrebError
from treb.files.formats import Code, Codebook, Format, format_of
from treb.files.limits import check_columns
from treb.files.source import Source
from treb.parse.column import ParsedColumn, is_number, is_text, mixed, text_of
from treb.parse.options import ColumnOptions, ReadOptions
from treb.parse.texts import among, flags, given, without
from treb.parse.typed import count_texts, typed_column

# SPSS calls a new column nominal, so with no labels that is believed only of a few whole codes.
MAX_UNLABELLED_CODES = 30
_ARROW_TYPES = {"string": pa.string(), "float": pa.float32(), "double": pa.float64()}  # the rest are integers


class StatsSource(Source):
    def __init__(self, path: Path, options: ReadOptions) -> None:
        origin = format_of(path)
        reader = pyreadstat.read_sav if origin is Format.SPSS else pyreadstat.read_dta

        def read(**settings: Any) -> tuple[Any, Any]:
            try:
                return reader(
                    path, user_missing=True, output_format="dict", encoding=options.encoding, **settings
                )
            except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
                raise ValueError(str(error)) from error

        check_columns(read(metadataonly=True)[1].number_columns)
        cells, meta = read()
        if not meta.number_rows:
            raise TrebError("The file has no rows of data.")
        self.codebook = _codebook(meta, origin)
        self._cells: dict[str, pa.Array] = {}
        self._letters: dict[str, pa.Array] = {}  # Stata's missing codes, .a to .z
        for name, values in cells.items():
            self._keep(name, values, meta.readstat_variable_types[name])
        # As a time of day, a duration of 30 hours would lose 24, so the file gets its own numbers back.
        times = [name for name, values in self._cells.items() if pa.types.is_temporal(values.type)]
        self._time_numbers = read(usecols=times, disable_datetime_conversion=True)[0] if times else {}
        self.columns = [self._column(name, told) for name, told in options.by_column(list(cells)).items()]

    def _keep(self, name: str, values: list[Any], stored_as: str) -> None:
        if stored_as != "string" and any(isinstance(value, str) for value in values):
            self._letters[name] = pa.array([f".{v}" if isinstance(v, str) else None for v in values])
            values = [None if isinstance(value, str) else value for value in values]
        array = pa.array(values)
        is_time = pa.types.is_temporal(array.type)
        self._cells[name] = array if is_time else array.cast(_ARROW_TYPES.get(stored_as, pa.int64()))

    def _column(self, name: str, told: ColumnOptions) -> ParsedColumn:
        cells, labels = self._cells[name], self.codebook.value_labels.get(name, {})
        folded = {text.casefold() for text in told.blank_texts}  # --na names a code by its label too
        codes = [text_of(code) for code in labels if labels[code].casefold() in folded]
        told = replace(told, blank_texts=(*told.blank_texts, *codes))
        column = typed_column(name, cells, told)
        if is_text(cells) and labels:  # codes that differ in case may be labelled apart
            doubtful = {text: count for text, count in column.doubtful.items() if text not in labels}
            values = without(cells, column.blank)
            column = replace(column, values=values, spell=str, respelled={}, doubtful=doubtful)
        column = _keeping(column, self._missing_codes(name), told.blank_texts)
        if is_number(cells) and self.codebook.display_formats[name].startswith("%t"):
            return replace(column, kind="input")  # Stata's months and quarters are dates too
        return replace(column, kind=_kind(column.values, labels, self.codebook.measures.get(name)))

    def _missing_codes(self, name: str) -> pa.Array:
        """The text of each cell that holds a declared missing code. The others are null."""
        cells = self._cells[name]
        declared = _within(cells, self.codebook.missing_ranges.get(name, ()))
        return self._letters.get(name, without(cells, ~declared).cast(pa.string()))

    def completed(self, filled: pa.Table) -> pa.Table:
        columns = {}
        for column in self.columns:
            values = column.completed(self._cells[column.name], filled)
            if (letters := self._letters.get(column.name)) is not None:
                values = mixed(values, without(letters, given(values)))
            columns[column.name] = values
        return pa.table(columns)

    def completed_for(self, filled: pa.Table, name: Path) -> pa.Table:
        table = self.completed(filled)
        for position, column in enumerate(self.columns):
            numbers = self._time_numbers.get(column.name)
            as_read = format_of(name) is self.codebook.origin and column.name not in self._letters
            if numbers and as_read and not len(column.fills(filled)[0]):
                table = table.set_column(position, column.name, pa.array(numbers, pa.float64()))
        return table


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
        doubtful=others(column.doubtful),
        missing_codes=kept_counts,
    )


def _codebook(meta: Any, origin: Format) -> Codebook:
    def code(key: Code) -> Code:
        return f".{key}" if origin is Format.STATA and isinstance(key, str) else key

    return Codebook(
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
