import numpy as np
import pandas as pd
import pytest

import treb
from treb.checking.incidents import find_incidents
from treb.checking.odds import ErrorModel
from treb.engines.links import Links
from treb.table.schema import Column, Keys, Kind, Schema

HOURS = 1200


def temperature(seed=0):
    rng = np.random.default_rng(seed)
    drift = np.convolve(rng.normal(size=HOURS + 99), np.ones(100) / 3, "valid")
    return (60 + drift + 6 * np.sin(np.arange(HOURS) * np.pi / 12) + rng.normal(size=HOURS) / 2).round(1)


def stretches(*columns, has_time=True, group=None, hours=None):
    described = [Column(index, Kind.NUMBER, "") for index in range(len(columns))]
    models = {each.name: ErrorModel(each, columns[each.name]) for each in described}
    schema = Schema(tuple(described), "pandas", HOURS, Keys(time=("hour",) if has_time else ()))
    links = Links(
        np.zeros(HOURS, int) if group is None else group, np.arange(HOURS) * 1.0 if hours is None else hours
    )
    found = find_incidents(np.column_stack(columns), models, schema, links if has_time else None)
    return [(each.rows[0], each.rows[-1] + 1, each.sign) for each in found]


@pytest.mark.parametrize("has_time", [True, False])
@pytest.mark.parametrize(
    ("fault", "sign"),
    [(lambda x: x[0], 0), (lambda x: 0, 0), (lambda x: (x - 32) / 1.8, -1), (lambda x: x + 15, 1)],
)
def test_a_fault_is_found_to_the_row(fault, sign, has_time):
    values = temperature()
    values[500:548] = fault(values[500:548])
    assert stretches(values, has_time=has_time) == [(500, 548, sign)]


def test_a_unit_that_changes_for_good_is_blamed_on_the_shorter_side():
    values = temperature()
    values[900:] *= 1000
    assert stretches(values) == [(900, HOURS, 1)]


@pytest.mark.parametrize("factor", [0.001, 2.2])
def test_a_change_of_unit_is_found_in_a_series_that_is_all_noise(factor):
    values = np.random.default_rng(0).lognormal(sigma=0.25, size=HOURS)
    values[500:668] *= factor
    ((start, stop, sign),) = stretches(values)
    assert (start, stop, sign) == pytest.approx((500, 668, np.sign(factor - 1)), abs=1)


def test_spikes_in_a_trend_are_no_incident():
    values = np.linspace(100, 900, HOURS) + np.random.default_rng(0).normal(size=HOURS)
    values[[300, 700, 1000]] = 850, 120, 300
    assert stretches(values) == []


def test_a_table_that_is_sorted_by_a_year_has_no_time_within_it():
    is_later = np.arange(HOURS) >= 700
    subsidy = np.random.default_rng(0).normal(50, 5, HOURS).round(1) * is_later
    assert stretches(subsidy, hours=1978.0 + 3 * is_later) == []
    assert stretches(subsidy) == [(0, 700, 0)]


def test_a_jump_over_a_long_gap_is_no_incident():
    is_summer = np.arange(HOURS) >= 900
    values = temperature() + 100 * is_summer
    assert stretches(values) == [(900, HOURS, 1)]
    assert stretches(values, hours=np.arange(HOURS) + 4000.0 * is_summer) == []


def test_clear_hours_between_two_fogs_are_no_incident():
    rng = np.random.default_rng(0)
    visibility = np.where(rng.random(HOURS) < 0.8, 10, rng.uniform(9, 10, HOURS).round(1))
    visibility[500:504] = visibility[518:522] = 2, 1.5, 2, 1
    assert stretches(visibility) == []


def test_a_logger_that_dies_three_times():
    values = temperature()
    for start in (100, 500, 900):
        values[start : start + 30] = 0
    assert stretches(values) == [(100, 130, 0), (500, 530, 0), (900, 930, 0)]


def test_nights_dry_spells_spikes_and_groups_are_no_incidents():
    rng, hour = np.random.default_rng(0), np.arange(HOURS)
    sun = (np.sin(hour * np.pi / 12) * rng.uniform(300, 600, HOURS)).clip(min=0).round()
    rain = ((rng.random(HOURS // 4) < 0.1).repeat(4) * rng.exponential(size=HOURS)).round(1)
    spiky = temperature() + 50 * np.isin(hour, (300, 340, 341))
    assert stretches(sun, rain, spiky) == []
    assert stretches(temperature() + 100 * (hour // 400), group=hour // 400) == []
    sun[240:312] = 0
    assert [sign for _, _, sign in stretches(sun)] == [0]


def test_the_sections_of_a_sorted_table_are_no_incidents():
    species = np.arange(HOURS) // 400 * 1.0
    size = np.random.default_rng(0).normal(10, 1, HOURS) * np.where(species == 1, 10, 1)
    assert stretches(size, has_time=False) == [(400, 800, 1)]
    assert stretches(species, size, has_time=False) == []


def test_an_incident_lists_every_cell_and_is_told_once(tmp_path):
    table = pd.DataFrame({"hour": range(HOURS), "temp": temperature(), "other": temperature(1)})
    table.loc[500:547, "temp"] = ((table["temp"] - 32) / 1.8).round(1)
    found = treb.check(table, time="hour", report=tmp_path / "page.html")
    assert list(zip(found["row"], found["column"], strict=True)) == [(row, "temp") for row in range(500, 548)]
    (reason,) = set(found["reason"])
    assert reason == "too low, as if its unit or level had changed, for 48 cells in rows 500 to 547"
    assert np.abs(found["expected"] - temperature()[500:548]).mean() < 4
    assert (tmp_path / "page.html").read_text().count(reason) == 1


def test_a_shift_that_another_column_explains_is_no_incident():
    is_running = (np.abs(np.arange(HOURS) - 520) < 20) | (np.arange(HOURS) % 100 < 2)
    table = pd.DataFrame({"hour": range(HOURS), "cooler": np.where(is_running, "on", "off")})
    table["temp"] = temperature() - 15 * is_running
    assert stretches(table["temp"].to_numpy()) == [(500, 540, -1)]
    assert treb.check(table, time="hour").empty


def test_a_run_that_the_rest_of_its_rows_explain_is_no_incident():
    rng = np.random.default_rng(0)
    is_shut = (np.arange(300) % 5 == 0) | (np.abs(np.arange(300) - 150) < 20)
    table = pd.DataFrame({"day": range(300), "shop": np.where(is_shut, "shut", "open")})
    table["sales"] = rng.normal(500, 30, 300).round() * ~is_shut
    assert treb.check(table, time="day").empty


def panel_of_countries():
    rng = np.random.default_rng(0)
    years = rng.uniform(45, 75, (30, 1)) + rng.normal(1, 0.7, (30, 8)).cumsum(axis=1)
    country, wave = np.divmod(np.arange(240), 8)
    names = [f"country {each}" for each in country]
    return pd.DataFrame({"country": names, "year": 1970 + 5 * wave, "life": years.ravel().round(1)})


@pytest.mark.parametrize(("year", "factor"), [(1990, 12), (2005, 12), (1970, 0.001)])
@pytest.mark.parametrize("links", [{}, {"group": "country", "time": "year"}])
def test_a_wave_of_a_panel_in_the_wrong_unit_is_one_incident(year, factor, links):
    table = panel_of_countries()
    table.loc[table["year"] == year, "life"] *= factor
    found = treb.check(table, **links)
    assert set(found["row"]) == set(table.index[table["year"] == year])
    (reason,) = set(found["reason"])
    assert reason.startswith(f"too {'high' if factor > 1 else 'low'}, as if its unit")


def test_a_bad_year_for_every_country_is_no_incident():
    table = panel_of_countries()
    table.loc[table["year"] == 1990, "life"] -= 5
    assert treb.check(table, group="country", time="year").empty
