"""Find the stretches of a column that may be one fault: a stuck value, or a change of unit or level.

Each is measured against the rest of its own column, so long dry spells make a run of zeros ordinary, and a
jumpy series needs a larger jump. Arrays hold a column's observed cells, in order of group and time.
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
WINDOWS = (1, 3, 7, 14, 28)  # the cells averaged on each side of a jump. Whole weeks cancel a weekly cycle.
MIN_WINDOWS = 12  # in a column
VOLATILITY_CELLS = 60
RESTING_SHARE = 0.1  # of a column, that holds one value such as a calm or full visibility
MIN_KEPT_SHARE = 0.5  # of a jump, by which a shift differs from the cells around it and from its forecasts
MIN_SHIFT_SIZE = 4.3  # of its jumps, in usual ones
NORMAL_TAIL_RATIO = 2.44  # of the 96th percentile of a normal variable's size to the 60th
WINDOW_POWER, MAX_WEIGHT = 0.2, 1.3  # a jump weighs more in a wider window, whose mean has lighter tails
LENGTH_POWER = 0.15  # the farther apart two jumps are, the likelier it is that they are unrelated
OPEN_FACTOR = 6.0  # a shift that reaches an end of its series has only one jump, which must be larger
MIN_WAVE_SIZE = 20.0  # in usual steps; a holiday or a recession also moves every series of a panel at once
UNTIMED_FACTOR = 1.3  # more is needed without a time, since like rows are often listed together
MAX_SECTIONS_SHARE = 0.05  # of the rows, in which a column that the table is sorted by may change
MAX_STUCK_SHARE, MAX_SHARE_ELSEWHERE = 0.2, 0.02  # of a column and of the stuck value, without a time


class Incident(NamedTuple):
    column: int
    rows: IntArray  # in order of time
    sign: int | None  # 1 if its values were raised, -1 if lowered, 0 if they are stuck, and otherwise None
    level: float = np.nan  # of the cells around a shift

    @property
    def finding(self) -> str:
        if self.sign:
            return f"too {'high' if self.sign > 0 else 'low'}, as if its unit or level had changed,"
        return "stuck at one value" if self.sign == 0 else "unlike its rows, as if cells had been mixed up,"


class _Shift(NamedTuple):
    size: float  # of its jumps, in usual ones
    start: int
    stop: int
    sign: int
    around: IntArray  # the cells before and after it


def find_incidents(
    table: FloatArray, error_models: Mapping[int, ErrorModel], schema: Schema, links: Links | None
) -> Iterator[Incident]:
    """Yield the stretches that are stuck or shifted. Without a time, the rows' order serves."""
    links = _series_links(links, len(table))
    order, series = links.order, links.series[0][links.order]
    time = np.arange(float(len(table))) if links.time is None else links.time[order]
    is_tied = (np.diff(time) == 0) & (np.diff(series) == 0)  # a time that most rows share does not order them
    has_time = not POSITION_KEY_NAMES.keys() >= set(schema.keys.time) and is_tied.sum() < len(table) / 2
    waves = time if has_time else np.arange(float(len(table))) - series  # a row's place in its series
    # Without a time, a column that seldom changes was sorted by, and the others may jump where it does.
    changes = np.abs(np.diff(table[order], axis=0, prepend=np.nan)) > 0
    is_sorted = (changes.sum(axis=0) < MAX_SECTIONS_SHARE * (~np.isnan(table)).sum(axis=0)) & (not has_time)
    sections = series + changes[:, is_sorted].any(axis=1).cumsum()
    for index, errors in error_models.items():
        column = errors.column
        is_key = column.name in (*schema.keys.group, *schema.keys.time)
        if column.kind is not Kind.NUMBER or is_key or is_sorted[index]:
            continue
        seen = np.flatnonzero(~np.isnan(table[order, index]))
        rows, values = order[seen], table[order[seen], index]
        runs = _stuck_runs(values, sections[seen], column.longest_run)
        is_stuck = np.isin(np.arange(len(seen)), np.concatenate([[], *runs]))
        for run in runs:
            elsewhere = np.mean((values == values[run[0]]) & ~is_stuck)
            if has_time or (is_stuck.mean() < MAX_STUCK_SHARE and elsewhere < MAX_SHARE_ELSEWHERE):
                yield Incident(index, rows[run], 0)

        # A change of unit is a shift on the log scale. A value at which it rests was not shifted.
        is_kept = ~is_stuck & (errors.share(values, values) < RESTING_SHARE)
        seen, values, is_free = seen[is_kept], values[is_kept], np.ones(is_kept.sum(), bool)
        views = (values / np.abs(values).max(initial=1e-300), errors.to_log_scale(values))
        for view in views:
            for cells, sign, around in _shifted_wave(view, series[seen], waves[seen]):
                yield Incident(index, order[seen[cells]], sign, np.median(values[around]))
        shifts = [shift for view in views for shift in _shifts(view, sections[seen], time[seen])]
        for size, start, stop, sign, around in sorted(shifts, key=lambda shift: -shift.size):
            if is_free[max(start - MIN_CELLS, 0) : stop + MIN_CELLS].all():
                is_free[start:stop] = False
                if stop - start >= MIN_CELLS and (has_time or size > UNTIMED_FACTOR * MIN_SHIFT_SIZE):
                    yield Incident(index, order[seen[start:stop]], sign, np.median(values[around]))


def whole_series(index: int, observed: BoolArray, links: Links | None) -> list[Incident]:
    """Return each series of a column, or all of it if there is no time, as a possible incident."""
    links = _series_links(links, len(observed))
    rows = links.order[observed[links.order, index]]
    each_series = np.split(rows, np.flatnonzero(np.diff(links.series[0][rows])) + 1)
    return [Incident(index, each, None) for each in each_series if len(each) >= MIN_CELLS]


def join_dense_cells(is_odd: BoolArray, observed: BoolArray, links: Links | None) -> Iterator[Incident]:
    """Make an incident of odd cells that follow each other in a column, with at most two others between."""
    order = _series_links(links, len(is_odd)).order
    for index in np.flatnonzero(is_odd.sum(axis=0) >= MIN_CELLS).tolist():
        rows = order[observed[order, index]]
        at = np.flatnonzero(is_odd[rows, index])
        for cluster in np.split(at, np.flatnonzero(np.diff(at) > 3) + 1):
            if len(cluster) >= MIN_CELLS:
                yield Incident(index, rows[cluster[0] : cluster[-1] + 1], None)


def _series_links(links: Links | None, rows: int) -> Links:
    """Return the links if they have a time, and otherwise one series of all the rows in their order."""
    return links if links and links.time is not None else Links(np.zeros(rows, int))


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


def _shifts(values: FloatArray, series: IntArray, time: FloatArray) -> Iterator[_Shift]:
    """Yield each stretch from a jump to its opposite, or to an end of its series."""
    for peaks, jumps, sizes in _large_jumps(values, series, time):
        for at in peaks.tolist():
            first, last = series.searchsorted([series[at], series[at] + 1])
            sign = int(np.sign(jumps[at]))
            shorter_side = (at, last, sign) if last - at <= at - first else (first, at, -sign)
            shifts = [(sizes[at] / OPEN_FACTOR, *shorter_side)]
            stops = peaks[(at < peaks) & (peaks < last) & (jumps[peaks] * sign < 0)]
            if len(paired := np.minimum(sizes[at], sizes[stops]) / (stops - at) ** LENGTH_POWER):
                shifts.append((paired.max(), at, stops[paired.argmax()], sign))
            for size, start, stop, way in shifts:
                if size > MIN_SHIFT_SIZE and (length := stop - start):
                    around = np.r_[max(first, start - length) : start, stop : min(last, stop + length)]
                    distance = np.median(values[start:stop]) - np.median(values[around])
                    if way * distance > MIN_KEPT_SHARE * abs(jumps[at]):
                        yield _Shift(size, start, stop, way, around)


def _shifted_wave(
    values: FloatArray, series: IntArray, time: FloatArray
) -> Iterator[tuple[IntArray, int, IntArray]]:
    """Yield the cells of the one time, if any, at which most series of a panel leap away from the rest."""
    has_previous = np.diff(series, prepend=-1) == 0
    steps = np.diff(values, prepend=0) * has_previous
    _, wave, counts = np.unique(time, return_inverse=True, return_counts=True)
    waves = np.flatnonzero(counts >= MIN_CELLS)
    if not waves.size or not steps.any():
        return
    rises = (steps - np.roll(steps, -1)) / 2  # above the cells on each side, of which an end has one
    leaps = np.asarray(scipy.ndimage.median(rises, wave, waves))
    worst = np.abs(leaps).argmax()
    if abs(leaps[worst]) > MIN_WAVE_SIZE * np.median(np.abs(steps[steps != 0])):
        cells = np.flatnonzero(wave == waves[worst])
        neighbours = np.where(has_previous[cells], cells - 1, cells + 1).clip(max=len(time) - 1)
        yield cells, int(np.sign(leaps[worst])), neighbours


def _large_jumps(
    values: FloatArray, series: IntArray, time: FloatArray
) -> Iterator[tuple[IntArray, FloatArray, FloatArray]]:
    """Yield, for each window, where the jumps peak, and every cell's jump and its size in usual ones."""
    is_step = (np.diff(series, prepend=-1) == 0) & (np.diff(values, prepend=0) != 0)
    if is_step.sum() < MIN_WINDOWS:
        return
    gaps = np.diff(time, prepend=0)  # over a longer one a series moves farther
    gaps = (gaps / (np.median(gaps[is_step]) or np.inf)).clip(min=1)
    steps = np.where(is_step, np.diff(values, prepend=0) / np.sqrt(gaps), 0)
    # Jumps are measured against the steps nearby, and weigh less in a column whose steps have heavy tails.
    nearby = scipy.ndimage.percentile_filter(np.abs(steps), 60, VOLATILITY_CELLS)
    volatility = np.hypot(nearby, np.quantile(np.abs(steps[is_step]), 0.6))
    usual, large = np.quantile(np.abs(steps / volatility)[is_step], [0.6, 0.96])
    weight = min(NORMAL_TAIL_RATIO * usual / large, 1)
    for window in (window for window in WINDOWS if MIN_WINDOWS * window <= len(steps)):
        jumps = np.convolve(steps, np.bartlett(2 * window + 1), "same")  # the mean after, less that before
        sizes = np.abs(jumps) / volatility
        sizes *= min(weight * window**WINDOW_POWER, MAX_WEIGHT) / np.quantile(sizes[sizes > 0], 0.6)
        is_peak = np.abs(jumps) == scipy.ndimage.maximum_filter1d(np.abs(jumps), 2 * window + 1)
        # A lone spike makes two jumps too, but it does not move the medians on either side.
        reach = max(window, MIN_CELLS) // 2
        medians = np.pad(scipy.ndimage.median_filter(values, 2 * reach + 1), reach + 1, "edge")
        lasting = (medians[2 * reach + 1 : -1] - medians[: -2 * reach - 2]) * np.sign(jumps)
        is_peak &= (sizes > MIN_SHIFT_SIZE) & (lasting > MIN_KEPT_SHARE * np.abs(jumps))
        yield np.flatnonzero(is_peak), jumps, sizes
