import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import treb
from tests.support import as_lists, simple_imputer
from treb.table.domain import Fences

AGES = np.arange(18.0, 91)
LONG_TAIL = np.append(np.zeros(500), np.geomspace(100, 25_000, 90).round())
SCALE = np.repeat([1, 2, 3, 4, 5], 20)
BELL = np.random.default_rng(0).normal(20, 5, 300).round(2)


def suspect_codes(values):
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    return distinct[Fences.fit(distinct, counts, None, None).is_excluded(distinct)].tolist()


@pytest.mark.parametrize(
    ("rest", "codes"),
    [
        (AGES, [999]),
        (AGES, [-9, -8, 998, 999]),
        (AGES, [-1]),
        ([1, 2, 3, 4, 5], [77, 88, 99]),
        ([0, 1], [-9]),
        (np.arange(2, 1480), [-200]),
        (np.arange(-20, 35, 0.1), [-99.9]),
        (LONG_TAIL, [9_999_999]),
        (np.arange(18, 70), [98, 99]),
        (SCALE, [-9, 8, 9]),
        (np.arange(8, 36) / 100, [-0.99]),
        (BELL, [-3.4e38, 1e20]),
        (BELL, [10.0**power for power in range(20, 35)]),
    ],
)
def test_frequent_far_codes_are_found(rest, codes):
    assert suspect_codes(np.array([*rest, *codes * 3, np.nan, np.inf], float)) == codes


@pytest.mark.parametrize(
    ("rest", "real"),
    [
        (np.arange(1, 98), 99),
        (AGES, 99),
        (AGES, 0),
        (AGES, 123),
        ([0, 1], -1),
        ([1], -1),
        ([0], 99),
        ([0, 100, 200], -100),
        (np.arange(-150, 100), -200),
        (LONG_TAIL, 99_999),
        ([-1.7e308, 1.7e308], -9),
        ([], 999),
        (np.repeat([3, 4, 5, 6], 20), 8),
        (np.repeat([0, 1], 20), 8),
        ([19, 49, 99, 149, 199], 999),
        (np.arange(1990, 2000), 0),
    ],
)
@pytest.mark.filterwarnings("error")
def test_real_values_are_not_codes(rest, real):
    assert suspect_codes(np.array([*rest, *[real] * 30], float)) == []


@pytest.mark.parametrize(
    ("rest", "wild"),
    [
        (AGES, 999),
        (AGES, -999),
        (AGES, 5555),
        (SCALE, 9),
        (BELL, 9.96921e36),
        (BELL, 999_999),
        (BELL, -1e300),
    ],
)
def test_one_cell_is_enough(rest, wild):
    assert suspect_codes(np.append(rest, wild)) == [wild]


def test_an_outlier_does_not_hide_a_wild_value():
    assert suspect_codes(np.append(BELL, [300, 1e6])) == [1e6]


@pytest.mark.parametrize("fewest", [0, 1, 2])
def test_many_minus_ones_beside_the_thin_end_of_a_count_are_a_code(fewest):
    days = np.r_[fewest, 7, 10, np.arange(16.0, 32).repeat(30)]
    assert suspect_codes(np.append(days, [-1] * 170)) == [-1]


def test_minus_one_may_be_the_end_of_a_range():
    assert suspect_codes(np.arange(-1.0, 30).repeat(100)) == []


def test_a_count_that_fades_out_may_reach_nine():
    assert suspect_codes(np.repeat([0.0, 1, 2, 3, 4, 5, 9], [200, 150, 60, 20, 6, 2, 1])) == []


@pytest.mark.parametrize("rows", [50, 500, 20_000])
def test_heavy_tails_are_data(rows):
    rng = np.random.default_rng(0)
    for _ in range(10):
        incomes, towns = rng.lognormal(10, 1.5, rows).round(), (1000 * rng.pareto(1, rows)).round()
        gains, counts = incomes * (rng.random(rows) < 0.2), rng.negative_binomial(0.3, 0.02, rows)
        for values in (incomes, towns, gains, counts, rng.standard_t(2, rows)):
            assert suspect_codes(values.astype(float)) == []


def line(wild=None):
    table = pd.DataFrame({"x": BELL, "y": 2 * BELL})
    table.loc[1::10, "y"] = None
    table.loc[0, "y"] = wild
    return table


def test_a_wild_value_stays_moves_no_fill_and_is_not_saved(tmp_path):
    imputer = treb.Imputer(effort="quick", strategy="mean")
    with pytest.warns(treb.TrebWarning, match=r"far from all .*'9.96921e\+36' \(1\) in y") as caught:
        filled = imputer.fit_transform(line(9.96921e36))
    assert ["`na`" in str(each.message) for each in caught] == [False]
    assert filled.y[0] == 9.96921e36
    assert np.abs(filled.y - 2 * BELL)[1:].max() < 5
    with warnings.catch_warnings(action="ignore"):
        imputer.save(tmp_path / "model.treb")
    assert b"9.9692" not in (tmp_path / "model.treb").read_bytes()


@pytest.mark.parametrize(("x", "is_wild"), [(1e12, True), (-999, True), (150, False)])
def test_a_wild_value_in_new_rows_is_pointed_out_and_drift_is_not(x, is_wild):
    imputer = simple_imputer().fit(line())
    with warnings.catch_warnings(record=True, action="always") as caught:
        filled = imputer.transform(pd.DataFrame({"x": [x, 20], "y": np.nan}))
    assert filled.x[0] == x
    assert any("nothing is learned" in str(each.message) for each in caught) == is_wild
    assert imputer.schema_.columns[0].fences.is_excluded(np.array([float(x)]))[0] == is_wild


TABLE = pa.table({"age": [30, 40] * 6 + [999] * 6 + [None], "group": ["a", "b"] * 6 + ["c"] * 7})


def test_a_code_stays_in_the_table_and_out_of_the_model():
    with pytest.warns(treb.TrebWarning, match=r"'999' \(6\) in age") as caught:
        filled = as_lists(simple_imputer().fit_transform(TABLE))["age"]
    assert len(caught) == 1
    assert filled[12:18] == [999] * 6
    assert filled[-1] in (30, 40)


@pytest.mark.filterwarnings("error")
def test_na_fills_a_code_and_bounds_vouch_for_it():
    imputer = simple_imputer(na=[999], structural="fill")  # or else group c, which has no age, is left
    assert set(as_lists(imputer.fit_transform(TABLE))["age"]) == {30, 40}
    assert (
        as_lists(simple_imputer(columns={"age": treb.Number(0, 1000)}).fit_transform(TABLE))["age"][-1] == 999
    )
