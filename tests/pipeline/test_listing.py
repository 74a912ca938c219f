import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import treb
from tests.support import as_lists, convert

pytestmark = [
    pytest.mark.usefixtures("simple_engine_by_name"),
    pytest.mark.filterwarnings("ignore::treb.TrebWarning"),
]
OWN = ["row", "column", "value", "lower", "upper", "probability", "reason", "how"]
BLANK_ROWS = [3, 41]
LINKS = {"group": "station", "time": "when"}


def readings():
    level = np.random.default_rng(0).normal(size=60).round(2)
    level[BLANK_ROWS] = np.nan
    when = np.tile(pd.date_range("2024-03-01", periods=30), 2)
    table = {"id": [f"R{row:03}" for row in range(60)], "station": np.repeat(["north", "south"], 30)}
    return pd.DataFrame(table | {"when": when, "level": level})


def test_keys_come_in_the_types_of_the_table(library):
    table = readings().assign(when=lambda table: table.when.dt.tz_localize("Europe/Paris"))
    table = convert(pa.table(table), library)
    cells = treb.impute(table, **LINKS).cells()
    assert list(as_lists(cells))[-3:] == ["id", "station", "when"]
    for name in ("id", "station", "when"):
        assert as_lists(cells)[name] == [as_lists(table)[name][row] for row in BLANK_ROWS]
        assert pa.table(cells)[name].type == pa.table(table)[name].type


@pytest.mark.parametrize(
    ("index", "expected"),
    [
        (pd.RangeIndex(60), {}),
        (pd.RangeIndex(60)[::-1], {"index": [56, 18]}),
        (pd.Index(np.arange(60) // 2, name="Value"), {"Value_key": [1, 20]}),
        (pd.MultiIndex.from_product([["a", "b"], range(30)]), {"index": ["a", "b"], "index_key": [3, 11]}),
        (pd.Index([f"person{row}@example.com" for row in range(60)]), {}),
    ],
)
def test_the_index_is_carried(index, expected):
    table = readings()[["station", "level"]].set_axis(index)
    for cells in (treb.impute(table, find_links=False).cells(), treb.Imputer().fit(table).cells(table)):
        assert as_lists(cells.drop(columns=OWN)) == expected
        assert cells["row"].tolist() == BLANK_ROWS
        assert cells.index.tolist() == [0, 1]


def test_a_file_lists_its_keys_and_nothing_personal(tmp_path):
    table = readings().assign(email=[f"person{row}@example.com" for row in range(60)])
    table.rename(columns={"station": "line"}).to_csv(tmp_path / "t.csv", index=False)
    result = treb.impute(tmp_path / "t.csv", group="line", time="when")
    result.write(tmp_path / "filled.csv", cells=tmp_path / "cells.csv")
    assert "@" not in (tmp_path / "cells.csv").read_text()
    assert pd.read_csv(tmp_path / "cells.csv")[["line", "id", "line_key", "when"]].to_numpy().tolist() == [
        [5, "R003", "north", "2024-03-04"],
        [43, "R041", "south", "2024-03-12"],
    ]
    joined = (
        result.cells().rename(columns={"line_key": "line"}).merge(result.table, on=["id", "line", "when"])
    )
    assert joined["value"].tolist() == joined["level"].tolist() == result.table["level"][BLANK_ROWS].tolist()


def test_a_patients_number_is_listed_so_that_fills_can_be_joined_back():
    table = readings().rename(columns={"id": "patient_id"})
    assert treb.impute(table, effort="quick").cells()["patient_id"].tolist() == ["R003", "R041"]
