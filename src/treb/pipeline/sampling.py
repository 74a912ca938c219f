"""A bounded sample to learn from, drawn from the whole table."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from narwhals.dependencies import is_dask_dataframe

from treb.pipeline.order import Hashes, KeySample, Parts, Places, chances, mixed, places_of, stored_cells
from treb.settings import Settings
from treb.table.cells import BLANK, Cells
from treb.table.codes import LEAST_CELLS
from treb.table.identifiers import MOST_INFERRED_LABELS, may_be_labels
from treb.table.kinds import FEW_VALUES, MOST_LABELS
from treb.table.matching import Declarations, TypedTable, read_table
from treb.table.schema import Keys
from treb.table.tables import open_table, plain_name
from treb.util.arrays import BoolArray, FloatArray, IntArray

MOST_SAMPLE_ROWS = 250_000  # the engine gives a longer table no more training
SAMPLE_CELLS = 20_000_000  # the widest table keeps 10,000 rows
SAMPLE_BYTES = 2**28  # which only long texts reach
EXAMPLE_CELLS = 5_000_000
# As shares of the sample: a larger group, or a series, is sampled in stretches.
LARGEST_WHOLE_GROUP, STRETCH = 1 / 10, 1 / 50


def example_rows(cells: Mapping[Hashable, Cells], rows: int, labelled: Collection[Hashable]) -> BoolArray:
    """The first few rows with each label, with a blank, and with each sort of number.

    Taken again from the examples of several parts, they are examples of the whole. `labelled` names the
    columns that are declared to hold labels.
    """
    chosen = np.zeros(rows, bool)
    for name, column in cells.items():
        is_array = column.distinct.dtype != object
        is_number = is_array and not may_be_labels(name, column)
        most = MOST_LABELS if name in labelled else FEW_VALUES if is_number else MOST_INFERRED_LABELS
        if len(column.distinct) <= most:
            chosen[_first_rows(column.index)] = True
        else:  # it is enough to show that there are too many
            chosen[_first_appearances(column)[: most + 1]] = True
            chosen[np.flatnonzero(column.blank)[:LEAST_CELLS]] = True
        if column.distinct.dtype.kind in "iuf":
            numbers = column.numbers()
            for sorts in (_signs_and_sizes(numbers), numbers == np.rint(numbers)):
                chosen[_first_rows(np.append(sorts, BLANK)[column.index])] = True
    return chosen


def _first_appearances(cells: Cells) -> IntArray:
    """The rows whose value is in no earlier row."""
    first = np.full(len(cells.distinct) + 1, len(cells.index))  # the last is for the blanks
    np.minimum.at(first, cells.index, np.arange(len(cells.index)))
    return np.sort(first[:-1])


def _signs_and_sizes(numbers: FloatArray) -> IntArray:
    """Sizes go by powers of four, so a code that is far from the rest, such as 999, has one to itself."""
    size = np.frexp(np.nan_to_num(numbers))[1].clip(min=0) // 2
    return np.asarray(2 * size + (numbers < 0))


def _first_rows(codes: IntArray) -> IntArray:
    """As many with each code as it takes to suspect a value of meaning "no answer"."""
    order = np.argsort(codes.astype(np.int16), kind="stable")  # a radix sort
    in_order, is_early = codes[order], np.ones(len(codes), bool)
    is_early[LEAST_CELLS:] = in_order[LEAST_CELLS:] != in_order[:-LEAST_CELLS]
    return order[is_early]


def sample_rows(columns: int, row_bytes: float) -> int:
    """As many as are worth learning from, and fit in memory while the engine reads them all at once."""
    return max(1, int(min(MOST_SAMPLE_ROWS, SAMPLE_CELLS / columns, SAMPLE_BYTES / max(row_bytes, 1))))


@dataclass(frozen=True)
class Sample:
    """Its rows are in the table's order."""

    table: Any
    positions: IntArray
    parts: Parts

    @property
    def scale(self) -> float:
        return self.parts.rows / max(len(self.positions), 1)


def read_or_sample(frame: Any, settings: Settings) -> tuple[TypedTable, Sample | None]:
    """A frame to learn from. A Dask frame is sampled, once the settings have been checked against it."""
    if not is_dask_dataframe(frame):
        return read_table(open_table(frame), settings), None
    from treb.pipeline.dask_frames import DaskParts

    names = open_table(frame._meta).names
    declared = Declarations.of(settings, names)
    sample = Sampler(names, declared.kinds, declared.keys, settings.seed, settings.na).draw(DaskParts(frame))
    return read_table(open_table(sample.table), settings, sample.scale), sample


class _Rows(NamedTuple):
    table: Any
    positions: IntArray

    def where(self, chosen: BoolArray) -> "_Rows":
        return _Rows(self.table.take(np.flatnonzero(chosen)), self.positions[chosen])


@dataclass(frozen=True)
class _Lottery:
    """Rows that belong together share a ticket. Those with a ticket up to `highest` are drawn."""

    seed: int
    highest: float
    cuts: Places | None = None  # between stretches; None if the rows are drawn one by one
    large_groups: Hashes = field(default_factory=lambda: np.zeros(0, np.uint64))

    def tickets(self, places: Places) -> FloatArray:
        if self.cuts is None:
            return chances(places["row"], self.seed)
        units, large = places["group"].copy(), np.isin(places["group"], self.large_groups)
        units[large] ^= mixed(np.searchsorted(self.cuts, places[large], side="right"))
        return chances(units, self.seed)


@dataclass(frozen=True)
class Sampler:
    """Draws rows at random, by whole groups or stretches of time, and adds examples of whatever is rare."""

    names: Sequence[Hashable]  # of the table's columns
    declared: Mapping[Any, object]
    keys: Keys
    seed: int
    na: Any = None
    row_bytes: float = 1

    def draw(self, parts: Parts, key_sample: KeySample | None = None) -> Sample:
        if (size := sample_rows(len(self.names), self.row_bytes)) >= parts.rows:
            return Sample(parts.joined(list(parts.map(_whole))), np.arange(parts.rows), parts)
        drawn, examples = list[_Rows](), list[_Rows]()
        for rows, rare in parts.map(partial(self._of_part, self._lottery(parts, size, key_sample))):
            drawn.append(rows)
            found = _joined(parts, [*examples, rare])
            chosen = self._examples(found.table)
            examples = [found.where(chosen & (chosen.cumsum() <= EXAMPLE_CELLS / len(self.names)))]
        # The drawn rows come first, so an example is added only where they have none like it.
        found = _joined(parts, [*drawn, *examples])
        count = sum(len(each.positions) for each in drawn)
        found = found.where((np.arange(len(found.positions)) < count) | self._examples(found.table))
        order = found.positions.argsort()
        return Sample(found.table.take(order), found.positions[order], parts)

    def _lottery(self, parts: Parts, rows: int, key_sample: KeySample | None) -> _Lottery:
        if not (self.keys.group or self.keys.time):
            return _Lottery(self.seed, rows / parts.rows)
        key_sample = key_sample or KeySample.of(parts, self.keys, self.na)
        units = key_sample.cuts(STRETCH * rows), key_sample.groups_above(LARGEST_WHOLE_GROUP * rows)
        tickets = _Lottery(self.seed, 1, *units).tickets(key_sample.places)
        return _Lottery(self.seed, float(np.quantile(tickets, rows / parts.rows, method="lower")), *units)

    def _of_part(self, lottery: _Lottery, part: Any, first_row: int) -> tuple[_Rows, _Rows]:
        places = places_of(part, first_row, Keys() if lottery.cuts is None else self.keys, self.na)
        rows, drawn = _Rows(part, places["row"]), lottery.tickets(places) <= lottery.highest
        return rows.where(drawn), rows.where(self._examples(part) & ~drawn)

    def _examples(self, part: Any) -> BoolArray:
        table = open_table(part)
        unread = {*self.keys.group, *self._declared_as("ignore")}
        cells = stored_cells(table, (name for name in self.names if name not in unread), self.na)
        return example_rows(cells, table.rows, self._declared_as("category", "ordered"))

    def _declared_as(self, *kinds: str) -> Collection[Hashable]:
        return {
            plain_name(name)
            for name, declaration in self.declared.items()
            if ("ordered" if isinstance(declaration, tuple) else declaration) in kinds
        }


def _whole(part: Any, first_row: int) -> Any:
    return part


def _joined(parts: Parts, pieces: Sequence[_Rows]) -> _Rows:
    tables, positions = zip(*pieces, strict=True)
    return _Rows(parts.joined(tables), np.concatenate(positions))
