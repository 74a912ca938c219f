import numpy as np
import pytest
from scipy.special import ndtri

from treb.engines.forecast import Forecast
from treb.engines.missingness import Propensity
from treb.engines.protocol import Variable
from treb.uncertainty.calibration import Calibration, Outcomes

CELLS = 4000
NORMAL = Forecast.of(np.tile(ndtri((np.arange(201) + 0.5) / 201), (CELLS, 1)), np.ones(201))


def test_intervals_widen_where_sparse_rows_were_missed_and_narrow_elsewhere():
    rng = np.random.default_rng(0)
    sparsity = np.arange(CELLS) % 2 * 0.5
    truth = rng.standard_normal(CELLS) * (0.7 + 1.2 * sparsity)
    calibration = Calibration.fit({0: Outcomes.of_numbers(NORMAL, truth, np.ones(CELLS), sparsity)}, {}, 1)
    _, upper = calibration.interval(0, NORMAL[:2], np.array([0, 0.5]), 0.9)
    assert upper == pytest.approx(1.645 * np.array([0.7, 1.3]), rel=0.1)


def test_heavier_cells_set_the_calibration():
    hard = np.arange(CELLS) % 2
    truth = np.random.default_rng(0).standard_normal(CELLS) * (0.3 + hard)
    calibration = Calibration.fit({0: Outcomes.of_numbers(NORMAL, truth, 2.0 * hard, np.zeros(CELLS))}, {}, 1)
    assert calibration.interval(0, NORMAL[:1], np.zeros(1), 0.9)[1] == pytest.approx([1.645 * 1.3], rel=0.1)


def test_a_label_that_is_promised_more_often_than_it_is_right_is_marked_down():
    forecast = Forecast.of(np.tile([0.0, 1], (CELLS, 1)), np.array([0.05, 0.95]))
    outcomes = Outcomes.of_labels(
        forecast, 1.0 * (np.arange(CELLS) % 10 < 7), np.ones(CELLS), np.zeros(CELLS)
    )
    probability = Calibration.fit({}, {0: outcomes}, 1).probability(np.array([0.95]), np.zeros(1))
    assert probability == pytest.approx([0.7], abs=0.01)


@pytest.mark.parametrize("slope", [0, 1])
def test_weighted_given_cells_resemble_the_blanks(slope):
    rng = np.random.default_rng(0)
    values = rng.standard_normal((CELLS, 6))
    blank = rng.logistic(size=CELLS) < slope * values[:, 1] - 1
    values[blank, 0], given = np.nan, np.flatnonzero(~blank)
    weights = Propensity(values, (Variable(),) * 6, rng).weights(0, given)
    assert np.average(values[given, 1], weights=weights) == pytest.approx(values[blank, 1].mean(), abs=0.1)
    assert (weights.std() < 0.1) == (slope == 0)
