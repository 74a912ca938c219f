import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.stats import norm
from typer.testing import CliRunner

import treb
from tests.support import SimpleEngine, simple_imputer, use_simple_engine
from treb.cli import app

pytestmark = pytest.mark.filterwarnings("ignore:These censored values")


def assays(rows=400, blank=0.0):
    """Log-normal, with a third below 5."""
    rng = np.random.default_rng(0)
    age = rng.normal(size=rows)
    crp = np.exp(2 + 0.7 * age + 0.6 * rng.normal(size=rows)).round(1).clip(min=0.1)
    written = pd.Series(np.where(crp < 5, "<5", np.where(crp > 30, ">30", crp.astype(str))))
    table = pd.DataFrame({"age": (50 + 10 * age).round(), "crp": written.mask(rng.random(rows) < blank)})
    return table, crp


def test_draws_lie_inside_their_intervals_as_the_truth_does():
    table, truth = assays()
    drawn = np.array([each.crp for each in treb.impute(table, engine=SimpleEngine()).draw(10)])
    below, above = table.crp == "<5", table.crp == ">30"
    assert drawn.dtype == float
    assert (drawn[:, ~below & ~above] == truth[~below & ~above]).all()
    assert 0 < drawn[:, below].min() < drawn[:, below].max() < 5
    assert drawn[:, above].min() > 30
    logs = np.log(drawn[:, below]), np.log(truth[below])
    assert logs[0].mean() == pytest.approx(logs[1].mean(), abs=0.12)
    assert logs[0].std() == pytest.approx(logs[1].std(), abs=0.1)
    assert np.corrcoef(logs[0].mean(axis=0), table.age[below])[0, 1] > 0.6


def test_true_blanks_fall_below_the_limit_too():
    table, _ = assays(blank=0.3)
    result, blank = treb.impute(table, effort="quick"), table.crp.isna()
    drawn = np.array([each.crp[blank] for each in result.draw(10)])
    chances = norm.cdf((np.log(5) - 2 - 0.07 * (table.age[blank] - 50)) / 0.6)
    assert (drawn < 5).mean() == pytest.approx(chances.mean(), abs=0.09)
    assert (result.table.crp[blank].astype(float) < 5).mean() > 0.15
    assert result.table.crp[~blank].equals(table.crp[~blank])


def test_a_single_fill_replaces_them_on_request_with_intervals():
    table, truth = assays()
    with pytest.warns(treb.TrebWarning, match='censored="fill"') as caught:
        assert treb.impute(table, engine=SimpleEngine()).table.equals(table)
    assert not any("`na`" in str(each.message) for each in caught)
    result = treb.impute(table, engine=SimpleEngine(), censored="fill")
    cells = result.cells().astype({"value": float, "lower": float, "upper": float})
    assert set(cells.how) == {"estimated"}
    assert len(cells) == table.crp.str.contains("[<>]").sum()
    assert cells.upper[table.crp[cells.row].to_numpy() == "<5"].max() < 5
    assert 0.8 < ((cells.lower <= truth[cells.row]) & (truth[cells.row] <= cells.upper)).mean() < 0.98
    assert result.table.crp[cells.row].astype(float).tolist() == cells.value.tolist()


def test_two_censored_columns_stay_related():
    rng = np.random.default_rng(0)
    shared = rng.normal(size=(500, 1))
    values = pd.DataFrame(np.exp(shared + 0.4 * rng.normal(size=(500, 2))).round(2), columns=["a", "b"])
    table = values.astype(object).mask(values < 0.7, "<0.7")
    drawn = treb.impute(table, engine=SimpleEngine()).draw(5)
    correlation = np.mean([np.log(each).corr().a["b"] for each in drawn])
    assert correlation == pytest.approx(np.log(values).corr().a["b"], abs=0.04)


def test_a_patients_other_visits_inform_a_censored_one():
    rng = np.random.default_rng(0)
    who = np.arange(300) // 5
    load = np.exp(rng.normal(size=60)[who] + 0.4 * rng.normal(size=300)).round(2)
    table = pd.DataFrame({"who": who, "load": np.where(load < 0.6, "<0.6", load.astype(str))})
    filled = treb.impute(table, group="who", censored="fill", effort="quick").table.load.astype(float)
    assert np.corrcoef(filled[load < 0.6], load[load < 0.6])[0, 1] > 0.3


@pytest.mark.parametrize(
    ("entry", "spell", "low", "high"),
    [
        ("<0.1", "{:.1f}".format, 0.001, 0.099),
        ("< 0,5", lambda x: f"{x:.2f}".replace(".", ","), 0.01, 0.49),
        ("≤3", "{:.0f}".format, 1, 3),
        ("<1", "{:.0f}".format, 0, 0),
        (">=12", "{:.1f}".format, 12, np.inf),
        ("<-2", "{:.1f}".format, -np.inf, -2.1),
    ],
)
def test_spellings_of_a_limit(entry, spell, low, high):
    x = np.random.default_rng(0).uniform(3, 12, 100)
    table = pl.DataFrame({"x": x, "y": [entry if at < 10 else spell(each) for at, each in enumerate(x)]})
    [drawn] = treb.impute(table, engine=SimpleEngine()).draw(1)
    assert low <= drawn["y"][:10].min() <= drawn["y"][:10].max() <= high


def test_a_column_with_many_limits_is_still_a_number_and_other_strays_stay():
    table, _ = assays()
    table.loc[table.crp == "<5", "crp"] = [f"<{3 + at % 9}" for at in range((table.crp == "<5").sum())]
    table.loc[0, "crp"] = "refused"
    with pytest.warns(treb.TrebWarning, match=r"stay as typed.*: 'refused' \(1\) in"):
        [drawn] = treb.impute(table, engine=SimpleEngine()).draw(1)
    assert drawn.crp[0] == "refused"
    assert drawn.crp[1:].astype(float).notna().all()


@pytest.mark.filterwarnings("ignore:There is no")
def test_a_saved_model_fills_a_new_censored_row_by_itself(tmp_path, monkeypatch):
    use_simple_engine(monkeypatch)
    table, _ = assays()
    imputer, rows = (
        treb.Imputer(censored="fill").fit(table),
        pd.DataFrame({"age": [25, 60], "crp": ["<4"] * 2}),
    )
    filled = imputer.transform(rows).crp.astype(float)
    assert filled[0] < filled[1] < 4
    imputer.save(tmp_path / "model.treb")
    (tmp_path / "model.treb.rows").unlink()
    assert float(treb.load(tmp_path / "model.treb").transform(rows[1:]).crp.item()) == filled[1]


def test_a_limit_that_the_model_never_saw_stays():
    table = assays()[0].query("crp != '<5' and crp != '>30'")
    with pytest.warns(treb.TrebWarning, match="nothing is learned from them: '<5'"):
        filled = simple_imputer(censored="fill").fit(table).transform(table[:2].assign(crp=["<5", "7.5"]))
    assert filled.crp.tolist() == ["<5", "7.5"]


@pytest.mark.parametrize("extension", ["csv", "xlsx", "parquet"])
def test_the_command_draws_and_fills_them(extension, tmp_path, monkeypatch):
    use_simple_engine(monkeypatch)
    monkeypatch.chdir(tmp_path)
    table, _ = assays(120, blank=0.1)
    getattr(table, {"xlsx": "to_excel"}.get(extension, f"to_{extension}"))(
        name := f"t.{extension}", index=False
    )
    below = table.crp == "<5"
    run = CliRunner().invoke(app, ["impute", name, "--draws", "2", "-o", "long.csv", "--report", "page.html"])
    assert run.exit_code == 0, run.output
    assert "as intervals" in run.output
    assert "--na" not in run.output
    copies = pd.read_csv("long.csv").crp.to_numpy().reshape(3, -1)
    assert np.isnan(copies[0, below]).all()
    assert (copies[1:, below] < 5).all()
    assert CliRunner().invoke(app, ["impute", name, "--censored", "fill"]).exit_code == 0
    assert (treb.read(f"t.filled.{extension}").crp[below] < 5).all()
    assert treb.impute(name).draw(1)[0].crp.dtype == float


def test_rows_whose_values_are_all_censored_are_no_skip_pattern():
    x = np.linspace(0, 10, 150)
    table = pd.DataFrame({"x": x, "y": np.where(x < 3, "<3", (x + np.sin(7 * x) / 9).round(2).astype(str))})
    table.loc[[5, 15, 25, 100], "y"] = None
    result = treb.impute(table, engine=SimpleEngine())
    assert not result.rules.rule.str.contains("is blank").any()
    assert (result.table.y[[5, 15, 25]].astype(float) < 3).all()


def test_a_sum_fixes_a_censored_part_and_its_limit_outranks_the_sum():
    table, crp = assays()
    table["total"] = table.age + crp
    table.loc[wrong := table.crp.eq("<5").idxmax(), "total"] += 10
    with pytest.warns(treb.TrebWarning):
        result = treb.impute(table, engine=SimpleEngine(), rules="total == age + crp")
    [drawn] = result.draw(1)
    assert drawn.crp[wrong] == 4.9
    assert drawn.crp.drop(wrong).tolist() == pytest.approx(np.delete(crp, wrong))


def test_a_censored_cell_that_a_rule_fixes_at_zero_is_zero():
    table, truth = assays()
    truth[(row := np.flatnonzero(table.crp == "<5")[0])] = 0
    table = table.assign(total=(table.age + truth).round(1))
    result = treb.impute(table, engine=SimpleEngine(), rules=["total == age + crp"], censored="fill")
    assert float(result.table.crp[row]) == 0


@pytest.mark.parametrize("noise", [0.02, 0.2])
def test_long_censored_runs_neither_run_away_nor_cling_to_the_limit(noise):
    rng = np.random.default_rng(3)
    x = 1.4 * np.sin(np.arange(300) / 19) + noise * rng.normal(size=300)
    level, above = np.exp(1 + x).round(2), x > -0.3
    written = np.where(above, ">2", level.astype(str))
    table = pd.DataFrame({"day": range(300), "level": written, "y": (x + rng.normal(size=300)).round(2)})
    result = treb.impute(table, time="day", censored="fill", effort="quick")
    depths = [np.log(each.level[above] / 2).mean() for each in result.draw(10)]
    assert depths == pytest.approx([np.log(level[above] / 2).mean()] * 10, rel=0.55)


@pytest.mark.parametrize(("entry", "is_advised"), [("<LOD", True), ("ND", True), ("refused", False)])
def test_an_entry_that_hides_its_limit_gets_advice_to_write_it(entry, is_advised):
    table = assays()[0].query("crp != '>30'").replace("<5", entry)
    with pytest.warns(treb.TrebWarning, match="stay as typed") as caught:
        treb.impute(table, engine=SimpleEngine(), columns={"crp": "number"})
    assert any("write the limit" in str(each.message) for each in caught) == is_advised
