"""The rules that a model keeps: those stated, the declared bounds, and those found in the fitted table."""

import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from treb.arrays import BoolArray
from treb.errors import TrebError
from treb.rules.columns import answers, read_column
from treb.rules.parsing import Origin, Rule, parse, written
from treb.rules.skips import MOST_ANSWERS, Skipped, find_skips
from treb.rules.sums import find_sums
from treb.table.cells import Cells
from treb.table.schema import Column, Kind, Number, Schema
from treb.table.tables import plain_name
from treb.table.values import DAY, spelling

MOST_RULES = 1_000
SUREST = 0.01  # of a column's spread: the least that its typical error counts as


@dataclass(frozen=True)
class Rulebook:
    rules: tuple[Rule, ...] = ()
    typical: Mapping[Hashable, float] = field(default_factory=dict)  # by column, where a search starts
    units: Mapping[Hashable, float] = field(default_factory=dict)  # by column, its fills' typical error

    @classmethod
    def of(
        cls,
        rules: Sequence[Rule],
        schema: Schema,
        cells: Mapping[Hashable, Cells],
        errors: Mapping[Hashable, float | None],
    ) -> Self:
        typical, units, named = {}, {}, {name for rule in rules for name in rule.names}
        for column in (column for column in schema.columns if column.name in named and column.filled):
            values = read_column(column, cells[column.name])
            given = values[~np.isnan(values)]
            typical[column.name] = middle = float(np.quantile(given, 0.5, method="lower"))
            spread = float(np.abs(given / len(given) - middle / len(given)).sum())
            error = errors.get(column.name)
            error = spread if error is None else error * (DAY if column.kind is Kind.DATE else 1)
            units[column.name] = max(error, SUREST * spread) or column.domain.spacing or 1.0
        return cls(tuple(rules), typical, units)

    def without_found(self) -> Self:
        return replace(self, rules=tuple(rule for rule in self.rules if rule.source is not Origin.FOUND))

    def plain(self) -> dict[str, Any]:
        return {
            "rules": [(rule.text, rule.source) for rule in self.rules],
            "columns": [(name, self.typical[name], unit) for name, unit in self.units.items()],
        }

    @classmethod
    def restored(cls, plain: Mapping[str, Any], schema: Schema) -> Self:
        return cls(
            tuple(parse(text, schema, Origin(source)) for text, source in plain["rules"]),
            {plain_name(name): float(typical) for name, typical, _ in plain["columns"]},
            {plain_name(name): float(unit) for name, _, unit in plain["columns"]},
        )


def rule_texts(rules: Any) -> list[str]:
    """The `rules` setting as a list."""
    several = isinstance(rules, Iterable) and not isinstance(rules, str)
    texts = list(rules) if several else [] if rules is None else [rules]
    if wrong := [text for text in texts if not isinstance(text, str)]:
        raise TrebError(f"A rule is text, such as 'start <= end', not {wrong[0]!r}.")
    if len(texts) > MOST_RULES:
        raise TrebError(f"There are {len(texts):,} rules, and the limit is {MOST_RULES:,}.")
    return list(dict.fromkeys(texts))


def stated_rules(rules: Any, declared: Mapping[Any, object] | None, schema: Schema) -> list[Rule]:
    numbers = {column.name for column in schema.columns if column.kind is Kind.NUMBER}
    bounds = [
        _bounds_text(plain_name(name), each)
        for name, each in (declared or {}).items()
        if isinstance(each, Number) and plain_name(name) in numbers
    ]
    stated = [parse(text, schema) for text in rule_texts(rules)]
    return stated + [parse(text, schema, Origin.BOUNDS) for text in bounds if text]


def found_rules(schema: Schema, cells: Mapping[Hashable, Cells], stated: Sequence[Rule]) -> list[Rule]:
    """Only columns that the engine sees take part, so a rule holds no label that the model lacks."""
    columns = [column for column in schema.informing if column.name not in schema.keys.time]
    rules = []
    for text in (*_sums(columns, cells), *_skips(columns, schema, cells)):
        with suppress(TrebError):  # names or labels too long to write as a rule
            rules.append(parse(text, schema, Origin.FOUND))
    said = {_subject(rule) for rule in stated if rule.skip or any(r.symbol == "==" for r in rule.relations)}
    return [rule for rule in rules if _subject(rule) not in said]


def broken_rules(
    rules: Sequence[Rule], schema: Schema, cells: Mapping[Hashable, Cells]
) -> dict[str, BoolArray]:
    """By rule, the rows whose given values break it. A rule that none breaks is left out."""
    named = {name for rule in rules for name in rule.names}
    used = [column for column in schema.columns if column.name in named and column.name in cells]
    values = {column.name: read_column(column, cells[column.name]) for column in used}
    broken = {
        rule.text: rule.skip.applies(values) & ~cells[rule.skip.name].blank
        if rule.skip
        else np.any([relation.broken(values) for relation in rule.relations], axis=0)
        for rule in rules
    }
    return {text: rows for text, rows in broken.items() if rows.any()}


def _subject(rule: Rule) -> tuple[Hashable, frozenset[Hashable]]:
    return rule.skip and rule.skip.name, frozenset(rule.names)


def _bounds_text(name: Hashable, bounds: Number) -> str:
    low, high = (each is not None and math.isfinite(each) for each in (bounds.low, bounds.high))
    terms = [*[spelling(bounds.low)] * low, written(name), *[spelling(bounds.high)] * high]
    return " <= ".join(terms) if low or high else ""


def _sums(columns: Sequence[Column], cells: Mapping[Hashable, Cells]) -> Iterator[str]:
    numbers = [column for column in columns if column.kind is Kind.NUMBER]
    names = [written(column.name) for column in numbers]
    for found in find_sums([read_column(column, cells[column.name]) for column in numbers]):
        yield f"{names[found.total]} == {' + '.join(names[part] for part in found.parts)}"


def _skips(columns: Sequence[Column], schema: Schema, cells: Mapping[Hashable, Cells]) -> Iterator[str]:
    asking = {
        column.name: column
        for column in columns
        if 0 < len(column.labels or column.domain.values) <= MOST_ANSWERS
    }
    blanks = {c.name: cells[c.name].blank for c in schema.columns if c.filled and c.blanks}
    questions = {name: read_column(column, cells[name]) for name, column in asking.items() if blanks}
    for skipped in find_skips(questions, blanks):
        yield f"{written(skipped.name)} is blank if {_condition_text(asking[skipped.question], skipped)}"


def _condition_text(column: Column, skipped: Skipped) -> str:
    name = written(column.name)
    if column.kind is Kind.TICK_BOX:
        return name if skipped.answers == (1.0,) else f"not {name}"
    labels = [answers(column).get(answer, answer) for answer in skipped.answers]
    texts = [_quoted(label) if isinstance(label, str) else spelling(label) for label in labels]
    return f"{name} == {texts[0]}" if len(texts) == 1 else f"{name} in ({', '.join(texts)})"


def _quoted(label: str) -> str:
    """In double quotes where that is simple, so that a shell's single quotes can go around the rule."""
    return repr(label) if '"' in label else f'"{repr(label)[1:-1]}"'
