"""Find the formulas whose stored results cannot be trusted, because they may have read a blank.

A spreadsheet takes a blank for 0, so `=qty*price` stores 0 where `qty` is blank. Learning from that result
would "deduce" that the blank is 0. A formula is assumed to read every column of its sheet, unless it is
written with nothing but plain references such as `B2:D2`. So a syntax that is not understood here, or a
formula that cannot be read at all, errs on the safe side.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

import numpy as np
from openpyxl.utils import range_boundaries

from treb.table.matching import MOST_COLUMNS
from treb.util.arrays import BoolArray, IntArray

UNREADABLE = "?"  # stands for a formula whose text is not known
EVERY_COLUMN = range(MOST_COLUMNS)

_CORNER = r"\$?[A-Z]{1,3}\$?[0-9]+"
REFERENCE = re.compile(
    r"(?:(?P<sheet>'(?:[^']|'')+'|[\w.]+)!|(?<![\w.$]))"
    rf"(?P<area>{_CORNER}(?::{_CORNER})?|\$?[A-Z]{{1,3}}:\$?[A-Z]{{1,3}}|\$?[0-9]+:\$?[0-9]+)(?![\w(])"
)
QUOTED_TEXT = re.compile('"[^"]*"')
# A function's name, a Boolean or a number. INDIRECT and OFFSET work out which cells they read.
_READS_NO_CELL = re.compile(r"(?<![\w.])(?:(?!INDIRECT|OFFSET)[\w.]+\(|TRUE\b|FALSE\b|[0-9.]+)")
_ONLY_OPERATORS = re.compile(r"[-+*/^&%=<>(),;{}\s]*")


class Formula(NamedTuple):
    """One cell's formula. Rows and columns count from 0."""

    row: int
    column: int
    text: str  # in Excel's syntax
    shift: int = 0  # how many columns to the right of the cell that `text` was written for


def sheet_key(title: str) -> str:
    """Return a sheet's title in one spelling, since a formula may quote it or change its case."""
    return title.replace("'", "").casefold()


def stale_results(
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
    own_key, plain_keys = sheet_key(title), set(map(sheet_key, plain_sheets))
    readers = defaultdict[tuple[int, range], list[int]](list)  # by a formula's column, and those it reads
    for formula in formulas:
        for span in _columns_read(formula, own_key, plain_keys):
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


def _columns_read(formula: Formula, own_sheet: str, plain_sheets: Collection[str]) -> list[range]:
    """Return the spans of columns, in the formula's own sheet, that it may read."""
    text = QUOTED_TEXT.sub("", formula.text)
    if not _ONLY_OPERATORS.fullmatch(_READS_NO_CELL.sub("", REFERENCE.sub(" ", text))):
        return [EVERY_COLUMN]
    spans = []
    for reference in REFERENCE.finditer(text):
        sheet = sheet_key(reference["sheet"] or own_sheet)
        left, _, right, _ = range_boundaries(reference["area"])
        if sheet == own_sheet and left:
            if reference["area"].startswith("$") or ":$" in reference["area"]:  # $ pins a column in copies
                spans.append(range(left - 1, right + formula.shift))
            else:
                spans.append(range(left - 1 + formula.shift, right + formula.shift))
        elif sheet not in plain_sheets:  # whole rows, or another sheet whose formulas may read this one
            return [EVERY_COLUMN]
    return spans
