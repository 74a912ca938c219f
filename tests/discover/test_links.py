import numpy as np
import pandas as pd
import pytest

import treb
from treb.pipeline.job import Job
from treb.table.keys import ROW, RUN

pytestmark = pytest.mark.filterwarnings("ignore::treb.TrebWarning")


def holed(table, *names):
    rng = np.random.default_rng(1)
    return table.assign(**{name: table[name].mask(rng.random(len(table)) < 0.2) for name in names})


def links(table, **settings):
    keys = Job(table, **settings).schema.keys
    return keys.group, keys.time


def shuffled(table):
    return table.sample(frac=1, random_state=0)


def series(rows=200):
    rng = np.random.default_rng(0)
    return pd.DataFrame({"level": rng.normal(size=rows).cumsum(), "noise": rng.normal(size=rows)}).round(3)


def stores():
    rng, store = np.random.default_rng(0), np.repeat(np.arange(60), 6)
    sales = 10 * rng.normal(size=60)[store] + rng.normal(size=360)
    return pd.DataFrame({"store_id": 7000 + 13 * store, "staff": rng.normal(size=360), "sales": sales}).round(
        2
    )


def test_the_saved_order_is_found_only_if_it_tells_something():
    table = holed(series(), "level")
    assert links(table) == ((), (ROW,))
    assert links(shuffled(table)) == links(table, find_links=False) == ((), ())
    assert links(holed(series(), "noise")) == ((), ())


@pytest.mark.parametrize("seed", range(10))
def test_unrelated_rows_are_not_linked_however_their_blanks_arose(seed):
    rng = np.random.default_rng(seed)
    size = rng.lognormal(0, 2, (150, 1))
    values = size * rng.lognormal(0, 0.02, (150, 8))
    values[size[:, 0] < 0.6, :3] = np.nan
    values[rng.random(values.shape) < 0.05] = np.nan
    assert links(pd.DataFrame(values).add_prefix("x").assign(key=rng.integers(30, size=150))) == ((), ())


def test_a_key_and_a_date_link_shuffled_rows():
    assert links(shuffled(holed(stores(), "sales"))) == (("store_id",), ())
    dated = holed(series(), "level").assign(when=pd.date_range("2020-01-01", periods=200))
    assert links(shuffled(dated)) == ((), ("when",))


def test_a_whole_number_is_a_key_only_if_its_neighbouring_values_say_little():
    rng = np.random.default_rng(0)
    number, noise = rng.integers(80, size=600), rng.normal(size=600)
    for level, group in ((5 * rng.normal(size=80), ("firm",)), ((np.arange(80) - 40) ** 2 / 100, ())):
        assert links(holed(pd.DataFrame({"firm": number, "y": level[number] + noise}), "y")) == (group, ())


def test_a_panel_without_its_key_is_found_by_its_runs():
    rng = np.random.default_rng(0)
    level = 20 * rng.normal(size=(30, 1)) + rng.normal(size=(30, 7)).cumsum(axis=1)
    table = pd.DataFrame({"year": np.tile(np.arange(2001, 2008), 30), "level": level.ravel().round(2)})
    assert links(holed(table, "year", "level")) == ((RUN,), (ROW,))


def test_an_index_of_dates_is_found_and_kept():
    truth = series().set_axis(pd.date_range("2020-01-01", periods=200))
    table = shuffled(holed(truth, "level"))
    result = treb.impute(table, effort="quick", verbose=False)
    assert result.table.index.equals(table.index)
    assert list(result.table) == list(table)
    assert result.links[["role", "source"]].to_numpy().tolist() == [["time", "found"]]
    assert (result.table.level - truth.level).abs()[table.level.isna()].mean() < 1  # 3 or more by a constant


def test_group_may_name_an_index_level():
    truth = stores().set_index("store_id", append=True)
    table = holed(truth, "sales")
    filled = treb.Imputer(effort="quick", group="store_id").fit_transform(table)
    assert filled.index.equals(table.index)
    assert (filled.sales - truth.sales).abs()[table.sales.isna()].mean() < 2  # 8 by a constant


@pytest.mark.parametrize("ascending", [True, False])
def test_an_order_that_only_gathered_the_blanks_at_one_end_is_not_used(ascending):
    table = holed(shuffled(series()), "level").sort_values("level", ascending=ascending)
    assert links(table) == ((), ())


def test_an_order_that_sorts_a_hidden_column_is_not_used():
    table = series().assign(outcome=lambda t: t.level + t.noise / 10)
    table = holed(table, "level").sort_values("outcome")
    assert links(table, columns={"outcome": "ignore"}) == ((), ())
    assert links(table, exclude={"level": "outcome"}) == ((), ())


def test_an_imputer_fills_row_by_row_and_suggests_the_links():
    table = holed(series(), "level")
    with pytest.warns(treb.TrebWarning, match="find_links=True"):
        imputer = treb.Imputer(effort="quick").fit(table)
    assert imputer.links_.empty
    assert imputer.transform(shuffled(table)).sort_index().equals(imputer.transform(table))


def test_past_only_reads_no_later_row():
    table = holed(series(), "level")
    imputer = treb.Imputer(effort="quick", find_links=True, past_only=True).fit(table)
    changed = table.assign(level=table.level.where(table.index < 100, -table.level))
    assert imputer.transform(changed)[:100].equals(imputer.transform(table)[:100])


def test_an_empty_row_is_filled_only_if_its_neighbours_tell_much():
    table = series()[["level"]].assign(double=lambda t: (t.level + 0.3 * series().noise).round(2))
    table.loc[50] = np.nan
    assert not Job(table).schema.keys.loose
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": 30 * rng.normal(size=200)}).assign(y=lambda t: t.x + series().level)
    table.loc[50] = np.nan
    result = treb.impute(holed(table, "y"), effort="quick", verbose=False)
    assert len(result.links)
    assert result.table.loc[50].isna().all()


def test_a_time_is_not_chosen_for_predicting_itself():
    patient, visit = np.divmod(np.arange(400), 4)
    rng = np.random.default_rng(0)
    y = rng.normal(20, 3, 100)[patient] - visit + rng.normal(size=400) * 2
    table = pd.DataFrame({"patient": patient, "arm": np.where(patient % 2, "a", "b"), "visit": visit, "y": y})
    assert links(table[rng.random(400) > 0.2])[0] == ("patient",)


def test_a_series_with_a_nameless_index_is_written_and_reported_in_words(tmp_path):
    level = holed(series(), "level").level.set_axis(pd.date_range("2020-01-01", periods=200))
    result = treb.impute(level, effort="quick", verbose=False)
    result.write(tmp_path / "out.csv", cells=tmp_path / "cells.csv")
    written = pd.read_csv(tmp_path / "out.csv")
    np.testing.assert_allclose(written.level, result.table)
    assert written.iloc[0, 0].startswith("2020-01-01")
    assert "Rows were ordered by the index," in result.report().html


def test_new_rows_that_contradict_a_lookup_are_pointed_out_and_their_group_decides():
    table = stores()
    town = table.store_id % 6
    table = table.assign(town=town.map(dict(enumerate("abcdef"))), zone=np.where(town < 3, "north", "south"))
    imputer = treb.Imputer(effort="quick", group="store_id", verbose=False).fit(table)
    moved = table[table.town == "a"].head(6).assign(zone=["south"] * 5 + [None])
    with pytest.warns(treb.TrebWarning, match="break .*zone is looked up from town"):
        assert imputer.transform(moved).zone.tolist() == ["south"] * 6
    reason = imputer.cells(moved.assign(zone=None)).reason[0]
    assert reason == "follows from the rule that zone is looked up from town"


def test_a_key_with_a_few_blanks_is_not_chosen_for_predicting_itself():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(1, 6, (200, 4)).astype(float), columns=list("abcd"))
    table.loc[rng.permutation(200)[:6], "a"] = np.nan
    assert links(holed(table.assign(reversed=6 - table.a), "b")) == ((), ())


def test_blanks_after_the_last_value_are_explained_in_words():
    level = series(100).level.mask(np.arange(100) >= 70)
    result = treb.impute(level, effort="quick", verbose=False)
    assert "of the row's position," in result.cells().reason.iloc[-1]


def test_rows_are_not_linked_for_a_column_that_its_own_row_fixes():
    table = pd.DataFrame({"party": ["left", "right"] * 15 + [None] * 2, "age": [20, 70] * 15 + [70, 20]})
    assert links(table) == ((), ())


def monthly_sales():
    rng = np.random.default_rng(0)
    store, month = np.divmod(np.arange(360), 24)
    sales = rng.normal(size=(15, 24)).cumsum(axis=1).ravel().round(2)
    return pd.DataFrame({"store_id": 7000 + 13 * store, "month": month + 1, "sales": sales})


@pytest.mark.parametrize("name", ["month", "Monat", "x2"])
def test_a_time_is_picked_by_its_values_whatever_its_name(name):
    panel = holed(monthly_sales(), "sales").rename(columns={"month": name})
    assert links(panel) == links(shuffled(panel)) == (("store_id",), (name,))
    counted = holed(series(), "level").assign(**{name: 5 * np.arange(200)})
    assert links(shuffled(counted)) == ((), (name,))


@pytest.mark.parametrize("name", ["time", "dose"])
def test_a_measurement_is_no_time_whatever_its_name(name):
    rng = np.random.default_rng(0)
    x = rng.uniform(-3, 3, 300).round(2)
    assert links(holed(pd.DataFrame({name: x, "y": x**2 + rng.normal(size=300)}), "y")) == ((), ())


@pytest.mark.parametrize("gap", [range(120), range(300, 420), range(480, 600)])
def test_an_order_is_not_kept_if_it_helps_only_cells_with_nearer_neighbours_than_the_blanks(gap):
    shocks, x = np.random.default_rng(0).normal(size=(2, 601))
    table = pd.DataFrame({"x": x[1:], "y": x[1:] + shocks[1:] + shocks[:-1]}).round(3)
    assert links(holed(table, "y")) == ((), (ROW,))
    assert links(table.assign(y=table.y.mask(table.index.isin(gap)))) == ((), ())


def test_a_group_is_not_kept_if_the_blanks_fill_whole_groups():
    table = shuffled(stores())
    assert links(table.assign(sales=table.sales.mask(table.store_id % 5 == 0))) == ((), ())


def test_a_group_is_kept_for_a_constant_that_whole_groups_lack():
    table = shuffled(stores()).assign(area=lambda t: t.groupby("store_id").sales.transform("mean").round(2))
    table = table.assign(area=table.area.mask(table.store_id % 5 == 0)).drop(columns="sales")
    assert links(table) == (("store_id",), ())


def seasonal(seasons, years=12):
    rng, (year, season) = np.random.default_rng(0), np.divmod(np.arange(years * seasons), seasons)
    level = 6 * rng.normal(size=seasons)[season] + rng.normal(size=len(year)).cumsum()
    return pd.DataFrame({"part": season + 1, "year": 1990 + year, "level": level.round(2)})


@pytest.mark.parametrize(("seasons", "years"), [(12, 12), (4, 40)])
def test_a_month_or_a_quarter_is_part_of_the_time(seasons, years):
    table = holed(seasonal(seasons, years), "level")
    assert links(table) == links(shuffled(table)) == ((), ("year", "part"))
    assert links(holed(table, "year", "part")) == ((), (ROW,))


def test_years_and_months_are_filled_as_their_dates_would_be():
    truth = shuffled(seasonal(12))
    table = holed(truth, "level")
    result = treb.impute(table, effort="quick", verbose=False)
    assert (result.table.level - truth.level).abs()[table.level.isna()].mean() < 1  # 4 by a constant
    assert "year and part" in result.report().html


def test_twelve_firms_are_no_months():
    table = seasonal(12, 20).rename(columns={"part": "firm"})
    table["level"] = np.random.default_rng(0).normal(size=(20, 12)).cumsum(axis=0).ravel().round(2)
    assert links(shuffled(holed(table, "level"))) == (("firm",), ("year",))


@pytest.mark.parametrize("name", ["school", "school_id"])
@pytest.mark.parametrize(("spread", "is_cluster"), [(0.6, True), (0, False)])
def test_a_cluster_is_found_though_only_a_covariate_is_blank(name, spread, is_cluster):
    rng, school = np.random.default_rng(0), np.arange(30).repeat(20)
    x = rng.normal(size=600)
    y = x / 2 + spread * rng.normal(size=30)[school] + rng.normal(size=600)
    table = holed(pd.DataFrame({name: school + 1, "x": x, "y": y}).round(3), "x")
    assert links(table) == links(shuffled(table)) == ((name,) if is_cluster else (), ())
