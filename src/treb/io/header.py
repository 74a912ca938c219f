"""Find a table's header among the profiled rows, and make the columns' names from it.

Each row gets a score, to which a cell adds if it is unlike its column. The best row is the header, unless it
could be data. Rows next to it may be more of the header: upper levels of names above, and units below.
"""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from treb.errors import TrebError
from treb.io.grid import Grid
from treb.io.profile import (
    ADDRESS_FORMAT,
    MAX_LEADING_ROWS,
    MIN_SIMILAR_SHARE,
    NEARLY_ALL,
    PERSON_FORMAT,
    PUNCTUATION_MARKER,
    VALUE_TYPES,
    CellType,
    Profile,
    Row,
    are_footnote_marks,
    cell_type,
    count_numbers,
    is_word,
    nonempty_cells,
    pad_rows,
    text_format,
    transpose,
    writing_style,
)
from treb.parse.numbers import FLAG
from treb.parse.options import ReadOptions
from treb.table.names import NAME
from treb.util.arrays import IntArray

MAX_ROWS_ABOVE = 100  # of titles and details, above the first row of data
MAX_COMMENT_LINES = 1_000
MAX_COMMENTED_NAME_LINES = 3  # the last lines of a comment may name the columns
MAX_NONANSWERS = 3  # the different words, such as "refused", that a row of data may have for its numbers
STRONG_SCORE = 2  # a word above numbers says more than a number does, since columns can be named by numbers
YEARS = range(1800, 2200)

_COMMENT = re.compile("[#%]+( |$)(?!of )")
_SMALL_INTEGER = re.compile(rf"(\d{{1,4}})(?:{FLAG})?")


@dataclass(frozen=True)
class Header:
    """The top of a table. Rows are known by their numbers, as the user sees them."""

    profile: Profile
    names: Row  # empty if the table has no header
    rows: list[Row]  # all of the header's, with those of units
    start: int  # the number of the first of them
    number: int | None  # of the row that names the columns
    end: int  # the table's data comes after this row
    first_data: list[Row]  # the profiled rows below the header
    max_fields: int  # that a row may have. A header may end in empty names.


def candidate_rows(grid: Grid, options: ReadOptions) -> IntArray:
    """Return the indices of the rows that are not empty, from any that the user has named as the header."""
    return np.flatnonzero((grid.counts > 0) & (grid.numbers >= (options.header_row or 0)))


def find_header(grid: Grid, unit: str, options: ReadOptions, first_index: int = 0) -> Header:
    """Profile the table that starts at or below the grid's row `first_index`, and find its header."""
    indices = candidate_rows(grid, options)
    if not grid.counts.any():
        raise TrebError("The file holds no table: it is empty.")
    if options.header_row is not None and options.header_row not in grid.numbers[indices[:1]]:
        raise TrebError(f"`header_row` is {options.header_row}, but that {unit} holds no names.")
    indices = indices[indices >= first_index]
    if not options.header_row:
        indices = indices[_count_comment_lines(grid, indices) :]
    profile = Profile(grid, indices, is_sheet=unit == "row")
    rows, numbers = profile.rows, profile.numbers

    # From here on, `main`, `start` and `stop` are indices among the profiled rows.
    if options.header_row is not None:
        main, start, stop = 0, 0, 1
    else:
        best = None if options.no_header else _best_candidate(profile)
        is_known = best is not None and not options.fitted.keys().isdisjoint(rows[best])  # to a saved model
        if best is None or (not is_known and _is_data(profile, best)):
            stop = next((index for index in range(len(rows)) if not _is_title(profile, index)), len(rows) - 1)
            return Header(profile, [], [], numbers[stop], None, numbers[stop] - 1, rows[stop:], profile.width)
        main, start, stop = best, _header_start(profile, best), _header_stop(profile, best)
    names = _column_names(profile, rows[start:stop], main - start)
    named = next((index for index in range(start, stop) if rows[index] == names), main)
    return Header(
        profile,
        names,
        rows=rows[start:stop],
        start=numbers[start],
        number=numbers[named],
        end=numbers[stop - 1],
        first_data=rows[stop:],
        max_fields=max(len(names), *profile.widths[:stop]),
    )


def _count_comment_lines(grid: Grid, indices: IntArray) -> int:
    """Count the rows at the top that are plainly comments. They may outnumber the table's rows."""
    firsts = grid.column(0, indices[:MAX_COMMENT_LINES]).to_pylist()
    count = next((index for index, cell in enumerate(firsts) if not cell.startswith(("#", "%"))), 0)
    if not any(map(_COMMENT.match, firsts[:count])):
        return 0
    return max(0, count - MAX_COMMENTED_NAME_LINES)


# Which row is the header?


def _row_score(profile: Profile, row: Row) -> int:
    """Return a score that is above zero if the cells look like names, and below if they look like data."""
    numbers_are_names = has_numbers_as_names(profile, row)
    score = sum(_cell_score(profile, row, position, numbers_are_names) for position in nonempty_cells(row))
    if ADDRESS_FORMAT in _common_formats(profile, row):  # whatever the other cells say
        return min(score, -1)
    return score


def _cell_score(profile: Profile, row: Row, position: int, numbers_are_names: bool = False) -> int:
    cell, counts = row[position], profile.counts[position]
    if profile.holds_values(position):
        if cell_type(cell) in (profile.types[position], CellType.MARKER):
            return 1 if numbers_are_names else -1
        # A word that recurs, such as "unknown", is no name. But files joined end to end repeat their header.
        in_other_rows = counts[cell] - profile.row_counts[tuple(row)]
        return 0 if in_other_rows >= MAX_LEADING_ROWS else STRONG_SCORE
    if profile.has_common_format(position, cell):
        return -STRONG_SCORE
    if counts[cell] > 1 or not is_word(cell):
        return -1
    others_repeat = 2 * len(counts) < counts.total()
    return 1 if others_repeat else 0


def _common_formats(profile: Profile, row: Row) -> set[str]:
    """Return the formats, such as that of an e-mail address, which the cells share with their columns."""
    cells = nonempty_cells(row).items()
    return {text_format(cell) for position, cell in cells if profile.has_common_format(position, cell)}


def has_numbers_as_names(profile: Profile, row: Row) -> bool:
    """Return whether the row's numbers run 2019, 2020 or 400, 410, 420, 430, unlike those below them."""
    below = _small_integers(profile.example_row)
    if _is_even_run(_small_integers(row)):
        return not _is_even_run(below)
    years = [number for cell in row for number in _small_integers([cell]) if number in YEARS]
    rises = sum(before < after for before, after in pairwise(years))
    falls = sum(before > after for before, after in pairwise(years))
    in_order = max(rises, falls) + 1
    return in_order > 1 and in_order >= NEARLY_ALL * count_numbers(row) and not _are_years(below)


def _best_candidate(profile: Profile) -> int | None:
    """Return the index of the row that is most like a header, among those above the first few of data."""
    ranks = {}
    data_rows = 0
    is_below_data = False
    for index, row in enumerate(profile.rows[:MAX_ROWS_ABOVE]):
        score = _row_score(profile, row)
        is_filled, is_regular = profile.is_mostly_filled(row), profile.is_regular(index)
        is_like_names = score > 0 or (score == 0 and _has_only_words(row))
        may_be_sparse = is_regular and len(row) > 1 and not is_below_data  # most columns may have no name
        if is_like_names and (is_filled or may_be_sparse):
            is_prose = score > 0 and bool(_COMMENT.match(row[0]) or row[-1].endswith((".", ":")))
            ranks[index] = (is_filled, is_regular or not is_filled, score, is_regular, not is_prose)
        is_below_data |= score < 0
        data_rows += score < 0 and is_filled and is_regular
        if data_rows == MAX_LEADING_ROWS:
            break
    return max(ranks, key=ranks.__getitem__, default=None)


def _is_data(profile: Profile, index: int) -> bool:
    """Return whether the best candidate is data, and ask if that is unclear.

    A wrong guess would make one person's record the column names, which a saved model and a report show.
    """
    row = profile.rows[index]
    is_likely = _is_likely_as_data(profile, row)
    if is_likely and any(_cell_score(profile, row, position) < 0 for position in nonempty_cells(row)):
        return True
    words = re.findall(r"[^\W_]+", " ".join(row).lower())
    is_unclear = is_likely or _may_identify_someone(profile, row)
    if not is_unclear or not NAME.isdisjoint(words):
        return False
    number = profile.numbers[index]
    raise TrebError(
        f"{profile.unit.title()} {number} looks like the rows below it, so it may hold column names or data. "
        f"Set `header_row` to {number} if it holds names, or else use `no_header`."
    )


def _is_likely_as_data(profile: Profile, row: Row) -> bool:
    """Return whether the row could well have been drawn from the table's columns.

    The probability of a new word is the share of its column's cells that also occur once and are written in
    the same style. The word itself counts among them if any other has its style, so that a few rows rule out
    little. Each cell that is plainly data lowers the threshold.
    """
    probability, threshold = 1.0, MIN_SIMILAR_SHARE
    for position, cell in nonempty_cells(row).items():
        if _cell_score(profile, row, position) < 0:
            threshold *= MIN_SIMILAR_SHARE
            continue
        counts, style = profile.counts[position], (cell_type(cell), writing_style(cell))
        similar = [
            count for other, count in counts.items() if (cell_type(other), writing_style(other)) == style
        ]
        singles = similar.count(1) if len(similar) > 1 else 0
        if profile.holds_values(position):  # among numbers, one other word is just a stray
            singles = max(0, singles - 2)
        probability *= singles / counts.total()
    return probability > threshold and not has_numbers_as_names(profile, row)


def _may_identify_someone(profile: Profile, row: Row) -> bool:
    """Return whether a cell is a name among people's names, or an address, phone or code among such."""
    for cell_format in _common_formats(profile, row):
        if cell_format in (ADDRESS_FORMAT, PERSON_FORMAT) or "9" in cell_format:
            return True
    # A name that we do not know differs from a heading such as "Team Leader" by the cells beside it: headings
    # are capitalised alike, and entries such as "refused" or "<18" are not.
    cells = nonempty_cells(row)
    entries = [cell for position, cell in cells.items() if profile.holds_values(position)]
    if not entries or any(entry[0].isupper() for entry in entries):
        return False
    return any(
        " " in cell and cell.istitle() and profile.is_common_format(position, PERSON_FORMAT)
        for position, cell in cells.items()
    )


def _is_title(profile: Profile, index: int) -> bool:
    """Return whether a row at the top of a table with no header is a title, and so no data."""
    row = profile.rows[index]
    if profile.is_regular(index) and len(row) == 1 and profile.is_row_name(0, row[0]):
        return False
    are_words = [is_word(cell) for cell in row if cell]
    if are_words[0] and not profile.is_mostly_filled(row) and _row_score(profile, row) >= 0:
        return True
    return any(are_words) and not profile.has_all_fields(index)


# Which rows beside it are more of the header?


def _header_start(profile: Profile, main: int) -> int:
    """Return the index of the header's first row. A title has a single cell, or a gap below it."""
    for index in reversed(range(main)):
        row = profile.rows[index]
        is_attached = profile.steps[index] == 1 and profile.has_all_fields(index)
        has_names = (
            len(nonempty_cells(row)) > 1 and not _COMMENT.match(row[0]) and _row_score(profile, row) > 0
        )
        if not (is_attached and has_names):
            return index + 1
    return 0


def _header_stop(profile: Profile, main: int) -> int:
    """Return the index of the first row below the header."""
    rows, stop = profile.rows, main + 1
    for index in range(stop, min(len(rows) - 1, MAX_ROWS_ABOVE)):
        # Details such as `Observations, 284, 280` belong to the header if more of it follows them.
        may_be_details = profile.holds_values(0) and is_word(rows[index][0])
        if _continues_header(profile, rows[main:stop], rows[index]):
            stop = index + 1
        elif not may_be_details:
            break
    return stop


def _continues_header(profile: Profile, header: list[Row], row: Row) -> bool:
    """Return whether a row under the header is more of it: units, years, or the wording of questions."""
    cells = nonempty_cells(row)
    first = min(cells)
    if len(cells) == 1 and first in profile.columns_to_name[:1] and profile.is_row_name(first, row[first]):
        return False
    key = profile.complete_columns[:1]  # a first column that no row of data leaves empty
    lacks_key = key == profile.columns_to_name[:1] and cells.keys().isdisjoint(key)
    in_value_columns = {position: cell for position, cell in cells.items() if profile.holds_values(position)}
    values = {position: cell for position, cell in in_value_columns.items() if cell_type(cell) in VALUE_TYPES}
    if values:
        return _are_column_captions(profile, values, lacks_key)
    if _may_identify_someone(profile, row):
        return False

    # It may name the columns that have no name so far.
    above = transpose(pad_rows(header, len(row)))
    unnamed = [position for position in cells if not any(above[position])]
    supplies_names = len(unnamed) == len(cells) or (unnamed and not in_value_columns)
    if supplies_names and not any(profile.has_similar_cell(position, row[position]) for position in cells):
        return _has_only_words(row)

    labels = [
        position for position in cells.keys() - in_value_columns if row[position] not in above[position]
    ]
    new_labels = sum(_cell_score(profile, row, position) == 1 for position in labels)
    are_dashes = all(map(PUNCTUATION_MARKER.fullmatch, cells.values()))  # for columns that have no unit
    if lacks_key and (are_dashes or (unnamed and len(cells) > 1) or new_labels > 1):
        return True

    # Words among numbers are units, or else the non-answers of a row of data.
    words = list(filter(is_word, in_value_columns.values()))
    has_known_label = any(profile.counts[position][row[position]] > 1 for position in labels)
    if has_known_label and len(set(words)) <= MAX_NONANSWERS:
        return False
    min_score = 2 * STRONG_SCORE if labels else STRONG_SCORE
    return STRONG_SCORE * len(words) + new_labels >= min_score


def _are_column_captions(profile: Profile, values: dict[int, str], lacks_key: bool) -> bool:
    """Return whether the values number the columns as (1), (2), (3), or are years above what are not."""
    cells = list(values.values())
    if cells[:3] in (["(1)", "(2)", "(3)"], ["(2)", "(3)", "(4)"]):
        return True
    if len(cells) < 2 or not _are_years(_small_integers(cells)):
        return False
    in_columns = [cell for position in values for cell in profile.counts[position]]
    years = sum(_are_years(_small_integers([cell])) for cell in in_columns)
    are_the_only_years = years <= len(cells) < len(in_columns) / 4
    return are_the_only_years or (lacks_key and 2 * years < len(in_columns))


# What are the names?


def _column_names(profile: Profile, rows: list[Row], main: int) -> Row:
    """Return the first row that names every column, or else the main one joined with those that add names."""

    def count_names(names: Row) -> int:
        return len({names[position] for position in profile.columns_to_name if position < len(names)} - {""})

    def without_marks(row: Row) -> Row:
        return [
            cell if position in profile.columns_to_name or not are_footnote_marks([cell]) else ""
            for position, cell in enumerate(row)
        ]

    only_numbers_columns = _small_integers(rows[main])[:3] == [1, 2, 3]
    for row in rows if only_numbers_columns else rows[:main]:
        if count_names(row) == len(profile.columns_to_name) and _has_only_words(row):
            return row
    chosen, names = [main], rows[main]
    for other in (*reversed(range(main)), *range(main + 1, len(rows))):
        joined = _join_levels([without_marks(rows[index]) for index in sorted([*chosen, other])])
        if count_names(joined) > count_names(names):
            chosen.append(other)
            names = joined
    return names


def _join_levels(rows: list[Row]) -> Row:
    """Join rows of names. An upper cell also spans the columns to its right that have a name below it."""
    *uppers, names = pad_rows(rows)
    while uppers:
        upper = uppers.pop()
        name_counts = Counter(names)
        prefixes = list(upper)
        start = None  # of the present span
        for position, name in enumerate(names):
            if upper[position]:
                start = position
            elif any(row[position] for row in uppers):  # a span of a higher level starts here
                start = None
            elif name and start is not None and (names[start] or name_counts[name] > 1):
                prefixes[position] = upper[start]
        prefix_counts = Counter(prefixes)
        names = [
            prefix if prefix and prefix_counts[prefix] == 1 else f"{prefix} {name}".strip()
            for prefix, name in zip(prefixes, names, strict=True)
        ]
    return names


def _has_only_words(row: Row) -> bool:
    return all(is_word(cell) for cell in row if cell)


def _small_integers(row: Row) -> list[int]:
    """Return the row's numbers, or none unless all are small and whole. They may have footnote flags."""
    matches = [_SMALL_INTEGER.fullmatch(cell) for cell in row if cell_type(cell) is CellType.NUMBER]
    return [int(match[1]) for match in matches if match] if all(matches) else []


def _is_even_run(numbers: list[int]) -> bool:
    steps = {after - before for before, after in pairwise(numbers)}
    return numbers == [0, 1, 2] or (len(numbers) > 3 and len(steps) == 1 and steps != {0})


def _are_years(numbers: list[int]) -> bool:
    return bool(numbers) and all(number in YEARS for number in numbers)
