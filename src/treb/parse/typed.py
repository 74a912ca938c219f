"""Columns with a stated type, as in frames and Parquet, SPSS or Stata files. Their text is still parsed."""

from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from treb.parse.column import ColumnReader, ParsedColumn, equal_numbers, is_text
from treb.parse.interpret import Draft, interpret
from treb.parse.options import ColumnOptions, ReadOptions
from treb.parse.sketch import ColumnSketch
from treb.parse.texts import Texts, among, given, without


def sketch_of(cells: pa.Array) -> ColumnSketch:
    """From all of a column's text."""
    sketch = ColumnSketch()
    count_labels(sketch, cells)
    return sketch


def count_labels(sketch: ColumnSketch, cells: pa.Array) -> None:
    sketch.add(_trimmed(cells))


def text_readers(
    sketches: Mapping[str, ColumnSketch], options: ReadOptions, has_floats: bool
) -> dict[str, ColumnReader]:
    """Beside a column of floats, 1,234 is a thousand and more, as it is in a file that has 0.5 too."""

    def trimming(read: ColumnReader) -> ColumnReader:
        return lambda cells: read(_trimmed(cells))

    marks = dict.fromkeys(sketches, ".") if has_floats and not options.decimal else {}
    readers = interpret({name: each.texts() for name, each in sketches.items()}, options, ".", marks)
    return {name: trimming(read) for name, read in readers.items()}


def _trimmed(cells: pa.Array) -> pa.Array:
    return pc.utf8_trim_whitespace(cells).fill_null("").cast(pa.large_string())


def typed_column(name: str, values: pa.Array, options: ColumnOptions) -> ParsedColumn:
    """A column as its type has it. Here text is labels, as it is where a file gives labels to its codes."""
    if is_text(values):
        return Draft(name, sketch_of(values).texts(), options).as_labels()(_trimmed(values))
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
