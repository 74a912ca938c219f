"""Recognize the columns that must never be estimated: identifiers, free text and personal details.

It also tells codes that are written in digits, such as postcodes, from quantities. The values decide. A name
such as `id` or `phone` counts only where they could be either, and never over values that are plainly
measured. A reason never quotes a value, since reasons are saved with the model.
"""

import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import boxcox1p, ndtri

from treb.table import names
from treb.table.cells import Cells
from treb.table.domain import MAX_EXACT_INTEGER, MAX_SCALE_VALUES
from treb.table.names import Topic, fold_text, names_birth, names_birth_date, names_quantity, topic_of
from treb.table.schema import Column, Kind
from treb.table.values import NUMERIC, Family, label_text
from treb.util.arrays import FloatArray, IntArray
from treb.util.statistics import MIN_EVIDENCE, match_probability

MAX_SAMPLED_VALUES = 100  # distinct values that are looked at to tell what they all are like
CALENDAR_YEARS = range(1500, 2201)
RECENT_YEARS = range(1700, 2051)  # these are years whatever their name, while later ones may be postcodes

# Measurements, which no name can turn into labels.
MIN_BELL_CORRELATION = 0.96  # of their quantiles with those of a normal distribution
MIN_BELL_EVIDENCE = 3  # the log likelihood ratio of that distribution to a uniform one
MIN_MEDIAN_GAP = 0.4  # between neighbouring values, as a share of the mean gap; chance gives 0.7
MAX_SHORT_NUMBER = 100  # numbers up to this are more often ages, scales and percentages than codes
MIN_ROUND_SHARE = 0.7  # of prices and rough answers, which end in 0, 5 or 99
MIN_EXPECTED_REPEATS = 10  # that a measurement would have, for their absence to be evidence
MIN_REPEAT_RATIO = 4  # codes repeat this many times as often as a measurement would,
NEIGHBOURHOOD = 5  # which is judged by the cells that differ by at most this much

# Identifiers and free text.
MAX_SPARSE_LABELS = 20  # with no more labels, a column is a category even if they seldom repeat
MAX_INFERRED_LABELS = 1_000  # with more, an undeclared column is an identifier
MIN_UNIQUE_LABELS = 10  # fewer may all differ by chance
MIN_UNIQUE_NUMBERS = 30
NEARLY_ALL = 0.9
MIN_SENTENCE_WORDS = 4
MIN_SENTENCE_CHARACTERS = 40  # for scripts that use no spaces
MIN_ONE_OFF_REMARKS = 3  # a list of answers may have one or two that only one person chose
MIN_READ_LABELS = 100  # a category with more is read as text too, since few rows teach each label
MIN_NUMBERS_PER_PREFIX = 10  # of keys such as A-17 and B-17, which are counted apart

# Codes in digits.
MIN_CODE_DIGITS = 5  # shorter numbers are codes only if their name says so too
MAX_DISTINCT_SHARE = 0.85  # distinct values for each cell, since codes repeat
MAX_CODE_CORRELATION = 0.6  # a higher rank correlation with another column makes them a quantity
MAX_COMPARED_COLUMNS = 50

# Personal details. Shares are of the distinct values.
MIN_MATCHING_SHARE = 0.6  # the others may say "unknown"
MIN_KNOWN_NAME_SHARE = 0.25  # the lists of names are far from complete
MAX_YES_NO_VALUES = 2  # as when `telephone` asks whether there is one
MAX_IMBALANCE = 1.5  # two rows share a subject at most this much more often than in a balanced study
MAX_CHANCE_NAMES = 6  # this few values may look like names by chance
MIN_LONG_NUMBER_DIGITS = 9  # of a phone or account number under any heading; map coordinates are shorter
CARD_DIGITS = 16
MAX_DETAIL_CHARACTERS = 120  # longer texts are prose

SENTENCE_ENDS = tuple(".!?。！？")  # noqa: RUF001
# A date such as 20240131, or the seconds (or thousandths, and so on) since 1970.
TIME_IN_DIGITS = re.compile(r"(19|20)\d\d(0\d|1[0-2])(\d\d){0,4}|1\d{9}(\d{3})*")
RANDOM_KEY = re.compile(r"(?=.*\d)(?=.*[a-f])[\da-f-]{16,}", re.IGNORECASE)  # a UUID or a hash
NUMBERED_LABEL = re.compile(r"\S*\d\S*")
PLACE = re.compile(r"lat|lon|lng|.*(code|id)$", re.IGNORECASE)  # the headings of coordinates and codes
STREET = (
    r"\b(st|street|rd|road|ave|avenue|blvd|boulevard|lane|ln|drive|dr|court|ct|way|place|pl|terrace|close"
    r"|crescent|square|circle|parkway|suite|apt|box|rue|chemin|allee|impasse|calle|avenida|carrera|plaza|paseo"
    r"|rua|via|viale|piazza|corso|ul|ulica|ул|улица)\b"
    r"|(strasse|str\.|weg|gasse|platz|allee|straat|laan|gracht|gatan|vagen|vej|gade|veien|katu)(\W|$)"
)
EMAIL_ADDRESSES = "e-mail addresses"
STREET_ADDRESSES = "street addresses"
PERSONAL_PATTERNS = {
    EMAIL_ADDRESSES: r".{0,60}\w@[\w-]+(\.[\w-]+)*\.[a-z]{2,}.{0,60}",
    "user names": r"@\w{3,}",
    "network addresses": r"(?=.*\d{3}|10\.)\d{1,3}(\.\d{1,3}){3}|[\da-f]{2}([:-][\da-f]{2}){5}"
    r"|[\da-f]{4}(:[\da-f]{0,4}){3,7}|https?://[^/\s]+/\S+",
    "account numbers": r"[a-z]{2}\d\d(?=(.*\d){6})( ?[a-z\d]){11,30}|[\d -]*[*x•]{4}[*x• -]*\d{4}"
    r"|\d{8,17}[a-z]",
    # Not a date, and not a range of round amounts.
    "phone or account numbers": r"(?=(\D*\d){9})(?!\d{4}[-/.]\d\d?[-/.]\d\d?\b|\d\d?[-/.]\d\d?[-/.]\d{4}\b)"
    r"(?!.*(000$|999$|\.\d+ - ))([+(0][\d ()./-]+|\d+([ ./-]\d+){2,})( ?(x|ext\.?) ?\d+)?",
    # A street has a name, so not "2 lane road".
    STREET_ADDRESSES: rf"(?=.*\b\d{{1,5}}[a-z]?\b)(?=(.*?[^\W\d_]{{3}}[^\W\d_]*\b){{2}}|.*\bst\b|\w{{7}})"
    rf"(?=.* )(?!.*(wheel|[gt]b\b)|\d[ -](lane|way)\b).*({STREET}).*"
    r"|.*[路街区市].*\d+(号|號|丁目|-\d).*",
}
NAME_PART = re.compile(r"[^\W\d_]+(?:['’-][^\W\d_]+)*")  # noqa: RUF001
FULL_NAME = re.compile(
    rf"{NAME_PART.pattern}(?:[.,]*[ ._]{NAME_PART.pattern}|,{NAME_PART.pattern}){{1,4}}\.?"
)
INITIALLED = re.compile(r"([A-Z]\. ?){1,2}[A-Z][a-z]{2,}|[A-Z][a-z]{2,}, ([A-Z]\. ?){1,2}")
# A year and a day, in either order, with the month in digits or in words.
DATE = re.compile(r"\d{1,4}\D{1,12}\d{1,2}\D{1,3}\d{1,4}\b.*|\D*\d{1,2}\D{1,18}(\d\d){1,2}")

# Values of these forms may be personal or not, and so their heading is believed.
PEOPLES_NAMES = "people's names"
PSEUDONYMS = "people's identifiers"  # such as a patient's number, by which rows are joined
FORMS_UNDER_HEADINGS: dict[Topic | None, tuple[str, str]] = {
    Topic.PERSON_NAME: (PEOPLES_NAMES, r"(?!.*ae$).*[^\W\d_].*"),  # but not a family of plants or animals
    Topic.SECRET: ("user names, passwords or other secrets", r"\d{4,}|.*\D.*"),
    Topic.USER_OR_PASS: ("user names or passwords", r"\d{4,}|\S*[^\d\s]\S*"),
    Topic.PHONE: ("phone numbers", r"(\D*\d){7}.*|(?=.*\D)(\D*\d){6}.*"),
    Topic.ACCOUNT: ("account numbers", r"(\D*\d){6}.*|[a-z_ #-]+\d+"),
    Topic.ADDRESS: (STREET_ADDRESSES, rf"(?=.* ).*(\d|{STREET}).*"),
    Topic.PERSON: (PSEUDONYMS, r"\d{6,}|[a-z_ #-]+\d+"),
    Topic.PERSON_KEY: (PSEUDONYMS, r"\S+|.*\d"),  # any word may be a pseudonym
}


def _are_measurements(cells: Cells) -> bool:
    """Return whether whole numbers are distributed as quantities are, and as keys and codes are not.

    A quantity thins out towards its top, and takes a value about as often as the next one. Keys and codes
    are spread evenly or in clusters, and repeat much more or much less often than that.
    """
    by_row = cells.per_row(cells.numbers())
    by_row = by_row[np.isfinite(by_row)]
    numbers, counts = np.unique(by_row[by_row > 0], return_counts=True)  # zero is often a class of its own
    if cells.family not in NUMERIC or len(numbers) < 3 or numbers[-1] >= MAX_EXACT_INTEGER:
        return False
    are_sorted = (np.diff(by_row) >= 0).all()
    if are_sorted or (cells.is_in_blocks and len(cells.distinct) < len(by_row) / 2):
        return False  # tables are often sorted by a key
    equal_pairs, expected_pairs = _count_equal_pairs(numbers, counts)
    if expected_pairs > max(MIN_EXPECTED_REPEATS, MIN_REPEAT_RATIO * equal_pairs):
        return False
    if numbers[-1] <= MAX_SHORT_NUMBER:
        # Ages may be evenly spread too, but a numbering starts near zero.
        fill_a_range = len(numbers) >= max(MAX_SCALE_VALUES, np.ptp(numbers) / 4)
        are_like_ages = equal_pairs > 0 and fill_a_range and by_row.min() > numbers[-1] / 6
        return bool(are_like_ages) or _is_bell_shaped(numbers, counts)
    if equal_pairs > MIN_REPEAT_RATIO * (expected_pairs + 1) and not _are_round(numbers):
        counts = np.ones_like(counts)  # they belong to people or things, each of which counts once
    return len(numbers) >= MAX_SCALE_VALUES and _is_bell_shaped(numbers, counts)


def _count_equal_pairs(numbers: FloatArray, counts: IntArray) -> tuple[int, float]:
    """Count the pairs of cells that are equal, and those expected of a measurement. The numbers ascend."""
    # Two cells of a measurement are about as likely to differ by one as to be equal.
    cumulative = np.append(0, counts.cumsum())
    just_above = cumulative[numbers.searchsorted(numbers + NEIGHBOURHOOD, "right")] - cumulative[1:]
    return int((counts * (counts - 1) // 2).sum()), float(counts @ just_above / (2 * NEIGHBOURHOOD))


def _is_bell_shaped(numbers: FloatArray, counts: IntArray) -> bool:
    """Return whether positive, ascending numbers are far from uniform, and some power of them near normal."""
    rows = counts.sum()
    levels = (counts.cumsum() - counts / 2) / rows
    # Evenly spread keys with a few stragglers have thin ends too, so the bell must halve their misfit.
    min_fit = max(MIN_BELL_CORRELATION, (1 + _correlation(numbers, levels, counts)) / 2)
    min_evidence = MIN_BELL_EVIDENCE
    if len(numbers) < MAX_SCALE_VALUES:  # a few points lie near any curve, so their counts must tell
        min_fit, min_evidence = MIN_BELL_CORRELATION, MIN_EVIDENCE
    uniform_loss = np.log(numbers[-1] - numbers[0] + 1)  # -log density
    excess = (numbers - numbers[0]) / numbers[0]  # which keeps long numbers apart
    for power in (1, 1 / 2, 0, -1 / 2):
        values = boxcox1p(excess, power) * numbers[0]
        log_jacobian = (1 - power) * counts @ np.log1p(excess) / rows
        normal_loss = np.log(2 * np.pi * np.e * np.cov(values, fweights=counts)) / 2 + log_jacobian
        fits = _correlation(values, ndtri(levels), counts) > min_fit
        if fits and rows * (uniform_loss - normal_loss) >= min_evidence:
            middle_gaps = np.diff(values[len(values) // 4 : len(values) - len(values) // 4])
            return bool(np.median(middle_gaps) >= MIN_MEDIAN_GAP * middle_gaps.mean())  # unlike area codes
    return False


def _correlation(first: FloatArray, second: FloatArray, counts: IntArray) -> float:
    covariance = np.cov(first, second, fweights=counts)
    return float(covariance[0, 1] / np.sqrt(covariance.diagonal().prod()))


def _are_round(numbers: FloatArray) -> bool:
    return bool(((numbers % 5 == 0) | (numbers % 100 == 99)).mean() > MIN_ROUND_SHARE)


def _may_be_labels(cells: Cells, may_be_subjects: bool = False) -> bool:
    """Return whether whole numbers leave it open if they are labels or quantities, for a name to decide."""
    numbers = cells.numbers()
    are_scale = numbers.max() <= MAX_SHORT_NUMBER and _are_few_and_repeat(cells)
    if are_scale and may_be_subjects:  # a few subjects each have a block of rows, or a like number of them
        imbalance = match_probability(cells.counts) * len(numbers)
        are_scale = imbalance > MAX_IMBALANCE and not cells.is_in_blocks
    are_signed = (numbers < 0).sum() > 1  # one may be a missing code, such as -1
    are_years = np.isin(numbers, RECENT_YEARS).all() and numbers.min() % 100 > 1  # a numbering starts at 2001
    return not (are_scale or are_signed or are_years or _are_measurements(cells))


def _are_few_and_repeat(cells: Cells) -> bool:
    return len(cells.distinct) <= min(MAX_SCALE_VALUES, int(cells.counts.sum()) / 2)


def why_numbers_identify(name: Hashable, cells: Cells) -> str | None:
    """Return the reason why a column of numbers is an identifier, or None if it is not."""
    by_row = cells.per_row(cells.numbers())
    rows = np.flatnonzero(np.isfinite(by_row))
    numbers = by_row[rows]
    if not len(numbers) or (numbers != np.rint(numbers)).any():
        return None
    are_unique = cells.counts.max() == 1
    topic = topic_of(name)
    is_serial = are_unique and len(numbers) >= MIN_UNIQUE_LABELS and topic is Topic.SERIAL
    if (is_serial or topic is Topic.KEY) and not _are_few_and_repeat(cells) and _may_be_labels(cells):
        return "numbered and named like an identifier"
    is_variable = names_quantity(name) or re.fullmatch(r"[a-zA-Z]|\d{4}", str(name))  # `day`, `t` or `2019`
    if not are_unique or len(numbers) < MIN_UNIQUE_NUMBERS or is_variable:
        return None
    lowest, highest = int(numbers.min()), int(numbers.max())
    if lowest < 0 or highest >= MAX_EXACT_INTEGER or (lowest in CALENDAR_YEARS and highest in CALENDAR_YEARS):
        return None
    # A measurement that is packed this densely would repeat a value.
    span, count = highest - lowest, len(numbers)
    is_dense = span < 2 * count
    is_dense_sample = span < 2 * count * cells.sample_weight and count**2 > 2 * MIN_EXPECTED_REPEATS * span
    if is_dense or is_dense_sample or np.ptp(numbers - rows) == 0:
        return "whole numbers that count the rows"
    if len(str(lowest)) == len(str(highest)) >= MIN_LONG_NUMBER_DIGITS and not _are_measurements(cells):
        return "long whole numbers of one length that never repeat"
    return None


def identifier_or_free_text(name: Hashable, cells: Cells) -> tuple[Kind, str] | None:
    """Return the kind of a column of labels and the reason for it, or None if it is a category."""
    counts = cells.counts
    distinct = len(counts)
    observed = int(counts.sum())
    seen_once = int((counts == 1).sum())
    has_many = distinct > MAX_SPARSE_LABELS
    nearly_unique = distinct >= NEARLY_ALL * observed
    if (nearly_unique or (has_many and 2 * seen_once > distinct)) and _is_wordy(cells):
        return Kind.FREE_TEXT, "several words that seldom repeat"
    if cells.family is Family.TEXT and (reason := _why_remarks(name, cells)):
        return Kind.FREE_TEXT, reason
    topic, texts = topic_of(name), _texts(cells)
    if _mostly(RANDOM_KEY.fullmatch, texts):
        return Kind.IDENTIFIER, "random keys"
    if nearly_unique and topic in (Topic.KEY, Topic.SERIAL, Topic.CODE, Topic.NAME, Topic.PERSON_KEY):
        return Kind.IDENTIFIER, "labels that differ, under the name of an identifier"
    if topic is Topic.KEY and not _are_few_and_repeat(cells) and _mostly(NUMBERED_LABEL.fullmatch, texts):
        return Kind.IDENTIFIER, "numbered and named like an identifier"
    # Many labels that are seen once are unique values beside a common placeholder, such as "unknown".
    are_scattered = has_many and (2 * distinct > observed or seen_once > NEARLY_ALL * distinct)
    if are_scattered or (nearly_unique and distinct >= MIN_UNIQUE_LABELS):
        return Kind.IDENTIFIER, "labels that seldom repeat"
    if distinct > MAX_INFERRED_LABELS:
        return Kind.IDENTIFIER, f"more than {MAX_INFERRED_LABELS:,} different labels"
    return None


def _why_remarks(name: Hashable, cells: Cells) -> str | None:
    # Remarks may repeat, but most rows have none, while an answer from a list is expected of every row.
    texts = cells.distinct.tolist()
    mostly_blank = 2 * int(cells.blank.sum()) > len(cells.blank)
    are_sentences = 2 * sum(text.rstrip().endswith(SENTENCE_ENDS) for text in texts) > len(texts)
    are_one_offs = int((cells.counts == 1).sum()) >= max(MIN_ONE_OFF_REMARKS, len(texts) / 3)
    if mostly_blank and (are_sentences or are_one_offs) and _is_wordy(cells):
        return "remarks on a minority of the rows"
    are_phrases = any(" " in text.strip() for text in texts)
    if topic_of(name) is Topic.REMARK and (mostly_blank or (are_one_offs and are_phrases)):
        return "written and named like remarks"
    return None


def _is_wordy(cells: Cells) -> bool:
    def is_sentence(text: str) -> bool:
        return len(text.split()) >= MIN_SENTENCE_WORDS or len(text) >= MIN_SENTENCE_CHARACTERS

    return _share(is_sentence, [str(value) for value in cells.distinct.tolist()]) >= 1 / 2


def is_readable_text(column: Column, cells: Cells) -> bool:
    """Return whether a column's spelling may inform others, unlike that of a person, a hash or a counter."""
    has_many_labels = column.kind is Kind.CATEGORY and len(column.labels) > MIN_READ_LABELS
    is_text = has_many_labels or column.kind in (Kind.FREE_TEXT, Kind.IDENTIFIER)
    if not is_text or column.personal or cells.family is not Family.TEXT:
        return False
    texts = _texts(cells)
    return len(_without_digits(texts)) > 1 and not _mostly(RANDOM_KEY.fullmatch, texts)


def holds_serial_numbers(texts: Sequence[str]) -> bool:
    """Return whether the digits in some distinct texts only tell them apart."""
    numbers = {max(re.findall(r"\d+", text), key=len, default="") for text in texts}
    have_few_prefixes = MIN_NUMBERS_PER_PREFIX * len(_without_digits(texts)) <= len(texts)
    are_keys = have_few_prefixes and _mostly(NUMBERED_LABEL.fullmatch, texts)
    return are_keys or len(numbers) >= NEARLY_ALL * len(texts)


def _without_digits(texts: Sequence[str]) -> set[str]:
    return {re.sub(r"\d+", "", text) for text in texts}


def is_spelled_in(labels: Cells, texts: Cells) -> bool:
    """Return whether most rows' texts hold half of their own label's trigrams, and not another row's."""
    rows = _sample(np.flatnonzero(labels.observed & texts.observed))
    spellings = [fold_text(label) for label in labels.distinct[labels.index[rows]]]
    own = [fold_text(text) for text in texts.distinct[texts.index[rows]]]

    def is_spelled(pair: tuple[str, str]) -> bool:
        label, text = pair
        return _share(text.__contains__, [label[i : i + 3] for i in range(max(len(label) - 2, 1))]) >= 1 / 2

    matched, mismatched = (list(zip(spellings, each, strict=True)) for each in (own, own[::-1]))
    return _mostly(is_spelled, matched) and not _mostly(is_spelled, mismatched)


def are_digit_codes(name: Hashable, cells: Cells, table: Mapping[Hashable, Cells]) -> bool:
    """Return whether whole numbers stand for labels, as postcodes do."""
    digits = _digit_strings(cells)
    if not digits or len(cells.distinct) < 2:
        return False
    if topic_of(name) is Topic.CODE and not _mostly(lambda text: text.endswith("00"), digits):
        return _may_be_labels(cells)
    length = len(str(int(cells.numbers().max())))
    if length < MIN_CODE_DIGITS or len(digits) < 3:
        return False
    # A number type drops a leading zero. Codes that begin with one are about as many as begin with 8 or 9.
    scaled = cells.numbers() / 10.0**length
    if (scaled < 0.1).mean() > min(2 * (scaled >= 0.8).mean(), 1 / 4):
        return False
    seldom_repeat = len(cells.distinct) > MAX_DISTINCT_SHARE * cells.counts.sum()
    if seldom_repeat or _look_like_quantities(name, digits, cells):
        return False
    order = cells.numbers().argsort()
    equal_pairs, expected_pairs = _count_equal_pairs(cells.numbers()[order], cells.counts[order])
    return equal_pairs > MIN_REPEAT_RATIO * expected_pairs and not _correlates_with_another(cells, table)


def may_be_digit_codes(name: Hashable, cells: Cells) -> bool:
    """Return whether these numbers may be a part of a column of digit codes."""
    lengths = set(map(len, _digit_strings(cells)))
    is_named_so = topic_of(name) is Topic.CODE
    return bool(lengths) and (is_named_so or MIN_CODE_DIGITS <= max(lengths) <= min(lengths) + 1)


def _look_like_quantities(name: Hashable, digits: Sequence[str], cells: Cells) -> bool:
    """Return whether numbers are measured, round like prices, spell times, trend, or are named so."""
    if names_quantity(name) or _are_round(cells.numbers()) or all(map(TIME_IN_DIGITS.fullmatch, digits)):
        return True
    by_row = cells.per_row(cells.numbers())
    steps = np.diff(by_row[~np.isnan(by_row)])
    return bool(cells.counts.max() == 1 and abs(np.sign(steps).mean()) > 1 / 2) or _are_measurements(cells)


def _correlates_with_another(cells: Cells, table: Mapping[Hashable, Cells]) -> bool:
    # A salary scale repeats as codes do, but it rises with another column. Postcodes rise only on a map.
    rows = _sample(np.unique(cells.index, return_index=True)[1])
    numbers = cells.per_row(cells.numbers())[rows]
    others = [
        other
        for name, other in table.items()
        if other is not cells and other.family in NUMERIC and not PLACE.match(str(name))
    ]
    for other in others[:MAX_COMPARED_COLUMNS]:
        pairs = np.column_stack([numbers, other.per_row(other.numbers())[rows]])
        pairs = pairs[np.isfinite(pairs).all(axis=1)]
        if len(pairs) and np.ptp(pairs, axis=0).all():
            ranks = [np.sort(column).searchsorted(column) for column in pairs.T]
            by_chance = 3.5 / len(pairs) ** 0.5  # 3.5 standard errors
            if abs(np.corrcoef(ranks)[0, 1]) > max(MAX_CODE_CORRELATION, by_chance):
                return True
    return False


def identifies_person(column: Column) -> bool:
    """Return whether a column's values are kept out of pages and shareable models.

    Besides the personal columns, that is a date of birth: it is learned from, but it identifies a person.
    """
    if column.personal:
        return True
    if column.kind is Kind.DATE:
        return names_birth(column.name)
    if column.kind in (Kind.NUMBER, Kind.ORDERED, Kind.CATEGORY) and column.family in NUMERIC:
        return names_birth_date(column.name)  # such as 19600301, or a count of days
    return False


def personal_details(name: Hashable, cells: Cells) -> str | None:
    """Return what a personal column holds, such as "e-mail addresses", or None if it is not personal."""
    if digits := _digit_strings(cells):
        details = _details_in_digits(name, digits, cells)
        return details if details and _may_be_labels(cells, may_be_subjects=True) else None
    if cells.family not in (Family.TEXT, Family.MIXED) and cells.categories is None:
        return None
    topic, texts = topic_of(name), _texts(cells)
    folded = [fold_text(text) if len(text) <= MAX_DETAIL_CHARACTERS else "" for text in texts]
    is_date = re.compile(r"\d").search if names_birth_date(name, loosely=True) else DATE.fullmatch
    if names_birth(name) and _mostly(is_date, folded):
        return "dates of birth"  # which may be loosely written, such as "Spring 1950"
    if cells.family not in (Family.TEXT, Family.MIXED):
        return None

    are_many = len(texts) > MAX_SCALE_VALUES
    # A few labels with a number, such as "3 bed terrace", are addresses only if they have a proper name.
    may_be_streets = are_many or not _mostly(str.islower, texts)
    for details, pattern in PERSONAL_PATTERNS.items():
        # Nothing else looks like an e-mail address, so a few are enough.
        min_share = MIN_KNOWN_NAME_SHARE if details is EMAIL_ADDRESSES else MIN_MATCHING_SHARE
        is_possible = may_be_streets or details is not STREET_ADDRESSES
        if is_possible and _share(re.compile(pattern).fullmatch, folded) >= min_share:
            return details
    if topic is not Topic.THING and _are_peoples_names(topic, texts):
        return PEOPLES_NAMES
    return None if _are_ordinary_labels(topic, folded) else _details_under_heading(topic, folded)


def _details_under_heading(topic: Topic | None, folded: Sequence[str]) -> str | None:
    details, form = FORMS_UNDER_HEADINGS.get(topic, (None, ""))
    return details if details and _share(re.compile(form).fullmatch, folded) >= 1 / 2 else None


def _are_ordinary_labels(topic: Topic | None, folded: Sequence[str]) -> bool:
    """Return True for "not set" and "mother", for "Group 1" to "Group 4", and for most pairs of labels."""

    def is_answer(text: str) -> bool:
        is_usual = _share(names.ANSWERS.__contains__, re.findall(r"[^\W_]+", text)) >= 1 / 2
        return len(text) <= 1 or (is_usual and not text[-1].isdigit())  # unlike "Customer 17"

    if _share(is_answer, folded) >= 1 / 2:
        return True
    if topic in (Topic.SECRET, Topic.PERSON_NAME) or _mostly(re.compile(r"(\D*\d){4}").match, folded):
        return False
    are_levels = len(folded) <= MAX_SCALE_VALUES and len(_without_digits(folded)) == 1
    has_levels = topic not in (Topic.PERSON_KEY, Topic.USER_OR_PASS)
    return len(folded) <= MAX_YES_NO_VALUES or (are_levels and has_levels)


def _details_in_digits(name: Hashable, digits: Sequence[str], cells: Cells) -> str | None:
    topic = topic_of(name)
    lengths = sorted(map(len, digits))
    usual_length, low_length = lengths[len(lengths) // 2], lengths[len(lengths) // 10]
    if topic is Topic.PERSON_KEY:
        return PSEUDONYMS if len(digits) > MAX_YES_NO_VALUES or usual_length > 2 else None
    have_similar_lengths = lengths[-1 - len(lengths) // 10] - low_length <= 2 or topic is Topic.PHONE
    are_round = _mostly(lambda text: text.endswith("00"), digits)
    if have_similar_lengths and not are_round and (details := _details_under_heading(topic, digits)):
        return details

    # The name says nothing personal, so only long numbers of one length are.
    if usual_length < MIN_LONG_NUMBER_DIGITS or len(digits) <= MAX_YES_NO_VALUES:
        return None
    are_cards = low_length >= CARD_DIGITS - 2 and usual_length == lengths[-1] == CARD_DIGITS
    are_huge_floats = usual_length > CARD_DIGITS and cells.family is Family.FLOAT  # which are all whole
    are_many = len(digits) > MAX_SCALE_VALUES and not are_huge_floats
    repeat = 3 * len(cells.distinct) <= 2 * cells.counts.sum()
    if (low_length == lengths[-1] or are_cards) and (repeat or are_many):
        return None if _look_like_quantities(name, digits, cells) else "phone or account numbers"
    return None


def _are_peoples_names(topic: Topic | None, texts: Sequence[str]) -> bool:
    parts = [NAME_PART.findall(fold_text(text)) for text in texts]
    are_several, are_many = len(texts) > MAX_YES_NO_VALUES, len(texts) > MAX_SCALE_VALUES
    is_named_so = topic in (Topic.PERSON, Topic.PERSON_NAME, Topic.PERSON_KEY, Topic.USER_OR_PASS)
    if _mostly(lambda text: text.startswith(names.EAST_ASIAN_SURNAMES) and 2 <= len(text) <= 6, texts):
        return is_named_so or len(texts) > MAX_CHANCE_NAMES

    if not _mostly(FULL_NAME.fullmatch, texts):  # they may be first names or surnames alone
        words = [fold_text(text) for text in texts]
        known = _share(lambda word: _is_given_name(word) or word in names.SURNAMES, words)
        if is_named_so or topic is Topic.NAME or are_many:
            return known >= MIN_KNOWN_NAME_SHARE
        return known >= MIN_MATCHING_SHARE and are_several
    have_titles = _mostly(lambda words: words and words[0] in names.TITLES, parts)
    if are_several and (have_titles or _mostly(INITIALLED.fullmatch, texts)):
        return True

    # The given name comes first, or after a comma.
    firsts = {words[-1 if "," in text else 0] for text, words in zip(texts, parts, strict=True) if words}
    lasts = {words[-1] for words in parts if words}
    known = _share(_is_given_name, list(firsts))
    if is_named_so:
        known = max(known, _share(_is_given_name, list(lasts)))
    if not _mostly(_is_capitalised, texts):
        return known >= (MIN_KNOWN_NAME_SHARE if is_named_so else MIN_MATCHING_SHARE)
    if len(lasts) > MAX_YES_NO_VALUES and len(lasts & names.SURNAMES) >= MIN_KNOWN_NAME_SHARE * len(lasts):
        return True
    # People share first names and last names. Car models share only their make.
    fewer, more = sorted([len(firsts), len(lasts)])
    are_recombined = 2 * fewer >= MAX_CHANCE_NAMES and 2 * more <= len(texts)
    if are_many and (is_named_so or (topic is Topic.NAME and are_recombined)):
        return True
    if is_named_so or len(firsts) > MAX_YES_NO_VALUES:
        return known >= MIN_KNOWN_NAME_SHARE
    return known == 1


def _is_given_name(word: str) -> bool:
    return word.partition("-")[0] in names.GIVEN_NAMES


def _is_capitalised(text: str) -> bool:
    """Return True for "Ada Ennis", and False for "Quercus alba"."""
    return not any(word.islower() and word not in names.PARTICLES for word in NAME_PART.findall(text))


def _digit_strings(cells: Cells) -> list[str]:
    """Return a sample of the distinct values if all are digits, whether as text or numbers, or else none."""
    values = _sample(cells.distinct)
    if cells.family is Family.TEXT:
        texts = [text.strip() for text in values.tolist()]
        return texts if all(text.isascii() and text.isdigit() for text in texts) else []
    if cells.family not in NUMERIC:
        return []
    numbers = cells.numbers()
    are_whole = (np.isfinite(numbers) & (numbers == np.rint(numbers))).all()
    if not are_whole or (numbers < 0).sum() > 1:  # one may be a missing code, such as -1
        return []
    return [str(int(value)) for value in values.tolist() if value >= 0]


def _texts(cells: Cells) -> list[str]:
    """Return a sample of the distinct values as text. Long ones are cut."""
    return [
        label_text(value).strip()[: MAX_DETAIL_CHARACTERS + 1] for value in _sample(cells.distinct).tolist()
    ]


def _sample(values: NDArray[Any]) -> NDArray[Any]:
    return values[:: len(values) // MAX_SAMPLED_VALUES + 1]


def _share(test: Callable[[Any], object], items: Sequence[object]) -> float:
    return sum(bool(test(item)) for item in items) / max(len(items), 1)


def _mostly(test: Callable[[Any], object], items: Sequence[object]) -> bool:
    return _share(test, items) >= MIN_MATCHING_SHARE
