import json
import os
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import torch
from pyarrow import csv

from tests.engines.paper.offline import cut_network
from tests.support import animals, use_simple_engine
from treb.engines.paper.network import PRESETS
from treb.engines.paper.text import extended_tokenizer


def test_a_run_in_pieces_ends_as_an_unbroken_one_does(settings, tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    gpu, calls = import_module("gpu"), []
    monkeypatch.setattr(os, "environ", os.environ.copy())
    monkeypatch.setattr(gpu, "run_tests", lambda: calls.append("tests") or {"summary": "passed"})
    monkeypatch.setattr(gpu, "CPU_THREADS", torch.get_num_threads())
    monkeypatch.setitem(PRESETS, "paper", replace(settings, epochs=2))
    use_simple_engine(monkeypatch)
    csv.write_csv(animals(120).select(["species", "weight"]).drop_null(), tmp_path / "animals.csv")
    extended_tokenizer()
    attempts = cut_network(monkeypatch)

    def is_done(folder, minutes):
        options = f"--device cpu --tables animals --study animals --minutes {minutes}"
        gpu.main([str(tmp_path), str(tmp_path / folder), *options.split()])
        return capsys.readouterr().out.endswith("All is done.\n")

    assert is_done("whole", 60)
    # The tests, the table, two epochs and the ablation.
    assert [is_done("pieces", 0) for _ in range(5)] == [False] * 4 + [True]
    whole, pieces = (
        json.loads((tmp_path / f / "paper/results.json").read_text()) for f in ("whole", "pieces")
    )
    for part in ("loss", "ablation", "heat_maps"):
        assert pieces[part] == whole[part]
    assert (calls, attempts) == (["tests", "tests"], [])
