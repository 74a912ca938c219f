"""Shares and percentages are not carried past their end."""

import numpy as np
import pandas as pd
import pytest

from tests.rules.support import quietly
from tests.support import simple_imputer

X = np.linspace(0, 1, 200)
CROWDING = 1 - (1 - X) ** 2 * 0.8 - 0.001


def far_fill(name, values, **settings):
    imputer = quietly(simple_imputer(find_rules=False, **settings).fit, pd.DataFrame({"x": X, name: values}))
    return float(quietly(imputer.cells, pd.DataFrame({"x": [4.0], name: [np.nan]})).upper[0])


@pytest.mark.parametrize(
    ("name", "values", "top"),
    [
        ("literacy", (100 * CROWDING).round(1), 100),
        ("literacy", CROWDING.round(3), 1),
        ("urban_pct", (90 * X).round(1), 100),
        ("urban", [f"{90 * x:.1f}%" for x in X], 100),
    ],
)
def test_a_share_stops_at_its_end(name, values, top):
    assert far_fill(name, values) == top


def test_other_numbers_go_on():
    assert far_fill("y", (100 * X).round(1)) > 300
    assert far_fill("pct_change", (90 * X).round(1)) > 300
    assert far_fill("urban_pct", (90 * X).round(1), columns={"urban_pct": "number"}) > 300
