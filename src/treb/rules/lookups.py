"""A column as a function of others, learned from the fitted table: a lookup table, or bands."""

import hashlib
import math
import re
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property, lru_cache
from typing import Any, ClassVar, Self

import numpy as np

from treb.rules.columns import read_columns
from treb.rules.expressions import Values
from treb.table.cells import Cells
from treb.table.schema import Column, Schema
from treb.table.tables import plain_name
from treb.table.values import label_text
from treb.util.arrays import BoolArray, FloatArray, IntArray

NEARBY_ENTRIES = np.arange(-12, 12)  # on either side of a fill: those to which a key may move
MAX_LABEL_WORDS = 6  # in a label that is searched for in a text

WORD = re.compile(r"\w+")
FIRST_LETTERS = re.compile(r"\W*([^\W\d_]+)")


@dataclass(frozen=True)
class TextKey:
    """The key in `Values` of a number that is read from an identifier or a text.

    The number is a hash of the text. Only files before format 4 have the other two sorts: a hash of its
    first word, and the code of a label that it mentions.
    """

    column: Hashable
    naming: Hashable = None  # the column whose labels are searched for
    first_word: bool = False

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        naming = None if stored["naming"] is None else plain_name(stored["naming"])
        return cls(plain_name(stored["column"]), naming, stored["first_word"])

    def read(self, cells: Cells, columns: Mapping[Hashable, Column]) -> FloatArray:
        """Return its number in each row, or NaN."""
        texts = map(label_text, cells.distinct.tolist())
        if self.first_word:
            starts = (FIRST_LETTERS.match(text.casefold()) for text in texts)
            return cells.per_row([_hash_text(start[1]) if start else math.nan for start in starts])
        if self.naming is None:
            return cells.per_row([_hash_text(text) for text in texts])
        codes = {_words(label_text(label)): code for code, label in enumerate(columns[self.naming].labels)}
        lengths = sorted({len(words) for words in codes if 0 < len(words) <= MAX_LABEL_WORDS}, reverse=True)

        def first_label_in(words: tuple[str, ...]) -> float:
            phrases = (words[start : start + length] for start in range(len(words)) for length in lengths)
            return next((codes[phrase] for phrase in phrases if phrase in codes), math.nan)

        return cells.per_row([first_label_in(_words(text)) for text in texts])


@lru_cache(maxsize=4096)
def _hash_text(text: str) -> int:
    return int.from_bytes(hashlib.blake2s(text.encode(errors="replace"), digest_size=6).digest())


def _words(text: str) -> tuple[str, ...]:
    return tuple(WORD.findall(text.casefold()))


def column_of(key: Hashable) -> Hashable:
    return key.column if isinstance(key, TextKey) else key


@dataclass(frozen=True, eq=False)
class Lookup:
    """A lookup table: rows with the same keys have the same result in the column `name`."""

    name: Hashable
    keys: tuple[Hashable, ...]
    entries: FloatArray  # (entries, keys), sorted
    results: FloatArray  # (entries,)
    error_rates: FloatArray  # (entries,): the chance that each is wrong for a blank, or 0 if it is certain
    exceptions: float = 0  # the share of the fitted rows that break it

    verb: ClassVar[str] = "looked up from"

    def predict(self, values: Values) -> Any:
        """Return the result for each row's keys, or NaN if it has none. `values` may be broadcast."""
        indices, is_matched = self._find_entries(values)
        return np.where(is_matched, self.results[indices], np.nan)

    def error_rate(self, values: Values) -> Any:
        """Return the chance that each row's result is wrong."""
        return self.error_rates[self._find_entries(values)[0]]

    def contradicted(self, values: Values) -> Any:
        """Return the rows whose result differs from the one that their keys give."""
        results = values[self.name]
        return np.abs(self.predict(values) - results) > 1e-7 * np.abs(results)  # allows for single precision

    def margin(self, values: Values) -> Any:
        """Return how far off each result may be."""
        return 0.0

    def candidate_keys(self, key: Hashable, values: Values) -> FloatArray:
        """Return (rows, candidates): of the entries that give the result, those nearest the key's fill."""
        entries = self.entries if len(self.keys) == 1 else self.entries[:, [self.keys.index(key)]]
        by_result = np.sort(_sortable([self.results[:, None], entries]), axis=None)
        indices = by_result.searchsorted(_sortable([np.nan_to_num(values[self.name]), values[key]]))
        return np.asarray(by_result.take(indices + NEARBY_ENTRIES, mode="clip").imag)

    def supported_by(self, values: Values) -> Self | None:
        """Return a copy with only the entries that these rows show, or None if there are none."""
        indices, is_matched = self._find_entries(values)
        agrees = is_matched & (self.results[indices] == values[self.name])
        return self._with_entries(np.bincount(indices[agrees], minlength=len(self.entries)) > 0)

    def to_json(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)} | {
            "keys": [vars(key) if isinstance(key, TextKey) else key for key in self.keys],
            "entries": self.entries.tolist(),
            "results": self.results.tolist(),
            "error_rates": self.error_rates.tolist(),
            "sort": type(self).__name__,
        }

    @staticmethod
    def from_json(stored: Mapping[str, Any]) -> "Lookup":
        keys = [
            TextKey.from_json(key) if isinstance(key, dict) else plain_name(key) for key in stored["keys"]
        ]
        # Files before format 4 have one rate for all the entries, and bands that may be open at the ends.
        error_rates = stored.get("error_rates", [stored["exceptions"]] * len(stored["results"]))
        arguments: dict[str, Any] = {
            **stored,
            "name": plain_name(stored["name"]),
            "keys": tuple(keys),
            "entries": np.array(stored["entries"], float),
            "results": np.array(stored["results"], float),
            "error_rates": np.array(error_rates, float),
        }
        arguments.pop("is_open", None)
        classes = {kind.__name__: kind for kind in (Lookup, Mention, Bands)}
        return classes[arguments.pop("sort")](**arguments)

    def _find_entries(self, values: Values) -> tuple[IntArray, BoolArray]:
        """Return the index of an entry for each row, and whether that entry matches the row's keys."""
        wanted = _sortable([values[key] for key in self.keys])
        indices = self._sorted_entries.searchsorted(wanted).clip(max=len(self.entries) - 1)
        return indices, self._sorted_entries[indices] == wanted

    def _with_entries(self, is_kept: BoolArray) -> Self | None:
        if not is_kept.any():
            return None
        entries, results = self.entries[is_kept], self.results[is_kept]
        return replace(self, entries=entries, results=results, error_rates=self.error_rates[is_kept])

    @cached_property
    def _sorted_entries(self) -> Any:
        return _sortable(list(self.entries.T))


def read_with_text_keys(
    lookups: Iterable[Lookup], columns: Iterable[Column], schema: Schema, cells: Mapping[Hashable, Cells]
) -> dict[Hashable, FloatArray]:
    """Read the columns, and the lookups' keys that come from texts. New rows may lack those texts."""
    values = read_columns(columns, cells)
    for key in {key for lookup in lookups for key in lookup.keys if isinstance(key, TextKey)}:
        if key.column in cells:
            values[key] = key.read(cells[key.column], schema.by_name)
        else:
            values[key] = np.full(len(next(iter(cells.values())).index), np.nan)
    return values


def _sortable(keys: list[FloatArray]) -> Any:
    """Join one or two keys into one array. NumPy sorts complex numbers as it would pairs."""
    return keys[0] if len(keys) == 1 else keys[0] + 1j * keys[1]


class Mention(Lookup):
    """The result is the label that a text mentions. Only files before format 4 have these."""

    verb = "named in"


class Bands(Lookup):
    """Bins of one key, such as age groups. Each entry has the least and greatest key seen in its bin.

    A key between two bins, or beyond the outer ones, has no result.
    """

    verb = "cut from"

    def supported_by(self, values: Values) -> Self | None:
        """Return a copy in which each band reaches only as far as these rows show."""
        indices, is_matched = self._find_entries(values)
        agrees = is_matched & (self.results[indices] == values[self.name])
        low, high = np.full((2, len(self.entries)), np.nan)
        np.fmin.at(low, indices[agrees], values[self.keys[0]][agrees])
        np.fmax.at(high, indices[agrees], values[self.keys[0]][agrees])
        return replace(self, entries=np.column_stack([low, high]))._with_entries(~np.isnan(low))

    @cached_property
    def cuts(self) -> FloatArray:
        """Where each band after the first begins, taken to be the roundest number in the gap."""
        gaps = zip(self.entries[:-1, 1].tolist(), self.entries[1:, 0].tolist(), strict=True)
        return np.array([_roundest_between(low, high) for low, high in gaps])

    def describe_cuts(self, is_whole: bool) -> str:
        cuts = np.ceil(self.cuts) if is_whole else self.cuts
        texts = []
        for cut, previous_end in zip(cuts.tolist(), self.entries[:-1, 1], strict=True):
            is_just_above = cut == np.nextafter(previous_end, cut)
            texts.append(f"above {previous_end:.12g}" if is_just_above else f"at {cut:.12g}")
        return ", ".join(texts)

    def _find_entries(self, values: Values) -> tuple[IntArray, BoolArray]:
        key, (low, high) = values[self.keys[0]], self.entries.T
        indices = high.searchsorted(key).clip(max=len(high) - 1)
        return indices, (low[indices] <= key) & (key <= high[indices])


def _roundest_between(low: float, high: float) -> float:
    for decimals in range(-15, 16):
        cut = round(low / 2 + high / 2, decimals)
        if low <= cut <= high:
            return cut if cut > low else math.nextafter(low, math.inf)
    return high
