"""Gather the figures of each section of a report, and render them with the templates."""

import heapq
import platform
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from html import escape
from importlib.metadata import version
from os import PathLike
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from treb.errors import TrebError
from treb.evaluation import Baseline
from treb.evaluation.results import LOSS, TIE, WIN, ColumnScore, Evaluation, Verdict
from treb.model.privacy import without_personal_values
from treb.report import charts, wording
from treb.report.diagnostics import diagnose_draws
from treb.report.importance import feature_importance
from treb.report.patterns import MAX_PAIRED_COLUMNS, blank_shares, find_patterns
from treb.report.profiles import least_certain_cells, profile_column
from treb.report.subject import Field, Subject
from treb.table.identifiers import identifies_person
from treb.uncertainty.assessment import Overall
from treb.util.atomic import atomic_path
from treb.util.permissions import OPEN, Access
from treb.util.wording import counted, format_number

MAX_TABLE_ROWS = 500
PACKAGES = ("treb", "torch", "numpy", "scipy", "scikit-learn")  # whose versions are listed


@dataclass(frozen=True)
class Report:
    """One HTML page, which needs no network and runs no script."""

    title: str
    html: str = field(repr=False)
    access: Access = field(default=OPEN, repr=False)  # the permissions of the file that it describes

    def save(self, path: str | PathLike[str]) -> None:
        try:
            with atomic_path(path, self.access) as partial:
                partial.write_text(self.html, encoding="utf-8")
        except OSError as error:
            raise TrebError(f"Cannot write {path}: {error.strerror}.") from None

    def _repr_html_(self) -> str:
        """Show the page in a frame, so that its styles and the notebook's stay apart."""
        # Without a base of its own, a link to a section would load the notebook's address into the frame.
        page = self.html.replace("<head>", '<head><base href="about:srcdoc">', 1)
        return (
            f'<iframe title="{escape(self.title)}" sandbox srcdoc="{escape(page)}" '
            'style="width: 100%; height: 720px; border: 1px solid #ccc; resize: vertical"></iframe>'
        )


def render(subject: Subject, evaluation: Evaluation | None = None) -> Report:
    """Make the report on a table's fills, or on an evaluation whose table is the subject."""
    kind = "Evaluation report" if evaluation else "Imputation report"
    title = wording.printable(subject.title) if subject.title else kind
    packages, overall = list(PACKAGES), None
    original = subject  # which will have only the table's own blanks, and no cell that was hidden
    if evaluation:
        # Columns that were added for found links come last, and have no mask.
        not_hidden = dict(zip(subject.blanks.cells, ~evaluation.mask.T, strict=False))
        original = replace(subject, fills=subject.fills.subset(not_hidden))
        scores, coverage = evaluation.scores, evaluation.coverage
        packages += [trial.imputer for trial in evaluation.finished if trial.imputer == Baseline.LIGHTGBM]
    else:
        scores = subject.held_out_scores()
        names = {field.column.name for field in subject.filled_fields or subject.fields}
        overall = subject.model.overall_accuracy(names) if subject.model else None
        pooled = overall or Overall.of(score.accuracy for score in scores)
        coverage = pooled.coverage if pooled else None

    rng = np.random.default_rng(0)
    with charts.chart_style():
        figures = _blank_figures(original.fields, rng) | _fill_figures(subject, original, scores, rng)
        diagnostics = diagnose_draws(subject.draws, rng) if subject.draws else None
    html = _render_template(
        "page.html",
        **figures,
        kind=kind,
        title=title,
        subject=subject,
        original=original,
        done=subject.as_drawn(),
        evaluation=evaluation,
        diagnostics=diagnostics,
        scores=scores,
        overall=overall,
        # In a wide table each column has few scored cells, so chance alone would name some.
        harder=[] if overall else [score for score in scores if score.has_harder_blanks],
        coverage=coverage,
        versions={name: version(name) for name in packages} | {"Python": platform.python_version()},
    )
    return Report(title, html)


def evaluation_report(evaluation: Evaluation, title: str | None = None, first_row: int = 0) -> Report:
    sample = evaluation.total_rows, evaluation.positions
    return render(Subject(evaluation.blanks, evaluation.fills, title, first_row, *sample), evaluation)


def suspects_report(title: str, **facts: Any) -> Report:
    """Make the page of `treb check`."""
    title = wording.printable(title)
    return Report(title, _render_template("suspects.html", title=title, **facts))


def _blank_figures(fields: Sequence[Field], rng: np.random.Generator) -> dict[str, Any]:
    incomplete = [field for field in fields if field.blank_count]
    incomplete.sort(key=lambda field: -field.blank_count)
    return {
        "incomplete": incomplete,
        "strips": {field: charts.strip(blank_shares(field.blank)) for field in incomplete[:MAX_TABLE_ROWS]},
        "patterns": find_patterns(incomplete, rng) if incomplete else None,
    }


def _fill_figures(
    subject: Subject, original: Subject, scores: Sequence[ColumnScore], rng: np.random.Generator
) -> dict[str, Any]:
    scored = {subject.field_of[score.column.name]: score for score in scores}
    most_filled = heapq.nlargest(charts.MAX_CHARTED_COLUMNS, scored, key=lambda field: len(field.fills))
    charted = [field for field in scored if field in most_filled]
    # Hiding may remove the values by which a column is known as personal, so judge it before hiding too.
    personal = {field.name for field in subject.fields if identifies_person(field.column)}
    personal |= {score.name for score in scores if identifies_person(score.column)}
    listed = original.fields if original.filled_fields else subject.fields
    listed = [field for field in listed if field.name not in personal]
    return {
        "personal": [field.name for field in charted if field.name in personal],
        "profiles": [profile_column(subject, f, scored[f], rng) for f in charted if f.name not in personal],
        "importances": feature_importance(subject, charted, rng),
        "uncertain_numbers": least_certain_cells(subject, [f for f in listed if not f.column.labels]),
        "uncertain_labels": least_certain_cells(subject, [f for f in listed if f.column.labels]),
    }


def _render_template(name: str, **values: Any) -> str:
    environment = Environment(
        loader=PackageLoader("treb.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "commas": "{:,}".format,
        "counted": counted,
        "error": wording.format_error,
        "percent": wording.format_percent,
        "printable": wording.printable,
        "rounded": format_number,
        "seconds": wording.format_seconds,
        "settings_as_code": wording.settings_as_code,
        "without_personal_values": without_personal_values,
    }
    environment.globals |= {"Verdict": Verdict, "WIN": WIN, "TIE": TIE, "LOSS": LOSS}
    environment.globals |= {"MAX_TABLE_ROWS": MAX_TABLE_ROWS, "MAX_PAIRED_COLUMNS": MAX_PAIRED_COLUMNS}
    return environment.get_template(name).render(**values)
