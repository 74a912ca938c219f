"""Summarize a column of text in bounded memory, well enough to decide how it is parsed.

The result does not depend on how the cells are split into chunks, so a file is read alike whole or streamed.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from treb.parse.column import Texts, is_observed_value

MAX_COUNTED_TEXTS = 12_000  # distinct texts that are counted exactly: more than a category may have
MAX_SAMPLED_CELLS = 10_000  # cells in the evenly spaced sample
MAX_SHAPES = 2_000
MAX_TEXT_CHARACTERS = 256  # a longer text is no number or date, and its start shows that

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
        self._counted = _NO_TEXTS
        self._counts = np.zeros(0, np.int64)
        self._sampled = _NO_TEXTS
        self._stride = 1  # the sample has one cell in so many
        self._shapes = _shape_table(_NO_TEXTS, _NO_TEXTS)

    def add(self, cells: pa.Array) -> None:
        cells = cells.filter(pc.not_equal(cells, "")).cast(pa.large_string())
        if (pc.max(pc.binary_length(cells)).as_py() or 0) > MAX_TEXT_CHARACTERS:
            cells = pc.utf8_slice_codeunits(cells, 0, MAX_TEXT_CHARACTERS)
        self._add_to_sample(cells)
        merged = Texts.from_cells(pa.concat_arrays([self._counted, cells]))
        counts = merged.counts[:MAX_COUNTED_TEXTS].copy()
        counts[: len(self._counts)] += self._counts - 1  # each earlier text is in `merged` once
        self._counts = counts
        self._counted = merged.distinct.take(np.arange(len(counts)))  # a slice would keep every text
        if len(others := merged.distinct[MAX_COUNTED_TEXTS:]):
            self._keep_shapes(others)

    def texts(self) -> Texts:
        """Return texts that stand for the column, with counts that are estimates past the first ones."""
        sampled = self._sampled.filter(pc.invert(pc.is_in(self._sampled, self._counted)))
        ends = [self._shapes[end].combine_chunks() for end in ("least", "greatest")]
        merged = Texts.from_cells(pa.concat_arrays([self._counted, sampled, *ends]))
        weights = np.zeros(len(merged.codes))
        weights[: len(self._counts) + len(sampled)] = [*self._counts, *[self._stride] * len(sampled)]
        counts = np.bincount(merged.codes, weights, len(merged.distinct)).astype(np.int64).clip(min=1)
        return Texts(merged.distinct, counts, merged.codes[:0])

    @property
    def repeats(self) -> bool:
        """Whether some text occurs more than once."""
        return bool((self._counts > 1).any())

    def _add_to_sample(self, cells: pa.Array) -> None:
        chosen = np.arange(-self.cells % self._stride, len(cells), self._stride)
        self._sampled = pa.concat_arrays([self._sampled, cells.take(chosen)])
        self.cells += len(cells)
        while len(self._sampled) > MAX_SAMPLED_CELLS:
            self._sampled = self._sampled[::2]
            self._stride *= 2

    def _keep_shapes(self, texts: pa.Array) -> None:
        shapes = _digits_as_nines(texts)
        tables = [self._shapes, _shape_table(shapes, texts)]
        if is_observed_value(pc.extract_regex(tables[1]["shape"], _DAY_AND_MONTH)).any():
            # Only its digits tell 13/01 from 01/13. The space sorts these first, so they are always kept.
            leads = pc.struct_field(pc.extract_regex(texts, _DAY_AND_MONTH), "lead")
            tables.append(_shape_table(pc.utf8_replace_slice(leads, 0, 0, " "), texts).drop_null())
        self._shapes = _merge_shapes(pa.concat_tables(tables)).sort_by("shape")[:MAX_SHAPES]


def _digits_as_nines(texts: pa.Array) -> pa.Array:
    """Replace the digits byte by byte. A regular expression would add a second for each million cells."""
    validity, offsets, data = texts.buffers()
    nines = pa.py_buffer(_DIGITS_AS_NINES[np.frombuffer(data, np.uint8)])
    return pa.Array.from_buffers(texts.type, len(texts), [validity, offsets, nines], offset=texts.offset)


def _shape_table(shapes: pa.Array, texts: pa.Array) -> pa.Table:
    table = pa.table({"shape": shapes, "least": texts, "greatest": texts})
    return _merge_shapes(table) if len(table) else table


def _merge_shapes(shapes: pa.Table) -> pa.Table:
    ends = shapes.group_by("shape", use_threads=False).aggregate([("least", "min"), ("greatest", "max")])
    return pa.table({"shape": ends["shape"], "least": ends["least_min"], "greatest": ends["greatest_max"]})
