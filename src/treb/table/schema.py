"""What is known about each column of a fitted table."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from numbers import Real

from treb.engines.protocol import Variable
from treb.errors import TrebError
from treb.table.codes import Fences
from treb.table.domain import Domain
from treb.table.values import Family, Label, spelling, to_number

WITHHELD = "(withheld {})"  # keeps a rare label's code in a shareable model


class Kind(StrEnum):
    NUMBER = "number"
    CATEGORY = "category"
    ORDERED = "ordered"
    BOOLEAN = "boolean"
    DATE = "date"
    IDENTIFIER = "identifier"
    FREE_TEXT = "free text"
    CONSTANT = "constant"
    TICK_BOX = "tick box"
    EMPTY = "empty"
    GROUP = "group"
    IGNORED = "ignored"


@dataclass(frozen=True)
class Number:
    """Declares a number column whose fills lie from `low` to `high`. Given values outside them stay.

    Examples
    --------
    >>> import treb
    >>> treb.Imputer(columns={"age": treb.Number(low=18)})
    Imputer(columns={'age': Number(low=18, high=None)})
    """

    low: float | None = None
    high: float | None = None

    def __post_init__(self) -> None:
        for bound in (self.low, self.high):
            if bound is not None and (not isinstance(bound, Real) or math.isnan(bound)):
                raise TrebError(f"A bound must be a number or None, not {bound!r}.")
        if self.low is not None and self.high is not None and self.low > self.high:
            raise TrebError(f"low must not exceed high, but they are {self.low} and {self.high}.")


@dataclass(frozen=True)
class Column:
    name: Hashable
    kind: Kind
    reason: str
    blanks: int = 0  # in the fitted table
    family: Family = Family.MIXED  # of the fitted table's values
    filled: bool = False
    informs: bool = False  # whether the engine sees it
    labels: tuple[Label, ...] = ()  # a label's code is its place here
    domain: Domain = field(default_factory=Domain)  # of a fill: a number, microseconds, or a label's code
    examples: tuple[str, ...] = ()  # made-up values, spelled as the column's were if they came as text
    as_text: bool = False  # whether a frame held them so, as a column with no value then will
    markers: tuple[str, ...] = ()  # the usual texts for no answer, such as NA, that were read as blank
    fences: Fences = field(default_factory=Fences)  # against wild values and codes, which no engine sees
    personal: bool = False  # whether its values say who a row is about: none is shown or shared
    neutral: float = 0  # with `complete`, a round number or time near the median
    outside: bool = False  # an index level or the rows' order, which is no column of the table's own
    direction: int = 0  # 1 if it only rises in time, as a running total does, and -1 if it only falls
    circle: tuple[float, ...] = ()  # where an angle or a clock time starts, and after how much it wraps
    per_group: bool = False  # whether all the rows of a group have one value
    declared: bool = False  # whether the user stated its kind

    @property
    def predicted(self) -> bool:
        """Whether the engine fills it. A column with one value is filled without the engine."""
        return self.filled and self.informs

    @property
    def why(self) -> str:
        return f"{self.kind}: {self.reason}"

    @cached_property
    def codes(self) -> dict[object, int]:
        """By each label's spelling, and by its number: 1 finds True, and 2134 finds "02134"."""
        pairs = list(enumerate(self.labels))
        return {key(label): code for key in (to_number, spelling) for code, label in pairs}

    @property
    def variable(self) -> Variable:
        if self.kind is Kind.TICK_BOX:
            return Variable(labels=2, predicted=False)
        return Variable(0 if self.kind is Kind.ORDERED else len(self.labels), self.predicted)


@dataclass(frozen=True)
class Keys:
    """The names of the columns that link rows. Several times are added, as a date and a time of day are."""

    group: tuple[Hashable, ...] = ()
    time: tuple[Hashable, ...] = ()
    past_only: bool = False
    found: tuple[Hashable, ...] = ()  # those that nobody stated. They keep their kinds, and may be filled.
    period: int = 0  # the rows in each run, if the table is made of equal ones
    loose: bool = False  # whether the found ones say too little to fill a row that is empty


@dataclass(frozen=True)
class DerivedFeature:
    """An extra input: a date's place in a `cycle`, or whether a text has the word with this digest."""

    column: Hashable
    cycle: str = ""
    word: str = ""

    @property
    def variable(self) -> Variable:
        return Variable(labels=2 if self.word else 0, predicted=False)


@dataclass(frozen=True)
class Schema:
    columns: tuple[Column, ...]
    library: str  # that of the fitted table
    rows: int
    keys: Keys = field(default_factory=Keys)
    derived: tuple[DerivedFeature, ...] = ()

    @cached_property
    def own_columns(self) -> tuple[Column, ...]:
        return tuple(column for column in self.columns if not column.outside)

    @cached_property
    def without_found_links(self) -> "Schema":
        """Without the links that were found."""
        keys = self.keys
        group, time = (
            tuple(name for name in each if name not in keys.found) for each in (keys.group, keys.time)
        )
        columns = tuple(c for c in self.columns if not c.outside or c.name in (*group, *time))
        return replace(self, columns=columns, keys=Keys(group, time, keys.past_only)) if keys.found else self

    @cached_property
    def by_name(self) -> dict[Hashable, Column]:
        return {column.name: column for column in self.columns}

    @cached_property
    def engine_columns(self) -> tuple[Column, ...]:
        """The columns that the engine sees, in its order."""
        return tuple(column for column in self.columns if column.informs)

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        """All that the engine sees."""
        return (
            *(column.variable for column in self.engine_columns),
            *(feature.variable for feature in self.derived),
        )

    @cached_property
    def per_group(self) -> list[int]:
        """The variables that have one value for a whole group."""
        return [place for place, column in enumerate(self.engine_columns) if column.per_group]

    def source_of(self, place: int) -> Hashable:
        """The column that a variable comes from."""
        past = place - len(self.engine_columns)
        return self.engine_columns[place].name if past < 0 else self.derived[past].column
