"""The warnings that tell a user what was done with the cells that were not simply read or filled."""

import re
import zlib
from collections.abc import Container, Hashable, Iterator, Mapping

import numpy as np

from treb.discover.links import describe_links
from treb.errors import warn
from treb.model.blanks import Blanks
from treb.model.fills import FillCounts
from treb.model.fitting import FittedModel
from treb.parse.censored import censored_texts
from treb.rules.rulebook import Rulebook, broken_rules
from treb.table.absent import AbsentRows
from treb.table.cells import Cells
from treb.table.encoding import suspect_values, unparsed_entries
from treb.table.keys import POSITION_KEY_NAMES
from treb.table.kinds import WITHHELD
from treb.table.matching import TypedTable
from treb.table.schema import Keys, Kind, Schema, listed

UNSTATED_LIMIT = re.compile(r"<\D+|n\.?d\.?|bdl|blq|lo[dq]", re.IGNORECASE)
MOST_SUSPECTS = 8  # of a column
MOST_LISTED, MOST_PLACES = 8, 20


def point_out_suspects(schema: Schema, cells: Mapping[Hashable, Cells], said: int | None = None) -> int:
    """Gives a checksum of the warning, which is not given again if it was `said`.

    Only a number that is written like a code is one to name in `na`: a wild value may be real.
    """

    def found(codes: bool) -> str:
        values = {name: [*suspect_values(schema.by_name[name], each, codes)] for name, each in cells.items()}
        return _joined(
            "; ",
            [
                f"{', '.join(each[:MOST_SUSPECTS])}{', ...' * (len(each) > MOST_SUSPECTS)} in {name!r}"
                for name, each in values.items()
                if each
            ],
        )

    codes, wild = found(codes=True), found(codes=False)
    sentences = [f"These values look like codes for a missing answer: {codes}."] * bool(codes)
    sentences += [f"These values lie far from all the others: {wild}."] * bool(wild)
    checksum = zlib.crc32(ascii(sentences).encode()) % 2**16  # too short to give a value away
    if sentences and checksum != said:
        fill = " To fill a code, name it in `na`." * bool(codes)
        warn(
            f"{' '.join(sentences)} They stay in the table, and nothing is learned from them.{fill} "
            "If they are real, declare bounds that take them in, with treb.Number."
        )
    return checksum


def point_out_absent(absent: AbsentRows | None) -> None:
    if absent:
        warn(
            f"The table lacks {absent.describe()}. They are no blanks, so nothing is filled or drawn for them. "
            "To add them as rows, give treb.impute `add_rows=True`."
        )


def point_out_links(keys: Keys | None) -> None:
    if keys:
        warn(
            f"Other rows say much about these blanks: {describe_links(keys)}. Each row is filled by itself, so "
            "that none leaks into another. To use them, set `group` and `time`, or `find_links=True`."
        )


def point_out_unfilled(schema: Schema, book: Rulebook, max_gap: int | None) -> None:
    """For a lazy table, whose cells are yet to be seen: where blanks will remain, by the fitted ones."""
    places = [f"in {c.name!r} ({c.why})" for c in schema.columns if c.blanks and not c.filled]
    places += [f"in {name!r} ({reason})" for name, reason in book.unfilled.items()]
    places += [f"where {rule.text}" for rule in book.rules if rule.skip]
    places += [f"in gaps of more than {max_gap} rows"] * (max_gap is not None)
    if places:
        warn(f"Blanks will remain {_joined(', ', places)}.")


def point_out_weak(model: FittedModel, table: TypedTable, filled: Container[Hashable] | None = None) -> None:
    """Of the `filled` columns or, if they are yet to be filled, of those that had blanks when fitting."""
    if filled is None:
        filled = {c.name for c in model.schema.columns if c.blanks} - model.rulebook.unfilled.keys()
    if (overall := model.overall(filled)) and overall.is_weak:
        warn(
            "In half of the columns or more, the fills are no better than the median or the commonest label."
        )
    if weak := list(map(table.display_name, model.weak_among(filled))):
        warn(
            f"The fills of {listed(weak, MOST_LISTED)} are no better than a constant, the median or the "
            "commonest label: the rest of the row says little. If rows follow one another or belong "
            "together, set `time` or `group`."
        )


def point_out_drift(blanks: Blanks) -> None:
    """A few fills just past an edge are to be expected, and have only their `reason`."""
    counts, causes = [], dict[Hashable, None]()
    for name, beyond in blanks.beyond.items():
        if beyond.is_drift(len(blanks.rows(blanks.schema.by_name[name]))):
            counts.append(f"{len(beyond.rows):,} in {blanks.table.display_name(name)!r}")
            causes |= dict.fromkeys(map(blanks.schema.source_of, np.unique(beyond.cause).tolist()))
    if counts:
        shown = ", ".join(counts[:MOST_LISTED]) + ", ..." * (len(counts) > MOST_LISTED)
        names = _joined(
            ", ", [POSITION_KEY_NAMES.get(name) or repr(blanks.table.display_name(name)) for name in causes]
        )
        warn(
            f"Some rows have drifted beyond the fitted range of {names}. "
            f"Their fills ({shown}) carry on from its edge, with wider intervals, and are less sure than the "
            "measured accuracy says. If you can, fit on rows like these that have the values."
        )


def point_out_leftovers(blanks: Blanks, tally: FillCounts) -> None:
    """One warning for the blanks that remain, the entries that could not be read, and broken rules."""
    cells, rules, columns = blanks.cells, blanks.rulebook.rules, blanks.schema.by_name
    stray = {
        name: entries for name, found in cells.items() if (entries := unparsed_entries(columns[name], found))
    }
    unfilled = [columns[name] for name in tally.left if not columns[name].filled]
    left = [f"{column.name!r} ({column.why})" for column in unfilled]
    partly = [
        f"{count} in {listed(names, MOST_LISTED)} ({reason})"
        for names, count, reason in tally.left_together(name for name in tally.left if columns[name].filled)
    ]
    unread = [f"{listed(entries, most=3)} in {name!r}" for name, entries in stray.items()]
    broken = [
        f"{text} (at positions {listed(np.flatnonzero(rows).tolist(), most=5)})"
        for text, rows in broken_rules(rules, blanks.schema, cells).items()
    ]
    sentences = []
    if left:
        sentences.append(f"Blanks remain in {_joined(', ', left)}.")
    if any(
        c.kind not in (Kind.GROUP, Kind.EMPTY) and not c.personal and c.name not in blanks.schema.keys.time
        for c in unfilled
        if not c.reason.endswith(WITHHELD)
    ):
        sentences.append("To fill a column, declare its kind in `columns`.")
    if partly:
        sentences.append(f"Some blanks were left: {_joined(', ', partly)}.")
    if partly and blanks.enforcer.undecided_structural:
        sentences.append('If those are unknown values, set `structural="fill"`.')
    if broken:
        sentences.append(f"Given values break these rules or bounds, and stay: {'; '.join(broken)}.")
    if unread:
        sentences.append(
            f"These entries are not numbers or dates, and stay as they are: {_joined('; ', unread)}. "
            "To fill them, name them in `na`."
        )
    if any(UNSTATED_LIMIT.fullmatch(str(each)) for entries in stray.values() for each in entries):
        sentences.append("But where one means below a limit, write the limit in its place, as in <0.5.")
    sentences += _on_censored(blanks)
    if sentences:
        warn(" ".join(sentences))


def _joined(separator: str, places: list[str]) -> str:
    more = [f"and {len(places) - MOST_PLACES:,} more"] * (len(places) > MOST_PLACES)
    return separator.join([*places[:MOST_PLACES], *more])


def _on_censored(blanks: Blanks) -> Iterator[str]:
    learned, unlearned = list[str](), list[str]()
    for name, cells in blanks.cells.items():
        column = blanks.schema.by_name[name]
        if column.kind is Kind.NUMBER and not column.personal and (texts := censored_texts(cells.parsed)):
            entries = f"{listed(list(texts), most=3)} in {name!r}"
            (learned if name in blanks.censored_names else unlearned).append(entries)
    if learned and blanks.settings.censored == "leave":
        yield (
            f"These censored values are learned from as intervals, and stay: {_joined('; ', learned)}. "
            'Draws replace them, as does a single fill with `censored="fill"`.'
        )
    if unlearned:
        yield f"These censored values stay, and nothing is learned from them: {_joined('; ', unlearned)}."
