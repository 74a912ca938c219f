"""The rules that a model keeps: those stated, the declared bounds, and those found in the fitted table."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass, field, replace
from typing import Any, Self

import numpy as np

from treb.engines.protocol import Exclusions
from treb.errors import TrebError
from treb.rules.columns import read_column, read_columns
from treb.rules.lookups import Bands, Curve, Lookup, TextKey, column_of, read_for
from treb.rules.parsing import Origin, Rule, parse, written
from treb.rules.rounding import Rounding
from treb.settings import Settings, as_tuple
from treb.table.cells import Cells
from treb.table.codes import Fences
from treb.table.matching import find_column
from treb.table.personal import is_unshown
from treb.table.schema import Kind, Number, Schema
from treb.table.tables import plain_name
from treb.table.values import DAY, spelling
from treb.util.arrays import BoolArray
from treb.util.wording import list_quoted

MOST_RULES = 1_000
MOST_CUTS_SHOWN = 6
SUREST = 0.01  # of a column's spread: the least that its typical error counts as


@dataclass(frozen=True)
class Rulebook:
    rules: tuple[Rule, ...] = ()
    typical: Mapping[Hashable, float] = field(default_factory=dict)  # by column, where a search starts
    units: Mapping[Hashable, float] = field(default_factory=dict)  # by column, its fills' typical error
    unfilled: Mapping[Hashable, str] = field(default_factory=dict)  # these two are as in `Structure`
    markers: Mapping[Hashable, Sequence[Hashable]] = field(default_factory=dict)
    # The rest are set by `in_force`.
    choices: Mapping[Hashable, str] = field(default_factory=dict)  # by column, "leave" or "fill"
    excluded: Mapping[Hashable, set[Hashable]] = field(default_factory=dict)  # what its fills may not read

    @classmethod
    def of(
        cls,
        rules: Sequence[Rule],
        schema: Schema,
        cells: Mapping[Hashable, Cells],
        errors: Mapping[Hashable, float | None],
        unfilled: Mapping[Hashable, str] | None = None,
        markers: Mapping[Hashable, Sequence[Hashable]] | None = None,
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
        # A stated rule or an equation says more of a column's blanks than their number does.
        explained = {rule.skip.name for rule in rules if rule.skip and rule.source is Origin.STATED}
        explained |= {n for rule in rules for r in rule.relations if r.symbol == "==" for n in r.names}
        unfilled = {name: reason for name, reason in (unfilled or {}).items() if name not in explained}
        return cls(tuple(rules), typical, units, unfilled, markers or {})

    def in_force(self, schema: Schema, settings: Settings) -> Self:
        """Under the settings that may change after fitting."""
        choices = _choices(schema, settings.structural)
        filled = {name for name, choice in choices.items() if choice == "fill"}
        rules = [rule for rule in self.rules if settings.find_rules or rule.source is not Origin.FOUND]
        found = {rule.text: rule.skip.name for rule in rules if rule.skip and rule.allows_exceptions}
        barred = {marker for name in filled & set(found.values()) for marker in self.markers.get(name, ())}
        excluded = _excluded(schema, settings.exclude)
        for name, markers in self.markers.items() if barred else ():
            excluded[name] = excluded.get(name, set()) | barred.intersection(markers)
        if excluded:  # a lookup is a way to lean on its keys
            lookups = (each for rule in rules for each in rule.lookups)
            allowed = [e for e in lookups if excluded.get(e.name, set()).isdisjoint(map(column_of, e.keys))]
            rules = [rule for rule in rules if not rule.lookups] + lookup_rules(allowed, schema)
        return replace(
            self,
            rules=tuple(rule for rule in rules if rule.text not in found or found[rule.text] not in filled),
            unfilled={name: reason for name, reason in self.unfilled.items() if name not in filled},
            choices=choices,
            excluded=excluded,
        )

    def without_formulas(self, cells: Mapping[Hashable, Cells]) -> Self:
        """For fitting. A formula that reads a column says nothing of its blanks, but gives the rest away."""
        stale = {
            name: set(each.parsed.stale) for name, each in cells.items() if each.parsed and each.parsed.stale
        }
        excluded = dict(self.excluded)
        for name, each in cells.items() if stale else ():
            if blanks := set(each.blank.nonzero()[0].tolist()):
                formulas = {other for other, rows in stale.items() if blanks <= rows}
                excluded[name] = excluded.get(name, set()) | formulas
        return replace(self, excluded=excluded)

    def exclusions(self, schema: Schema) -> Exclusions:
        """`excluded` as an engine takes it. A column goes with the features that are derived from it."""
        if not self.excluded:
            return {}
        sources = [
            *(column.name for column in schema.engine_columns),
            *(each.column for each in schema.derived),
        ]
        return {
            place: others
            for place, column in enumerate(schema.engine_columns)
            if (barred := self.excluded.get(column.name))
            and (others := tuple(other for other, name in enumerate(sources) if name in barred))
        }

    def plain(self) -> dict[str, Any]:
        return {
            "rules": [(rule.text, rule.source) for rule in self.rules],
            "measures": [_measures(rule) for rule in self.rules],
            "columns": [(name, self.typical[name], unit) for name, unit in self.units.items()],
            "unfilled": list(self.unfilled.items()),
            "markers": list(self.markers.items()),
        }

    @classmethod
    def restored(cls, plain: Mapping[str, Any], schema: Schema) -> Self:
        rules = zip(plain["rules"], plain.get("measures") or [{}] * len(plain["rules"]), strict=True)
        return cls(
            tuple(_restored(text, source, measures, schema) for (text, source), measures in rules),
            {plain_name(name): float(typical) for name, typical, _ in plain["columns"]},
            {plain_name(name): float(unit) for name, _, unit in plain["columns"]},
            {plain_name(name): str(reason) for name, reason in plain.get("unfilled", ())},
            {plain_name(name): list(map(plain_name, found)) for name, found in plain.get("markers", ())},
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


def broken_rules(
    rules: Sequence[Rule], schema: Schema, cells: Mapping[Hashable, Cells]
) -> dict[str, BoolArray]:
    """By rule, the rows whose given values break it. A rule that none breaks is left out."""
    rules = [rule for rule in rules if not (rule.allows_exceptions or rule.exceptions)]
    exact = {
        rule.text: [each for each in rule.lookups if not (each.exceptions or isinstance(each, Curve))]
        for rule in rules
    }
    rules = [
        rule for rule in rules if not rule.lookups or (exact[rule.text] and cells.keys() >= {*rule.names})
    ]
    named = {name for rule in rules for name in rule.names} & cells.keys()
    lookups = [each for rule in rules for each in exact[rule.text]]
    values = read_for(lookups, (c for c in schema.columns if c.name in named), schema, cells)

    def breaking(rule: Rule) -> BoolArray:
        if rule.lookups:
            return np.asarray(np.any([each.contradicted(values) for each in exact[rule.text]], axis=0))
        if rule.skip:
            return rule.skip.applies(values) & cells[rule.skip.name].observed
        seen = values
        if rule.source is Origin.BOUNDS:  # which a wild value breaks too
            seen = read_columns(
                (replace(schema.by_name[name], fences=Fences()) for name in rule.names), cells
            )
        return np.asarray(np.any([relation.broken(seen) for relation in rule.relations], axis=0))

    broken = {rule.text: breaking(rule) for rule in rules}
    return {text: rows for text, rows in broken.items() if rows.any()}


def _choices(schema: Schema, structural: Any) -> dict[Hashable, str]:
    if not isinstance(structural, Mapping):
        return dict.fromkeys(schema.by_name, structural) if structural else {}
    return {find_column(name, list(schema.by_name), "structural"): each for name, each in structural.items()}


def _excluded(schema: Schema, exclude: Mapping[Any, Any] | None) -> dict[Hashable, set[Hashable]]:
    names, excluded = list(schema.by_name), {}
    for typed, others in (exclude or {}).items():
        name = find_column(typed, names, "exclude")
        excluded[name] = {find_column(other, names, "exclude") for other in as_tuple(others)} - {name}
        if keys := [key for key in (*schema.keys.group, *schema.keys.time) if key in excluded[name]]:
            raise TrebError(f"`exclude` names {list_quoted(keys)}, which links the rows for every column.")
    return excluded


def _bounds_text(name: Hashable, bounds: Number) -> str:
    low, high = (each is not None and math.isfinite(each) for each in (bounds.low, bounds.high))
    terms = [*[spelling(bounds.low)] * low, written(name), *[spelling(bounds.high)] * high]
    return " <= ".join(terms) if low or high else ""


def lookup_rules(lookups: Iterable[Lookup], schema: Schema) -> list[Rule]:
    """One for all the columns that are read off the same keys. Its text quotes no entry."""
    alike: dict[Hashable, list[Lookup]] = {}
    for lookup in lookups:
        alike.setdefault((lookup.verb, lookup.keys, type(lookup) is Lookup or lookup.name), []).append(lookup)
    rules = []
    for first, *rest in alike.values():
        names = ", ".join(written(each.name) for each in (first, *rest))
        keys = " and ".join(map(_key_text, first.keys))
        text = f"{names} {'are' if rest else 'is'} {first.verb} {keys}"
        key = schema.by_name[column_of(first.keys[0])]
        is_shown = key.kind is Kind.NUMBER and not is_unshown(key)
        if isinstance(first, Bands) and is_shown and len(first.cuts) <= MOST_CUTS_SHOWN:
            text += f" {', '.join(first.shown_cuts(key.domain.decimals == 0))}"
        rules.append(Rule(text, Origin.FOUND, lookups=(first, *rest)))
    return rules


def _key_text(key: Hashable) -> str:
    return "the first word of " * (isinstance(key, TextKey) and key.first_word) + written(column_of(key))


def _measures(rule: Rule) -> dict[str, Any]:
    """What a found rule's text does not say."""
    if rule.lookups:
        return {"lookups": [lookup.plain() for lookup in rule.lookups]}
    if not rule.relations or not (rounding := rule.relations[0].rounding):
        return {}
    return {"exceptions": rule.exceptions, "rounding": [astuple(rounding[name]) for name in rule.names]}


def _restored(text: str, source: str, measures: Mapping[str, Any], schema: Schema) -> Rule:
    if "lookups" in measures:
        return Rule(text, Origin(source), lookups=tuple(map(Lookup.restored, measures["lookups"])))
    rule = parse(text, schema, Origin(source))
    if not measures:
        return rule
    rounding = {name: Rounding(*each) for name, each in zip(rule.names, measures["rounding"], strict=True)}
    relations = (replace(rule.relations[0], rounding=rounding),)
    return replace(rule, relations=relations, exceptions=measures["exceptions"])
