import pandas as pd
import pytest
from typer.testing import CliRunner

import treb
from tests.support import animals
from treb.cli import app

pytestmark = [
    pytest.mark.usefixtures("simple_engine_by_name"),
    pytest.mark.filterwarnings("ignore::treb.TrebWarning"),
]


def test_a_result_prints_what_the_command_does(tmp_path):
    path = tmp_path / "t.csv"
    animals(rows=200).to_pandas().to_csv(path, index=False, na_rep="?")
    printed = str(treb.impute(path, find_rules=False, find_links=False))
    assert all(
        text in " ".join(printed.split()) for text in ("200 rows, 5 columns", "?", "Filled", "Typical error")
    )
    ran = CliRunner().invoke(app, ["impute", str(path), "--no-find-rules", "--no-find-links"])
    assert ran.stderr.startswith(f"{printed}\nWrote")


def test_a_notebook_gets_the_summary_as_html_with_no_markup_from_the_table():
    table = animals(rows=200).to_pandas().rename(columns={"weight": "<b>$kg$"})
    result = treb.impute(table.assign(empty=None))
    html = result._repr_html_()
    assert "<p>Read the table: 200 rows, 6 columns.</p>" in html
    assert ">&lt;b&gt;<span>$</span>kg<span>$</span></td>" in html
    assert "<li>empty: 200 cells" in html
    assert "<b>" not in html


def test_a_lazy_table_is_not_filled_to_be_printed(monkeypatch):
    dd = pytest.importorskip("dask.dataframe")
    result = treb.impute(dd.from_pandas(animals(rows=200).to_pandas()[["species", "weight"]], 2))
    monkeypatch.delattr("treb.pipeline.datasets.fill_blanks")
    assert "filled as it is read" in str(result)
    assert "Blanks in sample" in str(result)


def test_a_plot_has_the_results_level():
    table = animals(rows=60).to_pandas().assign(day=pd.date_range("2024-01-01", periods=60))
    figure = treb.impute(table, time="day", level=0.8).plot("weight")
    assert "80% interval" in [text.get_text() for text in figure.legends[0].get_texts()]


def test_a_table_without_blanks_says_so():
    assert str(treb.impute(pd.DataFrame({"a": [1, 2]}))).endswith("No cell is blank.")
