"""A paper's first table: each column's mean and spread, or its labels' shares, over the completed tables."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from treb.analysis.pooling import combine
from treb.errors import TrebError
from treb.model.draws import Tables
from treb.settings import Settings
from treb.table.codes import Fences
from treb.table.encoding import encode_column
from treb.table.kinds import decide
from treb.table.matching import TypedTable, read_table
from treb.table.schema import Column, Kind
from treb.table.tables import open_table, result_table
from treb.table.values import spelling
from treb.util.arrays import BoolArray, FloatArray
from treb.util.wording import list_quoted

MOST_LABELS = 100
LABELLED = (Kind.CATEGORY, Kind.ORDERED, Kind.BOOLEAN)
FIELDS = ("column", "label", "n", "blanks", "mean", "sd", "share", "std_error")


def describe(tables: Iterable[Any], by: Any = None) -> Any:
    """Describe the tables from `draw`, as a whole or for each label of the column `by`.

    Returns a table with a row for each number column and for each label: column, label, n (the rows with a
    value, given or drawn), blanks (before drawing), a number's mean and sd or a label's share, and the
    std_error of the mean or share by Rubin's rules. Dates, identifiers and text are left out.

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
    drawn = tables.draws.fills[0] if isinstance(tables, Tables) else None
    read = [read_table(open_table(table), Settings()) for table in tables]
    if len(read) < 2:
        raise TrebError(f"Pooling needs at least 2 tables, not {len(read)}.")
    if len({(each.names, each.rows) for each in read}) > 1:
        raise TrebError("The tables must have the same columns, and equally many rows.")
    read = [each.extended([name for name in each.index if name == by], 0) for each in read]
    first = read[0]
    modelled, blank = {}, {}
    if drawn and drawn.table.rows == first.rows:
        modelled = {
            drawn.table.display_name(name): drawn.schema.by_name[name] for name in drawn.table.own_names
        }
        blank = {
            drawn.table.display_name(name): drawn.table.cells[name].blank for name in drawn.table.own_names
        }
    columns = {name: _column(name, first, modelled.get(name)) for name in first.cells}

    by = None if by is None else first.find(by, "by")
    groups: dict[object, BoolArray] = {None: np.ones((len(read), first.rows), bool)}
    if by is not None:
        if len(first.cells[by].distinct) > MOST_LABELS:
            raise TrebError(f"`by` names {by!r}, which has more than {MOST_LABELS} different values.")
        groups = _labels(columns.pop(by), read)
    rows = []
    for name, column in columns.items():
        if column.kind in LABELLED and len(first.cells[name].distinct) <= MOST_LABELS:
            labels = _labels(column, read)
            given = np.any(list(labels.values()), axis=0)
            measured = {label: np.where(given, has, np.nan) for label, has in labels.items()}
        elif column.kind is Kind.NUMBER:
            measured = {None: np.array([encode_column(column, each.cells[name]) for each in read])}
        else:
            continue
        disputed = np.any([(values != values[0]).any(axis=0) for values in measured.values()], axis=0)
        was_blank = np.asarray(blank.get(name, disputed))
        for label, values in measured.items():
            for group, within in groups.items():
                blanks = round((within & was_blank).sum() / len(read))
                n, *figures = _figures(np.where(within, values, np.nan), is_share=label is not None)
                rows.append((group, name, label, int(n), blanks, *figures))
    if by in FIELDS:
        raise TrebError(
            f"`by` names {by!r}, and the result has columns named {list_quoted(FIELDS)}. Rename it."
        )
    fields = {field: [row[at] for row in rows] for at, field in enumerate(FIELDS, 1)}
    described = {"column": fields.pop("column"), "label": fields.pop("label")}
    described |= {} if by is None else {str(by): [row[0] for row in rows]}
    return result_table(described | {field: np.array(each) for field, each in fields.items()}, "pandas")


def _column(name: Hashable, table: TypedTable, modelled: Column | None) -> Column:
    """As it was modelled, unless it has been changed since. An analysis takes wild values, so they count."""
    cells = table.cells[name]
    is_stale = (
        modelled and modelled.informs and np.isnan(encode_column(modelled, cells)[cells.observed]).all()
    )
    if not modelled or is_stale or cells.categories is not None:
        modelled = decide(name, cells, None, table.library == "numpy", table=table.cells)
    return replace(modelled, name=name, fences=Fences())


def _labels(column: Column, tables: list[TypedTable]) -> dict[object, BoolArray]:
    """By label, in the column's order, the cells (tables, rows) that have it."""
    every = [table.cells[column.name] for table in tables]
    found = {spelling(value): value for cells in every for value in cells.distinct.tolist()}
    in_order = sorted(found, key=str if column.kind is not Kind.NUMBER else lambda text: found[text])
    texts = sorted(in_order, key=lambda text: column.codes.get(text, len(column.labels)))
    places = {text: place for place, text in enumerate(texts)}
    codes = np.array([c.spread([places[spelling(value)] for value in c.distinct.tolist()]) for c in every])
    return {found[text]: codes == place for text, place in places.items()}


def _figures(values: FloatArray, is_share: bool) -> Iterator[float]:
    """n, mean, sd, share and std_error of (tables, rows), with NaN for the cells that do not count."""
    counts = (~np.isnan(values)).sum(axis=1)
    yield round(counts.mean())
    values, counts = values[counts > 0], counts[counts > 0]
    mean = sd = error = np.nan
    if len(counts):
        means = np.nanmean(values, axis=1)
        mean = means.mean()
    if len(counts) > 1 and counts.min() > 1:
        variances = np.nanvar(values, axis=1, ddof=1)
        sd = variances.mean() ** 0.5
        error = combine(means[:, None], (variances / counts)[:, None])["std_error"][0]
    yield from (np.nan, np.nan, mean, error) if is_share else (mean, sd, np.nan, error)
