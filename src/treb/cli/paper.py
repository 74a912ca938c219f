"""`treb paper`: the paper's whole study, on one table."""

import math
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from treb.cli.options import TableArgument, option
from treb.cli.terminal import show
from treb.errors import TrebError, require_extra
from treb.util.display import TextTable
from treb.util.permissions import Access
from treb.util.progress import progress_bar
from treb.util.wording import counted

if TYPE_CHECKING:
    from treb.study.results import StudyFolder
    from treb.study.run import Run

DEFAULT_CARBON_INTENSITY = 541.33  # in g of CO2 per kWh, as the paper assumes
SECONDS_PER_UNIT = {"day": 86_400, "hour": 3_600, "minute": 60}
PRESET_HELP = "small suits a CPU; paper is the stated model. [default: small]"
EPOCHS_HELP = "How long to train. [default: the preset's]"
STRATIFY_HELP = "Split evenly over this column. [default: the last]"
CARBON_HELP = f"The grid's grams of CO2 per kWh. [default: {DEFAULT_CARBON_INTENSITY}]"


def paper(
    table: TableArgument,
    output: Annotated[Path, option("--output DIR", "The folder for the results.", "-o")],
    preset: Annotated[Literal["small", "paper"], option("--preset small|paper", PRESET_HELP)] = "small",
    epochs: Annotated[int | None, option("--epochs N", EPOCHS_HELP, min=1)] = None,
    stratify: Annotated[str | None, option("--stratify COL", STRATIFY_HELP)] = None,
    carbon_intensity: Annotated[
        float, option("--carbon-intensity G", CARBON_HELP)
    ] = DEFAULT_CARBON_INTENSITY,
    resume: Annotated[bool, option("--resume", "Continue from the folder's checkpoint.")] = False,
    seed: Annotated[int, option("--seed N", "The seed. [default: 0]", min=0, max=2**32 - 1)] = 0,
    device: Annotated[str, option("--device NAME", "auto, cpu, cuda or cuda:N. [default: auto]")] = "auto",
) -> None:
    """Reproduce the TREB paper's study: heat maps, ablation, compute and carbon."""
    require_extra("paper", "treb paper", "transformers", "codecarbon")
    if not 0 <= carbon_intensity < math.inf:
        raise TrebError(f"--carbon-intensity must be a number from 0, not {carbon_intensity}.")
    from treb.io import read_table
    from treb.study.data import StudyData

    data = StudyData.from_table(read_table(table), stratify, seed)

    from treb.engines.paper.network import PRESETS
    from treb.engines.runtime import pick_device
    from treb.study.results import StudyFolder, gather_results
    from treb.study.run import Run

    settings = replace(PRESETS[preset], epochs=epochs or PRESETS[preset].epochs)
    run, folder = Run(data, settings, seed, pick_device(device)), StudyFolder(output, Access.of(table))
    folder.open(run, resume, epochs)
    if run.history:
        show(f"Resuming after epoch {len(run.history)} of {run.epochs}.")
    if run.epochs_left:
        _announce(run, preset, PRESETS[preset].epochs)
        _train(run, folder)
    show("Blanking each column in turn, and filling it by each method.")
    results = gather_results(run, table.name, preset, carbon_intensity)
    folder.publish(results)
    _summarise(results, folder)


def _announce(run: "Run", preset: str, full_epochs: int) -> None:
    seconds = run.seconds_per_epoch()
    show(
        f"Training the {preset} preset on {len(run.data.training_rows):,} rows, on {run.trainer.device}. "
        f"A full run of {full_epochs} epochs would take about {format_duration(full_epochs * seconds)} here."
    )
    if (left := run.epochs_left) != full_epochs:
        show(f"This run has {counted(left, 'epoch')} to go: about {format_duration(left * seconds)}.")
    show("Each epoch is saved. After an interruption, give the same command with --resume.")


def _train(run: "Run", folder: "StudyFolder") -> None:
    to_go = run.epochs_left
    with progress_bar("auto", "Training") as progress:
        while run.epochs_left:
            epoch = run.advance(
                lambda share_of_epoch: progress(1 - (run.epochs_left - share_of_epoch) / to_go)
            )
            folder.save(run)
            print(  # unlike `show`, it goes above the progress bar
                f"Epoch {len(run.history)} of {run.epochs}: loss {epoch.training_loss:.3f}, "
                f"validation {epoch.validation_loss:.3f}, {format_duration(epoch.usage.seconds)}",
                file=sys.stderr,
            )


def _summarise(results: dict[str, Any], folder: "StudyFolder") -> None:
    from treb.study.results import PAGE, format_figure
    from treb.study.run import METHODS

    ratios, energy = results["ablation"]["relative_to_median_fill"], results["energy"]
    rows = [(METHODS[method], format_figure(ratio)) for method, ratio in ratios.items()]
    show("", TextTable(["method", "error / median fill's"], rows, text_columns=1), "")
    kwh, grams = (format_figure(energy["run"][name]) for name in ("kwh", "co2_g"))
    show(f"Training used {kwh} kWh ({energy['power']}), which is {grams} g of CO2.")
    show(f"Open {folder.path / PAGE} for all the results.")


def format_duration(seconds: float) -> str:
    unit = next((unit for unit, length in SECONDS_PER_UNIT.items() if seconds >= 2 * length), "second")
    return counted(max(1, round(seconds / SECONDS_PER_UNIT.get(unit, 1))), unit)
