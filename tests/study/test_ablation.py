from dataclasses import replace

import numpy as np
import pytest

from tests.support import use_simple_engine
from treb.study import run
from treb.study.run import cell_errors, score

SPECIES, WEIGHT, SIZE = 0, 1, 3


@pytest.mark.parametrize("unit", [1, 1e300, 1e-300])
def test_mae_and_rmse_skip_real_blanks(data, unit):
    scores = score(data.studied[WEIGHT], np.array([1, 9, 5]) * unit, np.array([2, 2, np.nan]) * unit)
    assert scores == pytest.approx({"mae": 4 * unit, "rmse": 5 * unit}, rel=1e-12, abs=0)


def test_an_ordered_label_is_right_when_its_number_is_near_its_code(data):
    assert cell_errors(data.studied[SIZE], np.array([1.9998, 0, 1]), np.array([2, 2, 1])).tolist() == [
        0,
        1,
        0,
    ]


@pytest.fixture(scope="module")
def baselines(data):
    with pytest.MonkeyPatch.context() as patch:
        use_simple_engine(patch)
        return run.baseline_fills(data, 0, "cpu")


def test_a_median_fill_is_the_training_rows_median(data, baselines):
    assert set(baselines[WEIGHT]["median_fill"]) == {np.nanmedian(data.training[:, WEIGHT])}


def test_no_baseline_sees_the_column_that_it_fills(data, baselines, simple_engine_by_name):
    values = data.values.copy()
    values[data.validation_rows, WEIGHT] += 1000
    shifted = run.baseline_fills(replace(data, values=values), 0, "cpu")
    assert {"median_fill", "cells"} <= set(baselines[WEIGHT])
    np.testing.assert_equal(shifted[WEIGHT], baselines[WEIGHT])


@pytest.mark.parametrize(("index", "measure"), [(SPECIES, "share_wrong"), (WEIGHT, "mae")])
@pytest.mark.parametrize("method", ["cells", "lightgbm"])
def test_the_baselines_learn(data, baselines, method, index, measure):
    if method == "lightgbm":
        pytest.importorskip("lightgbm")
    error, baseline = (
        score(data.studied[index], baselines[index][name], data.validation[:, index])[measure]
        for name in (method, "median_fill")
    )
    assert error < 0.3 * baseline


def test_lightgbm_is_left_out_unless_installed(data, monkeypatch, simple_engine_by_name):
    monkeypatch.setattr(run, "find_spec", lambda name: None)
    assert list(run.baseline_fills(data, 0, "cpu")[WEIGHT]) == ["median_fill", "cells"]
