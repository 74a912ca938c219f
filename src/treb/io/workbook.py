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
from treb.io.draws import Modelled
from treb.io.formats import READ_ONLY, extension
from treb.io.grid import Grid, cell_lists
from treb.io.layout import survey
from treb.io.records import unpacked
from treb.io.source import UNMODELLED, GridSource
from treb.io.workbook_convert import as_xlsx
from treb.io.workbook_formulas import Formula, stale_results
from treb.io.workbook_write import (
    PartNames,
    SheetFill,
    Stored,
    covered_cells,
    formulas_read,
    has_formulas,
    number_formats,
    patch_workbook,
    sheet_formulas,
)
from treb.parse.column import ParsedColumn, is_text, text_of
from treb.parse.interpret import interpret
from treb.parse.options import ReadOptions
from treb.parse.texts import given, with_usual_spaces
from treb.util.notice import Notice, NoticeKind

PEEK_ROWS = 300
MINOR_SHEET = 0.1  # a sheet with less than this share of the fullest one's cells is notes, not the table
_ESCAPED = re.compile("_x(00[01][0-9A-F]|005F)_")  # a control character, as Excel stores it
_PADDED = re.compile("00+")  # the number format that shows 2134 as 02134


class WorkbookSource(GridSource):
    def __init__(self, path: Path, options: ReadOptions) -> None:
        data = unpacked(path)  # the file may be saved again before it is filled
        self._extension, self._size = extension(path), len(data)
        self._data, dropped_formulas = as_xlsx(data, self._check_size)
        self._is_rebuilt = dropped_formulas is not None
        with io.BytesIO(self._data) as file, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about the features that openpyxl would drop on saving
            reader = _Reader(file)
            sheet = _choose_sheet(reader.wb.worksheets, options.sheet)
            self._epoch = reader.wb.epoch
            self._not_text: list[bytes] = []  # for each row, which cells hold a number, a date or a Boolean
            self._fractions: set[int] = set()  # the columns with true fractions, whose mark is the point
            lists = cell_lists(self._texts(sheet, reader.formats))
            parts = {each.name: relation.target for each, relation in reader.parser.find_sheets()}
            sheets = {each.title: parts[each.title] for each in reader.wb.worksheets}
            self._parts = PartNames(reader.parser.workbook_part_name, reader.styles_part, sheets, sheet.title)
            xml = reader.archive.read(self._parts.sheet)
            if dropped_formulas is None:
                formulas = list(sheet_formulas(xml, len(lists)))
                titles = sheets if formulas else ()
                plain = [each for each in titles if not has_formulas(reader.archive.read(sheets[each]))]
            else:
                formulas = dropped_formulas[sheet.title]
                plain = [title for title in sheets if not dropped_formulas[title]]
        grid = Grid(lists, np.arange(len(lists)) + 1)
        outline = survey(lambda: [grid], "row", options)
        marks = {name: "." for name, position in outline.positions.items() if position in self._fractions}
        super().__init__(outline, grid, interpret(outline.texts, options, known_marks=marks), options)
        self._lock([*covered_cells(xml, len(lists)), *((each.row, each.column) for each in formulas)])
        self._mark_stale(formulas, plain)
        if len(reader.wb.worksheets) > 1 and options.sheet is None:
            self.remarks = [
                Notice(NoticeKind.FILE_LAYOUT, f"The sheet {sheet.title!r} was read. `sheet` names another."),
                *self.remarks,
            ]

    def _lock(self, cells: Iterable[tuple[int, int]]) -> None:
        """Keep these cells, each a row and a column of the sheet, from being filled if they show nothing."""
        rows = defaultdict[int, list[int]](list)
        for row, position in cells:
            rows[position].append(row)
        for place, column in enumerate(self.columns):
            locked = column.blank & np.isin(self.layout.rows, rows[self.layout.positions[column.name]])
            self.columns[place] = replace(
                column, blank=column.blank & ~locked, locked=np.flatnonzero(locked).tolist()
            )

    def _mark_stale(self, formulas: Sequence[Formula], plain_sheets: Sequence[str]) -> None:
        positions = self.layout.positions
        blanks = {positions[column.name]: column.blank for column in self.columns}
        stale = stale_results(formulas, self.layout.rows, blanks, self._parts.title, plain_sheets)
        self.columns = [
            replace(column, stale=np.flatnonzero(stale[positions[column.name]]).tolist())
            for column in self.columns
        ]

    def _check_size(self, unpacked: int) -> None:
        limits.check_unpacked(unpacked, self._size, "Save the sheet as CSV.")

    def _texts(self, sheet: Any, formats: dict[int, str]) -> Iterator[list[str]]:
        sheet.reset_dimensions()  # some programs state them wrongly
        spanned = characters = 0
        for number, row in enumerate(sheet.iter_rows(), 1):
            values = [cell.value for cell in row]
            while values and values[-1] is None:
                values.pop()
            limits.check_sheet(number, spanned := spanned + 1 + len(values))
            self._not_text.append(bytes(not isinstance(value, str) for value in values))
            self._fractions.update(
                at for at, value in enumerate(values) if isinstance(value, float | timedelta)
            )
            texts = [_text(cell, formats) for cell in row[: len(values)]]
            self._check_size(characters := characters + sum(map(len, texts)))  # equal texts are stored once
            yield texts

    def is_patched(self, name: Path) -> bool:
        return extension(name) == (".xlsx" if self._extension in READ_ONLY else self._extension)

    def write(self, filled: pa.Table, name: Path, target: Path, modelled: Modelled = UNMODELLED) -> None:
        if not self.is_patched(name):
            return super().write(filled, name, target, modelled)
        fills = [fill for column in self.columns for fill in self._fills(column, filled)]
        return patch_workbook(self._data, self._parts, fills, target)

    def write_marked(self, cells: Iterable[tuple[int, str]], target: Path) -> None:
        """A copy in which the cells, each a row and a column's name, are highlighted."""
        rows, positions = self.layout.rows.tolist(), self.layout.positions
        marks = [SheetFill(rows[row], positions[name], None, None, is_mark=True) for row, name in cells]
        patch_workbook(self._data, self._parts, marks, target)

    def remarks_on(self, filled: pa.Table, name: Path, is_new: bool = False) -> list[str]:
        if is_new or not self.is_patched(name):
            return []
        if self._is_rebuilt:
            remarks = [
                "The workbook keeps the values of every sheet, but not their styles, charts or formulas."
            ]
            if names := ", ".join(repr(column.name) for column in self.columns if column.stale):
                remarks.append(
                    f"The formulas in {names} may have taken a blank for 0, and their old results are kept. "
                    "To recalculate them from the fills, save the input as .xlsx and fill that."
                )
            return remarks
        rows = {self.layout.positions[c.name]: self.layout.rows[c.fills(filled)[0]] for c in self.columns}
        rows = {position: some for position, some in rows.items() if len(some)}
        remark = (
            "Formulas read filled cells, and still hold their old results. Excel recalculates on opening. "
            "In LibreOffice, press Ctrl+Shift+F9. Save the workbook before another program reads it."
        )
        return [remark] if rows and formulas_read(self._data, self._parts, rows) else []

    def _fills(self, column: ParsedColumn, filled: pa.Table) -> list[SheetFill]:
        places, values = column.fills(filled)
        if not len(places):
            return []
        stored = self._labels if is_text(values) else self._values
        rows, position = self.layout.rows[places].tolist(), self.layout.positions[column.name]
        pairs = zip(rows, stored(column, values.to_pylist()), strict=True)
        return [SheetFill(row, position, value, example) for row, (value, example) in pairs]

    def _labels(self, column: ParsedColumn, labels: list[str]) -> list[tuple[Stored, int | None]]:
        """A label is copied from a cell that has it, so that a 3 among words is stored as a number too."""
        cells = self._exact_cells(column)
        texts = pa.array(map(column.spell, labels), cells.type)
        places = pc.index_in(with_usual_spaces(texts, cells), cells).to_pylist()
        return [
            (text, None) if place is None else (None, int(self.layout.rows[place]))
            for text, place in zip(texts.to_pylist(), places, strict=True)
        ]

    def _values(self, column: ParsedColumn, values: list[Any]) -> list[tuple[Stored, int | None]]:
        """Numbers and dates are stored as most of the column's are: as text, or in their number format."""
        rows, position = self.layout.rows[given(column.values)].tolist(), self.layout.positions[column.name]
        not_text = [row for row in rows if self._not_text[row][position]]
        if 2 * len(not_text) < len(rows):
            return [(column.spell(value), None) for value in values]
        example = not_text[0] if not_text else None
        if isinstance(values[0], date | time):  # with no format to copy, a date would show as a number
            values = [to_excel(value, self._epoch) if not_text else column.spell(value) for value in values]
        return [(value, example) for value in values]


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
        paths = [*(each.target for each in relations if each.Type.endswith("/styles")), ARC_STYLE]
        self.styles_part = next((path for path in paths if path in self.valid_files), None)
        codes = number_formats(self.archive.read(self.styles_part)) if self.styles_part else []
        self.formats = dict(enumerate(codes))
        self.wb._date_formats = {style for style, code in enumerate(codes) if is_date_format(code)}
        self.wb._timedelta_formats = {style for style, code in enumerate(codes) if is_timedelta_format(code)}


def _text(cell: Any, formats: dict[int, str]) -> str:
    value = cell.value
    if isinstance(value, str):
        return _ESCAPED.sub(lambda found: chr(int(found[1], 16)), value) if "_x" in value else value
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int) and value >= 0 and _PADDED.fullmatch(code := formats.get(cell._style_id, "")):
        return str(value).zfill(len(code))
    if isinstance(value, datetime) and value.time() == time.min:
        return str(value.date())
    return text_of(value / timedelta(days=1) if isinstance(value, timedelta) else value)


def _choose_sheet(sheets: list[Any], wanted: str | None) -> Any:
    if not sheets:
        raise TrebError("The workbook has no sheet of cells.")
    if wanted is not None:
        numbered = {str(number): sheet for number, sheet in enumerate(sheets, 1)}
        if sheet := (numbered | {each.title.casefold(): each for each in sheets}).get(wanted.casefold()):
            return sheet
        raise TrebError(f"`sheet` names {wanted!r}, but the sheets are {[each.title for each in sheets]}.")
    visible = [sheet for sheet in sheets if sheet.sheet_state == "visible"] or sheets
    sizes = [_table_cells(sheet) for sheet in visible]
    return next(sheet for sheet, size in zip(visible, sizes, strict=True) if size >= MINOR_SHEET * max(sizes))


def _table_cells(sheet: Any) -> int:
    """How many cells at the top of a sheet are in rows of several cells."""
    sheet.reset_dimensions()
    counts = (len(row) - row.count(None) for row in islice(sheet.iter_rows(values_only=True), PEEK_ROWS))
    return sum(count for count in counts if count > 1)
