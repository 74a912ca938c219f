"""Numbers, cells and users' text, as a page spells them."""

import math
import re
from datetime import datetime

from treb.table.schema import Column, Kind
from treb.table.values import DAY, from_microseconds, spelling
from treb.uncertainty.assessment import TOO_FEW
from treb.util.wording import format_number

LONGEST_NAME = 60
# Control codes, halves of surrogate pairs, and the marks that turn the surrounding text around.
UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069]")


def shown(text: object, longest: int = LONGEST_NAME) -> str:
    """A long name loses its middle, since names of one family tend to differ at an end."""
    text = UNPRINTABLE.sub(lambda found: repr(found[0])[1:-1], str(text))
    if len(text) > longest:
        return f"{text[: longest * 2 // 3]}…{text[-longest // 3 + 1 :]}"
    return text if text.strip() else f'"{text}"'


def commas(count: int) -> str:
    return f"{count:,}"


def percent(share: float) -> str:
    """Never 0% or 100% unless it is so."""
    if math.isnan(share):
        return "n/a"
    if 0 < share < 0.001 or 0.999 < share < 1:
        return "<0.1%" if share < 0.5 else ">99.9%"
    return f"{share:,.{int(0 < share < 0.0995 or 0.99 < share < 1)}%}"


def seconds(time: float) -> str:
    return f"{time:,.1f}" if time >= 0.05 else "<0.1"


def error(amount: float, column: Column, digits: int = 3) -> str:
    """`amount` is in the units of `accuracy_`."""
    if math.isnan(amount):
        return TOO_FEW
    if column.labels:
        return percent(amount)
    if column.kind is not Kind.DATE:
        return format_number(amount, digits)
    return (
        f"{format_number(amount, digits)} days"
        if amount >= 1
        else f"{format_number(24 * amount, digits)} hours"
    )


def cell(number: float, column: Column, digits: int = 12) -> str:
    """The value that a number or a label's code stands for."""
    if column.labels:
        return shown(spelling(column.labels[int(number)]))
    if column.kind is not Kind.DATE:
        return f"{number + 0.0:{',' * (abs(number) >= 10_000)}.{digits}g}"  # a year has no comma
    moment = from_microseconds(round(number, -6), column.family)
    if isinstance(moment, datetime):
        return moment.replace(tzinfo=None).isoformat(" ") if number % DAY else str(moment.date())
    return str(moment)
