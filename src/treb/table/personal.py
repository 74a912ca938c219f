"""Decide which columns say who a row is about. Filling, saving and the report all go by this.

Values decide where they can. A heading such as `phone` or `customer` only lowers the bar, since it may just
as well stand over "yes" and "no". A reason never quotes a value.
"""

import re
from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

from treb.table import vocabulary
from treb.table.cells import Cells
from treb.table.identifiers import (
    LONG_NUMBER_DIGITS,
    MOST_KEYED_GROUPS,
    digit_strings,
    folded,
    is_named_as_key,
    is_named_code,
    may_be_codes,
    name_words,
    some,
)
from treb.table.schema import Column, Kind
from treb.table.values import NUMERIC, Family, spelling

_Item = TypeVar("_Item")

MOST = 0.6  # of the different values; the others may say "unknown"
SOME = 0.25  # given names that the list knows, which is far from all
YES_OR_NO = 2  # different values, as when `telephone` asks whether there is one
FEW = 6  # different values, which may look like names by chance
NAMED_DIGITS = 6  # under a heading such as `phone`
COUNT_DIGITS = 3  # under a heading such as `account number`, so few may be a count
LONGEST = 120  # characters; longer texts are prose
CARD_DIGITS = 16

STREET = (
    r"\b(st|street|rd|road|ave|avenue|blvd|boulevard|lane|ln|drive|dr|court|ct|way|place|pl|terrace|close"
    r"|crescent|square|circle|parkway|suite|apt|box|rue|chemin|allee|impasse|calle|avenida|carrera|plaza|paseo"
    r"|rua|via|viale|piazza|corso|ul|ulica|ул|улица)\b"
    r"|(strasse|str\.|weg|gasse|platz|allee|straat|laan|gracht|gatan|vagen|vej|gade|veien|katu)(\W|$)"
)
BY_PATTERN = {
    "e-mail addresses": r".{0,60}\w@[\w-]+(\.[\w-]+)*\.[a-z]{2,}.{0,60}",
    "user names": r"@\w{3,}",
    "network addresses": r"(?=.*\d{3}|10\.)\d{1,3}(\.\d{1,3}){3}|[\da-f]{2}([:-][\da-f]{2}){5}"
    r"|[\da-f]{4}(:[\da-f]{0,4}){3,7}|https?://[^/\s]+/\S+",
    "account numbers": r"[a-z]{2}\d\d(?=(.*\d){6})( ?[a-z\d]){11,30}|[\d -]*[*x•]{4}[*x• -]*\d{4}",
    # Not a date, and not a range of round amounts.
    "phone or account numbers": r"(?=(\D*\d){9})(?!\d{4}[-/.]\d\d?[-/.]\d\d?\b|\d\d?[-/.]\d\d?[-/.]\d{4}\b)"
    r"(?!.*(000$|999$|\.\d+ - ))([+(0][\d ()./-]+|\d+([ ./-]\d+){2,})( ?(x|ext\.?) ?\d+)?",
    "street addresses": rf"(?=.*\b\d{{1,5}}[a-z]?\b)(?=(.*?[^\W\d_]{{3}}[^\W\d_]*\b){{2}}|.*\bst\b|\w{{7}})"
    rf"(?=.* )(?!.*(wheel|[gt]b\b)).*({STREET}).*"
    r"|.*[路街区市].*\d+(号|號|丁目|-\d).*",
}
PATTERNS = {what: re.compile(pattern) for what, pattern in BY_PATTERN.items()}
NAME_PART = re.compile(r"[^\W\d_]+(?:['’-][^\W\d_]+)*")  # noqa: RUF001
FULL_NAME = re.compile(
    rf"{NAME_PART.pattern}(?:[.,]*[ ._]{NAME_PART.pattern}|,{NAME_PART.pattern}){{1,4}}\.?"
)
# A year and a day, in either order, with the month in digits or in words.
DATE = re.compile(r"\d{1,4}\D{1,12}\d{1,2}\D{1,3}\d{1,4}\b.*|\D*\d{1,2}\D{1,18}(\d\d){1,2}")
INITIALLED = re.compile(r"([A-Z]\. ?){1,2}[A-Z][a-z]{2,}|[A-Z][a-z]{2,}, ([A-Z]\. ?){1,2}")


def personal_details(name: Hashable, cells: Cells) -> str | None:
    """What the column holds, such as "e-mail addresses", if it is personal."""
    if digits := digit_strings(cells):
        return _in_digits(_Heading(name), digits, cells)
    if cells.family not in (Family.TEXT, Family.MIXED) and cells.categories is None:
        return None
    heading = _Heading(name)
    texts = [spelling(value).strip()[: LONGEST + 1] for value in some(cells.distinct).tolist()]
    plain = [folded(text) if len(text) <= LONGEST else "" for text in texts]
    if what := _by_heading(heading, plain):
        return what
    if cells.family not in (Family.TEXT, Family.MIXED):
        return None
    for what, pattern in PATTERNS.items():
        if _share(pattern.fullmatch, plain) >= (SOME if what.startswith("e-mail") else MOST):
            return what
    if _are_names(heading, texts):
        return "people's names"
    if (heading.phone or heading.account) and _share(lambda t: _digits(t) >= NAMED_DIGITS, texts) >= 1 / 2:
        return "phone numbers" if heading.phone else "account numbers"
    if len(texts) <= YES_OR_NO:
        return None
    if heading.address and _share(lambda t: " " in t and (_digits(t) or re.search(STREET, t)), plain) >= MOST:
        return "street addresses"
    serial = len(texts) > MOST_KEYED_GROUPS and _share(re.compile(r"[a-z_ #-]*\d+").fullmatch, plain) >= MOST
    if heading.account and (serial or (heading.numbered and _share(_digits, texts) >= MOST)):
        return "account numbers"
    return "people's identifiers" if heading.person and (heading.numbered or serial) else None


def is_unshown(column: Column) -> bool:
    """Whether pages hide its values. A date of birth is learned from, as an age is, but it names a person."""
    if column.personal or column.kind not in (Kind.DATE, Kind.NUMBER, Kind.ORDERED, Kind.CATEGORY):
        return column.personal
    heading = _Heading(column.name)
    if column.kind is Kind.DATE:
        return heading.birth
    return heading.birth_date and column.family in NUMERIC  # such as 19600301, or a count of days


class _Heading:
    """What a column's name ends with, past any number: `customer_id` names a person, `customer_type` not."""

    def __init__(self, name: Hashable) -> None:
        words = name_words(name)
        # German and Dutch join their words: Kundennummer, Telefonnr.
        words = [part for word in words for part in re.split(r"(?<=\w{3})(nummer|nr|name|id)$", word) if part]
        rest = [word for word in words if word not in vocabulary.NUMBER and word not in ("de", "du", "del")]
        last, ends = set(rest[-1:]), {"".join(rest[start:]) for start in range(len(rest))}
        self.name, self.numbered = name, not vocabulary.NUMBER.isdisjoint(words)
        self.person, self.account = bool(last & vocabulary.PERSON), bool(ends & vocabulary.ACCOUNT)
        self.phone = not vocabulary.PHONE.isdisjoint(rest) and vocabulary.AMOUNT.isdisjoint(rest)
        self.address = not vocabulary.ADDRESS.isdisjoint(rest)
        self.some_name = not vocabulary.NAME.isdisjoint(rest)
        whose = {word for word in rest if word not in vocabulary.NAME}
        self.bare_name, self.thing = self.some_name and not whose, not vocabulary.THING.isdisjoint(whose)
        self.birth_date = bool(ends & vocabulary.BIRTH_DATE)
        joined = "".join(name_words(name))  # of `D.O.B.` or `patientdob`
        self.birth = not vocabulary.BIRTH.isdisjoint(words) or any(
            joined.endswith(word) or (len(word) > 4 and word in joined) for word in vocabulary.BIRTH
        )
        self.secret, self.login = bool(ends & vocabulary.SECRET), bool(ends & vocabulary.LOGIN)
        self.kin = bool((ends | {"".join(word for word in rest if word in whose)}) & vocabulary.KIN)
        self.ends_in_phone = bool(ends & vocabulary.PHONE)
        self.person_name = bool(ends & vocabulary.PERSON_NAME) or (
            self.some_name and bool(whose) and whose <= vocabulary.PERSON
        )


def _by_heading(heading: _Heading, texts: Sequence[str]) -> str | None:
    """Passwords and user names have no form of their own, so they are whatever is no ordinary answer."""
    if heading.birth and _share(DATE.fullmatch, texts) >= MOST:
        return "dates of birth"
    if not texts or _share(_is_ordinary_answer, texts) >= 1 / 2:
        return None
    if heading.secret:
        return "passwords or other secrets"
    if heading.login and _share(lambda text: " " not in text, texts) >= MOST:
        return "user names"
    return "people's names" if heading.kin else None


def _is_ordinary_answer(text: str) -> bool:
    """As "not set" and "mother" are, and "summer24" and "Ada Ennis (mother)" are not."""
    words = re.findall(r"[^\W_]+", text)
    return len(text) <= 1 or 2 * sum(word in vocabulary.ANSWERS for word in words) >= max(len(words), 1)


def _in_digits(heading: _Heading, digits: Sequence[str], cells: Cells) -> str | None:
    lengths = sorted(map(len, digits))
    usual = lengths[len(lengths) // 2]
    if heading.secret and usual >= COUNT_DIGITS and lengths[0] >= usual - 1:
        return "passwords or other secrets"
    even = _share(lambda each: abs(len(each) - usual) <= 1, digits) >= 0.9
    round_ = _share(lambda each: each.endswith("00"), digits) >= MOST
    local = heading.ends_in_phone and usual > NAMED_DIGITS and even
    if heading.phone and not round_ and (local or usual >= LONG_NUMBER_DIGITS):
        return "phone numbers"
    one_length = lengths[len(lengths) // 10] == lengths[-1]
    is_serial = one_length and not round_ and usual >= NAMED_DIGITS
    if heading.account and (is_serial or (heading.numbered and usual > COUNT_DIGITS)):
        return "account numbers"
    if heading.person and is_serial:
        return "people's identifiers"
    if heading.person and heading.numbered and len(digits) > YES_OR_NO:
        # "Number of children" and `n_patient` are counts.
        is_key = name_words(heading.name)[-1].endswith("id") or (one_length and usual > COUNT_DIGITS)
        return "people's identifiers" if is_key else None
    of_things = is_named_code(heading.name) or is_named_as_key(heading.name, cells)
    if usual < LONG_NUMBER_DIGITS or of_things or len(digits) <= YES_OR_NO:
        return None
    repeats = 3 * len(cells.distinct) <= 2 * cells.counts.sum()
    # Beyond a card's length, every float is whole.
    many = len(digits) > MOST_KEYED_GROUPS and (usual <= CARD_DIGITS or cells.family is not Family.FLOAT)
    one_length |= lengths[len(lengths) // 10] >= CARD_DIGITS - 2 and usual == lengths[-1] == CARD_DIGITS
    is_number = one_length and (repeats or many) and may_be_codes(heading.name, digits, cells)
    return "phone or account numbers" if is_number else None


def _are_names(heading: _Heading, texts: Sequence[str]) -> bool:
    parts = [NAME_PART.findall(folded(text)) for text in texts]
    if heading.person_name and _share(bool, parts) >= MOST and len(texts) > YES_OR_NO:
        return _share(lambda text: text.endswith("ae"), texts) < MOST  # the family of a plant or an animal
    is_headed = heading.person or heading.person_name
    if heading.thing and not is_headed:
        return False
    if _share(lambda text: text.startswith(vocabulary.FAMILY_NAMES) and 2 <= len(text) <= 6, texts) >= MOST:
        return is_headed or len(texts) > FEW
    # The given name comes first, or after a comma.
    firsts = {each[-1 if "," in text else 0] for text, each in zip(texts, parts, strict=True) if each}
    lasts = {each[-1] for each in parts if each}
    known = max(_share(_is_given_name, list(words)) for words in (firsts, lasts if is_headed else ()))
    if _share(FULL_NAME.fullmatch, texts) < MOST:
        alone = _share(
            lambda text: _is_given_name(word := folded(text)) or word in vocabulary.SURNAMES, texts
        )
        return alone >= SOME if is_headed or heading.some_name else alone >= MOST and len(texts) > YES_OR_NO
    if len(texts) > YES_OR_NO and (
        _share(INITIALLED.fullmatch, texts) >= MOST
        or _share(lambda each: each and each[0] in vocabulary.TITLES, parts) >= MOST
    ):
        return True
    if _share(_is_capitalised, texts) < MOST:
        return known >= MOST or (is_headed and known >= SOME)
    if len(lasts) > YES_OR_NO and len(lasts & vocabulary.SURNAMES) >= SOME * len(lasts):
        return True
    # People share first names and last names. Car models share only their make.
    recombined = 2 * min(len(firsts), len(lasts)) >= FEW and 2 * max(len(firsts), len(lasts)) <= len(texts)
    if len(texts) > MOST_KEYED_GROUPS and (is_headed or (heading.bare_name and recombined)):
        return True
    if is_headed or len(firsts) > YES_OR_NO:
        return known >= SOME
    return known == 1


def _is_given_name(word: str) -> bool:
    return word.partition("-")[0] in vocabulary.GIVEN_NAMES


def _is_capitalised(text: str) -> bool:
    """As "Ada Ennis" is, and "Quercus alba" is not."""
    return not any(word.islower() and word not in vocabulary.PARTICLES for word in NAME_PART.findall(text))


def _digits(text: str) -> int:
    return sum(map(str.isdigit, text))


def _share(test: Callable[[_Item], object], items: Sequence[_Item]) -> float:
    return sum(bool(test(item)) for item in items) / max(len(items), 1)
