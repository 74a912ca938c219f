"""How a column's values become the network's inputs and its output tokens."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from treb.arrays import BoolArray, FloatArray, IntArray

NUMBER_ATOMS = 1024  # fine enough that a donor's value is copied almost exactly
LABEL_BINS = 192  # rarer labels share one output token, and donors tell them apart
FEWEST_IN_TAIL_BIN = 3
FEW_VALUES = 12  # up to here a number's values are as distinct as labels
POINT_MASS = 3  # times a bin's average share
SOFT_CLIP = 4.0  # in robust standard deviations
FARTHEST = 1e12  # a new value, as a multiple of the column's largest


@dataclass(frozen=True)
class Codebook:
    """One column's atoms (the values that a forecast can take) and bins (the network's output tokens).

    Numbers are held as `value / 2**exponent`, which is exact and keeps 1e300 and 1e-300 in range.
    """

    is_number: bool
    exponent: int
    atoms: FloatArray  # (atoms,) ascending
    counts: FloatArray  # (atoms,) how many cells fell on each
    bins: IntArray  # (atoms,) the bin of each

    @classmethod
    def of_numbers(cls, values: FloatArray, bins: int) -> Self:
        exponent = int(np.frexp(np.abs(values).max())[1])
        ordered = np.sort(np.ldexp(values, -exponent))
        atoms = np.unique(ordered)
        if len(atoms) > NUMBER_ATOMS:
            levels = (1 - np.cos(np.linspace(0, np.pi, NUMBER_ATOMS))) / 2
            atoms = np.unique(ordered[np.rint(levels * (len(ordered) - 1)).astype(int)])
        counts = np.bincount(_nearest(atoms, ordered)).astype(float)
        return cls(True, exponent, atoms, counts, _number_bins(counts, bins))

    @classmethod
    def of_labels(cls, codes: FloatArray, labels: int) -> Self:
        # A declared label that no training cell holds keeps a trace of weight.
        counts = np.bincount(codes.astype(int), minlength=labels).clip(min=0.01)
        popularity = (-counts).argsort(kind="stable").argsort()
        return cls(False, 0, np.arange(labels, dtype=float), counts, popularity.clip(max=LABEL_BINS - 1))

    @property
    def is_smooth(self) -> bool:
        return self.is_number and len(self.atoms) > FEW_VALUES

    @cached_property
    def point_masses(self) -> BoolArray:
        """Which atoms stand out of a smooth column, like the zeros of an amount that is often nil."""
        return np.asarray((self.counts >= POINT_MASS * self.bin_counts().mean()) & self.is_smooth)

    def shrink(self, values: FloatArray) -> FloatArray:
        return shrunk(values, self.exponent)

    def expand(self, values: FloatArray) -> FloatArray:
        return np.ldexp(values, self.exponent)

    def atom(self, values: FloatArray) -> IntArray:
        return _nearest(self.atoms, values)

    def rank(self, values: FloatArray) -> FloatArray:
        """In [0, 1]. Equal values share their middle rank."""
        return np.asarray(np.interp(values, self.atoms, self._middle_ranks))

    def score(self, values: FloatArray) -> FloatArray:
        """A robust z-score, softly clipped so that one outlier cannot flatten the column."""
        median, spread = self._median_and_spread
        z = (values - median) / spread
        return np.asarray(z / np.hypot(1, z / SOFT_CLIP))

    @cached_property
    def deviation(self) -> float:
        """The mean absolute error of a median fill, and never zero."""
        error = np.average(np.abs(self.atoms - self.quantiles(0.5)), weights=self.counts)
        return float(error) or 1.0

    def quantiles(self, *levels: float) -> FloatArray:
        places = np.searchsorted(self.counts.cumsum(), np.array(levels) * self.counts.sum())
        return np.asarray(self.atoms[places])

    def bin_counts(self) -> FloatArray:
        return np.bincount(self.bins, self.counts).astype(float)

    def bin_means(self, per_atom: FloatArray) -> FloatArray:
        return np.asarray(np.bincount(self.bins, self.counts * per_atom) / self.bin_counts())

    @cached_property
    def share_of_bin(self) -> FloatArray:
        return np.asarray(self.counts / self.bin_counts()[self.bins])

    @cached_property
    def _middle_ranks(self) -> FloatArray:
        return np.asarray((self.counts.cumsum() - self.counts / 2) / self.counts.sum())

    @cached_property
    def _median_and_spread(self) -> tuple[float, float]:
        low, median, high = self.quantiles(0.1, 0.5, 0.9)
        return median, max((high - low) / 2.56, self.deviation)


def shrunk(values: FloatArray, exponent: int | IntArray) -> FloatArray:
    with np.errstate(over="ignore"):
        return np.asarray(np.ldexp(values, -exponent).clip(-FARTHEST, FARTHEST))


def _nearest(atoms: FloatArray, values: FloatArray) -> IntArray:
    above = atoms[:-1].searchsorted(values)
    below = np.maximum(above - 1, 0)
    return np.where(values - atoms[below] < atoms[above] - values, below, above)


def _number_bins(counts: FloatArray, bins: int) -> IntArray:
    """Quantile bins that halve towards each tail. A frequent value gets a bin to itself."""
    if len(counts) <= bins:
        return np.arange(len(counts))
    total = counts.sum()
    tail = total / bins / 2.0 ** np.arange(1, 7)
    tail = tail[tail >= FEWEST_IN_TAIL_BIN]
    cuts = np.concatenate([np.linspace(0, total, bins + 1)[1:-1], tail, total - tail])
    frequent = np.flatnonzero(counts >= total / bins)
    starts = np.concatenate([np.searchsorted(counts.cumsum(), cuts) + 1, frequent, frequent + 1])
    return np.searchsorted(np.unique(starts[starts > 0]), np.arange(len(counts)), side="right")
