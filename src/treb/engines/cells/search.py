"""Find the rows that a blank may borrow from.

*Donors* are rows of the fitted table, found by an approximate nearest-neighbour search over k-d tree leaves.
*Neighbours* are the rows next to it in its group or in time, in the table that is being filled.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from treb.engines.cells import config
from treb.engines.cells.masking import Targets
from treb.engines.cells.network import CellPredictions, Queries
from treb.engines.cells.tokens import FeatureSubset, RowSpace, Tokens, Vocabulary, take_rows
from treb.engines.links import Links
from treb.util.arrays import BoolArray, FloatArray, IntArray

NO_ROW = -1
NO_ROW_DISTANCE = 1e6
TIE_BREAK = 1e-4  # added across the donors in order, so that rounding never settles a tie
DISTANCE_OFFSET = 0.01  # added to every distance, so that float32's noise near 0 does not order duplicates
EXTRA_CANDIDATES = 6  # from the float32 search, of which exact arithmetic drops the farthest
POWER_ITERATIONS, SPLIT_SAMPLE_ROWS = 3, 256  # to find the direction in which a node of the tree is split
MAX_TILE_QUERIES = 64  # that are scored against one leaf together
DISTANCES_PER_BATCH = 2**22
KEYS_PER_BATCH = 2**18  # few enough to stay in the cache
MAX_TIME_STEPS = 1e6  # to a neighbour


@dataclass(frozen=True)
class Donors:
    """Rows to borrow from. The fields are saved keys, and all are (n, c) but `position`."""

    visible: Tensor
    atom: Tensor
    bin: Tensor
    position: Tensor  # (n, d)
    doubt: Tensor  # the variance of the position, where a cell is blank
    tilt: Tensor  # the residual: the value's signed rank in the network's prediction for it
    expectedness: Tensor  # the value's log lift: its predicted probability over its frequency

    @classmethod
    def from_predictions(cls, batch: CellPredictions, vocabulary: Vocabulary) -> Self:
        cells, probabilities = batch.cells, batch.probabilities
        bins = cells.bin.T[..., None]
        residual = signed_ranks(probabilities).gather(2, bins)[..., 0].T * vocabulary.is_number
        lift = log_lift(probabilities.gather(2, bins)[..., 0], vocabulary.frequency.gather(1, cells.bin.T))
        return cls(cells.visible, cells.atom, cells.bin, batch.position, batch.variance, residual, lift.T)

    def __post_init__(self) -> None:
        # The tensors are read row by row.
        vars(self).update({name: tensor.contiguous() for name, tensor in vars(self).items()})


def signed_ranks(probabilities: Tensor) -> Tensor:
    """Return each bin's middle rank within the distribution, from -1 to 1."""
    return 2 * probabilities.cumsum(-1) - probabilities - 1


def log_lift(probabilities: Tensor, frequency: Tensor) -> Tensor:
    return (probabilities / (frequency + 1e-9) + 0.01).log()


def kd_tree_leaves(points: Tensor) -> Tensor:
    """Halve the points (n, a) again and again along their principal axis.

    Return their indices as (leaves, leaf size), padded with NO_ROW.
    """
    count = len(points)
    depth = max(0, round(math.log2(max(1, count) / config.LEAF_ROWS)))
    padding = -count % 2**depth
    nodes = torch.arange(count + padding, device=points.device)[None]
    points = torch.cat([points, points[:padding]])
    for _ in range(depth):
        node_points = take_rows(points, nodes)  # (nodes, node size, a)
        sample = node_points[:, :: 1 + nodes.shape[1] // SPLIT_SAMPLE_ROWS]
        sample = sample - sample.mean(1, keepdim=True)
        scatter = sample.mT @ sample
        direction = scatter.diagonal(dim1=1, dim2=2)[..., None]
        for _ in range(POWER_ITERATIONS):
            direction = torch.nn.functional.normalize(scatter @ direction, dim=1)
        projection = (direction.mT @ node_points.mT)[:, 0].cpu().numpy()
        halves = torch.from_numpy(projection.argpartition(projection.shape[1] // 2)).to(nodes.device)
        nodes = nodes.gather(1, halves).view(2 * len(nodes), -1)
    return nodes.masked_fill(nodes >= count, NO_ROW)


def _tile_queries(probed: Tensor, leaves: int) -> tuple[Tensor, Tensor, Tensor]:
    """Gather the queries that probe one leaf into tiles, so that the leaf is fetched once for many.

    Return each tile's leaf, its queries as (tiles, tile size) with padding, and each probe's slot in those.
    """
    size = min(MAX_TILE_QUERIES, 1 + probed.numel() // leaves)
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


def _argsmallest(distance: Tensor, count: int) -> Tensor:
    """Return the indices of each row's smallest float32 distances, which are overwritten.

    Positive floats order as their bits do. With its index in the last bits, a value can go through NumPy's
    vectorised partition, which is six times as fast as PyTorch's `topk`.
    """
    indices = torch.arange(distance.shape[1], dtype=torch.int32, device=distance.device)
    count = min(count, len(indices))
    low_bits = 2 ** (len(indices) - 1).bit_length() - 1
    packed = distance.view(torch.int32).bitwise_and_(~low_bits).bitwise_or_(indices)
    if packed.is_cpu:
        packed.numpy().partition(count - 1)
    else:
        packed = packed.topk(count, largest=False).values
    return packed[:, :count].bitwise_and(low_bits).long()


class Search:
    """Finds the nearest donors by a weighted squared distance, at a cost that does not grow with the table.

    Each predicted column has `leaves` (leaves, leaf size) of the donors that hold it. A query reads the
    nearest leaves, until it has seen `reach` donors. The distance from q to x is one dot product:

        query vector   -2 w q    w      1           sum of w q q
        donor's key    x         x x    tie-break   1
    """

    def __init__(
        self, donors: Donors, subset: FeatureSubset, leaves: Mapping[int, Tensor], reach: int
    ) -> None:
        self.donors, self.subset, self.leaves, self.reach = donors, subset, dict(leaves), reach
        squares = subset.space.sum_by_column(donors.position.square()) + config.VARIANCE_COST * donors.doubt
        keys = _make_keys(donors.position, squares)
        self._keys = torch.cat([keys, torch.zeros_like(keys[:1])])  # the last row stands for NO_ROW
        self._keys[NO_ROW, -2] = NO_ROW_DISTANCE
        self._float32_keys = self._keys.float()
        # For each target column, the entries of a key that belong to its feature subset.
        last_two = torch.arange(keys.shape[1] - 2, keys.shape[1], device=keys.device)
        entries = [
            subset.axes,
            donors.position.shape[1] + subset.columns,
            last_two.expand(len(subset.axes), 2),
        ]
        self._entries = torch.cat(entries, 1)
        self._centroids = {j: self._centroid_keys(j) for j in self.leaves if len(self.leaves[j]) > 1}
        self._own_rows_cache: tuple[list[bool], dict[bytes, int]] = [], {}

    @classmethod
    def build(cls, donors: Donors, subset: FeatureSubset, weights: Mapping[int, Tensor], reach: int) -> Self:
        """Cut each predicted column's donors into leaves, by that column's usual `weights` (m,)."""
        leaves = {}
        for j, weight in weights.items():
            holders = donors.visible[:, j].nonzero()[:, 0]
            if len(holders) <= 2 * reach:
                leaves[j] = holders[None]
                continue
            points = subset.take_axes(donors.position, holders[None], holders.new_tensor([j]))[0]
            indices = kd_tree_leaves(points * (subset.membership(j) @ weight).sqrt())
            leaves[j] = holders[indices].masked_fill(indices == NO_ROW, NO_ROW)
        return cls(donors, subset, leaves, reach)

    def own_rows(self, cells: Tokens) -> Tensor:
        """Return for each row a donor that equals it, or NO_ROW. Wholly blank columns are not compared."""
        compared = cells.visible.any(0)  # since such a column may be an excluded one
        cached_columns, donor_of_row = self._own_rows_cache
        if compared.tolist() != cached_columns:
            donor_rows = _rows_as_bytes(self.donors.atom, self.donors.visible & compared)
            donor_of_row = {row: index for index, row in enumerate(donor_rows)}
            self._own_rows_cache = compared.tolist(), donor_of_row
        donors = [donor_of_row.get(row, NO_ROW) for row in _rows_as_bytes(cells.atom, cells.visible)]
        return torch.tensor(donors, device=cells.atom.device)

    @torch.no_grad()
    def nearest(
        self, queries: Queries, weights: Tensor, count: int, own_row: Tensor, duplicates: Mapping[int, Tensor]
    ) -> Tensor:
        """Return (t, count) donors by `weights` (t, m), padded with NO_ROW.

        A query never gets its `own_row`, nor a donor with the same code in its column's `duplicates`.
        """
        nearest = queries.column.new_full((len(weights), count), NO_ROW)
        weights = weights / weights.sum(1, keepdim=True).clamp(min=1e-30)
        for j in set(queries.column.tolist()):
            donors_read = self._donors_read(j)
            if not donors_read:
                continue
            codes = duplicates.get(j)
            skipped = 1 if codes is None else min(int(codes.bincount().max()), config.MAX_SKIPPED_DUPLICATES)
            in_column = (queries.column == j).nonzero()[:, 0]
            for batch in torch.split(in_column, max(1, DISTANCES_PER_BATCH // donors_read)):
                vectors = self._query_vectors(j, queries.position[batch], weights[batch])
                candidates = self._candidates(j, vectors, count + skipped + EXTRA_CANDIDATES)
                is_barred = candidates == own_row[batch, None]
                if codes is not None:
                    is_barred |= codes[candidates] == codes[own_row[batch], None]
                best = self._rerank(j, vectors, candidates.masked_fill(is_barred, NO_ROW), count)
                nearest[batch, : best.shape[1]] = best
        return nearest

    def _query_vectors(self, column: int, position: Tensor, weights: Tensor) -> Tensor:
        weighted = weights @ self.subset.membership(column).T * position
        constant = (weighted * position).sum(1, keepdim=True) + DISTANCE_OFFSET
        return torch.cat([-2 * weighted, weights, torch.ones_like(constant), constant], 1)

    def _candidates(self, column: int, vectors: Tensor, count: int) -> Tensor:
        """Return the nearest donors within the nearest leaves, by float32 arithmetic."""
        leaves = self.leaves[column]
        if len(leaves) == 1:
            distance = vectors.float() @ self._take_keys(self._float32_keys, leaves[0], column).T
            return leaves[0][_argsmallest(distance, count)]
        size, donors_read = leaves.shape[1], self._donors_read(column)
        to_centroids = vectors @ self._centroids[column].T
        probed = _argsmallest(to_centroids.float(), donors_read // size).sort(1).values  # (t, probes)
        distances, slots = self._leaf_distances(column, vectors.float(), probed)
        batches = torch.split(slots.view_as(probed), max(1, KEYS_PER_BATCH // 2 // donors_read))
        best = torch.cat([_argsmallest(take_rows(distances, batch).flatten(1), count) for batch in batches])
        return leaves[probed.gather(1, best // size), best % size]

    def _rerank(self, column: int, vectors: Tensor, candidates: Tensor, count: int) -> Tensor:
        distance = (self._take_keys(self._keys, candidates, column) @ vectors[..., None])[..., 0]
        best = distance.topk(min(count, candidates.shape[1]), largest=False, sorted=False).indices
        return candidates.gather(1, best)

    def _leaf_distances(self, column: int, vectors: Tensor, probed: Tensor) -> tuple[Tensor, Tensor]:
        """Return distances from a query to a leaf's donors, as (slots, leaf size), and each probe's slot."""
        leaves, keys = self.leaves[column], self._float32_keys
        if len(vectors) == 1:
            slots = torch.arange(probed.numel(), device=probed.device)
            return self._take_keys(keys, leaves[probed[0]], column) @ vectors[0], slots
        tile_leaf, tile_query, slots = _tile_queries(probed, len(leaves))
        if not self.subset.has_all_columns and len(tile_leaf) * leaves.shape[1] > len(keys):
            keys = keys.index_select(1, self._entries[column])
        tile_vectors, tile_donors = vectors[tile_query], leaves[tile_leaf]
        distance = vectors.new_empty(*tile_query.shape, leaves.shape[1])
        step = max(1, KEYS_PER_BATCH // (leaves.shape[1] * vectors.shape[1]))
        for start in range(0, len(tile_leaf), step):
            tiles = slice(start, start + step)
            tile_keys = self._take_keys(keys, tile_donors[tiles], column)
            torch.bmm(tile_vectors[tiles], tile_keys.mT, out=distance[tiles])
        return distance.flatten(0, 1), slots

    def _donors_read(self, column: int) -> int:
        leaves, size = self.leaves[column].shape
        return size * min(leaves, max(1, round(self.reach / max(1, size))))

    def _centroid_keys(self, column: int) -> Tensor:
        leaves = self.leaves[column]
        positions = self._take_keys(self._float32_keys, leaves, column)[..., : self.subset.axes.shape[1]]
        centroids = positions.sum(1).to(self._keys) / (leaves != NO_ROW).sum(1, keepdim=True)
        return _make_keys(centroids, self.subset.sum_by_column(centroids.square(), column))

    def _take_keys(self, keys: Tensor, rows: Tensor, column: int) -> Tensor:
        """Return the column's entries of some rows, from keys that have every entry or just those."""
        rows = rows % len(keys)
        if keys.shape[1] > self._entries.shape[1]:
            return take_rows(keys.flatten(), rows[..., None] * keys.shape[1] + self._entries[column])
        return take_rows(keys, rows)


def _make_keys(positions: Tensor, squares: Tensor) -> Tensor:
    tie_break = torch.linspace(0, TIE_BREAK, len(positions), dtype=torch.float32).to(squares)[:, None]
    return torch.cat([positions, squares, tie_break, torch.ones_like(tie_break)], 1)


def _rows_as_bytes(atom: Tensor, visible: Tensor) -> list[bytes]:
    return [row.tobytes() for row in atom.masked_fill(~visible, -1).cpu().numpy().astype(np.int16)]


@dataclass(frozen=True)
class RowPredictions:
    """What the network predicts for each cell from its own row. It is costly, so draws keep the first one."""

    position: Tensor  # (n, d)
    variance: Tensor  # (n, c)
    moments: Tensor  # (n, c, 2) the mean coordinate, and its mean square
    expected: Tensor  # (n, c, scales) the mean on each of the linear experts' scales

    @classmethod
    def from_predictions(cls, batch: CellPredictions, vocabulary: Vocabulary, bin_values: Tensor) -> Self:
        coordinate = vocabulary.coordinate[..., None]
        per_bin = torch.cat([coordinate, coordinate.square(), bin_values], 2)  # (c, k, 2 + scales)
        means = (batch.probabilities @ per_bin).transpose(0, 1)
        return cls(batch.position, batch.variance, means[..., :2], means[..., 2:])


@dataclass(frozen=True)
class Neighbours:
    """The nearest rows that hold each target's column. Arrays are (t, 2, each side): before, then after."""

    row: IntArray
    usable: BoolArray
    distance: FloatArray  # in the table's usual steps of time, or 0 where there is no time


class Neighbourhood:
    """The rows of one table as each other's neighbours, within a group and in time."""

    def __init__(
        self, space: RowSpace, predictions: RowPredictions, values: FloatArray, links: Links, time_step: float
    ) -> None:
        self.predictions, self.values, self.links, self.time_step = predictions, values, links, time_step
        cells = space.vocabulary.tokenize(values)
        mean, mean_square = predictions.moments.unbind(2)
        z = (cells.coordinate() - mean) / (mean_square - mean.square()).clamp(min=1e-4).sqrt()
        self.as_donors = Donors(
            cells.visible,
            cells.atom,
            cells.bin,
            space.position(cells, predictions.position),
            doubt=predictions.variance * ~cells.visible,
            tilt=(0.8 * z).tanh() * space.vocabulary.is_number,  # close to the signed rank of a normal value
            expectedness=torch.zeros_like(mean),
        )
        # Every observed cell as `column * rows + position`, ascending, between two sentinels.
        observed = np.flatnonzero(~np.isnan(values[links.order]).T)
        self._observed = np.concatenate([[-1], observed, [values.size]])

    @cached_property
    def adjacent(self) -> IntArray:
        """The row that is one usual step before each row, and after it, or NO_ROW, as (n, 2)."""
        links = self.links
        rows = np.hstack(links.nearest(np.ones((len(self.values), 1), bool)))
        if links.time is None:
            return np.full_like(rows, NO_ROW)
        is_one_step = np.abs(np.abs(links.time[rows] - links.time[:, None]) / self.time_step - 1) < 0.5
        return np.where(is_one_step & [True, not links.past_only], rows, NO_ROW)

    def around(self, targets: Targets, each_side: int) -> Neighbours:
        """Return the nearest observed cells to each side of each target's gap."""
        links = self.links
        column_start = targets.column * len(self.values)
        cell = column_start + links.position[targets.row]
        steps = np.arange(each_side)
        before = np.searchsorted(self._observed, cell - targets.before)[:, None] - 1 - steps
        after = np.searchsorted(self._observed, cell + targets.after, side="right")[:, None] + steps
        position = (
            self._observed.take(np.stack([before, after], 1), mode="clip") - column_start[:, None, None]
        )
        first, last = (end[targets.row, None, None] for end in links.series)
        usable = (first <= position) & (position <= last)
        usable[:, 1] &= not links.past_only
        row = np.where(usable, links.order.take(position, mode="clip"), targets.row[:, None, None])
        if links.time is None:
            return Neighbours(row, usable, np.zeros(row.shape))
        distance = np.abs(links.time[row] - links.time[targets.row, None, None]) / self.time_step
        return Neighbours(row, usable, np.where(usable, distance.clip(max=MAX_TIME_STEPS), 0))

    def is_in_gap(self, targets: Targets, rows: IntArray) -> BoolArray:
        """Return which of each target's `rows`, (t, s), lie in the gap that is hidden with it."""
        offset = self.links.position[rows] - self.links.position[targets.row, None]
        return (-targets.before[:, None] <= offset) & (offset <= targets.after[:, None])


def median_time_step(links: Links) -> float:
    """Return the median time from one row of a series to the next."""
    if links.time is None:
        return 1.0
    steps = np.diff(links.time[links.order])[np.diff(links.group[links.order]) == 0]
    return float(np.median(steps[steps > 0])) if (steps > 0).any() else 1.0
