import pytest

from treb.evaluation.results import verdict_on
from treb.uncertainty.assessment import Accuracy


@pytest.mark.parametrize(
    ("cells", "error", "gain_error", "verdict"),
    [
        (50, 0.7, 0.1, "better"),
        (50, 0.9, 0.1, "not clearly better"),
        (50, 1.0, 0.0, "no better"),
        (50, 1.1, 0.1, "no better"),
        (50, 1.3, 0.1, "worse"),
        (9, 0.1, 0.1, "too few cells"),
        (50, 0.9, None, "better"),
    ],
)
def test_a_verdict_allows_for_sampling_error(cells, error, gain_error, verdict):
    assert verdict_on(Accuracy("x", cells, error, 1.0, None, gain_error)) == verdict
