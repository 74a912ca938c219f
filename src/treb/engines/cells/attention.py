"""Attention from a blank over a shortlist of other rows, and the gate that mixes them with the network."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from treb.engines.cells import config
from treb.engines.cells.masking import MaskedViews, Targets
from treb.engines.cells.network import Network, Queries, parameter
from treb.engines.cells.search import (
    NO_ROW,
    Donors,
    Neighbourhood,
    Neighbours,
    Search,
    log_lift,
    signed_ranks,
)
from treb.engines.cells.tokens import FeatureSubset, concatenate, select_rows, take_rows
from treb.engines.cells.training import AdamW, TrainingData
from treb.engines.runtime import SeededLayers
from treb.util.arrays import FloatArray, IntArray

HEADS_PER_SOURCE = 2
DIFFERENCES = len(config.DIFFERENCE_LOG_WEIGHTS)
PAIR_FEATURES, TIME_FEATURES, HEAD_FEATURES, ROW_FEATURES = 7, 4, 7, 3
GATE_WIDTH = 32
PAIRS_PER_BATCH = 2**17  # of a target's cell and another row's: few enough to stay in the cache


@dataclass(frozen=True)
class Shortlist:
    """For each target cell, its nearest donors and neighbours, and how they compare with its row."""

    queries: Queries
    usable: Tensor  # (t, h, s)
    atom: Tensor  # (t, s) what the other row holds in the target's column
    bin: Tensor  # (t, s)
    residual: Tensor  # (t, s) as `Donors.tilt`
    differences: Tensor  # (DIFFERENCES, t, s, m)
    features: Tensor  # (t, s, features) of the pair of rows


@dataclass(frozen=True)
class HeadOutputs:
    """What the heads found, and the gate's outputs before they are corrected."""

    column: Tensor  # (t,)
    probabilities: Tensor  # (t, k) the network's
    atom: Tensor  # (t, s)
    attention: Tensor  # (t, h, s)
    votes: Tensor  # (t, h, k) the attention summed by bin
    residual: Tensor  # (t, h)
    gate: Tensor  # (t, 3 * h)
    seen_share: Tensor  # (t, h) the share of a donor head's distance that rests on visible cells, or else 1


@dataclass(frozen=True)
class Mixture:
    """A distribution for each target: part by bin, from the network, and part on other rows' exact values."""

    column: Tensor  # (t,)
    bin_mass: Tensor  # (t, k)
    atom: Tensor  # (t, s)
    atom_mass: Tensor  # (t, s), which sums to 1 together with `bin_mass`

    @classmethod
    def from_network(cls, queries: Queries) -> Self:
        empty = queries.probabilities[:, :0]
        return cls(queries.column, queries.probabilities, empty.long(), empty)


class DonorAttention(nn.Module):
    """Heads for a `shortlist` of donors and for neighbours to `each_side`, unless that number is 0.

    The parameters' names are saved keys. In them, a "fact" is a feature of a pair of rows.
    """

    def __init__(
        self, subset: FeatureSubset, shortlist: int, each_side: int, discounts_guesses: bool = True
    ) -> None:
        super().__init__()
        self.discounts_guesses = discounts_guesses  # which an older model does not
        self.subset, self.shortlist, self.each_side = subset, shortlist, each_side
        self.vocabulary = subset.space.vocabulary
        c, m = subset.columns.shape
        self.is_other_column = subset.columns != torch.arange(c, device=self.vocabulary.device)[:, None]
        sharpness: list[float] = []
        if shortlist:
            sharpness += config.DONOR_SHARPNESS
        if each_side:
            sharpness += config.NEIGHBOUR_SHARPNESS
        self.heads = h = len(sharpness)
        self.time_features = TIME_FEATURES if each_side else 0
        features = PAIR_FEATURES + self.time_features

        # The log weights of the distance are a sum of four terms.
        initial = torch.tensor(sharpness, dtype=torch.float32)[:, None] - math.log(m / 8) / 2
        initial = initial + torch.tensor(config.DIFFERENCE_LOG_WEIGHTS, dtype=torch.float32)
        self.by_difference = nn.Parameter(initial[..., None].repeat(1, 1, c))
        self.by_target = parameter(c, h, DIFFERENCES, 1)
        self.by_pair = parameter(c, 1, 1, m)  # of the target's column and a compared one
        self.by_pair_and_head = parameter(c, h, 1, m)
        self.by_fact = parameter(h, features)
        self.by_target_fact = parameter(c, h, features)
        if each_side:
            self.by_fact.data[-HEADS_PER_SOURCE:, PAIR_FEATURES] = torch.tensor(config.NEIGHBOUR_RECENCY)

        outputs = 3 * h  # for each head: to copy, to follow and to agree
        self.gate_in = nn.Linear(h * (HEAD_FEATURES + features) + ROW_FEATURES, GATE_WIDTH)
        self.gate_column = parameter(c, GATE_WIDTH)
        self.gate_out = parameter(GATE_WIDTH, outputs)
        self.gate_bias = parameter(c, outputs)
        # The correction that is fitted on held-out cells. Its extra output sharpens the network's prediction.
        self.gate_scale = parameter(outputs)
        self.gate_shift = parameter(outputs + 1)
        self.gate_column_shift = parameter(c, outputs + 1)
        self._frozen_weights: Tensor | None = None
        self.to(self.vocabulary.device, self.vocabulary.dtype)

    def freeze(self) -> None:
        """End training, so that the distance's weights need be computed only once."""
        self._frozen_weights = self.requires_grad_(False).distance_weights()

    def distance_weights(self) -> Tensor:  # (c, h, DIFFERENCES, m)
        if self._frozen_weights is not None:
            return self._frozen_weights
        shared = self.by_difference[:, :, self.subset.columns].permute(2, 0, 1, 3)
        logs = shared + self.by_target / 2 + self.by_pair + self.by_pair_and_head / 2
        return logs.clamp(max=8).exp() * self.is_other_column[:, None, None]

    @torch.no_grad()
    def search_weights(self, column: Tensor, visible: Tensor) -> Tensor:
        """Return weights (t, m) for a squared distance that ranks donors much as the heads will."""
        donor_heads = self.distance_weights()[:, :HEADS_PER_SOURCE]
        square, log, unequal, predicted_square, predicted_log, _ = donor_heads.unbind(2)
        if_visible = (square + 4 * log + 2 * unequal).index_select(0, column)
        if_predicted = (predicted_square + 4 * predicted_log).index_select(0, column)
        weights = torch.where(visible[:, None], if_visible, if_predicted)
        return (weights / weights.sum(2, keepdim=True).clamp(min=1e-30)).sum(1)  # the heads count equally

    def forward(self, shortlist: Shortlist) -> HeadOutputs:
        column, probabilities = shortlist.queries.column, shortlist.queries.probabilities
        weights = self.distance_weights().permute(2, 0, 1, 3).index_select(1, column)
        distance = (weights @ shortlist.differences.mT).sum(0)
        bonus = (self.by_fact + self.by_target_fact / 2).index_select(0, column) @ shortlist.features.mT
        scores = (bonus - distance).masked_fill(~shortlist.usable, -1e9)
        attention = scores.softmax(2) * shortlist.usable  # (t, h, s)
        bins = shortlist.bin[:, None].expand_as(attention)
        votes = probabilities.new_zeros(len(column), self.heads, probabilities.shape[1])
        votes = votes.scatter_add(2, bins, attention)
        residual = (attention * shortlist.residual[:, None]).sum(2)

        coordinate = self.vocabulary.coordinate[column]
        network_mean, network_std = _mean_and_std(probabilities, coordinate)
        mean, std = _mean_and_std(votes, coordinate[:, None])
        head_features = [
            (attention.square().sum(2) + 0.01).log(),  # how few rows the head attends to
            (attention * distance).sum(2).log1p(),
            (std / network_std[:, None]).log(),
            ((mean - network_mean[:, None]).abs() / network_std[:, None]).log1p(),
            votes.square().sum(2),  # how much those rows agree with each other
            (votes * probabilities[:, None]).sum(2),  # and with the network
            residual.abs(),
        ]
        pair_features = (attention @ shortlist.features).flatten(1)
        row_features = [network_std.log() / 2, probabilities.square().sum(1), shortlist.queries.visible_share]
        features = torch.cat([*head_features, pair_features, torch.stack(row_features, 1)], 1)
        hidden = self.gate_in(features.detach() - 0.5) + self.gate_column.index_select(0, column)
        gate = nn.functional.silu(hidden) @ self.gate_out / 4 + self.gate_bias.index_select(0, column) / 2
        seen_share = torch.ones_like(residual)
        if self.shortlist and self.discounts_guesses:
            # The first three kinds of difference are those between visible cells.
            by_cell = weights[:3, :, :HEADS_PER_SOURCE].detach().sum(0) + 1e-30  # (t, donor heads, m)
            visible = shortlist.queries.visible[:, None]
            share = (by_cell * visible).sum(2) / by_cell.sum(2)
            # Squared, since a column that says nothing keeps some weight after so short a training.
            seen_share[:, :HEADS_PER_SOURCE] = share.square().clamp(min=1e-6)
        return HeadOutputs(
            column, probabilities, shortlist.atom, attention, votes, residual, gate, seen_share
        )

    def apply_gate(self, outputs: HeadOutputs) -> tuple[Tensor, Tensor]:
        """Return the network's part of the forecast by bin (t, k), and each head's share (t, h)."""
        column, probabilities = outputs.column, outputs.probabilities
        gate = nn.functional.pad(outputs.gate * (1 + self.gate_scale), (0, 1))
        gate = gate + self.gate_shift + self.gate_column_shift[column]
        copy, follow, agree, sharpen = torch.split(gate, self.heads, dim=1)
        # Donors that match only the network's guesses agree with one another, but are no evidence.
        follow, agree = follow * outputs.seen_share, agree * outputs.seen_share
        prior = self.vocabulary.log_prior[column]
        evidence = ((probabilities + 1e-9).log() - prior) * self.vocabulary.is_bin[column]
        logits = prior + (1 + (sharpen / 2).tanh()) * evidence
        # Where the other rows lie above the network's predictions for them, this cell probably does too.
        logits = logits + 2 * (follow * outputs.residual).sum(1, keepdim=True) * signed_ranks(probabilities)
        logits = logits + (agree[:, None] @ outputs.votes)[:, 0]
        copy = (2 * copy - 1.5 + outputs.seen_share.log()).masked_fill(outputs.attention.sum(2) == 0, -1e9)
        shares = nn.functional.pad(copy, (1, 0)).softmax(1)
        return shares[:, :1] * logits.softmax(1), shares[:, 1:]

    @torch.no_grad()
    def mix(self, outputs: HeadOutputs) -> Mixture:
        bin_mass, shares = self.apply_gate(outputs)
        return Mixture(outputs.column, bin_mass, outputs.atom, (shares[:, None] @ outputs.attention)[:, 0])

    def loss(self, outputs: HeadOutputs, truth: Tensor) -> Tensor:
        bin_mass, shares = self.apply_gate(outputs)
        mixed = bin_mass + (shares[:, None] @ outputs.votes)[:, 0]
        log_loss = -(mixed.gather(1, truth[:, None]) + 1e-4).log().mean()
        return self.vocabulary.score(mixed, outputs.column, truth).mean() + config.LOG_LOSS_WEIGHT * log_loss


def _mean_and_std(probabilities: Tensor, coordinate: Tensor) -> tuple[Tensor, Tensor]:
    mean = (probabilities * coordinate).sum(-1)
    variance = (probabilities * coordinate.square()).sum(-1) - mean.square()
    return mean, (variance.clamp(min=0) + config.NEGLIGIBLE_GAP**2).sqrt()


@dataclass(frozen=True)
class Retriever:
    """Draws up shortlists of donors from the fitted table, and of neighbours from the table at hand."""

    attention: DonorAttention
    search: Search | None
    neighbourhood: Neighbourhood | None
    # While fitting the two tables are one, and a target must not find its own row or a duplicate of it.
    order: IntArray | None = None  # the table's rows, with the donors first
    duplicates: Mapping[int, Tensor] = field(default_factory=dict)  # as in `Training`, but in that order

    def shortlists(
        self, queries: Queries, targets: Targets, own_row: Tensor | None = None, batch_size: int | None = None
    ) -> Iterator[Shortlist]:
        """Yield the targets' shortlists in batches. `own_row` (t,) is a donor that a target may not copy."""
        donors = self._find_donors(self.search, queries, targets, own_row) if self.search else None
        if batch_size is None:
            rows = self.attention.shortlist + (2 * self.attention.each_side if self.neighbourhood else 0)
            batch_size = max(1, PAIRS_PER_BATCH // (rows * self.attention.subset.columns.shape[1]))
        for start in range(0, len(targets.row), batch_size):
            batch = slice(start, start + batch_size)
            batch_donors = None if donors is None else donors[batch]
            yield self._shortlist(select_rows(queries, batch), targets[batch], batch_donors)

    def _find_donors(
        self, search: Search, queries: Queries, targets: Targets, own_row: Tensor | None
    ) -> Tensor:
        tensor = self.attention.vocabulary.tensor
        if self._index_in_order is not None:
            own_row = tensor(self._index_in_order[targets.row])
        elif own_row is None:
            own_row = torch.full_like(queries.column, NO_ROW)
        weights = self.attention.search_weights(queries.column, queries.visible)
        donors = search.nearest(queries, weights, self.attention.shortlist, own_row, self.duplicates)
        if self.neighbourhood and self.order is not None:
            donors[tensor(self.neighbourhood.is_in_gap(targets, self.order[donors.cpu().numpy()]))] = NO_ROW
        return donors

    @cached_property
    def _index_in_order(self) -> IntArray | None:
        return None if self.order is None else self.order.argsort()

    @torch.no_grad()
    def _shortlist(self, queries: Queries, targets: Targets, donors: Tensor | None) -> Shortlist:
        attention, tensor = self.attention, self.attention.vocabulary.tensor
        comparisons, usable, timing = [], [], []  # for each source of rows
        if self.search and donors is not None:
            comparisons.append(_compare(attention.subset, self.search.donors, queries, donors.clamp(min=0)))
            usable.append(donors != NO_ROW)
            timing.append(queries.probabilities.new_zeros(*donors.shape, attention.time_features))
        if self.neighbourhood:
            neighbours = self.neighbourhood.around(targets, attention.each_side)
            rows = tensor(neighbours.row).flatten(1)
            comparisons.append(_compare(attention.subset, self.neighbourhood.as_donors, queries, rows))
            usable.append(tensor(neighbours.usable).flatten(1))
            timing.append(tensor(_time_features(neighbours)).flatten(1, 2))
        atom, bins, residual, differences, features = zip(*comparisons, strict=True)
        source_of_row = np.repeat(np.arange(len(usable)), [part.shape[1] for part in usable])
        source_of_head = np.arange(attention.heads)[:, None] // HEADS_PER_SOURCE
        return Shortlist(
            queries,
            _join(usable)[:, None] & tensor(source_of_head == source_of_row),
            _join(atom),
            _join(bins),
            _join(residual),
            _join(differences, dim=2),
            torch.cat([_join(features), _join(timing)], 2),
        )


def _join(parts: Sequence[Tensor], dim: int = 1) -> Tensor:
    return torch.cat(list(parts), dim) if len(parts) > 1 else parts[0]  # which saves a copy


def _time_features(neighbours: Neighbours) -> FloatArray:
    """Return (t, 2, each side, TIME_FEATURES): how far, how many are nearer, which side, and how few."""
    shape = neighbours.row.shape
    nearer = np.broadcast_to(np.arange(shape[2]), shape)
    is_later = np.broadcast_to(np.arange(2.0)[:, None], shape)
    scarcity = np.broadcast_to(1 / neighbours.usable.sum(axis=(1, 2), keepdims=True).clip(min=1), shape)
    return np.stack([np.log1p(neighbours.distance), np.log1p(nearer), is_later, scarcity], axis=3)


def _compare(subset: FeatureSubset, donors: Donors, queries: Queries, rows: Tensor) -> tuple[Tensor, ...]:
    """Return a shortlist's atom, bin, residual, differences and features for the donors' `rows`, (t, s)."""
    vocabulary, column = subset.space.vocabulary, queries.column
    target_cells = rows * donors.atom.shape[1] + column[:, None]

    def in_subset(table: Tensor) -> Tensor:  # (n, c) -> (t, s, m)
        return subset.take_columns(table, rows, column)

    def in_target_column(table: Tensor) -> Tensor:  # (n, c) -> (t, s)
        return take_rows(table.reshape(-1), target_cells)

    # This is the largest tensor of a fill, so its parts are computed in place.
    differences = queries.probabilities.new_empty(DIFFERENCES, *rows.shape, subset.columns.shape[1])
    visible_square, visible_log, unequal, square, log, variance = differences
    gaps = subset.take_axes(donors.position, rows, column).sub_(queries.position[:, None])
    square.copy_(subset.sum_by_column(gaps.square_(), column))
    torch.add(square.new_ones(()), square, alpha=config.NEGLIGIBLE_GAP**-2, out=log).log_().mul_(0.5)
    both_visible = (in_subset(donors.visible) & queries.visible[:, None]).to(square)
    torch.ne(in_subset(donors.atom), queries.atom[:, None], out=unequal).mul_(both_visible)
    square.sub_(torch.mul(square, both_visible, out=visible_square))
    log.sub_(torch.mul(log, both_visible, out=visible_log))
    variance.copy_(in_subset(donors.doubt))

    neg_log_prior = -vocabulary.log_prior[subset.columns[column], queries.bin]  # (t, m)
    match_rarity = ((both_visible - unequal) @ neg_log_prior[..., None])[..., 0].log1p()
    ones = torch.ones_like(neg_log_prior[0])  # a product with these sums a short axis faster than `sum`
    mismatches = unequal @ ones
    compared = (both_visible @ ones).clamp(min=1)
    bins = in_target_column(donors.bin)
    features = [
        log_lift(queries.probabilities.gather(1, bins), vocabulary.frequency[column].gather(1, bins)) / 2,
        in_target_column(donors.expectedness) / 2,
        match_rarity,
        (mismatches == 0) * match_rarity,  # a duplicate
        mismatches.log1p(),
        mismatches / compared,
        visible_log @ ones / compared,
    ]
    atom, residual = in_target_column(donors.atom), in_target_column(donors.tilt)
    return atom, bins, residual, differences, torch.stack(features, 2)


def train_attention(
    data: TrainingData,
    network: Network,
    donors: Donors | None,
    neighbourhood: Neighbourhood | None,
    order: IntArray,
    progress: Callable[[float], None],
) -> Retriever:
    """Train the heads and the gate. The donors are the table's first rows in that `order`."""
    hparams, batch_size = data.hparams, config.ATTENTION_BATCH
    with SeededLayers(data.generator):
        attention = DonorAttention(
            data.subset, hparams.shortlist if donors else 0, hparams.each_side if neighbourhood else 0
        )
    distance = [attention.by_target, attention.by_pair, attention.by_pair_and_head, attention.by_target_fact]
    gate = [attention.gate_column, attention.gate_out, attention.gate_bias]
    unpenalised = [attention.by_difference, attention.by_fact, *attention.gate_in.parameters()]
    batches = min(
        math.ceil(hparams.attention_batches / config.ATTENTION_ROUNDS), config.MAX_BATCHES_PER_ROUND
    )
    rounds = math.ceil(hparams.attention_batches / batches)
    steps = rounds * batches * config.PASSES_PER_ROUND
    optimizer = AdamW(distance + gate + unpenalised, config.ATTENTION_LR, steps)

    def in_order(duplicates: Mapping[int, IntArray]) -> dict[int, Tensor]:
        return {j: data.tensor(codes[order]) for j, codes in duplicates.items()}

    cells, size = np.flatnonzero(data.trainable), batches * batch_size
    examples = data.draw_examples(*np.divmod(data.rng.choice(cells, rounds * size), len(data.codebooks)))
    retriever = Retriever(attention, None, neighbourhood, order, in_order(data.training_duplicates))
    for done in range(rounds):
        if donors and done in (0, round(rounds / 2)):  # halfway, cut the leaves again by the learned distance
            retriever = replace(retriever, search=_build_search(data, donors, attention))
        targets = examples[done * size : (done + 1) * size]
        member = data.rng.integers(hparams.shape.members, size=size)
        is_random = data.rng.random(size) < config.RANDOM_VIEW_SHARE
        views = MaskedViews.draw(targets, member, data.comissing, data.rng, is_random)
        queries = data.queries(network, views)
        shortlists = list(retriever.shortlists(queries, targets, batch_size=batch_size))
        truths = torch.split(data.true_bins(targets), batch_size)
        for _ in range(config.PASSES_PER_ROUND):
            for shortlist, truth in zip(shortlists, truths, strict=True):
                penalty = config.DISTANCE_L2 * _squared_norm(distance) + config.GATE_L2 * _squared_norm(gate)
                optimizer.step(attention.loss(attention(shortlist), truth) + penalty / len(cells))
        progress((done + 1) / rounds)
    return replace(retriever, duplicates=in_order(data.hidden_together))


def _build_search(data: TrainingData, donors: Donors, attention: DonorAttention) -> Search:
    columns = data.tensor(np.flatnonzero(data.predicted))
    all_visible = torch.ones_like(data.subset.columns[columns], dtype=torch.bool)
    weights = dict(zip(columns.tolist(), attention.search_weights(columns, all_visible), strict=True))
    return Search.build(donors, data.subset, weights, data.hparams.reach)


def correct_gate(data: TrainingData, retriever: Retriever, queries: Queries) -> list[Mixture]:
    """Correct the gate on the held-out cells, since the network is surer of its training cells.

    Return those cells' mixture and, if duplicates are hidden, a second one with the duplicates visible. The
    gate and the blend learn from both, or they would not trust the duplicates that new rows may have.
    """
    attention, targets = retriever.attention, data.held_out.targets
    variants = [retriever]
    if data.training.duplicates and retriever.search:
        blocks_only = {j: codes for j, codes in retriever.duplicates.items() if j in data.training.blocks}
        variants.append(replace(retriever, duplicates=blocks_only))
    with torch.no_grad():
        outputs = [
            concatenate(list(map(attention, variant.shortlists(queries, targets)))) for variant in variants
        ]

    examples, truth = concatenate(outputs), data.true_bins(targets).repeat(len(variants))
    shared, by_column = [attention.gate_scale, attention.gate_shift], [attention.gate_column_shift]
    optimizer = AdamW(shared + by_column, config.CORRECTION_LR, config.CORRECTION_STEPS)
    for _ in range(config.CORRECTION_STEPS):
        shuffled = torch.randperm(len(truth), generator=data.generator, device=truth.device)
        batch = shuffled[: config.CORRECTION_BATCH]
        penalty = config.CORRECTION_SHARED_L2 * _squared_norm(shared)
        penalty = penalty + config.CORRECTION_COLUMN_L2 * _squared_norm(by_column)
        optimizer.step(attention.loss(select_rows(examples, batch), truth[batch]) + penalty / len(truth))
    return [attention.mix(output) for output in outputs]


def _squared_norm(parameters: Iterable[Tensor]) -> Tensor:
    return torch.cat([weight.flatten() for weight in parameters]).square().sum()
