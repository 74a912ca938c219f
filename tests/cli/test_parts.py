"""A folder of Parquet files is one table."""

import stat
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.pipeline.engines import use_neighbourly_engine
from tests.support import animals


@pytest.fixture
def parts(tmp_path):
    """Three parts, of which one is empty and one lies deeper, beside a file that is no part."""
    table, names = animals(60), ["part.2.parquet", "part.10.parquet", "year=1/part.0.parquet"]
    (tmp_path / "data" / "year=1").mkdir(parents=True)
    (tmp_path / "data" / "_SUCCESS").touch()
    for name, rows in zip(names, (table[:25], table[:0], table[25:]), strict=True):
        pq.write_table(rows.replace_schema_metadata({"part": name}), tmp_path / "data" / name)
    pq.write_table(table, tmp_path / "whole.parquet")
    return names


@pytest.mark.parametrize("table", ["data", "data/**/*.parquet"])
def test_parts_are_one_table_with_one_model(treb, tmp_path, parts, table):
    (tmp_path / "data" / parts[0]).chmod(0o600)
    result = treb("impute", table, "--cells", "parts.csv")
    assert "Wrote 3 parts in data.filled." in result.said
    assert "--draws" not in result.said  # which parts refuse
    treb("impute", "whole.parquet", "--cells", "whole.csv")
    filled = [pq.ParquetFile(tmp_path / "data.filled" / name).read() for name in parts]
    assert [part.schema.metadata[b"part"].decode() for part in filled] == parts
    assert pa.concat_tables(filled).to_pydict() == pq.read_table("whole.filled.parquet").to_pydict()
    assert (tmp_path / "parts.csv").read_text() == (tmp_path / "whole.csv").read_text()
    for private in ("parts.csv", f"data.filled/{parts[0]}"):
        assert stat.S_IMODE((tmp_path / private).stat().st_mode) == 0o600
    assert "exists" in treb("impute", table).said
    assert "Wrote data.treb." in treb("fit", table).said


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("nothing/*.parquet",), "matches no file"),
        (("data/**/*", "-o", "data", "--force"), "which is the input"),
        (("data", "-o", "data/filled"), "would pass for a part of data"),
        (("data/**/*.parquet", "-o", "data/a/b"), "would pass for a part"),
        (("data/*.parquet", "--cells", "data/cells.parquet"), "would pass for a part"),
        (("data", "-o", "-"), "is filled into a folder"),
        (("data", "-o", "all.csv"), "is filled into a folder"),
        (("data", "--cells", "data/part.2.parquet", "--force"), "which is the input"),
        (("data", "--draws", "2"), "does not go with a table in parts"),
        (("*.csv",), "only Parquet files can be parts"),
    ],
)
def test_parts_that_cannot_be_filled_as_asked(treb, tmp_path, parts, survey, arguments, message):
    before = sorted(tmp_path.rglob("*"))
    result = treb("impute", *arguments)
    assert (result.status, sorted(tmp_path.rglob("*"))) == (2, before)
    assert message in result.said


@pytest.mark.parametrize(
    ("odd", "message"),
    [
        (animals().drop_columns("barks"), "only one of them has 'barks'"),
        (
            animals().set_column(2, "height", [["x"] * 80]),
            "'height' is string here, but int64 in data/part.2",
        ),
    ],
)
def test_a_part_that_differs_is_named(treb, parts, odd, message):
    pq.write_table(odd, "data/part.3.parquet")
    said = treb("impute", "data").said
    assert said.startswith("Error: data/part.3.parquet: ")
    assert message in said


def test_a_failure_in_the_last_part_leaves_nothing(treb, tmp_path, parts, monkeypatch):
    def fail(tally, fills):
        if fills.table.rows == 35:
            raise OSError(28, "No space left on device")

    monkeypatch.setattr("treb.model.fills.FillCounts.add", fail)
    result = treb("impute", "data", "-o", "out/deep")
    assert (result.status, (tmp_path / "out").exists()) == (2, False)
    assert "No space left on device" in result.said


def filled_parts(treb, tables, *arguments):
    """`tables` holds each part by its name."""
    for name, table in tables.items():
        Path("data", name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(table), Path("data", name))
    result = treb("impute", "data", *arguments)
    assert result.status == 0, result.err
    return [pq.ParquetFile(Path("data.filled", name)).read() for name in tables]


def test_parts_differ_in_type_as_pandas_writes_them(treb):
    size, big = np.arange(30), 2**53 + 1
    complete = pd.DataFrame({"size": size, "count": [*size[:-1] % 5, big], "kind": None, "tone": np.nan})
    holed = pd.DataFrame({"count": [None, *size[1:] % 5], "size": size, "kind": ["a", "b"] * 15})
    holed = holed.assign(tone=holed.kind).iloc[[1, 0, *range(2, 30)]]  # so its row labels are stored

    first, second = filled_parts(treb, {"0.parquet": complete, "1.parquet": holed})

    assert first["count"].to_pylist() == complete["count"].tolist()
    assert set(first.to_pandas()["kind"]) | set(first.to_pandas()["tone"]) <= {"a", "b"}
    assert second.schema.equals(pq.read_schema("data/1.parquet"), check_metadata=True)
    assert second.to_pandas().index.equals(holed.index)
    assert second["count"][1].as_py() in range(5)


def test_a_part_whose_type_cannot_hold_a_fill_is_named(treb, tmp_path):
    Path("data").mkdir()
    for name, counts in {"0": [None, 1], "1": [0.25, 0.75] * 10}.items():
        pq.write_table(pa.table({"count": counts, "size": range(len(counts))}), f"data/{name}.parquet")
    assert "data/0.parquet: Column 'count' is int64, which cannot hold" in treb("impute", "data").said
    assert not (tmp_path / "data.filled").exists()


def test_parts_may_have_more_labels_together_than_one_can_count(treb, monkeypatch):
    use_neighbourly_engine(monkeypatch)
    tables = {
        f"{part}.parquet": pd.DataFrame(
            {"site": part, "kind": pd.Categorical([None, *(f"{part}k{n % 70}" for n in range(280))])}
        )
        for part in range(3)
    }
    for part, filled in enumerate(filled_parts(treb, tables, "--group", "site")):
        assert filled.schema.field("kind").type.index_type == pa.int8()
        assert filled["kind"][0].as_py() == f"{part}k0"
        assert len(filled.to_pandas()["kind"].cat.categories) == 70


def test_the_names_of_folders_inform_the_fills_and_stay_in_the_names(treb):
    prices = {"New%20York": 90, "Oslo": 50, "__HIVE_DEFAULT_PARTITION__": 70}
    tables = {
        f"year=2024/city={city}/0.parquet": {"price": [None, *[price] * 20]} for city, price in prices.items()
    }
    filled = filled_parts(treb, tables, "--cells", "cells.csv")
    assert [part.to_pydict() for part in filled[:2]] == [{"price": [90] * 21}, {"price": [50] * 21}]
    assert pd.read_csv("cells.csv")["column"].tolist() == ["price"] * 3


def test_the_name_of_a_folder_can_be_the_group(treb, monkeypatch):
    use_neighbourly_engine(monkeypatch)
    tables = {f"site={site}/0.parquet": {"depth": [*(site + np.arange(20) / 8), None]} for site in (10, 20)}
    filled = filled_parts(treb, tables, "--group", "site")
    assert [part["depth"][-1].as_py() // 10 for part in filled] == [1, 2]


@pytest.mark.parametrize(("table", "output"), [("data/*.parquet", "data/filled"), ("data", "data/_filled")])
def test_an_output_may_lie_among_the_parts_where_it_is_not_read(treb, parts, table, output):
    first = treb("impute", table, "-o", output)
    assert (first.status, first.said) == (0, treb("impute", table, "-o", output, "--force").said)


def test_a_private_folder_gives_private_outputs(treb, tmp_path, parts):
    (tmp_path / "data").chmod(0o700)
    assert treb("impute", "data", "--cells", "cells.csv").status == 0
    for output in ("cells.csv", *(f"data.filled/{name}" for name in parts)):
        assert stat.S_IMODE((tmp_path / output).stat().st_mode) == 0o600
