"""What a rule says of a row: arithmetic on columns, the relations that compare it, and conditions."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np

from treb.rules.rounding import DOUBLE, Rounding
from treb.util.arrays import BoolArray, FloatArray

Values = Mapping[Hashable, FloatArray]  # by column, a number for each row, or NaN
Slopes = dict[Hashable, Any]  # by column, the change in a result per unit of that column

TRUE, UNKNOWN = 1.0, 0.5  # with 0 for false, "and" is the least, "or" the most, and "not" the rest of 1


@dataclass(frozen=True)
class Constant:
    number: Any  # or one for each row
    names: tuple[Hashable, ...] = ()

    def at(self, values: Values) -> tuple[Any, Slopes]:
        return np.asarray(self.number, float)[()], {}


@dataclass(frozen=True)
class ColumnRef:
    name: Hashable
    unit: float = 1  # dates are held in microseconds, and reckoned in days

    @property
    def names(self) -> tuple[Hashable, ...]:
        return (self.name,)

    def at(self, values: Values) -> tuple[Any, Slopes]:
        return values[self.name] / self.unit, {self.name: 1 / self.unit}


@dataclass(frozen=True)
class Operation:
    symbol: str  # a sign, or a function's name. One of a single number ignores `right`.
    left: "Expression"
    right: "Expression"

    @cached_property
    def names(self) -> tuple[Hashable, ...]:
        return tuple(dict.fromkeys(self.left.names + self.right.names))

    @np.errstate(all="ignore")
    def at(self, values: Values) -> tuple[Any, Slopes]:
        (left, left_slopes), (right, right_slopes) = self.left.at(values), self.right.at(values)
        result, per_left, per_right = _apply(self.symbol, left, right)
        slopes = {name: per_left * slope for name, slope in left_slopes.items()}
        for name, slope in right_slopes.items():
            slopes[name] = slopes.get(name, 0) + per_right * slope
        return result, slopes


@dataclass(frozen=True)
class Indicator:
    """A condition as a number: 1 where it is true, and else 0."""

    condition: "Condition"

    @cached_property
    def names(self) -> tuple[Hashable, ...]:
        return names_in(self.condition)

    def at(self, values: Values) -> tuple[Any, Slopes]:
        result = truth(self.condition, values)
        return np.where(result == UNKNOWN, np.nan, result), dict.fromkeys(self.names, 0.0)


Expression = Constant | ColumnRef | Operation | Indicator


def _apply(symbol: str, left: Any, right: Any) -> tuple[Any, Any, Any]:
    """The result, and its slope along each operand."""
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


def at_rows(values: Mapping[Hashable, Any], rows: Any) -> dict[Hashable, Any]:
    return {name: column[rows] for name, column in values.items()}


def is_exact(expression: Expression) -> bool:
    """Whether it only adds and multiplies columns and whole numbers, so that round cells stay round."""
    if isinstance(expression, Operation):
        exact = is_exact(expression.left) and is_exact(expression.right)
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
    """The one value of a column that gives `result`, or NaN. Unless `signed`, the column is not negative."""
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
    other, _ = outer.at(values)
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
            result = np.where((signed or not isinstance(inner, ColumnRef)) & (result != 0), np.nan, result)
        case "min" | "max":
            result = np.where(
                result < other if expression.symbol == "min" else result > other, result, np.nan
            )
        case _ if in_left:
            two_roots = (other % 2 == 0) & (signed or not isinstance(inner, ColumnRef))
            result = np.where(two_roots, np.nan, np.sign(result) * np.abs(result) ** (1 / other))
        case _:
            result = np.log(result) / np.log(other)
    return solve(inner, name, result, values, signed)


def _solve_linear(expression: Expression, name: Hashable, result: Any, values: Values) -> Any:
    """For a column that comes twice, as in `gross - gross * rate`. A curve may have several answers."""
    if any(name in each.names for each in _indicators(expression)):
        return np.nan
    at_zero, slopes = expression.at({**values, name: np.zeros(1)})
    further = [
        expression.at({**values, name: np.array([number])})[1][name] for number in (-1e99, np.pi, 1e99)
    ]
    straight = reduce(np.logical_and, (slope == slopes[name] for slope in further))
    return np.where(straight, (result - at_zero) / slopes[name], np.nan)


@dataclass(frozen=True)
class Relation:
    left: Expression
    symbol: str  # "==", "<=" or "<"
    right: Expression
    steps: Mapping[Hashable, float]  # by column, the distance between its round values
    condition: "Condition | None" = None  # without which it need not hold
    rounding: Mapping[Hashable, Rounding] | None = None  # by column, as measured for a found equation

    @cached_property
    def excess(self) -> Operation:
        return Operation("-", self.left, self.right)

    @cached_property
    def names(self) -> tuple[Hashable, ...]:
        return tuple(dict.fromkeys(self.excess.names + (names_in(self.condition) if self.condition else ())))

    @cached_property
    def conditions(self) -> list["Condition"]:
        """Its own, and those that it uses as numbers."""
        inner = [each.condition for each in _indicators(self.excess)]
        return [self.condition, *inner] if self.condition else inner

    @property
    def is_stepwise(self) -> bool:
        """Whether a fill may have to jump to keep it, where no slope leads the way."""
        return bool(self.conditions)

    def applies(self, values: Values) -> Any:
        return True if self.condition is None else truth(self.condition, values) == TRUE

    def known(self, values: Values) -> BoolArray:
        """The rows to which it applies, and in which every cell has a value. The others are not judged."""
        blank = reduce(np.logical_or, (np.isnan(values[name]) for name in self.excess.names))
        return np.asarray(~blank & self.applies(values))

    def tolerance(self, values: Values, slopes: Slopes) -> Any:
        """By how much a found equation's sides may differ."""
        roundings = (self.rounding or {}).items()
        return sum(np.abs(slopes[name]) * each.error(values[name]) for name, each in roundings)

    @np.errstate(all="ignore")
    def measure(self, values: Values) -> tuple[FloatArray, Slopes, FloatArray]:
        """By how much the left side is larger, the slopes of that, and how much of it floats could cause."""
        excess, slopes = self.excess.at(values)
        if self.condition:
            excess = np.where(self.applies(values), excess, np.nan)
        slopes = {name: np.where(np.isfinite(slope), slope, 0) for name, slope in slopes.items()}
        noise: Any = sum(np.abs(slope * DOUBLE * values[name]) for name, slope in slopes.items())
        return excess, slopes, noise

    def is_true(self, values: Values) -> BoolArray:
        return self._within(*self.measure(values)[::2])

    @np.errstate(all="ignore")
    def broken(self, values: Values, filled: Mapping[Hashable, BoolArray] | None = None) -> BoolArray:
        """An equation need only hold to its columns' rounding, which depends on what is `filled`."""
        excess, slopes, slack = self.measure(values)
        if self.symbol == "==":
            slack = slack + self.tolerance(values, slopes) + self._rounding(slopes, filled or {}) / 2
        return self.known(values) & ~self._within(excess, slack)

    def effects(self, slopes: Slopes) -> dict[Hashable, Any]:
        """By column, how far one step moves the excess."""
        return {name: np.abs(slope) * self.steps.get(name, 0) for name, slope in slopes.items()}

    def _within(self, excess: FloatArray, slack: FloatArray) -> BoolArray:
        if self.symbol == "==":
            return np.isfinite(excess) & (np.abs(excess) <= slack)
        return np.isfinite(excess) & (excess <= slack if self.symbol == "<=" else excess < -slack)

    def _rounding(self, slopes: Slopes, filled: Mapping[Hashable, BoolArray]) -> Any:
        """In a ratio each column's rounding counts. A sum or product is as exact as its result is written."""
        effects = self.effects(slopes)
        if not self.rounding and not is_exact(self.excess):
            return sum(effects.values())
        results = [side.name for side in (self.left, self.right) if isinstance(side, ColumnRef)] or effects
        written = 0 if self.rounding else reduce(np.minimum, (effects[name] for name in results))
        fills = (np.where(filled.get(name, False), effect, np.inf) for name, effect in effects.items())
        finest_fill = reduce(np.minimum, fills)
        return np.maximum(written, np.where(np.isfinite(finest_fill), finest_fill, 0))


@dataclass(frozen=True)
class Presence:
    """The key in `Values` of whether a column's cells are given: 1, or 0 for a blank."""

    column: Hashable


@dataclass(frozen=True)
class Membership:
    """A column has one of some labels."""

    name: Hashable
    codes: tuple[float, ...]

    @property
    def names(self) -> tuple[Hashable, ...]:
        return (self.name,)

    def known(self, values: Values) -> BoolArray:
        return ~np.isnan(values[self.name])

    def is_true(self, values: Values) -> BoolArray:
        return np.isin(values[self.name], self.codes)


@dataclass(frozen=True)
class Logic:
    word: str  # "and", "or" or "not"
    parts: tuple["Condition", ...]


Condition = Membership | Relation | Logic


def truth(condition: Condition, values: Values) -> FloatArray:
    if not isinstance(condition, Logic):
        return np.where(condition.known(values), condition.is_true(values), UNKNOWN)
    parts = [truth(part, values) for part in condition.parts]
    if condition.word == "not":
        return TRUE - parts[0]
    return reduce(np.minimum if condition.word == "and" else np.maximum, parts)


def comparisons(condition: Condition) -> Iterator[Membership | Relation]:
    if isinstance(condition, Logic):
        for part in condition.parts:
            yield from comparisons(part)
    else:
        yield condition


def names_in(condition: Condition) -> tuple[Hashable, ...]:
    return tuple(dict.fromkeys(name for each in comparisons(condition) for name in each.names))


@dataclass(frozen=True)
class Skip:
    """`name is blank if condition`."""

    name: Hashable
    condition: Condition

    @property
    def names(self) -> tuple[Hashable, ...]:
        """The values that the condition reads."""
        return names_in(self.condition)

    @property
    def columns(self) -> tuple[Hashable, ...]:
        """Those of the condition."""
        return tuple(dict.fromkeys(n.column if isinstance(n, Presence) else n for n in self.names))

    @property
    def presences(self) -> list[Presence]:
        return [name for name in self.names if isinstance(name, Presence)]

    def applies(self, values: Values) -> BoolArray:
        applies: BoolArray = truth(self.condition, values) == TRUE
        return applies
