"""Make the parts of a shareable model, which hold no row and no exact value that only a few entities have.

Nothing is shared unless it is listed here. A field that is not takes its default in the shareable model, and
a test fails until someone has decided where it belongs.
"""

import ast
import math
import re
from collections.abc import Collection, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from treb.engines.rarity import MIN_ENTITIES, has_too_few_entities, is_rare, replace_rare_numbers
from treb.errors import TrebError
from treb.parse.labels import MARKERS
from treb.rules.columns import is_quantity, read_values, widen_domain
from treb.rules.parsing import NAME_PATTERN, Origin, Parser, Rule, parse, quote_name
from treb.rules.rulebook import Rulebook
from treb.settings import Settings, as_tuple
from treb.table.cells import Cells
from treb.table.domain import CODE_LIKE, Domain
from treb.table.encoding import encode_column
from treb.table.identifiers import identifies_person
from treb.table.schema import WITHHELD_LABEL, Column, DerivedFeature, Keys, Kind, Schema
from treb.table.tables import plain_name
from treb.table.typed import Declarations
from treb.table.values import DAY, label_text, to_microseconds, to_number
from treb.uncertainty.assessment import Accuracy
from treb.util.arrays import FloatArray, IntArray

# Fields that hold nothing of any one row, and are shared as they are. Settings are the user's own words.
PUBLIC: dict[type, set[str]] = {
    Settings: {
        "effort", "strategy", "engine", "columns", "only", "decimal", "day_first", "rules", "find_rules",
        "group", "time", "past_only", "find_links", "max_gap", "donors", "add_indicator", "random_state",
        "verbose", "structural", "exclude", "complete", "censored", "by",
    },
    Schema: {"library", "rows"},
    Keys: {"group", "time", "past_only", "found", "period", "loose", "seasons"},
    DerivedFeature: {"column", "cycle"},
    Column: {
        "name", "kind", "reason", "blanks", "family", "filled", "informs", "per_group", "examples", "as_text",
        "markers", "personal", "outside", "direction", "circle", "declared", "needs_text",
        "goes_on", "longest_run",
    },
    Domain: {"decimals", "is_clock"},
    Rulebook: {"unfilled", "markers", "choices", "excluded"},
    Accuracy: {"column", "held_out", "is_tested"},
}  # fmt: skip
# Fields that this module rewrites, or leaves out.
PRIVATE: dict[type, set[str]] = {
    Settings: {"na", "device"},
    Schema: {"columns", "keys", "derived"},
    DerivedFeature: {"word"},
    Column: {"labels", "domain", "fences", "neutral"},
    Domain: {"low", "high", "values", "step", "origin"},
    Rulebook: {"rules", "typical", "units"},
    Accuracy: {"error", "baseline", "coverage", "gain_error"},
}

TOO_RARE = (
    f"no value that {MIN_ENTITIES} different people or things have, so a shareable model cannot fill it"
)
PERSONAL = "personal values, which a shareable model does not hold"
MIN_COMMON_SHARE = 0.8  # of a discrete column's cells, that hold common values if fills are to keep to those
USUAL_MARKERS = {
    *MARKERS,
    "none",
    "missing",
    "unknown",
    "refused",
    "don't know",
    "not applicable",
    "inf",
    "-inf",
}
SHORT_CODE = re.compile(r"-?\d{1,2}|\W*")

# A comparison of a column with constants in a rule, such as `age < 18` or `town in ("Bern", "Oslo")`.
LITERAL = r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|-?\d[\w.+-]*"""
COMPARISON = re.compile(
    rf"(?P<name>`(?:``|[^`])+`|{NAME_PATTERN}) (?P<sign>not in|in|[=!<>]=|[<>]) "
    rf"(?P<values>{LITERAL}|\((?:{LITERAL})(?:, (?:{LITERAL}))*\))"
)

Record = TypeVar("Record")


def shareable_settings(settings: Mapping[str, Any], schema: Schema, only_file: bool) -> dict[str, Any]:
    """Return the public settings. An `na` value may be anyone's entry, so only the usual ones are shared.

    The `only_file` of a model must reproduce its fills, so it keeps those of every column that it uses.
    """

    def shareable_markers(markers: Any) -> list[Any]:
        return [marker for marker in as_tuple(markers) if only_file or _is_usual_marker(marker)]

    na = settings["na"]
    if isinstance(na, Mapping):
        unused = {
            column.name
            for column in schema.columns
            if not (column.informs or column.filled or column.kind is Kind.GROUP)
        }
        na = {
            name: shareable_markers(values) for name, values in na.items() if plain_name(name) not in unused
        }
    elif na is not None:
        na = shareable_markers(na)
    return {name: value for name, value in settings.items() if name in PUBLIC[Settings]} | {"na": na}


def _is_usual_marker(marker: object) -> bool:
    text = label_text(marker).rpartition("=")[2].strip().lower()  # the command spells one as COLUMN=TEXT
    return text in USUAL_MARKERS or bool(CODE_LIKE.fullmatch(text) or SHORT_CODE.fullmatch(text))


def shareable_schema(
    schema: Schema,
    cells: Mapping[Hashable, Cells],
    entities: IntArray,
    settings: Settings,
    rules: Sequence[Rule],
) -> Schema:
    """Withhold rare values. A rare label that the user spelled out keeps its name, but is never a fill."""
    stated_labels: dict[Hashable, set[str]] = {column.name: set() for column in schema.columns}
    for name, declaration in Declarations.from_settings(settings, list(stated_labels)).kinds.items():
        if isinstance(declaration, tuple):
            stated_labels[name].update(map(label_text, declaration))
    for rule in rules:
        if rule.source is Origin.STATED:
            for name in rule.names:
                stated_labels[name].update(_rule_constants(rule, schema))
    columns = tuple(
        _shareable_column(column, cells[column.name], entities, stated_labels[column.name])
        for column in schema.columns
    )
    derived = tuple(map(_public_copy, schema.derived))
    return _public_copy(schema, columns=columns, keys=_public_copy(schema.keys), derived=derived)


def shareable_rulebook(
    book: Rulebook, schema: Schema, shared: Schema, cells: Mapping[Hashable, Cells], entities: IntArray
) -> Rulebook:
    """Take rare values out of the rules. Lookups, bands and curves are dropped, since they list cells."""
    candidates = [rule for rule in book.rules if not rule.lookups]
    names = {name for rule in candidates for name in rule.names}
    values = read_values(names, schema, cells)
    rules = []
    for rule in candidates:
        if rule.is_found and rule.relations and not rule.is_partial_copy:  # coefficients are no row's values
            ranges = {
                name: replace_rare_numbers(np.array(ends), values[name], entities).tolist()
                for name, ends in rule.relations[0].ranges.items()
            }
            rules.append(rule.with_relation(ranges=ranges))
            continue
        with suppress(TrebError):  # a rule that rests on nothing but rare values is dropped
            text = _rewrite_rare_constants(rule, schema, values, entities) if rule.is_found else rule.text
            rules.append(parse(text, shared, rule.source))
    typical = {
        name: _stand_in(value, values[name], entities) if is_quantity(shared.by_name[name]) else value
        for name, value in book.typical.items()
        if name in names and shared.by_name[name].filled
    }
    units = {name: _round_to_digits(book.units[name], 1) for name in typical}
    return _public_copy(book, rules=tuple(rules), typical=typical, units=units)


def without_personal_values(text: str, schema: Schema) -> str:
    """Hide the personal constants in a rule's text, as in `pension is blank if dob > (personal)`."""
    hidden = {quote_name(column.name) for column in schema.columns if identifies_person(column)}

    def hide(match: re.Match[str]) -> str:
        return f"{match['name']} {match['sign']} (personal)" if match["name"] in hidden else match[0]

    return COMPARISON.sub(hide, text)


def shareable_accuracy(accuracy: Accuracy) -> Accuracy:
    """Round the errors, or drop them if they are of a few cells, since they would tell what those held."""
    if accuracy.held_out < MIN_ENTITIES:
        return _public_copy(accuracy)
    figures = {name: getattr(accuracy, name) for name in PRIVATE[Accuracy]}
    rounded = {name: figure and _round_to_digits(figure, 3) for name, figure in figures.items()}
    return _public_copy(accuracy, **rounded)


def _public_copy(record: Record, **rewritten: Any) -> Record:
    """Return a record with only its public fields and the `rewritten` ones. The rest take their defaults."""
    return type(record)(**{name: getattr(record, name) for name in PUBLIC[type(record)]} | rewritten)


def _shareable_column(column: Column, cells: Cells, entities: IntArray, stated: Collection[str]) -> Column:
    if not (column.filled or column.informs):
        return _public_copy(column)
    values = encode_column(column, cells)
    if column.kind is Kind.TICK_BOX:
        is_public = not _is_rare_number(1, values, entities) or isinstance(column.labels[0], bool) or stated
        return _public_copy(column, labels=column.labels if is_public else (WITHHELD_LABEL.format(0),))

    if column.labels:
        shared = _without_rare_labels(column, values, entities, stated)
        if shared.domain.values:
            return shared
    elif has_too_few_entities(values, entities) or (identifies_person(column) and not column.informs):
        shared = _public_copy(column)
    else:
        shareable_domain = _shareable_dates if column.kind is Kind.DATE else _shareable_numbers
        domain = shareable_domain(column, values, entities)
        # The fences and the neutral value are round numbers.
        return _public_copy(column, domain=domain, fences=column.fences, neutral=column.neutral)
    # No value is left to fill it with.
    reason = PERSONAL if column.personal else TOO_RARE
    return replace(shared, filled=False, reason=reason) if column.filled else shared


def _without_rare_labels(
    column: Column, values: FloatArray, entities: IntArray, stated: Collection[str]
) -> Column:
    all_codes = np.arange(len(column.labels), dtype=float)
    is_private = is_rare(all_codes, values, entities) | identifies_person(column)
    stated_numbers = set(map(to_number, stated))
    labels = list(column.labels)
    for code, label in enumerate(column.labels):
        is_known_anyway = isinstance(label, bool) or label_text(label) in stated or label in stated_numbers
        if is_private[code] and not is_known_anyway:
            labels[code] = WITHHELD_LABEL.format(code)
    codes = tuple(code for code in column.domain.values if not is_private[int(code)])
    return _public_copy(column, labels=tuple(labels), domain=Domain(values=codes))


def _shareable_numbers(column: Column, values: FloatArray, entities: IntArray) -> Domain:
    """Keep the common values of a discrete column, and the bounds, which are 0, 1, 100 or declared."""
    domain = column.domain
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    is_common = ~is_rare(distinct, values, entities)
    stays_discrete = domain.values and counts[is_common].sum() >= MIN_COMMON_SHARE * counts.sum()
    listed = tuple(distinct[is_common].tolist()) if stays_discrete else ()
    return _public_copy(domain, low=domain.low, high=domain.high, values=listed)


def _shareable_dates(column: Column, values: FloatArray, entities: IntArray) -> Domain:
    """Keep the grid that the dates lie on, without revealing the first and the last."""
    domain = column.domain
    if not column.informs:  # it has one date, which all the observed cells share
        return domain
    low, high = (_stand_in(end(values), values, entities) for end in (np.nanmin, np.nanmax))
    step = domain.step
    if len(np.unique(values[~np.isnan(values)])) < MIN_ENTITIES:  # the step would reveal a rare date
        step = float(math.gcd(int(step), DAY))
    shared = _public_copy(domain, low=low, high=high, step=step, origin=domain.origin % step)
    return replace(widen_domain(column, shared), step=step)


def _rule_constants(rule: Rule, schema: Schema) -> set[str]:
    nodes = ast.walk(Parser(rule.text, schema.columns).tree)
    constants = [node.value for node in nodes if isinstance(node, ast.Constant)]
    negated = [-constant for constant in constants if isinstance(constant, int | float)]  # -1 is parsed as 1
    return set(map(label_text, [*constants, *negated]))


def _rewrite_rare_constants(
    rule: Rule, schema: Schema, values: Mapping[Hashable, FloatArray], entities: IntArray
) -> str:
    """Return a found rule's text, with rare values taken out of its lists and thresholds moved off them."""
    columns = {quote_name(name): schema.by_name[name] for name in rule.names}

    def rewrite(match: re.Match[str]) -> str:
        column = columns.get(match["name"])
        if column is None:
            return match[0]
        observed = values[column.name]
        literals = re.findall(LITERAL, match["values"])
        numbers = [_encode_constant(column, ast.literal_eval(literal)) for literal in literals]
        shareable = [
            literal
            for literal, number in zip(literals, numbers, strict=True)
            if number not in observed or not _is_rare_number(number, observed, entities)
        ]
        if shareable == literals:
            return match[0]
        is_threshold = match["sign"][0] in "<>" and is_quantity(column)
        if is_threshold and column.kind is Kind.DATE:
            constant = f'"{_stand_in_date(numbers[0], observed, entities)}"'
        elif is_threshold:
            constant = repr(_stand_in(numbers[0], observed, entities))
        elif not shareable:
            raise TrebError("every value is rare")
        elif len(shareable) == 1:
            constant = f"({shareable[0]},)"
        else:
            constant = f"({', '.join(shareable)})"
        return f"{match['name']} {match['sign']} {constant}"

    return COMPARISON.sub(rewrite, rule.text)


def _encode_constant(column: Column, constant: object) -> float:
    if not is_quantity(column):
        return column.codes.get(label_text(constant), math.nan)
    return to_microseconds(constant) if column.kind is Kind.DATE else to_number(constant)


def _stand_in_date(microseconds: float, column: FloatArray, entities: IntArray) -> np.datetime64:
    """Return the nearest day that no row has, or a stand-in if every day for a week around is somebody's."""
    nearby_days = microseconds // DAY + np.array(sorted(range(-7, 8), key=abs))
    unused_days = nearby_days[~np.isin(nearby_days, column // DAY)]
    if len(unused_days):
        return np.datetime64(int(unused_days[0]), "D")
    return np.datetime64(int(_stand_in(microseconds, column, entities)), "us")


def _is_rare_number(number: float, column: FloatArray, entities: IntArray) -> bool:
    return bool(is_rare(np.array(number, float), column, entities))


def _stand_in(number: float, column: FloatArray, entities: IntArray) -> float:
    return float(replace_rare_numbers(np.array([number]), column, entities)[0])


def _round_to_digits(number: float, digits: int) -> float:
    return float(f"{number:.{digits}g}")
