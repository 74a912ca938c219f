from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch

import treb
from tests.engines.paper.tiny import TINY
from tests.support import animals
from treb.engines import runtime
from treb.engines.paper import PaperEngine
from treb.engines.runtime import flush_denormals, pick_device


def denormals_survive():
    return (torch.tensor(1e-30) * 1e-10).item() > 0


@pytest.mark.parametrize("flushing", [True, False])
def test_the_callers_handling_of_denormals_comes_back(flushing):
    if not torch.set_flush_denormal(flushing):
        pytest.skip("this processor cannot flush denormals")
    with flush_denormals():
        assert not denormals_survive()
    survive = denormals_survive()
    torch.set_flush_denormal(False)
    assert survive != flushing


@pytest.mark.parametrize("name", ["gpu", "cuda:x", "cuda:99"])
def test_an_unknown_device_is_named(name):
    with pytest.raises(treb.TrebError, match=name):
        pick_device(name)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_fitting_works_where_the_caller_has_turned_gradients_off(mode):
    expected = treb.Imputer(effort="quick").fit_transform(animals(30))
    with mode():
        assert treb.Imputer(effort="quick").fit_transform(animals(30)) == expected


SETTINGS = {
    "grouped": {"effort": "quick", "group": "pen"},
    "timed": {"effort": "quick", "time": "day"},
    "paper": {"engine": PaperEngine(replace(TINY, dropout=0.1), passes=3, min_steps=1, max_steps=6)},
}


def listed(name, seed=0):
    table = animals(60).to_pandas().assign(pen=np.arange(60) // 6, day=np.arange(60.0))
    table["height"] += 40 * (table.pen % 3)
    # On a GPU, two fits with one seed differ in about the fifth digit.
    return treb.Imputer(random_state=seed, device="cpu", **SETTINGS[name]).fit(table).cells(table).to_csv()


@pytest.fixture(scope="module")
def alone():
    return {name: listed(name) for name in SETTINGS}


def test_fits_in_threads_leave_each_other_and_the_global_generator_alone(alone):
    state = torch.manual_seed(1).get_state()
    with ThreadPoolExecutor(4) as pool:
        rival = pool.submit(listed, "paper", seed=1)
        assert dict(zip(SETTINGS, pool.map(listed, SETTINGS), strict=True)) == alone
    assert rival.result() != alone["paper"]
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("name", SETTINGS)
def test_the_default_dtype_changes_no_fill(alone, name):
    torch.set_default_dtype(torch.float64)
    try:
        assert listed(name) == alone[name]
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("has_kernels", [True, False])
def test_a_gpu_is_picked_only_if_pytorch_can_run_on_it(monkeypatch, has_kernels):
    def ones(size, device):
        if not has_kernels:
            raise RuntimeError("CUDA error: no kernel image is available for execution on the device")
        return torch.full([size], 1.0)

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", ones)
    monkeypatch.setattr(runtime, "_runs_on", runtime._runs_on.__wrapped__)  # without its cache
    assert pick_device("auto").type == ("cuda" if has_kernels else "cpu")
    if not has_kernels:
        with pytest.raises(treb.TrebError, match="cannot run on"):
            pick_device("cuda")


@pytest.mark.filterwarnings("ignore::treb.TrebWarning")
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_a_model_fitted_on_a_gpu_fills_alike_on_the_cpu(tmp_path):
    imputer = treb.Imputer(effort="quick", device="cuda").fit(animals())
    imputer.save(tmp_path / "model.treb")
    assert treb.load(tmp_path / "model.treb", "cpu").transform(animals()) == imputer.transform(animals())
