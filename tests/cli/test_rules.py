import pandas as pd
import pytest

import treb as treb_api
from tests.io.test_workbook import book, saved
from tests.rules.support import clinic, holed, rentals, trial

SUM = "total == casual + members"
SKIP = 'births is blank if sex == "m"'


def test_a_stated_rule_holds_and_given_values_that_break_it_are_reported(treb):
    table = holed(rentals())
    table.loc[0] = [1, 2, 4, 99]
    table.loc[1] = [9, None, 4, 10]
    table.to_csv("t.csv", index=False)
    result = treb("impute", "t.csv", "--rule", SUM, "--bounds", "heat=:50", "--cells", "cells.csv")
    filled = pd.read_csv("t.filled.csv")
    assert (filled.total == filled.casual + filled.members).tolist() == [False] * 2 + [True] * 118
    assert f"stay as they are: {SUM}: 1 row (line 2) heat <= 50: 1 row (line 2)" in result.said
    assert f"members: 1 cell (no valid value satisfies {SUM})" in result.said
    reasons = set(pd.read_csv("cells.csv").reason.dropna())
    assert reasons == {f"follows from {SUM}", f"no valid value satisfies {SUM}"}


def test_rules_are_checked_even_with_nothing_to_fill(treb):
    rentals().to_csv("t.csv", index=False)
    assert (
        "total < 0: 120 rows (lines 2, 3, 4, 5, 6, 7, 8, 9, ...)"
        in treb("impute", "t.csv", "--rule", "total < 0").said
    )
    result = treb("impute", "t.csv", "--force", "--rule", "totl > 0")
    assert result.status == 2
    assert "The rule 'totl > 0' cannot be used: 'totl' is not one of the columns" in result.said


@pytest.mark.parametrize("model", [(), ("--model", "t.treb")])
def test_a_found_rule_is_printed_with_the_way_to_override_it(treb, model):
    clinic().to_csv("t.csv", index=False)
    assert SKIP in treb("fit", "t.csv").said
    men = (clinic().sex == "m").sum()
    result = treb("impute", "t.csv", *model)
    assert f"births: {men} cells (does not apply, or was never recorded: {SKIP} (structural))" in result.said
    assert f"keep them where they can: {SKIP} To override them, set --no-find-rules" in result.said
    assert pd.read_csv("t.filled.csv").births.isna().sum() == men
    assert SKIP not in treb("impute", "t.csv", *model, "--no-find-rules", "--force").said
    assert pd.read_csv("t.filled.csv").births.notna().all()


@pytest.mark.parametrize(("name", "read"), [("d.csv", pd.read_csv), ("d.parquet", pd.read_parquet)])
def test_each_draw_keeps_its_own_blanks(treb, name, read):
    holed(clinic(400)).dropna(how="all").to_csv("t.csv", index=False)
    assert (
        treb(
            "impute", "t.csv", "--draws", "3", "--structural", "leave", "-o", name, "--cells", "cells.csv"
        ).status
        == 0
    )
    drawn = read(name).query("`.imp` > 0")
    assert (drawn.births.isna() == (drawn.sex == "m")).all()
    cells = pd.read_csv("cells.csv")
    assert len(cells) == pd.read_csv("t.csv").isna().sum().sum()
    assert (cells.value.isna() == cells.reason.str.startswith("does not apply").eq(True)).all()


def test_draws_stop_before_training_and_name_the_options(treb, monkeypatch):
    trial().to_csv("t.csv", index=False)
    with monkeypatch.context() as patch:
        patch.setattr("treb.model.fitting.fit", None)
        result = treb("impute", "t.csv", "--draws", "2", "-o", "d.csv")
    assert result.status == 2
    assert f"{trial().y3.isna().sum()} in 'y3'" in result.said
    assert "--structural fill" in result.said
    for choice in ("fill", "y3=fill"):
        assert (
            treb("impute", "t.csv", "--draws", "2", "-o", "d.csv", "--force", "--structural", choice).status
            == 0
        )
        assert pd.read_csv("d.csv").query("`.imp` > 0").y3.notna().all()


def test_a_saved_model_takes_both_settings(treb):
    trial().to_csv("t.csv", index=False)
    assert "--structural fill" in treb("fit", "t.csv").said
    fills = []
    for more in ((), ("--exclude", "y3=y2", "--exclude", "y3=y1")):
        assert (
            treb("impute", "t.csv", "--model", "t.treb", "--force", "--structural", "fill", *more).status == 0
        )
        fills.append(pd.read_csv("t.filled.csv"))
    assert fills[0].y2.equals(fills[1].y2)
    assert not fills[0].y3.equals(fills[1].y3)


def test_a_label_in_a_rule_matches_whatever_its_case(treb):
    clinic().to_csv("t.csv", index=False)
    assert (
        "(does not apply: births" in treb("impute", "t.csv", "--rule", 'births is blank if sex == "M "').said
    )


@pytest.mark.parametrize("shared", [False, True])
def test_a_formula_that_reads_a_blank_neither_marks_it_nor_fills_it(treb, tmp_path, shared):
    xs = [None if n % 4 == 0 else 10 + n % 17 for n in range(2, 202)]
    rows = [[x, n % 13 + 1, f"=D{n}*2", f"=SUM(A{n}:B{n})"] for n, x in enumerate(xs, 2)]

    def with_results(xml):
        for n, (x, y, *_) in enumerate(rows, 2):
            total, formula = (x or 0) + y, f"<f>SUM(A{n}:B{n})</f>"
            copy = '<f t="shared" ref="D2:D201" si="0">SUM(A2:B2)</f>' if n == 2 else '<f t="shared" si="0"/>'
            xml = xml.replace(f"{formula}<v />", f"{copy if shared else formula}<v>{total}</v>")
            xml = xml.replace(f"<f>D{n}*2</f><v />", f"<f>D{n}*2</f><v>{2 * total}</v>")
        return xml

    path = saved(book([["x", "y", "twice", "total"], *rows]), tmp_path, with_results)
    assert treb("impute", str(path), "-o", "out.csv", "--cells", "cells.csv").status == 0
    filled = pd.read_csv("out.csv")
    assert filled.x.between(10, 26).all()
    assert filled.total.tolist() == (filled.x + filled.y).tolist()
    assert set(pd.read_csv("cells.csv").query("column == 'x'").how) == {"estimated"}
    seen = treb_api.impute(path, find_links=False).accuracy.set_index("column").loc["x"]
    assert seen.error > 0.7 * seen.baseline  # y says nothing of x
