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
# The variances are measured on draws, of which a large system gets fewer.
MIN_DRAWS, MAX_DRAWS, DRAWS_TIMES_ENTRIES = 24, 72, 4e7
LONG_GAP_POWER = 1.1  # of a variance, over what it would be if no other cell were blank
UNREACHED_SPREAD = 5.0  # in usual steps, of a blank that has too few earlier times for an equation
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

    def in_cells(self, unknown: BoolArray, z: FloatArray) -> tuple[Any, FloatArray]:
        """Return the standardised equations as a sparse matrix in the unknown cells, and their target.

        They have a line for each series and each of `times`, series by series.
        """
        start, stop = self.times(len(z))[[0, -1]] + [0, 1]
        number = np.where(unknown, unknown.cumsum(dtype=np.int32).reshape(z.shape) - 1, -1).T.copy()
        weight = 1 / self.volatility[start:stop].T.ravel()
        rows, columns, entries = [], [], []
        for lag, source, coefficient in zip(self.lag, self.source.T, self.coefficients.T, strict=True):
            cells = number[source, start - lag : stop - lag].ravel()
            rows.append(np.flatnonzero(cells >= 0).astype(np.int32))
            columns.append(cells[rows[-1]])
            entries.append(coefficient[rows[-1] // (stop - start)] * weight[rows[-1]])
        where = np.concatenate(rows), np.concatenate(columns)
        matrix = scipy.sparse.csr_array((np.concatenate(entries), where), (len(weight), unknown.sum()))
        matrix.eliminate_zeros()
        return matrix, -self.errors(np.where(unknown, 0, z)).T.ravel() * weight


def posterior(equations: Sequence[Equations], z: FloatArray, group: IntArray) -> "Smoothed | Filtered":
    """Return the blanks' distribution. With only the forward equations, no later cell counts."""
    return Smoothed(equations, z, group) if len(equations) > 1 else Filtered(equations[0], z)


def stack_equations(
    equations: Sequence[Equations], unknown: BoolArray, z: FloatArray
) -> tuple[Any, FloatArray]:
    """Return the equations that hold an unknown cell. The two directions have half the weight each."""
    matrices, targets = [], []
    for matrix, target in (each.in_cells(unknown, z) for each in equations):
        used = np.flatnonzero(np.diff(matrix.indptr))
        matrices.append(matrix[used] * 0.5**0.5)
        targets.append(target[used] * 0.5**0.5)
    return scipy.sparse.vstack(matrices, "csr"), np.concatenate(targets)


def _widened(variance: FloatArray, if_alone: FloatArray) -> FloatArray:
    """Return deviations. Far from any reading, the errors of the coefficients and the cycles add up too."""
    return np.asarray(np.sqrt((variance / if_alone) ** LONG_GAP_POWER * if_alone))


class Filtered:
    """Each blank follows from its own equation, given the cells and the blanks before it."""

    def __init__(self, equations: Equations, z: FloatArray) -> None:
        blank, first = np.isnan(z), equations.lag.max()
        (time, series), (matrix, target) = blank.nonzero(), equations.in_cells(blank, z)
        line = series * (len(z) - first) + (time - first).clip(min=0)
        self.is_reached = (time >= first) & np.isfinite(equations.volatility[blank])
        own = matrix[line].multiply(self.is_reached[:, None])
        matrix = own + scipy.sparse.diags_array(~self.is_reached / UNREACHED_SPREAD)  # which is triangular
        self.target, self._diagonal = target[line] * self.is_reached, matrix.diagonal()
        # Without supernodes, not even the rounding of an earlier blank depends on the later ones.
        self._solve = scipy.sparse.linalg.splu(matrix.tocsc(), "NATURAL", 0, relax=1, panel_size=1).solve

    def mean(self) -> FloatArray:
        return np.asarray(self._solve(self.target))

    def noise(self, count: int, rng: np.random.Generator) -> FloatArray:
        return np.asarray(self._solve(rng.standard_normal((len(self.target), count))))

    def deviation(self) -> FloatArray:
        squares = np.square(self.noise(MAX_DRAWS, np.random.default_rng(0))).mean(axis=1)
        return np.where(self.is_reached, _widened(squares, self._diagonal**-2), np.nan)


class Smoothed:
    """Each blank follows from both sides. Seasonal lags would fill a Cholesky factor in, so it iterates."""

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

    def deviation(self) -> FloatArray:
        """Estimate each blank's standard deviation. The part that is left given all the others is exact."""
        rng, diagonal, squares = np.random.default_rng(0), self.precision.diagonal(), 0
        batches = int(np.clip(DRAWS_TIMES_ENTRIES / (1 + self.matrix.nnz), MIN_DRAWS, MAX_DRAWS)) // MIN_DRAWS
        for _ in range(batches):
            noise = self.noise(MIN_DRAWS, rng)
            squares += np.square(noise - self.precision @ noise / diagonal[:, None]).mean(axis=1) / batches
        return _widened(1 / diagonal + squares, 1 / diagonal)

    def _solve(self, targets: FloatArray, tolerance: float) -> FloatArray:
        """Solve by preconditioned conjugate gradients."""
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
