"""Find duplicated rows, so that held-out cells do not make the model look better than it is.

Rows may repeat wholly, or only in a *block* of columns that a join brought in. A cell that is held out alone
can be copied from its duplicate. But if the rows were repeated after their blanks arose, a real blank's
duplicates are blank too. So duplicates are held out together, as often as the real blanks lack them.
"""

from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from treb.engines.links import Links
from treb.util.arrays import BoolArray, FloatArray, IntArray
from treb.util.statistics import hypergeometric_cdf

# What counts as duplication.
MIN_CELLS = 8  # or pairs of rows, for anything to be judged on them
MIN_DUPLICATE_SHARE = 0.05  # of the cells. Fewer hardly flatter the model.
MIN_DISTINCT_RECORDS = 60  # with fewer, a block is just a label that is spelled in several columns
WHOLE_ROW_SHARE = 0.75  # of the columns, above which a block counts as the whole row
MIN_AGREEMENT_Z = 4.0  # for a column to join a block,
MIN_RELATIVE_KAPPA = 0.8  # and its agreement as a share of the best column's
MAX_CHANCE_MATCHES = 4  # other rows that would share a row's key by chance, for the row to count
MAX_P_VALUE = 0.001  # of the test that blanks have fewer matches than observed cells have
SNAP_SHARE = 0.2  # a share to hold out that is this near to none or all is rounded to that

# Limits on the work.
MAX_SAMPLE_ROWS = 5000
MAX_SEEDS, MAX_STEPS = 24, 6  # columns from which a block is grown, and steps of its growth
MAX_COMPARED_CELLS = 400_000  # in one step
MAX_HASHED_COLUMNS = 48  # rows that agree in so many of the most varied columns are taken to be equal

Hashes = NDArray[np.uint64]


def find_duplicates(
    values: FloatArray, links: Links | None, seed: int, per_group: Collection[int] = ()
) -> dict[int, IntArray]:
    """Return, for some columns, a code for each row. Cells with the same code are to be held out together.

    If no blank shows how often a duplicate is observed, wholly equal rows are held out together, since new
    rows may have no duplicates. The columns in `per_group` are constant within each group.
    """
    if len(values) < MIN_CELLS:
        return {}
    table, rng = _Table(values), np.random.default_rng(seed)
    codes_by_column = {}
    for column in per_group:
        # The engine fills such a column only in groups that have no value, so whole groups are held out.
        is_observed = ~table.is_blank[column]
        if links and not np.bincount(links.group, is_observed).all():
            codes_by_column[column] = _codes_only_where(is_observed, links.group)

    decided = set(per_group)
    for block in table.find_blocks():
        is_whole_row = len(block) > WHOLE_ROW_SHARE * values.shape[1]
        if links and links.time is not None and not is_whole_row:
            continue  # values that persist in time, which are already held out in runs like the real gaps
        keys = {column: table.choose_key(block, column) for column in block if column not in decided}
        counts = {column: table.count_matches(key, column) for column, key in keys.items()}
        counts = {column: matches for column, matches in counts.items() if matches.are_duplicates}
        decided.update(counts)
        pooled = _Matches(*map(sum, zip(*counts.values(), strict=True)))
        for column, matches in counts.items():
            if matches.blanks >= MIN_CELLS:
                share = matches.share_to_hold_out_together()
            elif pooled.blanks:
                share = pooled.share_to_hold_out_together()
            else:
                share = float(is_whole_row)
            if share:
                # A code ignores the cell's own value, or only the rows that differ would stay in sight.
                codes = _dense_codes(table.hash_rows(keys[column]))
                is_together = (rng.random(len(codes)) < share)[codes] & ~table.is_blank[column]
                codes_by_column[column] = _codes_only_where(is_together, codes)
    return codes_by_column


def repeated_rows(values: FloatArray) -> dict[int, BoolArray]:
    """Return, for each column with blanks and duplicates, the rows that repeat an earlier row's record."""
    table = _Table(values)
    repeats: dict[int, BoolArray] = {}
    for block in table.find_blocks():
        for column in block:
            if column in repeats or not table.is_blank[column].any():
                continue
            key = table.choose_key(block, column)
            first_rows = np.unique(table.hash_rows((*key, column)), return_index=True)[1]
            if len(first_rows) >= MIN_DISTINCT_RECORDS and table.count_matches(key, column).are_duplicates:
                repeats[column] = table.has_rare_key(key)
                repeats[column][first_rows] = False
    return repeats


class _Matches(NamedTuple):
    """Counts of a column's cells. A *match* is another row with the same key, in which it is observed."""

    observed: int = 0
    matched: int = 0  # observed cells with a match
    duplicated: int = 0  # with a match that has the same value
    coincidental: int = 0  # with a match that has another value
    blanks: int = 0
    blanks_matched: int = 0

    @property
    def are_duplicates(self) -> bool:
        return self.duplicated >= max(MIN_DUPLICATE_SHARE * self.observed, self.matched / 2, MIN_CELLS)

    def share_to_hold_out_together(self) -> float:
        """Return the share of duplicates to hide, so that held-out cells see one as often as blanks do."""
        # Matches come in pairs, so only half of the cells are independent.
        observed, matched, _, _, blanks, blanks_matched = ((count + 1) // 2 for count in self)
        if (
            hypergeometric_cdf(blanks_matched, observed + blanks, matched + blanks_matched, blanks)
            > MAX_P_VALUE
        ):
            return 0.0
        coincidence_rate = self.coincidental / (self.observed + 1)
        blanks_without_duplicate = (1 - self.blanks_matched / self.blanks) / (1 - coincidence_rate)
        share = 1 - (1 - blanks_without_duplicate) * self.observed / self.duplicated
        if share < SNAP_SHARE:
            return 0.0
        return 1.0 if share > 1 - SNAP_SHARE else share


class _Table:
    def __init__(self, values: FloatArray) -> None:
        self.values = values
        self.is_blank = np.isnan(values.T)  # (columns, rows)
        sample = values[np.random.default_rng(0).permutation(len(values))[:MAX_SAMPLE_ROWS]]
        self.chance = np.array([_chance_agreement(column) for column in sample.T])  # (columns,)
        self.hash_rows = lru_cache(4)(lambda columns: hash_rows(values[:, columns]))
        self._information = lru_cache(MAX_HASHED_COLUMNS)(self._compute_information)

    def find_blocks(self) -> Iterator[list[int]]:
        """Yield sets of columns in which rows repeat."""
        # Rows of coarse columns repeat by chance, and would do so with the most varied column shuffled.
        # To hide just those that agree with a held-out cell would tell the donors what it is not.
        order = tuple(self.chance.argsort()[:MAX_HASHED_COLUMNS])
        most_varied, rest = self.hash_rows(order[:1]), self.hash_rows(order[1:])
        repeated, by_chance = (
            1 - len(np.unique(3 * rest + each)) / len(rest)
            for each in (most_varied, np.random.default_rng(0).permutation(most_varied))
        )
        if repeated > max(MIN_DUPLICATE_SHARE, 2 * by_chance):
            yield list(range(len(self.chance)))
        in_blocks: set[int] = set()
        seeds = [column for column in self.chance.argsort(kind="stable").tolist() if self.chance[column] > 0]
        for seed in seeds[:MAX_SEEDS]:
            if seed not in in_blocks and (block := self._grow_block(seed)):
                in_blocks.update(block)
                yield block

    def _grow_block(self, seed: int) -> list[int]:
        """Pair the rows that agree in one column, and narrow them by the column that agrees next best.

        While those are columns of one block, ever more of the pairs are duplicates, and the agreement rises.
        """
        max_pairs = max(200, MAX_COMPARED_CELLS // len(self.chance))
        # A long table is sampled by the top 24 bits of a hash, so that equal rows stay together.
        is_sampled = (self.hash_rows((seed,)) >> np.uint64(40)) < 2**24 * 8 * max_pairs / len(self.values)
        rows = np.flatnonzero(is_sampled & ~self.is_blank[seed])
        key, best_kappa = [seed], 0.0
        block: list[int] = []
        for _ in range(MAX_STEPS):
            hashes = hash_rows(self.values[rows[:, None], key])
            order = hashes.argsort()
            ties = np.flatnonzero(np.diff(hashes[order]) == 0)[:max_pairs]
            if len(ties) < MIN_CELLS:
                break
            kappa = self._significant_kappa(rows[order[ties]], rows[order[ties + 1]])
            kappa[key] = 0
            if kappa.max() <= MIN_RELATIVE_KAPPA * best_kappa:
                break
            best_kappa = kappa.max()
            agreeing = np.flatnonzero(kappa >= MIN_RELATIVE_KAPPA * best_kappa)
            if best_kappa > 0.5:
                block = sorted({*key, *agreeing.tolist()})
            most_varied = int(agreeing[self.chance[agreeing].argmin()])
            key.append(most_varied)
            rows = rows[~self.is_blank[most_varied, rows]]
        return block

    def _significant_kappa(self, rows: IntArray, partners: IntArray) -> FloatArray:
        """Return Cohen's kappa of each column between paired rows, or 0 where chance could explain it."""
        first, second = self.values[rows], self.values[partners]
        pairs = (~np.isnan(first) & ~np.isnan(second)).sum(axis=0).clip(min=1)
        excess = (first == second).sum(axis=0) / pairs - self.chance
        error = np.sqrt((self.chance * (1 - self.chance) + 1 / pairs) / pairs)
        return np.where(excess > MIN_AGREEMENT_Z * error, excess / (1 - self.chance).clip(min=1e-9), 0)

    def choose_key(self, block: list[int], column: int) -> tuple[int, ...]:
        """Return enough of a block's other columns to identify its records, even if a few are blank."""
        others = np.array([other for other in block if other != column], int)
        others = others[self.chance[others].argsort(kind="stable")]
        observed_share = 1 - self.is_blank[others].mean(axis=1)
        information = -np.log(self.chance[others].clip(min=1 / len(self.values))) * observed_share
        count = 1 + information.cumsum().searchsorted(2.5 * np.log(len(self.values)))
        return tuple(sorted(others[:count].tolist()))

    def has_rare_key(self, key: tuple[int, ...]) -> BoolArray:
        """Return which rows have a key that few others would share by chance."""
        information = sum(map(self._information, key), np.zeros(len(self.values)))
        return np.asarray(information > np.log(len(self.values) / MAX_CHANCE_MATCHES))

    def count_matches(self, key: tuple[int, ...], column: int) -> _Matches:
        rows = self.has_rare_key(key)
        is_observed = ~self.is_blank[column, rows]
        key_codes = _dense_codes(self.hash_rows(key)[rows])
        record_codes = _dense_codes(self.hash_rows((*key, column))[rows])
        matches = np.bincount(key_codes, is_observed)[key_codes] - is_observed
        equal_matches = np.bincount(record_codes)[record_codes] - 1
        return _Matches(
            observed=int(is_observed.sum()),
            matched=int((is_observed & (matches > 0)).sum()),
            duplicated=int((is_observed & (equal_matches > 0)).sum()),
            coincidental=int((is_observed & (matches > equal_matches)).sum()),
            blanks=int((~is_observed).sum()),
            blanks_matched=int((~is_observed & (matches > 0)).sum()),
        )

    def _compute_information(self, column: int) -> FloatArray:
        """Return -log p of each cell's value, and 0 for a blank."""
        codes = _dense_codes(self.hash_rows((column,)))
        return np.where(self.is_blank[column], 0, np.log(len(codes) / np.bincount(codes)[codes]))


def _chance_agreement(column: FloatArray) -> float:
    """Return the probability that two different observed cells are equal."""
    counts = np.unique(column[~np.isnan(column)], return_counts=True)[1]
    return float(counts @ (counts - 1) / max(1, counts.sum() * (counts.sum() - 1)))


def hash_rows(values: FloatArray) -> Hashes:
    """Hash each row. All blanks are equal, and so are 0.0 and -0.0."""
    hashes = np.zeros(len(values), np.uint64)
    for column in values.T:
        hashes ^= np.where(np.isnan(column), np.inf, column + 0.0).view(np.uint64)
        for _ in range(2):
            hashes = (hashes ^ hashes >> np.uint64(31)) * np.uint64(0x9E3779B97F4A7C15)
    return hashes


def _dense_codes(keys: Hashes | IntArray) -> IntArray:
    return np.unique(keys, return_inverse=True)[1]


def _codes_only_where(is_kept: BoolArray, codes: IntArray) -> IntArray:
    """Keep the codes of some rows, and give every other row a code of its own."""
    return _dense_codes(np.where(is_kept, codes, -1 - np.arange(len(codes))))
