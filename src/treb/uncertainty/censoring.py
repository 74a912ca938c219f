"""Censored values, such as `<5`, as intervals: a Tobit regression for each column that has them.

An engine learns from values, so each censored cell gets a stand-in that is drawn inside its interval.
Forecasts for true blanks then reach past the limit as often as the column does. The cell's own draws come
from the regression, with coefficients from their posterior, since the engine has seen its stand-in.

Where rows are linked, a second regression also reads the column in the related rows, and serves the cells
beside a measured one. It never reads a draw, or a long censored run would feed on itself.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import scipy
from scipy.special import log_ndtr

from treb.engines.features import Features, correlations
from treb.engines.links import Links
from treb.engines.protocol import Exclusions, Variable
from treb.parse.censored import Limits
from treb.table.domain import Domain
from treb.uncertainty.parameter_draws import Terms
from treb.util.arrays import BoolArray, FloatArray, IntArray

FEWEST_ROWS, MOST_ROWS = 5, 8_000  # that a regression is fitted on
SWEEPS = 4  # where censored cells inform each other
PRIOR_SPREAD, CENTRE_SPREAD, SCALE_SPREAD = 0.7, 10.0, 2.0  # in the column's standard deviations, or logs
PRODUCT_SHARE = 0.25  # of PRIOR_SPREAD, for a square or a product
INSIDE = 0.51  # steps from a limit: no nearer value is sure to round to its own side


@dataclass(frozen=True)
class Tobit:
    """A normal regression of the column, or of its logarithm. It is wider where predictors are blank."""

    terms: Terms
    relevance: FloatArray  # of each chosen feature, summing to 1
    is_logged: bool
    centre: float
    spread: float
    estimate: FloatArray  # the coefficients, then two of the log of the residual deviation
    root: FloatArray  # of the estimate's covariance

    @classmethod
    def fitted(cls, terms: Terms, inputs: FloatArray, value: FloatArray, side: FloatArray) -> Self:
        """`value` is the limit where `side` is -1, for a truth below it, or 1. Elsewhere `side` is 0."""
        ranks = value.argsort().argsort()[:, None].astype(float)
        strength = correlations(np.nan_to_num(terms.features(inputs)[:, terms.chosen]), ranks)[:, 0] ** 2
        empty = np.zeros(0)
        start = cls(terms, strength / (strength.sum() or 1), False, 0, 1, empty, empty)
        forms = (False, True) if value.min() > 0 else (False,)
        fits = [replace(start, is_logged=each)._fitted(inputs, value, side) for each in forms]
        return min(fits, key=lambda each: each[0])[1]

    def quantile(
        self, inputs: FloatArray, low: FloatArray, high: FloatArray, level: FloatArray, seed: int | None
    ) -> FloatArray:
        """Inside each cell's interval. The coefficients are drawn with the `seed`, or are the likeliest."""
        (design, doubt), theta = self._design(inputs), self.estimate
        if seed is not None:
            theta = theta + self.root @ np.random.default_rng(seed).standard_normal(len(theta))
        mean, deviation = design @ theta[:-2], np.exp(doubt @ theta[-2:])
        a, b = ((self._standard(end) - mean) / deviation for end in (low, high))
        z = scipy.stats.truncnorm.ppf(level.clip(1e-6, 1 - 1e-6), a, b)
        z = np.where(np.isnan(z), a, z)  # of an interval with no width
        bent = self.centre + self.spread * (mean + deviation * z)
        return np.asarray(np.exp(bent.clip(max=700)) if self.is_logged else bent).clip(low, high)

    def _standard(self, values: FloatArray) -> FloatArray:
        bent = np.log(values.clip(min=np.finfo(float).tiny)) if self.is_logged else values
        return np.asarray((bent - self.centre) / self.spread)

    def _design(self, inputs: FloatArray) -> tuple[FloatArray, FloatArray]:
        _, unknown = self.terms.joint.predict(self.terms.features(inputs)[:, self.terms.chosen])
        return self.terms.design(inputs), np.column_stack([np.ones(len(inputs)), unknown**2 @ self.relevance])

    def _fitted(self, inputs: FloatArray, value: FloatArray, side: FloatArray) -> tuple[float, Self]:
        """With its loss, on a scale that compares the logged form with the plain one."""
        bent, exact = self._standard(value), side == 0
        scaled = replace(
            self, centre=_blurred(bent.mean(), bent.std()), spread=_blurred(bent.std(), bent.std())
        )
        (design, doubt), y = self._design(inputs), scaled._standard(value)
        counts = [1, len(self.terms.chosen), self.terms.pairs.shape[1], 2]
        prior = np.repeat([CENTRE_SPREAD, PRIOR_SPREAD, PRIOR_SPREAD * PRODUCT_SHARE, SCALE_SPREAD], counts)

        def loss(theta: FloatArray) -> tuple[float, FloatArray]:
            log_deviation = (doubt @ theta[-2:]).clip(-20, 20)
            z = (y - design @ theta[:-2]) / np.exp(log_deviation)
            beyond = log_ndtr(-side * z)
            density = scipy.stats.norm.logpdf(z)
            misfit = np.where(exact, log_deviation - density, -beyond)
            slope = np.where(exact, z, side * np.exp((density - beyond).clip(max=50)))  # by z
            gradient = [-(slope / np.exp(log_deviation)) @ design, (exact - slope * z) @ doubt]
            return misfit.sum() + np.square(theta / prior).sum() / 2, np.hstack(gradient) + theta / prior**2

        found = scipy.optimize.minimize(loss, np.zeros(len(prior)), jac=True, method="L-BFGS-B")
        curvature = scipy.optimize.approx_fprime(found.x, lambda theta: loss(theta)[1], 1e-6)
        sizes, axes = np.linalg.eigh((curvature + curvature.T) / 2)
        stretch = exact.sum() * np.log(scaled.spread) + (np.log(value[exact]).sum() if self.is_logged else 0)
        root = axes / np.sqrt(sizes.clip(min=CENTRE_SPREAD**-2))
        return found.fun + stretch, replace(scaled, estimate=found.x, root=root)


@dataclass(frozen=True)
class Censoring:
    """It holds no value of any row. Columns are known by their places among the engine's variables."""

    regressions: Mapping[int, Tobit] = field(default_factory=dict)
    logged: tuple[int, ...] = ()  # the predictors that enter as logarithms
    seed: int = 0  # of the stand-ins
    linked: Mapping[int, Tobit] = field(default_factory=dict)  # those that also read related rows

    @classmethod
    def fitted(
        cls,
        values: FloatArray,
        variables: tuple[Variable, ...],
        cells: "Censored",
        excluded: Exclusions,
        seed: int,
    ) -> Self:
        """By stochastic EM, if the censored cells inform each other."""
        if not cells.limits:
            return cls()
        values, rng = cells.at_limits(values), np.random.default_rng(seed)
        numbers = (place for place, variable in enumerate(variables) if not variable.labels)
        regressions, linked = dict[int, Tobit](), dict[int, Tobit]()
        model = cls(regressions, tuple(j for j in numbers if _is_skewed(values[:, j])), seed, linked)
        for _ in range(cells.sweeps):
            for place, limits in cells.limits.items():
                inputs, value = model._inputs(values, place, cells), values[:, place].copy()
                side = np.zeros(len(value))
                value[limits.rows], side[limits.rows] = limits.limit, np.where(limits.is_below, -1, 1)
                every = rng.permutation(np.flatnonzero(~np.isnan(value)))
                beside = every[~np.isnan(inputs[every, -1])]
                forms = [(regressions, every, inputs[:, :-1])]
                if np.count_nonzero(side[beside]) >= FEWEST_ROWS <= len(np.unique(value[beside])):
                    forms.append((linked, beside, inputs))
                for fitted, rows, read in forms:
                    rows = rows[:MOST_ROWS]
                    features = _features(read[rows], (*variables, Variable())[: read.shape[1]])
                    terms = Terms.of(features, read[rows], place, False, excluded.get(place, ()))
                    fitted[place] = Tobit.fitted(terms, read[rows], value[rows], side[rows])
                model._redraw(values, cells, place, rng.random(len(limits.rows)))
        return model

    def stand_ins(self, values: FloatArray, cells: "Censored") -> FloatArray:
        """The table as the engine learns it, and the same each time."""
        return self.drawn(values, cells, np.random.default_rng(self.seed), from_posterior=False)

    def drawn(
        self, values: FloatArray, cells: "Censored", rng: np.random.Generator, from_posterior: bool = True
    ) -> FloatArray:
        """A copy of the table, with a draw for each censored cell."""
        if not cells.limits:
            return values
        values = cells.at_limits(values)
        seeds = {place: int(rng.integers(2**32)) if from_posterior else None for place in cells.limits}
        for _ in range(cells.sweeps):
            for place, limits in cells.limits.items():
                self._redraw(values, cells, place, rng.random(len(limits.rows)), seeds[place])
        return cells.legal(values)

    def quantiles(self, values: FloatArray, cells: "Censored", level: float = 0.5) -> FloatArray:
        """A copy of the table, with each censored cell at that level, given the others at their medians."""
        if not cells.limits:
            return values
        medians = cells.at_limits(values)
        for _ in range(SWEEPS):  # however many columns these rows have censored, so that a row stands alone
            for place in cells.limits:
                self._redraw(medians, cells, place, np.array(0.5))
        values = medians.copy()
        for place in cells.limits:
            moved = medians.copy()
            self._redraw(moved, cells, place, np.array(level))
            values[:, place] = moved[:, place]
        return cells.legal(values)

    def _redraw(
        self, values: FloatArray, cells: "Censored", place: int, level: FloatArray, seed: int | None = None
    ) -> None:
        """In place."""
        rows = cells.limits[place].rows
        inputs, asked = self._inputs(values, place, cells)[rows], (*cells.interval(place), level, seed)
        drawn = self.regressions[place].quantile(inputs, *asked)
        if linked := self.linked.get(place):
            drawn = np.where(np.isnan(inputs[:, -1]), drawn, linked.quantile(inputs, *asked))
        values[rows, place] = drawn

    def _inputs(self, values: FloatArray, place: int, cells: "Censored") -> FloatArray:
        """The table, and then the column's level in each row's related rows, if any of them measured it."""
        inputs, rows = np.column_stack([values, np.full(len(values), np.nan)]), cells.limits[place].rows
        if cells.links:
            inputs[:, -1], inputs[rows, -1] = values[:, place], cells.limits[place].limit
        logged = [*self.logged, -1] if place in self.logged else list(self.logged)
        inputs[:, logged] = np.log(np.where(inputs[:, logged] > 0, inputs[:, logged], np.nan))
        if links := cells.links:
            measured = inputs[:, -1].copy()
            measured[rows] = np.nan
            inputs[:, -1] = np.where(
                np.isnan(_nearby(measured, links)), np.nan, _nearby(inputs[:, -1], links)
            )
        return inputs


@dataclass(frozen=True)
class Censored:
    """One table's censored cells, by place."""

    limits: Mapping[int, Limits]
    domains: Mapping[int, Domain]
    links: Links | None

    @property
    def sweeps(self) -> int:
        return SWEEPS if len(self.limits) > 1 else 1

    def interval(self, place: int) -> tuple[FloatArray, FloatArray]:
        limits, domain = self.limits[place], self.domains[place]
        low = -np.inf if domain.low < -1e300 else domain.low
        high = np.inf if domain.high > 1e300 else domain.high
        return (
            np.where(limits.is_below, np.minimum(low, limits.limit), limits.limit),
            np.where(limits.is_below, limits.limit, np.maximum(high, limits.limit)),
        )

    def at_limits(self, values: FloatArray) -> FloatArray:
        values = values.copy()
        for place, limits in self.limits.items():
            values[limits.rows, place] = limits.limit
        return values

    def legal(self, values: FloatArray) -> FloatArray:
        """In place."""
        for place in self.limits:
            values[:, place] = self.inside(place, values[:, place])
        return values

    def inside(self, place: int, column: FloatArray) -> FloatArray:
        """With each censored cell at the nearest legal value in its interval."""
        limits, domain, column = self.limits[place], self.domains[place], column.copy()
        drawn, margin = column[limits.rows], INSIDE * domain.spacing * limits.is_strict
        if domain.low == 0:  # what is too little to measure is still something, and has a logarithm
            drawn = np.maximum(drawn, domain.spacing)
        below, above = np.minimum(drawn, limits.limit - margin), np.maximum(drawn, limits.limit + margin)
        column[limits.rows] = domain.nearest_valid(np.where(limits.is_below, below, above))
        return column

    def flags(self, shape: tuple[int, ...]) -> BoolArray:
        flags = np.zeros(shape, bool)
        for place, limits in self.limits.items():
            flags[limits.rows, place] = True
        return flags


def _is_skewed(column: FloatArray) -> bool:
    given = column[~np.isnan(column)]
    if len(np.unique(given)) < FEWEST_ROWS or given.min() <= 0:
        return False
    return bool(abs(scipy.stats.skew(np.log(given))) < abs(scipy.stats.skew(given / given.max())))


def _blurred(number: float, spread: float) -> float:
    """To about a tenth of the spread, so that it gives no row's value away."""
    step = 2.0 ** np.floor(np.log2(spread / 8))
    return float(np.rint(number / step) * step)


def _features(inputs: FloatArray, variables: tuple[Variable, ...]) -> Features:
    """Without those that rest on a few rows, and without any exact extreme."""
    found = Features.of(inputs, variables)
    z = found(inputs)
    kept: IntArray = np.flatnonzero(np.minimum((z > 0).sum(axis=0), (z < 0).sum(axis=0)) >= FEWEST_ROWS)
    unit = 2.0 ** np.floor(np.log2(found.unit[kept]))
    centre, spread = (each[kept] * (found.unit[kept] / unit) for each in (found.centre, found.spread))
    rounded = (np.array(list(map(_blurred, each, spread))) for each in (centre, spread))
    return Features(found.column[kept], found.label[kept], unit, *rounded)


def _nearby(column: FloatArray, links: Links) -> FloatArray:
    """The mean of the rows just before and after each, or without a time, of the rest of its group."""
    given, value = (~np.isnan(column)).astype(float), np.nan_to_num(column)
    if links.time is None:
        total, count = (np.bincount(links.group, each)[links.group] - each for each in (value, given))
    else:
        (first, last), total, count = links.series, 0 * value, 0 * value
        for offset in (-1,) if links.past_only else (-1, 1):
            at = links.position + offset
            row, inside = links.order[at.clip(first, last)], (first <= at) & (at <= last)
            total, count = total + inside * value[row], count + inside * given[row]
    return np.where(count > 0, total / count.clip(min=1), np.nan)
