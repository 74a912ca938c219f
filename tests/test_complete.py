from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline

from tests.support import as_lists, convert, dtypes, simple_imputer

ROWS = 120
SMOKES = np.arange(ROWS) % 2 == 0


def gappy(values, blank=SMOKES):
    return pa.array(values, mask=blank)


def test_what_would_be_left_gets_a_stand_in_of_its_own_type(library):
    table = convert(
        {
            "smoker": np.where(SMOKES, "no", "yes"),
            "packs": gappy(10 + np.arange(ROWS) % 21),
            "brand": gappy(np.array(["a", "missing", "b"])[np.arange(ROWS) % 3]),
            "filter": gappy(np.array(["x", "y", "z"])[np.arange(ROWS) % 3]).dictionary_encode(),
            "shop": gappy(np.arange(ROWS) % 3),
            "ticked": gappy(np.ones(ROWS), np.arange(ROWS) % 5 > 0),
            "name": gappy([f"N{row}" for row in range(ROWS)]),
            "seen": gappy([date(2024, 1, 1 + row % 21) for row in range(ROWS)]),
            "nothing": pa.nulls(ROWS, pa.float64()),
        },
        library,
    )
    rules = [f'{name} is blank if smoker == "no"' for name in ("packs", "brand", "filter", "shop")]
    imputer = simple_imputer(complete=True, rules=rules, columns={"shop": "category"})
    filled = imputer.fit_transform(table)
    cells = as_lists(filled)
    assert not any(None in column for column in cells.values())
    first = {name: column[2] for name, column in cells.items()}
    assert date(2024, 1, 8) <= first.pop("seen") <= date(2024, 1, 14)
    assert first == {
        **{"smoker": "no", "packs": 19, "brand": "missing_", "filter": "missing", "shop": -1},
        **{"ticked": 0, "name": "missing", "nothing": 0},
    }
    assert [str(each)[:8] for each in dtypes(filled)] == [str(each)[:8] for each in dtypes(table)]


def test_an_empty_column_no_longer_stops_a_pipeline():
    x = np.random.default_rng(0).normal(size=(60, 3))
    y = x[:, 0].copy()
    x[:, 2], x[::7, 1] = np.nan, np.nan
    assert make_pipeline(simple_imputer(complete=True), LinearRegression()).fit(x, y).score(x, y) > 0.99


@pytest.mark.filterwarnings("error")
def test_new_rows_with_no_type_of_their_own_are_completed_without_a_warning():
    table = pd.DataFrame(
        {"x": np.arange(40) / 2, "y": np.arange(40) / 4, "note": None, "id": list("ab") * 20}
    )
    imputer = simple_imputer(complete=True, columns={"id": "ignore"}).fit(table)
    row = imputer.transform(pd.DataFrame({"x": [3.0], "y": [1.5], "note": [None], "id": [np.nan]}))
    assert row.iloc[0].tolist() == [3.0, 1.5, 0.0, "missing"]
