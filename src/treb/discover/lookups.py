"""Find functional dependencies: columns that are a function of another, which is their key.

Once the rows are sorted by a key, a column that depends on it agrees between neighbouring rows. A few such
pairs of rows rule out nearly every column at once. The rest are tested against chance, as one of:

- a `Lookup`, in which equal keys give equal results;
- `Bands`, in which ranges of a number do.

One that is not exact is later tested against the engine too, in `rules/holdout.py`.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from treb.rules.columns import TextKey, Values, column_of, is_quantity, rank_codes, read_values
from treb.rules.lookups import Lookup
from treb.rules.parsing import Rule
from treb.table.cells import Cells
from treb.table.schema import Column, Kind, Schema
from treb.util.arrays import BoolArray, FloatArray, IntArray
from treb.util.statistics import MIN_EVIDENCE, chernoff_evidence, failure_risk, match_probability

# What counts as a dependency.
MIN_TESTS = 20  # rows that other rows predict
MAX_RELATIVE_ERROR = 0.04  # as a share of the errors that guessing would make
MAX_ENTRY_ERROR = 0.1  # the chance of being wrong, above which an entry's blanks are left to the engine

# Limits on the work.
MAX_KEYS = 4  # for one column
MIN_COVERAGE = 0.95  # of the rows, for a lookup to make others that follow from it needless
MAX_BANDS = 500
SCREENING_STAGES = (64, 512, 4_096)  # pairs of rows, after each of which more columns are ruled out
MAX_SCREENED_CELLS = 1e9  # in the later stages, after which a very wide table gets only the first
MIN_EXPECTED_MISSES = 8  # that chance would then have to make in the first, for a column to be tested
MAX_SORTED_ROWS = 4_000  # that are searched for bands
MAX_TRIALS = 2_000  # of each kind, whatever the table's width


@np.errstate(all="ignore")
def find_lookups(
    schema: Schema, cells: Mapping[Hashable, Cells], values: Values, rules: Sequence[Rule]
) -> list[Lookup]:
    """Return the dependencies that the equations among the `rules` do not already give."""
    targets = [column for column in schema.engine_columns if column.predicted]
    if not targets or len(cells[targets[0].name].index) < MIN_TESTS:
        return []
    search = _LookupSearch(schema, cells, values, targets)
    for rule in rules:
        for equation in (relation for relation in rule.relations if relation.is_equation):
            names = set(equation.excess.names) & schema.by_name.keys()
            for name in names:
                if set(rule.rounded_columns) <= {name}:  # a lookup may do better than a rounded equation
                    search.add_dependency(names - {name}, name)

    numbers = [c.name for c in schema.engine_columns if is_quantity(c) and not c.personal]
    for name, key in search.screen([name for name in numbers if search.cardinality[name] > 3], as_bands=True):
        search.test_bands(name, key)
    # New rows may be another series over the same times, so the time of a single series is no key.
    keys = [key for key in search.codes if schema.keys.group or key not in schema.keys.time]
    # Coarse keys go first, so that a town gives its county, and the county its state.
    for name, key in search.screen(sorted(keys, key=search.cardinality.__getitem__), as_bands=False):
        search.test_lookup(name, key)
    return search.lookups


class _LookupSearch:
    """A column's *codes* are the ranks of its cells among its distinct values, with -1 for a blank."""

    def __init__(
        self, schema: Schema, cells: Mapping[Hashable, Cells], values: Values, targets: list[Column]
    ) -> None:
        self.schema, self.cells, self.values, self.targets = schema, cells, dict(values), targets
        self.rng = np.random.default_rng(0)

        # The possible keys are the predictors, the identifiers and the texts.
        names = [column.name for column in schema.engine_columns if column.kind is not Kind.TICK_BOX]
        self.codes = {name: rank_codes(cells[name].index, values[name])[1] for name in names}
        texts = [c for c in schema.columns if c.kind in (Kind.IDENTIFIER, Kind.GROUP, Kind.FREE_TEXT)]
        # The table's group shares its values in another way, which also serves new groups.
        self.codes |= {TextKey(c.name): cells[c.name].index for c in texts if (c.name,) != schema.keys.group}
        self.cardinality = {key: int(codes.max()) + 1 for key, codes in self.codes.items()}

        # The targets are screened together, as one matrix of codes.
        self.target_cardinality = np.array([self.cardinality[column.name] for column in targets])
        code_type = np.int16 if self.target_cardinality.max() < 2**15 else np.int32
        self.target_codes = np.column_stack([self.codes[column.name].astype(code_type) for column in targets])
        self.shuffled_rows = self.rng.permutation(len(self.target_codes))
        self.chance = np.array([_chance_agreement(codes) for codes in self.target_codes.T])
        max_evidence = -np.log(self.chance) * (self.target_codes >= 0).sum(axis=0)
        self.testable = np.flatnonzero(max_evidence > MIN_EVIDENCE)  # the others vary too seldom
        self.screened_cells = 0

        self.lookups: list[Lookup] = []
        self.key_counts = defaultdict[Hashable, int](int)
        # The known dependencies, as (keys, result), listed under each of their keys.
        self.dependencies = defaultdict[Hashable, list[tuple[set[Hashable], Hashable]]](list)

    def screen(self, keys: Iterable[Hashable], as_bands: bool) -> Iterator[tuple[Hashable, Hashable]]:
        """Yield each target and key that are worth a test. Targets with the most values come first."""
        trials = 0
        for key in keys:
            if trials == MAX_TRIALS:
                return
            if as_bands:
                rows = _sort_rows(self.codes[key], self.shuffled_rows[:MAX_SORTED_ROWS])
                pairs, cuts = np.arange(len(rows) - 1), np.minimum(self.target_cardinality, MAX_BANDS)
            else:
                rows = _sort_rows(self.codes[key], self.shuffled_rows)
                pairs, cuts = np.flatnonzero(np.diff(self.codes[key][rows]) == 0), 0 * self.target_cardinality
            agreeing = self._agreeing_targets(rows, pairs, cuts) if len(pairs) >= MIN_TESTS else ()
            for index in sorted(agreeing, key=lambda index: -self.target_cardinality[index]):
                if trials < MAX_TRIALS and self._is_new(self.targets[index].name, column_of(key)):
                    trials += 1
                    yield self.targets[index].name, key

    def _agreeing_targets(self, rows: IntArray, pairs: IntArray, cuts: IntArray) -> IntArray:
        """Return the targets in which `rows[i]` nearly always equals `rows[i + 1]`, for each i in `pairs`.

        Each may also change at so many `cuts`.
        """
        candidates = self.testable
        shuffled_pairs = self.rng.choice(pairs, min(len(pairs), SCREENING_STAGES[-1]), replace=False)
        for stage in SCREENING_STAGES:
            sample = shuffled_pairs[:stage]
            before = self.target_codes[rows[sample]].take(candidates, axis=1)
            after = self.target_codes[rows[sample + 1]].take(candidates, axis=1)
            if stage > SCREENING_STAGES[0]:
                self.screened_cells += len(sample) * len(self.targets)
            both_observed = (before >= 0) & (after >= 0)
            tests = both_observed.sum(axis=0)
            misses = (both_observed & (before != after)).sum(axis=0)
            guess_error = 1 - self.chance[candidates]
            max_misses = 4 * MAX_RELATIVE_ERROR * guess_error * tests + 2
            max_misses += np.minimum(cuts[candidates] * len(sample) / len(pairs), tests / 3)
            passed = misses <= max_misses
            candidates = candidates[passed]
            if stage >= len(pairs) or len(candidates) <= 1:
                break
            if self.screened_cells > MAX_SCREENED_CELLS:
                candidates = candidates[(tests * guess_error)[passed] > MIN_EXPECTED_MISSES]
                break
        return candidates

    def _is_new(self, name: Hashable, key: Hashable) -> bool:
        """Return whether a column has room for another key, and no chain of dependencies leads to it."""
        if self.key_counts[name] >= MAX_KEYS:
            return False
        known, unvisited = {key}, [key]
        while unvisited and name not in known:
            results = {result for needs, result in self.dependencies[unvisited.pop()] if needs <= known}
            unvisited += results - known
            known |= results
        return name not in known

    def add_dependency(self, keys: set[Hashable], name: Hashable) -> None:
        if self.schema.by_name[name].filled:
            for key in keys:
                self.dependencies[key].append((keys, name))

    def _accept(self, lookup: Lookup, covers_all_rows: bool = True) -> None:
        self.lookups.append(lookup)
        self.key_counts[lookup.name] += 1
        if covers_all_rows and not lookup.exceptions:
            self.add_dependency({column_of(lookup.keys[0])}, lookup.name)

    def _is_significant(self, tests: int, errors: int, chance: float, log_choices: float = 0) -> bool:
        """Test a dependency. `log_choices` counts what the search chose besides a key and a target."""
        if tests <= 0 or errors > MAX_RELATIVE_ERROR * (1 - chance) * tests:
            return False
        log_hypotheses = log_choices + math.log(len(self.codes) * len(self.targets))
        return chernoff_evidence(tests, errors / tests, chance) >= MIN_EVIDENCE + log_hypotheses

    def test_lookup(self, name: Hashable, key: Hashable) -> None:
        """Accept the lookup that gives each key its commonest result, if it predicts the key's other rows."""
        rows = np.flatnonzero((self.codes[key] >= 0) & (self.codes[name] >= 0))
        if len(rows) < MIN_TESTS:
            return
        results = self.codes[name][rows]
        example, agreeing, totals = _modes_by_key(self.codes[key][rows], results)
        errors = totals - agreeing

        # Each row of a key after its first is a test.
        tests = int((totals - 1).sum())
        base_rates = np.bincount(results)[results[example]] / len(rows)
        chance = max(float(base_rates @ (totals - 1)) / max(tests, 1), _chance_agreement(results))
        if errors.any():
            # A result that adjacent keys share just as well only tends to follow the key.
            chance = max(chance, 1 - _run_starts(results[example]).mean())
        if not self._is_significant(tests, int(errors.sum()), chance):
            return

        # The key does not apply where the result has a common value that no observed key gives.
        result_counts = np.bincount(self.codes[name][self.codes[name] >= 0])
        unreached = np.delete(result_counts, results)
        if unreached[unreached >= MIN_TESTS].sum() > result_counts.sum() / 10:
            return

        # A name can be mistyped, but equal measurements may be a coincidence. So measurements make
        # nothing certain, and an exception shows that the result is no function of them.
        if key not in self.values:  # a text is hashed only now, since that is slow
            self.values |= read_values([key], self.schema, self.cells)
        entries = self.values[key][rows[example]]
        is_measured = bool((entries % 1 > 0).any())
        if is_measured and errors.any():
            return

        error_rates = _entry_error_rates(agreeing, errors, may_be_certain=not (is_measured or errors.any()))
        kept = np.flatnonzero(error_rates <= MAX_ENTRY_ERROR)
        if len(kept):
            kept = kept[entries[kept].argsort()]
            entry_results, exceptions = self.values[name][rows[example[kept]]], float(errors.sum() / tests)
            lookup = Lookup(name, (key,), entries[kept, None], entry_results, error_rates[kept], exceptions)
            self._accept(lookup, covers_all_rows=totals[totals > 1].sum() >= MIN_COVERAGE * len(rows))

    def test_bands(self, name: Hashable, key: Hashable) -> None:
        """Accept a cut of a number into ranges with one result each, if there are few enough."""
        rows = np.flatnonzero((self.codes[key] >= 0) & (self.codes[name] >= 0))
        if len(rows) < MIN_TESTS or self.cardinality[name] > MAX_BANDS:
            return
        row_numbers, row_results = self.values[key][rows], self.values[name][rows]
        example, agreeing, _ = _modes_by_key(self.codes[key][rows], self.codes[name][rows])
        run = np.cumsum(_run_starts(row_results[example])) - 1
        example = example[np.bincount(run, agreeing)[run] >= 2]  # a run of one row is an exception
        numbers, results = row_numbers[example], row_results[example]
        starts = _run_starts(results)
        if not 2 <= starts.sum() <= min(len(np.unique(results)) + 1, len(results) / 2):
            return
        edges = np.column_stack([numbers[starts], numbers[np.roll(starts, -1)]])
        bands = Lookup(name, (key,), edges, results[starts], np.zeros(len(edges)), sort="Bands")

        # Each row but those that set the edges is a test, and a row between two bands fails it.
        tests = len(rows) - 2 * len(edges)
        errors = int((bands.predict({key: row_numbers}) != row_results).sum())
        log_choices = (len(edges) - 1) * math.log(len(numbers))
        if self._is_significant(tests, errors, _chance_agreement(self.codes[name][rows]), log_choices):
            error_rates = np.full(len(edges), failure_risk(tests, errors, not errors))
            self._accept(replace(bands, error_rates=error_rates, exceptions=errors / tests))


def _entry_error_rates(agreeing: IntArray, errors: IntArray, may_be_certain: bool) -> FloatArray:
    """Return the chance that each key's commonest result is wrong for another row.

    An entry with k rows is judged by the first k tests of every key, since a few common keys that hold, such
    as 0, say little of the rare ones. An entry that errors gather under is judged by itself.
    """
    totals = agreeing + errors
    sizes, size_index, key_counts = np.unique(totals, return_inverse=True, return_counts=True)
    tests_per_key = np.minimum(sizes[:, None], sizes - 1)  # (the entry's size, the tested key's size)
    errors_per_test = np.bincount(size_index, errors) / np.maximum(sizes - 1, 1)
    pooled = failure_risk(tests_per_key @ key_counts, tests_per_key @ errors_per_test, may_be_certain)
    has_only_slips = (errors <= 1 + MAX_ENTRY_ERROR * totals) & (errors < agreeing)
    return np.where(has_only_slips, pooled[size_index], errors / totals)


def _sort_rows(codes: IntArray, rows: IntArray) -> IntArray:
    """Sort some rows by their codes, leaving out the blanks."""
    rows = rows[codes[rows] >= 0]
    keys = codes[rows]
    short_keys = keys.astype(np.min_scalar_type(keys.max(initial=0)))  # which sort far faster
    return rows[short_keys.argsort(kind="stable")]


def _chance_agreement(codes: IntArray) -> float:
    return match_probability(np.bincount(codes[codes >= 0]))


def _run_starts(values: FloatArray | IntArray) -> BoolArray:
    return np.append(True, values[1:] != values[:-1])[: len(values)]


def _modes_by_key(keys: IntArray, results: IntArray) -> tuple[IntArray, IntArray, IntArray]:
    """Return, for each key in order: a row with its commonest result, that result's count, and the key's."""
    ranks = np.unique(keys, return_inverse=True)[1]
    _, first, counts = np.unique(ranks * (results.max() + 1) + results, return_index=True, return_counts=True)
    order = np.lexsort([-counts, ranks[first]])
    modes = order[_run_starts(ranks[first][order])]
    return first[modes], counts[modes], np.bincount(ranks)
