"""Deduce the blanks that equations and lookups determine from the other cells of their rows."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from treb.rules.columns import FillDomains, Masks, Rounding, Values
from treb.rules.expressions import Relation, is_true, solve
from treb.rules.lookups import Lookup
from treb.rules.parsing import Rule
from treb.table.domain import MAX_FLOAT
from treb.util.arrays import BoolArray, FloatArray, IntArray

FLOAT_TOLERANCE = 1e-5  # a relative margin within this is only the noise of floats
MAX_RELATIVE_MARGIN = 0.1  # a value with a margin above this and the typical error is left to the engine


class Deduction:
    """The observed and deduced values, by column, and how certain each is.

    A deduced value is approximate if rounding leaves it a margin, or if its rule has exceptions or was
    seen in few rows. Only an exact one is reported as deduced.
    """

    def __init__(
        self, rules: Sequence[Rule], observed: Values, fillable: Masks, domains: FillDomains
    ) -> None:
        self.values = {name: column.copy() for name, column in observed.items()}
        self.reasons = defaultdict[Hashable, dict[str, BoolArray]](dict)  # the rows of each explanation
        rows = len(next(iter(observed.values()), ()))
        self.margins = defaultdict[Hashable, FloatArray](lambda: np.zeros(rows))
        self.error_rates = defaultdict[Hashable, FloatArray](lambda: np.zeros(rows))
        self._domains, self._fillable = domains, fillable
        self._conditional_blanks = [rule.conditional_blank for rule in rules if rule.conditional_blank]

        # Exact values are found first, and then approximate ones.
        self._allows_approximate = self._has_progressed = False
        self._apply_until_done(rules)
        self._allows_approximate = True
        self._apply_until_done(rules)

    def is_approximate(self, name: Hashable) -> BoolArray:
        return (self.margins[name] > 0) | (self.error_rates[name] > 0)

    def _apply_until_done(self, rules: Sequence[Rule]) -> None:
        self._has_progressed = True
        while self._has_progressed:
            self._has_progressed = False
            for rule in rules:
                for lookup in rule.lookups:
                    self._look_up(rule, lookup)
                for equation in (relation for relation in rule.relations if relation.is_equation):
                    self._solve_equation(rule, equation)

    def _is_unknown(self, name: Hashable) -> Any:
        """Return the column's blanks that may be filled, and have not been deduced yet."""
        return name in self._domains.usual and self._fillable[name] & np.isnan(self.values[name])

    def _offer(
        self,
        name: Hashable,
        rows: IntArray,
        answers: FloatArray,
        margin: FloatArray,
        rule_text: str,
        exception_rate: FloatArray | float,
        sources: Sequence[Hashable],
    ) -> None:
        """Keep those `answers` that are certain enough. They were computed from the `sources`."""
        error_rate = exception_rate + np.max([self.error_rates[source][rows] for source in sources], axis=0)
        is_exact = margin + error_rate == 0
        typical_error = self._domains.typical_errors.get(name, 0)
        is_useful = margin <= np.maximum(typical_error, MAX_RELATIVE_MARGIN * np.abs(answers))
        is_kept = ~np.isnan(answers) & (is_useful if self._allows_approximate else is_exact)
        if not is_kept.any():
            return
        self._has_progressed = True
        self.values[name][rows[is_kept]] = answers[is_kept]
        self.margins[name][rows[is_kept]] = margin[is_kept]
        self.error_rates[name][rows[is_kept]] = error_rate[is_kept]
        for verb, chosen in (("follows", is_kept & is_exact), ("follows nearly", is_kept & ~is_exact)):
            if chosen.any():
                no_rows = np.zeros(len(self.values[name]), bool)
                self.reasons[name].setdefault(f"{verb} from {rule_text}", no_rows)[rows[chosen]] = True

    def _look_up(self, rule: Rule, lookup: Lookup) -> None:
        """Deduce a result where its keys are known exactly, and no rule may yet leave it blank."""
        is_ready = self._is_unknown(lookup.name)
        for key in lookup.keys:
            is_ready = is_ready & ~np.isnan(self.values[key]) & (self.margins[key] == 0)
        for skip in self._conditional_blanks:
            if skip.name == lookup.name:
                is_ready &= skip.condition.evaluate(self.values)[0] == 0
        if len(rows := np.flatnonzero(is_ready)):
            keys = {key: self.values[key][rows] for key in lookup.keys}
            results, text = lookup.predict(keys), f"the rule that {rule.text}"
            valid = self._domains.wide[lookup.name].nearest_valid(np.nan_to_num(results))
            results = np.where(np.isnan(results), np.nan, valid)
            self._offer(
                lookup.name, rows, results, lookup.margin(keys), text, lookup.error_rate(keys), lookup.keys
            )

    def _solve_equation(self, rule: Rule, equation: Relation) -> None:
        """Deduce the only blank of a row, or several blanks if their sum leaves them no choice."""
        names = equation.excess.names
        blank_counts = np.sum([np.isnan(self.values[name]) for name in names], axis=0)
        blank_counts = np.where(equation.applies(self.values), blank_counts, 0)
        for name in names:
            if len(rows := np.flatnonzero((blank_counts == 1) & self._is_unknown(name))):
                self._solve_one_blank(rule, equation, name, rows)
        if (blank_counts > 1).any() and not rule.rounded_columns:
            self._solve_at_extremes(rule, equation, np.flatnonzero(blank_counts > 1))

    def extremes_of_sum(self, equation: Relation, rows: Any) -> Iterator[tuple[int, dict[Hashable, Any]]]:
        """Yield 1 and the rows with their blanks set to make the excess least, then -1 and the greatest.

        An equation that is not linear yields nothing.
        """
        values = {name: self.values[name][rows] for name in equation.names}
        for sign in (1, -1) if equation.weights else ():
            extreme = dict(values)
            for name in values.keys() & self._domains.usual.keys():
                domain = self._domains.usual[name]
                is_one_hot = equation.rounding and domain.values == (0, 1)
                low, high = (0, 1) if is_one_hot else (domain.low, domain.high)
                bound = low if (equation.weights[name] > 0) == (sign > 0) else high
                is_blank = self._fillable[name][rows] & np.isnan(values[name])
                extreme[name] = np.where(is_blank, bound if abs(bound) < MAX_FLOAT else np.nan, values[name])
            yield sign, extreme

    def _solve_at_extremes(self, rule: Rule, equation: Relation, rows: IntArray) -> None:
        """Deduce blanks that must all be at their bounds, like the zeros beside a one-hot group's 1."""
        names = equation.excess.names
        for _, extreme in self.extremes_of_sum(equation, rows):
            holds = is_true(equation, extreme)
            for name in names:
                is_fixed = holds & np.isnan(self.values[name][rows])
                if is_fixed.any():
                    answers, margin = extreme[name][is_fixed], np.zeros(is_fixed.sum())
                    self._offer(name, rows[is_fixed], answers, margin, rule.text, rule.exceptions, names)

    def _solve_one_blank(self, rule: Rule, equation: Relation, name: Hashable, rows: IntArray) -> None:
        values = {key: self.values[key][rows] for key in equation.names}
        answers = self._only_valid_answer(equation, name, values)
        if equation.rounding:
            answers = self._round_like_column(equation.rounding[name], name, answers)
        margin = self._margin(rule, equation, name, values | {name: answers}, rows)
        self._offer(name, rows, answers, margin, rule.text, rule.exceptions, equation.excess.names)

    def _only_valid_answer(self, equation: Relation, name: Hashable, values: Values) -> FloatArray:
        """Solve for a column. The result is NaN where there are several answers, or no valid one."""
        usual, wide = self._domains.usual[name], self._domains.wide[name]
        zeros = np.zeros(len(values[name]))
        exact = zeros + solve(equation.excess, name, zeros, values, signed=wide.low < 0)
        is_finite = np.isfinite(exact)
        answers = wide.nearest_valid(np.where(is_finite, exact, 0))
        is_broken = equation.violated({**values, name: answers}, {name: is_finite})
        answers = np.where(is_finite & ~is_broken, answers, np.nan)
        if not (equation.is_stepwise and usual.values):
            return answers

        # A condition cannot be inverted, so try each of the column's few values.
        candidates = np.array(usual.values)
        trials = {key: column[:, None] for key, column in values.items()}
        trials[name] = candidates + zeros[:, None]
        holds = ~equation.violated(trials)  # (rows, candidates)
        has_one_answer = holds.sum(axis=1) == 1
        return np.where(np.isnan(answers) & has_one_answer, candidates[holds.argmax(axis=1)], answers)

    @np.errstate(all="ignore")
    def _margin(
        self, rule: Rule, equation: Relation, name: Hashable, values: Values, rows: IntArray
    ) -> FloatArray:
        """Return how far from each answer the equation allows the truth to be, or 0 if it allows no other."""
        excess, slopes, _ = equation.measure(values)
        slack = sum(np.abs(slope) * self.margins[key][rows] for key, slope in slopes.items())
        step = self._domains.wide[name].spacing
        if equation.rounding:
            slack = slack + equation.tolerance(values, slopes) + np.abs(excess)
            step = np.maximum(step, equation.rounding[name].step(values[name]))
        margin = np.where(slack == 0, 0, slack / np.abs(slopes[name]))

        # At a rounding tie the margin is one whole step, since the next written number fits as well.
        is_exact = margin < step * (1 - FLOAT_TOLERANCE)
        if not rule.rounded_columns and self._domains.wide[name].spacing < 1:
            size = np.abs(values[name]) + 10 * self._domains.typical_errors.get(name, 0)
            is_exact |= margin <= FLOAT_TOLERANCE * size
        return np.where(is_exact, 0, margin)

    def _round_like_column(self, rounding: Rounding, name: Hashable, answers: FloatArray) -> FloatArray:
        """Round a found equation's answers, and snap them to a usual value that differs only by noise."""
        rounded = self._domains.wide[name].nearest_valid(np.nan_to_num(rounding.round(answers)))
        usual = self._domains.usual[name].nearest_valid(rounded)
        noise = 10 * FLOAT_TOLERANCE * self._domains.typical_errors.get(name, 0)
        return np.select([np.isnan(answers), np.abs(usual - rounded) <= noise], [np.nan, usual], rounded)
