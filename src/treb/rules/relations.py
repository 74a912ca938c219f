"""An equation or inequality among a row's cells, and how closely it has to hold."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np

from treb.arrays import BoolArray, FloatArray
from treb.rules.expressions import Cell, Expression, Operation, Slopes, Values, is_exact

FLOAT_NOISE = 2e-14  # relative; many programs write floats with 15 digits


@dataclass(frozen=True)
class Relation:
    left: Expression
    symbol: str  # "==", "<=" or "<"
    right: Expression
    steps: Mapping[Hashable, float]  # by column, the distance between its round values

    @cached_property
    def excess(self) -> Operation:
        return Operation("-", self.left, self.right)

    @property
    def names(self) -> tuple[Hashable, ...]:
        return self.excess.names

    def known(self, values: Values) -> BoolArray:
        """The rows in which every cell has a value. The others are not judged."""
        return np.asarray(~reduce(np.logical_or, (np.isnan(values[name]) for name in self.names)))

    @np.errstate(all="ignore")
    def measure(self, values: Values) -> tuple[FloatArray, Slopes, FloatArray]:
        """By how much the left side is larger, the slopes of that, and how much of it floats could cause."""
        excess, slopes = self.excess.at(values)
        slopes = {name: np.where(np.isfinite(slope), slope, 0) for name, slope in slopes.items()}
        noise: Any = sum(np.abs(slope * FLOAT_NOISE * values[name]) for name, slope in slopes.items())
        return excess, slopes, noise

    def is_true(self, values: Values) -> BoolArray:
        return self._within(*self.measure(values)[::2])

    @np.errstate(all="ignore")
    def broken(self, values: Values, filled: Mapping[Hashable, BoolArray] | None = None) -> BoolArray:
        """An equation need only hold to its columns' rounding, which depends on what is `filled`."""
        excess, slopes, slack = self.measure(values)
        if self.symbol == "==":
            slack = slack + self._rounding(slopes, filled or {}) / 2
        return self.known(values) & ~self._within(excess, slack)

    def effects(self, slopes: Slopes) -> dict[Hashable, Any]:
        """By column, how far one step moves the excess."""
        return {name: np.abs(slope) * self.steps[name] for name, slope in slopes.items()}

    def _within(self, excess: FloatArray, slack: FloatArray) -> BoolArray:
        if self.symbol == "==":
            return np.isfinite(excess) & (np.abs(excess) <= slack)
        return np.isfinite(excess) & (excess <= slack if self.symbol == "<=" else excess < -slack)

    def _rounding(self, slopes: Slopes, filled: Mapping[Hashable, BoolArray]) -> Any:
        """In a ratio each column's rounding counts. A sum or product is as exact as its result is written."""
        effects = self.effects(slopes)
        if not is_exact(self.excess):
            return sum(effects.values())
        results = [side.name for side in (self.left, self.right) if isinstance(side, Cell)] or self.names
        written = reduce(np.minimum, (effects[name] for name in results))
        fills = (np.where(filled.get(name, False), effect, np.inf) for name, effect in effects.items())
        finest_fill = reduce(np.minimum, fills)
        return np.maximum(written, np.where(np.isfinite(finest_fill), finest_fill, 0))
