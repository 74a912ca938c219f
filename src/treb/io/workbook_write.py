"""Write a new workbook, or copy one part by part with its blanks filled.

A copy changes only the filled cells, their styles and the order to recalculate.
In XML, `<` appears only in markup, so patterns can find rows and cells. A parser would rewrite the namespace
prefixes, which Excel depends on, and hold the whole sheet as objects.
"""

import io
import math
import re
from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from itertools import product
from pathlib import Path
from typing import Any
from xml.dom.minidom import parseString
from xml.sax.saxutils import escape, unescape
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
import pyarrow as pa
from openpyxl import Workbook
from openpyxl.cell import WriteOnlyCell
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, KNOWN_TYPES
from openpyxl.styles.numbers import BUILTIN_FORMATS
from openpyxl.utils import column_index_from_string, get_column_letter, range_boundaries

from treb.errors import TrebError
from treb.io.export import BATCH_ROWS, FLOAT_DIGITS, decode, fits_plain_types, to_microseconds, to_text
from treb.io.workbook_formulas import QUOTED_TEXT, REFERENCE, Formula, sheet_key
from treb.parse.column import python_values, text_of
from treb.table.typed import MAX_COLUMNS
from treb.util.arrays import IntArray

HIGHLIGHT = "FFFFF2A8"  # pale yellow
# General and Text, which would show a date as a number. LibreOffice gives them numbers of its own.
PLAIN_FORMATS = {"": "General", "0": "General", "49": "@"}
MAX_CELL_CHARACTERS = 2**15 - 1
FIRST_DAY = date(1900, 3, 1)  # Excel has no earlier years, and takes 1900 for a leap year
_SHEET_END = b"</worksheet>"
# What the schema lets follow calcPr.
_AFTER_CALCULATION = (
    *("oleSize", "customWorkbookViews", "pivotCaches", "smartTagPr", "smartTagTypes", "webPublishing"),
    *("fileRecoveryPr", "webPublishObjects", "extLst"),
)
# What the schema lets a stylesheet start with, in its order.
_STYLE_LISTS = ("numFmts", "fonts", "fills", "borders", "cellStyleXfs", "cellXfs")


def _element_pattern(tag: str) -> re.Pattern[bytes]:
    opening = rf"<(?P<prefix>(?:\w+:)?)(?P<tag>{tag})(?P<attributes>(?:\s[^>]*?)?)"
    return re.compile(rf"{opening}(?:/>|>(?P<content>.*?)</(?P=prefix)(?P=tag)>)".encode(), re.DOTALL)


_ROW, _CELL, _VALUE, _MERGE = map(_element_pattern, ("row", "c", "v|is", "mergeCell"))
_FORMULA = re.compile(rb"<(?:\w+:)?f[\s/>]")
_FORMULA_TEXT, _DEFINED_NAME = _element_pattern("f"), _element_pattern("definedName")
_ANY_CELL = re.compile(r"\[|INDIRECT\(|OFFSET\(")  # a table's column, or a place that is worked out
_UNSTORABLE = re.compile(f"{ILLEGAL_CHARACTERS_RE.pattern}|\r|_(?=x[0-9A-Fa-f]{{4}}_)")
_QUOTES = {"&quot;": '"', "&apos;": "'"}
_SPANS = re.compile(rb"""\sspans=["'][^"']*["']""")
_STYLE_NUMBER = re.compile(rb"""<(?:\w+:)?c\b[^>]*?\ss=["']([0-9]{1,5})["']""")

Stored = str | float | None  # None copies the value of an example


@dataclass(frozen=True)
class SheetFill:
    row: int  # from 0, as is the column
    column: int
    value: Stored
    example: int | None  # a row whose cell in this column holds such a value
    is_mark: bool = False  # whether the cell keeps what it holds, and is only highlighted


# A new workbook


def write_workbook(table: pa.Table, target: Path) -> None:
    """Write a table as a new workbook, and raise an OSError unless all of it was written.

    openpyxl first writes the sheet to a temporary file, through lxml if that is installed. lxml reports a
    failed write with an error of its own, and a failure in the last bytes not at all.
    """
    cut_short = OSError("only part of it was written, so the temporary folder may be full")
    try:
        _build_workbook(table).save(target)
    except Exception as error:
        if type(error).__name__ == "SerialisationError":
            raise cut_short from error
        raise
    with ZipFile(target) as workbook, workbook.open("xl/worksheets/sheet1.xml") as sheet:
        sheet.seek(-len(_SHEET_END), io.SEEK_END)
        if sheet.read() != _SHEET_END:
            raise cut_short


def _build_workbook(table: pa.Table) -> Workbook:
    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet("Sheet1")
    sheet.append([new_cell(sheet, name) for name in table.column_names])
    columns = []
    for chunks in table.columns:
        cells = decode(chunks.combine_chunks())
        values = cells.field(0) if pa.types.is_union(cells.type) else cells
        columns.append(cells if fits_plain_types(values) else to_text(cells))
    for start in range(0, len(table), BATCH_ROWS):
        for row in zip(*(_to_python(cells.slice(start, BATCH_ROWS)) for cells in columns), strict=True):
            sheet.append([new_cell(sheet, value) for value in row])
    return workbook


def _to_python(cells: pa.Array) -> list[Any]:
    if not pa.types.is_union(cells.type):
        return python_values(to_microseconds(cells))
    pairs = zip(_to_python(cells.field(0)), cells.field(1).to_pylist(), strict=True)
    return [value if text is None else text for value, text in pairs]


def _escape_controls(text: str) -> str:
    """Spell out control characters, which XML lacks, as Excel does, and any text that looks like that."""
    return _UNSTORABLE.sub(lambda match: f"_x{ord(match[0]):04X}_", text)


def new_cell(sheet: Any, value: Any) -> Any:
    """Return what openpyxl takes for a cell. A value that a cell cannot hold exactly becomes text."""
    if isinstance(value, datetime):
        value = value.replace(tzinfo=None)  # which is UTC, or the column would be text
    if isinstance(value, float) and math.isfinite(value):
        if float(f"{value:.16g}") == value:  # as openpyxl writes it
            return value
        text, kind = repr(value), "n"
    elif _fits_cell(value):
        return value
    else:
        text, kind = _escape_controls(text_of(value)), "s"  # or "=1+1" would become a formula
    if len(text) > MAX_CELL_CHARACTERS:
        raise TrebError(
            f"A workbook's cell holds {MAX_CELL_CHARACTERS:,} characters, and one text is longer."
        )
    cell = WriteOnlyCell(sheet, text)
    cell.data_type = kind
    return cell


def _fits_cell(value: object) -> bool:
    if isinstance(value, int):
        return bool(abs(value) < 10**FLOAT_DIGITS)
    if isinstance(value, Decimal):
        return len(value.normalize().as_tuple().digits) <= FLOAT_DIGITS
    if isinstance(value, date):
        return value.toordinal() >= FIRST_DAY.toordinal()
    return isinstance(value, KNOWN_TYPES) and not isinstance(value, str | bytes | float)


# Reading a sheet's XML


def _attribute(element: re.Match[bytes], name: str) -> str | None:
    match = re.search(rf"""\s{name}=["']([^"']*)""".encode(), element["attributes"] or b"")
    return match[1].decode() if match else None


def _find_rows(xml: bytes) -> Iterator[tuple[int, re.Match[bytes]]]:
    index = -1
    for row in _ROW.finditer(xml):
        index = int(_attribute(row, "r") or index + 2) - 1
        yield index, row


def _find_cells(row: re.Match[bytes]) -> dict[int, re.Match[bytes]]:
    cells, index = {}, -1
    for cell in _CELL.finditer(row["content"] or b""):
        letters = (_attribute(cell, "r") or "").rstrip("0123456789")
        index = column_index_from_string(letters) - 1 if letters else index + 1
        cells[index] = cell
    return cells


def _area_cells(area: str, height: int) -> list[tuple[int, int]]:
    """Return the row and column, from 0, of each cell of an area that a table could reach."""
    left, top, right, bottom = range_boundaries(area)
    return list(product(range(top - 1, min(bottom, height)), range(left - 1, min(right, MAX_COLUMNS))))


def covered_cells(xml: bytes, height: int) -> Iterator[tuple[int, int]]:
    """Yield the row and column of each cell that a merged cell hides."""
    for merge in _MERGE.finditer(xml, max(0, xml.rfind(b"sheetData"))):
        yield from _area_cells(_attribute(merge, "ref") or "A1", height)[1:]


def has_formulas(xml: bytes) -> bool:
    return bool(_FORMULA.search(xml))


def sheet_formulas(xml: bytes, height: int) -> Iterator[Formula]:
    """Yield a formula for each cell that holds one, holds a copy of one, or holds its spilled results."""
    if not has_formulas(xml):
        return
    originals: dict[str | None, Formula] = {}  # of the shared formulas, whose copies have no text
    for index, row in _find_rows(xml):
        if not has_formulas(row[0]):
            continue
        for column, cell in _find_cells(row).items():
            element = _FORMULA_TEXT.search(cell[0])
            if not element:
                continue
            formula = Formula(index, column, _element_text(element))
            kind = _attribute(element, "t")
            if kind == "shared":
                first = originals.setdefault(_attribute(element, "si"), formula)
                yield Formula(index, column, first.text, column - first.column, index - first.row)
            elif kind == "array" and (area := _attribute(element, "ref")):
                yield from (Formula(*spilled, formula.text) for spilled in _area_cells(area, height))
            else:
                yield formula


def _element_text(element: re.Match[bytes]) -> str:
    return unescape((element["content"] or b"").decode(), _QUOTES)


# Patching a copy


def _fill_sheet(xml: bytes, fills: list[SheetFill], highlight: Callable[[int, int], int]) -> Iterator[bytes]:
    """Yield the filled sheet in pieces. `highlight` gives a fill's style from its cell's and example's."""
    by_row = defaultdict(list)
    for fill in fills:
        by_row[fill.row].append(fill)
    xml = b"".join(_add_rows(xml, by_row))
    wanted = {fill.example for fill in fills}
    examples = {index: _find_cells(row) for index, row in _find_rows(xml) if index in wanted}
    end = 0
    for index, row in _find_rows(xml):
        if index not in by_row:
            continue
        prefix, cells = row["prefix"].decode(), _find_cells(row)
        content = {column: cell[0] for column, cell in cells.items()}
        for fill in by_row[index]:
            example = examples[fill.example][fill.column] if fill.example is not None else None
            style = highlight(_style_index(cells.get(fill.column, example)), _style_index(example))
            if fill.is_mark:
                content[fill.column] = _restyle_cell(cells[fill.column], style)
            else:
                content[fill.column] = _cell_xml(fill, style, prefix, example).encode()
        yield xml[end : row.start()]
        yield b"<%brow%b>" % (row["prefix"], _SPANS.sub(b"", row["attributes"]))  # spans may have grown
        yield from (content[column] for column in sorted(content))
        yield b"</%brow>" % row["prefix"]
        end = row.end()
    yield xml[end:]


def _add_rows(xml: bytes, needed: Container[int]) -> Iterator[bytes]:
    """Add the `needed` rows that the sheet leaves out as empty. In a table of one column they get fills."""
    end, previous = 0, -1
    for index, row in _find_rows(xml):
        for absent in range(previous + 1, index):
            if absent in needed:
                yield xml[end : row.start()] + b'<%brow r="%d"/>' % (row["prefix"], absent + 1)
                end = row.start()
        previous = index
    yield xml[end:]


def _style_index(cell: re.Match[bytes] | None) -> int:
    return int(_attribute(cell, "s") or 0) if cell else 0


def _restyle_cell(cell: re.Match[bytes], style: int) -> bytes:
    prefix = cell["prefix"]
    attributes = re.sub(rb"""\ss=["'][^"']*["']""", b"", cell["attributes"])
    return b'<%bc%b s="%d">%b</%bc>' % (prefix, attributes, style, cell["content"] or b"", prefix)


def _cell_xml(fill: SheetFill, style: int, x: str, example: re.Match[bytes] | None) -> str:
    """Return a filled cell's XML. `x` is the namespace prefix, which is nearly always empty."""
    value = fill.value
    if isinstance(value, str):  # an inline string is never a formula, whatever it starts with
        text = escape(_escape_controls(value))
        kind, content = "inlineStr", f'<{x}is><{x}t xml:space="preserve">{text}</{x}t></{x}is>'
    elif value is None and example and (stored := _VALUE.search(example[0])):
        kind, content = _attribute(example, "t") or "n", stored[0].decode()
    elif isinstance(value, bool):
        kind, content = "b", f"<{x}v>{value:d}</{x}v>"
    else:
        kind, content = "n", f"<{x}v>{value!r}</{x}v>"
    address = f"{get_column_letter(fill.column + 1)}{fill.row + 1}"
    return f'<{x}c r="{address}" s="{style}" t="{kind}">{content}</{x}c>'


@dataclass(frozen=True)
class PartNames:
    """The names of a workbook's parts within its zip file."""

    workbook: str
    styles: str | None
    sheets: Mapping[str, str]  # by title
    title: str  # of the table's sheet

    @property
    def sheet(self) -> str:
        return self.sheets[self.title]


def any_formula_reads(data: bytes, parts: PartNames, rows: Mapping[int, IntArray]) -> bool:
    """Return whether any formula may read the table's sheet in these sorted rows, which are by column."""
    with ZipFile(io.BytesIO(data)) as archive:
        definitions = {
            (_attribute(element, "name") or "").casefold(): _element_text(element)
            for element in _DEFINED_NAME.finditer(archive.read(parts.workbook))
        }
        for title, part in parts.sheets.items():
            for formula in _FORMULA_TEXT.finditer(archive.read(part)):
                text = QUOTED_TEXT.sub("", _element_text(formula))
                if definitions:
                    words = re.findall(r"[\w.]+", text.casefold())
                    text = " ".join([text, *(definitions.get(word, "") for word in words)])
                if _ANY_CELL.search(text):
                    return True
                copies = _attribute(formula, "ref") or "A1"
                for reference in REFERENCE.finditer(text):
                    is_table_sheet = sheet_key(reference["sheet"] or title) == sheet_key(parts.title)
                    if is_table_sheet and _overlaps(reference["area"], copies, rows):
                        return True
    return False


def _overlaps(area: str, copies: str, rows: Mapping[int, IntArray]) -> bool:
    """Return whether an area holds any of the rows, as it moves with the `copies` of a shared formula."""
    left, top, right, bottom = range_boundaries(area)
    first_column, first_row, last_column, last_row = range_boundaries(copies)
    right = (right or math.inf) + last_column - first_column
    span = [(top or 1) - 1, (bottom or math.inf) + last_row - first_row]
    return any(
        (left or 1) <= column + 1 <= right and np.ptp(column_rows.searchsorted(span))
        for column, column_rows in rows.items()
    )


def patch_workbook(data: bytes, parts: PartNames, fills: list[SheetFill], target: Path) -> None:
    """Copy a workbook with the fills put in and highlighted."""
    with ZipFile(io.BytesIO(data)) as old, ZipFile(target, "w", ZIP_DEFLATED) as new:
        changed = {}
        if fills:
            sheet = old.read(parts.sheet)
            if parts.styles:
                styles = Styles(old.read(parts.styles), _highest_style(sheet))
                changed[parts.sheet] = b"".join(_fill_sheet(sheet, fills, styles.highlight))
                changed[parts.styles] = styles.to_xml()
            else:
                changed[parts.sheet] = b"".join(_fill_sheet(sheet, fills, lambda style, example: style))
            changed[parts.workbook] = _request_recalculation(old.read(parts.workbook))
        for part in old.infolist():
            new.writestr(part, changed.get(part.filename) or old.read(part))


# Styles


def _highest_style(xml: bytes) -> int:
    return max(map(int, set(_STYLE_NUMBER.findall(xml))), default=0)


def number_formats(xml: bytes) -> list[str]:
    """Return the number format of each cell style in a stylesheet."""
    root = parseString(xml).documentElement
    codes = {str(number): code for number, code in BUILTIN_FORMATS.items()}
    codes |= _custom_formats(root)
    styles = _children(_child(root, "cellXfs"))
    return [codes.get(style.getAttribute("numFmtId"), "General") for style in styles]


def _custom_formats(stylesheet: Any) -> dict[str, str]:
    lists = [node for node in _children(stylesheet) if node.localName == "numFmts"]
    formats = [item for node in lists for item in _children(node)]
    return {item.getAttribute("numFmtId"): item.getAttribute("formatCode") for item in formats}


class Styles:
    """The workbook's cell styles, which gain a highlighted copy of each one that a fill needs.

    Some programs leave out styles that their cells name. Those up to `highest_used` are added as plain ones.
    """

    def __init__(self, xml: bytes, highest_used: int) -> None:
        self._document = parseString(xml)
        root: Any = self._document.documentElement
        self._codes = PLAIN_FORMATS | _custom_formats(root)
        _ensure_list(root, "fonts", "font", 1)
        _ensure_list(root, "borders", "border", 1)
        self._formats = _ensure_list(root, "cellXfs", "xf", highest_used + 1)
        self._originals = _children(self._formats)
        fills = _ensure_list(root, "fills", "fill", 0)
        for pattern in ("none", "gray125")[len(_children(fills)) :]:  # Excel reserves the first two
            _append(_append(fills, "fill"), "patternFill", patternType=pattern)
        self._fill = len(_children(fills))
        _append(_append(_append(fills, "fill"), "patternFill", patternType="solid"), "fgColor", rgb=HIGHLIGHT)
        fills.setAttribute("count", str(self._fill + 1))
        self._copies: dict[tuple[int, int], int] = {}

    def highlight(self, original: int, example: int) -> int:
        """Return a highlighted copy of a style. A plain one takes the number format of the `example`."""
        if (original, example) not in self._copies:
            style = self._originals[original].cloneNode(deep=True)
            if self._codes.get(style.getAttribute("numFmtId"), "").title() in PLAIN_FORMATS.values():
                style.setAttribute("numFmtId", self._originals[example].getAttribute("numFmtId") or "0")
                style.setAttribute("applyNumberFormat", "1")
            style.setAttribute("fillId", str(self._fill))
            style.setAttribute("applyFill", "1")
            self._formats.appendChild(style)
            self._copies[original, example] = len(self._originals) + len(self._copies)
        return self._copies[original, example]

    def to_xml(self) -> bytes:
        self._formats.setAttribute("count", str(len(_children(self._formats))))
        return self._document.toxml("UTF-8", standalone=True)


def _ensure_list(stylesheet: Any, tag: str, item: str, length: int) -> Any:
    """Return one of a stylesheet's lists, in its proper place and with at least `length` items."""
    items = _child(stylesheet, tag)
    earlier = _STYLE_LISTS[: _STYLE_LISTS.index(tag) + 1]
    following = next((node for node in _children(stylesheet) if node.localName not in earlier), None)
    stylesheet.insertBefore(items, following)
    for _ in range(len(_children(items)), length):
        _append(items, item)
    items.setAttribute("count", str(len(_children(items))))
    return items


def _request_recalculation(xml: bytes) -> bytes:
    """Ask Excel to bring the formulas' stored results up to date when it opens the workbook."""
    document = parseString(xml)
    root: Any = document.documentElement
    calculation = _child(root, "calcPr")
    calculation.setAttribute("fullCalcOnLoad", "1")
    following = next((node for node in _children(root) if node.localName in _AFTER_CALCULATION), None)
    root.insertBefore(calculation, following)
    return document.toxml("UTF-8", standalone=True)


def _children(parent: Any) -> list[Any]:
    return [node for node in parent.childNodes if node.nodeType == node.ELEMENT_NODE]


def _child(parent: Any, tag: str) -> Any:
    return next((node for node in _children(parent) if node.localName == tag), None) or _append(parent, tag)


def _append(parent: Any, tag: str, **attributes: str) -> Any:
    name = f"{parent.prefix}:{tag}" if parent.prefix else tag
    element = parent.ownerDocument.createElementNS(parent.namespaceURI, name)
    for attribute, value in attributes.items():
        element.setAttribute(attribute, value)
    return parent.appendChild(element)
