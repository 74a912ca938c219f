"""A scale for each number of a table, on which it is nearly normal and so suits a small regression."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import ndtri

from treb.engines.features import Features
from treb.engines.protocol import Variable
from treb.util.arrays import BoolArray, FloatArray, IntArray
from treb.util.statistics import standardize

MIN_CELLS = 30  # to tell the shape of a column
MIN_GAIN = 0.015  # in the correlation with normal scores, for a column to count as skewed
MAX_Z = 1e100  # so that squares stay finite
TAIL_CELLS = 5
MIN_POINT_MASS = 0.02  # of the cells


@dataclass(frozen=True)
class Scales:
    """A number becomes (value - origin) / unit. If it is skewed, it then takes arcsinh, which allows 0."""

    table: FloatArray
    variables: tuple[Variable, ...]
    origin: FloatArray  # (variables,)
    unit: FloatArray
    is_skewed: BoolArray

    @classmethod
    def fit(cls, table: FloatArray, variables: tuple[Variable, ...]) -> Self:
        scales = [
            (0, 1, False) if variable.labels else _choose_scale(np.sort(column[~np.isnan(column)]))
            for variable, column in zip(variables, table.T, strict=True)
        ]
        origin, unit, is_skewed = np.array(scales, float).T
        return cls(table, variables, origin, unit, is_skewed > 0)

    def forward(self, values: FloatArray, column: int | slice = slice(None)) -> FloatArray:
        """Put whole rows on their scales, or else some values of one `column`."""
        z = standardize(values, self.origin[column], self.unit[column], MAX_Z)
        return np.asarray(np.arcsinh(z, out=z, where=self.is_skewed[column]))

    def backward(self, z: FloatArray, column: int) -> FloatArray:
        with np.errstate(over="ignore"):
            values = self.origin[column] + self.unit[column] * (np.sinh(z) if self.is_skewed[column] else z)
        return np.asarray(np.nan_to_num(values))

    @cached_property
    def features(self) -> Features:
        return Features.fit(self.forward(self.table), self.variables)

    @cached_property
    def plain_features(self) -> Features:
        return Features.fit(self.table, self.variables)

    def bends(self, column: int, predictors: IntArray) -> bool:
        """Return whether a number is more nearly linear in a skewed predictor's scale than in its values."""
        for predictor in np.unique(predictors[self.is_skewed[predictors]]):
            x, y = self.table[~np.isnan(self.table[:, [predictor, column]]).any(axis=1)][
                :, [predictor, column]
            ].T
            if len(x) >= MIN_CELLS and _correlation(self.forward(x, predictor), y) > _correlation(x, y):
                return True
        return False

    def is_continuous(self, column: int) -> bool:
        """Return whether a column has no point mass: no value that is far commoner than its neighbours."""
        counts = np.unique(self._ascending(column), return_counts=True)[1]
        if self.variables[column].labels or counts.sum() < MIN_CELLS:
            return False
        neighbours = np.r_[0, counts[:-1]] + np.r_[counts[1:], 0]
        return not (counts > np.maximum(2 * neighbours + 3, MIN_POINT_MASS * counts.sum())).any()

    def reach(self, column: int) -> FloatArray:
        """Return how far unseen values may lie: past each end by the span of its last few cells.

        An end that many cells share, as an age of 18 may be, is therefore never passed.
        """
        ascending = self._ascending(column)
        return np.asarray(2 * ascending[[0, -1]] - ascending[[TAIL_CELLS - 1, -TAIL_CELLS]])

    def _ascending(self, column: int) -> FloatArray:
        values = self.table[:, column]
        return self.forward(np.sort(values[~np.isnan(values)]), column)


def _choose_scale(ascending: FloatArray) -> tuple[float, float, bool]:
    """Return the origin, the unit and whether to take arcsinh, for the straightest normal Q-Q plot."""
    if not len(ascending) or ascending[0] == ascending[-1]:
        return 0, 1, False
    median, half_range = ascending[len(ascending) // 2], ascending[-1] / 2 - ascending[0] / 2
    origin = 0 if ascending[0] >= 0 else median
    distances = np.abs(ascending / 2 - origin / 2)
    units = np.quantile(distances[distances > 0], [0.01, 0.5, 0.9])
    scores = ndtri((np.arange(len(ascending)) + 0.5) / len(ascending))
    fits = [_correlation(np.arcsinh(standardize(ascending, origin, unit, MAX_Z)), scores) for unit in units]
    if len(ascending) < MIN_CELLS or max(fits) < _correlation(ascending, scores) + MIN_GAIN:
        return median, half_range, False
    return origin, units[np.argmax(fits)], True


def _correlation(x: FloatArray, y: FloatArray) -> float:
    """Return the size of the correlation, or 0 if either is constant."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return float(np.nan_to_num(abs(np.corrcoef(x / np.abs(x).max(), y / np.abs(y).max())[0, 1])))
