"""Ask the engine for the forecasts of a table's blanks, a bounded number at a time."""

from collections.abc import Iterator

import numpy as np

from treb.engines.exclusion import with_exclusions
from treb.engines.forecast import Forecast
from treb.engines.links import Links
from treb.engines.protocol import Exclusions, Predictor, predictor_for
from treb.model.blanks import Blanks, ByColumn
from treb.model.fitted import FittedModel
from treb.model.series import with_series
from treb.model.shapes import CircularPredictor, keep_direction
from treb.model.text import weight_by_text
from treb.table.domain import OpenDomain
from treb.table.encoding import snap_to_domain
from treb.uncertainty.extrapolation import ExtrapolatingPredictor
from treb.util.arrays import BoolArray, FloatArray, IntArray

CHUNK_CELLS = 20_000  # a forecast has hundreds of values for each cell

# Each item is a column's index, some of its rows, and the forecast for those cells.
Forecasts = Iterator[tuple[int, IntArray, Forecast]]


def model_predictor(
    model: FittedModel, table: FloatArray, links: Links | None, excluded: Exclusions, for_draws: bool = False
) -> Predictor:
    """Wrap the engine's predictor with extrapolation, angles, excluded predictors and the series model."""
    columns = enumerate(model.schema.engine_columns)
    circles = {index: column.circle for index, column in columns if column.circle}

    def predictor_of(values: FloatArray) -> Predictor:
        assert model.engine_model
        predictor = predictor_for(model.engine_model, values, links)
        variables = model.schema.variables
        predictor = ExtrapolatingPredictor(predictor, model.ranges, variables, values, links, for_draws)
        return CircularPredictor(predictor, values, links, circles) if circles and links else predictor

    return with_series(with_exclusions(predictor_of, table, excluded), model.series, table, links, excluded)


def forecast_in_row_chunks(predictor: Predictor, wanted: BoolArray) -> Forecasts:
    """Forecast the wanted cells some rows at a time, since the cells of a row share most of their work."""
    rows = np.flatnonzero(wanted.any(axis=1))
    chunk_of_row = (wanted.sum(axis=1)[rows].cumsum() - 1) // CHUNK_CELLS
    for number in np.unique(chunk_of_row):
        chunk = rows[chunk_of_row == number]
        for index, forecast in sorted(predictor.forecast(chunk, wanted[chunk]).items()):
            yield index, chunk[wanted[chunk, index]], forecast


def forecast_in_column_chunks(predictor: Predictor, wanted: BoolArray) -> Forecasts:
    """Forecast the wanted cells of a wide table some columns at a time, each in one piece."""
    rows = np.arange(len(wanted))
    chunk_of_column = (wanted.sum(axis=0).cumsum() - 1) // CHUNK_CELLS
    for number in np.unique(chunk_of_column):
        for index, forecast in sorted(predictor.forecast(rows, wanted & (chunk_of_column == number)).items()):
            yield index, np.flatnonzero(wanted[:, index]), forecast


def forecast_blanks(blanks: Blanks) -> Forecasts:
    """Forecast each cell that the plan asks of the engine, within what its row allows."""
    if not blanks.model.engine_model or not blanks.wanted.any():
        return
    predictor = model_predictor(blanks.model, blanks.known, blanks.links, blanks.exclusions)
    is_wide = blanks.model.abilities.is_for_wide_tables
    in_chunks = forecast_in_column_chunks if is_wide else forecast_in_row_chunks
    for index, rows, forecast in in_chunks(predictor, blanks.wanted):
        yield index, rows, restrict_forecast(blanks, index, rows, forecast)


def restrict_forecast(blanks: Blanks, index: int, rows: IntArray, forecast: Forecast) -> Forecast:
    """Weigh in the rows' texts, keep rows that are not extrapolated within the range, and apply the rules."""
    column = blanks.schema.engine_columns[index]
    if regressions := blanks.text_regressions(column):
        forecast = weight_by_text(column, regressions, blanks.cells, rows, forecast)
    if column.name in blanks.extrapolated and not column.labels:
        domain, median = blanks.domain(column), forecast.quantile(0.5)
        is_extrapolated = np.isin(rows, blanks.extrapolated[column.name].rows)[:, None]
        # A line that passes a bound stops there. To clip its whole forecast would make it look certain.
        stopped = forecast.values - (median - median.clip(domain.low, domain.high))[:, None]
        others = forecast.values
        if isinstance(domain, OpenDomain):
            others = others.clip(domain.values[0], domain.values[-1])
        forecast = Forecast(np.where(is_extrapolated, stopped, others), forecast.weights)
    if not blanks.enforcer.restricts(column.name):
        return forecast
    valid = snap_to_domain(forecast, blanks.domain(column))
    return blanks.enforcer.restrict_forecast(column.name, rows, valid)


def values_to_fill(blanks: Blanks, completed: FloatArray) -> ByColumn:
    """Pick each column's fills out of a completed matrix, keeping running totals monotonic."""
    fills = {}
    for column in blanks.columns:
        rows = blanks.rows_to_fill[column.name]
        if not column.predicted:  # a column with one valid value needs no engine
            fills[column.name] = blanks.domain(column).nearest_valid(np.zeros(1)).repeat(len(rows))
            continue
        index = blanks.index_of[column.name]
        values = completed[:, index]
        if column.direction and blanks.links:
            values = keep_direction(values, blanks.known[:, index], column.direction, blanks.links)
        fills[column.name] = values[rows]
    return fills
