"""Multiple imputation: completed tables whose blanks are drawn from their forecasts. `draw` has the steps."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from treb.engines.features import Features
from treb.engines.forecast import Forecast
from treb.engines.protocol import Predictor, predictor_for
from treb.engines.strata import strata_rows
from treb.errors import TrebError
from treb.io import limits
from treb.model.blanks import Blanks, plan_blanks, share_within_groups
from treb.model.fills import Fills, explain_fills
from treb.model.forecasts import (
    Forecasts,
    forecast_in_column_chunks,
    forecast_in_row_chunks,
    model_predictor,
    restrict_forecast,
    values_to_fill,
)
from treb.model.sensitivity import Sensitivity
from treb.settings import Scenario
from treb.table.encoding import snap_to_domain
from treb.uncertainty.duplicates import find_duplicates
from treb.uncertainty.parameter_draws import ParameterDraws, Terms
from treb.util.arrays import BoolArray, FloatArray, IntArray
from treb.util.notice import Notice, NoticeKind
from treb.util.progress import Progress, progress_bar
from treb.util.wording import counted, join_some

# The cells of a column on which its parameter draws are fitted.
MAX_OBSERVED_CELLS, MAX_BLANK_CELLS = 8_000, 200
MAX_CELLS_AT_ONCE = 5_000_000  # in the copies that are completed together
# Linked rows are drawn every eighth row first, then the rows halfway between, and so on.
ROW_TURNS = (0, 4, 2, 6, 1, 5, 3, 7)

# Each item is a completed matrix and, if any odds are shifted, what its cells would be at the new odds.
Copies = Iterator[tuple[FloatArray, FloatArray | None]]


@dataclass(frozen=True)
class Draws:
    """Completed copies of one table."""

    blanks: Blanks
    fills: list[Fills]
    sensitivity: Sensitivity
    shifted: dict[Hashable, int]  # for each column, the cells that a shift moves in an average copy
    shortfalls: list[str]  # sentences on shifts that stopped at a bound, or met no row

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
        return [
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
    check_structural_decided(blanks)
    sensitivity = Sensitivity.of(scenario or Scenario(), blanks.table, blanks.schema)

    # 2. Sample the blanks of each copy.
    sampler, drawn, at_new_odds = _Sampler(blanks, sensitivity, int(m)), [], []
    with progress_bar(blanks.settings.verbose, "Drawing tables") as progress:
        sample = sampler.sample_jointly if blanks.model.abilities.draws_jointly else sampler.sample_in_turns
        for completed, with_new_odds in sample(progress):
            drawn.append(values_to_fill(blanks, completed))
            at_new_odds.append(drawn[-1] if with_new_odds is None else values_to_fill(blanks, with_new_odds))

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
    return Draws(blanks, fills, sensitivity, shifted, shortfalls)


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
        shifts = sensitivity.shifts.items()
        self.odds_shifts = {blanks.index_of[name]: shift for name, shift in shifts if shift.moves_odds}

    def sample_in_turns(self, progress: Progress) -> Copies:
        """Draw each row's blanks one after another, each given those before it and its copy's parameters."""
        blanks, wanted, turns = self.blanks, self.blanks.wanted, self._turns()
        seen, predictor = self.sensitivity.in_reference_arm(blanks, self.known), self._predictor(self.learned)
        indices = np.flatnonzero(wanted.any(axis=0)).tolist()
        work_per_column = min(len(seen), MAX_OBSERVED_CELLS)  # work is counted in forecasts
        done, work = 0, len(indices) * work_per_column + self.m * wanted.sum()

        # For each column and stratum, draw the model's parameters once for each copy.
        parameters: dict[int, dict[float, ParameterDraws | None]] = {index: {} for index in indices}
        own_rows, rows_as_seen = strata_rows(self.known, blanks.by), strata_rows(seen, blanks.by)
        for index in indices:
            for stratum, rows in rows_as_seen.items():
                if predictor and wanted[rows, index].any():
                    fitted_rows = own_rows.get(stratum, rows[:0])
                    parameters[index][stratum] = self._draw_parameters(predictor, index, fitted_rows)
            done += work_per_column
            progress(done / work)

        if not np.array_equal(seen, self.learned, equal_nan=True):
            predictor = self._predictor(seen)
        arms = [blanks.index_of[name] for name in self.sensitivity.reference]
        at_once = max(1, MAX_CELLS_AT_ONCE // max(1, seen.size))
        for first in range(0, self.m, at_once):
            copies = np.array([self._draw_censored(seen) for _ in range(min(at_once, self.m - first))])
            stacked = copies.reshape(len(copies) * len(seen), seen.shape[1])  # a view
            at_new_odds = stacked.copy() if self.odds_shifts else stacked
            for turn, cells in enumerate(turns if predictor else ()):
                are_alike = turn == 0 and not blanks.censored.limits
                for index, rows, forecast in _forecast_copies(predictor, stacked, cells, are_alike):
                    copy, row = np.divmod(rows, len(seen))
                    forecast = restrict_forecast(blanks, index, row, forecast)
                    forecast = self._under_parameters(
                        parameters[index], forecast, stacked[rows], first + copy
                    )
                    levels = self.rng.random(len(rows))
                    stacked[rows, index] = self._valid_quantiles(index, forecast, levels)
                    if index in self.odds_shifts:
                        at_new_odds[rows, index] = self._quantiles_at_new_odds(index, forecast, levels)
                    done += len(rows)
                    progress(done / work)
                share_within_groups(copies, blanks.group_source)
            copies[..., arms] = self.known[:, arms]
            shifted_copies = at_new_odds.reshape(len(copies), *seen.shape)
            share_within_groups(shifted_copies, blanks.group_source)
            for completed, shifted in zip(copies, shifted_copies, strict=True):
                yield completed, shifted if self.odds_shifts else None

    def sample_jointly(self, progress: Progress) -> Copies:
        """Draw all the blanks at once, at quantile levels whose dependence the engine gives."""
        blanks, model = self.blanks, self.blanks.model.engine_model
        seen = self.sensitivity.in_reference_arm(blanks, self.known)
        drawn, at_new_odds = {}, {}  # for each column, (copies, wanted rows)
        if model and (predictor := self._predictor(seen)):
            joint: Any = predictor_for(model, seen, None)
            all_levels, done = joint.draw_levels(blanks.wanted, self.m, self.rng), 0
            for index, rows, forecast in forecast_in_column_chunks(predictor, blanks.wanted):
                forecast = restrict_forecast(blanks, index, rows, forecast)[
                    np.tile(np.arange(len(rows)), self.m)
                ]
                levels = all_levels[:, done : done + len(rows)].ravel()
                drawn[index] = self._valid_quantiles(index, forecast, levels).reshape(self.m, -1)
                if index in self.odds_shifts:
                    at_new_odds[index] = self._quantiles_at_new_odds(index, forecast, levels).reshape(
                        self.m, -1
                    )
                done += len(rows)
                progress(done / all_levels.shape[1])

        def completed(known: FloatArray, values_by_column: dict[int, FloatArray], copy: int) -> FloatArray:
            matrix = known.copy()
            for index, values in values_by_column.items():
                matrix[blanks.wanted[:, index], index] = values[copy]
            return matrix

        for copy in range(self.m):
            known = self._draw_censored(self.known)
            yield completed(known, drawn, copy), completed(known, at_new_odds, copy) if at_new_odds else None

    @cached_property
    def _features(self) -> Features:
        return Features.fit(self.known, self.blanks.schema.variables)

    @cached_property
    def _duplicates(self) -> dict[int, IntArray]:
        return find_duplicates(
            self.learned, self.blanks.links, self.seed, self.blanks.schema.group_constant_indices
        )

    def _predictor(self, values: FloatArray) -> Predictor | None:
        blanks = self.blanks
        if not blanks.model.engine_model or not blanks.wanted.any():
            return None
        return model_predictor(blanks.model, values, blanks.links, blanks.exclusions, for_draws=True)

    def _valid_quantiles(self, index: int, forecast: Forecast, levels: FloatArray) -> FloatArray:
        domain, minimum = self.blanks.domain(self.columns[index]), self.minimum[index]
        drawn = domain.nearest_valid(forecast.quantile(levels))
        # A widened tail may reach zero in a column that never does, whose logarithm an analysis may take.
        if domain.low == 0 and 0 < minimum < np.inf:
            drawn[drawn == 0] = domain.nearest_valid(np.array([minimum / 2]))[0] or minimum
        return drawn

    def _quantiles_at_new_odds(self, index: int, forecast: Forecast, levels: FloatArray) -> FloatArray:
        valid = snap_to_domain(forecast, self.blanks.domain(self.columns[index]))
        return self.odds_shifts[index].shift_odds(valid).quantile(levels)

    def _draw_censored(self, values: FloatArray) -> FloatArray:
        """Return the values with their censored cells drawn. They go first, and the blanks follow them."""
        blanks = self.blanks
        if not blanks.censored.limits:
            return values
        drawn = blanks.model.censoring.draw(blanks.known, blanks.censored, self.rng)
        return np.where(blanks.is_censored, drawn, values)

    def _under_parameters(
        self,
        by_stratum: dict[float, ParameterDraws | None],
        forecast: Forecast,
        rows: FloatArray,
        copy: IntArray,
    ) -> Forecast:
        """Reweight each cell's forecast by the parameters that were drawn for its copy."""
        weights = forecast.weights.copy()
        for stratum, at in strata_rows(rows, self.blanks.by).items():
            if parameters := by_stratum[stratum]:
                weights[at] = parameters.reweight(forecast[at], rows[at], copy[at])
        return Forecast(forecast.values, weights)

    def _turns(self) -> list[BoolArray]:
        """Return the cells to draw at each turn, given all those of the earlier turns.

        A row's blanks go from left to right. Linked rows take turns too, so that a group's draws agree and
        a gap is drawn as one path.
        """
        wanted, links = self.blanks.wanted, self.blanks.links
        # A cell that may not apply goes last, or drawing it would settle that it does.
        conditional = {
            self.blanks.index_of.get(skip.name) for skip in self.blanks.enforcer.conditional_blanks.values()
        }
        order = np.argsort([index in conditional for index in range(wanted.shape[1])], kind="stable")
        turn = wanted[:, order].cumsum(axis=1)[:, order.argsort()]
        if links:
            # Rows are counted among those with blanks, so that neighbours with blanks never share a turn.
            number = wanted[links.order].any(axis=1).cumsum()[links.position]
            row_turns = np.array(sorted(ROW_TURNS) if links.past_only else ROW_TURNS)
            turn = turn + wanted.shape[1] * row_turns[number % len(row_turns), None]
        return [wanted & (turn == each) for each in np.unique(turn[wanted])]

    def _draw_parameters(self, predictor: Predictor, index: int, rows: IntArray) -> ParameterDraws | None:
        """Draw one column's parameters for each copy, from their posterior given the rows of one stratum.

        The rows are read as the engine learned them. With a deduced cell, a row would copy itself as a donor.
        """
        values, column, links = self.learned, self.columns[index], self.blanks.links
        all_observed, blank = rows[~np.isnan(values[rows, index])], rows[self.blanks.wanted[rows, index]]
        observed = self.rng.permutation(all_observed)[: 0 if column.per_group else MAX_OBSERVED_CELLS]
        if links and links.past_only and links.time is not None:
            # Later rows may not move a draw, even through its parameters.
            observed, blank = observed[:0], blank[links.time[blank].argsort(kind="stable")[:1]]
        # Blanks teach nothing, but they show what the model is unsure of in rows unlike the observed.
        blank = self.rng.permutation(blank)[:MAX_BLANK_CELLS]
        excluded = self.blanks.exclusions.get(index, ())
        terms = Terms.choose(self._features, values[observed], index, column.variable.labels > 0, excluded)
        fitted_cells = (self.blanks.schema.rows - column.blanks) * len(rows) // len(values)
        sample_size = max(fitted_cells, len(all_observed))
        if (codes := self._duplicates.get(index)) is not None:
            # A masked cell would be copied from its duplicate, and duplicates teach no more than one of them.
            observed = observed[np.bincount(codes)[codes[observed]] == 1]
            sample_size = sample_size * len(np.unique(codes[all_observed])) // max(len(all_observed), 1)
        used = np.concatenate([observed, blank])
        if not len(used):  # a reference arm with no cell to learn from
            return None
        forecast, unseen = predictor.predict_masked(used, index), sample_size - len(observed)
        return ParameterDraws.from_posterior(
            terms, values[used], forecast, values[used, index], unseen, self.rng, self.m
        )


def _forecast_copies(
    predictor: Predictor | None, stacked: FloatArray, cells: BoolArray, are_alike: bool
) -> Forecasts:
    """Forecast the same cells in each of the stacked copies. Copies that are still alike share the work."""
    assert predictor
    starts = range(0, len(stacked), len(cells))
    if not are_alike:
        yield from forecast_in_row_chunks(
            predictor.with_data(stacked.copy()), np.tile(cells, (len(starts), 1))
        )
        return
    for index, rows, forecast in forecast_in_row_chunks(predictor, cells):
        for start in starts:
            yield index, start + rows, forecast
