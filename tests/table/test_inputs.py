"""Lazy frames, queries, streams and single columns go in, and what cannot is named."""

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

import treb
from tests.support import SimpleEngine, animals, as_lists, simple_imputer

TABLE = animals().drop_columns("size")


class Stream:
    def __init__(self):
        self.reader = TABLE.to_reader(7)

    def __arrow_c_stream__(self, requested_schema=None):
        return self.reader.__arrow_c_stream__(requested_schema)


def impute(table):
    return treb.impute(table, engine=SimpleEngine()).table


ROUTES = [impute, lambda table: simple_imputer().fit_transform(table)]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    ("make", "kind"),
    [
        (lambda: pl.DataFrame(TABLE).lazy(), pl.LazyFrame),
        (lambda: duckdb.connect().from_arrow(TABLE), pa.Table),
        (lambda: TABLE.to_reader(7), pa.Table),
        (lambda: TABLE.to_batches()[0], pa.Table),
        (Stream, pa.Table),
    ],
)
def test_each_is_filled_as_its_table_is(route, make, kind):
    filled = route(make())
    assert isinstance(filled, kind)
    assert as_lists(filled.collect() if kind is pl.LazyFrame else filled) == as_lists(route(TABLE))


@pytest.mark.filterwarnings("ignore::treb.TrebWarning")
@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("make", [pd.Series, pl.Series, pa.array, lambda values: pa.chunked_array([values])])
def test_a_column_comes_back_as_one(route, make):
    column = make([None if n == 7 else float(n % 5) for n in range(40)])
    filled = route(column)
    assert type(filled) is type(column)
    assert getattr(filled, "name", None) == getattr(column, "name", None)
    assert pa.array(filled).to_pylist() == as_lists(route(pa.table({"x": pa.array(column)})))["x"]


def test_a_stream_can_be_drawn_from_and_written(tmp_path):
    result = treb.impute(Stream(), engine=SimpleEngine())
    result.write(tmp_path / "t.csv")
    assert [len(each) for each in (treb.read(tmp_path / "t.csv"), *result.draw(2))] == [len(TABLE)] * 3


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    ("table", "named"),
    [
        (sparse.csr_array([[1.0, 0]]), "sparse matrix .csr_array"),
        (iter([[1]]), "list_iterator"),
        ({1}, "not a set"),
    ],
)
def test_what_is_no_table_is_named(route, table, named):
    with pytest.raises(treb.TrebError, match=named):
        route(table)


def test_a_frames_text_has_punctuation_blanks_and_flags():
    cells = [f"{n % 9}.5" for n in range(40)]
    cells[3:6] = ["3.5 b", "..", ":"]
    filled = impute(pd.DataFrame({"x": cells, "y": [n % 9 for n in range(40)]}))["x"].tolist()
    assert filled[:4] + filled[6:] == cells[:4] + cells[6:]
    assert [float(each) for each in filled[4:6]] == pytest.approx([4.5, 5.5], abs=1)
