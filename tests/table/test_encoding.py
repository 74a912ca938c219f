import warnings

import numpy as np
import pandas as pd
import pytest

import treb
from tests.support import simple_imputer

pytestmark = pytest.mark.filterwarnings("ignore::treb.TrebWarning")


@pytest.mark.parametrize("dtype", ["str", "category"])
@pytest.mark.parametrize(
    ("label", "respelled"),
    [
        ("Retriever, Labrador", "retriever  labrador"),
        ("São Paulo", "SAO-PAULO"),
        ("St. John's", "st johns"),
        ("COVID-19", "Covid 19"),
        ("A320-232", "a320 232"),
        ("A320-232", "A320_232"),
        ("18 - 24", "18\u201324"),
        ("No", "NO"),
        ("1", "1.0"),
    ],
)
def test_a_respelled_label_is_read_as_the_fitted_one(label, respelled, dtype):
    imputer = simple_imputer().fit(pd.DataFrame({"x": [label, "b", "c"] * 20, "y": ["yes", "no", "no"] * 20}))
    new = pd.DataFrame({"x": pd.Series([respelled, "b"], dtype=dtype), "y": None})
    with warnings.catch_warnings(action="error"):
        filled = imputer.transform(new)
    assert filled.to_dict("list") == {"x": [respelled, "b"], "y": ["yes", "no"]}


@pytest.mark.parametrize(
    ("labels", "other"),
    [
        (["A", "A+"], "A-"),
        (["C", "C++"], "C#"),
        (["15 mg", "none"], "1.5 mg"),
        (["12 years", "none"], "1-2 years"),
        (["12", "none"], "1_2"),
        (["1.5 mg", "none"], "1 5 mg"),
        (["-5-3", "none"], "-5--3"),
        (["1 point", "none"], "-1 point"),
        (["<5 km", "none"], ">5 km"),
        (["AA", "BB"], "aa"),
        (["s", "m", "kg", "Hz", "V", "J"], "S"),
        (["re-sign", "resign"], "re sign"),
    ],
)
def test_a_label_that_may_mean_something_else_is_named_in_one_warning(labels, other):
    imputer = simple_imputer().fit(pd.DataFrame({"x": labels * 30, "y": ["yes", "no"] * 15 * len(labels)}))
    with pytest.warns(treb.TrebWarning, match="does not know these labels") as warned:
        imputer.transform(pd.DataFrame({"x": [other, other, labels[0]], "y": None}))
    assert len(warned) == 1
    assert f"{other!r} (2) in x" in str(warned[0].message)


@pytest.mark.parametrize(
    ("step", "periods", "cycles"),
    [("h", 24, []), ("h", 24 * 4, ["hour"]), ("D", 60, ["weekday"]), ("7D", 120, ["season"])],
)
def test_a_date_gives_each_cycle_that_the_table_spans(step, periods, cycles):
    table = pd.DataFrame(
        {"at": pd.date_range("2024-01-01", periods=periods, freq=step), "x": np.arange(periods) / 3}
    )
    assert [clue.cycle for clue in simple_imputer().fit(table).schema_.derived] == cycles


def test_the_weekday_of_a_later_date_informs_its_fill():
    days = pd.date_range("2024-01-01", periods=280)
    table = pd.DataFrame(
        {"day": days, "visits": np.where(days.day_of_week > 4, 100, 10) + np.arange(280) % 3}
    )
    new = pd.DataFrame({"day": pd.to_datetime(["2025-01-04", "2025-01-07"]), "visits": np.nan})
    saturday, tuesday = treb.Imputer(effort="quick").fit(table).transform(new).visits
    assert tuesday < 20 < 90 < saturday
