"""An evaluation as text for a terminal, or as JSON."""

import json
from collections.abc import Iterator, Sequence

from rich.cells import cell_len

from treb.evaluation import Baseline, Missing
from treb.evaluation.results import LOSS, TIE, WIN, Evaluation, Score, Verdict
from treb.evaluation.scoring import CONFIDENCE
from treb.evaluation.task import Status
from treb.util.display import escape_unprintable, wrap
from treb.util.wording import counted, format_number, join_some

IMPUTERS_PER_BLOCK = 6  # any more go into a second table
MAX_TITLE_WIDTH = 20  # so that a table fits in 80 characters
MAX_COLUMNS_SHOWN = 100  # the JSON has them all

MARKS = {WIN: " +", LOSS: " -", TIE: "  "}
CLAIMS = {WIN: "is better than", LOSS: "is worse than", TIE: "cannot be told apart from"}
LEGEND = (
    "Lower is better, and ± is one standard error. Overall is the mean over the columns of the error divided "
    "by the constant fill's. + marks an error clearly above treb's on the same cells, and - one clearly "
    f"below ({CONFIDENCE:.0%} confidence)."
)

Line = tuple[str, list[str]]  # a title, and a figure for each imputer


def as_json_text(evaluation: Evaluation) -> str:
    document = {
        "missing": evaluation.setup.missing,
        "rate": evaluation.setup.rate,
        "seed": evaluation.seed,
        "rows": evaluation.rows,
        "total_rows": evaluation.total_rows,
        "results": evaluation.records(),
    }
    # JSON has no NaN or infinity, so read them back as null.
    return json.dumps(json.loads(json.dumps(document), parse_constant=lambda name: None), indent=2)


def as_text(evaluation: Evaluation) -> str:
    table, conclusions = "\n".join(_error_table(evaluation)), "\n".join(map(wrap, _conclusions(evaluation)))
    return "\n\n".join([wrap(_heading(evaluation)), table, wrap(LEGEND), conclusions])


def _heading(evaluation: Evaluation) -> str:
    setup, rows = evaluation.setup, counted(evaluation.rows, "row")
    if evaluation.rows < evaluation.total_rows:
        rows = f"a sample of {evaluation.rows:,} of the {evaluation.total_rows:,} rows (see --max-rows)"
    cells = counted(evaluation.hidden_count, "observed cell")
    how = f"{setup.missing}, rate {setup.rate:g}, seed {evaluation.seed}"
    return f"Hid {cells} in {counted(len(evaluation.scores), 'column')} of {rows}: {how}."


def _error_table(evaluation: Evaluation) -> Iterator[str]:
    """Yield the table's lines. No figure is cut short to fit, and a long name gets a line to itself."""
    trials = evaluation.finished
    lines: list[Line] = [("", [trial.imputer for trial in trials])]
    for each in evaluation.scores[:MAX_COLUMNS_SHOWN]:
        subtitle = f"  {each.measure.removeprefix('share ')}, n={each.accuracy.held_out:,}"
        scores = [trial.scores[each.column.name] for trial in trials]
        lines += _score_lines(escape_unprintable(each.name), subtitle, scores)
    if (more := len(evaluation.scores) - MAX_COLUMNS_SHOWN) > 0:
        lines.append((f"and {more:,} more", []))
    lines += [("", []), *_score_lines("Overall", "", [trial.overall for trial in trials])]
    lines.append(("Seconds", [f"{trial.seconds:.1f}  " for trial in trials]))

    title_width = min(MAX_TITLE_WIDTH, max(cell_len(title) for title, _ in lines))
    widths = [max(len(figures[index]) for _, figures in lines if figures) for index in range(len(trials))]
    for start in range(0, len(trials), IMPUTERS_PER_BLOCK):
        block = slice(start, start + IMPUTERS_PER_BLOCK)
        if start:
            yield ""
        for title, figures in lines:
            if cell_len(title) > title_width:
                yield title
                title = ""
            padding = " " * (title_width - cell_len(title))
            yield f"{title}{padding} {' '.join(map(str.rjust, figures[block], widths[block]))}".rstrip()


def _score_lines(title: str, subtitle: str, scores: Sequence[Score]) -> list[Line]:
    return [
        (title, [format_number(score.error.value) + MARKS[score.sign] for score in scores]),
        (subtitle, [f"±{format_number(score.error.std_error, 2)}  " for score in scores]),
    ]


def _conclusions(evaluation: Evaluation) -> Iterator[str]:
    for sign, claim in CLAIMS.items():
        if baselines := evaluation.baselines_with(sign):
            yield f"Overall, treb {claim} {', '.join(trial.imputer for trial in baselines)}."
    yield from evaluation.advantages("For a like comparison, add --no-find-links.")

    verdicts = {score.name: score.verdict for score in evaluation.scores}
    if weak := [name for name in verdicts if verdicts[name] not in (Verdict.BETTER, Verdict.UNMEASURED)]:
        yield f"treb is not clearly better than a constant in {join_some(weak)}."
    if unmeasured := [name for name in verdicts if verdicts[name] is Verdict.UNMEASURED]:
        yield f"There is no verdict on {join_some(unmeasured)}: too few cells were hidden."
    if harder := [score.name for score in evaluation.scores if score.has_harder_blanks]:
        hint = "" if evaluation.setup.missing == Missing.LIKE_MINE else " To test them: --missing like-mine"
        yield (
            "The real blanks look harder to fill than the hidden cells in "
            f"{join_some(harder)}, so expect larger errors there.{hint}"
        )
    is_series = any(trial.imputer == Baseline.SEASONAL for trial in evaluation.finished)
    if is_series and evaluation.setup.missing not in (Missing.OUTAGES, Missing.LIKE_MINE):
        yield "In a series, scattered cells are easier than long gaps. To test those: --missing outages"
    if evaluation.coverage is not None:
        yield f"treb's 90% intervals covered {evaluation.coverage:.0%} of the hidden numbers."
    for trial in evaluation.unfinished:
        hint = " To give it longer, raise --time-budget." if trial.status is Status.OVER_BUDGET else ""
        yield f"{trial.imputer}: {trial.status} ({trial.note}).{hint}"
