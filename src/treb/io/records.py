"""Detect a text file's dialect, and read its records in blocks that keep the bytes they were read from."""

import _csv
import csv
import io
import os
import re
from bisect import bisect
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, product
from pathlib import Path
from typing import TextIO

import chardet
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from treb.errors import TrebError
from treb.io import limits
from treb.io.aligned import Alignment, detect_alignment
from treb.io.compression import open_bytes
from treb.io.formats import DELIMITERS, parse_delimiter, parse_encoding
from treb.io.grid import Grid, cell_lists
from treb.parse.column import TEXT
from treb.parse.numbers import looks_like_number
from treb.table.typed import MAX_COLUMNS
from treb.util.arrays import IntArray
from treb.util.progress import Progress, no_progress

SAMPLE_CHARACTERS = 20_000  # from which the dialect is detected
MIN_SAMPLE_LINES = 5  # however long they are
MAX_FIELD_CHARACTERS = 2**31 - 1  # the most that the csv module and Arrow allow
SEP_LINE = re.compile(r'(?i)"?sep=([^\r\n])"?[^\w\r\n]*(\r\n|\r|\n)')

ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"),
    *(f"cp{page}" for page in (874, 932, 949, *range(1250, 1258))),
    *("gb18030", "big5"),
)
BOM = "\ufeff"
WHOLE_FILE = -1  # as a size to read


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quote: str = '"'
    escape: str | None = None
    skips_spaces: bool = True  # False where one space is the delimiter, so that two mean a blank
    alignment: Alignment | None = None  # where a cell's position on its line says which column it is in

    def reader(self, lines: Iterable[str], strict: bool = False) -> "_csv.Reader":
        csv.field_size_limit(MAX_FIELD_CHARACTERS)
        return csv.reader(
            lines,
            delimiter=self.delimiter,
            quotechar=self.quote,
            escapechar=self.escape,
            skipinitialspace=self.skips_spaces,
            strict=strict,
        )

    def is_well_quoted(self, lines: list[str]) -> bool:
        try:
            list(self.reader(lines, strict=True))
        except csv.Error:
            return False
        return True

    @cached_property
    def _field(self) -> re.Pattern[str]:
        delimiter, quote = re.escape(self.delimiter), re.escape(self.quote)
        escaped = f"{re.escape(self.escape)}.|" if self.escape else ""
        quoted = f"{quote}(?:{escaped}{quote}{quote}|[^{quote}])*+{quote}"
        spaces = " *+" if self.skips_spaces else ""
        return re.compile(f"(?s){spaces}(?:{quoted})?(?:{escaped}[^{delimiter}])*+{delimiter}?")

    def field_starts(self, record: str) -> list[int]:
        """Return where each field of a record starts, and one more would. It splits as `reader` does."""
        # Each match ends with its delimiter. In the last one, the line break takes that place.
        return [0, *accumulate(map(len, self._field.findall(record + "\n")))]

    def needs_quotes(self, text: str) -> bool:
        return any(mark in text for mark in (self.delimiter, self.quote, "\n", "\r", self.escape or "\n"))

    def can_indent(self, field: str) -> bool:
        # To Excel and pandas, a quote after a space opens nothing, and the field would split in two.
        return not field.startswith(self.quote) or self.delimiter == " "

    def to_field(self, text: str, indent: str, is_quoted: bool) -> str:
        if is_quoted or self.needs_quotes(text):
            text = text.replace(self.escape, self.escape * 2) if self.escape else text
            text = (
                self.quote + text.replace(self.quote, (self.escape or self.quote) + self.quote) + self.quote
            )
        return indent + text if is_quoted or self.can_indent(text) else text


def detect_dialect(lines: list[str], delimiter: str | None) -> Dialect:
    uncommented = [line for line in lines if not line.startswith(("#", "%"))] or lines
    count = bisect(list(accumulate(map(len, uncommented))), SAMPLE_CHARACTERS)
    # CleverCSV refuses NUL, and takes seconds over a very long word.
    sample = [
        re.sub(r"\0|(?<=\w{100})\w+", "", line[:SAMPLE_CHARACTERS])
        for line in uncommented[: max(count, MIN_SAMPLE_LINES)]
    ]
    dialect = max(
        _candidate_dialects(sample, delimiter),
        key=lambda candidate: (_commonest_width(sample, candidate)[1], candidate.is_well_quoted(sample)),
    )
    splits_nothing = not delimiter and _commonest_width(sample, dialect)[0] <= 1
    if (dialect.delimiter == " " or splits_nothing) and (alignment := detect_alignment(lines)):
        return Dialect(" ", alignment=alignment)
    if not delimiter and _is_one_column(sample, dialect):
        return Dialect(";")
    return dialect


def _candidate_dialects(sample: list[str], delimiter: str | None) -> Iterator[Dialect]:
    """Yield the usual quoting before CleverCSV's, since one apostrophe or backslash can mislead it."""
    import clevercsv

    text = "".join(sample)
    allowed = [delimiter] if delimiter else list(DELIMITERS)
    detected = clevercsv.Detector().detect(text, delimiters=allowed)
    if detected is None:  # several are equally good
        delimiters = [mark for mark in allowed if mark in text.partition("\n")[0]] or allowed[:1]
    else:
        delimiters = [delimiter or detected.delimiter or ","]
    if not delimiter and 2 * sum("\t" in line.strip() for line in sample) > len(sample):
        delimiters.insert(0, "\t")  # which, unlike a comma, is seldom part of a cell
    quotes = ['"']
    if detected and detected.quotechar == "'":
        quotes.insert(0 if text.startswith("'") else 1, "'")
    escapes = [None, "\\"] if detected and detected.escapechar == "\\" else [None]
    for mark, quote, escape in product(delimiters, quotes, escapes):
        yield Dialect(mark, quote, escape)
        if mark == " ":
            yield Dialect(mark, quote, escape, skips_spaces=False)


def _commonest_width(sample: list[str], dialect: Dialect) -> tuple[int, float]:
    """Return the commonest number of fields, and the share of rows that have it."""
    widths = Counter(len(row) for row in dialect.reader(sample) if row)
    if not widths:
        return 0, 0.0
    [(width, count)] = widths.most_common(1)
    return width, count / widths.total()


def _is_one_column(sample: list[str], dialect: Dialect) -> bool:
    """Return whether the delimiter is only the spaces of names, or the commas of decimals."""
    if dialect.delimiter == " ":
        is_ragged = _commonest_width(sample, dialect)[1] < 1
        return is_ragged and not any(map(looks_like_number, " ".join(sample).split()))
    with_commas = [line.strip() for line in sample if "," in line]
    return (
        bool(with_commas)
        and dialect.delimiter == ","
        and "," not in sample[0]
        and all(map(looks_like_number, with_commas))
    )


def encoding_sample(path: Path) -> bytes:
    """Return the part of a large file where it stops being ASCII, which says nothing of the encoding."""
    with open_bytes(path) as file:
        block = first = file.read(limits.CHUNK_BYTES)
        while block and block.isascii() and b"\0" not in first:
            block = file.read(limits.CHUNK_BYTES)
        if block.isascii():
            return block or first
        return block + file.read(limits.CHUNK_BYTES)  # the first such letter may lie across the block's end


def detect_codec(data: bytes, encoding: str | None) -> str:
    """Return the codec that keeps any byte-order mark in the text, and gives the same bytes back."""
    if not encoding:
        encoding = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=ENCODINGS)["encoding"]
    if encoding is None:
        raise TrebError("The file is not text. Give it the extension of its format, or name its `encoding`.")
    name = parse_encoding(encoding)
    if name in ("utf-16", "utf-32"):
        name += "-be" if data.startswith(BOM.encode(f"{name}-be")) else "-le"
    return name


@dataclass(frozen=True)
class Block:
    """Whole records of a file, as bytes, as text and as cells."""

    data: bytes
    text: str
    starts: IntArray  # where each record starts in the text, and where one more would
    grid: Grid

    def record(self, index: int) -> str:
        return self.text[self.starts[index] : self.starts[index + 1]].rstrip("\r\n")

    def line_end(self, index: int) -> str:
        match = re.search(r"\r\n$|[\r\n]$", self.text[self.starts[index] : self.starts[index + 1]])
        return match[0] if match else "\n"


class Records:
    """A text file's records. Each call of `opener` gives the file's bytes from their start."""

    def __init__(self, opener: Callable[[], io.BufferedIOBase], encoding: str, delimiter: str | None) -> None:
        self._opener, self.encoding = opener, encoding
        with self._text() as file:
            lines = _read_lines(file, 2 * SAMPLE_CHARACTERS) or [""]
            lines += [line for _ in range(MIN_SAMPLE_LINES) for line in _read_lines(file, 0)]
        self.bom = BOM if lines[0].startswith(BOM) else ""
        lines[0] = lines[0].removeprefix(BOM)
        self._preface = self.bom  # what comes before the first record
        self._first_number = 1
        if delimiter:
            delimiter = parse_delimiter(delimiter)
        if sep_line := SEP_LINE.fullmatch(lines[0]):
            self._preface += lines.pop(0)
            self._first_number = 2
            delimiter = delimiter or sep_line[1]
        self.longest_line = max(map(len, lines), default=0)
        self.dialect = detect_dialect(lines, delimiter)

    def blocks(self, size: int = WHOLE_FILE, progress: Progress = no_progress) -> Iterator[Block]:
        """Yield at least one block, each of about `size` characters."""
        with self._text() as file, self._opener() as raw:
            preface = file.read(len(self._preface))
            number = self._first_number
            lines = _read_lines(file, size)
            while True:
                following = _read_lines(file, size)
                lists, first_lines = self._split(lines, number, is_last=not following)
                starts = np.cumsum([len(preface), *map(len, lines)])[first_lines]
                text, unfinished = preface + "".join(lines[: first_lines[-1]]), lines[first_lines[-1] :]
                data = raw.read(len(text.encode(self.encoding)) if following else WHOLE_FILE)
                yield Block(data, text, starts, Grid(lists, first_lines[:-1] + number))
                if not following:
                    return
                with suppress(io.UnsupportedOperation):  # a zip file's member has no place on disk
                    progress(os.lseek(raw.fileno(), 0, os.SEEK_CUR) / os.fstat(raw.fileno()).st_size)
                number += int(first_lines[-1])
                characters = sum(map(len, unfinished))
                if len(unfinished) > limits.MAX_RECORD_LINES or characters > limits.MAX_LINE_BYTES:
                    raise _unclosed_quote(number)
                preface, lines = "", unfinished + following

    @contextmanager
    def _text(self) -> Iterator[TextIO]:
        with self._opener() as raw, io.TextIOWrapper(raw, self.encoding, newline="") as file:  # type: ignore[type-var]
            try:
                yield file
            except UnicodeDecodeError as error:
                raise encoding_error(self.encoding, raw.tell() - len(error.object) + error.start) from None

    def _split(self, lines: list[str], number: int, is_last: bool) -> tuple[pa.Array, IntArray]:
        """Return the records' cells, and the index of the line that each starts on and one more would."""
        if alignment := self.dialect.alignment:
            return cell_lists(map(alignment.cells, lines)), np.arange(len(lines) + 1)
        if lists := self._split_with_arrow(lines):
            return lists, np.arange(len(lines) + 1)
        first_lines = [0]
        return cell_lists(self._split_with_csv(lines, first_lines, number, is_last)), np.array(first_lines)

    def _split_with_arrow(self, lines: list[str]) -> pa.Array | None:
        """Return the cells if each line is a record of the same length. This is three times as fast."""
        dialect, text = self.dialect, "".join(lines)
        is_supported = dialect.delimiter.isascii() and dialect.delimiter != " " and not dialect.escape
        if not text or text[0] == BOM or not is_supported:
            return None
        names = list(map(str, range(len(next(dialect.reader(lines[:1]))))))
        if not 1 < len(names) <= MAX_COLUMNS or not dialect.is_well_quoted(lines[-1:]):
            return None
        data = text.encode()
        try:
            table = arrow_csv.read_csv(
                pa.py_buffer(data),
                arrow_csv.ReadOptions(
                    use_threads=False, block_size=min(len(data) + 1, MAX_FIELD_CHARACTERS), column_names=names
                ),
                arrow_csv.ParseOptions(
                    delimiter=dialect.delimiter, quote_char=dialect.quote, newlines_in_values=True
                ),
                arrow_csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, TEXT)),
            )
        except pa.ArrowInvalid:
            return None
        cells = pa.concat_arrays([column.combine_chunks() for column in table.columns])
        has_spaces = pc.starts_with(cells, " ").true_count
        if len(table) != len(lines) or (has_spaces and dialect.quote in text):  # it opens no quote after one
            return None
        cells = pc.utf8_ltrim(cells, " ") if has_spaces else cells
        by_row = cells.take(np.arange(len(cells)).reshape(len(names), -1).T.ravel())
        return pa.LargeListArray.from_arrays(np.arange(0, len(cells) + 1, len(names)), by_row)

    def _split_with_csv(
        self, lines: list[str], first_lines: list[int], number: int, is_last: bool
    ) -> Iterator[list[str]]:
        """Yield each record's fields, and append the index of the line after it to `first_lines`."""
        reader = self.dialect.reader(lines)
        for fields in reader:
            start, end = first_lines[-1], reader.line_num
            if end == len(lines) and not is_last:  # it may go on in the next lines
                return
            if end - start > 1 and not self.dialect.is_well_quoted(lines[start:end]):  # it would swallow rows
                raise _unclosed_quote(start + number)
            first_lines.append(end)
            yield fields


def _read_lines(file: TextIO, size: int) -> list[str]:
    """Read whole lines. An endless one is refused, and so is an endless run of empty ones."""
    text = file.read(size) + file.readline(limits.MAX_LINE_BYTES + 1)
    ending = text[len(text.rstrip("\r\n")) :]
    limits.check_held(0, max(map(ending.count, "\r\n")) - 1)
    lines = io.StringIO(text, newline="").readlines()
    limits.check_line(max(map(len, lines), default=0))
    return lines


def encoding_error(encoding: str, byte: int) -> TrebError:
    return TrebError(f"The file is not {encoding} at byte {byte:,}. Name its `encoding`.")


def _unclosed_quote(line: int) -> TrebError:
    return TrebError(f"Line {line} opens a quote that is not closed. Close it, or remove it.")
