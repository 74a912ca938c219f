"""A paper's first table: each column's mean and spread, or its labels' shares, over the completed tables."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from treb.analysis.pooling import rubins_rules
from treb.errors import TrebError
from treb.model.draws import Tables
from treb.settings import Settings
from treb.table.domain import Fences
from treb.table.encoding import encode_column
from treb.table.kinds import infer_column
from treb.table.schema import Column, Kind
from treb.table.tables import open_table, result_table
from treb.table.typed import TypedTable, read_table
from treb.table.values import label_text
from treb.util.arrays import BoolArray, FloatArray
from treb.util.wording import list_quoted

MAX_LABELS = 100  # a category with more is left out
LABELLED = (Kind.CATEGORY, Kind.ORDERED, Kind.BOOLEAN)
FIELDS = ("column", "label", "n", "blanks", "mean", "sd", "share", "std_error")


def describe(tables: Iterable[Any], by: Any = None, *, weights: Any = None) -> Any:
    """Describe the tables from `draw`, as a whole or for each label of the column `by`.

    Returns a table with a row for each number column and for each label: column, label, n (the rows with a
    value, observed or drawn), blanks (before drawing), a number's mean and sd or a label's share, and the
    std_error of the mean or share by Rubin's rules. Dates, identifiers and text are left out.

    `weights` names a column of sampling weights. The std_error then allows for them, but for no strata or
    clusters, and n and blanks stay counts of rows.

    The list that `draw` gave knows its blanks. In any other, a cell counts if the tables disagree on it.

    Examples
    --------
    >>> import pandas as pd, treb
    >>> tables = [pd.DataFrame({"age": [30, 40, age]}) for age in (44, 56)]
    >>> treb.describe(tables)[["column", "blanks", "mean"]]
      column  blanks  mean
    0    age       1  40.0
    """
    if not isinstance(tables, Iterable) or isinstance(tables, Mapping | str) or hasattr(tables, "shape"):
        raise TrebError("`describe` takes a list of completed tables, as `draw` gives it.")
    completed = _read_tables(tables, (by, weights))
    first = completed[0]
    modelled, blank = {}, {}
    if isinstance(tables, Tables) and (fills := tables.draws.fills[0]).table.rows == first.rows:
        for name in fills.table.column_names:
            modelled[fills.table.display_name(name)] = fills.schema.by_name[name]
            blank[fills.table.display_name(name)] = fills.table.cells[name].blank
    columns = {name: _column_type(name, first, modelled.get(name)) for name in first.cells}

    groups: dict[object, BoolArray] = {None: np.ones((len(completed), first.rows), bool)}
    if by is not None:
        by = first.find(by, "by")
        if len(first.cells[by].distinct) > MAX_LABELS:
            raise TrebError(f"`by` names {by!r}, which has more than {MAX_LABELS} different values.")
        if by in FIELDS:
            raise TrebError(
                f"`by` names {by!r}, and the result has columns named {list_quoted(FIELDS)}. Rename it."
            )
        groups = _cells_by_label(columns.pop(by), completed)

    row_weights = np.ones((len(completed), first.rows))
    if weights is not None:
        weights = first.find(weights, "weights")
        columns.pop(weights, None)
        row_weights = _read_weights(weights, completed)

    records = []
    for name, column in columns.items():
        variables = _variables(column, completed)
        differs = np.any([(values != values[0]).any(axis=0) for values in variables.values()], axis=0)
        was_blank = np.asarray(blank.get(name, differs))
        for label, values in variables.items():
            for group, in_group in groups.items():
                blanks = round((in_group & was_blank).sum() / len(completed))
                n, mean, sd, std_error = _pooled_moments(np.where(in_group, values, np.nan), row_weights)
                moments = (mean, sd, np.nan) if label is None else (np.nan, np.nan, mean)
                records.append((name, label, n, blanks, *moments, std_error, group))
    result: dict[str, Any] = {"column": [row[0] for row in records], "label": [row[1] for row in records]}
    if by is not None:
        result[str(by)] = [row[-1] for row in records]
    for index, field in enumerate(FIELDS[2:], 2):
        result[field] = np.array([row[index] for row in records])
    return result_table(result, "pandas")


def _read_tables(tables: Iterable[Any], named: tuple[Any, ...]) -> list[TypedTable]:
    typed = [read_table(open_table(table), Settings()) for table in tables]
    if len(typed) < 2:
        raise TrebError(f"Pooling needs at least 2 tables, not {len(typed)}.")
    if len({(table.names, table.rows) for table in typed}) > 1:
        raise TrebError("The tables must have the same columns, and equally many rows.")
    # A setting may name a level of the index.
    return [table.with_outside_columns([name for name in table.index if name in named], 0) for table in typed]


def _read_weights(name: Hashable, tables: list[TypedTable]) -> FloatArray:
    weights = np.array([table.cells[name].per_row(table.cells[name].numbers()) for table in tables])
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
        raise TrebError(f"`weights` names {name!r}, which must hold a number in every row, and none below 0.")
    return weights


def _column_type(name: Hashable, table: TypedTable, modelled: Column | None) -> Column:
    """Return the column as it was modelled, unless it has changed since. Outliers are not excluded."""
    cells = table.cells[name]
    is_stale = (
        modelled and modelled.informs and np.isnan(encode_column(modelled, cells)[cells.observed]).all()
    )
    if not modelled or is_stale or cells.categories is not None:
        modelled = infer_column(name, cells, None, table.library == "numpy", table=table.cells)
    return replace(modelled, name=name, fences=Fences())


def _variables(column: Column, tables: list[TypedTable]) -> dict[object, FloatArray]:
    """Return a number's values, or an indicator for each label, as (tables, rows) with NaN for blanks."""
    if column.kind is Kind.NUMBER:
        return {None: np.array([encode_column(column, table.cells[column.name]) for table in tables])}
    if column.kind not in LABELLED or len(tables[0].cells[column.name].distinct) > MAX_LABELS:
        return {}
    by_label = _cells_by_label(column, tables)
    has_value = np.any(list(by_label.values()), axis=0)
    return {label: np.where(has_value, cells, np.nan) for label, cells in by_label.items()}


def _cells_by_label(column: Column, tables: list[TypedTable]) -> dict[object, BoolArray]:
    """Return, for each label in the column's order, the cells (tables, rows) that have it."""
    copies = [table.cells[column.name] for table in tables]
    labels = {label_text(value): value for cells in copies for value in cells.distinct.tolist()}
    texts = sorted(labels, key=labels.__getitem__) if column.kind is Kind.NUMBER else sorted(labels)
    texts.sort(key=lambda text: column.codes.get(text, len(column.labels)))
    code_of = {text: code for code, text in enumerate(texts)}
    codes = [
        cells.per_row([code_of[label_text(value)] for value in cells.distinct.tolist()]) for cells in copies
    ]
    return {labels[text]: np.array(codes) == code for text, code in code_of.items()}


def _pooled_moments(values: FloatArray, weights: FloatArray) -> tuple[int, float, float, float]:
    """Return n, mean, sd and the mean's standard error, of values (tables, rows) that may be NaN."""
    weights = np.where(np.isnan(values), 0, weights)
    counts = np.count_nonzero(weights, axis=1)
    n = round(counts.mean())
    values, weights, counts = np.nan_to_num(values[counts > 0]), weights[counts > 0], counts[counts > 0]
    if not len(counts):
        return n, np.nan, np.nan, np.nan
    means = np.average(values, axis=1, weights=weights)
    if len(counts) < 2 or counts.min() < 2:
        return n, means.mean(), np.nan, np.nan
    shares = weights / weights.sum(axis=1, keepdims=True)
    squares = (values - means[:, None]) ** 2 * (counts / (counts - 1))[:, None]
    # The mean's variance is that of a ratio estimator, which with equal weights is the usual one.
    pooled = rubins_rules(means[:, None], (shares**2 * squares).sum(axis=1, keepdims=True))
    return n, means.mean(), (shares * squares).sum(axis=1).mean() ** 0.5, pooled["std_error"][0]
