"""All that it takes to decide how a column of text is read, gathered in bounded memory.

The result does not depend on how the cells are split into chunks, so a file is read alike whole or streamed.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from treb.parse.texts import Texts, flags, given

MOST_COUNTED = 12_000  # different texts: more than a category may have
MOST_SPREAD, MOST_SHAPES = 10_000, 2_000
LONGEST_KEPT = 256  # characters. A longer text is no number or date, and its start shows that.

_DAY_AND_MONTH = "^(?P<lead>[0-9]{1,2}[-/][0-9]{1,2})[-/]"
_DIGITS_AS_NINES = np.frombuffer(bytes.maketrans(b"012345678", b"9" * 9), np.uint8)
_NO_TEXTS = pa.array([], pa.large_string())


class ColumnSketch:
    """The first texts are counted exactly. The rest are known by an even sample, and by their shapes.

    The shape of 12.5 is 99.9. Each shape keeps its least and greatest text, which is how one leading zero,
    fraction, minus sign or marker is noticed among millions of cells. Empty cells are left out.
    """

    def __init__(self) -> None:
        self.cells = 0
        self._counted, self._counts = _NO_TEXTS, np.zeros(0, np.int64)
        self._spread, self._stride = _NO_TEXTS, 1
        self._shapes = _by_shape(_NO_TEXTS, _NO_TEXTS)

    def add(self, cells: pa.Array) -> None:
        cells = cells.filter(pc.not_equal(cells, "")).cast(pa.large_string())
        if (pc.max(pc.binary_length(cells)).as_py() or 0) > LONGEST_KEPT:
            cells = pc.utf8_slice_codeunits(cells, 0, LONGEST_KEPT)
        self._sample(cells)
        found = Texts.of(pa.concat_arrays([self._counted, cells]))
        counts = found.counts[:MOST_COUNTED].copy()
        counts[: len(self._counts)] += self._counts - 1
        self._counted, self._counts = found.distinct.take(np.arange(len(counts))), counts
        if len(others := found.distinct[MOST_COUNTED:]):
            self._keep_shapes(others)

    def texts(self) -> Texts:
        """Texts that stand for the column, with counts that are estimates past the first ones."""
        sampled = self._spread.filter(pc.invert(pc.is_in(self._spread, self._counted)))
        ends = [self._shapes[end].combine_chunks() for end in ("least", "greatest")]
        found = Texts.of(pa.concat_arrays([self._counted, sampled, *ends]))
        weights = np.zeros(len(found.codes))
        weights[: len(self._counts) + len(sampled)] = [*self._counts, *[self._stride] * len(sampled)]
        counts = np.bincount(found.codes, weights, len(found.distinct)).astype(np.int64).clip(min=1)
        return Texts(found.distinct, counts, found.codes[:0])

    @property
    def repeats(self) -> bool:
        return bool((self._counts > 1).any())

    def has(self, text: str) -> bool:
        return bool(flags(pc.equal(self._counted, text)).any())

    def _sample(self, cells: pa.Array) -> None:
        chosen = np.arange(-self.cells % self._stride, len(cells), self._stride)
        self._spread = pa.concat_arrays([self._spread, cells.take(chosen)])
        self.cells += len(cells)
        while len(self._spread) > MOST_SPREAD:
            self._spread, self._stride = self._spread[::2], 2 * self._stride

    def _keep_shapes(self, texts: pa.Array) -> None:
        shapes = _shapes(texts)
        tables = [self._shapes, _by_shape(shapes, texts)]
        if given(pc.extract_regex(tables[1]["shape"], _DAY_AND_MONTH)).any():
            # Only its digits tell 13/01 from 01/13. The space sorts these first, so they are always kept.
            leads = pc.struct_field(pc.extract_regex(texts, _DAY_AND_MONTH), "lead")
            tables.append(_by_shape(pc.utf8_replace_slice(leads, 0, 0, " "), texts).drop_null())
        self._shapes = _merged(pa.concat_tables(tables)).sort_by("shape")[:MOST_SHAPES]


def _shapes(texts: pa.Array) -> pa.Array:
    """Byte by byte, which is many times quicker than a regular expression."""
    validity, offsets, data = texts.buffers()
    nines = pa.py_buffer(_DIGITS_AS_NINES[np.frombuffer(data, np.uint8)])
    return pa.Array.from_buffers(texts.type, len(texts), [validity, offsets, nines], offset=texts.offset)


def _by_shape(shapes: pa.Array, texts: pa.Array) -> pa.Table:
    table = pa.table({"shape": shapes, "least": texts, "greatest": texts})
    return _merged(table) if len(table) else table


def _merged(shapes: pa.Table) -> pa.Table:
    ends = shapes.group_by("shape", use_threads=False).aggregate([("least", "min"), ("greatest", "max")])
    return pa.table({"shape": ends["shape"], "least": ends["least_min"], "greatest": ends["greatest_max"]})
