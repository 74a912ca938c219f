"""Enforce a rulebook on one table's blanks.

Before the engine is asked, `RuleEnforcer` leaves the blanks that do not apply, deduces those that the rules
determine, and leaves those that no valid value can fill. Afterwards it removes forbidden values from
forecasts, and repairs the fills. It meets every kind of rule as a `Constraint`.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Mapping
from typing import Any

import numpy as np

from treb.engines.forecast import Forecast
from treb.engines.links import Links
from treb.rules.columns import UNSEEN_LABEL, FillDomains, Presence, is_flag, is_movable
from treb.rules.constraints import (
    BlankConstraint,
    LookupConstraint,
    constraints_of,
    deduce_blanks,
    read_values,
)
from treb.rules.expressions import Masks, Values, at_rows
from treb.rules.parsing import Origin
from treb.rules.repair import Repairer, only_in_rows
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
        self._book = book
        self._links = links
        self._constraints = constraints_of(self.rules)
        self._conditional_blanks = [part for part in self._constraints if isinstance(part, BlankConstraint)]
        self.conditional_blanks = {
            part.rule.text: part.conditional_blank for part in self._conditional_blanks
        }

        named = {name for rule in self.rules for name in rule.names} & cells.keys()
        columns = {column.name: column for column in schema.columns if column.name in named}
        usual = {
            name: FLAG_DOMAIN if is_flag(column) else fill_domain(column, cells[name], strategy)
            for name, column in columns.items()
            if is_movable(column)
        }
        self._columns = columns
        self._domains = FillDomains.from_usual(usual, columns, book.units)
        self._group_constants = [name for name, column in columns.items() if column.per_group]
        required = tuple(part for part in self._constraints if part.is_required)
        inequalities = tuple(part for part in self._constraints if part.rule.is_found_inequality)
        others = tuple(part for part in self._constraints if not part.rule.is_found_inequality)
        # A row that cannot keep every rule gives up the found inequalities, and then all that is optional.
        attempts = dict.fromkeys([tuple(self._constraints), others, required])
        self._repairers = [Repairer(constraints, self._domains) for constraints in attempts]
        self._repair_required = self._repairers[-1]
        self._repair_intervals = Repairer(required + inequalities, self._domains)

        observed = read_values(self._constraints, columns.values(), schema, cells)
        self._fillable = {key: np.zeros(len(values), bool) for key, values in observed.items()}
        for name in columns.keys() & fillable.keys():
            self._fillable[name] = cells[name].blank & fillable[name]

        # 1. Leave the blanks that do not apply.
        self._leave_whole_columns(fillable)
        self._leave_conditional_blanks(observed)

        # 2. Deduce the blanks that the rules determine.
        self._prefer_groups_to_lookups(observed)
        self.deduction = deduce_blanks(self._constraints, observed, self._fillable, self._domains)
        self.known = self.deduction.values

        # 3. Solve each row once from typical values. That shows which blanks no valid value can fill, the
        # same for every fill and draw, and gives the other rows an answer in case a later repair fails.
        self._fallback = self._solve_from_typical_values()
        self._leave_impossible_blanks(observed)

        self.deduced: ExplainedRows = {}
        for name, reasons in self.deduction.reasons.items():
            self.deduced[name] = {
                Explanation(Reason.RULE, text): rows & self._fillable[name] for text, rows in reasons.items()
            }

    def restricts(self, name: Hashable) -> bool:
        """Return whether `restrict_forecast` is needed for the column."""
        is_restricted = any(constraint.restricts(name) for constraint in self._constraints)
        return is_restricted and name in self._domains.usual

    def restrict_forecast(self, name: Hashable, rows: IntArray, forecast: Forecast) -> Forecast:
        """Take all weight off the values that the rows' known cells rule out, unless that leaves none."""
        values = at_rows(self.known, rows[:, None]) | {name: forecast.values}
        forbidden = np.zeros(forecast.values.shape, bool)
        discouraged = np.zeros(forecast.values.shape, bool)
        for constraint in self._constraints:
            if constraint.restricts(name):
                mask = forbidden if constraint.is_required else discouraged
                mask |= constraint.forbids(name, values)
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
        for constraint in self._constraints:
            if isinstance(constraint, LookupConstraint) and tuple(constraint.lookup.keys) == (name,):
                results = constraint.lookup.predict({name: forecast.values})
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
            for constraint in self._conditional_blanks:
                skip = constraint.conditional_blank
                if skip.name not in fills or bool(skip.presences) != asks_presence:
                    continue
                keys = self._presences_of_fills(constraint)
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
        for constraint in self._constraints:
            if name in constraint.keys:
                ends = constraint.clip(self.deduction, name, np.flatnonzero(self._fillable[name]), ends)
        if not self._repair_intervals.projects(name):
            return ends
        values, free = self._insert_fills({**fills, name: ends}), self._free_cells()
        projected = self._repair_intervals.project(values, only_in_rows(free, free[name]), firm=[name])
        return projected[name][self._fillable[name]]

    def ordered_pairs(self) -> list[tuple[Hashable, Hashable]]:
        """Return each (part, whole) of columns for which a rule implies part <= whole."""
        never_negative = {name for name, column in self._columns.items() if column.domain.low >= 0}
        relations = [relation for rule in self.rules for relation in rule.relations]
        return [pair for relation in relations for pair in relation.ordered_pairs(never_negative)]

    def explain_dropped(self, name: Hashable) -> Explanation:
        """Explain the column's fills that `enforce` set to NaN."""
        texts = "; ".join(text for text, skip in self.conditional_blanks.items() if skip.name == name)
        text = f"does not apply to the row as it was filled: {texts} (structural)"
        return Explanation(Reason.STRUCTURAL, text)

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

    def _leave_whole_columns(self, fillable: Masks) -> None:
        for name in self._book.unfilled.keys() & fillable.keys():
            explanation = Explanation(Reason.COLUMN_LEFT_WHOLE, self._book.unfilled[name])
            self._leave(name, fillable[name], explanation, is_guess=True)

    def _leave_conditional_blanks(self, observed: Values) -> None:
        def leave(constraint: BlankConstraint, name: Hashable, rows: BoolArray) -> None:
            rule = constraint.rule
            cause = NOT_APPLICABLE_OR_UNRECORDED if rule.is_found else NOT_APPLICABLE
            explanation = Explanation(Reason.STRUCTURAL, f"{cause}: {rule.text} (structural)")
            self._leave(name, rows, explanation, is_guess=rule.is_found)

        for constraint in self._conditional_blanks:
            blank = constraint.conditional_blank
            leave(constraint, blank.name, blank.applies(observed))
        for constraint in self._conditional_blanks:
            for presence in self._presences_of_fills(constraint):
                leave(constraint, presence.column, constraint.violated_if_filled(presence, observed))

    def _presences_of_fills(self, constraint: BlankConstraint) -> list[Presence]:
        """Return the "is blank" tests that a fill changes. A found rule ignores fills that were asked for."""
        presences = constraint.conditional_blank.presences
        if not constraint.rule.is_found:
            return presences
        return [presence for presence in presences if self._book.choices.get(presence.column) != "fill"]

    def _leave_impossible_blanks(self, observed: Values) -> None:
        impossible = [
            constraint.impossible_rows(self.deduction, self._fallback, self._fillable)
            for constraint in self._constraints
        ]
        for constraint, rows in zip(self._constraints, impossible, strict=True):
            if not rows.any():
                continue
            text = f"no valid value satisfies {constraint.rule.text}"
            for name in constraint.keys:
                if name in self._domains.usual:
                    self._leave(name, rows, Explanation(Reason.NO_VALID_VALUE, text))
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
        if not self._links:
            return
        for constraint in self._constraints:
            if isinstance(constraint, LookupConstraint) and constraint.lookup.name in self._group_constants:
                name = constraint.lookup.name
                column = observed[name]
                is_blank = self._fillable[name] & np.isnan(column)
                from_group = column[group_sources(column[:, None], 0, is_blank, self._links)]
                differs = constraint.violated(observed | {name: from_group}) & (from_group != UNSEEN_LABEL)
                observed[name] = np.where(differs, from_group, column)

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
