"""What a report is about: a table's columns and blanks, and the model that fills them."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral

import numpy as np

from treb.model import notices
from treb.model.blanks import Blanks
from treb.model.draws import Draws
from treb.model.fills import ColumnFills, FillCounts, Fills
from treb.model.fitted import FittedModel
from treb.settings import Settings
from treb.table.keys import POSITION_KEY_NAMES
from treb.table.matching import markers
from treb.table.schema import Column
from treb.util.arrays import BoolArray, FloatArray, IntArray
from treb.util.notice import Notice, NoticeKind
from treb.util.wording import counted


@dataclass(frozen=True, eq=False)
class Field:
    """One column of the table, under the name that the user knows."""

    name: str
    column: Column
    blank: BoolArray
    fills: ColumnFills  # of the blanks that are filled

    @cached_property
    def blanks(self) -> int:
        return int(self.blank.sum())


@dataclass(frozen=True)
class Modelled:
    """A column that the model uses, with shares of the rows."""

    name: str
    missing: float
    censored: float


@dataclass(frozen=True)
class Fit:
    """A model, applied to the table."""

    settings: Settings
    model: FittedModel
    blanks: Blanks

    @cached_property
    def has_donors(self) -> bool:
        return self.model.holds_rows

    @property
    def seed(self) -> int | None:
        seed = self.settings.random_state
        return int(seed) if isinstance(seed, Integral) else None

    def described(self) -> list[tuple[str, object]]:
        """The settings in force. `na` is only counted, since its values may be cells of any column."""
        settings, keys = self.settings, self.model.schema.keys
        by_name = isinstance(settings.engine, str)
        marked = sum(bool(markers(settings.na, column.name)) for column in self.model.schema.columns)
        described = {
            "engine": self.model.engine + ("" if by_name else ", an object with its own settings"),
            "effort": settings.effort if by_name else None,
            "strategy": settings.strategy,
            "seed": "not recorded" if self.seed is None else self.seed,
            "group": ", ".join(str(POSITION_KEY_NAMES.get(name, name)) for name in keys.group) or None,
            "time": ", ".join(str(POSITION_KEY_NAMES.get(name, name)) for name in keys.time) or None,
            "links found": "yes" if keys.found else None,
            "past only": "yes" if keys.past_only else None,
            "max gap": settings.max_gap,
            "na": f"further values mean blank in {counted(marked, 'column')}" if marked else None,
            "find rules": "yes" if settings.find_rules else "no",
            "structural": "by column" if isinstance(settings.structural, Mapping) else settings.structural,
            "exclude": f"set for {counted(len(settings.exclude), 'column')}" if settings.exclude else None,
            "by": settings.by,
            "censored": settings.censored if self.blanks.censored.limits else None,
            "donors": "yes" if self.has_donors else "no",
        }
        return [(name, value) for name, value in described.items() if value is not None]


@dataclass(frozen=True)
class Subject:
    blanks: Blanks
    fills: Fills
    title: str | None = None
    first_row: int = 0  # a file's rows are numbered from 1
    total_rows: int | None = None  # of a longer table, from which these rows were sampled
    positions: IntArray | None = None  # of the rows in that table
    draws: Draws | None = None
    added_rows: int = 0  # for absent visits or times
    reading_notices: Sequence[Notice] = ()

    @cached_property
    def fields(self) -> tuple[Field, ...]:
        return tuple(map(self._field, self.blanks.table.own_names))

    @property
    def rows(self) -> int:
        return self.blanks.table.rows

    @cached_property
    def fit(self) -> Fit | None:
        """None if no blank was worth training for."""
        model = self.blanks.model
        return Fit(self.blanks.settings, model, self.blanks) if model.engine_model or self.filled else None

    @cached_property
    def filled(self) -> dict[Field, int]:
        """Only the columns that get fills."""
        return {each: len(each.fills) for each in self.fields if len(each.fills)}

    @cached_property
    def counts(self) -> FillCounts:
        return FillCounts(self.fills)

    @property
    def left(self) -> int:
        """How many blanks were left."""
        return sum(reasons.total() for reasons in self.counts.left.values())

    @property
    def beyond(self) -> int:
        """How many fills lie beyond the fitted range."""
        return self.counts.extrapolated.total()

    @cached_property
    def notices(self) -> list[Notice]:
        """The decisions that were made for the user. The page judges weak fills by its own figures."""
        blanks = self.blanks
        found = [
            *self.reading_notices,
            *notices.about_model(blanks.table, blanks.model, blanks.settings, self.counts.filled),
            *notices.about_fills(blanks, self.counts),
            *(self.draws.notices() if self.draws else ()),
        ]
        return [notice for notice in found if notice.kind is not NoticeKind.WEAK_FILLS]

    @cached_property
    def variables(self) -> list[Modelled]:
        blanks = self.blanks
        censored = dict(zip(blanks.censored_names, blanks.censored.limits.values(), strict=True))
        return [
            Modelled(
                each.name,
                int(blanks.table.cells[name].blank.sum()) / max(1, self.rows),
                len(censored[name].rows) / self.rows if name in censored else 0,
            )
            for each in self.fields
            if each.column.informs or each.column.filled
            for name in [each.column.name]
        ]

    @cached_property
    def exclusions(self) -> list[tuple[str, list[str]]]:
        """Each filled column that could not lean on some others, with those."""
        excluded, names = self.blanks.rulebook.excluded, {f.column.name: f.name for f in self.fields}
        pairs = ((each, excluded.get(each.column.name, ())) for each in self.filled)
        return [(each.name, [names[n] for n in names if n in others]) for each, others in pairs if others]

    @property
    def is_sample(self) -> bool:
        return (self.total_rows or 0) > self.rows

    def row_number(self, row: int) -> int:
        return int(row if self.positions is None else self.positions[row]) + self.first_row

    def name_of(self, fitted_name: Hashable) -> str:
        return POSITION_KEY_NAMES.get(fitted_name) or str(self.blanks.table.display_name(fitted_name))

    def given(self, each: Field) -> FloatArray:
        """The given cells of a field that the model reads, as numbers or label codes."""
        if not each.column.informs:
            return np.zeros(0)
        values = self.blanks.values[:, self.blanks.index_of[each.column.name]]
        return values[~np.isnan(values)]

    def _field(self, name: Hashable) -> Field:
        fills = self.fills.columns.get(name) or ColumnFills.all_left(np.zeros(0, np.int64))
        blank = np.zeros(self.rows, bool)
        blank[fills.rows] = self.blanks.cells[name].blank[fills.rows]
        return Field(self.name_of(name), self.blanks.schema.by_name[name], blank, fills.filled)
