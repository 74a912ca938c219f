"""Coordinates for rows, in which near means alike."""

import numpy as np
import torch
from torch import Tensor

from treb.arrays import FloatArray
from treb.engines.cells.tokens import Cells, Vocabulary

LABEL_AXES = 8
# Square roots of primes: label i lies at the cosines of i squared times these, far from the other labels.
FREQUENCIES = np.sqrt([2, 3, 5, 7, 11, 13, 17, 19]) * 100


class Space:
    """One axis for a number, a few for a label. Shape d counts the axes."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary, books = vocabulary, vocabulary.books
        codes = [_label_codes(len(book.atoms)) * (not book.is_number) for book in books]
        axes = [1 if b.is_number else min(len(b.atoms), LABEL_AXES) for b in books]
        self.owner = vocabulary.tensor(np.repeat(np.arange(len(axes)), axes))  # (d,) the column
        self.ownership = torch.nn.functional.one_hot(self.owner).to(vocabulary.dtype)
        self.axis = vocabulary.tensor(np.concatenate([np.arange(count) for count in axes]))
        self.atom_codes = vocabulary.tensor(np.vstack(codes))
        self.first_atom = vocabulary.tensor(vocabulary.atom_counts.cumsum() - vocabulary.atom_counts)
        self.bin_codes = torch.stack(  # (c, k, axes)
            [
                vocabulary.padded([b.bin_means(code[:, a]) for b, code in zip(books, codes, strict=True)])
                for a in range(max(axes))
            ],
            dim=2,
        )
        self.bin_codes[..., 0] += vocabulary.place
        self._bin_squares = self.bin_codes.square().sum(2, keepdim=True)

    def locate(self, cells: Cells, probabilities: Tensor) -> tuple[Tensor, Tensor]:
        """Positions (b, d), guessed where a cell is not visible, and the guesses' variances (b, c)."""
        guess = self.guess(probabilities)
        square = (probabilities @ self._bin_squares)[..., 0].T
        return self.given_or(cells, guess), (square - self.by_column(guess.square())).clamp(
            min=0
        ) * ~cells.visible

    def guess(self, probabilities: Tensor) -> Tensor:
        """From (c, b, k) to the expected positions, (b, d)."""
        return (probabilities @ self.bin_codes)[self.owner, :, self.axis].T

    def given_or(self, cells: Cells, guess: Tensor) -> Tensor:
        given = self.atom_codes[(self.first_atom + cells.atom)[:, self.owner], self.axis]
        given = given + (cells.place() * self.vocabulary.is_number)[:, self.owner]
        return torch.where(cells.visible[:, self.owner], given, guess)

    def by_column(self, per_axis: Tensor) -> Tensor:
        """Sum the last axis from (d,) to (c,)."""
        return per_axis if len(self.owner) == len(self.first_atom) else per_axis @ self.ownership


def _label_codes(labels: int) -> FloatArray:
    """(labels, axes), with a squared distance of about 1 between any two."""
    if labels <= LABEL_AXES:
        return np.eye(labels, LABEL_AXES) / 2**0.5
    return np.asarray(np.cos(np.arange(1, labels + 1)[:, None] ** 2 * FREQUENCIES) / LABEL_AXES**0.5)
