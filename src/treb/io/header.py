"""Find a table's header among its first rows, and make the columns' names from it.

Each row gets a score, to which a cell adds if it is unlike its column. The best row is the header, unless it
could be data. Rows next to it may be more of the header: upper levels of names above, and units below. Only
the first rows are used, so a file is read alike whole or streamed. A `position` is a column's index.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import pairwise, zip_longest

import numpy as np

from treb.errors import TrebError
from treb.io.grid import CellType, Grid, Row, cell_type, is_value, is_word
from treb.parse.column import as_number
from treb.parse.numbers import FLAG
from treb.parse.options import ReadOptions
from treb.table.names import GIVEN_NAMES, NAME
from treb.util.arrays import IntArray

MIN_FIRST_ROWS, MAX_FIRST_ROWS = 30, 200  # that the others are compared with
MAX_FIRST_CELLS = 20_000  # so a wide table has fewer such rows
MAX_LEADING_ROWS = 3  # so many titles or export details may look like data before the table begins
MAX_COMMENT_LINES = 1_000
MAX_NONANSWERS = 3  # the different words, such as "refused", that a row of data may have for its numbers
MIN_SORTED_ROWS = 10  # fewer may be in order by chance
MIN_SIMILAR_SHARE = 0.05  # a cell or a row is like the data if at least this share of the data is like it
NEARLY_ALL = 0.9
STRONG_SCORE = 2  # a word above numbers says more than a number does, since columns can be named by numbers
YEARS = range(1800, 2200)

_ADDRESS, _PERSON = "an internet address", "a person's name"
_COMMENT = re.compile("[#%]+( |$)(?!of )")
_RULED_LINE = re.compile("(:?[-=_]:?)+")  # under the names, or in place of their units


def candidate_rows(grid: Grid, options: ReadOptions) -> IntArray:
    """Return the indices of the rows that are not empty, from any that the user has named as the header."""
    return np.flatnonzero((grid.counts > 0) & (grid.numbers >= (options.header_row or 0)))


class Header:
    """The top of the table that starts at or below a grid's row `first`, and what its columns hold."""

    def __init__(self, grid: Grid, is_sheet: bool, options: ReadOptions, first: int = 0) -> None:
        self.is_sheet = is_sheet  # a sheet's rows, unlike lines of text, have no length of their own
        self.unit = "row" if is_sheet else "line"
        indices = candidate_rows(grid, options)
        if not grid.counts.any():
            raise TrebError("The file holds no table: it is empty.")
        if options.header_row is not None and options.header_row not in grid.numbers[indices[:1]]:
            raise TrebError(f"`header_row` is {options.header_row}, but that {self.unit} holds no names.")
        indices = indices[indices >= first]
        self._read_first_rows(grid, indices if options.header_row else _below_comments(grid, indices))
        rows, numbers = self._rows, self._numbers

        # `main`, `start` and `stop` are indices among the first rows.
        if options.header_row:
            main, start, stop = 0, 0, 1
        elif not options.no_header and (best := self._find_names(options)) is not None:
            main, start, stop = best, self._first_level(best), self._first_data(best)
        else:
            titles = (index for index in range(len(rows)) if not self._is_title(index))
            main = start = stop = next(titles, len(rows) - 1)
        self.rows = rows[start:stop]  # all of the header's, with those of units
        self.first_data = rows[stop:]
        self.names = self._column_names(main - start) if self.rows else []
        self.max_fields = max(len(self.names), *self._widths[:stop]) if self.rows else self.width
        # These are numbers of rows as the user sees them: that of the names, and the last above the data.
        named = rows.index(self.names, start) if self.names in self.rows else main
        self.number = numbers[named] if self.rows else None
        self.end = numbers[stop - 1] if self.rows else numbers[stop] - 1

    def _read_first_rows(self, grid: Grid, indices: IntArray) -> None:
        if self.is_sheet:
            self.width = int(grid.reaches[indices[:MAX_FIRST_ROWS]].max())
        else:  # the commonest, and of those the widest
            counts = np.bincount(grid.widths[indices[1:] if len(indices) > 1 else indices])
            self.width = int(np.flatnonzero(counts == counts.max())[-1])
        size = np.clip(MAX_FIRST_CELLS // self.width, MIN_FIRST_ROWS, MAX_FIRST_ROWS)

        # These have an entry for each row.
        self._rows = [grid.row(index) for index in indices[:size]]
        self._numbers: list[int] = grid.numbers[indices[:size]].tolist()
        self._widths: list[int] = grid.widths[indices[:size]].tolist()
        if not self.is_sheet and _omits_row_name(grid, indices, self.width):
            self._rows[0].insert(0, "")
            self._widths[0] += 1
        self._steps = np.append(np.diff(indices[: size + 1]), 1)  # to the next: 1, unless some are empty
        is_double_spaced = len(indices) > MAX_LEADING_ROWS and np.median(self._steps[:-1]) == 2
        self.usual_step = 2 if is_double_spaced else 1
        self._has_all_fields = [self.is_sheet or width >= self.width for width in self._widths]

        # These have an entry for each column.
        data = _sure_data(self._rows)
        columns = transpose(data)
        self._counts = [Counter(filter(None, cells)) for cells in transpose(self._rows)]
        self._formats: dict[int, Counter[str]] = {}
        self.types = [_column_type(cells) for cells in columns]
        self._to_name = [
            position
            for position, cells in enumerate(columns)
            if self.holds_values(position) or not holds_footnotes(cells, 1 - cells.count("") / len(cells))
        ]
        self._key = [position for position in self._to_name[:1] if all(columns[position])]  # is never empty
        self._example = max(data or self._rows, key=lambda row: sum(map(is_value, row)))
        self.max_cells = min(self.width, max(len(nonempty_cells(row)) for row in data or self._rows))

    def holds_values(self, position: int) -> bool:
        """Return whether the column holds numbers or dates."""
        return position < len(self.types) and self.types[position] in (CellType.NUMBER, CellType.DATE)

    def is_mostly_filled(self, row: Row) -> bool:
        return 2 * len(nonempty_cells(row)) > self.max_cells

    def _is_regular(self, index: int) -> bool:
        """Return whether a row has all the fields, and no gap soon after it, as a file's details have."""
        steps = self._steps[index : index + MAX_LEADING_ROWS - 1]
        return self._has_all_fields[index] and int(steps.max()) <= self.usual_step

    # How much is a row like the data?

    def _row_score(self, row: Row) -> int:
        """Return a score that is above zero if the cells look like names, and below if like data."""
        numbers_are_names = self.has_numbers_as_names(row)
        score = sum(self._cell_score(row, position, numbers_are_names) for position in nonempty_cells(row))
        return min(score, -1) if _ADDRESS in self._shared_formats(row) else score

    def _cell_score(self, row: Row, position: int, numbers_are_names: bool = False) -> int:
        cell, counts = row[position], self._counts[position]
        if self.holds_values(position):
            if cell_type(cell) in (self.types[position], CellType.MARKER):
                return 1 if numbers_are_names else -1
            # A word that recurs, such as "unknown", is no name. But joined files repeat their header.
            is_frequent = counts[cell] > MAX_LEADING_ROWS
            recurs = is_frequent and counts[cell] - self._rows.count(row) >= MAX_LEADING_ROWS
            return 0 if recurs else STRONG_SCORE
        if is_word(cell) and self._is_common_format(position, _text_format(cell)):
            return -STRONG_SCORE
        if counts[cell] > 1 or not is_word(cell):
            return -1
        others_repeat = 2 * len(counts) < counts.total()
        return 1 if others_repeat else 0

    def _is_common_format(self, position: int, text_format: str) -> bool:
        """Return whether several different cells of a column of text have that format."""
        cells = self._counts[position]
        if position not in self._formats:
            self._formats[position] = Counter(() if self.holds_values(position) else map(_text_format, cells))
        return self._formats[position][text_format] > max(2, MIN_SIMILAR_SHARE * len(cells))

    def _shared_formats(self, row: Row) -> set[str]:
        formats = ((position, _text_format(cell)) for position, cell in enumerate(row) if is_word(cell))
        return {each for position, each in formats if self._is_common_format(position, each)}

    def has_numbers_as_names(self, row: Row) -> bool:
        """Return whether the row's numbers run 2019, 2020 or 400, 410, 420, 430, unlike those below them."""
        if _is_even_run(_small_integers(row)):
            return not _is_even_run(_small_integers(self._example))
        years = [number for cell in row for number in _small_integers([cell]) if number in YEARS]
        steps = np.sign(np.diff(years)).tolist()
        in_order = 1 + max(steps.count(1), steps.count(-1))
        numbers = list(map(cell_type, row)).count(CellType.NUMBER)
        return in_order >= max(2, NEARLY_ALL * numbers) and not _are_years(self._example)

    def _is_likely_as_data(self, row: Row) -> bool:
        """Return whether the row could well have been drawn from the table's columns.

        The probability of a new word is the share of its column's cells that also occur once and are written
        in the same style. Each cell that is plainly data lowers the threshold.
        """
        probability, threshold = 1.0, MIN_SIMILAR_SHARE
        for position, cell in nonempty_cells(row).items():
            if self._cell_score(row, position) < 0:
                threshold *= MIN_SIMILAR_SHARE
                continue
            counts = self._counts[position]
            similar = [count for other, count in counts.items() if _style(other) == _style(cell)]
            singles = similar.count(1) if len(similar) > 1 else 0
            if self.holds_values(position):  # among numbers, one other word is just a stray
                singles = max(0, singles - 2)
            probability *= singles / counts.total()
        return probability > threshold and not self.has_numbers_as_names(row)

    def _may_identify_someone(self, row: Row) -> bool:
        """Return whether a cell is a name among people's names, or an address, phone or code among such."""
        if any(each in (_ADDRESS, _PERSON) or "9" in each for each in self._shared_formats(row)):
            return True
        # A name that we do not know differs from a heading such as "Team Leader" by the cells beside it:
        # headings are capitalised alike, and entries such as "refused" or "<18" are not.
        cells = nonempty_cells(row).items()
        entries = [cell for position, cell in cells if self.holds_values(position)]
        titled = [position for position, cell in cells if " " in cell and cell.istitle()]
        are_entries = bool(entries) and not any(entry[0].isupper() for entry in entries)
        return are_entries and any(self._is_common_format(position, _PERSON) for position in titled)

    def _is_row_name(self, position: int, cell: str) -> bool:
        """Return whether a word that is alone in its row has the style and order of the cells below it."""
        cells = list(self._counts[position])
        below = cells[cells.index(cell) + 1 :]
        if self.holds_values(position) or (are_sorted(below) and cell > below[0]):
            return False
        return _style(cell) in map(_style, below)

    # Which rows are the header?

    def _find_names(self, options: ReadOptions) -> int | None:
        """Return the index of the row that names the columns, or None if there is none. Ask if it is unclear.

        A wrong guess would make one person's record the column names, which a saved model and a report show.
        """
        index = self._best_candidate()
        if index is None:
            if not options.fitted and self._may_name_levels(self._rows[0]):
                raise self._unclear(0)
            return None
        row = self._rows[index]
        if not options.fitted.keys().isdisjoint(row):  # a saved model knows the names
            return index
        is_likely = self._is_likely_as_data(row)
        if is_likely and any(self._cell_score(row, position) < 0 for position in nonempty_cells(row)):
            return None
        says_name = not NAME.isdisjoint(re.findall(r"[^\W_]+", " ".join(row).lower()))
        if (is_likely or self._may_identify_someone(row)) and not says_name:
            raise self._unclear(index)
        return index

    def _unclear(self, index: int) -> TrebError:
        number = self._numbers[index]
        return TrebError(
            f"{self.unit.title()} {number} looks like the rows below it, so it may hold column names or "
            f"data. Set `header_row` to {number} if it holds names, or else use `no_header`."
        )

    def _may_name_levels(self, row: Row) -> bool:
        """Return whether a word unlike its column is followed by rising numbers, as doses or times are."""
        levels = [as_number(cell) for cell in row[1:]]
        is_unlike = is_word(row[0]) and list(map(_style, self._counts[0])).count(_style(row[0])) == 1
        return is_unlike and len(levels) > 2 and bool((np.diff(np.array(levels, float)) > 0).all())

    def _best_candidate(self) -> int | None:
        """Return the index of the row that is most like a header, among those above the first few of data."""
        ranks = {}
        data_rows, is_below_data = 0, False
        for index, row in enumerate(self._rows):
            score = self._row_score(row)
            is_filled, is_regular = self.is_mostly_filled(row), self._is_regular(index)
            is_like_names = score > 0 or (score == 0 and _has_only_words(row))
            may_be_sparse = is_regular and len(row) > 1 and not is_below_data  # most columns may have no name
            if is_like_names and (is_filled or may_be_sparse):
                is_prose = score > 0 and bool(_COMMENT.match(row[0]) or row[-1].endswith((".", ":")))
                ranks[index] = (is_filled, is_regular or not is_filled, score, is_regular, not is_prose)
            is_below_data |= score < 0
            data_rows += score < 0 and is_filled and is_regular
            if data_rows == MAX_LEADING_ROWS or index == MAX_FIRST_ROWS // 2:
                break
        return max(ranks, key=ranks.__getitem__, default=None)

    def _is_title(self, index: int) -> bool:
        """Return whether a row at the top of a table with no header is a title, and so no data."""
        row = self._rows[index]
        if self._is_regular(index) and len(row) == 1 and self._is_row_name(0, row[0]):
            return False
        are_words = [is_word(cell) for cell in row if cell]
        if are_words[0] and not self.is_mostly_filled(row) and self._row_score(row) >= 0:
            return True
        return any(are_words) and not self._has_all_fields[index]

    def _first_level(self, main: int) -> int:
        """Return the index of the header's first row. A title has a single cell, or a gap below it."""
        for index in reversed(range(main)):
            row = self._rows[index]
            has_names = (
                len(nonempty_cells(row)) > 1 and not _COMMENT.match(row[0]) and self._row_score(row) > 0
            )
            if not (has_names and self._steps[index] == 1 and self._has_all_fields[index]):
                return index + 1
        return 0

    def _first_data(self, main: int) -> int:
        """Return the index of the first row below the header."""
        stop = main + 1
        for index, row in enumerate(self._rows[stop:-1], stop):
            # Details such as `Observations, 284, 280` belong to the header if more of it follows them.
            may_be_details = self.holds_values(0) and is_word(row[0])
            if self._continues_header(self._rows[main:stop], row):
                stop = index + 1
            elif not may_be_details:
                break
        return stop

    def _continues_header(self, header: list[Row], row: Row) -> bool:
        """Return whether a row under the header is more of it: units, years, or the wording of questions."""
        cells = nonempty_cells(row)
        if len(cells) > 1 and _RULED_LINE.fullmatch("".join(row)):
            return True
        lacks_key = bool(self._key) and cells.keys().isdisjoint(self._key)
        entries = {position: cell for position, cell in cells.items() if self.holds_values(position)}
        if values := {position: cell for position, cell in entries.items() if is_value(cell)}:
            return self._are_captions(values, lacks_key)
        is_alone = list(cells) == self._to_name[:1]
        if self._may_identify_someone(row) or (is_alone and self._is_row_name(*min(cells.items()))):
            return False

        above = transpose([*header, [""] * len(row)])
        unnamed = [position for position in cells if not any(above[position])]
        labels = [position for position in cells.keys() - entries if row[position] not in above[position]]
        words = list(filter(is_word, entries.values()))  # units, or else the non-answers of a row of data
        has_known_label = any(self._counts[position][row[position]] > 1 for position in labels)
        supplies_names = len(unnamed) == len(cells) or (unnamed and not entries)
        if supplies_names and not has_known_label and not self._shared_formats(row):
            return _has_only_words(row)
        new_labels = sum(self._cell_score(row, position) == 1 for position in labels)
        are_symbols = not any(map(str.isalnum, "".join(row)))  # such as % and $
        if lacks_key and (are_symbols or (unnamed and len(cells) > 1) or new_labels > 1):
            return True
        if has_known_label:
            return len(set(words)) > MAX_NONANSWERS
        return STRONG_SCORE * len(words) + new_labels >= (2 if labels else 1) * STRONG_SCORE

    def _are_captions(self, values: dict[int, str], lacks_key: bool) -> bool:
        """Return whether the values number the columns as (1), (2), (3), or are years above what are not."""
        cells = list(values.values())
        if len(cells) < 2 or not _are_years(cells):
            return cells[:3] in (["(1)", "(2)", "(3)"], ["(2)", "(3)", "(4)"])
        are_years = [_are_years([cell]) for position in values for cell in self._counts[position]]
        are_the_only_years = sum(are_years) <= len(cells) < len(are_years) / 4
        return are_the_only_years or (lacks_key and 2 * sum(are_years) < len(are_years))

    def _column_names(self, main: int) -> Row:
        """Return the first row that names every column, or the main one joined with any that add some."""

        def count_names(names: Row) -> int:
            return len({names[position] for position in self._to_name if position < len(names)} - {""})

        def without_marks(row: Row) -> Row:
            return [cell if at in self._to_name or not _is_mark(cell) else "" for at, cell in enumerate(row)]

        for row in self.rows if _small_integers(self.rows[main])[:3] == [1, 2, 3] else self.rows[:main]:
            if count_names(row) == len(self._to_name) and _has_only_words(row):
                return row
        chosen, names = [main], self.rows[main]
        for other in (*reversed(range(main)), *range(main + 1, len(self.rows))):
            joined = _join_levels([without_marks(self.rows[index]) for index in sorted([*chosen, other])])
            if count_names(joined) > count_names(names):
                chosen, names = [*chosen, other], joined
        return names


def _join_levels(rows: list[Row]) -> Row:
    """Join rows of names. An upper cell also spans the columns to its right that have a name below it."""
    *uppers, names = map(list, transpose(transpose(rows)))  # which are now of one length
    while uppers:
        upper, name_counts = uppers.pop(), Counter(names)
        prefixes, start = list(upper), None  # where the present span starts
        for position, name in enumerate(names):
            if upper[position]:
                start = position
            elif any(row[position] for row in uppers):  # a span of a higher level starts here
                start = None
            elif name and start is not None and (names[start] or name_counts[name] > 1):
                prefixes[position] = upper[start]
        counts = Counter(prefixes)
        names = [
            prefix if prefix and counts[prefix] == 1 else f"{prefix} {name}".strip()
            for prefix, name in zip(prefixes, names, strict=True)
        ]
    return names


def _below_comments(grid: Grid, indices: IntArray) -> IntArray:
    """Drop the comments at the top, which may outnumber the table's rows. The last may name the columns."""
    firsts = grid.column(0, indices[:MAX_COMMENT_LINES]).to_pylist()
    count = next((index for index, cell in enumerate(firsts) if not cell.startswith(("#", "%"))), 0)
    has_comments = any(map(_COMMENT.match, firsts[:count]))
    return indices[max(0, count - MAX_LEADING_ROWS) :] if has_comments else indices


def _omits_row_name(grid: Grid, indices: IntArray, width: int) -> bool:
    """Return whether the first row is one cell short, as R's write.table leaves it above row names."""
    first, below = indices[0], indices[1:]
    is_short = grid.widths[first] == grid.reaches[first] == width - 1
    are_longer = 2 * (grid.reaches[below] == width).sum() > len(below)
    return bool(is_short and are_longer) and len(grid.column(0, below).unique()) == len(below)


def _sure_data(rows: list[Row]) -> list[Row]:
    """Drop the first rows, which may be titles and names, and last ones of one cell, which may be notes."""
    end = max((index + 1 for index, row in enumerate(rows) if len(nonempty_cells(row)) > 1), default=0)
    if end > MAX_LEADING_ROWS:
        rows = rows[:end]
    leading = enumerate(rows[1 : MAX_LEADING_ROWS + 1], 1)
    first_with_numbers = next((index for index, row in leading if CellType.NUMBER in map(cell_type, row)), 1)
    return rows[max(first_with_numbers, len(rows) // 3) :]


def _column_type(cells: Sequence[str]) -> CellType:
    counts = Counter(map(cell_type, cells))
    commonest = max((CellType.NUMBER, CellType.DATE, CellType.WORD), key=counts.__getitem__)
    return commonest if counts[commonest] else CellType.EMPTY


def holds_footnotes(cells: Iterable[str], filled_share: float) -> bool:
    """Return whether a column is mostly empty, or has only marks such as b, ** or c,d. It needs no name."""
    return filled_share < 1 / 2 or (filled_share < NEARLY_ALL and all(map(_is_mark, filter(None, cells))))


def _is_mark(cell: str) -> bool:
    return bool(re.fullmatch(r"[^\dA-Z]{1,2}([, ]+[^\dA-Z]{1,2})*", cell))


def nonempty_cells(row: Sequence[str]) -> dict[int, str]:
    return {position: cell for position, cell in enumerate(row) if cell}


def transpose(rows: Iterable[Sequence[str]]) -> list[tuple[str, ...]]:
    return list(zip_longest(*rows, fillvalue=""))


def are_sorted(*lists: list[str]) -> bool:
    """Return whether the lists are in alphabetical order, apart from a few steps such as those at accents."""
    rises = [above < below for labels in lists for above, below in pairwise(labels)]
    return len(rises) >= MIN_SORTED_ROWS and sum(rises) >= NEARLY_ALL * len(rises)


def mask_digits(cell: str) -> str:
    """Replace each run of digits with a 9, so that P017 and P4 both give P9."""
    return re.sub("[0-9]+", "9", cell)


@lru_cache(maxsize=2**12)
def _text_format(cell: str) -> str:
    """Return what different values of one sort share: e-mail addresses, phone numbers, codes or names."""
    if "@" in cell or "://" in cell:
        return _ADDRESS
    if not GIVEN_NAMES.isdisjoint(cell.lower().split()):
        return _PERSON
    if re.fullmatch(r"\D*\d*", cell):  # the letters matter, since V1 may be the name above A11 and A12
        return mask_digits(cell)
    words_as_a = re.sub(r"[^\W\d]+( [^\W\d]+)*", "a", mask_digits(cell))
    return re.sub("[a9][a9-]{5,}", "a random key", words_as_a)


@lru_cache(maxsize=2**12)
def _style(cell: str) -> tuple[object, ...]:
    """Return how a cell is written: its type, its capitals, and any spaces, underscores or digits."""
    capitals = cell[:1].isupper(), cell.isupper()
    return cell_type(cell), capitals, " " in cell, "_" in cell, "9" in mask_digits(cell)


def _has_only_words(row: Row) -> bool:
    return all(is_word(cell) for cell in row if cell)


def _small_integers(row: Row) -> list[int]:
    """Return the row's numbers, or none unless all are small and whole. They may have footnote flags."""
    matches = [
        re.fullmatch(rf"(\d{{1,4}})(?:{FLAG})?", cell) for cell in row if cell_type(cell) is CellType.NUMBER
    ]
    return [int(match[1]) for match in matches if match] if all(matches) else []


def _is_even_run(numbers: list[int]) -> bool:
    steps = set(np.diff(numbers))
    return numbers == [0, 1, 2] or (len(numbers) > 3 and len(steps) == 1 and steps != {0})


def _are_years(row: Row) -> bool:
    numbers = _small_integers(row)
    return bool(numbers) and all(number in YEARS for number in numbers)
