"""Multiple imputation as one long table, and the R script that opens it.

Copy 0 is the input with its blanks, and the draws follow. Every observed value is in every copy. A label has
one spelling, a category keeps its order, and text among numbers or dates moves to a column of its own.
"""

import textwrap
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from treb.errors import TrebError
from treb.io import limits
from treb.io.export import check_exportable
from treb.io.formats import Metadata, format_of
from treb.parse.column import ParsedColumn, is_observed_value, is_text, with_nulls
from treb.table.schema import WITHHELD_LABEL, Column, Kind
from treb.table.values import label_text

Modelled = Mapping[str, Column]  # what the model made of each column, by its name in the file

MAX_R_LINE = 1000  # characters; R's console cuts a line short at 4,096 bytes

CATEGORIES = (Kind.CATEGORY, Kind.ORDERED)
LABELS = (*CATEGORIES, Kind.BOOLEAN, Kind.CONSTANT, Kind.TICK_BOX, Kind.GROUP)
_R_TO_SECONDS = (
    'function(x) ifelse(startsWith(x, "-"), -1, 1) * '
    'sapply(strsplit(x, ":"), function(hms) sum(abs(as.numeric(hms)) * 60^(2:0)))'
)
_R_TO_FACTOR = 'function(x) factor(x, sort(unique(x), method = "radix"))'  # the same in every locale
_R_ESCAPES = {"\\": "\\\\", '"': '\\"', "\t": "\\t", "\n": "\\n"}


class OpeningCommands(NamedTuple):
    """How to open a file of draws."""

    program: str
    commands: list[str]  # lines to paste, which must not be wrapped
    remarks: Sequence[str] = ()  # on the columns that were added


@dataclass(frozen=True)
class Stacking:
    """The columns that come first in a file of draws, as a program expects them."""

    copy: str  # holds the number of the copy, from 0
    row: str | None  # holds the number of the row within its copy, from 1
    ignores_case: bool = False  # whether the program takes names that differ only in case for the same

    @property
    def names(self) -> list[str]:
        return [self.copy, self.row] if self.row else [self.copy]

    def add_numbers(self, table: pa.Table, number: int) -> pa.Table:
        """Put the numbers of the copy and of its rows before a table's columns."""
        if self.row:
            table = table.add_column(0, self.row, [np.arange(1, len(table) + 1)])
        return table.add_column(0, self.copy, [np.full(len(table), number, np.int64)])

    def add_labels(self, metadata: Metadata) -> Metadata:
        labels = dict(zip(self.names, ("Imputation Number", "Row Number"), strict=False))
        return replace(
            metadata,
            column_labels={**metadata.column_labels, **labels},
            value_labels={**metadata.value_labels, self.copy: {0: "Original data"}},
            measures={**metadata.measures, self.copy: "nominal"},
        )


MICE = Stacking(".imp", ".id")


def check_stackable(names: Sequence[str], rows: int, blanks: int, draws: int, name: Path) -> None:
    """Refuse now the draws that could not be written after the training."""
    file_format = format_of(name)
    writer = file_format.import_class()
    fold_case = str.lower if writer.stacking.ignores_case else str
    added = set(map(fold_case, writer.stacking.names))
    if taken := [column for column in names if fold_case(column) in added]:
        raise TrebError(f"`draws` adds a column named {taken[0]!r}, and the table has one. Rename it.")
    check_exportable(rows * (draws + 1), name)
    if file_format.value.is_streamed:
        copy_bytes = 0
        remedy = "Take fewer draws or rows."
    else:
        copy_bytes = rows * len(names) * writer.memory_per_written_cell
        remedy = "Take fewer draws, or write .parquet or .csv, which hold one copy at a time."
    limits.check_draws(draws, len(names), blanks, copy_bytes, remedy)


@dataclass
class Stack:
    """The copies of a table, which are made one at a time as they are written."""

    copies: Iterable[pa.Table]
    schema: pa.Schema  # of the input's columns, before any was spelled for a text file
    modelled: Modelled
    drawn_columns: Collection[str]  # those with fills, complete only after the last copy
    stacking: Stacking
    metadata: Metadata
    added_columns: dict[str, pa.Array] = field(default_factory=dict)  # the same in every copy
    _seen_labels: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))

    def kind(self, name: str) -> Kind | None:
        return self.modelled[name].kind if name in self.modelled else None

    def keep_unparsed_values(self, columns: Sequence[ParsedColumn], copy: pa.Table) -> list[str]:
        """Add columns for the texts, such as "see note" among numbers, that a copy lacks, and say so."""
        remarks = []
        for column in columns:
            if column.unparsed_texts is None:
                continue
            texts = with_nulls(
                column.unparsed_texts, is_observed_value(copy[column.name].combine_chunks()) | column.blank
            )
            if not is_observed_value(texts).any():
                continue
            name = f"{column.name}_text"
            while name in copy.column_names or name in self.added_columns:
                name += "_"
            self.added_columns[name] = texts
            remarks.append(
                f"The unparsed entries of {column.name!r} ({is_observed_value(texts).sum():,}) "
                "are missing there in every "
                f"copy, so that it can be analysed. They are kept in the added column {name!r}."
            )
        return remarks

    def numbered_copies(self) -> Iterator[pa.Table]:
        """Yield each copy as the file holds it."""
        labelled = [item.name for item in self.schema if is_text(item) and self.kind(item.name) in LABELS]
        for number, copy in enumerate(self.copies):
            for name in labelled:
                self._seen_labels[name].update(copy[name].unique().drop_null().to_pylist())
            for name, texts in self.added_columns.items():
                copy = copy.append_column(name, texts)
            yield self.stacking.add_numbers(copy, number)

    def levels(self) -> dict[str, list[str]]:
        """Return the labels of each column of text labels, in order, once all the copies have been made."""
        levels = {}
        for name, seen in self._seen_labels.items():
            # A saved model may not know them all, and a shareable one has placeholders for its rare ones.
            labels = enumerate(self.modelled[name].labels)
            known = [label_text(label) for code, label in labels if label != WITHHELD_LABEL.format(code)]
            levels[name] = known + sorted(seen - set(known))
        return levels


class RScript:
    """Build the commands that read a written stack as `long`, restore its types, and hand it to mice."""

    def __init__(self, stack: Stack, name: Path) -> None:
        self.stack = stack
        self.name = name
        self.file = r_string(name.as_posix(), only_ascii=False)
        self.lines: list[str] = []
        # Columns go by position, since R changes any name that a formula cannot take.
        names = [*MICE.names, *stack.schema.names]
        self._positions = {column: position for position, column in enumerate(names, 1)}

    def read_with(self, reader: str) -> None:
        self.lines.append(f"long <- as.data.frame({reader.format(self.file)})")
        self.lines.append("names(long) <- make.names(names(long), unique = TRUE)")

    def columns(self, has_type: Callable[[pa.DataType], bool]) -> list[str]:
        return [item.name for item in self.stack.schema if has_type(item.type)]

    def convert(self, names: Sequence[str], function: str) -> None:
        """Apply an R function to each of the named columns."""
        if names:
            positions = _r_integers([self._positions[name] for name in names])
            self.lines += textwrap.wrap(f"i <- {positions};", MAX_R_LINE)
            self.lines[-1] += f" long[i] <- lapply(long[i], {function})"

    def parse_times(self) -> None:
        """Convert the dates and times of a format that stores them as text."""
        clocks = self.columns(lambda kind: pa.types.is_duration(kind) or pa.types.is_time(kind))
        moments = self.columns(lambda kind: pa.types.is_timestamp(kind) and kind.tz in (None, "UTC"))
        self.convert(self.columns(pa.types.is_date), "as.Date")
        self.convert(clocks, _R_TO_SECONDS)
        self.convert(moments, 'as.POSIXct, tz = "UTC"')

    def finish(self, as_read: Callable[[list[str]], list[str]] = list) -> list[str]:
        """Make the factors and return the script. `as_read` gives some labels as R finds them in the file."""
        levels = self.stack.levels()
        ordered: list[str] = []
        unordered: list[str] = []
        for name in self.stack.schema.names:
            kind = self.stack.kind(name)
            is_ordered = kind is Kind.ORDERED
            labels = levels.get(name, [])
            if name in levels and (is_ordered or as_read(labels) != labels or labels != sorted(labels)):
                self._list_levels(name, "ordered" if is_ordered else "factor", as_read(labels), labels)
            elif is_ordered:
                ordered.append(name)
            elif name in levels or kind in CATEGORIES:
                unordered.append(name)
        self.convert(ordered, "ordered")
        self.convert(unordered, _R_TO_FACTOR)
        # The added columns come after the input's, and are no part of the analysis.
        analysed = f"long[1:{len(self._positions)}]" if self.stack.added_columns else "long"
        return [*self.lines, f"imp <- mice::as.mids({analysed})"]

    def _list_levels(self, name: str, function: str, as_read: list[str], labels: list[str]) -> None:
        column = f"long[[{self._positions[name]}]]"
        items = [f"{column} <- {function}({column},", *_r_vector_argument("levels", as_read)]
        if as_read != labels:
            items += _r_vector_argument("labels", labels)
        items[-1] = items[-1].removesuffix(",") + ")"
        self.lines.append(items[0])
        for item in items[1:]:  # lines break only between items, never within a label
            if len(self.lines[-1]) + len(item) < MAX_R_LINE:
                self.lines[-1] += f" {item}"
            else:
                self.lines.append(item)


def r_string(text: str, only_ascii: bool = True) -> str:
    def escape(letter: str) -> str:
        if letter in _R_ESCAPES:
            return _R_ESCAPES[letter]
        is_plain = letter.isprintable() and (letter.isascii() or not only_ascii)
        return letter if is_plain else f"\\U{{{ord(letter):x}}}"

    return f'"{"".join(map(escape, text))}"'


def _r_vector_argument(argument: str, texts: Sequence[str]) -> list[str]:
    """Return `argument = c("a", "b"),` with an item for each text."""
    items = [f"{r_string(text)}," for text in texts]
    if items:
        items[0] = f"{argument} = c({items[0]}"
        items[-1] = items[-1].removesuffix(",") + "),"
    return items


def _r_integers(numbers: Sequence[int]) -> str:
    """Write rising numbers with their runs as ranges, as in c(1:3, 7)."""
    runs = np.split(np.array(numbers), np.flatnonzero(np.diff(numbers) != 1) + 1)
    spans = [f"{run[0]}:{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    return spans[0] if len(spans) == 1 else f"c({', '.join(spans)})"
