"""Decide what will happen to each blank of a table, before the engine is asked about any.

`plan_blanks` has the steps. Single fills (`estimates.py`) and draws (`draws.py`) both start from its plan.
Matrices are (rows, variables), as the engine sees the table, and an `index` is a column of such a matrix.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from treb.engines.exclusion import hide_columns
from treb.engines.links import Links
from treb.engines.protocol import Exclusions
from treb.engines.strata import can_predict, stratum_column
from treb.model.fitted import FittedModel
from treb.model.text import Regression, names_a_label
from treb.parse.censored import read_limits
from treb.rules.columns import TextKey, read_values
from treb.rules.enforcement import RuleEnforcer
from treb.rules.rulebook import Rulebook
from treb.settings import Settings, as_tuple
from treb.table.cells import Cells
from treb.table.domain import Domain, OpenDomain
from treb.table.encoding import encode_column, engine_inputs, fill_domain
from treb.table.keys import POSITION_IN_RUN, RUN, group_sources, row_links
from treb.table.kinds import exclude_unless_requested
from treb.table.reasons import ExplainedRows, Explanation, Reason
from treb.table.schema import Column, Kind, Schema
from treb.table.tables import plain_name
from treb.table.typed import TypedTable, check_time_is_known
from treb.uncertainty.censoring import CensoredCells
from treb.uncertainty.extrapolation import ExtrapolatedCells
from treb.util.arrays import BoolArray, FloatArray, IntArray
from treb.util.statistics import failure_risk

EMPTY_ROW = Explanation(Reason.EMPTY_ROW, "nothing else is known of its row")
LABEL_NOT_NAMED = Explanation(Reason.LABEL_NOT_NAMED, "no text in its row names one of the known labels")
NO_LONGER_CONSTANT = Explanation(
    Reason.NO_LONGER_CONSTANT, "its column had only one value in fitting, and these rows show others"
)

ByColumn = dict[Hashable, FloatArray]  # for each column, a number for each of its rows to fill


@dataclass(frozen=True, eq=False)
class EncodedTable:
    """A table as one fitted model sees it, under the settings that are in force."""

    table: TypedTable
    model: FittedModel
    settings: Settings
    schema: Schema
    rulebook: Rulebook
    cells: Mapping[Hashable, Cells]  # censored cells that are to be filled count as blank here
    values: FloatArray  # the observed cells, and NaN elsewhere
    links: Links | None
    censored: CensoredCells

    @cached_property
    def index_of(self) -> dict[Hashable, int]:
        return {column.name: index for index, column in enumerate(self.schema.engine_columns)}

    @cached_property
    def censored_names(self) -> list[Hashable]:
        return [self.schema.engine_columns[index].name for index in self.censored.limits]

    @property
    def by(self) -> int | None:
        """The index of the `by` column, each of whose labels has a model of its own."""
        return stratum_column(self.model.engine_model)

    @cached_property
    def exclusions(self) -> Exclusions:
        """For each column, the predictors that it may not use. The `by` column is always needed."""
        excluded = self.rulebook.exclusions(self.schema).items()
        return {index: tuple(other for other in others if other != self.by) for index, others in excluded}

    def text_regressions(self, column: Column) -> list[Regression]:
        """Return the regressions by which texts inform a column, without those of excluded texts."""
        excluded = self.rulebook.excluded.get(column.name, ())
        regressions = self.model.text.get(column.name, ())
        return [each for each in regressions if each.vocabulary.column not in excluded]

    def has_model(self, column: Column, values: FloatArray) -> BoolArray:
        """Return the rows whose `by` label has a model of the column. Without `by`, that is all of them."""
        if not column.predicted:
            return np.ones(len(values), bool)
        return can_predict(self.model.engine_model, values, self.index_of[column.name])

    def chance_of_only_value(self, column: Column) -> float:
        """Return the chance that a blank has its column's one fitted value, going by this table's cells."""
        cells = self.cells[column.name]
        only_value = fill_domain(column, cells, self.settings.strategy).nearest_valid(np.zeros(1))
        seen = encode_column(column, cells)[cells.observed]
        differs = seen.clip(column.domain.low, column.domain.high) != only_value  # declared bounds move both
        return 1 - float(failure_risk(len(differs), differs.sum(), may_be_certain=False))

    def gap_lengths(self, column: Column) -> IntArray | None:
        """Return the length of the run of blanks that each row is in, if the rows have an order in time."""
        if self.links is None or self.links.time is None:
            return None
        return self.links.gaps(self.cells[column.name].blank)


@dataclass(frozen=True, eq=False)
class Blanks(EncodedTable):
    """The plan for a table's blanks: each is left, deduced, estimated as censored, or asked of the engine."""

    left: ExplainedRows  # the blanks that stay, in columns that are otherwise filled
    enforcer: RuleEnforcer
    rows_to_fill: Mapping[Hashable, IntArray]
    deduced: FloatArray  # `values`, and the blanks that rules determine
    is_censored: BoolArray  # the censored cells that no rule determines
    # For each column that is constant within groups, the row from which each row takes its value.
    group_source: Mapping[int, IntArray]
    known: FloatArray  # `deduced`, with the groups' constants and the medians of censored cells
    wanted: BoolArray  # the cells that the engine is asked for
    extrapolated: Mapping[Hashable, ExtrapolatedCells]  # wanted cells in rows outside the fitted range

    @cached_property
    def columns(self) -> list[Column]:
        """The columns that have at least one blank to fill."""
        return [column for column in self.schema.columns if len(self.rows_to_fill.get(column.name, ()))]

    def domain(self, column: Column) -> Domain:
        """Return the values that a fill may take. Extrapolated numbers may pass the observed ones."""
        domain = fill_domain(column, self.cells[column.name], self.settings.strategy)
        if column.kind is Kind.NUMBER and column.name in self.extrapolated:
            return OpenDomain.from_domain(domain)
        return domain


def plan_blanks(table: TypedTable, model: FittedModel, settings: Settings) -> Blanks:
    """Sort a table's blanks into those to leave, those that rules determine, and those to predict."""
    encoded = _encode(table, model, settings)

    # 1. Leave the blanks that the settings or the model rule out.
    left = _blanks_out_of_scope(encoded)

    # 2. Apply the rules. They leave structural blanks, and determine some others exactly.
    fillable = _remaining_blanks(encoded, left)
    enforcer = RuleEnforcer(
        encoded.rulebook, encoded.schema, encoded.cells, fillable, settings.strategy, encoded.links
    )
    for name, explained in enforcer.left.items():
        left[name] |= explained
    rows_to_fill = {name: np.flatnonzero(rows) for name, rows in _remaining_blanks(encoded, left).items()}
    deduced = encoded.values.copy()
    for name in enforcer.deduced.keys() & encoded.index_of.keys():
        deduced[:, encoded.index_of[name]] = enforcer.known[name]

    # 3. Put in the medians of censored cells, and the values that are constant within a group.
    is_censored = encoded.censored.mask(deduced.shape) & np.isnan(deduced)
    group_source = _group_sources(encoded, rows_to_fill, deduced)
    known = with_censored_quantiles(encoded, deduced, is_censored, level=0.5)
    share_within_groups(known, group_source)

    # 4. The engine predicts the rest, and extrapolates in rows that lie outside the fitted range.
    wanted = _cells_to_predict(encoded, rows_to_fill, group_source) & np.isnan(deduced) & ~is_censored
    return Blanks(
        **{name: getattr(encoded, name) for name in EncodedTable.__dataclass_fields__},
        left=dict(left),
        enforcer=enforcer,
        rows_to_fill=rows_to_fill,
        deduced=deduced,
        is_censored=is_censored,
        group_source=group_source,
        known=known,
        wanted=wanted,
        extrapolated=_extrapolated_cells(encoded, known, wanted),
    )


def schema_in_force(table: TypedTable, fitted: Schema, settings: Settings) -> Schema:
    """Apply the settings that keep a fitted column from being filled, and add any unknown columns."""
    only = [table.find(name, "only") for name in as_tuple(settings.only)]
    declared = {plain_name(name): kind for name, kind in (settings.columns or {}).items()}
    columns = []
    for column in fitted.columns:
        role = declared.get(column.name)
        if column.filled and role in ("ignore", "input"):
            columns.append(replace(column, filled=False, reason=f"{column.reason}; declared as {role}"))
        else:
            columns.append(exclude_unless_requested(column, only))
    unknown = [name for name in table.cells if name not in fitted.by_name]
    columns += [Column(name, Kind.IGNORED, "not in the model") for name in unknown]
    return fitted if tuple(columns) == fitted.columns else replace(fitted, columns=tuple(columns))


def with_censored_quantiles(
    encoded: EncodedTable, values: FloatArray, is_censored: BoolArray, level: float
) -> FloatArray:
    """Return a copy of `values` in which each censored cell has this quantile of its distribution."""
    if not encoded.censored.limits:
        return values.copy()
    return np.where(is_censored, encoded.model.censoring.quantiles(values, encoded.censored, level), values)


def share_within_groups(matrix: FloatArray, group_source: Mapping[int, IntArray]) -> None:
    """In place, copy each group's value of a column that is constant within groups to all its rows."""
    for index, source in group_source.items():
        matrix[..., index] = matrix[..., source, index]


def _encode(table: TypedTable, model: FittedModel, settings: Settings) -> EncodedTable:
    check_time_is_known(settings, model.schema.keys)
    schema = schema_in_force(table, model.schema, settings)
    stated_keys = schema.without_found_links.keys
    ignored = {plain_name(name) for name, kind in (settings.columns or {}).items() if kind == "ignore"}
    ignored -= {*stated_keys.group, *stated_keys.time}
    cells = {name: each.without_values() if name in ignored else each for name, each in table.cells.items()}
    values, links = engine_inputs(schema, cells, table.rows), row_links(schema, cells, table.rows)
    if links:
        schema = _with_new_numbers(schema, values)

    limits, domains = {}, {}
    for index in model.censoring.regressions:  # the columns that the model learned as censored
        column = schema.engine_columns[index]
        if column.name not in ignored and (found := read_limits(cells[column.name].parsed)):
            limits[index], domains[index] = found, fill_domain(column, cells[column.name], "median")
            if settings.censored == "fill" and column.filled:
                cells[column.name] = cells[column.name].with_rows_fillable(found.rows)
    censored, rulebook = CensoredCells(limits, domains, links), model.rules_in_force(settings)
    return EncodedTable(table, model, settings, schema, rulebook, cells, values, links, censored)


def _with_new_numbers(schema: Schema, values: FloatArray) -> Schema:
    """Let a column of few numbers take those that a blank's neighbours may show, such as a later month."""
    columns = dict(schema.by_name)
    for column, seen in zip(schema.engine_columns, values.T, strict=False):  # derived features come last
        if column.kind is Kind.NUMBER and (domain := column.domain).values:
            is_valid = replace(domain, values=()).nearest_valid(np.nan_to_num(seen)) == seen
            listed = tuple(np.union1d(domain.values, seen[is_valid]).tolist())
            columns[column.name] = replace(column, domain=replace(domain, values=listed))
    return replace(schema, columns=tuple(columns.values()))


def _blanks_out_of_scope(encoded: EncodedTable) -> ExplainedRows:
    """Return the blanks in long gaps, in strata with no model, in empty rows, or with nothing to go on."""
    left: ExplainedRows = defaultdict(dict)
    max_gap, empty_rows = encoded.settings.max_gap, _empty_rows(encoded)
    for column in (column for column in encoded.schema.columns if column.filled):
        if max_gap is not None and not column.per_group and (gaps := encoded.gap_lengths(column)) is not None:
            text = f"in a gap of more than {max_gap} rows"
            left[column.name][Explanation(Reason.LONG_GAP, text)] = gaps > max_gap
        if encoded.by is not None:
            by = encoded.table.display_name(encoded.schema.engine_columns[encoded.by].name)
            text = f"its {by!r} is blank, or no fitted row with the same one has a value"
            no_model = ~encoded.has_model(column, encoded.values)
            left[column.name][Explanation(Reason.NO_STRATUM_MODEL, text)] = no_model
        if not column.predicted and encoded.chance_of_only_value(column) < 1 / 2:
            left[column.name][NO_LONGER_CONSTANT] = encoded.cells[column.name].blank
        regressions = encoded.text_regressions(column)
        if column.needs_text:
            left[column.name][LABEL_NOT_NAMED] = ~names_a_label(column, regressions, encoded.cells)
        if empty_rows is not None:
            has_text = [encoded.cells[each.vocabulary.column].observed for each in regressions]
            left[column.name][EMPTY_ROW] = empty_rows & ~np.any(has_text, axis=0)
    return left


def _empty_rows(encoded: EncodedTable) -> BoolArray | None:
    """Return the rows in which nothing informs a fill: no cell, no row of their group and no lookup."""
    if not encoded.model.leaves_empty_rows:
        return None
    schema, values, links = encoded.schema, encoded.values, encoded.links
    # A tick box or a word is never NaN, and says something only where it is present.
    is_presence = [column.kind is Kind.TICK_BOX for column in schema.engine_columns]
    is_presence += [bool(feature.word) for feature in schema.derived]
    is_observed = np.where(is_presence, values == 1, ~np.isnan(values) | encoded.censored.mask(values.shape))
    keys = {*schema.keys.group, *schema.keys.time, RUN, POSITION_IN_RUN}
    is_data = [schema.source_of(index) not in keys for index in range(values.shape[1])]
    group = np.arange(len(values))
    if links and not schema.keys.loose:  # without groups, a row whose time is blank has no neighbours
        group = links.group if schema.keys.group else links.series[0]
    is_empty = ~np.isin(group, group[is_observed[:, is_data].any(axis=1)])
    if not is_empty.any():
        return None
    lookups = [lookup for rule in encoded.rulebook.rules for lookup in rule.lookups]
    lookups = [lookup for lookup in lookups if all(isinstance(key, TextKey) for key in lookup.keys)]
    texts = read_values((key for lookup in lookups for key in lookup.keys), schema, encoded.cells)
    for lookup in lookups:
        is_empty &= np.isnan(lookup.predict(texts))
    return is_empty


def _remaining_blanks(encoded: EncodedTable, left: ExplainedRows) -> dict[Hashable, BoolArray]:
    """Return, for each filled column, its blanks that have not been left."""
    remaining = {}
    for column in (column for column in encoded.schema.columns if column.filled):
        remaining[column.name] = encoded.cells[column.name].blank.copy()
        for rows in left.get(column.name, {}).values():
            remaining[column.name] &= ~rows
    return remaining


def _group_sources(
    encoded: EncodedTable, rows_to_fill: Mapping[Hashable, IntArray], deduced: FloatArray
) -> dict[int, IntArray]:
    sources = {}
    for index, column in enumerate(encoded.schema.engine_columns):
        if column.per_group and column.filled and encoded.links:
            is_to_fill = np.isin(np.arange(len(deduced)), rows_to_fill[column.name])
            unknown = is_to_fill & np.isnan(deduced[:, index])
            sources[index] = group_sources(deduced, index, unknown, encoded.links)
    return sources


def _cells_to_predict(
    encoded: EncodedTable, rows_to_fill: Mapping[Hashable, IntArray], group_source: Mapping[int, IntArray]
) -> BoolArray:
    """Return the blanks of the engine's columns. A group's constant is predicted in just one of its rows."""
    wanted = np.zeros(encoded.values.shape, bool)
    for index, column in enumerate(encoded.schema.engine_columns):
        if column.predicted:
            wanted[rows_to_fill[column.name], index] = True
    for index, source in group_source.items():
        wanted[:, index] &= source == np.arange(len(source))
    return wanted


def _extrapolated_cells(
    encoded: EncodedTable, known: FloatArray, wanted: BoolArray
) -> dict[Hashable, ExtrapolatedCells]:
    ranges, extrapolated = encoded.model.ranges, {}
    for index in sorted(ranges.relations):
        if len(rows := np.flatnonzero(wanted[:, index])):
            predictors = hide_columns(known, encoded.exclusions.get(index, ()))
            if found := ranges.find_extrapolated_cells(predictors, encoded.links, index, rows):
                extrapolated[encoded.schema.engine_columns[index].name] = found
    return extrapolated
