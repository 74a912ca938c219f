"""Which cells are hidden in training: some at random, and those that tend to be blank together with them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from treb.arrays import BoolArray, FloatArray, IntArray

MOST_ROWS = 20_000
SIGNIFICANT = 3.5  # standard errors, beyond which two columns' blanks are taken to go together
FEWEST_TOGETHER = 10  # rows
# How much of the chance applies where a part learns, since new rows may have lone blanks.
FOR_NETWORK, FOR_PRACTICE = 0.5, 0.85
INPUT_MASKING = 0.05


@dataclass(frozen=True)
class Companions:
    """Blanks come in blocks, such as a skipped page. With its block in view, a cell is misleadingly easy."""

    chance: (
        FloatArray  # (c, c) of hiding the second column with the first, to be blank as often as it really is
    )

    @classmethod
    def of(cls, values: FloatArray) -> Self:
        blank = np.isnan(values[:: len(values) // MOST_ROWS + 1]).astype(np.float32)
        blanks, both = blank.sum(0)[:, None], blank.T @ blank
        givens, rate = len(blank) - blanks, blanks.T / len(blank)
        with np.errstate(divide="ignore", invalid="ignore"):
            if_blank, if_given = both / blanks, (blanks.T - both) / givens
            real = if_blank - if_given > SIGNIFICANT * np.sqrt(rate * (1 - rate) * (1 / blanks + 1 / givens))
            chance = np.where(real & (both >= FEWEST_TOGETHER), (if_blank - if_given) / (1 - if_given), 0)
        return cls(chance.astype(float))

    def for_practice(self) -> Self:
        return type(self)(FOR_PRACTICE * self.chance)

    def hidden_with(self, columns: IntArray, rng: np.random.Generator) -> BoolArray:
        """(t, c) with each row's one target included. One draw serves a row, so that blocks stay whole."""
        hidden = rng.random((len(columns), 1)) < self.chance[columns]
        hidden[np.arange(len(columns)), columns] = True
        return hidden


@dataclass(frozen=True)
class Masking:
    predicted: Tensor  # (c,)
    companions: Tensor  # (c, c)
    rate: float  # a row's masking rate is uniform up to this

    def targets(self, candidates: Tensor) -> Tensor:
        """(..., c) At least one in a row, and its companions. A few rows lose nearly all, like new rows."""
        draw = torch.rand_like(candidates, dtype=torch.float32) + 2 * ~candidates
        chance, together = torch.rand(2, *draw.shape[:-1], 1, device=draw.device)
        least, first = draw.min(-1, keepdim=True)
        rate = torch.maximum(self.rate * chance + (1 - self.rate) * chance**32, least)
        in_block: Tensor = together < FOR_NETWORK * self.companions[first[..., 0]]
        return ((draw <= rate) | in_block) & candidates

    def shown(self, known: Tensor, targets: Tensor) -> Tensor:
        """Columns that only inform are never targets, but new rows may lack them."""
        if self.predicted.all():
            return known & ~targets
        kept = torch.rand_like(known, dtype=torch.float32) > INPUT_MASKING
        return known & ~targets & (self.predicted | kept)
