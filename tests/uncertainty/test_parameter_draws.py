import numpy as np
import pytest
from scipy.special import ndtri

from treb.engines.forecast import Forecast
from treb.engines.protocol import Variable
from treb.uncertainty.parameter_draws import ParameterDraws, Tilting
from treb.uncertainty.scales import Scales

NORMAL = ndtri((np.arange(200) + 0.5) / 200)
TABLES = 200


def blind(cells, values=NORMAL):
    """The same forecast in every row, which leaves all the learning to the parameter draws."""
    return Forecast.of(np.tile(values, (cells, 1)), np.ones(len(values)))


def fitted(x, y, values=NORMAL):
    rows = np.column_stack([y, x])
    tilting = Tilting.choose(Scales.fit(rows, (Variable(),) * rows.shape[1]), rows, 0, (), may_move=True)
    rng = np.random.default_rng(0)
    return ParameterDraws.from_posterior(tilting, rows, blind(len(y), values), 0, rng, TABLES)


def forecasts(parameters, x, values=NORMAL):
    """Of one cell, in each table."""
    rows = np.tile(np.append(np.nan, x), (TABLES, 1))
    return parameters.apply(blind(TABLES, values), rows, np.arange(TABLES), np.random.default_rng(0))


def moments(parameters, x, values=NORMAL):
    forecast = forecasts(parameters, x, values)
    return forecast.mean(), (forecast.weights * forecast.values**2).sum(axis=1) - forecast.mean() ** 2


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


def test_a_log_normal_column_moves_in_logarithms_and_may_pass_its_largest_value():
    x, noise = np.random.default_rng(0).normal(size=(2, 400))
    y = np.exp(0.8 * x + 0.6 * noise)
    parameters = fitted(x, y, values := np.sort(y))
    for at in (-1.5, 0, 1.5):
        drawn = np.log(forecasts(parameters, at, values).values)
        assert (drawn.mean(), drawn.std()) == pytest.approx((0.8 * at, 0.6), abs=0.12)
    assert y.max() < forecasts(parameters, 2.5, values).values.max() < 3 * y.max()


def test_an_end_that_many_cells_share_is_never_passed():
    rng = np.random.default_rng(0)
    age = rng.integers(18, 60, 500).astype(float)
    parameters = fitted(age + 10 * rng.normal(size=500), age, values := np.sort(age))
    young = forecasts(parameters, 5, values)
    assert young.mean().mean() < 27
    assert young.values.min() == pytest.approx(18)


def test_a_point_mass_stays_where_it_is():
    x, noise = np.random.default_rng(0).normal(size=(2, 400))
    y = (x + noise).clip(min=0)
    forecast = forecasts(fitted(x, y, values := np.sort(y)), -1, values)
    assert forecast.between(*np.zeros((2, TABLES))).mean() == pytest.approx(0.84, abs=0.12)
