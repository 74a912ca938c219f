"""An output is never more open than its input, by mode or by POSIX ACL."""

import os
import struct
from itertools import product
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from treb.util.atomic import atomic_path
from treb.util.permissions import PRIVATE, Access

pytestmark = pytest.mark.skipif(not hasattr(os, "setxattr"), reason="POSIX ACLs are read on Linux only")

ACCESS, DEFAULT = "system.posix_acl_access", "system.posix_acl_default"
TAGS = {"u": 1, "u:": 2, "g": 4, "g:": 8, "m": 16, "o": 32}


def set_acl(path, text, attribute=ACCESS):
    """The entries are written as in `u=6 u:7001=4 g=0 m=4 o=0`."""
    packed = struct.pack("<I", 2)
    for entry in text.split():
        who, rights = entry.split("=")
        packed += struct.pack("<HHi", TAGS[who[:2]], int(rights), int(who[2:] or -1))
    try:
        os.setxattr(path, attribute, packed)
    except OSError:
        pytest.skip("this file system has no ACLs")


def acl_of(path):
    mode = path.stat().st_mode
    if ACCESS not in os.listxattr(path):
        return f"u={mode >> 6 & 7} g={mode >> 3 & 7} o={mode & 7}"
    names = {tag: name for name, tag in TAGS.items()}
    entries = struct.iter_unpack("<HHi", os.getxattr(path, ACCESS)[4:])
    return " ".join(
        f"{names[tag]}{number if number >= 0 else ''}={rights}" for tag, rights, number in entries
    )


def readers(path):
    """Which of some users, in each set of groups, may read the file, by the algorithm of acl(5)."""
    acl = {who: int(rights) & 4 for who, rights in (entry.split("=") for entry in acl_of(path).split())}
    mask, found = acl.get("m", 4), set()
    for user, own, named in product(["u:7001", "u:7002"], [None, "g"], [None, "g:8001"]):
        groups = [acl[each] for each in (own, named) if each in acl]
        if acl[user] & mask if user in acl else max(groups) & mask if groups else acl["o"]:
            found.add((user, own, named))
    return found


def written(source, output):
    with atomic_path(output, Access.of(source)) as partial:
        assert readers(partial) <= readers(source)
    return output


@pytest.fixture
def source(tmp_path):
    (tmp_path / "in.csv").touch()
    return tmp_path / "in.csv"


@pytest.mark.parametrize(
    ("acl", "expected"),
    [
        ("u=6 u:7001=4 g=0 m=4 o=0", "u=6 g=0 o=0"),  # its mode reads 0640
        ("u=6 u:7001=0 g=4 m=4 o=4", "u=6 g=0 o=0"),
        ("u=6 g=4 g:8001=0 m=4 o=4", "u=6 g=4 o=0"),
        ("u=6 u:7001=6 g=4 m=6 o=4", "u=6 g=4 o=4"),
    ],
)
def test_a_new_file_is_closed_to_those_whom_the_input_keeps_out(source, acl, expected):
    set_acl(source, acl)
    umask = os.umask(0o022)
    try:
        assert acl_of(written(source, source.with_name("out.csv"))) == expected
    finally:
        os.umask(umask)


def test_a_file_that_is_written_in_place_keeps_its_acl(source):
    set_acl(source, acl := "u=6 u:7001=6 g=0 g:8001=4 m=6 o=0")
    assert acl_of(written(source, source)) == acl


def test_a_default_acl_applies_only_as_far_as_the_input_allows(source):
    set_acl(source, "u=6 u:7001=4 g=4 m=4 o=0")
    set_acl(source.parent, "u=7 u:7001=7 u:7002=7 g=5 m=7 o=5", DEFAULT)
    assert acl_of(written(source, source.with_name("out.csv"))) == "u=6 u:7001=4 u:7002=0 g=4 m=4 o=0"
    with atomic_path(source.with_name("model.treb.rows"), PRIVATE):
        pass
    assert acl_of(source.with_name("model.treb.rows")) == "u=6 g=0 o=0"


def test_a_folder_that_an_acl_closes_to_its_group_counts_as_closed(tmp_path):
    set_acl(tmp_path, "u=7 u:7001=5 g=0 m=5 o=0")
    access = Access.of(tmp_path)
    assert (access.everyone, access.rights_of((TAGS["g:"], tmp_path.stat().st_gid))) == (0, 0)


rights = st.sampled_from([0, 4, 6])
acls = st.one_of(
    st.builds("u=6 g={} o={}".format, rights, rights),
    st.builds("u=6 u:7001={} g={} m={} o={}".format, *[rights] * 4),
    st.builds("u=6 u:7002={} g={} g:8001={} m={} o={}".format, *[rights] * 5),
)


@given(acls, st.none() | acls, st.none() | acls)
def test_nobody_can_read_an_output_who_could_not_read_the_input(tmp_path_factory, of_input, of_old, default):
    folder = Path(tmp_path_factory.mktemp("acl"))
    source, output = folder / "in.csv", folder / "out.csv"
    for path, acl in ((source, of_input), (output, of_old)):
        if acl:
            path.touch()
            set_acl(path, acl)
    if default:
        set_acl(folder, default, DEFAULT)
    allowed = readers(source) & readers(output if of_old else source)
    assert readers(written(source, output)) <= allowed
