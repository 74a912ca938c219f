import numpy as np

from treb.engines.cells.blend import MEDIAN
from treb.engines.cells.linked import Trend, TrendTerms


def test_interpolation_is_centred_between_the_neighbours_even_if_it_has_always_fallen_short():
    rng = np.random.default_rng(0)
    alone, lacking = np.arange(100) == 0, np.zeros((100, 1), bool)
    terms = TrendTerms(rng.random(100), rng.random((100, 2)), np.ones((100, 1)), alone, lacking)
    quantiles = Trend.fitted(terms, terms.base + 1 + rng.random(100), moving=False).quantiles(terms)
    assert quantiles[1:, MEDIAN].tolist() == terms.base[1:].tolist()
    assert np.isnan(quantiles[0]).all()
