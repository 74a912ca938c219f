import gzip
import subprocess
import sys
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import treb
from tests.io.support import read, read_text, write
from treb.errors import TrebError
from treb.io import limits, read_table
from treb.io.export import export
from treb.table.typed import MAX_COLUMNS

NOISE = bytes(range(256)) * 8


def test_read_table_gives_typed_columns(tmp_path):
    (tmp_path / "TABLE.CSV").write_text("a,b\n1,x\nNA,y\n")
    assert read_table(tmp_path / "TABLE.CSV").to_pydict() == {"a": [1, None], "b": ["x", "y"]}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", b"", "is empty"),
        ("t.csv", b"\n \n,,\n", "is empty"),
        ("t.csv", b"\xef\xbb\xbf", "is empty"),
        ("t.csv", b"a,b\n", "no rows of data"),
        ("t.csv", b"a,b\n,\n", "no rows of data"),
        ("t.csv", NOISE, "not text"),
        ("t.csv", gzip.compress(NOISE), "not text"),
        ("t.csv.gz", gzip.compress(NOISE)[:50], "cannot be read as delimited text"),
        ("t.csv.gz", b"a,b\n1,2\n", "cannot be read as delimited text"),
        ("t.parquet", NOISE, "cannot be read as Parquet"),
        ("t.xlsx", NOISE, "cannot be read as an Excel workbook"),
        ("t.sav", NOISE, "cannot be read as SPSS"),
        ("t.dta", NOISE, "cannot be read as Stata"),
        ("t.xls", b"\xd0\xcf\x11\xe0" + NOISE, "cannot be read as an Excel workbook"),
        ("t.ods", NOISE, "cannot be read as an Excel workbook"),
        ("t.feather", NOISE, "cannot be read as Feather"),
        ("t.jsonl", NOISE, "is not utf-.* at byte 216"),
        ("t.zip", NOISE, "not a zip file"),
        ("t.xlsb", NOISE, "no format that treb knows"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_gets_one_line(tmp_path, name, content, message):
    with pytest.raises(TrebError, match=message) as error:
        read_text(tmp_path, content, name)
    assert name in str(error.value)
    assert "\n" not in str(error.value)


def test_a_folder_and_a_missing_file(tmp_path):
    with pytest.raises(TrebError, match="is a folder"):
        treb.read(tmp_path)
    with pytest.raises(TrebError, match="does not exist"):
        treb.read(tmp_path / "absent.csv")


def test_too_many_columns_are_refused_but_padding_is_not(tmp_path):
    names = [f"c{n}" for n in range(MAX_COLUMNS + 1)]
    with pytest.raises(TrebError, match="50,001 columns, and the limit is 50,000"):
        read_text(tmp_path, ",".join(names) + "\n" + ",".join("1" * len(names)))
    pq.write_table(pa.table(dict.fromkeys(names, pa.array([1]))), tmp_path / "wide.parquet")
    with pytest.raises(TrebError, match="50,001 columns"):
        read(tmp_path / "wide.parquet")
    padding = "," * 16_382
    assert read_text(tmp_path, f"a,b{padding}\n1,2{padding}\n").table.shape == (1, 2)


def test_a_file_that_unpacks_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 1000)
    with zipfile.ZipFile(tmp_path / "big.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet1.xml", " " * 1001)
    with pytest.raises(TrebError, match="unpacks to more than"):
        read(tmp_path / "big.xlsx")
    with pytest.raises(TrebError, match="unpacks to more than"):
        read_text(tmp_path, gzip.compress(b"1,2\n" * 251), "big.csv.gz")


@pytest.mark.parametrize(
    "extension", [".csv", ".csv.gz", ".parquet", ".feather", ".jsonl", ".xlsx", ".sav", ".dta"]
)
def test_the_output_is_made_from_what_was_read_though_the_file_is_saved_again(tmp_path, extension):
    path = tmp_path / f"in{extension}"
    export(pa.table({"a": [3, 1, 2], "b": [30, None, 20]}), path, path)
    source = read(path)
    export(pa.table({"a": [1, 2, 3], "b": [None, 20, 30]}), path, path)
    out = write(source, tmp_path / f"out{extension}", b=10)
    assert read_table(out).to_pydict() == {"a": [3, 1, 2], "b": [30, 10, 20]}


def test_without_the_extra_spss_names_the_install_command(tmp_path, monkeypatch):
    monkeypatch.setattr("treb.errors.find_spec", lambda name: None)
    with pytest.raises(TrebError, match=r"treb\[stats\]"):
        read_text(tmp_path, NOISE, "t.sav")


def test_text_and_workbooks_need_no_pandas(tmp_path):
    (tmp_path / "t.csv").write_text("day,n,label\n2024-01-31 10:00Z,1.5,a\n,,b\n")
    script = """
import sys
from pathlib import Path
class NoPandas:
    def find_spec(self, name, *rest):
        if name == "pandas":
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, NoPandas())
from treb.io import read
from treb.parse.options import ReadOptions
for old, new in [("t.csv", "t.xlsx"), ("t.xlsx", "t.parquet"), ("t.parquet", "u.csv")]:
    source = read(Path(old), ReadOptions())
    source.write_chunks([(source, source.table)], Path(new), Path(new))
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert (tmp_path / "u.csv").read_text() == "day,n,label\n2024-01-31 10:00:00,1.5,a\n,,b\n"
