import pytest

from tests.io.support import read_column, read_text
from treb.errors import TrebError


@pytest.mark.parametrize(
    ("cells", "values", "fill", "spelled"),
    [
        (["1.5", "-2", ".25"], [1.5, -2, 0.25], 3.0, "3"),
        (["1.50", "2.25"], [1.5, 2.25], 3.1, "3.10"),
        (["41.0", "7.0"], [41, 7], 12.0, "12.0"),
        (["1,5", "-2,25"], [1.5, -2.25], -0.5, "-0,5"),
        (["1,234.5", "12.0"], [1234.5, 12], 1234567.5, "1,234,567.5"),
        (["1.234,5", "12"], [1234.5, 12], 2500.25, "2.500,25"),
        (["1,234,567", "1,234"], [1234567, 1234], 5000, "5,000"),
        (["1\u00a0234,5", "2,5"], [1234.5, 2.5], 9000.5, "9\u00a0000,5"),
        (["1'234.50", "2.50"], [1234.5, 2.5], 9000.5, "9'000.50"),
        (["12,34,567", "5"], [1234567, 5], 12, "12"),
        (["12%", "7.5%"], [12, 7.5], 9.5, "9.5%"),
        (["12,5 %", "7,5 %"], [12.5, 7.5], 9.0, "9,0 %"),
        (["$1,200.00", "-$3.50"], [1200, -3.5], -4000.0, "-$4,000.00"),
        (["$1,200", "$950"], [1200, 950], 1100, "$1,100"),
        (["$5.00", "($3.50)"], [5, -3.5], -1.0, "($1.00)"),
        (["5,00 €", "3,50 €"], [5, 3.5], -1.0, "-1,00 €"),
        (["£5", "£7", "9"], [5, 7, 9], 6, "£6"),
        (["\u22121.5", "+2.5"], [-1.5, 2.5], -3.5, "\u22123.5"),
        (["1.5-", "2.5"], [-1.5, 2.5], -3.5, "3.5-"),
        (["70 kg", "82 kg"], [70, 82], 75, "75 kg"),
        (["1.5E-05", "2.0E+03"], [1.5e-5, 2000], 0.00025, "2.5E-04"),
        (["1e300", "2", "3"], [1e300, 2, 3], 2e299, "2e+299"),
        (["0.00001", "0.5"], [1e-5, 0.5], 2e-5, "0.00002"),
        (["9007199254740993", "1"], [9007199254740993, 1], 2, "2"),
    ],
)
def test_numbers_are_read_and_spelled_as_the_column_has_them(tmp_path, cells, values, fill, spelled):
    column = read_column(tmp_path, cells)
    assert column.values.to_pylist() == values
    assert column.spell(fill) == spelled


@pytest.mark.parametrize(
    "cells",
    [
        ["02134", "10001", "94110"],
        ["038.9", "250.01", "401.9"],
        ["123456789012345678901234", "123456789012345678901235"],
        ["1st", "2nd", "3rd"],
        ["$5", "€6", "£7", "¥8"],
        ["A1", "B2", "7", "C3"],
    ],
)
def test_digits_that_name_something_are_labels(tmp_path, cells):
    assert read_column(tmp_path, cells).values.to_pylist() == cells


def test_a_thousand_or_a_fraction_is_ambiguous(tmp_path):
    with pytest.raises(TrebError, match=r"'x' is ambiguous: in '1,234'.*`decimal="):
        read_column(tmp_path, ["950", "1,234"])
    with pytest.raises(TrebError, match=r"in '1\.234'.*`decimal="):
        read_text(tmp_path, "a;b\n1.234;1\n2.500;2\n")


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"decimal": "."}, [950, 1234]),
        ({"decimal": ","}, [950, 1.234]),
        ({"beside": ["0.5", "2.25"]}, [950, 1234]),
        ({"beside": ["0,5", "2,25"]}, [950, 1.234]),
        ({"kinds": {"x": "category"}}, ["950", "1,234"]),
        ({"kinds": {"x": "ignore"}}, ["950", "1,234"]),
    ],
)
def test_an_option_or_another_column_settles_the_mark(tmp_path, settings, expected):
    assert read_column(tmp_path, ["950", "1,234"], **settings).values.to_pylist() == expected


def test_three_decimals_are_decimals_in_an_ordinary_file(tmp_path):
    assert read_text(tmp_path, "a,b\n1.234,1\n2.500,2\n").table["a"].to_pylist() == [1.234, 2.5]
