"""The five promises, on generated tables of every dtype in every frame library."""

import copy
import math
import random
import re
import socket
import warnings
from datetime import datetime
from decimal import Decimal

import narwhals as nw
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import treb
from tests.support import LIBRARIES, animals, as_lists, convert, dtypes, simple_imputer

pytestmark = pytest.mark.filterwarnings("ignore::treb.TrebWarning")

LABELS = st.sampled_from(["a", "B", "007", "=1+1", "None", "naïve", " a"])
CELLS = [
    (pa.int8(), st.integers(-128, 127)),
    (pa.int64(), st.integers(-(2**63), 2**63 - 1)),
    (pa.uint64(), st.integers(2**64 - 50, 2**64 - 1)),
    (pa.float32(), st.integers(0, 5000).map(lambda n: n / 100)),
    (pa.float32(), st.floats(width=32)),
    (pa.float64(), st.floats()),
    (pa.float64(), st.integers(0, 99).map(float)),
    (pa.float64(), st.integers(1, 99).map(lambda n: float(f"{n}e-300"))),
    (pa.float64(), st.integers(-99, 99).map(lambda n: float(f"{n}e300"))),
    (pa.decimal128(5, 2), st.decimals("-999.99", "999.99", places=2)),
    (pa.bool_(), st.booleans()),
    (pa.string(), LABELS),
    (pa.string(), st.uuids().map(str)),
    (pa.dictionary(pa.int8(), pa.string()), LABELS),
    (pa.dictionary(pa.int32(), pa.string(), ordered=True), LABELS),
    (pa.date32(), st.dates()),
    (pa.timestamp("us", "Europe/Paris"), st.datetimes(datetime(1990, 1, 1), datetime(2030, 1, 1))),
]


@st.composite
def tables(draw):
    rows, columns = draw(st.integers(1, 14)), {}
    for place, (kind, cells) in enumerate(draw(st.lists(st.sampled_from(CELLS), min_size=1, max_size=4))):
        values = draw(st.lists(st.one_of(cells, cells, st.none()), min_size=rows, max_size=rows))
        columns[f"c{place}"] = pa.array(values, kind)
    return convert(columns, draw(st.sampled_from(LIBRARIES)))


def decimals(number, single_precision):
    text = str(np.float32(number) if single_precision else number)
    return max(0, -Decimal(text).normalize().as_tuple().exponent)


def check_given_cells_stay(table, filled):
    assert type(filled) is type(table)
    assert dtypes(filled) == dtypes(table)
    before, after = as_lists(table), as_lists(filled)
    assert list(after) == list(before)
    for name in before:
        for old, new in zip(before[name], after[name], strict=True):
            assert old is None or repr(old) == repr(new)


def check_fills_are_legal(table, filled):
    for name, cells in as_lists(table).items():
        single = nw.from_native(table).schema[name] == nw.Float32
        had = [cell for cell in cells if cell is not None]
        pairs = zip(cells, as_lists(filled)[name], strict=True)
        for fill in (new for old, new in pairs if old is None and new is not None):
            if isinstance(fill, str | bool):
                assert fill in had
                continue
            finite = [cell for cell in had if math.isfinite(cell)]
            assert math.isfinite(fill)
            assert fill >= 0 or min(finite) < 0
            assert decimals(fill, single) <= max(decimals(cell, single) for cell in finite)


@settings(max_examples=150)
@given(tables(), st.sampled_from(["median", "mean"]))
def test_given_cells_and_dtypes_stay_and_the_input_is_untouched(table, strategy):
    original = copy.deepcopy(table)
    filled = simple_imputer(strategy=strategy).fit_transform(table)
    check_given_cells_stay(original, filled)
    assert repr(as_lists(table)) == repr(as_lists(original))


@given(tables())
def test_every_blank_is_filled_or_named_in_one_warning(table):
    imputer = simple_imputer(structural="fill").fit(table)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        filled = as_lists(imputer.transform(table))
    left = [name for name, cells in filled.items() if None in cells]
    assert len(caught) == bool(left)
    assert left == [name for name in filled if caught and re.search(rf"\b{name}[:,]", str(caught[0].message))]
    for column in imputer.schema_.columns:
        if column.kind in ("identifier", "free text", "empty"):
            assert filled[column.name] == as_lists(table)[column.name]
        elif column.kind in ("number", "category", "ordered", "boolean", "constant"):
            assert column.name not in left


@settings(max_examples=150)
@given(tables())
def test_fills_are_legal(table):
    check_fills_are_legal(table, simple_imputer().fit_transform(table))


@given(tables(), st.data())
def test_a_rows_fill_does_not_depend_on_the_other_rows(table, data):
    rows = data.draw(st.lists(st.integers(0, len(table) - 1), min_size=1, max_size=5))
    imputer = simple_imputer().fit(table)
    some = table.take(rows) if hasattr(table, "take") else table[rows]
    whole = as_lists(imputer.transform(table))
    assert as_lists(imputer.transform(some)) == {name: [whole[name][row] for row in rows] for name in whole}


def test_every_library_gets_the_same_fills(library):
    filled = simple_imputer().fit_transform(convert(animals(), library))
    assert as_lists(filled) == as_lists(simple_imputer().fit_transform(animals()))


@pytest.mark.parametrize(
    "index",
    [
        pd.Index([7] * 80, name="twin"),
        pd.RangeIndex(80, 0, -1),
        pd.MultiIndex.from_product([["a", "b"], range(40)]),
        pd.date_range("2024-01-01", periods=80),
    ],
)
def test_the_index_stays(index):
    table = animals().to_pandas()
    filled = simple_imputer().fit_transform(table.set_axis(index))
    pd.testing.assert_frame_equal(filled, simple_imputer().fit_transform(table).set_axis(index))


def test_the_result_shares_no_memory_with_the_input():
    table = pd.DataFrame({"a": [1.5, 2.5, 3.5], "b": [2.0, np.nan, 4.0]})
    filled = simple_imputer().fit_transform(table)
    assert not np.shares_memory(filled["a"].to_numpy(), table["a"].to_numpy())


class TestEachEngine:
    @pytest.mark.parametrize("strategy", ["median", "mean"])
    def test_fills_every_blank_and_keeps_the_rest(self, fitted, strategy):
        filled = copy.copy(fitted).set_params(strategy=strategy).transform(animals())
        check_given_cells_stay(animals(), filled)
        assert not any(column.null_count for column in filled.columns)

    def test_fills_are_legal(self, fitted):
        check_fills_are_legal(animals(), fitted.transform(animals()))

    def test_a_rows_fill_does_not_depend_on_the_other_rows(self, fitted):
        rows = np.random.default_rng(0).permutation(80)[:25]
        assert fitted.transform(animals().take(rows)) == fitted.transform(animals()).take(rows)

    def test_one_seed_gives_one_answer_offline_and_leaves_global_state(self, engine, fitted, monkeypatch):
        import torch

        def state():
            numpy_state = np.random.get_state()
            seeds = random.getstate(), numpy_state[1].tolist(), numpy_state[2], torch.get_rng_state().tolist()
            return seeds, torch.get_num_threads()

        monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("treb used the network"))
        before = state()
        again = treb.Imputer(engine=engine).fit(animals())
        assert again.transform(animals()) == fitted.transform(animals())
        assert again.accuracy_ == fitted.accuracy_
        assert state() == before
