"""Give each row of a file a role. A row below the header is data, unless there is evidence for another role.

`RowClassifier.classify` has the steps. Each compares rows with the table's first ones (`profile.py`).
"""

import math
import re
from collections import Counter
from collections.abc import Callable
from enum import IntEnum, auto
from itertools import pairwise, takewhile

import numpy as np
import pyarrow.compute as pc

from treb.io.grid import Grid
from treb.io.header import Header, has_numbers_as_names
from treb.io.profile import (
    NEARLY_ALL,
    VALUE_TYPES,
    CellType,
    Profile,
    Row,
    are_sorted,
    cell_type,
    count_numbers,
    is_word,
    mask_digits,
    nonempty_cells,
    pad_rows,
)
from treb.parse.column import Texts, as_number, matches, to_mask
from treb.util.arrays import BoolArray, IntArray

MAX_NOTE_ROWS = 150  # below a table; and as many rows above a note are compared with it
MAX_LOOKAHEAD_ROWS = 20  # that are looked at below a gap, to tell whether another table starts there
MAX_LABEL_COLUMNS = 3  # the columns at the left, which name the rows
MAX_COINCIDENCE = 0.02  # the probability up to which a pattern of empty cells is not put down to chance
MIN_GROUP_AGREEMENT = 0.75  # the share of a group's names that must stand where the next column starts anew

_NOTE = re.compile(r"(?i)[#*†©`]|(notes?|sources?)\b|[^:]+:( |$)")
_PRINTED_BLANK = re.compile(r"\.{2,}|[:\u2013\u2014\u2026]")
_LAST_ROW_TOTAL = re.compile(
    r"(?i)((grand |sub[- ]?)?totals?(,? (\(|all |for |of ).*)?|sum|summe|gesamt|mean|median|average):?"
)
# The patterns below are read by both Python's and Arrow's regular expressions.
_SURE_TOTAL = (
    r"(?i)(\S+ ){0,3}(sub[- ]?totals?|grand total|zwischensumme|sous-total)(:|,? (\(|for |of |- ).*| \S+)?"
)
_POSSIBLE_TOTAL = rf"{_SURE_TOTAL}|(.* )?(totals?|sum|summe|gesamt|insgesamt):?|total\b.*"


class Role(IntEnum):
    EMPTY = auto()  # padding, or a row of blanks: `layout.py` decides once it has counted them all
    TITLE = auto()
    HEADER = auto()  # which may be repeated further down
    UNITS = auto()  # or any other row of the header that lies below the names
    DATA = auto()
    SECTION_HEADING = auto()
    TOTAL = auto()
    NOTE = auto()
    OTHER_TABLE = auto()


class RowClassifier:
    """Learns from the first rows below a header how the table names its rows, sections and totals."""

    def __init__(self, header: Header) -> None:
        self.header = header
        self.profile = profile = header.profile
        types = profile.types[: profile.width]
        columns = [position for position, kind in enumerate(types) if kind is not CellType.EMPTY]

        # The label columns name a row, and the others measure it.
        more_labels = takewhile(lambda column: not profile.holds_values(column), columns[1:MAX_LABEL_COLUMNS])
        self.label_columns = [*columns[:1], *more_labels]
        if self.label_columns == columns:
            self.label_columns = columns[:1]
        self._measure_columns = columns[len(self.label_columns) :]
        texts = [position for position in self._measure_columns if not profile.holds_values(position)]
        # The word "Total" is looked for in these.
        self._total_columns = sorted({*self.label_columns, *columns[:2], *texts[:MAX_LABEL_COLUMNS]})

        rows = pad_rows(header.first_data, profile.width)
        measured = list(filter(self._has_measures, rows))
        totals = list(filter(self._mentions_total, measured))
        plain = [row for row in measured if not self._mentions_total(row)]
        blank_share = {
            column: sum(not row[column] for row in plain) / max(len(plain), 1) for column in columns
        }

        # A heading is a row with labels alone, so it can be told only where blanks seldom leave a row so.
        self._may_have_headings = (
            2 * len(measured) > max(len(rows), 6)
            and math.prod(blank_share[position] for position in self._measure_columns) < MAX_COINCIDENCE
        )
        self._label_counts = {
            position: Counter(mask_digits(row[position]) for row in measured)
            for position in self.label_columns
        }
        self._has_sections = bool(measured) and (self._prints_blanks(measured) or self._labels_restart(rows))
        self._labels_in_capitals = sum("".join(row).isupper() for row in rows if not self._has_measures(row))
        self.has_group_column = bool(measured) and self._first_column_names_groups(measured)

        # Beside Male and Female, Total is a label. It takes a missing label or a sum to make it a total.
        self._required_labels = [
            position
            for position in (*self.label_columns, *texts[:MAX_LABEL_COLUMNS])
            if not blank_share[position]
        ]
        self._has_early_totals = bool(totals)
        totals_lack_label = any(
            not any(row[position] for row in totals) for position in self._required_labels
        )
        self._word_marks_total = bool(totals) and (totals_lack_label or self._totals_add_up(rows))

    def classify(self, grid: Grid, end: int | None, was_seen: Callable[[int, str], bool]) -> IntArray:
        """Return the role of each row of one grid.

        `end` is the index before which the table ends, or None if it goes on in the next grid.
        `was_seen` says whether a column had a text so far.
        """
        header, numbers = self.header, grid.numbers
        roles: IntArray = np.select(
            [
                grid.counts == 0,
                numbers < header.start,
                numbers <= (header.number or 0),
                numbers <= header.end,
            ],
            [Role.EMPTY, Role.TITLE, Role.HEADER, Role.UNITS],
            Role.DATA,
        )

        def data_rows() -> IntArray:
            return np.flatnonzero(roles == Role.DATA)

        if end is not None:
            roles[end:] = Role.OTHER_TABLE
            roles[_find_notes(grid, data_rows(), self.profile, was_seen)] = Role.NOTE
        for names in header.rows:
            roles[_find_copies(grid, data_rows(), names)] = Role.HEADER
        if self._may_have_headings:
            is_after_gap = np.append(False, grid.counts[:-1] == 0)
            roles[self._find_headings(grid, data_rows(), is_after_gap)] = Role.SECTION_HEADING
        if self._measure_columns:
            for position in self._total_columns:
                roles[self._find_totals(grid, data_rows(), position)] = Role.TOTAL
        return roles

    def _has_measures(self, row: Row) -> bool:
        return any(row[position] for position in self._measure_columns)

    def _first_column_names_groups(self, rows: list[Row]) -> bool:
        """Return whether it is written only where the second column starts anew, as a year beside months."""
        first, second = [*self.label_columns, *self._measure_columns][:2]
        named = sum(bool(row[first]) for row in rows)
        if named < 2 or 2 * named > len(rows) or not rows[0][first]:
            return False
        restarts = [row for row in rows if row[second] == rows[0][second] != ""]
        both = sum(bool(row[first]) for row in restarts)
        by_chance = (named / len(rows)) ** both
        return both >= MIN_GROUP_AGREEMENT * max(named, len(restarts)) and by_chance < MAX_COINCIDENCE

    # Section headings

    def _prints_blanks(self, rows: list[Row]) -> bool:
        """Return whether every blank is printed, as .. is. A row with only a label is then no row of data."""
        positions = list(filter(self.profile.holds_values, self._measure_columns))
        values = {row[position] for row in rows for position in positions}
        return "" not in values and any(map(_PRINTED_BLANK.fullmatch, values))

    def _labels_restart(self, rows: list[Row]) -> bool:
        """Return whether the labels start again below each row with only a label, or the ranks skip it."""
        first = self.label_columns[0]
        starts = [index for index, row in enumerate(rows) if not self._has_measures(row)]
        if starts[:1] != [0]:
            return False
        labels = [row[first] for row in rows if self._has_measures(row)]
        if self.profile.holds_values(first):
            ranks = ["0", *takewhile(bool, labels)]
            are_ranks = all(
                rank in (str(count), above) for count, (above, rank) in enumerate(pairwise(ranks), 1)
            )
            return are_ranks and len(set(ranks)) > len(labels) / 2
        headings = {rows[index][first] for index in starts}.difference(labels)
        sections = [
            [row[first] for row in rows[start + 1 : end]] for start, end in pairwise([*starts, len(rows)])
        ]
        if len(headings) < max(len(starts), 2) or not all(sections):
            return False
        if len({section[0] for section in sections}) == 1:
            return True
        return are_sorted(*sections) and all(below[0] < above[-1] for above, below in pairwise(sections))

    def _find_headings(self, grid: Grid, rows: IntArray, is_after_gap: BoolArray) -> list[int]:
        rows = rows[grid.counts[rows] <= len(self.label_columns)]
        only_labels = rows[grid.counts[rows] == grid.count_cells(self.label_columns, rows)]
        return [row for row in only_labels if self._is_heading(grid, row, is_after_gap[row])]

    def _is_heading(self, grid: Grid, row: int, is_after_gap: bool) -> bool:
        """Judge a row with only labels. Its values may just be blank, so a heading takes another sign."""
        cells = nonempty_cells(grid.row(row))
        similar = max(self._label_counts[position][mask_digits(cell)] for position, cell in cells.items())
        max_similar = 1 if self._has_sections else 0  # a section of one row may have that row's name
        if similar > max_similar or CellType.MARKER in map(cell_type, cells.values()):
            return False
        position, text = min(cells.items())
        if self.profile.holds_values(position):
            return is_word(text)
        is_in_capitals = (
            text.isupper()
            and len(text) > 4
            and (" " in text or self._labels_in_capitals > 1)  # one word may be a name such as NVIDIA
            and not any(label.isupper() for label in self._label_counts[position])
        )
        is_marked = is_in_capitals or text.startswith("# ") or text.endswith(":")
        is_set_apart = is_after_gap and not self.profile.is_double_spaced
        has_no_delimiter = not self.profile.is_sheet and grid.widths[row] == 1
        return bool(self._has_sections or is_marked or is_set_apart or has_no_delimiter)

    # Totals

    def _mentions_total(self, row: Row) -> bool:
        return any(re.fullmatch(_POSSIBLE_TOTAL, row[position]) for position in self._total_columns)

    def _totals_add_up(self, rows: list[Row]) -> bool:
        """Return whether most rows that mention a total hold the sum of three or more rows above them."""
        ends = [
            index
            for index, row in enumerate(rows)
            if self._mentions_total(row) or not self._has_measures(row)
        ]
        add_up = []
        for above, end in pairwise([-1, *ends]):
            if self._has_measures(rows[end]):
                section = rows[above + 1 : end + 1]
                columns = ([row[position] for row in section] for position in self._measure_columns)
                add_up.append(len(section) > 3 and any(map(_ends_in_sum, columns)))
        return 2 * sum(add_up) > len(add_up)

    def _find_totals(self, grid: Grid, rows: IntArray, position: int) -> IntArray:
        cells = grid.column(position, rows)
        if self.profile.holds_values(position):  # among numbers, the word can be no label
            return rows[matches(cells, _POSSIBLE_TOTAL)]
        texts = Texts.from_cells(cells)
        is_total = matches(texts.distinct, _POSSIBLE_TOTAL if self._word_marks_total else _SURE_TOTAL)[
            texts.codes
        ]
        if not self._has_early_totals:  # the profile could not compare them, so each is judged alone
            plain = np.flatnonzero(matches(texts.distinct, "(?i)totals?:?")[texts.codes])
            is_total[plain] |= grid.count_cells(self._required_labels, rows[plain]) < len(
                self._required_labels
            )
        return rows[is_total]

    # Another table

    def find_other_table(self, grid: Grid, is_last: bool) -> int | None:
        """Return the index of the row at which another table starts, below a gap."""
        rows = np.flatnonzero((grid.counts > 0) & (grid.numbers > self.header.end))
        usual_step = 2 if self.profile.is_double_spaced or not self._measure_columns else 1
        starts = np.flatnonzero(np.diff(rows) > usual_step) + 1
        if not is_last:
            starts = starts[starts < len(rows) - MAX_LOOKAHEAD_ROWS]
        for start in starts.tolist():
            above, below = (
                rows[max(0, start - MAX_NOTE_ROWS) : start],
                rows[start : start + MAX_LOOKAHEAD_ROWS],
            )
            if self._is_other_table(grid, above, below):
                return int(rows[start])
        return None

    def _is_other_table(self, grid: Grid, above: IntArray, below: IntArray) -> bool:
        """Return whether the rows below a gap have a header of their own, or a title and no first column."""
        has_cells = grid.counts[below] > 1
        titles = int(has_cells.argmax())
        if not has_cells[:MAX_LABEL_COLUMNS].any() or titles + 1 == len(below) or not self.label_columns:
            return False
        above, below = above[grid.counts[above] > 1], below[has_cells]
        first_row = grid.row(below[0])
        if first_row in self.header.rows:
            return False
        key = self.label_columns[:1]
        has_key_above = grid.count_cells(key, above).sum() > NEARLY_ALL * len(above)
        if titles and has_key_above and len(below) > 2 and not grid.count_cells(key, below).any():
            return True
        if has_numbers_as_names(self.profile, first_row):
            return True

        cells = nonempty_cells(first_row)
        names = [cell for position, cell in cells.items() if self.profile.holds_values(position)]
        if not names or any(not is_word(name) or name[0] in "<>" for name in names):
            return False
        for position in cells.keys() & self.label_columns:
            if mask_digits(cells[position]) in map(mask_digits, grid.column(position, above).to_pylist()):
                return False
        # One word, such as "refused", may stand for all the numbers of a row of data.
        differs = titles or len(set(names)) > 1 or np.median(grid.reaches[below]) != len(self.profile.types)
        return bool(differs) and any(count_numbers(grid.row(row)) for row in below[1:4])


def _ends_in_sum(cells: list[str]) -> bool:
    """Return whether the last cell is the sum of the others. Blanks among them widen the tolerance."""
    *parts, total = (as_number(cell.replace(",", "")) for cell in cells)
    observed = [part for part in parts if part is not None]
    if not total or len(observed) < 2:
        return False
    estimate = sum(observed) * len(parts) / len(observed)
    return math.isclose(estimate, total, rel_tol=1.005 - len(observed) / len(parts))


def _find_copies(grid: Grid, rows: IntArray, names: Row) -> IntArray:
    """Find the rows that repeat the header, as in printed pages and in files that were joined end to end."""
    if len(names) < 2:
        return rows[:0]
    copies: IntArray = rows[grid.reaches[rows] == len(names)]
    for position, name in enumerate(names):
        if len(copies):
            copies = copies[to_mask(pc.equal(grid.column(position, copies), name))]
    return copies


def _find_notes(
    grid: Grid, rows: IntArray, profile: Profile, was_seen: Callable[[int, str], bool]
) -> IntArray:
    """Find the notes among the table's last rows, from the bottom up to the first row that is data."""
    is_ragged = (grid.widths[rows] != profile.width) & (not profile.is_sheet)
    full_rows = rows[~is_ragged & (2 * grid.counts[rows] > profile.max_cells)]
    end = len(rows)
    while end > max(1, len(rows) - MAX_NOTE_ROWS):
        last = rows[end - 1]
        if was_seen(*min(nonempty_cells(grid.row(last)).items())):
            break
        if not _is_note(grid, rows[:end], full_rows[full_rows < last], profile, is_ragged[end - 1]):
            break
        end -= 1
    return rows[end:]


def _is_note(grid: Grid, rows: IntArray, full_rows: IntArray, profile: Profile, is_ragged: bool) -> bool:
    """Judge the last of the rows, by how its first cell differs from those of the full rows above."""
    cells = nonempty_cells(grid.row(rows[-1]))
    position, text = min(cells.items())
    is_alone = len(cells) == 1
    is_sparse = 2 * len(cells) <= profile.max_cells
    is_among_values = profile.holds_values(position)
    types = Counter(cell_type(cell) for column, cell in cells.items() if profile.holds_values(column))
    is_prose = types[CellType.WORD] > sum(types[kind] for kind in VALUE_TYPES)

    if is_prose and is_ragged:
        return True
    if is_alone and re.fullmatch("[-=_*]{3,}", text) and (is_ragged or not is_among_values):
        return True  # a line of dashes
    if not len(full_rows):
        return False
    if not is_word(text):  # a number that was jotted down below the table
        lacks_key = position > 0 and grid.count_cells([0], full_rows).all()
        return bool(lacks_key and is_sparse and _is_below_gap(rows, full_rows))

    column = grid.column(position, full_rows)
    above = column[-MAX_NOTE_ROWS:].to_pylist()
    if is_alone and not any(above) and not is_among_values:  # in a column of its own
        return bool(grid.counts[full_rows[-MAX_NOTE_ROWS:]].min() > 1)
    if is_prose and is_among_values and _is_below_gap(rows, full_rows[:-1]):
        return True
    if to_mask(pc.equal(column, text)).any():
        return False
    if _LAST_ROW_TOTAL.fullmatch(text) and not is_alone:
        return True
    starts_like_note = bool(_NOTE.match(text)) and not any(map(_NOTE.match, above))
    if not is_ragged and not is_sparse:
        return is_prose and starts_like_note
    if is_alone and (is_ragged or is_prose or _is_sentence(text, above)):
        return True
    return starts_like_note or _is_below_gap(rows, full_rows)


def _is_sentence(text: str, labels: list[str]) -> bool:
    """Return whether a text is longer than the labels. A long name has capitals on most of its words."""
    words = text.split()
    is_long = len(words) > 1 + max(len(label.split()) for label in labels)
    return is_long and 2 * sum(word[0].isupper() for word in words) <= len(words)


def _is_below_gap(rows: IntArray, full_rows: IntArray) -> bool:
    """Return whether an empty row follows the last full one, in a table that is not double-spaced."""
    is_adjacent = np.diff(rows) == 1
    return bool(len(full_rows) and is_adjacent.any() and not is_adjacent[rows[1:] > full_rows[-1]].all())
