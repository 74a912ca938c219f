"""What is read and where results go. An output is checked first, and written whole or not at all."""

import glob
import hashlib
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatch
from functools import reduce
from itertools import takewhile
from operator import and_
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Self

from treb.errors import TrebError
from treb.io.formats import (
    READ_ONLY_EXTENSIONS,
    Format,
    check_other_members,
    check_writable_format,
    extension,
    find_table_path,
    format_of,
    has_known_extension,
    is_zip,
    write_zip,
)
from treb.util.atomic import atomic_path, check_writable, replacing_together, resolve_links
from treb.util.permissions import OPEN, Access
from treb.util.wording import counted

if TYPE_CHECKING:
    from treb.settings import Scenario

STANDARD_OUTPUT = Path("-")
PLAIN_TEXT = Path("table.csv")  # stands for CSV where there is no file name to pick a format
PARQUET_EXTENSIONS = Format.PARQUET.value.extensions
OTHER_EXTENSIONS = {".gz", ".zip"}.union(
    *(each.value.extensions for each in Format if each is not Format.PARQUET)
)
MAX_DRAWS = 1_000
MAX_HASHED_BYTES = 2**30  # about a second's work
COPY_BYTES = 2**16


@dataclass(frozen=True)
class Version:
    """A record of a file, from which to tell later whether it has changed.

    Sync clients change a file's times and attributes but not its contents, while an edit can keep its size
    and modification time. So where the `status` differs, the `digest` of the contents decides.
    """

    status: tuple[int, ...]
    digest: bytes | None = None

    @classmethod
    def read(cls, path: Path, hashed: bool = True) -> Self | None:
        """Return None if there is no file."""
        try:
            status = path.stat()
        except FileNotFoundError:
            return None
        digest = None
        if hashed and path.is_file() and status.st_size <= MAX_HASHED_BYTES:
            with suppress(PermissionError), path.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").digest()
        return cls((status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns), digest)

    def matches(self, path: Path) -> bool:
        now = self.read(path, hashed=False)
        if now and now.status == self.status:
            return True
        now = self.read(path)
        return now is not None and now.digest is not None and now.digest == self.digest


@dataclass(frozen=True)
class Inputs:
    """What a table's path names: one file, or the parts below a `root`. It is made before they are read."""

    path: Path  # as the user gave it
    files: tuple[Path, ...]
    root: Path | None = None
    versions: dict[Path, Version | None] = field(init=False, default_factory=dict)

    def __post_init__(self) -> None:
        if not os.path.exists(self.files[0]):  # noqa: PTH110 (Path.exists raises for a name that is too long)
            raise TrebError(f"{self.path} does not exist.")
        replaceable = self.root is None  # Parts are never written in place.
        self.versions.update(
            {resolve_links(path): Version.read(path, hashed=replaceable) for path in self.files}
        )

    @classmethod
    def find(cls, table: "str | os.PathLike[str] | Inputs") -> "Inputs":
        """Find the files that a path, a folder or a pattern names."""
        if isinstance(table, Inputs):
            return table
        table = Path(table)
        if os.path.isdir(table):  # noqa: PTH112 (Path.is_dir raises for a name that is too long)
            root = table
            matches = [path for path in table.rglob("*") if _is_parquet(path)]
            if_none = f"{table} is a folder with no Parquet files. Name a file in it."
        elif _is_pattern(str(table)) and not os.path.exists(table):  # noqa: PTH110
            root = Path(*takewhile(lambda part: not _is_pattern(part), table.parts))
            matches = list(map(Path, glob.glob(str(table), recursive=True)))  # noqa: PTH207
            if_none = f"{table} does not exist, and matches no file."
        else:
            return cls(table, (table,))
        files = sorted(
            {path for path in matches if path.is_file() and not _is_hidden(path.relative_to(root))}
        )
        if not files:
            raise TrebError(if_none)
        if others := [path for path in files if not _is_parquet(path)]:
            raise TrebError(f"{table} matches {others[0]}, but only Parquet files can be parts of a table.")
        return cls(table, tuple(sorted(files, key=_natural_sort_key)), root)

    @property
    def name(self) -> Path:
        """The path that the outputs are named after."""
        if self.root is None:
            return self.path
        return self.root if self.root.name not in ("", "..") else self.root.resolve()

    @property
    def table_path(self) -> Path:
        """The path whose extension picks the format. For a zip file, it leads to the table inside."""
        return find_table_path(self.path) if self.root is None else self.path

    @property
    def access(self) -> Access:
        """Who may read the table, going by its most private part."""
        return reduce(and_, map(self.part_access, self.files))

    def part_access(self, part: Path) -> Access:
        # Outputs lie outside the parts' folders, so a folder that keeps others out counts too.
        folders = [self.root / folder for folder in part.relative_to(self.root).parents] if self.root else []
        return reduce(and_, map(Access.of, [part, *folders]))

    def check_apart(self, setting: str, path: Path) -> None:
        for part in self.files:
            check_apart(setting, path, {"input": part})
        self.check_not_a_part(setting, path)

    def check_not_a_part(self, setting: str, path: Path) -> None:
        """Refuse an output that a later run would read as more of the table, taking fills for data."""
        if self.root is None or not _is_parquet(path):
            return
        real_path, root = Path(os.path.realpath(path)), self.root.resolve()
        if not real_path.is_relative_to(root):
            return
        below, pattern = real_path.relative_to(root), self.path.relative_to(self.root)
        if not _is_hidden(below) and _matches_pattern(below.parts, pattern.parts or ("**", "*")):
            raise TrebError(
                f"{path} would pass for a part of {self.path}. Name another place with `{setting}`."
            )


@dataclass(frozen=True)
class Destination:
    """One file to write."""

    path: Path
    access: Access = OPEN
    version: Version | None = None  # of the file that may be replaced
    setting: str = "output"  # the one that names it
    member: Path | None = None  # the table's name, if the file is a zip file
    original_zip: Path | None = None  # the zip file whose other members it keeps

    @classmethod
    def checked(cls, path: Path, inputs: Inputs | None, force: bool, setting: str = "output") -> Self:
        if path == STANDARD_OUTPUT:
            return cls(path, setting=setting)
        versions = inputs.versions if inputs else {}
        try:
            real_path = resolve_links(path)
            if real_path.exists() and not real_path.is_file():
                raise TrebError(f"{path} is a folder or a device. Name a file, or - for standard output.")
            if real_path.exists() and not force:
                problem = "is the input" if real_path in versions else "exists"
                raise TrebError(f"{path} {problem}. Name another file with `{setting}`, or use `force`.")
            access = inputs.access if inputs else OPEN
            check_writable(real_path, access)
            return cls(path, access, versions.get(real_path) or Version.read(real_path), setting)
        except OSError as error:
            raise _write_error(path, error, setting) from None

    @classmethod
    def apart_from_input(
        cls, path: Path, inputs: Inputs | None, force: bool, setting: str = "output"
    ) -> Self:
        """Check a destination that is not the filled table, and so may never replace the input."""
        if inputs:
            inputs.check_apart(setting, path)
        return cls.checked(path, inputs, force, setting)

    def with_zip_member(self, inputs: Inputs | None) -> Self:
        """Name the table in a zip file: as the file's name says (out.tsv.zip), or else like the input's."""
        if not is_zip(self.path):
            return self
        member = Path(self.path.stem)
        if inputs and is_zip(inputs.path) and self.setting == "output" and not has_known_extension(member):
            check_other_members(inputs.path)
            return replace(
                self, member=Path(_writable_name(inputs.table_path.name)), original_zip=inputs.path
            )
        return replace(self, member=member if has_known_extension(member) else Path(f"{member}.csv"))

    @property
    def name(self) -> Path:
        """The name whose extension picks the format."""
        return self.member or (PLAIN_TEXT if self.is_standard_output else self.path)

    @property
    def is_standard_output(self) -> bool:
        return self.path == STANDARD_OUTPUT

    def __str__(self) -> str:
        return "standard output" if self.is_standard_output else str(self.path)

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yield a file to write, which becomes the result once it is complete."""
        try:
            with _printing() if self.is_standard_output else atomic_path(self.path, self.access) as file:
                if self.member:
                    with TemporaryDirectory(prefix=".treb-", dir=file.parent) as folder:
                        table = Path(folder) / "table"
                        yield table
                        write_zip(table, self.member, file, self.original_zip)
                else:
                    yield file
                self.check_unchanged()
        except BrokenPipeError:  # the reader, such as head, has had enough
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        except OSError as error:
            raise _write_error(self, error, self.setting) from None

    def check_unchanged(self) -> None:
        if self.is_standard_output or not self.path.exists():
            return
        if not self.version or not self.version.matches(self.path):
            event = "changed" if self.version else "appeared"
            raise TrebError(f"{self.path} {event} while treb was working, and was not replaced.")


@dataclass(frozen=True)
class Outputs:
    """The filled table, as one file or a `folder` of parts, and what goes beside it."""

    parts: tuple[Destination, ...]
    names: list[Path]  # whose extensions pick the parts' formats
    folder: Path | None = None
    cells: Destination | None = None
    report: Destination | None = None
    draws: int | None = None
    scenario: "Scenario | None" = None

    @classmethod
    def checked(
        cls,
        inputs: Inputs | None,
        output: Path,
        cells: Path | None = None,
        report: Path | None = None,
        draws: int | None = None,
        scenario: "Scenario | None" = None,
        force: bool = False,
        model: Path | None = None,
    ) -> Self:
        if draws is not None and not 1 <= draws <= MAX_DRAWS:
            raise TrebError(f"`draws` is a whole number from 1 to {MAX_DRAWS:,}, not {draws}.")
        for setting in ("shift", "reference"):
            if not draws and getattr(scenario, setting, None):
                raise TrebError(f"`{setting}` moves drawn values. Add `draws=20`.")
        folder = output if inputs and inputs.root is not None else None
        model_files = {"model": model, "model's rows": model and Path(f"{model}.rows")}
        check_apart("output", output, model_files)

        def check_extra_file(setting: str, path: Path, **others: Path | None) -> Destination:
            check_apart(setting, path, {"output": output, **model_files, **others})
            if path.parent == folder and _is_parquet(path):
                raise TrebError(
                    f"`{setting}` names {path}, which would pass for a part of the table. Move it."
                )
            return Destination.apart_from_input(path, inputs, force, setting)

        table = inputs.table_path if inputs else PLAIN_TEXT  # which refuses an unknown format
        cell_list = check_extra_file("cells", cells).with_zip_member(inputs) if cells else None
        page = check_extra_file("report", report, list=cells) if report else None
        if inputs and folder:
            parts = _check_parts(folder, inputs, force)
        else:
            parts = (Destination.checked(output, inputs, force).with_zip_member(inputs),)
        names = [part.name for part in parts]
        if output == STANDARD_OUTPUT and format_of(table) is Format.TEXT:  # any other table is printed as CSV
            names = [table.with_suffix("") if table.suffix.lower() == ".gz" else table]
        for name in names:
            check_writable_format(name)
        if cell_list:
            check_writable_format(cell_list.name)
        return cls(parts, names, folder, cell_list, page, draws, scenario)

    def why_not_streamed(self) -> str | None:
        """Return what keeps the table from being written a chunk at a time, to start a message with."""
        if self.draws:
            return "`draws`"
        file_format = format_of(self.names[0])
        return None if file_format.value.is_streamed else f"Writing {file_format.value}"

    def __str__(self) -> str:
        return f"{counted(len(self.parts), 'part')} in {self.folder}" if self.folder else str(self.parts[0])

    @contextmanager
    def writing(self) -> Iterator[list[Path]]:
        """Yield a file for each part. None takes its place until all that are written meanwhile are whole."""
        with ExitStack() as stack:
            for folder in sorted({parent for part in self.parts for parent in part.path.parents}):
                if self.folder and not folder.exists():
                    _make_folder(folder)
                    stack.callback(_remove_if_empty, folder)
            try:
                with replacing_together(), ExitStack() as files:
                    yield [files.enter_context(part.writing()) for part in self.parts]
            except OSError as error:
                raise _write_error(error.filename2 or self, error, "output") from None

    def check_unchanged(self) -> None:
        """Check every file before the first takes its place, so that none does if any other cannot."""
        for destination in filter(None, (*self.parts, self.cells, self.report)):
            destination.check_unchanged()


def _split_extension(table: Path) -> tuple[str, str]:
    """Split survey.2024.csv.gz into survey.2024 and .csv.gz."""
    ending = "".join(table.suffixes[-2:]) if table.suffix.lower() == ".gz" else table.suffix
    return table.name.removesuffix(ending), ending


def _writable_name(name: str) -> str:
    return str(Path(name).with_suffix(".xlsx")) if extension(Path(name)) in READ_ONLY_EXTENSIONS else name


def default_filled_path(table: Path) -> Path:
    stem, ending = _split_extension(table)
    return table.parent / _writable_name(f"{stem}.filled{ending}")


def default_draws_path(table: Path) -> Path:
    stem, ending = _split_extension(table)
    if is_zip(table):  # which R could not open
        _, ending = _split_extension(find_table_path(table))
    if ending.lower() == ".xlsm":  # draws go into a new workbook, which has no macros
        ending = ".xlsx"
    return table.parent / _writable_name(f"{stem}.draws{ending}")


def default_model_path(table: Path) -> Path:
    return table.parent / f"{_split_extension(table)[0]}.treb"


def check_apart(setting: str, path: Path, others: Mapping[str, Path | None]) -> None:
    """Refuse, even with `force`, to write over another file that the same run needs."""
    for role, other in others.items():
        if other and _is_same_file(path, other):
            raise TrebError(f"`{setting}` names {path}, which is the {role}. Name another file.")


def _check_parts(folder: Path, inputs: Inputs, force: bool) -> tuple[Destination, ...]:
    """Return a destination in `folder` for each part of the input, under the part's own name."""
    if folder == STANDARD_OUTPUT or folder.suffix.lower() in OTHER_EXTENSIONS or folder.is_file():
        raise TrebError(f"{inputs.path} is filled into a folder of Parquet files. Name one with `output`.")
    parts = []
    for part in inputs.files:
        output = folder / part.relative_to(inputs.root or "")
        if Path(os.path.realpath(output)) in inputs.versions:
            raise TrebError(f"{output} would replace an input. Name another folder with `output`.")
        inputs.check_not_a_part("output", output)
        version = Destination.checked(output, None, force).version if output.parent.is_dir() else None
        parts.append(Destination(output, inputs.part_access(part), version))
    try:
        nearest = next(path for path in (resolve_links(folder), *folder.parents) if path.exists())
        check_writable(nearest / "part", inputs.access)
    except OSError as error:
        raise _write_error(folder, error, "output") from None
    return tuple(parts)


def _is_same_file(first: Path, second: Path) -> bool:
    try:
        return first.samefile(second)
    except OSError:  # one of them is yet to be written
        return os.path.realpath(first) == os.path.realpath(second)


def _write_error(target: object, error: OSError, setting: str) -> TrebError:
    return TrebError(f"Cannot write {target}: {error.strerror or error}. Name another file with `{setting}`.")


@contextmanager
def _printing() -> Iterator[Path]:
    with TemporaryDirectory() as folder:
        path = Path(folder) / "table"
        yield path
        with path.open("rb") as file:
            while chunk := file.read(COPY_BYTES):
                while chunk:  # With PYTHONUNBUFFERED set, a write may take only some of the bytes.
                    chunk = chunk[sys.stdout.buffer.write(chunk) :]
        sys.stdout.buffer.flush()


def _make_folder(folder: Path) -> None:
    try:
        folder.mkdir()
    except OSError as error:
        raise _write_error(folder, error, "output") from None


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _is_parquet(path: Path) -> bool:
    return path.suffix.lower() in PARQUET_EXTENSIONS


def _is_pattern(text: str) -> bool:
    return glob.escape(text) != text


def _matches_pattern(names: Sequence[str], pattern: Sequence[str]) -> bool:
    """Match the names along a path as `glob` would, for a file that need not exist."""
    if not names or not pattern:
        return not names and not pattern
    if pattern[0] == "**":
        if len(pattern) == 1:
            return True
        return _matches_pattern(names, pattern[1:]) or _matches_pattern(names[1:], pattern)
    return fnmatch(names[0], pattern[0]) and _matches_pattern(names[1:], pattern[1:])


def _is_hidden(path: Path) -> bool:
    """Return whether Spark and Arrow would skip the path. They keep their own files under such names."""
    return any(part.startswith((".", "_")) and part != ".." for part in path.parts)


def _natural_sort_key(path: Path) -> list[str | int]:
    """Sort part.2 before part.10."""
    pieces = re.split("([0-9]+)", str(path))  # text and digits by turns
    return [int(piece) if position % 2 else piece for position, piece in enumerate(pieces)]
