"""From the text of a rule to its meaning for a table's columns. Nothing is run."""

import ast
import math
import operator
import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property, reduce
from itertools import chain, pairwise
from typing import Any

from treb.errors import TrebError
from treb.rules.columns import answers, is_flag, is_quantity, widened
from treb.rules.expressions import (
    ColumnRef,
    Condition,
    Constant,
    Expression,
    Indicator,
    Logic,
    Membership,
    Operation,
    Presence,
    Relation,
    Skip,
)
from treb.rules.lookups import Lookup, column_of
from treb.table.schema import Column, Kind, Schema
from treb.table.values import DAY, spelling, to_microseconds, to_number
from treb.util.wording import list_quoted

LONGEST = 2_000  # characters
DEEPEST = 100

WORDS = {"and", "or", "not", "in", "is", "blank", "if", "True", "False"}
NAME = r"[^\W\d][\w.]*"
TOKEN = re.compile(
    rf"""(?P<literal>"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\.?\d[\w.]*)"""
    rf"|`(?P<quoted>(?:``|[^`])+)`|(?P<function>(?:log|exp|abs|min|max)(?=\s*\())"
    rf"|(?P<word>{NAME})|(?P<space>\s+)|(?P<comment>\#)"
)
SKIP = re.compile(r"\s*(_\d+)\s+is\s+blank\s+if\b(.*)", re.DOTALL)
EXAMPLES = 'Rules look like: start <= end; total == a + b; `packs a day` is blank if smoker == "no"'

LONGEST_QUOTE = 200
ARITHMETIC = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**"}
SYMBOLS = {ast.Eq: "==", ast.Lt: "<", ast.LtE: "<=", ast.Gt: "<", ast.GtE: "<="}  # once the lesser is left
TESTS: dict[type, Callable[[Any, Any], bool]] = {
    ast.Eq: operator.eq,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


@dataclass(frozen=True)
class Syntax:
    tree: ast.expr
    columns: dict[str, Column]  # by the name that stands for each in the tree
    skipped: Column | None  # the X of `X is blank if TREE`


def written(name: Hashable) -> str:
    """A column's name as a rule spells it."""
    text = str(name)
    return text if re.fullmatch(NAME, text) and text not in WORDS else f"`{text.replace('`', '``')}`"


def read(text: str, columns: Sequence[Column]) -> Syntax:
    """An error's message is a clause that gives the cause."""
    if len(text) > LONGEST:
        raise TrebError(f"it has {len(text):,} characters, and the limit is {LONGEST:,}")
    by_name, named = {str(column.name): column for column in columns}, dict[str, Column]()

    splits: list[int] = []

    def stand_in(token: re.Match[str]) -> str:
        if token["comment"]:
            raise TrebError("it has # outside quotes and backticks")
        if token["word"] == "if":
            splits.append(token.start())
        if token["literal"] or token["space"] or token["function"] or token["word"] in WORDS:
            return " " if token["space"] else token[0]
        name = token["word"] or token["quoted"].replace("``", "`")
        if name not in by_name:
            raise TrebError(
                f"{name!r} is not one of the columns, {list_quoted(list(by_name))}. "
                "Put a label in quotes, and a name with spaces or signs in backticks"
            )
        named[key := f"_{len(named)}"] = by_name[name]
        return f" {key} "

    source = TOKEN.sub(stand_in, text)
    skip = SKIP.fullmatch(source)
    if skip:
        return Syntax(_tree(skip[2]), named, named[skip[1]])
    return Syntax(_tree(f"{source} else True" if len(splits) == 1 else source), named, None)


def _tree(source: str) -> ast.expr:
    too_deep = TrebError(f"it has more than {DEEPEST} terms or levels of brackets")
    try:
        tree = ast.parse(source.strip(), mode="eval").body
    except (SyntaxError, ValueError):
        lone_equals = re.search(r"(?<![=<>!])=(?!=)", source)
        raise TrebError(
            "equality is written ==" if lone_equals else f"it cannot be read. {EXAMPLES}"
        ) from None
    except (RecursionError, MemoryError):
        raise too_deep from None
    level: list[ast.AST] = [tree]
    for _ in range(DEEPEST + 2):  # a comparison lies above the terms, and a name has a node below it
        level = [child for node in level for child in ast.iter_child_nodes(node)]
    if level:
        raise too_deep
    return tree


class Origin(StrEnum):
    STATED = "stated"
    FOUND = "found"
    BOUNDS = "bounds"  # which a column's domain keeps, so that the rule only judges given values


@dataclass(frozen=True)
class Rule:
    text: str
    source: Origin
    relations: tuple[Relation, ...] = ()
    skip: Skip | None = None
    lookups: tuple[Lookup, ...] = ()  # which all have the same keys
    exceptions: float = 0  # of a found equation: the share of the fitted rows that break it

    @property
    def is_found(self) -> bool:
        return self.source is Origin.FOUND

    @property
    def rounded(self) -> int:
        """How many columns' rounding it was found to need."""
        roundings = (each for relation in self.relations for each in (relation.rounding or {}).values())
        return sum(each.decimal + each.digit > 0 for each in roundings)

    @property
    def allows_exceptions(self) -> bool:
        """Blanks are found not to apply in spite of a few given cells, which are thus no errors."""
        return self.skip is not None and self.source is Origin.FOUND

    @property
    def keys(self) -> set[Hashable]:
        """All that its relations and lookups read in `Values`."""
        read = [*(each.names for each in self.relations), *((each.name, *each.keys) for each in self.lookups)]
        return {key for keys in read for key in keys}

    @cached_property
    def names(self) -> tuple[Hashable, ...]:
        if self.lookups:
            return (*(each.name for each in self.lookups), *map(column_of, self.lookups[0].keys))
        if self.skip:
            return (self.skip.name, *self.skip.columns)
        keys = (key for relation in self.relations for key in relation.names)
        return tuple(dict.fromkeys(key.column if isinstance(key, Presence) else key for key in keys))


def parse(text: str, schema: Schema, source: Origin = Origin.STATED) -> Rule:
    try:
        syntax = read(text, schema.columns)
        compiler = _Compiler(syntax)
        if syntax.skipped is None:
            return Rule(text, source, relations=tuple(compiler.relations(syntax.tree)))
        skip = Skip(syntax.skipped.name, compiler.condition(syntax.tree))
        if syntax.skipped.kind is Kind.IGNORED:
            raise TrebError(f"{skip.name!r} is ignored")
        if skip.name in skip.columns:
            raise TrebError(f"{skip.name!r} is in its own condition")
        return Rule(text, source, skip=skip)
    except TrebError as error:
        quote = text if len(text) <= LONGEST_QUOTE else text[:LONGEST_QUOTE] + "..."
        raise TrebError(f"The rule {quote!r} cannot be used: {error}.") from None


def parse_condition(text: str, schema: Schema) -> Condition:
    """What could follow `is blank if` in a rule. An error's message is a clause that gives the cause."""
    syntax = read(text, schema.columns)
    if syntax.skipped:
        raise TrebError("it is a whole rule, and not just its condition")
    return _Compiler(syntax).condition(syntax.tree)


@dataclass(frozen=True)
class _Compiler:
    syntax: Syntax

    def relations(self, node: ast.expr) -> list[Relation]:
        match node:
            case ast.BoolOp(ast.And(), parts):
                return [relation for part in parts for relation in self.relations(part)]
            case ast.IfExp(test, body, ast.Constant(True)):
                return [replace(each, condition=self.condition(test)) for each in self._consequences(body)]
            case ast.Compare(first, signs, rest) if all(type(sign) in SYMBOLS for sign in signs):
                pairs = zip(pairwise([first, *rest]), signs, strict=True)
                return [self._relation(left, sign, right) for (left, right), sign in pairs]
        raise TrebError(f"it neither compares with ==, <, <=, > or >=, nor says 'is blank if'. {EXAMPLES}")

    def _consequences(self, node: ast.expr) -> list[Relation]:
        """What a condition calls for may also be a label, as in `state == "NY" if city == "Albany"`."""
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
        return {each.name: widened(each, each.domain).spacing for each in self.syntax.columns.values()}

    def condition(self, node: ast.expr) -> Condition:
        match node:
            case ast.BoolOp(word, parts):
                return Logic("and" if isinstance(word, ast.And) else "or", tuple(map(self.condition, parts)))
            case ast.UnaryOp(ast.Not(), part):
                return Logic("not", (self.condition(part),))
            case ast.Compare(first, signs, rest):
                pairs = zip(pairwise([first, *rest]), signs, strict=True)
                return Logic("and", tuple(self._test(left, sign, right) for (left, right), sign in pairs))
            case ast.Name(key) if (column := self.syntax.columns.get(key)) and column.kind is Kind.TICK_BOX:
                return Membership(column.name, (1.0,))
            case ast.Name():
                return self._test(node, ast.Eq(), ast.Constant(True))
        raise TrebError('a condition compares, as in age < 18 or smoker in ("no", "never")')

    def _test(self, left: ast.expr, sign: ast.cmpop, right: ast.expr) -> Condition:
        match sign, right:
            case ast.Is() | ast.IsNot(), ast.Name("blank"):
                if not (column := self.syntax.columns.get(left.id) if isinstance(left, ast.Name) else None):
                    raise TrebError("only a column can be blank")
                if column.kind is Kind.IGNORED:
                    raise TrebError(f"{column.name!r} is ignored")
                return Membership(Presence(column.name), (float(isinstance(sign, ast.IsNot)),))
            case ast.NotEq() | ast.NotIn(), _:
                positive = ast.Eq() if isinstance(sign, ast.NotEq) else ast.In()
                return Logic("not", (self._test(left, positive, right),))
            case ast.In(), ast.Tuple(choices) | ast.List(choices) | ast.Set(choices) if choices:
                return Logic("or", tuple(self._test(left, ast.Eq(), choice) for choice in choices))
            case ast.In(), ast.Constant():
                return self._test(left, ast.Eq(), right)
        if type(sign) not in SYMBOLS:
            raise TrebError("a condition compares with ==, !=, <, <=, >, >=, 'in' and a list, or 'is blank'")
        for side, other in ((left, right), (right, left)):
            column = self.syntax.columns.get(side.id) if isinstance(side, ast.Name) else None
            is_tested = column and column.kind is Kind.BOOLEAN and isinstance(other, ast.Compare | ast.BoolOp)
            if column and column.labels and not is_quantity(column) and not is_tested:
                return _among(column, type(sign), self._label(column, other), column_first=side is left)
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
        relation = Relation(self._number(lesser), SYMBOLS[type(sign)], self._number(greater), self._steps)
        if not relation.names:
            raise TrebError("one of its comparisons names no column")
        return relation

    def _number(self, node: ast.expr) -> Expression:
        match node:
            case ast.Name(key) if column := self.syntax.columns.get(key):
                if is_flag(column):
                    return ColumnRef(column.name)
                if column.kind in (Kind.BOOLEAN, Kind.TICK_BOX):
                    return Indicator(self.condition(node))
                if not is_quantity(column):
                    raise TrebError(f"{column.name!r} is not read as numbers or dates ({_kind(column)})")
                return ColumnRef(column.name, DAY if column.kind is Kind.DATE else 1)
            case ast.Constant(int() | float() as number) if math.isfinite(to_number(number)):
                return Constant(float(number))
            case ast.Constant(str() as text):
                if math.isnan(moment := to_microseconds(text)):
                    raise TrebError(f"{text!r} is no number, nor a date such as '2024-12-31'")
                return Constant(moment / DAY)
            case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, part):
                return Operation(
                    "-" if isinstance(sign, ast.USub) else "+", Constant(0.0), self._number(part)
                )
            case ast.BinOp(left, sign, right) if type(sign) in ARITHMETIC:
                return Operation(ARITHMETIC[type(sign)], self._number(left), self._number(right))
            case ast.Call(ast.Name("log" | "exp" | "abs" as function), [part], []):
                return Operation(function, self._number(part), Constant(0.0))
            case ast.Call(ast.Name("min" | "max" as function), [_, _, *_] as parts, []):
                return reduce(lambda left, right: Operation(function, left, right), map(self._number, parts))
            case ast.Compare() | ast.BoolOp() | ast.UnaryOp(ast.Not()):
                return Indicator(self.condition(node))
        raise TrebError(
            "arithmetic takes only columns, finite numbers, + - * / and ** for a power, log, exp and abs of "
            "one number, min and max of several, and comparisons in brackets"
        )


def _among(column: Column, sign: type, label: object, column_first: bool) -> Membership:
    codes = {spelling(answer): code for code, answer in answers(column).items()}
    numbers = {code: to_number(answer) for code, answer in answers(column).items()}
    same_number = (code for code, number in numbers.items() if number == to_number(label))
    alike = (code for text, code in codes.items() if _folded(text) == _folded(spelling(label)))
    code = codes.get(spelling(label), next(chain(same_number, alike), None))
    if sign is not ast.Eq and column.kind is not Kind.ORDERED:
        raise TrebError(f"the labels of {column.name!r} have no order ({_kind(column)})")
    if code is None:
        raise TrebError(
            f"{label!r} is not one of the labels of {column.name!r}, {list_quoted(column.labels)}"
        )
    test = TESTS[sign]
    chosen = (each for each in numbers if (test(each, code) if column_first else test(code, each)))
    return Membership(column.name, tuple(chosen))


def _folded(text: str) -> list[str]:
    """Labels that differ only in case or spaces are read as one."""
    return text.casefold().split()


def _kind(column: Column) -> str:
    return f"{column.kind}: {column.reason}"
