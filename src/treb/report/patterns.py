"""Where a table's blanks are, and which of them go together."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import scipy
from numpy.typing import NDArray

from treb.report.subject import Field
from treb.util.arrays import BoolArray, FloatArray, IntArray

STRETCHES = 240  # of rows, along a column's strip
MOST_ROWS, MOST_CELLS = 100_000, 15_000_000  # that patterns are counted in
MOST_LISTED = 8
MOST_PAIRED = 1_000  # columns, from the first
MOST_TESTED = 1_000  # pairs
LEAST_CORRELATION = 0.1
CHANCE = 0.01  # of listing any pair in a table whose blanks are scattered


@dataclass(frozen=True)
class Pattern:
    names: list[str]
    rows: int


@dataclass(frozen=True)
class Link:
    """Two columns that tend to be blank together, with any whose blanks are the same as either's."""

    names: list[str]
    rows: int
    by_chance: float  # for the two


@dataclass(frozen=True)
class Patterns:
    rows_with_blanks: int
    counted_rows: int  # all of them, or a sample
    distinct: int
    commonest: list[Pattern]
    links: list[Link]  # the strongest


def shares_along(blank: BoolArray) -> FloatArray:
    """The share of blanks in each stretch of a column, from the first row to the last."""
    size, longer = divmod(len(blank), count := min(STRETCHES, len(blank)))
    sizes = size + (np.arange(count) < longer)
    return np.asarray(np.add.reduceat(blank, sizes.cumsum() - sizes, dtype=float) / sizes)


def find_patterns(fields: Sequence[Field], rng: np.random.Generator) -> Patterns:
    """Each of the `fields` has a blank."""
    rows, names = len(fields[0].blank), np.array([field.name for field in fields], object)
    counted = rng.choice(rows, min(rows, MOST_ROWS, MOST_CELLS // len(fields)), replace=False)
    blank = np.column_stack([field.blank[counted] for field in fields])
    anywhere = reduce(np.logical_or, (field.blank for field in fields))
    holed = blank[blank.any(axis=1)]
    first, _, counts = _distinct_rows(holed)
    listed = (-counts).argsort(kind="stable")[:MOST_LISTED]
    if len(counts) > MOST_LISTED:  # one row's pattern is no more common than the rest
        listed = listed[counts[listed] > 1]
    commonest = [Pattern(names[holed[first[each]]].tolist(), int(counts[each])) for each in listed]
    links = list(_links(blank[:, :MOST_PAIRED], names[:MOST_PAIRED]))
    return Patterns(int(anywhere.sum()), len(counted), len(counts), commonest, links)


def _distinct_rows(flags: BoolArray) -> tuple[IntArray, IntArray, IntArray]:
    """Where each first occurs, which of them each row is, and how often each occurs."""
    packed = np.ascontiguousarray(np.packbits(flags, axis=1))
    found = np.unique_all(packed.view(f"V{packed.shape[1]}").ravel())
    return found.indices, found.inverse_indices, found.counts


def _links(blank: BoolArray, names: NDArray[np.object_]) -> Iterator[Link]:
    """Columns with the same blanks are taken as one, which is also paired with itself."""
    first, twin_of, twins = _distinct_rows(blank.T)
    rows, marks, counts = len(blank), blank[:, first].astype(np.float32), blank[:, first].sum(axis=0)
    together, by_chance = (marks.T @ marks).astype(float), np.outer(counts, counts) / rows
    spread = np.sqrt(counts * (1 - counts / rows))
    correlation = np.triu((together - by_chance) / np.outer(spread, spread).clip(min=1e-9))
    correlation[np.diag(twins == 1)] = 0
    strongest = (-correlation).argsort(axis=None, kind="stable")[:MOST_TESTED]
    one, other = np.divmod(strongest[correlation.flat[strongest] >= LEAST_CORRELATION], len(first))
    if not len(one):  # then scipy.stats need not load
        return
    odds = scipy.stats.hypergeom.sf(together[one, other] - 1, rows, counts[one], counts[other])
    for at in np.flatnonzero(odds * math.comb(len(names), 2) < CHANCE)[:MOST_LISTED]:
        pair = one[at], other[at]
        yield Link(names[np.isin(twin_of, pair)].tolist(), int(together[pair]), float(by_chance[pair]))
