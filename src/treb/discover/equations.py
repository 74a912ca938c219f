"""Find the equations that a table's columns satisfy, such as `total == a + b` or `bmi == kg / m ** 2`.

A sum is a linear relation among columns, and a product is one among their logarithms. So for each `Form`:

1. Stepwise regression proposes sets of columns (`linear_relations.py`).
2. Each proposal is fitted, its coefficients are rounded, and it is written as a rule.
3. The rule is accepted if nearly all rows satisfy it to within their rounding, and a permutation test shows
   that chance would not.
4. Rules that follow from others are dropped.

Shares such as `a / (a + b)` are linear in no form, so they are proposed by comparing ratios of columns.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from enum import Enum
from functools import cache
from itertools import compress, product
from typing import Any

import numpy as np

from treb.discover.linear_relations import (
    EXACT,
    MAX_CANDIDATES,
    MAX_COPIES,
    MAX_FACTORS,
    LinearFit,
    propose_relations,
)
from treb.discover.significance import PermutationTest, needed_evidence
from treb.rules.columns import SINGLE_NOISE, Rounding, Values, at_rows
from treb.rules.parsing import Rule, parse_found, quote_name
from treb.table.schema import Kind, Schema
from treb.table.values import DAY
from treb.util.arrays import FloatArray
from treb.util.statistics import chernoff_evidence

# What a rule needs to be accepted.
MAX_EXCEPTION_RATE = 0.05  # of the rows
MAX_NEAR_MISS_RATE = 0.01  # of the rows, just outside the tolerance
MIN_DISTINCT_ROWS = 8  # and twice as many for a rule that holds only after rounding
MAX_CHANCE_IF_ROUNDED = 0.15  # the share of shuffled rows in which such a rule may hold
MAX_COARSENESS = 0.05  # the share in which a column may take a wrong value, if a coefficient is not round
MIN_ROWS_PER_PARAMETER = 50  # if more than one column is rounded
MAX_POWER_RATIO = 50  # no real formula has powers so unlike, but a fit among smooth series does
MAX_UNTESTED_VALUES = 3  # a coefficient fits a column of so few values, whatever its others would need

# Limits on the work.
MAX_TEST_ROWS = 50_000
MAX_SEARCH_ROWS = 4_000
MAX_SHARE_COLUMNS, MAX_SHARE_ROWS = 40, 48  # that are searched for shares

# Formulas in which a column comes twice, each with the ratio of a to b that its result implies.
SHARE_FORMULAS: dict[str, Callable[[FloatArray], FloatArray]] = {
    "{a} / ({a} + {b})": lambda share: share / (1 - share),
    "({a} - {b}) / {b}": lambda change: 1 + change,
    "({b} - {a}) / {b}": lambda margin: 1 - margin,
}


class Form(Enum):
    SUM = "y == a + 2 * b"
    PRODUCT = "y == a * b ** 2"
    LOGARITHM = "y == log(a) - log(b)"


@np.errstate(all="ignore")
def find_equations(schema: Schema, values: Values) -> list[Rule]:
    """Return the equations among the columns in `values`. None follows from those before it."""
    rows = np.random.default_rng(0).permutation(len(next(iter(values.values()))))[:MAX_TEST_ROWS]
    search = _EquationSearch(schema, at_rows(values, rows))
    rules: list[Rule] = []

    def keep_new(equations: Iterable[Rule]) -> None:
        for rule in equations:
            if not _is_implied(rule, rules):
                rules.append(rule)

    for form in Form:
        keep_new(sorted(search.find(form, rules), key=_preference))
    keep_new(search.find_shares())
    return rules


class _EquationSearch:
    """Proposes equations on a sample of the rows, and tests them on all."""

    def __init__(self, schema: Schema, values: Values) -> None:
        self.schema, self.values = schema, values
        self.positions = {name: position for position, name in enumerate(values)}
        self.units = {name: DAY if schema.by_name[name].kind is Kind.DATE else 1 for name in values}
        self.rounding = cache(lambda name: Rounding.measure(values[name]))
        numbers = {name: values[name][:MAX_SEARCH_ROWS] for name in values if self.units[name] == 1}
        self.varied = [
            name for name, column in numbers.items() if len(np.unique(column[np.abs(column) > 0])) > 2
        ]

    def find(self, form: Form, earlier: Sequence[Rule]) -> Iterator[Rule]:
        """Yield the equations of one form, at most one for each set of columns that has no `earlier` rule."""
        names = list(self.values) if form is Form.SUM else self.varied
        if len(names) < 2:
            return
        sample = self._matrix(names, np.s_[:MAX_SEARCH_ROWS])
        targets = _logarithms(sample) if form is Form.PRODUCT else sample
        terms = _logarithms(sample) if form is Form.LOGARITHM else targets
        related, tried = {frozenset(rule.names) for rule in earlier}, set()
        for indices in propose_relations(targets, terms, form is Form.SUM):
            proposal = [names[index] for index in indices]
            columns = frozenset(proposal)
            attempt = columns, proposal[0] if form is Form.LOGARITHM else None
            is_useful = any(self.schema.by_name[name].filled for name in columns)
            if not is_useful or columns in related or attempt in tried:
                continue
            tried.add(attempt)
            if equation := self._simplest_equation(proposal, form):
                related.add(columns)
                yield equation

    def find_shares(self) -> Iterator[Rule]:
        """Yield shares and relative changes, as fractions or percentages."""
        names = self.varied[:MAX_SHARE_COLUMNS]
        if len(names) < 3:
            return
        table = self._matrix(names, np.s_[:MAX_SHARE_ROWS]).T
        ratios = (table[:, None] / table).astype(np.float32)  # (a, b, rows)
        for name, share in zip(names, table, strict=True):
            error = 2 * self.rounding(name).error(share) + 1e-3 * np.abs(share)
            for (formula, implied_ratio), whole in product(SHARE_FORMULAS.items(), (1, 100)):
                bounds = [implied_ratio((share - error) / whole), implied_ratio((share + error) / whole)]
                low, high = np.sort(bounds, axis=0)
                is_informative = high - low < np.ptp(np.nan_to_num(low, nan=1)) / 10
                if is_informative.sum() < MIN_DISTINCT_ROWS:
                    continue
                hits = ((ratios >= low) & (ratios <= high)).sum(axis=2)
                misses = ((ratios < low) | (ratios > high)).sum(axis=2)
                for a, b in np.argwhere(hits >= MIN_DISTINCT_ROWS / 2 + 3 * misses).tolist()[:MAX_COPIES]:
                    if len({name, names[a], names[b]}) == 3:
                        text = formula.format(a=quote_name(names[a]), b=quote_name(names[b]))
                        yield from self._accepted([f"{quote_name(name)} == {_write_multiple(text, whole)}"])

    def _matrix(self, names: Sequence[Hashable], rows: Any) -> FloatArray:
        return np.column_stack([self.values[name][rows] / self.units[name] for name in names])

    def _fit(self, names: list[Hashable], form: Form) -> LinearFit | None:
        """Fit the first column as a function of the others."""
        table = self._matrix(names, np.s_[:])
        is_log = np.array([form is Form.PRODUCT] + [form is not Form.SUM] * (len(names) - 1))
        rows = np.flatnonzero(~(np.isnan(table) | (is_log & (table == 0))).any(axis=1))[:MAX_SEARCH_ROWS]
        by_column = [self.rounding(name).error(self.values[name][rows]) / self.units[name] for name in names]
        errors = np.column_stack(by_column)
        errors = np.where(is_log, errors / np.abs(table[rows]) + 1e-15, errors)
        return LinearFit.fit(np.where(is_log, _logarithms(table[rows]), table[rows]), errors)

    def _simplest_equation(self, names: list[Hashable], form: Form) -> Rule | None:
        fit = self._fit(names, form)
        if not fit:
            return None
        rare_parts = self._rare_parts(names, fit) if form is Form.SUM else []
        if 0 < len(rare_parts) <= MAX_CANDIDATES and (longer_fit := self._fit(names + rare_parts, form)):
            names, fit = names + rare_parts, longer_fit

        # Once a fit is down to the rounding, any column may seem to explain a little more. Drop those.
        noise = max(2 * fit.residuals().std(), 100 * EXACT * fit.table[:, 0].std())
        is_needed = np.abs(fit.coefficients[:-1]) * fit.table[:, 1:].std(axis=0) > noise
        if not is_needed.all():
            needed = [names[0], *compress(names[1:], is_needed)]
            return self._simplest_equation(needed, form) if is_needed.any() else None
        powers = np.abs(np.append(1, fit.coefficients[:-1]))
        if form is Form.PRODUCT and len(names) > 2 and powers.max() > MAX_POWER_RATIO * powers.min():
            return None

        # The same relation can be solved for any of its columns. Keep the version that reads best.
        orders = ([names[i], *names[:i], *names[i + 1 :]] for i in reversed(_left_hand_sides(fit, form)))
        equations = (self._solve_for_first(order, form) for order in orders)
        return min(filter(None, equations), key=self._complexity, default=None)

    def _rare_parts(self, names: list[Hashable], fit: LinearFit) -> list[Hashable]:
        """Return the parts of a sum that are nearly always 0, such as a fee, and so look like exceptions."""
        residuals = replace(fit, table=self._matrix(names, np.s_[:])).residuals()
        is_exception = np.abs(residuals) > max(3 * np.abs(fit.residuals()).max(), 1e-6 * fit.table.std())
        return [
            name
            for name, column in self.values.items()
            if name not in names
            and (np.abs(column[is_exception]) > 0).any()
            and is_exception[~np.isnan(residuals) & (np.abs(column) > 0)].mean() > 1 - MAX_EXCEPTION_RATE
        ]

    def _solve_for_first(self, names: list[Hashable], form: Form) -> Rule | None:
        fit = self._fit(names, form)
        if not fit:
            return None
        (*weights, constant), parameters = fit.round_coefficients(in_logs=form is Form.PRODUCT)
        fitted_powers = sum(power % 0.5 > 0 for power in weights if form is Form.PRODUCT)  # such as 0.6
        texts = self._write_rules(names, weights, constant, form)
        rule = next(self._accepted(texts, max(parameters, fitted_powers)), None)
        if not rule:
            return None

        # An identity holds for any values, but a fitted equation is limited to those at which it held.
        is_sum_or_mean = len(set(np.abs(weights))) == 1 and (len(weights) > 1 or abs(weights[0]) == 1)
        is_fitted = bool(fitted_powers)
        if constant and form is not Form.PRODUCT:
            # Unless its dates cancel out, the constant is a date, such as the start of the only month seen.
            dates = sum(w for name, w in zip(names, [-1, *weights], strict=True) if self.units[name] == DAY)
            is_fitted = bool(dates) or (len(weights) > 1 and not is_sum_or_mean)
        holds = rule.relations[0].testable_rows(self.values) & ~rule.relations[0].violated(self.values)
        ranges = {}
        for name in names:
            seen = np.unique(self.values[name][holds])
            if is_fitted or (form is Form.SUM and not is_sum_or_mean and len(seen) <= MAX_UNTESTED_VALUES):
                ranges[name] = float(seen[0]), float(seen[-1])
        return rule.with_relation(ranges=ranges)

    def _complexity(self, rule: Rule) -> tuple[Any, ...]:
        """Rank the versions of a relation. A rounded or later column was likely derived from the rest."""
        left, rounded = rule.names[0], len(rule.rounded_columns)
        is_left_exact = not rule.relations[0].rounding[left].decimal
        return rounded, is_left_exact, round(rule.exceptions, 2), _length(rule), -self.positions[left]

    def _write_rules(
        self, names: list[Hashable], weights: list[float], constant: float, form: Form
    ) -> Iterator[str]:
        """Yield the rule's text, and then products that also cover the zeros, which have no logarithm."""
        left, *right = map(quote_name, names)
        if form is Form.PRODUCT:
            yield (text := f"{left} == {_write_product(right, weights, constant)}")
            is_zero, is_nonzero = self.values[names[0]] == 0, np.abs(self.values[names[0]]) > 0
            for name, flag in self.values.items():
                if (flag[is_zero] == 0).any() and not (np.abs(flag[is_nonzero] - 1) > 0).any():
                    yield f"{text} * {quote_name(name)}"
        elif form is Form.LOGARITHM:
            yield f"{left} == {_write_sum([f'log({name})' for name in right], weights, constant)}"
        elif max(weights) < 0 and (len(right) > 1 or constant in (1, 100)):
            parts_of_whole = self._write_in_table_order(names, [1.0, *(-weight for weight in weights)], 0)
            yield f"{parts_of_whole} == {_write_number(constant)}"
        else:
            yield f"{left} == {self._write_in_table_order(names[1:], weights, constant)}"

    def _write_in_table_order(self, names: list[Hashable], weights: list[float], constant: float) -> str:
        order = sorted(range(len(names)), key=lambda index: self.positions[names[index]])
        return _write_sum([quote_name(names[i]) for i in order], [weights[i] for i in order], constant)

    def _accepted(self, texts: Iterable[str], parameters: int = 0) -> Iterator[Rule]:
        """Yield the rules that nearly all rows satisfy, beyond what chance and their parameters explain."""
        for written in parse_found(texts, self.schema):
            values = {name: self.values[name] for name in written.names}
            values = at_rows(values, written.relations[0].testable_rows(values))
            rule = self._with_tightest_rounding(written, values)
            if rule and self._is_significant(rule, values, parameters):
                yield rule

    def _with_tightest_rounding(self, rule: Rule, values: Values) -> Rule | None:
        """Return the rule with the least rounding under which it holds, and its rate of exceptions."""
        relation, names = rule.relations[0], rule.names
        exact = {name: self.rounding(name).scaled_by(0) for name in names}
        options = [exact, *(exact | {name: self.rounding(name)} for name in names[:MAX_FACTORS])]
        # Some programs compute in single precision, and then write more digits than that has.
        left = names[0]
        options += [option | {left: replace(option[left], noise=3 * SINGLE_NOISE)} for option in options[:2]]
        options += [{name: self.rounding(name).scaled_by(factor) for name in names} for factor in (0.5, 1)]

        residuals, slopes, _ = relation.measure(values)
        errors = np.abs(residuals)
        if not len(errors):
            return None
        tolerances = [replace(relation, rounding=option).tolerance(values, slopes) for option in options]
        exception_rates = np.array([1 - np.mean(errors <= tolerance) for tolerance in tolerances])
        nearly_best = np.flatnonzero(exception_rates <= exception_rates.min() + 0.002).tolist()
        best = min(nearly_best, key=lambda option: float(np.median(tolerances[option])))

        # Real exceptions lie far off. Many that lie just outside are the tail of a mere correlation.
        near_miss_rate = np.mean((errors > tolerances[best]) & (errors < 3 * tolerances[best]))
        if exception_rates[best] > MAX_EXCEPTION_RATE or near_miss_rate > MAX_NEAR_MISS_RATE:
            return None
        return replace(rule.with_relation(rounding=options[best]), exceptions=float(exception_rates[best]))

    def _is_significant(self, rule: Rule, values: Values, parameters: int) -> bool:
        test = PermutationTest.run(rule.relations[0], values)
        rounded, width, least_chance = len(rule.rounded_columns), len(rule.names), test.chances.min()
        min_rows = min(MIN_DISTINCT_ROWS, width) + 3 * parameters
        if rounded:
            # Series that are smooth and coarsely rounded fit almost any formula that has free parameters.
            if least_chance > MAX_CHANCE_IF_ROUNDED or (parameters and test.coarseness > MAX_COARSENESS):
                return False
            per_parameter = MIN_ROWS_PER_PARAMETER if rounded > 1 else 0
            min_rows = max(min_rows, 2 * MIN_DISTINCT_ROWS, per_parameter * parameters)
        if test.distinct_rows < min_rows or rule.exceptions > 2 * MAX_EXCEPTION_RATE * (1 - least_chance):
            return False

        # Every column has to matter, except that some parts of a long sum may be rare.
        chance = test.chances.max() if width <= MAX_FACTORS or rounded else np.median(test.chances)
        evidence = test.evidence(chance, parameters)
        if not rounded and not parameters:  # simple coefficients that hold exactly need fewer rows
            evidence = max(evidence, chernoff_evidence(test.distinct_rows, rule.exceptions, least_chance) / 2)
        return evidence >= needed_evidence(len(self.values), width)


def _logarithms(numbers: FloatArray) -> FloatArray:
    return np.log(np.abs(np.where(numbers == 0, np.nan, numbers)))


def _left_hand_sides(fit: LinearFit, form: Form) -> list[int]:
    """Return the indices of the terms that are worth solving for. In a long sum, that is the total."""
    if form is Form.LOGARITHM:
        return [0]
    coefficients = np.append(-1, fit.coefficients[:-1])
    if len(coefficients) < 5:
        return list(range(len(coefficients)))
    signs = np.sign(coefficients)
    totals = [index for index, sign in enumerate(signs) if (signs == sign).sum() == 1]
    return totals or [int((np.abs(coefficients) * fit.table.std(axis=0)).argmax())]


def _preference(rule: Rule) -> tuple[bool, int, int]:
    """Put the most exact and shortest equations first."""
    return len(rule.rounded_columns) > 1, len(rule.names), _length(rule)


def _is_implied(rule: Rule, others: Sequence[Rule]) -> bool:
    """Return whether the other rules already give one of the rule's columns from the rest of them."""
    column_sets = [set(other.names) for other in others]
    for name in rule.names[:MAX_FACTORS]:
        known = set(rule.names) - {name}
        while solvable := [columns for columns in column_sets if len(columns - known) == 1]:
            known = known.union(*solvable)
        if name in known:
            return True
    return False


def _length(rule: Rule) -> int:
    """Return the length of a rule without its names. A sum or a product reads better than its inverse."""
    inverses = rule.text.count("- ") + rule.text.count("/ ")
    return len(rule.text) - sum(len(quote_name(name)) for name in rule.names) + inverses


def _write_number(number: float) -> str:
    return f"{number:.15g}"


def _write_multiple(text: str, factor: float) -> str:
    if factor == 1:
        return text
    if 0 < factor < 1 and len(_write_number(1 / factor)) < len(_write_number(factor)) - 1:
        return f"{text} / {_write_number(1 / factor)}"
    return f"{_write_number(factor)} * {text}"


def _write_sum(names: list[str], weights: list[float], constant: float) -> str:
    if len(names) > 1 and len(set(weights)) == 1 and 0 < weights[0] < 1:  # a mean
        return _write_sum([f"({' + '.join(names)})"], weights[:1], constant)
    parts = [
        (weight, _write_multiple(name, abs(weight))) for name, weight in zip(names, weights, strict=True)
    ]
    if constant:
        parts.append((constant, _write_number(abs(constant))))
    added = " + ".join(text for weight, text in parts if weight >= 0)
    subtracted = [text for weight, text in parts if weight < 0]
    return " - ".join([added, *subtracted]) if added else "-" + " - ".join(subtracted)


def _write_product(names: list[str], powers: list[float], factor: float) -> str:
    numerator: list[str] = []
    denominator: list[str] = []
    for name, power in zip(names, powers, strict=True):
        side = denominator if power < 0 else numerator
        side.append(name if abs(power) == 1 else f"{name} ** {_write_number(abs(power))}")
    multiplied = _write_multiple(" * ".join(numerator), factor) if numerator else _write_number(factor)
    return " / ".join([multiplied, *denominator])
