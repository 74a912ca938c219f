"""Decide each column's kind, by declaration or by its cells, and learn what a legal fill of it is."""

import re
from collections import Counter
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from treb.errors import TrebError
from treb.parse.censored import read_limits
from treb.parse.labels import MARKERS
from treb.table.cells import Cells
from treb.table.codes import Fences, is_code_like
from treb.table.domain import LARGEST, LONGEST_SCALE, Domain, decimals_used
from treb.table.identifiers import (
    EXACT_INTEGERS,
    are_digit_codes,
    label_identifier,
    number_identifier,
)
from treb.table.personal import personal_details
from treb.table.schema import Column, Kind, Number
from treb.table.values import NUMERIC, TEMPORAL, Family, Label, family_of, spelling, to_label, to_number
from treb.util.arrays import FloatArray, IntArray
from treb.util.wording import list_quoted

DECLARATIONS = ("number", "category", "ordered", "boolean", "date", "ignore", "input")

MOST_LABELS = 10_000
FEW_VALUES = 32
MOST_STRATA, SMALLEST_STRATUM = 30, 10
FEWEST_STEPS = 5  # from zero to a detection limit
SHORT_CODES, HABIT = 100, 0.02  # a code below the first must be in that share of a wide table's columns
STRAY_BLANKS = 0.05  # as a share of the rows

WITHHELD = "not among the columns to fill"

PERCENT = re.compile(r"%|percent|(?<![a-z])pct(?![a-z])")
UNBOUNDED = re.compile(r"change|chg|growth|increase|gain|return|diff|index|gdp")  # may pass 100%
EDGE, CROWD, LEAST_CROWD = 0.05, 0.15, 10  # so much of the range holds this share of the cells, and so many

Declaration = str | Number | tuple[Any, ...]  # the last is the labels of an ordered column


def decide(
    name: Hashable,
    cells: Cells,
    declared: Declaration | None,
    in_array: bool = False,
    requested: bool = False,
    table: Mapping[Hashable, Cells] | None = None,
) -> Column:
    """Dates are filled only if they are declared or `requested`. The `table` has all the columns."""
    bounds = declared if isinstance(declared, Number) else Number()
    details = None if in_array else personal_details(name, cells)
    why_input = "declared as input only" if declared else "in this file they rank, date or group the rows"
    if declared is None and cells.parsed and (not details or cells.parsed.kind == "ignore"):
        declared = cells.parsed.kind  # what the file says, which does not overrule as a user does
    if declared == "ignore":
        kind, reason = Kind.IGNORED, "declared"
    elif not len(cells.distinct) and not (declared and cells.parsed and cells.parsed.unparsed):
        kind, reason = Kind.EMPTY, "no cell has a value"
    elif isinstance(declared, tuple):
        kind, reason, cells = Kind.ORDERED, "declared", _with_order(name, cells, declared)
    elif declared not in (None, "input"):
        kind, reason = Kind(declared if isinstance(declared, str) else "number"), "declared"
    elif details:
        kind, reason = Kind.IDENTIFIER, f"{details}, which are personal and never estimated"
    elif in_array:
        kind, reason = Kind.NUMBER, ""
    else:
        kind, reason = _infer(name, cells, table or {})
    column = Column(name, kind, reason, int(cells.blank.sum()), cells.family, personal=bool(details))
    column = replace(column, declared=declared not in (None, "input") and kind is not Kind.EMPTY)
    column = describe(_as_read(column, cells), cells, bounds)
    if declared == "input":
        return replace(column, filled=False, reason=f"{column.reason}; {why_input}")
    if kind is Kind.DATE and declared is None and not requested:
        return replace(column, filled=False, reason=f"{column.reason}, which are filled only on request")
    return column


def withheld(column: Column, only: Collection[Hashable]) -> Column:
    """If `only` names any columns, the others just inform them."""
    if not only or column.name in only or not column.filled:
        return column
    return replace(column, filled=False, reason=f"{column.reason}; {WITHHELD}")


def without_chance_codes(columns: Sequence[Column], table: Mapping[Hashable, Cells]) -> tuple[Column, ...]:
    """Among thousands of counts, some have a lone 9 or 98. Such a code must be the table's habit."""
    short = {}
    for column in (c for c in columns if c.kind is Kind.NUMBER and c.fences.high < SHORT_CODES):
        numbers = table[column.name].numbers()
        found = numbers[column.fences.exclude(numbers)].tolist()
        if found and all(0 < number < SHORT_CODES and is_code_like(number) for number in found):
            short[column.name] = found
    holders = Counter(number for found in short.values() for number in found)
    chance = {name for name, found in short.items() if max(holders[n] for n in found) < HABIT * len(columns)}
    return tuple(replace(c, fences=Fences()) if c.name in chance else c for c in columns)


def stratifying(column: Column, cells: Cells) -> Column:
    """The column of `by` picks each row's model, and is never filled."""
    labels = len(cells.distinct)
    if not column.informs or not column.domain.values or labels > MOST_STRATA:
        raise TrebError(
            f"`by` takes a column of 2 to {MOST_STRATA} labels, which {column.name!r} is not ({column.why})."
        )
    if (fewest := int(cells.counts.min())) < SMALLEST_STRATUM:
        label = spelling(cells.distinct.tolist()[cells.counts.argmin()])
        raise TrebError(
            f"`by` needs {SMALLEST_STRATUM} rows of a label, and {label!r} of {column.name!r} has {fewest}."
        )
    return replace(column, filled=False, reason=f"{column.reason}; each has a model of its own")


def _as_read(column: Column, cells: Cells) -> Column:
    """What it takes to read new rows in the same way, which a few of them cannot show."""
    if not (parsed := cells.parsed) or column.kind is Kind.IGNORED:
        return column
    markers = tuple(sorted(text for text in parsed.markers if text.lower() in MARKERS))
    return replace(
        column, examples=parsed.examples, as_text=bool(cells.spell and parsed.examples), markers=markers
    )


def _with_order(name: Hashable, cells: Cells, order: tuple[Any, ...]) -> Cells:
    """A label is matched whatever its case and spaces, as its other spellings are."""

    def key(label: object) -> str:
        return " ".join(spelling(label).split()).casefold()

    seen = {each(value): value for each in (key, spelling) for value in cells.distinct.tolist()}
    labels = tuple(dict.fromkeys(seen.get(spelling(each), seen.get(key(each), each)) for each in order))
    if others := [value for value in cells.distinct.tolist() if value not in labels]:
        raise TrebError(
            f"Column {name!r} has labels that its declared order lacks: {list_quoted(others, most=5)}."
        )
    return replace(cells, categories=labels)


def _infer(name: Hashable, cells: Cells, table: Mapping[Hashable, Cells]) -> tuple[Kind, str]:
    """An ordinary number column gets its reason later, from its values."""
    categorical = cells.categories is not None
    if cells.family is Family.OTHER and not categorical:
        return Kind.IGNORED, "holds lists or other objects"
    if cells.ordered:
        return Kind.ORDERED, "its type declares an order"
    if cells.family in TEMPORAL and not categorical:
        return Kind.DATE, str(cells.family)
    single = len(cells.distinct) == 1
    if single and cells.blank.any() and not np.isinf(cells.numbers()[0]):
        found = label_identifier(name, cells)
        return found if found and found[0] is Kind.FREE_TEXT else (Kind.TICK_BOX, _why_one_value_stays(cells))
    if cells.family is Family.BOOLEAN:
        return Kind.BOOLEAN, "true or false"
    if not categorical and _holds_numbers(cells):
        if why := number_identifier(name, cells):
            return Kind.IDENTIFIER, why
        if are_digit_codes(name, cells, table):
            kind, why = label_identifier(name, cells) or (Kind.CATEGORY, f"{len(cells.distinct):,} labels")
            return kind, f"codes in digits, with {why}"
        if not (single and np.isfinite(cells.numbers()[0])):
            return Kind.NUMBER, ""
    elif found := label_identifier(name, cells):
        return found
    if single:
        return Kind.CONSTANT, "one value throughout"
    return Kind.CATEGORY, f"{len(cells.distinct):,} labels"


def _why_one_value_stays(cells: Cells) -> str:
    if cells.counts[0] == 1:
        return "only one cell has a value, which says nothing of the other rows"
    if cells.blank.mean() <= STRAY_BLANKS:
        return "one value in nearly every row, so a blank may mean something else"
    return "one value or else nothing, so a blank may mean no"


def _holds_numbers(cells: Cells) -> bool:
    if cells.family is Family.INTEGER:  # larger ones are keys, not counts, and a float would blur them
        return bool(np.abs(cells.numbers()).max() < EXACT_INTEGERS)
    if cells.family is not Family.MIXED:
        return cells.family in NUMERIC
    numeric = np.array([family_of(value) in NUMERIC for value in cells.distinct])
    return bool(cells.counts[numeric].sum() > cells.counts[~numeric].sum())


def describe(column: Column, cells: Cells, bounds: Number) -> Column:
    match column.kind:
        case Kind.NUMBER:
            return _numbers(column, cells, bounds)
        case Kind.DATE:
            return _dates(column, cells)
        case Kind.CATEGORY | Kind.ORDERED | Kind.BOOLEAN | Kind.CONSTANT:
            return _labels(column, cells)
        case Kind.TICK_BOX:
            return replace(column, informs=True, labels=(to_label(cells.distinct[0]),))
    return column


def _numbers(column: Column, cells: Cells, bounds: Number) -> Column:
    numbers = cells.numbers()
    if np.isnan(numbers).all():
        raise _not_as_declared(column, "holds no numbers")
    if not (finite := np.isfinite(numbers)).any():
        return replace(column, kind=Kind.EMPTY, reason="no cell has a finite value")
    distinct, places = np.unique(numbers[finite], return_inverse=True)
    counts = np.bincount(places, cells.counts[finite]).astype(int)
    fences = Fences.of(distinct, counts, bounds.low, bounds.high)
    ordinary = ~fences.exclude(distinct)
    distinct = distinct[ordinary]
    few = len(distinct) == 1 or len(distinct) <= min(FEW_VALUES, counts[ordinary].sum() / 2)
    high = LARGEST if bounds.high is None else min(float(bounds.high), LARGEST)
    low = -LARGEST if bounds.low is None else max(float(bounds.low), -LARGEST)
    if distinct[0] >= 0 and high >= 0:
        low = max(low, 0.0)
    domain = Domain(low, high, decimals_used(distinct), tuple(distinct.tolist()) if few else ())
    if limits := read_limits(cells.parsed):
        domain, few = _past_limits(domain, limits.limit[limits.is_below], limits.limit, cells), False
    elif not column.declared and low == 0 and len(distinct) > LONGEST_SCALE:
        domain = replace(domain, high=_ceiling(column, distinct, counts[ordinary]))
    shape = "numbers with decimals" if domain.decimals else "whole numbers"
    reason = column.reason or (f"{shape}, with few different values" if few else shape)
    return replace(
        column, reason=reason, filled=True, informs=len(distinct) > 1, domain=domain, fences=fences
    )


def _past_limits(domain: Domain, upper: FloatArray, limits: FloatArray, cells: Cells) -> Domain:
    """Censored cells take values that no given one has, and below 0.1 those need another decimal."""
    decimals, least = max(domain.decimals or 0, decimals_used(limits)), upper[upper > 0].min(initial=np.inf)
    if cells.family is Family.INTEGER:
        decimals = 0
    elif least < FEWEST_STEPS * 10.0**-decimals:
        decimals += 1
    low = -LARGEST if upper.min(initial=np.inf) <= domain.low == 0 else domain.low
    return replace(domain, values=(), decimals=decimals, low=low)


def _ceiling(column: Column, distinct: FloatArray, counts: IntArray) -> float:
    """Shares stop at 1 and percentages at 100. They crowd that end, unless they are written as such."""
    for top in (top for top in (1.0, 100.0) if distinct[-1] <= top):
        near = counts[distinct >= top - EDGE * (top - distinct[0])].sum()
        if near >= max(LEAST_CROWD, CROWD * counts.sum()):
            return top
    text = f"{column.name} {column.examples}".casefold()
    return 100.0 if distinct[-1] <= 100 and PERCENT.search(text) and not UNBOUNDED.search(text) else LARGEST


def _dates(column: Column, cells: Cells) -> Column:
    times = cells.microseconds()
    times = np.unique(times[~np.isnan(times)])
    if not len(times):
        raise _not_as_declared(column, "holds no dates or times that treb can read")
    first, last = float(times[0]), float(times[-1])
    step = float(np.gcd.reduce(np.diff(times.astype(np.int64))))
    domain = Domain(first, last, step=step, origin=first)
    return replace(column, filled=True, informs=len(times) > 1, domain=domain)


def _labels(column: Column, cells: Cells) -> Column:
    if len(cells.distinct) > MOST_LABELS:
        raise _not_as_declared(
            column, f"has {len(cells.distinct):,} labels, and the limit is {MOST_LABELS:,}"
        )
    if cells.family is Family.OTHER and cells.categories is None:
        raise _not_as_declared(column, "holds lists or other objects")
    seen = {spelling(value): to_label(value) for value in cells.distinct.tolist()}
    if column.kind is Kind.BOOLEAN and len(seen) > 2:
        raise _not_as_declared(column, f"has {len(seen)} different values")
    if column.kind is Kind.ORDERED:
        labels = _in_order(column, cells, list(seen.values()))
    else:
        labels = [seen[key] for key in sorted(seen)]
    codes = tuple(float(code) for code, label in enumerate(labels) if spelling(label) in seen)
    return replace(
        column, filled=True, informs=len(seen) > 1, labels=tuple(labels), domain=Domain(values=codes)
    )


def _in_order(column: Column, cells: Cells, seen: list[Label]) -> list[Label]:
    if cells.categories:
        return [to_label(category) for category in cells.categories]
    if np.isnan(cells.numbers()).any():
        raise _not_as_declared(column, "does not say in which order. List its labels in order")
    return sorted(seen, key=to_number)


def _not_as_declared(column: Column, finding: str) -> TrebError:
    return TrebError(f"Column {column.name!r} is declared as {column.kind}, but it {finding}.")
