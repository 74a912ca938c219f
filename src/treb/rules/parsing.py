"""Turn the text of a rule into a `Rule` for a table's columns.

Python's own parser reads the text, once each column's name has been replaced by a placeholder such as `_0`.
Nothing is ever executed. Errors raised below `parse` are clauses, which it puts into a sentence.
"""

import ast
import math
import operator
import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property, reduce
from itertools import pairwise
from typing import Any

from treb.errors import TrebError
from treb.rules.columns import Presence, is_flag, is_quantity, labels_by_code, widen_domain
from treb.rules.expressions import (
    ColumnRef,
    Condition,
    ConditionalBlank,
    Constant,
    Expression,
    Indicator,
    Logic,
    Membership,
    Operation,
    Relation,
    columns_behind,
)
from treb.rules.lookups import Lookup, column_of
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
OPERATORS: dict[type, Callable[[Any, Any], bool]] = {
    ast.Eq: operator.eq,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


@dataclass(frozen=True)
class Syntax:
    tree: ast.expr
    columns: dict[str, Column]  # by their placeholders in the tree
    skipped: Column | None  # the X of `X is blank if TREE`


def quote_name(name: Hashable) -> str:
    """Return a column's name as a rule spells it, in backticks if it needs them."""
    text = str(name)
    return (
        text if re.fullmatch(NAME_PATTERN, text) and text not in KEYWORDS else f"`{text.replace('`', '``')}`"
    )


def parse_syntax(text: str, columns: Sequence[Column]) -> Syntax:
    """Return the syntax tree of a rule's text, and the columns that it names."""
    if len(text) > MAX_RULE_CHARACTERS:
        raise TrebError(f"it has {len(text):,} characters, and the limit is {MAX_RULE_CHARACTERS:,}")
    by_name = {str(column.name): column for column in columns}
    named: dict[str, Column] = {}

    def to_placeholder(token: re.Match[str]) -> str:
        if token["comment"]:
            raise TrebError("it has # outside quotes and backticks")
        if token["space"]:
            return " "
        if token["literal"] or token["function"] or token["word"] in KEYWORDS:
            return token[0]
        name = token["word"] or token["quoted"].replace("``", "`")
        if name not in by_name:
            raise TrebError(
                f"{name!r} is not one of the columns, {list_quoted(list(by_name))}. "
                "Put a label in quotes, and a name with spaces or signs in backticks"
            )
        placeholder = f"_{len(named)}"
        named[placeholder] = by_name[name]
        return f" {placeholder} "

    source = TOKEN.sub(to_placeholder, text)
    if blank_if := BLANK_IF.fullmatch(source):
        return Syntax(_parse_python(blank_if[2]), named, named[blank_if[1]])
    if sum(token["word"] == "if" for token in TOKEN.finditer(text)) == 1:
        source += " else True"  # which makes `a < b if c` valid Python
    return Syntax(_parse_python(source), named, None)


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


class Origin(StrEnum):
    STATED = "stated"
    FOUND = "found"
    BOUNDS = "bounds"  # a column's domain keeps these, so the rule is only tested on observed values


@dataclass(frozen=True)
class Rule:
    """What the user sees as one rule. It has relations, or a conditional blank, or lookups."""

    text: str
    source: Origin
    relations: tuple[Relation, ...] = ()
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
    def is_found_inequality(self) -> bool:
        return self.is_found and bool(self.relations) and not self.has_equation

    @property
    def is_partial_copy(self) -> bool:
        """Whether it was found that one column equals another, in the rows with some value of a third."""
        return self.is_found and any(part.condition and not part.rounding for part in self.relations)

    @property
    def rounded_columns(self) -> int:
        """The number of columns whose rounding a found equation has to allow for."""
        return sum(
            rounding.decimal + rounding.digit > 0
            for relation in self.relations
            for rounding in (relation.rounding or {}).values()
        )

    @property
    def is_found_conditional_blank(self) -> bool:
        """Whether it is a conditional blank that was found, perhaps in spite of a few observed cells."""
        return self.conditional_blank is not None and self.is_found

    @cached_property
    def names(self) -> tuple[Hashable, ...]:
        """The columns that it names."""
        if self.lookups:
            return (*(lookup.name for lookup in self.lookups), *map(column_of, self.lookups[0].keys))
        if self.conditional_blank:
            return (self.conditional_blank.name, *self.conditional_blank.columns)
        return columns_behind(key for relation in self.relations for key in relation.names)


def parse(text: str, schema: Schema, source: Origin = Origin.STATED) -> Rule:
    try:
        syntax = parse_syntax(text, schema.columns)
        compiler = _Compiler(syntax)
        if syntax.skipped is None:
            return Rule(text, source, relations=tuple(compiler.relations(syntax.tree)))
        skip = ConditionalBlank(syntax.skipped.name, compiler.condition(syntax.tree))
        if syntax.skipped.kind is Kind.IGNORED:
            raise TrebError(f"{skip.name!r} is ignored")
        if skip.name in skip.columns:
            raise TrebError(f"{skip.name!r} is in its own condition")
        return Rule(text, source, conditional_blank=skip)
    except TrebError as error:
        quote = text if len(text) <= MAX_QUOTED_CHARACTERS else text[:MAX_QUOTED_CHARACTERS] + "..."
        raise TrebError(f"The rule {quote!r} cannot be used: {error}.") from None


def parse_condition(text: str, schema: Schema) -> Condition:
    """Parse what could follow `is blank if` in a rule. An error's message is a clause."""
    syntax = parse_syntax(text, schema.columns)
    if syntax.skipped:
        raise TrebError("it is a whole rule, and not just its condition")
    return _Compiler(syntax).condition(syntax.tree)


@dataclass(frozen=True)
class _Compiler:
    """Turns the nodes of a syntax tree into relations, conditions and expressions."""

    syntax: Syntax

    def relations(self, node: ast.expr) -> list[Relation]:
        match node:
            case ast.BoolOp(ast.And(), parts):
                return [relation for part in parts for relation in self.relations(part)]
            case ast.IfExp(test, body, ast.Constant(True)):
                return [replace(part, condition=self.condition(test)) for part in self._consequences(body)]
            case ast.Compare(first, signs, rest) if all(type(sign) in SYMBOLS for sign in signs):
                pairs = zip(pairwise([first, *rest]), signs, strict=True)
                return [self._relation(left, sign, right) for (left, right), sign in pairs]
        raise TrebError(f"it neither compares with ==, <, <=, > or >=, nor says 'is blank if'. {EXAMPLES}")

    def _consequences(self, node: ast.expr) -> list[Relation]:
        """Compile the part before `if`, which may test a label: `state == "NY" if city == "Albany"`."""
        if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.And):
            return [relation for part in node.values for relation in self._consequences(part)]
        condition = self.condition(node)
        tests = condition.parts if isinstance(condition, Logic) and condition.word == "and" else (condition,)
        return [
            test
            if isinstance(test, Relation)
            else Relation(Indicator(test), "==", Constant(1.0), self._steps)
            for test in tests
        ]

    @property
    def _steps(self) -> dict[Hashable, float]:
        return {
            column.name: widen_domain(column, column.domain).spacing
            for column in self.syntax.columns.values()
        }

    def _column(self, node: ast.expr) -> Column | None:
        return self.syntax.columns.get(node.id) if isinstance(node, ast.Name) else None

    def condition(self, node: ast.expr) -> Condition:
        match node:
            case ast.BoolOp(word, parts):
                return Logic("and" if isinstance(word, ast.And) else "or", tuple(map(self.condition, parts)))
            case ast.UnaryOp(ast.Not(), part):
                return Logic("not", (self.condition(part),))
            case ast.Compare(first, signs, rest):
                pairs = zip(pairwise([first, *rest]), signs, strict=True)
                return Logic(
                    "and", tuple(self._comparison(left, sign, right) for (left, right), sign in pairs)
                )
            case ast.Name() if (column := self._column(node)) and column.kind is Kind.TICK_BOX:
                return Membership(column.name, (1.0,))
            case ast.Name():
                return self._comparison(node, ast.Eq(), ast.Constant(True))
        raise TrebError('a condition compares, as in age < 18 or smoker in ("no", "never")')

    def _comparison(self, left: ast.expr, sign: ast.cmpop, right: ast.expr) -> Condition:
        match sign, right:
            case ast.Is() | ast.IsNot(), ast.Name("blank"):
                column = self._column(left)
                if column is None:
                    raise TrebError("only a column can be blank")
                if column.kind is Kind.IGNORED:
                    raise TrebError(f"{column.name!r} is ignored")
                return Membership(Presence(column.name), (float(isinstance(sign, ast.IsNot)),))
            case ast.NotEq() | ast.NotIn(), _:
                positive = ast.Eq() if isinstance(sign, ast.NotEq) else ast.In()
                return Logic("not", (self._comparison(left, positive, right),))
            case ast.In(), ast.Tuple(choices) | ast.List(choices) | ast.Set(choices) if choices:
                return Logic("or", tuple(self._comparison(left, ast.Eq(), choice) for choice in choices))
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
            return _compare_with_label(column, type(sign), self._label(column, other), side is left)
        return self._relation(left, sign, right)

    def _label(self, column: Column, node: ast.expr) -> object:
        match node:
            case ast.Constant(label):
                return label
            case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
                return -number
        raise TrebError(f"{column.name!r} can only be compared with one of its labels, in quotes")

    def _relation(self, left: ast.expr, sign: ast.cmpop, right: ast.expr) -> Relation:
        lesser, greater = (right, left) if isinstance(sign, ast.Gt | ast.GtE) else (left, right)
        relation = Relation(
            self._expression(lesser), SYMBOLS[type(sign)], self._expression(greater), self._steps
        )
        if not relation.names:
            raise TrebError("one of its comparisons names no column")
        return relation

    def _expression(self, node: ast.expr) -> Expression:
        match node:
            case ast.Name() if column := self._column(node):
                if is_flag(column):
                    return ColumnRef(column.name)
                if column.kind in (Kind.BOOLEAN, Kind.TICK_BOX):
                    return Indicator(self.condition(node))
                if not is_quantity(column):
                    raise TrebError(
                        f"{column.name!r} is not read as numbers or dates ({_describe_kind(column)})"
                    )
                return ColumnRef(column.name, DAY if column.kind is Kind.DATE else 1)
            case ast.Constant(int() | float() as number) if math.isfinite(to_number(number)):
                return Constant(float(number))
            case ast.Constant(str() as text):
                if math.isnan(moment := to_microseconds(text)):
                    raise TrebError(f"{text!r} is no number, nor a date such as '2024-12-31'")
                return Constant(moment / DAY)
            case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, part):
                symbol = "-" if isinstance(sign, ast.USub) else "+"
                return Operation(symbol, Constant(0.0), self._expression(part))
            case ast.BinOp(left, sign, right) if type(sign) in ARITHMETIC:
                return Operation(ARITHMETIC[type(sign)], self._expression(left), self._expression(right))
            case ast.Call(ast.Name("log" | "exp" | "abs" as function), [part], []):
                return Operation(function, self._expression(part), Constant(0.0))
            case ast.Call(ast.Name("min" | "max" as function), [_, _, *_] as parts, []):
                return reduce(
                    lambda left, right: Operation(function, left, right), map(self._expression, parts)
                )
            case ast.Compare() | ast.BoolOp() | ast.UnaryOp(ast.Not()):
                return Indicator(self.condition(node))
        raise TrebError(
            "arithmetic takes only columns, finite numbers, + - * / and ** for a power, log, exp and abs of "
            "one number, min and max of several, and comparisons in brackets"
        )


def _compare_with_label(column: Column, sign: type, label: object, column_first: bool) -> Membership:
    if sign is not ast.Eq and column.kind is not Kind.ORDERED:
        raise TrebError(f"the labels of {column.name!r} have no order ({_describe_kind(column)})")
    label_code, compare = _code_of_label(column, label), OPERATORS[sign]
    if column_first:
        codes = [code for code in labels_by_code(column) if compare(code, label_code)]
    else:
        codes = [code for code in labels_by_code(column) if compare(label_code, code)]
    return Membership(column.name, tuple(codes))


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


def _describe_kind(column: Column) -> str:
    return f"{column.kind}: {column.reason}"
