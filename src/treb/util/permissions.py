"""Who may read a file, by its mode and its POSIX access control list (ACL), and who may read its outputs."""

import errno
import os
import stat
import struct
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from functools import reduce
from operator import and_, or_
from pathlib import Path
from typing import Self

READ, WRITE, EXECUTE = 4, 2, 1

# Linux keeps an ACL in an extended attribute: a version, and then a tag, rights and an id for each entry.
ACL_ATTRIBUTE = "system.posix_acl_access"
ACL_VERSION = struct.pack("<I", 2)
ACL_ENTRY = struct.Struct("<HHI")
NO_ID = 0xFFFFFFFF


class Tag(IntEnum):
    OWNER = 1
    USER = 2
    OWNING_GROUP = 4
    GROUP = 8
    MASK = 16
    OTHERS = 32


Principal = tuple[int, int]  # a tag, and the id of a user or a group


@dataclass(frozen=True)
class Permissions:
    """The rights that one file gives. `named` has those of its ACL's users and groups, after the mask."""

    owner: int
    group: int
    others: int
    group_id: int
    named: Mapping[Principal, int]

    @classmethod
    def of(cls, path: Path) -> Self:
        status, acl = path.stat(), _read_acl(path)
        owner, mask, others = (status.st_mode >> shift & 7 for shift in (6, 3, 0))
        # With an ACL, the group's bits in the mode are the mask, and the group has an entry of its own.
        group = acl.get((Tag.OWNING_GROUP, NO_ID), mask) & mask
        named = {who: rights & mask for who, rights in acl.items() if who[0] in (Tag.USER, Tag.GROUP)}
        return cls(owner, group, others, status.st_gid, named)

    def apply(self, path: Path) -> None:
        mask = reduce(or_, self.named.values(), self.group | self.others)
        if self.named and mask:
            acl = dict(self.named)
            acl[Tag.OWNER, NO_ID], acl[Tag.OWNING_GROUP, NO_ID] = self.owner, self.group
            acl[Tag.MASK, NO_ID], acl[Tag.OTHERS, NO_ID] = mask, self.others
            entries = [ACL_ENTRY.pack(tag, acl[tag, number], number) for tag, number in sorted(acl)]
            os.setxattr(path, ACL_ATTRIBUTE, ACL_VERSION + b"".join(entries))
        else:
            if _read_acl(path):  # It was inherited from the folder.
                os.removexattr(path, ACL_ATTRIBUTE)
            path.chmod(self.owner << 6 | self.group << 3 | self.others)


@dataclass(frozen=True)
class Access:
    """The most that an output may give to anyone but its owner."""

    everyone: int = READ | WRITE
    granted: Mapping[Principal, int] = field(default_factory=dict)  # to some users and groups, beyond that
    group_id: int | None = None  # the group that a new file should belong to

    @classmethod
    def of(cls, path: Path) -> Self:
        """Return the rights that users and whole groups surely have to a file, or to a folder's files."""
        mode = path.stat().st_mode
        if not stat.S_ISREG(mode) and not stat.S_ISDIR(mode):  # A pipe's mode says nothing of its contents.
            return cls()

        def usable(rights: int) -> int:
            if stat.S_ISDIR(mode):
                return READ | WRITE if rights & EXECUTE else 0
            return rights & (READ | WRITE)

        permissions = Permissions.of(path)
        users = {who: usable(rights) for who, rights in permissions.named.items() if who[0] == Tag.USER}
        groups = {who: usable(rights) for who, rights in permissions.named.items() if who[0] == Tag.GROUP}
        owning_group = (Tag.GROUP, permissions.group_id)
        groups[owning_group] = groups.get(owning_group, 0) | usable(permissions.group)
        # An entry can also keep someone out, and a user who is kept out may belong to any group.
        groups = {who: reduce(and_, users.values(), rights) for who, rights in groups.items()}
        everyone = reduce(and_, groups.values(), usable(permissions.others))
        return cls(everyone, users | groups, None if everyone & READ else permissions.group_id)

    def rights_of(self, who: Principal) -> int:
        return self.everyone | self.granted.get(who, 0)

    def __and__(self, other: "Access") -> "Access":
        granted = {who: self.rights_of(who) & other.rights_of(who) for who in {*self.granted, *other.granted}}
        group_id = other.group_id if self.group_id is None else self.group_id
        return Access(self.everyone & other.everyone, granted, group_id)

    def restrict(self, wanted: Permissions, keep_writers: bool = False) -> Permissions:
        """Take from `wanted` what is not allowed. With `keep_writers`, whoever may read loses no right."""

        def kept(rights: int, allowed: int) -> int:
            return rights if keep_writers and allowed & READ else rights & allowed

        return Permissions(
            wanted.owner,
            kept(wanted.group, self.rights_of((Tag.GROUP, wanted.group_id))),
            kept(wanted.others, self.everyone),
            wanted.group_id,
            {who: kept(rights, self.rights_of(who)) for who, rights in wanted.named.items()},
        )

    def allows(self, path: Path) -> bool:
        """Return whether the file is closed to all who may not read it."""
        permissions = Permissions.of(path)
        return self.restrict(permissions, keep_writers=True) == permissions


OPEN, PRIVATE = Access(), Access(everyone=0)


def _read_acl(path: Path) -> dict[Principal, int]:
    if not hasattr(os, "getxattr"):
        return {}
    try:
        entries = os.getxattr(path, ACL_ATTRIBUTE)[len(ACL_VERSION) :]
    except OSError as error:
        if error.errno not in (errno.ENODATA, errno.ENOTSUP):
            raise
        return {}
    return {(tag, number): rights for tag, rights, number in ACL_ENTRY.iter_unpack(entries)}
