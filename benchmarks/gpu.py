"""The GPU's tests, its speed beside the CPU's, and the paper's full-size training, a few minutes at a time.

Run it once with --prepare where there is a network. Then repeat it, with the same folder, until it says that
all is done. Nothing else is downloaded, and all that it has done is in that folder.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd
import torch
from harness import errors, print_table, read, with_blanks
from threadpoolctl import threadpool_limits

import treb
from treb.engines.runtime import pick_device
from treb.io import read_table
from treb.util.atomic import atomic_path

TESTS = ["tests/engines/test_runtime.py", "-k", "gpu"]
TABLES = ["titanic", "abalone", "california"]
CPU_THREADS = 2
PIECE_SECONDS = 150  # allowed for a piece whose time is not known beforehand
SAVING_SECONDS = 20  # a checkpoint of the stated model takes a gigabyte
SAVED_EVERY, LONGEST_EPOCH = 120, 400  # seconds


class Clock:
    """The first piece always starts, so that every call gets further."""

    def __init__(self, seconds: float) -> None:
        self.end, self.has_started = time.monotonic() + seconds, False

    def admits(self, seconds: float) -> bool:
        is_first, self.has_started = not self.has_started, True
        return is_first or time.monotonic() + seconds <= self.end


def run_tests() -> dict[str, object]:
    command = [sys.executable, "-m", "pytest", "-q", *TESTS]
    ran = subprocess.run(
        command, cwd=Path(__file__).parents[1], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    # A failure is kept and shown at each call, and does not cost the rest of the time on the GPU.
    return {"summary": ran.stdout if ran.returncode else ran.stdout.splitlines()[-1]}


def measure(truth: pd.DataFrame, device: str, threads: int) -> dict[str, float]:
    torch.set_num_threads(threads)
    holed = with_blanks(truth)
    with threadpool_limits(threads):
        treb.Imputer(effort="quick", device=device).fit(holed.head(100))  # loads the kernels
        start = time.perf_counter()
        filled = treb.Imputer(device=device).fit_transform(holed)
    return {"seconds": time.perf_counter() - start, "error": errors(truth, holed, filled).mean()}


def short_pieces(options: argparse.Namespace) -> Iterator[tuple[str, Callable[[], dict]]]:
    yield "tests", run_tests
    for name in options.tables:
        truth = read(str(options.data / f"{name}.csv"))
        for device in dict.fromkeys(["cpu", options.device]):
            yield f"{name} on {device}", partial(measure, truth, device, CPU_THREADS)


def run_short_pieces(options: argparse.Namespace, clock: Clock) -> bool:
    """Whether all are done. Prints those that are."""
    path = options.folder / "pieces.json"
    done, is_finished = json.loads(path.read_text()) if path.exists() else {}, True
    for name, piece in short_pieces(options):
        if name in done:
            continue
        if not (is_finished := clock.admits(PIECE_SECONDS)):
            break
        done[name] = piece()
        with atomic_path(path) as partial_file:
            partial_file.write_text(json.dumps(done, indent=1))
    print(f"Tests: {done.pop('tests')['summary']}\n")
    if done:
        print_table(pd.DataFrame({"fitting and filling": name} | each for name, each in done.items()))
    return is_finished


def run_study(options: argparse.Namespace, clock: Clock) -> bool:
    """Whether it is done. Its folder is one that `treb paper --resume` takes too."""
    from treb.cli.paper import DEFAULT_CARBON_INTENSITY
    from treb.engines.paper.network import PRESETS
    from treb.study.data import StudyData
    from treb.study.results import RESULTS, StudyFolder, gather_results
    from treb.study.run import Run

    table, folder = options.data / f"{options.study}.csv", StudyFolder(options.folder / "paper")
    settings = PRESETS[options.preset]
    settings = replace(settings, epochs=options.epochs or settings.epochs)
    run = Run(StudyData.from_table(read_table(table), None, 0), settings, 0, pick_device(options.device))
    folder.open(run, resume=True, epochs=options.epochs)
    saved, saved_at, seconds = len(run.history), time.monotonic(), run.epochs_left and run.seconds_per_epoch()
    if seconds > LONGEST_EPOCH:
        sys.exit(f"An epoch would take {seconds:,.0f} s on this device, which is too long for one piece.")
    while run.epochs_left and clock.admits(seconds + SAVING_SECONDS):
        start = time.monotonic()
        run.advance()
        seconds = time.monotonic() - start
        if time.monotonic() - saved_at > SAVED_EVERY:
            folder.save(run)
            saved, saved_at = len(run.history), time.monotonic()
    if saved < len(run.history):
        folder.save(run)
    if run.history:
        last = run.history[-1]
        print(
            f"Epoch {len(run.history)} of {run.epochs}: loss {last.training_loss:.3f}, "
            f"validation {last.validation_loss:.3f}, {last.usage.seconds:.1f} s an epoch\n"
        )
    results = folder.path / RESULTS
    if run.epochs_left:
        return False
    if not results.exists() or json.loads(results.read_text())["settings"]["epochs"] != run.epochs:
        if not clock.admits(PIECE_SECONDS):
            return False
        folder.publish(gather_results(run, table.name, options.preset, DEFAULT_CARBON_INTENSITY))
    print_study(json.loads(results.read_text()))
    return True


def print_study(results: dict) -> None:
    ratios, energy = results["ablation"]["relative_to_median_fill"], results["energy"]
    print_table(pd.DataFrame({"method": list(ratios), "error over a median fill's": list(ratios.values())}))
    print(
        f"Training on {results['device']} took {energy['seconds'] / 60:.1f} minutes "
        f"and {energy['run']['kwh']:.3g} kWh ({energy['power']}).\n"
    )


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of CSV tables")
    parser.add_argument("folder", type=Path, help="where the tokenizer, checkpoint and results are kept")
    parser.add_argument("--prepare", action="store_true", help="only download the tokenizer into the folder")
    parser.add_argument("--minutes", type=float, default=8, help="start nothing that would end after this")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--tables", nargs="+", default=TABLES, help="those that are timed on both devices")
    parser.add_argument("--study", default="california", help="the table of the paper's study")
    parser.add_argument("--preset", default="paper")
    parser.add_argument("--epochs", type=int, help="fewer than the preset's; a later call may ask for more")
    options = parser.parse_args(arguments)
    clock = Clock(60 * options.minutes)
    options.folder.mkdir(parents=True, exist_ok=True)
    # The hub reads these when it is imported, which is why the study's modules are imported late.
    os.environ.update(
        HF_HUB_CACHE=str(options.folder.resolve() / "hub"), HF_HUB_OFFLINE=str(int(not options.prepare))
    )
    from treb.engines.paper.text import extended_tokenizer

    extended_tokenizer()
    if options.prepare:
        return
    pick_device(options.device)
    threads = torch.get_num_threads()
    is_done = run_short_pieces(options, clock)
    torch.set_num_threads(threads)
    is_done = is_done and run_study(options, clock)
    print("All is done." if is_done else "There is more to do. Give the same command again.")


if __name__ == "__main__":
    main()
