"""What does a model lose without its `.rows` file, and are its `accuracy_` and intervals still true?"""

import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import protocol
from harness import print_ratio, print_table, table_arguments, use_one_thread

import treb

TABLES = ["lung", "penguins", "titanic", "german_credit", "concrete", "abalone"]
NEW_SHARE = 0.25  # of the rows, which the model is not fitted on


def without_rows(imputer: treb.Imputer) -> treb.Imputer:
    with TemporaryDirectory() as folder:
        imputer.save(Path(folder, "model.treb"))
        Path(folder, "model.treb.rows").unlink()
        return treb.load(Path(folder, "model.treb"))


def scores(imputer: treb.Imputer, truth: pd.DataFrame, holed: pd.DataFrame) -> dict[str, float]:
    """Errors are over a median or mode fill's, averaged over the columns."""
    cells = imputer.cells(holed)
    cells["truth"] = truth.to_numpy(object)[cells.row, truth.columns.get_indexer(cells.column)]
    cells, errors, covered = cells.dropna(subset=["truth", "value"]), {}, []
    for name, own in cells.groupby("column"):
        if name in protocol.number_columns(truth):
            errors[name] = (
                (own.truth - own.value).abs().mean(),
                (own.truth - truth[name].median()).abs().mean(),
            )
            covered += list((own.lower <= own.truth) & (own.truth <= own.upper))
        else:
            errors[name] = (own.truth != own.value).mean(), (own.truth != truth[name].mode()[0]).mean()
    real = pd.DataFrame(errors, index=["error", "baseline"]).T.query("baseline > 0")
    promised = imputer.accuracy_.set_index("column").loc[real.index].query("baseline > 0")
    return {
        "error": (real.error / real.baseline).mean(),
        "accuracy_": (promised.error / promised.baseline).mean(),
        "covers, %": 100 * np.mean(covered),
    }


def measured(truth: pd.DataFrame) -> pd.Series:
    runs = []
    for seed, holed in enumerate(protocol.holed_copies(truth)):
        new = np.random.default_rng(seed + 100).random(len(truth)) < NEW_SHARE
        whole = treb.Imputer().fit(holed[~new])
        both, alone = (scores(each, truth[new], holed[new]) for each in (whole, without_rows(whole)))
        runs.append(
            {f"{name}: {k}": each[name] for name in both for k, each in (("both", both), ("alone", alone))}
        )
    return pd.DataFrame(runs).mean()


def main() -> None:
    arguments = table_arguments(__doc__).parse_args()
    use_one_thread()
    warnings.simplefilter("ignore", treb.TrebWarning)
    tables = protocol.tables(arguments.folder, arguments.tables or TABLES)
    results = pd.DataFrame({name: measured(truth) for name, truth in tables}).T
    print_table(results.rename_axis("table").reset_index(), decimals=2)
    print_ratio("Error alone over error with both files", results["error: alone"] / results["error: both"])


if __name__ == "__main__":
    main()
