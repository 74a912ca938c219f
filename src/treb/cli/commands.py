"""`treb impute`, `fit`, `evaluate` and `check`. Each turns options into a library call, and prints.

Outputs are checked before the heavy libraries load, and what was noticed is said before any training.
"""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from treb import io
from treb.cli.options import (
    DRAWS,
    LINKS,
    MODEL,
    Effort,
    Force,
    TableArgument,
    nest_label_shifts,
    option,
    parse_reference,
    parse_shifts,
    with_shared_options,
)
from treb.cli.terminal import show, show_commands, suggest
from treb.errors import TrebError
from treb.evaluation import Baseline, Missing, Setup
from treb.parse.options import FILE_OPTIONS, ReadOptions
from treb.pipeline import paths
from treb.pipeline.paths import STANDARD_OUTPUT, Destination, Destinations, Inputs, Outputs
from treb.util.display import escape_unprintable
from treb.util.importing import loading_libraries
from treb.util.wording import counted, join_some

if TYPE_CHECKING:
    from treb.pipeline.checking import Findings
    from treb.pipeline.writing import Written

MAX_SUSPECTS = 25  # cells that `treb check` prints
SUSPECT = "{unit} {number}, {column}: {value}, expected {expected}{span} (score {score:.2f})"

OUTPUT_HELP = "Its extension picks the format, and - is standard output. [default: NAME.filled.EXT]"
CELLS_HELP = "Also list each blank, by row from 1: its fill and how sure that is, or why it was left."
LEVEL_HELP = "The probability of the intervals in --cells. [default: 0.9]"
REPORT_HELP = "Also write a page, in HTML, on the fills and how far to trust them."
DRAWS_HELP = "Stack the input and M completed tables, at most 1,000, by default in NAME.draws.EXT."
SCHEDULER_HELP = "Fill on the Dask cluster with this scheduler, as in tcp://HOST:8786."
SHIFT_HELP = (
    "Add an amount to a column's draws, as in income=-5000, or to a label's log odds: smoker:yes=0.7."
)
SHIFT_IF_HELP = """Shift only some rows, as in 'arm == "drug"'."""
REFERENCE_HELP = "Copy reference: draw every row as though it were in this arm, as in arm=control."
ADD_ROWS_HELP = "With --time, add a row for each visit or timestamp that has none, and fill it."
MISSING_HELP = (
    "How to hide cells: completely at random (mcar), depending on columns in which nothing is hidden (mar) "
    "or on values that may be hidden too (mnar), in the table's own patterns (like-mine), "
    "one in a row (column), or in short, middling and long stretches of time (outages). [default: mcar]"
)
RATE_HELP = f"The share of cells to hide, or for like-mine, of rows. [default: {Setup.rate}]"
AGAINST_HELP = f"Compare only with these, of {', '.join(Baseline)}."
BUDGET_HELP = f"Stop any other imputer after this long. [default: {Setup.time_budget:g}]"
ROWS_HELP = f"Sample a longer table. [default: {Setup.max_rows}]"
LIST_HELP = (
    "Write the list in any format or, from a workbook to a workbook, a copy with the cells highlighted."
)
EFFORT_HELP = "How long to train. [default: quick]"
FAIL_HELP = "Exit with status 1 if more than N cells are flagged."

MODEL_HELP = "Use this model from treb fit. Options that fitting has settled, such as --rule, are refused."

Model = Annotated[Path | None, option("--model FILE", MODEL_HELP)]


@with_shared_options
def impute(
    settings: dict[str, Any],
    table: TableArgument,
    output: Annotated[Path | None, option("--output FILE", OUTPUT_HELP, "-o")] = None,
    force: Force = False,
    cells: Annotated[Path | None, option("--cells FILE", CELLS_HELP)] = None,
    level: Annotated[float | None, option("--level P", LEVEL_HELP)] = None,
    report: Annotated[Path | None, option("--report FILE", REPORT_HELP)] = None,
    model: Model = None,
    draws: Annotated[int | None, option("--draws M", DRAWS_HELP, heading=DRAWS)] = None,
    shift: Annotated[list[str] | None, option("--shift COL=AMOUNT...", SHIFT_HELP, heading=DRAWS)] = None,
    shift_if: Annotated[str | None, option("--shift-if CONDITION", SHIFT_IF_HELP, heading=DRAWS)] = None,
    reference: Annotated[str | None, option("--reference COL=LABEL", REFERENCE_HELP, heading=DRAWS)] = None,
    add_rows: Annotated[bool, option("--add-rows", ADD_ROWS_HELP, heading=LINKS)] = False,
    scheduler: Annotated[str | None, option("--scheduler ADDRESS", SCHEDULER_HELP, heading=MODEL)] = None,
) -> None:
    """Fill a table's blanks, and change nothing else.

    The summary says what was read as blank, each column's error on held-out cells, and what was left blank
    and why. A large file is streamed. A folder, or a quoted pattern, of Parquet files is filled as one table.
    """
    from treb.settings import DEFAULT_LEVEL, Scenario, check_level

    interval_level = check_level(DEFAULT_LEVEL if level is None else level)
    if level and not cells:
        raise TrebError("--level sets the intervals that --cells lists. Add --cells FILE.")
    inputs = _check_inputs(table, settings)
    if output is None:
        output = (paths.default_filled_path if draws is None else paths.default_draws_path)(inputs.name)
    scenario = Scenario(parse_shifts(shift or ()), shift_if, parse_reference(reference))
    outputs = Outputs.checked(Destinations(inputs, force, model), output, cells, report, draws, scenario)
    with loading_libraries():
        from treb.pipeline import summary
        from treb.pipeline.job import Job
        from treb.result import Result

    job = Job(inputs, model, scheduler, add_rows=add_rows, **settings)
    scenario = replace(scenario, shift=nest_label_shifts(scenario.shift or {}, job.table.names))
    outputs = replace(outputs, scenario=scenario)
    job.check_outputs(outputs)
    if draws:
        job.check_structural_blanks()
    show(*summary.of_reading(job, for_draws=bool(draws)))
    result = Result(job, interval_level)
    written = result.write_outputs(outputs)
    show(*summary.of_fills(result.filler, written.counts, draws), *written.notices)
    _show_outputs(outputs, written, interval_level)


def _show_outputs(outputs: Outputs, written: "Written", level: float) -> None:
    """Say which files were written, and what to do next."""
    if outputs.cells:
        is_shifted = outputs.scenario.shift or outputs.scenario.reference
        fill = "best single fill, unshifted," if is_shifted else "best single fill"
        interval = f"{100 * level:g}% interval"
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
        if not outputs.folder and not written.is_from_sample:
            suggest("One fill makes standard errors too small. For inference", "--draws", ["20"])


@with_shared_options
def fit(
    settings: dict[str, Any],
    table: TableArgument,
    output: Annotated[Path | None, option("--output FILE", "The model. [default: NAME.treb]", "-o")] = None,
    force: Force = False,
) -> None:
    """Learn a table, and save a model that fills new rows.

    The model's file can be shared. The table's rows and rare values go into a private NAME.treb.rows.
    """
    inputs = _check_inputs(table, settings)
    if output == STANDARD_OUTPUT:
        raise TrebError("A model is written to a file. Name one with -o.")
    files = Destinations(inputs, force)
    destination = files.add(output or paths.default_model_path(inputs.name))
    files.add(f"{destination}.rows")
    with loading_libraries():
        from treb.pipeline import summary
        from treb.pipeline.job import Job

    job = Job(inputs, new_rows=True, **settings)
    show(*summary.of_reading(job))
    model = job.fit_and_save(destination)
    show(*summary.of_model(job, model))
    if model.is_shareable or model.shareable:
        show(f"Wrote {destination}. It holds no rows and no rare values, so it can be shared.")
    else:
        show(f"Wrote {destination}, and beside it {destination}.rows, without which it fills nothing.")
        show("That holds the table's rows, so keep it private. A wide table has no model that can be shared.")
    if model.shareable:
        show(f"Wrote {destination}.rows, which holds them. Keep it private, and beside the model.")
    suggest("To use it", "treb impute TABLE --model", [str(destination)])


@with_shared_options
def evaluate(
    settings: dict[str, Any],
    table: TableArgument,
    missing: Annotated[Missing, option("--missing WAY", MISSING_HELP)] = Missing.MCAR,
    rate: Annotated[float, option("--rate P", RATE_HELP)] = Setup.rate,
    hide: Annotated[list[str] | None, option("--hide COL...", "Hide cells in just this column.")] = None,
    against: Annotated[list[str] | None, option("--against NAME[,NAME]...", AGAINST_HELP)] = None,
    time_budget: Annotated[float, option("--time-budget SECONDS", BUDGET_HELP)] = Setup.time_budget,
    max_rows: Annotated[int, option("--max-rows N", ROWS_HELP)] = Setup.max_rows,
    as_json: Annotated[bool, option("--json", "Print the results as JSON.")] = False,
    report: Annotated[Path | None, option("--report FILE", "Also write them as an HTML page.")] = None,
    force: Force = False,
) -> None:
    """Hide known cells, and compare treb's fills with other imputers'."""
    baselines = tuple(name.strip().lower() for names in against or () for name in names.split(","))
    setup = Setup(missing.value, rate, tuple(hide or ()), baselines or None, time_budget, max_rows)
    inputs = _check_inputs(table, settings)
    page = _add_page(Destinations(inputs, force), report)
    with loading_libraries():
        from treb.api import evaluate_job
        from treb.cli.evaluation import as_json_text, as_text
        from treb.pipeline import summary
        from treb.pipeline.job import Job

    job = Job(inputs, **settings)
    for name in setup.hide:
        job.table.find(name, "hide")
    show(*summary.of_reading(job))
    evaluation = evaluate_job(job, setup, page)
    Destination(STANDARD_OUTPUT).write_text((as_json_text if as_json else as_text)(evaluation) + "\n")
    if page:
        show(f"Wrote the report to {page}.")


@with_shared_options
def check(
    settings: dict[str, Any],
    table: TableArgument,
    output: Annotated[Path | None, option("--output FILE", LIST_HELP, "-o")] = None,
    force: Force = False,
    report: Annotated[Path | None, option("--report FILE", "Also write the list as a page.")] = None,
    top: Annotated[int | None, option("--top N", "List the N worst cells, flagged or not.")] = None,
    fail_above: Annotated[int | None, option("--fail-above N", FAIL_HELP, min=0)] = None,
    model: Model = None,
    effort: Annotated[Effort | None, option("--effort quick|normal|best", EFFORT_HELP)] = None,
) -> None:
    """List the observed cells that are probably wrong, and change nothing."""
    settings |= {name: value for name, value in {"model": model, "effort": effort}.items() if value}
    inputs = _check_inputs(table, settings)
    files = Destinations(inputs, force, model)
    listing, page = files.add(output).for_table() if output else None, _add_page(files, report)
    with loading_libraries():
        from treb.pipeline import summary
        from treb.pipeline.checking import Findings, open_for_checking

    job = open_for_checking(inputs, top, listing, **settings)
    show(*summary.of_reading(job))
    findings = Findings(job, top)
    findings.write(listing, page)
    _show_findings(findings, listing, page)
    if fail_above is not None and findings.flagged > fail_above:
        raise typer.Exit(1)


def _show_findings(findings: "Findings", listing: Destination | None, page: Destination | None) -> None:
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
        Destination(STANDARD_OUTPUT).write_text(text)
        if len(entries) < len(findings.told):
            show(f"These are the worst {len(entries)}. To have them all, add -o FILE.")
    for destination in filter(None, (listing, page)):
        show(f"Wrote {destination}.")


def _add_page(files: Destinations, report: Path | None) -> Destination | None:
    if report == STANDARD_OUTPUT:
        raise TrebError("The results go to standard output, so --report needs a file.")
    return files.add(report, "report") if report else None


def _check_inputs(table: Path, settings: dict[str, Any]) -> Inputs:
    """Find the table's files, and refuse whatever can be refused before the heavy libraries load."""
    from treb.settings import SETTING_NAMES, Settings

    inputs = Inputs.find(table)
    file_options = {name: settings[name] for name in FILE_OPTIONS if name in settings}
    io.check_input(inputs.files[0], ReadOptions(**file_options))
    Settings(**{name: settings[name] for name in SETTING_NAMES if name in settings})
    return inputs
