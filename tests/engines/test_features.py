import numpy as np
import pytest
from scipy.stats import hypergeom, rankdata
from sklearn.linear_model import LogisticRegression

from treb.engines.features import logistic_regression, ranks_of
from treb.uncertainty.duplicates import _chance_of_so_few


@pytest.mark.parametrize("shape", [(40,), (40, 3), (1, 2)])
def test_ranks_are_scipys(shape):
    values = np.random.default_rng(0).choice([np.nan, -np.inf, 1, 2, 2.5, 7], shape)
    np.testing.assert_array_equal(ranks_of(values), rankdata(values, axis=0, nan_policy="omit"))


@pytest.mark.parametrize("noise", [0, 1])
def test_logistic_regression_is_scikit_learns_even_if_the_classes_are_apart(noise):
    rng = np.random.default_rng(0)
    x, weight = rng.normal(size=(300, 3)), rng.uniform(0, 2, 300)
    y = x[:, 0] + noise * rng.normal(size=300) > 1
    theirs = LogisticRegression(solver="newton-cholesky", tol=1e-10).fit(x, y, weight)
    ours = logistic_regression(np.c_[np.ones(300), x], y, np.array([0.0, 1, 1, 1]), weight)
    np.testing.assert_allclose(ours, np.r_[theirs.intercept_, theirs.coef_[0]], atol=1e-3)


@pytest.mark.parametrize("counts", [(3, 100, 40, 20), (0, 9, 0, 0), (8, 10, 9, 9), (400, 10**5, 5000, 9000)])
def test_the_hypergeometric_tail_is_scipys(counts):
    assert _chance_of_so_few(*counts) == pytest.approx(hypergeom.cdf(*counts))
