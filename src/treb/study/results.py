"""The results of a finished run, and the folder with their JSON, pictures and page."""

import json
import platform
import textwrap
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from treb.engines.paper.text import MAX_TOKENS
from treb.errors import TrebError
from treb.study.cost import energy, stated_cost, step_cost
from treb.study.run import METHODS, ROW_STRIDE, Run, ablation, baseline_fills
from treb.util.atomic import atomic_path, check_writable
from treb.util.permissions import OPEN, Access
from treb.util.wording import format_number

MAX_HEAT_MAP_EPOCHS = 35

DPI = 100
BRIGHTEST_QUANTILE = 0.98  # or one outlier would leave all the others black
MAX_TITLE_WIDTH = 70

CHECKPOINT, RESULTS, PAGE, LOSS = "checkpoint.pt", "results.json", "index.html", "loss.png"


def gather_results(run: Run, table: str, preset: str, carbon_intensity: float) -> dict[str, Any]:
    data, trainer, network, device = run.data, run.trainer, run.trainer.network, run.trainer.device
    device_name = torch.cuda.get_device_name(device) if device.type == "cuda" else f"{platform.machine()} CPU"
    return {
        "table": table,
        "preset": preset,
        "settings": asdict(replace(trainer.settings, epochs=run.epochs)),
        "seed": trainer.seed,
        "device": device_name,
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
        "ablation": ablation(data, network, baseline_fills(data, trainer.seed, str(device))),
        "compute": {
            "this_run": step_cost(network, data.training),
            "stated_model": stated_cost(network.text, len(network.text)),
            "stated_model_padded": stated_cost(network.text, MAX_TOKENS),
        },
        "energy": energy([epoch.usage for epoch in run.history], carbon_intensity),
        "heat_maps": _heat_maps(run),
    }


def _heat_maps(run: Run) -> list[dict[str, Any]]:
    epochs = range(1, len(run.history) + 1)[-MAX_HEAT_MAP_EPOCHS:]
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


def heat_map(errors: Mapping[str, Any]) -> Figure:
    """Draw validation rows across and epochs down, darker for a lower error. A real blank is grey."""
    grid = np.ma.masked_invalid(np.array(errors["errors"], float))
    positive = grid.compressed()[grid.compressed() > 0]
    brightest = np.quantile(positive, BRIGHTEST_QUANTILE) if len(positive) else 1
    stride, epochs = errors["row_stride"], errors["epochs"]
    figure = Figure(figsize=(7, 3.4), layout="constrained")
    axes = figure.subplots()
    image = axes.imshow(
        grid,
        cmap=colormaps["magma"].with_extremes(bad="lightgrey"),
        vmin=0,
        vmax=brightest,
        aspect="auto",
        interpolation="nearest",
        extent=(-0.5, grid.shape[1] - 0.5, epochs[-1] + 0.5, epochs[0] - 0.5),
    )
    figure.colorbar(
        image, label=errors["measure"], extend="max" if (positive > brightest).any() else "neither"
    )
    title = textwrap.wrap(f"Column {errors['index']}: {errors['name']}", MAX_TITLE_WIDTH, max_lines=2)
    axes.set_title("\n".join(title), parse_math=False, usetex=False, fontsize=11)
    axes.set(xlabel=f"validation row (every {stride}th)", ylabel="epoch")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(_whole_ticks())
    axes.xaxis.set_major_formatter(lambda position, _: f"{round(position * stride):,}")
    return figure


def loss_curves(losses: Mapping[str, list[float]]) -> Figure:
    figure = Figure(figsize=(7, 3.4), layout="constrained")
    axes = figure.subplots()
    for name, by_epoch in losses.items():
        axes.plot(range(1, len(by_epoch) + 1), by_epoch, marker=".", label=name)
    axes.set(xlabel="epoch", ylabel="cross-entropy per masked token")
    axes.xaxis.set_major_locator(_whole_ticks())
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.legend(frameon=False)
    return figure


def _whole_ticks() -> MaxNLocator:
    return MaxNLocator(steps=[1, 2, 5, 10], integer=True, min_n_ticks=1)


def save_figure(figure: Figure, path: Path) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # the page's caption has the name in full
        figure.savefig(path, dpi=DPI)


@dataclass(frozen=True)
class StudyFolder:
    path: Path
    access: Access = OPEN  # the table's, since the checkpoint and the results hold some of its values

    def open(self, run: Run, resume: bool, epochs: int | None) -> None:
        """Make the folder or load its checkpoint, and check that writing will work and lose nothing."""
        if (self.path / CHECKPOINT).exists():
            if not resume:
                raise TrebError(f"{self.path} holds a run. Add --resume, or name another folder with -o.")
            run.resume(self.path / CHECKPOINT, epochs)
        else:
            for pattern in (RESULTS, PAGE, LOSS, "heatmap_*.png"):
                if existing := next(self.path.glob(pattern), None):
                    raise TrebError(f"{existing} exists, and would be replaced. Name another folder with -o.")
        with self._reporting_failure():
            self.path.mkdir(parents=True, exist_ok=True)
            check_writable(self.path / CHECKPOINT, self.access)

    def save(self, run: Run) -> None:
        self._write(CHECKPOINT, run.save)

    def publish(self, results: Mapping[str, Any]) -> None:
        # JSON has no NaN, so read it back as null.
        results = json.loads(json.dumps(results), parse_constant=lambda name: None)
        self._write(RESULTS, lambda path: path.write_text(json.dumps(results, indent=1), encoding="utf-8"))
        self._write(PAGE, lambda path: path.write_text(_page(results), encoding="utf-8"))
        self._write(LOSS, partial(save_figure, loss_curves(results["loss"])))
        for errors in results["heat_maps"]:
            self._write(errors["file"], partial(save_figure, heat_map(errors)))

    def _write(self, name: str, write: Callable[[Path], object]) -> None:
        with self._reporting_failure(), atomic_path(self.path / name, self.access) as path:
            write(path)

    @contextmanager
    def _reporting_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise TrebError(f"Cannot write to the folder {self.path}: {error.strerror or error}.") from None


def _page(results: Mapping[str, Any]) -> str:
    templates = Environment(
        loader=PackageLoader("treb.study", "."), autoescape=True, undefined=StrictUndefined
    )
    templates.filters |= {"figure": format_figure, "count": "{:,}".format, "large": EngFormatter(places=2)}
    return templates.get_template("page.html").render(results, methods=METHODS, loss_file=LOSS)


def format_figure(number: float | None) -> str:
    return "n/a" if number is None else format_number(number)
