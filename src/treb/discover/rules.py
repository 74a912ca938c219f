"""Find a table's rules: its equations, lookups and inequalities, and when a column is blank."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from treb.discover.equations import find_equations
from treb.discover.lookups import find_lookups
from treb.discover.pairs import find_pairs
from treb.discover.structural import annotation_columns, find_structure, too_sparse_columns
from treb.rules.columns import Values, is_flag, is_quantity, read_values
from treb.rules.parsing import Rule, keys_of, parse_found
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
    found = []
    if keep_found:
        found = find_relations(searched, table.cells, stated) + parse_found(structure.rules, searched)
    found = [rule for rule in found if not _is_stated(rule, stated, schema, table.cells)]
    not_searched = [column for column in schema.columns if column.name not in searched.by_name]
    unfilled = structure.unfilled | too_sparse_columns(not_searched, table.cells)
    return Rulebook.from_rules([*stated, *found], schema, table.cells, {}, unfilled, structure.markers)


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


def _is_stated(rule: Rule, stated: Sequence[Rule], schema: Schema, cells: Mapping[Hashable, Cells]) -> bool:
    """Return whether a stated rule is about the same columns, or stated rules leave all the same blanks."""
    skip = rule.conditional_blank
    if not skip:
        return any(other.has_equation and set(other.names) == set(rule.names) for other in stated)
    alike = [other for other in stated if other.conditional_blank and other.names[0] == skip.name]
    if not alike or any(set(other.names) == set(rule.names) for other in alike):
        return bool(alike)
    values = read_values(keys_of([rule, *alike]), schema, cells)
    skips = [other.conditional_blank for other in alike]
    is_left = np.any([each.applies(values) for each in skips if each], axis=0)
    return not (skip.applies(values) & ~is_left & cells[skip.name].blank).any()
