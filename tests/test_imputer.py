"""The Imputer's settings, and its life among scikit-learn's tools."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn import config_context
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import treb
from tests.support import SimpleEngine, animals, as_lists, convert, simple_imputer


@parametrize_with_checks([treb.Imputer()])
@pytest.mark.usefixtures("simple_engine_by_name")
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_cross_validates_in_a_pipeline():
    numbers = animals().select(["weight", "height"]).to_pandas()
    outcome = animals(blank_share=0)["weight"].to_numpy()
    scores = cross_val_score(make_pipeline(simple_imputer(), LinearRegression()), numbers, outcome, cv=3)
    assert scores.mean() > 0.8


def test_fills_some_columns_in_a_column_transformer():
    table, chosen = animals().to_pandas(), ["species", "weight"]
    both = make_column_transformer((simple_imputer(), chosen), verbose_feature_names_out=False)
    filled = both.set_output(transform="pandas").fit_transform(table)
    pd.testing.assert_frame_equal(filled, simple_imputer().fit_transform(table[chosen]))


@pytest.mark.parametrize(("output", "kind"), [("pandas", pd.DataFrame), ("polars", pl.DataFrame)])
def test_set_output_names_an_arrays_columns(output, kind):
    imputer = simple_imputer(add_indicator=True).set_output(transform=output)
    filled = imputer.fit_transform(np.array([[1, 2], [3, np.nan], [5, 6]]))
    assert isinstance(filled, kind)
    assert list(filled.columns) == ["x0", "x1", "x1_was_blank"]


FRAME_TYPES = {"pandas": pd.DataFrame, "polars": pl.DataFrame}


@pytest.mark.parametrize("output", FRAME_TYPES)
@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow", "numpy"])
@pytest.mark.parametrize("route", ["alone", "configured", "pipeline", "column transformer"])
def test_set_output_converts_any_input(library, output, route):
    if library == "numpy":
        table = animals().select(["weight", "height"]).to_pandas().to_numpy()
    else:
        table = animals() if library == "pyarrow" else convert(animals(), library)
    step = imputer = simple_imputer(add_indicator=True)
    plain = imputer.fit_transform(table)
    names = imputer.get_feature_names_out().tolist()
    expected = dict(zip(names, plain.T.tolist(), strict=True)) if library == "numpy" else as_lists(plain)
    if route == "pipeline":
        step = make_pipeline(imputer, simple_imputer())
    if route == "column transformer":
        step = make_column_transformer(
            (imputer, list(range(table.shape[1]))), verbose_feature_names_out=False
        )
    if route == "configured":
        with config_context(transform_output=output):
            results = step.fit_transform(table), step.transform(table)
    else:
        results = step.set_output(transform=output).fit_transform(table), step.transform(table)
    for filled in results:
        assert isinstance(filled, FRAME_TYPES[output])
        assert list(filled.columns) == names
        assert as_lists(filled) == expected


@pytest.mark.filterwarnings("ignore::treb.TrebWarning")
def test_set_output_keeps_types_and_exact_values():
    columns = {
        "id": [2**60 + n for n in range(19)] + [None],
        "size": pl.Series(["S", "L", None, "L"] * 5, dtype=pl.Enum(["S", "L"])),
        "town": pl.Series(["Bern", "Oslo"] * 10, dtype=pl.Categorical),
    }
    filled = simple_imputer().set_output(transform="pandas").fit_transform(pl.LazyFrame(columns))
    assert filled["id"][:19].tolist() == columns["id"][:19]
    assert (filled["size"].cat.categories.tolist(), filled["town"].dtype) == (["S", "L"], "category")
    mixed = pd.DataFrame({"kg": [*range(18), "see note", None], 7: range(20)}, index=range(40, 0, -2))
    filled = simple_imputer().set_output(transform="polars").fit_transform(mixed)
    assert (filled.shape, filled[18, 0], filled[19, 1]) == ((20, 2), "see note", 19)


@pytest.mark.parametrize("output", FRAME_TYPES)
@pytest.mark.parametrize(
    "kind", [pd.Series, pl.Series, pa.array, lambda values: np.ma.masked_invalid(np.array([values], float).T)]
)
def test_set_output_makes_a_frame_of_one_column(kind, output):
    filled = simple_imputer().set_output(transform=output).fit_transform(kind([1.5, 2.5, None, 4.5]))
    assert isinstance(filled, FRAME_TYPES[output])
    assert filled.to_numpy()[[0, 1, 3], 0].tolist() == [1.5, 2.5, 4.5]


def test_set_output_keeps_reordered_columns_under_their_names():
    table = animals().to_pandas()
    imputer = simple_imputer().set_output(transform="pandas").fit(table)
    pd.testing.assert_frame_equal(imputer.transform(table.iloc[:, ::-1]), imputer.transform(table))


def test_set_output_says_that_it_needs_the_ignored_columns():
    table = animals(blank_share=0).to_pandas()
    imputer = simple_imputer(columns={"height": "ignore"}).set_output(transform="pandas").fit(table)
    with pytest.raises(treb.TrebError, match=r"lacks.*'height'"):
        imputer.transform(table.drop(columns="height"))


def test_each_engine_pickles(fitted):
    assert pickle.loads(pickle.dumps(fitted)).transform(animals()) == fitted.transform(animals())


def test_a_clone_has_the_settings_and_is_not_fitted():
    imputer = simple_imputer(columns={"weight": treb.Number(0, 50)}, na=[-1]).fit(animals())
    copy = clone(imputer)
    assert copy.get_params() == imputer.get_params()
    for use in (lambda: copy.transform(animals()), lambda: copy.columns_, lambda: copy.save("unwritten")):
        with pytest.raises(NotFittedError):
            use()


def test_refitting_forgets_the_earlier_names():
    assert not hasattr(simple_imputer().fit(animals()).fit(np.eye(3)), "feature_names_in_")


def test_columns_is_a_table_of_the_inputs_library(library):
    table = convert(animals(), library)
    columns = simple_imputer().fit(table).columns_
    assert type(columns) is type(table)
    assert as_lists(columns) == {
        "column": ["species", "weight", "height", "size", "barks"],
        "kind": ["category", "number", "number", "ordered", "boolean"],
        "blanks": [column.null_count for column in animals().columns],
        "reason": [
            "3 labels",
            "numbers with decimals, with few different values",
            "whole numbers, with few different values",
            "its type declares an order",
            "true or false",
        ],
    }


def test_indicators_mark_the_columns_that_had_blanks_when_fitting(library):
    imputer = simple_imputer(add_indicator=True, na=[-1]).fit(
        convert({"a": [2, 3, 4], "b": [5, -1, 7]}, library)
    )
    filled = as_lists(imputer.transform(convert({"a": [None, 2, 3], "b": [5, None, -1]}, library)))
    assert list(filled) == list(imputer.get_feature_names_out()) == ["a", "b", "b_was_blank"]
    assert filled["b_was_blank"] == [False, True, True]


def test_an_indicator_never_replaces_a_column():
    with pytest.raises(treb.TrebError, match="'a_was_blank'"):
        simple_imputer(add_indicator=True).fit(pa.table({"a": [2, 3, None], "a_was_blank": [1, 2, 3]}))


@pytest.mark.parametrize(
    "na", [[-200, "?"], {"dose": [-200], "arm": "?"}, ("-200", "?"), np.array([-200, "?"])]
)
def test_na_names_more_blanks(library, na):
    table = convert({"dose": [5, 9] * 6 + [-200, 9], "arm": ["a", "b"] * 6 + ["a", "?"]}, library)
    assert as_lists(simple_imputer(na=na).fit_transform(table)) == {"dose": [5, 9] * 7, "arm": ["a", "b"] * 7}


def test_na_for_one_column_leaves_the_others():
    imputer = simple_imputer(na={"a": [0]}, columns={"a": "number"})
    filled = imputer.fit_transform(pa.table({"a": [0, 4, 4], "b": [0, 4, 4]}))
    assert as_lists(filled) == {"a": [4, 4, 4], "b": [0, 4, 4]}


def test_input_columns_inform_and_ignored_ones_do_not():
    table = pa.table({"arm": ["a", "b"] * 8 + ["a", "b", None], "dose": [5, 9] * 8 + [None, None, 5]})
    with pytest.warns(treb.TrebWarning, match="Left blank: arm: 1 cell") as caught:
        informed, ignorant = (
            as_lists(simple_imputer(columns={"arm": role}).fit_transform(table))
            for role in ("input", "ignore")
        )
    assert informed["arm"][-1] is ignorant["arm"][-1] is None
    assert informed["dose"][16:18] == [5, 9]
    assert ignorant["dose"][16] == ignorant["dose"][17]
    assert caught[0].filename == __file__


def test_the_seed_picks_the_held_out_cells():
    seeds = (0, 0, 1, None, np.random.default_rng(5))
    errors = [
        tuple(as_lists(simple_imputer(random_state=s).fit(animals()).accuracy_)["baseline"]) for s in seeds
    ]
    assert errors[0] == errors[1]
    assert len(set(errors)) == 4


@pytest.mark.parametrize(("verbose", "shown"), [(True, True), (False, False), ("auto", False)])
def test_progress_goes_to_standard_error(capsys, verbose, shown):
    simple_imputer(verbose=verbose).fit(animals())
    out, err = capsys.readouterr()
    assert (out, "100%" in err) == ("", shown)


def test_settings_reach_a_named_engine(monkeypatch):
    calls = []
    monkeypatch.setattr("treb.engines.create", lambda *call: calls.append(call) or SimpleEngine(donors=False))
    treb.Imputer(effort="best", donors=False).fit(animals())
    assert calls == [("cells", "best", False)]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"effort": "max"}, "`effort` must be one of quick, normal, best, not 'max'"),
        ({"strategy": "mode"}, "`strategy` must be one of median, mean"),
        ({"engine": "forest"}, "engine must be one of"),
        ({"random_state": -1}, "`random_state` must be"),
        ({"columns": ["weight"]}, "`columns` must be a dict"),
        ({"columns": {"wieght": "number"}}, "`columns` names 'wieght'.*'weight'"),
        ({"columns": {"weight": float}}, "'weight' must be number, category"),
        ({"na": {"wieght": [0]}}, "`na` names 'wieght'"),
        ({"donors": False}, "keeps rows"),
    ],
)
def test_a_bad_setting_is_named(settings, message):
    with pytest.raises(treb.TrebError, match=message):
        simple_imputer().set_params(**settings).fit(animals())


def test_works_without_pandas():
    script = """
import sys
from importlib.machinery import PathFinder
find = PathFinder.find_spec
PathFinder.find_spec = lambda name, *rest: None if name in ("pandas", "polars") else find(name, *rest)
import numpy as np, pyarrow as pa, treb
class Unused:
    name = fit = hold_out = "unused"
imputer = treb.Imputer(engine=Unused())
imputer.fit(pa.table({"a": ["u"]}))
assert imputer.transform(pa.table({"a": ["u", None]}))["a"].to_pylist() == ["u", "u"]
assert imputer.fit(np.array([[2.0], [np.nan]])).columns_["kind"].to_pylist() == ["number"]
assert "pandas" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
