"""Add the uncertainty of the model's parameters to multiple imputations, as Rubin's rules require.

An engine has one set of weights, so its draws would differ only by noise. A small Bayesian regression is
therefore put on top of each column's forecasts. It reweights a forecast's values by exponential tilting:

    new weight  ∝  weight * exp(statistics(value) @ natural parameters)

For a number the statistics are z and z²/2, which move the forecast's mean and its width. For a category they
indicate the labels. The natural parameters are linear in the row's other cells. Reweighting cannot pass the
observed range, so a continuous column's forecast is moved and stretched instead, as a normal one would be.

The posterior mode undoes the shrinkage that suits a single fill, but would weaken the relations that an
analysis measures. Each completed table draws its own coefficients from a Laplace approximation, so the tables
disagree as much as the observed cells leave room for.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import scipy

from treb.engines.features import MAX_Z, Features, common_labels, most_correlated_features
from treb.engines.forecast import Forecast
from treb.uncertainty.scales import Scales
from treb.util.arrays import FloatArray, IntArray
from treb.util.statistics import Gaussian, ridge_regression, standardize

# The terms of the regression.
MAX_TERMS = 40
MIN_CELLS_PER_TERM = 5
MAX_CURVED_FEATURES = 4  # the most related features also enter as squares and products, and move the width

# Standard deviations of the priors, in those of the forecast for each of the feature's. Log odds get twice.
SLOPE_PRIOR = 0.5
PRODUCT_PRIOR = SLOPE_PRIOR * 0.5  # for a square or a product
WIDTH_PRIOR = SLOPE_PRIOR * 0.3  # for a slope of the width
ZERO_PRIOR = 1e-4  # for a coefficient that is held at 0
# Many wide priors add up to a belief in extreme forecasts. Where few cells contradict that, as with a rare
# label, the draws would have far too many of that label.
MAX_TOTAL_PRIOR = 1.0

MAX_NARROWING = 0.5  # of a forecast's variance
WIDE_FORECAST_QUANTILE = 0.99  # of the observed cells' widths. A wider forecast moves no more than that one.
MAX_LOG_ODDS = 100  # so that no weight overflows
NEWTON_STEPS, MAX_NEWTON_STEP, MIN_NEWTON_GAIN = 30, 0.5, 0.01
MAX_CENTRING_ROWS, MAX_EM_ROWS = 500, 2000
NORMAL_Z = np.linspace(-5, 5, 21)  # the values of a normal forecast


@dataclass(frozen=True)
class Terms:
    """The predictors of a small regression for one column."""

    features: Features
    chosen: IntArray  # the features that enter, the most related first
    joint: Gaussian  # of the chosen features, which fills their blanks
    pairs: IntArray  # (2, products): indices into `chosen`

    @classmethod
    def choose(cls, features: Features, rows: FloatArray, column: int, excluded: tuple[int, ...]) -> Self:
        """Choose as many terms as the `rows` can support. The column is observed in all of them."""
        z = features(rows)
        is_outcome = features.column == column
        candidates = np.flatnonzero(~is_outcome & ~np.isin(features.column, excluded))
        max_terms = min(MAX_TERMS, len(rows) // MIN_CELLS_PER_TERM)
        chosen, joint = candidates[:0], Gaussian.standard(0)
        if max_terms and len(candidates):
            chosen = candidates[
                most_correlated_features(np.nan_to_num(z[:, candidates]), z[:, is_outcome], max_terms)
            ]
            joint = Gaussian.standard(len(chosen)).fit_by_em(z[:MAX_EM_ROWS, chosen], shrink=1, rounds=5)

        pairs = np.array(np.triu_indices(min(MAX_CURVED_FEATURES, len(chosen))))
        first, second = chosen[pairs]
        of_one_category = ~np.isnan(features.label[first]) & (
            features.column[first] == features.column[second]
        )
        return cls(features, chosen, joint, pairs[:, ~of_one_category][:, : max_terms - len(chosen)])

    def with_blanks(self, rows: FloatArray) -> FloatArray:
        """Return the chosen features of some rows, with NaN for a blank."""
        return self.features(rows)[:, self.chosen]

    def products(self, z: FloatArray) -> FloatArray:
        return (z[:, self.pairs[0]] * z[:, self.pairs[1]]).clip(-2 * MAX_Z, 2 * MAX_Z)


@dataclass(frozen=True)
class Tilting:
    """One column's design matrix, sufficient statistics and prior, with each number on its own scale."""

    terms: Terms
    scales: Scales
    column: int
    labels: FloatArray | None  # whose odds move, or None for a number
    is_moved: bool  # and not reweighted
    extrapolates: bool = False  # because the engine's forecasts come without extrapolation
    max_deviation: float = np.inf  # the standard deviation of the observed cells' widest forecasts

    @classmethod
    def choose(
        cls, scales: Scales, rows: FloatArray, column: int, excluded: tuple[int, ...], may_move: bool
    ) -> Self:
        """Choose the terms on some `rows` in which the column is observed."""
        terms = Terms.choose(scales.features, scales.forward(rows), column, excluded)
        labels = common_labels(rows[:, column])[1:] if scales.variables[column].labels else None
        return cls(terms, scales, column, labels, may_move and scales.is_continuous(column))

    @cached_property
    def _skewed(self) -> IntArray:
        """The most related features that also enter in plain units, since an analysis may use either."""
        strongest = self.terms.chosen[:MAX_CURVED_FEATURES]
        return np.flatnonzero(self.scales.is_skewed[self.terms.features.column[strongest]])

    def design(self, rows: FloatArray, rng: np.random.Generator | None = None) -> FloatArray:
        """Return the design matrix, as (cells, terms). A blank feature is its mean, or with `rng` a draw."""
        z, joint = self.terms.with_blanks(self.scales.forward(rows)), self.terms.joint
        plain = self.scales.plain_features(rows)[:, self.terms.chosen[self._skewed]]
        skews = np.nan_to_num(plain - z[:, self._skewed])
        noise = rng.standard_normal(z.shape) @ np.linalg.cholesky(joint.covariance).T if rng else 0
        z = joint.predict(z - noise)[0] + noise
        return np.column_stack([np.ones(len(rows)), z, skews, self.terms.products(z)])

    def on_scale(self, forecast: Forecast) -> Forecast:
        return Forecast(self.scales.forward(forecast.values, self.column), forecast.weights)

    def to_tilt(self, forecast: Forecast) -> Forecast:
        """Return a forecast that is on its scale, or if it is to be moved, a normal one with its moments."""
        if not self.is_moved:
            return forecast
        values = forecast.mean()[:, None] + _standard_deviation(forecast) * NORMAL_Z
        return Forecast(values, np.broadcast_to(scipy.special.softmax(-(NORMAL_Z**2) / 2), values.shape))

    def statistics(self, forecast: Forecast, values: FloatArray) -> FloatArray:
        """Return the sufficient statistics of some values for each cell, as (cells, values, statistics)."""
        if self.labels is not None:
            return np.asarray(values[..., None] == self.labels, float)
        # A truth beyond the forecast's values counts as the last of them, since no weight can go farther.
        values = values.clip(forecast.values[:, :1], forecast.values[:, -1:])
        deviation = _standard_deviation(forecast)
        z = standardize(values, forecast.mean()[:, None], deviation, MAX_Z)
        # A forecast that extrapolation has widened holds the model's uncertainty already.
        z *= np.minimum(self.max_deviation, deviation) / deviation
        return np.stack([z, z * z / 2], axis=2)

    def prior_deviations(self) -> FloatArray:
        """Return the prior standard deviation of each coefficient, as (terms, statistics)."""
        chosen, products = len(self.terms.chosen), self.terms.pairs.shape[1]
        location = np.repeat([SLOPE_PRIOR, PRODUCT_PRIOR], [1 + chosen + len(self._skewed), products])
        location[1:] *= MAX_TOTAL_PRIOR / max(MAX_TOTAL_PRIOR, float(np.linalg.norm(location[1:])))
        if self.labels is not None:
            return np.tile(2 * location[:, None], len(self.labels))
        width = np.full(len(location), ZERO_PRIOR)
        width[0] = SLOPE_PRIOR / 2
        width[1 : 1 + min(MAX_CURVED_FEATURES, chosen)] = WIDTH_PRIOR
        return np.column_stack([location, width])


@dataclass(frozen=True)
class ParameterDraws:
    """One column's coefficients in each completed table."""

    model: Tilting
    coefficients: FloatArray  # (tables, terms, statistics)
    covariance: FloatArray  # of the posterior, for one table's coefficients flattened
    slopes: FloatArray  # (terms,) of a plain regression of the column itself
    limits: FloatArray  # (2, terms): the range of each term beside the observed cells

    @classmethod
    def from_posterior(
        cls,
        model: Tilting,
        rows: FloatArray,
        forecast: Forecast,
        unseen: float,
        rng: np.random.Generator,
        tables: int,
    ) -> Self:
        """Draw from the Laplace approximation to the posterior. Some of the `rows` may lack the column.

        `unseen` counts the cells that the engine learned from beyond those here. They are taken to agree
        with its forecasts, and so hold the coefficients near zero.
        """
        truth = model.scales.forward(rows[:, model.column], model.column)
        is_observed, forecast = ~np.isnan(truth), model.to_tilt(model.on_scale(forecast))
        if is_observed.any():
            widest = np.quantile(_standard_deviation(forecast[is_observed]), WIDE_FORECAST_QUANTILE)
            model = replace(model, max_deviation=float(widest))
        design, statistics = model.design(rows), model.statistics(forecast, forecast.values)
        prior_deviations = model.prior_deviations()
        shape, size = prior_deviations.shape, prior_deviations.size
        from_unseen = unseen / len(rows) * _fisher_information(design, statistics, forecast.weights)

        # Find the mode by Newton's method.
        design, statistics, forecast = design[is_observed], statistics[is_observed], forecast[is_observed]
        true_statistics = model.statistics(forecast, truth[is_observed, None])[:, 0]
        mode = np.zeros(size)
        for _ in range(NEWTON_STEPS):
            # The prior has heavy tails, so that a strong relation that the engine missed is not shrunk.
            usual = np.diag(prior_deviations.ravel() ** -2.0) + from_unseen
            scale = (mode**2 * usual.diagonal()).clip(min=1) ** -0.5
            prior_precision = usual * np.outer(scale, scale)
            weights = _tilt(forecast.weights, statistics, design @ mode.reshape(shape))
            score = design.T @ (true_statistics - (weights[:, None] @ statistics)[:, 0])
            cholesky = scipy.linalg.cho_factor(
                prior_precision + _fisher_information(design, statistics, weights)
            )
            gradient = score.ravel() - prior_precision @ mode
            step = scipy.linalg.cho_solve(cholesky, gradient)
            mode += step * MAX_NEWTON_STEP / np.abs(step).max(initial=MAX_NEWTON_STEP)
            if step @ gradient < MIN_NEWTON_GAIN:
                break

        noise = scipy.linalg.solve_triangular(cholesky[0], rng.standard_normal((tables, size)).T).T
        noise, some = noise.reshape(tables, *shape), slice(0 if model.is_moved else MAX_CENTRING_ROWS)
        means = 1 if model.labels is None else len(model.labels)
        coefficients = _add_noise_keeping_means(
            mode.reshape(shape), noise, design[some], statistics[some], forecast[some].weights, means
        )
        slopes = ridge_regression(design, truth[is_observed], 1)
        limits = np.array([design.min(axis=0, initial=np.inf), design.max(axis=0, initial=-np.inf)])
        return cls(model, coefficients, scipy.linalg.cho_solve(cholesky, np.eye(size)), slopes, limits)

    def expected(self, rows: FloatArray) -> FloatArray:
        """Return a rough score that rises with each row's number, or NaN if there is none."""
        if self.model.labels is not None or not len(self.model.terms.chosen):
            return np.full(len(rows), np.nan)
        return self.model.design(rows) @ self.slopes

    def apply(
        self, forecast: Forecast, rows: FloatArray, table: IntArray, rng: np.random.Generator
    ) -> Forecast:
        """Return each cell's forecast under the coefficients of the completed `table` that it is in."""
        model, scaled = self.model, self.model.on_scale(forecast)
        before, design = model.to_tilt(scaled), model.design(rows, rng)
        statistics = model.statistics(before, before.values)
        weights = _tilt(before.weights, statistics, (design[:, None] @ self.coefficients[table])[:, 0])
        if model.labels is None:
            # The mode is off by as much as the tables' coefficients vary, so that variance counts twice.
            tilt_variance = 2 * (design @ self.covariance[::2, ::2] * design).sum(axis=1, keepdims=True)
            weights = _narrow(weights, statistics[..., 0], tilt_variance)
        if not model.is_moved:
            return Forecast(forecast.values, weights)
        after = Forecast(before.values, weights)
        stretch = _standard_deviation(after) / _standard_deviation(before)
        values = after.mean()[:, None] + stretch * (scaled.values - before.mean()[:, None])
        if model.extrapolates:
            values += (design - design.clip(*self.limits)) @ self.slopes[:, None]
        low, high = model.scales.reach(model.column)
        values = values.clip(np.minimum(low, scaled.values[:, :1]), np.maximum(high, scaled.values[:, -1:]))
        return Forecast(model.scales.backward(values, model.column), forecast.weights)


def _tilt(weights: FloatArray, statistics: FloatArray, natural_parameters: FloatArray) -> FloatArray:
    log_odds = (statistics @ natural_parameters[..., None])[..., 0].clip(-MAX_LOG_ODDS, MAX_LOG_ODDS)
    tilted = weights * np.exp(log_odds)
    return np.asarray(tilted / tilted.sum(axis=1, keepdims=True))


def _fisher_information(design: FloatArray, statistics: FloatArray, weights: FloatArray) -> FloatArray:
    """Return the information matrix of the coefficients, flattened from (terms, statistics)."""
    centred = statistics - weights[:, None] @ statistics
    covariance = (centred * weights[..., None]).mT @ centred  # (cells, statistics, statistics)
    blocks = np.tensordot(design[:, :, None, None] * covariance[:, None], design, axes=(0, 0))
    size = design.shape[1] * statistics.shape[2]
    return np.asarray(blocks.transpose(0, 1, 3, 2).reshape(size, size))


def _standard_deviation(forecast: Forecast) -> FloatArray:
    """Return each forecast's standard deviation, as (cells, 1). It is never 0."""
    mean = forecast.mean()[:, None]
    variance = (forecast.weights * (forecast.values - mean) ** 2).sum(axis=1, keepdims=True)
    return np.asarray(np.sqrt(variance) + 1e-12 * (1 + np.abs(mean)))


def _narrow(weights: FloatArray, z: FloatArray, tilt_variance: FloatArray) -> FloatArray:
    """Take out of each forecast the variance that the uncertainty of its tilt adds. Its mean stays.

    Draws would otherwise vary more than the column does, and that noise weakens its effect in any analysis.
    """

    def mean(values: FloatArray) -> FloatArray:
        return np.asarray((weights * values).sum(axis=1, keepdims=True))

    z = z - mean(z)
    variance = mean(z * z) + 1e-12
    quadratic = z * (z - mean(z * z * z) / variance) - variance  # orthogonal to z, and so 0 with two values
    share = (tilt_variance * variance).clip(max=MAX_NARROWING)
    strength = share / (1 - share) * variance / np.maximum(mean(quadratic**2), 2 * variance**2)
    return _tilt(weights, quadratic[..., None], -strength)


def _add_noise_keeping_means(
    mode: FloatArray,
    noise: FloatArray,
    design: FloatArray,
    statistics: FloatArray,
    weights: FloatArray,
    means: int,
) -> FloatArray:
    """Return each table's coefficients, with intercepts that keep the first `means` statistics' averages.

    Odds are convex, so noise in the slopes would raise a rare label's share in every table. The true
    posterior lowers the intercept to match, which its normal approximation cannot do.
    """
    coefficients = mode + noise
    if not statistics.size:
        return coefficients
    at_mode = design @ mode
    information = _fisher_information(design, statistics, _tilt(weights, statistics, at_mode))[:means]
    intercept, kept = design[:, :1], statistics[..., :means]
    ridge = np.eye(means) * 1e-3
    max_step = 1 / max(1, np.abs(kept).max())  # so that no step changes any odds by much

    def total(tilted: FloatArray) -> FloatArray:
        return np.asarray((tilted[:, None] @ kept).sum(axis=0)[0])

    for table_coefficients, table_noise in zip(coefficients, noise, strict=True):
        # The averages should move only by the part of the noise that an intercept could stand for.
        shift = np.zeros(statistics.shape[2])
        shift[:means] = np.linalg.solve(information[:, :means] + ridge, information @ table_noise.ravel())
        target = total(_tilt(weights, statistics, at_mode + shift))
        for _ in range(3):  # Newton's method
            tilted = _tilt(weights, statistics, design @ table_coefficients)
            step = np.linalg.solve(
                _fisher_information(intercept, kept, tilted) + ridge, target - total(tilted)
            )
            table_coefficients[0, :means] += step.clip(-max_step, max_step)
    return coefficients
