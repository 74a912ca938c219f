"""A streamed file reads and writes as it does whole, however it is cut into chunks."""

import gzip
from datetime import datetime, timedelta

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.io.support import filled_with, read_text, write
from tests.io.test_blank_rows import ROWS as SPARSE_ROWS
from tests.io.test_blank_rows import text as sparse_text
from tests.io.test_delimited import FORMS, TEMPLATE
from tests.io.test_layout import BODY, HEADER
from tests.pipeline.support import use_chunks
from treb import io
from treb.errors import TrebError
from treb.io import limits
from treb.parse import sketch
from treb.parse.options import ReadOptions

FILLS = {"Stadt": "Zürich", "Preis": 11.0, "city": "Oslo", "price": 2.5, "a": 7, "b": 8}
LONG = BODY * 170  # enough for the survey to take several grids
LAYOUTS = {
    "titles, units and totals": f"Flats\n\n{HEADER},EUR,count\n{LONG}Total,46.75,25\n\nSource: us\n",
    "joined files": (HEADER + BODY * 45) * 4,
    "no header": LONG,
    "padding": HEADER + BODY * 90 + ",,\n\n" + BODY * 90 + ",,\n" * 300,
    "blank rows by chance": sparse_text(SPARSE_ROWS * 14) + ",\n",
    "one column": "a\n" + "31\n\n45\n" * 400 + '""\n\n',
    "row names": ",city,price,rooms\n" + "".join(f"{n},{row}\n" for n, row in enumerate(LONG.split())),
    "a late unnamed column": "city,price,rooms,\n" + LONG.replace("\n", ",\n") + "Oslo,1,2,x\n",
    "a last row like a total": HEADER + "Mean,1,2\n" + LONG + "Mean,3,4\n",
    "quoted line breaks": HEADER + '"Os\r\nlo, ""N""\n",,3\r\n"Rome",2.5,4\r\n,1.5,5\r\n' * 250,
    "quotes that start late": HEADER + ",1.5,3\n" * 800 + '"Oslo",,4\n',
}


def streamed(path, **options):
    return io.stream([path], ReadOptions(**options))[0]


def table_of(stream):
    return pa.concat_tables(chunk.table for chunk in stream.chunks())


def assert_streams_alike(tmp_path, content, name="table.csv", output="out.csv"):
    whole = read_text(tmp_path, content, name)
    stream, target = streamed(tmp_path / name), tmp_path / f"streamed-{output}"
    chunks = list(stream.chunks())
    assert len(chunks) > 1
    assert pa.concat_tables(chunk.table for chunk in chunks) == whole.table
    assert stream.notices == whole.notices
    assert [column.kind for column in chunks[-1].columns] == [column.kind for column in whole.columns]
    stream.write_chunks(((chunk, filled_with(chunk, **FILLS)) for chunk in chunks), target, target)
    expected = write(whole, tmp_path / output, **FILLS)
    if output.endswith(".parquet"):
        assert pq.read_table(target) == pq.read_table(expected)
    else:
        assert target.read_bytes() == expected.read_bytes()


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_each_form_a_line_at_a_time(tmp_path, monkeypatch, form):
    use_chunks(monkeypatch, size=1)
    assert_streams_alike(tmp_path, form(TEMPLATE.format(price="?", city="")))


@pytest.mark.parametrize("content", LAYOUTS.values(), ids=LAYOUTS)
def test_each_layout(tmp_path, monkeypatch, content):
    use_chunks(monkeypatch, size=len(content) // 9)
    assert_streams_alike(tmp_path, content)


@pytest.mark.parametrize("output", ["out.csv.gz", "out.tsv", "out.parquet"])
def test_converting_a_packed_file_with_a_late_stray(tmp_path, monkeypatch, output):
    use_chunks(monkeypatch, size=60)
    content = gzip.compress(f"{HEADER}{BODY * 4}Oslo,<5,3\n".encode())
    assert_streams_alike(tmp_path, content, "table.csv.gz", output)


def test_a_late_stray_leaves_the_other_cells_of_a_workbook_numbers(tmp_path, monkeypatch):
    use_chunks(monkeypatch, size=60)
    (tmp_path / "t.csv").write_text(f"{HEADER}{BODY * 4}Oslo,<5,3\n")
    stream, out = streamed(tmp_path / "t.csv"), tmp_path / "out.xlsx"
    stream.write_chunks(((chunk, filled_with(chunk, **FILLS)) for chunk in stream.chunks()), out, out)
    prices = [cell.value for cell in openpyxl.load_workbook(out).active["B"]]
    assert prices == ["price", *[12.5, 2.5, 9.25, 14, 11] * 4, "<5"]


START = datetime(2024, 1, 1)
WHOLE = [str(n) for n in range(100, 400)]
HOURS = [f"{START + timedelta(minutes=n):%m/%d/%Y %H:%M}" for n in range(300)]


@pytest.mark.parametrize(
    ("usual", "rare", "first", "read"),
    [
        (WHOLE, "2.5", 100.0, 2.5),
        (WHOLE, "-3", 100, -3),
        (WHOLE, "007", "100", "007"),
        (WHOLE, "refused", 100, None),
        (WHOLE, "NA", 100, None),
        ([f"1,{n}" for n in WHOLE], "1,5", 1.1, 1.5),
        ([f"1.{n}" for n in WHOLE], "1.234,5", 1100.0, 1234.5),
        ([str(10**18 + n) for n in range(300)], "9" * 19, str(10**18), "9" * 19),
        (HOURS, "01/13/2024 00:00", START, datetime(2024, 1, 13)),
        (HOURS, "13/01/2024 00:00", START, datetime(2024, 1, 13)),
        (
            [f"{START + timedelta(n):%F}" for n in range(300)],
            "2025-01-01 10:00",
            START,
            datetime(2025, 1, 1, 10),
        ),
        (["true", "false"] * 150, "maybe", "true", "maybe"),
        (["oslo", *["Oslo"] * 299], "OSLO", "Oslo", "Oslo"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_one_late_cell_decides_for_every_chunk(tmp_path, monkeypatch, usual, rare, first, read):
    use_chunks(monkeypatch, size=1500)
    monkeypatch.setattr(sketch, "MAX_COUNTED_TEXTS", 20)
    monkeypatch.setattr(sketch, "MAX_SAMPLED_CELLS", 10)
    cells = [*usual[:251], rare, *usual[251:]]
    whole = read_text(tmp_path, "x\tn\n" + "".join(f"{cell}\t1\n" for cell in cells)).table
    assert table_of(streamed(tmp_path / "table.csv")) == whole
    values = whole["x"].to_pylist()
    assert (values[0], type(values[0]), values[251]) == (first, type(first), read)


def test_a_census_does_not_depend_on_its_chunks(monkeypatch):
    for name in ("MAX_COUNTED_TEXTS", "MAX_SAMPLED_CELLS", "MAX_SHAPES"):
        monkeypatch.setattr(sketch, name, 8)
    cells = pa.array([f"{'abcdefghijk'[n % 11]}{n * n % 997}" * bool(n % 13) for n in range(500)])
    found = []
    for size in (500, 37, 100):
        counted = sketch.ColumnSketch()
        for start in range(0, len(cells), size):
            counted.add(cells[start : start + size])
        found.append(counted.texts().tally(counted.texts().counts > 0))
    assert list(found[0].items()) == list(found[1].items()) == list(found[2].items())
    assert len(found[0]) <= 4 * 8


@pytest.mark.parametrize("codec", ["utf-8", "cp1252"])
def test_the_first_accent_may_come_late(tmp_path, monkeypatch, codec):
    monkeypatch.setattr(limits, "CHUNK_BYTES", 301)
    (tmp_path / "t.csv").write_bytes((HEADER + BODY * 20 + "Zürich,1,2\nKöln,3,4\n" * 40).encode(codec))
    assert table_of(streamed(tmp_path / "t.csv"))["city"][-1].as_py() == "Köln"


@pytest.mark.parametrize(
    ("late", "message"),
    [
        (b"Oslo,1\n", "Line 852 has 2 fields, but the table has 3"),
        (b'"Oslo,1,2\n', "Line 852 opens a quote that is not closed"),
        (b"K\xf6ln,1,2\n", f"not utf-8 at byte {len(HEADER + LONG) + 1:,}"),
    ],
)
def test_a_late_fault_is_named(tmp_path, monkeypatch, late, message):
    use_chunks(monkeypatch, size=1000)
    monkeypatch.setattr(limits, "MAX_LINE_BYTES", 3000)
    (tmp_path / "t.csv").write_bytes((HEADER + LONG).encode() + late + LONG.encode())
    with pytest.raises(TrebError, match=f"t.csv: .*{message}"):
        streamed(tmp_path / "t.csv", encoding="utf-8")


def test_labels_that_differ_only_past_what_a_census_keeps_stay_apart(tmp_path):
    labels = ["word " * 80 + end for end in "aab"]
    content = "label,n\n" + "".join(f"{label},1\n" for label in labels)
    assert read_text(tmp_path, content).table["label"].to_pylist() == labels


def test_a_file_that_grows_between_passes_is_refused(tmp_path):
    (path := tmp_path / "t.csv").write_text(HEADER + BODY)
    stream = streamed(path)
    path.write_text(HEADER + BODY * 2)
    with pytest.raises(TrebError, match="changed while it was being read"):
        table_of(stream)


def test_the_first_letter_past_ascii_may_lie_across_two_blocks(tmp_path, monkeypatch):
    plain = HEADER + "Oslo,1.5,3\n" * 100 + "K"
    monkeypatch.setattr(limits, "CHUNK_BYTES", len(plain) + 1)
    (tmp_path / "t.csv").write_bytes(f"{plain}öln,2.5,4\n".encode())
    assert table_of(streamed(tmp_path / "t.csv"))["city"][-1].as_py() == "Köln"
