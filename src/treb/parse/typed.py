"""Columns whose file states their type: Parquet, SPSS and Stata."""

import pyarrow as pa
import pyarrow.compute as pc

from treb.parse.column import ColumnReader, ParsedColumn, equal_numbers, is_text
from treb.parse.interpret import Draft
from treb.parse.options import ColumnOptions
from treb.parse.sketch import ColumnSketch
from treb.parse.texts import Texts, among, given, without


def typed_column(name: str, values: pa.Array, options: ColumnOptions) -> ParsedColumn:
    """From all of a column's values."""
    sketch = ColumnSketch() if is_text(values) else None
    if sketch:
        count_labels(sketch, values)
    return typed_reader(name, options, sketch)(values)


def count_labels(sketch: ColumnSketch, cells: pa.Array) -> None:
    sketch.add(_trimmed(cells))


def typed_reader(name: str, options: ColumnOptions, sketch: ColumnSketch | None) -> ColumnReader:
    """A column that its file declares to be text has a sketch, and holds labels."""
    if sketch is None:
        return lambda values: _column(name, values, options)
    read = Draft(name, sketch.texts(), options).as_labels()
    return lambda cells: read(_trimmed(cells))


def _trimmed(cells: pa.Array) -> pa.Array:
    return pc.utf8_trim_whitespace(cells).fill_null("")


def _column(name: str, values: pa.Array, options: ColumnOptions) -> ParsedColumn:
    if pa.types.is_nested(values.type) or not options.blank_texts:
        return ParsedColumn(name, values, blank=~given(values))
    plain = values.dictionary_decode() if pa.types.is_dictionary(values.type) else values
    try:
        texts = plain.cast(pa.string()).fill_null("")
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):  # no text can name such a value
        return ParsedColumn(name, values, blank=~given(values))
    named = given(plain) & (among(texts, options.blank_texts) | equal_numbers(plain, options.blank_texts))
    return ParsedColumn(
        name, without(values, named), named | ~given(plain), markers=count_texts(texts.filter(named))
    )


def count_texts(texts: pa.Array) -> dict[str, int]:
    counted = Texts.of(texts)
    return counted.tally(counted.counts > 0)
