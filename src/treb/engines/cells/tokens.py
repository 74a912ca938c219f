"""A table as tensors: one token per cell.

Shapes, here and in the rest of the engine: e members, n or b rows, c columns, t target cells,
k bins, w width, s shortlisted donors, h heads, d axes of a row's position, m and a the columns and axes
that are in a target's focus.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from treb.arrays import FloatArray
from treb.engines.cells.codebook import Codebook, shrunk
from treb.engines.cells.records import select

IMPOSSIBLE = -1e4  # a logit
WIDEST_GAP = 20.0  # between bins, in the column's typical errors: an outlier cannot take over the loss


@dataclass(frozen=True)
class Cells:
    """Every tensor is (..., c)."""

    visible: Tensor
    atom: Tensor
    bin: Tensor
    rank: Tensor
    score: Tensor

    def __len__(self) -> int:
        return len(self.visible)

    def __getitem__(self, rows: Tensor | slice | int | None) -> Self:
        return select(self, rows)

    def hiding(self, hidden: Tensor) -> Self:
        return replace(self, visible=self.visible & ~hidden)

    def place(self) -> Tensor:
        return place(self.rank, self.score)


def place(rank: Tensor, score: Tensor) -> Tensor:
    """Where a number lies, with a spread near 1: half by its rank, half by its size."""
    return (12**0.5 * (rank - 0.5) + score) / 2


class Vocabulary:
    """All the columns' codebooks, with their per-bin facts padded to (c, k)."""

    def __init__(self, books: Sequence[Codebook], device: torch.device, dtype: torch.dtype) -> None:
        self.books, self.device, self.dtype = tuple(books), device, dtype
        self._exponents = np.array([book.exponent for book in books])
        self.is_number = torch.tensor([book.is_number for book in books], device=device)
        self.sizes = torch.tensor([book.bins.max() + 1 for book in books], device=device)
        self.smooth = torch.tensor([book.is_smooth for book in books], device=device)
        self.bins = int(self.sizes.max())
        counts = self.padded([book.bin_counts() for book in books])
        self.real = counts > 0
        self.frequency = counts / counts.sum(1, keepdim=True)
        # A frequent value is a point mass. Like a label, it has a logit of its own and is never blurred.
        frequent = self.padded([book.bin_means(book.point_masses.astype(float)) for book in books]) == 1
        self.distinct = (frequent | ~self.smooth[:, None]) & self.real
        self.atom_counts = np.array([len(book.atoms) for book in books])
        self.log_prior = self.frequency.log().clamp(min=IMPOSSIBLE)
        self.place = place(
            self.padded([book.bin_means(book.rank(book.atoms)) for book in books]),
            self.padded([book.bin_means(book.score(book.atoms)) for book in books]),
        )
        gaps = [np.diff(book.bin_means(book.atoms)) / book.deviation * book.is_number for book in books]
        self.gap = self.padded(gaps).clamp(max=WIDEST_GAP)  # from each bin to the next
        self.brier = ~self.is_number / 2 / (1 - self.frequency.amax(1)).clamp(min=0.05)  # its weight

    def tokenize(self, values: FloatArray) -> Cells:
        visible, scaled = ~np.isnan(values), shrunk(values, self._exponents)
        atom, bin_ = np.zeros((2, *values.shape), dtype=np.int64)
        rank, score = np.zeros((2, *values.shape))
        for j in np.flatnonzero(visible.any(axis=0)):
            book, rows = self.books[j], visible[:, j]
            given = scaled[rows, j]
            atom[rows, j] = nearest = book.atom(given) if book.is_number else given.astype(int)
            bin_[rows, j] = book.bins[nearest]
            if book.is_number:
                rank[rows, j], score[rows, j] = book.rank(given), book.score(given)
        return Cells(*map(self.tensor, (visible, atom, bin_, rank, score)))

    def tensor(self, array: NDArray[Any]) -> Tensor:
        dtype = {"f": self.dtype, "i": torch.int64, "b": torch.bool}[array.dtype.kind]
        return torch.tensor(array, dtype=dtype, device=self.device)

    def ranked_error(self, probabilities: Tensor, columns: Tensor, bins: Tensor) -> Tensor:
        """For (..., k), a number's CRPS or half a label's Brier score, over a constant fill's error."""
        miss = probabilities.scatter_add(-1, bins[..., None], probabilities.new_full((*bins.shape, 1), -1))
        crps = (miss.cumsum(-1).square() * self.gap[columns]).sum(-1)
        return crps + miss.square().sum(-1) * self.brier[columns]

    def padded(self, rows: Sequence[FloatArray]) -> Tensor:
        return self.tensor(np.stack([np.pad(row, (0, self.bins - len(row))) for row in rows]))
