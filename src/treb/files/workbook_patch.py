"""Copy a workbook part by part, changing only the filled cells, their styles and the order to recalculate.

In XML, `<` appears only in markup, so patterns can find rows and cells. A parser would rewrite the namespace
prefixes, which Excel depends on, and hold the whole sheet as objects.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.dom.minidom import parseString
from xml.sax.saxutils import escape
from zipfile import ZIP_DEFLATED, ZipFile

from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE
from openpyxl.utils import column_index_from_string, get_column_letter, range_boundaries
from openpyxl.xml.constants import ARC_STYLE

from treb.table.matching import MOST_COLUMNS

HIGHLIGHT = "FFFFF2A8"  # pale yellow
PLAIN_FORMATS = ("", "0", "49")  # General and Text, which would show a date as a number
# What the schema lets follow calcPr.
_AFTER_CALCULATION = (
    *("oleSize", "customWorkbookViews", "pivotCaches", "smartTagPr", "smartTagTypes", "webPublishing"),
    *("fileRecoveryPr", "webPublishObjects", "extLst"),
)


def _element(tag: str) -> re.Pattern[bytes]:
    opening = rf"<(?P<prefix>(?:\w+:)?)(?P<tag>{tag})(?P<attributes>(?:\s[^>]*?)?)"
    return re.compile(rf"{opening}(?:/>|>(?P<content>.*?)</(?P=prefix)(?P=tag)>)".encode(), re.DOTALL)


_ROW, _CELL, _VALUE, _MERGE = map(_element, ("row", "c", "v|is", "mergeCell"))
_FORMULA = re.compile(rb"<(?:\w+:)?f(?P<attributes>[\s/][^>]*)?>")
_SPANS = re.compile(rb"""\sspans=["'][^"']*["']""")

Stored = str | float | None  # None copies the value of an example


@dataclass(frozen=True)
class SheetFill:
    row: int  # from 0, as is the column
    column: int
    value: Stored
    example: int | None  # a row whose cell in this column holds such a value


def storable(text: str) -> str:
    """XML has no control characters, so Excel spells them out."""
    return str(ILLEGAL_CHARACTERS_RE.sub(lambda found: f"_x{ord(found[0]):04X}_", text))


def _attribute(element: re.Match[bytes], name: str) -> str | None:
    found = re.search(rf"""\s{name}=["']([^"']*)""".encode(), element["attributes"] or b"")
    return found[1].decode() if found else None


def _rows(xml: bytes) -> Iterator[tuple[int, re.Match[bytes]]]:
    index = -1
    for row in _ROW.finditer(xml):
        index = int(_attribute(row, "r") or index + 2) - 1
        yield index, row


def _cells(row: re.Match[bytes]) -> dict[int, re.Match[bytes]]:
    cells, index = {}, -1
    for cell in _CELL.finditer(row["content"] or b""):
        letters = (_attribute(cell, "r") or "").rstrip("0123456789")
        index = column_index_from_string(letters) - 1 if letters else index + 1
        cells[index] = cell
    return cells


def locked_cells(xml: bytes, height: int) -> dict[int, list[int]]:
    """By column, the rows that hold a formula or its spill, or that a merged cell covers."""
    locked = defaultdict[int, list[int]](list)

    def lock_all_but_first(area: str) -> None:
        left, top, right, bottom = range_boundaries(area)
        for column in range(left - 1, min(right, MOST_COLUMNS)):
            locked[column].extend(range(top - (column != left - 1), min(bottom, height)))

    for index, row in _rows(xml) if _FORMULA.search(xml) else ():
        for column, cell in _cells(row).items() if _FORMULA.search(row[0]) else ():
            if formula := _FORMULA.search(cell[0]):
                locked[column].append(index)
                if _attribute(formula, "t") == "array" and (area := _attribute(formula, "ref")):
                    lock_all_but_first(area)
    for merge in _MERGE.finditer(xml, max(0, xml.rfind(b"sheetData"))):
        lock_all_but_first(_attribute(merge, "ref") or "A1")
    return locked


def with_fills(xml: bytes, fills: list[SheetFill], highlighted: Callable[[int, int], int]) -> Iterator[bytes]:
    """The sheet in pieces. `highlighted` gives a fill's style from its cell's own and its example's."""
    by_row = defaultdict(list)
    for fill in fills:
        by_row[fill.row].append(fill)
    xml = b"".join(_with_rows(xml, by_row))
    wanted = {fill.example for fill in fills}
    examples = {index: _cells(row) for index, row in _rows(xml) if index in wanted}
    end = 0
    for index, row in _rows(xml):
        if index not in by_row:
            continue
        prefix, cells = row["prefix"].decode(), _cells(row)
        content = {column: cell[0] for column, cell in cells.items()}
        for fill in by_row[index]:
            example = examples[fill.example][fill.column] if fill.example is not None else None
            style = highlighted(_style(cells.get(fill.column, example)), _style(example))
            content[fill.column] = _cell(fill, style, prefix, example).encode()
        yield xml[end : row.start()]
        yield b"<%brow%b>" % (row["prefix"], _SPANS.sub(b"", row["attributes"]))  # spans may have grown
        yield from (content[column] for column in sorted(content))
        yield b"</%brow>" % row["prefix"]
        end = row.end()
    yield xml[end:]


def _with_rows(xml: bytes, needed: Container[int]) -> Iterator[bytes]:
    """A sheet leaves its empty rows out, and in a table of one column those get fills."""
    end, previous = 0, -1
    for index, row in _rows(xml):
        for absent in range(previous + 1, index):
            if absent in needed:
                yield xml[end : row.start()] + b'<%brow r="%d"/>' % (row["prefix"], absent + 1)
                end = row.start()
        previous = index
    yield xml[end:]


def _style(cell: re.Match[bytes] | None) -> int:
    return int(_attribute(cell, "s") or 0) if cell else 0


def _cell(fill: SheetFill, style: int, x: str, example: re.Match[bytes] | None) -> str:
    """`x` is the namespace prefix, which is nearly always empty."""
    value = fill.value
    if isinstance(value, str):  # an inline string is never a formula, whatever it starts with
        text = escape(storable(value), {"\r": "&#13;"})
        kind, content = "inlineStr", f'<{x}is><{x}t xml:space="preserve">{text}</{x}t></{x}is>'
    elif value is None and example and (stored := _VALUE.search(example[0])):
        kind, content = _attribute(example, "t") or "n", stored[0].decode()
    elif isinstance(value, bool):
        kind, content = "b", f"<{x}v>{value:d}</{x}v>"
    else:
        kind, content = "n", f"<{x}v>{value!r}</{x}v>"
    place = f"{get_column_letter(fill.column + 1)}{fill.row + 1}"
    return f'<{x}c r="{place}" s="{style}" t="{kind}">{content}</{x}c>'


@dataclass(frozen=True)
class Parts:
    """Names within the archive."""

    sheet: str
    workbook: str


def patch_workbook(path: Path, parts: Parts, fills: list[SheetFill], target: Path) -> None:
    with ZipFile(path) as old, ZipFile(target, "w", ZIP_DEFLATED) as new:
        changed = {}
        if fills:
            styles = Styles(old.read(ARC_STYLE)) if ARC_STYLE in old.namelist() else None
            highlighted = styles.highlighted if styles else lambda own, _: own
            changed[parts.sheet] = b"".join(with_fills(old.read(parts.sheet), fills, highlighted))
            changed[parts.workbook] = _recalculating(old.read(parts.workbook))
            changed |= {ARC_STYLE: styles.xml()} if styles else {}
        for part in old.infolist():
            new.writestr(part, changed.get(part.filename) or old.read(part))


class Styles:
    """The workbook's cell styles, which gain a highlighted copy of each one that a fill needs."""

    def __init__(self, xml: bytes) -> None:
        self._document = parseString(xml)
        root = self._document.documentElement
        self._formats, fills = _child(root, "cellXfs"), _child(root, "fills")
        self._originals = _children(self._formats)
        if not _children(fills):  # Excel reserves the first two, whatever they say
            _append(fills, "fill")
        if len(_children(fills)) == 1:
            _append(_append(fills, "fill"), "patternFill", patternType="gray125")
        self._fill = len(_children(fills))
        _append(_append(_append(fills, "fill"), "patternFill", patternType="solid"), "fgColor", rgb=HIGHLIGHT)
        fills.setAttribute("count", str(self._fill + 1))
        self._copies: dict[tuple[int, int], int] = {}

    def highlighted(self, own: int, example: int) -> int:
        if (own, example) not in self._copies:
            style = self._originals[own].cloneNode(deep=True)
            if style.getAttribute("numFmtId") in PLAIN_FORMATS:
                style.setAttribute("numFmtId", self._originals[example].getAttribute("numFmtId") or "0")
                style.setAttribute("applyNumberFormat", "1")
            style.setAttribute("fillId", str(self._fill))
            style.setAttribute("applyFill", "1")
            self._formats.appendChild(style)
            self._copies[own, example] = len(self._originals) + len(self._copies)
        return self._copies[own, example]

    def xml(self) -> bytes:
        self._formats.setAttribute("count", str(len(_children(self._formats))))
        return self._document.toxml("UTF-8", standalone=True)


def _recalculating(xml: bytes) -> bytes:
    """Formulas keep their stored results, and Excel brings those that use a fill up to date on opening."""
    document = parseString(xml)
    root: Any = document.documentElement
    calculation = _child(root, "calcPr")
    calculation.setAttribute("fullCalcOnLoad", "1")
    root.insertBefore(
        calculation, next((c for c in _children(root) if c.localName in _AFTER_CALCULATION), None)
    )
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
