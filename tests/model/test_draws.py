from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import treb
from tests.support import animals, as_lists, convert, dtypes, simple_imputer
from treb.engines.cells.search import Search


def test_draws_keep_the_given_cells_are_legal_differ_and_repeat(fitted):
    table = animals()
    draws, given = fitted.draw(table, m=3), as_lists(table)
    assert draws == fitted.draw(table, m=3)
    assert len(draws) == 3
    # The rules nearly fix a weight from its height, and the reverse, so both are hidden.
    first, second = fitted.draw(table.to_pandas().assign(weight=np.nan, height=np.nan), m=2)
    assert (first.weight != second.weight).mean() > 0.25
    for drawn in map(as_lists, draws):
        for name, cells in drawn.items():
            assert all(
                old in (new, None) and new is not None for old, new in zip(given[name], cells, strict=True)
            )
        assert set(drawn["species"]) == {"cat", "dog", "pig"}
        assert all(weight == round(weight, 1) and weight >= 0 for weight in drawn["weight"])


def test_draws_have_the_tables_own_type_dtypes_and_column_order(library):
    imputer = simple_imputer().fit(convert(animals(), library))
    table = convert(animals().select([4, 3, 2, 1, 0]), library)
    [drawn] = imputer.draw(table, m=1)
    assert (type(drawn), dtypes(drawn), list(as_lists(drawn))) == (
        type(table),
        dtypes(table),
        list(as_lists(table)),
    )


@pytest.mark.parametrize(
    "table",
    [
        {"a": [2.5, None]},
        {"a": [1.5, None, 2.5]},
        {"a": ["x", None, "y"], "b": [1.5, 2.5, None]},
        {"a": [1e300, -1e300, None, 3e299], "b": [1e-300, None, 2e-300, 4e-300]},
    ],
)
def test_degenerate_tables_are_drawn_and_listed(table):
    table = pd.DataFrame(table)
    lone = {"a": "number"} if table.a.nunique() == 1 else None  # or it is a tick box
    imputer = treb.Imputer(effort="quick", columns=lone).fit(table)
    assert all(drawn.notna().all(axis=None) for drawn in imputer.draw(table, m=2))
    assert imputer.cells(table).value.notna().all()
    assert [len(drawn) for drawn in imputer.draw(table[:0], m=2)] == [0, 0]


@pytest.fixture(scope="module")
def related():
    """`x` and `y` are close to each other, and blanks in `y` are likelier where `z` is high."""
    rng = np.random.default_rng(0)
    z, own = rng.standard_normal((2, 600))
    truth = pd.DataFrame({"z": z, "x": z + own, "y": z + own + 0.3 * rng.standard_normal(600)})
    holed = truth.assign(
        y=truth.y.mask(rng.logistic(size=600) < z - 1), x=truth.x.mask(rng.random(600) < 0.3)
    )
    return truth, holed, treb.Imputer(effort="quick").fit(holed)


def test_a_rows_blanks_are_drawn_together_and_identical_rows_apart(related):
    new = pd.DataFrame({"z": np.zeros(300), "x": np.nan, "y": np.nan})
    [drawn] = related[2].draw(new, m=1)
    assert drawn.x.corr(drawn.y) > 0.85
    assert drawn.x.std() == pytest.approx(1, abs=0.2)


def test_tables_differ_by_more_than_noise(related):
    new = pd.DataFrame({"z": np.zeros(3000), "x": np.nan, "y": np.nan})
    small = treb.Imputer(effort="quick").fit(related[1][:60])
    means = [drawn.x.mean() for drawn in small.draw(new, m=8)]
    assert np.std(means) > 3 / np.sqrt(len(new))  # noise alone gives a third of that


def test_pooled_draws_recover_the_mean_that_the_given_cells_miss(related):
    truth, holed, imputer = related
    [pooled] = treb.pool(smf.ols("y ~ 1", drawn).fit() for drawn in imputer.draw(holed, m=10)).itertuples()
    assert pooled.estimate == pytest.approx(truth.y.mean(), abs=pooled.std_error)
    assert holed.y.mean() < pooled.lower
    assert pooled.std_error > truth.y.sem()


def test_a_shift_moves_only_that_columns_draws(related):
    _, holed, imputer = related
    [plain], [shifted] = imputer.draw(holed, m=1), imputer.draw(holed, m=1, shift={"y": -5})
    assert (shifted.y - plain.y).to_numpy() == pytest.approx(-5 * holed.y.isna())
    assert shifted.x.equals(plain.x)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"m": 0}, "`m` must be"),
        ({"m": 2.5}, "`m` must be"),
        ({"shift": {"species": 1}}, "no order"),
        ({"shift": {"weight": float("inf")}}, "finite"),
        ({"shift": 5}, "dict"),
        ({"shift": pd.Series({"weight": 1})}, "dict"),
    ],
)
def test_bad_options_are_explained(options, message):
    with pytest.raises(treb.TrebError, match=message):
        simple_imputer().fit(animals()).draw(animals(), **options)


def test_many_weak_predictors_do_not_inflate_a_rare_label():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(800, 30)).round(2)).add_prefix("x")
    table["rare"] = np.where(np.arange(800) % 50, "no", "yes")
    table.loc[:199, "rare"] = None
    drawn = treb.impute(table, effort="quick").draw(30)
    assert np.mean([each.rare[:200] == "yes" for each in drawn]) < 0.04  # of the given cells, 0.02


def test_a_positive_column_is_never_drawn_as_zero_in_an_extreme_row():
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    table = pd.DataFrame({"x": x, "crp": np.exp(1 + x / 2 + rng.normal(size=200)).round(2)})
    table.loc[0] = x.min() - 0.7, None
    drawn = simple_imputer().fit(table).draw(table, 200)
    assert min(each.crp[0] for each in drawn) > 0


def test_blanks_beside_the_highest_values_of_a_log_normal_predictor_do_not_run_off():
    x, noise = np.random.default_rng(0).normal(size=(2, 300))
    table = pd.DataFrame({"x": x.round(2), "y": np.exp(x + noise / 2).round(2)})
    is_top = table.y > table.y.quantile(0.93)
    drawn = treb.impute(table.assign(x=table.x.mask(is_top)), structural="fill").draw(20)
    assert np.mean([each.x[is_top] for each in drawn]) == pytest.approx(table.x[is_top].mean(), abs=0.4)


def test_a_row_with_a_deduced_cell_is_still_known_as_its_own_donor(monkeypatch):
    """Or its hindcast would copy it, and the tilt would narrow the draws."""
    rng = np.random.default_rng(0)
    part = rng.integers(100, size=200)
    table = pd.DataFrame({"part": part, "rest": 100 - part, "y": (part + rng.normal(size=200)).round(2)})
    table = table.mask(rng.random(table.shape) < [0, 0.5, 0.3])
    result, found = treb.impute(table, rules="part + rest == 100", effort="quick"), []
    own_rows = Search.own_rows
    monkeypatch.setattr(Search, "own_rows", lambda *given: found.append(own_rows(*given)) or found[-1])
    result.draw(1)
    assert found
    assert all((rows >= 0).all() for rows in found)


@pytest.mark.parametrize("answers", [(0.0, 1.0), ("no", "yes")])
def test_answers_that_are_skipped_together_stay_related(answers):
    rng = np.random.default_rng(0)
    a = rng.random(800) < 0.5
    b = a ^ (rng.random(800) < 0.08)
    table = pd.DataFrame(
        {"age": rng.integers(18, 80, 800), "a": np.take(answers, a), "b": np.take(answers, b)}
    )
    table.loc[skipped := rng.random(800) < 0.4, ["a", "b"]] = None
    drawn = pd.concat(each[skipped] for each in treb.impute(table, effort="quick").draw(5))
    assert (drawn.a == drawn.b).mean() == pytest.approx(0.92, abs=0.04)


def test_measurements_that_are_skipped_together_keep_their_spread_and_relation():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(800, 1)) + 0.3 * rng.normal(size=(800, 3)), columns=[*"abc"])
    table["age"] = rng.integers(18, 80, 800)
    table.loc[skipped := rng.random(800) < 0.4, [*"abc"]] = None
    drawn = pd.concat(each.loc[skipped, [*"abc"]] for each in treb.impute(table, effort="quick").draw(10))
    assert drawn.corr().to_numpy() == pytest.approx(table[[*"abc"]].corr().to_numpy(), abs=0.03)
    assert drawn.std().to_numpy() == pytest.approx(table[[*"abc"]].std().to_numpy(), rel=0.1)


def sorted_trial(numbered):
    """The drug does nothing, but more of its patients drop out, and sorting puts them last."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"drug": rng.integers(2, size=300), "y": rng.normal(size=300).round(2)})
    table["age"] = rng.integers(20, 70, 300)
    table["y"] = table.y.mask(rng.random(300) < 0.15 + 0.25 * table.drug)
    table = table.sort_values("y", ignore_index=True)
    return table.reset_index(names="X") if numbered else table


def assert_like_the_observed(draws, table):
    drawn = pd.concat(each.y[table.y.isna()] for each in draws)
    assert (drawn.mean(), drawn.std()) == pytest.approx((table.y.mean(), table.y.std()), abs=0.2)


def test_blanks_that_sorting_put_last_are_drawn_like_any_others():
    assert_like_the_observed(treb.impute(table := sorted_trial(False), effort="quick").draw(10), table)


@pytest.mark.parametrize("groups", [3, 60])
def test_blanks_that_sorting_put_last_in_their_groups_are_drawn_like_any_others(groups):
    table = sorted_trial(False).assign(site=np.random.default_rng(1).integers(groups, size=300))
    table = table.sort_values(["site", "y"], ignore_index=True)
    assert_like_the_observed(treb.impute(table, group="site", effort="quick").draw(10), table)


@pytest.mark.parametrize("through_imputer", [False, True])
def test_a_counter_of_sorted_rows_is_not_used_by_draws(through_imputer):
    table = sorted_trial(True)
    imputer = treb.Imputer(effort="quick").fit(table) if through_imputer else None
    with pytest.warns(treb.TrebWarning, match="Draws do not use 'X'"):
        draws = imputer.draw(table, 10) if imputer else treb.impute(table, effort="quick").draw(10)
    assert_like_the_observed(draws, table)
    assert all(each.X.equals(table.X) for each in draws)


def test_an_outage_does_not_become_structural_when_the_rows_are_shuffled_for_draws():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"school": np.arange(40).repeat(15), "y": rng.normal(size=600).round(2)})
    table["y"] = (table.y + rng.normal(size=40)[table.school].round(2)).mask(table.school >= 36)
    result = treb.impute(table, effort="quick")
    assert result.rules.empty
    assert all(each.y.notna().all() for each in result.draw(2))


def test_a_counter_is_hidden_in_new_rows():
    table = sorted_trial(True)
    imputer = simple_imputer().fit(table)
    with pytest.warns(treb.TrebWarning, match="Draws do not use 'X'"):
        [plain], [moved] = (imputer.draw(table[100:].assign(X=table.X + start), 1) for start in (0, 500))
    assert plain.y.equals(moved.y)


def test_a_numbering_along_which_blanks_are_scattered_is_a_predictor():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": np.arange(200), "y": np.arange(200) + rng.normal(size=200)})
    [drawn] = treb.impute(table.mask(rng.random(table.shape) < [0, 0.2]), effort="quick").draw(1)
    assert drawn.x.corr(drawn.y) > 0.99


def test_a_long_gap_is_drawn_as_smooth_paths():
    walk = np.random.default_rng(0).normal(size=1500).cumsum()
    table = pd.DataFrame({"when": pd.date_range("2020-01-01", periods=1500), "level": walk})
    table.loc[300:359, "level"] = None
    result = treb.impute(table, time="when", effort="quick")
    paths = np.array([each.level[299:361] for each in result.draw(20)])
    assert result.model.series
    assert np.diff(paths).std() == pytest.approx(1, abs=0.35)
    assert paths[:, 30].std() > 2  # a Brownian bridge has 3.9 there


@pytest.mark.filterwarnings("ignore")
def test_random_studies_cover_the_truth_and_stay_near_their_estimates_with_no_blanks(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    draws = import_module("draws")
    small = [seed for seed in range(40) if draws.Study(seed).traits["rows"] == 120]
    found = draws.run_studies("treb", small[:10])
    assert found.covers.sum() >= 8
    assert found["added bias"].abs().mean() < 0.6
