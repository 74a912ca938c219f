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
    assert draws[0] != draws[1]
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
