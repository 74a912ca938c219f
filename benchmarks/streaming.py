"""Memory and speed of `treb impute` on a file too large for memory, alone and on a local Dask cluster."""

import argparse
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv as csv
import pyarrow.parquet as pq
from harness import print_table, use_one_thread

BLANK_SHARE, ROWS_AT_ONCE, WORKED_OUT_ROWS = 0.05, 100_000, 100_000_000
LOOK_SECONDS = 0.05


@dataclass(frozen=True)
class Run:
    """Times are seconds on the clock."""

    rows: int
    peak_bytes: int
    reading: float
    fitting: float
    filling: float

    def figures(self) -> dict[str, object]:
        return {
            "Rows": f"{self.rows:,}",
            "Peak memory, GB": self.peak_bytes / 1e9,
            "Reading, s": self.reading,
            "Fitting, s": self.fitting,
            "Filling and writing, s": self.filling,
            "Rows a second, filling": f"{self.rows / self.filling:,.0f}",
            "Rows a second, in all": f"{self.rows / (self.reading + self.fitting + self.filling):,.0f}",
        }


def synthetic_rows(rows: int, rng: np.random.Generator) -> pa.Table:
    """Six numbers with decimals, two counts and two labels, which all follow three hidden causes."""
    weights = np.random.default_rng(0).normal(size=(3, 10))
    signal = rng.normal(size=(rows, 3)) @ weights + 0.3 * rng.normal(size=(rows, 10))
    columns = {f"number_{at}": (100 + 10 * signal[:, at]).round(3) for at in range(6)}
    columns |= {f"count_{at}": rng.poisson(np.exp(signal[:, at] / 2)) for at in (6, 7)}
    labels = np.array(["lowest", "low", "middle", "high", "highest"])
    columns |= {f"label_{at}": labels[np.digitize(signal[:, at], [-1.5, -0.5, 0.5, 1.5])] for at in (8, 9)}
    return pa.table(
        {name: pa.array(each, mask=rng.random(rows) < BLANK_SHARE) for name, each in columns.items()}
    )


def write_synthetic(path: Path, rows: int) -> Path:
    rng = np.random.default_rng(1)
    with (csv.CSVWriter if path.suffix == ".csv" else pq.ParquetWriter)(
        path, synthetic_rows(1, np.random.default_rng()).schema
    ) as writer:
        for done in range(0, rows, ROWS_AT_ONCE):
            writer.write_table(synthetic_rows(min(ROWS_AT_ONCE, rows - done), rng))
    return path


def impute(table: Path, rows: int, *options: str) -> Run:
    """Reading ends when the command says what it read, and fitting when its partial output appears."""
    with TemporaryDirectory(dir=table.parent) as name:
        folder, start = Path(name), time.perf_counter()
        log, read, fitted = folder / "log", 0.0, 0.0
        with log.open("w") as errors:
            command = [sys.executable, "-m", "treb", "impute", table, "-o", folder / table.name, *options]
            process = subprocess.Popen(command, stderr=errors)
            while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
                now = time.perf_counter() - start
                read = read or now * ("Read " in log.read_text())
                fitted = fitted or now * bool(read and any(folder.glob(".treb-*")))
                time.sleep(LOOK_SECONDS)
        process.returncode = os.waitstatus_to_exitcode(ended[1])
        if process.returncode:
            sys.exit(log.read_text())
        if not fitted:
            sys.exit(f"{rows:,} rows are too few to be streamed, so the filling cannot be timed.")
    peak = ended[2].ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Run(rows, peak, read, fitted - read, time.perf_counter() - start - fitted)


def reading_seconds(table: Path) -> float:
    """The CPU time of surveying and sampling the file, in the better of two runs."""
    from treb.pipeline.job import Job

    def once() -> float:
        start = time.process_time()
        assert Job(table).sample, "The table is too small to be streamed."
        return time.process_time() - start

    return min(once(), once())


def on_clusters(folder: Path, rows: int, effort: str) -> dict[int, Run]:
    """By the number of workers. The memory is the command's own, and filling includes loading the model."""
    from distributed import LocalCluster

    table, runs = write_synthetic(folder / "cluster.parquet", rows), {}
    model = folder / "cluster.treb"
    fit = [sys.executable, "-m", "treb", "fit", table, "-o", model, "--effort", effort]
    subprocess.run(fit, check=True, capture_output=True)
    for workers in (1, 2):
        with LocalCluster(
            host="127.0.0.1",
            processes=True,
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            n_workers=workers,
            threads_per_worker=1,
        ) as cluster:
            runs[workers] = impute(
                table, rows, "--model", str(model), "--scheduler", cluster.scheduler_address
            )
    return runs


def hours_worked_out(alone: Run, filling: Run) -> float:
    """Reading and filling grow with the rows. Fitting does not, since its sample is bounded."""
    each_row = alone.reading / alone.rows + filling.filling / filling.rows
    return (alone.fitting + WORKED_OUT_ROWS * each_row) / 3600


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--cluster-rows", type=int, default=1_000_000, help="0 leaves the cluster out")
    parser.add_argument("--formats", nargs="+", choices=["csv", "parquet"], default=["csv", "parquet"])
    parser.add_argument("--effort", default="normal")
    parser.add_argument("--folder", type=Path, help="where the files are made; a temporary folder by default")
    parser.add_argument("--reading", action="store_true", help="time only the reading, in CPU seconds")
    arguments = parser.parse_args()
    use_one_thread()

    with TemporaryDirectory(dir=arguments.folder) as name:
        folder, rows, runs = Path(name), arguments.rows, {}
        if arguments.reading:
            tables = {kind: write_synthetic(folder / f"table.{kind}", rows) for kind in arguments.formats}
            seconds = {kind: reading_seconds(table) for kind, table in tables.items()}
            return print_table(pd.DataFrame({"File": list(seconds), "Reading, s": list(seconds.values())}), 2)
        for kind in arguments.formats:
            table = write_synthetic(folder / f"table.{kind}", rows)
            runs[kind] = impute(table, rows, "--effort", arguments.effort)
            table.unlink()
        print(f"Measured: 10 columns, {BLANK_SHARE:.0%} blank, one thread, effort {arguments.effort}\n")
        print_table(pd.DataFrame([{"File": kind} | run.figures() for kind, run in runs.items()]), 2)
        hours = {kind: hours_worked_out(run, run) for kind, run in runs.items()}

        if arguments.cluster_rows:
            clusters = on_clusters(folder, arguments.cluster_rows, arguments.effort)
            print("Measured: Parquet with a saved model, on a LocalCluster whose workers have one thread\n")
            figures = pd.DataFrame([{"Workers": count} | run.figures() for count, run in clusters.items()])
            print_table(figures.drop(columns="Fitting, s"), 2)
            kind = max(runs)
            hours |= {
                f"{kind}, workers: {n}": hours_worked_out(runs[kind], run) for n, run in clusters.items()
            }

    print(f"Worked out from those rates, not measured: {WORKED_OUT_ROWS:,} rows\n")
    print_table(pd.DataFrame({"Run": list(hours), "Hours": list(hours.values())}), 2)
    return None


if __name__ == "__main__":
    main()
