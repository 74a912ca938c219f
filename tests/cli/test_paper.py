import json
import re
from dataclasses import replace

import pyarrow as pa
import pytest
from pyarrow import csv
from typer.testing import CliRunner

from tests.engines.paper.offline import cut_network
from tests.engines.paper.tiny import TINY
from tests.support import animals, use_simple_engine
from treb.cli import app
from treb.cli.paper import format_duration
from treb.engines.paper.network import PRESETS
from treb.engines.paper.text import extended_tokenizer
from treb.errors import TrebError
from treb.study import results as gathering
from treb.study.run import Run

MARKUP = "<b>$x^$ [red]"


@pytest.fixture(scope="module", autouse=True)
def _tiny_study():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(PRESETS, "small", replace(TINY, epochs=7, batch=128))
        patch.setattr(gathering, "MAX_HEAT_MAP_EPOCHS", 2)
        use_simple_engine(patch)
        yield


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    path = tmp_path_factory.mktemp("table") / "animals.csv"
    table = animals(240).select(["species", "weight"]).drop_null()
    with_blanks = pa.table({"species": [None, "cat"], "weight": [5.5, None]})
    rows = pa.concat_tables([with_blanks] * 50 + [table[:140]])
    csv.write_csv(rows.rename_columns(["species", MARKUP]), path)
    path.chmod(0o600)
    return path


def study(table, folder, *options):
    arguments = ["paper", str(table), "-o", str(folder), *options]
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def results_in(folder):
    return json.loads((folder / "results.json").read_text(), parse_constant=pytest.fail)


@pytest.fixture(scope="module")
def finished(table, tmp_path_factory):
    """A run's folder and what it printed. Apart from the tokenizer, it must need no network."""
    folder = tmp_path_factory.mktemp("study") / "new" / "run"
    extended_tokenizer()
    with pytest.MonkeyPatch.context() as patch:
        attempts = cut_network(patch)
        outcome = study(table, folder, "--epochs", "3", "--carbon-intensity", "100")
    assert (outcome.exit_code, attempts) == (0, [])
    return folder, " ".join(outcome.stderr.split())


def test_the_folder_holds_the_figures_and_a_page_that_shows_them(finished):
    folder, _ = finished
    pictures = {"heatmap_0.png", "heatmap_1.png", "loss.png"}
    assert {path.name for path in folder.iterdir()} == pictures | {
        "checkpoint.pt",
        "index.html",
        "results.json",
    }
    page = (folder / "index.html").read_text(encoding="utf-8")
    assert set(re.findall('src="(.*?)"', page)) == pictures
    assert MARKUP not in page
    assert "&lt;b&gt;$x^$ [red]" in page
    results = results_in(folder)
    assert f"{results['compute']['this_run']['parameters']:,}" in page
    assert f"<b>{results['energy']['power']}</b>" in page


def test_a_private_table_gives_private_results(finished):
    assert {path.stat().st_mode & 0o777 for path in finished[0].iterdir()} == {0o600}


def test_the_results(finished):
    results = results_in(finished[0])
    assert results["split"] == {"training_rows": 209, "validation_rows": 31, "stratified_on": MARKUP}
    assert len(results["loss"]["training"]) == len(results["loss"]["validation"]) == 3
    assert results["heat_maps"][1]["epochs"] == [2, 3]
    assert [len(row) for row in results["heat_maps"][1]["errors"]] == [2, 2]
    species, weight = results["ablation"]["columns"]
    assert {"likeliest_token", "distribution_median", "median_fill", "cells"} <= set(weight["errors"])
    assert all(0 < errors["mae"] <= errors["rmse"] for errors in weight["errors"].values())
    assert species["errors"]["cells"]["share_wrong"] < species["errors"]["median_fill"]["share_wrong"]
    assert results["ablation"]["relative_to_median_fill"]["median_fill"] == 1
    run = results["energy"]["run"]
    assert run["co2_g"] == pytest.approx(100 * run["kwh"])


def test_it_says_before_training_how_long_a_full_run_would_take(finished):
    assert re.search(r"A full run of 7 epochs would take about \d+ \w+ here.*Epoch 1 of 3", finished[1])


@pytest.mark.parametrize(("seconds", "said"), [(0.2, "1 second"), (900, "15 minutes"), (2.6e6, "30 days")])
def test_duration(seconds, said):
    assert format_duration(seconds) == said


def test_resume_after_an_interruption_gives_the_same_results(table, finished, tmp_path, monkeypatch):
    advance = Run.advance

    def interrupted(run, progress):
        epoch = advance(run, progress)
        if len(run.history) == 2:
            raise KeyboardInterrupt
        return epoch

    with monkeypatch.context() as patch:
        patch.setattr(Run, "advance", interrupted)
        assert study(table, tmp_path, "--epochs", "3").exit_code == 130
    assert [path.name for path in tmp_path.iterdir()] == ["checkpoint.pt"]
    assert "Resuming after epoch 1 of 3" in study(table, tmp_path, "--resume").stderr
    resumed = results_in(tmp_path)
    assert resumed | {"energy": None} == results_in(finished[0]) | {"energy": None}
    assert resumed["energy"]["carbon_intensity_g_per_kwh"] == 541.33

    monkeypatch.delattr(Run, "advance")  # a finished run is not trained again
    (tmp_path / "results.json").unlink()
    study(table, tmp_path, "--resume")
    assert results_in(tmp_path) == resumed


def test_earlier_work_is_never_replaced(table, finished, tmp_path):
    with pytest.raises(TrebError, match="Add --resume"):
        study(table, finished[0])
    (tmp_path / "index.html").write_text("mine")
    with pytest.raises(TrebError, match=r"index\.html exists"):
        study(table, tmp_path, "--resume")
    with pytest.raises(TrebError, match="Cannot write to the folder"):
        study(table, tmp_path / "index.html")
    assert (tmp_path / "index.html").read_text() == "mine"


@pytest.mark.parametrize("intensity", ["-1", "nan", "inf"])
def test_a_senseless_carbon_intensity_is_refused(table, tmp_path, intensity):
    with pytest.raises(TrebError, match="--carbon-intensity"):
        study(table, tmp_path, "--carbon-intensity", intensity)
