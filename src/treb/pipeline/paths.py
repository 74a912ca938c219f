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
    READ_ONLY,
    Format,
    check_kept,
    check_writable_format,
    extension,
    format_of,
    is_zip,
    names_format,
    table_in,
    zip_up,
)
from treb.util.atomic import atomic_path, check_writable, replacing_together, resolved
from treb.util.permissions import OPEN, Access

if TYPE_CHECKING:
    from treb.settings import Scenario

STANDARD_OUTPUT, PLAIN_TEXT = Path("-"), Path("table.csv")
EXTENSIONS = (".parquet", ".pq")
OTHER_FORMATS = (".csv", ".tsv", ".txt", ".gz", ".xlsx", ".sav", ".dta", ".feather", ".jsonl", ".zip")
MOST_DRAWS = 1_000
MOST_HASHED_BYTES = 2**30  # about a second's work
COPY_BYTES = 2**16


@dataclass(frozen=True)
class Version:
    """What tells whether a file has changed.

    Sync clients change a file's times and attributes but not its contents, while an edit can keep its size
    and modification time. So where the `status` differs, the `digest` of the contents decides.
    """

    status: tuple[int, ...]
    digest: bytes | None = None

    @classmethod
    def of(cls, path: Path, hashed: bool = True) -> Self | None:
        """Return None if there is no file."""
        try:
            status, digest = path.stat(), None
        except FileNotFoundError:
            return None
        if hashed and path.is_file() and status.st_size <= MOST_HASHED_BYTES:
            with suppress(PermissionError), path.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").digest()
        return cls((status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns), digest)

    def matches(self, path: Path) -> bool:
        now = self.of(path, hashed=False)
        if now and now.status == self.status:
            return True
        now = self.of(path)
        return now is not None and now.digest is not None and now.digest == self.digest


@dataclass(frozen=True)
class Inputs:
    """What a table's path names: one file, or the parts below a `root`. It is made before they are read."""

    typed: Path
    paths: tuple[Path, ...]
    root: Path | None = None
    versions: dict[Path, Version | None] = field(init=False, default_factory=dict)

    def __post_init__(self) -> None:
        if not os.path.exists(self.paths[0]):  # noqa: PTH110 (Path.exists raises for a name that is too long)
            raise TrebError(f"{self.typed} does not exist.")
        replaceable = self.root is None  # Parts are never written in place.
        self.versions.update({resolved(path): Version.of(path, hashed=replaceable) for path in self.paths})

    @classmethod
    def of(cls, given: "str | os.PathLike[str] | Inputs") -> "Inputs":
        if isinstance(given, Inputs):
            return given
        table = Path(given)
        if os.path.isdir(table):  # noqa: PTH112 (Path.is_dir raises for a name that is too long)
            root, found = table, [path for path in table.rglob("*") if path.suffix.lower() in EXTENSIONS]
            lack = f"{table} is a folder with no Parquet files. Name a file in it."
        elif _is_pattern(str(table)) and not os.path.exists(table):  # noqa: PTH110
            root = Path(*takewhile(lambda part: not _is_pattern(part), table.parts))
            found = list(map(Path, glob.glob(str(table), recursive=True)))  # noqa: PTH207
            lack = f"{table} does not exist, and matches no file."
        else:
            return cls(table, (table,))
        paths = sorted({path for path in found if path.is_file() and not _is_hidden(path.relative_to(root))})
        if not paths:
            raise TrebError(lack)
        if others := [path for path in paths if path.suffix.lower() not in EXTENSIONS]:
            raise TrebError(f"{table} matches {others[0]}, but only Parquet files can be parts of a table.")
        return cls(table, tuple(sorted(paths, key=_in_counting_order)), root)

    @property
    def name(self) -> Path:
        """What the outputs are named after."""
        if self.root is None:
            return self.typed
        return self.root if self.root.name not in ("", "..") else self.root.resolve()

    @property
    def table(self) -> Path:
        """The name that picks the format: in a zip file, its table's."""
        return table_in(self.typed) if self.root is None else self.typed

    @property
    def access(self) -> Access:
        """That of the most private part."""
        return reduce(and_, map(self.access_of, self.paths))

    def access_of(self, part: Path) -> Access:
        """Outputs lie outside the parts' folders, so one of those that keeps others out counts too."""
        folders = [self.root / each for each in part.relative_to(self.root).parents] if self.root else []
        return reduce(and_, map(Access.of, [part, *folders]))

    def check_apart(self, setting: str, path: Path) -> None:
        for part in self.paths:
            check_apart(setting, path, {"input": part})
        self.check_outside(setting, path)

    def check_outside(self, setting: str, path: Path) -> None:
        """A later run would read such an output as more of the table, and score fills against fills."""
        if self.root is None or path.suffix.lower() not in EXTENSIONS:
            return
        place, root = Path(os.path.realpath(path)), self.root.resolve()
        if not place.is_relative_to(root):
            return
        below, pattern = place.relative_to(root), self.typed.relative_to(self.root)
        if not _is_hidden(below) and _matches(below.parts, pattern.parts or ("**", "*")):
            raise TrebError(
                f"{path} would pass for a part of {self.typed}. Name another place with `{setting}`."
            )


@dataclass(frozen=True)
class Destination:
    path: Path
    access: Access = OPEN
    version: Version | None = None  # of the file that may be replaced
    setting: str = "output"  # the one that names it
    member: Path | None = None  # the table's name, if the file is a zip file
    beside_it: Path | None = None  # the zip file whose other members it keeps

    @classmethod
    def checked(cls, path: Path, inputs: Inputs | None, force: bool, setting: str = "output") -> Self:
        if path == STANDARD_OUTPUT:
            return cls(path, setting=setting)
        versions = inputs.versions if inputs else {}
        try:
            place = resolved(path)
            if place.exists() and not place.is_file():
                raise TrebError(f"{path} is a folder or a device. Name a file, or - for standard output.")
            if place.exists() and not force:
                found = "is the input" if place in versions else "exists"
                raise TrebError(f"{path} {found}. Name another file with `{setting}`, or use `force`.")
            access = inputs.access if inputs else OPEN
            check_writable(place, access)
            return cls(path, access, versions.get(place) or Version.of(place), setting)
        except OSError as error:
            raise _unwritable(path, error, setting) from None

    @classmethod
    def beside(cls, path: Path, inputs: Inputs | None, force: bool, setting: str = "output") -> Self:
        """For what is no table, and so may never replace the input."""
        if inputs:
            inputs.check_apart(setting, path)
        return cls.checked(path, inputs, force, setting)

    def zipping(self, inputs: Inputs | None) -> Self:
        """A zip file holds what its name says, as in out.tsv.zip, or else the input's kind of table."""
        if not is_zip(self.path):
            return self
        member = Path(self.path.stem)
        if inputs and is_zip(inputs.typed) and self.setting == "output" and not names_format(member):
            check_kept(inputs.typed)
            return replace(self, member=Path(_written_as(inputs.table.name)), beside_it=inputs.typed)
        return replace(self, member=member if names_format(member) else Path(f"{member}.csv"))

    @property
    def name(self) -> Path:
        """The one whose extension picks the format."""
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
            with _printed() if self.is_standard_output else atomic_path(self.path, self.access) as file:
                if self.member:
                    with TemporaryDirectory(prefix=".treb-", dir=file.parent) as folder:
                        yield (table := Path(folder) / "table")
                        zip_up(table, self.member, file, self.beside_it)
                else:
                    yield file
                self.check_unchanged()
        except BrokenPipeError:  # the reader, such as head, has had enough
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        except OSError as error:
            raise _unwritable(self, error, self.setting) from None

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
        if draws is not None and not 1 <= draws <= MOST_DRAWS:
            raise TrebError(f"`draws` is a whole number from 1 to {MOST_DRAWS:,}, not {draws}.")
        for setting in ("shift", "reference") if not draws else ():
            if getattr(scenario, setting, None):
                raise TrebError(f"`{setting}` moves drawn values. Add `draws=20`.")
        folder = output if inputs and inputs.root is not None else None
        models = {"model": model, "model's rows": model and Path(f"{model}.rows")}
        check_apart("output", output, models)

        def beside(setting: str, path: Path | None, **others: Path | None) -> Destination | None:
            if path is None:
                return None
            check_apart(setting, path, {"output": output, **models, **others})
            if path.parent == folder and path.suffix.lower() in EXTENSIONS:
                raise TrebError(
                    f"`{setting}` names {path}, which would pass for a part of the table. Move it."
                )
            return Destination.beside(path, inputs, force, setting)

        table = inputs.table if inputs else PLAIN_TEXT  # an unknown format is refused before it is read
        listing, page = beside("cells", cells), beside("report", report, list=cells)
        listing = listing and listing.zipping(inputs)
        parts = (
            _parts(output, inputs, force)
            if inputs and folder
            else (Destination.checked(output, inputs, force).zipping(inputs),)
        )
        names = [part.name for part in parts]
        if (
            output == STANDARD_OUTPUT
        ):  # which gets text: the table's own kind if it is text, and otherwise CSV
            table = table if format_of(table) is Format.TEXT else PLAIN_TEXT
            names = [table.with_suffix("") if table.suffix.lower() == ".gz" else table]
        outputs = cls(parts, names, folder, listing, page, draws, scenario)
        for name in (*names, outputs.list_name):
            check_writable_format(name)
        return outputs

    @property
    def list_name(self) -> Path:
        return self.cells.name if self.cells else PLAIN_TEXT

    def __str__(self) -> str:
        count = len(self.parts)
        return f"{count:,} part{'s' * (count > 1)} in {self.folder}" if self.folder else str(self.parts[0])

    @contextmanager
    def writing(self) -> Iterator[list[Path]]:
        """Yield a file for each part. None takes its place until all that are written meanwhile are whole."""
        with ExitStack() as stack:
            for folder in sorted({each for part in self.parts for each in part.path.parents if self.folder}):
                if not folder.exists():
                    _make(folder)
                    stack.callback(_remove_if_empty, folder)
            try:
                with replacing_together(), ExitStack() as files:
                    yield [files.enter_context(part.writing()) for part in self.parts]
            except OSError as error:
                raise _unwritable(error.filename2 or self, error, "output") from None

    def check_unchanged(self) -> None:
        """Before the first file takes its place, so that none does if any other cannot."""
        for destination in filter(None, (*self.parts, self.cells, self.report)):
            destination.check_unchanged()


def _split(table: Path) -> tuple[str, str]:
    """survey.2024.csv.gz is survey.2024 and .csv.gz."""
    ending = "".join(table.suffixes[-2 if table.suffix.lower() == ".gz" else -1 :])
    return table.name.removesuffix(ending), ending


def _written_as(name: str) -> str:
    return str(Path(name).with_suffix(".xlsx")) if extension(Path(name)) in READ_ONLY else name


def filled_name(table: Path) -> Path:
    stem, ending = _split(table)
    return table.parent / _written_as(f"{stem}.filled{ending}")


def draws_name(table: Path) -> Path:
    """Draws go into a new workbook, which has no macros, and into no zip file, which R could not open."""
    stem, ending = _split(table)[0], _split(table_in(table) if is_zip(table) else table)[1]
    return table.parent / _written_as(f"{stem}.draws{'.xlsx' if ending.lower() == '.xlsm' else ending}")


def model_name(table: Path) -> Path:
    return table.parent / f"{_split(table)[0]}.treb"


def check_apart(setting: str, path: Path, others: Mapping[str, Path | None]) -> None:
    """Not even `force` puts a file in the place of another kind of file that the same run needs."""
    for role, other in others.items():
        if other and _is_same_file(path, other):
            raise TrebError(f"`{setting}` names {path}, which is the {role}. Name another file.")


def _parts(folder: Path, inputs: Inputs, force: bool) -> tuple[Destination, ...]:
    """Each filled part keeps its own name."""
    if folder == STANDARD_OUTPUT or folder.suffix.lower() in OTHER_FORMATS or folder.is_file():
        raise TrebError(f"{inputs.typed} is filled into a folder of Parquet files. Name one with `output`.")
    parts = []
    for part in inputs.paths:
        output = folder / part.relative_to(inputs.root or "")
        if Path(os.path.realpath(output)) in inputs.versions:
            raise TrebError(f"{output} would replace an input. Name another folder with `output`.")
        inputs.check_outside("output", output)
        version = Destination.checked(output, None, force).version if output.parent.is_dir() else None
        parts.append(Destination(output, inputs.access_of(part), version))
    try:
        nearest = next(each for each in (resolved(folder), *folder.parents) if each.exists())
        check_writable(nearest / "part", inputs.access)
    except OSError as error:
        raise _unwritable(folder, error, "output") from None
    return tuple(parts)


def _is_same_file(first: Path, second: Path) -> bool:
    try:
        return first.samefile(second)
    except OSError:  # one of them is yet to be written
        return os.path.realpath(first) == os.path.realpath(second)


def _unwritable(place: object, error: OSError, setting: str) -> TrebError:
    return TrebError(f"Cannot write {place}: {error.strerror or error}. Name another file with `{setting}`.")


@contextmanager
def _printed() -> Iterator[Path]:
    with TemporaryDirectory() as folder:
        yield (path := Path(folder) / "table")
        with path.open("rb") as file:
            while chunk := file.read(COPY_BYTES):
                while chunk:  # With PYTHONUNBUFFERED set, a write may take only some of the bytes.
                    chunk = chunk[sys.stdout.buffer.write(chunk) :]
        sys.stdout.buffer.flush()


def _make(folder: Path) -> None:
    try:
        folder.mkdir()
    except OSError as error:
        raise _unwritable(folder, error, "output") from None


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _is_pattern(text: str) -> bool:
    return glob.escape(text) != text


def _matches(names: Sequence[str], pattern: Sequence[str]) -> bool:
    """As `glob` would, for a file that need not exist."""
    if not names or not pattern:
        return not names and not pattern
    if pattern[0] == "**":
        return len(pattern) == 1 or _matches(names, pattern[1:]) or _matches(names[1:], pattern)
    return fnmatch(names[0], pattern[0]) and _matches(names[1:], pattern[1:])


def _is_hidden(path: Path) -> bool:
    """As to Spark and Arrow, which keep their own files under such names."""
    return any(part.startswith((".", "_")) and part != ".." for part in path.parts)


def _in_counting_order(path: Path) -> list[str | int]:
    """part.2 comes before part.10."""
    return [int(each) if place % 2 else each for place, each in enumerate(re.split("([0-9]+)", str(path)))]
