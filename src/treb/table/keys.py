"""The `group` and `time` columns: how they link rows, and which rows they show to be absent."""

import hashlib
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from treb.engines.links import Links
from treb.errors import TrebError
from treb.table.cells import Cells
from treb.table.domain import Fences
from treb.table.encoding import encode_column
from treb.table.identifiers import personal_details
from treb.table.kinds import infer_column
from treb.table.schema import Column, Keys, Kind, Schema
from treb.table.tables import INDEX
from treb.table.values import DAY, Family, label_text
from treb.util.arrays import BoolArray, FloatArray, IntArray
from treb.util.statistics import MIN_CONFIRMATIONS, match_probability
from treb.util.wording import counted

# Keys that are computed from a row's position. A run is one of the blocks of equal length in a sorted panel.
ROW = "(row order)"
RUN = "(run of rows)"
POSITION_IN_RUN = "(place in the run)"
POSITION_KEY_NAMES: dict[Hashable, str] = {
    ROW: "the row's position",
    RUN: "the run that the row is in",
    POSITION_IN_RUN: "the row's place in its run",
    INDEX: "the index",
}
NO_ROW = -1

MIN_EXPECTED_DIFFERENCES = 8  # that chance would give within groups, for their absence to show a constant
MAX_VISITS = 50  # a longer schedule is a series, which need not start or end with the others
MIN_ATTENDANCE = 0.2  # the share of the groups that have a row at a time, if it is a scheduled visit
MIN_ON_SCHEDULE = 0.9  # the share of the rows or steps that keep to a schedule, if there is one
MIN_USUAL_STEP_SHARE = 0.5  # the share of a regular series' steps that have the commonest length
MAX_ABSENT_PER_ROW = 10  # with more absent rows than this for each present one, a series is not regular


def key_column(name: Hashable, cells: Cells, keys: Keys) -> Column:
    """Describe a stated key, which is never filled. A time is a predictor too, and a group is not."""
    if name in keys.group:
        if cells.is_incomparable:
            raise TrebError(f"The group column {name!r} holds lists or other objects, which name no group.")
        column = Column(name, Kind.GROUP, "names the group", int(cells.blank.sum()), cells.family)
        return replace(column, personal=bool(personal_details(name, cells)))
    is_date = not np.isnan(cells.microseconds()).all()
    if not is_date and not np.isfinite(cells.numbers()).any():
        raise TrebError(f"The time column {name!r} holds neither numbers, dates nor text that spells them.")
    if not is_date and len(keys.time) > 1:
        raise TrebError(
            f"Several time columns are added up, as a date and a time of day are, but {name!r} holds numbers "
            "of no known unit. Combine them into one column, or turn it into a duration."
        )
    column = infer_column(name, cells, "date" if is_date else "number")
    # Time goes on in new rows, so no value of it is an outlier.
    return replace(column, filled=False, reason="gives the time", fences=Fences())


def outside_column(name: Hashable, cells: Cells) -> Column:
    """Describe an index level or a row position, which is a predictor and is never filled."""
    column = infer_column(name, cells, "number" if name in (ROW, RUN, POSITION_IN_RUN) else None)
    return replace(column, filled=False, outside=True, reason="not a column of the table")


def position_cells(name: Hashable, row_numbers: IntArray, period: int) -> Cells:
    """Return the cells of ROW, RUN or POSITION_IN_RUN."""
    numbers = row_numbers
    if name == RUN:
        numbers = row_numbers // period
    elif name == POSITION_IN_RUN:
        numbers = row_numbers % period
    return Cells.from_array(numbers, np.zeros(len(numbers), bool), Family.INTEGER)


def group_codes(
    cells: Mapping[Hashable, Cells], names: Sequence[Hashable], rows: int, in_runs: bool
) -> IntArray:
    """Return a code for each row's group. A row with a blank key is a group by itself.

    With `in_runs`, if each group's rows are consecutive, a blank key may join the group around it.
    """
    row_numbers = np.arange(rows)
    group = np.zeros(rows, np.int64)
    for name in names:
        index = cells[name].index
        if in_runs and cells[name].is_in_blocks:
            index = _bridge_gaps(index, cells[name].observed)
        key = np.where(index >= 0, index, -1 - row_numbers)
        group = np.unique(group * 2 * rows + key + rows, return_inverse=True)[1]
    return group


def _bridge_gaps(index: IntArray, observed: BoolArray) -> IntArray:
    """Give each run of blank keys the key that stands on both sides of it.

    A long run may hide other groups, so enough stretches of its length must have been seen within one group.
    """
    before, after = (rows[:, 0] for rows in Links(np.zeros_like(index)).nearest(observed[:, None]))
    is_enclosed = ~observed & (before >= 0) & (after >= 0) & (index[before] == index[after])
    sizes, groups_per_size = np.unique(np.bincount(index[observed]), return_counts=True)
    gaps, gap_index = np.unique(after - before - 1, return_inverse=True)
    stretches = (sizes - gaps[:, None]).clip(min=0) @ groups_per_size
    return np.where(is_enclosed & (stretches[gap_index] >= MIN_CONFIRMATIONS), index[before], index)


def row_links(schema: Schema, cells: Mapping[Hashable, Cells], rows: int) -> Links | None:
    """Return each row's group and time, or None if the schema has no keys."""
    keys = schema.keys
    if not keys.group and not keys.time:
        return None
    group = group_codes(cells, keys.group, rows, in_runs=any(name in keys.found for name in keys.group))
    times = [encode_column(schema.by_name[name], cells[name]) for name in keys.time]
    if not times:
        return Links(group, None, keys.past_only)
    return Links(group, keys.add_times(times), keys.past_only, _group_hashes(cells, keys.group, group))


def _group_hashes(cells: Mapping[Hashable, Cells], names: Sequence[Hashable], group: IntArray) -> IntArray:
    """Hash each group's key. A blank key is its row's number, so that it joins no other group."""
    hashes = []
    for row in np.unique(group, return_index=True)[1].tolist():
        parts = [
            cells[name].distinct[cells[name].index[row]] if cells[name].observed[row] else row
            for name in names
        ]
        digest = hashlib.blake2b(repr([label_text(part) for part in parts]).encode(), digest_size=7).digest()
        hashes.append(int.from_bytes(digest))
    return np.array(hashes, np.int64)


def with_group_constants(schema: Schema, cells: Mapping[Hashable, Cells], links: Links) -> Schema:
    """Mark the columns that have one value for a whole group, such as a patient's sex.

    Such a column's blanks are deduced, so in a group that was only found, enough rows must confirm it.
    """
    is_found = any(name in schema.keys.found for name in schema.keys.group)
    min_repeats = MIN_CONFIRMATIONS if is_found else 0
    columns = []
    for column in schema.columns:
        if column.predicted and is_constant_within(
            encode_column(column, cells[column.name]), links.group, min_repeats
        ):
            column = replace(column, per_group=True, reason=f"{column.reason}; constant within each group")
        columns.append(column)
    return replace(schema, columns=tuple(columns))


def is_constant_within(values: FloatArray, group: IntArray, min_repeats: int = 0) -> bool:
    """Return whether the observed values never differ within a group, though by chance they would."""
    observed = ~np.isnan(values)
    codes = np.unique(values[observed], return_inverse=True)[1]
    _, first_rows, group_index, sizes = np.unique(
        group[observed], return_index=True, return_inverse=True, return_counts=True
    )
    chance_agreement = match_probability(np.bincount(codes))
    repeats = (sizes - 1).sum()
    expected_differences = (1 - chance_agreement) * repeats
    is_constant = (codes == codes[first_rows][group_index]).all()
    return bool(is_constant and repeats >= min_repeats and expected_differences >= MIN_EXPECTED_DIFFERENCES)


def group_sources(values: FloatArray, index: int, blank: BoolArray, links: Links) -> IntArray:
    """For a column that is constant within groups, return the row that each cell takes its value from.

    That is the group's earliest row with an observed value, or else its fullest blank row, which is filled
    for the whole group. A cell is its own source if it is not blank, or if its group's cells disagree.
    """
    rows, column = np.arange(len(values)), values[:, index]
    observed = ~np.isnan(column)
    missing_counts = np.where(blank, np.isnan(values).sum(axis=1), np.inf)
    priority = np.where(observed, links.position, len(rows) + missing_counts)  # the lowest comes first
    order = np.lexsort([priority, links.group])
    source = order[np.searchsorted(links.group[order], links.group)]
    differs = observed & (column != column[source])
    if not links.past_only:
        return np.where(blank & ~np.isin(links.group, links.group[differs]), source, rows)
    first_difference = np.full(len(rows), len(rows))
    np.minimum.at(first_difference, links.group[differs], links.position[differs])
    is_observed_earlier = observed[source] & (links.position[source] < links.position)
    agrees_so_far = links.position < first_difference[links.group]
    return np.where(blank & is_observed_earlier & agrees_so_far, source, rows)


@dataclass(frozen=True)
class AbsentRows:
    """Visits that a group missed, or times that a regular series skips, by group and then by time."""

    time_column: Column
    keys: tuple[Hashable, ...]  # the group's columns and the time
    links: Links  # of the rows that are present
    neighbour_rows: IntArray  # the row of its group that each follows, or precedes if there is none before it
    time: FloatArray

    def __len__(self) -> int:
        return len(self.time)

    def describe(self) -> str:
        """Return a phrase such as "3 rows for absent values of 'week', in 2 groups"."""
        phrase = f"{counted(len(self), 'row')} for absent values of {self.time_column.name!r}"
        if not self.links.group.any():
            return phrase
        return f"{phrase}, in {counted(len(np.unique(self.links.group[self.neighbour_rows])), 'group')}"

    @property
    def order(self) -> IntArray:
        """The order that puts the absent rows in place, once they are appended to the table."""
        assert self.links.time is not None
        rows = np.arange(len(self.links.group))
        return np.lexsort([np.append(self.links.time, self.time), np.append(rows, self.neighbour_rows)])

    def source_rows(self, cells: Cells, is_key: bool) -> IntArray:
        """For each row of the longer table, return the row that its cell is copied from, or NO_ROW.

        An added row has its group's value of a column that is constant within groups, such as a trial's arm.
        """
        group, observed = self.links.group, cells.observed
        rows = np.arange(len(cells.index))
        if is_key:
            added = self.neighbour_rows
        elif observed.any() and is_constant_within(cells.per_row(range(len(cells.distinct))), group):
            source_by_group = np.full(group.max() + 1, NO_ROW)
            source_by_group[group[observed]] = rows[observed]
            added = source_by_group[group[self.neighbour_rows]]
        else:
            added = np.full(len(self), NO_ROW)
        return np.append(rows, added)[self.order]


def find_absent_rows(schema: Schema, cells: Mapping[Hashable, Cells], rows: int) -> AbsentRows | None:
    """Find the absent rows. Return None if there are none, or if the times keep to no schedule."""
    if len(schema.keys.time) != 1:
        return None
    # A found group counts only where it tells apart the rows of one time, as a panel's key does.
    time_cells = cells[schema.keys.time[0]]
    times_are_unique = len(time_cells.distinct) >= MIN_ON_SCHEDULE * time_cells.observed.sum()
    if times_are_unique or RUN in schema.keys.group or POSITION_IN_RUN in schema.keys.group:
        schema = schema.without_found_links
    links = row_links(schema, cells, rows)
    if not links or links.time is None:
        return None
    column = schema.by_name[schema.keys.time[0]]

    # Line up the rows whose keys are known, with one row for each group and time.
    has_keys = ~np.isnan(links.time)
    for name in schema.keys.group:
        has_keys &= cells[name].observed
    order = links.order[has_keys[links.order]]
    if len(order) < 2:
        return None
    is_first = np.append(True, (np.diff(links.group[order]) != 0) | (np.diff(links.time[order]) != 0))
    if is_first.mean() < MIN_ON_SCHEDULE:
        return None
    order = order[is_first]
    group, time = links.group[order], links.time[order]

    absent = _missed_visits(group, time) or _skipped_times(group, time, column)
    if not absent:
        return None
    beside, absent_times = absent
    # A row whose time is blank may be the very one that seems absent.
    is_certain = ~np.isin(group[beside], links.group[np.isnan(links.time)])
    if not is_certain.any():
        return None
    keys = (*schema.keys.group, column.name)
    return AbsentRows(column, keys, links, order[beside[is_certain]], absent_times[is_certain])


def _missed_visits(group: IntArray, time: FloatArray) -> tuple[IntArray, FloatArray] | None:
    """Return the neighbouring row and the time of each missed visit, including those after dropping out."""
    _, first_rows, group_index = np.unique(group, return_index=True, return_inverse=True)
    times, time_index, counts = np.unique(time, return_inverse=True, return_counts=True)
    visits = np.flatnonzero(counts >= max(2, MIN_ATTENDANCE * len(first_rows)))
    if not 1 < len(visits) <= MAX_VISITS or counts[visits].sum() < MIN_ON_SCHEDULE * len(time):
        return None
    # Each pair of a group and a time is coded as one number.
    present = group_index * len(times) + time_index
    missed = np.setdiff1d(np.arange(len(first_rows))[:, None] * len(times) + visits, present)
    missed_group, missed_time = np.divmod(missed, len(times))
    # If many groups join late, they were not due at the visits before they joined.
    joining_time = time_index[first_rows]
    all_start_together = (joining_time <= visits[0]).mean() >= 1 - MIN_ATTENDANCE
    is_due = (missed_time > joining_time[missed_group]) | all_start_together
    beside = np.maximum(present.searchsorted(missed) - 1, first_rows[missed_group])
    return beside[is_due], times[missed_time[is_due]]


def _skipped_times(group: IntArray, time: FloatArray, column: Column) -> tuple[IntArray, FloatArray] | None:
    """Return the row before each time that a regular series skips, and that time."""
    decimals = column.domain.decimals or 0
    monthly = _as_months(time) if column.kind is Kind.DATE else None
    if monthly:
        time, offset = monthly
    has_next = np.flatnonzero(np.diff(group) == 0)
    gaps = np.diff(time)[has_next].round(decimals)
    lengths, counts = np.unique(gaps, return_counts=True)
    if not len(gaps) or counts.max() < max(2, MIN_USUAL_STEP_SHARE * len(gaps)):
        return None
    step = lengths[counts.argmax()]
    steps = gaps / step
    is_regular = np.abs(steps - np.rint(steps)) < 1e-6
    skipped_counts = np.where(is_regular, np.rint(steps) - 1, 0)
    if is_regular.mean() < MIN_ON_SCHEDULE or skipped_counts.sum() > MAX_ABSENT_PER_ROW * len(time):
        return None
    beside = has_next.repeat(skipped_counts.astype(int))
    skipped = time[beside] + step * (1 + np.arange(len(beside)) - beside.searchsorted(beside))
    if monthly:
        return beside, _month_starts(skipped) + offset

    is_due = np.ones(len(skipped), bool)
    if column.kind is Kind.DATE:
        # A market is shut at night and at weekends, and those rows are not absent.
        for cycle, unit in ((DAY, 1), (7 * DAY, DAY)):
            if step < cycle and np.ptp(time) >= 3 * cycle:
                is_due &= np.isin(skipped % cycle // unit, time % cycle // unit)
    return beside[is_due], skipped[is_due].round(decimals)


def _as_months(time: FloatArray) -> tuple[FloatArray, float] | None:
    """Return month numbers and an offset, if all the dates lie equally far from the start of a month.

    The offset is negative for dates that count back from the next month, such as each month's last day.
    """
    own_months = time.astype(np.int64).astype("datetime64[us]").astype("datetime64[M]").astype(float)
    for months in (own_months, own_months + 1):
        offsets = time - _month_starts(months)
        if not np.ptp(offsets):
            return months, offsets[0]
    return None


def _month_starts(months: FloatArray) -> FloatArray:
    return months.astype(np.int64).astype("datetime64[M]").astype("datetime64[us]").astype(float)
