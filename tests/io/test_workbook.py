import re
import zipfile
from datetime import date, datetime, time, timedelta

import openpyxl
import pandas as pd
import pytest
from openpyxl.chart import BarChart, Reference
from openpyxl.styles import Font
from openpyxl.utils.datetime import CALENDAR_MAC_1904
from openpyxl.workbook.defined_name import DefinedName

from tests.io.support import filled_with, read, saved_by_libreoffice, write
from treb.errors import TrebError
from treb.io.workbook_xml import HIGHLIGHT

SHEET = "xl/worksheets/sheet1.xml"


def book(rows):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    return workbook


def saved(workbook, folder, edit=lambda xml: xml):
    """`edit` changes the first sheet's XML, for what openpyxl cannot write."""
    workbook.save(folder / "made.xlsx")
    with zipfile.ZipFile(folder / "in.xlsx", "w") as archive:
        for name, part in parts(folder / "made.xlsx").items():
            archive.writestr(name, edit(part.decode()) if name == SHEET else part)
    return folder / "in.xlsx"


def parts(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def values(path, **options):
    return list(openpyxl.load_workbook(path, **options).active.values)


def test_a_workbook_keeps_all_but_its_blanks(tmp_path):
    workbook = book([["Sales"], [], ["shop", "price", "double"]])
    sheet = workbook.active
    for row, (shop, price) in enumerate([("a", 1.5), (None, 2.5), ("b", None), ("a", "NA")], 4):
        sheet.append([shop, price, f"=B{row}*2"])
    sheet["B4"].number_format = "0.00"
    sheet["A5"].font = Font(bold=True)
    chart = BarChart()
    chart.add_data(Reference(sheet, 2, 4, 2, 7))
    sheet.add_chart(chart)
    workbook.create_sheet("Notes")["A1"] = "=Sheet!B4"
    path = saved(workbook, tmp_path, lambda xml: re.sub(r"(B[45]\*2</f>)<v ?/>", r"\1<v>5</v>", xml))

    source = read(path)
    assert source.columns[2].locked == [2, 3]
    out = write(source, tmp_path / "out.xlsx", shop="b", price=2.25, double=9)

    assert values(out, data_only=True)[3:] == [
        ("a", 1.5, 5),
        ("b", 2.5, 5),
        ("b", 2.25, None),
        ("a", 2.25, None),
    ]
    assert [row[2] for row in values(out)[3:]] == [f"=B{row}*2" for row in range(4, 8)]
    result = openpyxl.load_workbook(out)
    cells = [cell for row in result.active.iter_rows() for cell in row]
    assert [cell.coordinate for cell in cells if cell.fill.fgColor.rgb == HIGHLIGHT] == ["A5", "B6", "B7"]
    assert result.active["A5"].font.bold
    assert result.active["B6"].number_format == result.active["B7"].number_format == "0.00"
    assert result.calculation.fullCalcOnLoad
    before, after = parts(path), parts(out)
    assert list(before) == list(after)
    assert {name for name in before if before[name] != after[name]} == {
        SHEET,
        "xl/styles.xml",
        "xl/workbook.xml",
    }


def test_a_label_that_starts_with_an_equals_sign_is_text(tmp_path):
    workbook = book([["sign", "n"], ["=<b>&", 1], [None, 2]])
    workbook.active["A2"].data_type = "s"
    out = write(read(saved(workbook, tmp_path)), tmp_path / "out.xlsx", sign="=<b>&")
    cell = openpyxl.load_workbook(out).active["A3"]
    assert (cell.value, cell.data_type) == ("=<b>&", "s")


@pytest.mark.parametrize("epoch", [None, CALENDAR_MAC_1904])
def test_a_fill_is_stored_as_its_column_is(tmp_path, epoch):
    given = [datetime(2024, 1, 31), True, 2134, "1,5", 3, 1.234]
    workbook = book(
        [["day", "flag", "zip", "text", "rooms", "mass"], given, given, [None] * 4 + ["many", 2.345]]
    )
    workbook.active.append([*given[:4], None, None])
    workbook.epoch = epoch or workbook.epoch
    for row in (2, 3, 5):
        workbook.active.cell(row, 3).number_format = "00000"
    source = read(saved(workbook, tmp_path), kinds={"rooms": "category"})
    assert list(source.table.to_pylist()[0].values()) == [date(2024, 1, 31), True, "02134", 1.5, "3", 1.234]
    fills = {"day": date(2024, 2, 3), "flag": False, "zip": "02134", "text": 2.5, "rooms": "3", "mass": 1.5}
    out = write(source, tmp_path / "out.xlsx", **fills)
    assert values(out)[3][:4] == (datetime(2024, 2, 3), False, 2134, "2,5")
    assert values(out)[4][4:] == (3, 1.5)
    assert openpyxl.load_workbook(out).active["C4"].number_format == "00000"


def test_a_label_is_copied_from_its_commonest_spelling(tmp_path):
    path = saved(book([["sex", "n"], ["MALE", 1], ["male ", 2], [None, 3], ["male ", 4]]), tmp_path)
    assert values(write(read(path), tmp_path / "out.xlsx", sex="male"))[3] == ("male ", 3)


def test_a_label_that_only_a_model_knows_is_written_as_text(tmp_path):
    path = saved(book([["sign", "n"], ["a", 1], [None, 2]]), tmp_path)
    cell = openpyxl.load_workbook(write(read(path), tmp_path / "out.xlsx", sign="=<b>&")).active["A3"]
    assert (cell.value, cell.data_type) == ("=<b>&", "s")


def test_a_vast_sheet_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("treb.io.limits.MAX_SHEET_CELLS", 1000)
    workbook = book([["a", "b"], [1, 2]])
    workbook.active["A2000"] = 3
    with pytest.raises(TrebError, match="spans more than"):
        read(saved(workbook, tmp_path))


def test_merged_cells_are_not_blanks(tmp_path):
    workbook = book([["team", "n"], ["a", 1], [None, 2], ["b", 3], [None, 4]])
    workbook.active.merge_cells("A2:A3")
    assert read(saved(workbook, tmp_path)).columns[0].blank.tolist() == [False, False, False, True]


@pytest.mark.parametrize(
    "edit",
    [
        lambda xml: re.sub(r'<dimension ref="[^"]*"', '<dimension ref="A1"', xml),
        lambda xml: re.sub(r' r="[A-Z]*\d+"', "", xml),
        lambda xml: re.sub(r"<(/?)(?=\w)", r"<\1x:", xml).replace("xmlns=", "xmlns:x="),
        lambda xml: xml.replace("<c ", "\n  <c ").replace("<row ", '<row spans="1:1" '),
    ],
    ids=["a wrong size", "no cell names", "a prefix", "indented"],
)
def test_sheets_from_other_programs(tmp_path, edit):
    path = saved(book([["a", "b"], [1, 2], [3], [5, 6]]), tmp_path, edit)
    assert values(write(read(path), tmp_path / "out.xlsx", b=4)) == [("a", "b"), (1, 2), (3, 4), (5, 6)]


def test_the_first_sheet_with_a_table_is_read_unless_another_is_named(tmp_path):
    workbook = book([["Read me"], ["Exported today"]])
    for name in ("First", "Second"):
        sheet = workbook.create_sheet(name)
        for row in [[], [None, name, "n"], [None, 1, 2], [None, None, 3]]:
            sheet.append(row)
    path = saved(workbook, tmp_path)
    assert read(path).table.to_pydict() == {"First": [1, None], "n": [2, 3]}
    assert "'First' was read" in read(path).notices[0].message
    assert read(path, sheet="3").table.column_names == ["Second", "n"]
    result = openpyxl.load_workbook(write(read(path, sheet="second"), tmp_path / "out.xlsx", Second=9))
    assert (result["First"]["B4"].value, result["Second"]["B4"].value) == (None, 9)
    with pytest.raises(TrebError, match=r"the sheets are \['Sheet', 'First', 'Second'\]"):
        read(path, sheet="Third")


def test_a_fill_gets_its_format_where_general_has_another_number(tmp_path):
    book([["day", "n"], [date(2024, 1, 31), 1], [None, 2]]).save(tmp_path / "made.xlsx")
    with zipfile.ZipFile(tmp_path / "in.xlsx", "w") as archive:
        for name, part in parts(tmp_path / "made.xlsx").items():
            if name == "xl/styles.xml":  # as LibreOffice saves it
                part = part.replace(b'<xf numFmtId="0"', b'<xf numFmtId="170"')
                part = part.replace(b"</numFmts>", b'<numFmt numFmtId="170" formatCode="General"/></numFmts>')
            archive.writestr(name, part)
    out = write(read(tmp_path / "in.xlsx"), tmp_path / "out.xlsx", day=date(2024, 3, 20))
    assert values(out)[2] == (datetime(2024, 3, 20), 2)


@pytest.mark.parametrize(
    ("formula", "reads"),
    [
        ("='My data'!$B$3*2", True),
        ("=SUM('My data'!A2:B9)", True),
        ("=SUM('My data'!B:B)", True),
        ("=SUM('My data'!3:3)", True),
        ("=SUM(Prices)", True),
        ("=SUM(Table1[b])", True),
        ("=SUM('My data'!A:A)+'My data'!B2+'My data'!B4", True),
        ("=2*3", False),
        ("=B3", False),
        ("=\"'My data'!B3\"", False),
    ],
)
def test_a_remark_says_when_formulas_read_the_filled_sheet(tmp_path, formula, reads):
    workbook = book([["a", "b"], [1, 2], [3, None], [5, 6]])
    workbook.active.title = "My data"
    workbook.defined_names["Prices"] = DefinedName("Prices", attr_text="'My data'!$B$2:$B$4")
    workbook.create_sheet("Sums")["A1"] = formula
    source = read(path := saved(workbook, tmp_path))
    assert ["LibreOffice" in each for each in source.describe_output(filled_with(source, b=4), path)] == [
        True
    ] * reads
    assert source.describe_output(source.table, path) == []


def test_the_copies_of_a_shared_formula_read_further_down(tmp_path):
    workbook = book([["a", "b"], [1, "=A2"], [3, "=A3"], [None, "=A4"]])

    def share(xml):
        xml = xml.replace("<f>A2</f>", '<f t="shared" ref="B2:B4" si="0">A2</f>')
        return re.sub("<f>A[34]</f>", '<f t="shared" si="0"/>', xml).replace("<v />", "<v>0</v>")

    source = read(path := saved(workbook, tmp_path, share), header_row=1)
    assert len(source.describe_output(filled_with(source, a=4), path)) == 1


def restyled(path, edit):
    """`edit` changes each part's name and text, and drops a part by returning no text."""
    edited = [edit(name, part.decode()) for name, part in parts(path).items()]
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in edited:
            if text:
                archive.writestr(name, text)
    return path


@pytest.mark.parametrize(
    ("pattern", "replacement", "opens_in_openpyxl"),
    [
        ("<cellXfs.*</cellXfs>", "", True),
        ("<cellXfs.*</cellXfs>", '<cellXfs count="0"/>', True),
        ("(<styleSheet[^>]*)>.*", r"\1/>", True),
        ("<fills.*</fills>", "<fills><fill/></fills>", False),
        ("<styleSheet.*", "", False),
        ('<c r="(..)" t=', r'<c r="\1" s="" t=', False),
        ('<c r="(..)" t=', r'<c r="\1" s="1" t=', True),
    ],
    ids=["no cellXfs", "no style", "bare", "an empty fill", "no stylesheet", "an empty s", "an unknown s"],
)
def test_a_workbook_with_odd_styles_is_read_and_written(tmp_path, pattern, replacement, opens_in_openpyxl):
    path = saved(book([["a", "b"], [1, 2], [3, None], [5, 6]]), tmp_path)
    before = parts(path)
    restyled(path, lambda name, text: (name, re.sub(pattern, replacement, text)))
    assert parts(path) != before
    out = write(read(path), tmp_path / "out.xlsx", b=4)
    assert read(out).table.to_pydict() == {"a": [1, 3, 5], "b": [2, 4, 6]}
    assert pd.read_excel(out, engine="calamine")["b"].tolist() == [2, 4, 6]
    if opens_in_openpyxl:
        cells = [cell for row in openpyxl.load_workbook(out).active.iter_rows() for cell in row]
        assert [cell.coordinate for cell in cells if cell.fill.fgColor.rgb == HIGHLIGHT] == ["B3"]


def test_styles_are_found_by_the_workbooks_relationships(tmp_path):
    def renaming(old, new):
        return lambda name, text: (name.replace(old, new), text.replace(old, new))

    path = saved(book([["day", "n"], [date(2024, 1, 31), 1], [None, 2]]), tmp_path)
    source = read(restyled(path, renaming("styles.xml", "look/formats.xml")))
    assert source.table["day"].to_pylist() == [date(2024, 1, 31), None]
    out = write(source, tmp_path / "out.xlsx", day=date(2024, 3, 20))
    assert list(parts(out)) == list(parts(path))
    cell = openpyxl.load_workbook(restyled(out, renaming("look/formats.xml", "styles.xml"))).active["A3"]
    assert (cell.value, cell.fill.fgColor.rgb) == (datetime(2024, 3, 20), HIGHLIGHT)


@pytest.mark.parametrize("epoch", [None, CALENDAR_MAC_1904])
@pytest.mark.parametrize("extension", ["xls", "ods"])
def test_durations_and_codes_are_kept_as_in_xlsx(tmp_path, extension, epoch):
    long, short, day = timedelta(hours=31, minutes=15), timedelta(hours=2), datetime(2024, 1, 31)
    rows = [
        [2134, long, time(9, 30), day, True, 1.5],
        [2134, short, time(17, 5), day, False, "=1/0"],
        [None, None, time(8, 0), day, True, 2.5],
        [90210, timedelta(hours=24), time(23, 59), day, True, 3.5],
        [501, -short, time(0, 1), day, False, 4.5],
    ]
    workbook = book([["zip", "took", "at", "day", "paid", "ratio"], *rows])
    workbook.epoch = epoch or workbook.epoch
    for row in range(2, 7):
        workbook.active.cell(row, 1).number_format = "00000"
        workbook.active.cell(row, 2).number_format = "[h]:mm"
    path = saved(workbook, tmp_path)
    source, expected = (read(saved_by_libreoffice(path, each)) for each in (extension, "xlsx"))
    assert source.table.equals(expected.table)
    assert source.table["zip"].to_pylist() == ["02134", "02134", None, "90210", "00501"]

    out = write(source, tmp_path / "out.xlsx", zip="02134", took=1.25)
    shown = saved_by_libreoffice(out, "html").read_text()
    cells = re.findall(r">([\d:]{4,})<", shown)
    assert [text for text in cells if ":" not in text] == ["02134", "02134", "02134", "90210", "00501"]
    assert {"31:15", "30:00", "24:00"} <= {text[:5] for text in cells}
