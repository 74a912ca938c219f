from pathlib import Path

import pytest


@pytest.fixture
def fitted(treb, survey):
    return treb("fit", "survey.csv", "--na", "height=-1")


def fill(treb, text, *options):
    Path("new.csv").write_text(text)
    return treb("impute", "new.csv", "--model", "survey.treb", "-o", "-", *options)


def test_only_the_rows_are_private_and_it_says_so(treb, fitted):
    assert fitted.status == 0
    assert Path("survey.treb.rows").stat().st_mode & 0o777 == 0o600
    assert "survey.treb.rows, which holds them" in fitted.said
    assert ".rows" not in treb("fit", "survey.csv", "-o", "shared.treb", "--no-donors").said
    assert not Path("shared.treb.rows").exists()


def test_a_model_is_no_more_open_than_its_table(treb, survey):
    survey.chmod(0o600)
    treb("fit", "survey.csv")
    assert Path("survey.treb").stat().st_mode & 0o777 == 0o600


def test_filling_without_the_rows_says_so(treb, fitted, survey):
    assert "without donors" not in fill(treb, survey.read_text()).said
    Path("survey.treb.rows").unlink()
    assert (
        "There is no survey.treb.rows. The model fills without donors" in fill(treb, survey.read_text()).said
    )


def test_the_rows_replace_no_file_unasked(treb, survey):
    Path("survey.treb.rows").write_text("notes")
    assert "survey.treb.rows exists" in treb("fit", "survey.csv").said
    assert Path("survey.treb.rows").read_text() == "notes"


def test_a_saved_model_fills_as_a_fresh_one_does(treb, fitted, survey):
    assert fill(treb, survey.read_text()).out == treb("impute", "survey.csv", "-o", "-").out


def test_new_rows_are_read_by_the_fitted_kinds(treb, fitted):
    result = fill(treb, "extra;zip;height;seen;id;sex\n;10001;161,5;2024-02-01;Q1;\n")
    assert result.out == "extra;zip;height;seen;id;sex\n;10001;161,5;2024-02-01;Q1;female\n"
    assert "extra: 1 cell (ignored: not in the model)" in result.said


def test_the_model_remembers_na(treb, fitted):
    row = fill(treb, "id,sex,height,zip,seen\nQ1,MALE,-1,02134,\n").out.splitlines()[1].split(",")
    assert row[1] == "MALE"
    assert 180 <= float(row[2]) < 185


def test_the_model_remembers_that_na_was_a_blank_among_labels(treb, fitted):
    assert fill(treb, "id,sex,height,zip,seen\nQ1,NA,181,02134,\n").out.endswith("Q1,male,181,02134,\n")


def test_a_fill_does_not_depend_on_how_the_other_rows_are_spelled(treb, fitted):
    header, row = "id;sex;height;zip;seen;extra\n", "Q1;male;;02134;;0,5\n"
    alone = fill(treb, header + row).out.splitlines()[1]
    assert fill(treb, header + row + "Q2;male;180;02134;;1\n").out.splitlines()[1] == alone
    assert "," in alone.split(";")[2]


def test_a_blank_row_is_filled(treb, fitted):
    row = fill(treb, "id,sex,height,zip,seen\n,,,,\n").out.splitlines()[1].split(",")
    assert [bool(cell) for cell in row] == [False, True, True, True, False]


@pytest.mark.parametrize(
    ("lines", "filled"),
    [
        (["blank", "row"], [0]),
        (["row", "blank", "blank", "row"], [1, 2]),
        (["row", "blank"], [1]),
        (["row", "", "row"], []),
        (["row", "blank", "row", "blank", "blank"], [1]),
        (["row", "row", "blank", "Source: ours"], []),
    ],
)
def test_a_blank_row_among_new_rows_is_filled_but_padding_is_not(treb, fitted, lines, filled):
    header = "id,sex,height,zip,seen"
    alone = fill(treb, f"{header}\n,,,,\n").out.splitlines()[1]
    texts = [{"blank": ",,,,", "row": "Q1,male,181.0,02134,2024-01-05"}.get(line, line) for line in lines]
    result = fill(treb, "\n".join([header, *texts, ""]))
    assert result.out.splitlines()[1:] == [alone if n in filled else text for n, text in enumerate(texts)]


@pytest.mark.parametrize("blank", ["", '""'])
def test_a_model_of_one_column_fills_a_lone_blank(treb, blank):
    Path("survey.csv").write_text("age\n31\n31\n45\n31\n")
    treb("fit", "survey.csv")
    assert fill(treb, f"age\n{blank}\n").out == "age\n31\n"


@pytest.mark.parametrize("options", [["--only", "sex"], ["--ignore", "height"]])
def test_options_hold_back_a_models_fills(treb, fitted, options):
    assert fill(treb, "id,sex,height,zip,seen\nQ1,,,02134,\n", *options).out.endswith("Q1,male,,02134,\n")


def test_a_missing_column_is_named(treb, fitted):
    result = fill(treb, "id,sex,zip,seen\nQ1,male,02134,\n")
    assert result.status == 2
    assert "'height'" in result.err


def test_training_options_do_not_go_with_a_model(treb, fitted, survey):
    assert "--effort does not go with --model" in fill(treb, survey.read_text(), "--effort", "best").err


def test_a_model_and_a_table_never_replace_each_other(treb, survey):
    before = survey.read_bytes()
    assert "which is the input" in treb("fit", "survey.csv", "-o", "survey.csv", "--force").said
    assert survey.read_bytes() == before
    treb("fit", "survey.csv", "-o", "model")
    assert (
        "which is the model"
        in treb("impute", "survey.csv", "--model", "model", "-o", "model", "--force").said
    )


def test_bounds_in_the_wrong_order_name_their_option(treb, survey):
    assert (
        "--bounds height=5:1: low must not exceed high"
        in treb("fit", "survey.csv", "--bounds", "height=5:1").said
    )
