"""Find the stretches of a column that may be one fault: a stuck value, or a change of unit or level.

Each is measured against the rest of its own column, so long dry spells make a run of zeros ordinary, and a
jumpy series needs a larger jump. Arrays hold a column's observed cells, in order of group and time.
A surprise is a negative log probability.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import scipy

from treb.checking.odds import ErrorModel
from treb.engines.links import Links
from treb.table.keys import POSITION_KEY_NAMES
from treb.table.schema import Kind, Schema
from treb.util.arrays import BoolArray, FloatArray, IntArray

MIN_CELLS = 6  # in an incident
MIN_RUNS = 6  # of one value, for it to have a usual length of its own
RUN_SURPRISE, RUN_MARGIN = 5.0, 2.0  # the margin is for real runs, which outlast a geometric distribution
SHIFT_SURPRISE, OPEN_SHIFT_SURPRISE = 1.5, 6.0  # the second is for a shift that reaches an end of its series
WINDOWS = (1, 4, 16)  # the cells that are averaged on each side of a jump, since noisy series need more
MIN_WINDOWS, VOLATILITY_WINDOWS = 40, 30  # in a column, and in the measure of its local volatility
TAIL_SHARES = np.array([0.2, 0.04])  # of the jumps, between which the slope of their tail is measured
MIN_JUMP = 1.0  # in median deviations of the series
MIN_ABRUPT_SHARE = 0.25  # of a jump, which must be one step
MAX_JUMP_RATIO = 3.0  # between the two ends of a shift
UNTIMED_SURPRISE = 6.0  # more is needed without a time, since like rows are often listed together
MAX_SECTIONS_SHARE = 0.05  # of the rows, in which a column that the table is sorted by may change
MAX_STUCK_VALUE_SHARE = 0.02  # of the other cells, in a table without a time


class Incident(NamedTuple):
    column: int
    rows: IntArray  # in order of time
    sign: int | None  # 1 if its values were raised, -1 if lowered, 0 if they are stuck, and otherwise None

    @property
    def finding(self) -> str:
        if self.sign:
            return f"too {'high' if self.sign > 0 else 'low'}, as if its unit or level had changed,"
        return "stuck at one value" if self.sign == 0 else "unlike its rows, as if cells had been mixed up,"


def find_incidents(
    table: FloatArray, error_models: Mapping[int, ErrorModel], schema: Schema, links: Links | None
) -> Iterator[Incident]:
    """Yield the stretches that are stuck or shifted. Without a time, the rows are taken in their order."""
    has_time = not POSITION_KEY_NAMES.keys() >= set(schema.keys.time)
    links = links if links and links.time is not None else Links(np.zeros(len(table), int))
    order, series = links.order, links.series[0][links.order]
    time = np.arange(float(len(table))) if links.time is None else links.time[order]
    # Without a time, a column that seldom changes was sorted by, and the others may jump where it does.
    changes = np.abs(np.diff(table[order], axis=0, prepend=np.nan)) > 0
    is_sorted = (changes.sum(axis=0) < MAX_SECTIONS_SHARE * (~np.isnan(table)).sum(axis=0)) & (not has_time)
    series = series + changes[:, is_sorted].any(axis=1).cumsum()
    for index, errors in error_models.items():
        is_key = errors.column.name in (*schema.keys.group, *schema.keys.time)
        if errors.column.kind is not Kind.NUMBER or is_key or is_sorted[index]:
            continue
        seen = np.flatnonzero(~np.isnan(table[order, index]))
        values = table[order[seen], index]
        runs = _stuck_runs(values, series[seen], errors.column.longest_run)
        is_stuck = np.isin(np.arange(len(seen)), np.concatenate([[], *runs]))
        for run in runs:
            if has_time or np.mean((values == values[run[0]]) & ~is_stuck) < MAX_STUCK_VALUE_SHARE:
                yield Incident(index, order[seen[run]], 0)

        # A change of unit is a shift on the log scale.
        seen, values, is_free = seen[~is_stuck], values[~is_stuck], np.ones((~is_stuck).sum(), bool)
        views = (values / np.abs(values).max(initial=1e-300), errors.to_log_scale(values))
        shifts = [shift for view in views for shift in _shifts(view, seen, series[seen], time[seen])]
        for surprise, start, stop, sign in sorted(shifts, reverse=True):
            if is_free[max(start - MIN_CELLS, 0) : stop + MIN_CELLS].all():
                is_free[start:stop] = False
                if stop - start >= MIN_CELLS and (has_time or surprise > UNTIMED_SURPRISE):
                    yield Incident(index, order[seen[start:stop]], sign)


def join_dense_cells(is_odd: BoolArray, observed: BoolArray, links: Links | None) -> Iterator[Incident]:
    """Make an incident of odd cells that follow each other in a column, with at most two others between."""
    order = links.order if links and links.time is not None else np.arange(len(is_odd))
    for index in np.flatnonzero(is_odd.sum(axis=0) >= MIN_CELLS).tolist():
        rows = order[observed[order, index]]
        at = np.flatnonzero(is_odd[rows, index])
        for cluster in np.split(at, np.flatnonzero(np.diff(at) > 3) + 1):
            if len(cluster) >= MIN_CELLS:
                yield Incident(index, rows[cluster[0] : cluster[-1] + 1], None)


def _stuck_runs(values: FloatArray, series: IntArray, longest_fitted: int) -> list[IntArray]:
    starts = np.flatnonzero(np.r_[True, (values[1:] != values[:-1]) | (np.diff(series) != 0)])
    lengths, held = np.diff(starts, append=len(values)), values[starts]
    # A column may rest at its floor or its ceiling, which says nothing of its other values.
    is_inner = (values.min() < held) & (held < values.max())
    is_long = lengths > _longest_ordinary(lengths[is_inner] if is_inner.sum() >= MIN_RUNS else lengths)
    for value in np.unique(held[is_long]):
        if (is_own := held == value).sum() >= MIN_RUNS:
            is_long[is_own] &= lengths[is_own] > _longest_ordinary(lengths[is_own])
    if longest_fitted:  # a batch may be too short to show how long a column rests
        is_long = (is_long & is_inner) | (lengths > MIN_CELLS + RUN_MARGIN * longest_fitted)
    return [starts[run] + np.arange(lengths[run]) for run in np.flatnonzero(is_long)]


def _longest_ordinary(lengths: IntArray) -> float:
    """Fit a geometric tail to the shorter runs, and admit longer ones for as long as it could give them."""
    median = np.median(lengths)
    longest, previous = max(MIN_CELLS - 1, 3 * median), 0.0
    while longest > previous:
        excess = np.ceil(lengths[(median < lengths) & (lengths <= longest)] - median)
        scale = 1 / np.log1p((len(excess) + 1) / ((excess - 1).sum() + 0.1))
        previous, longest = longest, median + RUN_MARGIN * scale * (np.log1p(len(excess)) + RUN_SURPRISE)
    return float(previous)


def _shifts(
    values: FloatArray, positions: IntArray, series: IntArray, time: FloatArray
) -> Iterator[tuple[float, int, int, int]]:
    """Yield the surprise, start, stop and sign of each stretch from a jump to its opposite, or to an end."""
    is_inside = np.diff(series, prepend=-1) == 0
    if is_inside.sum() < MIN_WINDOWS:
        return
    gaps = np.diff(time, prepend=0) / (np.median(np.diff(time)[is_inside[1:]]) or np.inf)
    steps = np.where(is_inside, np.diff(values, prepend=0) / np.sqrt(gaps.clip(1)), 0)
    steps = _without_cycle(np.bincount(positions, steps).astype(float))[positions]  # blanks keep their phase
    # A running median removes spikes, and keeps a step that lasts.
    level = scipy.ndimage.median_filter(steps.cumsum(), 2 * MIN_CELLS - 3, mode="mirror")
    lasting = np.convolve(np.diff(level, prepend=level[0]), np.ones(3), "same")
    centred = values - (np.bincount(series, values) / np.bincount(series).clip(1))[series]
    least = MIN_JUMP * np.median(np.abs(centred - np.median(centred)))
    for window in (window for window in WINDOWS if MIN_WINDOWS * window <= is_inside.sum()):
        jumps = np.convolve(steps, np.bartlett(2 * window + 1), "same")  # the mean after, less that before
        sizes = np.abs(jumps)
        is_peak = (sizes == scipy.ndimage.maximum_filter1d(sizes, 2 * window + 1)) & (sizes > least)
        surprise = _surprise(sizes, window) * (is_peak & (lasting * jumps > MIN_ABRUPT_SHARE * sizes**2))
        peaks = np.flatnonzero(surprise > -np.log(TAIL_SHARES[1]))
        for at in peaks.tolist():
            first, last = series.searchsorted([series[at], series[at] + 1])
            # The more stretches there are like this one, the more surprising it has to be.
            evidence, sign = surprise[at] - np.log(len(values)), int(np.sign(jumps[at]))
            if evidence > OPEN_SHIFT_SURPRISE:
                yield (evidence, at, last, sign) if last - at <= at - first else (evidence, first, at, -sign)
            stops = peaks[(at < peaks) & (peaks < last) & (jumps[peaks] * sign < 0)]
            stops = stops[np.abs(np.log(sizes[stops] / sizes[at])) < np.log(MAX_JUMP_RATIO)]
            totals = evidence + surprise[stops] - np.log(stops - at)
            if totals.max(initial=-np.inf) > SHIFT_SURPRISE:
                yield totals.max(), at, stops[totals.argmax()], sign


def _surprise(sizes: FloatArray, window: int) -> FloatArray:
    """Divide the jumps by their local volatility, and return their surprise under a Pareto tail."""
    is_moving = sizes > 1e-9 * sizes.max()
    if is_moving.sum() < MIN_WINDOWS / 2:
        return np.zeros(len(sizes))
    usual = np.quantile(sizes[is_moving], 0.75)
    local = scipy.ndimage.percentile_filter(sizes, 75, VOLATILITY_WINDOWS * window)
    scaled = sizes / np.hypot(local, usual)
    near, far = np.quantile(scaled[is_moving], 1 - TAIL_SHARES)
    power = np.log(TAIL_SHARES[0] / TAIL_SHARES[1]) / np.log(max(far / near, 1.3))
    return np.asarray(power * np.log((scaled / far).clip(1e-9)) - np.log(TAIL_SHARES[1]))


def _without_cycle(steps: FloatArray) -> FloatArray:
    """Subtract from each step the median of those in the nearest cycles, if that makes the steps smaller."""
    bounded = steps.clip(*np.quantile(steps, [0.02, 0.98]))
    size = scipy.fft.next_fast_len(2 * len(steps))
    covariance = np.fft.irfft(np.abs(np.fft.rfft(bounded - bounded.mean(), size)) ** 2, size)[
        : len(steps) // 7
    ]
    period = np.where(np.minimum.accumulate(covariance) < 0, covariance, 0).argmax()
    lags = period * np.array([-3, -2, -1, 1, 2, 3])[:, None]
    at = np.arange(len(steps)) + lags
    at = np.where((at >= 0) & (at < len(steps)), at, at - 7 * period * np.sign(lags))
    adjusted = steps - np.median(steps.take(at, mode="clip"), axis=0)
    return np.asarray(adjusted) if period and np.abs(adjusted).sum() < np.abs(steps).sum() else steps
