"""The corners of each library's tables."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow.compute import run_end_encode

import treb
from tests.support import animals, as_lists, simple_imputer

pytestmark = pytest.mark.filterwarnings("error")

KEY = ["a", "b"] * 7


def holed(pair):
    return [*pair * 6, None, None]


@pytest.mark.parametrize(
    ("pair", "dtype"),
    [
        (["u", "v"], object),
        (["u", "v"], "string[python]"),
        (["u", 3], object),
        ([True, False], object),
        ([2**70, 2**71], object),
        ([np.float32(0.1), np.float32(0.25)], object),
        ([0.5, 1.25], "float16"),
        ([0.5, 1.25], pd.SparseDtype(float)),
        ([2**60 + 1, 2**60 + 3], "category"),
        ([pd.Interval(0, 1), pd.Interval(1, 2)], "category"),
        ([pd.Timestamp("2024-01-01"), pd.Timestamp("2024-02-01")], "category"),
    ],
)
def test_pandas_dtypes(pair, dtype):
    filled = simple_imputer().fit_transform(
        pd.DataFrame({"x": pd.Series(holed(pair), dtype=dtype), "key": KEY})
    )
    pd.testing.assert_series_equal(filled["x"], pd.Series(pair * 7, dtype=dtype, name="x"))


@pytest.mark.parametrize("dtype", ["datetime64[s]", "datetime64[ns]", "datetime64[ms, Asia/Tokyo]"])
def test_pandas_timestamps(dtype):
    pair = ["2024-01-01 08:00", "2024-06-01 09:30"]
    table = pd.DataFrame({"x": pd.Series([*pair * 6, "1900-01-01", None], dtype=dtype), "key": KEY})
    imputer = simple_imputer(columns={"x": "date"}, na=[table["x"][12]])
    pd.testing.assert_series_equal(
        imputer.fit_transform(table)["x"], pd.Series(pair * 7, dtype=dtype, name="x")
    )


def test_none_nan_and_na_are_all_blank_among_objects():
    table = pd.DataFrame({"x": pd.Series(["u", None, np.nan, pd.NA, pd.NaT, "u"], dtype=object)})
    assert simple_imputer(columns={"x": "category"}).fit_transform(table)["x"].tolist() == ["u"] * 6


@pytest.mark.parametrize("make", [pl.DataFrame, pa.table])
def test_nan_and_null_are_both_blank(make):
    table = make({"x": [1.5, 2.5] * 6 + [np.nan, None], "key": KEY})
    assert as_lists(simple_imputer().fit_transform(table))["x"] == [1.5, 2.5] * 7


@pytest.mark.parametrize(
    "names",
    [[0, 5], [1, "1"], [1.5, True], [("a", 1), ("a", 2)], pd.to_datetime(["2024-01-01", "2024-01-02"])],
)
def test_pandas_column_names_of_any_type(names):
    columns = pd.Index(names, name=None)
    table = pd.DataFrame({"x": holed([3, 8]), "key": KEY}).set_axis(columns, axis=1)
    imputer = simple_imputer(columns={columns[0]: "category"}).fit(table)
    filled = imputer.transform(table.iloc[:, ::-1])
    pd.testing.assert_frame_equal(
        filled, pd.DataFrame({"x": [3.0, 8.0] * 7, "key": KEY}).set_axis(columns, axis=1)
    )
    assert imputer.columns_["kind"].tolist() == ["category", "category"]


def test_a_wide_pandas_table_keeps_its_attributes_and_raises_no_warning():
    table = pd.DataFrame(np.where(np.eye(4)[:, np.arange(120) % 4], np.nan, np.c_[:4] / 2)).add_prefix("c")
    table = table.rename_axis(columns="item")
    table.attrs["source"] = "survey"
    filled = simple_imputer(add_indicator=True).fit_transform(table)
    assert (filled.shape, filled.attrs, filled.columns.name) == ((4, 240), table.attrs, "item")


@pytest.mark.parametrize("kind", [pa.large_string(), pa.string_view(), pa.dictionary(pa.int8(), pa.string())])
def test_arrow_chunks_fields_and_metadata(kind):
    schema = pa.schema(
        [pa.field("x", kind, metadata={"unit": "m"}), pa.field("key", pa.string(), False)], {"a": "b"}
    )
    chunks = pa.chunked_array([pa.array(["v"], kind), pa.array(holed(["u", "v"]), kind)])
    filled = simple_imputer().fit_transform(pa.table([chunks, ["b", *KEY]], schema=schema))
    assert filled.schema.equals(schema, check_metadata=True)
    assert filled["x"].to_pylist() == ["v", *["u", "v"] * 7]


@pytest.mark.parametrize(
    "column", [pa.array([b"u", b"v"] * 7, pa.binary_view()), run_end_encode(pa.array([1, 2] * 7))]
)
def test_an_arrow_type_that_cannot_be_read_passes_through(column):
    filled = simple_imputer().fit_transform(pa.table({"x": holed([3, 8]), "key": KEY, "other": column}))
    assert filled == pa.table({"x": [3, 8] * 7, "key": KEY, "other": column})


@pytest.mark.parametrize("make", [pl.DataFrame, pa.table])
def test_the_blanks_among_lists_are_counted(make):
    table = make({"x": holed([[1], [2, 3]]), "key": KEY})
    assert simple_imputer().fit(table).schema_.columns[0].blanks == 2


def test_an_arrow_date_in_milliseconds_is_a_date():
    days = pd.date_range("2024-01-01", periods=2).date.tolist()
    table = pa.table({"x": pa.array(holed(days), pa.date64()), "key": KEY})
    assert simple_imputer(columns={"x": "date"}).fit_transform(table)["x"].to_pylist() == days * 7


def test_polars_integers_of_128_bits():
    table = pl.DataFrame({"x": pl.Series(holed([3, 8]), dtype=pl.Int128), "key": KEY})
    assert simple_imputer(strategy="mean").fit_transform(table)["x"].to_list() == [3, 8] * 7


def test_polars_names_that_look_like_patterns():
    table = pl.DataFrame({"^x.*$": holed([3, 8]), "*": KEY, "": KEY})
    assert as_lists(simple_imputer().fit_transform(table)) == {"^x.*$": [3, 8] * 7, "*": KEY, "": KEY}


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int16, object])
def test_an_array_keeps_its_dtype(dtype):
    array = np.array([[1, 10], [2, 20]] * 6 + [[1, -7], [2, -7]], dtype)
    array.flags.writeable = False
    filled = simple_imputer(na=[-7]).fit_transform(array)
    np.testing.assert_array_equal(filled, np.array([[1, 10], [2, 20]] * 7, dtype), strict=True)


def test_masked_cells_none_and_na_are_blank_in_an_array():
    masked = np.ma.masked_equal([[1, 10], [2, 10], [3, 0]], 0)
    assert simple_imputer().fit_transform(masked).tolist() == [[1, 10], [2, 10], [3, 10]]
    assert masked.mask.any()
    assert simple_imputer().fit_transform([[5, None], [pd.NA, 7]]).tolist() == [[5, 7], [5, 7]]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "name of its own.*'a'"),
        (pa.table([[1], [2]], ["a", "a"]), "name of its own.*'a'"),
        (np.array([["a", "b"]]), "must hold numbers"),
        (np.array([[1, "b"]], object), "column 1.*'b'"),
        (np.ones(3), "2D"),
        ("survey.csv", "not a str"),
        (as_lists(animals()), "not a dict"),
        (np.ones((2, 50_001)), "limit is 50,000"),
    ],
)
def test_what_is_no_usable_table(table, message):
    with pytest.raises(treb.TrebError, match=message):
        simple_imputer().fit(table)
