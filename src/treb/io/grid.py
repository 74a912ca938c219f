"""Rows of text cells, as a text file or a sheet holds them, before anything is known of them."""

import re
from collections.abc import Iterable
from enum import Enum, auto
from functools import lru_cache
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from treb.io.limits import check_columns
from treb.parse.column import FULL_WIDTH_TO_ASCII, is_nonempty, to_mask
from treb.parse.dates import looks_like_date
from treb.parse.labels import MARKERS, PUNCTUATION
from treb.parse.numbers import looks_like_number
from treb.table.typed import MAX_COLUMNS
from treb.util.arrays import IntArray

BATCH_ROWS = 2_000  # rows held as Python objects at a time
_ROWS = pa.large_list(pa.large_string())
_PUNCTUATION_MARKER = re.compile(f"(?![%#]$){PUNCTUATION}")  # a lone % or # is a column's name or unit

Row = list[str]  # trimmed cells, without the empty ones at the end


class CellType(Enum):
    EMPTY = auto()
    MARKER = auto()  # of a missing value
    NUMBER = auto()
    DATE = auto()
    WORD = auto()  # any other text


@lru_cache(maxsize=2**12)
def cell_type(cell: str) -> CellType:
    cell = cell.translate(FULL_WIDTH_TO_ASCII)
    if not cell:
        return CellType.EMPTY
    if cell.lower() in MARKERS or _PUNCTUATION_MARKER.fullmatch(cell):
        return CellType.MARKER
    if looks_like_number(cell):
        return CellType.NUMBER
    return CellType.DATE if looks_like_date(cell) else CellType.WORD


def is_word(cell: str) -> bool:
    return cell_type(cell) is CellType.WORD


def is_value(cell: str) -> bool:
    return cell_type(cell) in (CellType.NUMBER, CellType.DATE)


class Grid:
    """Rows that may differ in length. The cells are trimmed, unless `exact` ones are asked for."""

    def __init__(self, lists: pa.Array, numbers: IntArray) -> None:
        self._lists = lists
        self._starts = np.asarray(lists.offsets, np.int64)
        trimmed = pc.utf8_trim_whitespace(lists.values)
        self._cells = lists.values if trimmed.equals(lists.values) else trimmed  # one copy, where it will do
        nonempty = np.flatnonzero(is_nonempty(self._cells))
        nonempty_before = np.searchsorted(nonempty, self._starts)
        last_ends = np.append(nonempty + 1, 0)[nonempty_before[1:] - 1]

        # These have an entry for each row.
        self.numbers = numbers  # as the user sees them: lines of text, or rows of a sheet
        self.widths: IntArray = np.diff(self._starts)  # how many cells it has
        self.counts: IntArray = np.diff(nonempty_before)  # how many of its cells are not empty
        self.reaches: IntArray = (last_ends - self._starts[:-1]) * (self.counts > 0)  # to the last such

    def __len__(self) -> int:
        return len(self.numbers)

    def __add__(self, other: "Grid") -> "Grid":
        return Grid(pa.concat_arrays([self._lists, other._lists]), np.append(self.numbers, other.numbers))

    def __getitem__(self, rows: slice) -> "Grid":
        return Grid(pa.concat_arrays([self._lists[rows]]), self.numbers[rows])  # a slice keeps every cell

    def keep_columns(self, columns: range) -> "Grid":
        """Return the grid with the other columns' cells emptied."""
        lists = self._lists
        positions = np.arange(len(lists.values)) - np.asarray(lists.offsets[:-1]).repeat(self.widths)
        cells = pc.if_else((columns.start <= positions) & (positions < columns.stop), lists.values, "")
        return Grid(pa.LargeListArray.from_arrays(lists.offsets, cells), self.numbers)

    def count_cells(self, positions: Iterable[int], rows: IntArray) -> IntArray:
        """Count, for each of the rows, the cells of those columns that are not empty."""
        counts = np.zeros(len(rows), np.int64)
        for position in positions:
            counts += is_nonempty(self.column(position, rows))
        return counts

    def find_copies(self, cells: Row, rows: IntArray) -> IntArray:
        """Return those of the rows that hold just these cells."""
        copies: IntArray = rows[self.reaches[rows] == len(cells)]
        for position, cell in enumerate(cells):
            if len(copies):
                copies = copies[to_mask(pc.equal(self.column(position, copies), cell))]
        return copies

    @property
    def size(self) -> int:
        """The number of bytes that it would take as delimited text."""
        return len(self._cells) + int(pc.sum(pc.binary_length(self._lists.values)).as_py() or 0)

    def row(self, index: int) -> list[str]:
        return list(self._cells.slice(self._starts[index], self.reaches[index]).to_pylist())

    def column(self, position: int, rows: IntArray, exact: bool = False) -> pa.Array:
        indices = pa.array(self._starts[rows] + position, mask=position >= self.widths[rows])
        return (self._lists.values if exact else self._cells).take(indices).fill_null("")


def cell_lists(rows: Iterable[list[str]]) -> pa.Array:
    """Convert rows to the Arrow lists that a grid is made from."""
    checked = map(_drop_padding, rows)
    batches = iter(lambda: list(islice(checked, BATCH_ROWS)), [])
    return pa.chunked_array((pa.array(batch, _ROWS) for batch in batches), _ROWS).combine_chunks()


def _drop_padding(row: list[str]) -> list[str]:
    """Drop the thousands of empty cells that Excel may pad a row with, which do not count as columns."""
    if any(row[MAX_COLUMNS:]):
        check_columns(len(row))
    return row[:MAX_COLUMNS]
