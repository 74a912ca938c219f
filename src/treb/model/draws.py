"""Multiple imputation: completed tables whose blanks are drawn from their forecasts."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from treb.engines.features import Features
from treb.engines.forecast import Forecast
from treb.engines.protocol import JointModel, Predictor
from treb.engines.strata import strata_rows
from treb.errors import TrebError
from treb.io import limits
from treb.model.blanks import Blanks, forecasts, forecasts_by_column
from treb.model.fills import Fills
from treb.model.sensitivity import Sensitivity
from treb.settings import Scenario
from treb.table.decoding import snap_to_domain
from treb.table.schema import listed
from treb.uncertainty.duplicates import find_duplicates
from treb.uncertainty.parameter_draws import ParameterDraws, Terms
from treb.util.arrays import BoolArray, FloatArray, IntArray
from treb.util.progress import progress_bar

MOST_LISTED = 8

MOST_GIVEN, MOST_BLANK = 8_000, 200  # cells of a column that its tilts are fitted on
CELLS_AT_ONCE = 5_000_000  # of the copies that are completed together
NO_ROWS = np.zeros(0, np.int64)
ROW_TURNS = (0, 4, 2, 6, 1, 5, 3, 7)


@dataclass(frozen=True)
class Draws:
    """Completed copies of one table."""

    blanks: Blanks
    fills: list[Fills]
    sensitivity: Sensitivity
    shifted: dict[Hashable, int]  # by column, the cells that a shift moves in an average copy
    shortfalls: list[str]  # of shifts that stopped at a bound, or met no row

    def departures(self) -> Iterator[str]:
        """From missing at random, in sentences."""
        shown, sensitivity = self.blanks.table.display_name, self.sensitivity
        for name, label in sensitivity.reference_said(self.blanks.schema).items():
            yield f"Drew every row as though its {shown(name)} were {label} (copy reference)."
        where = f", where {sensitivity.condition_text}" if sensitivity.condition else ""
        for name, count in self.shifted.items():
            cells = f"{count:,} cell{'s' * (count > 1)}"
            yield f"Shifted {cells} of {shown(name)} {sensitivity.shifts[name].said()}{where}."


class Tables(list[Any]):
    """A list of completed tables that knows which cells were drawn, for `treb.describe` and the report."""

    def __init__(self, tables: Iterable[Any], draws: Draws) -> None:
        super().__init__(tables)
        self.draws = draws

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle is of a plain list, so that it carries no model."""
        return list, (list(self),)


def check_settled(blanks: Blanks) -> None:
    """An analysis drops the rows that stay blank, so to leave them unasked would bias it unseen."""
    if not (unsettled := blanks.enforcer.undecided_structural):
        return
    reasons = {
        name: next(why for why, rows in blanks.enforcer.left[name].items() if rows.any())
        for name in unsettled
    }
    counts = [
        f"{count:,} in {blanks.table.display_name(name)!r} ({reasons[name]})"
        for name, count in unsettled.most_common(MOST_LISTED)
    ]
    if rest := [blanks.table.display_name(name) for name, _ in unsettled.most_common()[MOST_LISTED:]]:
        counts.append(f"and more in {listed(rest)}")
    raise TrebError(
        f"Some blanks may be no unknown values: {'; '.join(counts)}. If they stay blank, an analysis of the "
        "draws drops their rows, so say which they are. For unknown values, as after dropping out, set "
        '`structural="fill"`. If they do not apply, set `structural="leave"`, or state the rule in `rules`. '
        "`structural` also takes a choice for each column."
    )


def check_copies_fit(blanks: Blanks, m: int, library: str) -> None:
    """Refuse `m` unless it is a count of completed frames that can all be held in memory."""
    if not isinstance(m, Integral) or m < 1:
        raise TrebError(f"`m` must be a whole number from 1, not {m!r}.")
    columns, cells = len(blanks.table.names), sum(len(blanks.rows(column)) for column in blanks.columns)
    # Copies of a Polars or Arrow table share the columns that get no fills.
    copied = columns if library in ("pandas", "numpy") else len(blanks.columns)
    remedy = "Take fewer draws, or write them to .parquet or .csv with treb.impute(...).write."
    limits.check_draws(int(m), columns, cells, blanks.table.rows * copied * limits.MEMORY_PER_CELL, remedy)


def draw(blanks: Blanks, m: int, scenario: Scenario | None = None) -> Draws:
    """`m` completed tables, each with a legal value for every blank that applies and every censored cell."""
    if blanks.settings.strategy != "median" or blanks.model.leaves_empty_rows or blanks.censored.limits:
        # A draw is a value that the column could have had, and a row that tells nothing has those too.
        model = replace(blanks.model, leaves_empty_rows=False)
        blanks = Blanks(blanks.table, model, replace(blanks.settings, strategy="median", censored="fill"))
    check_settled(blanks)
    sensitivity, seed = (
        Sensitivity.of(scenario or Scenario(), blanks.table, blanks.schema),
        blanks.settings.seed,
    )
    draws, at_new_odds, shifted, shortfalls = [], [], dict[Hashable, int](), list[str]()
    with progress_bar(blanks.settings.verbose, "Drawing tables") as progress:
        sampler = _JointSampler if isinstance(blanks.model.engine_model, JointModel) else _TableSampler
        for completed, moved in sampler(blanks, sensitivity, int(m), seed).draw(progress):
            draws.append(blanks.by_column(completed))
            at_new_odds.append(draws[-1] if moved is None else blanks.by_column(moved))
    if sensitivity.shifts:
        draws = list(map(blanks.enforcer.adjust, draws))
        shifted, shortfalls = sensitivity.shift(blanks, draws, at_new_odds, np.random.default_rng(seed))
    # Where a shift or a censored cell breaks a rule, the row's other draws give way first.
    firm = [*sensitivity.shifts, *blanks.censored_names]
    fills: list[Fills] = []
    for drawn in draws:
        explained = blanks.explained(blanks.enforcer.enforce(drawn, firm))
        fills.append(explained.sharing_memory_with(fills[0]) if fills else explained)
    return Draws(blanks, fills, sensitivity, shifted, shortfalls)


class _TableSampler:
    def __init__(self, blanks: Blanks, sensitivity: Sensitivity, tables: int, seed: int) -> None:
        self.blanks, self.sensitivity, self.tables = blanks, sensitivity, tables
        self.columns, self.rng = blanks.schema.engine_columns, np.random.default_rng([seed, tables])
        self.learned = blanks.model.censoring.stand_ins(blanks.values, blanks.censored)
        self.known = np.where(blanks.is_censored, self.learned, blanks.known)
        self.least = np.fmin.reduce(self.known, initial=np.inf)
        self.seed = seed
        self.odds = {
            blanks.index_of[name]: shift for name, shift in sensitivity.shifts.items() if shift.moves_odds
        }

    @cached_property
    def features(self) -> Features:
        return Features.of(self.known, self.blanks.schema.variables)

    @cached_property
    def twins(self) -> dict[int, IntArray]:
        return find_duplicates(self.learned, self.blanks.links, self.seed, self.blanks.schema.per_group)

    def draw(self, progress: Callable[[float], None]) -> Iterator[tuple[FloatArray, FloatArray | None]]:
        """Each completed table and, if any odds are shifted, what its cells would be at the new odds."""
        blanks, wanted, turns = self.blanks, self.blanks.wanted, self._turns()
        seen, reader = self.sensitivity.seen(blanks, self.known), blanks.reader(self.learned)
        places = np.flatnonzero(wanted.any(axis=0)).tolist()
        per_tilt = min(len(seen), MOST_GIVEN)
        done, work, tilts = 0, len(places) * per_tilt + self.tables * wanted.sum(), {}  # in forecasts
        own, like = strata_rows(self.known, blanks.by), strata_rows(seen, blanks.by)
        for place in places:
            needed = (code for code, rows in like.items() if wanted[rows, place].any())
            tilts[place] = {
                code: self._tilts(reader, place, own.get(code, NO_ROWS)) for code in needed if reader
            }
            progress((done := done + per_tilt) / work)
        reader = reader if np.array_equal(seen, self.learned, equal_nan=True) else blanks.reader(seen)
        arms = [blanks.index_of[name] for name in self.sensitivity.reference]
        at_once = max(1, CELLS_AT_ONCE // max(1, seen.size))
        for first in range(0, self.tables, at_once):
            copies = np.array([self._with_censored(seen) for _ in range(min(at_once, self.tables - first))])
            stacked = copies.reshape(len(copies) * len(seen), seen.shape[1])  # a view
            moved = stacked.copy() if self.odds else None
            for turn, now in enumerate(turns):
                alike = turn == 0 and not blanks.censored.limits
                for place, rows, forecast in _forecasts(reader, stacked, now, alike) if reader else ():
                    allowed = blanks.restricted(place, rows % len(seen), forecast)
                    tilted = self._tilted(tilts[place], allowed, stacked[rows], first + rows // len(seen))
                    domain, levels = blanks.domain(self.columns[place]), self.rng.random(len(rows))
                    stacked[rows, place] = self._legal(place, tilted, levels)
                    if moved is not None and place in self.odds:
                        shifted = self.odds[place].odds_moved(snap_to_domain(tilted, domain))
                        moved[rows, place] = shifted.quantile(levels)
                    progress((done := done + len(rows)) / work)
                blanks.shared(copies)
            copies[..., arms] = self.known[:, arms]
            others = [None] * len(copies) if moved is None else blanks.shared(moved.reshape(copies.shape))
            yield from zip(copies, others, strict=True)

    def _legal(self, place: int, forecast: Forecast, levels: FloatArray) -> FloatArray:
        """A widened tail may reach zero in a column that never does, whose logarithm an analysis may take."""
        domain, least = self.blanks.domain(self.columns[place]), self.least[place]
        drawn = domain.nearest_valid(forecast.quantile(levels))
        if domain.low == 0 and 0 < least < np.inf:
            drawn[drawn == 0] = domain.nearest_valid(np.array([least / 2]))[0] or least
        return drawn

    def _with_censored(self, seen: FloatArray) -> FloatArray:
        """They are drawn first, so that the row's blanks follow them."""
        blanks = self.blanks
        if not blanks.censored.limits:
            return seen
        drawn = blanks.model.censoring.drawn(blanks.known, blanks.censored, self.rng)
        return np.where(blanks.is_censored, drawn, seen)

    def _tilted(
        self, tilts: dict[float, ParameterDraws | None], forecast: Forecast, rows: FloatArray, table: IntArray
    ) -> Forecast:
        weights = forecast.weights.copy()
        for code, at in strata_rows(rows, self.blanks.by).items():
            if tilt := tilts[code]:
                weights[at] = tilt.apply(forecast[at], rows[at], table[at])
        return Forecast(forecast.values, weights)

    def _turns(self) -> list[BoolArray]:
        """The cells to draw at each turn, given all those of the earlier turns.

        A row's blanks go from left to right. Linked rows take turns too, so that a group's draws agree and
        a gap is drawn as one path: every eighth row, then the rows halfway between, and so on.
        """
        wanted, links = self.blanks.wanted, self.blanks.links
        # A cell that may not apply goes last, or drawing it would settle that it does.
        skipped = {self.blanks.index_of.get(skip.name) for skip in self.blanks.enforcer.skips.values()}
        order = np.argsort([place in skipped for place in range(wanted.shape[1])], kind="stable")
        turn = wanted[:, order].cumsum(axis=1)[:, order.argsort()]
        if links:
            # Counted among the rows with blanks, so that neighbours with blanks never share a turn.
            among = wanted[links.order].any(axis=1).cumsum()[links.position]
            row_turns = np.array(sorted(ROW_TURNS) if links.past_only else ROW_TURNS)
            turn = turn + wanted.shape[1] * row_turns[among % len(row_turns), None]
        return [wanted & (turn == number) for number in np.unique(turn[wanted])]

    def _tilts(self, reader: Predictor, place: int, among: IntArray) -> ParameterDraws | None:
        """For the model of the rows `among` which it is fitted.

        It reads them as the engine learned them. With a deduced cell, a row would copy itself as a donor.
        """
        values, column, links = self.learned, self.columns[place], self.blanks.links
        all_given = among[~np.isnan(values[among, place])]
        blank = among[self.blanks.wanted[among, place]]
        given = self.rng.permutation(all_given)[: 0 if column.per_group else MOST_GIVEN]
        if links and links.past_only and links.time is not None:
            # Later rows may not move a draw, even through its tilt.
            given, blank = given[:0], blank[links.time[blank].argsort(kind="stable")[:1]]
        # Blanks teach nothing, but they show what the model is unsure of where new rows have no given cell.
        blank = self.rng.permutation(blank)[:MOST_BLANK]
        excluded = self.blanks.exclusions.get(place, ())
        terms = Terms.of(self.features, values[given], place, column.variable.labels > 0, excluded)
        learned = max((self.blanks.schema.rows - column.blanks) * len(among) // len(values), len(all_given))
        if (codes := self.twins.get(place)) is not None:
            # A hindcast would copy the cell's twin, and a set of twins teaches no more than one of them.
            given = given[np.bincount(codes)[codes[given]] == 1]
            learned = learned * len(np.unique(codes[all_given])) // max(len(all_given), 1)
        rows, unseen = np.concatenate([given, blank]), learned - len(given)
        if not len(rows):  # a reference arm with no cell to learn a tilt from
            return None
        forecast = reader.predict_masked(rows, place)
        return ParameterDraws.drawn(
            terms, values[rows], forecast, values[rows, place], unseen, self.rng, self.tables
        )


class _JointSampler(_TableSampler):
    """A row of a wide table has too many blanks to take turns, so its model says how they go together."""

    def draw(self, progress: Callable[[float], None]) -> Iterator[tuple[FloatArray, FloatArray | None]]:
        blanks, wanted, model = self.blanks, self.blanks.wanted, self.blanks.model.engine_model
        assert isinstance(model, JointModel)
        seen = self.sensitivity.seen(blanks, self.known)
        drawn, moved = {}, {}  # by place: the rows, and their (tables, rows) values
        if reader := blanks.reader(seen):
            levels, done = model.read(seen).levels(wanted, self.tables, self.rng), 0
            for place, rows, forecast in forecasts_by_column(reader, wanted):
                each = blanks.restricted(place, rows, forecast)[np.tile(np.arange(len(rows)), self.tables)]
                own = levels[:, done : (done := done + len(rows))].ravel()
                drawn[place] = rows, self._legal(place, each, own).reshape(self.tables, -1)
                if place in self.odds:
                    shifted = self.odds[place].odds_moved(
                        snap_to_domain(each, blanks.domain(self.columns[place]))
                    )
                    moved[place] = rows, shifted.quantile(own).reshape(self.tables, -1)
                progress(done / levels.shape[1])
        for table in range(self.tables):
            known = self._with_censored(self.known)
            yield _completed(known, drawn, table), _completed(known, moved, table) if self.odds else None


def _completed(known: FloatArray, drawn: Mapping[int, tuple[IntArray, FloatArray]], table: int) -> FloatArray:
    completed = known.copy()
    for place, (rows, values) in drawn.items():
        completed[rows, place] = values[table]
    return completed


def _forecasts(
    reader: Predictor, stacked: FloatArray, now: BoolArray, alike: bool
) -> Iterator[tuple[int, IntArray, Forecast]]:
    """For the cells of this turn in every copy. Copies that are still `alike` share their forecasts."""
    starts = range(0, len(stacked), len(now))
    if not alike:
        return forecasts(reader.with_data(stacked.copy()), np.tile(now, (len(starts), 1)))
    shared = forecasts(reader, now)
    return ((place, start + rows, forecast) for place, rows, forecast in shared for start in starts)
