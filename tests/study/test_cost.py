import socket
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from tests.engines.paper.offline import cut_network
from tests.engines.paper.tiny import TINY
from treb.engines.paper.network import PAPER, MaskedLM
from treb.engines.paper.text import RowText
from treb.engines.protocol import Variable
from treb.study.cost import Usage, energy, metered, stated_cost, step_cost

ONLINE_CONFIG = """[codecarbon]
output_methods = csv,api
emissions_endpoint = http://tracker.invalid/
electricitymaps_api_token = made-up
country_iso_code = GBR
use_national_grid_eso_api = true
"""
VALUES = np.arange(5.0)[:, None].repeat(9, axis=1)  # so each column has five words of its own


@pytest.fixture(scope="module")
def text():
    return RowText.fit(VALUES, [Variable()] * 9)


def parameters_by_formula(settings, vocabulary):
    width, inner = settings.width, settings.feed_forward
    norm = 2 * width
    embeddings = (vocabulary + 514 + 1) * width + norm
    layer = 4 * (width * width + width) + 2 * width * inner + inner + width + 2 * norm
    head = width * width + width + norm + vocabulary  # its matrix is the embeddings'
    return embeddings + settings.layers * layer + head


def macs_by_formula(settings, cost, words):
    width = settings.width
    per_token = 4 * width * width + 2 * cost.tokens * width + 2 * width * settings.feed_forward
    return cost.batch * cost.tokens * settings.layers * per_token + cost.predictions * width * (width + words)


def check(cost, macs):
    assert (cost.forward_macs, cost.forward_flops) == (macs, 2 * macs)
    assert (cost.forward_backward_macs, cost.forward_backward_flops) == (3 * macs, 6 * macs)


@pytest.mark.parametrize("tokens", [64, 512])
def test_the_stated_model_against_the_formula(text, tokens):
    cost = SimpleNamespace(**stated_cost(text, tokens))
    assert cost.parameters == parameters_by_formula(PAPER, 51_100)
    assert round(cost.parameters / 1e6, 1) == 82.8
    assert (cost.batch, cost.tokens, cost.predictions) == (64, tokens, 64 * tokens)
    check(cost, macs_by_formula(PAPER, cost, 51_100))


@pytest.mark.parametrize(("objective", "words"), [("tokens", 51_100), ("cells", 5)])
def test_a_real_step_against_the_formula(text, objective, words):
    settings = replace(TINY, objective=objective, layers=2, vocabulary=51_100, smooth_numbers=False)
    cost = SimpleNamespace(**step_cost(MaskedLM(text, settings), VALUES))
    assert cost.parameters == parameters_by_formula(settings, 51_100)
    assert (cost.batch, cost.tokens) == (5, 64)
    assert 0 < cost.predictions < 5 * 64 / 2
    check(cost, macs_by_formula(settings, cost, words))


def test_the_papers_carbon_arithmetic():
    run = energy([Usage(kwh=6.17)], 541.33)["run"]
    assert run == pytest.approx({"epochs": 1, "kwh": 6.17, "co2_g": 3_339, "car_km": 31.06}, rel=5e-4)


@pytest.mark.parametrize("config", ["", ONLINE_CONFIG])
def test_metering_makes_no_look_up_and_writes_no_file_whatever_the_config(config, monkeypatch, tmp_path):
    (tmp_path / ".codecarbon.config").write_text(config)
    monkeypatch.chdir(tmp_path)
    attempts = cut_network(monkeypatch)
    with metered() as usage:
        sum(range(10**6))
    assert min(usage.kwh, usage.seconds, usage.cpu_seconds) > 0
    assert not attempts
    assert [path.name for path in tmp_path.iterdir()] == [".codecarbon.config"]


def test_the_mock_does_record_and_refuse(monkeypatch):
    attempts = cut_network(monkeypatch)
    with pytest.raises(OSError, match="no network in this test"):
        socket.create_connection(("tracker.invalid", 80))
    assert len(attempts) == 1


def test_energy_is_projected_from_the_mean_epoch():
    result = energy([Usage(kwh=1), Usage(kwh=3)], carbon_intensity=215)
    assert result["run"] == {"epochs": 2, "kwh": 4, "co2_g": 860, "car_km": 8}
    assert [(each["epochs"], each["kwh"]) for each in result["projected"]] == [(50, 100), (500, 1000)]


@pytest.mark.parametrize(
    ("usages", "power"),
    [
        ([Usage(cpu_measured=True)], "measured"),
        ([Usage(gpu_measured=True)], "partly measured"),
        ([Usage(cpu_measured=True), Usage()], "estimated"),
    ],
)
def test_power_is_called_measured_only_if_it_was(usages, power):
    assert energy(usages, 1)["power"] == power
