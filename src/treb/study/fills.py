"""Blank one column in every row, and fill it with the paper's model."""

from dataclasses import dataclass

import numpy as np

from treb.arrays import FloatArray
from treb.engines.paper.model import word_forecasts
from treb.engines.paper.network import Network
from treb.table.schema import Column


@dataclass(frozen=True)
class Fills:
    likeliest: FloatArray  # the paper's rule
    median: FloatArray  # or the likeliest again, for labels that have no order


def fill_column(network: Network, values: FloatArray, index: int) -> Fills:
    wanted = np.zeros(values.shape, bool)
    wanted[:, index] = True
    parts = [(part.likeliest(), part.quantile(0.5)) for _, part in word_forecasts(network, values, wanted)]
    likeliest, median = map(np.concatenate, zip(*parts, strict=True))
    return Fills(likeliest, median if network.text.columns[index].scale else likeliest)


def misses(column: Column, fills: FloatArray, truth: FloatArray) -> FloatArray:
    """The absolute error, or 1 for a wrong label. It is NaN where the table has a real blank."""
    distance = np.abs(fills - truth)
    # An ordered label is filled as a number, so it comes back only near its code.
    return np.sign(distance.round()) if column.labels else distance
