"""The experts that only a table with a group or a time has.

Trends read a number off its neighbours: plain interpolation, and regressions that refine it.

A second network learns each number's mean apart from its group's level. To the first network that level is
noise. Taking it out leaves a much clearer view of how the columns relate, and so of the levels, in turn.
"""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor
from torch.nn import functional

from treb.engines.cells.blend import LEVELS, MEDIAN
from treb.engines.cells.data import TrainingData
from treb.engines.cells.linear import Axes, Guesses, LinearExpert
from treb.engines.cells.masking import Masking, Targets
from treb.engines.cells.neighbours import NearestRows, Neighbourhood, RowPredictions
from treb.engines.cells.network import Network
from treb.engines.cells.optimizers import Optimizer
from treb.engines.cells.queries import predict_column
from treb.engines.cells.tokens import Tokens, Vocabulary
from treb.engines.cells.train import CHECKED_ROWS, Schedule
from treb.engines.protocol import NOT_HELD_OUT
from treb.engines.runtime import rand_like
from treb.util.arrays import BoolArray, FloatArray, IntArray

LONGEST_REACH = 3  # a slope is carried no further than this many times the stretch that it was measured on
SMOOTHEST = 1e-3  # in standard deviations

RELATED = 12  # other columns whose jumps a column may follow
FEWEST_EXAMPLES = 20  # for each column
TREND_ROUNDS = 6
MOVE_PRIOR, WIDTH_PRIOR = 2.0, 3.0  # in cells
TREND_CLIP = 50.0  # in standard deviations

LEVEL_ROUNDS, LEVEL_LR, LEVEL_MASKING = 4, 1e-3, 0.2
LEAST_SHARE = 0.1  # of a column's unexplained variance that lies between groups
REMINDING = 0.2  # how often a column without levels may be a target
OUTLIER, LEVEL_CLIP = 2.0, 8.0  # in standard deviations


@dataclass(frozen=True)
class Readings:
    """A table's number columns on one scale. Each array is (n, numbers)."""

    given: FloatArray  # NaN where blank
    expected: FloatArray  # by the network, from the rest of the row


@dataclass(frozen=True)
class TrendTerms:
    base: FloatArray  # (t,) the interpolation, or without time the group's mean
    moves: FloatArray  # (t, moves) ways in which the cell may lie off the base
    difficulty: FloatArray  # (t, facts) what makes the error large
    alone: BoolArray  # (t,) where there is no neighbour
    lacking: BoolArray  # (t, related) the row's other numbers that are blank

    @classmethod
    def of(
        cls,
        readings: Readings,
        axis: int,
        related: IntArray,
        shown: FloatArray,
        around: NearestRows,
        own: FloatArray,
        timed: bool,
    ) -> Self:
        """`shown` (t, related) is from each target's row, and `own` (t, 2) the network's mean and spread."""
        usable, (mean, spread) = around.usable, own.T
        count = usable.sum(axis=(1, 2))
        values = np.where(usable, readings.given[around.row, axis], 0)
        residuals = values - readings.expected[around.row, axis]
        even, near = _normalized(usable.astype(float)), _normalized(usable / (1 + around.distance))
        between = _interpolating(around) if timed else even

        def average(weights: FloatArray, per_neighbour: FloatArray) -> FloatArray:
            return np.asarray((weights * per_neighbour).sum(axis=(1, 2)))

        base = np.where(count > 0, average(between, values), mean)
        off = (values - base[:, None, None]) * usable
        one_sided = usable[:, 0, 0] != usable[:, 1, 0]
        extended = _extended(off, around).sum(axis=1)
        # Where the group's rows lie above what the network expects of them, so does this one: the more
        # rows, the more surely.
        shrunk = [average(even, residuals) * count / (count + doubt) for doubt in (1, 4)]
        moves = np.column_stack(
            [
                mean - base,
                average(between, residuals),
                average(near, residuals),
                *shrunk,
                average(near, off),
                extended,
            ]
        )
        nearest = np.where(usable[:, :, 0], around.distance[:, :, 0], np.inf).min(axis=1)
        far = np.where(count > 0, 1 - 4 / (nearest + 4) if timed else 1 / count.clip(min=1), 0)
        read = slice(1 if timed else None)  # the neighbours that `between` can weigh
        jumps = _jumps(readings, related, shown, around.row[..., read], between[..., read])
        jumps *= (count > 0)[:, None]
        roughness = [average(near, np.abs(off)), np.abs(extended), np.abs(jumps).sum(axis=1), spread]
        difficulty = [
            np.ones(len(shown)),
            far,
            one_sided * timed,
            np.log(np.where(count > 0, nearest, 0) + 0.05) * timed,
            *np.log(np.add(roughness, SMOOTHEST)),
            np.isnan(shown).sum(axis=1) / max(1, len(related)),
        ]
        by_case = [moves, moves * far[:, None], moves * (one_sided * timed)[:, None], jumps]
        return cls(base, np.hstack(by_case), np.column_stack(difficulty), count == 0, np.isnan(shown))


def _normalized(weights: FloatArray) -> FloatArray:
    return np.asarray(weights / weights.sum(axis=(1, 2), keepdims=True).clip(min=1e-300))


def _interpolating(around: NearestRows) -> FloatArray:
    """Weights on the nearest row before and the nearest after."""
    weights = np.zeros(around.row.shape)
    weights[:, :, 0] = around.usable[:, :, 0] / (around.distance[:, :, 0] + 1e-9)
    return _normalized(weights)


def _extended(off: FloatArray, around: NearestRows) -> FloatArray:
    """(t, 2): from each side, where the line through the two nearest rows arrives."""
    stretch = around.distance[:, :, 1] - around.distance[:, :, 0]
    sloped = around.usable[:, :, 1] & (stretch > 0)
    reach = (around.distance[:, :, 0] / np.where(sloped, stretch, 1)).clip(max=LONGEST_REACH)
    return np.asarray(sloped * (off[:, :, 0] + (off[:, :, 0] - off[:, :, 1]) * reach))


def _jumps(
    readings: Readings, related: IntArray, shown: FloatArray, neighbours: IntArray, between: FloatArray
) -> FloatArray:
    """(t, related): how far the row's other numbers lie off their own interpolation between the same rows."""
    at = (neighbours[..., None], related)
    others = np.where(np.isnan(readings.given[at]), readings.expected[at], readings.given[at])
    interpolated = np.einsum("tsn,tsnr->tr", between, others)
    return np.asarray(np.nan_to_num(shown - interpolated))


@dataclass(frozen=True)
class Trend:
    """One column's regression of least absolute error, with a spread that varies from cell to cell."""

    centre: FloatArray  # (moves,)
    width: FloatArray  # (facts,) of the log of the spread
    shape: FloatArray  # (LEVELS,) the error's quantiles, in spreads
    leaning: FloatArray = field(default_factory=lambda: np.zeros(1))  # (related,) each jump's usual effect

    @classmethod
    def fitted(cls, terms: TrendTerms, truth: FloatArray, moving: bool) -> Self:
        terms, truth = TrendTerms(*(each[~terms.alone] for each in vars(terms).values())), truth[~terms.alone]
        moves, off = terms.moves * moving, truth - terms.base
        centre, width = np.zeros(moves.shape[1]), np.zeros(terms.difficulty.shape[1])
        if len(truth) < FEWEST_EXAMPLES:
            return cls(centre, width, ndtri(LEVELS))
        for _ in range(TREND_ROUNDS):
            miss = np.abs(off - moves @ centre)
            width = _ridge(terms.difficulty, np.log(miss + SMOOTHEST), np.ones(len(miss)), WIDTH_PRIOR)
            spread = np.exp(terms.difficulty @ width)
            centre = _ridge(moves, off, 1 / (spread * np.maximum(miss, 0.3 * spread)), MOVE_PRIOR)
        shape = np.quantile((off - moves @ centre) / spread, LEVELS)
        # Centred, so that interpolation leaves the fitted range only where the neighbours do.
        jumps = (moves * centre)[:, moves.shape[1] - terms.lacking.shape[1] :]
        leaning = np.abs(jumps).sum(axis=0) / (~terms.lacking).sum(axis=0).clip(min=1)
        return cls(centre, width, shape - shape[MEDIAN], leaning)

    def quantiles(self, terms: TrendTerms) -> FloatArray:
        """NaN, which abstains, for a cell without neighbours."""
        spread = np.exp((terms.difficulty @ self.width).clip(max=np.log(TREND_CLIP)))
        centre = np.where(terms.alone, np.nan, terms.base + terms.moves @ self.centre)
        # Without a number that it leans on it is no surer than that, though no example may have lacked one.
        least = np.linalg.norm(terms.lacking * self.leaning, axis=1, keepdims=True) * ndtri(LEVELS)
        fitted = spread[:, None] * self.shape
        return np.asarray(centre[:, None] + np.where(np.abs(least) > np.abs(fitted), least, fitted))


def _ridge(design: FloatArray, outcome: FloatArray, weight: FloatArray, prior: float) -> FloatArray:
    weighted = design.T * weight
    return np.asarray(np.linalg.solve(weighted @ design + prior * np.eye(len(weighted)), weighted @ outcome))


def bin_values(vocabulary: Vocabulary, linear: Sequence[LinearExpert]) -> Tensor:
    """(c, k, scales): each bin's value on the scale of each linear expert."""
    values = vocabulary.place.new_zeros(*vocabulary.place.shape, len(linear))
    for scale, expert in enumerate(linear):
        for j in expert.axes.numbers:
            book = vocabulary.books[j]
            means = book.bin_means(expert.axes.standardized(j, book.atoms))
            values[j, : len(means), scale] = vocabulary.tensor(means)
    return values


class TrendReader:
    """Reads one table on each linear expert's scale. Plain interpolation comes first, on the plain scale."""

    def __init__(self, neighbourhood: Neighbourhood, linear: Sequence[LinearExpert], bins: Tensor) -> None:
        self.neighbourhood, self.linear, self.bins = neighbourhood, linear, bins
        expected = neighbourhood.predictions.expected.double().cpu().numpy()
        self.readings = [
            Readings(_given(expert.axes, neighbourhood.values), expected[:, expert.axes.numbers, scale])
            for scale, expert in enumerate(linear)
        ]
        self.scales = [0, *range(len(linear))]  # of each trend expert

    def fit(self, column: int, targets: Targets, own: Tensor, hidden: BoolArray) -> list[Trend]:
        terms, axis = self._terms(column, targets, own, hidden), self.linear[0].axes.numbers.index(column)
        return [
            Trend.fitted(terms[scale], self.readings[scale].given[targets.row, axis], moving=expert > 0)
            for expert, scale in enumerate(self.scales)
        ]

    def quantiles(
        self, trends: Sequence[Trend], column: int, targets: Targets, own: Tensor, hidden: BoolArray
    ) -> list[FloatArray]:
        """Each expert's (t, LEVELS). `own` (t, k) is the network's forecast, without the `hidden` (t, c)."""
        terms = self._terms(column, targets, own, hidden)
        return [
            self.linear[scale].axes.restored(column, trend.quantiles(terms[scale]), may_leave=expert == 0)
            for expert, (trend, scale) in enumerate(zip(trends, self.scales, strict=True))
        ]

    def _terms(self, column: int, targets: Targets, own: Tensor, hidden: BoolArray) -> list[TrendTerms]:
        around, timed = self.neighbourhood.around(targets), self.neighbourhood.links.time is not None
        mean = own @ self.bins[column]
        spread = (own @ self.bins[column].square() - mean.square()).clamp(min=0).sqrt()
        moments = torch.stack([mean, spread], 2).double().cpu().numpy()  # (t, scales, 2)
        numbers, terms = self.linear[0].axes.numbers, []
        for scale, (readings, expert) in enumerate(zip(self.readings, self.linear, strict=True)):
            related = _related(expert, axis := numbers.index(column))
            shown = np.where(hidden[:, numbers], np.nan, readings.given[targets.row])[:, related]
            terms.append(TrendTerms.of(readings, axis, related, shown, around, moments[:, scale], timed))
        return terms


def _given(axes: Axes, values: FloatArray) -> FloatArray:
    return axes.standard_numbers(values).clip(-TREND_CLIP, TREND_CLIP)


def _related(expert: LinearExpert, axis: int) -> IntArray:
    strength = np.abs(expert.gaussian.covariance[axis, : len(expert.axes.numbers)])
    order = (-strength).argsort(kind="stable")
    return np.asarray(order[order != axis][:RELATED])


def levelled(
    network: Network,
    cells: Tokens,
    numbers: Tensor,
    bins: Tensor,
    group: Tensor,
    held_out_by: Tensor,
    schedule: Schedule,
    masking: Masking,
    expected: Callable[[Network], Tensor],
) -> Network | None:
    """`numbers` (n, c) are standardised, or NaN; `bins` (c, k) and `expected` (n, c) are on their scale.

    None if no column has levels, or if the held-out cells prefer the first network.
    """
    numbers, first = numbers.clamp(-LEVEL_CLIP, LEVEL_CLIP), expected(network)
    between, within = _variances(numbers - first, group)
    moving = (between >= LEAST_SHARE * (between + within)) & ~numbers.isnan()
    if not moving.any():
        return None
    member = torch.arange(network.shape.members, device=group.device)[:, None, None]

    def loss(network: Network, rows: Tensor, target: Tensor, goal: Tensor) -> Tensor:
        """Each member has its own `rows` (e, b) and `target` cells (e, b, c)."""
        visible = cells.visible[rows] & (held_out_by[rows] != member) & ~target
        logits = network(replace(cells[rows], visible=visible))
        means = (logits.softmax(-1) @ bins[network.outputs, :, None])[..., 0].mT
        goal = goal[rows][..., network.outputs].nan_to_num()
        errors = functional.huber_loss(means, goal, reduction="none", delta=OUTLIER)
        return (errors * target[..., network.outputs]).sum() / target.sum().clamp(min=1)

    second, steps = copy.deepcopy(network), max(1, schedule.steps // LEVEL_ROUNDS)
    optimizer = Optimizer(second.parameters(), LEVEL_LR, LEVEL_ROUNDS * steps, schedule.weight_decay)
    for _ in range(LEVEL_ROUNDS):
        # A column without levels only has to stay as it was, which brings no noise into the weights.
        goal = torch.where(moving, numbers - _levels(numbers - expected(second), group), first)
        for _ in range(steps):
            rows = torch.randint(
                len(cells), (len(member), schedule.batch), generator=masking.generator, device=group.device
            )
            reminded = rand_like(numbers[rows], masking.generator) < REMINDING
            chosen = moving[rows] | (~numbers[rows].isnan() & reminded)
            target = replace(masking, mask_rate=LEVEL_MASKING).targets(chosen & (held_out_by[rows] != member))
            optimizer.step(loss(second, rows, target, goal))

    rows = (moving & (held_out_by != NOT_HELD_OUT)).any(1).nonzero()[:CHECKED_ROWS, 0].expand(len(member), -1)
    if not rows.numel():
        return None
    with torch.no_grad():
        after, before = (
            loss(each, rows, moving[rows] & (held_out_by[rows] == member), goal) for each in (second, network)
        )
    return second if after < before else None


def _levels(residuals: Tensor, group: Tensor) -> Tensor:
    """(n, c) The level of each cell's group by its other rows, shrunk as for a random intercept."""
    between, within = _variances(residuals, group)
    total, count = _of_other_rows(residuals, group)
    return total / (count + within / between)


def _variances(residuals: Tensor, group: Tensor) -> tuple[Tensor, Tensor]:
    """(c,) between the groups, and within them."""
    total, count = _of_other_rows(residuals, group)
    pairs = (count * ~residuals.isnan()).sum(0).clamp(min=1)
    between = ((residuals * total).nansum(0) / pairs).clamp(min=1e-6)
    return between, (residuals.square().nanmean(0).nan_to_num() - between).clamp(min=1e-6)


def _of_other_rows(residuals: Tensor, group: Tensor) -> list[Tensor]:
    """The sum and the count of the residuals in the rest of each row's group."""
    terms = (residuals.nan_to_num(), (~residuals.isnan()).to(residuals))
    return [torch.zeros_like(term).index_add_(0, group, term)[group] - term for term in terms]


def fit_level(data: TrainingData, network: Network, linear: list[LinearExpert]) -> Network | None:
    """Only without a time: in time, levels drift, and the neighbours say more than a group's mean."""
    training, links, tensor = data.training, data.training.links, data.tensor
    if links is None or links.time is not None or not linear:
        return None
    axes, bins = linear[0].axes, bin_values(data.vocabulary, linear[:1])
    numbers = np.full(training.values.shape, np.nan)
    numbers[:, axes.numbers] = axes.standard_numbers(training.values)
    numbers[:, ~data.predicted] = np.nan
    return levelled(
        network,
        data.cells,
        tensor(numbers),
        bins[..., 0],
        tensor(links.group),
        tensor(training.held_out_by),
        data.config.schedule,
        data.masking,
        lambda each: RowPredictions.of_table(data.cells, each, data.space, bins).expected[..., 0],
    )


def fit_trends(
    data: TrainingData, network: Network, linear: list[LinearExpert], near: Neighbourhood, guesses: Guesses
) -> dict[int, list[Trend]]:
    """Also adds their quantiles for the held-out cells to the `guesses`."""
    reader, trends = TrendReader(near, linear, bin_values(data.vocabulary, linear)), {}
    tensor, held_out, asked = data.tensor, data.held_out, data.held_out_queries(network)
    for j in (j for j in linear[0].axes.numbers if data.predicted[j]):
        rows = data.rng.permutation(np.flatnonzero(data.trainable[:, j]))[: data.config.trend_examples]
        examples = data.in_gaps(rows, np.full_like(rows, j))
        hidden = data.training_comissing.hidden_with(examples.column, data.rng)
        own = predict_column(network, data.cells[tensor(rows)].hiding(tensor(hidden)), j)
        trends[j] = reader.fit(j, examples, own, hidden)
        if asked and (at := held_out.targets.column == j).any():
            own, hidden = asked.own[tensor(at)], held_out.hidden[held_out.view[at]]
            guesses[j] += reader.quantiles(trends[j], j, held_out.targets[at], own, hidden)
    return trends
