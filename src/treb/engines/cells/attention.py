"""Attention from a blank over other rows: the heads and their gate, the shortlist, and their training."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from treb.engines.cells.masking import Targets
from treb.engines.cells.neighbours import NearestRows, Neighbourhood
from treb.engines.cells.network import weights
from treb.engines.cells.optimizers import Optimizer
from treb.engines.cells.queries import FeatureSubset, Queries
from treb.engines.cells.search import NOBODY, Donors, Search, lift, tilts
from treb.engines.cells.tokens import select
from treb.util.arrays import FloatArray, IntArray

HEADS = 2  # for each source of rows. One starts broad and one sharp.
DONOR_SHARPNESS, NEIGHBOUR_SHARPNESS, NEIGHBOUR_RECENCY = (-0.5, 1.0), (-2.5, -1.5), (-0.5, -3.0)
NEAR = 0.05  # in place units: below this a gap counts as almost none
# Starting log weights of the ways in which a donor's cell can differ from the row's:
# both given (squared gap, log gap, unequal), either guessed (squared gap, log gap), the donor's doubt.
DIFFERENCES = (-1.0, -1.5, -1.5, -1.5, -2.0, -2.0)
PAIR_FACTS, TIMING_FACTS, HEAD_FACTS, ROW_FACTS = 7, 4, 7, 3
GATE_WIDTH = 32

PAIRS_AT_ONCE = 2**17  # of a target's cell and another row's: few enough to stay in the cache

BATCH, LR = 256, 0.04
REUSE = 2  # passes over each round's batches, since a search costs more than a step
SURPRISE = 0.15  # weight of the log loss beside the ranked error
CORRECTION_BATCH, CORRECTION_STEPS, CORRECTION_LR = 1024, 16, 0.15

# Gaussian priors, each worth this much loss on one cell. They fade as a table grows.
DISTANCE_PRIOR, GATE_PRIOR = 0.15, 1.0
CORRECTION_PRIOR, COLUMN_CORRECTION_PRIOR = 0.3, 3.0


@dataclass(frozen=True)
class Shortlist:
    """For each target cell, its nearest donors and neighbours, and how they compare with its row."""

    column: Tensor  # (t,)
    own: Tensor  # (t, k) the network's probabilities
    visible_share: Tensor  # (t,)
    usable: Tensor  # (t, h, s)
    atom: Tensor  # (t, s) what the donor holds
    bin: Tensor  # (t, s)
    tilt: Tensor  # (t, s)
    differences: Tensor  # (kinds of difference, t, s, m)
    facts: Tensor  # (t, s, facts)


@dataclass(frozen=True)
class HeadOutputs:
    """What the heads found, and the gate's raw verdict on it."""

    column: Tensor  # (t,)
    own: Tensor  # (t, k)
    atom: Tensor  # (t, s)
    attention: Tensor  # (t, h, s)
    votes: Tensor  # (t, h, k) the attention summed by bin
    tilt: Tensor  # (t, h)
    gate: Tensor  # (t, 3 * h)


class DonorAttention(nn.Module):
    def __init__(self, subset: FeatureSubset, shortlist: int, each_side: int) -> None:
        """It has heads for a `shortlist` of donors and for neighbours to `each_side`, unless that is 0."""
        super().__init__()
        vocabulary, (c, m) = subset.space.vocabulary, subset.columns.shape
        self.vocabulary, self.subset, self.size, self.each_side = vocabulary, subset, shortlist, each_side
        linked = each_side > 0
        self.others = subset.columns != torch.arange(c, device=vocabulary.device)[:, None]
        sharpness = [*DONOR_SHARPNESS * bool(shortlist), *NEIGHBOUR_SHARPNESS * linked]
        self.heads, self.timing_facts = len(sharpness), TIMING_FACTS * linked
        h, facts = self.heads, PAIR_FACTS + self.timing_facts
        # Log weights of the distance.
        by_head, by_kind = (torch.tensor(each, dtype=torch.float32) for each in (sharpness, DIFFERENCES))
        start = by_head[:, None] - math.log(m / 8) / 2 + by_kind
        self.by_difference = nn.Parameter(start[..., None].repeat(1, 1, c))
        self.by_target = weights(c, h, len(DIFFERENCES), 1)
        self.by_pair, self.by_pair_and_head = weights(c, 1, 1, m), weights(c, h, 1, m)
        self.by_fact, self.by_target_fact = weights(h, facts), weights(c, h, facts)
        if linked:
            self.by_fact.data[-HEADS:, PAIR_FACTS] = torch.tensor(NEIGHBOUR_RECENCY)

        outputs = 3 * h  # for each head: to copy, to follow and to agree
        self.gate_in = nn.Linear(h * (HEAD_FACTS + facts) + ROW_FACTS, GATE_WIDTH)
        self.gate_column, self.gate_out = weights(c, GATE_WIDTH), weights(GATE_WIDTH, outputs)
        self.gate_bias = weights(c, outputs)
        self.gate_scale, self.gate_shift = weights(outputs), weights(outputs + 1)
        self.gate_column_shift = weights(c, outputs + 1)
        self._settled: Tensor | None = None
        self.to(vocabulary.device, vocabulary.dtype)

    def settle(self) -> None:
        """Training is over, so what depends on the weights alone is worked out once."""
        self._settled = self.requires_grad_(False).distance_weights()

    def distance_weights(self) -> Tensor:  # (c targets, h, kinds of difference, m)
        if self._settled is not None:
            return self._settled
        shared = self.by_difference[:, :, self.subset.columns].permute(2, 0, 1, 3)
        logs = shared + self.by_target / 2 + self.by_pair + self.by_pair_and_head / 2
        return logs.clamp(max=8).exp() * self.others[:, None, None]

    @torch.no_grad()
    def search_weights(self, column: Tensor, visible: Tensor) -> Tensor:
        """(t, m) for a squared distance that ranks donors much as the heads will."""
        square, log, unequal, guessed_square, guessed_log, _ = self.distance_weights()[:, :HEADS].unbind(2)
        given, guessed = square + 4 * log + 2 * unequal, guessed_square + 4 * guessed_log
        reach = torch.where(visible[:, None], given.index_select(0, column), guessed.index_select(0, column))
        return (reach / reach.sum(2, keepdim=True).clamp(min=1e-30)).sum(1)  # each head has an equal say

    def forward(self, shortlist: Shortlist) -> HeadOutputs:
        column, own = shortlist.column, shortlist.own
        by_kind = self.distance_weights().permute(2, 0, 1, 3).index_select(1, column)
        distance = (by_kind @ shortlist.differences.mT).sum(0)
        appeal = (self.by_fact + self.by_target_fact / 2).index_select(0, column) @ shortlist.facts.mT
        scores = (appeal - distance).masked_fill(~shortlist.usable, -1e9)
        attention = scores.softmax(2) * shortlist.usable  # (t, h, s)
        bins = shortlist.bin[:, None].expand_as(attention)
        votes = own.new_zeros(len(own), self.heads, own.shape[1]).scatter_add(2, bins, attention)
        tilt = (attention * shortlist.tilt[:, None]).sum(2)

        place = self.vocabulary.place[column]
        own_mean, own_spread = _moments(own, place)
        mean, spread = _moments(votes, place[:, None])
        head_facts = [
            (attention.square().sum(2) + 0.01).log(),
            (attention * distance).sum(2).log1p(),
            (spread / own_spread[:, None]).log(),
            ((mean - own_mean[:, None]).abs() / own_spread[:, None]).log1p(),
            votes.square().sum(2),
            (votes * own[:, None]).sum(2),
            tilt.abs(),
        ]
        row_facts = [own_spread.log() / 2, own.square().sum(1), shortlist.visible_share]
        facts = torch.cat(
            [*head_facts, (attention @ shortlist.facts).flatten(1), torch.stack(row_facts, 1)], 1
        )
        hidden = nn.functional.silu(
            self.gate_in(facts.detach() - 0.5) + self.gate_column.index_select(0, column)
        )
        gate = hidden @ self.gate_out / 4 + self.gate_bias.index_select(0, column) / 2
        return HeadOutputs(column, own, shortlist.atom, attention, votes, tilt, gate)

    def decide(self, outputs: HeadOutputs) -> tuple[Tensor, Tensor]:
        """The network's part of the forecast, by bin (t, k), and each head's share of the rest (t, h)."""
        column, own = outputs.column, outputs.own
        gate = nn.functional.pad(outputs.gate * (1 + self.gate_scale), (0, 1))
        gate = gate + self.gate_shift + self.gate_column_shift[column]
        copy, follow, agree, sharpen = torch.split(gate, self.heads, dim=1)
        prior = self.vocabulary.log_prior[column]
        lifted = ((own + 1e-9).log() - prior) * self.vocabulary.real[column]
        logits = prior + (1 + (sharpen / 2).tanh()) * lifted
        # Where the donors lie above the network's forecasts for them, this cell probably does too.
        logits = logits + 2 * (follow * outputs.tilt).sum(1, keepdim=True) * tilts(own)
        logits = logits + (agree[:, None] @ outputs.votes)[:, 0]
        copy = (2 * copy - 1.5).masked_fill(outputs.attention.sum(2) == 0, -1e9)
        shares = nn.functional.pad(copy, (1, 0)).softmax(1)
        return shares[:, :1] * logits.softmax(1), shares[:, 1:]


def _moments(probabilities: Tensor, place: Tensor) -> tuple[Tensor, Tensor]:
    mean = (probabilities * place).sum(-1)
    variance = (probabilities * place.square()).sum(-1) - mean.square()
    return mean, (variance.clamp(min=0) + NEAR**2).sqrt()


@dataclass(frozen=True)
class Sources:
    """Donors from the fitted table, and neighbours from the table at hand. Each has its own heads."""

    subset: FeatureSubset
    search: Search | None
    neighbourhood: Neighbourhood | None
    order: IntArray | None = None  # while fitting, when the two tables are one: its rows, the donors first
    twins: Mapping[int, Tensor] | None = None  # while fitting: those of the Training, in that order

    def shortlists(
        self,
        attention: DonorAttention,
        queries: Queries,
        targets: Targets,
        own_donor: Tensor | None = None,
        step: int | None = None,
    ) -> Iterator[Shortlist]:
        """For `step` targets at a time. `own_donor` (t,) is the target's own row, which it may not copy."""
        donors = self._donors(self.search, attention, queries, targets, own_donor) if self.search else None
        rows = attention.size + 2 * attention.each_side * bool(self.neighbourhood)
        step = step or max(1, PAIRS_AT_ONCE // (rows * self.subset.columns.shape[1]))
        for start in range(0, len(targets.row), step):
            at = slice(start, start + step)
            yield self._shortlist(
                attention, select(queries, at), targets[at], None if donors is None else donors[at]
            )

    @torch.no_grad()
    def _shortlist(
        self, attention: DonorAttention, queries: Queries, targets: Targets, donors: Tensor | None
    ) -> Shortlist:
        tensor, parts, usable, timing = attention.vocabulary.tensor, [], [], []
        if self.search and donors is not None:
            parts.append(_compare(self.subset, self.search.donors, queries, donors.clamp(min=0)))
            usable.append(donors != NOBODY)
            timing.append(queries.own.new_zeros(*donors.shape, attention.timing_facts))
        if self.neighbourhood:
            around = self.neighbourhood.around(targets, attention.each_side)
            found = tensor(around.row).flatten(1)
            parts.append(_compare(self.subset, self.neighbourhood.pool, queries, found))
            usable.append(tensor(around.usable).flatten(1))
            timing.append(tensor(_timing(around)).flatten(1, 2))
        atom, bins, tilt, differences, facts = zip(*parts, strict=True)
        source = np.repeat(np.arange(len(usable)), [each.shape[1] for each in usable])
        own_heads = tensor(np.arange(attention.heads)[:, None] // HEADS == source)
        return Shortlist(
            queries.column,
            queries.own,
            queries.visible_share,
            _side_by_side(usable)[:, None] & own_heads,
            _side_by_side(atom),
            _side_by_side(bins),
            _side_by_side(tilt),
            _side_by_side(differences, 2),
            torch.cat([_side_by_side(facts), _side_by_side(timing)], 2),
        )

    def _donors(
        self,
        search: Search,
        attention: DonorAttention,
        queries: Queries,
        targets: Targets,
        own_donor: Tensor | None,
    ) -> Tensor:
        tensor = attention.vocabulary.tensor
        if self._as_donor is not None:
            own_donor = tensor(self._as_donor[targets.row])
        elif own_donor is None:
            own_donor = torch.full_like(queries.column, NOBODY)
        weights = attention.search_weights(queries.column, queries.visible)
        found = search.nearest(queries, weights, attention.size, own_donor, self.twins)
        if self.neighbourhood and self.order is not None:
            found[tensor(self.neighbourhood.hidden_with(targets, self.order[found.cpu().numpy()]))] = NOBODY
        return found

    @cached_property
    def _as_donor(self) -> IntArray | None:
        """Each row's place among the donors, or else a place beyond them."""
        return None if self.order is None else self.order.argsort()


def _side_by_side(parts: Sequence[Tensor], axis: int = 1) -> Tensor:
    return torch.cat(list(parts), axis) if len(parts) > 1 else parts[0]


def _timing(around: NearestRows) -> FloatArray:
    """(t, 2, each side, TIMING_FACTS): how far, how many neighbours are nearer, which side, and how few."""
    nearer = np.broadcast_to(np.arange(around.row.shape[2]), around.row.shape)
    later = np.broadcast_to(np.arange(2.0)[:, None], around.row.shape)
    few = np.broadcast_to(1 / around.usable.sum(axis=(1, 2), keepdims=True).clip(min=1), around.row.shape)
    return np.stack([np.log1p(around.distance), np.log1p(nearer), later, few], axis=3)


def _compare(subset: FeatureSubset, pool: Donors, queries: Queries, found: Tensor) -> tuple[Tensor, ...]:
    """The Shortlist's atom, bin, tilt, differences and facts for the `found` rows of the pool."""
    vocabulary, column = subset.space.vocabulary, queries.column
    own_cells = (found * pool.atom.shape[1] + column[:, None]).flatten()

    def of(per_column: Tensor) -> Tensor:
        return subset.cells_of(per_column, found, column)

    def held(per_column: Tensor) -> Tensor:
        return per_column.reshape(-1).index_select(0, own_cells).view_as(found)

    differences = queries.own.new_empty(len(DIFFERENCES), *found.shape, subset.columns.shape[1])
    square_given, log_given, unequal, square, log, doubt = differences
    gaps = subset.axes_of(pool.position, found, column).sub_(queries.position[:, None])
    square.copy_(subset.by_column(gaps.square_(), column))
    torch.add(square.new_ones(()), square, alpha=NEAR**-2, out=log).log_().mul_(0.5)
    both = (of(pool.visible) & queries.visible[:, None]).to(square)
    torch.ne(of(pool.atom), queries.atom[:, None], out=unequal).mul_(both)
    square.sub_(torch.mul(square, both, out=square_given))
    log.sub_(torch.mul(log, both, out=log_given))
    doubt.copy_(of(pool.doubt))

    rarity = -vocabulary.log_prior[subset.columns[column], queries.bin]  # (t, m)
    coincidence = ((both - unequal) @ rarity[..., None])[..., 0].log1p()
    ones = torch.ones_like(rarity[0])  # a product with these sums a short axis faster than `sum`
    mismatches, compared, bins = unequal @ ones, (both @ ones).clamp(min=1), held(pool.bin)
    facts = [
        lift(queries.own.gather(1, bins), vocabulary.frequency[column].gather(1, bins)) / 2,
        held(pool.expectedness) / 2,
        coincidence,
        (mismatches == 0) * coincidence,  # a twin
        mismatches.log1p(),
        mismatches / compared,
        log_given @ ones / compared,
    ]
    return held(pool.atom), bins, held(pool.tilt), differences, torch.stack(facts, 2)


class AttentionTrainer:
    def __init__(self, attention: DonorAttention, targets: int, distinct: int) -> None:
        """It will train on that many `targets`, drawn with repeats from that many `distinct` cells."""
        self.attention, self.distinct = attention, distinct
        self.distance = [
            attention.by_target,
            attention.by_pair,
            attention.by_pair_and_head,
            attention.by_target_fact,
        ]
        self.gate = [attention.gate_column, attention.gate_out, attention.gate_bias]
        shared = [attention.by_difference, attention.by_fact, *attention.gate_in.parameters()]
        self.optimizer = Optimizer(self.distance + self.gate + shared, LR, targets // BATCH * REUSE)

    def train(self, shortlists: Iterable[Shortlist], truth: Tensor) -> None:
        """On shortlists of BATCH targets each, whose bins are the `truth`."""
        for shortlist, bins in list(zip(shortlists, torch.split(truth, BATCH), strict=True)) * REUSE:
            prior = DISTANCE_PRIOR * _size(self.distance) + GATE_PRIOR * _size(self.gate)
            self.optimizer.step(
                _loss(self.attention, self.attention(shortlist), bins) + prior / self.distinct
            )


def correct_gate(
    attention: DonorAttention, outputs: HeadOutputs, truth: Tensor, generator: torch.Generator
) -> None:
    """The network is surer of its training cells than of new ones, so the gate starts out too trusting."""
    shared, by_column = [attention.gate_scale, attention.gate_shift], [attention.gate_column_shift]
    optimizer = Optimizer(shared + by_column, CORRECTION_LR, CORRECTION_STEPS)
    for _ in range(CORRECTION_STEPS):
        batch = torch.randperm(len(truth), generator=generator, device=truth.device)[:CORRECTION_BATCH]
        prior = CORRECTION_PRIOR * _size(shared) + COLUMN_CORRECTION_PRIOR * _size(by_column)
        optimizer.step(_loss(attention, select(outputs, batch), truth[batch]) + prior / len(truth))


def _size(parameters: Iterable[Tensor]) -> Tensor:
    return torch.cat([parameter.flatten() for parameter in parameters]).square().sum()


def _loss(attention: DonorAttention, outputs: HeadOutputs, truth: Tensor) -> Tensor:
    own, shares = attention.decide(outputs)
    mixed = own + (shares[:, None] @ outputs.votes)[:, 0]
    surprise = -(mixed.gather(1, truth[:, None]) + 1e-4).log().mean()
    return attention.vocabulary.ranked_error(mixed, outputs.column, truth).mean() + SURPRISE * surprise
