"""Rows that a table lacks: visits that a group missed, and timestamps that a regular series skips."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass

import numpy as np

from treb.engines.links import Links
from treb.table.cells import Cells
from treb.table.keys import PLACE, RUN, is_constant_within, links_of
from treb.table.schema import Column, Kind, Schema
from treb.table.values import DAY
from treb.util.arrays import FloatArray, IntArray

MOST_VISITS = 50  # a longer schedule is a series, which need not start or end with the others
SCHEDULED = 0.2  # of the groups, that have a time if it is a visit
MOSTLY = 0.9  # of the rows or steps, that must keep to a schedule for it to be one
USUAL_STEP = 0.5
MOST_ADDED = 10  # times the table's rows
NO_ROW = -1


@dataclass(frozen=True)
class AbsentRows:
    """The absent rows, by group and then by time."""

    time_column: Column
    keys: tuple[Hashable, ...]  # the group's columns and the time
    links: Links
    beside: IntArray  # the row of its group that each follows, or precedes if there is none before it
    time: FloatArray

    def __len__(self) -> int:
        return len(self.time)

    def describe(self) -> str:
        """What follows a verb in a sentence."""
        groups = len(np.unique(self.links.group[self.beside]))
        where = f", in {groups:,} group{'s' * (groups > 1)}" if self.links.group.any() else ""
        return (
            f"{len(self):,} row{'s' * (len(self) > 1)} for absent values of {self.time_column.name!r}{where}"
        )

    @property
    def order(self) -> IntArray:
        """Of the table's rows followed by the absent ones."""
        assert self.links.time is not None
        rows = np.arange(len(self.links.group))
        return np.lexsort([np.append(self.links.time, self.time), np.append(rows, self.beside)])

    def sources(self, cells: Cells, is_key: bool) -> IntArray:
        """For each row of the longer table, the row that its cell is copied from, or NO_ROW for a blank.

        An added row has its group's value of a column that is constant within groups, such as a trial's arm.
        """
        group, rows = self.links.group, np.arange(len(cells.index))
        added = self.beside if is_key else np.full(len(self), NO_ROW)
        if (
            not is_key
            and cells.observed.any()
            and is_constant_within(cells.spread(range(len(cells.distinct))), group)
        ):
            giving = np.full(group.max() + 1, NO_ROW)
            giving[group[cells.observed]] = rows[cells.observed]
            added = giving[group[self.beside]]
        return np.append(rows, added)[self.order]


def absent_rows(schema: Schema, cells: Mapping[Hashable, Cells], rows: int) -> AbsentRows | None:
    """None if the times keep to no schedule, or if no row is absent."""
    if len(schema.keys.time) != 1:
        return None
    # A found group counts only where it tells apart the rows of one time, as a panel's key does.
    times = cells[schema.keys.time[0]]
    if len(times.distinct) >= MOSTLY * times.observed.sum() or {RUN, PLACE} & {*schema.keys.group}:
        schema = schema.without_found_links
    links = links_of(schema, cells, rows)
    if not links or links.time is None:
        return None
    column, is_placed = schema.by_name[schema.keys.time[0]], ~np.isnan(links.time)
    for name in schema.keys.group:
        is_placed &= cells[name].observed
    order = links.order[is_placed[links.order]]
    group, time = links.group[order], links.time[order]
    is_new = np.append(True, (np.diff(group) != 0) | (np.diff(time) != 0))[: len(order)]
    if len(order) < 2 or is_new.mean() < MOSTLY:
        return None
    order, group, time = order[is_new], group[is_new], time[is_new]
    found = _missed_visits(group, time) or _skipped_times(group, time, column)
    if not found or not len(found[0]):
        return None
    # A row whose time is blank may be the very one that seems absent.
    is_sure = ~np.isin(group[found[0]], links.group[np.isnan(links.time)])
    keys = (*schema.keys.group, column.name)
    return (
        AbsentRows(column, keys, links, order[found[0][is_sure]], found[1][is_sure])
        if is_sure.any()
        else None
    )


def _missed_visits(group: IntArray, time: FloatArray) -> tuple[IntArray, FloatArray] | None:
    """Those after a group's last row count, as they do after dropping out."""
    _, first, member = np.unique(group, return_index=True, return_inverse=True)
    times, turn, counts = np.unique(time, return_inverse=True, return_counts=True)
    is_visit = counts >= max(2, SCHEDULED * len(first))
    if not 1 < is_visit.sum() <= MOST_VISITS or counts[is_visit].sum() < MOSTLY * len(time):
        return None
    keys, visits = member * len(times) + turn, np.flatnonzero(is_visit)
    lacking = np.setdiff1d(np.arange(len(first))[:, None] * len(times) + visits, keys)
    who, when = np.divmod(lacking, len(times))
    # If many groups join late, the visits before they did are not theirs.
    is_due = (when > turn[first][who]) | ((turn[first] <= visits[0]).mean() >= 1 - SCHEDULED)
    beside = np.maximum(keys.searchsorted(lacking) - 1, first[who])
    return beside[is_due], times[when[is_due]]


def _skipped_times(group: IntArray, time: FloatArray, column: Column) -> tuple[IntArray, FloatArray] | None:
    is_date, months = column.kind is Kind.DATE, None
    if is_date and (months := _Months.of(time)):
        time = months.numbers
    within = np.flatnonzero(np.diff(group) == 0)
    gaps = np.diff(time)[within].round(column.domain.decimals or 0)
    sizes, counts = np.unique(gaps, return_counts=True)
    if not len(gaps) or counts.max() < max(2, USUAL_STEP * len(gaps)):
        return None
    steps = gaps / (step := sizes[counts.argmax()])
    is_regular = np.abs(steps - np.rint(steps)) < 1e-6
    skipped = np.where(is_regular, np.rint(steps) - 1, 0)
    if is_regular.mean() < MOSTLY or skipped.sum() > MOST_ADDED * len(time):
        return None
    beside = within.repeat(skipped.astype(int))
    added = time[beside] + step * (1 + np.arange(len(beside)) - beside.searchsorted(beside))
    if months:
        return beside, months.times(added)
    is_due = np.ones(len(added), bool)
    # A market is shut at night and at weekends, and those rows are not absent.
    for cycle, unit in ((DAY, 1), (7 * DAY, DAY)) if is_date else ():
        if step < cycle and np.ptp(time) >= 3 * cycle:
            is_due &= np.isin(added % cycle // unit, time % cycle // unit)
    return beside[is_due], added[is_due].round(column.domain.decimals or 0)


@dataclass(frozen=True)
class _Months:
    """Dates that all lie as far from the start of their month, or from its end."""

    numbers: FloatArray
    offset: float
    from_end: bool

    @classmethod
    def of(cls, time: FloatArray) -> "_Months | None":
        numbers = time.astype(np.int64).astype("datetime64[us]").astype("datetime64[M]").astype(float)
        for from_end in (False, True):
            offsets = time - cls(numbers, 0, from_end).times(numbers)
            if not np.ptp(offsets):
                return cls(numbers, offsets[0], from_end)
        return None

    def times(self, numbers: FloatArray) -> FloatArray:
        starts = (numbers.astype(np.int64) + self.from_end).astype("datetime64[M]").astype("datetime64[us]")
        return np.asarray(starts.astype(float) + self.offset)
