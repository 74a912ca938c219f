"""Find rules about two columns: an order, a shared sign, or a copy in some of the rows.

These are such as `low <= high`, `profit * margin >= 0` and `baseline == weight if visit == 0`. A pair
becomes a rule if chance cannot explain it, a fill could break it, and no other rule implies it.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations, islice

import numpy as np
from scipy.special import ndtr

from treb.discover.significance import PermutationTest, needed_evidence
from treb.rules.columns import MAX_DISTINCT_COUNTS, Values, at_rows, labels_by_code
from treb.rules.expressions import Relation
from treb.rules.parsing import Rule, parse_found, quote_label, quote_name
from treb.table.schema import Kind, Schema
from treb.util.arrays import BoolArray, FloatArray

MIN_EXPECTED_BREAKS = 3  # rows that would be out of order, if nothing kept the columns from crossing
MAX_WRONG_SIGN_RATE = 0.01  # a lost minus sign is a common slip
MIN_COPIED_VALUES = 8  # distinct ones, in twice as many rows

# Limits on the work.
MAX_NEIGHBOURS = 64  # the later columns with which a column is compared
MAX_SCREENING_ROWS, MAX_TEST_ROWS = 200, 4_000
MAX_TIED_PAIRS = 20  # of columns that are often equal, for which a condition is sought

Pair = tuple[Hashable, Hashable]


@np.errstate(all="ignore")
def find_pairs(
    schema: Schema, values: Values, numbers: Sequence[Hashable], others: Sequence[Rule]
) -> list[Rule]:
    """Return the rules among the `numbers` that add to the `others`. `values` has the labels too."""
    rows = np.random.default_rng(0).permutation(len(values[numbers[0]]))[:MAX_TEST_ROWS]
    sample = at_rows(values, rows)
    # The order of two flags says nothing of amounts, and a table of dummies would have hundreds.
    amounts = {name: sample[name] for name in numbers if _count_distinct(sample[name]) > 2}

    def accepted(proposals: Iterator[tuple[Pair, str]], max_exceptions: float = 0) -> dict[Pair, Rule]:
        rules = {}
        for pair, text in proposals:
            for rule in parse_found([text], schema):
                is_kept = max_exceptions or not rule.relations[0].violated(values).any()
                if is_kept and _is_significant(rule.relations[0], pair, sample, max_exceptions):
                    rules[pair] = rule
        return rules

    copies = accepted(_propose_copies(schema, sample, amounts, others))
    orders = accepted(_propose_orders(schema, amounts))
    signs = accepted(_propose_signs(schema, amounts), MAX_WRONG_SIGN_RATE)

    # Transitivity carries a rule only through a column that will have a value in every row.
    complete = {name for name in amounts if schema.by_name[name].filled or not np.isnan(values[name]).any()}
    binding = [(a, b) for a, b in _without_transitive([*orders], complete) if _can_bind(values[a], values[b])]
    rules = [orders[pair] for pair in binding] + [signs[p] for p in _without_transitive([*signs], complete)]
    rules = [rule for rule in rules if not any(_settles(other, rule, schema) for other in others)]
    return [*copies.values(), *rules]


def _is_significant(relation: Relation, pair: Pair, sample: Values, max_exceptions: float) -> bool:
    everywhere, own = replace(relation, condition=None), {name: sample[name] for name in pair}
    is_telling = _is_telling(*own.values())
    if not (is_tested := is_telling & relation.applies(sample)).any():
        return False
    test = PermutationTest.run(everywhere, at_rows(own, is_tested))
    # Under a condition, the columns may just be equal as often as they are in the whole table.
    usual = 1 - everywhere.violated(own)[is_telling].mean() if relation.condition else 0
    needed = needed_evidence(len(sample), len(relation.names))
    return test.exceptions <= max_exceptions and test.evidence(max(usual, *test.chances)) >= needed


def _propose_orders(schema: Schema, amounts: Values) -> Iterator[tuple[Pair, str]]:
    """Yield the pairs of like columns whose ranges overlap, and that are in order in the first rows."""
    columns = [schema.by_name[name] for name in amounts]
    least = np.array([np.nanmin(values) for values in amounts.values()])
    greatest = np.array([np.nanmax(values) for values in amounts.values()])
    table = np.array([values[:MAX_SCREENING_ROWS] for values in amounts.values()])  # (columns, rows)
    for index, column in enumerate(columns):
        later = np.s_[index + 1 : index + 1 + MAX_NEIGHBOURS]
        overlaps = (least[index] < greatest[later]) & (least[later] < greatest[index])
        is_ever_above = (table[index] > table[later]).any(axis=1)
        is_ever_below = (table[index] < table[later]).any(axis=1)
        for offset in np.flatnonzero(overlaps & (is_ever_above != is_ever_below)).tolist():
            other = columns[index + 1 + offset]
            if column.kind is other.kind and (column.kind is Kind.NUMBER or column.family is other.family):
                low, high = (column.name, other.name) if is_ever_below[offset] else (other.name, column.name)
                yield (low, high), f"{quote_name(low)} <= {quote_name(high)}"


def _propose_signs(schema: Schema, amounts: Values) -> Iterator[tuple[Pair, str]]:
    signed = [name for name, column in amounts.items() if (column < 0).any() and (column > 0).any()]
    signed = [name for name in signed if schema.by_name[name].kind is Kind.NUMBER]
    for a, b in combinations(signed[:MAX_NEIGHBOURS], 2):
        if np.mean(amounts[a] * amounts[b] < 0) <= MAX_WRONG_SIGN_RATE:
            yield (a, b), f"{quote_name(a)} * {quote_name(b)} >= 0"


def _propose_copies(
    schema: Schema, sample: Values, amounts: Values, others: Sequence[Rule]
) -> Iterator[tuple[Pair, str]]:
    """For columns that are often equal, yield the commonest label or count under which they always are."""
    keys = [c for c in map(schema.by_name.__getitem__, sample) if c.labels or c.domain.decimals == 0]
    related = [set(rule.names) for rule in others if rule.has_equation]
    pairs = (pair for pair in _often_equal_pairs(amounts) if not any(set(pair) <= names for names in related))
    for a, b in islice(pairs, MAX_TIED_PAIRS):
        is_equal, differs = sample[a] == sample[b], np.abs(sample[a] - sample[b]) > 0
        best_count = 0
        for key in (key for key in keys[:MAX_NEIGHBOURS] if key.name not in (a, b)):
            codes = sample[key.name]
            is_candidate = is_equal & ~np.isnan(codes) & ~np.isin(codes, codes[differs])
            candidates, counts = np.unique(codes[is_candidate], return_counts=True)
            if counts.max(initial=0) > best_count:
                best_count, code = counts.max(), candidates[counts.argmax()].item()
                name = quote_name(key.name)
                condition = f"{name} == {quote_label(labels_by_code(key).get(code, code))}"
                if key.kind is Kind.TICK_BOX:
                    condition = name if code else f"not {name}"
        if best_count:
            yield (a, b), f"{quote_name(b)} == {quote_name(a)} if {condition}"


def _often_equal_pairs(amounts: Values) -> Iterator[Pair]:
    """Yield the pairs of nearby columns that are equal far more often than if shuffled, but not always."""
    names = [name for name, column in amounts.items() if _count_distinct(column) > MAX_DISTINCT_COUNTS]
    table = np.array([amounts[name] for name in names])  # (columns, rows)
    for index, column in enumerate(table):
        later = table[index + 1 : index + 1 + MAX_NEIGHBOURS]
        ties, shuffled_ties = (later == column).sum(axis=1), (later == np.roll(column, 1)).sum(axis=1)
        for offset in np.flatnonzero(ties >= 2 * MIN_COPIED_VALUES + 2 * shuffled_ties).tolist():
            gaps = np.abs(column - later[offset])
            if (gaps > 0).any() and _count_distinct(column[gaps == 0]) >= MIN_COPIED_VALUES:
                yield names[index], names[index + 1 + offset]


def _can_bind(low: FloatArray, high: FloatArray) -> bool:
    """Return whether the gaps stop abruptly at 0, where a normal tail would have run on.

    Two columns that move together at a distance, such as the lengths of arms and legs, stop well short of it.
    """
    gaps = ((high - low) / (np.abs(high) + np.abs(low)))[_is_telling(low, high)]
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


def _settles(other: Rule, rule: Rule, schema: Schema) -> bool:
    """Return whether another rule ties a rule's pair, as a sum of amounts keeps a part within the total."""
    if other.conditional_blank or not set(rule.names) <= set(other.names):
        return False
    rest = [schema.by_name[name] for name in other.names if name not in rule.names]
    return bool(other.lookups) or all(column.domain.low >= 0 or column.labels for column in rest)


def _is_telling(a: FloatArray, b: FloatArray) -> BoolArray:
    """Leave out the rows with a blank, and those with two zeros, which only say that both are absent."""
    return np.abs(a) + np.abs(b) > 0


def _count_distinct(column: FloatArray) -> int:
    return len(np.unique(column[~np.isnan(column)]))
