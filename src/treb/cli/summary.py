"""What was done, column by column, and how far to trust it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import narwhals as nw

from treb.cli import rules
from treb.cli.destination import Destination
from treb.cli.filler import LOCKED, Filler, why
from treb.cli.outputs import Outputs
from treb.cli.tally import Tally
from treb.cli.terminal import counted, listed, say, show_commands, show_table, suggest
from treb.files.draws import Opening
from treb.files.source import Source
from treb.imputer import Imputer, learned_by
from treb.table.schema import Column, Kind

FEW_HELD_OUT = 10  # an error measured on fewer cells is not worth a warning
LEAST_GROUP_SIZE = 1.25  # on average; fewer repeats are likely mistakes
_SCORES = ("Typical error", "Median or mode", "Coverage")


def after_filling(
    source: Source,
    filler: Filler,
    tally: Tally,
    outputs: Outputs,
    shifts: Mapping[str, float],
    shortfalls: Sequence[str],
    opening: Opening | None = None,
) -> None:
    counts = tally.filled
    say()
    if counts:
        cells = f"{counted(sum(counts.values()), 'cell')} in {counted(len(counts), 'column')}"
        say(f"Drew {cells}, {counted(outputs.draws, 'time')}." if outputs.draws else f"Filled {cells}.")
    else:
        say("No cell was filled." if any(source.blanks.values()) else "No cell is blank.")
    for name, amount in shifts.items():
        say(f"Shifted {counted(counts.get(name, 0), 'cell')} of {name} by {amount:+,.12g}.")
    for shortfall in shortfalls:
        say(shortfall)
    if filler.imputer:
        _show_accuracy(filler.imputer, filler.fitted, "Filled", counts)
    _show_leftovers(filler, tally)
    rules.after_training(filler)
    _suggest_group(source, filler)
    _show_outputs(source, outputs, counts, opening)


def _show_outputs(
    source: Source, outputs: Outputs, counts: Mapping[str, int], opening: Opening | None
) -> None:
    if outputs.cells:
        fill = "best single fill, unshifted," if outputs.shift else "best single fill"
        say(
            f"Wrote {outputs.cells}: each blank, with its {fill} and its "
            f"{100 * outputs.interval_level:g}% interval or probability."
        )
    if outputs.report:
        say(f"Wrote {outputs.report}: the report.")
    say(f"Wrote {outputs.table}.")
    if opening and isinstance(outputs.table, Destination) and not outputs.table.is_standard_output:
        program, commands = opening
        show_commands(f"To open it in {program}", commands)
    if counts and not outputs.draws:
        if not outputs.cells:
            suggest("To see how sure each fill is", "--cells", ["cells.csv"])
        if isinstance(outputs.table, Destination) and not source.is_sample:
            suggest("One fill makes standard errors too small. For inference", "--draws", ["20"])


def after_fitting(source: Source, filler: Filler, imputer: Imputer, destination: Destination) -> None:
    columns = imputer.schema_.columns
    fillable = {name: count for name, count in source.blanks.items() if filler.fitted[name].filled}
    say()
    say(f"The model can fill {counted(len(fillable), 'column')}.")
    _show_accuracy(imputer, {str(column.name): column for column in columns}, "Blanks", fillable)
    if others := [column for column in columns if not column.filled]:
        say("It does not fill:")
        for column in others:
            say(f"{column.name} ({why(column)})", indent=2)
    rules.after_training(filler)
    _suggest_group(source, filler)
    say(f"Wrote {destination}.")
    if learned_by(imputer).holds_rows:
        say("It holds rows of the table, so keep it as private. To share a model, fit with --no-donors.")
    else:
        say("It holds no rows of the table, but it does hold the labels, and summaries of the numbers.")
    suggest("To use it", "treb impute TABLE --model", [str(destination)])


def _show_accuracy(
    imputer: Imputer, columns: Mapping[str, Column], title: str, counts: Mapping[str, int]
) -> None:
    fitted = {str(row["column"]): row for row in nw.from_native(imputer.accuracy_).rows(named=True)}
    scores = {name: fitted.get(str(columns[name].name), {}) for name in counts}
    rows = [
        (name, columns[name].kind, f"{count:,}", *_scores(columns[name], scores[name]))
        for name, count in counts.items()
    ]
    if not rows:
        return
    say()
    show_table(("Column", "Kind", title, *_SCORES), rows, text_columns=2)
    say()
    say(
        "Errors are means over given cells that were hidden from the model, in each column's units. "
        "Median or mode is the error of filling in the median or the commonest label. "
        "Coverage is the share of those cells that lay inside their 90% intervals."
    )
    measured = {name: score for name, score in scores.items() if score.get("held_out", 0) >= FEW_HELD_OUT}
    if weak := [name for name, score in measured.items() if score["error"] >= score["baseline"] > 0]:
        say(f"No better than the median or mode: {listed(weak)}.")


def _scores(column: Column, score: Mapping[str, Any]) -> tuple[str, ...]:
    if not score.get("held_out"):
        return ("one value" if not column.informs else "too few cells",)
    errors, coverage = (score["error"], score["baseline"]), score["coverage"]
    if column.labels:
        return tuple(f"{error:.{int(0 < error < 0.01)}%} wrong" for error in errors)
    unit = " days" if column.kind is Kind.DATE else ""
    covered = "" if coverage is None or math.isnan(coverage) else f"{coverage:.0%}"
    return (*(_rounded(error) + unit for error in errors), covered)


def _rounded(error: float) -> str:
    """Three digits, and no exponent at everyday sizes."""
    if not 1e-6 <= error < 1e9:
        return f"{error:.3g}"
    return f"{error:,.{max(0, 2 - math.floor(math.log10(float(f'{error:.3g}'))))}f}"


def _show_leftovers(filler: Filler, tally: Tally) -> None:
    lines, dates, fitted = [], [], filler.fitted
    for name, reasons in tally.left.items():
        lines += [f"{name}: {counted(count, 'cell')} ({why})" for why, count in reasons.items()]
        left = reasons.keys() - {LOCKED}
        is_unfilled_date = name in fitted and fitted[name].kind is Kind.DATE and not fitted[name].filled
        if left and is_unfilled_date and name not in (*filler.plan.withheld, *filler.plan.keys.time):
            dates.append(name)
    if lines:
        say("Left blank:")
    for line in lines:
        say(line, indent=2)
    if dates:
        suggest("To fill dates, train with", "--date", dates)


def _suggest_group(source: Source, filler: Filler) -> None:
    for name, column in filler.fitted.items() if not filler.plan.keys.group else ():
        if column.kind is Kind.IDENTIFIER and name in filler.plan.table.column_names:
            keys = filler.plan.table[name].drop_null()
            if (groups := len(keys.unique())) and len(keys) >= LEAST_GROUP_SIZE * groups:
                rows = "sampled row" if source.is_sample else "row"
                say(f"{name} repeats: {counted(groups, 'value')} in {counted(len(keys), rows)}.")
                suggest("To let the rows of each inform one another, train with", "--group", [name])
