"""Find the equations that columns keep: exact linear dependence among a few columns, or their logarithms.

Few rows of a wide table are complete, so each column is regressed on others one at a time, on the rows that
are complete in just those. A close fit only proposes a rule, which is then measured on all the rows.
"""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from itertools import compress, product
from typing import Any

import numpy as np

from treb.errors import TrebError
from treb.rules.expressions import Values, at_rows
from treb.rules.parsing import Origin, Rule, parse, written
from treb.rules.rounding import LONGEST_SCALE, SINGLE, Rounding
from treb.table.schema import Kind, Schema
from treb.table.values import DAY
from treb.util.arrays import BoolArray, FloatArray, IntArray
from treb.util.statistics import MIN_EVIDENCE, chernoff_evidence

JUDGED_ROWS, POOL_ROWS, FIT_ROWS = 50_000, 4_000, 400
SCREEN_ROWS, SHARED_FACTORS = 1_000, 12
MOST_CANDIDATES = 64  # for one column: those most like it, and those on either side of it
MOST_STEPS = (1_000, 400)  # for sums and for each other form, whatever the table's width
MOST_FACTORS, MOST_COPIES = 5, 3
SPARE_ROWS = 8  # that differ, beyond one for each number that was fitted
LEAST_GAIN = 0.04  # the share of the unexplained variance that the next column has to explain
MOST_BROKEN = 0.05
EXACT = 1e-9  # of a column's spread
LOOSEST = 2.0  # times the rounding: how far off a row may be while the weights are still being fitted
VAGUEST = 0.15  # a rule that needs rounding may hold by chance in this share of the rows
UNLIKE_POWERS = 50  # in a product: a formula has none so unlike, but a fit among smooth series does
SHUFFLES = 4
MOST_SHARED, SHARE_ROWS = 40, 48  # columns and rows that are searched for shares and changes
# Formulas in which a column comes twice, each with the ratio of a to b that its result implies.
SHARES: dict[str, Callable[[FloatArray], FloatArray]] = {
    "{a} / ({a} + {b})": lambda share: share / (1 - share),
    "({a} - {b}) / {b}": lambda change: 1 + change,
    "({b} - {a}) / {b}": lambda margin: 1 - margin,
}


class Form(Enum):
    SUM = "y == a + 2 * b"
    PRODUCT = "y == a * b ** 2"
    LOGARITHM = "y == log(a) - log(b)"


@dataclass(frozen=True)
class Term:
    name: Hashable
    is_log: bool = False
    offset: int = 0  # as in log(1 + x)
    unit: float = 1  # dates are reckoned in days

    @np.errstate(all="ignore")
    def at(self, values: Values) -> FloatArray:
        numbers = values[self.name] / self.unit
        numbers = np.log(np.abs(numbers + self.offset)) if self.is_log else numbers
        return np.where(np.isfinite(numbers), numbers, np.nan)

    @np.errstate(all="ignore")
    def error(self, values: Values, rounding: Rounding) -> Any:
        error = rounding.error(values[self.name]) / self.unit
        return error / np.abs(values[self.name] + self.offset) + 1e-15 if self.is_log else error


@np.errstate(all="ignore")
def find_equations(schema: Schema, values: Values) -> list[Rule]:
    """Among the numbers, dates and flags that have `values`. None follows from those before it."""
    if len(values) < 2:
        return []
    rows = np.random.default_rng(0).permutation(len(next(iter(values.values()))))[:JUDGED_ROWS]
    judge = _Judge(schema, at_rows(values, rows))
    pool = at_rows(values, rows[:POOL_ROWS])
    plain = [Term(name, unit=DAY if schema.by_name[name].kind is Kind.DATE else 1) for name in values]
    numbers = {term.name: pool[term.name] for term in plain if term.unit == 1}
    varied = [name for name, each in numbers.items() if len(np.unique(each[np.abs(each) > 0])) > 2]
    logs = [Term(name, True) for name in varied]
    positive = [term for term in logs if not (pool[term.name] < 0).any()]
    shifted = [Term(term.name, True, 1) for term in positive if (pool[term.name] < 10).any()][
        :MOST_CANDIDATES
    ]
    searches = (
        (Form.SUM, plain, plain),
        (Form.PRODUCT, logs, logs),
        (Form.LOGARITHM, [Term(name) for name in varied], positive + shifted),
    )
    rules: list[Rule] = []
    for form, targets, terms in (search for search in searches if search[2]):
        found, known = {}, {frozenset(rule.names) for rule in rules}
        for chosen in _Search(targets, terms, pool, form).proposals():
            names = frozenset(term.name for term in chosen)
            if not (known & {names, frozenset(chosen)}) and any(schema.by_name[n].filled for n in names):
                known.add(frozenset(chosen))
                if result := judge.equation(chosen, form):
                    known.add(names)
                    found[result[0].text] = result
        rules += _independent(list(found.values()), rules)
    for text in _shares({name: pool[name] for name in varied[:MOST_SHARED]}, judge):
        if (rule := judge.measured(text, 0)) and not _is_tied(rule, rules):
            rules.append(rule)
    return rules


Weights = dict[Term, float]  # under which the terms add up to a constant


def _independent(found: list[tuple[Rule, Weights]], earlier: list[Rule]) -> list[Rule]:
    """The surest and shortest, and none whose columns the rules before it already tie together."""
    places = {term: place for place, term in enumerate({t: 0 for _, weights in found for t in weights})}
    basis, kept = np.zeros((0, len(places))), list[Rule]()
    for rule, weights in sorted(
        found, key=lambda each: (each[0].rounded > 1, len(each[1]), _clutter(each[0]))
    ):
        vector = np.zeros(len(places))
        vector[[places[term] for term in weights]] = list(weights.values())
        left = vector - basis.T @ (basis @ vector)
        is_new = np.linalg.norm(left) > 0.02 * min(map(abs, weights.values()))
        if is_new and not _is_tied(rule, [*earlier, *kept]):
            basis = np.vstack([basis, left / np.linalg.norm(left)])
            kept.append(rule)
    return kept


def _clutter(rule: Rule) -> int:
    """The length of what is not a name. A sum or a product reads better than its inverse."""
    inverses = rule.text.count("- ") + rule.text.count("/ ")
    return len(rule.text) - sum(len(written(name)) for name in rule.names) + inverses


def _is_tied(rule: Rule, others: Sequence[Rule]) -> bool:
    """Whether the others work out one of its columns from the rest."""
    sets = [set(other.names) for other in others]
    for name in rule.names[:MOST_FACTORS]:
        known = set(rule.names) - {name}
        while more := {each for names in sets if len(names - known) == 1 for each in names - known}:
            known |= more
        if name in known:
            return True
    return False


def _shares(pool: Values, judge: "_Judge") -> Iterator[str]:
    """Rules that are worth measuring."""
    if len(names := list(pool)) < 3:
        return
    table = np.array([pool[name][:SHARE_ROWS] for name in names])
    ratios = (table[:, None] / table).astype(np.float32)  # (a, b, rows)
    for place, name in enumerate(names):
        error = 2 * judge.rounding(name).error(table[place]) + 1e-3 * np.abs(table[place])
        for (formula, ratio), whole in product(SHARES.items(), (1, 100)):
            low, high = np.sort([ratio((table[place] + side * error) / whole) for side in (-1, 1)], axis=0)
            if (high - low < np.ptp(np.nan_to_num(low, nan=1)) / 10).sum() < SPARE_ROWS:
                continue
            within, outside = (
                ((ratios >= low) & (ratios <= high)).sum(2),
                ((ratios < low) | (ratios > high)).sum(2),
            )
            for a, b in np.argwhere(within >= SPARE_ROWS / 2 + 3 * outside).tolist()[:MOST_COPIES]:
                if len({place, a, b}) == 3:
                    text = formula.format(a=written(names[a]), b=written(names[b]))
                    yield f"{written(name)} == {_scaled(text, whole)}"


class _Search:
    """Forward selection, with each target in turn."""

    def __init__(self, targets: list[Term], terms: list[Term], pool: Values, form: Form) -> None:
        self.targets, self.terms, self.form, self.steps = targets, terms, form, 0
        self.table = _standardized(terms, pool)
        self.answers = self.table if targets is terms else _standardized(targets, pool)

    def proposals(self) -> Iterator[list[Term]]:
        for target, near in self._shortlists():
            if self.steps > MOST_STEPS[self.form is not Form.SUM]:
                return
            for _ in range(MOST_COPIES):
                if not len(near):
                    break
                chosen = self._selected(np.c_[self.answers[:, target], self.table[:, near]])
                terms = [self.targets[target], *(self.terms[near[place - 1]] for place in sorted(chosen))]
                if chosen and len({term.name for term in terms}) == len(terms):
                    yield terms
                # A copy in other units hides what else the target follows from.
                near = np.delete(near, chosen[0] - 1) if len(chosen) == 1 else near[:0]

    def _shortlists(self) -> Iterator[tuple[int, IntArray]]:
        """Each target, the likeliest first, with the terms to try for it."""
        numbers = {name: number for number, name in enumerate({t.name: 0 for t in self.targets + self.terms})}
        own, source = (np.array([numbers[t.name] for t in each]) for each in (self.targets, self.terms))
        if len(source) <= MOST_CANDIDATES:
            yield from ((target, np.flatnonzero(source != name)) for target, name in enumerate(own))
            return
        answers, table = self.answers[:SCREEN_ROWS], self.table[:SCREEN_ROWS]
        closest, ranks = [], []
        # Where all columns share some factors, a part stands out only once those are taken away.
        for pair in ((answers, table), _without_factors(answers, table)):
            likeness = np.where(own[:, None] == source, 0, _likeness(*pair))
            closest.append(
                np.argpartition(-likeness, MOST_CANDIDATES // 4, axis=1)[:, : MOST_CANDIDATES // 4]
            )
            best = np.sort(np.take_along_axis(likeness, closest[-1], axis=1))[:, -4:].clip(max=0.999)
            ranks.append(np.log1p(-best).sum(axis=1).argsort(kind="stable").argsort())
        for target in np.minimum(*ranks).argsort(kind="stable").tolist():
            adjacent = np.abs(source - own[target]).argsort(kind="stable")[: MOST_CANDIDATES // 2]
            near = np.unique(np.concatenate([adjacent, *(each[target] for each in closest)]))
            yield target, near[source[near] != own[target]]

    def _selected(self, table: FloatArray) -> list[int]:
        """The columns that explain nearly all of the first."""
        given, chosen, dropped = ~np.isnan(table), list[int](), list[int]()
        complete, most = table[given.all(axis=1)][:FIT_ROWS], MOST_FACTORS
        least_gain, unexplained, rows = LEAST_GAIN, 1.0, table[given[:, 0]][:FIT_ROWS]
        if self.form is Form.SUM:
            most = table.shape[1]
            # Each of very many parts explains little, but complete rows can show that together they do.
            if len(complete) > 2 * most > 24 and np.abs(_fit(complete)[1]).max() < 1e3 * EXACT:
                least_gain = -1.0
        while len(chosen) < most and unexplained > EXACT and len(dropped) < MOST_FACTORS:
            self.steps += 1
            if (best := _best_addition(rows, [0, *chosen], dropped, least_gain)) is None:
                break
            chosen.append(best)
            while True:
                rows = table[np.flatnonzero(given[:, [0, *chosen]].all(axis=1))[:FIT_ROWS]]
                ordinary, residuals, needs = _trimmed_fit(rows[:, [0, *chosen]])
                rows, unexplained = rows[ordinary], float(residuals.std())
                is_early = least_gain < 0 and unexplained > EXACT
                if len(chosen) == 1 or needs.min() > 3 or is_early:
                    break
                dropped.append(chosen.pop(int(needs.argmin())))  # a lookalike, which only costs rows
        return chosen if unexplained < VAGUEST * rows[:, 0].std() else []


def _standardized(terms: Sequence[Term], pool: Values) -> FloatArray:
    """(rows, terms). A wild value is left out, since one can hide a relation from least squares."""
    table = np.full((len(pool[terms[0].name]), len(terms)), np.nan, order="F")
    for place, term in enumerate(terms):
        column = term.at(pool)
        if len(given := np.sort(column[~np.isnan(column)])):
            low, middle, high = given[[len(given) // 20, len(given) // 2, -1 - len(given) // 20]]
            column = (column - middle) / (high - low or given[-1] - given[0] or 1)
            table[:, place] = np.where(np.abs(column) > 5, np.nan, column)
    return table


def _without_factors(answers: FloatArray, table: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Less the table's first principal components, which take turns with its blanks to be estimated."""
    sides: list[FloatArray] = []
    for each in (table, answers):
        blank = np.isnan(each)
        centred = np.nan_to_num(each - np.nansum(each, axis=0) / (~blank).sum(axis=0)).astype("f4")
        fitted = np.zeros_like(centred)
        for _ in range(3):
            completed = np.where(blank, fitted, centred)
            if not sides:
                basis = _first_components(completed)
            fitted = basis @ (basis.T @ completed)
        sides.append(np.where(blank, np.nan, centred - fitted))
    return sides[1], sides[0]


def _first_components(table: FloatArray) -> FloatArray:
    """A randomised SVD's left vectors. scikit-learn's would cost every run half a second of imports."""
    probes = np.random.default_rng(0).standard_normal((table.shape[1], 2 * SHARED_FACTORS), "f4")
    span = np.linalg.qr(table @ (table.T @ (table @ probes)))[0]
    return np.asarray(span @ np.linalg.svd(span.T @ table, full_matrices=False)[0][:, :SHARED_FACTORS])


def _likeness(first: FloatArray, second: FloatArray) -> FloatArray:
    """Squared correlations, each on the rows that have both columns."""
    (a, has_a), (b, has_b) = (
        (np.nan_to_num(each - np.nansum(each, 0) / given.sum(0)).astype("f4"), given.astype("f4"))
        for each in (first, second)
        for given in [~np.isnan(each)]
    )
    squared = (a.T @ b) ** 2 / (((a**2).T @ has_b) * (has_a.T @ b**2))
    return np.asarray(np.nan_to_num(squared, posinf=0))


def _fit(table: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
    """The first column on the others: their weights, the residuals, and each weight's squared t."""
    centred = table - table.mean(axis=0)
    answers, terms = centred[:, 0], centred[:, 1:]
    inverse = np.linalg.inv(terms.T @ terms + 1e-11 * np.eye(terms.shape[1]))
    weights = inverse @ (terms.T @ answers)
    residuals = answers - terms @ weights
    variance = max(residuals @ residuals / max(len(table) - table.shape[1], 1), EXACT**2)
    return weights, residuals, weights**2 / (variance * np.abs(inverse.diagonal()))


def _trimmed_fit(table: FloatArray) -> tuple[IntArray, FloatArray, FloatArray]:
    """Without the few rows that lie far off: the other rows, their residuals, and the squared t values."""
    rows = np.arange(len(table))
    for _ in range(4):
        kept, (_, residuals, needs) = rows, _fit(table[rows])
        sizes = np.abs(residuals)
        near = sizes <= max(4 * np.sort(sizes)[int(0.88 * len(sizes))], EXACT)
        if near.all() or near.sum() < 0.9 * len(table) or not np.ptp(table[rows[near]], axis=0).all():
            break
        rows = rows[near]
    return kept, residuals, needs


def _best_addition(rows: FloatArray, chosen: list[int], barred: list[int], least_gain: float) -> int | None:
    """The column that best explains what the chosen ones leave of the first, each on the rows that it has."""
    if len(rows) < len(chosen) + 4:
        return None
    given = ~np.isnan(rows)
    counts = given.sum(axis=0)
    others = np.where(given, rows, 0)
    others = (others - others.sum(axis=0) / counts.clip(min=1)) * given
    # (rows, terms), orthonormal: a constant and the chosen columns, and last what is left of the target.
    terms = np.column_stack([np.ones(len(rows)), others[:, chosen[1:]], others[:, chosen[0]]])
    basis, size = np.linalg.qr(terms)[0], terms.shape[1]
    pairs = (basis[:, :, None] * basis[:, None]).reshape(len(rows), -1)
    gram, cross = (given.T @ pairs).reshape(-1, size, size), others.T @ basis
    sides = np.stack([gram[:, :-1, -1], cross[:, :-1]], axis=2)
    explained = sides.transpose(0, 2, 1) @ np.linalg.solve(
        gram[:, :-1, :-1] + 1e-13 * np.eye(size - 1), sides
    )
    squares = (others**2).sum(axis=0)
    target_left, other_left = gram[:, -1, -1] - explained[:, 0, 0], squares - explained[:, 1, 1]
    share = (cross[:, -1] - explained[:, 0, 1]) ** 2 / (target_left * other_left)
    gain = share - (1 - share) / (counts - size - 1)  # less what any column would explain
    usable = (counts >= size + 3) & (target_left > EXACT) & (other_left > EXACT * squares)
    usable[chosen + barred] = False
    gain = np.where(usable & np.isfinite(gain), gain, -np.inf)
    return int(gain.argmax()) if gain.max() >= least_gain else None


class _Judge:
    """From some terms to the plainest rule that they keep, if any."""

    def __init__(self, schema: Schema, values: Values) -> None:
        self.schema, self.values, self._roundings = schema, values, dict[Hashable, Rounding]()

    def rounding(self, name: Hashable) -> Rounding:
        if name not in self._roundings:
            self._roundings[name] = Rounding.of(self.values[name])
        return self._roundings[name]

    def equation(self, terms: list[Term], form: Form) -> tuple[Rule, Weights] | None:
        if not (line := self._line(terms)):
            return None
        if form is Form.SUM:
            terms, line = self._with_rare_parts(terms, line)
        # Once a fit is down to the rounding, any column may seem to explain a little more.
        noise = max(2 * line.residuals(line.weights).std(), 100 * EXACT * line.table[:, 0].std())
        needed = np.abs(line.weights[:-1]) * line.table[:, 1:].std(axis=0) > noise
        if not needed.all():
            return self.equation([terms[0], *compress(terms[1:], needed)], form) if needed.any() else None
        powers = np.abs(np.append(1, line.weights[:-1]))
        if form is Form.PRODUCT and len(terms) > 2 and powers.max() > UNLIKE_POWERS * powers.min():
            return None
        signs = np.sign(np.append(-1, line.weights[:-1]))
        widest = int((powers * line.table.std(axis=0)).argmax())
        alone = [place for place, sign in enumerate(signs) if (signs == sign).sum() == 1]
        subjects = (
            [0] if form is Form.LOGARITHM else range(len(terms)) if len(terms) < 5 else alone or [widest]
        )
        results = []
        for subject in reversed(subjects):
            order = [terms[subject], *terms[:subject], *terms[subject + 1 :]]
            if turned := self._line(order):
                weights, fitted = turned.rounded(form)
                for text in self._texts(order, weights, form):
                    if rule := self.measured(text, fitted):
                        results.append((rule, dict(zip(order, [-1, *weights[:-1]], strict=True))))
                        break
        places = {name: place for place, name in enumerate(self.values)}

        def plainness(rule: Rule) -> tuple[Any, ...]:
            subject = (rule.relations[0].rounding or {})[rule.names[0]]  # a rounded column was worked out
            return (
                rule.rounded,
                not subject.decimal,
                round(rule.exceptions, 2),
                _clutter(rule),
                -places[rule.names[0]],
            )

        return min(results, key=lambda each: plainness(each[0]), default=None)

    def _line(self, terms: list[Term]) -> "_Line | None":
        values = {term.name: self.values[term.name] for term in terms}
        table = np.column_stack([term.at(values) for term in terms])
        rows = np.flatnonzero(~np.isnan(table).any(axis=1))[:POOL_ROWS]
        values = at_rows(values, rows)
        errors = np.column_stack([term.error(values, self.rounding(term.name)) for term in terms])
        return _Line.fitted(table[rows], errors)

    def _with_rare_parts(self, terms: list[Term], line: "_Line") -> tuple[list[Term], "_Line"]:
        """A part that is nearly always 0, such as a fee, first looks like a few rows that break the sum."""
        parts = zip(terms, [-1, *line.weights[:-1]], strict=True)
        excess = sum(weight * term.at(self.values) for term, weight in parts) + line.weights[-1]
        off = np.abs(excess) > max(3 * np.abs(line.residuals(line.weights)).max(), 1e-6 * line.table.std())
        rare, known = [], ~np.isnan(excess)
        for name, column in self.values.items() if off.any() else ():
            if name not in (term.name for term in terms) and (np.abs(column[off]) > 0).any():
                present = known & (np.abs(column) > 0)
                if off[present].mean() > 1 - MOST_BROKEN:
                    rare.append(Term(name))
        longer = self._line(terms + rare) if 0 < len(rare) <= MOST_CANDIDATES else None
        return (terms + rare, longer) if longer else (terms, line)

    def _texts(self, terms: list[Term], weights: list[float], form: Form) -> Iterator[str]:
        """The rule, and then its variants for the rows that logarithms leave out."""
        subject, *names = (written(term.name) for term in terms)
        if form is Form.PRODUCT:
            yield (text := f"{subject} == {_product(names, weights)}")
            zero = self.values[terms[0].name] == 0
            other = np.abs(self.values[terms[0].name]) > 0
            for name, column in self.values.items() if zero.any() else ():
                if (column[zero] == 0).any() and not (np.abs(column[other] - 1) > 0).any():
                    yield f"{text} * {written(name)}"
        elif form is Form.LOGARITHM:
            logs = [f"log({'1 + ' * t.offset}{name})" for t, name in zip(terms[1:], names, strict=True)]
            yield (text := f"{subject} == {_sum(logs, weights)}")
            if len(names) == 1:
                yield f"{text} if {subject} != 0 or {names[0]} != 0"
        elif max(weights[:-1]) < 0 and (len(names) > 1 or weights[-1] in (1, 100)):
            order = {written(name): place for place, name in enumerate(self.values)}
            parts = zip([subject, *names], [1.0, *(-weight for weight in weights[:-1])], strict=True)
            ordered = dict(sorted(parts, key=lambda part: order[part[0]]))
            yield f"{_sum(list(ordered), [*ordered.values(), 0])} == {_number(weights[-1])}"
        else:
            order = {written(name): place for place, name in enumerate(self.values)}
            ordered = dict(sorted(zip(names, weights, strict=False), key=lambda part: order[part[0]]))
            yield f"{subject} == {_sum(list(ordered), [*ordered.values(), weights[-1]])}"

    def measured(self, text: str, fitted: int) -> Rule | None:
        """The rule, if nearly all rows keep it and chance would not. It has that many `fitted` numbers."""
        try:
            rule = parse(text, self.schema, Origin.FOUND)
        except TrebError:  # too long to write as a rule
            return None
        values: Values = {name: self.values[name] for name in rule.names}
        values = at_rows(values, rule.relations[0].known(values))
        distinct = np.unique(np.column_stack(list(values.values())), axis=0)
        if len(distinct) < min(SPARE_ROWS, len(values)) + 3 * fitted:
            return None
        tightest = self._with_least_rounding(rule, values)
        return tightest if tightest and self._is_beyond_chance(tightest, values, distinct, fitted) else None

    def _with_least_rounding(self, rule: Rule, values: Values) -> Rule | None:
        relation, names = rule.relations[0], rule.names
        exact = {name: self.rounding(name).times(0) for name in names}
        trials = [exact, *(exact | {name: self.rounding(name)} for name in names[:MOST_FACTORS])]
        # Some programs work in single precision, and then write other digits than that has.
        trials += [each | {names[0]: replace(each[names[0]], noise=3 * SINGLE)} for each in trials[:2]]
        trials += [{name: self.rounding(name).times(by) for name in names} for by in (0.5, 1)]
        excess, slopes, _ = relation.measure(values)
        slacks = [replace(relation, rounding=each).tolerance(values, slopes) for each in trials]
        broken = np.array([1 - np.mean(np.abs(excess) <= slack) for slack in slacks])
        enough = np.flatnonzero(broken <= broken.min() + 0.002).tolist()
        best = min(enough, key=lambda trial: float(np.median(slacks[trial])))
        # Real exceptions lie far off. Many that lie just outside are the tail of a mere correlation.
        near = np.mean((np.abs(excess) > slacks[best]) & (np.abs(excess) < 3 * slacks[best]))
        if broken[best] > MOST_BROKEN or near > 0.01:
            return None
        relations = (replace(relation, rounding=trials[best]),)
        return replace(rule, relations=relations, exceptions=float(broken[best]))

    def _is_beyond_chance(self, rule: Rule, values: Values, distinct: FloatArray, fitted: int) -> bool:
        """Each column is shuffled in turn, which shows how often the rule would hold without it."""
        rng, rows, width = np.random.default_rng(0), len(values[rule.names[0]]), len(values)
        again = at_rows(values, np.resize(np.arange(rows), min(SHUFFLES * rows, JUDGED_ROWS)))
        shuffled = (again | {name: rng.permutation(again[name])} for name in values)
        chances = np.array([1 - rule.relations[0].broken(each).mean() for each in shuffled]).clip(
            min=1 / rows
        )
        if rule.exceptions > 2 * MOST_BROKEN * (1 - chances.min()):
            return False
        if rule.rounded and (chances.min() > VAGUEST or len(distinct) < 2 * SPARE_ROWS):
            return False
        if rule.rounded > 1 and fitted and (len(distinct) < 50 * fitted or chances.max() > 1 / 2):
            return False  # series that are smooth and coarsely rounded fit almost any such formula
        # Few different rows are all that flags can have, but other numbers' repeats prove nothing.
        are_flags = all(len(np.unique(column)) == 2 for column in distinct.T[1:])
        is_varied = len(distinct) > max(LONGEST_SCALE, 2 * width) or width == 2 or are_flags
        # Every column has to matter, except that any one of a long sum's may be rare.
        chance = chances.max() if width <= MOST_FACTORS or rule.rounded else np.median(chances)
        evidence = chernoff_evidence((rows if is_varied else len(distinct)) - fitted, rule.exceptions, chance)
        if not (rule.rounded or fitted):  # plain weights that hold to the last digit need fewer rows
            evidence = max(evidence, chernoff_evidence(len(distinct), rule.exceptions, chances.min()) / 2)
        return evidence >= MIN_EVIDENCE + math.log(math.comb(len(self.values), width))


@dataclass(frozen=True)
class _Line:
    """The first column of a table as a weighted sum of the others and a constant, which comes last."""

    table: FloatArray  # the rows that keep it
    slack: FloatArray  # (rows,) what rounding could cause
    weights: FloatArray

    @classmethod
    def fitted(cls, table: FloatArray, errors: FloatArray) -> "_Line | None":
        if len(table) < table.shape[1] + 3 or not np.ptp(table, axis=0).all():
            return None
        scaled = (table - np.median(table, axis=0)) / table.std(axis=0)
        if not np.isfinite(scaled).all():
            return None
        low, high = np.quantile(scaled, [0.05, 0.95], axis=0, method="nearest")
        tame = np.flatnonzero(((np.abs(scaled) <= 5 * (high - low)) | (high == low)).all(axis=1))
        if len(tame) < table.shape[1] + 3:
            return None
        rows = tame[_trimmed_fit(scaled[tame])[0]]
        line = cls(table[rows], np.ones(len(rows)), np.zeros(table.shape[1]))
        for _ in range(3):
            weights = line.refitted(line.weights, np.ones(table.shape[1], bool))
            slack = errors @ np.abs(np.append(1, weights[:-1]))
            slack = slack + 1e-12 * np.abs(table[:, 0]).mean()
            off = np.abs(cls(table, slack, weights).residuals(weights))
            if (kept := off <= LOOSEST * slack).mean() < 1 / 2 or kept.sum() < table.shape[1] + 3:
                return None
            if np.mean(exact := off <= EXACT * table[:, 0].std()) > 1 - 2 * MOST_BROKEN:
                kept = exact
            line = cls(table[kept], slack[kept], weights)
        return line if kept.mean() >= 1 - 2 * MOST_BROKEN else None

    def residuals(self, weights: FloatArray) -> FloatArray:
        return np.asarray(self.table[:, 0] - self.table[:, 1:] @ weights[:-1] - weights[-1])

    def refitted(self, weights: FloatArray, free: BoolArray) -> FloatArray:
        if not free.any():
            return weights
        design = np.c_[self.table[:, 1:], np.ones(len(self.table))][:, free] / self.slack[:, None]
        sizes, weights = np.linalg.norm(design, axis=0).clip(min=1e-300), weights.copy()
        weights[free] += np.linalg.lstsq(design / sizes, self.residuals(weights) / self.slack)[0] / sizes
        return weights

    def rounded(self, form: Form) -> tuple[list[float], int]:
        """The roundest weights that fit as well, and how many are not plain. A product's factor is last."""

        def misfit(weights: FloatArray) -> float:
            return float(np.mean((self.residuals(weights) / self.slack) ** 2))

        free = np.ones(len(self.weights), bool)
        weights = self.refitted(self.weights, free)
        spare = max(len(self.table) - len(free), 1)
        allowed = misfit(weights) * (1.1 + (8 + 2 * len(free)) / spare) + 1e-12 * (misfit(weights) < 1e-6)
        is_exact = np.abs(self.residuals(weights)).max() < EXACT * self.table[:, 0].std()
        noise = 1e-13 * np.abs(self.table).max() if is_exact else SINGLE * np.abs(self.table[:, 0])
        allowed = max(allowed, float(np.mean((noise / self.slack) ** 2)))
        shown, fitted = weights.copy(), 0
        for digits in range(16):
            for place in np.flatnonzero(free).tolist():
                is_factor = form is Form.PRODUCT and place == len(free) - 1
                number = float(np.exp(weights[place]) if is_factor else weights[place])
                # Not even a constant of 0 is tried before the weights of 1.
                near = (
                    float(f"{number:.{digits}g}") if digits else 1.0 if is_factor else float(np.sign(number))
                )
                near = 0.0 if not digits and place == len(free) - 1 and not is_factor else near
                inverse = 1 / float(f"{1 / number:.{digits}g}") if digits and 0 < abs(number) < 1 else near
                for choice in dict.fromkeys((near, inverse)):
                    trial, rest = weights.copy(), free & (np.arange(len(free)) != place)
                    trial[place] = np.log(choice) if is_factor else choice
                    if not np.isfinite(trial).all():
                        continue
                    most = allowed * (1 if digits else 2)
                    if misfit(trial) <= most or misfit(trial := self.refitted(trial, rest)) <= most:
                        is_plain = digits < 2 and (not choice or 1e-6 <= abs(choice) <= 1e6)
                        weights, free, shown[place], fitted = trial, rest, choice, fitted + (not is_plain)
                        allowed = max(allowed, 1.1 * misfit(trial))
                        break
        return shown.tolist(), fitted + int(free.sum())


def _number(number: float) -> str:
    return f"{number:.15g}"


def _scaled(text: str, factor: float) -> str:
    if factor == 1:
        return text
    is_share = 0 < factor < 1 and len(_number(1 / factor)) < len(_number(factor)) - 1
    return f"{text} / {_number(1 / factor)}" if is_share else f"{_number(factor)} * {text}"


def _sum(names: list[str], weights: list[float]) -> str:
    if len(names) > 1 and set(weights[:-1]) == {weights[0]} and 0 < weights[0] < 1:  # a mean
        return _sum([f"({' + '.join(names)})"], weights[-2:])
    parts = [(weight < 0, _scaled(name, abs(weight))) for name, weight in zip(names, weights, strict=False)]
    parts += [(weights[-1] < 0, _number(abs(weights[-1])))] * (weights[-1] != 0)
    text = "".join(f" {'-' if minus else '+'} {part}" for minus, part in sorted(parts, key=lambda p: p[0]))
    return text[3:] if text[1] == "+" else f"-{text[3:]}"


def _product(names: list[str], weights: list[float]) -> str:
    powers = [
        (weight < 0, name if abs(weight) == 1 else f"{name} ** {_number(abs(weight))}")
        for name, weight in zip(names, weights, strict=False)
    ]
    above = " * ".join(power for below, power in powers if not below)
    above = _scaled(above, weights[-1]) if above else _number(weights[-1])
    return " / ".join([above, *(power for below, power in powers if below)])
