"""A model of its own for each label of one column, such as a trial's arm, behind the usual protocol."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np

from treb.engines.forecast import Forecast
from treb.engines.links import Links
from treb.engines.protocol import (
    NOT_HELD_OUT,
    Engine,
    Fitted,
    Model,
    Predictor,
    Snapshot,
    Training,
    predictor_for,
)
from treb.engines.rarity import has_too_few_entities, without_rare_values
from treb.util.arrays import BoolArray, FloatArray, IntArray


@dataclass(frozen=True)
class Stratum:
    code: float
    columns: list[int]  # those observed in its rows, which are all that its model knows
    model: Model


@dataclass(frozen=True)
class StratifiedModel:
    by: int
    strata: tuple[Stratum, ...]
    # In a shareable model, each stratum's code with a column of which it has only rare values.
    withheld: tuple[tuple[float, int], ...] = ()

    def can_fill(self, values: FloatArray, column: int) -> BoolArray:
        """Return the rows whose label's model knows the column."""
        codes = [stratum.code for stratum in self.strata if column in stratum.columns]
        return np.isin(values[:, self.by], [code for code in codes if (code, column) not in self.withheld])

    def predictor(self, values: FloatArray, links: Links | None) -> "StratifiedPredictor":
        parts = []
        for stratum in self.strata:
            if len(rows := np.flatnonzero(values[:, self.by] == stratum.code)):
                own = values[rows][:, stratum.columns]
                parts.append(
                    (stratum.columns, rows, predictor_for(stratum.model, own, links_among(links, rows)))
                )
        return StratifiedPredictor(parts, len(values))

    def snapshot(self) -> Snapshot:
        whole = Snapshot({"by": self.by, "strata": [], "withheld": list(map(list, self.withheld))}, {})
        for number, stratum in enumerate(self.strata):
            own = stratum.model.snapshot()
            whole.settings["strata"].append([stratum.code, stratum.columns, own.settings])
            whole.weights.update({f"{number}/{name}": array for name, array in own.weights.items()})
            whole.donors.update({f"{number}/{name}": array for name, array in own.donors.items()})
        return whole

    @classmethod
    def restore(cls, snapshot: Snapshot, restore: Callable[[Snapshot], Model]) -> Self:
        def own(arrays: dict[str, Any], number: int) -> dict[str, Any]:
            return {name.partition("/")[2]: a for name, a in arrays.items() if name.startswith(f"{number}/")}

        strata = (
            Stratum(
                code, columns, restore(Snapshot(settings, own(snapshot.weights, n), own(snapshot.donors, n)))
            )
            for n, (code, columns, settings) in enumerate(snapshot.settings["strata"])
        )
        withheld = tuple((code, column) for code, column in snapshot.settings.get("withheld", ()))
        return cls(snapshot.settings["by"], tuple(strata), withheld)


@dataclass(frozen=True)
class StratifiedPredictor:
    parts: Sequence[
        tuple[list[int], IntArray, Predictor]
    ]  # a stratum's columns, its rows and their predictor
    rows: int

    def forecast(self, rows: IntArray, wanted: BoolArray) -> dict[int, Forecast]:
        found: dict[int, list[tuple[IntArray, Forecast]]] = {}
        for columns, at, own, predictor in self._rows_by_stratum(rows):
            asked = wanted[at][:, columns]
            for column, forecast in predictor.forecast(own, asked).items():
                found.setdefault(columns[column], []).append((at[asked[:, column]], forecast))
        return {column: _interleave(parts) for column, parts in found.items()}

    def predict_masked(self, rows: IntArray, column: int) -> Forecast:
        asked = self._rows_by_stratum(rows)
        return _interleave(
            [(at, predictor.predict_masked(own, known.index(column))) for known, at, own, predictor in asked]
        )

    def with_data(self, values: FloatArray) -> "StratifiedPredictor":
        starts, parts = np.arange(0, len(values), self.rows)[:, None], []
        for columns, rows, predictor in self.parts:
            stacked = (starts + rows).ravel()
            parts.append((columns, stacked, predictor.with_data(values[stacked][:, columns])))
        return StratifiedPredictor(parts, len(values))

    def _rows_by_stratum(self, rows: IntArray) -> Iterator[tuple[list[int], IntArray, IntArray, Predictor]]:
        """Yield each stratum with the positions of its rows among these, and among its own."""
        for columns, own, predictor in self.parts:
            if len(at := np.flatnonzero(np.isin(rows, own))):
                yield columns, at, own.searchsorted(rows[at]), predictor


def strata_rows(values: FloatArray, by: int | None) -> dict[float, IntArray]:
    """Return each label's rows. Without a `by` column, all the rows are one stratum."""
    if by is None:
        return {0.0: np.arange(len(values))}
    codes = np.unique(values[~np.isnan(values[:, by]), by])
    return {code: np.flatnonzero(values[:, by] == code) for code in codes.tolist()}


def stratum_column(model: Model | None) -> int | None:
    """Return the column whose labels each have a model of their own, if there is one."""
    return model.by if isinstance(model, StratifiedModel) else None


def can_predict(model: Model | None, values: FloatArray, column: int) -> BoolArray:
    """Return the rows whose stratum has a model of the column. Without strata, that is all of them."""
    return (
        model.can_fill(values, column) if isinstance(model, StratifiedModel) else np.ones(len(values), bool)
    )


def restore_model(snapshot: Snapshot, restore: Callable[[Snapshot], Model]) -> Model:
    """Restore a model that may have strata, given the function that restores one engine's model."""
    return StratifiedModel.restore(snapshot, restore) if "strata" in snapshot.settings else restore(snapshot)


def links_among(links: Links | None, rows: IntArray) -> Links | None:
    if links is None:
        return None
    group = np.unique(links.group[rows], return_inverse=True)[1]
    return replace(links, group=group, time=None if links.time is None else links.time[rows])


def _stratum_training(training: Training, by: int, rows: IntArray) -> tuple[list[int], Training]:
    """Return a stratum's columns, and its table with just those."""
    columns = np.flatnonzero(~np.isnan(training.values[rows]).all(axis=0)).tolist()
    indices, cells = {column: index for index, column in enumerate(columns)}, np.ix_(rows, np.array(columns))
    excluded = {
        indices[j]: tuple(indices[other] for other in others if other in indices and other != by)
        for j, others in training.excluded.items()
        if j in indices
    }
    duplicates = {
        indices[j]: np.unique(codes[rows], return_inverse=True)[1]
        for j, codes in training.duplicates.items()
        if j in indices
    }
    return columns, replace(
        training,
        values=training.values[cells],
        variables=tuple(training.variables[column] for column in columns),
        held_out_by=training.held_out_by[cells],
        links=links_among(training.links, rows),
        excluded=excluded,
        duplicates=duplicates,
        entities=None if training.entities is None else training.entities[rows],
    )


def fit_strata(
    engine: Engine, training: Training, by: int, split: Callable[[Training], Training]
) -> tuple[Training, Fitted]:
    """Fit each stratum, holding out the cells that `split` picks. The returned training records them."""
    strata, fits, withheld = strata_rows(training.values, by), [], list[tuple[float, int]]()
    held_out_by = np.full(training.values.shape, NOT_HELD_OUT)
    blocks: dict[int, IntArray] = {}
    at_end: dict[int, BoolArray] = {}
    for (code, rows), (start, end) in zip(
        strata.items(), pairwise(np.linspace(0, 1, len(strata) + 1).tolist()), strict=True
    ):

        def progress(share: float, start: float = start, end: float = end) -> None:
            training.progress(start + share * (end - start))

        columns, own = _stratum_training(training, by, rows)
        own = replace(split(own), progress=progress)
        held_out_by[np.ix_(rows, np.array(columns))] = own.held_out_by
        for j, codes in own.blocks.items():
            blocks.setdefault(columns[j], np.arange(len(held_out_by)))[rows] = rows[codes]
        for j, cells in own.at_end.items():
            at_end.setdefault(columns[j], np.zeros(len(held_out_by), bool))[rows] = cells
        fits.append((code, rows, columns, engine.fit(own)))
        if own.sharing:
            shared = without_rare_values(own.values, own.variables, own.entities).T
            withheld += [
                (code, j)
                for j, cells in zip(columns, shared, strict=True)
                if has_too_few_entities(cells, own.entities)
            ]

    def joined(
        fits: Sequence[tuple[float, IntArray, list[int], Fitted]], withheld: Sequence[tuple[float, int]] = ()
    ) -> Fitted:
        held_out: dict[int, list[tuple[IntArray, Forecast]]] = {}
        for _, rows, columns, fitted in fits:
            for j, forecast in fitted.held_out.items():
                at = rows[held_out_by[rows, columns[j]] != NOT_HELD_OUT]
                held_out.setdefault(columns[j], []).append((at, forecast))
        model = StratifiedModel(
            by, tuple(Stratum(code, columns, f.model) for code, _, columns, f in fits), tuple(withheld)
        )
        return Fitted(model, {j: _interleave(parts) for j, parts in sorted(held_out.items())})

    shareable = [(code, rows, columns, f.shareable) for code, rows, columns, f in fits if f.shareable]
    fitted = replace(
        joined(fits), shareable=joined(shareable, withheld) if len(shareable) == len(fits) else None
    )
    return replace(training, held_out_by=held_out_by, blocks=blocks, at_end=at_end), fitted


def _interleave(parts: Sequence[tuple[IntArray, Forecast]]) -> Forecast:
    """Join forecasts in row order. One with fewer values repeats its last, with no weight."""
    atoms = max(forecast.values.shape[1] for _, forecast in parts)
    padded = [
        Forecast(np.pad(stratum.values, lacking, "edge"), np.pad(stratum.weights, lacking))
        for _, stratum in parts
        for lacking in [((0, 0), (0, atoms - stratum.values.shape[1]))]
    ]
    return Forecast.stack(padded)[np.concatenate([at for at, _ in parts]).argsort()]
