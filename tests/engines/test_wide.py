import pickle

import numpy as np
import pandas as pd
import pytest

import treb
from treb import engines
from treb.engines.protocol import NOT_HELD_OUT, Training, Variable
from treb.engines.wide import WideEngine
from treb.engines.wide.regression import fit_ridge
from treb.io import limits

pytestmark = pytest.mark.filterwarnings("ignore::treb.TrebWarning")

NOISE = 0.4  # so no fill can have a mean error below 0.32


def expression(rows=50, columns=300, seed=0):
    """Modules of ten genes, on top of three tissues."""
    rng = np.random.default_rng(seed)
    tissue, module = np.arange(rows) % 3, np.arange(columns) // 10
    levels = rng.normal(size=(3, columns))[tissue] * 0.5 + rng.normal(size=(rows, columns))[:, module]
    genes = pd.DataFrame(levels + rng.normal(size=levels.shape) * NOISE).add_prefix("g").round(3)
    return genes, np.array(["lung", "skin", "gut"])[tissue]


def holed(table, rate=0.1):
    return table.mask(np.random.default_rng(1).random(table.shape) < rate)


def error_and_coverage(cells, truth):
    true = truth.to_numpy()[cells["row"], truth.columns.get_indexer(cells["column"])]
    return (cells["value"] - true).abs().mean(), ((cells["lower"] <= true) & (true <= cells["upper"])).mean()


@pytest.fixture(scope="module")
def fitted():
    truth = expression(80)[0]
    return truth, treb.Imputer().fit(holed(truth[:50]))


@pytest.mark.parametrize(
    ("rows", "columns", "is_wide"),
    [(64, 6830, True), (60, 100, True), (10, 12, False), (500, 100, False), (10_000, 2001, True)],
)
def test_the_shape_picks_the_engine(rows, columns, is_wide):
    assert engines.is_wide(rows, columns) is is_wide


@pytest.mark.parametrize("rows", [slice(50), slice(50, None)], ids=["fitted", "new"])
def test_fills_near_the_noise_with_intervals_that_cover(fitted, rows):
    truth, imputer = fitted
    error, coverage = error_and_coverage(imputer.cells(holed(truth[rows])), truth[rows])
    assert imputer.model_.engine == "wide"
    assert 0.32 < error < 0.48
    assert 0.86 < coverage < 0.95


def test_intervals_widen_where_a_whole_module_is_blank(fitted):
    truth, imputer = fitted
    new = truth[50:].copy()
    new.iloc[:, :150] = np.nan
    error, coverage = error_and_coverage(imputer.cells(new), truth[50:])
    assert error > 0.8
    assert 0.8 < coverage < 0.97


def test_a_new_row_is_filled_alike_alone_and_among_others(fitted):
    truth, imputer = fitted
    new = holed(truth[50:])
    pd.testing.assert_frame_equal(imputer.transform(new[3:4]), imputer.transform(new)[3:4])


def test_draws_keep_the_spread_and_move_a_blank_module_together(fitted):
    truth, imputer = fitted
    new = truth[50:].copy()
    new.iloc[:, :10] = np.nan
    draws = np.array([table.to_numpy() for table in imputer.draw(new, 10)])
    assert (draws[:, :, 10:] == new.to_numpy()[:, 10:]).all()
    moves = (draws - draws.mean(axis=0))[:, :, :10].reshape(-1, 10)
    assert draws[:, :, :10].std() == pytest.approx(truth.iloc[:, :10].to_numpy().std(), rel=0.25)
    assert np.corrcoef(moves.T)[np.triu_indices(10, 1)].mean() > 0.45


@pytest.mark.parametrize("together", [1, 5])
def test_draws_keep_the_variances_and_correlations_of_related_columns(together):
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(100, 40)).repeat(5, axis=1) + rng.normal(size=(100, 200)) / 2
    blank = (rng.random((100, 200 // together)) < 0.25).repeat(together, axis=1)
    drawn = np.array(treb.impute(pd.DataFrame(truth).mask(blank), find_links=False).draw(3))
    found, true = (np.corrcoef(each.T).diagonal(1)[::5].mean() for each in (np.vstack(drawn), truth))
    assert found == pytest.approx(true, abs=0.025)
    assert drawn[:, blank].var() == pytest.approx(truth[blank].var(), rel=0.12)


def test_the_model_is_all_in_its_private_file(fitted, tmp_path):
    truth, imputer = fitted
    with pytest.warns(treb.TrebWarning, match="no model that can be shared"):
        imputer.save(path := tmp_path / "m.treb")
    table = holed(truth)
    for copy in (treb.load(path), pickle.loads(pickle.dumps(imputer))):
        pd.testing.assert_frame_equal(copy.cells(table), imputer.cells(table))
    assert treb.load(path).engine == "cells"
    assert path.stat().st_size < 500
    (tmp_path / "m.treb.rows").unlink()
    with pytest.raises(treb.TrebError, match="no model without it"):
        treb.load(path)


def test_a_sample_of_the_columns_speaks_for_all(fitted):
    truth, imputer = fitted
    notes = imputer.accuracy_["note"]
    assert (notes == "not among the columns tested").sum() == 300 - 120
    page = imputer.report(holed(truth[:50])).html
    assert "in 120 columns" in page
    assert "Gaussian process" in page


def test_labels_among_skewed_counts():
    genes, tissue = expression()
    truth = pd.DataFrame(np.random.default_rng(2).poisson(np.exp(genes + 3)), columns=genes.columns)
    table = holed(truth.assign(tissue=tissue), 0.15)
    result = treb.impute(table)
    cells = result.cells()
    assert (result.table["tissue"] == tissue).all()
    assert cells.query("column == 'tissue'")["probability"].min() > 0.7
    counts = cells.query("column != 'tissue' and how != 'left'").astype({"value": float})
    error, coverage = error_and_coverage(counts, truth)
    assert (counts["lower"] >= 0).all()
    assert (counts["value"] % 1 == 0).all()
    assert error < 0.65 * (truth - truth.median()).abs().mean().mean()
    assert 0.86 < coverage < 0.96


def test_an_excluded_column_is_not_a_predictor():
    truth = expression()[0].assign(y=np.random.default_rng(3).normal(size=50).round(3))
    table = truth.assign(copy=truth["y"] * 2, y=truth["y"].mask(truth.index < 12))

    def error(**settings):
        return (treb.impute(table, find_rules=False, **settings).table["y"] - truth["y"])[:12].abs().mean()

    assert error() < 0.2
    assert error(exclude={"y": ["copy"]}) > 0.6


def test_held_out_forecasts_do_not_depend_on_the_held_out_cells():
    values = expression()[0].to_numpy()
    by = np.full(values.shape, NOT_HELD_OUT)
    by[:8, :40] = 0
    changed = values.copy()
    changed[0, 0] = 50
    before, after = (
        WideEngine().fit(Training(each, (Variable(),) * 300, by)).held_out[0].quantile(0.5)
        for each in (values, changed)
    )
    np.testing.assert_allclose(before, after)


def test_both_forms_of_the_regression_give_the_leave_one_out_forecast():
    rng = np.random.default_rng(0)
    y, embedding, partners = rng.normal(size=(1, 12)), rng.normal(size=(12, 4)), rng.normal(size=(1, 3, 12))
    precision = rng.random((1, 12)) * (np.arange(12) > 1)
    without = fit_ridge(y, precision * (np.arange(12) != 5), embedding, partners, None).expected[0, 5]
    dual, primal = (
        fit_ridge(y, precision, embedding, partners, kernel) for kernel in (embedding @ embedding.T, None)
    )
    assert dual.expected[0, 5] == pytest.approx(without)
    for one, other in zip(dual, primal, strict=True):
        np.testing.assert_allclose(one, other)


@pytest.mark.parametrize("rows", [2, 3, 7])
@pytest.mark.parametrize("scale", [1e-300, 1, 1e300])
def test_few_rows_of_any_size_get_finite_fills(rows, scale):
    table = expression(rows, 300)[0] * scale
    table.iloc[0, ::7] = np.nan
    cells = treb.Imputer().fit(table).cells(table).query("how != 'left'")
    assert len(cells) or rows == 2  # where one given value makes a tick box
    assert np.isfinite(cells["value"]).all()


@pytest.mark.parametrize("setting", [{"group": "g0"}, {"time": "g0"}, {"donors": False}])
def test_settings_that_need_the_other_engine_are_refused_past_its_limit(setting):
    with pytest.raises(treb.TrebError, match=f"`{next(iter(setting))}.* at most 2,000 columns"):
        treb.impute(holed(expression(20, 2010)[0]), **setting)


def test_a_lone_count_is_no_code_unless_the_table_has_that_habit():
    table = holed(expression()[0]).assign(count=[0, 1, 2] * 15 + [1, 1, 9, 9, 9])
    coded = table.assign(**{f"q{number}": table["count"] for number in range(10)})
    for each, is_code in ((table, False), (coded, True)):
        assert (treb.impute(each).model.schema.by_name["count"].fences.high < 9) is is_code


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_a_streamed_file_is_filled_as_a_whole_one_is(name, tmp_path, monkeypatch):
    table, path = holed(expression(30, 80)[0]), tmp_path / name
    table.to_csv(path, index=False) if name == "t.csv" else table.to_parquet(path)
    whole = treb.impute(path).table
    monkeypatch.setattr(limits, "STREAMED_ABOVE", limits.Size(100, 100))
    streamed = treb.impute(path)
    assert not streamed.is_in_memory
    pd.testing.assert_frame_equal(streamed.table, whole)


def test_evaluate_beats_the_constant():
    errors = treb.evaluate(expression()[0], against=[])
    assert errors.query("column == '(overall)' and imputer == 'treb'")["relative"].item() < 0.55


@pytest.mark.parametrize(("rows", "holes", "is_one"), [(40, 70, True), (20, 3, True), (60, 3, False)])
def test_one_figure_stands_for_columns_that_are_many_or_have_too_few_cells(rows, holes, is_one):
    table = expression(rows, 70)[0]
    for at in range(holes):
        table.iloc[at % rows, at] = np.nan
    assert ("In the typical column" in treb.impute(table).report().html) == is_one
