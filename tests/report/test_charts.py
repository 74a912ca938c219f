import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib.dates import date2num

import treb
from tests.report.pages import people
from tests.support import SimpleEngine
from treb.report.charts import MAX_STRETCHES, plot_column

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture(autouse=True)
def engine_that_takes_links(monkeypatch):
    monkeypatch.setattr(SimpleEngine, "name", "cells")


def impute(table, **settings):
    return treb.impute(table, engine=SimpleEngine(donors=False), find_rules=False, **settings)


def plot(result, name):
    return plot_column(result.filler.blanks, result.filler.fills, name)


def points(axes, label):
    [line] = [line for line in axes.lines if line.get_label() == label]
    return line.get_xydata()[~np.isnan(line.get_ydata())]


def series(rows, gaps):
    table = pd.DataFrame({"when": pd.date_range("2024-01-01", periods=rows, freq="h")})
    table["demand"] = (50 + 10 * np.sin(np.arange(rows) / 4)).round(2)
    table.loc[gaps, "demand"] = None
    return table


def test_a_series_shows_the_fills_and_intervals_of_cells_at_their_times():
    table = series(100, [7, 40, 41, 42]).sample(frac=1, random_state=0).reset_index(drop=True)
    result = impute(table, time="when")
    [axes] = plot(result, "demand").axes
    cells = result.cells()
    cells = cells.assign(x=date2num(table.when[cells.row])).sort_values("x")
    assert points(axes, "filled") == pytest.approx(cells[["x", "value"]].to_numpy(float), abs=1e-6)
    assert len(points(axes, "observed")) == 96
    band = np.vstack([path.vertices for path in axes.collections[0].get_paths()])
    assert {*cells.lower, *cells.upper} <= set(band[:, 1])
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("when", "demand")


def test_a_long_series_is_thinned_and_keeps_every_gap_and_its_peak():
    table = series(30_000, [5, 12_345, *range(20_000, 20_200)])
    table.loc[777, "demand"] = 65
    whole, close_up = plot(impute(table, time="when"), "demand").axes
    observed, filled, x = points(whole, "observed"), points(whole, "filled"), date2num(table.when)
    assert len(observed) <= 2 * MAX_STRETCHES
    assert observed[:, 1].max() == 65
    for row in (5, 12_345, 20_100):
        assert np.abs(filled[:, 0] - x[row]).min() < np.ptp(x) / MAX_STRETCHES
    assert not ((x[20_050] < observed[:, 0]) & (observed[:, 0] < x[20_150])).any()
    assert points(close_up, "filled")[:, 0] == pytest.approx(x[20_000:20_200], abs=1e-6)


def test_the_groups_with_the_most_fills_get_a_panel_each():
    table = pd.concat([series(30, range(5, 5 + n)).assign(site=f"s{n}") for n in range(7)], ignore_index=True)
    figure = plot(impute(table, time="when", group="site"), "demand")
    assert [axes.get_title("left") for axes in figure.axes] == [f"site s{n}: {n} fills" for n in (6, 5, 4, 3)]
    assert figure.get_supxlabel() == "The 4 of 7 groups with the most fills"


def test_a_wide_panel_shows_rows_as_series_across_its_columns():
    rng = np.random.default_rng(0)
    levels = rng.normal(50, 20, (80, 1)) + rng.normal(size=(80, 12)).cumsum(axis=1)
    table = pd.DataFrame(levels.round(2), columns=[f"y{year}" for year in range(2000, 2012)])
    table = table.mask(rng.random(table.shape) < 0.1)
    result, row = impute(table), table.y2005.isna().idxmax()
    axes, blank = plot(result, "y2005").axes[0], table.loc[row].isna().to_numpy()
    assert (axes.get_title("left"), axes.get_xticklabels()[0].get_text()) == (f"Row {row}", "y2000")
    assert points(axes, "filled") == pytest.approx(np.c_[np.arange(12), result.table.loc[row]][blank])
    assert points(axes, "observed")[:, 1] == pytest.approx(table.loc[row][~blank].to_numpy())
    assert "Over time" in result.report().html


@pytest.mark.parametrize(
    "times",
    [
        np.arange(60) / 12 + 1990,
        1_700_000_000 + 3600 * np.arange(60),
        pd.to_timedelta(np.arange(60), "h"),
        pd.date_range("2024-03-30", periods=60, freq="h", tz="Europe/Rome"),
        pd.date_range("2024-03-30", periods=60, freq="h").where(np.arange(60) != 9),
    ],
)
def test_any_time_and_any_label_is_drawn(times):
    table = series(60, [7, 8]).assign(when=times, state=["$\\frac{", "on", None, "on"] * 15)
    result = impute(table, time="when")
    for name in table:
        assert plot(result, name)._repr_png_().startswith(b"\x89PNG")


def test_without_a_time_observed_lies_beside_filled():
    table = people()
    result = impute(table, find_links=False)
    [axes] = plot(result, "sport").axes
    shares = table.sport.value_counts(normalize=True)
    assert [bar.get_width() for bar in axes.containers[0]] == pytest.approx(
        [shares[label.get_text()] for label in axes.get_yticklabels()]
    )
    [axes] = plot(result, "height").axes
    assert [patch.get_data().values.sum() for patch in axes.patches] == pytest.approx([1, 1])
    assert axes.get_xlabel() == "height"


def test_a_column_that_has_no_plot_is_explained():
    result = impute(people(60).assign(email=[f"{n}@example.org" for n in range(60)]))
    for name, message in [("hieght", "Did you mean 'height'"), ("email", "'email' is not modelled")]:
        with pytest.raises(treb.TrebError, match=message):
            plot(result, name)


def test_pyplot_is_not_loaded():
    code = "import sys, treb.report.charts; sys.exit('matplotlib.pyplot' in sys.modules)"
    assert subprocess.call([sys.executable, "-c", code]) == 0
