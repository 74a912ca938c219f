"""Find the equations that a table's columns satisfy, such as `total == a + b` or `bmi == kg / m ** 2`.

A sum is a linear relation among columns, and a product is one among their logarithms. So for each `Form`:

1. Stepwise regression proposes sets of columns (`linear_relations.py`).
2. Each proposal is fitted, its coefficients are rounded, and it is written as a rule.
3. The rule is accepted if nearly all rows satisfy it to within their rounding, and a permutation test shows
   that chance would not.
4. Rules that follow from others are dropped.

Shares such as `a / (a + b)` are linear in no form, so they are proposed by comparing ratios of columns.
`find_partial_copies` finds columns that are equal in some of the rows.
"""

import json
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum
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
    robust_scale,
)
from treb.errors import TrebError
from treb.rules.columns import (
    MAX_DISTINCT_COUNTS,
    SINGLE_NOISE,
    Rounding,
    Values,
    at_rows,
    labels_by_code,
    read_column,
)
from treb.rules.parsing import Origin, Rule, parse, quote_name
from treb.table.cells import Cells
from treb.table.schema import Column, Kind, Schema
from treb.table.values import DAY
from treb.util.arrays import FloatArray
from treb.util.statistics import MIN_EVIDENCE, chernoff_evidence, log_binomial, match_probability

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
SHUFFLES = 4  # of each column, in the permutation test
MAX_SHARE_COLUMNS, MAX_SHARE_ROWS = 40, 48  # that are searched for shares
MAX_TIED_PAIRS = 20  # of columns that are often equal, for which a condition is sought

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


@dataclass(frozen=True)
class Term:
    """A column, or its logarithm, as it enters a regression."""

    name: Hashable
    is_log: bool = False
    unit: float = 1  # dates are counted in days

    def evaluate(self, values: Values) -> FloatArray:
        numbers = values[self.name] / self.unit
        if self.is_log:
            numbers = np.log(np.abs(numbers))
        return np.where(np.isfinite(numbers), numbers, np.nan)

    def rounding_error(self, values: Values, rounding: Rounding) -> Any:
        error = rounding.error(values[self.name]) / self.unit
        return error / np.abs(values[self.name]) + 1e-15 if self.is_log else error


@np.errstate(all="ignore")
def find_equations(schema: Schema, values: Values) -> list[Rule]:
    """Return the equations among the columns in `values`. None follows from those before it."""
    if len(values) < 2:
        return []
    row_count = len(next(iter(values.values())))
    rows = np.random.default_rng(0).permutation(row_count)[:MAX_TEST_ROWS]
    tester = _EquationTester(schema, at_rows(values, rows))
    sample = at_rows(values, rows[:MAX_SEARCH_ROWS])

    plain = [Term(name, unit=DAY if schema.by_name[name].kind is Kind.DATE else 1) for name in values]
    numbers = {term.name: sample[term.name] for term in plain if term.unit == 1}
    varied = [name for name, column in numbers.items() if len(np.unique(column[np.abs(column) > 0])) > 2]
    logs = [Term(name, is_log=True) for name in varied]

    rules: list[Rule] = []
    for form, targets, terms in (
        (Form.SUM, plain, plain),
        (Form.PRODUCT, logs, logs),
        (Form.LOGARITHM, [Term(name) for name in varied], logs),
    ):
        equations = tester.test_proposals(_propose_terms(targets, terms, sample, form), form, rules)
        for rule in sorted(equations, key=_preference):
            if not _is_implied(rule, rules):
                rules.append(rule)

    for text in _propose_shares({name: sample[name] for name in varied[:MAX_SHARE_COLUMNS]}, tester):
        share = tester.test_rule(text, parameters=0)
        if share and not _is_implied(share, rules):
            rules.append(share)
    return rules


# Step 1: proposals


def _propose_terms(
    targets: list[Term], terms: list[Term], sample: Values, form: Form
) -> Iterator[list[Term]]:
    """Yield lists of terms, of which the first is nearly a linear function of the rest."""
    if not terms:
        return
    left, right = (
        np.array([robust_scale(term.evaluate(sample)) for term in side]).T for side in (targets, terms)
    )
    for target, *chosen in propose_relations(left, right, form is Form.SUM):
        yield [targets[target], *(terms[index] for index in chosen)]


def _propose_shares(sample: Values, tester: "_EquationTester") -> Iterator[str]:
    """Yield rules for shares and relative changes, as fractions or percentages, that fit the first rows."""
    names = list(sample)
    if len(names) < 3:
        return
    table = np.array([sample[name][:MAX_SHARE_ROWS] for name in names])
    ratios = (table[:, None] / table).astype(np.float32)  # (a, b, rows)
    for index, name in enumerate(names):
        share = table[index]
        error = 2 * tester.rounding(name).error(share) + 1e-3 * np.abs(share)
        for (formula, implied_ratio), whole in product(SHARE_FORMULAS.items(), (1, 100)):
            bounds = [implied_ratio((share - error) / whole), implied_ratio((share + error) / whole)]
            low, high = np.sort(bounds, axis=0)
            is_informative = high - low < np.ptp(np.nan_to_num(low, nan=1)) / 10
            if is_informative.sum() < MIN_DISTINCT_ROWS:
                continue
            hits = ((ratios >= low) & (ratios <= high)).sum(axis=2)
            misses = ((ratios < low) | (ratios > high)).sum(axis=2)
            for a, b in np.argwhere(hits >= MIN_DISTINCT_ROWS / 2 + 3 * misses).tolist()[:MAX_COPIES]:
                if len({index, a, b}) == 3:
                    text = formula.format(a=quote_name(names[a]), b=quote_name(names[b]))
                    yield f"{quote_name(name)} == {_write_multiple(text, whole)}"


# Steps 2 and 3: fitting and testing


class _EquationTester:
    """Turns proposals into rules, and tests those on many more rows than the search saw."""

    def __init__(self, schema: Schema, values: Values) -> None:
        self.schema = schema
        self.values = values
        self.positions = {name: position for position, name in enumerate(values)}
        self._roundings: dict[Hashable, Rounding] = {}

    def rounding(self, name: Hashable) -> Rounding:
        if name not in self._roundings:
            self._roundings[name] = Rounding.measure(self.values[name])
        return self._roundings[name]

    def test_proposals(
        self, proposals: Iterator[list[Term]], form: Form, earlier: Sequence[Rule]
    ) -> list[Rule]:
        """Return the proposals that hold, at most one for each set of columns that has no `earlier` rule."""
        equations = []
        related_columns = {frozenset(rule.names) for rule in earlier}
        tried: set[frozenset[Term]] = set()
        for terms in proposals:
            names = frozenset(term.name for term in terms)
            is_useful = any(self.schema.by_name[name].filled for name in names)
            if not is_useful or names in related_columns or frozenset(terms) in tried:
                continue
            tried.add(frozenset(terms))
            if equation := self._simplest_equation(terms, form):
                related_columns.add(names)
                equations.append(equation)
        return equations

    def _simplest_equation(self, terms: list[Term], form: Form) -> Rule | None:
        fit = self._fit(terms)
        if not fit:
            return None
        if form is Form.SUM:
            terms, fit = self._add_rare_parts(terms, fit)

        # Once a fit is down to the rounding, any column may seem to explain a little more. Drop those.
        noise = max(2 * fit.residuals().std(), 100 * EXACT * fit.table[:, 0].std())
        is_needed = np.abs(fit.coefficients[:-1]) * fit.table[:, 1:].std(axis=0) > noise
        if not is_needed.any():
            return None
        if not is_needed.all():
            return self._simplest_equation([terms[0], *compress(terms[1:], is_needed)], form)
        powers = np.abs(np.append(1, fit.coefficients[:-1]))
        if form is Form.PRODUCT and len(terms) > 2 and powers.max() > MAX_POWER_RATIO * powers.min():
            return None

        # The same relation can be solved for any of its terms. Keep the version that reads best.
        orders = ([terms[i], *terms[:i], *terms[i + 1 :]] for i in reversed(_left_hand_sides(fit, form)))
        equations = (self._solve_for_first(order, form) for order in orders)
        return min(filter(None, equations), key=self._complexity, default=None)

    def _fit(self, terms: list[Term]) -> LinearFit | None:
        values = {term.name: self.values[term.name] for term in terms}
        table = np.column_stack([term.evaluate(values) for term in terms])
        rows = np.flatnonzero(~np.isnan(table).any(axis=1))[:MAX_SEARCH_ROWS]
        complete = at_rows(values, rows)
        errors = np.column_stack([term.rounding_error(complete, self.rounding(term.name)) for term in terms])
        return LinearFit.fit(table[rows], errors)

    def _add_rare_parts(self, terms: list[Term], fit: LinearFit) -> tuple[list[Term], LinearFit]:
        """Add the parts of a sum that are nearly always 0, such as a fee, and so look like exceptions."""
        parts = zip(terms, [-1, *fit.coefficients[:-1]], strict=True)
        residuals = sum(weight * term.evaluate(self.values) for term, weight in parts) + fit.coefficients[-1]
        is_exception = np.abs(residuals) > max(3 * np.abs(fit.residuals()).max(), 1e-6 * fit.table.std())
        if not is_exception.any():
            return terms, fit
        names = {term.name for term in terms}
        rare_parts = []
        for name, column in self.values.items():
            if name not in names and (np.abs(column[is_exception]) > 0).any():
                is_nonzero = ~np.isnan(residuals) & (np.abs(column) > 0)
                if is_exception[is_nonzero].mean() > 1 - MAX_EXCEPTION_RATE:
                    rare_parts.append(Term(name))
        if 0 < len(rare_parts) <= MAX_CANDIDATES and (longer_fit := self._fit(terms + rare_parts)):
            return terms + rare_parts, longer_fit
        return terms, fit

    def _solve_for_first(self, terms: list[Term], form: Form) -> Rule | None:
        fit = self._fit(terms)
        if not fit:
            return None
        coefficients, parameters = fit.round_coefficients(in_logs=form is Form.PRODUCT)
        if form is Form.PRODUCT:  # a power such as 0.6 was fitted, though it has one digit
            parameters = max(parameters, sum(power % 0.5 > 0 for power in coefficients[:-1]))
        rules = (self.test_rule(text, parameters) for text in self._write_rules(terms, coefficients, form))
        rule = next(filter(None, rules), None)
        return rule and self._within_tested_ranges(rule, terms, coefficients, form)

    def _within_tested_ranges(
        self, rule: Rule, terms: list[Term], coefficients: list[float], form: Form
    ) -> Rule:
        """Limit a fitted equation to the values at which it held. An identity holds for any values."""
        (relation,), (*weights, constant) = rule.relations, coefficients
        holds = relation.testable_rows(self.values) & ~relation.violated(self.values)
        is_sum_or_mean = len(set(np.abs(weights))) == 1 and (len(weights) > 1 or abs(weights[0]) == 1)
        if form is Form.PRODUCT:
            is_fitted = any(power % 0.5 for power in weights)
        else:
            # Unless its dates cancel out, the constant is a date, such as the start of the only month seen.
            dates = sum(w for term, w in zip(terms, [-1, *weights], strict=True) if term.unit == DAY)
            is_fitted = bool(constant and (dates or (len(weights) > 1 and not is_sum_or_mean)))
        ranges = {}
        for term in terms:
            values = np.unique(self.values[term.name][holds])
            if is_fitted or (form is Form.SUM and not is_sum_or_mean and len(values) <= MAX_UNTESTED_VALUES):
                ranges[term.name] = float(values[0]), float(values[-1])
        return replace(rule, relations=(replace(relation, ranges=ranges),))

    def _complexity(self, rule: Rule) -> tuple[Any, ...]:
        """Rank the versions of a relation. A rounded or later column was likely derived from the rest."""
        left = rule.names[0]
        is_left_exact = not (rule.relations[0].rounding or {})[left].decimal
        return (
            len(rule.rounded_columns),
            is_left_exact,
            round(rule.exceptions, 2),
            _length(rule),
            -self.positions[left],
        )

    def _write_rules(self, terms: list[Term], coefficients: list[float], form: Form) -> Iterator[str]:
        """Yield the rule's text, and then products that also cover the zeros, which have no logarithm."""
        left, *right = (quote_name(term.name) for term in terms)
        *weights, constant = coefficients
        if form is Form.PRODUCT:
            text = f"{left} == {_write_product(right, weights, constant)}"
            yield text
            for flag in self._flags_that_zero(terms[0].name):
                yield f"{text} * {quote_name(flag)}"
        elif form is Form.LOGARITHM:
            yield f"{left} == {_write_sum([f'log({name})' for name in right], weights, constant)}"
        elif max(weights) < 0 and (len(right) > 1 or constant in (1, 100)):
            parts_of_whole = self._write_in_table_order(terms, [1.0, *(-weight for weight in weights)], 0)
            yield f"{parts_of_whole} == {_write_number(constant)}"
        else:
            yield f"{left} == {self._write_in_table_order(terms[1:], weights, constant)}"

    def _write_in_table_order(self, terms: list[Term], weights: list[float], constant: float) -> str:
        order = sorted(range(len(terms)), key=lambda index: self.positions[terms[index].name])
        return _write_sum([quote_name(terms[i].name) for i in order], [weights[i] for i in order], constant)

    def _flags_that_zero(self, name: Hashable) -> Iterator[Hashable]:
        """Yield the columns that are 1 wherever this one is not 0, and 0 in some rows where it is."""
        is_zero, is_nonzero = self.values[name] == 0, np.abs(self.values[name]) > 0
        for flag, column in self.values.items():
            if (column[is_zero] == 0).any() and not (np.abs(column[is_nonzero] - 1) > 0).any():
                yield flag

    def test_rule(self, text: str, parameters: int) -> Rule | None:
        """Return the rule if nearly all rows satisfy it, beyond what chance and its parameters explain."""
        try:
            rule = parse(text, self.schema, Origin.FOUND)
        except TrebError:  # too long to write as a rule
            return None
        values: Values = {name: self.values[name] for name in rule.names}
        values = at_rows(values, rule.relations[0].testable_rows(values))
        distinct = np.unique(np.column_stack(list(values.values())), axis=0)
        if len(distinct) < min(MIN_DISTINCT_ROWS, len(values)) + 3 * parameters:
            return None
        tightest = self._with_tightest_rounding(rule, values)
        if tightest and self._passes_permutation_test(tightest, values, distinct, parameters):
            return tightest
        return None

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
        tolerances = [replace(relation, rounding=option).tolerance(values, slopes) for option in options]
        exception_rates = np.array([1 - np.mean(errors <= tolerance) for tolerance in tolerances])
        nearly_best = np.flatnonzero(exception_rates <= exception_rates.min() + 0.002).tolist()
        best = min(nearly_best, key=lambda option: float(np.median(tolerances[option])))

        # Real exceptions lie far off. Many that lie just outside are the tail of a mere correlation.
        near_miss_rate = np.mean((errors > tolerances[best]) & (errors < 3 * tolerances[best]))
        if exception_rates[best] > MAX_EXCEPTION_RATE or near_miss_rate > MAX_NEAR_MISS_RATE:
            return None
        relations = (replace(relation, rounding=options[best]),)
        return replace(rule, relations=relations, exceptions=float(exception_rates[best]))

    def _passes_permutation_test(
        self, rule: Rule, values: Values, distinct: FloatArray, parameters: int
    ) -> bool:
        """Shuffle each column in turn to see how often the rule holds by chance, and compare."""
        rng = np.random.default_rng(0)
        rows, width = len(values[rule.names[0]]), len(values)
        repeated = at_rows(values, np.resize(np.arange(rows), min(SHUFFLES * rows, MAX_TEST_ROWS)))
        shuffled = {name: rng.permutation(repeated[name]) for name in values}
        holds = np.array([~rule.relations[0].violated(repeated | {name: shuffled[name]}) for name in values])
        is_changed = np.array([shuffled[name] != repeated[name] for name in values])
        chances = holds.mean(axis=1).clip(min=1 / rows)  # one for each column

        if rule.exceptions > 2 * MAX_EXCEPTION_RATE * (1 - chances.min()):
            return False
        if rule.rounded_columns and (
            chances.min() > MAX_CHANCE_IF_ROUNDED or len(distinct) < 2 * MIN_DISTINCT_ROWS
        ):
            return False
        # Series that are smooth and coarsely rounded fit almost any formula that has free parameters.
        if rule.rounded_columns and parameters and (holds & is_changed).mean(axis=1).max() > MAX_COARSENESS:
            return False
        if len(rule.rounded_columns) > 1 and len(distinct) < MIN_ROWS_PER_PARAMETER * parameters:
            return False

        # Flags can have only a few distinct rows. For other numbers, repeats of a few rows prove nothing.
        are_flags = all(len(np.unique(column)) == 2 for column in distinct.T[1:])
        repeats_count = len(distinct) > max(MAX_DISTINCT_COUNTS, 2 * width) or width == 2 or are_flags
        trials = (rows if repeats_count else len(distinct)) - parameters
        # Every column has to matter, except that some parts of a long sum may be rare.
        chance = chances.max() if width <= MAX_FACTORS or rule.rounded_columns else np.median(chances)
        evidence = chernoff_evidence(trials, rule.exceptions, chance)
        # Simple coefficients that hold exactly need fewer rows.
        if not rule.rounded_columns and not parameters:
            evidence = max(evidence, chernoff_evidence(len(distinct), rule.exceptions, chances.min()) / 2)
        return bool(evidence >= MIN_EVIDENCE + log_binomial(len(self.values), width))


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


# Step 4: dropping what follows from other rules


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


# Columns that are equal in some of the rows


@np.errstate(all="ignore")
def find_partial_copies(
    schema: Schema, cells: Mapping[Hashable, Cells], values: Values, others: Sequence[Rule]
) -> list[Rule]:
    """Return rules such as `baseline == weight if visit == 0`, for pairs that the `others` do not relate."""
    row_count = len(next(iter(values.values()), ()))
    rows = np.random.default_rng(0).permutation(row_count)[:MAX_SEARCH_ROWS]
    sample = at_rows(values, rows)
    related = [set(rule.names) for rule in others if rule.has_equation]
    pairs = [pair for pair in _often_equal_pairs(sample) if not any(set(pair) <= names for names in related)]
    if not pairs:
        return []
    keys = [c for c in schema.engine_columns if (c.labels or c.domain.decimals == 0) and not c.personal]
    key_values = {key.name: read_column(key, cells[key.name]) for key in keys[:MAX_CANDIDATES]}
    key_sample = at_rows(key_values, rows)

    rules = []
    needed = MIN_EVIDENCE + 3 * np.log(len(schema.columns))
    for a, b in pairs[:MAX_TIED_PAIRS]:
        conditions = [
            (*_best_code_for_copy(codes, sample[a], sample[b]), key)
            for key, codes in key_sample.items()
            if key not in (a, b)
        ]
        evidence, code, key = max(conditions, key=lambda condition: condition[0], default=(0, 0, None))
        if evidence < needed or (np.abs(values[a] - values[b]) > 0)[key_values[key] == code].any():
            continue
        with suppress(TrebError):  # too long to write as a rule
            text = f"{quote_name(b)} == {quote_name(a)} if {_write_equality(schema.by_name[key], code)}"
            rules.append(parse(text, schema, Origin.FOUND))
    return rules


def _often_equal_pairs(sample: Values) -> Iterator[tuple[Hashable, Hashable]]:
    """Yield the pairs of nearby columns that are equal far more often than if shuffled, but not always."""
    names = [name for name, column in sample.items() if len(np.unique(column)) > MAX_DISTINCT_COUNTS]
    table = np.array([sample[name] for name in names])  # (columns, rows)
    for index, column in enumerate(table):
        later = table[index + 1 : index + 1 + MAX_CANDIDATES]
        ties, shuffled_ties = (later == column).sum(axis=1), (later == np.roll(column, 1)).sum(axis=1)
        for offset in np.flatnonzero(ties >= 2 * MIN_DISTINCT_ROWS + 2 * shuffled_ties).tolist():
            has_both = ~np.isnan(column) & ~np.isnan(later[offset])
            a, b = column[has_both], later[offset, has_both]
            if (a != b).any() and len(np.unique(a[a == b])) >= MIN_DISTINCT_ROWS:
                yield names[index], names[index + 1 + offset]


def _best_code_for_copy(codes: FloatArray, a: FloatArray, b: FloatArray) -> tuple[float, float]:
    """Find the commonest code under which `a` always equals `b`. Return -log p of that, and the code."""
    is_equal, differs = a == b, np.abs(a - b) > 0
    is_candidate = is_equal & ~np.isnan(codes) & ~np.isin(codes, codes[differs])
    if not is_candidate.any():
        return 0.0, np.nan
    candidates, counts = np.unique(codes[is_candidate], return_counts=True)
    code = float(candidates[counts.argmax()])
    # Its rows may be equal as often as those of the whole table are, or because they have few values.
    _, value_counts = np.unique(a[is_equal & (codes == code)], return_counts=True)
    chance = max(is_equal.sum() / (is_equal | differs).sum(), match_probability(value_counts))
    return chernoff_evidence(counts.max(), 0, chance), code


# Writing formulas


def _write_equality(column: Column, code: float) -> str:
    if column.kind is Kind.TICK_BOX:
        return quote_name(column.name) if code else f"not {quote_name(column.name)}"
    if not column.labels:
        return f"{quote_name(column.name)} == {_write_number(code)}"
    label = labels_by_code(column)[code]
    text = repr(label) if isinstance(label, int | float) else json.dumps(str(label), ensure_ascii=False)
    return f"{quote_name(column.name)} == {text}"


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
