"""What a number's neighbours say of it, as the terms of a regression."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from treb.arrays import BoolArray, FloatArray, IntArray
from treb.engines.cells.neighbours import Around

LONGEST_REACH = 3  # a slope is carried no further than this many times the stretch that it was measured on
SMOOTHEST = 1e-3  # in standard deviations


@dataclass(frozen=True)
class Readings:
    """A table's number columns on one scale. Each array is (n, numbers)."""

    given: FloatArray  # NaN where blank
    expected: FloatArray  # by the network, from the rest of the row


@dataclass(frozen=True)
class Terms:
    base: FloatArray  # (t,) the interpolation, or without time the group's mean
    moves: FloatArray  # (t, moves) ways in which the cell may lie off the base
    difficulty: FloatArray  # (t, facts) what makes the error large
    alone: BoolArray  # (t,) where there is no neighbour

    @classmethod
    def of(
        cls,
        readings: Readings,
        axis: int,
        related: IntArray,
        shown: FloatArray,
        around: Around,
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
        jumps = _jumps(readings, related, shown, around.row, between) * (count > 0)[:, None]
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
        return cls(base, np.hstack(by_case), np.column_stack(difficulty), count == 0)


def _normalized(weights: FloatArray) -> FloatArray:
    return np.asarray(weights / weights.sum(axis=(1, 2), keepdims=True).clip(min=1e-300))


def _interpolating(around: Around) -> FloatArray:
    """Weights on the nearest row before and the nearest after."""
    weights = np.zeros(around.row.shape)
    weights[:, :, 0] = around.usable[:, :, 0] / (around.distance[:, :, 0] + 1e-9)
    return _normalized(weights)


def _extended(off: FloatArray, around: Around) -> FloatArray:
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
