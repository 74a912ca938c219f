"""Find blanks that do not apply: a column is blank in all of the many rows with some answer in another."""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass

import numpy as np
from scipy.stats import hypergeom

from treb.arrays import BoolArray, FloatArray, IntArray

MANY_ROWS = 30
MOST_ANSWERS = 32  # a column with more names things, such as clinics, rather than asking a question
CHANCE = 1e-6  # of finding any rule in a table whose blanks are scattered
PRIOR_ROWS = 10  # an answer's share of blanks is drawn towards the column's, as if by this many rows


@dataclass(frozen=True)
class Skipped:
    name: Hashable
    question: Hashable
    answers: tuple[float, ...]


def find_skips(
    questions: Mapping[Hashable, FloatArray], blanks: Mapping[Hashable, BoolArray]
) -> list[Skipped]:
    """`questions` are columns with few answers. `blanks` are those of the columns that would be filled."""
    coded = {name: _coded(values) for name, values in questions.items()}
    tests = len(blanks) * sum(len(answers) for answers, _ in coded.values())
    candidates: dict[Hashable, list[tuple[BoolArray, Skipped]]] = defaultdict(list)
    for question, (answers, codes) in coded.items():
        samples = _samples(codes, len(answers))
        for name, blank in blanks.items():
            if name == question or not blank[samples].all(axis=1).any():
                continue
            if len(chosen := _skipping(codes, len(answers), blank, CHANCE / tests)):
                skipped = Skipped(name, question, tuple(answers[chosen].tolist()))
                candidates[name].append((np.isin(codes, chosen), skipped))
    return [skipped for found in candidates.values() for skipped in _fewest(found)]


def _coded(values: FloatArray) -> tuple[FloatArray, IntArray]:
    """The answers, and each row's place among them. A blank comes after the last."""
    answers = np.unique(values[~np.isnan(values)])
    return answers, np.searchsorted(answers, values).astype(np.uint8)


def _samples(codes: IntArray, answers: int) -> IntArray:
    """(common answers, MANY_ROWS): some rows of each, which rule out nearly every pair of columns."""
    counts = np.bincount(codes, minlength=answers)[:answers]
    starts = (counts.cumsum() - counts)[counts >= MANY_ROWS]
    return np.asarray(codes.argsort(kind="stable")[starts[:, None] + np.arange(MANY_ROWS)])


def _skipping(codes: IntArray, answers: int, blank: BoolArray, chance: float) -> IntArray:
    rows, blanks = (np.bincount(each, minlength=answers)[:answers] for each in (codes, codes[blank]))
    asked = blanks < rows
    if not asked.any():
        return np.zeros(0, int)
    # Blanks may just grow commoner with the answer, so the likeliest of the other answers sets the odds too.
    usual = blanks[asked].sum() / rows[asked].sum()
    likeliest = ((blanks + PRIOR_ROWS * usual) / (rows + PRIOR_ROWS))[asked].max()
    odds = np.maximum(hypergeom.pmf(rows, rows.sum(), blanks.sum(), rows), likeliest**rows)
    return np.flatnonzero(~asked & (rows >= MANY_ROWS) & (odds < chance))


def _fewest(candidates: list[tuple[BoolArray, Skipped]]) -> list[Skipped]:
    """Husbands add nothing to men, except in the few rows whose sex is blank."""
    kept, covered = [], np.zeros_like(candidates[0][0])
    for rows, skipped in sorted(candidates, key=lambda candidate: -candidate[0].sum()):
        if (rows & ~covered).sum() >= max(MANY_ROWS, rows.sum() / 2):
            kept.append(skipped)
            covered |= rows
    return kept
