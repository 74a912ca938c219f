"""Tables at the edge of having anything to learn."""

import numpy as np
import pandas as pd
import pytest

import treb
from tests.support import SimpleEngine, animals, simple_imputer

NAN = np.nan
RAMP = np.linspace(1, 2, 24)


def holed(values, every=5):
    return np.where(np.arange(len(values)) % every == 2, NAN, values)


TABLES = {
    "two rows": {"a": [1.5, 2.5], "b": [NAN, 4.0], "c": ["u", "v"]},
    "one column": {"a": holed(RAMP)},
    "identical and constant columns": {"a": holed(RAMP), "b": RAMP, "c": holed(np.full(24, 7.0), 4)},
    "a label seen once": {"a": holed(RAMP), "b": ["rare", None] + ["common"] * 22},
    "mostly blank": np.where(np.arange(180).reshape(60, 3) % 20, NAN, np.arange(180).reshape(60, 3) / 8),
    "huge and tiny": {
        "a": holed(RAMP * 1e300),
        "b": holed(RAMP * 1e-300, 4),
        "c": holed((RAMP - 1.5) * 1.7e308 * 2),
    },
    "infinities": {"a": [np.inf, -np.inf, *holed(RAMP)], "b": holed(np.arange(26) / 4, 3)},
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", TABLES)
def test_each_engine_fills_near_the_given_values(engine, name):
    table = pd.DataFrame(TABLES[name])
    lone = {name: "number" for name in table if table[name].nunique() == 1}  # or they are tick boxes
    imputer = treb.Imputer(engine=engine, structural="fill", columns=lone).fit(table)
    filled = imputer.transform(table)
    pd.testing.assert_frame_equal(filled.mask(table.isna()), table)
    assert filled.notna().all(axis=None)
    for column in table.select_dtypes("number"):
        given, fills = table[column][np.isfinite(table[column])] / 4, filled[column][table[column].isna()] / 4
        margin = (given.max() - given.min()) / 2
        assert fills.between(given.min() - margin, given.max() + margin).all()
    measured = imputer.accuracy_.query("note != 'too few cells'")
    assert np.isfinite(measured[["error", "baseline"]]).all(axis=None)


@pytest.mark.filterwarnings("error")
def test_a_table_without_blanks_comes_back_equal():
    assert simple_imputer().fit_transform(animals(blank_share=0)) == animals(blank_share=0)


def test_the_engine_is_not_called_when_there_is_nothing_to_predict(monkeypatch):
    monkeypatch.setattr(SimpleEngine, "fit", lambda *_: pytest.fail("there was nothing to predict"))
    table = pd.DataFrame({"site": ["A", None, "A"], "dose": [2.5, 2.5, NAN], "arm": [1, 2, 3]})
    imputer = simple_imputer(columns={"arm": "input"}).fit(table.dropna())
    assert imputer.transform(table).to_dict("list") == {
        "site": ["A"] * 3,
        "dose": [2.5] * 3,
        "arm": [1, 2, 3],
    }
    assert len(imputer.accuracy_) == 0


@pytest.mark.parametrize("cells", [[NAN, NAN], [np.inf, NAN]])
def test_a_column_with_no_finite_value_stays_and_is_named(cells):
    table = pd.DataFrame({"lost": cells, "kept": [1.5, 2.5]})
    with pytest.warns(treb.TrebWarning, match=r"lost: \d cells? \(empty"):
        pd.testing.assert_frame_equal(simple_imputer().fit_transform(table), table)


@pytest.mark.parametrize("table", [pd.DataFrame({"a": []}), pd.DataFrame(index=[0, 1]), np.empty((0, 2))])
def test_a_table_without_cells_is_an_error(table):
    with pytest.raises(treb.TrebError, match="nothing to learn"):
        simple_imputer().fit(table)
