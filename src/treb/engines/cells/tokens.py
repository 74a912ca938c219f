"""A table as tensors: one token per cell.

Shapes, here and in the rest of the engine: e members, n or b rows, c columns, o those of them that
are predicted, t target cells, k bins, w width, s shortlisted donors, h heads, d axes of a row's position,
m and a the columns and axes of a target's feature subset.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from treb.engines.rarity import blurred, is_rare, too_few
from treb.util.arrays import BoolArray, FloatArray, IntArray

Record = TypeVar("Record")

NUMBER_ATOMS = 1024  # fine enough that a donor's value is copied almost exactly
LABEL_BINS = 192  # rarer labels share one output token, and donors tell them apart
FEWEST_IN_TAIL_BIN = 3
FEW_VALUES = 12  # up to here a number's values are as distinct as labels
POINT_MASS = 3  # times a bin's average share
SOFT_CLIP = 4.0  # in robust standard deviations
FARTHEST = 1e12  # a new value, as a multiple of the column's largest
WITHHELD = 1e-6  # the count of an atom that a shareable model does not know

IMPOSSIBLE = -1e4  # a logit
WIDEST_GAP = 20.0  # between bins, in the column's typical errors: an outlier cannot take over the loss


def each_tensor(record: Record, change: Callable[[Tensor], Tensor]) -> Record:
    return type(record)(*map(change, vars(record).values()))


def select(record: Record, rows: Tensor | slice | int | None) -> Record:
    if isinstance(rows, Tensor) and rows.dtype == torch.int64:  # much faster than indexing
        return each_tensor(
            record, lambda each: each.index_select(0, rows.flatten()).view(*rows.shape, *each.shape[1:])
        )
    return each_tensor(record, lambda tensor: tensor[rows])


def joined(records: Sequence[Record]) -> Record:
    if len(records) == 1:
        return records[0]
    return type(records[0])(*map(torch.cat, zip(*(vars(record).values() for record in records), strict=True)))


@dataclass(frozen=True)
class ColumnCodebook:
    """One column's atoms (the values that a forecast can take) and bins (the network's output tokens).

    Numbers are held as `value / 2**exponent`, which is exact and keeps 1e300 and 1e-300 in range.
    """

    is_number: bool
    exponent: int
    atoms: FloatArray  # (atoms,) ascending
    counts: FloatArray  # (atoms,) how many cells fell on each
    bins: IntArray  # (atoms,) the bin of each

    @classmethod
    def of_numbers(cls, values: FloatArray, bins: int) -> Self:
        exponent = int(np.frexp(np.abs(values).max())[1])
        ordered = np.sort(np.ldexp(values, -exponent))
        atoms = np.unique(ordered)
        if len(atoms) > NUMBER_ATOMS:
            levels = (1 - np.cos(np.linspace(0, np.pi, NUMBER_ATOMS))) / 2
            atoms = np.unique(ordered[np.rint(levels * (len(ordered) - 1)).astype(int)])
        counts = np.bincount(_nearest(atoms, ordered)).astype(float)
        return cls(True, exponent, atoms, counts, _number_bins(counts, bins))

    @classmethod
    def of_labels(cls, codes: FloatArray, labels: int) -> Self:
        # A declared label that no training cell holds keeps a trace of weight.
        counts = np.bincount(codes.astype(int), minlength=labels).clip(min=0.01)
        popularity = (-counts).argsort(kind="stable").argsort()
        return cls(False, 0, np.arange(labels, dtype=float), counts, popularity.clip(max=LABEL_BINS - 1))

    def shareable(self, column: FloatArray, entities: IntArray | None) -> Self:
        """With the same atoms and bins, so that the network still fits, but without the rare values."""
        if not self.is_number:
            rare = is_rare(self.atoms, column, entities)
            return replace(self, counts=np.where(rare, WITHHELD, self.counts))
        atoms = blurred(self.expand(self.atoms), self.expand(self.shrink(column)), entities)
        exponent = int(np.frexp(np.abs(atoms).max())[1])
        counts = np.full(len(atoms), WITHHELD) if too_few(column, entities) else self.counts
        return replace(self, exponent=exponent, atoms=np.ldexp(atoms, -exponent), counts=counts)

    @property
    def withheld(self) -> BoolArray:
        return np.asarray(self.counts == WITHHELD)

    @property
    def is_smooth(self) -> bool:
        return self.is_number and len(self.atoms) > FEW_VALUES

    @cached_property
    def point_masses(self) -> BoolArray:
        """Which atoms stand out of a smooth column, like the zeros of an amount that is often nil."""
        return np.asarray((self.counts >= POINT_MASS * self.bin_counts().mean()) & self.is_smooth)

    def shrink(self, values: FloatArray) -> FloatArray:
        return shrunk(values, self.exponent)

    def expand(self, values: FloatArray) -> FloatArray:
        return np.ldexp(values, self.exponent)

    def atom(self, values: FloatArray) -> IntArray:
        return _nearest(self.atoms, values)

    def rank(self, values: FloatArray) -> FloatArray:
        """In [0, 1]. Equal values share their middle rank."""
        return np.asarray(np.interp(values, self.atoms, self._middle_ranks))

    def score(self, values: FloatArray) -> FloatArray:
        """A robust z-score, softly clipped so that one outlier cannot flatten the column."""
        median, spread = self._median_and_spread
        z = (values - median) / spread
        return np.asarray(z / np.hypot(1, z / SOFT_CLIP))

    @cached_property
    def deviation(self) -> float:
        """The mean absolute error of a median fill, and never zero."""
        error = np.average(np.abs(self.atoms - self.quantiles(0.5)), weights=self.counts)
        return float(error) or 1.0

    def quantiles(self, *levels: float) -> FloatArray:
        places = np.searchsorted(self.counts.cumsum(), np.array(levels) * self.counts.sum())
        return np.asarray(self.atoms[places])

    def bin_counts(self) -> FloatArray:
        return np.bincount(self.bins, self.counts).astype(float)

    def bin_means(self, per_atom: FloatArray) -> FloatArray:
        return np.asarray(np.bincount(self.bins, self.counts * per_atom) / self.bin_counts())

    @cached_property
    def share_of_bin(self) -> FloatArray:
        return np.asarray(self.counts / self.bin_counts()[self.bins])

    @cached_property
    def _middle_ranks(self) -> FloatArray:
        return np.asarray((self.counts.cumsum() - self.counts / 2) / self.counts.sum())

    @cached_property
    def _median_and_spread(self) -> tuple[float, float]:
        low, median, high = self.quantiles(0.1, 0.5, 0.9)
        return median, max((high - low) / 2.56, self.deviation)


def shrunk(values: FloatArray, exponent: int | IntArray) -> FloatArray:
    with np.errstate(over="ignore"):
        return np.asarray(np.ldexp(values, -exponent).clip(-FARTHEST, FARTHEST))


def _nearest(atoms: FloatArray, values: FloatArray) -> IntArray:
    above = atoms[:-1].searchsorted(values)
    below = np.maximum(above - 1, 0)
    return np.where(values - atoms[below] < atoms[above] - values, below, above)


def _number_bins(counts: FloatArray, bins: int) -> IntArray:
    """Quantile bins that halve towards each tail. A frequent value gets a bin to itself."""
    if len(counts) <= bins:
        return np.arange(len(counts))
    total = counts.sum()
    tail = total / bins / 2.0 ** np.arange(1, 7)
    tail = tail[tail >= FEWEST_IN_TAIL_BIN]
    cuts = np.concatenate([np.linspace(0, total, bins + 1)[1:-1], tail, total - tail])
    frequent = np.flatnonzero(counts >= total / bins)
    starts = np.concatenate([np.searchsorted(counts.cumsum(), cuts) + 1, frequent, frequent + 1])
    return np.searchsorted(np.unique(starts[starts > 0]), np.arange(len(counts)), side="right")


@dataclass(frozen=True)
class Tokens:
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

    def __init__(self, books: Sequence[ColumnCodebook], device: torch.device, dtype: torch.dtype) -> None:
        self.books, self.device, self.dtype = tuple(books), device, dtype
        self._exponents = np.array([book.exponent for book in books])
        self._unknown = np.array([book.withheld.all() for book in books])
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
        self.brier = (
            (~self.is_number).to(dtype) / 2 / (1 - self.frequency.amax(1)).clamp(min=0.05)
        )  # its weight

    def readable(self, values: FloatArray) -> FloatArray:
        """Without the columns of which a shareable model knows no value."""
        return np.where(self._unknown, np.nan, values) if self._unknown.any() else values

    def tokenize(self, values: FloatArray) -> Tokens:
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
        return Tokens(*map(self.tensor, (visible, atom, bin_, rank, score)))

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
