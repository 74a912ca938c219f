"""The summary: what was noticed, said before training so that the user can stop, and then what was done."""

from collections.abc import Hashable, Iterable, Mapping
from typing import TYPE_CHECKING

from treb.cli.terminal import escape_unprintable, say, show_commands, show_lines, show_table, suggest
from treb.model import notices
from treb.model.fitted import FittedModel
from treb.model.fitting import unused_links
from treb.pipeline.job import Job
from treb.pipeline.paths import STANDARD_OUTPUT, Destination, Outputs
from treb.pipeline.writing import Written
from treb.result import Result
from treb.table.schema import Column, Kind
from treb.uncertainty.assessment import TOO_FEW, Accuracy
from treb.util.notice import Notice
from treb.util.wording import MAX_LISTED, counted, format_number, join_some

if TYPE_CHECKING:
    from treb.pipeline.checking import Findings

MAX_SUSPECTS = 25  # cells that `treb check` prints
SUSPECT = "{unit} {number}, {column}: {value}, expected {expected}{span} (score {score:.2f})"


def show_notices(to_show: Iterable[Notice]) -> None:
    for notice in to_show:
        say(notice.message)
        show_lines(notice.details)
        for advice in notice.advice:
            if advice.values:
                suggest(advice.purpose, f"--{advice.setting}", advice.values)
            else:
                say(str(advice), indent=2)


def before_training(job: Job, for_draws: bool = False) -> None:
    assert job.inputs
    reading_notices = job.reading_notices(
        for_draws
    )  # first, since checking the rules may show a progress bar
    rows = job.dataset.total_rows - len(job.added_rows or ())
    say(f"Read {job.inputs.path}: {counted(rows, 'row')}, {counted(len(job.table.column_names), 'column')}.")
    show_notices(reading_notices)


def after_filling(result: Result, outputs: Outputs, written: Written) -> None:
    job = result.job
    filled, draws = written.counts.filled, written.draws
    counts = {name: filled[name] for name in job.table.column_names if filled[name]}
    say()
    if counts:
        cells = f"{counted(sum(counts.values()), 'cell')} in {counted(len(counts), 'column')}"
        say(f"Drew {cells}, {counted(len(draws.fills), 'time')}." if draws else f"Filled {cells}.")
    else:
        say("No cell was filled." if any(written.source.blanks.values()) else "No cell is blank.")
    show_notices(written.notices)
    _show_accuracy(job, result.model, "Filled", counts)
    show_notices(result.fill_notices(written.counts))
    _show_outputs(result, outputs, written, bool(counts))


def after_checking(findings: "Findings", listing: Destination | None, page: Destination | None) -> None:
    say()
    say(f"Flagged {findings.flagged:,} of {counted(findings.checked, 'cell')}.")
    if findings.unchecked:
        say(f"Not checked: {join_some(f'{name} ({why})' for name, why in findings.unchecked.items())}.")
    if not listing:
        entries = findings.describe_cells(findings.top or MAX_SUSPECTS)
        text = ""
        for entry in entries:
            span = f", from {entry['interval']}" if entry["interval"] else ""
            finding, reason = SUSPECT.format(**entry, span=span), entry["reason"]
            text += f"{escape_unprintable(finding)}\n  {escape_unprintable(reason)}\n"
        with Destination(STANDARD_OUTPUT).writing() as target:
            target.write_text(text, encoding="utf-8")
        if len(entries) < len(findings.rows):
            say(f"These are the worst {len(entries)}. To have them all, add -o FILE.")
    for destination in filter(None, (listing, page)):
        say(f"Wrote {destination}.")


def after_fitting(job: Job, model: FittedModel, destination: Destination) -> None:
    assert job.source
    columns = model.schema.table_columns
    fillable = {column.name: job.source.blanks[str(column.name)] for column in columns if column.filled}
    say()
    say(f"The model can fill {counted(len(fillable), 'column')}.")
    _show_accuracy(job, model, "Blanks", fillable)
    if others := [column for column in columns if not column.filled]:
        say("It does not fill:")
        show_lines([f"{column.name} ({column.kind_and_reason})" for column in others])
    show_notices(notices.about_model(job.table, model, job.settings, fillable))
    show_notices(notices.about_undecided_structural(model, job.settings))
    show_notices(notices.about_unused_links(unused_links(job.table, job.schema, job.settings)))
    if model.is_shareable or model.shareable:
        say(f"Wrote {destination}. It holds no rows and no rare values, so it can be shared.")
    else:
        say(f"Wrote {destination}, and beside it {destination}.rows, without which it fills nothing.")
        say("That holds the table's rows, so keep it private. A wide table has no model that can be shared.")
    if model.shareable:
        say(f"Wrote {destination}.rows, which holds them. Keep it private, and beside the model.")
    suggest("To use it", "treb impute TABLE --model", [str(destination)])


def _show_outputs(result: Result, outputs: Outputs, written: Written, has_fills: bool) -> None:
    if outputs.cells:
        is_shifted = outputs.scenario and (outputs.scenario.shift or outputs.scenario.reference)
        fill = "best single fill, unshifted," if is_shifted else "best single fill"
        interval = f"{100 * result.level:g}% interval"
        say(f"Wrote {outputs.cells}: each blank, with its {fill} and its {interval} or probability.")
    if outputs.report:
        say(f"Wrote {outputs.report}: the report.")
    say(f"Wrote {outputs}.")
    if written.opening and not outputs.parts[0].is_standard_output:
        when = ", once it is unzipped" if outputs.parts[0].member else ""
        program, commands, _ = written.opening
        show_commands(f"To open it in {program}{when}", commands)
    if has_fills and not outputs.draws:
        if not outputs.cells:
            suggest("To see how sure each fill is", "--cells", ["cells.csv"])
        if not outputs.folder and not written.source.is_sample:
            suggest("One fill makes standard errors too small. For inference", "--draws", ["20"])


def _show_accuracy(job: Job, model: FittedModel, count_title: str, counts: Mapping[Hashable, int]) -> None:
    columns = model.schema.by_name
    scores = {row.column: row.reported() for row in model.accuracy}
    if overall := model.overall_accuracy(counts):
        coverage = ""
        if overall.coverage is not None:
            coverage = f", and {overall.coverage:.0%} of the numbers lay inside their 90% intervals"
        say(
            f"To test the model, {counted(overall.cells, 'observed cell')} in "
            f"{counted(overall.columns, 'column')} were hidden from it. In the typical column its error was "
            f"{overall.ratio:.2f} times that of filling in the median or the commonest label{coverage}."
        )
        # Among thousands of measurements, only the few columns of labels are worth a line each.
        measured = [name for name in counts if name in scores and scores[name].error is not None]
        labelled = [name for name in measured if columns[name].labels]
        counts = {name: counts[name] for name in labelled[:MAX_LISTED]}
    if not counts:
        return
    rows = []
    for name, count in counts.items():
        column = columns[name]
        shown_name = str(job.table.display_name(name))
        rows.append((shown_name, column.kind, f"{count:,}", *_accuracy_cells(column, scores.get(name))))
    say()
    header = ("Column", "Kind", count_title, "Typical error", "Median or mode", "Coverage")
    show_table(header, rows, text_columns=2)
    say()
    say(
        "Errors are means over observed cells that were hidden from the model, in each column's units. "
        "Median or mode is the error of filling in the median or the commonest label. "
        "Coverage is the share of those cells that lay inside their 90% intervals."
    )


def _accuracy_cells(column: Column, score: Accuracy | None) -> list[str]:
    if score is None or score.error is None or score.baseline is None:
        return [TOO_FEW if column.informs else "one value"]
    errors = score.error, score.baseline
    if column.labels:
        return [f"{error:.1%} wrong" if 0 < error < 0.01 else f"{error:.0%} wrong" for error in errors]
    unit = " days" if column.kind is Kind.DATE else ""
    coverage = "" if score.coverage is None else f"{score.coverage:.0%}"
    return [*(format_number(error) + unit for error in errors), coverage]
