import csv
import io
import re
import subprocess
import sys
from pathlib import Path

import openpyxl
import pandas as pd
import pyarrow.parquet as pq
import pyreadstat
import pytest


def last_rows(text):
    return list(csv.DictReader(io.StringIO(text)))[36:]


def test_it_writes_a_filled_copy_and_sums_up(treb, survey):
    before = survey.read_text()
    result = treb("impute", "survey.csv")
    after = Path("survey.filled.csv").read_text()
    assert (result.status, result.out, survey.read_text()) == (0, "", before)
    assert after.splitlines()[:37] == before.splitlines()[:37]
    sex, height, code, identifier = last_rows(after)
    assert (sex["sex"], code["zip"], code["seen"], identifier["id"]) == ("male", "02134", "", "")
    assert 160 <= float(height["height"]) < 165
    for words in (
        "Read survey.csv: 40 rows, 5 columns.",
        "Read as blank, as empty cells are: 'NA' (2)",
        "Filled 3 cells in 3 columns.",
        "sex category 1 too few cells",
        "id: 1 cell (identifier:",
        "--date seen",
        "--cells cells.csv",
        "--draws 20",
    ):
        assert words in result.said
    survey.write_text(
        "x,y\n" + "".join(f"{n * 37 % 101},{n * n % 89 if n % 9 else ''}\n" for n in range(200))
    )
    assert re.search(
        r"Coverage y number 23 [\d.]+ [\d.]+ \d+% Errors", treb("impute", "survey.csv", "--force").said
    )
    assert max(map(len, result.err.splitlines())) <= 80


def test_standard_output_holds_only_the_table(treb, survey):
    treb("impute", "survey.csv")
    assert treb("impute", "survey.csv", "-o", "-").out == Path("survey.filled.csv").read_text()


def test_the_extension_picks_the_format(treb, survey):
    assert treb("impute", "survey.csv", "-o", "out.parquet").status == 0
    assert pq.read_table("out.parquet")["zip"][38].as_py() == "02134"
    assert last_rows(treb("impute", "out.parquet", "-o", "-").out)[0]["sex"] == "male"


@pytest.mark.parametrize(
    ("options", "filled"),
    [
        (["--ignore", "sex"], {"height", "zip"}),
        (["--only", "sex", "--only", "seen"], {"sex", "seen"}),
        (["--only", "sex", "--category", "height"], {"sex"}),
        (["--date", "seen"], {"sex", "height", "zip", "seen"}),
    ],
)
def test_options_choose_the_columns_to_fill(treb, survey, options, filled):
    after = last_rows(treb("impute", "survey.csv", "-o", "-", *options).out)
    pairs = zip(last_rows(survey.read_text()), after, strict=True)
    assert {name for old, new in pairs for name in old if old[name] != new[name]} == filled


def test_bounds_hold_for_a_name_with_an_equals_sign(treb, survey):
    survey.write_text(survey.read_text().replace("height", '"h = ""cm"""'))
    result = treb("impute", "survey.csv", "-o", "-", "--bounds", 'h = "cm"=170:')
    assert last_rows(result.out)[1]['h = "cm"'] == "170.0"


def test_settings_reach_the_engine(treb, survey, monkeypatch):
    from treb import engines

    calls, create = [], engines.create
    monkeypatch.setattr(engines, "create", lambda *settings: calls.append(settings) or create(*settings))
    treb("impute", "survey.csv", "--engine", "paper", "--effort", "best", "--no-donors")
    assert calls == [("paper", "best", False)]


def test_codes_are_pointed_out_and_the_suggestion_fills_them(treb):
    rows = [
        f"{n % 9},{-200 if n % 10 == 0 else n % 9 + 20},{999 if n % 8 == 0 else n % 9},{990 + n}"
        for n in range(40)
    ]
    Path("t.csv").write_text("\n".join(["a,b,c c,d", *rows]))
    result = treb("impute", "t.csv", "-o", "-")
    assert result.out == Path("t.csv").read_text()
    assert "To fill them: --na -200 --na 'c c=999'\n" in result.err
    filled = pd.read_csv(
        io.StringIO(treb("impute", "t.csv", "-o", "-", "--na", "-200", "--na", "c c=999").out)
    )
    assert (filled["b"].min(), filled["c c"].max(), filled["d"][9]) == (20, 8, 999)


def test_strays_and_doubtful_markers_stay_and_are_listed(treb, survey):
    survey.write_text(survey.read_text().replace("female,NA", "female,<150"))
    result = treb("impute", "survey.csv", "-o", "-")
    assert (last_rows(result.out)[0]["sex"], last_rows(result.out)[1]["height"]) == ("NA", "<150")
    assert "--na sex=NA" in result.said
    assert "'<150' (1) in height" in result.said


def test_spss_codes_are_filled_with_codes(treb):
    frame = pd.DataFrame({"party": [1, 5] * 15 + [None, 99], "age": [20, 70] * 15 + [70, 20]})
    labels = {"party": {1: "left", 5: "right", 99: "refused"}}
    pyreadstat.write_sav(frame, "t.sav", variable_value_labels=labels, missing_ranges={"party": [99]})
    assert "party category 1" in treb("impute", "t.sav", "--strategy", "mean").said
    assert pyreadstat.read_sav("t.filled.sav", user_missing=True)[0]["party"].tolist()[-2:] == [5, 99]


def test_in_a_single_column_an_empty_row_is_a_blank(treb):
    Path("t.csv").write_text("age\n31\n\n31\n45\n31\n\n")
    assert "age: 1 cell (nothing else is known of its row)" in treb("impute", "t.csv").said
    treb("fit", "t.csv")
    assert treb("impute", "t.csv", "--model", "t.treb", "-o", "-").out == "age\n31\n31\n31\n45\n31\n\n"
    workbook = openpyxl.Workbook()
    for row in (["age"], [31], [], [31], [45], [31]):
        workbook.active.append(row)
    workbook.save("t.xlsx")
    treb("impute", "t.xlsx", "--model", "t.treb")
    assert pd.read_excel("t.filled.xlsx")["age"].tolist() == [31, 31, 31, 45, 31]


def test_names_are_never_markup_or_control_codes(treb, survey):
    survey.write_text(survey.read_text().replace("height", "[/b]\x1b[2J" + "long" * 30))
    result = treb("impute", "survey.csv")
    assert result.status == 0
    assert "[/b]\\x1b[2J" in result.err
    assert "\x1b" not in result.err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--ignore", "hieght"], "Did you mean 'height'?"),
        (["--only", "age"], "--only names 'age'"),
        (["--category", "age"], "--category names 'age'"),
        (["--only", "sex", "--ignore", "sex"], "named by --only, but it is ignored"),
        (["--category", "sex", "--ignore", "sex"], "declared in two ways"),
        (["--date", "sex"], "no dates"),
        (["--bounds", "height"], "COL=LOW:HIGH"),
        (["--bounds", "height=a:b"], "COL=LOW:HIGH"),
        (["--bounds", "height=9:1"], "low must not exceed high"),
        (["--bounds", "age=1:9"], "--bounds names 'age'"),
        (["--bounds", "sex=1:9"], "holds no numbers"),
        (["--na", "hieght=999"], "names no column"),
        (["--decimal", ";"], "a point or a comma"),
        (["--delimiter", "ab"], "one character"),
        (["--no-header", "--header-row", "2"], "not both"),
        (["--sheet", "2"], "--sheet does not apply"),
        (["--seed", "-1"], "from 0"),
        (["--shift", "height=1"], "Add --draws"),
        (["-o", "out.xlsm"], "no macros"),
        (["-o", "out.json"], "no format"),
        (["--model", "absent.treb"], "absent.treb"),
    ],
)
def test_a_mistake_gets_one_line_and_status_2(treb, survey, options, message):
    result = treb("impute", "survey.csv", *options)
    assert result.status == 2
    assert message in result.err
    assert len(result.err.splitlines()) == 1
    assert list(Path().iterdir()) == [Path("survey.csv")]


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "treb", "impute", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "sklearn", "pyarrow", "pandas", "numpy"}


def test_one_reason_for_many_columns_is_said_once(treb):
    rows = [[f"P{n}", *(f"{(n * 37 + year * 11) % 101 / 4}" for year in range(9))] for n in range(40)]
    rows += [["P40", *[""] * 9], ["P41", *[""] * 9]]
    Path("t.csv").write_text("\n".join(map(",".join, [["id", *"abcdefghi"], *rows])) + "\n")
    said = treb("impute", "t.csv").said
    assert "and 1 more: 18 cells (nothing else is known of its row)" in said
    assert said.count("nothing else is known") == 1


def test_a_rule_that_bears_on_no_fill_is_not_shown(treb):
    rows = [(n * 37 % 101, n * n % 89, "" if n % 9 == 0 else n * 13 % 47) for n in range(90)]
    Path("t.csv").write_text("a,b,total,x\n" + "".join(f"{a},{b},{a + b},{x}\n" for a, b, x in rows))
    assert "total ==" in treb("fit", "t.csv", "-o", "m.treb").said
    assert "total ==" not in treb("impute", "t.csv").said
