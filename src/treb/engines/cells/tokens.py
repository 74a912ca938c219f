"""A table as tensors: one token for each cell, and coordinates in which rows can be compared."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from treb.engines.cells import config
from treb.engines.forecast import spans_magnitudes
from treb.engines.rarity import has_too_few_entities, is_rare, replace_rare_numbers
from treb.util.arrays import BoolArray, FloatArray, IntArray

MAX_SCALED = 1e12  # a new value is clipped to this multiple of the column's largest
MIN_LOG_UNIT = 1e-200  # so that no scaled value overflows when it is divided by one
WITHHELD_COUNT = 1e-6  # marks an atom that a shareable model does not know
MIN_LOGIT = -1e4
MAX_CORRELATION_ROWS = 5000
# Label i lies at the cosines of i squared times these square roots of primes, far from the other labels.
LABEL_FREQUENCIES = np.sqrt([2, 3, 5, 7, 11, 13, 17, 19]) * 100
LABEL_AXES = len(LABEL_FREQUENCIES)

Record = TypeVar("Record")  # a dataclass of tensors that share their first axis


def map_tensors(record: Record, change: Callable[[Tensor], Tensor]) -> Record:
    return type(record)(*map(change, vars(record).values()))


def take_rows(tensor: Tensor, rows: Tensor) -> Tensor:
    """Return `tensor[rows]` for integer rows, much faster than indexing does."""
    return tensor.index_select(0, rows.flatten()).view(*rows.shape, *tensor.shape[1:])


def select_rows(record: Record, rows: Tensor | slice | int | None) -> Record:
    if isinstance(rows, Tensor) and rows.dtype == torch.int64:
        return map_tensors(record, lambda tensor: take_rows(tensor, rows))
    return map_tensors(record, lambda tensor: tensor[rows])


def concatenate(records: Sequence[Record]) -> Record:
    if len(records) == 1:
        return records[0]
    tensors_by_field = zip(*(vars(record).values() for record in records), strict=True)
    return type(records[0])(*map(torch.cat, tensors_by_field))


@dataclass(frozen=True)
class Codebook:
    """One column's atoms (the values that a forecast can take) and bins (the network's output tokens).

    Numbers are held *scaled*, as `value / 2**exponent`, which is exact and keeps 1e300 and 1e-300 in range.
    """

    is_number: bool
    exponent: int
    atoms: FloatArray  # (atoms,) ascending
    counts: FloatArray  # (atoms,) how many cells fell on each
    bins: IntArray  # (atoms,) the bin of each

    @classmethod
    def from_numbers(cls, values: FloatArray, bins: int) -> Self:
        exponent = int(np.frexp(np.abs(values).max())[1])
        ordered = np.sort(np.ldexp(values, -exponent))
        atoms = np.unique(ordered)
        if len(atoms) > config.MAX_ATOMS:  # keep quantiles, which lie closer together in the tails
            levels = (1 - np.cos(np.linspace(0, np.pi, config.MAX_ATOMS))) / 2
            atoms = np.unique(ordered[np.rint(levels * (len(ordered) - 1)).astype(int)])
        counts = np.bincount(nearest_atom(atoms, ordered)).astype(float)
        return cls(True, exponent, atoms, counts, _quantile_bins(counts, bins))

    @classmethod
    def from_labels(cls, codes: FloatArray, labels: int) -> Self:
        # A declared label that no training cell holds keeps a trace of weight.
        counts = np.bincount(codes.astype(int), minlength=labels).clip(min=0.01)
        bins = (-counts).argsort(kind="stable").argsort().clip(max=config.MAX_LABEL_BINS - 1)
        return cls(False, 0, np.arange(labels, dtype=float), counts, bins)

    def without_rare_values(self, column: FloatArray, entities: IntArray | None) -> Self:
        """Return a shareable codebook. It has as many atoms and the same bins, so the network still fits."""
        if not self.is_number:
            rare = is_rare(self.atoms, column, entities)
            return replace(self, counts=np.where(rare, WITHHELD_COUNT, self.counts))
        atoms = replace_rare_numbers(self.unscale(self.atoms), self.unscale(self.scale(column)), entities)
        exponent = int(np.frexp(np.abs(atoms).max())[1])
        counts = (
            np.full(len(atoms), WITHHELD_COUNT) if has_too_few_entities(column, entities) else self.counts
        )
        return replace(self, exponent=exponent, atoms=np.ldexp(atoms, -exponent), counts=counts)

    @property
    def withheld(self) -> BoolArray:
        return np.asarray(self.counts == WITHHELD_COUNT)

    @property
    def is_continuous(self) -> bool:
        return self.is_number and len(self.atoms) > config.MAX_DISCRETE_VALUES

    @cached_property
    def point_masses(self) -> BoolArray:
        """Which atoms stand out of a continuous column, like the zeros of an amount that is often nil."""
        is_frequent = self.counts >= config.POINT_MASS_FACTOR * self.bin_counts().mean()
        return np.asarray(is_frequent & self.is_continuous)

    @cached_property
    def baseline_error(self) -> float:
        """The mean absolute error of a median fill, or 1 if that is zero."""
        error = np.average(np.abs(self.atoms - self._quantiles(0.5)), weights=self.counts)
        return float(error) or 1.0

    @cached_property
    def log_unit(self) -> float:
        """The unit of a signed logarithm, `arcsinh(x / unit)`, for a column with zeros or negative values.

        It is the one that makes the column most nearly normal, or 0 if the plain values are more so.
        """
        if self.atoms[0] > 0 or not self.is_continuous or not self.atoms.any():
            return 0.0

        def log_spread(values: FloatArray) -> float:
            deviations = values - np.average(values, weights=self.counts)
            return float(np.log(np.average(deviations**2, weights=self.counts) + MIN_LOG_UNIT) / 2)

        # A loss is the negative log likelihood of a normal distribution, as in Box and Cox's method.
        losses = {0.0: log_spread(self.atoms)}
        magnitudes, counts = self._magnitudes()
        units = np.quantile(magnitudes, config.LOG_UNIT_LEVELS, weights=counts, method="inverted_cdf")
        for unit in units.clip(min=MIN_LOG_UNIT).tolist():
            log_slope = -np.average(np.log(np.hypot(self.atoms, unit)), weights=self.counts)
            losses[unit] = log_spread(np.arcsinh(self.atoms / unit)) - log_slope
        return min(losses, key=losses.__getitem__)

    @cached_property
    def spans_magnitudes(self) -> bool:
        """Whether the column has logarithms, and is so spread out that ratios matter most."""
        return bool(self.atoms[0] > 0 or self.log_unit) and spans_magnitudes(*self._magnitudes())

    @cached_property
    def share_of_bin(self) -> FloatArray:
        return np.asarray(self.counts / self.bin_counts()[self.bins])

    def scale(self, values: FloatArray) -> FloatArray:
        return scale_down(values, self.exponent)

    def unscale(self, scaled: FloatArray) -> FloatArray:
        return np.ldexp(scaled, self.exponent)

    def rank(self, scaled: FloatArray) -> FloatArray:
        """Return ranks from 0 to 1. Equal values share their middle rank."""
        return np.asarray(np.interp(scaled, self.atoms, self._middle_ranks))

    def z_score(self, scaled: FloatArray) -> FloatArray:
        """Return a robust z-score, softly clipped so that one outlier cannot flatten the column."""
        median, spread = self._median_and_spread
        z = (scaled - median) / spread
        return np.asarray(z / np.hypot(1, z / config.SOFT_CLIP))

    def bin_counts(self) -> FloatArray:
        return np.bincount(self.bins, self.counts).astype(float)

    def bin_means(self, per_atom: FloatArray) -> FloatArray:
        return np.asarray(np.bincount(self.bins, self.counts * per_atom) / self.bin_counts())

    def _magnitudes(self) -> tuple[FloatArray, FloatArray]:
        """Return the absolute values of the atoms other than 0, ascending, and their counts."""
        order = np.abs(self.atoms).argsort()
        order = order[self.atoms[order] != 0]
        return np.abs(self.atoms[order]), self.counts[order]

    def _quantiles(self, *levels: float) -> FloatArray:
        indices = np.searchsorted(self.counts.cumsum(), np.array(levels) * self.counts.sum())
        return np.asarray(self.atoms[indices])

    @cached_property
    def _middle_ranks(self) -> FloatArray:
        return np.asarray((self.counts.cumsum() - self.counts / 2) / self.counts.sum())

    @cached_property
    def _median_and_spread(self) -> tuple[float, float]:
        low, median, high = self._quantiles(0.1, 0.5, 0.9)  # 2.56 standard deviations apart, if normal
        return median, max((high - low) / 2.56, self.baseline_error)


def scale_down(values: FloatArray, exponent: int | IntArray) -> FloatArray:
    with np.errstate(over="ignore"):
        return np.asarray(np.ldexp(values, -exponent).clip(-MAX_SCALED, MAX_SCALED))


def nearest_atom(atoms: FloatArray, scaled: FloatArray) -> IntArray:
    above = atoms[:-1].searchsorted(scaled)
    below = np.maximum(above - 1, 0)
    return np.where(scaled - atoms[below] < atoms[above] - scaled, below, above)


def _quantile_bins(counts: FloatArray, bins: int) -> IntArray:
    """Return each atom's bin. Bins halve towards the tails, and a frequent value gets one to itself."""
    if len(counts) <= bins:
        return np.arange(len(counts))
    total = counts.sum()
    tail = total / bins / 2.0 ** np.arange(1, 7)
    tail = tail[tail >= config.MIN_TAIL_BIN_CELLS]
    cuts = np.concatenate([np.linspace(0, total, bins + 1)[1:-1], tail, total - tail])
    frequent = np.flatnonzero(counts >= total / bins)
    starts = np.concatenate([np.searchsorted(counts.cumsum(), cuts) + 1, frequent, frequent + 1])
    return np.searchsorted(np.unique(starts[starts > 0]), np.arange(len(counts)), side="right")


@dataclass(frozen=True)
class Tokens:
    """Some rows of a table. Every tensor is (..., c)."""

    visible: Tensor
    atom: Tensor
    bin: Tensor
    rank: Tensor  # 0 for a label, as is the z-score
    z_score: Tensor

    def __len__(self) -> int:
        return len(self.visible)

    def __getitem__(self, rows: Tensor | slice | int | None) -> Self:
        return select_rows(self, rows)

    def hide(self, hidden: Tensor) -> Self:
        return replace(self, visible=self.visible & ~hidden)

    def coordinate(self) -> Tensor:
        return _coordinate(self.rank, self.z_score)


def _coordinate(rank: Tensor, z_score: Tensor) -> Tensor:
    """Return where a number lies, with a spread near 1: the mean of its standardised rank and z-score."""
    return (12**0.5 * (rank - 0.5) + z_score) / 2


class Vocabulary:
    """All the columns' codebooks, with what is known of each bin padded to (c, k)."""

    def __init__(self, codebooks: Sequence[Codebook], device: torch.device, dtype: torch.dtype) -> None:
        self.codebooks, self.device, self.dtype = tuple(codebooks), device, dtype
        self._exponents = np.array([book.exponent for book in codebooks])
        self._is_withheld = np.array([book.withheld.all() for book in codebooks])
        self.atom_counts = np.array([len(book.atoms) for book in codebooks])
        self.is_number = torch.tensor([book.is_number for book in codebooks], device=device)
        self.is_continuous = torch.tensor([book.is_continuous for book in codebooks], device=device)
        self.sizes = torch.tensor([book.bins.max() + 1 for book in codebooks], device=device)  # in bins
        self.max_bins = int(self.sizes.max())

        counts = self.pad([book.bin_counts() for book in codebooks])
        self.is_bin = counts > 0  # False for padding
        self.frequency = counts / counts.sum(1, keepdim=True)
        self.log_prior = self.frequency.log().clamp(min=MIN_LOGIT)
        # Like a label, a point mass has a logit of its own, and its target is never smoothed.
        is_point_mass = self.pad([book.bin_means(book.point_masses.astype(float)) for book in codebooks]) == 1
        self.is_discrete = (is_point_mass | ~self.is_continuous[:, None]) & self.is_bin
        self.coordinate = _coordinate(
            self.pad([book.bin_means(book.rank(book.atoms)) for book in codebooks]),
            self.pad([book.bin_means(book.z_score(book.atoms)) for book in codebooks]),
        )
        # A number's CRPS weighs each bin by the gap to the next, and a label's Brier score has one weight.
        gaps = [np.diff(book.bin_means(book.atoms)) / book.baseline_error for book in codebooks]
        self.crps_weight = self.pad(gaps).clamp(max=config.MAX_BIN_GAP) * self.is_number[:, None]
        self.brier_weight = (~self.is_number).to(dtype) / 2 / (1 - self.frequency.amax(1)).clamp(min=0.05)

    def hide_withheld(self, values: FloatArray) -> FloatArray:
        """Blank the columns of which a shareable model knows no value."""
        return np.where(self._is_withheld, np.nan, values) if self._is_withheld.any() else values

    def tokenize(self, values: FloatArray) -> Tokens:
        visible = ~np.isnan(values)
        scaled = scale_down(values, self._exponents)
        atoms, bins = np.zeros((2, *values.shape), dtype=np.int64)
        ranks, z_scores = np.zeros((2, *values.shape))
        for j in np.flatnonzero(visible.any(axis=0)):
            codebook, rows = self.codebooks[j], visible[:, j]
            observed = scaled[rows, j]
            if codebook.is_number:
                atoms[rows, j] = nearest_atom(codebook.atoms, observed)
                ranks[rows, j] = codebook.rank(observed)
                z_scores[rows, j] = codebook.z_score(observed)
            else:
                atoms[rows, j] = observed
            bins[rows, j] = codebook.bins[atoms[rows, j]]
        return Tokens(*map(self.tensor, (visible, atoms, bins, ranks, z_scores)))

    def tensor(self, array: NDArray[Any]) -> Tensor:
        dtype = {"f": self.dtype, "i": torch.int64, "b": torch.bool}[array.dtype.kind]
        return torch.tensor(array, dtype=dtype, device=self.device)

    def pad(self, per_bin: Sequence[FloatArray]) -> Tensor:
        return self.tensor(np.stack([np.pad(row, (0, self.max_bins - len(row))) for row in per_bin]))

    def score(self, probabilities: Tensor, columns: Tensor, truth: Tensor) -> Tensor:
        """Return a number's CRPS or half a label's Brier score, relative to a constant fill's error."""
        minus_one = probabilities.new_full((*truth.shape, 1), -1)
        error = probabilities.scatter_add(-1, truth[..., None], minus_one)  # (..., k)
        crps = (error.cumsum(-1).square() * self.crps_weight[columns]).sum(-1)
        return crps + error.square().sum(-1) * self.brier_weight[columns]


class RowSpace:
    """Gives each row a position, with one axis for a number and a few for a label."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        codebooks, tensor = vocabulary.codebooks, vocabulary.tensor
        codes = [_label_codes(codebook) for codebook in codebooks]
        axes = [1 if book.is_number else min(len(book.atoms), LABEL_AXES) for book in codebooks]
        self.column_of_axis = tensor(np.repeat(np.arange(len(axes)), axes))  # (d,)
        self.membership = functional.one_hot(self.column_of_axis).to(vocabulary.dtype)  # (d, c)
        self._axis_in_column = tensor(np.concatenate([np.arange(count) for count in axes]))  # (d,)
        self._atom_codes = tensor(np.vstack(codes))
        self._first_atom = tensor(vocabulary.atom_counts.cumsum() - vocabulary.atom_counts)
        by_axis = []
        for axis in range(max(axes)):
            means = [book.bin_means(code[:, axis]) for book, code in zip(codebooks, codes, strict=True)]
            by_axis.append(vocabulary.pad(means))
        self._bin_codes = torch.stack(by_axis, dim=2)  # (c, k, axes)
        self._bin_codes[..., 0] += vocabulary.coordinate
        self._bin_squares = self._bin_codes.square().sum(2, keepdim=True)

    def locate(self, cells: Tokens, probabilities: Tensor) -> tuple[Tensor, Tensor]:
        """Return positions (b, d), predicted where a cell is not visible, and their variances (b, c)."""
        expected = self.expected_position(probabilities)
        mean_square = (probabilities @ self._bin_squares)[..., 0].T
        variance = (mean_square - self.sum_by_column(expected.square())).clamp(min=0)
        return self.position(cells, expected), variance * ~cells.visible

    def expected_position(self, probabilities: Tensor) -> Tensor:  # (c, b, k) -> (b, d)
        return (probabilities @ self._bin_codes)[self.column_of_axis, :, self._axis_in_column].T

    def position(self, cells: Tokens, fallback: Tensor) -> Tensor:
        """Return the positions (b, d) of the visible cells, and the fallback for the others."""
        columns = self.column_of_axis
        observed = self._atom_codes[(self._first_atom + cells.atom)[:, columns], self._axis_in_column]
        observed = observed + (cells.coordinate() * self.vocabulary.is_number)[:, columns]
        return torch.where(cells.visible[:, columns], observed, fallback)

    def sum_by_column(self, per_axis: Tensor) -> Tensor:  # (..., d) -> (..., c)
        axes, columns = self.membership.shape
        return per_axis if axes == columns else per_axis @ self.membership


def _label_codes(codebook: Codebook) -> FloatArray:
    """Return (atoms, LABEL_AXES), with a squared distance of about 1 between labels, or 0 for numbers."""
    atoms = len(codebook.atoms)
    if codebook.is_number:
        return np.zeros((atoms, LABEL_AXES))
    if atoms <= LABEL_AXES:
        return np.eye(atoms, LABEL_AXES) / 2**0.5
    return np.asarray(np.cos(np.arange(1, atoms + 1)[:, None] ** 2 * LABEL_FREQUENCIES) / LABEL_AXES**0.5)


class FeatureSubset:
    """For each target column, the m columns and a axes on which rows are compared. The axes are padded."""

    def __init__(self, space: RowSpace, columns: Tensor) -> None:
        self.space = space
        self.columns = columns  # (c, m) ascending
        self.has_all_columns = columns.shape[0] == columns.shape[1]
        inside = torch.zeros_like(space.membership.T, dtype=torch.bool)
        for column in columns.T:
            inside |= space.column_of_axis == column[:, None]
        self.axes = indices_of_true(inside)  # (c, a)
        self._membership = space.membership
        if not self.has_all_columns:
            self._membership = (space.column_of_axis[self.axes, None] == columns[:, None]).to(
                space.membership
            )

    @classmethod
    def most_correlated(cls, space: RowSpace, cells: Tokens) -> Self:
        cells = cells[:: len(cells) // MAX_CORRELATION_ROWS + 1]
        position = space.position(cells, space.membership.new_tensor(torch.nan))
        centred = functional.normalize((position - position.nanmean(0)).nan_to_num(), dim=0)
        axes = space.membership.sum(0)
        strength = space.membership.T @ (centred.T @ centred).square() @ space.membership  # (c, c)
        strength = (strength / torch.maximum(axes, axes[:, None]).sqrt()).fill_diagonal_(torch.inf)
        strongest = strength.topk(min(config.MAX_SUBSET_COLUMNS, len(strength))).indices
        return cls(space, strongest.sort(1).values)

    def take_columns(self, table: Tensor, rows: Tensor, column: Tensor) -> Tensor:
        """Take (t, s, m) from a table (n, c), for each target's `rows` (t, s) and `column` (t,)."""
        return self._take(table, rows, self.columns, column)

    def take_axes(self, table: Tensor, rows: Tensor, column: Tensor) -> Tensor:
        """Take (t, s, a) from a table (n, d)."""
        return self._take(table, rows, self.axes, column)

    def sum_by_column(self, per_axis: Tensor, column: Tensor | int) -> Tensor:  # (..., a) -> (..., m)
        return per_axis if self.axes.shape == self.columns.shape else per_axis @ self.membership(column)

    def membership(self, column: Tensor | int) -> Tensor:
        """Return which of a target's axes belong to which of its columns, as (..., a, m)."""
        return self._membership if self.has_all_columns else self._membership[column]

    def _take(self, table: Tensor, rows: Tensor, indices: Tensor, column: Tensor) -> Tensor:
        if self.has_all_columns:
            return take_rows(table, rows)
        return take_rows(table.flatten(), rows[..., None] * table.shape[1] + indices[column][:, None])


def indices_of_true(mask: Tensor) -> Tensor:
    """Return the indices at which each row is true, padded with its other indices to the longest list."""
    return (~mask).byte().argsort(dim=1, stable=True)[:, : int(mask.sum(1).max())]
