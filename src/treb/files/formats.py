"""A file's name picks its format. Some formats know more of a table than its cells."""

import gzip
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import Self

from treb.errors import TrebError, require_extra

Code = float | str


class Format(Enum):
    TEXT = "delimited text"
    PARQUET = "Parquet"
    WORKBOOK = "an Excel workbook"
    SPSS = "SPSS"
    STATA = "Stata"


_BY_EXTENSION = {
    **dict.fromkeys((".parquet", ".pq"), Format.PARQUET),
    **dict.fromkeys((".xlsx", ".xlsm"), Format.WORKBOOK),
    **dict.fromkeys((".sav", ".zsav"), Format.SPSS),
    ".dta": Format.STATA,
}
# Every other extension is taken for delimited text, as .data and .txt are.
_UNSUPPORTED = {
    *(".xls", ".xlsb", ".ods", ".numbers", ".json", ".jsonl", ".xml", ".html", ".pdf", ".feather", ".arrow"),
    *(".pkl", ".rds", ".rdata", ".sas7bdat", ".zip", ".bz2", ".xz", ".zst", ".treb"),
}


def is_gzip(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def extension(path: Path) -> str:
    """In lower case, and without any .gz."""
    return (path.with_suffix("") if is_gzip(path) else path).suffix.lower()


def is_tabbed(path: Path) -> bool:
    return extension(path) in (".tsv", ".tab")


def format_of(path: Path) -> Format:
    found = _BY_EXTENSION.get(extension(path), Format.TEXT)
    if extension(path) in _UNSUPPORTED or (is_gzip(path) and found is not Format.TEXT):
        raise TrebError(
            f"{path} is in no format that treb knows. Use .csv, .csv.gz, .parquet, .xlsx, .sav or .dta."
        )
    if found in (Format.SPSS, Format.STATA):
        require_extra("stats", f"A {extension(path)} file", "pyreadstat", "pandas")
    return found


def write_bytes(pieces: Iterable[bytes], name: Path, target: Path) -> None:
    try:
        with target.open("wb") as file:
            if is_gzip(name):  # with no name or time inside, so that one table gives one file
                with gzip.GzipFile("", "wb", compresslevel=6, fileobj=file, mtime=0) as stream:
                    stream.writelines(pieces)
            else:
                file.writelines(pieces)
    except UnicodeEncodeError as error:
        letters = error.object[error.start : error.end]
        raise TrebError(
            f"A fill has {letters!r}, which does not exist in the table's encoding. Save the table as UTF-8."
        ) from None


@dataclass(frozen=True)
class TextStyle:
    delimiter: str
    encoding: str = "utf-8"
    bom: str = ""  # the byte-order mark, or nothing
    line_end: str = "\r\n"
    decimal: str = "."

    @classmethod
    def of(cls, name: Path) -> Self:
        return cls("\t" if is_tabbed(name) else ",")


@dataclass(frozen=True)
class Metadata:
    """What a file knows beside its cells. The mappings are by column name, and may leave out any column."""

    origin: Format | None = None
    title: str = ""
    notes: Sequence[str] = ()
    column_labels: Mapping[str, str] = field(default_factory=dict)
    value_labels: Mapping[str, Mapping[Code, str]] = field(default_factory=dict)
    missing_ranges: Mapping[str, Sequence[tuple[Code, Code]]] = field(default_factory=dict)  # of SPSS
    measures: Mapping[str, str] = field(default_factory=dict)
    display_formats: Mapping[str, str] = field(default_factory=dict)  # in the origin's own notation
    display_widths: Mapping[str, int] = field(default_factory=dict)
    weight: str | None = None  # the column that SPSS weights the cases by
    compression: str = "snappy"  # of Parquet
    text_style: TextStyle | None = None


NO_METADATA = Metadata()
