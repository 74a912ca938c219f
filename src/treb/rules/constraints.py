"""The one interface through which every kind of rule is enforced, and the three kinds.

To add a kind of rule, give it a syntax and a field of `Rule` in `parsing.py`, subclass `Constraint`, and
build it in `constraints_of`. With `violated` and `alternatives` it is reported where observed values
break it, kept out of forecasts, and repaired in every fill and draw. Add `deduce` if it can determine blanks.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from treb.rules.columns import FillDomains, Presence
from treb.rules.deduction import Deduction
from treb.rules.expressions import (
    Condition,
    ConditionalBlank,
    Masks,
    Relation,
    Values,
    comparisons,
    solve,
    truth_value,
)
from treb.rules.lookups import Lookup, read_with_text_keys
from treb.rules.parsing import Rule
from treb.table.cells import Cells
from treb.table.domain import Domain
from treb.table.schema import Column, Schema
from treb.util.arrays import BoolArray, FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class Constraint(ABC):
    """One part of a rule. `a < b < c` has two. Arrays in `values` may be broadcast against each other."""

    rule: Rule
    keys: tuple[Hashable, ...]  # the entries of `values` that it reads, which are mostly names of columns
    is_required: bool = True  # otherwise a row that cannot keep it is an exception
    is_stepwise: bool = True  # whether a row is repaired by moving a fill to one of its `alternatives`
    has_exceptions: bool = False  # whether some rows are expected to break it, so that the user is not told

    @abstractmethod
    def violated(self, values: Values, filled: Masks | None = None) -> Any:
        """Return the rows that break it. A row that lacks a value it needs does not."""

    def deduce(self, deduction: Deduction) -> None:  # noqa: B027
        """Offer the `deduction` the blanks that it determines."""

    def restricts(self, name: Hashable) -> bool:
        """Return whether it may forbid some values in a forecast of the column."""
        return self.is_stepwise and name in self.keys

    def forbids(self, name: Hashable, values: Values) -> Any:
        """Return which candidates in `values[name]`, of shape (rows, candidates), their rows rule out."""
        return self.violated(values)

    def alternatives(self, name: Hashable, values: Values, domain: Domain) -> list[FloatArray]:
        """Return (rows, candidates) arrays of values that might repair rows whose `values` are (rows, 1)."""
        return []

    def impossible_rows(self, deduction: Deduction, best_attempt: Values, filled: Masks) -> Any:
        """Return the rows in which no valid fills keep it, and whose blanks must therefore stay."""
        return self.violated(best_attempt, filled) if self.is_required else np.False_

    def clip(self, deduction: Deduction, name: Hashable, rows: IntArray, numbers: FloatArray) -> FloatArray:
        """Limit a column's numbers to what is possible, whatever the rows' other blanks are."""
        return numbers


@dataclass(frozen=True, eq=False, kw_only=True)
class RelationConstraint(Constraint):
    """An equation or an inequality. Those that share columns are repaired together, in `projection.py`."""

    relation: Relation

    @property
    def _is_found_exact(self) -> bool:
        """Whether it held to the last digit in every fitted row, and so is trusted like a stated rule."""
        return self.rule.is_found and not (self.rule.rounded_columns or self.rule.exceptions)

    def violated(self, values: Values, filled: Masks | None = None) -> BoolArray:
        return self.relation.violated(values, filled)

    def deduce(self, deduction: Deduction) -> None:
        if self.relation.is_equation:
            deduction.solve_equation(self.rule, self.relation)

    def alternatives(self, name: Hashable, values: Values, domain: Domain) -> list[FloatArray]:
        return list(_values_at_thresholds([self.relation, *self.relation.conditions], name, values, domain))

    def impossible_rows(self, deduction: Deduction, best_attempt: Values, filled: Masks) -> Any:
        if not self._is_found_exact:
            return super().impossible_rows(deduction, best_attempt, filled)
        # The blanks of a sum cannot make up the difference, as when a part is above its total.
        rows = np.arange(len(deduction.values[self.keys[0]]))
        impossible = np.zeros(len(rows), bool)
        for sign, extreme in deduction.extremes_of_sum(self.relation, rows):
            excess, _ = self.relation.excess.evaluate(extreme)
            impossible |= self.relation.violated(extreme) & (sign * excess > 0)
        return impossible

    def clip(self, deduction: Deduction, name: Hashable, rows: IntArray, numbers: FloatArray) -> FloatArray:
        if not self._is_found_exact:
            return numbers
        clipped = numbers
        applies = self.relation.applies({key: deduction.values[key][rows] for key in self.keys})
        for sign, extreme in deduction.extremes_of_sum(self.relation, rows):
            excess, slopes = self.relation.excess.evaluate(extreme | {name: clipped})
            clipped = np.where(applies & (sign * excess > 0), clipped - excess / slopes[name], clipped)
        return np.where(clipped == numbers, numbers, deduction.domains.wide[name].nearest_valid(clipped))


@dataclass(frozen=True)
class _Observed:
    """The key in `values` of an array that is 1 where a column has an observed value, and 0 elsewhere."""

    column: Hashable


@dataclass(frozen=True, eq=False, kw_only=True)
class BlankConstraint(Constraint):
    """`x is blank if condition`. Where x is observed, the fills must make the condition false."""

    conditional_blank: ConditionalBlank

    def violated(self, values: Values, filled: Masks | None = None) -> Any:
        return self.conditional_blank.applies(values) & (values[_Observed(self.conditional_blank.name)] == 1)

    def alternatives(self, name: Hashable, values: Values, domain: Domain) -> list[FloatArray]:
        return list(_values_at_thresholds([self.conditional_blank.condition], name, values, domain))

    def violated_if_filled(self, presence: Presence, values: Values) -> BoolArray:
        """Return the rows that any fill of a column would break, as in `x is blank if y is not blank`."""
        as_if_filled = {**values, presence: np.ones_like(values[presence])}
        return np.asarray(self.violated(as_if_filled) & ~self.violated(values))


@dataclass(frozen=True, eq=False, kw_only=True)
class LookupConstraint(Constraint):
    """A result that follows from its keys. A filled key moves only to suit a result that cannot."""

    lookup: Lookup

    def violated(self, values: Values, filled: Masks | None = None) -> Any:
        return self.lookup.contradicted(values)

    def deduce(self, deduction: Deduction) -> None:
        lookup = self.lookup
        is_ready = deduction.is_unknown(lookup.name) & ~deduction.may_not_apply.get(lookup.name, np.False_)
        for key in lookup.keys:
            is_ready = is_ready & ~np.isnan(deduction.values[key]) & (deduction.margins[key] == 0)
        rows = np.flatnonzero(is_ready)
        if not len(rows):
            return
        keys = {key: deduction.values[key][rows] for key in lookup.keys}
        results = lookup.predict(keys)
        valid = deduction.domains.wide[lookup.name].nearest_valid(np.nan_to_num(results))
        results = np.where(np.isnan(results), np.nan, valid)
        margin, rule_text = lookup.margin(keys) + np.zeros(len(rows)), f"the rule that {self.rule.text}"
        deduction.offer(lookup.name, rows, results, margin, rule_text, lookup.error_rate(keys), lookup.keys)

    def restricts(self, name: Hashable) -> bool:
        return name in self.lookup.keys

    def forbids(self, name: Hashable, values: Values) -> Any:
        # A result that no entry gives, such as a new label, says nothing of its key.
        is_telling = name == self.lookup.name or np.isin(values[self.lookup.name], self.lookup.results)
        return self.violated(values) & is_telling

    def alternatives(self, name: Hashable, values: Values, domain: Domain) -> list[FloatArray]:
        if name in self.lookup.keys:
            return [self.lookup.candidate_keys(name, values)]
        results = self.lookup.predict(values)
        return [np.where(np.isnan(results), values[name], results)]


def constraints_of(rules: Iterable[Rule]) -> list[Constraint]:
    constraints: list[Constraint] = []
    for rule in rules:
        for relation in rule.relations:
            is_stated = not rule.is_found
            flags = is_stated, is_stated and relation.is_stepwise, bool(rule.exceptions)
            constraints.append(RelationConstraint(rule, relation.names, *flags, relation=relation))
        for lookup in rule.lookups:
            keys, has_exceptions = (*lookup.keys, lookup.name), bool(lookup.exceptions)
            constraints.append(
                LookupConstraint(rule, keys, is_required=False, has_exceptions=has_exceptions, lookup=lookup)
            )
        if blank := rule.conditional_blank:  # which may have been found in spite of a few observed cells
            constraints.append(
                BlankConstraint(rule, blank.names, has_exceptions=rule.is_found, conditional_blank=blank)
            )
    return constraints


def read_values(
    constraints: Sequence[Constraint],
    columns: Iterable[Column],
    schema: Schema,
    cells: Mapping[Hashable, Cells],
) -> dict[Hashable, FloatArray]:
    """Return the values of the columns, and whatever else the constraints read."""
    lookups = [constraint.lookup for constraint in constraints if isinstance(constraint, LookupConstraint)]
    values = read_with_text_keys(lookups, columns, schema, cells)
    for constraint in constraints:
        if isinstance(constraint, BlankConstraint):
            name = constraint.conditional_blank.name
            values[_Observed(name)] = cells[name].observed.astype(float)
    return values


def deduce_blanks(
    constraints: Sequence[Constraint], observed: Values, fillable: Masks, domains: FillDomains
) -> Deduction:
    """Apply the constraints until no more blanks follow. Exact values are found before approximate ones."""
    deduction = Deduction(observed, fillable, domains)
    conditional_blanks = [part.conditional_blank for part in constraints if isinstance(part, BlankConstraint)]
    for allows_approximate in (False, True):
        deduction.allows_approximate = allows_approximate
        count_before = None
        while deduction.count != count_before:
            count_before = deduction.count
            deduction.may_not_apply = {}
            for blank in conditional_blanks:
                name, rows = blank.name, truth_value(blank.condition, deduction.values) > 0
                deduction.may_not_apply[name] = rows | deduction.may_not_apply.get(name, False)
            for constraint in constraints:
                constraint.deduce(deduction)
    return deduction


def _values_at_thresholds(
    conditions: Iterable[Condition], name: Hashable, values: Values, domain: Domain
) -> Iterator[FloatArray]:
    """Yield a column's few values, and those just below, at and just above each threshold."""
    fill = np.nan_to_num(values[name])
    yield np.tile(domain.values, (len(fill), 1))
    for condition in conditions:
        for comparison in comparisons(condition):
            if isinstance(comparison, Relation) and name in comparison.excess.names:
                threshold = solve(comparison.excess, name, np.zeros_like(fill), values, signed=False)
                threshold = np.where(np.isfinite(threshold), threshold, fill)
                yield threshold + np.maximum(domain.spacing, 1e-12 * np.abs(threshold)) * [-1, 0, 1]
