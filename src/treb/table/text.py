"""A frame's text columns, read as the same text in a file would be, and filled in their own spelling."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, time

import numpy as np
import pyarrow as pa

from treb.parse.column import ParsedColumn
from treb.parse.labels import MARKERS
from treb.parse.options import ReadOptions
from treb.parse.typed import sketch_of, text_readers
from treb.table.cells import BLANK, Cells
from treb.table.reading import read_parsed
from treb.table.schema import Column, Kind
from treb.table.values import Family, spelling

NOT_PARSED = (Kind.IDENTIFIER, Kind.FREE_TEXT, Kind.GROUP, Kind.IGNORED, Kind.EMPTY)


def needs_parsing(cells: Cells, fitted: Column | None, markers: Sequence[object]) -> bool:
    """New rows that hold only fitted labels need none, which keeps a single row quick."""
    if cells.categories is not None:
        return False
    if not len(cells.distinct):
        return bool(fitted and fitted.as_text)
    if cells.family is not Family.TEXT:
        return cells.family is Family.MIXED and any(isinstance(value, str) for value in cells.distinct)
    if fitted is None or markers:
        return True
    if fitted.kind in NOT_PARSED:
        return any(not text or text != text.strip() or text.lower() in MARKERS for text in cells.distinct)
    return fitted.family is not Family.TEXT or any(text not in fitted.codes for text in cells.distinct)


def parse_text(
    table: Mapping[Hashable, Cells],
    names: Sequence[Hashable],
    options: ReadOptions,
    fitted: Mapping[Hashable, Column],
) -> dict[Hashable, Cells]:
    """The named columns, which settle together what one of them leaves open."""
    texts = {name: [_text(value) for value in table[name].distinct.tolist()] for name in names}
    columns = {name: _column(texts[name], table[name]) for name in names}
    has_floats = any(cells.family in (Family.FLOAT, Family.MIXED) for cells in table.values())
    readers = text_readers({str(name): sketch_of(columns[name]) for name in names}, options, has_floats)
    return {
        name: _parsed(readers[str(name)](columns[name]), table[name], texts[name], fitted.get(name))
        for name in names
    }


def _text(value: object) -> str:
    """As a workbook's cell is read. Half of a surrogate pair is no text to Arrow."""
    if isinstance(value, str):
        return value if value.isascii() else value.encode(errors="replace").decode()
    return str(value.date()) if isinstance(value, datetime) and value.time() == time.min else spelling(value)


def _column(texts: list[str], cells: Cells) -> pa.Array:
    return pa.array(texts, pa.large_string()).take(pa.array(cells.index, mask=cells.index == BLANK))


def _parsed(column: ParsedColumn, stored: Cells, texts: list[str], fitted: Column | None) -> Cells:
    cells, values = read_parsed(column), stored.distinct.tolist()
    # The commonest of the stored values that each trimmed text stands for.
    lengths = np.array([len(text) for text in texts])  # the one with the fewest spaces wins a tie
    originals = {texts[at].strip(): values[at] for at in np.lexsort((-lengths, stored.counts)).tolist()}

    def spell_label(label: str) -> object:
        text = column.spell(label)
        return originals.get(text.strip(), text)

    if cells.family is Family.TEXT:
        if fitted is None:  # the model's labels keep their spaces, for new rows that do not show them
            labels = np.array([spelling(originals.get(label, label)) for label in cells.distinct], object)
            cells = replace(cells, distinct=labels)
        return replace(cells, stored=stored, spell=spell_label)
    is_text = np.array([isinstance(value, str) for value in values], bool)[stored.index[cells.observed]]
    return replace(cells, stored=stored, spell=column.spell if 2 * is_text.sum() >= len(is_text) else None)
