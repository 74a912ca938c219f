"""Test the rules on held-out cells: drop the lookups that lose to the engine, and apply the rest.

The measured accuracy and intervals then describe real fills. A held-out cell is answered only by what the
rows outside its own block show, since a real blank's block is blank too.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from treb.engines.missingness import ValidationCells
from treb.rules.columns import FillDomains, Values, at_rows, is_movable, read_values
from treb.rules.deduction import Deduction
from treb.rules.lookups import Lookup
from treb.rules.parsing import Origin, Rule, keys_of
from treb.rules.rulebook import Rulebook, lookup_rules
from treb.settings import Settings
from treb.table.cells import Cells
from treb.table.schema import Schema
from treb.util.arrays import BoolArray, FloatArray

MAX_SAMPLED_ROWS = 20_000  # in which the real blanks are deduced
MAX_RULES_PER_COLUMN = 12  # first its own rules, and then those of the columns in them
FOLDS = 5  # of a column's held-out blocks. A lookup is cut back once for each.


def deduce_held_out(
    book: Rulebook,
    settings: Settings,
    schema: Schema,
    cells: Mapping[Hashable, Cells],
    held_out: Mapping[Hashable, ValidationCells],
    engine_fills: Mapping[Hashable, FloatArray],
) -> tuple[Rulebook, dict[Hashable, tuple[FloatArray, BoolArray]]]:
    """Return the rules to keep and, by column, the held-out cells' deduced values and deducible blanks."""
    observed = read_values(keys_of(filter(_can_deduce, book.rules)), schema, cells)
    usual = {c.name: c.domain for c in schema.columns if c.name in observed and is_movable(c)}
    domains = FillDomains.from_usual(usual, schema, book.units)
    trial = _Trial(schema, observed, domains, held_out, engine_fills)

    # 1. Keep the lookups that the engine does not beat.
    kept = []
    for rule in book.rules:
        lookups = filter(trial.is_no_worse_than_engine, rule.lookups)
        kept += lookup_rules(lookups, schema) if rule.lookups else [rule]
    book = replace(book, rules=tuple(kept))

    # 2. Apply those rules to a sample of the real blanks, and to each column's held-out cells.
    rules = [rule for rule in book.in_force(schema, settings).rules if _can_deduce(rule)]
    sample = np.s_[:: 1 + schema.rows // MAX_SAMPLED_ROWS]
    completed_sample = _deduce(rules, at_rows(observed, sample), domains)
    rules_of = defaultdict[Hashable, list[Rule]](list)
    for rule in rules:
        for name in rule.names:
            rules_of[name].append(rule)
    deduced = {}
    for name in (name for name in held_out if name in rules_of):
        is_deducible = ~np.isnan(completed_sample[name][cells[name].blank[sample]])
        deduced[name] = trial.deduce(name, _nearby_rules(name, rules_of)), is_deducible
    return book, deduced


@dataclass(frozen=True)
class _Trial:
    schema: Schema
    observed: Values
    domains: FillDomains
    held_out: Mapping[Hashable, ValidationCells]
    engine_fills: Mapping[Hashable, FloatArray]

    def is_no_worse_than_engine(self, lookup: Lookup) -> bool:
        """Compare the errors on the held-out cells that the lookup answers. With none, it is not kept."""
        name = lookup.name
        if not lookup.exceptions:
            return True  # it gives every observed cell, so it cannot lose
        if name not in self.held_out:
            return False
        rule = Rule("", Origin.FOUND, lookups=(lookup,))
        answers, tested = self.deduce(name, [rule]), self.held_out[name]
        is_answered = ~np.isnan(answers)
        errors = np.abs(
            np.array([answers, self.engine_fills[name]]) / 2 - self.observed[name][tested.rows] / 2
        )
        if self.schema.by_name[name].labels:
            errors = np.sign(errors)
        lookup_error, engine_error = errors[:, is_answered] @ (tested.weight[is_answered] / len(answers))
        # These cells may miss the lookup's exceptions, so a tie with a faultless engine counts against it.
        return bool(engine_error > 0 and lookup_error <= engine_error)

    def deduce(self, name: Hashable, rules: list[Rule]) -> FloatArray:
        """Return what the rules make of a column's held-out cells, or NaN."""
        tested = self.held_out[name]
        keys = set(keys_of(rules))
        values = {key: self.observed[key][tested.rows] for key in keys}
        hidden_names = set()
        for index in np.flatnonzero(tested.hidden.any(axis=0)).tolist():
            if (key := self.schema.source_of(index)) in values:
                values[key][tested.hidden[:, index]] = np.nan
                hidden_names.add(key)
        if not any(lookup.name in hidden_names for rule in rules for lookup in rule.lookups):
            return _deduce(rules, values, self.domains)[name]

        answers = np.full(len(tested.rows), np.nan)
        blocks = tested.block[tested.rows]
        folds = np.unique(blocks, return_inverse=True)[1] % FOLDS
        for in_fold in (folds == fold for fold in np.unique(folds)):
            is_outside = ~np.isin(tested.block, blocks[in_fold])
            outside = {key: self.observed[key][is_outside] for key in keys}
            supported = [_cut_back(rule, hidden_names, outside) for rule in rules]
            answers[in_fold] = _deduce(supported, at_rows(values, in_fold), self.domains)[name]
        return answers


def _can_deduce(rule: Rule) -> bool:
    return bool(rule.lookups) or rule.has_equation


def _deduce(rules: list[Rule], values: Values, domains: FillDomains) -> Values:
    is_blank = {key: np.isnan(column) for key, column in values.items()}
    return Deduction(rules, values, is_blank, domains).values


def _cut_back(rule: Rule, hidden_names: set[Hashable], values: Values) -> Rule:
    """Keep, of the lookups of hidden columns, only the entries and cuts that these rows support."""
    lookups = (each.supported_by(values) if each.name in hidden_names else each for each in rule.lookups)
    return replace(rule, lookups=tuple(lookup for lookup in lookups if lookup))


def _nearby_rules(name: Hashable, rules_of: Mapping[Hashable, list[Rule]]) -> list[Rule]:
    direct = rules_of[name][:MAX_RULES_PER_COLUMN]
    nearby = {rule.text: rule for rule in direct}
    for neighbour in (column for rule in direct for column in rule.names):
        nearby |= {rule.text: rule for rule in rules_of[neighbour][:MAX_RULES_PER_COLUMN]}
    return list(nearby.values())[:MAX_RULES_PER_COLUMN]
