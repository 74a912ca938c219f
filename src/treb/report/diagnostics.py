"""Checks on the draws: how many tables are needed, and whether columns keep their associations."""

import heapq
import math
from dataclasses import dataclass

import numpy as np

from treb.analysis.pooling import rubins_rules
from treb.engines.features import Features, common_labels, most_correlated_features
from treb.model.draws import Draws
from treb.report import charts
from treb.report.profiles import Distribution, distribution
from treb.report.subject import Field, Subject
from treb.report.wording import format_cell
from treb.table.identifiers import identifies_person
from treb.table.schema import Column, Keys, Kind
from treb.util.arrays import BoolArray, FloatArray, IntArray

MAX_COLUMNS, MAX_ROWS = 100, 5_000  # that are checked
MAX_TABLES = 10  # whose associations are measured, and which get a line in a histogram
MIN_ADVISED_DRAWS = 20
MAX_PAIRS, MAX_SCATTERS = 12, 6  # that are shown
MIN_ROWS = 20  # observed, and drawn, for a pair to be compared
MAX_CAUSES = 10  # predictors of a pair's blanks that are allowed for
BATCHES = 30  # of neighbouring rows, between which a correlation's sampling error is measured
MIN_DIFFERENCE, MIN_Z_SCORE = 0.1, 4  # between two correlations, for a warning


@dataclass(frozen=True)
class ColumnDraws:
    field: Field
    between_share: float  # of the variance of its mean, or the largest among its labels' shares
    distribution: Distribution | None


@dataclass
class Association:
    """Two columns' correlation in the rows that have both, and in those where either was drawn."""

    fields: list[Field]
    labels: list[str]  # the label that stands for each, or "" for a number
    rows: tuple[int, int]  # observed and drawn
    observed: float
    expected: float  # in the drawn rows, given how they differ from the others
    drawn: float
    is_suspect: bool
    scatter: str = ""


@dataclass(frozen=True)
class Diagnostics:
    columns: list[ColumnDraws]  # those with the most drawn cells first
    associations: list[Association]  # the suspect ones first, and then the clearest

    @property
    def advised_draws(self) -> int:
        """One draw for each percent of missing information, as White, Royston and Wood (2011) suggest."""
        share = max((column.between_share for column in self.columns), default=0)
        return max(MIN_ADVISED_DRAWS, 10 * math.ceil(10 * share))


def diagnose_draws(draws: Draws, rng: np.random.Generator) -> Diagnostics:
    blanks, subject = draws.blanks, Subject(draws.blanks, draws.fills[0])
    fields = [field for field in subject.fields if _may_show(field, blanks.schema.keys)]
    fields = heapq.nlargest(MAX_COLUMNS, fields, key=lambda field: len(field.fills))
    rows = rng.permutation(subject.rows)[:MAX_ROWS]
    if blanks.links:  # related rows then share a batch
        rows = rows[blanks.links.position[rows].argsort()]
    indices = np.array([blanks.index_of[field.column.name] for field in fields], int)
    completed = np.empty((min(len(draws.fills), MAX_TABLES), len(rows), len(fields)))

    columns = []
    for rank, (field, index) in enumerate(zip(fields, indices, strict=True)):
        values = np.tile(blanks.values[:, index], (len(draws.fills), 1))  # (tables, rows)
        if len(field.fills):
            drawn = [fills.columns[field.column.name].filled for fills in draws.fills]
            for table, cells in zip(values, drawn, strict=True):
                table[cells.rows] = cells.value
            observed, tables = subject.observed_values(field), [cells.value for cells in drawn[:MAX_TABLES]]
            picture = distribution(field, observed, tables) if rank < charts.MAX_CHARTED_COLUMNS else None
            columns.append(ColumnDraws(field, _between_share(field.column, values), picture))
        # Censored cells are drawn past their limits, so they are not meant to resemble the observed ones.
        completed[..., rank] = np.where(blanks.is_censored[rows, index], np.nan, values[:MAX_TABLES, rows])
    return Diagnostics(columns, _associations(fields, blanks.values[np.ix_(rows, indices)], completed, rng))


def _may_show(field: Field, keys: Keys) -> bool:
    column = field.column
    is_group = column.name in keys.group and not len(field.fills)
    return column.informs and not (is_group or column.kind is Kind.TICK_BOX or identifies_person(column))


def _between_share(column: Column, completed: FloatArray) -> float:
    """Return the share of the total variance, by Rubin's rules, that lies between the completed tables."""
    is_blank = np.isnan(completed)
    counts = (~is_blank).sum(axis=1)
    if len(completed) < 2 or counts.min() < 2:
        return 0
    if column.variable.labels:
        labels = common_labels(completed[~is_blank])
        variables = [np.where(is_blank, np.nan, completed == label) for label in labels]
    else:
        variables = [completed / (np.nanmax(np.abs(completed)) or 1)]  # so that squares cannot overflow
    within = np.nanvar(variables, axis=2, ddof=1).T / counts[:, None]
    total = rubins_rules(np.nanmean(variables, axis=2).T, within)["std_error"] ** 2
    within_share = np.divide(within.mean(axis=0), total, np.ones_like(total), where=total > 0)
    return max(0.0, float(1 - within_share.min()))


def _associations(
    fields: list[Field], observed: FloatArray, completed: FloatArray, rng: np.random.Generator
) -> list[Association]:
    """Compare the pairs of columns that correlate most clearly, and those whose correlation changes most."""
    features = Features.fit(observed, tuple(field.column.variable for field in fields))
    z, is_blank = np.array(list(map(features, completed))), np.isnan(observed[:, features.column])
    in_observed, in_all = _pair_sums(features(observed)[None]), _pair_sums(z)
    before, after = _correlations(in_observed), _correlations(in_all - in_observed)
    counts = np.minimum(in_observed[0], in_all[0] - in_observed[0]).clip(min=0)
    is_pair = (features.column[:, None] < features.column) & (counts >= MIN_ROWS)
    pairs = np.argwhere(is_pair & np.isfinite(before + after))
    chosen: dict[tuple[int, ...], IntArray] = {}  # for two columns, the two features that stand for them
    for figure in (before, after - before):
        ranked = pairs[(-np.abs(figure) * np.sqrt(counts))[tuple(pairs.T)].argsort(kind="stable")]
        best_of_columns = np.sort(np.unique(features.column[ranked], axis=0, return_index=True)[1])
        chosen |= {tuple(features.column[pair]): pair for pair in ranked[best_of_columns[:MAX_PAIRS]]}

    associations = []
    for sources, pair in chosen.items():
        others = np.nan_to_num(z[..., ~np.isin(features.column, sources)])
        expected, margin, rows = _expected_correlation(z[..., pair], is_blank[:, pair], others, rng)
        figures = float(before[tuple(pair)]), expected, float(after[tuple(pair)])
        is_suspect = not min(figures[:2]) - margin <= figures[2] <= max(figures[:2]) + margin
        both = [fields[source] for source in sources]
        codes = zip(features.label[pair].tolist(), both, strict=True)
        labels = ["" if math.isnan(code) else format_cell(code, field.column) for code, field in codes]
        associations.append(Association(both, labels, rows, *figures, is_suspect))
    associations = sorted(associations, key=lambda each: not each.is_suspect)[:MAX_PAIRS]

    numeric = [each for each in associations if not any(field.column.labels for field in each.fields)]
    for each in numeric[:MAX_SCATTERS]:
        cells = np.ix_(rng.permutation(len(observed)), np.array([*map(fields.index, each.fields)]))
        is_drawn = np.isnan(observed[cells]).sum(axis=1) > 0
        each.scatter = charts.observed_and_drawn(each.fields, completed[0][cells], is_drawn)
    return associations


def _pair_sums(z: FloatArray) -> FloatArray:
    """Return the sums of 1, x, x² and xy for each two features, in the mean table's rows that have both."""
    stacked = z.reshape(len(z) * z.shape[1], -1)
    has_value, x = (~np.isnan(stacked)).astype(float), np.nan_to_num(stacked)
    return np.array([has_value.T @ has_value, x.T @ has_value, (x**2).T @ has_value, x.T @ x]) / len(z)


def _correlations(sums: FloatArray) -> FloatArray:
    with np.errstate(divide="ignore", invalid="ignore"):
        _, mean, square, product = sums / sums[0]
        variance = np.where(square - mean**2 > 1e-9, square - mean**2, np.nan)
        return np.asarray((product - mean * mean.T) / np.sqrt(variance * variance.T))


def _expected_correlation(
    pair: FloatArray, is_blank: BoolArray, others: FloatArray, rng: np.random.Generator
) -> tuple[float, float, tuple[int, int]]:
    """Return the correlation that the drawn rows should have, its margin of error, and the counts of rows.

    The pair, (tables, rows, 2), is regressed on the predictors of its blanks in the observed rows. The drawn
    rows then get their fitted values, and residuals that agree with whichever of the two cells they have.
    """
    is_observed, has_both = is_blank.sum(axis=1) == 0, np.isnan(pair).sum(axis=2) == 0
    is_drawn, patterns = has_both & ~is_observed, np.column_stack([is_blank, ~is_observed]).astype(float)
    causes = most_correlated_features(others[0], patterns, min(MAX_CAUSES, is_observed.sum() // MAX_CAUSES))
    design = np.dstack([np.ones(has_both.shape), others[..., causes]])
    training = np.broadcast_to(is_observed, has_both.shape)
    fitted = design @ np.linalg.lstsq(design[training], pair[training])[0]
    residuals, own = (pair - fitted)[training], (pair - fitted)[is_drawn]
    moments, noise = residuals.T @ residuals, rng.choice(residuals, len(own))
    slopes = moments[0, 1] / moments.diagonal().clip(min=1e-9)  # of the other's residual on each
    surprise = np.where(is_blank[np.nonzero(is_drawn)[1]], 0, own - noise)
    simulated = fitted[is_drawn] + noise + surprise + (surprise * slopes)[:, ::-1]

    rows = int(is_observed.sum()), round(is_drawn.sum() / len(pair))
    variance = _correlation_variance(pair[0], is_observed)
    # Few or gathered blanks show too little of their own variance, so it is no less than their count implies.
    variance += max(variance * rows[0] / rows[1], _correlation_variance(pair[0], is_drawn[0]))
    expected = np.nan_to_num(_correlations(_pair_sums(simulated[None]))[0, 1])
    return float(expected), max(MIN_DIFFERENCE, MIN_Z_SCORE * math.sqrt(variance)), rows


def _correlation_variance(pair: FloatArray, rows: BoolArray) -> float:
    """Return a correlation's sampling variance, from its influence function summed in batches of rows."""
    x, y = ((pair[rows] - pair[rows].mean(axis=0)) / pair[rows].std(axis=0).clip(min=1e-9)).T
    influence = x * y - np.mean(x * y) * (x**2 + y**2) / 2
    return float((np.bincount(np.flatnonzero(rows) * BATCHES // len(rows), influence / len(x)) ** 2).sum())
