"""The options for reading a table, which come from the user and from a saved model."""

from collections import Counter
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
    categories: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()
    numbers: tuple[str, ...] = ()
    dates: tuple[str, ...] = ()
    times: tuple[str, ...] = ()  # the columns that order the rows
    fitted: Mapping[str, KnownColumn] = field(default_factory=dict)

    def by_column(self, names: Sequence[str]) -> dict[str, ColumnOptions]:
        """Return the options of each of a table's columns. Options for other columns are passed over."""

        def select(typed_names: Iterable[str]) -> set[str | None]:
            return {match_name(typed, names) for typed in typed_names}

        categories, ignored, times = select(self.categories), select(self.ignored), select(self.times)
        keys = select(self.groups) | {name for name, column in self.fitted.items() if column.holds == "keys"}
        holds = dict.fromkeys(select(self.numbers) - times, "numbers")
        holds |= dict.fromkeys(select(self.dates) - times, "dates")
        holds |= {name: column.holds for name, column in self.fitted.items()}
        blank_texts = self.blank_texts(names)
        return {
            name: ColumnOptions(
                blank_texts=tuple(blank_texts[name]),
                fitted=None if name in keys else self.fitted.get(name),  # new keys need only agree together
                holds=None if name in keys else holds.get(name),
                is_key=name in keys,
                is_category=name in categories or name in keys,  # so that no key is left unparsed
                is_time=name in times or holds.get(name) == "dates",
                is_unused=name in ignored or bool(self.fitted and name not in self.fitted),
            )
            for name in names
        }

    def blank_texts(self, names: Sequence[str]) -> dict[str, list[str]]:
        """Return the texts that `na` or a saved model names as blank, for each column."""
        texts = {name: [*self.fitted[name].blank_texts] if name in self.fitted else [] for name in names}
        for entry in self.na:
            column, text = split_setting(entry, names)
            for name in names if column is None else [column]:
                texts[name].append(text.strip())
        return texts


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
