"""Multiple imputation as one long table, and the R script that opens it.

Copy 0 is the input with its blanks, and the draws follow. Every observed value is in every copy. A label has
one spelling, a category keeps its order, and text among numbers or dates moves to a column of its own.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from treb.errors import TrebError
from treb.io import limits
from treb.io.export import check_exportable, escape_formulas, export_pieces, is_numeric
from treb.io.formats import Format, Metadata, TextStyle, format_of, text_style
from treb.parse.column import ParsedColumn, is_observed_value, is_text, with_nulls
from treb.table.schema import WITHHELD_LABEL, Column, Kind
from treb.table.values import label_text

Modelled = Mapping[str, Column]  # what the model made of each column, by its name in the file

MAX_R_LINE = 1000  # characters; R's console cuts a line short at 4,096 bytes

CATEGORIES = (Kind.CATEGORY, Kind.ORDERED)
LABELS = (*CATEGORIES, Kind.BOOLEAN, Kind.CONSTANT, Kind.TICK_BOX, Kind.GROUP)
# The columns that number the copies from 0, and their rows from 1, as each program expects them.
# Stata keeps _mi_m and _mi_id for data that is already `mi set`, and makes them from these on import.
NUMBERING = {Format.SPSS: ("Imputation_",), Format.STATA: ("mi_m", "mi_id")}
MICE_NUMBERING = (".imp", ".id")

_R_READERS = {
    Format.PARQUET: "arrow::read_parquet({})",
    Format.FEATHER: "arrow::read_feather({})",
    Format.JSON_LINES: "jsonlite::stream_in(file({}), verbose = FALSE)",
    Format.WORKBOOK: "readxl::read_excel({}, trim_ws = FALSE, guess_max = 1048576)",
}
_R_TO_SECONDS = (
    'function(x) ifelse(startsWith(x, "-"), -1, 1) * '
    'sapply(strsplit(x, ":"), function(hms) sum(abs(as.numeric(hms)) * 60^(2:0)))'
)
_R_TO_FACTOR = 'function(x) factor(x, sort(unique(x), method = "radix"))'  # the same in every locale
_R_BREAK = "\n"  # marks where a long command may be wrapped
_R_ESCAPES = {"\\": "\\\\", '"': '\\"', "\t": "\\t", "\n": "\\n"}


class OpeningCommands(NamedTuple):
    """How to open a file of draws."""

    program: str
    commands: list[str]  # lines to paste, which must not be wrapped
    remarks: Sequence[str] = ()  # on the columns that were added


def check_stackable(names: Sequence[str], rows: int, blanks: int, draws: int, name: Path) -> None:
    """Refuse now the draws that could not be written after the training."""
    file_format = format_of(name)
    fold_case = str.lower if file_format is Format.SPSS else str
    added = set(map(fold_case, NUMBERING.get(file_format, MICE_NUMBERING)))
    if taken := [column for column in names if fold_case(column) in added]:
        raise TrebError(f"`draws` adds a column named {taken[0]!r}, and the table has one. Rename it.")
    check_exportable(rows * (draws + 1), name)
    copy_bytes = rows * len(names) * file_format.value.memory_per_written_cell
    remedy = ", or write .parquet or .csv, which hold one copy at a time" if copy_bytes else " or rows"
    limits.check_draws(draws, len(names), blanks, copy_bytes, f"Take fewer draws{remedy}.")


class Stack:
    """The copies of a table, which are made one at a time as they are written."""

    def __init__(
        self,
        columns: Sequence[ParsedColumn],
        draws: Iterator[tuple[pa.Table, pa.Table]],
        modelled: Modelled,
        name: Path,
        metadata: Metadata,
        respell: Callable[[pa.Table, pa.Table, Path], pa.Table],
    ) -> None:
        """Each of the `draws` is its fills and its copy. `respell` gives a copy as the file holds it."""
        self.name, self.numbering = name, NUMBERING.get(format_of(name), MICE_NUMBERING)
        labels = dict(zip(self.numbering, ("Imputation Number", "Row Number"), strict=False))
        self.metadata = replace(
            metadata,
            column_labels={**metadata.column_labels, **labels},
            value_labels={**metadata.value_labels, self.numbering[0]: {0: "Original data"}},
        )
        self.kinds = {name: column.kind for name, column in modelled.items()}
        self._columns, self._modelled, self._respell = columns, modelled, respell
        filled, copy = next(draws)
        self._draws = chain([(filled, copy)], draws)
        self.schema = copy.schema

        self.added_columns: dict[str, pa.Array] = {}  # of the texts, such as "see note", among numbers
        self._remarks = []
        for column, values in zip(columns, copy.columns, strict=True):
            if column.unparsed_texts is None:
                continue
            texts = with_nulls(column.unparsed_texts, is_observed_value(values) | column.blank)
            if count := is_observed_value(texts).sum():
                added = f"{column.name}_text"
                while added in copy.column_names or added in self.added_columns:
                    added += "_"
                self.added_columns[added] = texts
                self._remarks.append(
                    f"The unparsed entries of {column.name!r} ({count:,}) are missing there in every "
                    f"copy, so that it can be analysed. They are kept in the added column {added!r}."
                )

        # These are complete only after the last copy.
        self.drawn_columns = set[str]()
        labelled = [
            item.name for item in self.schema if is_text(item) and self.kinds.get(item.name) in LABELS
        ]
        self._seen_labels = {name: set[str]() for name in labelled}

    def write(self, target: Path) -> OpeningCommands:
        if format_of(self.name) in NUMBERING:
            program, commands = format_of(self.name).module.write_stack(self, target)
            return OpeningCommands(program, commands, self._remarks)
        export_pieces(self.copies(), self.name, target, self.metadata)
        return OpeningCommands("R", list(_r_script(self)), self._remarks)

    def copies(self) -> Iterator[pa.Table]:
        for number, (filled, copy) in enumerate(self._draws, 1):
            drawn_rows = {column.name: column.fills(filled)[0] for column in self._columns}
            self.drawn_columns.update(name for name, rows in drawn_rows.items() if len(rows))
            for name, labels in self._seen_labels.items():
                labels.update(copy[name].unique().drop_null().to_pylist())
            copy = self._respell(copy, filled, self.name)
            if number == 1:  # copy 0 is made from a draw, since the fills may have widened a column's type
                pairs = zip(copy.columns, drawn_rows.values(), strict=True)
                cells = [with_nulls(cells, np.isin(np.arange(len(copy)), rows)) for cells, rows in pairs]
                yield self._add_columns(pa.table(cells, schema=copy.schema), 0)
            yield self._add_columns(copy, number)

    def _add_columns(self, copy: pa.Table, number: int) -> pa.Table:
        numbers = np.full(len(copy), number, np.int64), np.arange(1, len(copy) + 1)
        for position, name in enumerate(self.numbering):
            copy = copy.add_column(position, name, [numbers[position]])
        for name, texts in self.added_columns.items():
            copy = copy.append_column(name, texts)
        return copy

    def levels(self) -> dict[str, list[str]]:
        """Return the labels of each column of text labels, in order, once all the copies have been made."""
        levels = {}
        for name, seen in self._seen_labels.items():
            # A saved model may not know them all, and a shareable one has placeholders for its rare ones.
            labels = enumerate(self._modelled[name].labels)
            known = [label_text(label) for code, label in labels if label != WITHHELD_LABEL.format(code)]
            levels[name] = known + sorted(seen - set(known))
        return levels


def _r_script(stack: Stack) -> Iterator[str]:
    """Yield the commands that read a written stack as `long`, restore its types, and hand it to mice."""
    # Columns go by position, since R changes any name that a formula cannot take.
    fields = dict(enumerate(stack.schema, 1 + len(stack.numbering)))

    def having(has_type: Callable[[pa.DataType], bool]) -> list[int]:
        return [position for position, item in fields.items() if has_type(item.type)]

    file, file_format = _r_string(stack.name.as_posix(), only_ascii=False), format_of(stack.name)
    if file_format is Format.TEXT:
        style = text_style(stack.name, stack.metadata)
        yield f"long <- read.csv({file}, {', '.join(_read_csv_arguments(style))})"
        decimal = "" if style.decimal == "." else f', dec = "{style.decimal}"'
        yield from _r_convert([1, 2, *having(is_numeric)], f"type.convert, as.is = TRUE{decimal}")
        yield from _r_convert(having(pa.types.is_boolean), "as.logical")
    else:
        yield f"long <- as.data.frame({_R_READERS[file_format].format(file)})"
        yield "names(long) <- make.names(names(long), unique = TRUE)"
    if file_format.value.is_text:
        clocks = having(lambda kind: pa.types.is_duration(kind) or pa.types.is_time(kind))
        moments = having(lambda kind: pa.types.is_timestamp(kind) and kind.tz in (None, "UTC"))
        yield from _r_convert(having(pa.types.is_date), "as.Date")
        yield from _r_convert(clocks, _R_TO_SECONDS)
        yield from _r_convert(moments, 'as.POSIXct, tz = "UTC"')

    levels, ordered, unordered = stack.levels(), list[int](), list[int]()
    for position, item in fields.items():
        is_ordered = stack.kinds.get(item.name) is Kind.ORDERED
        as_read = labels = levels.get(item.name, [])
        if file_format is Format.TEXT:
            if stack.metadata.origin is not Format.TEXT:
                as_read = escape_formulas(pa.array(labels, pa.string())).to_pylist()
            as_read = [re.sub("\r\n?", "\n", label) for label in as_read]
        if labels and (is_ordered or as_read != labels or labels != sorted(labels)):
            column, function = f"long[[{position}]]", "ordered" if is_ordered else "factor"
            renaming = f", labels = {_r_vector(labels)}" if as_read != labels else ""
            yield from _r_lines(f"{column} <- {function}({column}, levels = {_r_vector(as_read)}{renaming})")
        elif item.name in levels or stack.kinds.get(item.name) in CATEGORIES:
            (ordered if is_ordered else unordered).append(position)
    yield from _r_convert(ordered, "ordered")
    yield from _r_convert(unordered, _R_TO_FACTOR)
    # The added columns come after the input's, and are no part of the analysis.
    yield f"imp <- mice::as.mids({f'long[1:{max(fields)}]' if stack.added_columns else 'long'})"


def _read_csv_arguments(style: TextStyle) -> Iterator[str]:
    if style.delimiter != ",":
        yield f"sep = {_r_string(style.delimiter)}"
    encoding = style.encoding.upper().replace("-LE", "LE").replace("-BE", "BE")
    if style.bom:
        encoding = {"UTF-8": "UTF-8-BOM", "UTF-16LE": "UTF-16", "UTF-16BE": "UTF-16"}.get(encoding, encoding)
    if encoding != "UTF-8":
        yield f'fileEncoding = "{encoding}"'
    yield from ('encoding = "UTF-8"', 'na.strings = ""', 'colClasses = "character"')


def _r_convert(positions: Sequence[int], function: str) -> list[str]:
    """Apply a function to some columns. Runs of them are written as ranges, as in c(1:3, 7)."""
    if not positions:
        return []
    runs = np.split(np.array(positions), np.flatnonzero(np.diff(positions) != 1) + 1)
    spans = f",{_R_BREAK}".join(f"{run[0]}:{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
    return _r_lines(
        f"i <- {f'c({spans})' if len(runs) > 1 else spans}; long[i] <- lapply(long[i], {function})"
    )


def _r_vector(texts: Sequence[str]) -> str:
    return f"c({f',{_R_BREAK}'.join(map(_r_string, texts))})"


def _r_lines(command: str) -> list[str]:
    """Wrap a command, but only at the places that are marked, and so never within a label."""
    lines = [""]
    for item in command.split(_R_BREAK):
        if lines[-1] and len(lines[-1]) + len(item) >= MAX_R_LINE:
            lines.append("")
        lines[-1] += f" {item}" if lines[-1] else item
    return lines


def _r_string(text: str, only_ascii: bool = True) -> str:
    def escape(letter: str) -> str:
        is_plain = letter.isprintable() and (letter.isascii() or not only_ascii)
        return _R_ESCAPES.get(letter, letter if is_plain else f"\\U{{{ord(letter):x}}}")

    return f'"{"".join(map(escape, text))}"'
