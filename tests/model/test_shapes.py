import numpy as np
import pandas as pd
import pytest

import treb
from treb.engines.forecast import Forecast
from treb.table.domain import Domain
from treb.table.encoding import decode
from treb.table.schema import Column, Kind

pytestmark = pytest.mark.filterwarnings("ignore::treb.TrebWarning")


def holed(values):
    blank = np.random.default_rng(1).random(len(values)) < 0.25
    blank[[0, -1]] = False
    return pd.DataFrame({"day": np.arange(len(values)), "value": np.where(blank, np.nan, values)})


def test_a_running_total_never_falls_in_fills_or_draws():
    rng = np.random.default_rng(0)
    table = holed((rng.exponential(5, 200) * (rng.random(200) < 0.5)).cumsum().round(1))
    result = treb.impute(table, time="day", effort="quick", verbose=False)
    for completed in (result.table, *result.draw(2)):
        assert completed.value.is_monotonic_increasing


@pytest.mark.parametrize(("start", "length"), [(0, 360), (-180, 360), (0, 24)])
def test_an_angle_goes_the_short_way_round(start, length, tmp_path):
    turns = np.random.default_rng(0).normal(0.03, 0.02, 300).cumsum()
    truth = (start + turns % 1 * length).round(2)
    table = holed(truth)
    imputer = treb.Imputer(time="day", effort="quick").fit(table)
    assert imputer.accuracy_.error[0] < 0.03 * length
    imputer.save(tmp_path / "model.treb")
    miss = (treb.load(tmp_path / "model.treb").transform(table).value - truth).abs() / length
    assert np.minimum(miss, 1 - miss).max() < 0.1


def spikes(rng):
    return np.where(np.isin(np.arange(200), [50, 51, 120]), 6.2, rng.exponential(0.2, 200).round(2))


def hours_open(rng):
    return rng.choice([0, 24, 8, 12, *range(1, 12)], 200, p=[0.35, 0.35, 0.04, 0.04, *[0.02] * 11])


@pytest.mark.parametrize("quantity", [spikes, hours_open])
def test_a_range_that_happens_to_span_a_circle_does_not_wrap(quantity):
    imputer = treb.Imputer(time="day", effort="quick").fit(holed(quantity(np.random.default_rng(0))))
    assert not imputer.schema_.by_name["value"].circle


def test_weekdays_from_0_to_6_are_not_taken_for_radians():
    truth = pd.DataFrame({"hour": np.arange(1500), "weekday": np.arange(1500) // 24 % 7})
    table = truth.assign(weekday=truth.weekday.mask(np.random.default_rng(0).random(1500) < 0.2))
    result = treb.impute(table, time="hour", effort="quick", verbose=False)
    assert "wraps" not in result.columns.reason.iloc[1]
    assert (result.table.weekday == 0)[(truth.weekday == 0) & table.weekday.isna()].mean() > 0.8


def test_an_hour_just_before_midnight_is_rounded_to_0():
    hours = Domain(values=tuple(np.arange(24.0)))
    column = Column("hour", Kind.NUMBER, "", circle=(0, 24))
    forecast = Forecast.of(np.array([[23.9], [23.2], [0.2]]), np.ones((1, 1)))
    assert decode(column, forecast, hours, "median").tolist() == [0, 23, 0]
