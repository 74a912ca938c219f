"""The errors of fills on hidden cells, with their sampling errors."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import stdtrit

from treb.arrays import BoolArray, FloatArray, IntArray
from treb.evaluation.coded import Coded

CONFIDENCE = 0.95
FEWEST_UNITS = 10  # fewer misses say too little of their own spread to back a verdict


@dataclass(frozen=True)
class Estimate:
    """NaN stands for what the hidden cells cannot tell."""

    value: float = math.nan
    std_error: float = math.nan
    units: int = 0  # the rows, or groups of rows, that it rests on

    @property
    def sign(self) -> int:
        """1 or -1 if the confidence interval lies to one side of zero, and otherwise 0."""
        if self.units < FEWEST_UNITS:
            return 0
        margin = stdtrit(self.units - 1, (1 + CONFIDENCE) / 2) * self.std_error
        return int(self.value > margin) - int(self.value < -margin)


@dataclass(frozen=True)
class Exam:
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
            if len(groups) >= FEWEST_UNITS:  # a few sites or arms are the table's own, and no sample of more
                influence = np.bincount(members, influence).astype(float)
        units = len(influence)
        return math.sqrt(influence @ influence * units / (units - 1)) if units > 1 else math.nan, units
