"""The linear expert: one joint Gaussian, fitted by EM. It wins on tiny, collinear and weak-signal tables.

It comes in two forms. In plain units sums are exact, and in logarithms products and ratios are.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from treb.arrays import BoolArray, FloatArray, IntArray
from treb.engines.cells.blend import LEVELS, MEDIAN
from treb.engines.cells.codebook import Codebook, shrunk
from treb.gaussian import Gaussian

NORMAL = ndtri(LEVELS)
INDICATORS = 32  # for the commonest labels, over all the columns
RAREST_INDICATED = 0.02  # share of a column's cells


class Axes:
    """Maps a table to the Gaussian's axes: the numbers, standardised, then indicators of common labels."""

    def __init__(self, books: Sequence[Codebook], logarithmic: bool) -> None:
        self.books, self.logarithmic = books, logarithmic
        self.numbers = [j for j, book in enumerate(books) if book.is_number]
        self.logged = np.array([logarithmic and b.is_number and b.atoms[0] > 0 for b in books])  # (c,)
        self._exponent, self._least = (
            np.array([b.exponent for b in books]),
            np.array([b.atoms[0] for b in books]),
        )
        self.centre, self.scale = np.zeros(len(books)), np.ones(len(books))
        for j in self.numbers:
            atoms, counts = self._bent(j, books[j].atoms), books[j].counts
            self.centre[j] = np.average(atoms, weights=counts)
            self.scale[j] = np.average((atoms - self.centre[j]) ** 2, weights=counts) ** 0.5 or 1.0
        # A column's commonest label is its reference, and needs no indicator.
        shares = [
            (book.counts[label] / book.counts.sum(), j, label)
            for j, book in enumerate(books)
            if not book.is_number
            for label in np.flatnonzero(
                (book.bins > 0) & (book.counts >= max(3, RAREST_INDICATED * book.counts.sum()))
            )
        ]
        self.indicators = np.array(sorted(shares, reverse=True)[:INDICATORS]).reshape(-1, 3)

    def standard_numbers(self, values: FloatArray) -> FloatArray:
        return self.standardized(self.numbers, shrunk(values[:, self.numbers], self._exponent[self.numbers]))

    def standardize(self, values: FloatArray) -> FloatArray:
        share, column, label = self.indicators.T
        codes = values[:, column.astype(int)]
        labels = np.where(np.isnan(codes), np.nan, (codes == label) - share) / (share * (1 - share)) ** 0.5
        return np.hstack([self.standard_numbers(values), labels])

    def quantiles(
        self, column: int, means: FloatArray, deviations: FloatArray, rows: IntArray | BoolArray
    ) -> FloatArray:
        """From some `rows` of all the axes to (t, LEVELS)."""
        axis = self.numbers.index(column)
        return self.restored(column, means[rows, axis, None] + deviations[rows, axis, None] * NORMAL)

    def standardized(self, column: int | list[int], values: FloatArray) -> FloatArray:
        """From the codebook's units."""
        return np.asarray((self._bent(column, values) - self.centre[column]) / self.scale[column])

    def restored(self, column: int, z: FloatArray, may_leave: bool = False) -> FloatArray:
        """Quantiles in the codebook's units and range, which they `may_leave` if their median does."""
        low, high = self._bent(column, self.books[column].atoms[[0, -1]])
        bent = z * self.scale[column] + self.centre[column]
        leaves = may_leave & ((bent[:, MEDIAN] < low) | (bent[:, MEDIAN] > high))
        bent = np.where(leaves[:, None], bent, bent.clip(low, high))
        return np.asarray(np.exp(bent) if self.logged[column] else bent)

    def _bent(self, column: int | list[int], values: FloatArray) -> FloatArray:
        logged, least = self.logged[column], self._least[column]
        return np.asarray(np.log(np.maximum(values, least / 2), out=values.copy(), where=logged))


@dataclass(frozen=True)
class LinearExpert:
    axes: Axes
    gaussian: Gaussian

    def quantiles(self, values: FloatArray, wanted: BoolArray) -> dict[int, FloatArray]:
        """By number column, (t, LEVELS) for the wanted cells."""
        means, deviations = self.gaussian.predict(self.axes.standardize(values))
        asked = [j for j in np.flatnonzero(wanted.any(axis=0)).tolist() if self.axes.books[j].is_number]
        return {j: self.axes.quantiles(j, means, deviations, wanted[:, j]) for j in asked}
