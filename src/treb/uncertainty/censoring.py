"""Treat censored values, such as `<5`, as intervals, by a Tobit regression for each column that has them.

An engine learns from values, so each censored cell gets a stand-in that is drawn inside its interval.
Forecasts for true blanks then reach past the limit as often as the column does. The cell's own draws come
from the regression, with coefficients from their posterior, since the engine has seen its stand-in.

Where rows are linked, a second regression also reads the column in the neighbouring rows, and serves the
cells beside a measured one. It never reads a draw, or a long censored run would feed on itself.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import scipy
from scipy.special import log_ndtr

from treb.engines.features import Features, minority_counts
from treb.engines.links import Links
from treb.engines.protocol import Exclusions, Variable
from treb.parse.censored import CensoringLimits
from treb.table.domain import Domain
from treb.uncertainty.parameter_draws import Terms
from treb.util.arrays import BoolArray, FloatArray, IntArray
from treb.util.statistics import correlation_z_scores

MIN_ROWS, MAX_ROWS = 5, 8_000  # that a regression is fitted on
GIBBS_SWEEPS = 4  # where several columns are censored, and so inform each other
STRICT_MARGIN = 0.51  # steps from a strict limit. A nearer value might round to the wrong side.

# Standard deviations of the normal priors, for a standardised column.
INTERCEPT_PRIOR = 10.0
SLOPE_PRIOR = 0.7
PRODUCT_PRIOR = SLOPE_PRIOR / 4  # for a square or a product
LOG_SCALE_PRIOR = 2.0


@dataclass(frozen=True)
class CensoredCells:
    """The censored cells of one table, by the index of their column."""

    limits: Mapping[int, CensoringLimits]
    domains: Mapping[int, Domain]
    links: Links | None

    @property
    def sweeps(self) -> int:
        return GIBBS_SWEEPS if len(self.limits) > 1 else 1

    def mask(self, shape: tuple[int, ...]) -> BoolArray:
        """Return which cells of the table are censored."""
        is_censored = np.zeros(shape, bool)
        for index, limits in self.limits.items():
            is_censored[limits.rows, index] = True
        return is_censored

    def intervals(self, index: int) -> tuple[FloatArray, FloatArray]:
        """Return the lower and upper bound of each censored cell in a column."""
        limits, domain = self.limits[index], self.domains[index]
        low = -np.inf if domain.low < -1e300 else domain.low
        high = np.inf if domain.high > 1e300 else domain.high
        return (
            np.where(limits.is_below, np.minimum(low, limits.limit), limits.limit),
            np.where(limits.is_below, limits.limit, np.maximum(high, limits.limit)),
        )

    def at_limits(self, values: FloatArray) -> FloatArray:
        """Return a copy of the table with each censored cell at its limit."""
        values = values.copy()
        for index, limits in self.limits.items():
            values[limits.rows, index] = limits.limit
        return values

    def clip_to_intervals(self, index: int, column: FloatArray) -> FloatArray:
        """Return a copy of a column with each censored cell at the nearest valid value in its interval."""
        limits, domain = self.limits[index], self.domains[index]
        cells = column[limits.rows]
        if domain.low == 0:  # what is too little to measure is still something, and has a logarithm
            cells = np.maximum(cells, domain.spacing)
        margin = STRICT_MARGIN * domain.spacing * limits.is_strict
        below, above = np.minimum(cells, limits.limit - margin), np.maximum(cells, limits.limit + margin)
        column = column.copy()
        column[limits.rows] = domain.nearest_valid(np.where(limits.is_below, below, above))
        return column


@dataclass(frozen=True)
class Tobit:
    """A censored normal regression of a column or its logarithm. Blank predictors make it wider."""

    terms: Terms
    relevance: FloatArray  # of each chosen feature, summing to 1
    is_logged: bool
    centre: float
    spread: float
    estimate: FloatArray  # the coefficients of the mean, and then two of the log standard deviation
    root: FloatArray  # a square root of the estimate's covariance

    @classmethod
    def fit(cls, terms: Terms, inputs: FloatArray, outcome: FloatArray, side: FloatArray) -> Self:
        """Fit on the likelier scale. `side` is -1 if the truth is below `outcome`, 1 if above, or 0."""
        ranks = outcome.argsort().argsort()[:, None].astype(float)
        strength = correlation_z_scores(np.nan_to_num(terms.with_blanks(inputs)), ranks)[:, 0] ** 2
        unfitted = cls(terms, strength / (strength.sum() or 1), False, 0, 1, np.zeros(0), np.zeros(0))
        loss, tobit = unfitted._maximize_posterior(inputs, outcome, side)
        if outcome.min() > 0:
            log_loss, log_tobit = replace(unfitted, is_logged=True)._maximize_posterior(inputs, outcome, side)
            if log_loss < loss:
                return log_tobit
        return tobit

    def quantile(
        self, inputs: FloatArray, low: FloatArray, high: FloatArray, level: FloatArray, seed: int | None
    ) -> FloatArray:
        """Return a quantile within each cell's interval. With a `seed`, the coefficients are drawn first."""
        theta = self.estimate
        if seed is not None:
            theta = theta + self.root @ np.random.default_rng(seed).standard_normal(len(theta))
        mean_design, scale_design = self._designs(inputs)
        mean, deviation = mean_design @ theta[:-2], np.exp(scale_design @ theta[-2:])
        z_low, z_high = ((self._standardize(bound) - mean) / deviation for bound in (low, high))
        z = scipy.stats.truncnorm.ppf(level.clip(1e-6, 1 - 1e-6), z_low, z_high)
        z = np.where(np.isnan(z), z_low, z)  # the interval has no width
        values = self.centre + self.spread * (mean + deviation * z)
        if self.is_logged:
            values = np.exp(values.clip(max=700))
        return np.asarray(values).clip(low, high)

    def _standardize(self, values: FloatArray) -> FloatArray:
        if self.is_logged:
            values = np.log(values.clip(min=np.finfo(float).tiny))
        return np.asarray((values - self.centre) / self.spread)

    def _designs(self, inputs: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the design matrices of the mean and of the log standard deviation."""
        z, deviations = self.terms.joint.predict(self.terms.with_blanks(inputs))
        ones = np.ones(len(inputs))
        blank_variance = deviations**2 @ self.relevance
        return np.column_stack([ones, z, self.terms.products(z)]), np.column_stack([ones, blank_variance])

    def _maximize_posterior(
        self, inputs: FloatArray, outcome: FloatArray, side: FloatArray
    ) -> tuple[float, Self]:
        """Return the -log posterior in the column's own units, and the fit with its Laplace approximation."""
        unscaled = self._standardize(outcome)
        deviation = unscaled.std()
        tobit = replace(
            self, centre=_coarsen(unscaled.mean(), deviation), spread=_coarsen(deviation, deviation)
        )
        y, is_exact = tobit._standardize(outcome), side == 0
        mean_design, scale_design = self._designs(inputs)
        counts = [1, len(self.terms.chosen), self.terms.pairs.shape[1], 2]
        prior = np.repeat([INTERCEPT_PRIOR, SLOPE_PRIOR, PRODUCT_PRIOR, LOG_SCALE_PRIOR], counts)

        def loss_and_gradient(theta: FloatArray) -> tuple[float, FloatArray]:
            log_deviation = (scale_design @ theta[-2:]).clip(-20, 20)
            z = (y - mean_design @ theta[:-2]) / np.exp(log_deviation)
            log_density, log_tail = scipy.stats.norm.logpdf(z), log_ndtr(-side * z)
            losses = np.where(is_exact, log_deviation - log_density, -log_tail)
            by_z = np.where(is_exact, z, side * np.exp((log_density - log_tail).clip(max=50)))
            by_mean = -(by_z / np.exp(log_deviation)) @ mean_design
            by_scale = (is_exact - by_z * z) @ scale_design
            penalty = np.square(theta / prior).sum() / 2
            return losses.sum() + penalty, np.hstack([by_mean, by_scale]) + theta / prior**2

        optimum = scipy.optimize.minimize(
            loss_and_gradient, np.zeros(len(prior)), jac=True, method="L-BFGS-B"
        )
        hessian = scipy.optimize.approx_fprime(optimum.x, lambda theta: loss_and_gradient(theta)[1], 1e-6)
        eigenvalues, eigenvectors = np.linalg.eigh((hessian + hessian.T) / 2)
        root = eigenvectors / np.sqrt(eigenvalues.clip(min=INTERCEPT_PRIOR**-2))
        log_jacobian = is_exact.sum() * np.log(tobit.spread)
        if self.is_logged:
            log_jacobian += np.log(outcome[is_exact]).sum()
        return optimum.fun + log_jacobian, replace(tobit, estimate=optimum.x, root=root)


@dataclass(frozen=True)
class Censoring:
    """The fitted regressions, by the index of their column. They hold no value of any row."""

    regressions: Mapping[int, Tobit] = field(default_factory=dict)
    logged: tuple[int, ...] = ()  # the predictors that enter as logarithms
    seed: int = 0  # of the stand-ins
    linked: Mapping[int, Tobit] = field(default_factory=dict)  # those that also read neighbouring rows

    @classmethod
    def fit(
        cls,
        values: FloatArray,
        variables: tuple[Variable, ...],
        cells: CensoredCells,
        excluded: Exclusions,
        seed: int,
    ) -> Self:
        """Fit by stochastic EM: fit each column's regression in turn, and redraw its censored cells."""
        if not cells.limits:
            return cls()
        values, rng = cells.at_limits(values), np.random.default_rng(seed)
        logged = tuple(j for j, v in enumerate(variables) if not v.labels and _is_log_normal(values[:, j]))
        regressions, linked = dict[int, Tobit](), dict[int, Tobit]()
        model = cls(regressions, logged, seed, linked)
        for _ in range(cells.sweeps):
            for index, limits in cells.limits.items():
                inputs = model._inputs(values, index, cells)
                outcome, side = values[:, index].copy(), np.zeros(len(values))
                outcome[limits.rows] = limits.limit
                side[limits.rows] = np.where(limits.is_below, -1, 1)
                all_rows = rng.permutation(np.flatnonzero(~np.isnan(outcome)))
                linked_rows = all_rows[~np.isnan(inputs[all_rows, -1])]
                fits = [(regressions, all_rows[:MAX_ROWS], inputs[:, :-1], variables)]
                has_enough_censored = np.count_nonzero(side[linked_rows]) >= MIN_ROWS
                if has_enough_censored and len(np.unique(outcome[linked_rows])) >= MIN_ROWS:
                    fits.append((linked, linked_rows[:MAX_ROWS], inputs, (*variables, Variable())))
                for tobits, rows, predictors, predictor_variables in fits:
                    features = _shareable_features(predictors[rows], predictor_variables)
                    terms = Terms.choose(features, predictors[rows], index, excluded.get(index, ()))
                    tobits[index] = Tobit.fit(terms, predictors[rows], outcome[rows], side[rows])
                values[limits.rows, index] = model._quantile(
                    values, cells, index, rng.random(len(limits.rows))
                )
        return model

    def with_stand_ins(self, values: FloatArray, cells: CensoredCells) -> FloatArray:
        """Return the table as the engine learns it, with the same draws each time."""
        return self.draw(values, cells, np.random.default_rng(self.seed), from_posterior=False)

    def draw(
        self, values: FloatArray, cells: CensoredCells, rng: np.random.Generator, from_posterior: bool = True
    ) -> FloatArray:
        """Return the table with a draw for each censored cell, by Gibbs sampling."""
        if not cells.limits:
            return values
        values = cells.at_limits(values)
        seeds = {index: int(rng.integers(2**32)) if from_posterior else None for index in cells.limits}
        for _ in range(cells.sweeps):
            for index, limits in cells.limits.items():
                levels = rng.random(len(limits.rows))
                values[limits.rows, index] = self._quantile(values, cells, index, levels, seeds[index])
        for index in cells.limits:
            values[:, index] = cells.clip_to_intervals(index, values[:, index])
        return values

    def quantiles(self, values: FloatArray, cells: CensoredCells, level: float = 0.5) -> FloatArray:
        """Return the table with each censored cell at a quantile, given the others at their medians."""
        if not cells.limits:
            return values
        medians = cells.at_limits(values)
        for _ in range(GIBBS_SWEEPS):  # always as many, so that a row's values do not depend on other rows
            for index, limits in cells.limits.items():
                medians[limits.rows, index] = self._quantile(medians, cells, index, np.array(0.5))
        values = medians.copy()
        for index, limits in cells.limits.items():
            values[limits.rows, index] = self._quantile(medians, cells, index, np.array(level))
            values[:, index] = cells.clip_to_intervals(index, values[:, index])
        return values

    def _quantile(
        self, values: FloatArray, cells: CensoredCells, index: int, level: FloatArray, seed: int | None = None
    ) -> FloatArray:
        """Return a quantile for each censored cell of one column, given the rest of the table."""
        inputs = self._inputs(values, index, cells)[cells.limits[index].rows]
        low, high = cells.intervals(index)
        quantiles = self.regressions[index].quantile(inputs, low, high, level, seed)
        if linked := self.linked.get(index):
            has_no_neighbour = np.isnan(inputs[:, -1])
            quantiles = np.where(has_no_neighbour, quantiles, linked.quantile(inputs, low, high, level, seed))
        return quantiles

    def _inputs(self, values: FloatArray, index: int, cells: CensoredCells) -> FloatArray:
        """Return the table with one more column: this column's mean in the neighbours, if any measured it."""
        limits = cells.limits[index]
        inputs = np.column_stack([values, values[:, index]])
        inputs[limits.rows, -1] = limits.limit
        logged = [*self.logged, -1] if index in self.logged else list(self.logged)
        inputs[:, logged] = np.log(np.where(inputs[:, logged] > 0, inputs[:, logged], np.nan))
        if cells.links:
            measured = inputs[:, -1].copy()
            measured[limits.rows] = np.nan
            none_measured = np.isnan(_neighbour_mean(measured, cells.links))
            inputs[:, -1] = np.where(none_measured, np.nan, _neighbour_mean(inputs[:, -1], cells.links))
        else:
            inputs[:, -1] = np.nan
        return inputs


def _is_log_normal(column: FloatArray) -> bool:
    """Return whether a column's logarithm is less skewed than the column is."""
    observed = column[~np.isnan(column)]
    if len(np.unique(observed)) < MIN_ROWS or observed.min() <= 0:
        return False
    return bool(abs(scipy.stats.skew(np.log(observed))) < abs(scipy.stats.skew(observed / observed.max())))


def _coarsen(number: float, spread: float) -> float:
    """Round to about a tenth of the spread, so that the number gives no row's value away."""
    step = 2.0 ** np.floor(np.log2(spread / 8))
    return float(np.rint(number / step) * step)


def _shareable_features(inputs: FloatArray, variables: tuple[Variable, ...]) -> Features:
    """Return features that give no row away: none rests on a few rows, and their scales are rounded."""
    exact = Features.fit(inputs, variables)
    kept: IntArray = np.flatnonzero(minority_counts(exact(inputs)) >= MIN_ROWS)
    unit = 2.0 ** np.floor(np.log2(exact.unit[kept]))
    rescaling = exact.unit[kept] / unit
    centre, spread = exact.centre[kept] * rescaling, exact.spread[kept] * rescaling
    coarse_centre = np.array(list(map(_coarsen, centre, spread)))
    coarse_spread = np.array(list(map(_coarsen, spread, spread)))
    return Features(exact.column[kept], exact.label[kept], unit, coarse_centre, coarse_spread)


def _neighbour_mean(column: FloatArray, links: Links) -> FloatArray:
    """Return the mean of each row's neighbours in time or, without a time, of the rest of its group."""
    is_observed, values = (~np.isnan(column)).astype(float), np.nan_to_num(column)
    if links.time is None:
        total = np.bincount(links.group, values)[links.group] - values
        count = np.bincount(links.group, is_observed)[links.group] - is_observed
    else:
        first, last = links.series
        total, count = np.zeros((2, len(column)))
        for offset in (-1,) if links.past_only else (-1, 1):
            position = links.position + offset
            in_series = (first <= position) & (position <= last)
            rows = links.order[position.clip(first, last)]
            total += in_series * values[rows]
            count += in_series * is_observed[rows]
    return np.where(count > 0, total / count.clip(min=1), np.nan)
