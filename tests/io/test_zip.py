"""Zip files: which member is the table, and what the members of the filled copy keep."""

import zipfile

import pytest

import treb
from tests.io.support import read
from treb.errors import TrebError

TABLE = "x,y\n" + "".join(f"{n},{'' if n % 9 == 4 else n % 7}\n" for n in range(40))
PROSE = "Source: the city\nSee the site\nfor more\n"


def zipped(path, members, **attributes):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
            for attribute, value in attributes.items():
                setattr(archive.getinfo(name), attribute, value)
    return path


def filled_members(path):
    treb.impute(path).write(out := path.with_name("out.zip"))
    assert treb.read(out)["y"].notna().all()
    with zipfile.ZipFile(out) as archive:
        assert archive.testzip() is None
        return archive.infolist()


@pytest.mark.parametrize(
    ("system", "attributes", "modes"),
    [(0, 0x20, [0o755, 0o644, 0o644]), (3, 0o700 << 16, [0o700] * 3)],
    ids=["Windows", "Unix"],
)
def test_members_can_be_read_after_unzipping(tmp_path, simple_engine_by_name, system, attributes, modes):
    members = {"data/": "", "data/t.csv": TABLE, "README.txt": PROSE}
    path = zipped(tmp_path / "t.zip", members, create_system=system, external_attr=attributes)
    assert [member.external_attr >> 16 & 0o777 for member in filled_members(path)] == modes


@pytest.mark.parametrize(
    ("stem", "encoding"), [("données", "utf-8"), ("données", "cp850"), ("данные", "cp866"), ("回答", "cp932")]
)
def test_names_in_an_unstated_encoding_are_kept(tmp_path, simple_engine_by_name, stem, encoding):
    stand_in = "Q" * len(stem.encode(encoding))
    path = zipped(tmp_path / "t.zip", {f"{stand_in}.csv": TABLE, f"{stand_in}.pdf": ""})
    path.write_bytes(path.read_bytes().replace(stand_in.encode(), stem.encode(encoding)))
    filled_members(path)
    with zipfile.ZipFile(tmp_path / "out.zip", metadata_encoding=encoding) as archive:
        assert archive.namelist() == [f"{stem}.csv", f"{stem}.pdf"]


@pytest.mark.parametrize("stem", ["données", "回答"])
def test_names_in_utf8_are_kept(tmp_path, simple_engine_by_name, stem):
    path = zipped(tmp_path / "t.zip", {f"{stem}.csv": TABLE})
    assert [member.filename for member in filled_members(path)] == [f"{stem}.csv"]
    treb.impute(path).write(out := tmp_path / f"{stem}.tsv.zip")
    with zipfile.ZipFile(out) as archive:
        assert archive.namelist() == [f"{stem}.tsv"]


@pytest.mark.parametrize(
    ("table", "others"),
    [
        ("business_licenses.csv", {"notes.txt": PROSE}),
        ("license.csv", {"terms.txt": PROSE * 50}),
        ("sample_metadata.csv", {"info.txt": PROSE, "notes.txt": PROSE * 50}),
        ("business_licenses.txt", {"LICENSE.txt": PROSE * 50, "Read_me first.txt": PROSE}),
        ("data.txt", {"codebook.csv": "a,b\n", "release notes.txt": PROSE}),
        ("notes.txt", {}),
    ],
)
def test_the_table_is_told_from_the_files_beside_it(tmp_path, table, others):
    assert read(zipped(tmp_path / "t.zip", others | {table: TABLE})).table.shape == (40, 2)


def test_notes_are_not_read_in_place_of_a_table_in_another_format(tmp_path):
    with pytest.raises(TrebError, match="no table that treb reads"):
        read(zipped(tmp_path / "t.zip", {"data.rds": TABLE, "notes.txt": PROSE}))
