"""A notice tells the user of one decision that treb made for them.

Each is worded once, in `treb.model.notices` or by a file's reader. The command's summary, Python's warning,
`Result.notices` and the report all render the same notices. Code tells them apart by `kind`, never by text.
"""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from enum import StrEnum

from treb.errors import warn
from treb.util.wording import join_some

MAX_DETAILS = 25  # lines shown under one notice


class NoticeKind(StrEnum):
    # How the table was read.
    MODEL_WITHOUT_ROWS = "model without its rows"
    SAMPLED = "sampled"
    FILE_LAYOUT = "file layout"
    ROWS_NOT_READ = "rows not read"
    MISSING_MARKERS = "missing-value markers"
    RESPELLED_LABELS = "respelled labels"
    UNSEEN_LABELS = "unseen labels"
    POSSIBLE_MARKERS = "possible missing-value markers"
    UNPARSED_VALUES = "unparsed values"
    DECLARED_CODES = "declared missing codes"
    CENSORED_VALUES = "censored values"
    CENSORED_FILLED = "filled censored values"
    SUSPECTED_CODES = "suspected missing codes"
    OUTLIERS = "outliers"
    BROKEN_RULES = "broken rules"
    ROWS_ABSENT = "absent rows"
    ROWS_ADDED = "added rows"
    # How it was modelled and filled.
    FOUND_RULES = "found rules"
    FOUND_LINKS = "found links"
    UNUSED_LINKS = "unused links"
    WEAK_FILLS = "no better than a constant"
    EXTRAPOLATED = "extrapolated"
    DRIFT = "drift"
    STRUCTURAL = "structural missingness"
    LEFT_BLANK = "left blank"
    SENSITIVITY = "sensitivity analysis"
    SHIFT_LIMITED = "shift limited"
    # How it was written.
    OUTPUT = "output"


# Python warns of every other kind. These need no action, so they are only listed.
INFORMATIONAL = {
    NoticeKind.SAMPLED,
    NoticeKind.FILE_LAYOUT,
    NoticeKind.MISSING_MARKERS,
    NoticeKind.RESPELLED_LABELS,
    NoticeKind.POSSIBLE_MARKERS,
    NoticeKind.DECLARED_CODES,
    NoticeKind.CENSORED_FILLED,
    NoticeKind.ROWS_ADDED,
    NoticeKind.FOUND_RULES,
    NoticeKind.FOUND_LINKS,
    NoticeKind.EXTRAPOLATED,
    NoticeKind.SENSITIVITY,
}


@dataclass(frozen=True)
class Advice:
    """What the user can do about a notice. Settings are named in backticks, as in every message."""

    purpose: str  # "To fill them"
    action: str  # "name them in `na`"
    # If the exact values to set are known, the command prints them as options to paste.
    setting: str = ""
    values: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.purpose}, {self.action}."


@dataclass(frozen=True)
class Notice:
    kind: NoticeKind
    message: str  # whole sentences, which end in a colon if `details` follow
    columns: tuple[Hashable, ...] = ()  # under the names that the user knows
    details: tuple[str, ...] = ()  # a line each, shown word for word
    advice: tuple[Advice, ...] = ()
    quotes_cells: bool = False  # whether the details quote cells, which a report must not show

    def __str__(self) -> str:
        details = [f"{join_some(self.details, MAX_DETAILS, '; ')}."] if self.details else []
        return " ".join([self.message, *details, *map(str, self.advice)])


def warn_of(notices: Iterable[Notice]) -> None:
    """Give one warning, with a line for each notice that may call for action."""
    if lines := [str(notice) for notice in notices if notice.kind not in INFORMATIONAL]:
        warn("\n".join(lines))
