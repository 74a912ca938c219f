"""The search for a blank's nearest donors. It reads a fixed number of them, however many there are."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from treb.engines.cells.queries import CellPredictions, FeatureSubset, Queries
from treb.engines.cells.tokens import Tokens, Vocabulary

LEAF = 128  # rows, within a factor of the square root of 2
POWER_ROUNDS, DIRECTION_ROWS = 3, 256  # that settle where a part is cut
NOBODY = -1

LARGEST_TILE = 64  # queries that are scored against one leaf together

DOUBT_COST = 0.3  # a guessed cell adds this share of its variance to a donor's distance
TIE_BREAK = 1e-4  # added across the donors in order, so that rounding never settles a tie
FLOOR = 0.01  # added to every distance, so that float32's noise near 0 does not order twins
BARRED = 1e6  # a distance
SPARE = 6  # extra donors from the float32 search, of which exact arithmetic drops the farthest
MOST_TWINS = 128  # that a search looks past
SCORES_AT_ONCE = 2**22
KEYS_AT_ONCE = 2**18  # few enough to stay in the cache


@dataclass(frozen=True)
class Donors:
    """All tensors are (n, c), but `position` is (n, d)."""

    visible: Tensor
    atom: Tensor
    bin: Tensor
    position: Tensor
    doubt: Tensor
    tilt: Tensor  # where the value lies in the network's forecast for it: -1 far below, 1 far above
    expectedness: Tensor  # the log probability that the network gave it, less the prior's

    @classmethod
    def of(cls, batch: CellPredictions, vocabulary: Vocabulary) -> Self:
        cells, probabilities, at = batch.cells, batch.probabilities, batch.cells.bin.T[..., None]
        tilt = tilts(probabilities).gather(2, at)[..., 0].T * vocabulary.is_number
        expectedness = lift(probabilities.gather(2, at)[..., 0], vocabulary.frequency.gather(1, cells.bin.T))
        return cls(cells.visible, cells.atom, cells.bin, batch.position, batch.doubt, tilt, expectedness.T)

    def __post_init__(self) -> None:
        vars(self).update({name: each.contiguous() for name, each in vars(self).items()})  # read row by row

    def __len__(self) -> int:
        return len(self.visible)


def tilts(probabilities: Tensor) -> Tensor:
    """Each bin's middle rank within the distribution, from -1 to 1."""
    return 2 * probabilities.cumsum(-1) - probabilities - 1


def lift(probabilities: Tensor, frequency: Tensor) -> Tensor:
    return (probabilities / (frequency + 1e-9) + 0.01).log()


def leaves_of(points: Tensor) -> Tensor:
    """From (n, a) to (leaves, size) places among them, of which a few are NOBODY."""
    depth = max(0, round(math.log2(max(1, len(points)) / LEAF)))
    padding = -len(points) % 2**depth
    order = torch.arange(len(points) + padding, device=points.device)[None]
    points = torch.cat([points, points[:padding]])
    for _ in range(depth):  # halve each part across the direction in which it spreads most
        part = points.index_select(0, order.flatten()).view(*order.shape, -1)
        few = part[:, :: 1 + part.shape[1] // DIRECTION_ROWS]
        few = few - few.mean(1, keepdim=True)
        scatter = few.mT @ few
        direction = scatter.diagonal(dim1=1, dim2=2)[..., None]
        for _ in range(POWER_ROUNDS):
            direction = torch.nn.functional.normalize(scatter @ direction, dim=1)
        along = (direction.mT @ part.mT)[:, 0].cpu().numpy()
        halves = torch.from_numpy(along.argpartition(along.shape[1] // 2)).to(order.device)
        order = order.gather(1, halves).view(2 * len(order), -1)
    return order.masked_fill(order >= len(points) - padding, NOBODY)


def tiles_of(probed: Tensor, leaves: int) -> tuple[Tensor, Tensor, Tensor]:
    """Gather the queries that probe one leaf into tiles, so that the leaf is fetched once for many.

    Each tile's leaf; its queries (tiles, size), padded; and each probe's slot among those.
    """
    size = min(LARGEST_TILE, 1 + probed.numel() // leaves)
    leaf, order = probed.flatten().sort()
    probes = torch.bincount(leaf, minlength=leaves)
    tiles = (probes + size - 1) // size
    padding = tiles * size - probes
    slot = torch.empty_like(order)
    slot[order] = torch.arange(len(leaf), device=leaf.device) + (padding.cumsum(0) - padding)[leaf]
    tile_leaf = torch.repeat_interleave(tiles)
    tile_query = leaf.new_zeros(len(tile_leaf) * size)
    tile_query[slot] = torch.arange(len(leaf), device=leaf.device) // probed.shape[1]
    return tile_leaf, tile_query.view(-1, size), slot


def smallest(distance: Tensor, count: int) -> Tensor:
    """The places of each row's smallest float32 distances. Overwrites them.

    Positive floats order as their bits do. With its place in the last bits, a value needs no index beside it,
    and NumPy's vectorised partition is six times as fast as PyTorch's `topk`.
    """
    places = torch.arange(distance.shape[1], dtype=torch.int32, device=distance.device)
    count, low_bits = min(count, len(places)), 2 ** (len(places) - 1).bit_length() - 1
    packed = distance.view(torch.int32).bitwise_and_(~low_bits).bitwise_or_(places)
    if packed.is_cpu:
        packed.numpy().partition(count - 1)
    else:
        packed = packed.topk(count, largest=False).values
    return packed[:, :count].bitwise_and(low_bits).long()


class Search:
    """Weighted nearest neighbours. A query times a key is the distance.

    Each predicted column has `leaves` (leaves, size) of the donors that hold it. A query reads the nearest
    leaves, until it has seen `reach` donors.
    """

    def __init__(
        self, donors: Donors, subset: FeatureSubset, leaves: Mapping[int, Tensor], reach: int
    ) -> None:
        self.donors, self.subset, self.leaves, self.reach = donors, subset, dict(leaves), reach
        square = subset.space.by_column(donors.position.square()) + DOUBT_COST * donors.doubt
        order = torch.linspace(0, TIE_BREAK, len(donors), dtype=torch.float32).to(square)[:, None]
        keys = torch.cat([donors.position, square, order, torch.ones_like(order)], 1)
        self._keys = torch.cat([keys, torch.zeros_like(keys[:1])])  # the last row is NOBODY's
        self._keys[NOBODY, -2] = BARRED
        self._rough_keys = self._keys.float()
        ends = torch.arange(keys.shape[1] - 2, keys.shape[1], device=keys.device).expand(len(subset.axes), 2)
        self._terms = torch.cat([subset.axes, donors.position.shape[1] + subset.columns, ends], 1)
        self._places: tuple[list[bool], dict[bytes, int]] = [], {}  # the last that `own_rows` needed
        self._centres = {j: self._centres_of(j) for j, each in self.leaves.items() if len(each) > 1}

    @classmethod
    def built(cls, donors: Donors, subset: FeatureSubset, weights: Mapping[int, Tensor], reach: int) -> Self:
        """`weights` (m,) are each predicted column's usual ones."""
        leaves = {}
        for j, weight in weights.items():
            holders = donors.visible[:, j].nonzero()[:, 0]
            if len(holders) <= 2 * reach:
                leaves[j] = holders[None]
                continue
            points = subset.axes_of(donors.position, holders[None], holders.new_tensor([j]))[0]
            places = leaves_of(points * (subset.ownership(j) @ weight).sqrt())
            leaves[j] = holders[places].masked_fill(places == NOBODY, NOBODY)
        return cls(donors, subset, leaves, reach)

    def own_rows(self, cells: Tokens) -> Tensor:
        """For each row, a donor that equals it, or else NOBODY. Columns that no row shows may be excluded."""
        shown, (shown_before, places) = cells.visible.any(0), self._places
        if shown.tolist() != shown_before:
            donors = _spelled(self.donors.atom, self.donors.visible & shown)
            self._places = shown.tolist(), (places := {row: place for place, row in enumerate(donors)})
        found = [places.get(row, NOBODY) for row in _spelled(cells.atom, cells.visible)]
        return torch.tensor(found, device=cells.atom.device)

    @torch.no_grad()
    def nearest(
        self,
        queries: Queries,
        weights: Tensor,
        count: int,
        own_row: Tensor,
        twins: Mapping[int, Tensor] | None = None,
    ) -> Tensor:
        """(t, count) donors by `weights` (t, m), but never `own_row`. NOBODY makes up the number.

        `twins` has a code for each row, by column. Rows with the code of `own_row` are barred too.
        """
        found = queries.column.new_full((len(weights), count), NOBODY)
        weights = weights / weights.sum(1, keepdim=True).clamp(min=1e-30)
        for j in set(queries.column.tolist()):
            if not (seen := self._seen(self.leaves[j])):
                continue
            codes = twins.get(j) if twins else None
            barred = 1 if codes is None else min(int(codes.bincount().max()), MOST_TWINS)
            for at in torch.split((queries.column == j).nonzero()[:, 0], max(1, SCORES_AT_ONCE // seen)):
                vectors = self._vectors(j, queries.position[at], weights[at])
                rough = self._rough(j, vectors, count + barred + SPARE)
                if codes is not None:
                    rough = rough.masked_fill(codes[rough] == codes[own_row[at], None], NOBODY)
                found[at, : min(count, rough.shape[1])] = self._exact(j, vectors, rough, own_row[at], count)
        return found

    def _vectors(self, column: int, position: Tensor, weights: Tensor) -> Tensor:
        pull = weights @ self.subset.ownership(column).T * position
        constant = (pull * position).sum(1, keepdim=True) + FLOOR
        return torch.cat([-2 * pull, weights, torch.ones_like(constant), constant], 1)

    def _exact(self, column: int, vectors: Tensor, found: Tensor, own_row: Tensor, count: int) -> Tensor:
        found = found.masked_fill(found == own_row[:, None], NOBODY)
        distance = (self._keys_of(self._keys, found, column) @ vectors[..., None])[..., 0]
        return found.gather(1, distance.topk(min(count, found.shape[1]), largest=False, sorted=False).indices)

    def _rough(self, column: int, vectors: Tensor, count: int) -> Tensor:
        leaves = self.leaves[column]
        if len(leaves) == 1:
            distance = vectors.float() @ self._keys_of(self._rough_keys, leaves[0], column).T
            return leaves[0][smallest(distance, count)]
        size, to_centres = leaves.shape[1], vectors @ self._centres[column].T
        probed = smallest(to_centres.float(), self._seen(leaves) // size).sort(1).values  # (t, probes)
        distances, slots = self._distances(column, vectors.float(), probed)
        blocks = torch.split(slots.view_as(probed), max(1, KEYS_AT_ONCE // 2 // self._seen(leaves)))
        best = torch.cat(
            [smallest(distances.index_select(0, at.flatten()).view(len(at), -1), count) for at in blocks]
        )
        return leaves[probed.gather(1, best // size), best % size]

    def _distances(self, column: int, vectors: Tensor, probed: Tensor) -> tuple[Tensor, Tensor]:
        """From a query to each donor of a leaf, (slots, size), and each `probed` leaf's slot."""
        leaves, keys = self.leaves[column], self._rough_keys
        if len(vectors) == 1:
            slots = torch.arange(probed.numel(), device=probed.device)
            return self._keys_of(keys, leaves[probed[0]], column) @ vectors[0], slots
        tile_leaf, tile_query, slot = tiles_of(probed, len(leaves))
        if not self.subset.is_whole and len(tile_leaf) * leaves.shape[1] > len(keys):
            keys = keys.index_select(1, self._terms[column])
        distance = vectors.new_empty(*tile_query.shape, leaves.shape[1])
        step = max(1, KEYS_AT_ONCE // (leaves.shape[1] * vectors.shape[1]))
        parts = (torch.split(each, step) for each in (vectors[tile_query], leaves[tile_leaf], distance))
        for asked, rows, out in zip(*parts, strict=True):
            torch.bmm(asked, self._keys_of(keys, rows, column).mT, out=out)
        return distance.flatten(0, 1), slot

    def _seen(self, leaves: Tensor) -> int:
        count, size = leaves.shape
        return size * min(count, max(1, round(self.reach / max(1, size))))

    def _centres_of(self, column: int) -> Tensor:
        leaves, axes = self.leaves[column], self.subset.axes.shape[1]
        keys, real = self._keys_of(self._rough_keys, leaves, column), (leaves != NOBODY).sum(1, keepdim=True)
        centres = keys[..., :axes].sum(1).to(self._keys) / real
        square, order = self.subset.by_column(centres.square(), column), torch.zeros_like(centres[:, :1])
        # The order settles ties, as it does for the donors.
        order[:, 0] = torch.linspace(0, TIE_BREAK, len(leaves), dtype=torch.float32)
        return torch.cat([centres, square, order, torch.ones_like(order)], 1)

    def _keys_of(self, keys: Tensor, rows: Tensor, column: int) -> Tensor:
        """(..., terms), from keys that have either every term or just the column's."""
        if keys.shape[1] > self._terms.shape[1]:
            flat = (rows.flatten() % len(keys))[:, None] * keys.shape[1] + self._terms[column]
            return keys.flatten().index_select(0, flat.flatten()).view(*rows.shape, -1)
        return keys.index_select(0, rows.flatten() % len(keys)).view(*rows.shape, -1)


def _spelled(atom: Tensor, visible: Tensor) -> list[bytes]:
    return [row.tobytes() for row in atom.masked_fill(~visible, -1).cpu().numpy().astype(np.int16)]
