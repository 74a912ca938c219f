"""The registry of formats, and all that is known of a file from its name. Nothing here loads Arrow."""

import codecs
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from importlib import import_module
from pathlib import Path
from types import ModuleType

from treb.errors import TrebError, require_extra

Code = float | str  # a value that SPSS or Stata gives a label to, or declares missing

DELIMITERS = {",": "comma", ";": "semicolon", "\t": "tab", "|": "bar", " ": "space"}
READ_ONLY_EXTENSIONS = (".xls", ".ods")  # their filled copies are .xlsx


@dataclass(frozen=True)
class FormatSpec:
    """What must be known of a format before its module is imported."""

    description: str
    module: str  # in this package
    extensions: tuple[str, ...]
    options: tuple[str, ...] = ()  # the reading options that it takes, of those that only some formats do
    is_streamed: bool = False  # whether it can be read and written a chunk at a time
    is_text: bool = False  # whether it is lines of text, which may be gzipped
    memory_per_written_cell: int = 0  # in bytes, if it cannot be written a piece at a time

    def __str__(self) -> str:
        return self.description


class Format(Enum):
    """Every format. Its module has `read` and `write`, and if it is streamed also `stream` and `exceeds`."""

    TEXT = FormatSpec(
        "delimited text",
        "delimited",
        (".csv", ".tsv", ".tab", ".data", ".dat", ".txt"),
        options=("delimiter", "header_row", "no_header"),
        is_streamed=True,
        is_text=True,
    )
    PARQUET = FormatSpec("Parquet", "parquet", (".parquet", ".pq"), is_streamed=True)
    FEATHER = FormatSpec("Feather", "arrow", (".feather", ".arrow", ".ipc"))
    JSON_LINES = FormatSpec("JSON Lines", "json_lines", (".jsonl", ".ndjson"), is_text=True)
    WORKBOOK = FormatSpec(
        "an Excel workbook",
        "workbook",
        (".xlsx", ".xlsm", *READ_ONLY_EXTENSIONS),
        options=("sheet", "header_row", "no_header"),
        memory_per_written_cell=16,
    )
    SPSS = FormatSpec("SPSS", "stats", (".sav", ".zsav"), memory_per_written_cell=32)
    STATA = FormatSpec("Stata", "stats", (".dta",), memory_per_written_cell=32)

    @property
    def module(self) -> ModuleType:
        return import_module(f"treb.io.{self.value.module}")


_BY_EXTENSION = {ending: member for member in Format for ending in member.value.extensions}
# These are refused. Any other unknown extension is taken for delimited text.
_UNSUPPORTED = {
    *(".xlsb", ".numbers", ".json", ".xml", ".html", ".pdf", ".pkl", ".rds", ".rdata", ".sas7bdat"),
    *(".zip", ".7z", ".tar", ".tgz", ".bz2", ".xz", ".zst", ".treb"),
    *(".db", ".sqlite", ".sqlite3", ".duckdb", ".mdb", ".accdb"),
}


@dataclass(frozen=True)
class TextStyle:
    delimiter: str
    encoding: str = "utf-8"
    bom: str = ""  # the byte-order mark, or nothing
    line_end: str = "\r\n"
    decimal: str = "."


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
    feather_compression: str = "lz4"
    text_style: TextStyle | None = None


NO_METADATA = Metadata()


def format_of(path: Path) -> Format:
    """Return the format that a file's extension names, or refuse the name."""
    file_format = _BY_EXTENSION.get(extension(path), Format.TEXT)
    if extension(path) in _UNSUPPORTED or (is_gzip(path) and not file_format.value.is_text):
        raise TrebError(
            f"{path} is in no format that treb knows. "
            "Use .csv, .csv.gz, .parquet, .feather, .jsonl, .xlsx, .sav or .dta."
        )
    if file_format in (Format.SPSS, Format.STATA):
        require_extra("stats", f"A {extension(path)} file", "pyreadstat", "pandas")
    return file_format


def check_writable_format(name: Path) -> None:
    format_of(name)
    if extension(name) in READ_ONLY_EXTENSIONS:
        raise TrebError(f"treb reads {extension(name)} files, but cannot write {name}. Write .xlsx.")


def extension(path: Path) -> str:
    """Return the extension in lower case, without any .gz."""
    return (path.with_suffix("") if is_gzip(path) else path).suffix.lower()


def is_gzip(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip"


def has_known_extension(path: Path) -> bool:
    return extension(path) in _BY_EXTENSION


def is_tabbed(path: Path) -> bool:
    return extension(path) in (".tsv", ".tab")


def text_style(name: Path, metadata: Metadata) -> TextStyle:
    return metadata.text_style or TextStyle("\t" if is_tabbed(name) else ",")


def parse_delimiter(text: str) -> str:
    """Return the character that the `delimiter` option stands for."""
    by_name = {name: delimiter for delimiter, name in DELIMITERS.items()} | {"\\t": "\t", "pipe": "|"}
    delimiter = by_name.get(text.lower(), text)
    if len(delimiter) != 1 or delimiter in '"\r\n':
        raise TrebError(
            f"`delimiter` is one character, or one of {', '.join(DELIMITERS.values())}, not {text!r}."
        )
    return delimiter


def parse_encoding(encoding: str) -> str:
    """Return the codec that the `encoding` option stands for."""
    try:
        name = codecs.lookup(encoding).name
        "".encode(name)  # refuses a codec that is not for text
    except LookupError:
        raise TrebError(f"`encoding` names {encoding!r}, which is no known encoding.") from None
    return "utf-8" if name in ("ascii", "utf-8-sig") else name
