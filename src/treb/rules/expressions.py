"""The meaning of a stated rule: arithmetic on columns, relations that compare it, and conditions.

Every expression returns its slopes along with its value, which is how a repair knows where to move a fill.
"""

from collections.abc import Container, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np

from treb.rules.columns import DOUBLE_NOISE, Presence, Rounding
from treb.util.arrays import BoolArray, FloatArray

Values = Mapping[Hashable, FloatArray]  # by column, a number for each row, or NaN
Masks = Mapping[Hashable, BoolArray]  # by column, a flag for each row
Slopes = dict[Hashable, Any]  # by column, the change in a result per unit of that column

# Conditions have three truth values: 0, 0.5 and 1. Then "and" is the minimum, and "or" the maximum.
TRUE = 1.0
UNKNOWN = 0.5


@dataclass(frozen=True)
class Constant:
    number: Any  # or one for each row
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
    symbol: str  # an operator or a function's name; a function of one number ignores `right`
    left: "Expression"
    right: "Expression"

    @cached_property
    def names(self) -> tuple[Hashable, ...]:
        return tuple(dict.fromkeys(self.left.names + self.right.names))

    @np.errstate(all="ignore")
    def evaluate(self, values: Values) -> tuple[Any, Slopes]:
        left, left_slopes = self.left.evaluate(values)
        right, right_slopes = self.right.evaluate(values)
        result, per_left, per_right = _apply_operator(self.symbol, left, right)
        slopes = {name: per_left * slope for name, slope in left_slopes.items()}
        for name, slope in right_slopes.items():
            slopes[name] = slopes.get(name, 0) + per_right * slope
        return result, slopes


@dataclass(frozen=True)
class Indicator:
    """A condition used as a number: 1 where it is true, and 0 where it is false."""

    condition: "Condition"

    @cached_property
    def names(self) -> tuple[Hashable, ...]:
        return _names_in(self.condition)

    def evaluate(self, values: Values) -> tuple[Any, Slopes]:
        result = truth_value(self.condition, values)
        return np.where(result == UNKNOWN, np.nan, result), dict.fromkeys(self.names, 0.0)


Expression = Constant | ColumnRef | Operation | Indicator


def _apply_operator(symbol: str, left: Any, right: Any) -> tuple[Any, Any, Any]:
    """Return the result, and its slope along each operand."""
    match symbol:
        case "+":
            return left + right, 1, 1
        case "-":
            return left - right, 1, -1
        case "*":
            return left * right, right, left
        case "/":
            return left / right, 1 / right, -left / right**2
        case "log":
            return np.log(left), 1 / left, 0
        case "exp":
            return np.exp(left), np.exp(left), 0
        case "abs":
            return np.abs(left), np.where(left < 0, -1.0, 1.0), 0
        case "min":
            return np.minimum(left, right), 1.0 * (left <= right), 1.0 * (left > right)
        case "max":
            return np.maximum(left, right), 1.0 * (left >= right), 1.0 * (left < right)
    return left**right, right * left ** (right - 1), left**right * np.log(left)


def columns_behind(keys: Iterable[Hashable]) -> tuple[Hashable, ...]:
    """Return the distinct columns that some keys in `Values` are read from."""
    return tuple(dict.fromkeys(key.column if isinstance(key, Presence) else key for key in keys))


def at_rows(values: Mapping[Hashable, Any], rows: Any) -> dict[Hashable, Any]:
    return {name: column[rows] for name, column in values.items()}


def _keeps_round_numbers(expression: Expression) -> bool:
    """Return whether it only adds and multiplies columns and whole numbers."""
    if isinstance(expression, Operation):
        exact = _keeps_round_numbers(expression.left) and _keeps_round_numbers(expression.right)
        return exact and expression.symbol in ("+", "-", "*", "abs", "min", "max")
    return not isinstance(expression, Constant) or expression.number.is_integer()


def _indicators(expression: Expression) -> Iterator[Indicator]:
    if isinstance(expression, Operation):
        yield from _indicators(expression.left)
        yield from _indicators(expression.right)
    elif isinstance(expression, Indicator):
        yield expression


@np.errstate(all="ignore")
def solve(expression: Expression, name: Hashable, result: Any, values: Values, signed: bool) -> Any:
    """Return the one value of a column at which the expression equals `result`, or NaN.

    Unless `signed`, the column is never negative, which rules out a second root.
    """
    if isinstance(expression, ColumnRef):
        return result * expression.unit
    if not isinstance(expression, Operation):
        return np.nan
    in_left = name in expression.left.names
    if in_left and name in expression.right.names:
        if expression.symbol == "/":  # a share, such as a / (a + b)
            scaled = Operation("*", Constant(result), expression.right)
            return _solve_linear(Operation("-", expression.left, scaled), name, 0, values)
        return _solve_linear(expression, name, result, values)
    inner, outer = (expression.left, expression.right) if in_left else (expression.right, expression.left)
    other, _ = outer.evaluate(values)
    may_be_negative = signed or not isinstance(inner, ColumnRef)
    match expression.symbol:
        case "+":
            result = result - other
        case "-":
            result = result + other if in_left else other - result
        case "*":
            result = result / other
        case "/":
            result = result * other if in_left else other / result
        case "log":
            result = np.exp(result)
        case "exp":
            result = np.log(result)
        case "abs":
            result = np.where(may_be_negative & (result != 0), np.nan, result)
        case "min":
            result = np.where(result < other, result, np.nan)
        case "max":
            result = np.where(result > other, result, np.nan)
        case "**" if in_left:
            two_roots = (other % 2 == 0) & may_be_negative
            result = np.where(two_roots, np.nan, np.sign(result) * np.abs(result) ** (1 / other))
        case "**":
            result = np.log(result) / np.log(other)
    return solve(inner, name, result, values, signed)


def _solve_linear(expression: Expression, name: Hashable, result: Any, values: Values) -> Any:
    """Solve for a column that occurs twice, as in `gross - gross * rate`, if the expression is linear."""
    if any(name in indicator.names for indicator in _indicators(expression)):
        return np.nan
    intercept, slopes = expression.evaluate({**values, name: np.zeros(1)})
    is_linear: Any = True
    for probe in (-1e99, np.pi, 1e99):
        _, probe_slopes = expression.evaluate({**values, name: np.array([probe])})
        is_linear = is_linear & (probe_slopes[name] == slopes[name])
    return np.where(is_linear, (result - intercept) / slopes[name], np.nan)


@dataclass(frozen=True)
class Relation:
    """An equation or an inequality, which may be limited to the rows that meet a condition."""

    left: Expression
    symbol: str  # "==", "<=" or "<"
    right: Expression
    steps: Mapping[Hashable, float]  # by column, the distance between its round values
    condition: "Condition | None" = None
    rounding: Mapping[Hashable, Rounding] | None = None  # by column, as measured for a found equation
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
        in_condition = _names_in(self.condition) if self.condition else ()
        return tuple(dict.fromkeys(self.excess.names + in_condition))

    @cached_property
    def conditions(self) -> list["Condition"]:
        """Its own condition, and those that it uses as numbers."""
        inner = [indicator.condition for indicator in _indicators(self.excess)]
        return [self.condition, *inner] if self.condition else inner

    @property
    def is_stepwise(self) -> bool:
        """Whether it has a condition, so that slopes alone may not lead to values that keep it."""
        return bool(self.conditions)

    @cached_property
    def weights(self) -> Slopes:
        """The weight of each column in the excess. It is empty unless that is linear, with no condition."""
        _, slopes = self.excess.evaluate(dict.fromkeys(self.names, np.ones(1)))
        return {} if self.is_stepwise or any(np.ndim(slope) for slope in slopes.values()) else slopes

    def ordered_pairs(self, never_negative: Container[Hashable]) -> Iterator[tuple[Hashable, Hashable]]:
        """Yield each (part, whole) for which it implies part <= whole, as a sum of amounts does."""
        constant, _ = self.excess.evaluate(dict.fromkeys(self.names, np.zeros(1)))
        for sign in (1, -1) if self.is_equation else (1,):
            parts = [name for name, weight in self.weights.items() if sign * weight > 0]
            wholes = [name for name in self.weights if name not in parts]
            for part in parts if len(wholes) == 1 and sign * constant[0] >= 0 else ():
                others_add = all(other in never_negative for other in parts if other != part)
                if others_add and self.weights[part] == -self.weights[wholes[0]]:
                    yield part, wholes[0]

    def applies(self, values: Values) -> Any:
        applies: Any = True if self.condition is None else truth_value(self.condition, values) == TRUE
        for name, (low, high) in self.ranges.items():
            applies = applies & ~((values[name] < low) | (values[name] > high))
        return applies

    def testable_rows(self, values: Values) -> BoolArray:
        """Return the rows that can be tested: it applies to them, and all its cells have values."""
        blank = reduce(np.logical_or, (np.isnan(values[name]) for name in self.excess.names))
        return np.asarray(~blank & self.applies(values))

    def tolerance(self, values: Values, slopes: Slopes) -> Any:
        """Return how far the rounding of its columns lets a found equation's sides differ."""
        roundings = (self.rounding or {}).items()
        return sum(np.abs(slopes[name]) * rounding.error(values[name]) for name, rounding in roundings)

    @np.errstate(all="ignore")
    def measure(self, values: Values) -> tuple[FloatArray, Slopes, FloatArray]:
        """Return the excess, its slopes, and how much of it the noise of floats could cause."""
        excess, slopes = self.excess.evaluate(values)
        if self.condition or self.ranges:
            excess = np.where(self.applies(values), excess, np.nan)
        slopes = {name: np.where(np.isfinite(slope), slope, 0) for name, slope in slopes.items()}
        noise: Any = sum(np.abs(slope * DOUBLE_NOISE * values[name]) for name, slope in slopes.items())
        return excess, slopes, noise

    def is_true(self, values: Values) -> BoolArray:
        excess, _, noise = self.measure(values)
        return self._holds(excess, noise)

    @np.errstate(all="ignore")
    def violated(self, values: Values, filled: Masks | None = None) -> BoolArray:
        """Return the rows that break it. An equation need only hold to the rounding of its cells."""
        excess, slopes, slack = self.measure(values)
        if self.is_equation:
            slack = slack + self.tolerance(values, slopes) + self._rounding_slack(slopes, filled or {}) / 2
        return self.testable_rows(values) & ~self._holds(excess, slack)

    def step_effects(self, slopes: Slopes) -> dict[Hashable, Any]:
        """Return, for each column, how far a move to its next round value changes the excess."""
        return {name: np.abs(slope) * self.steps.get(name, 0) for name, slope in slopes.items()}

    def _holds(self, excess: FloatArray, slack: FloatArray) -> BoolArray:
        if self.is_equation:
            return np.isfinite(excess) & (np.abs(excess) <= slack)
        if self.symbol == "<=":
            return np.isfinite(excess) & (excess <= slack)
        return np.isfinite(excess) & (excess < -slack)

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


@dataclass(frozen=True)
class Membership:
    """The condition that a column has one of some labels."""

    name: Hashable
    codes: tuple[float, ...]

    @property
    def names(self) -> tuple[Hashable, ...]:
        return (self.name,)

    def testable_rows(self, values: Values) -> BoolArray:
        return ~np.isnan(values[self.name])

    def is_true(self, values: Values) -> BoolArray:
        return np.isin(values[self.name], self.codes)


@dataclass(frozen=True)
class Logic:
    word: str  # "and", "or" or "not"
    parts: tuple["Condition", ...]


Condition = Membership | Relation | Logic


def truth_value(condition: Condition, values: Values) -> FloatArray:
    if not isinstance(condition, Logic):
        return np.where(condition.testable_rows(values), condition.is_true(values), UNKNOWN)
    parts = [truth_value(part, values) for part in condition.parts]
    if condition.word == "not":
        return TRUE - parts[0]
    return reduce(np.minimum if condition.word == "and" else np.maximum, parts)


def comparisons(condition: Condition) -> Iterator[Membership | Relation]:
    if isinstance(condition, Logic):
        for part in condition.parts:
            yield from comparisons(part)
    else:
        yield condition


def _names_in(condition: Condition) -> tuple[Hashable, ...]:
    return tuple(dict.fromkeys(name for test in comparisons(condition) for name in test.names))


@dataclass(frozen=True)
class ConditionalBlank:
    """The rule `name is blank if condition`."""

    name: Hashable
    condition: Condition

    @property
    def names(self) -> tuple[Hashable, ...]:
        """The keys in `Values` that the condition reads."""
        return _names_in(self.condition)

    @property
    def columns(self) -> tuple[Hashable, ...]:
        """The columns that the condition reads."""
        return columns_behind(self.names)

    @property
    def presences(self) -> list[Presence]:
        return [name for name in self.names if isinstance(name, Presence)]

    def applies(self, values: Values) -> BoolArray:
        applies: BoolArray = truth_value(self.condition, values) == TRUE
        return applies
