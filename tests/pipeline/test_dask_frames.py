import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import treb
from tests.pipeline.engines import NeighbourlyEngine
from tests.pipeline.support import use_samples
from tests.support import animals, convert, simple_imputer


@pytest.fixture(autouse=True)
def in_this_thread():
    with dask.config.set({"scheduler": "synchronous", "dataframe.convert-string": False}):
        yield


def assert_lazy_and_equal(lazy, expected):
    pd.testing.assert_series_equal(lazy.dtypes, expected.dtypes)
    pd.testing.assert_frame_equal(lazy.compute(), expected)


@pytest.mark.parametrize("library", ["pandas", "pandas-nullable", "pandas-arrow"])
def test_fills_dtypes_and_index_are_those_of_pandas(library):
    table = convert(animals(), library).set_axis(pd.Index(np.arange(80) * 3, name="tag"))
    frame = dd.from_pandas(table, npartitions=3)
    lazy = simple_imputer(add_indicator=True).fit_transform(frame)
    assert lazy.divisions == frame.divisions
    assert_lazy_and_equal(lazy, simple_imputer(add_indicator=True).fit_transform(table))


def test_transform_computes_nothing_and_keeps_the_settings_that_it_was_called_with():
    table, seen = convert(animals(), "pandas"), []
    imputer = simple_imputer().fit(table)
    frame = dd.from_pandas(table, npartitions=2).map_partitions(lambda p: seen.append(1) or p, meta=table[:0])
    lazy, expected = imputer.transform(frame), imputer.transform(table)
    imputer.set_params(strategy="mean")
    assert not seen
    assert_lazy_and_equal(lazy, expected)


def test_a_category_that_only_some_partitions_gain_is_not_promised():
    table = pd.DataFrame({"x": np.arange(40.0) % 20 + 0.5, "kind": (["a"] * 10 + ["b"] * 10) * 2})
    new = pd.DataFrame({"x": [1.5, 18.5], "kind": pd.Categorical(["a", None])})
    lazy = simple_imputer().fit(table).transform(dd.from_pandas(new, npartitions=2))
    assert not lazy["kind"].cat.known
    assert lazy["kind"].compute().tolist() == ["a", "b"]


@pytest.mark.parametrize("keys", [{}, {"group": "site"}])
def test_partitions_with_categories_of_their_own_still_unite(keys):
    labels = pd.array([*["b"] * 9, None, "a", *[None] * 9, *["c"] * 10], "string[pyarrow]")
    table = pd.DataFrame({"site": np.arange(30) % 7, "kind": labels})
    frame = dd.from_pandas(table, npartitions=3).astype({"kind": "category"})
    imputer = treb.Imputer(engine=NeighbourlyEngine(), **keys).fit(frame)
    filled = imputer.transform(frame).compute()["kind"]
    assert filled.tolist() == imputer.transform(table)["kind"].tolist()
    assert filled.cat.categories.dtype == labels.dtype


def test_numbers_as_column_names_survive_a_shuffle():
    table = pd.DataFrame({0: np.arange(30) % 7, 1: [None, *np.arange(29) / 4]})
    imputer = treb.Imputer(engine=NeighbourlyEngine(), group=0).fit(table)
    assert_lazy_and_equal(imputer.transform(dd.from_pandas(table, npartitions=3)), imputer.transform(table))


def with_a_hole(table):
    return table[(table.index < 10) | (table.index > 25)]


@pytest.mark.filterwarnings("ignore:Blanks")
@pytest.mark.parametrize("keys", [{"group": "site"}, {"time": "t"}, {"group": "site", "time": "t"}])
def test_scattered_groups_and_series_are_filled_as_in_pandas(keys):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"site": rng.choice([*"abcdefg", None], 90), "t": rng.permutation(90)})
    table = table.assign(x=np.where(rng.random(90) < 0.3, np.nan, rng.random(90))).set_axis(
        np.arange(90) // 2
    )
    frame = dd.from_pandas(table, npartitions=4).map_partitions(with_a_hole)
    imputer = treb.Imputer(engine=NeighbourlyEngine(), **keys)
    lazy, expected = imputer.fit_transform(frame), imputer.transform(with_a_hole(table))
    assert_lazy_and_equal(lazy, expected)
    assert lazy.divisions == frame.divisions
    assert lazy.partitions[1].compute().empty
    assert lazy["x"].tail(3).equals(expected["x"].tail(3))


def test_one_warning_says_where_blanks_will_remain():
    table = pd.DataFrame({"user_id": [*range(39), None], "x": np.arange(40) % 7})
    with pytest.warns(treb.TrebWarning, match="Blanks will remain: user_id") as caught:
        simple_imputer().fit_transform(dd.from_pandas(table, npartitions=4)).compute()
    assert len(caught) == 1


def test_fit_takes_a_sample_that_has_every_label(monkeypatch):
    use_samples(monkeypatch, 100)
    table = pd.DataFrame({"x": np.arange(3000) / 8, "kind": ["a", "b"] * 1499 + ["rare", "?"]})
    imputer = simple_imputer(na=["?"]).fit(dd.from_pandas(table, npartitions=5))
    assert imputer.schema_.rows < 200
    assert imputer.schema_.columns[1].labels == ("a", "b", "rare")
    assert imputer.columns_["blanks"].tolist() == [0, 1]


def test_what_a_dask_frame_cannot_do_is_said_at_once():
    table = convert(animals(), "pandas")
    imputer, frame = simple_imputer().fit(table), dd.from_pandas(table, npartitions=2)
    for method in (imputer.cells, imputer.draw, imputer.report):
        with pytest.raises(treb.TrebError, match="Only fit, transform and fit_transform"):
            method(frame)
    with pytest.raises(treb.TrebError, match="lacks columns"):
        imputer.transform(frame.drop(columns="weight"))
    with pytest.raises(treb.TrebError, match="nothing to learn from 0 rows"):
        simple_imputer().fit(frame[frame.weight < 0])
    with pytest.raises(treb.TrebError, match="set_output"):
        imputer.set_output(transform="pandas").transform(frame)
