"""Gather what a report says, and set it in the templates."""

import heapq
import platform
from collections.abc import Sequence
from dataclasses import dataclass, field
from html import escape
from importlib.metadata import version
from os import PathLike
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from treb.errors import TrebError
from treb.evaluation.results import Evaluation
from treb.evaluation.scoring import are_harder
from treb.evaluation.setup import Peer
from treb.model.privacy import without_personal_values
from treb.report import charts, comparison, wording
from treb.report.diagnostics import diagnose
from treb.report.importance import find_leanings
from treb.report.patterns import MOST_PAIRED, find_patterns, shares_along
from treb.report.profiles import least_certain, profile
from treb.report.scores import Score, Verdict, held_out_scores, overall_coverage
from treb.report.subject import Field, Subject
from treb.table.personal import is_unshown
from treb.util.atomic import atomic_path
from treb.util.permissions import OPEN, Access
from treb.util.wording import counted, format_number

MOST_PROFILES = 24
MOST_TABLE_ROWS = 500
SEED = 0  # of the report's own samples
FILTERS = ("shown", "commas", "percent", "seconds", "error")
PACKAGES = ("treb", "torch", "numpy", "scipy", "scikit-learn")


@dataclass(frozen=True)
class Report:
    """One HTML page, which needs no network and runs no script."""

    title: str
    html: str = field(repr=False)
    access: Access = field(default=OPEN, repr=False)  # that of the file that it describes

    def save(self, path: str | PathLike[str]) -> None:
        try:
            with atomic_path(path, self.access) as partial:
                partial.write_text(self.html, encoding="utf-8")
        except OSError as error:
            raise TrebError(f"Cannot write {path}: {error.strerror}.") from None

    def _repr_html_(self) -> str:
        """In a frame, so that the page's styles and the notebook's stay apart."""
        # Without a base of its own, a link to a section would load the notebook's address into the frame.
        page = self.html.replace("<head>", '<head><base href="about:srcdoc">', 1)
        return (
            f'<iframe title="{escape(self.title)}" sandbox srcdoc="{escape(page)}" '
            'style="width: 100%; height: 720px; border: 1px solid #ccc; resize: vertical"></iframe>'
        )


def render(subject: Subject, evaluation: Evaluation | None = None) -> Report:
    compared = comparison.Comparison(evaluation, subject) if evaluation else None
    scores = compared.scores() if compared else _held_out_scores(subject)
    kind, rng = "Evaluation report" if evaluation else "Imputation report", np.random.default_rng(SEED)
    title = wording.shown(subject.title) if subject.title else kind
    own = compared.before_hiding() if compared else subject
    with charts.house_style():
        on_blanks, on_fills = _on_blanks(own.fields, rng), _on_fills(subject, own, scores, evaluation, rng)
        diagnostics = diagnose(subject.draws, rng) if subject.draws else None
    asked = {field.column.name for field in subject.filled or subject.fields}
    if overall := subject.fit.model.overall_accuracy(asked) if subject.fit and not compared else None:
        on_fills["flattered"] = []  # among so many columns with so few cells, chance would name some
    template = _environment().get_template("page.html")
    html = template.render(
        **on_blanks,
        **on_fills,
        diagnostics=diagnostics,
        kind=kind,
        title=title,
        subject=subject,
        fit=subject.fit,
        compared=compared,
        scores=scores,
        overall=overall,
        coverage=overall.coverage if overall else overall_coverage(scores),
        versions=_versions(compared),
    )
    return Report(title, html)


def evaluation_report(evaluation: Evaluation, title: str | None = None, first_row: int = 0) -> Report:
    sample = evaluation.total_rows, evaluation.positions
    return render(Subject(evaluation.blanks, evaluation.fills, title, first_row, *sample), evaluation)


def suspects_report(title: str, **facts: Any) -> Report:
    """The page of `treb check`."""
    title = wording.shown(title)
    return Report(title, _environment().get_template("suspects.html").render(title=title, **facts))


def _held_out_scores(subject: Subject) -> list[Score]:
    """Of the columns that get fills or, in a table that needs none, of all that could."""
    predicted = [field for field in subject.fields if field.column.predicted]
    filled = [field for field in predicted if len(field.fills)]
    scores = held_out_scores(subject.fit.model, filled or predicted) if subject.fit else []
    return [score for score in scores if score.accuracy.is_tested]


def _on_blanks(fields: Sequence[Field], rng: np.random.Generator) -> dict[str, Any]:
    holed = sorted((field for field in fields if field.blanks), key=lambda field: -field.blanks)
    return {
        "fields": fields,
        "holed": holed,
        "strips": {field: charts.strip(shares_along(field.blank)) for field in holed[:MOST_TABLE_ROWS]},
        "patterns": find_patterns(holed, rng) if holed else None,
    }


def _on_fills(
    subject: Subject,
    own: Subject,
    scores: Sequence[Score],
    evaluation: Evaluation | None,
    rng: np.random.Generator,
) -> dict[str, Any]:
    """`own` is the subject without the blanks that an evaluation made."""
    fullest = heapq.nlargest(MOST_PROFILES, (s.field for s in scores), key=lambda f: len(f.fills))
    charted = [score for score in scores if score.field in fullest]
    fields = [score.field for score in charted]
    # Hiding can take the values that tell, so the column from before it counts too.
    names = {field.name for field in subject.fields if is_unshown(field.column)}
    names |= {score.field.name for score in scores if is_unshown(score.column)}
    private = [field for field in fields if field.name in names]
    doubted = [field for field in (own if own.filled else subject).fields if field.name not in names]
    shown = [score for score in charted if score.field not in private]
    return {
        "private": private,
        "flattered": [score for score in scores if _is_flattered(score, evaluation)],
        "own": own,
        "profiles": [profile(s, subject.given(s.field), s.field.fills.value, rng) for s in shown],
        "leanings": find_leanings(subject, fields, rng),
        "doubtful_numbers": least_certain(subject, doubted, labels=False),
        "doubtful_labels": least_certain(subject, doubted, labels=True),
    }


def _is_flattered(score: Score, evaluation: Evaluation | None) -> bool:
    if evaluation:
        return score.column.name in evaluation.flattered
    if score.verdict is not Verdict.BETTER or not (found := score.field.fills):
        return False
    return are_harder(score.column, score.accuracy.error or 0, found.lower, found.upper, found.probability)


def _versions(compared: comparison.Comparison | None) -> dict[str, str]:
    peers = [trial.imputer for trial in compared.ranked if trial.imputer == Peer.LIGHTGBM] if compared else []
    return {name: version(name) for name in (*PACKAGES, *peers)} | {"Python": platform.python_version()}


def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("treb.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {name: getattr(wording, name) for name in FILTERS}
    environment.filters |= {"counted": counted, "rounded": format_number}
    environment.filters["without_personal_values"] = without_personal_values
    outcomes = {"WIN": comparison.WIN, "TIE": comparison.TIE, "LOSS": comparison.LOSS}
    environment.globals |= {
        "Verdict": Verdict,
        "MOST_TABLE_ROWS": MOST_TABLE_ROWS,
        "MOST_PAIRED": MOST_PAIRED,
        **outcomes,
    }
    return environment
