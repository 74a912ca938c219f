from datetime import date

import numpy as np
import pandas as pd
import pytest

import treb
from tests.support import animals, as_lists, simple_imputer

CAT = {"species": "cat", "weight": 5.5, "height": 22, "size": "small", "barks": False}


@pytest.fixture(scope="module")
def imputer():
    return simple_imputer(find_rules=False).fit(animals())


def test_dicts_get_the_fills_of_a_frame(imputer):
    rows = animals(seed=1).to_pylist()
    assert imputer.transform(rows) == imputer.transform(animals(seed=1)).to_pylist()
    assert rows == animals(seed=1).to_pylist()
    assert imputer.transform([]) == []


@pytest.mark.parametrize("name", CAT)
@pytest.mark.parametrize("blank", [None, np.nan, pd.NA, "absent"])
def test_a_dict_gives_a_dict_of_plain_values(imputer, name, blank):
    row = CAT | {name: blank}
    if isinstance(blank, str):
        del row[name]
    filled = imputer.transform(row)
    assert filled == pytest.approx(CAT, abs=2)
    assert list(map(type, filled.values())) == list(map(type, CAT.values()))


def test_a_whole_number_in_another_row_does_not_round_a_fill(imputer):
    row = CAT | {"weight": None}
    given, filled = imputer.transform([CAT | {"weight": 5}, row])
    assert (type(given["weight"]), filled) == (int, imputer.transform(row))
    assert filled["weight"] % 1


def test_dicts_may_hold_text_dates_and_indicators():
    days = [date(2024, 1, 1 + row % 2) for row in range(40)]
    table = pd.DataFrame({"day": days, "price": ["$40", "$1,500"] * 19 + ["$40", None], "note": "x"})
    imputer = simple_imputer(add_indicator=True, columns={"note": "ignore"}).fit(table)
    assert imputer.transform({"day": days[1]}) == {"day": days[1], "price": "$1,500", "price_was_blank": True}
    assert as_lists(imputer.cells({"day": days[0]}))["value"] == ["$40"]


@pytest.mark.parametrize(
    ("row", "cause"), [({"wieght": 5}, "not fitted on: 'wieght'"), ({"weight": [5, None]}, "holds columns")]
)
def test_a_mistake_is_named(imputer, row, cause):
    with pytest.raises(treb.TrebError, match=cause):
        imputer.transform(row)
