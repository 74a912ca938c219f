"""Time and error beside LightGBM and an earlier release, with blanks in two columns or in all of them."""

import os
import pickle
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import protocol
from frame_peers import filled_by
from harness import print_table, table_arguments, timed, use_one_thread

import treb
from treb.evaluation.baselines import lightgbm

FEWEST_ROWS = 4000
# Run by either release. The first, small fit takes the imports out of the times.
IMPUTER = """
import pickle, sys, time, treb
holed = pickle.load(sys.stdin.buffer)
treb.Imputer(effort="quick", verbose=False).fit_transform(holed.head(50))
start = time.process_time()
imputer = treb.Imputer(verbose=False).fit(holed)
fitted = time.process_time()
filled = imputer.transform(holed)
pickle.dump((filled, time.process_time() - start, time.process_time() - fitted), sys.stdout.buffer)
"""


def imputer_of(source: Path, holed: pd.DataFrame) -> tuple[pd.DataFrame, float, float]:
    """The filled table, the seconds in all, and those of filling."""
    command, environment = (
        [sys.executable, "-Wignore", "-c", IMPUTER],
        os.environ | {"PYTHONPATH": str(source)},
    )
    return pickle.loads(subprocess.check_output(command, input=pickle.dumps(holed), env=environment))


def impute(holed: pd.DataFrame, effort: str) -> pd.DataFrame:
    return treb.impute(holed, effort=effort, verbose=False).table


def measured(truth: pd.DataFrame, earlier: Path) -> dict[str, float]:
    [holed] = protocol.holed_copies(truth)
    two = truth.assign(
        **{name: holed[name] for name in np.random.default_rng(0).choice(truth.columns, 2, False)}
    )
    runs = {
        "two, LightGBM": (two, *timed(filled_by, lightgbm, two)),
        "two, normal": (two, *timed(impute, two, "normal")),
        "LightGBM": (holed, *timed(filled_by, lightgbm, holed)),
        "quick": (holed, *timed(impute, holed, "quick")),
        "normal": (holed, *timed(impute, holed, "normal")),
        "Imputer": (holed, *imputer_of(Path(treb.__file__).parents[1], holed)),
        "earlier": (holed, *imputer_of(earlier.resolve(), holed)),
    }
    row = {}
    for name, (shown, filled, *seconds) in runs.items():
        row[f"{name}, error"] = protocol.errors(truth, shown, filled).mean()
        row |= dict(zip((name, f"{name}, filling"), seconds, strict=False))
    return row


def main() -> None:
    parser = table_arguments(__doc__)
    parser.add_argument("earlier", type=Path, help="the src folder of the earlier release")
    options = parser.parse_args()
    use_one_thread()
    warnings.simplefilter("ignore")
    tables = {n: t for n, t in protocol.tables(options.folder, options.tables) if len(t) >= FEWEST_ROWS}
    impute(protocol.holed_copies(next(iter(tables.values())).head(50))[0], "quick")
    rows = {}
    for name, truth in tables.items():
        rows[name] = measured(truth, options.earlier)
        print(name, {key: round(float(value), 3) for key, value in rows[name].items()}, flush=True)
    found = pd.DataFrame.from_dict(rows, orient="index")
    found.loc["Sum of seconds, mean of errors"] = found.sum().mask(
        found.columns.str.endswith("error"), found.mean()
    )
    for ours, theirs in (
        ("two, normal", "two, LightGBM"),
        ("quick", "LightGBM"),
        ("normal", "earlier"),
        ("Imputer", "earlier"),
        ("Imputer, filling", "earlier, filling"),
    ):
        shown = found[[ours, theirs]].assign(ratio=found[ours] / found[theirs])
        errors = found.filter([f"{ours}, error", f"{theirs}, error"])
        print_table(shown.join(errors).reset_index(names="table"))


if __name__ == "__main__":
    main()
