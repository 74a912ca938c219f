"""Small files that unpack to far more. The limits are a hundredth of the real ones."""

import gzip
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest

from tests.io.support import read
from treb import io
from treb.errors import TrebError
from treb.io import limits
from treb.parse.options import ReadOptions

LONG = "x" * 30_000


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(limits, "ALWAYS_UNPACKED", 2_500_000)
    monkeypatch.setattr(limits, "MAX_LINE_BYTES", 160_000)
    monkeypatch.setattr(limits, "MAX_HELD_BYTES", 1_000_000)
    monkeypatch.setattr(limits, "MAX_HELD_LINES", 20_000)
    monkeypatch.setattr(limits, "MAX_RECORD_LINES", 1_000)


def streamed(path):
    return io.stream([path], ReadOptions())


@pytest.mark.parametrize("route", [read, streamed])
@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz"])
@pytest.mark.parametrize("start", [b"", b"a,b\n" + b"1,2\n" * 9_000])
def test_an_endless_line_is_refused(tmp_path, route, name, start):
    data = start + b"x" * 160_001
    (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith("gz") else data)
    with pytest.raises(TrebError, match=r"longer than the limit of 0\.16 MB"):
        route(tmp_path / name)


@pytest.mark.parametrize("line", [b"\n", b"1," + b"x" * 50_000 + b"\n"], ids=["empty", "long"])
def test_endless_empty_or_long_rows_are_refused(tmp_path, monkeypatch, line):
    monkeypatch.setattr(limits, "MAX_CHUNK_BYTES", 200_000)
    (tmp_path / "t.csv.gz").write_bytes(
        gzip.compress(b"a,b\n" + b"1,2\n" * 6_000 + line * (10**7 // len(line)), 1)
    )
    with pytest.raises(TrebError, match="take more than the limit of 1 MB or 20,000 lines"):
        streamed(tmp_path / "t.csv.gz")


@pytest.mark.parametrize("route", [read, streamed])
@pytest.mark.parametrize("end", [b"\n", b"\r\n", b"\r"])
def test_endless_empty_lines_are_refused_before_they_are_split(tmp_path, monkeypatch, route, end):
    monkeypatch.delattr("treb.io.records.cell_lists")
    (tmp_path / "t.csv").write_bytes(b"a,b" + end + (b"1,2" + end) * 600 + end * 20_001)
    with pytest.raises(TrebError, match="20,000 lines"):
        route(tmp_path / "t.csv")


def test_an_endless_quote_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_CHUNK_BYTES", 10_000)
    (tmp_path / "t.csv").write_bytes(b'a,b\n1,2\n3,"' + b"x\n" * 20_000 + b'"\n')
    with pytest.raises(TrebError, match="Line 3 opens a quote"):
        streamed(tmp_path / "t.csv")


def test_a_gz_file_that_repeats_itself_is_not_read_whole(tmp_path):
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(b"1,2\n" * 10**6))
    with pytest.raises(TrebError, match="100 times its own size"):
        read(tmp_path / "t.csv.gz")


def repeated(text, rows):
    return pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), [text])


PLAIN = {"use_dictionary": False, "compression": "zstd", "write_statistics": False}


@pytest.mark.parametrize("route", [read, streamed, lambda path: io.exceeds(path, limits.STREAMED_ABOVE)])
@pytest.mark.parametrize(
    ("cells", "settings"),
    [
        (repeated(LONG, 1_000), {}),
        (repeated(LONG, 1_000), {"store_schema": False}),
        (pa.ListArray.from_arrays([0, 500, 1_000], repeated(LONG, 1_000)), {"store_schema": False}),
        (pa.array([LONG] * 200), PLAIN),
        (pa.array([LONG] * 200), PLAIN | {"column_encoding": "DELTA_BYTE_ARRAY"}),
        (pa.array(np.zeros(10**6)), {"write_statistics": False, "max_rows_per_page": 10**6}),
    ],
    ids=["category", "dictionary", "lists", "compressed", "delta", "numbers"],
)
def test_parquet_that_repeats_itself_is_refused(tmp_path, route, cells, settings):
    pq.write_table(pa.table({"a": cells}), tmp_path / "t.parquet", **settings)
    with pytest.raises(TrebError, match="1,000 times its own size"):
        route(tmp_path / "t.parquet")


def test_repeated_text_within_the_limit_is_streamed_by_its_unpacked_size(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_CHUNK_BYTES", 400_000)
    pq.write_table(pa.table({"a": repeated(LONG, 50)}), path := tmp_path / "t.parquet", store_schema=False)
    assert io.exceeds(path, limits.Size(100_000, 10**6))
    assert [chunk.rows for chunk in streamed(path)[0].chunks()] == [13, 13, 13, 11]


def test_a_workbook_that_repeats_a_shared_text_is_refused(tmp_path):
    openpyxl.Workbook().save(tmp_path / "made.xlsx")
    main = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
    kind = "application/vnd.openxmlformats-officedocument.spreadsheetml.sharedStrings+xml"
    rows = '<row><c t="s"><v>0</v></c></row>' * 1_000
    with zipfile.ZipFile(tmp_path / "made.xlsx") as made, zipfile.ZipFile(tmp_path / "t.xlsx", "w", 8) as new:
        parts = {name: made.read(name).decode() for name in made.namelist()}
        parts["xl/sharedStrings.xml"] = f'<sst xmlns="{main}"><si><t>{LONG}</t></si></sst>'
        parts["xl/worksheets/sheet1.xml"] = (
            f'<worksheet xmlns="{main}"><sheetData>{rows}</sheetData></worksheet>'
        )
        override = f'<Override PartName="/xl/sharedStrings.xml" ContentType="{kind}"/></Types>'
        parts["[Content_Types].xml"] = parts["[Content_Types].xml"].replace("</Types>", override)
        for name, part in parts.items():
            new.writestr(name, part)
    with pytest.raises(TrebError, match="100 times its own size"):
        read(tmp_path / "t.xlsx")


def test_stata_that_repeats_a_long_text_is_refused(tmp_path):
    pyreadstat.write_dta(pd.DataFrame({"a": [LONG] * 3_000}), tmp_path / "t.dta", version=14)
    with pytest.raises(TrebError, match="1,000 times its own size"):
        read(tmp_path / "t.dta")


@pytest.mark.parametrize("name", ["t.dta", "t.zsav"])
def test_wide_text_columns_that_are_mostly_short_are_read_whole(tmp_path, monkeypatch, name):
    monkeypatch.setattr(limits, "max_unpacked_bytes", lambda packed, times=0: 2_500_000)
    frame = pd.DataFrame({"a": [LONG, *map("t{}".format, range(999))], "n": range(1_000)})
    if name == "t.dta":
        pyreadstat.write_dta(frame, tmp_path / name, version=14)
    else:
        pyreadstat.write_sav(frame, tmp_path / name, compress=True)
    assert read(tmp_path / name).table.to_pydict() == frame.to_dict("list")
