"""Tell identifiers and free text, which must never be invented, from categories, and codes from numbers.

A reason never quotes a value, since reasons are saved with the model.
"""

import re
import unicodedata
from collections.abc import Hashable, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treb.table import vocabulary
from treb.table.cells import Cells
from treb.table.schema import Kind
from treb.table.values import NUMERIC, Family

MOST_KEYED_GROUPS = 12
MANY_LABELS = 20  # with no more labels than this, a column is a category even if they seldom repeat
MOST_INFERRED_LABELS = 1_000
LEAST_UNIQUE_LABELS = 10  # fewer may differ by chance
LEAST_UNIQUE_NUMBERS = 30
LEAST_REPEATS = 10  # that a sample of a measurement would be expected to have, for none to tell
LONG_NUMBER_DIGITS = 9  # of account and telephone numbers; map coordinates are shorter
NEARLY_ALL = 0.9
SENTENCE_WORDS = 4
SENTENCE_CHARACTERS = 40  # for scripts that use no spaces
SENTENCE_ENDS = tuple(".!?。！？")  # noqa: RUF001
LEAST_ONE_OFFS = 3  # a list of answers may have one or two that only one person chose

LOOKED_AT = 100  # of a column's different values, which tell what they all are like
CODE_DIGITS = 5  # shorter numbers are codes only by their heading
NEIGHBOURS = 5  # on either side of a value
REPEATING = 0.85  # different values to a cell, at most
COMPARED_COLUMNS, TELLING_ORDER = 50, 0.6  # a rank correlation
CODE_REPEATS = 4  # times as often as a measurement's values would

EXACT_INTEGERS = 2**53  # every float above this is whole
CALENDAR_YEARS = range(1500, 2201)

# A date such as 20240131, or the seconds (or thousandths, and so on) since 1970.
TIME_IN_DIGITS = re.compile(r"(19|20)\d\d(0\d|1[0-2])(\d\d){0,4}|1\d{9}(\d{3})*")

PLACE = re.compile(r"lat|lon|lng|.*(code|id)$")  # coordinates, and the codes of other places

KEY_WORDS = {"id", "uuid", "guid", "identifier", "ssn", "mrn"}
# These end the name of an identifier, but only if its values hardly repeat.
NAME_WORDS = {"name", "surname", "email", "phone", "address", "url", "key", "unnamed"}
SERIAL_WORDS = {"no", "nr", "num", "number", "code"}  # as in "order no"; "number" alone may be a count
REMARK_WORD = re.compile(
    r"(comment|commentaire|comentario|remark|remarque|note|footnote|annotation|memo)s?"
    r"|kommentare?|(bemerkung|anmerkung|notiz|opmerking)(en)?|observaciones"
)
# Columns with these names, or a variable's such as x1, are quantities, although they may well count the rows.
QUANTITY = re.compile(
    r"^[a-z]?$|\b(year|month|week|day|hour|minute|second|time|timestamp|ts|epoch|date"
    r"|age|rank|period|step)s?\b"
)


def number_identifier(name: Hashable, cells: Cells) -> str | None:
    """Why a column of numbers is an identifier, if it is."""
    by_row = cells.spread(cells.numbers())
    rows = np.flatnonzero(np.isfinite(by_row))
    numbers, words = by_row[rows], name_words(name)
    if not len(numbers) or (numbers != np.rint(numbers)).any():
        return None
    unique = cells.counts.max() == 1
    endings = NAME_WORDS | SERIAL_WORDS if len(words) > 1 else NAME_WORDS
    serial = unique and len(numbers) >= LEAST_UNIQUE_LABELS and endings & set(words[-1:])
    if serial or is_named_as_key(name, cells):
        return "named like an identifier"
    if not unique or len(numbers) < LEAST_UNIQUE_NUMBERS or QUANTITY.search(" ".join(words)):
        return None
    lowest, highest = int(numbers.min()), int(numbers.max())
    if lowest < 0 or highest >= EXACT_INTEGERS or (lowest in CALENDAR_YEARS and highest in CALENDAR_YEARS):
        return None
    # A measurement that is packed this densely would repeat a value.
    span = highest - lowest
    sampled = span < 2 * len(numbers) * cells.scale and len(numbers) ** 2 > 2 * LEAST_REPEATS * span
    if span < 2 * len(numbers) or sampled or np.ptp(numbers - rows) == 0:
        return "whole numbers that count the rows"
    if len(str(lowest)) == len(str(highest)) >= LONG_NUMBER_DIGITS:
        return "long whole numbers of one length that never repeat"
    return None


def are_digit_codes(name: Hashable, cells: Cells, table: Mapping[Hashable, Cells]) -> bool:
    """Whether whole numbers stand for labels, as postcodes do."""
    if not (digits := digit_strings(cells)) or len(cells.distinct) < 2:
        return False
    if is_named_code(name):
        return len(cells.distinct) > 2 or len(digits[0]) > 2
    length = len(str(int(cells.numbers().max())))
    shares = cells.numbers() / 10.0**length
    # A number type drops a leading zero. Codes that begin with one are about as many as begin with 8 or 9.
    short, high = (shares < 0.1).mean(), (shares >= 0.8).mean()
    if length < CODE_DIGITS or len(digits) < 3 or short > min(2 * high, 1 / 4):
        return False
    return (
        may_be_codes(name, digits, cells) and _repeat_beyond_chance(cells) and not _order_tells(cells, table)
    )


def may_be_labels(name: Hashable, cells: Cells) -> bool:
    """Whether these numbers may be some of a column of digit codes."""
    lengths = set(map(len, digit_strings(cells)))
    return bool(lengths) and (is_named_code(name) or CODE_DIGITS <= max(lengths) <= min(lengths) + 1)


def may_be_codes(name: Hashable, digits: Sequence[str], cells: Cells) -> bool:
    """Not if they are named like a quantity, are round like prices, spell times, or keep to a trend."""
    words = name_words(name)
    if any(len(word) > 1 and QUANTITY.search(word) for word in words):
        return False
    if vocabulary.AMOUNT & {*words, *(word.removesuffix("s") for word in words)}:
        return False
    is_round = sum(each.endswith(("0", "5", "99")) for each in digits) > 0.7 * len(digits)
    if is_round or all(map(TIME_IN_DIGITS.fullmatch, digits)):
        return False
    by_row = cells.spread(cells.numbers())
    steps = np.diff(by_row[~np.isnan(by_row)])
    return not (cells.counts.max() == 1 and abs(np.sign(steps).mean()) > 1 / 2)


def _repeat_beyond_chance(cells: Cells) -> bool:
    """Two cells of a measurement are as likely to differ by one as to be equal."""
    order = cells.numbers().argsort()
    numbers, counts = cells.numbers()[order], cells.counts[order]
    below = np.append(0, counts.cumsum())
    near = counts @ (below[numbers.searchsorted(numbers + NEIGHBOURS, "right")] - below[1:])
    equal = (counts * (counts - 1) // 2).sum()
    return bool(len(counts) <= REPEATING * counts.sum() and equal > CODE_REPEATS * near / (2 * NEIGHBOURS))


def _order_tells(cells: Cells, table: Mapping[Hashable, Cells]) -> bool:
    """A salary scale repeats as codes do, but it rises with another column. Postcodes rise only on a map."""
    rows = some(np.unique(cells.index, return_index=True)[1])
    own = cells.spread(cells.numbers())[rows]
    others = (c for name, c in table.items() if c.family in NUMERIC and not PLACE.match(folded(str(name))))
    for other in islice((each for each in others if each is not cells), COMPARED_COLUMNS):
        pairs = np.column_stack([own, other.spread(other.numbers())[rows]])
        pairs = pairs[np.isfinite(pairs).all(axis=1)]
        if len(pairs) and np.ptp(pairs, axis=0).all():
            ranks = [np.sort(each).searchsorted(each) for each in pairs.T]
            if abs(np.corrcoef(ranks)[0, 1]) > max(TELLING_ORDER, 3.5 / len(pairs) ** 0.5):
                return True
    return False


def is_named_code(name: Hashable) -> bool:
    """As `zip`, `postal code` and `store_code` are, and `zip_income` and `lines of code` are not."""
    words = name_words(name)
    if "of" in words or not vocabulary.AMOUNT.isdisjoint(words[-1:]):
        return False
    words = [word for word in words if word not in vocabulary.NUMBER]
    ends_so = bool(words) and (
        words[-1] in vocabulary.POSTCODE | vocabulary.CODE or words[-1].endswith("code")
    )
    return ends_so or (len(words) > 1 and words[0] in ("code", "codigo", "codice", "cod"))


def digit_strings(cells: Cells) -> list[str]:
    """Some of the different values, if all are just digits, whether as text, integers or floats."""
    values = some(cells.distinct)
    if cells.family is Family.TEXT:
        texts = [text.strip() for text in values.tolist()]
        return texts if all(text.isascii() and text.isdigit() for text in texts) else []
    if cells.family not in NUMERIC:
        return []
    numbers = cells.numbers()
    if not (np.isfinite(numbers) & (numbers == np.rint(numbers))).all() or (numbers < 0).sum() > 1:
        return []
    return [str(int(value)) for value in values.tolist() if value >= 0]  # past a code such as -1


def some(distinct: NDArray[Any]) -> NDArray[Any]:
    return distinct[:: len(distinct) // LOOKED_AT + 1]


def label_identifier(name: Hashable, cells: Cells) -> tuple[Kind, str] | None:
    """The column's kind and the reason, if it is an identifier or free text."""
    counts = cells.counts
    distinct, given, seen_once = len(counts), int(counts.sum()), int((counts == 1).sum())
    nearly_unique = distinct >= NEARLY_ALL * given
    if (nearly_unique or (distinct > MANY_LABELS and 2 * seen_once > distinct)) and _is_wordy(cells):
        return Kind.FREE_TEXT, "several words that seldom repeat"
    if cells.family is Family.TEXT and (why := _remarks(name, cells)):
        return Kind.FREE_TEXT, why
    if is_named_as_key(name, cells) or (nearly_unique and NAME_WORDS & set(name_words(name)[-1:])):
        return Kind.IDENTIFIER, "named like an identifier"
    # Many labels seen once are unique values beside a common stand-in, such as "unknown".
    scattered = distinct > MANY_LABELS and (2 * distinct > given or seen_once > NEARLY_ALL * distinct)
    if scattered or (nearly_unique and distinct >= LEAST_UNIQUE_LABELS):
        return Kind.IDENTIFIER, "labels that seldom repeat"
    if distinct > MOST_INFERRED_LABELS:
        return Kind.IDENTIFIER, f"more than {MOST_INFERRED_LABELS:,} different labels"
    return None


def _remarks(name: Hashable, cells: Cells) -> str | None:
    """Remarks may repeat, but most rows have none, while an answer from a list is expected of each row."""
    texts, words = cells.distinct.tolist(), name_words(name)
    sparse = 2 * int(cells.blank.sum()) > len(cells.blank)
    # "Notes on sample" is such a name, and "note type" is not. Grades and musical notes are single words.
    naming = [*words[-1:], *(word for word in words[:1] if word.endswith("s"))]
    if any(map(REMARK_WORD.fullmatch, naming)) and (sparse or any(" " in text.strip() for text in texts)):
        return "named like remarks"
    sentences = 2 * sum(text.rstrip().endswith(SENTENCE_ENDS) for text in texts) > len(texts)
    one_offs = int((cells.counts == 1).sum()) >= max(LEAST_ONE_OFFS, len(texts) / 3)
    if sparse and (sentences or one_offs) and _is_wordy(cells):
        return "remarks on a minority of the rows"
    return None


def is_named_as_key(name: Hashable, cells: Cells) -> bool:
    """A few values that repeat, as in `region_id`, are a category whatever their name."""
    words = name_words(name)
    named = KEY_WORDS & {*words[:1], *words[-1:]}
    return bool(named) and len(cells.distinct) > min(MOST_KEYED_GROUPS, int(cells.counts.sum()) / 2)


def name_words(name: Hashable) -> list[str]:
    """Of `customerID` or `Téléphone_2`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", str(name))
    return re.findall(r"[^\W\d_]+", folded(spaced))


def folded(text: str) -> str:
    """In lower case and without accents."""
    if text.isascii():
        return text.lower()
    letters = (
        each for each in unicodedata.normalize("NFD", text.casefold()) if not unicodedata.combining(each)
    )
    return unicodedata.normalize("NFC", "".join(letters))


def _is_wordy(cells: Cells) -> bool:
    texts = [str(value) for value in cells.distinct.tolist()]
    wordy = sum(len(text.split()) >= SENTENCE_WORDS or len(text) >= SENTENCE_CHARACTERS for text in texts)
    return 2 * wordy >= len(texts)
