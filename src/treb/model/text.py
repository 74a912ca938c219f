"""Let text inform the other columns, through a regression on its character n-grams.

The engine never sees a text. For each text column and each column to fill:

1. A ridge regression predicts the column from the TF-IDF weights of the text's n-grams.
2. Its cross-validated predictions show how much likelier a text makes each value than it is in the column
   as a whole. That is the text's *log likelihood ratio*. A text that predicts nothing is dropped here.
3. The engine's forecast is multiplied by a power of that ratio. The power is fitted on the held-out cells,
   since the rest of the row may already say what the text does.
4. A text that points to no label, where texts usually do, hints at a label that was never seen. The chance of
   that is spread evenly over the known labels, so that none of them looks sure.

So a forecast keeps its values and changes only their weights.
"""

import re
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import scipy
from numpy.typing import NDArray
from scipy.special import expit, logsumexp, ndtri, softmax

from treb.engines.forecast import TINY, Forecast
from treb.engines.missingness import ValidationCells
from treb.engines.protocol import Training
from treb.table.cells import BLANK, Cells
from treb.table.identifiers import holds_serial_numbers, is_readable_text
from treb.table.names import fold_text
from treb.table.schema import Column, Schema
from treb.table.values import label_text
from treb.util.arrays import BoolArray, FloatArray, IntArray
from treb.util.statistics import MAX_NEWTON_STEPS, MIN_EVIDENCE

TOKEN = re.compile(r"[^\W\u2e80-\ud7ff]+|\S")  # a word, a sign, or one character of an East Asian script
LONGEST_NGRAM = 5
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)

FOLDS = 4
PENALTIES = (4, 1, 0.25, 0.06)  # tried in turn, while the cross-validated predictions improve
STEPS_PER_PENALTY = 8  # of conjugate gradients
MAX_OUTPUTS = 32  # more labels than this are coded as so many random signs each
QUANTILES = (np.arange(127) + 0.5) / 127  # which stand for a column of numbers
PRIOR_POWER, POWER_PRECISION = 0.7, 3.0  # of a ratio, where few cells are held out
LABEL_FLOOR = 1e-3  # shared among all the labels, so that a text can name one that the engine left out

# Limits on the work.
MAX_TEXT_CHARACTERS = 1_000  # that are read of one text
MAX_ROWS, MAX_CHARACTERS = 50_000, 2_000_000  # that are learned from
MAX_NGRAMS = 50_000  # the commonest
MAX_CELLS, MAX_ATOMS = 2_000, 2_000_000  # that are weighted at once
MAX_LABELS_KEPT = 256  # in a forecast

Sparse = Any  # SciPy's sparse arrays have no types


@dataclass(frozen=True)
class Vocabulary:
    """The n-grams of one text column."""

    column: Hashable
    skips_digits: bool  # serial numbers would tell only where a row lies in the table
    hashes: NDArray[np.uint32]  # ascending
    idf: FloatArray  # of each hash, and lastly of any other

    @classmethod
    def fit(cls, column: Hashable, texts: Sequence[str], skips_digits: bool) -> Self:
        hashes, frequency = np.unique(_count_ngrams(texts, skips_digits)[1], return_counts=True)
        kept = np.sort(np.argsort(-frequency, kind="stable")[:MAX_NGRAMS])
        idf = 1 + np.log((1 + len(texts)) / (1 + np.append(frequency[kept], 1)))
        return cls(column, skips_digits, hashes[kept], idf)

    def tfidf(self, texts: Sequence[str]) -> Sparse:
        """Return (texts, n-grams). A row has unit length if all of its n-grams are known."""
        text, hashes, counts = _count_ngrams(texts, self.skips_digits)
        position = self.hashes.searchsorted(hashes)
        is_known = self.hashes.take(position, mode="clip") == hashes
        weights = (1 + np.log(counts)) * self.idf[np.where(is_known, position, -1)]
        weights = (weights / np.sqrt(np.bincount(text, weights**2))[text]).astype(np.float32)
        entries = weights[is_known], (text[is_known], position[is_known])
        return scipy.sparse.csr_array(entries, (len(texts), len(self.hashes)))


def _count_ngrams(texts: Sequence[str], skips_digits: bool) -> tuple[IntArray, NDArray[np.uint32], IntArray]:
    """Return, for each n-gram of each text: the text's index, the n-gram's hash, and its count there."""
    folded = (fold_text(text[:MAX_TEXT_CHARACTERS]) for text in texts)
    tokens = (TOKEN.findall(re.sub(r"\d+", " ", text) if skips_digits else text) for text in folded)
    spaced = [" ".join(["", *each, ""]) for each in tokens]
    characters = np.frombuffer("".join(spaced).encode("utf-32-le", "replace"), np.uint32)
    owner = np.repeat(np.arange(len(texts), dtype=np.uint64), list(map(len, spaced)))
    hashes, keys = characters * HASH_MULTIPLIER, []
    for last in range(1, LONGEST_NGRAM):  # each round adds a character to every n-gram
        hashes = (hashes[:-1] ^ characters[last:]) * HASH_MULTIPLIER
        is_within_text = owner[:-last] == owner[last:]
        keys.append((owner[last:] << 32 | hashes >> 32)[is_within_text])
    distinct, counts = np.unique(np.concatenate(keys), return_counts=True)
    return (distinct >> 32).astype(int), distinct.astype(np.uint32), counts


@dataclass(frozen=True)
class Regression:
    """What one text column says about one other column."""

    vocabulary: Vocabulary
    values: FloatArray  # the column's label codes, or its quantiles
    counts: IntArray  # of each of those
    outputs: FloatArray  # (values, outputs): what is predicted for each
    weights: NDArray[np.float32]  # (n-grams, outputs)
    intercept: FloatArray  # (outputs,)
    coefficients: FloatArray = field(default_factory=lambda: np.zeros(0))  # of `terms`
    unseen_coefficients: FloatArray = field(default_factory=lambda: np.zeros(0))  # of `_best_match`

    def base_rates(self, cells: int) -> Forecast:
        """Return the forecast of so many cells of which nothing is known."""
        return Forecast.of(self.values[None], self.counts[None].astype(float))[np.zeros(cells, int)]

    def terms(
        self, column: Column, cells: Mapping[Hashable, Cells], rows: IntArray, atoms: FloatArray
    ) -> FloatArray:
        """Return (rows, atoms, terms), in which the log likelihood ratio of each atom is linear."""
        text = cells[self.vocabulary.column]
        tfidf = self.vocabulary.tfidf(_texts(text, rows))
        predicted = tfidf @ self.weights + self.intercept
        if column.variable.labels:
            # A text may also just spell the label, which one earlier row is enough to teach.
            spellings = self.vocabulary.tfidf(list(map(label_text, column.labels))).power(2)
            share_spelled = (tfidf.sign() @ spellings.T).toarray() * (self.counts > 0)
            by_label = np.broadcast_arrays(
                predicted @ self.outputs.T, share_spelled**4, np.log(self.counts + 0.5)
            )
            terms = [np.take_along_axis(each, atoms.astype(int), axis=1) for each in by_label]
        else:
            score = np.interp(atoms, self.values, self.outputs[:, 0])
            terms = [score, score**2, score * predicted, np.abs(score - predicted)]
        return np.where(text.index[rows, None, None] == BLANK, 0, np.stack(terms, axis=2))


def _best_match(terms: FloatArray) -> FloatArray:
    """Return for each row whether it has a text, its highest prediction, and the most that it spells."""
    return np.column_stack([terms.any(axis=(1, 2)), terms[..., :2].max(axis=1)])


# For each column, the regressions that inform it. Their n-grams come from rows, so they are never shared.
TextModel = Mapping[Hashable, tuple[Regression, ...]]


def weight_by_text(
    column: Column,
    regressions: Sequence[Regression],
    cells: Mapping[Hashable, Cells],
    rows: IntArray,
    forecast: Forecast,
) -> Forecast:
    """Reweight the forecast of a column in some rows by their texts."""
    parts = []
    for chunk in _chunks(column, len(rows)):
        part = _with_all_labels(column, forecast[chunk])
        read = [(each, each.terms(column, cells, rows[chunk], part.values)) for each in regressions]
        ratios, unseen = sum(terms @ each.coefficients for each, terms in read), np.zeros((len(part), 1))
        if column.variable.labels:
            counts = regressions[0].counts
            prior = np.log(((counts == 1).sum() + 1) / counts.sum())  # as Good and Turing estimate it
            log_odds = prior + sum(_best_match(terms) @ each.unseen_coefficients for each, terms in read)
            unseen = expit(log_odds)[:, None] * (1 - LABEL_FLOOR)  # the labels keep their order
        values, weights = part.values, softmax(np.log(part.weights + TINY) + (1 - unseen) * ratios, axis=1)
        weights = (1 - unseen) * weights + unseen / weights.shape[1]
        if column.variable.labels > MAX_LABELS_KEPT:
            values = weights.argpartition(-MAX_LABELS_KEPT, axis=1)[:, -MAX_LABELS_KEPT:]
            weights = np.take_along_axis(weights, values, axis=1)
        parts.append(Forecast.of(values, weights))
    return Forecast.stack(parts)


def names_a_label(
    column: Column, regressions: Sequence[Regression], cells: Mapping[Hashable, Cells]
) -> BoolArray:
    """Return the column's blanks whose texts alone make one label likelier than all the others together."""
    is_named, blanks = np.zeros_like(cells[column.name].blank), np.flatnonzero(cells[column.name].blank)
    for rows in (blanks[chunk] for chunk in _chunks(column, len(blanks)) if regressions):
        forecast = weight_by_text(column, regressions, cells, rows, regressions[0].base_rates(len(rows)))
        is_named[rows] = forecast.weights.max(axis=1) > 1 / 2
    return is_named


def _texts(cells: Cells, rows: IntArray) -> list[str]:
    return [label_text(cells.distinct[index]) if index != BLANK else "" for index in cells.index[rows]]


def _chunks(column: Column, cells: int) -> list[slice]:
    size = min(MAX_CELLS, MAX_ATOMS // max(column.variable.labels, 1))
    return [slice(start, start + size) for start in range(0, cells, size)]


def _with_all_labels(column: Column, forecast: Forecast) -> Forecast:
    """Give a forecast of labels one atom for each label."""
    if not (labels := column.variable.labels):
        return forecast
    weights = np.full((len(forecast), labels), LABEL_FLOOR / labels)
    np.add.at(weights, (np.arange(len(forecast))[:, None], forecast.values.astype(int)), forecast.weights)
    return Forecast.of(np.arange(labels, dtype=float)[None], weights)


def fit_text(
    schema: Schema,
    cells: Mapping[Hashable, Cells],
    training: Training,
    held_out: Mapping[int, ValidationCells],
    forecasts: Mapping[int, Forecast],
    excluded: Mapping[Hashable, Collection[Hashable]],
) -> tuple[TextModel, dict[int, Forecast]]:
    """Return the regressions that help, and the held-out `forecasts` as those reweight them."""
    values, rng = training.values, np.random.default_rng(training.seed)
    model, weighted = {}, dict(forecasts)
    readable = [column for column in schema.columns if is_readable_text(column, cells[column.name])]
    samples = [_Sample.draw(column.name, cells[column.name], rng) for column in readable]
    positions = {column.name: index for index, column in enumerate(schema.engine_columns)}
    for index in forecasts if samples else ():
        column, tested = schema.engine_columns[index], held_out[index]
        fold = rng.integers(FOLDS, size=len(values))[tested.block]  # duplicates and blocks stay together
        fits, visible = [], {}
        for sample in samples:
            name = sample.vocabulary.column
            if name == column.name or name in excluded.get(column.name, ()):
                continue
            if by_fold := _fit_regressions(column, values[:, index], sample, fold, rng):
                # The text is hidden from as many of the held-out cells as it is from the real blanks.
                has_text, is_blank = cells[name].observed, cells[column.name].blank
                share = (has_text[is_blank].sum() + 1) / (is_blank.sum() + 1) / has_text[~is_blank].mean()
                is_hidden = rng.random(len(tested.rows)) > share
                if name in positions:
                    is_hidden = tested.hidden[:, positions[name]]
                fits.append(by_fold)
                visible[name] = cells[name].take(tested.rows, is_hidden)
        if fits:
            model[column.name], weighted[index] = _fit_powers(
                column, fits, visible, forecasts[index], values[tested.rows, index], fold[tested.rows]
            )
    return model, weighted


@dataclass(frozen=True)
class _Sample:
    """The rows of a text column that are learned from, in random order."""

    cells: Cells  # of the whole column
    rows: IntArray
    vocabulary: Vocabulary
    tfidf: Sparse  # of their distinct texts
    text_of_row: IntArray

    @classmethod
    def draw(cls, name: Hashable, cells: Cells, rng: np.random.Generator) -> Self:
        rows = rng.permutation(np.flatnonzero(cells.observed))[:MAX_ROWS]
        first, lengths = np.unique(cells.index[rows], return_index=True)[1], np.zeros(len(rows))
        lengths[first] = [min(len(text), MAX_TEXT_CHARACTERS) for text in _texts(cells, rows[first])]
        rows = rows[lengths.cumsum() <= MAX_CHARACTERS]
        _, first, text_of_row = np.unique(cells.index[rows], return_index=True, return_inverse=True)
        texts = _texts(cells, rows[first])
        vocabulary = Vocabulary.fit(name, texts, holds_serial_numbers(texts))
        return cls(cells, rows, vocabulary, vocabulary.tfidf(texts), text_of_row)


def _fit_regressions(
    column: Column, values: FloatArray, sample: _Sample, fold: IntArray, rng: np.random.Generator
) -> list[Regression]:
    """Return a regression without each fold and then one on all the rows, or none if the text is no use."""
    is_observed = ~np.isnan(values[sample.rows])
    rows = sample.rows[is_observed]
    truth, fold = values[rows], fold[rows]
    if len(np.unique(fold)) < FOLDS:
        return []
    is_learned = fold[:, None] != np.arange(FOLDS + 1)  # (rows, regressions)

    # 1. Code the column as outputs, and regress them on the n-grams.
    if labels := column.variable.labels:
        atoms, codes = np.arange(labels, dtype=float), truth.astype(int)
        counts = [np.bincount(codes[learned], minlength=labels) for learned in is_learned.T]
        outputs = np.eye(labels) if labels <= MAX_OUTPUTS else rng.choice([-1.0, 1.0], (labels, MAX_OUTPUTS))
        outputs /= np.linalg.norm(outputs[0])
        targets = outputs[codes]
    else:
        atoms, shares = np.unique(np.quantile(truth, QUANTILES, method="inverted_cdf"), return_counts=True)
        counts = [shares] * (FOLDS + 1)
        outputs = _scores(atoms, shares)[:, None]
        targets = np.interp(truth, atoms, outputs[:, 0])[:, None]
    intercept = targets.mean(axis=0)
    weights = _ridge(sample.tfidf, sample.text_of_row[is_observed], targets - intercept, fold)
    if weights is None:
        return []
    regressions = [
        Regression(sample.vocabulary, atoms, its_counts, outputs, weights[:, k].copy(), intercept)
        for k, its_counts in enumerate(counts)
    ]

    # 2. Turn the predictions into likelihood ratios, on cells that each regression has not seen.
    tested = fold[_chunks(column, len(rows))[0]]
    base_rates = regressions[-1].base_rates(len(tested))
    texts, asked = {sample.vocabulary.column: sample.cells}, np.c_[base_rates.values, truth[: len(tested)]]
    terms = np.vstack(
        [regressions[k].terms(column, texts, rows[at], asked[at]) for k, at in _cells_by_fold(tested)]
    )
    coefficients, gain = _fit_log_linear(terms, base_rates.weights, prior=0, precision=0.01)
    if gain <= MIN_EVIDENCE:
        return []
    unseen = _fit_unseen(terms, truth[tested.argsort(kind="stable")]) if labels else np.zeros(0)
    return [replace(each, coefficients=coefficients, unseen_coefficients=unseen) for each in regressions]


def _fit_unseen(terms: FloatArray, truth: FloatArray) -> FloatArray:
    """Fit a logistic regression that tells a text's best match from its best match among the wrong labels.

    The second is how the text would look if its own label had never been seen.
    """
    was_seen = terms[:, -1, 2] > 0  # the log of the true label's count
    terms, is_wrong = terms[was_seen, :-1], np.arange(terms.shape[1] - 1) != truth[was_seen, None]
    silent = [1 / terms.shape[1], 0, 0]  # the terms of a text that favours no label
    seen, unseen = _best_match(terms), _best_match(np.where(is_wrong[..., None], terms, silent))
    outcomes = np.r_[np.stack([0 * seen, seen, 0 * seen], 1), np.stack([0 * unseen, unseen, unseen], 1)]
    return _fit_log_linear(outcomes, np.full((len(outcomes), 2), 1 / 2), prior=0, precision=1e-4)[0]


def _scores(numbers: FloatArray, counts: IntArray) -> FloatArray:
    """Average the normal scores, which tame a long tail, and the z-scores, which keep the gaps."""
    shares, scaled = counts / counts.sum(), numbers / (np.abs(numbers).max() or 1)
    centred = scaled - shares @ scaled
    z_scores = centred / (np.sqrt(shares @ centred**2) or 1)
    return np.asarray((ndtri(shares.cumsum() - shares / 2) + z_scores) / 2)


def _fit_powers(
    column: Column,
    fits: Sequence[Sequence[Regression]],
    texts: Mapping[Hashable, Cells],
    forecast: Forecast,
    truth: FloatArray,
    fold: IntArray,
) -> tuple[tuple[Regression, ...], Forecast]:
    """Fit each ratio's power to the held-out cells. Return the final regressions and the cells' forecast."""
    ratios, weights = [], []
    for k, at in _cells_by_fold(fold[_chunks(column, len(fold))[0]]):
        part = _with_all_labels(column, forecast[at])
        atoms = np.c_[part.values, truth[at].clip(part.values[:, 0], part.values[:, -1])]
        ratios.append(
            np.dstack([fit[k].terms(column, texts, at, atoms) @ fit[k].coefficients for fit in fits])
        )
        weights.append(part.weights)
    powers = _fit_log_linear(np.vstack(ratios), np.vstack(weights), PRIOR_POWER, POWER_PRECISION)[0].clip(0)

    def with_powers(k: int) -> tuple[Regression, ...]:
        pairs = zip(fits, powers, strict=True)
        return tuple(replace(fit[k], coefficients=fit[k].coefficients * power) for fit, power in pairs)

    parts = [
        weight_by_text(column, with_powers(k), texts, at, forecast[at]) for k, at in _cells_by_fold(fold)
    ]
    return with_powers(FOLDS), Forecast.stack(parts)[fold.argsort(kind="stable").argsort()]


def _cells_by_fold(fold: IntArray) -> Iterator[tuple[int, IntArray]]:
    return ((k, np.flatnonzero(fold == k)) for k in np.unique(fold).tolist())


def _ridge(
    tfidf: Sparse, text_of_row: IntArray, targets: FloatArray, fold: IntArray
) -> NDArray[np.float32] | None:
    """Solve the regressions of all the folds together, and return their (n-grams, regressions, outputs).

    As in a support vector machine, to overshoot the least or the greatest target costs nothing.
    """
    rows, shape = np.arange(len(fold)), (-1, FOLDS + 1, targets.shape[1])
    sum_by_text = scipy.sparse.csr_array((np.ones(len(rows), np.float32), (text_of_row, rows)))
    sum_by_text.resize(tfidf.shape[0], len(rows))
    truth = targets.astype(np.float32)[:, None]  # (rows, 1, outputs)
    is_learned = (fold[:, None] != np.arange(FOLDS + 1))[..., None]
    weights = np.zeros((tfidf.shape[1], shape[1] * shape[2]), np.float32)
    predicted, best, best_fit = np.zeros_like(truth), None, 0.0
    for penalty in PENALTIES:
        has_loss = is_learned & (predicted.clip(truth.min(axis=0), truth.max(axis=0)) != truth)
        counts = sum_by_text @ has_loss.reshape(len(rows), -1)
        errors = sum_by_text @ (has_loss * (truth - predicted)).reshape(len(rows), -1)
        direction = residual = tfidf.T @ errors - penalty * weights
        for _ in range(STEPS_PER_PENALTY):
            change = tfidf.T @ (counts * (tfidf @ direction)) + penalty * direction
            length = _dot(residual, residual)
            step = length / _dot(direction, change)
            weights, residual = weights + step * direction, residual - step * change
            direction = residual + _dot(residual, residual) / length * direction
        predicted = (tfidf @ weights).reshape(shape)[text_of_row]
        unseen = predicted[rows, fold].clip(truth.min(axis=0), truth.max(axis=0))
        fit = float((unseen * targets).sum() / (np.linalg.norm(unseen) + 1e-9))  # their scale is fitted later
        if fit <= best_fit:
            break
        best, best_fit = weights.reshape(shape), fit
    return best


def _dot(first: NDArray[np.float32], second: NDArray[np.float32]) -> Any:
    """Return the inner product of each pair of columns, which is never quite zero."""
    return np.einsum("ij,ij->j", first, second) + 1e-20


def _fit_log_linear(
    terms: FloatArray, weights: FloatArray, prior: float, precision: float
) -> tuple[FloatArray, float]:
    """Fit the coefficients b under which `weights * exp(terms @ b)` makes the truth likeliest.

    `terms` is (cells, atoms + 1, terms), where the extra atom is the truth. Also return the log likelihood
    that is gained.
    """
    excess, log_weights = terms[:, :-1] - terms[:, -1:], np.log(weights + TINY)

    def loss(coefficients: FloatArray) -> float:
        log_loss = logsumexp(log_weights + excess @ coefficients, axis=1).sum()
        return float(log_loss + precision * ((coefficients - prior) ** 2).sum() / 2)

    coefficients = np.zeros(terms.shape[2])
    best_loss = loss(coefficients)
    for _ in range(MAX_NEWTON_STEPS):
        weighted = excess * softmax(log_weights + excess @ coefficients, axis=1)[..., None]
        means = weighted.sum(axis=1)
        gradient = means.sum(axis=0) + precision * (coefficients - prior)
        hessian = np.tensordot(weighted, excess, ((0, 1), (0, 1))) - means.T @ means
        step = np.linalg.solve(hessian + precision * np.eye(len(gradient)), gradient)
        while step @ gradient > 0.01 and (new_loss := loss(coefficients - step)) >= best_loss:
            step /= 2
        if not step @ gradient > 0.01:
            break
        coefficients, best_loss = coefficients - step, new_loss
    return coefficients, -best_loss
