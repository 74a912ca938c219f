import pytest

from tests.io.support import read_text
from treb.errors import TrebError

ROWS = ["Oslo,12.5,3", "Rome,,4", "Oslo,9.25,5", ",14,6", "Rome,11,7"]
BODY = "\n".join(ROWS) + "\n"
HEADER = "city,price,rooms\n"
CLEAN = {
    "city": ["Oslo", "Rome", "Oslo", None, "Rome"],
    "price": [12.5, None, 9.25, 14, 11],
    "rooms": [3, 4, 5, 6, 7],
}


@pytest.mark.parametrize(
    "above",
    [
        "Flats for rent\n",
        "Flats for rent,,\n,,\n",
        "Flats in Oslo, Rome, and elsewhere\n\n",
        "# Exported: 2024-01-31\n# Source: a survey\n",
        "Year,2024,\nOffice,North,\n\n",
        "Where,Values,\n",
        "\n\n",
    ],
)
def test_rows_above_the_header_are_not_data(tmp_path, above):
    assert read_text(tmp_path, above + HEADER + BODY).table.to_pydict() == CLEAN


@pytest.mark.parametrize(
    "below",
    [
        "Source: a survey\n",
        "Source: a survey,,\n",
        "Source: a survey, 2024\n",
        "Prices are per night and per room,,\n",
        ",,\nProvisional,,\n",
        "\nNote:,one\nNote:,two\n",
        "Total,46.75,25\n",
        ",,\n,,\n\n",
        "(5 rows)\n",
    ],
)
def test_rows_below_the_table_are_not_data(tmp_path, below):
    assert read_text(tmp_path, HEADER + BODY + below).table.to_pydict() == CLEAN


def test_details_above_a_gap_are_not_the_header_of_two_columns(tmp_path):
    text = "Source,Our office\nYear,2024\n\ncity,rooms\n" + "Oslo,3\nRome,4\n" * 3
    assert read_text(tmp_path, text).table.to_pydict() == {"city": ["Oslo", "Rome"] * 3, "rooms": [3, 4] * 3}


def test_a_gap_below_the_first_row_of_data_leaves_the_header(tmp_path):
    assert read_text(tmp_path, HEADER + BODY.replace("\n", "\n\n", 1)).table.to_pydict() == CLEAN


def test_rows_outside_the_table_are_named(tmp_path):
    source = read_text(tmp_path, "Flats\n\n" + HEADER + ",EUR,count\n" + BODY + "Source: us\n")
    assert source.table.to_pydict() == CLEAN
    assert list(map(str, source.notices)) == [
        "Not read as data (titles, units, notes or totals): line 1, 4, 10."
    ]


@pytest.mark.parametrize("last", ["Oslo,,", "Lima,,", "Buenos Aires,,", ",,8", "NA,NA,NA"])
def test_a_last_row_with_many_blanks_is_data(tmp_path, last):
    assert len(read_text(tmp_path, HEADER + BODY + last).table) == 6


def test_a_first_row_of_refusals_is_data(tmp_path):
    source = read_text(tmp_path, HEADER + "Oslo,refused,refused\n" + BODY)
    assert len(source.table) == 6
    assert source.columns[1].unparsed == {"refused": 1}


def test_empty_rows_and_columns_are_padding(tmp_path):
    lines = [HEADER.strip(), *ROWS[:2], "", ",,", *ROWS[2:]]
    source = read_text(tmp_path, "".join(f",{line},,\n" for line in lines))
    assert source.table.to_pydict() == CLEAN
    assert list(map(str, source.notices)) == ["Wholly empty lines are taken for padding, and stay empty: 2."]


def test_with_no_header_the_columns_are_numbered(tmp_path):
    source = read_text(tmp_path, BODY)
    assert source.table.column_names == ["column 1", "column 2", "column 3"]
    assert source.table["column 3"].to_pylist() == CLEAN["rooms"]
    assert "No header" in source.notices[0].message


@pytest.mark.parametrize("header", ["city,2023,2024", "city,2024-01-01,2024-02-01", "0,1,2", "city,Na,K"])
def test_names_that_look_like_data(tmp_path, header):
    assert read_text(tmp_path, f"{header}\n{BODY}").table.column_names == header.split(",")


def test_columns_named_by_evenly_spaced_numbers(tmp_path):
    assert len(read_text(tmp_path, "id,400,410,420,430\n1,7,3,9,4\n2,5,5,1,8\n").table) == 2
    assert len(read_text(tmp_path, "1,2,3,4\n5,6,7,8\n9,10,11,12\n").table) == 3


def test_a_note_under_a_table_with_spaces_is_no_header(tmp_path):
    text = "a b c\n" + "39.0 27.8 6.0\n" * 5 + "\nAll figures are provisional and may change\n"
    assert read_text(tmp_path, text).table.shape == (5, 3)


def test_a_stray_in_a_sparse_table_is_no_header(tmp_path):
    text = "1,,,,\n,2,,,\n,refused,,,\n3,4,5,6,7\n,8,,,\n"
    assert read_text(tmp_path, text).table.shape == (5, 5)


def test_a_repeated_header_is_not_data(tmp_path):
    source = read_text(tmp_path, (HEADER + BODY) * 2)
    assert source.table.to_pydict() == {name: cells * 2 for name, cells in CLEAN.items()}
    assert source.notices[0].message.endswith("line 7.")


def test_years_above_years_are_data(tmp_path):
    assert len(read_text(tmp_path, "Ann,1990,1995\nBo,1985,2001\nCy,1970,\n").table) == 3


def test_a_table_of_text_has_a_header_unless_its_first_row_recurs(tmp_path):
    rows = "red,yes\nblue,no\nred,no\nblue,yes\nred,\n"
    assert read_text(tmp_path, "colour,owner\n" + rows).table.column_names == ["colour", "owner"]
    assert len(read_text(tmp_path, rows).table) == 5


def test_the_header_can_be_named(tmp_path):
    assert read_text(tmp_path, "a,b,c\n5,9,2\n" + BODY, header_row=2).table.column_names == ["5", "9", "2"]
    assert len(read_text(tmp_path, "a,b\nc,d\n", no_header=True).table) == 2
    with pytest.raises(TrebError, match="`header_row` is 9"):
        read_text(tmp_path, HEADER + BODY, header_row=9)


@pytest.mark.parametrize("header", ['"","city","price","rooms"', '"city","price","rooms"'])
def test_row_names_from_r_are_ignored(tmp_path, header):
    source = read_text(tmp_path, header + "".join(f'\n"{n}",{row}' for n, row in enumerate(ROWS, 1)))
    assert source.columns[0].kind == "ignore"
    assert source.table.drop_columns("column 1").to_pydict() == CLEAN


def test_a_separator_after_each_row_of_data_is_no_row_name(tmp_path):
    source = read_text(tmp_path, "id,size\n1,5,\n2,6,\n3,,\n")
    assert source.table.to_pydict() == {"id": [1, 2, 3], "size": [5, 6, None]}
    with pytest.raises(TrebError, match="Line 4 has 3 fields"):
        read_text(tmp_path, "id,size\n1,5,\n2,6,\n3,7,8\n")


def test_duplicate_and_empty_names_become_unique(tmp_path):
    source = read_text(tmp_path, 'x,x,,x (2),"a ""b"" = c"\n1,2,3,4,5\n6,7,3,8,9\n')
    assert source.table.column_names == ["x", "x (3)", "column 3", "x (2)", 'a "b" = c']


@pytest.mark.parametrize(("row", "fields"), [("Oslo,1", 2), ("Oslo,1,2,3", 4)])
@pytest.mark.parametrize("place", [0, 3, 5])
def test_a_ragged_row_is_named_by_its_line(tmp_path, row, fields, place):
    text = 'city,"price\nper night",rooms\n' + "\n".join([*ROWS[:place], row, *ROWS[place:]])
    with pytest.raises(TrebError, match=f"Line {place + 3} has {fields} fields, but the table has 3"):
        read_text(tmp_path, text)


def test_in_a_single_column_an_empty_line_is_a_blank(tmp_path):
    assert read_text(tmp_path, 'age\n31\n\n45\n""\n\n').table.to_pydict() == {"age": [31, None, 45, None]}


def test_a_comment_with_as_many_commas_is_not_the_header(tmp_path):
    source = read_text(tmp_path, "# exported\n# by Ann, Bo, Cy\n" + HEADER + BODY)
    assert source.table.to_pydict() == CLEAN


@pytest.mark.parametrize(
    ("label", "rows"), [("Total (all)", 5), ("Total for 2024", 5), ("Subtotal", 5), ("Total Energies", 6)]
)
def test_a_total_may_say_what_it_covers(tmp_path, label, rows):
    assert len(read_text(tmp_path, f"{HEADER}{BODY}{label},16.75,9\n").table) == rows


@pytest.mark.parametrize("rule", ["-,-,-", "----,-----,-----", ":---,---:,---:", "-,,-", "===,===,==="])
def test_dashes_under_the_names_are_no_row_of_blanks(tmp_path, rule):
    source = read_text(tmp_path, f"{HEADER}{rule}\n{BODY}")
    assert source.table.to_pydict() == CLEAN
    assert source.notices[0].message.endswith("line 2.")
