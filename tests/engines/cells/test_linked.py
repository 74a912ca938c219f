import numpy as np

from treb.engines.cells.blend import MEDIAN
from treb.engines.cells.linked import Trend, TrendDesign


def test_interpolation_is_centred_between_the_neighbours_even_if_it_has_always_fallen_short():
    rng = np.random.default_rng(0)
    isolated, blank = np.arange(100) == 0, np.zeros((100, 1), bool)
    design = TrendDesign(rng.random(100), rng.random((100, 2)), np.ones((100, 1)), isolated, blank)
    quantiles = Trend.fit(design, design.base + 1 + rng.random(100), only_interpolates=True).quantiles(design)
    assert quantiles[1:, MEDIAN].tolist() == design.base[1:].tolist()
    assert np.isnan(quantiles[0]).all()
