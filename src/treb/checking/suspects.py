"""Score every observed cell by its forecast and the rules, and blame one cell where several look odd.

Matrices are (rows, engine columns), and an `index` is a column of such a matrix.
"""

import re
from collections.abc import Hashable, Iterator
from dataclasses import replace
from functools import cache, cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from treb.checking.incidents import MIN_KEPT_SHARE, Incident, find_incidents, join_dense_cells, whole_series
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
SIMILAR_RANKS = (8, 40)  # values are similar within 2% of their sorted column, kept between these counts
COMMON_SHARE, COMMON_CELLS = 0.01, 20  # a number that so many cells hold is not flagged
MIN_MISS_IN_WIDTHS, MIN_RELATIVE_MISS = 0.5, 0.2  # of its interval and its forecast, for a run of odd cells
MIN_ROWS_PER_LABEL = 20  # in a fitted table, for a new label to be a surprise
GARBLED_NUMBER = re.compile(r"[^<>≤≥]*\d")


class OutlierDetector:
    """Judges a table by a `model` of good data, or else by models of the table itself.

    `run` fills in the matrices of results, which are NaN for a cell that is not checked.
    """

    def __init__(
        self, table: TypedTable, schema: Schema, settings: Settings, model: FittedModel | None
    ) -> None:
        self.table, self.schema, self.settings, self.model = table, schema, settings, model
        self._index_of = {column.name: index for index, column in enumerate(schema.engine_columns)}
        self._is_link_key = np.array(
            [name in (*schema.keys.group, *schema.keys.time) for name in self._index_of], bool
        )
        # A column's fences turn its outliers into NaN, but here those are needed.
        self._unfenced = replace(schema, columns=tuple(replace(c, fences=Fences()) for c in schema.columns))
        self.values = encode(self._unfenced, table.cells, table.rows)
        self.odds, self.expected, self.lower, self.upper = np.full((4, *self.values.shape), np.nan)
        self.incidents: list[Incident] = []
        self.unreadable: dict[tuple[int, int], str] = {}  # the text of each cell that has no number or code
        self._broken_rule = np.full(self.values.shape, None, object)
        self._checked = np.zeros(self.values.shape, bool)
        self._is_outlier = ~np.isnan(self.values) & np.isnan(encode(schema, table.cells, table.rows))
        self._is_obvious = np.zeros_like(self._checked)  # the cells that look wrong even without their rows
        self._error_models: dict[int, ErrorModel] = {}
        references = _fitted_columns(model) if model else {}
        for index, column in enumerate(schema.engine_columns):
            if not column.predicted or (model and self._is_link_key[index]):
                continue
            texts = _unreadable_cells(column, table.cells[column.name], schema.rows)
            self.unreadable |= {(row, index): text for row, text in texts.items()}
            rows = can_predict(model.engine_model if model else None, self.values, index)
            rows = self._checked[:, index] = rows & ~np.isnan(self.values[:, index])
            if len(values := self.values[rows, index]):
                errors = self._error_models[index] = ErrorModel(column, references.get(index, values))
                self._is_obvious[rows, index] = errors.marginal_odds(values) > MIN_ODD_ODDS
        self._is_obvious |= self._is_outlier & self._checked
        self._links = row_links(schema, self._table_without(self._is_obvious).cells, table.rows)

    def run(self) -> None:
        """Score the cells, and find the incidents."""
        if self._checked.any():
            self._score_readable_cells()
        self.odds[self._faulty_cells(self.incidents)] = CERTAIN_ODDS
        self.expected[(self.odds > MIN_FLAGGED_ODDS) & (self.expected == self.values)] = np.nan

    def _score_readable_cells(self) -> None:
        # 1. Screen every cell, with the stretches that may be incidents blank. Their forecasts test them.
        candidates = list(find_incidents(self.values, self._error_models, self.schema, self._links))
        if self.model:
            self._find_wrong_series(self.model)
        hidden = self._faulty_cells(self.incidents + candidates)
        is_small = self._checked.sum() <= MAX_REFITTED_CELLS
        effort = "quick" if is_small else self.settings.effort
        model = self.model or self._fit(hidden, replace(self.settings, effort=effort))
        with progress_bar_or_log(self.settings.verbose, "Checking") as progress:
            self._score(model, self._checked, hidden, self.values, progress)
        for candidate in candidates:
            self._confirm(candidate)
        hidden = self._faulty_cells(self.incidents)

        # 2. Score the suspects of a small table again, by a model that never saw them.
        if is_small and not self.model:
            first_odds = self.odds.copy()
            threshold = min(MIN_FLAGGED_ODDS, np.nanquantile(first_odds, 1 - RESCORED_SHARE))
            suspects = ((first_odds > threshold) | self._is_obvious) & ~hidden
            model = self._fit(suspects | hidden, self.settings)
            self._score(model, suspects, hidden, self.values)
            # Without its suspects the table is too regular, so the first model may lower the odds.
            blend = self.odds ** (1 - FIRST_MODEL_WEIGHT) * first_odds**FIRST_MODEL_WEIGHT
            np.minimum(self.odds, blend, out=self.odds)

        # 3. A wrong cell makes its neighbours look odd, but only it stays odd without them.
        odds, suspects = self.odds.copy(), (self.odds > MIN_SUSPECT_ODDS) & ~hidden
        has_rival, evidence = (
            suspects & (self._max_of_neighbours(suspects * 1.0) > 0),
            np.where(suspects, odds, 0),
        )
        # An odd value is no evidence if the correction that a rule gives is as odd.
        is_solved = has_rival & self._broken_rule.astype(bool) & (self.lower == self.upper)
        self._score(model, is_solved, suspects | hidden, self.expected.copy())
        evidence[is_solved] /= (self.odds[is_solved] / MIX_UP_PRIOR).clip(min=1)
        self._score(model, has_rival, suspects | hidden, self.values)
        evidence[has_rival] *= self.odds[has_rival].clip(min=MIX_UP_PRIOR)
        evidence *= np.linspace(1, 1 + 1e-6, odds.size).reshape(odds.shape)  # breaks ties
        self._score(model, suspects, hidden | (evidence > self._max_of_neighbours(evidence)), self.values)
        np.minimum(self.odds, odds, out=self.odds)
        self._unflag_usual_cells(hidden)

    def _find_wrong_series(self, model: FittedModel) -> None:
        """Test each series of a batch by forecasts that see none of its column.

        A series that is wrong from its start has no jump, and its cells vouch for each other.
        """
        model = replace(model, series=None)

        def score_unseen(incidents: list[Incident]) -> BoolArray:
            cells = self._faulty_cells(incidents) & self._checked
            self._score(model, cells, self._faulty_cells(self.incidents + incidents), self.values)
            return cells

        suspects = {
            index: whole_series(index, self._checked, self._links)
            for index, errors in self._error_models.items()
            if errors.column.kind is Kind.NUMBER and not errors.column.direction
        }
        while suspects:
            for index, series in suspects.items():
                score_unseen(series)
                suspects[index] = [each for each in map(self._borne_out, series) if each]
            if suspects := {index: series for index, series in suspects.items() if series}:
                # A wrong column makes others look wrong, so the one that is oddest without them goes first.
                cells = score_unseen(list(chain(*suspects.values())))
                worst = max(suspects, key=lambda index: np.median(self.odds[cells[:, index], index]))
                self.incidents += suspects.pop(worst)

    def _unflag_usual_cells(self, hidden: BoolArray) -> None:
        """Bring the odds of what is usual below 1, keeping their order, and make incidents of odd runs."""
        has_rule, is_stated = self._broken_rule.astype(bool), np.zeros_like(hidden)
        is_stated[has_rule] = [not rule.is_found for rule in self._broken_rule[has_rule]]
        is_plain = ~is_stated & ~self._is_obvious
        is_usual = self._is_expected(slice(None)) & ~is_stated
        for index, errors in self._error_models.items():
            if not errors.column.labels:
                share = errors.share(self.values[:, index], self.values[:, index])
                is_common = share >= max(COMMON_SHARE, COMMON_CELLS / len(errors.observed))
                is_usual[:, index] |= is_common & is_plain[:, index] & ~has_rule[:, index]

        # Odd cells that follow each other are one incident, or else the model is at fault.
        is_loose = (self.odds > MIN_FLAGGED_ODDS) & ~(is_usual | hidden | has_rule)
        for run in join_dense_cells(is_loose, self._checked & ~hidden, self._links):
            cells = run.rows[is_loose[run.rows, run.column]], run.column
            is_usual[cells] = is_plain[cells]
            if np.ptp(self.values[cells]):
                self._confirm(run)

        # Similar values that surprise the model in many rows are a habit of the data, and no slips.
        for odds, values, is_odd in zip(
            self.odds.T, self.values.T, (is_plain & (self.odds > MIN_ODD_ODDS)).T, strict=True
        ):
            ranks, reach = (
                np.sort(values).searchsorted(values[is_odd]),
                np.clip(len(values) // 50, *SIMILAR_RANKS),
            )
            first, last = np.sort(ranks).searchsorted([ranks - reach, ranks + reach + 1])
            odds[is_odd] /= np.minimum(last - first, 1 + odds[is_odd])
        self.odds[is_usual] /= 1 + self.odds[is_usual]

    def _confirm(self, candidate: Incident) -> None:
        incident = self._borne_out(candidate)
        if incident and not self._faulty_cells(self.incidents)[incident.rows, incident.column].any():
            self.incidents.append(incident)

    def _borne_out(self, candidate: Incident) -> Incident | None:
        """Return an incident if the forecasts bear it out. One with no sign keeps only its misses."""
        index, rows, sign, level = candidate
        values, expected, lower, upper = (
            each[rows, index] for each in (self.values, self.expected, self.lower, self.upper)
        )
        if sign is None:
            # Forecasts lag behind a new season or record, but a wrong unit is far off, even for its size.
            miss = values - values.clip(lower, upper)  # NaN for a label
            reach = np.maximum(MIN_MISS_IN_WIDTHS * (upper - lower), MIN_RELATIVE_MISS * np.abs(expected))
            rows, side = rows[(miss != 0) & (values != expected)], np.sign(miss).mean()
            is_borne_out = np.mean(np.abs(miss) <= reach) < 0.5 and len(rows) > 1
            sign = int(np.sign(side)) if abs(side) > 0.5 else None
        elif sign:
            is_borne_out = np.median(values - expected) / np.median(values - level) > MIN_KEPT_SHARE
        else:
            is_borne_out = np.mean(values != expected) > 0.5
        return Incident(index, rows, sign) if is_borne_out else None

    def _is_expected(self, cells: tuple[int, int] | slice) -> BoolArray:
        values = self.values[cells]
        is_inside = (self.lower[cells] <= values) & (values <= self.upper[cells])
        return np.asarray(is_inside | (values == self.expected[cells]))

    def explain(self, row: int, index: int) -> str:
        """Return the reason for a cell that is in no incident."""
        cell, column = (row, index), self.schema.engine_columns[index]
        if cell in self.unreadable:
            return (
                "not a label that the model knows" if column.labels else f"cannot be read as a {column.kind}"
            )
        is_linked = self._links and not self._is_link_key[index]
        context = "its row and the rows linked to it" if is_linked else "the rest of its row"
        if rule := self._broken_rule[cell]:
            verb = "departs from a pattern in the data:" if rule.is_found else "breaks the rule"
            finding = f"{verb} {rule.text}"
        elif self._is_outlier[cell]:
            finding = "far from all the other values"
        elif self._is_expected(cell):
            return "as expected"
        elif column.labels:
            finding = f"unlikely, given {context}"
        else:
            below, above = ("earlier", "later") if column.kind is Kind.DATE else ("lower", "higher")
            finding = (
                f"{above if self.values[cell] > self.upper[cell] else below} than expected from {context}"
            )
        cause = self._error_models[index].cause(self.values[cell], self.lower[cell], self.upper[cell])
        return f"{finding}; {cause}" if cause else finding

    def _faulty_cells(self, incidents: list[Incident]) -> BoolArray:
        """Return the cells of the incidents, and those that cannot be read."""
        cells = np.zeros_like(self._checked)
        for row, index in self.unreadable:
            cells[row, index] = True
        for incident in incidents:
            cells[incident.rows, incident.column] = True
        return cells

    def _max_of_neighbours(self, amounts: FloatArray) -> FloatArray:
        """Return, for each cell, the maximum over the rest of its row and the cells beside it in time."""
        ordered = np.sort(np.c_[np.zeros(len(amounts)), amounts], axis=1)
        largest, second_largest = ordered[:, -1:], ordered[:, -2:-1]
        maximum = np.where(amounts == largest, second_largest, largest)
        if self._links and self._links.time is not None:
            for rows in self._links.nearest(self._checked):
                maximum = np.maximum(maximum, np.take_along_axis(amounts, rows, axis=0) * (rows >= 0))
        return maximum

    def _table_without(self, hidden: BoolArray) -> TypedTable:
        """Return the table with some cells blank, except in a column that would have none to learn from."""
        hidden = hidden & (self._checked & ~self._is_outlier & ~hidden).any(axis=0)
        by_name = dict(zip(self._index_of, hidden.T, strict=True))
        flags = [by_name.get(name, np.zeros(len(hidden), bool)) for name in self.table.cells]
        return self.table.take(np.arange(len(hidden)), np.transpose(flags))

    def _fit(self, hidden: BoolArray, settings: Settings) -> FittedModel:
        return fitting.fit(self._table_without(hidden | self._is_obvious), self.schema, settings)

    @cached_property
    def _unlinked_model(self) -> FittedModel:
        """A model for the columns that link the rows, whose values the linked rows would give away."""
        settings = replace(self.settings, effort="quick", find_rules=False, past_only=False, max_gap=None)
        keys = (*self.schema.keys.group, *self.schema.keys.time)
        columns = tuple(replace(c, filled=c.filled and c.name in keys) for c in self.schema.columns)
        schema = replace(self.schema, columns=columns, keys=Keys())
        return fitting.fit(self._table_without(self._is_obvious), schema, settings)

    @np.errstate(all="ignore")
    def _score(
        self,
        model: FittedModel,
        asked: BoolArray,
        hidden: BoolArray,
        values: FloatArray,
        progress: Progress = no_progress,
    ) -> None:
        """Score the `asked` cells of `values` against forecasts that see neither them nor the `hidden`."""

        @cache
        def model_and_predictor(for_link_key: bool) -> tuple[FittedModel, Predictor]:
            chosen, links = (self._unlinked_model, None) if for_link_key else (model, self._links)
            inputs = engine_inputs(chosen.schema, self.table.cells, self.table.rows)
            inputs[:, : hidden.shape[1]][hidden] = np.nan
            exclusions = chosen.rules_in_force(self.settings).exclusions(chosen.schema)
            return chosen, model_predictor(chosen, inputs, links, exclusions)

        for index in np.flatnonzero(asked.any(axis=0)).tolist():
            chosen, predictor = model_and_predictor(self._is_link_key[index])
            column, asked_rows = chosen.schema.engine_columns[index], np.flatnonzero(asked[:, index])
            for rows in np.array_split(asked_rows, 1 + len(asked_rows) // CHUNK_CELLS):
                forecast, cells = predictor.predict_masked(rows, index), (rows, index)
                self.odds[cells] = self._error_models[index].odds(forecast, values[cells])
                self.expected[cells] = decode(column, forecast, column.domain, "median")
                if not column.labels:
                    sparsity = blank_share(np.where(hidden[rows], np.nan, self.values[rows]), index)
                    ends = chosen.calibration.interval(
                        index, forecast, sparsity, DEFAULT_LEVEL, column.domain
                    )
                    self.lower[cells], self.upper[cells] = map(column.domain.nearest_valid, ends)
            progress((index + 1) / asked.shape[1])
        self._broken_rule[asked] = None
        for rule in reversed(model.rules_in_force(self.settings).rules):  # so the first rule is the one named
            for test in _test_rule(rule, self._unfenced, self.table):
                self._weigh_rule(test, asked, hidden)
        np.fmax(self.odds, CERTAIN_ODDS, out=self.odds, where=self._is_outlier & asked)

    def _weigh_rule(self, test: "RuleTest", asked: BoolArray, hidden: BoolArray) -> None:
        """Update the scores with a rule's evidence. A found rule counts for less, the more rows break it."""
        rule, names, is_testable, is_broken, corrections = test
        broken_share = rule.exceptions if self.model else is_broken.sum() / max(1, is_testable.sum())
        factor = 1 / ((broken_share * rule.is_found) ** 2 + 1 / CERTAIN_ODDS)
        indices = {name: self._index_of[name] for name in names if name in self._index_of}
        hidden_counts = hidden[:, list(indices.values())].sum(axis=1)
        for name, index in indices.items():
            odds = self.odds[:, index]
            is_tested = is_testable & asked[:, index] & (hidden_counts == hidden[:, index])
            rows = np.flatnonzero(is_tested & is_broken)
            # The forecast has learned the rule too, so its evidence is halved and not counted twice.
            odds[rows] = factor * np.sqrt(MIX_UP_PRIOR * odds[rows].clip(min=MIX_UP_PRIOR))
            odds[rows] *= 1 if name == names[0] else INPUT_FACTOR
            self._broken_rule[rows, index] = rule
            if name in corrections:
                # A cell is hardly to blame if the rule confirms it, or if no other value would keep the rule.
                is_corrected = is_tested & is_broken & ~np.isnan(corrections[name])
                odds[is_tested & ~is_corrected] *= VOUCHED_FACTOR
                is_label = self.schema.by_name[name].labels
                for matrix in (self.expected,) if is_label else (self.expected, self.lower, self.upper):
                    matrix[is_corrected, index] = corrections[name][is_corrected]


class RuleTest(NamedTuple):
    """The outcome of one part of a rule in every row."""

    rule: Rule
    names: tuple[Hashable, ...]  # its columns, with the result first
    is_testable: BoolArray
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
