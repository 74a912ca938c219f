"""From cells to what an engine sees: the informing columns, and features derived from dates and text."""

import hashlib
import re
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from treb.engines.features import Features
from treb.parse.censored import Limits, censored_texts, read_limits
from treb.parse.column import text_of
from treb.table.cells import Cells
from treb.table.codes import is_code_like
from treb.table.identifiers import folded
from treb.table.schema import Column, DerivedFeature, Kind, Schema
from treb.table.values import DAY, Family, spelling
from treb.table.vocabulary import GIVEN_NAMES
from treb.util.arrays import FloatArray, IntArray

YEAR = 365.2425 * DAY
CYCLES = {"hour": DAY, "weekday": 7 * DAY, "season": YEAR}
FEWEST_CYCLES = 1.5  # within one cycle, a date's place in it says no more than the date

WORD = re.compile(r"[^\W\d_]+")
FEWEST_TEXTS = 15  # different texts that must share a word: a rarer one might point to a person
CANDIDATE_WORDS, MOST_WORDS = 400, 40
SAMPLED_ROWS = 20_000
LEAST_EVIDENCE = 4.5  # standard errors of a word's strongest correlation with another column


def encode(schema: Schema, cells: Mapping[Hashable, Cells], rows: int) -> FloatArray:
    """(rows, informing columns): NaN for blanks, and for whatever else the engine must not see."""
    values = np.empty((rows, len(schema.engine_columns)))
    for place, column in enumerate(schema.engine_columns):
        values[:, place] = encode_column(column, cells[column.name])
    return values


def unparsed_entries(column: Column, cells: Cells) -> dict[str, int]:
    """Count the entries of a number or date column that are not numbers, dates or censored values."""
    if column.kind not in (Kind.NUMBER, Kind.DATE) or column.personal:
        return {}
    censored, unparsed = censored_texts(cells.parsed), cells.parsed.unparsed if cells.parsed else {}
    counts = {text: count for text, count in unparsed.items() if text not in censored}
    if (is_unread := np.isnan(_read(column, cells))).any():
        counts |= zip(
            map(spelling, cells.distinct[is_unread].tolist()), cells.counts[is_unread].tolist(), strict=True
        )
    return counts


def censoring_limits(column: Column, cells: Cells) -> Limits | None:
    """The censored cells of a number column that the engine sees."""
    return read_limits(cells.parsed) if column.kind is Kind.NUMBER and column.informs else None


def suspect_values(column: Column, cells: Cells, codes: bool) -> dict[str, int]:
    """To point out, with their counts: the likely `codes` for no answer, or else the wild values."""
    if column.kind is not Kind.NUMBER or column.personal:
        return {}
    numbers = cells.numbers()
    places = np.flatnonzero(column.fences.exclude(numbers))
    found = zip(numbers[places].tolist(), cells.counts[places].tolist() if len(places) else (), strict=True)
    return {text_of(number): count for number, count in found if is_code_like(number) == codes}


def encode_column(column: Column, cells: Cells) -> FloatArray:
    numbers = _read(column, cells)
    if column.kind is Kind.TICK_BOX:
        return np.where(cells.spread(numbers) == 0, 1.0, 0.0)
    if column.labels:
        return cells.spread(numbers)
    return cells.spread(np.where(np.isinf(numbers) | column.fences.exclude(numbers), np.nan, numbers))


def _read(column: Column, cells: Cells) -> FloatArray:
    """A number for each distinct value, by the fitted kind."""
    if not column.labels:
        return cells.microseconds() if column.kind is Kind.DATE else cells.numbers()
    codes = column.codes
    if cells.family is Family.TEXT:
        return np.array([codes.get(text, np.nan) for text in cells.distinct.tolist()], float)
    values = cells.distinct.tolist()
    return np.array([codes.get(spelling(value), codes.get(value, np.nan)) for value in values], float)


def with_derived_features(schema: Schema, cells: Mapping[Hashable, Cells]) -> Schema:
    dates = [column for column in schema.engine_columns if column.kind is Kind.DATE and not column.filled]
    calendar = [feature for column in dates for feature in _calendar(column, cells[column.name])]
    return replace(schema, derived=(*calendar, *_telling_words(schema, cells)))


def engine_inputs(schema: Schema, cells: Mapping[Hashable, Cells], rows: int) -> FloatArray:
    """(rows, variables): the informing columns, and then the derived features."""
    columns = {column.name: column for column in schema.columns}
    texts = {feature.column: cells[feature.column] for feature in schema.derived if feature.word}
    words = {
        name: [set(map(_digest, _words(text))) for text in found.distinct] for name, found in texts.items()
    }
    derived = [
        cells[feature.column].spread([feature.word in each for each in words[feature.column]])
        if feature.word
        else _in_cycle(encode_column(columns[feature.column], cells[feature.column]), feature.cycle)
        for feature in schema.derived
    ]
    return np.column_stack([encode(schema, cells, rows), *derived])


def _calendar(column: Column, cells: Cells) -> Iterator[DerivedFeature]:
    times, span = encode_column(column, cells), column.domain.high - column.domain.low
    for cycle, length in CYCLES.items():
        places = _in_cycle(times, cycle)
        varies = np.nanmin(places) < np.nanmax(places)
        if varies and span > FEWEST_CYCLES * length and column.family is not Family.DURATION:
            yield DerivedFeature(column.name, cycle=cycle)


def _in_cycle(microseconds: FloatArray, cycle: str) -> FloatArray:
    """The minute of the day, or the day of the week or of the year."""
    return np.asarray(microseconds % CYCLES[cycle] // (DAY / 1440 if cycle == "hour" else DAY))


def _telling_words(schema: Schema, cells: Mapping[Hashable, Cells]) -> list[DerivedFeature]:
    """The common words that say most about the other columns."""
    texts = [column.name for column in schema.columns if column.kind is Kind.FREE_TEXT]
    if not texts or not schema.engine_columns:
        return []
    rows = np.arange(schema.rows)[:: 1 + schema.rows // SAMPLED_ROWS]
    values = encode(schema, cells, schema.rows)[rows]
    features = np.nan_to_num(Features.of(values, schema.variables)(values))
    found = [each for name in texts for each in _candidates(name, cells[name], cells[name].index[rows])]
    if not found or not features.size:
        return []
    presence = np.column_stack([present for _, present in found])
    presence -= presence.mean(axis=0)
    presence /= np.linalg.norm(presence, axis=0).clip(min=1)
    chosen = []
    for _ in range(MOST_WORDS):
        evidence = np.abs(presence.T @ features).max(axis=1)
        best = int(evidence.argmax())
        if evidence[best] < LEAST_EVIDENCE:
            break
        chosen.append(found[best][0])
        # Take out what this word says, so that the next one says something else.
        said = presence[:, best] / np.linalg.norm(presence[:, best])
        presence -= np.outer(said, said @ presence)
    return chosen


def _candidates(name: Hashable, cells: Cells, index: IntArray) -> Iterator[tuple[DerivedFeature, FloatArray]]:
    """Each common word, with 1 for the rows that have it. `index` points into the distinct texts."""
    words = {place: _words(cells.distinct[place]) for place in np.unique(index[index >= 0]).tolist()}
    # Texts that differ only in digits or punctuation count as one.
    counts = Counter(word for each in set(words.values()) for word in each)
    for word, count in sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))[:CANDIDATE_WORDS]:
        if count >= FEWEST_TEXTS and folded(word) not in GIVEN_NAMES:
            having = [place for place, each in words.items() if word in each]
            yield DerivedFeature(name, word=_digest(word)), np.isin(index, having).astype(float)


def _words(text: object) -> frozenset[str]:
    return frozenset(WORD.findall(str(text).casefold()))


def _digest(word: str) -> str:
    """What a model keeps of a word."""
    return hashlib.blake2s(word.encode(errors="replace"), digest_size=6).hexdigest()
