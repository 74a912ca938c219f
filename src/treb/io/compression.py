"""Open and write a table's bytes, which may be gzipped or lie in a zip file. Nothing here loads Arrow.

The table in a zip file has a path through it, as in survey.zip/answers.csv.
"""

import gzip
import re
import shutil
from collections.abc import Iterable
from contextlib import suppress
from io import BufferedIOBase
from pathlib import Path, PurePosixPath
from typing import IO, cast
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile, ZipInfo

from treb.errors import TrebError
from treb.io import limits
from treb.io.formats import format_of, has_known_extension, is_gzip, is_zip

_DATABASE_SIGNATURES = {
    b"SQLite format 3\0": "an SQLite",
    b".{8}DUCK.{1,4}\0\0": "a DuckDB",
    b".{4}Standard (Jet|ACE) DB": "an Access",
}
_ABOUT_A_TABLE = re.compile("(?i)read_?me|meta_?data|code_?book|dictionary")
_PROSE = re.compile(r"(?i)(.*read_?me.*|(.*[\W_])?(licen[cs]e|notes?))\.txt")
_ENCRYPTED, _UTF8_NAME = 0x1, 0x800  # flags of a zip file's member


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


def unpacked_size(path: Path, enough: int = limits.MAX_UNPACKED_BYTES) -> int:
    """Count a file's unpacked bytes, until they are more than `enough`, or than may be unpacked at once."""
    if not is_compressed(path):
        return path.stat().st_size
    with open_bytes(path) as file:
        while file.tell() <= min(enough, limits.MAX_UNPACKED_BYTES) and file.read(limits.CHUNK_BYTES):
            pass
        return file.tell()


def read_unpacked(path: Path) -> bytes:
    """Return the bytes of a file in any format."""
    if is_compressed(path):
        limits.check_unpacked(unpacked_size(path), path_on_disk(path).stat().st_size, "Unpack it first.")
    with open_bytes(path) as file:
        return file.read()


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
    with ZipFile(path) as archive:
        others = set(archive.infolist()) - {_table_member(archive)}
    if any(member.flag_bits & _ENCRYPTED for member in others):
        raise TrebError(f"{path} is locked with a password. Unzip it first.")
    limits.check_unpacked(sum(member.file_size for member in others), path.stat().st_size, "Unzip it first.")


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
