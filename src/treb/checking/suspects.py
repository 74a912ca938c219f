"""Score every observed cell by its forecast and the rules, and blame one cell where several look odd.

A first, quick model screens the cells. The most suspect are then made blank, and a second model is fitted.
That one has neither memorised them nor been misled by them, so it gives their final scores.
"""

import re
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from treb.checking.odds import MIX_UP_PRIOR, ErrorModel
from treb.engines.protocol import Predictor
from treb.model import fitting
from treb.model.fitted import FittedModel
from treb.model.forecasts import CHUNK_CELLS, model_predictor
from treb.rules.columns import widen_domain
from treb.rules.expressions import Relation, Values, solve
from treb.rules.lookups import Lookup, read_with_text_keys
from treb.rules.parsing import Rule
from treb.rules.rulebook import lookup_rules
from treb.settings import DEFAULT_LEVEL, Settings
from treb.table.cells import Cells
from treb.table.domain import Fences
from treb.table.encoding import decode, encode, engine_inputs
from treb.table.keys import row_links
from treb.table.schema import Column, Keys, Kind, Schema
from treb.table.typed import TypedTable
from treb.uncertainty.calibration import blank_share
from treb.util.arrays import BoolArray, FloatArray, IntArray
from treb.util.progress import Progress, no_progress, progress_bar_or_log

# Thresholds on the odds that a cell is wrong.
MIN_FLAGGED_ODDS = 1.0  # to be listed
MIN_OBVIOUS_ODDS = 0.2  # judged without its row, to be hidden from the first model too
MIN_SUSPECT_ODDS = 0.05  # to be considered for blame
CERTAIN_ODDS = 1e4  # of an outlier, and the factor for breaking a rule that hardly any row breaks

# Factors on those odds.
VOUCHED_FACTOR = 0.01  # for a cell in an equation that holds
INPUT_FACTOR = 0.2  # other things equal, a total is blamed before its parts, and a lookup before its keys
RUNNER_UP_FACTOR = 0.5  # for a cell that might as well have been blamed

RESCORED_SHARE = 0.05  # of the cells, which the second model scores besides all that are flagged
FIRST_MODEL_WEIGHT = 0.25  # in the final odds, where its odds are the lower
BLAME_ROUNDS = 2  # so that a row may have two wrong cells
MIN_NOVELTY = 0.05  # in a column with a smaller share of new values, a new one is an unlikely correction
MAX_MARGINS = 3  # by which a cell may miss a curve
GARBLED_NUMBER = re.compile(r"[^<>≤≥]*\d")


class RuleTest(NamedTuple):
    """The outcome of one part of a rule in every row."""

    rule: Rule
    names: tuple[Hashable, ...]  # its columns, with the result first
    is_tested: BoolArray
    is_broken: BoolArray
    corrections: Values  # for each column, the value that would keep the rule, or NaN


@dataclass(frozen=True)
class CellScores:
    """Each array is (rows, engine columns). A cell that was not scored has NaN."""

    odds: FloatArray  # that the cell is wrong
    expected: FloatArray
    lower: FloatArray
    upper: FloatArray
    rule: NDArray[np.object_]  # the text of a rule that the cell breaks

    @classmethod
    def empty(cls, shape: tuple[int, ...]) -> Self:
        odds, expected, lower, upper = np.full((4, *shape), np.nan)
        return cls(odds, expected, lower, upper, np.full(shape, None, object))

    def update(self, other: Self, cells: BoolArray) -> None:
        for name, array in vars(self).items():
            np.copyto(array, getattr(other, name), where=cells)


class OutlierDetector:
    """Matrices are (rows, engine columns), and an `index` is a column of such a matrix."""

    def __init__(self, table: TypedTable, schema: Schema, settings: Settings) -> None:
        self.table = table
        self.schema = schema
        self.settings = settings
        self._index_of = {column.name: index for index, column in enumerate(schema.engine_columns)}
        self._link_keys = (*schema.keys.group, *schema.keys.time)
        # A column's fences turn its outliers into NaN, but here those are needed.
        unfenced = tuple(replace(column, fences=Fences()) for column in schema.columns)
        self._unfenced = replace(schema, columns=unfenced)
        self.values = encode(self._unfenced, table.cells, table.rows)
        is_predicted = np.array([column.predicted for column in schema.engine_columns], bool)
        self.checked = ~np.isnan(self.values) & is_predicted
        self._is_outlier = self.checked & np.isnan(encode(schema, table.cells, table.rows))
        self._is_obvious = self._is_outlier.copy()  # cells that look wrong even without their rows
        self._error_models: dict[int, ErrorModel] = {}
        self.garbled: dict[tuple[int, int], str] = {}  # the text of each cell that cannot be read
        for index in np.flatnonzero(is_predicted).tolist():
            column, rows = schema.engine_columns[index], self.checked[:, index]
            self._error_models[index] = ErrorModel(column, self.values[rows, index])
            if not column.labels:
                odds = self._error_models[index].marginal_odds(self.values[rows, index])
                self._is_obvious[rows, index] |= odds > MIN_OBVIOUS_ODDS
            for row, text in _garbled_cells(column, table.cells[column.name]).items():
                self.garbled[row, index] = text
        for cell in self.garbled:
            self.checked[cell] = self._is_outlier[cell] = self._is_obvious[cell] = True
        self._plausible_table = self._table_without(self._is_obvious)
        self._links = row_links(schema, self._plausible_table.cells, table.rows)

    def score_cells(self) -> CellScores:
        if not self.checked.any():
            return CellScores.empty(self.values.shape)
        no_cells = np.zeros_like(self.checked)

        # 1. Screen every cell with a quick model.
        first_model = fitting.fit(self._plausible_table, self.schema, replace(self.settings, effort="quick"))
        with progress_bar_or_log(self.settings.verbose, "Checking") as progress:
            scores = self._score(first_model, self.checked, no_cells, progress=progress)
        first_odds = scores.odds.copy()
        threshold = min(MIN_FLAGGED_ODDS, np.nanquantile(first_odds, 1 - RESCORED_SHARE))
        suspects = (first_odds > threshold) | self._is_obvious

        # 2. Score the suspects again with a model that never saw them.
        model = fitting.fit(self._table_without(suspects), self.schema, self.settings)

        def rescore(asked: BoolArray, hidden: BoolArray) -> CellScores:
            second = self._score(model, asked, hidden)
            # Without its suspects the table is too regular, so the first model may lower the odds.
            blend = second.odds ** (1 - FIRST_MODEL_WEIGHT) * first_odds**FIRST_MODEL_WEIGHT
            np.minimum(second.odds, blend, out=second.odds)
            return second

        scores.update(rescore(suspects, no_cells), suspects)
        for index, error_model in self._error_models.items():
            error_model.discount_forecasts(flagged=int((scores.odds[:, index] > MIN_FLAGGED_ODDS).sum()))

        # 3. Where suspects lie in the same or neighbouring rows, decide which is at fault.
        self._assign_blame(model, rescore, scores, suspects & (scores.odds > MIN_SUSPECT_ODDS))
        return scores

    def explain(self, scores: CellScores, row: int, index: int) -> str:
        cell, column = (row, index), self.schema.engine_columns[index]
        if cell in self.garbled:
            return f"cannot be read as a {column.kind}"
        value, lower, upper = self.values[cell], scores.lower[cell], scores.upper[cell]
        is_linked = self._links and column.name not in self._link_keys
        context = "its row and the rows linked to it" if is_linked else "the rest of its row"
        if scores.rule[cell]:
            finding = f"breaks the rule {scores.rule[cell]}"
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

    def _assign_blame(
        self,
        model: FittedModel,
        rescore: Callable[[BoolArray, BoolArray], CellScores],
        scores: CellScores,
        suspects: BoolArray,
    ) -> None:
        """Update the scores. A wrong cell makes its neighbours look odd, but only it stays odd alone."""
        has_rival = suspects & (self._max_of_neighbours(suspects.astype(float)) > 0)
        is_solved = scores.rule.astype(bool) & (scores.lower == scores.upper)
        corrections = np.where(is_solved, scores.expected, np.nan)
        odds_alone = np.where(has_rival, self._score(model, has_rival, suspects, corrections).odds, 1)
        odds_alone *= 1 + np.linspace(0, 1e-6, odds_alone.size).reshape(odds_alone.shape)  # breaks ties
        blamed = np.zeros_like(suspects)
        for _ in range(BLAME_ROUNDS):
            evidence = np.where(suspects, scores.odds * odds_alone, 0)
            rival_evidence = self._max_of_neighbours(evidence)
            blamed |= evidence > rival_evidence
            # The newly blamed are scored again too, since a linked row may have misled their forecasts.
            rescored = rescore(suspects, blamed)
            closeness = np.sqrt(evidence / rival_evidence.clip(1e-300))
            floor = RUNNER_UP_FACTOR * scores.odds.clip(max=1) * closeness * ~blamed
            odds = np.where(blamed, np.minimum(scores.odds, rescored.odds), np.maximum(floor, rescored.odds))
            scores.update(rescored, rescored.odds >= floor)
            scores.odds[suspects] = odds[suspects]
            suspects = (rescored.odds > MIN_SUSPECT_ODDS) & ~blamed

    @cached_property
    def _unlinked_model(self) -> FittedModel:
        """A model for the columns that link the rows, whose values the linked rows would give away."""
        settings = replace(self.settings, effort="quick", find_rules=False, past_only=False, max_gap=None)
        columns = tuple(
            replace(column, filled=column.filled and column.name in self._link_keys)
            for column in self.schema.columns
        )
        schema = replace(self.schema, columns=columns, keys=Keys())
        return fitting.fit(self._plausible_table, schema, settings)

    def _max_of_neighbours(self, amounts: FloatArray) -> FloatArray:
        """Return, for each cell, the maximum over the rest of its row and the cells beside it in time."""
        ordered = np.sort(np.c_[np.zeros(len(amounts)), amounts], axis=1)
        largest, second_largest = ordered[:, -1:], ordered[:, -2:-1]
        maximum = np.where(amounts == largest, second_largest, largest)
        if self._links and self._links.time is not None:
            for rows in self._links.nearest(self.checked):
                maximum = np.maximum(maximum, np.take_along_axis(amounts, rows, axis=0) * (rows >= 0))
        return maximum

    def _table_without(self, hidden: BoolArray) -> TypedTable:
        """Return the table with some cells blank, except in a column that would have none to learn from."""
        hidden = hidden & (self.checked & ~self._is_outlier & ~hidden).any(axis=0)
        by_name = {name: hidden[:, index] for name, index in self._index_of.items()}
        flags = [by_name.get(name, np.zeros(len(hidden), bool)) for name in self.table.cells]
        return self.table.take(np.arange(len(hidden)), np.transpose(flags))

    def _score(
        self,
        model: FittedModel,
        asked: BoolArray,
        hidden: BoolArray,
        corrections: FloatArray | None = None,
        progress: Progress = no_progress,
    ) -> CellScores:
        """Score each `asked` cell against a forecast that sees neither it nor the `hidden` cells.

        Where a cell has a correction, its odds say how much less likely it is than that.
        """
        scores = CellScores.empty(asked.shape)

        @cache
        def model_and_predictor(for_link_key: bool) -> tuple[FittedModel, Predictor]:
            chosen = self._unlinked_model if for_link_key else model
            trusted_cells = self._table_without(hidden | self._is_obvious).cells
            links = row_links(chosen.schema, trusted_cells, self.table.rows)
            inputs = engine_inputs(chosen.schema, self.table.cells, self.table.rows)
            inputs[:, : hidden.shape[1]][hidden] = np.nan
            exclusions = chosen.rules_in_force(self.settings).exclusions(chosen.schema)
            return chosen, model_predictor(chosen, inputs, links, exclusions)

        for index in np.flatnonzero(asked.any(axis=0)).tolist():
            chosen, predictor = model_and_predictor(self.schema.engine_columns[index].name in self._link_keys)
            column, error_model = chosen.schema.engine_columns[index], self._error_models[index]
            asked_rows = np.flatnonzero(asked[:, index])
            for first in range(0, len(asked_rows), CHUNK_CELLS):
                rows = asked_rows[first : first + CHUNK_CELLS]
                cells = (rows, index)
                forecast = predictor.predict_masked(rows, index)
                scores.odds[cells] = error_model.odds(forecast, self.values[cells])
                if corrections is not None and not np.isnan(corrections[cells]).all():
                    is_corrected = ~np.isnan(corrections[cells])
                    odds = error_model.odds(forecast[is_corrected], corrections[cells][is_corrected])
                    scores.odds[rows[is_corrected], index] *= MIX_UP_PRIOR / odds
                scores.expected[cells] = decode(column, forecast, column.domain, "median")
                if not column.labels:
                    sparsity = blank_share(np.where(hidden[rows], np.nan, self.values[rows]), index)
                    ends = chosen.calibration.interval(
                        index, forecast, sparsity, DEFAULT_LEVEL, column.domain
                    )
                    scores.lower[cells], scores.upper[cells] = map(column.domain.nearest_valid, ends)
            progress((index + 1) / asked.shape[1])
        for rule in reversed(model.rules_in_force(self.settings).rules):  # so the first rule is the one named
            for test in self._test_rule(rule):
                self._weigh_rule(test, scores, hidden)
        np.fmax(scores.odds, CERTAIN_ODDS, out=scores.odds, where=self._is_outlier & asked)
        return scores

    def _weigh_rule(self, test: RuleTest, scores: CellScores, hidden: BoolArray) -> None:
        """Update the scores with a rule's evidence. A found rule counts for less, the more rows break it."""
        broken_share = test.is_broken.sum() / max(1, test.is_tested.sum()) if test.rule.is_found else 0
        indices = {name: self._index_of[name] for name in test.names if name in self._index_of}
        hidden_counts = hidden[:, list(indices.values())].sum(axis=1)
        for name, index in indices.items():
            others_are_shown = hidden_counts == hidden[:, index]
            is_tested = test.is_tested & others_are_shown & ~np.isnan(scores.odds[:, index])
            if test.corrections and not test.rule.lookups:
                scores.odds[is_tested & ~test.is_broken, index] *= VOUCHED_FACTOR
            rows = np.flatnonzero(is_tested & test.is_broken)
            # The forecast has learned the rule too, so its evidence is halved and not counted twice.
            odds = np.sqrt(MIX_UP_PRIOR * scores.odds[rows, index].clip(min=MIX_UP_PRIOR))
            role_factor = 1 if name == test.names[0] else INPUT_FACTOR
            scores.odds[rows, index] = odds * (role_factor / (broken_share**2 + 1 / CERTAIN_ODDS))
            scores.rule[rows, index] = test.rule.text
            if name in test.corrections and len(rows):
                self._weigh_corrections(scores, rows, index, test.corrections[name][rows])

    def _weigh_corrections(
        self, scores: CellScores, rows: IntArray, index: int, corrections: FloatArray
    ) -> None:
        """Update the scores. A cell is less to blame if no value, or only an odd one, would keep the rule."""
        error_model, is_valid = self._error_models[index], ~np.isnan(corrections)
        scores.odds[rows[~is_valid], index] *= VOUCHED_FACTOR
        cells, corrections = (rows[is_valid], index), corrections[is_valid]
        scores.expected[cells] = corrections
        is_new = ~np.isin(corrections, error_model.observed)
        scores.odds[cells] *= np.where(is_new, min(1, error_model.novelty / MIN_NOVELTY), 1)
        if not error_model.column.labels:
            scores.lower[cells] = scores.upper[cells] = corrections
            scores.odds[cells] /= 1 + error_model.marginal_odds(corrections) / MIX_UP_PRIOR

    @np.errstate(all="ignore")
    def _test_rule(self, rule: Rule) -> list[RuleTest]:
        columns = [self._unfenced.by_name[name] for name in rule.names]
        values = read_with_text_keys(rule.lookups, columns, self._unfenced, self.table.cells)
        if rule.conditional_blank and not rule.is_found:
            observed = self.table.cells[rule.conditional_blank.name].observed
            return [
                RuleTest(rule, rule.names, observed, observed & rule.conditional_blank.applies(values), {})
            ]
        tests = [self._test_relation(rule, relation, values) for relation in rule.relations]
        return tests + [self._test_lookup(lookup, values) for lookup in rule.lookups]

    def _test_relation(self, rule: Rule, relation: Relation, values: Values) -> RuleTest:
        corrections = {}
        if relation.is_equation:
            zeros = np.zeros(self.table.rows)
            for name in relation.excess.names:
                exact = zeros + solve(relation.excess, name, zeros, values, signed=True)
                answers = self._nearest_valid(name, exact)
                corrections[name] = np.where(relation.violated({**values, name: answers}), np.nan, answers)
        return RuleTest(
            rule, relation.names, relation.testable_rows(values), relation.violated(values), corrections
        )

    def _test_lookup(self, lookup: Lookup, values: Values) -> RuleTest:
        results = lookup.predict(values)
        error = np.abs(results - values[lookup.name])
        is_broken = error > MAX_MARGINS * lookup.margin(values)
        # Exceptions that agree with each other are not typos.
        exceptions = np.column_stack([values[key][is_broken] for key in (lookup.name, *lookup.keys)])
        _, inverse, counts = np.unique(exceptions, axis=0, return_inverse=True, return_counts=True)
        is_broken[is_broken] = counts[inverse.ravel()] == 1
        (rule,) = lookup_rules([lookup], self.schema)  # which names this column alone
        corrections = {lookup.name: self._nearest_valid(lookup.name, results)}
        return RuleTest(rule, rule.names, ~np.isnan(error), is_broken, corrections)

    def _nearest_valid(self, name: Hashable, numbers: FloatArray) -> FloatArray:
        column = self.schema.by_name[name]
        return widen_domain(column, column.domain).nearest_valid(numbers)


def _garbled_cells(column: Column, cells: Cells) -> dict[int, str]:
    """Return, by row, entries such as 12O and infinity. A word, or a limit such as <5, is not garbled."""
    garbled = {}
    if column.kind is Kind.NUMBER:
        infinite_rows = np.flatnonzero(np.isinf(cells.per_row(cells.numbers())))
        garbled = dict.fromkeys(infinite_rows.tolist(), "infinity")
    if cells.parsed and cells.parsed.unparsed and cells.parsed.unparsed_texts is not None:
        texts = enumerate(cells.parsed.unparsed_texts.to_pylist())
        garbled |= {row: text for row, text in texts if text and GARBLED_NUMBER.match(text)}
    return garbled
