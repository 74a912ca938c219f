"""Numbers as people write them: `1.234,5`, `$1,200`, `12 %`, `(3.50)`."""

import re
from collections import Counter
from dataclasses import dataclass
from decimal import Decimal
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from treb.parse.texts import Reading, flags, given, matches, sample, without
from treb.util.arrays import BoolArray

MARKS = (".", ",")

# The patterns are read by both Python's and Arrow's regular expressions.
_MINUS = "\u2212"
_SPACES = " \u00a0\u202f\u2009"
_GROUPS = f"{_SPACES}'\u2019"
_SIGN = f"[+{_MINUS}-]"
_EXPONENT = "[eE][+-]?[0-9]+"
_CURRENCY = f"[A-Z]{{0,2}}\\$|USD|EUR|GBP|CHF|[^\\x00-\\x7f{_MINUS}{_SPACES}≤≥]"
_UNIT = "%|kr\\.?|zł|Kč|°[CF]|[kmcµ]?[gml]|lbs?"
_PARTS = re.compile(
    f"(?P<open>{_SIGN}|\\()?(?P<prefix>(?:{_CURRENCY})[{_SPACES}]*)?(?P<sign>{_SIGN}|\\()?"
    f"(?P<digits>[.,]?[0-9](?:[0-9.,{_GROUPS}]*[0-9])?\\.?)(?P<exponent>{_EXPONENT})?"
    f"(?P<suffix>[{_SPACES}]*(?:{_UNIT}|{_CURRENCY}))?(?P<close>[)-])?"
)
# A footnote's mark: 14.2*, 32.5 b, 7.1p, 12 (a). Not a unit, as in 5 k, nor part of a label, as in 2a.
_SYMBOLS, _LETTERS = "[*#†‡§¶¹²³⁰-⁹ʰ-ʸᵃ-ᶻ]+", "(?:[a-fijn-suvx-zEPR]|[b-fiprsuz]{2,3})"
FLAG = f"[{_SPACES}]*(?:{_SYMBOLS}|\\([a-zA-Z]{{1,2}}\\)|\\[[0-9a-zA-Z ]{{1,8}}\\])|[{_SPACES}]+{_LETTERS}"
_FLAGGED = f"([0-9]%?)(?:{FLAG})$|([0-9][.,][0-9]+){_LETTERS}$"
_POINT_CURRENCIES = ("$", "£")  # $1,234 is never a dollar and a bit
_LEADING_ZERO = "0[0-9]+([.,][0-9]+)?"
_PHONE = "\\+[0-9]{10,15}"
_WHOLE = "-?[0-9]+"
_LONGEST_PLAIN = 25  # characters; past this a fill is written with an exponent


def looks_like_number(text: str) -> bool:
    return bool(_PARTS.fullmatch(text) or _PARTS.fullmatch(re.sub(_FLAGGED, r"\1\2", text)))


def has_flag(texts: pa.Array) -> BoolArray:
    return matches(texts, f"(?s:.*)(?:{_FLAGGED})")


def unflagged(texts: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(texts, _FLAGGED, "\\1\\2") if has_flag(texts).any() else texts


def are_digit_labels(texts: pa.Array) -> bool:
    """Whether numbers would lose part of the texts: a leading zero, or the plus of telephone numbers."""
    phones = matches(texts, _PHONE)
    return bool(
        matches(texts, _LEADING_ZERO).any() or (phones.any() and not matches(texts, "-[0-9].*").any())
    )


@dataclass(frozen=True)
class NumberStyle:
    mark: str
    group: str
    decimals: int  # the fewest that any cell shows
    exponent: str  # "e" or "E" where the column is written with exponents
    positive: tuple[str, str]  # what comes before and after the digits
    negative: tuple[str, str]

    def spell(self, value: float) -> str:
        size = Decimal(repr(abs(value)))
        whole, _, fraction = format(size, ",f" if self.group else "f").partition(".")
        power = ""
        if self.exponent or len(whole + fraction) > _LONGEST_PLAIN:
            mantissa, _, tens = format(size, "e").partition("e")
            whole, _, fraction = mantissa.partition(".")
            power = f"{self.exponent or 'e'}{int(tens) if value else 0:+03}"
        fraction = fraction.rstrip("0").ljust(self.decimals, "0")
        before, after = self.negative if value < 0 else self.positive
        return before + whole.replace(",", self.group) + (fraction and self.mark + fraction) + power + after


def read_numbers(texts: pa.Array) -> dict[str, Reading]:
    """The readings that fit the most texts, by decimal mark. There are two when the texts fit both."""
    texts = unflagged(texts)
    examples = [parts for text in sample(texts) if (parts := _PARTS.fullmatch(text))]
    if not examples:
        return {}
    [((prefix, suffix), _)] = Counter((e["prefix"] or "", e["suffix"] or "") for e in examples).most_common(1)
    bare = _strip_affixes(texts, prefix.strip(), suffix.strip())
    fits = {mark: matches(bare, _signed(_digits(mark))) for mark in MARKS}
    best = [mark for mark in MARKS if fits[mark].sum() == max(fit.sum() for fit in fits.values())]
    if prefix in _POINT_CURRENCIES and "." in best:
        best = ["."]
    readings = {}
    for mark in best:
        style = _style(sample(texts.filter(fits[mark])), mark, prefix, suffix)
        plain = _plain(bare, fits[mark], mark)
        kind = pa.int64() if matches(plain, _WHOLE)[fits[mark]].all() else pa.float64()
        values = _numbers(plain, kind)
        parse = partial(_parse, style, kind) if given(values).any() else None
        readings[mark] = Reading(values, style.spell, parse)
    return readings


def plain_floats(cells: pa.Array) -> pa.Array | None:
    """Null where a cell is empty. None unless every other is a number as a program would write it."""
    try:
        values = pc.if_else(pc.equal(cells, ""), None, cells).cast(pa.float64())
    except pa.ArrowInvalid:
        return None
    return None if pc.is_finite(values).false_count else values


def no_numbers(count: int) -> dict[str, Reading]:
    """The readings of a number column that has none to show, and may still be filled by a saved model."""
    return {mark: Reading(pa.nulls(count, pa.int64()), _style([], mark, "", "").spell) for mark in MARKS}


def _strip_affixes(texts: pa.Array, prefix: str, suffix: str) -> pa.Array:
    """Drop the column's own currency or unit. A cell with another one is no number of this column."""
    for affix in filter(None, (prefix, suffix)):
        pattern = f"[{_SPACES}]*{re.escape(affix)}[{_SPACES}]*"
        texts = pc.replace_substring_regex(texts, pattern, "")
    return texts


def _other(mark: str) -> str:
    return "," if mark == "." else "."


def _digits(mark: str) -> str:
    group = f"[{_other(mark)}{_GROUPS}]"
    grouped = f"[1-9][0-9]{{0,2}}({group}[0-9]{{3}})+|[1-9][0-9]?({group}[0-9]{{2}})+{group}[0-9]{{3}}"
    return f"(([0-9]+|{grouped})([{mark}][0-9]*)?|[{mark}][0-9]+)({_EXPONENT})?"


def _signed(digits: str) -> str:
    return f"{_SIGN}?{digits}|\\({digits}\\)|{digits}-"


def _parse(style: NumberStyle, kind: pa.DataType, texts: pa.Array) -> pa.Array:
    bare = _strip_affixes(unflagged(texts), *map(str.strip, style.positive))
    return _numbers(_plain(bare, matches(bare, _signed(_digits(style.mark))), style.mark), kind)


def _plain(texts: pa.Array, fits: BoolArray, mark: str) -> pa.Array:
    """As a program would write them."""
    plain = without(texts, ~fits)
    if not matches(plain, f"-?[0-9{mark}]+")[fits].all():
        plain = pc.replace_substring_regex(plain, f"^[({_MINUS}](.*)$|^(.*)-$", "-\\1\\2")
        plain = pc.replace_substring_regex(plain, f"^\\+|[){_other(mark)}{_GROUPS}]", "")
    return plain if mark == "." else pc.replace_substring(plain, mark, ".")


def _numbers(plain: pa.Array, kind: pa.DataType) -> pa.Array:
    if kind == pa.float64():
        values = plain.cast(kind)
        return without(values, flags(pc.is_inf(values)))
    try:
        return without(plain, ~matches(plain, _WHOLE)).cast(kind)
    except pa.ArrowInvalid:  # too long for an integer: such digits name something
        return pa.nulls(len(plain), kind)


def _style(texts: list[str], mark: str, prefix: str, suffix: str) -> NumberStyle:
    examples = [parts for text in texts if (parts := _PARTS.fullmatch(text))]
    exponents = [parts["exponent"][0] for parts in examples if parts["exponent"]]
    pieces = [parts["digits"].partition(mark) for parts in examples]
    groups = Counter(
        re.sub("[0-9]", "", whole)[:1] for whole, _, _ in pieces if len(whole) > len("999")
    ).most_common(1)
    negatives = (
        (parts.string[: parts.start("digits")], (parts["suffix"] or "") + (parts["close"] or ""))
        for parts in examples
        if parts["close"] or (parts["open"] or parts["sign"] or "+") != "+"
    )
    return NumberStyle(
        mark=mark,
        group=groups[0][0] if groups else "",
        decimals=min((len(fraction) for _, _, fraction in pieces), default=0),
        exponent=exponents[0] if 2 * len(exponents) > len(examples) else "",
        positive=(prefix, suffix),
        negative=next(negatives, ("-" + prefix, suffix)),
    )
