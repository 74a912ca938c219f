"""Old Excel, OpenDocument, Strict Open XML, Feather, JSON Lines, zip files and databases."""

import gzip
import json
import sqlite3
import subprocess
import sys
import zipfile
from datetime import datetime

import duckdb
import numpy as np
import openpyxl
import pyarrow as pa
import pytest

import treb
from tests.io.support import read, read_text, saved_by_libreoffice, write
from tests.pipeline.support import use_chunks
from tests.support import animals, use_simple_engine
from treb.errors import TrebError
from treb.io import limits
from treb.io.export import export
from treb.pipeline.paths import default_draws_path, default_filled_path

ROWS = [
    ["Flats", None, None],
    ["city", "price", "seen"],
    *(["Oslo", n + 0.5, datetime(2024, 1, n)] for n in (1, 2, 3)),
]
OFFICE = "urn:oasis:names:tc:opendocument:xmlns"


def zipped(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return path


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def workbook(path):
    book = openpyxl.Workbook()
    for row in (
        *ROWS,
        ["Rome", "..", datetime(2024, 1, 4)],
        [None, 7.5, datetime(2024, 1, 5)],
        ["Source: us"],
    ):
        book.active.append(row)
    book.active.merge_cells("A6:A7")
    book.create_sheet("Notes")["B2"] = "Kept"
    book.save(path)
    return path


def sheets(path):
    return {
        sheet.title: (list(sheet.values), str(sheet.merged_cells)) for sheet in openpyxl.load_workbook(path)
    }


def open_document(path, rows):
    spaces = " ".join(f'xmlns:{name}="{OFFICE}:{name}:1.0"' for name in ("office", "table", "text"))
    table = f'<office:spreadsheet><table:table table:name="One">{rows}</table:table></office:spreadsheet>'
    content = (
        f"<office:document-content {spaces}><office:body>{table}</office:body></office:document-content>"
    )
    kind = "application/vnd.oasis.opendocument.spreadsheet"
    return zipped(path, {"mimetype": kind, "META-INF/manifest.xml": "<manifest/>", "content.xml": content})


def cell(text, repeated=1):
    kind = f'office:value-type="string" table:number-columns-repeated="{repeated}"'
    return f"<table:table-cell {kind}><text:p>{text}</text:p></table:table-cell>"


@pytest.mark.parametrize("extension", ["xls", "ods"])
def test_an_old_workbook_becomes_an_xlsx_with_all_around_its_table(tmp_path, extension):
    old = saved_by_libreoffice(path := workbook(tmp_path / "t.xlsx"), extension)
    assert (out := default_filled_path(old)).name == "t.filled.xlsx"
    expected = write(read(path), tmp_path / "expected.xlsx", city="Lima", price=4.5)
    assert sheets(write(read(old), out, city="Lima", price=4.5)) == sheets(expected)


def test_an_open_document_is_read_but_not_written(tmp_path):
    rows = "".join(
        f"<table:table-row>{cell(a)}{cell(b)}</table:table-row>" for a, b in ("ab", "x1", "y-", "x3")
    )
    padding = '<table:table-row table:number-rows-repeated="1000000"><table:table-cell/></table:table-row>'
    source = read(open_document(tmp_path / "t.ods", rows + padding))
    assert source.table.to_pydict() == {"a": ["x", "y", "x"], "b": [1, None, 3]}
    with pytest.raises(TrebError, match=r"cannot write .*Write \.xlsx"):
        write(source, tmp_path / "out.ods", b=2)


@pytest.mark.parametrize(
    ("cells", "message"),
    [(cell("x", 16_000), "spans more than"), (cell('<text:s text:c="99999"/>'), "unpacks to more than")],
    ids=["cells", "spaces"],
)
def test_an_open_document_that_repeats_itself_is_refused(tmp_path, cells, message):
    rows = f'<table:table-row table:number-rows-repeated="1000000">{cells}</table:table-row>'
    with pytest.raises(TrebError, match=message):
        read(open_document(tmp_path / "t.ods", rows))


def test_strict_open_xml_is_patched_like_any_workbook(tmp_path):
    def strict(part):
        for name in (b"spreadsheetml", b"officeDocument"):
            part = part.replace(
                b"schemas.openxmlformats.org/%b/2006" % name, b"purl.oclc.org/ooxml/%b" % name
            )
        return part

    path = workbook(tmp_path / "t.xlsx")
    other = zipped(tmp_path / "strict.xlsx", {name: strict(part) for name, part in members(path).items()})
    expected = write(read(path), tmp_path / "expected.xlsx", price=4.5)
    assert members(write(read(other), tmp_path / "out.xlsx", price=4.5)) == members(expected)


@pytest.mark.parametrize(("content", "kind"), [("<html><table>", "a web page"), ("a\tb\n1\t2\n", "text")])
def test_what_only_has_a_workbooks_name_is_named(tmp_path, content, kind):
    with pytest.raises(TrebError, match=f"It is {kind}"):
        read_text(tmp_path, content, "t.xls")


def feather(path, table, codec):
    with pa.ipc.new_file(path, table.schema, options=pa.ipc.IpcWriteOptions(compression=codec)) as writer:
        writer.write_table(table)
    return path


@pytest.mark.parametrize("codec", [None, "lz4", "zstd"])
def test_feather_keeps_its_schema_and_compression(tmp_path, codec):
    def table(n):
        columns = {"n": pa.array([1, n], pa.int8()), "at": pa.array([1, 2], pa.timestamp("s"))}
        return pa.table(columns, metadata={"by": "us"})

    out = write(read(feather(tmp_path / "t.feather", table(None), codec)), tmp_path / "out.feather", n=5)
    assert pa.ipc.open_file(out).read_all().equals(table(5), check_metadata=True)
    assert read(out).metadata.feather_compression == (codec or "")


@pytest.mark.parametrize(
    "cells",
    [
        np.zeros(10**6),
        pa.DictionaryArray.from_arrays(np.zeros(5_000, np.int8), ["x" * 30_000]),
        pa.nulls(10**7),
    ],
    ids=["compressed", "category", "nulls"],
)
def test_feather_that_repeats_itself_is_refused(tmp_path, monkeypatch, cells):
    monkeypatch.setattr(limits, "ALWAYS_UNPACKED", 2_500_000)
    with pytest.raises(TrebError, match="1,000 times its own size"):
        read(feather(tmp_path / "t.feather", pa.table({"a": cells}), "zstd"))


JSON_LINES = """\
{{"n": 1.50, "city": "Z\\u00fcrich", "ok": true, "tags": {{"n": null}}, "dose": "<5"}}\r

{{ "city":{city} , "n" :{n},"ok":false,"dose":7 }}
{{"tags": [1.0], "dose": {dose}, "ok": true{absent}}}
{{"n": 3e2, "city": "Rome", "ok": false, "dose": 9}}"""


@pytest.mark.parametrize("name", ["t.jsonl", "t.ndjson.gz"])
def test_json_lines_keep_every_other_byte(tmp_path, name):
    pack, unpack = (gzip.compress, gzip.decompress) if name.endswith("gz") else (bytes, bytes)
    source = read_text(
        tmp_path, pack(JSON_LINES.format(city="null", n="NaN", dose='"NA"', absent="").encode()), name
    )
    assert source.table.select(["n", "dose"]).to_pydict() == {
        "n": [1.5, None, None, 300],
        "dose": [None, 7, None, 9],
    }
    assert source.columns[3].kind == "ignore"
    out = write(source, tmp_path / f"out-{name}", n=2.5, city="Rome", dose=8)
    expected = JSON_LINES.format(city='"Rome"', n=2.5, dose=8, absent=', "n": 2.5, "city": "Rome"')
    assert unpack(out.read_bytes()).decode() == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [('{"a": 1}\n{"a": \n', "Line 2 is not JSON"), ("[1, 2]\n", "Line 1 is no object"), ("{}\n", "no rows")],
)
def test_a_bad_line_of_json_is_named(tmp_path, content, message):
    with pytest.raises(TrebError, match=message):
        read_text(tmp_path, content, "t.jsonl")


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize("extension", [".tsv", ".xlsx", ".parquet", ".feather", ".jsonl", ".sav"])
def test_a_zip_file_comes_back_with_its_table_filled(tmp_path, monkeypatch, extension, is_streamed):
    use_simple_engine(monkeypatch)
    if is_streamed:
        use_chunks(monkeypatch, size=700)
    export(animals(), plain := tmp_path / f"t{extension}", plain)
    others = {"README.txt": b"Read me", "__MACOSX/._t.csv": b"\0", "Metadata.csv": b"a,b\n"}
    path = zipped(tmp_path / "t.zip", others | {f"data/{plain.name}": plain.read_bytes()})
    result = treb.impute(path)
    result.write(out := default_filled_path(path), cells=tmp_path / "cells.zip")
    assert list(members(out)) == list(members(path))
    assert others.items() <= members(out).items()
    assert treb.read(out).equals(result.table)
    assert not result.table.isna().any().any()
    assert len(treb.read(tmp_path / "cells.zip")) == treb.read(plain).isna().sum().sum()
    assert default_draws_path(path).name == f"t.draws{extension}"


@pytest.mark.parametrize("extension", [".feather", ".jsonl", ".tsv.zip"])
def test_draws_and_cells_in_each_new_format(tmp_path, monkeypatch, extension):
    use_simple_engine(monkeypatch)
    result = treb.impute(animals())
    result.write(draws := tmp_path / f"d{extension}", draws=2, cells=(cells := tmp_path / f"c{extension}"))
    assert treb.read(draws).groupby(".imp")["weight"].count().tolist() == [
        80 - animals()["weight"].null_count,
        80,
        80,
    ]
    assert len(treb.read(cells)) == len(result.cells())


def test_json_has_numbers_where_it_can(tmp_path):
    export(
        pa.table({"a": [1.5, float("inf"), None], "b": ["1", "é\n", None]}), out := tmp_path / "t.jsonl", out
    )
    assert list(map(json.loads, out.read_text().splitlines())) == [
        {"a": 1.5, "b": "1"},
        {"a": "inf", "b": "é\n"},
        {"a": None, "b": None},
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"a.csv": "x\n1\n", "b.xlsx": ""}, r"holds 2 tables \(a.csv, b.xlsx\)"),
        ({"a.pdf": ""}, r"holds no table that treb reads \(a.pdf\)"),
        ({"a.csv": "1,2\n" * 10**6}, "100 times its own size"),
        ({"a.jsonl": '{"a":1}\n' * 10**6}, "100 times its own size"),
    ],
    ids=["two", "none", "text", "json"],
)
def test_a_zip_file_without_one_sound_table_is_refused(tmp_path, monkeypatch, content, message):
    monkeypatch.setattr(limits, "ALWAYS_UNPACKED", 2_500_000)
    with pytest.raises(TrebError, match=message):
        read(zipped(tmp_path / "t.zip", content))


@pytest.mark.parametrize("name", ["t.db", "t.csv"])
@pytest.mark.parametrize(("library", "kind"), [(sqlite3, "an SQLite"), (duckdb, "a DuckDB")])
def test_a_database_is_named(tmp_path, name, library, kind):
    connection = library.connect(str(tmp_path / "made.db"))
    connection.execute("create table t (a int)")
    connection.close()
    with pytest.raises(TrebError, match=f"{name} is {kind} database"):
        treb.impute((tmp_path / "made.db").rename(tmp_path / name))


@pytest.mark.parametrize(
    "arguments",
    [
        ["t.pdf"],
        ["t.csv", "-o", "t.xls"],
        ["t.csv", "--max-gap", "-1"],
        ["t.csv", "--sheet", "2"],
        ["t.csv", "--encoding", "x"],
    ],
)
def test_a_wrong_format_or_option_is_refused_before_the_heavy_libraries_load(tmp_path, arguments):
    (tmp_path / arguments[0]).write_text("a,b\n1,2\n")
    command = [sys.executable, "-X", "importtime", "-m", "treb", "impute", *arguments]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    loaded = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert run.returncode == 2
    assert not loaded & {"pyarrow", "sklearn", "pandas", "torch"}
