"""Keep some columns out of sight while another is forecast. A masked model needs nothing more."""

from collections.abc import Callable
from functools import cache

import numpy as np

from treb.engines.forecast import Forecast
from treb.engines.protocol import Exclusions, Predictor
from treb.util.arrays import BoolArray, FloatArray, IntArray


def hide_columns(values: FloatArray, columns: tuple[int, ...]) -> FloatArray:
    return np.where(np.isin(np.arange(values.shape[1]), columns), np.nan, values) if columns else values


class ExcludingPredictor:
    """Asks for each column from a table without those that it excludes. `reader_without` reads that table."""

    def __init__(self, reader_without: Callable[[tuple[int, ...]], Predictor], excluded: Exclusions) -> None:
        self._reader_without, self._excluded = cache(reader_without), excluded

    def forecast(self, rows: IntArray, wanted: BoolArray) -> dict[int, Forecast]:
        alike: dict[tuple[int, ...], list[int]] = {}
        for column in np.flatnonzero(wanted.any(axis=0)).tolist():
            alike.setdefault(self._excluded.get(column, ()), []).append(column)
        forecasts: dict[int, Forecast] = {}
        for hidden, columns in alike.items():
            asked = wanted & np.isin(np.arange(wanted.shape[1]), columns)
            some = asked.any(axis=1)
            forecasts |= self._reader_without(hidden).forecast(rows[some], asked[some])
        return forecasts

    def predict_masked(self, rows: IntArray, column: int) -> Forecast:
        return self._reader_without(self._excluded.get(column, ())).predict_masked(rows, column)

    def with_data(self, values: FloatArray) -> "ExcludingPredictor":
        def reader_without(hidden: tuple[int, ...]) -> Predictor:
            return self._reader_without(hidden).with_data(hide_columns(values, hidden))

        return ExcludingPredictor(reader_without, self._excluded)


def with_exclusions(
    read: Callable[[FloatArray], Predictor], values: FloatArray, excluded: Exclusions
) -> Predictor:
    """What `read` makes of the `values`, where no column's forecasts see those that it excludes."""
    return (
        ExcludingPredictor(lambda hidden: read(hide_columns(values, hidden)), excluded)
        if excluded
        else read(values)
    )
