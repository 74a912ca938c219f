"""A file's name picks its format. Some formats know more of a table than its cells.

The table in a zip file has a path through it, as in survey.zip/answers.csv.
"""

import codecs
import gzip
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from enum import Enum
from io import BufferedIOBase
from pathlib import Path, PurePosixPath
from typing import Self, cast
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile, ZipInfo

from treb.errors import TrebError, require_extra

Code = float | str


class Format(Enum):
    TEXT = "delimited text"
    PARQUET = "Parquet"
    FEATHER = "Feather"
    JSON_LINES = "JSON Lines"
    WORKBOOK = "an Excel workbook"
    SPSS = "SPSS"
    STATA = "Stata"


DELIMITERS = {",": "comma", ";": "semicolon", "\t": "tab", "|": "bar", " ": "space"}
READ_ONLY = (".xls", ".ods")  # their filled copies are .xlsx
_BY_EXTENSION = {
    **dict.fromkeys((".parquet", ".pq"), Format.PARQUET),
    **dict.fromkeys((".feather", ".arrow", ".ipc"), Format.FEATHER),
    **dict.fromkeys((".jsonl", ".ndjson"), Format.JSON_LINES),
    **dict.fromkeys((".xlsx", ".xlsm", *READ_ONLY), Format.WORKBOOK),
    **dict.fromkeys((".sav", ".zsav"), Format.SPSS),
    ".dta": Format.STATA,
}
# Every other extension is taken for delimited text, as .data and .txt are.
_UNSUPPORTED = {
    *(".xlsb", ".numbers", ".json", ".xml", ".html", ".pdf", ".pkl", ".rds", ".rdata", ".sas7bdat"),
    *(".zip", ".7z", ".tar", ".tgz", ".bz2", ".xz", ".zst", ".treb"),
    *(".db", ".sqlite", ".sqlite3", ".duckdb", ".mdb", ".accdb"),
}
_DATABASES = {
    b"SQLite format 3\0": "an SQLite",
    b".{8}DUCK.{1,4}\0\0": "a DuckDB",
    b".{4}Standard (Jet|ACE) DB": "an Access",
}
_TEXT_TABLES = (".csv", ".tsv", ".tab", ".data", ".dat")
_ABOUT_A_TABLE = re.compile("(?i)read_?me|meta_?data|code_?book|dictionary")
_PROSE = re.compile(r"(?i)(.*read_?me.*|(.*[\W_])?(licen[cs]e|notes?))\.txt")
_UTF8_NAME = 0x800  # the flag of a zip file's member whose name is in UTF-8


def is_gzip(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def extension(path: Path) -> str:
    """In lower case, and without any .gz."""
    return (path.with_suffix("") if is_gzip(path) else path).suffix.lower()


def is_tabbed(path: Path) -> bool:
    return extension(path) in (".tsv", ".tab")


def names_format(path: Path) -> bool:
    return extension(path) in (*_BY_EXTENSION, *_TEXT_TABLES, ".txt")


def is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip"


def on_disk(path: Path) -> Path:
    return path.parent if is_zip(path.parent) and path.parent.is_file() else path


def table_in(path: Path) -> Path:
    """The path itself, or that of a zip file's table. A database is known under any name."""
    try:
        if path.is_file():
            with path.open("rb") as file:
                start = file.read(32)
            for mark, kind in _DATABASES.items():
                if re.match(mark, start, re.DOTALL):
                    raise TrebError(
                        f"{path} is {kind} database, not a table. Export a table as CSV or Parquet, "
                        "or query it in Python and pass the result to treb.impute."
                    )
        if is_zip(path) and path.is_file():
            with ZipFile(path) as archive:
                path /= PurePosixPath(_member_name(_table_member(archive))).name
    except (OSError, BadZipFile) as error:
        raise TrebError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}.") from None
    format_of(path)
    return path


def _member_name(member: ZipInfo) -> str:
    """Return a member's name. macOS and Linux write UTF-8 without saying so, which Python reads as cp437."""
    if not member.flag_bits & _UTF8_NAME:
        with suppress(UnicodeError):
            return member.filename.encode("cp437").decode()
    return member.filename


def _table_member(archive: ZipFile) -> ZipInfo:
    """Beside it there may be hidden files, and those that describe it."""
    paths = {PurePosixPath(_member_name(each)): each for each in archive.infolist() if not each.is_dir()}
    shown = [path for path in paths if not any(part.startswith((".", "__")) for part in path.parts)]
    tables = [path for path in shown if names_format(Path(path)) and not is_gzip(Path(path))]
    if len(shown) > 1:
        tables = [path for path in tables if not _PROSE.fullmatch(path.name)]
    # A .txt file may hold anything, so it is the table only if it is larger than those that surely hold one.
    sure = [path for path in tables if path.suffix.lower() != ".txt"]
    largest = max((paths[path].file_size for path in sure), default=-1)
    tables = [path for path in tables if path in sure or paths[path].file_size > largest]
    tables = [path for path in tables if not _ABOUT_A_TABLE.search(path.name)] or tables
    tables = [path for path in tables if path in sure] or tables
    if len(tables) != 1:
        names = ", ".join(path.name for path in (tables or shown)[:5]) or "it is empty"
        count = f"{len(tables):,} tables" if tables else "no table that treb reads"
        raise TrebError(f"{archive.filename} holds {count} ({names}). Unzip it, and name one table.")
    if paths[tables[0]].flag_bits & 1:
        raise TrebError(f"{archive.filename} is locked with a password. Unzip it first.")
    return paths[tables[0]]


def is_packed(path: Path) -> bool:
    return is_gzip(path) or on_disk(path) != path


def open_bytes(path: Path) -> BufferedIOBase:
    """Unpacked as they are read."""
    if on_disk(path) == path:
        return gzip.open(path) if is_gzip(path) else path.open("rb")
    with ZipFile(path.parent) as archive:  # whose file stays open until the member is closed
        return cast(BufferedIOBase, archive.open(_table_member(archive)))


def check_kept(path: Path) -> None:
    """A zip file's other members are unpacked as they are copied."""
    from treb.io.limits import check_unpacked

    with ZipFile(path) as archive:
        others = set(archive.infolist()) - {_table_member(archive)}
    if any(member.flag_bits & 1 for member in others):
        raise TrebError(f"{path} is locked with a password. Unzip it first.")
    check_unpacked(sum(member.file_size for member in others), path.stat().st_size, "Unzip it first.")


class _CodePageMember(ZipInfo):
    """A member named in a Windows code page. The zip file does not say which, so the bytes are kept."""

    def _encodeFilenameFlags(self) -> tuple[bytes, int]:
        return self.filename.encode("cp437"), self.flag_bits


def _copied_entry(member: ZipInfo, name: str) -> ZipInfo:
    """Return an entry for a new zip file, with the date, permissions and spelling of an old member."""
    is_in_code_page = not member.flag_bits & _UTF8_NAME and _member_name(member) == member.orig_filename
    if is_in_code_page and not member.filename.isascii():
        entry: ZipInfo = _CodePageMember(name, member.date_time)
        entry.create_system, entry.extra = member.create_system, member.extra
    else:
        entry = ZipInfo(name, member.date_time)
    entry.compress_type, entry.external_attr = ZIP_DEFLATED, member.external_attr
    if not member.external_attr >> 16:  # Windows stores no permissions, which would unzip as mode 000
        entry.external_attr |= (0o40755 if member.is_dir() else 0o100644) << 16
    return entry


def zip_up(table: Path, name: Path, target: Path, source: Path | None = None) -> None:
    """Write a zip file that holds `table` under that `name`, in the place of the `source` zip file's own."""
    with ZipFile(target, "w", ZIP_DEFLATED) as new, ExitStack() as stack:
        old = stack.enter_context(ZipFile(source)) if source else None
        if old:
            own = _table_member(old)
        else:
            own = ZipInfo(name.name)
            own.flag_bits, own.external_attr = _UTF8_NAME, 0o600 << 16
        for member in old.infolist() if old else [own]:
            place = _member_name(member)
            entry = _copied_entry(
                member, str(PurePosixPath(place).with_name(name.name)) if member is own else place
            )
            entry.file_size = table.stat().st_size if member is own else member.file_size
            with (
                table.open("rb") if not old or member is own else old.open(member) as data,
                new.open(entry, "w") as file,
            ):
                shutil.copyfileobj(data, file)


def format_of(path: Path) -> Format:
    found = _BY_EXTENSION.get(extension(path), Format.TEXT)
    if extension(path) in _UNSUPPORTED or (is_gzip(path) and found not in (Format.TEXT, Format.JSON_LINES)):
        raise TrebError(
            f"{path} is in no format that treb knows. "
            "Use .csv, .csv.gz, .parquet, .feather, .jsonl, .xlsx, .sav or .dta."
        )
    if found in (Format.SPSS, Format.STATA):
        require_extra("stats", f"A {extension(path)} file", "pyreadstat", "pandas")
    return found


def check_writable_format(name: Path) -> None:
    if format_of(name) is Format.WORKBOOK and extension(name) in READ_ONLY:
        raise TrebError(f"treb reads {extension(name)} files, but cannot write {name}. Write .xlsx.")


def delimiter_named(text: str) -> str:
    by_name = {name: delimiter for delimiter, name in DELIMITERS.items()} | {"\\t": "\t", "pipe": "|"}
    delimiter = by_name.get(text.lower(), text)
    if len(delimiter) != 1 or delimiter in '"\r\n':
        raise TrebError(
            f"`delimiter` is one character, or one of {', '.join(DELIMITERS.values())}, not {text!r}."
        )
    return delimiter


def codec_named(encoding: str) -> str:
    try:
        name = codecs.lookup(encoding).name
        "".encode(name)  # which refuses a codec that is not for text
    except LookupError:
        raise TrebError(f"`encoding` names {encoding!r}, which is no known encoding.") from None
    return {"ascii": "utf-8", "utf-8-sig": "utf-8"}.get(name, name)


def write_bytes(pieces: Iterable[bytes], name: Path, target: Path) -> None:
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


@dataclass(frozen=True)
class TextStyle:
    delimiter: str
    encoding: str = "utf-8"
    bom: str = ""  # the byte-order mark, or nothing
    line_end: str = "\r\n"
    decimal: str = "."

    @classmethod
    def of(cls, name: Path) -> Self:
        return cls("\t" if is_tabbed(name) else ",")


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
