"""The `cells` engine: one fit from start to end, the fitted model, and its forecasts."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from treb.engines.cells.attention import DonorAttention, Mixture, Retriever, correct_gate, train_attention
from treb.engines.cells.blend import Blend
from treb.engines.cells.config import EFFORTS, LARGE_TABLE_ROWS, Effort, Hyperparameters, Shape
from treb.engines.cells.experts import (
    Context,
    Expert,
    LinearExperts,
    Request,
    Scale,
    choose_scales,
    merge_predictions,
)
from treb.engines.cells.linked import (
    LaggedExpert,
    TrendExperts,
    bin_values,
    expected_values,
    fit_level_network,
)
from treb.engines.cells.masking import Targets
from treb.engines.cells.network import Network, Queries, predict_each_cell, predict_proba
from treb.engines.cells.search import Donors, Neighbourhood, RowPredictions, Search, median_time_step
from treb.engines.cells.tokens import (
    Codebook,
    FeatureSubset,
    RowSpace,
    Tokens,
    Vocabulary,
    concatenate,
    map_tensors,
    select_rows,
)
from treb.engines.cells.training import TrainingData, train_network
from treb.engines.forecast import Forecast
from treb.engines.links import Links
from treb.engines.protocol import NOT_HELD_OUT, Fitted, HoldOut, Snapshot, Training, asking_for
from treb.engines.runtime import SeededLayers, flush_denormals, pick_device, seeded_generator
from treb.util.arrays import BoolArray, FloatArray, IntArray
from treb.util.serialize import Arrays, under_prefix, with_prefix

# Saved stacking weights are in this order, so a new expert goes at the end.
EXPERTS: tuple[type[Expert], ...] = (LinearExperts, LaggedExpert, TrendExperts)

NETWORK_DONE, ATTENTION_DONE = 0.6, 0.92  # as shares of a fit's time


@dataclass(frozen=True)
class CellsEngine:
    effort: Effort = EFFORTS["normal"]
    donors: bool = True
    name: ClassVar[str] = "cells"

    @classmethod
    def for_effort(cls, effort: str, donors: bool) -> Self:
        return cls(EFFORTS[effort], donors)

    def hold_out(self, rows: int, columns: int) -> HoldOut:
        hparams = Hyperparameters.for_table(self.effort, rows, columns, columns)
        return HoldOut(hparams.shape.members, hparams.held_out_share)

    def fit(self, training: Training) -> Fitted:
        device = pick_device(training.device)
        rows, columns = training.values.shape
        outputs = sum(variable.predicted for variable in training.variables)
        rows = training.effort_rows or rows
        hparams = Hyperparameters.for_table(self.effort, rows, columns, outputs, device.type == "cuda")
        hparams = replace(hparams, max_donors=min(hparams.max_donors, rows))
        if training.links and rows < LARGE_TABLE_ROWS:
            hparams = hparams.for_linked_rows()
        if not self.donors or (training.links and training.links.past_only):  # a donor may be a later row
            hparams = replace(hparams, max_donors=0)
        with flush_denormals(), torch.inference_mode(False):
            return _fit(TrainingData(training, hparams, device))


def _fit(data: TrainingData) -> Fitted:
    """Train the networks once. All that surrounds them is fitted again for a shareable model."""
    training = data.training

    def stage(start: float, end: float) -> Callable[[float], None]:
        return lambda share: training.progress(start + share * (end - start))

    with SeededLayers(data.generator):
        network = Network(data.vocabulary, data.hparams.shape, data.tensor(np.flatnonzero(data.predicted)))
    train_network(network, data, stage(0, NETWORK_DONE))
    scales = choose_scales(data.codebooks)
    level_network = fit_level_network(data, network, scales)
    context = Context(network, level_network, scales)
    fitted = _fit_around_network(data, context, stage(NETWORK_DONE, ATTENTION_DONE))
    if training.sharing:
        data = data.for_sharing()
        if level_network:
            level_network = level_network.for_sharing(data.vocabulary)
        context = Context(network.for_sharing(data.vocabulary), level_network, choose_scales(data.codebooks))
        fitted = replace(fitted, shareable=_fit_around_network(data, context, stage(ATTENTION_DONE, 1)))
    training.progress(1.0)
    return fitted


def _fit_around_network(data: TrainingData, context: Context, progress: Callable[[float], None]) -> Fitted:
    """Fit the attention, then the experts, and then the blend of them all."""
    order = data.rng.permutation(len(data.cells))
    donors, neighbourhood = _donors_and_neighbours(data, context, order[: data.hparams.max_donors])
    retriever = None
    if donors or neighbourhood:
        retriever = train_attention(data, context.network, donors, neighbourhood, order, progress)
    mixtures = []
    if len(data.held_out.row):
        queries = data.queries(context.network, data.held_out)
        mixtures = correct_gate(data, retriever, queries) if retriever else [Mixture.from_network(queries)]

    by_expert = []
    for kind in EXPERTS:
        expert, held_out_predictions = kind.fit(data, context, neighbourhood)
        context = replace(context, experts=(*context.experts, expert))
        by_expert.append(held_out_predictions)
    predictions = merge_predictions(by_expert)
    number_experts = sum(expert.predictions_per_number for expert in context.experts)
    blend = Blend.fit(data, mixtures, predictions, number_experts)

    components = Components(
        context,
        data.subset,
        attention=retriever.attention if retriever else None,
        search=retriever.search if retriever else None,
        blend=blend,
        time_step=neighbourhood.time_step if neighbourhood else 0.0,
    )
    held_out = blend.forecast(data.codebooks, mixtures[0], predictions) if mixtures else {}
    counts = (data.training.held_out_by != NOT_HELD_OUT).sum(axis=0)  # the random views come after these
    held_out = {j: forecast[: counts[j]] for j, forecast in held_out.items()}
    return Fitted(CellsModel(components.snapshot(), data.training.device), held_out)


def _donors_and_neighbours(
    data: TrainingData, context: Context, donor_rows: IntArray
) -> tuple[Donors | None, Neighbourhood | None]:
    """Prepare the rows to attend to. If rows are linked, one prediction of each cell serves both kinds."""
    links, rows = data.training.links, data.tensor(donor_rows)
    if links is None:
        batches = predict_each_cell(context.network, data.space, data.cells[rows])
        parts = [Donors.from_predictions(batch, data.vocabulary) for batch in batches]
        return concatenate(parts) if parts else None, None
    predictions, donors = _predict_rows(context, data.space, data.cells, with_donors=len(rows) > 0)
    neighbourhood = Neighbourhood(
        data.space, predictions, data.training.values, links, median_time_step(links)
    )
    return select_rows(donors, rows) if donors else None, neighbourhood


def _predict_rows(
    context: Context, space: RowSpace, cells: Tokens, with_donors: bool
) -> tuple[RowPredictions, Donors | None]:
    per_bin = bin_values(space.vocabulary, context.scales)
    parts, donors = [], []
    for batch in predict_each_cell(context.network, space, cells):
        parts.append(RowPredictions.from_predictions(batch, space.vocabulary, per_bin))
        if with_donors:
            donors.append(Donors.from_predictions(batch, space.vocabulary))
    predictions = concatenate(parts)
    if context.level_network:
        predictions = replace(
            predictions, expected=expected_values(context.level_network, space, cells, per_bin)
        )
    return predictions, concatenate(donors) if donors else None


@dataclass(frozen=True)
class Components:
    """The parts of a fitted model, and their form in a snapshot."""

    context: Context  # the networks and the experts
    subset: FeatureSubset
    attention: DonorAttention | None
    search: Search | None
    blend: Blend
    time_step: float  # the usual time between linked rows, or 0 if rows are not linked

    def snapshot(self) -> Snapshot:
        network = self.context.network
        codebooks = network.vocabulary.codebooks
        settings = {
            "shape": asdict(network.shape),
            "outputs": network.outputs.tolist(),
            "shortlist": self.attention.shortlist if self.attention else 0,
            "each_side": self.attention.each_side if self.attention else 0,
            "discounts_guesses": bool(self.attention and self.attention.discounts_guesses),
            "columns": [{"is_number": book.is_number, "exponent": book.exponent} for book in codebooks],
            "reach": self.search.reach if self.search else 0,
            "step": self.time_step,
            "in_logs": list(self.blend.in_logs),
            "logarithmic": [scale.logarithmic for scale in self.context.scales],
        }
        weights = {"blend": self.blend.terms, **_to_arrays({"focus": self.subset.columns})}
        if self.blend.powers is not None:
            weights["pool"] = self.blend.powers
        modules = {"network.": network, "attention.": self.attention, "level.": self.context.level_network}
        for prefix, module in modules.items():
            if module:
                weights |= with_prefix(prefix, _to_arrays(module.state_dict()))
        for j, book in enumerate(codebooks):
            weights |= with_prefix(
                f"column{j}.", {"atoms": book.atoms, "counts": book.counts, "bins": book.bins}
            )
        for expert in self.context.experts:
            part = expert.snapshot()
            settings |= part.settings
            weights |= part.weights
        return Snapshot(settings, weights, _donor_arrays(self.search) if self.search else {})

    @classmethod
    def restore(cls, snapshot: Snapshot, device: torch.device) -> Self:
        """Rebuild the parts in float64, so that the size of a batch cannot tip a fill."""
        settings, weights = snapshot.settings, snapshot.weights
        codebooks = [
            Codebook(**column, **under_prefix(f"column{j}.", weights))  # type: ignore[arg-type]
            for j, column in enumerate(settings["columns"])
        ]
        vocabulary = Vocabulary(codebooks, device, torch.float64)

        def tensors(prefix: str, arrays: Arrays) -> dict[str, Tensor]:
            return {name: vocabulary.tensor(array) for name, array in under_prefix(prefix, arrays).items()}

        subset = FeatureSubset(RowSpace(vocabulary), vocabulary.tensor(weights["focus"]))
        shortlist = settings["shortlist"]
        # The defaults are for older files, which lack these settings.
        each_side = settings.get("each_side", 16 if settings["step"] > 0 else 0)
        discounts = settings.get("discounts_guesses", False)
        outputs = vocabulary.tensor(np.array(settings.get("outputs", range(len(codebooks)))))
        blend = Blend(weights["blend"], tuple(settings.get("in_logs", ())), weights.get("pool"))
        with SeededLayers(seeded_generator(0)):  # building a module draws its initial weights
            network = Network(vocabulary, Shape(**settings["shape"]), outputs)
            attention = (
                DonorAttention(subset, shortlist, each_side, discounts) if shortlist or each_side else None
            )
            level = Network(vocabulary, network.shape, outputs) if under_prefix("level.", weights) else None
        for prefix, module in {"network.": network, "attention.": attention, "level.": level}.items():
            if module:
                module.load_state_dict(tensors(prefix, weights))
        if attention:
            attention.freeze()
        search = None
        if shortlist:
            leaves = {int(j): rows for j, rows in tensors("leaves.", snapshot.donors).items()}
            search = Search(Donors(**tensors("rows.", snapshot.donors)), subset, leaves, settings["reach"])

        context = Context(network, level, [Scale(codebooks, is_log) for is_log in settings["logarithmic"]])
        for kind in EXPERTS:
            context = replace(context, experts=(*context.experts, kind.restore(snapshot, context)))
        return cls(context, subset, attention, search, blend, settings["step"])


def _donor_arrays(search: Search) -> Arrays:
    rows = vars(search.donors) | {"atom": search.donors.atom.short(), "bin": search.donors.bin.short()}
    leaves = {str(j): indices.int() for j, indices in search.leaves.items()}
    return with_prefix("rows.", _to_arrays(rows)) | with_prefix("leaves.", _to_arrays(leaves))


def _to_arrays(tensors: Mapping[str, Tensor]) -> Arrays:
    return {name: tensor.detach().cpu().contiguous().numpy() for name, tensor in tensors.items()}


class CellsModel:
    """A fitted model. It is always built from a snapshot, so that it fills alike before and after saving."""

    def __init__(self, snapshot: Snapshot, device: str = "auto") -> None:
        self._snapshot = snapshot
        self._parts = Components.restore(snapshot, pick_device(device))

    def __reduce__(self) -> tuple[type[Self], tuple[Snapshot, str]]:
        # A model from a GPU must also unpickle where there is none.
        on_cpu = self._parts.context.network.vocabulary.device.type == "cpu"
        return type(self), (self._snapshot, "cpu" if on_cpu else "auto")

    def snapshot(self) -> Snapshot:
        return self._snapshot

    def predictor(self, values: FloatArray, links: Links | None) -> "CellsPredictor":
        parts, space = self._parts, self._parts.subset.space
        values = space.vocabulary.hide_withheld(values)
        if links is None or not parts.time_step:
            return CellsPredictor(parts, values, None)
        predictions, _ = _predict_rows(
            parts.context, space, space.vocabulary.tokenize(values), with_donors=False
        )
        return CellsPredictor(
            parts, values, Neighbourhood(space, predictions, values, links, parts.time_step)
        )


class CellsPredictor:
    """A model applied to one table."""

    def __init__(self, parts: Components, values: FloatArray, neighbourhood: Neighbourhood | None) -> None:
        self._parts, self._values, self._neighbourhood = parts, values, neighbourhood
        self._vocabulary = parts.context.network.vocabulary
        self._experts = [expert.predictor(neighbourhood) for expert in parts.context.experts]

    def forecast(self, rows: IntArray, wanted: BoolArray) -> dict[int, Forecast]:
        return self._forecast(rows, self._values[rows], wanted)

    def predict_masked(self, rows: IntArray, column: int) -> Forecast:
        search, values = self._parts.search, self._values[rows]
        own_rows = search.own_rows(self._vocabulary.tokenize(values)) if search else None
        return self._forecast(rows, *asking_for(values, column), own_rows)[column]

    def with_data(self, values: FloatArray) -> Self:
        values, old = self._vocabulary.hide_withheld(values), self._neighbourhood
        if old is None:
            return type(self)(self._parts, values, None)
        copies = len(values) // len(old.values)
        predictions = map_tensors(old.predictions, lambda tensor: torch.cat([tensor] * copies))
        links = old.links.repeated(copies)
        neighbourhood = Neighbourhood(self._parts.subset.space, predictions, values, links, old.time_step)
        return type(self)(self._parts, values, neighbourhood)

    def _forecast(
        self, rows: IntArray, values: FloatArray, wanted: BoolArray, own_rows: Tensor | None = None
    ) -> dict[int, Forecast]:
        """Ask the network, the attention and the experts, and blend. Arguments have a line for each row."""
        lines, columns = wanted.nonzero()
        if not len(lines):
            return {}
        cells = self._vocabulary.tokenize(values)
        targets = Targets.without_gaps(rows[lines], columns)
        with torch.inference_mode(), flush_denormals():
            queries = self._ask_network(cells, lines, columns)
            mixture = self._attend(queries, targets, None if own_rows is None else own_rows[lines])
        request = Request(rows, values, cells, wanted, queries)
        predictions = merge_predictions([predict(request) for predict in self._experts])
        return self._parts.blend.forecast(self._vocabulary.codebooks, mixture, predictions)

    def _ask_network(self, cells: Tokens, rows: IntArray, columns: IntArray) -> Queries:
        network, tensor = self._parts.context.network, self._vocabulary.tensor
        step = network.rows_per_batch
        parts = []
        for start in range(0, len(cells), step):
            batch = cells[start : start + step]
            in_batch = slice(*rows.searchsorted([start, start + step]))
            row, column = tensor(rows[in_batch] - start), tensor(columns[in_batch])
            parts.append(
                Queries.for_cells(self._parts.subset, batch, predict_proba(network, batch), row, column)
            )
        return concatenate(parts)

    def _attend(self, queries: Queries, targets: Targets, own_rows: Tensor | None) -> Mixture:
        attention = self._parts.attention
        if attention is None:
            return Mixture.from_network(queries)
        retriever = Retriever(attention, self._parts.search, self._neighbourhood)
        shortlists = retriever.shortlists(queries, targets, own_rows)
        return concatenate([attention.mix(attention(shortlist)) for shortlist in shortlists])
