"""Find structurally missing values: blanks that mean "does not apply", and so should not be filled.

A man has no age at first pregnancy, and the living have no date of death. A column is left whole if it has
too few values, ranks only some rows, dates an event that need not happen, or has no way to say "none".
Otherwise each region that `regions.py` finds becomes a rule, such as `births is blank if sex == "m"`.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice, product

import numpy as np

from treb.discover import regions
from treb.discover.regions import MIN_EDGE_EVIDENCE, Axis, Region, Split, max_exceptions, region_rows
from treb.rules.columns import is_quantity, labels_by_code, rank_codes, read_column
from treb.rules.parsing import quote_label, quote_name
from treb.table.cells import BLANK, Cells
from treb.table.identifiers import identifies_person
from treb.table.names import names_birth
from treb.table.schema import Column, Kind, Schema
from treb.table.values import DAY, Family, label_text
from treb.util.arrays import BoolArray, FloatArray, IntArray
from treb.util.statistics import average_ranks, correlation_z_scores, log_binomial
from treb.util.wording import counted

MIN_BLANKS_IF_SPARSE = 4  # for a column to have too few values to learn from,
ENOUGH_VALUES = 30  # which this many never are
MIN_BLANKS = 10  # for its blanks to mean "no event" or "none"
MIN_MEANINGFUL_BLANK_SHARE = 0.4  # for them to mean "no event", or "no" in a tick box
MIN_CORRELATION = 0.3  # with another column, which shows that it is a measurement after all
MAX_CODES = 5  # a number with no more values is taken for a label
MAX_LISTED_LABELS = 8  # in a rule, before `not in` is tried
CLOCK_TIMES = (Family.TIME, Family.DURATION)
NONE_LABELS = {"none", "no", "n", "false", "0", "never", "absent", "nothing"}
TICK_LABELS = {"x", "y", "yes", "true", "1", "✓"}
COMPARISONS = {">": np.greater, ">=": np.greater_equal, "<": np.less, "<=": np.less_equal}

# Limits on the work.
MAX_ROWS = 250_000
MAX_COMPARISONS = 20  # pairs of columns
MAX_CORRELATED_ROWS = 1_000
MAX_COLUMNS = 256  # of a wide table
MAX_ANNOTATION_DISTANCE = 8  # in columns, from one that is no number


@dataclass(frozen=True)
class Structure:
    rules: list[str] = field(default_factory=list)
    unfilled: dict[Hashable, str] = field(default_factory=dict)  # for a column, why all its blanks are left
    # For a column, the categories that mark its blanks, such as a trial's status, and may not predict it.
    markers: dict[Hashable, list[Hashable]] = field(default_factory=dict)


@dataclass(frozen=True)
class _Source:
    """What an axis holds: a column's values, times `sign`, or else 0 where a `condition` on columns holds."""

    columns: tuple[Column, ...]
    sign: int = 1
    condition: str = ""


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
    found = {name: search.find_regions() for name, search in searches.items()}
    # Only if there is a region is it worth looking for duplicates.
    for name, is_repeat in find_repeated_rows().items() if any(found.values()) else ():
        if found.get(name):
            found[name] = searches[name].find_regions(~is_repeat[table.rows])

    conditions, unfilled = {}, {}
    for column in table.targets:
        is_blank = table.is_blank[column.name]  # which a region of unparsed values or declared codes lacks
        causes = [region for region in found.get(column.name, ()) if is_blank[region_rows(region)].any()]
        if reason := table.why_unfilled(column, causes):
            unfilled[column.name] = reason
        else:
            conditions[column.name] = [
                " and ".join(_write_condition(table.sources[split.axis], split) for split in region)
                for region in causes
            ]
    # Blanks that go together prove nothing, unless one of them says that there was no such thing.
    left = (c for c in table.columns if c.name not in conditions and c.kind is not Kind.TICK_BOX)
    parents = [c for c in left if table.dates_an_event(c) or (c.labels and table.means_none(c))]
    for (name, own), parent in product(conditions.items(), parents):
        if table.is_observed_only_with(name, parent):
            own.append(f"{quote_name(parent.name)} is blank")
    rules = [f"{quote_name(name)} is blank if {each}" for name, own in conditions.items() for each in own]
    return Structure(rules, unfilled, table.find_markers([name for name, own in conditions.items() if own]))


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
        self.schema, self.cells = schema, cells
        self.rows = np.sort(np.random.default_rng(0).permutation(schema.rows)[:MAX_ROWS])
        self.columns = [c for c in schema.columns if c.kind not in (Kind.IGNORED, Kind.EMPTY, Kind.GROUP)]
        self.targets = [column for column in self.columns if column.filled and column.blanks]
        self.is_blank = {column.name: cells[column.name].blank[self.rows] for column in self.columns}
        self.is_observed = {column.name: cells[column.name].answered[self.rows] for column in self.columns}
        # The share of blanks in the fuller columns. So many blanks mean nothing.
        self.usual_share = np.quantile([c.blanks / schema.rows for c in self.columns], 1 / 3, method="lower")
        self.dated = {column.name: column for column in self.columns if self._is_dated(column)}
        self.time_orders = list(self._time_orders())
        # Only the engine's columns are split by value, so that a rule holds no label that the model lacks.
        self.predictors = [c for c in schema.engine_columns if not c.personal and c.family not in CLOCK_TIMES]
        self.sources = dict(self._value_axes())
        for source, holds in self._conditions():
            self.sources[Axis(np.arange(2.0), np.where(holds, 0, 1), is_ordered=True)] = source

    def _values(self, column: Column) -> FloatArray:
        values = read_column(column, self.cells[column.name])[self.rows]
        return values / DAY if column.kind is Kind.DATE else values

    def _is_dated(self, column: Column) -> bool:
        """Return whether a column holds dates or years."""
        if column.kind is Kind.NUMBER and column.domain.decimals == 0:
            return not (abs(self._values(column) - 1900) > 200).any()
        return column.kind is Kind.DATE and column.family not in CLOCK_TIMES

    def _time_orders(self) -> Iterator[IntArray]:
        """Yield the rows in the order of each date, year and stated time. Ties are in a random order."""
        shuffled = np.random.default_rng(0).permutation(len(self.rows))
        for column in self.schema.engine_columns:
            is_time = column.name in self.schema.keys.time or column.name in self.dated
            if is_time and column.blanks <= self.schema.rows / 2 and not _is_birth(column):
                times = self._values(column)[shuffled]
                yield shuffled[times.argsort(kind="stable")[: (~np.isnan(times)).sum()]]

    def _value_axes(self) -> Iterator[tuple[Axis, _Source]]:
        for column in self.predictors:
            if column.name in self.schema.keys.time or column.kind is Kind.TICK_BOX:
                continue
            values = np.floor(self._values(column)) if column.kind is Kind.DATE else self._values(column)
            levels, ranks = rank_codes(self.cells[column.name].index[self.rows], values)
            if is_quantity(column):
                yield Axis(levels, ranks, is_ordered=True), _Source((column,))
                descending = np.where(ranks < 0, -1, len(levels) - 1 - ranks)
                yield Axis(-levels[::-1], descending, is_ordered=True), _Source((column,), sign=-1)
            if _is_category(column) and not (is_quantity(column) and len(column.domain.values) <= 2):
                yield Axis(levels, ranks, is_ordered=False), _Source((column,))

    def _conditions(self) -> Iterator[tuple[_Source, BoolArray]]:
        """Yield the conditions with no threshold or labels to choose, and the rows that meet each."""
        many = MIN_MEANINGFUL_BLANK_SHARE * self.schema.rows
        for column in (column for column in self.columns if column.blanks):
            name, is_blank = quote_name(column.name), self.is_blank[column.name]
            is_box = column.kind is Kind.TICK_BOX
            yield _Source((column,), condition=name if is_box else f"{name} is not blank"), ~is_blank
            # Any column with one value and some blanks is read as a tick box, even if they were just lost.
            if is_box and (_has_label(column, TICK_LABELS) or column.blanks >= many):
                yield _Source((column,), condition=f"not {name}"), is_blank
        # A record may come after an event, whose column holds dates or else is blank for many.
        numbers = sorted(filter(is_quantity, self.predictors), key=lambda column: -column.blanks)
        events = (c for c in numbers if c.name in self.dated or c.blanks >= many)
        unit = {column.name: (column.kind, column.name in self.dated) for column in numbers}
        pairs = ((c, e) for e in events for c in numbers[::-1] if c is not e and unit[c.name] == unit[e.name])
        for (record, event), symbol in product(islice(pairs, MAX_COMPARISONS), COMPARISONS):
            text = f"{quote_name(record.name)} {symbol} {quote_name(event.name)}"
            holds = COMPARISONS[symbol](self._values(record), self._values(event))
            yield _Source((record, event), condition=text), holds

    def region_searches(self) -> dict[Hashable, regions.RegionSearch]:
        """Set up a search for each column whose blanks gather on some axis other than its own."""
        axes, names = list(self.sources), [column.name for column in self.targets]
        owners = [{column.name for column in source.columns} for source in self.sources.values()]
        is_own = np.array([[name in own for name in names] for own in owners])
        is_missing = np.column_stack([~self.is_observed[name] for name in names])
        counts = np.bincount([axis.is_ordered for axis in axes], minlength=2).tolist()
        return {
            name: regions.RegionSearch(best, self.is_observed[name], counts, self.time_orders)
            for name, best in zip(names, regions.shortlist_axes(axes, is_missing, is_own), strict=True)
            if best
        }

    def is_observed_only_with(self, name: Hashable, parent: Column) -> bool:
        is_observed, lacks_parent = self.is_observed[name], self.is_blank[parent.name]
        expected = lacks_parent.sum() * is_observed[~lacks_parent].mean()
        return bool(expected >= MIN_BLANKS and is_observed[lacks_parent].sum() <= max_exceptions(expected))

    def why_unfilled(self, column: Column, causes: Sequence[Region]) -> str | None:
        """Return why no blank of a column should be filled, even outside the regions that have `causes`."""
        if column.declared:
            return None
        is_blank = self.is_blank[column.name]
        is_outside = ~np.any([np.zeros(len(self.rows), bool), *map(region_rows, causes)], axis=0)
        blanks_outside = int((is_blank & is_outside).sum())
        if reason := _why_too_sparse(int(self.is_observed[column.name].sum()), blanks_outside):
            return reason
        if blanks_outside and self._ranks_only_some_rows(column):
            return "it ranks rows from 1 with no rank missing, so a blank may mean unranked"
        # A status column says who had the event. That the young are all alive says nothing of the others.
        sources = [self.sources[region[0].axis] for region in causes if len(region) == 1]
        statuses = (s.columns[0] for s in sources if not s.condition or s.columns[0].kind is Kind.TICK_BOX)
        has_status = any(map(_is_category, statuses))
        if is_blank.sum() >= MIN_BLANKS and not has_status and self.dates_an_event(column):
            return "it dates an event, so a blank may mean that there was none"
        if blanks_outside >= max(MIN_BLANKS, is_outside.sum() / 2) and self.means_none(column):
            return f'{int(100 * is_blank.mean())}% blank, with no value for "none", which a blank may mean'
        return None

    def _blank_share(self, column: Column) -> float:
        """Return the share of blanks, apart from the longest outage."""
        lengths = regions.outage_lengths(self.is_blank[column.name], self.time_orders)
        return float(self.is_blank[column.name][lengths < max(lengths.max(), 1)].mean())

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
        return evidence >= MIN_EDGE_EVIDENCE and self._blank_share(column) > 0

    def dates_an_event(self, column: Column) -> bool:
        """Return whether a column is the time of an event that need not happen, such as a death.

        It is far emptier than the other columns. Either much of it is blank, or those who began last are.
        """
        if column.name not in self.dated or not column.blanks or _is_birth(column):
            return False
        blank_share, ends = self._blank_share(column), self._values(column)
        starts = (self._values(c) for c in self.dated.values() if c is not column and c.kind is column.kind)
        return blank_share > 2 * self.usual_share and (
            blank_share >= MIN_MEANINGFUL_BLANK_SHARE or any(_is_censored(each, ends) for each in starts)
        )

    def means_none(self, column: Column) -> bool:
        """Return whether a column is mostly blank, an outage apart, and has no value for "none"."""
        if column.blanks < self.schema.rows / 2 or _has_label(column, NONE_LABELS):
            return False
        observed_share = 1 - self._blank_share(column)
        if observed_share > (1 - self.usual_share) / 2 or self._is_given_once_per_group(column):
            return False
        if observed_share > 1 / 3:  # enough for the like of a coupon code: labels that nothing predicts
            is_code = column.kind is Kind.CATEGORY and len(column.labels) > 2
            return is_code and not self._is_predictable(column)
        if column.labels:
            return True
        # A number may just be measured in few rows: if it is a series, can be 0, or relates to other columns.
        if (self.schema.keys.time and not self.schema.keys.loose) or (self._values(column) <= 0).any():
            return False
        return 0 < len(column.domain.values) <= 2 or not self._is_predictable(column)

    def _is_given_once_per_group(self, column: Column) -> bool:
        """Return whether most groups have one value, as when sex is recorded at the first visit only."""
        if not self.schema.keys.group:
            return False
        cells = self.cells[column.name]
        keys = np.column_stack([cells.index, *(self.cells[name].index for name in self.schema.keys.group)])
        parts = (keys[:, 1:], keys[cells.observed, 1:], keys[cells.observed])
        groups, groups_with_value, values = (len(np.unique(part, axis=0)) for part in parts)
        return groups_with_value >= max(2 / 3 * groups, 0.9 * values)

    def _is_predictable(self, column: Column, predictors: Sequence[Column] = ()) -> bool:
        rows = np.flatnonzero(self.is_observed[column.name])
        rows = rows[:: 1 + len(rows) // MAX_CORRELATED_ROWS]
        outcomes = _numeric_features(column, self._values(column)[rows])
        others = (other for other in predictors or self.predictors if other is not column)
        return any(_is_correlated(_numeric_features(c, self._values(c)[rows]), outcomes) for c in others)

    def find_markers(self, names: Sequence[Hashable]) -> dict[Hashable, list[Hashable]]:
        """Return `Structure.markers`: the categories with one label beside all of a column's observed cells.

        Those who withdrew lack the last visit, and the few who have an earlier one are not like the rest. So
        a marker also counts for a correlated column that is blank only under its other labels.
        """
        markers = defaultdict[Hashable, list[Hashable]](list)
        for marker in filter(_is_category, self.predictors if names else ()):
            values, marked = self._values(marker), set[Hashable]()
            for name in names:
                labels = values[self.is_observed[name] & ~np.isnan(values)]
                usual = np.sort(labels)[len(labels) // 2] if len(labels) else np.nan
                is_constant = (labels != usual).sum() <= max_exceptions(len(labels))
                if is_constant and (values[self.is_blank[name]] == usual).mean() < 0.5:
                    nested = (c for c in self.targets if usual not in values[self.is_blank[c.name]])
                    column = self.schema.by_name[name]
                    marked |= {name, *(c.name for c in nested if self._is_predictable(column, [c]))}
            for name in marked - {marker.name}:
                markers[name].append(marker.name)
        return {column.name: markers[column.name] for column in self.targets if column.name in markers}


def _is_category(column: Column) -> bool:
    return not is_quantity(column) or 0 < len(column.domain.values) <= MAX_CODES


def _has_label(column: Column, texts: set[str]) -> bool:
    return any(label_text(label).strip().casefold() in texts for label in column.labels)


def _is_birth(column: Column) -> bool:
    """No value tells a date of birth, which all have, from that of a record or an event. So its name does."""
    return names_birth(column.name)


def _is_censored(starts: FloatArray, ends: FloatArray) -> bool:
    """Return whether the ends follow the starts, and the late starts are those that lack an end."""
    starts, ends = starts[~np.isnan(starts), None], ends[~np.isnan(starts), None]
    is_blank = np.isnan(ends)
    if (starts > ends).sum() > max_exceptions(int((starts < ends).sum())):
        return False
    return _is_correlated(starts, is_blank) and bool(starts[is_blank].mean() > starts.mean())


def _numeric_features(column: Column, values: FloatArray) -> FloatArray:
    """Return (rows, features): the ranks of ordered values, or indicators of the 3 commonest labels."""
    if column.kind is Kind.CATEGORY:
        codes, counts = np.unique(values[~np.isnan(values)], return_counts=True)
        return np.asarray(values[:, None] == codes[(-counts).argsort()[:3]], float)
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


def _write_condition(source: _Source, split: Split) -> str:
    if source.condition:
        return source.condition
    column, name, sign = source.columns[0], quote_name(source.columns[0].name), source.sign
    inside, outside = (sign * split.axis.levels[levels - 1] for levels in (split.inside, split.outside))
    if split.axis.is_ordered and (len(inside) > 1 or column.kind is Kind.DATE):
        threshold, is_inside = _write_threshold(column, float(inside[-1]), float(outside[0]))
        return f"{name} {'<' if sign > 0 else '>'}{'=' if is_inside else ''} {threshold}"
    is_negated = len(inside) > max(MAX_LISTED_LABELS, len(outside))
    codes = outside if is_negated else inside
    labels = [quote_label(labels_by_code(column).get(code, code)) for code in codes.tolist()]
    if len(labels) == 1:
        return f"{name} {'!=' if is_negated else '=='} {labels[0]}"
    return f"{name} {'not in' if is_negated else 'in'} ({', '.join(labels)})"


def _write_threshold(column: Column, inside: float, outside: float) -> tuple[str, bool]:
    """Write the roundest number between two values, which is seldom one row's own. Say if it is inside."""
    below, above = sorted((inside, outside))
    if column.kind is Kind.DATE:
        # Halfway between two dates of birth is nobody's, unless they are a day apart.
        day = math.ceil((below + above) / 2) if identifies_person(column) else int(above)
        return f'"{np.datetime64(day, "D")}"', inside == above
    magnitude = math.floor(math.log10(max(abs(below), abs(above))))
    decimals = range(-min(magnitude + 1, 307), 17 - magnitude)
    candidates = (round(number, places) for places in decimals for number in (above, below / 2 + above / 2))
    threshold = next((number for number in candidates if below <= number <= above), above)
    return label_text(threshold + 0.0), (threshold == below) == (inside == below)
