"""Decide how each column of text is parsed: as numbers, dates, Booleans or labels, and with which blanks.

A column is judged on its own first. That can leave several readings, each under a convention: a decimal
mark, or the day or the month first. The file's other columns settle which holds, and whether NA is blank.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Set
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from treb.errors import TrebError
from treb.parse.censored import are_censored
from treb.parse.column import (
    ColumnReader,
    ParsedColumn,
    Reading,
    Texts,
    equal_numbers,
    is_nonempty,
    is_observed_value,
    is_one_of,
    is_text,
    matches,
    sample_texts,
    to_half_width,
    to_mask,
    with_nulls,
)
from treb.parse.dates import DAY_FIRST, MONTH_FIRST, empty_dates, read_dates, read_months
from treb.parse.labels import (
    MARKERS,
    PUNCTUATION,
    SURE_MARKER,
    could_be_label,
    match_markers,
    read_booleans,
    read_labels,
)
from treb.parse.numbers import (
    DECIMAL_MARKS,
    FLAG,
    are_digit_labels,
    empty_numbers,
    has_flag,
    parse_plain_floats,
    read_numbers,
)
from treb.parse.options import ColumnOptions, ReadOptions
from treb.parse.sketch import ColumnSketch
from treb.util.arrays import BoolArray

MAX_UNPARSED_SHARE = 0.2  # of the entries of a column of numbers or dates
# A measurement with many distinct values stays one, however often it has a few texts such as "refused".
MIN_MEASURED_VALUES = 10
MAX_UNPARSED_TEXTS = 5

# What a failed formula shows is never an answer, however often it occurs.
SHEET_ERRORS = ("#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!")
FLAGGED_MARKER = f"{PUNCTUATION}(?:{FLAG}|[A-Z])"  # ": c" is a blank with a reason
OPPOSITE_CONVENTIONS = {".": ",", ",": ".", DAY_FIRST: MONTH_FIRST, MONTH_FIRST: DAY_FIRST}


def choose_readers(
    texts: Mapping[str, Texts],
    options: ReadOptions,
    usual_mark: str | None = None,
    known_marks: Mapping[str, str] | None = None,
) -> dict[str, ColumnReader]:
    """Return a reader for each column of trimmed text. `usual_mark` decides `1.234` if nothing else does."""
    by_column = options.by_column(list(texts))
    columns = [_UndecidedColumn(name, texts[name], by_column[name]) for name in texts]
    conventions: set[str] = set()
    number_markers: set[str] = set()
    for column in columns:
        column.find_readings((known_marks or {}).get(column.name))
        if len(column.readings) == 1:
            conventions.update(column.readings)
        if column.readings.keys() & DECIMAL_MARKS:
            number_markers.update(map(str.lower, column.texts.tally(column.is_marker)))
    if options.decimal:
        conventions -= set(DECIMAL_MARKS)
        conventions.add(options.decimal)
    if options.day_first is not None:
        conventions -= {DAY_FIRST, MONTH_FIRST}
        conventions.add(DAY_FIRST if options.day_first else MONTH_FIRST)

    readers = {}
    for column in columns:
        convention = column.choose_convention(conventions, usual_mark)
        if convention is None:
            readers[column.name] = column.label_reader(number_markers)
        else:
            readers[column.name] = column.value_reader(convention)
    return readers


class _TextColumn:
    """A column's distinct texts, sorted into blanks, markers and entries. Every mask is over those texts."""

    def __init__(self, name: str, texts: Texts, options: ColumnOptions) -> None:
        self.name = name
        self.texts = texts
        self.options = options
        plain = to_half_width(texts.distinct)
        self.is_empty = ~is_nonempty(texts.distinct)
        self.is_sure_blank = self.is_empty | match_markers(
            texts.distinct, [SURE_MARKER, *options.blank_texts]
        )
        # A marker is a blank among numbers, but among labels it may be an answer.
        self.is_usual_marker = is_one_of(plain, MARKERS)
        self.is_marker = self.is_usual_marker | matches(plain, PUNCTUATION)
        self.is_entry = ~(self.is_sure_blank | self.is_marker)
        self.entries = with_nulls(plain, ~self.is_entry)

    def parse_values(self, reading: Reading) -> ParsedColumn:
        values = reading.parse(self.entries)
        if self.options.fitted and self.options.fitted.fractions:
            values = values.cast(pa.float64(), safe=False)
        blank = ~self.is_entry | equal_numbers(values, self.options.blank_texts)
        column = self._expand_to_rows(values, blank, reading)
        is_unparsed = self.is_entry & ~is_observed_value(values)
        if not is_unparsed.any():
            return column
        unparsed_texts = with_nulls(self.texts.distinct, ~is_unparsed).take(self.texts.codes)
        return replace(column, unparsed=self.texts.tally(is_unparsed), unparsed_texts=unparsed_texts)

    def find_blank_labels(self, marks_blank: Callable[[str], bool]) -> BoolArray:
        blank = self.is_sure_blank.copy()
        for index in np.flatnonzero(self.is_marker & ~blank):
            blank[index] = marks_blank(str(self.texts.distinct[index]))
        return blank

    def parse_labels(self, reading: Reading, marks_blank: Callable[[str], bool]) -> ParsedColumn:
        blank = self.find_blank_labels(marks_blank)
        values = reading.parse(with_nulls(self.texts.distinct, blank))
        return replace(
            self._expand_to_rows(values, blank, reading),
            possible_markers=self.texts.tally(self.is_usual_marker & ~blank),
            respelled=self.texts.tally(to_mask(pc.not_equal(values, self.texts.distinct)) & ~blank),
        )

    def _expand_to_rows(self, values: pa.Array, blank: BoolArray, reading: Reading) -> ParsedColumn:
        return ParsedColumn(
            self.name,
            values=with_nulls(values, blank).take(self.texts.codes),
            blank=blank[self.texts.codes],
            markers=self.texts.tally(blank & ~self.is_empty),
            spell=reading.spell,
        )


class _UndecidedColumn(_TextColumn):
    """A column while its type is being decided, from the texts of its sketch."""

    def __init__(self, name: str, texts: Texts, options: ColumnOptions) -> None:
        super().__init__(name, texts, options)
        self.readings: dict[str, Reading] = {}  # by convention. With none, the column holds labels.
        self.has_digit_labels = False  # whether they look like numbers or dates, as postcodes do

    def find_readings(self, known_mark: str | None) -> None:
        """Find the best readings as numbers, dates or Booleans."""
        declared = self.options.holds
        has_digits = matches(self.entries, "(?s).*[0-9].*").any()
        for kind, read in (("numbers", read_numbers), ("dates", read_dates)):
            if not has_digits or declared not in (None, kind, "text"):
                continue
            readings = read(self.entries)
            if not readings and kind == "dates" and self.options.is_time:
                readings = read_months(self.entries)
            if not readings or not (declared == kind or self._parses_enough(readings)):
                continue
            if declared != kind and self._must_stay_labels(kind, readings):
                self.has_digit_labels = True
            elif known_mark in readings and self._ambiguous_text(readings) is not None:
                self.readings = {known_mark: readings[known_mark]}
            else:
                self.readings = readings
            return
        if declared in (None, "booleans") and (booleans := read_booleans(self.entries)):
            self.readings = booleans
        elif declared == "booleans":
            self.readings = {"booleans": Reading(pa.nulls(len(self.entries), pa.bool_()), str)}
        elif declared == "numbers":
            self.readings = empty_numbers(len(self.entries))
        elif declared == "dates":
            self.readings = empty_dates(len(self.entries))

    def _parses_enough(self, readings: Mapping[str, Reading]) -> bool:
        """Return whether the entries that cannot be parsed are few enough to be left as unparsed values."""
        values = next(iter(readings.values())).values
        is_parsed = is_observed_value(values)
        if self._are_grades(values):
            return False
        is_unparsed = self.is_entry & ~is_parsed
        if is_parsed.any() and not is_unparsed.any():
            return True
        is_unparsed &= ~is_one_of(self.entries, SHEET_ERRORS)
        is_unparsed &= ~matches(self.entries, FLAGGED_MARKER)
        if is_parsed.sum() >= MIN_MEASURED_VALUES:
            is_unparsed &= ~are_censored(self.entries)  # a laboratory may have many detection limits
            if is_unparsed.sum() <= MAX_UNPARSED_TEXTS:
                return True
        parsed, unparsed = self.texts.counts[is_parsed].sum(), self.texts.counts[is_unparsed].sum()
        return bool(unparsed < parsed and unparsed <= max(1, MAX_UNPARSED_SHARE * (parsed + unparsed)))

    def _are_grades(self, values: pa.Array) -> bool:
        """Return whether a few whole numbers recur with flags, as in 1, 2 a, 2 b and 5*. Those are labels."""
        if not pa.types.is_integer(values.type) or pc.count_distinct(values).as_py() >= MIN_MEASURED_VALUES:
            return False
        flagged_counts = self.texts.counts[is_observed_value(values) & has_flag(self.entries)]
        return bool((flagged_counts > 1).sum() > 1)

    def _must_stay_labels(self, kind: str, readings: Mapping[str, Reading]) -> bool:
        if self.options.holds == "text":
            return True
        if kind == "dates":
            return self.options.is_category
        if self.options.is_category and any(map(self._loses_labels, readings.values())):
            return True
        return are_digit_labels(self.entries)

    def _loses_labels(self, reading: Reading) -> bool:
        """Return whether some entry is no number, or two are the same one, as 1.1 and 1.10 are."""
        labels = pc.replace_substring_regex(self.entries, "[.,]0$", "")  # 1.0 is just 1
        merges = pc.count_distinct(reading.values).as_py() < pc.count_distinct(labels).as_py()
        return bool(merges or (self.is_entry & ~is_observed_value(reading.values)).any())

    def _ambiguous_text(self, readings: Mapping[str, Reading]) -> str | None:
        """Return a text that two readings parse differently, if there is one."""
        if len(readings) < 2:
            return None
        first, second = (reading.values for reading in readings.values())
        if first.type != second.type:
            first, second = (values.cast(pa.float64(), safe=False) for values in (first, second))
        differs = is_observed_value(first) != is_observed_value(second)
        differs |= to_mask(pc.not_equal(first, second))
        return str(self.entries[int(differs.argmax())]) if differs.any() else None

    def choose_convention(self, file_conventions: Set[str], usual_mark: str | None) -> str | None:
        """Choose a reading by the file's conventions, or else by a saved model's. Return None for labels."""
        fitted = self._fitted_readings()
        opposites = set(map(OPPOSITE_CONVENTIONS.get, fitted))
        if file_conventions & opposites and file_conventions.isdisjoint(fitted):
            fitted = {}  # these rows are written in another way
        readings = self.readings
        if fitted and not any(is_observed_value(reading.values).any() for reading in readings.values()):
            readings.clear()  # the new rows show no value, so only the model knows how to write one
            for convention, reading in fitted.items():
                readings[convention] = replace(reading, values=reading.parse(self.entries))
        for convention in readings.keys() & fitted.keys():
            readings[convention] = self._with_fitted_spelling(readings[convention], fitted[convention])

        for preferred in (file_conventions, fitted.keys()):
            shared = readings.keys() & preferred
            if len(shared) == 1:
                return shared.pop()
        text = self._ambiguous_text(readings)
        if text is None or (usual_mark in readings and usual_mark in text):
            return next(iter(readings), None)
        if self.options.is_category or self.options.is_unused:
            return None
        raise _ambiguity_error(self.name, text, readings)

    def _fitted_readings(self) -> dict[str, Reading]:
        fitted = self.options.fitted
        if not (fitted and fitted.examples):
            return {}
        examples = pa.array(fitted.examples, pa.large_string())
        read = {"numbers": read_numbers, "booleans": read_booleans}.get(fitted.holds, read_dates)
        return read(examples) or read_months(examples)

    def _with_fitted_spelling(self, reading: Reading, fitted: Reading) -> Reading:
        """Keep the fitted spelling unless the new rows break it, since a few rows show little of a style."""
        texts = sample_texts(self.entries.filter(is_observed_value(reading.values)))
        values = reading.parse(pa.array(texts, pa.large_string())).to_pylist()
        return replace(reading, spell=fitted.spell) if texts == list(map(fitted.spell, values)) else reading

    def value_reader(self, convention: str) -> ColumnReader:
        name, options, reading = self.name, self.options, self.readings[convention]
        # Most columns of floats need nothing but Arrow's cast, which takes a third of the time.
        has_points = convention == "." and reading.parser and pa.types.is_floating(reading.values.type)
        may_be_plain = has_points and not options.blank_texts and not self.is_marker.any()

        def read(cells: pa.Array) -> ParsedColumn:
            values = parse_plain_floats(cells) if may_be_plain else None
            if values is not None:
                return ParsedColumn(name, values, ~is_observed_value(values), spell=reading.spell)
            return _TextColumn(name, Texts.from_cells(cells), options).parse_values(reading)

        return read

    def label_reader(self, number_markers: Collection[str] = ()) -> ColumnReader:
        """Return a reader of labels. `number_markers` mark blanks in the file's columns of numbers."""
        name, options = self.name, self.options
        known = options.fitted.labels if options.fitted else ()
        labels = [*sample_texts(self.entries), *known]

        def marks_blank(marker: str) -> bool:
            if marker in known:
                return False
            if self.has_digit_labels or (not labels and marker.lower() in MARKERS):  # a lone * may be a tick
                return True
            return marker.lower() in number_markers and not could_be_label(marker, labels)

        texts = with_nulls(self.texts.distinct, self.find_blank_labels(marks_blank))
        if options.is_key:
            reading = Reading(texts, str, lambda keys: keys)
        else:
            reading = read_labels(texts, self.texts.counts, known)
        return lambda cells: _TextColumn(name, Texts.from_cells(cells), options).parse_labels(
            reading, marks_blank
        )


def _ambiguity_error(name: str, text: str, conventions: Iterable[str]) -> TrebError:
    if DAY_FIRST in conventions:
        return TrebError(
            f"Column {name!r} is ambiguous: in {text!r} the day or the month could come first. "
            "Say which with `day_first=True` or `day_first=False`."
        )
    return TrebError(
        f"Column {name!r} is ambiguous: in {text!r} the mark could set off decimals or thousands. "
        'Name the decimal mark with `decimal="."` or `decimal=","`'
    )


# Frames, and Parquet, SPSS and Stata files, state each column's type. Their columns of text are still parsed.


def sketch_column(cells: pa.Array) -> ColumnSketch:
    sketch = ColumnSketch()
    sketch.add(trim(cells))
    return sketch


def text_readers(
    sketches: Mapping[str, ColumnSketch], options: ReadOptions, has_floats: bool
) -> dict[str, ColumnReader]:
    """Return readers of untrimmed text. Beside a column of floats, 1,234 is more than a thousand."""

    def with_trimming(read: ColumnReader) -> ColumnReader:
        return lambda cells: read(trim(cells))

    marks = dict.fromkeys(sketches, ".") if has_floats and not options.decimal else {}
    readers = choose_readers({name: sketch.texts() for name, sketch in sketches.items()}, options, ".", marks)
    return {name: with_trimming(read) for name, read in readers.items()}


def trim(cells: pa.Array) -> pa.Array:
    return pc.utf8_trim_whitespace(cells).fill_null("").cast(pa.large_string())


def read_typed_column(name: str, values: pa.Array, options: ColumnOptions) -> ParsedColumn:
    """Read a column as its type has it. Text is labels here, as where a file gives labels to its codes."""
    if is_text(values):
        read = _UndecidedColumn(name, sketch_column(values).texts(), options).label_reader()
        return read(trim(values))
    if pa.types.is_nested(values.type) or not options.blank_texts:
        return ParsedColumn(name, values, blank=~is_observed_value(values))
    plain = values.dictionary_decode() if pa.types.is_dictionary(values.type) else values
    try:
        texts = plain.cast(pa.string()).fill_null("")
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):  # no text can name such a value
        return ParsedColumn(name, values, blank=~is_observed_value(values))
    is_marker = is_observed_value(plain) & (
        is_one_of(texts, options.blank_texts) | equal_numbers(plain, options.blank_texts)
    )
    markers = count_texts(texts.filter(is_marker))
    return ParsedColumn(
        name, with_nulls(values, is_marker), is_marker | ~is_observed_value(plain), markers=markers
    )


def count_texts(cells: pa.Array) -> dict[str, int]:
    texts = Texts.from_cells(cells)
    return texts.tally(texts.counts > 0)
