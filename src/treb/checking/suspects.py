"""Score every observed cell by its forecast and the rules, and blame one cell where several look odd.

Matrices are (rows, engine columns), and an `index` is a column of such a matrix.
"""

import re
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from treb.checking.incidents import Incident, find_incidents, join_dense_cells
from treb.checking.odds import MIX_UP_PRIOR, ErrorModel
from treb.engines.links import Links
from treb.engines.protocol import Predictor, predictor_for
from treb.engines.strata import can_predict, stratum_column
from treb.model import fitting
from treb.model.fitted import FittedModel
from treb.model.forecasts import CHUNK_CELLS, model_predictor
from treb.rules.columns import Values, read_values, widen_domain
from treb.rules.expressions import solve
from treb.rules.parsing import Rule
from treb.rules.rulebook import lookup_rules
from treb.settings import DEFAULT_LEVEL, Settings
from treb.table.cells import Cells
from treb.table.domain import Fences
from treb.table.encoding import decode, encode, encode_column, engine_inputs
from treb.table.keys import row_links
from treb.table.schema import Column, Keys, Kind, Schema
from treb.table.typed import TypedTable
from treb.table.values import label_text
from treb.uncertainty.calibration import blank_share
from treb.util.arrays import BoolArray, FloatArray
from treb.util.progress import Progress, no_progress, progress_bar_or_log

# Thresholds on the odds that a cell is wrong.
MIN_FLAGGED_ODDS = 1.0
MIN_ODD_ODDS = 0.2  # to count as odd among others, or, judged without its row, to be hidden from every model
MIN_SUSPECT_ODDS = 0.05  # to be considered for blame
CERTAIN_ODDS = 1e4  # of an outlier or an incident, and the factor for breaking a rule that other rows keep

# Factors on those odds.
VOUCHED_FACTOR = 0.01  # for a cell that an equation or a lookup confirms
INPUT_FACTOR = 0.2  # other things equal, a total is blamed before its parts, and a lookup before its keys

MAX_REFITTED_CELLS = 100_000  # a model of a larger table has not memorised its suspects
RESCORED_SHARE, FIRST_MODEL_WEIGHT = 0.05, 0.25
BLAME_ROUNDS = 2  # so that a row may have two wrong cells
COMMON_SHARE, COMMON_CELLS = 0.01, 20  # a number that so many cells hold is not flagged...
MAX_COMMON_MISS = 8  # ...unless it alone lies this many widths outside its interval
MAX_RECORD_MISS = 0.5  # outside the interval, as a share of its width or of the value
MIN_BEYOND_SHARE = 0.9  # of a series
MIN_ROWS_PER_LABEL = 20  # in a fitted table, for a new label to be a surprise
GARBLED_NUMBER = re.compile(r"[^<>≤≥]*\d")


@dataclass(frozen=True)
class CellScores:
    """A cell that was not scored has NaN."""

    odds: FloatArray  # that the cell is wrong
    expected: FloatArray
    lower: FloatArray
    upper: FloatArray
    rule: NDArray[np.object_]  # a `Rule` that the cell breaks

    @classmethod
    def empty(cls, shape: tuple[int, ...]) -> Self:
        odds, expected, lower, upper = np.full((4, *shape), np.nan)
        return cls(odds, expected, lower, upper, np.full(shape, None, object))

    def update(self, other: Self, cells: BoolArray) -> None:
        for name, array in vars(self).items():
            np.copyto(array, getattr(other, name), where=cells)


class OutlierDetector:
    """Judges a table by a `model` of good data, or else by models of the table itself."""

    def __init__(
        self, table: TypedTable, schema: Schema, settings: Settings, model: FittedModel | None
    ) -> None:
        self.table, self.schema, self.settings, self.model = table, schema, settings, model
        self._index_of = {column.name: index for index, column in enumerate(schema.engine_columns)}
        self._link_keys = (*schema.keys.group, *schema.keys.time)
        # A column's fences turn its outliers into NaN, but here those are needed.
        self._unfenced = replace(schema, columns=tuple(replace(c, fences=Fences()) for c in schema.columns))
        self.values = encode(self._unfenced, table.cells, table.rows)
        self.checked = np.zeros(self.values.shape, bool)
        self._is_outlier = ~np.isnan(self.values) & np.isnan(encode(schema, table.cells, table.rows))
        self._is_obvious = np.zeros_like(self.checked)  # the cells that look wrong even without their rows
        self.unreadable: dict[tuple[int, int], str] = {}  # the text of each cell that has no number or code
        self._error_models: dict[int, ErrorModel] = {}
        references = _fitted_columns(model) if model else {}
        for index, column in enumerate(schema.engine_columns):
            if not column.predicted or (model and column.name in self._link_keys):
                continue
            texts = _unreadable_cells(column, table.cells[column.name], schema.rows)
            self.unreadable |= {(row, index): text for row, text in texts.items()}
            rows = can_predict(model.engine_model if model else None, self.values, index)
            rows = self.checked[:, index] = rows & ~np.isnan(self.values[:, index])
            if len(values := self.values[rows, index]):
                errors = self._error_models[index] = ErrorModel(column, references.get(index, values))
                self._is_obvious[rows, index] = errors.marginal_odds(values) > MIN_ODD_ODDS
        self._is_obvious |= self._is_outlier & self.checked
        self.links = row_links(schema, self._table_without(self._is_obvious).cells, table.rows)
        self.incidents: list[Incident] = []

    def score_cells(self) -> CellScores:
        """Score the cells, and find the incidents."""
        scores = self._score_readable_cells() if self.checked.any() else CellScores.empty(self.values.shape)
        scores.odds[self._faulty_cells(self.incidents)] = CERTAIN_ODDS
        scores.expected[(scores.odds > MIN_FLAGGED_ODDS) & (scores.expected == self.values)] = np.nan
        return scores

    def _score_readable_cells(self) -> CellScores:
        # 1. Screen every cell, with the stretches that may be incidents blank. Their forecasts test them.
        candidates = list(find_incidents(self.values, self._error_models, self.schema, self.links))
        is_loose = self.checked & ~self._faulty_cells(candidates)
        candidates += join_dense_cells(self._beyond_fitted_range() & is_loose, is_loose, self.links)
        hidden = self._faulty_cells(candidates)
        effort = "quick" if self.checked.sum() <= MAX_REFITTED_CELLS else self.settings.effort
        model = self.model or self._fit(hidden, replace(self.settings, effort=effort))
        with progress_bar_or_log(self.settings.verbose, "Checking") as progress:
            scores = self._score(model, self.checked, hidden, self.values, progress)
        self.incidents = list(self._confirmed(candidates, scores))
        hidden = self._faulty_cells(self.incidents)
        first_odds = scores.odds.copy()

        def rescore(asked: BoolArray, blamed: BoolArray) -> CellScores:
            second = self._score(model, asked, hidden | blamed, self.values)
            # Without its suspects the table is too regular, so the first model may lower the odds.
            blend = second.odds ** (1 - FIRST_MODEL_WEIGHT) * first_odds**FIRST_MODEL_WEIGHT
            np.minimum(second.odds, blend, out=second.odds)
            return second

        # 2. Score the suspects of a small table again, by a model that never saw them.
        if not self.model and self.checked.sum() <= MAX_REFITTED_CELLS:
            threshold = min(MIN_FLAGGED_ODDS, np.nanquantile(first_odds, 1 - RESCORED_SHARE))
            suspects = ((first_odds > threshold) | self._is_obvious) & ~hidden
            model = self._fit(suspects | hidden, self.settings)
            scores.update(rescore(suspects, hidden), suspects)

        # 3. A wrong cell makes its neighbours look odd, but only it stays odd without them.
        suspects, blamed = (scores.odds > MIN_SUSPECT_ODDS) & ~hidden, np.zeros_like(hidden)
        has_rival = suspects & (self._max_of_neighbours(suspects.astype(float)) > 0)
        is_solved = has_rival & scores.rule.astype(bool) & (scores.lower == scores.upper)
        own, corrected = (
            self._score(model, asked, suspects | hidden, values).odds.clip(min=MIX_UP_PRIOR)
            for asked, values in ((has_rival, self.values), (is_solved, scores.expected))
        )
        # An odd value is no evidence if the correction that a rule gives is as odd.
        odds_alone = np.where(has_rival, own, 1) * np.where(is_solved, MIX_UP_PRIOR / corrected, 1)
        odds_alone *= np.linspace(1, 1 + 1e-6, own.size).reshape(own.shape)  # breaks ties
        for _ in range(BLAME_ROUNDS):
            evidence = np.where(suspects, scores.odds * odds_alone, 0)
            blamed |= evidence > self._max_of_neighbours(evidence)
            # The blamed are scored again too, since a linked row may have misled their forecasts.
            rescored = rescore(suspects, blamed)
            np.minimum(rescored.odds, scores.odds, out=rescored.odds)
            scores.update(rescored, suspects)
            suspects = (rescored.odds > MIN_SUSPECT_ODDS) & ~blamed

        # 4. Unflag what is expected or common, and tell flagged cells that follow each other as one.
        for index in self._error_models:
            self._discount_usual_values(scores, index)
        is_loose = (scores.odds > MIN_FLAGGED_ODDS) & ~hidden & ~scores.rule.astype(bool)
        dense = join_dense_cells(is_loose, self.checked & ~hidden, self.links)
        self.incidents += self._confirmed(dense, scores)
        return scores

    def _beyond_fitted_range(self) -> BoolArray:
        """A series may drift out of its range with the seasons, so it counts only if it is hardly ever in."""
        cells = np.zeros_like(self.checked)
        for index, errors in self._error_models.items():
            if errors.column.kind is Kind.NUMBER and not errors.column.direction:
                rows = np.flatnonzero(self.checked[:, index])
                values = self.values[rows, index]
                is_beyond = values != values.clip(*errors.observed[[0, -1]])
                if self.links and self.links.time is not None:
                    group = self.links.group[rows]
                    is_beyond &= (
                        np.bincount(group, is_beyond)[group] > MIN_BEYOND_SHARE * np.bincount(group)[group]
                    )
                cells[rows, index] = is_beyond
        return cells

    def _confirmed(self, candidates: Iterable[Incident], scores: CellScores) -> Iterator[Incident]:
        """Yield the incidents that the forecasts bear out. One with no sign keeps only its misses."""
        for index, rows, sign in candidates:
            values, lower, upper = (each[rows, index] for each in (self.values, scores.lower, scores.upper))
            errors = values - scores.expected[rows, index]
            if sign is None:
                miss = values - values.clip(lower, upper)  # NaN for a label
                # Forecasts lag behind a new record. A wrong unit is far off, for its interval or its size.
                is_near = np.abs(miss) <= MAX_RECORD_MISS * np.minimum(upper - lower, np.abs(values))
                is_missed, side = (miss != 0) & (errors != 0), np.sign(miss).mean()
                if is_near.mean() < 0.5 and is_missed.sum() > 1:
                    yield Incident(index, rows[is_missed], int(np.sign(side)) if abs(side) > 0.5 else None)
            elif np.mean(np.sign(errors) == sign if sign else errors != 0) > 0.5:
                yield Incident(index, rows, sign)

    def _discount_usual_values(self, scores: CellScores, index: int) -> None:
        """Bring the odds of a column's expected and common values below 1, keeping their order."""
        values, odds, errors = self.values[:, index], scores.odds[:, index], self._error_models[index]
        lower, upper, rules = scores.lower[:, index], scores.upper[:, index], scores.rule[:, index]
        is_stated = np.array([bool(rule and not rule.is_found) for rule in rules])
        is_plain = ~is_stated & ~self._is_obvious[:, index]
        # A value that surprises the model in many rows is a habit of the data, and no slip.
        rows = np.flatnonzero((odds > MIN_ODD_ODDS) & is_plain)
        _, inverse, counts = np.unique(values[rows], return_inverse=True, return_counts=True)
        odds[rows] = np.maximum(odds[rows] / counts[inverse], odds[rows] / (1 + odds[rows]))

        miss = np.abs(values - values.clip(lower, upper))  # NaN for a label
        is_gross = (miss > MAX_COMMON_MISS * (upper - lower)) & (lower < upper)
        is_gross[rows] &= counts[inverse] == 1
        is_common = errors.share(values, values) >= max(COMMON_SHARE, COMMON_CELLS / len(errors.observed))
        is_usual = ~rules.astype(bool) & ((miss == 0) | (is_plain & is_common & (miss > 0) & ~is_gross))
        is_usual |= (values == scores.expected[:, index]) & ~is_stated
        odds[is_usual] /= 1 + odds[is_usual]

    def explain(self, scores: CellScores, row: int, index: int) -> str:
        """Return the reason for a cell that is in no incident."""
        cell, column = (row, index), self.schema.engine_columns[index]
        if cell in self.unreadable:
            return (
                "not a label that the model knows" if column.labels else f"cannot be read as a {column.kind}"
            )
        value, lower, upper = self.values[cell], scores.lower[cell], scores.upper[cell]
        is_linked = self.links and column.name not in self._link_keys
        context = "its row and the rows linked to it" if is_linked else "the rest of its row"
        if rule := scores.rule[cell]:
            finding = (
                f"departs from a pattern in the data: {rule.text}"
                if rule.is_found
                else f"breaks the rule {rule.text}"
            )
        elif self._is_outlier[cell]:
            finding = "far from all the other values"
        elif value == scores.expected[cell] or lower <= value <= upper:
            return "as expected"
        elif column.labels:
            finding = f"unlikely, given {context}"
        else:
            below, above = ("earlier", "later") if column.kind is Kind.DATE else ("lower", "higher")
            finding = f"{above if value > upper else below} than expected from {context}"
        cause = self._error_models[index].cause(value, lower, upper)
        return f"{finding}; {cause}" if cause else finding

    def _faulty_cells(self, incidents: list[Incident]) -> BoolArray:
        """Return the cells of the incidents, and those that cannot be read."""
        cells = np.zeros_like(self.checked)
        for cell in self.unreadable:
            cells[cell] = True
        for incident in incidents:
            cells[incident.rows, incident.column] = True
        return cells

    def _max_of_neighbours(self, amounts: FloatArray) -> FloatArray:
        """Return, for each cell, the maximum over the rest of its row and the cells beside it in time."""
        ordered = np.sort(np.c_[np.zeros(len(amounts)), amounts], axis=1)
        largest, second_largest = ordered[:, -1:], ordered[:, -2:-1]
        maximum = np.where(amounts == largest, second_largest, largest)
        if self.links and self.links.time is not None:
            for rows in self.links.nearest(self.checked):
                maximum = np.maximum(maximum, np.take_along_axis(amounts, rows, axis=0) * (rows >= 0))
        return maximum

    def _table_without(self, hidden: BoolArray) -> TypedTable:
        """Return the table with some cells blank, except in a column that would have none to learn from."""
        hidden = hidden & (self.checked & ~self._is_outlier & ~hidden).any(axis=0)
        by_name = {name: hidden[:, index] for name, index in self._index_of.items()}
        flags = [by_name.get(name, np.zeros(len(hidden), bool)) for name in self.table.cells]
        return self.table.take(np.arange(len(hidden)), np.transpose(flags))

    def _fit(self, hidden: BoolArray, settings: Settings) -> FittedModel:
        return fitting.fit(self._table_without(hidden | self._is_obvious), self.schema, settings)

    @cached_property
    def _unlinked_model(self) -> FittedModel:
        """A model for the columns that link the rows, whose values the linked rows would give away."""
        settings = replace(self.settings, effort="quick", find_rules=False, past_only=False, max_gap=None)
        columns = [replace(c, filled=c.filled and c.name in self._link_keys) for c in self.schema.columns]
        schema = replace(self.schema, columns=tuple(columns), keys=Keys())
        return fitting.fit(self._table_without(self._is_obvious), schema, settings)

    @np.errstate(all="ignore")
    def _score(
        self,
        model: FittedModel,
        asked: BoolArray,
        hidden: BoolArray,
        values: FloatArray,
        progress: Progress = no_progress,
    ) -> CellScores:
        """Score the `asked` cells of `values` against forecasts that see neither them nor the `hidden`."""
        scores = CellScores.empty(asked.shape)

        @cache
        def model_and_predictor(for_link_key: bool) -> tuple[FittedModel, Predictor]:
            chosen = self._unlinked_model if for_link_key else model
            inputs = engine_inputs(chosen.schema, self.table.cells, self.table.rows)
            inputs[:, : hidden.shape[1]][hidden] = np.nan
            exclusions = chosen.rules_in_force(self.settings).exclusions(chosen.schema)
            links = row_links(
                chosen.schema, self._table_without(hidden | self._is_obvious).cells, len(inputs)
            )
            return chosen, model_predictor(chosen, inputs, links, exclusions)

        for index in np.flatnonzero(asked.any(axis=0)).tolist():
            chosen, predictor = model_and_predictor(self.schema.engine_columns[index].name in self._link_keys)
            column, asked_rows = chosen.schema.engine_columns[index], np.flatnonzero(asked[:, index])
            for rows in np.array_split(asked_rows, 1 + len(asked_rows) // CHUNK_CELLS):
                forecast = predictor.predict_masked(rows, index)
                scores.odds[rows, index] = self._error_models[index].odds(forecast, values[rows, index])
                scores.expected[rows, index] = decode(column, forecast, column.domain, "median")
                if not column.labels:
                    sparsity = blank_share(np.where(hidden[rows], np.nan, self.values[rows]), index)
                    ends = chosen.calibration.interval(
                        index, forecast, sparsity, DEFAULT_LEVEL, column.domain
                    )
                    scores.lower[rows, index], scores.upper[rows, index] = map(
                        column.domain.nearest_valid, ends
                    )
            progress((index + 1) / asked.shape[1])
        for rule in reversed(model.rules_in_force(self.settings).rules):  # so the first rule is the one named
            for test in _test_rule(rule, self._unfenced, self.table):
                self._weigh_rule(test, scores, hidden)
        np.fmax(scores.odds, CERTAIN_ODDS, out=scores.odds, where=self._is_outlier & asked)
        return scores

    def _weigh_rule(self, test: "RuleTest", scores: CellScores, hidden: BoolArray) -> None:
        """Update the scores with a rule's evidence. A found rule counts for less, the more rows break it."""
        rule = test.rule
        broken_share = rule.exceptions if self.model else test.is_broken.sum() / max(1, test.is_tested.sum())
        factor = 1 / ((broken_share * rule.is_found) ** 2 + 1 / CERTAIN_ODDS)
        indices = {name: self._index_of[name] for name in test.names if name in self._index_of}
        hidden_counts = hidden[:, list(indices.values())].sum(axis=1)
        for name, index in indices.items():
            odds = scores.odds[:, index]
            is_tested = test.is_tested & (hidden_counts == hidden[:, index]) & ~np.isnan(odds)
            if name in test.corrections:
                odds[is_tested & ~test.is_broken] *= VOUCHED_FACTOR
            rows = np.flatnonzero(is_tested & test.is_broken)
            # The forecast has learned the rule too, so its evidence is halved and not counted twice.
            odds[rows] = factor * np.sqrt(MIX_UP_PRIOR * odds[rows].clip(min=MIX_UP_PRIOR))
            odds[rows] *= 1 if name == test.names[0] else INPUT_FACTOR
            scores.rule[rows, index] = rule
            if name in test.corrections and len(rows):
                # A cell is less to blame if no value, or only an odd one, would keep the rule.
                errors, corrections = self._error_models[index], test.corrections[name][rows]
                plausibility = errors.plausibility(corrections, self.values[rows, index])
                odds[rows] *= np.where(np.isnan(corrections), VOUCHED_FACTOR, plausibility)
                rows, corrections = rows[~np.isnan(corrections)], corrections[~np.isnan(corrections)]
                scores.expected[rows, index] = corrections
                if not errors.column.labels:
                    scores.lower[rows, index] = scores.upper[rows, index] = corrections


@dataclass(frozen=True)
class RuleTest:
    """The outcome of one part of a rule in every row."""

    rule: Rule
    names: tuple[Hashable, ...]  # its columns, with the result first
    is_tested: BoolArray
    is_broken: BoolArray
    corrections: Values  # for each column, the value that would keep the rule, or NaN


def _test_rule(rule: Rule, schema: Schema, table: TypedTable) -> Iterator[RuleTest]:
    if not table.cells.keys() >= set(rule.names):
        return
    values = read_values(rule.keys, schema, table.cells)
    if rule.conditional_blank and not rule.is_found:
        observed = table.cells[rule.conditional_blank.name].observed
        yield RuleTest(rule, rule.names, observed, observed & rule.conditional_blank.applies(values), {})
    for relation in rule.relations:
        corrections, zeros = {}, np.zeros(table.rows)
        for name in relation.excess.names if relation.is_equation else ():
            domain = widen_domain(schema.by_name[name], schema.by_name[name].domain)
            answers = domain.nearest_valid(zeros + solve(relation.excess, name, zeros, values, signed=True))
            corrections[name] = np.where(relation.violated({**values, name: answers}), np.nan, answers)
        yield RuleTest(
            rule, relation.names, relation.testable_rows(values), relation.violated(values), corrections
        )
    for lookup in rule.lookups:
        results, is_broken = lookup.predict(values), lookup.violated(values)
        # Exceptions that agree with each other are not typos.
        exceptions = np.column_stack([values[key][is_broken] for key in (lookup.name, *lookup.keys)])
        _, inverse, counts = np.unique(exceptions, axis=0, return_inverse=True, return_counts=True)
        is_broken[is_broken] = counts[inverse.ravel()] == 1
        (own,) = lookup_rules([lookup], schema)  # which names this column alone
        yield RuleTest(
            own, own.names, ~np.isnan(results - values[lookup.name]), is_broken, {lookup.name: results}
        )


def _fitted_columns(model: FittedModel) -> dict[int, FloatArray]:
    """Return a sample of each column of the fitted table, as the model forecasts it in an empty row."""
    schema, keys = model.schema, model.schema.keys
    if stratum_column(model.engine_model) is not None or not model.engine_model:
        return {}
    links = Links(np.zeros(1, int), np.zeros(1) if keys.time else None) if keys.group or keys.time else None
    wanted = np.array([[variable.predicted for variable in schema.variables]])
    predictor = predictor_for(model.engine_model, np.full(wanted.shape, np.nan), links)
    levels = (np.arange(schema.rows) + 0.5) / schema.rows
    return {
        index: schema.engine_columns[index].domain.nearest_valid(forecast.quantiles(levels)[0])
        for index, forecast in predictor.forecast(np.arange(1), wanted).items()
    }


def _unreadable_cells(column: Column, cells: Cells, fitted_rows: int) -> dict[int, str]:
    """Return, by row, entries such as 12O, infinity and new labels. A word or a limit such as <5 is fine."""
    if column.labels:
        rows = np.flatnonzero(cells.observed & np.isnan(encode_column(column, cells)))
        is_closed = len(column.labels) * MIN_ROWS_PER_LABEL <= fitted_rows
        return {row: label_text(cells.distinct[cells.index[row]]) for row in rows.tolist() if is_closed}
    unreadable = {}
    if column.kind is Kind.NUMBER:
        unreadable = dict.fromkeys(
            np.flatnonzero(np.isinf(cells.per_row(cells.numbers()))).tolist(), "infinity"
        )
    if cells.parsed and cells.parsed.unparsed and cells.parsed.unparsed_texts is not None:
        texts = enumerate(cells.parsed.unparsed_texts.to_pylist())
        unreadable |= {row: text for row, text in texts if text and GARBLED_NUMBER.match(text)}
    return unreadable
