"""What is said of a model whose held-out cells are few, or whose fills are no better than a constant."""

import warnings
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest

import treb
from tests.support import simple_imputer
from treb.cli import main
from treb.uncertainty.assessment import Accuracy


def sums(rows, seed=0):
    rng = np.random.default_rng(seed)
    a = rng.uniform(1, 100, rows)
    b = 2 * a + rng.normal(0, 20, rows)
    return pd.DataFrame({"a": a, "b": b, "c": a + b + rng.normal(0, 10, rows)}).round(1)


def with_noise():
    """Nothing tells `noise` or `whole`."""
    table = sums(400).assign(
        **dict(zip(("noise", "whole"), np.random.default_rng(1).normal(size=(2, 400)), strict=True))
    )
    table.loc[::7, "c"] = table.loc[::9, "noise"] = np.nan
    return table


@pytest.mark.parametrize(
    ("cells", "error", "baseline", "gain_error", "note"),
    [
        (0, None, None, None, "too few cells"),
        (9, 2.0, 1.0, 0.1, "too few cells"),
        (10, 0.9, 1.0, 0.1, None),
        (10, 0.99, 1.0, 0.1, "no better than a constant"),
        (9999, 0.99, 1.0, 0.001, None),
        (50, 0.0, 0.0, 0.0, None),
    ],
)
def test_the_note(cells, error, baseline, gain_error, note):
    assert Accuracy("x", cells, error, baseline, None, gain_error).note == note


def test_no_figure_is_given_from_a_few_cells(tmp_path, capsys, monkeypatch):
    table = sums(14)
    table.loc[[2, 5, 8], "c"] = np.nan
    result = treb.impute(table, effort="quick")
    assert result.accuracy[["error", "baseline", "coverage"]].isna().all(axis=None)
    assert set(result.accuracy.note) == {"too few cells"}
    assert "Too few held-out cells to judge" in result.report().html
    assert "% coverage" not in result.report().html
    table.to_csv(tmp_path / "few.csv", index=False)
    monkeypatch.setattr("sys.argv", ["treb", "impute", str(tmp_path / "few.csv"), "--effort", "quick"])
    monkeypatch.setattr("signal.signal", lambda number, handler: None)
    with suppress(SystemExit):
        main()
    said = capsys.readouterr()
    assert "too few cells" in said.out + said.err


def test_intervals_from_fourteen_rows_cover():
    covered = []
    for seed in range(8):
        table = sums(214, seed)
        imputer, truth = treb.Imputer(effort="quick").fit(table[:14]), table.c[14:].to_numpy()
        cells = imputer.cells(table[14:].assign(c=np.nan))
        covered.append(((cells.lower <= truth) & (truth <= cells.upper)).mean())
    assert 0.85 < np.mean(covered) < 0.98


@pytest.mark.parametrize(
    "run", [lambda t: simple_imputer().fit_transform(t), lambda t: treb.impute(t, effort="quick")]
)
def test_python_warns_once_of_the_filled_columns_that_are_no_better_than_a_constant(run):
    with pytest.warns(treb.TrebWarning, match="The fills of 'noise' are no better than a constant") as caught:
        run(with_noise())
    assert len(caught) == 1


def test_a_column_without_blanks_gets_a_note_but_no_warning():
    with warnings.catch_warnings(action="error"):
        accuracy = simple_imputer().fit(with_noise().drop(columns="noise")).accuracy_
    assert accuracy.dropna(subset="note").column.tolist() == ["whole"]


def test_a_lone_column_is_no_better_than_a_constant():
    values = (300 + 4 * np.arange(72) + 40 * np.sin(np.arange(72))).round()
    with pytest.warns(treb.TrebWarning, match="no better than a constant"):
        treb.Imputer().fit(pd.DataFrame({"v": np.where(np.arange(72) % 12 == 5, np.nan, values)}))
