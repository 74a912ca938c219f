"""Make an .xlsx file from a table, or from any other workbook, which is then read and patched as any is."""

import io
import math
import re
import struct
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date, datetime, timedelta
from decimal import Decimal
from itertools import chain, product
from pathlib import Path
from typing import IO, Any
from xml.etree.ElementTree import Element, iterparse
from zipfile import ZIP_DEFLATED, ZipFile

import pyarrow as pa
from openpyxl import Workbook
from openpyxl.cell import WriteOnlyCell
from openpyxl.cell.cell import ERROR_CODES, KNOWN_TYPES
from openpyxl.styles.numbers import BUILTIN_FORMATS, is_date_format
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH
from openpyxl.worksheet.cell_range import CellRange

from treb.errors import TrebError
from treb.io import limits
from treb.io.export import BATCH_ROWS, FLOAT_DIGITS, decode, fits_plain_types, to_microseconds, to_text
from treb.io.workbook_formulas import UNREADABLE, Area, Formula
from treb.io.workbook_xml import escape_controls
from treb.parse.column import python_values, text_of

MAX_CELL_CHARACTERS = 2**15 - 1
MAX_TITLE_CHARACTERS = 31
FIRST_DAY = date(1900, 3, 1)  # Excel has no earlier years, and takes 1900 for a leap year

_OLD_EXCEL, _ZIP, _SHEET_END = b"\xd0\xcf\x11\xe0", b"PK", b"</worksheet>"
_STRICT = re.compile(rb"(?<=[\"'])http://purl\.oclc\.org/ooxml/(\w+)/([\w/]+)")
_SHEET_RECORD, _FORMULA_RECORD, _END_RECORD = 0x85, 0x06, 0x0A  # kinds of record in an .xls file
_MIN_REFERENCE_BYTES = 4  # of an .xls formula. LibreOffice stores a Boolean as a shorter one.
_OFFICE, _TABLE, _TEXT = (
    f"{{urn:oasis:names:tc:opendocument:xmlns:{name}:1.0}}" for name in ("office", "table", "text")
)
_ODS_REFERENCE = re.compile(r"\[\$?('(?:[^']|'')+'|\w*)\.([$\w]+)(?:(:)\.([$\w]+))?\]")  # [$Sheet.A1:.B2]
_ODS_DURATION = re.compile(r"(-?)PT([0-9]+)H([0-9]+)M([0-9.]+)S")
_CODE = re.compile("0[0-9]+|[0-9]+(?:-[0-9]+)+")  # a whole number that is shown as 02134 or 02134-1001

SizeCheck = Callable[[int], None]
Formulas = dict[str, list[Formula]]  # by the sheet's title


class _ErrorValue(str):
    """What a failed formula shows, such as #DIV/0!."""


@dataclass
class _Sheet:
    """What goes into a sheet of a new workbook, and the formulas that it loses."""

    title: str
    rows: Iterable[Iterable[Any]] = ()
    state: str = "visible"
    number_formats: dict[tuple[int, int], str] = field(default_factory=dict)  # by row and column
    merged: list[CellRange] = field(default_factory=list)
    formulas: list[Formula] = field(default_factory=list)
    times: dict[tuple[int, int], timedelta] = field(default_factory=dict)  # that an .ods file stores


def _save(sheets: Iterable[_Sheet], target: Path | IO[bytes], epoch: datetime = WINDOWS_EPOCH) -> Formulas:
    """Write a new workbook, and raise an OSError unless all of it was written.

    openpyxl first writes a sheet to a temporary file, through lxml if that is installed. lxml reports a
    failed write with an error of its own, and a failure in the last bytes not at all.
    """
    cut_short = OSError("only part of it was written, so the temporary folder may be full")
    workbook, formulas = Workbook(write_only=True), {}
    workbook.epoch = epoch
    try:
        for sheet in sheets:
            new = workbook.create_sheet(re.sub(r"[\\*?:/\[\]]", "_", sheet.title)[:MAX_TITLE_CHARACTERS])
            new.sheet_state, new.merged_cells.ranges = sheet.state, set(sheet.merged)
            formulas[new.title] = sheet.formulas
            for row, values in enumerate(sheet.rows):
                formats = sheet.number_formats
                new.append([_cell(new, value, formats.get((row, at))) for at, value in enumerate(values)])
        workbook.save(target)
    except Exception as error:
        if type(error).__name__ == "SerialisationError":
            raise cut_short from error
        raise
    with ZipFile(target) as archive, archive.open("xl/worksheets/sheet1.xml") as part:
        part.seek(-len(_SHEET_END), io.SEEK_END)
        if part.read() != _SHEET_END:
            raise cut_short
    return formulas


def _cell(sheet: Any, value: Any, number_format: str | None) -> Any:
    """Return what openpyxl takes for a cell. A value that a cell cannot hold exactly becomes text."""
    if value is None or value == "":
        return None
    if isinstance(value, datetime):
        value = value.replace(tzinfo=None)  # which is UTC, or the column would be text
    if _fits_cell(value):
        cell = WriteOnlyCell(sheet, value)
    elif isinstance(value, float) and math.isfinite(value):
        cell = WriteOnlyCell(sheet, repr(value))
        cell.data_type = "n"
    elif len(text := escape_controls(text_of(value))) <= MAX_CELL_CHARACTERS:
        cell = WriteOnlyCell(sheet, text)
        is_error = isinstance(value, _ErrorValue) and text in ERROR_CODES
        cell.data_type = "e" if is_error else "s"  # never a formula
    else:
        raise TrebError(f"A workbook's cell holds {MAX_CELL_CHARACTERS:,} characters, and a text is longer.")
    if number_format:
        cell.number_format = number_format
    return cell


def _fits_cell(value: object) -> bool:
    if isinstance(value, float):  # openpyxl writes 16 digits
        return math.isfinite(value) and float(f"{value:.16g}") == value
    if isinstance(value, int):
        return bool(abs(value) < 10**FLOAT_DIGITS)
    if isinstance(value, Decimal):
        return len(value.normalize().as_tuple().digits) <= FLOAT_DIGITS
    if isinstance(value, date):
        return value.toordinal() >= FIRST_DAY.toordinal()
    return isinstance(value, KNOWN_TYPES) and not isinstance(value, str | bytes)


def write_tables(tables: list[pa.Table], target: Path) -> None:
    """Write tables one below the other, in a new workbook."""

    def python_cells(cells: pa.Array) -> Iterator[Any]:
        if pa.types.is_union(cells.type):
            pairs = zip(python_cells(cells.field(0)), python_cells(cells.field(1)), strict=True)
            return (value if text is None else text for value, text in pairs)
        cells = to_microseconds(cells) if fits_plain_types(cells) else to_text(cells)
        starts = range(0, len(cells), BATCH_ROWS)
        return (value for start in starts for value in python_values(cells.slice(start, BATCH_ROWS)))

    pieces = ([python_cells(decode(chunks.combine_chunks())) for chunks in table.columns] for table in tables)
    rows = (row for columns in pieces for row in zip(*columns, strict=True))
    _save([_Sheet("Sheet1", chain([tables[0].column_names], rows))], target)


def to_xlsx(data: bytes, check_size: SizeCheck) -> tuple[bytes, Formulas | None]:
    """Convert a workbook by its content, whatever its name.

    An .xls or .ods file is rebuilt from its values, and the formulas that it had are returned beside it.
    """
    new, formulas = io.BytesIO(), None
    if data.startswith(_OLD_EXCEL):
        if "EncryptedPackage".encode("utf-16-le") in data:
            raise TrebError("The workbook is locked with a password. Save a copy without one.")
        formulas = _convert_xls(data, new, check_size)
    elif not data.startswith(_ZIP) and b"\0" not in data[:1000]:
        kind = "a web page or XML" if data.lstrip(b"\xef\xbb\xbf \r\n\t").startswith(b"<") else "text"
        raise TrebError(
            f"It is {kind} under a workbook's name. Open it in Excel, and save it as .xlsx or CSV."
        )
    else:
        with ZipFile(io.BytesIO(data)) as archive:
            check_size(sum(part.file_size for part in archive.infolist()))
            if "content.xml" in archive.namelist():
                formulas = _save(_ods_sheets(data, archive.open("content.xml"), check_size), new)
            elif "_rels/.rels" in archive.namelist() and _STRICT.search(archive.read("_rels/.rels")):
                _convert_strict(archive, new)
    return new.getvalue() or data, formulas


def _convert_strict(archive: ZipFile, target: IO[bytes]) -> None:
    """Give Strict Open XML the usual namespaces, since few programs but Excel know its own."""

    def usual_namespace(match: re.Match[bytes]) -> bytes:
        name = re.sub(rb"(extended|custom)Properties", rb"\1-properties", match[2])
        return b"http://schemas.openxmlformats.org/%b/2006/%b" % (match[1], name)

    with ZipFile(target, "w", ZIP_DEFLATED) as new:
        for part in archive.infolist():
            data = archive.read(part)
            if part.filename.endswith((".xml", ".rels")):
                data = _STRICT.sub(usual_namespace, data).replace(b' conformance="strict"', b"", 1)
            new.writestr(part, data)


def _convert_xls(data: bytes, target: IO[bytes], check_size: SizeCheck) -> Formulas:
    """Read an .xls file with xlrd, which gives the number formats that make dates, durations and codes."""
    import xlrd

    characters = []  # of each sheet's texts, which the file stores only once

    def read_cell(cell: Any) -> tuple[Any, str]:
        if cell.ctype == xlrd.XL_CELL_ERROR:
            return _ErrorValue(xlrd.error_text_from_code[cell.value]), ""
        if cell.ctype not in (xlrd.XL_CELL_NUMBER, xlrd.XL_CELL_DATE):
            return bool(cell.value) if cell.ctype == xlrd.XL_CELL_BOOLEAN else cell.value, ""
        key = book.xf_list[cell.xf_index].format_key
        code = BUILTIN_FORMATS.get(key) or book.format_map[key].format_str
        is_local_date = cell.ctype == xlrd.XL_CELL_DATE and not is_date_format(code)
        return cell.value, "yyyy-mm-dd" if is_local_date else code

    def read_sheet(old: Any, formulas: Iterable[tuple[int, int, str]]) -> _Sheet:
        rows = [list(map(read_cell, row)) for row in old.get_rows()]
        characters.append(sum(len(value) for row in rows for value, _ in row if isinstance(value, str)))
        check_size(sum(characters))
        return _Sheet(
            old.name,
            [[value for value, _ in row] for row in rows],
            ("visible", "hidden", "veryHidden")[old.visibility],
            {(top, left): code for top, row in enumerate(rows) for left, (_, code) in enumerate(row)},
            [
                CellRange(None, left + 1, top + 1, right, bottom)
                for top, bottom, left, right in old.merged_cells
            ],
            [Formula(old.name, *formula) for formula in formulas],
        )

    try:
        book = xlrd.open_workbook(
            file_contents=data,
            logfile=io.StringIO(),
            formatting_info=True,
            on_demand=True,
            ragged_rows=True,
            ignore_workbook_corruption=True,  # a harmless flaw in the container, which many exports have
        )
        sheets = map(read_sheet, book, _xls_formulas(book.mem[book.base : book.base + book.stream_len]))
        return _save(sheets, target, MAC_EPOCH if book.datemode else WINDOWS_EPOCH)
    except (xlrd.XLRDError, xlrd.compdoc.CompDocError, struct.error, AssertionError) as error:
        raise ValueError(str(error)) from error


def _xls_formulas(stream: bytes) -> Iterator[list[tuple[int, int, str]]]:
    """Yield the formulas of each worksheet. xlrd gives their results, but not which cells they are."""

    def records(position: int, wanted: int, layout: str) -> Iterator[tuple[int, ...]]:
        kind = None
        while kind != _END_RECORD:
            kind, length = struct.unpack_from("<HH", stream, position)
            if kind == wanted:
                yield struct.unpack_from(layout, stream, position + 4)
            position += 4 + length

    for start, is_chart_or_macro in records(0, _SHEET_RECORD, "<Ix?"):
        if not is_chart_or_macro:
            cells = records(start, _FORMULA_RECORD, "<HH16xH")
            yield [
                (row, column, UNREADABLE if size >= _MIN_REFERENCE_BYTES else "")
                for row, column, size in cells
            ]


def _ods_sheets(data: bytes, content: IO[bytes], check_size: SizeCheck) -> Iterator[_Sheet]:
    """Read the values of an .ods file with calamine, and all else from its `content`."""
    from python_calamine import CalamineError, CalamineWorkbook

    sheets = defaultdict[str, _Sheet](lambda: _Sheet(""))
    characters = 0
    for title, area, cell in _ods_cells(content):  # first, since one tag can repeat a cell a billion times
        shown = "".join(text for line in cell.iterfind(f"{_TEXT}p") for text in line.itertext())
        spaces = sum(_count(run, f"{_TEXT}c") for run in cell.iter(f"{_TEXT}s"))
        length = len(shown) + spaces + len(cell.get(f"{_OFFICE}string-value", ""))
        characters += length * len(area.rows) * len(area.columns)
        check_size(characters)
        _note_ods_cell(sheets[title], title, area, cell, shown)
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        for properties in book.sheets_metadata:
            cells = book.get_sheet_by_name(properties.name, load_merged_cells=False)
            rows: list[list[Any]] = [
                [_ErrorValue(value.value) if hasattr(value, "value") else value for value in row]
                for row in cells.to_python(skip_empty_area=False, preserve_errors=True)
            ]
            sheet = sheets[properties.name]
            # calamine gives a time of day if it can, and otherwise text.
            duration_columns = {column for (_, column), span in sheet.times.items() if span.days}
            for (row, column), span in sheet.times.items():
                if column in duration_columns:
                    rows[row][column], sheet.number_formats[row, column] = span, "[h]:mm:ss"
            for _, row, column, text in sheet.formulas:
                if text in ("=TRUE()", "=FALSE()"):  # LibreOffice may store such a Boolean as 1 or 0
                    with suppress(IndexError):  # or with no result, outside the values
                        rows[row][column] = text == "=TRUE()"
            state = "visible" if str(properties.visible).endswith(".Visible") else "hidden"
            yield replace(sheet, title=properties.name, rows=rows, state=state)
    except CalamineError as error:
        raise ValueError(str(error)) from error


def _count(element: Element, attribute: str) -> int:
    return max(1, int(element.get(attribute, 1)))


def _ods_cells(content: IO[bytes]) -> Iterator[tuple[str, Area, Element]]:
    """Yield each cell that is not empty, with its sheet's title and the area that it is repeated over."""
    title, top, width = "", 0, 0
    for event, element in iterparse(content, ("start", "end")):
        if (event, element.tag) == ("start", f"{_TABLE}table"):
            title, top, width = element.get(f"{_TABLE}name", ""), 0, 0
        elif (event, element.tag) == ("end", f"{_TABLE}table-row"):
            rows, left = range(top, top + _count(element, f"{_TABLE}number-rows-repeated")), 0
            for cell in element:
                columns = range(left, left + _count(cell, f"{_TABLE}number-columns-repeated"))
                left = columns.stop
                if any(
                    name.startswith(_OFFICE) or name.endswith(("formula", "spanned")) for name in cell.attrib
                ):
                    width = max(width, left)
                    limits.check_sheet(rows.stop, rows.stop * width)
                    yield title, Area(rows, columns), cell
            top = rows.stop
            element.clear()


def _note_ods_cell(sheet: _Sheet, title: str, area: Area, cell: Element, shown: str) -> None:
    """Note what calamine does not tell of a cell: its merged area, formula, duration or zero-padded code."""
    top, left = area.rows.start, area.columns.start
    down, across = (_count(cell, f"{_TABLE}number-{way}-spanned") for way in ("rows", "columns"))
    if down * across > 1:
        sheet.merged.append(CellRange(None, left + 1, top + 1, left + across, top + down))
    if formula := cell.get(f"{_TABLE}formula"):
        down = _count(cell, f"{_TABLE}number-matrix-rows-spanned") * len(area.rows)
        across = _count(cell, f"{_TABLE}number-matrix-columns-spanned") * len(area.columns)
        limits.check_sheet(top + down, len(sheet.formulas) + down * across)
        text = _ODS_REFERENCE.sub(r"\1!\2\3\4", formula.removeprefix("of:"))
        text = re.sub(r"(?<![\w'])!", "", text)  # which now reads Data!A1:B2, as in Excel
        places = product(range(top, top + down), range(left, left + across))
        sheet.formulas += [Formula(title, *place, text) for place in places]
    if clock := _ODS_DURATION.fullmatch(cell.get(f"{_OFFICE}time-value", "")):
        span = timedelta(hours=int(clock[2]), minutes=int(clock[3]), seconds=float(clock[4]))
        sheet.times |= dict.fromkeys(product(*area), -span if clock[1] else span)
    if _CODE.fullmatch(shown) and str(int(shown.replace("-", ""))) == cell.get(f"{_OFFICE}value"):
        sheet.number_formats |= dict.fromkeys(product(*area), re.sub("[0-9]", "0", shown))
