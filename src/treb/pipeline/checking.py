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
from treb.checking.suspects import MIN_FLAGGED_ODDS, OutlierDetector
from treb.errors import TrebError
from treb.io.export import check_exportable, export
from treb.io.limits import Size
from treb.io.source import GridSource
from treb.io.workbook import WorkbookSource
from treb.pipeline.job import Job
from treb.pipeline.listing import PROBABILITY_DECIMALS, to_file_column
from treb.pipeline.paths import Destination, Destinations, Inputs
from treb.settings import as_tuple
from treb.table.encoding import to_values
from treb.table.identifiers import identifies_person
from treb.table.keys import row_links
from treb.table.kinds import goes_on
from treb.table.schema import Column, Kind, Schema
from treb.table.tables import result_table
from treb.table.typed import Declarations
from treb.util.arrays import IntArray
from treb.util.notice import warn_of

VALUE_FIELDS = ("value", "expected", "lower", "upper")
MIN_OBSERVED_CELLS = 10  # in a column; fewer say nothing about what is usual
WIDTH_DIGITS = 3  # significant digits of an interval's width, to which its estimates are shown
MAX_CELLS = 10_000_000
MAX_BYTES = 200_000_000
TOO_LARGE_ADVICE = "Check it in parts, or leave out some columns."


def check(
    table: Any, *, top: int | None = None, report: str | PathLike[str] | None = None, **settings: Any
) -> Any:
    """List the observed cells that are probably wrong, worst first. The table is not changed.

    The result has `row` (a position, from 0), `column`, `value`, `expected`, the 90% interval from `lower` to
    `upper`, `score` and `reason`. A score runs from 0 to 1, and a cell is flagged above 0.5. The cells of a
    fault that spans rows, such as a stuck value, are listed together and share their reason.

    Parameters
    ----------
    table : a path or a table, as `impute` takes it
    top : int, optional
        List this many cells, flagged or not.
    report : a path, optional
        Where to write the list as a page.
    **settings
        Those of `impute`, such as `rules`, `only`, `group` and `time`. Here `effort` is "quick" by default.
        With `model`, a fitted `Imputer` or its file, the table is judged by that and nothing is fitted.

    Examples
    --------
    >>> import pandas as pd, treb
    >>> table = pd.DataFrame({"animal": ["cat", "cow"] * 30, "kg": [4, 600, 5, 620, 4, 590] * 10})
    >>> table.loc[7, "kg"] = 6000
    >>> treb.check(table)[["row", "column", "value"]]
       row column   value
    0    7     kg  6000.0
    """
    inputs = Inputs.find(table) if isinstance(table, str | PathLike) else None
    page = None if report is None else Destinations(inputs).add(report, "report")
    job = open_for_checking(inputs or table, top, None, **settings)
    warn_of(job.file_notices)
    findings = Findings(job, top)
    findings.write(None, page)
    return findings.to_frame()


class _UnstreamedJob(Job):
    def _is_large(self, path: Path) -> bool:
        if io.exceeds(path, Size(MAX_BYTES, MAX_CELLS)):
            raise TrebError(
                f"{path} is too large. Checking takes up to {MAX_CELLS:,} cells "
                f"and {MAX_BYTES / 1e6:g} MB of text. {TOO_LARGE_ADVICE}"
            )
        return False


def open_for_checking(table: Any, top: int | None, listing: Destination | None, **settings: Any) -> Job:
    """Open the table, and refuse now whatever would otherwise fail after the training."""
    if top is not None and (not isinstance(top, Integral) or top < 1):
        raise TrebError(f"`top` is a number of cells, from 1, not {top!r}.")
    if settings.get("model") is None:
        settings.setdefault("effort", "quick")
    job = _UnstreamedJob(table, **settings)
    if job.sample and job.sample.scale > 1:
        raise TrebError("Checking reads a table whole. Check each of its parts, or a frame in memory.")
    cells = job.as_read.rows * len(job.as_read.column_names)
    if cells > MAX_CELLS:
        raise TrebError(
            f"The table has {cells:,} cells, and checking takes up to {MAX_CELLS:,}. {TOO_LARGE_ADVICE}"
        )
    if listing and not _highlights_workbook(job, listing):
        check_exportable(0, listing.name)
    return job


def _highlights_workbook(job: Job, listing: Destination) -> bool:
    return isinstance(job.source, WorkbookSource) and job.source.writes_back(listing.name)


def _schema_for_checking(job: Job) -> Schema:
    """Skip columns with too few values, and check dates, although they are filled only on request."""
    declared = Declarations.from_settings(job.settings, job.table.known_names)
    columns = list(job.schema.columns)
    only = [job.table.find(name, "only") for name in as_tuple(job.settings.only)]
    for index, column in enumerate(columns):
        is_asked = column.name in only if only else not (column.outside or column.name in declared.kinds)
        if job.table.cells[column.name].observed.sum() < MIN_OBSERVED_CELLS and column.informs:
            columns[index] = replace(column, filled=False, reason="too few values")
        elif column.kind is Kind.DATE and is_asked:
            columns[index] = replace(column, filled=True)
    return replace(job.schema, columns=tuple(columns))


def _schema_for_batch(job: Job) -> Schema:
    """Skip the columns that went on in the fitted rows and still do, since they must take new values."""
    links = row_links(job.schema, job.table.cells, job.table.rows)
    columns = (
        replace(column, filled=False, reason="the rows are in its order, so it may take new values")
        if column.predicted and column.goes_on and goes_on(column.kind, job.table.cells[column.name], links)
        else column
        for column in job.schema.columns
    )
    return replace(job.schema, columns=tuple(columns))


def _why_unchecked(column: Column) -> str:
    """Return a reason that does not speak of filling, as those of unusable kinds of column do."""
    is_usable = column.informs and column.kind is not Kind.TICK_BOX
    return column.reason if is_usable else str(column.kind)


class Findings:
    """The cells to list, worst first. Those of an incident are together, and are described once."""

    def __init__(self, job: Job, top: int | None) -> None:
        self.job = job
        self.top = top
        schema = _schema_for_batch(job) if job.fitted else _schema_for_checking(job)
        detector = OutlierDetector(job.table, schema, job.settings, job.fitted)
        detector.run()
        self.checked = int((~np.isnan(detector.odds)).sum())
        self.flagged = int((detector.odds > MIN_FLAGGED_ODDS).sum())
        self.unchecked = {
            job.table.display_name(column.name): _why_unchecked(column)
            for column in schema.table_columns
            if not column.predicted and not job.settings.only
        }
        # Rows are named as an editor shows them.
        self._unit, self._numbers = "row", np.arange(job.table.rows) + bool(job.inputs)
        if isinstance(job.source, GridSource):
            self._unit = "row" if isinstance(job.source, WorkbookSource) else "line"
            self._numbers = job.source.numbers

        incident_of = {(row, each.column): each for each in detector.incidents for row in each.rows.tolist()}
        worst = (-detector.odds).argsort(axis=None, kind="stable")[: min(top or self.flagged, self.checked)]
        ranked = zip(*(each.tolist() for each in np.unravel_index(worst, detector.odds.shape)), strict=True)
        cells = list(dict.fromkeys([*incident_of, *ranked]))[: len(worst)]

        # The rest have one entry for each listed cell.
        self.rows, self._indices = np.array(cells, int).reshape(-1, 2).T
        self._incidents = [incident_of.get(cell) for cell in cells]
        self.columns = [schema.engine_columns[index] for index in self._indices]
        self.names = [job.table.display_name(column.name) for column in self.columns]
        self.scores = 1 - 1 / (1 + detector.odds[self.rows, self._indices])
        self.reasons = [
            f"{each.finding} for {len(each.rows):,} cells in {self._unit}s {self._span(each.rows)}"
            if (each := incident_of.get(cell))
            else detector.explain(*cell)
            for cell in cells
        ]
        self._texts = [detector.unreadable.get(cell) for cell in cells]
        matrices = (detector.values, detector.expected, detector.lower, detector.upper)
        self._fields = {f: m[self.rows, self._indices] for f, m in zip(VALUE_FIELDS, matrices, strict=True)}

    def _span(self, rows: IntArray) -> str:
        return f"{self._numbers[rows[0]]} to {self._numbers[rows[-1]]}"

    @property
    def told(self) -> list[int]:
        """The positions of the lone cells, and of each incident's first."""
        pairs = enumerate(zip(self._incidents, self.rows, strict=True))
        return [position for position, (incident, row) in pairs if not incident or row == incident.rows[0]]

    def to_frame(self) -> Any:
        kinds = {column.kind for column in self.columns}
        table: dict[str, Any] = {"row": self.rows, "column": self.names}
        for field in VALUE_FIELDS:
            if field in ("lower", "upper"):
                is_numeric = Kind.DATE not in kinds
            else:
                is_numeric = kinds <= {Kind.NUMBER} and not any(self._texts)
            table[field] = self._fields[field] if is_numeric else self._field_values(field)
        return result_table(table | {"score": self.scores, "reason": self.reasons}, self.job.library)

    def describe_cells(self, limit: int) -> list[dict[str, Any]]:
        """Return the first findings as text, without any personal value."""
        entries = []
        for position in self.told[:limit]:
            column, incident = self.columns[position], self._incidents[position]
            number = self._span(incident.rows) if incident else self._numbers[self.rows[position]]
            entry = {
                "unit": self._unit,
                "number": number,
                "column": self.names[position],
                "score": self.scores[position],
            }
            if identifies_person(column):
                entry |= dict.fromkeys(("value", "expected", "reason"), "(personal)") | {"interval": ""}
            else:
                value, expected, lower, upper = (
                    self._format_field(field, position) for field in VALUE_FIELDS
                )
                entry |= {
                    "value": value,
                    "expected": expected or "another value",
                    "reason": self.reasons[position],
                }
                entry["interval"] = "" if lower == upper else f"{lower} to {upper}"
            entries.append(entry)
        return entries

    def _format_field(self, field: str, position: int) -> str | None:
        """Write a value as its column is written. An estimate gets only the digits that it deserves."""
        from treb.report.wording import format_cell

        column, source = self.columns[position], self.job.source
        cells = self.job.table.cells[column.name]
        number = float(self._fields[field][position])
        width = self._fields["upper"][position] - self._fields["lower"][position]
        if field == "value" and isinstance(source, GridSource):
            return str(source.texts[str(self.names[position])][self.rows[position]]).strip()
        if field == "value" and self._texts[position]:
            return self._texts[position]
        if np.isnan(number):
            return None
        if field != "value" and column.kind is Kind.NUMBER and 0 < width < np.inf:
            number = round(number, max(0, WIDTH_DIGITS - math.ceil(math.log10(width))))
        if cells.parsed and cells.parsed.spell is not str:
            return cells.parsed.spell(to_values(column, cells, np.array([number]), spelled=False)[0])
        return format_cell(number, column)

    def write(self, listing: Destination | None, page: Destination | None) -> None:
        source = self.job.source
        if listing:
            with listing.writing() as target:
                if isinstance(source, WorkbookSource) and _highlights_workbook(self.job, listing):
                    source.write_marked(zip(self.rows.tolist(), map(str, self.names), strict=True), target)
                else:
                    export(self._table_for_file(), listing.name, target)
        if page:
            from treb.report.page import MAX_TABLE_ROWS, suspects_report

            title = self.job.inputs.name.name if self.job.inputs else "Suspect cells"
            counts = Counter(self.names[: self.flagged]).most_common()
            report = suspects_report(
                title, findings=self, entries=self.describe_cells(MAX_TABLE_ROWS), counts=counts
            )
            page.write_text(report.html)

    def _table_for_file(self) -> pa.Table:
        """Return the list with rows counted from 1, as in the list of a file's blanks."""
        source = self.job.source
        assert source
        by_name = {column.name: column for column in source.columns}
        parsed = [by_name[str(name)] for name in self.names]
        table = {
            "row": self.rows + 1,
            "column": pa.array(self.names, pa.string()),
            **{field: to_file_column(self._field_values(field), parsed) for field in VALUE_FIELDS},
            "score": self.scores.round(PROBABILITY_DECIMALS),
            "reason": pa.array(self.reasons, pa.string()),
        }
        if isinstance(source, GridSource):
            table["line"] = source.numbers[self.rows]
        return pa.table(table)

    def _field_values(self, field: str) -> list[Any]:
        """Return one field of every listed cell, as a value of the cell's own column."""
        numbers = self._fields[field]
        values = np.full(len(self.rows), None, object)
        for index, column in dict(zip(self._indices.tolist(), self.columns, strict=True)).items():
            chosen = (self._indices == index) & ~np.isnan(numbers)
            cells = self.job.table.cells[column.name]
            values[chosen] = to_values(column, cells, numbers[chosen], spelled=False)
        if field != "value":
            return list(values)
        return [text or value for text, value in zip(self._texts, values, strict=True)]
