import csv
import io
from decimal import Decimal
from pathlib import Path

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest

from treb import Imputer


def records(text):
    return list(csv.DictReader(io.StringIO(text)))


def listed(treb, *options, table="survey.csv"):
    result = treb("impute", table, "--cells", "-", "--force", *options)
    assert result.status == 0, result.err
    return {(int(entry["row"]), entry["column"]): entry for entry in records(result.out)}


def test_every_blank_is_listed_with_its_fill_or_its_reason(treb, survey):
    cells = listed(treb)
    filled = records(Path("survey.filled.csv").read_text())
    assert list(cells) == [(37, "sex"), (38, "height"), (39, "zip"), (39, "seen"), (40, "id")]
    sex, height, code, seen, identifier = cells.values()
    assert (sex["value"], sex["lower"], sex["line"], code["value"]) == ("male", "", "38", "02134")
    assert 0.5 < float(sex["probability"]) <= 1
    assert float(height["lower"]) <= float(height["value"]) < float(height["upper"])
    assert (float(height["value"]), height["probability"]) == (float(filled[37]["height"]), "")
    assert (seen["value"], identifier["value"], height["reason"]) == ("", "", "")
    assert "filled only on request" in seen["reason"]
    assert identifier["reason"].startswith("identifier")


def test_the_level_sets_the_width(treb, survey):
    narrow, wide = (listed(treb, "--level", level)[38, "height"] for level in ("0.2", "0.95"))
    assert float(wide["lower"]) < float(narrow["lower"]) <= float(narrow["upper"]) < float(wide["upper"])


@pytest.mark.parametrize("model", [[], ["--model", "survey.treb"]])
def test_options_are_the_reason_for_what_they_hold_back(treb, survey, model):
    treb("fit", "survey.csv")
    cells = listed(treb, "--only", "sex", "--ignore", "zip", *model)
    assert len(cells) == 5
    assert cells[37, "sex"]["value"] == "male"
    assert (cells[38, "height"]["value"], cells[38, "height"]["how"]) == ("", "left")
    assert cells[38, "height"]["reason"].endswith("not among the columns to fill")
    assert "ignore" in cells[39, "zip"]["reason"]


@pytest.mark.filterwarnings("ignore::treb.TrebWarning")
def test_a_model_of_an_array_is_matched_by_position(treb):
    frame = pd.DataFrame({"a": [1.5, 8.5] * 10 + [None], "b": [2.5, 9.5] * 10 + [9.5]})
    Imputer().fit(frame.to_numpy()).save("m.treb")
    frame.to_csv("t.csv", index=False)
    cells = listed(treb, "--model", "m.treb", "--draws", "2", "--shift", "a=1", table="t.csv")
    assert cells[21, "a"]["value"] == "8.5"


def test_strays_are_no_blanks_and_lines_count_the_title(treb, survey):
    survey.write_text("Spring survey\n\n" + survey.read_text().replace("P2,male,182.2", "P2,male,<150"))
    heights = [entry for (_, column), entry in listed(treb).items() if column == "height"]
    assert [(entry["row"], entry["line"]) for entry in heights] == [("38", "41")]
    assert float(heights[0]["value"]) < 170


def test_declared_missing_codes_are_listed_only_once_they_are_named(treb):
    frame = pd.DataFrame({"party": [1, 5] * 15 + [99, None], "age": [20, 70] * 15 + [20, 70]})
    pyreadstat.write_sav(frame, "t.sav", missing_ranges={"party": [99]})
    assert {row: entry["value"] for (row, _), entry in listed(treb, table="t.sav").items()} == {32: "5"}
    assert list(listed(treb, "--na", "99", table="t.sav")) == [(31, "party"), (32, "party")]


def test_a_formula_that_shows_nothing_is_listed_as_left(treb):
    workbook = openpyxl.Workbook()
    for row in [["a", "b"], [1, 5], [2, '=""'], [3, 7]]:
        workbook.active.append(row)
    workbook.save("t.xlsx")
    assert listed(treb, table="t.xlsx")[2, "b"]["reason"].startswith("formulas")


def test_dates_and_numbers_keep_their_own_bounds(treb, survey):
    cells = listed(treb, "--date", "seen")
    seen, height = cells[39, "seen"], cells[38, "height"]
    assert "2024-01-01" <= seen["lower"] <= seen["value"] <= seen["upper"] <= "2024-01-28"
    assert float(height["lower"]) <= float(height["value"]) <= float(height["upper"])


def test_values_are_exact_in_every_type(treb):
    columns = {
        "big": pa.array([2**60 + 1, 2**60 + 3] * 10),
        "small": pa.array([0.1, 0.7] * 10, pa.float32()),
        "price": pa.array([Decimal("1.10"), Decimal("2.25")] * 10),
        "flag": pa.array([True, False] * 10),
        "size": pa.array(["s", "l"] * 10).dictionary_encode(),
    }
    holed = {
        name: cells.take([None if row == 2 * place else row for row in range(20)])
        for place, (name, cells) in enumerate(columns.items())
    }
    pq.write_table(pa.table(holed), "t.parquet")
    cells = listed(treb, table="t.parquet")
    assert [entry["value"] for entry in cells.values()] == [str(2**60 + 1), "0.1", "1.1", "True", "s"]
    assert cells[3, "small"]["lower"] == "0.1"


@pytest.mark.parametrize("blank", ["", "3"])
@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("c.tsv.gz", lambda name: pd.read_csv(name, sep="\t")),
        ("c.parquet", pd.read_parquet),
        ("c.xlsx", lambda name: pd.read_excel(name, engine="openpyxl")),
        ("c.sav", pd.read_spss),
        ("c.dta", pd.read_stata),
    ],
)
def test_the_extension_picks_the_format(treb, name, read, blank):
    Path("t.csv").write_text("a,b\n" + "1,3\n2,8\n" * 10 + f"1,{blank}\n")
    assert treb("impute", "t.csv", "--cells", name).status == 0
    assert read(name)[["row", "column", "value"]].to_numpy().tolist() == ([] if blank else [[21, "b", 3]])


def test_users_text_is_never_a_formula(treb):
    Path("t.csv").write_text("=sum,@b,c\n" + "=1+1,x,-5\n+a,y,-9\n" * 10 + ",x,-5\n+a,,-9\n+a,y,\n")
    pairs = [(entry["column"], entry["value"]) for entry in listed(treb, table="t.csv").values()]
    assert pairs == [("'=sum", "'=1+1"), ("'@b", "y"), ("c", "-9")]
    treb("impute", "t.csv", "--cells", "c.xlsx", "--force")
    sheet = openpyxl.load_workbook("c.xlsx").active
    found = [(sheet[cell].value, sheet[cell].data_type) for cell in ("B2", "C2", "C4")]
    assert found == [("=sum", "s"), ("=1+1", "s"), (-9, "n")]


def test_with_draws_the_list_is_that_of_a_single_fill(treb, survey):
    assert listed(treb, "--draws", "2", "--shift", "height=50") == listed(treb)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--cells", "survey.csv", "--force"], "is the input"),
        (["--cells", "link.csv", "--force"], "is the input"),
        (["--cells", "sub/../survey.filled.csv", "--force"], "is the output"),
        (["--cells", "-", "-o", "-"], "is the output"),
        (["--cells", "old.csv", "--model", "old.csv", "--force"], "is the model"),
        (["--cells", "old.csv"], "exists. Name another file with --cells"),
        (["--cells", "absent/c.csv"], "Cannot write"),
        (["--cells", "c.json"], "no format"),
        (["--cells", "c.xlsm"], "no macros"),
        (["--cells", "c.xlsx"], "A sheet holds 4 rows, and c.xlsx would have 5"),
        (["--cells", "c.csv", "--level", "95"], "between 0 and 1"),
        (["--cells", "c.csv", "--level", "nan"], "between 0 and 1"),
        (["--level", "0.5"], "Add --cells"),
    ],
)
def test_a_bad_list_is_refused_before_training(treb, survey, monkeypatch, options, message):
    monkeypatch.setattr("treb.engines.create", lambda *settings: pytest.fail("training began"))
    monkeypatch.setattr("treb.io.export.MAX_SHEET_ROWS", 5)
    Path("link.csv").symlink_to(survey)
    Path("old.csv").write_text("old")
    Path("sub").mkdir()
    result = treb("impute", "survey.csv", *options)
    assert (result.status, len(result.err.splitlines())) == (2, 1)
    assert message in result.err
    assert len(list(Path().iterdir())) == 4


def test_a_list_that_fails_leaves_neither_file(treb, survey, monkeypatch):
    def fail(table, name, target):
        raise OSError(28, "No space")

    monkeypatch.setattr("treb.pipeline.writing.export_pieces", fail)
    assert "Cannot write c.csv: No space" in treb("impute", "survey.csv", "--cells", "c.csv").err
    assert list(Path().iterdir()) == [Path("survey.csv")]


def test_the_list_of_a_private_table_is_private(treb, survey):
    survey.chmod(0o600)
    treb("impute", "survey.csv", "--cells", "c.csv")
    assert Path("c.csv").stat().st_mode & 0o777 == 0o600
