"""Find how a table's rows are linked: a column that groups them, and an order in time.

1. The candidate groups are the columns whose values repeat. The candidate orders are dates, numbers that step
   as times do, and the order in which the rows were saved. A balanced panel without keys shows as a period in
   that order, which gives two more ways to group. No column's name is read.
2. `neighbours.py` measures the gain of each pair of a group and an order, without fitting an engine.
3. The pairs are tried from the simplest, and a later one is kept only if it gains clearly more.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice

import numpy as np

from treb.discover.neighbours import MIN_CYCLE_GAIN, NeighbourTest
from treb.engines.links import Links
from treb.engines.missingness import saved_order
from treb.settings import Settings, as_tuple
from treb.table.cells import Cells
from treb.table.domain import MAX_SCALE_VALUES
from treb.table.encoding import encode, encode_column
from treb.table.identifiers import CALENDAR_YEARS
from treb.table.keys import (
    MIN_ON_SCHEDULE,
    MIN_USUAL_STEP_SHARE,
    POSITION_IN_RUN,
    ROW,
    RUN,
    group_codes,
    outside_column,
)
from treb.table.schema import Column, Keys, Kind, Schema
from treb.table.typed import TypedTable
from treb.table.values import DAY, TEMPORAL, Family
from treb.util.arrays import BoolArray, FloatArray, IntArray
from treb.util.statistics import MIN_EVIDENCE, match_probability

# What a link needs to be accepted.
MIN_ROWS = 12
MIN_GAIN = 0.01  # as a share of the error
MIN_FURTHER_GAIN = 0.02  # as a share of the error that is left, to replace a link or add to it
MAX_LOSS_FOR_SERIES = 0.1  # of a time's gain, for a group that lets the series model read across groups too

# What makes a column a candidate.
MAX_BLANK_KEY_SHARE = 0.05
MIN_MEAN_GROUP_SIZE = 1.25  # fewer repeats are likely mistakes
MAX_SINGLETON_SHARE = 0.15  # of the rows, if a number is to name groups
# The share of its gain that may survive mixing adjacent values: half for groups, and all for a quantity.
MAX_BLURRED_GAIN = 0.7
SEASONS = (tuple(range(1, 5)), tuple(range(1, 13)))  # the values of a column of quarters, or of months
SORTED = 0.8  # the `_monotonicity` or `_repetition` of a column by which the table is sorted

# Limits on the work.
MAX_LINK_SEARCH_ROWS = 20_000  # the first ones, so that a streamed table finds what a whole one does
MAX_SEARCHED_COLUMNS = 48  # for a time or a period
MAX_GROUPS, MAX_TIMES = 8, 3
MAX_PAIRS_BEFORE_SAVED_ORDER, MAX_PAIRS_AFTER_IT = 32, 6
MAX_PERIOD, MAX_PERIOD_ROWS = 400, 2_000

Names = tuple[Hashable, ...]  # the columns of a group, or of a time


@dataclass(frozen=True)
class FoundLinks:
    keys: Keys
    gain: float  # the share of the error that the neighbours explain


def find_links(table: TypedTable, schema: Schema, settings: Settings, periodic: bool) -> FoundLinks | None:
    """Return the stated keys with what can be added to them. Only a whole table can be `periodic`."""
    stated = schema.keys
    if stated.group and stated.time:
        return None
    needs_order = bool(settings.past_only or settings.max_gap) and not stated.time
    can_use_row_order = not stated.time and not is_row_order_misleading(table, schema, settings)
    search = _LinkSearch(table, schema, settings, periodic and can_use_row_order)
    times = [stated.time] if stated.time else list(search.calendar_times())
    if can_use_row_order or (needs_order and not times):
        times.append((ROW,))
    if table.rows < MIN_ROWS or not any(column.predicted for column in schema.columns):
        return FoundLinks(search.keys(stated.group, times[0]), 0) if needs_order else None

    test = NeighbourTest.fit(schema, search.values, only_blank_columns=True)
    names = (each for each in search.repeating if search.is_in_runs(each) or search.names_groups(test, each))
    groups = [stated.group] if stated.group else [(), *names]
    candidates = [] if stated.time or needs_order else search.without_time(groups)
    candidates += search.with_time(groups, times)
    best, gain = search.choose(test, candidates, needs_order)

    # A month is a step of the time, and no group, unless its rows share more than their mean.
    seasons = [time[1:] for time in times if time[1:]]
    if best.group in seasons or (best.group == (POSITION_IN_RUN,) and best.period <= MAX_SCALE_VALUES):
        adjusted, _ = search.choose(test.without_means(search.codes(best.group)), candidates, needs_order)
        best = adjusted if adjusted.time else best

    # A cluster matters to an analysis even if it shows only in a complete column, such as the outcome.
    if not (best.group or best.time) and search.without_time(search.repeating):
        test = NeighbourTest.fit(schema, search.values, only_blank_columns=False)
        groups = [group for group in search.repeating if search.names_groups(test, group)]
        best, _ = search.choose(test, search.without_time(groups), needs_order)

    if not best.found:
        return None
    if not (stated.group or stated.time or needs_order):
        best = replace(best, loose=not test.predicts_empty_rows(search.links(best)))
    return FoundLinks(best, gain)


def add_link_keys(table: TypedTable, schema: Schema, keys: Keys) -> tuple[TypedTable, Schema]:
    """Add found keys to a table and its schema, with a new column for each key that the table lacks."""
    names = [*keys.group, *keys.time]
    if keys.period:
        names += [RUN, POSITION_IN_RUN]
    names = [name for name in names if name not in table.cells]
    table = table.with_outside_columns(names, keys.period)
    columns = (*schema.columns, *(outside_column(name, table.cells[name]) for name in dict.fromkeys(names)))
    return table, replace(schema, columns=columns, keys=keys)


def describe_links(keys: Keys) -> str:
    """Say which rows inform each other, as in "with the same firm, neighbours in the order of year"."""
    phrases = []
    if keys.group == (RUN,):
        phrases.append(f"in each run of {keys.period}")
    elif keys.group == (POSITION_IN_RUN,):
        phrases.append(f"{keys.period} apart")
    elif keys.group:
        phrases.append(f"with the same {', '.join(map(str, keys.group))}")
    if keys.time == (ROW,):
        phrases.append("neighbours in the order as they were saved")
    elif keys.time:
        phrases.append(f"neighbours in the order of {' and '.join(map(str, keys.time))}")
    return ", ".join(phrases)


class _LinkSearch:
    """The table's first rows, with the candidate keys in them."""

    def __init__(self, table: TypedTable, schema: Schema, settings: Settings, periodic: bool) -> None:
        head = table.take(np.arange(min(table.rows, MAX_LINK_SEARCH_ROWS)))
        head = head.with_outside_columns([name for name in head.index if name not in head.cells], 0)
        self.stated, self.rows = schema.keys, head.rows
        self.columns = {n: schema.by_name.get(n) or outside_column(n, c) for n, c in head.cells.items()}
        self.values = encode(schema, head.cells, head.rows)
        self.period = _find_period(self.values) if periodic else 0
        cells = head.with_outside_columns([RUN, POSITION_IN_RUN] if self.period else [], self.period).cells
        self.cells, self.codes = cells, cache(lambda group: group_codes(cells, group, head.rows, True))

        barred = _barred_columns(head, schema, settings)
        allowed = [column for name, column in self.columns.items() if name not in barred]
        # Identifiers come first, and then the columns with the most values.
        by_priority = sorted(allowed, key=lambda column: (column.informs, -len(cells[column.name].distinct)))
        self.repeating: list[Names] = [
            (c.name,) for c in islice(filter(self._repeats, by_priority), MAX_GROUPS)
        ]
        full = [c for c in allowed if c.informs and cells[c.name].observed.mean() >= 1 - MAX_BLANK_KEY_SHARE]
        self.dates = [c for c in full if c.kind is Kind.DATE and c.family in TEMPORAL]
        self.numbers = [] if self.stated.time else [c for c in full if c.kind is Kind.NUMBER]

    def keys(self, group: Names, time: Names) -> Keys:
        found = tuple(name for name in (*group, *time) if name not in (*self.stated.group, *self.stated.time))
        has_seasons = len(time) > 1 and self.columns[time[1]].kind is Kind.NUMBER
        seasons = len(self.columns[time[1]].domain.values) if has_seasons else 1
        period = self.period if time else 0
        return replace(self.stated, group=group, time=time, found=found, period=period, seasons=seasons)

    def links(self, keys: Keys) -> Links:
        time = keys.add_times([self._encoded(name) for name in keys.time]) if keys.time else None
        return Links(self.codes(keys.group), time)

    def choose(self, test: NeighbourTest, candidates: list[Keys], needs_order: bool) -> tuple[Keys, float]:
        """Return the best candidate, or else the stated keys, with its gain over those."""
        best = self.stated
        best_gain = stated_gain = test.gain(self.links(best)) if best.group or best.time else 0
        for keys in candidates:
            links, own_test = self.links(keys), self._without_trivial_columns(test, keys)
            gain = own_test.gain(links, interpolate=best.time == (ROW,) != keys.time)
            margin = MIN_FURTHER_GAIN * (1 - best_gain) if best.group or best.time else MIN_GAIN
            if keys.time == best.time and self._makes_series(keys) and not self._makes_series(best):
                margin = -MAX_LOSS_FOR_SERIES * best_gain
            is_better = gain > best_gain + margin and own_test.informs_real_blanks(links)
            if is_better or (needs_order and not best.time):
                best, best_gain = keys, gain
        # A cycle informs a blank even where its neighbours do not, as in a long gap.
        for keys in candidates if not best.time else ():
            gain = test.cycle_gain(self.links(keys)) if keys.group == best.group else 0
            if gain > best_gain + MIN_CYCLE_GAIN:
                best, best_gain = keys, gain
        return best, best_gain - stated_gain

    def is_in_runs(self, group: Names) -> bool:
        """Return whether the table is sorted by a group, so that a blank key lies among its own rows."""
        codes = np.where(self.cells[group[0]].observed, self.codes(group), np.nan)
        return _repetition(codes) > SORTED / 2

    def names_groups(self, test: NeighbourTest, group: Names) -> bool:
        """Tell a numeric identifier from a quantity, whose adjacent values mean similar rows."""
        if not self.columns[group[0]].informs or self._is_read_as_labels(group):
            return True
        codes = np.unique(self._encoded(group[0]), return_inverse=True, equal_nan=False)[1]
        if (np.bincount(codes) == 1).sum() > MAX_SINGLETON_SHARE * len(codes):
            return False
        blurred = codes + codes.argsort(kind="stable").argsort() % 2  # every other row joins the next value
        test = test.without(group)
        gain = test.gain(Links(codes))
        return gain > 0 and test.gain(Links(blurred)) < MAX_BLURRED_GAIN * gain

    def calendar_times(self) -> Iterator[Names]:
        """Yield the dates, each with any time of day, and the years, each also with any quarter or month."""
        time_of_day = tuple(column.name for column in self.dates if column.family is Family.TIME)[:1]
        dates = [column for column in self.dates if column.family is not Family.TIME]
        years = [column for column in self.numbers if is_years(self._encoded(column.name))]
        seasons = [column for column in self.numbers if column.domain.values in SEASONS][:MAX_TIMES]
        for column in [*dates, *years][:MAX_TIMES]:
            is_daily = column.kind is Kind.DATE and column.domain.step % DAY == 0
            yield (column.name, *time_of_day) if is_daily else (column.name,)
            if column.kind is Kind.NUMBER:
                yield from ((column.name, season.name) for season in seasons)
        if time_of_day and not dates:
            yield time_of_day

    def without_time(self, groups: list[Names]) -> list[Keys]:
        """Return the candidates that could tell the engine more as a group than they do as a predictor."""
        return [self.keys(group, ()) for group in groups if group and not self._is_read_as_labels(group)]

    def with_time(self, groups: list[Names], times: list[Names]) -> list[Keys]:
        """Pair the groups with the `times`, and with the other numbers that step as a time does.

        A date or a number on a schedule comes before the saved order. A year with many rows, or a number that
        may only count the rows, comes after it. So it is kept only if its order or its distances are better.
        """
        if self.period and not self.stated.group:
            groups = [*groups, (RUN,), (POSITION_IN_RUN,)]
        before, saved, after = list[Keys](), list[Keys](), list[Keys]()
        for time in dict.fromkeys([*times, *((c.name,) for c in self.numbers[:MAX_SEARCHED_COLUMNS])]):
            pairs = [self.keys(group, time) for group in groups if set(group).isdisjoint(time)]
            if time == (ROW,) or self.columns[time[0]].kind is Kind.DATE or self.stated.time:
                (saved if time == (ROW,) else before).extend(pairs)
                continue
            values = self.keys((), time).add_times([self._encoded(name) for name in time])
            distinct, ranks = np.unique(values, return_inverse=True)
            lengths = np.diff(distinct)
            usual_length = np.median(lengths[:-1]) if len(lengths) > 1 else np.nan
            for keys in pairs:
                saved_steps, steps = _steps_within_groups(self.codes(keys.group), ranks, np.isnan(values))
                tells_rows_apart = len(steps) and (steps > 0).mean() >= MIN_ON_SCHEDULE
                is_series = not keys.group and _is_usual(np.isclose(lengths, usual_length))
                is_shared = 2 * len(distinct) <= self.rows and _is_usual(steps == 1)
                if tells_rows_apart and (time in times or is_shared or (is_series and usual_length != 1)):
                    before.append(keys)
                elif (time in times and keys.seasons == 1) or (
                    tells_rows_apart and (is_series or (saved_steps >= 0).all())
                ):
                    after.append(keys)
        return before[:MAX_PAIRS_BEFORE_SAVED_ORDER] + saved + after[:MAX_PAIRS_AFTER_IT]

    def _encoded(self, name: Hashable) -> FloatArray:
        if name == ROW:
            return np.arange(self.rows, dtype=float)
        return encode_column(self.columns[name], self.cells[name])

    def _makes_series(self, keys: Keys) -> bool:
        """Return whether each group has one row at a time."""
        links = self.links(keys)
        if links.time is None:
            return False
        return len(np.unique(np.c_[links.group, links.time], axis=0)) >= MIN_ON_SCHEDULE * self.rows

    def _repeats(self, column: Column) -> bool:
        """Return whether a column's values repeat, and put nearly every row in a group."""
        cells = self.cells[column.name]
        is_measurement = column.kind is Kind.NUMBER and bool(column.domain.decimals)
        if is_measurement or cells.is_incomparable or column.kind in (Kind.FREE_TEXT, Kind.TICK_BOX):
            return False
        if not 2 <= len(cells.distinct) <= cells.observed.sum() / MIN_MEAN_GROUP_SIZE:
            return False
        codes = self.codes((column.name,))
        return bool(((np.bincount(codes)[codes] == 1) & ~cells.observed).mean() <= MAX_BLANK_KEY_SHARE)

    def _is_read_as_labels(self, group: Names) -> bool:
        column = self.columns.get(group[0])
        if not column or not column.informs:
            return False
        return bool(column.labels) or 0 < len(column.domain.values) <= MAX_SCALE_VALUES

    def _without_trivial_columns(self, test: NeighbourTest, keys: Keys) -> NeighbourTest:
        """Leave out the columns that these keys would only seem to help, such as the keys themselves."""
        if not keys.group or self.is_in_runs(keys.group):
            return test.without(keys.time)
        # If the engine reads the key as a predictor, what is constant within its groups needs no neighbours.
        is_predictor = self._is_read_as_labels(keys.group)
        constants = test.constant_columns(self.codes(keys.group)) if is_predictor else ()
        return test.without([*keys.group, *keys.time, *constants])


def is_years(numbers: FloatArray) -> bool:
    is_outside = (numbers < CALENDAR_YEARS.start) | (numbers >= CALENDAR_YEARS.stop)
    return not (is_outside | (numbers % 1 > 0)).any()


def _is_usual(steps: BoolArray) -> bool:
    return bool(steps.sum() > MIN_USUAL_STEP_SHARE * len(steps))


def _steps_within_groups(group: IntArray, ranks: IntArray, is_blank: BoolArray) -> tuple[IntArray, IntArray]:
    """Return the steps between the ranks of each group's rows: as they were saved, and once sorted."""
    rows = np.flatnonzero(~is_blank)
    rows = rows[group[rows].argsort(kind="stable")]
    codes, is_within_group = group[rows] * len(group) + ranks[rows], np.diff(group[rows]) == 0
    return np.diff(codes)[is_within_group], np.diff(np.sort(codes))[is_within_group]


def _barred_columns(table: TypedTable, schema: Schema, settings: Settings) -> set[Hashable]:
    """Return the columns that some fill may not use as a predictor."""
    excluded = (name for names in (settings.exclude or {}).values() for name in as_tuple(names))
    ignored = {column.name for column in schema.columns if column.kind is Kind.IGNORED}
    return ignored | {table.find(name, "exclude") for name in excluded}


def _find_period(values: FloatArray) -> int:
    """Return the length of each series in a balanced panel, or 0 if the table is none.

    In such a table some column is constant within each series, or repeats from one series to the next.
    """
    values = values[:MAX_PERIOD_ROWS]
    periods = np.arange(2, min(len(values) // 3, MAX_PERIOD) + 1)
    evidence = np.zeros(len(periods))  # -log p
    if not len(periods):
        return 0
    for column in values.T[:MAX_SEARCHED_COLUMNS]:
        rows = np.flatnonzero(~np.isnan(column))
        changes = np.flatnonzero(np.diff(column[rows]))
        if len(changes) < 2 or 2 * len(np.unique(column[rows])) > len(rows):
            continue

        # The periods for which the column changes only between series. A few changes rule out most.
        before, after = rows[changes, None], rows[changes + 1, None]
        fitting = np.arange(len(periods))
        for tested in (slice(MIN_ROWS), slice(None)):
            crosses_series = before[tested] // periods[fitting] != after[tested] // periods[fitting]
            fitting = fitting[crosses_series.all(axis=0)]
        evidence[fitting] -= np.log(np.minimum((after - before) / periods[fitting], 1)).sum(axis=0)

        # The shortest period with which the column repeats. The first few rows rule out most.
        head = np.arange(min(MIN_ROWS, len(column) - periods[-1]))
        differs = (np.abs(column[head + periods[:, None]] - column[head]) > 0).any(axis=1)
        for index in np.flatnonzero(~differs):
            differences = column[periods[index] :] - column[: -periods[index]]
            if not (np.abs(differences) > 0).any():
                evidence[index] += (differences == 0).sum() * len(changes) / len(rows)
                break
    return int(periods[evidence.argmax()]) if evidence.max(initial=0) > MIN_EVIDENCE else 0


# Whether the order of the rows can be trusted


def is_row_order_misleading(table: TypedTable, schema: Schema, settings: Settings) -> bool:
    """Return whether the row order leaks a barred column, or only shows where sorting put the blanks."""
    if any(_is_sort_key(table.cells[name]) for name in _barred_columns(table, schema, settings)):
        return True
    values = {
        column.name: encode_column(column, table.cells[column.name]) for column in schema.engine_columns
    }
    numbers = [column.name for column in schema.engine_columns if not column.labels]
    for column in schema.engine_columns:
        if not column.filled or not column.blanks:
            continue
        rows = _blanks_placed_by_sorting(values[column.name], is_label=column.variable.labels > 0)
        # If another column, such as the year, goes on rising through those rows, they are in place.
        others = (values[name] for name in numbers if name != column.name)
        if len(rows) and not any(_keeps_direction(other, rows) for other in others):
            return True
    return False


def _monotonicity(values: FloatArray) -> float:
    """Return a number from 1, if the observed values only rise, to -1, if they only fall."""
    steps = np.sign(np.diff(values[~np.isnan(values)]))
    return float(steps.sum() / max(np.abs(steps).sum(), 1))


def _repetition(codes: FloatArray) -> float:
    """Return Cohen's kappa of each value with the one before: 0 by chance, and 1 if it always repeats."""
    codes = codes[~np.isnan(codes)]
    chance = match_probability(np.unique(codes, return_counts=True)[1])
    if len(codes) < 2 or chance >= 1:
        return 0
    return float(((np.diff(codes) == 0).mean() - chance) / (1 - chance))


def _is_sort_key(cells: Cells) -> bool:
    if cells.is_incomparable:
        return False
    numbers = cells.per_row(np.fmax(cells.numbers(), cells.microseconds()))
    if len(cells.distinct) == cells.observed.sum() and len(np.unique(np.diff(numbers))) == 1:
        return False  # it only counts the rows
    codes = cells.per_row(np.arange(len(cells.distinct), dtype=float))
    return abs(_monotonicity(numbers)) > SORTED or _repetition(codes) > SORTED


def _blanks_placed_by_sorting(values: FloatArray, is_label: bool) -> IntArray:
    """Return the blanks at the ends of a sorted column, or where it restarts, if those are most of them."""
    none = np.zeros(0, np.int64)
    direction = _monotonicity(values)
    if is_label:
        is_sorted = _repetition(values) > SORTED
    else:
        is_sorted = abs(direction) > SORTED or _repetition(values) * abs(direction) > SORTED / 2
    if not is_sorted:
        return none
    is_blank = np.isnan(values)
    before, after = (rows[:, 0] for rows in saved_order(len(values)).nearest(~is_blank[:, None]))
    is_at_end = (before < 0) | (after < 0)
    if not is_label:
        is_at_end |= (values[after] / 2 - values[before] / 2) * direction < 0
    rows = np.flatnonzero(is_blank & is_at_end)
    return rows if 2 * len(rows) > is_blank.sum() else none


def _keeps_direction(values: FloatArray, rows: IntArray) -> bool:
    """Return whether a column is sorted, and goes on rising or falling in these rows."""
    direction = _monotonicity(values)
    steps = np.diff(values, prepend=np.nan)[rows] * direction
    return abs(direction) > SORTED / 2 and bool((steps > 0).sum() > SORTED * max((~np.isnan(steps)).sum(), 1))
