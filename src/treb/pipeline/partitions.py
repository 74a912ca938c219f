"""A table in partitions, and one order for all its rows: by group, time and position.

A partition is a chunk of a file, or a piece of a Dask frame. Each can work out its rows' sort keys alone, so
the table can be sampled by whole groups, and cut into windows to be filled alone, wherever its rows lie.
"""

import zlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from treb.io.spool import Spool
from treb.table.cells import Cells
from treb.table.schema import Keys
from treb.table.tables import Table, open_table
from treb.table.typed import na_markers
from treb.table.values import label_text
from treb.util.arrays import BoolArray, FloatArray, IntArray

KEY_SAMPLE_ROWS = 50_000
# A group is known by a hash. Two that share one only travel together: the model tells them apart.
SORT_KEY = np.dtype([("group", np.uint64), ("time", np.float64), ("row", np.int64)])
# Names that no table has. With one NUL they would be the states of a column that is called `time`.
_KEY_COLUMNS = {field: f"\0\0{field}" for field in ("group", "time", "row")}

Hashes = NDArray[np.uint64]
SortKeys = NDArray[np.void]  # of dtype SORT_KEY


class Partitions(NamedTuple):
    """Each partition is an Arrow table or a pandas frame, and all have the same columns."""

    rows: int
    # This calls a function with each partition and its first row's position, maybe on other machines.
    map: Callable[[Callable[[Any, int], Any]], Iterable[Any]]
    concatenate: Callable[[list[Any]], Any]


def hash_integers(numbers: IntArray | Hashes) -> Hashes:
    """Apply SplitMix64, which is the same in every process, unlike Python's hash."""
    bits = numbers.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return np.asarray(bits ^ (bits >> np.uint64(31)))


def hash_to_uniform(numbers: IntArray | Hashes, seed: int) -> FloatArray:
    """Give each number a random value from 0 to 1, which depends only on that number and the seed."""
    return np.asarray(hash_integers(hash_integers(numbers) ^ np.uint64(seed)) / 2.0**64)


def raw_cells(table: Table, name: Hashable, na: Any) -> Cells:
    """Read a column without parsing its text, since that takes the whole column."""
    return table.cells(table.names.index(name)).with_markers_blank(na_markers(na, name))


def make_sort_keys(partition: Any, first_row: int, keys: Keys, na: Any = None) -> SortKeys:
    table = open_table(partition)
    rows = first_row + np.arange(table.rows)
    sort_keys = np.zeros(table.rows, SORT_KEY)
    sort_keys["row"] = rows
    for name in keys.group:
        cells = raw_cells(table, name, na)
        hashes = np.append(_hash_labels(cells.distinct), np.uint64(0))[cells.index]
        hashes = np.where(cells.observed, hashes, hash_integers(rows))  # a blank key is its own group
        sort_keys["group"] = hash_integers(sort_keys["group"] ^ hashes)
    times = keys.add_times([_read_times(raw_cells(table, name, na)) for name in keys.time])
    sort_keys["time"] = np.nan_to_num(times, nan=np.inf)
    return sort_keys


def _hash_labels(distinct: NDArray[Any]) -> Hashes:
    if distinct.dtype.kind in "iu":
        return distinct.astype(np.uint64)
    labels: Sequence[Hashable] = distinct.tolist()
    return np.array([_hash_text(label_text(label)) for label in labels], np.uint64)


def _hash_text(text: str) -> int:
    # A whole number is its own hash, since it may be a float in one partition and an integer in another.
    digits = text.removeprefix("-")
    is_whole = digits.isascii() and digits.isdecimal() and len(digits) <= len(str(2**64))
    return int(text) % 2**64 if is_whole else zlib.crc32(text.encode(errors="replace"))


def _read_times(cells: Cells) -> FloatArray:
    if cells.distinct.dtype.kind in "iuf":
        return cells.per_row(cells.numbers())
    times = cells.microseconds()
    if np.isnan(times).any():
        times = np.where(np.isnan(times), cells.numbers(), times)
    return cells.per_row(times)


class KeySample:
    """The sort keys of some random rows, in order. They show where to cut the table into even pieces."""

    def __init__(self, partitions: Partitions, keys: Keys, na: Any = None) -> None:
        share = KEY_SAMPLE_ROWS / partitions.rows

        def sample_partition(partition: Any, first_row: int) -> SortKeys:
            sort_keys = make_sort_keys(partition, first_row, keys, na)
            return sort_keys[hash_to_uniform(sort_keys["row"], seed=0) < share]

        self.keys = keys
        self.sort_keys = np.sort(np.concatenate(list(partitions.map(sample_partition))))
        self._scale = partitions.rows / len(self.sort_keys)  # the rows that each of them stands for

    def cut_points(self, rows: float) -> SortKeys:
        """Return sort keys with about that many rows from each to the next."""
        return self.sort_keys[:: max(1, int(rows / self._scale))]

    def groups_larger_than(self, rows: float) -> Hashes:
        groups, counts = np.unique(self.sort_keys["group"], return_counts=True)
        return groups[counts > max(2, rows / self._scale)]  # one seen once or twice may be of any size


def sort_on_disk(
    partitions: Partitions, key_sample: KeySample, rows: int, spool: Spool
) -> Iterator[pa.Table]:
    """Spool the partitions now, and return the sorted table with its sort keys, about `rows` at a time."""
    cut_points = key_sample.cut_points(rows)

    def spool_partition(partition: pa.Table, first_row: int) -> None:
        sort_keys = make_sort_keys(partition, first_row, key_sample.keys)
        for field, name in _KEY_COLUMNS.items():
            partition = partition.append_column(name, pa.array(sort_keys[field]))
        spool.distribute(partition, np.searchsorted(cut_points, sort_keys))

    list(partitions.map(spool_partition))
    order = [(name, "ascending") for name in _KEY_COLUMNS.values()]
    buckets = (list(spool.tables(bucket)) for bucket in range(len(cut_points) + 1))
    return (pa.concat_tables(pieces).sort_by(order) for pieces in buckets if pieces)


class Window(NamedTuple):
    """Whole groups, or a stretch of a large one with a margin on each side. Rows keep the table's order."""

    table: pa.Table
    positions: IntArray
    is_target: BoolArray  # the rows that get their fills here, and are not margin


def cut_windows(sorted_rows: Iterator[pa.Table], usual: int, longest: int, margin: int) -> Iterator[Window]:
    """Yield windows such that each row is a target in exactly one.

    Small groups share a window of the `usual` size. One of more rows than `longest` is cut into stretches.
    """
    waiting, start = next(sorted_rows), 0  # the rows before `start` are margin
    while True:
        while len(waiting) <= start + longest + margin and (more := next(sorted_rows, None)):
            waiting = pa.concat_tables([waiting, more])
        if len(waiting) <= start:
            return
        groups = waiting[_KEY_COLUMNS["group"]].to_numpy()
        end, overlap = int(groups.searchsorted(groups[start], side="right")), 0
        if end > start + longest + margin:  # The first group is too large, so take a stretch of it.
            end, overlap = start + longest, margin
        elif start + usual < len(groups):  # Take as many whole groups as fit, and at least one.
            end = max(end, int(groups.searchsorted(groups[start + usual])))
        else:
            end = len(groups)
        rows = waiting[: end + overlap]
        positions = rows[_KEY_COLUMNS["row"]].to_numpy()
        order = positions.argsort()
        table = rows.drop_columns(list(_KEY_COLUMNS.values())).take(order)
        yield Window(table, positions[order], (start <= order) & (order < end))
        start = min(overlap, end)
        waiting = waiting[end - start :]
