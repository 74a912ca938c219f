"""Delimited text. It is written back by splicing the fills into the bytes that were read."""

import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from treb.errors import TrebError
from treb.files import limits
from treb.files.dialect import Dialect
from treb.files.formats import Format, extension, format_of, is_tabbed, write_bytes
from treb.files.layout import Layout, survey
from treb.files.records import Block, Records, codec_of, opened, telling_bytes, unpacked
from treb.files.source import GridSource, Stream
from treb.files.stacking import MICE
from treb.parse.column import ParsedColumn, replaced
from treb.parse.interpret import interpret
from treb.parse.options import ReadOptions
from treb.progress import Progress, unshown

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


@dataclass(frozen=True)
class TextStyle:
    dialect: Dialect
    encoding: str
    bom: str  # the byte-order mark, or nothing
    line_end: str


def stacked_text(
    style: TextStyle, names: Iterable[str], rows: Sequence[list[str]], draws: Iterable[Iterable[Fill]]
) -> Iterator[bytes]:
    """A blank in `rows` is an empty field, which R and pandas both read as missing."""
    dialect = style.dialect
    blank = dialect.quoted("") if dialect.delimiter == " " else ""

    def line(fields: Iterable[str]) -> str:
        return dialect.delimiter.join(field or blank for field in fields) + style.line_end

    def copy(number: int, fills: Iterable[Fill]) -> bytes:
        fields = [list(row) for row in rows]
        for row, column, field in fills:
            fields[row][column] = field
        lines = (line([str(number), str(place), *row]) for place, row in enumerate(fields, 1))
        return "".join(lines).encode(style.encoding)

    header = (dialect.quoted(name) if dialect.needs_quotes(name) else name for name in (*MICE.names, *names))
    yield (style.bom + line(header)).encode(style.encoding)
    yield copy(0, ())
    for number, fills in enumerate(draws, 1):
        yield copy(number, fills)


class DelimitedFile(Stream["DelimitedSource"]):
    """What holds for the whole file. One that is read `whole` is kept in memory, as a single chunk."""

    def __init__(
        self, path: Path, options: ReadOptions, whole: bool = False, progress: Progress = unshown
    ) -> None:
        super().__init__(path)
        data = unpacked(path) if whole else telling_bytes(path)
        opener = partial(io.BytesIO, data) if whole else partial(opened, path)
        self.records = records = Records(opener, codec_of(data, options.encoding), options.delimiter)
        self._kept = list(records.blocks()) if whole else []
        self.outline = survey((block.grid for block in self._blocks(progress)), "line", options)
        # Files with semicolons come from where 1.234 can be a thousand and more.
        usual_mark = None if records.dialect.delimiter == ";" else "."
        self.readers = interpret(self.outline.texts, options, usual_mark)
        guessed = not (options.encoding or records.encoding.startswith("utf"))
        remark = f"The text was read as {records.encoding}. If letters look wrong, name its --encoding."
        self.rows, self.remarks = self.outline.rows, [*[remark] * guessed, *self.outline.remarks]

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

    def write(self, filled: Iterable[tuple["DelimitedSource", pa.Table]], name: Path, target: Path) -> None:
        if not self.keeps_dialect(name):
            return super().write(filled, name, target)
        return self.write_text((b"".join(chunk.spliced(table)) for chunk, table in filled), name, target)

    def write_text(self, pieces: Iterable[bytes], name: Path, target: Path) -> None:
        try:
            write_bytes(pieces, name, target)
        except UnicodeEncodeError as error:
            letters, encoding = error.object[error.start : error.end], self.records.encoding
            raise TrebError(
                f"A fill has {letters!r}, which does not exist in {encoding}. Save the table as UTF-8."
            ) from None


class DelimitedSource(GridSource):
    def __init__(self, file: DelimitedFile, block: Block) -> None:
        super().__init__(file.outline, block.grid, file.readers)
        self.file, self.block, self.remarks = file, block, file.remarks
        self._dialect = file.records.dialect

    @property
    def style(self) -> TextStyle:
        records, line_end = self.file.records, self.block.line_end(max(0, self.layout.rows[0] - 1))
        return TextStyle(self._dialect, records.encoding, records.bom, line_end)

    def write(self, filled: pa.Table, name: Path, target: Path) -> None:
        if not self.file.keeps_dialect(name):
            return super().write(filled, name, target)
        return self.file.write_text(self.spliced(filled), name, target)

    def write_draws(self, draws: Sequence[pa.Table], name: Path, target: Path) -> None:
        if not self.file.keeps_dialect(name):
            return super().write_draws(draws, name, target)
        names, rows = list(self.layout.positions), list(self._given_fields())
        pieces = stacked_text(self.style, names, rows, map(self._fields, draws))
        return self.file.write_text(pieces, name, target)

    def completed_for(self, filled: pa.Table, name: Path) -> pa.Table:
        """Text gets the cells as they were typed, with the fills spelled to match."""
        if format_of(name) is not Format.TEXT:
            return self.completed(filled)
        columns = {}
        for column in self.columns:
            cells, (rows, fills) = self.layout.cells[column.name], column.fills(filled)
            texts = pa.array(map(column.spell, fills.to_pylist()), cells.type)
            columns[column.name] = replaced(cells, rows, texts)
        return pa.table(columns)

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
        for row, place, indented in self._fields(filled):
            record, position = records[row], positions[place]
            if record != current:
                current, offset = record, self.block.starts[record]
                starts = self._dialect.starts(self.block.record(record))
            start, end = offset + starts[position], offset + starts[position + 1] - 1
            old = self.block.text[start:end]
            if old.strip() and not bars_spaces(indented, self._dialect):  # a marker's spaces stay
                yield end - len(old.lstrip()), start + len(old.rstrip()), indented.lstrip(" ")
            else:
                yield start, end, indented

    def _given_fields(self) -> Iterator[list[str]]:
        """Each row's fields as they stand in the file, quotes and all, but with nothing for a blank."""
        blanks = np.column_stack([column.blank for column in self.columns])
        for index, blank in zip(self.layout.rows, blanks, strict=True):
            record = self.block.record(index)
            starts = self._dialect.starts(record)
            pairs = zip(self.layout.positions.values(), blank, strict=True)
            yield ["" if is_blank else record[starts[at] : starts[at + 1] - 1] for at, is_blank in pairs]

    def _fields(self, filled: pa.Table) -> list[Fill]:
        """In the file's order, and indented as their columns are."""
        fields = []
        for place, column in enumerate(self.columns):
            rows, fills = column.fills(filled)
            if not len(rows):
                continue
            style, encoded = self.file.field_styles[column.name], fills.dictionary_encode()
            texts = [
                style.field(column.spell(each), self._dialect) for each in encoded.dictionary.to_pylist()
            ]
            pairs = zip(rows.tolist(), encoded.indices.to_pylist(), strict=True)
            fields += [(row, place, texts[code]) for row, code in pairs]
        return sorted(fields)
