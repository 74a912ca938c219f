"""A first row that is data never becomes the column names, which a saved model and a report would show."""

import openpyxl
import pytest

import treb
from tests.io.support import read, read_text
from tests.io.test_roles import LANDS, text
from treb.errors import TrebError
from treb.parse.options import KnownColumn

COUNT = len(LANDS)
GIVEN = ["Ada", "Adam", "Alice", "Amir", "Anna", "Alan"]
COLUMNS = {
    "Full Name": [f"{GIVEN[n % 6]} {land}" for n, land in enumerate(LANDS)],
    "Email": [f"{land.lower()}@example.org" for land in LANDS],
    "Phone": [f"(555) 01{n % 10}-{1000 + 37 * n}" for n in range(COUNT)],
    "Born": [f"19{50 + n}-03-{1 + n % 28:02}" for n in range(COUNT)],
    "Home Address": [f"{n + 3} {land} Road" for n, land in enumerate(LANDS)],
    "Postcode": [f"{land[:2].upper()}{n % 9 + 1} {n % 7}AB" for n, land in enumerate(LANDS)],
    "Patient": [f"P{100 + n}" for n in range(COUNT)],
    "Plan": [["Basic", "Plus", "Gold"][n % 3] for n in range(COUNT)],
    "Age": [20 + n * n % 37 for n in range(COUNT)],
}
UNUSUAL = [f"{land}son" for land in LANDS]  # which says nothing of the first row
RARE_FIRST = [LANDS[n] if n % 4 == 0 else "Oslo" for n in range(COUNT)]  # its first label occurs once


def rows_of(*columns):
    return list(map(list, zip(*columns, strict=True)))


@pytest.mark.parametrize("beside", [[UNUSUAL], [RARE_FIRST], [UNUSUAL, RARE_FIRST, RARE_FIRST]])
@pytest.mark.parametrize("name", COLUMNS)
def test_one_cell_that_is_like_its_column_shows_that_there_is_no_header(tmp_path, name, beside):
    rows = rows_of(COLUMNS[name], *beside)
    table = read_text(tmp_path, text(rows)).table
    assert (len(table), table.column_names[:2]) == (COUNT, ["column 1", "column 2"])
    names = [name, *["Owner", "City", "Town"][: len(beside)]]
    table = read_text(tmp_path, text([names, *rows])).table
    assert (len(table), table.column_names) == (COUNT, names)


def test_in_a_sheet(tmp_path):
    workbook = openpyxl.Workbook()
    for row in rows_of(UNUSUAL, COLUMNS["Email"]):
        workbook.active.append(row)
    workbook.save(tmp_path / "t.xlsx")
    assert read(tmp_path / "t.xlsx").table["column 1"].to_pylist() == UNUSUAL


def test_a_word_that_recurs_among_numbers_is_no_name(tmp_path):
    ages = ["unknown" if n % 8 == 0 else age for n, age in enumerate(COLUMNS["Age"])]
    assert read_text(tmp_path, text(rows_of(UNUSUAL, ages, COLUMNS["Plan"]))).rows == COUNT


def test_a_first_row_that_may_be_either_is_refused_with_both_remedies(tmp_path):
    content = text(rows_of(UNUSUAL, LANDS))
    with pytest.raises(TrebError, match=r"Line 1 looks like the rows below it.*`header_row`.*`no_header`"):
        read_text(tmp_path, content)
    assert read_text(tmp_path, content, no_header=True).rows == COUNT
    assert read_text(tmp_path, content, header_row=1).rows == COUNT - 1


@pytest.mark.parametrize("count", [3, 6, 10])
def test_so_is_that_of_a_short_file_unless_a_saved_model_knows_the_names(tmp_path, count):
    content = text(rows_of(UNUSUAL, LANDS)[:count])
    with pytest.raises(TrebError, match="Line 1 looks like the rows below it"):
        read_text(tmp_path, content)
    fitted = dict.fromkeys(["Owner", "Land"], KnownColumn("text"))
    assert read_text(tmp_path, f"Owner,Land\n{content}", fitted=fitted).table.column_names == list(fitted)


def test_a_name_above_a_few_numbers_and_a_stray_is_a_header(tmp_path):
    assert read_text(tmp_path, "age\n31\n45\nrefused\n52\n").table.column_names == ["age"]


def test_a_short_file_may_start_with_a_label_that_it_has_only_once(tmp_path):
    rows = [["drug", "better"], *[["control", "better"], ["control", "worse"]] * 3]
    assert read_text(tmp_path, text(rows)).rows == 7
    assert read_text(tmp_path, text([["arm", "outcome"], *rows])).table.column_names == ["arm", "outcome"]


@pytest.mark.parametrize("header", ["owner,land", "Name,Land", "Owner,Home Land"])
def test_names_that_are_written_unlike_the_cells_or_say_name_are_a_header(tmp_path, header):
    table = read_text(tmp_path, f"{header}\n" + text(rows_of(UNUSUAL, LANDS))).table
    assert table.column_names == header.split(",")


def test_the_report_does_not_show_the_first_person(tmp_path, simple_engine_by_name):
    plans = [None if n % 7 == 3 else plan for n, plan in enumerate(COLUMNS["Plan"])]
    (tmp_path / "t.csv").write_text(text(rows_of(UNUSUAL, COLUMNS["Email"], RARE_FIRST, plans)))
    assert COLUMNS["Email"][0] not in treb.impute(tmp_path / "t.csv").report().html


def people(name, first):
    """Return a table of people whose first row has a word where the others have a date and a number."""
    return [first, *rows_of(COLUMNS[name], COLUMNS["Born"], COLUMNS["Age"])]


@pytest.mark.parametrize("nonanswers", [["unknown", "refused"], ["n/k", "<18"], ["Unknown", "Refused"]])
def test_an_email_address_above_others_is_data_whatever_stands_beside_it(tmp_path, nonanswers):
    table = read_text(tmp_path, text(people("Email", ["ann@x.org", *nonanswers]))).table
    assert table.column_names == ["column 1", "column 2", "column 3"]
    assert table["column 1"].to_pylist() == ["ann@x.org", *COLUMNS["Email"]]


FIRST_PEOPLE = [
    ("Full Name", ["Ann Smith", "n/k", "<18"]),
    ("Full Name", ["Anna Smith", "Unknown", "Refused"]),
    ("Full Name", ["Zorvan Quill", "unknown", "refused"]),
    ("Phone", ["(555) 019-9999", "unknown", "refused"]),
    ("Home Address", ["1 Mill Road", "unknown", "refused"]),
    ("Patient", ["P99", "unknown", "refused"]),
]


@pytest.mark.parametrize(("name", "first"), FIRST_PEOPLE)
def test_a_first_row_that_may_be_a_person_with_no_answers_is_refused(tmp_path, name, first):
    with pytest.raises(TrebError, match=r"Line 1 looks like the rows below it"):
        read_text(tmp_path, text(people(name, first)))


@pytest.mark.parametrize(("name", "first"), [*FIRST_PEOPLE, ("Email", ["ann@x.org", "unknown", "refused"])])
def test_such_a_person_under_a_header_is_no_row_of_units(tmp_path, name, first):
    table = read_text(tmp_path, text([[name, "Born", "Age"], *people(name, first)])).table
    assert (table.column_names, len(table)) == ([name, "Born", "Age"], COUNT + 1)


@pytest.mark.parametrize(
    "names", [["Team Leader", "Born", "Age"], ["Full Name", "born", "age"], ["Rider", "born", "age"]]
)
def test_a_heading_above_people_is_still_a_header(tmp_path, names):
    assert read_text(tmp_path, text(people("Full Name", names))).table.column_names == names


@pytest.mark.parametrize("first", ["Patient", "Age"])
def test_a_first_row_that_may_be_doses_is_refused(tmp_path, first):
    rows = rows_of(COLUMNS[first], *(COLUMNS["Age"][shift:] + [9.5] * shift for shift in range(4)))
    with pytest.raises(TrebError, match="Line 1 looks like the rows below it"):
        read_text(tmp_path, text([["sample", 0, 0.5, 1, 10], *rows]))
    assert read_text(tmp_path, text([[COLUMNS[first][1], 0, 0.5, 1, 10], *rows])).rows == COUNT + 1
