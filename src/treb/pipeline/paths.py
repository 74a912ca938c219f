"""What is read and where results go. An output is checked first, and written whole or not at all."""

import glob
import hashlib
import os
import re
import sys
from collections.abc import Hashable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from functools import cached_property, reduce
from itertools import takewhile
from operator import and_
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Self

from treb.errors import TrebError
from treb.io import compression, formats
from treb.io.formats import Format, format_of, has_known_extension, is_gzip, is_zip
from treb.util.atomic import atomic_path, check_writable, replacing_together, resolve_links
from treb.util.permissions import OPEN, Access
from treb.util.wording import counted

if TYPE_CHECKING:
    from treb.settings import Scenario

STANDARD_OUTPUT = Path("-")
MAX_DRAWS = 1_000
MAX_HASHED_BYTES = 2**30  # about a second's work
COPY_BYTES = 2**16


class Inputs:
    """What a table's path names: one file, or the parts below a `root`. It is made before they are read."""

    def __init__(self, path: Path) -> None:
        self.path, self.files = path, [path]
        self.root: Path | None = None
        # Unlike Path's methods, these functions do not raise for a name that is too long.
        if os.path.isdir(path):  # noqa: PTH112
            self.root = path
            self.files = _parts_among(filter(_is_parquet, path.rglob("*")), path)
            if not self.files:
                raise TrebError(f"{path} is a folder with no Parquet files. Name a file in it.")
        elif not os.path.exists(path):  # noqa: PTH110
            if not glob.has_magic(str(path)):
                raise TrebError(f"{path} does not exist.")
            self.root = Path(*takewhile(lambda name: not glob.has_magic(name), path.parts))
            self.files = _parts_among(map(Path, glob.glob(str(path), recursive=True)), self.root)  # noqa: PTH207
            if not self.files:
                raise TrebError(f"{path} does not exist, and matches no file.")
            if others := [part for part in self.files if not _is_parquet(part)]:
                raise TrebError(
                    f"{path} matches {others[0]}, but only Parquet files can be parts of a table."
                )
        self.version = None if self.root else _version(path)  # Parts are never written in place.

    @classmethod
    def find(cls, table: "str | os.PathLike[str] | Inputs") -> "Inputs":
        return table if isinstance(table, Inputs) else cls(Path(table))

    @property
    def name(self) -> Path:
        """The path that the outputs are named after."""
        name = self.root or self.path
        return name.resolve() if name.name in ("", "..") else name

    @cached_property
    def table_path(self) -> Path:
        """The path whose extension picks the format. For a zip file, it leads to the table inside."""
        return compression.find_table_path(self.files[0])

    @property
    def access(self) -> Access:
        """Who may read the table, going by its most private part."""
        return reduce(and_, map(self.part_access, self.files))

    def part_access(self, part: Path) -> Access:
        # Outputs lie outside the parts' folders, so a folder that keeps others out counts too.
        folders = [self.root / folder for folder in part.relative_to(self.root).parents] if self.root else []
        return reduce(and_, map(Access.of, [part, *folders]))

    def would_include(self, path: Path) -> bool:
        """Return whether a later run would read a new file as one more part."""
        real_path = Path(os.path.realpath(path))
        if not (self.root and _is_parquet(path) and real_path.is_relative_to(self.root.resolve())):
            return False
        below, pattern = real_path.relative_to(self.root.resolve()), self.path.relative_to(self.root)
        pattern = pattern if pattern.parts else Path("**")
        is_at_depth = "**" in pattern.parts or len(below.parts) == len(pattern.parts)
        return (
            is_at_depth and fnmatch(str(below), str(pattern).replace(f"**{os.sep}", "*")) and _is_shown(below)
        )


@dataclass(frozen=True)
class Destination:
    """One file to write."""

    path: Path
    access: Access = OPEN
    version: Hashable = None  # of the file that may be replaced
    setting: str = "output"  # the one that names it
    name: Path = Path("table.csv")  # whose extension picks a table's format
    member: bool = False  # whether the file is a zip file, with the table in it under that name
    original_zip: Path | None = None  # the zip file whose other members it keeps

    def for_table(self, like: Inputs | None = None) -> Self:
        """Choose the table's format. Where the path does not say, it is that of the input, or else CSV."""
        name, original_zip = self.name, None
        if is_zip(self.path):
            name = Path(self.path.stem)
            if not has_known_extension(name) and like and is_zip(like.path):
                compression.check_other_members(like.path)
                name, original_zip = _writable(Path(like.table_path.name)), like.path
            elif not has_known_extension(name):
                name = Path(f"{name}.csv")
        elif self.is_standard_output and like and format_of(like.table_path) is Format.TEXT:
            name = like.table_path.with_suffix("") if is_gzip(like.table_path) else like.table_path
        formats.check_writable_format(name)
        return replace(self, name=name, member=is_zip(self.path), original_zip=original_zip)

    @property
    def is_standard_output(self) -> bool:
        return self.path == STANDARD_OUTPUT

    def __str__(self) -> str:
        return "standard output" if self.is_standard_output else str(self.path)

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yield a file to write, which becomes the result once it is complete."""
        output = _printing() if self.is_standard_output else atomic_path(self.path, self.access)
        with _reporting_failure(self, self.setting), output as file:
            if self.member:
                with TemporaryDirectory(prefix=".treb-", dir=file.parent) as folder:
                    yield Path(folder, "table")
                    compression.write_zip(Path(folder, "table"), self.name, file, self.original_zip)
            else:
                yield file
            self.check_unchanged()

    def write_text(self, text: str) -> None:
        with self.writing() as target:
            target.write_text(text, encoding="utf-8")

    def check_unchanged(self) -> None:
        if not self.is_standard_output and _version(self.path) not in (None, self.version):
            event = "changed" if self.version else "appeared"
            raise TrebError(f"{self.path} {event} while treb was working, and was not replaced.")


class Destinations:
    """Checks a run's outputs in turn. Not even `force` lets one replace another file of the run."""

    def __init__(self, inputs: Inputs | None, force: bool = True, model: Path | None = None) -> None:
        self.inputs, self.force = inputs, force
        self._roles = dict.fromkeys(map(_identity, inputs.files if inputs else ()), "input")
        if model:
            self._roles |= {_identity(model): "model", _identity(Path(f"{model}.rows")): "model's rows"}

    def add(self, path: str | os.PathLike[str], setting: str = "output") -> Destination:
        """Check an output that is not the filled table, and so may never replace the input."""
        self._claim(Path(path), setting)
        return self._check(Path(path), setting, self.inputs.access if self.inputs else OPEN)

    def add_filled_table(self, path: Path) -> list[Destination]:
        """Check the file of the filled table, or the file in a folder for each of its parts."""
        inputs = self.inputs
        if inputs and inputs.root:
            return self._add_parts(path, inputs)
        if not inputs or _identity(path) != _identity(inputs.path):
            return [self.add(path).for_table(inputs)]
        if not self.force:
            raise TrebError(f"{path} is the input. Name another file with `output`, or use `force`.")
        return [replace(self._check(path, "output", inputs.access).for_table(inputs), version=inputs.version)]

    def _add_parts(self, folder: Path, inputs: Inputs) -> list[Destination]:
        names_a_table = has_known_extension(folder) or is_gzip(folder) or is_zip(folder)
        if folder == STANDARD_OUTPUT or folder.is_file() or (names_a_table and not _is_parquet(folder)):
            raise TrebError(
                f"{inputs.path} is filled into a folder of Parquet files. Name one with `output`."
            )
        parts = {folder / part.relative_to(inputs.root or ""): part for part in inputs.files}
        for path in parts:
            self._claim(path, "output")
        self._roles[_identity(folder)] = "output"
        with _making_folders(list(parts)):
            return [self._check(path, "output", inputs.part_access(part)) for path, part in parts.items()]

    def _claim(self, path: Path, setting: str) -> None:
        if role := self._roles.get(_identity(path)):
            raise TrebError(f"`{setting}` names {path}, which is the {role}. Name another file.")
        if self.inputs and self.inputs.would_include(path):
            raise TrebError(f"{path} would pass for a part of {self.inputs.path}. Name another `{setting}`.")
        self._roles[_identity(path)] = "list" if setting == "cells" else setting

    def _check(self, path: Path, setting: str, access: Access) -> Destination:
        if path == STANDARD_OUTPUT:
            return Destination(path, setting=setting)
        with _reporting_failure(path, setting):
            real_path = resolve_links(path)
            if real_path.exists() and not real_path.is_file():
                raise TrebError(f"{path} is a folder or a device. Name a file, or - for standard output.")
            if real_path.exists() and not self.force:
                raise TrebError(f"{path} exists. Name another file with `{setting}`, or use `force`.")
            check_writable(real_path, access)
            return Destination(path, access, _version(real_path), setting, path)


@dataclass(frozen=True)
class Outputs:
    """The filled table, as one file or a `folder` of parts, and what goes beside it."""

    parts: list[Destination]
    folder: Path | None
    cells: Destination | None
    report: Destination | None
    draws: int | None
    scenario: "Scenario"

    @classmethod
    def checked(
        cls,
        files: Destinations,
        output: Path,
        cells: str | os.PathLike[str] | None,
        report: str | os.PathLike[str] | None,
        draws: int | None,
        scenario: "Scenario",
    ) -> Self:
        if draws is not None and not 1 <= draws <= MAX_DRAWS:
            raise TrebError(f"`draws` is a whole number from 1 to {MAX_DRAWS:,}, not {draws}.")
        for setting in ("shift", "reference"):
            if not draws and getattr(scenario, setting):
                raise TrebError(f"`{setting}` moves drawn values. Add `draws=20`.")
        folder = output if files.inputs and files.inputs.root else None
        if cells and Path(cells).parent == folder and _is_parquet(Path(cells)):
            raise TrebError(f"`cells` names {cells}, which would pass for a part of {folder}. Move it.")
        parts = files.add_filled_table(output)
        cell_list = None if cells is None else files.add(cells, "cells").for_table()
        page = None if report is None else files.add(report, "report")
        return cls(parts, folder, cell_list, page, draws, scenario)

    def why_not_streamed(self) -> str | None:
        """Return what keeps the table from being written a chunk at a time, to start a message with."""
        if self.draws:
            return "`draws`"
        file_format = format_of(self.parts[0].name).value
        return None if file_format.is_streamed else f"Writing {file_format}"

    def __str__(self) -> str:
        return f"{counted(len(self.parts), 'part')} in {self.folder}" if self.folder else str(self.parts[0])

    @contextmanager
    def writing(self) -> Iterator[list[Path]]:
        """Yield a file for each part. None takes its place until all that are written meanwhile are whole."""
        with _making_folders([part.path for part in self.parts]), replacing_together(), ExitStack() as files:
            yield [files.enter_context(part.writing()) for part in self.parts]


def default_filled_path(table: Path) -> Path:
    stem, ending = _split_extension(table)
    return _writable(table.parent / f"{stem}.filled{ending}")


def default_draws_path(table: Path) -> Path:
    stem, ending = _split_extension(table)
    if is_zip(table):  # which R could not open
        _, ending = _split_extension(compression.find_table_path(table))
    if ending.lower() == ".xlsm":  # draws go into a new workbook, which has no macros
        ending = ".xlsx"
    return _writable(table.parent / f"{stem}.draws{ending}")


def default_model_path(table: Path) -> Path:
    return table.parent / f"{_split_extension(table)[0]}.treb"


def _split_extension(table: Path) -> tuple[str, str]:
    """Split survey.2024.csv.gz into survey.2024 and .csv.gz."""
    ending = "".join(table.suffixes[-2:]) if is_gzip(table) else table.suffix
    return table.name.removesuffix(ending), ending


def _writable(path: Path) -> Path:
    return path.with_suffix(".xlsx") if formats.extension(path) in formats.READ_ONLY_EXTENSIONS else path


def _identity(path: Path) -> Hashable:
    """Return what is equal for all the names of one file, whether or not it has been written yet."""
    with suppress(OSError):
        if (status := path.stat()).st_ino:  # which some network drives leave at 0
            return status.st_dev, status.st_ino
    return os.path.realpath(path)


def _version(path: Path) -> Hashable:
    """Return what tells later whether a file has changed, or None if there is no file.

    Sync clients change a file's times but not its contents, while an edit can keep its size and modification
    time. So the contents decide, wherever they can be read quickly.
    """
    if not path.exists():
        return None
    status = path.stat()
    if path.is_file() and status.st_size <= MAX_HASHED_BYTES:
        with suppress(PermissionError), path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@contextmanager
def _reporting_failure(target: object, setting: str) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:  # the reader, such as head, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        reason = error.strerror or error
        raise TrebError(
            f"Cannot write {error.filename2 or target}: {reason}. Name another file with `{setting}`."
        ) from None


@contextmanager
def _printing() -> Iterator[Path]:
    with TemporaryDirectory() as folder:
        yield Path(folder, "table")
        with Path(folder, "table").open("rb") as file:
            while chunk := file.read(COPY_BYTES):
                while chunk:  # With PYTHONUNBUFFERED set, a write may take only some of the bytes.
                    chunk = chunk[sys.stdout.buffer.write(chunk) :]
        sys.stdout.buffer.flush()


@contextmanager
def _making_folders(files: list[Path]) -> Iterator[None]:
    """Make the folders that these files lack, and afterwards remove those that are still empty."""
    made = []
    with _reporting_failure(files[0], "output"):
        try:
            for folder in sorted({folder for file in files for folder in file.parents}):
                if not folder.exists():
                    folder.mkdir()
                    made.append(folder)
            yield
        finally:
            for folder in reversed(made):
                with suppress(OSError):
                    folder.rmdir()


def _parts_among(paths: Iterable[Path], root: Path) -> list[Path]:
    """Return the files that are not hidden, with part.2 before part.10."""

    def text_and_numbers(path: Path) -> list[str | int]:
        pieces = re.split("([0-9]+)", str(path))  # text and digits by turns
        return [int(piece) if position % 2 else piece for position, piece in enumerate(pieces)]

    files = {path for path in paths if path.is_file() and _is_shown(path.relative_to(root))}
    return sorted(sorted(files), key=text_and_numbers)


def _is_shown(path: Path) -> bool:
    """Return whether Spark and Arrow would read the path. They hide their own files under other names."""
    return not any(name.startswith((".", "_")) and name != ".." for name in path.parts)


def _is_parquet(path: Path) -> bool:
    return path.suffix.lower() in Format.PARQUET.value.extensions
