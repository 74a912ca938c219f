"""The draws beside the given values, and how far the completed tables disagree."""

import heapq
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from treb.analysis.pooling import combine
from treb.engines.features import Features, common_labels, most_related
from treb.model.draws import Draws
from treb.report import charts, wording
from treb.report.charts import Ruler
from treb.report.profiles import Chart, LabelShare, label_shares, listed_codes, middle_half
from treb.table.personal import is_unshown
from treb.table.schema import Column, Kind
from treb.util.arrays import BoolArray, FloatArray, IntArray
from treb.util.wording import format_number

MOST_CHARTED, MOST_MEASURED = 24, 200  # columns
MOST_ROWS, MOST_POINTS, MOST_LINES = 20_000, 200, 10
BANDS, FEW_VALUES = 4, 8  # of a predictor that is a number: few values each have their own band
FEWEST_DRAWS = 20


@dataclass(frozen=True)
class Band:
    """The rows with one label of the predictor, or one range of it, and figures of their cells."""

    name: str
    given: str
    drawn: str
    given_cells: int
    drawn_cells: int


@dataclass(frozen=True)
class Diagnosis:
    name: str
    column: Column
    cells: int
    between: float | None  # the share of the variance of its mean, or of its least sure label's share
    spread: Chart | None = None
    shares: Sequence[LabelShare] = ()
    predictor: str | None = None
    scatter: Chart | None = None
    measure: str = ""  # what the bands give
    bands: Sequence[Band] = ()
    shows_predictor_labels: bool = False


@dataclass(frozen=True)
class Diagnostics:
    columns: list[Diagnosis]  # those with the most draws first
    tables: int

    @property
    def least_sure(self) -> Diagnosis | None:
        measured = (each for each in self.columns if each.between is not None)
        return max(measured, key=lambda each: each.between or 0, default=None)

    @property
    def labelled(self) -> list[str]:
        """The columns whose labels are shown."""
        predictors = (each.predictor for each in self.columns if each.shows_predictor_labels)
        return [*(each.name for each in self.columns if each.shares), *filter(None, predictors)]

    @property
    def advised(self) -> int:
        """A table for each percent of missing information, as White, Royston and Wood (2011) suggest."""
        worst = self.least_sure and self.least_sure.between
        return max(FEWEST_DRAWS, 10 * math.ceil(10 * (worst or 0)))


def diagnose(draws: Draws, rng: np.random.Generator) -> Diagnostics:
    blanks, first = draws.blanks, draws.fills[0].columns
    counts = {c.name: len(first[c.name].filled) for c in blanks.columns if c.predicted and c.name in first}
    rows = np.sort(rng.permutation(len(blanks.values))[:MOST_ROWS])
    table = _Completed(draws, rows)
    found = []
    for rank, name in enumerate(heapq.nlargest(MOST_MEASURED, counts, key=counts.__getitem__)):
        column, place = blanks.schema.by_name[name], blanks.index_of[name]
        copies, is_drawn = table.copies(place), np.isnan(blanks.values[rows, place])
        each = Diagnosis(str(blanks.table.display_name(name)), column, counts[name], _between(column, copies))
        drawn = copies[:, is_drawn]
        if rank < MOST_CHARTED and not is_unshown(column) and not np.isnan(drawn).all():
            given = copies[0, ~is_drawn]
            each = _beside_given(each, given, [copy[~np.isnan(copy)] for copy in drawn])
            if (other := table.best_predictor(place)) is not None:
                predictor = blanks.schema.engine_columns[other]
                each = replace(each, predictor=str(blanks.table.display_name(predictor.name)))
                each = _against(each, predictor, table.copies(other), copies, is_drawn, rng)
        found.append(each)
    return Diagnostics(found, len(draws.fills))


class _Completed:
    """Some rows of the completed tables."""

    def __init__(self, draws: Draws, rows: IntArray) -> None:
        self._draws, self._blanks, self._rows = draws, draws.blanks, rows
        columns = self._blanks.schema.engine_columns
        values = self._blanks.values[rows, : len(columns)]
        self._features = Features.of(values, tuple(column.variable for column in columns))
        self._z = self._features(values)
        self._is_shown = np.array([not is_unshown(c) and c.kind is not Kind.TICK_BOX for c in columns])

    def copies(self, place: int) -> FloatArray:
        """(tables, rows), with NaN where a blank is left."""
        name, copies = self._blanks.schema.engine_columns[place].name, []
        for fills in self._draws.fills:
            values = self._blanks.values[:, place].copy()
            if own := fills.columns.get(name):
                values[own.rows] = own.value
            copies.append(values[self._rows])
        return np.array(copies)

    def best_predictor(self, place: int) -> int | None:
        """The column that correlates most with the given cells, of those that the draws could read."""
        sources = self._features.column
        barred = (place, *self._blanks.exclusions.get(place, ()))
        others = np.flatnonzero(self._is_shown[sources] & ~np.isin(sources, barred))
        given = self._z[~np.isnan(self._blanks.values[self._rows, place])]
        if not (len(others) and len(given)):
            return None
        [best] = most_related(np.nan_to_num(given[:, others]), given[:, sources == place], 1)
        return int(sources[others[best]])


def _between(column: Column, copies: FloatArray) -> float | None:
    counts = (~np.isnan(copies)).sum(axis=1)
    if len(copies) < 2 or counts.min() < 2:
        return None
    measures = [copies / (np.nanmax(np.abs(copies)) or 1)]  # whose squares cannot overflow
    if column.variable.labels:
        labels = common_labels(copies[~np.isnan(copies)])
        measures = [np.where(np.isnan(copies), np.nan, copies == label) for label in labels]
    within = np.nanvar(measures, axis=2, ddof=1).T / counts[:, None]
    total = combine(np.nanmean(measures, axis=2).T, within)["std_error"] ** 2
    return float(
        np.max(1 - np.divide(within.mean(axis=0), total, np.ones_like(total), where=total > 0)).clip(0)
    )


def _beside_given(found: Diagnosis, given: FloatArray, drawn: list[FloatArray]) -> Diagnosis:
    column, every = found.column, np.concatenate(drawn)
    if column.labels:
        return replace(found, shares=label_shares(column, given, every))
    parts = [(name, values) for name, values in (("given", given), ("drawn", every)) if len(values)]
    middles = " ".join(
        f"The middle half of the {name} values {middle_half(column, each)}." for name, each in parts
    )
    lines = [copy for copy in drawn[:MOST_LINES] if len(copy) >= charts.FEWEST_BINNED]
    address = charts.distributions(Ruler.over(column, given, every), given, every, lines)
    return replace(found, spread=Chart(address, f"Histogram. {middles}", len(given) + len(every)))


def _against(
    found: Diagnosis,
    predictor: Column,
    x: FloatArray,
    y: FloatArray,
    is_drawn: BoolArray,
    rng: np.random.Generator,
) -> Diagnosis:
    """`x` and `y` are (tables, rows), of the predictor and of the column."""
    column, has_both = found.column, ~np.isnan(x) & ~np.isnan(y)
    given, drawn = has_both & ~is_drawn, has_both & is_drawn
    if not (given[0].any() and drawn[0].any()):
        return replace(found, predictor=None)
    if not (column.labels or predictor.labels or 0 < len(predictor.domain.values) <= FEW_VALUES):
        share = min(
            1, MOST_POINTS / max(given[0].sum(), drawn[0].sum())
        )  # of both, so they stay in proportion
        rows = [
            rng.permutation(np.flatnonzero(each[0]))[: math.ceil(share * each[0].sum())]
            for each in (given, drawn)
        ]
        rulers = Ruler.over(predictor, x[0, has_both[0]]), Ruler.over(column, y[0, has_both[0]])
        address = charts.given_and_drawn(*rulers, *((x[0, each], y[0, each]) for each in rows))
        description = "Scatter plot of the given values and of one table's draws, against the predictor."
        return replace(found, scatter=Chart(address, description, sum(map(len, rows))))

    measure, is_share = "Mean", bool(column.labels)
    if column.kind is Kind.ORDERED:
        middle = max(float(np.quantile(y[given], 0.5, method="higher")), column.domain.values[1])
        measure, y = f"Share of {wording.cell(middle, column)} or higher", (y >= middle).astype(float)
    elif is_share:
        label = float(common_labels(y[given])[0])
        measure, y = f"Share of {wording.cell(label, column)}", (y == label).astype(float)

    def figure(cells: BoolArray) -> str:
        mean = float((y[cells] / max(1, cells.sum())).sum())
        return "" if not cells.any() else wording.percent(round(mean, 9)) if is_share else _mean(mean, column)

    bands = [
        Band(
            name,
            figure(given & rows),
            figure(drawn & rows),
            *(round((each & rows).sum() / len(y)) for each in (given, drawn)),
        )
        for name, rows in _bands(predictor, x, has_both)
    ]
    return replace(found, measure=measure, bands=bands, shows_predictor_labels=bool(predictor.labels))


def _mean(mean: float, column: Column) -> str:
    return wording.cell(mean, column) if column.kind is Kind.DATE else format_number(mean)


def _bands(predictor: Column, x: FloatArray, used: BoolArray) -> list[tuple[str, BoolArray]]:
    if predictor.labels:
        counts = np.bincount(x[used].astype(int), minlength=len(predictor.labels)).astype(float)
        return [(wording.cell(code, predictor), x == code) for code in listed_codes(predictor, counts)]
    if len(tops := np.unique(x[used])) > FEW_VALUES:
        tops = np.unique(np.quantile(x[used], np.arange(1, BANDS + 1) / BANDS, method="lower"))
    bands = [used & (tops.searchsorted(x) == number) for number in range(len(tops))]
    ends = [
        dict.fromkeys(wording.cell(float(end), predictor) for end in (x[rows].min(), x[rows].max()))
        for rows in bands
    ]
    return [(" to ".join(each), rows) for each, rows in zip(ends, bands, strict=True)]
