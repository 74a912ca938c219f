"""The errors of fills on hidden cells, with their standard errors."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import stdtrit

from treb.uncertainty.assessment import MIN_SCORED_CELLS
from treb.util.arrays import BoolArray, FloatArray, IntArray

CONFIDENCE = 0.95  # of the interval that decides whether two errors clearly differ


@dataclass(frozen=True)
class CodedTable:
    values: FloatArray  # (rows, columns): a number or a label's code, or NaN
    is_label: BoolArray  # (columns,)

    @classmethod
    def from_numbers(cls, values: FloatArray) -> Self:
        return cls(values, np.zeros(values.shape[1], bool))

    @cached_property
    def observed(self) -> BoolArray:
        return np.asarray(~np.isnan(self.values))

    @cached_property
    def varies(self) -> BoolArray:
        """Whether each column has at least two different values."""
        return np.asarray(np.fmin.reduce(self.values) < np.fmax.reduce(self.values))

    @cached_property
    def magnitude(self) -> FloatArray:
        """A power of two for each column. Dividing by it keeps sums and squares from overflowing."""
        largest = np.fmax.reduce(np.abs(self.values), initial=0)
        return np.where(self.is_label, 1.0, np.ldexp(0.5, np.frexp(largest)[1]))

    @cached_property
    def constant_fills(self) -> FloatArray:
        """Each column's median or commonest label."""
        constants = np.full(len(self.is_label), np.nan)
        for index in np.flatnonzero(self.observed.any(axis=0)):
            observed = self.values[self.observed[:, index], index] / self.magnitude[index]
            if self.is_label[index]:
                constants[index] = np.bincount(observed.astype(int)).argmax()
            else:
                constants[index] = np.median(observed)
        return np.asarray(constants * self.magnitude)

    def without(self, hidden: BoolArray) -> Self:
        return replace(self, values=np.where(hidden, np.nan, self.values))

    def z_scores(self) -> FloatArray:
        """Return the values with the numbers standardised. Labels keep their codes."""
        mean, sd = self._mean_and_sd
        return (self.values / self.magnitude - mean) / sd

    def from_z_scores(self, z_scores: FloatArray) -> FloatArray:
        """Undo `z_scores`, and clip to each column's range."""
        mean, sd = self._mean_and_sd
        low, high = np.fmin.reduce(self.values) / self.magnitude, np.fmax.reduce(self.values) / self.magnitude
        return np.asarray((z_scores * sd + mean).clip(low, high) * self.magnitude)

    @cached_property
    def _mean_and_sd(self) -> tuple[FloatArray, FloatArray]:
        numbers = np.ma.masked_invalid(np.where(self.is_label, np.nan, self.values / self.magnitude))
        return numbers.mean(axis=0).filled(0), np.where(self.varies, numbers.std(axis=0).filled(1), 1)


@dataclass(frozen=True)
class Estimate:
    """A figure with its standard error. Either is NaN if the hidden cells cannot tell it."""

    value: float = math.nan
    std_error: float = math.nan
    sample_size: int = 0  # rows, or groups of rows

    @property
    def is_too_few(self) -> bool:
        return 0 < self.sample_size < MIN_SCORED_CELLS

    def reported(self) -> "Estimate":
        """Drop the figures if they rest on too few cells."""
        return Estimate(sample_size=self.sample_size) if self.is_too_few else self

    @property
    def margin(self) -> float:
        """Half the width of the confidence interval."""
        return float(stdtrit(self.sample_size - 1, (1 + CONFIDENCE) / 2) * self.std_error)

    @property
    def sign(self) -> int:
        """1 or -1 if the confidence interval lies to one side of zero, and otherwise 0."""
        if self.sample_size < MIN_SCORED_CELLS:
            return 0
        return int(self.value > self.margin) - int(self.value < -self.margin)


@dataclass(frozen=True)
class Scorer:
    """Scores fills of the hidden cells. With other fills as `minus`, it scores the paired difference."""

    truth: CodedTable
    hidden: BoolArray  # (rows, columns)
    group: IntArray | None = None  # (rows,): the errors within a group are not independent

    @cached_property
    def visible(self) -> CodedTable:
        return self.truth.without(self.hidden)

    @cached_property
    def columns(self) -> list[int]:
        """The indices of the columns that have hidden cells."""
        return [int(index) for index in np.flatnonzero(self.hidden.any(axis=0))]

    def errors(self, fills: FloatArray, minus: FloatArray | None = None) -> dict[int, Estimate]:
        """Return each column's mean absolute error or share of wrong labels."""
        cell_errors, estimates = self._cell_errors(fills, minus), {}
        for index in self.columns:
            rows, unit = self.hidden[:, index], float(self.truth.magnitude[index])
            errors = cell_errors[rows, index]
            std_error, sample_size = self._std_error((errors - errors.mean()) / len(errors), rows)
            estimates[index] = Estimate(float(errors.mean()) * unit, std_error * unit, sample_size)
        return estimates

    def relative(self, fills: FloatArray) -> dict[int, float]:
        """Return each column's error divided by the constant fill's, where that is not zero."""
        columns = np.flatnonzero(self._constant_errors.any(axis=0))
        totals = self._constant_errors[:, columns].sum(axis=0)
        ratios = self._cell_errors(fills)[:, columns].sum(axis=0) / totals
        return dict(zip(columns.tolist(), ratios.tolist(), strict=True))

    def overall(self, fills: FloatArray, minus: FloatArray | None = None) -> Estimate:
        """Return the mean of the relative errors, with a standard error by the delta method."""
        has_ratio = self._constant_errors.any(axis=0)
        if not has_ratio.any():
            return Estimate()
        errors = self._cell_errors(fills, minus)[:, has_ratio]
        constant_errors, hidden = self._constant_errors[:, has_ratio], self.hidden[:, has_ratio]
        totals = constant_errors.sum(axis=0)
        ratios = errors.sum(axis=0) / totals
        influence = (errors - ratios * constant_errors) / totals
        # One cell shows no variance about its own ratio, so it is compared with the other columns' ratios.
        influence = np.where(hidden.sum(axis=0) == 1, hidden * (ratios - ratios.mean()), influence)
        rows = np.asarray(hidden.any(axis=1))
        return Estimate(float(ratios.mean()), *self._std_error(influence.mean(axis=1)[rows], rows))

    def _cell_errors(self, fills: FloatArray, minus: FloatArray | None = None) -> FloatArray:
        """Return errors in units of each column's magnitude. A cell left blank gets the constant fill."""
        fills = np.where(np.isnan(fills), self.visible.constant_fills, fills)
        distance = np.abs(fills / self.truth.magnitude - self.truth.values / self.truth.magnitude)
        errors = np.where(self.hidden, np.where(self.truth.is_label, distance > 0, distance), 0)
        return errors if minus is None else errors - self._cell_errors(minus)

    @cached_property
    def _constant_errors(self) -> FloatArray:
        return self._cell_errors(self.visible.values)

    def _std_error(self, influence: FloatArray, rows: BoolArray) -> tuple[float, int]:
        """Return a cluster-robust standard error and its sample size, from the influence of each row."""
        if self.group is not None:
            groups, codes = np.unique(self.group[rows], return_inverse=True)
            if len(groups) >= MIN_SCORED_CELLS:  # a few sites or arms are fixed effects, and not a sample
                influence = np.bincount(codes, influence).astype(float)
        size = len(influence)
        return math.sqrt(influence @ influence * size / (size - 1)) if size > 1 else math.nan, size
