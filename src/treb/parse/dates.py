"""Dates and times in their usual spellings. A fill is spelled like one of the column's own cells."""

import re
from dataclasses import dataclass
from datetime import date, datetime, time
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from treb.parse.texts import Reading, flags, given, sample
from treb.util.arrays import BoolArray, IntArray

DAY_FIRST, MONTH_FIRST = "day first", "month first"

_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_CENTURY_PIVOT = 69  # as strptime has it: 69 is 1969, and 68 is 2068
_MICROSECONDS = 10**6

# The patterns are read by both Python's and Arrow's regular expressions.
_DAY, _MONTH = "(?P<day>[0-9]{1,2})", "(?P<month>[0-9]{1,2})"
_YEAR, _LONG_YEAR = "(?P<year>[0-9]{4}|[0-9]{2})", "(?P<year>[0-9]{4})"
_NAME = f"(?P<name>{'|'.join(_MONTHS)}|sept|{'|'.join(month[:3] for month in _MONTHS)})\\.?"
_WEEKDAY = f"(?:(?P<weekday>{'|'.join(_WEEKDAYS)}|{'|'.join(day[:3] for day in _WEEKDAYS)}),? )?"
_ORDINAL = "(?P<ordinal>st|nd|rd|th)?"
_CLOCK = (
    "(?P<hour>[0-9]{1,2})[:.](?P<minute>[0-9]{2})"
    "(?:[:.](?P<second>[0-9]{2})(?:[.,](?P<fraction>[0-9]{1,9}))?)?(?: ?(?P<half>[ap]m))?"
)
_ZONE = "(?: ?(?P<zone>z|utc|gmt|(?P<east>[+-])(?P<hours>[0-9]{2}):?(?P<minutes>[0-9]{2})?))?"
_AT = f"(?:(?:t|:|,? +){_CLOCK}{_ZONE})?"
_PLAIN_FORMS = (
    f"{_LONG_YEAR}[-/.]{_MONTH}[-/.]{_DAY}{_AT}",
    f"{_DAY}\\. ?{_MONTH}\\. ?{_YEAR}{_AT}",  # with points, the day comes first everywhere
    f"{_WEEKDAY}{_DAY}{_ORDINAL}\\.?[-/ ]?{_NAME},?[-/ ]?{_YEAR}{_AT}",
    f"{_WEEKDAY}{_NAME}[- ]{_DAY}{_ORDINAL},?[- ]{_YEAR}{_AT}",
    f"{_LONG_YEAR}[-/ ]{_NAME}[-/ ]{_DAY}{_AT}",
)
_ORDERED_FORMS = {
    DAY_FIRST: f"{_DAY}[-/]{_MONTH}[-/]{_YEAR}{_AT}",
    MONTH_FIRST: f"{_MONTH}[-/]{_DAY}[-/]{_YEAR}{_AT}",
}
_TIME_FORM = _CLOCK
_COMPACT_FORM = f"{_LONG_YEAR}(?P<month>[0-9]{{2}})(?P<day>[0-9]{{2}})"
# Only on request, since 2010-11 may be a season and 20101130 a number.
_MONTH_FORMS = (
    f"{_LONG_YEAR}[-/m]{_MONTH}",
    f"{_MONTH}[-/]{_LONG_YEAR}",
    f"{_NAME}[- ]{_LONG_YEAR}",
    _COMPACT_FORM,
)
_USUAL_FORMS = (*_PLAIN_FORMS, *_ORDERED_FORMS.values(), _TIME_FORM)
_PATTERNS = {form: re.compile(f"(?i)^{form}$") for form in (*_USUAL_FORMS, *_MONTH_FORMS)}
_DECIMAL = re.compile(r"[0-9]+\.[0-9]+")  # 10.30 is a number, though a clock's pattern fits it


def looks_like_date(text: str) -> bool:
    return any(_PATTERNS[form].match(text) for form in _USUAL_FORMS) and not _DECIMAL.fullmatch(text)


@dataclass(frozen=True)
class DateStyle:
    example: re.Match[str]
    unpadded: frozenset[str]  # the fields that are written 7, not 07

    def spell(self, value: date | time) -> str:
        text, end = "", 0
        fields = self._fields(self._moment(value))
        for start, stop, name in sorted((*self.example.span(name), name) for name in fields):
            text += self.example.string[end:start] + fields[name]
            end = stop
        return text + self.example.string[end:]

    def _moment(self, value: date | time) -> datetime:
        if isinstance(value, time):
            return datetime.combine(date.min, value)
        if not isinstance(value, datetime):
            return datetime.combine(value, time.min)
        shown = self.example.groupdict()
        if not shown.get("east"):
            return value
        offset = f"{shown['east']}{shown['hours']}{shown['minutes'] or '00'}"
        return value.astimezone(datetime.strptime(offset, "%z").tzinfo)

    def _fields(self, moment: datetime) -> dict[str, str]:
        shown = {name: text for name, text in self.example.groupdict().items() if text}
        numbers = {name: getattr(moment, name) for name in ("month", "day", "hour", "minute", "second")}
        if "half" in shown:
            numbers["hour"] = moment.hour % 12 or 12
        fields = {name: f"{value:0{1 if name in self.unpadded else 2}}" for name, value in numbers.items()}
        fields["year"] = f"{moment.year:04}"[-len(shown.get("year", "")) :]
        fields["fraction"] = f"{moment.microsecond:06}000"[: len(shown.get("fraction", ""))]
        words = {
            "name": _MONTHS[moment.month - 1],
            "weekday": _WEEKDAYS[moment.weekday()],
            "half": "am" if moment.hour < 12 else "pm",
            "ordinal": {1: "st", 2: "nd", 3: "rd"}.get(moment.day % 30 % 20, "th"),
        }
        fields |= {name: _like(word, shown[name]) for name, word in words.items() if name in shown}
        return {name: text for name, text in fields.items() if name in shown}


def _like(word: str, example: str) -> str:
    """The word, cut short and capitalised as the example is."""
    word = word if example.lower() in _MONTHS + _WEEKDAYS else word[:3]
    return word.upper() if example.isupper() else word.title() if example.istitle() else word


def read_dates(texts: pa.Array) -> dict[str, Reading]:
    """The readings that fit the most texts. There are two when day and month could come either way."""
    examples = [text for text in sample(texts) if looks_like_date(text)]
    used = [form for form, pattern in _PATTERNS.items() if any(map(pattern.match, examples))]
    plain = [form for form in _PLAIN_FORMS if form in used]
    ways = {"time": [_TIME_FORM], "plain": plain}
    if _ORDERED_FORMS[DAY_FIRST] in used:
        ways = {order: [form, *plain] for order, form in _ORDERED_FORMS.items()}
    readings = {way: _read(texts, forms) for way, forms in ways.items() if forms and forms[0] in used}
    fits = {way: given(reading.values).sum() for way, reading in readings.items() if reading}
    best = {way: reading for way, reading in readings.items() if reading and fits[way] == max(fits.values())}
    return {"plain": best["plain"]} if "plain" in best else best


def read_months(texts: pa.Array) -> dict[str, Reading]:
    """Each as its first day."""
    reading = _read(texts, list(_MONTH_FORMS))
    return {"plain": reading} if reading else {}


def no_dates(count: int) -> dict[str, Reading]:
    """The reading of a date column that has none to show, and may still be filled by a saved model."""
    return {
        "plain": Reading(pa.nulls(count, pa.timestamp("us")), lambda day: str(day).removesuffix(" 00:00:00"))
    }


def _read(texts: pa.Array, forms: list[str]) -> Reading | None:
    parts = [_Parts(texts, form) for form in forms]
    stamps = [part.stamps() for part in parts]
    main = max(range(len(forms)), key=lambda index: len(texts) - stamps[index].null_count)
    examples = sample(texts.filter(given(stamps[main])))
    if not examples:
        return None
    values = pc.coalesce(*stamps)
    if forms == [_TIME_FORM]:
        values = values.cast(pa.time64("us"))
    elif any(part.has("zone").any() for part in parts):
        values = values.cast(pa.timestamp("us", "UTC"))
    elif not any(part.has("hour").any() for part in parts):
        values = values.cast(pa.date32())
    return Reading(values, _style(examples, forms[main]).spell, partial(_parse, forms, values.type))


def _parse(forms: list[str], kind: pa.DataType, texts: pa.Array) -> pa.Array:
    return pc.coalesce(*(_Parts(texts, form).stamps() for form in forms)).cast(kind)


def _style(texts: list[str], form: str) -> DateStyle:
    examples = [parts for text in texts if (parts := _PATTERNS[form].match(text))]
    short = {name for parts in examples for name, text in parts.groupdict("").items() if len(text) == 1}
    # The fullest cell shows every field, and whether month names are cut short ("May" does not).
    fullest = max(examples, key=lambda parts: (parts.groupdict().get("name") != "May", len(parts.string)))
    return DateStyle(fullest, frozenset(short))


class _Parts:
    """The fields of every text that has one form."""

    def __init__(self, texts: pa.Array, form: str) -> None:
        self._fields = pc.extract_regex(texts, _PATTERNS[form].pattern)

    def _text(self, name: str) -> pa.Array:
        if self._fields.type.get_field_index(name) < 0:
            return pa.repeat("", len(self._fields))
        return pc.utf8_lower(self._fields.field(name)).fill_null("")

    def has(self, name: str) -> BoolArray:
        return flags(pc.not_equal(self._text(name), ""))

    def _is(self, name: str, word: str) -> BoolArray:
        return flags(pc.equal(self._text(name), word))

    def _number(self, name: str) -> IntArray:
        return np.asarray(pc.utf8_lpad(self._text(name), 1, "0").cast(pa.int64()))

    def stamps(self) -> pa.Array:
        """Microsecond timestamps, in UTC where a text has an offset. Null for February 30th."""
        days, real_day = self._days()
        hour, minute, second = map(self._number, ("hour", "minute", "second"))
        real = given(self._fields) & real_day & (hour < 24) & (minute < 60) & (second < 60)
        hour = np.where(self.has("half"), hour % 12 + 12 * self._is("half", "pm"), hour)
        offset = np.where(self._is("east", "-"), -1, 1) * (
            self._number("hours") * 60 + self._number("minutes")
        )
        seconds = ((days * 24 + hour) * 60 + minute - offset) * 60 + second
        fraction = pc.utf8_rpad(pc.utf8_slice_codeunits(self._text("fraction"), 0, 6), 6, "0")
        microseconds = seconds * _MICROSECONDS + np.asarray(fraction.cast(pa.int64()))
        return pa.array(microseconds, pa.timestamp("us"), mask=~real)

    def _days(self) -> tuple[IntArray, BoolArray]:
        year, month, day = map(self._number, ("year", "month", "day"))
        if not self.has("year").any():
            return day, np.ones(len(day), dtype=bool)
        day = np.where(self.has("day"), day, 1)
        short = np.asarray(pc.utf8_length(self._text("year"))) == 2
        year = year + short * np.where(year < _CENTURY_PIVOT, 2000, 1900)
        names = pa.array(["", *(name[:3] for name in _MONTHS)])
        month = month + np.asarray(pc.index_in(pc.utf8_slice_codeunits(self._text("name"), 0, 3), names))
        months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
        days = months.astype("datetime64[D]") + (day - 1).astype("timedelta64[D]")
        real = (year >= 1) & (month >= 1) & (month <= 12) & (days.astype("datetime64[M]") == months)
        return days.astype(np.int64), real
