"""The `cells` engine behind the engine protocol, and one fit, stage by stage."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
import torch

from treb.engines.cells.attention import BATCH, AttentionTrainer, DonorAttention, Sources, correct_gate
from treb.engines.cells.blend import Blend, ExpertQuantiles, Mixture, Pool
from treb.engines.cells.config import EFFORTS, Effort, Hyperparameters
from treb.engines.cells.data import MaskedViews, TrainingData
from treb.engines.cells.linear import Guesses, LinearExpert, fit_lagged_expert, fit_linear_experts
from treb.engines.cells.linked import bin_values, fit_level, fit_trends
from treb.engines.cells.model import CellsModel, Components, forecasts_of
from treb.engines.cells.neighbours import Neighbourhood, RowPredictions, usual_step
from treb.engines.cells.network import Network
from treb.engines.cells.queries import predict_each_cell
from treb.engines.cells.search import Donors, Search
from treb.engines.cells.tokens import joined, select
from treb.engines.cells.train import train_network
from treb.engines.forecast import spans_magnitudes
from treb.engines.protocol import Fitted, HoldOut, Training
from treb.engines.runtime import LayersDrawFrom, denormals_flushed, pick_device
from treb.util.arrays import IntArray

ATTENTION_ROUNDS, MOST_BATCHES_PER_ROUND = 12, 16  # of training, each after one search
RECUT = 1 / 2  # the share of the rounds after which the leaves are cut again, by the learned distance

NETWORK_DONE, ATTENTION_DONE = 0.6, 0.92  # shares of a fit's time


def other_rows(
    data: TrainingData, network: Network, linear: list[LinearExpert], level: Network | None, order: IntArray
) -> tuple[Donors | None, Neighbourhood | None]:
    """The first rows in that `order` as donors, and all as neighbours. One look at each cell serves both."""
    rows, links, space = data.tensor(order[: data.config.donors]), data.training.links, data.space
    if links is None:
        batches = predict_each_cell(network, space, data.cells[rows])
        donors = [Donors.of(batch, data.vocabulary) for batch in batches]
        return joined(donors) if donors else None, None
    scales, donors, neighbours = bin_values(data.vocabulary, linear), [], []
    for batch in predict_each_cell(network, space, data.cells):
        if len(rows):
            donors.append(Donors.of(batch, data.vocabulary))
        neighbours.append(RowPredictions.of(batch, data.vocabulary.place, scales))
    predictions = joined(neighbours).levelled(data.cells, level, space, scales)
    near = Neighbourhood(space, predictions, data.training.values, links, usual_step(links))
    return select(joined(donors), rows) if donors else None, near


def fit_attention(
    data: TrainingData,
    network: Network,
    donors: Donors | None,
    near: Neighbourhood | None,
    order: IntArray,
    progress: Callable[[float], None],
) -> tuple[DonorAttention | None, Sources]:
    """There is no attention if there are no rows to attend to."""
    config, rng, subset = data.config, data.rng, data.subset
    sources = Sources(subset, None, near, order, data.in_order(data.training_twins, order))
    if not (config.donors or near):
        return None, sources
    with LayersDrawFrom(data.generator):
        attention = DonorAttention(subset, config.shortlist * bool(donors), config.each_side * bool(near))

    size = BATCH * min(math.ceil(config.attention_batches / ATTENTION_ROUNDS), MOST_BATCHES_PER_ROUND)
    rounds, cells = math.ceil(config.attention_batches * BATCH / size), np.flatnonzero(data.trainable)
    trainer = AttentionTrainer(attention, rounds * size, len(cells))
    examples = data.in_gaps(*np.divmod(rng.choice(cells, rounds * size), len(data.books)))
    for done in range(rounds):
        if done in (0, round(RECUT * rounds)):
            sources = replace(sources, search=_search(data, donors, attention))
        targets, member = (
            examples[done * size : (done + 1) * size],
            rng.integers(config.shape.members, size=size),
        )
        views = MaskedViews.of(targets, member, data.training_comissing, rng)
        queries = views.queries(network, subset, data.cells)
        trainer.train(sources.shortlists(attention, queries, targets, step=BATCH), data.bins(targets))
        progress((done + 1) / rounds)
    return attention, replace(sources, twins=data.in_order(data.training.duplicates, order))


def held_out_mixtures(
    data: TrainingData, network: Network, attention: DonorAttention | None, sources: Sources
) -> list[Mixture]:
    """On the way, corrects the attention's gate. If twins are hidden, a second mixture has them in sight.

    The gate and the blend learn from both, or they would not trust the twins that new rows may have.
    """
    if (queries := data.held_out_queries(network)) is None:
        return [Mixture.joined([])]
    if attention is None:
        return [Mixture.of_network(queries)]
    targets = data.held_out.targets
    views = [sources, replace(sources, twins=None)] if sources.twins and sources.search else [sources]
    with torch.no_grad():
        outputs = [
            joined(list(map(attention, view.shortlists(attention, queries, targets)))) for view in views
        ]
    correct_gate(attention, joined(outputs), data.bins(targets).repeat(len(views)), data.generator)
    return [Mixture.of(attention, each) for each in outputs]


def _search(data: TrainingData, donors: Donors | None, attention: DonorAttention) -> Search | None:
    if donors is None:
        return None
    columns = data.tensor(np.flatnonzero(data.predicted))
    all_given = torch.ones_like(data.subset.columns[columns], dtype=torch.bool)
    weights = dict(zip(columns.tolist(), attention.search_weights(columns, all_given), strict=True))
    return Search.built(donors, data.subset, weights, data.config.reach)


def fit(data: TrainingData) -> Fitted:
    """The networks are trained once. The experts around them are fitted again for a shareable model."""
    training, config = data.training, data.config

    def stage(start: float, end: float) -> Callable[[float], None]:
        return lambda share: training.progress(start + share * (end - start))

    with LayersDrawFrom(data.generator):
        network = Network(data.vocabulary, config.shape, data.tensor(np.flatnonzero(data.predicted)))
    held_out_by = data.tensor(training.held_out_by)
    train_network(network, data.cells, data.masking, held_out_by, config.schedule, stage(0, NETWORK_DONE))
    linear, guesses = fit_linear_experts(data.books, training, data.held_out)
    level = fit_level(data, network, linear)
    fitted = _assembled(data, network, level, linear, guesses, stage(NETWORK_DONE, ATTENTION_DONE))
    if training.sharing:
        data = data.shareable()
        network, level = network.shareable(data.vocabulary), level and level.shareable(data.vocabulary)
        linear, guesses = fit_linear_experts(data.books, data.training, data.held_out)
        shareable = _assembled(data, network, level, linear, guesses, stage(ATTENTION_DONE, 1))
        fitted = replace(fitted, shareable=shareable)
    training.progress(1.0)
    return fitted


def _assembled(
    data: TrainingData,
    network: Network,
    level: Network | None,
    linear: list[LinearExpert],
    guesses: Guesses,
    progress: Callable[[float], None],
) -> Fitted:
    """Fits the attention, the trends and the blend."""
    training, books = data.training, data.books
    order = data.rng.permutation(len(data.cells))
    donors, near = other_rows(data, network, linear, level, order)
    attention, sources = fit_attention(data, network, donors, near, order, progress)
    mixtures = held_out_mixtures(data, network, attention, sources)
    lagged, trends = None, {}
    if near and linear:
        lagged = fit_lagged_expert(linear[-1].axes, training, data.held_out, near, guesses)
        trends = fit_trends(data, level or network, linear, near, guesses)

    held_out, n_experts = data.held_out.targets, 1 + len(linear) + bool(lagged)
    truths = {
        j: np.tile(training.values[held_out.row[held_out.column == j], j], len(mixtures)) for j in guesses
    }
    quantiles, chances = {}, {}
    for j, book in ((j, books[j]) for j in guesses):
        others = [np.tile(guess, (len(mixtures), 1)) for guess in guesses[j]]
        if book.is_number:
            own = np.vstack([mixture.quantiles(j, book) for mixture in mixtures])
            quantiles[j] = ExpertQuantiles.of(book, own, others, spans_magnitudes(book.atoms, book.counts))
        else:
            chances[j] = [np.vstack([mixture.labels(j, book).weights for mixture in mixtures]), *others]
    blend = Blend.fitted(quantiles, truths, len(books), n_experts + max(map(len, trends.values()), default=0))
    pool = Pool.fitted(books, chances, truths, n_experts) if chances else None
    step = near.step if near else 0.0
    parts = Components(
        network, attention, data.subset, sources.search, linear, lagged, blend, pool, level, trends, step
    )
    model = CellsModel(parts.snapshot(), training.device)
    return Fitted(model, forecasts_of(books, mixtures[0], guesses, blend, pool))


@dataclass(frozen=True)
class CellsEngine:
    effort: Effort = EFFORTS["normal"]
    donors: bool = True
    name: ClassVar[str] = "cells"

    @classmethod
    def for_effort(cls, effort: str, donors: bool) -> Self:
        return cls(EFFORTS[effort], donors)

    def hold_out(self, rows: int, columns: int) -> HoldOut:
        config = Hyperparameters.of(self.effort, rows, columns, columns)
        return HoldOut(config.shape.members, config.held_out_share)

    def fit(self, training: Training) -> Fitted:
        device, (rows, columns) = pick_device(training.device), training.values.shape
        outputs = sum(variable.predicted for variable in training.variables)
        config = Hyperparameters.of(self.effort, rows, columns, outputs, device.type == "cuda")
        if not self.donors or (training.links and training.links.past_only):  # a donor may be a later row
            config = replace(config, donors=0)
        with denormals_flushed(), torch.inference_mode(False):
            return fit(TrainingData(training, config, device))
