import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import treb
from tests.support import LIBRARIES, as_lists, convert
from treb.cli import app
from treb.pipeline.job import Job

KEYS = {"group": "patient", "time": "visit"}


def visits():
    """The whole trial, and its rows without the missed visits."""
    patient, visit = np.divmod(np.arange(160), 4)
    rng = np.random.default_rng(0)
    y = (rng.normal(20, 3, 40)[patient] - visit + rng.normal(size=160) / 2).round(1)
    whole = pd.DataFrame(
        {
            "patient": patient,
            "arm": np.where(patient % 2, "drug", "control"),
            "visit": np.array([0, 2, 6, 12])[visit],
            "y": y,
        }
    )
    missed = (
        ((patient % 5 == 0) & (visit > 1)) | ((patient == 1) & (visit == 0)) | ((patient == 2) & (visit == 1))
    )
    return whole, missed


@pytest.mark.parametrize("library", LIBRARIES)
def test_missed_visits_become_rows_with_their_patients_constants(library):
    whole, missed = visits()
    job = Job(convert(whole[~missed].to_dict("list"), library), add_rows=True, **KEYS)
    assert as_lists(job.frame) == as_lists(whole.assign(y=whole.y.mask(missed)))


def added_times(times):
    table = pd.DataFrame({"when": times, "y": np.arange(len(times)) ** 1.5})
    longer = Job(table, add_rows=True, time="when").frame
    return longer.when[longer.y.isna()].tolist()


@pytest.mark.parametrize("frequency", ["15min", "D", "B", "bh", "W", "MS", "ME", "QS", "YE"])
def test_a_series_gets_just_the_timestamps_that_it_skips(frequency):
    times = pd.date_range("2001-01-01", periods=150, freq=frequency)
    assert added_times(times) == []
    assert added_times(times.delete([30, 31, 77])) == times[[30, 31, 77]].tolist()


def test_steps_may_be_fractions_and_irregular_times_have_no_absent_rows():
    assert added_times(np.delete(np.arange(60) / 10, 33)) == [3.3]
    assert added_times(np.random.default_rng(0).integers(1, 30, 200).cumsum()) == []


def test_a_group_that_joins_late_lacks_no_earlier_rows():
    firm, year = np.divmod(np.arange(100), 10)
    table = pd.DataFrame({"firm": firm, "year": year, "y": np.arange(100.0)})[year >= firm // 2]
    assert Job(table, group="firm", time="year").absent is None


def test_they_are_pointed_out_and_then_drawn():
    whole, missed = visits()
    with pytest.warns(treb.TrebWarning, match="lacks 18 rows .* 'visit', in 10 groups.*add_rows"):
        assert len(treb.impute(whole[~missed], **KEYS).table) == 142
    [drawn] = treb.impute(whole[~missed], add_rows=True, effort="quick", **KEYS).draw(1)
    assert (drawn.y - whole.y).abs()[missed].mean() < 2
    with pytest.raises(treb.TrebError, match="needs one `time`"):
        treb.impute(whole, add_rows=True, group="patient")


@pytest.mark.parametrize("extension", ["csv", "xlsx", "parquet", "dta"])
def test_a_file_gains_the_rows(extension, tmp_path):
    whole, missed = visits()
    write = {"xlsx": "to_excel", "dta": "to_stata"}.get(extension, f"to_{extension}")
    getattr(whole[~missed], write)(
        path := tmp_path / f"t.{extension}", **{"write_" * (extension == "dta") + "index": False}
    )
    source = Job(path, add_rows=True, **KEYS).source
    assert as_lists(source.table) == as_lists(whole.assign(y=whole.y.mask(missed)))


def test_the_command_says_so_and_keeps_the_spellings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    days = pd.date_range("2024-01-10", periods=40).strftime("%d/%m/%Y")
    lines = ["day;level", *(f"{day};{at},50" for at, day in enumerate(days))]
    (tmp_path / "t.csv").write_text("\n".join(lines[:9] + lines[10:]) + "\n")
    command = ["impute", "t.csv", "--time", "day", "--effort", "quick", "--force"]
    assert "lacks 1 row for absent values of 'day'" in CliRunner().invoke(app, command).output
    run = CliRunner().invoke(app, [*command, "--add-rows"])
    assert "Added 1 row" in run.output
    filled = (tmp_path / "t.filled.csv").read_text().splitlines()
    assert filled[:9] + filled[10:] == lines[:9] + lines[10:]
    assert filled[9].startswith("18/01/2024;")


def test_a_found_group_serves_where_times_repeat():
    whole, missed = visits()
    job = Job(whole[~missed], add_rows=True, time="visit")
    assert as_lists(job.frame) == as_lists(whole.assign(y=whole.y.mask(missed)))


def test_keys_in_the_index_stay_there():
    whole, missed = visits()
    whole = whole.set_index(["patient", "visit"])
    longer = Job(whole[~missed], add_rows=True, **KEYS).frame
    pd.testing.assert_frame_equal(longer, whole.assign(y=whole.y.mask(missed)))


def test_a_series_and_a_lazy_frame_come_back_as_such():
    days = pd.date_range("2024-03-10", periods=40, tz="Europe/Paris", name="day")
    whole = pd.Series(np.arange(40.0), days, name="level")
    longer = Job(whole.drop(days[[5, 30]]), add_rows=True, time="day").frame
    pd.testing.assert_series_equal(longer, whole.mask(whole.isin([5, 30])), check_freq=False)
    whole, missed = visits()
    lazy = convert(whole[~missed].to_dict("list"), "polars").lazy()
    assert len(Job(lazy, add_rows=True, **KEYS).frame.collect()) == len(whole)
