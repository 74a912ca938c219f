from datetime import date
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest

from tests.io.support import read, read_text, write
from treb.errors import TrebError
from treb.io.export import MAX_SHEET_ROWS, check_exportable, export, export_pieces
from treb.parse.column import mix_with_texts

TEXT = (
    "zip;price;day;dose;sign;id\n"
    "02134;1,5;31.01.2024;<5;=1+1;9007199254740993\n"
    "10001;NA;;7;ok;2\n"
    "02134;2,5;01.02.2024;;OK;3\n"
    "02134;2,5;01.02.2024;8;OK;4\n"
)


def test_text_becomes_typed_parquet_without_losing_a_cell(tmp_path):
    out = write(read_text(tmp_path, TEXT), tmp_path / "out.parquet", price=2.0, dose=6)
    assert pq.read_table(out).to_pydict() == {
        "zip": ["02134", "10001", "02134", "02134"],
        "price": [1.5, 2, 2.5, 2.5],
        "day": [date(2024, 1, 31), None, date(2024, 2, 1), date(2024, 2, 1)],
        "dose": ["<5", "7", "6", "8"],
        "sign": ["=1+1", "ok", "OK", "OK"],
        "id": [9007199254740993, 2, 3, 4],
    }


def test_a_new_workbook_holds_no_formula_and_rounds_no_integer(tmp_path):
    sheet = openpyxl.load_workbook(write(read_text(tmp_path, TEXT), tmp_path / "out.xlsx", dose=6)).active
    assert [cell.value for cell in sheet["D"]] == ["dose", "<5", 7, 6, 8]
    assert (sheet["E2"].value, sheet["E2"].data_type) == ("=1+1", "s")
    assert sheet["F2"].value == "9007199254740993"


@pytest.mark.parametrize(("name", "reader"), [("t.sav", pyreadstat.read_sav), ("t.dta", pyreadstat.read_dta)])
def test_names_are_made_legal_and_kept_as_labels(tmp_path, name, reader):
    names = ["mass (g)", "mass [g]", ".imp", "2024", "with", "x" * 70, "plain"]
    export(pa.table({each: [2**53 + 1] for each in names}), tmp_path / name, tmp_path / name)
    frame, meta = reader(tmp_path / name)
    assert meta.column_labels == [*names[:-1], None]
    assert frame["plain"].tolist() == [str(2**53 + 1)]


def test_a_table_too_long_for_a_sheet_is_refused():
    with pytest.raises(TrebError, match="A sheet holds 1,048,575 rows"):
        check_exportable(MAX_SHEET_ROWS, Path("out.xlsx"))


@pytest.mark.parametrize("old", [".parquet", ".xlsx", ".sav", ".dta"])
@pytest.mark.parametrize("new", [".csv", ".tsv"])
def test_text_that_looks_like_a_formula_stays_text(tmp_path, old, new):
    texts = ["=1+1", "@SUM(A1)", "+A1", "-2+3", "-5", "-", "a=b", None]
    export(pa.table({"sign": texts, "n": [-1.5] * 8}), path := tmp_path / f"in{old}", path)
    lines = write(read(path), tmp_path / f"out{new}", sign="=1+1").read_text().replace("\t", ",").splitlines()
    expected = ["'=1+1", "'@SUM(A1)", "'+A1", "'-2+3", "-5", "-", "a=b", "'=1+1"]
    assert lines[1:] == [f"{text},-1.5" for text in expected]


def test_names_strays_and_categories_are_no_formulas_either(tmp_path):
    strays = mix_with_texts(pa.array([-1, None]), pa.array([None, "=B1"]))
    table = pa.table({"=A1": strays, "b": pa.array(["=C1", "d"]).dictionary_encode()})
    export_pieces([table[:1], table[1:]], path := tmp_path / "out.csv", path)
    assert path.read_text().splitlines() == ["'=A1,b", "-1,'=C1", "'=B1,d"]


def test_from_text_to_text_a_cell_stays_as_it_was(tmp_path):
    out = write(read_text(tmp_path, "a,b\n=1+1,1\n-x,2\n"), tmp_path / "out.tsv")
    assert out.read_text().splitlines() == ["a\tb", "=1+1\t1", "-x\t2"]
