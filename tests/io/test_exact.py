import csv
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from itertools import product

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.io.support import filled_with, read, read_text, write
from tests.pipeline.support import use_chunks
from treb import io
from treb.io.export import export
from treb.parse.options import ReadOptions
from treb.table.schema import Column, Kind

EXTENSIONS = [".csv", ".tsv", ".csv.gz", ".parquet", ".feather", ".jsonl", ".xlsx", ".sav", ".dta"]
ROWS = 12
LABELS = ["a, b", 'say "é"', "two\nlines", "東京", "None", "_x0041_", "back\\slash"]
IGNORED = ("code", "note")


def random_table(seed):
    """Each column, with what makes two spellings of one of its cells equal."""
    rng = np.random.default_rng(seed)

    def whole(low, high):
        return rng.integers(low, high, ROWS).tolist()

    def moment(cell):
        return (stamp := pd.Timestamp(cell)).value, stamp.utcoffset()

    def number(cell):
        return Decimal(str(cell))

    zone = f"{rng.choice(['+', '-'])}0{rng.integers(1, 10)}:30"
    return {
        "key": (pa.array(whole(-(10**12), 10**12)), number),
        "big": (pa.array(whole(2**53, 2**63 - 1)), number),
        "size": (pa.array(rng.normal(size=ROWS) * 10.0 ** rng.integers(-20, 20, ROWS)), float),
        "price": (pa.array([Decimal(n) / 100 for n in whole(1, 10**6)]), number),
        "amount": (pa.array([Decimal(n) / 100 for n in whole(10**18, 9 * 10**18)]), number),
        "day": (pa.array([date(1901, 1, 1) + timedelta(n) for n in whole(0, 70_000)]), moment),
        "old": (pa.array([date(1700, 1, 1) + timedelta(n) for n in whole(0, 70_000)]), moment),
        "milli": (pa.array(whole(0, 2 * 10**12), pa.timestamp("ms")), moment),
        "micro": (pa.array(whole(0, 2 * 10**15), pa.timestamp("us")), moment),
        "nano": (pa.array(whole(-(10**18), 10**18), pa.timestamp("ns")), moment),
        "zoned": (pa.array(whole(0, 2 * 10**9), pa.timestamp("s", zone)), moment),
        "summer": (pa.array(whole(0, 2 * 10**9), pa.timestamp("s", "Europe/Berlin")), moment),
        "clock": (pa.array(whole(0, 86_400_000), pa.time32("ms")), lambda c: time.fromisoformat(str(c))),
        "label": (pa.array(rng.choice(LABELS, ROWS)), str),
        "code": (pa.array(rng.choice(["250.10", "250.1", "12E2", "+7", "1,000"], ROWS)), str),
        "note": (pa.array(rng.choice(["NA", "?", "-", "word"], ROWS)), str),
    }


def stored(path):
    """The file's cells, with nothing made of its texts."""
    if path.suffix in (".csv", ".tsv", ".gz"):
        separator = "\t" if path.suffix == ".tsv" else ","
        return pd.read_csv(path, sep=separator, dtype=str, na_filter=False).to_dict("list")
    if path.suffix == ".xlsx":
        columns = zip(*openpyxl.load_workbook(path).active.values, strict=True)
        unescape = openpyxl.utils.escape.unescape
        return {name: [unescape(c) if isinstance(c, str) else c for c in cells] for name, *cells in columns}
    source = read(path)
    return source.completed(source.table.select([])).to_pydict()


@pytest.mark.parametrize(("seed", "pair"), list(enumerate(product(EXTENSIONS, repeat=2))), ids=str)
def test_no_value_changes_between_any_two_formats(tmp_path, seed, pair):
    columns, (old, new) = random_table(seed), pair
    table = pa.table({name: cells for name, (cells, _) in columns.items()})
    export(table.append_column("gap", pa.array([None, *range(1, ROWS)])), path := tmp_path / f"in{old}", path)
    source = read(path, kinds=dict.fromkeys(IGNORED, "ignore"))
    filled = filled_with(source, gap=0).select(["gap"])
    source.write_chunks([(source, filled)], out := tmp_path / f"out{new}", out)
    found = stored(out)
    for name, (cells, same) in columns.items():
        assert list(map(same, found[name])) == list(map(same, cells.to_pylist())), name
    assert list(map(float, found["gap"])) == list(range(ROWS))


def converted(folder, cells, is_streamed=False, modelled=None, **options):
    """The column as Parquet has it."""
    path, out = folder / "in.csv", folder / "out.parquet"
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("x", "n"), *((cell, 7 * row) for row, cell in enumerate(cells))])
    file = io.stream([path], ReadOptions(**options))[0] if is_streamed else read(path, **options)
    file.write_chunks(((chunk, chunk.table) for chunk in file.chunks()), out, out, modelled or {})
    return pq.read_table(out)["x"].to_pylist()


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize(
    ("usual", "last", "settings"),
    [
        ("250.1", "250.10", {"kinds": {"x": "ignore"}}),
        ("30", "12E2", {"kinds": {"x": "category"}}),
        ("30", "+31", {"modelled": {"x": Column("x", Kind.IDENTIFIER, "")}}),
        ("2024-01-31", "2024/02/01", {"kinds": {"x": "ignore"}}),
        ("male", "male ", {}),
        ("1.5", "12345678901234567.01", {}),
        ("1.5", "9007199254740993", {}),
        ("2020-01-01T00:00:00.5", "2020-01-01T00:00:00.123456001", {}),
        ("2020-01-01 10:00+01:00", "2020-07-01 10:00+02:00", {}),
    ],
)
def test_one_cell_that_would_change_keeps_its_column_text(
    tmp_path, monkeypatch, is_streamed, usual, last, settings
):
    use_chunks(monkeypatch)
    cells = [usual] * 60 + [last]
    assert converted(tmp_path, cells, is_streamed, **settings) == cells


@pytest.mark.parametrize(
    ("cells", "expected", "options"),
    [
        (["250.10", "3", "12E2"], [250.1, 3, 1200], {}),
        (["0.10000000000000001", "3.333333333333333148e-01"], [0.1, 1 / 3], {}),
        (["1", "NA", "-20"], [1, None, -20], {"kinds": {"x": "ignore"}}),
        (["1.0", "2.5"], [1, 2.5], {"kinds": {"x": "ignore"}}),
        (["2024-01-31"], [date(2024, 1, 31)], {"kinds": {"x": "ignore"}}),
    ],
)
def test_values_that_lose_nothing_get_their_type(tmp_path, cells, expected, options):
    assert converted(tmp_path, cells * 3, **options) == expected * 3


def test_one_offset_becomes_the_columns_zone(tmp_path):
    [moment, *_] = converted(tmp_path, ["2020-01-01T10:00:00-05:00"] * 3)
    assert moment.isoformat() == datetime(2020, 1, 1, 10, tzinfo=timezone(timedelta(hours=-5))).isoformat()


def test_a_fill_among_exact_texts_is_spelled_like_them(tmp_path):
    source = read_text(tmp_path, "x;n\n12345678901234567,01;1\n;2\n1,50;3\n")
    out = write(source, tmp_path / "out.parquet", x=2.5)
    assert pq.read_table(out)["x"].to_pylist() == ["12345678901234567,01", "2,50", "1,50"]
