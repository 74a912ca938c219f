"""Turn any workbook into an ordinary .xlsx, so that one reader finds the table and one writer patches it."""

import io
import re
import struct
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, time, timedelta
from itertools import product
from typing import Any
from xml.parsers import expat
from zipfile import ZIP_DEFLATED, ZipFile

from openpyxl import Workbook
from openpyxl.cell import Cell, WriteOnlyCell
from openpyxl.cell.cell import ERROR_CODES
from openpyxl.styles.numbers import BUILTIN_FORMATS, is_date_format
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH
from openpyxl.worksheet.cell_range import CellRange

from treb.errors import TrebError
from treb.io import limits
from treb.io.workbook_formulas import UNREADABLE, Formula
from treb.io.workbook_write import new_cell

_OLD_EXCEL, _ZIP = b"\xd0\xcf\x11\xe0", b"PK"
_STRICT = re.compile(rb"(?<=[\"'])http://purl\.oclc\.org/ooxml/(\w+)/([\w/]+)")
_RENAMED = re.compile(rb"(extended|custom)Properties")
_MAX_TITLE_CHARACTERS = 31
_XLS_STATES = ("visible", "hidden", "veryHidden")
_SHEET_RECORD, _FORMULA_RECORD, _END_RECORD = 0x85, 0x06, 0x0A  # kinds of record in an .xls file
_MIN_REFERENCE_BYTES = 4  # of an .xls formula. LibreOffice stores a Boolean as a shorter one.
_ODS_REFERENCE = re.compile(r"\[\$?('(?:[^']|'')+'|\w*)\.([$\w]+)(?:(:)\.([$\w]+))?\]")  # [$Sheet.A1:.B2]
_ODS_DURATION = re.compile(r"(-?)PT([0-9]+)H([0-9]+)M([0-9.]+)S")
_CODE = re.compile("0[0-9]+|[0-9]+(?:-[0-9]+)+")  # a whole number that is shown as 02134 or 02134-1001

SizeCheck = Callable[[int], None]
Formulas = dict[str, list[Formula]]  # by the sheet's title


@dataclass
class _Sheet:
    """What is carried over from a sheet of an .xls or .ods file."""

    title: str
    state: str = "visible"
    rows: Iterable[list[tuple[Any, str | None]]] = ()  # each cell's value, and any number format
    merged: list[CellRange] = field(default_factory=list)
    formulas: list[Formula] = field(default_factory=list)


def to_xlsx(data: bytes, check_size: SizeCheck) -> tuple[bytes, Formulas | None]:
    """Convert a workbook by its content, whatever its name.

    An .xls or .ods file is rebuilt from its values, and the formulas that it had are returned beside it.
    """
    if data.startswith(_OLD_EXCEL):
        if "EncryptedPackage".encode("utf-16-le") in data:
            raise TrebError("The workbook is locked with a password. Save a copy without one.")
        return _from_xls(data, check_size)
    if not data.startswith(_ZIP) and b"\0" not in data[:1000]:
        kind = "a web page or XML" if data.lstrip(b"\xef\xbb\xbf \r\n\t").startswith(b"<") else "text"
        raise TrebError(
            f"It is {kind} under a workbook's name. Open it in Excel, and save it as .xlsx or CSV."
        )
    with ZipFile(io.BytesIO(data)) as archive:
        check_size(sum(part.file_size for part in archive.infolist()))
        names = archive.namelist()
        if "content.xml" in names:
            return _from_ods(data, archive.read("content.xml"), check_size)
        if "_rels/.rels" in names and _STRICT.search(archive.read("_rels/.rels")):
            return _from_strict(archive), None
    return data, None


def _from_strict(archive: ZipFile) -> bytes:
    """Give Strict Open XML the usual namespaces, since few programs but Excel know its own."""

    def usual_namespace(match: re.Match[bytes]) -> bytes:
        name = _RENAMED.sub(rb"\1-properties", match[2])
        return b"http://schemas.openxmlformats.org/%b/2006/%b" % (match[1], name)

    buffer = io.BytesIO()
    with ZipFile(buffer, "w", ZIP_DEFLATED) as new:
        for part in archive.infolist():
            data = archive.read(part)
            if part.filename.endswith((".xml", ".rels")):
                data = _STRICT.sub(usual_namespace, data).replace(b' conformance="strict"', b"", 1)
            new.writestr(part, data)
    return buffer.getvalue()


def _rebuild(sheets: Iterable[_Sheet], epoch: datetime, check_size: SizeCheck) -> tuple[bytes, Formulas]:
    """Write every sheet's values in their places."""
    new = Workbook(write_only=True)
    new.epoch = epoch
    formulas = {}
    cells = characters = 0
    for sheet in sheets:
        copy = new.create_sheet(re.sub(r"[\\*?:/\[\]]", "_", sheet.title)[:_MAX_TITLE_CHARACTERS])
        copy.sheet_state = sheet.state
        formulas[copy.title] = sheet.formulas
        for area in sheet.merged:
            copy.merged_cells.add(area)
        for number, row in enumerate(sheet.rows, 1):
            cells += len(row)
            limits.check_sheet(number, cells)
            characters += sum(len(value) for value, _ in row if isinstance(value, str))
            check_size(characters)
            copy.append([_to_cell(copy, value, number_format) for value, number_format in row])
    buffer = io.BytesIO()
    new.save(buffer)
    return buffer.getvalue(), formulas


def _to_cell(sheet: Any, value: Any, number_format: str | None) -> Any:
    if value is None or value == "":
        return None
    if isinstance(value, str) and value in ERROR_CODES:  # a failed formula, which openpyxl knows by its text
        return value
    cell = new_cell(sheet, value)
    if number_format:
        cell = cell if isinstance(cell, Cell) else WriteOnlyCell(sheet, cell)
        cell.number_format = number_format
    return cell


def _from_xls(data: bytes, check_size: SizeCheck) -> tuple[bytes, Formulas]:
    """Read an .xls file with xlrd, which gives the number formats that make dates, durations and codes."""
    import xlrd

    def read_cell(cell: Any) -> tuple[Any, str | None]:
        if cell.ctype == xlrd.XL_CELL_BOOLEAN:
            return bool(cell.value), None
        if cell.ctype == xlrd.XL_CELL_ERROR:
            return xlrd.error_text_from_code[cell.value], None
        if cell.ctype not in (xlrd.XL_CELL_NUMBER, xlrd.XL_CELL_DATE):
            return cell.value, None
        key = book.xf_list[cell.xf_index].format_key
        code = BUILTIN_FORMATS.get(key) or book.format_map[key].format_str
        if cell.ctype == xlrd.XL_CELL_DATE and not is_date_format(code):  # one of a locale's own
            code = "yyyy-mm-dd"
        return cell.value, None if code == "General" else code

    def sheets(stream: bytes) -> Iterator[_Sheet]:
        for index, formulas in enumerate(_xls_formulas(stream)):
            sheet = book.sheet_by_index(index)
            rows = (list(map(read_cell, row)) for row in sheet.get_rows())
            merged = [
                CellRange(None, left + 1, top + 1, right, bottom)
                for top, bottom, left, right in sheet.merged_cells
            ]
            yield _Sheet(sheet.name, _XLS_STATES[sheet.visibility], rows, merged, formulas)
            book.unload_sheet(index)

    try:
        book = xlrd.open_workbook(
            file_contents=data,
            logfile=io.StringIO(),
            formatting_info=True,
            on_demand=True,
            ragged_rows=True,
            ignore_workbook_corruption=True,  # a harmless flaw in the container, which many exports have
        )
        stream = book.mem[book.base : book.base + book.stream_len]
        return _rebuild(sheets(stream), MAC_EPOCH if book.datemode else WINDOWS_EPOCH, check_size)
    except (xlrd.XLRDError, xlrd.compdoc.CompDocError, struct.error, AssertionError) as error:
        raise ValueError(str(error)) from error


def _xls_formulas(stream: bytes) -> Iterator[list[Formula]]:
    """Yield the formulas of each worksheet. xlrd gives their results, but not which cells they are."""
    for sheet in _xls_records(stream, 0, _SHEET_RECORD):
        start, is_chart_or_macro = struct.unpack_from("<Ix?", sheet)
        if not is_chart_or_macro:
            records = _xls_records(stream, start, _FORMULA_RECORD)
            cells = (struct.unpack_from("<HH16xH", record) for record in records)
            yield [
                Formula(row, column, UNREADABLE if length >= _MIN_REFERENCE_BYTES else "")
                for row, column, length in cells
            ]


def _xls_records(stream: bytes, position: int, wanted: int) -> Iterator[bytes]:
    """Yield the records of one kind, from `position` to the end of that section of the file."""
    kind = None
    while kind != _END_RECORD:
        kind, length = struct.unpack_from("<HH", stream, position)
        position += 4 + length
        if kind == wanted:
            yield stream[position - length : position]


def _from_ods(data: bytes, content: bytes, check_size: SizeCheck) -> tuple[bytes, Formulas]:
    """Read the values of an .ods file with calamine, and all else from its `content`."""
    from python_calamine import CalamineError, CalamineWorkbook

    def sheets() -> Iterator[_Sheet]:
        for properties in book.sheets_metadata:
            sheet = document.sheets[properties.name]
            sheet.state = "visible" if str(properties.visible).endswith(".Visible") else "hidden"
            cells = book.get_sheet_by_name(properties.name, load_merged_cells=False)
            sheet.rows = sheet.with_formats(cells.to_python(skip_empty_area=False, preserve_errors=True))
            yield sheet

    document = _OpenDocument(content, check_size)
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        return _rebuild(sheets(), WINDOWS_EPOCH, check_size)
    except CalamineError as error:
        raise ValueError(str(error)) from error


@dataclass
class _OpenSheet(_Sheet):
    """A sheet of an .ods file, with what calamine's values do not tell."""

    code_formats: dict[tuple[int, int], str] = field(default_factory=dict)  # by row and column
    duration_columns: set[int] = field(default_factory=set)

    def with_formats(self, values: list[list[Any]]) -> Iterator[list[tuple[Any, str | None]]]:
        for row, column, text, *_ in self.formulas:
            if text in ("=TRUE()", "=FALSE()"):  # LibreOffice may store such a Boolean as 1 or 0
                with suppress(IndexError):  # or with no result, outside the values
                    values[row][column] = text == "=TRUE()"
        for row, cells in enumerate(values):
            yield [self._with_format(value, row, column) for column, value in enumerate(cells)]

    def _with_format(self, value: Any, row: int, column: int) -> tuple[Any, str | None]:
        if column in self.duration_columns:  # calamine gives a time of day if it can, and otherwise text
            text = f"PT{value:%HH%MM%S.%fS}" if isinstance(value, time) else str(value)
            if (duration := _parse_duration(text)) is not None:
                return duration, "[h]:mm:ss"
        value = getattr(value, "value", value)  # a failed formula's text
        return value, self.code_formats.get((row, column))


def _parse_duration(text: str) -> timedelta | None:
    if not (match := _ODS_DURATION.fullmatch(text)):
        return None
    duration = timedelta(hours=int(match[2]), minutes=int(match[3]), seconds=float(match[4]))
    return -duration if match[1] else duration


def _to_excel_syntax(formula: str) -> str:
    """Rewrite an .ods formula's references, so that `of:=[$Data.A1:.B2]` becomes `Data!A1:B2`."""

    def reference(match: re.Match[str]) -> str:
        sheet, *area = match.groups("")
        return (f"{sheet}!" if sheet else "") + "".join(area)

    return _ODS_REFERENCE.sub(reference, formula.removeprefix("of:"))


def _read_count(attributes: dict[str, str], name: str) -> int:
    return max(1, int(attributes.get(name, 1)))


class _OpenDocument:
    """Scan an .ods file's sheets and check their size, since one tag can repeat a cell a billion times."""

    def __init__(self, xml: bytes, check_size: SizeCheck) -> None:
        self.sheets: dict[str, _OpenSheet] = {}
        self._check_size = check_size
        self._sheet = _OpenSheet("")
        self._number = ""  # the present cell's, if it has one
        self._row = self._column = self._width = self._characters = 0
        self._row_repeats = self._column_repeats = 1  # how often the present row and cell are repeated
        parser = expat.ParserCreate()
        parser.buffer_text = True
        parser.StartElementHandler, parser.CharacterDataHandler = self._start_element, self._read_text
        try:
            parser.Parse(xml, True)
        except expat.ExpatError as error:
            raise ValueError(str(error)) from error

    def _start_element(self, tag: str, attributes: dict[str, str]) -> None:
        if tag == "table:table":
            title = attributes.get("table:name", "")
            self._sheet = self.sheets[title] = _OpenSheet(title)
            self._row = self._width = 0
        elif tag == "table:table-row":
            self._row_repeats = _read_count(attributes, "table:number-rows-repeated")
            self._column = 0
            self._row += self._row_repeats
        elif tag in ("table:table-cell", "table:covered-table-cell"):
            self._start_cell(attributes)
        elif tag == "text:s":
            self._count_characters(_read_count(attributes, "text:c"))

    def _start_cell(self, attributes: dict[str, str]) -> None:
        top, left = self._row - self._row_repeats, self._column
        self._column_repeats = _read_count(attributes, "table:number-columns-repeated")
        self._column += self._column_repeats
        self._number = attributes.get("office:value", "")
        if any(name.startswith(("office:", "table:formula")) for name in attributes):
            self._width = max(self._width, self._column)
            limits.check_sheet(self._row, self._row * self._width)
            self._count_characters(len(attributes.get("office:string-value", "")))

        down, across = (_read_count(attributes, f"table:number-{way}-spanned") for way in ("rows", "columns"))
        if down * across > 1:
            self._sheet.merged.append(CellRange(None, left + 1, top + 1, left + across, top + down))
        if formula := attributes.get("table:formula"):
            down = _read_count(attributes, "table:number-matrix-rows-spanned") * self._row_repeats
            across = _read_count(attributes, "table:number-matrix-columns-spanned") * self._column_repeats
            limits.check_sheet(top + down, len(self._sheet.formulas) + down * across)
            text = _to_excel_syntax(formula)
            cells = product(range(top, top + down), range(left, left + across))
            self._sheet.formulas += [Formula(row, column, text) for row, column in cells]
        duration = _parse_duration(attributes.get("office:time-value", ""))
        if duration is not None and duration.days != 0:  # which no time of day has
            self._sheet.duration_columns.update(range(left, self._column))

    def _read_text(self, text: str) -> None:
        """Take the number format of a code from the text that its cell shows."""
        self._count_characters(len(text))
        if (
            self._number
            and _CODE.fullmatch(text)
            and text.replace("-", "").lstrip("0") == self._number.lstrip("0")
        ):
            rows = range(self._row - self._row_repeats, self._row)
            columns = range(self._column - self._column_repeats, self._column)
            self._sheet.code_formats |= dict.fromkeys(product(rows, columns), re.sub("[0-9]", "0", text))

    def _count_characters(self, length: int) -> None:
        self._characters += length * self._row_repeats * self._column_repeats
        self._check_size(self._characters)
