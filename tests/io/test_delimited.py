import csv
import gzip
import io
from datetime import date

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.io.support import read_text, write
from treb.errors import TrebError

TEMPLATE = "Stadt,Preis,Räume\nZürich,12.5,3\nKöln,{price},4\n{city},9.25,5\nKöln,14.0,6\n"
CLEAN = {
    "Stadt": ["Zürich", "Köln", None, "Köln"],
    "Preis": [12.5, None, 9.25, 14],
    "Räume": [3, 4, 5, 6],
}
FORMS = {
    "commas": lambda text: text.encode(),
    "semicolons and decimal commas": lambda text: text.replace(",", ";").replace(".", ",").encode(),
    "tabs": lambda text: text.replace(",", "\t").encode(),
    "bars": lambda text: text.replace(",", "|").encode(),
    "spaces": lambda text: text.replace(",", " ").encode(),
    "a space after each comma": lambda text: text.replace(",", ", ").encode(),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "mixed line ends": lambda text: text.replace("\n", "\r\n", 2).encode(),
    "no last line end": lambda text: text.rstrip().encode(),
    "a sep line": lambda text: ("sep=:\r\n" + text.replace(",", ":")).encode("utf-8-sig"),
    "a title and notes": lambda text: f'Flats, "to let"\n\n{text}\nSource: us\n'.encode(),
    "a byte-order mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "big-endian UTF-16": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "a Windows code page": lambda text: text.encode("cp1252"),
}


@pytest.mark.parametrize("blank", ["", "?"])
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_each_form_reads_as_the_clean_file_and_comes_back_byte_for_byte(tmp_path, form, blank):
    source = read_text(tmp_path, form(TEMPLATE.format(price=blank, city=blank)))
    assert source.table.to_pydict() == CLEAN
    written = write(source, tmp_path / "out.csv", Stadt="Zürich", Preis=11.0)
    assert written.read_bytes() == form(TEMPLATE.format(price="11.0", city="Zürich"))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ('"a","b"\n"x y",1\nNA,NA\n"x y",3\n', '"a","b"\n"x y",1\n"x y",2\n"x y",3\n'),
        ('"a","b"\n"x y","1"\n"","?"\n"z","3"\n', '"a","b"\n"x y","1"\n"x y","2"\n"z","3"\n'),
        ('a b\n"x y"   1\n  ?    NA \nz  3\n', 'a b\n"x y"   1\n  "x y"    2 \nz  3\n'),
        ('a,b\n"one\r\ntwo, ""3""",\nx y,1\n,3\n', 'a,b\n"one\r\ntwo, ""3""",2\nx y,1\nx y,3\n'),
        ('a,b\n5" disk,\nx y,1\n,3\n', 'a,b\n5" disk,2\nx y,1\nx y,3\n'),
        ('a,b\n"say \\"hi, you\\"",\nx y,1\nz,3\n', 'a,b\n"say \\"hi, you\\"",2\nx y,1\nz,3\n'),
        ("a,b\nC:\\,\nx y,1\n,3\n", "a,b\nC:\\,2\nx y,1\nx y,3\n"),
        ("a,b\n'tis,\nx y,1\ndogs',3\n", "a,b\n'tis,2\nx y,1\ndogs',3\n"),
        (
            "a,b\nz,<5\nz,1\nz,3\nz,\nz,007x\n" + "z,1\n" * 9,
            "a,b\nz,<5\nz,1\nz,3\nz,2\nz,007x\n" + "z,1\n" * 9,
        ),
    ],
)
def test_fills_are_quoted_and_spaced_like_their_column(tmp_path, before, after):
    assert (
        write(read_text(tmp_path, before), tmp_path / "out.csv", a="x y", b=2).read_bytes() == after.encode()
    )


def test_a_blank_at_the_end_of_a_line_with_spaces(tmp_path):
    source = read_text(tmp_path, "a b\n1 \n3 4\n5 6\n")
    assert write(source, tmp_path / "out.csv", b=2).read_text() == "a b\n1 2\n3 4\n5 6\n"


@pytest.mark.parametrize(
    ("text", "label"),
    [
        ("'a','b'\n'x, y','1'\n'z','2'\n", "x, y"),
        ("a;b\nx\\'y;1\nz;2\n", "x\\'y"),
        ('a\tb\n"x\'|""\'y"\t1\nz\t2\n', "x'|\"'y"),
    ],
)
def test_apostrophes_are_quotes_only_where_they_enclose_fields(tmp_path, text, label):
    assert read_text(tmp_path, text).table.to_pydict() == {"a": [label, "z"], "b": [1, 2]}


def test_a_date_is_filled_in_the_form_of_its_column(tmp_path):
    source = read_text(tmp_path, "day;n\n31.01.2024;1\n;2\n")
    assert write(source, tmp_path / "out.csv", day=date(2024, 2, 3)).read_text().endswith("03.02.2024;2\n")


@pytest.mark.parametrize(
    "cells",
    [["New York", "Los Angeles", "New York", "Rome"], ["1,5", "2,25", "3", "4,5"]],
)
def test_a_single_column_is_not_split(tmp_path, cells):
    assert read_text(tmp_path, "\n".join(["name", *cells])).table.shape == (4, 1)


def test_a_character_with_two_encodings_keeps_its_bytes(tmp_path):
    data = b"name,n\n\xfb\xfc,\nx,1\n"
    assert data.decode("cp932").encode("cp932") != data
    source = read_text(tmp_path, data, encoding="cp932")
    assert write(source, tmp_path / "out.csv", n=2).read_bytes() == data.replace(b",\n", b",2\n")


def test_an_accent_far_down_a_file_is_read(tmp_path):
    source = read_text(tmp_path, ("city,n\n" + "Amsterdam on the Amstel,1\n" * 9000 + "Köln,2\n").encode())
    assert source.table["city"][-1].as_py() == "Köln"


def test_gzip_is_read_and_written(tmp_path):
    source = read_text(tmp_path, gzip.compress(b"a;b\r\n1;\r\n2;5\r\n"), name="table.csv.gz")
    assert (
        gzip.decompress(write(source, tmp_path / "out.csv.gz", b=4).read_bytes()) == b"a;b\r\n1;4\r\n2;5\r\n"
    )
    assert write(source, tmp_path / "out.csv", b=4).read_bytes() == b"a;b\r\n1;4\r\n2;5\r\n"


def test_a_tsv_name_asks_for_tabs(tmp_path):
    source = read_text(tmp_path, "a;b\n1,50;x\n;y\n")
    assert write(source, tmp_path / "out.tsv", a=2.0).read_text() == "a\tb\n1,50\tx\n2,00\ty\n"


def test_a_quote_that_would_swallow_rows_is_named(tmp_path):
    with pytest.raises(TrebError, match="Line 3 opens a quote"):
        read_text(tmp_path, 'n,text\n1,a\n2,"b\n3,c\n4,d\n')


def test_overrides(tmp_path):
    assert read_text(tmp_path, "a:b\n1:2\n", delimiter=":").table.to_pydict() == {"a": [1], "b": [2]}
    assert read_text(tmp_path, "a,b\tc\n1,5\t2\n", delimiter="tab").table["a,b"].to_pylist() == [1.5]
    assert read_text(tmp_path, b"a,b\n\x8a,1\n", encoding="mac_roman").table["a"].to_pylist() == ["ä"]
    with pytest.raises(TrebError, match="no known encoding"):
        read_text(tmp_path, "a,b\n1,2\n", encoding="klingon")
    with pytest.raises(TrebError, match="not utf-8 at byte 4"):
        read_text(tmp_path, b"a,b\n\xe9,2\n", encoding="utf-8")


words = st.text("abcé東 ,;|\t\"'\\\n=", min_size=1, max_size=8).map(lambda text: f"w{text}w")
numbers = st.integers(-(10**7), 10**7)
rows = st.lists(st.tuples(st.none() | words, numbers, st.none() | numbers), min_size=1, max_size=12)


@settings(derandomize=True, deadline=None, max_examples=100, suppress_health_check=list(HealthCheck))
@given(
    rows=rows,
    label=words,
    delimiter=st.sampled_from(",;\t| "),
    line_end=st.sampled_from(["\n", "\r\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_round_trip(tmp_path, rows, label, delimiter, line_end, quoting, encoding):
    """The result is the file that the same writer makes of the complete table."""

    def saved(label_fill, number_fill):
        buffer = io.StringIO()
        writer = csv.writer(buffer, delimiter=delimiter, lineterminator=line_end, quoting=quoting)
        writer.writerows([("label", "id", "size"), ("plain", 1, 2), ("plain", 3, 4)])
        writer.writerows((text or label_fill, key, number_fill if n is None else n) for text, key, n in rows)
        return buffer.getvalue().encode(encoding)

    source = read_text(tmp_path, saved("", ""))
    assert source.table["size"].to_pylist()[2:] == [row[2] for row in rows]
    assert write(source, tmp_path / "out.csv").read_bytes() == saved("", "")
    assert write(source, tmp_path / "out.csv", label=label, size=-7).read_bytes() == saved(label, -7)


@pytest.mark.parametrize("blank", ["", " NA "])
def test_no_space_comes_before_a_quote_that_a_fill_needs(tmp_path, blank):
    source = read_text(tmp_path, f'n,cost\n1, $950.00 \n2," $1,200.00 "\n3,{blank}\n4, $20.00 \n')
    lines = write(source, tmp_path / "out.csv", cost=1100).read_text().splitlines()
    assert list(csv.reader(lines))[3] == ["3", "$1,100.00"]
