import numpy as np
import pandas as pd
import pytest

import treb
from tests.support import LIBRARIES, SimpleEngine, animals, as_lists, convert
from treb.model import fitting


def check(table, **settings):
    return treb.check(table, engine=SimpleEngine(), **settings)


def cells(found):
    return set(zip(found["row"], found["column"], strict=True))


def bills(rows=120):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"net": rng.integers(100, 900, rows), "tax": rng.integers(10, 90, rows)})
    table = table.assign(total=table["net"] + table["tax"], city=rng.choice(list("ABCDEF"), rows))
    return table.assign(region=table["city"].map(dict(zip("ABCDEF", "nnssee", strict=True))))


def test_a_broken_total_or_lookup_is_blamed_on_one_cell():
    table = bills()
    right = table.copy()
    table.loc[5, "total"] += 3
    table.loc[9, "tax"] *= 100
    table.loc[33, "region"] = "s" if table.loc[33, "region"] == "n" else "n"
    before, found = table.copy(), treb.check(table)
    assert cells(found) == {(5, "total"), (9, "tax"), (33, "region")}
    assert found["expected"].tolist() == [
        right.loc[at] for at in zip(found["row"], found["column"], strict=True)
    ]
    assert found["reason"].str.startswith("departs from a pattern in the data: ").all()
    assert found["score"].is_monotonic_decreasing
    pd.testing.assert_frame_equal(table, before)


@pytest.mark.parametrize(("row", "height"), [(60, 22), (75, 9), (19, 6)])
def test_a_spike_is_blamed_and_its_neighbours_are_not(row, height):
    noise = np.random.default_rng(0).normal(size=(2, 150))
    table = pd.DataFrame({"level": 50 + 20 * np.sin(np.arange(150) / 12) + noise[0] / 4, "other": noise[1]})
    table.loc[row, "level"] += height
    found = treb.check(table.round(2))
    assert cells(found) == {(row, "level")}
    assert found.loc[0, "expected"] == pytest.approx(table.loc[row, "level"] - height, abs=1.5)


def test_a_wrong_cell_does_not_make_suspects_of_the_rows_linked_to_it():
    rng, rows = np.random.default_rng(0), 120
    table = pd.DataFrame(
        100 + rng.normal(size=(rows, 3)).cumsum(axis=0) + rng.normal(size=(rows, 1)).cumsum(axis=0)
    )
    table, wrong = table.round(1), {(20, 0), (50, 1), (51, 2), (90, 0)}
    for at in wrong:
        table.loc[at] *= 10
    assert cells(treb.check(table)) == wrong


def test_a_part_is_not_blamed_if_no_value_of_its_column_would_keep_the_rule():
    table = bills()[["net"]].assign(post=np.random.default_rng(1).choice([0, 45, 99], 120))
    table["total"] = table["net"] + table["post"]
    table.loc[[5, 50], "total"] += 7
    assert cells(treb.check(table)) == {(5, "total"), (50, "total")}


def test_a_reason_names_only_the_lookup_that_is_broken():
    table = bills().assign(zone=lambda each: each["city"].map(dict(zip("ABCDEF", "xyzxyz", strict=True))))
    table.loc[33, "region"] = "s" if table.loc[33, "region"] == "n" else "n"
    assert treb.check(table)["reason"].tolist() == [
        "departs from a pattern in the data: region is looked up from city"
    ]


@pytest.mark.parametrize("stated", [{}, {"time": "ordered"}])
def test_a_wrong_year_is_found_even_in_the_dates_that_order_the_rows(stated):
    rng = np.random.default_rng(0)
    ordered = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.sort(rng.integers(0, 300, 150)), "D")
    table = pd.DataFrame(
        {"ordered": ordered, "sent": ordered + pd.to_timedelta(rng.integers(1, 6, 150), "D")}
    )
    table.loc[40, "ordered"] += pd.DateOffset(years=10)
    table.loc[90, "sent"] -= pd.DateOffset(years=1)
    found = treb.check(table, **stated)
    assert cells(found) == {(40, "ordered"), (90, "sent")}
    assert found["reason"].str.endswith("perhaps the wrong year").all()


def test_a_table_with_more_columns_than_rows():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        50 + 3 * rng.normal(size=(40, 2)) @ rng.normal(size=(2, 250)) + rng.normal(size=(40, 250)) / 2
    )
    table.loc[3, 5] *= 10
    found = treb.check(table.round(2))
    assert cells(found[:1]) == {(3, 5)}
    assert len(found) < table.size / 1000


def test_the_last_word_on_a_listed_cell_is_from_a_model_that_never_saw_it(monkeypatch):
    table, fit, seen = bills(), fitting.fit, []
    table.loc[5, "total"] += 3
    monkeypatch.setattr(fitting, "fit", lambda table, *rest: seen.append(table) or fit(table, *rest))
    assert (5, "total") in cells(check(table))
    assert not seen[-1].cells["total"].observed[5]


def test_a_stated_rule_a_code_and_a_date():
    table = bills().assign(due=pd.date_range("2024-01-01", periods=120))
    table.loc[3, "due"], table.loc[8, "net"] = pd.Timestamp("1924-01-04"), -99_999
    found = check(table.drop(columns="total"), rules="tax <= 88").set_index(["row", "column"])
    assert set(found.index) >= {
        (3, "due"),
        (8, "net"),
        *((row, "tax") for row in table.index[table["tax"] > 88]),
    }
    assert found.loc[(3, "due"), "value"].year == 1924
    assert "code for no answer" in found.loc[(8, "net"), "reason"]


def test_a_garbled_number_is_listed_and_a_limit_is_not():
    table = bills()[["net", "tax"]].astype({"net": str, "tax": float})
    table.loc[[2, 4], "net"], table.loc[6, "tax"] = ["1O2", "<100"], np.inf
    found = check(table)
    assert set(found.loc[found["reason"] == "cannot be read as a number", "value"]) == {"1O2", "infinity"}
    assert (4, "net") not in cells(found)


@pytest.mark.parametrize("library", LIBRARIES)
def test_top_lists_cells_that_are_not_flagged(library):
    found = as_lists(check(table := convert(animals(), library), top=1000))
    assert list(found) == ["row", "column", "value", "expected", "lower", "upper", "score", "reason"]
    assert len(found["row"]) == sum(cell is not None for each in as_lists(table).values() for cell in each)
    assert found["reason"][-1] == "as expected"


@pytest.mark.parametrize(
    "table",
    [
        {"x": [1.0, 50.0]},
        {"x": [3] * 20, "id": [f"P{n}" for n in range(20)]},
        {"x": list(np.arange(20) % 7 / 2)},
    ],
)
def test_a_table_that_says_little_has_no_suspects(table):
    assert check(pd.DataFrame(table)).empty


def test_refusals():
    with pytest.raises(treb.TrebError, match="`top` is a number"):
        check(bills(), top=0)
    with pytest.raises(treb.TrebError, match="does not go with `model`"):
        check(bills(), model="model.treb")


def test_pages_hide_a_date_of_birth_and_show_other_dates(tmp_path):
    person = np.arange(200) % 25
    days = pd.Timestamp("1960-03-04") + pd.to_timedelta(person * 431, "D")
    table = pd.DataFrame({"person": person, "dateOfBirth": days, "joined": days + pd.Timedelta(days=9000)})
    table.loc[7, "dateOfBirth"], table.loc[8, "joined"] = (
        pd.Timestamp("1868-06-07"),
        pd.Timestamp("1894-02-03"),
    )
    found = check(table, report=tmp_path / "page.html", top=20)
    assert {(7, "dateOfBirth"), (8, "joined")} <= cells(found)
    page = (tmp_path / "page.html").read_text()
    assert "1894-02-03" in page
    assert not any(day in page for day in table["dateOfBirth"].dt.strftime("%Y-%m-%d"))
    table.loc[::3, "dateOfBirth"] = pd.NaT
    page = treb.impute(table, only="dateOfBirth", engine=SimpleEngine()).report().html
    assert "No values are shown of" in page


def test_a_common_value_is_not_flagged_and_a_rare_one_as_far_off_is():
    rng = np.random.default_rng(0)
    gust = rng.uniform(10, 30, 800)
    table = pd.DataFrame({"gust": gust, "wind": 0.7 * gust + rng.normal(size=800)}).round(1)
    table.loc[rng.choice(np.arange(1, 800), 20, replace=False), "wind"] = 0
    table.loc[0] = 11, 20
    found = treb.check(table)
    assert found["row"][0] == 0
    assert 0 not in set(found["value"])


def weighed(rows, seed):
    rng = np.random.default_rng(seed)
    animal = rng.choice(["cat", "dog"], rows)
    kg = (np.where(animal == "cat", 4, 20) * rng.normal(1, 0.08, rows)).round(1)
    return pd.DataFrame(
        {"animal": animal, "kg": kg, "cm": (30 * kg ** (1 / 3) + rng.normal(size=rows)).round()}
    )


@pytest.fixture(scope="module")
def good_model():
    return treb.Imputer(effort="quick").fit(weighed(400, 0))


def test_a_model_judges_a_batch_of_a_few_rows_and_nothing_is_fitted(good_model, monkeypatch):
    monkeypatch.delattr(fitting, "fit")
    batch = pd.DataFrame({"animal": ["cat", "cat", "dgo"], "kg": [4.1, 19.5, 20], "cm": [48, 48, 81]})
    found = treb.check(batch, model=good_model)
    assert cells(found) == {(1, "kg"), (2, "animal")}
    assert found["reason"][0] == "not a label that the model knows"
    assert treb.check(weighed(100, 1), model=good_model).empty


@pytest.mark.parametrize("factor", [2.54, 0, 1000])
def test_a_model_tells_a_whole_batch_in_the_wrong_unit_as_one_incident(good_model, factor):
    batch = weighed(60, 1)
    found = treb.check(batch.assign(cm=batch["cm"] * factor), model=good_model)
    assert cells(found) == {(row, "cm") for row in range(60)}
    (reason,) = set(found["reason"])
    assert reason.startswith(f"too {'high' if factor else 'low'}, as if its unit or level had changed")


def test_a_run_of_ordinary_values_that_the_model_misses_by_little_is_not_flagged():
    rng = np.random.default_rng(0)
    dew = rng.uniform(40, 70, 500)
    table = pd.DataFrame({"dew": dew, "pressure": 1070 - dew + rng.normal(size=500) / 2}).round(1)
    model = treb.Imputer(effort="quick", only="pressure").fit(table[:400])
    batch = table[400:].reset_index(drop=True)
    batch.loc[[10, *range(50, 70)], "dew"] = 65.0
    batch.loc[[10, *range(50, 70)], "pressure"] = [1029, *np.linspace(1012, 1020, 20).round(1)]
    assert cells(treb.check(batch, model=model)) <= {(10, "pressure")}
    assert cells(treb.check(batch[:40], model=model)) == {(10, "pressure")}


def test_columns_that_go_on_are_no_fault_in_a_later_batch():
    days = pd.Series(pd.date_range("2020-11-01", periods=200)).repeat(4).reset_index(drop=True)
    table = weighed(800, 0).assign(month=days.dt.month, name=days.dt.month_name(), year=days.dt.year)
    table = table.assign(week=table.index // 28, due=days)
    model = treb.Imputer(effort="quick", find_links=False, columns={"due": "date"}).fit(table[:400])
    assert treb.check(table[500:700], model=model).empty
    assert treb.check(table[790:791], model=model).empty
    # Such a column is checked as any other, once it stops going on.
    found = treb.check(table[500:700].assign(week=table["kg"] + 100), model=model)
    assert (found["column"] == "week").sum() == 200


@pytest.fixture(scope="module")
def weather():
    """A station that grows warmer, and a model of its first 600 hours."""
    rng, hour = np.random.default_rng(0), np.arange(800)
    temp = 50 + hour / 40 + 6 * np.sin(hour * np.pi / 12) + rng.normal(size=800) / 2
    pressure = 1015 + 6 * np.sin(hour / 17) + rng.normal(size=800) / 2
    rain = (rng.random(100) < 0.15).repeat(8) * rng.exponential(size=800)
    table = pd.DataFrame({"hour": hour, "temp": temp, "pressure": pressure, "rain": rain}).round(1)
    return table[600:], treb.Imputer(effort="quick", time="hour").fit(table[:600])


def test_a_new_record_is_no_incident_but_a_new_unit_is(weather):
    batch, model = weather
    found = treb.check(batch, model=model)
    assert not found["reason"].str.contains("cells in").any()
    assert not found["value"].between(found["lower"], found["upper"]).any()
    found = treb.check(batch.assign(temp=(batch["temp"] - 32) / 1.8), model=model)
    assert (found["column"] == "temp").sum() == len(batch)


@pytest.mark.parametrize("wrong", ["temp", "dew"])
def test_a_series_in_the_wrong_unit_is_found_inside_the_fitted_range(wrong):
    rng, day = np.random.default_rng(0), np.arange(900)
    temp = 55 - 35 * np.cos(day * 2 * np.pi / 365) + rng.normal(size=900) * 2
    sun, dew = (temp + rng.normal(size=900) * 3) / 6, temp - 10 + rng.normal(size=900) * 2
    table = pd.DataFrame({"day": day, "temp": temp, "dew": dew, "sun": sun}).round(1)
    model, summer = treb.Imputer(effort="quick", time="day").fit(table[:860]), table[860:]
    celsius = ((summer[wrong] - 32) / 1.8).round(1)
    assert celsius.between(table[wrong].min(), table[wrong].max()).all()
    found = treb.check(summer.assign(**{wrong: celsius}), model=model)
    assert cells(found) == {(row, wrong) for row in range(len(summer))}
    assert found["reason"].nunique() == 1


def test_a_value_that_is_stuck_for_a_whole_batch_is_an_incident_but_a_dry_day_is_not(weather):
    batch, model = weather
    found = treb.check(batch[:24].assign(pressure=1015.2, rain=0.0), model=model)
    assert cells(found) == {(row, "pressure") for row in range(24)}
    assert set(found["reason"]) == {"stuck at one value for 24 cells in rows 0 to 23"}


@pytest.mark.parametrize("settings", [{"by": "animal"}, {"group": "animal", "time": "day"}])
def test_a_model_with_strata_or_links_judges_a_batch(settings):
    table = weighed(260, 0).assign(day=range(260))
    model = treb.Imputer(effort="quick", only=["kg", "cm"], **settings).fit(table[:200])
    table.loc[210, "kg"] *= 10
    assert cells(treb.check(table[200:], model=model)) == {(10, "kg")}
