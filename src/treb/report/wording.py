"""Numbers, cells and users' text, as a page writes them."""

import math
import re
from datetime import datetime

from markupsafe import Markup, escape

from treb.table.schema import Column, Kind
from treb.table.values import DAY, from_microseconds, label_text
from treb.uncertainty.assessment import TOO_FEW
from treb.util.wording import format_number

MAX_NAME_CHARACTERS = 60
# Control codes, halves of surrogate pairs, and the marks that reverse the direction of text.
UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069]")


def printable(text: object, max_length: int = MAX_NAME_CHARACTERS) -> str:
    """Escape control codes. Long text loses its middle, since related names tend to differ at an end."""
    text = UNPRINTABLE.sub(lambda match: repr(match[0])[1:-1], str(text))
    if len(text) > max_length:
        return f"{text[: max_length * 2 // 3]}…{text[-max_length // 3 + 1 :]}"
    return text if text.strip() else f'"{text}"'


def settings_as_code(message: str) -> Markup:
    """Return a message as HTML, with the settings that it names in backticks set as code."""
    return Markup(re.sub(r"`([^`\s]+)`", r"<code>\1</code>", str(escape(message))))


def format_percent(share: float) -> str:
    """Write a share as a percentage, which is never rounded to 0% or 100%."""
    if math.isnan(share):
        return "n/a"
    if 0 < share < 0.001:
        return "<0.1%"
    if 0.999 < share < 1:
        return ">99.9%"
    return f"{share:.1%}" if 0 < share < 0.0995 or 0.99 < share < 1 else f"{share:,.0%}"


def format_seconds(seconds: float) -> str:
    return f"{seconds:,.1f}" if seconds >= 0.05 else "<0.1"


def format_error(error: float, column: Column, digits: int = 3) -> str:
    """Write an error that is a share of wrong labels, a number of days, or in a number's own units."""
    if math.isnan(error):
        return TOO_FEW
    if column.labels:
        return format_percent(error)
    if column.kind is not Kind.DATE:
        return format_number(error, digits)
    if error < 1:
        return f"{format_number(24 * error, digits)} hours"
    return f"{format_number(error, digits)} days"


def format_cell(number: float, column: Column) -> str:
    """Write the value that a number or a label's code stands for."""
    if column.labels:
        return printable(label_text(column.labels[int(number)]))
    if column.kind is not Kind.DATE:
        separator = "," if abs(number) >= 10_000 else ""  # a year has no comma
        return f"{number + 0.0:{separator}.12g}"  # adding 0.0 turns -0 into 0
    moment = from_microseconds(round(number, -6), column.family)
    if isinstance(moment, datetime):
        return moment.replace(tzinfo=None).isoformat(" ") if number % DAY else str(moment.date())
    return str(moment)
