"""A text file as blocks of whole records, each with the bytes that it was read from."""

import codecs
import gzip
import io
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import BufferedIOBase
from pathlib import Path
from typing import TextIO

import chardet
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from treb.arrays import IntArray
from treb.errors import TrebError
from treb.files import limits
from treb.files.dialect import SAMPLE_CHARACTERS, SAMPLE_LINES, SEP_LINE, delimiter_named, detect_dialect
from treb.files.formats import is_gzip
from treb.files.grid import Grid, cell_lists, trimmed
from treb.progress import Progress, unshown
from treb.table.matching import MOST_COLUMNS

ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"),
    *(f"cp{page}" for page in (874, 932, 949, *range(1250, 1258))),
    *("gb18030", "big5"),
)
BOM = "\ufeff"
READ_BLOCK = 2**22

LONGEST_RECORD = 2**26  # characters; in a streamed file, a longer one is a quote that is never closed
WHOLE = sys.maxsize


def opened(path: Path) -> BufferedIOBase:
    return gzip.open(path) if is_gzip(path) else path.open("rb")


def unpacked_size(path: Path, enough: int = limits.MAX_UNPACKED_BYTES) -> int:
    """Counted only until it is more than `enough`, or than may be unpacked at once."""
    if not is_gzip(path):
        return path.stat().st_size
    with opened(path) as file:
        while file.tell() <= min(enough, limits.MAX_UNPACKED_BYTES) and file.read(READ_BLOCK):
            pass
        return file.tell()


def unpacked(path: Path) -> bytes:
    if is_gzip(path):
        limits.check_unpacked(unpacked_size(path), "Unpack it first.")
    with opened(path) as file:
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
    encoding = (
        encoding or chardet.detect(data, max_bytes=len(data) + 1, include_encodings=ENCODINGS)["encoding"]
    )
    if encoding is None:
        raise TrebError("The file is not text. Give it the extension of its format, or name its --encoding.")
    try:
        name = codecs.lookup(encoding).name
        "".encode(name)  # which refuses a codec that is not for text
    except LookupError:
        raise TrebError(f"--encoding names {encoding!r}, which is no known encoding.") from None
    name = {"ascii": "utf-8", "utf-8-sig": "utf-8"}.get(name, name)
    if name in ("utf-16", "utf-32"):
        name += "-be" if data.startswith(BOM.encode(f"{name}-be")) else "-le"
    return name


@dataclass(frozen=True)
class Block:
    data: bytes
    text: str
    starts: list[int]  # where each record starts in the text, and where one more would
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
            lines = file.readlines(size)
            while True:
                more = file.readlines(size)
                lists, first_lines = self._split(lines, number, is_last=not more)
                done = int(first_lines[-1])
                text = preface + "".join(lines[:done])
                starts = np.cumsum([len(preface), *map(len, lines[:done])])[first_lines].tolist()
                data = raw.read(len(text.encode(self.encoding)) if more else -1)
                yield Block(data, text, starts, Grid(lists, first_lines[:-1] + number))
                if not more:
                    return
                progress(_share_read(raw))
                if sum(map(len, lines[done:])) > LONGEST_RECORD:
                    raise _unclosed(number + done)
                preface, number, lines = "", number + done, lines[done:] + more

    @contextmanager
    def _text(self) -> Iterator[TextIO]:
        with self._opener() as raw, io.TextIOWrapper(raw, self.encoding, newline="") as file:  # type: ignore[type-var]
            try:
                yield file
            except UnicodeDecodeError as error:
                byte = raw.tell() - len(error.object) + error.start
                message = f"The file is not {self.encoding} at byte {byte:,}. Name its --encoding."
                raise TrebError(message) from None

    def _split(self, lines: list[str], number: int, is_last: bool) -> tuple[pa.Array, IntArray]:
        """The records' fields, and the line that each starts on and one more would."""
        if (lists := self._split_plain(lines)) is not None:
            return lists, np.arange(len(lines) + 1)
        first_lines = [0]
        return cell_lists(self._records(lines, first_lines, number, is_last)), np.array(first_lines)

    def _split_plain(self, lines: list[str]) -> pa.Array | None:
        """Where nothing is quoted, Arrow splits the lines several times as fast."""
        dialect, text = self.dialect, "".join(lines)
        if not text or dialect.delimiter == " " or dialect.quote in text or dialect.escape:
            return None
        records = pc.utf8_rtrim(pa.array(lines, pa.large_string()), "\r\n")
        lists = pc.split_pattern(pc.if_else(pc.equal(records, ""), None, records), dialect.delimiter)
        return trimmed(lists) if np.diff(lists.offsets).max() <= MOST_COLUMNS else None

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


def _share_read(file: io.BufferedIOBase) -> float:
    """Of the bytes on disk, which may be compressed."""
    return os.lseek(file.fileno(), 0, os.SEEK_CUR) / os.fstat(file.fileno()).st_size


def _unclosed(line: int) -> TrebError:
    return TrebError(f"Line {line} opens a quote that is not closed. Mend it, or remove it.")
