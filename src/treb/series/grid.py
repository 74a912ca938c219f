"""Lay a table's cells out as series on a regular grid of times.

In the long layout each group has a series for each column. In a wide panel each row is one series, and the
columns are its times.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from treb.engines.links import Links
from treb.series.cycles import find_periods, phase_totals
from treb.util.arrays import BoolArray, FloatArray, IntArray
from treb.util.statistics import average_ranks

MIN_TIMES = 10  # in the long layout. A few visits for each group are left to the engine.
MIN_OCCUPANCY = 0.2  # the share of the grid's places that have a row
MAX_SHARED_PLACES = 0.5  # the share of the rows that may have another row's place
MAX_BRIDGED_TIMES = 400  # a longer stretch without rows is a break, whose values are not estimated
CYCLES_MULTIPLE = 10_080  # a break is shortened by multiples of this, which most periods divide
MAX_CLOSED_SHARE = 0.1  # a phase with a row less often than this, such as a Sunday, is left off the grid
MIN_PANEL_COLUMNS = 6
MAX_PANEL_STEP = 0.15  # the usual distance in rank between adjacent columns, which is 0.37 by chance
MAX_SAMPLE_ROWS, MAX_COMPARED_ROWS = 1000, 2500
MIN_PROPORTIONAL_R2 = 0.995


@dataclass(frozen=True)
class Grid:
    """The place of each cell of some columns, among `times` for each series."""

    time: IntArray  # (rows, columns), or -1 for a row without a time
    series: IntArray  # (rows, columns)
    measure: IntArray  # (series,): which quantity each series is
    group: IntArray  # (series,): and whose
    in_break: BoolArray  # (times,)

    @classmethod
    def long(cls, links: Links, columns: int, copies: int = 1) -> Self | None:
        """Return None if the rows keep to no schedule. Each row may be there in so many `copies`."""
        steps = _grid_times(links)
        if steps is None:
            return None
        group = np.unique(links.group, return_inverse=True)[1]
        # Groups that hardly overlap in time, such as runs of rows, are each laid out from their own start.
        start = np.full(group.max() + 1, steps.max())
        np.minimum.at(start, group[steps >= 0], steps[steps >= 0])
        if 2 * (steps - start[group]).max() < steps.max():
            steps = np.where(steps >= 0, steps - start[group], -1)
        times, groups = steps.max() + 1, group.max() + 1
        places = len(np.unique(steps * groups + group))
        in_break = _in_breaks(np.bincount(steps[steps >= 0], minlength=times) > 0)
        usable = ((~in_break).sum() + in_break.sum() / 10) * groups  # a break costs only memory
        if times < MIN_TIMES or places < max(MIN_OCCUPANCY * usable, MAX_SHARED_PLACES * len(steps) / copies):
            return None
        series_group, measure = np.divmod(np.arange(groups * columns), columns)
        time, series = np.broadcast_arrays(steps[:, None], group[:, None] * columns + np.arange(columns))
        return cls(time, series, measure, series_group, in_break)

    @classmethod
    def wide(cls, rows: int, columns: int) -> Self:
        series, time = np.indices((rows, columns))
        return cls(time, series, np.zeros(rows, np.int64), np.arange(rows), np.zeros(columns, bool))

    def lay_out(self, cells: FloatArray) -> FloatArray:
        """Return (times, series), with the mean of any cells that share a place."""
        shape, is_placed = (self.time.max() + 1, len(self.measure)), ~np.isnan(cells) & (self.time >= 0)
        place = (self.time * shape[1] + self.series)[is_placed]
        counts = np.bincount(place, minlength=shape[0] * shape[1])
        means = np.bincount(place, cells[is_placed] / counts[place], len(counts))
        return np.where(counts > 0, means, np.nan).reshape(shape)


def find_panel_columns(values: FloatArray, is_number: BoolArray) -> list[int]:
    """Return the longest run of columns that follow each other as times do, or none."""
    sample = values[:: 1 + len(values) // MAX_SAMPLE_ROWS]

    def distance(first: int, second: int) -> float:
        pair = sample[:, [first, second]]
        pair = pair[~np.isnan(pair).any(axis=1)]
        if not (is_number[first] and is_number[second] and len(pair)):
            return np.inf
        ranks = average_ranks(pair.ravel()).reshape(pair.shape) / pair.size
        return float(np.quantile(np.abs(np.diff(ranks)), 0.6) / max(12**0.5 * ranks.std(), 1e-9))

    if is_number.sum() < MIN_PANEL_COLUMNS:
        return []
    steps = np.array([distance(j, j + 1) for j in range(len(is_number) - 1)])
    run = max(np.split(np.arange(len(is_number)), np.flatnonzero(steps > MAX_PANEL_STEP) + 1), key=len)
    if len(run) < MIN_PANEL_COLUMNS:
        return []
    # Repeated measurements of one thing are alike too, but no less so when they are farther apart.
    is_ordered = np.median([distance(j, j + 3) for j in run[:-3]]) > 1.2 * np.median(steps[run[:-1]])
    return run.tolist() if is_ordered else []


def proportional_rows(panel: FloatArray) -> IntArray | None:
    """Return a code for each row, shared by those whose steps match as one series' do in two units."""
    if len(panel) > MAX_COMPARED_ROWS:
        return None
    steps = np.diff(panel / 2, axis=1)
    is_known = 1.0 * ~np.isnan(steps)
    steps = np.nan_to_num(steps / (np.fmax.reduce(np.abs(steps), axis=1, keepdims=True) + 1e-300))
    squares = steps**2 @ is_known.T  # of the first row, where the second is known too
    is_match = (steps @ steps.T) ** 2 > MIN_PROPORTIONAL_R2 * squares * squares.T
    is_match &= is_known @ is_known.T >= MIN_PANEL_COLUMNS
    first = (is_match | np.eye(len(panel), dtype=bool)).argmax(axis=1)
    return first if (first != np.arange(len(panel))).mean() > 0.1 else None


def _grid_times(links: Links) -> IntArray | None:
    """Return each row's number of usual steps since the first time, or -1 if it has no time."""
    assert links.time is not None
    is_timed = ~np.isnan(links.time)
    gaps = np.diff(links.time[links.order] / 2)[np.diff(links.group[links.order]) == 0]
    gaps = gaps[gaps > 0]
    if not len(gaps):
        return None
    # Months differ in length and clocks jitter, so the step is averaged over the whole span.
    usual = np.quantile(gaps, 0.3, method="lower")
    step = gaps[np.abs(gaps / usual - 1) < 0.25].mean()
    step = gaps.sum() / np.round(gaps / step).sum()
    elapsed = (links.time[is_timed] / 2 - np.nanmin(links.time) / 2) / step
    distinct, steps = np.unique(np.round(elapsed), return_inverse=True)
    distances = np.diff(distinct, prepend=0)
    distances = np.where(
        distances > CYCLES_MULTIPLE, CYCLES_MULTIPLE + distances % CYCLES_MULTIPLE, distances
    )
    if distances.sum() > 2 * CYCLES_MULTIPLE + len(steps) / MIN_OCCUPANCY**2:
        return None
    steps = distances.cumsum().astype(np.int64)[steps]

    has_row = np.bincount(steps) > 0
    presence, is_open = np.where(_in_breaks(has_row), np.nan, has_row)[:, None], np.ones(len(has_row), bool)
    for period in find_periods(presence) if np.nanmean(presence) < 1 - MAX_CLOSED_SHARE else ():
        total, count = phase_totals(presence, period)
        is_open &= (total >= MAX_CLOSED_SHARE * count)[np.arange(len(has_row)) % period, 0]
    times = np.full(len(is_timed), -1)
    times[is_timed] = np.where(is_open[steps], is_open.cumsum()[steps] - 1, -1)
    return times


def _in_breaks(has_row: BoolArray) -> BoolArray:
    stretch = has_row.cumsum()
    return np.asarray(~has_row & (np.bincount(stretch)[stretch] > MAX_BRIDGED_TIMES))
