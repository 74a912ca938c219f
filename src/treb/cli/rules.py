"""What the summary says of rules: those that the given values break, and those that were found."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

import narwhals as nw
import numpy as np

from treb.arrays import BoolArray
from treb.cli.columns import Plan
from treb.cli.filler import Filler, by_file_name
from treb.cli.request import Request
from treb.cli.terminal import MOST_LISTED, counted, say, show_commands
from treb.files.source import GridSource, Source
from treb.rules import parsing
from treb.rules.book import broken_rules, stated_rules
from treb.table.tables import open_table


def before_training(filler: Filler, request: Request, chunks: Iterable[tuple[Source, Plan]]) -> None:
    """Rules are checked even if there is nothing to fill. The chunks are read only if there are rules."""
    if not (check := _checker(filler, request)):
        return
    counts, first_numbers = Counter[str](), defaultdict[str, list[int]](list)
    noun, done = "row", 0
    for source, plan in chunks:
        numbers = done + np.arange(source.rows) + 1
        if isinstance(source, GridSource):
            noun, numbers = "line", source.layout.numbers
        for text, flags in check(plan).items() if source.rows else ():
            counts[text] += int(flags.sum())
            first_numbers[text] = [*first_numbers[text], *numbers[flags][:MOST_LISTED]][:MOST_LISTED]
        done += source.rows
    if counts:
        say("Given values break these rules or bounds, and stay as they are:")
    for text, count in counts.items():
        where = ", ".join(map(str, first_numbers[text])) + ", ..." * (count > MOST_LISTED)
        say(f"{text}: {counted(count, 'row')} ({noun}{'s' * (count > 1)} {where})", indent=2)


def after_training(filler: Filler) -> None:
    if found := [row["rule"] for row in _rules(filler) if row["source"] == parsing.Origin.FOUND]:
        show_commands("These rules held in every row that was learned from, so the fills keep them", found)
        say("To override them, add --no-find-rules, and state any that should stay with --rule.")


def _rules(filler: Filler) -> list[dict[str, str]]:
    return nw.from_native(filler.imputer.rules_).rows(named=True) if filler.imputer else []


def _checker(filler: Filler, request: Request) -> Callable[[Plan], dict[str, BoolArray]] | None:
    """What finds, by rule, the rows that break it."""
    if _rules(filler) and (blanks := filler.blanks):
        rules, schema = blanks.rulebook.rules, blanks.schema
    elif (request.rule or request.bounds) and len(filler.plan.table):
        schema = filler.plan.learn()[0]
        rules = tuple(stated_rules(request.rule, filler.plan.declared, schema))
    else:
        return None
    named = {name for rule in rules for name in rule.names}
    columns = {name: c.name for name, c in by_file_name(schema, filler.plan).items() if c.name in named}

    def check(plan: Plan) -> dict[str, BoolArray]:
        table = open_table(plan.table)
        read = [name for name in columns if name in table.names and plan.declared.get(name) != "ignore"]
        cells = {columns[name]: table.cells(table.names.index(name)) for name in read}
        return broken_rules([rule for rule in rules if cells.keys() >= set(rule.names)], schema, cells)

    return check
