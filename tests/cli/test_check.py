import re
from pathlib import Path

import openpyxl
import pandas as pd
import pytest

from treb.io import limits
from treb.pipeline import checking


@pytest.fixture
def herd(treb):
    table = pd.DataFrame({"=animal": ["cat", "<b>cow"] * 30, "kg": [4, 600, 5, 620, 4, 590] * 10})
    table.loc[7, "kg"] = 6000
    table.to_csv("herd.csv", index=False)
    return table


def test_the_list_is_printed_and_nothing_is_written(treb, herd):
    result = treb("check", "herd.csv")
    assert (result.status, list(Path().iterdir())) == (0, [Path("herd.csv")])
    assert result.out.startswith("line 9, kg: 6000, expected 6")
    assert "perhaps 600 times 10" in result.out
    assert "Flagged 1 of 120 cells." in result.said


def test_values_are_spelled_as_their_column_is(treb, herd):
    herd = herd.assign(kg=herd["kg"].map("${:,.2f}".format))
    herd.loc[8:] = herd.loc[8:].sample(frac=1, random_state=0).to_numpy()  # a cycle would leave no interval
    herd.to_csv("herd.csv", index=False)
    assert re.match(r"line 9, kg: \$6,000.00, expected \$6\d\d.00, from \$", treb("check", "herd.csv").out)


def test_a_file_that_impute_would_stream_is_checked_whole(treb, herd, monkeypatch):
    monkeypatch.setattr(limits, "STREAMED_ABOVE", limits.Size(10, 10))
    assert treb("check", "herd.csv").out.startswith("line 9, kg: 6000")


@pytest.mark.parametrize(("limit", "said"), [("MAX_BYTES", "MB of text"), ("MAX_CELLS", "has 120 cells")])
def test_a_table_past_a_limit_is_refused(treb, herd, monkeypatch, limit, said):
    monkeypatch.setattr(checking, limit, 100)
    result = treb("check", "herd.csv")
    assert result.status == 2
    assert said in result.said


def test_the_status_counts_flagged_cells_and_not_listed_ones(treb, herd):
    assert treb("check", "herd.csv", "--fail-above", "0").status == 1
    assert treb("check", "herd.csv", "--fail-above", "1", "--top", "5").status == 0


def test_the_files(treb, herd):
    assert treb("check", "herd.csv", "-o", "list.csv", "--report", "page.html", "--top", "120").status == 0
    listed, page = pd.read_csv("list.csv"), Path("page.html").read_text(encoding="utf-8")
    assert listed.loc[0, ["row", "line", "column", "value"]].tolist() == [8, 9, "kg", "6000"]
    assert set(listed["column"]) == {"kg", "'=animal"}
    assert "1 of 120 cells looks wrong" in page
    assert "&lt;b&gt;cow" in page


def test_the_input_is_never_replaced(treb, herd):
    before = Path("herd.csv").read_bytes()
    assert treb("check", "herd.csv", "-o", "herd.csv", "--force").status == 2
    assert Path("herd.csv").read_bytes() == before


def test_a_workbook_is_copied_with_its_suspects_highlighted(treb, herd):
    herd.rename(columns={"=animal": "animal"}).to_excel("herd.xlsx", index=False, startrow=2, startcol=1)
    assert treb("check", "herd.xlsx", "-o", "marked.xlsx").status == 0
    old, new = (openpyxl.load_workbook(name).active for name in ("herd.xlsx", "marked.xlsx"))
    assert list(old.values) == list(new.values)
    assert [cell.coordinate for row in new.rows for cell in row if cell.fill.fill_type] == ["C11"]


def test_an_incident_is_printed_once_and_a_model_judges_a_new_batch(treb):
    kg = [round(500 + 37 * row % 101 + row / 7, 1) for row in range(150)]
    table = pd.DataFrame({"kg": kg, "feed": [round(each / 50, 1) for each in kg]})
    table[:120].to_csv("good.csv", index=False)
    table[120:].assign(kg=table["kg"] * 2.2).to_csv("batch.csv", index=False)
    assert treb("fit", "good.csv", "-o", "herd.treb", "--effort", "quick").status == 0
    result = treb("check", "batch.csv", "--model", "herd.treb", "--fail-above", "29")
    assert result.status == 1
    assert result.out.count(", kg: ") == 1
    assert "for 30 cells in lines 2 to 31" in result.out
    assert "the worst" not in result.said
