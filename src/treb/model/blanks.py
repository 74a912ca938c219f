"""A table's blanks: which are left, which follow from other cells, and the engine's fills for the rest."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from treb.engines.exclusion import hide_columns, with_exclusions
from treb.engines.forecast import Forecast
from treb.engines.links import Links
from treb.engines.protocol import Exclusions, JointModel, Predictor, predictor_for
from treb.engines.strata import StratifiedModel
from treb.model.fills import BEYOND, ColumnFills, Fills, How
from treb.model.fitting import FittedModel, indicator_names
from treb.model.series import CircularPredictor, keep_direction
from treb.parse.censored import read_limits
from treb.rules.enforcement import RuleEnforcer
from treb.rules.lookups import read_for
from treb.settings import Settings, as_tuple
from treb.table.decoding import decode, expected_errors, fill_domain, snap_to_domain
from treb.table.domain import Domain, OpenDomain
from treb.table.encoding import engine_inputs
from treb.table.keys import PLACE, POSITION_KEY_NAMES, RUN, group_sources, links_of
from treb.table.kinds import withheld
from treb.table.matching import TypedTable, check_order, read_new_rows
from treb.table.schema import Column, Kind, Schema
from treb.table.tables import Table, open_table, plain_name
from treb.uncertainty.calibration import blank_share
from treb.uncertainty.censoring import Censored
from treb.uncertainty.extrapolation import ExtrapolatedCells, ExtrapolatingPredictor
from treb.util.arrays import BoolArray, FloatArray, IntArray

CHUNK_CELLS = 20_000  # a forecast has hundreds of atoms for each cell
LOCKED = "formulas, or parts of merged cells"
UNTOLD = "nothing else is known of its row"
CENSORED = "censored, so estimated beyond its limit"
FROM_GROUP = "the same in all the rows of its group"

ByColumn = dict[Hashable, FloatArray]  # a number for each row that gets a fill


def forecasts(reader: Predictor, wanted: BoolArray) -> Iterator[tuple[int, IntArray, Forecast]]:
    """Yield a column's place, some of its wanted rows and their forecast, until each cell has had one."""
    rows = np.flatnonzero(wanted.any(axis=1))
    chunk_of_row = (wanted.sum(axis=1)[rows].cumsum() - 1) // CHUNK_CELLS
    for number in np.unique(chunk_of_row):
        chunk = rows[chunk_of_row == number]
        for place, forecast in sorted(reader.forecast(chunk, wanted[chunk]).items()):
            yield place, chunk[wanted[chunk, place]], forecast


def forecasts_by_column(reader: Predictor, wanted: BoolArray) -> Iterator[tuple[int, IntArray, Forecast]]:
    """The same, with each column in one piece, for a reader that has read all its rows already."""
    rows, chunk_of_column = np.arange(len(wanted)), (wanted.sum(axis=0).cumsum() - 1) // CHUNK_CELLS
    for number in np.unique(chunk_of_column):
        for place, forecast in sorted(reader.forecast(rows, wanted & (chunk_of_column == number)).items()):
            yield place, wanted[:, place].nonzero()[0], forecast


def model_reader(
    model: FittedModel, table: FloatArray, links: Links | None, excluded: Exclusions, for_draws: bool = False
) -> Predictor:
    """The engine's, carried on beyond the fitted ranges and around circles."""
    circles = {place: c.circle for place, c in enumerate(model.schema.engine_columns) if c.circle}

    def read(values: FloatArray) -> Predictor:
        assert model.engine_model
        reader = predictor_for(model.engine_model, values, links)
        reader = ExtrapolatingPredictor(
            reader, model.ranges, model.schema.variables, values, links, for_draws
        )
        return CircularPredictor(reader, values, links, circles) if circles and links else reader

    return with_exclusions(read, table, excluded)


def schema_in_force(table: TypedTable, fitted: Schema, settings: Settings) -> Schema:
    """Settings may keep a fitted column from being filled, and new rows may have columns that it lacks."""
    only = [table.find(name, "only") for name in as_tuple(settings.only)]
    declared = {plain_name(name): each for name, each in (settings.columns or {}).items()}

    def in_force(column: Column) -> Column:
        if column.filled and (role := declared.get(column.name)) in ("ignore", "input"):
            return replace(column, filled=False, reason=f"{column.reason}; declared as {role}")
        return withheld(column, only)

    unknown = (
        Column(name, Kind.IGNORED, "not in the model") for name in table.cells if name not in fitted.by_name
    )
    columns = (*map(in_force, fitted.columns), *unknown)
    return fitted if columns == fitted.columns else replace(fitted, columns=columns)


class Blanks:
    """Matrices are (rows, variables), as the engine sees the table. A *place* is a column of theirs."""

    def __init__(self, table: TypedTable, model: FittedModel, settings: Settings) -> None:
        check_order(settings, model.schema.keys)
        self.table, self.model, self.settings = table, model, settings
        self.schema, self.rulebook = (
            schema_in_force(table, model.schema, settings),
            model.rules_in_force(settings),
        )
        ignored = {plain_name(name) for name, each in (settings.columns or {}).items() if each == "ignore"}
        ignored -= {*self.schema.without_found_links.keys.group, *self.schema.without_found_links.keys.time}
        self.cells = {name: each.unread() if name in ignored else each for name, each in table.cells.items()}
        self.values = engine_inputs(self.schema, self.cells, table.rows)
        self.links = links_of(self.schema, self.cells, table.rows)
        self.by = model.engine_model.by if isinstance(model.engine_model, StratifiedModel) else None
        self.censored = self._censored(ignored)
        self.censored_names = [self.schema.engine_columns[place].name for place in self.censored.limits]
        for place, limits in self.censored.limits.items() if settings.censored == "fill" else ():
            if (column := self.schema.engine_columns[place]).filled:
                self.cells[column.name] = self.cells[column.name].opened(limits.rows)

    @cached_property
    def columns(self) -> list[Column]:
        """Those that get fills."""
        return [column for column in self.schema.columns if column.filled and len(self.rows(column))]

    @cached_property
    def index_of(self) -> dict[Hashable, int]:
        return {column.name: place for place, column in enumerate(self.schema.engine_columns)}

    @cached_property
    def enforcer(self) -> RuleEnforcer:
        filled = [column for column in self.schema.columns if column.filled]
        fillable = {
            c.name: self.cells[c.name].blank & ~self._in_long_gap(c) & ~self._untold & self.has_model(c)
            for c in filled
        }
        return RuleEnforcer(
            self.rulebook, self.schema, self.cells, fillable, self.settings.strategy, self.links
        )

    def rows(self, column: Column) -> IntArray:
        """Those that get a fill."""
        return self._rows[column.name]

    def has_model(self, column: Column, values: FloatArray | None = None) -> BoolArray:
        """With `by`, the rows whose label has a model of the column."""
        if not (isinstance(self.model.engine_model, StratifiedModel) and column.predicted):
            return np.ones(len(self.values), bool)
        return self.model.engine_model.can_fill(
            self.values if values is None else values, self.index_of[column.name]
        )

    @cached_property
    def is_censored(self) -> BoolArray:
        """The censored cells that no equation fixes."""
        return self.censored.flags(self.values.shape) & np.isnan(self._deduced)

    def domain(self, column: Column) -> Domain:
        domain = fill_domain(column, self.cells[column.name], self.settings.strategy)
        return OpenDomain.of(domain) if column.kind is Kind.NUMBER and column.name in self.beyond else domain

    @cached_property
    def known(self) -> FloatArray:
        """The values, the blanks that follow from them, and the medians of censored cells."""
        return self.shared(self._censored_at(0.5))

    @cached_property
    def wanted(self) -> BoolArray:
        """The cells that the engine is asked for."""
        wanted = np.zeros(self.values.shape, bool)
        for column in self.columns:
            if column.predicted:
                wanted[self.rows(column), self.index_of[column.name]] = True
        for place, source in self._sources.items():
            wanted[:, place] &= source == np.arange(len(source))
        return wanted & np.isnan(self._deduced) & ~self.is_censored

    def shared(self, matrix: FloatArray) -> FloatArray:
        """In place, give each group its value of the columns that are constant within groups."""
        for place, source in self._sources.items():
            matrix[..., place] = matrix[..., source, place]
        return matrix

    def reader(self, drawn_from: FloatArray | None = None) -> Predictor | None:
        """Of what is known, or for draws of a table with the same blanks. None if there is nothing to ask."""
        if not self.model.engine_model or not self.wanted.any():
            return None
        table = self.known if drawn_from is None else drawn_from
        return model_reader(self.model, table, self.links, self.exclusions, drawn_from is not None)

    @cached_property
    def beyond(self) -> dict[Hashable, ExtrapolatedCells]:
        """By column, the wanted cells whose rows lie beyond all the fitted ones that gave it."""
        found = {}
        for place in (place for place in sorted(self.model.ranges.relations) if self.wanted[:, place].any()):
            values, rows = (
                hide_columns(self.known, self.exclusions.get(place, ())),
                self.wanted[:, place].nonzero()[0],
            )
            if beyond := self.model.ranges.beyond(values, self.links, place, rows):
                found[self.schema.engine_columns[place].name] = beyond
        return found

    @cached_property
    def exclusions(self) -> Exclusions:
        found = self.rulebook.exclusions(self.schema).items()
        return {place: tuple(other for other in others if other != self.by) for place, others in found}

    def forecasts(self) -> Iterator[tuple[int, IntArray, Forecast]]:
        if reader := self.reader():
            asked = forecasts_by_column if isinstance(self.model.engine_model, JointModel) else forecasts
            for place, rows, forecast in asked(reader, self.wanted):
                yield place, rows, self.restricted(place, rows, forecast)

    def restricted(self, place: int, rows: IntArray, forecast: Forecast) -> Forecast:
        column = self.schema.engine_columns[place]
        if column.name in self.beyond and isinstance(domain := self.domain(column), OpenDomain):
            within = forecast.values.clip(domain.values[0], domain.values[-1])
            is_far = np.isin(rows, self.beyond[column.name].rows)[:, None]
            return Forecast(np.where(is_far, forecast.values, within), forecast.weights)
        if not self.enforcer.restricts(column.name):
            return forecast
        return self.enforcer.restrict_forecast(
            column.name, rows, snap_to_domain(forecast, self.domain(column))
        )

    def fill(self, level: float | None = None) -> Fills:
        """One pass of the engine. With a `level`, each fill gets its interval or its probability."""
        value, calibration = self.known.copy(), self.model.calibration
        lower, upper, probability = (
            (value.copy(), value.copy(), np.ones_like(value)) if level else (value,) * 3
        )
        errors = np.full_like(value, np.nan) if self.enforcer.rules else None
        if level and self.censored.limits:
            lower, upper = self._censored_at((1 - level) / 2), self._censored_at((1 + level) / 2)
        sparsities = blank_share(self.known, None)
        for place, rows, forecast in self.forecasts():
            column = self.schema.engine_columns[place]
            domain = self.domain(column)
            fill = decode(column, forecast, domain, self.settings.strategy)
            if self.settings.strategy == "mean" and (beyond := self.beyond.get(column.name)):
                far = np.isin(rows, beyond.rows)  # the long tails that they gain are doubt, and no evidence
                fill[far] = decode(column, forecast[far], domain, "median")
            value[rows, place] = fill
            if errors is not None:
                errors[rows, place] = expected_errors(column, forecast, fill)
            if not level:
                continue
            sparsity = sparsities[rows]
            if column.labels:
                promised = snap_to_domain(forecast, domain).between(fill, fill)
                probability[rows, place] = calibration.probability(promised, sparsity)
            else:
                ends = calibration.interval(place, forecast, sparsity, level, domain)
                lower[rows, place], upper[rows, place] = domain.nearest_valid(np.array(ends))
        decoded = self.by_column(self.shared(value))
        expected = None if errors is None else self.by_column(errors)
        fills = self.explained(values := self.enforcer.enforce(decoded, self.censored_names, errors=expected))
        if level:
            doubts = (self.by_column(self.shared(each)) for each in (lower, upper, probability))
            self._add_doubts(fills, decoded, values, *doubts)
        return fills

    def by_column(self, completed: FloatArray) -> ByColumn:
        """A column with one value needs no engine: no other fill is legal."""
        return {
            column.name: self._in_direction(column, completed[:, self.index_of[column.name]])[
                self.rows(column)
            ]
            if column.predicted
            else self.domain(column).nearest_valid(np.zeros(1)).repeat(len(self.rows(column)))
            for column in self.columns
        }

    def explained(self, values: Mapping[Hashable, FloatArray]) -> Fills:
        """Every blank, given those of one fill or draw. NaN does not apply, given its row's other fills."""
        names = self.table.own_names
        columns = {name: self._explained(self.schema.by_name[name], values.get(name)) for name in names}
        return Fills(self.table, self.schema, {name: each for name, each in columns.items() if each})

    def completed(
        self, table: Table, fills: Fills, in_fitted_order: bool = False, for_analysis: bool = False
    ) -> Any:
        """A copy of the `table` that was read, with the fills and any indicators."""
        order = [position for position in self.table.positions.values() if position < len(table.names)]
        indicators = indicator_names(self.model.schema, self.settings)
        extra = {indicator: self.cells[name].blank for name, indicator in indicators.items()}
        patches = {**fills.patches(self.settings.complete)}
        for name in self.censored_names if for_analysis else ():
            patches |= fills.as_numbers(name)
        return table.rebuilt(order if in_fitted_order else sorted(order), patches, extra)

    def _in_direction(self, column: Column, completed: FloatArray) -> FloatArray:
        if not (column.direction and self.links):
            return completed
        return keep_direction(
            completed, self.known[:, self.index_of[column.name]], column.direction, self.links
        )

    def _explained(self, column: Column, values: FloatArray | None) -> ColumnFills | None:
        cells = self.cells[column.name]
        rows, locked = cells.blank.nonzero()[0], cells.parsed.locked if cells.parsed else ()
        if not len(rows) and not locked:
            return None
        rows = np.union1d(rows, locked) if locked else rows
        fills = ColumnFills.left(rows, column.why)
        fills.reason[rows.searchsorted(locked)] = LOCKED
        if (gaps := self._gaps(column)) is not None:
            fills.gap[:] = gaps[rows]
        for reason, flags in self._left(column).items() if column.filled else ():
            fills.reason[flags[rows]] = reason
        if values is None:
            return fills
        at = rows.searchsorted(self.rows(column))
        fills.value[at], fills.how[at] = values, How.DEDUCED
        if column.predicted:
            is_open = np.isnan(self.known[rows[at], self.index_of[column.name]])
            fills.reason[at] = FROM_GROUP
            fills.how[at[is_open]], fills.reason[at[is_open]] = How.ESTIMATED, None
        censored = at[:0]
        if column.name in self.censored_names:
            place, whole = self.index_of[column.name], np.full(len(self.values), np.nan)
            whole[rows] = fills.value  # a limit is given, so it outranks any rule
            inside, limits = self.censored.inside(place, whole), self.censored.limits[place]
            below = limits.rows[limits.is_below & (limits.limit > 0)]
            inside[below[self._deduced[below, place] == 0]] = 0  # only an estimate is kept above zero
            is_overruled = inside[rows[at]] != fills.value[at]
            fills.value[:] = inside[rows]
            censored = at[self.is_censored[rows[at], place] | is_overruled & ~np.isnan(values)]
        if beyond := self.beyond.get(column.name):
            far, cause = rows.searchsorted(beyond.rows), beyond.cause
            for place in np.unique(cause).tolist():
                name = self.table.display_name(self.schema.source_of(place))
                fills.reason[far[cause == place]] = (
                    f"{BEYOND} of {POSITION_KEY_NAMES.get(name) or repr(name)}, so less sure"
                )
        for reason, flags in self.enforcer.deduced.get(column.name, {}).items():
            fills.reason[flags[rows]] = reason
            fills.how[(flags & self.enforcer.deduction.is_approximate(column.name))[rows]] = How.ESTIMATED
        fills.how[censored], fills.reason[censored] = How.ESTIMATED, CENSORED
        if len(dropped := at[np.isnan(values)]):
            fills.how[dropped], fills.reason[dropped] = How.LEFT, self.enforcer.why_dropped(column.name)
        return fills

    def _add_doubts(
        self,
        fills: Fills,
        decoded: ByColumn,
        values: ByColumn,
        lower: ByColumn,
        upper: ByColumn,
        sure: ByColumn,
    ) -> None:
        """In place. An interval reaches only as far as the rules allow, and takes in its fill."""
        for column in (column for column in self.columns if column.predicted):
            name, own = column.name, fills.columns[column.name]
            at, value = own.rows.searchsorted(self.rows(column)), values[name]
            if name in self.enforcer.deduced:
                margin, doubt = self.enforcer.deduction.uncertainty_of(name, self.rows(column))
                sure[name], domain = sure[name] - doubt, self.domain(column)
                for ends, side in ((lower, -1), (upper, 1)):
                    ends[name] = np.where(
                        margin > 0, domain.nearest_valid(ends[name] + side * margin), ends[name]
                    )
            if column.labels:  # one that a rule chose has no probability
                own.probability[at] = np.where(value == decoded[name], sure[name], np.nan)
            else:
                own.lower[at] = np.minimum(
                    self.enforcer.clip_interval_end(decoded, name, lower[name]), own.value[at]
                )
                own.upper[at] = np.maximum(
                    self.enforcer.clip_interval_end(decoded, name, upper[name]), own.value[at]
                )

    def _left(self, column: Column) -> dict[str, BoolArray]:
        """By reason, the blanks that a filled column keeps."""
        left = {f"in a gap of more than {self.settings.max_gap} rows": self._in_long_gap(column)}
        if self.by is not None:
            by = self.table.display_name(self.schema.engine_columns[self.by].name)
            left[f"its {by!r} is blank, or no fitted row with the same one gave a value"] = ~self.has_model(
                column
            )
        return left | {UNTOLD: self._untold} | self.enforcer.left[column.name]

    def _censored(self, ignored: set[Hashable]) -> Censored:
        """The cells of those columns that the model learned as censored."""
        columns = {place: self.schema.engine_columns[place] for place in self.model.censoring.regressions}
        limits = {
            place: found
            for place, column in columns.items()
            if column.name not in ignored and (found := read_limits(self.cells[column.name].parsed))
        }
        domains = {j: fill_domain(columns[j], self.cells[columns[j].name], "median") for j in limits}
        return Censored(limits, domains, self.links)

    def _censored_at(self, level: float) -> FloatArray:
        if not self.censored.limits:
            return self._deduced.copy()
        quantiles = self.model.censoring.quantiles(self._deduced, self.censored, level)
        return np.where(self.is_censored, quantiles, self._deduced)

    @cached_property
    def _untold(self) -> BoolArray:
        """The rows that tell the model nothing. A constant in them would only pad the table out."""
        if not self.model.leaves_empty_rows:
            return np.zeros(len(self.values), bool)
        schema = self.schema
        is_mark = [
            *(c.kind is Kind.TICK_BOX for c in schema.engine_columns),
            *(bool(f.word) for f in schema.derived),
        ]
        given = ~np.isnan(self.values) | self.censored.flags(self.values.shape)
        told = np.where(is_mark, self.values == 1, given)
        keys = {*schema.keys.group, *schema.keys.time, RUN, PLACE}
        owners = [
            *(column.name for column in schema.engine_columns),
            *(each.column for each in schema.derived),
        ]
        rows = np.flatnonzero(told[:, [name not in keys for name in owners]].any(axis=1))
        group = self.links.group if self.links and not schema.keys.loose else np.arange(len(told))
        untold = ~np.isin(group, group[rows])
        lookups = [lookup for rule in self.rulebook.rules for lookup in rule.lookups]
        read = read_for(lookups, (), schema, self.cells) if untold.any() else {}  # identifiers and texts
        for lookup in (each for each in lookups if read.keys() >= set(each.keys)):
            untold &= np.isnan(lookup.at(read))
        return untold

    def _gaps(self, column: Column) -> IntArray | None:
        """With a time, for each row, how many blanks in a row its gap has."""
        if self.links is None or self.links.time is None:
            return None
        return self.links.gaps(self.cells[column.name].blank)

    def _in_long_gap(self, column: Column) -> BoolArray:
        if self.settings.max_gap is None or column.per_group or (gaps := self._gaps(column)) is None:
            return np.zeros(len(self.values), bool)
        return gaps > self.settings.max_gap

    @cached_property
    def _deduced(self) -> FloatArray:
        """The values, and the blanks that rules fix."""
        values = self.values.copy() if self.enforcer.deduced else self.values
        for name in self.enforcer.deduced.keys() & self.index_of.keys():
            values[:, self.index_of[name]] = self.enforcer.known[name]
        return values

    @cached_property
    def _rows(self) -> dict[Hashable, IntArray]:
        rows = {c.name: self.cells[c.name].blank.nonzero()[0] for c in self.schema.columns if c.filled}
        for column in (c for c in self.schema.columns if len(rows.get(c.name, ()))):
            for left in self._left(column).values():
                rows[column.name] = rows[column.name][~left[rows[column.name]]]
        return rows

    @cached_property
    def _sources(self) -> dict[int, IntArray]:
        sources, values = {}, self._deduced
        for place, column in enumerate(self.schema.engine_columns):
            if column.per_group and column.filled and self.links:
                unknown = np.isin(np.arange(len(values)), self.rows(column)) & np.isnan(values[:, place])
                sources[place] = group_sources(values, place, unknown, self.links)
        return sources


def fill_frame(model: FittedModel, settings: Settings, frame: Any) -> Any:
    """For a Dask worker. It gives no warning, which would put the table's entries in the worker's log."""
    table = open_table(frame)
    blanks = Blanks(read_new_rows(table, model.schema, settings), model, settings)
    return blanks.completed(table, blanks.fill(), in_fitted_order=True)
