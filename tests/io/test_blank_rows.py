import numpy as np
import openpyxl
import pytest

from tests.io.support import read, read_text, write

# Each column is blank in 1 row of 4, so 1 row in 16 is wholly blank.
ROWS = [[None if n % 4 == 1 else n + 1, None if n // 4 % 4 == 1 else 2 * n + 1] for n in range(64)]


def text(rows):
    return "a,b\n" + "".join(",".join(str(cell or "") for cell in row) + "\n" for row in rows)


def test_rows_that_the_other_blanks_account_for_are_filled(tmp_path):
    source = read_text(tmp_path, text(ROWS))
    assert list(map(str, source.notices)) == ["Wholly empty lines are read as rows of blanks: 4."]
    assert write(source, tmp_path / "out.csv", a=7, b=8).read_text() == text(
        [a or 7, b or 8] for a, b in ROWS
    )


def test_so_are_a_sheets(tmp_path):
    workbook = openpyxl.Workbook()
    for row in (["a", "b"], *ROWS):
        workbook.active.append(row)
    workbook.save(tmp_path / "t.xlsx")
    written = write(read(tmp_path / "t.xlsx"), tmp_path / "out.xlsx", a=7, b=8)
    assert list(openpyxl.load_workbook(written).active.values)[1:] == [(a or 7, b or 8) for a, b in ROWS]


@pytest.mark.parametrize(
    ("below", "rows"), [(",\n", 65), (",\n" * 9, 64), (",\nSource: ours,\n", 64), ("\n", 64)]
)
def test_the_table_may_end_in_one_but_not_in_a_run(tmp_path, below, rows):
    assert len(read_text(tmp_path, text(ROWS) + below).table) == rows


def test_more_than_the_other_blanks_account_for_are_padding(tmp_path):
    rows = [row for row in ROWS if any(row)]
    source = read_text(tmp_path, text(each for row in rows for each in (row, [None, None])))
    assert len(source.table) == len(rows)
    assert list(map(str, source.notices)) == ["Wholly empty lines are taken for padding, and stay empty: 60."]


def test_beside_a_column_that_is_never_blank_one_is_padding(tmp_path):
    rows = [[n + 1, b] for n, (_, b) in enumerate(ROWS)]
    assert len(read_text(tmp_path, text([*rows[:9], [None, None], *rows[9:]])).table) == len(rows)


@pytest.mark.parametrize("rate", [0.1, 0.3, 0.5])
@pytest.mark.parametrize("seed", range(5))
def test_a_table_with_random_blanks_keeps_every_row(tmp_path, rate, seed):
    rng = np.random.default_rng(seed)
    rows = rng.integers(1, 99, (300, 2)) * (rng.random((300, 2)) > rate)
    assert len(read_text(tmp_path, text(rows.tolist())).table) == 300
