"""The top of a table: its header and its first row of data, apart from titles and units."""

from collections import Counter
from collections.abc import Callable
from itertools import pairwise, zip_longest

import numpy as np

from treb.arrays import IntArray
from treb.errors import TrebError
from treb.files.grid import Grid
from treb.parse.dates import looks_like_date
from treb.parse.labels import MARKERS
from treb.parse.numbers import looks_like_number
from treb.parse.options import ReadOptions

MAX_ROWS_ABOVE = 50
DATA_ROWS_SEEN = 3  # a row or two of export details may look like data; after this many, the table has begun
YEARS = range(1800, 2200)
NAME_VOTE = 2  # a word above numbers says more than a number does, since columns can be named by numbers

PROFILE_CELLS = 20_000
PROFILE_ROWS = range(20, 200)


def shape(cell: str) -> str:
    if not cell:
        return "empty"
    if cell.lower() in MARKERS:
        return "marker"
    return "number" if looks_like_number(cell) else "date" if looks_like_date(cell) else "word"


class Profile:
    """What the columns hold, going by the table's first rows."""

    def __init__(self, rows: list[list[str]], width: int) -> None:
        self.columns = [Counter(filter(None, cells)) for cells in zip_longest(*rows, fillvalue="")]
        later = rows[max(1, len(rows) // 3) :]  # titles and names are near the top
        self.shapes = [_usual_shape(cells) for cells in zip_longest(*later, fillvalue="")]
        self.example = max(later or rows, key=lambda row: sum(shape(cell) == "number" for cell in row))
        self.fullest = min(width, max(sum(map(bool, row)) for row in later or rows))

    def holds_values(self, position: int) -> bool:
        return position < len(self.shapes) and self.shapes[position] in ("number", "date")

    def is_wide(self, row: list[str]) -> bool:
        return 2 * sum(map(bool, row)) > self.fullest

    def votes(self, row: list[str]) -> int:
        """Above zero where the cells look like names, and below where they look like data."""
        counting = self._counts_columns(row)
        return sum(self._vote(position, cell, counting) for position, cell in enumerate(row) if cell)

    def _vote(self, position: int, cell: str, counting: bool) -> int:
        if self.holds_values(position):
            if shape(cell) not in (self.shapes[position], "marker"):
                return NAME_VOTE
            return 1 if counting else -1
        cells = self.columns[position]
        if cells[cell] > 1 or shape(cell) != "word":
            return -1
        return int(2 * len(cells) < cells.total())  # the other cells repeat, and this one does not

    def _counts_columns(self, row: list[str]) -> bool:
        """Whether the row's numbers run 2019, 2020 or 400, 410, 420, 430, unlike those below them."""
        numbers = _whole_numbers(row)
        if _is_even_run(numbers):
            return not _is_even_run(_whole_numbers(self.example))
        steps = [after - before for before, after in pairwise(numbers)]
        in_order = bool(steps) and (min(steps) > 0 or max(steps) < 0)
        return in_order and _are_years(numbers) and not _are_years(_whole_numbers(self.example))

    def is_units(self, row: list[str]) -> bool:
        """Whether a row under the header is more of the header: units, or the wording of questions."""
        values = [shape(cell) for position, cell in enumerate(row) if self.holds_values(position)]
        texts = [(at, cell) for at, cell in enumerate(row) if cell and not self.holds_values(at)]
        if "number" in values or "date" in values or any(self.columns[at][cell] > 1 for at, cell in texts):
            return False
        return values.count("word") > bool(texts)


def _whole_numbers(row: list[str]) -> list[int]:
    """The row's numbers, if all of them are small and whole."""
    cells = [cell for cell in row if shape(cell) == "number"]
    return list(map(int, cells)) if all(cell.isdecimal() and len(cell) <= 4 for cell in cells) else []


def _is_even_run(numbers: list[int]) -> bool:
    steps = {after - before for before, after in pairwise(numbers)}
    return numbers == [0, 1, 2] or (len(numbers) > 3 and len(steps) == 1 and steps != {0})


def _are_years(numbers: list[int]) -> bool:
    return bool(numbers) and all(number in YEARS for number in numbers)


def _usual_shape(cells: tuple[str, ...]) -> str:
    shapes = Counter(map(shape, cells))
    return max(("empty", "number", "date", "word"), key=lambda name: shapes[name] * (name != "empty"))


def find_header(rows: list[list[str]], profile: Profile, regular: list[bool]) -> int | None:
    """The header's place among the rows. A `regular` row has the table's width and no gap below it."""
    ranks, data_rows, below_data = [], 0, False
    for row, is_regular in zip(rows[:MAX_ROWS_ABOVE], regular, strict=False):
        votes, wide = profile.votes(row), profile.is_wide(row)
        only_words = all(shape(cell) in ("word", "empty") for cell in row)
        mostly_unnamed = is_regular and len(row) > 1 and not below_data
        possible = (votes > 0 or (votes == 0 and only_words)) and (wide or mostly_unnamed)
        below_data |= votes < 0
        is_comment = votes > 0 and row[0].startswith("# ") and not row[0].startswith("# of ")
        ranks.append((possible, wide, votes, is_regular, not is_comment))
        data_rows += votes < 0 and wide and is_regular
        if data_rows == DATA_ROWS_SEEN:
            break
    best = max(ranks)
    return ranks.index(best) if best[0] else None


def used_rows(grid: Grid, options: ReadOptions) -> IntArray:
    """Those that are not empty, from any row that the user has named as the header."""
    return np.flatnonzero((grid.counts > 0) & (grid.numbers >= (options.header_row or 0)))


class HeaderBlock:
    """Found in the first grid of a file. A row is known by its number, which counts `unit`s."""

    def __init__(self, grid: Grid, unit: str, options: ReadOptions) -> None:
        self.padded = unit == "row"  # a sheet's rows have no length of their own
        self._options, used = options, used_rows(grid, options)
        if not grid.counts.any():
            raise TrebError("The file holds no table: it is empty.")
        if options.header_row is not None and options.header_row not in grid.numbers[used[:1]]:
            raise TrebError(f"`header_row` is {options.header_row}, but that {unit} holds no names.")
        widths = np.bincount(grid.widths[used[len(used) > 1 :]])
        self.width = len(widths) - 1 - int(widths[::-1].argmax())  # the commonest, and of those the widest
        size = np.clip(PROFILE_CELLS // self.width, PROFILE_ROWS.start, PROFILE_ROWS.stop)
        self._rows = [self._aligned(grid, used), *map(grid.row, used[1:size])]
        self.profile = Profile(self._rows, self.width)

        header, start = self._find(grid, used)
        self.names = [] if header is None else self._rows[header]
        self.header = None if header is None else int(grid.numbers[used[header]])
        # The table's rows come after this one.
        self.end = int(grid.numbers[used[start]] - 1 if header is None else grid.numbers[used[start - 1]])
        # A header may end in empty names.
        self.room = max(len(self.names), *grid.widths[used[:start]]) if self.names else self.width

    def _aligned(self, grid: Grid, used: IntArray) -> list[str]:
        """R's write.table leaves the row names out of the header, which is then one cell short."""
        cells, below = grid.row(used[0]), used[1:]
        if self.padded or not grid.widths[used[0]] == len(cells) == self.width - 1:
            return cells
        names = grid.column(0, below)
        short = 2 * (grid.reaches[below] == self.width).sum() > len(below)
        return ["", *cells] if short and len(names.unique()) == len(names) else cells

    def _find(self, grid: Grid, used: IntArray) -> tuple[int | None, int]:
        """The header's place and the first data row's, among the rows that are not empty."""
        if self._options.header_row is not None:
            return 0, 1
        fits = [
            self.padded or max(grid.widths[index], len(row)) >= self.width
            for index, row in zip(used, self._rows, strict=False)
        ]
        gaps = [*(np.diff(used[: MAX_ROWS_ABOVE + 1]) > 1), False]
        regular = [fit and not gap for fit, gap in zip(fits, gaps, strict=False)]
        header = None if self._options.no_header else find_header(self._rows, self.profile, regular)
        if header is None:
            return None, self._skip(0, lambda at: self._is_title(self._rows[at], fits[at]))
        return header, self._skip(header + 1, lambda at: self.profile.is_units(self._rows[at]))

    def _skip(self, start: int, skipped: Callable[[int], bool]) -> int:
        """The first row from `start` that is not skipped. The last one never is."""
        last = len(self._rows) - 1
        return next((at for at in range(start, last) if not skipped(at)), max(start, last))

    def _is_title(self, row: list[str], fits: bool) -> bool:
        lone = not self.profile.is_wide(row) and self.profile.votes(row) >= 0
        return shape(next(filter(None, row))) == "word" and (lone or not fits)
