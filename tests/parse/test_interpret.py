import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.io.support import read, read_column, read_text, write
from treb.parse.options import KnownColumn


@pytest.mark.parametrize(
    "marker", ["", "NA", "na", "N/A", "NaN", "NULL", "?", ".", "-", "#N/A", "#NULL!", " NA "]
)
def test_markers_are_blank_among_numbers(tmp_path, marker):
    column = read_column(tmp_path, ["1", marker, "3"])
    assert column.values.to_pylist() == [1, None, 3]
    assert column.blank.tolist() == [False, True, False]
    assert column.markers == ({marker.strip(): 1} if marker else {})


@pytest.mark.parametrize(
    ("labels", "text", "among_numbers", "is_blank"),
    [
        (["male", "female"], "?", "5", True),
        (["male", "female"], "NA", "NA", True),
        (["MALE", "FEMALE"], "NA", "na", True),
        (["YES", "NO"], "NA", "NA", True),
        (["M", "F"], "NA", "NA", True),
        (["male", "female"], "null", "null", True),
        (["02134", "10001"], "NA", "5", True),
        (["TRUE", "FALSE"], "NA", "5", True),
        (["male", "female"], "NA", "", False),
        (["male", "female"], "NA", "N/A", False),
        (["EU", "AS"], "NA", "NA", False),
        (["EMEA", "APAC"], "NA", "NA", False),
        (["+", "++"], "-", "-", False),
        (["Some", "Lots"], "None", "None", False),
    ],
)
def test_a_marker_among_labels_is_blank_only_on_evidence(tmp_path, labels, text, among_numbers, is_blank):
    column = read_column(tmp_path, [*labels, *labels, text], beside=["1", "2", among_numbers, "3", "4"])
    assert column.blank.tolist() == [False] * 4 + [is_blank]
    assert column.values[-1].as_py() == (None if is_blank else text)
    assert column.possible_markers == ({} if is_blank or text == "None" else {text: 1})


def test_strays_are_neither_values_nor_blanks(tmp_path):
    column = read_column(tmp_path, [*"12345678", "<5", "inf", ""])
    assert column.values.to_pylist() == [*range(1, 9), None, None, None]
    assert column.blank.tolist() == [False] * 10 + [True]
    assert column.unparsed == {"<5": 1, "inf": 1}


def test_a_measurement_often_below_its_limit_is_still_a_number(tmp_path):
    column = read_column(tmp_path, [f"{n}.5" for n in range(5, 20)] + ["<5"] * 20)
    assert column.unparsed == {"<5": 20}


def test_na_names_values_for_all_columns_or_for_one(tmp_path):
    text = "a;b=c;d\n-200,0;999;Refused\n1,5;-200;yes\n999;7;no\n"
    table = read_text(tmp_path, text, na=("-200", "b=c=999", "d=refused")).table
    assert table.to_pydict() == {"a": [None, 1.5, 999], "b=c": [None, None, 7], "d": [None, "yes", "no"]}


def test_na_names_a_short_code_only_in_its_own_case(tmp_path):
    assert read_column(tmp_path, ["Na", "NA", "Mg"], na=("NA",)).values.to_pylist() == ["Na", None, "Mg"]


def test_labels_that_differ_in_case_or_spaces_take_the_commonest_spelling(tmp_path):
    cells = ["new york", "New York", " New  York", "New York", "Cafe\u0301", "Café", "Café"]
    assert read_column(tmp_path, cells).values.to_pylist() == ["New York"] * 4 + ["Café"] * 3


@pytest.mark.parametrize("cells", [["AA", "Aa", "aa", "Aa"], ["RrYy", "RRyy", "rryy"], ["A/A", "A/a"]])
def test_genotypes_keep_their_case(tmp_path, cells):
    assert read_column(tmp_path, cells).values.to_pylist() == cells


def test_symbols_keep_their_case_where_the_column_uses_both(tmp_path):
    units = ["s", "s", "S", "meV", "MeV", "kg", "m", "Hz", "V", "none", "none"]
    assert read_column(tmp_path, [*units, "None"]).values.to_pylist() == [*units, "none"]
    assert read_column(tmp_path, [*"MMmFFfX"]).values.to_pylist() == [*"MMMFFFX"]


def test_booleans_keep_their_case(tmp_path):
    column = read_column(tmp_path, ["TRUE", "false", "", "TRUE"])
    assert column.values.to_pylist() == [True, False, None, True]
    assert column.spell(False) == "FALSE"


def test_new_rows_are_read_by_the_fitted_kinds(tmp_path):
    fitted = {
        "zip": KnownColumn("text", ("02134", "10001")),
        "sex": KnownColumn("text", ("male", "female")),
        "age": KnownColumn("numbers", blank_texts=("999",)),
        "dose": KnownColumn("numbers"),
    }
    source = read_text(tmp_path, "zip,sex,age,dose,seen\n10001,MALE,999,<5,1/2/2024\n", fitted=fitted)
    assert source.table.to_pylist() == [
        {"zip": "10001", "sex": "male", "age": None, "dose": None, "seen": "1/2/2024"}
    ]
    assert [column.blank[0] for column in source.columns[2:4]] == [True, False]
    assert [source.columns[1].spell(label) for label in ("male", "female")] == ["MALE", "female"]


@pytest.mark.parametrize("keys", [["a1B", "A1b", "a1B"], ["1.1", "1.10", "1.2"], ["1e5", "1E5", "7"]])
@pytest.mark.parametrize("told", [{"kinds": {"x": "group"}}, {"fitted": {"x": KnownColumn("keys")}}])
def test_keys_that_are_spelled_apart_stay_apart(tmp_path, keys, told):
    assert read_column(tmp_path, keys, **told).values.to_pylist() == keys
    pq.write_table(pa.table({"x": keys}), tmp_path / "t.parquet")
    assert read(tmp_path / "t.parquet", **told).table["x"].to_pylist() == keys


@pytest.mark.parametrize(
    ("cells", "values"), [(["3.1", "3.10", "3.9"], ["3.1", "3.10", "3.9"]), (["1", "1.0", "2"], [1, 1, 2])]
)
def test_a_category_keeps_labels_that_are_the_same_number(tmp_path, cells, values):
    assert read_column(tmp_path, cells, kinds={"x": "category"}).values.to_pylist() == values


def test_failed_formulas_never_turn_numbers_into_labels(tmp_path):
    column = read_column(tmp_path, ["1", "#DIV/0!", "2", "#VALUE!", "1", "#DIV/0!"])
    assert column.values.to_pylist() == [1, None, 2, None, 1, None]
    assert column.unparsed == {"#DIV/0!": 2, "#VALUE!": 1}


def test_telephone_numbers_keep_their_plus(tmp_path):
    phones = ["+4915112345678", "+12025550123"]
    assert read_column(tmp_path, phones).values.to_pylist() == phones
    assert read_column(tmp_path, ["+12025550123", "-5"]).values.to_pylist() == [12025550123, -5]


@pytest.mark.parametrize(
    "marker", [":", "..", ". . .", "---", "***", "\u2013", "\u2014", "\u2212", "…", "\uff0d"]
)
def test_punctuation_is_blank_among_numbers(tmp_path, marker):
    column = read_column(tmp_path, ["1", marker, "3", marker, marker])
    assert (column.values.to_pylist(), column.markers) == ([1, None, 3, None, None], {marker: 3})


@pytest.mark.parametrize(
    "cells", [["*", "**", "***", "*"], ["+", "--", "++", "+"], ["up", "..", "down", "up"]]
)
def test_punctuation_among_labels_is_a_label(tmp_path, cells):
    assert read_column(tmp_path, cells).values.to_pylist() == cells


@pytest.mark.parametrize("flag", [" b", " bp", "*", " **", "#", "p", " (e)", "[1]", "†", "²"])
def test_a_flag_leaves_a_number_and_stays(tmp_path, flag):
    source = read_text(tmp_path, f"x\tn\n32.5{flag}\t1\n14.2\t2\n:\t3\n7.0{flag}\t4\n")
    assert (source.table["x"].to_pylist(), source.columns[0].unparsed) == ([32.5, 14.2, None, 7], {})
    assert pq.read_table(write(source, tmp_path / "o.parquet", x=3.5))["x"].to_pylist() == [
        f"32.5{flag}",
        "14.2",
        "3.5",
        f"7.0{flag}",
    ]


@pytest.mark.parametrize("cell", ["5 k", "5 mo", "3 ft", "2.5k", "2a", "12.5 S", ": c"])
def test_a_unit_or_a_multiplier_is_no_flag(tmp_path, cell):
    assert read_column(tmp_path, [*"123456789", cell]).unparsed == {cell: 1}


def test_grades_with_letters_are_labels(tmp_path):
    cells = ["1", "2 a", "2 b", "3"] * 3
    assert read_column(tmp_path, cells).values.to_pylist() == cells


def test_full_width_characters_are_the_plain_ones(tmp_path):
    def wide(text):
        return "".join(chr(ord(letter) + 0xFEE0) for letter in text)

    assert read_column(tmp_path, [wide("-1.5"), "2", wide("NA")]).values.to_pylist() == [-1.5, 2, None]
    assert read_column(tmp_path, ["Tokyo", wide("Tokyo"), "Tokyo"]).values.to_pylist() == ["Tokyo"] * 3
    assert str(read_column(tmp_path, [wide("2024/01/31")] * 2).values[0]) == "2024-01-31"
