"""A forecast: a distribution for each of some cells of one column."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from treb.util.arrays import BoolArray, FloatArray, IntArray

TINY = np.finfo(float).tiny
MIN_DECILE_RATIO = 40  # of the last decile to the first

# A number's forecast is usually its quantiles at the middles of these slices of probability, which are thin
# in the tails so that the mean feels rare huge values. Their count is odd, so that one is the median.
_EDGES = (1 - np.cos(np.linspace(0, np.pi, 128))) / 2
LEVELS, LEVEL_WEIGHTS = (_EDGES[1:] + _EDGES[:-1]) / 2, np.diff(_EDGES)


def spans_magnitudes(values: FloatArray, counts: FloatArray | None = None) -> bool:
    """Return whether ascending `values` are positive, and so spread out that ratios matter most."""
    below = np.arange(1.0, len(values) + 1) if counts is None else counts.cumsum()
    low, high = values[below.searchsorted(np.array([0.1, 0.9]) * below[-1])]
    return bool(values[0] > 0 and high / MIN_DECILE_RATIO > low)


@dataclass(frozen=True)
class Forecast:
    """A discrete distribution for each cell, so that a point mass (a column that is half zeros) stays one.

    A label's value is its code. Each row of `values` ascends and may repeat; each row of `weights` sums to 1.
    """

    values: FloatArray  # (cells, atoms)
    weights: FloatArray  # (cells, atoms)

    @classmethod
    def of(cls, values: FloatArray, weights: FloatArray) -> Self:
        """Build from unsorted values and unscaled weights, either of which may be one row for all cells."""
        values, weights = np.broadcast_arrays(np.asarray(values, float), np.asarray(weights, float))
        order = values.argsort(axis=1, kind="stable")
        weights = np.take_along_axis(weights, order, axis=1)
        return cls(np.take_along_axis(values, order, axis=1), weights / weights.sum(axis=1, keepdims=True))

    @classmethod
    def stack(cls, parts: Sequence[Self]) -> Self:
        """Join the cells of the parts, in order. The parts have equally many atoms."""
        return cls(np.vstack([part.values for part in parts]), np.vstack([part.weights for part in parts]))

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, cells: IntArray | BoolArray | slice) -> Self:
        return type(self)(self.values[cells], self.weights[cells])

    def quantile(self, level: float | FloatArray) -> FloatArray:
        """Return the least value whose cumulative weight reaches `level`: one number, or one per cell."""
        below = self.weights.cumsum(axis=1)
        wanted = np.minimum(np.maximum(level, TINY), 1).reshape(-1, 1) * below[:, -1:]
        return self._at((below < wanted).sum(axis=1))

    def quantiles(self, levels: FloatArray) -> FloatArray:
        """Return (cells, levels), for levels strictly between 0 and 1."""
        cells, atoms = self.values.shape
        cell = np.arange(cells)[:, None]  # each cell's cumulative weights go on from the last one's
        found = (self.weights.cumsum(axis=1) + cell).ravel().searchsorted(levels + cell) - cell * atoms
        return np.take_along_axis(self.values, found.clip(0, atoms - 1), axis=1)

    def mean(self) -> FloatArray:
        mean: FloatArray = (self.values * self.weights).sum(axis=1)
        return mean.clip(self.values[:, 0], self.values[:, -1])

    def likeliest(self) -> FloatArray:
        """Return the value with the most weight, counting its repeats together."""
        before, through = self.cumulative()
        return self._at((through - before).argmax(axis=1))

    def cumulative(self) -> tuple[FloatArray, FloatArray]:
        """Return, for each value, the weight of the lower values, and that with the equal ones too."""
        below, rises = self.weights.cumsum(axis=1), np.diff(self.values, axis=1) > 0
        before, through = np.zeros_like(below), np.broadcast_to(below[:, -1:], below.shape).copy()
        np.copyto(before[:, 1:], below[:, :-1], where=rises)
        np.copyto(through[:, :-1], below[:, :-1], where=rises)
        return np.maximum.accumulate(before, axis=1), np.minimum.accumulate(through[:, ::-1], axis=1)[:, ::-1]

    def between(self, lower: FloatArray, upper: FloatArray) -> FloatArray:
        """Return the weight from `lower` to `upper`, ends included. Each is one value per cell."""
        inside = (lower[:, None] <= self.values) & (self.values <= upper[:, None])
        weight: FloatArray = (self.weights * inside).sum(axis=1)
        return weight.clip(0, 1)

    def sample(self, rng: np.random.Generator) -> FloatArray:
        return self.quantile(rng.random(len(self)))

    def _at(self, atoms: IntArray) -> FloatArray:
        return self.values[np.arange(len(self)), atoms]
