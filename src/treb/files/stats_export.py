"""Write an Arrow table as an SPSS or Stata file, with whatever its codebook knows."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date, datetime, time
from pathlib import Path
from string import ascii_lowercase
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyreadstat

from treb.errors import TrebError
from treb.files.formats import Code, Codebook, Format
from treb.parse.column import is_text, python_values, text_of, unmixed
from treb.table.identifiers import EXACT_INTEGERS

SPSS_EPOCH = datetime(1582, 10, 14)
STATA_INTEGERS = 2_147_483_620
_LONGEST_NAME = {Format.SPSS: 64, Format.STATA: 32}
_ILLEGAL = {Format.SPSS: r"[^\w.@#$]", Format.STATA: r"\W"}
_RESERVED = {
    Format.SPSS: re.compile("(?i)all|and|by|eq|ge|gt|le|lt|ne|not|or|to|with"),
    Format.STATA: re.compile(
        "byte|double|float|if|in|int|long|str[0-9L].*|using|with|_(all|b|coef|cons|n|N|pi)"
    ),
}


@dataclass
class Variable:
    name: str
    cells: pd.Series
    label: str | None
    value_labels: dict[Code, str]
    missing: list[Any] = field(default_factory=list)  # as pyreadstat takes them for the format


def write_stats(table: pa.Table, extension: str, target: Path, codebook: Codebook) -> None:
    kind = Format.STATA if extension == ".dta" else Format.SPSS
    names = legal_names(table.column_names, kind)
    variables = [
        _variable(old, new, cells.combine_chunks(), kind, codebook)
        for old, new, cells in zip(table.column_names, names, table.columns, strict=True)
    ]

    def renamed(by_column: Mapping[str, Any]) -> dict[str, Any]:
        pairs = zip(table.column_names, names, strict=True)
        return {new: by_column[old] for old, new in pairs if by_column.get(old)}

    frame = pd.DataFrame({variable.name: variable.cells for variable in variables})
    missing = {variable.name: variable.missing for variable in variables if variable.missing}
    common: dict[str, Any] = {
        "file_label": codebook.title,
        "column_labels": [variable.label for variable in variables],
        "variable_value_labels": {each.name: each.value_labels for each in variables if each.value_labels},
        "variable_format": renamed(codebook.display_formats) if codebook.origin is kind else None,
    }
    try:
        if kind is Format.STATA:
            pyreadstat.write_dta(frame, target, missing_user_values=missing, **common)
        else:
            pyreadstat.write_sav(
                frame,
                target,
                compress=extension == ".zsav",
                row_compress=extension == ".sav",
                note=list(codebook.notes) or None,
                missing_ranges=missing,
                variable_measure=renamed(codebook.measures),
                variable_display_width=renamed(codebook.display_widths),
                **common,
            )
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        raise TrebError(f"The table cannot be written as {kind.value}: {error}") from None


def legal_names(names: list[str], kind: Format) -> list[str]:
    legal, taken = [], set()
    fold = str.lower if kind is Format.SPSS else str
    for name in names:
        stem = re.sub(f"(?:{_ILLEGAL[kind]})+", "_", name)
        starts_well = stem[:1].isalpha() or stem[:1] == ("@" if kind is Format.SPSS else "_")
        stem = stem if starts_well and not _RESERVED[kind].fullmatch(stem) else f"v{stem}"
        candidate, number = _cut(stem, _LONGEST_NAME[kind]).rstrip("."), 1
        while fold(candidate) in taken:
            number += 1
            candidate = f"{_cut(stem, _LONGEST_NAME[kind] - len(f'_{number}'))}_{number}"
        taken.add(fold(candidate))
        legal.append(candidate)
    return legal


def _cut(text: str, size: int) -> str:
    return text.encode()[:size].decode(errors="ignore")


def _variable(old: str, new: str, cells: pa.Array, kind: Format, codebook: Codebook) -> Variable:
    label = codebook.column_labels.get(old, old if old != new else None)
    labels = dict(codebook.value_labels.get(old, {}))
    if codebook.origin is Format.STATA and pa.types.is_union(cells.type):
        return _with_letters(new, python_values(cells), label, labels, kind)
    cells = unmixed(cells)
    if kind is Format.STATA:  # which labels whole numbers only
        whole = [code for code in labels if isinstance(code, int | float) and code % 1 == 0]
        return Variable(new, _series(cells), label, {int(code): labels[code] for code in whole})
    ranges = [tuple(map(_spss_code, ends)) for ends in codebook.missing_ranges.get(old, ())]
    missing = [low if low == high else {"lo": low, "hi": high} for low, high in ranges]
    usable = [code for code in labels if isinstance(code, str) == is_text(cells)]
    return Variable(new, _series(cells), label, {_spss_code(code): labels[code] for code in usable}, missing)


def _spss_code(code: Code | date | time) -> Code:
    """The codes of a date column are read as dates, but must be written as seconds."""
    if isinstance(code, time):
        code = datetime.combine(SPSS_EPOCH, code)
    if not isinstance(code, date):
        return code
    moment = code if isinstance(code, datetime) else datetime.combine(code, time.min)
    return (moment - SPSS_EPOCH).total_seconds()


def _with_letters(
    name: str, values: list[Any], label: str | None, labels: dict[Code, str], kind: Format
) -> Variable:
    """Stata's .a to .z. SPSS has none, and gets a declared range of codes above every value."""
    codes: dict[Any, Code] = {f".{letter}": letter for letter in ascii_lowercase}
    missing: list[Any] = list(ascii_lowercase)
    if kind is Format.SPSS:
        largest = max((abs(value) for value in values if isinstance(value, int | float)), default=0)
        first = 9 * 10 ** max(2, len(str(int(largest)))) + 1
        codes = {text: first + place for place, text in enumerate(codes)}
        missing = [{"lo": first, "hi": codes[".z"]}]
    cells = pd.Series(
        [codes.get(value, value) for value in values], dtype=object if kind is Format.STATA else float
    )
    return Variable(
        name, cells, label, {codes.get(code, code): text for code, text in labels.items()}, missing
    )


def _series(cells: pa.Array) -> pd.Series:
    """The cells in one of the few types that the two formats have."""
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    if pa.types.is_integer(cells.type) or pa.types.is_boolean(cells.type):
        largest = max(abs(bound or 0) for bound in pc.min_max(cells).as_py().values())
        if largest <= EXACT_INTEGERS:
            return pd.Series(cells.to_pylist(), dtype="Int32" if largest <= STATA_INTEGERS else float)
    elif pa.types.is_floating(cells.type) or pa.types.is_decimal(cells.type):
        return pd.Series(cells.to_pylist(), dtype=float)
    elif pa.types.is_timestamp(cells.type):
        return pd.Series(cells.cast(pa.timestamp("us"), safe=False).to_pandas())
    elif pa.types.is_date(cells.type) or pa.types.is_time(cells.type):
        return pd.Series(cells.to_pylist(), dtype=object)
    return pd.Series(map(text_of, cells.to_pylist()), dtype=object)
