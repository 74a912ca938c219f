"""Columns of text become numbers, dates or labels, and their markers become blanks.

A column is read on its own first. What it cannot settle (a decimal mark, day or month first, whether
NA is an answer) is then settled by the file's other columns.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from treb.errors import TrebError
from treb.parse.censored import are_censored
from treb.parse.column import ColumnReader, ParsedColumn, equal_numbers
from treb.parse.dates import DAY_FIRST, MONTH_FIRST, no_dates, read_dates, read_months
from treb.parse.labels import (
    MARKERS,
    PUNCTUATION,
    TEXT_MARKER,
    could_be_label,
    named_by,
    read_booleans,
    read_labels,
)
from treb.parse.numbers import FLAG, MARKS, are_digit_labels, has_flag, no_numbers, plain_floats, read_numbers
from treb.parse.options import ColumnOptions, ReadOptions
from treb.parse.texts import Reading, Texts, among, flags, given, matches, narrowed, sample, without
from treb.util.arrays import BoolArray

MAX_STRAY_SHARE = 0.2
# A measurement with many values stays one however often it says "<5" or "refused".
MANY_NUMBERS, FEW_STRAYS = 10, 5
# What a failed formula shows is never an answer, however often it occurs.
SHEET_ERRORS = ("#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!")
OPPOSITES = {".": ",", ",": ".", DAY_FIRST: MONTH_FIRST, MONTH_FIRST: DAY_FIRST}


class Entries:
    """Every mask is over the distinct texts."""

    def __init__(self, name: str, texts: Texts, options: ColumnOptions) -> None:
        self.name, self.texts, self.options = name, texts, options
        self.empty = flags(pc.equal(texts.distinct, ""))
        self.named = named_by(texts.distinct, [TEXT_MARKER, *options.blank_texts])
        plain = narrowed(texts.distinct)
        self.usual_markers = among(plain, MARKERS)
        self.marked = self.usual_markers | matches(plain, PUNCTUATION)
        self.entered = ~(self.empty | self.named | self.marked)
        self.entries = without(plain, ~self.entered)

    def as_values(self, reading: Reading) -> ParsedColumn:
        values = reading.of(self.entries)
        if self.options.fitted and self.options.fitted.fractions:
            values = values.cast(pa.float64(), safe=False)
        blank = ~self.entered | equal_numbers(values, self.options.blank_texts)
        column, stray = self._column(values, blank), self.entered & ~given(values)
        texts = without(self.texts.distinct, ~stray).take(self.texts.codes) if stray.any() else None
        return replace(column, unparsed=self.texts.tally(stray), unparsed_texts=texts, spell=reading.spell)

    def blank_labels(self, is_blank: Callable[[str], bool]) -> BoolArray:
        """`is_blank` judges a marker, which among labels may be an answer."""
        blank = self.empty | self.named
        for position in np.flatnonzero(self.marked & ~blank):
            blank[position] = is_blank(str(self.texts.distinct[position]))
        return blank

    def labels(self, reading: Reading, is_blank: Callable[[str], bool]) -> ParsedColumn:
        blank = self.blank_labels(is_blank)
        values = reading.of(without(self.texts.distinct, blank))
        return replace(
            self._column(values, blank),
            possible_markers=self.texts.tally(self.usual_markers & ~blank),
            respelled=self.texts.tally(flags(pc.not_equal(values, self.texts.distinct)) & ~blank),
            spell=reading.spell,
        )

    def _column(self, values: pa.Array, blank: BoolArray) -> ParsedColumn:
        return ParsedColumn(
            self.name,
            values=without(values, blank).take(self.texts.codes),
            blank=blank[self.texts.codes],
            markers=self.texts.tally(blank & ~self.empty),
        )


@dataclass(frozen=True)
class Habits:
    """How the file writes what a single column may leave open."""

    conventions: frozenset[str]  # decimal marks and date orders
    markers: frozenset[str]  # those of its number columns, in lower case


def interpret(
    texts: Mapping[str, Texts],
    options: ReadOptions,
    usual_mark: str | None = None,
    known_marks: Mapping[str, str] | None = None,
) -> dict[str, ColumnReader]:
    """Settle how columns of trimmed text are read. `usual_mark` decides `1.234` if nothing else does."""
    drafts = [Draft(name, texts[name], each) for name, each in options.by_column(list(texts)).items()]
    for draft in drafts:
        draft.read()
        draft.prefer((known_marks or {}).get(draft.name))
    habits = _habits(drafts, options)
    return {draft.name: draft.finish(habits, usual_mark) for draft in drafts}


def _habits(drafts: list["Draft"], options: ReadOptions) -> Habits:
    conventions = {way for draft in drafts if len(draft.readings) == 1 for way in draft.readings}
    if options.decimal:
        conventions = conventions - set(MARKS) | {options.decimal}
    if options.day_first is not None:
        conventions -= {DAY_FIRST, MONTH_FIRST}
        conventions.add(DAY_FIRST if options.day_first else MONTH_FIRST)
    markers = {
        marker.lower()
        for draft in drafts
        if draft.readings.keys() & MARKS
        for marker in draft.texts.tally(draft.marked)
    }
    return Habits(frozenset(conventions), frozenset(markers))


class Draft(Entries):
    """A column while it is being decided, by the texts of its sketch."""

    def __init__(self, name: str, texts: Texts, options: ColumnOptions) -> None:
        super().__init__(name, texts, options)
        self.fitted = options.fitted
        self.readings: dict[str, Reading] = {}
        self.digit_labels = False

    def read(self) -> None:
        """Find the best readings as numbers, dates or Booleans. With none, the column is text."""
        holds = self.options.holds
        for kind, read in (("numbers", read_numbers), ("dates", read_dates)):
            if holds not in (None, kind, "text"):
                continue
            readings = read(self.entries)
            if kind == "dates" and self.options.is_time:
                readings = readings or read_months(self.entries)
            if not readings or not (holds == kind or self._mostly(readings)):
                continue
            self.digit_labels = holds != kind and (
                holds == "text"
                or (
                    self.options.is_category
                    and (kind == "dates" or any(map(self._loses_labels, readings.values())))
                )
                or (kind == "numbers" and are_digit_labels(self.entries))
            )
            self.readings = {} if self.digit_labels else readings
            return
        if holds in (None, "booleans") and (booleans := read_booleans(self.entries)):
            self.readings = {"booleans": booleans}
        elif holds == "booleans":
            self.readings = {holds: Reading(pa.nulls(len(self.entries), pa.bool_()), str)}
        elif holds in ("numbers", "dates"):
            self.readings = (no_numbers if holds == "numbers" else no_dates)(len(self.entries))

    def _strays(self, reading: Reading) -> BoolArray:
        return self.entered & ~given(reading.values)

    def _loses_labels(self, reading: Reading) -> bool:
        """Whether some entry is no number, or two are the same one, as 1.1 and 1.10 are. 1.0 is just 1."""
        labels = pc.replace_substring_regex(self.entries, "[.,]0$", "")
        merges = pc.count_distinct(reading.values).as_py() < pc.count_distinct(labels).as_py()
        return bool(merges or self._strays(reading).any())

    def _mostly(self, readings: Mapping[str, Reading]) -> bool:
        """Whether the entries that cannot be read are few enough to be strays."""
        reading = next(iter(readings.values()))
        read = given(reading.values)
        if has_flag(self.entries)[read].any() and self._are_grades(reading):
            return False
        if read.any() and not self._strays(reading).any():
            return True
        excused = among(self.entries, SHEET_ERRORS) | matches(self.entries, f"{PUNCTUATION}(?:{FLAG}|[A-Z])")
        stray = self._strays(reading) & ~excused  # ": c" is a blank with a reason
        if read.sum() >= MANY_NUMBERS:  # a laboratory may have many detection limits
            stray &= ~are_censored(self.entries)
        values, strays = self.texts.counts[read].sum(), self.texts.counts[stray].sum()
        few = strays < values and strays <= max(1, MAX_STRAY_SHARE * (values + strays))
        return bool(few or (read.sum() >= MANY_NUMBERS and stray.sum() <= FEW_STRAYS))

    def _are_grades(self, reading: Reading) -> bool:
        """Among a few whole numbers that recur, as in 1, 2 a, 2 b and 5*, a flag makes another label."""
        read, numbers = given(reading.values), pc.count_distinct(reading.values).as_py()
        recurring = (self.texts.counts[read & has_flag(self.entries)] > 1).sum()
        return bool(pa.types.is_integer(reading.values.type) and numbers < MANY_NUMBERS and recurring > 1)

    def prefer(self, way: str | None) -> None:
        if way in self.readings and self._disputed() is not None:
            self.readings = {way: self.readings[way]}

    def _disputed(self) -> str | None:
        """A text that the readings take differently."""
        if len(self.readings) < 2:
            return None
        first, second = (reading.values for reading in self.readings.values())
        if first.type != second.type:
            first, second = (values.cast(pa.float64(), safe=False) for values in (first, second))
        differ = flags(pc.not_equal(first, second)) | (given(first) != given(second))
        return str(self.entries[int(differ.argmax())]) if differ.any() else None

    def finish(self, habits: Habits, usual_mark: str | None) -> ColumnReader:
        fitted = self._fitted_readings()
        if habits.conventions & set(map(OPPOSITES.get, fitted)) and not habits.conventions & fitted.keys():
            fitted = {}  # these rows are written in another way
        elif fitted and not any(given(each.values).any() for each in self.readings.values()):
            self.readings = {way: replace(each, values=each.of(self.entries)) for way, each in fitted.items()}
        for way in self.readings.keys() & fitted.keys():
            self.readings[way] = self._spelled_like(self.readings[way], fitted[way])
        for known in (habits.conventions, fitted.keys()):
            if len(ways := self.readings.keys() & known) == 1:
                return self._typed(self.readings[ways.pop()])
        disputed = self._disputed()
        if disputed is not None and usual_mark not in set(disputed) & self.readings.keys():
            if not (self.options.is_category or self.options.is_unused):
                raise _ambiguous(self.name, disputed, self.readings)
        elif self.readings:
            return self._typed(next(iter(self.readings.values())))
        return self.as_labels(habits.markers)

    def _fitted_readings(self) -> dict[str, Reading]:
        if not (self.fitted and self.fitted.examples):
            return {}
        examples = pa.array(self.fitted.examples, pa.large_string())
        if self.fitted.holds == "booleans":
            return {"booleans": booleans} if (booleans := read_booleans(examples)) else {}
        readings = (read_numbers if self.fitted.holds == "numbers" else read_dates)(examples)
        return readings or read_months(examples)

    def _spelled_like(self, reading: Reading, fitted: Reading) -> Reading:
        """A few new rows show little of a column's style, so the fitted one holds unless they break it."""
        texts = sample(self.entries.filter(given(reading.values)))
        values = reading.of(pa.array(texts, pa.large_string())).to_pylist()
        return replace(reading, spell=fitted.spell) if texts == list(map(fitted.spell, values)) else reading

    def _typed(self, reading: Reading) -> ColumnReader:
        name, options = self.name, self.options
        may_be_plain = reading is self.readings.get(".") and pa.types.is_floating(reading.values.type)
        may_be_plain &= bool(reading.parse) and not options.blank_texts and not self.marked.any()

        def read(cells: pa.Array) -> ParsedColumn:
            if (
                may_be_plain and (values := plain_floats(cells)) is not None
            ):  # as most are, in a third of the time
                return ParsedColumn(name, values, ~given(values), spell=reading.spell)
            return Entries(name, Texts.of(cells), options).as_values(reading)

        return read

    def as_labels(self, number_markers: Collection[str] = ()) -> ColumnReader:
        name, options, known = self.name, self.options, self.fitted.labels if self.fitted else ()
        labels = [*sample(self.entries), *known]

        def is_blank(marker: str) -> bool:
            used = marker.lower() in number_markers and not could_be_label(marker, labels)
            no_words = self.digit_labels or (not labels and marker.lower() in MARKERS)  # * may be a tick
            return marker not in known and (used or no_words)

        texts = without(self.texts.distinct, self.blank_labels(is_blank))
        reading = Reading(texts, str, lambda keys: keys)
        reading = reading if options.is_key else read_labels(texts, self.texts.counts, known)
        return lambda cells: Entries(name, Texts.of(cells), options).labels(reading, is_blank)


def _ambiguous(name: str, text: str, ways: Iterable[str]) -> TrebError:
    if DAY_FIRST in ways:
        return TrebError(
            f"Column {name!r} is ambiguous: in {text!r} the day or the month could come first. "
            "Say which with `day_first=True` or `day_first=False`."
        )
    return TrebError(
        f"Column {name!r} is ambiguous: in {text!r} the mark could set off decimals or thousands. "
        'Name the decimal mark with `decimal="."` or `decimal=","`'
    )
