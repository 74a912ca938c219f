"""Where a table's blanks are, and which columns are blank together."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import scipy
from numpy.typing import NDArray

from treb.report.subject import Field
from treb.util.arrays import BoolArray, FloatArray, IntArray

STRIP_BINS = 240  # stretches of rows along a column's strip
MAX_ROWS, MAX_CELLS = 100_000, 15_000_000  # in which patterns are counted
MAX_LISTED = 8  # patterns, and pairs
MAX_PAIRED_COLUMNS = 1_000
MAX_TESTED_PAIRS = 1_000
MIN_CORRELATION = 0.1  # between the blanks of a listed pair
FAMILY_WISE_ERROR = 0.01  # the chance of listing any pair if all the columns' blanks are independent


@dataclass(frozen=True)
class Pattern:
    """Some columns, and the number of rows in which they are blank together."""

    names: list[str]
    rows: int
    by_chance: float | None = None  # for a pair, the rows expected if its blanks were independent


@dataclass(frozen=True)
class Patterns:
    rows_with_blanks: int
    counted_rows: int  # all of them, or a sample
    distinct_count: int
    commonest: list[Pattern]
    pairs: list[Pattern]  # the most correlated, each joined by any column with the very same blanks


def blank_shares(blank: BoolArray) -> FloatArray:
    """Return the share of blanks in each stretch of a column, from the first row to the last."""
    bins = min(STRIP_BINS, len(blank))
    size, remainder = divmod(len(blank), bins)
    sizes = size + (np.arange(bins) < remainder)
    return np.asarray(np.add.reduceat(blank, sizes.cumsum() - sizes, dtype=float) / sizes)


def find_patterns(fields: Sequence[Field], rng: np.random.Generator) -> Patterns:
    """Count the patterns of blanks among some fields, each of which has a blank."""
    rows, names = len(fields[0].blank), np.array([field.name for field in fields], object)
    sample = rng.choice(rows, min(rows, MAX_ROWS, MAX_CELLS // len(fields)), replace=False)
    blank = np.column_stack([field.blank[sample] for field in fields])
    incomplete = blank[blank.any(axis=1)]
    first_rows, _, counts = _unique_rows(incomplete)
    listed = (-counts).argsort(kind="stable")[:MAX_LISTED]
    if len(counts) > MAX_LISTED:  # a pattern that occurs once is no commoner than those left out
        listed = listed[counts[listed] > 1]
    commonest = [Pattern(names[incomplete[first_rows[i]]].tolist(), int(counts[i])) for i in listed]
    pairs = list(_correlated_pairs(blank[:, :MAX_PAIRED_COLUMNS], names[:MAX_PAIRED_COLUMNS]))
    has_blank = reduce(np.logical_or, (field.blank for field in fields))
    return Patterns(int(has_blank.sum()), len(sample), len(counts), commonest, pairs)


def _unique_rows(flags: BoolArray) -> tuple[IntArray, IntArray, IntArray]:
    """Return where each distinct row first occurs, which of them each row is, and their counts."""
    packed = np.ascontiguousarray(np.packbits(flags, axis=1))
    unique = np.unique_all(packed.view(f"V{packed.shape[1]}").ravel())
    return unique.indices, unique.inverse_indices, unique.counts


def _correlated_pairs(blank: BoolArray, names: NDArray[np.object_]) -> Iterator[Pattern]:
    """Yield the pairs of columns that pass Fisher's exact test, with a Bonferroni correction."""
    # Columns with the same blanks count as one, which is also paired with itself.
    distinct, distinct_of, duplicates = _unique_rows(blank.T)
    rows, counts = len(blank), blank[:, distinct].sum(axis=0)
    indicators = blank[:, distinct].astype(np.float32)
    together = (indicators.T @ indicators).astype(float)
    expected = np.outer(counts, counts) / rows
    sd = np.sqrt(counts * (1 - counts / rows))
    correlation = np.triu((together - expected) / np.outer(sd, sd).clip(min=1e-9))
    correlation[np.diag(duplicates == 1)] = 0
    strongest = (-correlation).argsort(axis=None, kind="stable")[:MAX_TESTED_PAIRS]
    first, second = np.divmod(strongest[correlation.flat[strongest] >= MIN_CORRELATION], len(distinct))
    if not len(first):  # then scipy.stats, which is slow to import, is not needed
        return
    p_values = scipy.stats.hypergeom.sf(together[first, second] - 1, rows, counts[first], counts[second])
    for index in np.flatnonzero(p_values * math.comb(len(names), 2) < FAMILY_WISE_ERROR)[:MAX_LISTED]:
        pair = first[index], second[index]
        yield Pattern(names[np.isin(distinct_of, pair)].tolist(), int(together[pair]), float(expected[pair]))
