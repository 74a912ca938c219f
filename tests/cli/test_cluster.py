"""On a real cluster of two processes, which listens on this machine only."""

import socket
from collections import Counter
from pathlib import Path

import dask
import dask.dataframe as dd
import pandas as pd
import pyarrow.parquet as pq
import pytest
from distributed import Client, LocalCluster

from tests.pipeline.engines import NeighbourlyEngine, WatchedEngine
from tests.pipeline.support import use_chunks
from tests.support import animals, convert, simple_imputer
from treb import Imputer


@pytest.fixture(scope="module")
def client():
    with (
        # It would drop a worker's copy of the model whenever a slow machine leaves that worker idle.
        dask.config.set({"distributed.scheduler.active-memory-manager.start": False}),
        LocalCluster(
            host="127.0.0.1",
            processes=True,
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            n_workers=2,
            threads_per_worker=2,
            silence_logs=50,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def loads(folder):
    """How often each process loaded the model."""
    return list(Counter((folder / "loads").read_text().split()).values())


@pytest.mark.parametrize("dies", [False, True])
def test_a_dask_frame_loads_the_model_once_on_each_worker(client, tmp_path, dies):
    table = convert(animals(240), "pandas-nullable")
    frame, expected = dd.from_pandas(table, npartitions=12), simple_imputer().fit_transform(table)
    client.wait_for_workers(2)
    with client.as_current():
        lazy = Imputer(engine=WatchedEngine(folder=tmp_path)).fit_transform(frame)
    if dies:
        (tmp_path / "die").touch()
    pd.testing.assert_frame_equal(client.compute(lazy).result(), expected)
    assert (tmp_path / "died").exists() == dies
    assert set(loads(tmp_path)) == {1}
    assert 1 + dies <= len(loads(tmp_path)) <= 2 + dies


def test_groups_are_shuffled_together_and_back(client):
    table = convert(animals(120), "pandas-nullable").assign(pen=[n * n % 11 for n in range(120)])
    imputer = Imputer(engine=NeighbourlyEngine(), group="pen").fit(table)
    with client.as_current():
        filled = imputer.transform(dd.from_pandas(table, npartitions=4)).compute(scheduler=client)
    pd.testing.assert_frame_equal(filled, imputer.transform(table))


@pytest.mark.parametrize("dies", [False, True])
def test_the_command_gives_the_local_bytes(client, treb, tmp_path, monkeypatch, dies):
    use_chunks(monkeypatch, rows=20)
    Path("data").mkdir()
    for part in range(3):
        pq.write_table(animals(80, seed=part), f"data/{part}.parquet")
    local = treb("impute", "data/*.parquet", "-o", "local", "--cells", "local.csv", "--no-find-links")
    monkeypatch.setattr("treb.engines.create", lambda *settings: WatchedEngine(folder=tmp_path))
    if dies:
        Path("die").touch()
    client.wait_for_workers(2)

    address = client.scheduler.address
    result = treb(
        "impute",
        "data/*.parquet",
        "-o",
        "out/",
        "--cells",
        "out.csv",
        "--scheduler",
        address,
        "--no-find-links",
    )

    assert result.status == 0, result.err
    assert local.said.partition("Wrote")[0].partition("Filled")[2] in result.said
    for name in (".csv", "/0.parquet", "/1.parquet", "/2.parquet"):
        assert Path(f"out{name}").read_bytes() == Path(f"local{name}").read_bytes()
    assert Path("died").exists() == dies
    assert set(loads(tmp_path)) == {1}
    assert 2 <= len(loads(tmp_path)) <= 2 + dies
    kept = client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.worker_plugins))
    assert not [name for name in kept if name.startswith("treb")]


def test_a_scheduler_that_does_not_answer(treb, survey, monkeypatch):
    monkeypatch.setattr("treb.pipeline.cluster.CONNECT_SECONDS", 0.2)
    with socket.socket() as closed:  # bound, so that the port is ours, but not listening
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        result = treb("impute", "survey.csv", "--scheduler", address)
    assert result.status == 2
    assert result.said.startswith(f"Error: No Dask scheduler answers at {address}.")


def test_without_the_extra_the_install_command_is_named(treb, survey, monkeypatch):
    monkeypatch.setattr("treb.errors.find_spec", lambda name: None)
    assert "treb[dask]" in treb("impute", "survey.csv", "--scheduler", "tcp://127.0.0.1:0").said
