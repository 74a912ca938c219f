"""A sparse Gaussian model of many series, which fills all their gaps together.

Each series, less its average cycles, is regressed on its own past, on its past cycles, and on a few related
series. The same is done backwards in time, so that both ends are covered. Together the equations are one
least-squares problem in the blanks (`posterior.py`). The regressions are fitted by stochastic EM.

Arrays are (times, series) on a regular grid, with NaN for a blank. A series is one measure of one group.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy

from treb.series.cycles import column_means, find_periods, interpolate, phase_totals, profile
from treb.series.grid import MIN_TIMES, Grid
from treb.series.posterior import Equations, posterior
from treb.util.arrays import BoolArray, FloatArray, IntArray

# The terms of a regression
SHORT_LAGS, LONGER_LAGS = (1, 2, 3), (4, 6, 9, 14)
SEASONAL_OFFSETS = (-1, 0, 1, 2)  # the lags around one cycle back, and around two
MIN_TIMES_PER_LAG, MIN_TIMES_PER_CYCLE = 15, 6  # a lag is used only in a series so many times as long
RELATED_LAGS = (0, 1, 2)
MAX_RELATED_MEASURES, MAX_RELATED_GROUPS = 5, 4
MIN_TIMES_TO_RELATE = 60  # for one group to be regressed on another
MAX_CANDIDATE_GROUPS = 2000  # among which related ones are sought
MIN_GROUPS_TO_AVERAGE = 8  # with so many, their average is a series too, on which each is regressed
POWERS = (1.0, 0.5, 0.0)  # of the Box-Cox transform

# Fitting
SWEEPS = 3
MAX_FITTED_TIMES, MAX_FITTED_CELLS = 20_000, 200_000
RIDGE = 3.0  # in squared steps
POOLED_PSEUDO_COUNT = 40  # the number of times at which a group's own fit counts as much as the pooled one
DEGREES_OF_FREEDOM = 4  # of the errors, so that a spike or a break in level hardly moves the coefficients
MAX_STEP = 5.0  # in usual steps, for the same reason
MIN_OBSERVED = 3  # cells, for a series to be forecast
MIN_CELLS_AT_BOUND, MIN_SHARE_AT_BOUND = 5, 0.003
VOLATILITY_WINDOW = 60  # times
PHASE_PSEUDO_COUNT, WINDOW_PSEUDO_SHARE = 15, 0.2  # which shrink a phase's volatility, and a window's


@dataclass(frozen=True)
class Transform:
    """A Box-Cox transform of each series, centred and in units of its usual step. Fields are (series,)."""

    power: FloatArray
    shift: FloatArray
    centre: FloatArray
    unit: FloatArray

    @classmethod
    def fit(cls, values: FloatArray, measure: IntArray) -> Self:
        """Choose for each measure the power under which its steps are likeliest, as Laplace errors."""
        power, shift = np.ones(len(measure)), np.zeros(len(measure))
        for each in np.unique(measure):
            own = values[:, measure == each]
            if (own > 0).any() and not (own < 0).any():
                shift[measure == each] = least = own[own > 0].min() if (own == 0).any() else 0
                sample = own[~np.isnan(own).all(axis=1)][-MAX_FITTED_TIMES:] + least
                power[measure == each] = max(POWERS, key=lambda tried: _step_likelihood(sample, tried))
        bent = cls(power, shift, np.zeros_like(shift), np.ones_like(shift)).forward(values)
        unit = column_means(np.sqrt(np.abs(np.diff(bent, axis=0)))) ** 2  # a mean that one jump hardly moves
        return cls(power, shift, column_means(bent), np.where(unit > 0, unit, np.nan))

    def forward(self, values: FloatArray) -> FloatArray:
        bent, is_bent = values.copy(), self.power != 1
        bent[:, is_bent] = scipy.special.boxcox((values + self.shift)[:, is_bent], self.power[is_bent])
        return np.asarray((np.where(np.isinf(bent), np.nan, bent) - self.centre) / self.unit)

    def backward(self, z: FloatArray, series: IntArray) -> FloatArray:
        """Return the values for `z`, which is (cells, values), given each cell's series."""
        power, shift, centre, unit = (each[series, None] for each in vars(self).values())
        bent = z * unit + centre
        lowest = np.where(power == 0.5, -2, -np.inf)  # the transform of 0
        values = scipy.special.inv_boxcox(np.maximum(bent, lowest), power) - shift
        return np.asarray(np.where(power == 1, bent, values))


def _step_likelihood(values: FloatArray, power: float) -> float:
    steps = np.abs(np.diff(scipy.special.boxcox(values, power), axis=0))
    log_slopes = (power - 1) * (np.log(values[1:]) + np.log(values[:-1])) / 2
    return float(
        np.nansum(log_slopes) - (~np.isnan(steps)).sum(axis=0) @ np.log(column_means(steps) + 1e-300)
    )


@dataclass(frozen=True)
class Autoregression:
    """The fitted model of one grid."""

    grid: Grid
    transform: Transform
    averages: FloatArray  # (series, averaged measures): the weights that give each measure's average series
    group: IntArray  # of the series, and then -1 for each average
    limits: FloatArray  # (2, series): the range of each, or NaN for a series with too few cells
    bounds: FloatArray  # (2, measures): an end that many cells share, as 100% does, or else infinite
    season: FloatArray  # the sum of the average cycles
    equations: list[Equations]  # forwards, and then backwards unless only the past may be used

    @classmethod
    def fit(cls, grid: Grid, cells: FloatArray, past_only: bool) -> Self:
        values, measure, group = grid.lay_out(cells), grid.measure, grid.group
        transform = Transform.fit(values, measure)
        has_averages = group.max() + 1 >= MIN_GROUPS_TO_AVERAGE and not past_only
        averaged = np.unique(measure) if has_averages else measure[:0]
        averages = (measure[:, None] == averaged) / (group.max() + 1)
        measure, group = np.r_[measure, averaged], np.r_[group, np.full(len(averaged), -1)]
        z = _with_averages(transform.forward(values), averages)
        if past_only:  # how many later rows there are must not move the fit either
            z = z[: max(MIN_TIMES, (~np.isnan(z)).nonzero()[0].max(initial=0) + 1)]
        in_break = grid.in_break[: len(z)]
        blank, rng = np.isnan(z), np.random.default_rng(0)

        # Among many groups their averages show the cycles best, and soonest.
        is_known = np.asarray(~blank.all(axis=1))
        latest = slice(is_known.cumsum().searchsorted(is_known.sum() - MAX_FITTED_TIMES), None)
        periods = find_periods(z[latest, group < 0 if has_averages else slice(None)])
        season = np.zeros_like(z)
        for _ in range(SWEEPS):
            filled = interpolate(z - season) + season
            season = _average_cycles(filled, periods, is_known)
        ways = (1,) if past_only else (1, -1)
        equations = [
            _choose_terms(z - season, latest, measure, group, periods, way, past_only) for way in ways
        ]

        for sweep in range(SWEEPS if blank.size < MAX_FITTED_CELLS else 1):
            if sweep and (unknown := blank & ~in_break[:, None]).any():
                blanks = posterior(equations, np.where(unknown, np.nan, filled - season), group)
                filled[unknown] = season[unknown] + blanks.mean() + blanks.noise(1, rng)[:, 0]
                season = _average_cycles(filled, periods, is_known)
            equations = [_refit(each, filled - season, blank, measure, periods) for each in equations]
            equations = [_on_grid(each, in_break, periods) for each in equations]
        equations = [_on_grid(each, grid.in_break, periods) for each in equations]
        season = _average_cycles(filled, periods, is_known, len(values)) if len(z) < len(values) else season
        limits = np.where(
            (~blank).sum(axis=0) >= MIN_OBSERVED, [np.fmin.reduce(z), np.fmax.reduce(z)], np.nan
        )
        bounds = np.column_stack(
            [_crowded_ends(values[:, grid.measure == each]) for each in np.unique(grid.measure)]
        )
        return cls(grid, transform, averages, group, limits, bounds, season, equations)

    def residuals(self, cells: FloatArray) -> FloatArray:
        """Return what the equations are about: the transformed series and averages, less their cycles.

        A break is bridged by a line, for the seasonal lags that reach into it.
        """
        z = _with_averages(self.transform.forward(self.grid.lay_out(cells)), self.averages) - self.season
        if self.grid.in_break.any():
            z[self.grid.in_break] = 0 if len(self.equations) == 1 else interpolate(z)[self.grid.in_break]
        return z


def _crowded_ends(values: FloatArray) -> FloatArray:
    ends = np.array([np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)])
    counts = np.array([(values == end).sum() for end in ends])
    is_crowded = counts >= max(MIN_CELLS_AT_BOUND, MIN_SHARE_AT_BOUND * (~np.isnan(values)).sum())
    return np.where(is_crowded, ends, [-np.inf, np.inf])


def _with_averages(z: FloatArray, averages: FloatArray) -> FloatArray:
    """Append each measure's average series. It is blank where most of the usual groups are."""
    if not averages.size:
        return z
    steps = np.diff(interpolate(z), axis=0, prepend=0).clip(-MAX_STEP, MAX_STEP)
    average, observed_share = steps.cumsum(axis=0) @ averages, ~np.isnan(z) @ averages
    is_known = observed_share > np.median(observed_share, axis=0) / 2
    return np.hstack([z, np.where(is_known, average - average.mean(axis=0), np.nan)])


def _average_cycles(
    filled: FloatArray, periods: tuple[int, ...], is_known: BoolArray, times: int = 0
) -> FloatArray:
    """Return the sum of the average cycles, which may go on for more `times` than are filled."""
    season = np.zeros((times or len(filled), filled.shape[1]))
    for period in periods:
        season += profile(filled - season[: len(filled)], period, is_known)[np.arange(len(season)) % period]
    return season


def _on_grid(equations: Equations, in_break: BoolArray, periods: tuple[int, ...]) -> Equations:
    """Repeat the last cycle's volatility to the end of the grid. No equation holds in or beside a break."""
    known, cycle = len(equations.volatility), max(periods[:2], default=1)
    later = known - cycle + np.arange(len(in_break) - known) % cycle
    volatility = equations.volatility[np.r_[np.arange(known), later]]
    volatility[in_break | np.roll(in_break, equations.lag[1] * SHORT_LAGS[-1])] = np.inf
    return replace(equations, volatility=volatility)


def _choose_terms(
    z: FloatArray,
    latest: slice,
    measure: IntArray,
    group: IntArray,
    periods: tuple[int, ...],
    way: int,
    past_only: bool,
) -> Equations:
    """Choose each series' regressors, forwards (`way` is 1) or backwards (-1)."""
    own = {0, *(lag for lag in SHORT_LAGS if 3 * lag <= len(z))}
    own |= {lag for lag in LONGER_LAGS if lag * MIN_TIMES_PER_LAG < len(z)}
    for back in (cycles * period for period in periods for cycles in (1, 2)):
        if back * MIN_TIMES_PER_CYCLE < len(z):
            own |= {back + offset for offset in SEASONAL_OFFSETS}
    index = np.arange(len(measure))
    lags, sources = sorted(own), [index] * len(own)

    # Within one time the series have an order, and each is regressed only on those before it.
    rank = np.where(group < 0, measure - 2 * len(index), way * index)
    steps = np.diff(z[latest], axis=0)
    steps = np.nan_to_num(steps - column_means(steps)).clip(-MAX_STEP, MAX_STEP)
    steps = (steps / (np.linalg.norm(steps, axis=0) + 1e-12)).astype(np.float32)
    related = _related_measures(steps, measure, group)
    if not past_only:
        related += _related_groups(steps, measure, group, rank)
    for other in (other for other in related if (other >= 0).any()):
        lags += RELATED_LAGS
        sources += [other if lag else np.where(rank[other] < rank, other, -1) for lag in RELATED_LAGS]
    source = np.column_stack(sources)
    return Equations(
        way * np.array(lags), source, np.zeros(source.shape), np.zeros(len(index)), np.ones(z.shape)
    )


def _related_measures(steps: FloatArray, measure: IntArray, group: IntArray) -> list[IntArray]:
    """Return, the most related first, other series of each series' own group. All groups choose alike."""
    measures = measure.max() + 1
    by_measure = steps.reshape(-1, measures)  # a group's series are adjacent
    strength = np.abs(by_measure.T @ by_measure) - np.diag(np.full(measures, np.inf))
    strongest = (-strength).argsort(axis=1)[:, : min(MAX_RELATED_MEASURES, measures - 1)]
    return list((np.arange(len(group))[:, None] - measure[:, None] + strongest[measure]).T)


def _related_groups(steps: FloatArray, measure: IntArray, group: IntArray, rank: IntArray) -> list[IntArray]:
    """Return each series' average, and the earlier series of its measure whose steps are most alike."""
    related = np.full((1 + MAX_RELATED_GROUPS, len(measure)), -1)
    for each in range(measure.max() + 1):
        own = np.flatnonzero((measure == each) & (group >= 0))
        related[0, own] = np.flatnonzero((measure == each) & (group < 0)).max(initial=-1)
        if len(steps) < MIN_TIMES_TO_RELATE:
            continue
        candidates = own[:: 1 + len(own) // MAX_CANDIDATE_GROUPS]
        by_chance = (np.sqrt(2 * np.log(len(candidates))) + 1.5) / np.sqrt(len(steps))
        for part in np.array_split(own, 1 + len(own) // MAX_CANDIDATE_GROUPS):
            strength = steps[:, part].T @ steps[:, candidates] * (rank[candidates] < rank[part, None])
            for slot in range(1, len(related)):
                best = np.arange(len(part)), strength.argmax(axis=1)
                related[slot, part] = np.where(strength[best] > by_chance, candidates[best[1]], -1)
                strength[best] = 0
    return list(related)


def _refit(
    equations: Equations, z: FloatArray, blank: BoolArray, measure: IntArray, periods: tuple[int, ...]
) -> Equations:
    """Fit the coefficients and the volatility in turn, to the observed cells of a completed grid."""
    times = equations.times(len(z))
    times = times[~blank[times].all(axis=1)]
    times = np.random.default_rng(0).permutation(times)[:MAX_FITTED_TIMES]
    terms = z[times[:, None] - equations.lag, equations.source[:, None]] * (equations.source >= 0)[:, None]
    design = np.concatenate([terms, np.ones_like(terms[..., :1])], axis=2)  # (series, times, terms + 1)
    # Series with the same measure and the same kinds of terms are pooled.
    kinds = np.unique(np.column_stack([measure, equations.source >= 0]), axis=0, return_inverse=True)[1]

    weight = ~blank[times].T / equations.volatility[times].T ** 2
    errors = design[..., 0] - design[..., 1]
    for _ in range(2):
        squares = errors**2 * weight
        squares /= (np.sqrt(squares).sum(axis=1) / (weight > 0).sum(axis=1).clip(min=1))[:, None] ** 2 + 1e-12
        slopes = _pooled_ridge(design, weight / (DEGREES_OF_FREEDOM + squares), kinds)
        errors = design[..., 0] - (design[..., 1:] @ slopes[..., None])[..., 0]
    coefficients = np.column_stack([np.ones(len(measure)), -slopes[:, :-1]]) * (equations.source >= 0)
    equations = replace(equations, coefficients=coefficients, intercept=slopes[:, -1])

    all_errors = np.full(z.shape, np.nan)
    all_errors[equations.times(len(z))] = equations.errors(z)
    return replace(equations, volatility=_volatility(np.where(blank, np.nan, all_errors), periods))


def _pooled_ridge(design: FloatArray, weight: FloatArray, kinds: IntArray) -> FloatArray:
    """Regress each series' first term on the rest, shrunk towards the fit to all the series of its kind."""
    counts = (weight > 0).sum(axis=1)
    weight = weight * (counts / weight.sum(axis=1).clip(min=1e-300))[:, None]
    gram = (design * weight[..., None]).mT @ design
    ridge = RIDGE * np.diag(np.r_[np.ones(design.shape[2] - 2), 1e-6])  # the intercept is hardly shrunk
    slopes = np.zeros((len(design), len(ridge)))
    for kind in range(kinds.max() + 1):
        own = gram[kinds == kind]
        total = own.sum(axis=0)
        pooled = np.linalg.solve(total[1:, 1:] + ridge, total[1:, 0])
        precision = ridge + POOLED_PSEUDO_COUNT * total[1:, 1:] / max(counts[kinds == kind].sum(), 1)
        target = own[:, 1:, 0] + precision @ pooled
        own_slopes = np.linalg.solve(own[:, 1:, 1:] + precision, target[..., None])[..., 0]
        slopes[kinds == kind] = own_slopes if len(own) > 1 else pooled
    return slopes


def _volatility(errors: FloatArray, periods: tuple[int, ...]) -> FloatArray:
    """Return the standard deviation that each error is expected to have, by its series, phase and time."""
    size, is_known = np.abs(errors), ~np.isnan(errors)
    overall = np.nansum(size) / max(is_known.sum(), 1) + 1e-3
    scale = np.broadcast_to((np.nansum(size, axis=0) + overall) / (is_known.sum(axis=0) + 1), size.shape)
    for period in periods[:2]:
        total, count = phase_totals(size / scale, period)
        scale = (
            scale
            * ((total + PHASE_PSEUDO_COUNT) / (count + PHASE_PSEUDO_COUNT))[np.arange(len(size)) % period]
        )
    total, count = (
        scipy.ndimage.uniform_filter1d(each, VOLATILITY_WINDOW, axis=0)
        for each in (np.nan_to_num(size / scale).clip(max=MAX_STEP), is_known * 1.0)
    )
    scale = scale * (total + WINDOW_PSEUDO_SHARE) / (count + WINDOW_PSEUDO_SHARE)
    return np.asarray(scale * np.sqrt(column_means((size / scale).clip(max=MAX_STEP + 1) ** 2)).clip(min=1))
