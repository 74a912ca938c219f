"""`treb paper`: the paper's whole study, on one table."""

import math
import sys
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from treb.cli.options import Device, TableArgument
from treb.cli.terminal import say, show_table
from treb.errors import TrebError, require_extra
from treb.util.permissions import Access
from treb.util.progress import progress_bar
from treb.util.wording import counted

if TYPE_CHECKING:
    from treb.study.results import StudyFolder
    from treb.study.run import Run

DEFAULT_CARBON_INTENSITY = 541.33  # in g of CO2 per kWh, as the paper assumes
SECONDS_PER_UNIT = {"day": 86_400, "hour": 3_600, "minute": 60}


class Preset(StrEnum):
    small = "small"
    paper = "paper"


def paper(
    table: TableArgument,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="The folder for the results.")
    ],
    preset: Annotated[
        Preset, typer.Option(help="small suits a CPU; paper is the stated model.")
    ] = Preset.small,
    epochs: Annotated[int | None, typer.Option(min=1, metavar="N", help="[default: the preset's]")] = None,
    stratify: Annotated[
        str | None, typer.Option(metavar="COL", help="Split evenly over this column. [default: the last]")
    ] = None,
    carbon_intensity: Annotated[
        float, typer.Option(metavar="G", help="The grid's grams of CO2 per kWh.")
    ] = DEFAULT_CARBON_INTENSITY,
    resume: Annotated[bool, typer.Option("--resume", help="Continue from the folder's checkpoint.")] = False,
    seed: Annotated[
        int, typer.Option(min=0, max=2**32 - 1, metavar="N", help="One seed gives one answer.")
    ] = 0,
    device: Device = "auto",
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
        say(f"Resuming after epoch {len(run.history)} of {run.epochs}.")
    if run.epochs_left:
        _announce(run, preset, PRESETS[preset].epochs)
        _train(run, folder)
    say("Blanking each column in turn, and filling it by each method.")
    results = gather_results(run, table.name, preset.value, carbon_intensity)
    folder.publish(results)
    _summarise(results, folder)


def _announce(run: "Run", preset: Preset, full_epochs: int) -> None:
    seconds = run.seconds_per_epoch()
    say(
        f"Training the {preset} preset on {len(run.data.training_rows):,} rows, on {run.trainer.device}. "
        f"A full run of {full_epochs} epochs would take about {format_duration(full_epochs * seconds)} here."
    )
    if (left := run.epochs_left) != full_epochs:
        say(f"This run has {counted(left, 'epoch')} to go: about {format_duration(left * seconds)}.")
    say("Each epoch is saved. After an interruption, give the same command with --resume.")


def _train(run: "Run", folder: "StudyFolder") -> None:
    to_go = run.epochs_left
    with progress_bar("auto", "Training") as progress:
        while run.epochs_left:
            epoch = run.advance(
                lambda share_of_epoch: progress(1 - (run.epochs_left - share_of_epoch) / to_go)
            )
            folder.save(run)
            print(  # unlike `say`, it goes above the progress bar
                f"Epoch {len(run.history)} of {run.epochs}: loss {epoch.training_loss:.3f}, "
                f"validation {epoch.validation_loss:.3f}, {format_duration(epoch.usage.seconds)}",
                file=sys.stderr,
            )


def _summarise(results: dict[str, Any], folder: "StudyFolder") -> None:
    from treb.study.results import PAGE, format_figure
    from treb.study.run import METHODS

    ratios, energy = results["ablation"]["relative_to_median_fill"], results["energy"]
    say()
    rows = [(METHODS[method], format_figure(ratio)) for method, ratio in ratios.items()]
    show_table(["method", "error / median fill's"], rows, text_columns=1)
    say()
    kwh, grams = (format_figure(energy["run"][name]) for name in ("kwh", "co2_g"))
    say(f"Training used {kwh} kWh ({energy['power']}), which is {grams} g of CO2.")
    say(f"Open {folder.path / PAGE} for all the results.")


def format_duration(seconds: float) -> str:
    unit = next((unit for unit, length in SECONDS_PER_UNIT.items() if seconds >= 2 * length), "second")
    return counted(max(1, round(seconds / SECONDS_PER_UNIT.get(unit, 1))), unit)
