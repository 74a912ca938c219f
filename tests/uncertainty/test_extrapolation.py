"""Fills in rows that lie beyond all the fitted ones that gave their column."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtri

import treb
from tests.support import simple_imputer
from treb.engines.forecast import Forecast
from treb.engines.protocol import Variable
from treb.uncertainty.extrapolation import Ranges

pytestmark = pytest.mark.filterwarnings("ignore::treb.TrebWarning")

X = np.linspace(0.3, 100, 300).round(3)


def noisy(values, spread=0.5, seed=0):
    return (values + np.random.default_rng(seed).normal(0, spread, len(values))).round(3)


def asked(*x, **others):
    return pd.DataFrame({"x": np.array(x, float), "y": np.nan, **others})


def fitted_on(y, **settings):
    return simple_imputer(find_rules=False, **settings).fit(pd.DataFrame({"x": X, "y": y}))


@pytest.fixture(scope="module")
def doubling():
    return treb.Imputer(effort="quick").fit(pd.DataFrame({"x": X, "y": noisy(2 * X + 300)}))


def test_a_line_is_carried_on_and_its_interval_widens_with_the_distance(doubling):
    x = np.array([50, 103, 120, 200, 400, -80])
    cells, truth = doubling.cells(asked(*x)), 2 * x + 300
    assert cells.value.to_numpy() == pytest.approx(truth, rel=0.01)
    assert ((cells.lower < truth) & (truth < cells.upper)).all()
    widths = (cells.upper - cells.lower).to_numpy()
    assert (np.diff(widths[1:5]) > 0).all()
    assert 10 * widths[0] < widths[3] < 300
    assert cells.reason.isna().tolist() == [True] + [False] * 5
    assert "beyond the fitted range of 'x'" in cells.reason[3]
    assert set(cells.how) == {"estimated"}


def test_cells_within_the_range_are_as_they_were_whatever_rows_come_with_them(doubling):
    rows = asked(0.3, 20, 100, 200, 1e300)
    together = doubling.cells(rows).drop(columns=["row", "reason"])
    alone = [doubling.cells(asked(x)).drop(columns=["row", "reason"]) for x in rows.x]
    pd.testing.assert_frame_equal(together, pd.concat(alone, ignore_index=True))
    plain = treb.Imputer()
    plain.model_ = replace(doubling.model_, ranges=Ranges())
    pd.testing.assert_frame_equal(doubling.cells(rows[:3]), plain.cells(rows[:3]), check_exact=True)


def test_draws_go_on_too_and_vary_as_the_interval_says(doubling):
    drawn = np.array([table.y[0] for table in doubling.draw(asked(200), m=200)])
    cell = doubling.cells(asked(200)).iloc[0]
    assert np.median(drawn) == pytest.approx(700, abs=15)
    assert ((cell.lower < drawn) & (drawn < cell.upper)).mean() == pytest.approx(0.85, abs=0.12)


def test_the_shareable_file_alone_carries_it_on(doubling, tmp_path):
    doubling.save(tmp_path / "model.treb")
    (tmp_path / "model.treb.rows").unlink()
    assert treb.load(tmp_path / "model.treb").transform(asked(200)).y[0] == pytest.approx(700, rel=0.02)


def test_transform_warns_once_of_a_drift_but_not_of_a_row_just_past_the_edge(doubling):
    with pytest.warns(treb.TrebWarning, match=r"drifted beyond the fitted range of 'x'.*2 in y") as caught:
        doubling.transform(asked(50, 150, 200))
    assert len(caught) == 1
    with warnings.catch_warnings(action="error"):
        doubling.transform(asked(10, 50, 103))


def test_one_odd_row_among_several_is_no_drift(doubling):
    with warnings.catch_warnings(action="error"):
        doubling.transform(asked(10, 30, 50, 70, 200))


def test_rows_that_are_each_the_extreme_of_another_column_are_no_drift():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(60, 1)) + rng.normal(size=(60, 6)) / 2
    table = pd.DataFrame(x, columns=list("abcdef")).assign(y=x.sum(axis=1) + rng.normal(size=60) / 10)
    imputer, new = simple_imputer(find_rules=False).fit(table), table.head(6).assign(y=np.nan)
    for row, name in enumerate("abcdef"):
        new.loc[row, name] = table[name].max() + 1.5
    assert imputer.cells(new).reason.str.startswith("beyond").sum() >= 5
    with warnings.catch_warnings(action="error"):
        imputer.transform(new)


def test_a_found_order_is_named_in_words():
    level = np.arange(300) + np.sin(np.arange(300) / 5) * 20
    table = pd.DataFrame({"level": level.round(2), "noise": np.random.default_rng(0).normal(size=300)})
    table.loc[50:250:10, "level"] = np.nan
    page = treb.impute(table, effort="quick").report().html
    assert "Rows were taken in their saved order" in page
    assert "(row order)" not in page


def test_the_range_is_that_of_the_rows_that_give_the_column():
    table = pd.DataFrame({"x": X, "y": np.where(X > 70, np.nan, noisy(2 * X))})
    cells = simple_imputer(structural="fill").fit(table).cells(table)
    assert cells.value.to_numpy() == pytest.approx(2 * X[X > 70], rel=0.03)


def test_a_relation_that_had_levelled_off_is_not_carried_on():
    cell = fitted_on(noisy(np.minimum(X, 50))).cells(asked(150)).iloc[0]
    assert cell.value == pytest.approx(50, abs=5)


def test_a_curve_goes_on_by_its_slope_at_the_edge():
    cell = fitted_on(noisy((X - 50) ** 2)).cells(asked(120)).iloc[0]
    assert 3500 < cell.value < 70**2 < cell.upper


@pytest.mark.parametrize("predictors", [1, 20])
def test_a_year_that_did_not_seem_to_matter_still_widens_the_interval_far_outside_its_range(predictors):
    table = pd.DataFrame({f"x{i}": noisy(X, 5, seed=i) for i in range(predictors)}).assign(y=noisy(2 * X, 9))
    table["year"] = np.random.default_rng(0).permutation(1990 + np.arange(300) % 10)
    new = table.iloc[[150] * 3].assign(y=np.nan, year=[1999, 2005, 2020])
    cells = simple_imputer(find_rules=False).fit(table).cells(new)
    last, later, much_later = cells.upper - cells.lower
    assert 1.3 * last < later < much_later / 2
    assert cells.value.to_numpy() == pytest.approx(cells.value[0], abs=9)
    assert cells.reason.fillna("").str.contains("range of 'year'").tolist() == [False, True, True]


def test_an_unrelated_column_may_be_as_extreme_as_a_few_rows_are_by_chance():
    table = pd.DataFrame({"x": X, "y": noisy(2 * X), "other": noisy(0 * X, seed=1)})
    assert simple_imputer().fit(table).cells(asked(50, other=table.other.max() + 0.3)).reason.isna().all()


def test_a_column_that_is_excluded_does_not_carry_a_fill():
    cell = fitted_on(noisy(2 * X), exclude={"y": ["x"]}).cells(asked(900)).iloc[0]
    assert cell.upper < 210
    assert pd.isna(cell.reason)


def test_a_scale_and_declared_bounds_still_hold_but_a_count_goes_on():
    assert fitted_on(X // 21 + 1).transform(asked(200)).y[0] == 5
    assert fitted_on(X // 5).transform(asked(200)).y[0] == pytest.approx(40, abs=2)
    bounded = fitted_on(noisy(2 * X), columns={"y": treb.Number(high=250)})
    assert bounded.cells(asked(200)).upper[0] == 250


def test_a_label_stays_but_grows_less_sure():
    table = pd.DataFrame({"x": X, "y": np.where(noisy(X, 15) > 50, "high", "low")})
    cells = treb.Imputer(effort="quick").fit(table).cells(asked(100, 150, 1000))
    assert set(cells.value) == {"high"}
    assert (np.diff(cells.probability) < 0).all()
    assert cells.probability[2] < 0.75


def test_linked_rows_count_the_distance_from_their_neighbours():
    level, day = np.repeat([0, 500, 900], 60), np.tile(np.arange(60), 3)
    table = pd.DataFrame({"site": level, "day": day, "y": noisy(level + 3.0 * day + 100)})
    imputer = treb.Imputer(effort="quick", group="site", time="day").fit(table)
    later = pd.DataFrame({"site": 500, "day": [200, 201, 202, 222], "y": [1200, np.nan, 1206, np.nan]})
    cells = imputer.cells(later)
    assert cells.reason.isna().tolist() == [True, False]
    assert cells.value[0] == pytest.approx(1203, abs=2)
    assert 1225 < cells.value[1] < 1300
    assert cells.lower[1] < 1266 < cells.upper[1]


@pytest.mark.parametrize("unit", [1e-300, 1, 1e305])
def test_edges_take_in_every_value(unit):
    x = np.array([0] * 5 + [*X]) * unit
    edge = Ranges.fit(np.column_stack([x, -x]), (Variable(), Variable())).relations[1].edge
    assert edge.tolist() == [[0], [x.max()]]


def test_the_shareable_file_holds_no_rare_end_of_a_range(doubling):
    assert doubling.model_.ranges.relations[1].edge.ravel().tolist() == [0.3, 100]
    assert not np.isin(doubling.model_.shareable.ranges.relations[1].edge, X).any()


def test_a_row_in_a_long_tail_is_only_widened_and_is_no_drift():
    x = np.exp(ndtri(np.linspace(0.0025, 0.9975, 200))).round(3)
    imputer = simple_imputer().fit(pd.DataFrame({"x": x, "y": noisy(np.log(x), 0.8)}))
    rows = asked(x.max(), 2.5 * x.max())
    edge, far = (cell for _, cell in imputer.cells(rows).iterrows())
    assert far.value == pytest.approx(edge.value, abs=0.01)
    assert far.upper - far.lower > 2 * (edge.upper - edge.lower)
    with warnings.catch_warnings(action="error"):
        imputer.transform(rows)


def test_a_chance_bend_in_a_loose_relation_leaves_the_interval_on_the_columns_scale():
    widths = []
    for seed in range(12):
        y, noise = np.random.default_rng(seed).normal(size=(2, 120))
        table = pd.DataFrame({"x": 0.5 * y + noise, "y": y}).query("x < 1.2")
        cell = simple_imputer().fit(table).cells(pd.DataFrame({"x": [2.8], "y": [np.nan]})).iloc[0]
        widths.append(cell.upper - cell.lower)
    assert max(widths) < 12


@pytest.mark.filterwarnings("ignore::treb.TrebWarning")
def test_the_doubt_about_a_far_row_does_not_inflate_its_mean():
    rng = np.random.default_rng(0)
    x = rng.normal(size=400)
    table = pd.DataFrame({"x": x, "y": np.exp(4 + 0.6 * x + 2 * rng.normal(size=400))})
    imputer = treb.Imputer(effort="quick", strategy="mean").fit(table)
    means = imputer.transform(rows := pd.DataFrame({"x": [0.0, 9.0], "y": np.nan})).y
    medians = imputer.set_params(strategy="median").transform(rows).y
    assert means[0] > 2 * medians[0]
    assert means[1] == pytest.approx(medians[1], rel=0.01)


@pytest.mark.filterwarnings("ignore::treb.TrebWarning")
def test_a_row_far_out_in_a_long_tail_gets_a_wide_interval_but_no_outlying_draws():
    rng = np.random.default_rng(0)
    x = rng.lognormal(sigma=1.5, size=600)
    table = pd.DataFrame({"x": x, "y": np.log(x) + rng.normal(size=600)})
    table.loc[0] = [4 * x.max(), np.nan]
    result = treb.impute(table, effort="quick", find_links=False)
    assert result.cells().upper[0] > table.y.max() + 5
    drawn = [each.y[0] for each in result.draw(30)]
    expected = np.log(table.x[0])  # which lies beyond every observed value
    assert expected - 4 < min(drawn) < max(drawn) < expected + 1


def test_a_wild_cell_does_not_move_a_fill_whose_best_predictor_is_in_range():
    """One firm gave its costs in the wrong unit."""
    rng = np.random.default_rng(0)
    revenue, costs = rng.uniform(1000, 9000, (2, 200))
    turnover = revenue + 0.2 * costs + rng.normal(0, 300, 200)
    ranges = Ranges.fit(np.column_stack([revenue, costs, turnover]), (Variable(),) * 3)
    cells = ranges.find_extrapolated_cells(np.array([[3000, 2e6, np.nan]]), None, 2, np.array([0]))
    engine = Forecast.of(np.array([[3500, 4000, 4500]]), np.ones((1, 3)))
    forecast = ranges.extrapolate(2, cells, engine, is_label=False)
    assert forecast.quantile(0.5) == pytest.approx(4000)
    assert forecast.quantile(0.95) > 100_000
