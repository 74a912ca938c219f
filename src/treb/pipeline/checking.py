"""`treb.check`: the suspect cells of a table, as a frame, a file or a page."""

import math
from collections import Counter
from dataclasses import replace
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from treb import io
from treb.checking.suspects import FLAGGED, Examination
from treb.errors import TrebError
from treb.io.export import check_exportable, export
from treb.io.limits import Size
from treb.io.source import GridSource
from treb.io.workbook import WorkbookSource
from treb.pipeline.job import Job
from treb.pipeline.listing import PROBABILITY_DECIMALS, as_in_file
from treb.pipeline.paths import Destination, Inputs, check_apart
from treb.settings import as_tuple
from treb.table.decoding import to_values
from treb.table.matching import Declarations
from treb.table.personal import is_unshown
from treb.table.schema import Column, Kind, Schema
from treb.table.tables import result_table
from treb.util.notice import warn_of

ANSWERS = ("value", "expected", "lower", "upper")
FEWEST_CELLS = 10  # in a column: fewer say nothing of what is usual
WIDTH_DIGITS = 3
MOST_CELLS, MOST_BYTES = 10_000_000, 200_000_000
IN_PARTS = "Check it in parts, or leave out some columns."


def check(
    table: Any, *, top: int | None = None, report: str | PathLike[str] | None = None, **settings: Any
) -> Any:
    """List the given cells that are probably wrong, worst first. The table is not changed.

    The result has `row` (a position, from 0), `column`, `value`, `expected`, the 90% interval from `lower` to
    `upper`, `score` and `reason`. A score runs from 0 to 1, and a cell is flagged above 0.5.

    Parameters
    ----------
    table : a path or a table, as `impute` takes it
    top : int, optional
        List this many cells, flagged or not.
    report : a path, optional
        Where to write the list as a page.
    **settings
        Those of `impute`, such as `rules`, `only`, `group` and `time`. Here `effort` is "quick" by default.

    Examples
    --------
    >>> import pandas as pd, treb
    >>> table = pd.DataFrame({"animal": ["cat", "cow"] * 30, "kg": [4, 600, 5, 620, 4, 590] * 10})
    >>> table.loc[7, "kg"] = 6000
    >>> treb.check(table)[["row", "column", "value"]]
       row column   value
    0    7     kg  6000.0
    """
    inputs = Inputs.of(table) if isinstance(table, str | PathLike) else None
    page = None if report is None else Destination.beside(Path(report), inputs, True, "report")
    job = checking_job(inputs or table, top, None, page, **settings)
    warn_of(job.file_notices)
    findings = Findings(job, top)
    findings.write(None, page)
    return findings.frame()


class _WholeJob(Job):
    def _is_large(self, path: Path) -> bool:
        if io.exceeds(path, Size(MOST_BYTES, MOST_CELLS)):
            raise TrebError(
                f"{path} is too large. Checking takes up to {MOST_CELLS:,} cells "
                f"and {MOST_BYTES / 1e6:g} MB of text. {IN_PARTS}"
            )
        return False


def checking_job(
    table: Any, top: int | None, listing: Destination | None, page: Destination | None, **settings: Any
) -> Job:
    """Refuses now what could not be done after the training."""
    if top is not None and (not isinstance(top, Integral) or top < 1):
        raise TrebError(f"`top` is a number of cells, from 1, not {top!r}.")
    if "model" in settings:
        raise TrebError("Checking fits models of its own, which must not have seen the suspect cells.")
    if listing and page:
        check_apart("report", page.path, {"output": listing.path})
    settings.setdefault("effort", "quick")
    job = _WholeJob(table, **settings)
    if job.sample and job.sample.scale > 1:
        raise TrebError("Checking reads a table whole. Check each of its parts, or a frame in memory.")
    if (cells := job.as_read.rows * len(job.as_read.own_names)) > MOST_CELLS:
        raise TrebError(f"The table has {cells:,} cells, and checking takes up to {MOST_CELLS:,}. {IN_PARTS}")
    if listing and not _marks(job, listing):
        check_exportable(0, listing.name)
    return job


def _marks(job: Job, listing: Destination) -> bool:
    return isinstance(job.source, WorkbookSource) and job.source.is_patched(listing.name)


def _for_checking(job: Job) -> Schema:
    """Dates are checked, though they are filled only on request."""
    declared, columns = Declarations.of(job.settings, job.table.known_names), list(job.schema.columns)
    only = [job.table.find(name, "only") for name in as_tuple(job.settings.only)]
    for at, column in enumerate(columns):
        is_asked = column.name in only if only else not (column.outside or column.name in declared.kinds)
        if job.table.cells[column.name].observed.sum() < FEWEST_CELLS and column.informs:
            columns[at] = replace(column, filled=False, reason="too few values")
        elif column.kind is Kind.DATE and is_asked:
            columns[at] = replace(column, filled=True)
    return replace(job.schema, columns=tuple(columns))


def _why_unchecked(column: Column) -> str:
    """Without the words about filling."""
    is_usable = column.informs and column.kind is not Kind.TICK_BOX
    return column.reason if is_usable else str(column.kind)


class Findings:
    """The cells to list, worst first."""

    def __init__(self, job: Job, top: int | None) -> None:
        self.job, self.top, schema = job, top, _for_checking(job)
        examination = Examination(job.table, schema, job.settings)
        verdicts, is_checked = examination.verdicts(), examination.checked
        odds = verdicts.odds[is_checked]
        self.checked, self.flagged = len(odds), int((odds > FLAGGED).sum())
        unchecked = (c for c in schema.own_columns if not (c.predicted or job.settings.only))
        self.unchecked = {job.table.display_name(column.name): _why_unchecked(column) for column in unchecked}
        order = (-odds).argsort(kind="stable")[: top or self.flagged]
        self.rows, self._places = at = tuple(each[order] for each in is_checked.nonzero())
        self.columns = [schema.engine_columns[place] for place in self._places]
        self.names = [job.table.display_name(column.name) for column in self.columns]
        self.scores = odds[order] / (1 + odds[order])
        self.reasons = [examination.reason(verdicts, row, place) for row, place in zip(*at, strict=True)]
        self._garbled = [examination.garbled.get(cell) for cell in zip(*at, strict=True)]
        arrays = (examination.values, verdicts.expected, verdicts.lower, verdicts.upper)
        self._numbers = {field: array[at] for field, array in zip(ANSWERS, arrays, strict=True)}

    def frame(self) -> Any:
        are_numbers = all(column.kind is Kind.NUMBER for column in self.columns) and not any(self._garbled)
        has_dates = any(column.kind is Kind.DATE for column in self.columns)
        floats = ANSWERS if are_numbers else () if has_dates else ("lower", "upper")
        answers = {
            field: self._numbers[field] if field in floats else self._values(field) for field in ANSWERS
        }
        listed = {"row": self.rows, "column": self.names, **answers, "score": self.scores}
        return result_table(listed | {"reason": self.reasons}, self.job.library)

    def described(self, most: int) -> list[dict[str, Any]]:
        """For reading: with the row numbers that an editor shows, and no personal value."""
        source, unit, numbers = self.job.source, "row", self.rows + bool(self.job.inputs)
        if isinstance(source, GridSource):
            unit = "row" if isinstance(source, WorkbookSource) else "line"
            numbers = source.layout.numbers[self.rows]
        entries = []
        for at, column in enumerate(self.columns[:most]):
            value, expected, lower, upper = (self._shown(field, at) for field in ANSWERS)
            interval = "" if lower == upper else f"{lower} to {upper}"
            said = {"value": value, "expected": expected, "interval": interval, "reason": self.reasons[at]}
            entry = {"unit": unit, "number": numbers[at], "column": self.names[at], "score": self.scores[at]}
            entries.append(
                entry | (dict.fromkeys(said, "(personal)") | {"interval": ""} if is_unshown(column) else said)
            )
        return entries

    def _shown(self, field: str, at: int) -> str | None:
        """Spelled as its column is. An estimate has no more digits than its interval calls for."""
        from treb.report.wording import cell

        column, number, source = self.columns[at], float(self._numbers[field][at]), self.job.source
        cells, width = (
            self.job.table.cells[column.name],
            self._numbers["upper"][at] - self._numbers["lower"][at],
        )
        if field == "value" and isinstance(source, GridSource):
            return str(source.layout.cells[str(self.names[at])][self.rows[at]]).strip()
        if field == "value" and self._garbled[at]:
            return self._garbled[at]
        if np.isnan(number):
            return None
        if field != "value" and column.kind is Kind.NUMBER and 0 < width < np.inf:
            number = round(number, max(0, WIDTH_DIGITS - math.ceil(math.log10(width))))
        if cells.parsed and cells.parsed.spell is not str:
            return cells.parsed.spell(to_values(column, cells, np.array([number]), spelled=False)[0])
        return cell(number, column)

    def write(self, listing: Destination | None, page: Destination | None) -> None:
        source = self.job.source
        if listing:
            with listing.writing() as target:
                if isinstance(source, WorkbookSource) and _marks(self.job, listing):
                    source.write_marked(zip(self.rows.tolist(), map(str, self.names), strict=True), target)
                else:
                    export(self._for_file(), listing.name, target)
        if page:
            from treb.report.page import MOST_TABLE_ROWS, suspects_report

            title = self.job.inputs.name.name if self.job.inputs else "Suspect cells"
            counts = Counter(self.names[: self.flagged]).most_common()
            report = suspects_report(
                title, findings=self, entries=self.described(MOST_TABLE_ROWS), counts=counts
            )
            with page.writing() as target:
                target.write_text(report.html, encoding="utf-8")

    def _for_file(self) -> pa.Table:
        """Rows count from 1, as in the list of a file's blanks."""
        source = self.job.source
        assert source
        by_name = {column.name: column for column in source.columns}
        parsed = [by_name[str(name)] for name in self.names]
        table = {
            "row": self.rows + 1,
            "column": pa.array(self.names, pa.string()),
            **{field: as_in_file(self._values(field), parsed) for field in ANSWERS},
            "score": self.scores.round(PROBABILITY_DECIMALS),
            "reason": pa.array(self.reasons, pa.string()),
        }
        if isinstance(source, GridSource):
            table["line"] = source.layout.numbers[self.rows]
        return pa.table(table)

    def _values(self, field: str) -> list[Any]:
        numbers, values = self._numbers[field], np.full(len(self.rows), None, object)
        for place, column in dict(zip(self._places.tolist(), self.columns, strict=True)).items():
            at = (self._places == place) & ~np.isnan(numbers)
            values[at] = to_values(column, self.job.table.cells[column.name], numbers[at], spelled=False)
        return [
            text if text and field == "value" else value
            for text, value in zip(self._garbled, values, strict=True)
        ]
