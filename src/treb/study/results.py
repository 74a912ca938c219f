"""Every figure of a finished run, as plain data for `results.json` and the page."""

import platform
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import torch

from treb.engines.paper.text import MAX_TOKENS
from treb.study.ablation import ablation, peers
from treb.study.cost import CAR, Usage, footprint, stated_cost, step_cost
from treb.study.run import ROW_STRIDE, Run

HEAT_MAP_EPOCHS = 35
PROJECTED_EPOCHS = (50, 500)


def gather(run: Run, table: str, preset: str, carbon_intensity: float) -> dict[str, Any]:
    data, trainer, network = run.data, run.trainer, run.trainer.network
    return {
        "table": table,
        "preset": preset,
        "settings": asdict(replace(trainer.settings, epochs=run.epochs)),
        "seed": trainer.seed,
        "device": _describe(trainer.device),
        "split": {
            "training_rows": len(data.training_rows),
            "validation_rows": len(data.validation_rows),
            "stratified_on": data.stratified_on,
        },
        "left_out": [column.name for column in data.schema.columns if column not in data.studied.values()],
        "example_row": network.text.write(data.training[0]),
        "loss": {
            "training": [epoch.training_loss for epoch in run.history],
            "validation": [epoch.validation_loss for epoch in run.history],
        },
        "ablation": ablation(data, network, peers(data, trainer.seed, str(trainer.device))),
        "compute": {
            "this_run": asdict(step_cost(network, data.training)),
            "stated_model": asdict(stated_cost(network.text, len(network.text))),
            "stated_model_padded": asdict(stated_cost(network.text, MAX_TOKENS)),
        },
        "energy": energy([epoch.usage for epoch in run.history], carbon_intensity),
        "heat_maps": _heat_maps(run),
    }


def energy(usages: Sequence[Usage], carbon_intensity: float) -> dict[str, Any]:
    kwh = sum(usage.kwh for usage in usages)
    cpu_measured = all(usage.cpu_measured for usage in usages)
    gpu_measured = all(usage.gpu_measured for usage in usages)

    def over(epochs: int) -> dict[str, float]:
        return {"epochs": epochs, **footprint(kwh * epochs / len(usages), carbon_intensity)}

    return {
        "power": "measured" if cpu_measured else "partly measured" if gpu_measured else "estimated",
        "cpu_measured": cpu_measured,
        "gpu_measured": gpu_measured,
        "seconds": sum(usage.seconds for usage in usages),
        "cpu_seconds": sum(usage.cpu_seconds for usage in usages),
        "carbon_intensity_g_per_kwh": carbon_intensity,
        "car_g_per_km": CAR,
        "run": over(len(usages)),
        "projected": [over(epochs) for epochs in PROJECTED_EPOCHS],
    }


def _heat_maps(run: Run) -> list[dict[str, Any]]:
    epochs = range(1, len(run.history) + 1)[-HEAT_MAP_EPOCHS:]
    return [
        {
            "index": index,
            "name": column.name,
            "file": f"heatmap_{index}.png",
            "measure": "wrong label" if column.labels else "absolute error",
            "row_stride": ROW_STRIDE,
            "epochs": list(epochs),
            "errors": [run.history[epoch - 1].misses[index] for epoch in epochs],  # (epochs, rows)
        }
        for index, column in run.data.studied.items()
    ]


def _describe(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else f"{platform.machine()} CPU"
