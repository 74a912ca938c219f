"""A new kind of rule needs only the interface of `Constraint`."""

import numpy as np

from treb.rules.columns import FillDomains
from treb.rules.constraints import Constraint
from treb.rules.parsing import Origin, Rule
from treb.rules.repair import Repairer
from treb.table.domain import Domain


class IsEven(Constraint):
    def violated(self, values, filled=None):
        return values["x"] % 2 == 1

    def alternatives(self, name, values, domain):
        return [values[name] - 1, values[name] + 1]


def test_a_new_kind_of_constraint_repairs_fills_and_spares_observed_cells():
    domain = {"x": Domain(1, 9, 0)}
    domains = FillDomains(domain, domain, {"x": 1.0})
    repairer = Repairer([IsEven(Rule("x is even", Origin.STATED), keys=("x",))], domains)
    values, free = {"x": np.array([1.0, 4, 9, 5])}, {"x": np.array([True, True, True, False])}
    assert repairer.failed_rows(values, free).tolist() == [True, False, True, False]
    assert repairer.repair(values, free, (), {})["x"].tolist() == [2, 4, 8, 5]
