"""The meaning of a rule: expressions of columns, relations that compare them, and conditional blanks.

An expression returns its slopes along with its value, which is how a repair knows where to move a fill.
A condition is an expression that is 1 where it is true, 0 where it is false, and NaN where that is unknown.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np

from treb.rules.columns import DOUBLE_NOISE, Masks, Presence, Rounding, Values
from treb.table.domain import Domain
from treb.util.arrays import BoolArray, FloatArray

Slopes = dict[Hashable, Any]  # by column, the change in a result per unit of that column

# Each operator returns its result, and its slope along each operand.
OPERATORS: dict[str, Callable[[Any, Any], tuple[Any, Any, Any]]] = {
    "+": lambda a, b: (a + b, 1, 1),
    "-": lambda a, b: (a - b, 1, -1),
    "*": lambda a, b: (a * b, b, a),
    "/": lambda a, b: (a / b, 1 / b, -a / b**2),
    "**": lambda a, b: (a**b, b * a ** (b - 1), a**b * np.log(a)),
    "log": lambda a, _: (np.log(a), 1 / a, 0),
    "exp": lambda a, _: (np.exp(a), np.exp(a), 0),
    "abs": lambda a, _: (np.abs(a), np.where(a < 0, -1.0, 1.0), 0),
    "min": lambda a, b: (np.minimum(a, b), 1.0 * (a <= b), 1.0 * (a > b)),
    "max": lambda a, b: (np.maximum(a, b), 1.0 * (a >= b), 1.0 * (a < b)),
    "in": lambda a, codes: (np.where(np.isnan(a), np.nan, np.isin(a, codes)), 0, 0),
    "not": lambda a, _: (1 - a, 0, 0),
    "and": lambda a, b: (np.where((a == 0) | (b == 0), 0, a * b), 0, 0),
    "or": lambda a, b: (np.where((a == 1) | (b == 1), 1, a + b), 0, 0),
}
LOGICAL = ("in", "not", "and", "or")

# Each inverse returns the left operand, from the result and the right one.
INVERSES: dict[str, Callable[[Any, Any], Any]] = {
    "+": np.subtract,
    "-": np.add,
    "*": np.divide,
    "/": np.multiply,
    "**": lambda result, power: np.sign(result) * np.abs(result) ** (1 / power),
    "log": lambda result, _: np.exp(result),
    "exp": lambda result, _: np.log(result),
    "abs": lambda result, _: result,
    "min": lambda result, other: np.where(result < other, result, np.nan),
    "max": lambda result, other: np.where(result > other, result, np.nan),
}
# Where the order matters, these return the right operand, from the result and the left one.
RIGHT_INVERSES: dict[str, Callable[[Any, Any], Any]] = INVERSES | {
    "-": lambda result, left: left - result,
    "/": lambda result, left: left / result,
    "**": lambda result, base: np.log(result) / np.log(base),
}


@dataclass(frozen=True)
class Constant:
    number: Any  # or an array
    names: tuple[Hashable, ...] = ()

    def evaluate(self, values: Values) -> tuple[Any, Slopes]:
        return np.asarray(self.number, float)[()], {}


@dataclass(frozen=True)
class ColumnRef:
    name: Hashable
    unit: float = 1  # dates are stored in microseconds, but rules count in days

    @property
    def names(self) -> tuple[Hashable, ...]:
        return (self.name,)

    def evaluate(self, values: Values) -> tuple[Any, Slopes]:
        return values[self.name] / self.unit, {self.name: 1 / self.unit}


@dataclass(frozen=True)
class Operation:
    symbol: str
    left: "Expression"
    right: "Expression" = Constant(0.0)

    @cached_property
    def names(self) -> tuple[Hashable, ...]:
        return tuple(dict.fromkeys(self.left.names + self.right.names))

    @np.errstate(all="ignore")
    def evaluate(self, values: Values) -> tuple[Any, Slopes]:
        left, left_slopes = self.left.evaluate(values)
        right, right_slopes = self.right.evaluate(values)
        result, per_left, per_right = OPERATORS[self.symbol](left, right)
        slopes = {name: per_left * slope for name, slope in left_slopes.items()}
        for name, slope in right_slopes.items():
            slopes[name] = slopes.get(name, 0) + per_right * slope
        return result, slopes


@dataclass(frozen=True)
class Relation:
    """An equation or an inequality. It is a constraint on the rows, or else a part of a condition."""

    left: "Expression"
    symbol: str  # "==", "<=" or "<"
    right: "Expression"
    steps: Mapping[Hashable, float]  # by column, the distance between its round values
    is_required: bool = True  # otherwise it was found, and a row that cannot keep it is an exception
    condition: "Expression | None" = None  # which limits it to some rows
    rounding: Mapping[Hashable, Rounding] = field(default_factory=dict)  # as measured for a found equation
    # For a found equation, the (low, high) of some columns, outside which its coefficients are untested.
    ranges: Mapping[Hashable, Sequence[float]] = field(default_factory=dict)

    @cached_property
    def excess(self) -> Operation:
        """The left side minus the right."""
        return Operation("-", self.left, self.right)

    @cached_property
    def without_division(self) -> "Relation":
        """An equation `a == b / c` as `a * c == b`, which has no pole for a search to be stuck behind."""
        if not (self.is_equation and isinstance(self.right, Operation) and self.right.symbol == "/"):
            return self
        return replace(self, left=Operation("*", self.left, self.right.right), right=self.right.left)

    @property
    def is_equation(self) -> bool:
        return self.symbol == "=="

    @cached_property
    def names(self) -> tuple[Hashable, ...]:
        return tuple(dict.fromkeys(self.excess.names + (self.condition.names if self.condition else ())))

    @cached_property
    def is_stepwise(self) -> bool:
        """Whether it has a condition, so that slopes alone may not lead to values that keep it."""
        return self.condition is not None or any(map(_is_condition, _nodes(self.excess)))

    @cached_property
    def weights(self) -> Slopes:
        """The weight of each column in the excess. It is empty unless that is linear, with no condition."""
        _, slopes = self.excess.evaluate(dict.fromkeys(self.names, np.ones(1)))
        return {} if self.is_stepwise or any(np.ndim(slope) for slope in slopes.values()) else slopes

    def applies(self, values: Values) -> Any:
        applies: Any = self.condition is None or is_true(self.condition, values)
        for name, (low, high) in self.ranges.items():
            applies = applies & ~((values[name] < low) | (values[name] > high))
        return applies

    def testable_rows(self, values: Values) -> BoolArray:
        """Return the rows that can be tested: it applies to them, and all its cells have values."""
        blank = reduce(np.logical_or, (np.isnan(values[name]) for name in self.excess.names))
        return np.asarray(~blank & self.applies(values))

    def tolerance(self, values: Values, slopes: Slopes) -> Any:
        """Return how far the rounding of its columns lets a found equation's sides differ."""
        return sum(np.abs(slopes[name]) * each.error(values[name]) for name, each in self.rounding.items())

    @np.errstate(all="ignore")
    def measure(self, values: Values) -> tuple[FloatArray, Slopes, FloatArray]:
        """Return the excess, its slopes, and how much of it the noise of floats could cause."""
        excess, slopes = self.excess.evaluate(values)
        if self.condition or self.ranges:
            excess = np.where(self.applies(values), excess, np.nan)
        slopes = {name: np.where(np.isfinite(slope), slope, 0) for name, slope in slopes.items()}
        noise: Any = sum(np.abs(slope * DOUBLE_NOISE * values[name]) for name, slope in slopes.items())
        return excess, slopes, noise

    def evaluate(self, values: Values) -> tuple[Any, Slopes]:
        """Evaluate it as a condition, which has no allowance for rounding."""
        excess, _, noise = self.measure(values)
        truth = np.where(self.testable_rows(values), self._holds(excess, noise), np.nan)
        return truth, dict.fromkeys(self.names, 0.0)

    @np.errstate(all="ignore")
    def violated(self, values: Values, filled: Masks | None = None) -> BoolArray:
        """Return the rows that break it. An equation need only hold to the rounding of its cells."""
        excess, slopes, slack = self.measure(values)
        if self.is_equation:
            slack = slack + self.tolerance(values, slopes) + self._rounding_slack(slopes, filled or {}) / 2
        return self.testable_rows(values) & ~self._holds(excess, slack)

    def alternatives(self, name: Hashable, values: Values, domain: Domain) -> FloatArray:
        return _values_at_thresholds(self, name, values, domain)

    def step_effects(self, slopes: Slopes) -> dict[Hashable, Any]:
        """Return, for each column, how far a move to its next round value changes the excess."""
        return {name: np.abs(slope) * self.steps.get(name, 0) for name, slope in slopes.items()}

    def _holds(self, excess: FloatArray, slack: FloatArray) -> BoolArray:
        if self.symbol == "<":
            return np.isfinite(excess) & (excess < -slack)
        return np.isfinite(excess) & ((np.abs(excess) if self.is_equation else excess) <= slack)

    def _rounding_slack(self, slopes: Slopes, filled: Masks) -> Any:
        """Return the step in the excess that round values cannot get below."""
        effects = self.step_effects(slopes)
        if not self.rounding and not _keeps_round_numbers(self.excess):
            return sum(effects.values())  # in a ratio, the rounding of every column counts
        # A sum or a product is as exact as its result is written, or as its finest fill.
        results = [side.name for side in (self.left, self.right) if isinstance(side, ColumnRef)] or effects
        result_step = 0 if self.rounding else reduce(np.minimum, (effects[name] for name in results))
        fill_steps = (np.where(filled.get(name, False), effect, np.inf) for name, effect in effects.items())
        finest_fill = reduce(np.minimum, fill_steps)
        return np.maximum(result_step, np.where(np.isfinite(finest_fill), finest_fill, 0))


Expression = Constant | ColumnRef | Operation | Relation


@dataclass(frozen=True)
class ConditionalBlank:
    """The rule `name is blank if condition`. Where `name` is observed, the fills must make that false."""

    name: Hashable
    condition: Expression

    is_required = is_stepwise = True

    @cached_property
    def names(self) -> tuple[Hashable, ...]:
        return Presence(self.name, if_observed=True), *self.condition.names

    def applies(self, values: Values) -> BoolArray:
        return is_true(self.condition, values)

    def violated(self, values: Values, filled: Masks | None = None) -> BoolArray:
        return np.asarray(self.applies(values) & (values[self.names[0]] == 1))

    def alternatives(self, name: Hashable, values: Values, domain: Domain) -> FloatArray:
        return _values_at_thresholds(self.condition, name, values, domain)


def is_true(condition: Expression, values: Values) -> BoolArray:
    return np.asarray(condition.evaluate(values)[0] == 1)


@np.errstate(all="ignore")
def solve(expression: Expression, name: Hashable, result: Any, values: Values, signed: bool) -> Any:
    """Return the one value of a column at which the expression equals `result`, or NaN.

    Unless `signed`, the column is never negative, which rules out a second root.
    """
    if isinstance(expression, ColumnRef):
        return result * expression.unit
    if not isinstance(expression, Operation) or _is_condition(expression):
        return np.nan
    symbol, left, right = expression.symbol, expression.left, expression.right
    if name not in left.names:
        return solve(right, name, RIGHT_INVERSES[symbol](result, left.evaluate(values)[0]), values, signed)
    if name in right.names and symbol == "/":  # a share, such as a / (a + b)
        return _solve_linear(Operation("-", left, Operation("*", Constant(result), right)), name, 0, values)
    if name in right.names:
        return _solve_linear(expression, name, result, values)
    other, _ = right.evaluate(values)
    if symbol in ("abs", "**") and (signed or not isinstance(left, ColumnRef)):
        has_two_roots = result != 0 if symbol == "abs" else other % 2 == 0
        result = np.where(has_two_roots, np.nan, result)
    return solve(left, name, INVERSES[symbol](result, other), values, signed)


def _solve_linear(expression: Expression, name: Hashable, result: Any, values: Values) -> Any:
    """Solve for a column that occurs twice, as in `gross - gross * rate`, if the expression is linear."""
    intercept, slopes = expression.evaluate({**values, name: np.zeros(1)})
    is_linear: Any = not any(_is_condition(node) and name in node.names for node in _nodes(expression))
    for probe in (-1e99, np.pi, 1e99):
        _, probe_slopes = expression.evaluate({**values, name: np.array([probe])})
        is_linear = is_linear & (probe_slopes[name] == slopes[name])
    return np.where(is_linear, (result - intercept) / slopes[name], np.nan)


def _values_at_thresholds(
    condition: Expression, name: Hashable, values: Values, domain: Domain
) -> FloatArray:
    """Return a column's few values, and those just below, at and just above each threshold."""
    fill = np.nan_to_num(values[name])  # (rows, 1)
    candidates = [np.tile(domain.values, (len(fill), 1))]
    for node in _nodes(condition):
        if isinstance(node, Relation) and name in node.excess.names:
            threshold = solve(node.excess, name, np.zeros_like(fill), values, signed=False)
            threshold = np.where(np.isfinite(threshold), threshold, fill)
            candidates.append(threshold + np.maximum(domain.spacing, 1e-12 * np.abs(threshold)) * [-1, 0, 1])
    return np.hstack(candidates)


def _nodes(expression: Expression) -> Iterator[Expression]:
    """Yield an expression and all that lie within it."""
    yield expression
    if isinstance(expression, Relation) and expression.condition:
        yield from _nodes(expression.condition)
    if isinstance(expression, Operation | Relation):
        yield from _nodes(expression.left)
        yield from _nodes(expression.right)


def _is_condition(node: Expression) -> bool:
    return isinstance(node, Relation) or (isinstance(node, Operation) and node.symbol in LOGICAL)


def _keeps_round_numbers(expression: Expression) -> bool:
    """Return whether it only adds and multiplies columns, conditions and whole numbers."""
    if isinstance(expression, Operation) and not _is_condition(expression):
        exact = _keeps_round_numbers(expression.left) and _keeps_round_numbers(expression.right)
        return exact and expression.symbol in ("+", "-", "*", "abs", "min", "max")
    return not isinstance(expression, Constant) or expression.number.is_integer()
