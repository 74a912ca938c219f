import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from treb.engines.cells.config import MAX_LABEL_BINS
from treb.engines.cells.tokens import Codebook, nearest_atom


@given(st.lists(st.floats(-1e300, 1e300), min_size=1, max_size=200))
def test_any_numbers_get_ordered_bins_and_finite_inputs(numbers):
    book = Codebook.from_numbers(np.array(numbers), bins=16)
    assert book.counts.sum() == len(numbers)
    assert set(np.diff(book.bins, prepend=0)) <= {0, 1}
    new = book.scale(np.array([*numbers, -1e308, 1e308]))
    assert np.isfinite(book.z_score(new)).all()
    assert ((book.rank(new) > 0) & (book.rank(new) < 1)).all()


def test_a_frequent_value_has_a_bin_to_itself_and_the_tails_stay_exact():
    values = np.concatenate([np.random.default_rng(0).standard_cauchy(6000), np.zeros(4000)])
    book = Codebook.from_numbers(values, bins=64)
    zero = nearest_atom(book.atoms, np.zeros(1))
    assert (book.bins == book.bins[zero]).sum() == 1
    assert np.flatnonzero(book.point_masses).tolist() == zero.tolist()
    assert book.unscale(book.atoms[-5:]).tolist() == np.sort(values)[-5:].tolist()


def test_rare_labels_share_the_last_bin():
    book = Codebook.from_labels(np.concatenate([np.arange(500.0), [499, 499]]), labels=500)
    assert book.bins[499] == 0
    assert (book.bins == MAX_LABEL_BINS - 1).sum() == 500 - (MAX_LABEL_BINS - 1)
