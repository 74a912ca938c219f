"""What an engine is given and what it gives back: arrays, never a frame, a file or a terminal.

A table reaches an engine as `values`, (rows, columns) of float64: a finite number or a label's code
(0, 1, ...), and NaN wherever the cell is not visible.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from treb.engines.forecast import Forecast
from treb.engines.links import Links
from treb.util.arrays import BoolArray, FloatArray, IntArray

NOT_HELD_OUT = -1

Exclusions = Mapping[int, tuple[int, ...]]  # by column, those that its forecasts may not read


@dataclass(frozen=True)
class Variable:
    """One column, as an engine knows it."""

    labels: int = 0  # 0 for a number, which is also how ordered categories and dates arrive
    predicted: bool = True  # False for a column that only informs the others


@dataclass(frozen=True)
class HoldOut:
    """The split that an engine asks for: each of its members holds out its own `share` of the given cells."""

    members: int
    share: float
    columns: int | None = None  # at most, if a sample of them is enough to judge the model by


@dataclass(frozen=True)
class Training:
    """A table to learn from. In every column at least one given cell is never held out."""

    values: FloatArray  # (rows, columns), held-out cells included
    variables: tuple[Variable, ...]
    held_out_by: IntArray  # (rows, columns): the member that must not learn from the cell, or NOT_HELD_OUT
    seed: int = 0
    device: str = "auto"
    progress: Callable[[float], None] = lambda share_done: None
    links: Links | None = None  # only for an engine whose models are LinkedModels
    sharing: bool = False  # whether `Fitted.shareable` is wanted
    excluded: Exclusions = field(default_factory=dict)  # which the held-out forecasts must honour
    # By column, a code for each row. A held-out cell may not be copied from a row with its own code.
    duplicates: Mapping[int, IntArray] = field(default_factory=dict)
    # With `sharing`, a code for each row. The rows of one person or thing count once in `engines.rarity`.
    entities: IntArray | None = None


@dataclass(frozen=True)
class Snapshot:
    """All that a model needs in order to be restored."""

    settings: dict[str, Any]  # plain JSON
    weights: dict[str, NDArray[Any]]
    donors: dict[str, NDArray[Any]] = field(default_factory=dict)  # whatever holds rows of the table


class Model(Protocol):
    """A fitted engine. It can be pickled."""

    def forecast(self, values: FloatArray, wanted: BoolArray) -> dict[int, Forecast]:
        """By column, a forecast for the `wanted` cells in row order. Wanted cells are NaN in `values`.

        A row's forecasts depend on that row alone. The caller bounds memory by asking in chunks of rows.
        """

    def hindcast(self, values: FloatArray, column: int) -> Forecast:
        """Forecast `column` in every row as though it were blank. A fitted row may not copy from itself."""

    def snapshot(self) -> Snapshot: ...


class Predictor(Protocol):
    """A model applied to one table, whose rows it may read beside the ones that it is asked about."""

    def forecast(self, rows: IntArray, wanted: BoolArray) -> dict[int, Forecast]:
        """As a model's, with `wanted` (rows, columns) for those rows."""

    def predict_masked(self, rows: IntArray, column: int) -> Forecast: ...

    def with_data(self, values: FloatArray) -> "Predictor":
        """For the same table with some blanks filled, or for several such copies, one under the other."""


@runtime_checkable
class LinkedModel(Protocol):
    """A model that was fitted with links between the rows."""

    def reader(self, values: FloatArray, links: Links) -> Predictor: ...


class JointReader(Predictor, Protocol):
    def levels(self, wanted: BoolArray, tables: int, rng: np.random.Generator) -> FloatArray:
        """(tables, wanted cells, column by column): where in its forecast each cell of a draw lies."""


@runtime_checkable
class JointModel(Protocol):
    """A model of very many columns. It reads each row once, and draws all the blanks together."""

    def read(self, values: FloatArray) -> JointReader: ...


@dataclass(frozen=True)
class RowByRow:
    """The reader of a table whose rows are not linked."""

    model: Model
    values: FloatArray

    def forecast(self, rows: IntArray, wanted: BoolArray) -> dict[int, Forecast]:
        return self.model.forecast(self.values[rows], wanted)

    def predict_masked(self, rows: IntArray, column: int) -> Forecast:
        return self.model.hindcast(self.values[rows], column)

    def with_data(self, values: FloatArray) -> "RowByRow":
        return RowByRow(self.model, values)


def predictor_for(model: Model, values: FloatArray, links: Links | None) -> Predictor:
    if isinstance(model, JointModel):
        return model.read(values)
    return (
        model.reader(values, links) if links and isinstance(model, LinkedModel) else RowByRow(model, values)
    )


def indicated(cells: FloatArray, label: FloatArray) -> FloatArray:
    """Whether each cell holds its column's `label`. A blank stays, as does a number, whose `label` is NaN."""
    return np.where(np.isnan(label) | np.isnan(cells), cells, cells == label)


def asking_for(values: FloatArray, column: int) -> tuple[FloatArray, BoolArray]:
    """The `values` and `wanted` that ask for one whole column."""
    wanted = np.broadcast_to(np.arange(values.shape[1]) == column, values.shape).copy()
    return np.where(wanted, np.nan, values), wanted


@dataclass(frozen=True)
class Fitted:
    model: Model
    held_out: dict[int, Forecast]  # by column, for its held-out cells in row order
    # The same fit without rows, or anything that `engines.rarity` calls rare. Labels keep their codes.
    shareable: "Fitted | None" = None


@runtime_checkable
class Engine(Protocol):
    """A way to learn a table, with its settings. It leaves global random state and threads as they were."""

    @property
    def name(self) -> str:
        """The name under which `treb.engines.restore` finds the engine's models."""

    def hold_out(self, rows: int, columns: int) -> HoldOut: ...

    def fit(self, training: Training) -> Fitted: ...
