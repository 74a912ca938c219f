import numpy as np
import pytest

from treb.engines.forecast import Forecast
from treb.engines.links import Links
from treb.uncertainty.anchors import Anchors, hash_linked_rows

RNG = np.random.default_rng(0)
NUMBER, LABEL = RNG.normal(size=20), np.arange(20) % 2
ROWS, IS_LABEL = np.column_stack([NUMBER, LABEL]), np.array([False, True])


def interpolated(expected, values):
    anchors = Anchors.choose(ROWS, IS_LABEL, np.zeros(20), expected)
    forecast = Forecast.of(values, np.ones(values.shape[1]))[anchors.asked]
    return len(anchors.asked), anchors.interpolate(forecast, np.random.default_rng(0)).values


def test_a_linear_relation_within_each_label_is_exact_from_a_few_anchors():
    values = np.where(LABEL, 10 - NUMBER, 3 * NUMBER)[:, None] + [-1, 0, 2]
    asked, found = interpolated(NUMBER, values)
    assert asked == 10
    assert found == pytest.approx(values)


def test_with_no_expected_value_each_distinct_copy_is_asked():
    asked, found = interpolated(np.full(20, np.nan), values := NUMBER[:, None] ** 2 + [0, 1])
    assert asked == 20
    assert (found == values).all()


def test_a_point_mass_is_not_smeared():
    _, found = interpolated(NUMBER, np.where(NUMBER[:, None] > 0, [0, 5, 5, 5], [0, 0, 0, 5]))
    assert set(found.ravel()) == {0, 5}


def test_a_rows_code_changes_only_with_the_rest_of_its_group():
    copies = np.zeros((2, 3, 1))
    copies[1, 0] = 1
    first, second = np.split(hash_linked_rows(copies, Links(np.array([0, 0, 1]))), 2)
    assert (first == second).all(axis=1).tolist() == [True, False, True]
