import pkgutil

import numpy as np
import pandas as pd
import pytest

import treb
from tests.support import animals, evaluation_of
from treb.cli.evaluation import as_text
from treb.engines.links import Links
from treb.evaluation import FOR_SERIES, Setup, run, series
from treb.evaluation.hiding import hide
from treb.evaluation.scoring import CodedTable
from treb.evaluation.task import Outcome, Status, Task

pytestmark = pytest.mark.usefixtures("simple_engine_by_name")
HOURS = 720


@pytest.fixture
def quick_baselines(monkeypatch):
    """Run the baselines for series in this process, and let the others fill nothing."""

    def run_baseline(name, task, budget):
        filled = pkgutil.resolve_name(name)(task) if ".series:" in name else task.values
        return Outcome(Status.DONE, task.valid_fills(filled), 0.0)

    monkeypatch.setattr(run, "run_baseline", run_baseline)


def stations():
    """A daily cycle, and weather that two stations share."""
    rng, hours = np.random.default_rng(0), np.arange(HOURS)
    shared = 5 * np.sin(hours * np.pi / 12) + np.convolve(rng.normal(size=HOURS), np.ones(12) / 6, "same")
    table = {
        "station": np.repeat(["north", "south"], HOURS),
        "time": np.tile(pd.date_range("2024-01-01", periods=HOURS, freq="h"), 2),
        "heat": np.r_[shared, 2 * shared + 20] + rng.normal(0, 0.05, 2 * HOURS),
    }
    return pd.DataFrame(table).round({"heat": 2})


@pytest.mark.parametrize(("groups", "times"), [(1, 8000), (200, 40)])
def test_outages_are_short_middling_and_long(groups, times):
    order = np.random.default_rng(0).permutation(groups * times)
    links = Links(order // times, order % times * 1.0)
    hidden = hide(CodedTable.from_numbers(order[:, None] * 1.0), "outages", 0.2, 0, links=links)[:, 0]
    short, middling, long = np.quantile(links.gaps(hidden)[hidden], [0.15, 0.5, 0.9])
    assert hidden.mean() == pytest.approx(0.2, abs=0.01)
    assert short < middling < long < times / 2
    assert long >= 8 * short


@pytest.mark.parametrize(("past_only", "expected"), [(False, [[2, 0], [8, 1]]), (True, [[0, 0], [0, 0]])])
def test_interpolation_follows_the_time_within_a_group(past_only, expected):
    values = np.array([[10, 1], [np.nan, np.nan], [np.nan, np.nan], [0, 0], [99, 1], [np.nan, np.nan]])
    links = Links(np.array([0, 0, 0, 0, 1, 2]), np.array([5.0, 1, 4, 0, 2, 3]), past_only)
    task = Task(CodedTable(values, np.array([False, True])), links=links)
    filled = task.to_table_units(series.interpolation(task))
    np.testing.assert_allclose(filled[[1, 2, 5]], [*expected, [np.nan, np.nan]], atol=1e-9)


def test_regression_reads_the_other_groups():
    heat, gap = stations()[["heat"]].to_numpy(), slice(100, 200)
    holed = heat.copy()
    holed[gap] = np.nan
    links = Links(np.arange(2 * HOURS) // HOURS, np.arange(2 * HOURS) % HOURS * 1.0)
    task = Task(CodedTable.from_numbers(holed), links=links)
    assert np.abs(task.to_table_units(series.regression(task)) - heat)[gap].mean() < 0.06


@pytest.mark.usefixtures("quick_baselines")
@pytest.mark.parametrize("keys", [{}, {"group": "station", "time": "time"}])
def test_each_baseline_uses_what_it_should_whether_the_keys_are_stated_or_found(keys):
    evaluation = evaluation_of(stations(), treb.Imputer(find_links=True, **keys), Setup("outages"))
    errors = {trial.imputer: trial.overall.relative for trial in evaluation.finished}
    assert [score.name for score in evaluation.scores] == ["heat"]
    assert max(errors["seasonal"], errors["stl"], errors["regression"]) < 0.7 * errors["interpolation"]
    assert 10 <= evaluation.trials[0].overall.error.sample_size < evaluation.hidden_count / 3
    assert max(map(len, as_text(evaluation).splitlines())) <= 100


@pytest.mark.usefixtures("quick_baselines")
def test_baselines_that_do_not_suit_the_rows_run_only_to_say_so():
    assert not set(treb.evaluate(animals(), find_links=False)["imputer"].to_pylist()) & set(FOR_SERIES)
    result = treb.evaluate(stations(), group="station", time="time", past_only=True, against=FOR_SERIES[:2])
    assert result["status"].tolist()[-2:] == ["done", "not run on these rows"]


def test_a_baseline_for_series_runs_in_its_own_process():
    result = treb.evaluate(stations(), "outages", hide="heat", against="seasonal")
    assert result.set_index(["column", "imputer"]).relative["heat", "seasonal"] < 0.5
