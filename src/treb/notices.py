"""The warnings that tell a user what was done with the cells that were not simply read or filled."""

import inspect
import warnings
from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from treb.arrays import FloatArray
from treb.errors import TrebWarning
from treb.filling import Blanks
from treb.rules.book import broken_rules
from treb.rules.parsing import Origin, Rule
from treb.table.encoding import strays
from treb.table.schema import Column, Kind, Schema, listed
from treb.table.values import spelling


def warn(message: str) -> None:
    """Warn at the user's own line, however many of treb's and scikit-learn's calls lie in between."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in ("treb", "sklearn"):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, TrebWarning, stacklevel=level)


def point_out_codes(schema: Schema) -> None:
    found = [
        f"{', '.join(map(spelling, column.suspect_codes))} in {column.name!r}"
        for column in schema.columns
        if column.suspect_codes
    ]
    if found:
        warn(
            f"These values look like codes for a missing answer: {'; '.join(found)}. They stay in the table, "
            "and nothing is learned from them. To fill them, name them in na=. If they are real, declare "
            "bounds that take them in, with treb.Number."
        )


def point_out_unfilled(schema: Schema, rules: Sequence[Rule], max_gap: int | None) -> None:
    """For a lazy table, whose cells are yet to be seen: where blanks will remain, by the fitted ones."""
    places = [f"in {_described(column)}" for column in schema.columns if column.blanks and not column.filled]
    places += [f"where {rule.text}" for rule in rules if rule.skip]
    places += [f"in gaps of more than {max_gap} rows"] * (max_gap is not None)
    if places:
        warn(f"Blanks will remain {', '.join(places)}.")


def _described(column: Column) -> str:
    return f"{column.name!r} ({column.kind}: {column.reason})"


def point_out_leftovers(blanks: Blanks, fills: Mapping[Hashable, FloatArray]) -> None:
    """One warning for the blanks that remain, the entries that could not be read, and broken rules."""
    cells, rules = blanks.cells, blanks.rulebook.rules
    present = [(column, cells[column.name]) for column in blanks.schema.columns if column.name in cells]
    unfilled = [column for column, found in present if not column.filled and found.blank.any()]
    left = list(map(_described, unfilled))
    partly = [
        f"{rows.sum()} in {column.name!r} ({reason})"
        for column, _ in present
        for reason, rows in (blanks.left(column, fills) if column.filled else {}).items()
    ]
    unread = [
        f"{listed(entries, most=3)} in {column.name!r}"
        for column, found in present
        if (entries := strays(column, found))
    ]
    broken = [
        f"{text} (at positions {listed(np.flatnonzero(rows).tolist(), most=5)})"
        for text, rows in broken_rules(rules, blanks.schema, cells).items()
    ]
    sentences = []
    if left:
        sentences.append(f"Blanks remain in {', '.join(left)}.")
    if any(
        c.kind not in (Kind.GROUP, Kind.EMPTY) and c.name not in blanks.schema.keys.time for c in unfilled
    ):
        sentences.append("To fill a column, declare its kind in columns=.")
    if partly:
        sentences.append(f"Some blanks were left: {', '.join(partly)}.")
    if any(rule.source is Origin.FOUND and rule.text in each for rule in rules for each in partly):
        sentences.append("To fill the blanks that a found rule leaves, set find_rules=False.")
    if broken:
        sentences.append(f"Given values break these rules or bounds, and stay: {'; '.join(broken)}.")
    if unread:
        sentences.append(
            f"These entries are not numbers or dates, and stay as they are: {'; '.join(unread)}. "
            "To fill them, name them in na=."
        )
    if sentences:
        warn(" ".join(sentences))
