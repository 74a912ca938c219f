import json

import pandas as pd
import pyarrow.parquet as pq
import pytest

from tests.support import animals
from treb import evaluate
from treb.evaluation import run
from treb.evaluation.results import ColumnScore
from treb.evaluation.task import Outcome, Status

ALONE = ("--against", "constant")


@pytest.fixture
def zoo(tmp_path):
    animals(200).to_pandas().drop(columns="size").to_csv(tmp_path / "zoo.csv", index=False)
    return tmp_path / "zoo.csv"


@pytest.fixture
def instant_baselines(monkeypatch):
    """MissForest runs out of time, and the others give the constant fill."""

    def run_baseline(name, task, budget):
        if "missforest" in name:
            return Outcome(Status.OVER_BUDGET, note=f"stopped after {budget:g} s")
        return Outcome(Status.DONE, task.table.values, 1234.5)

    monkeypatch.setattr(run, "run_baseline", run_baseline)


def test_the_table_has_each_columns_error_the_times_and_a_conclusion(treb, zoo, instant_baselines):
    result = treb("evaluate", "zoo.csv", "--time-budget", "7")
    lines, prose = result.out.splitlines(), " ".join(result.out.split())
    expected = evaluate(pd.read_csv(zoo), against=()).set_index(["column", "imputer"]).loc["weight"]
    weight = next(place for place, line in enumerate(lines) if line.startswith("weight"))
    assert lines[weight].split()[1:4] == [*(f"{error:#.3g}" for error in expected.error), "+"]
    assert f"MAE, n={expected.hidden.treb} ±{expected.std_error.treb:#.2g}" in prose
    assert "1234.5" in next(line for line in lines if line.startswith("Seconds"))
    for_series = "interpolation, seasonal, regression, stl"  # since the species take turns
    assert f"Overall, treb is better than constant, knn, iterative, lightgbm, {for_series}." in prose
    assert "missforest: over its time budget (stopped after 7 s)" in prose
    assert max(map(len, lines)) <= 80
    assert "Read zoo.csv" in result.err


def test_json_holds_the_python_tables_rows_and_no_nan(treb, zoo, instant_baselines):
    options = ["--missing", "mar", "--rate", "0.3", "--seed", "4", "--against", "KNN, missforest"]
    found = json.loads(treb("evaluate", "zoo.csv", "--json", *options).out, parse_constant=pytest.fail)
    results = pd.DataFrame(found.pop("results"))
    expected = evaluate(pd.read_csv(zoo), "mar", 0.3, random_state=4, against=["knn", "missforest"])
    assert found == {"missing": "mar", "rate": 0.3, "seed": 4, "rows": 200, "total_rows": 200}
    pd.testing.assert_frame_equal(results.drop(columns="seconds"), expected.drop(columns="seconds"))


@pytest.mark.parametrize("option", ["--hide", "--only"])
def test_one_column_can_be_named(treb, survey, option):
    result = treb("evaluate", "survey.csv", "--missing", "column", option, "height", "--json", *ALONE)
    assert {row["column"] for row in json.loads(result.out)["results"]} == {"height", "(overall)"}


def test_it_says_when_it_sampled_and_when_cells_are_too_few(treb, zoo):
    prose = " ".join(treb("evaluate", "zoo.csv", "--max-rows", "20", *ALONE).out.split())
    assert "a sample of 20 of the 200 rows" in prose
    assert "no verdict on species, weight" in prose


def test_a_table_in_parts_is_sampled_without_being_read_whole(treb, tmp_path, monkeypatch):
    monkeypatch.setattr("treb.pipeline.sampling.MAX_SAMPLE_ROWS", 100)
    (tmp_path / "zoo").mkdir()
    for seed in range(2):
        pq.write_table(animals(300, seed=seed).drop_columns("size"), tmp_path / "zoo" / f"{seed}.parquet")
    found = json.loads(treb("evaluate", "zoo", "--json", *ALONE).out)
    assert 50 < found["rows"] < 200
    assert found["total_rows"] == 600
    assert found["results"][-1]["verdict"] == "treb is better"


def test_it_says_where_the_real_blanks_are_harder(treb, zoo, monkeypatch):
    monkeypatch.setattr(ColumnScore, "has_harder_blanks", property(lambda score: score.name == "weight"))
    prose = " ".join(treb("evaluate", "zoo.csv", *ALONE).out.split())
    assert "hidden cells in weight, so expect larger errors there. To test them: --missing like-mine" in prose


def test_a_missing_file_is_named(treb):
    result = treb("evaluate", "absent.csv")
    assert result.status == 2
    assert "absent.csv" in result.said


def test_names_are_printed_whole_and_harmless(treb, zoo):
    name = "[red]How much did the animal weigh when it came in?\x1b[2J"
    pd.read_csv(zoo).rename(columns={"weight": name}).to_csv(zoo, index=False)
    assert name.replace("\x1b", "\\x1b") in treb("evaluate", "zoo.csv", *ALONE).out.splitlines()


def test_a_report_is_written_and_never_over_another_file(treb, zoo, instant_baselines):
    assert treb("evaluate", "zoo.csv", "--against", "missforest", "--report", "page.html").status == 0
    assert "over its time budget" in (zoo.parent / "page.html").read_text()
    assert "page.html exists" in treb("evaluate", "zoo.csv", "--report", "page.html").said
    assert "is the input" in treb("evaluate", "zoo.csv", "--report", "zoo.csv", "--force").said


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--rate", "20"], "between 0 and 1"),
        (["--against", "mice"], "not 'mice'"),
        (["--hide", "age"], "--hide"),
        (["--hide", "id"], "does not predict 'id'"),
        (["--report", "-"], "needs a file"),
        (["--rule", "height < nothing"], "nothing"),
    ],
)
def test_mistakes_name_their_cause(treb, survey, options, cause):
    result = treb("evaluate", "survey.csv", *options)
    assert (result.status, result.out) == (2, "")
    assert cause in result.said
