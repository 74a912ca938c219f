"""Keep the order of a table's rows out of its draws.

Sorting a table by a column moves that column's blanks to one end. Their neighbours, or a counter that was
added afterwards, then say that they are extreme, and draws that believed it would invent an effect.
"""

from collections.abc import Hashable
from dataclasses import asdict, replace
from functools import cached_property

import numpy as np

from treb.engines.links import Links
from treb.engines.missingness import blanks_at_ends, comes_in_runs, saved_order
from treb.model.blanks import Blanks, plan_blanks
from treb.model.fitting import fit
from treb.rules.parsing import Origin
from treb.table.identifiers import why_numbers_identify
from treb.table.keys import POSITION_IN_RUN, ROW, RUN
from treb.table.names import names_quantity
from treb.table.schema import Column, Keys, Kind, Schema
from treb.util.arrays import IntArray


class _ShuffledGroups(Links):
    """Groups whose rows are lined up at random, since the engine reads only the nearest of a large group."""

    @cached_property
    def order(self) -> IntArray:
        return np.lexsort([np.random.default_rng(0).permutation(len(self.group)), self.group])


def without_row_order(blanks: Blanks) -> tuple[Blanks, list[Hashable]]:
    """Return a plan that owes nothing to the order of the rows, and the columns that it left out."""
    blanks, dropped = _planned_again(blanks)
    if blanks.links and blanks.links.time is None:
        blanks = replace(blanks, links=_ShuffledGroups(**asdict(blanks.links)))
    return blanks, dropped


def _planned_again(blanks: Blanks) -> tuple[Blanks, list[Hashable]]:
    table, settings, schema = blanks.table, blanks.settings, blanks.model.schema
    if not blanks.model.engine_model or settings.past_only or settings.max_gap:  # these vouch for the order
        return blanks, []
    dropped = [column.name for column in schema.engine_columns if _only_counts_rows(blanks, column)]
    has_time = any(name not in dropped for name in schema.keys.time)
    if not dropped and (has_time or not _has_gathered_blanks(blanks, np.arange(table.rows))):
        return blanks, []
    is_fitted_table = table.rows == schema.rows and all(
        table.cells[column.name].blank.sum() == column.blanks for column in schema.engine_columns
    )
    if not is_fitted_table:  # other rows may be too few to learn from, so the columns are just hidden
        columns = {**(settings.columns or {}), **dict.fromkeys(dropped, "ignore")}
        return plan_blanks(table, blanks.model, replace(settings, columns=columns)), dropped
    # Held-out cells copy the runs of blanks, so in sorted rows they would be the extreme ones.
    rows = np.arange(table.rows) if has_time else np.random.default_rng(settings.seed).permutation(table.rows)
    # The rules are not sought again, since in shuffled rows an outage would pass for a structural blank.
    rulebook, schema = blanks.model.rulebook, _without_columns(blanks.schema, dropped)
    rules = tuple(rule for rule in rulebook.rules if set(rule.names).isdisjoint(dropped))
    model = fit(table.take(rows), schema, settings, new_rows=False, searched=replace(rulebook, rules=rules))
    return plan_blanks(table, model, settings), dropped


def _only_counts_rows(blanks: Blanks, column: Column) -> bool:
    """Return whether a column is a row's position, or a numbering along which blanks were gathered."""
    if column.name in (ROW, RUN, POSITION_IN_RUN):
        return True
    cells, stated = blanks.cells[column.name], {*blanks.schema.without_found_links.keys.time}
    stated |= {name for rule in blanks.rulebook.rules if rule.source is Origin.STATED for name in rule.names}
    if column.kind is not Kind.NUMBER or column.declared or column.name in stated or cells.blank.any():
        return False
    if names_quantity(column.name) or not why_numbers_identify("", cells):
        return False
    # A numbering may be a real predictor, as in a designed experiment. Then the blanks lie all along it.
    return column.outside or _has_gathered_blanks(blanks, cells.per_row(cells.numbers()).argsort())


def _has_gathered_blanks(blanks: Blanks, rows: IntArray) -> bool:
    """Return whether, with the rows in this order, a column's blanks lie in long runs or at groups' ends."""
    order, groups = (
        saved_order(len(rows)),
        blanks.links and Links(blanks.links.group[rows], np.arange(len(rows), dtype=float)),
    )
    columns = (blank for blank in np.isnan(blanks.values[rows]).T if blank.any())
    return any(comes_in_runs(blank, order) or blanks_at_ends(blank, groups).any() for blank in columns)


def _without_columns(schema: Schema, names: list[Hashable]) -> Schema:
    """Return a schema to fit again, in which these columns are neither predictors nor keys."""
    columns = tuple(
        replace(column, kind=Kind.IDENTIFIER, filled=False, informs=False)
        if column.name in names
        else replace(column, per_group=False, direction=0, circle=())
        for column in schema.columns
    )
    group, time, found = (
        tuple(name for name in keys if name not in names)
        for keys in (schema.keys.group, schema.keys.time, schema.keys.found)
    )
    keys = Keys(group, time, found=found, seasons=schema.keys.seasons)
    return replace(schema, columns=columns, keys=keys, derived=())
