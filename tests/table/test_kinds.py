from datetime import date, time, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import treb
from tests.support import as_lists, convert, simple_imputer
from treb.pipeline.job import Job

pytestmark = pytest.mark.filterwarnings("ignore::treb.TrebWarning")

RNG = np.random.default_rng(0)
ROWS = 120


def column_of(table, **settings):
    return simple_imputer(**settings).fit(table).schema_.columns[0]


def holed(values, every=7):
    return [None if row % every == 3 else value for row, value in enumerate(np.asarray(values).tolist())]


KINDS = [
    ("number", "price", holed(RNG.random(ROWS))),
    ("number", "price", [Decimal("1.50"), Decimal("2.25"), None]),
    ("number", "score", [1, 2, 3, None, 5, 6, 7, 8, 9, 10, 11, 12]),
    ("number", "population", holed(RNG.integers(10**4, 10**10, ROWS))),
    ("number", "northing", holed(RNG.integers(4 * 10**6, 5 * 10**6, ROWS))),
    ("number", "sparse", [37 * row % 1900 if row % 25 == 0 else None for row in range(1000)]),
    ("number", "subject#", holed(np.arange(ROWS) // 3)),
    ("number", "region_id", holed(np.arange(ROWS) % 5)),
    ("number", "education-num", holed(np.arange(ROWS) % 50)),
    ("number", "paid", holed(RNG.integers(0, 1000, ROWS))),
    ("number", "season", holed(np.arange(1900, 1900 + ROWS))),
    ("number", "day_of_study", holed(np.arange(ROWS))),
    ("number", "mass", holed(1e18 * (1 + RNG.random(ROWS)))),
    ("number", "number", holed(RNG.choice(10**5, ROWS, replace=False))),
    ("number", "t", holed(np.arange(ROWS))),
    ("number", "Monat", holed(np.arange(ROWS))),
    ("identifier", "x1", holed(np.arange(ROWS))),
    ("number", "weight", ["61.5", "70", None, "82.25"]),
    ("number", "age", holed([str(20 + row % 50) for row in range(ROWS)])),
    ("identifier", "PassengerId", [1, 2, None, 4]),
    ("identifier", "patient_id", holed(np.arange(ROWS) // 3)),
    ("identifier", "instant", holed(np.arange(ROWS))),
    ("identifier", "instant", RNG.permutation(150)[:ROWS].tolist()),
    ("identifier", "row", [row if row % 3 == 0 else None for row in range(ROWS)]),
    ("identifier", "order no", holed(RNG.choice(10**5, ROWS, replace=False))),
    ("identifier", "account", holed(RNG.integers(10**17, 10**18, ROWS))),
    ("identifier", "phone_home", holed(RNG.integers(10**9, 10**10, ROWS))),
    ("identifier", "id", [*np.random.default_rng(1).permutation(540)[:430].tolist(), 77, 610, 702]),
    ("identifier", "Name", ["Ann", "Bo", None]),
    ("identifier", "ticket", holed([f"T{row % 90}" for row in range(ROWS)])),
    ("identifier", "contact", ["unknown"] * 90 + [f"u{row}@example.org" for row in range(30)]),
    ("identifier", "product", [f"P{row}" for row in range(1001)] * 3),
    ("free text", "comment", ["Came late to the visit", None, "Asked for a second opinion"]),
    ("free text", "comment", ["none"] * 90 + [f"Felt worse on day {row}" for row in range(30)]),
    ("free text", "extra", [None] * 90 + ["The scale was not level.", "Only one egg was seen."] * 9),
    ("free text", "extra", [None] * 90 + ["weighed after a meal"] * 9 + [f"left on day {n}" for n in "123"]),
    ("free text", "extra", [None] * 90 + ["The scale was not level."] * 9),
    ("free text", "Nurse's Notes", ["late", "unwell", None, None, None] * 9),
    ("free text", "Comments on visit", ["none", "came late", None] * 9 + ["ill", "no car", "left early"]),
    ("free text", "Bemerkungen", ["zu spät", "keine", None] * 9 + ["krank", "ohne Ausweis", "im Stau"]),
    ("category", "Comments on visit", ["none", "came late", None] * 9),
    ("category", "Bemerkungen", ["zu spät", "keine", None] * 9),
    ("category", "note", ["A", "C#", None] * 9),
    ("category", "note_type", ["credit note", "debit note", None, None, None] * 9),
    ("category", "mood", holed(["I sleep as well as usual.", "I wake up too early."] * 9)),
    ("category", "follow_up", [None] * 90 + ["Neither agree nor disagree", "I could not say at all"] * 9),
    ("category", "history", holed(["critical account or other credits", "existing credits paid duly"] * 9)),
    ("category", "answer", holed(["Neither agree nor disagree", "I could not say at all"] * 9)),
    ("category", "country", holed([f"C{row % 40}" for row in range(ROWS)])),
    ("category", "zip", holed([str(94100 + row % 30) for row in range(ROWS)])),
    ("category", "grade", ["a", "b", "c", None]),
    ("category", "code", ["01.5", "02.5", None] * 3),
    ("category", "level", pa.array(["1.5", "2", None, "2"]).dictionary_encode()),
    ("category", "channel", pa.array([2**60 + 1, 2**60 + 3, None] * 3)),
    ("boolean", "smokes", [True, False, None]),
    ("date", "visit", [date(2024, 1, 1), date(2024, 2, 1), None]),
    ("date", "visit", ["2024-01-01", "2024-02-01 10:30", None]),
    ("date", "start", [time(9), time(10), None]),
    ("date", "stay", [timedelta(1), timedelta(2), None]),
    ("constant", "site", ["Oslo", "Oslo"]),
    ("constant", "wave", [1, 1, 1]),
    ("constant", "sold", [0] * 34 + [None] * 2),
    ("constant", "sold", [0.0, 0.0, None] * 12),
    ("constant", "rate", [7.5] * 34 + [None] * 2),
    ("constant", "refused", [False] * 34 + [None] * 2),
    ("tick box", "agreed", [1] * 34 + [None] * 2),
    ("tick box", "agreed", ["yes"] * 34 + [None] * 2),
    ("tick box", "option", [3, 3, None] * 12),
    ("tick box", "balance", [0, None, None] * 12),
    ("tick box", "agreed", [1, None, 1]),
    ("tick box", "agreed", ["X", None, None]),
    ("tick box", "agreed", [True, None, True]),
    ("tick box", "decoy", ["+", None, None, "+"]),
    ("tick box", "dose", [0, None, 0]),
    ("tick box", "refused", [False, None, False]),
    ("empty", "unused", [None, None]),
    ("empty", "unused", [np.nan, None]),
    ("ignored", "tags", [["a"], ["b", "c"], None]),
    ("ignored", "place", [{"x": 1}, {"x": 2}, None]),
]


@pytest.mark.parametrize(("kind", "name", "values"), KINDS, ids=[f"{kind} {name}" for kind, name, _ in KINDS])
@pytest.mark.parametrize("library", ["pandas-nullable", "polars", "arrow"])
def test_the_inferred_kind(library, kind, name, values):
    column = column_of(convert({name: values}, library))
    assert column.kind == kind
    assert column.reason
    assert column.filled == (kind in ("number", "category", "boolean", "constant"))


CODES = RNG.choice(np.arange(10_000, 100_000), 3_000, replace=False)
SCALE = np.sort(CODES[:30])
EVERY_ROUTE = [
    ("category", "zip", 94_100 + np.arange(400) % 30),
    ("category", "PLZ", np.resize([8001, 3011, 4051], 400)),
    ("category", "area_code", np.resize([212, 415, 617], 400)),
    ("category", "col7", RNG.choice(CODES[:5], 400)),
    ("category", "col7", RNG.choice(CODES[:100], 400)),
    ("category", "col7", [f"{code:05}" for code in RNG.choice([*CODES[:50], 1067, 2134, 4109], 400)]),
    ("identifier", "col7", RNG.choice(CODES, 9_000)),
    ("identifier", "postcode", CODES),
    ("identifier", "col7", RNG.choice(CODES[:30] * 10**4 + 3 * 10**9 + CODES[30:60], 400)),
    ("identifier", "col7", RNG.choice(4 * 10**15 + CODES[:30] * 10**9 + CODES[30:60], 400)),
    ("identifier", "Handy", [f"0176{code}" for code in RNG.choice(CODES[:30], 400)]),
    ("number", "col7", RNG.integers(10_000, 100_000, 9_000)),
    ("number", "col7", RNG.integers(10_000, 10_200, 400)),
    ("number", "col7", RNG.integers(20, 90, 400) * 1000),
    ("number", "col7", RNG.choice([19_999, 24_999, 31_999], 400)),
    ("number", "col7", RNG.integers(1990, 2020, 400)),
    ("number", "col7", RNG.choice([20230131, 20230428, 20231117], 400)),
    ("number", "col7", RNG.choice(1_700_000_000 + CODES[:30], 400)),
    ("number", "col7", RNG.choice(RNG.lognormal(12, 0.5, 300).clip(max=990_000).astype(int), 900)),
    ("number", "list_price", RNG.choice(CODES[:30], 400)),
    ("number", "zip_income", RNG.choice(CODES[:30], 400)),
    ("number", "lines of code", RNG.integers(100, 300, 400)),
    ("tick box", "flag", [1] * 400),
]


@pytest.mark.parametrize(("kind", "name", "values"), EVERY_ROUTE)
def test_digits_get_one_kind_as_text_integers_or_floats(tmp_path, kind, name, values):
    table = pd.DataFrame({name: pd.Series(holed(values), dtype=object), "x": 0.5})
    table.to_csv(text := tmp_path / "table.csv", index=False)
    table.convert_dtypes().to_parquet(typed := tmp_path / "table.parquet")
    routes = (text, typed, pd.read_csv(text), pd.read_csv(text, dtype=str))
    assert [Job(route).schema.columns[0].kind for route in routes] == [kind] * 4


def test_numbers_that_repeat_like_codes_are_a_quantity_if_their_order_tells():
    step = np.arange(300) % 30
    assert column_of(pd.DataFrame({"base": SCALE[step], "years": step / 2})).kind == "number"
    assert column_of(pd.DataFrame({"base": CODES[step], "years": step / 2})).kind == "category"


def test_a_postcode_is_its_own_town_s():
    town = np.arange(ROWS) % 8
    table = pd.DataFrame({"zip": holed(CODES[town]), "town": [f"town {each}" for each in town]})
    assert simple_imputer().fit_transform(table)["zip"].tolist() == CODES[town].tolist()


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        (["+", None, None] * 9, "a blank may mean no"),
        ([412.6, *[None] * 26], "only one cell has a value"),
        ([*["Oslo"] * 26, None], "one value in nearly every row"),
    ],
)
def test_one_value_is_never_copied_into_the_blanks(values, reason):
    table = pa.table({"a": values, "x": np.arange(27) / 2})
    cells = as_lists(simple_imputer().fit(table).cells(table))
    assert set(cells["how"]) == {"left"}
    assert reason in cells["reason"][0]


def test_a_series_of_zeros_is_filled_with_zero():
    sold = [None if month in (7, 20) else 0 for month in range(36)]
    table = pd.DataFrame({"month": pd.date_range("2021-01-01", periods=36, freq="MS"), "sold": sold})
    assert treb.impute(table).table.sold.tolist() == [0] * 36


def test_every_column_of_an_array_is_a_number():
    array = np.column_stack([np.arange(ROWS), np.array(holed([1] * ROWS), float)])
    imputer = simple_imputer().fit(array)
    assert imputer.columns_["kind"].tolist() == ["number", "number"]
    assert (imputer.transform(array)[:, 1] == 1).all()


def test_stray_entries_leave_a_number_column_a_number():
    table = pd.DataFrame({"dose": [2.5, 2.5, 4, "<5", None]})
    with pytest.warns(treb.TrebWarning, match=r"'<5' \(1\) in dose"):
        assert simple_imputer().fit_transform(table)["dose"].tolist() == [2.5, 2.5, 4, "<5", 2.5]


def test_a_tick_box_informs_and_stays():
    table = pa.table({"member": ["x", None] * 9, "fee": [10, 25] * 8 + [None, None]})
    assert as_lists(simple_imputer().fit_transform(table)) == {"member": ["x", None] * 9, "fee": [10, 25] * 9}


@pytest.mark.parametrize(
    ("declared", "values", "labels"),
    [
        ("category", [10, 2, None], (10, 2)),
        ("category", [f"u{row:02}" for row in range(30)], tuple(f"u{row:02}" for row in range(30))),
        ("ordered", ["10", "2", None], (2, 10)),
        ("ordered", pd.Categorical(["low", "high"], ["low", "mid", "high"]), ("low", "mid", "high")),
        ("boolean", ["yes", "no", None], ("no", "yes")),
        ("number", list(range(ROWS)), ()),
        ("number", [1, None, 1], ()),
    ],
)
def test_a_declaration_wins(declared, values, labels):
    column = column_of(pd.DataFrame({"id": values}), columns={"id": declared})
    assert (column.kind, column.reason, column.filled, column.labels) == (declared, "declared", True, labels)


def test_a_declared_label_that_never_occurs_does_not_take_the_place_of_another():
    column = column_of(pa.table({"g": ["AA", "Aa"] * 5}), columns={"g": ["aa", "Aa", "AA"]})
    assert column.labels == ("aa", "Aa", "AA")


def test_an_identifier_declared_as_input_stays_an_identifier():
    column = column_of(pa.table({"id": ["u1", "u2"]}), columns={"id": "input"})
    assert (column.kind, column.informs, column.labels) == ("identifier", False, ())


@pytest.mark.parametrize(
    ("declared", "values", "message"),
    [
        ("number", ["a", "b"], "holds no numbers"),
        ("date", ["1 May", "2 May"], "no dates"),
        ("boolean", [0, 1, 2], "3 different values"),
        ("ordered", ["low", "high"], "which order"),
        ("category", [[1], [2]], "lists"),
        ("category", list(range(10_001)), "limit is 10,000"),
    ],
)
def test_a_declaration_that_cannot_hold_names_the_column(declared, values, message):
    with pytest.raises(treb.TrebError, match=f"'a' is declared as {declared}.*{message}"):
        column_of(pa.table({"a": values}), columns={"a": declared})


def test_a_rank_is_not_said_to_be_declared(tmp_path):
    rows = [f"{at + 1 if at < 27 else ''},{'abc'[at % 3]},{90 - at * 1.5}" for at in range(30)]
    (path := tmp_path / "t.csv").write_text("\n".join(["rank,team,score", *rows]) + "\n")
    assert "rank, date or group the rows" in Job(path).schema.by_name["rank"].reason
    assert "declared" in Job(path, columns={"rank": "input"}).schema.by_name["rank"].reason
