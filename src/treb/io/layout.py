"""Find which rows and columns of a file are its table's, in one pass over its grids.

`find_layout` has the steps. A row below the header is data, unless there is evidence that it is a repeated
header, a section heading, a total, a note or a part of another table. That is judged by the first rows.
"""

import math
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, pairwise, takewhile

import numpy as np
import pyarrow as pa

from treb.errors import TrebError
from treb.io import limits
from treb.io.grid import CellType, Grid, Row, cell_type, is_value, is_word
from treb.io.header import (
    MAX_FIRST_ROWS,
    MIN_SORTED_ROWS,
    NEARLY_ALL,
    Header,
    are_sorted,
    candidate_rows,
    holds_footnotes,
    mask_digits,
    nonempty_cells,
    transpose,
)
from treb.parse.column import Texts, as_number, is_nonempty, matches, sample_texts
from treb.parse.options import ReadOptions, unique_names
from treb.parse.sketch import ColumnSketch
from treb.util.arrays import BoolArray, FloatArray, IntArray
from treb.util.notice import Notice, NoticeKind
from treb.util.wording import join_some

MAX_NOTE_ROWS = 150  # below a table; and as many rows above a gap are compared with those below it
MAX_LOOKAHEAD_ROWS = 20  # that are looked at below a gap, to tell whether another table starts there
MAX_LABEL_COLUMNS = 3  # the columns at the left, which name the rows
MIN_TABLE_SHARE = 0.1  # a block with less than this share of another's size is not the main table
MIN_GROUP_AGREEMENT = 0.75  # the share of a group's names that must stand where the next column starts anew
MIN_LABELLED_ROWS = 5  # that say Subtotal, before their values can show it to be a label
MIN_LARGER_SHARE = 0.7  # of the pairs of a true total and another row, in which the total is larger
MAX_COINCIDENCE = 0.02  # the probability up to which a pattern of empty cells is not put down to chance
MIN_RUN_PROBABILITY = 0.001  # a less likely run of empty rows is not put down to blanks
MAX_BLANK_ROW_Z = 4  # standard deviations by which wholly blank rows may exceed their expected count

_NOTE = re.compile(r"(?i)[#*†©`]|(notes?|sources?)\b|[^:]+:( |$)|[-=_]{3,}$")
_PRINTED_BLANK = re.compile(r"\.{2,}|[:\u2013\u2014\u2026]")
_LAST_ROW_TOTAL = (
    r"(?i)((grand |sub[- ]?)?totals?(,? (\(|all |for |of ).*)?|sum|summe|gesamt|mean|median|average):?"
)
# These two are read by both Python's and Arrow's regular expressions.
_SURE_TOTAL = (
    r"(?i)(\S+ ){0,3}(sub[- ]?totals?|grand total|zwischensumme|sous-total)(:|,? (\(|for |of |- ).*| \S+)?"
)
_POSSIBLE_TOTAL = rf"{_SURE_TOTAL}|(.* )?(totals?|sum|summe|gesamt|insgesamt):?|total\b.*"


@dataclass(frozen=True)
class Layout:
    """Where the table lies in the whole file. Rows are known by their numbers, as the user sees them."""

    rows: int
    last_row: int
    skipped: IntArray  # the titles, headers, totals, notes and padding
    positions: dict[str, int]  # the grid's column for each name
    texts: dict[str, Texts]  # for each column, the texts of its sketch
    kinds: dict[str, str]  # of the columns that only name or number the rows
    notices: list[Notice]

    def rows_in(self, grid: Grid) -> IntArray:
        """Return the indices of the grid's rows that hold data."""
        return np.flatnonzero(~np.isin(grid.numbers, self.skipped) & (grid.numbers <= self.last_row))


def find_layout(grids: Callable[[], Iterable[Grid]], is_sheet: bool, options: ReadOptions) -> Layout:
    """Find the table. Each call of `grids` reads the file from its start."""
    windows = _windows(grids(), options)
    first = next(windows)
    header = _main_header(first[0], is_sheet, options)
    if columns := _main_columns(header, grids):
        windows = _windows((grid.keep_columns(columns) for grid in grids()), options)
        first = next(windows)
        header = _main_header(first[0], is_sheet, options)

    survey = _Survey(header, options, columns)
    for grid, next_start in chain([first], windows):
        other = survey.classifier.find_other_table(grid, is_last=next_start is None)
        survey.other_table = None if other is None else int(grid.numbers[other])
        is_last = other is not None or next_start is None
        survey.add(grid[: other or next_start] if other or next_start else grid, is_last)
        if is_last:
            break
    return survey.layout()


def _windows(grids: Iterable[Grid], options: ReadOptions) -> Iterator[tuple[Grid, int | None]]:
    """Yield grids that overlap by enough rows to tell notes by, each with where the next one starts."""
    grids = iter(grids)
    window = next(grids)  # a file has at least one
    for following in grids:
        rows = candidate_rows(window, options)
        if len(rows) > MAX_FIRST_ROWS:
            next_start = int(rows[-MAX_FIRST_ROWS - 1]) + 1  # so that a gap stays with the row below it
            yield window, next_start
            window = window[next_start:]
        limits.check_held(window.size, len(window))
        window += following
    yield window, None


def _main_header(grid: Grid, is_sheet: bool, options: ReadOptions) -> Header:
    """Return the header of the first table, unless that is a small box above a far larger one."""
    header = Header(grid, is_sheet, options)
    rows = candidate_rows(grid, options)[:MAX_FIRST_ROWS]
    if options.header_row or options.no_header or grid.counts[rows[0] : rows[-1]].all():
        return header
    second = _RowClassifier(header).find_other_table(grid[: rows[-1] + 1], is_last=True)
    if not second:
        return header
    first_size = np.sum((grid.numbers[rows] > header.end) & (rows < second))
    if first_size < MIN_TABLE_SHARE * np.sum((rows > second) & (grid.counts[rows] > 1)):
        return Header(grid, is_sheet, options, second)
    return Header(grid[:second], is_sheet, options)  # judged without the second table's cells


def _main_columns(header: Header, grids: Callable[[], Iterable[Grid]]) -> range | None:
    """Return the main table's columns, if another table stands beside it, past an empty column."""
    is_used = [any(cells) for cells in transpose([*header.rows[-1:], *header.first_data])]
    edges = np.flatnonzero(np.diff([False, *is_used, False])).reshape(-1, 2).tolist()
    blocks = [range(start, stop) for start, stop in edges if stop - start > 1]
    if len(blocks) < 2:
        return None

    def are_filled(grid: Grid) -> BoolArray:  # (blocks, rows)
        rows = np.flatnonzero((grid.counts > 1) & (grid.numbers > header.end))
        return np.array([grid.count_cells(block, rows) > 1 for block in blocks])

    # For each block: how many rows have several cells in it, and after how many rows the last of them comes.
    is_filled = dict(zip(blocks, np.hstack(list(map(are_filled, grids()))), strict=True))
    filled = {block: int(rows.sum()) for block, rows in is_filled.items()}
    length = {block: len(np.trim_zeros(rows, "b")) for block, rows in is_filled.items()}
    max_cells = max(filled[block] * len(block) for block in blocks)
    main = next(block for block in blocks if filled[block] * len(block) >= MIN_TABLE_SHARE * max_cells)
    names = dict(enumerate(header.names))

    def is_other_table(block: range) -> bool:
        name = names.get(block.start)
        shorter, longer = sorted((main, block), key=length.__getitem__)
        extra_rows = length[longer] - length[shorter]
        has_own_labels = any(map(header.holds_values, block)) and not header.holds_values(block.start)
        could_stand_alone = has_own_labels or not name or 2 * extra_rows > length[longer]
        is_sparse_part_of_main = length[block] > max(2 * filled[block], 2 * filled[main] / 3)
        empty_share = 1 - filled[shorter] / (length[shorter] + 1)
        ends_apart = extra_rows > 1 and empty_share**extra_rows < MIN_RUN_PROBABILITY
        repeats_name = bool(name) and name == names.get(main.start)
        return repeats_name or (could_stand_alone and ends_apart and not is_sparse_part_of_main)

    others = [block for block in blocks if block != main and is_other_table(block)]
    start = max((block.stop for block in others if block.start < main.start), default=0)
    stop = min((block.start for block in others if block.start > main.start), default=len(is_used))
    return range(start, stop) if others else None


class _RowClassifier:
    """Learns from the first rows below a header how the table names its rows, sections and totals."""

    def __init__(self, header: Header) -> None:
        self.header = header
        columns = [at for at, kind in enumerate(header.types[: header.width]) if kind is not CellType.EMPTY]

        # The label columns name a row, and the others measure it.
        more_labels = takewhile(lambda column: not header.holds_values(column), columns[1:MAX_LABEL_COLUMNS])
        labels = [*columns[:1], *more_labels]
        self.labels = columns[:1] if labels == columns else labels
        self._measures = columns[len(self.labels) :]
        texts = [position for position in self._measures if not header.holds_values(position)]
        self._total_columns = sorted({*self.labels, *columns[:2], *texts[:MAX_LABEL_COLUMNS]})

        rows = [row + [""] * (header.width - len(row)) for row in header.first_data]
        self._first_half = list(filter(header.is_mostly_filled, header.first_data[: len(rows) // 2]))
        measured = list(filter(self._has_measures, rows))
        totals = list(filter(self._mentions_total, measured))
        plain = [row for row in measured if not self._mentions_total(row)]
        blank_share = {at: sum(not row[at] for row in plain) / max(len(plain), 1) for at in columns}

        # A heading is a row with labels alone, so it can be told only where blanks seldom leave a row so.
        is_rare = math.prod(blank_share[position] for position in self._measures) < MAX_COINCIDENCE
        self._may_have_headings = is_rare and 2 * len(measured) > max(len(rows), 6)
        self._label_counts = {at: Counter(mask_digits(row[at]) for row in measured) for at in self.labels}
        self._has_sections = bool(measured) and (self._prints_blanks(measured) or self._labels_restart(rows))
        self._labels_in_capitals = sum("".join(row).isupper() for row in rows if not self._has_measures(row))
        self.has_group_column = bool(measured) and _names_groups(measured, *columns[:2])

        # Beside Male and Female, Total is a label. It takes a missing label or a sum to make it a total.
        self._totals_add_up = bool(totals) and self._are_sums(rows)
        self._subtotal_is_label = any(self._is_label(measured, at) for at in self._total_columns[1:])
        self._labels_that_totals_lack = [
            position
            for position in (*self.labels, *texts[:MAX_LABEL_COLUMNS])
            if not blank_share[position] and not any(row[position] for row in totals)
        ]

    def find_data(self, grid: Grid, is_last: bool) -> IntArray:
        """Return the indices of a grid's rows of data. The last grid may end in notes."""
        rows = np.flatnonzero((grid.counts > 0) & (grid.numbers > self.header.end))
        if is_last:
            rows = self._without_notes(grid, rows)
        for names in self.header.rows:  # printed pages repeat it, and so do files that were joined
            if len(names) > 1:
                rows = np.setdiff1d(rows, grid.find_copies(names, rows), assume_unique=True)
        if self._may_have_headings:
            short = rows[grid.counts[rows] <= len(self.labels)]
            only_labels = short[grid.counts[short] == grid.count_cells(self.labels, short)]
            rows = rows[~np.isin(rows, [row for row in only_labels if self._is_heading(grid, row)])]
        for position in self._total_columns if self._measures else ():
            rows = rows[~self._are_totals(grid, rows, position)]
        return rows

    def _has_measures(self, row: Row) -> bool:
        return any(row[position] for position in self._measures)

    # Section headings

    def _prints_blanks(self, rows: list[Row]) -> bool:
        """Return whether every blank is printed, as .. is. A row with only a label is then no row of data."""
        values = {
            row[position] for position in filter(self.header.holds_values, self._measures) for row in rows
        }
        return "" not in values and any(map(_PRINTED_BLANK.fullmatch, values))

    def _labels_restart(self, rows: list[Row]) -> bool:
        """Return whether the labels start again below each row with only a label, or the ranks skip it."""
        starts = [index for index, row in enumerate(rows) if not self._has_measures(row)]
        firsts = [row[self.labels[0]] for row in rows]
        sections = [firsts[start + 1 : end] for start, end in pairwise([*starts, len(rows)])]
        labels = list(chain(*sections))
        if starts[:1] != [0]:
            return False
        if self.header.holds_values(self.labels[0]):
            return bool(_count_ranks(pa.array(labels), 0)) and 2 * len(set(labels)) > len(labels)
        headings = {firsts[start] for start in starts}.difference(labels)
        if len(headings) < max(len(starts), 2) or not all(sections):
            return False
        restart = are_sorted(*sections) and all(below[0] < above[-1] for above, below in pairwise(sections))
        return restart or len({section[0] for section in sections}) == 1

    def _is_heading(self, grid: Grid, row: int) -> bool:
        """Judge a row with only labels. Its values may just be blank, so a heading takes another sign."""
        cells = nonempty_cells(grid.row(row))
        similar = max(self._label_counts[position][mask_digits(cell)] for position, cell in cells.items())
        max_similar = 1 if self._has_sections else 0  # a section of one row may have that row's name
        if similar > max_similar or CellType.MARKER in map(cell_type, cells.values()):
            return False
        position, text = min(cells.items())
        if self.header.holds_values(position):
            return is_word(text)
        is_in_capitals = (
            text.isupper()
            and len(text) > 4
            and (" " in text or self._labels_in_capitals > 1)  # one word may be a name such as NVIDIA
            and not any(label.isupper() for label in self._label_counts[position])
        )
        is_marked = is_in_capitals or text.startswith("# ") or text.endswith(":")
        is_after_gap = row > 0 and not grid.counts[row - 1] and self.header.usual_step == 1
        has_no_delimiter = not self.header.is_sheet and grid.widths[row] == 1
        return bool(self._has_sections or is_marked or is_after_gap or has_no_delimiter)

    # Totals

    def _mentions_total(self, row: Row) -> bool:
        return any(re.fullmatch(_POSSIBLE_TOTAL, row[position]) for position in self._total_columns)

    def _are_sums(self, rows: list[Row]) -> bool:
        """Return whether most rows that mention a total hold the sum of three or more rows above them."""
        ends = [at for at, row in enumerate(rows) if self._mentions_total(row) or not self._has_measures(row)]
        sections = [
            rows[above + 1 : end + 1] for above, end in pairwise([-1, *ends]) if self._has_measures(rows[end])
        ]
        are_sums = [
            len(section) > 3 and any(_ends_in_sum([row[at] for row in section]) for at in self._measures)
            for section in sections
        ]
        return 2 * sum(are_sums) > len(are_sums)

    def _is_label(self, rows: list[Row], position: int) -> bool:
        """Return whether the rows that say Subtotal are no larger than the others, as in surgery."""
        totals = [row for row in rows if re.fullmatch(_SURE_TOTAL, row[position])]
        if len(totals) < MIN_LABELLED_ROWS:
            return False
        groups = totals, [row for row in rows if row not in totals]
        columns = ([_numbers(row[at] for row in group) for group in groups] for at in self._measures)
        shares = [np.mean(sums[:, None] > parts) for sums, parts in columns if len(sums) and len(parts)]
        return bool(shares and max(shares) < MIN_LARGER_SHARE)

    def _are_totals(self, grid: Grid, rows: IntArray, position: int) -> BoolArray:
        cells = grid.column(position, rows)
        is_total = matches(cells, _POSSIBLE_TOTAL)
        if not self._totals_add_up and not self.header.holds_values(position):  # among numbers it is no label
            labels = self._labels_that_totals_lack
            lack_label = grid.count_cells(labels, rows[is_total]) < len(labels)
            is_sure = matches(cells.filter(is_total), _SURE_TOTAL) & (not self._subtotal_is_label)
            is_total[is_total] = lack_label | is_sure
        return is_total

    # What lies below the table

    def find_other_table(self, grid: Grid, is_last: bool) -> int | None:
        """Return the index of the row at which another table starts, below a gap."""
        rows = np.flatnonzero((grid.counts > 0) & (grid.numbers > self.header.end))
        starts = np.flatnonzero(np.diff(rows) > (self.header.usual_step if self._measures else 2)) + 1
        for start in starts if is_last else starts[starts < len(rows) - MAX_LOOKAHEAD_ROWS]:
            if self._is_other_table(grid, rows[:start][-MAX_NOTE_ROWS:], rows[start:][:MAX_LOOKAHEAD_ROWS]):
                return int(rows[start])
        return None

    def _is_other_table(self, grid: Grid, above: IntArray, below: IntArray) -> bool:
        """Return whether the rows below a gap have a header of their own, or a title and no first column."""
        header, has_cells = self.header, grid.counts[below] > 1
        titles = int(has_cells.argmax())
        if not has_cells[:MAX_LABEL_COLUMNS].any() or titles + 1 == len(below) or not self.labels:
            return False
        above, below = above[grid.counts[above] > 1], below[has_cells]
        first_row, key = grid.row(below[0]), self.labels[:1]
        if first_row in header.rows:
            return False
        has_key_above = grid.count_cells(key, above).sum() > NEARLY_ALL * len(above)
        loses_key = has_key_above and len(below) > 2 and not grid.count_cells(key, below).any()
        if (titles and loses_key) or header.has_numbers_as_names(first_row):
            return True

        cells = nonempty_cells(first_row)
        names = [cell for position, cell in cells.items() if header.holds_values(position)]
        if not names or any(not is_word(name) or name[0] in "<>" for name in names):
            return False
        for position in cells.keys() & self.labels:
            if mask_digits(cells[position]) in map(mask_digits, grid.column(position, above).to_pylist()):
                return False
        # One word, such as "refused", may stand for all the numbers of a row of data.
        differs = titles or len(set(names)) > 1 or np.median(grid.reaches[below]) != len(header.types)
        return bool(differs) and any(any(map(is_value, grid.row(row))) for row in below[1:4])

    def _without_notes(self, grid: Grid, rows: IntArray) -> IntArray:
        """Drop the notes among the table's last rows, from the bottom up to the first row that is data."""
        header, end = self.header, len(rows)
        is_ragged = (grid.widths[rows] != header.width) & (not header.is_sheet)
        is_full = ~is_ragged & (2 * grid.counts[rows] > header.max_cells)
        while end > max(1, len(rows) - MAX_NOTE_ROWS):
            full = np.flatnonzero(is_full[: end - 1])
            is_below_gap = len(full) > 0 and (np.diff(rows[full[-1] : end]) > header.usual_step).any()
            if not self._is_note(grid, rows[end - 1], rows[full], is_ragged[end - 1], bool(is_below_gap)):
                break
            end -= 1
        return rows[:end]

    def _is_note(
        self, grid: Grid, row: int, full_rows: IntArray, is_ragged: bool, is_below_gap: bool
    ) -> bool:
        """Judge a row by how its first cell differs from those of the full rows above it."""
        header, cells = self.header, nonempty_cells(grid.row(row))
        position, text = min(cells.items())
        entries = [cell for at, cell in cells.items() if header.holds_values(at)]
        is_prose = sum(map(is_word, entries)) > sum(map(is_value, entries))
        above = grid.column(position, full_rows[-MAX_NOTE_ROWS:]).to_pylist()
        above += [each[position] for each in self._first_half if position < len(each)]  # of a long file
        if not above or text in above:
            return is_prose and is_ragged
        starts_like_note = bool(_NOTE.match(text)) and not any(map(_NOTE.match, above))
        if len(cells) > 1 and re.fullmatch(_LAST_ROW_TOTAL, text):
            return True
        if not is_ragged and header.is_mostly_filled(grid.row(row)):
            return is_prose and (starts_like_note or (is_below_gap and header.holds_values(position)))
        if not is_word(text):  # a line of dashes, or a number that was jotted down below the table
            is_line = starts_like_note and len(text) > 2 and (is_ragged or not header.holds_values(position))
            lacks_key = position > 0 and grid.count_cells([0], full_rows).all()
            return (is_line and len(cells) == 1) or bool(is_below_gap and lacks_key)
        stands_out = is_ragged or is_prose or not any(above) or _is_sentence(text, above)
        return (
            starts_like_note or is_below_gap or (is_prose and is_ragged) or (len(cells) == 1 and stands_out)
        )


def _is_sentence(text: str, labels: list[str]) -> bool:
    """Return whether a text is longer than the labels. A long name has capitals on most of its words."""
    words = text.split()
    is_long = len(words) > 1 + max(len(label.split()) for label in labels)
    return is_long and 2 * sum(word[0].isupper() for word in words) <= len(words)


def _numbers(cells: Iterable[str]) -> FloatArray:
    """Return those of the cells that are plain numbers."""
    numbers: FloatArray = np.array([as_number(cell.replace(",", "")) for cell in cells], float)
    return numbers[np.isfinite(numbers)]


def _ends_in_sum(cells: list[str]) -> bool:
    """Return whether the last cell is the sum of the others. Blanks among them widen the tolerance."""
    parts, total, count = _numbers(cells[:-1]), _numbers(cells[-1:]).sum(), len(cells) - 1
    if not total or len(parts) < 2:
        return False
    return math.isclose(parts.mean() * count, total, rel_tol=1.005 - len(parts) / count)


def _names_groups(rows: list[Row], first: int, second: int) -> bool:
    """Return whether a column is written only where the second starts anew, as a year beside months."""
    named = sum(bool(row[first]) for row in rows)
    restarts = [row for row in rows if row[second] == rows[0][second] != ""]
    both = sum(bool(row[first]) for row in restarts)
    agree = both >= MIN_GROUP_AGREEMENT * max(named, len(restarts))
    agree &= (named / len(rows)) ** both < MAX_COINCIDENCE
    return agree and 2 <= named <= len(rows) / 2 and bool(rows[0][first])


def _count_ranks(cells: pa.Array, ranked: int) -> int | None:
    """Count the cells that go on from rank `ranked`, with ties. Return None unless the rest are empty."""
    cells = cells[: is_nonempty(cells).sum()]
    if not matches(cells, "[0-9]{1,9}").all():
        return None
    ranks = np.asarray(cells.cast(pa.int64()))
    is_tied = np.diff(ranks, prepend=np.minimum(ranks[:1], ranked)) == 0
    return len(ranks) if ((ranks == ranked + 1 + np.arange(len(ranks))) | is_tied).all() else None


class _Survey:
    """Gathers what must be known of the whole table, a grid at a time, and then makes its layout."""

    def __init__(self, header: Header, options: ReadOptions, columns: range | None) -> None:
        self.header, self.options, self.columns = header, options, columns
        self.classifier = _RowClassifier(header)
        self.data_rows = 0
        self.first_row, self.last_row = sys.maxsize, header.end  # the numbers of the data's ends
        self.other_table: int | None = None  # the row on which it starts
        self.max_reach = 0  # of any row, titles and notes too
        self.min_width = sys.maxsize  # of a line of data
        self.ranked_rows: int | None = 0  # that the first column has ranked so far; None if it holds no ranks
        self.sketches = defaultdict[int, ColumnSketch](ColumnSketch)
        # For each row that is no data or has an odd length: whether it is data, its number, width and reach.
        self.odd_rows: list[IntArray] = []
        # For each column, the cells that could have been seen to be blank, and those that were not blank.
        self.visible_cells, self.observed_cells = Counter[int](), Counter[int]()

    def add(self, grid: Grid, is_last: bool) -> None:
        header, rows = self.header, self.classifier.find_data(grid, is_last)
        self.first_row = int(grid.numbers[rows].min(initial=self.first_row))
        self.last_row = int(grid.numbers[rows].max(initial=self.last_row))
        self.max_reach = int(grid.reaches[candidate_rows(grid, self.options)].max(initial=self.max_reach))
        is_data = np.bincount(rows, minlength=len(grid))
        is_odd = is_data == 0
        if not header.is_sheet:
            self.min_width = int(grid.widths[rows].min(initial=self.min_width))
            is_odd |= (grid.widths < (len(header.names) or header.width)) | (grid.reaches > header.max_fields)
        self.odd_rows.append(np.stack([is_data, grid.numbers, grid.widths, grid.reaches])[:, is_odd])

        for position in range(grid.reaches[rows].max(initial=0)):
            cells = grid.column(position, rows)
            self.sketches[position].add(cells)
            # A cell that is alone in its row could not have been seen blank, and would bias the rate.
            is_observed = is_nonempty(cells)
            is_visible = grid.counts[rows] > is_observed
            self.visible_cells[position] += int(is_visible.sum())
            self.observed_cells[position] += int((is_visible & is_observed).sum())
            is_first = [position] == self.classifier.labels[:1]
            if is_first and self.ranked_rows is not None and is_observed.any():
                more = self.ranked_rows == self.data_rows and _count_ranks(cells, self.ranked_rows)
                self.ranked_rows = self.ranked_rows + more if more else None
        self.data_rows += len(rows)

    def layout(self) -> Layout:
        header, odd_rows = self.header, np.hstack(self.odd_rows)
        _, numbers, widths, reaches = odd_rows[:, odd_rows[0] == 0]
        not_read = numbers[reaches > 0]
        is_empty = (reaches == 0) & (numbers > header.end)
        empty, widths = numbers[is_empty], widths[is_empty]
        is_blank = self._are_blank_rows(empty > self.last_row, widths, bool((not_read > self.last_row).any()))
        # Bare line ends at the bottom are no rows, and nor is a gap below the header.
        is_padding = ~is_blank & np.where(empty > self.last_row, widths > 1, empty > self.first_row)
        rows = self.data_rows + int(is_blank.sum())
        if not rows:
            raise TrebError("The file has a header but no rows of data.")
        self._check_lengths(*odd_rows[1:, odd_rows[0] == 1])

        names = header.names + [""] * (len(self.sketches) - len(header.names))
        texts = [self.sketches[position].texts() for position in range(len(names))]
        first, *others = (
            position for position, name in enumerate(names) if name or self.sketches[position].cells
        )
        notes = [at for at in others if at >= self.min_width or _holds_notes(at, names, texts[at], rows)]
        kept = {first, *others}.difference(notes)
        positions = {name: position for position, name in enumerate(unique_names(names)) if position in kept}
        first_name, kind = next(iter(positions)), self._first_column_kind(first, names, texts[first], rows)

        notices, unit = list[Notice](), header.unit

        def tell(message: str, about: NoticeKind = NoticeKind.FILE_LAYOUT) -> None:
            notices.append(Notice(about, message))

        if not header.rows and not self.options.no_header:
            tell("No header was found, so the columns are numbered. `header_row` names one.")
        if listed := join_some(not_read[not_read != header.number].tolist()):
            message = f"Not read as data (titles, units, notes or totals): {unit} {listed}."
            tell(message, NoticeKind.ROWS_NOT_READ)
        if listed := join_some(position + 1 for position in notes):
            tell(f"Not read as data (footnote marks or remarks with no name): column {listed}.")
        if kind == "input":
            tell(f"Column {first_name!r} only ranks or groups the rows, so its empty cells stay.")
        if start := self.other_table:
            tell(f"Another table starts on {unit} {start}, and is left as it is.", NoticeKind.ROWS_NOT_READ)
        if self.columns:
            span = f"{self.columns.start + 1} to {self.columns.stop}"
            tell(f"Only columns {span} are read. The table beside them is left as it is.")
        if is_blank.any():
            tell(f"Wholly empty {unit}s are read as rows of blanks: {is_blank.sum():,}.")
        if is_padding.any():
            tell(f"Wholly empty {unit}s are taken for padding, and stay empty: {is_padding.sum():,}.")

        last_row = int(empty[is_blank].max(initial=self.last_row))
        skipped = np.setdiff1d(numbers, empty[is_blank])
        by_name = {name: texts[position] for name, position in positions.items()}
        kinds = {first_name: kind} if kind else {}
        return Layout(rows, last_row, skipped, positions, by_name, kinds, notices)

    def _are_blank_rows(self, is_below: BoolArray, widths: IntArray, has_notes: bool) -> BoolArray:
        """Return which of the empty rows, among the data or below it, are rows of blanks and not padding."""
        is_sheet, has_model = self.header.is_sheet, bool(self.options.fitted)
        if self.max_reach == 1:  # in a single column, a blank is an empty line unless it is quoted
            return np.where(self.data_rows, ~is_below | (widths == 1), has_model)
        is_full: BoolArray = (widths >= self.max_reach) | is_sheet
        are_new_rows = has_model and not is_sheet  # for a saved model to fill
        if not self.data_rows:
            return is_full & are_new_rows
        if is_sheet or has_notes or self.other_table or self.columns:  # a row below may only set those apart
            is_full &= ~is_below
        run = (is_full & is_below).sum()
        if are_new_rows:  # spreadsheets pad the end with a run of them
            return is_full if run == 1 else is_full & ~is_below

        # Otherwise they must be as few as the other blanks would leave, if columns are blank independently.
        visible = (+self.visible_cells).items()
        probability = math.prod(1 - self.observed_cells[position] / count for position, count in visible)
        is_blank: BoolArray = is_full & (~is_below | (probability**run >= MIN_RUN_PROBABILITY))
        expected = probability * (self.data_rows + is_blank.sum())
        return is_blank & bool(is_blank.sum() <= expected + MAX_BLANK_ROW_Z * math.sqrt(expected))

    def _check_lengths(self, numbers: IntArray, widths: IntArray, reaches: IntArray) -> None:
        """Refuse a line of data with too few fields or too many."""
        header = self.header
        needed = len(header.names) or min(header.width, len(self.sketches))
        extra = (sketch.texts().distinct for at, sketch in self.sketches.items() if at >= header.max_fields)
        # A cell too many would push a number past the last name, so words there are only remarks.
        has_remarks = header.holds_values(needed - 1) and all(map(is_word, chain(*map(sample_texts, extra))))
        ragged = np.flatnonzero((widths < needed) | ((reaches > header.max_fields) & (not has_remarks)))
        if len(ragged):
            more = f" Lines like it: {len(ragged):,}." if len(ragged) > 1 else ""
            raise TrebError(
                f"Line {numbers[ragged[0]]} has {widths[ragged[0]]} fields, but the table has "
                f"{needed} columns.{more} Correct it, or check `delimiter` and `header_row`."
            )

    def _first_column_kind(self, position: int, names: list[str], texts: Texts, rows: int) -> str | None:
        """Return "ignore" for row names from R or pandas, and "input" for ranks or the names of groups."""
        cells, is_unnamed = self.sketches[position].cells, bool(self.header.rows) and not names[position]
        if is_unnamed and not self.sketches[position].repeats and rows - cells <= 1:
            return "ignore"
        holds_ranks = MIN_SORTED_ROWS <= (self.ranked_rows or 0) < min(rows, 2 * len(texts.distinct))
        holds_side_headings = is_unnamed and 2 * cells < rows
        return "input" if holds_ranks or holds_side_headings or self.classifier.has_group_column else None


def _holds_notes(position: int, names: list[str], texts: Texts, rows: int) -> bool:
    """Return whether a column has no name, and holds footnote marks or remarks."""
    if names[position] or not any(names):
        return False
    cells = sample_texts(texts.distinct)
    is_data = any(map(is_value, cells)) and any(names[position:])
    return not is_data and holds_footnotes(cells, texts.counts.sum() / rows)
