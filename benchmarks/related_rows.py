"""What groups, time and sums gain, beside the simple fills that use the same knowledge."""

import argparse
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import protocol
from frame_peers import filled_by, made_legal
from harness import print_table, timed, use_one_thread
from simulations import group_sizes

import treb
from treb.evaluation.baselines import lightgbm, missforest

REPEATS = 3
GAP_HOURS, GAPS_PER_SENSOR = 24, 20


@dataclass(frozen=True)
class Panel:
    """A table with keys, which are never hidden."""

    name: str
    truth: pd.DataFrame
    holed: pd.DataFrame
    group: str | None
    time: str

    @property
    def scored(self) -> list[str]:
        return [name for name in self.truth if name not in (self.group, self.time)]

    def errors(self, filled: pd.DataFrame) -> pd.Series:
        return protocol.errors(self.truth[self.scored], self.holed, filled)


def panels(data: Path) -> Iterator[Panel]:
    def at_random(name: str, truth: pd.DataFrame, group: str | None, time: str) -> Panel:
        holed = protocol.holed_copies(truth)[0]
        return Panel(
            name, truth, holed.assign(**{key: truth[key] for key in (group, time) if key}), group, time
        )

    tables = dict(protocol.tables(data / "tables", ["gapminder", "parkinsons", "bike_hour"]))
    yield at_random("gapminder", tables["gapminder"], "country", "year")
    yield at_random("parkinsons", tables["parkinsons"], "subject#", "test_time")
    day, bike = pd.to_datetime(pd.read_csv(data / "tables/bike_hour.csv").dteday), tables["bike_hour"]
    yield at_random("bike_hour", bike.assign(when=day + pd.to_timedelta(bike.hr, "h")), None, "when")

    air = pd.read_csv(data / "as-published/AirQualityUCI.csv", sep=";", decimal=",", na_values=[-200])
    air = air.dropna(how="all").dropna(how="all", axis=1)
    when = pd.to_datetime(air.pop("Date") + air.pop("Time"), format="%d/%m/%Y%H.%M.%S")
    starts = np.random.default_rng(0).integers(len(air) - GAP_HOURS, size=(GAPS_PER_SENSOR, 1, air.shape[1]))
    since = np.arange(len(air))[:, None] - starts
    holed = air.mask(((since >= 0) & (since < GAP_HOURS)).any(axis=0))
    yield Panel("AirQualityUCI", air.assign(when=when), holed.assign(when=when), None, "when")


def within_groups(panel: Panel, interpolate: bool) -> pd.DataFrame:
    """The group's mean, or linear interpolation in time. A label is copied from a row of the group."""

    def fill(rows: pd.DataFrame) -> pd.DataFrame:
        time = pd.to_numeric(rows[panel.time]).to_numpy(float)
        for name in protocol.number_columns(rows[panel.scored]):
            if (given := rows[name].notna()).any():
                guess = np.interp(time, time[given], rows[name][given]) if interpolate else rows[name].mean()
                rows = rows.assign(**{name: rows[name].where(given, guess)})
        return rows.ffill().bfill()

    ordered = panel.holed.sort_values(panel.time, kind="stable")
    groups = ordered.groupby(panel.group or np.zeros(len(ordered)))
    filled = pd.concat(fill(rows) for _, rows in groups).loc[panel.holed.index, panel.scored]
    return made_legal(filled, panel.holed[panel.scored])


def compare(panel: Panel, with_peers: bool) -> dict[str, object]:
    linked = treb.Imputer(group=panel.group, time=panel.time, verbose=False)
    _, seconds = timed(linked.fit, panel.holed)
    filled = linked.transform(panel.holed)
    fills = {
        "treb": filled,
        "interpolation": within_groups(panel, True),
        "group mean": within_groups(panel, False),
    }
    if with_peers:
        plain, plain_seconds = timed(treb.Imputer(verbose=False).fit, panel.holed)
        as_numbers = panel.holed.assign(**{panel.time: pd.to_numeric(panel.holed[panel.time])})
        fills |= {
            "treb without keys": plain.transform(panel.holed),
            "MissForest": filled_by(missforest, as_numbers),
            "LightGBM": filled_by(lightgbm, as_numbers),
        }
    errors = pd.DataFrame({name: panel.errors(each) for name, each in fills.items()})
    print_table(errors.reset_index(names=panel.name))
    if panel.name == "bike_hour":
        parts = ["cnt", "casual", "registered"]
        one_blank = panel.holed[parts].isna().sum(axis=1) == 1
        print("Rows where the sum holds:", (filled.cnt == filled.casual + filled.registered).mean())
        print(
            "Exact where one is blank:", (filled[parts] == panel.truth[parts])[one_blank].all(axis=1).mean()
        )
    means = errors.mean()
    return {
        "table": panel.name,
        **means,
        "treb / best other": means.treb / means[~means.index.str.startswith("treb")].min(),
        "worst column less interpolation": (errors.treb - errors.interpolation).max(),
    } | ({"fit time / without keys": seconds / plain_seconds} if with_peers else {})


def random_intercept(seed: int, rows: int = 5000) -> dict[str, float]:
    """The best predictor knows the mean, and shrinks the mean residual of the group's given rows."""
    rng = np.random.default_rng(seed)
    group, (a, b, c) = group_sizes(rng, rows), rng.standard_normal((3, rows))
    mean, noise = 2 * np.sin(2 * a) + b * c + np.abs(b), 0.5
    y = pd.Series(mean + rng.standard_normal(rows)[group] + noise * rng.standard_normal(rows))
    holed = pd.DataFrame(
        {"group": group, "a": a, "b": b, "c": c, "y": y.mask(rng.random(rows) < protocol.RATE)}
    )
    residuals = (holed.y - mean).groupby(group)
    best = mean + residuals.transform("sum") / (residuals.transform("count") + noise**2)
    linked, seconds = timed(treb.Imputer(group="group", strategy="mean", verbose=False).fit, holed)
    plain, plain_seconds = timed(treb.Imputer(strategy="mean", verbose=False).fit, holed)
    guesses = {"best": best, "treb": linked.transform(holed).y, "without keys": plain.transform(holed).y}
    rmse = {name: np.sqrt(np.square(guess - y)[holed.y.isna()].mean()) for name, guess in guesses.items()}
    return rmse | {
        "treb / best": rmse["treb"] / rmse["best"],
        "fit time / without keys": seconds / plain_seconds,
    }


def print_means(repeats: Iterable[dict[str, float]]) -> None:
    print_table(pd.DataFrame(repeats).agg(["mean", "sem"]).reset_index(names=""))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder that holds tables/ and as-published/")
    parser.add_argument("--only", nargs="+", help="some of: intercept and the tables' names")
    parser.add_argument("--no-peers", dest="with_peers", action="store_false")
    options = parser.parse_args()
    use_one_thread()
    warnings.simplefilter("ignore", treb.TrebWarning)

    def chosen(name: str) -> bool:
        return not options.only or name in options.only

    if chosen("intercept"):
        print("Random intercept, RMSE:")
        print_means(map(random_intercept, range(REPEATS)))
    if rows := [compare(panel, options.with_peers) for panel in panels(options.data) if chosen(panel.name)]:
        print_table(pd.DataFrame(rows))


if __name__ == "__main__":
    main()
