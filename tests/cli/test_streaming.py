"""A streamed run keeps the promises of one in memory."""

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from tests.pipeline.engines import use_neighbourly_engine
from tests.pipeline.support import use_chunks, use_samples
from tests.support import animals
from treb.io import limits

MESSY = (
    "\ufeffFlats; to let\r\n\r\ncity;price;rooms;seen;note\r\n"
    + "".join(
        f"{['Oslo', 'Köln', '', 'oslo'][n % 4]};{'NA' if n % 5 == 0 else f'{n},5'};{n % 7 or ''};"
        f'{"" if 20 < n < 40 else f"{1 + n % 28:02}/01/2024"};"line\r\n{n}; and ""more"" words"\r\n'
        for n in range(60)
    )
    + "Rome;refused;-2;;\r\nSource: us\r\n"
)


def both_ways(treb, tmp_path, monkeypatch, *arguments, outputs, **chunks):
    """What a run says and writes in memory, and then streamed."""
    runs = []
    for _ in range(2):
        result = treb(*arguments, "--force")
        assert result.status == 0, result.err
        read = (
            pq.read_table(name) if name.endswith(".parquet") else (tmp_path / name).read_bytes()
            for name in outputs
        )
        runs.append((result.out, result.said, *read))
        use_chunks(monkeypatch, **chunks)
    return runs


@pytest.mark.parametrize(
    ("output", "cells"), [("o.csv", "c.csv"), ("o.parquet", "c.parquet"), ("-", "c.tsv")]
)
def test_a_messy_file_with_a_model(treb, tmp_path, monkeypatch, output, cells):
    (tmp_path / "t.csv").write_bytes(MESSY.encode())
    assert treb("fit", "t.csv", "--date", "seen", "--bounds", "rooms=0:5").status == 0
    arguments = ("impute", "t.csv", "--model", "t.treb", "-o", output, "--cells", cells)
    outputs = [name for name in (output, cells) if name != "-"]
    whole, streamed = both_ways(treb, tmp_path, monkeypatch, *arguments, outputs=outputs, size=600)
    assert streamed == whole
    assert "Filled 56 cells in 4 columns" in whole[1]
    assert "0 <= rooms <= 5: 9 rows (lines 16, 30," in whole[1]


@pytest.mark.parametrize("output", ["o.parquet", "o.csv"])
def test_parquet_that_is_small_enough_is_learned_from_whole(treb, tmp_path, monkeypatch, output):
    table = animals(50).replace_schema_metadata({"owner": "us"})
    pq.write_table(table, "t.parquet", compression="zstd", row_group_size=20)
    arguments = (
        "impute",
        "t.parquet",
        "-o",
        output,
        "--cells",
        "c.csv",
        "--only",
        "species",
        "--only",
        "size",
    )
    whole, streamed = both_ways(treb, tmp_path, monkeypatch, *arguments, outputs=[output, "c.csv"], rows=12)
    assert streamed == whole
    if output == "o.parquet":
        assert streamed[2].schema.equals(pq.read_schema("t.parquet"), check_metadata=True)
        assert pq.read_metadata(output).row_group(0).column(0).compression == "ZSTD"
        assert streamed[2]["size"].null_count == 0


@pytest.mark.parametrize(
    "keys", [("--group", "site"), ("--time", "t", "--max-gap", "1"), ("--group", "site", "--time", "t")]
)
def test_scattered_rows_still_meet_their_groups_and_neighbours(treb, tmp_path, monkeypatch, keys):
    use_neighbourly_engine(monkeypatch)
    monkeypatch.setattr("treb.pipeline.streaming.max_sample_rows", lambda *shape: 50)
    monkeypatch.setattr("treb.pipeline.streaming.MARGIN_SHARE", 0.3)
    rng = np.random.default_rng(0)
    sites = np.where(rng.random(240) < 0.4, 0, rng.integers(1, 20, 240))  # one is larger than a window
    table = pd.DataFrame({"site": sites, "t": rng.permutation(240), "x": rng.random(240).round(3)})
    table.assign(x=table.x.mask(rng.random(240) < 0.3)).to_csv("t.csv", index=False)
    arguments = ("impute", "t.csv", "-o", "o.csv", "--cells", "c.csv", *keys)
    whole, streamed = both_ways(
        treb, tmp_path, monkeypatch, *arguments, outputs=["o.csv", "c.csv"], size=700, rows=50
    )
    assert streamed == whole
    assert pd.read_csv("o.csv").x[pd.read_csv("t.csv").x.isna()].nunique() > 20


@pytest.mark.parametrize(("time", "name"), [("t", "x"), ("time", "row")])
def test_a_series_that_is_learned_from_whole_is_filled_whole(treb, tmp_path, monkeypatch, time, name):
    use_neighbourly_engine(monkeypatch)
    values = [f"{n},{'' if 10 < n < 1400 else n / 4}" for n in range(1500)]  # a gap of many windows
    (tmp_path / "t.csv").write_text(f"{time},{name}\n" + "\n".join(values) + "\n")
    arguments = ("impute", "t.csv", "--time", time, "-o", "o.csv", "--cells", "c.csv")
    whole, streamed = both_ways(
        treb, tmp_path, monkeypatch, *arguments, outputs=["o.csv", "c.csv"], size=4000, rows=50
    )
    assert streamed == whole


def test_a_sample_is_learned_from_and_the_whole_file_is_counted(treb, tmp_path, monkeypatch):
    use_chunks(monkeypatch, size=4000)
    use_samples(monkeypatch, 250)
    lines = [f"{n},{'ab'[n % 2]},{n % 50}" for n in range(2000)]
    lines[1500:1503] = ["1500,rare,NA", ",,7", "1502,a,refused"]
    (tmp_path / "t.csv").write_text("serial,label,size\n" + "\n".join(lines) + "\n")

    monkeypatch.setattr("treb.util.progress.SECONDS_BETWEEN_LINES", 0)
    said = treb("impute", "t.csv", "--report", "r.html", "--no-find-links").said

    assert "Read t.csv: 2,000 rows, 3 columns. The model learns from a sample of " in said
    assert "Filling: 100%" in said
    assert "'NA' (1)" in said
    assert "'refused' (1) in size" in said
    assert "Filled 2 cells in 2 columns" in said
    assert "serial: 1 cell (identifier" in said
    assert "2,000" in (tmp_path / "r.html").read_text()
    filled = (tmp_path / "t.filled.csv").read_text().splitlines()[1:]
    assert [n for n in range(2000) if filled[n] != lines[n]] == [1500, 1501]
    assert treb("fit", "t.csv").status == 0
    assert treb("impute", "t.csv", "--model", "t.treb", "-o", "-").out.splitlines()[1:] == filled


@pytest.mark.parametrize("arguments", [("--draws", "2"), ("-o", "o.xlsx")])
def test_what_cannot_stream_is_read_whole_unless_it_cannot_fit(treb, survey, monkeypatch, arguments):
    use_chunks(monkeypatch)
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 100)  # which is no limit on plain text
    assert treb("impute", "survey.csv", *arguments).status == 0
    monkeypatch.setattr(limits, "memory_bytes", lambda: survey.stat().st_size)
    result = treb("impute", "survey.csv", *arguments, "--force")
    assert (result.status, result.err.count("\n")) == (2, 1)
    assert "needs the whole table in memory" in result.err
