"""Fit a model to a table, holding out some given cells to measure its fills."""

from collections.abc import Container, Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from treb import engines
from treb.discover.links import find_links, linked
from treb.discover.structural import annotations_of, find_structure, scarce
from treb.engines.protocol import NOT_HELD_OUT, Engine, Fitted, JointModel, Model, Training, Variable
from treb.engines.rarity import without_rare_values
from treb.engines.strata import fit_strata
from treb.errors import TrebError
from treb.model.privacy import shareable_accuracy, shareable_rulebook, shareable_schema
from treb.model.series import around_circle, with_shapes
from treb.rules.holdout import deduced_if_hidden
from treb.rules.rulebook import Rulebook, found_rules, stated_rules
from treb.settings import Settings, as_tuple
from treb.table.decoding import fill_domain, with_neutral_values
from treb.table.encoding import censoring_limits, engine_inputs, with_derived_features
from treb.table.entities import entity_codes
from treb.table.keys import links_of, with_group_constants
from treb.table.matching import Declarations, TypedTable, check_order
from treb.table.schema import Column, Keys, Schema, listed
from treb.table.tables import result_table
from treb.uncertainty.assessment import NO_BETTER, Accuracy, Examples, Overall, assess
from treb.uncertainty.calibration import Calibration
from treb.uncertainty.censoring import Censored, Censoring
from treb.uncertainty.duplicates import find_duplicates, repeated_rows
from treb.uncertainty.extrapolation import Ranges
from treb.uncertainty.holdout import split_held_out, tested_columns
from treb.util.arrays import BoolArray, FloatArray, IntArray
from treb.util.progress import progress_bar

NOTABLE_GAIN = 0.15
FEW_COLUMNS = 8
NOT_FOR_WIDE = ("group", "time", "past_only", "max_gap", "by")


@dataclass(frozen=True)
class FittedModel:
    """All that was learned from a table."""

    schema: Schema
    engine: str
    calibration: Calibration
    engine_model: Model | None = None  # None if no column needs predicting
    accuracy: tuple[Accuracy, ...] = ()
    rulebook: Rulebook = field(default_factory=Rulebook)
    held_out: Mapping[Hashable, Examples] = field(default_factory=dict)  # empty once saved and loaded
    ranges: Ranges = field(default_factory=Ranges)
    censoring: Censoring = field(default_factory=Censoring)
    shareable: "FittedModel | None" = None  # the same without rows or rare values, if it was asked for
    is_shareable: bool = False
    leaves_empty_rows: bool = False  # as the model of one table's single fill does

    @property
    def holds_rows(self) -> bool:
        return bool(self.engine_model and self.engine_model.snapshot().donors)

    def rules_in_force(self, settings: Settings) -> Rulebook:
        return self.rulebook.in_force(self.schema, settings)

    def weak_among(self, names: Container[Hashable]) -> list[Hashable]:
        """The columns whose fills are no better than a constant. Among very many, chance would name some."""
        weak = [row.column for row in self.accuracy if row.column in names and row.note == NO_BETTER]
        return [] if self.overall(names) else weak

    def overall(self, names: Container[Hashable]) -> Overall | None:
        """For those columns together, in a wide table, unless they are few and each has its own figure."""
        rows = [row for row in self.accuracy if row.column in names]
        are_few = len(rows) <= FEW_COLUMNS and all(row.reported().error is not None for row in rows)
        return None if self.engine != "wide" or are_few else Overall.of(rows)

    def columns_table(self, library: str) -> Any:
        described = {
            "column": [column.name for column in self.schema.own_columns],
            "kind": [column.kind.value for column in self.schema.own_columns],
            "blanks": [column.blanks for column in self.schema.own_columns],
            "reason": [column.reason for column in self.schema.own_columns],
        }
        return result_table(described, library)

    def accuracy_table(self, library: str) -> Any:
        rows = [row.reported() for row in self.accuracy]
        measured = {
            "column": [row.column for row in rows],
            "held_out": np.array([row.held_out for row in rows], int),
            "error": np.array([row.error for row in rows], float),
            "baseline": np.array([row.baseline for row in rows], float),
            "coverage": np.array([row.coverage for row in rows], float),
            "note": [row.note for row in rows],
        }
        return result_table(measured, library)

    def links_table(self, library: str) -> Any:
        keys = self.schema.keys
        described = {
            "column": (names := [*keys.group, *keys.time]),
            "role": ["group"] * len(keys.group) + ["time"] * len(keys.time),
            "source": ["found" if name in keys.found else "stated" for name in names],
        }
        return result_table(described, library)

    def rules_table(self, settings: Settings, library: str) -> Any:
        rules = self.rules_in_force(settings).rules
        stated = {"rule": [rule.text for rule in rules], "source": [rule.source.value for rule in rules]}
        return result_table(stated, library)


def engine_for(schema: Schema, settings: Settings) -> str:
    """The default engine hands a wide table over, unless a setting needs it and it can take the table."""
    name: str = settings.engine.name if isinstance(settings.engine, Engine) else settings.engine
    columns = len(schema.engine_columns)
    needs = [f"`{each}`" for each in NOT_FOR_WIDE if _is_set(getattr(settings, each))]
    needs += ["`donors=False`"] * (not settings.donors)
    if name == "wide" and needs:
        raise TrebError(f"{needs[0]} needs the cells engine, not 'wide'.")
    if name != "wide" and columns > engines.MOST_NARROW and (needs or settings.engine != "cells"):
        raise TrebError(
            f"{needs[0] if needs else f'The {name} engine'} takes at most {engines.MOST_NARROW:,} columns, "
            f"and the table has {columns:,}. Leave it out, or ignore some columns."
        )
    hands_over = (
        settings.engine == "cells"
        and not (needs or schema.keys.found)
        and engines.is_wide(schema.rows, columns)
    )
    return "wide" if hands_over else name


def with_links(
    table: TypedTable, schema: Schema, settings: Settings, periodic: bool = False
) -> tuple[TypedTable, Schema]:
    """With any links that the settings ask to be found."""
    is_asked = settings.find_links and engine_for(schema, settings) == "cells"
    found = find_links(table, schema, settings, periodic) if is_asked else None
    return linked(table, schema, found.keys) if found else (table, schema)


def unused_links(table: TypedTable, schema: Schema, settings: Settings) -> Keys | None:
    """Links that would cut the error by much, if a table with blanks is learned row by row."""
    if settings.find_links or not any(column.filled and column.blanks for column in schema.columns):
        return None
    found = find_links(table, schema, settings, False) if engine_for(schema, settings) == "cells" else None
    return found.keys if found and found.gain >= NOTABLE_GAIN else None


def untrained(table: TypedTable, schema: Schema, settings: Settings) -> FittedModel:
    """The model of a table with nothing to predict. Making it checks the settings against the table."""
    engine = engine_for(schema, settings)
    if (schema.keys.group or schema.keys.time) and engine != "cells":
        raise TrebError(f"`group` and `time` need the cells engine, not {engine!r}.")
    check_order(settings, schema.keys)
    names = set(table.names)
    if taken := [name for name in indicator_names(schema, settings).values() if name in names]:
        raise TrebError(f"`add_indicator` would add {listed(taken)}, which the table already has.")
    rules = stated_rules(settings.rules, Declarations.of(settings, table.known_names).kinds, schema)
    calibration = Calibration.fitted({}, {}, len(schema.engine_columns))
    model = FittedModel(schema, engine, calibration, rulebook=Rulebook.of(rules, schema, table.cells, {}))
    model.rules_in_force(settings)  # which finds the columns that the settings name
    return model


def with_found_rules(table: TypedTable, model: FittedModel, settings: Settings) -> FittedModel:
    """An `untrained` model, with all that the table itself says of its rows and blanks."""
    schema, rules = model.schema, list(model.rulebook.rules)
    if model.engine == "wide":
        schema = annotations_of(schema)

    def repeats() -> dict[Hashable, BoolArray]:
        rows = repeated_rows(engine_inputs(schema, table.cells, table.rows))
        return {
            column.name: rows[place] for place, column in enumerate(schema.engine_columns) if place in rows
        }

    structure = find_structure(schema.without_found_links, table.cells, repeats)
    rules += found_rules(schema, table.cells, rules, structure) if settings.find_rules else []
    structure.unfilled.update(
        scarce((c for c in model.schema.columns if c.name not in schema.by_name), table.cells)
    )
    return replace(model, rulebook=Rulebook.of(rules, model.schema, table.cells, {}, structure))


def needs_fills(column: Column, table: TypedTable) -> bool:
    return column.filled and bool(column.blanks or censoring_limits(column, table.cells[column.name]))


def fit(
    table: TypedTable, schema: Schema, settings: Settings, sharing: bool = False, new_rows: bool = True
) -> FittedModel:
    """With `sharing`, the model has a `shareable` one beside it. Without `donors`, it is that one.

    Unless it is for `new_rows`, it learns to fill only the columns that need it in this table.
    """
    schema = with_neutral_values(schema, table.cells) if settings.complete else schema
    model, engine = untrained(table, schema, settings), settings.engine
    if not isinstance(engine, Engine):
        engine = engines.create(model.engine, settings.effort, settings.donors)
    if not new_rows and model.engine != "wide":  # which tests itself on complete columns too
        columns = tuple(replace(column, filled=needs_fills(column, table)) for column in schema.columns)
        schema = replace(schema, columns=columns)
    model = with_found_rules(table, replace(model, schema=schema), settings)
    book = model.rulebook
    entities = entity_codes(schema, table.cells) if sharing or not settings.donors else None
    if any(column.predicted for column in schema.columns):
        model = _trained(table, schema, engine, settings, book.in_force(schema, settings), entities)
    elif entities is not None:
        shared = shareable_schema(schema, table.cells, entities, settings, book.rules)
        model = replace(model, shareable=FittedModel(shared, model.engine, model.calibration))
    if not settings.donors and model.holds_rows:
        raise TrebError("`donors` is False, but the engine object keeps rows. Turn its own donors off.")
    errors = {row.column: row.error for row in model.accuracy}
    units = Rulebook.of(book.rules, schema, table.cells, errors).units
    model = replace(model, rulebook=replace(book, units=units))
    if entities is None or not (shareable := model.shareable):
        return model
    rulebook = shareable_rulebook(model.rulebook, schema, shareable.schema, table.cells, entities)
    accuracy = tuple(map(shareable_accuracy, shareable.accuracy))
    shareable = replace(shareable, rulebook=rulebook, accuracy=accuracy, is_shareable=True)
    return replace(model, shareable=shareable) if settings.donors else shareable


def indicator_names(schema: Schema, settings: Settings) -> dict[Hashable, str]:
    """By filled column, the name of the column that says where it was blank."""
    marked = (column.name for column in schema.columns if column.filled and column.blanks)
    return {name: f"{name}_was_blank" for name in marked} if settings.add_indicator else {}


def _is_set(setting: Any) -> bool:
    return setting is not False and bool(as_tuple(setting))


def _held_out_by(engine: Engine, rng: np.random.Generator, own: Training) -> IntArray:
    candidates = _candidates(own.values, own.variables)
    return split_held_out(candidates, engine.hold_out(*own.values.shape), rng, own.links, own.duplicates)


def _candidates(values: FloatArray, variables: tuple[Variable, ...]) -> BoolArray:
    return np.asarray(~np.isnan(values) & np.array([variable.predicted for variable in variables]))


def _trained(
    table: TypedTable,
    schema: Schema,
    engine: Engine,
    settings: Settings,
    book: Rulebook,
    entities: IntArray | None,
) -> FittedModel:
    """Train the engine and assess it. Given the rows' `entities`, also make a shareable model."""
    cells = table.cells
    schema, links = with_derived_features(schema, cells), links_of(schema, cells, table.rows)
    if links and schema.keys.group:
        schema = with_group_constants(schema, cells, links)
    if links and schema.keys.time:
        schema = with_shapes(schema, cells, links)
    values, rng = engine_inputs(schema, cells, table.rows), np.random.default_rng(settings.seed)
    limits = {
        j: found for j, c in enumerate(schema.engine_columns) if (found := censoring_limits(c, cells[c.name]))
    }
    domains = {
        j: fill_domain(c, cells[c.name], "median") for j, c in enumerate(schema.engine_columns) if j in limits
    }
    censored = Censored(limits, domains, links)

    def censoring_of(values: FloatArray) -> Censoring:
        return Censoring.fitted(values, schema.variables, censored, book.exclusions(schema), settings.seed)

    censoring = censoring_of(values)
    values = censoring.stand_ins(values, censored)
    candidates = _candidates(values, schema.variables)
    hold_out, tested = engine.hold_out(*values.shape), None
    if hold_out.columns is None:
        twins = find_duplicates(values, links, settings.seed, schema.per_group)
    else:
        tested = tested_columns(candidates, schema.variables, hold_out.columns, rng).tolist()
        candidates[:, ~np.isin(np.arange(values.shape[1]), tested)] = False
        among = find_duplicates(values[:, tested], None, settings.seed)
        twins = {tested[at]: codes for at, codes in among.items()}
    held_out_by = split_held_out(candidates, hold_out, rng, links, twins)
    with progress_bar(settings.verbose, "Learning the table") as progress:
        training = Training(
            values,
            schema.variables,
            held_out_by,
            settings.seed,
            settings.device,
            progress,
            links,
            sharing=entities is not None,
            entities=entities,
            duplicates=twins,
        )
        training = replace(training, excluded=book.without_formulas(cells).exclusions(schema))
        if settings.by is None:
            fitted = engine.fit(training)
        else:
            by = [column.name for column in schema.engine_columns].index(table.find(settings.by, "by"))
            training, fitted = fit_strata(engine, training, by, partial(_held_out_by, engine, rng))
            held_out_by = training.held_out_by
    times = [place for place, column in enumerate(schema.engine_columns) if column.name in schema.keys.time]

    def assessed(
        seen: Schema, fitted: Fitted, rules: Rulebook, known: FloatArray, censoring: Censoring
    ) -> FittedModel:
        """The model holds no value but the `known` ones."""
        # The wide engine's regressions go on past the fitted ranges by themselves.
        ranges = (
            Ranges() if isinstance(fitted.model, JointModel) else Ranges.of(known, schema.variables, times)
        )
        held_out = {j: each for j, each in fitted.held_out.items() if seen.engine_columns[j].predicted}
        for j in (j for j in held_out if schema.engine_columns[j].circle):
            assert links
            is_hidden = held_out_by[:, j] != NOT_HELD_OUT
            shown, circle = np.where(is_hidden, np.nan, values[:, j]), schema.engine_columns[j].circle
            held_out[j] = around_circle(held_out[j], shown, np.flatnonzero(is_hidden), links, *circle)
        hidden = {
            schema.engine_columns[j].name: np.flatnonzero(held_out_by[:, j] != NOT_HELD_OUT) for j in held_out
        }
        deduced = deduced_if_hidden(rules, schema, cells, hidden)
        found = assess(seen, cells, training, held_out, settings.strategy, rng, deduced, tested)
        return FittedModel(
            seen,
            engine.name,
            found.calibration,
            fitted.model,
            found.accuracy,
            held_out=found.examples,
            ranges=ranges,
            censoring=censoring,
        )

    model = assessed(schema, fitted, book, values, censoring)
    if entities is None or fitted.shareable is None:
        return model
    shared = shareable_schema(schema, cells, entities, settings, book.rules)
    rules = shareable_rulebook(book, schema, shared, cells, entities)
    known = without_rare_values(values, schema.variables, entities)
    return replace(model, shareable=assessed(shared, fitted.shareable, rules, known, censoring_of(known)))
