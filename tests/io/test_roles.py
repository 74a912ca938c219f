"""Published layouts give the cells of their clean table, and all else comes back as it was."""

import csv
import io

import numpy as np
import openpyxl
import pytest

from tests.io.support import read, read_text, write
from tests.io.test_stream import assert_streams_alike
from tests.pipeline.support import use_chunks

NAMES = ["land", "people", "price"]
LANDS = [f"{first}{rest}" for first in "BCDFGHKLMNPRSTVZ" for rest in ("ania", "oria", "land")]
ROWS = [[land, 700 + 37 * (n * n % 41), None if n % 9 == 4 else 1.25 + n % 7] for n, land in enumerate(LANDS)]
CLEAN = dict(zip(NAMES, map(list, zip(*ROWS, strict=True)), strict=True))
GAP = [None]


def total(label, rows):
    return [label, sum(row[1] for row in rows), None]


def beside(rows, others):
    size = max(len(rows), len(others))
    rows, others = (each + [[None] * 3] * (size - len(each)) for each in (rows, others))
    return [[*row, None, *other] for row, other in zip(rows, others, strict=True)]


def dotted(rows):
    return [[".." if cell is None else cell for cell in row] for row in rows]


OTHER = [["shop", "stock", "rent"], *([f"shop {n}", n * n, None if n % 5 else 0.5] for n in range(70))]
LAYOUTS = {
    "headings": [NAMES, ["NORTH"], *ROWS[:20], ["SOUTH"], *ROWS[20:]],
    "a heading under a gap": [NAMES, *ROWS[:20], GAP, ["South"], *ROWS[20:]],
    "a heading in capitals": [NAMES, *ROWS[:20], ["THE SOUTH"], *ROWS[20:]],
    "a heading where blanks are spelled": [NAMES, *dotted(ROWS[:20]), ["South"], *dotted(ROWS[20:])],
    "subtotals": [NAMES, *ROWS[:20], total("Subtotal", ROWS[:20]), *ROWS[20:], total("Subtotal", ROWS[20:])],
    "totals that add up": [
        NAMES,
        *ROWS[:9],
        total("North total", ROWS[:9]),
        *ROWS[9:],
        total("Total", ROWS[9:]),
    ],
    "questions and ids": [NAMES, ["land", "How many?", "How much?"], ["{a}", "{b}", "{c}"], *ROWS],
    "years and units": [NAMES, [None, 2022, 2021], [None, "n", "$"], *ROWS],
    "dashes for units": [NAMES, [None, "-", "-"], *ROWS],
    "a name on a second row": [[None, *NAMES[1:]], ["land"], *ROWS],
    "footnote marks": [NAMES, *([*row, "a,b" if n % 3 else None] for n, row in enumerate(ROWS))],
    "remarks": [NAMES, *([*row, "Provisional" if n > 40 else None] for n, row in enumerate(ROWS))],
    "a table below": [NAMES, *ROWS, GAP, *OTHER[:12]],
    "a titled table below": [NAMES, *ROWS, ["Source: us"], GAP, ["Table 2"], GAP, *OTHER[:12]],
    "a table below and to the right": [NAMES, *ROWS, GAP, ["Chart"], *([None, n, n / 2] for n in range(9))],
    "a shorter table beside": beside([NAMES, *ROWS], OTHER[:12]),
    "a longer table beside": beside([NAMES, *ROWS], OTHER),
    "a table as long beside": beside([NAMES, *ROWS], [NAMES, *ROWS[::-1]]),
    "a box above": [["place", "count", "cost"], ["Ruria", 5, 2.5], GAP, NAMES, *ROWS],
    "many notes": [NAMES, *ROWS, GAP, *([f"Remark {n} is on a line of its own"] for n in range(90))],
    "notes under a rule": [NAMES, *ROWS, ["---"], ["Source: us"], ["---"], ["Query: all"]],
    "a figure jotted below": [NAMES, *ROWS, GAP, [None, 1.07]],
    "many comments": [*([f"# line {n}", "of", "many", "more"] for n in range(300)), NAMES, *ROWS],
}


def padded(rows):
    return [row + [None] * (max(map(len, rows)) - len(row)) for row in rows]


def text(rows):
    csv.writer(buffer := io.StringIO(), lineterminator="\n").writerows(padded(rows))
    return buffer.getvalue()


def with_fills(rows):
    """Only the clean table's blanks have changed."""
    blank = [row[:2] for row in ROWS if row[2] is None]
    return [[*row[:2], 9.75, *row[3:]] if row[:2] in blank else row for row in padded(rows)]


@pytest.mark.parametrize("rows", LAYOUTS.values(), ids=LAYOUTS)
def test_in_text(tmp_path, rows):
    source = read_text(tmp_path, text(rows))
    assert source.table.to_pydict() == CLEAN
    assert write(source, tmp_path / "out.csv", land="x", people=1, price=9.75).read_text() == text(
        with_fills(rows)
    )


@pytest.mark.parametrize("rows", LAYOUTS.values(), ids=LAYOUTS)
def test_in_a_sheet(tmp_path, rows):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    workbook.save(tmp_path / "t.xlsx")
    out = write(read(tmp_path / "t.xlsx"), tmp_path / "out.xlsx", land="x", people=1, price=9.75)
    assert list(map(list, openpyxl.load_workbook(out).active.values)) == with_fills(rows)


LONG = [[f"{land} {'abcdefghijklmnop'[copy]}", *rest] for copy in range(16) for land, *rest in ROWS]


@pytest.mark.parametrize("size", [3_300, 4_100])
@pytest.mark.parametrize(
    "rows",
    [
        [
            NAMES,
            ["NORTH"],
            *LONG[:90],
            ["INLAND"],
            *LONG[90:500],
            ["SOUTH"],
            *LONG[500:],
            total("Subtotal", ROWS),
        ],
        [NAMES, *LONG[:410], ["Source: us"], GAP, ["Table 2"], *OTHER, *OTHER[1:] * 5],
        beside([NAMES, *LONG[:400]], [OTHER[0], *OTHER[1:] * 10]),
    ],
    ids=["sections", "below", "beside"],
)
def test_streamed(tmp_path, monkeypatch, rows, size):
    use_chunks(monkeypatch, size=size)
    assert_streams_alike(tmp_path, text(rows))
    assert read_text(tmp_path, text(rows)).rows in (400, 410, len(LONG))


@pytest.mark.parametrize(
    "rows",
    [
        [*ROWS[:20], ["Ruria"], *ROWS[20:]],
        [["P1"], *([f"P{n}", *row[1:]] for n, row in enumerate(ROWS, 2)), ["P90"], ["P91", 1, 2]],
        [[sex, n + 1, None if n % 7 else 2.5] for n, sex in enumerate(["Male", "Female", "Total"] * 9)],
        [*ROWS[:20], ["Total Energies", 5, None], *ROWS[20:]],
        [*ROWS[:20], ["Ruria", "refused", "unsure"], *ROWS[20:]],
    ],
    ids=["no values", "numbered names", "a label", "a firm", "strays"],
)
def test_rows_that_only_look_like_layout_are_data(tmp_path, rows):
    assert read_text(tmp_path, text([NAMES, *rows])).rows == len(rows)


def test_blanks_in_the_only_column_of_values_are_no_headings(tmp_path):
    rows = [[land, people if n % 5 else None] for n, (land, people, _) in enumerate(ROWS)]
    assert read_text(tmp_path, text([NAMES[:2], *rows])).rows == len(rows)


@pytest.mark.parametrize("seed", range(12))
def test_random_blanks_and_a_spacer_cost_no_row_or_column(tmp_path, seed):
    rng = np.random.default_rng(seed)
    cells = np.array([[land, n + 3, None, "uv"[n % 2], n / 4, n * n] for n, land in enumerate(LANDS)], object)
    cells[rng.random(cells.shape) < rng.uniform(0.05, 0.5)] = None
    rows = [row for row in cells.tolist() if any(cell is not None for cell in row)]
    assert read_text(tmp_path, text([["a", "b", None, "c", "d", "e"], *rows])).table.shape == (len(rows), 5)


@pytest.mark.parametrize(
    ("header", "names"),
    [
        (
            "land,2019,,2020,\n,count,share,count,share",
            ["land", "2019 count", "2019 share", "2020 count", "2020 share"],
        ),
        (
            "id,Age?,Pets?,,\n,Response,Cats,Dogs,Fish",
            ["id", "Age?", "Pets? Cats", "Pets? Dogs", "Pets? Fish"],
        ),
        ("land,2019,2018 *,2017,2016", ["land", "2019", "2018 *", "2017", "2016"]),
        ("land,a,b,c,d\n,(1),(2),(3),(4)", ["land", "a", "b", "c", "d"]),
    ],
)
def test_names_over_several_rows(tmp_path, header, names):
    body = "".join(f"{land},{people},{people % 7},{people % 11},3.5\n" for land, people, _ in ROWS)
    table = read_text(tmp_path, f"{header}\n{body}").table
    assert (table.column_names, len(table)) == (names, len(ROWS))


def test_answers_in_words_under_two_rows_of_names(tmp_path):
    body = "".join(
        f"{9000 + n},{'Yes' if n % 3 else 'No'},{'Cats' * (n % 2)},{'Dogs' * (n % 3 > 0)}\n"
        for n in range(30)
    )
    table = read_text(tmp_path, f"id,Happy?,Pets?,\n,Response,Cats,Dogs\n{body}").table
    assert (table.column_names, len(table)) == (["id", "Happy?", "Pets? Cats", "Pets? Dogs"], 30)


def test_details_of_each_series_belong_to_the_header(tmp_path):
    body = "".join(f"2020-01-{day:02},{day}.5,{day * day}\n" for day in range(1, 29))
    table = read_text(tmp_path, f"day,a,b\nUnit,m,kg\nCount,28,28\nSeries,X1,X2\n{body}").table
    assert (table.column_names, len(table)) == (["day", "a", "b"], 28)


@pytest.mark.parametrize(
    ("first", "kind"),
    [
        ([1, 2, 2, *range(4, 46), None, None, None], "input"),
        ([2020 + n // 4 if n % 4 == 0 else None for n in range(48)], "input"),
        ([*range(18, 63), None, None, None], None),
    ],
    ids=["ranks", "groups", "sorted ages"],
)
def test_a_first_column_that_only_orders_the_rows_is_not_filled(tmp_path, first, kind):
    rows = [
        [cell, f"Q{n % 4 + 1}", people]
        for n, (cell, (_, people, _)) in enumerate(zip(first, ROWS, strict=True))
    ]
    assert read_text(tmp_path, text([["a", "b", "c"], *rows])).columns[0].kind == kind


def test_notes_may_have_a_column_of_their_own(tmp_path):
    rows = [["notes", *NAMES], *([None, *row] for row in ROWS), ["---"], ["All years"], ["By land"]]
    assert read_text(tmp_path, text(rows)).rows == len(ROWS)


@pytest.mark.parametrize(
    "total", [[None, "Total", 5, 6], ["South", "Total", None, 6]], ids=["no label", "among days"]
)
def test_a_total_may_come_late(tmp_path, total):
    rows = [["North", n if total[0] else f"w{'abc'[n % 3]}", n * n, n % 7] for n in range(300)]
    assert read_text(tmp_path, text([list("abcd"), *rows, total, *rows])).rows == 600


def test_units_may_repeat_a_label(tmp_path):
    body = "".join(f"BB,{n},{n * n},{n % 7},{n / 4}\n" for n in range(20))
    assert read_text(tmp_path, f"basin,a,b,c,d\nBB,kt,mb,deg,nmile\n{body}").rows == 20


def test_tabs_part_cells_that_hold_commas(tmp_path):
    body = "".join(f"PC,{land}\t{people} \t{price or ':'} \n" for land, people, price in ROWS)
    table = read_text(tmp_path, f"unit,geo\t2019 \t2020 \n{body}", "t.txt").table
    assert table["2020"].to_pylist() == CLEAN["price"]


def test_every_kind_of_layout_in_one_file(tmp_path):
    rows = [["Prices by land"], NAMES, [None, "n", "$"], *ROWS[:20], total("Subtotal", ROWS[:20]), NAMES]
    rows += [["THE SOUTH"], *ROWS[20:], ["Source: us"], GAP, *OTHER[:5]]
    source = read_text(tmp_path, text(rows))
    assert source.table.to_pydict() == CLEAN
    assert list(map(str, source.notices)) == [
        "Not read as data (titles, units, notes or totals): line 1, 3, 24, 25, 26, 55.",
        "Another table starts on line 57, and is left as it is.",
        "Wholly empty lines are taken for padding, and stay empty: 1.",
    ]


@pytest.mark.parametrize(
    "labels", [["Gross total", "Subtotal", "Biopsy"], ["Total gastrectomy", "Subtotal gastrectomy"]]
)
@pytest.mark.parametrize("is_sorted", [False, True])
def test_subtotal_is_a_label_where_its_rows_are_like_the_others(tmp_path, labels, is_sorted):
    rng = np.random.default_rng(0)
    extents = (np.sort if is_sorted else np.array)(rng.choice(labels, 60))
    rows = [[f"P{n}", extent, *rng.integers(1, 99, 2)] for n, extent in enumerate(extents)]
    assert read_text(tmp_path, text([["id", "extent", "age", "months"], *rows])).rows == 60


@pytest.mark.parametrize("size", [2, 4])
def test_subtotals_with_all_their_labels_are_not_data(tmp_path, size):
    rows = []
    for start in range(0, len(ROWS), size):
        section = ROWS[start : start + size]
        rows += [[f"Area {start}", *row] for row in (*section, total("Subtotal", section))]
    assert read_text(tmp_path, text([["area", *NAMES], *rows])).table["land"].to_pylist() == LANDS
