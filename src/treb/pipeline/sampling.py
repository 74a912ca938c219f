"""Draw a bounded sample to learn from, out of all the partitions of a table."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from treb.pipeline.partitions import (
    KeySample,
    Partitions,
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


class Sample(NamedTuple):
    """Some rows of a table, with their positions in it."""

    table: Any
    positions: IntArray
    total_rows: int

    @property
    def scale(self) -> float:
        """The rows that each sampled row stands for."""
        return self.total_rows / max(len(self.positions), 1)

    def take(self, rows: IntArray) -> "Sample":
        return Sample(self.table.take(rows), self.positions[rows], self.total_rows)


def draw_sample(
    partitions: Partitions,
    names: Sequence[Hashable],
    declared: Mapping[Any, object],
    seed: int,
    key_sample: KeySample | None = None,
    na: Any = None,
    row_bytes: float = 1,
) -> Sample:
    """Draw rows at random, and add examples of whatever is rare. Rows keep the table's order.

    `declared` has what the user said of some columns' kinds. Linked rows need a `key_sample`.
    """
    size = max_sample_rows(len(names), row_bytes)
    if size >= partitions.rows:
        whole = partitions.concatenate(list(partitions.map(lambda partition, first_row: partition)))
        return Sample(whole, np.arange(partitions.rows), partitions.rows)
    keys, total_rows = key_sample.keys if key_sample else Keys(), partitions.rows
    is_drawn = _drawing_rule(size, size / total_rows, seed, key_sample)
    declared = {plain_name(name): kind for name, kind in declared.items()}
    kinds = {name: declared.get(name) for name in names if name not in keys.group}

    def sample_partition(partition: Any, first_row: int) -> tuple[Sample, Sample]:
        """Return a partition's drawn rows, and the examples among its other rows."""
        sort_keys = make_sort_keys(partition, first_row, keys, na)
        rows, drawn = Sample(partition, sort_keys["row"], total_rows), is_drawn(sort_keys)
        examples = _find_examples(partition, kinds, na) & ~drawn
        return rows.take(np.flatnonzero(drawn)), rows.take(np.flatnonzero(examples))

    def join(pieces: Sequence[Sample]) -> Sample:
        tables, positions, _ = zip(*pieces, strict=True)
        return Sample(partitions.concatenate(list(tables)), np.concatenate(positions), total_rows)

    drawn: list[Sample] = []
    examples: list[Sample] = []
    for new_drawn, new_examples in partitions.map(sample_partition):
        drawn.append(new_drawn)
        candidates = join([*examples, new_examples])
        chosen = np.flatnonzero(_find_examples(candidates.table, kinds, na))
        examples = [candidates.take(chosen[: MAX_EXAMPLE_CELLS // len(names)])]

    # The drawn rows come first, so an example is added only where they have none like it.
    rows = join([*drawn, *examples])
    is_kept = _find_examples(rows.table, kinds, na)
    is_kept[: sum(len(piece.positions) for piece in drawn)] = True
    order = rows.positions.argsort()
    return rows.take(order[is_kept[order]])


def _drawing_rule(
    size: int, share: float, seed: int, key_sample: KeySample | None
) -> Callable[[SortKeys], BoolArray]:
    """Return a test of whether a row is drawn, which every partition can apply alone.

    What is drawn as a whole is a row or, if rows are linked, a group or a stretch of a large group. Each is
    hashed to a number from 0 to 1, and drawn if that is at most a threshold.
    """
    if not key_sample:
        return lambda sort_keys: hash_to_uniform(sort_keys["row"], seed) <= share
    cut_points = key_sample.cut_points(STRETCH_SHARE * size)
    large_groups = key_sample.groups_larger_than(MAX_GROUP_SHARE * size)

    def hash_units(sort_keys: SortKeys) -> FloatArray:
        units = sort_keys["group"].copy()
        is_large = np.isin(units, large_groups)
        units[is_large] ^= hash_integers(np.searchsorted(cut_points, sort_keys[is_large], side="right"))
        return hash_to_uniform(units, seed)

    threshold = np.quantile(hash_units(key_sample.sort_keys), share, method="lower")
    return lambda sort_keys: hash_units(sort_keys) <= threshold


def _find_examples(partition: Any, kinds: Mapping[Hashable, object], na: Any) -> BoolArray:
    """Mark each column's first few rows with each label, with a blank, and with each sort of number.

    Taken again from the examples of several partitions, they are examples of the whole.
    """
    table = open_table(partition)
    is_example = np.zeros(table.rows, bool)
    for name, kind in kinds.items():
        if kind == "ignore":
            continue
        cells = raw_cells(table, name, na)
        if isinstance(kind, tuple) or kind in ("category", "ordered"):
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
