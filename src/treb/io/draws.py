"""Multiple imputation in one long table, and the commands that open it in R, SPSS or Stata.

Copy 0 is the input with its blanks, and the draws follow. Every observed value is in every copy. A label has
one spelling, a category keeps its order, and text among numbers or dates moves to a column of its own.
"""

import re
import textwrap
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from treb.errors import TrebError
from treb.io import limits
from treb.io.exact import decoded, texts_of
from treb.io.export import check_exportable, export, export_pieces, inert
from treb.io.formats import Format, Metadata, TextStyle, format_of
from treb.parse.column import ParsedColumn, is_text, replaced
from treb.parse.texts import flags, given, matches, without
from treb.table.schema import WITHHELD, Column, Kind
from treb.table.values import spelling

Modelled = Mapping[str, Column]  # by the columns' names in the file

CATEGORIES = (Kind.CATEGORY, Kind.ORDERED)
LABELS = (*CATEGORIES, Kind.BOOLEAN, Kind.CONSTANT, Kind.TICK_BOX, Kind.GROUP)
SPSS_LABEL_BYTES = 120
COMMAND_WIDTH = 1000  # R's console cuts a line short at 4,096 bytes
WRITTEN_COPY_BY_COPY = (Format.TEXT, Format.PARQUET)
# Bytes of memory for a cell of each copy, in the other formats. pyreadstat takes cells as Python objects.
HELD_CELL_BYTES = {
    Format.FEATHER: 8,
    Format.JSON_LINES: 8,
    Format.WORKBOOK: 16,
    Format.SPSS: 32,
    Format.STATA: 32,
}
_R_READERS = {
    Format.WORKBOOK: "readxl::read_excel({}, trim_ws = FALSE, guess_max = 1048576)",
    Format.PARQUET: "arrow::read_parquet({})",
    Format.FEATHER: "arrow::read_feather({})",
    Format.JSON_LINES: "jsonlite::stream_in(file({}), verbose = FALSE)",
}
_R_SECONDS = (
    'function(x) ifelse(startsWith(x, "-"), -1, 1) * '
    'sapply(strsplit(x, ":"), function(hms) sum(abs(as.numeric(hms)) * 60^(2:0)))'
)


class Opening(NamedTuple):
    program: str
    commands: list[str]  # lines to paste, which must not be wrapped
    remarks: Sequence[str] = ()  # on the columns that were added


@dataclass(frozen=True)
class Stacking:
    """The columns that come first, as a program expects them."""

    copy: str  # the number of the copy, from 0
    row: str | None  # the number of the row within its copy, from 1

    @property
    def names(self) -> list[str]:
        return [self.copy, self.row] if self.row else [self.copy]

    def numbered(self, table: pa.Table, number: int) -> pa.Table:
        if self.row:
            table = table.add_column(0, self.row, [np.arange(1, len(table) + 1)])
        return table.add_column(0, self.copy, [np.full(len(table), number, np.int64)])

    def described(self, metadata: Metadata) -> Metadata:
        labels = dict(zip(self.names, ("Imputation Number", "Row Number"), strict=False))
        return replace(
            metadata,
            column_labels={**metadata.column_labels, **labels},
            value_labels={**metadata.value_labels, self.copy: {0: "Original data"}},
            measures={**metadata.measures, self.copy: "nominal"},
        )


MICE = Stacking(".imp", ".id")
# Stata keeps _mi_m and _mi_id for data that is already `mi set`, and makes them from these on import.
_OWN = {Format.SPSS: Stacking("Imputation_", None), Format.STATA: Stacking("mi_m", "mi_id")}


def stacking_for(name: Path) -> Stacking:
    return _OWN.get(format_of(name), MICE)


def check_stackable(names: Sequence[str], rows: int, blanks: int, draws: int, name: Path) -> None:
    """Refuse now what could not be written after the training."""
    fold = str.lower if format_of(name) is Format.SPSS else str
    added = set(map(fold, stacking_for(name).names))
    if taken := [column for column in names if fold(column) in added]:
        raise TrebError(f"`draws` adds a column named {taken[0]!r}, and the table has one. Rename it.")
    check_exportable(rows * (draws + 1), name)
    copy_bytes, remedy = 0, "Take fewer draws or rows."
    if format_of(name) not in WRITTEN_COPY_BY_COPY:
        copy_bytes = rows * len(names) * HELD_CELL_BYTES[format_of(name)]
        remedy = "Take fewer draws, or write .parquet or .csv, which hold one copy at a time."
    limits.check_draws(draws, len(names), blanks, copy_bytes, remedy)


def modelled_values(column: ParsedColumn, filled: pa.Table) -> pa.Array:
    """Return the observed values with the fills. Stray entries and declared missing codes are null."""
    rows, fills = column.fills(filled)
    return replaced(decoded(column.values).cast(decoded(fills).type), rows, decoded(fills))


def stray_entries(columns: Sequence[ParsedColumn], copy: pa.Table) -> dict[str, pa.Array]:
    """Return by column the entries, such as "see note" among numbers, that are null in a completed copy."""
    found = {}
    for column in columns:
        if column.unparsed_texts is not None:
            entries = without(column.unparsed_texts, given(copy[column.name].combine_chunks()) | column.blank)
            if given(entries).any():
                found[column.name] = entries
    return found


def text_column_name(name: str, taken: Collection[str]) -> str:
    """Name the column that keeps another column's stray entries."""
    text_name = f"{name}_text"
    while text_name in taken:
        text_name += "_"
    return text_name


def plain_numbers(values: pa.Array, cells: pa.Array, mark: str) -> pa.Array:
    """As text. A cell keeps its own if R reads that as the value: 1,50 stays, and 12% becomes 12."""
    cells = pc.utf8_trim_whitespace(texts_of(cells))
    readable = without(cells, ~matches(cells, f"-?[0-9]+([{mark}][0-9]+)?([eE][-+]?[0-9]+)?"))
    read = pc.replace_substring(readable, mark, ".").cast(pa.float64())
    is_right = flags(pc.equal(read, values.cast(pa.float64(), safe=False)))
    others = pc.replace_substring(texts_of(without(values, is_right)), ".", mark)
    return pc.if_else(is_right, cells, others)


def write_stacked(
    copies: Iterable[pa.Table],
    strays: Mapping[str, pa.Array],
    types: pa.Schema,
    modelled: Modelled,
    drawn: Collection[str],
    metadata: Metadata,
    name: Path,
    target: Path,
) -> Opening:
    """Write the copies one below the other, and return the commands that open the file.

    `strays` are the columns to add to each copy. `types` are those of the input's columns, before any was
    spelled for a text file. `drawn` names the columns with fills, and is read only after the last copy.
    """
    stacking, kind = stacking_for(name), format_of(name)
    metadata = stacking.described(metadata)
    labelled = [each for each in types.names if each in modelled and modelled[each].kind in LABELS]
    labels = {each: set[str]() for each in labelled if is_text(types.field(each))}

    def numbered_copies() -> Iterator[pa.Table]:
        for number, copy in enumerate(copies):
            for column, seen in labels.items():
                seen.update(copy[column].unique().drop_null().to_pylist())
            for column, entries in strays.items():
                copy = copy.append_column(column, entries)
            yield stacking.numbered(copy, number)

    if kind in WRITTEN_COPY_BY_COPY:
        export_pieces(numbered_copies(), name, target, metadata)
    else:
        table = pa.concat_tables(numbered_copies())
    levels = {column: _levels(seen, modelled[column]) for column, seen in labels.items()}
    if kind not in _OWN:
        if kind not in WRITTEN_COPY_BY_COPY:
            export(table, name, target, metadata)
        return Opening("R", list(_r(name, types, modelled, levels, metadata, bool(strays))))
    table, metadata = _described(table, modelled, levels, metadata, kind)
    export(table, name, target, metadata)
    if kind is Format.STATA:
        return Opening("Stata", _stata(name, target, table.column_names, drawn))
    file = name.as_posix().replace("'", "''")
    return Opening("SPSS", [f"GET FILE='{file}'.", f"SPLIT FILE LAYERED BY {stacking.copy}."])


def _levels(seen: set[str], model: Column) -> list[str]:
    """A saved model may not know them all, and a shareable one has placeholders for its rare ones."""
    known = [spelling(label) for code, label in enumerate(model.labels) if label != WITHHELD.format(code)]
    return known + sorted(seen - set(known))


def _described(
    table: pa.Table, modelled: Modelled, levels: Mapping[str, list[str]], metadata: Metadata, kind: Format
) -> tuple[pa.Table, Metadata]:
    """Stata models only numbers, and SPSS orders text by the alphabet, so such labels become codes."""
    value_labels, formats = dict(metadata.value_labels), dict(metadata.display_formats)
    missing, measures = dict(metadata.missing_ranges), dict(metadata.measures)
    for place, name in enumerate(table.column_names):
        role = modelled[name].kind if name in modelled else None
        if measures.get(name, "unknown") == "unknown" and role in (*CATEGORIES, Kind.NUMBER):
            measures[name] = {Kind.NUMBER: "scale", Kind.ORDERED: "ordinal"}.get(role, "nominal")
        labels = levels.get(name, [])
        is_short = all(len(label.encode()) <= SPSS_LABEL_BYTES for label in labels)
        if labels and (kind is Format.STATA or (role is Kind.ORDERED and is_short)):
            codes = pc.add(pc.index_in(table[name], pa.array(labels, table[name].type)), 1)
            table, old = table.set_column(place, name, codes), value_labels.get(name, {})
            value_labels[name] = {code: old.get(label, label) for code, label in enumerate(labels, 1)}
            formats[name], missing[name] = "", ()
        elif (
            is_text(table[name]) and table[name].null_count
        ):  # to SPSS, empty text is an answer like any other
            declared = [ends for ends in missing.get(name, ()) if ends != ("", "")]
            missing[name] = [*declared, ("", "")][:3]
    changed = replace(metadata, value_labels=value_labels, display_formats=formats, measures=measures)
    return table, replace(changed, missing_ranges=missing)


def _stata(name: Path, written: Path, columns: Sequence[str], drawn: Collection[str]) -> list[str]:
    import pyreadstat

    types = pyreadstat.read_dta(written, metadataonly=True)[1].readstat_variable_types
    pairs = zip(columns, types, strict=True)
    imputed = " ".join(new for old, new in pairs if old in drawn and types[new] != "string")
    file, stacking = (
        re.sub("[$`]", r"\\\g<0>", name.as_posix()),
        _OWN[Format.STATA],
    )  # or a macro would expand
    quoted = f'`"{file}"\'' if '"' in file else f'"{file}"'
    registered = f" imputed({imputed})" if imputed else ""
    return [
        f"use {quoted}, clear",
        f"mi import flong, m({stacking.copy}) id({stacking.row}){registered} clear",
    ]


def _r(
    name: Path,
    types: pa.Schema,
    modelled: Modelled,
    levels: Mapping[str, list[str]],
    metadata: Metadata,
    has_strays: bool,
) -> Iterator[str]:
    """Columns go by position, since R changes any name that a formula cannot take."""
    places = {each: place for place, each in enumerate(types.names, len(MICE.names) + 1)}
    file, is_delimited = _r_text(name.as_posix(), only_ascii=False), format_of(name) is Format.TEXT

    def convert(names: Iterable[str], function: str, first: Sequence[int] = ()) -> Iterator[str]:
        if chosen := [*first, *(places[each] for each in names)]:
            *lines, last = textwrap.wrap(f"i <- {_r_places(chosen)};", COMMAND_WIDTH)
            yield from lines
            yield f"{last} long[i] <- lapply(long[i], {function})"

    if is_delimited:
        style = metadata.text_style or TextStyle.of(name)
        yield f"long <- read.csv({file}, {', '.join(_r_arguments(style))})"
        mark = f', dec = "{style.decimal}"' * (style.decimal != ".")
        plain = [field.name for field in types if is_plain_number(field.type)]
        yield from convert(plain, f"type.convert, as.is = TRUE{mark}", first=(1, 2))
        yield from convert((field.name for field in types if pa.types.is_boolean(field.type)), "as.logical")
    else:
        yield f"long <- as.data.frame({_R_READERS[format_of(name)].format(file)})"
        yield "names(long) <- make.names(names(long), unique = TRUE)"
    if is_delimited or format_of(name) is Format.JSON_LINES:
        yield from convert((field.name for field in types if pa.types.is_date(field.type)), "as.Date")
        clocks = (
            each.name for each in types if pa.types.is_duration(each.type) or pa.types.is_time(each.type)
        )
        yield from convert(clocks, _R_SECONDS)
        stamps = [field for field in types if pa.types.is_timestamp(field.type)]
        yield from convert(
            (each.name for each in stamps if each.type.tz in (None, "UTC")), 'as.POSIXct, tz = "UTC"'
        )

    kinds = {each: modelled[each].kind for each in places if each in modelled}
    factors = [each for each in kinds if each in levels or kinds[each] in CATEGORIES]
    listed = []
    for each in filter(levels.__contains__, factors):
        labels, is_ordered = levels[each], kinds[each] is Kind.ORDERED
        written = _as_r_reads(labels, metadata) if is_delimited else labels
        if is_ordered or written != labels or labels != sorted(labels):
            listed.append(each)
            items = [
                f"long[[{places[each]}]] <- {'ordered' if is_ordered else 'factor'}(long[[{places[each]}]],"
            ]
            for argument, texts in {"levels": written, "labels": labels * (written != labels)}.items():
                items += _r_vector(argument, texts) if texts else []
            yield from _lines([*items[:-1], items[-1].removesuffix(",") + ")"])
    others = [each for each in factors if each not in listed]
    yield from convert((each for each in others if kinds[each] is Kind.ORDERED), "ordered")
    in_order = 'function(x) factor(x, sort(unique(x), method = "radix"))'  # the same in every locale
    yield from convert((each for each in others if kinds[each] is not Kind.ORDERED), in_order)
    # Columns of stray entries come after the input's, and are no part of the analysis.
    analysed = f"long[1:{len(MICE.names) + len(types)}]" if has_strays else "long"
    yield f"imp <- mice::as.mids({analysed})"


def is_plain_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def _as_r_reads(labels: list[str], metadata: Metadata) -> list[str]:
    written = labels if metadata.origin is Format.TEXT else inert(pa.array(labels, pa.string())).to_pylist()
    return [re.sub("\r\n?", "\n", label) for label in written]


def _r_arguments(style: TextStyle) -> Iterator[str]:
    if style.delimiter != ",":
        yield f"sep = {_r_text(style.delimiter)}"
    encoding = style.encoding.upper().replace("-LE", "LE").replace("-BE", "BE")
    marked = {"UTF-8": "UTF-8-BOM", "UTF-16LE": "UTF-16", "UTF-16BE": "UTF-16"} if style.bom else {}
    if (encoding := marked.get(encoding, encoding)) != "UTF-8":
        yield f'fileEncoding = "{encoding}"'
    yield from ('encoding = "UTF-8"', 'na.strings = ""', 'colClasses = "character"')


def _r_text(text: str, only_ascii: bool = True) -> str:
    def escaped(letter: str) -> str:
        if letter in '\\"\t\n':
            return "\\" + {"\t": "t", "\n": "n"}.get(letter, letter)
        is_plain = letter.isprintable() and (letter.isascii() or not only_ascii)
        return letter if is_plain else f"\\U{{{ord(letter):x}}}"

    return f'"{"".join(map(escaped, text))}"'


def _r_vector(argument: str, texts: Sequence[str]) -> list[str]:
    items = [f"{_r_text(text)}," for text in texts]
    items[0] = f"{argument} = c({items[0]}"
    return [*items[:-1], items[-1].removesuffix(",") + "),"]


def _r_places(places: Sequence[int]) -> str:
    runs = (
        [place for _, place in run] for _, run in groupby(enumerate(places), lambda pair: pair[1] - pair[0])
    )
    spans = [f"{run[0]}:{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    return spans[0] if len(spans) == 1 else f"c({', '.join(spans)})"


def _lines(items: Sequence[str]) -> list[str]:
    """Broken only between the items."""
    lines = [items[0]]
    for item in items[1:]:
        if len(lines[-1]) + len(item) < COMMAND_WIDTH:
            lines[-1] += f" {item}"
        else:
            lines.append(item)
    return lines
