import sys
from datetime import date, timedelta
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import treb
from tests.cli.conftest import treb as command  # noqa: F401
from tests.pipeline.support import use_chunks
from tests.support import SimpleEngine, SimpleModel, animals, as_lists, convert

pytestmark = [pytest.mark.usefixtures("command"), pytest.mark.filterwarnings("ignore::treb.TrebWarning")]

ROWS = 48
DAY = date(2024, 1, 5)
# How people write a column, from a row's level (0 to 2) and a number of its own (0 to 99).
STYLES = {
    "whole": lambda level, n: f"{100 * level + n}",
    "decimal": lambda level, n: f"{level + n / 100:.2f}",
    "money": lambda level, n: f"${30_000 * level + 137 * n + 1000:,}",
    "percent": lambda level, n: f"{level * 10 + n % 10}%",
    "censored": lambda level, n: "<5" if n < 8 else f"{5 + level * 20 + n / 10}",
    "cased": lambda level, n: (
        ["male", "female", "other"][level].title() if n < 20 else ["male", "female", "other"][level]
    ),
    "spaced": lambda level, n: f" group {'abc'[level]}",
    "flag": lambda level, n: ["true", "false", "false"][level],
    "day": lambda level, n: f"{DAY + timedelta(40 * level + n):%d/%m/%Y}",
    "name": lambda level, n: f"Q{level}x{n}",
}


def written(styles, seed, marker=""):
    """A table of texts, in which each column tells much about the others."""
    rng = np.random.default_rng(seed)
    levels = [row % 3 for row in range(ROWS)]
    table = pd.DataFrame(
        {s: list(map(STYLES[s], levels, rng.integers(100, size=ROWS).tolist())) for s in styles}
    )
    return table.mask(rng.random(table.shape) < 0.12, marker).assign(level=np.array(list("ABC"))[levels])


@settings(max_examples=12, suppress_health_check=list(HealthCheck))
@given(
    st.lists(st.sampled_from(list(STYLES)), min_size=2, max_size=5, unique=True),
    st.integers(0, 99),
    st.sampled_from(["", "?"]),
)
def test_a_table_gets_the_same_kinds_and_fills_as_a_file_as_a_frame_and_as_parquet(styles, seed, marker):
    texts = written(styles, seed, marker)
    texts.to_csv("table.csv", index=False)
    pd.read_csv("table.csv").to_parquet("typed.parquet")
    texts.to_parquet("texts.parquet")
    tables = [
        "table.csv",
        pd.read_csv("table.csv"),
        texts,
        "typed.parquet",
        "texts.parquet",
        treb.read("table.csv"),
    ]
    first, *others = results = [treb.impute(table) for table in tables]
    for other in others:
        pd.testing.assert_frame_equal(
            *(each.columns[["column", "kind", "blanks"]] for each in (first, other))
        )
        doubts = ["row", "column", "lower", "upper", "probability", "how"]
        pd.testing.assert_frame_equal(first.cells()[doubts], other.cells()[doubts], check_dtype=False)
    first.write("filled.csv")
    filled = pd.read_csv("filled.csv", dtype=str, keep_default_na=False)
    assert as_lists(filled.map(str.strip)) == as_lists(results[2].table.map(str.strip))


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_python_writes_the_bytes_that_the_command_does(command, monkeypatch, streamed, name):  # noqa: F811
    if streamed:
        use_chunks(monkeypatch)
    written(["money", "cased", "day", "censored"], 0, "?").to_csv("table.csv", index=False)
    files = [name, "cells.csv", "page.html"]
    assert command("impute", "table.csv", "-o", name, "--cells", files[1], "--report", files[2]).status == 0
    expected = [Path(file).read_bytes() for file in files]
    treb.impute("table.csv").write(name, cells=files[1], report=files[2])
    assert [Path(file).read_bytes() for file in files] == expected


def test_a_streamed_file_has_the_table_and_cells_of_a_whole_one(monkeypatch):
    written(["money", "cased", "day", "censored"], 0).to_csv("table.csv", index=False)
    whole = treb.impute("table.csv")
    use_chunks(monkeypatch)
    streamed = treb.impute("table.csv")
    assert (whole.is_in_memory, streamed.is_in_memory) == (True, False)
    pd.testing.assert_frame_equal(streamed.table, whole.table)
    pd.testing.assert_frame_equal(streamed.cells(), whole.cells())
    pd.testing.assert_frame_equal(streamed.draw(2)[1], whole.draw(2)[1])


def test_a_model_from_either_interface_fills_through_the_other(command):  # noqa: F811
    texts = written(["money", "percent", "cased", "spaced", "day"], 1)
    texts.to_csv("table.csv", index=False)
    treb.Imputer().fit(texts).save("python.treb")
    command("fit", "table.csv", "-o", "command.treb")
    expected = treb.impute(texts, find_links=False).table
    pd.testing.assert_frame_equal(treb.load("command.treb").transform(texts), expected)
    command("impute", "table.csv", "--model", "python.treb", "-o", "out.csv")
    pd.testing.assert_frame_equal(pd.read_csv("out.csv", dtype=str, keep_default_na=False), expected)


def test_one_new_row_is_read_and_spelled_as_the_fitted_rows_were():
    imputer = treb.Imputer().fit(written(["money", "percent", "spaced", "day"], 0))
    row = {"money": [np.nan], "percent": [None], "spaced": [None], "day": ["02/04/2024"], "level": ["C"]}
    [money, percent, spaced, *_] = imputer.transform(pd.DataFrame(row)).iloc[0]
    assert (money[0], money[3], percent[0], percent[-1], spaced) == ("$", ",", "2", "%", " group c")


def test_text_that_could_be_read_in_two_ways_is_settled_by_a_setting():
    table = pd.DataFrame(
        {"when": ["01/02/2024", "01/03/2024", None, "01/05/2024"], "x": [1.5, 2.5, 3.5, 4.5]}
    )
    with pytest.raises(treb.TrebError, match="`day_first=True`"):
        treb.impute(table)
    assert treb.impute(table, day_first=True, only="when").table["when"][2].endswith("/2024")


def test_everything_reads_one_pass_of_the_engine(monkeypatch):
    animals().to_pandas().to_csv("table.csv", index=False)
    imputer, asked, forecast = treb.Imputer(find_rules=False).fit(animals()), [], SimpleModel.forecast
    monkeypatch.setattr(
        "treb.report.page.feature_importance", lambda *arguments: []
    )  # which asks other questions
    monkeypatch.setattr(SimpleModel, "forecast", lambda *each: asked.append(each[2].sum()) or forecast(*each))
    result = treb.impute("table.csv", model=imputer)
    result.write("out.csv", cells="cells.csv", report="page.html")
    assert sum(asked) == len(result.cells()) == treb.read("table.csv").isna().sum(axis=None)
    assert result.table.notna().all(axis=None)


def test_cells_say_how_each_blank_was_settled():
    table = pd.DataFrame(
        {"a": np.arange(40.0) % 7, "b": np.arange(40.0) % 9, "name": [f"N{n}" for n in range(40)]}
    )
    table = table.assign(total=table.a + table.b)
    table.loc[0, "a"], table.loc[1, ["b", "total"]], table.loc[2, "name"] = np.nan, np.nan, None
    cells = treb.impute(table, rules="total == a + b").cells()
    assert cells.how.tolist() == ["deduced", "estimated", "estimated", "left"]
    assert cells.reason[0] == "follows from total == a + b"


def test_a_row_that_tells_nothing_is_left_in_a_single_fill_but_drawn():
    table = animals().to_pandas().assign(name=[f"N{n}" for n in range(80)])
    table.iloc[3, :5] = None
    result = treb.impute(table, find_links=False)
    assert set(result.cells().query("how == 'left'").row) == {3}
    assert result.table.iloc[3, :5].isna().all()
    assert result.draw(2)[0].notna().all(axis=None)
    assert treb.Imputer().fit_transform(table).notna().all(axis=None)


def test_read_keeps_strays_and_falls_back_on_arrow(monkeypatch):
    Path("lab.csv").write_text(
        "Results\n\nday;level\n"
        + "".join(f"{13 + n}/01/2024;{n},5\n" for n in range(9))
        + "30/01/2024;<5\n31/01/2024;n/a\n"
    )
    table = treb.read("lab.csv")
    assert table["day"][0] == pd.Timestamp(2024, 1, 13)
    assert as_lists(table)["level"][-3:] == [8.5, "<5", None]
    monkeypatch.setitem(sys.modules, "pandas", None)
    assert treb.read("lab.csv")["level"].to_pylist()[-3:] == ["8.5", "<5", None]


def test_any_frame_comes_back_in_its_library_and_can_be_written(library):
    table = convert(animals(), library)
    result = treb.impute(table)
    assert {type(each) for each in (result.table, result.cells(0.5), result.accuracy, result.links)} == {
        type(table)
    }
    result.write("out.csv")
    assert as_lists(pd.read_csv("out.csv")) == as_lists(result.table)
    result.write("draws.csv", draws=2)
    last = pd.read_csv("draws.csv").query("`.imp` == 2")
    assert last["weight"].tolist() == as_lists(result.draw(2)[1])["weight"]


def test_a_frames_index_is_written_and_an_array_is_filled():
    table = animals().to_pandas().rename_axis("tag").rename(index=lambda n: f"T{n}")
    treb.impute(table).write("out.csv")
    assert pd.read_csv("out.csv")["tag"].tolist() == table.index.tolist()
    result = treb.impute(np.column_stack([table.weight, table.height, np.arange(80) % 3]))
    result.write("array.csv")
    np.testing.assert_array_equal(pd.read_csv("array.csv"), result.table)


def test_options_reach_every_setting(command):  # noqa: F811
    table = animals().to_pandas()
    table.to_csv("table.csv", index=False)
    options = ["--ordered", "size=small,medium,large", "--columns", "height=input", "--add-indicator"]
    assert command("impute", "table.csv", "-o", "out.csv", *options).status == 0
    result = treb.impute(table, columns={"height": "input"}, add_indicator=True)
    assert as_lists(pd.read_csv("out.csv")) == as_lists(result.table)
    usage = command("fit", "--help").out
    flags = {name: name.replace("_", "-") for name in treb.Imputer().get_params()}
    assert [
        name for name, flag in flags.items() if f"--{flag}" not in usage and f"--no-{flag}" not in usage
    ] == []


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"efort": "quick"}, "no setting named 'efort'"),
        ({"sheet": "data"}, "`sheet` applies to a file"),
        ({"complete": True}, "for an Imputer"),
        ({"columns": {"species": ["cat", "dog"]}}, "declared order lacks: 'pig'"),
    ],
)
def test_a_mistake_is_named(options, cause):
    with pytest.raises(treb.TrebError, match=cause):
        treb.impute(animals(), **options)


@pytest.mark.usefixtures("simple_engine_by_name")
@pytest.mark.parametrize(
    ("name", "read"), [("out.csv", pd.read_csv), ("out.xlsx", partial(pd.read_excel, engine="calamine"))]
)
@pytest.mark.parametrize("is_file", [False, True])
def test_an_unnamed_index_is_written_as_pandas_writes_it(tmp_path, name, read, is_file):
    frame = pd.DataFrame({"a": [1.5, 2.5, None, 4.5], "b": list("uvuv")}, index=[7, 3, 9, 20])
    frame.to_parquet(tmp_path / "in.parquet")
    treb.impute(tmp_path / "in.parquet" if is_file else frame).write(tmp_path / name)
    written = read(tmp_path / name, index_col=0)
    assert (written.index.name, list(written.index), list(written)) == (None, [7, 3, 9, 20], ["a", "b"])


def visits():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"person": np.arange(120) // 4, "visit": np.arange(120) % 4})
    return table.assign(dose=rng.integers(1, 90, 120), score=rng.normal(50, 9, 120).round(1))


def test_a_shift_of_a_complete_column_moves_nothing_and_says_so():
    table = visits()
    table.loc[::7, "score"] = np.nan
    result = treb.impute(table, engine=SimpleEngine())
    with pytest.warns(treb.TrebWarning, match="No draw of 'dose' was shifted: it has no blank"):
        shifted = result.draw(2, shift={"dose": 5})
    pd.testing.assert_frame_equal(shifted[1], result.draw(2)[1])


def test_a_column_that_only_leaves_out_is_not_said_to_need_a_kind():
    table = visits()
    table.loc[::7, ["score", "dose"]] = np.nan
    with pytest.warns(treb.TrebWarning) as caught:
        treb.impute(table, only="score", engine=SimpleEngine())
    said = " ".join(str(each.message) for each in caught)
    assert "not among the columns to fill" in said
    assert "declare its kind" not in said


def test_the_methods_paragraph_counts_the_added_rows():
    table = visits().drop(index=[5, 18, 43])
    result = treb.impute(table, group="person", time="visit", add_rows=True, effort="quick")
    assert "includes 3 rows that were added" in result.report().html


def test_a_limit_that_overrules_an_equation_is_the_reason_and_lies_in_the_interval():
    table = visits().assign(total=lambda t: t.dose + t.visit).astype({"total": str})
    table.loc[row := table.dose.idxmax(), "total"] = "<5"
    result = treb.impute(table, rules="total == dose + visit", censored="fill", engine=SimpleEngine())
    cell = result.cells().set_index("row").loc[row]
    assert cell["lower"] <= float(cell["value"]) < 5
    assert (cell["how"], cell["reason"]) == ("estimated", "censored, so estimated beyond its limit")


def test_a_cell_that_rounding_leaves_in_doubt_is_estimated_within_its_last_digit():
    parts = np.random.default_rng(0).uniform(1, 9, (200, 3))
    truth = pd.DataFrame(parts, columns=list("abc")).assign(mean=parts.mean(axis=1)).round(9)
    cells = treb.impute(truth.assign(a=truth.a.mask(truth.index < 30)), engine=SimpleEngine()).cells()
    assert set(cells["how"]) == {"estimated"}
    assert (cells["value"] != truth.a[:30]).any()
    assert truth.a[:30].between(cells["lower"], cells["upper"]).all()
    assert (cells["upper"] - cells["lower"]).max() < 1e-8
