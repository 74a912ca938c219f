"""Enforce a rulebook on one table's blanks.

Before the engine is asked, `RuleEnforcer` leaves the blanks that do not apply, deduces those that the rules
determine, and leaves those that no valid value can fill. Afterwards it removes forbidden values from
forecasts, and repairs the fills.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Mapping
from typing import Any

import numpy as np

from treb.engines.forecast import Forecast
from treb.engines.links import Links
from treb.rules.columns import (
    UNSEEN_LABEL,
    FillDomains,
    Masks,
    Presence,
    Values,
    at_rows,
    is_flag,
    is_movable,
    read_values,
)
from treb.rules.deduction import Deduction
from treb.rules.expressions import Relation
from treb.rules.lookups import Lookup
from treb.rules.parsing import Constraint, Origin, Rule, keys_of
from treb.rules.projection import project_onto_relations
from treb.rules.repair import Repairer, forbids, is_kept_by_steps, only_in_rows
from treb.rules.rulebook import Rulebook
from treb.table.cells import Cells
from treb.table.domain import Domain
from treb.table.encoding import fill_domain
from treb.table.keys import group_sources
from treb.table.reasons import ExplainedRows, Explanation, Reason
from treb.table.schema import Schema
from treb.util.arrays import BoolArray, FloatArray, IntArray

START_OFFSETS = (0, 1, -1)  # in typical errors from the median; a curve may be flat at any one start
MIN_FORECAST_VALUES = 12  # a found rule that would leave a continuous forecast fewer is not applied to it
FLAG_DOMAIN = Domain(0, 1, 0, (0, 1))  # true or false, as a number

NOT_APPLICABLE = "does not apply"
NOT_APPLICABLE_OR_UNRECORDED = "does not apply, or was never recorded"  # a table cannot tell which


class RuleEnforcer:
    """`fillable` marks, for each filled column, the blanks that would be filled if there were no rules.

    The `fills` and `errors` that methods take have a number for each blank that remains fillable.
    """

    def __init__(
        self,
        book: Rulebook,
        schema: Schema,
        cells: Mapping[Hashable, Cells],
        fillable: Masks,
        strategy: str,
        links: Links | None,
    ) -> None:
        self.rules = [rule for rule in book.rules if rule.source is not Origin.BOUNDS]
        self.left: ExplainedRows = defaultdict(dict)
        # For each column, how many blanks were found to be structural and have no `structural` setting.
        self.undecided_structural = Counter[Hashable]()
        self._book, self._links = book, links
        self._constraints = [constraint for rule in self.rules for constraint in rule.constraints]
        self._lookups = [lookup for rule in self.rules for lookup in rule.lookups]
        self._skips = [(rule, rule.conditional_blank) for rule in self.rules if rule.conditional_blank]
        self.conditional_blanks = {rule.text: skip for rule, skip in self._skips}

        observed = read_values(keys_of(self.rules), schema, cells)
        named = observed.keys() & cells.keys()
        columns = {column.name: column for column in schema.columns if column.name in named}
        usual = {
            name: FLAG_DOMAIN if is_flag(column) else fill_domain(column, cells[name], strategy)
            for name, column in columns.items()
            if is_movable(column)
        }
        self._domains = FillDomains.from_usual(usual, schema, book.units)
        self._group_constants = [name for name, column in columns.items() if column.per_group]

        # A row that cannot keep every rule gives up the found inequalities, and then all that is optional.
        required = [part for part in self._constraints if part.is_required]
        others = [part for part in self._constraints if part.is_required or not _is_inequality(part)]
        attempts = {len(each): each for each in (self._constraints, others, required)}.values()  # distinct
        self._repairers = [Repairer(constraints, self._domains) for constraints in attempts]
        self._repair_required = self._repairers[-1]

        self._fillable = {key: np.zeros(len(values), bool) for key, values in observed.items()}
        for name in columns.keys() & fillable.keys():
            self._fillable[name] = cells[name].blank & fillable[name]

        # 1. Leave the blanks that do not apply.
        for name in book.unfilled.keys() & fillable.keys():
            explanation = Explanation(Reason.COLUMN_LEFT_WHOLE, book.unfilled[name])
            self._leave(name, fillable[name], explanation, is_guess=True)
        self._leave_conditional_blanks(observed)

        # 2. Deduce the blanks that the rules determine.
        self._prefer_groups_to_lookups(observed)
        self.deduction = Deduction(self.rules, observed, self._fillable, self._domains)
        self.known = self.deduction.values

        # 3. Solve each row once from typical values. That shows which blanks no valid value can fill, the
        # same for every fill and draw, and gives the other rows an answer in case a later repair fails.
        self._fallback = self._solve_from_typical_values()
        self._leave_impossible_blanks(observed)

        self.deduced: ExplainedRows = {
            name: {Explanation(Reason.RULE, text): rows & self._fillable[name] for text, rows in why.items()}
            for name, why in self.deduction.reasons.items()
        }

    def restricts(self, name: Hashable) -> bool:
        """Return whether `restrict_forecast` is needed for the column."""
        return name in self._domains.usual and bool(self._restricting(name))

    def restrict_forecast(self, name: Hashable, rows: IntArray, forecast: Forecast) -> Forecast:
        """Take all weight off the values that the rows' known cells rule out, unless that leaves none."""
        values = at_rows(self.known, rows[:, None]) | {name: forecast.values}
        forbidden = np.zeros(forecast.values.shape, bool)
        discouraged = np.zeros(forecast.values.shape, bool)
        for constraint in self._restricting(name):
            mask = forbidden if constraint.is_required else discouraged
            mask |= forbids(constraint, name, values)
        if not self._domains.usual[name].values:
            discouraged &= (~discouraged).sum(axis=1, keepdims=True) >= MIN_FORECAST_VALUES
        weights = np.where(forbidden | discouraged, 0, forecast.weights)
        total = weights.sum(axis=1, keepdims=True)
        return Forecast(forecast.values, np.divide(weights, total, forecast.weights.copy(), where=total > 0))

    def best_labels(self, name: Hashable, forecast: Forecast) -> FloatArray:
        """Return the labels that get the most cells right, counting those that are looked up from them.

        The commonest breed may be a cat's though most pets are dogs, and to fill it would make each a cat.
        """
        before, through = forecast.cumulative()
        right, cell = through - before, np.arange(len(forecast))[:, None]
        for lookup in self._lookups:
            if lookup.keys == (name,):
                results = lookup.predict({name: forecast.values})
                distinct, codes = np.unique(results, return_inverse=True)
                groups = cell * len(distinct) + codes.reshape(results.shape)
                share = np.bincount(groups.ravel(), forecast.weights.ravel())[groups]
                # A label that has no entry leaves the result free.
                right = right + np.where(np.isnan(results), share.max(axis=1, keepdims=True), share)
        return np.asarray(forecast.values[cell[:, 0], right.argmax(axis=1)])

    def enforce(
        self, fills: Values, firm: Collection[Hashable] = (), errors: Values | None = None
    ) -> dict[Hashable, FloatArray]:
        """Adjust the fills, and then set to NaN those that do not apply to their rows as they were filled."""
        adjusted = self.repair(fills, firm, errors)
        values = self._insert_fills(adjusted)
        # Conditions that ask whether a cell is blank go second, when the others have made their blanks.
        for asks_presence in (False, True):
            # This is fixed for the round, so of two columns that exclude each other, neither is preferred.
            presence = {Presence(name): 1.0 - np.isnan(values[name]) for name in fills.keys() & values.keys()}
            for rule, skip in self._skips:
                has_presence = any(isinstance(key, Presence) for key in skip.condition.names)
                if skip.name not in fills or has_presence != asks_presence:
                    continue
                keys = self._presences_of_fills(rule)
                with_fills = {key: np.maximum(values[key], presence.get(key, 0)) for key in keys}
                is_fill = self._fillable[skip.name]
                is_dropped = skip.applies(values | with_fills) & is_fill
                values[skip.name][is_dropped] = np.nan
                adjusted[skip.name] = np.where(is_dropped[is_fill], np.nan, adjusted[skip.name])
        return adjusted

    def repair(
        self, fills: Values, firm: Collection[Hashable] = (), errors: Values | None = None
    ) -> dict[Hashable, FloatArray]:
        """Return the nearest fills that break no rule. `repair.py` explains `firm` and `errors`."""
        if not self.rules:
            return dict(fills)
        start, free = self._insert_fills(fills), self._free_cells()
        firm = [*firm, *self._group_constants]
        errors_by_row = {}
        for name, column_errors in (errors or {}).items():
            if name in start:
                errors_by_row[name] = np.full(len(start[name]), np.nan)
                errors_by_row[name][self._fillable[name]] = column_errors

        values = self._repairers[0].repair(start, free, firm, errors_by_row)
        for repairer in self._repairers[1:]:
            if (has_failed := repairer.failed_rows(values, free)).any():
                again = repairer.repair(start, only_in_rows(free, has_failed), firm, errors_by_row)
                values = {name: np.where(has_failed, again[name], values[name]) for name in values}
        values = self._keep_groups_constant(start, values, free)
        has_failed = self._repair_required.failed_rows(values, free)

        adjusted = dict(fills)
        for name in fills.keys() & self._domains.usual.keys():
            adjusted[name] = np.where(has_failed, self._fallback[name], values[name])[self._fillable[name]]
        return adjusted

    def clip_interval_end(self, fills: Values, name: Hashable, ends: FloatArray) -> FloatArray:
        """Return the nearest values to `ends` that a column could take, if the other fills made room."""
        if name not in self._domains.usual:
            return ends
        rows, clipped = np.flatnonzero(self._fillable[name]), ends
        # A sum has a quick answer: the row's other blanks may be anywhere within their bounds.
        exact = [rule.relations[0] for rule in self.rules if _is_found_exact(rule) and name in rule.names]
        for equation in exact:
            applies = equation.applies({key: self.known[key][rows] for key in equation.names})
            for sign, extreme in self.deduction.extremes_of_sum(equation, rows):
                excess, slopes = equation.excess.evaluate(extreme | {name: clipped})
                clipped = np.where(applies & (sign * excess > 0), clipped - excess / slopes[name], clipped)
            ends = clipped = np.where(clipped == ends, ends, self._domains.wide[name].nearest_valid(clipped))
        relations = [part for rule in self.rules for part in rule.relations]
        relations = [part for part in relations if part.is_required or not part.is_equation]
        if not any(name in relation.names for relation in relations):
            return ends
        values, free = self._insert_fills({**fills, name: ends}), self._free_cells()
        free = only_in_rows(free, free[name])
        return project_onto_relations(relations, self._domains, values, free, [name], {})[name][rows]

    def explain_dropped(self, name: Hashable) -> Explanation:
        """Explain the column's fills that `enforce` set to NaN."""
        texts = "; ".join(text for text, skip in self.conditional_blanks.items() if skip.name == name)
        text = f"does not apply to the row as it was filled: {texts} (structural)"
        return Explanation(Reason.STRUCTURAL, text)

    def _restricting(self, name: Hashable) -> list[Constraint]:
        """Return the constraints that may forbid values in a forecast. A lookup restricts only its keys."""
        kept = [part for part in self._constraints if is_kept_by_steps(part) and name in part.names]
        return [part for part in kept if not isinstance(part, Lookup) or name in part.keys]

    def _free_cells(self) -> dict[Hashable, BoolArray]:
        """Return the blanks that are filled and were not deduced, which are all that a repair may move."""
        return {name: rows & np.isnan(self.known[name]) for name, rows in self._fillable.items()}

    def _insert_fills(self, fills: Values) -> dict[Hashable, FloatArray]:
        """Return whole columns, with the fills wherever no value is known."""
        values = {name: column.copy() for name, column in self.known.items()}
        for name in values.keys() & fills.keys():
            deduced = values[name][self._fillable[name]]
            values[name][self._fillable[name]] = np.where(np.isnan(deduced), fills[name], deduced)
        return values

    def _leave(self, name: Hashable, rows: Any, explanation: Explanation, is_guess: bool = False) -> None:
        """Leave some blanks. `is_guess` says that treb found them to be structural, and nobody stated it."""
        if name in self._fillable:
            rows = rows & self._fillable[name]
            self._fillable[name] = self._fillable[name] & ~rows
        if is_guess and name not in self._book.choices and rows.any():
            self.undecided_structural[name] += int(rows.sum())
        self.left[name][explanation] = rows | self.left[name].get(explanation, False)

    def _leave_conditional_blanks(self, observed: Values) -> None:
        def leave(rule: Rule, name: Hashable, rows: BoolArray) -> None:
            cause = NOT_APPLICABLE_OR_UNRECORDED if rule.is_found else NOT_APPLICABLE
            explanation = Explanation(Reason.STRUCTURAL, f"{cause}: {rule.text} (structural)")
            self._leave(name, rows, explanation, is_guess=rule.is_found)

        for rule, skip in self._skips:
            leave(rule, skip.name, skip.applies(observed))
        # Any fill of y would break `x is blank if y is not blank`, in a row that has an x.
        for rule, skip in self._skips:
            for presence in self._presences_of_fills(rule):
                as_if_filled = {**observed, presence: np.ones_like(observed[presence])}
                leave(rule, presence.column, skip.violated(as_if_filled) & ~skip.violated(observed))

    def _presences_of_fills(self, rule: Rule) -> list[Presence]:
        """Return the "is blank" tests that a fill changes. A found rule ignores fills that were asked for."""
        keys = [key for key in rule.keys if isinstance(key, Presence) and not key.if_observed]
        return [key for key in keys if not rule.is_found or self._book.choices.get(key.column) != "fill"]

    def _leave_impossible_blanks(self, observed: Values) -> None:
        impossible = []
        for rule in self.rules:
            for constraint in (part for part in rule.constraints if part.is_required):
                impossible.append((rule, constraint, constraint.violated(self._fallback, self._fillable)))
            # The blanks of a sum may be unable to make up the difference, as when a part is above its total.
            for equation in rule.relations if _is_found_exact(rule) else ():
                for sign, extreme in self.deduction.extremes_of_sum(equation, slice(None)):
                    is_beyond = sign * equation.excess.evaluate(extreme)[0] > 0
                    impossible.append((rule, equation, equation.violated(extreme) & is_beyond))
        for rule, constraint, rows in impossible:
            explanation = Explanation(Reason.NO_VALID_VALUE, f"no valid value satisfies {rule.text}")
            for name in self._domains.usual.keys() & constraint.names if rows.any() else ():
                self._leave(name, rows, explanation)
                self.known[name] = np.where(rows, observed[name], self.known[name])
                self._fallback[name] = np.where(rows, observed[name], self._fallback[name])

    def _solve_from_typical_values(self) -> dict[Hashable, FloatArray]:
        values, free = dict(self.known), self._free_cells()
        if not any(constraint.is_required for constraint in self._constraints):
            return values
        for offset in START_OFFSETS:
            for name, domain in self._domains.usual.items():
                start = self._book.typical[name] + offset * self._book.units[name]
                values[name] = np.where(free[name], domain.nearest_valid(np.array([start])), values[name])
            values = self._repair_required.repair(values, free)
            free = only_in_rows(free, self._repair_required.failed_rows(values, free))
        return values

    def _prefer_groups_to_lookups(self, observed: dict[Hashable, FloatArray]) -> None:
        """In place, give a blank its group's value where a lookup, which may be out of date, differs."""
        for lookup in self._lookups:
            if self._links and lookup.name in self._group_constants:
                column = observed[lookup.name]
                is_blank = self._fillable[lookup.name] & np.isnan(column)
                from_group = column[group_sources(column[:, None], 0, is_blank, self._links)]
                differs = lookup.violated(observed | {lookup.name: from_group}) & (from_group != UNSEEN_LABEL)
                observed[lookup.name] = np.where(differs, from_group, column)

    def _keep_groups_constant(self, before: Values, after: Values, free: Masks) -> dict[Hashable, FloatArray]:
        """Move a group's one fill, in all its rows, as far as any of them moved it, and repair around it."""
        if not self._group_constants or not self._links or self._links.past_only:
            return dict(after)
        group, values = self._links.group, dict(after)
        has_changed = np.zeros(len(group), bool)
        for name in self._group_constants:
            is_shared = free[name] & ~np.isin(group, group[~np.isnan(self.known[name])])
            distance = np.where(is_shared, np.abs(after[name] - before[name]), -1)
            order = np.lexsort([-distance, group])
            furthest_row = order[np.searchsorted(group[order], group)]
            values[name] = np.where(is_shared, after[name][furthest_row], after[name])
            has_changed |= is_shared & (values[name] != after[name])
        return self._repairers[0].repair(values, only_in_rows(free, has_changed), self._group_constants)


def _is_found_exact(rule: Rule) -> bool:
    """Return whether a relation held to the last digit in every fitted row, and so is fully trusted."""
    return rule.is_found and bool(rule.relations) and not (rule.rounded_columns or rule.exceptions)


def _is_inequality(constraint: Constraint) -> bool:
    return isinstance(constraint, Relation) and not constraint.is_equation
