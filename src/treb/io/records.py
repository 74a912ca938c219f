"""A text file's dialect, and its records in blocks, each with the bytes that it was read from."""

import _csv
import csv
import io
import os
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from io import BufferedIOBase
from itertools import accumulate, product
from pathlib import Path
from typing import Any, TextIO

import chardet
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from treb.errors import TrebError
from treb.io import limits
from treb.io.aligned import Alignment
from treb.io.formats import (
    DELIMITERS,
    Format,
    codec_named,
    delimiter_named,
    format_of,
    is_packed,
    on_disk,
    open_bytes,
)
from treb.io.grid import ColumnGrid, Grid, cell_lists
from treb.parse.numbers import looks_like_number
from treb.table.matching import MOST_COLUMNS
from treb.util.arrays import IntArray
from treb.util.progress import Progress, unshown

SAMPLE_CHARACTERS = 20_000
SAMPLE_LINES = 5  # at least, however long they are
LONGEST_FIELD = 2**31 - 1
SEP_LINE = re.compile(r'(?i)"?sep=([^\r\n])"?[^\w\r\n]*(\r\n|\r|\n)')

ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"),
    *(f"cp{page}" for page in (874, 932, 949, *range(1250, 1258))),
    *("gb18030", "big5"),
)
PLAIN_BYTES = bytes(range(32, 127)) + b"\t\r\n"
BOM = "\ufeff"
READ_BLOCK = 2**22

LONGEST_RECORD = (
    limits.LONGEST_LINE
)  # characters; in a streamed file, a longer one is a quote that is never closed
WHOLE = sys.maxsize


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quote: str = '"'
    escape: str | None = None
    skips_spaces: bool = True  # False where one space is the delimiter, so that two mean a blank
    alignment: Alignment | None = None  # where a cell's place on its line says which column it is in

    def reader(self, lines: Iterable[str], strict: bool = False) -> "_csv.Reader":
        csv.field_size_limit(LONGEST_FIELD)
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

    def starts(self, record: str) -> list[int]:
        """Where each field of a record starts, and where one more would. It splits as `reader` does."""
        # Each match ends with its delimiter. In the last one, the line break takes that place.
        return [0, *accumulate(map(len, self._field.findall(record + "\n")))]

    def needs_quotes(self, text: str) -> bool:
        return any(mark in text for mark in (self.delimiter, self.quote, "\n", "\r", self.escape or "\n"))

    def quoted(self, text: str) -> str:
        if self.escape:
            text = text.replace(self.escape, self.escape * 2)
        return self.quote + text.replace(self.quote, (self.escape or self.quote) + self.quote) + self.quote


def detect_dialect(lines: list[str], delimiter: str | None) -> Dialect:
    every, lines = lines, [line for line in lines if not line.startswith(("#", "%"))] or lines
    ends = accumulate(map(len, lines))
    count = next((index for index, end in enumerate(ends) if end > SAMPLE_CHARACTERS), len(lines))
    # CleverCSV refuses NUL, and takes seconds over a very long word.
    sample = [
        re.sub(r"\0|(?<=\w{100})\w+", "", line[:SAMPLE_CHARACTERS])
        for line in lines[: max(count, SAMPLE_LINES)]
    ]
    dialect = max(_candidates(sample, delimiter), key=lambda way: _fit(sample, way))
    is_spaced = dialect.delimiter == " " or not (delimiter or _commonest_width(sample, dialect)[0] > 1)
    if is_spaced and (alignment := Alignment.of(every)):
        return Dialect(" ", alignment=alignment)
    return dialect if delimiter or not _is_one_column(sample, dialect) else Dialect(";")


def _candidates(sample: list[str], delimiter: str | None) -> Iterator[Dialect]:
    """The usual quoting comes first, since one apostrophe or backslash can talk CleverCSV out of it."""
    text, delimiters = "".join(sample), [delimiter] if delimiter else list(DELIMITERS)
    usual, in_first = Dialect(","), [each for each in delimiters if each in text.partition("\n")[0]]
    if in_first == [","] and not re.search(r"['\\\t]", text) and _fit(sample, usual) == (1, True):
        yield usual  # without the tenth of a second that CleverCSV takes to load
        return
    import clevercsv

    found = clevercsv.Detector().detect(text, delimiters=delimiters)
    # It finds none if several are equally good.
    delimiters = (in_first or delimiters[:1]) if found is None else [delimiter or found.delimiter or ","]
    if not delimiter and 2 * sum("\t" in line.strip() for line in sample) > len(sample):
        delimiters.insert(0, "\t")  # which, unlike a comma, is seldom part of a cell
    quotes = ['"']
    if found and found.quotechar == "'":
        quotes.insert(0 if text.startswith("'") else 1, "'")
    escapes = [None, "\\"] if found and found.escapechar == "\\" else [None]
    for each, quote, escape in product(delimiters, quotes, escapes):
        yield Dialect(each, quote, escape)
        if each == " ":
            yield Dialect(each, quote, escape, skips_spaces=False)


def _fit(sample: list[str], dialect: Dialect) -> tuple[float, bool]:
    """The share of rows that have the commonest length, and whether the quotes are in order."""
    return _commonest_width(sample, dialect)[1], dialect.is_well_quoted(sample)


def _commonest_width(sample: list[str], dialect: Dialect) -> tuple[int, float]:
    widths = Counter(len(row) for row in dialect.reader(sample) if row)
    [(width, count)] = widths.most_common(1) or [(0, 0)]
    return width, count / max(widths.total(), 1)


def _is_one_column(sample: list[str], dialect: Dialect) -> bool:
    """In a single column, the spaces of names and the commas of decimals pass for delimiters."""
    if dialect.delimiter == " ":
        return _fit(sample, dialect)[0] < 1 and not any(map(looks_like_number, " ".join(sample).split()))
    with_commas = [line.strip() for line in sample if "," in line]
    return (
        bool(with_commas)
        and dialect.delimiter == ","
        and "," not in sample[0]
        and all(map(looks_like_number, with_commas))
    )


class _BoundedLines(io.RawIOBase):
    """A file's bytes, up to a line that would fill the memory."""

    def __init__(self, file: BufferedIOBase) -> None:
        self._file, self._line, self._position = file, 0, 0

    def readinto(self, buffer: Any) -> int:
        data = self._file.read(min(len(buffer), limits.LONGEST_LINE))
        ends = [at for end in (b"\n", b"\r") if (at := data.find(end)) >= 0]
        limits.check_line(self._line + min(ends, default=len(data)))
        self._line = len(data) - 1 - max(map(data.rfind, (b"\n", b"\r"))) if ends else self._line + len(data)
        self._position += len(data)
        buffer[: len(data)] = data
        return len(data)

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def fileno(self) -> int:
        return self._file.fileno()

    def close(self) -> None:
        self._file.close()
        super().close()


def opened(path: Path) -> BufferedIOBase:
    return io.BufferedReader(_BoundedLines(open_bytes(path)), 2**16)


def unpacked_size(path: Path, enough: int = limits.MAX_UNPACKED_BYTES) -> int:
    """Counted only until it is more than `enough`, or than may be unpacked at once."""
    if not is_packed(path):
        return path.stat().st_size
    with opened(path) if format_of(path) is Format.TEXT else open_bytes(path) as file:
        while file.tell() <= min(enough, limits.MAX_UNPACKED_BYTES) and file.read(READ_BLOCK):
            pass
        return file.tell()


def unpacked(path: Path) -> bytes:
    """The bytes of a file in any format."""
    if is_packed(path):
        limits.check_unpacked(unpacked_size(path), on_disk(path).stat().st_size, "Unpack it first.")
    with opened(path) if format_of(path) in (Format.TEXT, Format.JSON_LINES) else open_bytes(path) as file:
        return file.read()


def telling_bytes(path: Path) -> bytes:
    """The part of a large file where it stops being plain ASCII, which every encoding here reads alike."""
    with opened(path) as file:
        block = first = file.read(READ_BLOCK)
        while block and block.isascii() and b"\0" not in first:
            block = file.read(READ_BLOCK)
        if block.isascii():
            return block or first
        return block + file.read(READ_BLOCK)  # the first such letter may lie across the block's end


def codec_of(data: bytes, encoding: str | None) -> str:
    """The codec that keeps any byte-order mark in the text, and gives the same bytes back."""
    if not encoding and data.translate(None, PLAIN_BYTES):
        encoding = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=ENCODINGS)["encoding"]
    elif not encoding:
        encoding = "ascii"
    if encoding is None:
        raise TrebError("The file is not text. Give it the extension of its format, or name its `encoding`.")
    name = codec_named(encoding)
    if name in ("utf-16", "utf-32"):
        name += "-be" if data.startswith(BOM.encode(f"{name}-be")) else "-le"
    return name


@dataclass(frozen=True)
class Block:
    data: bytes
    text: str
    starts: IntArray  # where each record starts in the text, and where one more would
    grid: Grid

    def record(self, index: int) -> str:
        return self.text[self.starts[index] : self.starts[index + 1]].rstrip("\r\n")

    def line_end(self, index: int) -> str:
        found = re.search(r"\r\n$|[\r\n]$", self.text[self.starts[index] : self.starts[index + 1]])
        return found[0] if found else "\n"


class Records:
    """`opener` gives the file's bytes from their start, each time that it is called."""

    def __init__(self, opener: Callable[[], io.BufferedIOBase], encoding: str, delimiter: str | None) -> None:
        self._opener, self.encoding = opener, encoding
        with self._text() as file:
            lines = [*file.readlines(2 * SAMPLE_CHARACTERS), *(file.readline() for _ in range(SAMPLE_LINES))]
        self.bom = BOM * lines[0].startswith(BOM)
        lines = [lines[0].removeprefix(BOM), *filter(None, lines[1:])]
        hint = SEP_LINE.fullmatch(lines[0])
        self._preface = self.bom + (lines.pop(0) if hint else "")
        self._first_number, self.longest_line = 1 + bool(hint), max(map(len, lines), default=0)
        self.dialect = detect_dialect(lines, delimiter_named(delimiter) if delimiter else hint and hint[1])

    def blocks(self, size: int = WHOLE, progress: Progress = unshown) -> Iterator[Block]:
        """Of about `size` characters. There is at least one."""
        with self._text() as file, self._opener() as raw:
            preface, number = file.read(len(self._preface)), self._first_number
            text = _lines(file, size)
            while True:
                more, line_starts = _lines(file, size), _line_starts(text)
                grid, first_lines = self._split(text, line_starts, number, is_last=not more)
                done, starts = int(first_lines[-1]), line_starts[first_lines]
                own, rest = preface + text[: starts[-1]], text[starts[-1] :]
                data = raw.read(len(own.encode(self.encoding)) if more else -1)
                yield Block(data, own, len(preface) + starts, grid)
                if not more:
                    return
                progress(_share_read(raw))
                if len(line_starts) - 1 - done > limits.MOST_RECORD_LINES or len(rest) > LONGEST_RECORD:
                    raise _unclosed(number + done)
                preface, number, text = "", number + done, rest + more

    @contextmanager
    def _text(self) -> Iterator[TextIO]:
        with self._opener() as raw, io.TextIOWrapper(raw, self.encoding, newline="") as file:  # type: ignore[type-var]
            try:
                yield file
            except UnicodeDecodeError as error:
                raise wrong_encoding(self.encoding, raw.tell() - len(error.object) + error.start) from None

    def _split(self, text: str, starts: IntArray, number: int, is_last: bool) -> tuple[Grid, IntArray]:
        """The records' fields, and the line that each starts on and one more would."""
        places = np.arange(len(starts))
        if columns := self._columns(text, starts):
            return ColumnGrid(columns, places[:-1] + number), places
        lines = io.StringIO(text, newline="").readlines()
        if alignment := self.dialect.alignment:
            return Grid(cell_lists(map(alignment.cells, lines)), places[:-1] + number), places
        first_lines = [0]
        lists = cell_lists(self._records(lines, first_lines, number, is_last))
        return Grid(lists, np.array(first_lines)[:-1] + number), np.array(first_lines)

    def _columns(self, text: str, starts: IntArray) -> list[pa.Array] | None:
        """Where each line is a record of the same length, Arrow splits them many times as fast."""
        dialect, lines = self.dialect, len(starts) - 1
        if (
            not text
            or text[0] == BOM
            or not dialect.delimiter.isascii()
            or dialect.delimiter == " "
            or dialect.escape
        ):
            return None
        names = list(map(str, range(len(next(dialect.reader([text[: starts[1]]]))))))
        if not 1 < len(names) <= MOST_COLUMNS or not dialect.is_well_quoted([text[starts[-2] :]]):
            return None
        try:
            table = arrow_csv.read_csv(
                pa.py_buffer(data := text.encode()),
                arrow_csv.ReadOptions(
                    use_threads=False, block_size=min(len(data) + 1, LONGEST_FIELD), column_names=names
                ),
                arrow_csv.ParseOptions(
                    delimiter=dialect.delimiter, quote_char=dialect.quote, newlines_in_values=True
                ),
                arrow_csv.ConvertOptions(
                    check_utf8=False, column_types=dict.fromkeys(names, pa.large_string())
                ),
            )
        except pa.ArrowInvalid:
            return None
        columns = [column.combine_chunks() for column in table.columns]
        if is_indented := any(pc.starts_with(column, " ").true_count for column in columns):
            columns = [pc.utf8_ltrim(column, " ") for column in columns]
        # To Arrow, a quote after a space opens nothing.
        return columns if len(table) == lines and not (is_indented and dialect.quote in text) else None

    def _records(
        self, lines: list[str], firsts: list[int], number: int, is_last: bool
    ) -> Iterator[list[str]]:
        """`firsts` gains the index of the line after each record."""
        reader = self.dialect.reader(lines)
        for fields in reader:
            start, end = firsts[-1], reader.line_num
            if end == len(lines) and not is_last:  # it may go on in the next lines
                return
            if end - start > 1 and not self.dialect.is_well_quoted(lines[start:end]):  # it would swallow rows
                raise _unclosed(start + number)
            firsts.append(end)
            yield fields


def _lines(file: TextIO, size: int) -> str:
    """Whole ones. An endless run of empty lines is refused before it takes seconds to split."""
    text = file.read(-1 if size == WHOLE else size) + file.readline()
    ending = text[len(text.rstrip("\r\n")) :]
    limits.check_held(0, max(map(ending.count, "\r\n")) - 1)
    return text


def _line_starts(text: str) -> IntArray:
    """And where one more would start. Python takes as long to make the lines as Arrow to split them."""
    encoding, width = ("ascii", np.uint8) if text.isascii() else ("utf-32-le", np.uint32)
    codes = np.frombuffer(text.encode(encoding), width)
    is_last = codes == ord("\n")
    if "\r" in text:
        is_last[:-1] |= (codes[:-1] == ord("\r")) & ~is_last[1:]
    is_last[-1:] = True
    return np.append(0, np.flatnonzero(is_last) + 1)


def _share_read(file: io.BufferedIOBase) -> float:
    """Of the bytes on disk, which may be compressed. A zip file's member does not tell."""
    try:
        return os.lseek(file.fileno(), 0, os.SEEK_CUR) / os.fstat(file.fileno()).st_size
    except io.UnsupportedOperation:
        return 0.0


def wrong_encoding(encoding: str, byte: int) -> TrebError:
    return TrebError(f"The file is not {encoding} at byte {byte:,}. Name its `encoding`.")


def _unclosed(line: int) -> TrebError:
    return TrebError(f"Line {line} opens a quote that is not closed. Mend it, or remove it.")
