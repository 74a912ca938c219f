"""Do 90% intervals cover, are `accuracy_` and labels' probabilities right, and what do twenty draws cost?"""

import numpy as np
import pandas as pd
import protocol
from harness import geometric_mean, print_table, table_arguments, timed, use_one_thread

import treb
from treb.evaluation.baselines import Task, lightgbm

LEVEL, FEWEST_ROWS, PROBABILITY_BINS = 0.9, 1000, 10
# A continuous column has more values than this, and none in half of its cells. An interval around a value
# that fills most of a column covers too often however narrow it is.
FEW_VALUES = 32


def is_continuous(column: pd.Series) -> bool:
    return column.nunique() > FEW_VALUES and column.value_counts(normalize=True).max() < 0.5


def hidden_cells(truth: pd.DataFrame, holed: pd.DataFrame, imputer: treb.Imputer) -> pd.DataFrame:
    cells = imputer.cells(holed, LEVEL)
    cells["truth"] = truth.to_numpy(object)[cells.row, truth.columns.get_indexer(cells.column)]
    return cells


def interval_score(lower: np.ndarray, upper: np.ndarray, truth: np.ndarray) -> float:
    """Gneiting and Raftery (2007): the width, plus a penalty for each miss. Lower is better."""
    beyond = np.maximum(lower - truth, 0) + np.maximum(truth - upper, 0)
    return float(np.nanmean(upper - lower + 2 / (1 - LEVEL) * beyond))


def against_lightgbm(cells: pd.DataFrame, holed: pd.DataFrame, names: list[str]) -> dict[str, float]:
    task, ratios, covered = Task(protocol.coded(holed), holed.columns.get_indexer(names)), [], []
    quantiles = np.sort(
        [task.to_table_units(lightgbm(task, (1 + side * LEVEL) / 2)) for side in (-1, 1)], axis=0
    )
    for name in names:
        own = cells[cells.column == name]
        truth = own.truth.to_numpy(float)
        ends = quantiles[:, own.row, holed.columns.get_loc(name)]
        ratios.append(interval_score(own.lower, own.upper, truth) / interval_score(*ends, truth))
        covered += list(((ends[0] <= truth) & (truth <= ends[1]))[~np.isnan(truth)])
    return {"LightGBM covers, %": 100 * np.mean(covered), "score / LightGBM": np.mean(ratios)}


def coverage(cells: pd.DataFrame, names: list[str]) -> str:
    own = cells[cells.column.isin(names) & cells.truth.notna()]
    covered = (own.lower <= own.truth) & (own.truth <= own.upper)
    return f"{100 * covered.mean():.1f} ± {100 * covered.sem():.1f}" if len(own) else "-"


def promised_over_real(truth: pd.DataFrame, cells: pd.DataFrame, imputer: treb.Imputer) -> dict[str, float]:
    """The error in `accuracy_` over that on the hidden cells, averaged over the columns in two ways."""
    errors = {}
    for name, own in cells.dropna(subset=["truth", "value"]).groupby("column"):
        given = truth[name].dropna()
        if name in protocol.number_columns(truth):
            errors[name] = (own.truth - own.value).abs().mean(), (given - given.median()).abs().mean()
        else:
            errors[name] = (own.truth != own.value).mean(), (given != given.mode()[0]).mean()
    real, constant = pd.DataFrame(errors, dtype=float).to_numpy()
    promised = imputer.accuracy_.set_index("column").error[list(errors)].to_numpy()
    return {
        "accuracy_, ratio of means": np.mean(promised / constant) / np.mean(real / constant),
        "accuracy_, mean of ratios": np.mean(promised[real > 0] / real[real > 0]),
    }


def calibration_error(labels: pd.DataFrame) -> float:
    """The gap between the probability and the share right, averaged over bins of equal width."""
    surplus = labels.probability - (labels.value == labels.truth)
    bins = (labels.probability * PROBABILITY_BINS).astype(int).clip(upper=PROBABILITY_BINS - 1)
    return float(surplus.groupby(bins).sum().abs().sum() / len(labels))


def main() -> None:
    parser = table_arguments(__doc__)
    parser.add_argument("--missing", choices=["mcar", "mar"], default="mcar")
    parser.add_argument("--draws", nargs="*", default=[], help="the tables on which to time twenty draws")
    parser.add_argument("--no-peers", dest="with_peers", action="store_false")
    options = parser.parse_args()
    use_one_thread()
    rows, labels = [], []
    for name, truth in protocol.tables(options.folder, options.tables):
        if len(truth) < FEWEST_ROWS:
            continue
        holed = protocol.holed_copies(truth, options.missing)[0]
        imputer, fit_seconds = timed(treb.Imputer(verbose=False).fit, holed)
        cells, numbers = hidden_cells(truth, holed, imputer), protocol.number_columns(truth)
        continuous = [each for each in numbers if is_continuous(truth[each])]
        row = {
            "table": name,
            "continuous, %": coverage(cells, continuous),
            "all numbers, %": coverage(cells, numbers),
            **promised_over_real(truth, cells, imputer),
        }
        if continuous and options.with_peers and options.missing == "mcar":
            row |= against_lightgbm(cells, holed, continuous)
        if name in options.draws:
            once = fit_seconds + timed(imputer.transform, holed)[1]
            row["20 draws / fit and fill"] = timed(imputer.draw, holed, 20)[1] / once
        labels.append(cells.dropna(subset=["probability", "truth"]))
        rows.append(row)
        print(row, flush=True)
    results, pooled = pd.DataFrame(rows), pd.concat(labels, ignore_index=True)
    print_table(results, decimals=2)
    if (ratio := "score / LightGBM") in results:
        print(f"Interval {ratio}: geometric mean {geometric_mean(results[ratio].dropna()):.3f}")
    resamples = (
        pooled.sample(frac=1, replace=True, random_state=seed, ignore_index=True) for seed in range(50)
    )
    error, spread = calibration_error(pooled), np.std(list(map(calibration_error, resamples)))
    print(f"Calibration error of {len(pooled):,} labels: {error:.4f} ± {spread:.4f}")


if __name__ == "__main__":
    main()
