"""What the user and a saved model say of how a table is read."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

FILE_OPTIONS = ("delimiter", "encoding", "header_row", "no_header", "sheet")  # which no frame has

Name = TypeVar("Name", bound=Hashable)


@dataclass(frozen=True)
class KnownColumn:
    """How a saved model knows a column, so that new rows are read the same way."""

    holds: str  # "numbers", "dates", "booleans", "text" or "keys"
    labels: tuple[str, ...] = ()
    blank_texts: tuple[str, ...] = ()  # what was read as blank when fitting
    fractions: bool = False  # whether a fill may have decimals, even if the new rows show none
    examples: tuple[str, ...] = ()  # made-up values, spelled as the fitted column was


@dataclass(frozen=True)
class ColumnOptions:
    """What the options and a saved model say of one column."""

    blank_texts: tuple[str, ...]
    fitted: KnownColumn | None
    holds: str | None  # as a KnownColumn's, if it is fitted or declared
    is_key: bool  # of a group: a1B and A1b are two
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
        """A name that is not among them is passed over."""
        blank_texts = self.blank_texts(names)
        categories, numbers, dates, ignored, keys, times = (
            {match_name(name, names) for name in named}
            for named in (self.categories, self.numbers, self.dates, self.ignored, self.groups, self.times)
        )
        keys |= {name for name, fitted in self.fitted.items() if fitted.holds == "keys"}
        holds = dict.fromkeys(numbers - times, "numbers") | dict.fromkeys(dates - times, "dates")
        holds |= {name: fitted.holds for name, fitted in self.fitted.items()}
        return {
            name: ColumnOptions(
                tuple(blank_texts[name]),
                None if name in keys else self.fitted.get(name),  # new keys need only agree with each other
                None if name in keys else holds.get(name),
                is_key=name in keys,
                is_category=name in categories or name in keys,  # so that an odd key is no stray
                is_time=name in times or holds.get(name) == "dates",
                is_unused=name in ignored or bool(self.fitted and name not in self.fitted),
            )
            for name in names
        }

    def blank_texts(self, names: Sequence[str]) -> dict[str, list[str]]:
        """What `na` names as blank, for each column."""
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
    """A name that wraps over lines in the file can be typed on one."""
    if typed in names:
        return names[names.index(typed)]
    return next((name for name in names if str(name).split() == str(typed).split()), None)


def unique_names(header: Iterable[str]) -> list[str]:
    """Call an unnamed column `column 3`, and a second `age` `age (2)`."""
    wanted = [name or f"column {position}" for position, name in enumerate(header, 1)]
    taken, seen = set(wanted), Counter[str]()
    names = []
    for name in wanted:
        seen[name] += 1
        while seen[name] > 1 and f"{name} ({seen[name]})" in taken:
            seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return names
