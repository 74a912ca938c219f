"""Find how a table's rows belong together: keys that repeat, dates, and the order in which they were saved.

Each way of linking is tried without the engine. Every given cell is held out in turn and predicted from
its own row, and the links are kept if its neighbours explain a clear share of what that missed.
"""

from collections.abc import Container, Hashable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from treb.engines.features import Features, correlations
from treb.engines.links import Links
from treb.settings import Settings, as_tuple
from treb.table.cells import Cells
from treb.table.encoding import encode, encode_column
from treb.table.identifiers import CALENDAR_YEARS, name_words
from treb.table.keys import PLACE, ROW, RUN, group_codes, is_constant_within, outside_column
from treb.table.matching import TypedTable
from treb.table.schema import Column, Keys, Kind, Schema
from treb.table.values import DAY, TEMPORAL, Family
from treb.util.arrays import BoolArray, FloatArray, IntArray
from treb.util.statistics import average_ranks

MOST_ROWS = 20_000  # the first ones, so that a streamed table finds what a whole one does
MOST_CELLS = 150_000  # that are held out
MOST_PREDICTORS, MOST_KEYS, MOST_DATES = 48, 8, 3
FEWEST_ROWS, FEWEST_MARKS = 12, 5

LEAST_GAIN = 0.01  # of the error
FURTHER_GAIN = 0.02  # of what is left, for a link that is added to another
SURE, SURE_ALONE = 3.5, 4.5  # standard errors, of all the columns together or of the best one
FIXED = 0.99995  # a correlation
PLAIN_LINK = 0.7  # of those
TELLING = 0.3  # the share of the variance that neighbours must explain, if an empty row is to be filled
ROBUSTLY = 2.0  # the same, by the cells' own spread, which a few rare values cannot inflate

MOST_BLANK_KEYS = 0.05
LEAST_GROUP_SIZE = 1.25  # on average; fewer repeats are likely mistakes
MOST_LONE_ROWS, BLURRED_GAIN = 0.15, 0.6  # of a number that names groups; times its own gain
MANY_CODES = 12  # the engine reads a number with no more values as well as it would a label
TIME_WORDS = {
    "year",
    "yr",
    "time",
    "t",
    "date",
    "day",
    "week",
    "month",
    "period",
    "visit",
    "wave",
    "timestamp",
}

LONGEST_PERIOD, PERIOD_ROWS = 400, 2_000
LEAST_SURPRISE = 14  # nats: a period fits by chance once in a million
SORTED = 0.8  # by how far a column's rises outnumber its falls, or its repeats those of chance


@dataclass(frozen=True)
class FoundLinks:
    keys: Keys
    gain: float  # the share of the error that the neighbours explain


def find_links(table: TypedTable, schema: Schema, settings: Settings, periodic: bool) -> FoundLinks | None:
    """What can be added to the stated keys. Only the table itself, not new rows, can be `periodic`."""
    stated, needs_order = schema.keys, bool(settings.past_only or settings.max_gap) and not schema.keys.time
    if stated.group and stated.time:
        return None
    head = table.take(np.arange(min(table.rows, MOST_ROWS)))
    head = head.extended([name for name in head.index if name not in head.cells], 0)
    columns = {
        name: schema.by_name.get(name) or outside_column(name, cells) for name, cells in head.cells.items()
    }
    hidden = _hidden_columns(head, schema, settings)
    orders = [stated.time] if stated.time else list(_dates(head, columns, hidden))
    if saved := not stated.time and not order_misleads(table, schema, settings):
        orders.append((ROW,))
    if needs_order:
        orders = orders or [(ROW,)]
    if head.rows < FEWEST_ROWS or not any(column.predicted for column in schema.columns):
        return FoundLinks(_with(stated, stated.group, orders[0]), 0) if needs_order else None

    period = _period(encode(schema, head.cells, head.rows)) if periodic and saved else 0
    head = head.extended([ROW, *[RUN, PLACE] * bool(period)], period)
    trial = _Trial(head, schema, columns)
    names = filter(trial.is_key, _keys(head, columns, hidden))
    groups = [stated.group] if stated.group else [(), *((name,) for name in names)]
    least = (trial.gain(trial.links(stated.group, stated.time)) or 0) if stated.group or stated.time else 0
    best = least, stated.group, stated.time
    for time in ([] if stated.time or needs_order else [()]) + orders:
        runs = [(RUN,), (PLACE,)] if period and time and not stated.group else []
        for group in groups + runs:
            is_new = (group, time) != (stated.group, stated.time) and not set(group) & set(time)
            if not is_new or not (time or _is_unseen(columns[group[0]])):
                continue
            gain = trial.gain(trial.links(group, time), trial.circular(group, time)) or 0
            links = bool(best[1]) + bool(best[2])
            margin = FURTHER_GAIN * (1 - best[0]) if links else LEAST_GAIN
            if gain > best[0] + margin or (needs_order and not best[2]):
                best = gain, group, time
    gain, group, time = best
    if (group, time) == (stated.group, stated.time):
        return None
    loose = not (stated.group or stated.time or needs_order or trial.is_telling(trial.links(group, time)))
    keys = replace(_with(stated, group, time), period=period if time else 0, loose=loose)
    return FoundLinks(keys, gain - least)


def linked(table: TypedTable, schema: Schema, keys: Keys) -> tuple[TypedTable, Schema]:
    """With the `keys` that were found, and a column for each that is no column of the table's own."""
    names = [
        name
        for name in (*keys.group, *keys.time, *[RUN, PLACE] * bool(keys.period))
        if name not in table.cells
    ]
    table = table.extended(names, keys.period)
    columns = (*schema.columns, *(outside_column(name, table.cells[name]) for name in dict.fromkeys(names)))
    return table, replace(schema, columns=columns, keys=keys)


def describe_links(keys: Keys) -> str:
    """As in "rows ... inform each other"."""
    groups: dict[tuple[Hashable, ...], str] = {
        (RUN,): f"in each run of {keys.period}",
        (PLACE,): f"{keys.period} apart",
        (): "",
    }
    group = groups.get(keys.group, f"with the same {', '.join(map(str, keys.group))}")
    order = "as they were saved" if keys.time == (ROW,) else f"of {' and '.join(map(str, keys.time))}"
    return ", ".join(filter(None, (group, f"neighbours in the order {order}" if keys.time else "")))


def _with(stated: Keys, group: tuple[Hashable, ...], time: tuple[Hashable, ...]) -> Keys:
    found = tuple(name for name in (*group, *time) if name not in (*stated.group, *stated.time))
    return replace(stated, group=group, time=time, found=found)


class _Trial:
    """The columns with blanks, as (rows, features) of ranks, and what their own rows leave unexplained."""

    def __init__(self, table: TypedTable, schema: Schema, columns: dict[Hashable, Column]) -> None:
        self.table, self.columns = table, columns
        values = encode(schema, table.cells, table.rows)
        for place, variable in enumerate(schema.variables):
            if not variable.labels:
                values[:, place] = average_ranks(values[:, place])
        features = Features.of(values, schema.variables)
        z, owner = features(values), features.column
        predicted = [place for place, column in enumerate(schema.engine_columns) if column.predicted]
        wanted = sorted(predicted, key=lambda place: -schema.engine_columns[place].blanks)
        wanted = [place for place in wanted if schema.engine_columns[place].blanks] or wanted
        common = np.minimum((z > 0).sum(axis=0), (z < 0).sum(axis=0)) >= FEWEST_MARKS
        targets = np.array([at for place in wanted for at in np.flatnonzero((owner == place) & common)], int)
        targets = targets[: MOST_CELLS // table.rows]
        self.values, self.owner = z[:, targets], owner[targets]
        self.names = [schema.engine_columns[place].name for place in self.owner]
        own = _from_own_rows(z, owner, targets)
        # Where a row's own cells fix a column, all that is missed is the ridge's shrinkage.
        values = np.nan_to_num(self.values)
        sizes = np.linalg.norm(values, axis=0) * np.linalg.norm(own, axis=0)
        is_fixed = (values * own).sum(axis=0) > FIXED * sizes
        self.missed = (self.values - own) * ~is_fixed

    def links(self, group: tuple[Hashable, ...], time: tuple[Hashable, ...]) -> Links:
        cells = self.table.cells
        times = [
            encode_column(self.columns[n], cells[n]) if n != ROW else np.arange(self.table.rows) for n in time
        ]
        return Links(
            group_codes(cells, group, self.table.rows, True), np.sum(times, axis=0) if time else None
        )

    def is_key(self, name: Hashable) -> bool:
        """A number names groups only if the rows with the next value are much less like its own."""
        column = self.columns[name]
        if column.labels or not column.informs or not _is_unseen(column):
            return True
        values = encode_column(column, self.table.cells[name])
        if _repeats(values) > SORTED / 2:
            return True
        codes = np.unique(values, return_inverse=True, equal_nan=False)[1]
        if (np.bincount(codes) == 1).sum() > MOST_LONE_ROWS * len(codes):
            return False
        blurred = codes + codes.argsort(kind="stable").argsort() % 2  # every other row joins the next value
        return (self.gain(Links(blurred)) or 0) < BLURRED_GAIN * (self.gain(Links(codes)) or 0)

    def is_telling(self, links: Links) -> bool:
        """Whether the neighbours say much of a row without its own cells."""
        values, near = np.nan_to_num(self.values), np.nan_to_num(_around(self.values, links))
        near *= ~np.isnan(self.values)
        shared = (values * near).sum(axis=0).clip(min=0) ** 2
        sizes = np.square(values).sum(axis=0) * np.square(near).sum(axis=0)
        return not values.size or bool(np.mean(shared / sizes.clip(min=1e-9)) > TELLING)

    def circular(self, group: tuple[Hashable, ...], time: tuple[Hashable, ...]) -> set[Hashable]:
        """The columns that only seem to gain. A blank key finds no neighbours, unless it lies in a run."""
        codes = self.links(group, ()).group
        if not group or _repeats(codes.astype(float)) > SORTED / 2:
            return {*time}
        if any(name not in self.columns or _is_unseen(self.columns[name]) for name in group):
            return {*group, *time}
        # What follows from a key that the engine reads needs no neighbours.
        pairs = zip(self.names, self.values.T, strict=True)
        varying = {name for name, values in pairs if not is_constant_within(values, codes)}
        return {*group, *time, *({*self.names} - varying)}

    def gain(self, links: Links, uncounted: Container[Hashable] = ()) -> float | None:
        """By how much the neighbours cut the error, on average over the columns. None if chance might."""
        counted = np.array([name not in uncounted for name in self.names], bool)
        values, unexplained, owner = self.values[:, counted], self.missed[:, counted], self.owner[counted]
        if not values.size:
            return None
        near, near_missed = (_around(each, links) for each in (values, unexplained))
        missed, own = np.nan_to_num(unexplained), values - unexplained
        terms = np.nan_to_num(np.stack([near_missed, near - own], axis=2))  # (rows, features, 2)
        near = np.nan_to_num(near) * ~np.isnan(values)
        # Once the rows are surely alike, it takes less to show that this adds to what a row says itself.
        needed = PLAIN_LINK if _evidence(np.nan_to_num(values), near) > 1 else 1
        if max(_evidence(missed, near), _evidence(missed, terms[..., 0])) <= needed:
            return None
        gram, cross = np.einsum("nfa,nfb->fab", terms, terms), np.einsum("nfa,nf->fa", terms, missed)
        explained = (np.linalg.solve(gram + np.eye(2), cross[..., None])[..., 0] * cross).sum(axis=1)
        total, counts = np.square(missed).sum(axis=0), (~np.isnan(values)).sum(axis=0)
        explained -= 4 * total / counts  # what chance explains
        column = np.unique(owner, return_inverse=True)[1]
        share = np.bincount(column, explained) / np.bincount(column, total).clip(min=1e-9)
        return float(np.sum(1 - np.sqrt(1 - share.clip(0, 1))) / len(np.unique(self.owner)))


def _from_own_rows(z: FloatArray, owner: IntArray, targets: IntArray) -> FloatArray:
    """Each target by a ridge regression on the other columns, left out of its own fit."""
    shown, predicted = np.nan_to_num(z), np.zeros((len(z), len(targets)))
    strength = correlations(shown, shown[:, targets]) if len(targets) else np.zeros((z.shape[1], 0))
    for place in np.unique(owner[targets]):
        own, others = owner[targets] == place, np.flatnonzero(owner != place)
        others = others[(-strength[others][:, own].max(axis=1)).argsort()[:MOST_PREDICTORS]]
        given = np.flatnonzero(~np.isnan(z[:, targets[own][0]]))
        x, y = shown[np.ix_(given, others)], z[np.ix_(given, targets[own])]
        x = np.column_stack(
            [x - x.mean(axis=0), np.full(len(x), 100.0)]
        )  # an intercept that is hardly shrunk
        weights = x @ np.linalg.inv(x.T @ x + (1 + len(others)) * np.eye(1 + len(others)))
        leverage = (weights * x).sum(axis=1, keepdims=True)
        predicted[np.ix_(given, own)] = y - (y - weights @ (x.T @ y)) / (1 - leverage)
    return predicted


def _around(values: FloatArray, links: Links) -> FloatArray:
    """For each cell, the mean of the nearest given ones on either side, or of its group's others."""
    given = ~np.isnan(values)
    if links.time is None:
        sums = np.zeros((2, links.group.max() + 1, values.shape[1]))
        for total, part in zip(sums, terms := (np.nan_to_num(values), given * 1.0), strict=True):
            np.add.at(total, links.group, part)
        total, count = sums[:, links.group] - terms
    else:
        sides = np.array(
            [np.where(rows < 0, np.nan, np.take_along_axis(values, rows, 0)) for rows in links.nearest(given)]
        )
        total, count = np.nansum(sides, axis=0), (~np.isnan(sides)).sum(axis=0)
    return np.where(count > 0, total / count.clip(min=1), np.nan)


def _evidence(cells: FloatArray, near: FloatArray) -> float:
    """Above 1, they go together beyond chance, in one column or in all. Each pair of rows counts twice."""
    products = cells * near
    pairs = (products != 0).sum(axis=0).clip(min=1)
    spread = np.sqrt(2 * np.square(cells).sum(axis=0) * np.square(near).sum(axis=0) / pairs)
    scores = products / spread.clip(min=1e-9)
    by_column, by_row = scores.sum(axis=0), scores.sum(axis=1)
    robust = by_column / np.sqrt(2 * np.square(scores).sum(axis=0)).clip(min=1e-9)
    together = by_row.sum() / max(np.sqrt(2 * np.square(by_row).sum()), 1e-9)
    return float(max(np.minimum(by_column / SURE_ALONE, robust / ROBUSTLY).max(), together / SURE))


def _hidden_columns(table: TypedTable, schema: Schema, settings: Settings) -> set[Hashable]:
    """Those that some fill may not lean on."""
    excluded = (name for names in (settings.exclude or {}).values() for name in as_tuple(names))
    ignored = {column.name for column in schema.columns if column.kind is Kind.IGNORED}
    return ignored | {table.find(name, "exclude") for name in excluded}


def _dates(
    table: TypedTable, columns: dict[Hashable, Column], hidden: set[Hashable]
) -> Iterator[tuple[Hashable, ...]]:
    """A date with any time of day beside it, or a number that is named as a time."""
    usable = [
        column
        for name, column in columns.items()
        if column.informs and name not in hidden and table.cells[name].observed.mean() >= 1 - MOST_BLANK_KEYS
    ]
    clocks = [c.name for c in usable if c.family is Family.TIME][:1]
    dates = [
        c for c in usable if c.family in TEMPORAL and c.kind is Kind.DATE and c.family is not Family.TIME
    ]
    numbers = [c for c in usable if c.kind is Kind.NUMBER and _is_named_as_time(c, table.cells[c.name])]
    for column in [*dates, *numbers][:MOST_DATES]:
        is_daily = column.kind is Kind.DATE and column.domain.step % DAY == 0
        yield (column.name, *clocks) if is_daily else (column.name,)
    if clocks and not dates:
        yield (*clocks,)


def _is_named_as_time(column: Column, cells: Cells) -> bool:
    numbers = cells.numbers()
    are_years = np.isin(numbers[~np.isnan(numbers)], CALENDAR_YEARS).all()
    return bool(are_years or TIME_WORDS & set(name_words(column.name)))


def _keys(table: TypedTable, columns: dict[Hashable, Column], hidden: set[Hashable]) -> list[Hashable]:
    """The columns whose values repeat, those with the most groups first."""
    groups = {}
    for name, column in columns.items():
        cells = table.cells[name]
        is_measured = column.kind is Kind.NUMBER and bool(column.domain.decimals)
        if (
            name in hidden
            or is_measured
            or cells.incomparable
            or column.kind in (Kind.FREE_TEXT, Kind.TICK_BOX)
        ):
            continue
        if not 2 <= len(cells.distinct) <= cells.observed.sum() / LEAST_GROUP_SIZE:
            continue
        sizes = np.bincount(codes := group_codes(table.cells, (name,), table.rows, True))
        if ((sizes[codes] == 1) & ~cells.observed).mean() <= MOST_BLANK_KEYS:
            groups[name] = (not column.informs, len(cells.distinct))
    return sorted(groups, key=groups.__getitem__, reverse=True)[:MOST_KEYS]


def _is_unseen(column: Column) -> bool:
    """Whether a key tells the engine more as a group than it does as one more column."""
    return not column.informs or (not column.labels and not 0 < len(column.domain.values) <= MANY_CODES)


def order_misleads(table: TypedTable, schema: Schema, settings: Settings) -> bool:
    """Whether the saved order would leak a hidden column, or only shows where sorting put the blanks."""
    if any(_is_sorted(table.cells[name]) for name in _hidden_columns(table, schema, settings)):
        return True
    values = {c.name: encode_column(c, table.cells[c.name]) for c in schema.engine_columns}
    for column in (column for column in schema.engine_columns if column.filled and column.blanks):
        own = values[column.name]
        if not len(stranded := _stranded(own, is_label=column.variable.labels > 0)):
            continue
        # A column that goes on rising through those rows, such as the year, shows that they are in place.
        others = (
            each for name, each in values.items() if name != column.name and not schema.by_name[name].labels
        )
        if not any(_runs_through(each, stranded) for each in others):
            return True
    return False


def _lean(values: FloatArray) -> float:
    """From 1 if the given values only rise to -1 if they only fall."""
    steps = np.sign(np.diff(values[~np.isnan(values)]))
    return float(steps.sum() / max(np.abs(steps).sum(), 1))


def _repeats(codes: FloatArray) -> float:
    """From 0 if a row repeats the one before as often as chance has it, to 1 if it always does."""
    codes = codes[~np.isnan(codes)]
    chance = np.square(np.unique(codes, return_counts=True)[1] / max(len(codes), 1)).sum()
    return (
        float(((np.diff(codes) == 0).mean() - chance) / (1 - chance)) if chance < 1 and len(codes) > 1 else 0
    )


def _is_sorted(cells: Cells) -> bool:
    if cells.incomparable:
        return False
    numbers = cells.spread(np.fmax(cells.numbers(), cells.microseconds()))
    if len(cells.distinct) == cells.observed.sum() and len(np.unique(np.diff(numbers))) == 1:
        return False  # it only counts the rows
    return (
        abs(_lean(numbers)) > SORTED
        or _repeats(cells.spread(np.arange(len(cells.distinct), dtype=float))) > SORTED
    )


def _stranded(values: FloatArray, is_label: bool) -> IntArray:
    """If most blanks of a sorted column lie at its ends, or where it starts again, the rows of those."""
    lean, blank = _lean(values), np.isnan(values)
    if (
        _repeats(values) if is_label else max(abs(lean), _repeats(values) * abs(lean) > SORTED / 2)
    ) <= SORTED:
        return np.zeros(0, np.int64)
    before, after = (
        rows[:, 0]
        for rows in Links(np.zeros(len(values), np.int64), np.arange(len(values), dtype=float)).nearest(
            ~blank[:, None]
        )
    )
    restarts = (values[after] / 2 - values[before] / 2) * lean < 0 if not is_label else False
    stranded: BoolArray = blank & ((before < 0) | (after < 0) | restarts)
    return np.flatnonzero(stranded if 2 * stranded.sum() > blank.sum() else [])


def _runs_through(values: FloatArray, rows: IntArray) -> bool:
    """Whether a sorted column keeps its direction in the steps to and from those rows."""
    lean = _lean(values)
    steps = np.diff(values, prepend=np.nan)[rows] * lean
    return abs(lean) > SORTED / 2 and bool((steps > 0).sum() > SORTED * max((~np.isnan(steps)).sum(), 1))


def _period(values: FloatArray) -> int:
    """The length of the runs in which some column repeats or stays the same, as in a balanced panel."""
    values, periods = values[:PERIOD_ROWS], np.arange(2, min(len(values) // 3, LONGEST_PERIOD) + 1)
    surprise = np.zeros(len(periods))
    for column in values.T[:MOST_PREDICTORS]:
        rows = np.flatnonzero(~np.isnan(column))
        changes = np.flatnonzero(np.diff(column[rows]))
        if len(changes) < 2 or 2 * len(np.unique(column[rows])) > len(rows):
            continue
        last, first, fits = rows[changes, None], rows[changes + 1, None], np.arange(len(periods))
        for some in (slice(FEWEST_ROWS), slice(None)):  # a few changes rule out most periods
            fits = fits[(last[some] // periods[fits] != first[some] // periods[fits]).all(axis=0)]
        surprise[fits] -= np.log(np.minimum((first - last) / periods[fits], 1)).sum(axis=0)
        head = np.arange(min(FEWEST_ROWS, len(column) - periods[-1]))
        differs = (np.abs(column[head + periods[:, None]] - column[head]) > 0).any(axis=1)
        for at, period in zip(np.flatnonzero(~differs), periods[~differs].tolist(), strict=True):
            steps = column[period:] - column[:-period]
            if not (np.abs(steps) > 0).any():
                surprise[at] += (steps == 0).sum() * len(changes) / len(rows)
                break
    return int(periods[surprise.argmax()]) if surprise.max(initial=0) > LEAST_SURPRISE else 0
