"""Rows that repeat one another, wholly or in the columns that a join brought in.

A cell that is hidden alone can be copied from its twin. If rows were repeated after their blanks arose, a
real blank's twins are blank too, so such a cell says nothing of how well real blanks are filled.
"""

from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaln

from treb.engines.links import Links
from treb.util.arrays import BoolArray, FloatArray, IntArray

Hashes = NDArray[np.uint64]

FEWEST_SETS = 4  # of twins
FEWEST_RECORDS = 60  # with fewer, a block is just a label that is spelled in several columns
COMMON = 0.05  # the share of cells with twins, below which they hardly flatter
MOSTLY = 0.75  # of the columns: twins in so many are whole rows
SAMPLED_ROWS, MOST_SEEDS, MOST_STEPS = 5000, 24, 6
TELLING_COLUMNS = 48  # rows that agree in the most varied so many are taken to be equal
PAIRED_CELLS = 400_000  # that one step of the search compares
SIGNIFICANT, RARE = 4.0, 0.001  # in standard errors, and as a probability
NEARLY = 0.2  # a share to hide that is this near to none or all is taken for that
CHANCE_MATCHES = 4  # a row counts if its key would be shared by chance with fewer rows than this
ALIKE = 0.8  # columns of one block agree at least this much, compared with the best of them


class _Matches(NamedTuple):
    """Counts of a column's cells. A *match* is another row with the same key that gives the column."""

    given: int = 0
    matched: int = 0
    by_twin: int = 0  # a match with the same value
    by_chance: int = 0  # a match with another value
    blanks: int = 0
    blanks_matched: int = 0

    @property
    def has_twins(self) -> bool:
        return self.by_twin >= max(COMMON * self.given, self.matched / 2, 2 * FEWEST_SETS)

    @property
    def share_to_hide(self) -> float:
        """Of the sets of twins, so that held-out cells have a twin in sight as often as real blanks do."""
        given, matched, _, _, blanks, blanks_matched = (
            -(-count // 2) for count in self
        )  # they come in pairs
        if _chance_of_so_few(blanks_matched, given + blanks, matched + blanks_matched, blanks) > RARE:
            return 0.0
        unmatched = (1 - self.blanks_matched / self.blanks) / (1 - self.by_chance / (self.given + 1))
        share = 1 - (1 - unmatched) * self.given / self.by_twin
        return 0.0 if share < NEARLY else 1.0 if share > 1 - NEARLY else share


def _chance_of_so_few(found: int, total: int, marked: int, drawn: int) -> float:
    """The hypergeometric distribution function, without the wait for `scipy.stats`."""

    def log_ways(among: int, taken: IntArray | int) -> FloatArray:
        return np.asarray(-np.log1p(among) - betaln(among - taken + 1, taken + 1))

    counts = np.arange(max(0, drawn + marked - total), min(found, marked, drawn) + 1)
    ways = log_ways(marked, counts) + log_ways(total - marked, drawn - counts)
    return float(np.exp(ways - log_ways(total, drawn)).sum())


def find_duplicates(
    values: FloatArray, links: Links | None, seed: int, per_group: Collection[int] = ()
) -> dict[int, IntArray]:
    """By column, a code for each row. Cells with the same code are to be hidden together.

    Twins stay in sight as often as they give the column's real blanks, and a column is absent if they always
    do. If no blank shows how that is, whole rows are hidden together, since new rows may have no twins.
    In a column that is constant `per_group`, only groups that give no value are left for the engine to fill.
    """
    if len(values) < 2 * FEWEST_SETS:
        return {}
    table, found, rng = _Table(values), dict[int, IntArray](), np.random.default_rng(seed)
    for place in per_group:
        if links and not np.bincount(links.group, ~table.blank[place]).all():
            found[place] = _codes(np.where(table.blank[place], -1 - np.arange(len(values)), links.group))
    judged = set(per_group)
    for block in table.blocks():
        is_whole = len(block) > MOSTLY * values.shape[1]
        if links and links.time is not None and not is_whole:
            continue  # values that last a while, which are held out in runs as long as the real gaps
        keys = {place: table.key(block, place) for place in block if place not in judged}
        counts = {place: table.matches(key, place) for place, key in keys.items()}
        counts = {place: own for place, own in counts.items() if own.has_twins}
        judged.update(counts)
        pooled = _Matches(*map(sum, zip(*counts.values(), strict=True)))
        for place, own in counts.items():
            if not pooled.blanks:
                share = float(is_whole)
            else:
                share = (own if own.blanks >= 2 * FEWEST_SETS else pooled).share_to_hide
            if share:
                codes = _codes(table.hashed((*keys[place], place)))
                is_hidden = (rng.random(len(codes)) < share)[codes] & ~table.blank[place]
                found[place] = _codes(np.where(is_hidden, codes, -1 - np.arange(len(codes))))
    return found


def repeated_rows(values: FloatArray) -> dict[int, BoolArray]:
    """By column with blanks and twins, the rows that only say again what an earlier one says of it."""
    table, found = _Table(values), dict[int, BoolArray]()
    for block in table.blocks():
        for place in (place for place in block if place not in found and table.blank[place].any()):
            key = table.key(block, place)
            firsts = np.unique(table.hashed((*key, place)), return_index=True)[1]
            if len(firsts) >= FEWEST_RECORDS and table.matches(key, place).has_twins:
                found[place] = table.told_apart(key)
                found[place][firsts] = False
    return found


class _Table:
    def __init__(self, values: FloatArray) -> None:
        self.values, self.blank = values, np.isnan(values.T)
        self.hashed, self._surprise = (
            lru_cache(4)(self._hashed),
            lru_cache(TELLING_COLUMNS)(self._surprise_of),
        )
        sample = values[np.random.default_rng(0).permutation(len(values))[:SAMPLED_ROWS]]
        self.chance = np.array([_agreement(column) for column in sample.T])  # (columns,)

    def blocks(self) -> Iterator[list[int]]:
        """Sets of columns in which rows repeat."""
        everything = list(range(len(self.chance)))
        rows = self.hashed(tuple(self.chance.argsort()[:TELLING_COLUMNS]))
        if len(np.unique(rows)) < (1 - COMMON) * len(rows):
            yield everything
        covered = set[int]()
        repeating = [place for place in self.chance.argsort(kind="stable").tolist() if self.chance[place] > 0]
        for seed in repeating[:MOST_SEEDS]:
            if seed not in covered and len(block := self._grown(seed)) > 1:
                covered.update(block)
                yield block

    def _grown(self, seed: int) -> list[int]:
        """Rows that share a value are narrowed down by the column in which they agree most beyond chance.

        While that is a column of their block, the share of twins among them rises, and so does the agreement.
        """
        hashes, most = self.hashed((seed,)), max(200, PAIRED_CELLS // len(self.chance))
        kept = (hashes >> np.uint64(40)) < 2**24 * 8 * most / len(
            hashes
        )  # whole sets of rows, in a long table
        rows, chosen, best = np.flatnonzero(kept & ~self.blank[seed]), [seed], 0.0
        block: list[int] = []
        for _ in range(MOST_STEPS):
            hashes = _hashes(self.values[rows[:, None], chosen])
            order = hashes.argsort()
            at = np.flatnonzero(np.diff(hashes[order]) == 0)[:most]
            if len(at) < 2 * FEWEST_SETS:
                break
            first, second = self.values[rows[order[at]]], self.values[rows[order[at + 1]]]
            both = (~np.isnan(first) & ~np.isnan(second)).sum(axis=0).clip(min=1)
            surplus = (first == second).sum(axis=0) / both - self.chance
            is_real = surplus > SIGNIFICANT * np.sqrt((self.chance * (1 - self.chance) + 1 / both) / both)
            lift = np.where(is_real, surplus / (1 - self.chance).clip(min=1e-9), 0)
            lift[chosen] = 0
            if lift.max() <= ALIKE * best:
                break
            best = lift.max()
            alike = np.flatnonzero(lift >= ALIKE * best)
            if best > 0.5:
                block = sorted({*chosen, *alike.tolist()})
            chosen.append(int(alike[self.chance[alike].argmin()]))
            rows = rows[~self.blank[chosen[-1], rows]]
        return block

    def key(self, block: list[int], place: int) -> tuple[int, ...]:
        """Enough of the block's other columns to tell its rows apart, even if a few are blank."""
        others = np.array([each for each in block if each != place], int)
        others = others[self.chance[others].argsort(kind="stable")]
        telling = -np.log(self.chance[others].clip(min=1 / len(self.values))) * (
            1 - self.blank[others].mean(axis=1)
        )
        return tuple(
            sorted(others[: 1 + telling.cumsum().searchsorted(2.5 * np.log(len(self.values)))].tolist())
        )

    def told_apart(self, key: tuple[int, ...]) -> BoolArray:
        """The rows whose key few others would share by chance."""
        surprise = sum(map(self._surprise, key), np.zeros(len(self.values)))
        return np.asarray(surprise > np.log(len(self.values) / CHANCE_MATCHES))

    def matches(self, key: tuple[int, ...], place: int) -> _Matches:
        counted = self.told_apart(key)
        given, codes = ~self.blank[place, counted], _codes(self.hashed(key)[counted])
        alike = _codes(self.hashed((*key, place))[counted])
        givers, equals = np.bincount(codes, given)[codes] - given, np.bincount(alike)[alike] - 1
        of_given = given, given & (givers > 0), given & (equals > 0), given & (givers > equals)
        return _Matches(*(int(flags.sum()) for flags in (*of_given, ~given, ~given & (givers > 0))))

    def _hashed(self, places: tuple[int, ...]) -> Hashes:
        return _hashes(self.values[:, places])

    def _surprise_of(self, place: int) -> FloatArray:
        codes = _codes(self.hashed((place,)))
        return np.where(self.blank[place], 0, np.log(len(codes) / np.bincount(codes)[codes]))


def _agreement(column: FloatArray) -> float:
    """The chance that two given cells are equal."""
    counts = np.unique(column[~np.isnan(column)], return_counts=True)[1]
    return float(counts @ (counts - 1) / max(1, counts.sum() * (counts.sum() - 1)))


def _hashes(values: FloatArray) -> Hashes:
    """For each row. Blanks are equal."""
    hashes = np.zeros(len(values), np.uint64)
    for column in values.T:
        hashes ^= np.where(np.isnan(column), np.inf, column + 0.0).view(np.uint64)
        for _ in range(2):
            hashes = (hashes ^ hashes >> np.uint64(31)) * np.uint64(0x9E3779B97F4A7C15)
    return hashes


def _codes(keys: Hashes | IntArray) -> IntArray:
    return np.unique(keys, return_inverse=True)[1]
