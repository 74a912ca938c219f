"""The table in one sheet of a workbook, with its formulas and merged cells."""

import re
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from openpyxl.utils.datetime import to_excel

from treb.errors import TrebError
from treb.io import limits
from treb.io.compression import read_unpacked
from treb.io.export import check_exportable, move_index_first
from treb.io.formats import READ_ONLY_EXTENSIONS, Metadata, extension
from treb.io.grid import Grid, cell_lists
from treb.io.layout import MIN_TABLE_SHARE, find_layout
from treb.io.source import GridSource, Source
from treb.io.workbook_convert import to_xlsx, write_tables
from treb.io.workbook_formulas import Formula, areas_maybe_read, areas_surely_read, find_results_of_blanks
from treb.io.workbook_xml import SheetFill, Xlsx
from treb.parse.column import ParsedColumn, is_observed_value, is_text, text_of, with_nulls, with_usual_spaces
from treb.parse.interpret import choose_readers
from treb.parse.options import ReadOptions
from treb.util.notice import Notice, NoticeKind
from treb.util.wording import counted, list_quoted

PEEK_ROWS = 300  # of each sheet, to choose the one that holds the table

_ONLY_VALUES = "The workbook keeps the values of every sheet, but not their styles, charts or formulas."
_RECALCULATE = (
    "Formulas may read filled cells, and still hold their old results. Excel recalculates on opening. "
    "In LibreOffice, press Ctrl+Shift+F9. Save the workbook before another program reads it."
)
_ESCAPED = re.compile("_x(00[01][0-9A-F]|005F)_")  # a control character, as Excel stores it
_PADDED = re.compile("00+")  # the number format that shows 2134 as 02134


def read(path: Path, options: ReadOptions) -> Source:
    with warnings.catch_warnings(action="ignore"):  # about the features that openpyxl would drop on saving
        return WorkbookSource(path, options)


def write(pieces: Iterable[pa.Table], name: Path, target: Path, metadata: Metadata) -> None:
    tables = list(map(move_index_first, pieces))
    check_exportable(sum(map(len, tables)), name)
    write_tables(tables, target)


class WorkbookSource(GridSource):
    """A sheet's rows and columns count from 0, and a `position` is a column of the sheet."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        data = read_unpacked(path)  # which is kept, since the file may be saved again before it is filled
        self._extension, self._file_bytes = extension(path), len(data)
        data, self._lost_formulas = to_xlsx(data, self._check_size)
        self._book = Xlsx(data)
        sheets = self._book.wb.worksheets
        sheet = _choose_sheet(sheets, options.sheet)
        self._title = sheet.title
        self._is_typed: list[bytes] = []  # for each row, which cells hold a number, a date or a Boolean
        self._float_columns: set[int] = set()  # those with true fractions, whose decimal mark is the point

        rows = cell_lists(self._read_rows(sheet))
        grid = Grid(rows, np.arange(len(rows)) + 1)
        layout = find_layout(lambda: [grid], True, options)
        marks = {name: "." for name, position in layout.positions.items() if position in self._float_columns}
        super().__init__(layout, grid, choose_readers(layout.texts, options, known_marks=marks), options)
        if len(sheets) > 1 and options.sheet is None:
            message = f"The sheet {sheet.title!r} was read. `sheet` names another."
            self.notices = [Notice(NoticeKind.FILE_LAYOUT, message), *self.notices]
        formulas = list(self._formulas(sheet.title))
        self._lock(formulas)
        if formulas:
            self._distrust_results(formulas)

    def _check_size(self, unpacked_bytes: int) -> None:
        limits.check_unpacked(unpacked_bytes, self._file_bytes, "Save the sheet as CSV.")

    def _read_rows(self, sheet: Any) -> Iterator[list[str]]:
        """Yield each row as text, and note how its cells are stored."""
        sheet.reset_dimensions()  # some programs state them wrongly
        cells = characters = 0
        for number, row in enumerate(sheet.iter_rows(), 1):
            values = [cell.value for cell in row]
            while values and values[-1] is None:
                values.pop()
            cells += 1 + len(values)
            limits.check_sheet(number, cells)
            self._is_typed.append(bytes(not isinstance(value, str) for value in values))
            self._float_columns.update(
                position for position, value in enumerate(values) if isinstance(value, float | timedelta)
            )
            texts = [_cell_text(cell, self._book.number_formats) for cell in row[: len(values)]]
            characters += sum(map(len, texts))  # the file stores equal texts only once
            self._check_size(characters)
            yield texts

    # Formulas and merged cells

    def _formulas(self, title: str) -> Iterable[Formula]:
        return self._lost_formulas[title] if self._lost_formulas else self._book.formulas(title)

    def _lock(self, formulas: list[Formula]) -> None:
        """Keep formulas, and the cells that a merged cell hides, from being filled."""
        locked_rows = defaultdict[int, list[int]](list)  # by position
        for formula in formulas:
            locked_rows[formula.column].append(formula.row)
        for rows, columns in self._book.merged_areas(self._title):
            for position in columns[: max(self._positions.values()) + 1]:
                locked_rows[position] += rows[int(position == columns.start) : len(self._is_typed)]
        for index, column in enumerate(self.columns):
            locked = column.blank & np.isin(self._grid_rows, locked_rows[self._positions[column.name]])
            rows_locked = np.flatnonzero(locked).tolist()
            self.columns[index] = replace(column, blank=column.blank & ~locked, locked=rows_locked)

    def _distrust_results(self, formulas: list[Formula]) -> None:
        """Mark the results that may have read a blank, and make a blank of those that certainly did."""
        rows, positions = self._grid_rows, self._positions
        others = [sheet.title for sheet in self._book.wb.worksheets if sheet.title != self._title]
        other_readers = [title for title in others if any(self._formulas(title))]
        blanks = {positions[column.name]: column.blank for column in self.columns}
        maybe_read = partial(areas_maybe_read, sheet=self._title, other_readers=other_readers)
        stale = find_results_of_blanks(formulas, maybe_read, rows, blanks)

        # A column that is ignored or empty gets no fills, so its blanks and its results stand as they are.
        options = self._options.by_column(list(positions))
        fillable = {
            positions[column.name]: column.blank
            for column in self.columns
            if not options[column.name].is_unused
            and column.kind != "ignore"
            and is_observed_value(column.values).any()
        }
        formulas = [formula for formula in formulas if formula.column in fillable]
        wrong = find_results_of_blanks(
            formulas, partial(areas_surely_read, positions=positions), rows, fillable
        )

        counts = {}
        for index, (name, position) in enumerate(positions.items()):
            column = replace(self.columns[index], stale=np.flatnonzero(stale[position]).tolist())
            is_observed = is_observed_value(column.values)
            is_wrong = wrong.get(position, False) & is_observed
            if is_wrong.any() and (is_observed & ~stale[position]).any() and not is_text(column.values):
                column = replace(
                    column, values=with_nulls(column.values, is_wrong), blank=column.blank | is_wrong
                )
                self.texts[name] = pc.if_else(is_wrong, "", self.texts[name])
                counts[name] = int(is_wrong.sum())
            self.columns[index] = column
        if counts:
            message = (
                f"In {counted(sum(counts.values()), 'cell')} of {list_quoted(counts)}, a formula read a "
                "blank, so its result is taken for a blank too. To keep such results, paste them as values."
            )
            self.notices = [*self.notices, Notice(NoticeKind.MISSING_MARKERS, message, tuple(counts))]

    # Writing the workbook back

    def writes_back(self, name: Path) -> bool:
        return extension(name) == (".xlsx" if self._extension in READ_ONLY_EXTENSIONS else self._extension)

    def write_back(self, filled: Iterable[tuple[Source, pa.Table]], name: Path, target: Path) -> None:
        [(_, table)] = filled
        fills = [fill for column in self.columns for fill in self._sheet_fills(column, table)]
        self._book.write_copy(self._title, fills, target)

    def write_marked(self, cells: Iterable[tuple[int, str]], target: Path) -> None:
        """Write a copy in which some cells, each a row of the table and a column's name, are highlighted."""
        rows, positions = self._grid_rows.tolist(), self._positions
        self._book.write_copy(
            self._title, [SheetFill(rows[row], positions[name]) for row, name in cells], target
        )

    def describe_output(self, filled: pa.Table, name: Path, is_new: bool = False) -> list[str]:
        is_copy = self.writes_back(name) and not is_new
        if is_copy and not self._lost_formulas:
            has_fills = any(len(column.fills(filled)[0]) for column in self.columns)
            formulas = (
                formula for sheet in self._book.wb.worksheets for formula in self._formulas(sheet.title)
            )
            may_read = (area for formula in formulas for area in areas_maybe_read(formula, self._title))
            return [_RECALCULATE] if has_fills and any(may_read) else []
        remarks = [_ONLY_VALUES] if is_copy else []
        if names := [column.name for column in self.columns if not column.blank[list(column.stale)].all()]:
            remarks.append(
                f"The formulas in {list_quoted(names)} may have taken a blank for 0, and their old results "
                "are kept. To recalculate them from the fills, fill an .xlsx file into an .xlsx file."
            )
        return remarks

    def _sheet_fills(self, column: ParsedColumn, filled: pa.Table) -> Iterator[SheetFill]:
        rows, values = column.fills(filled)
        if not self._lost_formulas:  # a formula stays, and computes its own result from the fills
            is_plain = ~np.isin(rows, column.stale)
            rows, values = rows[is_plain], values.filter(is_plain)
        if len(rows):
            store = self._store_labels if is_text(values) else self._store_values
            for row, stored in zip(
                self._grid_rows[rows].tolist(), store(column, values.to_pylist()), strict=True
            ):
                yield SheetFill(row, self._positions[column.name], *stored)

    def _store_labels(self, column: ParsedColumn, labels: list[str]) -> list[tuple[Any, int | None]]:
        """Copy each label from a cell that has it, so that a 3 among words is stored as a number too."""
        cells = self._untrimmed_cells(column)
        texts = pa.array(map(column.spell, labels), cells.type)
        examples = pc.index_in(with_usual_spaces(texts, cells), cells).to_pylist()
        return [
            (text, None) if example is None else (None, int(self._grid_rows[example]))
            for text, example in zip(texts.to_pylist(), examples, strict=True)
        ]

    def _store_values(self, column: ParsedColumn, values: list[Any]) -> list[tuple[Any, int | None]]:
        """Store numbers and dates as most of the column's are: as text, or in their number format."""
        observed = self._grid_rows[is_observed_value(column.values)].tolist()
        typed_rows = [row for row in observed if self._is_typed[row][self._positions[column.name]]]
        is_date = isinstance(values[0], date | time)
        # With no format to copy, a date would show as a number.
        if 2 * len(typed_rows) < len(observed) or (is_date and not typed_rows):
            return [(column.spell(value), None) for value in values]
        example = typed_rows[0] if typed_rows else None
        return [(to_excel(value, self._book.wb.epoch) if is_date else value, example) for value in values]


def _cell_text(cell: Any, formats: dict[int, str]) -> str:
    value = cell.value
    if isinstance(value, str):
        return _ESCAPED.sub(lambda match: chr(int(match[1], 16)), value) if "_x" in value else value
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int) and value >= 0 and _PADDED.fullmatch(code := formats.get(cell._style_id, "")):
        return str(value).zfill(len(code))
    if isinstance(value, datetime) and value.time() == time.min:
        return str(value.date())
    return text_of(value / timedelta(days=1) if isinstance(value, timedelta) else value)


def _choose_sheet(sheets: list[Any], wanted: str | None) -> Any:
    """Return the sheet of that title or number, or else the first visible one that looks like a table."""
    if not sheets:
        raise TrebError("The workbook has no sheet of cells.")
    if wanted is not None:
        by_name = {str(number): sheet for number, sheet in enumerate(sheets, 1)}
        by_name |= {sheet.title.casefold(): sheet for sheet in sheets}
        if wanted.casefold() not in by_name:
            titles = [sheet.title for sheet in sheets]
            raise TrebError(f"`sheet` names {wanted!r}, but the sheets are {titles}.")
        return by_name[wanted.casefold()]
    visible = [sheet for sheet in sheets if sheet.sheet_state == "visible"] or sheets
    sizes = [_count_table_cells(sheet) for sheet in visible]
    enough = MIN_TABLE_SHARE * max(sizes)
    return next(sheet for sheet, size in zip(visible, sizes, strict=True) if size >= enough)


def _count_table_cells(sheet: Any) -> int:
    """Count the cells at the top of a sheet that are in rows of several cells."""
    sheet.reset_dimensions()
    counts = (len(row) - row.count(None) for row in islice(sheet.iter_rows(values_only=True), PEEK_ROWS))
    return sum(count for count in counts if count > 1)
