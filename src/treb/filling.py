"""A table's blanks: which are left, which follow from other cells, and the engine's fills for the rest."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from treb.arrays import BoolArray, FloatArray, IntArray
from treb.engines.forecast import Forecast
from treb.engines.links import Links
from treb.engines.protocol import Model, Reader, reader_of
from treb.rules.book import Rulebook
from treb.rules.ruling import Ruling
from treb.table.cells import Cells
from treb.table.decoding import decode, fill_domain, legalized, to_patch
from treb.table.domain import Domain
from treb.table.keys import group_sources
from treb.table.schema import Column, Schema
from treb.table.writing import Patch

CHUNK_CELLS = 20_000  # a forecast has hundreds of atoms for each cell


def forecasts(reader: Reader, wanted: BoolArray) -> Iterator[tuple[int, IntArray, Forecast]]:
    """Yield a column's place, some of its wanted rows and their forecast, until each cell has had one."""
    rows = np.flatnonzero(wanted.any(axis=1))
    chunk_of_row = (wanted.sum(axis=1)[rows].cumsum() - 1) // CHUNK_CELLS
    for number in np.unique(chunk_of_row):
        chunk = rows[chunk_of_row == number]
        for place, forecast in sorted(reader.forecast(chunk, wanted[chunk]).items()):
            yield place, chunk[wanted[chunk, place]], forecast


@dataclass(frozen=True)
class Blanks:
    """Matrices are (rows, variables), as the engine sees the table. A *place* is a column of theirs."""

    schema: Schema
    cells: Mapping[Hashable, Cells]
    values: FloatArray
    links: Links | None
    strategy: str
    max_gap: int | None
    rulebook: Rulebook

    @cached_property
    def columns(self) -> list[Column]:
        """Those that get fills."""
        return [column for column in self.schema.columns if column.filled and len(self.rows(column))]

    @cached_property
    def places(self) -> dict[Hashable, int]:
        return {column.name: place for place, column in enumerate(self.schema.informing)}

    def gaps(self, column: Column) -> IntArray | None:
        """With a time, for each row, how many blanks in a row its gap has."""
        if self.links is None or self.links.time is None:
            return None
        return self.links.gaps(self.cells[column.name].blank)

    @cached_property
    def ruling(self) -> Ruling:
        filled = [column for column in self.schema.columns if column.filled]
        fillable = {c.name: self.cells[c.name].blank & ~self._in_long_gap(c) for c in filled}
        return Ruling(self.rulebook, self.schema, self.cells, fillable, self.strategy, self.links)

    def left(
        self, column: Column, fills: Mapping[Hashable, FloatArray] | None = None
    ) -> dict[str, BoolArray]:
        """By reason, the blanks that a filled column keeps, with those that the `fills` make not apply."""
        left = {f"in a gap of more than {self.max_gap} rows": self._in_long_gap(column)}
        left |= self.ruling.left[column.name]
        if fills and column.name in fills:
            left[self.ruling.why_dropped(column.name)] = dropped = np.zeros(len(self.values), bool)
            dropped[self.rows(column)] = np.isnan(fills[column.name])
        return {reason: rows for reason, rows in left.items() if rows.any()}

    def rows(self, column: Column) -> IntArray:
        """Those that get a fill."""
        return self._rows[column.name]

    def domain(self, column: Column) -> Domain:
        return fill_domain(column, self.cells[column.name], self.strategy)

    @cached_property
    def known(self) -> FloatArray:
        """The values, and the blanks that follow from them."""
        return self.shared(self._deduced.copy())

    @cached_property
    def wanted(self) -> BoolArray:
        """The cells that the engine is asked for."""
        wanted = np.zeros(self.values.shape, bool)
        for column in self.columns:
            if column.predicted:
                wanted[self.rows(column), self.places[column.name]] = True
        for place, source in self._sources.items():
            wanted[:, place] &= source == np.arange(len(source))
        return wanted & np.isnan(self._deduced)

    def shared(self, matrix: FloatArray) -> FloatArray:
        """In place, give each group its value of the columns that are constant within groups."""
        for place, source in self._sources.items():
            matrix[..., place] = matrix[..., source, place]
        return matrix

    def reader(self, model: Model | None) -> Reader | None:
        """None if there is nothing to ask."""
        return reader_of(model, self.known, self.links) if model and self.wanted.any() else None

    def forecasts(self, model: Model | None) -> Iterator[tuple[int, IntArray, Forecast]]:
        if reader := self.reader(model):
            for place, rows, forecast in forecasts(reader, self.wanted):
                yield place, rows, self.restricted(place, rows, forecast)

    def restricted(self, place: int, rows: IntArray, forecast: Forecast) -> Forecast:
        column = self.schema.informing[place]
        if not column.labels or not self.ruling.skips:
            return forecast
        return self.ruling.restricted(column.name, rows, legalized(forecast, column.domain))

    def fills(self, model: Model | None) -> dict[Hashable, FloatArray]:
        """By column, a number for each of its `rows`, or NaN where the row's other fills leave it blank."""
        completed = self.known.copy()
        for place, rows, forecast in self.forecasts(model):
            column = self.schema.informing[place]
            completed[rows, place] = decode(column, forecast, self.domain(column), self.strategy)
        return self.ruling.enforced(self.by_column(self.shared(completed)))

    def by_column(self, completed: FloatArray) -> dict[Hashable, FloatArray]:
        """A number for each fill. A column with one value needs no engine: no other fill is legal."""
        return {
            column.name: completed[self.rows(column), self.places[column.name]]
            if column.predicted
            else self.domain(column).legal(np.zeros(1)).repeat(len(self.rows(column)))
            for column in self.columns
        }

    def patch(self, column: Column, numbers: FloatArray) -> Patch:
        kept = ~np.isnan(numbers)
        return to_patch(column, self.cells[column.name], self.rows(column)[kept], numbers[kept])

    def patches(self, fills: Mapping[Hashable, FloatArray]) -> dict[Hashable, Patch]:
        filled = [column for column in self.columns if not np.isnan(fills[column.name]).all()]
        return {column.name: self.patch(column, fills[column.name]) for column in filled}

    def _in_long_gap(self, column: Column) -> BoolArray:
        if self.max_gap is None or column.per_group or (gaps := self.gaps(column)) is None:
            return np.zeros(len(self.values), bool)
        return gaps > self.max_gap

    @cached_property
    def _deduced(self) -> FloatArray:
        """The values, and the blanks that equations fix."""
        values = self.values.copy() if self.ruling.deduced else self.values
        for name in self.ruling.deduced.keys() & self.places.keys():
            values[:, self.places[name]] = self.ruling.known[name]
        return values

    @cached_property
    def _rows(self) -> dict[Hashable, IntArray]:
        rows = {c.name: self.cells[c.name].blank.nonzero()[0] for c in self.schema.columns if c.filled}
        for column in (c for c in self.schema.columns if len(rows.get(c.name, ()))):
            for left in self.left(column).values():
                rows[column.name] = rows[column.name][~left[rows[column.name]]]
        return rows

    @cached_property
    def _sources(self) -> dict[int, IntArray]:
        sources, values = {}, self._deduced
        for place, column in enumerate(self.schema.informing):
            if column.per_group and self.links:
                unknown = np.isin(np.arange(len(values)), self.rows(column)) & np.isnan(values[:, place])
                sources[place] = group_sources(values, place, unknown, self.links)
        return sources
