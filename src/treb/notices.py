"""The warnings that tell a user what was done with the cells that were not simply read or filled."""

from collections.abc import Hashable

import numpy as np

from treb.errors import warn
from treb.filling import Blanks
from treb.fills import Tally
from treb.rules.book import Rulebook, broken_rules
from treb.table.encoding import strays
from treb.table.schema import Kind, Schema, listed
from treb.table.values import spelling

MOST_LISTED = 8


def point_out_codes(schema: Schema) -> None:
    found = [
        f"{', '.join(map(spelling, column.suspect_codes))} in {column.name!r}"
        for column in schema.columns
        if column.suspect_codes
    ]
    if found:
        warn(
            f"These values look like codes for a missing answer: {'; '.join(found)}. They stay in the table, "
            "and nothing is learned from them. To fill them, name them in `na`. If they are real, declare "
            "bounds that take them in, with treb.Number."
        )


def point_out_unfilled(schema: Schema, book: Rulebook, max_gap: int | None) -> None:
    """For a lazy table, whose cells are yet to be seen: where blanks will remain, by the fitted ones."""
    places = [f"in {c.name!r} ({c.why})" for c in schema.columns if c.blanks and not c.filled]
    places += [f"in {name!r} ({reason})" for name, reason in book.unfilled.items()]
    places += [f"where {rule.text}" for rule in book.rules if rule.skip]
    places += [f"in gaps of more than {max_gap} rows"] * (max_gap is not None)
    if places:
        warn(f"Blanks will remain {', '.join(places)}.")


def point_out_drift(blanks: Blanks) -> None:
    """A few fills just past an edge are to be expected, and have only their `reason`."""
    counts, causes = [], dict[Hashable, None]()
    for name, beyond in blanks.beyond.items():
        if beyond.is_drift(len(blanks.rows(blanks.schema.by_name[name]))):
            counts.append(f"{len(beyond.rows):,} in {blanks.table.shown(name)!r}")
            causes |= dict.fromkeys(map(blanks.schema.source_of, np.unique(beyond.cause).tolist()))
    if counts:
        shown = ", ".join(counts[:MOST_LISTED]) + ", ..." * (len(counts) > MOST_LISTED)
        names = listed(list(map(blanks.table.shown, causes)), MOST_LISTED)
        warn(
            f"Some rows have drifted beyond the fitted range of {names}. "
            f"Their fills ({shown}) carry on from its edge, with wider intervals, and are less sure than the "
            "measured accuracy says. If you can, fit on rows like these that have the values."
        )


def point_out_leftovers(blanks: Blanks, tally: Tally) -> None:
    """One warning for the blanks that remain, the entries that could not be read, and broken rules."""
    cells, rules, columns = blanks.cells, blanks.rulebook.rules, blanks.schema.by_name
    present = [(columns[name], found) for name, found in cells.items()]
    unfilled = [columns[name] for name in tally.left if not columns[name].filled]
    left = [f"{column.name!r} ({column.why})" for column in unfilled]
    partly = [
        f"{count} in {name!r} ({reason})"
        for name, reasons in tally.left.items()
        for reason, count in (reasons.items() if columns[name].filled else ())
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
        sentences.append("To fill a column, declare its kind in `columns`.")
    if partly:
        sentences.append(f"Some blanks were left: {', '.join(partly)}.")
    if blanks.ruling.unsettled:
        sentences.append('If those are unknown values, set `structural="fill"`.')
    if broken:
        sentences.append(f"Given values break these rules or bounds, and stay: {'; '.join(broken)}.")
    if unread:
        sentences.append(
            f"These entries are not numbers or dates, and stay as they are: {'; '.join(unread)}. "
            "To fill them, name them in `na`."
        )
    if sentences:
        warn(" ".join(sentences))
