import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from treb.engines.rarity import MIN_ENTITIES, replace_rare_numbers


@given(st.lists(st.tuples(st.integers(-(10**6), 10**6), st.integers(1, 7)), min_size=1, max_size=40))
def test_common_numbers_stay_and_rare_ones_go_in_the_same_order(repeats):
    column = np.repeat(*np.transpose(repeats)) / 100
    distinct, counts = np.unique(column, return_counts=True)
    stand_ins, common = replace_rare_numbers(distinct, column), counts >= MIN_ENTITIES
    assert stand_ins[common].tolist() == distinct[common].tolist()
    assert not np.isin(stand_ins[~common], distinct).any()
    assert (np.diff(stand_ins) > 0).all()
    assert stand_ins[0] >= 0 or distinct[0] < 0


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=30))
def test_any_finite_numbers_get_finite_stand_ins(numbers):
    assert np.isfinite(replace_rare_numbers(np.array(numbers), np.array(numbers))).all()


@pytest.mark.parametrize("rest", [np.zeros(50), np.arange(50.0), np.arange(3.0)])
def test_an_outlier_leaves_no_trace(rest):
    one, other = (np.append(rest, outlier) for outlier in (1e3, 7e9))
    assert replace_rare_numbers(one, one).tolist() == replace_rare_numbers(other, other).tolist()


def test_stand_ins_lie_near_their_numbers():
    column = np.random.default_rng(0).normal(size=1000)
    assert np.abs(replace_rare_numbers(column, column) - column).mean() < 0.01
