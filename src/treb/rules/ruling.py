"""What the rules make of one table's blanks.

Before the engine is asked, each row is solved once from typical values. That shows which blanks no legal
value can fill, the same for every fill and draw, and leaves an answer to fall back on for the rest.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping

import numpy as np

from treb.arrays import BoolArray, FloatArray, IntArray
from treb.engines.forecast import Forecast
from treb.engines.links import Links
from treb.rules.book import Rulebook
from treb.rules.columns import is_movable, read_column, widened
from treb.rules.expressions import Values, at_rows
from treb.rules.parsing import Origin, Rule
from treb.rules.solver import SkipConstraints, Solver, deduce
from treb.table.cells import Cells
from treb.table.decoding import fill_domain
from treb.table.schema import Schema

STARTS = (0, 1, -1)  # typical errors from the typical value

Reasons = dict[Hashable, dict[str, BoolArray]]  # by column and reason, some rows


class Ruling:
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
        columns = {column.name: column for column in schema.columns if column.name in named}
        self.skips = {rule.text: rule.skip for rule in self.rules if rule.skip}
        self.left: Reasons = defaultdict(dict)
        self.deduced: Reasons = {}
        self._per_group = [name for name, column in columns.items() if column.per_group]
        self._links = links
        self._open = {name: cells[name].blank & fillable.get(name, False) for name in columns}

        given = {name: read_column(column, cells[name]) for name, column in columns.items()}
        for text, skip in self.skips.items():
            self._leave(skip.name, skip.applies(given), f"does not apply: {text}")
        domains = {n: fill_domain(c, cells[n], strategy) for n, c in columns.items() if is_movable(c)}
        wide = {name: widened(columns[name], domain) for name, domain in domains.items()}
        answered = {skip.name: ~cells[skip.name].blank for skip in self.skips.values()}
        relations = [relation for rule in self.rules for relation in rule.relations]
        constraints = SkipConstraints(list(self.skips.values()), answered, domains)
        self._solver = Solver(relations, constraints, domains, wide, book.units)

        self.known, deduced = deduce(self.rules, given, self._open, wide)
        self._fallback = self._solved(book)
        self._leave_impossible(given)
        for (name, text), rows in deduced.items():
            self.deduced.setdefault(name, {})[f"follows from {text}"] = rows & self._open[name]

    def restricted(self, name: Hashable, rows: IntArray, forecast: Forecast) -> Forecast:
        """A forecast of labels without those that the rows' given values rule out."""
        if name not in self._solver.constraints.names:
            return forecast
        values = at_rows(self.known, rows[:, None]) | {name: forecast.values}
        weights = forecast.weights * ~self._solver.constraints.contradicted(values, rows[:, None], name)
        total = weights.sum(axis=1, keepdims=True)
        return Forecast(forecast.values, np.divide(weights, total, forecast.weights.copy(), where=total > 0))

    def enforced(self, fills: Values, firm: Collection[Hashable] = ()) -> dict[Hashable, FloatArray]:
        """By column, the fills once every rule holds. NaN does not apply, given its row's other fills."""
        moved = self.moved(fills, firm)
        values = self._completed(moved)
        for skip in (skip for skip in self.skips.values() if skip.name in fills):
            dropped = skip.applies(values) & self._open[skip.name]
            values[skip.name][dropped] = np.nan
            moved[skip.name] = np.where(dropped[self._open[skip.name]], np.nan, moved[skip.name])
        return moved

    def moved(self, fills: Values, firm: Collection[Hashable] = ()) -> dict[Hashable, FloatArray]:
        """By column, fills that contradict nothing. The `firm` columns are the last to move."""
        if not self.rules:
            return dict(fills)
        start, free = self._completed(fills), self._free
        values = self._solver.moved(start, free, [*firm, *self._per_group])
        if self._per_group and self._links and not self._links.past_only:
            group = self._links.group
            shared = {n: free[n] & ~np.isin(group, group[~np.isnan(self.known[n])]) for n in self._per_group}
            values = self._solver.agreed(start, values, free, shared, group)
        unmet = self._solver.unmet(values, free)
        return dict(fills) | {
            name: np.where(unmet, self._fallback[name], values[name])[self._open[name]]
            for name in fills.keys() & self._solver.domains.keys()
        }

    def reach(self, fills: Values, name: Hashable, ends: FloatArray) -> FloatArray:
        """The nearest to one column's `ends` that its fills could be, were the other fills to make room."""
        if not any(name in relation.names for relation in self._solver.relations):
            return ends
        values, free = self._completed({**fills, name: ends}), self._free
        free = {each: rows & free[name] for each, rows in free.items()}
        return self._solver.related(values, free, [name])[name][self._open[name]]

    def why_dropped(self, name: Hashable) -> str:
        texts = "; ".join(text for text, skip in self.skips.items() if skip.name == name)
        return f"does not apply to the row as it was filled: {texts}"

    @property
    def _free(self) -> dict[Hashable, BoolArray]:
        return {name: rows & np.isnan(self.known[name]) for name, rows in self._open.items()}

    def _solved(self, book: Rulebook) -> dict[Hashable, FloatArray]:
        """An answer for each row that has one. There are several starts, as a curve may be flat at one."""
        values, free = dict(self.known), self._free
        for offset in STARTS if self.rules else ():
            for name, domain in self._solver.domains.items():
                start = domain.legal(np.array([book.typical[name] + offset * book.units[name]]))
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

    def _leave(self, name: Hashable, rows: BoolArray, reason: str) -> None:
        self.left[name][reason] = rows & self._open[name] | self.left[name].get(reason, False)
        self._open[name] = self._open[name] & ~rows

    def _leave_impossible(self, given: Values) -> None:
        broken = [(rule.text, *each) for rule in self.rules for each in self._broken(rule)]
        for text, names, rows in broken:
            for name in (name for name in names if name in self._solver.domains):
                self._leave(name, rows, f"no legal value satisfies {text}")
                for values in (self.known, self._fallback):
                    values[name] = np.where(rows, given[name], values[name])

    def _broken(self, rule: Rule) -> list[tuple[tuple[Hashable, ...], BoolArray]]:
        """The columns of each part of a rule, and the rows that break it even at their best."""
        if rule.skip:
            answered = self._solver.constraints.answered[rule.skip.name]
            return [(rule.skip.names, rule.skip.applies(self._fallback) & answered)]
        return [(each.names, each.broken(self._fallback, self._open)) for each in rule.relations]
