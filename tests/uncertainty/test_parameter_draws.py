import numpy as np
import pytest
from scipy.special import ndtri

from treb.engines.features import Features
from treb.engines.forecast import Forecast
from treb.engines.protocol import Variable
from treb.uncertainty.parameter_draws import ParameterDraws, Terms

NORMAL = ndtri((np.arange(200) + 0.5) / 200)
TABLES = 200


def blind(cells, values=NORMAL):
    """The same forecast in every row, which leaves all the learning to the parameter draws."""
    return Forecast.of(np.tile(values, (cells, 1)), np.ones(len(values)))


def fitted(x, y, values=NORMAL):
    rows = np.column_stack([y, x])
    terms = Terms.choose(Features.fit(rows, (Variable(),) * rows.shape[1]), rows, 0, is_label=False)
    return ParameterDraws.from_posterior(
        terms, rows, blind(len(y), values), y, 0, np.random.default_rng(0), TABLES
    )


def moments(parameters, x, values=NORMAL):
    """Of one cell, in each table."""
    rows = np.tile(np.append(np.nan, x), (TABLES, 1))
    weights = parameters.reweight(blind(TABLES, values), rows, np.arange(TABLES), np.random.default_rng(0))
    return weights @ values, weights @ values**2 - (weights @ values) ** 2


def test_the_noise_of_many_coefficients_does_not_add_to_a_columns_variance():
    rng, excess = np.random.default_rng(0), []
    for _ in range(10):
        x, y = rng.normal(size=(130, 12)), rng.normal(size=100)
        parameters = fitted(x[:100], (y - y.mean()) / y.std())
        cells = [moments(parameters, row) for row in x[100:]]
        assert np.mean([mean.var() for mean, _ in cells]) > 0.08  # the tables do disagree
        excess.append(np.mean([mean**2 + variance for mean, variance in cells]) - 1)
    assert -0.2 < np.mean(excess) < 0.03


def test_a_rare_one_among_zeros_keeps_its_share():
    x, y = np.random.default_rng(0).normal(size=(200, 8)), np.arange(200) % 10 == 0
    values = (np.arange(10) == 9).astype(float)
    parameters = fitted(x, y.astype(float), values)
    assert np.mean([moments(parameters, row, values)[0] for row in x]) == pytest.approx(0.1, abs=0.02)


def test_the_spread_follows_the_row():
    x, noise = np.random.default_rng(0).normal(size=(2, 1000))
    parameters = fitted(x, noise * 0.8 * np.exp(0.2 * x))
    spreads = [np.sqrt(moments(parameters, at)[1].mean()) for at in (-1, 1)]
    assert spreads == pytest.approx(0.8 * np.exp([-0.2, 0.2]), abs=0.08)


@pytest.mark.parametrize("relation", [lambda x: 0.5 * np.log(x), lambda x: 0.25 * (x - 1.5)])
def test_a_skewed_predictor_may_act_in_logarithms_or_in_plain_units(relation):
    rng = np.random.default_rng(0)
    x = rng.lognormal(sigma=0.9, size=2000)
    parameters = fitted(x, relation(x) + 0.8 * rng.normal(size=2000))
    points = np.array([0.2, 1, 5])
    assert [moments(parameters, at)[0].mean() for at in points] == pytest.approx(relation(points), abs=0.12)


def test_a_forecast_wider_than_the_observed_cells_moves_no_more_than_theirs():
    parameters = fitted(*np.random.default_rng(0).normal(size=(2, 100)))
    usual, wide = (moments(parameters, 2, width * NORMAL)[0].std() for width in (1, 10))
    assert wide == pytest.approx(usual, rel=0.3)
