"""The detail on each column: its fills, their errors, and the cells that the model is least sure of."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from treb.evaluation.results import ColumnScore
from treb.report import charts
from treb.report.subject import Field, Subject
from treb.report.wording import format_cell, format_percent
from treb.table.identifiers import identifies_person
from treb.table.schema import Column
from treb.uncertainty.assessment import Examples
from treb.util.arrays import FloatArray

MAX_PANELS = 2  # groups of each column that are drawn over time
MAX_UNCERTAIN_CELLS = 10
UNCERTAIN_CELLS_PER_COLUMN = 3  # unless columns are few, so that one hard column does not fill the list
MAX_UNCERTAIN_PROBABILITY = 0.995  # a likelier label is not listed


@dataclass(frozen=True)
class Distribution:
    """Observed beside imputed values. A number has a histogram, and a category has its labels' shares."""

    histogram: str = ""  # every picture is a data URL
    alt_text: str = "Histogram."
    shares: Sequence[tuple[str | None, FloatArray]] = ()


def distribution(field: Field, observed: FloatArray, tables: Sequence[FloatArray]) -> Distribution:
    """Compare the observed values with the imputed values of one or more tables."""
    column, imputed = field.column, np.concatenate(tables)
    if column.labels:
        return Distribution(shares=charts.label_shares(column, observed, imputed))
    alt_text = Distribution.alt_text
    for name, values in {"observed": observed, "imputed": imputed}.items():
        if len(values):
            quartiles = np.quantile(values, [0.25, 0.75], method="nearest").tolist()
            lower, upper = (format_cell(value, column) for value in quartiles)
            alt_text += f" The middle half of the {name} values lies from {lower} to {upper}."
    return Distribution(charts.histogram(field, observed, tables), alt_text)


@dataclass(frozen=True)
class ColumnProfile:
    field: Field
    score: ColumnScore
    series: str
    distribution: Distribution | None  # None if the draws' section has it
    scatter: str
    recalls: Sequence[tuple[str, int, float, str]]


def profile_column(
    subject: Subject, field: Field, score: ColumnScore, rng: np.random.Generator
) -> ColumnProfile:
    column, examples, schema = score.column, score.examples, subject.blanks.schema
    series, scatter, recalls = None, "", []
    if len(field.fills) and not any(identifies_person(schema.by_name[name]) for name in schema.keys.time):
        series = charts.over_time(subject, field, MAX_PANELS)
    if examples and len(examples.truth) and column.labels:
        recalls = _recalls(column, examples)
    elif examples and len(examples.truth):
        scatter = charts.truth_against_fill(field.name, column, examples, rng)
    observed = subject.observed_values(field)
    fills = None if subject.draws else distribution(field, observed, [field.fills.value])
    return ColumnProfile(field, score, charts.svg_url(series) if series else "", fills, scatter, recalls)


def _recalls(column: Column, examples: Examples) -> list[tuple[str, int, float, str]]:
    """Return each common true label, its cells, the share of them filled rightly, and the usual mistake."""
    recalls = []
    for code in charts.labels_to_show(column, np.bincount(examples.truth.astype(int))):
        fills = examples.fill[examples.truth == code]
        wrong = fills[fills != code].astype(int)
        mistake = format_cell(float(np.bincount(wrong).argmax()), column) if len(wrong) else ""
        recalls.append((format_cell(code, column), len(fills), 1 - len(wrong) / len(fills), mistake))
    return recalls


@dataclass(frozen=True)
class UncertainCell:
    row: int
    name: str
    value: str
    certainty: str  # a number's interval, or a label's probability
    uncertainty: float  # the interval's width relative to the column's spread, or the chance of a wrong label


def least_certain_cells(subject: Subject, fields: Sequence[Field]) -> list[UncertainCell]:
    """Return the least certain fills of some fields, which must be all categories or all numbers."""
    fields = [field for field in fields if field.column.predicted and len(field.fills)]
    per_column = max(UNCERTAIN_CELLS_PER_COLUMN, MAX_UNCERTAIN_CELLS // max(1, len(fields)))
    cells = []
    for field in fields:
        column, fills = field.column, field.fills
        if column.labels:
            uncertainty = np.nan_to_num(1 - fills.probability)  # a label that a rule chose has no probability
            threshold = 1 - MAX_UNCERTAIN_PROBABILITY
        else:
            half_widths = fills.upper / 2 - fills.lower / 2
            deviation = half_deviation(np.append(subject.observed_values(field), fills.value))
            uncertainty, threshold = half_widths / (deviation or half_widths.max() or 1), 0
        order = (-uncertainty).argsort(kind="stable")[:per_column]
        for index in order[uncertainty[order] > threshold]:
            if column.labels:
                certainty = format_percent(fills.probability[index])
            else:
                lower, upper = float(fills.lower[index]), float(fills.upper[index])
                certainty = f"{format_cell(lower, column)} to {format_cell(upper, column)}"
            row, value = subject.row_number(fills.rows[index]), format_cell(float(fills.value[index]), column)
            cells.append(UncertainCell(row, field.name, value, certainty, uncertainty[index]))
    return heapq.nlargest(MAX_UNCERTAIN_CELLS, cells, key=lambda listed: listed.uncertainty)


def half_deviation(values: FloatArray) -> float:
    """Return half the mean absolute deviation from the median. The whole of it might overflow."""
    if not len(values):
        return 0.0
    return float((np.abs(values / 2 - np.quantile(values, 0.5, method="lower") / 2) / len(values)).sum())
