"""Write a file completely or not at all, and no more open to others than what it was made from."""

import errno
import os
import secrets
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from os import PathLike
from pathlib import Path

from treb.util.permissions import OPEN, READ, WRITE, Access, Permissions

# Inside `replacing_together`, each complete file and the place that it is to take.
_waiting: ContextVar[list[tuple[Path, Path]] | None] = ContextVar("waiting", default=None)


@contextmanager
def atomic_path(
    path: str | PathLike[str], access: Access = OPEN, tolerated: Access | None = None
) -> Iterator[Path]:
    """Yield an empty sibling of `path` with the same extension, and move it into place on success.

    A link is written through. A file that is replaced keeps its permissions and owner, as far as `access` and
    the system allow. Some file systems cannot set permissions. There it is an OSError if the file would be
    more open than `tolerated`, which is `access` by default.
    """
    path = resolve_links(path)
    partial = _temporary_sibling(path)
    with replacing_together() as waiting:
        try:
            permissions = _create(partial, path, access, tolerated or access)
            yield partial
            _flush(partial)
            if not permissions.owner & WRITE:
                with suppress(OSError):
                    permissions.apply(partial)
            waiting.append((partial, path))
        except BaseException:
            partial.unlink(missing_ok=True)
            raise


@contextmanager
def replacing_together() -> Iterator[list[tuple[Path, Path]]]:
    """Hold back the files of `atomic_path` until all are on the disk, then move them in that order."""
    if (waiting := _waiting.get()) is not None:
        yield waiting
        return
    waiting = []
    token = _waiting.set(waiting)
    try:
        yield waiting
        for partial, path in waiting:
            partial.replace(path)
    finally:
        _waiting.reset(token)
        for partial, _ in waiting:
            partial.unlink(missing_ok=True)


def check_writable(path: Path, access: Access = OPEN) -> None:
    """Raise the OSError that starting to write `path` would."""
    probe = _temporary_sibling(path)
    try:
        _create(probe, path, access, access)
    finally:
        probe.unlink(missing_ok=True)


def remove_partial_files(path: Path) -> None:
    """Remove what processes that were killed while writing `path` have left beside it."""
    path = resolve_links(path)
    for partial in path.parent.glob(f"{_partial_prefix(path)}*"):
        partial.unlink(missing_ok=True)


def resolve_links(path: str | PathLike[str]) -> Path:
    """Follow any symbolic links. A loop of them is an OSError."""
    with suppress(FileNotFoundError):
        return Path(os.path.realpath(path, strict=True))
    return Path(os.path.realpath(path))


def _partial_prefix(path: Path) -> str:
    return f".treb-{zlib.crc32(os.fsencode(path.name)):08x}-"


def _temporary_sibling(path: Path) -> Path:
    return path.parent / f"{_partial_prefix(path)}{secrets.token_hex(6)}{path.suffix}"


def _create(partial: Path, path: Path, access: Access, tolerated: Access) -> Permissions:
    """Create the empty file that is to become `path`, and return the permissions that it should end with."""
    is_replacing = path.exists()
    wanted = Permissions.of(path) if is_replacing else _default_permissions(path)
    # Whoever opens the file while it is empty can read it later, so it is never too open, even briefly.
    partial.touch(0o600 if is_replacing else 0o600 | access.everyone << 3 | access.everyone, exist_ok=False)
    group_id = wanted.group_id if is_replacing else access.group_id
    if hasattr(os, "chown"):
        owner_id = path.stat().st_uid if is_replacing else -1
        for ids in ((-1, -1 if group_id is None else group_id), (owner_id, -1)):
            with suppress(OSError):
                os.chown(partial, *ids)
    actual_group_id = partial.stat().st_gid
    if is_replacing and actual_group_id != group_id:  # This group had only the rights of anyone else.
        wanted = replace(wanted, group=wanted.group & wanted.others)
    wanted = access.restrict(replace(wanted, group_id=actual_group_id), keep_writers=is_replacing)
    with suppress(OSError):  # A network share may refuse or ignore this, so the outcome is what is checked.
        replace(wanted, owner=wanted.owner | READ | WRITE).apply(partial)
    if not tolerated.allows(partial):
        raise PermissionError(
            errno.EPERM, "its permissions cannot be set, and it would be open to more people than the input"
        )
    return wanted


def _default_permissions(path: Path) -> Permissions:
    """Return what the umask, or the folder's default ACL, gives a new file."""
    probe = _temporary_sibling(path)
    try:
        probe.touch(0o666, exist_ok=False)
        return Permissions.of(probe)
    finally:
        probe.unlink(missing_ok=True)


def _flush(path: Path) -> None:
    """Force the file onto the disk. A full or failing one may report its error only now."""
    with path.open("r+b") as file:
        try:
            os.fsync(file.fileno())
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # The file system has no such step.
                raise
