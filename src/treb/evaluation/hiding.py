"""The ways to choose which known cells to hide. Each gives a (rows, columns) mask."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy.optimize import brentq
from scipy.special import expit

from treb.errors import TrebError
from treb.evaluation.scoring import Coded
from treb.evaluation.setup import Missing
from treb.util.arrays import BoolArray, FloatArray, IntArray

DRIVER_SHARE = 0.3  # of the columns set the others' chance of being hidden, as in Muzellec et al. (2020)
PATTERN_TRIES = 20
FEWEST_STRETCHES = 8  # a longer gap is copied in part, so that one gap is not the whole test


@dataclass(frozen=True)
class Hiding:
    table: Coded
    hideable: BoolArray  # (columns,)
    losing: BoolArray  # (columns,): the hideable ones, and those that lose cells along with them
    line: IntArray | None
    rate: float
    rng: Generator


def hide(
    table: Coded,
    missing: str,
    rate: float,
    seed: int | Sequence[int],
    hideable: BoolArray | None = None,
    *,
    along: BoolArray | None = None,
    line: IntArray | None = None,
) -> BoolArray:
    """Given cells of the `hideable` columns, which by default are all. Each column keeps a value.

    A like-mine pattern also takes its cells of the columns in `along`. Given the `line` of rows in time, it
    spans a stretch of them.
    """
    hideable = np.ones(table.values.shape[1], bool) if hideable is None else hideable
    losing = hideable | along if along is not None and missing == Missing.LIKE_MINE else hideable
    hidden = WAYS[missing](Hiding(table, hideable, losing, line, rate, np.random.default_rng(seed)))
    hidden &= table.given & losing
    emptied = np.flatnonzero(hidden.sum(axis=0) == table.given.sum(axis=0))
    hidden[hidden.argmax(axis=0)[emptied], emptied] = False
    return hidden


def logistic(driver: FloatArray, rate: float, rng: Generator) -> BoolArray:
    """Flags that are set at the given rate, with log odds that rise by 1 per standard deviation."""
    z = (driver - driver.mean()) / (driver.std() or 1)
    reach = np.abs(z).max() + 1 + abs(np.log(rate / (1 - rate)))
    offset = brentq(lambda offset: expit(z + offset).mean() - rate, -reach, reach)
    return np.asarray(rng.random(len(z)) < expit(z + offset))


def _completely_at_random(hiding: Hiding) -> BoolArray:
    return hiding.rng.random(hiding.table.values.shape) < hiding.rate


def _at_random(hiding: Hiding) -> BoolArray:
    """The drivers stay whole, so what makes a blank can be seen."""
    drivers = _drivers(hiding, preferred=~hiding.hideable)
    if not (driven := hiding.hideable & ~drivers).any():
        raise TrebError("mar needs two columns that vary: one to hide cells in, and one to set their chance.")
    return _driven(hiding, drivers, driven)


def _not_at_random(hiding: Hiding) -> BoolArray:
    """The drivers lose cells too. Drivers with nothing else to drive hide their own cells by their values."""
    drivers = _drivers(hiding, preferred=hiding.hideable)
    if not (driven := hiding.hideable & ~drivers).any():
        return _driven(hiding, drivers, hiding.hideable)
    return _driven(hiding, drivers, driven) | (_completely_at_random(hiding) & drivers)


def _drivers(hiding: Hiding, preferred: BoolArray) -> BoolArray:
    varying = hiding.rng.permutation(np.flatnonzero(hiding.table.varies))
    chosen = varying[np.argsort(~preferred[varying], kind="stable")]
    return np.isin(np.arange(len(preferred)), chosen[: max(1, int(DRIVER_SHARE * len(varying)))])


def _driven(hiding: Hiding, drivers: BoolArray, driven: BoolArray) -> BoolArray:
    """Each driven column follows a random mix of its own. A blank driver counts as an average one."""
    table, rng = hiding.table, hiding.rng
    inputs = table.values[:, drivers]
    # Labels have no order, so each gets a random effect.
    for place in np.flatnonzero(table.is_label[drivers]):
        labels, codes = np.unique(inputs[:, place], return_inverse=True)
        inputs[:, place] = np.where(np.isnan(labels), np.nan, rng.standard_normal(len(labels)))[codes]
    scores = np.nan_to_num(Coded.of_numbers(inputs).standardised())
    hidden = np.zeros(table.values.shape, bool)
    for place in np.flatnonzero(driven):
        given = table.given[:, place]
        if given.any():
            mix = scores[given] @ rng.standard_normal(scores.shape[1])
            hidden[given, place] = logistic(mix, hiding.rate, rng)
    return hidden


def _like_mine(hiding: Hiding) -> BoolArray:
    """A share of the rows borrow the blanks of other rows."""
    blank = ~hiding.table.given & hiding.losing & hiding.table.given.any(axis=0)
    if not (lends := blank[:, hiding.hideable].any(axis=1)).any():
        raise TrebError("like-mine copies the table's own blanks, but the columns to hide in have none.")
    if (line := hiding.line) is None:
        return _borrowed_rows(hiding, blank, blank[lends])
    return _borrowed_stretches(hiding, blank[line], np.asarray(lends)[line])[line.argsort()]


def _borrowed_rows(hiding: Hiding, blank: BoolArray, patterns: BoolArray) -> BoolArray:
    rows = np.flatnonzero(hiding.rng.random(len(blank)) < hiding.rate)
    own, hidden, least = blank[rows], np.zeros_like(blank), np.full(len(rows), np.inf)
    # A pattern that takes in the row's own blanks leaves it just as sparse as a real row is.
    for _ in range(PATTERN_TRIES):
        offered = hiding.rng.choice(patterns, len(rows))
        hides_any = (offered & ~own & hiding.hideable).any(axis=1)
        misfit = np.where(hides_any, (own & ~offered).sum(axis=1), np.inf)
        hidden[rows[misfit < least]] = offered[misfit < least]
        least = np.minimum(least, misfit)
    return hidden


def _borrowed_stretches(hiding: Hiding, blank: BoolArray, lends: BoolArray) -> BoolArray:
    """The rows are in time order. A lone blank between its neighbours is far easier than one in a gap."""
    gaps = np.flatnonzero(np.diff(lends, prepend=False, append=False)).reshape(-1, 2)
    hidden, scored, rng = np.zeros_like(blank), np.zeros(len(blank), bool), hiding.rng
    quota = math.ceil(hiding.rate * len(blank))  # of rows that lose a cell to be scored
    for start, end in rng.choice(gaps, PATTERN_TRIES * quota):
        length = min(end - start, math.ceil(quota / FEWEST_STRETCHES))
        source, target = rng.integers(start, end - length + 1), rng.integers(len(blank) - length + 1)
        rows = slice(target, target + length)
        hidden[rows] |= blank[source : source + length] & ~blank[rows]
        scored[rows] = hidden[rows, hiding.hideable].any(axis=1)
        if np.count_nonzero(scored) >= quota:
            break
    return hidden


def _one_column_a_row(hiding: Hiding) -> BoolArray:
    """The columns take turns, so each is filled with the rest of its row as the table has it."""
    rows, places = len(hiding.table.values), np.flatnonzero(hiding.hideable)
    chosen = hiding.rng.permutation(rows)[: len(places) * max(1, round(hiding.rate * rows))]
    hidden = np.zeros(hiding.table.values.shape, bool)
    hidden[chosen, np.resize(places, len(chosen))] = True
    return hidden


WAYS: dict[str, Callable[[Hiding], BoolArray]] = {
    Missing.MCAR: _completely_at_random,
    Missing.MAR: _at_random,
    Missing.MNAR: _not_at_random,
    Missing.LIKE_MINE: _like_mine,
    Missing.COLUMN: _one_column_a_row,
}
