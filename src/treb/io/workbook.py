"""Excel workbooks. openpyxl reads them, but would drop much on saving, so the fills are patched in."""

import io
import re
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO
from xml.parsers.expat import ExpatError

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from openpyxl.packaging.relationship import get_dependents, get_rels_path
from openpyxl.reader.excel import ExcelReader
from openpyxl.styles.numbers import is_date_format, is_timedelta_format
from openpyxl.utils.datetime import to_excel
from openpyxl.xml.constants import ARC_STYLE

from treb.errors import TrebError
from treb.io import limits
from treb.io.export import concatenate, move_index_first
from treb.io.formats import READ_ONLY_EXTENSIONS, Metadata, extension
from treb.io.grid import Grid, cell_lists
from treb.io.layout import find_layout
from treb.io.records import read_unpacked
from treb.io.source import GridSource, Source
from treb.io.workbook_convert import to_xlsx
from treb.io.workbook_formulas import Formula, find_results_of_blanks, find_stale_results
from treb.io.workbook_write import (
    PartNames,
    SheetFill,
    Stored,
    any_formula_reads,
    covered_cells,
    has_formulas,
    number_formats,
    patch_workbook,
    sheet_formulas,
    write_workbook,
)
from treb.parse.column import ParsedColumn, is_observed_value, is_text, text_of, with_nulls, with_usual_spaces
from treb.parse.interpret import choose_readers
from treb.parse.options import ReadOptions
from treb.util.arrays import BoolArray
from treb.util.notice import Notice, NoticeKind
from treb.util.wording import counted, list_quoted

PEEK_ROWS = 300  # of each sheet, to choose the one that holds the table
MIN_SHEET_SHARE = 0.1  # of the fullest sheet's cells; a sheet with fewer is notes, not the table

_ESCAPED = re.compile("_x(00[01][0-9A-F]|005F)_")  # a control character, as Excel stores it
_PADDED = re.compile("00+")  # the number format that shows 2134 as 02134


class WorkbookSource(GridSource):
    """The table in one sheet of a workbook. A cell of the sheet is a row and a column, both from 0."""

    r_reader = "readxl::read_excel({}, trim_ws = FALSE, guess_max = 1048576)"
    memory_per_written_cell = 16

    @classmethod
    def read(cls, path: Path, options: ReadOptions) -> Source:
        return cls(path, options)

    def __init__(self, path: Path, options: ReadOptions) -> None:
        data = read_unpacked(path)  # which is kept, since the file may be saved again before it is filled
        self._extension = extension(path)
        self._file_bytes = len(data)
        self._xlsx, dropped_formulas = to_xlsx(data, self._check_size)
        self._has_lost_formulas = dropped_formulas is not None
        self._is_typed: list[bytes] = []  # for each row, which cells hold a number, a date or a Boolean
        self._float_columns: set[int] = set()  # those with true fractions, whose decimal mark is the point

        with io.BytesIO(self._xlsx) as file, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about the features that openpyxl would drop on saving
            reader = _Reader(file)
            sheet = _choose_sheet(reader.wb.worksheets, options.sheet)
            self._epoch = reader.wb.epoch
            self._parts = reader.part_names(sheet.title)
            rows = cell_lists(self._read_rows(sheet, reader.formats))
            xml = reader.archive.read(self._parts.sheet)
            if dropped_formulas is None:
                formulas = list(sheet_formulas(xml, len(rows)))
                plain_sheets = reader.sheets_without_formulas(self._parts) if formulas else []
            else:
                formulas = dropped_formulas[sheet.title]
                plain_sheets = [title for title in self._parts.sheets if not dropped_formulas[title]]

        grid = Grid(rows, np.arange(len(rows)) + 1)
        outline = find_layout(lambda: [grid], "row", options)
        marks = {name: "." for name, position in outline.positions.items() if position in self._float_columns}
        super().__init__(outline, grid, choose_readers(outline.texts, options, known_marks=marks), options)
        if len(reader.wb.worksheets) > 1 and options.sheet is None:
            message = f"The sheet {sheet.title!r} was read. `sheet` names another."
            self.notices = [Notice(NoticeKind.FILE_LAYOUT, message), *self.notices]
        self._lock([*covered_cells(xml, len(rows)), *((formula.row, formula.column) for formula in formulas)])
        self._mark_stale(formulas, plain_sheets)
        self._blank_results_of_blanks(formulas)

    def _check_size(self, unpacked_bytes: int) -> None:
        limits.check_unpacked(unpacked_bytes, self._file_bytes, "Save the sheet as CSV.")

    def _read_rows(self, sheet: Any, formats: dict[int, str]) -> Iterator[list[str]]:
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
            texts = [_cell_text(cell, formats) for cell in row[: len(values)]]
            characters += sum(map(len, texts))  # the file stores equal texts only once
            self._check_size(characters)
            yield texts

    # Formulas and merged cells

    def _to_masks(self, cells: Iterable[tuple[int, int]]) -> dict[str, BoolArray]:
        """Return, for each of the table's columns, which of its rows are among these cells of the sheet."""
        rows = defaultdict[int, list[int]](list)
        for row, position in cells:
            rows[position].append(row)
        positions = self.layout.positions
        return {name: np.isin(self.layout.rows, rows[position]) for name, position in positions.items()}

    def _to_cells(self, name: str, rows: Any) -> list[tuple[int, int]]:
        return [(row, self.layout.positions[name]) for row in self.layout.rows[rows].tolist()]

    def _lock(self, cells: Iterable[tuple[int, int]]) -> None:
        """Keep these cells from being filled, though they may show nothing."""
        masks = self._to_masks(cells)
        for index, column in enumerate(self.columns):
            locked = column.blank & masks[column.name]
            self.columns[index] = replace(
                column, blank=column.blank & ~locked, locked=np.flatnonzero(locked).tolist()
            )

    def _mark_stale(self, formulas: Sequence[Formula], plain_sheets: Sequence[str]) -> None:
        positions = self.layout.positions
        blanks = {positions[column.name]: column.blank for column in self.columns}
        stale = find_stale_results(formulas, self.layout.rows, blanks, self._parts.title, plain_sheets)
        self.columns = [
            replace(column, stale=np.flatnonzero(stale[positions[column.name]]).tolist())
            for column in self.columns
        ]

    def _blank_results_of_blanks(self, formulas: Sequence[Formula]) -> None:
        """Make a blank of each result that was computed from a blank, since it is no observed value."""
        if not any(column.stale for column in self.columns):
            return
        # A column that is ignored or empty gets no fills, so its blanks and its results stand as they are.
        options = self._options.by_column([column.name for column in self.columns])
        fillable = {
            column.name: column
            for column in self.columns
            if not options[column.name].is_unused
            and column.kind != "ignore"
            and is_observed_value(column.values).any()
        }
        blank_cells = {cell for name in fillable for cell in self._to_cells(name, fillable[name].blank)}
        stale_cells = {cell for name in fillable for cell in self._to_cells(name, list(fillable[name].stale))}
        suspects = [formula for formula in formulas if (formula.row, formula.column) in stale_cells]
        results = find_results_of_blanks(suspects, blank_cells, self._parts.title, self.layout.positions)

        masks = self._to_masks(results)
        counts = {}
        for index, column in enumerate(self.columns):
            is_wrong = masks[column.name] & is_observed_value(column.values)
            has_trusted_value = np.delete(is_observed_value(column.values), column.stale).any()
            if is_wrong.any() and has_trusted_value and not is_text(column.values):
                values = with_nulls(column.values, is_wrong)
                self.columns[index] = replace(column, values=values, blank=column.blank | is_wrong)
                self.layout.cells[column.name] = pc.if_else(is_wrong, "", self.layout.cells[column.name])
                counts[column.name] = int(is_wrong.sum())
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
        patch_workbook(self._xlsx, self._parts, fills, target)

    def write_marked(self, cells: Iterable[tuple[int, str]], target: Path) -> None:
        """Write a copy in which some cells, each a row of the table and a column's name, are highlighted."""
        rows, positions = self.layout.rows.tolist(), self.layout.positions
        marks = [SheetFill(rows[row], positions[name], None, None, is_mark=True) for row, name in cells]
        patch_workbook(self._xlsx, self._parts, marks, target)

    def describe_output(self, filled: pa.Table, name: Path, is_new: bool = False) -> list[str]:
        if is_new or not self.writes_back(name):
            return self._remarks_on_stale_results()
        if self._has_lost_formulas:
            remark = "The workbook keeps the values of every sheet, but not their styles, charts or formulas."
            return [remark, *self._remarks_on_stale_results()]
        filled_rows = {}
        for column in self.columns:
            rows, _ = column.fills(filled)
            if len(rows):
                filled_rows[self.layout.positions[column.name]] = self.layout.rows[rows]
        if not filled_rows or not any_formula_reads(self._xlsx, self._parts, filled_rows):
            return []
        return [
            "Formulas read filled cells, and still hold their old results. Excel recalculates on opening. "
            "In LibreOffice, press Ctrl+Shift+F9. Save the workbook before another program reads it."
        ]

    def _remarks_on_stale_results(self) -> list[str]:
        """Name the columns whose doubtful results go, without their formulas, into the output."""
        names = [column.name for column in self.columns if not column.blank[list(column.stale)].all()]
        if not names:
            return []
        return [
            f"The formulas in {list_quoted(names)} may have taken a blank for 0, and their old results are "
            "kept. To recalculate them from the fills, fill an .xlsx file into an .xlsx file."
        ]

    def _sheet_fills(self, column: ParsedColumn, filled: pa.Table) -> list[SheetFill]:
        rows, values = column.fills(filled)
        if not self._has_lost_formulas:  # a formula stays, and computes its own result from the fills
            is_plain = ~np.isin(rows, column.stale)
            rows, values = rows[is_plain], values.filter(is_plain)
        if not len(rows):
            return []
        store = self._store_labels if is_text(values) else self._store_values
        pairs = zip(self._to_cells(column.name, rows), store(column, values.to_pylist()), strict=True)
        return [SheetFill(row, position, value, example) for (row, position), (value, example) in pairs]

    def _store_labels(self, column: ParsedColumn, labels: list[str]) -> list[tuple[Stored, int | None]]:
        """Copy each label from a cell that has it, so that a 3 among words is stored as a number too."""
        cells = self._untrimmed_cells(column)
        texts = pa.array(map(column.spell, labels), cells.type)
        examples = pc.index_in(with_usual_spaces(texts, cells), cells).to_pylist()
        return [
            (text, None) if example is None else (None, int(self.layout.rows[example]))
            for text, example in zip(texts.to_pylist(), examples, strict=True)
        ]

    def _store_values(self, column: ParsedColumn, values: list[Any]) -> list[tuple[Stored, int | None]]:
        """Store numbers and dates as most of the column's are: as text, or in their number format."""
        observed = self._to_cells(column.name, is_observed_value(column.values))
        typed_rows = [row for row, position in observed if self._is_typed[row][position]]
        is_date = isinstance(values[0], date | time)
        # With no format to copy, a date would show as a number.
        if 2 * len(typed_rows) < len(observed) or (is_date and not typed_rows):
            return [(column.spell(value), None) for value in values]
        example = typed_rows[0] if typed_rows else None
        return [(to_excel(value, self._epoch) if is_date else value, example) for value in values]

    # Writing a new table

    @classmethod
    def write_new(cls, pieces: Iterable[pa.Table], name: Path, target: Path, metadata: Metadata) -> None:
        write_workbook(move_index_first(concatenate(pieces)), target)


class _Reader(ExcelReader):  # type: ignore[misc]
    """Open a workbook for its cells and their number formats alone.

    openpyxl looks for the stylesheet at one fixed path, and refuses many that other programs write.
    """

    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file, read_only=True, data_only=True, keep_links=False)
        try:
            self.read_manifest()
            self.read_strings()
            self.read_workbook()
            self._read_number_formats()
            self.read_worksheets()
        except (TypeError, ExpatError) as error:  # a part that breaks the schema, or is no XML
            raise ValueError(str(error)) from error

    def _read_number_formats(self) -> None:
        relations = get_dependents(self.archive, get_rels_path(self.parser.workbook_part_name))
        paths = [*(link.target for link in relations if link.Type.endswith("/styles")), ARC_STYLE]
        self.styles_part = next((path for path in paths if path in self.valid_files), None)
        codes = number_formats(self.archive.read(self.styles_part)) if self.styles_part else []
        self.formats = dict(enumerate(codes))
        self.wb._date_formats = {style for style, code in enumerate(codes) if is_date_format(code)}
        self.wb._timedelta_formats = {style for style, code in enumerate(codes) if is_timedelta_format(code)}

    def part_names(self, title: str) -> PartNames:
        targets = {sheet.name: relation.target for sheet, relation in self.parser.find_sheets()}
        sheets = {sheet.title: targets[sheet.title] for sheet in self.wb.worksheets}
        return PartNames(self.parser.workbook_part_name, self.styles_part, sheets, title)

    def sheets_without_formulas(self, parts: PartNames) -> list[str]:
        return [title for title, part in parts.sheets.items() if not has_formulas(self.archive.read(part))]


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
    enough = MIN_SHEET_SHARE * max(sizes)
    return next(sheet for sheet, size in zip(visible, sizes, strict=True) if size >= enough)


def _count_table_cells(sheet: Any) -> int:
    """Count the cells at the top of a sheet that are in rows of several cells."""
    sheet.reset_dimensions()
    counts = (len(row) - row.count(None) for row in islice(sheet.iter_rows(values_only=True), PEEK_ROWS))
    return sum(count for count in counts if count > 1)
