"""What of a fitted model may be shared: no row, and no exact value that only a few entities have.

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

from treb.engines.rarity import FEWEST_ENTITIES, blurred, is_rare, too_few
from treb.errors import TrebError
from treb.parse.labels import MARKERS
from treb.rules.columns import is_quantity, read_column, widened
from treb.rules.parsing import NAME, Origin, Rule, parse, read, written
from treb.rules.rulebook import Rulebook
from treb.settings import Settings, as_tuple
from treb.table.cells import Cells
from treb.table.codes import CODE_LIKE
from treb.table.domain import Domain
from treb.table.encoding import encode_column, engine_inputs
from treb.table.matching import Declarations
from treb.table.personal import is_unshown
from treb.table.schema import WITHHELD, Column, DerivedFeature, Keys, Kind, Schema
from treb.table.tables import plain_name
from treb.table.values import DAY, spelling, to_microseconds, to_number
from treb.uncertainty.assessment import Accuracy
from treb.util.arrays import FloatArray, IntArray

# Fields that hold nothing of any one row, and are shared as they are. Settings are the user's own words.
PUBLIC: dict[type, str] = {
    Settings: "effort strategy engine columns only decimal day_first rules find_rules group time past_only "
    "find_links max_gap donors add_indicator random_state verbose structural exclude complete censored by",
    Schema: "library rows",
    Keys: "group time past_only found period loose",
    DerivedFeature: "column cycle",
    Column: "name kind reason blanks family filled informs per_group examples as_text markers personal "
    "outside direction circle declared",
    Domain: "decimals",
    Rulebook: "unfilled markers choices excluded",
    Accuracy: "column held_out is_tested",
}
# Fields that this module rewrites, or leaves out.
PRIVATE: dict[type, str] = {
    Settings: "na device",
    Schema: "columns keys derived",
    DerivedFeature: "word",
    Column: "labels domain fences neutral",
    Domain: "low high values step origin",
    Rulebook: "rules typical units",
    Accuracy: "error baseline coverage gain_error",
}

TOO_RARE = (
    f"no value that {FEWEST_ENTITIES} different people or things have, so a shareable model cannot fill it"
)
PERSONAL = "personal values, which a shareable model does not hold"
MOSTLY = 0.8  # if common values hold less of a column of few values, its fills may lie between them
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

LITERAL = r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|-?\d[\w.+-]*"""
COMPARISON = re.compile(
    rf"(?P<name>`(?:``|[^`])+`|{NAME}) (?P<sign>not in|in|[=!<>]=|[<>]) "
    rf"(?P<values>{LITERAL}|\((?:{LITERAL})(?:, (?:{LITERAL}))*\))"
)

Record = TypeVar("Record")


def shareable_settings(settings: Mapping[str, Any], schema: Schema, only_file: bool) -> dict[str, Any]:
    """An `na` value may be anyone's entry, so only the usual ones are shared.

    The `only_file` of a model must give its fills, so it has all those of the columns that the model uses.
    """

    def shared(markers: Any) -> list[Any]:
        return [each for each in as_tuple(markers) if only_file or _is_usual_marker(each)]

    kept, na = {name: settings[name] for name in PUBLIC[Settings].split()}, settings["na"]
    if not isinstance(na, Mapping):
        return kept | {"na": None if na is None else shared(na)}
    unused = {c.name for c in schema.columns if not (c.informs or c.filled or c.kind is Kind.GROUP)}
    return kept | {"na": {name: shared(each) for name, each in na.items() if plain_name(name) not in unused}}


def _is_usual_marker(marker: object) -> bool:
    text = spelling(marker).rpartition("=")[2].strip().lower()  # the command spells one as COLUMN=TEXT
    return text in USUAL_MARKERS or bool(CODE_LIKE.fullmatch(text) or SHORT_CODE.fullmatch(text))


def shareable_schema(
    schema: Schema,
    cells: Mapping[Hashable, Cells],
    entities: IntArray,
    settings: Settings,
    rules: Sequence[Rule],
) -> Schema:
    """A rare label that the user's rules or declarations spell out keeps its name, but is never a fill."""
    declared = Declarations.of(settings, [column.name for column in schema.columns]).kinds
    stated = {name: set(map(spelling, each)) for name, each in declared.items() if isinstance(each, tuple)}
    for rule in (rule for rule in rules if rule.source is Origin.STATED):
        for name in rule.names:
            stated.setdefault(name, set()).update(_constants(rule, schema))
    return _public(
        schema,
        columns=tuple(_column(c, cells[c.name], entities, stated.get(c.name, ())) for c in schema.columns),
        keys=_public(schema.keys),
        derived=_derived(schema, cells, entities),
    )


def shareable_rulebook(
    book: Rulebook, schema: Schema, shared: Schema, cells: Mapping[Hashable, Cells], entities: IntArray
) -> Rulebook:
    """Lookups, bands and curves are left out, since their entries are cells of the table."""
    kept = [rule for rule in book.rules if not rule.lookups]
    named = {name for rule in kept for name in rule.names}
    values = {c.name: read_column(c, cells[c.name]) for c in schema.columns if c.name in named}
    rules = []
    for rule in kept:
        if rule.is_found and rule.relations:  # an equation's weights are no row's values
            rules.append(rule)
            continue
        with suppress(TrebError):  # it rests on nothing but rare values
            is_found = rule.source is Origin.FOUND
            text = _without_rare_values(rule, schema, values, entities) if is_found else rule.text
            rules.append(parse(text, shared, rule.source))
    typical = {
        name: _stand_in(each, values[name], entities) if is_quantity(shared.by_name[name]) else each
        for name, each in book.typical.items()
        if name in named and shared.by_name[name].filled
    }
    units = {name: _rounded(book.units[name], 1) for name in typical}
    return _public(book, rules=tuple(rules), typical=typical, units=units)


def without_personal_values(text: str, schema: Schema) -> str:
    """A rule, or a reason that quotes one, as a page shows it: `pension is blank if dob > (personal)`."""
    hidden = {written(column.name) for column in schema.columns if is_unshown(column)}
    return COMPARISON.sub(
        lambda found: f"{found['name']} {found['sign']} (personal)" if found["name"] in hidden else found[0],
        text,
    )


def shareable_accuracy(accuracy: Accuracy) -> Accuracy:
    """The error on a few cells, or to every digit, would tell what the cells held."""
    figures = {name: getattr(accuracy, name) for name in PRIVATE[Accuracy].split()}
    enough = accuracy.held_out >= FEWEST_ENTITIES
    return _public(accuracy, **{name: each and _rounded(each, 3) for name, each in figures.items() if enough})


def _public(record: Record, **rewritten: Any) -> Record:
    return type(record)(**{name: getattr(record, name) for name in PUBLIC[type(record)].split()} | rewritten)


def _derived(
    schema: Schema, cells: Mapping[Hashable, Cells], entities: IntArray
) -> tuple[DerivedFeature, ...]:
    """A word that only a few entities use loses its digest, and so is never found in a text."""
    if not schema.derived:
        return ()
    columns = engine_inputs(schema, cells, schema.rows).T[len(schema.engine_columns) :]
    return tuple(
        _public(
            feature,
            word=WITHHELD.format(0) if feature.word and _is_rare(1, column, entities) else feature.word,
        )
        for feature, column in zip(schema.derived, columns, strict=True)
    )


def _column(column: Column, cells: Cells, entities: IntArray, stated: Collection[str]) -> Column:
    if not (column.filled or column.informs):
        return _public(column)
    values = encode_column(column, cells)
    if column.kind is Kind.TICK_BOX:
        known = not _is_rare(1, values, entities) or isinstance(column.labels[0], bool) or bool(stated)
        return _public(column, labels=column.labels if known else (WITHHELD.format(0),))
    if column.labels:
        rare = is_rare(np.arange(len(column.labels), dtype=float), values, entities) | is_unshown(column)
        numbers = set(map(to_number, stated))
        labels = tuple(
            WITHHELD.format(code)
            if rare[code] and not (isinstance(label, bool) or spelling(label) in stated or label in numbers)
            else label
            for code, label in enumerate(column.labels)
        )
        domain = Domain(values=tuple(code for code in column.domain.values if not rare[int(code)]))
        shared, known = _public(column, labels=labels, domain=domain), bool(domain.values)
    elif known := not too_few(values, entities) and (column.informs or not is_unshown(column)):
        domain = (_dates if column.kind is Kind.DATE else _numbers)(column, values, entities)
        # The fences and the neutral value are round numbers.
        shared = _public(column, domain=domain, fences=column.fences, neutral=column.neutral)
    else:
        shared = _public(column)
    reason = PERSONAL if column.personal else TOO_RARE
    return shared if known or not column.filled else replace(shared, filled=False, reason=reason)


def _numbers(column: Column, values: FloatArray, entities: IntArray) -> Domain:
    """Its bounds are 0, 1 or 100, or were declared."""
    domain, (distinct, counts) = column.domain, np.unique(values[~np.isnan(values)], return_counts=True)
    common = ~is_rare(distinct, values, entities)
    listed = (
        distinct[common].tolist() if domain.values and counts[common].sum() >= MOSTLY * counts.sum() else []
    )
    return _public(domain, low=domain.low, high=domain.high, values=tuple(listed))


def _dates(column: Column, values: FloatArray, entities: IntArray) -> Domain:
    """The grid stays, without its first and last date. Among a few dates, its step would be a rare one's."""
    domain = column.domain
    if not column.informs:  # one date, which all the given cells have
        return domain
    low, high = blurred(np.array([np.nanmin(values), np.nanmax(values)]), values, entities).tolist()
    many = len(np.unique(values[~np.isnan(values)])) >= FEWEST_ENTITIES
    step = domain.step if many else float(math.gcd(int(domain.step), DAY))
    wide = widened(column, _public(domain, low=low, high=high, step=step, origin=domain.origin % step))
    return replace(wide, step=step)


def _constants(rule: Rule, schema: Schema) -> set[str]:
    nodes = ast.walk(read(rule.text, schema.columns).tree)
    constants = [node.value for node in nodes if isinstance(node, ast.Constant)]
    return {
        *map(spelling, constants),
        *(spelling(-each) for each in constants if isinstance(each, int | float)),
    }


def _without_rare_values(
    rule: Rule, schema: Schema, values: Mapping[Hashable, FloatArray], entities: IntArray
) -> str:
    """A found rule's text, with rare values taken out of its lists, and thresholds moved off them."""
    columns = {written(name): schema.by_name[name] for name in rule.names}

    def rewritten(found: re.Match[str]) -> str:
        if (column := columns.get(found["name"])) is None:
            return found[0]
        given, texts = values[column.name], re.findall(LITERAL, found["values"])
        numbers = [_encoded(column, ast.literal_eval(text)) for text in texts]
        kept = [
            t
            for t, n in zip(texts, numbers, strict=True)
            if n not in given or not _is_rare(n, given, entities)
        ]
        if kept == texts:
            return found[0]
        if found["sign"][0] in "<>" and is_quantity(column):
            edge, is_date = numbers[0], column.kind is Kind.DATE
            literal = (
                _quoted_date(edge, given, entities) if is_date else repr(_stand_in(edge, given, entities))
            )
            return f"{found['name']} {found['sign']} {literal}"
        if not kept:
            raise TrebError("every value is rare")
        return f"{found['name']} {found['sign']} ({', '.join(kept)}{',' * (len(kept) == 1)})"

    return COMPARISON.sub(rewritten, rule.text)


def _encoded(column: Column, literal: object) -> float:
    if not is_quantity(column):
        return column.codes.get(spelling(literal), math.nan)
    return to_microseconds(literal) if column.kind is Kind.DATE else to_number(literal)


def _quoted_date(microseconds: float, column: FloatArray, entities: IntArray) -> str:
    """The nearest day that no row has, or a stand-in if every day for a week around is somebody's."""
    nearby = microseconds // DAY + np.array(sorted(range(-7, 8), key=abs))
    if len(free := nearby[~np.isin(nearby, column // DAY)]):
        return f'"{np.datetime64(int(free[0]), "D")}"'
    return f'"{np.datetime64(int(_stand_in(microseconds, column, entities)), "us")}"'


def _is_rare(number: float, column: FloatArray, entities: IntArray) -> bool:
    return bool(is_rare(np.array(number, float), column, entities))


def _stand_in(number: float, column: FloatArray, entities: IntArray) -> float:
    return float(blurred(np.array([number]), column, entities)[0])


def _rounded(number: float, digits: int) -> float:
    return float(f"{number:.{digits}g}")
