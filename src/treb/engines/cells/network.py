"""The masked-cell network: a row's visible cells in, a distribution for every cell out.

All members of the ensemble live in one module, along the first axis of every weight, so that a small
table still gives the CPU large operations.
"""

import math
import random
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from treb.engines.cells.tokens import Tokens, Vocabulary
from treb.engines.runtime import LayersDrawFrom, seeded_generator

PIECES = 16  # of the piecewise-linear code of a number's rank
WAVES = 24  # cosines that make up a number's logits


@dataclass(frozen=True)
class Shape:
    members: int
    cell_width: int = 16
    row_width: int = 192
    head_width: int = 16
    attention_layers: int = 1
    row_layers: int = 2
    passes: int = 8  # to see what is expected of every cell, each pass hiding its share of the outputs


def weights(*shape: int, spread: float = 0.0) -> nn.Parameter:
    return nn.Parameter(torch.randn(*shape) * spread)


def normalized(x: Tensor) -> Tensor:
    return functional.layer_norm(x, x.shape[-1:])


class Linear(nn.Module):
    def __init__(self, members: int, inputs: int, outputs: int, gain: float = 1.0) -> None:
        super().__init__()
        self.weight = weights(members, inputs, outputs, spread=gain / inputs**0.5)
        self.bias = weights(members, 1, outputs)

    def forward(self, x: Tensor) -> Tensor:  # (e, b, inputs)
        return torch.baddbmm(self.bias, x, self.weight)

    def part(self, x: Tensor, width: int, groups: slice) -> Tensor:
        """Some of the groups of `width` outputs."""
        bias, weight = (
            torch.unflatten(p, 2, (-1, width))[:, :, groups].flatten(2) for p in (self.bias, self.weight)
        )
        return torch.baddbmm(bias, x, weight)


class CellAttention(nn.Module):
    """Self-attention across the cells of one row, in both directions."""

    def __init__(self, members: int, width: int) -> None:
        super().__init__()
        self.qkv = Linear(members, width, 3 * width)

    def forward(self, x: Tensor) -> Tensor:  # (e, b, c, w)
        with torch.autocast("cpu", enabled=False):  # in bfloat16, so few cells take 2 to 9 times as long
            q, k, v = self.qkv(normalized(x).flatten(1, 2)).view(-1, 1, x.shape[2], 3, x.shape[3]).unbind(3)
            return x + functional.scaled_dot_product_attention(q, k, v).view_as(x) / 2


class Dropout:
    """Cuts each mask from one stock at a random place, since fresh random numbers are slow on a CPU."""

    def __init__(self, share: float, size: int, generator: torch.Generator) -> None:
        device = generator.device
        self._stock = torch.rand(2 * size, generator=generator, dtype=torch.float32, device=device)
        self._stock.gt_(share).div_(1 - share)
        self._places = random.Random(int(torch.randint(2**31, (), generator=generator, device=device)))

    def __call__(self, x: Tensor) -> Tensor:
        start = self._places.randrange(x.numel())
        return x * self._stock[start : start + x.numel()].view(x.shape)


class RowLayer(nn.Module):
    """A feed-forward layer over the whole row. Unlike a per-cell one, it has weights for each column."""

    def __init__(self, members: int, width: int) -> None:
        super().__init__()
        self.up, self.down = Linear(members, width, width), Linear(members, width, width, gain=0.5)

    def forward(self, x: Tensor, dropout: Dropout | None) -> Tensor:  # (e, b, w)
        hidden = functional.silu(self.up(normalized(x)))
        update: Tensor = self.down(dropout(hidden) if dropout else hidden)
        return x + update


class Network(nn.Module):
    def __init__(self, vocabulary: Vocabulary, shape: Shape, outputs: Tensor) -> None:
        """It reads every column, and predicts the `outputs`, (o,) ascending."""
        super().__init__()
        self.vocabulary, self.shape, self.outputs = vocabulary, shape, outputs
        e, c, w, o = shape.members, len(vocabulary.books), shape.cell_width, len(outputs)
        # Labels, and numbers with few values, have an embedding for each value.
        counts = vocabulary.tensor(vocabulary.atom_counts) * ~vocabulary.smooth
        self.first_label, self.no_label = c + 1 + counts.cumsum(0) - counts, torch.arange(c).to(counts)
        self.label_column = functional.pad(torch.repeat_interleave(counts), (1, 0))

        self.column, self.mask = weights(e, 1, c, w, spread=0.1), weights(e, c, 1, w, spread=0.5)
        self.slope, self.pieces = weights(e, c, 1, w, spread=0.5), weights(e, c, PIECES, w, spread=0.1)
        self.labels = weights(e, int(counts.sum()) + 1, w, spread=0.5)
        self.attention = nn.Sequential(*(CellAttention(e, w) for _ in range(shape.attention_layers)))
        self.gather = Linear(e, c * w, shape.row_width)
        self.layers = nn.ModuleList(RowLayer(e, shape.row_width) for _ in range(shape.row_layers))
        self.scatter = Linear(e, shape.row_width, o * shape.head_width)
        self.wave_head = weights(e, o, shape.head_width, WAVES)
        self.free_head = weights(e, o, shape.head_width, vocabulary.bins)
        self.to(vocabulary.device, vocabulary.dtype)

        self.piece_middles = torch.arange(PIECES).to(vocabulary.place)[:, None] + 0.5
        wave = torch.arange(1, WAVES + 1).to(vocabulary.place)[:, None]
        position = (torch.arange(vocabulary.bins).to(wave) + 0.5) / vocabulary.sizes[:, None, None]
        waves = vocabulary.is_number[:, None, None] * 4 / wave * torch.cos(math.pi * wave * position)
        self.waves, self.distinct = waves[outputs], vocabulary.distinct[outputs, None].to(waves)
        self.log_prior = vocabulary.log_prior[outputs, None]

    @torch.no_grad()
    def shareable(self, vocabulary: Vocabulary) -> "Network":
        """A copy for a shareable `vocabulary`. A rare label's own weights describe its few rows, and go."""
        with LayersDrawFrom(seeded_generator(0)):
            network = Network(vocabulary, self.shape, self.outputs)
        network.load_state_dict(self.state_dict())
        withheld = np.concatenate([[False], *(b.withheld for b in vocabulary.books if not b.is_smooth)])
        network.labels[:, vocabulary.tensor(withheld)] = 0
        known = [book.bin_means((~book.withheld).astype(float)) for book in vocabulary.books]
        network.free_head.mul_(vocabulary.padded(known)[self.outputs, None] > 0)
        return network

    def forward(self, cells: Tokens) -> Tensor:
        """Cells (e or 1, b, c) to logits (e, o, b, k)."""
        return self._logits(self.states(cells).transpose(1, 2), slice(None))

    def hiding(self, cells: Tokens, turns: Iterable[slice]) -> Iterator[Tensor]:
        """The logits of each turn's outputs, while those are hidden."""
        tokens, masks, width = (
            self._embed(cells),
            self.column + self.mask.transpose(1, 2),
            self.shape.head_width,
        )
        for outputs in turns:
            shown, hidden = tokens.clone(), self.outputs[outputs]
            shown[:, :, hidden] = masks[:, :, hidden]
            states = self.scatter.part(self._row(shown, None), width, outputs)
            yield self._logits(torch.unflatten(states, 2, (-1, width)).transpose(1, 2), outputs)

    def states(self, cells: Tokens, dropout: Dropout | None = None) -> Tensor:  # (e, b, o, head width)
        states: Tensor = self.scatter(self._row(self._embed(cells), dropout))
        return states.view(*states.shape[:2], -1, self.shape.head_width)

    def logits_at(self, states: Tensor, places: Tensor) -> Tensor:
        """(e, o, t, k) for `places` (e, o, t) among the flattened states."""
        chosen = states.flatten(0, 2).index_select(0, places.flatten()).to(self.waves.dtype)
        return self._logits(chosen.view(*places.shape, -1), slice(None))

    def by_column(self, probabilities: Tensor) -> Tensor:
        """From (o, b, k) to (c, b, k). Of a column that is no output, only its frequencies are known."""
        frequency = self.vocabulary.frequency[:, None]
        if len(probabilities) == len(frequency):
            return probabilities
        return frequency.repeat(1, probabilities.shape[1], 1).index_copy_(0, self.outputs, probabilities)

    def _row(self, tokens: Tensor, dropout: Dropout | None) -> Tensor:  # (e, b, row width)
        row = self.gather(self.attention(tokens).flatten(2))
        for layer in self.layers:
            row = layer(row, dropout)
        return normalized(row)

    def _logits(self, states: Tensor, outputs: slice) -> Tensor:
        head = self.wave_head[:, outputs] @ self.waves[outputs]
        head = head.addcmul(self.free_head[:, outputs], self.distinct[outputs])
        return (functional.silu(states) @ head).add_(self.log_prior[outputs])

    def _embed(self, cells: Tokens) -> Tensor:  # (e, b, c, w)
        vocabulary, visible = self.vocabulary, cells.visible.mT.contiguous()
        shown = (visible & vocabulary.is_number[:, None]).to(cells.rank)
        code = shown.new_empty(*shown.shape[:2], PIECES + 2, shown.shape[2])  # (e, c, pieces + 2, b)
        pieces = code[:, :, :PIECES]
        torch.sub(cells.rank.mT.contiguous()[:, :, None] * PIECES, self.piece_middles, out=pieces)
        pieces.clamp_(-0.5, 0.5).mul_(shown[:, :, None])
        code[:, :, PIECES], code[:, :, PIECES + 1] = cells.score.mT * shown, ~visible
        tokens = (code.mT @ torch.cat([self.pieces, self.slope, self.mask], 2)).transpose(1, 2)

        # One look-up gives each cell its column's vector, with its label's added if it has one.
        column = self.column[:, 0]
        table = torch.cat([column, self.labels + column.index_select(1, self.label_column)], 1)
        index = torch.where(cells.visible & ~vocabulary.smooth, self.first_label + cells.atom, self.no_label)
        index = index + table.shape[1] * torch.arange(len(table), device=table.device)[:, None, None]
        return table.flatten(0, 1).index_select(0, index.flatten()).view(tokens.shape).add_(tokens)
