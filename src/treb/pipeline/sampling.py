"""Draw a bounded sample to learn from, out of all the parts of a table."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from treb.pipeline.parts import (
    Hashes,
    KeySample,
    Parts,
    SortKeys,
    hash_integers,
    hash_to_uniform,
    make_sort_keys,
    raw_cells,
)
from treb.table.cells import BLANK, Cells
from treb.table.domain import MIN_CODE_CELLS
from treb.table.identifiers import MAX_INFERRED_LABELS, may_be_digit_codes
from treb.table.kinds import MAX_DISCRETE_VALUES, MAX_LABELS
from treb.table.schema import Keys
from treb.table.tables import open_table, plain_name
from treb.util.arrays import BoolArray, FloatArray, IntArray

MAX_SAMPLE_ROWS = 250_000  # the engine gives a longer table no more training
MAX_SAMPLE_CELLS = 20_000_000  # a table of 2,000 columns keeps 10,000 rows
MAX_SAMPLE_BYTES = 2**28  # which only long texts reach
MAX_EXAMPLE_CELLS = 5_000_000  # in the rows that are added to show rare values
MAX_GROUP_SHARE = 1 / 10  # of the sample: a larger group or series is sampled in stretches
STRETCH_SHARE = 1 / 50  # of the sample: the length of one such stretch


def max_sample_rows(columns: int, row_bytes: float) -> int:
    """Return how many rows are worth learning from, and fit in memory while the engine reads them all."""
    rows = min(MAX_SAMPLE_ROWS, MAX_SAMPLE_CELLS / columns, MAX_SAMPLE_BYTES / max(row_bytes, 1))
    return max(1, int(rows))


@dataclass(frozen=True)
class Sample:
    """Some rows of a table, in the table's order."""

    table: Any
    positions: IntArray
    total_rows: int

    @property
    def scale(self) -> float:
        """The rows that each sampled row stands for."""
        return self.total_rows / max(len(self.positions), 1)


class _Rows(NamedTuple):
    table: Any
    positions: IntArray

    def where(self, chosen: BoolArray) -> "_Rows":
        return _Rows(self.table.take(np.flatnonzero(chosen)), self.positions[chosen])


@dataclass(frozen=True)
class _Units:
    """What is drawn as a whole, if rows are linked: a group, or a stretch of a large group."""

    cut_points: SortKeys  # between the stretches
    large_groups: Hashes

    def identify(self, sort_keys: SortKeys) -> Hashes:
        units = sort_keys["group"].copy()
        is_large = np.isin(units, self.large_groups)
        units[is_large] ^= hash_integers(np.searchsorted(self.cut_points, sort_keys[is_large], side="right"))
        return units


@dataclass(frozen=True)
class Sampler:
    """Draws rows at random, by whole groups or stretches of time, and adds examples of whatever is rare.

    Each row or unit is hashed to a number from 0 to 1, and drawn if that is at most a threshold. So every
    part can be sampled alone.
    """

    names: Sequence[Hashable]  # of the table's columns
    declared: Mapping[Any, object]
    keys: Keys
    seed: int
    na: Any = None
    row_bytes: float = 1

    def draw(self, parts: Parts, key_sample: KeySample | None = None) -> Sample:
        size = max_sample_rows(len(self.names), self.row_bytes)
        if size >= parts.rows:
            return Sample(parts.concatenate(list(parts.map(_whole_part))), np.arange(parts.rows), parts.rows)

        units, threshold = None, size / parts.rows
        if self.keys.group or self.keys.time:
            key_sample = key_sample or KeySample.draw(parts, self.keys, self.na)
            cut_points = key_sample.cut_points(STRETCH_SHARE * size)
            units = _Units(cut_points, key_sample.groups_larger_than(MAX_GROUP_SHARE * size))
            uniform = hash_to_uniform(units.identify(key_sample.sort_keys), self.seed)
            threshold = float(np.quantile(uniform, size / parts.rows, method="lower"))

        drawn: list[_Rows] = []
        examples: list[_Rows] = []
        for part_drawn, part_examples in parts.map(partial(self._sample_part, units, threshold)):
            drawn.append(part_drawn)
            candidates = _concatenate(parts, [*examples, part_examples])
            is_example = self._find_examples(candidates.table)
            is_within_limit = is_example.cumsum() <= MAX_EXAMPLE_CELLS / len(self.names)
            examples = [candidates.where(is_example & is_within_limit)]

        # The drawn rows come first, so an example is added only where they have none like it.
        rows = _concatenate(parts, [*drawn, *examples])
        is_drawn = np.arange(len(rows.positions)) < sum(len(piece.positions) for piece in drawn)
        rows = rows.where(is_drawn | self._find_examples(rows.table))
        order = rows.positions.argsort()
        return Sample(rows.table.take(order), rows.positions[order], parts.rows)

    def _sample_part(
        self, units: _Units | None, threshold: float, part: Any, first_row: int
    ) -> tuple[_Rows, _Rows]:
        """Return a part's drawn rows, and the examples among its other rows."""
        sort_keys = make_sort_keys(part, first_row, self.keys, self.na)
        hashed = units.identify(sort_keys) if units else sort_keys["row"]
        is_drawn = hash_to_uniform(hashed, self.seed) <= threshold
        rows = _Rows(part, sort_keys["row"])
        return rows.where(is_drawn), rows.where(self._find_examples(part) & ~is_drawn)

    def _find_examples(self, part: Any) -> BoolArray:
        """Mark each column's first few rows with each label, with a blank, and with each sort of number.

        Taken again from the examples of several parts, they are examples of the whole.
        """
        table = open_table(part)
        skipped = {*self.keys.group, *self._declared_as("ignore")}
        labelled = self._declared_as("category", "ordered")
        is_example = np.zeros(table.rows, bool)
        names = (name for name in self.names if name not in skipped)
        for name, cells in raw_cells(table, names, self.na).items():
            if name in labelled:
                max_labels = MAX_LABELS
            elif cells.distinct.dtype != object and not may_be_digit_codes(name, cells):
                max_labels = MAX_DISCRETE_VALUES
            else:
                max_labels = MAX_INFERRED_LABELS
            if len(cells.distinct) <= max_labels:
                is_example[_first_rows_of_each(cells.index)] = True
            else:  # It is enough to show that there are too many.
                is_example[_first_appearances(cells)[: max_labels + 1]] = True
                is_example[np.flatnonzero(cells.blank)[:MIN_CODE_CELLS]] = True
            if cells.distinct.dtype.kind in "iuf":
                numbers = cells.numbers()
                for codes in (_sign_and_size_codes(numbers), numbers == np.rint(numbers)):
                    is_example[_first_rows_of_each(np.append(codes, BLANK)[cells.index])] = True
        return is_example

    def _declared_as(self, *kinds: str) -> Collection[Hashable]:
        return {
            plain_name(name)
            for name, declaration in self.declared.items()
            if ("ordered" if isinstance(declaration, tuple) else declaration) in kinds
        }


def _first_appearances(cells: Cells) -> IntArray:
    """Return the rows whose value is in no earlier row."""
    first = np.full(len(cells.distinct) + 1, len(cells.index))  # the last is for the blanks
    np.minimum.at(first, cells.index, np.arange(len(cells.index)))
    return np.sort(first[:-1])


def _sign_and_size_codes(numbers: FloatArray) -> IntArray:
    # Sizes go by powers of four, so a missing-value code far from the rest, such as 999, has one to itself.
    size = np.frexp(np.nan_to_num(numbers))[1].clip(min=0) // 2
    return np.asarray(2 * size + (numbers < 0))


def _first_rows_of_each(codes: IntArray) -> IntArray:
    """Return as many rows with each code as it takes to suspect a value of meaning "no answer"."""
    order = np.argsort(codes.astype(np.int16), kind="stable")  # a radix sort
    sorted_codes = codes[order]
    is_early = np.ones(len(codes), bool)
    is_early[MIN_CODE_CELLS:] = sorted_codes[MIN_CODE_CELLS:] != sorted_codes[:-MIN_CODE_CELLS]
    return order[is_early]


def _whole_part(part: Any, first_row: int) -> Any:
    return part


def _concatenate(parts: Parts, pieces: Sequence[_Rows]) -> _Rows:
    tables, positions = zip(*pieces, strict=True)
    return _Rows(parts.concatenate(tables), np.concatenate(positions))
