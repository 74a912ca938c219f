"""The fills that a report shows: all of a small table's, and those of a sample of a large table's rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from treb.arrays import BoolArray, FloatArray, IntArray
from treb.engines.forecast import Forecast
from treb.engines.protocol import Model
from treb.filling import Blanks, forecasts
from treb.report.subject import Field, Fit, Subject
from treb.table.schema import Column
from treb.uncertainty.assessment import REPORTED_LEVEL
from treb.uncertainty.listing import judge

MOST_FILLS = 20_000
FEWEST_PER_CHART = 20  # or a column with few blanks would be missing from the sample


@dataclass(frozen=True)
class Fills:
    """Some of one column's fills, as numbers or label codes."""

    rows: IntArray
    value: FloatArray
    lower: FloatArray
    upper: FloatArray
    probability: FloatArray
    dropped: IntArray  # the rows of further blanks, which their other fills made not apply

    def among(self, blank: BoolArray) -> "Fills":
        """Those in the flagged rows."""
        kept, dropped = blank[self.rows], self.dropped[blank[self.dropped]]
        value, lower, upper = self.value[kept], self.lower[kept], self.upper[kept]
        return Fills(self.rows[kept], value, lower, upper, self.probability[kept], dropped)


@dataclass(frozen=True)
class Excerpt(Blanks):
    """Some rows of a table, which get the fills that they get within the whole of it."""

    whole: Blanks
    picked: IntArray  # ascending

    @classmethod
    def of(cls, whole: Blanks, picked: IntArray) -> "Excerpt":
        cells = {name: replace(each, index=each.index[picked]) for name, each in whole.cells.items()}
        if links := whole.links:
            time = None if links.time is None else links.time[picked]
            links = replace(links, group=links.group[picked], time=time)
        settings = (whole.strategy, whole.max_gap, whole.rulebook)
        return cls(whole.schema, cells, whole.known[picked], links, *settings, whole, picked)

    def gaps(self, column: Column) -> IntArray | None:
        gaps = self.whole.gaps(column)
        return None if gaps is None else gaps[self.picked]

    def forecasts(self, model: Model | None) -> Iterator[tuple[int, IntArray, Forecast]]:
        if reader := self.whole.reader(model):
            wanted = np.zeros_like(self.whole.wanted)
            wanted[self.picked] = self.wanted
            for place, rows, forecast in forecasts(reader, wanted):
                yield place, self.picked.searchsorted(rows), self.whole.restricted(place, rows, forecast)


def sample_fills(subject: Subject, charted: Sequence[Field], rng: np.random.Generator) -> dict[Field, Fills]:
    if not (fit := subject.fit):
        return {}
    picked = _picked_rows(subject, fit, charted, rng)
    excerpt = Excerpt.of(fit.blanks, picked)
    judged, found = judge(excerpt, fit.learned, REPORTED_LEVEL), {}
    for field in subject.fields:
        if field.fillable and (name := field.column.name) in judged["value"]:
            rows, kept = picked[excerpt.rows(field.column)], ~np.isnan(judged["value"][name])
            parts = {part: by_column[name][kept] for part, by_column in judged.items()}
            found[field] = Fills(rows[kept], **parts, dropped=rows[~kept]).among(field.blank)
    return found


def _picked_rows(subject: Subject, fit: Fit, charted: Sequence[Field], rng: np.random.Generator) -> IntArray:
    blanks, per_row = fit.blanks, np.zeros(subject.rows, np.int64)
    for column in blanks.columns:
        per_row[blanks.rows(column)] += 1
    shuffled, picked = rng.permutation(np.flatnonzero(per_row)), np.zeros(subject.rows, bool)
    picked[shuffled[per_row[shuffled].cumsum() <= MOST_FILLS]] = True
    for rows in map(subject.to_fill, charted):
        if picked[rows].sum() < FEWEST_PER_CHART:
            picked[rng.permutation(rows)[:FEWEST_PER_CHART]] = True
    if blanks.links:  # a column that is constant within groups is forecast in one row for the whole group
        shared = [blanks.places[column.name] for column in blanks.columns if column.per_group]
        group = blanks.links.group
        picked |= blanks.wanted[:, shared].any(axis=1) & np.isin(group, group[picked])
    return np.flatnonzero(picked)
