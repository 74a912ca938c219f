"""Write a file completely or not at all, and no more open to others than what it was made from."""

import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Self

OWNER = stat.S_IRUSR | stat.S_IWUSR


@dataclass(frozen=True)
class Access:
    """The most that a file may allow. The group's rights are those of one `group`, if it is given."""

    mode: int = 0o666
    group: int | None = None

    @classmethod
    def of(cls, path: Path) -> Self:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):  # the mode of a pipe says nothing of its contents
            return cls()
        return cls(status.st_mode & 0o666 | OWNER, None if status.st_mode & stat.S_IROTH else status.st_gid)

    def __and__(self, other: "Access") -> "Access":
        groups = {self.group, other.group} - {None}
        mode = self.mode & other.mode
        return Access(mode & ~stat.S_IRWXG) if len(groups) > 1 else Access(mode, next(iter(groups), None))


OPEN, PRIVATE = Access(), Access(OWNER)


@contextmanager
def atomic_path(path: str | PathLike[str], access: Access = OPEN) -> Iterator[Path]:
    """Yield an empty sibling of `path` with the same extension, and move it into place on success.

    A link is written through. A file that is replaced keeps its mode and owner, as far as `access` and the
    system allow.
    """
    path = resolved(path)
    old = path.stat() if path.exists() else None
    partial = _sibling(path)
    try:
        partial.touch(OWNER if old else access.mode, exist_ok=False)
        mode = _inherit(partial, old, access)
        partial.chmod(mode | OWNER)
        yield partial
        partial.chmod(mode)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def resolved(path: str | PathLike[str]) -> Path:
    """Where the links lead. A loop of them is an OSError."""
    with suppress(FileNotFoundError):
        return Path(os.path.realpath(path, strict=True))
    return Path(os.path.realpath(path))


def check_writable(folder: Path) -> None:
    """Raise the OSError that writing there would. `tempfile` may retry for ever on Windows."""
    probe = _sibling(folder / "probe")
    probe.touch(OWNER, exist_ok=False)
    probe.unlink()


def _sibling(path: Path) -> Path:
    return path.parent / f".treb-{secrets.token_hex(6)}{path.suffix}"


def _inherit(partial: Path, old: os.stat_result | None, access: Access) -> int:
    """Hand the file to its owner and group, and give the mode that it is to have."""
    group = old.st_gid if old else access.group
    if hasattr(os, "chown"):
        for ids in ((-1, -1 if group is None else group), (old.st_uid if old else -1, -1)):
            with suppress(OSError):
                os.chown(partial, *ids)
    new = partial.stat()
    mode = stat.S_IMODE((old or new).st_mode)
    if not access.mode & stat.S_IRGRP or {group, access.group} - {None, new.st_gid}:
        mode &= ~stat.S_IRWXG | (mode & access.mode & stat.S_IRWXO) << 3  # they are like anyone else
    return mode if access.mode & stat.S_IROTH else mode & ~stat.S_IRWXO
