"""Decide each column's kind, from a declaration or from its cells, and learn which fills are valid for it."""

from collections import Counter
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from treb.engines.links import Links
from treb.errors import TrebError
from treb.parse.censored import CensoringLimits, read_limits
from treb.parse.labels import MARKERS
from treb.table.cells import Cells
from treb.table.domain import (
    MAX_EXACT_INTEGER,
    MAX_FLOAT,
    MAX_SCALE_VALUES,
    Domain,
    Fences,
    decimals_used,
    is_code_like,
)
from treb.table.identifiers import (
    are_digit_codes,
    identifier_or_free_text,
    is_readable_text,
    is_spelled_in,
    personal_details,
    why_numbers_identify,
)
from treb.table.names import names_percentage
from treb.table.schema import Column, Kind, Number
from treb.table.values import (
    NUMERIC,
    TEMPORAL,
    Family,
    family_of,
    label_text,
    loose_label,
    to_label,
    to_number,
)
from treb.util.arrays import FloatArray, IntArray
from treb.util.wording import list_quoted

DECLARATIONS = ("number", "category", "ordered", "boolean", "date", "ignore", "input")

MAX_LABELS = 10_000  # of a declared category
MAX_DISCRETE_VALUES = 32  # a number column with no more distinct values is filled only with those
MAX_STRATA = 30  # labels of the `by` column
MIN_STRATUM_ROWS = 10
MIN_STEPS_BELOW_LIMIT = 5  # round values from zero to a detection limit, or fills get another decimal
MAX_SHORT_CODE = 100  # in a wide table, a missing code below this may be a count,
MIN_SHORT_CODE_SHARE = 0.02  # unless this share of the columns have it
MIN_CONSTANT_CELLS = 10  # that have a column's only value, for its blanks to be filled with it
MAX_STRAY_BLANK_SHARE = 0.1  # a column of one value with more blanks may be a tick box
CEILING_BAND = 0.05  # numbers crowd a ceiling of 1 or 100 if this share of their range, at its top,
MIN_CEILING_SHARE = 0.15  # holds this share of the cells,
MIN_CEILING_CELLS = 10  # and at least this many

Declaration = str | Number | tuple[Any, ...]  # a tuple lists the labels of an ordered column


def goes_on(kind: Kind, cells: Cells, links: Links | None = None) -> bool:
    """Return whether a column mostly stays or counts on by one, down the rows or else in time."""
    if kind is Kind.NUMBER or kind is Kind.DATE:
        values = cells.per_row(cells.numbers() if kind is Kind.NUMBER else cells.microseconds())
    else:
        values = np.where(cells.observed, cells.index, np.nan)
    values = values[links.order] if links else values
    values = values[np.isfinite(values)]
    if kind is Kind.DATE:
        steps = np.sign(np.diff(values))
    elif kind is Kind.NUMBER:
        steps = np.diff(values.clip(-MAX_EXACT_INTEGER, MAX_EXACT_INTEGER))
    else:  # labels are counted as they first appear
        _, first, inverse = np.unique(values, return_index=True, return_inverse=True)
        steps = np.diff(first.argsort().argsort()[inverse])
    regular = max((steps == 1).sum(), (steps == -1).sum())
    # It may start again now and then, as a weekday does, and one slip makes two irregular steps.
    return bool(np.count_nonzero(steps) - regular <= 2 + regular / 4 or (links and goes_on(kind, cells)))


def infer_column(
    name: Hashable,
    cells: Cells,
    declared: Declaration | None,
    in_array: bool = False,
    requested: bool = False,
    table: Mapping[Hashable, Cells] | None = None,
) -> Column:
    """Decide a column's kind, and learn its labels or domain.

    A column `in_array` is a number unless it is declared otherwise. Dates are filled only if they are
    declared or `requested`. The other columns of the `table` help to tell codes from quantities.
    """
    bounds = declared if isinstance(declared, Number) else Number()
    details = None if in_array else personal_details(name, cells)
    why_input = "declared as input only" if declared else "in this file they rank, date or group the rows"
    # A file may declare a kind too. Unlike the user, it cannot have personal details filled.
    if declared is None and cells.parsed and (not details or cells.parsed.kind == "ignore"):
        declared = cells.parsed.kind
    has_declared_kind = declared not in (None, "input")

    if declared == "ignore":
        kind, reason = Kind.IGNORED, "declared"
    elif not len(cells.distinct) and not (declared and cells.parsed and cells.parsed.unparsed):
        kind, reason = Kind.EMPTY, "no cell has a value"
    elif isinstance(declared, tuple):
        kind, reason = Kind.ORDERED, "declared"
        cells = _with_declared_order(name, cells, declared)
    elif has_declared_kind:
        kind, reason = Kind(declared if isinstance(declared, str) else "number"), "declared"
    elif details:
        kind, reason = Kind.IDENTIFIER, f"{details}, which are personal and never estimated"
    elif in_array:
        kind, reason = Kind.NUMBER, ""
    else:
        kind, reason = _infer_kind(name, cells, table or {})

    column = Column(
        name,
        kind,
        reason,
        int(cells.blank.sum()),
        cells.family,
        personal=bool(details),
        goes_on=goes_on(kind, cells),
        declared=has_declared_kind and kind is not Kind.EMPTY,
    )
    column = _learn_values(_with_text_format(column, cells), cells, bounds)
    if declared == "input":
        return replace(column, filled=False, reason=f"{column.reason}; {why_input}")
    if kind is Kind.DATE and declared is None and not requested:
        return replace(column, filled=False, reason=f"{column.reason}, which are filled only on request")
    return column


def exclude_unless_requested(column: Column, only: Collection[Hashable]) -> Column:
    """Make the column a predictor that is not filled, if `only` names other columns and not this one."""
    if not only or column.name in only or not column.filled:
        return column
    return replace(column, filled=False, reason=f"{column.reason}; not among the columns to fill")


def without_chance_codes(columns: Sequence[Column], table: Mapping[Hashable, Cells]) -> tuple[Column, ...]:
    """Remove fences against short codes that few columns have. Among thousands of counts, some have a 98."""
    short_codes = {}
    for column in columns:
        if column.kind is Kind.NUMBER and column.fences.high < MAX_SHORT_CODE:
            numbers = table[column.name].numbers()
            codes = numbers[column.fences.is_excluded(numbers)].tolist()
            if codes and all(0 < code < MAX_SHORT_CODE and is_code_like(code) for code in codes):
                short_codes[column.name] = codes
    column_counts = Counter(code for codes in short_codes.values() for code in codes)
    usual = {code for code, count in column_counts.items() if count >= MIN_SHORT_CODE_SHARE * len(columns)}
    by_chance = {name for name, codes in short_codes.items() if usual.isdisjoint(codes)}
    return tuple(
        replace(column, fences=Fences()) if column.name in by_chance else column for column in columns
    )


def with_named_labels(
    columns: Sequence[Column], table: Mapping[Hashable, Cells], declared: Collection[Hashable]
) -> tuple[Column, ...]:
    """Make a category of labels that seldom repeat, if another column's text spells them, as a title does."""
    texts = [column for column in columns if is_readable_text(column, table[column.name])]
    named = {}
    for column in texts:
        cells = table[column.name]
        # Labels that occur once could not have been filled from the other rows.
        repeat = 2 * np.count_nonzero(cells.counts == 1) < cells.counts.sum()
        if column.informs or column.name in declared or not repeat or len(cells.distinct) > MAX_LABELS:
            continue
        if any(other is not column and is_spelled_in(cells, table[other.name]) for other in texts):
            reason = f"{len(cells.distinct):,} labels, which a text beside them names"
            category = replace(column, kind=Kind.CATEGORY, reason=reason, needs_text=True)
            named[column.name] = _learn_labels(category, cells)
    return tuple(named.get(column.name, column) for column in columns)


def as_stratum_column(column: Column, cells: Cells) -> Column:
    """Check the column that `by` names. It picks each row's model, and is never filled."""
    if not column.informs or not column.domain.values or len(cells.distinct) > MAX_STRATA:
        raise TrebError(
            f"`by` takes a column of 2 to {MAX_STRATA} labels, which {column.name!r} is not "
            f"({column.kind_and_reason})."
        )
    fewest = int(cells.counts.min())
    if fewest < MIN_STRATUM_ROWS:
        label = label_text(cells.distinct.tolist()[cells.counts.argmin()])
        raise TrebError(
            f"`by` needs {MIN_STRATUM_ROWS} rows of a label, and {label!r} of {column.name!r} has {fewest}."
        )
    return replace(column, filled=False, reason=f"{column.reason}; each has a model of its own")


def _with_text_format(column: Column, cells: Cells) -> Column:
    """Record how the column's text was parsed, since a few new rows could not show that."""
    parsed = cells.parsed
    if not parsed or column.kind is Kind.IGNORED:
        return column
    markers = tuple(sorted(text for text in parsed.markers if text.lower() in MARKERS))
    as_text = bool(cells.spell and parsed.examples)
    return replace(column, examples=parsed.examples, as_text=as_text, markers=markers)


def _with_declared_order(name: Hashable, cells: Cells, order: tuple[Any, ...]) -> Cells:
    """Match the declared labels to the observed ones: exactly, or else in a looser spelling."""
    values = cells.distinct.tolist()
    exact, listed = {label_text(value): value for value in values}, set(map(label_text, order))
    loose = {loose_label(value): value for text, value in exact.items() if text not in listed}
    labels = [exact.get(label_text(label), loose.get(loose_label(label), label)) for label in order]
    if unlisted := [value for value in values if value not in labels]:
        raise TrebError(
            f"Column {name!r} has labels that its declared order lacks: {list_quoted(unlisted, most=5)}."
        )
    return replace(cells, categories=tuple(dict.fromkeys(labels)))


def _infer_kind(name: Hashable, cells: Cells, table: Mapping[Hashable, Cells]) -> tuple[Kind, str]:
    """Return an undeclared column's kind and the reason. A number gets its reason later, from its values."""
    is_categorical = cells.categories is not None
    if cells.family is Family.OTHER and not is_categorical:
        return Kind.IGNORED, "holds lists or other objects"
    if cells.ordered:
        return Kind.ORDERED, "its type declares an order"
    if cells.family in TEMPORAL and not is_categorical:
        return Kind.DATE, str(cells.family)
    has_one_value = len(cells.distinct) == 1
    if has_one_value and cells.blank.any() and not np.isinf(cells.numbers()[0]):
        inferred = identifier_or_free_text(name, cells)
        if inferred and inferred[0] is Kind.FREE_TEXT:
            return inferred
        return _kind_of_one_value(cells)
    if cells.family is Family.BOOLEAN:
        return Kind.BOOLEAN, "true or false"

    category = Kind.CATEGORY, f"{len(cells.distinct):,} labels"
    if not is_categorical and _holds_numbers(cells):
        if reason := why_numbers_identify(name, cells):
            return Kind.IDENTIFIER, reason
        if are_digit_codes(name, cells, table):
            kind, reason = identifier_or_free_text(name, cells) or category
            return kind, f"codes in digits, with {reason}"
        if not (has_one_value and np.isfinite(cells.numbers()[0])):
            return Kind.NUMBER, ""
    elif inferred := identifier_or_free_text(name, cells):
        return inferred
    return (Kind.CONSTANT, "one value throughout") if has_one_value else category


def _kind_of_one_value(cells: Cells) -> tuple[Kind, str]:
    """Tell a constant with gaps from a tick box, where a blank means something else than the value."""
    observed, blank_share, number = cells.counts[0], cells.blank.mean(), cells.numbers()[0]
    has_few_blanks = blank_share <= MAX_STRAY_BLANK_SHARE
    # Nobody ticks a box with a zero. A text or a 1 may be a tick however few the blanks are.
    is_gap = blank_share < 1 / 2 if number == 0 else has_few_blanks and number > 0 and number != 1
    if is_gap and observed >= MIN_CONSTANT_CELLS:
        return Kind.CONSTANT, "one value throughout"
    if observed == 1:
        return Kind.TICK_BOX, "only one cell has a value, which says nothing of the other rows"
    if has_few_blanks:
        return Kind.TICK_BOX, "one value in nearly every row, so a blank may mean something else"
    return Kind.TICK_BOX, "one value or else nothing, so a blank may mean no"


def _holds_numbers(cells: Cells) -> bool:
    if cells.family is Family.INTEGER:  # larger ones are keys, not counts, and a float would round them
        return bool(np.abs(cells.numbers()).max() < MAX_EXACT_INTEGER)
    if cells.family is not Family.MIXED:
        return cells.family in NUMERIC
    is_number = np.array([family_of(value) in NUMERIC for value in cells.distinct])
    return bool(cells.counts[is_number].sum() > cells.counts[~is_number].sum())


def _learn_values(column: Column, cells: Cells, bounds: Number) -> Column:
    match column.kind:
        case Kind.NUMBER:
            return _learn_numbers(column, cells, bounds)
        case Kind.DATE:
            return _learn_dates(column, cells)
        case Kind.CATEGORY | Kind.ORDERED | Kind.BOOLEAN | Kind.CONSTANT:
            return _learn_labels(column, cells)
        case Kind.TICK_BOX:
            return replace(column, informs=True, labels=(to_label(cells.distinct[0]),))
    return column


def _learn_numbers(column: Column, cells: Cells, bounds: Number) -> Column:
    numbers = cells.numbers()
    if np.isnan(numbers).all():
        raise _declaration_error(column, "holds no numbers")
    finite = np.isfinite(numbers)
    if not finite.any():
        return replace(column, kind=Kind.EMPTY, reason="no cell has a finite value")
    distinct, inverse = np.unique(numbers[finite], return_inverse=True)
    counts = np.bincount(inverse, cells.counts[finite]).astype(int)
    fences = Fences.fit(distinct, counts, bounds.low, bounds.high)
    ordinary = ~fences.is_excluded(distinct)
    distinct, counts = distinct[ordinary], counts[ordinary]

    high = MAX_FLOAT if bounds.high is None else min(float(bounds.high), MAX_FLOAT)
    low = -MAX_FLOAT if bounds.low is None else max(float(bounds.low), -MAX_FLOAT)
    if distinct[0] >= 0 and high >= 0:
        low = max(low, 0.0)
    is_discrete = len(distinct) == 1 or len(distinct) <= min(MAX_DISCRETE_VALUES, counts.sum() / 2)
    domain = Domain(low, high, decimals_used(distinct), tuple(distinct.tolist()) if is_discrete else ())
    if limits := read_limits(cells.parsed):
        domain = _widen_for_censoring(domain, limits, cells.family)
    elif not column.declared and low == 0 and len(distinct) > MAX_SCALE_VALUES:
        domain = replace(domain, high=_ceiling(column, distinct, counts))
    domain = domain.with_clock_times(distinct)

    description = "numbers with decimals" if domain.decimals else "whole numbers"
    if domain.values:
        description += ", with few different values"
    reason = column.reason or description
    return replace(
        column, reason=reason, filled=True, informs=len(distinct) > 1, domain=domain, fences=fences
    )


def _widen_for_censoring(domain: Domain, limits: CensoringLimits, family: Family) -> Domain:
    """Make room for censored cells. They take values that no observed cell has, as <0.1 needs 0.05."""
    upper_limits = limits.limit[limits.is_below]
    decimals = max(domain.decimals or 0, decimals_used(limits.limit))
    if family is Family.INTEGER:
        decimals = 0
    elif upper_limits[upper_limits > 0].min(initial=np.inf) < MIN_STEPS_BELOW_LIMIT * 10.0**-decimals:
        decimals += 1
    may_be_negative = domain.low == 0 and upper_limits.min(initial=np.inf) <= 0
    return replace(domain, values=(), decimals=decimals, low=-MAX_FLOAT if may_be_negative else domain.low)


def _ceiling(column: Column, distinct: FloatArray, counts: IntArray) -> float:
    """Return 1 for proportions and 100 for percentages, which crowd that end or are written as such."""
    for ceiling in (1.0, 100.0):
        crowd = counts[distinct >= ceiling - CEILING_BAND * (ceiling - distinct[0])].sum()
        if distinct[-1] <= ceiling and crowd >= max(MIN_CEILING_CELLS, MIN_CEILING_SHARE * counts.sum()):
            return ceiling
    return 100.0 if distinct[-1] <= 100 and names_percentage(column.name, column.examples) else MAX_FLOAT


def _learn_dates(column: Column, cells: Cells) -> Column:
    times = cells.microseconds()
    times = np.unique(times[~np.isnan(times)])
    if not len(times):
        raise _declaration_error(column, "holds no dates or times that treb can read")
    first, last = float(times[0]), float(times[-1])
    step = float(np.gcd.reduce(np.diff(times.astype(np.int64))))
    domain = Domain(first, last, step=step, origin=first)
    return replace(column, filled=True, informs=len(times) > 1, domain=domain)


def _learn_labels(column: Column, cells: Cells) -> Column:
    count = len(cells.distinct)
    if count > MAX_LABELS:
        raise _declaration_error(column, f"has {count:,} labels, and the limit is {MAX_LABELS:,}")
    if cells.family is Family.OTHER and cells.categories is None:
        raise _declaration_error(column, "holds lists or other objects")
    observed = {label_text(value): to_label(value) for value in cells.distinct.tolist()}
    if column.kind is Kind.BOOLEAN and len(observed) > 2:
        raise _declaration_error(column, f"has {len(observed)} different values")

    if column.kind is not Kind.ORDERED:
        labels = [observed[text] for text in sorted(observed)]
    elif cells.categories:
        labels = [to_label(category) for category in cells.categories]
    elif np.isnan(cells.numbers()).any():
        raise _declaration_error(column, "does not say in which order. List its labels in order")
    else:
        labels = sorted(observed.values(), key=to_number)
    codes = tuple(float(code) for code, label in enumerate(labels) if label_text(label) in observed)
    domain = Domain(values=codes)
    return replace(column, filled=True, informs=len(observed) > 1, labels=tuple(labels), domain=domain)


def _declaration_error(column: Column, finding: str) -> TrebError:
    return TrebError(f"Column {column.name!r} is declared as {column.kind}, but it {finding}.")
