"""Cut a table with groups or time into windows that can be filled alone, wherever its rows lie."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from treb.io.spool import Spool
from treb.pipeline.order import PLACE, KeySample, Parts, places_of
from treb.util.arrays import BoolArray, IntArray

_PLACE_COLUMNS = {field: f"\0{field}" for field in PLACE.names or ()}  # names that no table has


@dataclass(frozen=True)
class Window:
    """Whole groups, or a stretch of a large one with a margin on each side. Rows keep the table's order."""

    table: pa.Table
    positions: IntArray
    own: BoolArray  # the rows that get their fills here. The others are margin.


@dataclass(frozen=True)
class WindowSize:
    """In rows."""

    usual: int  # of a window that several groups share
    longest: int  # a larger group is cut into stretches
    margin: int


def windows(parts: Parts, key_sample: KeySample, size: WindowSize, spool: Spool) -> Iterator[Window]:
    """Each row is one window's own."""
    cuts = key_sample.cuts(size.usual)
    for part, places in parts.map(lambda part, first: (part, places_of(part, first, key_sample.keys))):
        for field, name in _PLACE_COLUMNS.items():
            part = part.append_column(name, pa.array(places[field]))
        spool.deal(part, np.searchsorted(cuts, places))
    return _windows(_sorted(spool, len(cuts) + 1), size)


def _windows(tables: Iterable[pa.Table], size: WindowSize) -> Iterator[Window]:
    waiting, start = None, 0  # the rows before `start` are margin
    for more in tables:
        waiting = more if waiting is None else pa.concat_tables([waiting, more])
        while len(waiting) > start + size.longest + size.margin:
            window, waiting, start = _cut(waiting, start, size)
            yield window
    while waiting is not None and len(waiting) > start:
        window, waiting, start = _cut(waiting, start, size)
        yield window


def _cut(waiting: pa.Table, start: int, size: WindowSize) -> tuple[Window, pa.Table, int]:
    """The next window, the rows that still wait, and how many of those are margin."""
    groups = waiting[_PLACE_COLUMNS["group"]].to_numpy()
    first_ends = int(np.searchsorted(groups, groups[start], side="right"))
    if first_ends > (end := start + size.longest) + size.margin:
        kept = min(size.margin, end)
        return _window(waiting[: end + size.margin], start, end), waiting[end - kept :], kept
    beyond = start + size.usual
    end = (
        max(first_ends, int(np.searchsorted(groups, groups[beyond]))) if beyond < len(groups) else len(groups)
    )
    return _window(waiting[:end], start, end), waiting[end:], 0


def _window(rows: pa.Table, start: int, end: int) -> Window:
    positions = rows[_PLACE_COLUMNS["row"]].to_numpy()
    order = positions.argsort()
    table = rows.drop_columns(list(_PLACE_COLUMNS.values())).take(order)
    return Window(table, positions[order], (start <= order) & (order < end))


def _sorted(spool: Spool, shelves: int) -> Iterator[pa.Table]:
    """All the rows in order, from shelves that each fit in memory."""
    for shelf in range(shelves):
        if pieces := list(spool.tables(shelf)):
            yield pa.concat_tables(pieces).sort_by([(name, "ascending") for name in _PLACE_COLUMNS.values()])
