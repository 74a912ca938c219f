"""A fill takes its label's commonest spelling, so one stray space does not spread."""

import pandas as pd
import pyarrow as pa
import pytest

import treb
from tests.pipeline.support import use_chunks
from tests.support import use_simple_engine
from treb.io.export import export
from treb.parse.column import with_usual_spaces

READERS = {
    ".csv": pd.read_csv,
    ".xlsx": pd.read_excel,
    ".parquet": pd.read_parquet,
    ".feather": pd.read_feather,
    ".jsonl": lambda path: pd.read_json(path, lines=True),
    ".sav": pd.read_spss,
    ".dta": pd.read_stata,
}


def regions():
    labels = [" north", *["north", "north", "north", "south", None] * 12]
    return pa.table({"region": labels, "size": [float(row % 7) for row in range(len(labels))]})


def assert_no_spread(labels, copies=1):
    counts = pd.Series(labels).value_counts()
    assert counts.get(" north", 0) <= copies
    assert counts["north"] > 36 * copies


@pytest.mark.parametrize("extension", READERS)
def test_a_stray_space_does_not_spread_in_a_file(tmp_path, monkeypatch, extension):
    use_simple_engine(monkeypatch)
    export(regions(), path := tmp_path / f"t{extension}", path)
    result = treb.impute(path)
    for written in {extension, ".csv", ".parquet"}:
        result.write(out := tmp_path / f"out{written}")
        assert_no_spread(READERS[written](out)["region"])
    result.write(draws := tmp_path / f"draws{extension}", draws=2)
    assert_no_spread(READERS[extension](draws)["region"], copies=3)


@pytest.mark.parametrize("extension", [".csv", ".parquet"])
def test_a_stray_space_does_not_spread_in_a_streamed_file(tmp_path, monkeypatch, extension):
    use_simple_engine(monkeypatch)
    use_chunks(monkeypatch, size=100)
    export(regions(), path := tmp_path / f"t{extension}", path)
    treb.impute(path).write(out := tmp_path / f"out{extension}")
    assert_no_spread(READERS[extension](out)["region"])


def test_a_stray_space_does_not_spread_in_a_frame(monkeypatch):
    use_simple_engine(monkeypatch)
    assert_no_spread(treb.impute(regions().to_pandas()).table["region"])
    imputer = treb.Imputer().fit(regions().to_pandas())
    new = pd.DataFrame({"region": ["north", " north", None], "size": [1.0, 2.0, 3.0]})
    assert imputer.transform(new)["region"].tolist() == ["north", " north", "north"]


def test_usual_spaces_are_kept_and_a_tie_goes_to_the_fewest():
    cells = pa.array(["a", "a ", "a ", None, " b", "b"])
    assert with_usual_spaces(pa.array(["a", "b", "c"]), cells).to_pylist() == ["a ", "b", "c"]
