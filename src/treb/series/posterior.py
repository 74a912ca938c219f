"""The Gaussian distribution of a grid's blanks, given linear equations between its cells.

Arrays are (times, series), with NaN for a blank. Results have a line for each blank, time by time.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from treb.util.arrays import BoolArray, FloatArray, IntArray

BLOCK_TIMES = 16  # a group's gaps that start within so many times are solved together by the preconditioner
MAX_BLOCK = 2048  # times, into which it cuts a longer gap
MAX_ITERATIONS = 60
MEAN_TOLERANCE, NOISE_TOLERANCE = 1e-3, 3e-2  # the error that may remain, in standard deviations
LONG_GAP_POWER = 1.07  # of a variance, over what it would be if no other cell were blank
JITTER = 1e-9  # added to the precision, for a blank that no equation reaches


@dataclass(frozen=True)
class Equations:
    """One regression for each series, in one direction of time. The first term is the series itself."""

    lag: IntArray  # (terms,), negative when backwards
    source: IntArray  # (series, terms), or -1 for a term that a series lacks
    coefficients: FloatArray  # (series, terms), the first of them 1
    intercept: FloatArray  # (series,)
    volatility: FloatArray  # the standard deviation of each error

    def times(self, length: int) -> IntArray:
        """Return the times at which every term lies within a grid of that length."""
        return np.arange(self.lag.max(), length + self.lag.min())

    def errors(self, z: FloatArray) -> FloatArray:
        """Return the errors at those times, in a grid that has no blanks."""
        start, stop = self.times(len(z))[[0, -1]] + [0, 1]
        by_series, errors = z.T.copy(), np.tile(-self.intercept[:, None], stop - start)
        for lag, source, coefficient in zip(self.lag, self.source.T, self.coefficients.T, strict=True):
            errors += by_series[source, start - lag : stop - lag] * coefficient[:, None]
        return errors.T

    def in_cells(self, unknown: BoolArray, z: FloatArray, own_only: bool) -> tuple[Any, FloatArray]:
        """Return the sparse matrix and the target of the standardised equations that hold an unknown cell.

        With `own_only`, those are just the equations of the unknown cells themselves.
        """
        start, stop = self.times(len(z))[[0, -1]] + [0, 1]
        number = np.where(unknown, unknown.cumsum(dtype=np.int32).reshape(z.shape) - 1, -1).T.copy()
        weight = (unknown if own_only else 1) / self.volatility
        weight = weight[start:stop].T.ravel()
        rows, columns, entries = [], [], []
        for lag, source, coefficient in zip(self.lag, self.source.T, self.coefficients.T, strict=True):
            cells = number[source, start - lag : stop - lag].ravel()
            rows.append(np.flatnonzero(cells >= 0).astype(np.int32))
            columns.append(cells[rows[-1]])
            entries.append(coefficient[rows[-1] // (stop - start)] * weight[rows[-1]])
        where = np.concatenate(rows), np.concatenate(columns)
        matrix = scipy.sparse.csr_array((np.concatenate(entries), where), (len(weight), unknown.sum()))
        matrix.eliminate_zeros()
        used = np.flatnonzero(np.diff(matrix.indptr))
        return matrix[used], -(self.errors(np.where(unknown, 0, z)).T.ravel() * weight)[used]


def stack_equations(
    equations: Sequence[Equations], unknown: BoolArray, z: FloatArray
) -> tuple[Any, FloatArray]:
    """Give the two directions half the weight each. A lone one lets no later cell count."""
    matrices, targets = zip(
        *(each.in_cells(unknown, z, len(equations) == 1) for each in equations), strict=True
    )
    share = len(equations) ** -0.5
    return scipy.sparse.vstack(matrices, "csr") * share, np.concatenate(targets) * share


class Posterior:
    """Solves by conjugate gradients, since seasonal lags would fill a Cholesky factor in."""

    def __init__(self, equations: Sequence[Equations], z: FloatArray, group: IntArray) -> None:
        blank = np.isnan(z)
        self.matrix, self.target = stack_equations(equations, blank, z)
        self.precision = (self.matrix.T @ self.matrix + JITTER * scipy.sparse.eye_array(blank.sum())).tocsr()

        gap_start = np.maximum.accumulate(np.where(blank, 0, np.arange(1, len(z) + 1)[:, None]))
        into_gap = np.arange(len(z))[:, None] - gap_start
        block = ((gap_start + into_gap - into_gap % MAX_BLOCK) // BLOCK_TIMES + group * len(z))[blank]
        entries = self.precision.tocoo()
        inside = block[entries.row] == block[entries.col]
        blocks = scipy.sparse.csc_array((entries.data[inside], (entries.row[inside], entries.col[inside])))
        self._factor = scipy.sparse.linalg.splu(
            blocks, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True}
        )

    def mean(self) -> FloatArray:
        return self._solve(self.target[:, None], MEAN_TOLERANCE)[:, 0]

    def noise(self, count: int, rng: np.random.Generator) -> FloatArray:
        """Return joint draws of the blanks' distances from their means, as (blanks, count)."""
        return self._solve(rng.standard_normal((len(self.target), count)), NOISE_TOLERANCE)

    def deviation(self, batches: int, count: int) -> FloatArray:
        """Estimate each blank's standard deviation. The part that is left given all the others is exact."""
        rng, diagonal, squares = np.random.default_rng(0), self.precision.diagonal(), 0
        for _ in range(batches):
            noise = self.noise(count, rng)
            squares += np.square(noise - self.precision @ noise / diagonal[:, None]).mean(axis=1) / batches
        # Far from any reading, the errors of the coefficients and of the cycles add up too.
        return np.asarray(np.sqrt((1 + squares * diagonal) ** LONG_GAP_POWER / diagonal))

    def _solve(self, targets: FloatArray, tolerance: float) -> FloatArray:
        residual = self.matrix.T @ targets
        solution, direction, size = (
            np.zeros_like(residual),
            np.zeros_like(residual),
            np.ones(targets.shape[1]),
        )
        for _ in range(MAX_ITERATIONS):
            step = self._factor.solve(residual)
            size, previous = np.einsum("ij,ij->j", residual, step), size
            if size.mean() < tolerance**2 * len(solution):
                return np.asarray(solution + step)
            direction = step + size / (previous + 1e-300) * direction
            image = self.precision @ direction
            length = size / (np.einsum("ij,ij->j", direction, image) + 1e-300)
            solution += length * direction
            residual -= length * image
        return np.asarray(solution)
