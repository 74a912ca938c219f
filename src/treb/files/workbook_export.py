"""Write rows of values as a new workbook."""

import math
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from openpyxl import Workbook
from openpyxl.cell import WriteOnlyCell
from openpyxl.cell.cell import KNOWN_TYPES

from treb.errors import TrebError
from treb.files.workbook_patch import storable
from treb.parse.column import text_of

CELL_CHARACTERS = 2**15 - 1
SHEET_DIGITS = 15  # Excel rounds any further ones


def write_workbook(rows: Iterable[Sequence[Any]], target: Path) -> None:
    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet("Sheet1")
    for row in rows:
        sheet.append([_plain(value) if _fits(value) else _text_cell(sheet, value) for value in row])
    workbook.save(target)


def _fits(value: object) -> bool:
    """Whether a cell holds the value exactly, as something other than text."""
    if isinstance(value, int):
        return bool(abs(value) < 10**SHEET_DIGITS)
    if isinstance(value, float):
        return math.isfinite(value)
    return isinstance(value, KNOWN_TYPES) and not isinstance(value, str | bytes)


def _plain(value: object) -> object:
    return (
        value.astimezone(UTC).replace(tzinfo=None) if isinstance(value, datetime) and value.tzinfo else value
    )


def _text_cell(sheet: Any, value: object) -> Any:
    text = storable(text_of(value))
    if len(text) > CELL_CHARACTERS:
        raise TrebError(f"A workbook's cell holds {CELL_CHARACTERS:,} characters, and one text is longer.")
    cell = WriteOnlyCell(sheet, text)
    cell.data_type = "s"  # or "=1+1" would become a formula
    return cell
