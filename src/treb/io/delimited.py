"""Delimited text. It is written back by splicing the fills into the bytes that were read."""

import io
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import numpy as np
import pyarrow as pa

from treb.io import limits
from treb.io.draws import Modelled, is_plain_number, plain_numbers
from treb.io.formats import Format, Metadata, TextStyle, extension, format_of, is_tabbed, write_bytes
from treb.io.layout import Layout, survey
from treb.io.records import Block, Dialect, Records, codec_of, opened, telling_bytes, unpacked
from treb.io.source import UNMODELLED, GridSource, Stream
from treb.parse.column import ParsedColumn
from treb.parse.interpret import interpret
from treb.parse.options import ReadOptions
from treb.util.notice import Notice, NoticeKind
from treb.util.progress import Progress, unshown

EXAMPLE_ROWS = 20

Part = tuple[Block, Layout, Sequence[ParsedColumn]]

Fill = tuple[int, int, str]  # a row, a column and the field that goes there

Edit = tuple[int, int, str]  # the span of text to replace, and what with


@dataclass(frozen=True)
class FieldStyle:
    indent: str = ""
    quoted: bool = False

    def field(self, text: str, dialect: Dialect) -> str:
        field = dialect.quoted(text) if self.quoted or dialect.needs_quotes(text) else text
        return field if bars_spaces(field, dialect) and not self.quoted else self.indent + field


def bars_spaces(field: str, dialect: Dialect) -> bool:
    """To Excel and pandas, a quote after a space opens nothing, and the field would split in two."""
    return field.startswith(dialect.quote) and dialect.delimiter != " "


def field_styles(parts: Iterable[Part], dialect: Dialect, cells: Mapping[str, int]) -> dict[str, FieldStyle]:
    """By each column's first given cells. `cells` counts those that are not empty, to know when to stop."""
    wanted = {name: min(count, EXAMPLE_ROWS) for name, count in cells.items()}
    examples: dict[str, list[FieldStyle]] = {name: [] for name in cells}
    for block, layout, columns in parts:
        starts: dict[int, list[int]] = {}
        for column in columns:
            rows = np.flatnonzero(~column.blank)[: wanted[column.name]].tolist()
            wanted[column.name] -= len(rows)
            starts |= {row: dialect.starts(block.record(layout.rows[row])) for row in set(rows) - set(starts)}
            examples[column.name] += _styles(
                block, layout, column.name, {r: starts[r] for r in rows}, dialect
            )
        if not any(wanted.values()):
            break
    return {name: max(styles, key=styles.count, default=FieldStyle()) for name, styles in examples.items()}


def _styles(
    block: Block, layout: Layout, name: str, starts: Mapping[int, list[int]], dialect: Dialect
) -> Iterator[FieldStyle]:
    """Whether the cells are quoted when they need not be, and how they are indented."""
    position = layout.positions[name]
    for row, each in starts.items():
        if not dialect.needs_quotes(str(layout.cells[name][row])):
            spaced = block.record(layout.rows[row])[each[position] : each[position + 1] - 1]
            field = spaced.lstrip(" ")
            yield FieldStyle(" " * (len(spaced) - len(field)), field[:1] == dialect.quote)


class DelimitedFile(Stream["DelimitedSource"]):
    """What holds for the whole file. One that is read `whole` is kept in memory, as a single chunk."""

    metadata = Metadata(Format.TEXT)

    def __init__(
        self, path: Path, options: ReadOptions, whole: bool = False, progress: Progress = unshown
    ) -> None:
        super().__init__(path)
        self.options = options
        data = unpacked(path) if whole else telling_bytes(path)
        opener = partial(io.BytesIO, data) if whole else partial(opened, path)
        self.records = records = Records(opener, codec_of(data, options.encoding), options.delimiter)
        self._kept = list(records.blocks()) if whole else []
        self.outline = survey(lambda: (block.grid for block in self._blocks(progress)), "line", options)
        # Files with semicolons come from where 1.234 can be a thousand and more.
        usual_mark = None if records.dialect.delimiter == ";" else "."
        self.readers = interpret(self.outline.texts, options, usual_mark)
        guessed = not (options.encoding or records.encoding.startswith("utf"))
        remark = f"The text was read as {records.encoding}. If letters look wrong, name its `encoding`."
        self.rows, self.remarks = (
            self.outline.rows,
            [Notice(NoticeKind.FILE_LAYOUT, remark)] if guessed else [],
        )
        self.remarks = [*self.remarks, *self.outline.remarks]

    def _blocks(self, progress: Progress = unshown) -> Iterable[Block]:
        return self._kept or self.records.blocks(limits.block_characters(self.records.longest_line), progress)

    @cached_property
    def whole(self) -> "DelimitedSource":
        return DelimitedSource(self, self._kept[0])

    def _chunks(self) -> Iterable["DelimitedSource"]:
        return [self.whole] if self._kept else map(partial(DelimitedSource, self), self._blocks())

    @cached_property
    def field_styles(self) -> dict[str, FieldStyle]:
        parts = ((chunk.block, chunk.layout, chunk.columns) for chunk in self._chunks())
        cells = {name: int(texts.counts.sum()) for name, texts in self.outline.texts.items()}
        return field_styles(parts, self.records.dialect, cells)

    def keeps_dialect(self, name: Path) -> bool:
        """A .csv may have any delimiter, so only a change from or to .tsv asks for another."""
        if format_of(name) is not Format.TEXT:
            return False
        if is_tabbed(self.path):
            return extension(name) != ".csv"
        return not is_tabbed(name) or self.records.dialect.delimiter == "\t"

    def inexact(self, name: Path, modelled: Modelled) -> set[str]:
        """It takes a pass of its own, since the last cell may decide a column's type."""
        chunks = self.chunks() if format_of(name) is not Format.TEXT else ()
        return {column for chunk in chunks for column in chunk.inexact(modelled)}

    def write(
        self,
        filled: Iterable[tuple["DelimitedSource", pa.Table]],
        name: Path,
        target: Path,
        modelled: Modelled = UNMODELLED,
    ) -> None:
        if not self.keeps_dialect(name):
            return super().write(filled, name, target, modelled)
        return write_bytes((b"".join(chunk.spliced(table)) for chunk, table in filled), name, target)


class DelimitedSource(GridSource):
    def __init__(self, file: DelimitedFile, block: Block) -> None:
        super().__init__(file.outline, block.grid, file.readers, file.options)
        self.file, self.block, self.remarks, self.metadata = file, block, file.remarks, file.metadata
        self._dialect = file.records.dialect

    def write(self, filled: pa.Table, name: Path, target: Path, modelled: Modelled = UNMODELLED) -> None:
        if not self.file.keeps_dialect(name):
            return super().write(filled, name, target, modelled)
        return write_bytes(self.spliced(filled), name, target)

    def completed_for(self, filled: pa.Table, name: Path, as_text: Collection[str] = ()) -> pa.Table:
        return self._own(filled, self.layout.cells.keys() if format_of(name) is Format.TEXT else as_text)

    def metadata_for(self, name: Path) -> Metadata:
        if not self.file.keeps_dialect(name):
            return self.metadata
        records, line_end = self.file.records, self.block.line_end(max(0, self.layout.rows[0] - 1))
        floats = [column for column in self.columns if pa.types.is_floating(column.values.type)]
        decimal = "," if any("0,5" in column.spell(0.5) for column in floats) else "."
        style = TextStyle(self._dialect.delimiter, records.encoding, records.bom, line_end, decimal)
        return replace(self.metadata, text_style=style)

    def _spelled(self, copy: pa.Table, filled: pa.Table, metadata: Metadata) -> pa.Table:
        mark = metadata.text_style.decimal if metadata.text_style else "."
        spelled = [
            plain_numbers(values.combine_chunks(), self._as_text(column, filled), mark)
            if is_plain_number(values.type)
            else values
            for column, values in zip(self.columns, copy.columns, strict=True)
        ]
        return pa.table(spelled, copy.column_names, metadata=copy.schema.metadata)

    def spliced(self, filled: pa.Table) -> Iterator[bytes]:
        """The bytes between edits are copied, since some code pages have two spellings of one character."""
        data, text, encoding = self.block.data, self.block.text, self.file.records.encoding
        character = byte = 0
        for start, end, field in self._edits(filled):
            kept = len(text[character:start].encode(encoding))
            yield data[byte : byte + kept] + field.encode(encoding)
            character, byte = end, byte + kept + len(text[start:end].encode(encoding))
        yield data[byte:]

    def _edits(self, filled: pa.Table) -> Iterator[Edit]:
        current, offset, starts = -1, 0, [0]
        records, positions = self.layout.rows.tolist(), list(self.layout.positions.values())
        if alignment := self._dialect.alignment:
            for row, fills in groupby(self._fields(filled), key=itemgetter(0)):
                start, line = int(self.block.starts[records[row]]), self.block.record(records[row])
                yield (
                    start,
                    start + len(line),
                    alignment.filled(line, {positions[at]: text for _, at, text in fills}),
                )
            return
        for row, place, indented in self._fields(filled):
            record, position = records[row], positions[place]
            if record != current:
                current, offset = record, int(self.block.starts[record])
                starts = self._dialect.starts(self.block.record(record))
            start, end = offset + starts[position], offset + starts[position + 1] - 1
            old = self.block.text[start:end]
            if old.strip() and not bars_spaces(indented, self._dialect):  # a marker's spaces stay
                yield end - len(old.lstrip()), start + len(old.rstrip()), indented.lstrip(" ")
            else:
                yield start, end, indented

    def _fields(self, filled: pa.Table) -> list[Fill]:
        """In the file's order, and indented as their columns are."""
        fields = []
        for place, column in enumerate(self.columns):
            rows, fills = column.fills(filled)
            if not len(rows):
                continue
            texts = list(map(column.spell, (encoded := fills.dictionary_encode()).dictionary.to_pylist()))
            if not self._dialect.alignment:
                texts = [self.file.field_styles[column.name].field(text, self._dialect) for text in texts]
            pairs = zip(rows.tolist(), encoded.indices.to_pylist(), strict=True)
            fields += [(row, place, texts[code]) for row, code in pairs]
        return sorted(fields)
