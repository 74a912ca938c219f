"""Find the formulas whose stored results cannot be trusted, because they read a blank or may have.

A spreadsheet takes a blank for 0, so `=qty*price` stores 0 where `qty` is blank. There are two questions,
and each errs on its own safe side:

- `find_stale_results`: might the result have read a blank? Then nothing is learned from it. A formula is
  assumed to read every column of its sheet, unless it has nothing but plain references such as `B2:D2`.
- `find_results_of_blanks`: was it certainly computed from one? Then it is itself a blank. That is believed
  only of arithmetic on the formula's own row, so that no real result is replaced by an estimate.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from openpyxl.utils import column_index_from_string, range_boundaries

from treb.table.typed import MAX_COLUMNS
from treb.util.arrays import BoolArray, IntArray

UNREADABLE = "?"  # stands for a formula whose text is not known
EVERY_COLUMN = range(MAX_COLUMNS)

_CORNER = r"\$?[A-Z]{1,3}\$?[0-9]+"
REFERENCE = re.compile(
    r"(?:(?P<sheet>'(?:[^']|'')+'|[\w.]+)!|(?<![\w.$]))"
    rf"(?P<area>{_CORNER}(?::{_CORNER})?|\$?[A-Z]{{1,3}}:\$?[A-Z]{{1,3}}|\$?[0-9]+:\$?[0-9]+)(?![\w(])"
)
QUOTED_TEXT = re.compile('"[^"]*"')
# A function's name, a Boolean or a number. INDIRECT and OFFSET work out which cells they read.
_READS_NO_CELL = re.compile(r"(?<![\w.])(?:(?!INDIRECT|OFFSET)[\w.]+\(|TRUE\b|FALSE\b|[0-9.]+)")
_ONLY_OPERATORS = re.compile(r"[-+*/^&%=<>(),;{}\s]*")
_FUNCTION = re.compile(r"([\w.]+)\(")
# These use every argument. IF and the lookups may pass over a blank, or be written to handle one.
_ARITHMETIC = re.compile("SUM|PRODUCT|AVERAGE|ROUND(UP|DOWN)?|INT|ABS|SQRT|POWER|EXP|LN|LOG(10)?")
_CORNER_PARTS = re.compile(r"(\$?)([A-Z]{1,3})(\$?)([0-9]+)")
_THIS_ROW = re.compile(r"[\w.]*\[\[#This Row\],\s*\[([^][]+)\]\]")  # Orders[[#This Row],[qty]]


class Formula(NamedTuple):
    """One cell's formula. Rows and columns count from 0."""

    row: int
    column: int
    text: str  # in Excel's syntax
    # A shared formula is stored once. This copy lies so far right of and below the cell that has the text.
    column_shift: int = 0
    row_shift: int = 0


def sheet_key(title: str) -> str:
    """Return a sheet's title in one spelling, since a formula may quote it or change its case."""
    return title.replace("'", "").casefold()


def find_stale_results(
    formulas: Iterable[Formula],
    rows: IntArray,
    blanks: Mapping[int, BoolArray],
    title: str,
    plain_sheets: Collection[str],
) -> dict[int, BoolArray]:
    """For each column in `blanks`, return which of the table's `rows` hold a result that is not trusted.

    That is a formula which may read a column that is blank, or itself not trusted, in the formula's row.
    `title` names the table's sheet, and `plain_sheets` name the sheets that have no formulas.
    """
    table_sheet, plain_keys = sheet_key(title), set(map(sheet_key, plain_sheets))
    readers = defaultdict[tuple[int, range], list[int]](list)  # by a formula's column, and those it reads
    for formula in formulas:
        for span in _columns_maybe_read(formula, table_sheet, plain_keys):
            readers[formula.column, span].append(formula.row)

    # Formulas beside the table take part too, since the table's own may read them.
    unknown = {column: np.zeros(len(rows), bool) for column, _ in readers}
    unknown |= {column: blank.copy() for column, blank in blanks.items()}
    reads = [
        (column, np.isin(rows, sheet_rows), [other for other in unknown if other in span])
        for (column, span), sheet_rows in readers.items()
    ]
    spreading = True
    while spreading:  # along chains of formulas
        spreading = False
        for column, has_formula, inputs in reads:
            more = has_formula & ~unknown[column] & np.any([unknown[other] for other in inputs], axis=0)
            unknown[column] |= more
            spreading |= bool(more.any())
    return {column: unknown[column] & ~blank for column, blank in blanks.items()}


def find_results_of_blanks(
    formulas: Iterable[Formula],
    blank_cells: set[tuple[int, int]],
    title: str,
    positions: Mapping[str, int],
) -> set[tuple[int, int]]:
    """Return the row and column of each formula that certainly read one of the `blank_cells`.

    `positions` gives the sheet's column for each of the table's names.
    """
    inputs = {
        (formula.row, formula.column): [
            (formula.row, column) for column in _columns_surely_read(formula, sheet_key(title), positions)
        ]
        for formula in formulas
    }
    results: set[tuple[int, int]] = set()
    newest = blank_cells
    while newest:  # along chains of formulas
        newest = {
            cell for cell, read in inputs.items() if cell not in results and not newest.isdisjoint(read)
        }
        results |= newest
    return results


def _columns_surely_read(formula: Formula, table_sheet: str, positions: Mapping[str, int]) -> Iterator[int]:
    """Yield the columns whose cell in the formula's own row certainly went into its result."""
    text = QUOTED_TEXT.sub("", formula.text)
    names = _THIS_ROW.findall(text)
    text = _THIS_ROW.sub(" ", text)
    if "[" in text or not all(map(_ARITHMETIC.fullmatch, _FUNCTION.findall(text))):
        return
    yield from (positions[name] for name in names if name in positions)
    for reference in REFERENCE.finditer(text):
        if sheet_key(reference["sheet"] or table_sheet) != table_sheet:
            continue
        rows, columns = set(), []
        for pins_column, letters, pins_row, number in _CORNER_PARTS.findall(reference["area"]):
            rows.add(int(number) - 1 + (0 if pins_row else formula.row_shift))
            columns.append(
                column_index_from_string(letters) - 1 + (0 if pins_column else formula.column_shift)
            )
        if rows == {formula.row}:
            yield from range(min(columns), min(max(columns) + 1, MAX_COLUMNS))


def _columns_maybe_read(formula: Formula, table_sheet: str, plain_sheets: Collection[str]) -> list[range]:
    """Return the spans of columns, in the table's sheet, that a formula may read."""
    text = QUOTED_TEXT.sub("", formula.text)
    if not _ONLY_OPERATORS.fullmatch(_READS_NO_CELL.sub("", REFERENCE.sub(" ", text))):
        return [EVERY_COLUMN]
    spans = []
    for reference in REFERENCE.finditer(text):
        sheet = sheet_key(reference["sheet"] or table_sheet)
        left, _, right, _ = range_boundaries(reference["area"])
        if sheet == table_sheet and left:
            if reference["area"].startswith("$") or ":$" in reference["area"]:  # $ pins a column in copies
                spans.append(range(left - 1, right + formula.column_shift))
            else:
                spans.append(range(left - 1 + formula.column_shift, right + formula.column_shift))
        elif sheet not in plain_sheets:  # whole rows, or another sheet whose formulas may read this one
            return [EVERY_COLUMN]
    return spans
