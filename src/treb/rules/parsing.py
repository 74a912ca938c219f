"""Turn the text of a rule into a `Rule` for a table's columns.

Python's own parser reads the text, once each column's name has been replaced by a placeholder such as `_0`.
Nothing is ever executed. Errors raised below `parse` are clauses, which it puts into a sentence.
"""

import ast
import math
import operator
import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

from treb.errors import TrebError
from treb.rules.columns import Presence, column_of, is_flag, is_quantity, labels_by_code, widen_domain
from treb.rules.expressions import ColumnRef, ConditionalBlank, Constant, Expression, Operation, Relation
from treb.rules.lookups import Lookup
from treb.table.schema import Column, Kind, Schema
from treb.table.values import DAY, label_text, to_microseconds, to_number
from treb.util.wording import list_quoted

MAX_RULE_CHARACTERS = 2_000
MAX_DEPTH = 100  # of a rule's syntax tree
MAX_QUOTED_CHARACTERS = 200  # of a rule, in an error

KEYWORDS = {"and", "or", "not", "in", "is", "blank", "if", "True", "False"}
NAME_PATTERN = r"[^\W\d][\w.]*"
TOKEN = re.compile(
    rf"""(?P<literal>"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\.?\d[\w.]*)"""
    rf"|`(?P<quoted>(?:``|[^`])+)`|(?P<function>(?:log|exp|abs|min|max)(?=\s*\())"
    rf"|(?P<word>{NAME_PATTERN})|(?P<space>\s+)|(?P<comment>\#)"
)
BLANK_IF = re.compile(r"\s*(_\d+)\s+is\s+blank\s+if\b(.*)", re.DOTALL)
EXAMPLES = 'Rules look like: start <= end; total == a + b; `packs a day` is blank if smoker == "no"'

ARITHMETIC = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**"}
SYMBOLS = {ast.Eq: "==", ast.Lt: "<", ast.LtE: "<=", ast.Gt: "<", ast.GtE: "<="}  # > swaps its sides
COMPARE: dict[str, Callable[[Any, Any], bool]] = {"==": operator.eq, "<": operator.lt, "<=": operator.le}

# A part of a rule. Each kind has the `names` of the `Values` that it reads, and returns the rows in which it
# is `violated`. If it `is_stepwise`, such a row is repaired by moving a fill to one of its `alternatives`.
Constraint = Relation | ConditionalBlank | Lookup


class Origin(StrEnum):
    STATED = "stated"
    FOUND = "found"
    BOUNDS = "bounds"  # a column's domain keeps these, so the rule is only tested on observed values


@dataclass(frozen=True)
class Rule:
    """What the user sees as one rule. It has relations, or a conditional blank, or lookups."""

    text: str
    source: Origin
    relations: tuple[Relation, ...] = ()  # `a < b < c` has two, and a found rule at most one
    conditional_blank: ConditionalBlank | None = None
    lookups: tuple[Lookup, ...] = ()  # which all have the same keys
    exceptions: float = 0  # for a found relation, the share of rows that break it

    @property
    def is_found(self) -> bool:
        return self.source is Origin.FOUND

    @property
    def has_equation(self) -> bool:
        return any(relation.is_equation for relation in self.relations)

    @property
    def is_partial_copy(self) -> bool:
        """Whether it was found that one column equals another, in the rows with some value of a third."""
        return self.is_found and any(part.condition for part in self.relations)

    @property
    def rounded_columns(self) -> list[Hashable]:
        """The columns whose rounding a found equation has to allow for."""
        roundings = (item for relation in self.relations for item in relation.rounding.items())
        return [name for name, rounding in roundings if rounding.decimal or rounding.digit]

    @property
    def constraints(self) -> tuple[Constraint, ...]:
        return (self.conditional_blank,) if self.conditional_blank else (*self.relations, *self.lookups)

    @cached_property
    def keys(self) -> tuple[Hashable, ...]:
        """The columns that it names, with its results first, and the other `Values` that it reads."""
        keys = [lookup.name for lookup in self.lookups]
        keys += [key for constraint in self.constraints for key in constraint.names]
        return tuple(dict.fromkeys([*map(column_of, keys), *keys]))

    @cached_property
    def names(self) -> tuple[Hashable, ...]:
        return tuple(dict.fromkeys(map(column_of, self.keys)))

    def with_relation(self, **changes: Any) -> "Rule":
        """Return a found rule with some fields of its relation changed."""
        return replace(self, relations=(replace(self.relations[0], **changes),))


def keys_of(rules: Iterable[Rule]) -> list[Hashable]:
    return [key for rule in rules for key in rule.keys]


def quote_name(name: Hashable) -> str:
    """Return a column's name as a rule spells it, in backticks if it needs them."""
    text = str(name)
    is_plain = re.fullmatch(NAME_PATTERN, text) and text not in KEYWORDS
    return text if is_plain else f"`{text.replace('`', '``')}`"


def quote_label(label: object) -> str:
    """Spell a label for a rule. Double quotes are preferred, so that a shell's can go around the rule."""
    if not isinstance(label, str):
        return label_text(label)
    return repr(label) if '"' in label else f'"{repr(label)[1:-1]}"'


def parse(text: str, schema: Schema, source: Origin = Origin.STATED) -> Rule:
    try:
        parser = Parser(text, schema.columns, is_required=source is not Origin.FOUND)
        if parser.skipped is None:
            return Rule(text, source, relations=tuple(parser.relations(parser.tree)))
        skip = ConditionalBlank(parser.skipped.name, parser.condition(parser.tree))
        if parser.skipped.kind is Kind.IGNORED:
            raise TrebError(f"{skip.name!r} is ignored")
        if skip.name in map(column_of, skip.condition.names):
            raise TrebError(f"{skip.name!r} is in its own condition")
        return Rule(text, source, conditional_blank=skip)
    except TrebError as error:
        quote = text if len(text) <= MAX_QUOTED_CHARACTERS else text[:MAX_QUOTED_CHARACTERS] + "..."
        raise TrebError(f"The rule {quote!r} cannot be used: {error}.") from None


def parse_found(texts: Iterable[str], schema: Schema) -> list[Rule]:
    """Parse the rules that a search wrote, leaving out any that are too long."""
    rules = []
    for text in texts:
        with suppress(TrebError):
            rules.append(parse(text, schema, Origin.FOUND))
    return rules


def parse_condition(text: str, schema: Schema) -> Expression:
    """Parse what could follow `is blank if` in a rule. An error's message is a clause."""
    parser = Parser(text, schema.columns)
    if parser.skipped:
        raise TrebError("it is a whole rule, and not just its condition")
    return parser.condition(parser.tree)


def _parse_python(source: str) -> ast.expr:
    too_deep = TrebError(f"it has more than {MAX_DEPTH} terms or levels of brackets")
    try:
        tree = ast.parse(source.strip(), mode="eval").body
    except (SyntaxError, ValueError):
        if re.search(r"(?<![=<>!])=(?!=)", source):
            raise TrebError("equality is written ==") from None
        raise TrebError(f"it cannot be read. {EXAMPLES}") from None
    except (RecursionError, MemoryError):
        raise too_deep from None
    level: list[ast.AST] = [tree]
    for _ in range(MAX_DEPTH + 2):  # a comparison lies above the terms, and a name has a node below it
        level = [child for node in level for child in ast.iter_child_nodes(node)]
    if level:
        raise too_deep
    return tree


class Parser:
    """Reads a text as a syntax tree, and turns the tree's nodes into relations and expressions."""

    def __init__(self, text: str, columns: Sequence[Column], is_required: bool = True) -> None:
        if len(text) > MAX_RULE_CHARACTERS:
            raise TrebError(f"it has {len(text):,} characters, and the limit is {MAX_RULE_CHARACTERS:,}")
        self._by_name = {str(column.name): column for column in columns}
        self._named: dict[str, Column] = {}  # by their placeholders
        source = TOKEN.sub(self._to_placeholder, text)
        self.skipped = None  # the X of `X is blank if TREE`
        if blank_if := BLANK_IF.fullmatch(source):
            self.skipped, source = self._named[blank_if[1]], blank_if[2]
        elif sum(token["word"] == "if" for token in TOKEN.finditer(text)) == 1:
            source += " else True"  # which makes `a < b if c` valid Python
        self.tree = _parse_python(source)
        steps = {column.name: widen_domain(column, column.domain).spacing for column in self._named.values()}
        self._new_relation = partial(Relation, steps=steps, is_required=is_required)

    def _to_placeholder(self, token: re.Match[str]) -> str:
        if token["comment"]:
            raise TrebError("it has # outside quotes and backticks")
        if token["space"]:
            return " "
        if token["literal"] or token["function"] or token["word"] in KEYWORDS:
            return token[0]
        name = token["word"] or token["quoted"].replace("``", "`")
        if name not in self._by_name:
            raise TrebError(
                f"{name!r} is not one of the columns, {list_quoted(list(self._by_name))}. "
                "Put a label in quotes, and a name with spaces or signs in backticks"
            )
        placeholder = f"_{len(self._named)}"
        self._named[placeholder] = self._by_name[name]
        return f" {placeholder} "

    def relations(self, node: ast.expr) -> list[Relation]:
        match node:
            case ast.BoolOp(ast.And(), parts):
                return [relation for part in parts for relation in self.relations(part)]
            case ast.IfExp(test, body, ast.Constant(True)):
                # The body may test a label, as in `state == "NY" if city == "Albany"`.
                condition = self.condition(test)
                return [replace(self._must_hold(part), condition=condition) for part in self._tests(body)]
            case ast.Compare(first, signs, rest) if all(type(sign) in SYMBOLS for sign in signs):
                pairs = zip(pairwise([first, *rest]), signs, strict=True)
                return [self._relation(left, sign, right) for (left, right), sign in pairs]
        raise TrebError(f"it neither compares with ==, <, <=, > or >=, nor says 'is blank if'. {EXAMPLES}")

    def condition(self, node: ast.expr) -> Expression:
        return _join("and", self._tests(node))

    def _must_hold(self, test: Expression) -> Relation:
        return test if isinstance(test, Relation) else self._new_relation(test, "==", Constant(1.0))

    def _column(self, node: ast.expr) -> Column | None:
        return self._named.get(node.id) if isinstance(node, ast.Name) else None

    def _tests(self, node: ast.expr) -> list[Expression]:
        """Return the parts of a condition, all of which must be true."""
        match node:
            case ast.BoolOp(ast.And(), parts):
                return [test for part in parts for test in self._tests(part)]
            case ast.BoolOp(ast.Or(), parts):
                return [_join("or", [self.condition(part) for part in parts])]
            case ast.UnaryOp(ast.Not(), part):
                return [Operation("not", self.condition(part))]
            case ast.Compare(first, signs, rest):
                pairs = zip(pairwise([first, *rest]), signs, strict=True)
                return [self._comparison(left, sign, right) for (left, right), sign in pairs]
            case ast.Name() if (column := self._column(node)) and column.kind is Kind.TICK_BOX:
                return [_is_among(column.name, [1.0])]
            case ast.Name():
                return [self._comparison(node, ast.Eq(), ast.Constant(True))]
        raise TrebError('a condition compares, as in age < 18 or smoker in ("no", "never")')

    def _comparison(self, left: ast.expr, sign: ast.cmpop, right: ast.expr) -> Expression:
        match sign, right:
            case ast.Is() | ast.IsNot(), ast.Name("blank"):
                column = self._column(left)
                if column is None:
                    raise TrebError("only a column can be blank")
                if column.kind is Kind.IGNORED:
                    raise TrebError(f"{column.name!r} is ignored")
                return _is_among(Presence(column.name), [float(isinstance(sign, ast.IsNot))])
            case ast.NotEq() | ast.NotIn(), _:
                positive = ast.Eq() if isinstance(sign, ast.NotEq) else ast.In()
                return Operation("not", self._comparison(left, positive, right))
            case ast.In(), ast.Tuple(choices) | ast.List(choices) | ast.Set(choices) if choices:
                return _join("or", [self._comparison(left, ast.Eq(), choice) for choice in choices])
            case ast.In(), ast.Constant():
                return self._comparison(left, ast.Eq(), right)
        if type(sign) not in SYMBOLS:
            raise TrebError("a condition compares with ==, !=, <, <=, >, >=, 'in' and a list, or 'is blank'")
        for side, other in ((left, right), (right, left)):
            column = self._column(side)
            if column is None or not column.labels or is_quantity(column):
                continue
            if column.kind is Kind.BOOLEAN and isinstance(other, ast.Compare | ast.BoolOp):
                continue  # as in `adult == (age >= 18)`, where both sides count as numbers
            is_lesser = (side is left) != isinstance(sign, ast.Gt | ast.GtE)
            return _compare_with_label(column, SYMBOLS[type(sign)], other, is_lesser)
        return self._relation(left, sign, right)

    def _relation(self, left: ast.expr, sign: ast.cmpop, right: ast.expr) -> Relation:
        lesser, greater = (right, left) if isinstance(sign, ast.Gt | ast.GtE) else (left, right)
        relation = self._new_relation(self._number(lesser), SYMBOLS[type(sign)], self._number(greater))
        if not relation.names:
            raise TrebError("one of its comparisons names no column")
        return relation

    def _number(self, node: ast.expr) -> Expression:
        match node:
            case ast.Name() if column := self._column(node):
                if is_flag(column) or is_quantity(column):
                    return ColumnRef(column.name, DAY if column.kind is Kind.DATE else 1)
                if column.kind in (Kind.BOOLEAN, Kind.TICK_BOX):
                    return self.condition(node)
                raise TrebError(f"{column.name!r} is not read as numbers or dates ({column.kind_and_reason})")
            case ast.Constant(int() | float() as number) if math.isfinite(to_number(number)):
                return Constant(float(number))
            case ast.Constant(str() as text):
                if math.isnan(moment := to_microseconds(text)):
                    raise TrebError(f"{text!r} is no number, nor a date such as '2024-12-31'")
                return Constant(moment / DAY)
            case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, part):
                symbol = "-" if isinstance(sign, ast.USub) else "+"
                return Operation(symbol, Constant(0.0), self._number(part))
            case ast.BinOp(left, sign, right) if type(sign) in ARITHMETIC:
                return Operation(ARITHMETIC[type(sign)], self._number(left), self._number(right))
            case ast.Call(ast.Name("log" | "exp" | "abs" as function), [part], []):
                return Operation(function, self._number(part))
            case ast.Call(ast.Name("min" | "max" as function), [_, _, *_] as parts, []):
                return _join(function, [self._number(part) for part in parts])
            case ast.Compare() | ast.BoolOp() | ast.UnaryOp(ast.Not()):
                return self.condition(node)
        raise TrebError(
            "arithmetic takes only columns, finite numbers, + - * / and ** for a power, log, exp and abs of "
            "one number, min and max of several, and comparisons in brackets"
        )


def _join(symbol: str, parts: list[Expression]) -> Expression:
    """Join operands in a balanced tree, since a chain of hundreds of labels would be too deep to evaluate."""
    half = len(parts) // 2
    return Operation(symbol, _join(symbol, parts[:half]), _join(symbol, parts[half:])) if half else parts[0]


def _is_among(key: Hashable, codes: Iterable[float]) -> Expression:
    return Operation("in", ColumnRef(key), Constant(tuple(codes)))


def _compare_with_label(column: Column, symbol: str, node: ast.expr, is_lesser: bool) -> Expression:
    match node:
        case ast.Constant() | ast.UnaryOp(ast.USub(), ast.Constant(int() | float())):
            label = ast.literal_eval(node)
        case _:
            raise TrebError(f"{column.name!r} can only be compared with one of its labels, in quotes")
    if symbol != "==" and column.kind is not Kind.ORDERED:
        raise TrebError(f"the labels of {column.name!r} have no order ({column.kind_and_reason})")
    other, compare = _code_of_label(column, label), COMPARE[symbol]
    codes = (c for c in labels_by_code(column) if (compare(c, other) if is_lesser else compare(other, c)))
    return _is_among(column.name, codes)


def _code_of_label(column: Column, label: object) -> float:
    """Find a label by its spelling, or else as the same number, or else ignoring case and spaces."""
    labels, text = labels_by_code(column), label_text(label)
    by_spelling = {label_text(known): code for code, known in labels.items()}
    if text in by_spelling:
        return by_spelling[text]
    for code, known in labels.items():
        if to_number(known) == to_number(label):
            return code
    for known_text, code in by_spelling.items():
        if known_text.casefold().split() == text.casefold().split():
            return code
    raise TrebError(f"{label!r} is not one of the labels of {column.name!r}, {list_quoted(column.labels)}")
