"""Arithmetic on columns: its value, its slopes, and the way back from a result to one cell."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from treb.arrays import FloatArray

Values = Mapping[Hashable, FloatArray]  # by column, a number for each row, or NaN
Slopes = dict[Hashable, Any]  # by column, the change in a result per unit of that column


@dataclass(frozen=True)
class Constant:
    number: float
    names: tuple[Hashable, ...] = ()

    def at(self, values: Values) -> tuple[Any, Slopes]:
        return np.float64(self.number), {}


@dataclass(frozen=True)
class Cell:
    name: Hashable
    unit: float = 1  # dates are held in microseconds, and reckoned in days

    @property
    def names(self) -> tuple[Hashable, ...]:
        return (self.name,)

    def at(self, values: Values) -> tuple[Any, Slopes]:
        return values[self.name] / self.unit, {self.name: 1 / self.unit}


@dataclass(frozen=True)
class Operation:
    symbol: str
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


Expression = Constant | Cell | Operation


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
    return left**right, right * left ** (right - 1), left**right * np.log(left)


def at_rows(values: Mapping[Hashable, Any], rows: Any) -> dict[Hashable, Any]:
    return {name: column[rows] for name, column in values.items()}


def is_exact(expression: Expression) -> bool:
    """Whether it only adds and multiplies columns and whole numbers, so that round cells stay round."""
    if isinstance(expression, Operation):
        exact = is_exact(expression.left) and is_exact(expression.right)
        return exact and expression.symbol in ("+", "-", "*")
    return isinstance(expression, Cell) or expression.number.is_integer()


@np.errstate(all="ignore")
def solve(expression: Expression, name: Hashable, result: Any, values: Values, signed: bool) -> Any:
    """The one value of a column that gives `result`, or NaN. Unless `signed`, the column is not negative."""
    if isinstance(expression, Cell):
        return result * expression.unit
    assert isinstance(expression, Operation)
    in_left = name in expression.left.names
    if in_left and name in expression.right.names:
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
        case _ if in_left:
            two_roots = (other % 2 == 0) & (signed or not isinstance(inner, Cell))
            result = np.where(two_roots, np.nan, np.sign(result) * np.abs(result) ** (1 / other))
        case _:
            result = np.log(result) / np.log(other)
    return solve(inner, name, result, values, signed)


def _solve_linear(expression: Expression, name: Hashable, result: Any, values: Values) -> Any:
    """For a column that comes twice, as in `gross - gross * rate`. A curve may have several answers."""
    at_zero, slopes = expression.at({**values, name: np.zeros(1)})
    further = [expression.at({**values, name: np.array([number])})[1][name] for number in (1.0, np.pi)]
    straight = (further[0] == slopes[name]) & (further[1] == slopes[name])
    return np.where(straight, (result - at_zero) / slopes[name], np.nan)
