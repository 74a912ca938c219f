"""Counts, lists and numbers, as messages and pages write them."""

import math
from collections.abc import Iterable

MAX_LISTED = 8  # items in a list, before "and 3 more"
MAX_QUOTE_CHARACTERS = 40


def counted(count: int, noun: str) -> str:
    """Return the count with its noun, as in "1 row" and "1,200 rows"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def join_some(items: Iterable[object], most: int = MAX_LISTED, separator: str = ", ") -> str:
    """Join the first few items, and say how many more there are."""
    texts = [str(item) for item in items]
    joined = separator.join(texts[:most])
    return f"{joined} and {len(texts) - most:,} more" if len(texts) > most else joined


def list_quoted(values: Iterable[object], most: int = 20) -> str:
    """Join column names or labels, each in quotes."""
    return join_some(map(repr, values), most)


def quote_short(text: str) -> str:
    """Quote a user's text, cut short if it is long."""
    return repr(text if len(text) <= MAX_QUOTE_CHARACTERS else text[:MAX_QUOTE_CHARACTERS] + "...")


def format_number(number: float, digits: int = 3) -> str:
    """Write a number to some significant digits, with no exponent at everyday sizes."""
    if math.isnan(number):
        return "n/a"
    text = f"{number:.{digits}g}"
    if not 1e-4 <= abs(number) < 1e9:
        return text
    decimals = digits - 1 - math.floor(math.log10(abs(float(text))))
    return f"{number:,.{max(0, decimals)}f}"
