"""Whatever an engine forecasts, the fill is legal."""

from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import treb
from tests.support import SimpleEngine, as_lists, convert, dtypes, simple_imputer
from treb.engines.forecast import Forecast
from treb.table.domain import Domain


@dataclass(frozen=True)
class Insisting(SimpleEngine):
    """Forecasts the same equally likely atoms for every cell of the first column."""

    atoms: tuple = ()

    def fit(self, training):
        return replace(super().fit(training), model=self)

    def forecast(self, values, wanted):
        return {0: Forecast.of(np.tile(self.atoms, (wanted.sum(), 1)), np.ones(1))}


def fill(values, atoms, kind=None, **settings):
    column = values if isinstance(values, pa.Array) else pa.array([*values, None], kind)
    imputer = treb.Imputer(engine=Insisting(atoms=np.atleast_1d(atoms)), **settings)
    filled = imputer.fit_transform(pa.table({"a": column}))["a"]
    assert filled.type == column.type
    return filled[-1].as_py()


@pytest.mark.parametrize(
    ("values", "kind", "forecast", "expected"),
    [
        ([1.0, 5.0, 9.0], None, 3.6, 4.0),
        ([1.25, 5.5], None, 3.14159, 3.14),
        ([1.25, 5.5], None, -2.0, 0.0),
        ([-1.25, 5.5], None, -2.004, -2.0),
        ([0.1, 0.7], pa.float32(), 0.333, np.float32(0.3)),
        ([1.0, 7.0], pa.float32(), 1e300, np.finfo(np.float32).max),
        ([1.5e-300, 2.5e-300], None, 1.8765e-300, 1.9e-300),
        ([1.5e300, 2.5e300], None, 1.8765e300, 1.8765e300),
        ([Decimal("1.50"), Decimal("2.25")], pa.decimal128(4, 2), 1.987, Decimal("1.99")),
        ([Decimal("1.50"), Decimal("2.25")], pa.decimal128(4, 2), 250, Decimal("99.99")),
        ([1, 100], pa.int8(), 300, 127),
        ([1, 100], pa.int64(), 1e30, 2**63 - 1024),
        ([0, 10, 50] * 2, None, 27, 10),
    ],
)
def test_a_median_is_made_legal(values, kind, forecast, expected):
    assert fill(values, forecast, kind) == expected


@pytest.mark.parametrize(
    ("kind", "expected"), [(pa.float64(), 3.33), (pa.int64(), 3), (pa.decimal128(5, 1), Decimal("3.3"))]
)
def test_a_mean_keeps_fractions_where_the_dtype_holds_them(kind, expected):
    assert fill([0, 10] * 3, [0, 0, 10], kind, strategy="mean") == expected


@pytest.mark.parametrize("strategy", ["median", "mean"])
@pytest.mark.parametrize(
    ("values", "bounds", "forecast", "expected"),
    [
        ([1, 9], (2.5, 7.5), 0, 3),
        ([1, 9], (2.5, 7.5), 9, 7),
        ([1, 9], (-5, None), -3, 0),
        ([1, 9], (None, -2), 5, -2),
        ([1, 9], (-np.inf, np.inf), 50, 50),
        ([1.0, 9.0], (2.001, 2.002), 9, 2.002),
        ([4, 4], (5, 8), 4, 5),
    ],
)
@pytest.mark.filterwarnings("ignore:Given values break")
def test_fills_keep_within_declared_bounds(values, bounds, forecast, expected, strategy):
    assert fill(values, forecast, columns={"a": treb.Number(*bounds)}, strategy=strategy) == expected


@pytest.mark.filterwarnings("ignore:Given values break")
def test_a_few_valued_number_gets_a_value_within_its_bounds():
    assert fill([0, 10, 50] * 2, 50, columns={"a": treb.Number(high=45)}) == 10


@pytest.mark.parametrize("bounds", [(3, 1), ("0", None), (None, np.nan)])
def test_bad_bounds(bounds):
    with pytest.raises(treb.TrebError, match="must"):
        treb.Number(*bounds)


@pytest.mark.parametrize("strategy", ["median", "mean"])
def test_an_ordered_category_gets_its_likeliest_seen_label(strategy):
    column = pa.DictionaryArray.from_arrays([0, 1, 3, None], ["low", "mid", "unseen", "top"], ordered=True)
    assert fill(column, [0, 0, 1, 1, 2.2, 2.6, 3.4], strategy=strategy) == "top"


def test_a_label_above_2_to_the_53_is_exact():
    assert fill([2**60 + 1, 2**60 + 3], 1, columns={"a": "category"}) == 2**60 + 3


@pytest.mark.parametrize(
    "pair",
    [
        (date(2024, 1, 1), date(2024, 3, 1)),
        (datetime(2024, 1, 1, 8), datetime(2024, 1, 1, 9, 30, 0, 5)),
        (datetime(2024, 1, 1, tzinfo=UTC), datetime(2024, 7, 1, 5, tzinfo=UTC)),
        (time(8), time(17, 45)),
        (timedelta(minutes=-5), timedelta(days=3)),
        ("2024-01-01", "2024-03-01"),
        ("2024-01-01T08:00Z", "2024-03-01T00:00Z"),
        ("2024-01-01 08:00:05+00:00", "2024-03-01 09:00:00+00:00"),
        ("08:00", "17:45"),
    ],
)
@pytest.mark.parametrize("declared", ["date", "category"])
def test_a_named_date_column_is_filled_in_its_own_form(library, pair, declared):
    table = convert({"when": [*pair * 6, None, None], "shift": ["a", "b"] * 7}, library)
    filled = simple_imputer(columns={"when": declared}).fit_transform(table)
    assert as_lists(filled)["when"] == [*pair * 7]
    assert dtypes(filled) == dtypes(table)


def test_a_date_fill_keeps_the_columns_spacing():
    mondays = [date(2024, 1, 1), date(2024, 1, 8), date(2024, 1, 29)]
    wednesday = pd.Timestamp("2024-01-17").value / 1000
    assert fill(mondays, wednesday, columns={"a": "date"}) == date(2024, 1, 15)


FINITE = st.floats(allow_nan=False, allow_infinity=False)


@given(st.lists(FINITE, min_size=2, max_size=2), st.integers(0, 320), st.lists(FINITE, min_size=1))
def test_legal_numbers_keep_their_order_and_bounds_and_stay_put(bounds, decimals, numbers):
    domain = Domain(min(bounds), max(bounds), decimals)
    legal = domain.nearest_valid(np.sort(numbers))
    assert domain.low <= legal[0] <= legal[-1] <= domain.high
    assert (legal[:-1] <= legal[1:]).all()
    np.testing.assert_array_equal(domain.nearest_valid(legal), legal)
