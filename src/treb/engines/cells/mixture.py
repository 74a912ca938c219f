"""The network's distribution and the donors' values, mixed, and read out column by column."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from treb.arrays import FloatArray
from treb.engines.cells.attention import DonorAttention, Evidence
from treb.engines.cells.beliefs import Questions
from treb.engines.cells.blend import LEVELS
from treb.engines.cells.codebook import Codebook
from treb.engines.cells.records import joined
from treb.engines.forecast import Forecast

COMMON_LABELS = 256  # a rarer label is in a forecast only if a donor holds it
ATOMS_AT_ONCE = 2**16


@dataclass(frozen=True)
class Mixture:
    """For each target cell, `own` and `weight` together sum to 1."""

    column: Tensor  # (t,)
    own: Tensor  # (t, k) by bin
    atom: Tensor  # (t, s) the donors' values
    weight: Tensor  # (t, s)

    @classmethod
    @torch.no_grad()
    def of(cls, attention: DonorAttention, evidence: Evidence) -> Self:
        own, shares = attention.decide(evidence)
        return cls(evidence.column, own, evidence.atom, (shares[:, None] @ evidence.attention)[:, 0])

    @classmethod
    def of_network(cls, questions: Questions) -> Self:
        nobody = questions.own[:, :0]
        return cls(questions.column, questions.own, nobody.long(), nobody)

    @classmethod
    def joined(cls, parts: Iterable[Self]) -> Self:
        return joined(list(parts) or [cls(*torch.zeros(4, 0))])

    def columns(self) -> list[int]:
        return sorted(set(self.column.tolist()))

    def quantiles(self, column: int, book: Codebook) -> FloatArray:
        """(t, LEVELS) in the codebook's units."""
        own, atom, weight = self._of(column)
        bins, share_of_bin, found = torch.tensor(book.bins), torch.tensor(book.share_of_bin), []
        for at in torch.split(torch.arange(len(own)), ATOMS_AT_ONCE // len(bins)):
            mass = own[at].double().gather(1, bins.expand(len(at), -1)).mul_(share_of_bin)
            below = mass.scatter_add_(1, atom[at], weight[at].double()).cumsum_(1)
            found.append(torch.searchsorted(below, torch.tensor(LEVELS) * below[:, -1:]).numpy())
        return np.asarray(book.atoms[np.concatenate(found)])

    def labels(self, column: int, book: Codebook) -> Forecast:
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
