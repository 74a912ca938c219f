"""A formula takes a blank for 0, so nothing is learned from a result that may have read one."""

import numpy as np
import openpyxl
import pandas as pd
import pytest
from openpyxl.workbook.defined_name import DefinedName
from openpyxl.worksheet.formula import ArrayFormula
from openpyxl.worksheet.table import Table

import treb
from tests.io.support import filled_with, read, saved_by_libreoffice, write
from tests.io.test_workbook import book, saved
from tests.support import use_simple_engine


def orders(formula):
    """`qty` is blank in row 1 of the table and `note` in row 2. `{n}` in the formula is its sheet row."""
    workbook = book([["qty", "unit price", "note", "total"]])
    for n, row in enumerate([(3, 2.5, "a"), (None, 1.5, "b"), (4, 3.5, None), (5, 4.5, "a")], 2):
        workbook.active.append([*row, formula.format(n=n)])
    workbook.active.title = "My data"
    workbook.create_sheet("Rates")["A1"] = 2
    workbook.create_sheet("Steps")["A1"] = "='My data'!A3"
    return workbook


def with_results(xml):
    return xml.replace("</f><v />", "</f><v>7</v>")


@pytest.mark.parametrize(
    ("formula", "stale"),
    [
        ("=A{n}*B{n}", [1]),
        ("='My data'!A{n}*'my data'!$B{n}", [1]),
        ("=A:A*B:B", [1]),
        ("=SUM($A$2:A{n})", [1]),
        ("=A2*1.5", [1]),
        ('=IF(B{n}>2.5,"A{n} [x]",TRUE)', []),
        ("=VLOOKUP(B{n},Rates!A:B,2,FALSE)", []),
        ("=Rates!A{n}", []),
        ("=12+3", []),
        ("=Table1[[#This Row],[qty]]*Table1[[#This Row],[unit price]]", [1, 2]),
        ("=SUM(Table1[[#This Row],[qty]:[unit price]])", [1, 2]),
        ("=[@qty]*2", [1, 2]),
        ("=Quantity*B{n}", [1, 2]),
        ("=Steps!A{n}", [1, 2]),
        ("=OFFSET(B{n},0,-1)", [1, 2]),
        ('=INDIRECT("A"&ROW())', [1, 2]),
        ("=INDEX({n}:{n},1)", [1, 2]),
    ],
)
def test_a_result_is_stale_where_a_column_that_it_may_read_is_blank(tmp_path, formula, stale):
    assert read(saved(orders(formula), tmp_path, with_results)).columns[3].stale == stale


def test_the_spilled_results_of_an_array_formula_are_stale_too(tmp_path):
    workbook = orders("7")
    workbook.active["D2"] = ArrayFormula("D2:D5", "=A2:A5*B2:B5")
    assert read(saved(workbook, tmp_path, with_results)).columns[3].stale == [1]


@pytest.mark.parametrize(("formula", "stale"), [("A2*2", [2]), ("$A2*2", [1])])
def test_a_formula_that_is_shared_across_columns(tmp_path, formula, stale):
    rows = [[a, b, "=first", "=copy"] for a, b in [(1, 2), (None, 3), (4, None), (5, 6)]]

    def share(xml):
        xml = xml.replace("<f>first</f>", f'<f t="shared" ref="C2:D5" si="0">{formula}</f>', 1)
        for name in ("first", "copy"):
            xml = xml.replace(f"<f>{name}</f>", '<f t="shared" si="0"></f>')
        return with_results(xml)

    source = read(saved(book([["a", "b", "c", "d"], *rows]), tmp_path, share))
    assert [column.stale for column in source.columns] == [[], [], [1], stale]


@pytest.mark.parametrize("extension", ["xlsx", "xls", "ods"])
def test_no_blank_is_deduced_from_a_stale_result(tmp_path, monkeypatch, extension):
    use_simple_engine(monkeypatch)
    random = np.random.default_rng(0)
    formulas = {
        "plain": "=A{n}*B{n}",
        "by table": "=Orders[[#This Row],[qty]]+Orders[[#This Row],[price]]",
        "by sheet": "=Sheet!A{n}/Sheet!B{n}",
        "by name": "=Quantity*3",
        "by column": "=A:A-B:B",
        "chained": "=C{n}*2",
        "running": "=SUM(A$2:A{n})",
    }
    workbook = book([["qty", "price", *formulas]])
    for n in range(2, 122):
        qty = None if n % 6 == 0 else int(random.integers(20, 41))
        price = round(random.uniform(10, 30), 2)
        workbook.active.append([qty, price, *(each.format(n=n) for each in formulas.values())])
    workbook.active.add_table(Table(displayName="Orders", ref="A1:I121"))
    workbook.defined_names["Quantity"] = DefinedName("Quantity", attr_text="Sheet!$A$2:$A$121")
    path = saved_by_libreoffice(saved(workbook, tmp_path), extension)

    plain = 0 if extension == "xls" else None  # the text of an .xls formula is not known
    assert [column.values[4].as_py() for column in read(path).columns[2:6:3]] == [plain, 0]
    cells = treb.impute(path, find_links=False).cells()
    cells = cells[cells["column"] == "qty"]
    assert len(cells) == 20
    assert set(cells["how"]) == {"estimated"}
    assert cells["value"].astype(float).between(20, 40).all()


@pytest.mark.parametrize(("extension", "stale"), [("ods", [1]), ("xls", [1, 2])])
def test_the_formulas_of_a_rebuilt_workbook_are_neither_trusted_nor_filled(tmp_path, extension, stale):
    workbook = orders("='My data'!A{n}*SUM(B{n}:B{n})*Rates!A1")
    for n, flag in enumerate(["paid", True, False, True, False], 1):
        workbook.active.cell(n, 5, flag)
    workbook.active["D5"] = '=IF(B5>4,"",1)'
    source = read(saved_by_libreoffice(saved(workbook, tmp_path), extension))
    assert [column.stale for column in source.columns] == [[], [], [], stale, []]
    assert source.columns[3].locked == [3]
    remarks = source.describe_output(filled_with(source, qty=4), tmp_path / "out.xlsx")
    is_kept = extension == "xls"
    assert ("'total' may have taken a blank for 0" in remarks[-1]) is is_kept
    out = write(source, tmp_path / "out.xlsx", qty=4, total=12)
    assert openpyxl.load_workbook(out).active["D3"].value == (0 if is_kept else 12)


@pytest.mark.parametrize(
    ("formula", "blanks"),
    [
        ("=A{n}*B{n}", [1]),
        ("=ROUND(SUM('My data'!$A{n}:B{n}),1)", [1]),
        ("=Table1[[#This Row],[qty]]*Table1[[#This Row],[unit price]]", [1]),
        ("=Table1[[#This Row],[unit price]]*2", []),
        ("=A2*B{n}", []),
        ("=Rates!A{n}*B{n}", []),
        ("=IF(B{n}>2,A{n},0)", []),
        ("=VLOOKUP(B{n},A:B,2,FALSE)", []),
        ("=Quantity*B{n}", []),
    ],
)
def test_a_result_is_a_blank_only_if_it_certainly_read_one(tmp_path, formula, blanks):
    source = read(saved(orders(formula), tmp_path, with_results))
    assert np.flatnonzero(source.columns[3].blank).tolist() == blanks
    expected = [None if row in blanks else 7 for row in range(4)]
    assert source.table["total"].to_pylist() == expected
    assert read(write(source, tmp_path / "out.csv")).table["total"].to_pylist() == expected


def test_shared_and_chained_formulas_read_the_blanks_of_their_own_rows(tmp_path):
    rows = [[a, "=copy", f"=B{n}+1"] for n, a in enumerate([1, 2, None, 4], 2)]

    def share(xml):
        xml = xml.replace("<f>copy</f>", '<f t="shared" ref="B2:B5" si="0">A2*2</f>', 1)
        return with_results(xml.replace("<f>copy</f>", '<f t="shared" si="0"></f>'))

    source = read(saved(book([["a", "b", "c"], *rows]), tmp_path, share))
    assert [np.flatnonzero(column.blank).tolist() for column in source.columns] == [[2], [2], [2]]


def test_results_stay_where_the_blank_that_they_read_gets_no_fill(tmp_path):
    source = read(saved(orders("=A{n}*B{n}"), tmp_path, with_results), kinds={"qty": "ignore"})
    assert source.table["total"].to_pylist() == [7] * 4
    rows = [[n, None, f"=A{n}-B{n}"] for n in range(2, 6)]
    source = read(saved(book([["price", "discount", "total"], *rows]), tmp_path, with_results))
    assert source.table["total"].to_pylist() == [7] * 4
    assert "'total' may have taken a blank" in source.describe_output(source.table, tmp_path / "out.csv")[0]


def test_a_result_of_a_blank_is_filled_wherever_its_formula_is_lost(tmp_path, monkeypatch):
    use_simple_engine(monkeypatch)
    random = np.random.default_rng(0)
    rows = [
        [None if n % 9 == 0 else int(random.integers(20, 40)), round(random.uniform(2, 9), 2), f"=A{n}*B{n}"]
        for n in range(2, 122)
    ]

    def calculate(xml):
        for qty, price, formula in rows:
            xml = xml.replace(f">{formula[1:]}</f><v />", f">{formula[1:]}</f><v>{(qty or 0) * price}</v>")
        return xml

    result = treb.impute(saved(book([["qty", "price", "total"], *rows]), tmp_path, calculate))
    result.write(tmp_path / "out.csv")
    result.write(tmp_path / "draws.csv", draws=2)
    draws = pd.read_csv(tmp_path / "draws.csv")
    for table in (result.table, result.draw(2)[0], pd.read_csv(tmp_path / "out.csv"), draws[120:]):
        assert table["total"].tolist() == pytest.approx((table["qty"] * table["price"]).tolist(), abs=0.01)
    assert draws[:120]["total"].isna().equals(draws[:120]["qty"].isna())

    with pytest.warns(treb.TrebWarning, match="Formulas may read filled cells"):
        result.write(tmp_path / "out.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "out.xlsx").active
    assert [cell.value for cell in sheet["C"][1:]] == [formula for *_, formula in rows]
    assert 20 <= sheet["A9"].value < 40
