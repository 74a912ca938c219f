"""What treb claims is true of the real blanks, also where they lie together or at an end."""

import numpy as np
import pandas as pd
import pytest

import treb

pytestmark = pytest.mark.filterwarnings("ignore::treb.TrebWarning")


def impute(table):
    result = treb.impute(table, effort="quick", structural="fill")
    return result.cells(), result.accuracy.set_index("column")


@pytest.mark.parametrize("blank_rows", [4, 40])
def test_a_sum_that_is_blank_with_its_parts_claims_the_error_of_all_three_hidden(blank_rows):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(0, 200, (300, 3)), columns=["a", "b", "other"]).eval("total = a + b")
    table.loc[rng.permutation(300)[:blank_rows], ["a", "b", "total"]] = np.nan
    _, accuracy = impute(table)
    assert accuracy.error["a"] == pytest.approx(50, rel=0.25)


def test_a_sorted_label_is_not_sure_of_its_end():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"outcome": np.repeat(["a", "b", "c", "d"], 100), "x": rng.normal(size=400)})
    cells, accuracy = impute(table.assign(outcome=table.outcome.mask(table.index >= 300)))
    assert accuracy.note["outcome"] == "too few cells"
    assert cells.probability.max() < 0.9


def test_the_end_of_a_random_walk_claims_the_error_of_a_long_gap():
    steps = np.random.default_rng(0).normal(size=(600, 4))
    truth = pd.DataFrame(steps.cumsum(axis=0).round(2), columns=list("abcd"))
    table = truth.assign(day=pd.date_range("2020-01-01", periods=600), noise=steps[::-1, 0].round(2))
    table.loc[540:, list("abcd")] = np.nan
    cells, accuracy = impute(table)
    true_values = np.array([truth.at[cell.row, cell.column] for cell in cells.itertuples()])
    # A lone cell would be off by about 0.6.
    assert accuracy.error.mean() > 0.5 * np.abs(cells.value - true_values).mean() > 1
    assert ((cells.lower <= true_values) & (true_values <= cells.upper)).mean() > 0.8


def test_a_chance_rise_is_not_followed_far_past_the_last_reading():
    rng = np.random.default_rng(0)
    days = np.arange(365)
    rain = (rng.exponential(3, 365) * (rng.random(365) < days / 200)).round(1)
    table = pd.DataFrame({"date": pd.date_range("2023-01-01", periods=365), "rain": rain}).assign(
        wind=rng.random(365)
    )
    cells, _ = impute(table.assign(rain=table.rain.mask(days >= 104)))
    assert cells.value.max() < 3


def test_a_line_that_reaches_zero_keeps_its_interval():
    rng = np.random.default_rng(0)
    level = np.arange(140) / 14 + rng.normal(0, 0.1, 140)
    gauge = np.where(np.arange(140) >= 110, 3 * level - 20 + rng.normal(0, 0.1, 140), np.nan)
    cells, _ = impute(pd.DataFrame({"year": 1880 + np.arange(140), "level": level, "gauge": gauge}).round(2))
    assert (cells.upper > cells.lower).all()
