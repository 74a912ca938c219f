"""A table as one matrix, which is how cells are hidden, handed to the peers and scored."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from treb.arrays import BoolArray, FloatArray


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
