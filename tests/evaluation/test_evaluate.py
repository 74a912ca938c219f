import pickle
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import treb
from tests import support
from tests.support import SimpleEngine, animals, as_lists, convert, simple_imputer, twins
from treb.evaluation import Missing, Setup, run
from treb.evaluation.task import Outcome, Status

ROWS = 120


def evaluate(table, *arguments, against=(), **settings):
    return treb.evaluate(table, *arguments, against=against, engine=SimpleEngine(), **settings)


def evaluation_of(table, imputer=None, **setup):
    return support.evaluation_of(table, imputer or simple_imputer(), Setup(against=(), **setup))


def hidden_rows(evaluation):
    return {score.column.name: score.hidden_cells.rows.tolist() for score in evaluation.scores}


def visits():
    rng, row = np.random.default_rng(0), np.arange(ROWS)
    return pd.DataFrame(
        {
            "id": row + 1,
            "patient": row // 4,
            "seen": [date(2024, 1, 1) + timedelta(days=int(day)) for day in row],
            "notes": [f"Seen by the nurse, who wrote note number {n} of the week" for n in row],
            "arm": np.where(row % 2, "drug", "placebo"),
            "dose": np.where(row % 10 == 0, -1, rng.integers(50, size=ROWS)),
            "weight": rng.normal(70, 9, ROWS).round(1),
        }
    )


def test_the_result_is_a_frame_of_the_inputs_library_and_the_same_in_each(library):
    table = convert(animals(), library)
    result, expected = evaluate(table), as_lists(evaluate(animals()))
    assert type(result) is type(table)
    assert as_lists(table) == as_lists(convert(animals(), library))
    found = as_lists(result)
    assert found["column"][::2] == [*animals().column_names, "(overall)"]
    assert found["measure"][::2] == ["share wrong", "MAE", "MAE", "share wrong", "share wrong", "relative"]
    assert found["error"] == pytest.approx(expected["error"])
    assert (found["imputer"][-2:], found["verdict"][-2:]) == (["treb", "constant"], [None, "treb is better"])


def test_the_errors_are_those_of_an_imputer_fitted_on_the_plain_uniform_mask():
    table = visits()[["arm", "dose", "weight"]]
    hidden = np.random.default_rng([3, run.HIDING_STREAM]).random(table.shape) < 0.3
    holed = table.mask(hidden)
    filled = simple_imputer(random_state=3).fit_transform(holed)
    result = evaluate(table, "mcar", 0.3, random_state=3).set_index(["column", "imputer"])
    truth, wrong = table.weight[hidden[:, 2]], (filled.arm != table.arm)[hidden[:, 0]]
    assert result.error["weight", "treb"] == pytest.approx((filled.weight - truth).abs().mean())
    assert result.error["weight", "constant"] == pytest.approx((holed.weight.median() - truth).abs().mean())
    assert result.error["arm", "treb"] == pytest.approx(wrong.mean())
    assert result.hidden["arm", "treb"] == len(wrong)


def test_hidden_values_reach_neither_treb_nor_the_baselines(monkeypatch):
    table, shown = visits()[["arm", "dose", "weight"]], []
    other, rows = table.copy(), hidden_rows(evaluation_of(table))
    other.loc[rows["arm"], "arm"] = "a label that only hidden cells have"
    other.loc[rows["weight"], "weight"] *= -1.2345
    monkeypatch.setattr(
        run, "run_baseline", lambda name, task, budget: shown.append(task.values) or Outcome(Status.FAILED)
    )
    first, second = (
        support.evaluation_of(each, simple_imputer(), Setup(against=("knn",))) for each in (table, other)
    )
    assert first.blanks.schema == second.blanks.schema
    assert pickle.dumps(first.blanks.model.engine_model) == pickle.dumps(second.blanks.model.engine_model)
    np.testing.assert_array_equal(*shown)


def test_only_cells_that_treb_would_fill_are_hidden():
    imputer = simple_imputer(columns={"arm": "input", "patient": "ignore"}, na={"dose": [-1]})
    rows = hidden_rows(evaluation_of(visits(), imputer, rate=0.6))
    assert list(rows) == ["dose", "weight"]
    assert all(row % 10 for row in rows["dose"])
    assert not hasattr(imputer, "n_features_in_")


def test_keys_stay_whole_and_a_group_counts_once(simple_engine_by_name, monkeypatch):
    monkeypatch.setattr(SimpleEngine, "name", "cells")
    evaluation = evaluation_of(visits(), treb.Imputer(group="patient", time="seen"))
    rows = hidden_rows(evaluation)
    assert list(rows) == ["arm", "dose", "weight"]
    assert evaluation.trials[0].scores["dose"].error.sample_size == len({row // 4 for row in rows["dose"]})


def test_a_declared_date_is_scored_in_days():
    table = visits()[["seen", "patient"]]
    row = evaluate(table, columns={"seen": "date", "patient": "number"}, hide="seen").iloc[0]
    assert row.measure == "MAE in days"
    assert 0.5 < row.error < 8


def test_a_cell_that_a_rule_leaves_blank_counts_as_the_constant():
    imputer = simple_imputer(rules=['weight is blank if arm == "drug"'])
    table = visits()[["arm", "weight"]]
    evaluation = evaluation_of(table, imputer, hide=("weight",))
    cells = evaluation.scores[0].hidden_cells
    assert np.isnan(cells.value).tolist() == (cells.rows % 2 == 1).tolist()
    fills = np.where(np.isnan(cells.value), table.weight.drop(cells.rows).median(), cells.value)
    assert evaluation.trials[0].scores["weight"].error.value == pytest.approx(
        np.abs(fills - table.weight.to_numpy()[cells.rows]).mean()
    )


@pytest.mark.parametrize("missing", Missing)
def test_hide_names_the_columns(missing):
    result = as_lists(evaluate(animals(), missing, hide=["size", "weight"]))
    assert result["column"][::2] == ["weight", "size", "(overall)"]


@pytest.mark.parametrize("settings", [{"hide": "x"}, {"columns": {"twin": "input", "hint": "input"}}])
def test_like_mine_takes_a_whole_pattern_though_only_part_is_scored(settings):
    """With its twin in view, x's error would be a fifth of this."""
    table = twins(blank_rows=80)
    part, whole = evaluate(table, "like-mine", **settings), evaluate(table, "like-mine")
    assert set(part.column) == {"x", "(overall)"}
    assert part.error[0] == pytest.approx(whole.error[0])


def test_like_mine_copies_gaps_in_time_whole(simple_engine_by_name, monkeypatch):
    monkeypatch.setattr(SimpleEngine, "name", "cells")
    day = np.arange(800)
    table = pd.DataFrame({"day": day, "level": np.where(day % 200 < 10, np.nan, np.sin(day / 9))})
    shuffled = table.sample(frac=1, random_state=0)
    evaluation = evaluation_of(shuffled, treb.Imputer(time="day"), missing="like-mine", rate=0.1)
    days = np.sort(shuffled.day.iloc[evaluation.scores[0].hidden_cells.rows])
    assert 80 <= len(days) < 90
    assert (np.diff(days) > 1).sum() < 12


def test_a_note_says_where_the_real_blanks_are_harder_than_the_hidden_cells():
    noted = {
        missing: treb.evaluate(twins(blank_rows=80), missing, against=(), effort="quick").dropna(
            subset="note"
        )
        for missing in ("mcar", "like-mine")
    }
    assert noted["mcar"][["column", "imputer"]].to_numpy().tolist() == [["x", "treb"], ["twin", "treb"]]
    assert noted["like-mine"].empty


def test_intervals_lie_around_the_fills_of_numbers():
    species, weight, *_ = evaluation_of(animals(200), simple_imputer(find_rules=False)).scores
    assert species.accuracy.coverage is None
    cells = weight.examples
    assert ((cells.lower <= cells.fill) & (cells.fill <= cells.upper)).all()
    assert 0.7 < weight.accuracy.coverage <= 1


def test_an_array_is_evaluated_by_position():
    result = evaluate(visits()[["dose", "weight"]].to_numpy(int), hide=1)
    assert result.column.tolist() == [1, 1, "(overall)", "(overall)"]


def test_a_baseline_that_does_not_finish_keeps_its_rows():
    result = evaluate(convert(animals(), "pandas"), against=["missforest", "knn"], time_budget=0.5)
    stopped, done = (result[result.imputer == name] for name in ("missforest", "knn"))
    assert set(stopped.status) == {"over its time budget"}
    assert len(stopped) == len(done)
    assert stopped.error.isna().all()
    ours = result[result.imputer == "treb"].error.to_numpy()
    assert done.difference.to_numpy() == pytest.approx(done.error.to_numpy() - ours)


def test_a_long_table_is_sampled_and_its_row_numbers_are_not_taken_for_measurements():
    table = visits()[["id", "dose", "weight"]].rename(columns={"id": "entry"})
    with pytest.warns(treb.TrebWarning, match="sample of 50 of the 120 rows"):
        assert set(evaluate(table, max_rows=50).column) == {"dose", "weight", "(overall)"}
    evaluation = evaluation_of(table, max_rows=50)
    assert evaluation.rows == 50
    assert evaluation.positions.max() > 100
    assert not evaluation.blanks.schema.columns[0].informs


def test_a_sample_keeps_groups_whole_and_series_unbroken(simple_engine_by_name, monkeypatch):
    monkeypatch.setattr(SimpleEngine, "name", "cells")
    table = visits().sample(frac=1, random_state=0)
    grouped, series = (
        table.iloc[evaluation_of(table, treb.Imputer(**keys), max_rows=40).positions]
        for keys in ({"group": "patient"}, {"time": "seen"})
    )
    assert set(grouped.patient.value_counts()) == {4}
    assert sorted(series.index) == list(range(80, 120))


def test_a_small_dask_frame_gives_the_errors_of_the_same_table_in_memory():
    table = visits()[["arm", "dose", "weight"]]
    parts = pytest.importorskip("dask.dataframe").from_pandas(table, npartitions=3)
    assert evaluate(parts).error.tolist() == evaluate(table).error.tolist()


def test_a_tiny_table_gets_no_errors_and_no_verdict():
    result = evaluate(pd.DataFrame({"a": [1.5, 2.5, 4.0, 3.5], "b": [2.0, 4.5, 8.5, 7.0]}), rate=0.4)
    assert result[["error", "std_error", "relative", "difference", "coverage"]].isna().all(axis=None)
    assert set(result.verdict.dropna()) == set(result.note) == {"too few cells"}


@pytest.mark.parametrize("seed", [0, 1])
def test_cells_are_hidden_in_a_table_whose_blanks_were_made_from_the_same_seed(seed):
    table = visits()[["dose", "weight"]]
    table = table.mask(np.random.default_rng(seed).random(table.shape) < 0.2)
    assert evaluate(table, random_state=seed).hidden.min() > 10


def test_a_file_is_evaluated_as_its_frame_is_and_gets_a_report(tmp_path):
    table = visits()[["arm", "dose", "weight"]]
    table.to_csv(tmp_path / "visits.csv", index=False)
    errors = evaluate(tmp_path / "visits.csv", report=tmp_path / "page.html").error
    assert errors.tolist() == evaluate(table).error.tolist()
    assert "visits.csv" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"missing": "random"}, "one of mcar, mar"),
        ({"rate": 20}, "between 0 and 1"),
        ({"rate": 1e-9}, "No cell was hidden"),
        ({"against": "mice"}, "not 'mice'"),
        ({"time_budget": 0}, "seconds above 0"),
        ({"max_rows": 0.5}, "whole number"),
        ({"hide": "age"}, "`hide` names 'age'"),
        ({"hide": "id"}, "does not predict 'id' .identifier"),
        ({"efort": "quick"}, "setting named 'efort'"),
        ({"random_state": -1}, "random_state"),
    ],
)
def test_bad_settings_name_the_cause(settings, cause):
    with pytest.raises(treb.TrebError, match=cause):
        evaluate(visits(), **settings)


def test_a_table_with_nothing_to_predict_is_refused():
    with pytest.raises(treb.TrebError, match="no column that treb predicts"):
        evaluate(pa.table(visits()[["id", "notes"]]))
