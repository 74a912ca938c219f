"""The baselines for rows that have a time. For a label, or with too little to go on, each interpolates."""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.ndimage import convolve1d
from scipy.sparse.linalg import spsolve

from treb.evaluation.task import Task
from treb.series.cycles import find_periods, interpolate
from treb.series.grid import Grid
from treb.util.arrays import FloatArray

PROFILE_CYCLES = 9  # over which each phase is averaged
VALUES_PER_TERM = 10  # that a regression needs
MAX_REGRESSORS = 20
STL_ROUNDS = 4
STL_CYCLES = 11  # the width of its seasonal smoother

# Fills one series, given its values (times,), its period or 0, and the other series with no blanks.
SeriesMethod = Callable[[FloatArray, int, FloatArray], FloatArray]


def interpolation(task: Task) -> FloatArray:
    """Join the values on each side of a gap by a straight line, or take the nearer label."""
    links = task.links
    assert links
    assert links.time is not None
    before, after = links.nearest(~task.blank)
    after = before if links.past_only else np.where(after < 0, before, after)
    before = np.where(before < 0, after, before)
    start, end = (np.take_along_axis(task.values, rows, axis=0) for rows in (before, after))
    span = links.time[after] - links.time[before]
    share = (links.time[:, None] - links.time[before]) / np.where(span > 0, span, np.inf)
    return np.where(before < 0, np.nan, start + np.where(task.is_label, share.round(), share) * (end - start))


def seasonal(task: Task) -> FloatArray:
    """Take the mean of the same phase in nearby cycles, and smooth what that leaves over."""

    def fill(values: FloatArray, period: int, _: FloatArray) -> FloatArray:
        profile = _moving_profile(values, period) if period else np.zeros_like(values)
        return profile + _smooth(values - profile)

    return _fill_each_series(task, fill)


def regression(task: Task) -> FloatArray:
    """Regress a series on the others that correlate most with it, and smooth what that leaves over."""

    def fill(values: FloatArray, _: int, others: FloatArray) -> FloatArray:
        observed = ~np.isnan(values)
        centred = others[observed] - others[observed].mean(axis=0)
        strength = np.abs(values[observed] @ centred) / (np.linalg.norm(centred, axis=0) + 1e-9)
        chosen = (-strength).argsort()[: min(MAX_REGRESSORS, observed.sum() // VALUES_PER_TERM)]
        design = np.column_stack([np.ones(len(values)), others[:, chosen]])
        fitted = design @ np.linalg.lstsq(design[observed], values[observed])[0]
        return np.asarray(fitted + _smooth(values - fitted))

    return _fill_each_series(task, fill)


def stl(task: Task) -> FloatArray:
    """Interpolate without the season that STL finds, and add it back."""
    from statsmodels.tsa.seasonal import STL

    def fill(values: FloatArray, period: int, _: FloatArray) -> FloatArray:
        filled = _line(values)
        for _round in range(STL_ROUNDS if period else 0):
            jump = max(1, period // 10)
            season = STL(filled, period, STL_CYCLES, trend_jump=jump, low_pass_jump=jump).fit().seasonal
            filled = _line(values - season) + season
        return filled

    return _fill_each_series(task, fill)


def _fill_each_series(task: Task, fill: SeriesMethod) -> FloatArray:
    assert task.links
    filled, numbers = interpolation(task), np.flatnonzero(~task.is_label)
    grid = Grid.long(task.links, len(numbers))
    if not grid or not len(numbers):
        return filled
    values = grid.lay_out(task.values[:, numbers])
    lines, fills = interpolate(values), np.full_like(values, np.nan)
    has_enough = (~np.isnan(values)).sum(axis=0) >= VALUES_PER_TERM
    for measure in np.flatnonzero(np.isin(numbers, task.targets)):
        period = _choose_period(values[:, grid.measure == measure])
        for series in np.flatnonzero(has_enough & (grid.measure == measure)):
            fills[:, series] = fill(values[:, series], period, np.delete(lines, series, axis=1))
    fills = np.where(grid.time < 0, np.nan, fills[grid.time, grid.series])
    filled[:, numbers] = np.where(np.isnan(fills), filled[:, numbers], fills)
    return filled


def _choose_period(values: FloatArray) -> int:
    """Return the main period, or a multiple that is seen often enough, as a week of days may be."""
    main, *others = find_periods(values) or (0,)
    return max(
        [main, *(each for each in others if each % main == 0 and each * PROFILE_CYCLES <= len(values))]
    )


def _line(values: FloatArray) -> FloatArray:
    return interpolate(values[:, None])[:, 0]


def _moving_profile(values: FloatArray, period: int) -> FloatArray:
    cycles = np.pad(values, (0, -len(values) % period), constant_values=np.nan).reshape(-1, period)
    total, count = (
        convolve1d(part, np.ones(PROFILE_CYCLES), axis=0, mode="constant")
        for part in (np.nan_to_num(cycles), 1.0 - np.isnan(cycles))
    )
    return _line((total / np.where(count, count, np.nan)).ravel()[: len(values)])


def _smooth(values: FloatArray) -> FloatArray:
    """Give the blanks their means under an AR(2) model, as a Kalman smoother would, by least squares."""
    mean, blank, times = np.nanmean(values), np.isnan(values), len(values)
    if not blank.any():
        return values
    triples = np.lib.stride_tricks.sliding_window_view(values - mean, 3)
    triples = triples[~np.isnan(triples).any(axis=1)]
    terms = np.linalg.lstsq(triples[:, :2], triples[:, 2])[0]
    innovations = sparse.diags_array([*-terms, 1], offsets=[-2, -1, 0], shape=(times, times)).tocsc()
    smoothed, unknown = np.nan_to_num(values - mean), innovations[:, blank]
    smoothed[blank] = spsolve((unknown.T @ unknown).tocsc(), -unknown.T @ (innovations @ smoothed))
    return np.asarray(smoothed + mean)
