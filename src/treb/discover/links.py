"""Find how a table's rows are linked: a column that groups them, and an order in time.

1. The candidate groups are the columns whose values repeat. The candidate orders are dates, numbers that step
   as times do, and the order in which the rows were saved. A balanced panel without keys shows as a period in
   that order, which gives two more ways to group. No column's name is read.
2. Each cell is predicted from the rest of its row, by a leave-one-out ridge regression on ranks.
3. A candidate's *gain* is the share of the remaining error that each cell's neighbours explain. Those are
   the other rows of its group, or the nearest rows in time.
4. The candidate with the best gain is kept, if that is significant and large enough, and if the neighbours
   that the real blanks have tell something too. In a long gap those are far off, and a blank group has none.

No engine is fitted, so the search is quick.
"""

from collections.abc import Container, Hashable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from treb.engines.features import Features, minority_counts
from treb.engines.links import Links
from treb.engines.missingness import MIN_Z, saved_order
from treb.series.cycles import explained_by_phase, find_periods
from treb.series.grid import Grid
from treb.settings import Settings, as_tuple
from treb.table.cells import Cells
from treb.table.encoding import encode, encode_column
from treb.table.identifiers import CALENDAR_YEARS
from treb.table.keys import (
    MIN_ON_SCHEDULE,
    MIN_USUAL_STEP_SHARE,
    POSITION_IN_RUN,
    ROW,
    RUN,
    group_codes,
    is_constant_within,
    outside_column,
)
from treb.table.schema import Column, Keys, Kind, Schema
from treb.table.typed import TypedTable
from treb.table.values import DAY, TEMPORAL, Family
from treb.util.arrays import BoolArray, FloatArray, IntArray
from treb.util.statistics import (
    MIN_EVIDENCE,
    average_ranks,
    correlation_z_scores,
    leave_one_out_ridge,
    match_probability,
)

# What a link needs to be accepted.
MIN_ROWS = 12
MIN_GAIN = 0.01  # as a share of the error
MIN_FURTHER_GAIN = 0.02  # as a share of the error that is left, to replace a link or add to it
MIN_CYCLE_GAIN, MIN_CYCLE_ROWS = 0.05, 60  # for a time that only its cycles show
MIN_POOLED_Z, MIN_COLUMN_Z = 3.5, 4.5  # of the correlation with neighbours: in all columns, or in the best
MIN_ROBUST_Z = 2.0  # in that column, by a standard error that a few rare values cannot shrink
ALIKE_ROWS_DISCOUNT = 0.7  # the share of those z-scores that is needed once neighbours are clearly alike
MIN_R2_FOR_EMPTY_ROWS = 0.3  # that neighbours must explain alone, if a row with no cells is to be filled
MAX_CORRELATION = 0.99995  # beyond which a row's own cells determine a column
MIN_MINORITY_ROWS = 5  # on each side of a feature's mean, for it to be tested

# What makes a column a candidate.
MAX_BLANK_KEY_SHARE = 0.05
MIN_MEAN_GROUP_SIZE = 1.25  # fewer repeats are likely mistakes
MAX_CODES = 12  # the engine reads a number with no more values as well as it would a label
MAX_SINGLETON_SHARE = 0.15  # of the rows, if a number is to name groups
MAX_BLURRED_GAIN = 0.6  # the share of such a number's gain that may survive mixing its adjacent values
SORTED = 0.8  # the `_monotonicity` or `_repetition` of a column by which the table is sorted

# Limits on the work.
MAX_LINK_SEARCH_ROWS = 20_000  # the first ones, so that a streamed table finds what a whole one does
MAX_TESTED_CELLS = 150_000
MAX_PREDICTORS = 48
MAX_GROUP_CANDIDATES, MAX_TIME_CANDIDATES = 8, 3
MAX_PERIOD, MAX_PERIOD_ROWS = 400, 2_000

Names = tuple[Hashable, ...]  # the columns of a group, or of a time
Pair = tuple[Names, Names]  # a group and a time


@dataclass(frozen=True)
class FoundLinks:
    keys: Keys
    gain: float  # the share of the error that the neighbours explain


def find_links(table: TypedTable, schema: Schema, settings: Settings, periodic: bool) -> FoundLinks | None:
    """Return the stated keys with what can be added to them. Only a whole table can be `periodic`."""
    stated = schema.keys
    if stated.group and stated.time:
        return None
    head = table.take(np.arange(min(table.rows, MAX_LINK_SEARCH_ROWS)))
    head = head.with_outside_columns([name for name in head.index if name not in head.cells], 0)
    columns = {name: schema.by_name.get(name) or outside_column(name, c) for name, c in head.cells.items()}
    barred = _barred_columns(head, schema, settings)

    # The candidate orders. An empty one stands for no order.
    needs_order = bool(settings.past_only or settings.max_gap) and not stated.time
    can_use_row_order = not stated.time and not is_row_order_misleading(table, schema, settings)
    usable = _possible_times(head, columns, barred)
    times = [stated.time] if stated.time else list(_calendar_times(head, usable))
    numbers = [] if stated.time else [c for c in usable if c.kind is Kind.NUMBER and (c.name,) not in times]
    if can_use_row_order or (needs_order and not times):
        times.append((ROW,))
    if head.rows < MIN_ROWS or not any(column.predicted for column in schema.columns):
        return FoundLinks(_with_keys(stated, stated.group, times[0]), 0) if needs_order else None
    if not stated.time and not needs_order:
        times.insert(0, ())

    # The candidate groups.
    period = _find_period(encode(schema, head.cells, head.rows)) if periodic and can_use_row_order else 0
    head = head.with_outside_columns([ROW, RUN, POSITION_IN_RUN] if period else [ROW], period)
    scorer = _LinkScorer(head, schema, columns)
    names = [name for name in _group_candidates(head, columns, barred) if scorer.can_name_groups(name)]
    groups = [stated.group] if stated.group else [(), *((name,) for name in names)]
    periodic_groups: list[Names] = [(RUN,), (POSITION_IN_RUN,)] if period and not stated.group else []

    # Their pairs. A number that does not repeat on a schedule may only count the rows, so it comes last,
    # and is kept only if it orders the rows better, or if its distances matter.
    pairs = [(group, time) for time in times for group in (groups + periodic_groups if time else groups)]
    scheduled, others = _numeric_times(head, numbers, groups + periodic_groups)
    first_row_order = next((index for index, (_, time) in enumerate(pairs) if time == (ROW,)), len(pairs))
    pairs = [*pairs[:first_row_order], *scheduled, *pairs[first_row_order:], *others]

    # The best pair. Simpler ones come first, and a later one has to be clearly better.
    has_stated_key = bool(stated.group or stated.time)
    stated_gain = scorer.gain(scorer.links(stated.group, stated.time)) if has_stated_key else 0
    best_gain, best_group, best_time = stated_gain, stated.group, stated.time
    for group, time in pairs:
        if (group, time) == (stated.group, stated.time) or set(group) & set(time):
            continue
        if not time and not _adds_as_group(columns[group[0]]):
            continue
        links, skipped = scorer.links(group, time), scorer.columns_without_real_gain(group, time)
        gain = scorer.gain(links, skipped, interpolate=(group, time) in others)
        margin = MIN_FURTHER_GAIN * (1 - best_gain) if best_group or best_time else MIN_GAIN
        is_better = gain > best_gain + margin and scorer.informs_real_blanks(links, skipped)
        if is_better or (needs_order and not best_time):
            best_gain, best_group, best_time = gain, group, time
    # A cycle informs a blank even where its neighbours do not, as in a long gap.
    for group, time in pairs if not best_time else ():
        is_possible = time and group == best_group and not set(group) & set(time)
        gain = scorer.gain_from_cycles(scorer.links(group, time)) if is_possible else 0
        if gain > best_gain + MIN_CYCLE_GAIN:
            best_gain, best_time = gain, time
    if (best_group, best_time) == (stated.group, stated.time):
        return None

    is_strong = has_stated_key or needs_order or scorer.predicts_empty_rows(best_group, best_time)
    keys = _with_keys(stated, best_group, best_time)
    keys = replace(keys, period=period if best_time else 0, loose=not is_strong)
    return FoundLinks(keys, best_gain - stated_gain)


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


def _with_keys(stated: Keys, group: Names, time: Names) -> Keys:
    found = tuple(name for name in (*group, *time) if name not in (*stated.group, *stated.time))
    return replace(stated, group=group, time=time, found=found)


# Step 1: candidates


def _barred_columns(table: TypedTable, schema: Schema, settings: Settings) -> set[Hashable]:
    """Return the columns that some fill may not use as a predictor."""
    excluded = (name for names in (settings.exclude or {}).values() for name in as_tuple(names))
    ignored = {column.name for column in schema.columns if column.kind is Kind.IGNORED}
    return ignored | {table.find(name, "exclude") for name in excluded}


def _possible_times(
    table: TypedTable, columns: Mapping[Hashable, Column], barred: set[Hashable]
) -> list[Column]:
    """Return the predictors that nearly every row has."""
    return [
        column
        for name, column in columns.items()
        if column.informs
        and name not in barred
        and table.cells[name].observed.mean() >= 1 - MAX_BLANK_KEY_SHARE
    ]


def _calendar_times(table: TypedTable, usable: list[Column]) -> Iterator[Names]:
    """Yield the dates, each with any time of day that completes it, and the columns of years."""
    time_of_day = tuple(c.name for c in usable if c.family is Family.TIME)[:1]
    dates = [
        c for c in usable if c.kind is Kind.DATE and c.family in TEMPORAL and c.family is not Family.TIME
    ]
    years = [c for c in usable if c.kind is Kind.NUMBER and _are_years(table.cells[c.name].numbers())]
    for column in [*dates, *years][:MAX_TIME_CANDIDATES]:
        is_daily = column.kind is Kind.DATE and column.domain.step % DAY == 0
        yield (column.name, *time_of_day) if is_daily else (column.name,)
    if time_of_day and not dates:
        yield time_of_day


def _are_years(numbers: FloatArray) -> bool:
    return bool(np.isin(numbers[~np.isnan(numbers)], CALENDAR_YEARS).all())


def _numeric_times(
    table: TypedTable, numbers: list[Column], groups: list[Names]
) -> tuple[list[Pair], list[Pair]]:
    """Return the groups and numbers in which the number steps as a time does.

    First are those with a schedule that all the groups share, or with equal steps other than 1. Then come
    those that may only count the rows, or that only rise as the rows were saved.
    """
    scheduled: list[Pair] = []
    others: list[Pair] = []
    group_links = {group: Links(group_codes(table.cells, group, table.rows, True)) for group in groups}
    for column in numbers[:MAX_PREDICTORS]:
        values = encode_column(column, table.cells[column.name])
        distinct, ranks = np.unique(values, return_inverse=True)
        lengths = np.diff(distinct)
        is_regular = (
            len(lengths) > 1 and np.isclose(lengths, np.median(lengths[:-1])).mean() > MIN_USUAL_STEP_SHARE
        )
        for group, links in group_links.items():
            rows = links.order[~np.isnan(values[links.order])]
            is_within_group = np.diff(links.group[rows]) == 0
            codes = links.group[rows] * len(distinct) + ranks[rows]
            saved_steps, steps = np.diff(codes)[is_within_group], np.diff(np.sort(codes))[is_within_group]
            if not len(steps) or (steps > 0).mean() < MIN_ON_SCHEDULE:
                continue  # it does not tell a group's rows apart
            is_shared = 2 * len(distinct) <= len(rows)
            is_clock = is_regular and not group and np.median(lengths) != 1
            if is_clock or (is_shared and (steps == 1).mean() > MIN_USUAL_STEP_SHARE):
                scheduled.append((group, (column.name,)))
            elif (is_regular and not group) or (saved_steps >= 0).all():
                others.append((group, (column.name,)))
    return scheduled[:MAX_GROUP_CANDIDATES], others[:MAX_TIME_CANDIDATES]


def _group_candidates(
    table: TypedTable, columns: Mapping[Hashable, Column], barred: set[Hashable]
) -> list[Hashable]:
    """Return the columns whose values repeat. Identifiers come first, and then those with the most groups."""
    priority = {}
    for name, column in columns.items():
        cells = table.cells[name]
        is_measurement = column.kind is Kind.NUMBER and bool(column.domain.decimals)
        if (
            name in barred
            or is_measurement
            or cells.is_incomparable
            or column.kind in (Kind.FREE_TEXT, Kind.TICK_BOX)
        ):
            continue
        if not 2 <= len(cells.distinct) <= cells.observed.sum() / MIN_MEAN_GROUP_SIZE:
            continue
        codes = group_codes(table.cells, (name,), table.rows, True)
        has_no_group = (np.bincount(codes)[codes] == 1) & ~cells.observed
        if has_no_group.mean() <= MAX_BLANK_KEY_SHARE:
            priority[name] = (not column.informs, len(cells.distinct))
    return sorted(priority, key=priority.__getitem__, reverse=True)[:MAX_GROUP_CANDIDATES]


def _adds_as_group(column: Column) -> bool:
    """Return whether a column could tell the engine more as a group than it does as a predictor."""
    is_read_as_labels = column.labels or 0 < len(column.domain.values) <= MAX_CODES
    return not (column.informs and is_read_as_labels)


def _find_period(values: FloatArray) -> int:
    """Return the length of each series in a balanced panel, or 0 if the table is none.

    In such a table some column is constant within each series, or repeats from one series to the next.
    """
    values = values[:MAX_PERIOD_ROWS]
    periods = np.arange(2, min(len(values) // 3, MAX_PERIOD) + 1)
    evidence = np.zeros(len(periods))  # -log p
    for column in values.T[:MAX_PREDICTORS]:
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


# Steps 2 and 3: scoring


class _LinkScorer:
    """Holds the features of the columns to fill, and their residuals after a regression on their own rows."""

    def __init__(self, table: TypedTable, schema: Schema, columns: Mapping[Hashable, Column]) -> None:
        self.table = table
        self.columns = columns
        values = encode(schema, table.cells, table.rows)
        for index, variable in enumerate(schema.variables):
            if not variable.labels:
                values[:, index] = average_ranks(values[:, index])
        features = Features.fit(values, schema.variables)
        z = features(values)

        targets = _target_features(schema, features.column, z)[: MAX_TESTED_CELLS // table.rows]
        self.z = z[:, targets]  # (rows, targets), with NaN for a blank
        self.source = features.column[targets]  # (targets,): the column that each comes from
        self.names = [schema.engine_columns[index].name for index in self.source]

        self.is_lone_column = len(schema.engine_columns) == 1
        self.real_blanks = _sample_real_blanks(np.isnan(self.z))

        predicted = _predict_from_own_rows(z, features.column, targets)
        # Where a row's own cells determine a column, its residuals are only the ridge's shrinkage.
        observed = np.nan_to_num(self.z)
        norms = np.linalg.norm(observed, axis=0) * np.linalg.norm(predicted, axis=0)
        is_determined = (observed * predicted).sum(axis=0) > MAX_CORRELATION * norms
        self.residuals = (self.z - predicted) * ~is_determined

    def links(self, group: Names, time: Names) -> Links:
        cells, rows = self.table.cells, self.table.rows
        parts = [np.arange(rows) if n == ROW else encode_column(self.columns[n], cells[n]) for n in time]
        return Links(group_codes(cells, group, rows, True), np.sum(parts, axis=0) if time else None)

    def gain(self, links: Links, skipped: Container[Hashable] = (), interpolate: bool = False) -> float:
        """Return the mean share of the error that the neighbours remove, or 0 if it is not significant."""
        is_counted = np.array([name not in skipped for name in self.names], bool)
        z, residuals, source = self.z[:, is_counted], self.residuals[:, is_counted], self.source[is_counted]
        if not z.size:
            return 0
        # A residual is regressed on the neighbours' residuals, and their distance from the prediction.
        neighbours, neighbour_residuals = _neighbour_means([z, residuals], links, interpolate=interpolate)
        terms = [neighbour_residuals, neighbours - (z - residuals)]
        design = np.nan_to_num(np.stack(terms, axis=2))  # (rows, targets, 2)
        neighbours = np.nan_to_num(neighbours) * ~np.isnan(z)
        residuals = np.nan_to_num(residuals)

        needed = ALIKE_ROWS_DISCOUNT if _significance(np.nan_to_num(z), neighbours) > 1 else 1
        if max(_significance(residuals, neighbours), _significance(residuals, design[..., 0])) <= needed:
            return 0

        # A ridge regression for each target gives the sum of squares that is explained.
        gram = np.einsum("nfa,nfb->fab", design, design)
        cross = np.einsum("nfa,nf->fa", design, residuals)
        explained = (np.linalg.solve(gram + np.eye(2), cross[..., None])[..., 0] * cross).sum(axis=1)
        total = np.square(residuals).sum(axis=0)
        explained -= 4 * total / (~np.isnan(z)).sum(axis=0)  # what chance explains
        column = np.unique(source, return_inverse=True)[1]
        r2 = np.bincount(column, explained) / np.bincount(column, total).clip(min=1e-9)
        return float(np.sum(1 - np.sqrt(1 - r2.clip(0, 1))) / len(np.unique(self.source)))

    def informs_real_blanks(self, links: Links, skipped: Container[Hashable]) -> bool:
        """Return whether cells still resemble their neighbours when they have only those of a real blank."""
        if self.is_lone_column:
            return True  # there is no row to fall back on
        is_counted = np.array([name not in skipped for name in self.names], bool)
        z, residuals = self.z[:, is_counted], self.residuals[:, is_counted]
        means = _neighbour_means([z, residuals], links, self.real_blanks[:, is_counted])
        neighbours, neighbour_residuals = np.nan_to_num(means) * ~np.isnan(z)
        pairs = [(z, neighbours), (residuals, neighbours), (residuals, neighbour_residuals)]
        return any(_significance(np.nan_to_num(values), other) > 1 for values, other in pairs)

    def gain_from_cycles(self, links: Links) -> float:
        """Return the share of the error that the phase of a cycle removes."""
        grid = Grid.long(links, self.z.shape[1]) if self.z.size and len(self.z) >= MIN_CYCLE_ROWS else None
        if not grid:
            return 0
        residuals = grid.lay_out(self.residuals)
        steps = np.diff(residuals, axis=0)
        explained = max((explained_by_phase(steps, period) for period in find_periods(residuals)), default=0)
        return float(1 - np.sqrt(1 - np.clip(explained, 0, 1)))

    def columns_without_real_gain(self, group: Names, time: Names) -> set[Hashable]:
        """Return the columns that these links would only seem to help, such as the keys themselves."""
        codes = self.links(group, ()).group
        # A blank key has no neighbours, unless the table is sorted by it, so that the blank lies in a run.
        if not group or _repetition(codes.astype(float)) > SORTED / 2:
            return {*time}
        if any(name not in self.columns or _adds_as_group(self.columns[name]) for name in group):
            return {*group, *time}
        # The engine reads this key as a predictor, so what is constant within its groups needs no neighbours.
        targets = zip(self.names, self.z.T, strict=True)
        varying = {name for name, values in targets if not is_constant_within(values, codes)}
        return {*group, *time} | ({*self.names} - varying)

    def can_name_groups(self, name: Hashable) -> bool:
        """Tell a numeric identifier from a quantity, whose adjacent values mean similar rows."""
        column = self.columns[name]
        if not column.informs or not _adds_as_group(column):
            return True
        values = encode_column(column, self.table.cells[name])
        if _repetition(values) > SORTED / 2:
            return True
        codes = np.unique(values, return_inverse=True, equal_nan=False)[1]
        if (np.bincount(codes) == 1).sum() > MAX_SINGLETON_SHARE * len(codes):
            return False
        blurred = codes + codes.argsort(kind="stable").argsort() % 2  # every other row joins the next value
        return self.gain(Links(blurred)) < MAX_BLURRED_GAIN * self.gain(Links(codes))

    def predicts_empty_rows(self, group: Names, time: Names) -> bool:
        """Return whether the neighbours say much about a row without any of its own cells."""
        z = np.nan_to_num(self.z)
        (neighbours,) = _neighbour_means([self.z], self.links(group, time))
        neighbours = np.nan_to_num(neighbours) * ~np.isnan(self.z)
        squares = np.square(z).sum(axis=0) * np.square(neighbours).sum(axis=0)
        r2 = (z * neighbours).sum(axis=0).clip(min=0) ** 2 / squares.clip(min=1e-9)
        if not z.size or r2.mean() > MIN_R2_FOR_EMPTY_ROWS:
            return True
        return bool(time) and self.gain_from_cycles(self.links(group, time)) > MIN_CYCLE_GAIN


def _target_features(schema: Schema, source: IntArray, z: FloatArray) -> IntArray:
    """Return the features of the columns with blanks, the blankest first. If none has any, all count."""
    blanks = {index: column.blanks for index, column in enumerate(schema.engine_columns) if column.predicted}
    columns = sorted(blanks, key=lambda index: -blanks[index])
    columns = [index for index in columns if blanks[index]] or columns
    is_testable = minority_counts(z) >= MIN_MINORITY_ROWS
    return np.array([f for index in columns for f in np.flatnonzero((source == index) & is_testable)], int)


def _predict_from_own_rows(z: FloatArray, source: IntArray, targets: IntArray) -> FloatArray:
    """Predict each observed cell of the target features from the row's other columns, by leave-one-out."""
    predicted = np.zeros((len(z), len(targets)))
    filled = np.nan_to_num(z)
    strength = correlation_z_scores(filled, filled[:, targets])
    for column in np.unique(source[targets]):
        in_column = source[targets] == column
        others = np.flatnonzero(source != column)
        predictors = others[(-strength[others][:, in_column].max(axis=1)).argsort()[:MAX_PREDICTORS]]
        rows = np.flatnonzero(~np.isnan(z[:, targets[in_column][0]]))
        x, y = filled[np.ix_(rows, predictors)], z[np.ix_(rows, targets[in_column])]
        intercept = np.full(len(rows), 100.0)  # large, so that it is hardly shrunk
        design = np.column_stack([x - x.mean(axis=0), intercept])
        predicted[np.ix_(rows, in_column)] = leave_one_out_ridge(design, y, penalty=design.shape[1])
    return predicted


def _sample_real_blanks(is_blank: BoolArray) -> IntArray:
    """Pair each cell with the row of one of its column's blanks, or with its own row if there are none."""
    rng = np.random.default_rng(0)
    rows: IntArray = np.indices(is_blank.shape)[0]
    for index in np.flatnonzero(is_blank.any(axis=0)):
        rows[:, index] = rng.choice(np.flatnonzero(is_blank[:, index]), len(rows))
    return rows


def _neighbour_means(
    matrices: list[FloatArray], links: Links, real_blanks: IntArray | None = None, interpolate: bool = False
) -> list[FloatArray]:
    """Return each cell's mean of the nearest observed cells in time, or else of the rest of its group.

    The matrices have the same blanks. With `real_blanks`, in a column whose blanks are isolated, a cell has
    only the neighbours that its blank has. With `interpolate`, the nearer neighbour in time weighs more.
    """
    is_observed = ~np.isnan(matrices[0])
    if links.time is None:
        counts = _sum_of_rest_of_group(is_observed.astype(float), links.group)
        if real_blanks is not None:
            is_isolated = _has_isolated_blanks(matrices[0], counts > 0, links)
            counts[is_isolated & (np.take_along_axis(counts, real_blanks, 0) == 0)] = 0
        counts[counts == 0] = np.nan
        return [_sum_of_rest_of_group(np.nan_to_num(values), links.group) / counts for values in matrices]

    sides = np.array(links.nearest(is_observed))  # (before and after, rows, targets)
    if real_blanks is not None:
        distances = np.abs(links.position[sides] - links.position[:, None])
        distances[sides < 0] = len(is_observed)
        is_isolated = _has_isolated_blanks(matrices[0], (distances == 1).any(axis=0), links)
        wanted = np.take_along_axis(distances, real_blanks[None], 1)
        sides = np.where(is_isolated, _neighbours_at(wanted, sides, links), sides)
    weights = np.where(sides < 0, np.nan, 1.0)
    if interpolate:
        weights /= np.abs(links.time[sides] / 2 - links.time[:, None] / 2).clip(min=1e-9)
    totals = np.where((sides < 0).all(axis=0), np.nan, np.nansum(weights, axis=0))
    return [
        np.nansum(weights * np.take_along_axis(values[None], sides, 1), axis=0) / totals
        for values in matrices
    ]


def _has_isolated_blanks(values: FloatArray, has_neighbour: BoolArray, links: Links) -> BoolArray:
    """Return the columns whose blanks lack a near neighbour more often than their observed cells do."""
    is_blank = np.isnan(values)
    blanks, rate = is_blank.sum(axis=0), has_neighbour.mean(axis=0)
    shortfall = blanks * rate - (has_neighbour & is_blank).sum(axis=0)
    is_isolated = shortfall > MIN_Z * np.sqrt(blanks * rate * (1 - rate) * (1 - is_blank.mean(axis=0))) + 1
    for index in np.flatnonzero(is_isolated):
        # A group that lacks its constant has no neighbours, but still gains by getting one fill for all.
        is_isolated[index] = not is_constant_within(values[:, index], links.group)
    return np.asarray(is_isolated)


def _neighbours_at(distances: IntArray, nearest: IntArray, links: Links) -> IntArray:
    """Return each cell's nearest neighbours that are at least so many rows away, or -1.

    The shorter distance goes to the side with more room, so that a cell at either end can stand for a blank.
    """
    position, (first, last) = links.position[:, None], (end[:, None] for end in links.series)
    skipped = np.sort(distances, axis=0) - 1
    skipped = np.where(position - first >= last - position, skipped, skipped[::-1])
    # From the end of its series, a row has no neighbour beyond.
    starts = np.array([np.maximum(position - skipped[0], first), np.minimum(position + skipped[1], last)])
    return np.take_along_axis(nearest, links.order[starts], 1)


def _sum_of_rest_of_group(values: FloatArray, group: IntArray) -> FloatArray:
    sums = np.zeros((group.max() + 1, values.shape[1]))
    np.add.at(sums, group, values)
    return np.asarray(sums[group] - values)


def _significance(values: FloatArray, neighbours: FloatArray) -> float:
    """Return the z-score of the values' correlation with their neighbours, as a multiple of that needed."""
    products = values * neighbours
    pairs = (products != 0).sum(axis=0).clip(min=1)
    # The variances are doubled, because each pair of rows is counted from both sides.
    error = np.sqrt(2 * np.square(values).sum(axis=0) * np.square(neighbours).sum(axis=0) / pairs)
    scores = products / error.clip(min=1e-9)
    column_z, by_row = scores.sum(axis=0), scores.sum(axis=1)
    robust_z = column_z / np.sqrt(2 * np.square(scores).sum(axis=0)).clip(min=1e-9)
    pooled_z = by_row.sum() / max(np.sqrt(2 * np.square(by_row).sum()), 1e-9)
    best_column = np.minimum(column_z / MIN_COLUMN_Z, robust_z / MIN_ROBUST_Z).max()
    return float(max(best_column, pooled_z / MIN_POOLED_Z))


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
