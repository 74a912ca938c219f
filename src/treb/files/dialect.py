"""How a text file separates and quotes its fields."""

import _csv
import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, product

import clevercsv

from treb.errors import TrebError
from treb.parse.numbers import looks_like_number

DELIMITERS = {",": "comma", ";": "semicolon", "\t": "tab", "|": "bar", " ": "space"}
SAMPLE_CHARACTERS = 20_000
SAMPLE_LINES = 5  # at least, however long they are
LONGEST_FIELD = 2**31 - 1
SEP_LINE = re.compile(r'(?i)"?sep=([^\r\n])"?[^\w\r\n]*(\r\n|\r|\n)')


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quote: str = '"'
    escape: str | None = None
    skips_spaces: bool = True  # False where one space is the delimiter, so that two mean a blank

    def reader(self, lines: Iterable[str], strict: bool = False) -> "_csv.Reader":
        csv.field_size_limit(LONGEST_FIELD)
        return csv.reader(
            lines,
            delimiter=self.delimiter,
            quotechar=self.quote,
            escapechar=self.escape,
            skipinitialspace=self.skips_spaces,
            strict=strict,
        )

    def is_well_quoted(self, lines: list[str]) -> bool:
        try:
            list(self.reader(lines, strict=True))
        except csv.Error:
            return False
        return True

    @cached_property
    def _field(self) -> re.Pattern[str]:
        delimiter, quote = re.escape(self.delimiter), re.escape(self.quote)
        escaped = f"{re.escape(self.escape)}.|" if self.escape else ""
        quoted = f"{quote}(?:{escaped}{quote}{quote}|[^{quote}])*+{quote}"
        spaces = " *+" if self.skips_spaces else ""
        return re.compile(f"(?s){spaces}(?:{quoted})?(?:{escaped}[^{delimiter}])*+{delimiter}?")

    def starts(self, record: str) -> list[int]:
        """Where each field of a record starts, and where one more would. It splits as `reader` does."""
        # Each match ends with its delimiter. In the last one, the line break takes that place.
        return [0, *accumulate(map(len, self._field.findall(record + "\n")))]

    def needs_quotes(self, text: str) -> bool:
        return any(mark in text for mark in (self.delimiter, self.quote, "\n", "\r", self.escape or "\n"))

    def quoted(self, text: str) -> str:
        if self.escape:
            text = text.replace(self.escape, self.escape * 2)
        return self.quote + text.replace(self.quote, (self.escape or self.quote) + self.quote) + self.quote


def delimiter_named(text: str) -> str:
    by_name = {name: delimiter for delimiter, name in DELIMITERS.items()} | {"\\t": "\t", "pipe": "|"}
    delimiter = by_name.get(text.lower(), text)
    if len(delimiter) != 1 or delimiter in '"\r\n':
        raise TrebError(
            f"--delimiter is one character, or one of {', '.join(DELIMITERS.values())}, not {text!r}."
        )
    return delimiter


def detect_dialect(lines: list[str], delimiter: str | None) -> Dialect:
    ends = accumulate(map(len, lines))
    count = next((index for index, end in enumerate(ends) if end > SAMPLE_CHARACTERS), len(lines))
    # CleverCSV refuses NUL.
    sample = [line[:SAMPLE_CHARACTERS].replace("\0", "") for line in lines[: max(count, SAMPLE_LINES)]]
    dialect = max(_candidates(sample, delimiter), key=lambda way: _fit(sample, way))
    return dialect if delimiter or not _is_one_column(sample, dialect) else Dialect(";")


def _candidates(sample: list[str], delimiter: str | None) -> Iterator[Dialect]:
    """The usual quoting comes first, since one apostrophe or backslash can talk CleverCSV out of it."""
    text, delimiters = "".join(sample), [delimiter] if delimiter else list(DELIMITERS)
    found = clevercsv.Detector().detect(text, delimiters=delimiters)
    if found is None:  # several were equally good
        delimiters = [each for each in delimiters if each in text.partition("\n")[0]] or delimiters[:1]
    else:
        delimiters = [delimiter or found.delimiter or ","]
    quotes = ['"']
    if found and found.quotechar == "'":
        quotes.insert(0 if text.startswith("'") else 1, "'")
    escapes = [None, "\\"] if found and found.escapechar == "\\" else [None]
    for each, quote, escape in product(delimiters, quotes, escapes):
        yield Dialect(each, quote, escape)
        if each == " ":
            yield Dialect(each, quote, escape, skips_spaces=False)


def _fit(sample: list[str], dialect: Dialect) -> tuple[float, bool]:
    """The share of rows that have the commonest length, and whether the quotes are in order."""
    widths = Counter(len(row) for row in dialect.reader(sample) if row)
    return max(widths.values(), default=0) / max(widths.total(), 1), dialect.is_well_quoted(sample)


def _is_one_column(sample: list[str], dialect: Dialect) -> bool:
    """In a single column, the spaces of names and the commas of decimals pass for delimiters."""
    if dialect.delimiter == " ":
        return _fit(sample, dialect)[0] < 1 and not any(map(looks_like_number, " ".join(sample).split()))
    with_commas = [line.strip() for line in sample if "," in line]
    return (
        bool(with_commas)
        and dialect.delimiter == ","
        and "," not in sample[0]
        and all(map(looks_like_number, with_commas))
    )
