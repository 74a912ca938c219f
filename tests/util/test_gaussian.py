import numpy as np
import pytest

from treb.util.gaussian import Gaussian

COVARIANCE = np.array([[1, 0.8, 0.3], [0.8, 1, 0.5], [0.3, 0.5, 1]])


def test_a_blank_is_regressed_on_the_given_cells():
    mean, deviation = Gaussian(np.zeros(3), COVARIANCE).predict(np.array([[2, np.nan, np.nan]]))
    assert mean[0] == pytest.approx([2, 1.6, 0.6])
    assert deviation[0] == pytest.approx([0, 0.6, np.sqrt(0.91)])


def test_em_undoes_blanks_that_depend_on_a_given_column():
    z = np.random.default_rng(0).multivariate_normal(np.zeros(3), COVARIANCE, 20_000)
    z[z[:, 0] > 0.3, 1] = np.nan
    fitted = Gaussian.standard(3).refitted(z, shrink=0.01, rounds=60)
    assert fitted.mean == pytest.approx(np.zeros(3), abs=0.05)
    assert fitted.covariance == pytest.approx(COVARIANCE, abs=0.05)
