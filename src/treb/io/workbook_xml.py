"""An .xlsx file as its XML parts: read its cells and formulas, and copy it with its blanks filled.

openpyxl reads the values, but would drop much on saving, so a copy changes only the filled cells, their
styles and the order to recalculate. In XML, `<` appears only in markup, so patterns can find rows and cells.
A parser would rewrite the namespace prefixes, which Excel depends on, and hold the whole sheet as objects.
"""

import io
import re
from bisect import bisect_left
from collections.abc import Callable, Iterator
from copy import copy
from html import escape, unescape
from itertools import groupby, product
from pathlib import Path
from typing import Any, NamedTuple
from xml.dom.minidom import parseString
from xml.etree import ElementTree
from zipfile import ZIP_DEFLATED, ZipFile

from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE
from openpyxl.formula.tokenizer import TokenizerError
from openpyxl.formula.translate import Translator, TranslatorError
from openpyxl.packaging.relationship import get_dependents, get_rels_path
from openpyxl.reader.excel import ExcelReader
from openpyxl.styles.numbers import BUILTIN_FORMATS, is_date_format, is_timedelta_format
from openpyxl.utils import column_index_from_string, get_column_letter
from openpyxl.xml.constants import ARC_STYLE

from treb.io.workbook_formulas import UNREADABLE, Area, Formula

HIGHLIGHT = "FFFFF2A8"  # pale yellow
PLAIN_FORMATS = ("General", "@")  # which would show a date as a number
# What the schema lets follow calcPr.
_AFTER_CALCULATION = (
    *("oleSize", "customWorkbookViews", "pivotCaches", "smartTagPr", "smartTagTypes", "webPublishing"),
    *("fileRecoveryPr", "webPublishObjects", "extLst"),
)
# What the schema lets a stylesheet start with, in its order.
_STYLE_LISTS = ("numFmts", "fonts", "fills", "borders", "cellStyleXfs", "cellXfs")


def _element_pattern(tag: str) -> re.Pattern[str]:
    opening = rf"<(?P<prefix>(?:\w+:)?)(?P<tag>{tag})(?P<attributes>(?:\s[^>]*?)?)"
    return re.compile(rf"{opening}(?:/>|>(?P<content>.*?)</(?P=prefix)(?P=tag)>)", re.DOTALL)


_ROW, _CELL, _VALUE, _FORMULA, _MERGE = map(_element_pattern, ("row", "c", "v|is", "f", "mergeCell"))
_STYLE_NUMBER = re.compile(r"""<(?:\w+:)?c\b[^>]*?\ss=["']([0-9]{1,5})["']""")
_UNSTORABLE = re.compile(f"{ILLEGAL_CHARACTERS_RE.pattern}|\r|_(?=x[0-9A-Fa-f]{{4}}_)")

Element = re.Match[str]


class SheetFill(NamedTuple):
    row: int  # from 0, as is the column
    column: int
    value: str | float | None = None  # None copies the example's
    example: int | None = None  # a row with such a value in this column. Without both, it is only marked.


def escape_controls(text: str) -> str:
    """Spell out control characters, which XML lacks, as Excel does, and any text that looks like that."""
    return _UNSTORABLE.sub(lambda match: f"_x{ord(match[0]):04X}_", text)


class Xlsx(ExcelReader):  # type: ignore[misc]
    """A workbook, opened for its cells and their number formats alone.

    openpyxl looks for the stylesheet at one fixed path, and refuses many that other programs write.
    """

    def __init__(self, data: bytes) -> None:
        super().__init__(io.BytesIO(data), read_only=True, data_only=True, keep_links=False)
        try:
            self.read_manifest()
            self.read_strings()
            self.read_workbook()
            self._read_number_formats()
            self.read_worksheets()
        except TypeError as error:  # a part that breaks the schema
            raise ValueError(str(error)) from error
        self._sheet_parts = {sheet.name: relation.target for sheet, relation in self.parser.find_sheets()}

    def _read_number_formats(self) -> None:
        relations = get_dependents(self.archive, get_rels_path(self.parser.workbook_part_name))
        paths = [*(link.target for link in relations if link.Type.endswith("/styles")), ARC_STYLE]
        self._styles_part = next((path for path in paths if path in self.valid_files), None)
        root = ElementTree.fromstring(
            self.archive.read(self._styles_part) if self._styles_part else "<none/>"
        )
        codes = {str(number): code for number, code in BUILTIN_FORMATS.items()}
        codes |= {item.get("numFmtId", ""): item.get("formatCode") for item in root.iterfind("{*}numFmts/*")}
        formats = [
            codes.get(style.get("numFmtId", "")) or "General" for style in root.iterfind("{*}cellXfs/*")
        ]
        self.number_formats = dict(enumerate(formats))  # by a cell's style
        self.wb._date_formats = {style for style, code in enumerate(formats) if is_date_format(code)}
        self.wb._timedelta_formats = {
            style for style, code in enumerate(formats) if is_timedelta_format(code)
        }

    def _sheet_xml(self, title: str) -> str:
        return str(self.archive.read(self._sheet_parts[title]).decode())

    def merged_areas(self, title: str) -> list[Area]:
        xml = self._sheet_xml(title)
        merges = _MERGE.finditer(xml, max(0, xml.rfind("sheetData")))
        return [Area.parse(_attribute(merge, "ref") or "A1") for merge in merges]

    def formulas(self, title: str) -> Iterator[Formula]:
        """Yield a formula for each cell that holds one, holds a copy of one, or holds its spilled results."""
        xml = self._sheet_xml(title)
        rows = _find_rows(xml) if _FORMULA.search(xml) else {}
        originals: dict[str | None, Translator] = {}
        for index, row in rows.items():
            for column, cell in _find_cells(row).items():
                if not (element := _FORMULA.search(cell[0])):
                    continue
                text, kind = unescape(element["content"] or ""), _attribute(element, "t")
                if kind == "shared":
                    text = _shared_text(originals, _attribute(element, "si"), text, _address(index, column))
                if kind == "array" and (spill := _attribute(element, "ref")):
                    area = Area.parse(spill)
                    places = product(area.rows[: len(rows)], area.columns)
                    yield from (Formula(title, *place, text) for place in places)
                else:
                    yield Formula(title, index, column, text)

    def write_copy(self, title: str, fills: list[SheetFill], target: Path) -> None:
        """Copy the workbook with the fills put into one sheet, and highlighted."""
        changed: dict[str | None, str | bytes] = {}
        if fills:
            xml, workbook = self._sheet_xml(title), self.parser.workbook_part_name
            styles = self._styles_part and _Styles(
                self.archive.read(self._styles_part), xml, self.number_formats
            )
            pieces = _fill_sheet(xml, fills, styles.highlight if styles else lambda style, example: style)
            changed[self._sheet_parts[title]] = "".join(pieces)
            changed[self._styles_part] = styles.to_xml() if styles else ""
            changed[workbook] = _request_recalculation(self.archive.read(workbook))
        with ZipFile(target, "w", ZIP_DEFLATED) as new:
            for part in self.archive.infolist():  # writing changes a part's record, so a copy of it is given
                new.writestr(copy(part), changed.get(part.filename) or self.archive.read(part))


# A sheet's rows and cells


def _attribute(element: Element | None, name: str) -> str | None:
    match = element and re.search(rf"""\s{name}=["']([^"']*)""", element["attributes"])
    return match[1] if match else None


def _other_attributes(element: Element, name: str) -> str:
    return re.sub(rf"""\s{name}=["'][^"']*["']""", "", element["attributes"])


def _address(row: int, column: int) -> str:
    return f"{get_column_letter(column + 1)}{row + 1}"


def _find_rows(xml: str) -> dict[int, Element]:
    rows, index = {}, -1
    for row in _ROW.finditer(xml):
        index = int(_attribute(row, "r") or index + 2) - 1
        rows[index] = row
    return rows


def _find_cells(row: Element) -> dict[int, Element]:
    cells, index = {}, -1
    for cell in _CELL.finditer(row["content"] or ""):
        letters = (_attribute(cell, "r") or "").rstrip("0123456789")
        index = column_index_from_string(letters) - 1 if letters else index + 1
        cells[index] = cell
    return cells


def _shared_text(originals: dict[str | None, Translator], key: str | None, text: str, address: str) -> str:
    """Return the text of a shared formula, which only the first of its cells stores."""
    try:
        if text:
            originals[key] = Translator(f"={text}", address)
        return str(originals[key].translate_formula(address))
    except (KeyError, TokenizerError, TranslatorError):
        return UNREADABLE


def _fill_sheet(xml: str, fills: list[SheetFill], highlight: Callable[[int, int], int]) -> Iterator[str]:
    """Yield the filled sheet in pieces. `highlight` gives a fill's style from its cell's and example's."""
    rows = _find_rows(xml)
    indices, end = list(rows), 0
    examples = {
        index: _find_cells(rows[index]) for index in {fill.example for fill in fills} if index is not None
    }
    for index, in_row in groupby(sorted(fills), key=lambda fill: fill.row):
        row = rows[indices[bisect_left(indices, index)]]  # or the next, if the sheet leaves it out as empty
        yield xml[end : row.start()]
        if index in rows:  # its spans may grow, and are optional
            end, cells, attributes = row.end(), _find_cells(row), _other_attributes(row, "spans")
        else:
            end, cells, attributes = row.start(), {}, f' r="{index + 1}"'
        x, content = row["prefix"], {column: cell[0] for column, cell in cells.items()}
        for fill in in_row:
            example = None if fill.example is None else examples[fill.example][fill.column]
            cell = cells.get(fill.column, example)
            style = highlight(int(_attribute(cell, "s") or 0), int(_attribute(example, "s") or 0))
            content[fill.column] = _cell_xml(fill, style, x, example or cell)
        yield f"<{x}row{attributes}>{''.join(map(content.__getitem__, sorted(content)))}</{x}row>"
    yield xml[end:]


def _cell_xml(fill: SheetFill, style: int, x: str, original: Element | None) -> str:
    """Return a filled cell's XML. `x` is the namespace prefix, which is nearly always empty."""
    value = fill.value
    if isinstance(value, str):  # an inline string is never a formula, whatever it starts with
        text = escape(escape_controls(value), quote=False)
        kind, content = "inlineStr", f'<{x}is><{x}t xml:space="preserve">{text}</{x}t></{x}is>'
    elif isinstance(value, bool):
        kind, content = "b", f"<{x}v>{value:d}</{x}v>"
    elif value is not None or not original:
        kind, content = "n", f"<{x}v>{value!r}</{x}v>"
    elif fill.example is not None and (stored := _VALUE.search(original[0])):
        kind, content = _attribute(original, "t") or "n", stored[0]
    else:
        return f'<{x}c{_other_attributes(original, "s")} s="{style}">{original["content"] or ""}</{x}c>'
    return f'<{x}c r="{_address(fill.row, fill.column)}" s="{style}" t="{kind}">{content}</{x}c>'


# The stylesheet, and the workbook's own part


class _Styles:
    """The workbook's cell styles, which gain a highlighted copy of each one that a fill needs."""

    def __init__(self, xml: bytes, sheet: str, number_formats: dict[int, str]) -> None:
        self._document = parseString(xml)
        self._number_formats = number_formats
        # Some programs leave out styles that their cells name, which are added as plain ones.
        highest_used = max(map(int, set(_STYLE_NUMBER.findall(sheet))), default=0)
        self._list("fonts", "font", 1)
        self._list("borders", "border", 1)
        self._styles = self._list("cellXfs", "xf", highest_used + 1)
        self._originals = _children(self._styles)
        fills = self._list("fills", "fill", 0)
        for pattern in ("none", "gray125")[len(_children(fills)) :]:  # Excel reserves the first two
            _append(_append(fills, "fill"), "patternFill", patternType=pattern)
        self._fill = len(_children(fills))
        _append(_append(_append(fills, "fill"), "patternFill", patternType="solid"), "fgColor", rgb=HIGHLIGHT)
        fills.setAttribute("count", str(self._fill + 1))
        self._copies: dict[tuple[int, int], int] = {}

    def _list(self, tag: str, item: str, length: int) -> Any:
        """Return one of the stylesheet's lists, with at least `length` items."""
        earlier = _STYLE_LISTS[: _STYLE_LISTS.index(tag)]
        items = _child(self._document.documentElement, tag, comes_before=lambda other: other not in earlier)
        for _ in range(len(_children(items)), length):
            _append(items, item)
        items.setAttribute("count", str(len(_children(items))))
        return items

    def highlight(self, original: int, example: int) -> int:
        """Return a highlighted copy of a style. A plain one takes the number format of the `example`."""
        if (original, example) not in self._copies:
            style = self._styles.appendChild(self._originals[original].cloneNode(deep=True))
            if self._number_formats.get(original, "General").title() in PLAIN_FORMATS:
                style.setAttribute("numFmtId", self._originals[example].getAttribute("numFmtId") or "0")
                style.setAttribute("applyNumberFormat", "1")
            style.setAttribute("fillId", str(self._fill))
            style.setAttribute("applyFill", "1")
            self._copies[original, example] = len(self._originals) + len(self._copies)
        return self._copies[original, example]

    def to_xml(self) -> bytes:
        self._styles.setAttribute("count", str(len(_children(self._styles))))
        return self._document.toxml("UTF-8", standalone=True)


def _request_recalculation(xml: bytes) -> bytes:
    """Ask Excel to bring the formulas' stored results up to date when it opens the workbook."""
    document = parseString(xml)
    calculation = _child(document.documentElement, "calcPr", lambda other: other in _AFTER_CALCULATION)
    calculation.setAttribute("fullCalcOnLoad", "1")
    return document.toxml("UTF-8", standalone=True)


def _children(parent: Any) -> list[Any]:
    return [node for node in parent.childNodes if node.nodeType == node.ELEMENT_NODE]


def _child(parent: Any, tag: str, comes_before: Callable[[str], bool]) -> Any:
    """Return the child with a tag, which is added in its proper place if it is absent."""
    children = {node.localName: node for node in _children(parent)}
    following = next((node for other, node in children.items() if comes_before(other)), None)
    return children.get(tag) or parent.insertBefore(_append(parent, tag), following)


def _append(parent: Any, tag: str, **attributes: str) -> Any:
    name = f"{parent.prefix}:{tag}" if parent.prefix else tag
    element = parent.ownerDocument.createElementNS(parent.namespaceURI, name)
    for attribute, value in attributes.items():
        element.setAttribute(attribute, value)
    return parent.appendChild(element)
