"""What an engine is given and what it gives back: arrays, never a frame, a file or a terminal.

An `Engine` fits a `Model`. Applied to one table, a model gives a `Predictor`, which gives `Forecast`s.

A table reaches an engine as `values`, (rows, columns) of float64: a finite number or a label's code
(0, 1, ...), and NaN wherever the cell is not visible.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

import numpy as np

from treb.engines.forecast import Forecast
from treb.engines.links import Links
from treb.util.arrays import BoolArray, FloatArray, IntArray
from treb.util.serialize import Arrays

NOT_HELD_OUT = -1

Exclusions = Mapping[int, tuple[int, ...]]  # for each column, those that it may not use as predictors


@dataclass(frozen=True)
class Abilities:
    """What an engine can do. Code outside this package asks these, and never which engine it has."""

    # Its method, for a report. Where the model holds rows, a clause on them takes the place of {donors}.
    description: str = ""
    citation: str = ""
    uses_links: bool = False  # it learns from other rows of a group, and from neighbours in time
    extrapolates: bool = False  # its own forecasts go on past the fitted ranges
    draws_jointly: bool = False  # its predictor has `draw_levels`, so a row's blanks need not take turns
    is_shareable: bool = True  # it can make a model that holds no rows
    # It takes so many columns that they are tested, searched for rules and reported on in bulk.
    is_for_wide_tables: bool = False


@dataclass(frozen=True)
class Variable:
    """One column, as an engine knows it."""

    labels: int = 0  # 0 for a number, which is also how ordered categories and dates arrive
    predicted: bool = True  # False for a column that is only a predictor


@dataclass(frozen=True)
class HoldOut:
    """The split that an engine asks for: each ensemble member holds out its own share of observed cells."""

    members: int
    share: float
    columns: int | None = None  # at most, if a sample of the columns is enough to judge the model by


@dataclass(frozen=True)
class Training:
    """A table to learn from. In every column at least one observed cell is never held out."""

    values: FloatArray  # (rows, columns), held-out cells included
    variables: tuple[Variable, ...]
    # (rows, columns): the ensemble member that must not learn from the cell, or NOT_HELD_OUT
    held_out_by: IntArray
    seed: int = 0
    device: str = "auto"
    progress: Callable[[float], None] = lambda share_done: None
    links: Links | None = None  # only for an engine that uses links
    sharing: bool = False  # whether `Fitted.shareable` is wanted
    excluded: Exclusions = field(default_factory=dict)  # which the held-out forecasts must honour
    # For each column, a code for each row. A held-out cell may not be copied from a row with its own code.
    duplicates: Mapping[int, IntArray] = field(default_factory=dict)
    # For each column with long gaps, a code for each row. Held-out cells with one code are hidden as a block.
    blocks: Mapping[int, IntArray] = field(default_factory=dict)
    at_end: Mapping[int, BoolArray] = field(default_factory=dict)  # the held-out cells at an end of the data
    # With `sharing`, a code for each row. The rows of one person or thing count once in `engines.rarity`.
    entities: IntArray | None = None
    effort_rows: int | None = None  # if the table deserves only as much work as one of so many rows


@dataclass(frozen=True)
class Snapshot:
    """All that a model needs in order to be restored."""

    settings: dict[str, Any]  # plain JSON
    weights: Arrays
    donors: Arrays = field(default_factory=dict)  # whatever holds rows of the table


class Predictor(Protocol):
    """A model applied to one table. It may read other rows than those that it is asked about."""

    def forecast(self, rows: IntArray, wanted: BoolArray) -> dict[int, Forecast]:
        """Return, for each column, a forecast of its `wanted` cells. `wanted` has a line for each row."""

    def predict_masked(self, rows: IntArray, column: int) -> Forecast:
        """Forecast a column in these rows as though it were blank. A fitted row may not copy from itself."""

    def with_data(self, values: FloatArray) -> "Predictor":
        """Return a predictor for the same table with some blanks filled, or for stacked copies of it."""


class Model(Protocol):
    """A fitted engine, which can be pickled.

    It gives its forecasts in one of two ways. It may have a method `predictor(values, links)` that returns a
    `Predictor`. Or, if a row's forecasts depend on that row alone, it may just have the two methods that
    `RowByRow` calls:

    - `forecast(values, wanted)` returns, for each column, a forecast of its wanted cells in row order.
      Wanted cells are NaN in `values`. The caller bounds memory by asking in chunks of rows.
    - `hindcast(values, column)` forecasts the column in every row, as `Predictor.predict_masked` does.
    """

    def snapshot(self) -> Snapshot: ...


@dataclass(frozen=True)
class Fitted:
    model: Model
    held_out: dict[int, Forecast]  # for each column, of its held-out cells in row order
    # The same fit without rows, or anything that `engines.rarity` calls rare. Labels keep their codes.
    shareable: "Fitted | None" = None


@runtime_checkable
class Engine(Protocol):
    """A way to learn a table, with its settings. It leaves global random state and threads as they were."""

    @property
    def name(self) -> str:
        """The name under which `treb.engines` knows the engine's abilities, and restores its models."""

    def hold_out(self, rows: int, columns: int) -> HoldOut: ...

    def fit(self, training: Training) -> Fitted: ...


@dataclass(frozen=True)
class RowByRow:
    """The predictor of a model that forecasts each row from that row alone."""

    model: Any
    values: FloatArray

    def forecast(self, rows: IntArray, wanted: BoolArray) -> dict[int, Forecast]:
        return dict(self.model.forecast(self.values[rows], wanted))

    def predict_masked(self, rows: IntArray, column: int) -> Forecast:
        forecast: Forecast = self.model.hindcast(self.values[rows], column)
        return forecast

    def with_data(self, values: FloatArray) -> "RowByRow":
        return RowByRow(self.model, values)


def predictor_for(model: Model, values: FloatArray, links: Links | None) -> Predictor:
    """Apply a model to a table."""
    if hasattr(model, "predictor"):
        predictor: Predictor = model.predictor(values, links)
        return predictor
    return RowByRow(model, values)


def label_indicators(cells: FloatArray, label: FloatArray) -> FloatArray:
    """Return whether each cell holds its column's `label`. Blanks stay, as do columns whose label is NaN."""
    return np.where(np.isnan(label) | np.isnan(cells), cells, cells == label)


def asking_for(values: FloatArray, column: int) -> tuple[FloatArray, BoolArray]:
    """Return the `values` and `wanted` that ask for one whole column."""
    wanted = np.broadcast_to(np.arange(values.shape[1]) == column, values.shape).copy()
    return np.where(wanted, np.nan, values), wanted
