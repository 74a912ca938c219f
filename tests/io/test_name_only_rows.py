"""A row that holds only a name is data, unless something shows that it is a section heading."""

import warnings

import openpyxl
import pandas as pd
import pytest

import treb
from tests.io.support import read, read_text
from tests.io.test_roles import LANDS, LONG, NAMES, ROWS, text
from tests.io.test_stream import assert_streams_alike
from tests.pipeline.support import use_chunks
from treb.errors import TrebWarning

PLACES = {
    "first": [0],
    "first and another": [0, 20],
    "first three": [0, 1, 2, 30],
    "last": [47],
    "last three": [0, 45, 46, 47],
    "adjacent": [10, 11, 12],
    "every sixth": range(0, 48, 6),
    "every other": range(0, 48, 2),
    "most": [at for at in range(48) if at % 4 != 3],
}
TABLES = {
    "plain": [NAMES, *ROWS],
    "sorted": [NAMES, *sorted(ROWS)],
    "row names": [[None, *NAMES[1:]], *sorted(ROWS)],
    "blanks as NA": [NAMES, *([land, people, price or "NA"] for land, people, price in ROWS)],
    "after an age": [["age", *NAMES], *([20 + n * n % 37, *row] for n, row in enumerate(ROWS))],
    "after an id": [["id", *NAMES], *([n, *row] for n, row in enumerate(ROWS, 1))],
    "no header": ROWS,
}


def only_names(rows, places):
    first = len(rows) - len(ROWS)
    return [
        [cell if cell in LANDS else None for cell in row] if at - first in places else row
        for at, row in enumerate(rows)
    ]


@pytest.mark.parametrize("places", PLACES.values(), ids=PLACES)
@pytest.mark.parametrize("rows", TABLES.values(), ids=TABLES)
def test_they_are_rows_wherever_they_lie(tmp_path, rows, places):
    workbook, rows = openpyxl.Workbook(), only_names(rows, places)
    for row in rows:
        workbook.active.append(row)
    workbook.save(tmp_path / "t.xlsx")
    for source in (read_text(tmp_path, text(rows)), read(tmp_path / "t.xlsx")):
        assert source.rows == len(ROWS)
        assert sorted(source.columns[-3].values.to_pylist()) == sorted(LANDS)


@pytest.mark.parametrize("name", ["NVIDIA", "Saint Vincent and the Grenadines"])
@pytest.mark.parametrize("place", [0, 20, 48])
def test_a_name_may_be_long_or_in_capitals(tmp_path, name, place):
    assert read_text(tmp_path, text([NAMES, *ROWS[:place], [name], *ROWS[place:]])).rows == 49


def test_they_are_rows_when_streamed(tmp_path, monkeypatch):
    use_chunks(monkeypatch, size=3_300)
    rows = [row[:1] if at % 59 == 0 else row for at, row in enumerate(LONG)]
    assert_streams_alike(tmp_path, text([NAMES, *rows]))
    assert len(treb.read(tmp_path / "table.csv")) == len(LONG)


def test_they_reach_the_result_and_the_draws(tmp_path, simple_engine_by_name):
    (tmp_path / "t.csv").write_text(text(only_names([NAMES, *ROWS], [0, 20])))
    result = treb.impute(tmp_path / "t.csv")
    result.write(tmp_path / "draws.csv", draws=2)
    assert result.table["land"].tolist() == LANDS
    assert pd.read_csv(tmp_path / "draws.csv")["land"].tolist() == LANDS * 3


RANKED = [[n, *row] for n, row in enumerate(ROWS, 1)]
SECTIONS = {
    "the alphabet starts again": [NAMES, ["North"], *sorted(ROWS[::2]), ["South"], *sorted(ROWS[1::2])],
    "the labels start again": [NAMES, ["North"], *ROWS[:24], ["South"], *ROWS[:24]],
    "the ranks skip them": [["rank", *NAMES], [None, "North"], *RANKED[:9], [None, "South"], *RANKED[9:]],
}


@pytest.mark.parametrize("rows", SECTIONS.values(), ids=SECTIONS)
def test_the_first_column_can_show_that_they_are_headings(tmp_path, rows):
    lands = read_text(tmp_path, text(rows)).table["land"].to_pylist()
    assert len(lands) == len(ROWS)
    assert set(lands) <= set(LANDS)


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize(
    "call",
    [treb.read, treb.impute, lambda path: treb.evaluate(path, against=[])],
    ids=["read", "impute", "evaluate"],
)
def test_python_is_told_of_rows_that_are_left_out(
    tmp_path, monkeypatch, simple_engine_by_name, call, is_streamed
):
    if is_streamed:
        use_chunks(monkeypatch)
    (tmp_path / "t.csv").write_text(text([NAMES, *ROWS[:20], ["THE SOUTH"], *ROWS[20:], ["Source: us"]]))
    with pytest.warns(TrebWarning, match="Not read as data .*: line 22, 51"):
        call(tmp_path / "t.csv")


def test_checking_tells_of_them_too(tmp_path, simple_engine_by_name):
    (tmp_path / "t.csv").write_text(text([NAMES, *ROWS, ["Source: us"]]))
    with pytest.warns(TrebWarning, match="Not read as data .*: line 50"):
        treb.check(tmp_path / "t.csv")


def test_a_file_that_is_read_whole_gives_no_warning(tmp_path):
    (tmp_path / "t.csv").write_text(text(only_names([NAMES, *ROWS], [0, 20])))
    with warnings.catch_warnings(action="error"):
        assert len(treb.read(tmp_path / "t.csv")) == len(ROWS)
