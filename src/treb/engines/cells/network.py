"""The masked-cell network, which reads a row's visible cells and gives a distribution for every cell.

The ensemble members live in one module, along the first axis of every weight, so that a small table still
gives the CPU large operations. As in BatchEnsemble they run as one batch, but here they share no weights.
"""

import math
import random
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from treb.engines.cells.config import Shape
from treb.engines.cells.tokens import FeatureSubset, RowSpace, Tokens, Vocabulary, indices_of_true, take_rows
from treb.engines.runtime import SeededLayers, seeded_generator

PIECES = 16  # of the piecewise-linear encoding of a number's rank
WAVES = 24  # cosines that make up a number's logits
CELLS_PER_BATCH, MIN_ROWS_PER_BATCH = 2**12, 32  # when predicting


def parameter(*shape: int, std: float = 0.0) -> nn.Parameter:
    return nn.Parameter(torch.randn(*shape) * std)


def layer_norm(x: Tensor) -> Tensor:
    return functional.layer_norm(x, x.shape[-1:])


class EnsembleLinear(nn.Module):
    def __init__(self, members: int, inputs: int, outputs: int, gain: float = 1.0) -> None:
        super().__init__()
        self.weight = parameter(members, inputs, outputs, std=gain / inputs**0.5)
        self.bias = parameter(members, 1, outputs)

    def forward(self, x: Tensor) -> Tensor:  # (e, b, inputs) -> (e, b, outputs)
        return torch.baddbmm(self.bias, x, self.weight)

    def forward_groups(self, x: Tensor, width: int, groups: slice) -> Tensor:
        """Compute only some of the groups of `width` outputs."""
        bias = torch.unflatten(self.bias, 2, (-1, width))[:, :, groups].flatten(2)
        weight = torch.unflatten(self.weight, 2, (-1, width))[:, :, groups].flatten(2)
        return torch.baddbmm(bias, x, weight)


class CellAttention(nn.Module):
    """Bidirectional self-attention across the cells of one row."""

    def __init__(self, members: int, width: int) -> None:
        super().__init__()
        self.qkv = EnsembleLinear(members, width, 3 * width)

    def forward(self, x: Tensor) -> Tensor:  # (e, b, c, w)
        with torch.autocast("cpu", enabled=False):  # in bfloat16, so few cells take 2 to 9 times as long
            q, k, v = self.qkv(layer_norm(x).flatten(1, 2)).view(-1, 1, x.shape[2], 3, x.shape[3]).unbind(3)
            return x + functional.scaled_dot_product_attention(q, k, v).view_as(x) / 2


class Dropout:
    """Cuts each mask from one long mask at a random offset, since fresh random numbers are slow on a CPU."""

    def __init__(self, rate: float, size: int, generator: torch.Generator) -> None:
        device = generator.device
        self._mask = torch.rand(2 * size, generator=generator, dtype=torch.float32, device=device)
        self._mask.gt_(rate).div_(1 - rate)
        self._offsets = random.Random(int(torch.randint(2**31, (), generator=generator, device=device)))

    def __call__(self, x: Tensor) -> Tensor:
        start = self._offsets.randrange(x.numel())
        return x * self._mask[start : start + x.numel()].view(x.shape)


class RowLayer(nn.Module):
    """A residual feed-forward layer over the whole row. Unlike a per-cell one, it has weights by column."""

    def __init__(self, members: int, width: int) -> None:
        super().__init__()
        self.up = EnsembleLinear(members, width, width)
        self.down = EnsembleLinear(members, width, width, gain=0.5)

    def forward(self, x: Tensor, dropout: Dropout | None) -> Tensor:  # (e, b, w)
        hidden = functional.silu(self.up(layer_norm(x)))
        update: Tensor = self.down(dropout(hidden) if dropout else hidden)
        return x + update


class Network(nn.Module):
    """Reads every column, and predicts the `outputs`, (o,) ascending. Parameters' names are saved keys."""

    def __init__(self, vocabulary: Vocabulary, shape: Shape, outputs: Tensor) -> None:
        super().__init__()
        self.vocabulary, self.shape, self.outputs = vocabulary, shape, outputs
        e, c, w, o = shape.members, len(vocabulary.codebooks), shape.cell_width, len(outputs)
        # Labels, and numbers with few values, have an embedding for each value. The embedding table has a
        # row for each column, an unused row, and then those values.
        label_counts = vocabulary.tensor(vocabulary.atom_counts) * ~vocabulary.is_continuous
        self.column_row = torch.arange(c).to(label_counts)
        self.first_label_row = c + 1 + label_counts.cumsum(0) - label_counts
        self.column_of_label = functional.pad(torch.repeat_interleave(label_counts), (1, 0))

        self.column = parameter(e, 1, c, w, std=0.1)  # like a position embedding
        self.mask = parameter(e, c, 1, w, std=0.5)  # for a cell that is not visible
        self.slope = parameter(e, c, 1, w, std=0.5)  # times a number's z-score
        self.pieces = parameter(e, c, PIECES, w, std=0.1)  # times the encoding of its rank
        self.labels = parameter(e, int(label_counts.sum()) + 1, w, std=0.5)
        self.attention = nn.Sequential(*(CellAttention(e, w) for _ in range(shape.attention_layers)))
        self.gather = EnsembleLinear(e, c * w, shape.row_width)  # from the cells to one vector for the row
        self.layers = nn.ModuleList(RowLayer(e, shape.row_width) for _ in range(shape.row_layers))
        self.scatter = EnsembleLinear(e, shape.row_width, o * shape.head_width)  # to a state for each output
        self.wave_head = parameter(e, o, shape.head_width, WAVES)  # logits that vary smoothly over the bins
        self.free_head = parameter(e, o, shape.head_width, vocabulary.max_bins)  # one for each discrete bin
        self.to(vocabulary.device, vocabulary.dtype)

        self.piece_middles = torch.arange(PIECES).to(vocabulary.coordinate)[:, None] + 0.5
        wave = torch.arange(1, WAVES + 1).to(vocabulary.coordinate)[:, None]
        position = (torch.arange(vocabulary.max_bins).to(wave) + 0.5) / vocabulary.sizes[:, None, None]
        waves = vocabulary.is_number[:, None, None] * 4 / wave * torch.cos(math.pi * wave * position)
        self.waves = waves[outputs]  # (o, WAVES, k)
        self.is_discrete = vocabulary.is_discrete[outputs, None].to(waves)
        self.log_prior = vocabulary.log_prior[outputs, None]

    @property
    def rows_per_batch(self) -> int:
        return max(MIN_ROWS_PER_BATCH, CELLS_PER_BATCH // len(self.vocabulary.codebooks))

    @torch.no_grad()
    def for_sharing(self, vocabulary: Vocabulary) -> "Network":
        """Return a copy without the weights of withheld labels, which describe those labels' few rows."""
        with SeededLayers(seeded_generator(0)):
            network = Network(vocabulary, self.shape, self.outputs)
        network.load_state_dict(self.state_dict())
        withheld = [book.withheld for book in vocabulary.codebooks if not book.is_continuous]
        network.labels[:, vocabulary.tensor(np.concatenate([[False], *withheld]))] = 0
        known_share = [book.bin_means((~book.withheld).astype(float)) for book in vocabulary.codebooks]
        network.free_head.mul_(vocabulary.pad(known_share)[self.outputs, None] > 0)
        return network

    def forward(self, cells: Tokens) -> Tensor:  # (e or 1, b, c) -> logits (e, o, b, k)
        return self._logits(self.states(cells).transpose(1, 2), slice(None))

    def states(self, cells: Tokens, dropout: Dropout | None = None) -> Tensor:  # (e, b, o, head width)
        states: Tensor = self.scatter(self._encode_row(self._embed(cells), dropout))
        return states.view(*states.shape[:2], -1, self.shape.head_width)

    def logits_at(self, states: Tensor, indices: Tensor) -> Tensor:
        """Return logits (e, o, t, k) for `indices` (e, o, t) into the flattened states."""
        return self._logits(take_rows(states.flatten(0, 2), indices).to(self.waves.dtype), slice(None))

    def masked_logits(self, cells: Tokens, groups: Iterable[slice]) -> Iterator[Tensor]:
        """Yield the logits of each group of outputs, while that group is hidden."""
        embeddings = self._embed(cells)
        masks = self.column + self.mask.transpose(1, 2)
        width = self.shape.head_width
        for group in groups:
            masked, hidden = embeddings.clone(), self.outputs[group]
            masked[:, :, hidden] = masks[:, :, hidden]
            states = self.scatter.forward_groups(self._encode_row(masked, None), width, group)
            yield self._logits(torch.unflatten(states, 2, (-1, width)).transpose(1, 2), group)

    def for_all_columns(self, probabilities: Tensor) -> Tensor:
        """Go from (o, b, k) to (c, b, k), giving each column that is not predicted its frequencies."""
        frequency = self.vocabulary.frequency[:, None]
        if len(probabilities) == len(frequency):
            return probabilities
        return frequency.repeat(1, probabilities.shape[1], 1).index_copy_(0, self.outputs, probabilities)

    def _embed(self, cells: Tokens) -> Tensor:  # (e, b, c, w)
        visible = cells.visible.mT.contiguous()
        has_number = (visible & self.vocabulary.is_number[:, None]).to(cells.rank)  # (e, c, b)
        encoding = has_number.new_empty(*has_number.shape[:2], PIECES + 2, has_number.shape[2])
        pieces = encoding[:, :, :PIECES]
        torch.sub(cells.rank.mT.contiguous()[:, :, None] * PIECES, self.piece_middles, out=pieces)
        pieces.clamp_(-0.5, 0.5).mul_(has_number[:, :, None])
        encoding[:, :, PIECES] = cells.z_score.mT * has_number
        encoding[:, :, PIECES + 1] = ~visible
        embeddings = (encoding.mT @ torch.cat([self.pieces, self.slope, self.mask], 2)).transpose(1, 2)

        # One look-up gives each cell its column's vector, with its label's added if it has one.
        column = self.column[:, 0]
        table = torch.cat([column, self.labels + column.index_select(1, self.column_of_label)], 1)
        has_label = cells.visible & ~self.vocabulary.is_continuous
        index = torch.where(has_label, self.first_label_row + cells.atom, self.column_row)
        index = index + table.shape[1] * torch.arange(len(table), device=table.device)[:, None, None]
        return table.flatten(0, 1).index_select(0, index.flatten()).view(embeddings.shape).add_(embeddings)

    def _encode_row(self, embeddings: Tensor, dropout: Dropout | None) -> Tensor:  # (e, b, row width)
        row = self.gather(self.attention(embeddings).flatten(2))
        for layer in self.layers:
            row = layer(row, dropout)
        return layer_norm(row)

    def _logits(self, states: Tensor, group: slice) -> Tensor:
        head = self.wave_head[:, group] @ self.waves[group]
        head = head.addcmul(self.free_head[:, group], self.is_discrete[group])
        return (functional.silu(states) @ head).add_(self.log_prior[group])


@torch.no_grad()
def predict_proba(network: Network, cells: Tokens) -> Tensor:  # (b, c) -> (c, b, k)
    return network.for_all_columns(_ensemble_mean(network(cells[None])))


@torch.no_grad()
def predict_by_member(network: Network, cells: Tokens, member: Tensor) -> Tensor:
    """Return probabilities (c, b, k), each row's from its own ensemble `member` (b,) alone."""
    is_assigned = member == torch.arange(network.shape.members, device=member.device)[:, None]  # (e, b)
    slot = is_assigned.cumsum(1).gather(0, member[None])[0] - 1
    probabilities = network(cells[indices_of_true(is_assigned)]).softmax(3)
    return network.for_all_columns(probabilities.transpose(0, 1)[:, member, slot])


@torch.no_grad()
def predict_column(network: Network, cells: Tokens, column: int) -> Tensor:
    """Return probabilities (b, k) for one column while it is hidden."""
    output = network.outputs.tolist().index(column)
    parts = []
    for batch in _batches(network, cells):
        [logits] = network.masked_logits(batch[None], [slice(output, output + 1)])
        parts.append(_ensemble_mean(logits)[0])
    return torch.cat(parts)


@dataclass(frozen=True)
class CellPredictions:
    """What the network predicts for each cell of a batch of rows, from the rest of its row."""

    cells: Tokens
    position: Tensor  # (b, d)
    variance: Tensor  # (b, c) of the position, and 0 for a visible cell
    probabilities: Tensor  # (c, b, k) for each output while it is hidden


@torch.no_grad()
def predict_each_cell(network: Network, space: RowSpace, cells: Tokens) -> Iterator[CellPredictions]:
    outputs, passes = len(network.outputs), network.shape.passes
    groups = [slice(first, None, passes) for first in range(min(passes, outputs))]
    for batch in _batches(network, cells):
        masked = network.log_prior.new_empty(outputs, len(batch), network.vocabulary.max_bins)
        for group, logits in zip(groups, network.masked_logits(batch[None], groups), strict=True):
            masked[group] = _ensemble_mean(logits)
        masked = network.for_all_columns(masked)
        # A pass that hides one column alone has already seen that column's blanks just as they are.
        for_blanks = masked if len(groups) == outputs else predict_proba(network, batch)
        yield CellPredictions(batch, *space.locate(batch, for_blanks), masked)


def _batches(network: Network, cells: Tokens) -> Iterator[Tokens]:
    step = network.rows_per_batch
    return (cells[start : start + step] for start in range(0, len(cells), step))


def _ensemble_mean(logits: Tensor) -> Tensor:
    return logits.softmax(3).mean(0) if len(logits) > 1 else logits[0].softmax(2)


@dataclass(frozen=True)
class Queries:
    """Target cells, each with the network's prediction and the part of its row in its feature subset."""

    column: Tensor  # (t,)
    probabilities: Tensor  # (t, k)
    visible_share: Tensor  # (t,) of the whole row
    visible: Tensor  # (t, m)
    atom: Tensor  # (t, m)
    bin: Tensor  # (t, m)
    position: Tensor  # (t, a)

    @classmethod
    def for_cells(
        cls, subset: FeatureSubset, cells: Tokens, probabilities: Tensor, row: Tensor, column: Tensor
    ) -> Self:
        position = subset.space.position(cells, subset.space.expected_position(probabilities))
        return cls(
            column,
            probabilities[column, row],
            visible_share=cells.visible.to(position).mean(1)[row],
            visible=subset.take_columns(cells.visible, row[:, None], column)[:, 0],
            atom=subset.take_columns(cells.atom, row[:, None], column)[:, 0],
            bin=subset.take_columns(cells.bin, row[:, None], column)[:, 0],
            position=subset.take_axes(position, row[:, None], column)[:, 0],
        )
