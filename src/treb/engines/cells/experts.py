"""What an expert is, and the linear experts.

A linear expert is one joint Gaussian, fitted by EM. It wins on tiny, collinear and weak-signal tables. In
plain units sums are exact, and in logarithms products and ratios are. For a label it is a discriminant
analysis.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np
from scipy.special import expit, logit, ndtri

from treb.engines.cells import config
from treb.engines.cells.blend import MEDIAN, PINBALL_LEVELS, Predictions, StackedQuantiles
from treb.engines.cells.masking import MaskedViews
from treb.engines.cells.network import Network, Queries
from treb.engines.cells.search import Neighbourhood
from treb.engines.cells.tokens import Codebook, Tokens, scale_down
from treb.engines.cells.training import TrainingData
from treb.engines.forecast import LEVELS
from treb.engines.protocol import Snapshot, Training
from treb.util.arrays import BoolArray, FloatArray, IntArray
from treb.util.serialize import record_to_arrays, under_prefix
from treb.util.statistics import Gaussian

NORMAL_QUANTILES = ndtri(LEVELS)
MAX_LOG = np.log(np.finfo(float).max) / 2


@dataclass(frozen=True)
class Context:
    """The parts of a model that an expert may build on."""

    network: Network
    level_network: Network | None  # if rows are linked by group alone
    scales: Sequence["Scale"]  # plain and then logarithmic, as far as they apply to the table
    experts: tuple["Expert", ...] = ()  # those that are fitted so far


@dataclass(frozen=True)
class Request:
    """Some rows of a table, and the cells in them that are to be predicted."""

    rows: IntArray  # (b,)
    values: FloatArray  # (b, c), with NaN in the wanted cells
    cells: Tokens  # (b, c)
    wanted: BoolArray  # (b, c)
    queries: Queries  # the network's predictions for the wanted cells, row by row


class Expert(Protocol):
    """A model that is stacked with the network, or a family of such models.

    It gives the same number of predictions for every number column. For labels it gives none, or the same
    number for every column that `can_predict` allows. Where it does not apply to a table, it gives none.
    """

    @classmethod
    def fit(
        cls, data: TrainingData, context: Context, neighbourhood: Neighbourhood | None
    ) -> tuple[Self, Predictions]:
        """Return the expert, and predictions for `data.held_out` that were made without those cells."""

    @classmethod
    def restore(cls, snapshot: Snapshot, context: Context) -> Self:
        """Rebuild the expert from the whole model's snapshot. In an older file its keys are absent."""

    def snapshot(self) -> Snapshot:
        """Return its settings and weights, under keys of its own. They must hold no row of the table."""

    @property
    def predictions_per_number(self) -> int: ...

    def predictor(self, neighbourhood: Neighbourhood | None) -> Callable[[Request], Predictions]:
        """Prepare to predict cells of one table, which has a neighbourhood if its rows are linked."""


def can_predict(codebook: Codebook) -> bool:
    return codebook.is_number or len(codebook.atoms) <= config.MAX_FORECAST_LABELS


def merge_predictions(parts: Sequence[Predictions]) -> Predictions:
    merged: Predictions = {}
    for part in parts:
        for j, predictions in part.items():
            merged.setdefault(j, []).extend(predictions)
    return merged


class Scale:
    """Maps a table to a Gaussian's features: standardised numbers, and then indicators of common labels.

    An `adaptive` scale keeps small rows apart from large ones. Its forecasts of the columns that span
    magnitudes follow each row's own spread. If it is logarithmic, it also takes signed logarithms of
    long-tailed columns with zeros or negative values.
    """

    def __init__(
        self,
        codebooks: Sequence[Codebook],
        logarithmic: bool,
        adaptive: bool = False,
        ignored: Sequence[int] = (),  # the columns of labels that get no indicators
    ) -> None:
        self.codebooks, self.logarithmic = codebooks, logarithmic
        self.settings = {"logarithmic": logarithmic, "adaptive": adaptive, "ignored": list(ignored)}
        self.numbers = [j for j, book in enumerate(codebooks) if book.is_number]
        self.is_logged = np.array(
            [logarithmic and book.is_number and book.atoms[0] > 0 for book in codebooks]
        )
        self.log_unit = np.array([book.log_unit if adaptive and logarithmic else 0.0 for book in codebooks])
        # The features whose forecasts follow each row's own spread.
        self.by_row = [i for i, j in enumerate(self.numbers) if adaptive and codebooks[j].spans_magnitudes]
        self._exponent = np.array([book.exponent for book in codebooks])
        self._least = np.array([book.atoms[0] for book in codebooks])
        self._mean, self._std = np.zeros(len(codebooks)), np.ones(len(codebooks))
        indicators = []
        for j, codebook in enumerate(codebooks):
            counts = codebook.counts
            if codebook.is_number:
                atoms = self._log(j, codebook.atoms)
                self._mean[j] = np.average(atoms, weights=counts)
                self._std[j] = np.average((atoms - self._mean[j]) ** 2, weights=counts) ** 0.5 or 1.0
            elif j not in ignored:
                is_common = counts >= max(3, config.MIN_INDICATOR_SHARE * counts.sum())
                labels = np.flatnonzero(is_common & (codebook.bins > 0))  # the commonest is the reference
                indicators += [(counts[label] / counts.sum(), j, label) for label in labels]
        # Each row is a label's frequency, its column and its code.
        self.indicators = np.array(sorted(indicators, reverse=True)[: config.MAX_INDICATORS]).reshape(-1, 3)

    def features(self, values: FloatArray) -> FloatArray:
        frequency, column, label = self.indicators.T
        codes = values[:, column.astype(int)]
        centred = np.where(np.isnan(codes), np.nan, (codes == label) - frequency)
        return np.hstack([self.number_features(values), centred / (frequency * (1 - frequency)) ** 0.5])

    def number_features(self, values: FloatArray) -> FloatArray:
        scaled = scale_down(values[:, self.numbers], self._exponent[self.numbers])
        return self.standardize(self.numbers, scaled)

    def standardize(self, column: int | list[int], scaled: FloatArray) -> FloatArray:
        return np.asarray((self._log(column, scaled) - self._mean[column]) / self._std[column])

    def unstandardize(
        self, column: int, z: FloatArray, may_extrapolate: BoolArray | bool = False
    ) -> FloatArray:
        """Return scaled quantiles, clipped to the fitted range unless their median may and does leave it."""
        low, high = self._log(column, self.codebooks[column].atoms[[0, -1]])
        quantiles = z * self._std[column] + self._mean[column]
        extrapolates = may_extrapolate & ((quantiles[:, MEDIAN] < low) | (quantiles[:, MEDIAN] > high))
        quantiles = np.where(extrapolates[:, None], quantiles, quantiles.clip(low, high))
        if self.log_unit[column]:
            return np.asarray(self.log_unit[column] * np.sinh(quantiles))
        return np.asarray(np.exp(quantiles) if self.is_logged[column] else quantiles)

    def to_prediction(
        self, column: int, means: FloatArray, stds: FloatArray, rows: IntArray | BoolArray
    ) -> FloatArray:
        """Turn the features' conditional moments in some rows into a column's quantiles or probabilities."""
        if not self.codebooks[column].is_number:
            return self._label_probabilities(column, means[rows], stds[rows])
        feature = self.numbers.index(column)
        z = means[rows, feature, None] + stds[rows, feature, None] * NORMAL_QUANTILES
        if not (self.logarithmic and feature in self.by_row):
            return self.unstandardize(column, z)
        # A row that is larger or smaller than any other keeps its size, if it fixes the cell almost exactly.
        is_exact = stds[rows, feature] < config.MAX_EXTRAPOLATING_STD
        return self.unstandardize(column, z, is_exact & self._is_representable(column, z))

    def _is_representable(self, column: int, z: FloatArray) -> BoolArray:
        """Return which rows of standardised logarithms cannot overflow, scaled or not."""
        logs = np.abs(z * self._std[column] + self._mean[column]).max(axis=1)
        return np.asarray(logs + abs(self._exponent[column]) * np.log(2) < MAX_LOG)

    def _label_probabilities(self, column: int, means: FloatArray, stds: FloatArray) -> FloatArray:
        """Weigh each indicated label against the rest by Bayes's rule. The others share what is left."""
        indicators = np.flatnonzero(self.indicators[:, 1] == column)
        frequency, labels = self.indicators[indicators, 0], self.indicators[indicators, 2].astype(int)
        features = len(self.numbers) + indicators
        noise = config.INDICATOR_NOISE
        variance = frequency * (1 - frequency)
        mean = frequency + means[:, features] * variance**0.5
        unexplained = stds[:, features] ** 2 + noise  # as a share of the variance
        evidence = ((mean - 0.5) / unexplained - (frequency - 0.5) / (1 + noise)) / variance
        indicated = expit((logit(frequency) + evidence).clip(-config.MAX_LABEL_LOGIT, config.MAX_LABEL_LOGIT))
        rest = np.maximum(1 - indicated.sum(axis=1), noise * (1 - indicated.max(axis=1, initial=0)))
        counts = self.codebooks[column].counts
        probabilities = rest[:, None] * counts / np.delete(counts, labels).sum()
        probabilities[:, labels] = indicated
        return np.asarray(probabilities / probabilities.sum(axis=1, keepdims=True))

    def _log(self, column: int | list[int], scaled: FloatArray) -> FloatArray:
        """Take logarithms, in the columns that are logged."""
        positive = np.maximum(scaled, self._least[column] / 2)
        logs = np.log(positive, out=scaled.copy(), where=self.is_logged[column])
        unit = self.log_unit[column]
        return np.asarray(np.arcsinh(scaled / np.where(unit, unit, 1), out=logs, where=unit > 0))


def choose_scales(
    codebooks: Sequence[Codebook], adaptive: bool = False, ignored: Sequence[int] = ()
) -> list[Scale]:
    plain = Scale(codebooks, logarithmic=False, adaptive=adaptive, ignored=ignored)
    logarithmic = Scale(codebooks, logarithmic=True, adaptive=adaptive, ignored=ignored)
    if logarithmic.is_logged.any() or logarithmic.log_unit.any():
        return [plain, logarithmic]
    return [plain] if plain.numbers or plain.indicators.size else []


@dataclass(frozen=True)
class _Trial:
    """How one shrinkage fared on the held-out cells."""

    loss: float
    shrinkage: float
    gaussian: Gaussian  # of the first ensemble member
    predictions: Predictions


@dataclass(frozen=True)
class GaussianModel:
    scale: Scale
    gaussian: Gaussian

    @classmethod
    def fit(
        cls, scale: Scale, training: Training, held_out: MaskedViews, rows: IntArray
    ) -> tuple[Self, Predictions]:
        """Choose the shrinkage on the held-out cells, with a Gaussian for each member, then fit on `rows`."""
        values = _hide_outside_range(scale.codebooks, training.values[rows])
        table = scale.features(values)
        members = np.unique(held_out.member)
        member_tables = [
            scale.features(np.where(training.held_out_by[rows] == m, np.nan, values)) for m in members
        ]
        views = scale.features(np.where(held_out.hidden, np.nan, training.values[held_out.row]))
        targets = held_out.targets
        truth = training.values[targets.row, targets.column]
        columns = [j for j in np.unique(targets.column).tolist() if can_predict(scale.codebooks[j])]
        in_column = {j: targets.column == j for j in columns}
        is_tall = len(table) >= config.TALL_ROWS_PER_FEATURE * table.shape[1]
        shrinkages = config.TALL_SHRINKAGES if is_tall else config.SHRINKAGES
        rounds = config.EM_ROUNDS // len(shrinkages)

        def try_shrinkages(gaussians: list[Gaussian], shrinkages: Sequence[float]) -> _Trial:
            best = _Trial(np.inf, 1.0, Gaussian.standard(table.shape[1]), {})
            for shrinkage in shrinkages:
                means, stds = np.zeros((2, *views.shape))
                for i, member in enumerate(members):
                    gaussians[i] = gaussians[i].fit_by_em(
                        member_tables[i], shrinkage, rounds, config.EM_TOLERANCE
                    )
                    is_members = held_out.member == member
                    means[is_members], stds[is_members] = _moments(scale, gaussians[i], views[is_members])
                predictions = {
                    j: [scale.to_prediction(j, means, stds, held_out.view[in_column[j]])] for j in columns
                }
                loss = sum(_loss(scale.codebooks[j], predictions[j][0], truth[in_column[j]]) for j in columns)
                if loss >= best.loss:  # less shrinkage still would only overfit more
                    break
                best = _Trial(loss, shrinkage, gaussians[0] if gaussians else best.gaussian, predictions)
            return best

        best = try_shrinkages([Gaussian.standard(table.shape[1])] * len(members), shrinkages)
        if scale.logarithmic and scale.by_row:
            # Where all the large rows lack a column, EM barely moves their cells from its start at the mean.
            starts = [Gaussian.from_pairs(member_table, shrinkages[-2]) for member_table in member_tables]
            best = min(best, try_shrinkages(starts, shrinkages[-2:]), key=lambda trial: trial.loss)
        gaussian = best.gaussian.fit_by_em(
            table, best.shrinkage, config.FINAL_EM_ROUNDS, config.EM_TOLERANCE / 2
        )
        return cls(scale, gaussian), best.predictions

    def predict(self, values: FloatArray, wanted: BoolArray) -> Predictions:
        means, stds = _moments(self.scale, self.gaussian, self.scale.features(values))
        columns = [
            j for j in np.flatnonzero(wanted.any(axis=0)).tolist() if can_predict(self.scale.codebooks[j])
        ]
        return {j: [self.scale.to_prediction(j, means, stds, wanted[:, j])] for j in columns}


def _moments(scale: Scale, gaussian: Gaussian, features: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return each feature's mean and standard deviation, given the rest of its row."""
    means, stds = gaussian.predict(features)
    if scale.by_row:  # as in Student's t distribution, the errors in a row's observed cells scale the others
        is_observed = ~np.isnan(features[:, scale.by_row])
        squares = np.sum(gaussian.residuals(means)[:, scale.by_row] ** 2, axis=1, where=is_observed)
        prior = config.ROW_SPREAD_PSEUDO_COUNT
        stds[:, scale.by_row] *= np.sqrt((prior + squares) / (prior + is_observed.sum(axis=1)))[:, None]
    return means, stds


def sample_rows(training: Training) -> IntArray:
    rows = np.random.default_rng(training.seed).permutation(len(training.values))[: config.MAX_EM_ROWS]
    work = (np.isnan(training.values[rows]).sum(1).astype(float) ** 3).cumsum()
    return rows[: max(config.MIN_EM_ROWS, int(np.searchsorted(work, config.MAX_EM_WORK)))]


def _hide_outside_range(codebooks: Sequence[Codebook], values: FloatArray) -> FloatArray:
    """Blank the extremes that a shareable codebook leaves out, which the Gaussian's mean would give away."""
    low, high = np.transpose([book.atoms[[0, -1]] for book in codebooks])
    scaled = scale_down(values, np.array([book.exponent for book in codebooks]))
    return np.where((scaled < low) | (scaled > high), np.nan, values)


def _loss(codebook: Codebook, prediction: FloatArray, truth: FloatArray) -> float:
    """Return the Brier score for a label, and the pinball loss for a number."""
    if not codebook.is_number:
        return float(np.square(prediction - (truth[:, None] == codebook.atoms)).sum())
    stacked = StackedQuantiles(codebook, prediction[:, None], codebook.spans_magnitudes)
    return stacked.pinball_loss(truth, PINBALL_LEVELS)


@dataclass(frozen=True)
class LinearExperts:
    """An `Expert` with one Gaussian on each scale."""

    models: list[GaussianModel]

    @classmethod
    def fit(
        cls, data: TrainingData, context: Context, neighbourhood: Neighbourhood | None
    ) -> tuple[Self, Predictions]:
        if not context.scales:
            return cls([]), {}
        ignored = _confounded_labels(context.scales[0], data.training.values)
        scales = choose_scales(data.codebooks, adaptive=True, ignored=ignored)
        rows = sample_rows(data.training)
        rows = rows[~_has_outlying_ratio(data.codebooks, data.training.values[rows])]
        fits = [GaussianModel.fit(scale, data.training, data.held_out, rows) for scale in scales]
        return cls([model for model, _ in fits]), merge_predictions([held_out for _, held_out in fits])

    @classmethod
    def restore(cls, snapshot: Snapshot, context: Context) -> Self:
        scales = context.scales  # in an older file
        if "scales" in snapshot.settings:
            codebooks = context.network.vocabulary.codebooks
            scales = [Scale(codebooks, **settings) for settings in snapshot.settings["scales"]]
        models = []
        for i, scale in enumerate(scales):
            models.append(GaussianModel(scale, Gaussian(**under_prefix(f"linear{i}.", snapshot.weights))))
        return cls(models)

    def snapshot(self) -> Snapshot:
        weights = {}
        for i, model in enumerate(self.models):
            weights.update(record_to_arrays(model.gaussian, f"linear{i}."))
        return Snapshot({"scales": [model.scale.settings for model in self.models]}, weights)

    @property
    def predictions_per_number(self) -> int:
        return len(self.models)

    def predictor(self, neighbourhood: Neighbourhood | None) -> Callable[[Request], Predictions]:
        def predict(request: Request) -> Predictions:
            return merge_predictions([model.predict(request.values, request.wanted) for model in self.models])

        return predict


def _confounded_labels(scale: Scale, values: FloatArray) -> list[int]:
    """Return the columns in which several labels are never observed together with some number.

    Nothing fixes those labels' effect on that number, so EM may give them any. Held-out cells cannot show
    the harm, since they all belong to the other labels.
    """
    column, label = scale.indicators[:, 1].astype(int), scale.indicators[:, 2]
    is_observed = ~np.isnan(values[:, scale.numbers])
    is_unseen = (values[:, column] == label).T.astype(float) @ is_observed == 0  # (indicators, numbers)
    return [
        j
        for j in np.unique(column).tolist()
        if (is_unseen[column == j].sum(axis=0) >= config.MIN_UNSEEN_LABELS).any()
    ]


def _has_outlying_ratio(codebooks: Sequence[Codebook], values: FloatArray) -> BoolArray:
    """Return the few rows in which two columns that keep a steady ratio are far out of it.

    A Gaussian would give such rows a direction of their own, so their distance from it cannot reveal them.
    """
    columns = [j for j, book in enumerate(codebooks) if book.is_continuous and book.atoms[0] > 0]
    logs = np.log(np.where(values[:, columns] > 0, values[:, columns], np.nan))
    sample = logs[: config.MAX_RATIO_ROWS]
    _, spreads = _median_and_spread(sample)
    is_outlier = np.zeros(len(values), bool)
    for i in range(1, len(columns)):
        median, spread = _median_and_spread(sample[:, :i] - sample[:, i, None])
        steady = np.flatnonzero(spread < config.MAX_RATIO_SPREAD * np.minimum(spreads[:i], spreads[i]))
        distance = np.abs(logs[:, steady] - logs[:, i, None] - median[steady])
        limit = config.OUTLIER_SPREADS * spread[steady].clip(min=config.MIN_RATIO_SPREAD)
        is_outlier |= (distance > limit).any(axis=1)
    return is_outlier if is_outlier.mean() <= config.MAX_OUTLIER_SHARE else np.zeros_like(is_outlier)


def _median_and_spread(values: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return each column's median, and the distance from it within which all but possible outliers lie."""
    counts, columns = (~np.isnan(values)).sum(axis=0), np.arange(values.shape[1])
    median = np.sort(values, axis=0)[counts // 2, columns]  # blanks are sorted last
    distances = np.sort(np.abs(values - median), axis=0)
    spread = distances[(counts * (1 - config.MAX_OUTLIER_SHARE)).astype(int), columns]
    return median, np.where(counts >= config.MIN_EXAMPLES, spread, np.nan)
