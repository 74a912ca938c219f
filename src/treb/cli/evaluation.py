"""An evaluation as text for a terminal, or as JSON."""

import json
import math
import textwrap
from collections.abc import Iterator, Sequence

from rich.cells import cell_len

from treb.cli.terminal import visible, width
from treb.evaluation.processes import Status
from treb.evaluation.results import LEVEL, Evaluation, Trial, TrialScore, result_rows
from treb.evaluation.scoring import CONFIDENCE
from treb.evaluation.setup import Missing
from treb.util.wording import counted, join_some

MARKS = {1: " +", -1: " -", 0: "  "}
WIDEST_NAME = 20  # with six imputers, the table still fits in 80 columns
MOST_COLUMNS = 100  # the JSON has them all
LEGEND = (
    "Lower is better, and ± is one standard error. Overall is the mean over the columns of the error divided "
    "by the constant fill's. + marks an error clearly above treb's on the same cells, and - one clearly "
    f"below ({CONFIDENCE:.0%} confidence)."
)

Line = tuple[str, list[str]]  # a title, and a cell for each imputer


def as_json_text(evaluation: Evaluation) -> str:
    results = [
        {
            field: None if isinstance(value, float) and not math.isfinite(value) else value
            for field, value in row._asdict().items()
        }
        for row in result_rows(evaluation)
    ]
    described = {
        "missing": evaluation.setup.missing,
        "rate": evaluation.setup.rate,
        "seed": evaluation.seed,
        "rows": evaluation.rows,
        "total_rows": evaluation.total_rows,
        "results": results,
    }
    return json.dumps(described, indent=2, allow_nan=False)


def as_text(evaluation: Evaluation) -> str:
    def wrapped(sentences: str) -> str:
        return textwrap.fill(visible(sentences), width(), break_long_words=False, break_on_hyphens=False)

    paragraphs = [
        wrapped(heading(evaluation)),
        "\n".join(error_table(evaluation)),
        wrapped(LEGEND),
        "\n".join(map(wrapped, conclusions(evaluation))),
    ]
    return "\n\n".join(paragraphs)


def heading(evaluation: Evaluation) -> str:
    setup, rows = evaluation.setup, counted(evaluation.rows, "row")
    if evaluation.rows < evaluation.total_rows:
        rows = f"a sample of {evaluation.rows:,} of the {evaluation.total_rows:,} rows (see --max-rows)"
    cells, columns = counted(evaluation.hidden_count, "known cell"), counted(len(evaluation.hidden), "column")
    return (
        f"Hid {cells} in {columns} of {rows}: {setup.missing}, rate {setup.rate:g}, seed {evaluation.seed}."
    )


def error_table(evaluation: Evaluation) -> Iterator[str]:
    """No figure is ever cut short to fit, and a long name gets a line to itself."""
    trials = [trial for trial in evaluation.trials if trial.status is Status.DONE]
    lines: list[Line] = [("", [trial.imputer for trial in trials])]
    for cells in evaluation.hidden[:MOST_COLUMNS]:
        name, measure = visible(str(cells.column.name)), cells.measure.removeprefix("share ")
        scores = [trial.scores[cells.column.name] for trial in trials]
        lines += _two_lines(name, f"  {measure}, n={len(cells.rows):,}", scores)
    if (more := len(evaluation.hidden) - MOST_COLUMNS) > 0:
        lines.append((f"and {more:,} more", []))
    lines += [("", []), *_two_lines("Overall", "", [trial.overall for trial in trials if trial.overall])]
    lines.append(("Seconds", [f"{trial.seconds:.1f}  " for trial in trials]))
    margin = min(WIDEST_NAME, max(cell_len(title) for title, _ in lines))
    widths = [max(len(cells[place]) for _, cells in lines if cells) for place in range(len(trials))]
    for title, figures in lines:
        if cell_len(title) > margin:
            yield title
            title = ""
        row = " ".join(map(str.rjust, figures, widths))
        yield f"{title}{' ' * (margin - cell_len(title))} {row}".rstrip()


def conclusions(evaluation: Evaluation) -> Iterator[str]:
    ours, constant, *_ = trials = evaluation.trials
    few_in_all = bool(ours.overall and ours.overall.error.is_too_few)
    for sign, claim in ((1, "is better than"), (-1, "is worse than"), (0, "cannot be told apart from")):
        names = [trial.imputer for trial in trials[1:] if trial.overall and trial.overall.sign == sign]
        if names and not few_in_all:
            yield f"Overall, treb {claim} {', '.join(names)}."
    if sum(trial.status is Status.DONE for trial in trials) > 2:
        if evaluation.texts_read:
            yield f"Only treb read the words in {join_some(evaluation.texts_read)}."
        if evaluation.order_read:
            yield "Only treb read the order of the rows. For a like comparison, add --no-find-links."
        if evaluation.rules_kept:
            yield f"Only treb used the table's {counted(evaluation.rules_kept, 'rule')}."
    few = {name: None for name, score in ours.scores.items() if score.error.is_too_few}
    if weak := [name for name, score in constant.scores.items() if score.sign < 1 and name not in few]:
        yield f"treb is not clearly better than a constant in {join_some(list(map(str, weak)))}."
    if few:
        yield f"There is no verdict on {join_some(list(map(str, few)))}: too few cells were hidden."
    if evaluation.flattered:
        hint = "" if evaluation.setup.missing == Missing.LIKE_MINE else " To test them: --missing like-mine"
        yield (
            "The real blanks look harder to fill than the hidden cells in "
            f"{join_some(list(map(str, evaluation.flattered)))}, so expect larger errors there.{hint}"
        )
    if not math.isnan(evaluation.coverage):
        yield f"treb's {LEVEL:.0%} intervals took in {evaluation.coverage:.0%} of the hidden numbers."
    yield from (_absence(trial) for trial in trials if trial.status is not Status.DONE)


def _absence(trial: Trial) -> str:
    hint = " To give it longer, raise --time-budget." if trial.status is Status.OVER_BUDGET else ""
    return f"{trial.imputer}: {trial.status} ({trial.note}).{hint}"


def _two_lines(title: str, subtitle: str, scores: Sequence[TrialScore]) -> list[Line]:
    return [
        (title, [_figure(score.error.value, 3) + MARKS[score.sign] for score in scores]),
        (subtitle, [f"±{_figure(score.error.std_error, 2)}  " for score in scores]),
    ]


def _figure(number: float, digits: int) -> str:
    if math.isnan(number):
        return "?"
    if not number or 10 ** (digits - 1) <= number < 1e6:
        return f"{number:,.0f}"
    return f"{number:#.{digits}g}".removesuffix(".")
