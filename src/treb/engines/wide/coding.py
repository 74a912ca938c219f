"""A table as standardised features, and the way back: one for a number, and one for each common label."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from treb.engines.protocol import Variable, indicated
from treb.util.arrays import BoolArray, FloatArray, IntArray

MOST_LABELS = 32  # of a column. The rarer ones are forecast by how often they occur.
LOG_GAIN = 0.15  # nats for each cell, by which a normal curve must fit the logarithms better
FARTHEST = 100.0  # in standard deviations, so that a wild new row stays finite
REACH, LOG_REACH = 2.0, 0.25  # of a forecast past a column's range, in such ranges


@dataclass(frozen=True)
class Coding:
    """Each array has one entry for each feature, and a column's features follow one another."""

    column: IntArray
    label: FloatArray  # NaN for a number
    unit: FloatArray  # the largest size, divided out first so that squares cannot overflow
    shift: FloatArray  # added before the logarithm is taken, or NaN if none is
    centre: FloatArray
    spread: FloatArray
    low: FloatArray  # of a forecast, in standard deviations
    high: FloatArray

    @classmethod
    def of(cls, values: FloatArray, variables: tuple[Variable, ...]) -> Self:
        labels = [
            _coded(values[:, j], each.labels) if each.labels else [np.nan] for j, each in enumerate(variables)
        ]
        column, label = np.repeat(np.arange(len(labels)), list(map(len, labels))), np.concatenate(labels)
        raw = indicated(values[:, column], label)
        unit = np.fmax.reduce(np.abs(raw), initial=0)
        raw = raw / (unit := np.where(unit > 0, unit, 1))
        shift = np.where(np.isnan(label), _shifts(raw), np.nan)
        centre, spread = _moments(bent := _bent(raw, shift))
        unbounded = cls(column, label, unit, shift, centre, spread, np.zeros(0), np.zeros(0))
        return unbounded.reaching((bent - centre) / spread)

    def reaching(self, z: FloatArray) -> Self:
        """With forecasts that may go some way past these rows. In logarithms, that way is shorter."""
        low, high = np.fmin.reduce(z), np.fmax.reduce(z)
        reach = (high - low).clip(min=1) * np.where(np.isnan(self.shift), REACH, LOG_REACH)
        return replace(self, low=low - reach, high=high + reach)

    def __call__(self, values: FloatArray) -> FloatArray:
        """(rows, features), with NaN for a blank."""
        with np.errstate(over="ignore"):
            bent = _bent(indicated(values[:, self.column], self.label) / self.unit, self.shift)
            return np.asarray(((bent - self.centre) / self.spread).clip(-FARTHEST, FARTHEST))

    def restored(self, z: FloatArray, features: IntArray) -> FloatArray:
        """From (cells, atoms) in standard deviations, where each cell has one of the `features`."""
        at = features[:, None]
        raw = z.clip(self.low[at], self.high[at]) * self.spread[at] + self.centre[at]
        shift = self.shift[features]
        logged = ~np.isnan(shift)
        raw[logged] = (np.exp(raw[logged]) - shift[logged, None]).clip(min=0)
        with np.errstate(over="ignore"):
            return np.asarray(np.nan_to_num(raw * self.unit[at], copy=False))

    @cached_property
    def is_number(self) -> BoolArray:
        return np.isnan(self.label)

    @cached_property
    def starts(self) -> IntArray:
        """(columns + 1,) where each column's features begin."""
        return self.column.searchsorted(np.arange(self.column[-1] + 2))


def _coded(codes: FloatArray, labels: int) -> FloatArray:
    """The labels that get a feature. Of two, one says it all."""
    counts = np.bincount(codes[~np.isnan(codes)].astype(int), minlength=labels)
    return np.ones(1) if labels == 2 else (-counts).argsort(kind="stable")[:MOST_LABELS].astype(float)


def _bent(raw: FloatArray, shift: FloatArray) -> FloatArray:
    return np.asarray(np.log(raw.clip(min=0) + shift, out=raw.copy(), where=~np.isnan(shift)))


def _moments(cells: FloatArray) -> tuple[FloatArray, FloatArray]:
    mean, spread = np.nanmean(cells, axis=0), np.nanstd(cells, axis=0)
    return mean, np.where(spread > 1e-14, spread, 1)


def _shifts(raw: FloatArray) -> FloatArray:
    """For the columns that are better read in logarithms, as counts and intensities are.

    Few rows say little, and columns of one kind should be read alike, so half of the say is the table's.
    """
    least, positive = np.fmin.reduce(raw), np.where(raw > 0, raw, np.inf).min(axis=0)
    is_open = (least >= 0) & (positive < np.fmax.reduce(raw))
    if not is_open.any():
        return np.full(len(least), np.nan)
    shift = np.where(least > 0, positive / 8, positive)
    logs = np.log(raw[:, is_open] + shift[is_open])
    (_, before), (mean, after) = _moments(raw[:, is_open]), _moments(logs)
    gain = np.log(before / after) - mean
    is_open[is_open] = gain + np.minimum(np.median(gain), gain + LOG_GAIN) > 2 * LOG_GAIN
    return np.where(is_open, shift, np.nan)
