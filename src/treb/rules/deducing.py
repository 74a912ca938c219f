"""Fill the blanks that equations fix."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from treb.arrays import BoolArray, FloatArray
from treb.rules.expressions import Values, at_rows, solve
from treb.rules.parsing import Rule
from treb.rules.relations import Relation
from treb.table.domain import Domain


def deduce(
    rules: Sequence[Rule],
    given: Values,
    fillable: Mapping[Hashable, BoolArray],
    domains: Mapping[Hashable, Domain],
) -> tuple[dict[Hashable, FloatArray], dict[tuple[Hashable, str], BoolArray]]:
    """The values with all that follows from them, and by column and rule, the rows that were deduced."""
    values = {name: column.copy() for name, column in given.items()}
    deduced: dict[tuple[Hashable, str], BoolArray] = {}
    equations = [(rule.text, each) for rule in rules for each in rule.relations if each.symbol == "=="]
    progress = True
    while progress:
        progress = False
        for text, equation in equations:
            alone = np.sum([np.isnan(values[name]) for name in equation.names], axis=0) == 1
            for name in (name for name in equation.names if name in domains):
                rows = alone & fillable[name] & np.isnan(values[name])
                values[name][rows] = _answer(equation, name, at_rows(values, rows), domains[name])
                if (solved := rows & ~np.isnan(values[name])).any():
                    deduced[name, text], progress = solved | deduced.get((name, text), False), True
    return values, deduced


def _answer(equation: Relation, name: Hashable, values: Values, domain: Domain) -> FloatArray:
    """NaN where there are several answers, or no legal one."""
    exact = solve(equation.excess, name, np.zeros(len(values[name])), values, signed=domain.low < 0)
    finite = np.isfinite(exact)
    answer = domain.legal(np.where(finite, exact, 0))
    broken = equation.broken({**values, name: answer}, {name: finite})
    return np.where(finite & ~broken, answer, np.nan)
