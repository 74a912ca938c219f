"""`--report`: the page on a file. Import this only once the work has begun, since it is slow to load."""

from collections.abc import Mapping
from pathlib import Path

from treb.arrays import IntArray
from treb.cli.destination import Destination
from treb.cli.filler import LOCKED, Filler, by_file_name
from treb.evaluation.results import Evaluation
from treb.files.source import Source
from treb.parse.column import ParsedColumn
from treb.report import Report, evaluation_report
from treb.report.page import render
from treb.report.subject import Field, Fit, Subject
from treb.table.schema import Column, Kind

FIRST_ROW = 1  # as in --cells


def write_fill_report(
    source: Source,
    filler: Filler,
    table: Path,
    destination: Destination,
    *,
    draws: int | None = None,
    shifts: Mapping[str, float] | None = None,
    total_rows: int | None = None,
    positions: IntArray | None = None,
) -> None:
    """For `treb impute`. `source` may be a sample of `total_rows` rows, at those `positions` from 0."""
    plan = filler.plan
    fit = Fit.of(filler.imputer, filler.blanks) if filler.imputer and filler.blanks else None
    known = filler.fitted if fit else by_file_name(plan.learn()[0], plan)
    fields = tuple(_field(each, known.get(each.name), plan.withheld) for each in source.columns)
    subject = Subject(
        fields, len(plan.table), fit, table.name, FIRST_ROW, total_rows, positions, draws, shifts or {}
    )
    _write(render(subject), destination)


def write_evaluation_report(evaluation: Evaluation, table: Path, destination: Destination) -> None:
    """For `treb evaluate`."""
    _write(evaluation_report(evaluation, title=table.name, first_row=FIRST_ROW), destination)


def _field(cells: ParsedColumn, column: Column | None, withheld: Mapping[str, str]) -> Field:
    column = column or Column(cells.name, Kind.IGNORED, "not in the model")
    return Field(cells.name, column, cells.blank, withheld.get(cells.name, ""), {LOCKED: len(cells.locked)})


def _write(report: Report, destination: Destination) -> None:
    with destination.writing() as target:
        target.write_text(report.html, encoding="utf-8")
