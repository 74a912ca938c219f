"""Find a table's rules: its equations, lookups and inequalities, and when a column is blank."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from treb.discover.equations import find_equations
from treb.discover.lookups import find_lookups
from treb.discover.pairs import find_pairs
from treb.discover.structural import Structure, annotation_columns, find_structure, too_sparse_columns
from treb.rules.columns import Values, is_flag, is_quantity, read_values
from treb.rules.expressions import ConditionalBlank
from treb.rules.parsing import Rule, parse_found
from treb.rules.rulebook import Rulebook, lookup_rules
from treb.table.cells import Cells
from treb.table.encoding import engine_inputs
from treb.table.schema import Schema
from treb.table.typed import TypedTable
from treb.uncertainty.duplicates import repeated_rows
from treb.util.arrays import BoolArray
from treb.util.statistics import failure_risk


def find_rules(
    table: TypedTable, schema: Schema, stated: Sequence[Rule], keep_found: bool, is_wide: bool
) -> Rulebook:
    """Return the stated rules, with those that are found and the columns that are left unfilled.

    In a wide table, only the few columns that annotate its measurements are searched.
    """
    searched = annotation_columns(schema) if is_wide else schema

    def find_repeated_rows() -> dict[Hashable, BoolArray]:
        by_index = repeated_rows(engine_inputs(searched, table.cells, table.rows))
        columns = enumerate(searched.engine_columns)
        return {column.name: by_index[index] for index, column in columns if index in by_index}

    structure = find_structure(searched.without_found_links, table.cells, find_repeated_rows)
    found = find_unstated_rules(searched, table.cells, stated, structure) if keep_found else []
    not_searched = [column for column in schema.columns if column.name not in searched.by_name]
    unfilled = structure.unfilled | too_sparse_columns(not_searched, table.cells)
    return Rulebook.from_rules([*stated, *found], schema, table.cells, {}, unfilled, structure.markers)


def find_unstated_rules(
    schema: Schema,
    cells: Mapping[Hashable, Cells],
    stated: Sequence[Rule],
    structure: Structure | None = None,
) -> list[Rule]:
    """Return the relations, and the rules of the table's `structure`, that add to the `stated` ones."""
    rules = find_relations(schema, cells, stated)
    rules += parse_found((structure or find_structure(schema, cells)).rules, schema)
    stated_subjects = {_subject(rule) for rule in stated if rule.conditional_blank or rule.has_equation}
    new_rules = [rule for rule in rules if _subject(rule) not in stated_subjects]
    return [
        rule
        for rule in new_rules
        if not (rule.conditional_blank and _is_covered(rule.conditional_blank, stated, schema, cells))
    ]


def find_relations(
    schema: Schema, cells: Mapping[Hashable, Cells], stated: Sequence[Rule] = ()
) -> list[Rule]:
    """Return the equations, lookups and inequalities that could help to fill a column."""
    # Here a found group is a key like any other, and the order of the rows is no column.
    schema = replace(schema.without_found_links, columns=schema.table_columns)
    values = read_values((column.name for column in schema.engine_columns), schema, cells)
    public = {column.name: values[column.name] for column in schema.engine_columns if not column.personal}
    numbers = [name for name in public if is_quantity(schema.by_name[name]) or is_flag(schema.by_name[name])]
    rules = find_equations(schema, {name: values[name] for name in numbers}) if len(numbers) > 1 else []
    rules += lookup_rules(find_lookups(schema, cells, values, [*stated, *rules]), schema)
    rules += find_pairs(schema, public, numbers, [*stated, *rules]) if len(numbers) > 1 else []
    rules = [rule for rule in rules if any(schema.by_name[name].filled for name in rule.names)]
    return [rule if rule.lookups else _with_risk(rule, values) for rule in rules]


def _with_risk(rule: Rule, values: Values) -> Rule:
    """Estimate how often a new row breaks a relation. Only an equation that many rows keep is certain."""
    (relation,) = rule.relations
    broken, tested = relation.violated(values).sum(), relation.testable_rows(values).sum()
    return replace(rule, exceptions=float(failure_risk(tested, broken, rule.has_equation and not broken)))


def _subject(rule: Rule) -> tuple[Hashable, frozenset[Hashable]]:
    """Return what a rule is about: the column that it leaves blank, if any, and all that it names."""
    return (rule.conditional_blank.name if rule.conditional_blank else None), frozenset(rule.names)


def _is_covered(
    skip: ConditionalBlank, stated: Sequence[Rule], schema: Schema, cells: Mapping[Hashable, Cells]
) -> bool:
    """Return whether the stated rules already leave every blank that a found rule would."""
    stated_skips = [
        rule.conditional_blank
        for rule in stated
        if rule.conditional_blank and rule.conditional_blank.name == skip.name
    ]
    if not stated_skips:
        return False
    values = read_values((key for each in (skip, *stated_skips) for key in each.names), schema, cells)
    is_left = np.any([condition.applies(values) for condition in stated_skips], axis=0)
    return not (skip.applies(values) & ~is_left & cells[skip.name].blank).any()
