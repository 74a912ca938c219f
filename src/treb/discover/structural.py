"""Find structurally missing values: blanks that mean "does not apply", and so should not be filled.

A man has no age at first pregnancy, and the living have no date of death. `find_structure` has the steps:

1. Each column, its blanks, and comparisons of dates become axes on which the rows can be split.
2. For each column with blanks, `regions.py` finds the regions of those axes in which it is almost never
   observed. A region that is only an outage, a few stretches of time without records, does not count.
3. A column is left wholly unfilled if it has too few values, dates an event that need not happen, or is
   mostly blank with no way to say "none". The last two are judged partly by the columns' names.
4. Each region of the other columns is written as a rule, such as `births is blank if sex == "m"`.
"""

import math
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from treb.discover.regions import (
    MAX_LEVELS,
    Axis,
    Region,
    RegionSearch,
    Side,
    Split,
    max_exceptions,
    region_rows,
    shortlist_axes,
)
from treb.rules.columns import is_quantity, labels_by_code, read_column
from treb.rules.parsing import quote_name
from treb.table.cells import Cells
from treb.table.identifiers import identifies_person
from treb.table.names import BIRTH
from treb.table.schema import Column, Kind, Schema
from treb.table.values import DAY, Family, label_text
from treb.util.arrays import BoolArray, FloatArray, IntArray
from treb.util.wording import counted

# When a whole column is left unfilled.
MIN_BLANKS_IF_SPARSE = 4  # for it to have too few values to learn from,
ENOUGH_VALUES = 30  # which this many never are
MIN_BLANKS = 10  # for its blanks to mean "no event" or "none"
MIN_EVENT_BLANK_SHARE = 0.4  # for a year to date an event, if its name does not say so
MIN_NONE_BLANK_SHARE = 2 / 3  # for its blanks to mean "none"
MIN_CORRELATION, MIN_Z = 0.3, 4.0  # with another column, which shows that it is a measurement after all
MAX_LABELS_TESTED = 3  # the commonest, for such a correlation

# Regions.
NEARLY_ALL = 0.9
MAX_OUTAGES = 4  # blanks that lie in no more stretches of time are outages
MAX_CODES = 5  # a number with no more values is taken for a label
MIN_OVERLAP = 0.3  # of two times' ranges, for them to be compared, as a visit's day is with the day of death
MAX_LISTED_LABELS = 8  # in a rule, before `not in` is tried

# Limits on the work.
MAX_ROWS = 250_000
MAX_COMPARISONS = 60
MAX_COLUMNS = 256  # of a wide table
MAX_ANNOTATION_DISTANCE = 8  # in columns, from one that is no number

YEAR_WORDS = {"year", "yr"}
TIME_WORDS = YEAR_WORDS | {"quarter", "month", "week", "day", "hour", "date", "time", "timestamp", "period"}
TIME_OR_AGE_WORDS = TIME_WORDS | {"visit", "wave", "age"}
EVENT_WORD = re.compile(
    r"death|died|dead|deceased|divorced?|widowed|retire(d|ment)|relapsed?|recurrence|churn(ed)?|cancel\w*"
    r"|terminat\w+|exit|quit|left|end(ed)?|closed?|closure|dissolved|demolished|withdr\w+|dropout|event"
)
NONE_LABELS = {"none", "no", "n", "false", "0", "never", "absent", "nothing"}


@dataclass(frozen=True)
class Structure:
    rules: list[str] = field(default_factory=list)
    unfilled: dict[Hashable, str] = field(default_factory=dict)  # for a column, why all its blanks are left
    # For a column, the categories that mark its blanks, such as a trial's status, and may not predict it.
    markers: dict[Hashable, list[Hashable]] = field(default_factory=dict)


@dataclass(frozen=True)
class _AxisSource:
    """What an axis holds: a column's value, whether it is blank, or how it compares with another column."""

    column: Column
    is_blank_flag: bool = False
    compared_with: Column | None = None


def find_structure(
    schema: Schema,
    cells: Mapping[Hashable, Cells],
    find_repeated_rows: Callable[[], Mapping[Hashable, BoolArray]] = dict,
) -> Structure:
    """Find the blanks that do not apply. A column's repeated rows are no further evidence of a region."""
    if not any(column.filled and column.blanks for column in schema.columns):
        return Structure()
    table = _Table(schema, cells)

    searches = table.region_searches()
    regions = {name: search.find_regions() for name, search in searches.items()}
    if any(regions.values()):  # only then is it worth looking for duplicates
        for name, is_repeat in find_repeated_rows().items():
            if regions.get(name):
                regions[name] = searches[name].find_regions(~is_repeat[table.rows])
    for name in searches:
        # A region may have no blanks either, if its cells hold unparsed values or declared codes.
        regions[name] = [
            region for region in regions[name] if table.is_blank[name][region_rows(region)].any()
        ]

    unfilled = {}
    for column in table.targets:
        if reason := table.why_unfilled(column, regions.get(column.name, [])):
            unfilled[column.name] = reason
    regions = {name: found for name, found in regions.items() if found and name not in unfilled}

    return Structure(table.write_rules(regions, unfilled), unfilled, table.find_markers(searches, regions))


def annotation_columns(schema: Schema) -> Schema:
    """Keep only a wide table's columns that are not numbers, and the columns near those.

    Among thousands of measurements on a few rows, any rule would hold somewhere by chance.
    """
    if len(schema.columns) <= MAX_COLUMNS:
        return schema
    is_annotation = np.array([column.kind is not Kind.NUMBER and column.informs for column in schema.columns])
    if is_annotation.sum() > MAX_COLUMNS:
        return replace(schema, columns=())
    near = np.flatnonzero(np.convolve(is_annotation, np.ones(2 * MAX_ANNOTATION_DISTANCE + 1), "same"))
    return replace(schema, columns=tuple(schema.columns[index] for index in near[:MAX_COLUMNS]))


def too_sparse_columns(columns: Iterable[Column], cells: Mapping[Hashable, Cells]) -> dict[Hashable, str]:
    """Return `Structure.unfilled` for columns that are not searched."""
    reasons = {
        column.name: _why_too_sparse(int(cells[column.name].answered.sum()), column.blanks)
        for column in columns
        if column.filled and column.blanks and not column.declared
    }
    return {name: reason for name, reason in reasons.items() if reason}


def _why_too_sparse(observed: int, blanks: int) -> str | None:
    if blanks >= MIN_BLANKS_IF_SPARSE and observed < min(ENOUGH_VALUES, math.sqrt(blanks)):
        return f"only {counted(observed, 'observed value')}: too few to learn from"
    return None


class _Table:
    """A sample of the rows, with the axes on which they can be split."""

    def __init__(self, schema: Schema, cells: Mapping[Hashable, Cells]) -> None:
        self.schema = schema
        self.cells = cells
        self.rows = np.sort(np.random.default_rng(0).permutation(schema.rows)[:MAX_ROWS])
        self.columns = [c for c in schema.columns if c.kind not in (Kind.IGNORED, Kind.EMPTY, Kind.GROUP)]
        self.targets = [column for column in self.columns if column.filled and column.blanks]
        self.is_blank = {column.name: cells[column.name].blank[self.rows] for column in self.columns}
        self.is_observed = {column.name: cells[column.name].answered[self.rows] for column in self.columns}
        self.blank_shares = np.array([column.blanks / schema.rows for column in self.columns])
        self.sources: dict[Axis, _AxisSource] = {}
        self._add_axes()

    def _values(self, column: Column) -> FloatArray:
        values = read_column(column, self.cells[column.name])[self.rows]
        return values / DAY if column.kind is Kind.DATE else values

    # Steps 1 and 2: axes and regions

    def _add_axes(self) -> None:
        def add(values: FloatArray, sides: tuple[Side, ...], source: _AxisSource) -> None:
            self.sources[Axis.from_values(values, sides)] = source

        # Only the engine's columns are split by value, so that a rule holds no label that the model lacks.
        times = []
        for column in self.schema.engine_columns:
            is_clock_time = column.family in (Family.TIME, Family.DURATION)
            if column.personal or is_clock_time or len(column.labels) > MAX_LEVELS:
                continue
            values = self._values(column)
            if is_quantity(column) and (_is_time(column) or _is_named_as_event(column)):
                times.append((column, values))
            if column.name not in self.schema.keys.time:
                add(
                    np.floor(values) if column.kind is Kind.DATE else values,
                    _sides(column),
                    _AxisSource(column),
                )

        # Blanks that go together prove nothing, unless one of them says that there was no such thing.
        incomplete = [column for column in self.columns if column.blanks and column.kind is not Kind.TICK_BOX]
        meaningful = [c for c in incomplete if self._dates_an_event(c) or (c.labels and self._means_none(c))]
        for side, columns in ((Side.LOW, incomplete), (Side.HIGH, meaningful)):
            for column in columns:
                add(
                    self.is_blank[column.name].astype(float), (side,), _AxisSource(column, is_blank_flag=True)
                )

        for first, second in _comparable_pairs(times):
            (column, values), (other, other_values) = times[first], times[second]
            add(
                np.sign(values - other_values),
                (Side.LOW, Side.HIGH),
                _AxisSource(column, compared_with=other),
            )

    def region_searches(self) -> dict[Hashable, RegionSearch]:
        """Set up a search for each column whose blanks gather on some axis other than its own."""
        own_axes: dict[Hashable, list[int]] = {column.name: [] for column in self.schema.columns}
        for index, source in enumerate(self.sources.values()):
            own_axes[source.column.name].append(index)
            if source.compared_with:
                own_axes[source.compared_with.name].append(index)
        names = [column.name for column in self.targets]
        is_missing = np.column_stack([~self.is_observed[name] for name in names])
        shortlists = shortlist_axes(list(self.sources), is_missing, [own_axes[name] for name in names])
        searches = {}
        for name, axes in zip(names, shortlists, strict=True):
            if axes:
                outages = _Outages(self._timelines, ~self.is_observed[name])
                searches[name] = RegionSearch(
                    axes, self.is_observed[name], len(self.sources), outages.explain
                )
        return searches

    @cached_property
    def _timelines(self) -> list["_Timeline"]:
        timelines: list[_Timeline] = []
        for column in self.schema.engine_columns:
            if is_quantity(column) and column.blanks <= self.schema.rows / 2:
                timelines += _read_timelines(
                    column, self._values(column), column.name in self.schema.keys.time
                )
        return timelines

    def _is_category(self, axis: Axis) -> bool:
        source = self.sources[axis]
        is_coded = not is_quantity(source.column) or len(axis.levels) <= MAX_CODES
        return is_coded and source.compared_with is None

    # Step 3: columns that are left unfilled

    def why_unfilled(self, column: Column, regions: Sequence[Region]) -> str | None:
        """Return why no blank of a column should be filled, even outside its `regions`."""
        if column.declared:
            return None
        is_blank = self.is_blank[column.name]
        is_outside = ~self._in_any(regions)
        blanks_outside = int((is_blank & is_outside).sum())
        if reason := _why_too_sparse(int(self.is_observed[column.name].sum()), blanks_outside):
            return reason
        # A status column says who had the event. That the young are all alive says nothing of the others.
        single_axes = [region[0].axis for region in regions if len(region) == 1]
        has_status = any(self._is_category(a) and not self.sources[a].is_blank_flag for a in single_axes)
        if is_blank.sum() >= MIN_BLANKS and not has_status and self._dates_an_event(column):
            return "it dates an event, so a blank may mean that there was none"
        if blanks_outside >= max(MIN_BLANKS, is_outside.sum() / 2) and self._means_none(column):
            percent = math.floor(100 * is_blank.mean())
            return f'{percent}% blank, with no value for "none", which a blank may mean'
        return None

    def _in_any(self, regions: Sequence[Region]) -> BoolArray:
        return np.asarray(np.any([np.zeros(len(self.rows), bool), *map(region_rows, regions)], axis=0))

    def _background_blank_share(self, column: Column) -> float:
        """Return the share of blanks in the fuller of the other columns. So many blanks mean nothing."""
        shares = self.blank_shares[[other is not column for other in self.columns]]
        return float(np.quantile(shares, 1 / 3, method="lower")) if len(shares) else 1.0

    def _dates_an_event(self, column: Column) -> bool:
        """Return whether a column is the time of an event that need not happen, such as a death."""
        blank_share = column.blanks / self.schema.rows
        is_named = _is_named_as_event(column)
        if not is_quantity(column) or not (is_named or blank_share >= MIN_EVENT_BLANK_SHARE):
            return False
        if blank_share <= 2 * self._background_blank_share(column):
            return False
        if is_named and _is_time(column):
            return True
        years = self._values(column)
        if not _are_years(column, years):
            return False
        return is_named or self._follows_another_year(column, years)

    def _follows_another_year(self, column: Column, years: FloatArray) -> bool:
        for other in self.columns:
            if other.kind is Kind.NUMBER and other.blanks < column.blanks / 2:
                starts = self._values(other)
                in_order, out_of_order = int((starts <= years).sum()), (starts > years).sum()
                if _are_years(other, starts) and out_of_order <= max_exceptions(in_order):
                    return True
        return False

    def _means_none(self, column: Column) -> bool:
        """Return whether a column is mostly blank, and has no value of its own for "none"."""
        observed_share = 1 - column.blanks / self.schema.rows
        if observed_share > (1 - self._background_blank_share(column)) / 2:
            return False
        if observed_share > 1 - MIN_NONE_BLANK_SHARE and not self._is_optional_label(column):
            return False
        is_blank = self.is_blank[column.name]
        if self._is_recorded_once_per_group(column) or _Outages(self._timelines, is_blank).explain(is_blank):
            return False
        if column.labels:
            return not any(label_text(label).strip().casefold() in NONE_LABELS for label in column.labels)
        values = self._values(column)
        if _are_years(column, values):
            return True
        # A number may just be measured in few rows: if it is a series, can be 0, or relates to other columns.
        if (self.schema.keys.time and not self.schema.keys.loose) or (values <= 0).any():
            return False
        return 0 < len(column.domain.values) <= 2 or not self._is_predictable(column, values)

    def _is_recorded_once_per_group(self, column: Column) -> bool:
        """Return whether most groups have one value, as when sex is recorded at the first visit only."""
        if not self.schema.keys.group:
            return False
        groups = np.column_stack([self.cells[name].index for name in self.schema.keys.group])
        cells = self.cells[column.name]
        all_groups = len(np.unique(groups, axis=0))
        groups_with_value = len(np.unique(groups[cells.observed], axis=0))
        group_values = len(np.unique(np.column_stack([groups, cells.index])[cells.observed], axis=0))
        return groups_with_value >= max(2 / 3 * all_groups, NEARLY_ALL * group_values)

    def _is_optional_label(self, column: Column) -> bool:
        """Return whether a column is like a coupon code: several labels, which the row does not predict."""
        if column.kind is not Kind.CATEGORY or len(column.labels) <= 2:
            return False
        codes = self._values(column)
        commonest = (-np.bincount(codes[~np.isnan(codes)].astype(int))).argsort()[:MAX_LABELS_TESTED]
        indicators = (np.where(np.isnan(codes), np.nan, codes == code) for code in commonest)
        return not any(self._is_predictable(column, indicator) for indicator in indicators)

    def _is_predictable(self, column: Column, values: FloatArray) -> bool:
        """Return whether another column explains a significant share of the variance of the values' ranks."""
        rows = np.flatnonzero(~np.isnan(values))
        rows = rows[:: 1 + len(rows) // 1_000]
        ranks = np.searchsorted(np.sort(values[rows]), values[rows])
        for axis, source in self.sources.items():
            has_value = axis.level[rows] < len(axis.levels)
            count = has_value.sum()
            if source.column is column or source.is_blank_flag or source.compared_with or count < MIN_BLANKS:
                continue
            bins = axis.bin[rows][has_value].astype(int)
            r2, parameters = _r_squared(ranks[has_value], bins, is_ordered=Side.LOW in axis.sides)
            if r2 >= MIN_CORRELATION**2 and r2 * count >= parameters + MIN_Z**2 * math.sqrt(parameters):
                return True
        return False

    # Step 4: rules and markers

    def write_rules(
        self, regions: Mapping[Hashable, list[Region]], unfilled: Mapping[Hashable, str]
    ) -> list[str]:
        stays_blank = {name: self._in_any(found) for name, found in regions.items()}
        for column in self.columns:
            if not column.filled or column.name in unfilled:
                stays_blank[column.name] = np.ones(len(self.rows), bool)
        rules = []
        for name, found in regions.items():
            conditions = [self._write_region(region) for region in found]
            conditions += [
                f"{quote_name(parent)} is blank" for parent in self._blank_parents(name, found, stays_blank)
            ]
            rules += [f"{quote_name(name)} is blank if {condition}" for condition in conditions]
        return rules

    def _write_region(self, region: Region) -> str:
        return " and ".join(_write_condition(self.sources[split.axis], split) for split in region)

    def _blank_parents(
        self, name: Hashable, regions: Sequence[Region], stays_blank: Mapping[Hashable, BoolArray]
    ) -> Iterator[Hashable]:
        """Yield the columns in a column's conditions whose own blanks should leave it blank too.

        Usually a condition's blank is filled, and the fill decides. If it stays blank, and the column is
        never observed in those rows, the column does not apply there either.
        """
        sources = [self.sources[split.axis] for region in regions for split in region]
        is_covered = stays_blank[name]
        for parent in dict.fromkeys(source.column.name for source in sources if not source.is_blank_flag):
            is_blank = self.is_blank[parent]
            uncovered = is_blank & ~is_covered
            if parent not in stays_blank or not uncovered.any() or self.is_observed[name][uncovered].any():
                continue
            if stays_blank[parent][is_blank].mean() >= NEARLY_ALL:
                is_covered = is_covered | is_blank
                yield parent

    def find_markers(
        self, searches: Mapping[Hashable, RegionSearch], regions: Mapping[Hashable, list[Region]]
    ) -> dict[Hashable, list[Hashable]]:
        """Return `Structure.markers`: the categories that define a region of each column.

        Those who withdrew lack the last visit, and often the one before it. The few who have that one are
        not like the rest, so a marker also counts for every other column whose blanks gather under it.
        """
        marked_rows: dict[Hashable, BoolArray] = {}
        markers: dict[Hashable, set[Hashable]] = {}
        for name, found in regions.items():
            search = searches[name]
            splits: list[Split | None] = [split for region in found for split in region]
            splits += [search.single_split(a, side) for a, side in search.options if self._is_category(a)]
            for split in splits:
                if split and self._is_category(split.axis):
                    marker = self.sources[split.axis].column.name
                    markers.setdefault(name, set()).add(marker)
                    marked_rows.setdefault(marker, split.rows)
        for name, search in searches.items():
            for marker in marked_rows.keys() & {self.sources[axis].column.name for axis in search.axes}:
                is_blank, rows = self.is_blank[name], marked_rows[marker]
                if is_blank[rows].mean() > 3 * is_blank[~rows].mean():
                    markers.setdefault(name, set()).add(marker)
        predictors = [column.name for column in self.schema.engine_columns]
        return {name: [marker for marker in predictors if marker in markers[name]] for name in markers}


def _sides(column: Column) -> tuple[Side, ...]:
    if not is_quantity(column):
        return (Side.SUBSET,)
    return (Side.LOW, Side.HIGH, Side.SUBSET) if column.domain.values else (Side.LOW, Side.HIGH)


def _comparable_pairs(times: Sequence[tuple[Column, FloatArray]]) -> list[tuple[int, int]]:
    """Return the indices of the pairs of times whose ranges overlap most. A date pairs only with a date."""
    if len(times) < 2:
        return []
    low, high = np.zeros((2, len(times)))
    for index, (_, values) in enumerate(times):
        if np.isfinite(values).any():
            low[index], high[index] = np.quantile(values[~np.isnan(values)], [0.05, 0.95])
    with np.errstate(all="ignore"):
        intersection = np.minimum.outer(high, high) - np.maximum.outer(low, low)
        overlap = np.nan_to_num(intersection / (np.maximum.outer(high, high) - np.minimum.outer(low, low)))
    is_date = np.array([column.kind is Kind.DATE for column, _ in times])
    overlap = np.triu(overlap * (is_date[:, None] == is_date), 1)
    first, second = np.nonzero(overlap >= MIN_OVERLAP)
    best = (-overlap[first, second]).argsort(kind="stable")[:MAX_COMPARISONS]
    return list(zip(first[best].tolist(), second[best].tolist(), strict=True))


def _r_squared(ranks: IntArray, bins: IntArray, is_ordered: bool) -> tuple[float, int]:
    """Return the R² of a line through the bins, or of a mean for each, and the number of parameters."""
    centred = ranks - ranks.mean()
    if is_ordered:
        x = bins - bins.mean()
        explained, parameters = (x @ centred) ** 2 / (x @ x or 1), 1
    else:
        sizes = np.bincount(bins)
        explained = (np.bincount(bins, centred) ** 2 / sizes.clip(min=1)).sum()
        parameters = int(np.count_nonzero(sizes))
    return float(explained / (centred @ centred or 1)), parameters


# Outages


@dataclass(frozen=True)
class _Timeline:
    """When each row was recorded. Ticks number the times of each series in turn."""

    tick: IntArray  # (rows,), with -1 for an unknown time
    series: IntArray  # (ticks,)


def _read_timelines(column: Column, values: FloatArray, is_time_key: bool) -> Iterator[_Timeline]:
    """Yield the ways in which a column could give the time of recording."""
    words, is_known = _name_words(column), ~np.isnan(values)
    steps = np.diff(values[is_known])
    if not steps.any() or words & BIRTH or identifies_person(column) or _is_named_as_event(column):
        return
    is_monotonic = (steps > 0).all() or (steps < 0).all()
    counts_rows = is_monotonic and np.isclose(steps, np.median(steps)).mean() >= NEARLY_ALL
    if is_time_key or column.kind is Kind.DATE or words <= YEAR_WORDS or counts_rows:
        # One calendar for all the rows.
        times, tick = np.unique(values, return_inverse=True)
        yield _Timeline(np.where(is_known, tick, -1), np.zeros(len(times), int))
    if (is_time_key or words & TIME_WORDS) and (steps > 0).sum() >= 3 * (steps < 0).sum():
        # Several series one under the other, where each fall in the time starts the next.
        yield _Timeline(np.where(is_known, is_known.cumsum() - 1, -1), np.append(0, (steps < 0).cumsum()))


@dataclass(frozen=True)
class _Outages:
    """The stretches of time in which one column was not recorded."""

    timelines: Sequence[_Timeline]
    is_blank: BoolArray

    def explain(self, rows: BoolArray) -> bool:
        """Return whether nearly all the blanks of these rows lie in a few outages."""
        for timeline, outage_by_tick in zip(self.timelines, self._outage_numbers, strict=True):
            outages = outage_by_tick[timeline.tick[rows & self.is_blank & (timeline.tick >= 0)]]
            largest = np.sort(np.bincount(outages[outages > 0]))[-MAX_OUTAGES:]
            if largest.sum() >= NEARLY_ALL * max(len(outages), 1):
                return True
        return False

    @cached_property
    def _outage_numbers(self) -> list[IntArray]:
        """For each timeline, the number of each tick's outage, or 0. A series that is all blank has none."""
        numbers = []
        for timeline in self.timelines:
            is_timed, series = timeline.tick >= 0, timeline.series
            rows = np.bincount(timeline.tick[is_timed], minlength=len(series))
            observed = np.bincount(timeline.tick[is_timed & ~self.is_blank], minlength=len(series))
            is_out = (observed <= max_exceptions(rows)) & (np.bincount(series, observed) > 0)[series]
            can_start = np.diff(series, prepend=-1).astype(bool) | ~np.roll(is_out, 1)
            numbers.append(np.where(is_out, (is_out & can_start).cumsum(), 0))
        return numbers


# What a column's name and values suggest


def _name_words(column: Column) -> set[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(column.name))
    spaced = re.sub(r"(year|date|time)", r" \1 ", spaced.casefold())
    return set(re.findall(r"[^\W\d_]+", spaced)) or {""}


def _is_named_as_event(column: Column) -> bool:
    return any(map(EVENT_WORD.fullmatch, _name_words(column)))


def _is_time(column: Column) -> bool:
    return column.kind is Kind.DATE or bool(_name_words(column) & TIME_OR_AGE_WORDS)


def _are_years(column: Column, values: FloatArray) -> bool:
    observed = values[~np.isnan(values)]
    return column.domain.decimals == 0 and bool(((observed >= 1700) & (observed <= 2100)).all())


# Writing conditions


def _write_condition(source: _AxisSource, split: Split) -> str:
    column, name = source.column, quote_name(source.column.name)
    inside, outside = split.axis.levels[split.inside], split.axis.levels[split.outside]
    is_low = split.side is Side.LOW
    if source.is_blank_flag:
        return f"{name} is not blank" if is_low else f"{name} is blank"
    if source.compared_with:
        symbol = _comparison_symbol(is_low, includes_equal=0 in inside)
        return f"{name} {symbol} {quote_name(source.compared_with.name)}"
    if column.kind is Kind.TICK_BOX:
        return name if inside[0] else f"not {name}"
    if split.side is not Side.SUBSET and (len(inside) > 1 or column.kind is Kind.DATE):
        below, above = (inside, outside) if is_low else (outside, inside)
        return f"{name} {_write_threshold(column, float(below[-1]), float(above[0]), is_low)}"

    is_negated = len(inside) > max(MAX_LISTED_LABELS, len(outside))
    codes = outside if is_negated else inside
    labels = [_write_label(labels_by_code(column).get(code, code)) for code in codes.tolist()]
    if len(labels) == 1:
        return f"{name} {'!=' if is_negated else '=='} {labels[0]}"
    return f"{name} {'not in' if is_negated else 'in'} ({', '.join(labels)})"


def _write_threshold(column: Column, below: float, above: float, is_low: bool) -> str:
    """Write a comparison with the roundest number between two values, which is seldom one row's own."""
    if column.kind is Kind.DATE:
        # Halfway between two dates of birth is nobody's, unless they are a day apart.
        day = math.ceil((below + above) / 2) if identifies_person(column) else int(above)
        return f'{_comparison_symbol(is_low, includes_equal=not is_low)} "{np.datetime64(day, "D")}"'
    middle = below / 2 + above / 2
    magnitude = math.floor(math.log10(max(abs(below), abs(above))))
    decimals = range(-min(magnitude + 1, 307), 17 - magnitude)
    candidates = (round(number, places) for places in decimals for number in (above, middle))
    threshold = next((number for number in candidates if below <= number <= above), above)
    includes_equal = threshold == below if is_low else threshold != below
    return f"{_comparison_symbol(is_low, includes_equal)} {label_text(threshold + 0.0)}"


def _comparison_symbol(is_low: bool, includes_equal: bool) -> str:
    symbol = "<" if is_low else ">"
    return f"{symbol}=" if includes_equal else symbol


def _write_label(label: object) -> str:
    """Prefer double quotes for a text, so that a shell's single quotes can go around the rule."""
    if not isinstance(label, str):
        return label_text(label)
    return repr(label) if '"' in label else f'"{repr(label)[1:-1]}"'
