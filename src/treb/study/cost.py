"""What training costs: parameters and operations, and energy by CodeCarbon, which is kept off the network.

Only matrix products count as operations, and a multiply-accumulate is two FLOPs.
"""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from codecarbon import OfflineEmissionsTracker
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode
from transformers import RobertaForMaskedLM

from treb.engines.paper.network import PAPER, MaskedLM, masked_losses, roberta_config
from treb.engines.paper.text import RowText
from treb.util.arrays import FloatArray

CAR_GRAMS_PER_KM = 107.5  # of CO2, at which the paper's 3,339 g are its 31.06 km
PROJECTED_EPOCHS = (50, 500)
POWER_METERS = ("rapl", "power gadget", "windows emi", "applesilicon")  # in CodeCarbon's names for a CPU


def step_cost(network: MaskedLM, values: FloatArray) -> dict[str, int]:
    """Count one batch as it is trained, with logits at the masked positions only."""
    batch = values[: network.settings.batch]
    rng = np.random.default_rng(0)
    return _count(network, len(batch), len(network.text), lambda: masked_losses(network, batch, rng))


def stated_cost(text: RowText, tokens: int) -> dict[str, int]:
    """Count one batch of the paper's stated model, with logits at every position as in the paper."""
    with torch.device("meta"):  # shapes without numbers, so that counting takes no time
        model = RobertaForMaskedLM(roberta_config(text, PAPER))
        ids = torch.zeros(PAPER.batch, tokens, dtype=torch.int64)
    return _count(model, PAPER.batch, tokens, lambda: model(input_ids=ids).logits.flatten(0, 1))


def _count(model: nn.Module, batch: int, tokens: int, predict: Callable[[], Tensor]) -> dict[str, int]:
    model.eval()
    # The counter knows no formula for a CPU's fused attention, and would take it for 0.
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        predictions = predict()
        forward = counter.get_total_flops()
        predictions.sum().backward()  # type: ignore[no-untyped-call]
        both = counter.get_total_flops()
    model.zero_grad()
    return {
        "parameters": sum(weight.numel() for weight in model.parameters()),
        "batch": batch,
        "tokens": tokens,  # per row
        "predictions": len(predictions),  # the batch's positions that get logits
        "forward_macs": forward // 2,
        "forward_flops": forward,
        "forward_backward_macs": both // 2,
        "forward_backward_flops": both,
    }


@dataclass
class Usage:
    kwh: float = 0
    seconds: float = 0
    cpu_seconds: float = 0
    cpu_measured: bool = False  # else estimated, from the processor's rated power and this process's load
    gpu_measured: bool = False


@contextmanager
def metered() -> Iterator[Usage]:
    """Yield a `Usage` that is filled in when the block ends."""
    logging.getLogger("codecarbon").setLevel(logging.CRITICAL)  # it logs before it reads `log_level`
    # Each setting that could reach the network is given, since a .codecarbon.config would supply it.
    tracker = OfflineEmissionsTracker(
        output_methods=[],
        emissions_endpoint=None,
        live_output_file=None,
        cloud_provider=None,
        force_carbon_intensity_g_co2e_kwh=0,  # so that it asks no grid; `energy` applies the real one
        tracking_mode="process",
        allow_multiple_runs=True,
        log_level="critical",
    )
    usage = Usage()
    tracker.start()
    started, cpu_started = time.perf_counter(), time.process_time()
    try:
        yield usage
    finally:
        usage.seconds, usage.cpu_seconds = time.perf_counter() - started, time.process_time() - cpu_started
        tracker.stop()
    usage.kwh = float(tracker.final_emissions_data.energy_consumed)
    usage.gpu_measured = bool(tracker.final_emissions_data.gpu_energy > 0)
    hardware = " ".join(tracker._conf["hardware"]).lower()  # CodeCarbon has no public name for its method
    usage.cpu_measured = any(meter in hardware for meter in POWER_METERS)


def energy(usages: Sequence[Usage], carbon_intensity: float) -> dict[str, Any]:
    """Sum up the usage of a run's epochs, and project it to longer runs."""

    def footprint(epochs: int) -> dict[str, float]:
        kwh = sum(usage.kwh for usage in usages) * epochs / len(usages)
        grams = kwh * carbon_intensity
        return {"epochs": epochs, "kwh": kwh, "co2_g": grams, "car_km": grams / CAR_GRAMS_PER_KM}

    cpu_measured = all(usage.cpu_measured for usage in usages)
    gpu_measured = all(usage.gpu_measured for usage in usages)
    power_without_cpu = "partly measured" if gpu_measured else "estimated"
    return {
        "power": "measured" if cpu_measured else power_without_cpu,
        "cpu_measured": cpu_measured,
        "gpu_measured": gpu_measured,
        "seconds": sum(usage.seconds for usage in usages),
        "cpu_seconds": sum(usage.cpu_seconds for usage in usages),
        "carbon_intensity_g_per_kwh": carbon_intensity,
        "car_g_per_km": CAR_GRAMS_PER_KM,
        "run": footprint(len(usages)),
        "projected": [footprint(epochs) for epochs in PROJECTED_EPOCHS],
    }
