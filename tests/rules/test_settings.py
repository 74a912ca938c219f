"""The `structural` and `exclude` settings, as a user meets them."""

import numpy as np
import pandas as pd
import pytest

import treb
from tests.rules.support import clinic, every_completion, quietly, trial
from tests.support import simple_imputer, twins


def houses(rows=300):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"area": rng.integers(50, 250, rows), "pool_area": rng.integers(9, 60, rows)})
    table["pool_area"] *= rng.random(rows) < 0.4
    table["pool"] = pd.Series(rng.choice(["good", "fair"], rows)).where(table.pool_area > 0)
    table["fence"] = pd.Series(rng.choice(["wood", "wire"], rows)).where(rng.random(rows) < 0.2)
    return table.assign(price=(2.0 * table.area).where(table.index % 10 > 0))


def still_blank(table):
    return list(table.columns[table.isna().any()])


def test_a_single_fill_leaves_them_with_a_reason_and_the_setting_changes_after_fitting():
    table = houses()
    imputer = simple_imputer().fit(table)
    reasons = imputer.cells(table).query("how == 'left'").groupby("column").reason.unique().str[0]
    assert reasons.pool.endswith("pool is blank if pool_area == 0 (structural)")
    assert 'no value for "none"' in reasons.fence
    for choice, left in (
        (None, ["pool", "fence"]),
        ("leave", ["pool", "fence"]),
        ({"pool": "fill"}, ["fence"]),
        ({"fence": "fill", "pool": "leave"}, ["pool"]),
        ("fill", []),
    ):
        assert still_blank(quietly(imputer.set_params(structural=choice).transform, table)) == left
        assert imputer.rules_.rule.str.contains("is blank").sum() == ("pool" in left)


def test_draws_stop_until_each_column_is_settled():
    table = houses()
    imputer = simple_imputer().fit(table)
    counts = table.isna().sum()
    with pytest.raises(
        treb.TrebError, match=f"{counts.fence} in 'fence'.*{counts.pool} in 'pool'.*structural="
    ):
        imputer.draw(table, 2)
    with pytest.raises(treb.TrebError, match=r"missing: \d+ in 'fence' [^;]*\. If"):
        imputer.set_params(structural={"pool": "leave"}).draw(table, 2)
    assert still_blank(imputer.draw(table.dropna(subset=["pool", "fence"]), 1)[0]) == []

    settled = simple_imputer(rules=["pool is blank if pool_area < 1"], columns={"fence": "category"}).fit(
        table
    )
    assert still_blank(quietly(settled.draw, table, 1)[0]) == ["pool"]
    assert still_blank(quietly(settled.set_params(structural="fill").transform, table)) == ["pool"]


def test_a_stated_rule_in_other_words_settles_the_found_one():
    table = clinic().assign(male=lambda table: table.sex == "m")
    imputer = simple_imputer(rules=["births is blank if male"]).fit(table)
    assert imputer.rules_.source[imputer.rules_.rule.str.contains("is blank")].tolist() == ["stated"]
    assert still_blank(quietly(imputer.draw, table, 1)[0]) == ["births"]


def test_exceptions_to_a_found_rule_stay_and_are_no_errors():
    table = clinic()
    table.loc[table.index[table.sex == "m"][:2], "births"] = 0
    with pytest.warns(treb.TrebWarning, match="births is blank if") as caught:
        assert simple_imputer().fit_transform(table).equals(table)
    assert "break" not in str(caught[0].message)


def test_blocks_that_are_never_observed_together_stay_apart():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(300, 5)).round(2), columns=["x", "a1", "a2", "b1", "b2"])
    in_a = table.index % 2 == 0
    table.loc[in_a, ["b1", "b2"]] = table.loc[~in_a, ["a1", "a2"]] = np.nan
    table.loc[0, "a1"] = table.loc[2, "a2"] = table.loc[1, "b1"] = table.loc[4, ["a1", "a2"]] = np.nan
    for filled in every_completion(simple_imputer(structural="leave").fit(table), table):
        assert filled.loc[4].notna().tolist() == [True, False, False, False, False]
        for block, rows in ((["a1", "a2"], in_a), (["b1", "b2"], ~in_a)):
            assert filled[block].notna().eq(rows, axis=0).drop(4).all(axis=None)


def test_fill_does_not_predict_from_the_label_that_marks_the_blanks():
    table = trial()
    imputer = simple_imputer(structural="fill").fit(table)
    relabelled = table.assign(status="completed")
    for ours, other in zip(*(every_completion(imputer, each) for each in (table, relabelled)), strict=True):
        assert ours.drop(columns="status").equals(other.drop(columns="status"))
        assert ours.notna().all(axis=None)


def test_an_excluded_column_moves_no_fill_or_draw():
    table = twins()
    table.loc[:79, "x"] = np.nan
    imputer = simple_imputer(exclude={"x": "twin"}).fit(table)
    for ours, other in zip(
        *(every_completion(imputer, t) for t in (table, table.assign(twin=0.0))), strict=True
    ):
        assert ours.x.equals(other.x)
    new = twins()[100:140].assign(twin=np.nan)
    assert (imputer.transform(new).twin - new.x).abs().mean() < 0.2


def test_accuracy_and_intervals_are_those_of_the_fills_without_the_excluded_column():
    truth = twins(rows=800)
    table = truth.assign(x=truth.x.mask(truth.index < 300))
    imputer = treb.Imputer(effort="quick", exclude={"x": ["twin"]}).fit(table)
    cells = imputer.cells(table)
    error = (cells.value - truth.x[:300]).abs().mean()
    assert error > 0.3  # with its twin, it is 0.04
    assert imputer.accuracy_.set_index("column").error.x == pytest.approx(error, rel=0.25)
    assert 0.83 < truth.x[:300].between(cells.lower, cells.upper).mean() < 0.97


@pytest.mark.usefixtures("simple_engine_by_name")
def test_both_settings_and_what_was_found_are_saved(tmp_path):
    table = pd.concat([houses(400), trial()], axis=1)
    imputer = treb.Imputer(structural={"y3": "fill"}, exclude={"price": ["area"]}).fit(table)
    quietly(imputer.save, tmp_path / "model.treb")
    loaded = treb.load(tmp_path / "model.treb")
    assert (loaded.structural, loaded.exclude) == (imputer.structural, imputer.exclude)
    assert loaded.cells(table).equals(imputer.cells(table))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"structural": "drop"}, "leave or fill"),
        ({"structural": {"pool": True}}, "leave or fill"),
        ({"structural": {"pol": "fill"}}, "Did you mean 'pool'"),
        ({"exclude": ["area"]}, "must be a dict"),
        ({"exclude": {"price": ["aera"]}}, "Did you mean 'area'"),
    ],
)
def test_a_wrong_setting_is_refused(settings, message):
    with pytest.raises(treb.TrebError, match=message):
        simple_imputer(**settings).fit(houses())
