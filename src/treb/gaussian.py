"""A joint Gaussian for standardised rows with blanks: fitting by EM, and the blanks given the rest."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from treb.arrays import FloatArray, IntArray

MATRIX_CELLS_AT_ONCE = 2**21


@dataclass(frozen=True)
class Gaussian:
    mean: FloatArray  # (d,)
    covariance: FloatArray  # (d, d)

    @classmethod
    def standard(cls, axes: int) -> Self:
        return cls(np.zeros(axes), np.eye(axes))

    def refitted(self, z: FloatArray, shrink: float, rounds: int) -> Self:
        """EM from this Gaussian, with `shrink` imaginary rows that have no correlations."""
        fitted, axes = self, z.shape[1]
        for _ in range(rounds):
            filled, doubt = z.copy(), np.zeros(axes * axes)
            for rows, blanks, means, covariances in fitted._conditionals(z):
                filled[rows[:, None], blanks] = means
                pairs = blanks[:, :, None] * axes + blanks[:, None]
                doubt += np.bincount(pairs.ravel(), covariances.ravel(), len(doubt))
            mean = filled.mean(0)
            scatter = (filled - mean).T @ (filled - mean) + doubt.reshape(axes, axes)
            fitted = type(self)(mean, (scatter + shrink * np.eye(axes)) / (len(z) + shrink))
        return fitted

    def predict(self, z: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The mean and standard deviation of every cell of `z`, given the rest of its row."""
        mean, variance = z.copy(), np.zeros_like(z)
        for rows, blanks, means, covariances in self._conditionals(z):
            mean[rows[:, None], blanks] = means
            variance[rows[:, None], blanks] = covariances.diagonal(axis1=1, axis2=2)
        return mean, np.sqrt(variance.clip(min=0))

    @cached_property
    def _precision(self) -> FloatArray:
        return np.asarray(np.linalg.inv(self.covariance))

    def _conditionals(self, z: FloatArray) -> Iterator[tuple[IntArray, IntArray, FloatArray, FloatArray]]:
        """For rows with equally many blanks: the rows, their blanks, and the blanks' joint distribution."""
        precision, blank = self._precision, np.isnan(z)
        pull = np.where(blank, 0, z - self.mean) @ precision
        counts = blank.sum(1)
        for count in np.unique(counts[counts > 0]):
            alike = np.flatnonzero(counts == count)
            for rows in np.array_split(
                alike, min(len(alike), 1 + len(alike) * count**2 // MATRIX_CELLS_AT_ONCE)
            ):
                blanks = blank[rows].nonzero()[1].reshape(len(rows), count)
                covariances = np.linalg.inv(precision[blanks[:, :, None], blanks[:, None]])
                shift = (covariances @ pull[rows[:, None], blanks][..., None])[..., 0]
                yield rows, blanks, self.mean[blanks] - shift, np.asarray(covariances, float)
