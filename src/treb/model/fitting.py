"""Fit a model to a table, holding out some observed cells to measure its fills. `fit` has the steps."""

from dataclasses import dataclass, replace

import numpy as np

from treb import engines
from treb.discover.links import add_link_keys, find_links
from treb.discover.rules import find_rules
from treb.engines.missingness import choose_held_out, sample_columns, validation_cells
from treb.engines.protocol import NOT_HELD_OUT, Engine, Fitted, Training
from treb.engines.rarity import without_rare_values
from treb.engines.strata import fit_strata
from treb.errors import TrebError
from treb.model.fitted import FittedModel
from treb.model.privacy import shareable_accuracy, shareable_rulebook, shareable_schema
from treb.model.series import SeriesPlan
from treb.model.shapes import around_circle, with_shapes
from treb.model.text import TextModel, fit_text
from treb.rules.holdout import deduce_held_out
from treb.rules.rulebook import Rulebook, stated_rules
from treb.settings import Settings, as_tuple
from treb.table.encoding import (
    censoring_limits,
    decode,
    engine_inputs,
    fill_domain,
    with_derived_features,
    with_neutral_values,
)
from treb.table.entities import entity_codes
from treb.table.keys import row_links, with_group_constants
from treb.table.schema import Column, Keys, Schema
from treb.table.typed import Declarations, TypedTable, check_time_is_known
from treb.uncertainty.assessment import assess
from treb.uncertainty.calibration import Calibration
from treb.uncertainty.censoring import CensoredCells, Censoring
from treb.uncertainty.duplicates import find_duplicates
from treb.uncertainty.extrapolation import Ranges, extrapolate_held_out
from treb.util.arrays import FloatArray, IntArray
from treb.util.progress import progress_bar
from treb.util.wording import list_quoted

MIN_LINK_GAIN_TO_SUGGEST = 0.15  # the share of the error that unused links must save to be worth a notice
ROW_SETTINGS = ("group", "time", "past_only", "max_gap", "by")  # which the wide engine does not support


def fit(
    table: TypedTable,
    schema: Schema,
    settings: Settings,
    sharing: bool = False,
    new_rows: bool = True,
    searched: Rulebook | None = None,
) -> FittedModel:
    """Fit a model. With `sharing`, it has a `shareable` model beside it, and without `donors` it is that one.

    Unless it is for `new_rows`, it learns to fill only the columns that need it in this table. If
    `with_found_rules` has already `searched` the table, its rulebook is used.
    """
    # 1. Check the settings against the table, and choose the engine and the columns to learn.
    if settings.complete:
        schema = with_neutral_values(schema, table.cells)
    model = untrained_model(table, schema, settings)
    engine = settings.engine
    if not isinstance(engine, Engine):
        engine = engines.create(model.engine, settings.effort, settings.donors)
    if not new_rows:
        model = for_this_table(table, model)

    # 2. Find the rules that the table keeps, and its structural blanks.
    model = replace(model, rulebook=searched) if searched else with_found_rules(table, model, settings)

    # 3. Train the engine, then measure and calibrate it on the held-out cells.
    entities = entity_codes(model.schema, table.cells) if sharing or not settings.donors else None
    run = None
    if any(column.predicted for column in model.schema.columns):
        run = _train(table, model, engine, settings, entities)
        model = _assess(run, run.schema, run.fitted, model.rulebook, run.training.values, run.censoring)
    if not settings.donors and model.holds_rows:
        raise TrebError(
            "`donors` is False, but the engine object keeps rows. Pass the engine's name instead."
        )
    errors = {row.column: row.error for row in model.accuracy}
    units = Rulebook.from_rules(model.rulebook.rules, model.schema, table.cells, errors).units
    model = replace(model, rulebook=replace(model.rulebook, units=units))

    # 4. If it is asked for, make the model that holds no rows or rare values.
    if entities is None or (run and not run.fitted.shareable):
        return model
    shareable = _shareable_model(table, model, settings, run, entities)
    return replace(model, shareable=shareable) if settings.donors else shareable


def choose_engine(schema: Schema, settings: Settings) -> str:
    needs = [
        f"`{name}`"
        for name in ROW_SETTINGS
        if getattr(settings, name) is not False and as_tuple(getattr(settings, name))
    ]
    if not settings.donors:
        needs.append("`donors=False`")
    columns, has_links = len(schema.engine_columns), bool(schema.keys.found)
    return engines.choose(settings.engine, schema.rows, columns, needs, has_links)


def can_use_links(schema: Schema, settings: Settings) -> bool:
    return engines.abilities_of(choose_engine(schema, settings)).uses_links


def with_links(
    table: TypedTable, schema: Schema, settings: Settings, periodic: bool = False
) -> tuple[TypedTable, Schema]:
    """Add the groups and the row order that are found in the table, if the settings ask for that."""
    if not settings.find_links or not can_use_links(schema, settings):
        return table, schema
    found = find_links(table, schema, settings, periodic)
    return add_link_keys(table, schema, found.keys) if found else (table, schema)


def unused_links(table: TypedTable, schema: Schema, settings: Settings) -> Keys | None:
    """Return the links that would cut the error by much, if a table with blanks is learned row by row."""
    has_blanks = any(column.filled and column.blanks for column in schema.columns)
    if settings.find_links or not has_blanks or not can_use_links(schema, settings):
        return None
    found = find_links(table, schema, settings, False)
    return found.keys if found and found.gain >= MIN_LINK_GAIN_TO_SUGGEST else None


def untrained_model(table: TypedTable, schema: Schema, settings: Settings) -> FittedModel:
    """Return a model with just the stated rules. Making it checks the settings against the table."""
    engine = choose_engine(schema, settings)
    if (schema.keys.group or schema.keys.time) and not engines.abilities_of(engine).uses_links:
        raise TrebError(f"`group` and `time` need the cells engine, not {engine!r}.")
    check_time_is_known(settings, schema.keys)
    model = FittedModel(schema, engine, Calibration.fit({}, {}, len(schema.engine_columns)))
    names = set(table.names)
    if taken := [name for name in model.indicator_names(settings).values() if name in names]:
        raise TrebError(f"`add_indicator` would add {list_quoted(taken)}, which the table already has.")
    rules = stated_rules(
        settings.rules, Declarations.from_settings(settings, table.known_names).kinds, schema
    )
    model = replace(model, rulebook=Rulebook.from_rules(rules, schema, table.cells, {}))
    model.rules_in_force(settings)  # which checks the columns that `structural` and `exclude` name
    return model


def for_this_table(table: TypedTable, model: FittedModel) -> FittedModel:
    """Narrow an untrained model to the columns that need fills. A wide one is tested on the others too."""
    if model.abilities.is_for_wide_tables:
        return model
    columns = tuple(replace(column, filled=needs_fills(column, table)) for column in model.schema.columns)
    return replace(model, schema=replace(model.schema, columns=columns))


def with_found_rules(table: TypedTable, model: FittedModel, settings: Settings) -> FittedModel:
    """Add the relations and the structural blanks that are found in the table to an untrained model."""
    is_wide = model.abilities.is_for_wide_tables
    rulebook = find_rules(table, model.schema, model.rulebook.rules, settings.find_rules, is_wide)
    return replace(model, rulebook=rulebook)


def needs_fills(column: Column, table: TypedTable) -> bool:
    return column.filled and bool(column.blanks or censoring_limits(column, table.cells[column.name]))


@dataclass(frozen=True)
class _TrainingRun:
    """A trained engine, with everything that is needed to assess it."""

    table: TypedTable
    settings: Settings
    schema: Schema  # with the derived features, and what links showed of the columns
    engine: str
    training: Training
    fitted: Fitted
    censored: CensoredCells
    censoring: Censoring
    series: SeriesPlan | None
    tested: list[int] | None  # the columns with held-out cells, if they are only a sample
    rng: np.random.Generator


def _train(
    table: TypedTable, model: FittedModel, engine: Engine, settings: Settings, entities: IntArray | None
) -> _TrainingRun:
    cells, rulebook = table.cells, model.rules_in_force(settings)
    schema, links = with_derived_features(model.schema, cells), row_links(model.schema, cells, table.rows)
    if links and schema.keys.group:
        schema = with_group_constants(schema, cells, links)
    if links and schema.keys.time:
        schema = with_shapes(schema, cells, links)

    # The engine knows only numbers, so each censored cell gets a stand-in from a Tobit regression.
    limits, domains = {}, {}
    for index, column in enumerate(schema.engine_columns):
        if found := censoring_limits(column, cells[column.name]):
            limits[index], domains[index] = found, fill_domain(column, cells[column.name], "median")
    censored, values = CensoredCells(limits, domains, links), engine_inputs(schema, cells, table.rows)
    censoring = Censoring.fit(values, schema.variables, censored, rulebook.exclusions(schema), settings.seed)
    values = censoring.with_stand_ins(values, censored)

    rng, hold_out = np.random.default_rng(settings.seed), engine.hold_out(*values.shape)
    tested = None
    if hold_out.columns is None:
        duplicates = find_duplicates(values, links, settings.seed, schema.group_constant_indices)
    else:
        tested = sample_columns(np.isnan(values), schema.variables, hold_out.columns, rng).tolist()
        among_tested = find_duplicates(values[:, tested], None, settings.seed)
        duplicates = {tested[position]: codes for position, codes in among_tested.items()}

    def with_held_out(training: Training) -> Training:
        """Choose observed cells to hold out, which lie as the real blanks do."""
        blank, targets = np.isnan(training.values), np.array([each.predicted for each in training.variables])
        if tested is not None:
            targets &= np.isin(np.arange(len(targets)), tested)
        cells = choose_held_out(
            blank, targets, engine.hold_out(*blank.shape), rng, training.links, training.duplicates
        )
        return replace(training, held_out_by=cells.member, blocks=cells.blocks, at_end=cells.at_end)

    with progress_bar(settings.verbose, "Learning the table") as progress:
        training = Training(
            values,
            schema.variables,
            np.full(values.shape, NOT_HELD_OUT),
            settings.seed,
            settings.device,
            progress,
            links,
            sharing=entities is not None,
            excluded=rulebook.excluding_formulas(cells).exclusions(schema),
            duplicates=duplicates,
            entities=entities,
        )
        series = None
        if settings.by is None:
            if model.abilities.uses_links:
                series = SeriesPlan.find(schema, training, settings.find_links)
            training = with_held_out(series.with_duplicates(training) if series else training)
            fitted = engine.fit(series.for_engine(training) if series else training)
        else:
            by = [column.name for column in schema.engine_columns].index(table.find(settings.by, "by"))
            training, fitted = fit_strata(engine, training, by, with_held_out)
    return _TrainingRun(
        table, settings, schema, engine.name, training, fitted, censored, censoring, series, tested, rng
    )


def _assess(
    run: _TrainingRun,
    schema: Schema,
    fitted: Fitted,
    rulebook: Rulebook,
    known_values: FloatArray,
    censoring: Censoring,
) -> FittedModel:
    """Fill the held-out cells as real blanks are filled, keep what helps, and measure and calibrate that.

    The model holds no values but `known_values`.
    """
    cells, training, strategy = run.table.cells, run.training, run.settings.strategy
    columns, held_out = run.schema.engine_columns, validation_cells(training, run.tested, run.rng)
    forecasts = {j: each for j, each in fitted.held_out.items() if schema.engine_columns[j].predicted}

    # 1. Angles are interpolated around their circle.
    for index in (index for index in forecasts if columns[index].circle):
        assert training.links
        visible, rows = training.values[:, index].copy(), held_out[index].rows
        visible[rows] = np.nan
        forecasts[index] = around_circle(
            forecasts[index], visible, rows, training.links, *columns[index].circle
        )

    # 2. Cells past an end are extrapolated, along a line only where that fills them better.
    ranges = Ranges()
    if not engines.abilities_of(run.engine).extrapolates:
        times = [index for index, column in enumerate(columns) if column.name in schema.keys.time]
        forecasts, widened_only = extrapolate_held_out(training, held_out, forecasts, times)
        ranges = replace(Ranges.fit(known_values, run.schema.variables, times), widened_only=widened_only)

    # 3. The series model is blended in where it helps. Only a model that may hold rows keeps its history.
    series, keeps_rows = None, run.settings.donors and fitted is run.fitted
    if run.series:
        series, blended = run.series.fit(training, held_out, forecasts, keeps_rows)
        forecasts |= blended
        # It follows a series' own trend and seasons, where a line would carry a spring on into July.
        if series and not series.is_wide_panel:
            ranges = replace(ranges, widened_only=tuple(sorted({*ranges.widened_only, *blended})))

    # 4. Texts reweight the forecasts. Their n-grams come from rows too.
    text: TextModel = {}
    if keeps_rows and run.settings.by is None and not engines.abilities_of(run.engine).is_for_wide_tables:
        excluded = rulebook.in_force(schema, run.settings).excluding_formulas(cells).excluded
        text, forecasts = fit_text(schema, cells, training, held_out, forecasts, excluded)

    # 5. Rules deduce what they can. One that was found is dropped if the engine does better without it.
    named = {name for rule in rulebook.rules for name in rule.names}
    engine_fills = {
        column.name: decode(column, forecast, fill_domain(column, cells[column.name], strategy), strategy)
        for column, forecast in ((schema.engine_columns[j], each) for j, each in forecasts.items())
        if column.name in named
    }
    by_name = {columns[index].name: held_out[index] for index in forecasts}
    rulebook, deduced = deduce_held_out(rulebook, run.settings, run.schema, cells, by_name, engine_fills)

    # 6. Score the fills, and calibrate the intervals and probabilities.
    found = assess(schema, cells, training, held_out, forecasts, deduced, strategy, run.rng, run.tested, text)
    return FittedModel(
        schema,
        run.engine,
        found.calibration,
        fitted.model,
        found.accuracy,
        rulebook,
        found.examples,
        ranges,
        censoring,
        series,
        text,
    )


def _shareable_model(
    table: TypedTable, model: FittedModel, settings: Settings, run: _TrainingRun | None, entities: IntArray
) -> FittedModel:
    """Return the model without rows or rare values, with its own accuracy and calibration."""
    schema = shareable_schema(model.schema, table.cells, entities, settings, model.rulebook.rules)
    rulebook = shareable_rulebook(model.rulebook, model.schema, schema, table.cells, entities)
    shareable = FittedModel(schema, model.engine, model.calibration, rulebook=rulebook)
    if run and run.fitted.shareable:
        common = without_rare_values(run.training.values, run.schema.variables, entities)
        excluded = model.rules_in_force(settings).exclusions(run.schema)
        censoring = Censoring.fit(common, run.schema.variables, run.censored, excluded, settings.seed)
        shareable = _assess(run, schema, run.fitted.shareable, rulebook, common, censoring)
    return replace(shareable, accuracy=tuple(map(shareable_accuracy, shareable.accuracy)), is_shareable=True)
