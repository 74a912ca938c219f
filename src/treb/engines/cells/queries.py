"""What the network predicts of a row, as coordinates in which other rows can be compared with it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from treb.engines.cells.network import Network
from treb.engines.cells.tokens import Tokens, Vocabulary
from treb.util.arrays import FloatArray

LABEL_AXES = 8
# Square roots of primes: label i lies at the cosines of i squared times these, far from the other labels.
FREQUENCIES = np.sqrt([2, 3, 5, 7, 11, 13, 17, 19]) * 100

MOST_COLUMNS = 64  # so that a cell's cost does not grow with the table's width
SAMPLED_ROWS = 5000

CELLS_AT_ONCE, FEWEST_ROWS_AT_ONCE = 2**12, 32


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

    def locate(self, cells: Tokens, probabilities: Tensor) -> tuple[Tensor, Tensor]:
        """Positions (b, d), guessed where a cell is not visible, and the guesses' variances (b, c)."""
        guess = self.guess(probabilities)
        square = (probabilities @ self._bin_squares)[..., 0].T
        return self.given_or(cells, guess), (square - self.by_column(guess.square())).clamp(
            min=0
        ) * ~cells.visible

    def guess(self, probabilities: Tensor) -> Tensor:
        """From (c, b, k) to the expected positions, (b, d)."""
        return (probabilities @ self.bin_codes)[self.owner, :, self.axis].T

    def given_or(self, cells: Tokens, guess: Tensor) -> Tensor:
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


class FeatureSubset:
    """Shape m counts a target's columns, and a their axes. Targets with fewer axes are padded."""

    def __init__(self, space: Space, columns: Tensor) -> None:
        self.space, self.columns = space, columns  # (c, m) ascending
        self.is_whole = columns.shape[0] == columns.shape[1]
        inside = torch.zeros_like(space.ownership.T, dtype=torch.bool)
        for column in columns.T:
            inside |= space.owner == column[:, None]
        self.axes = (~inside).byte().argsort(dim=1, stable=True)[:, : int(inside.sum(1).max())]  # (c, a)
        # (c, a, m), and without the first axis if all the targets share it
        owners = space.ownership if self.is_whole else space.owner[self.axes][..., None] == columns[:, None]
        self._ownership = owners.to(space.ownership)

    @classmethod
    def of(cls, space: Space, cells: Tokens) -> Self:
        """Those that correlate most with the target."""
        cells = cells[:: len(cells) // SAMPLED_ROWS + 1]
        position = space.given_or(cells, space.ownership.new_tensor(torch.nan))
        centred = torch.nn.functional.normalize((position - position.nanmean(0)).nan_to_num(), dim=0)
        axes = space.ownership.sum(0)
        strength = space.ownership.T @ (centred.T @ centred).square() @ space.ownership
        strength = (strength / torch.maximum(axes, axes[:, None]).sqrt()).fill_diagonal_(torch.inf)
        return cls(space, strength.topk(min(MOST_COLUMNS, len(strength))).indices.sort(1).values)

    def cells_of(self, per_column: Tensor, rows: Tensor, column: Tensor) -> Tensor:
        """From (n, c) to (t, s, m), for each target's `rows` (t, s) and `column` (t,)."""
        return self._of(per_column, rows, self.columns, column)

    def axes_of(self, per_axis: Tensor, rows: Tensor, column: Tensor) -> Tensor:
        """From (n, d) to (t, s, a)."""
        return self._of(per_axis, rows, self.axes, column)

    def by_column(self, per_axis: Tensor, column: Tensor | int) -> Tensor:
        """Sum the last axis from (a,) to (m,)."""
        return per_axis if self.axes.shape == self.columns.shape else per_axis @ self.ownership(column)

    def ownership(self, column: Tensor | int) -> Tensor:
        return self._ownership if self.is_whole else self._ownership[column]

    def _of(self, table: Tensor, rows: Tensor, places: Tensor, column: Tensor) -> Tensor:
        if self.is_whole:
            return table.index_select(0, rows.flatten()).view(*rows.shape, table.shape[1])
        flat = rows[..., None] * table.shape[1] + places[column][:, None]
        return table.flatten().index_select(0, flat.flatten()).view(flat.shape)


@dataclass(frozen=True)
class Queries:
    """Target cells, each with the network's answer and the part of its row in its feature subset."""

    column: Tensor  # (t,)
    own: Tensor  # (t, k) the network's probabilities
    visible_share: Tensor  # (t,)
    visible: Tensor  # (t, m)
    atom: Tensor  # (t, m)
    bin: Tensor  # (t, m)
    position: Tensor  # (t, a)

    @classmethod
    def of(
        cls, subset: FeatureSubset, cells: Tokens, probabilities: Tensor, row: Tensor, column: Tensor
    ) -> Self:
        position = subset.space.given_or(cells, subset.space.guess(probabilities))
        visible, atom, bins = (
            subset.cells_of(each, row[:, None], column)[:, 0]
            for each in (cells.visible, cells.atom, cells.bin)
        )
        share, position = cells.visible.to(position).mean(1), subset.axes_of(position, row[:, None], column)
        return cls(column, probabilities[column, row], share[row], visible, atom, bins, position[:, 0])


def rows_at_once(network: Network) -> int:
    return max(FEWEST_ROWS_AT_ONCE, CELLS_AT_ONCE // len(network.vocabulary.books))


@dataclass(frozen=True)
class CellPredictions:
    """What the network expects of each cell of a batch of rows, from the rest of its row."""

    cells: Tokens
    position: Tensor  # (b, d)
    doubt: Tensor  # (b, c)
    probabilities: Tensor  # (c, b, k) for each output while it is hidden


@torch.no_grad()
def predict_each_cell(network: Network, space: Space, cells: Tokens) -> Iterator[CellPredictions]:
    outputs, passes = network.outputs, network.shape.passes
    turns = [slice(turn, None, passes) for turn in range(min(passes, len(outputs)))]
    for part in _batches(network, cells):
        hidden = network.log_prior.new_empty(len(outputs), len(part), network.vocabulary.bins)
        for turn, logits in zip(turns, network.hiding(part[None], turns), strict=True):
            hidden[turn] = _mean_probabilities(logits)
        hidden = network.by_column(hidden)
        # A pass that hides one column alone sees that column's blanks just as they are.
        as_they_are = hidden if len(turns) == len(outputs) else predict_proba(network, part)
        yield CellPredictions(part, *space.locate(part, as_they_are), hidden)


@torch.no_grad()
def predict_column(network: Network, cells: Tokens, column: int) -> Tensor:
    """(b, k) for one column while it is hidden."""
    turn = slice(output := network.outputs.tolist().index(column), output + 1)
    logits = (next(network.hiding(part[None], [turn])) for part in _batches(network, cells))
    return torch.cat([_mean_probabilities(each)[0] for each in logits])


def _batches(network: Network, cells: Tokens) -> Iterator[Tokens]:
    step = rows_at_once(network)
    return (cells[start : start + step] for start in range(0, len(cells), step))


@torch.no_grad()
def predict_proba(network: Network, cells: Tokens) -> Tensor:
    """Cells (b, c) to the members' mean probabilities, (c, b, k)."""
    return network.by_column(_mean_probabilities(network(cells[None])))


def _mean_probabilities(logits: Tensor) -> Tensor:
    return logits.softmax(3).mean(0) if len(logits) > 1 else logits[0].softmax(2)


@torch.no_grad()
def predict_by_member(network: Network, cells: Tokens, member: Tensor) -> Tensor:
    """Cells (b, c) to (c, b, k), with each row put to its own `member` alone."""
    chosen = member == torch.arange(network.shape.members, device=member.device)[:, None]
    rows = (~chosen).byte().argsort(dim=1, stable=True)[:, : int(chosen.sum(1).max())]
    turn = chosen.cumsum(1).gather(0, member[None])[0] - 1
    return network.by_column(network(cells[rows]).softmax(3).transpose(0, 1)[:, member, turn])
