"""Parse dates and times in their usual spellings. A fill is spelled like one of the column's own cells."""

import re
from dataclasses import dataclass
from datetime import date, datetime, time
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from treb.parse.column import Reading, is_nonempty, is_observed_value, sample_texts, to_mask
from treb.util.arrays import BoolArray, IntArray

DAY_FIRST = "day first"
MONTH_FIRST = "month first"

_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_CENTURY_PIVOT = 69  # as strptime has it: 69 is 1969, and 68 is 2068
_MICROSECONDS = 10**6

# The patterns are read by both Python's and Arrow's regular expressions.
_DAY = "(?P<day>[0-9]{1,2})"
_MONTH = "(?P<month>[0-9]{1,2})"
_YEAR = "(?P<year>[0-9]{4}|[0-9]{2})"
_LONG_YEAR = "(?P<year>[0-9]{4})"
_NAME = f"(?P<name>{'|'.join(_MONTHS)}|sept|{'|'.join(month[:3] for month in _MONTHS)})\\.?"
_WEEKDAY = f"(?:(?P<weekday>{'|'.join(_WEEKDAYS)}|{'|'.join(day[:3] for day in _WEEKDAYS)}),? )?"
_ORDINAL = "(?P<ordinal>st|nd|rd|th)?"
_CLOCK = (
    "(?P<hour>[0-9]{1,2})[:.](?P<minute>[0-9]{2})"
    "(?:[:.](?P<second>[0-9]{2})(?:[.,](?P<fraction>[0-9]{1,9}))?)?(?: ?(?P<am_pm>[ap]m))?"
)
_ZONE = "(?: ?(?P<zone>z|utc|gmt|(?P<offset_sign>[+-])(?P<hours>[0-9]{2}):?(?P<minutes>[0-9]{2})?))?"
_TIME = f"(?:(?:t|:|,? +){_CLOCK}{_ZONE})?"
_UNAMBIGUOUS_FORMS = (
    f"{_LONG_YEAR}[-/.]{_MONTH}[-/.]{_DAY}{_TIME}",
    f"{_DAY}\\. ?{_MONTH}\\. ?{_YEAR}{_TIME}",  # with points, the day comes first everywhere
    f"{_WEEKDAY}{_DAY}{_ORDINAL}\\.?[-/ ]?{_NAME},?[-/ ]?{_YEAR}{_TIME}",
    f"{_WEEKDAY}{_NAME}[- ]{_DAY}{_ORDINAL},?[- ]{_YEAR}{_TIME}",
    f"{_LONG_YEAR}[-/ ]{_NAME}[-/ ]{_DAY}{_TIME}",
)
_AMBIGUOUS_FORMS = {
    DAY_FIRST: f"{_DAY}[-/]{_MONTH}[-/]{_YEAR}{_TIME}",
    MONTH_FIRST: f"{_MONTH}[-/]{_DAY}[-/]{_YEAR}{_TIME}",
}
# Only on request, since 2010-11 may be a season and 20101130 a number.
_MONTH_FORMS = (
    f"{_LONG_YEAR}[-/m]{_MONTH}",
    f"{_MONTH}[-/]{_LONG_YEAR}",
    f"{_NAME}[- ]{_LONG_YEAR}",
    f"{_LONG_YEAR}(?P<month>[0-9]{{2}})(?P<day>[0-9]{{2}})",
)
_USUAL_FORMS = (*_UNAMBIGUOUS_FORMS, *_AMBIGUOUS_FORMS.values(), _CLOCK)
_PATTERNS = {form: re.compile(f"(?i)^{form}$") for form in (*_USUAL_FORMS, *_MONTH_FORMS)}
_DECIMAL = re.compile(r"[0-9]+\.[0-9]+")  # 10.30 is a number, though a clock's pattern fits it


def looks_like_date(text: str) -> bool:
    return any(_PATTERNS[form].match(text) for form in _USUAL_FORMS) and not _DECIMAL.fullmatch(text)


@dataclass(frozen=True)
class DateStyle:
    """Spells a date by replacing each field of an example."""

    example: re.Match[str]
    unpadded: frozenset[str]  # the fields that are written 7, not 07

    def spell(self, value: date | time) -> str:
        text = ""
        end = 0
        fields = self._spell_fields(self._local_datetime(value))
        for start, stop, name in sorted((*self.example.span(name), name) for name in fields):
            text += self.example.string[end:start] + fields[name]
            end = stop
        return text + self.example.string[end:]

    def _local_datetime(self, value: date | time) -> datetime:
        if isinstance(value, time):
            return datetime.combine(date.min, value)
        if not isinstance(value, datetime):
            return datetime.combine(value, time.min)
        shown = self.example.groupdict()
        if not shown.get("offset_sign"):
            return value
        offset = f"{shown['offset_sign']}{shown['hours']}{shown['minutes'] or '00'}"
        return value.astimezone(datetime.strptime(offset, "%z").tzinfo)

    def _spell_fields(self, moment: datetime) -> dict[str, str]:
        shown = {name: text for name, text in self.example.groupdict().items() if text}
        numbers = {name: getattr(moment, name) for name in ("month", "day", "hour", "minute", "second")}
        if "am_pm" in shown:
            numbers["hour"] = moment.hour % 12 or 12
        fields = {
            name: str(value) if name in self.unpadded else f"{value:02}" for name, value in numbers.items()
        }
        fields["year"] = f"{moment.year:04}"[-len(shown.get("year", "")) :]
        fields["fraction"] = f"{moment.microsecond:06}000"[: len(shown.get("fraction", ""))]
        words = {
            "name": _MONTHS[moment.month - 1],
            "weekday": _WEEKDAYS[moment.weekday()],
            "am_pm": "am" if moment.hour < 12 else "pm",
            "ordinal": {1: "st", 2: "nd", 3: "rd", 21: "st", 22: "nd", 23: "rd", 31: "st"}.get(
                moment.day, "th"
            ),
        }
        fields |= {name: _match_example(word, shown[name]) for name, word in words.items() if name in shown}
        return {name: text for name, text in fields.items() if name in shown}


def _match_example(word: str, example: str) -> str:
    """Abbreviate and capitalise a word as the example is."""
    word = word if example.lower() in _MONTHS + _WEEKDAYS else word[:3]
    if example.isupper():
        return word.upper()
    return word.title() if example.istitle() else word


def read_dates(texts: pa.Array) -> dict[str, Reading]:
    """Return the readings that fit the most texts. There are two if day and month could come either way."""
    examples = [text for text in sample_texts(texts) if looks_like_date(text)]
    used = [form for form, pattern in _PATTERNS.items() if any(map(pattern.match, examples))]
    unambiguous = [form for form in _UNAMBIGUOUS_FORMS if form in used]
    if _AMBIGUOUS_FORMS[DAY_FIRST] in used:
        candidates = {order: [form, *unambiguous] for order, form in _AMBIGUOUS_FORMS.items()}
    else:
        candidates = {"time": [_CLOCK] if _CLOCK in used else [], "plain": unambiguous}
    readings = {}
    for convention, forms in candidates.items():
        if forms and (reading := _read_forms(texts, forms)):
            readings[convention] = reading
    min_unparsed = min((reading.values.null_count for reading in readings.values()), default=0)
    best = {name: reading for name, reading in readings.items() if reading.values.null_count == min_unparsed}
    return {"plain": best["plain"]} if "plain" in best else best


def read_months(texts: pa.Array) -> dict[str, Reading]:
    """Read each month, such as 2024-01, as its first day."""
    reading = _read_forms(texts, list(_MONTH_FORMS))
    return {"plain": reading} if reading else {}


def empty_dates(count: int) -> dict[str, Reading]:
    """Return the reading of a date column with no values, which a saved model may still fill."""
    values = pa.nulls(count, pa.timestamp("us"))
    return {"plain": Reading(values, lambda day: str(day).removesuffix(" 00:00:00"))}


def _read_forms(texts: pa.Array, forms: list[str]) -> Reading | None:
    parts = [_DateFields(texts, form) for form in forms]
    timestamps = [part.timestamps() for part in parts]
    main = max(range(len(forms)), key=lambda index: len(texts) - timestamps[index].null_count)
    examples = sample_texts(texts.filter(is_observed_value(timestamps[main])))
    if not examples:
        return None
    values = pc.coalesce(*timestamps)
    if forms == [_CLOCK]:
        values = values.cast(pa.time64("us"))
    elif any(part.has("zone").any() for part in parts):
        values = values.cast(pa.timestamp("us", "UTC"))
    elif not any(part.has("hour").any() for part in parts):
        values = values.cast(pa.date32())
    return Reading(values, _infer_style(examples, forms[main]).spell, partial(_parse, forms, values.type))


def _parse(forms: list[str], kind: pa.DataType, texts: pa.Array) -> pa.Array:
    return pc.coalesce(*(_DateFields(texts, form).timestamps() for form in forms)).cast(kind)


def _infer_style(texts: list[str], form: str) -> DateStyle:
    examples = [parts for text in texts if (parts := _PATTERNS[form].match(text))]
    short = {name for parts in examples for name, text in parts.groupdict("").items() if len(text) == 1}
    # The fullest cell shows every field, and whether month names are cut short ("May" does not).
    fullest = max(examples, key=lambda parts: (parts.groupdict().get("name") != "May", len(parts.string)))
    return DateStyle(fullest, frozenset(short))


class _DateFields:
    """The year, month and other fields of each text that has one form."""

    def __init__(self, texts: pa.Array, form: str) -> None:
        self._fields = pc.extract_regex(texts, _PATTERNS[form].pattern)

    def _text(self, name: str) -> pa.Array:
        if self._fields.type.get_field_index(name) < 0:
            return pa.repeat("", len(self._fields))
        return pc.utf8_lower(self._fields.field(name)).fill_null("")

    def has(self, name: str) -> BoolArray:
        return is_nonempty(self._text(name))

    def _is(self, name: str, word: str) -> BoolArray:
        return to_mask(pc.equal(self._text(name), word))

    def _number(self, name: str) -> IntArray:
        return np.asarray(pc.utf8_lpad(self._text(name), 1, "0").cast(pa.int64()))

    def timestamps(self) -> pa.Array:
        """Return microsecond timestamps, in UTC where a text has an offset, and null for February 30th."""
        days, is_valid_day = self._days()
        hour, minute, second = map(self._number, ("hour", "minute", "second"))
        is_valid = (
            is_observed_value(self._fields) & is_valid_day & (hour < 24) & (minute < 60) & (second < 60)
        )
        hour = np.where(self.has("am_pm"), hour % 12 + np.where(self._is("am_pm", "pm"), 12, 0), hour)
        offset = self._number("hours") * 60 + self._number("minutes")
        offset = np.where(self._is("offset_sign", "-"), -offset, offset)
        seconds = ((days * 24 + hour) * 60 + minute - offset) * 60 + second
        fraction = pc.utf8_rpad(pc.utf8_slice_codeunits(self._text("fraction"), 0, 6), 6, "0")
        microseconds = seconds * _MICROSECONDS + np.asarray(fraction.cast(pa.int64()))
        return pa.array(microseconds, pa.timestamp("us"), mask=~is_valid)

    def _days(self) -> tuple[IntArray, BoolArray]:
        """Return the days since 1970, and which of them are in the calendar."""
        year, month, day = map(self._number, ("year", "month", "day"))
        if not self.has("year").any():
            return day, np.ones(len(day), dtype=bool)
        day = np.where(self.has("day"), day, 1)
        short = np.asarray(pc.utf8_length(self._text("year"))) == 2
        year = np.where(short, year + np.where(year < _CENTURY_PIVOT, 2000, 1900), year)
        names = pa.array(["", *(name[:3] for name in _MONTHS)])
        month = month + np.asarray(pc.index_in(pc.utf8_slice_codeunits(self._text("name"), 0, 3), names))
        months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
        days = months.astype("datetime64[D]") + (day - 1).astype("timedelta64[D]")
        is_valid = (year >= 1) & (month >= 1) & (month <= 12) & (days.astype("datetime64[M]") == months)
        return days.astype(np.int64), is_valid
