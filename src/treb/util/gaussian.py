"""A joint Gaussian for standardised rows with blanks: fitting by EM, and the blanks given the rest."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from treb.util.arrays import BoolArray, FloatArray, IntArray

MATRIX_CELLS_AT_ONCE = 2**21


@dataclass(frozen=True)
class Patterns:
    """Rows with equally many blanks. Those with the same ones share the work."""

    blanks: IntArray  # (patterns, count) axes
    pattern: IntArray  # (rows,)
    cells: IntArray  # (rows, count) the blanks' places in the flattened table

    @classmethod
    def each_of(cls, blank: BoolArray) -> Iterator[Self]:
        counts, packed = blank.sum(1), np.ascontiguousarray(np.packbits(blank, axis=1))
        spelled = packed.view(f"V{packed.shape[1]}").ravel() if packed.size else counts
        for count in np.unique(counts[counts > 0]):
            alike = np.flatnonzero(counts == count)
            for start in range(0, len(alike), step := 1 + MATRIX_CELLS_AT_ONCE // count**2):
                rows = alike[start : start + step]
                _, first, pattern = np.unique(spelled[rows], return_index=True, return_inverse=True)
                blanks = blank[rows[first]].nonzero()[1].reshape(len(first), count)
                yield cls(blanks, pattern, rows[:, None] * blank.shape[1] + blanks[pattern])

    def pairs(self, axes: int) -> IntArray:
        """(patterns, count, count) places in a flattened covariance."""
        return self.blanks[:, :, None] * axes + self.blanks[:, None]


@dataclass(frozen=True)
class Gaussian:
    mean: FloatArray  # (d,)
    covariance: FloatArray  # (d, d)

    @classmethod
    def standard(cls, axes: int) -> Self:
        return cls(np.zeros(axes), np.eye(axes))

    def refitted(self, z: FloatArray, shrink: float, rounds: int, tolerance: float = 0) -> Self:
        """EM from this Gaussian, with `shrink` imaginary rows that have no correlations.

        It stops early once no axis's variance given the others changes by more than the share `tolerance`.
        """
        fitted, axes, groups = self, z.shape[1], list(Patterns.each_of(np.isnan(z)))
        for _ in range(rounds):
            (filled, pull), doubt = fitted._start(z), np.zeros(axes * axes)
            for group in groups:
                each = fitted._condition(group, filled, pull) * np.bincount(group.pattern)[:, None, None]
                doubt += np.bincount(group.pairs(axes).ravel(), each.ravel(), len(doubt))
            filled -= (mean := filled.mean(0))
            scatter = filled.T @ filled + doubt.reshape(axes, axes)
            before, fitted = fitted, type(self)(mean, (scatter + shrink * np.eye(axes)) / (len(z) + shrink))
            if tolerance and fitted._is_near(before, tolerance):
                break
        return fitted

    def predict(self, z: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The mean and standard deviation of every cell of `z`, given the rest of its row."""
        (mean, pull), variance = self._start(z), np.zeros(z.shape)
        for group in Patterns.each_of(np.isnan(z)):
            covariances = self._condition(group, mean, pull)
            variance.put(group.cells, covariances.diagonal(axis1=1, axis2=2)[group.pattern])
        return mean, np.sqrt(variance.clip(min=0))

    @cached_property
    def _precision(self) -> FloatArray:
        return np.asarray(np.linalg.inv(self.covariance))

    def _is_near(self, other: Self, tolerance: float) -> bool:
        return bool((np.abs(self._precision.diagonal() / other._precision.diagonal() - 1) < tolerance).all())

    def _start(self, z: FloatArray) -> tuple[FloatArray, FloatArray]:
        """`z` with its blanks at the mean, and how the given cells pull on each axis."""
        filled = np.ascontiguousarray(np.where(np.isnan(z), self.mean, z))
        return filled, (filled - self.mean) @ self._precision

    def _condition(self, group: Patterns, filled: FloatArray, pull: FloatArray) -> FloatArray:
        """Moves the group's blanks in `filled` to their means, and gives each pattern's covariance."""
        covariances = np.linalg.inv(self._precision.take(group.pairs(len(self.mean))))
        shift = np.einsum("rij,rj->ri", covariances[group.pattern], pull.take(group.cells))
        filled.reshape(-1)[group.cells] -= shift
        return np.asarray(covariances)
