"""The summary: what was noticed, said before training so that the user can stop, and then what was done."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from treb.cli.terminal import (
    MOST_LISTED,
    counted,
    listed,
    quoted,
    say,
    show_commands,
    show_table,
    suggest,
    visible,
)
from treb.discover.links import describe_links
from treb.io.source import Source
from treb.model.blanks import LOCKED
from treb.model.fills import FillCounts
from treb.model.fitting import FittedModel, unused_links
from treb.parse.censored import censored_texts
from treb.parse.column import ParsedColumn, as_number, is_number
from treb.pipeline.job import Job
from treb.pipeline.paths import STANDARD_OUTPUT, Destination, Outputs
from treb.result import Result, Written
from treb.rules.parsing import Origin
from treb.table.encoding import censoring_limits, suspect_values
from treb.table.schema import Column, Kind
from treb.uncertainty.assessment import TOO_FEW, Accuracy
from treb.util.arrays import FloatArray

if TYPE_CHECKING:
    from treb.pipeline.checking import Findings

MOST_LINES = 25  # under one heading
SCORES = ("Typical error", "Median or mode", "Coverage")
MOST_SUSPECTS = 25
SUSPECT = "{unit} {number}, {column}: {value}, expected {expected}{span} (score {score:.2f})"

Found = Mapping[str, Mapping[str, int]]  # by column, each text and its count


def before_training(job: Job, for_draws: bool = False) -> None:
    assert job.inputs
    source, columns, broken = _source(job), job.by_file_name, job.broken_rules()
    rows = source.total_rows - len(job.added or ())
    say(f"Read {job.inputs.typed}: {counted(rows, 'row')}, {counted(len(columns), 'column')}.")
    if source.is_sample and not job.fitted:
        say(f"The model learns from a sample of {counted(source.rows, 'row')}, drawn from all of them.")
    for remark in (*filter(None, [job.model_warning]), *source.remarks):
        say(remark)
    markers = _total(column.markers for column in source.columns)
    say(f"Read as blank: empty cells{', and ' + _tally(markers, len(markers)) if markers else ' only'}.")
    used = [column for column in source.columns if columns[column.name].kind is not Kind.IGNORED]

    typed = {str(job.table.display_name(name)): cells for name, cells in job.table.cells.items()}

    def found(texts: Callable[[ParsedColumn], Mapping[str, int]]) -> Found:
        return {c.name: counts for c in used if not columns[c.name].personal and (counts := texts(c))}

    _show("Read as the same label as a spelling in other case or spaces:", found(lambda c: c.respelled))
    unlearned = "and nothing is learned from them:"
    stay = "are kept as text" if for_draws else "stay as typed"
    declared = "are missing values in every copy" if for_draws else "stay"
    kept = [
        ("These could be answers, so they were read as labels:", found(lambda c: c.possible_markers), False),
        (f"Stray entries {stay}, {unlearned}", found(_uncensored_strays), True),
        (f"Declared missing codes {declared}, {unlearned}", found(lambda c: c.missing_codes), False),
    ]
    for heading, texts, is_stray in kept:
        if _show(heading, texts) and (settings := _settings(texts, is_stray)):
            suggest("To fill them", "--na", settings[:MOST_LISTED])
    _show_censored(job, found(censored_texts), stay)
    codes = found(lambda c: suspect_values(columns[c.name], typed[c.name], codes=True))
    wild = found(lambda c: suspect_values(columns[c.name], typed[c.name], codes=False))
    counted_in = f" (counted in {source.rows:,} rows)" * source.is_sample
    fate = f"They stay, and nothing is learned from them{counted_in}:"
    if _show(f"These look like codes for no answer. {fate}", codes):
        suggest("To fill them", "--na", _code_settings(dict(islice(codes.items(), MOST_LINES)), codes, used))
    _show(f"These lie far from all the other values. {fate}", wild)
    if broken:
        say("Given values break these rules or bounds, and stay as they are:")
    for rule in broken:
        where = ", ".join(map(str, rule.first_numbers)) + ", ..." * (rule.rows > len(rule.first_numbers))
        say(
            f"{rule.text}: {counted(rule.rows, 'row')} ({rule.unit}{'s' * (rule.rows > 1)} {where})", indent=2
        )


def show_absent(job: Job, add_rows: bool) -> None:
    if job.added:
        say(f"Added {job.added.describe()}.")
    elif add_rows:
        say("No row was added: none is absent, or the times keep to no schedule.")
    elif absent := job.absent:
        say(
            f"The table lacks {absent.describe()}. They are no blanks, so nothing is filled or drawn for them."
        )
        say("To add them as rows and fill them, add --add-rows.")


def after_filling(result: Result, outputs: Outputs, written: Written) -> None:
    job, tally, draws = result.job, written.tally, written.draws
    counts = {name: tally.filled[name] for name in job.table.own_names if tally.filled[name]}
    say()
    if counts:
        cells = f"{counted(sum(counts.values()), 'cell')} in {counted(len(counts), 'column')}"
        say(f"Drew {cells}, {counted(len(draws.fills), 'time')}." if draws else f"Filled {cells}.")
    else:
        say("No cell was filled." if any(written.source.blanks.values()) else "No cell is blank.")
    for sentence in draws.departures() if draws else ():
        say(sentence)
    for remark in (*(draws.shortfalls if draws else ()), *written.remarks):
        say(remark)
    _show_accuracy(job, result.model, "Filled", counts)
    if beyond := [f"{tally.beyond[n]:,} in {job.table.display_name(n)}" for n in counts if tally.beyond[n]]:
        say(f"Less sure, since their rows lie beyond all that the column was learned from: {listed(beyond)}.")
    _show_leftovers(job, tally)
    _show_found(job, result.model, counts)
    _show_outputs(result, outputs, written, bool(counts))


def after_checking(findings: "Findings", listing: Destination | None, page: Destination | None) -> None:
    say()
    say(f"Flagged {findings.flagged:,} of {counted(findings.checked, 'cell')}.")
    if findings.unchecked:
        say(f"Not checked: {listed([f'{name} ({why})' for name, why in findings.unchecked.items()])}.")
    if not listing:
        entries = findings.described(findings.top or MOST_SUSPECTS)
        text = ""
        for each in entries:
            finding = SUSPECT.format(**each, span=each["interval"] and f", from {each['interval']}")
            text += f"{visible(finding)}\n  {visible(each['reason'])}\n"
        with Destination(STANDARD_OUTPUT).writing() as target:
            target.write_text(text, encoding="utf-8")
        if len(entries) < len(findings.rows):
            say(f"These are the worst {len(entries)}. To have them all, add -o FILE.")
    for destination in filter(None, (listing, page)):
        say(f"Wrote {destination}.")


def after_fitting(job: Job, model: FittedModel, destination: Destination) -> None:
    columns, blanks = model.schema.own_columns, _source(job).blanks
    fillable = {column.name: blanks[str(column.name)] for column in columns if column.filled}
    say()
    say(f"The model can fill {counted(len(fillable), 'column')}.")
    _show_accuracy(job, model, "Blanks", fillable)
    if others := [column for column in columns if not column.filled]:
        say("It does not fill:")
        _show_lines([f"{column.name} ({column.why})" for column in others])
    _show_found(job, model, fillable)
    if model.is_shareable or model.shareable:
        say(f"Wrote {destination}. It holds no rows and no rare values, so it can be shared.")
    else:
        say(f"Wrote {destination}, and beside it {destination}.rows, without which it fills nothing.")
        say("That holds the table's rows, so keep it private. A wide table has no model that can be shared.")
    if model.shareable:
        say(f"Wrote {destination}.rows, which holds them. Keep it private, and beside the model.")
    suggest("To use it", "treb impute TABLE --model", [str(destination)])


def _show_censored(job: Job, found: Found, stay: str) -> None:
    columns = enumerate(job.schema.engine_columns)
    learned = {
        str(job.table.display_name(column.name))
        for place, column in columns
        if (
            place in job.fitted.censoring.regressions
            if job.fitted
            else censoring_limits(column, job.table.cells[column.name])
        )
    }
    used, unused = (
        {name: found[name] for name in found if (name in learned) == each} for each in (True, False)
    )
    heading = "Censored values are learned from as intervals, and their draws lie inside them:"
    if _show(heading, used) and job.settings.censored == "leave":
        suggest("To replace them in a single fill", "--censored", ["fill"])
    _show(f"These censored values {stay}, and nothing is learned from them:", unused)


def _uncensored_strays(column: ParsedColumn) -> dict[str, int]:
    censored = censored_texts(column)
    return {text: count for text, count in column.unparsed.items() if text not in censored}


def _source(job: Job) -> Source:
    assert job.source  # the command reads only files
    return job.source


def _tally(counts: Mapping[str, int], most: int = MOST_LISTED) -> str:
    entries = [f"{quoted(text)} ({count:,})" for text, count in Counter(counts).most_common(most)]
    return ", ".join(entries) + (f" and {len(counts) - most:,} more" if len(counts) > most else "")


def _show(heading: str, found: Found) -> bool:
    """Columns that hold the same texts share a line."""
    groups: dict[frozenset[str], list[str]] = {}
    for name, counts in found.items():
        groups.setdefault(frozenset(counts), []).append(name)
    if groups:
        say(heading)
    _show_lines(
        [f"{_tally(_total(found[n] for n in names))} in {listed(names)}" for names in groups.values()]
    )
    return bool(groups)


def _total(parts: Iterable[Mapping[str, int]]) -> Counter[str]:
    total = Counter[str]()
    for part in parts:
        total.update(part)
    return +total


def _show_lines(lines: Sequence[str]) -> None:
    for line in lines[:MOST_LINES]:
        say(line, indent=2)
    if len(lines) > MOST_LINES:
        say(f"and {len(lines) - MOST_LINES:,} more", indent=2)


def _settings(found: Found, is_stray: bool) -> list[str]:
    """A stray with a digit, such as <5 or 3 ft, holds a value, which no hint may offer to overwrite."""
    texts = ((name, text) for name, counts in found.items() for text, _ in Counter(counts).most_common())
    return [f"{name}={text}" for name, text in texts if not (is_stray and any(map(str.isnumeric, text)))]


def _numbers(column: ParsedColumn) -> FloatArray:
    return np.asarray(column.values.to_numpy(zero_copy_only=False), dtype=float)


def _code_settings(shown: Found, codes: Found, columns: Sequence[ParsedColumn]) -> list[str]:
    """A code is named for the whole table, unless some column holds it as an ordinary value."""

    def is_ordinary_somewhere(code: str) -> bool:
        others = [column for column in columns if code not in codes.get(column.name, ())]
        return any(
            (_numbers(column) == as_number(code)).any()
            if is_number(column.values)
            else code in column.values.unique().to_pylist()
            for column in others
        )

    ordinary = {code for code in set().union(*shown.values()) if is_ordinary_somewhere(code)}
    return [f"{name}={code}" if code in ordinary else code for name, found in shown.items() for code in found]


def _show_outputs(result: Result, outputs: Outputs, written: Written, filled: bool) -> None:
    if outputs.cells:
        is_moved = outputs.scenario and (outputs.scenario.shift or outputs.scenario.reference)
        fill = "best single fill, unshifted," if is_moved else "best single fill"
        say(
            f"Wrote {outputs.cells}: each blank, with its {fill} and its "
            f"{100 * result.level:g}% interval or probability."
        )
    if outputs.report:
        say(f"Wrote {outputs.report}: the report.")
    say(f"Wrote {outputs}.")
    if written.opening and not outputs.parts[0].is_standard_output:
        program, commands, _ = written.opening
        show_commands(
            f"To open it in {program}{', once it is unzipped' * bool(outputs.parts[0].member)}", commands
        )
    if filled and not outputs.draws:
        if not outputs.cells:
            suggest("To see how sure each fill is", "--cells", ["cells.csv"])
        if not outputs.folder and not written.source.is_sample:
            suggest("One fill makes standard errors too small. For inference", "--draws", ["20"])


def _show_accuracy(job: Job, model: FittedModel, title: str, counts: Mapping[Hashable, int]) -> None:
    columns, scores = model.schema.by_name, {row.column: row.reported() for row in model.accuracy}
    if overall := model.overall(counts):
        covered = (
            ""
            if overall.coverage is None
            else f", and {overall.coverage:.0%} of the numbers lay inside their 90% intervals"
        )
        say(
            f"To test the model, {counted(overall.cells, 'given cell')} in "
            f"{counted(overall.columns, 'column')} were hidden from it. In the typical column its error was "
            f"{overall.ratio:.2f} times that of filling in the median or the commonest label{covered}."
        )
        labels = [
            name
            for name in counts
            if columns[name].labels and name in scores and scores[name].error is not None
        ]
        counts = {name: counts[name] for name in labels[:MOST_LISTED]}
    shown = {name: str(job.table.display_name(name)) for name in counts}
    rows = [
        (shown[name], columns[name].kind, f"{count:,}", *_scores(columns[name], scores.get(name)))
        for name, count in counts.items()
    ]
    if not rows:
        return
    say()
    show_table(("Column", "Kind", title, *SCORES), rows, text_columns=2)
    say()
    say(
        "Errors are means over given cells that were hidden from the model, in each column's units. "
        "Median or mode is the error of filling in the median or the commonest label. "
        "Coverage is the share of those cells that lay inside their 90% intervals."
    )
    if weak := [shown[name] for name in model.weak_among(counts)]:
        say(f"No better than the median or mode: {listed(weak)}.")


def _scores(column: Column, score: Accuracy | None) -> tuple[str, ...]:
    if score is None or score.error is None or score.baseline is None:
        return ("one value" if not column.informs else TOO_FEW,)
    errors = score.error, score.baseline
    if column.labels:
        return tuple(f"{error:.{int(0 < error < 0.01)}%} wrong" for error in errors)
    unit = " days" if column.kind is Kind.DATE else ""
    return (
        *(_rounded(error) + unit for error in errors),
        "" if score.coverage is None else f"{score.coverage:.0%}",
    )


def _rounded(error: float) -> str:
    """Three digits, and no exponent at everyday sizes."""
    if not 1e-6 <= error < 1e9:
        return f"{error:.3g}"
    return f"{error:,.{max(0, 2 - math.floor(math.log10(float(f'{error:.3g}'))))}f}"


def _show_leftovers(job: Job, tally: FillCounts) -> None:
    left = {name: tally.left[name] for name in job.table.own_names if name in tally.left}
    if left:
        say("Left blank:")
    _show_lines(
        [
            f"{listed([str(job.table.display_name(n)) for n in names])}: {counted(count, 'cell')} ({why})"
            for names, count, why in tally.left_together(left)
        ]
    )
    columns = (job.schema.by_name[name] for name, reasons in left.items() if reasons.keys() - {LOCKED})
    dates = [
        c
        for c in columns
        if c.kind is Kind.DATE and not c.filled and c.name not in job.schema.without_found_links.keys.time
    ]
    if dates and not job.settings.only:
        suggest("To fill dates, train with", "--date", [str(job.table.display_name(c.name)) for c in dates])


def _show_found(job: Job, model: FittedModel, filled: Collection[Hashable]) -> None:
    """A rule among columns that get no fill has nothing to do with this run."""
    book = model.rules_in_force(job.settings)
    bearing = (rule for rule in book.rules if rule.skip or any(name in filled for name in rule.names))
    if found := [rule.text for rule in bearing if rule.source is Origin.FOUND]:
        show_commands("These rules were found in the table, so the fills keep them", found)
        say("To override them, add --no-find-rules, and state any that should stay with --rule.")
    if {*book.unfilled, *(r.skip.name for r in book.rules if r.skip and r.allows_exceptions)} - {
        *book.choices
    }:
        say("If blanks that seem not to apply are unknown values, add --structural fill (or COL=fill).")
    if (keys := model.schema.keys).found and filled:
        say(f"Rows inform each other: {describe_links(keys)}. To fill each by itself, add --no-find-links.")
        if keys.time and not keys.past_only:
            say("Fills read later rows too. For a backtest, add --past-only.")
    elif job.for_new_rows and (unused := unused_links(job.table, job.schema, job.settings)):
        say(f"Other rows would say much about a row's blanks: {describe_links(unused)}.")
        say("If new rows will come like that, train with --find-links, or with --group and --time.")
