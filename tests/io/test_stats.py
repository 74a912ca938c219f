import json
import struct
from datetime import date, datetime, timedelta

import pandas as pd
import pyarrow.parquet as pq
import pyreadstat
import pytest

from tests.io.support import read, write

ANSWERS = {1: "agree", 2: "unsure", 3: "disagree"}


@pytest.fixture
def spss(tmp_path):
    frame = pd.DataFrame(
        {
            "answer": [1, 3, 99, None, 2],
            "region": [1, 2, 2, 1, None],
            "age": [31.5, -1, None, 45, 62],
            "sex": ["m", "f", "X", "", "m"],
            "spent": [30 * 3600.0, 60, None, 90, 10],
        }
    )
    pyreadstat.write_sav(
        frame,
        tmp_path / "in.sav",
        file_label="Survey",
        note="Wave 2",
        column_labels={"answer": "Do you agree?"},
        variable_value_labels={"answer": ANSWERS | {99: "refused"}, "age": {-1: "unknown"}},
        missing_ranges={"answer": [99], "age": [{"lo": -9, "hi": -1}], "sex": ["X"]},
        variable_measure={"answer": "ordinal", "region": "nominal", "age": "nominal"},
        variable_format={"spent": "TIME8", "age": "F5.1"},
    )
    return tmp_path / "in.sav"


@pytest.fixture
def stata(tmp_path):
    frame = pd.DataFrame({"answer": [1, 3, "a", None, 2], "age": [31.5, "b", None, 45.0, 62.0]})
    pyreadstat.write_dta(
        frame,
        tmp_path / "in.dta",
        column_labels={"answer": "Do you agree?"},
        variable_value_labels={"answer": ANSWERS | {"a": "refused"}},
        missing_user_values={"answer": ["a"], "age": ["b"]},
    )
    return tmp_path / "in.dta"


def load(path):
    reader = pyreadstat.read_sav if path.suffix == ".sav" else pyreadstat.read_dta
    return reader(path, user_missing=True, output_format="dict", disable_datetime_conversion=True)


def test_kinds_come_from_labels_and_measurement_levels(spss, stata):
    assert [column.kind for column in read(spss).columns] == ["ordered", "category", None, None, None]
    assert [column.kind for column in read(stata).columns] == ["category", None]


def test_declared_missing_codes_are_neither_learned_nor_filled(spss, tmp_path):
    source = read(spss)
    assert source.table["answer"].to_pylist() == [1, 3, None, None, 2]
    assert [column.missing_codes for column in source.columns] == [{"99": 1}, {}, {"-1": 1}, {"X": 1}, {}]
    cells, meta = load(write(source, tmp_path / "out.sav", answer=2, age=40, sex="f"))
    before, declared = load(spss)
    assert cells == before | {"answer": [1, 3, 99, 2, 2], "age": [31.5, -1, 40, 45, 62], "sex": [*"mfXfm"]}
    for kept in ("variable_value_labels", "missing_ranges", "variable_measure", "original_variable_types"):
        assert getattr(meta, kept) == getattr(declared, kept)
    assert (meta.column_labels[0], meta.file_label, meta.notes) == ("Do you agree?", "Survey", ["Wave 2"])


def test_a_date_can_be_a_missing_code(tmp_path):
    frame = pd.DataFrame({"day": [date(2024, 1, 31), date(1582, 10, 15), None]})
    pyreadstat.write_sav(frame, tmp_path / "in.sav", missing_ranges={"day": [86400]})
    source = read(tmp_path / "in.sav")
    assert source.columns[0].missing_codes == {"1582-10-15": 1}
    cells, meta = load(write(source, tmp_path / "out.sav", day=date(1582, 10, 16)))
    assert cells["day"][1:] == [86400, 2 * 86400]
    assert meta.missing_ranges == {"day": [{"lo": 86400, "hi": 86400}]}


def test_stata_keeps_its_lettered_codes(stata, tmp_path):
    cells, meta = load(write(read(stata), tmp_path / "out.dta", answer=2, age=40.5))
    assert cells == {"answer": [1, 3, "a", 2, 2], "age": [31.5, "b", 40.5, 45, 62]}
    assert meta.variable_value_labels == {"answer": ANSWERS | {"a": "refused"}}


@pytest.mark.parametrize(("file", "na"), [("spss", "99"), ("spss", "answer=Refused"), ("stata", ".a")])
def test_na_fills_a_declared_code(request, tmp_path, file, na):
    path = request.getfixturevalue(file)
    cells, _ = load(write(read(path, na=(na,)), tmp_path / f"out{path.suffix}", answer=2))
    assert cells["answer"] == [1, 3, 2, 2, 2]


def test_labels_survive_conversion(spss, stata, tmp_path):
    cells, meta = load(write(read(spss), tmp_path / "out.dta", answer=2))
    assert cells["answer"] == [1, 3, 99, 2, 2]
    assert meta.variable_value_labels["answer"] == ANSWERS | {99: "refused"}

    cells, meta = load(write(read(stata), tmp_path / "out.sav", answer=2))
    assert cells["answer"] == [1, 3, 901, 2, 2]
    assert meta.variable_value_labels["answer"] == ANSWERS | {901: "refused"}
    assert meta.missing_ranges["answer"] == [{"lo": 901, "hi": 926}]

    field = pq.read_schema(write(read(spss), tmp_path / "out.parquet")).field("answer")
    assert json.loads(field.metadata[b"value_labels"])["99"] == "refused"


def test_a_duration_keeps_its_days(spss, tmp_path):
    source = read(spss)
    assert source.table["spent"][0].as_py() == timedelta(hours=30)
    fill = timedelta(hours=44, minutes=15)
    cells, meta = load(write(source, tmp_path / "out.sav", spent=fill))
    assert (cells["spent"][:3], meta.original_variable_types["spent"]) == ([108_000, 60, 159_300], "TIME8")
    text = pd.read_csv(write(source, tmp_path / "out.csv", spent=fill))["spent"]
    assert text.tolist()[:3] == ["30:00:00", "00:01:00", "44:15:00"]
    cells, meta = load(write(source, tmp_path / "out.dta", spent=fill))
    assert (cells["spent"][2], meta.column_labels[-1]) == (159_300, "spent (seconds)")


def test_a_time_keeps_its_stored_number_beside_a_fill(tmp_path):
    frame = pd.DataFrame({"lap": [1 / 3, None], "seen": [13_797_216_000.123, None]})
    pyreadstat.write_sav(frame, tmp_path / "in.sav", variable_format={"lap": "DTIME14.2", "seen": "ADATE10"})
    source = read(tmp_path / "in.sav")
    assert source.table["seen"][0].as_py() == datetime(2020, 1, 1, 0, 0, 0, 123_000)
    cells, _ = load(write(source, tmp_path / "out.sav", lap=timedelta(seconds=2)))
    assert cells == {"lap": [1 / 3, 2], "seen": [13_797_216_000.123, None]}


def test_the_active_weight_is_kept(tmp_path):
    def weight_place(path):
        return struct.unpack_from("<i", path.read_bytes(), 76)[0]

    frame = pd.DataFrame({"note": ["x" * 20, "y"], "age": [30, None], "w": [2.0, 1.5]})
    path = tmp_path / "in.sav"
    pyreadstat.write_sav(frame, path, column_labels={"note": "A note"}, missing_ranges={"age": [-1]})
    assert read(path).describe_output(read(path).table, tmp_path / "out.csv") == []
    data = bytearray(path.read_bytes())
    struct.pack_into("<i", data, 76, 5)  # the note takes three places
    path.write_bytes(data)
    source = read(path)
    assert weight_place(write(source, tmp_path / "out.zsav", age=40)) == 5
    source.write_draws([source.table], draws := tmp_path / "draws.sav", draws)
    assert weight_place(draws) == 6
    assert source.describe_output(source.table, draws) == []
    assert "WEIGHT BY w" in source.describe_output(source.table, tmp_path / "out.csv")[0]


def test_stata_gets_the_format_that_every_edition_opens(spss, tmp_path):
    assert b"<release>118</release>" in write(read(spss), tmp_path / "out.dta").read_bytes()[:50]
