"""Find a table's rules: its equations, its lookups, and the conditions under which a column is blank."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from treb.discover.equations import find_equations
from treb.discover.lookups import find_lookups
from treb.discover.structural import Structure, annotations_of, find_structure, scarce
from treb.errors import TrebError
from treb.rules.columns import is_flag, is_quantity, read_column, read_columns
from treb.rules.expressions import Skip, Values
from treb.rules.parsing import Origin, Rule, parse
from treb.rules.rulebook import Rulebook, lookup_rules
from treb.table.cells import Cells
from treb.table.encoding import engine_inputs
from treb.table.matching import TypedTable
from treb.table.schema import Schema
from treb.uncertainty.duplicates import repeated_rows
from treb.util.arrays import BoolArray


def find_rules(
    table: TypedTable, schema: Schema, stated: Sequence[Rule], keep_found: bool, is_wide: bool
) -> Rulebook:
    """Return the stated rules, with those that are found and the columns that are left whole.

    In a wide table, only the few columns that annotate its measurements are searched.
    """
    searched = annotations_of(schema) if is_wide else schema

    def repeats() -> dict[Hashable, BoolArray]:
        rows = repeated_rows(engine_inputs(searched, table.cells, table.rows))
        return {
            searched.engine_columns[index].name: rows[index]
            for index in rows
            if index < len(searched.engine_columns)
        }

    structure = find_structure(searched.without_found_links, table.cells, repeats)
    found = found_rules(searched, table.cells, stated, structure) if keep_found else []
    not_searched = (column for column in schema.columns if column.name not in searched.by_name)
    unfilled = structure.unfilled | scarce(not_searched, table.cells)
    return Rulebook.of([*stated, *found], schema, table.cells, {}, unfilled, structure.markers)


def found_rules(
    schema: Schema,
    cells: Mapping[Hashable, Cells],
    stated: Sequence[Rule],
    structure: Structure | None = None,
) -> list[Rule]:
    """The relations, and the rules of the table's `structure`, that add something to the `stated` ones."""
    rules = found_relations(schema, cells, stated)
    for text in (structure or find_structure(schema, cells)).rules:
        with suppress(TrebError):  # names or labels too long to write as a rule
            rules.append(parse(text, schema, Origin.FOUND))
    said = {_subject(rule) for rule in stated if rule.skip or any(r.symbol == "==" for r in rule.relations)}
    skips = [rule.skip for rule in stated if rule.skip]

    def is_covered(found: Skip) -> bool:
        if not (same := [skip for skip in skips if skip.name == found.name]):
            return False
        values = _read({name for skip in (found, *same) for name in skip.columns}, schema, cells)
        covered = np.any([skip.applies(values) for skip in same], axis=0)
        return not (found.applies(values) & ~covered & cells[found.name].blank).any()

    return [
        rule for rule in rules if _subject(rule) not in said and not (rule.skip and is_covered(rule.skip))
    ]


def found_relations(
    schema: Schema, cells: Mapping[Hashable, Cells], stated: Sequence[Rule] = ()
) -> list[Rule]:
    # The order of the rows is no cell of theirs, and a found group is a key like any other.
    schema = replace(schema.without_found_links, columns=schema.own_columns)
    numbers = [c for c in schema.engine_columns if (is_quantity(c) or is_flag(c)) and not c.personal]
    equations = find_equations(schema, {c.name: read_column(c, cells[c.name]) for c in numbers})
    lookups = find_lookups(schema, cells, [*stated, *equations])
    useful = [rule for rule in equations if any(schema.by_name[name].filled for name in rule.names)]
    return useful + lookup_rules(lookups, schema)


def _read(names: Collection[Hashable], schema: Schema, cells: Mapping[Hashable, Cells]) -> Values:
    return read_columns((c for c in schema.columns if c.name in names and c.name in cells), cells)


def _subject(rule: Rule) -> tuple[Hashable, frozenset[Hashable]]:
    return rule.skip and rule.skip.name, frozenset(rule.names)
