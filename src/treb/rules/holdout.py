"""What the rules would make of held-out cells, so that the accuracy and the intervals describe real fills."""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import replace

import numpy as np

from treb.rules.columns import is_movable, widened
from treb.rules.deduction import Deduction
from treb.rules.expressions import Values, at_rows
from treb.rules.lookups import read_for
from treb.rules.parsing import Rule
from treb.rules.rulebook import Rulebook
from treb.table.cells import Cells
from treb.table.schema import Schema
from treb.util.arrays import BoolArray, FloatArray, IntArray

MOST_ROWS = 20_000
MOST_RULES = 12  # that are tried for one column: its own, and then those of the columns in them


def deduced_if_hidden(
    book: Rulebook, schema: Schema, cells: Mapping[Hashable, Cells], hidden: Mapping[Hashable, IntArray]
) -> dict[Hashable, tuple[FloatArray, BoolArray]]:
    """By column, what each `hidden` cell is deduced to be without its value, and which real blanks are."""
    rules = [rule for rule in book.rules if rule.lookups or any(r.symbol == "==" for r in rule.relations)]
    columns = {name: schema.by_name[name] for rule in rules for name in rule.names}
    given = read_for([each for rule in rules for each in rule.lookups], columns.values(), schema, cells)
    movable = {name: column for name, column in columns.items() if is_movable(column)}
    domains = {name: column.domain for name, column in movable.items()}
    wide = {name: widened(column, column.domain) for name, column in movable.items()}

    def completed(rules: list[Rule], values: Values) -> Values:
        blank = {key: np.isnan(each) for key, each in values.items()}
        return Deduction(rules, values, blank, domains, wide, book.units).values

    real = completed(rules, at_rows(given, np.s_[:: 1 + schema.rows // MOST_ROWS]))
    by_column = defaultdict[Hashable, list[Rule]](list)
    for rule in rules:
        shared = tuple(filter(None, (lookup.held_by(given, 2) for lookup in rule.lookups)))
        rule = replace(rule, lookups=shared)
        for name in rule.names:
            by_column[name].append(rule)
    deduced = {}
    for name in (name for name in hidden if name in by_column):
        own = by_column[name][:MOST_RULES]
        near = [
            *own,
            *(rule for each in own for other in each.names for rule in by_column[other][:MOST_RULES]),
        ]
        near = list({rule.text: rule for rule in near}.values())[:MOST_RULES]
        keys = {key for rule in near for key in rule.keys}
        values = at_rows({key: given[key] for key in keys}, hidden[name])
        values[name] = np.full(len(hidden[name]), np.nan)
        blank = cells[name].blank[:: 1 + schema.rows // MOST_ROWS]
        deduced[name] = completed(near, values)[name], ~np.isnan(real[name][blank])
    return deduced
