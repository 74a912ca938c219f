"""Time series, tables with text, and wide tables, each beside what a user would write instead."""

import argparse
from collections.abc import Callable

import numpy as np
import pandas as pd
import statsmodels.api as sm
from harness import HIDDEN_SHARE, geometric_mean, print_ratio, print_table, read, timed
from headline import load_libraries
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import KNNImputer
from sklearn.linear_model import Ridge
from sklearn.svm import LinearSVC

import treb

# Time series

LENGTHS = ("short", "middling", "long")
Case = tuple[pd.DataFrame, int, dict[int, int]]  # the series, the baselines' period, and gaps by their length


def in_time(table: pd.DataFrame, start: str, step: str) -> pd.DataFrame:
    return table.astype(float).set_axis(pd.date_range(start, periods=len(table), freq=step, name="time"))


def public(name: str, column: str | None = None) -> pd.DataFrame:
    table = read(name)
    return table[[column or table.columns[-1]]]


def development_series() -> dict[str, Case]:
    """The series that guided the design. Two levels of columns are a measure and a station."""
    weather = read("nycflights13/weather")
    weather["time"] = pd.to_datetime(weather.time_hour, utc=True).dt.tz_localize(None)
    airports = weather.pivot(index="time", columns="origin", values=["temp", "pressure"]).asfreq("h")[:5000]
    victoria = in_time(public("fpp2/elecdemand", "Demand")[:8000], "2014", "30min")
    return {
        "demand": (in_time(public("forecast/taylor"), "2000-06-05", "30min"), 336, {6: 12, 48: 5, 336: 1}),
        "victoria": (victoria, 336, {6: 20, 48: 10, 336: 2}),
        "airports": (airports, 24, {3: 45, 24: 18, 168: 6}),
        "births": (
            in_time(public("mosaicData/Births", "births")[-1461:], "1985", "D"),
            7,
            {2: 15, 7: 8, 28: 3},
        ),
        "passengers": (in_time(public("datasets/AirPassengers"), "1949", "MS"), 12, {1: 4, 3: 3, 12: 1}),
    }


def other_series() -> dict[str, Case]:
    """Series that were first run after the design was settled."""
    monthly = {1: 8, 3: 5, 12: 2}
    return {
        "usmelec": (in_time(public("fpp2/usmelec"), "1973", "MS"), 12, monthly),
        "auscafe": (in_time(public("fpp2/auscafe"), "1982-04", "MS"), 12, monthly),
        "drivers": (in_time(public("datasets/UKDriverDeaths"), "1969", "MS"), 12, {1: 4, 3: 3, 12: 1}),
        "chicago": (
            in_time(public("modeldata/Chicago", "ridership"), "2001-01-22", "D"),
            7,
            {2: 30, 7: 15, 28: 6},
        ),
        "elecdaily": (in_time(public("fpp2/elecdaily", "Demand"), "2014", "D"), 7, {1: 10, 4: 6, 14: 2}),
    }


def outages(wide: pd.DataFrame, counts: dict[int, int], seed: int) -> pd.DataFrame:
    """Return each cell's gap length, or 0. All of one station's measures go out together."""
    rng, gaps = np.random.default_rng(seed), pd.DataFrame(0, wide.index, wide.columns)
    stations = wide.columns.get_level_values(-1) if wide.columns.nlevels > 1 else np.zeros(wide.shape[1])
    names, taken = np.unique(stations), np.zeros(len(wide), bool)
    for turn, length in enumerate(np.repeat(list(counts), list(counts.values()))[::-1]):
        start = rng.integers(3, len(wide) - length - 3)
        while taken[start - 2 : start + length + 2].any():
            start = rng.integers(3, len(wide) - length - 3)
        taken[start : start + length] = True
        gaps.iloc[start : start + length, stations == names[turn % len(names)]] = length
    return gaps.where(wide.notna(), 0)


def line(series: pd.Series) -> pd.Series:
    return series.interpolate(limit_direction="both")


def smoothed(series: pd.Series, base: pd.Series) -> pd.Series:
    """Add to `base` an AR(2) Kalman smoother of what it leaves over."""
    base = base + (series - base).mean()
    rest = series - base
    lagged = pd.concat([rest, rest.shift(1), rest.shift(2)], axis=1).dropna().to_numpy()
    terms = np.linalg.lstsq(lagged[:, 1:], lagged[:, 0])[0]
    model = sm.tsa.SARIMAX(rest.to_numpy(), order=(2, 0, 0), initialization="approximate_diffuse")
    return base + model.smooth([*terms, rest.var()], cov_type="none").smoothed_state[0]


def baselines(holed: pd.DataFrame, period: int) -> dict[str, Callable[[pd.Series], pd.Series]]:
    """They are told the period, which treb has to find."""

    def profile(series: pd.Series) -> pd.Series:
        phases = series.groupby(np.arange(len(series)) % period)
        return smoothed(
            series, line(phases.transform(lambda v: v.rolling(9, center=True, min_periods=1).mean()))
        )

    def stl(series: pd.Series) -> pd.Series:
        filled, jump = line(series), max(1, period // 10)
        for _ in range(4):
            model = sm.tsa.STL(filled.to_numpy(), period, seasonal=11, trend_jump=jump, low_pass_jump=jump)
            season = model.fit().seasonal
            filled = line(series - season) + season
        return filled

    def regression(series: pd.Series) -> pd.Series:
        others = sm.add_constant(line(holed.drop(columns=[series.name])).to_numpy())
        terms = np.linalg.lstsq(others[series.notna()], series.dropna())[0]
        return smoothed(series, pd.Series(others @ terms, series.index))

    return {"line": line, "profile": profile, "stl": stl} | (
        {"regression": regression} if holed.shape[1] > 1 else {}
    )


def series_by_treb(holed: pd.DataFrame) -> list[pd.DataFrame]:
    """Return the fills and the ends of their intervals. Stations are given in the long layout."""
    is_long = holed.columns.nlevels > 1
    indexed = holed.stack().swaplevel().sort_index() if is_long else holed
    table = indexed.reset_index()
    cells, parts = treb.impute(table).cells(), []
    for field in ("value", "lower", "upper"):
        part = cells.pivot(index="row", columns="column", values=field).reindex(range(len(table)))
        part = part.astype(float).set_axis(indexed.index)
        parts.append((part.unstack(0) if is_long else part).reindex(columns=holed.columns))
    return parts


def series_error(fills: pd.DataFrame, truth: pd.DataFrame, hidden: pd.DataFrame) -> float:
    return ((fills.fillna(truth.median()) - truth).abs() / truth.std())[hidden].mean().mean()


def print_series(named: dict[str, Case], seeds: list[int]) -> None:
    rows = []
    for name, (truth, period, counts) in named.items():
        runs = []
        for seed in seeds:
            gaps = outages(truth, counts, seed)
            holed = truth.mask(gaps > 0)
            fills, lower, upper = series_by_treb(holed)
            is_covered = ((lower <= truth) & (truth <= upper)).to_numpy()
            run = {
                kind: is_covered[gaps == length].mean() for kind, length in zip(LENGTHS, counts, strict=True)
            }
            run["treb"] = series_error(fills, truth, gaps > 0)
            for method, fill in baselines(holed, period).items():
                run[method] = series_error(holed.apply(fill), truth, gaps > 0)
            runs.append(run)
        mean = pd.DataFrame(runs).mean()
        peers = mean.drop([*LENGTHS, "treb"])
        rows.append(
            {"series": name, "best": peers.idxmin(), "error": mean.treb / peers.min(), **mean[list(LENGTHS)]}
        )
    table = pd.DataFrame(rows)
    overall = {
        "series": "all",
        "best": "",
        "error": geometric_mean(table.error),
        **table[list(LENGTHS)].mean(),
    }
    print_table(pd.DataFrame([*rows, overall]), decimals=2)


def series(parser: argparse.ArgumentParser) -> None:
    """Cut short, middling and long gaps into real series, and fill them with nothing declared.

    The error is over that of the best of interpolation, a seasonal profile with a Kalman smoother, STL and
    regression on the other series. The last three columns are the coverage of 90% intervals.
    """
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], help="each cuts its own gaps")
    seeds = parser.parse_args().seeds
    print_series(development_series(), seeds)
    print_series(other_series(), seeds)


# Text

MAX_TEXT_ROWS = 4_000
PENALTIES = (0.3, 1, 3)
TEXT_TABLES = {  # the text, and then the columns to fill
    "openintro/epa2021": ["carline", "engine_displacement", "no_cylinders", "class", "division"],
    "openintro/fastfood": ["item", "restaurant", "calories", "protein", "sugar", "sodium"],
    "openintro/cpu": ["name", "company", "cores", "base_clock", "socket", "tdp"],
    "openintro/ucla_f18": ["course", "subject", "course_numeric", "seminar"],
    "dslabs/trump_tweets": ["text", "source", "retweet_count", "favorite_count"],
}


def column_error(fills: pd.Series, truth: pd.Series) -> float:
    """Return the mean absolute error or the share of wrong labels, over that of the median or the mode."""
    if truth.dtype.kind in "if":
        return float(
            (fills.fillna(truth.median()) - truth).abs().mean() / (truth - truth.median()).abs().mean()
        )
    return float((fills.astype(object) != truth).mean() / (truth != truth.mode()[0]).mean())


def linear_error(holed: pd.DataFrame, texts: list[str], truth: pd.Series) -> float:
    vectorizer = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    text = sparse.hstack([vectorizer.fit_transform(holed[name].fillna("")) for name in texts], "csr")
    others = holed.drop(columns=[*texts, truth.name])
    numbers = others.select_dtypes("number")
    others[list(numbers)] = ((numbers - numbers.mean()) / numbers.std()).fillna(0)
    designs = [text]
    if others.size:
        designs.append(sparse.hstack([text, pd.get_dummies(others).to_numpy(float)], "csr"))
    target, errors = holed[truth.name].dropna(), []
    is_number = truth.dtype.kind in "if"
    for design in designs:
        for penalty in PENALTIES:
            model = Ridge(penalty) if is_number else LinearSVC(C=1 / penalty, tol=0.01, random_state=0)
            model.fit(design[target.index], target if is_number else target.astype(str))
            fills = pd.Series(model.predict(design[truth.index]), truth.index)
            errors.append(column_error(fills, truth if is_number else truth.astype(str)))
    return min(errors)


def measure_text(name: str) -> dict[str, object]:
    text, *targets = TEXT_TABLES[name]
    table = read(name)[TEXT_TABLES[name]].sample(frac=1, random_state=0)
    table = table.head(MAX_TEXT_ROWS).reset_index(drop=True)
    hidden = np.random.default_rng(0).random((len(table), len(targets))) < HIDDEN_SHARE
    holed = table.assign(**table[targets].mask(hidden))
    truths = [table[column][holed[column].isna()].dropna() for column in targets]
    linear = np.mean([linear_error(holed, [text], truth) for truth in truths])

    def treb_error(given: pd.DataFrame) -> float:
        filled = treb.impute(given).table
        return float(np.mean([column_error(filled[truth.name][truth.index], truth) for truth in truths]))

    (with_text, seconds), (without, seconds_without) = (
        timed(treb_error, holed),
        timed(treb_error, holed[targets]),
    )
    return {
        "Table": name,
        "Rows": len(table),
        "treb": with_text,
        "Without the text": without,
        "Linear model": linear,
        "Ratio": with_text / linear,
        "Seconds": round(seconds, 1),
        "Seconds without the text": round(seconds_without, 1),
    }


def text(parser: argparse.ArgumentParser) -> None:
    """Hide a fifth of the cells of every column but the text, and fill them with and without the text.

    The peer is a linear model on TF-IDF features. It is fitted to the text alone, and to the text with the
    other columns, each with several penalties. Whichever fills a column best counts.
    """
    parser.parse_args()
    load_libraries()
    print_table(results := pd.DataFrame(map(measure_text, TEXT_TABLES)))
    print_ratio("Error over the linear model's", results.set_index("Table").Ratio)


# Wide tables

# A pattern for each table's columns, and how many of its rows are taken. The first five guided the design.
WIDE_TABLES = {
    "ISLR/NCI60": (r"^data\.", None),
    "dslabs/tissue_gene_expression": (r"^x\.", None),
    "modeldata/meats": ("^x_", 60),
    "modeldata/pd_speech": (".", 120),
    "modeldata/hepatic_injury_qsar": (".", 150),
    "plyr/ozone": (".", None),
    "modeldata/permeability_qsar": (".", None),
    "openintro/hfi": ("^(pf|ef)_", 80),
    "modeldata/ad_data": (".", 100),
}
WIDE_HIDDEN_SHARE = 0.1
RANKS, SVD_ITERATIONS = (2, 5, 10, 20), 20


def wide_error(truth: pd.DataFrame, holed: pd.DataFrame, filled: pd.DataFrame) -> float:
    spread, median = holed.std(ddof=0).where(holed.nunique() > 1), holed.median()
    ours, constant = (
        np.nanmean(((fill - truth).abs() / spread).where(holed.isna()))
        for fill in (filled.fillna(median), holed.fillna(median))
    )
    return float(ours / constant)


def low_rank(z: np.ndarray, rank: int) -> np.ndarray:
    """Fill the blanks of standardised columns from their first principal components, over and over."""
    is_blank, filled = np.isnan(z), np.nan_to_num(z)
    for _ in range(SVD_ITERATIONS):
        components = np.linalg.eigh(filled @ filled.T)[1][:, -rank:]  # (rows, rank)
        filled = np.where(is_blank, components @ (components.T @ filled), z)
    return filled


def measure_wide(name: str) -> dict[str, object]:
    pattern, rows = WIDE_TABLES[name]
    truth = read(name).filter(regex=pattern).select_dtypes("number").astype(float)
    truth = truth.sample(rows, random_state=0) if rows else truth
    holed = truth.mask(np.random.default_rng(0).random(truth.shape) < WIDE_HIDDEN_SHARE)
    varying = holed.loc[:, holed.nunique() > 1]
    mean, spread = varying.mean(), varying.std(ddof=0)
    z = ((varying - mean) / spread).to_numpy()

    def peer_error(fills: np.ndarray) -> float:
        filled = pd.DataFrame(fills, varying.index, varying.columns) * spread + mean
        return wide_error(truth, holed, filled.reindex(columns=holed.columns))

    def impute() -> tuple[treb.Result, pd.DataFrame]:
        return (result := treb.impute(holed)), result.table

    (result, filled), seconds = timed(impute)
    cells = result.cells().query("how != 'left'")
    true = truth.to_numpy()[cells["row"], truth.columns.get_indexer(cells["column"])]
    return {
        "table": name,
        "size": "{:,} by {:,}".format(*truth.shape),
        "treb": wide_error(truth, holed, filled),
        "coverage": ((cells["lower"] <= true) & (true <= cells["upper"]))[~np.isnan(true)].mean(),
        "seconds": seconds,
        "low rank": min(peer_error(low_rank(z, rank)) for rank in RANKS),
        "KNN": peer_error(KNNImputer().fit_transform(z)),
    }


def wide(parser: argparse.ArgumentParser) -> None:
    """Hide a tenth of the cells of wide tables, and fill them with treb, iterative SVD and KNN.

    The error is the mean absolute error in standard deviations, over a median fill's. A cell that treb leaves
    gets the median. The SVD is given whichever of four ranks fills the hidden cells best.
    """
    parser.add_argument("--tables", nargs="+", choices=WIDE_TABLES, default=list(WIDE_TABLES))
    names = parser.parse_args().tables
    load_libraries()
    print_table(results := pd.DataFrame(map(measure_wide, names)))
    by_table = results.set_index("table")
    print_ratio("Error over the better peer's", by_table.treb / by_table[["low rank", "KNN"]].min(axis=1))
