"""Find the formulas whose stored results cannot be trusted, because they read a blank or may have.

A spreadsheet takes a blank for 0, so `=qty*price` stores 0 where `qty` is blank. There are two questions,
and each errs on its own safe side:

- `areas_maybe_read`: might the result have read a blank? Then nothing is learned from it. A formula is
  assumed to read every cell, unless it has nothing but plain references such as `B2:D2`.
- `areas_surely_read`: was it certainly computed from one? Then it is itself a blank. That is believed
  only of arithmetic on the formula's own row, so that no real result is replaced by an estimate.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import NamedTuple, Self

import numpy as np
from openpyxl.utils import range_boundaries

from treb.io.limits import MAX_SHEET_ROWS
from treb.table.typed import MAX_COLUMNS
from treb.util.arrays import BoolArray, IntArray

UNREADABLE = "?"  # stands for a formula whose text is not known

_CORNER = r"\$?[A-Z]{1,3}\$?[0-9]+"
_REFERENCE = re.compile(
    r"(?:(?P<sheet>'(?:[^']|'')+'|[\w.]+)!|(?<![\w.$]))"
    rf"(?P<area>{_CORNER}(?::{_CORNER})?|\$?[A-Z]{{1,3}}:\$?[A-Z]{{1,3}}|\$?[0-9]+:\$?[0-9]+)(?![\w(])"
)
_QUOTED_TEXT = re.compile('"[^"]*"')
# A function's name, a Boolean or a number. INDIRECT and OFFSET work out which cells they read.
_READS_NO_CELL = re.compile(r"(?<![\w.])(?:(?!INDIRECT|OFFSET)[\w.]+\(|TRUE\b|FALSE\b|[0-9.]+)")
_ONLY_OPERATORS = re.compile(r"[-+*/^&%=<>(),;{}\s]*")
_FUNCTION = re.compile(r"([\w.]+)\(")
# These use every argument. IF and the lookups may pass over a blank, or be written to handle one.
_ARITHMETIC = re.compile("SUM|PRODUCT|AVERAGE|ROUND(UP|DOWN)?|INT|ABS|SQRT|POWER|EXP|LN|LOG(10)?")
_THIS_ROW = re.compile(r"[\w.]*\[\[#This Row\],\s*\[([^][]+)\]\]")  # Orders[[#This Row],[qty]]


class Area(NamedTuple):
    """A rectangle of a sheet's cells. Rows and columns count from 0."""

    rows: range
    columns: range

    @classmethod
    def parse(cls, text: str) -> Self:
        left, top, right, bottom = range_boundaries(text)
        rows = range((top or 1) - 1, bottom or MAX_SHEET_ROWS)
        return cls(rows, range((left or 1) - 1, right or MAX_COLUMNS))


EVERY_CELL = Area(range(MAX_SHEET_ROWS), range(MAX_COLUMNS))


class Formula(NamedTuple):
    sheet: str
    row: int
    column: int
    text: str  # in Excel's syntax


def _sheet_key(title: str) -> str:
    """Return a sheet's title in one spelling, since a formula may quote it or change its case."""
    return title.replace("'", "").casefold()


def _references(formula: Formula, sheets: Collection[str]) -> Iterator[Area]:
    """Yield the areas that a formula names in any of these sheets."""
    for reference in _REFERENCE.finditer(_QUOTED_TEXT.sub("", formula.text)):
        if _sheet_key(reference["sheet"] or formula.sheet) in map(_sheet_key, sheets):
            yield Area.parse(reference["area"])


def areas_maybe_read(formula: Formula, sheet: str, other_readers: Collection[str] = ()) -> Iterable[Area]:
    """Return the areas of a sheet that a formula may read. `other_readers` are sheets that may read it."""
    rest = _READS_NO_CELL.sub("", _REFERENCE.sub(" ", _QUOTED_TEXT.sub("", formula.text)))
    if not _ONLY_OPERATORS.fullmatch(rest) or any(_references(formula, other_readers)):
        return [EVERY_CELL]
    return _references(formula, [sheet])


def areas_surely_read(formula: Formula, positions: Mapping[str, int]) -> list[Area]:
    """Return the parts of its own row that went into a formula's result. `positions` are by column name."""
    text, own_row = _QUOTED_TEXT.sub("", formula.text), range(formula.row, formula.row + 1)
    if "[" in _THIS_ROW.sub(" ", text) or not all(map(_ARITHMETIC.fullmatch, _FUNCTION.findall(text))):
        return []
    named = [positions[name] for name in _THIS_ROW.findall(text) if name in positions]
    references = _references(formula._replace(text=_THIS_ROW.sub(" ", text)), [formula.sheet])
    areas = [Area(own_row, range(position, position + 1)) for position in named]
    return areas + [area for area in references if area.rows == own_row]


def find_results_of_blanks(
    formulas: Iterable[Formula],
    areas_read: Callable[[Formula], Iterable[Area]],
    rows: IntArray,
    blanks: Mapping[int, BoolArray],
) -> dict[int, BoolArray]:
    """For each column in `blanks`, return which of the table's `rows` hold the result of a blank.

    That is a formula which reads a column that is blank, or itself such a result, in the formula's row.
    """
    readers = defaultdict[tuple[int, range], list[int]](list)  # by a formula's column, and those it reads
    for formula in formulas:
        for area in areas_read(formula):
            readers[formula.column, area.columns].append(formula.row)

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
