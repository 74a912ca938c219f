"""Delimited text. It is written back by splicing the fills into the bytes that were read."""

import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from treb.io import limits
from treb.io.compression import open_bytes, read_unpacked, unpacked_size, write_bytes
from treb.io.draws import Modelled
from treb.io.export import BATCH_ROWS, escape_formulas, is_numeric, move_index_first, to_text
from treb.io.formats import Format, Metadata, TextStyle, extension, format_of, is_tabbed, text_style
from treb.io.layout import find_layout
from treb.io.records import Block, Records, detect_codec, encoding_sample
from treb.io.source import GridSource, Source, Stream, reading
from treb.parse.column import TEXT, matches, to_mask, with_nulls
from treb.parse.interpret import choose_readers
from treb.parse.options import ReadOptions
from treb.util.notice import Notice, NoticeKind
from treb.util.progress import Progress, no_progress

STYLE_EXAMPLES = 20  # the observed cells of a column that decide how its fills are quoted and indented

Edit = tuple[int, int, str]  # the start and end of the text to replace, and what with
FieldStyle = tuple[str, bool]  # a cell's indent, and whether it is quoted though it need not be


def read(path: Path, options: ReadOptions) -> Source:
    return DelimitedFile(path, options, whole=True).whole


def stream(paths: Sequence[Path], options: ReadOptions, progress: Progress, are_parts: bool) -> list[Stream]:
    with reading(paths[0]):
        return [DelimitedFile(paths[0], options, progress=progress)]


def exceeds(path: Path, size: limits.Size) -> bool:
    return unpacked_size(path, size.text_bytes) > size.text_bytes


class DelimitedFile(Stream):
    """What holds for all of a text file. One that is read `whole` is kept in memory, as a single block."""

    metadata = Metadata(Format.TEXT)

    def __init__(
        self, path: Path, options: ReadOptions, whole: bool = False, progress: Progress = no_progress
    ) -> None:
        super().__init__(path)
        self.options = options
        data = read_unpacked(path) if whole else encoding_sample(path)
        opener = partial(io.BytesIO, data) if whole else partial(open_bytes, path)
        self.records = Records(opener, detect_codec(data, options.encoding), options.delimiter)
        self._kept_blocks = list(self.records.blocks()) if whole else []
        self.layout = find_layout(lambda: (block.grid for block in self._blocks(progress)), False, options)
        self.rows = self.layout.rows
        # Files with semicolons come from where 1.234 can be a thousand and more.
        usual_decimal = None if self.records.dialect.delimiter == ";" else "."
        self.readers = choose_readers(self.layout.texts, options, usual_decimal)
        self.notices = list(self.layout.notices)
        encoding = self.records.encoding
        if not options.encoding and not encoding.startswith("utf"):
            message = f"The text was read as {encoding}. If letters look wrong, name its `encoding`."
            self.notices.insert(0, Notice(NoticeKind.FILE_LAYOUT, message))

    def _blocks(self, progress: Progress = no_progress) -> Iterable[Block]:
        size = limits.block_characters(self.records.longest_line)
        return self._kept_blocks or self.records.blocks(size, progress)

    @cached_property
    def whole(self) -> "DelimitedSource":
        return DelimitedSource(self, self._kept_blocks[0])

    def _read_chunks(self) -> Iterable["DelimitedSource"]:
        if self._kept_blocks:
            return [self.whole]
        return (DelimitedSource(self, block) for block in self._blocks())

    @cached_property
    def field_styles(self) -> dict[str, FieldStyle]:
        """The commonest style among each column's first observed cells."""
        wanted = {
            name: min(int(texts.counts.sum()), STYLE_EXAMPLES) for name, texts in self.layout.texts.items()
        }
        examples: dict[str, list[FieldStyle]] = {name: [] for name in wanted}
        for chunk in self._read_chunks():
            for column in chunk.columns:
                rows = np.flatnonzero(~column.blank)[: wanted[column.name]].tolist()
                wanted[column.name] -= len(rows)
                examples[column.name] += chunk.field_styles(column.name, rows)
            if not any(wanted.values()):
                break
        return {name: max(seen, key=seen.count, default=("", False)) for name, seen in examples.items()}

    def text_columns(self, modelled: Modelled, output: Format, for_analysis: bool = False) -> set[str]:
        if output is Format.TEXT:
            return set(self.readers)
        # This takes a pass of its own, since the last cell may decide a column's type.
        return {column for chunk in self.chunks() for column in chunk.text_columns(modelled, output)}


class DelimitedSource(GridSource):
    """One block of a text file's records."""

    def __init__(self, file: DelimitedFile, block: Block) -> None:
        super().__init__(file.layout, block.grid, file.readers, file.options)
        self.notices = file.notices
        self.metadata = file.metadata
        self._text_file = file
        self._block = block
        self._dialect = file.records.dialect
        self._example_starts: dict[int, list[int]] = {}  # of the fields, by row; a wide row is slow to split

    # Writing the file back

    def writes_back(self, name: Path) -> bool:
        # A .csv may have any delimiter, so only a change from or to .tsv asks for another.
        if format_of(name) is not Format.TEXT:
            return False
        if is_tabbed(self._text_file.path):
            return extension(name) != ".csv"
        return not is_tabbed(name) or self._dialect.delimiter == "\t"

    def write_back(self, filled: Iterable[tuple[Source, pa.Table]], name: Path, target: Path) -> None:
        def blocks() -> Iterator[bytes]:
            for chunk, table in filled:
                assert isinstance(chunk, DelimitedSource)
                yield b"".join(chunk._splice(table))

        write_bytes(blocks(), name, target)

    def field_styles(self, name: str, rows: Iterable[int]) -> Iterator[FieldStyle]:
        """Yield the styles of a column's cells, except for those whose text needs quotes anyway."""
        position = self._positions[name]
        for row in rows:
            if self._dialect.needs_quotes(str(self.texts[name][row])):
                continue
            record = self._block.record(self._grid_rows[row])
            if row not in self._example_starts:
                self._example_starts[row] = self._dialect.field_starts(record)
            starts = self._example_starts[row]
            indented = record[starts[position] : starts[position + 1] - 1]
            field = indented.lstrip(" ")
            yield " " * (len(indented) - len(field)), field[:1] == self._dialect.quote

    def _splice(self, filled: pa.Table) -> Iterator[bytes]:
        # The bytes between edits are copied, since some code pages have two spellings of one character.
        data, text, encoding = self._block.data, self._block.text, self._text_file.records.encoding
        character = byte = 0
        for start, end, field in self._edits(filled):
            kept = len(text[character:start].encode(encoding))
            yield data[byte : byte + kept] + field.encode(encoding)
            byte += kept + len(text[start:end].encode(encoding))
            character = end
        yield data[byte:]

    def _edits(self, filled: pa.Table) -> Iterator[Edit]:
        """Yield the changes to the block's text, in order."""
        for record, fields in groupby(self._filled_fields(filled), key=itemgetter(0)):
            offset, line = int(self._block.starts[record]), self._block.record(record)
            if self._dialect.alignment:
                by_position = {position: field for _, position, field in fields}
                yield offset, offset + len(line), self._dialect.alignment.insert_fills(line, by_position)
                continue
            starts = self._dialect.field_starts(line)
            for _, position, field in fields:
                start, end = offset + starts[position], offset + starts[position + 1] - 1
                old = self._block.text[start:end]
                if old.strip() and self._dialect.can_indent(field):  # a marker's spaces stay
                    yield end - len(old.lstrip()), start + len(old.rstrip()), field.lstrip(" ")
                else:
                    yield start, end, field

    def _filled_fields(self, filled: pa.Table) -> list[tuple[int, int, str]]:
        """Return each fill's record, its position there and its field, in the file's order."""
        fields = []
        for column in self.columns:
            rows, fills = column.fills(filled)
            if not len(rows):
                continue
            encoded = fills.dictionary_encode()
            texts = list(map(column.spell, encoded.dictionary.to_pylist()))
            if not self._dialect.alignment:
                style = self._text_file.field_styles[column.name]
                texts = [self._dialect.to_field(text, *style) for text in texts]
            position = self._positions[column.name]
            pairs = zip(self._grid_rows[rows].tolist(), encoded.indices.to_pylist(), strict=True)
            fields += [(record, position, texts[code]) for record, code in pairs]
        return sorted(fields)

    # Writing a new table

    def text_columns(self, modelled: Modelled, output: Format, for_analysis: bool = False) -> set[str]:
        keeps_all = output is Format.TEXT and not for_analysis
        return set(self.texts) if keeps_all else super().text_columns(modelled, output, for_analysis)

    def metadata_for(self, name: Path) -> Metadata:
        if not self.writes_back(name):
            return self.metadata
        records = self._text_file.records
        line_end = self._block.line_end(max(0, self._grid_rows[0] - 1))
        floats = [column for column in self.columns if pa.types.is_floating(column.values.type)]
        decimal = "," if any("0,5" in column.spell(0.5) for column in floats) else "."
        style = TextStyle(self._dialect.delimiter, records.encoding, records.bom, line_end, decimal)
        return replace(self.metadata, text_style=style)

    # Writing draws

    def _respell_copy(self, copy: pa.Table, filled: pa.Table, name: Path) -> pa.Table:
        if format_of(name) is not Format.TEXT:
            return copy
        decimal = text_style(name, self.metadata_for(name)).decimal
        columns = []
        for column, values in zip(self.columns, copy.columns, strict=True):
            if is_numeric(values.type):
                values = _numbers_for_r(
                    values.combine_chunks(), self._complete_as_text(column, filled), decimal
                )
            columns.append(values)
        return pa.table(columns, copy.column_names, metadata=copy.schema.metadata)


def write(pieces: Iterable[pa.Table], name: Path, target: Path, metadata: Metadata) -> None:
    style = text_style(name, metadata)

    def format_lines(columns: Sequence[pa.Array]) -> bytes:
        if metadata.origin is not Format.TEXT:  # what was in a text file already means there what it did
            columns = list(map(escape_formulas, columns))
        # Between spaces, or alone on its line, an empty field would not be seen.
        quote_empty = style.delimiter == " " or len(columns) == 1
        fields = [_format_fields(values, style.delimiter, quote_empty) for values in columns]
        rows = pc.binary_join_element_wise(*fields, pa.scalar(style.delimiter, TEXT))
        return style.line_end.join([*rows.to_pylist(), ""]).encode(style.encoding)

    def blocks() -> Iterator[bytes]:
        yield style.bom.encode(style.encoding)
        for number, table in enumerate(map(move_index_first, pieces)):
            if number == 0:
                yield format_lines([pa.array([column]) for column in table.column_names])
            yield from (format_lines(batch.columns) for batch in table.to_batches(BATCH_ROWS))

    write_bytes(blocks(), name, target)


def _format_fields(values: pa.Array, delimiter: str, quote_empty: bool) -> pa.Array:
    texts = to_text(values).fill_null("")
    pattern = f'["\r\n\\x{{{ord(delimiter):x}}}]|^ ' + ("|^$" if quote_empty else "")
    needs_quotes = pc.match_substring_regex(texts, pattern)
    if not needs_quotes.true_count:
        return texts
    quoted = pc.replace_substring_regex(pc.replace_substring(texts, '"', '""'), "(?s)^(.*)$", '"\\1"')
    return pc.if_else(needs_quotes, quoted, texts)


def _numbers_for_r(values: pa.Array, cells: pa.Array, decimal: str) -> pa.Array:
    """Return numbers as text. A cell keeps its own if R reads that as the value: 1,50 stays, 12% is 12."""
    cells = pc.utf8_trim_whitespace(to_text(cells))
    readable = with_nulls(cells, ~matches(cells, f"-?[0-9]+([{decimal}][0-9]+)?([eE][-+]?[0-9]+)?"))
    as_read = pc.replace_substring(readable, decimal, ".").cast(pa.float64())
    is_right = to_mask(pc.equal(as_read, values.cast(pa.float64(), safe=False)))
    rewritten = pc.replace_substring(to_text(with_nulls(values, is_right)), ".", decimal)
    return pc.if_else(is_right, cells, rewritten)
