"""Parse and spell numbers as people write them: `1.234,5`, `$1,200`, `12 %`, `(3.50)`."""

import re
from collections import Counter
from dataclasses import dataclass
from decimal import Decimal
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from treb.parse.column import Reading, is_observed_value, matches, sample_texts, to_mask, with_nulls
from treb.util.arrays import BoolArray

DECIMAL_MARKS = (".", ",")

# The patterns are read by both Python's and Arrow's regular expressions.
_MINUS = "\u2212"
_SPACES = " \u00a0\u202f\u2009"
_THOUSANDS = f"{_SPACES}'\u2019"
_SIGN = f"[+{_MINUS}-]"
_EXPONENT = "[eE][+-]?[0-9]+"
_CURRENCY = f"[A-Z]{{0,2}}\\$|USD|EUR|GBP|CHF|[^\\x00-\\x7f{_MINUS}{_SPACES}≤≥]"
_UNIT = "%|kr\\.?|zł|Kč|°[CF]|[kmcµ]?[gml]|lbs?"
_PARTS = re.compile(
    f"(?P<open>{_SIGN}|\\()?(?P<prefix>(?:{_CURRENCY})[{_SPACES}]*)?(?P<sign>{_SIGN}|\\()?"
    f"(?P<digits>[.,]?[0-9](?:[0-9.,{_THOUSANDS}]*[0-9])?\\.?)(?P<exponent>{_EXPONENT})?"
    f"(?P<suffix>[{_SPACES}]*(?:{_UNIT}|{_CURRENCY}))?(?P<close>[)-])?"
)
# A flag is a footnote's mark: 14.2*, 32.5 b, 7.1p, 12 (a). It is not a unit, as in 5 k,
# nor part of a label, as in 2a.
_SYMBOLS = "[*#†‡§¶¹²³⁰-⁹ʰ-ʸᵃ-ᶻ]+"
_LETTERS = "(?:[a-fijn-suvx-zEPR]|[b-fiprsuz]{2,3})"
FLAG = f"[{_SPACES}]*(?:{_SYMBOLS}|\\([a-zA-Z]{{1,2}}\\)|\\[[0-9a-zA-Z ]{{1,8}}\\])|[{_SPACES}]+{_LETTERS}"
_FLAGGED = f"([0-9]%?)(?:{FLAG})$|([0-9][.,][0-9]+){_LETTERS}$"
_POINT_CURRENCIES = ("$", "£")  # $1,234 is never a dollar and a bit
_LEADING_ZERO = "0[0-9]+([.,][0-9]+)?"
_PHONE = "\\+[0-9]{10,15}"
_WHOLE = "-?[0-9]+"
_MAX_PLAIN_CHARACTERS = 25  # past this a fill is written with an exponent


def looks_like_number(text: str) -> bool:
    return bool(_PARTS.fullmatch(text) or _PARTS.fullmatch(re.sub(_FLAGGED, r"\1\2", text)))


def has_flag(texts: pa.Array) -> BoolArray:
    return matches(texts, f"(?s:.*)(?:{_FLAGGED})")


def _strip_flags(texts: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(texts, _FLAGGED, "\\1\\2")


def are_digit_labels(texts: pa.Array) -> bool:
    """Return whether numbers would lose part of the texts: a leading zero, or the plus of phone numbers."""
    are_phones = matches(texts, _PHONE).any() and not matches(texts, "-[0-9].*").any()
    return bool(are_phones or matches(texts, _LEADING_ZERO).any())


@dataclass(frozen=True)
class NumberStyle:
    """How a column writes its numbers."""

    mark: str  # before the decimals
    thousands: str  # the separator, if there is one
    decimals: int  # the fewest that any cell shows
    exponent: str  # "e" or "E" where the column is written with exponents
    positive: tuple[str, str]  # what comes before and after the digits
    negative: tuple[str, str]

    def spell(self, value: float) -> str:
        size = Decimal(repr(abs(value)))
        whole, _, fraction = format(size, ",f" if self.thousands else "f").partition(".")
        power = ""
        if self.exponent or len(whole + fraction) > _MAX_PLAIN_CHARACTERS:
            mantissa, _, tens = format(size, "e").partition("e")
            whole, _, fraction = mantissa.partition(".")
            power = f"{self.exponent or 'e'}{int(tens) if value else 0:+03}"
        fraction = fraction.rstrip("0").ljust(self.decimals, "0")
        before, after = self.negative if value < 0 else self.positive
        digits = whole.replace(",", self.thousands)
        if fraction:
            digits += self.mark + fraction
        return before + digits + power + after


def read_numbers(texts: pa.Array) -> dict[str, Reading]:
    """Return the readings that fit the most texts, by decimal mark. There are two if the texts fit both."""
    texts = _strip_flags(texts)
    examples = [parts for text in sample_texts(texts) if (parts := _PARTS.fullmatch(text))]
    if not examples:
        return {}
    affixes = Counter((parts["prefix"] or "", parts["suffix"] or "") for parts in examples)
    prefix, suffix = max(affixes, key=affixes.__getitem__)
    bare = _strip_affixes(texts, prefix.strip(), suffix.strip())
    fits = {mark: matches(bare, _number_pattern(mark)) for mark in DECIMAL_MARKS}
    best = [mark for mark in DECIMAL_MARKS if fits[mark].sum() == max(fit.sum() for fit in fits.values())]
    if prefix in _POINT_CURRENCIES and "." in best:
        best = ["."]
    readings = {}
    for mark in best:
        style = _infer_style(sample_texts(texts.filter(fits[mark])), mark, prefix, suffix)
        plain = _standardize(bare, fits[mark], mark)
        kind = pa.int64() if matches(plain, _WHOLE)[fits[mark]].all() else pa.float64()
        values = _cast_numbers(plain, kind)
        parse = partial(_parse, style, kind) if is_observed_value(values).any() else None
        readings[mark] = Reading(values, style.spell, parse)
    return readings


def parse_plain_floats(cells: pa.Array) -> pa.Array | None:
    """Return the floats, or None unless each cell is empty or is a number as a program would write it."""
    try:
        values = pc.if_else(pc.equal(cells, ""), None, cells).cast(pa.float64())
    except pa.ArrowInvalid:
        return None
    return None if pc.is_finite(values).false_count else values


def empty_numbers(count: int) -> dict[str, Reading]:
    """Return the readings of a number column with no values, which a saved model may still fill."""
    return {
        mark: Reading(pa.nulls(count, pa.int64()), _infer_style([], mark, "", "").spell)
        for mark in DECIMAL_MARKS
    }


def _strip_affixes(texts: pa.Array, prefix: str, suffix: str) -> pa.Array:
    """Drop the column's own currency or unit. A cell with another one is no number of this column."""
    for affix in filter(None, (prefix, suffix)):
        pattern = f"[{_SPACES}]*{re.escape(affix)}[{_SPACES}]*"
        texts = pc.replace_substring_regex(texts, pattern, "")
    return texts


def _other_mark(mark: str) -> str:
    return "," if mark == "." else "."


def _number_pattern(mark: str) -> str:
    group = f"[{_other_mark(mark)}{_THOUSANDS}]"
    grouped = f"[1-9][0-9]{{0,2}}({group}[0-9]{{3}})+|[1-9][0-9]?({group}[0-9]{{2}})+{group}[0-9]{{3}}"
    digits = f"(([0-9]+|{grouped})([{mark}][0-9]*)?|[{mark}][0-9]+)({_EXPONENT})?"
    return f"{_SIGN}?{digits}|\\({digits}\\)|{digits}-"


def _parse(style: NumberStyle, kind: pa.DataType, texts: pa.Array) -> pa.Array:
    bare = _strip_affixes(_strip_flags(texts), *map(str.strip, style.positive))
    return _cast_numbers(_standardize(bare, matches(bare, _number_pattern(style.mark)), style.mark), kind)


def _standardize(texts: pa.Array, fits: BoolArray, mark: str) -> pa.Array:
    """Rewrite the texts that fit as a program would write them, and make the others null."""
    plain = with_nulls(texts, ~fits)
    if not matches(plain, f"-?[0-9{mark}]+")[fits].all():  # checking takes an eighth of the time
        plain = pc.replace_substring_regex(plain, f"^[({_MINUS}](.*)$|^(.*)-$", "-\\1\\2")
        plain = pc.replace_substring_regex(plain, f"^\\+|[){_other_mark(mark)}{_THOUSANDS}]", "")
    return plain if mark == "." else pc.replace_substring(plain, mark, ".")


def _cast_numbers(plain: pa.Array, kind: pa.DataType) -> pa.Array:
    if kind == pa.float64():
        values = plain.cast(kind)
        return with_nulls(values, to_mask(pc.is_inf(values)))
    try:
        return with_nulls(plain, ~matches(plain, _WHOLE)).cast(kind)
    except pa.ArrowInvalid:  # too long for an integer: such digits name something
        return pa.nulls(len(plain), kind)


def _infer_style(texts: list[str], mark: str, prefix: str, suffix: str) -> NumberStyle:
    examples = [parts for text in texts if (parts := _PARTS.fullmatch(text))]
    exponents = [parts["exponent"][0] for parts in examples if parts["exponent"]]
    pieces = [parts["digits"].partition(mark) for parts in examples]
    separators = Counter(re.sub("[0-9]", "", whole)[:1] for whole, _, _ in pieces if len(whole) > len("999"))
    negatives = (
        (parts.string[: parts.start("digits")], (parts["suffix"] or "") + (parts["close"] or ""))
        for parts in examples
        if parts["close"] or (parts["open"] or parts["sign"] or "+") != "+"
    )
    return NumberStyle(
        mark=mark,
        thousands=max(separators, key=separators.__getitem__, default=""),
        decimals=min((len(fraction) for _, _, fraction in pieces), default=0),
        exponent=exponents[0] if 2 * len(exponents) > len(examples) else "",
        positive=(prefix, suffix),
        negative=next(negatives, ("-" + prefix, suffix)),
    )
