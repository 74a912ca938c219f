"""Any workbook as an ordinary .xlsx, so that one reader finds the table and one writer patches it."""

import io
import re
from collections.abc import Callable
from typing import Any
from xml.parsers import expat
from zipfile import ZIP_DEFLATED, ZipFile

from openpyxl import Workbook
from openpyxl.worksheet.cell_range import CellRange

from treb.errors import TrebError
from treb.files import limits
from treb.files.workbook_write import new_cell

_OLD_EXCEL, _ZIP = b"\xd0\xcf\x11\xe0", b"PK"
_STRICT = re.compile(rb"(?<=[\"'])http://purl\.oclc\.org/ooxml/(\w+)/([\w/]+)")
_RENAMED = re.compile(rb"(extended|custom)Properties")
_STATES = {"Visible": "visible", "Hidden": "hidden", "VeryHidden": "veryHidden"}
_LONGEST_TITLE = 31

Area = tuple[tuple[int, int], tuple[int, int]]  # the first and the last cell, by row and column from 0
SizeCheck = Callable[[int], None]


def as_xlsx(data: bytes, check_size: SizeCheck) -> tuple[bytes, bool]:
    """By its content, whatever its name. Also whether it was rebuilt from its values alone."""
    if data.startswith(_OLD_EXCEL):
        if "EncryptedPackage".encode("utf-16-le") in data:
            raise TrebError("The workbook is locked with a password. Save a copy without one.")
        return _rebuilt(data, None, check_size), True
    if not data.startswith(_ZIP) and b"\0" not in data[:1000]:
        kind = "a web page or XML" if data.lstrip(b"\xef\xbb\xbf \r\n\t").startswith(b"<") else "text"
        raise TrebError(
            f"It is {kind} under a workbook's name. Open it in Excel, and save it as .xlsx or CSV."
        )
    with ZipFile(io.BytesIO(data)) as archive:
        check_size(sum(part.file_size for part in archive.infolist()))
        names = archive.namelist()
        if "content.xml" in names:
            return _rebuilt(
                data, _OpenDocument(archive.read("content.xml"), check_size).merged, check_size
            ), True
        if "_rels/.rels" in names and _STRICT.search(archive.read("_rels/.rels")):
            return _transitional(archive), False
    return data, False


def _transitional(archive: ZipFile) -> bytes:
    """Strict Open XML has the same parts under other namespaces, which few programs but Excel know."""

    def usual(found: re.Match[bytes]) -> bytes:
        name = _RENAMED.sub(rb"\1-properties", found[2])
        return b"http://schemas.openxmlformats.org/%b/2006/%b" % (found[1], name)

    with ZipFile(buffer := io.BytesIO(), "w", ZIP_DEFLATED) as new:
        for part in archive.infolist():
            data = archive.read(part)
            if part.filename.endswith((".xml", ".rels")):
                data = _STRICT.sub(usual, data).replace(b' conformance="strict"', b"", 1)
            new.writestr(part, data)
    return buffer.getvalue()


def _rebuilt(data: bytes, merged: dict[str, list[Area]] | None, check_size: SizeCheck) -> bytes:
    """Every sheet's values in their places. calamine reads an .xls file's merged cells itself."""
    from python_calamine import CalamineError, CalamineWorkbook

    new, cells, characters = Workbook(write_only=True), 0, 0
    try:
        old = CalamineWorkbook.from_filelike(io.BytesIO(data))
        for about in old.sheets_metadata:
            sheet = old.get_sheet_by_name(about.name, load_merged_cells=merged is None)
            rows, columns = sheet.end or (0, 0)
            limits.check_sheet(rows, cells := cells + rows * columns)
            copy = new.create_sheet(re.sub(r"[\\*?:/\[\]]", "_", about.name)[:_LONGEST_TITLE])
            copy.sheet_state = _STATES[str(about.visible).rpartition(".")[2]]
            for (top, left), (bottom, right) in (
                sheet.merged_cell_ranges if merged is None else merged.get(about.name)
            ) or ():
                copy.merged_cells.add(CellRange(None, left + 1, top + 1, right + 1, bottom + 1))
            for row in sheet.to_python(skip_empty_area=False, preserve_errors=True, empty_as_none=True):
                check_size(characters := characters + sum(len(each) for each in row if isinstance(each, str)))
                copy.append([_cell(copy, value) for value in row])
    except CalamineError as error:
        raise ValueError(str(error)) from error
    new.save(buffer := io.BytesIO())
    return buffer.getvalue()


def _cell(sheet: Any, value: Any) -> Any:
    if hasattr(value, "value"):  # a failed formula, which openpyxl knows by its text
        return value.value
    return None if value is None or value == "" else new_cell(sheet, value)


class _OpenDocument:
    """Its merged cells, and its size: one short tag can repeat a cell a billion times."""

    def __init__(self, xml: bytes, check_size: SizeCheck) -> None:
        self.merged: dict[str, list[Area]] = {}
        self._check_size, self._areas = check_size, list[Area]()
        self._row = self._column = self._width = self._characters = 0
        self._rows = self._columns = 1  # how often the present row and cell are repeated
        parser = expat.ParserCreate()
        parser.StartElementHandler, parser.CharacterDataHandler = (
            self._start,
            lambda text: self._text(len(text)),
        )
        try:
            parser.Parse(xml, True)
        except expat.ExpatError as error:
            raise ValueError(str(error)) from error

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        def count(name: str) -> int:
            return max(1, int(attributes.get(name, 1)))

        if tag == "table:table":
            self._areas = self.merged[attributes.get("table:name", "")] = []
            self._row = self._width = 0
        elif tag == "table:table-row":
            self._rows, self._column = count("table:number-rows-repeated"), 0
            self._row += self._rows
        elif tag in ("table:table-cell", "table:covered-table-cell"):
            self._columns, first = (
                count("table:number-columns-repeated"),
                (self._row - self._rows, self._column),
            )
            down, across = count("table:number-rows-spanned"), count("table:number-columns-spanned")
            if down * across > 1:
                self._areas.append((first, (first[0] + down - 1, first[1] + across - 1)))
            self._column += self._columns
            if any(name.startswith("office:") for name in attributes):
                self._width = max(self._width, self._column)
                limits.check_sheet(self._row, self._row * self._width)
                self._text(len(attributes.get("office:string-value", "")))
        elif tag == "text:s":
            self._text(count("text:c"))

    def _text(self, length: int) -> None:
        self._characters += length * self._rows * self._columns
        self._check_size(self._characters)
