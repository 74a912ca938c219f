import math

import numpy as np
import pytest
from scipy.stats import binom, hypergeom, rankdata
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import LeaveOneOut, cross_val_predict

from treb.util.statistics import (
    Gaussian,
    average_ranks,
    chernoff_evidence,
    hypergeometric_cdf,
    leave_one_out_ridge,
    log_binomial,
    logistic_regression,
    ridge_regression,
    standardize,
)

COVARIANCE = np.array([[1, 0.8, 0.3], [0.8, 1, 0.5], [0.3, 0.5, 1]])


def test_z_scores_of_huge_numbers_do_not_overflow():
    assert standardize(np.array([1.5e308, -1.5e308]), -1.5e308, 1e308, limit=4) == pytest.approx([3, 0])


@pytest.mark.parametrize("shape", [(40,), (40, 3), (1, 2)])
def test_ranks_are_scipys(shape):
    values = np.random.default_rng(0).choice([np.nan, -np.inf, 1, 2, 2.5, 7], shape)
    np.testing.assert_array_equal(average_ranks(values), rankdata(values, axis=0, nan_policy="omit"))


def test_ridge_regression_is_scikit_learns():
    rng = np.random.default_rng(0)
    x, y, weight = rng.normal(size=(20, 3)), rng.normal(size=(20, 2)), rng.uniform(0, 2, 20)
    theirs = Ridge(alpha=3, fit_intercept=False)
    np.testing.assert_allclose(ridge_regression(x, y, 3, weight), theirs.fit(x, y, weight).coef_.T)
    np.testing.assert_allclose(
        leave_one_out_ridge(x, y, 3), cross_val_predict(theirs, x, y, cv=LeaveOneOut())
    )


@pytest.mark.parametrize("noise", [0, 1])
def test_logistic_regression_is_scikit_learns_even_if_the_classes_are_apart(noise):
    rng = np.random.default_rng(0)
    x, weight = rng.normal(size=(300, 3)), rng.uniform(0, 2, 300)
    y = x[:, 0] + noise * rng.normal(size=300) > 1
    theirs = LogisticRegression(solver="newton-cholesky", tol=1e-10).fit(x, y, weight)
    ours = logistic_regression(np.c_[np.ones(300), x], y, np.array([0.0, 1, 1, 1]), weight)
    np.testing.assert_allclose(ours, np.r_[theirs.intercept_, theirs.coef_[0]], atol=1e-3)


@pytest.mark.parametrize("failures", [0, 5, 30, 70])
def test_chernoffs_bound_is_close_and_never_overstates_the_evidence(failures):
    exact = -binom.logcdf(failures, 100, 0.6)
    assert exact - 3 < chernoff_evidence(100, failures / 100, chance=0.4) <= exact + 1e-9


def test_the_log_binomial_coefficient_is_exact():
    assert log_binomial(200, 70) == pytest.approx(math.log(math.comb(200, 70)))


@pytest.mark.parametrize("counts", [(3, 100, 40, 20), (0, 9, 0, 0), (8, 10, 9, 9), (400, 10**5, 5000, 9000)])
def test_the_hypergeometric_tail_is_scipys(counts):
    assert hypergeometric_cdf(*counts) == pytest.approx(hypergeom.cdf(*counts))


def test_a_blank_is_regressed_on_the_observed_cells():
    mean, deviation = Gaussian(np.zeros(3), COVARIANCE).predict(np.array([[2, np.nan, np.nan]]))
    assert mean[0] == pytest.approx([2, 1.6, 0.6])
    assert deviation[0] == pytest.approx([0, 0.6, np.sqrt(0.91)])


def test_a_residual_is_a_cells_z_score_given_the_rest_of_its_row():
    gaussian, row = Gaussian(np.zeros(3), COVARIANCE), np.array([[2.0, -1, 0.5]])
    mean, deviation = gaussian.predict(row * [np.nan, 1, 1])
    assert gaussian.residuals(row)[0, 0] == pytest.approx((2 - mean[0, 0]) / deviation[0, 0])


def test_a_start_from_pairs_fills_rows_that_are_unlike_the_complete_ones():
    rng = np.random.default_rng(0)
    is_large = np.arange(90) >= 60
    size = rng.normal(size=90) / 4 + 2 * is_large - 1
    z = np.column_stack([size, np.where(is_large, np.nan, size + rng.normal(size=90) / 100), is_large])
    mean, _ = Gaussian.from_pairs(z, shrink=0.01).fit_by_em(z, shrink=0.01, rounds=5).predict(z)
    assert mean[:, 1] == pytest.approx(size, abs=0.05)


def test_em_undoes_blanks_that_depend_on_an_observed_column():
    z = np.random.default_rng(0).multivariate_normal(np.zeros(3), COVARIANCE, 20_000)
    z[z[:, 0] > 0.3, 1] = np.nan
    fitted = Gaussian.standard(3).fit_by_em(z, shrink=0.01, rounds=60)
    assert fitted.mean == pytest.approx(np.zeros(3), abs=0.05)
    assert fitted.covariance == pytest.approx(COVARIANCE, abs=0.05)
