"""--group, --time, --find-links, --past-only and --max-gap."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from treb import engines

CREATE, RESTORE = engines.create, engines.restore
QUICK = ("--effort", "quick")


@pytest.fixture
def real_treb(treb, monkeypatch):
    monkeypatch.setattr(engines, "create", CREATE)
    monkeypatch.setattr(engines, "restore", RESTORE)
    return treb


def visits():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"patient_id": np.repeat(range(100, 120), 3), "pulse": rng.integers(50, 90, 60)})
    return table.assign(born=np.repeat(rng.integers(1930, 2000, 20), 3)).astype("Int64")


@pytest.fixture
def walk(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"level": rng.normal(size=200).cumsum(), "noise": rng.normal(size=200)}).round(3)
    table.assign(level=table.level.mask(rng.random(200) < 0.2)).to_csv(tmp_path / "in.csv", index=False)


def test_impute_says_what_it_found_and_names_past_only(real_treb, walk):
    said = real_treb("impute", "in.csv", "-o", "out.csv", *QUICK).said
    assert "in the order as they were saved" in said
    assert "--past-only" in said
    assert list(pd.read_csv("out.csv")) == ["level", "noise"]
    assert (
        "inform each other"
        not in real_treb("impute", "in.csv", "-o", "alone.csv", "--no-find-links", *QUICK).said
    )


def test_fit_only_suggests_the_links(real_treb, walk):
    said = real_treb("fit", "in.csv", "-o", "model.treb", *QUICK).said
    assert "--find-links" in said
    assert "Rows inform each other" not in said


def test_an_identifier_that_repeats_is_found_as_a_group(real_treb):
    truth = visits().sample(frac=1, random_state=0, ignore_index=True)
    truth.assign(born=truth.born.mask(truth.duplicated("patient_id") & (truth.index % 4 == 0))).to_csv(
        "t.csv", index=False
    )
    assert "with the same patient_id" in real_treb("impute", "t.csv", *QUICK).said
    assert pd.read_csv("t.filled.csv").born.tolist() == truth.born.tolist()


def test_new_keys_need_only_agree_with_each_other(real_treb):
    visits().to_csv("t.csv", index=False)
    assert "--group" not in real_treb("fit", "t.csv", "--group", "patient_id", *QUICK).said
    keys = ["7", "8", "9", "10", "11", "07", "7a", "7A"]
    lines = [f"{key},70,{born}" for n, key in enumerate(keys) for born in (1900 + n, "")]
    Path("new.csv").write_text("\n".join(["patient_id,pulse,born", *lines]))
    assert real_treb("impute", "new.csv", "--model", "t.treb").status == 0
    assert pd.read_csv("new.filled.csv").born.tolist() == np.repeat(range(1900, 1908), 2).tolist()


def test_a_date_and_a_time_of_day_order_the_rows_and_long_gaps_stay(real_treb):
    moments = pd.date_range("2024-03-13", periods=72, freq="h")
    table = pd.DataFrame({"Date": moments.strftime("%d/%m/%Y"), "Time": moments.strftime("%H.%M.%S")})
    table["ozone"] = np.sin(np.arange(72) / 9).round(2)
    table.loc[[5, 6, *range(21, 27)], "ozone"] = None
    table.sample(frac=1, random_state=0).to_csv("t.csv", index=False)
    assert real_treb("fit", "t.csv", "--time", "Date", "--time", "Time", *QUICK).status == 0
    result = real_treb("impute", "t.csv", "--model", "t.treb", "--max-gap", "3", "--cells", "cells.csv")
    assert "ozone: 6 cells (in a gap of more than 3 rows)" in result.said
    cells = pd.read_csv("cells.csv").sort_values("gap")
    assert cells.gap.tolist() == [2] * 2 + [6] * 6
    assert cells.value.notna().tolist() == [True] * 2 + [False] * 6
    options = ("--time", "Date", "--time", "Time", "--past-only", "--max-gap", "3", *QUICK)
    assert "ozone: 3 cells (in a gap" in real_treb("impute", "t.csv", "--force", *options).said


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--group", "sx"], "--group names 'sx'"),
        (["--time", "sen"], "Did you mean 'seen'?"),
        (
            ["--past-only", "--no-find-links"],
            "--past-only needs the order of the rows. Fit with a --time column.",
        ),
        (["--max-gap", "2", "--no-find-links"], "--max-gap needs"),
        (["--time", "seen", "--max-gap", "0"], "from 1"),
        (["--time", "seen", "--group", "seen"], "both the --group and the --time"),
        (["--model", "m.treb", "--group", "zip"], "--group does not go with --model"),
        (["--model", "m.treb", "--rule", "height > 0"], "--rule does not go with --model"),
    ],
)
@pytest.mark.usefixtures("survey")
def test_a_mistake_is_named_in_the_commands_terms(treb, options, message):
    result = treb("impute", "survey.csv", *options)
    assert result.status == 2
    assert message in result.said
