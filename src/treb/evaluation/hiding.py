"""Choose which observed cells to hide. Each missingness mechanism gives a (rows, columns) mask."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator
from scipy.optimize import brentq
from scipy.special import expit

from treb.engines.links import Links
from treb.engines.missingness import MIN_RUNS_PER_MEMBER, choose_held_out, saved_order
from treb.engines.protocol import NOT_HELD_OUT, HoldOut
from treb.errors import TrebError
from treb.evaluation import Missing
from treb.evaluation.scoring import CodedTable
from treb.util.arrays import BoolArray, FloatArray

# This share of the columns predict whether the others' cells are hidden, as in Muzellec et al. (2020).
PREDICTOR_SHARE = 0.3
PATTERN_TRIES = 20  # random patterns that like-mine tries for each row
SHARES = 4  # like-mine hides its cells in so many parts, so that one long gap is not the whole test
MAX_OUTAGE_SHARE = 0.25  # of a typical series


def hide(
    table: CodedTable,
    missing: str,
    rate: float,
    seed: int | Sequence[int],
    hideable: BoolArray | None = None,
    *,
    also_hidden: BoolArray | None = None,
    links: Links | None = None,
) -> BoolArray:
    """Return observed cells of the `hideable` columns, which by default are all. Each column keeps a value.

    A like-mine pattern also takes its cells in the `also_hidden` columns.
    """
    rng = np.random.default_rng(seed)
    hideable = np.ones(table.values.shape[1], bool) if hideable is None else hideable
    affected = hideable
    match Missing(missing):
        case Missing.MCAR:
            hidden = rng.random(table.values.shape) < rate
        case Missing.MAR | Missing.MNAR:
            hidden = _by_logistic_models(table, hideable, rate, rng, at_random=missing == Missing.MAR)
        case Missing.COLUMN:
            hidden = _one_cell_per_row(table, hideable, rate, rng)
        case Missing.OUTAGES:
            order = links if links and links.time is not None else saved_order(len(table.values))
            hidden = _outages(hideable, rate, order, rng)
        case Missing.LIKE_MINE:
            affected = hideable if also_hidden is None else hideable | also_hidden
            blank = ~table.observed & affected & table.observed.any(axis=0)
            if not blank[:, hideable].any():
                raise TrebError(
                    "like-mine copies the table's own blanks, but the columns to hide in have none."
                )
            hidden = _like_real_blanks(blank, hideable, rate, links, rng)
    hidden &= table.observed & affected
    emptied = np.flatnonzero(hidden.sum(axis=0) == table.observed.sum(axis=0))
    hidden[hidden.argmax(axis=0)[emptied], emptied] = False
    return hidden


def logistic_mask(predictor: FloatArray, rate: float, rng: Generator) -> BoolArray:
    """Set a share `rate` of flags, with log odds that rise by 1 per standard deviation of the predictor."""
    z = (predictor - predictor.mean()) / (predictor.std() or 1)
    bound = np.abs(z).max() + 1 + abs(np.log(rate / (1 - rate)))
    intercept = brentq(lambda intercept: expit(z + intercept).mean() - rate, -bound, bound)
    return np.asarray(rng.random(len(z)) < expit(z + intercept))


def _by_logistic_models(
    table: CodedTable, hideable: BoolArray, rate: float, rng: Generator, at_random: bool
) -> BoolArray:
    """Hide each column's cells by a random logistic model of a few predictors, whose blanks count as average.

    If the cells are to be missing `at_random`, the predictors stay visible. Otherwise they lose cells too.
    """
    varying = rng.permutation(np.flatnonzero(table.varies))
    ranked = varying[np.argsort(hideable[varying] == at_random, kind="stable")]
    predictors = np.isin(np.arange(len(hideable)), ranked[: max(1, int(PREDICTOR_SHARE * len(varying)))])
    has_others = (hideable & ~predictors).any()
    if at_random and not has_others:
        raise TrebError("mar needs two columns that vary: one to hide cells in, and one to set their chance.")
    targets = hideable & ~predictors if has_others else hideable  # a lone column is its own predictor

    inputs = table.values[:, predictors]
    # Labels have no order, so each gets a random effect.
    for index in np.flatnonzero(table.is_label[predictors]):
        labels, codes = np.unique(inputs[:, index], return_inverse=True)
        inputs[:, index] = np.where(np.isnan(labels), np.nan, rng.standard_normal(len(labels)))[codes]
    z_scores = np.nan_to_num(CodedTable.from_numbers(inputs).z_scores())
    hidden = np.zeros(table.values.shape, bool)
    for index in np.flatnonzero(targets & table.observed.any(axis=0)):
        rows = table.observed[:, index]
        coefficients = rng.standard_normal(z_scores.shape[1])
        hidden[rows, index] = logistic_mask(z_scores[rows] @ coefficients, rate, rng)
    if has_others and not at_random:
        hidden |= (rng.random(hidden.shape) < rate) & predictors
    return hidden


def _copy_patterns(blank: BoolArray, hideable: BoolArray, rate: float, rng: Generator) -> BoolArray:
    """Give a share of the rows another row's pattern of blanks."""
    patterns = blank[blank[:, hideable].any(axis=1)]
    rows = np.flatnonzero(rng.random(len(blank)) < rate)
    already_blank, hidden = blank[rows], np.zeros_like(blank)
    best_misfit = np.full(len(rows), np.inf)
    # Prefer a pattern that includes the row's own blanks, which leaves it just as sparse as a real row.
    for _ in range(PATTERN_TRIES):
        candidates = rng.choice(patterns, len(rows))
        hides_any = (candidates & ~already_blank & hideable).any(axis=1)
        misfit = np.where(hides_any, (already_blank & ~candidates).sum(axis=1), np.inf)
        hidden[rows[misfit < best_misfit]] = candidates[misfit < best_misfit]
        best_misfit = np.minimum(best_misfit, misfit)
    return hidden


def _like_real_blanks(
    blank: BoolArray, hideable: BoolArray, rate: float, links: Links | None, rng: Generator
) -> BoolArray:
    """Copy long gaps, ends and whole groups as a fit's validation does, and other blanks row by row."""
    targets = hideable & blank.any(axis=0)
    share_of_observed = min(rate / (1 - blank[:, targets].mean()), max(rate, 0.5))
    held_out = choose_held_out(blank, targets, HoldOut(SHARES, share_of_observed / SHARES), rng, links)
    hidden = np.zeros_like(blank)
    for column, block in held_out.blocks.items():
        if not hidden[:, column].any():  # or else it went with an earlier column
            rows = held_out.member[:, column] != NOT_HELD_OUT
            source = rng.choice(np.flatnonzero(blank[:, column]), len(blank))[block[rows]]
            hidden[rows] |= blank[source]
    scattered = blank & ~hidden.any(axis=0)
    if scattered[:, hideable].any():
        hidden |= _copy_patterns(scattered, hideable, rate, rng)
    return hidden


def _outages(hideable: BoolArray, rate: float, links: Links, rng: Generator) -> BoolArray:
    """Hide runs of 1, 2, 4, ... rows, as a fit's validation does in a series that has no gaps."""
    first, last = links.series
    longest = max(1, np.median(last - first + 1) * MAX_OUTAGE_SHARE)
    # A share of the cells has room for a few runs, so the number of shares sets the longest.
    shares = max(2, int(rate * len(first) / (MIN_RUNS_PER_MEMBER * longest)))
    no_blanks = np.zeros((len(first), len(hideable)), bool)
    held_out = choose_held_out(no_blanks, hideable, HoldOut(shares, rate / shares), rng, links)
    return np.asarray(held_out.member != NOT_HELD_OUT)


def _one_cell_per_row(table: CodedTable, hideable: BoolArray, rate: float, rng: Generator) -> BoolArray:
    """Let the columns take turns, so that each is filled with the rest of its row intact."""
    rows, columns = len(table.values), np.flatnonzero(hideable)
    chosen = rng.permutation(rows)[: len(columns) * max(1, round(rate * rows))]
    hidden = np.zeros(table.values.shape, bool)
    hidden[chosen, np.resize(columns, len(chosen))] = True
    return hidden
