"""What is known about each column of a fitted table. The names of these fields are saved in model files."""

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from numbers import Real
from typing import Any

from treb.engines.protocol import Variable
from treb.errors import TrebError
from treb.parse.case import case_sensitive_labels
from treb.table.domain import Domain, Fences
from treb.table.values import Family, Label, label_text, loose_label, to_number

# This replaces a rare label in a shareable model, so that the codes stay the same.
WITHHELD_LABEL = "(withheld {})"


class Kind(StrEnum):
    """What a column means, whatever type stores it."""

    NUMBER = "number"
    CATEGORY = "category"
    ORDERED = "ordered"
    BOOLEAN = "boolean"
    DATE = "date"
    IDENTIFIER = "identifier"
    FREE_TEXT = "free text"
    CONSTANT = "constant"
    TICK_BOX = "tick box"  # one value or else blank, where a blank may mean "no"
    EMPTY = "empty"
    GROUP = "group"
    IGNORED = "ignored"


@dataclass(frozen=True)
class Number:
    """Declares a number column whose fills lie from `low` to `high`. Observed values outside them stay.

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
    """What was learned about one column, and how it is treated."""

    name: Hashable
    kind: Kind
    reason: str  # why it has this kind, or is not filled; it never quotes a value
    blanks: int = 0  # the number of blanks in the fitted table
    family: Family = Family.MIXED  # how the fitted table stored its values
    filled: bool = False  # whether its blanks get fills
    informs: bool = False  # whether the engine sees it, so that it can predict other columns
    labels: tuple[Label, ...] = ()  # its categories; a label's code is its index here
    domain: Domain = field(default_factory=Domain)  # the valid fills: numbers, microseconds or label codes
    examples: tuple[str, ...] = ()  # made-up values that show the format, if it was parsed from text
    as_text: bool = False  # whether a frame held it as text, so that an all-blank column is filled with text
    markers: tuple[str, ...] = ()  # the usual missing-value markers, such as NA, that were read as blank
    fences: Fences = field(default_factory=Fences)  # the engine sees no outlier or missing code beyond these
    personal: bool = False  # whether its values identify a person, and so are never shown or shared
    neutral: float = 0  # a round number near the median, which `complete` puts where there is no estimate
    outside: bool = False  # whether it is an index level or a row position, and not a column of the table
    direction: int = 0  # 1 if it only rises in time, as a running total does, and -1 if it only falls
    circle: tuple[float, ...] = ()  # (start, period) of an angle or a clock time, which wraps around
    goes_on: bool = False  # whether it goes on from row to row, as a month or a counter does
    longest_run: int = 0  # of one value in time, or 0 if the table has no time
    per_group: bool = False  # whether it is constant within each group, as a patient's sex is
    declared: bool = False  # whether the user stated its kind
    needs_text: bool = False  # whether its labels are so many that one is filled only where a text names it

    @property
    def predicted(self) -> bool:
        """Whether the engine fills it. A column with one value is filled without the engine."""
        return self.filled and self.informs

    @property
    def kind_and_reason(self) -> str:
        return f"{self.kind}: {self.reason}"

    @cached_property
    def codes(self) -> dict[object, int]:
        """Each label's code, under its text and under its number: 1 finds True, and 2134 finds "02134"."""
        by_number = {to_number(label): code for code, label in enumerate(self.labels)}
        by_text = {label_text(label): code for code, label in enumerate(self.labels)}
        return dict([*by_number.items(), *by_text.items()])

    @cached_property
    def loose_codes(self) -> dict[str, int]:
        """Each label's code under its `loose_label`, unless another label has the same or its case counts."""
        exact = case_sensitive_labels(list(map(label_text, self.labels)))
        spellings = ["" if label in exact else loose_label(label) for label in self.labels]
        counts = Counter(spellings)
        return {text: code for code, text in enumerate(spellings) if text and counts[text] == 1}

    @property
    def variable(self) -> Variable:
        """The column as an engine sees it. Ordered labels are modelled as numbers."""
        if self.kind is Kind.TICK_BOX:
            return Variable(labels=2, predicted=False)
        return Variable(0 if self.kind is Kind.ORDERED else len(self.labels), self.predicted)


@dataclass(frozen=True)
class Keys:
    """The names of the columns that link rows."""

    group: tuple[Hashable, ...] = ()
    time: tuple[Hashable, ...] = ()  # several are added up, as a date and a time of day are
    past_only: bool = False  # whether a fill may use only earlier rows
    found: tuple[Hashable, ...] = ()  # discovered, not stated; they keep their kinds and may be filled
    period: int = 0  # the number of rows in each run, if the table is made of runs of equal length
    loose: bool = False  # whether the found keys predict too little to fill an empty row
    seasons: int = 1  # in a year, if the time is a column of years and one of their quarters or months

    def add_times(self, columns: Sequence[Any]) -> Any:
        """Return each row's time, from the numbers in the time columns."""
        return sum(columns[:1]) + sum(columns[1:]) / self.seasons


@dataclass(frozen=True)
class DerivedFeature:
    """An extra predictor, which is computed from another column."""

    column: Hashable
    cycle: str = ""  # for a date, the cycle whose phase is used: "hour", "weekday" or "season"
    word: str = ""  # only in files before format 4: the hash of a word whose presence in a text is used

    @property
    def variable(self) -> Variable:
        return Variable(labels=2 if self.word else 0, predicted=False)


@dataclass(frozen=True)
class Schema:
    columns: tuple[Column, ...]
    library: str  # of the fitted table: "pandas", "polars", "pyarrow" or "numpy"
    rows: int
    keys: Keys = field(default_factory=Keys)
    derived: tuple[DerivedFeature, ...] = ()

    @cached_property
    def table_columns(self) -> tuple[Column, ...]:
        """The table's columns, without index levels and row positions."""
        return tuple(column for column in self.columns if not column.outside)

    @cached_property
    def without_found_links(self) -> "Schema":
        """The same schema, with only the group and time that the user stated."""
        if not self.keys.found:
            return self
        group = tuple(name for name in self.keys.group if name not in self.keys.found)
        time = tuple(name for name in self.keys.time if name not in self.keys.found)
        columns = [column for column in self.columns if not column.outside or column.name in (*group, *time)]
        return replace(self, columns=tuple(columns), keys=Keys(group, time, self.keys.past_only))

    @cached_property
    def by_name(self) -> dict[Hashable, Column]:
        return {column.name: column for column in self.columns}

    @cached_property
    def engine_columns(self) -> tuple[Column, ...]:
        """The columns that the engine sees, in its order."""
        return tuple(column for column in self.columns if column.informs)

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        """All that the engine sees: the engine columns, and then the derived features."""
        return (
            *(column.variable for column in self.engine_columns),
            *(feature.variable for feature in self.derived),
        )

    @cached_property
    def group_constant_indices(self) -> list[int]:
        """The indices of the variables that are constant within each group."""
        return [index for index, column in enumerate(self.engine_columns) if column.per_group]

    def source_of(self, index: int) -> Hashable:
        """Return the name of the column that a variable comes from."""
        if index < len(self.engine_columns):
            return self.engine_columns[index].name
        return self.derived[index - len(self.engine_columns)].column
