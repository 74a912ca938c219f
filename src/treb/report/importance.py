"""Which columns a column's fills lean on: how far they move when another column is hidden too.

Each trial is a little table of its own: a blank's row and, where rows are linked, its nearest related rows.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from treb.engines.features import Features, most_related
from treb.engines.forecast import Forecast
from treb.engines.links import Links
from treb.engines.protocol import Model, predictor_for
from treb.model.blanks import Blanks
from treb.report.profiles import half_spread
from treb.report.subject import Field, Subject
from treb.table.decoding import snap_to_domain
from treb.table.schema import Column, Kind
from treb.table.values import DAY
from treb.util.arrays import FloatArray, IntArray

MOST_SOURCES = 12  # that are tried for one column
MOST_LISTED = 4
LEAST_STRENGTH = 0.02
FEWEST_BLANKS, MOST_BLANKS = 5, 100  # of each column
MOST_FORECASTS, MOST_ROWS, MOST_ENTRIES = 12_000, 15_000, 2_000_000  # in all the trials
NEIGHBOURS = 4  # on either side
SCREENED_ROWS = 2_000


@dataclass(frozen=True)
class Lean:
    name: str | None  # None for the column itself, in related rows
    move: float  # in the units of `accuracy_`, or in the probability of a label
    strength: float  # the move in the column's spreads, or that probability


@dataclass(frozen=True)
class Leaning:
    field: Field
    blanks: int
    leans: list[Lean]  # the strongest first
    screened: bool  # whether only the most related columns were tried


def find_leanings(subject: Subject, fields: list[Field], rng: np.random.Generator) -> list[Leaning]:
    if (
        not (subject.fit and (model := subject.fit.model.engine_model))
        or subject.fit.model.abilities.is_for_wide_tables
    ):
        return []  # among thousands of columns, no one moves a fill by much
    blanks, predicted = subject.fit.blanks, [field for field in fields if field.column.predicted]
    asked = {f: np.flatnonzero(blanks.wanted[:, blanks.index_of[f.column.name]] & f.blank) for f in predicted}
    asked = {field: rows for field, rows in asked.items() if len(rows)}
    sources, leanings = _Sources(blanks, rng), []
    most_rows = min(MOST_ROWS, MOST_ENTRIES // blanks.values.shape[1])
    trials = min(MOST_FORECASTS, most_rows // (1 + 2 * NEIGHBOURS if blanks.links else 1))
    for field, rows in asked.items():
        tried = sources.of(field.column)
        affordable = trials // len(asked) // (len(tried) + 1)
        rows = rng.permutation(rows)[: np.clip(affordable, FEWEST_BLANKS, MOST_BLANKS)]
        before, *after = _trials(model, blanks, field.column, rows, tried)
        spread = half_spread(subject.given(field))
        names = [None if name == field.column.name else subject.name_of(name) for name in tried]
        leans = [_lean(n, field.column, before, each, spread) for n, each in zip(names, after, strict=True)]
        leans = sorted((lean for lean in leans if lean.strength >= LEAST_STRENGTH), key=lambda x: -x.strength)
        leanings.append(Leaning(field, len(rows), leans[:MOST_LISTED], sources.are_many))
    return leanings


class _Sources:
    """The columns that the engine reads, each with its places: its own, and those of its derived."""

    def __init__(self, blanks: Blanks, rng: np.random.Generator) -> None:
        schema, self._blanks = blanks.schema, blanks
        self._owners = [
            *(c.name for c in schema.engine_columns),
            *(feature.column for feature in schema.derived),
        ]
        self._places: dict[Hashable, list[int]] = defaultdict(list)
        for place, owner in enumerate(self._owners):
            self._places[owner].append(place)
        self.are_many = len(self._places) > MOST_SOURCES + 1
        rows = len(blanks.values)
        sample = blanks.values[rng.choice(rows, min(rows, SCREENED_ROWS), replace=False)]
        features = Features.of(sample, schema.variables)
        self._features, self._origins = np.nan_to_num(features(sample)), features.column

    def of(self, column: Column) -> dict[Hashable, list[int]]:
        by = [] if self._blanks.by is None else [self._owners[self._blanks.by]]  # which picks the model
        tried = self._ranked(column) if self.are_many else self._places
        others = [name for name in tried if name not in (column.name, *by)]
        itself = [column.name] if self._blanks.links else []
        return {name: self._places[name] for name in (*others[:MOST_SOURCES], *itself)}

    def _ranked(self, column: Column) -> Mapping[Hashable, None]:
        """The most correlated first."""
        own = self._features[:, self._origins == self._blanks.index_of[column.name]]
        places = self._origins[most_related(self._features, own, len(self._origins))]
        return dict.fromkeys(self._owners[place] for place in places)


def _trials(
    model: Model, blanks: Blanks, column: Column, rows: IntArray, tried: Mapping[Hashable, list[int]]
) -> list[Forecast]:
    """The forecast for the `rows` as they are, and then with each of the `tried` columns hidden."""
    place, links = blanks.index_of[column.name], blanks.links
    members = _with_neighbours(links, rows, blanks.known[:, place]) if links else list(rows[:, None])
    taken, trial = np.concatenate(members), np.repeat(np.arange(len(rows)), list(map(len, members)))
    copies = np.tile(blanks.known[taken], (len(tried) + 1, 1, 1))  # (copies, rows taken, variables)
    for copy, places in zip(copies[1:], tried.values(), strict=True):
        copy[:, places] = np.nan
    if links:
        time = None if links.time is None else links.time[taken]
        links = replace(links, group=trial, time=time).repeated(len(copies))
    asked = np.flatnonzero(np.tile(taken == rows[trial], len(copies)))
    wanted = np.tile(np.arange(copies.shape[2]) == place, (len(asked), 1))
    forecast = predictor_for(model, np.vstack(list(copies)), links).forecast(asked, wanted)[place]
    return [forecast[start : start + len(rows)] for start in range(0, len(asked), len(rows))]


def _with_neighbours(links: Links, rows: IntArray, values: FloatArray) -> list[IntArray]:
    """Each row, among the nearest rows of its series that give the column."""
    giving, (first, last), members = np.flatnonzero(~np.isnan(values[links.order])), links.series, []
    for row in rows:
        at = int(giving.searchsorted(links.position[row]))
        near = giving[max(0, at - NEIGHBOURS) : at + NEIGHBOURS]
        near = near[(first[row] <= near) & (near <= last[row])]
        members.append(links.order[np.sort(np.append(near, links.position[row]))])
    return members


def _lean(name: str | None, column: Column, before: Forecast, after: Forecast, spread: float) -> Lean:
    if column.labels:
        before, after = snap_to_domain(before, column.domain), snap_to_domain(after, column.domain)
        label = before.likeliest()
        move = float(np.abs(before.between(label, label) - after.between(label, label)).mean())
        return Lean(name, move, move)
    half_move = float((np.abs(before.mean() / 2 - after.mean() / 2) / len(before)).sum())
    spread = spread or half_spread(before.mean()) or half_move or 1
    return Lean(name, half_move / (DAY if column.kind is Kind.DATE else 1) * 2, half_move / spread)
