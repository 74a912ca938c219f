"""The options for reading a table, which come from the user and from a saved model."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

FILE_OPTIONS = ("delimiter", "encoding", "header_row", "no_header", "sheet")  # which no frame has

Name = TypeVar("Name", bound=Hashable)


@dataclass(frozen=True)
class KnownColumn:
    """What a saved model knows of a column, so that new rows are read the same way."""

    holds: str  # "numbers", "dates", "booleans", "text" or "keys"
    labels: tuple[str, ...] = ()
    blank_texts: tuple[str, ...] = ()  # what was read as blank when fitting
    fractions: bool = False  # whether a fill may have decimals, even if the new rows show none
    examples: tuple[str, ...] = ()  # made-up values, spelled as the fitted column was


@dataclass(frozen=True)
class ColumnOptions:
    """The options for reading one column."""

    blank_texts: tuple[str, ...]
    fitted: KnownColumn | None
    holds: str | None  # as a KnownColumn's, if it is fitted or declared
    is_key: bool  # names groups, so a1B and A1b stay two labels
    is_category: bool
    is_time: bool  # so that 2024-01 is a month
    is_unused: bool


@dataclass(frozen=True)
class ReadOptions:
    """Overrides for what would be read from the file itself. None leaves it to the file."""

    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    day_first: bool | None = None
    header_row: int | None = None  # a line of the text, or a row of the sheet, from 1
    no_header: bool = False
    sheet: str | None = None
    na: tuple[str, ...] = ()  # each is TEXT or COLUMN=TEXT
    kinds: Mapping[str, str] = field(default_factory=dict)  # as declared in `columns`, or "group" or "time"
    fitted: Mapping[str, KnownColumn] = field(default_factory=dict)

    def by_column(self, names: Sequence[str]) -> dict[str, ColumnOptions]:
        """Return the options of each of a table's columns. Options for other columns are passed over."""
        kinds = {match_name(typed, names): kind for typed, kind in self.kinds.items()}
        na_texts = defaultdict[str | None, list[str]](list)  # None has those of every column
        for entry in self.na:
            column, text = split_setting(entry, names)
            na_texts[column].append(text.strip())
        return {name: self._column(name, kinds.get(name), na_texts[None] + na_texts[name]) for name in names}

    def _column(self, name: str, kind: str | None, na_texts: list[str]) -> ColumnOptions:
        fitted = self.fitted.get(name)
        is_key = kind == "group" or bool(fitted and fitted.holds == "keys")
        holds = fitted.holds if fitted else {"number": "numbers", "date": "dates"}.get(kind or "")
        return ColumnOptions(
            blank_texts=(*(fitted.blank_texts if fitted else ()), *na_texts),
            fitted=None if is_key else fitted,  # new keys need only agree together
            holds=None if is_key else holds,
            is_key=is_key,
            is_category=is_key or kind in ("category", "ordered", "boolean"),  # no key is left unparsed
            is_time=kind == "time" or holds == "dates",
            is_unused=kind == "ignore" or bool(self.fitted and not fitted),
        )


def split_setting(entry: str, names: Sequence[str]) -> tuple[str | None, str]:
    """Split COLUMN=TEXT, where both sides may hold `=`. The longest column name wins."""
    for position in reversed(range(len(entry))):
        if entry[position] == "=" and (name := match_name(entry[:position], names)):
            return name, entry[position + 1 :]
    return None, entry


def match_name(typed: Hashable, names: Sequence[Name]) -> Name | None:
    """Return the name that the user means. One that wraps over lines in the file can be typed on one."""
    if typed in names:
        return names[names.index(typed)]
    return next((name for name in names if str(name).split() == str(typed).split()), None)


def unique_names(header: Iterable[str]) -> list[str]:
    """Call an unnamed column `column 3`, and a second `age` `age (2)`."""
    wanted = [name or f"column {position}" for position, name in enumerate(header, 1)]
    taken = set(wanted)
    seen = Counter[str]()
    names = []
    for name in wanted:
        seen[name] += 1
        while seen[name] > 1 and f"{name} ({seen[name]})" in taken:
            seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return names
