"""A column of text as its distinct values, so that each is looked at only once."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from treb.util.arrays import BoolArray, IntArray

SAMPLE_SIZE = 500
FEW_TEXTS, FEW_BYTES = 200, 6_000
NARROW = {0x3000: " "} | {0xFF01 + step: chr(0x21 + step) for step in range(94)}  # from full-width forms


@dataclass(frozen=True)
class Texts:
    distinct: pa.Array
    counts: IntArray
    codes: IntArray  # (rows,) each row's place in `distinct`

    @classmethod
    def of(cls, cells: pa.Array) -> Self:
        encoded = pc.dictionary_encode(cells)
        codes = encoded.indices.to_numpy()
        return cls(encoded.dictionary, np.bincount(codes, minlength=len(encoded.dictionary)), codes)

    def tally(self, chosen: BoolArray) -> dict[str, int]:
        """How many rows hold each of the chosen texts."""
        texts = self.distinct.filter(chosen).to_pylist()
        return dict(zip(texts, self.counts[chosen].tolist(), strict=True))


@dataclass(frozen=True)
class Reading:
    """One way to read a column's distinct texts, and to write a value in the same manner."""

    values: pa.Array  # null where a text cannot be read this way
    spell: Callable[[Any], str]
    parse: Callable[[pa.Array], pa.Array] | None = None  # None if the column has nothing to read

    def of(self, texts: pa.Array) -> pa.Array:
        """The values of any of the column's texts, always in one type."""
        return self.parse(texts) if self.parse else pa.nulls(len(texts), self.values.type)


def flags(mask: pa.Array) -> BoolArray:
    return np.array(mask.fill_null(False), dtype=bool)


def given(values: pa.Array) -> BoolArray:
    """Which values are neither null nor NaN."""
    return ~flags(pc.is_null(values, nan_is_null=True))


def without(values: pa.Array, hidden: BoolArray) -> pa.Array:
    """The values, with nulls in place of the hidden ones."""
    return values.take(pa.array(np.arange(len(values)), mask=hidden)) if hidden.any() else values


def with_usual_spaces(texts: pa.Array, cells: pa.Array) -> pa.Array:
    """Give each trimmed text the spaces that it most often has around it in a column's `cells`.

    The spelling with the fewest spaces wins a tie. A text that is in no cell stays as it is.
    """
    counted = Texts.of(cells.drop_null())
    lengths = np.asarray(pc.binary_length(counted.distinct))
    commonest_first = counted.distinct.take(np.lexsort((lengths, -counted.counts)))
    places = pc.index_in(texts, pc.utf8_trim_whitespace(commonest_first))
    return pc.coalesce(commonest_first.take(places), texts)


def matches(texts: pa.Array, pattern: str) -> BoolArray:
    """Arrow compiles a pattern at each call, which for a few short texts takes longer than matching them."""
    if len(texts) > FEW_TEXTS or texts.nbytes > FEW_BYTES or r"\p" in pattern:
        return flags(pc.match_substring_regex(texts, f"^(?:{pattern})$"))
    fits = re.compile(pattern, re.ASCII).fullmatch
    return np.array([not (text is None or fits(text) is None) for text in texts.to_numpy(False)], bool)


def among(texts: pa.Array, wanted: Iterable[str]) -> BoolArray:
    """Which texts are one of the wanted ones, in any case."""
    return flags(pc.is_in(pc.utf8_lower(texts), pc.utf8_lower(pa.array(wanted, texts.type))))


def narrowed(texts: pa.Array) -> pa.Array:
    """Full-width digits and letters as the plain ones. NFKC would also turn a footnote's ² into a digit."""
    if pc.string_is_ascii(texts).false_count == 0:
        return texts
    wide = flags(pc.match_substring_regex(texts, "[\u3000\uff01-\uff5e]"))
    plain = [text.translate(NARROW) for text in texts.filter(wide).to_pylist()]
    return pc.replace_with_mask(texts, pa.array(wide), pa.array(plain, texts.type))


def sample(texts: pa.Array) -> list[str]:
    """Some of the texts, from all over the column: enough to tell how it is spelled."""
    present = texts.drop_null()
    return list(present.take(np.arange(0, len(present), 1 + len(present) // SAMPLE_SIZE)).to_pylist())
