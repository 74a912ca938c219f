"""The detail on each column: its fills, its draws, and the cells that the model is least sure of."""

import heapq
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from treb.analysis.pooling import rubins_rules
from treb.engines.features import Features, common_labels, most_correlated_features
from treb.model.blanks import Blanks
from treb.model.draws import Draws
from treb.report import charts
from treb.report.charts import MAX_LABELS, Scale
from treb.report.subject import ColumnScore, Field, Subject
from treb.report.wording import format_cell, format_percent
from treb.table.identifiers import identifies_person
from treb.table.schema import Column, Kind
from treb.uncertainty.assessment import MIN_SCORED_CELLS, Examples
from treb.util.arrays import BoolArray, FloatArray, IntArray
from treb.util.wording import format_number

MAX_FILL_POINTS, MAX_DRAW_POINTS = 300, 200  # in a scatter plot
MAX_INTERVALS = 50  # in their chart
MAX_DRAW_HISTOGRAMS = 10  # completed tables that get a line of their own
MAX_DIAGNOSED_COLUMNS, MAX_DIAGNOSED_ROWS = 200, 20_000
PREDICTOR_BINS = 4  # quartiles
MIN_ADVISED_DRAWS = 20
MAX_UNCERTAIN_CELLS = 10
UNCERTAIN_CELLS_PER_COLUMN = 3  # unless columns are few, so that one hard column does not fill the list
MAX_UNCERTAIN_PROBABILITY = 0.995  # a likelier label is not listed


@dataclass(frozen=True)
class Chart:
    url: str
    alt_text: str
    cells: int


@dataclass(frozen=True)
class LabelShare:
    label: str | None  # None for all the rarer labels together
    observed: float
    imputed: float


@dataclass(frozen=True)
class Distribution:
    """Observed beside imputed values. A number has a histogram, and a category has its labels' shares."""

    histogram: Chart | None = None
    shares: Sequence[LabelShare] = ()


def _distribution(
    field: Field, observed: FloatArray, imputed: FloatArray, draws: Sequence[FloatArray] = ()
) -> Distribution:
    column = field.column
    if column.labels:
        listed = charts.label_shares(column, observed, imputed)
        return Distribution(
            shares=[
                LabelShare(None if code is None else format_cell(code, column), *shares)
                for code, shares in listed
            ]
        )
    if not len(observed) and not len(imputed):
        return Distribution()
    alt_text = "Histogram."
    for name, values in {"observed": observed, "imputed": imputed}.items():
        if len(values):
            alt_text += f" The middle half of the {name} values lies {_quartiles(column, values)}."
    url = charts.svg_url(charts.histogram(field, observed, imputed, draws))
    return Distribution(Chart(url, alt_text, len(observed) + len(imputed)))


def _quartiles(column: Column, values: FloatArray) -> str:
    lower, upper = np.quantile(values, [0.25, 0.75], method="nearest").tolist()
    return f"from {format_cell(lower, column)} to {format_cell(upper, column)}"


def _label_counts(column: Column, codes: FloatArray) -> FloatArray:
    return np.bincount(codes.astype(int), minlength=len(column.labels)).astype(float)


# Single fills


@dataclass(frozen=True)
class LabelRecall:
    """How often the scored cells with one true label were filled with it."""

    label: str
    cells: int
    recall: float
    commonest_mistake: str


@dataclass(frozen=True)
class ColumnProfile:
    score: ColumnScore
    distribution: Distribution
    scatter: Chart | None = None
    intervals: Chart | None = None
    recalls: Sequence[LabelRecall] = ()


def profile_column(subject: Subject, score: ColumnScore, rng: np.random.Generator) -> ColumnProfile:
    field, column, examples = score.field, score.column, score.examples
    distribution = _distribution(field, subject.observed_values(field), field.fills.value)
    if examples is None or not len(examples.truth):
        return ColumnProfile(score, distribution)
    if column.labels:
        return ColumnProfile(score, distribution, recalls=_recalls(column, examples))
    order = rng.permutation(len(examples.truth))
    truth, fill = examples.truth[order[:MAX_FILL_POINTS]], examples.fill[order[:MAX_FILL_POINTS]]
    alt_text = (
        f"Scatter plot of fill against truth. The middle half of the true values lies "
        f"{_quartiles(column, truth)}, and that of their fills {_quartiles(column, fill)}."
    )
    url = charts.svg_url(
        charts.truth_against_fill(Scale.spanning(field.name, column, truth, fill), truth, fill)
    )
    intervals = _interval_chart(field.name, column, examples, order[:MAX_INTERVALS])
    return ColumnProfile(score, distribution, Chart(url, alt_text, len(truth)), intervals)


def _interval_chart(name: str, column: Column, examples: Examples, chosen: IntArray) -> Chart | None:
    if examples.lower is None or examples.upper is None or len(chosen) < MIN_SCORED_CELLS:
        return None
    chosen = chosen[examples.fill[chosen].argsort()]
    truth, lower, upper = examples.truth[chosen], examples.lower[chosen], examples.upper[chosen]
    inside = int(((lower <= truth) & (truth <= upper)).sum())
    url = charts.svg_url(
        charts.intervals(Scale.spanning(name, column, truth, lower, upper), truth, lower, upper)
    )
    return Chart(url, f"Intervals, of which {inside} in {len(chosen)} cover the true value.", len(chosen))


def _recalls(column: Column, examples: Examples) -> list[LabelRecall]:
    recalls = []
    for code in charts.labels_to_show(column, _label_counts(column, examples.truth)):
        fills = examples.fill[examples.truth == code]
        wrong = fills[fills != code]
        mistake = format_cell(float(_label_counts(column, wrong).argmax()), column) if len(wrong) else ""
        recalls.append(
            LabelRecall(format_cell(code, column), len(fills), 1 - len(wrong) / len(fills), mistake)
        )
    return recalls


@dataclass(frozen=True)
class UncertainCell:
    row: int
    name: str
    value: str
    certainty: str  # a number's interval, or a label's probability
    uncertainty: float  # the interval's width relative to the column's spread, or the chance of a wrong label


def least_certain_cells(subject: Subject, fields: Sequence[Field]) -> list[UncertainCell]:
    """Return the least certain fills of some fields, which must be all categories or all numbers."""
    fields = [field for field in fields if field.column.predicted and len(field.fills)]
    per_column = max(UNCERTAIN_CELLS_PER_COLUMN, MAX_UNCERTAIN_CELLS // max(1, len(fields)))
    cells = []
    for field in fields:
        column, fills = field.column, field.fills
        if column.labels:
            uncertainty = np.nan_to_num(1 - fills.probability)  # a label that a rule chose has no probability
            threshold = 1 - MAX_UNCERTAIN_PROBABILITY
        else:
            half_widths = fills.upper / 2 - fills.lower / 2
            deviation = half_deviation(np.append(subject.observed_values(field), fills.value))
            uncertainty, threshold = half_widths / (deviation or half_widths.max() or 1), 0
        order = (-uncertainty).argsort(kind="stable")[:per_column]
        for index in order[uncertainty[order] > threshold]:
            if column.labels:
                certainty = format_percent(fills.probability[index])
            else:
                lower, upper = float(fills.lower[index]), float(fills.upper[index])
                certainty = f"{format_cell(lower, column)} to {format_cell(upper, column)}"
            row, value = subject.row_number(fills.rows[index]), format_cell(float(fills.value[index]), column)
            cells.append(UncertainCell(row, field.name, value, certainty, uncertainty[index]))
    return heapq.nlargest(MAX_UNCERTAIN_CELLS, cells, key=lambda listed: listed.uncertainty)


def half_deviation(values: FloatArray) -> float:
    """Return half the mean absolute deviation from the median. The whole of it might overflow."""
    if not len(values):
        return 0.0
    return float((np.abs(values / 2 - np.quantile(values, 0.5, method="lower") / 2) / len(values)).sum())


# Draws, for multiple imputation


@dataclass(frozen=True)
class Bin:
    """The rows with one label or range of a predictor, and a statistic of their observed and drawn cells."""

    name: str
    observed: str
    observed_cells: int
    drawn: str
    drawn_cells: int


@dataclass(frozen=True)
class Relation:
    """A column's observed and drawn values against its best predictor, as a scatter plot or in bins."""

    predictor: str
    scatter: Chart | None = None
    statistic: str = ""  # the one that the bins give
    bins: Sequence[Bin] = ()
    shows_labels: bool = False  # of the predictor


@dataclass(frozen=True)
class ColumnDraws:
    name: str
    column: Column
    cells: int
    between_share: float | None  # of the variance of its mean, or the largest among its labels' shares
    distribution: Distribution | None
    relation: Relation | None


@dataclass(frozen=True)
class DrawDiagnostics:
    columns: list[ColumnDraws]  # those with the most drawn cells first

    @property
    def least_certain(self) -> ColumnDraws | None:
        measured = (column for column in self.columns if column.between_share is not None)
        return max(measured, key=lambda column: column.between_share or 0, default=None)

    @property
    def advised_draws(self) -> int:
        """One draw for each percent of missing information, as White, Royston and Wood (2011) suggest."""
        share = self.least_certain and self.least_certain.between_share
        return max(MIN_ADVISED_DRAWS, 10 * math.ceil(10 * (share or 0)))

    @property
    def columns_with_labels_shown(self) -> list[str]:
        names = [drawn.name for drawn in self.columns if drawn.distribution and drawn.distribution.shares]
        relations = [drawn.relation for drawn in self.columns if drawn.relation]
        return names + [relation.predictor for relation in relations if relation.shows_labels]


def diagnose_draws(draws: Draws, rng: np.random.Generator) -> DrawDiagnostics:
    blanks, fills = draws.blanks, draws.fills[0].columns
    names = [column.name for column in blanks.columns if column.predicted and column.name in fills]
    counts = {name: len(fills[name].filled) for name in names}
    rows = np.sort(rng.permutation(len(blanks.values))[:MAX_DIAGNOSED_ROWS])
    columns = blanks.schema.engine_columns
    values = blanks.values[rows, : len(columns)]
    features = Features.fit(values, tuple(column.variable for column in columns))
    design = features(values)

    diagnosed = []
    for rank, name in enumerate(heapq.nlargest(MAX_DIAGNOSED_COLUMNS, names, key=counts.__getitem__)):
        column, index = blanks.schema.by_name[name], blanks.index_of[name]
        completed, is_drawn = _completed_values(draws, index, rows), np.isnan(values[:, index])
        drawn = [table[~np.isnan(table)] for table in completed[:, is_drawn]]
        distribution = relation = None
        if rank < charts.MAX_CHARTED_COLUMNS and not identifies_person(column) and any(map(len, drawn)):
            observed, pooled = completed[0, ~is_drawn], np.concatenate(drawn)
            distribution = _distribution(
                Field(str(name), column, is_drawn, fills[name]), observed, pooled, drawn[:MAX_DRAW_HISTOGRAMS]
            )
            best = _best_predictor(blanks, index, design[~is_drawn], features.column)
            if best is not None:
                x, shown = _completed_values(draws, best, rows), blanks.table.display_name(columns[best].name)
                relation = _relation(str(shown), columns[best], column, x, completed, is_drawn, rng)
        shown, between = blanks.table.display_name(name), _between_share(column, completed)
        diagnosed.append(ColumnDraws(str(shown), column, counts[name], between, distribution, relation))
    return DrawDiagnostics(diagnosed)


def _completed_values(draws: Draws, index: int, rows: IntArray) -> FloatArray:
    """Return one column of every completed table, as (tables, rows), with NaN where a blank was left."""
    name, tables = draws.blanks.schema.engine_columns[index].name, []
    for fills in draws.fills:
        values = draws.blanks.values[:, index].copy()
        if drawn := fills.columns.get(name):
            values[drawn.rows] = drawn.value
        tables.append(values[rows])
    return np.array(tables)


def _best_predictor(blanks: Blanks, index: int, design: FloatArray, sources: IntArray) -> int | None:
    """Return the most correlated column that the draws could use and that the page may show."""
    columns = blanks.schema.engine_columns
    may_show = np.array(
        [not identifies_person(column) and column.kind is not Kind.TICK_BOX for column in columns]
    )
    excluded = (index, *blanks.exclusions.get(index, ()))
    candidates = np.flatnonzero(may_show[sources] & ~np.isin(sources, excluded))
    if not len(candidates) or not len(design):
        return None
    [best] = most_correlated_features(np.nan_to_num(design[:, candidates]), design[:, sources == index], 1)
    return int(sources[candidates[best]])


def _between_share(column: Column, completed: FloatArray) -> float | None:
    """Return the share of the total variance, by Rubin's rules, that lies between the completed tables."""
    is_blank = np.isnan(completed)
    counts = (~is_blank).sum(axis=1)
    if len(completed) < 2 or counts.min() < 2:
        return None
    if column.variable.labels:
        labels = common_labels(completed[~is_blank])
        variables = [np.where(is_blank, np.nan, completed == label) for label in labels]
    else:
        variables = [completed / (np.nanmax(np.abs(completed)) or 1)]  # so that squares cannot overflow
    within = np.nanvar(variables, axis=2, ddof=1).T / counts[:, None]
    total = rubins_rules(np.nanmean(variables, axis=2).T, within)["std_error"] ** 2
    within_share = np.divide(within.mean(axis=0), total, np.ones_like(total), where=total > 0)
    return max(0.0, float(1 - within_share.min()))


def _relation(
    name: str,
    predictor: Column,
    column: Column,
    x: FloatArray,  # (tables, rows), of the predictor
    y: FloatArray,  # the same, of the column
    is_drawn: BoolArray,
    rng: np.random.Generator,
) -> Relation | None:
    has_both = ~np.isnan(x) & ~np.isnan(y)
    observed, drawn = has_both & ~is_drawn, has_both & is_drawn
    if not observed[0].any() or not drawn[0].any():
        return None
    if not (column.labels or predictor.labels or 0 < len(predictor.domain.values) <= MAX_LABELS):
        return Relation(name, _draw_scatter(predictor, column, x[0], y[0], observed[0], drawn[0], rng))

    statistic = "Mean"
    if column.kind is Kind.ORDERED:
        median = max(float(np.quantile(y[observed], 0.5, method="higher")), column.domain.values[1])
        statistic, y = f"Share of {format_cell(median, column)} or higher", (y >= median).astype(float)
    elif column.labels:
        label = float(common_labels(y[observed])[0])
        statistic, y = f"Share of {format_cell(label, column)}", (y == label).astype(float)

    def summarise(cells: BoolArray) -> tuple[str, int]:
        mean = float((y[cells] / max(1, cells.sum())).sum())
        cells_per_table = round(cells.sum() / len(y))
        if column.labels:
            return format_percent(round(mean, 9)), cells_per_table
        return format_cell(mean, column) if column.kind is Kind.DATE else format_number(mean), cells_per_table

    bins = [
        Bin(bin_name, *summarise(observed & in_bin), *summarise(drawn & in_bin))
        for bin_name, in_bin in _bins(predictor, x, has_both)
    ]
    return Relation(name, None, statistic, bins, shows_labels=bool(predictor.labels))


def _draw_scatter(
    predictor: Column,
    column: Column,
    x: FloatArray,
    y: FloatArray,
    observed: BoolArray,
    drawn: BoolArray,
    rng: np.random.Generator,
) -> Chart:
    # Both kinds of cell are thinned by the same share, so that they stay in proportion.
    share, points = min(1, MAX_DRAW_POINTS / max(observed.sum(), drawn.sum())), []
    for cells in (observed, drawn):
        rows = rng.permutation(np.flatnonzero(cells))[: math.ceil(share * cells.sum())]
        points.append((x[rows], y[rows]))
    x_axis, y_axis = (
        Scale.spanning(str(predictor.name), predictor, x[observed | drawn]),
        Scale.spanning(str(column.name), column, y[observed | drawn]),
    )
    alt_text = "Scatter plot of the observed values and of one table's draws, against the predictor."
    cell_count = sum(len(across) for across, _ in points)
    return Chart(charts.svg_url(charts.observed_and_drawn(x_axis, y_axis, *points)), alt_text, cell_count)


def _bins(predictor: Column, x: FloatArray, used: BoolArray) -> list[tuple[str, BoolArray]]:
    """Return a name and the cells for each label, each of a few values, or each quartile of a predictor."""
    if predictor.labels:
        codes = charts.labels_to_show(predictor, _label_counts(predictor, x[used]))
        return [(format_cell(code, predictor), x == code) for code in codes]
    upper_ends = np.unique(x[used])
    if len(upper_ends) > MAX_LABELS:
        levels = np.arange(1, PREDICTOR_BINS + 1) / PREDICTOR_BINS
        upper_ends = np.unique(np.quantile(x[used], levels, method="lower"))
    bins = []
    for number in range(len(upper_ends)):
        in_bin = used & (upper_ends.searchsorted(x) == number)
        low, high = (
            format_cell(float(x[in_bin].min()), predictor),
            format_cell(float(x[in_bin].max()), predictor),
        )
        bins.append((low if low == high else f"{low} to {high}", in_bin))
    return bins
