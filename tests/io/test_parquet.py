from datetime import UTC, datetime
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from tests.io.support import read, write


def test_schema_metadata_and_compression_survive(tmp_path):
    moment = datetime(2024, 1, 31, tzinfo=UTC)
    grades = pa.DictionaryArray.from_arrays(pa.array([1, None], pa.int8()), ["low", "high"], ordered=True)
    columns = {
        "small": (pa.array([1, None], pa.int8()), 2),
        "big": (pa.array([2**63 + 1, None], pa.uint64()), 5),
        "price": (pa.array([Decimal("1.50"), None], pa.decimal128(5, 2)), Decimal("2.25")),
        "grade": (grades, "low"),
        "text": (pa.array(["a", None]), "a"),
        "view": (pa.array(["b", None], pa.string_view()), "b"),
        "when": (pa.array([moment, None], pa.timestamp("ns", "Europe/Oslo")), moment),
        "tags": (pa.array([[1], None]), None),
    }
    fields = [pa.field(name, cells.type, metadata={"unit": name}) for name, (cells, _) in columns.items()]
    table = pa.table([cells for cells, _ in columns.values()], pa.schema(fields, {"owner": "us"}).names)
    table = table.cast(pa.schema(fields, {"owner": "us"}))
    pq.write_table(table, tmp_path / "in.parquet", compression="zstd")
    fills = {name: fill for name, (_, fill) in columns.items()}

    out = write(read(tmp_path / "in.parquet"), tmp_path / "out.parquet", **fills)

    result = pq.read_table(out)
    assert result.schema.equals(pq.read_schema(tmp_path / "in.parquet"), check_metadata=True)
    assert result.to_pylist() == [table.to_pylist()[0], fills]
    assert result["grade"].chunk(0).dictionary.to_pylist() == ["low", "high"]
    assert pq.read_metadata(out).row_group(0).column(0).compression == "ZSTD"


def test_named_values_are_blank_and_stay_if_they_are_not_filled(tmp_path):
    table = pa.table({"a": [1.5, -200.0, float("nan")], "b": [-200, 2, 3], "c": ["NA", "?", "x"]})
    pq.write_table(table, tmp_path / "in.parquet")
    source = read(tmp_path / "in.parquet", na=("-200",))
    assert [column.blank.sum() for column in source.columns] == [2, 1, 1]
    assert source.columns[0].markers == {"-200": 1}
    assert source.completed(source.table).drop_columns("a") == table.drop_columns("a")


def test_a_label_is_filled_with_the_spaces_that_its_column_has(tmp_path):
    pq.write_table(pa.table({"job": [" Private", " ?", " State", None]}), tmp_path / "in.parquet")
    out = write(read(tmp_path / "in.parquet"), tmp_path / "out.parquet", job="Private")
    assert pq.read_table(out)["job"].to_pylist() == [" Private", " Private", " State", " Private"]


def test_a_pandas_index_is_kept_and_not_learned_from(tmp_path):
    pd.DataFrame({"a": [1.0, None]}, index=[7, 3]).to_parquet(tmp_path / "in.parquet")
    source = read(tmp_path / "in.parquet")
    assert [column.kind for column in source.columns] == [None, "ignore"]
    assert pd.read_parquet(write(source, tmp_path / "out.parquet", a=2.0))["a"].to_dict() == {7: 1, 3: 2}
