"""Stacking: the weights, fitted on held-out cells, that make one forecast of the mixture and the experts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor

from treb.engines.cells import config
from treb.engines.cells.attention import Mixture
from treb.engines.cells.tokens import Codebook
from treb.engines.cells.training import AdamW, TrainingData
from treb.engines.forecast import LEVEL_WEIGHTS, LEVELS, Forecast
from treb.util.arrays import FloatArray, IntArray

MEDIAN = len(LEVELS) // 2
PINBALL_LEVELS = np.arange(23, 104, 10)  # the indices of the few levels that are scored, from 8% to 92%
TAIL_LEVELS = np.array([8, 14, 112, 118])  # and of those that judge the tails: 1%, 3%, 97% and 99%
CUT_LEVELS = np.array([2, 124])  # and of those at which tails may be cut: 0.1% and 99.9%
ATOMS_PER_BATCH = 2**16

# By column, a list of predictions for its target cells, in their order. For a number each is (t, LEVELS)
# quantiles, scaled as in its codebook, with NaN to abstain. For a label each is (t, labels) probabilities.
Predictions = dict[int, list[FloatArray]]


@dataclass(frozen=True)
class StackedQuantiles:
    """The quantiles of the mixture, and then of each expert, for some cells of one number column."""

    codebook: Codebook
    quantiles: FloatArray  # (t, 1 + experts, LEVELS)
    in_logs: bool  # over orders of magnitude, a slight weight on a large prediction would swamp a small one

    @classmethod
    def stack(
        cls, codebook: Codebook, mixture: FloatArray, experts: Sequence[FloatArray], in_logs: bool
    ) -> Self:
        # Averaging would smear a point mass, so on one the experts defer to the mixture.
        on_point_mass = np.isin(mixture, codebook.atoms[codebook.point_masses])
        ends = codebook.atoms[[0, -1]]
        stacked = [mixture]
        for expert in experts:
            defers = on_point_mass | np.isnan(expert)
            if codebook.is_continuous:  # one that was clipped to an end of the range is narrow, but not sure
                defers |= np.isclose(expert[:, MEDIAN, None], ends, rtol=1e-9, atol=0).any(1, keepdims=True)
            stacked.append(np.where(defers, mixture, expert))
        quantiles = np.stack(stacked, axis=1)

        # Where a cell's neighbours lie beyond the fitted range, only their interpolation can follow them.
        sizes = np.hypot(ends, codebook.log_unit) if in_logs else np.full(2, codebook.baseline_error)
        margins = config.MIN_WIDTH * sizes
        medians = quantiles[..., MEDIAN]
        cell, follower = np.nonzero((medians < ends[0] - margins[0]) | (medians > ends[1] + margins[1]))
        quantiles[cell] = quantiles[cell, follower, None]
        if in_logs and not codebook.log_unit:
            quantiles = quantiles.clip(min=ends[0] * config.MIN_LOG_INPUT)
        return cls(codebook, quantiles, in_logs)

    def log_widths(self, levels: IntArray = PINBALL_LEVELS) -> FloatArray:  # (t, 1 + experts)
        ends = self._transform(self.quantiles[..., levels[[0, -1]]])
        return np.asarray(np.log(np.abs(ends[..., 1] - ends[..., 0]) / self._unit + config.MIN_WIDTH))

    def residuals(self, truth: FloatArray, levels: IntArray) -> FloatArray:  # (t, 1 + experts, levels)
        truth = self._transform(self.codebook.scale(truth))
        return (truth[:, None, None] - self._transform(self.quantiles[..., levels])) / self._unit

    def pinball_loss(self, truth: FloatArray, levels: IntArray) -> float:
        residuals = self.residuals(truth, levels)
        return float(np.maximum(LEVELS[levels] * residuals, (LEVELS[levels] - 1) * residuals).sum())

    def average(self, terms: FloatArray) -> Forecast:
        """Return the weighted average of the quantiles, given the column's row of `Blend.terms`."""
        terms, cuts_tails = np.split(terms, [1 + self.quantiles.shape[1]])
        average = (self._cut_tails() if cuts_tails.any() else self)._average(terms).quantiles[:, 0]
        return Forecast(
            np.sort(self.codebook.unscale(average)), np.broadcast_to(LEVEL_WEIGHTS, average.shape)
        )

    def gain_from_cutting_tails(self, terms: FloatArray, truth: FloatArray) -> float:
        cut, whole = self._cut_tails()._average(terms), self._average(terms)
        return whole.pinball_loss(truth, TAIL_LEVELS) - cut.pinball_loss(truth, TAIL_LEVELS)

    def _average(self, terms: FloatArray) -> Self:
        weights = _stacking_weights(torch.tensor(terms[None]), torch.tensor(self.log_widths())).numpy()
        average = self._transform_back(weights @ self._transform(self.quantiles))
        # Where the experts agree, the clipping makes the value exact again.
        lowest, highest = self.quantiles.min(axis=1), self.quantiles.max(axis=1)
        return replace(self, quantiles=average.clip(lowest[:, None], highest[:, None]))

    def _cut_tails(self) -> Self:
        """Stop every prediction's tails where those of the narrowest expert end.

        The network leaves a trace of weight on every bin, so a row of small values would get an interval
        that reaches the large ones.
        """
        narrowest = 1 + self.log_widths(CUT_LEVELS)[:, 1:].argmin(axis=1)
        bounds = self.quantiles[np.arange(len(narrowest)), narrowest][:, None, CUT_LEVELS]  # (t, 1, 2)
        low = np.minimum(bounds[..., :1], self.quantiles[..., PINBALL_LEVELS[:1]])
        high = np.maximum(bounds[..., -1:], self.quantiles[..., PINBALL_LEVELS[-1:]])
        return replace(self, quantiles=self.quantiles.clip(low, high))

    def _transform(self, scaled: FloatArray) -> FloatArray:
        if not self.in_logs:
            return scaled
        if self.codebook.log_unit:
            return np.asarray(np.arcsinh(scaled / self.codebook.log_unit))
        return np.asarray(np.log(scaled.clip(min=self.codebook.atoms[0] * config.MIN_LOG_INPUT)))

    def _transform_back(self, transformed: FloatArray) -> FloatArray:
        if not self.in_logs:
            return transformed
        unit = self.codebook.log_unit
        return np.asarray(unit * np.sinh(transformed) if unit else np.exp(transformed))

    @property
    def _unit(self) -> float:
        return 1.0 if self.in_logs else self.codebook.baseline_error


@dataclass(frozen=True)
class Blend:
    """The stacking weights, of which the first in each row is the mixture's.

    Numbers get a weighted average of quantiles, in which a narrower prediction weighs more. Labels get a
    logarithmic pool: their frequencies, times each prediction's likelihood ratio to a power.
    """

    # (c, 1 + experts + 2) for numbers: the logits, the power of the narrowness, and 1 if the tails are cut.
    terms: FloatArray  # An older model lacks the last.
    in_logs: tuple[int, ...]  # the number columns that are averaged in logarithms
    powers: FloatArray | None  # (c, 1 + experts) for labels, if the experts predicted any

    @classmethod
    def fit(
        cls, data: TrainingData, mixtures: Sequence[Mixture], predictions: Predictions, number_experts: int
    ) -> Self:
        """Fit on the held-out cells, each of which counts once for each of the mixtures."""
        targets = data.held_out.targets
        truths, numbers, labels = {}, {}, {}
        for j, experts in predictions.items():
            codebook = data.codebooks[j]
            truths[j] = np.tile(data.training.values[targets.row[targets.column == j], j], len(mixtures))
            experts = [np.tile(expert, (len(mixtures), 1)) for expert in experts]
            if codebook.is_number:
                mixed = np.vstack([_mixture_quantiles(mixture, j, codebook) for mixture in mixtures])
                numbers[j] = StackedQuantiles.stack(codebook, mixed, experts, codebook.spans_magnitudes)
            else:
                mixed = np.vstack([_mixture_labels(mixture, j, codebook).weights for mixture in mixtures])
                labels[j] = _log_likelihood_ratios(codebook, [mixed, *experts])
        terms = _fit_terms(numbers, truths, len(data.codebooks), number_experts)
        logged = tuple(j for j in numbers if numbers[j].in_logs)
        # One column has few cells in its tails, so they decide together. Beside a point mass a tail is real.
        cuttable = [j for j in logged if not data.codebooks[j].point_masses.any()]
        gain = sum(numbers[j].gain_from_cutting_tails(terms[j], truths[j]) for j in cuttable)
        cuts_tails = np.isin(np.arange(len(terms)), cuttable) & (gain > 0)
        return cls(
            terms=np.column_stack([terms, cuts_tails]),
            in_logs=logged,
            powers=_fit_powers(labels, truths, data.codebooks) if labels else None,
        )

    def forecast(
        self, codebooks: Sequence[Codebook], mixture: Mixture, predictions: Predictions
    ) -> dict[int, Forecast]:
        forecasts = {}
        for j in sorted(set(mixture.column.tolist())):
            codebook = codebooks[j]
            if codebook.is_number:
                mixed = _mixture_quantiles(mixture, j, codebook)
                stacked = StackedQuantiles.stack(codebook, mixed, predictions[j], j in self.in_logs)
                forecasts[j] = stacked.average(self.terms[j])
                continue
            forecasts[j] = _mixture_labels(mixture, j, codebook)
            if self.powers is not None and j in predictions:
                ratios = _log_likelihood_ratios(codebook, [forecasts[j].weights, *predictions[j]])
                logits = (ratios * self.powers[j]).sum(axis=2) + np.log(codebook.counts)
                forecasts[j] = Forecast.of(codebook.atoms[None], softmax(logits, axis=1))
        return forecasts


def _stacking_weights(terms: Tensor, log_widths: Tensor) -> Tensor:  # (t, 1, 1 + experts)
    return (terms[:, :-1] - terms[:, -1:] * log_widths).softmax(1)[:, None]


def _fit_terms(
    stacked: Mapping[int, StackedQuantiles], truths: Mapping[int, FloatArray], columns: int, experts: int
) -> FloatArray:
    """Minimise twice the pinball loss, over terms that the columns share plus each column's own."""
    initial = torch.zeros(columns, 1 + experts + 1, dtype=torch.float64)
    initial[:, [0, -1]] = 1
    if not stacked:
        return initial.numpy()
    residuals = torch.tensor(
        np.concatenate([stacked[j].residuals(truths[j], PINBALL_LEVELS) for j in stacked])
    )
    log_widths = torch.tensor(np.concatenate([stacked[j].log_widths() for j in stacked]))
    column = torch.tensor(np.concatenate([np.full(len(truths[j]), j) for j in stacked]))
    levels = torch.tensor(LEVELS[PINBALL_LEVELS])
    shared, by_column = torch.zeros_like(initial[0]), torch.zeros_like(initial)
    optimizer = AdamW([shared, by_column], config.NUMBER_STACKING_LR, config.STACKING_STEPS)
    for _ in range(config.STACKING_STEPS):
        weights = _stacking_weights((initial + shared + by_column).index_select(0, column), log_widths)
        # Backpropagate by hand: to each level's residual, through the softmax, and to the terms.
        level_slope = (levels - ((weights @ residuals) < 0).double()) * (2 / len(levels))
        logit_slope = (weights * (level_slope @ residuals.mT))[:, 0]
        logit_slope -= weights[:, 0] * logit_slope.sum(1, keepdim=True)
        term_slope = torch.cat([logit_slope, -(logit_slope * log_widths).sum(1, keepdim=True)], 1)
        gradient = torch.zeros_like(by_column).index_add_(0, column, term_slope)
        shared_gradient = gradient.sum(0) + 2 * config.NUMBER_SHARED_L2 * shared
        optimizer.apply_gradients([shared_gradient, gradient + 2 * config.NUMBER_COLUMN_L2 * by_column])
    return (initial + shared + by_column).numpy()


def _log_likelihood_ratios(codebook: Codebook, probabilities: Sequence[FloatArray]) -> FloatArray:
    """Return (t, labels, 1 + experts): the log of each predicted probability over the label's frequency."""
    frequency = (codebook.counts / codebook.counts.sum())[:, None]
    return np.asarray(np.log(np.stack(probabilities, axis=2) / frequency + config.MIN_LIKELIHOOD_RATIO))


def _fit_powers(
    log_ratios: Mapping[int, FloatArray], truths: Mapping[int, FloatArray], codebooks: Sequence[Codebook]
) -> FloatArray:
    """Minimise the log loss, over powers that the columns share plus each column's own."""
    columns = list(log_ratios)
    experts = log_ratios[columns[0]].shape[2] - 1
    initial = np.array([config.NETWORK_LABEL_POWER, *[(1 - config.NETWORK_LABEL_POWER) / experts] * experts])
    examples = []
    for j in columns:
        is_known = ~np.isnan(truths[j])  # a shareable model lacks the rare labels
        examples.append(
            (log_ratios[j][is_known], truths[j][is_known].astype(int), np.log(codebooks[j].counts))
        )

    offsets = np.zeros((1 + len(columns), len(initial)))  # the shared ones, and then each column's
    l2 = np.array([config.LABEL_SHARED_L2, *[config.LABEL_COLUMN_L2] * len(columns)])[:, None]
    optimizer = AdamW([torch.from_numpy(offsets)], config.LABEL_STACKING_LR, config.STACKING_STEPS)
    for _ in range(config.STACKING_STEPS):
        gradient = 2 * l2 * offsets
        for i, (ratios, labels, log_counts) in enumerate(examples, 1):
            error = softmax(ratios @ (initial + offsets[0] + offsets[i]) + log_counts, axis=1)
            error[np.arange(len(error)), labels] -= 1
            gradient[[0, i]] += np.tensordot(error, ratios, 2)
        optimizer.apply_gradients([torch.from_numpy(gradient)])
    powers = np.tile(initial, (len(codebooks), 1))
    powers[columns] += offsets[1:]
    return np.asarray(powers + offsets[0])


def _mixture_quantiles(mixture: Mixture, column: int, codebook: Codebook) -> FloatArray:  # (t, LEVELS)
    bin_mass, atom, atom_mass = _select_column(mixture, column)
    bins, share_of_bin = torch.tensor(codebook.bins), torch.tensor(codebook.share_of_bin)
    indices = []
    for batch in torch.split(torch.arange(len(atom)), ATOMS_PER_BATCH // len(bins)):
        mass = bin_mass[batch].double().gather(1, bins.expand(len(batch), -1)).mul_(share_of_bin)
        cdf = mass.scatter_add_(1, atom[batch], atom_mass[batch].double()).cumsum_(1)
        indices.append(_searchsorted(cdf, torch.tensor(LEVELS) * cdf[:, -1:]).numpy())
    return np.asarray(codebook.atoms[np.concatenate(indices)])


def _mixture_labels(mixture: Mixture, column: int, codebook: Codebook) -> Forecast:
    bin_mass, atom, atom_mass = _select_column(mixture, column)
    if len(codebook.atoms) <= config.MAX_FORECAST_LABELS:
        mass = bin_mass[:, codebook.bins] * torch.tensor(codebook.share_of_bin)
        return Forecast.of(codebook.atoms[None], mass.scatter_add_(1, atom, atom_mass.double()).numpy())
    common = (-codebook.counts).argsort(kind="stable")[: config.MAX_FORECAST_LABELS]
    common_mass = bin_mass.numpy()[:, codebook.bins[common]] * codebook.share_of_bin[common]
    labels = np.hstack([np.broadcast_to(common, common_mass.shape), atom.numpy()])
    return Forecast.of(labels, np.hstack([common_mass, atom_mass.numpy()]))


def _select_column(mixture: Mixture, column: int) -> list[Tensor]:
    rows = (mixture.column == column).nonzero()[:, 0]
    return [part.index_select(0, rows).cpu() for part in (mixture.bin_mass, mixture.atom, mixture.atom_mass)]


def _searchsorted(ascending: Tensor, wanted: Tensor) -> Tensor:
    """Search each row for values up to its last. Having no branches, it takes half the time of PyTorch's."""
    indices = torch.zeros_like(wanted, dtype=torch.int64)
    size = ascending.shape[1]
    while size > 1:
        half = size // 2
        indices.add_(ascending[:, half - 1 :].gather(1, indices) < wanted, alpha=half)
        size -= half
    return indices
