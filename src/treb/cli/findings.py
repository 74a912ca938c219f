"""What was noticed in a file, said before training so that the user can stop and correct it."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from treb.arrays import FloatArray
from treb.cli.columns import Plan
from treb.cli.request import Request
from treb.cli.terminal import MOST_LISTED, counted, listed, quoted, say, suggest
from treb.errors import TrebError
from treb.files.source import Source
from treb.parse.column import ParsedColumn, as_number, is_number, text_of
from treb.parse.options import split_setting
from treb.table.codes import suspect_codes
from treb.table.schema import Number, Schema

Found = Mapping[str, Mapping[str, int]]  # by column, each text and its count


def before_training(path: Path, source: Source, plan: Plan, request: Request, schema: Schema | None) -> None:
    _check_na(request.na, source.columns)
    say(f"Read {path}: {counted(source.total_rows, 'row')}, {counted(len(source.columns), 'column')}.")
    if source.is_sample and not schema:
        say(f"The model learns from a sample of {counted(source.rows, 'row')}, drawn from all of them.")
    for remark in source.remarks:
        say(remark)
    markers = sum((Counter(column.markers) for column in source.columns), Counter[str]())
    say(f"Read as blank: empty cells{', and ' + _tally(markers, len(markers)) if markers else ' only'}.")
    used = [column for column in source.columns if plan.declared.get(column.name) != "ignore"]

    def found(texts: Callable[[ParsedColumn], Mapping[str, int]]) -> Found:
        return {column.name: counts for column in used if (counts := texts(column))}

    _show("Read as the same label as a spelling in other case or spaces:", found(lambda c: c.respelled))
    kept = {
        "These could be answers, so they were read as labels:": found(lambda c: c.doubtful),
        "Stray entries stay as typed, and nothing is learned from them:": found(lambda c: c.strays),
        "Declared missing codes stay, and nothing is learned from them:": found(lambda c: c.missing_codes),
    }
    for heading, texts in kept.items():
        if _show(heading, texts):
            suggest("To fill them", "--na", _settings(texts)[:MOST_LISTED])
    codes = found(lambda column: _codes(column, plan, schema))
    heading = "These look like codes for no answer. They stay, and nothing is learned from them"
    if _show(f"{heading}{f' (counted in {source.rows:,} rows)' * source.is_sample}:", codes):
        suggest("To fill them", "--na", _code_settings(codes, used))


def _check_na(entries: Sequence[str], columns: Sequence[ParsedColumn]) -> None:
    """A mistyped column in --na COL=TEXT would leave its codes to be learned as values."""
    names = [column.name for column in columns]
    read = {marker.casefold() for column in columns for marker in column.markers}
    for entry in entries:
        column, _ = split_setting(entry, names)
        if column is None and entry.lstrip("<>=").partition("=")[1] and entry.strip().casefold() not in read:
            raise TrebError(f"--na {entry} names no column of the table, and no cell holds that text.")


def _tally(counts: Mapping[str, int], most: int = MOST_LISTED) -> str:
    entries = [f"{quoted(text)} ({count:,})" for text, count in Counter(counts).most_common(most)]
    return ", ".join(entries) + (f" and {len(counts) - most:,} more" if len(counts) > most else "")


def _show(heading: str, found: Found) -> bool:
    """Columns that hold the same texts share a line."""
    groups: dict[frozenset[str], list[str]] = {}
    for name, counts in found.items():
        groups.setdefault(frozenset(counts), []).append(name)
    if groups:
        say(heading)
    for names in groups.values():
        total = sum((Counter(found[name]) for name in names), Counter[str]())
        say(f"{_tally(total)} in {listed(names)}", indent=2)
    return bool(groups)


def _settings(found: Found) -> list[str]:
    return [f"{name}={text}" for name, counts in found.items() for text, _ in Counter(counts).most_common()]


def _codes(column: ParsedColumn, plan: Plan, schema: Schema | None) -> dict[str, int]:
    """The values that the imputer will keep from its engine."""
    declared = plan.declared.get(column.name)
    if not is_number(column.values) or declared in ("category", "ordered"):
        return {}
    numbers = _numbers(column)
    if schema:
        codes = [code for each in schema.columns if each.name == column.name for code in each.suspect_codes]
    else:
        codes = suspect_codes(numbers, declared if isinstance(declared, Number) else None)
    return {text_of(code): count for code in codes if (count := int((numbers == code).sum()))}


def _numbers(column: ParsedColumn) -> FloatArray:
    return np.asarray(column.values.to_numpy(zero_copy_only=False), dtype=float)


def _code_settings(codes: Found, columns: Sequence[ParsedColumn]) -> list[str]:
    """A code is named for the whole table, unless some column holds it as an ordinary value."""

    def is_ordinary_somewhere(code: str) -> bool:
        others = [column for column in columns if code not in codes.get(column.name, ())]
        return any(
            (_numbers(column) == as_number(code)).any()
            if is_number(column.values)
            else code in column.values.unique().to_pylist()
            for column in others
        )

    ordinary = {code for code in set().union(*codes.values()) if is_ordinary_somewhere(code)}
    return [f"{name}={code}" if code in ordinary else code for name, found in codes.items() for code in found]
