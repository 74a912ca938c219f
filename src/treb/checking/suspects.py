"""Judge every given cell by its forecast and by the table's rules, and blame one cell where several look odd.

A first, quick model screens the cells. The most surprising are then made blank, and a second model is fitted.
It has neither memorised them nor been misled by them, and it has the last word on them.
"""

import re
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from treb.checking.odds import MIX_UP, Odds
from treb.engines.protocol import Predictor
from treb.model import fitting
from treb.model.fitted import FittedModel
from treb.model.forecasts import CHUNK_CELLS, model_predictor
from treb.rules.columns import widened
from treb.rules.expressions import Values, solve
from treb.rules.lookups import column_of, read_for
from treb.rules.parsing import Rule
from treb.rules.rulebook import lookup_rules
from treb.settings import DEFAULT_LEVEL, Settings
from treb.table.cells import Cells
from treb.table.codes import Fences
from treb.table.decoding import decode
from treb.table.encoding import encode, engine_inputs
from treb.table.keys import links_of
from treb.table.matching import TypedTable
from treb.table.schema import Column, Keys, Kind, Schema
from treb.uncertainty.calibration import blank_share
from treb.util.arrays import BoolArray, FloatArray, IntArray
from treb.util.progress import Progress, bar_or_lines, unshown

SCREENED = 0.05  # the share of the cells that the second model judges, besides all that look wrong
FLAGGED, GLARING, ODD = 1.0, 0.2, 0.05  # the odds from which a cell is listed, not screened on, or blamed
FIRST_SAY = 0.25  # the first model's weight, where its odds are the lower
ROUNDS = 2  # of blaming, so that a row may have two wrong cells
RUNNER_UP = 0.5  # the odds left to a cell that might as well have been blamed
SURE = 1e4  # the odds against a wild value, and what a rule that hardly any row breaks multiplies them by
VOUCHED = 0.01  # what an equation that holds multiplies them by
INPUT = 0.2  # other things equal, a total is blamed before its parts, and a lookup before its keys
NOVEL = 0.05  # in a column with fewer new values than this share, a new one is odd
MARGINS = 3  # by which a cell may miss a curve
GARBLED = re.compile(r"[^<>≤≥]*\d")

# A rule, the columns of one part, the rows that it judges, those that break it, and what would keep it.
Test = tuple[Rule, tuple[Hashable, ...], BoolArray, BoolArray, Values]


@dataclass(frozen=True)
class Verdicts:
    """Each array is (rows, informing columns). A cell that was not judged has NaN."""

    odds: FloatArray  # that it is wrong
    expected: FloatArray
    lower: FloatArray
    upper: FloatArray
    rule: NDArray[np.object_]  # the text of one that it breaks

    @classmethod
    def none(cls, shape: tuple[int, ...]) -> Self:
        odds, expected, lower, upper = np.full((4, *shape), np.nan)
        return cls(odds, expected, lower, upper, np.full(shape, None, object))

    def take(self, other: Self, cells: BoolArray) -> None:
        for name, array in vars(self).items():
            np.copyto(array, getattr(other, name), where=cells)


def _garbled(column: Column, cells: Cells) -> dict[int, str]:
    """By row, entries such as 12O and infinity. A word, or a limit such as <5, is an answer."""
    is_infinite = np.isinf(cells.spread(cells.numbers())) if column.kind is Kind.NUMBER else False
    found = dict.fromkeys(np.flatnonzero(is_infinite).tolist(), "infinity")
    if cells.parsed and cells.parsed.unparsed and cells.parsed.unparsed_texts is not None:
        texts = enumerate(cells.parsed.unparsed_texts.to_pylist())
        found |= {row: text for row, text in texts if text and GARBLED.match(text)}
    return found


class Examination:
    """Matrices are (rows, informing columns). A *place* is a column of theirs."""

    def __init__(self, table: TypedTable, schema: Schema, settings: Settings) -> None:
        self.table, self.schema, self.settings = table, schema, settings
        self._unfenced = replace(schema, columns=tuple(replace(c, fences=Fences()) for c in schema.columns))
        self.values = encode(self._unfenced, table.cells, table.rows)  # with the wild ones
        self.checked = ~np.isnan(self.values) & np.array([c.predicted for c in schema.engine_columns], bool)
        self._wild = self.checked & np.isnan(encode(schema, table.cells, table.rows))
        self._places = {column.name: place for place, column in enumerate(schema.engine_columns)}
        self.odds = {
            place: Odds(column, self.values[self.checked[:, place], place])
            for place, column in enumerate(schema.engine_columns)
            if column.predicted
        }
        self._glaring = self._wild.copy()  # numbers that look like slips even without their rows
        for place, odds in self.odds.items():
            if not odds.column.labels:
                rows = self.checked[:, place]
                self._glaring[rows, place] |= odds.by_itself(self.values[rows, place]) > GLARING
        self.garbled = {
            (row, place): text
            for place, odds in self.odds.items()
            for row, text in _garbled(odds.column, table.cells[odds.column.name]).items()
        }
        for at in self.garbled:
            self.checked[at] = self._wild[at] = self._glaring[at] = True
        self._keys = (*schema.keys.group, *schema.keys.time)
        self._plausible = self._without(self._glaring)
        self._links = links_of(schema, self._plausible.cells, table.rows)

    def verdicts(self) -> Verdicts:
        if not self.checked.any():
            return Verdicts.none(self.values.shape)
        nothing = np.zeros_like(self.checked)
        screen = fitting.fit(self._plausible, self.schema, replace(self.settings, effort="quick"))
        with bar_or_lines(self.settings.verbose, "Checking") as progress:
            verdicts = self._judged(screen, self.checked, nothing, progress=progress)
        doubted = verdicts.odds > min(FLAGGED, np.nanquantile(verdicts.odds, 1 - SCREENED))
        doubted |= self._glaring
        model = fitting.fit(self._without(doubted), self.schema, self.settings)
        first = verdicts.odds.copy()

        def judged(asked: BoolArray, hidden: BoolArray) -> Verdicts:
            """Without the surprising cells the table is too regular, so the first model has a say."""
            second = self._judged(model, asked, hidden)
            np.minimum(second.odds, second.odds ** (1 - FIRST_SAY) * first**FIRST_SAY, out=second.odds)
            return second

        verdicts.take(judged(doubted, nothing), doubted)
        for place, odds in self.odds.items():
            odds.allow_for(int((verdicts.odds[:, place] > FLAGGED).sum()))
        self._blame(model, judged, verdicts, doubted & (verdicts.odds > ODD))
        return verdicts

    def reason(self, verdicts: Verdicts, row: int, place: int) -> str:
        at, column = (row, place), self.schema.engine_columns[place]
        value, lower, upper = self.values[at], verdicts.lower[at], verdicts.upper[at]
        is_linked = self._links and column.name not in self._keys
        context = "its row and the rows linked to it" if is_linked else "the rest of its row"
        if at in self.garbled:
            return f"cannot be read as a {column.kind}"
        if rule := verdicts.rule[at]:
            finding = f"breaks the rule {rule}"
        elif self._wild[at]:
            finding = "far from all the other values"
        elif value == verdicts.expected[at] or lower <= value <= upper:
            return "as expected"
        elif column.labels:
            finding = f"unlikely, given {context}"
        else:
            words = ("earlier", "later") if column.kind is Kind.DATE else ("lower", "higher")
            finding = f"{words[bool(value > upper)]} than expected from {context}"
        cause = self.odds[place].cause(value, lower, upper)
        return f"{finding}; {cause}" if cause else finding

    def _blame(
        self,
        model: FittedModel,
        judged: Callable[[BoolArray, BoolArray], Verdicts],
        verdicts: Verdicts,
        odd: BoolArray,
    ) -> None:
        """In place. A wrong cell makes those around it look odd, but only it is still odd without them."""
        rivals, blamed = odd & (self._around(odd.astype(float)) > 0), np.zeros_like(odd)
        is_solved = verdicts.rule.astype(bool) & (verdicts.lower == verdicts.upper)
        mended = np.where(is_solved, verdicts.expected, np.nan)
        alone = np.where(rivals, self._judged(model, rivals, odd, mended).odds, 1)
        alone *= 1 + np.linspace(0, 1e-6, alone.size).reshape(alone.shape)  # so that none tie
        for _ in range(ROUNDS):
            merit = np.where(odd, verdicts.odds * alone, 0)
            best = self._around(merit)
            blamed |= merit > best
            # The newly blamed are judged again too, since a linked row may have misled their forecasts.
            cleared = judged(odd, blamed)
            doubt = RUNNER_UP * verdicts.odds.clip(max=1) * np.sqrt(merit / best.clip(1e-300)) * ~blamed
            odds = np.where(blamed, np.minimum(verdicts.odds, cleared.odds), np.maximum(doubt, cleared.odds))
            verdicts.take(cleared, cleared.odds >= doubt)
            verdicts.odds[odd], odd = odds[odd], (cleared.odds > ODD) & ~blamed

    @cached_property
    def _unlinked(self) -> FittedModel:
        """For the columns that link the rows. The linked rows would give their values away."""
        settings = replace(self.settings, effort="quick", find_rules=False, past_only=False, max_gap=None)
        columns = tuple(replace(c, filled=c.filled and c.name in self._keys) for c in self.schema.columns)
        return fitting.fit(self._plausible, replace(self.schema, columns=columns, keys=Keys()), settings)

    def _around(self, amounts: FloatArray) -> FloatArray:
        """For each cell, the greatest of the others in its row, and of those before and after it in time."""
        ordered = np.sort(np.c_[np.zeros(len(amounts)), amounts], axis=1)
        most = np.where(amounts == ordered[:, -1:], ordered[:, -2:-1], ordered[:, -1:])
        for rows in self._links.nearest(self.checked) if self._links and self._links.time is not None else ():
            most = np.maximum(most, np.take_along_axis(amounts, rows, axis=0) * (rows >= 0))
        return most

    def _without(self, hidden: BoolArray) -> TypedTable:
        """A column keeps a cell to learn from."""
        hidden = hidden & (self.checked & ~self._wild & ~hidden).any(axis=0)
        by_name = {name: hidden[:, place] for name, place in self._places.items()}
        flags = [by_name.get(name, np.zeros(len(hidden), bool)) for name in self.table.cells]
        return self.table.take(np.arange(len(hidden)), np.transpose(flags))

    def _judged(
        self,
        model: FittedModel,
        asked: BoolArray,
        hidden: BoolArray,
        mended: FloatArray | None = None,
        progress: Progress = unshown,
    ) -> Verdicts:
        """Each `asked` cell as though it were blank, as the `hidden` ones are.

        Where there is a `mended` value, the odds say how much odder than that one the cell is.
        """
        verdicts = Verdicts.none(asked.shape)

        @cache
        def reading(is_key: bool) -> tuple[FittedModel, Predictor]:
            own, keys = self._unlinked if is_key else model, self._without(hidden | self._glaring).cells
            links = links_of(own.schema, keys, self.table.rows)
            shown = engine_inputs(own.schema, self.table.cells, self.table.rows)
            shown[:, : hidden.shape[1]][hidden] = np.nan
            return own, model_predictor(
                own, shown, links, own.rules_in_force(self.settings).exclusions(own.schema)
            )

        for place in np.flatnonzero(asked.any(axis=0)).tolist():
            own, reader = reading(self.schema.engine_columns[place].name in self._keys)
            column, wanted = own.schema.engine_columns[place], np.flatnonzero(asked[:, place])
            for rows in np.split(wanted, np.arange(CHUNK_CELLS, len(wanted), CHUNK_CELLS)):
                forecast, at = reader.predict_masked(rows, place), (rows, place)
                verdicts.odds[at] = self.odds[place].of(forecast, self.values[at])
                if mended is not None and (has := ~np.isnan(mended[at])).any():
                    verdicts.odds[rows[has], place] *= MIX_UP / self.odds[place].of(
                        forecast[has], mended[at][has]
                    )
                verdicts.expected[at] = decode(column, forecast, column.domain, "median")
                if not column.labels:
                    sparsity = blank_share(np.where(hidden[rows], np.nan, self.values[rows]), place)
                    ends = own.calibration.interval(place, forecast, sparsity, DEFAULT_LEVEL, column.domain)
                    verdicts.lower[at], verdicts.upper[at] = map(column.domain.nearest_valid, ends)
            progress((place + 1) / asked.shape[1])
        for rule in reversed(model.rules_in_force(self.settings).rules):  # the first has the last word
            for test in self._tests(rule):
                self._apply(test, verdicts, hidden)
        np.fmax(verdicts.odds, SURE, out=verdicts.odds, where=self._wild & asked)
        return verdicts

    def _apply(self, test: Test, verdicts: Verdicts, hidden: BoolArray) -> None:
        """In place. A rule that was found counts for less, the more rows break it."""
        rule, names, known, broken, answers = test
        rate = broken.sum() / max(1, known.sum()) * rule.is_found
        places = {name: self._places[name] for name in names if name in self._places}
        unseen = hidden[:, list(places.values())].sum(axis=1)
        for name, place in places.items():
            rows = known & (unseen == hidden[:, place]) & ~np.isnan(verdicts.odds[:, place])
            verdicts.odds[rows & ~broken, place] *= VOUCHED if answers and not rule.lookups else 1
            at = np.flatnonzero(rows & broken), place
            # A forecast that leans on the rule says much the same again, so it counts for half.
            verdicts.odds[at] = np.sqrt(MIX_UP * verdicts.odds[at].clip(min=MIX_UP))
            verdicts.odds[at] *= (1 if name == names[0] else INPUT) / (rate**2 + 1 / SURE)
            verdicts.rule[at] = rule.text
            if name in answers and len(at[0]):
                self._mend(verdicts, at[0], place, answers[name][at[0]])

    def _mend(self, verdicts: Verdicts, rows: IntArray, place: int, answers: FloatArray) -> None:
        """In place. A cell is less to blame if no value would keep the rule, or only an odd one."""
        odds, is_legal = self.odds[place], ~np.isnan(answers)
        verdicts.odds[rows[~is_legal], place] *= VOUCHED
        at, answers = (rows[is_legal], place), answers[is_legal]
        verdicts.expected[at] = answers
        verdicts.odds[at] *= np.where(np.isin(answers, odds.given), 1, min(1, odds.novelty / NOVEL))
        if not odds.column.labels:
            verdicts.lower[at] = verdicts.upper[at] = answers
            verdicts.odds[at] /= 1 + odds.by_itself(answers) / MIX_UP

    @np.errstate(all="ignore")
    def _tests(self, rule: Rule) -> Iterator[Test]:
        columns = map(self._unfenced.by_name.__getitem__, rule.names)
        values = read_for(rule.lookups, columns, self._unfenced, self.table.cells)

        def legal(name: Hashable, numbers: FloatArray) -> FloatArray:
            return widened(column := self.schema.by_name[name], column.domain).nearest_valid(numbers)

        if rule.skip and not rule.allows_exceptions:
            given = self.table.cells[rule.skip.name].observed
            yield rule, rule.names, given, given & rule.skip.applies(values), {}
        for relation in rule.relations:
            answers, zeros = {}, np.zeros(self.table.rows)
            for name in relation.excess.names if relation.symbol == "==" else ():
                answer = legal(name, zeros + solve(relation.excess, name, zeros, values, signed=True))
                answers[name] = np.where(relation.broken({**values, name: answer}), np.nan, answer)
            yield rule, relation.names, relation.known(values), relation.broken(values), answers
        for lookup in rule.lookups:
            answer, name = lookup.at(values), lookup.name
            miss, names = np.abs(answer - values[name]), (name, *map(column_of, lookup.keys))
            broken = miss > MARGINS * lookup.margin(values)
            # Exceptions that agree with each other are no slips.
            entries = np.column_stack([values[key][broken] for key in (name, *lookup.keys)])
            _, entry, counts = np.unique(entries, axis=0, return_inverse=True, return_counts=True)
            broken[broken] = counts[entry.ravel()] == 1
            yield (
                lookup_rules([lookup], self.schema)[0],
                names,
                ~np.isnan(miss),
                broken,
                {name: legal(name, answer)},
            )
