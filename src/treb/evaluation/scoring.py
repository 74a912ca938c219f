"""The errors of fills on hidden cells, with their sampling errors."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import stdtrit

from treb.table.schema import Column, Kind
from treb.table.values import DAY
from treb.uncertainty.assessment import FEWEST_SCORED
from treb.util.arrays import BoolArray, FloatArray, IntArray

CONFIDENCE = 0.95

HARDER = 2  # times the measured error
WIDTH_IN_ERRORS = 4.1  # a normal distribution's 90% interval, over its mean absolute error
LEAST_SHARE_WRONG = 0.1


@dataclass(frozen=True)
class Coded:
    values: FloatArray  # (rows, columns): a number or a label's code, or NaN
    is_label: BoolArray  # (columns,)

    @classmethod
    def of_numbers(cls, values: FloatArray) -> Self:
        return cls(values, np.zeros(values.shape[1], bool))

    @cached_property
    def given(self) -> BoolArray:
        return np.asarray(~np.isnan(self.values))

    @cached_property
    def varies(self) -> BoolArray:
        return np.asarray(np.fmin.reduce(self.values) < np.fmax.reduce(self.values))

    @cached_property
    def magnitude(self) -> FloatArray:
        """By column, a power of two to divide by, so that sums and squares of huge values do not overflow."""
        largest = np.fmax.reduce(np.abs(self.values), initial=0)
        return np.where(self.is_label, 1.0, np.ldexp(0.5, np.frexp(largest)[1]))

    @cached_property
    def constants(self) -> FloatArray:
        """By column, the median or the commonest label."""
        constants = np.full(len(self.is_label), np.nan)
        for place in np.flatnonzero(self.given.any(axis=0)):
            given = self.values[self.given[:, place], place] / self.magnitude[place]
            constants[place] = (
                np.bincount(given.astype(int)).argmax() if self.is_label[place] else np.median(given)
            )
        return np.asarray(constants * self.magnitude)

    def without(self, hidden: BoolArray) -> Self:
        return replace(self, values=np.where(hidden, np.nan, self.values))

    def standardised(self) -> FloatArray:
        """With each number as a z-score."""
        centre, spread = self._moments
        return (self.values / self.magnitude - centre) / spread

    def from_standard(self, scores: FloatArray) -> FloatArray:
        """The way back, to values within each column's range."""
        centre, spread = self._moments
        low, high = (end.reduce(self.values) / self.magnitude for end in (np.fmin, np.fmax))
        return np.asarray((scores * spread + centre).clip(low, high) * self.magnitude)

    @cached_property
    def _moments(self) -> tuple[FloatArray, FloatArray]:
        numbers = np.ma.masked_invalid(np.where(self.is_label, np.nan, self.values / self.magnitude))
        return numbers.mean(axis=0).filled(0), np.where(self.varies, numbers.std(axis=0).filled(1), 1)


@dataclass(frozen=True)
class Estimate:
    """NaN stands for what the hidden cells cannot tell."""

    value: float = math.nan
    std_error: float = math.nan
    units: int = 0  # the rows, or groups of rows, that it rests on

    @property
    def is_too_few(self) -> bool:
        return 0 < self.units < FEWEST_SCORED

    def reported(self) -> "Estimate":
        return Estimate(units=self.units) if self.is_too_few else self

    @property
    def sign(self) -> int:
        """1 or -1 if the confidence interval lies to one side of zero, and otherwise 0."""
        if self.units < FEWEST_SCORED:
            return 0
        margin = stdtrit(self.units - 1, (1 + CONFIDENCE) / 2) * self.std_error
        return int(self.value > margin) - int(self.value < -margin)


@dataclass(frozen=True)
class Scorer:
    """Matrices are (rows, columns). Given other fills as `less`, a method measures the paired difference."""

    truth: Coded
    hidden: BoolArray
    group: IntArray | None = None  # (rows,): the misses of a group's rows are not independent

    @cached_property
    def shown(self) -> Coded:
        return self.truth.without(self.hidden)

    @cached_property
    def places(self) -> list[int]:
        """The columns that have hidden cells."""
        return [int(place) for place in np.flatnonzero(self.hidden.any(axis=0))]

    def errors(self, fills: FloatArray, less: FloatArray | None = None) -> dict[int, Estimate]:
        """By column, the mean absolute error or the share of wrong labels."""
        misses, errors = self._excess(fills, less), {}
        for place in self.places:
            hidden, unit = self.hidden[:, place], float(self.truth.magnitude[place])
            own = misses[hidden, place]
            spread, units = self._spread((own - own.mean()) / len(own), hidden)
            errors[place] = Estimate(float(own.mean()) * unit, spread * unit, units)
        return errors

    def relative(self, fills: FloatArray) -> dict[int, float]:
        """By column, the error over a constant fill's, wherever that makes any."""
        ratios = self._excess(fills)[:, self._rated].sum(axis=0) / self._baseline.sum(axis=0)
        return dict(zip(np.flatnonzero(self._rated).tolist(), ratios.tolist(), strict=True))

    def overall(self, fills: FloatArray, less: FloatArray | None = None) -> Estimate:
        """The mean of the relative errors. Its standard error is by the delta method."""
        if not self._rated.any():
            return Estimate()
        misses, totals = self._excess(fills, less)[:, self._rated], self._baseline.sum(axis=0)
        ratios, hidden = misses.sum(axis=0) / totals, self.hidden[:, self._rated]
        pulls = (misses - ratios * self._baseline) / totals
        # A column's only cell shows no spread about its own ratio, so it is held against the other columns'.
        pulls = np.where(hidden.sum(axis=0) == 1, hidden * (ratios - ratios.mean()), pulls)
        influence, rows = pulls.mean(axis=1), np.asarray(hidden.any(axis=1))
        return Estimate(float(ratios.mean()), *self._spread(influence[rows], rows))

    def _misses(self, fills: FloatArray) -> FloatArray:
        """In units of each column's magnitude. A cell that was left blank counts as the constant fill."""
        fills, unit = np.where(np.isnan(fills), self.shown.constants, fills), self.truth.magnitude
        distance = np.abs(fills / unit - self.truth.values / unit)
        return np.where(self.hidden, np.where(self.truth.is_label, distance > 0, distance), 0)

    def _excess(self, fills: FloatArray, less: FloatArray | None = None) -> FloatArray:
        return self._misses(fills) - (0 if less is None else self._misses(less))

    @cached_property
    def _rated(self) -> BoolArray:
        return np.asarray(self._misses(self.shown.values).any(axis=0))

    @cached_property
    def _baseline(self) -> FloatArray:
        return self._misses(self.shown.values)[:, self._rated]

    def _spread(self, influence: FloatArray, rows: BoolArray) -> tuple[float, int]:
        """A standard error from each of the `rows`' pull on an estimate, and the units behind it."""
        if self.group is not None:
            groups, members = np.unique(self.group[rows], return_inverse=True)
            if len(groups) >= FEWEST_SCORED:  # a few sites or arms are the table's own, and no sample of more
                influence = np.bincount(members, influence).astype(float)
        units = len(influence)
        return math.sqrt(influence @ influence * units / (units - 1)) if units > 1 else math.nan, units


def are_harder(
    column: Column, measured: float, lower: FloatArray, upper: FloatArray, probability: FloatArray
) -> bool:
    """Whether the fills' intervals or probabilities, where they have any, imply a far larger error.

    Cells that are hidden at random flatter a column whose real blanks come in blocks or long gaps. The
    model's own doubt gives that away.
    """
    if column.labels:
        misses, least = 1 - probability, LEAST_SHARE_WRONG
    else:
        width = WIDTH_IN_ERRORS * (DAY if column.kind is Kind.DATE else 1)
        misses, least = upper / width - lower / width, 0.0
    misses = misses[~np.isnan(misses)]
    return len(misses) >= FEWEST_SCORED and bool((misses / len(misses)).sum() > max(HARDER * measured, least))
