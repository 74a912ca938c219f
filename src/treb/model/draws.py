"""Multiple imputation: completed tables whose blanks are drawn from their forecasts. `draw` has the steps."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from treb.engines.exclusion import hide_columns
from treb.engines.forecast import Forecast
from treb.engines.protocol import Predictor, predictor_for
from treb.engines.strata import strata_rows
from treb.errors import TrebError
from treb.io import limits
from treb.model.blanks import Blanks, plan_blanks, share_within_groups
from treb.model.fills import Fills, explain_fills
from treb.model.forecasts import (
    CHUNK_CELLS,
    Forecasts,
    forecast_in_column_chunks,
    model_predictor,
    restrict_forecast,
    values_to_fill,
)
from treb.model.row_order import without_row_order
from treb.model.sensitivity import Sensitivity
from treb.model.series import SeriesPredictor
from treb.settings import Scenario
from treb.table.domain import MAX_SCALE_VALUES, OpenDomain
from treb.table.encoding import snap_to_domain
from treb.uncertainty.anchors import Anchors, hash_linked_rows
from treb.uncertainty.duplicates import find_duplicates
from treb.uncertainty.parameter_draws import ParameterDraws, Tilting
from treb.uncertainty.scales import Scales
from treb.util.arrays import BoolArray, FloatArray, IntArray
from treb.util.notice import Notice, NoticeKind
from treb.util.progress import Progress, progress_bar
from treb.util.wording import counted, join_some

# The cells of a column on which its parameter draws are fitted. More would hardly narrow a pooled interval.
OBSERVED_CELLS_PER_BLANK, MIN_OBSERVED_CELLS, MAX_OBSERVED_CELLS, MAX_BLANK_CELLS = 2, 500, 8_000, 200
MAX_CELLS_AT_ONCE = 10_000_000  # in the copies that are completed together
# Linked rows are drawn every eighth row first, then the rows halfway between, and so on.
ROW_TURNS = (0, 4, 2, 6, 1, 5, 3, 7)

# Each item is a completed matrix and what its cells would be if their odds were shifted.
Copies = Iterator[tuple[FloatArray, FloatArray]]


@dataclass(frozen=True)
class Draws:
    """Completed copies of one table."""

    blanks: Blanks
    fills: list[Fills]
    sensitivity: Sensitivity
    shifted: dict[Hashable, int]  # for each column, the cells that a shift moves in an average copy
    shortfalls: list[str]  # sentences on shifts that stopped at a bound, or met no row
    unused: list[Hashable]  # the row positions and counters that single fills use, and draws do not

    def notices(self) -> list[Notice]:
        """Describe how the draws depart from missing at random."""
        show, sensitivity = self.blanks.table.display_name, self.sensitivity
        departures = [
            f"Drew every row as though its {show(name)} were {label} (copy reference)."
            for name, label in sensitivity.reference_labels(self.blanks.schema).items()
        ]
        where = f", where {sensitivity.condition_text}" if sensitivity.condition else ""
        for name, count in self.shifted.items():
            amount = sensitivity.shifts[name].describe()
            departures.append(f"Shifted {counted(count, 'cell')} of {show(name)} {amount}{where}.")
        counters = [show(name) for name in self.unused if not self.blanks.schema.by_name[name].outside]
        uncounted = (
            "Draws do not use {!r}, which seems to count sorted rows. If it is real, give it as `time`."
        )
        return [
            *(Notice(NoticeKind.UNUSED_LINKS, uncounted.format(name)) for name in counters),
            *(Notice(NoticeKind.SENSITIVITY, sentence) for sentence in departures),
            *(Notice(NoticeKind.SHIFT_LIMITED, sentence) for sentence in self.shortfalls),
        ]


class Tables(list[Any]):
    """A list of completed tables that knows which cells were drawn, for `treb.describe` and the report."""

    def __init__(self, tables: Iterable[Any], draws: Draws) -> None:
        super().__init__(tables)
        self.draws = draws

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle it as a plain list, so that it carries no model."""
        return list, (list(self),)


def draw(blanks: Blanks, m: int, scenario: Scenario | None = None) -> Draws:
    """Draw `m` completed tables, with a valid value in every censored cell and every blank that applies."""
    # 1. Plan again if need be: draws also cover censored cells and empty rows, and are never means.
    if blanks.settings.strategy != "median" or blanks.model.leaves_empty_rows or blanks.censored.limits:
        model = replace(blanks.model, leaves_empty_rows=False)
        settings = replace(blanks.settings, strategy="median", censored="fill")
        blanks = plan_blanks(blanks.table, model, settings)
    blanks, unused = without_row_order(blanks)
    check_structural_decided(blanks)
    sensitivity = Sensitivity.of(scenario or Scenario(), blanks.table, blanks.schema)

    # 2. Sample the blanks of each copy.
    sampler, drawn, at_new_odds = _Sampler(blanks, sensitivity, int(m)), [], []
    with progress_bar(blanks.settings.verbose, "Drawing tables") as progress:
        for completed, with_new_odds in sampler.sample(progress):
            drawn.append(values_to_fill(blanks, completed))
            at_new_odds.append(values_to_fill(blanks, with_new_odds) if sampler.odds_shifts else drawn[-1])

    # 3. Shift the draws, in a sensitivity analysis.
    shifted, shortfalls = dict[Hashable, int](), list[str]()
    if sensitivity.shifts:
        drawn, rng = list(map(blanks.enforcer.repair, drawn)), np.random.default_rng(sampler.seed)
        shifted, shortfalls = sensitivity.shift(blanks, drawn, at_new_odds, rng)

    # 4. Make the rules hold. Where a shift or a censored cell breaks one, the row's other draws move first.
    last_to_move = [*sensitivity.shifts, *blanks.censored_names]
    fills: list[Fills] = []
    for values in drawn:
        explained = explain_fills(blanks, blanks.enforcer.enforce(values, last_to_move))
        fills.append(explained.sharing_memory_with(fills[0]) if fills else explained)
    return Draws(blanks, fills, sensitivity, shifted, shortfalls, unused)


def check_structural_decided(blanks: Blanks) -> None:
    """Stop if blanks would stay without the user's say, since an analysis would silently drop their rows."""
    if not (undecided := blanks.enforcer.undecided_structural):
        return
    counts = []
    for name, count in undecided.most_common():
        why = next(explanation for explanation, rows in blanks.enforcer.left[name].items() if rows.any())
        counts.append(f"{count:,} in {blanks.table.display_name(name)!r} ({why.text})")
    raise TrebError(
        f"Some values may be structurally missing: {join_some(counts, separator='; ')}. If they stay blank, "
        "an analysis of the draws drops their rows, so say which they are. For unknown values, as after "
        'dropping out, set `structural="fill"`. If they do not apply, set `structural="leave"`, or state the '
        "rule in `rules`. `structural` also takes a choice for each column."
    )


def check_copies_fit(blanks: Blanks, m: int, library: str) -> None:
    """Refuse `m` unless it is a count of completed frames that can all be held in memory."""
    if not isinstance(m, Integral) or m < 1:
        raise TrebError(f"`m` must be a whole number from 1, not {m!r}.")
    columns, cells = len(blanks.table.names), sum(map(len, blanks.rows_to_fill.values()))
    # Copies of a Polars or Arrow table share the columns that get no fills.
    copied = columns if library in ("pandas", "numpy") else len(blanks.columns)
    remedy = "Take fewer draws, or write them to .parquet or .csv with treb.impute(...).write."
    limits.check_draws(int(m), columns, cells, blanks.table.rows * copied * limits.MEMORY_PER_CELL, remedy)


class _Sampler:
    """Samples the blanks of `m` copies of one table from their forecasts."""

    def __init__(self, blanks: Blanks, sensitivity: Sensitivity, m: int) -> None:
        self.blanks, self.sensitivity, self.m, self.seed = blanks, sensitivity, m, blanks.settings.seed
        self.columns, self.rng = blanks.schema.engine_columns, np.random.default_rng([self.seed, m])
        # The table as the engine learned it, in which censored cells have stand-ins.
        self.learned = blanks.model.censoring.with_stand_ins(blanks.values, blanks.censored)
        self.known = np.where(blanks.is_censored, self.learned, blanks.known)
        self.minimum = np.fmin.reduce(self.known, initial=np.inf)
        self.is_label = np.array([variable.labels > 0 for variable in blanks.schema.variables], bool)
        self.parameters: dict[tuple[int, float], ParameterDraws | None] = {}  # by column and stratum
        shifts = sensitivity.shifts.items()
        self.odds_shifts = {blanks.index_of[name]: shift for name, shift in shifts if shift.moves_odds}

    def sample(self, progress: Progress) -> Copies:
        """Draw the cells whose dependence the model gives, and then each row's other blanks in turn."""
        blanks, seen = self.blanks, self.sensitivity.in_reference_arm(self.blanks, self.known)
        predictor = self._predictor(seen)
        drawn_jointly = self._draw_jointly(predictor, seen) if predictor else {}
        remaining = blanks.wanted & ~np.isin(np.arange(seen.shape[1]), list(drawn_jointly))
        turn = self._turns_in_rows(remaining)

        # For each column and stratum, draw the model's parameters once for each copy.
        is_as_learned = not remaining.any() or np.array_equal(seen, self.learned, equal_nan=True)
        as_learned = predictor if is_as_learned else self._predictor(self.learned)
        if isinstance(as_learned, SeriesPredictor):  # the turns ask only the engine
            as_learned = as_learned.predictor
        own_rows, indices = strata_rows(self.known, blanks.by), np.flatnonzero(remaining.any(axis=0)).tolist()
        for done, index in enumerate(indices):
            for stratum, rows in strata_rows(seen, blanks.by).items():
                if as_learned and remaining[rows, index].any():
                    own = own_rows.get(stratum, rows[:0])
                    self.parameters[index, stratum] = self._draw_parameters(as_learned, index, own, turn)
            progress(done / len(indices) / 2)

        arms = [blanks.index_of[name] for name in self.sensitivity.reference]
        turns, at_once = self._turns(turn), max(1, MAX_CELLS_AT_ONCE // max(1, seen.size))
        for numbers in np.split(np.arange(self.m), range(at_once, self.m, at_once)):
            copies = np.array([self._draw_censored(seen) for _ in numbers])  # (copies, rows, variables)
            at_new_odds = copies.copy() if self.odds_shifts else copies
            for index, (values, shifted) in drawn_jointly.items():
                rows = np.flatnonzero(blanks.wanted[:, index])
                at_new_odds[:, rows, index], copies[:, rows, index] = shifted[numbers], values[numbers]
            for done, cells in enumerate(turns, 1):
                assert predictor
                for index, rows, forecast in self._forecast_turn(predictor, copies, cells, numbers):
                    values, shifted = self._quantiles(index, forecast, self.rng.random(len(forecast)))
                    at_new_odds[:, rows, index] = shifted.reshape(len(copies), -1)
                    copies[:, rows, index] = values.reshape(len(copies), -1)
                share_within_groups(copies, blanks.group_source)
                progress((1 + (numbers[0] + len(numbers) * done / len(turns)) / self.m) / 2)
            copies[..., arms] = self.known[:, arms]
            share_within_groups(at_new_odds, blanks.group_source)
            yield from zip(copies, at_new_odds, strict=True)

    def _draw_jointly(self, predictor: Predictor, seen: FloatArray) -> dict[int, FloatArray]:
        """Draw whole columns at once, at levels that the model relates. Each gives (2, copies, cells)."""
        blanks, drawn, levels = self.blanks, dict[int, FloatArray](), dict[int, FloatArray]()
        if blanks.model.abilities.draws_jointly and blanks.model.engine_model:
            joint: Any = predictor_for(blanks.model.engine_model, seen, None)
            levels = dict(enumerate(joint.draw_levels(blanks.wanted, self.m, self.rng)))
        elif isinstance(predictor, SeriesPredictor):
            for index in predictor.columns:
                rows = np.flatnonzero(blanks.wanted[:, index])
                levels[index] = predictor.draw_levels(index, rows, self.m, self.rng)
        wanted = blanks.wanted & np.isin(np.arange(seen.shape[1]), list(levels))
        for index, rows, forecast in forecast_in_column_chunks(predictor, wanted) if levels else ():
            forecast = restrict_forecast(blanks, index, rows, forecast)
            batches = np.array_split(levels[index], min(self.m, 1 + levels[index].size // CHUNK_CELLS))
            quantiles = [
                self._quantiles(index, forecast[np.arange(batch.size) % len(rows)], batch.ravel())
                for batch in batches
            ]
            drawn[index] = np.hstack(quantiles).reshape(2, self.m, -1)
        return drawn

    def _forecast_turn(
        self, predictor: Predictor, copies: FloatArray, cells: BoolArray, numbers: IntArray
    ) -> Forecasts:
        """Forecast one turn's cells, of which a row has one. A forecast has all the copies, in order."""
        blanks, stacked = self.blanks, copies.reshape(-1, copies.shape[2])
        predictor, turn_rows = predictor.with_data(stacked.copy()), np.flatnonzero(cells.any(axis=1))
        others = hash_linked_rows(copies, blanks.links)
        for chunk in np.array_split(turn_rows, 1 + len(turn_rows) * len(copies) // CHUNK_CELLS):
            plans = {}
            for index in np.flatnonzero(cells[chunk].any(axis=0)).tolist():
                rows = chunk[cells[chunk, index]]
                lines = (np.arange(len(copies))[:, None] * len(cells) + rows).ravel()  # of `stacked`
                expected = np.full(len(lines), np.nan)
                for parameters, at in self._parameters_of(index, stacked[lines]):
                    expected[at] = parameters.expected(stacked[lines[at]])
                plan = Anchors.choose(stacked[lines], self.is_label, others[lines], expected)
                plans[index] = rows, lines, plan
            asked = np.concatenate([lines[plan.asked] for _, lines, plan in plans.values()] or [chunk])
            for index, forecast in sorted(predictor.forecast(asked, cells[asked % len(cells)]).items()):
                rows, lines, plan = plans[index]
                forecast = plan.interpolate(self._on_few_values(index, forecast), self.rng)
                forecast = restrict_forecast(blanks, index, lines % len(cells), forecast)
                values, weights = forecast.values.copy(), forecast.weights.copy()
                for parameters, at in self._parameters_of(index, stacked[lines]):
                    copy = numbers[at // len(rows)]
                    tilted = parameters.apply(forecast[at], stacked[lines[at]], copy, self.rng)
                    values[at], weights[at] = tilted.values, tilted.weights
                forecast, name = Forecast(values, weights), self.columns[index].name
                if blanks.enforcer.restricts(name):  # a forecast that has moved may break a rule again
                    forecast = blanks.enforcer.restrict_forecast(name, lines % len(cells), forecast)
                yield index, rows, forecast

    def _parameters_of(self, index: int, rows: FloatArray) -> Iterator[tuple[ParameterDraws, IntArray]]:
        """Yield a column's parameters in each stratum, with those of the rows that are in it."""
        for stratum, at in strata_rows(rows, self.blanks.by).items():
            if parameters := self.parameters[index, stratum]:
                yield parameters, at

    @cached_property
    def _scales(self) -> Scales:
        return Scales.fit(self.known, self.blanks.schema.variables)

    @cached_property
    def _duplicates(self) -> dict[int, IntArray]:
        return find_duplicates(
            self.learned, self.blanks.links, self.seed, self.blanks.schema.group_constant_indices
        )

    def _predictor(self, values: FloatArray) -> Predictor | None:
        blanks = self.blanks
        if not blanks.model.engine_model or not blanks.wanted.any():
            return None
        lines = {
            index: line for index, line in blanks.model.ranges.relations.items() if not self._bends(index)
        }
        model = replace(blanks.model, ranges=replace(blanks.model.ranges, relations=lines))
        return model_predictor(model, values, blanks.links, blanks.exclusions, for_draws=True)

    def _bends(self, index: int) -> bool:
        """Return whether extrapolation's straight line would run off, along a predictor that acts in logs."""
        cells = self.blanks.extrapolated.get(self.columns[index].name)
        is_plain = index not in self.blanks.model.ranges.in_logs
        return bool(cells and is_plain and self._scales.bends(index, cells.farthest_column))

    def _is_coarse(self, index: int) -> bool:
        """Return whether a column is a number with few values, as a rating scale is."""
        values = self.columns[index].domain.values
        return not self.is_label[index] and 0 < len(values) <= MAX_SCALE_VALUES

    def _on_few_values(self, index: int, forecast: Forecast) -> Forecast:
        """Round the forecast of a scale or a count now, since rounding after the tilt would move its mean."""
        domain = self.blanks.domain(self.columns[index])
        return snap_to_domain(forecast, domain) if self._is_coarse(index) else forecast

    def _quantiles(self, index: int, forecast: Forecast, levels: FloatArray) -> FloatArray:
        """Return (2, cells): the valid quantiles, and what they are if the column's odds are shifted."""
        domain, minimum = self.blanks.domain(self.columns[index]), self.minimum[index]
        domain = domain if self.is_label[index] else OpenDomain.from_domain(domain)
        shifted = drawn = domain.nearest_valid(forecast.quantile(levels))
        # A widened tail may reach zero in a column that never does, whose logarithm an analysis may take.
        if domain.low == 0 and 0 < minimum < np.inf:
            drawn[drawn == 0] = domain.nearest_valid(np.array([minimum / 2]))[0] or minimum
        if index in self.odds_shifts:
            shifted = self.odds_shifts[index].shift_odds(snap_to_domain(forecast, domain)).quantile(levels)
        return np.array([drawn, shifted])

    def _draw_censored(self, values: FloatArray) -> FloatArray:
        """Return the values with their censored cells drawn. They go first, and the blanks follow them."""
        blanks = self.blanks
        if not blanks.censored.limits:
            return values
        drawn = blanks.model.censoring.draw(blanks.known, blanks.censored, self.rng)
        return np.where(blanks.is_censored, drawn, values)

    def _turns_in_rows(self, wanted: BoolArray) -> IntArray:
        """Number each row's wanted cells from 1. Labels go first, and then the fuller columns."""
        # A cell that may not apply goes last, or drawing it would settle that it does.
        skips = self.blanks.enforcer.conditional_blanks.values()
        conditional = [self.blanks.index_of.get(skip.name, -1) for skip in skips]
        order = np.lexsort(
            [wanted.sum(axis=0), ~self.is_label, np.isin(np.arange(wanted.shape[1]), conditional)]
        )
        return np.asarray(wanted[:, order].cumsum(axis=1)[:, order.argsort()] * wanted)

    def _turns(self, turn: IntArray) -> list[BoolArray]:
        """Return each turn's cells. Linked rows take turns too, so that the draws of a group or gap agree."""
        wanted, links = turn > 0, self.blanks.links
        if links:
            # Rows are counted among those with blanks, so that neighbours with blanks never share a turn.
            number = wanted[links.order].any(axis=1).cumsum()[links.position]
            row_turns = np.array(sorted(ROW_TURNS) if links.past_only else ROW_TURNS)
            turn = turn + wanted.shape[1] * row_turns[number % len(row_turns), None]
        return [wanted & (turn == each) for each in np.unique(turn[wanted])]

    def _draw_parameters(
        self, predictor: Predictor, index: int, rows: IntArray, turn: IntArray
    ) -> ParameterDraws | None:
        """Draw one column's parameters for each copy, from their posterior given the rows of one stratum.

        The rows are read as the engine learned them. With a deduced cell, a row would copy itself as a donor.
        """
        values, column, links = self.learned, self.columns[index], self.blanks.links
        all_observed, blank = rows[~np.isnan(values[rows, index])], rows[self.blanks.wanted[rows, index]]
        observed = self.rng.permutation(all_observed)[: 0 if column.per_group else MAX_OBSERVED_CELLS]
        if links and links.past_only and links.time is not None:
            # Later rows may not move a draw, even through its parameters.
            observed, blank = observed[:0], blank[links.time[blank].argsort(kind="stable")[:1]]
        enough = max(MIN_OBSERVED_CELLS, OBSERVED_CELLS_PER_BLANK * len(blank))
        # The engine is tested as it will be asked, without the columns that are mostly still blank by then.
        is_later = turn[blank] > turn[blank, index, None]
        if later := tuple(np.flatnonzero(is_later.mean(axis=0) > 1 / 2).tolist()) if len(blank) else ():
            predictor = predictor.with_data(values := hide_columns(values, later))
        excluded = (*self.blanks.exclusions.get(index, ()), *later)
        is_tied = self._is_coarse(index) or column.circle
        tilting = Tilting.choose(self._scales, values[observed], index, excluded, may_move=not is_tied)
        tilting = replace(tilting, extrapolates=self._bends(index))
        fitted_cells = (self.blanks.schema.rows - column.blanks) * len(rows) // len(values)
        sample_size = max(fitted_cells, len(all_observed))
        if (codes := self._duplicates.get(index)) is not None:
            # A masked cell would be copied from its duplicate, and duplicates teach no more than one of them.
            observed = observed[np.bincount(codes)[codes[observed]] == 1]
            sample_size = sample_size * len(np.unique(codes[all_observed])) // max(len(all_observed), 1)
        # Blanks teach nothing, but stand for the cells that the engine learned from and this table lacks.
        unseen = sample_size - len(observed)
        blank = self.rng.permutation(blank)[: MAX_BLANK_CELLS if unseen or not len(observed) else 0]
        used = np.concatenate([observed[:enough], blank])
        if not len(used):  # a reference arm with no cell to learn from
            return None
        forecast = self._on_few_values(index, predictor.predict_masked(used, index))
        return ParameterDraws.from_posterior(tilting, values[used], forecast, unseen, self.rng, self.m)
