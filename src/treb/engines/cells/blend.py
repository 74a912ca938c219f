"""From experts to one forecast: the network mixed with the donors, then blended with the other experts."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from treb.engines.cells.attention import DonorAttention, HeadOutputs
from treb.engines.cells.optimizers import Optimizer
from treb.engines.cells.queries import Queries
from treb.engines.cells.tokens import ColumnCodebook, joined
from treb.engines.forecast import Forecast
from treb.util.arrays import BoolArray, FloatArray

# A number's forecast is its quantiles in the middles of these slices, which are thin in the tails so that
# the mean feels rare huge values. Their count is odd, so that one of them is the median.
_EDGES = (1 - np.cos(np.linspace(0, np.pi, 128))) / 2
LEVELS, SLICES = (_EDGES[1:] + _EDGES[:-1]) / 2, np.diff(_EDGES)
MEDIAN = len(LEVELS) // 2
JUDGED = np.arange(23, 104, 10)  # the few levels that weights are fitted on, from 8% to 92%

STEPS, LR, POOL_LR = 50, 0.3, 0.08
SHARED_PRIOR, COLUMN_PRIOR = 0.02, 0.15  # with few held-out cells, a column leans on the others
NARROWEST = 0.01  # in the column's typical errors
SMALLEST = 1e-3  # in logs, times the least value

NETWORK_SAY, LABEL_FLOOR = 0.7, 0.003  # in the pool of a label's experts; and times a label's share
POOL_PRIORS = 2.0, 6.0  # shared, and by column

COMMON_LABELS = 256  # a rarer label is in a forecast only if a donor holds it
ATOMS_AT_ONCE = 2**16


@dataclass(frozen=True)
class ExpertQuantiles:
    """The experts' quantiles for some cells of one number column. The first expert is the network's."""

    book: ColumnCodebook
    quantiles: FloatArray  # (t, experts, LEVELS)
    in_logs: bool  # over orders of magnitude, a slight weight on a large guess would swamp a small one

    @classmethod
    def of(cls, book: ColumnCodebook, own: FloatArray, others: Sequence[FloatArray], in_logs: bool) -> Self:
        # Averaging would smear a point mass, so on one the other experts defer, as do those that abstain.
        # One that was clipped to an end of the range abstains too: it is narrow, but not sure.
        defer = np.isin(own, book.atoms[book.point_masses])
        ends = book.atoms[[0, -1] if book.is_smooth else []]

        def abstains(other: FloatArray) -> BoolArray:
            at_end = np.isclose(other[:, MEDIAN, None], ends, rtol=1e-9, atol=0).any(axis=1, keepdims=True)
            return np.asarray(np.isnan(other) | at_end)

        others = [np.where(defer | abstains(other), own, other) for other in others]
        quantiles = np.stack([own, *others], axis=1)
        # Where a cell's neighbours lie beyond the fitted range, only their interpolation can follow them.
        medians, (low, high) = quantiles[..., MEDIAN], book.atoms[[0, -1]]
        below, above = NARROWEST * (book.atoms[[0, -1]] if in_logs else np.full(2, book.deviation))
        cell, expert = np.nonzero((medians < low - below) | (medians > high + above))
        quantiles[cell] = quantiles[cell, expert, None]
        return cls(book, quantiles.clip(min=low * SMALLEST) if in_logs else quantiles, in_logs)

    def scaled(self, values: FloatArray) -> FloatArray:
        return np.log(values.clip(min=self.book.atoms[0] * SMALLEST)) if self.in_logs else values

    def log_widths(self) -> FloatArray:
        ends = self.scaled(self.quantiles[..., JUDGED[[0, -1]]])
        return np.asarray(np.log(np.abs(ends[..., 1] - ends[..., 0]) / self._unit() + NARROWEST))

    def misses(self, truth: FloatArray) -> FloatArray:
        truth = self.scaled(self.book.shrink(truth))
        return (truth[:, None, None] - self.scaled(self.quantiles[..., JUDGED])) / self._unit()

    def _unit(self) -> float:
        return 1.0 if self.in_logs else self.book.deviation


@dataclass(frozen=True)
class Blend:
    """An expert's weight in a cell rises with its record on the column and with its forecast's narrowness."""

    terms: FloatArray  # (c, experts + 1): each expert's logit, then the power of the narrowness
    in_logs: tuple[int, ...] = ()  # the columns that are blended so

    @classmethod
    def fitted(
        cls,
        experts: Mapping[int, ExpertQuantiles],
        truths: Mapping[int, FloatArray],
        columns: int,
        n_experts: int,
    ) -> Self:
        start = torch.zeros(columns, n_experts + 1, dtype=torch.float64)
        start[:, [0, -1]] = 1
        if not experts:
            return cls(start.numpy())
        misses = torch.tensor(np.concatenate([experts[j].misses(truths[j]) for j in experts]))
        widths = torch.tensor(np.concatenate([experts[j].log_widths() for j in experts]))
        column = torch.tensor(np.concatenate([np.full(len(truths[j]), j) for j in experts]))
        levels, shared, own = (
            torch.tensor(LEVELS[JUDGED]),
            torch.zeros_like(start[0]),
            torch.zeros_like(start),
        )
        optimizer = Optimizer([shared, own], LR, STEPS)
        for _ in range(STEPS):  # down the slope of twice the pinball loss, and of the priors
            weights = _weights((start + shared + own).index_select(0, column), widths)
            by_level = (levels - ((weights @ misses) < 0).double()) * (2 / len(levels))
            by_logit = (weights * (by_level @ misses.mT))[:, 0]
            by_logit -= weights[:, 0] * by_logit.sum(1, keepdim=True)
            by_term = torch.cat([by_logit, -(by_logit * widths).sum(1, keepdim=True)], 1)
            slope = torch.zeros_like(own).index_add_(0, column, by_term)
            optimizer.follow([slope.sum(0) + 2 * SHARED_PRIOR * shared, slope + 2 * COLUMN_PRIOR * own])
        in_logs = tuple(j for j in experts if experts[j].in_logs)
        return cls((start + shared + own).numpy(), in_logs=in_logs)

    def forecast(self, column: int, experts: ExpertQuantiles) -> Forecast:
        weights = _weights(torch.tensor(self.terms[column, None]), torch.tensor(experts.log_widths()))
        # As a move from the network's quantiles, so that where the experts agree the value stays exact.
        own, book, scaled = experts.quantiles[:, :1], experts.book, experts.scaled(experts.quantiles)
        move = weights.numpy()[..., 1:] @ (scaled[:, 1:] - scaled[:, :1])
        blended = (own * np.exp(move) if experts.in_logs else own + move)[:, 0]
        blended = blended.clip(experts.quantiles.min(axis=1), experts.quantiles.max(axis=1))
        return Forecast(np.sort(book.expand(blended)), np.broadcast_to(SLICES, blended.shape))


@dataclass(frozen=True)
class Pool:
    """A label's odds are its share's, moved by each expert's evidence to a fitted power."""

    powers: FloatArray  # (c, experts). The first expert is the network's.

    @classmethod
    def fitted(
        cls,
        books: Sequence[ColumnCodebook],
        experts: Mapping[int, Sequence[FloatArray]],
        truths: Mapping[int, FloatArray],
        n_experts: int,
    ) -> Self:
        start = np.array([NETWORK_SAY, *[(1 - NETWORK_SAY) / max(1, n_experts - 1)] * (n_experts - 1)])
        columns, powers = list(experts), np.tile(start, (len(books), 1))
        known = {j: ~np.isnan(truths[j]) for j in columns}  # a shareable model lacks the rare labels
        evidence = [_evidence(books[j], experts[j])[known[j]] for j in columns]
        labels = [truths[j][known[j]].astype(int) for j in columns]
        priors = np.array([POOL_PRIORS[0], *[POOL_PRIORS[1]] * len(columns)])[:, None]

        terms = np.zeros((len(priors), n_experts))
        optimizer = Optimizer([torch.from_numpy(terms)], POOL_LR, STEPS)
        for _ in range(STEPS):
            slope = 2 * priors * terms
            for at, (j, each, label) in enumerate(zip(columns, evidence, labels, strict=True), 1):
                miss = softmax(each @ (start + terms[0] + terms[at]) + np.log(books[j].counts), axis=1)
                miss[np.arange(len(miss)), label] -= 1
                slope[[0, at]] += np.tensordot(miss, each, 2)
            optimizer.follow([torch.from_numpy(slope)])
        shared, *own = terms
        powers[columns] += np.reshape(own, (len(columns), n_experts))
        return cls(powers + shared)

    def forecast(self, column: int, book: ColumnCodebook, experts: Sequence[FloatArray]) -> Forecast:
        logits = (_evidence(book, experts) * self.powers[column]).sum(axis=2) + np.log(book.counts)
        return Forecast.of(book.atoms[None], softmax(logits, axis=1))


def _evidence(book: ColumnCodebook, experts: Sequence[FloatArray]) -> FloatArray:  # (t, labels, experts)
    return np.asarray(
        np.log(np.stack(experts, axis=2) / (book.counts / book.counts.sum())[:, None] + LABEL_FLOOR)
    )


def _weights(terms: Tensor, log_widths: Tensor) -> Tensor:  # (t, 1, experts)
    return (terms[:, :-1] - terms[:, -1:] * log_widths).softmax(1)[:, None]


def _searchsorted(ascending: Tensor, wanted: Tensor) -> Tensor:
    """By row, for values up to its last. Having no branches, it takes half the time of PyTorch's."""
    places, size = torch.zeros_like(wanted, dtype=torch.int64), ascending.shape[1]
    while half := size // 2:
        places.add_(ascending[:, half - 1 :].gather(1, places) < wanted, alpha=half)
        size -= half
    return places


@dataclass(frozen=True)
class Mixture:
    """For each target cell, `own` and `weight` together sum to 1."""

    column: Tensor  # (t,)
    own: Tensor  # (t, k) by bin
    atom: Tensor  # (t, s) the donors' values
    weight: Tensor  # (t, s)

    @classmethod
    @torch.no_grad()
    def of(cls, attention: DonorAttention, outputs: HeadOutputs) -> Self:
        own, shares = attention.decide(outputs)
        return cls(outputs.column, own, outputs.atom, (shares[:, None] @ outputs.attention)[:, 0])

    @classmethod
    def of_network(cls, queries: Queries) -> Self:
        nobody = queries.own[:, :0]
        return cls(queries.column, queries.own, nobody.long(), nobody)

    @classmethod
    def joined(cls, parts: Iterable[Self]) -> Self:
        return joined(list(parts) or [cls(*torch.zeros(4, 0))])

    def columns(self) -> list[int]:
        return sorted(set(self.column.tolist()))

    def quantiles(self, column: int, book: ColumnCodebook) -> FloatArray:
        """(t, LEVELS) in the codebook's units."""
        own, atom, weight = self._of(column)
        bins, share_of_bin, found = torch.tensor(book.bins), torch.tensor(book.share_of_bin), []
        for at in torch.split(torch.arange(len(own)), ATOMS_AT_ONCE // len(bins)):
            mass = own[at].double().gather(1, bins.expand(len(at), -1)).mul_(share_of_bin)
            below = mass.scatter_add_(1, atom[at], weight[at].double()).cumsum_(1)
            found.append(_searchsorted(below, torch.tensor(LEVELS) * below[:, -1:]).numpy())
        return np.asarray(book.atoms[np.concatenate(found)])

    def labels(self, column: int, book: ColumnCodebook) -> Forecast:
        own, atom, weight = self._of(column)
        if len(book.atoms) <= COMMON_LABELS:
            mass = own[:, book.bins] * torch.tensor(book.share_of_bin)
            return Forecast.of(book.atoms[None], mass.scatter_add_(1, atom, weight.double()).numpy())
        common = (-book.counts).argsort(kind="stable")[:COMMON_LABELS]
        mass = own.numpy()[:, book.bins[common]] * book.share_of_bin[common]
        labels = np.hstack([np.broadcast_to(common, mass.shape), atom.numpy()])
        return Forecast.of(labels, np.hstack([mass, weight.numpy()]))

    def _of(self, column: int) -> list[Tensor]:
        at = (self.column == column).nonzero()[:, 0]
        return [each.index_select(0, at).cpu() for each in (self.own, self.atom, self.weight)]
