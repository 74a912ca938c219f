"""Averages the experts' quantiles of a number, with weights learned on held-out cells."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from treb.arrays import FloatArray
from treb.engines.cells.codebook import Codebook
from treb.engines.cells.optimizer import Optimizer
from treb.engines.forecast import Forecast

# A number's forecast is its quantiles in the middles of these slices, which are thin in the tails so that
# the mean feels rare huge values. Their count is odd, so that one of them is the median.
_EDGES = (1 - np.cos(np.linspace(0, np.pi, 128))) / 2
LEVELS, SLICES = (_EDGES[1:] + _EDGES[:-1]) / 2, np.diff(_EDGES)
MEDIAN = len(LEVELS) // 2
JUDGED = np.arange(23, 104, 10)  # the few levels that weights are fitted on, from 8% to 92%

STEPS, RATE = 80, 0.2
SHARED_PRIOR, COLUMN_PRIOR = 0.02, 0.15  # with few held-out cells, a column leans on the others
NARROWEST = 0.01  # in the column's typical errors


@dataclass(frozen=True)
class Opinions:
    """The experts' quantiles for some cells of one number column. The first expert is the network's."""

    book: Codebook
    quantiles: FloatArray  # (t, experts, LEVELS)

    @classmethod
    def of(cls, book: Codebook, own: FloatArray, others: Sequence[FloatArray]) -> Self:
        # Averaging would smear a point mass, so on one the other experts defer, as do those with no opinion.
        defer = np.isin(own, book.atoms[book.point_masses])
        others = [np.where(defer | np.isnan(other), own, other) for other in others]
        quantiles = np.stack([own, *others], axis=1)
        # Where a cell's neighbours lie beyond the fitted range, only their interpolation can follow them.
        medians, margin = quantiles[..., MEDIAN], NARROWEST * book.deviation
        cell, expert = np.nonzero((medians < book.atoms[0] - margin) | (medians > book.atoms[-1] + margin))
        quantiles[cell] = quantiles[cell, expert, None]
        return cls(book, quantiles)

    def log_widths(self) -> FloatArray:
        widths = np.abs(self.quantiles[..., JUDGED[-1]] - self.quantiles[..., JUDGED[0]])
        return np.asarray(np.log(widths / self.book.deviation + NARROWEST))

    def misses(self, truth: FloatArray) -> FloatArray:
        return (self.book.shrink(truth)[:, None, None] - self.quantiles[..., JUDGED]) / self.book.deviation


@dataclass(frozen=True)
class Blend:
    """An expert's weight in a cell rises with its record on the column and with its forecast's narrowness."""

    terms: FloatArray  # (c, experts + 1): each expert's logit, then the power of the narrowness

    @classmethod
    def fitted(
        cls, opinions: Mapping[int, Opinions], truths: Mapping[int, FloatArray], columns: int, experts: int
    ) -> Self:
        start = torch.zeros(columns, experts + 1, dtype=torch.float64)
        start[:, [0, -1]] = 1
        if not opinions:
            return cls(start.numpy())
        misses = torch.tensor(np.concatenate([opinions[j].misses(truths[j]) for j in opinions]))
        widths = torch.tensor(np.concatenate([opinions[j].log_widths() for j in opinions]))
        column = torch.tensor(np.concatenate([np.full(len(truths[j]), j) for j in opinions]))
        levels = torch.tensor(LEVELS[JUDGED])
        shared, own = (torch.zeros_like(terms, requires_grad=True) for terms in (start[0], start))
        optimizer = Optimizer([shared, own], RATE, STEPS)
        for _ in range(STEPS):
            miss = (_weights((start + shared + own).index_select(0, column), widths) @ misses)[:, 0]
            pinball = 2 * torch.maximum(levels * miss, (levels - 1) * miss).mean(1).sum()
            optimizer.step(pinball + COLUMN_PRIOR * own.square().sum() + SHARED_PRIOR * shared.square().sum())
        return cls((start + shared + own).detach().numpy())

    def forecast(self, column: int, opinions: Opinions) -> Forecast:
        weights = _weights(torch.tensor(self.terms[column, None]), torch.tensor(opinions.log_widths()))
        # As a move from the network's quantiles, so that where the experts agree the value stays exact.
        own, book = opinions.quantiles[:, :1], opinions.book
        blended = (own + weights.numpy() @ (opinions.quantiles - own))[:, 0]
        blended = blended.clip(opinions.quantiles.min(axis=1), opinions.quantiles.max(axis=1))
        return Forecast(np.sort(book.expand(blended)), np.broadcast_to(SLICES, blended.shape))


def _weights(terms: Tensor, log_widths: Tensor) -> Tensor:  # (t, 1, experts)
    return (terms[:, :-1] - terms[:, -1:] * log_widths).softmax(1)[:, None]
