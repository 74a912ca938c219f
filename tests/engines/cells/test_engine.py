"""What each part of the engine is there to learn."""

import numpy as np
import pandas as pd
import pytest

import treb


def hidden_error(truth, column, **settings):
    """The MAE, or the share wrong, over a constant fill's, on a fifth of one column."""
    hidden = np.random.default_rng(1).random(len(truth)) < 0.2
    filled = treb.Imputer(effort="quick", find_rules=False, **settings).fit_transform(
        truth.assign(**{column: truth[column].mask(hidden)})
    )
    want, got = truth[column][hidden], filled[column][hidden]
    if want.dtype.kind == "f":
        return (want - got).abs().mean() / (want - want.median()).abs().mean()
    return (want != got).mean() / (want != want.mode()[0]).mean()


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_the_network_alone_learns_what_is_not_linear(rng):
    a, b = rng.standard_normal((2, 1000))
    table = pd.DataFrame({"a": a, "b": b, "same_sign": np.where(a * b > 0, "yes", "no")})
    assert hidden_error(table, "same_sign", donors=False) < 0.3


def test_donors_copy_from_a_duplicate_what_no_smooth_relation_gives(rng):
    table = pd.DataFrame(np.tile(rng.standard_normal((150, 4)).round(3), (4, 1)), columns=list("abcd"))
    assert hidden_error(table, "d") < 0.1


def test_the_linear_experts_find_a_ratio_in_a_small_table(rng):
    a, b = np.exp(rng.standard_normal((2, 150)) / 2)
    assert hidden_error(pd.DataFrame({"a": a, "b": b, "ratio": a / b}), "ratio", donors=False) < 0.15


def test_noise_is_filled_no_worse_than_by_its_median_and_reported_as_such(rng):
    table = pd.DataFrame(rng.standard_normal((600, 4)), columns=list("abcd"))
    assert hidden_error(table, "d") < 1.1
    accuracy = treb.Imputer(effort="quick").fit(table).accuracy_
    assert (accuracy.error / accuracy.baseline).mean() > 0.95


def test_a_column_that_is_mostly_zero_is_filled_with_exact_zeros(rng):
    a = rng.standard_normal(400)
    table = pd.DataFrame({"a": a, "amount": np.maximum(a - 0.5 + 0.2 * rng.standard_normal(400), 0)})
    new = pd.DataFrame({"a": [-1.5, -0.5, 1.8], "amount": np.nan})
    fills = treb.Imputer(effort="quick").fit(table).transform(new).amount
    assert fills[:2].tolist() == [0, 0]
    assert fills[2] == pytest.approx(1.3, abs=0.4)


def test_hundreds_of_rare_labels_are_told_apart(rng):
    label = np.repeat(np.arange(400), 4)
    table = pd.DataFrame(
        {"x": rng.random(400)[label], "y": rng.random(400)[label], "shop": [f"s{i}" for i in label]}
    )
    assert hidden_error(table, "shop", columns={"shop": "category"}) < 0.1


@pytest.mark.parametrize("effort", ["normal", "best"])
def test_each_effort_fills_a_small_table(effort):
    table = pd.DataFrame({"a": np.arange(20) / 2, "b": np.arange(20) * 3.5 + 1})
    filled = treb.Imputer(effort=effort).fit_transform(table.assign(b=table.b.mask(table.a == 5)))
    assert filled.b[10] == pytest.approx(36, abs=3)


def test_a_fitted_row_is_not_its_own_donor_when_a_cell_is_masked(rng):
    duplicates = np.tile(rng.standard_normal((100, 3)), (3, 1))
    values = np.vstack([duplicates, rng.standard_normal((100, 3))])
    model = treb.Imputer(effort="quick").fit(values).model_.engine_model
    miss = np.abs(
        model.predictor(values, None).predict_masked(np.arange(len(values)), 0).quantile(0.5) - values[:, 0]
    )
    assert np.median(miss[:300]) < 0.05
    assert np.median(miss[300:]) > 0.4


@pytest.mark.parametrize("time", [None, "hour"])
def test_columns_that_go_blank_together_are_judged_without_each_other(rng, time):
    level = np.sin(np.arange(800) / 9) + rng.standard_normal(800)
    truth = pd.DataFrame({"a": level, "b": 2 * level + 0.01 * rng.standard_normal(800), "hour": range(800)})
    out = rng.random(800) < 0.2
    table = truth.assign(a=truth.a.mask(out), b=truth.b.mask(out))
    imputer = treb.Imputer(effort="quick", time=time, find_rules=False).fit(table)
    cells, want = imputer.cells(table).query("column == 'a'"), truth.a[out].to_numpy()
    assert ((cells.lower <= want) & (want <= cells.upper)).mean() > 0.78
    assert imputer.accuracy_.error[0] == pytest.approx(abs(cells.value - want).mean(), rel=0.3)

    lone = np.arange(800) % 7 == 0
    assert (imputer.transform(truth.assign(a=truth.a.mask(lone))).a - truth.a)[lone].abs().mean() < 0.15


def test_a_wide_table_copies_from_its_duplicates(rng):
    table = pd.DataFrame(np.tile(rng.standard_normal((60, 70)).round(2), (3, 1))).add_prefix("x")
    assert hidden_error(table, "x69") < 0.2


def test_a_masked_prediction_does_not_copy_the_row_itself_when_a_column_is_withheld():
    values = np.random.default_rng(0).normal(size=(150, 4))
    search = treb.Imputer(effort="quick").fit(values).model_.engine_model._parts.search
    tokenize = search.subset.space.vocabulary.tokenize
    whole = search.own_rows(tokenize(values))
    assert sorted(whole.tolist()) == list(range(150))
    assert search.own_rows(tokenize(np.where([0, 0, 0, 1], np.nan, values))).tolist() == whole.tolist()


def test_one_table_is_learned_only_in_the_columns_that_have_blanks():
    a, b, noise = np.random.default_rng(0).normal(size=(3, 400))
    truth = pd.DataFrame({"a": a, "b": b, "c": a * b + noise / 10, "d": np.where(a > b, "x", "y")})
    table = truth.assign(c=truth.c.mask(np.arange(400) % 5 == 0))
    result = treb.impute(table, verbose=False)
    assert result.accuracy.column.tolist() == ["c"]
    assert (result.table.c - truth.c).abs()[table.c.isna()].mean() < 0.25
    assert result.table.drop(columns="c").equals(truth.drop(columns="c"))
    assert treb.Imputer(effort="quick").fit(table).accuracy_.column.tolist() == list(truth)


@pytest.mark.filterwarnings("ignore::treb.TrebWarning")
def test_an_item_that_is_always_skipped_with_another_follows_it_once_it_is_given(rng):
    agrees = rng.random(2000) < 0.5
    table = pd.DataFrame({"age": rng.integers(18, 80, 2000), "sex": rng.choice(["f", "m"], 2000)})
    truth = table.assign(**{item: np.where(agrees ^ (rng.random(2000) < 0.04), "yes", "no") for item in "ab"})
    is_skipped = rng.random(2000) < 0.35
    holed = truth.assign(a=truth.a.mask(is_skipped), b=truth.b.mask(is_skipped))
    cells = treb.Imputer().fit(holed).cells(truth[is_skipped].assign(b=None))
    assert (cells.value == truth.b[is_skipped].to_numpy()).mean() == pytest.approx(0.92, abs=0.03)
    assert cells.probability.mean() == pytest.approx(0.92, abs=0.1)  # some 60 held-out cells measure it


def test_a_label_whose_only_predictor_is_blank_gets_its_base_rate(rng):
    breed = np.where(rng.random(3000) < 0.33, rng.geometric(0.6, 3000), -rng.geometric(0.05, 3000))
    table = pd.DataFrame({"breed": [f"breed {each}" for each in breed], "species": "dog"})
    table["species"] = table.species.mask(breed > 0, "cat")
    table["street"] = rng.choice(list("abcdefghijklmnopqrst"), 3000)
    imputer = treb.Imputer(effort="quick", find_rules=False).fit(table)
    cells = imputer.cells(table[:300].assign(breed=None, species=None)).query("column == 'species'")
    assert (cells.value == "dog").mean() > 0.9
    assert cells.probability.mean() == pytest.approx(0.67, abs=0.07)
