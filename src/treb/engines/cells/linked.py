"""The experts for rows that are linked by a group or a time.

- The trends read a number off its neighbours: plain interpolation, and regressions that refine it.
- The level network serves the trends. It learns each number's mean apart from its group's level, which to
  the first network is noise. That gives a clearer view of how the columns relate, and so of the levels.
"""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from treb.engines.cells import config
from treb.engines.cells.blend import MEDIAN, Predictions
from treb.engines.cells.experts import (
    NORMAL_QUANTILES,
    Context,
    GaussianModel,
    LinearExperts,
    Request,
    Scale,
)
from treb.engines.cells.masking import Targets
from treb.engines.cells.network import Network, predict_column, predict_each_cell
from treb.engines.cells.search import NO_ROW, Neighbourhood, Neighbours, RowPredictions
from treb.engines.cells.tokens import Codebook, RowSpace, Tokens, Vocabulary, concatenate
from treb.engines.cells.training import AdamW, TrainingData
from treb.engines.forecast import LEVELS
from treb.engines.protocol import NOT_HELD_OUT, Snapshot
from treb.engines.runtime import rand_like
from treb.util.arrays import BoolArray, FloatArray, IntArray
from treb.util.serialize import record_to_arrays, under_prefix
from treb.util.statistics import Gaussian, ridge_regression


@dataclass(frozen=True)
class LaggedExpert:
    """Joins some `columns` of the adjacent rows to each row. Only a model from release 0.3.0 has one."""

    columns: list[int]
    model: GaussianModel | None

    @classmethod
    def fit(
        cls, data: TrainingData, context: Context, neighbourhood: Neighbourhood | None
    ) -> tuple[Self, Predictions]:
        return cls([], None), {}

    @classmethod
    def restore(cls, snapshot: Snapshot, context: Context) -> Self:
        columns = snapshot.settings.get("lagged")
        if not columns:
            return cls([], None)
        scale = _lagged_scale(context.network.vocabulary.codebooks, columns)
        return cls(columns, GaussianModel(scale, Gaussian(**under_prefix("lagged.", snapshot.weights))))

    def snapshot(self) -> Snapshot:
        return Snapshot({}, {})  # a restored model keeps the snapshot that it came from

    @property
    def predictions_per_number(self) -> int:
        return 1 if self.model else 0

    def predictor(self, neighbourhood: Neighbourhood | None) -> Callable[[Request], Predictions]:
        def predict(request: Request) -> Predictions:
            if not self.model:
                return {}
            assert neighbourhood
            lags = _lags(neighbourhood.values, neighbourhood.adjacent[request.rows], self.columns, np.nan)
            return self.model.predict(np.hstack([request.values, lags]), request.wanted)

        return predict


def _lagged_scale(codebooks: Sequence[Codebook], columns: list[int]) -> Scale:
    lagged = [codebooks[j] for j in columns]
    return Scale([*codebooks, *lagged, *lagged], logarithmic=True)


def _lags(table: NDArray[Any], adjacent: IntArray, columns: list[int], absent: float) -> NDArray[Any]:
    """Return some columns of the `adjacent` rows (n, sides), as (n, sides * columns)."""
    cells = np.where(adjacent[..., None] == NO_ROW, absent, table[adjacent[..., None], columns])
    return cells.reshape(len(adjacent), adjacent.shape[1] * len(columns))


@dataclass(frozen=True)
class TrendDesign:
    """The inputs of a trend's regressions, for some cells of one column."""

    base: FloatArray  # (t,) the interpolation, or without a time the group's mean
    centre_features: FloatArray  # (t, features) of the cell's distance from the base, with the jumps last
    spread_features: FloatArray  # (t, features) of the size of the error
    is_isolated: BoolArray  # (t,) where there is no neighbour
    is_related_blank: BoolArray  # (t, related columns)


@dataclass(frozen=True)
class Trend:
    """One column's least-absolute-deviation regression, with a log-linear spread. Its fields are saved."""

    centre: FloatArray  # the coefficients of the centre's features
    width: FloatArray  # the coefficients of the spread's features
    shape: FloatArray  # (LEVELS,) the quantiles of the error over its spread
    leaning: FloatArray = field(default_factory=lambda: np.zeros(1))  # each related column's mean effect

    @classmethod
    def fit(cls, design: TrendDesign, truth: FloatArray, only_interpolates: bool) -> Self:
        usable = ~design.is_isolated
        features, spread_features = design.centre_features[usable], design.spread_features[usable]
        if only_interpolates:
            features = np.zeros_like(features)
        offset = truth[usable] - design.base[usable]
        centre, width = np.zeros(features.shape[1]), np.zeros(spread_features.shape[1])
        if len(offset) < config.MIN_EXAMPLES:
            return cls(centre, width, NORMAL_QUANTILES)
        for _ in range(config.TREND_ROUNDS):
            error = np.abs(offset - features @ centre)
            log_error = np.log(error + config.MIN_TREND_ERROR)
            width = ridge_regression(spread_features, log_error, config.TREND_SPREAD_L2)
            spread = np.exp(spread_features @ width)
            weight = 1 / (spread * np.maximum(error, 0.3 * spread))
            centre = ridge_regression(features, offset, config.TREND_CENTRE_L2, weight)
        shape = np.quantile((offset - features @ centre) / spread, LEVELS)
        has_related = ~design.is_related_blank[usable]
        jump_effects = (features * centre)[:, features.shape[1] - has_related.shape[1] :]
        mean_effects = np.abs(jump_effects).sum(axis=0) / has_related.sum(axis=0).clip(min=1)
        # The shape is centred, so that interpolation leaves the fitted range only where the neighbours do.
        return cls(centre, width, shape - shape[MEDIAN], mean_effects)

    def quantiles(self, design: TrendDesign) -> FloatArray:
        """Return (t, LEVELS) in standard deviations, or NaN for a cell without neighbours."""
        spread = np.exp((design.spread_features @ self.width).clip(max=np.log(config.MAX_TREND_Z)))
        centre = np.where(design.is_isolated, np.nan, design.base + design.centre_features @ self.centre)
        errors = spread[:, None] * self.shape
        # Where a related number is blank, its usual effect is an error, though no example may have shown so.
        floor = (
            np.linalg.norm(design.is_related_blank * self.leaning, axis=1, keepdims=True) * NORMAL_QUANTILES
        )
        return np.asarray(centre[:, None] + np.where(np.abs(floor) > np.abs(errors), floor, errors))


@dataclass(frozen=True)
class TrendExperts:
    """For each number column, plain interpolation and then a regression on each scale."""

    trends: dict[int, list[Trend]]
    context: Context

    @classmethod
    def fit(
        cls, data: TrainingData, context: Context, neighbourhood: Neighbourhood | None
    ) -> tuple[Self, Predictions]:
        if not (neighbourhood and context.scales):
            return cls({}, context), {}
        table = _TrendTable(neighbourhood, context)
        network = context.level_network or context.network
        tensor, held_out = data.tensor, data.held_out
        queries = data.queries(network, held_out) if len(held_out.row) else None
        trends, predictions = {}, {}
        for j in context.scales[0].numbers:
            if not data.predicted[j]:
                continue
            rows = data.rng.permutation(np.flatnonzero(data.trainable[:, j]))[: data.hparams.trend_examples]
            examples = data.draw_examples(rows, np.full_like(rows, j))
            hidden = data.comissing.hidden_with(examples.column, data.rng.random(len(rows)))
            probabilities = predict_column(network, data.cells[tensor(rows)].hide(tensor(hidden)), j)
            trends[j] = table.fit_trends(j, examples, probabilities, hidden)
            in_column = held_out.targets.column == j
            if queries and in_column.any():
                probabilities = queries.probabilities[tensor(in_column)]
                hidden = held_out.hidden[held_out.view[in_column]]
                predictions[j] = table.predict(
                    trends[j], j, held_out.targets[in_column], probabilities, hidden
                )
        return cls(trends, context), predictions

    @classmethod
    def restore(cls, snapshot: Snapshot, context: Context) -> Self:
        trends = {}
        for j, count in snapshot.settings["trends"]:
            trends[j] = [Trend(**under_prefix(f"trend{j}.{i}.", snapshot.weights)) for i in range(count)]
        return cls(trends, context)

    def snapshot(self) -> Snapshot:
        weights = {}
        for j, trends in self.trends.items():
            for i, trend in enumerate(trends):
                weights.update(record_to_arrays(trend, f"trend{j}.{i}."))
        return Snapshot({"trends": [[j, len(trends)] for j, trends in self.trends.items()]}, weights)

    @property
    def predictions_per_number(self) -> int:
        return max(map(len, self.trends.values()), default=0)

    def predictor(self, neighbourhood: Neighbourhood | None) -> Callable[[Request], Predictions]:
        if not (neighbourhood and self.trends):
            return lambda request: {}
        table, level_network = _TrendTable(neighbourhood, self.context), self.context.level_network

        def predict(request: Request) -> Predictions:
            predictions = {}
            for j, trends in self.trends.items():
                is_wanted = request.wanted[:, j]
                if not is_wanted.any():
                    continue
                if level_network:
                    cells = request.cells[level_network.vocabulary.tensor(is_wanted)]
                    probabilities = predict_column(level_network, cells, j)
                else:
                    probabilities = request.queries.probabilities[request.queries.column == j]
                rows = request.rows[is_wanted]
                targets = Targets.without_gaps(rows, np.full_like(rows, j))
                predictions[j] = table.predict(trends, j, targets, probabilities, request.wanted[is_wanted])
            return predictions

        return predict


class _TrendTable:
    """One table's numbers on each scale, from which the trends' designs are made.

    The methods take the network's `probabilities` (t, k) for targets whose rows lack `hidden` cells (t, c).
    """

    def __init__(self, neighbourhood: Neighbourhood, context: Context) -> None:
        self.neighbourhood, self.scales = neighbourhood, context.scales
        self.numbers = self.scales[0].numbers
        [linear] = [expert for expert in context.experts if isinstance(expert, LinearExperts)]
        self.covariances = [model.gaussian.covariance for model in linear.models[: len(self.scales)]]
        self.bin_values = bin_values(context.network.vocabulary, self.scales)
        self.scale_of_trend = [0, *range(len(self.scales))]  # interpolation is on the plain scale
        # For each scale, (n, numbers): the cells, and what the network expects of them from their rows.
        limit = config.MAX_TREND_Z
        self.observed = [
            scale.number_features(neighbourhood.values).clip(-limit, limit) for scale in self.scales
        ]
        expected = neighbourhood.predictions.expected.double().cpu().numpy()
        self.expected = [expected[:, self.numbers, i] for i in range(len(self.scales))]

    def fit_trends(
        self, column: int, targets: Targets, probabilities: Tensor, hidden: BoolArray
    ) -> list[Trend]:
        designs = self._designs(column, targets, probabilities, hidden)
        trends = []
        for i, scale in enumerate(self.scale_of_trend):
            truth = self.observed[scale][targets.row, self.numbers.index(column)]
            trends.append(Trend.fit(designs[scale], truth, only_interpolates=i == 0))
        return trends

    def predict(
        self, trends: Sequence[Trend], column: int, targets: Targets, probabilities: Tensor, hidden: BoolArray
    ) -> list[FloatArray]:
        designs = self._designs(column, targets, probabilities, hidden)
        return [
            self.scales[scale].unstandardize(column, trend.quantiles(designs[scale]), may_extrapolate=i == 0)
            for i, (trend, scale) in enumerate(zip(trends, self.scale_of_trend, strict=True))
        ]

    def _designs(
        self, column: int, targets: Targets, probabilities: Tensor, hidden: BoolArray
    ) -> list[TrendDesign]:
        neighbours = self.neighbourhood.around(targets, config.TREND_NEIGHBOURS)
        mean = probabilities @ self.bin_values[column]
        std = (probabilities @ self.bin_values[column].square() - mean.square()).clamp(min=0).sqrt()
        moments = torch.stack([mean, std], 2).double().cpu().numpy()  # (t, scales, 2)
        number = self.numbers.index(column)
        designs = []
        for scale, covariance in enumerate(self.covariances):
            strongest = (-np.abs(covariance[number, : len(self.numbers)])).argsort(kind="stable")
            related = strongest[strongest != number][: config.MAX_RELATED_COLUMNS]
            in_row = np.where(hidden[:, self.numbers], np.nan, self.observed[scale][targets.row])[:, related]
            designs.append(self._design(scale, number, neighbours, moments[:, scale], related, in_row))
        return designs

    def _design(
        self,
        scale: int,
        number: int,
        neighbours: Neighbours,
        moments: FloatArray,  # (t, 2) the network's mean and standard deviation
        related: IntArray,
        related_in_row: FloatArray,  # (t, related)
    ) -> TrendDesign:
        observed, expected = self.observed[scale], self.expected[scale]
        has_time = self.neighbourhood.links.time is not None
        usable, distance = neighbours.usable, neighbours.distance
        network_mean, network_std = moments.T
        count = usable.sum(axis=(1, 2))
        values = np.where(usable, observed[neighbours.row, number], 0)
        residuals = values - expected[neighbours.row, number]

        # Three ways to weigh the neighbours.
        equal = _normalize(usable.astype(float))
        by_nearness = _normalize(usable / (1 + distance))
        interpolating = _interpolation_weights(neighbours) if has_time else equal

        base = np.where(count > 0, _average(interpolating, values), network_mean)
        offsets = (values - base[:, None, None]) * usable
        extrapolation = _extrapolate(offsets, neighbours).sum(axis=1)
        # Where the group's rows lie above the network's predictions, so does this one: a random intercept.
        intercepts = [_average(equal, residuals) * count / (count + pseudo_count) for pseudo_count in (1, 4)]
        shifts = np.column_stack(
            [
                network_mean - base,
                _average(interpolating, residuals),
                _average(by_nearness, residuals),
                *intercepts,
                _average(by_nearness, offsets),
                extrapolation,
            ]
        )

        # A jump is how far a related number of the row lies off its own interpolation.
        weighed = slice(1 if has_time else None)  # the other neighbours have no weight
        cells = (neighbours.row[..., weighed, None], related)
        related_around = np.where(np.isnan(observed[cells]), expected[cells], observed[cells])
        interpolated = np.einsum("tsn,tsnr->tr", interpolating[..., weighed], related_around)
        jumps = np.nan_to_num(related_in_row - interpolated) * (count > 0)[:, None]

        nearest = np.where(usable[:, :, 0], distance[:, :, 0], np.inf).min(axis=1)
        remoteness = np.where(count > 0, 1 - 4 / (nearest + 4) if has_time else 1 / count.clip(min=1), 0)
        is_one_sided = (usable[:, 0, 0] != usable[:, 1, 0]) & has_time
        is_blank = np.isnan(related_in_row)
        roughness = [
            _average(by_nearness, np.abs(offsets)),
            np.abs(extrapolation),
            np.abs(jumps).sum(axis=1),
            network_std,
        ]
        spread_features = [
            np.ones(len(base)),
            remoteness,
            is_one_sided,
            np.log(np.where(count > 0, nearest, 0) + 0.05) * has_time,
            *np.log(np.add(roughness, config.MIN_TREND_ERROR)),
            is_blank.sum(axis=1) / max(1, len(related)),
        ]
        centre_features = [shifts, shifts * remoteness[:, None], shifts * is_one_sided[:, None], jumps]
        return TrendDesign(
            base, np.hstack(centre_features), np.column_stack(spread_features), count == 0, is_blank
        )


def _average(weights: FloatArray, per_neighbour: FloatArray) -> FloatArray:
    return np.asarray((weights * per_neighbour).sum(axis=(1, 2)))


def _normalize(weights: FloatArray) -> FloatArray:
    return np.asarray(weights / weights.sum(axis=(1, 2), keepdims=True).clip(min=1e-300))


def _interpolation_weights(neighbours: Neighbours) -> FloatArray:
    weights = np.zeros(neighbours.row.shape)
    weights[:, :, 0] = neighbours.usable[:, :, 0] / (neighbours.distance[:, :, 0] + 1e-9)
    return _normalize(weights)


def _extrapolate(offsets: FloatArray, neighbours: Neighbours) -> FloatArray:
    """Return (t, 2): from each side, where the line through the two nearest rows arrives."""
    stretch = neighbours.distance[:, :, 1] - neighbours.distance[:, :, 0]
    has_slope = neighbours.usable[:, :, 1] & (stretch > 0)
    reach = (neighbours.distance[:, :, 0] / np.where(has_slope, stretch, 1)).clip(max=config.MAX_SLOPE_REACH)
    return np.asarray(has_slope * (offsets[:, :, 0] + (offsets[:, :, 0] - offsets[:, :, 1]) * reach))


def bin_values(vocabulary: Vocabulary, scales: Sequence[Scale]) -> Tensor:
    """Return each bin's mean value on each scale, as (c, k, scales)."""
    values = vocabulary.coordinate.new_zeros(*vocabulary.coordinate.shape, len(scales))
    for i, scale in enumerate(scales):
        for j in scale.numbers:
            codebook = vocabulary.codebooks[j]
            means = codebook.bin_means(scale.standardize(j, codebook.atoms))
            values[j, : len(means), i] = vocabulary.tensor(means)
    return values


def expected_values(network: Network, space: RowSpace, cells: Tokens, per_bin: Tensor) -> Tensor:
    """Return each cell's mean given the rest of its row, as (n, c, scales), from its `bin_values`."""
    batches = predict_each_cell(network, space, cells)
    parts = [RowPredictions.from_predictions(batch, space.vocabulary, per_bin) for batch in batches]
    return concatenate(parts).expected


def fit_level_network(data: TrainingData, network: Network, scales: Sequence[Scale]) -> Network | None:
    """Fine-tune a copy of the network on the numbers less their groups' random intercepts.

    Return None if no column has levels, or if the held-out cells prefer the first network.
    """
    links, cells, schedule = data.training.links, data.cells, data.hparams.schedule
    if links is None or links.time is not None or not scales:  # in time, levels drift
        return None
    standardized = np.full(data.training.values.shape, np.nan)
    standardized[:, scales[0].numbers] = scales[0].number_features(data.training.values)
    standardized[:, ~data.predicted] = np.nan
    numbers = data.tensor(standardized).clamp(-config.MAX_LEVEL_Z, config.MAX_LEVEL_Z)  # (n, c)
    group, held_out_by = data.tensor(links.group), data.tensor(data.training.held_out_by)
    per_bin = bin_values(data.vocabulary, scales[:1])

    first_expected = expected_values(network, data.space, cells, per_bin)[..., 0]
    between, within = _variance_components(numbers - first_expected, group)
    has_level = (between >= config.MIN_INTRACLASS_CORRELATION * (between + within)) & ~numbers.isnan()
    if not has_level.any():
        return None
    member = torch.arange(network.shape.members, device=group.device)[:, None, None]
    outputs = network.outputs

    def loss(model: Network, rows: Tensor, targets: Tensor, goal: Tensor) -> Tensor:  # (e, b), (e, b, c)
        visible = cells.visible[rows] & (held_out_by[rows] != member) & ~targets
        means = (model(replace(cells[rows], visible=visible)).softmax(-1) @ per_bin[outputs])[..., 0].mT
        truth = goal[rows][..., outputs].nan_to_num()
        errors = functional.huber_loss(means, truth, reduction="none", delta=config.HUBER_DELTA)
        return (errors * targets[..., outputs]).sum() / targets.sum().clamp(min=1)

    tuned = copy.deepcopy(network)
    masking = replace(data.masking, mask_rate=config.LEVEL_MASK_RATE)
    steps = max(1, schedule.steps // config.LEVEL_ROUNDS)
    optimizer = AdamW(tuned.parameters(), config.LEVEL_LR, config.LEVEL_ROUNDS * steps, config.WEIGHT_DECAY)
    for _ in range(config.LEVEL_ROUNDS):
        residuals = numbers - expected_values(tuned, data.space, cells, per_bin)[..., 0]
        # A column without levels only has to stay as it was, which brings no noise into the weights.
        goal = torch.where(has_level, numbers - _random_intercepts(residuals, group), first_expected)
        for _ in range(steps):
            shape = (len(member), schedule.batch)
            rows = torch.randint(len(cells), shape, generator=data.generator, device=group.device)
            is_rehearsed = rand_like(numbers[rows], data.generator) < config.REHEARSAL_RATE
            candidates = has_level[rows] | (~numbers[rows].isnan() & is_rehearsed)
            targets = masking.draw_targets(candidates & (held_out_by[rows] != member))
            optimizer.step(loss(tuned, rows, targets, goal))

    rows = (has_level & (held_out_by != NOT_HELD_OUT)).any(1).nonzero()[: config.MAX_VALIDATION_ROWS, 0]
    if not len(rows):
        return None
    rows = rows.expand(len(member), -1)
    targets = has_level[rows] & (held_out_by[rows] == member)
    with torch.no_grad():
        return tuned if loss(tuned, rows, targets, goal) < loss(network, rows, targets, goal) else None


def _random_intercepts(residuals: Tensor, group: Tensor) -> Tensor:
    """Return the shrunken level of each cell's group, by its other rows, as (n, c)."""
    between, within = _variance_components(residuals, group)
    total, count = _sum_over_rest_of_group(residuals, group)
    return total / (count + within / between)


def _variance_components(residuals: Tensor, group: Tensor) -> tuple[Tensor, Tensor]:
    """Return each column's variance between the groups, and within them."""
    total, count = _sum_over_rest_of_group(residuals, group)
    pairs = (count * ~residuals.isnan()).sum(0).clamp(min=1)
    between = ((residuals * total).nansum(0) / pairs).clamp(min=1e-6)
    return between, (residuals.square().nanmean(0).nan_to_num() - between).clamp(min=1e-6)


def _sum_over_rest_of_group(residuals: Tensor, group: Tensor) -> list[Tensor]:
    """Return the sum and the count of the residuals in the other rows of each row's group."""
    terms = (residuals.nan_to_num(), (~residuals.isnan()).to(residuals))
    return [torch.zeros_like(term).index_add_(0, group, term)[group] - term for term in terms]
