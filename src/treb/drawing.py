"""Multiple imputation: completed tables whose blanks are drawn from their forecasts."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from treb.arrays import BoolArray, FloatArray, IntArray
from treb.engines.forecast import Forecast
from treb.engines.protocol import Reader
from treb.errors import TrebError
from treb.features import Features
from treb.filling import Blanks, forecasts
from treb.fills import Fills
from treb.progress import progress_bar
from treb.table.domain import LARGEST
from treb.table.matching import TypedTable
from treb.table.schema import Column, Kind, Schema, listed
from treb.uncertainty.tilting import Terms, Tilts
from treb.uncertainty.twins import twins_to_hide

MOSTLY = 0.9  # of a shift: if less of it takes effect, the user is told
MOST_LISTED = 8

Draw = dict[Hashable, FloatArray]  # by column, a number for each fill

MOST_GIVEN, MOST_BLANK = 8_000, 200  # cells of a column that its tilts are fitted on
CELLS_AT_ONCE = 5_000_000  # of the copies that are completed together
ROW_TURNS = (0, 4, 2, 6, 1, 5, 3, 7)


@dataclass(frozen=True)
class Draws:
    """Completed copies of one table."""

    fills: list[Fills]
    shifts: dict[Hashable, float]  # those that moved a cell
    shortfalls: list[str]  # of shifts that stopped at a bound


def check_shift(
    table: TypedTable, schema: Schema, shift: Mapping[Any, float] | None
) -> dict[Hashable, float]:
    if shift is not None and not isinstance(shift, Mapping):
        raise TrebError(f"`shift` must be a dict from column names to amounts, not a {type(shift).__name__}.")
    numbers = [column.name for column in schema.columns if column.filled and column.kind is Kind.NUMBER]
    for name, amount in (shift or {}).items():
        if table.find(name, "shift") not in numbers:
            raise TrebError(
                f"`shift` names {name!r}, but the filled number columns are {listed(numbers) or 'none'}."
            )
        if not isinstance(amount, Real) or not math.isfinite(amount):
            raise TrebError(f"The shift of {name!r} must be a finite number, not {amount!r}.")
    return {table.find(name, "shift"): float(amount) for name, amount in (shift or {}).items()}


def check_settled(blanks: Blanks) -> None:
    """An analysis drops the rows that stay blank, so to leave them unasked would bias it unseen."""
    if not (unsettled := blanks.ruling.unsettled):
        return
    reasons = {
        name: next(why for why, rows in blanks.ruling.left[name].items() if rows.any()) for name in unsettled
    }
    counts = [
        f"{count:,} in {blanks.table.shown(name)!r} ({reasons[name]})"
        for name, count in unsettled.most_common(MOST_LISTED)
    ]
    if rest := [blanks.table.shown(name) for name, _ in unsettled.most_common()[MOST_LISTED:]]:
        counts.append(f"and more in {listed(rest)}")
    raise TrebError(
        f"Some blanks may be no unknown values: {'; '.join(counts)}. If they stay blank, an analysis of the "
        "draws drops their rows, so say which they are. For unknown values, as after dropping out, set "
        '`structural="fill"`. If they do not apply, set `structural="leave"`, or state the rule in `rules`. '
        "`structural` also takes a choice for each column."
    )


def shift_draws(
    blanks: Blanks, draws: list[Draw], shift: Mapping[Hashable, float], rng: np.random.Generator
) -> list[str]:
    """In place. Values are rounded at random, or a shift of less than half a step would vanish."""
    shortfalls = []
    for column in (column for column in blanks.columns if column.name in shift):
        amount, domain, free = shift[column.name], blanks.domain(column), _free(blanks, column)
        before = np.array([drawn[column.name][free] for drawn in draws])
        chances = np.array([_chances(blanks, column, rng)[free] for _ in draws])
        for drawn, after in zip(draws, domain.legal_on_average(before + amount, chances), strict=True):
            drawn[column.name][free] = after
        low, high = domain.legal(np.array([-LARGEST, LARGEST]))
        lost = before + amount - (before + amount).clip(low, high)
        if lost.size and abs(lost.mean()) > (1 - MOSTLY) * abs(amount):
            edge = f"below {low:,.12g}" if amount < 0 else f"above {high:,.12g}"
            shortfalls.append(
                f"The shift moves the draws of {column.name!r} by about {amount - lost.mean():,.3g} "
                f"on average, not {amount:,.12g}, since no legal fill lies {edge}."
            )
    return shortfalls


def _free(blanks: Blanks, column: Column) -> BoolArray:
    """Among the fills. A value that follows from given cells is no draw."""
    rows = blanks.rows(column)
    if not column.predicted:
        return np.ones(len(rows), bool)
    free: BoolArray = np.isnan(blanks.known[rows, blanks.places[column.name]])
    return free


def _chances(blanks: Blanks, column: Column, rng: np.random.Generator) -> FloatArray:
    """For each fill. A value that a group shares is rounded one way for the whole group."""
    chances, rows = rng.random(len(blanks.values)), blanks.rows(column)
    return chances[blanks.links.group[rows] if column.per_group and blanks.links else rows]


def draw(blanks: Blanks, m: int, shift: Mapping[Any, float] | None = None) -> Draws:
    """`m` completed tables, each with a legal value for every blank that applies."""
    if not isinstance(m, Integral) or m < 1:
        raise TrebError(f"`m` must be a whole number from 1, not {m!r}.")
    if blanks.settings.strategy != "median" or blanks.model.leaves_empty_rows:
        # A draw is a value that the column could have had, and a row that tells nothing has those too.
        model = replace(blanks.model, leaves_empty_rows=False)
        blanks = Blanks(blanks.table, model, replace(blanks.settings, strategy="median"))
    check_settled(blanks)
    shift = check_shift(blanks.table, blanks.schema, shift)
    reader, seed = blanks.reader(), blanks.settings.seed
    with progress_bar(blanks.settings.verbose, "Drawing tables") as progress:
        completed = (
            _TableSampler(blanks, reader, int(m), seed).draw(progress) if reader else [blanks.known] * m
        )
        draws, shortfalls = list(map(blanks.by_column, completed)), []
    if shift:
        draws = list(map(blanks.ruling.moved, draws))
        shortfalls = shift_draws(blanks, draws, shift, np.random.default_rng(seed))
    # Where a shift breaks a rule, the row's other draws give way first.
    fills = [blanks.explained(blanks.ruling.enforced(drawn, firm=shift)) for drawn in draws]
    moved = [column.name for column in blanks.columns if column.name in shift and _free(blanks, column).any()]
    return Draws(fills, {name: shift[name] for name in moved if shift[name]}, shortfalls)


class _TableSampler:
    def __init__(self, blanks: Blanks, reader: Reader, tables: int, seed: int) -> None:
        self.blanks, self.reader, self.tables = blanks, reader, tables
        self.columns, self.rng = blanks.schema.informing, np.random.default_rng([seed, tables])
        self.features = Features.of(blanks.known, blanks.schema.variables)
        self.twins = twins_to_hide(blanks.values, blanks.links, seed, blanks.schema.per_group)

    def draw(self, progress: Callable[[float], None]) -> Iterator[FloatArray]:
        """Each completed table."""
        known, wanted, turns = self.blanks.known, self.blanks.wanted, self._turns()
        places = np.flatnonzero(wanted.any(axis=0)).tolist()
        per_tilt = min(len(known), MOST_GIVEN)
        done, work, tilts = 0, len(places) * per_tilt + self.tables * wanted.sum(), {}  # in forecasts
        for place in places:
            tilts[place] = self._tilts(place)
            progress((done := done + per_tilt) / work)
        at_once = max(1, CELLS_AT_ONCE // known.size)
        for first in range(0, self.tables, at_once):
            copies = np.tile(known, (min(at_once, self.tables - first), 1, 1))
            for turn, now in enumerate(turns):
                stacked = copies.reshape(-1, known.shape[1])  # a view
                for place, rows, forecast in self._forecasts(stacked, now, alike=turn == 0):
                    allowed = self.blanks.restricted(place, rows % len(known), forecast)
                    tilted = tilts[place].apply(allowed, stacked[rows], first + rows // len(known))
                    domain = self.blanks.domain(self.columns[place])
                    stacked[rows, place] = domain.legal(tilted.sample(self.rng))
                    progress((done := done + len(rows)) / work)
                self.blanks.shared(copies)
            yield from copies

    def _turns(self) -> list[BoolArray]:
        """The cells to draw at each turn, given all those of the earlier turns.

        A row's blanks go from left to right. Linked rows take turns too, so that a group's draws agree and
        a gap is drawn as one path: every eighth row, then the rows halfway between, and so on.
        """
        wanted, links = self.blanks.wanted, self.blanks.links
        # A cell that may not apply goes last, or drawing it would settle that it does.
        skipped = {self.blanks.places.get(skip.name) for skip in self.blanks.ruling.skips.values()}
        order = np.argsort([place in skipped for place in range(wanted.shape[1])], kind="stable")
        turn = wanted[:, order].cumsum(axis=1)[:, order.argsort()]
        if links:
            # Counted among the rows with blanks, so that neighbours with blanks never share a turn.
            among = wanted[links.order].any(axis=1).cumsum()[links.position]
            row_turns = np.array(sorted(ROW_TURNS) if links.past_only else ROW_TURNS)
            turn = turn + wanted.shape[1] * row_turns[among % len(row_turns), None]
        return [wanted & (turn == number) for number in np.unique(turn[wanted])]

    def _tilts(self, place: int) -> Tilts:
        values, column, links = self.blanks.known, self.columns[place], self.blanks.links
        all_given = np.flatnonzero(~np.isnan(self.blanks.values[:, place]))
        blank = np.flatnonzero(self.blanks.wanted[:, place])
        given = self.rng.permutation(all_given)[: 0 if column.per_group else MOST_GIVEN]
        if links and links.past_only and links.time is not None:
            # Later rows may not move a draw, even through its tilt.
            given, blank = given[:0], blank[links.time[blank].argsort(kind="stable")[:1]]
        # Blanks teach nothing, but they show what the model is unsure of where new rows have no given cell.
        blank = self.rng.permutation(blank)[:MOST_BLANK]
        excluded = self.blanks.exclusions.get(place, ())
        terms = Terms.of(self.features, values[given], place, column.variable.labels > 0, excluded)
        learned = max(self.blanks.schema.rows - column.blanks, len(all_given))
        if (codes := self.twins.get(place)) is not None:
            # A hindcast would copy the cell's twin, and a set of twins teaches no more than one of them.
            given = given[np.bincount(codes)[codes[given]] == 1]
            learned = learned * len(np.unique(codes[all_given])) // len(all_given)
        rows, unseen = np.concatenate([given, blank]), learned - len(given)
        forecast = self.reader.hindcast(rows, place)
        return Tilts.drawn(terms, values[rows], forecast, values[rows, place], unseen, self.rng, self.tables)

    def _forecasts(
        self, stacked: FloatArray, now: BoolArray, alike: bool
    ) -> Iterator[tuple[int, IntArray, Forecast]]:
        """For the cells of this turn in every copy. Copies that are still `alike` share their forecasts."""
        starts = range(0, len(stacked), len(now))
        if not alike:
            return forecasts(self.reader.holding(stacked.copy()), np.tile(now, (len(starts), 1)))
        shared = forecasts(self.reader, now)
        return ((place, start + rows, forecast) for place, rows, forecast in shared for start in starts)
