"""The rules that a model keeps: those stated, the declared bounds, and those found in the fitted table."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass, field, replace
from typing import Any, Self

import numpy as np

from treb.engines.protocol import Exclusions
from treb.errors import TrebError
from treb.rules.columns import Rounding, TextKey, column_of, read_column, read_values
from treb.rules.lookups import Lookup
from treb.rules.parsing import Origin, Rule, keys_of, parse, quote_name
from treb.settings import Settings, as_tuple
from treb.table.cells import Cells
from treb.table.domain import Fences
from treb.table.identifiers import identifies_person
from treb.table.schema import Kind, Number, Schema
from treb.table.tables import plain_name
from treb.table.typed import find_column
from treb.table.values import DAY, label_text
from treb.util.arrays import BoolArray
from treb.util.wording import list_quoted

MAX_RULES = 1_000
MAX_CUTS_SHOWN = 6
VERBS = {
    "Lookup": "looked up from",
    "Bands": "cut from",
    "Mention": "named in",
    "Curve": "a smooth function of",
}
MIN_TYPICAL_ERROR = 0.01  # as a share of a column's mean absolute deviation


@dataclass(frozen=True)
class Rulebook:
    rules: tuple[Rule, ...] = ()
    typical: Mapping[Hashable, float] = field(default_factory=dict)  # each column's median
    units: Mapping[Hashable, float] = field(default_factory=dict)  # the typical error of each column's fills
    # The columns that are left whole, each with the reason.
    unfilled: Mapping[Hashable, str] = field(default_factory=dict)
    # For a column with structural blanks, the columns whose values mark the rows of those blanks.
    markers: Mapping[Hashable, Sequence[Hashable]] = field(default_factory=dict)
    # `in_force` sets the last two: "leave" or "fill" for each column, and the predictors that it may not use.
    choices: Mapping[Hashable, str] = field(default_factory=dict)
    excluded: Mapping[Hashable, set[Hashable]] = field(default_factory=dict)

    @classmethod
    def from_rules(
        cls,
        rules: Sequence[Rule],
        schema: Schema,
        cells: Mapping[Hashable, Cells],
        errors: Mapping[Hashable, float | None],
        unfilled: Mapping[Hashable, str] | None = None,
        markers: Mapping[Hashable, Sequence[Hashable]] | None = None,
    ) -> Self:
        """Measure the columns that the rules name. `errors` has their held-out errors, if known yet."""
        named = {name for rule in rules for name in rule.names}
        typical, units = {}, {}
        for column in schema.columns:
            if column.name not in named or not column.filled:
                continue
            values = read_column(column, cells[column.name])
            observed = values[~np.isnan(values)]
            median = float(np.quantile(observed, 0.5, method="lower"))
            spread = float(np.abs(observed / len(observed) - median / len(observed)).sum())  # cannot overflow
            error = errors.get(column.name)
            if error is None:
                error = spread
            elif column.kind is Kind.DATE:
                error *= DAY
            typical[column.name] = median
            units[column.name] = max(error, MIN_TYPICAL_ERROR * spread) or column.domain.spacing or 1.0

        # A column is not left whole if a stated rule explains its blanks, or an equation can fill them.
        explained = {
            rule.conditional_blank.name
            for rule in rules
            if rule.conditional_blank and rule.source is Origin.STATED
        }
        for relation in (part for rule in rules if not rule.is_partial_copy for part in rule.relations):
            if relation.is_equation:
                explained.update(relation.names)
        unfilled = {name: reason for name, reason in (unfilled or {}).items() if name not in explained}
        return cls(tuple(rules), typical, units, unfilled, markers or {})

    def in_force(self, schema: Schema, settings: Settings) -> Self:
        """Apply the settings that may change after fitting: `find_rules`, `structural` and `exclude`."""
        choices = _structural_choices(schema, settings.structural)
        to_fill = {name for name, choice in choices.items() if choice == "fill"}
        excluded = _excluded_predictors(schema, settings.exclude)

        # `structural="fill"` overrides a found conditional blank. The labels that mark its rows were
        # hardly seen beside a value, so their columns would be misleading predictors.
        rules, misleading = [], set[Hashable]()
        for rule in self.rules:
            if rule.is_found and not settings.find_rules:
                continue
            if rule.is_found and rule.conditional_blank and rule.conditional_blank.name in to_fill:
                misleading.update(self.markers.get(rule.conditional_blank.name, ()))
            else:
                rules.append(rule)
        if misleading:
            for name, markers in self.markers.items():
                excluded[name] = excluded.get(name, set()) | misleading.intersection(markers)

        if excluded:  # a lookup uses its keys as predictors too
            allowed = [
                lookup
                for rule in rules
                for lookup in rule.lookups
                if excluded.get(lookup.name, set()).isdisjoint(map(column_of, lookup.keys))
            ]
            rules = [rule for rule in rules if not rule.lookups] + lookup_rules(allowed, schema)
        unfilled = {name: reason for name, reason in self.unfilled.items() if name not in to_fill}
        return replace(self, rules=tuple(rules), unfilled=unfilled, choices=choices, excluded=excluded)

    def excluding_formulas(self, cells: Mapping[Hashable, Cells]) -> Self:
        """Exclude, for training, the spreadsheet formulas that are computed from each column.

        Such a formula gives the column's observed cells away, but says nothing about its blanks.
        """
        stale_rows = {
            name: set(column.parsed.stale)
            for name, column in cells.items()
            if column.parsed and column.parsed.stale
        }
        if not stale_rows:
            return self
        excluded = dict(self.excluded)
        for name, column in cells.items():
            if blank_rows := set(np.flatnonzero(column.blank).tolist()):
                formulas = {formula for formula, rows in stale_rows.items() if blank_rows <= rows}
                excluded[name] = excluded.get(name, set()) | formulas
        return replace(self, excluded=excluded)

    def exclusions(self, schema: Schema) -> Exclusions:
        """Return `excluded` as an engine's indices. A column takes its derived features with it."""
        sources = [column.name for column in schema.engine_columns]
        sources += [feature.column for feature in schema.derived]
        exclusions = {}
        for index, column in enumerate(schema.engine_columns):
            names = self.excluded.get(column.name)
            if names and not names.isdisjoint(sources):
                exclusions[index] = tuple(other for other, name in enumerate(sources) if name in names)
        return exclusions

    def to_json(self) -> dict[str, Any]:
        return {
            "rules": [(rule.text, rule.source) for rule in self.rules],
            "measures": [_learned_parts(rule) for rule in self.rules],
            "columns": [(name, self.typical[name], unit) for name, unit in self.units.items()],
            "unfilled": list(self.unfilled.items()),
            "markers": list(self.markers.items()),
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any], schema: Schema) -> Self:
        """Rebuild a saved rulebook. Files of older formats have only "rules" and "columns"."""
        learned = stored.get("measures") or [{}] * len(stored["rules"])
        rules = [
            _rule_from_json(text, Origin(source), parts, schema)
            for (text, source), parts in zip(stored["rules"], learned, strict=True)
        ]
        return cls(
            tuple(rules),
            typical={plain_name(name): float(typical) for name, typical, _ in stored["columns"]},
            units={plain_name(name): float(unit) for name, _, unit in stored["columns"]},
            unfilled={plain_name(name): str(reason) for name, reason in stored.get("unfilled", ())},
            markers={
                plain_name(name): list(map(plain_name, names)) for name, names in stored.get("markers", ())
            },
        )


def _rule_texts(rules: Any) -> list[str]:
    """Return the distinct texts in the `rules` setting, which may be None, one rule or several."""
    if rules is None:
        return []
    texts = list(rules) if isinstance(rules, Iterable) and not isinstance(rules, str) else [rules]
    if wrong := [text for text in texts if not isinstance(text, str)]:
        raise TrebError(f"A rule is text, such as 'start <= end', not {wrong[0]!r}.")
    if len(texts) > MAX_RULES:
        raise TrebError(f"There are {len(texts):,} rules, and the limit is {MAX_RULES:,}.")
    return list(dict.fromkeys(texts))


def stated_rules(rules: Any, declared: Mapping[Any, object] | None, schema: Schema) -> list[Rule]:
    """Parse the `rules` setting, and add a rule for each number that is declared with bounds."""
    stated = [parse(text, schema) for text in _rule_texts(rules)]
    numbers = {column.name for column in schema.columns if column.kind is Kind.NUMBER}
    for name, declaration in (declared or {}).items():
        if not isinstance(declaration, Number) or plain_name(name) not in numbers:
            continue
        terms = [quote_name(plain_name(name))]
        if declaration.low is not None and math.isfinite(declaration.low):
            terms.insert(0, label_text(declaration.low))
        if declaration.high is not None and math.isfinite(declaration.high):
            terms.append(label_text(declaration.high))
        if len(terms) > 1:
            stated.append(parse(" <= ".join(terms), schema, Origin.BOUNDS))
    return stated


def broken_rules(
    rules: Sequence[Rule], schema: Schema, cells: Mapping[Hashable, Cells]
) -> dict[str, BoolArray]:
    """Return the rows whose observed values break each rule. A rule that no row breaks is left out."""
    # A found rule that had exceptions, or that was found in spite of a few observed cells, is no news.
    rules = [rule for rule in rules if cells.keys() >= set(rule.names) and not rule.exceptions]
    rules = [rule for rule in rules if not (rule.is_found and rule.conditional_blank)]
    values, broken = read_values(keys_of(rules), schema, cells), {}
    for rule in rules:
        own = values
        if rule.source is Origin.BOUNDS:  # outliers, which are otherwise read as NaN, break bounds too
            (name,) = rule.names
            own = {name: read_column(replace(schema.by_name[name], fences=Fences()), cells[name])}
        tested = (part for part in rule.constraints if not (isinstance(part, Lookup) and part.exceptions))
        if (rows := np.any([constraint.violated(own) for constraint in tested], axis=0)).any():
            broken[rule.text] = np.asarray(rows)
    return broken


def _structural_choices(schema: Schema, structural: Any) -> dict[Hashable, str]:
    names = list(schema.by_name)
    if isinstance(structural, Mapping):
        return {find_column(name, names, "structural"): choice for name, choice in structural.items()}
    return dict.fromkeys(names, structural) if structural else {}


def _excluded_predictors(schema: Schema, exclude: Mapping[Any, Any] | None) -> dict[Hashable, set[Hashable]]:
    names = list(schema.by_name)
    excluded = {}
    for typed, others in (exclude or {}).items():
        name = find_column(typed, names, "exclude")
        excluded[name] = {find_column(other, names, "exclude") for other in as_tuple(others)} - {name}
        if keys := [key for key in (*schema.keys.group, *schema.keys.time) if key in excluded[name]]:
            raise TrebError(f"`exclude` names {list_quoted(keys)}, which links the rows for every column.")
    return excluded


def lookup_rules(lookups: Iterable[Lookup], schema: Schema) -> list[Rule]:
    """Make a rule of each lookup. Lookup tables with the same keys share one. No text quotes an entry."""
    groups: dict[Hashable, list[Lookup]] = {}
    for lookup in lookups:
        group = lookup.keys if lookup.sort == "Lookup" else (lookup.sort, lookup.keys, lookup.name)
        groups.setdefault(group, []).append(lookup)
    rules = []
    for first, *rest in groups.values():
        names = ", ".join(quote_name(lookup.name) for lookup in (first, *rest))
        keys = " and ".join(map(_key_text, first.keys))
        text = f"{names} {'are' if rest else 'is'} {VERBS[first.sort]} {keys}"
        key = schema.by_name[column_of(first.keys[0])]
        may_show_cuts = key.kind is Kind.NUMBER and not identifies_person(key)
        if first.sort == "Bands" and may_show_cuts and len(first.entries) <= MAX_CUTS_SHOWN + 1:
            gaps = first.entries.ravel()[1:-1].reshape(-1, 2).tolist()
            text += " " + ", ".join(_cut_text(low, high, key.domain.decimals == 0) for low, high in gaps)
        rules.append(Rule(text, Origin.FOUND, lookups=(first, *rest)))
    return rules


def _cut_text(low: float, high: float, is_whole: bool) -> str:
    """Say where a band begins, which is taken to be the roundest number in the gap below it."""
    cuts = (round(low / 2 + high / 2, decimals) for decimals in range(-15, 16))
    cut = next((cut for cut in cuts if low <= cut <= high), high)
    if is_whole:
        cut = max(math.ceil(cut), low + 1)
    return f"above {low:.12g}" if cut == low else f"at {cut + 0.0:.12g}"


def _key_text(key: Hashable) -> str:
    name = quote_name(column_of(key))
    return f"the first word of {name}" if isinstance(key, TextKey) and key.first_word else name


def _learned_parts(rule: Rule) -> dict[str, Any]:
    """Return what must be saved of a found rule besides its text."""
    if rule.lookups:
        return {"lookups": [lookup.to_json() for lookup in rule.lookups]}
    rounding = rule.relations[0].rounding if rule.relations else None
    if not rounding:
        return {"exceptions": rule.exceptions} if rule.exceptions else {}
    return {
        "exceptions": rule.exceptions,
        "rounding": [astuple(rounding[name]) for name in rule.names],
        "ranges": list(rule.relations[0].ranges.items()),
    }


def _rule_from_json(text: str, source: Origin, learned: Mapping[str, Any], schema: Schema) -> Rule:
    if "lookups" in learned:
        return Rule(text, source, lookups=tuple(map(Lookup.from_json, learned["lookups"])))
    rule = replace(parse(text, schema, source), exceptions=learned.get("exceptions", 0))
    if "rounding" not in learned:
        return rule
    rounding = {name: Rounding(*stored) for name, stored in zip(rule.names, learned["rounding"], strict=True)}
    ranges = {plain_name(name): (float(low), float(high)) for name, (low, high) in learned.get("ranges", ())}
    return rule.with_relation(rounding=rounding, ranges=ranges)
