import pytest

from tests.io.support import read_text, write
from tests.io.test_stream import assert_streams_alike
from tests.pipeline.support import use_chunks

NOTES = "A station (by the sea)\nA star after a number means that it was worked out, not measured.\n"
TABLE = """\
  site         year    high    rain
                       degC      mm
  Oslo         2010     6.1   100.3
  New York     2011    16.4*  {}
  Rome         2012  {}    76.2  Not yet checked
  Oslo         2013    13.3     8.5
  {}     2014     9.4    23.4
  San Marino   2015    -2.0{}
  Rome         2016    21.1    72.2
"""
CLEAN = {
    "site": ["Oslo", "New York", "Rome", "Oslo", None, "San Marino", "Rome"],
    "year": list(range(2010, 2017)),
    "high": [6.1, 16.4, None, 13.3, 9.4, -2, 21.1],
    "rain": [100.3, None, 76.2, 8.5, 23.4, None, 72.2],
}
BLANKS = TABLE.format("  ---", " " * 6, " " * 8, "")


@pytest.mark.parametrize("above", ["", NOTES, "# 12 months at 3 sites\n#\n" * 40])
@pytest.mark.parametrize("below", ["", "\nDivide by 100 to get 1 unit of it.\n"])
def test_cells_are_known_by_their_place_and_fills_keep_to_it(tmp_path, above, below):
    source = read_text(tmp_path, above + BLANKS + below, "t.txt")
    assert source.table.to_pydict() == CLEAN
    written = write(source, tmp_path / "out.txt", site="New York", high=7.5, rain=112.5).read_text()
    assert written == above + TABLE.format("112.5", "   7.5", "New York", "   112.5") + below


@pytest.mark.parametrize("mark", "#%;")
def test_names_may_be_commented_out(tmp_path, mark):
    assert (
        read_text(tmp_path, f"{mark}   Rain  and heat\n{mark}" + BLANKS[1:], "t.txt").table.to_pydict()
        == CLEAN
    )


def test_a_fill_that_is_too_wide_pushes_its_neighbours_along(tmp_path):
    source = read_text(tmp_path, "a  b  c\n1  2  3\n4  -  6\n7  8  9\n", "t.txt")
    out = write(source, tmp_path / "out.txt", b=12345)
    assert out.read_text().splitlines()[2] == "4 12345 6"
    assert read_text(tmp_path, out.read_text()).table.to_pylist()[1] == {"a": 4, "b": 12345, "c": 6}


def test_words_past_the_last_column_are_remarks_without_alignment_too(tmp_path):
    table = read_text(tmp_path, "a b\n1 22.5\n333 4 Provisional\n55 6\n7 888 Late\n", "t.txt").table
    assert table.to_pydict() == {"a": [1, 333, 55, 7], "b": [22.5, 4, 6, 888]}


def test_a_short_line_of_details_above_a_table_with_no_names(tmp_path):
    text = "Hill\n37.7 105.9 m\n" + "2016 1 2.5 7 0\n2016 12 0.25 8 1\n" * 5
    assert read_text(tmp_path, text, "t.dat").table.shape == (10, 5)


def test_a_name_may_have_a_space(tmp_path):
    text = "Year Mon    Bering Sea    Hudson Bay\n" + "2003   1        594625        278982\n" * 4
    assert read_text(tmp_path, text, "t.txt").table.column_names == [
        "Year",
        "Mon",
        "Bering Sea",
        "Hudson Bay",
    ]


def test_notes_far_above_are_no_names(tmp_path):
    text = "Made in Ruria\n" + "Then more words follow on many lines\n" * 8 + "  1005     1    3837\n" * 9
    assert read_text(tmp_path, text, "t.dat").table.column_names == ["column 1", "column 2", "column 3"]


def test_streamed(tmp_path, monkeypatch):
    use_chunks(monkeypatch, size=5_000)
    assert_streams_alike(
        tmp_path, NOTES + BLANKS + "".join(BLANKS.splitlines(True)[2:]) * 90, "t.txt", "out.txt"
    )
