"""Feature importance: how much a column's forecasts change when one predictor is hidden.

The tests run on a small table: the rows of some blanks and, if rows are linked, their nearest related rows.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from treb.engines.features import Features, most_correlated_features
from treb.engines.forecast import Forecast
from treb.engines.protocol import predictor_for
from treb.model.blanks import Blanks
from treb.report.profiles import half_deviation
from treb.report.subject import Field, Subject
from treb.table.encoding import snap_to_domain
from treb.table.schema import Column, Kind
from treb.table.values import DAY
from treb.util.arrays import IntArray

MAX_PREDICTORS_TESTED = 12  # for one column; among more, the most correlated are chosen
MAX_SCREENING_ROWS = 2_000  # in which that correlation is measured
MAX_PREDICTORS_LISTED = 4
MIN_RELATIVE_CHANGE = 0.02  # for a predictor to be listed
MIN_BLANKS, MAX_BLANKS = 5, 100  # that are tested in each column
MAX_FORECASTS, MAX_ROWS, MAX_CELLS = 12_000, 15_000, 2_000_000  # in all the tests together
NEIGHBOURS = 4  # related rows on either side of a blank


@dataclass(frozen=True)
class Importance:
    predictor: str | None  # None for the column itself, in related rows
    change: float  # in a number's units, in days, or in the probability of a label
    relative_change: float  # divided by the column's mean absolute deviation, unless it is a probability


@dataclass(frozen=True)
class ColumnImportances:
    field: Field
    blanks_tested: int
    strongest: list[Importance]
    is_screened: bool  # whether only the most correlated predictors were tested


def feature_importance(
    subject: Subject, fields: list[Field], rng: np.random.Generator
) -> list[ColumnImportances]:
    """Measure the importance of each predictor for the blanks of each field."""
    blanks, schema = subject.blanks, subject.blanks.schema
    if not blanks.model.engine_model or blanks.model.abilities.is_for_wide_tables:
        return []  # among thousands of columns, no single one changes a forecast by much
    rows_by_field = {}
    for field in (field for field in fields if field.column.predicted):
        is_wanted = blanks.wanted[:, blanks.index_of[field.column.name]] & field.blank
        if is_wanted.any():
            rows_by_field[field] = np.flatnonzero(is_wanted)

    # A column is hidden together with the features that are derived from it.
    sources = [schema.source_of(index) for index in range(len(schema.variables))]
    is_screened = len(set(sources)) > MAX_PREDICTORS_TESTED + 1
    sample = blanks.values[rng.choice(subject.rows, min(subject.rows, MAX_SCREENING_ROWS), replace=False)]
    features = Features.fit(sample, schema.variables)
    design = np.nan_to_num(features(sample))
    rows_per_forecast = 1 + 2 * NEIGHBOURS if blanks.links else 1
    budget = min(MAX_FORECASTS, min(MAX_ROWS, MAX_CELLS // len(sources)) // rows_per_forecast)

    results = []
    for field, rows in rows_by_field.items():
        column, candidates = field.column, sources
        if is_screened:
            target = design[:, features.column == blanks.index_of[column.name]]
            ranked = most_correlated_features(design, target, design.shape[1])
            candidates = [sources[index] for index in features.column[ranked]]
        predictors = _predictors_to_test(blanks, column, candidates)
        affordable = budget // len(rows_by_field) // (len(predictors) + 1)
        rows = rng.permutation(rows)[: np.clip(affordable, MIN_BLANKS, MAX_BLANKS)]
        hidden = [[index for index, source in enumerate(sources) if source == name] for name in predictors]
        full, *reduced = _forecasts_without(blanks, column, rows, [[], *hidden])

        importances, deviation = [], half_deviation(subject.observed_values(field))
        for name, forecast in zip(predictors, reduced, strict=True):
            change, relative = _change(column, full, forecast, deviation)
            if relative >= MIN_RELATIVE_CHANGE:
                predictor = None if name == column.name else subject.name_of(name)
                importances.append(Importance(predictor, change, relative))
        importances.sort(key=lambda importance: -importance.relative_change)
        results.append(ColumnImportances(field, len(rows), importances[:MAX_PREDICTORS_LISTED], is_screened))
    return results


def _predictors_to_test(blanks: Blanks, column: Column, candidates: Sequence[Hashable]) -> list[Hashable]:
    untestable = [column.name]
    if blanks.by is not None:  # it chooses the model, so it cannot be hidden
        untestable.append(blanks.schema.engine_columns[blanks.by].name)
    others = [name for name in dict.fromkeys(candidates) if name not in untestable][:MAX_PREDICTORS_TESTED]
    return [*others, column.name] if blanks.links else others


def _forecasts_without(
    blanks: Blanks, column: Column, rows: IntArray, hidden: Sequence[list[int]]
) -> list[Forecast]:
    """Forecast a column in some rows, once for each list of variables to hide."""
    assert blanks.model.engine_model
    index, links = blanks.index_of[column.name], blanks.links
    context = np.sort(rows)
    if links and len(observed := np.flatnonzero(~np.isnan(blanks.known[links.order, index]))):
        near = observed.searchsorted(links.position[rows])[:, None] + np.arange(-NEIGHBOURS, NEIGHBOURS)
        context = np.union1d(rows, links.order[observed.take(near, mode="clip")])
    copies = np.tile(blanks.known[context], (len(hidden), 1, 1))  # (copies, rows, variables)
    for copy, variables in zip(copies, hidden, strict=True):
        copy[:, variables] = np.nan
    links = links[context].repeated(len(copies)) if links else None
    asked = np.flatnonzero(np.tile(np.isin(context, rows), len(copies)))
    wanted = np.tile(np.arange(copies.shape[2]) == index, (len(asked), 1))
    predictor = predictor_for(blanks.model.engine_model, np.vstack(list(copies)), links)
    forecast = predictor.forecast(asked, wanted)[index]
    return [forecast[start : start + len(rows)] for start in range(0, len(asked), len(rows))]


def _change(column: Column, full: Forecast, reduced: Forecast, deviation: float) -> tuple[float, float]:
    """Return the mean change between two forecasts, and the same relative to the column's spread."""
    if column.labels:
        full, reduced = snap_to_domain(full, column.domain), snap_to_domain(reduced, column.domain)
        label = full.likeliest()
        change = float(np.abs(full.between(label, label) - reduced.between(label, label)).mean())
        return change, change
    half_change = float((np.abs(full.mean() / 2 - reduced.mean() / 2) / len(full)).sum())
    deviation = deviation or half_deviation(full.mean()) or half_change or 1
    return half_change / (DAY if column.kind is Kind.DATE else 1) * 2, half_change / deviation
