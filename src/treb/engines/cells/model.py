"""A fitted `cells` model: its components, their form in a snapshot, and the forecasts that they make."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from treb.engines.cells.attention import DonorAttention, Sources
from treb.engines.cells.blend import Blend, ExpertQuantiles, Mixture, Pool
from treb.engines.cells.linear import Axes, LaggedExpert, LinearExpert
from treb.engines.cells.linked import Trend, TrendReader, bin_values
from treb.engines.cells.masking import Targets
from treb.engines.cells.neighbours import Neighbourhood, RowPredictions
from treb.engines.cells.network import Network, Shape
from treb.engines.cells.queries import (
    FeatureSubset,
    Queries,
    Space,
    predict_column,
    predict_proba,
    rows_at_once,
)
from treb.engines.cells.search import Donors, Search
from treb.engines.cells.tokens import ColumnCodebook, Tokens, Vocabulary, joined
from treb.engines.forecast import Forecast
from treb.engines.links import Links
from treb.engines.protocol import Snapshot, asking_for
from treb.engines.runtime import LayersDrawFrom, denormals_flushed, pick_device, seeded_generator
from treb.util.arrays import BoolArray, FloatArray, IntArray
from treb.util.gaussian import Gaussian
from treb.util.serialize import Arrays, under_prefix, with_prefix


@dataclass(frozen=True)
class Components:
    network: Network
    attention: DonorAttention | None
    subset: FeatureSubset
    search: Search | None
    linear: list[LinearExpert]
    lagged: LaggedExpert | None
    blend: Blend
    pool: Pool | None
    level: Network | None  # if rows are linked by group alone
    trends: dict[int, list[Trend]]  # by number column, if rows are linked
    step: float  # the usual time between linked rows, or 0 if rows are not linked

    def snapshot(self) -> Snapshot:
        books = self.network.vocabulary.books
        settings = {
            "shape": asdict(self.network.shape),
            "outputs": self.network.outputs.tolist(),
            "shortlist": self.attention.size if self.attention else 0,
            "each_side": self.attention.each_side if self.attention else 0,
            "columns": [{"is_number": book.is_number, "exponent": book.exponent} for book in books],
            "reach": self.search.reach if self.search else 0,
            "step": self.step,
            "in_logs": list(self.blend.in_logs),
            "trends": [[j, len(experts)] for j, experts in self.trends.items()],
            "logarithmic": [expert.axes.logarithmic for expert in self.linear],
        }
        weights = {"blend": self.blend.terms, **_nested("network", _arrays(self.network.state_dict()))}
        weights |= _arrays({"focus": self.subset.columns})
        if self.pool:
            weights["pool"] = self.pool.powers
        if self.lagged:
            settings["lagged"] = self.lagged.columns
            weights |= _nested("lagged", asdict(self.lagged.linear.gaussian))
        if self.level:
            weights |= _nested("level", _arrays(self.level.state_dict()))
        if self.attention:
            weights |= _nested("attention", _arrays(self.attention.state_dict()))
        for j, book in enumerate(books):
            weights |= _nested(f"column{j}", {"atoms": book.atoms, "counts": book.counts, "bins": book.bins})
        for i, expert in enumerate(self.linear):
            weights |= _nested(f"linear{i}", asdict(expert.gaussian))
        for j, experts in self.trends.items():
            for i, trend in enumerate(experts):
                weights |= _nested(f"trend{j}.{i}", vars(trend))
        return Snapshot(settings, weights, _donor_arrays(self.search) if self.search else {})

    @classmethod
    def restore(cls, snapshot: Snapshot, device: torch.device) -> Self:
        """In float64, so that the size of a batch cannot tip a fill."""
        settings, weights = snapshot.settings, snapshot.weights
        books = [
            ColumnCodebook(**(column | _within(f"column{j}", weights)))
            for j, column in enumerate(settings["columns"])
        ]
        vocabulary = Vocabulary(books, device, torch.float64)

        def tensors(arrays: Arrays) -> dict[str, Tensor]:
            return {name: vocabulary.tensor(array) for name, array in arrays.items()}

        subset = FeatureSubset(Space(vocabulary), vocabulary.tensor(weights["focus"]))
        size, each_side = settings["shortlist"], settings.get("each_side", 16 * (settings["step"] > 0))
        outputs = vocabulary.tensor(np.array(settings.get("outputs", range(len(books)))))
        with LayersDrawFrom(seeded_generator(0)):  # building a module draws its starting weights
            network = Network(vocabulary, Shape(**settings["shape"]), outputs)
            attention = DonorAttention(subset, size, each_side) if size or each_side else None
            level = Network(vocabulary, network.shape, outputs) if _within("level", weights) else None
        for name, module in {"network": network, "attention": attention, "level": level}.items():
            if module:
                module.load_state_dict(tensors(_within(name, weights)))
        if attention:
            attention.settle()
        linear = [
            LinearExpert(Axes(books, logarithmic), Gaussian(**_within(f"linear{i}", weights)))
            for i, logarithmic in enumerate(settings["logarithmic"])
        ]
        lagged = search = None
        if "lagged" in settings:
            lagged = LaggedExpert.of(books, settings["lagged"], Gaussian(**_within("lagged", weights)))
        if size:
            leaves = {int(j): rows for j, rows in tensors(_within("leaves", snapshot.donors)).items()}
            donors = Donors(**tensors(_within("rows", snapshot.donors)))
            search = Search(donors, subset, leaves, settings["reach"])
        trends = {
            j: [Trend(**_within(f"trend{j}.{i}", weights)) for i in range(n)] for j, n in settings["trends"]
        }
        return cls(
            network,
            attention,
            subset,
            search,
            linear,
            lagged,
            Blend(weights["blend"], tuple(settings.get("in_logs", ()))),
            Pool(weights["pool"]) if "pool" in weights else None,
            level,
            trends,
            settings["step"],
        )


def _donor_arrays(search: Search) -> Arrays:
    rows = vars(search.donors) | {"atom": search.donors.atom.short(), "bin": search.donors.bin.short()}
    leaves = {str(j): each.int() for j, each in search.leaves.items()}
    return _nested("rows", _arrays(rows)) | _nested("leaves", _arrays(leaves))


def _arrays(tensors: Mapping[str, Tensor]) -> Arrays:
    return {name: tensor.detach().cpu().contiguous().numpy() for name, tensor in tensors.items()}


def _nested(part: str, arrays: Arrays) -> Arrays:
    return with_prefix(f"{part}.", arrays)


def _within(part: str, arrays: Arrays) -> Arrays:
    return under_prefix(f"{part}.", arrays)


class CellsPredictor:
    def __init__(self, parts: Components, sources: Sources, values: FloatArray) -> None:
        self._parts, self._sources, self._values = parts, sources, parts.network.vocabulary.readable(values)
        self._vocabulary, self._trends = parts.network.vocabulary, None
        if sources.neighbourhood and parts.linear:
            bins = bin_values(self._vocabulary, parts.linear)
            self._trends = TrendReader(sources.neighbourhood, parts.linear, bins)

    def forecast(self, rows: IntArray, wanted: BoolArray) -> dict[int, Forecast]:
        return self._forecast(rows, self._values[rows], wanted)

    def predict_masked(self, rows: IntArray, column: int) -> Forecast:
        search, values = self._sources.search, self._values[rows]
        own_donors = search.own_rows(self._vocabulary.tokenize(values)) if search else None
        return self._forecast(rows, *asking_for(values, column), own_donors)[column]

    def with_data(self, values: FloatArray) -> Self:
        sources, values = self._sources, self._vocabulary.readable(values)
        if near := sources.neighbourhood:
            copies = len(values) // len(near.values)
            predictions, links = near.predictions.repeated(copies), near.links.repeated(copies)
            sources = replace(
                sources,
                neighbourhood=Neighbourhood(sources.subset.space, predictions, values, links, near.step),
            )
        return type(self)(self._parts, sources, values)

    def _forecast(
        self, rows: IntArray, values: FloatArray, wanted: BoolArray, own_donors: Tensor | None = None
    ) -> dict[int, Forecast]:
        """`values`, `wanted` and `own_donors` are for the `rows`."""
        asked, columns = wanted.nonzero()
        if not len(asked):
            return {}
        table, targets = self._vocabulary.tokenize(values), Targets.alone(rows[asked], columns)
        with torch.inference_mode(), denormals_flushed():
            queries = self._queries(table, asked, columns)
            mixture = self._mixture(queries, targets, None if own_donors is None else own_donors[asked])
        parts, books, near = self._parts, self._vocabulary.books, self._sources.neighbourhood
        linear = [expert.guesses(values, wanted) for expert in parts.linear]
        if parts.lagged:
            assert near
            linear.append(parts.lagged.guesses(near, rows, values, wanted))
        guesses = {j: [expert[j] for expert in linear] for j in set().union(*linear)}
        if self._trends:
            for j in (j for j in guesses if books[j].is_number):
                own = queries.own[queries.column == j]
                if parts.level:
                    own = predict_column(parts.level, table[self._vocabulary.tensor(wanted[:, j])], j)
                blank = wanted[wanted[:, j]]
                guesses[j] += self._trends.quantiles(parts.trends[j], j, targets[columns == j], own, blank)
        return forecasts_of(books, mixture, guesses, parts.blend, parts.pool)

    def _mixture(self, queries: Queries, targets: Targets, own_donors: Tensor | None) -> Mixture:
        if (attention := self._parts.attention) is None:
            return Mixture.of_network(queries)
        shortlists = self._sources.shortlists(attention, queries, targets, own_donors)
        return Mixture.joined(Mixture.of(attention, attention(shortlist)) for shortlist in shortlists)

    def _queries(self, table: Tokens, rows: IntArray, columns: IntArray) -> Queries:
        """The cells of one row share a pass through the network."""
        network, tensor, parts = self._parts.network, self._vocabulary.tensor, []
        step = rows_at_once(network)
        for start in range(0, len(table), step):
            cells, at = table[start : start + step], slice(*rows.searchsorted([start, start + step]))
            row, column = tensor(rows[at] - start), tensor(columns[at])
            parts.append(Queries.of(self._sources.subset, cells, predict_proba(network, cells), row, column))
        return joined(parts)


def forecasts_of(
    books: Sequence[ColumnCodebook],
    mixture: Mixture,
    guesses: Mapping[int, Sequence[FloatArray]],
    blend: Blend,
    pool: Pool | None,
) -> dict[int, Forecast]:
    """By column, the `mixture` joined with the other experts' `guesses`."""

    def forecast(j: int, book: ColumnCodebook) -> Forecast:
        if book.is_number:
            quantiles, in_logs = mixture.quantiles(j, book), j in blend.in_logs
            return blend.forecast(j, ExpertQuantiles.of(book, quantiles, guesses[j], in_logs))
        own = mixture.labels(j, book)
        return pool.forecast(j, book, [own.weights, *guesses[j]]) if pool and j in guesses else own

    return {j: forecast(j, books[j]) for j in mixture.columns()}


class CellsModel:
    def __init__(self, snapshot: Snapshot, device: str = "auto") -> None:
        self._snapshot = snapshot
        self._parts = parts = Components.restore(snapshot, pick_device(device))
        self._sources = Sources(parts.subset, parts.search, None)

    def __reduce__(self) -> tuple[type[Self], tuple[Snapshot, str]]:
        """A model from a GPU must also unpickle where there is none."""
        on_cpu = self._parts.network.vocabulary.device.type == "cpu"
        return type(self), (self._snapshot, "cpu" if on_cpu else "auto")

    def snapshot(self) -> Snapshot:
        return self._snapshot

    def predictor(self, values: FloatArray, links: Links | None) -> CellsPredictor:
        if links is None:
            return CellsPredictor(self._parts, self._sources, values)
        parts, space = self._parts, self._parts.subset.space
        vocabulary, values = space.vocabulary, space.vocabulary.readable(values)
        cells, scales = vocabulary.tokenize(values), bin_values(vocabulary, parts.linear)
        predictions = RowPredictions.of_table(cells, parts.network, space, scales)
        predictions = predictions.levelled(cells, parts.level, space, scales)
        neighbourhood = Neighbourhood(space, predictions, values, links, parts.step)
        return CellsPredictor(parts, replace(self._sources, neighbourhood=neighbourhood), values)
