"""One order for all the rows of a table, which any part can work out alone: by group, time and position."""

import zlib
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from treb.table.cells import Cells
from treb.table.matching import markers
from treb.table.schema import Keys
from treb.table.tables import Table, open_table
from treb.table.values import spelling
from treb.util.arrays import FloatArray, IntArray

Result = TypeVar("Result")

KEY_SAMPLE_ROWS = 50_000
# Groups are known by a hash. Two that share one only travel together: the imputer tells them apart.
PLACE = np.dtype([("group", np.uint64), ("time", np.float64), ("row", np.int64)])

Hashes = NDArray[np.uint64]
Places = NDArray[np.void]  # of PLACE


class Parts(Protocol):
    """Each part is an Arrow table or a pandas frame, and all have the same columns."""

    @property
    def rows(self) -> int: ...

    def map(self, work: Callable[[Any, int], Result]) -> Iterable[Result]:
        """What `work` makes of each part and its first row's position, in order. It may run elsewhere."""

    def joined(self, parts: Sequence[Any]) -> Any:
        """Some rows of the parts, one under the other."""


def mixed(numbers: IntArray | Hashes) -> Hashes:
    """SplitMix64: the same in every process, unlike Python's hash."""
    bits = numbers.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return np.asarray(bits ^ (bits >> np.uint64(31)))


def chances(numbers: IntArray | Hashes, seed: int) -> FloatArray:
    """A random number from 0 to 1 for each, which depends on nothing else."""
    return np.asarray(mixed(mixed(numbers) ^ np.uint64(seed)) / 2.0**64)


def stored_cells(table: Table, names: Iterable[Hashable], na: Any) -> dict[Hashable, Cells]:
    """With any text left as it is: a part alone cannot tell how the whole column is read."""
    return {name: table.cells(table.names.index(name)).without(markers(na, name)) for name in names}


def places_of(part: Any, first_row: int, keys: Keys, na: Any = None) -> Places:
    table = open_table(part)
    cells = stored_cells(table, (*keys.group, *keys.time), na)
    places = np.zeros(table.rows, PLACE)
    places["row"] = rows = first_row + np.arange(table.rows)
    for name in keys.group:  # a row with a blank key is a group by itself
        hashes = np.append(_hashes(cells[name].distinct), np.uint64(0))[cells[name].index]
        places["group"] = mixed(places["group"] ^ np.where(cells[name].observed, hashes, mixed(rows)))
    places["time"] = np.nan_to_num(sum(_times(cells[name]) for name in keys.time), nan=np.inf)
    return places


def _hashes(distinct: NDArray[Any]) -> Hashes:
    if distinct.dtype.kind in "iu":
        return distinct.astype(np.uint64)
    keys: Sequence[Hashable] = distinct.tolist()
    return np.array([_hash(spelling(key)) for key in keys], np.uint64)


def _hash(key: str) -> int:
    """A whole number is itself, since one part may hold as a float what another holds as an integer."""
    digits = key.removeprefix("-")
    whole = digits.isascii() and digits.isdecimal() and len(digits) <= len(str(2**64))
    return int(key) % 2**64 if whole else zlib.crc32(key.encode(errors="replace"))


def _times(cells: Cells) -> FloatArray:
    if cells.distinct.dtype.kind in "iuf":
        return cells.spread(cells.numbers())
    times = cells.microseconds()
    return cells.spread(np.where(np.isnan(times), cells.numbers(), times) if np.isnan(times).any() else times)


@dataclass(frozen=True)
class KeySample:
    """The places of some random rows, in order. They show where to cut the table into even pieces."""

    keys: Keys
    places: Places
    rows_each: float  # that one of them stands for

    @classmethod
    def of(cls, parts: Parts, keys: Keys, na: Any = None) -> Self:
        share = KEY_SAMPLE_ROWS / parts.rows
        places = np.concatenate(list(parts.map(partial(_some_places, keys=keys, na=na, share=share))))
        return cls(keys, np.sort(places), parts.rows / len(places))

    def cuts(self, rows: float) -> Places:
        """About that many rows lie from each to the next."""
        return self.places[:: max(1, int(rows / self.rows_each))]

    def groups_above(self, rows: float) -> Hashes:
        """Those that have more rows. One seen once or twice may be of any size, so it does not count."""
        groups, counts = np.unique(self.places["group"], return_counts=True)
        return groups[counts > max(2, rows / self.rows_each)]


def _some_places(part: Any, first_row: int, keys: Keys, na: Any, share: float) -> Places:
    places = places_of(part, first_row, keys, na)
    return places[chances(places["row"], seed=0) < share]
