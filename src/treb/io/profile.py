"""Profile a table's columns from its first rows. Every row of the file is then judged against this profile.

Only the first rows are used, so a file is read alike whole or streamed. A `position` is a column's index.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from enum import StrEnum
from functools import lru_cache
from itertools import pairwise, zip_longest

import numpy as np

from treb.io.grid import Grid
from treb.parse.column import FULL_WIDTH_TO_ASCII
from treb.parse.dates import looks_like_date
from treb.parse.labels import MARKERS, PUNCTUATION
from treb.parse.numbers import looks_like_number
from treb.table.names import GIVEN_NAMES
from treb.util.arrays import IntArray

MIN_PROFILE_ROWS = 30
MAX_PROFILE_ROWS = 200
MAX_PROFILE_CELLS = 20_000  # a wide table is profiled from fewer rows
MAX_LEADING_ROWS = 3  # so many titles or export details may look like data before the table begins
MIN_COMPARED_ROWS = 10  # fewer say too little of what a column's cells look like
MIN_SIMILAR_SHARE = 0.05  # a cell or a row is like the data if at least this share of the data is like it
NEARLY_ALL = 0.9

ADDRESS_FORMAT = "an internet address"
PERSON_FORMAT = "a person's name"
PUNCTUATION_MARKER = re.compile(f"(?![%#]$){PUNCTUATION}")  # a lone % or # is a column's name or unit

Row = list[str]  # trimmed cells, without the empty ones at the end


class CellType(StrEnum):
    EMPTY = "empty"
    MARKER = "missing-value marker"
    NUMBER = "number"
    DATE = "date"
    WORD = "word"  # any other text


VALUE_TYPES = (CellType.NUMBER, CellType.DATE)


@lru_cache(maxsize=2**12)
def cell_type(cell: str) -> CellType:
    cell = cell.translate(FULL_WIDTH_TO_ASCII)
    if not cell:
        return CellType.EMPTY
    if cell.lower() in MARKERS or PUNCTUATION_MARKER.fullmatch(cell):
        return CellType.MARKER
    if looks_like_number(cell):
        return CellType.NUMBER
    return CellType.DATE if looks_like_date(cell) else CellType.WORD


def is_word(cell: str) -> bool:
    return cell_type(cell) is CellType.WORD


def count_numbers(row: Row) -> int:
    return sum(cell_type(cell) is CellType.NUMBER for cell in row)


def nonempty_cells(row: Sequence[str]) -> dict[int, str]:
    return {position: cell for position, cell in enumerate(row) if cell}


def transpose(rows: Iterable[Row]) -> list[tuple[str, ...]]:
    return list(zip_longest(*rows, fillvalue=""))


def pad_rows(rows: list[Row], width: int = 0) -> list[Row]:
    width = max([width, *map(len, rows)])
    return [row + [""] * (width - len(row)) for row in rows]


def are_footnote_marks(cells: Iterable[str]) -> bool:
    """Return whether each cell is empty, or is a mark such as b, ** or c,d."""
    return all(re.fullmatch(r"([^\dA-Z]{1,2}([, ]+[^\dA-Z]{1,2})*)?", cell) for cell in cells)


def are_sorted(*lists: list[str]) -> bool:
    """Return whether the lists are in alphabetical order, apart from a few steps such as those at accents."""
    rises = [above < below for labels in lists for above, below in pairwise(labels)]
    return len(rises) >= MIN_COMPARED_ROWS and sum(rises) >= NEARLY_ALL * len(rises)


def mask_digits(cell: str) -> str:
    """Replace each run of digits with a 9, so that P017 and P4 both give P9."""
    return re.sub("[0-9]+", "9", cell)


@lru_cache(maxsize=2**12)
def text_format(cell: str) -> str:
    """Return what different values of one sort share: e-mail addresses, phone numbers, codes or names."""
    if "@" in cell or "://" in cell:
        return ADDRESS_FORMAT
    if not GIVEN_NAMES.isdisjoint(cell.lower().split()):
        return PERSON_FORMAT
    if re.fullmatch(r"\D*\d*", cell):  # the letters matter, since V1 may be the name above A11 and A12
        return mask_digits(cell)
    words_as_a = re.sub(r"[^\W\d]+( [^\W\d]+)*", "a", mask_digits(cell))
    return re.sub("[a9][a9-]{5,}", "a random key", words_as_a)


def writing_style(cell: str) -> tuple[bool, ...]:
    """Return how a text is written: its capitals, and whether it has spaces, underscores or digits."""
    return cell[:1].isupper(), cell.isupper(), " " in cell, "_" in cell, any(map(str.isdigit, cell))


class Profile:
    """The first rows of a grid that are not empty, and what each column holds in them."""

    def __init__(self, grid: Grid, indices: IntArray, is_sheet: bool) -> None:
        """Profile the first of the rows that `indices` selects."""
        self.is_sheet = is_sheet  # a sheet's rows, unlike lines of text, have no length of their own
        self.unit = "row" if is_sheet else "line"
        self.width = _table_width(grid, indices, is_sheet)
        size = np.clip(MAX_PROFILE_CELLS // self.width, MIN_PROFILE_ROWS, MAX_PROFILE_ROWS)

        # These have an entry for each profiled row.
        self.rows = [grid.row(index) for index in indices[:size]]
        if not is_sheet and _omits_row_name(grid, indices, self.width):
            self.rows[0].insert(0, "")
        self.numbers: list[int] = grid.numbers[indices[:size]].tolist()
        self.widths: list[int] = grid.widths[indices[:size]].tolist()
        self.steps = np.diff(indices[: size + 1])  # to the next row: 1 unless empty rows lie between
        self.is_double_spaced = len(indices) > MAX_LEADING_ROWS and bool(np.median(self.steps) == 2)
        self.row_counts = Counter(map(tuple, self.rows))

        # These have an entry for each column.
        data = _sure_data(self.rows)
        columns = transpose(data)
        self.counts = [Counter(filter(None, cells)) for cells in transpose(self.rows)]
        self.types = [_column_type(cells) for cells in columns]
        self._formats: dict[int, Counter[str]] = {}

        self.complete_columns = [position for position, cells in enumerate(columns) if all(cells)]
        self.columns_to_name = [
            position
            for position, cells in enumerate(columns)
            if self.holds_values(position) or not _holds_footnotes(cells)
        ]
        data = data or self.rows
        self.example_row = max(data, key=count_numbers)
        self.max_cells = min(self.width, max(len(nonempty_cells(row)) for row in data))

    def holds_values(self, position: int) -> bool:
        """Return whether the column holds numbers or dates."""
        return position < len(self.types) and self.types[position] in VALUE_TYPES

    def is_mostly_filled(self, row: Row) -> bool:
        return 2 * len(nonempty_cells(row)) > self.max_cells

    def has_all_fields(self, index: int) -> bool:
        return self.is_sheet or max(self.widths[index], len(self.rows[index])) >= self.width

    def is_regular(self, index: int) -> bool:
        """Return whether a profiled row has all of the table's fields, and no gap below it."""
        usual_step = 2 if self.is_double_spaced else 1
        has_gap = index < len(self.steps) and self.steps[index] > usual_step
        return self.has_all_fields(index) and not has_gap

    def is_common_format(self, position: int, cell_format: str) -> bool:
        """Return whether several different cells of a column of text have that `text_format`."""
        cells = self.counts[position]
        if position not in self._formats:
            self._formats[position] = Counter(map(text_format, cells))
        return self._formats[position][cell_format] > max(2, MIN_SIMILAR_SHARE * len(cells))

    def has_common_format(self, position: int, cell: str) -> bool:
        """Return whether the column has other values of the cell's sort, such as other e-mail addresses."""
        is_text = is_word(cell) and not self.holds_values(position)
        return is_text and self.is_common_format(position, text_format(cell))

    def has_similar_cell(self, position: int, cell: str) -> bool:
        """Return whether another cell of the column differs from this one in its digits at most."""
        others = self.counts[position] - Counter([cell])
        return mask_digits(cell) in map(mask_digits, others)

    def is_row_name(self, position: int, cell: str) -> bool:
        """Return whether a word that is alone in its row has the style and order of the cells below it."""
        cells = list(self.counts[position])
        below = cells[cells.index(cell) + 1 :]
        if self.holds_values(position) or (are_sorted(below) and cell > below[0]):
            return False
        return writing_style(cell) in map(writing_style, below)


def _table_width(grid: Grid, indices: IntArray, is_sheet: bool) -> int:
    if is_sheet:
        return int(grid.reaches[indices[:MAX_PROFILE_ROWS]].max())
    below_first = indices[1:] if len(indices) > 1 else indices
    counts = np.bincount(grid.widths[below_first])
    return int(np.flatnonzero(counts == counts.max())[-1])  # the commonest, and of those the widest


def _omits_row_name(grid: Grid, indices: IntArray, width: int) -> bool:
    """Return whether the first row is one cell short, as R's write.table leaves it above row names."""
    first, below = indices[0], indices[1:]
    if not grid.widths[first] == grid.reaches[first] == width - 1:
        return False
    row_names = grid.column(0, below)
    are_longer = 2 * (grid.reaches[below] == width).sum() > len(below)
    return bool(are_longer) and len(row_names.unique()) == len(row_names)


def _sure_data(rows: list[Row]) -> list[Row]:
    """Drop the first rows, which may be titles and names, and last ones of one cell, which may be notes."""
    end = max((index + 1 for index, row in enumerate(rows) if len(nonempty_cells(row)) > 1), default=0)
    if end > MAX_LEADING_ROWS:
        rows = rows[:end]
    leading = rows[1 : MAX_LEADING_ROWS + 1]
    first_with_numbers = next((index for index, row in enumerate(leading, 1) if count_numbers(row)), 1)
    return rows[max(first_with_numbers, len(rows) // 3) :]


def _column_type(cells: Sequence[str]) -> CellType:
    counts = Counter(map(cell_type, cells))
    commonest = max((*VALUE_TYPES, CellType.WORD), key=counts.__getitem__)
    return commonest if counts[commonest] else CellType.EMPTY


def _holds_footnotes(cells: Sequence[str]) -> bool:
    """Return whether a column of text is mostly empty, or has only marks. Such a column needs no name."""
    filled = len(nonempty_cells(cells))
    return 2 * filled <= len(cells) or (filled < len(cells) and are_footnote_marks(cells))
