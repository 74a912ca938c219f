"""What each command says when it is done: its summary, the files that it wrote, and what to do next."""

from typing import TYPE_CHECKING

from treb.cli.terminal import show, show_commands, suggest
from treb.model import notices
from treb.model.fitted import FittedModel
from treb.model.fitting import unused_links
from treb.pipeline import summary
from treb.pipeline.job import Job
from treb.pipeline.paths import STANDARD_OUTPUT, Destination, Outputs
from treb.pipeline.writing import Written
from treb.result import Result
from treb.util.display import escape_unprintable
from treb.util.notice import Notice, NoticeKind
from treb.util.wording import counted, join_some

if TYPE_CHECKING:
    from treb.pipeline.checking import Findings

MAX_SUSPECTS = 25  # cells that `treb check` prints
SUSPECT = "{unit} {number}, {column}: {value}, expected {expected}{span} (score {score:.2f})"


def before_training(job: Job, for_draws: bool = False) -> None:
    """Say what was noticed, so that the user can stop."""
    show(*summary.of_reading(job, for_draws))


def after_filling(result: Result, outputs: Outputs, written: Written) -> None:
    show(*summary.of_fills(result.filler, written.counts, outputs.draws), *written.notices)
    if outputs.cells:
        is_shifted = outputs.scenario and (outputs.scenario.shift or outputs.scenario.reference)
        fill = "best single fill, unshifted," if is_shifted else "best single fill"
        interval = f"{100 * result.level:g}% interval"
        show(f"Wrote {outputs.cells}: each blank, with its {fill} and its {interval} or probability.")
    if outputs.report:
        show(f"Wrote {outputs.report}: the report.")
    show(f"Wrote {outputs}.")
    if written.opening and not outputs.parts[0].is_standard_output:
        when = ", once it is unzipped" if outputs.parts[0].member else ""
        program, commands, _ = written.opening
        show_commands(f"To open it in {program}{when}", commands)
    if written.counts.filled and not outputs.draws:
        if not outputs.cells:
            suggest("To see how sure each fill is", "--cells", ["cells.csv"])
        if not outputs.folder and not written.source.is_sample:
            suggest("One fill makes standard errors too small. For inference", "--draws", ["20"])


def after_checking(findings: "Findings", listing: Destination | None, page: Destination | None) -> None:
    show(f"Flagged {findings.flagged:,} of {counted(findings.checked, 'cell')}.")
    if findings.unchecked:
        show(f"Not checked: {join_some(f'{name} ({why})' for name, why in findings.unchecked.items())}.")
    if not listing:
        entries = findings.describe_cells(findings.top or MAX_SUSPECTS)
        text = ""
        for entry in entries:
            span = f", from {entry['interval']}" if entry["interval"] else ""
            finding, reason = SUSPECT.format(**entry, span=span), entry["reason"]
            text += f"{escape_unprintable(finding)}\n  {escape_unprintable(reason)}\n"
        with Destination(STANDARD_OUTPUT).writing() as target:
            target.write_text(text, encoding="utf-8")
        if len(entries) < len(findings.told):
            show(f"These are the worst {len(entries)}. To have them all, add -o FILE.")
    for destination in filter(None, (listing, page)):
        show(f"Wrote {destination}.")


def after_fitting(job: Job, model: FittedModel, destination: Destination) -> None:
    assert job.source
    columns = model.schema.table_columns
    fillable = {column.name: job.source.blanks[str(column.name)] for column in columns if column.filled}
    show(f"The model can fill {counted(len(fillable), 'column')}.")
    show(*summary.of_accuracy(job.table, model, "Blanks", fillable))
    if others := tuple(f"{each.name} ({each.kind_and_reason})" for each in columns if not each.filled):
        show(Notice(NoticeKind.LEFT_BLANK, "It does not fill:", details=others))
    show(*notices.about_model(job.table, model, job.settings, fillable))
    show(*notices.about_undecided_structural(model, job.settings))
    show(*notices.about_unused_links(unused_links(job.table, job.schema, job.settings)))
    if model.is_shareable or model.shareable:
        show(f"Wrote {destination}. It holds no rows and no rare values, so it can be shared.")
    else:
        show(f"Wrote {destination}, and beside it {destination}.rows, without which it fills nothing.")
        show("That holds the table's rows, so keep it private. A wide table has no model that can be shared.")
    if model.shareable:
        show(f"Wrote {destination}.rows, which holds them. Keep it private, and beside the model.")
    suggest("To use it", "treb impute TABLE --model", [str(destination)])
