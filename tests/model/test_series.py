"""The series model, as a user meets it: with nothing declared, and from a saved model."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import treb

pytestmark = pytest.mark.filterwarnings("ignore::treb.TrebWarning")
HOURS = 24 * 7 * 8


def wandering(rows, rng, memory=0.9):
    return lfilter([1], [1, -memory], rng.normal(size=rows))


def demand(rows=HOURS, seed=0):
    """A jagged daily cycle with a standard deviation near 10, over noise whose own is 1."""
    rng = np.random.default_rng(seed)
    day = np.random.default_rng(1).normal(0, 10, 24)
    return (100 + day[np.arange(rows) % 24] + 0.44 * wandering(rows, rng)).round(2)


def hours(rows=HOURS, **options):
    return pd.date_range("2024-03-04", periods=rows, freq="h", **options)


def with_gaps(values, *gaps):
    values = np.array(values, float)
    for start, length in gaps:
        values[start : start + length] = np.nan
    return values


def score(cells, truth):
    """The mean error, and the share of the intervals that cover."""
    truth = np.asarray(truth)[cells.row]
    return np.abs(cells.value - truth).mean(), ((cells.lower <= truth) & (truth <= cells.upper)).mean()


GAPS = [(100, 3), (300, 30), (500, 60), (800, 3), (1000, 30)]
TIMES = {
    "dates": hours(),
    "unix seconds": 1_700_000_000 + 3600 * np.arange(HOURS),
    "unix milliseconds with jitter": 1_700_000_000_000
    + 3_600_000 * np.arange(HOURS)
    + np.random.default_rng(0).integers(0, 60_000, HOURS),
    "decimal years": 2024 + np.arange(HOURS) / 8766,
    "row order": None,
}


@pytest.mark.parametrize("kind", TIMES)
def test_a_cycle_is_found_whatever_the_time_looks_like(kind):
    truth = demand()
    table = pd.DataFrame({"y": with_gaps(truth, *GAPS), "noise": np.random.default_rng(0).random(HOURS)})
    if TIMES[kind] is not None:
        table["t"] = TIMES[kind]
    error, coverage = score(treb.impute(table, effort="quick").cells(), truth)
    assert error < 1.2
    assert coverage > 0.7


def test_absent_rows_closed_hours_and_a_clock_change_keep_the_cycle():
    truth, local = demand(), hours()
    is_kept = (
        (np.random.default_rng(0).random(HOURS) > 0.1) & (local.hour >= 6) & (local != "2024-03-31 07:00")
    )
    seconds = (local - pd.Timestamp(0)) // pd.Timedelta("1s")
    table = pd.DataFrame({"t": seconds, "y": with_gaps(truth, *GAPS)})[is_kept].reset_index(drop=True)
    assert score(treb.impute(table, effort="quick").cells(), truth[is_kept])[0] < 1.2


@pytest.mark.parametrize(("stations", "times"), [(3, 600), (40, 100)])
def test_stations_in_the_long_layout_inform_each_other(stations, times):
    rng = np.random.default_rng(0)
    weather = 5 * wandering(times, rng)
    truth = np.concatenate([10 * each + weather + 0.3 * rng.normal(size=times) for each in range(stations)])
    table = pd.DataFrame(
        {
            "station": np.repeat([f"s{each}" for each in range(stations)], times),
            "time": np.tile(hours(times), stations),
            "level": with_gaps(truth, (30, 20), (times + 60, 20), (2 * times + 5, 20)),
        }
    )
    assert score(treb.impute(table, effort="quick").cells(), truth)[0] < 0.7


def test_a_meter_follows_the_shape_of_its_day_and_ends_at_the_next_reading():
    truth = np.cumsum(np.where(np.arange(HOURS) % 24 >= 16, 30, 1) + np.random.default_rng(0).random(HOURS))
    table = pd.DataFrame({"t": hours(), "meter": with_gaps(truth.round(1), *GAPS)})
    result = treb.impute(table, effort="quick")
    assert score(result.cells(), truth)[0] < 3  # a straight line is off by about 40
    assert result.table.meter.is_monotonic_increasing


def test_far_past_the_last_reading_fills_return_to_the_seasonal_level():
    truth = demand()
    truth[990:1000] += np.linspace(0, 5, 10)
    table = pd.DataFrame({"t": np.arange(HOURS), "y": with_gaps(truth, (1000, HOURS))})
    cells = treb.impute(table, effort="quick").cells()
    assert score(cells[cells.row > 1100], truth)[0] < 1.5


def test_a_wide_panel_follows_its_own_row_through_another_rows_break():
    rng = np.random.default_rng(0)
    logs = rng.normal(0, 1, (40, 1)) + rng.normal(0, 0.03, (40, 20)).cumsum(axis=1)
    logs[:2, 5:] += 2
    truth = np.exp(logs).round(4)
    table = pd.DataFrame(truth, columns=[f"y{2000 + each}" for each in range(20)])
    table.iloc[22:, :5] = np.nan
    filled = treb.impute(table, effort="quick").table.to_numpy()
    assert np.abs(np.log(filled / truth))[22:, 4].max() < 0.15


@pytest.mark.parametrize("past_only", [False, True])
@pytest.mark.parametrize("later", [0, 24 * 30 + 5])
def test_a_saved_model_uses_its_history_on_later_rows(past_only, later, tmp_path):
    rows = HOURS + later + 72
    truth = demand(rows)
    table = pd.DataFrame({"t": 3600 * np.arange(rows), "y": truth})
    treb.Imputer(time="t", past_only=past_only, effort="quick").fit(table[:HOURS]).save(tmp_path / "m.treb")
    new = table[-72:].assign(y=with_gaps(truth[-72:], (20, 45))).reset_index(drop=True)
    error, coverage = score(treb.load(tmp_path / "m.treb").cells(new), truth[-72:])
    assert error < 1.5
    assert coverage > 0.6


def test_with_past_only_no_later_reading_moves_a_fill():
    table = pd.DataFrame({"t": np.arange(HOURS + 200), "y": demand(HOURS + 200)})
    imputer = treb.Imputer(time="t", past_only=True, effort="quick").fit(table[:HOURS])
    new = table[HOURS:].assign(y=with_gaps(table.y[HOURS:], (50, 30)))
    changed = new.assign(y=np.where(np.arange(200) >= 80, 3 * new.y, new.y))
    assert imputer.model_.series
    fitted_rows = table[:HOURS].assign(y=with_gaps(table.y[:HOURS], (900, 30)))
    assert score(imputer.cells(fitted_rows), table.y)[0] < 1.5
    pd.testing.assert_frame_equal(imputer.cells(new), imputer.cells(changed))
    pd.testing.assert_frame_equal(imputer.transform(new[:70]), imputer.transform(new)[:70])


def test_only_the_private_file_holds_the_history():
    table = pd.DataFrame({"t": np.arange(HOURS), "y": demand()})
    model = treb.Imputer(time="t", effort="quick").fit(table).model_
    assert len(model.series.history.time) == HOURS
    assert model.shareable.series.history is None


def test_the_first_and_last_rows_of_a_later_batch_are_not_falsely_sure():
    truth = 1000 + np.cumsum(wandering(2400, np.random.default_rng(0), 0.7)).round(1)
    table = pd.DataFrame({"t": hours(2400), "pressure": truth})
    imputer, scores = treb.Imputer(time="t", effort="quick").fit(table[:1400]), []
    for start in range(1400, 2400, 100):
        batch = table[start : start + 30].assign(
            pressure=with_gaps(truth[start : start + 30], (0, 1), (29, 1))
        )
        scores.append(score(imputer.cells(batch), truth[start:]))
    error, coverage = np.mean(scores, axis=0)
    assert error < 1.5
    assert coverage >= 0.75


def test_a_spring_is_not_carried_on_into_july():
    rng = np.random.default_rng(0)
    warming = np.linspace(35, 60, HOURS) + demand() - 100 + wandering(HOURS, rng)
    imputer = treb.Imputer(time="t", effort="quick").fit(pd.DataFrame({"t": hours(), "temp": warming}))
    cells = imputer.cells(pd.DataFrame({"t": pd.to_datetime(["2024-09-01 12:00"]), "temp": [np.nan]}))
    assert cells.value[0] < warming.max()


def test_no_interval_or_draw_passes_an_end_that_many_readings_share():
    humidity = (demand() - 20 + 3 * wandering(HOURS, np.random.default_rng(2))).clip(max=97).round(1)
    result = treb.impute(
        pd.DataFrame({"t": np.arange(HOURS), "y": with_gaps(humidity, *GAPS)}), effort="quick"
    )
    assert result.model.series
    assert result.cells().upper.max() <= 97
    assert max(table.y.max() for table in result.draw(m=5)) <= 97


def test_one_new_row_is_filled_however_far_ahead_it_is():
    table = pd.DataFrame({"t": np.arange(HOURS + 600), "y": demand(HOURS + 600)})
    imputer = treb.Imputer(time="t", effort="quick").fit(table[:HOURS])
    for row in (HOURS, HOURS + 100, HOURS + 599):
        assert imputer.transform(table[row : row + 1].assign(y=np.nan)).y.notna().all()
