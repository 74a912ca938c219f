"""One column as a function of others, read off the fitted table: a lookup, bands, or a smooth curve."""

import hashlib
import math
import re
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property, lru_cache
from typing import Any, ClassVar, Self

import numpy as np
import scipy

from treb.rules.columns import read_columns
from treb.rules.expressions import Values
from treb.table.cells import Cells
from treb.table.schema import Column, Schema
from treb.table.tables import plain_name
from treb.table.values import spelling
from treb.util.arrays import FloatArray, IntArray

NEARBY = np.arange(-12, 12)  # entries on either side of a fill, among which its key may move
FURTHEST = 0.1  # of a curve's span: how far it is carried on past its ends
TINY = 1e-12  # a curve is only ever near
EDGE_KNOTS = 4  # that set its slope there
WORD = re.compile(r"\w+")
LETTERS = re.compile(r"\W*([^\W\d_]+)")
LONGEST_LABEL = 6  # words


@dataclass(frozen=True)
class TextKey:
    """The key in `Values` of what is read from an identifier or a text.

    That is a digest of it or of its first word, or else the code of a label that it holds.
    """

    column: Hashable
    naming: Hashable = None  # the column of those labels
    first_word: bool = False

    @classmethod
    def restored(cls, plain: Mapping[str, Any]) -> Self:
        naming = plain["naming"]
        return cls(
            plain_name(plain["column"]), None if naming is None else plain_name(naming), plain["first_word"]
        )

    def of(self, cells: Cells, columns: Mapping[Hashable, Column]) -> FloatArray:
        texts = map(spelling, cells.distinct.tolist())
        if self.first_word:
            starts = (LETTERS.match(text.casefold()) for text in texts)
            return cells.spread([_digest(start[1]) if start else math.nan for start in starts])
        if self.naming is None:
            return cells.spread([_digest(text) for text in texts])
        codes = {_words(spelling(label)): code for code, label in enumerate(columns[self.naming].labels)}
        lengths = sorted({len(words) for words in codes if 0 < len(words) <= LONGEST_LABEL}, reverse=True)

        def first_named(words: tuple[str, ...]) -> float:
            phrases = (words[start : start + length] for start in range(len(words)) for length in lengths)
            return next((codes[phrase] for phrase in phrases if phrase in codes), math.nan)

        return cells.spread([first_named(_words(text)) for text in texts])


@lru_cache(maxsize=4096)
def _digest(text: str) -> int:
    return int.from_bytes(hashlib.blake2s(text.encode(errors="replace"), digest_size=6).digest())


def _words(text: str) -> tuple[str, ...]:
    return tuple(WORD.findall(text.casefold()))


def column_of(key: Hashable) -> Hashable:
    return key.column if isinstance(key, TextKey) else key


@dataclass(frozen=True, eq=False)
class Lookup:
    """Rows with the same keys have the same value."""

    name: Hashable
    keys: tuple[Hashable, ...]
    entries: FloatArray  # (entries, keys), in order
    results: FloatArray  # (entries,)
    exceptions: float = 0  # the share of held-out cells that it got wrong

    verb: ClassVar[str] = "looked up from"

    def at(self, values: Values) -> Any:
        """NaN where it does not say. The `values` may be broadcast."""
        wanted = _joined([values[key] for key in self.keys])
        places = self._index.searchsorted(wanted).clip(max=len(self._index) - 1)
        return np.where(self._index[places] == wanted, self.results[places], np.nan)

    def contradicted(self, values: Values) -> Any:
        """Where a row has another result than its keys give."""
        own = values[self.name]
        return np.abs(self.at(values) - own) > 1e-7 * np.abs(own)  # which allows for narrower floats

    def margin(self, values: Values) -> Any:
        """How far off each result may be."""
        return 0.0

    def choices(self, key: Hashable, values: Values) -> FloatArray:
        """(rows, choices) for one key: those near its own value, and those that give nearly the result."""
        own, fills = self.entries[:, self.keys.index(key)], values[key]
        distinct, by_result = np.unique(own), np.sort(_joined([self.results, own]))
        near = distinct.take(distinct.searchsorted(fills) + NEARBY, mode="clip")
        fitting = by_result.searchsorted(_joined([np.nan_to_num(values[self.name]), fills]))
        return np.hstack([near, by_result.take(fitting + NEARBY, mode="clip").imag])

    def held_by(self, values: Values, rows: int) -> Self | None:
        """With only what that many of the fitted rows have. None if that is nothing."""
        agreeing = _joined([values[key] for key in self.keys])[self.at(values) == values[self.name]]
        common = np.bincount(self._index.searchsorted(agreeing), minlength=len(self._index)) >= rows
        kept = replace(self, entries=self.entries[common], results=self.results[common])
        return kept if common.any() else None

    def plain(self) -> dict[str, Any]:
        plain = {field.name: getattr(self, field.name) for field in fields(self)}
        keys = [vars(key) if isinstance(key, TextKey) else key for key in self.keys]
        arrays = {name: plain[name].tolist() for name in ("entries", "results")}
        return plain | arrays | {"keys": keys, "sort": type(self).__name__}

    @staticmethod
    def restored(plain: Mapping[str, Any]) -> "Lookup":
        keys = tuple(
            TextKey.restored(key) if isinstance(key, dict) else plain_name(key) for key in plain["keys"]
        )
        rest = {**plain, "name": plain_name(plain["name"]), "keys": keys}
        rest |= {name: np.array(plain[name], float) for name in ("entries", "results")}
        return {each.__name__: each for each in (Lookup, Mention, Bands, Curve)}[rest.pop("sort")](**rest)

    @cached_property
    def _index(self) -> Any:
        return _joined(list(self.entries.T))


def read_for(
    lookups: Iterable[Lookup], columns: Iterable[Column], schema: Schema, cells: Mapping[Hashable, Cells]
) -> dict[Hashable, FloatArray]:
    """Some columns, and what the `lookups` read from identifiers and texts, which new rows may lack."""
    values = read_columns(columns, cells)
    for key in {key for lookup in lookups for key in lookup.keys if isinstance(key, TextKey)}:
        absent = np.full(len(next(iter(cells.values())).index), np.nan)
        values[key] = key.of(cells[key.column], schema.by_name) if key.column in cells else absent
    return values


def _joined(keys: list[FloatArray]) -> Any:
    """Complex numbers sort as pairs do."""
    return keys[0] if len(keys) == 1 else keys[0] + 1j * keys[1]


class Mention(Lookup):
    """A text holds the label."""

    verb = "named in"


@dataclass(frozen=True, eq=False)
class Bands(Lookup):
    """Each entry is a stretch of the key, from its least value to its greatest."""

    is_open: bool = False  # whether the outer bands go on, unlike the years that are cut from a date

    verb = "cut from"

    def at(self, values: Values) -> Any:
        key = values[self.keys[0]]
        inside = (
            ~np.isnan(key) if self.is_open else (key >= self.entries[0, 0]) & (key <= self.entries[-1, 1])
        )
        return np.where(inside, self.results[self._band(key)], np.nan)

    def margin(self, values: Values) -> Any:
        """No row says on which side of a cut the numbers between two bands fall."""
        key = values[self.keys[0]]
        low, high = self.entries[self._band(key)].T
        return np.where((key >= low) & (key <= high), 0, np.inf)

    def choices(self, key: Hashable, values: Values) -> FloatArray:
        return np.broadcast_to(self.entries.ravel(), (len(values[key]), self.entries.size))

    def held_by(self, values: Values, rows: int) -> Self | None:
        """Each edge moves in until that many rows lie at or beyond it."""
        key, edges = values[self.keys[0]], []
        for (low, high), result in zip(self.entries, self.results, strict=True):
            inside = np.sort(key[(key >= low) & (key <= high) & (values[self.name] == result)])
            if len(inside) < 2 * rows:
                return None
            edges.append(inside[[rows - 1, -rows]])
        return replace(self, entries=np.array(edges))

    @cached_property
    def cuts(self) -> FloatArray:
        """Where each band after the first begins: the roundest number that could."""
        gaps = zip(self.entries[:-1, 1].tolist(), self.entries[1:, 0].tolist(), strict=True)
        return np.array([_roundest(low, high) for low, high in gaps])

    def shown_cuts(self, is_whole: bool) -> list[str]:
        cuts = zip((np.ceil(self.cuts) if is_whole else self.cuts).tolist(), self.entries[:, 1], strict=False)
        return [
            f"above {end:.12g}" if cut == np.nextafter(end, cut) else f"at {cut:.12g}" for cut, end in cuts
        ]

    def _band(self, key: FloatArray) -> IntArray:
        return self.cuts.searchsorted(key, side="right")


def _roundest(low: float, high: float) -> float:
    for decimals in range(-15, 16):
        if low <= (cut := round(low / 2 + high / 2, decimals)) <= high:
            return cut if cut > low else math.nextafter(low, math.inf)
    return high


def _slope(x: FloatArray, y: FloatArray) -> float:
    centred = x - x.mean()
    return float(centred @ (y - y[0]) / (centred @ centred))


@dataclass(frozen=True, eq=False)
class Curve(Lookup):
    """The entries are knots. It is smooth on the scale of the numbers, or on that of their logarithms."""

    log_key: bool = False
    log_result: bool = False
    error: float = 0  # that few held-out cells exceeded, as a share of the rise around them
    noise: float = 0  # the part of that error which does not shrink with the rise

    verb = "a smooth function of"

    @np.errstate(all="ignore")
    def at(self, values: Values) -> Any:
        key, (knots, heights) = self._key(values), self._knots
        within = key.clip(knots[0], knots[-1])
        slopes = [_slope(knots[end], heights[end]) for end in np.s_[:EDGE_KNOTS, -EDGE_KNOTS:]]
        result = self._spline(within) + (key - within) * np.where(key < within, *slopes)
        result = np.where(np.abs(key - within) <= FURTHEST * np.ptp(knots), result, np.nan)
        return np.exp(result) if self.log_result else result

    @np.errstate(all="ignore")
    def margin(self, values: Values) -> Any:
        key, (knots, heights) = self._key(values), self._knots
        past = np.abs(key - key.clip(knots[0], knots[-1]))
        margin = self.noise + self.error * self.rise(values) + past * np.ptp(heights) / np.ptp(knots) / 2
        result = np.abs(self.at(values))
        return np.maximum(np.expm1(margin) * result if self.log_result else margin, TINY * (result + TINY))

    def rise(self, values: Values) -> FloatArray:
        """Between the knots around each key, or from the one before or to the one after if that is more."""
        knots, heights = self._knots
        places = knots.searchsorted(self._key(values))[:, None] + np.arange(-2, 1)
        return np.asarray(np.abs(np.diff(heights)).take(places, mode="clip").max(axis=1))

    def choices(self, key: Hashable, values: Values) -> FloatArray:
        return values[key]

    def held_by(self, values: Values, rows: int) -> None:
        return None

    @np.errstate(all="ignore")
    def _key(self, values: Values) -> FloatArray:
        return np.log(values[self.keys[0]]) if self.log_key else values[self.keys[0]]

    @cached_property
    def _knots(self) -> tuple[FloatArray, FloatArray]:
        knots = self._key({self.keys[0]: self.entries[:, 0]})
        return knots, np.log(self.results) if self.log_result else self.results

    @cached_property
    def _spline(self) -> Any:
        return scipy.interpolate.PchipInterpolator(*self._knots)
