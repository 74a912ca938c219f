import numpy as np
import pytest

from treb.engines.paper.text import ColumnCodec

LARGEST = np.finfo(float).max
ALL_CODES = np.arange(10_000)
TEN_TO_TWENTY = ColumnCodec((10, 20), ALL_CODES)


def test_a_number_is_scaled_and_rounded_to_four_decimals():
    assert TEN_TO_TWENTY.codes(np.array([10, 12.349, 12.34949, 12.34951])).tolist() == [0, 2349, 2349, 2350]


def test_the_maximum_and_what_lies_outside_are_clipped():
    assert TEN_TO_TWENTY.codes(np.array([20, 1e308, -1e308])).tolist() == [9999, 9999, 0]


@pytest.mark.parametrize(("low", "high"), [(-3, 8), (1e-300, 9e-300), (-1e300, 1e300), (-LARGEST, LARGEST)])
def test_every_code_survives_the_round_trip(low, high):
    column = ColumnCodec((low, high), ALL_CODES)
    with np.errstate(over="raise", invalid="raise"):
        assert (column.codes(column.candidate_values()) == ALL_CODES).all()


def test_a_constant_comes_back_exactly():
    assert ColumnCodec.fit(np.array([0.1, np.nan, 0.1]), labels=0).candidate_values().tolist() == [0.1]


def test_a_column_owns_the_numbers_it_was_fitted_on_or_all_its_labels():
    assert ColumnCodec.fit(np.array([0, 5, 5, np.nan, 10]), labels=0).candidates.tolist() == [0, 5000, 9999]
    assert ColumnCodec.fit(np.array([1.0]), labels=3).candidates.tolist() == [0, 1, 2]


def test_an_unseen_number_counts_as_the_nearest_seen():
    column = ColumnCodec.fit(np.array([0.0, 5, 10]), labels=0)
    assert column.nearest_candidate(np.array([-1, 2.4, 2.6, 5, 8, 99])).tolist() == [0, 0, 1, 1, 2, 2]
