"""The top of a table: its header and its first row of data, apart from titles and units."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import pairwise, zip_longest

import numpy as np

from treb.errors import TrebError
from treb.io.grid import Grid
from treb.parse.dates import looks_like_date
from treb.parse.labels import MARKERS, PUNCTUATION
from treb.parse.numbers import FLAG, looks_like_number
from treb.parse.options import ReadOptions
from treb.parse.texts import NARROW
from treb.table import vocabulary
from treb.util.arrays import IntArray

MAX_ROWS_ABOVE, MOST_COMMENTS = 100, 1_000
NAMING_COMMENTS = 3  # the last lines of a comment may name the columns
DATA_ROWS_SEEN = 3  # a row or two of export details may look like data; after this many, the table has begun
MOST_REFUSALS = 3  # the different words, such as "refused", that a row of data may have for its numbers
YEARS = range(1800, 2200)
NAME_VOTE = 2  # a word above numbers says more than a number does, since columns can be named by numbers
LIKELY = 0.05  # a cell or a row is like the data if at least this share of the data is like it
FEWEST_COMPARED = 10  # fewer rows say too little of what a column's cells look like

PROFILE_CELLS = 20_000
PROFILE_ROWS = range(30, 200)

_MARKER, _COMMENT = re.compile(f"(?![%#]$){PUNCTUATION}"), re.compile("[#%]+( |$)(?!of )")
_SMALL_WHOLE = re.compile(rf"(\d{{1,4}})(?:{FLAG})?")


@lru_cache(maxsize=2**12)
def shape(cell: str) -> str:
    if not (cell := cell.translate(NARROW)):
        return "empty"
    if cell.lower() in MARKERS or _MARKER.fullmatch(cell):
        return "marker"
    return "number" if looks_like_number(cell) else "date" if looks_like_date(cell) else "word"


def are_marks(cells: Iterable[str]) -> bool:
    """Those of footnotes, such as b, ** or c,d."""
    return all(re.fullmatch(r"([^\dA-Z]{1,2}([, ]+[^\dA-Z]{1,2})*)?", cell) for cell in cells)


def padded(rows: list[list[str]], width: int = 0) -> list[list[str]]:
    width = max([width, *map(len, rows)])
    return [row + [""] * (width - len(row)) for row in rows]


def pattern(cell: str) -> str:
    """P017 and P9 have the same."""
    return re.sub("[0-9]+", "9", cell)


@lru_cache(maxsize=2**12)
def _form(cell: str) -> str:
    """Return what different values of one sort share: e-mail addresses, phone numbers, codes or names."""
    if "@" in cell or "://" in cell:
        return "an internet address"
    if not vocabulary.GIVEN_NAMES.isdisjoint(cell.lower().split()):
        return "a person's name"
    if re.fullmatch(r"\D*\d*", cell):  # the letters matter, since V1 may be the name above A11 and A12
        return pattern(cell)
    words_as_a = re.sub(r"[^\W\d]+( [^\W\d]+)*", "a", pattern(cell))
    return re.sub("[a9][a9-]{5,}", "a random key", words_as_a)


def _style(cell: str) -> tuple[bool, ...]:
    """Return how a text is written: its capitals, and whether it has spaces, underscores or digits."""
    return cell[:1].isupper(), cell.isupper(), " " in cell, "_" in cell, any(map(str.isdigit, cell))


def are_sorted(*lists: list[str]) -> bool:
    """Whether the lists are in alphabetical order, apart from a few steps such as those at accents."""
    rises = [above < below for labels in lists for above, below in pairwise(labels)]
    return len(rises) >= FEWEST_COMPARED and sum(rises) >= 0.9 * len(rises)


class Profile:
    """What the columns hold, going by the table's first rows."""

    def __init__(self, rows: list[list[str]], width: int) -> None:
        self.columns = [Counter(filter(None, cells)) for cells in zip_longest(*rows, fillvalue="")]
        self._copies = Counter(map(tuple, rows))
        self._forms: dict[int, Counter[str]] = {}
        end = max((at + 1 for at, row in enumerate(rows) if sum(map(bool, row)) > 1), default=0)
        rows = rows[:end] if end > DATA_ROWS_SEEN else rows  # without the notes
        figures = (
            at for at, row in enumerate(rows[: DATA_ROWS_SEEN + 1]) if at and "number" in map(shape, row)
        )
        later = rows[max(next(figures, 1), len(rows) // 3) :]  # titles and names are near the top
        self.shapes = [_usual_shape(cells) for cells in zip_longest(*later, fillvalue="")]
        given = [sum(map(bool, cells)) for cells in zip_longest(*later, fillvalue="")]
        self.full = [at for at, count in enumerate(given) if count == len(later)]
        # Footnotes and remarks need no name.
        self.marks = {
            at
            for at, cells in enumerate(zip_longest(*later, fillvalue=""))
            if not all(cells) and are_marks(cells)
        }
        self.nameable = [
            at
            for at, count in enumerate(given)
            if self.holds_values(at) or (2 * count > len(later) and at not in self.marks)
        ]
        self.example = max(later or rows, key=lambda row: sum(shape(cell) == "number" for cell in row))
        self.fullest = min(width, max(sum(map(bool, row)) for row in later or rows))

    def holds_values(self, position: int) -> bool:
        return position < len(self.shapes) and self.shapes[position] in ("number", "date")

    def is_wide(self, row: list[str]) -> bool:
        return 2 * sum(map(bool, row)) > self.fullest

    def votes(self, row: list[str]) -> int:
        """Above zero where the cells look like names, and below where they look like data."""
        counting = self.counts_columns(row)
        copies = self._copies[tuple(row)]
        return sum(self._vote(at, cell, counting, copies) for at, cell in enumerate(row) if cell)

    def _vote(self, position: int, cell: str, counting: bool, copies: int = 1) -> int:
        """`copies` counts the rows that equal the cell's own, as a header does in files joined end to end."""
        cells = self.columns[position]
        if self.holds_values(position):
            if shape(cell) in (self.shapes[position], "marker"):
                return 1 if counting else -1
            is_usual_entry = cells[cell] >= copies + DATA_ROWS_SEEN  # such as "unknown"
            return 0 if is_usual_entry else NAME_VOTE
        if self._has_usual_form(position, cell):
            return -NAME_VOTE
        if cells[cell] > 1 or shape(cell) != "word":
            return -1
        return int(2 * len(cells) < cells.total())  # the other cells repeat, and this one does not

    def _has_usual_form(self, position: int, cell: str) -> bool:
        """Whether the column has other values of the cell's sort, such as other e-mail addresses."""
        cells = self.columns[position]
        if position not in self._forms:
            self._forms[position] = Counter(map(_form, cells))
        return shape(cell) == "word" and self._forms[position][_form(cell)] > max(2, LIKELY * len(cells))

    def passes_for_data(self, row: list[str]) -> bool:
        """Whether a row that may be the header could well be one of the table's rows.

        The chance of a new word is the share of its column's cells that also occur once and are written in
        the same style. Each cell that is plainly data lowers the bar.
        """
        chance, bar = 1.0, LIKELY
        for position, cell in enumerate(row):
            if cell and self._vote(position, cell, False, self._copies[tuple(row)]) < 0:
                bar *= LIKELY
            elif cell:
                cells = self.columns[position]
                once = (other for other, count in cells.items() if count == 1 and other != cell)
                alike = sum((shape(other), _style(other)) == (shape(cell), _style(cell)) for other in once)
                chance *= alike / cells.total()
        return chance > bar and not self.counts_columns(row)

    def has_data(self, row: list[str]) -> bool:
        """Whether any cell recurs in its column, or is of the same sort as the cells there."""
        return any(self._vote(at, cell, counting=False) < 0 for at, cell in enumerate(row) if cell)

    def is_row_name(self, position: int, cell: str) -> bool:
        """Whether a word that is alone in its row has the style and the order of the cells below it."""
        cells = list(self.columns[position])
        below = cells[cells.index(cell) + 1 :]
        if self.holds_values(position) or (are_sorted(below) and cell > below[0]):
            return False
        return _style(cell) in map(_style, below)

    def counts_columns(self, row: list[str]) -> bool:
        """Whether the row's numbers run 2019, 2020 or 400, 410, 420, 430, unlike those below them."""
        numbers = _whole_numbers(row)
        if _is_even_run(numbers):
            return not _is_even_run(_whole_numbers(self.example))
        numbers = [number for cell in row for number in _whole_numbers([cell])]
        years = [number for number in numbers if number in YEARS]
        steps = [after - before for before, after in pairwise(years)]
        rising = max(sum(step > 0 for step in steps), sum(step < 0 for step in steps))
        count = sum(shape(cell) == "number" for cell in row)
        return rising > 0 and rising + 1 >= 0.9 * count and not _are_years(_whole_numbers(self.example))

    def resembles(self, position: int, cell: str) -> bool:
        """Whether the cell, which is one of its column's, is like another of them."""
        others = self.columns[position] - Counter([cell])
        return pattern(cell) in map(pattern, others)

    def continues(self, header: list[list[str]], row: list[str]) -> bool:
        """Whether a row under the header is more of it: units, years, or the wording of questions."""
        cells = {at: cell for at, cell in enumerate(row) if cell}
        if len(cells) == 1 and min(cells) in self.nameable[:1] and self.is_row_name(*min(cells.items())):
            return False
        values = {at: cell for at, cell in cells.items() if self.holds_values(at)}
        has_no_key = self.full[:1] == self.nameable[:1] and not cells.keys() & self.full[:1]
        if figures := {at: cell for at, cell in values.items() if shape(cell) in ("number", "date")}:
            return self._are_captions(figures, has_key=not has_no_key)
        above = [set(each) for each in zip_longest(*header, row[:0], [""] * len(row), fillvalue="")]
        texts = [(at, cell) for at, cell in cells.items() if at not in values and cell not in above[at]]
        unnamed = {at for at in cells if above[at] == {""}}
        if (len(unnamed) == len(cells) or (unnamed and not values)) and not any(
            self.resembles(*each) for each in cells.items()
        ):
            return all(shape(cell) == "word" for cell in cells.values())
        words = sum(shape(cell) == "word" for cell in values.values())
        votes = [self._vote(at, cell, counting=False) for at, cell in texts]
        are_dashes = all(_MARKER.fullmatch(cell) for cell in cells.values())  # units that are none
        if has_no_key and (are_dashes or (unnamed and len(cells) > 1) or votes.count(1) > 1):
            return True
        is_varied = len({cell for cell in values.values() if shape(cell) == "word"}) > MOST_REFUSALS
        if not is_varied and any(self.columns[at][cell] > 1 for at, cell in texts):
            return False
        return NAME_VOTE * words + votes.count(1) >= NAME_VOTE * (1 + bool(texts))

    def _are_captions(self, figures: dict[int, str], has_key: bool) -> bool:
        """Whether they number the columns as (1), (2), (3), or are years above what are not."""
        cells = list(figures.values())
        if cells[:3] in (["(1)", "(2)", "(3)"], ["(2)", "(3)", "(4)"]):
            return True
        years = sum(_are_years(_whole_numbers([cell])) for at in figures for cell in self.columns[at])
        others = sum(len(self.columns[at]) for at in figures)
        are_apart = years <= len(cells) < others / 4 or (not has_key and 2 * years < others)
        return len(cells) > 1 and _are_years(_whole_numbers(cells)) and are_apart

    def names(self, rows: list[list[str]], main: int) -> list[str]:
        """The first row that names every column, or else the main one with those that tell columns apart."""
        for row in rows if _whole_numbers(rows[main])[:3] == [1, 2, 3] else rows[:main]:
            if not self._flaws(row) and all(shape(cell) in ("word", "empty") for cell in row):
                return row
        chosen, names = [main], rows[main]
        rows = [["" if self._is_mark(*each) else each[1] for each in enumerate(row)] for row in rows]
        for other in (*reversed(range(main)), *range(main + 1, len(rows))):
            joined = self._joined([rows[at] for at in sorted([*chosen, other])])
            if self._flaws(joined) < self._flaws(names):
                chosen, names = [*chosen, other], joined
        return names

    def _flaws(self, names: list[str]) -> int:
        """How many columns lack a name of their own."""
        return len(self.nameable) - len({names[at] for at in self.nameable if at < len(names)} - {""})

    def _joined(self, rows: list[list[str]]) -> list[str]:
        """An upper cell stands for the columns to its right too, as far as the row below has names."""
        names, *uppers = reversed(padded(rows))
        for level, upper in enumerate(uppers, 1):
            counts, spread, start = Counter(names), list(upper), None
            for at, cell in enumerate(upper):
                start = at if cell else None if any(row[at] for row in uppers[level:]) else start
                if not cell and names[at] and start is not None and (names[start] or counts[names[at]] > 1):
                    spread[at] = upper[start]
            shared = Counter(spread)
            names = [
                top if top and shared[top] == 1 else f"{top} {name}".strip()
                for top, name in zip(spread, names, strict=True)
            ]
        return names

    def _is_mark(self, position: int, cell: str) -> bool:
        return position not in self.nameable and are_marks([cell])


def _whole_numbers(row: list[str]) -> list[int]:
    """The row's numbers, if all of them are small and whole. They may have flags."""
    found = [_SMALL_WHOLE.fullmatch(cell) for cell in row if shape(cell) == "number"]
    return [int(each[1]) for each in found if each] if all(found) else []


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
        is_remark = votes > 0 and bool(_COMMENT.match(row[0]) or row[-1].endswith((".", ":")))
        ranks.append((possible, wide, is_regular or not wide, votes, is_regular, not is_remark))
        data_rows += votes < 0 and wide and is_regular
        if data_rows == DATA_ROWS_SEEN:
            break
    best = max(ranks)
    return ranks.index(best) if best[0] else None


def used_rows(grid: Grid, options: ReadOptions) -> IntArray:
    """Those that are not empty, from any row that the user has named as the header."""
    return np.flatnonzero((grid.counts > 0) & (grid.numbers >= (options.header_row or 0)))


def _comment_lines(grid: Grid, used: IntArray) -> int:
    """How many rows at the top are plainly comments, which may be more than the table has rows."""
    firsts = grid.column(0, used[:MOST_COMMENTS]).to_pylist()
    count = next((at for at, cell in enumerate(firsts) if not cell.startswith(("#", "%"))), 0)
    return max(0, count - NAMING_COMMENTS) if any(map(_COMMENT.match, firsts[:count])) else 0


class HeaderBlock:
    """Found in the first grid of a file. A row is known by its number, which counts `unit`s."""

    def __init__(self, grid: Grid, unit: str, options: ReadOptions, first: int = 0) -> None:
        """It is looked for from the grid's row `first`."""
        self.padded = unit == "row"  # a sheet's rows have no length of their own
        self._options, used = options, used_rows(grid, options)
        if not grid.counts.any():
            raise TrebError("The file holds no table: it is empty.")
        if options.header_row is not None and options.header_row not in grid.numbers[used[:1]]:
            raise TrebError(f"`header_row` is {options.header_row}, but that {unit} holds no names.")
        used = used[used >= first]
        used = used if options.header_row else used[_comment_lines(grid, used) :]
        widths = np.bincount(grid.widths[used[len(used) > 1 :]])
        self.width = len(widths) - 1 - int(widths[::-1].argmax())  # the commonest, and of those the widest
        self.width = int(grid.reaches[used[: PROFILE_ROWS.stop]].max()) if self.padded else self.width
        size = np.clip(PROFILE_CELLS // self.width, PROFILE_ROWS.start, PROFILE_ROWS.stop)
        self._rows = [self._aligned(grid, used), *map(grid.row, used[1:size])]
        self.profile = Profile(self._rows, self.width)
        self.is_double_spaced = len(used) > 3 and bool(np.median(np.diff(used[:MAX_ROWS_ABOVE])) == 2)

        header, start = self._find(grid, used)
        top = start if header is None else self._top(grid, used, header)
        self.rows = self._rows[top:start]  # the header's
        self.names = [] if header is None else self.profile.names(self.rows, header - top)
        named = (at for at in range(top, start) if self._rows[at] == self.names)
        self.header = None if header is None else int(grid.numbers[used[next(named, header)]])
        self.body = self._rows[start:]  # the first rows below it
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
        gaps = [*(np.diff(used[: MAX_ROWS_ABOVE + 1]) > 1 + self.is_double_spaced), False]
        regular = [fit and not gap for fit, gap in zip(fits, gaps, strict=False)]
        header = None if self._options.no_header else find_header(self._rows, self.profile, regular)
        if header is None or self._is_data(self._rows[header], int(grid.numbers[used[header]])):
            return None, self._skip(
                0, lambda at: self._is_title(self._rows[at], fits[at], regular[at : at + 1] == [True])
            )
        return header, self._start(header)

    def _is_data(self, row: list[str], number: int) -> bool:
        """Whether the best candidate for the header is data. A wrong guess would save it as column names."""
        if not self.profile.passes_for_data(row):
            return False
        if self.profile.has_data(row):
            return True
        words = re.findall(r"[^\W_]+", " ".join(row).lower())
        if len(self._rows) <= FEWEST_COMPARED or not vocabulary.NAME.isdisjoint(words):
            return False
        raise TrebError(
            f"{'Row' if self.padded else 'Line'} {number} looks like the rows below it, so it may hold "
            f"column names or data. Set `header_row` to {number} if it holds names, or else use `no_header`."
        )

    def _start(self, header: int) -> int:
        """Details such as `Observations, 284, 280` belong to the header if more of it follows them."""
        rows, start = self._rows, header + 1
        for at in range(start, min(len(rows) - 1, MAX_ROWS_ABOVE)):
            if self.profile.continues(rows[header:start], rows[at]):
                start = at + 1
            elif not (self.profile.holds_values(0) and shape(rows[at][0]) == "word"):
                break
        return start

    def _top(self, grid: Grid, used: IntArray, header: int) -> int:
        """The header's first row. Titles have a single cell, or a gap below them."""
        while header and used[header - 1] + 1 == used[header] and grid.counts[used[header - 1]] > 1:
            row, fits = self._rows[header - 1], self.padded or grid.widths[used[header - 1]] >= self.width
            if not fits or _COMMENT.match(row[0]) or self.profile.votes(row) <= 0:
                break
            header -= 1
        return header

    def _skip(self, start: int, skipped: Callable[[int], bool]) -> int:
        """The first row from `start` that is not skipped. The last one never is."""
        last = len(self._rows) - 1
        return next((at for at in range(start, last) if not skipped(at)), max(start, last))

    def _is_title(self, row: list[str], fits: bool, is_regular: bool) -> bool:
        if is_regular and len(row) == 1 and self.profile.is_row_name(0, row[0]):
            return False
        lone = not self.profile.is_wide(row) and self.profile.votes(row) >= 0
        shapes = [shape(cell) for cell in row if cell]
        return (lone and shapes[0] == "word") or (not fits and "word" in shapes)
