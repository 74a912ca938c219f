import numpy as np
import pandas as pd
import pytest

import treb
from tests.rules.support import every_completion
from treb.table.domain import Domain


def as_hhmm(minutes):
    return minutes // 60 * 100 + minutes % 60


def domain_of(values):
    return Domain(low=0, decimals=0).with_clock_times(np.unique(values).astype(float))


@pytest.mark.parametrize("step", [1, 5, 15, 30])
def test_a_fill_of_clock_times_is_a_time_of_day(step):
    domain = domain_of(as_hhmm(np.random.default_rng(0).integers(300, 1440, 300) // step * step))
    numbers = np.array([-3, 1830.4, 1859.6, 1874, 1886, 2391, 2460])
    assert domain.nearest_valid(numbers).tolist() == [0, 1830, 1859, 1859, 1900, 2359, 2359]
    assert domain.for_means().nearest_valid(np.array([1859.6])) == 1859


@pytest.mark.parametrize(
    "values",
    [
        np.arange(1900, 1960),
        np.r_[1900:1960, 2000],
        np.r_[0:60, 130],
        np.arange(0, 2400, 50),
        np.random.default_rng(0).integers(0, 2400, 100),
        [5, 112, 240, 1315, 1820],
    ],
)
def test_other_numbers_are_no_clock_times(values):
    assert not domain_of(values).is_clock


def test_fills_and_draws_of_clock_times_are_times_of_day():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"abflug": as_hhmm(rng.integers(300, 1440, 300)), "x": rng.normal(size=300)})
    table["abflug"] = table.abflug.mask(table.index % 3 == 0)
    imputer = treb.Imputer(effort="quick").fit(table)
    for completed in every_completion(imputer, table):
        assert (completed.abflug % 100 < 60).all()
        assert completed.abflug.between(0, 2359).all()
