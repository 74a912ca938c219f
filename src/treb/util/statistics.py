"""General statistics: ranks and correlations, regressions, tests against chance, and a Gaussian with blanks.

`scipy.stats` and scikit-learn have most of these, but take longer to import than a small table takes to fill.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.special import expit, gammaln, rel_entr

from treb.util.arrays import BoolArray, FloatArray, IntArray

# Evidence is -log p. A pattern that a search finds needs this much, which is odds of a million to one, plus
# the logarithm of the number of patterns that could have been tried (Bonferroni's correction).
MIN_EVIDENCE = 14
# A found pattern is taken as certain once it has passed this many tests and failed none. By the rule of
# three, fewer cannot even show that it is right nine times in ten.
MIN_CONFIRMATIONS = 30

MAX_NEWTON_STEPS = 50
MIN_NEWTON_GAIN = 1e-8  # in log likelihood
MAX_BATCH_CELLS = 2**21  # of the conditional covariance matrices that are held at once


# Describing columns


def standardize(values: FloatArray, centre: Any, spread: Any, limit: float) -> FloatArray:
    """Return z-scores, clipped at `limit` on both sides."""
    with np.errstate(over="ignore"):
        half_difference = values / 2 - centre / 2  # the whole difference could overflow
        return np.asarray((half_difference / spread * 2).clip(-limit, limit))


def average_ranks(values: FloatArray) -> FloatArray:
    """Rank each column from 1. Ties share their mean rank, and NaN stays NaN."""
    order = values.T.argsort()
    ascending = np.take_along_axis(values.T, order, -1)
    positions = np.arange(len(values))
    starts_tie = np.ones(ascending.shape, bool)
    starts_tie[..., 1:] = ascending[..., 1:] != ascending[..., :-1]
    first = np.maximum.accumulate(np.where(starts_tie, positions, 0), -1)
    ends = np.where(np.roll(starts_tie, -1, -1), positions, len(values))
    last = np.minimum.accumulate(ends[..., ::-1], -1)[..., ::-1]
    ranks = np.empty(ascending.shape)
    np.put_along_axis(ranks, order, (first + last) / 2 + 1, -1)
    return np.where(np.isnan(values), np.nan, ranks.T)


def correlation_z_scores(features: FloatArray, outcomes: FloatArray) -> FloatArray:
    """Return |r| times the root of the number of rows, for each pair. The shape is (features, outcomes)."""
    centred = features - features.mean(axis=0)
    scale = np.outer(np.linalg.norm(centred, axis=0), outcomes.std(axis=0)) + 1e-12
    return np.asarray(np.abs(centred.T @ outcomes) / scale)


def match_probability(counts: IntArray) -> float:
    """Return the probability that two independent draws are equal, from the count of each value."""
    return float(np.square(counts / max(counts.sum(), 1)).sum())


# Regressions


def ridge_regression(
    design: FloatArray, outcome: FloatArray, penalty: float, weight: FloatArray | float = 1.0
) -> FloatArray:
    """Return the coefficients of weighted least squares, with the same `penalty` on each one's square."""
    weighted = design.T * weight
    gram = weighted @ design + penalty * np.eye(len(weighted))
    return np.asarray(np.linalg.solve(gram, weighted @ outcome))


def leave_one_out_ridge(design: FloatArray, outcomes: FloatArray, penalty: float) -> FloatArray:
    """Predict each row of `outcomes` by a ridge regression that was fitted to the other rows."""
    influence = design @ np.linalg.inv(design.T @ design + penalty * np.eye(design.shape[1]))
    leverage = (influence * design).sum(axis=1, keepdims=True)
    residuals = outcomes - influence @ (design.T @ outcomes)
    return np.asarray(outcomes - residuals / (1 - leverage))


def logistic_regression(
    design: FloatArray,
    outcome: BoolArray,
    precision: FloatArray,
    weight: FloatArray | float = 1.0,
    offset: FloatArray | float = 0.0,
) -> FloatArray:
    """Return the posterior mode of the coefficients, under normal priors with mean 0 and this `precision`."""

    def loss(coefficients: FloatArray) -> float:
        log_loss = np.logaddexp(0, np.where(outcome, -1, 1) * (offset + design @ coefficients))
        return float((weight * log_loss).sum() + precision @ coefficients**2 / 2)

    coefficients = np.zeros(design.shape[1])
    best_loss = loss(coefficients)
    for _ in range(MAX_NEWTON_STEPS):
        probability = expit(offset + design @ coefficients)
        gradient = (weight * (probability - outcome)) @ design + precision * coefficients
        hessian = (design.T * (weight * probability * (1 - probability))) @ design + np.diag(precision)
        step = np.linalg.solve(hessian, gradient)
        while step @ gradient > MIN_NEWTON_GAIN and (new_loss := loss(coefficients - step)) >= best_loss:
            step /= 2
        if not step @ gradient > MIN_NEWTON_GAIN:
            break
        coefficients, best_loss = coefficients - step, new_loss
    return coefficients


# Tests against chance


def chernoff_evidence(trials: int, failure_rate: float, chance: float) -> float:
    """Return -log p of failing so seldom, if each trial succeeds with probability `chance`.

    This is Chernoff's bound on the binomial tail, so the evidence is never overstated.
    """
    if 1 - failure_rate <= chance:
        return 0.0
    return trials * float(rel_entr(1 - failure_rate, chance) + rel_entr(failure_rate, 1 - chance))


def failure_risk(trials: Any, failures: Any, may_be_certain: bool) -> Any:
    """Return the chance that a pattern fails its next trial, by Laplace's rule, or 0 if it is certain."""
    is_certain = may_be_certain & (trials >= MIN_CONFIRMATIONS)
    return np.where(is_certain, 0, (failures + 1) / (trials + 2))


def log_binomial(total: int, chosen: IntArray | int) -> Any:
    """Return the logarithm of the number of ways to choose so many items, for one count or an array."""
    return gammaln(total + 1) - gammaln(chosen + 1) - gammaln(total - chosen + 1)


def hypergeometric_cdf(count: int, total: int, marked: int, drawn: int) -> float:
    """Return the probability of at most `count` marked items among those drawn without replacement.

    For the upper tail, count the unmarked items instead.
    """
    counts = np.arange(max(0, drawn + marked - total), min(count, marked, drawn) + 1)
    log_ways = log_binomial(marked, counts) + log_binomial(total - marked, drawn - counts)
    return float(np.exp(log_ways - log_binomial(total, drawn)).sum())


# A multivariate normal distribution for rows with blanks


@dataclass(frozen=True)
class _Batch:
    """Rows with equally many blanks. Those with the same pattern of blanks share one matrix inversion."""

    blank_columns: IntArray  # (patterns, blanks)
    pattern: IntArray  # (rows,)
    cells: IntArray  # (rows, blanks): indices into the flattened table

    def covariance_indices(self, dimensions: int) -> IntArray:
        """Return each pattern's block of a flattened covariance matrix, as (patterns, blanks, blanks)."""
        return self.blank_columns[:, :, None] * dimensions + self.blank_columns[:, None]


def _batches(is_blank: BoolArray) -> Iterator[_Batch]:
    counts = is_blank.sum(1)
    bits = np.ascontiguousarray(np.packbits(is_blank, axis=1))
    pattern_keys = bits.view(f"V{bits.shape[1]}").ravel() if bits.size else counts
    for count in np.unique(counts[counts > 0]):
        all_rows = np.flatnonzero(counts == count)
        batch_size = 1 + MAX_BATCH_CELLS // count**2
        for start in range(0, len(all_rows), batch_size):
            rows = all_rows[start : start + batch_size]
            _, first, pattern = np.unique(pattern_keys[rows], return_index=True, return_inverse=True)
            columns = is_blank[rows[first]].nonzero()[1].reshape(len(first), count)
            yield _Batch(columns, pattern, rows[:, None] * is_blank.shape[1] + columns[pattern])


@dataclass(frozen=True)
class Gaussian:
    """A joint normal distribution of standardised rows, in which NaN is a blank."""

    mean: FloatArray  # (dimensions,)
    covariance: FloatArray  # (dimensions, dimensions)

    @classmethod
    def standard(cls, dimensions: int) -> Self:
        return cls(np.zeros(dimensions), np.eye(dimensions))

    @classmethod
    def from_pairs(cls, z: FloatArray, shrink: float) -> Self:
        """Return a start for EM, by regressing each blank on the one observed cell that predicts it best."""
        is_observed, cells = ~np.isnan(z), np.nan_to_num(z)
        has_cells = is_observed.any(axis=1)
        # Each of these is (j, k): a figure of column j, over the rows that also have column k.
        counts = (is_observed.T.astype(float) @ is_observed).clip(min=1)
        means = cells.T @ is_observed / counts
        variances = np.square(cells).T @ is_observed / counts - means**2
        covariances = cells.T @ cells / counts - means * means.T
        slopes = covariances / (variances.T + shrink / counts)
        unexplained = (variances - slopes * covariances).clip(min=0)
        errors = unexplained + 1 / counts  # a few rows can fit well by chance

        filled, blank_scatter = cells.copy(), np.zeros(z.shape[1])
        for j in range(z.shape[1]):
            rows = np.flatnonzero(~is_observed[:, j] & has_cells)
            k = np.where(is_observed[rows], errors[j], np.inf).argmin(axis=1)
            filled[rows, j] = means[j, k] + slopes[j, k] * (cells[rows, k] - means[k, j])
            blank_scatter[j] = unexplained[j, k].sum()
        centred = filled - filled.mean(axis=0)
        scatter = centred.T @ centred + np.diag(blank_scatter + shrink)
        return cls(filled.mean(axis=0), scatter / (len(z) + shrink))

    def fit_by_em(self, z: FloatArray, shrink: float, rounds: int, tolerance: float = 0) -> Self:
        """Fit by EM, starting from this Gaussian. The prior is worth `shrink` uncorrelated rows.

        It stops early once no column's variance given the others changes by more than the share `tolerance`.
        """
        dimensions = z.shape[1]
        batches = list(_batches(np.isnan(z)))
        fitted = self
        for _ in range(rounds):
            # E step: the blanks' conditional means, and the sum of their conditional covariances.
            filled, gradient = fitted._fill_with_mean(z)
            blank_scatter = np.zeros(dimensions * dimensions)
            for batch in batches:
                covariances = fitted._condition(batch, filled, gradient)
                summed = covariances * np.bincount(batch.pattern)[:, None, None]
                indices = batch.covariance_indices(dimensions)
                blank_scatter += np.bincount(indices.ravel(), summed.ravel(), len(blank_scatter))

            # M step.
            mean = filled.mean(0)
            filled -= mean
            scatter = filled.T @ filled + blank_scatter.reshape(dimensions, dimensions)
            previous = fitted
            fitted = type(self)(mean, (scatter + shrink * np.eye(dimensions)) / (len(z) + shrink))
            if tolerance and fitted._is_near(previous, tolerance):
                break
        return fitted

    def predict(self, z: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the mean and standard deviation of every cell, given the observed cells of its row."""
        mean, gradient = self._fill_with_mean(z)
        variance = np.zeros(z.shape)
        for batch in _batches(np.isnan(z)):
            covariances = self._condition(batch, mean, gradient)
            variance.put(batch.cells, covariances.diagonal(axis1=1, axis2=2)[batch.pattern])
        return mean, np.sqrt(variance.clip(min=0))

    def residuals(self, filled: FloatArray) -> FloatArray:
        """Return each cell's z-score given the rest of its row, whose blanks `predict` has filled."""
        return np.asarray((filled - self.mean) @ self._precision / np.sqrt(self._precision.diagonal()))

    @cached_property
    def _precision(self) -> FloatArray:
        return np.asarray(np.linalg.inv(self.covariance))

    def _is_near(self, other: Self, tolerance: float) -> bool:
        return bool((np.abs(self._precision.diagonal() / other._precision.diagonal() - 1) < tolerance).all())

    def _fill_with_mean(self, z: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the rows with their blanks at the mean, and the gradient of -log density there."""
        filled = np.ascontiguousarray(np.where(np.isnan(z), self.mean, z))
        return filled, (filled - self.mean) @ self._precision

    def _condition(self, batch: _Batch, filled: FloatArray, gradient: FloatArray) -> FloatArray:
        """Move a batch's blanks in `filled` to their conditional means. Return each pattern's covariance."""
        covariances = np.linalg.inv(self._precision.take(batch.covariance_indices(len(self.mean))))
        shift = np.einsum("rij,rj->ri", covariances[batch.pattern], gradient.take(batch.cells))
        filled.reshape(-1)[batch.cells] -= shift
        return np.asarray(covariances)
