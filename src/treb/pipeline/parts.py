"""A table in parts, and one order for all its rows: by group, time and position.

Each part can work out its rows' sort keys alone. So the table can be sampled by whole groups, and cut into
windows that can be filled alone, wherever its rows lie.
"""

import zlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, Self, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from treb.table.cells import Cells
from treb.table.schema import Keys
from treb.table.tables import Table, open_table
from treb.table.typed import na_markers
from treb.table.values import label_text
from treb.util.arrays import BoolArray, FloatArray, IntArray

if TYPE_CHECKING:
    from treb.io.spool import Spool

KEY_SAMPLE_ROWS = 50_000
# A group is known by a hash. Two that share one only travel together: the model tells them apart.
SORT_KEY = np.dtype([("group", np.uint64), ("time", np.float64), ("row", np.int64)])
_KEY_COLUMNS = {field: f"\0{field}" for field in ("group", "time", "row")}  # names that no table has

Output = TypeVar("Output")
Hashes = NDArray[np.uint64]
SortKeys = NDArray[np.void]  # of dtype SORT_KEY


class Parts(Protocol):
    """Each part is an Arrow table or a pandas frame, and all have the same columns."""

    @property
    def rows(self) -> int: ...

    def map(self, work: Callable[[Any, int], Output]) -> Iterable[Output]:
        """Call `work` with each part and its first row's position, in order. It may run on other machines."""

    def concatenate(self, parts: Sequence[Any]) -> Any: ...


def hash_integers(numbers: IntArray | Hashes) -> Hashes:
    """Apply SplitMix64, which is the same in every process, unlike Python's hash."""
    bits = numbers.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return np.asarray(bits ^ (bits >> np.uint64(31)))


def hash_to_uniform(numbers: IntArray | Hashes, seed: int) -> FloatArray:
    """Give each number a random value from 0 to 1, which depends only on that number and the seed."""
    return np.asarray(hash_integers(hash_integers(numbers) ^ np.uint64(seed)) / 2.0**64)


def raw_cells(table: Table, names: Iterable[Hashable], na: Any) -> dict[Hashable, Cells]:
    """Read some columns without parsing their text, since a part cannot tell how the whole column is read."""
    return {
        name: table.cells(table.names.index(name)).with_markers_blank(na_markers(na, name)) for name in names
    }


def make_sort_keys(part: Any, first_row: int, keys: Keys, na: Any = None) -> SortKeys:
    table = open_table(part)
    cells = raw_cells(table, (*keys.group, *keys.time), na)
    rows = first_row + np.arange(table.rows)
    sort_keys = np.zeros(table.rows, SORT_KEY)
    sort_keys["row"] = rows
    for name in keys.group:
        hashes = np.append(_hash_labels(cells[name].distinct), np.uint64(0))[cells[name].index]
        hashes = np.where(cells[name].observed, hashes, hash_integers(rows))  # a blank key is its own group
        sort_keys["group"] = hash_integers(sort_keys["group"] ^ hashes)
    sort_keys["time"] = np.nan_to_num(sum(_read_times(cells[name]) for name in keys.time), nan=np.inf)
    return sort_keys


def _hash_labels(distinct: NDArray[Any]) -> Hashes:
    if distinct.dtype.kind in "iu":
        return distinct.astype(np.uint64)
    labels: Sequence[Hashable] = distinct.tolist()
    return np.array([_hash_text(label_text(label)) for label in labels], np.uint64)


def _hash_text(text: str) -> int:
    # A whole number is its own hash, since one part may hold as a float what another holds as an integer.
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


@dataclass(frozen=True)
class KeySample:
    """The sort keys of some random rows, in order. They show where to cut the table into even pieces."""

    keys: Keys
    sort_keys: SortKeys
    scale: float  # the rows that each of them stands for

    @classmethod
    def draw(cls, parts: Parts, keys: Keys, na: Any = None) -> Self:
        sample_part = partial(_sample_sort_keys, keys=keys, na=na, share=KEY_SAMPLE_ROWS / parts.rows)
        sort_keys = np.concatenate(list(parts.map(sample_part)))
        return cls(keys, np.sort(sort_keys), parts.rows / len(sort_keys))

    def cut_points(self, rows: float) -> SortKeys:
        """Return sort keys with about that many rows from each to the next."""
        return self.sort_keys[:: max(1, int(rows / self.scale))]

    def groups_larger_than(self, rows: float) -> Hashes:
        groups, counts = np.unique(self.sort_keys["group"], return_counts=True)
        return groups[counts > max(2, rows / self.scale)]  # one that is seen once or twice may be of any size


def _sample_sort_keys(part: Any, first_row: int, keys: Keys, na: Any, share: float) -> SortKeys:
    sort_keys = make_sort_keys(part, first_row, keys, na)
    return sort_keys[hash_to_uniform(sort_keys["row"], seed=0) < share]


@dataclass(frozen=True)
class Window:
    """Whole groups, or a stretch of a large one with a margin on each side. Rows keep the table's order."""

    table: pa.Table
    positions: IntArray
    is_target: BoolArray  # the rows that get their fills here, and are not margin


@dataclass(frozen=True)
class WindowSize:
    usual: int  # the rows of a window that several groups share
    longest: int  # a group with more rows is cut into stretches
    margin: int


def cut_windows(parts: Parts, key_sample: KeySample, size: WindowSize, spool: "Spool") -> Iterator[Window]:
    """Sort the rows on disk, and return windows such that each row is a target in exactly one."""
    cut_points = key_sample.cut_points(size.usual)

    def spool_part(part: pa.Table, first_row: int) -> None:
        sort_keys = make_sort_keys(part, first_row, key_sample.keys)
        for field, name in _KEY_COLUMNS.items():
            part = part.append_column(name, pa.array(sort_keys[field]))
        spool.add_by_shelf(part, np.searchsorted(cut_points, sort_keys))

    list(parts.map(spool_part))
    return _windows_of_buckets(spool, len(cut_points) + 1, size)


def _windows_of_buckets(spool: "Spool", buckets: int, size: WindowSize) -> Iterator[Window]:
    """Sort each bucket of the spool in memory, and cut windows from their rows as these come in."""
    order = [(name, "ascending") for name in _KEY_COLUMNS.values()]
    waiting, start = None, 0  # the rows before `start` are margin
    for bucket in range(buckets):
        if not (pieces := list(spool.tables(bucket))):
            continue
        rows = pa.concat_tables(pieces).sort_by(order)
        waiting = rows if waiting is None else pa.concat_tables([waiting, rows])
        while len(waiting) > start + size.longest + size.margin:
            window, waiting, start = _next_window(waiting, start, size)
            yield window
    while waiting is not None and len(waiting) > start:
        window, waiting, start = _next_window(waiting, start, size)
        yield window


def _next_window(waiting: pa.Table, start: int, size: WindowSize) -> tuple[Window, pa.Table, int]:
    """Return the next window, the rows that still wait, and how many of those are margin."""
    groups = waiting[_KEY_COLUMNS["group"]].to_numpy()
    first_group_end = int(np.searchsorted(groups, groups[start], side="right"))
    end = start + size.longest
    if first_group_end > end + size.margin:  # The group is too large, so take a stretch of it.
        margin = min(size.margin, end)
        return _make_window(waiting[: end + size.margin], start, end), waiting[end - margin :], margin
    end = len(groups)
    if start + size.usual < end:  # Take as many whole groups as fit, and at least one.
        end = max(first_group_end, int(np.searchsorted(groups, groups[start + size.usual])))
    return _make_window(waiting[:end], start, end), waiting[end:], 0


def _make_window(rows: pa.Table, start: int, end: int) -> Window:
    positions = rows[_KEY_COLUMNS["row"]].to_numpy()
    order = positions.argsort()
    table = rows.drop_columns(list(_KEY_COLUMNS.values())).take(order)
    return Window(table, positions[order], (start <= order) & (order < end))
