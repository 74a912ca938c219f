"""Find structurally missing values: blanks that mean "does not apply", and so should not be filled.

A man has no age at first pregnancy, and the living have no date of death. `find_structure` has the steps:

1. Each column, its blanks, and comparisons of two columns become axes on which the rows can be split.
2. For each column with blanks, `regions.py` finds the regions of those axes in which it is almost never
   observed, and which are more than an outage.
3. A column is left wholly unfilled if it has too few values, ranks only some rows, dates an event that need
   not happen, or is mostly blank with no way to say "none".
4. Each region of the other columns is written as a rule, such as `births is blank if sex == "m"`.
"""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from treb.discover.regions import (
    MAX_LEVELS,
    MIN_EDGE_EVIDENCE,
    Axis,
    Region,
    RegionSearch,
    Side,
    Split,
    in_outages,
    max_exceptions,
    region_rows,
    shortlist_axes,
)
from treb.rules.columns import is_quantity, labels_by_code, read_column
from treb.rules.parsing import quote_name
from treb.table.cells import BLANK, Cells
from treb.table.identifiers import identifies_person
from treb.table.names import PersonalHints
from treb.table.schema import Column, Kind, Schema
from treb.table.values import DAY, Family, label_text
from treb.util.arrays import BoolArray, FloatArray, IntArray
from treb.util.statistics import average_ranks, correlation_z_scores, log_binomial
from treb.util.wording import counted

# When a whole column is left unfilled.
MIN_BLANKS_IF_SPARSE = 4  # for it to have too few values to learn from,
ENOUGH_VALUES = 30  # which this many never are
MIN_BLANKS = 10  # for its blanks to mean "no event" or "none"
MIN_MEANINGFUL_BLANK_SHARE = 0.4  # for them to mean "no event", or "no" in a tick box
MIN_NONE_BLANK_SHARE = 2 / 3  # for them to mean "none"
MIN_CORRELATION = 0.3  # with another column, which shows that it is a measurement after all
NEARLY_ALL = 0.9

# Regions.
MAX_CODES = 5  # a number with no more values is taken for a label
MIN_OVERLAP = 0.3  # of two ranges, for them to be compared, as a visit's day is with the day of death
MAX_LISTED_LABELS = 8  # in a rule, before `not in` is tried

# Limits on the work.
MAX_ROWS = 250_000
MAX_COMPARISONS = 20
MAX_LABELS_TESTED = 3  # the commonest, for a correlation
MAX_CORRELATED_ROWS = 1_000
MAX_COLUMNS = 256  # of a wide table
MAX_ANNOTATION_DISTANCE = 8  # in columns, from one that is no number

NONE_LABELS = {"none", "no", "n", "false", "0", "never", "absent", "nothing"}
TICK_LABELS = {"x", "y", "yes", "true", "1", "✓"}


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
        regions[name] = [region for region in regions[name] if table.makes_rule(name, region)]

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
        self.time_orders = self._find_time_orders()
        self.sources: dict[Axis, _AxisSource] = {}
        self._add_value_axes()
        self._add_blank_axes()

    def _values(self, column: Column) -> FloatArray:
        values = read_column(column, self.cells[column.name])[self.rows]
        return values / DAY if column.kind is Kind.DATE else values

    # Steps 1 and 2: axes and regions

    def _find_time_orders(self) -> list[IntArray]:
        """Return the rows in the order of each date, year and stated time. Ties are in a random order."""
        shuffled = np.random.default_rng(0).permutation(len(self.rows))
        orders = []
        for column in self.schema.engine_columns:
            is_time = column.name in self.schema.keys.time or self._is_dated(column)
            if is_time and column.blanks <= self.schema.rows / 2 and not _is_birth(column):
                times = self._values(column)
                rows = shuffled[~np.isnan(times[shuffled])]
                orders.append(rows[times[rows].argsort(kind="stable")])
        return orders

    def _is_dated(self, column: Column) -> bool:
        """Return whether a column holds dates or years."""
        if column.kind is Kind.NUMBER and column.domain.decimals == 0:
            values = self._values(column)
            return not ((values < 1700) | (values > 2100)).any()
        return column.kind is Kind.DATE

    def _add_value_axes(self) -> None:
        # Only the engine's columns are split by value, so that a rule holds no label that the model lacks.
        quantities = []
        for column in self.schema.engine_columns:
            is_clock_time = column.family in (Family.TIME, Family.DURATION)
            if column.personal or is_clock_time or len(column.labels) > MAX_LEVELS:
                continue
            values = self._values(column)
            if is_quantity(column):
                quantities.append((column, values))
            if column.name not in self.schema.keys.time:
                levels = np.floor(values) if column.kind is Kind.DATE else values
                self.sources[Axis.from_values(levels, self._sides(column))] = _AxisSource(column)

        for first, second in _comparable_pairs(quantities):
            (column, values), (other, other_values) = quantities[first], quantities[second]
            axis = Axis.from_values(np.sign(values - other_values), (Side.LOW, Side.HIGH))
            self.sources[axis] = _AxisSource(column, compared_with=other)

    def _sides(self, column: Column) -> tuple[Side, ...]:
        if column.kind is Kind.TICK_BOX:
            # Any column with one value and some blanks is read as a tick box, even if they were just lost.
            is_tick = label_text(column.labels[0]).strip().casefold() in TICK_LABELS
            if not is_tick and column.blanks < MIN_MEANINGFUL_BLANK_SHARE * self.schema.rows:
                return (Side.HIGH,)
        if not is_quantity(column):
            return (Side.SUBSET,)
        if 2 < len(column.domain.values) <= MAX_CODES:
            return (Side.LOW, Side.HIGH, Side.SUBSET)
        return (Side.LOW, Side.HIGH)

    def _add_blank_axes(self) -> None:
        """Blanks that go together prove nothing, unless one of them says that there was no such thing."""
        incomplete = [column for column in self.columns if column.blanks and column.kind is not Kind.TICK_BOX]
        meaningful = [c for c in incomplete if self._dates_an_event(c) or (c.labels and self._means_none(c))]
        for side, columns in ((Side.LOW, incomplete), (Side.HIGH, meaningful)):
            for column in columns:
                axis = Axis.from_values(self.is_blank[column.name].astype(float), (side,))
                self.sources[axis] = _AxisSource(column, is_blank_flag=True)

    def region_searches(self) -> dict[Hashable, RegionSearch]:
        """Set up a search for each column whose blanks gather on some axis other than its own."""
        axes = list(self.sources)
        own_axes: dict[Hashable, list[int]] = {column.name: [] for column in self.schema.columns}
        for index, source in enumerate(self.sources.values()):
            own_axes[source.column.name].append(index)
            if source.compared_with:
                own_axes[source.compared_with.name].append(index)
        # A column whose blank is a cause has no such cause itself, so that no two rules explain each other.
        causes = [index for index, axis in enumerate(axes) if self._is_blank_cause(axis)]
        for index in causes:
            own_axes[self.sources[axes[index]].column.name] += causes
        names = [column.name for column in self.targets]
        is_missing = np.column_stack([~self.is_observed[name] for name in names])
        shortlists = shortlist_axes(axes, is_missing, [own_axes[name] for name in names])
        axis_counts = Counter(axis.sides for axis in axes)
        return {
            name: RegionSearch(shortlist, self.is_observed[name], axis_counts, self.time_orders)
            for name, shortlist in zip(names, shortlists, strict=True)
            if shortlist
        }

    def makes_rule(self, name: Hashable, region: Region) -> bool:
        # A blank that is a cause only in some rows is of two kinds, and one merely goes with this column's.
        if len(region) > 1 and any(self._is_blank_cause(split.axis) for split in region):
            return False
        # A region may have no blanks, if its cells hold unparsed values or declared codes.
        return bool(self.is_blank[name][region_rows(region)].any())

    def _is_blank_cause(self, axis: Axis) -> bool:
        return self.sources[axis].is_blank_flag and Side.HIGH in axis.sides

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
        if blanks_outside and self._ranks_only_some_rows(column):
            return "it ranks rows from 1 with no rank missing, so a blank may mean unranked"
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

    def _is_outage(self, column: Column) -> bool:
        is_blank = self.is_blank[column.name]
        return bool(in_outages(is_blank, self.time_orders).sum() >= NEARLY_ALL * is_blank.sum())

    def _ranks_only_some_rows(self, column: Column) -> bool:
        """Return whether a column's values are the ranks 1, 2, 3 and so on, of all rows or within groups.

        Had some been lost, there would be gaps among them.
        """
        if column.kind is not Kind.NUMBER or column.domain.decimals != 0:
            return False
        values = self._values(column)
        firsts = (values == 1).sum()
        if not firsts or (values < 1).any():
            return False
        groupings = [np.zeros(len(values), np.int64)]
        for other in self.schema.table_columns:
            cells = self.cells.get(other.name)
            if cells is not None and other is not column and firsts / 2 <= len(cells.distinct) <= 2 * firsts:
                groupings.append(cells.index[self.rows] - BLANK)
        evidence = max(_ranking_evidence(values, groups) for groups in groupings) - math.log(len(groupings))
        return evidence >= MIN_EDGE_EVIDENCE and not self._is_outage(column)

    def _dates_an_event(self, column: Column) -> bool:
        """Return whether a column is the time of an event that need not happen, such as a death.

        It is far emptier than the other columns. Either much of it is blank, or those who began last are.
        """
        blank_share = column.blanks / self.schema.rows
        if not self._is_dated(column) or _is_birth(column) or self._is_outage(column):
            return False
        if blank_share <= 2 * self._background_blank_share(column):
            return False
        return blank_share >= MIN_MEANINGFUL_BLANK_SHARE or any(
            _is_censored(self._values(other), self._values(column))
            for other in self.columns
            if other is not column and other.kind is column.kind and self._is_dated(other)
        )

    def _means_none(self, column: Column) -> bool:
        """Return whether a column is mostly blank, and has no value of its own for "none"."""
        observed_share = 1 - column.blanks / self.schema.rows
        if observed_share > (1 - self._background_blank_share(column)) / 2:
            return False
        # Fewer blanks are enough for the like of a coupon code: several labels that the row does not predict.
        if observed_share > 1 - MIN_NONE_BLANK_SHARE and (
            column.kind is not Kind.CATEGORY or len(column.labels) <= 2 or self._is_predictable(column)
        ):
            return False
        if self._is_recorded_once_per_group(column) or self._is_outage(column):
            return False
        if column.labels:
            return not any(label_text(label).strip().casefold() in NONE_LABELS for label in column.labels)
        # A number may just be measured in few rows: if it is a series, can be 0, or relates to other columns.
        if (self.schema.keys.time and not self.schema.keys.loose) or (self._values(column) <= 0).any():
            return False
        return 0 < len(column.domain.values) <= 2 or not self._is_predictable(column)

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

    def _is_predictable(self, column: Column) -> bool:
        rows = np.flatnonzero(self.is_observed[column.name])
        rows = rows[:: 1 + len(rows) // MAX_CORRELATED_ROWS]
        outcomes = _numeric_features(column, self._values(column)[rows])
        return any(
            _is_correlated(_numeric_features(source.column, axis.values(rows)), outcomes)
            for axis, source in self.sources.items()
            if source.column is not column and not source.is_blank_flag and not source.compared_with
        )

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


def _is_birth(column: Column) -> bool:
    """No value tells a date of birth, which all have, from that of a record or an event. So its name does."""
    return PersonalHints(column.name).birth


def _is_censored(starts: FloatArray, ends: FloatArray) -> bool:
    """Return whether the ends follow the starts, and the late starts are those that lack an end."""
    starts, ends = starts[~np.isnan(starts), None], ends[~np.isnan(starts), None]
    is_blank = np.isnan(ends)
    if (starts > ends).sum() > max_exceptions(int((starts < ends).sum())):
        return False
    return _is_correlated(starts, is_blank) and bool(starts[is_blank].mean() > starts.mean())


def _comparable_pairs(quantities: Sequence[tuple[Column, FloatArray]]) -> list[tuple[int, int]]:
    """Return the indices of the pairs that may be a record's time and an event's, the likeliest first.

    Their ranges overlap, and an event's column has many blanks. A date pairs only with a date.
    """
    if len(quantities) < 2:
        return []
    low, high, blank_share = np.zeros((3, len(quantities)))
    for index, (_, values) in enumerate(quantities):
        blank_share[index] = np.isnan(values).mean()
        if blank_share[index] < 1:
            low[index], high[index] = np.quantile(values[~np.isnan(values)], [0.05, 0.95])
    with np.errstate(all="ignore"):
        intersection = np.minimum.outer(high, high) - np.maximum.outer(low, low)
        overlap = np.nan_to_num(intersection / (np.maximum.outer(high, high) - np.minimum.outer(low, low)))
    is_date = np.array([column.kind is Kind.DATE for column, _ in quantities])
    overlap = np.triu(overlap * (is_date[:, None] == is_date), 1)
    first, second = np.nonzero(overlap >= MIN_OVERLAP)
    priority = overlap[first, second] + np.abs(blank_share[first] - blank_share[second])
    best = (-priority).argsort(kind="stable")[:MAX_COMPARISONS]
    return list(zip(first[best].tolist(), second[best].tolist(), strict=True))


def _numeric_features(column: Column, values: FloatArray) -> FloatArray:
    """Return (rows, features): the ranks of ordered values, or indicators of the commonest labels."""
    if column.kind is Kind.CATEGORY:
        codes, counts = np.unique(values[~np.isnan(values)], return_counts=True)
        return np.asarray(values[:, None] == codes[(-counts).argsort()[:MAX_LABELS_TESTED]], float)
    ranks = average_ranks(values[:, None])
    return np.where(np.isnan(ranks), ((~np.isnan(ranks)).sum() + 1) / 2, ranks)


def _is_correlated(features: FloatArray, outcomes: FloatArray | BoolArray) -> bool:
    """Return whether some feature and some outcome are correlated both notably and beyond chance."""
    if len(features) < MIN_BLANKS:
        return False
    z = correlation_z_scores(features, outcomes.astype(float)).max(initial=0)
    return bool(z >= MIN_CORRELATION * math.sqrt(len(features)) and z**2 / 2 >= MIN_EDGE_EVIDENCE)


def _ranking_evidence(values: FloatArray, groups: IntArray) -> float:
    """Return -log p that blanks at random would leave no gap in any group's ranks, or 0 if there are gaps."""
    rows = np.flatnonzero(~np.isnan(values))
    rows = rows[np.lexsort([values[rows], groups[rows]])]
    ranks, group = values[rows], groups[rows]
    position = 1 + np.arange(len(rows)) - np.searchsorted(group, group)
    is_new = (position == 1) | (np.diff(ranks, prepend=0) != 0)  # ties share a rank, as in 1, 2, 2, 4
    if (ranks != position)[is_new].sum() > max_exceptions(int(is_new.sum())):
        return 0.0
    blanks = np.bincount(groups, np.isnan(values)).astype(int)
    steps = np.bincount(group[is_new & (position > 1) & (ranks == position)], minlength=len(blanks))
    return float(sum(map(log_binomial, steps + blanks, blanks)))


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
