"""The columns that say how rows belong together: `group` and `time`."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from treb.engines.links import Links
from treb.errors import TrebError
from treb.table.cells import Cells
from treb.table.codes import Fences
from treb.table.encoding import encode_column
from treb.table.kinds import decide
from treb.table.personal import personal_details
from treb.table.schema import Column, Keys, Kind, Schema
from treb.table.tables import INDEX
from treb.table.values import Family
from treb.util.arrays import BoolArray, FloatArray, IntArray

ROW, RUN, PLACE = "(row order)", "(run of rows)", "(place in the run)"
POSITION_KEY_NAMES: dict[Hashable, str] = {
    ROW: "the row's position",
    RUN: "the run that the row is in",
    PLACE: "the row's place in its run",
    INDEX: "the index",
}

# A column is constant within groups only if, by chance, it would have differed within this many of them.
EVIDENCE_OF_CONSTANCY = 8


def key_column(name: Hashable, cells: Cells, keys: Keys) -> Column:
    """A key is never filled. A time also informs the others, and nothing of a group's key is kept."""
    if name in keys.group:
        if cells.incomparable:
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
    column = decide(name, cells, "date" if is_date else "number")
    return replace(column, filled=False, reason="gives the time", fences=Fences())  # it goes on in new rows


def outside_column(name: Hashable, cells: Cells) -> Column:
    """An index level, or a number that follows from a row's position. It informs, and is never filled."""
    column = decide(name, cells, "number" if name in (ROW, RUN, PLACE) else None)
    return replace(column, filled=False, outside=True, reason="not a column of the table")


def position_cells(name: Hashable, row_numbers: IntArray, period: int) -> Cells:
    numbers = row_numbers if name == ROW else row_numbers // period if name == RUN else row_numbers % period
    return Cells.of_array(numbers, np.zeros(len(numbers), bool), Family.INTEGER)


def group_codes(
    cells: Mapping[Hashable, Cells], names: Sequence[Hashable], rows: int, in_runs: bool
) -> IntArray:
    """A row with a blank key is a group by itself, unless the key comes `in_runs` and it lies inside one."""
    group = np.zeros(rows, np.int64)
    for name in names:
        index, given = cells[name].index, cells[name].observed
        if in_runs and np.count_nonzero(np.diff(index[given])) < len(cells[name].distinct):
            before = index[np.maximum.accumulate(np.where(given, np.arange(rows), 0))]
            after = index[np.minimum.accumulate(np.where(given, np.arange(rows), rows - 1)[::-1])[::-1]]
            index = np.where(before == after, before, index)
        key = np.where(index >= 0, index, -1 - np.arange(rows))
        group = np.unique(group * 2 * rows + key + rows, return_inverse=True)[1]
    return group


def links_of(schema: Schema, cells: Mapping[Hashable, Cells], rows: int) -> Links | None:
    keys = schema.keys
    if not keys.group and not keys.time:
        return None
    group = group_codes(cells, keys.group, rows, in_runs=any(name in keys.found for name in keys.group))
    times = [
        encode_column(column, cells[column.name]) for column in schema.columns if column.name in keys.time
    ]
    return Links(group, np.sum(times, axis=0) if times else None, keys.past_only)


def with_group_constants(schema: Schema, cells: Mapping[Hashable, Cells], links: Links) -> Schema:
    """Mark the columns that have one value for a whole group, such as a patient's sex."""
    columns = [
        replace(column, per_group=True, reason=f"{column.reason}; constant within each group")
        if column.predicted and is_constant_within(encode_column(column, cells[column.name]), links.group)
        else column
        for column in schema.columns
    ]
    return replace(schema, columns=tuple(columns))


def is_constant_within(values: FloatArray, group: IntArray) -> bool:
    given = ~np.isnan(values)
    codes = np.unique(values[given], return_inverse=True)[1]
    _, first, member, sizes = np.unique(
        group[given], return_index=True, return_inverse=True, return_counts=True
    )
    agreement = np.square(np.bincount(codes) / len(codes)).sum()  # of two cells taken at random
    by_chance = (1 - agreement) * (sizes - 1).sum()
    return bool((codes == codes[first][member]).all() and by_chance >= EVIDENCE_OF_CONSTANCY)


def group_sources(values: FloatArray, place: int, blank: BoolArray, links: Links) -> IntArray:
    """For a column that is constant within groups, the row that each cell takes its value from.

    That is a row which gives the value, or else one blank row, which is filled for the whole group. A cell
    is its own source if it is not blank, or if this table's cells of its group disagree.
    """
    rows, column = np.arange(len(values)), values[:, place]
    given = ~np.isnan(column)
    # Leading a group: the earliest row that gives a value, or else its fullest blank row.
    merit = np.where(given, links.position, len(rows) + np.where(blank, np.isnan(values).sum(axis=1), np.inf))
    order = np.lexsort([merit, links.group])
    leader = order[np.searchsorted(links.group[order], links.group)]
    differs = given & (column != column[leader])
    if not links.past_only:
        return np.where(blank & ~np.isin(links.group, links.group[differs]), leader, rows)
    first_difference = np.full(len(rows), len(rows))
    np.minimum.at(first_difference, links.group[differs], links.position[differs])
    known = (
        given[leader]
        & (links.position[leader] < links.position)
        & (links.position < first_difference[links.group])
    )
    return np.where(blank & known, leader, rows)
