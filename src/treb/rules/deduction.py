"""The blanks that follow from their rows' other cells, and in turn from those."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from treb.rules.expressions import Relation, Values, solve
from treb.rules.lookups import Lookup
from treb.rules.parsing import Rule
from treb.table.domain import LARGEST, Domain
from treb.util.arrays import BoolArray, FloatArray, IntArray

RAREST_DOUBT = 0.002  # a rule that more rows break than this gives estimates
CLOSE = 1e-5  # relative: a margin within this is only that of floats


class Deduction:
    """A value is *rough* if its rule has exceptions, or if rounding leaves it a margin."""

    def __init__(
        self,
        rules: Sequence[Rule],
        given: Values,
        fillable: Mapping[Hashable, BoolArray],
        domains: Mapping[Hashable, Domain],
        wide: Mapping[Hashable, Domain],
        units: Mapping[Hashable, float],
    ) -> None:
        self.values = {name: column.copy() for name, column in given.items()}
        rows = len(next(iter(given.values()), ()))
        self.margins = defaultdict[Hashable, FloatArray](lambda: np.zeros(rows))
        self._blurs = defaultdict[Hashable, FloatArray](lambda: np.zeros(rows))  # margins too slight to count
        self.doubts = defaultdict[Hashable, FloatArray](lambda: np.zeros(rows))  # that a row is an exception
        self.reasons = defaultdict[Hashable, dict[str, BoolArray]](dict)
        self._fillable, self._domains, self._wide, self._units = fillable, domains, wide, units
        for self._allows_rough in (False, True):
            self._progress = True
            while self._progress:
                self._progress = False
                for rule in rules:
                    for relation in (each for each in rule.relations if each.symbol == "=="):
                        self._by_equation(rule, relation)
                    for lookup in rule.lookups:
                        self._by_lookup(rule, lookup)

    def is_approximate(self, name: Hashable) -> BoolArray:
        return (self.margins[name] > 0) | (self.doubts[name] > 0)

    def uncertainty_of(self, name: Hashable, rows: IntArray) -> tuple[FloatArray, FloatArray]:
        """How far off each value may be, and the chance that its row is an exception."""
        return self.margins[name][rows] + self._blurs[name][rows], self.doubts[name][rows]

    def _open(self, name: Hashable) -> Any:
        return name in self._domains and self._fillable[name] & np.isnan(self.values[name])

    def _by_equation(self, rule: Rule, equation: Relation) -> None:
        names = equation.excess.names
        blanks = np.sum([np.isnan(self.values[name]) for name in names], axis=0) * equation.applies(
            self.values
        )
        for name in names if blanks.any() else ():
            if len(rows := np.flatnonzero((blanks == 1) & self._open(name))):
                values = {each: self.values[each][rows] for each in equation.names}
                values[name] = _answer(equation, name, values, self._domains[name], self._wide[name])
                margin, blur = self._margin(rule, equation, name, values, rows)
                values[name] = self._as_written(rule, equation, name, values[name])
                self._keep(name, rows, values[name], margin, rule.text, rule.exceptions, names)
                self._blurs[name][rows] = np.where(np.isnan(self.values[name][rows]), 0, blur)
        if (blanks > 1).any() and not rule.rounded:
            self._by_extremes(rule, equation, np.flatnonzero(blanks > 1))

    def _as_written(self, rule: Rule, equation: Relation, name: Hashable, answers: FloatArray) -> FloatArray:
        """Rounded as the column is, and without the noise of floats where it has a value that close."""
        if not equation.rounding:
            return answers
        if rule.rounded < 2:
            written = equation.rounding[name].applied(answers)
            answers = np.where(
                np.isfinite(written), self._wide[name].nearest_valid(np.nan_to_num(written)), answers
            )
        usual = self._domains[name].nearest_valid(np.nan_to_num(answers))
        return np.where(np.abs(usual - answers) <= 10 * CLOSE * self._units.get(name, 0), usual, answers)

    @np.errstate(all="ignore")
    def _margin(self, rule: Rule, equation: Relation, name: Hashable, values: Values, rows: IntArray) -> Any:
        """The margin that makes a value rough, and any in its last digits, which only its interval shows."""
        slopes = equation.measure(values)[1]
        margin = sum(np.abs(slope) * self.margins[each][rows] for each, slope in slopes.items())
        margin = margin + equation.tolerance(values, {**slopes, name: 0})
        margin = np.where(margin == 0, 0, margin / np.abs(slopes[name]))
        # Where the answer is itself rounded, any other doubt can tip it to the next number.
        own = equation.rounding[name].error(values[name]) if equation.rounding else 0
        margin = np.where(margin > RAREST_DOUBT * own, margin + own, margin)
        spacing, size = self._wide[name].spacing, np.abs(values[name])
        floats = CLOSE * (size / 10 if rule.rounded else size + 10 * self._units.get(name, 0))
        is_slight = margin <= np.maximum(0.501 * spacing, floats if spacing < 1 else 0)
        blur = sum(np.abs(slope) * self._blurs[each][rows] for each, slope in slopes.items())
        blur = np.nan_to_num(blur / np.abs(slopes[name]), posinf=0)
        blur += np.where(is_slight & bool(rule.rounded), margin, 0)
        return np.where(is_slight, 0, margin), np.where(blur > 0.501 * spacing, blur, 0)

    def _by_extremes(self, rule: Rule, equation: Relation, rows: IntArray) -> None:
        """Several blanks are fixed if a sum needs all that they can give, as beside a one-hot group's 1."""
        names = equation.excess.names
        for trial in self._extremes(equation, rows):
            met = equation.is_true(trial)
            for name in names if met.any() else ():
                fixed = met & np.isnan(self.values[name][rows])
                if fixed.any():
                    self._keep(
                        name,
                        rows[fixed],
                        trial[name][fixed],
                        np.zeros(fixed.sum()),
                        rule.text,
                        rule.exceptions,
                        names,
                    )

    def _extremes(self, equation: Relation, rows: IntArray) -> list[dict[Hashable, FloatArray]]:
        """The rows with their blanks at the bounds that make a sum's excess least, and then greatest."""
        values = {name: self.values[name][rows] for name in equation.names}
        slopes = equation.excess.at(values)[1]
        if equation.is_stepwise or any(np.ndim(slope) for slope in slopes.values()):
            return []
        trials = [dict(values), dict(values)]
        for name in (name for name in equation.names if name in self._domains):
            domain, is_blank = self._domains[name], self._fillable[name][rows] & np.isnan(values[name])
            ends = (0, 1) if equation.rounding and domain.values == (0, 1) else (domain.low, domain.high)
            for trial, end in zip(trials, ends[:: 1 if slopes[name] > 0 else -1], strict=True):
                trial[name] = np.where(is_blank, end if abs(end) < LARGEST else np.nan, values[name])
        return trials

    def is_impossible(self, equation: Relation) -> BoolArray:
        """The rows in which a sum's blanks cannot make up the difference, as with a part above its total."""
        rows = np.arange(len(self.values[equation.names[0]]))
        impossible = np.zeros(len(rows), bool)
        for trial, sign in zip(self._extremes(equation, rows), (1, -1), strict=False):
            impossible |= equation.broken(trial) & (sign * equation.excess.at(trial)[0] > 0)
        return impossible

    def clipped(self, equation: Relation, name: Hashable, rows: IntArray, numbers: FloatArray) -> FloatArray:
        """To what a sum leaves for one column, whatever its other blanks are."""
        for trial, sign in zip(self._extremes(equation, rows), (1, -1), strict=False):
            excess, slopes = equation.excess.at(trial | {name: numbers})
            numbers = np.where(sign * excess > 0, numbers - excess / slopes[name], numbers)
        return numbers

    def _by_lookup(self, rule: Rule, lookup: Lookup) -> None:
        ready = self._open(lookup.name)
        for key in lookup.keys:
            ready = ready & ~np.isnan(self.values[key]) & (self.margins[key] == 0)
        if len(rows := np.flatnonzero(ready)):
            values = {key: self.values[key][rows] for key in lookup.keys}
            answers, margin = lookup.at(values), lookup.margin(values)
            legal = self._wide[lookup.name].nearest_valid(np.nan_to_num(answers))
            answers = np.where(np.isnan(answers), np.nan, legal)
            margin = margin + np.zeros(len(rows))
            text = f"the rule that {rule.text}"
            self._keep(lookup.name, rows, answers, margin, text, lookup.exceptions, lookup.keys)

    def _keep(
        self,
        name: Hashable,
        rows: IntArray,
        answers: FloatArray,
        margin: Any,
        text: str,
        exceptions: float,
        sources: Sequence[Hashable],
    ) -> None:
        """Where the margin is wider than the engine's typical error, the engine is asked after all."""
        doubt = np.max([self.doubts[source][rows] for source in sources], axis=0)
        doubt = doubt + (exceptions if exceptions > RAREST_DOUBT else 0)
        widest = np.maximum(self._units.get(name, 0), 0.1 * np.abs(answers))
        kept = ~np.isnan(answers) & (margin <= widest if self._allows_rough else margin + doubt == 0)
        if kept.any():
            rows, self._progress = rows[kept], True
            self.values[name][rows], self.margins[name][rows] = answers[kept], margin[kept]
            self.doubts[name][rows] = doubt[kept]
            for how, chosen in (("", margin + doubt == 0), (" nearly", margin + doubt > 0)):
                if chosen[kept].any():
                    reason, blank = f"follows{how} from {text}", np.zeros(len(self.values[name]), bool)
                    self.reasons[name].setdefault(reason, blank)[rows[chosen[kept]]] = True


def _answer(equation: Relation, name: Hashable, values: Values, usual: Domain, wide: Domain) -> FloatArray:
    """NaN where there are several answers, or no legal one."""
    blank = np.zeros(len(values[name]))
    exact = blank + solve(equation.excess, name, blank, values, signed=wide.low < 0)
    finite = np.isfinite(exact)
    answer = wide.nearest_valid(np.where(finite, exact, 0))
    broken = equation.broken({**values, name: answer}, {name: finite})
    answer = np.where(finite & ~broken, answer, np.nan)
    if equation.is_stepwise and usual.values:  # by elimination
        choices = np.array(usual.values)
        trials = {each: column[:, None] for each, column in values.items()} | {name: choices + blank[:, None]}
        fitting = ~equation.broken(trials)
        answer = np.where(
            np.isnan(answer) & (fitting.sum(axis=1) == 1), choices[fitting.argmax(axis=1)], answer
        )
    return answer
