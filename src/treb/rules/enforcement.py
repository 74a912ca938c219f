"""What the rules make of one table's blanks.

Before the engine is asked, each row is solved once from typical values. That shows which blanks no legal
value can fill, the same for every fill and draw, and leaves an answer to fall back on for the rest.
A row that cannot keep a found relation is one of its exceptions, unless that is a sum which never had any.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Mapping
from dataclasses import replace

import numpy as np

from treb.engines.forecast import Forecast
from treb.engines.links import Links
from treb.rules.agreement import Agreement
from treb.rules.columns import UNSEEN, is_flag, is_movable, widened
from treb.rules.deduction import Deduction
from treb.rules.expressions import Presence, Skip, Values, at_rows
from treb.rules.lookups import Lookup, read_for
from treb.rules.parsing import Origin, Rule
from treb.rules.rulebook import Rulebook
from treb.rules.solver import Constraints, Free, Solver
from treb.table.cells import Cells
from treb.table.decoding import fill_domain
from treb.table.domain import Domain
from treb.table.keys import group_sources
from treb.table.reasons import ExplainedRows, Explanation, Reason
from treb.table.schema import Schema
from treb.util.arrays import BoolArray, FloatArray, IntArray

STARTS = (0, 1, -1)  # typical errors from the typical value
FLAG = Domain(0, 1, 0, (0, 1))  # true or false, as a number
TURNS = 2
FEWEST_ATOMS = 12
INAPPLICABLE = "does not apply"
UNRECORDED = "does not apply, or was never recorded"  # a table alone cannot tell which


class RuleEnforcer:
    """`fillable` has, by filled column, the blanks that would be filled without rules."""

    def __init__(
        self,
        book: Rulebook,
        schema: Schema,
        cells: Mapping[Hashable, Cells],
        fillable: Mapping[Hashable, BoolArray],
        strategy: str,
        links: Links | None,
    ) -> None:
        self.rules = [rule for rule in book.rules if rule.source is not Origin.BOUNDS]
        named = {name for rule in self.rules for name in rule.names}
        columns = {column.name: column for column in schema.columns if column.name in named & cells.keys()}
        self.skips = {rule.text: rule.skip for rule in self.rules if rule.skip}
        self.left: ExplainedRows = defaultdict(dict)
        self.undecided_structural = Counter[
            Hashable
        ]()  # by column, the structural blanks that the user has not ruled on
        self._choices = book.choices
        self._per_group = [name for name, column in columns.items() if column.per_group]
        self._links = links
        self._open = {name: cells[name].blank & fillable.get(name, False) for name in columns}

        lookups = [lookup for rule in self.rules for lookup in rule.lookups]
        given = read_for(lookups, columns.values(), schema, cells)
        self._open |= {key: np.zeros(len(given[key]), bool) for key in given.keys() - self._open.keys()}
        answered = {skip.name: cells[skip.name].observed for skip in self.skips.values()}
        self._leave_structural(book, given, answered, fillable)
        for lookup in (each for each in lookups if each.name in self._per_group) if links else ():
            given[lookup.name] = self._from_groups(lookup, given)
        domains = {n: fill_domain(c, cells[n], strategy) for n, c in columns.items() if is_movable(c)}
        domains |= {name: FLAG for name in domains if is_flag(columns[name])}
        wide = {name: widened(columns[name], domain) for name, domain in domains.items()}
        stated = [relation for rule in self.rules if not rule.is_found for relation in rule.relations]
        self._found = [relation for rule in self.rules if rule.is_found for relation in rule.relations]
        exact = (rule for rule in self.rules if rule.is_found and not (rule.rounded or rule.exceptions))
        self._exact = [relation for rule in exact for relation in rule.relations]
        stepwise = [relation for relation in stated if relation.is_stepwise]
        constraints = Constraints(list(self.skips.values()), answered, domains, stepwise)
        self._solver = Solver(stated, constraints, domains, wide, book.units)
        self._whole = replace(self._solver, relations=[*stated, *self._found])
        labelled = {name for name, column in columns.items() if column.labels}
        self._agreement = Agreement(lookups, wide, labelled, book.units)

        self.deduction = Deduction(self.rules, given, self._open, domains, wide, book.units)
        self.known = self.deduction.values
        self._fallback = self._solved(book)
        self._leave_impossible(given)
        self.deduced: ExplainedRows = {
            name: {Explanation(Reason.RULE, text): rows & self._open[name] for text, rows in reasons.items()}
            for name, reasons in self.deduction.reasons.items()
        }

    def restricts(self, name: Hashable) -> bool:
        return name in self._solver.constraints.names or bool(
            name in self._solver.domains and self._agreement.keyed_by(name)
        )

    def restrict_forecast(self, name: Hashable, rows: IntArray, forecast: Forecast) -> Forecast:
        """A forecast without the values that the rows' given ones rule out."""
        values = at_rows(self.known, rows[:, None]) | {name: forecast.values}
        refused = self._solver.constraints.contradicted(values, rows[:, None], name)
        is_listed = bool(self._solver.domains[name].values)
        missed = self._agreement.contradicted(values, name, bands_only=not is_listed)
        if not is_listed:  # a few of its atoms are no forecast
            missed = (
                missed
                & (np.broadcast_to(np.logical_not(missed), forecast.values.shape).sum(1) >= FEWEST_ATOMS)[
                    :, None
                ]
            )
        weights = np.where(refused | missed, 0, forecast.weights)
        total = weights.sum(axis=1, keepdims=True)
        return Forecast(forecast.values, np.divide(weights, total, forecast.weights.copy(), where=total > 0))

    def enforce(
        self, fills: Values, firm: Collection[Hashable] = (), errors: Values | None = None
    ) -> dict[Hashable, FloatArray]:
        """By column, the fills once every rule holds. NaN does not apply, given its row's other fills."""
        moved = self.adjust(fills, firm, errors)
        values = self._completed(moved)
        rules = [(rule, rule.skip) for rule in self.rules if rule.skip and rule.skip.name in fills]
        for asks_presence in (False, True):
            # Fixed for the round: of two columns that are never given together, neither is preferred.
            present = {Presence(name): 1.0 - np.isnan(values[name]) for name in fills.keys() & values.keys()}
            for rule, skip in (each for each in rules if bool(each[1].presences) == asks_presence):
                filled = {
                    key: np.maximum(values[key], present.get(key, 0)) for key in self._presences(rule, skip)
                }
                dropped = skip.applies(values | filled) & self._open[skip.name]
                values[skip.name][dropped] = np.nan
                moved[skip.name] = np.where(dropped[self._open[skip.name]], np.nan, moved[skip.name])
        return moved

    def adjust(
        self, fills: Values, firm: Collection[Hashable] = (), errors: Values | None = None
    ) -> dict[Hashable, FloatArray]:
        """By column, fills that contradict nothing. The `firm` columns are the last to move.

        `errors` has each fill's expected error, or its chance of being wrong. The less sure give way more.
        """
        if not self.rules:
            return dict(fills)
        start, free = self._completed(fills), self._free
        by_row = {name: np.full(len(start[name]), np.nan) for name in start.keys() & (errors or {}).keys()}
        for name, each in by_row.items():
            each[self._open[name]] = (errors or {})[name]
        values = self._related(start, free, [*firm, *self._per_group], by_row)
        if self._per_group and self._links and not self._links.past_only:
            group = self._links.group
            shared = {n: free[n] & ~np.isin(group, group[~np.isnan(self.known[n])]) for n in self._per_group}
            values = self._whole.agreed(start, values, free, shared, group)
        unmet = self._solver.unmet(values, free)
        return dict(fills) | {
            name: np.where(unmet, self._fallback[name], values[name])[self._open[name]]
            for name in fills.keys() & self._solver.domains.keys()
        }

    def _related(
        self, start: Values, free: Free, firm: Collection[Hashable], errors: Values
    ) -> dict[Hashable, FloatArray]:
        """Equations and lookups take turns, each keeping what the other has moved. Stated rules come last."""
        values = self._whole.moved(start, free, firm, errors)
        for relation in self._found:
            broken = relation.broken(values, free)
            values |= {name: np.where(broken, start[name], values[name]) for name in relation.names}
        for _ in range(TURNS if self._agreement.lookups else 0):
            yielding = {name: rows & (name not in firm) for name, rows in free.items()}
            keyed = self._agreement.with_keys_moved(values, yielding, errors)
            agreed = self._agreement.with_results(keyed, free)
            chosen = {name: rows & (agreed[name] != values[name]) for name, rows in free.items()}
            values, again = agreed, np.zeros(len(start[self._agreement.lookups[0].name]), bool)
            for relation in self._whole.relations:
                again |= relation.broken(values, free) & np.any([chosen[n] for n in relation.names], axis=0)
            if not again.any():
                break
            values = self._whole.moved(values, {n: free[n] & again & ~chosen[n] for n in free}, firm, errors)
            for relation in self._found:
                broken = relation.broken(values, free)
                values |= {name: np.where(broken, agreed[name], values[name]) for name in relation.names}
        if (unmet := self._solver.unmet(values, free)).any():
            values = self._solver.moved(values, {name: rows & unmet for name, rows in free.items()}, firm)
        return values

    def clip_interval_end(self, fills: Values, name: Hashable, ends: FloatArray) -> FloatArray:
        """The nearest to one column's `ends` that its fills could be, were the other fills to make room."""
        for relation in (each for each in self._exact if name in each.names):
            clipped = self.deduction.clipped(relation, name, self._open[name].nonzero()[0], ends)
            ends = np.where(clipped == ends, ends, self._solver.wide_domains[name].nearest_valid(clipped))
        if not any(name in relation.names for relation in self._solver.relations):
            return ends
        values, free = self._completed({**fills, name: ends}), self._free
        free = {each: rows & free[name] for each, rows in free.items()}
        return self._solver.related(values, free, [name])[name][self._open[name]]

    def why_dropped(self, name: Hashable) -> Explanation:
        texts = "; ".join(text for text, skip in self.skips.items() if skip.name == name)
        return Explanation(
            Reason.STRUCTURAL, f"does not apply to the row as it was filled: {texts} (structural)"
        )

    @property
    def _free(self) -> dict[Hashable, BoolArray]:
        return {name: rows & np.isnan(self.known[name]) for name, rows in self._open.items()}

    def _from_groups(self, lookup: Lookup, given: Values) -> FloatArray:
        """A group's own value outranks a lookup, which was read off other rows and may be out of date."""
        assert self._links
        own = given[lookup.name]
        shared = own[group_sources(own[:, None], 0, self._open[lookup.name] & np.isnan(own), self._links)]
        return np.where(lookup.contradicted({**given, lookup.name: shared}) & (shared != UNSEEN), shared, own)

    def _solved(self, book: Rulebook) -> dict[Hashable, FloatArray]:
        """An answer for each row that has one. There are several starts, as a curve may be flat at one."""
        values, free = dict(self.known), self._free
        for offset in STARTS if self._solver.relations or self.skips else ():
            for name, domain in self._solver.domains.items():
                start = domain.nearest_valid(np.array([book.typical[name] + offset * book.units[name]]))
                values[name] = np.where(free[name], start, values[name])
            values = self._solver.moved(values, free)
            unmet = self._solver.unmet(values, free)
            free = {name: rows & unmet for name, rows in free.items()}
        return values

    def _completed(self, fills: Values) -> dict[Hashable, FloatArray]:
        values = {name: column.copy() for name, column in self.known.items()}
        for name in values.keys() & fills.keys():
            known = values[name][self._open[name]]
            values[name][self._open[name]] = np.where(np.isnan(known), fills[name], known)
        return values

    def _presences(self, rule: Rule, skip: Skip) -> list[Presence]:
        """Those that a fill counts for. A found rule ignores the fills that the user asked for despite it."""
        found = rule.allows_exceptions
        return [key for key in skip.presences if not (found and self._choices.get(key.column) == "fill")]

    def _leave_structural(
        self,
        book: Rulebook,
        given: Values,
        answered: Mapping[Hashable, BoolArray],
        fillable: Mapping[Hashable, BoolArray],
    ) -> None:
        for name in book.unfilled.keys() & fillable.keys():
            self._open.setdefault(name, fillable[name])
            self._leave(
                name, fillable[name], Explanation(Reason.COLUMN_LEFT_WHOLE, book.unfilled[name]), found=True
            )
            if name not in given:
                del self._open[name]
        rules = [(rule, rule.skip) for rule in self.rules if rule.skip]
        reasons = {
            r.text: Explanation(
                Reason.STRUCTURAL,
                f"{UNRECORDED if r.allows_exceptions else INAPPLICABLE}: {r.text} (structural)",
            )
            for r, _ in rules
        }
        for rule, skip in rules:
            self._leave(skip.name, skip.applies(given), reasons[rule.text], rule.allows_exceptions)
        for rule, skip in rules:  # a given cell rules out the columns beside which it would be blank
            for key in self._presences(rule, skip):
                clash = skip.applies({**given, key: np.ones_like(given[key])}) & ~skip.applies(given)
                self._leave(
                    key.column, clash & answered[skip.name], reasons[rule.text], rule.allows_exceptions
                )

    def _leave(self, name: Hashable, rows: BoolArray, reason: Explanation, found: bool = False) -> None:
        if found and name not in self._choices and (count := int((rows & self._open[name]).sum())):
            self.undecided_structural[name] += count
        self.left[name][reason] = rows & self._open[name] | self.left[name].get(reason, False)
        self._open[name] = self._open[name] & ~rows

    def _leave_impossible(self, given: Values) -> None:
        broken = [(rule.text, *each) for rule in self.rules for each in self._broken(rule)]
        for text, names, rows in broken:
            for name in (name for name in names if name in self._solver.domains and rows.any()):
                self._leave(
                    name, rows, Explanation(Reason.NO_VALID_VALUE, f"no valid value satisfies {text}")
                )
                for values in (self.known, self._fallback):
                    values[name] = np.where(rows, given[name], values[name])

    def _broken(self, rule: Rule) -> list[tuple[tuple[Hashable, ...], BoolArray]]:
        """The columns of each part of a rule, and the rows that break it even at their best."""
        if rule.skip:
            answered = self._solver.constraints.answered[rule.skip.name]
            return [(rule.skip.names, rule.skip.applies(self._fallback) & answered)]
        if rule.is_found:
            exact = () if rule.rounded or rule.exceptions else rule.relations
            return [(each.names, self.deduction.is_impossible(each)) for each in exact]
        return [(each.names, each.broken(self._fallback, self._open)) for each in rule.relations]
