"""The series model applied to one table: forecasts of its cells, and joint draws of its blanks."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
import scipy

from treb.engines.forecast import LEVELS
from treb.series.autoregression import Autoregression
from treb.series.grid import Grid
from treb.series.posterior import Filtered, Smoothed, posterior, stack_equations
from treb.util.arrays import FloatArray, IntArray

TAIL_DEGREES_OF_FREEDOM = 8
# Outside its series' range a forecast rests on a trend, so it widens, and this many ranges out it is dropped.
SPREAD_PER_OVERSHOOT, MAX_OVERSHOOT = 0.2, 1.0


@dataclass(frozen=True)
class Smoother:
    """Cells are asked for by their rows and their column of `cells`. Where it cannot say, it gives NaN."""

    model: Autoregression
    cells: FloatArray  # (rows, columns)
    _scores: dict[int, FloatArray] = field(default_factory=dict)  # the joint draws, by their number

    @classmethod
    def of(
        cls, cells: FloatArray, grid: Grid | None, past_only: bool, learned: FloatArray | None = None
    ) -> Self | None:
        """Fit to the cells, or to other values of them. Without a grid there is nothing to fit."""
        if grid is None:
            return None
        return cls(Autoregression.fit(grid, cells if learned is None else learned, past_only), cells)

    def quantiles(self, rows: IntArray, column: int) -> FloatArray:
        """Return (cells, LEVELS) for some blanks."""
        return self._quantiles(rows, column, self._mean, self._deviation)

    def masked_quantiles(self, rows: IntArray, column: int) -> FloatArray:
        """Forecast each cell as though it alone were hidden, with the blanks around it at their means."""
        is_blank = np.isnan(self._z)
        asked = np.zeros_like(is_blank)
        asked[self._places(rows, column)] = True
        mean, deviation = np.where(is_blank, self._mean, self._z), self._deviation.copy()
        asked &= ~is_blank
        forwards, *backwards = self.model.equations
        if backwards:
            matrix, target = stack_equations(self.model.equations, asked, mean)
            precision = matrix.power(2).sum(axis=0) + 1e-12
            mean[asked] += matrix.T @ (target - matrix @ mean[asked]) / precision
            deviation[asked] = precision**-0.5
        else:
            mean[forwards.times(len(mean))] -= forwards.errors(mean) * asked[forwards.times(len(mean))]
            asked[: forwards.lag.max()] = False
            deviation[asked] = forwards.volatility[asked]
        return self._quantiles(rows, column, mean, deviation)

    def draw_levels(self, rows: IntArray, column: int, copies: int, rng: np.random.Generator) -> FloatArray:
        """Return (copies, cells) uniform levels. Calls for as many copies read the same joint draws."""
        is_blank = np.isnan(self._z)
        if copies not in self._scores and is_blank.any():
            noise = self._posterior.noise(copies, rng.spawn(1)[0])
            self._scores[copies] = noise / self._deviation[is_blank, None]
        place = self._places(rows, column)
        scores, is_joint = (
            rng.standard_normal((len(rows), copies)),
            ~np.isnan(self._deviation[place]) & (place[0] >= 0),
        )
        if is_joint.any():
            number = is_blank.cumsum().reshape(is_blank.shape) - 1
            scores[is_joint] = self._scores[copies][number[place][is_joint]]
        return np.asarray(scipy.special.ndtr(scores.T))

    def _places(self, rows: IntArray, column: int) -> tuple[IntArray, IntArray]:
        return self.model.grid.time[rows, column], self.model.grid.series[rows, column]

    @cached_property
    def _z(self) -> FloatArray:
        return self.model.residuals(self.cells)

    @cached_property
    def _posterior(self) -> Smoothed | Filtered:
        return posterior(self.model.equations, self._z, self.model.group)

    @cached_property
    def _mean(self) -> FloatArray:
        return self._at_blanks(lambda: self._posterior.mean())

    @cached_property
    def _deviation(self) -> FloatArray:
        return self._at_blanks(lambda: self._posterior.deviation())

    def _at_blanks(self, solve: Callable[[], FloatArray]) -> FloatArray:
        """Lay a figure for each blank out on the grid. Without a blank there is no system to solve."""
        figures, is_blank = np.full_like(self._z, np.nan), np.isnan(self._z)
        if is_blank.any():
            figures[is_blank] = solve()
        return figures

    def _quantiles(self, rows: IntArray, column: int, mean: FloatArray, deviation: FloatArray) -> FloatArray:
        time, series = self._places(rows, column)
        centre, (low, high) = (
            (mean[time, series] + self.model.season[time, series]),
            self.model.limits[:, series],
        )
        overshoot = np.abs(centre - centre.clip(low, high))
        centre = np.where((time >= 0) & (overshoot <= MAX_OVERSHOOT * (high - low)), centre, np.nan)
        spread = np.hypot(deviation[time, series], SPREAD_PER_OVERSHOOT * overshoot)
        freedom = TAIL_DEGREES_OF_FREEDOM
        shape = scipy.special.stdtrit(freedom, LEVELS) * np.sqrt((freedom - 2) / freedom)
        with np.errstate(over="ignore"):
            values = self.model.transform.backward(centre[:, None] + spread[:, None] * shape, series)
        values = values.clip(*self.model.bounds[:, self.model.grid.measure[series], None])
        return np.where(np.isfinite(values).all(axis=1, keepdims=True), values, np.nan)
