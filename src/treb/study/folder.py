"""The study's folder: a checkpoint, `results.json`, the pictures, and the page that shows them."""

import json
import textwrap
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from treb.errors import TrebError
from treb.io.spool import working_file
from treb.study.ablation import METHODS
from treb.util.atomic import atomic_path

DPI = 100
BRIGHTEST_QUANTILE = 0.98  # or one wild row would leave all the others black
LONGEST_TITLE = 70

CHECKPOINT, RESULTS, PAGE, LOSS = "checkpoint.pt", "results.json", "index.html", "loss.png"


def heat_map(errors: Mapping[str, Any]) -> Figure:
    """Validation rows across, epochs down, and darker for a lower error. A real blank is grey."""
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
    title = textwrap.wrap(f"Column {errors['index']}: {errors['name']}", LONGEST_TITLE, max_lines=2)
    axes.set_title("\n".join(title), parse_math=False, usetex=False, fontsize=11)
    axes.set(xlabel=f"validation row (every {stride}th)", ylabel="epoch")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(_whole_ticks())
    axes.xaxis.set_major_formatter(lambda place, _: f"{round(place * stride):,}")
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

    @property
    def checkpoint(self) -> Path:
        return self.path / CHECKPOINT

    def prepare(self, resume: bool) -> None:
        """Make the folder, and see before any training that writing to it will work and lose nothing."""
        with self.writing():
            if self.checkpoint.exists():
                if not resume:
                    raise TrebError(f"{self.path} holds a run. Add --resume, or name another folder with -o.")
            elif taken := [
                p for name in (RESULTS, PAGE, LOSS, "heatmap_*.png") for p in self.path.glob(name)
            ]:
                raise TrebError(f"{taken[0]} exists, and would be replaced. Name another folder with -o.")
            self.path.mkdir(parents=True, exist_ok=True)
            working_file(self.path).close()

    @contextmanager
    def writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise TrebError(f"Cannot write to the folder {self.path}: {error.strerror or error}.") from None

    def publish(self, results: Mapping[str, Any]) -> None:
        # JSON has no NaN, so read it back as null.
        results = json.loads(json.dumps(results), parse_constant=lambda name: None)
        figures = {errors["file"]: heat_map(errors) for errors in results["heat_maps"]}
        figures[LOSS] = loss_curves(results["loss"])
        with self.writing():
            for name, text in {RESULTS: json.dumps(results, indent=1), PAGE: page(results)}.items():
                with atomic_path(self.path / name) as partial:
                    partial.write_text(text, encoding="utf-8")
            for name, figure in figures.items():
                with atomic_path(self.path / name) as partial:
                    save_figure(figure, partial)


def page(results: Mapping[str, Any]) -> str:
    templates = Environment(
        loader=PackageLoader("treb.study", "."), autoescape=True, undefined=StrictUndefined
    )
    templates.filters |= {"figure": figure, "count": "{:,}".format, "large": EngFormatter(places=2)}
    return templates.get_template("page.html").render(results, methods=METHODS, loss_file=LOSS)


def figure(number: float | None) -> str:
    """Three significant digits, and no exponent for everyday sizes."""
    if number is None:
        return "n/a"
    return f"{number:,.0f}" if 99.95 <= number < 1e9 else f"{number:#.3g}"
