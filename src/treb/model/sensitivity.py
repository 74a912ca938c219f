"""Departures from missing at random: shifted draws, shifted odds, and draws like a reference arm's."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, Self

import numpy as np
from scipy.special import expit, logit, softmax

from treb.engines.forecast import Forecast
from treb.errors import TrebError
from treb.model.blanks import Blanks, ByColumn
from treb.rules.columns import read_values
from treb.rules.expressions import Expression, is_true
from treb.rules.parsing import parse_condition
from treb.settings import Scenario
from treb.table.domain import MAX_FLOAT
from treb.table.schema import Column, Kind, Schema
from treb.table.typed import TypedTable
from treb.table.values import label_text, to_number
from treb.util.arrays import BoolArray, FloatArray
from treb.util.wording import list_quoted

MIN_EFFECTIVE_SHARE = 0.9  # of a shift: if less of it takes effect, the user is told


@dataclass(frozen=True)
class Shift:
    """`amount` is added to numbers. For labels it is added to the log odds of each higher one."""

    column: Column
    amount: float = 0
    by_label: Mapping[float, float] = field(default_factory=dict)  # by code, added to its log odds

    @property
    def moves_odds(self) -> bool:
        return bool(self.column.labels or self.by_label)

    def describe(self) -> str:
        """Return the words that follow "shifted" in a sentence."""
        if not self.by_label:
            scale = " in the log odds of a higher label" if self.moves_odds else ""
            return f"by {self.amount:+,.12g}{scale}"
        parts = (
            f"{amount:+,.12g} in the log odds of {_label_of_code(self.column, code)}"
            for code, amount in self.by_label.items()
        )
        return f"by {' and '.join(parts)}"

    def shift_odds(self, valid: Forecast) -> Forecast:
        if not self.by_label:
            through = expit(logit(valid.weights.cumsum(axis=1).clip(max=1)) - self.amount)
            through[:, -1] = 1
            return Forecast(valid.values, np.diff(through, axis=1, prepend=0))
        pull = sum(amount * (valid.values == code) for code, amount in self.by_label.items())
        with np.errstate(divide="ignore"):
            return Forecast(valid.values, softmax(np.log(valid.weights) + pull, axis=1))


@dataclass(frozen=True)
class Sensitivity:
    """A `Scenario`, checked against a table."""

    shifts: dict[Hashable, Shift] = field(default_factory=dict)
    condition: Expression | None = None  # it is true of the rows that are shifted
    condition_text: str | None = None
    reference: dict[Hashable, float] = field(default_factory=dict)  # by column, a label's code or a number

    @classmethod
    def of(cls, scenario: Scenario, table: TypedTable, schema: Schema) -> Self:
        named = {table.find(name, "shift"): each for name, each in (scenario.shift or {}).items()}
        shifts = {name: _parse_shift(schema, table, name, each) for name, each in named.items()}
        reference = {}
        for typed, label in (scenario.reference or {}).items():
            column = schema.by_name[table.find(typed, "reference")]
            if not column.informs or column.name in schema.without_found_links.keys.time:
                raise TrebError(
                    f"`reference` names {typed!r}, which is no trial's arm ({column.kind_and_reason})."
                )
            reference[column.name] = _code_of_label(column, label, "reference")
        text = scenario.shift_if
        try:
            condition = parse_condition(text, schema) if text else None
        except TrebError as error:
            raise TrebError(f"`shift_if` cannot be used: {error}.") from None
        return cls(shifts, condition, text, reference)

    def reference_labels(self, schema: Schema) -> dict[Hashable, str]:
        return {name: _label_of_code(schema.by_name[name], code) for name, code in self.reference.items()}

    def in_reference_arm(self, blanks: Blanks, values: FloatArray) -> FloatArray:
        """Return the table as the model is to see it, with every row in the reference arm."""
        values = values.copy() if self.reference else values
        for name, code in self.reference.items():
            if unknown := int(np.isnan(values[:, blanks.index_of[name]]).sum()):
                shown = blanks.table.display_name(name)
                raise TrebError(f"`reference` needs every row's {shown!r}, which {unknown:,} lack.")
            values[:, blanks.index_of[name]] = code
        for column in (c for c in blanks.columns if self.reference and c.predicted):
            if (blanks.wanted[:, blanks.index_of[column.name]] & ~blanks.has_model(column, values)).any():
                raise TrebError(f"The `reference` rows have no observed {column.name!r}. Choose other rows.")
        return values

    def shift(
        self, blanks: Blanks, draws: list[ByColumn], at_new_odds: list[ByColumn], rng: np.random.Generator
    ) -> tuple[dict[Hashable, int], list[str]]:
        """Shift the draws in index. Return how many cells of each column move on average, and shortfalls."""
        rows = [self._rows_meeting_condition(blanks, drawn) for drawn in draws]
        counts, names = {}, {column.name for column in blanks.columns}
        shortfalls = [
            f"No draw of {name!r} was shifted: it has no blank to draw."
            for name in self.shifts
            if name not in names
        ]
        for column in (column for column in blanks.columns if column.name in self.shifts):
            name, shift = column.name, self.shifts[column.name]
            chosen = np.array(rows)[:, blanks.rows_to_fill[column.name]] & _is_drawn(blanks, column)
            if shift.moves_odds:
                after = np.array([drawn[name] for drawn in at_new_odds])
            else:
                before, domain = np.array([drawn[name] for drawn in draws]), blanks.domain(column)
                # Rounded at random, or a shift of less than half a step would vanish.
                chances = np.array([_rounding_draws(blanks, column, rng) for _ in draws])
                after = domain.round_at_random(before + shift.amount, chances)
                ends = domain.nearest_valid(np.array([-MAX_FLOAT, MAX_FLOAT]))
                shortfalls += _describe_shortfall(shift, before[chosen], *ends)
            for drawn, new, where in zip(draws, after, chosen, strict=True):
                drawn[name][where] = new[where]
            if chosen.any() and (shift.amount or any(shift.by_label.values())):
                counts[name] = max(1, round(chosen.sum() / len(draws)))
            elif self.condition and not chosen.any():
                shortfalls.append(
                    f"No draw of {name!r} was shifted: none lies in a row that meets `shift_if`."
                )
        return counts, shortfalls

    def _rows_meeting_condition(self, blanks: Blanks, drawn: ByColumn) -> BoolArray:
        """Return the rows of one completed table that meet the condition."""
        if not self.condition:
            return np.ones(blanks.table.rows, bool)
        values = read_values(self.condition.names, blanks.schema, blanks.cells)
        for name in values.keys() & drawn.keys():
            values[name][blanks.rows_to_fill[name]] = drawn[name]
        return is_true(self.condition, values)


def _parse_shift(schema: Schema, table: TypedTable, name: Hashable, amounts: Any) -> Shift:
    column = schema.by_name[name]
    is_complete = column.informs and not table.cells[name].blank.any()  # a model may not have learned it
    if (
        not (column.filled or is_complete)
        or column.kind is Kind.DATE
        or (column.labels and not column.informs)
    ):
        numbers = [each.name for each in schema.columns if each.filled and each.kind is Kind.NUMBER]
        raise TrebError(
            f"`shift` names {name!r} ({column.kind_and_reason}). It takes a drawn category, or one of the "
            f"filled number columns, which are {list_quoted(numbers) or 'none'}."
        )
    for amount in amounts.values() if isinstance(amounts, Mapping) else [amounts]:
        if not isinstance(amount, Real) or not math.isfinite(amount):
            raise TrebError(f"The shift of {name!r} must be a finite number, not {amount!r}.")
    if isinstance(amounts, Mapping):
        return Shift(
            column,
            0,
            {_code_of_label(column, label, "shift"): float(each) for label, each in amounts.items()},
        )
    if column.kind is Kind.CATEGORY:
        raise TrebError(
            f"`shift` names {name!r}, whose labels have no order. Name the label whose log odds are to "
            f"move: {list_quoted(column.labels, most=8)}."
        )
    return Shift(column, float(amounts))


def _code_of_label(column: Column, label: object, setting: str) -> float:
    """Return the code of a label, or of a value in a column of few numbers."""
    codes = {_label_of_code(column, code): code for code in column.domain.values}
    if not codes:
        raise TrebError(
            f"`{setting}` names a label of {column.name!r}, which has none ({column.kind_and_reason})."
        )
    folded = {text.strip().casefold(): code for text, code in codes.items()}
    numbers = {
        to_number(column.labels[int(code)] if column.labels else code): code for code in codes.values()
    }
    text = label_text(label)
    same = (code for number, code in numbers.items() if number == to_number(label))  # which NaN never is
    code = codes.get(text, next(same, folded.get(text.strip().casefold())))
    if code is None:
        raise TrebError(
            f"`{setting}` names {label!r}, but the labels of {column.name!r} are {list_quoted(list(codes))}."
        )
    return code


def _label_of_code(column: Column, code: float) -> str:
    return label_text(column.labels[int(code)] if column.labels else code)


def _describe_shortfall(shift: Shift, before: FloatArray, low: float, high: float) -> list[str]:
    amount = shift.amount
    lost = before + amount - (before + amount).clip(low, high)
    if not lost.size or abs(lost.mean()) <= (1 - MIN_EFFECTIVE_SHARE) * abs(amount):
        return []
    edge = f"below {low:,.12g}" if amount < 0 else f"above {high:,.12g}"
    return [
        f"The shift moves the draws of {shift.column.name!r} by about {amount - lost.mean():,.3g} "
        f"on average, not {amount:,.12g}, since no valid fill lies {edge}."
    ]


def _is_drawn(blanks: Blanks, column: Column) -> BoolArray:
    """Return the fills that a shift may move, which leaves out deduced and censored cells."""
    rows = blanks.rows_to_fill[column.name]
    if not column.predicted:
        return np.ones(len(rows), bool)
    free: BoolArray = np.isnan(blanks.known[rows, blanks.index_of[column.name]])
    return free


def _rounding_draws(blanks: Blanks, column: Column, rng: np.random.Generator) -> FloatArray:
    """Return a uniform draw for each fill. A value that a group shares is rounded alike in all its rows."""
    chances, rows = rng.random(len(blanks.values)), blanks.rows_to_fill[column.name]
    return chances[blanks.links.group[rows] if column.per_group and blanks.links else rows]
