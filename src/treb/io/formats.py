"""The registry of formats, and all that is known of a file from its name. Nothing here loads Arrow.

The table in a zip file has a path through it, as in survey.zip/answers.csv.
"""

import codecs
import gzip
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum
from importlib import import_module
from io import BufferedIOBase
from pathlib import Path, PurePosixPath
from types import ModuleType
from typing import IO, cast
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile, ZipInfo

from treb.errors import TrebError, require_extra

Code = float | str  # a value that SPSS or Stata gives a label to, or declares missing

DELIMITERS = {",": "comma", ";": "semicolon", "\t": "tab", "|": "bar", " ": "space"}
READ_ONLY_EXTENSIONS = (".xls", ".ods")  # their filled copies are .xlsx


@dataclass(frozen=True)
class FormatSpec:
    """What must be known of a format before its module is imported."""

    description: str
    module: str  # in this package
    extensions: tuple[str, ...]
    options: tuple[str, ...] = ()  # the reading options that it takes, of those that only some formats do
    is_streamed: bool = False  # whether it can be read and written a chunk at a time
    is_text: bool = False  # whether it is lines of text, which may be gzipped
    memory_per_written_cell: int = 0  # in bytes, if it cannot be written a piece at a time

    def __str__(self) -> str:
        return self.description


class Format(Enum):
    """Every format. Its module has `read` and `write`, and if it is streamed also `stream` and `exceeds`."""

    TEXT = FormatSpec(
        "delimited text",
        "delimited",
        (".csv", ".tsv", ".tab", ".data", ".dat", ".txt"),
        options=("delimiter", "header_row", "no_header"),
        is_streamed=True,
        is_text=True,
    )
    PARQUET = FormatSpec("Parquet", "parquet", (".parquet", ".pq"), is_streamed=True)
    FEATHER = FormatSpec("Feather", "arrow", (".feather", ".arrow", ".ipc"))
    JSON_LINES = FormatSpec("JSON Lines", "json_lines", (".jsonl", ".ndjson"), is_text=True)
    WORKBOOK = FormatSpec(
        "an Excel workbook",
        "workbook",
        (".xlsx", ".xlsm", *READ_ONLY_EXTENSIONS),
        options=("sheet", "header_row", "no_header"),
        memory_per_written_cell=16,
    )
    SPSS = FormatSpec("SPSS", "stats", (".sav", ".zsav"), memory_per_written_cell=32)
    STATA = FormatSpec("Stata", "stats", (".dta",), memory_per_written_cell=32)

    @property
    def module(self) -> ModuleType:
        return import_module(f"treb.io.{self.value.module}")


_BY_EXTENSION = {ending: member for member in Format for ending in member.value.extensions}
# These are refused. Any other unknown extension is taken for delimited text.
_UNSUPPORTED = {
    *(".xlsb", ".numbers", ".json", ".xml", ".html", ".pdf", ".pkl", ".rds", ".rdata", ".sas7bdat"),
    *(".zip", ".7z", ".tar", ".tgz", ".bz2", ".xz", ".zst", ".treb"),
    *(".db", ".sqlite", ".sqlite3", ".duckdb", ".mdb", ".accdb"),
}
_DATABASE_SIGNATURES = {
    b"SQLite format 3\0": "an SQLite",
    b".{8}DUCK.{1,4}\0\0": "a DuckDB",
    b".{4}Standard (Jet|ACE) DB": "an Access",
}
_ABOUT_A_TABLE = re.compile("(?i)read_?me|meta_?data|code_?book|dictionary")
_PROSE = re.compile(r"(?i)(.*read_?me.*|(.*[\W_])?(licen[cs]e|notes?))\.txt")
_ENCRYPTED, _UTF8_NAME = 0x1, 0x800  # flags of a zip file's member


@dataclass(frozen=True)
class TextStyle:
    delimiter: str
    encoding: str = "utf-8"
    bom: str = ""  # the byte-order mark, or nothing
    line_end: str = "\r\n"
    decimal: str = "."


@dataclass(frozen=True)
class Metadata:
    """What a file knows beside its cells. The mappings are by column name, and may leave out any column."""

    origin: Format | None = None
    title: str = ""
    notes: Sequence[str] = ()
    column_labels: Mapping[str, str] = field(default_factory=dict)
    value_labels: Mapping[str, Mapping[Code, str]] = field(default_factory=dict)
    missing_ranges: Mapping[str, Sequence[tuple[Code, Code]]] = field(default_factory=dict)  # of SPSS
    measures: Mapping[str, str] = field(default_factory=dict)
    display_formats: Mapping[str, str] = field(default_factory=dict)  # in the origin's own notation
    display_widths: Mapping[str, int] = field(default_factory=dict)
    weight: str | None = None  # the column that SPSS weights the cases by
    compression: str = "snappy"  # of Parquet
    feather_compression: str = "lz4"
    text_style: TextStyle | None = None


NO_METADATA = Metadata()


def format_of(path: Path) -> Format:
    """Return the format that a file's extension names, or refuse the name."""
    file_format = _BY_EXTENSION.get(extension(path), Format.TEXT)
    if extension(path) in _UNSUPPORTED or (is_gzip(path) and not file_format.value.is_text):
        raise TrebError(
            f"{path} is in no format that treb knows. "
            "Use .csv, .csv.gz, .parquet, .feather, .jsonl, .xlsx, .sav or .dta."
        )
    if file_format in (Format.SPSS, Format.STATA):
        require_extra("stats", f"A {extension(path)} file", "pyreadstat", "pandas")
    return file_format


def check_writable_format(name: Path) -> None:
    format_of(name)
    if extension(name) in READ_ONLY_EXTENSIONS:
        raise TrebError(f"treb reads {extension(name)} files, but cannot write {name}. Write .xlsx.")


def extension(path: Path) -> str:
    """Return the extension in lower case, without any .gz."""
    return (path.with_suffix("") if is_gzip(path) else path).suffix.lower()


def has_known_extension(path: Path) -> bool:
    return extension(path) in _BY_EXTENSION


def is_tabbed(path: Path) -> bool:
    return extension(path) in (".tsv", ".tab")


def text_style(name: Path, metadata: Metadata) -> TextStyle:
    return metadata.text_style or TextStyle("\t" if is_tabbed(name) else ",")


def parse_delimiter(text: str) -> str:
    """Return the character that the `delimiter` option stands for."""
    by_name = {name: delimiter for delimiter, name in DELIMITERS.items()} | {"\\t": "\t", "pipe": "|"}
    delimiter = by_name.get(text.lower(), text)
    if len(delimiter) != 1 or delimiter in '"\r\n':
        raise TrebError(
            f"`delimiter` is one character, or one of {', '.join(DELIMITERS.values())}, not {text!r}."
        )
    return delimiter


def parse_encoding(encoding: str) -> str:
    """Return the codec that the `encoding` option stands for."""
    try:
        name = codecs.lookup(encoding).name
        "".encode(name)  # refuses a codec that is not for text
    except LookupError:
        raise TrebError(f"`encoding` names {encoding!r}, which is no known encoding.") from None
    return "utf-8" if name in ("ascii", "utf-8-sig") else name


# Compressed files


def is_gzip(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip"


def is_compressed(path: Path) -> bool:
    return is_gzip(path) or path_on_disk(path) != path


def path_on_disk(path: Path) -> Path:
    """Return the zip file that the path leads through, or else the path itself."""
    return path.parent if is_zip(path.parent) and path.parent.is_file() else path


def open_bytes(path: Path) -> BufferedIOBase:
    """Open a table's bytes, which are decompressed as they are read."""
    if path_on_disk(path) == path:
        return gzip.open(path) if is_gzip(path) else path.open("rb")
    with ZipFile(path.parent) as archive:  # its file stays open until the member is closed
        return cast(BufferedIOBase, archive.open(_table_member(archive)))


def write_bytes(pieces: Iterable[bytes], name: Path, target: Path) -> None:
    """Write encoded text to `target`, gzipped if `name` asks for that."""
    try:
        with target.open("wb") as file:
            if is_gzip(name):  # with no name or time inside, so that one table gives one file
                with gzip.GzipFile("", "wb", compresslevel=6, fileobj=file, mtime=0) as stream:
                    stream.writelines(pieces)
            else:
                file.writelines(pieces)
    except UnicodeEncodeError as error:
        letters = error.object[error.start : error.end]
        raise TrebError(
            f"A fill has {letters!r}, which does not exist in the table's encoding. Save the table as UTF-8."
        ) from None


def find_table_path(path: Path) -> Path:
    """Return the path of a zip file's table, or else the path itself. Refuse what holds no table."""
    try:
        if path.is_file():
            _refuse_database(path)
            if is_zip(path):
                with ZipFile(path) as archive:
                    path /= PurePosixPath(_member_name(_table_member(archive))).name
    except (OSError, BadZipFile) as error:
        raise TrebError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}.") from None
    format_of(path)
    return path


def _refuse_database(path: Path) -> None:
    with path.open("rb") as file:
        start = file.read(32)
    for signature, kind in _DATABASE_SIGNATURES.items():
        if re.match(signature, start, re.DOTALL):
            raise TrebError(
                f"{path} is {kind} database, not a table. Export a table as CSV or Parquet, "
                "or query it in Python and pass the result to treb.impute."
            )


def _member_name(member: ZipInfo) -> str:
    """Return a member's name. macOS and Linux write UTF-8 without saying so, which Python reads as cp437."""
    if not member.flag_bits & _UTF8_NAME:
        with suppress(UnicodeError):
            return member.filename.encode("cp437").decode()
    return member.filename


def _table_member(archive: ZipFile) -> ZipInfo:
    """Find a zip file's one table, among hidden files and those that only describe it."""
    members = {PurePosixPath(_member_name(item)): item for item in archive.infolist() if not item.is_dir()}
    visible = [path for path in members if not any(part.startswith((".", "__")) for part in path.parts)]
    tables = [path for path in visible if has_known_extension(Path(path)) and not is_gzip(Path(path))]
    if len(visible) > 1:
        tables = [path for path in tables if not _PROSE.fullmatch(path.name)]
    # A .txt file may hold anything, so it is the table only if it is larger than those that surely hold one.
    certain = [path for path in tables if path.suffix.lower() != ".txt"]
    largest = max((members[path].file_size for path in certain), default=-1)
    tables = [path for path in tables if path in certain or members[path].file_size > largest]
    tables = [path for path in tables if not _ABOUT_A_TABLE.search(path.name)] or tables
    tables = [path for path in tables if path in certain] or tables
    if len(tables) != 1:
        names = ", ".join(path.name for path in (tables or visible)[:5]) or "it is empty"
        count = f"{len(tables):,} tables" if tables else "no table that treb reads"
        raise TrebError(f"{archive.filename} holds {count} ({names}). Unzip it, and name one table.")
    if members[tables[0]].flag_bits & _ENCRYPTED:
        raise TrebError(f"{archive.filename} is locked with a password. Unzip it first.")
    return members[tables[0]]


def check_other_members(path: Path) -> None:
    """Check that the files beside a zip file's table can be decompressed, as they must be to be copied."""
    from treb.io.limits import check_unpacked

    with ZipFile(path) as archive:
        others = set(archive.infolist()) - {_table_member(archive)}
    if any(member.flag_bits & _ENCRYPTED for member in others):
        raise TrebError(f"{path} is locked with a password. Unzip it first.")
    check_unpacked(sum(member.file_size for member in others), path.stat().st_size, "Unzip it first.")


def write_zip(table: Path, name: Path, target: Path, source: Path | None = None) -> None:
    """Write a zip file that holds `table` under that `name`, and the other members of any `source` file."""
    size = table.stat().st_size
    with ZipFile(target, "w", ZIP_DEFLATED) as new, table.open("rb") as table_data:
        if source is None:
            member = ZipInfo(name.name)
            member.flag_bits, member.external_attr = _UTF8_NAME, 0o600 << 16
            _add_member(new, member, name.name, table_data, size)
            return
        with ZipFile(source) as old:
            old_table = _table_member(old)
            for member in old.infolist():
                path = _member_name(member)
                if member is old_table:
                    _add_member(new, member, str(PurePosixPath(path).with_name(name.name)), table_data, size)
                else:
                    with old.open(member) as data:
                        _add_member(new, member, path, data, member.file_size)


class _CodePageMember(ZipInfo):
    """A member named in a Windows code page. The zip file does not say which, so the bytes are kept."""

    def _encodeFilenameFlags(self) -> tuple[bytes, int]:
        return self.filename.encode("cp437"), self.flag_bits


def _add_member(archive: ZipFile, like: ZipInfo, name: str, data: IO[bytes], size: int) -> None:
    """Add a file with the date, permissions and spelling of an old member."""
    is_in_code_page = not like.flag_bits & _UTF8_NAME and _member_name(like) == like.orig_filename
    if is_in_code_page and not like.filename.isascii():
        entry: ZipInfo = _CodePageMember(name, like.date_time)
        entry.create_system, entry.extra = like.create_system, like.extra
    else:
        entry = ZipInfo(name, like.date_time)
    entry.compress_type = ZIP_DEFLATED
    entry.file_size = size
    entry.external_attr = like.external_attr
    if not like.external_attr >> 16:  # Windows stores no permissions, which would unzip as mode 000
        entry.external_attr |= (0o40755 if like.is_dir() else 0o100644) << 16
    with archive.open(entry, "w") as file:
        shutil.copyfileobj(data, file)
