"""Apply the rules to held-out cells, so that the measured accuracy and intervals describe real fills."""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import replace

import numpy as np

from treb.engines.missingness import ValidationCells
from treb.rules.columns import FillDomains, is_movable
from treb.rules.constraints import constraints_of, deduce_blanks, read_values
from treb.rules.expressions import Values, at_rows
from treb.rules.parsing import Rule
from treb.rules.rulebook import Rulebook
from treb.settings import Settings
from treb.table.cells import Cells
from treb.table.schema import Schema
from treb.util.arrays import BoolArray, FloatArray

MAX_SAMPLED_ROWS = 20_000  # in which the real blanks are deduced
MAX_RULES_PER_COLUMN = 12  # first its own rules, and then those of the columns in them


def deduce_held_out(
    book: Rulebook,
    settings: Settings,
    schema: Schema,
    cells: Mapping[Hashable, Cells],
    held_out: Mapping[Hashable, ValidationCells],
    engine_fills: Mapping[Hashable, FloatArray],
) -> tuple[Rulebook, dict[Hashable, tuple[FloatArray, BoolArray]]]:
    """Return the rules to keep and, by column, the held-out cells' deduced values and deducible blanks."""
    rules = [rule for rule in book.in_force(schema, settings).rules if rule.lookups or rule.has_equation]
    columns = {name: schema.by_name[name] for rule in rules for name in rule.names}
    observed = read_values(constraints_of(rules), columns.values(), schema, cells)
    usual = {name: column.domain for name, column in columns.items() if is_movable(column)}
    domains = FillDomains.from_usual(usual, columns, book.units)

    def deduce(rules: list[Rule], values: Values) -> Values:
        is_blank = {key: np.isnan(column) for key, column in values.items()}
        return deduce_blanks(constraints_of(rules), values, is_blank, domains).values

    sample = np.s_[:: 1 + schema.rows // MAX_SAMPLED_ROWS]
    completed_sample = deduce(rules, at_rows(observed, sample))

    rules_of = defaultdict[Hashable, list[Rule]](list)
    for rule in rules:
        # An entry that only one row has would give that row's hidden cell away.
        lookups = (lookup.supported_by(observed, min_rows=2) for lookup in rule.lookups)
        rule = replace(rule, lookups=tuple(lookup for lookup in lookups if lookup))
        for name in rule.names:
            rules_of[name].append(rule)

    deduced = {}
    index_of = {column.name: index for index, column in enumerate(schema.engine_columns)}
    for name, tested in held_out.items():
        if name not in rules_of:
            continue
        nearby = _nearby_rules(name, rules_of)
        keys = {key for constraint in constraints_of(nearby) for key in constraint.keys}
        values = {key: observed[key][tested.rows] for key in keys}
        for key in keys & index_of.keys():
            values[key] = np.where(tested.hidden[:, index_of[key]], np.nan, values[key])
        is_blank = cells[name].blank[sample]
        deduced[name] = deduce(nearby, values)[name], ~np.isnan(completed_sample[name][is_blank])
    return book, deduced


def _nearby_rules(name: Hashable, rules_of: Mapping[Hashable, list[Rule]]) -> list[Rule]:
    direct = rules_of[name][:MAX_RULES_PER_COLUMN]
    nearby = {rule.text: rule for rule in direct}
    for neighbour in (column for rule in direct for column in rule.names):
        nearby |= {rule.text: rule for rule in rules_of[neighbour][:MAX_RULES_PER_COLUMN]}
    return list(nearby.values())[:MAX_RULES_PER_COLUMN]
