"""Keep some columns from being predictors of another, by masking them while it is forecast."""

from collections.abc import Callable
from functools import cache

import numpy as np

from treb.engines.forecast import Forecast
from treb.engines.protocol import Exclusions, Predictor
from treb.util.arrays import BoolArray, FloatArray, IntArray


def hide_columns(values: FloatArray, columns: tuple[int, ...]) -> FloatArray:
    return np.where(np.isin(np.arange(values.shape[1]), columns), np.nan, values) if columns else values


class ExcludingPredictor:
    """Forecasts each column with the predictor of a table in which its excluded columns are masked."""

    def __init__(
        self, predictor_without: Callable[[tuple[int, ...]], Predictor], excluded: Exclusions
    ) -> None:
        self._predictor_without, self._excluded = cache(predictor_without), excluded

    def forecast(self, rows: IntArray, wanted: BoolArray) -> dict[int, Forecast]:
        alike: dict[tuple[int, ...], list[int]] = {}
        for column in np.flatnonzero(wanted.any(axis=0)).tolist():
            alike.setdefault(self._excluded.get(column, ()), []).append(column)
        forecasts: dict[int, Forecast] = {}
        for hidden, columns in alike.items():
            asked = wanted & np.isin(np.arange(wanted.shape[1]), columns)
            has_cells = asked.any(axis=1)
            forecasts |= self._predictor_without(hidden).forecast(rows[has_cells], asked[has_cells])
        return forecasts

    def predict_masked(self, rows: IntArray, column: int) -> Forecast:
        return self._predictor_without(self._excluded.get(column, ())).predict_masked(rows, column)

    def with_data(self, values: FloatArray) -> "ExcludingPredictor":
        def predictor_without(hidden: tuple[int, ...]) -> Predictor:
            return self._predictor_without(hidden).with_data(hide_columns(values, hidden))

        return ExcludingPredictor(predictor_without, self._excluded)


def with_exclusions(
    predictor_of: Callable[[FloatArray], Predictor], values: FloatArray, excluded: Exclusions
) -> Predictor:
    """Return a predictor of `values` under which no column's forecasts see the columns that it excludes."""
    return (
        ExcludingPredictor(lambda hidden: predictor_of(hide_columns(values, hidden)), excluded)
        if excluded
        else predictor_of(values)
    )
