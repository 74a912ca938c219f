"""Find the pairs of columns that are always in order, as in `low <= high`, or that share their sign.

A pair becomes a rule if chance cannot explain it, a fill could break it, and no other rule implies it.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from itertools import combinations

import numpy as np
from scipy.special import ndtr

from treb.errors import TrebError
from treb.rules.columns import MAX_DISTINCT_COUNTS, Values, at_rows
from treb.rules.parsing import Origin, Rule, parse, quote_name
from treb.table.schema import Kind, Schema
from treb.util.arrays import FloatArray
from treb.util.statistics import MIN_EVIDENCE, chernoff_evidence

MIN_EXPECTED_BREAKS = 3  # rows that would be out of order, if nothing kept the columns from crossing
MAX_WRONG_SIGN_RATE = 0.01  # a lost minus sign is a common slip

# Limits on the work.
MAX_NEIGHBOURS = 64  # the later columns with which a column is compared
MAX_SCREENING_ROWS = 200
MAX_EVIDENCE_ROWS = 4_000

Pair = tuple[Hashable, Hashable]


@np.errstate(all="ignore")
def find_inequalities(schema: Schema, values: Values, others: Sequence[Rule]) -> list[Rule]:
    """Return the inequalities among the columns in `values` that add to the `others`."""
    if len(values) < 2:
        return []
    rows = np.random.default_rng(0).permutation(len(next(iter(values.values()))))
    sample = at_rows(values, rows[:MAX_EVIDENCE_ROWS])
    # The order of two flags says nothing of amounts, and a table of dummies would have hundreds.
    sample = {name: column for name, column in sample.items() if _count_distinct(column) > 2}
    needed = MIN_EVIDENCE + 2 * np.log(max(len(sample), 1))

    ordered = [
        (low, high)
        for low, high in _screen_orders(schema, sample)
        if not (values[low] > values[high]).any()
        and _order_evidence(*_telling_rows(sample[low], sample[high])) >= needed
    ]
    signed = [
        name
        for name, column in sample.items()
        if schema.by_name[name].kind is Kind.NUMBER and (column < 0).any() and (column > 0).any()
    ]
    same_sign = [
        (a, b)
        for a, b in combinations(signed[:MAX_NEIGHBOURS], 2)
        if _sign_evidence(*_telling_rows(sample[a], sample[b])) >= needed
    ]

    # Transitivity carries a rule only through a column that will have a value in every row.
    complete = {name for name in sample if schema.by_name[name].filled or not np.isnan(values[name]).any()}
    texts = [
        (f"{quote_name(low)} <= {quote_name(high)}", (low, high))
        for low, high in _without_transitive(ordered, complete)
        if _can_bind(*_telling_rows(values[low], values[high]))
    ]
    for a, b in _without_transitive(same_sign, complete):
        texts.append((f"{quote_name(a)} * {quote_name(b)} >= 0", (a, b)))

    rules = []
    for text, pair in texts:
        if not any(_settles(rule, pair, schema) for rule in others):
            with suppress(TrebError):  # names too long to write as a rule
                rules.append(parse(text, schema, Origin.FOUND))
    return rules


def _screen_orders(schema: Schema, sample: Values) -> Iterator[Pair]:
    """Yield the pairs of like columns whose ranges overlap, and that are in order in the first rows."""
    columns = [schema.by_name[name] for name in sample]
    least = np.array([np.nanmin(values) for values in sample.values()])
    greatest = np.array([np.nanmax(values) for values in sample.values()])
    table = np.array([values[:MAX_SCREENING_ROWS] for values in sample.values()])  # (columns, rows)
    for index, column in enumerate(columns):
        later = np.s_[index + 1 : index + 1 + MAX_NEIGHBOURS]
        overlaps = (least[index] < greatest[later]) & (least[later] < greatest[index])
        is_ever_above = (table[index] > table[later]).any(axis=1)
        is_ever_below = (table[index] < table[later]).any(axis=1)
        for offset in np.flatnonzero(overlaps & (is_ever_above != is_ever_below)).tolist():
            other = columns[index + 1 + offset]
            if column.kind is other.kind and (column.kind is Kind.NUMBER or column.family is other.family):
                yield (column.name, other.name) if is_ever_below[offset] else (other.name, column.name)


def _order_evidence(low: FloatArray, high: FloatArray) -> float:
    """Return -log p of every row being in order, if the two columns were shuffled."""
    if not len(low):
        return 0.0
    if min(_count_distinct(low), _count_distinct(high)) > MAX_DISTINCT_COUNTS:
        # Such numbers repeat together only where rows describe the same thing, which is no new evidence.
        pairs = np.unique(low + 1j * high)
        low, high = pairs.real, pairs.imag
    chance = np.sort(low).searchsorted(high, side="right").mean() / len(low)
    return chernoff_evidence(len(low), 0, float(chance))


def _sign_evidence(a: FloatArray, b: FloatArray) -> float:
    """Return -log p of so few rows having opposite signs, if the two columns were shuffled."""
    wrong_rate = float(np.mean(a * b < 0)) if len(a) else 1.0
    if wrong_rate > MAX_WRONG_SIGN_RATE:
        return 0.0
    opposite_by_chance = np.mean(a < 0) * np.mean(b > 0) + np.mean(a > 0) * np.mean(b < 0)
    return chernoff_evidence(len(a), wrong_rate, float(1 - opposite_by_chance))


def _can_bind(low: FloatArray, high: FloatArray) -> bool:
    """Return whether the gaps stop abruptly at 0, where a normal tail would have run on.

    Two columns that move together at a distance, such as the lengths of arms and legs, stop well short of it.
    """
    gaps = (high - low) / (np.abs(high) + np.abs(low))
    median = np.median(gaps)
    lower_spread = np.sqrt(np.mean((median - gaps[gaps <= median]) ** 2))
    # A gap that drifts from row to row, as between two series, has had fewer chances to close.
    independent_rows = min(len(gaps), 2 * np.diff(gaps > median).sum())
    return bool(median == 0 or independent_rows * ndtr(-median / lower_spread) >= MIN_EXPECTED_BREAKS)


def _without_transitive(pairs: list[Pair], middles: set[Hashable]) -> list[Pair]:
    """Drop (a, c) wherever (a, b) and (b, c) are there, for some b among the `middles`."""
    after, before = defaultdict[Hashable, set[Hashable]](set), defaultdict[Hashable, set[Hashable]](set)
    for first, second in pairs:
        after[first].add(second)
        before[second].add(first)
    return [(first, second) for first, second in pairs if not after[first] & before[second] & middles]


def _settles(rule: Rule, pair: Pair, schema: Schema) -> bool:
    """Return whether a rule already ties the pair, as a sum of amounts keeps each part within the total."""
    if rule.conditional_blank or not set(pair) <= set(rule.names):
        return False
    rest = [schema.by_name[name] for name in rule.names if name not in pair]
    return bool(rule.lookups) or all(column.domain.low >= 0 or column.labels for column in rest)


def _telling_rows(a: FloatArray, b: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Drop the rows with a blank, and those with two zeros, which only say that both are absent together."""
    is_telling = np.abs(a) + np.abs(b) > 0
    return a[is_telling], b[is_telling]


def _count_distinct(column: FloatArray) -> int:
    return len(np.unique(column[~np.isnan(column)]))
