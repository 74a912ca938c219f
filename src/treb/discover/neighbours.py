"""Measure how much a cell's neighbours add to its own row.

Each cell is predicted from the rest of its row, by a leave-one-out ridge regression on ranks. The *gain* of
some links is the share of the remaining error that the cell's neighbours explain. Those are the nearest rows
in time, or else the other rows of its group.
"""

from collections.abc import Collection, Hashable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from treb.engines.features import Features, minority_counts
from treb.engines.links import Links
from treb.engines.missingness import MIN_Z
from treb.series.cycles import explained_by_phase, find_periods
from treb.series.grid import Grid
from treb.table.keys import is_constant_within
from treb.table.schema import Schema
from treb.util.arrays import BoolArray, FloatArray, IntArray
from treb.util.statistics import average_ranks, correlation_z_scores, leave_one_out_ridge

MIN_POOLED_Z, MIN_COLUMN_Z = 3.5, 4.5  # of the correlation with neighbours: in all columns, or in the best
MIN_ROBUST_Z = 2.0  # in that column, by a standard error that a few rare values cannot shrink
ALIKE_ROWS_DISCOUNT = 0.7  # the share of those z-scores that is needed once neighbours are clearly alike
MAX_CORRELATION = 0.99995  # beyond which a row's own cells determine a column
MIN_MINORITY_ROWS = 5  # on each side of a feature's mean, for it to be tested
MIN_CYCLE_GAIN, MIN_CYCLE_ROWS = 0.05, 60  # for a time that only its cycles show
MIN_R2_FOR_EMPTY_ROWS = 0.3  # that neighbours must explain alone, if a row with no cells is to be filled

# Limits on the work.
MAX_TESTED_CELLS = 150_000
MAX_PREDICTORS = 48


@dataclass(frozen=True)
class NeighbourTest:
    """Features of the columns to fill. Each matrix is (rows, features), and is 0 for a blank."""

    z: FloatArray
    residuals: FloatArray
    is_observed: BoolArray
    names: list[Hashable]  # of the column that each feature comes from
    column_count: int  # over which a gain is averaged
    has_predictors: bool

    @classmethod
    def fit(cls, schema: Schema, values: FloatArray, only_blank_columns: bool) -> Self:
        """Regress the columns on their own rows, the blankest first. If none has a blank, all are tested."""
        is_label = [variable.labels > 0 for variable in schema.variables]
        ranks = np.where(is_label, values, average_ranks(values))
        features = Features.fit(ranks, schema.variables)
        z = features(ranks)

        blanks = np.array([column.blanks if column.predicted else -1 for column in schema.engine_columns])
        is_tested = blanks > 0 if only_blank_columns and blanks.max() > 0 else blanks >= 0
        count = MAX_TESTED_CELLS // len(z)
        targets = np.flatnonzero(is_tested[features.column] & (minority_counts(z) >= MIN_MINORITY_ROWS))
        targets = targets[(-blanks[features.column[targets]]).argsort(kind="stable")[:count]]
        names = [schema.engine_columns[index].name for index in features.column[targets]]

        is_observed, z = ~np.isnan(z[:, targets]), np.nan_to_num(z)
        observed, predicted = z[:, targets], _predict_from_own_rows(z, features.column, targets, is_observed)
        # Where a row's own cells determine a column, its residuals are only the ridge's shrinkage.
        norms = np.linalg.norm(observed, axis=0) * np.linalg.norm(predicted, axis=0)
        residuals = (observed - predicted) * ((observed * predicted).sum(axis=0) <= MAX_CORRELATION * norms)
        return cls(observed, residuals, is_observed, names, len(set(names)), len(schema.engine_columns) > 1)

    def without(self, names: Collection[Hashable]) -> Self:
        """Leave out some columns, which then count as gaining nothing."""
        kept = [index for index, name in enumerate(self.names) if name not in names]
        z, residuals, is_observed = self.z[:, kept], self.residuals[:, kept], self.is_observed[:, kept]
        names = [self.names[index] for index in kept]
        return replace(self, z=z, residuals=residuals, is_observed=is_observed, names=names)

    def without_means(self, group: IntArray) -> Self:
        """Centre the features and their residuals within each group."""
        weights = self.is_observed / _group_sums(self.is_observed, group).clip(min=1)
        z, residuals = (each - weights * _group_sums(each, group) for each in (self.z, self.residuals))
        return replace(self, z=z, residuals=residuals)

    def constant_columns(self, group: IntArray) -> set[Hashable]:
        varying = (name for i, name in enumerate(self.names) if not self._is_constant_within(i, group))
        return set(self.names).difference(varying)

    def gain(self, links: Links, interpolate: bool = False) -> float:
        """Return the mean share of the error that the neighbours remove, or 0 if it is not significant."""
        if not self.names:
            return 0
        neighbours, neighbour_residuals, has_neighbour = self._neighbour_means(links, interpolate)
        significance = max(_significance(self.residuals, each) for each in (neighbours, neighbour_residuals))
        if significance <= ALIKE_ROWS_DISCOUNT or max(significance, _significance(self.z, neighbours)) <= 1:
            return 0

        # A residual is regressed on the neighbours' residuals, and on their distance from the prediction.
        distances = (neighbours - self.z + self.residuals) * has_neighbour
        design = np.stack([neighbour_residuals.T, distances.T], axis=1)  # (features, 2, rows)
        gram, cross = design @ design.transpose(0, 2, 1), design @ self.residuals.T[..., None]
        explained = (np.linalg.solve(gram + np.eye(2), cross) * cross).sum(axis=(1, 2))
        total = np.square(self.residuals).sum(axis=0)
        explained -= 4 * total / self.is_observed.sum(axis=0)  # what chance explains
        column = [self.names.index(name) for name in self.names]
        r2 = np.bincount(column, explained) / np.bincount(column, total).clip(min=1e-9)
        return float(np.sum(1 - np.sqrt(1 - r2.clip(0, 1))) / self.column_count)

    def informs_real_blanks(self, links: Links) -> bool:
        """Return whether cells still resemble their neighbours when they have only those of a real blank.

        In a long gap those are far off, and a blank group has none.
        """
        if not self.has_predictors:
            return True  # there is no row to fall back on
        neighbours, neighbour_residuals, _ = self._neighbour_means(links, like_blanks=True)
        pairs = [(self.z, neighbours), (self.residuals, neighbours), (self.residuals, neighbour_residuals)]
        return any(_significance(values, other) > 1 for values, other in pairs)

    def cycle_gain(self, links: Links) -> float:
        """Return the share of the error that the phase of a cycle removes."""
        is_possible = links.time is not None and self.names and len(self.z) >= MIN_CYCLE_ROWS
        if not is_possible or not (grid := Grid.long(links, len(self.names))):
            return 0
        residuals = grid.lay_out(np.where(self.is_observed, self.residuals, np.nan))
        steps = np.diff(residuals, axis=0)
        explained = max((explained_by_phase(steps, period) for period in find_periods(residuals)), default=0)
        return float(1 - np.sqrt(1 - np.clip(explained, 0, 1)))

    def predicts_empty_rows(self, links: Links) -> bool:
        """Return whether the neighbours or a cycle say much about a row without any of its own cells."""
        neighbours, _, _ = self._neighbour_means(links)
        squares = np.square(self.z).sum(axis=0) * np.square(neighbours).sum(axis=0)
        r2 = (self.z * neighbours).sum(axis=0).clip(min=0) ** 2 / squares.clip(min=1e-9)
        return not self.names or r2.mean() > MIN_R2_FOR_EMPTY_ROWS or self.cycle_gain(links) > MIN_CYCLE_GAIN

    def _neighbour_means(
        self, links: Links, interpolate: bool = False, like_blanks: bool = False
    ) -> tuple[FloatArray, FloatArray, BoolArray]:
        """Return the mean feature and residual of each observed cell's neighbours, and whether it has any.

        With `interpolate`, the nearer neighbour in time weighs more. With `like_blanks`, a cell has only the
        neighbours that some blank of its column has.
        """
        matrices = self.z, self.residuals
        if links.time is None:
            totals = _group_sums(self.is_observed, links.group) - self.is_observed
            if like_blanks:
                totals *= np.take_along_axis(totals > 0, self._stand_ins(totals > 0, links.group), 0)
            sums = [_group_sums(each, links.group) - each for each in matrices]
        else:
            sides = np.array(links.nearest(self.is_observed))  # (before and after, rows, features)
            if like_blanks:
                distances = np.abs(links.position[sides] - links.position[:, None])
                distances[sides < 0] = len(self.z)
                stand_ins = self._stand_ins((distances == 1).any(axis=0), links.group)
                farther = _neighbours_at(np.take_along_axis(distances, stand_ins[None], 1), sides, links)
                sides = np.where(stand_ins == np.arange(len(self.z))[:, None], sides, farther)
            weights = (sides >= 0).astype(float)
            if interpolate:
                time = np.nan_to_num(links.time) / 2  # so that no distance overflows
                shortest = np.diff(np.unique(time)).min(initial=np.inf)
                weights /= np.abs(time[sides] - time[:, None]).clip(min=shortest)
            cells = sides * len(self.names) + np.arange(len(self.names))
            totals = weights.sum(axis=0)
            sums = [(weights * each.take(cells)).sum(axis=0) for each in matrices]
        has_neighbour = self.is_observed & (totals > 0)
        scale = has_neighbour / np.where(has_neighbour, totals, 1)
        return sums[0] * scale, sums[1] * scale, has_neighbour

    def _stand_ins(self, has_neighbour: BoolArray, group: IntArray) -> IntArray:
        """Pair each cell with a blank of its column, if those more often lack a neighbour, or with itself."""
        is_blank, rng = ~self.is_observed, np.random.default_rng(0)
        blanks, rate = is_blank.sum(axis=0), has_neighbour.mean(axis=0)
        shortfall = blanks * rate - (has_neighbour & is_blank).sum(axis=0)
        standard_error = np.sqrt(blanks * rate * (1 - rate) * self.is_observed.mean(axis=0))
        rows: IntArray = np.indices(is_blank.shape)[0]
        for index in np.flatnonzero(shortfall > MIN_Z * standard_error + 1).tolist():
            # A group that lacks its constant has no neighbours, but still gains by getting one fill for all.
            if not self._is_constant_within(index, group):
                rows[:, index] = rng.choice(np.flatnonzero(is_blank[:, index]), len(rows))
        return rows

    def _is_constant_within(self, index: int, group: IntArray) -> bool:
        return is_constant_within(np.where(self.is_observed[:, index], self.z[:, index], np.nan), group)


def _predict_from_own_rows(
    z: FloatArray, source: IntArray, targets: IntArray, is_observed: BoolArray
) -> FloatArray:
    """Predict each observed cell of the target features from the row's other columns, by leave-one-out."""
    predicted = np.zeros(is_observed.shape)
    strength = correlation_z_scores(z, z[:, targets])
    for column in np.unique(source[targets]):
        own, others = np.flatnonzero(source[targets] == column), np.flatnonzero(source != column)
        predictors = others[(-strength[others][:, own].max(axis=1)).argsort()[:MAX_PREDICTORS]]
        rows = np.flatnonzero(is_observed[:, own[0]])
        x, y = z[rows][:, predictors], z[np.ix_(rows, targets[own])]
        intercept = np.full(len(rows), 100.0)  # large, so that it is hardly shrunk
        design = np.column_stack([x - x.mean(axis=0), intercept])
        predicted[np.ix_(rows, own)] = leave_one_out_ridge(design, y, penalty=design.shape[1])
    return predicted


def _neighbours_at(distances: IntArray, nearest: IntArray, links: Links) -> IntArray:
    """Return each cell's nearest neighbours that are at least so many rows away, or -1.

    The shorter distance goes to the side with more room, so that a cell at either end can stand for a blank.
    """
    position, (first, last) = links.position[:, None], (end[:, None] for end in links.series)
    skipped = np.sort(distances, axis=0) - 1
    skipped = np.where(position - first >= last - position, skipped, skipped[::-1])
    # From the end of its series, a row has no neighbour beyond.
    starts = np.array([np.maximum(position - skipped[0], first), np.minimum(position + skipped[1], last)])
    return np.take_along_axis(nearest, links.order[starts], 1)


def _group_sums(values: FloatArray | BoolArray, group: IntArray) -> FloatArray:
    """Return each cell's sum of its column over its group."""
    cells = group[:, None] * values.shape[1] + np.arange(values.shape[1])
    return np.asarray(np.bincount(cells.ravel(), values.ravel())[cells])


def _significance(values: FloatArray, neighbours: FloatArray) -> float:
    """Return the z-score of the values' correlation with their neighbours, as a multiple of that needed."""
    products = values * neighbours
    pairs = (products != 0).sum(axis=0).clip(min=1)
    # The variances are doubled, because each pair of rows is counted from both sides.
    error = np.sqrt(2 * np.square(values).sum(axis=0) * np.square(neighbours).sum(axis=0) / pairs)
    scores = products / error.clip(min=1e-9)
    column_z, by_row = scores.sum(axis=0), scores.sum(axis=1)
    robust_z = column_z / np.sqrt(2 * np.square(scores).sum(axis=0)).clip(min=1e-9)
    pooled_z = by_row.sum() / max(np.sqrt(2 * np.square(by_row).sum()), 1e-9)
    best_column = np.minimum(column_z / MIN_COLUMN_Z, robust_z / MIN_ROBUST_Z).max()
    return float(max(best_column, pooled_z / MIN_POOLED_Z))
