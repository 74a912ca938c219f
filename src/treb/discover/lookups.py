"""Find the columns that are a function of one or two others.

Rows that are neighbours in a key's order then agree. A few such pairs rule out nearly every column at once,
and the rest are measured on held-out cells.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations, product

import numpy as np

from treb.rules.columns import is_quantity, read_column
from treb.rules.lookups import Bands, Curve, Lookup, Mention, TextKey, column_of
from treb.rules.parsing import Rule
from treb.rules.rounding import Rounding
from treb.table.cells import Cells
from treb.table.schema import Column, Kind, Schema
from treb.table.values import Family
from treb.util.arrays import BoolArray, FloatArray, IntArray
from treb.util.statistics import MIN_EVIDENCE, chernoff_evidence

STAGES = (64, 512, 4_096)  # pairs of rows, after each of which more columns are ruled out
SORTED_ROWS = 4_000  # that are searched for bands, curves and pairs of keys
MOST_PAIRED = 24  # columns that are tried as one of two keys
MOST_KEYS = 4  # for one column
MOST_WORK = 1e9  # cells that the later stages read, after which a very wide table gets only the first
CLEAR_MISSES = 8  # that chance would have made in it, for a column to be tried all the same
MOST_TRIALS = 2_000  # of each sort, whatever the table's width
FEWEST_TESTS = 20  # held-out cells
MOST_BROKEN = 0.02  # of the held-out cells
MOST_MISSES = 0.05  # of those that a guess would make
WHOLE = 0.95  # of the rows: a lookup that reaches so many makes others through it needless
MOST_BANDS, OPEN_BANDS = 500, 5
FEWEST_KNOTS, MOST_KNOTS = 40, 500
SMOOTH = 0.015  # the median held-out error of a curve, as a share of the rise around it
MOST_TEXTS = 2_000  # that are searched for labels


@np.errstate(all="ignore")
def find_lookups(schema: Schema, cells: Mapping[Hashable, Cells], rules: Sequence[Rule]) -> list[Lookup]:
    """Nothing is found that the equations among the `rules` already give."""
    targets = [column for column in schema.engine_columns if column.predicted]
    if not targets or len(cells[targets[0].name].index) < FEWEST_TESTS:
        return []
    search = _LookupSearch(schema, cells, targets)
    search.tie(rules, exactly=True)
    search.add_bands()
    search.add_single_keys()
    search.tie(rules, exactly=False)
    search.add_curves()
    search.add_paired_keys()
    return [*search.found, *search.mentions()]


class _LookupSearch:
    def __init__(self, schema: Schema, cells: Mapping[Hashable, Cells], targets: list[Column]) -> None:
        self.schema, self.cells, self.targets, self.rng = schema, cells, targets, np.random.default_rng(0)
        # A table's one group has its own way to share a value, which also serves new groups.
        named = [c for c in schema.columns if c.kind in (Kind.IDENTIFIER, Kind.GROUP, Kind.FREE_TEXT)]
        self.named = [column for column in named if (column.name,) != schema.keys.group]
        self.informing = [column for column in schema.engine_columns if column.kind is not Kind.TICK_BOX]
        self.values: dict[Hashable, FloatArray] = {
            c.name: read_column(c, cells[c.name]) for c in self.informing
        }
        self.codes = {name: _codes(cells[name], each) for name, each in self.values.items()}
        self.codes |= {TextKey(column.name): cells[column.name].index for column in self.named}
        for column in (c for c in self.named if c.family is Family.TEXT and not c.personal):
            words = self._read(key := TextKey(column.name, first_word=True))
            self.codes[key] = _codes(cells[column.name], words)
        self.sizes = {key: int(codes.max()) + 1 for key, codes in self.codes.items()}
        short = np.int16 if max(self.sizes[column.name] for column in targets) < 2**15 else np.int32
        self.table = np.column_stack([self.codes[column.name].astype(short) for column in targets])
        self.shuffled = self.rng.permutation(len(self.table))
        self.chance = np.array([_agreement(codes) for codes in self.table.T])
        # A column that seldom varies could never give evidence enough.
        self.telling = np.flatnonzero(-np.log(self.chance) * (self.table >= 0).sum(axis=0) > MIN_EVIDENCE)
        self.work = 0
        self.found: list[Lookup] = []
        self.counts = defaultdict[Hashable, int](int)
        self.steps = defaultdict[Hashable, list[tuple[set[Hashable], Hashable]]](list)  # by each column read
        numbers = (c for c in self.informing if is_quantity(c) and not c.personal and self.sizes[c.name] > 3)
        # Past these sizes a slope would overflow.
        self.numbers = [c for c in numbers if 1e-100 < np.nanmax(np.abs(self.values[c.name])) < 1e100]

    def tie(self, rules: Sequence[Rule], exactly: bool) -> None:
        """A lookup may do better than an equation that holds only in some rows, or to another's rounding."""
        for equation in (each for rule in rules for each in rule.relations if each.symbol == "=="):
            names = set(equation.excess.names) & self.schema.by_name.keys()
            rounded = {name for name, each in (equation.rounding or {}).items() if each.decimal or each.digit}
            is_partial = equation.rounding and equation.condition
            for name in names:
                if not exactly or (rounded <= {name} and not is_partial):
                    self._add_step(names - {name}, name)

    def add_single_keys(self) -> None:
        """Coarse keys go first, so that a town gives its county and the county its state."""
        # New rows may be another series over the same times, so a series reads only those at hand.
        trials, times = 0, () if self.schema.keys.group else self.schema.keys.time
        for key in sorted((key for key in self.codes if key not in times), key=self.sizes.__getitem__):
            rows = self._sorted(self.codes[key], self.shuffled)
            same = np.flatnonzero(np.diff(self.codes[key][rows]) == 0)
            for name in self._agreeing(rows, same, {column_of(key)}):
                if (trials := trials + 1) > MOST_TRIALS:
                    return
                self._try_lookup(name, (key,), self.codes[key])

    def add_paired_keys(self) -> None:
        keys = [key for key, size in self.sizes.items() if 1 < size <= len(self.table) / 4][:MOST_PAIRED]
        trials = 0
        for first, second in combinations(keys, 2):
            one, other, rows = self.codes[first], self.codes[second], self.shuffled[: 3 * SORTED_ROWS]
            codes = _paired(one[rows], other[rows], self.sizes[second])
            order = self._sorted(codes, np.arange(len(rows)))
            rows, same = rows[order], np.flatnonzero(np.diff(codes[order]) == 0)
            for name in self._agreeing(rows, same, {column_of(first), column_of(second)}):
                if (trials := trials + 1) > MOST_TRIALS:
                    return
                if not any(each.name == name and {*each.keys} < {first, second} for each in self.found):
                    self._try_lookup(name, (first, second), _paired(one, other, self.sizes[second]))

    def add_bands(self) -> None:
        sizes, trials = np.array([self.sizes[column.name] for column in self.targets]), 0
        for key in self.numbers:
            rows = self._sorted(self.codes[key.name], self.shuffled[:SORTED_ROWS])
            pairs, spare = np.arange(len(rows) - 1), np.minimum(sizes, MOST_BANDS)
            for name in self._agreeing(rows, pairs, {key.name}, spare):
                if (trials := trials + 1) <= MOST_TRIALS and self.sizes[name] <= MOST_BANDS:
                    self._add(self._bands(name, key), True)

    def add_curves(self) -> None:
        sizes, trials = np.array([self.sizes[column.name] for column in self.targets]), 0
        is_varied = np.array([c.kind is Kind.NUMBER and not c.personal for c in self.targets]) & (
            sizes >= FEWEST_KNOTS
        )
        for key in (c for c in self.numbers if c.kind is Kind.NUMBER and self.sizes[c.name] >= FEWEST_KNOTS):
            rows = self._sorted(self.codes[key.name], self.shuffled[:SORTED_ROWS])
            first = self.rng.permutation(max(len(rows) - 1, 0))[: STAGES[0]]
            before, after = self.table[rows[first]], self.table[rows[first + 1]]
            both = (before >= 0) & (after >= 0)
            jumps = (np.abs(before - after) * both).sum(axis=0) / both.sum(axis=0)  # in ranks
            for place in np.flatnonzero(
                is_varied & (jumps < 2.5 + 3 * sizes / (len(rows) + 1) + sizes / 500)
            ):
                name = self.targets[place].name
                if self._is_new(name, {key.name}) and (trials := trials + 10) <= MOST_TRIALS:
                    self._add(_curve(name, key.name, self.values[key.name], self.values[name]), True)

    def mentions(self) -> Iterator[Lookup]:
        texts = [c for c in self.named if c.kind is not Kind.GROUP and not c.personal]
        labelled = [c for c in self.targets if c.labels and not c.personal][:MOST_PAIRED]
        rows = self.shuffled[:MOST_TEXTS]
        for text, column in product(texts[:MOST_PAIRED], labelled):
            key, some = TextKey(text.name, column.name), self.cells[text.name].take(rows, np.zeros(1, bool))
            named, truth = key.of(some, self.schema.by_name), self.values[column.name][rows]
            tested = ~np.isnan(named + truth)
            if tested.sum() >= FEWEST_TESTS / 2:
                broken = float((named != truth)[tested].mean())
                chance = _agreement(self.codes[column.name])
                if self._holds(int(tested.sum()), broken, chance):
                    codes = np.array(column.domain.values)
                    yield Mention(column.name, (key,), codes[:, None], codes, broken)

    def _sorted(self, codes: IntArray, rows: IntArray) -> IntArray:
        rows = rows[codes[rows] >= 0]
        some = codes[rows]  # short integers sort far faster
        return rows[some.astype(np.min_scalar_type(some.max(initial=0))).argsort(kind="stable")]

    def _agreeing(
        self, rows: IntArray, pairs: IntArray, keys: set[Hashable], spare: IntArray | None = None
    ) -> Iterator[Hashable]:
        """The columns in which the `pairs` of `rows`, each with the next, nearly all agree. Finest first."""
        if len(pairs) < FEWEST_TESTS:
            return
        places, order = self.telling, self.rng.choice(pairs, min(len(pairs), STAGES[-1]), replace=False)
        for stage in STAGES:
            first = order[:stage]
            before, after = (self.table[each].take(places, axis=1) for each in (rows[first], rows[first + 1]))
            self.work += len(first) * len(self.targets) * (stage > STAGES[0])
            both = (before >= 0) & (after >= 0)
            tests, misses = both.sum(axis=0), (both & (before != after)).sum(axis=0)
            allowed = tests * np.minimum(4 * MOST_BROKEN, 4 * MOST_MISSES * (1 - self.chance[places])) + 2
            allowed += 0 if spare is None else np.minimum(spare[places] * len(first) / len(pairs), tests / 3)
            places = places[misses <= allowed]
            if stage >= len(pairs) or len(places) <= len(keys):
                break
            if self.work > MOST_WORK:
                places = places[tests[misses <= allowed] * (1 - self.chance[places]) > CLEAR_MISSES]
                break
        names = sorted((self.targets[place].name for place in places), key=lambda name: -self.sizes[name])
        yield from (name for name in names if self._is_new(name, keys))

    def _is_new(self, name: Hashable, keys: set[Hashable]) -> bool:
        if self.counts[name] >= MOST_KEYS:
            return False
        known, waiting = set(keys), list(keys)
        while waiting and name not in known:
            more = {result for needs, result in self.steps[waiting.pop()] if needs <= known} - known
            known |= more
            waiting += more
        return name not in known

    def _add_step(self, keys: set[Hashable], name: Hashable) -> None:
        for key in keys if self.schema.by_name[name].filled else ():
            self.steps[key].append((keys, name))

    def _add(self, lookup: Lookup | None, is_whole: bool) -> None:
        if lookup:
            self.found.append(lookup)
            self.counts[lookup.name] += 1
            if is_whole and not lookup.exceptions:
                self._add_step(set(map(column_of, lookup.keys)), lookup.name)

    def _holds(self, tests: int, broken: float, chance: float, choices: float = 0) -> bool:
        possible = choices + math.log(len(self.codes) * len(self.targets))
        is_rare = broken <= min(MOST_BROKEN, MOST_MISSES * (1 - chance))
        return is_rare and chernoff_evidence(tests, broken, chance) >= MIN_EVIDENCE + possible

    def _try_lookup(self, name: Hashable, keys: tuple[Hashable, ...], codes: IntArray) -> None:
        rows = np.flatnonzero((codes >= 0) & (self.codes[name] >= 0))
        if len(rows) < FEWEST_TESTS:
            return
        results = self.codes[name][rows]
        example, agreeing, totals = _majorities(codes[rows], results)
        # Each row after a key's first is a test. Where a key's rows all differ, none says which is right.
        tests = int((totals - 1).sum())
        if tests < FEWEST_TESTS:
            return
        broken = float((totals - agreeing).sum() / tests)
        usual = np.bincount(results)[results[example]] / len(rows)
        chance = max(float(usual @ (totals - 1)) / tests, _agreement(results))
        if not self._holds(tests, broken, chance, (len(keys) - 1) * math.log(MOST_PAIRED)):
            return
        # A few keys that hold all the exceptions are no slips: there the column does not follow.
        if (len(keys) > 1 and broken > MOST_BROKEN / 10) or (
            totals - agreeing > 2 + 5 * broken * totals
        ).any():
            return
        # Where one of two keys suffices, the other only picks out some rows by being given.
        for alone in (_majorities(self.codes[key][rows], results) for key in keys if len(keys) > 1):
            if (alone[1] == alone[2]).all():
                return
        # Common results that no given key has would be got wrong once such rows' keys were filled in.
        everywhere = np.bincount(self.codes[name][self.codes[name] >= 0])
        unmet = np.delete(everywhere, results)
        if unmet[unmet >= FEWEST_TESTS].sum() > everywhere.sum() / 10:
            return
        is_mostly_tested = (totals == 1).sum() <= (totals > 1).sum()
        if (broken or len(keys) > 1) and not is_mostly_tested:
            return
        # That a few common keys hold, such as 0, says little of those that only one row has.
        fewest = 1 if is_mostly_tested or (totals == 2).sum() >= 2 * FEWEST_TESTS else 3
        if not len(kept := rows[example[(3 * agreeing > 2 * totals) & (totals >= fewest)]]):
            return
        entries = np.column_stack([self._read(key)[kept] for key in keys])
        order = np.lexsort(entries.T[::-1])
        lookup = Lookup(name, keys, entries[order], self.values[name][kept][order], broken)
        self._add(lookup, totals[totals > 1].sum() >= WHOLE * len(rows))

    def _read(self, key: Hashable) -> FloatArray:
        if isinstance(key, TextKey) and key not in self.values:
            self.values[key] = key.of(self.cells[key.column], self.schema.by_name)
        return self.values[key]

    def _bands(self, name: Hashable, key: Column) -> Bands | None:
        rows = np.flatnonzero((self.codes[key.name] >= 0) & (self.codes[name] >= 0))
        if len(rows) < FEWEST_TESTS:
            return None
        example, agreeing, _ = _majorities(self.codes[key.name][rows], self.codes[name][rows])
        numbers, results = self.values[key.name][rows[example]], self.values[name][rows[example]]
        starts = _starts(results)
        runs = np.cumsum(starts) - 1
        kept = np.bincount(runs, agreeing)[runs] >= 2  # a lone row among others is an exception
        numbers, results = numbers[kept], results[kept]
        if not 2 <= (starts := _starts(results)).sum() <= min(len(np.unique(results)) + 1, len(results) / 2):
            return None
        edges = np.column_stack([numbers[starts], numbers[np.roll(starts, -1)]])
        is_open = key.kind is not Kind.DATE and len(edges) <= OPEN_BANDS
        bands = Bands(name, (key.name,), edges, results[starts], is_open=is_open)
        values = {key.name: self.values[key.name][rows]}
        wrong = bands.at(values) != self.values[name][rows]
        # Where the exceptions gather at the cuts, the column only tends to follow.
        ranks = np.sort(values[key.name]).searchsorted
        distances = np.abs(ranks(values[key.name][wrong])[:, None] - ranks(bands.cuts)).min(axis=1)
        if 2 * (distances < len(rows) / len(edges) / 8).sum() > wrong.sum():
            return None
        tests, chance = len(rows) - 2 * len(edges), _agreement(self.codes[name][rows])
        holds = self._holds(tests, float(wrong.mean()), chance, len(bands.cuts) * math.log(len(numbers)))
        return replace(bands, exceptions=float(wrong.mean())) if holds else None


def _codes(cells: Cells, values: FloatArray) -> IntArray:
    """The rank of each cell's value among the different ones, or -1."""
    given = ~np.isnan(values)
    by_distinct = np.full(len(cells.distinct) + 1, np.nan)
    by_distinct[cells.index[given]] = values[given]
    return np.where(given, np.unique(by_distinct, return_inverse=True)[1][cells.index], -1)


def _paired(first: IntArray, second: IntArray, size: int) -> IntArray:
    return np.where((first < 0) | (second < 0), -1, first * size + second)


def _agreement(codes: IntArray) -> float:
    """Of two given cells taken at random."""
    counts = np.bincount(codes[codes >= 0])
    return float(np.square(counts / max(counts.sum(), 1)).sum())


def _starts(ordered: FloatArray | IntArray) -> BoolArray:
    return np.append(True, ordered[1:] != ordered[:-1])[: len(ordered)]


def _majorities(keys: IntArray, results: IntArray) -> tuple[IntArray, IntArray, IntArray]:
    """For each key in order: a row with its commonest result, the count of that, and the key's count."""
    ranks = np.unique(keys, return_inverse=True)[1]
    _, first, counts = np.unique(ranks * (results.max() + 1) + results, return_index=True, return_counts=True)
    order = np.lexsort([-counts, ranks[first]])
    best = order[_starts(ranks[first][order])]
    return first[best], counts[best], np.bincount(ranks)


def _curve(name: Hashable, key: Hashable, numbers: FloatArray, results: FloatArray) -> Curve | None:
    """Every other knot is held out, on each scale. Two series that both only rise are not this smooth."""
    given = ~np.isnan(numbers + results)
    numbers, results = numbers[given], results[given]
    knots, first = np.unique(numbers, return_index=True)
    # It has to vary along the knots, or a flat line would pass for a column that is nearly always 0.
    if len(knots) < FEWEST_KNOTS or len(np.unique(results[first])) < min(len(knots), MOST_KNOTS) / 2:
        return None
    first = first[np.unique(np.linspace(0, len(knots) - 1, MOST_KNOTS).round().astype(int))]
    fitted = np.append(first[:-1:2], first[-1])
    held_out = np.flatnonzero(~np.isin(numbers, numbers[fitted]))[:SORTED_ROWS]
    values, truth, trials = {key: numbers[held_out]}, results[held_out], []
    step = Rounding.of(numbers).error(numbers[held_out])
    for logs in product(*((False, True)[: 1 + (each.min() > 0)] for each in (numbers, results))):
        curve = Curve(name, (key,), numbers[fitted, None], results[fitted], 0, *logs)
        if not (np.diff(np.log(knots) if logs[0] else knots) > 0).all():
            continue
        scale = np.log if curve.log_result else np.positive
        errors, rise = np.abs(scale(curve.at(values)) - scale(truth)), curve.rise(values)
        written = np.abs(scale(truth + Rounding.of(results).error(truth)) - scale(truth))
        moved = np.abs(scale(curve.at({key: values[key] + step})) - scale(curve.at(values)))
        # Rounding explains an error only where it is far less than the rise over a tenth of the curve.
        noise = np.minimum(np.nan_to_num(written + moved), np.ptp(scale(results)) / 500)
        beyond = np.where(errors > 2 * noise, errors / rise, 0)
        if np.median(beyond) <= SMOOTH and np.quantile(beyond, 0.95, method="lower") <= 8 * SMOOTH:
            floor = float(np.median(errors))
            share = np.where(errors > floor, (errors - floor) / rise, 0)
            error = float(np.quantile(share, 0.95, method="higher"))
            whole = replace(curve, entries=numbers[first, None], results=results[first])
            trials.append(
                (float(np.nanmean(errors / rise.clip(min=floor))), replace(whole, error=error, noise=floor))
            )
    best = min(trials, key=lambda trial: trial[0])[1] if trials else None
    return best if best and math.isfinite(best.error) else None
