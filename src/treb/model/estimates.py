"""Give each blank its single best fill, with an interval or a probability. `fill_blanks` has the steps."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from treb.engines.forecast import Forecast
from treb.engines.missingness import blanks_at_ends
from treb.model.blanks import Blanks, ByColumn, plan_blanks, share_within_groups, with_censored_quantiles
from treb.model.fills import Fills, completed_table, explain_fills
from treb.model.fitted import FittedModel
from treb.model.forecasts import forecast_blanks, values_to_fill
from treb.settings import Settings
from treb.table.encoding import decode, expected_errors, snap_to_domain
from treb.table.schema import Column
from treb.table.tables import open_table
from treb.table.typed import read_new_rows
from treb.uncertainty.calibration import blank_share
from treb.util.arrays import BoolArray, FloatArray, IntArray


@dataclass(frozen=True)
class _Estimates:
    """What the engine and the calibration say of each cell. Each array is (rows, variables)."""

    value: FloatArray
    expected_error: FloatArray  # NaN where the engine was not asked
    lower: FloatArray
    upper: FloatArray
    probability: FloatArray  # that a label is right


def fill_blanks(blanks: Blanks, level: float | None = None) -> Fills:
    """Fill the planned blanks. With a `level`, each fill gets an interval or a probability."""
    # 1. Turn each forecast into a value and a calibrated interval.
    estimates = _estimate(blanks, level)
    predicted = values_to_fill(blanks, estimates.value)

    # 2. Move the values as little as possible to make every rule hold. The less certain ones move more.
    errors = values_to_fill(blanks, estimates.expected_error) if blanks.enforcer.rules else None
    final = blanks.enforcer.enforce(predicted, blanks.censored_names, errors=errors)

    # 3. Record how each blank got its value, and why.
    fills = explain_fills(blanks, final)

    # 4. Fit the intervals to the rules and to the final values.
    if level:
        _add_intervals(fills, blanks, estimates, predicted, final)
    return fills


def fill_frame(model: FittedModel, settings: Settings, frame: Any) -> Any:
    """Fill one partition on a Dask worker. It gives no warning, which would put cells in the worker's log."""
    table = open_table(frame)
    blanks = plan_blanks(read_new_rows(table, model.schema, settings), model, settings)
    return completed_table(table, blanks, fill_blanks(blanks), in_fitted_order=True)


def _estimate(blanks: Blanks, level: float | None) -> _Estimates:
    value, calibration = blanks.known.copy(), blanks.model.calibration
    expected_error = np.full_like(value, np.nan) if blanks.enforcer.rules else value
    lower = upper = probability = value  # which are not read unless there is a `level`
    if level:
        # An observed or deduced cell is certain. A censored one has the interval of its own regression.
        lower = with_censored_quantiles(blanks, blanks.deduced, blanks.is_censored, (1 - level) / 2)
        upper = with_censored_quantiles(blanks, blanks.deduced, blanks.is_censored, (1 + level) / 2)
        probability = np.ones_like(value)
    row_blank_share = blank_share(blanks.known, None)

    for index, rows, forecast in forecast_blanks(blanks):
        column = blanks.schema.engine_columns[index]
        domain = blanks.domain(column)
        value[rows, index] = fill = _point_estimate(blanks, column, rows, forecast)
        if blanks.enforcer.rules:
            expected_error[rows, index] = expected_errors(column, forecast, fill)
        if level and column.labels:
            uncalibrated = snap_to_domain(forecast, domain).between(fill, fill)
            probability[rows, index] = calibration.probability(uncalibrated, row_blank_share[rows])
        elif level:
            ends = calibration.interval(index, forecast, row_blank_share[rows], level, domain)
            lower[rows, index], upper[rows, index] = domain.nearest_valid(np.array(ends))
        if level and index in calibration.at_ends:
            correction, at_end = calibration.at_ends[index], (rows[_is_at_end(blanks, column)[rows]], index)
            if column.labels:
                probability[at_end] = correction.lower_probability(probability[at_end])
            else:
                ends = correction.widen(value[at_end], lower[at_end], upper[at_end], level)
                lower[at_end], upper[at_end] = domain.nearest_valid(np.array(ends))

    for matrix in (value, lower, upper, probability):
        share_within_groups(matrix, blanks.group_source)
    return _Estimates(value, expected_error, lower, upper, probability)


def _is_at_end(blanks: Blanks, column: Column) -> BoolArray:
    """Return the rows that lie past a column's observed cells. New rows that are filled one by one all do."""
    if blanks.links is None and not blanks.model.leaves_empty_rows:
        return np.ones(len(blanks.values), bool)
    return blanks_at_ends(blanks.cells[column.name].blank, blanks.links)


def _point_estimate(blanks: Blanks, column: Column, rows: IntArray, forecast: Forecast) -> FloatArray:
    domain, strategy = blanks.domain(column), blanks.settings.strategy
    if column.labels and blanks.enforcer.restricts(column.name):
        return blanks.enforcer.best_labels(column.name, forecast)
    fill = decode(column, forecast, domain, strategy)
    if strategy == "mean" and column.name in blanks.extrapolated:
        # Extrapolation widens the tails, which would bias a mean, so use the median.
        is_extrapolated = np.isin(rows, blanks.extrapolated[column.name].rows)
        fill[is_extrapolated] = decode(column, forecast[is_extrapolated], domain, "median")
    return fill


def _add_intervals(
    fills: Fills, blanks: Blanks, estimates: _Estimates, predicted: ByColumn, final: ByColumn
) -> None:
    """In place, give each fill an interval that contains it and that the rules allow, or a probability."""
    lowers, uppers = values_to_fill(blanks, estimates.lower), values_to_fill(blanks, estimates.upper)
    probabilities, enforcer = values_to_fill(blanks, estimates.probability), blanks.enforcer
    for column in blanks.columns:
        name = column.name
        rows, column_fills = blanks.rows_to_fill[name], fills.columns[name]
        at = column_fills.rows.searchsorted(rows)
        if not column.predicted:
            column_fills.probability[at] = blanks.chance_of_only_value(column)
            continue
        lower, upper, probability = lowers[name], uppers[name], probabilities[name]
        if name in enforcer.deduced:
            # A rule that holds only up to rounding, or that has exceptions, leaves some uncertainty.
            margin, domain = enforcer.deduction.margins[name][rows], blanks.domain(column)
            lower = np.where(margin > 0, domain.nearest_valid(lower - margin), lower)
            upper = np.where(margin > 0, domain.nearest_valid(upper + margin), upper)
            probability = probability - enforcer.deduction.error_rates[name][rows]
        if column.labels:  # a label that a rule changed has no probability
            column_fills.probability[at] = np.where(final[name] == predicted[name], probability, np.nan)
        else:
            value = column_fills.value[at]
            # Where a rule moved a fill out of its interval, the interval follows. Cut, it would be a point.
            is_outside = (value < lower) | (value > upper)
            ends = np.array([lower, upper])
            moved_ends = blanks.domain(column).nearest_valid(ends + (value - predicted[name]))
            lower, upper = np.where(is_outside, moved_ends, ends)
            column_fills.lower[at] = np.minimum(enforcer.clip_interval_end(predicted, name, lower), value)
            column_fills.upper[at] = np.maximum(enforcer.clip_interval_end(predicted, name, upper), value)
