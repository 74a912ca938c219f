"""A first guess at every blank, from a few factors (probabilistic principal components)."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from treb.util.arrays import BoolArray, FloatArray

MOST_FACTORS, ROWS_PER_FACTOR = 24, 4
ROUNDS = 6
FOLDS, STRETCHES = 5, 2  # of the rows and of the columns, in the test
LEAST_NOISE = 1e-6


@dataclass(frozen=True)
class Factors:
    loadings: FloatArray  # (features, factors)
    centre: FloatArray  # (features,)
    noise: FloatArray  # (1,) the variance that the factors leave

    @classmethod
    def fitted(cls, z: FloatArray, speaks: BoolArray) -> Self:
        """Only the features that `speak` say where a row lies."""
        filled, most = np.nan_to_num(z), np.clip(len(z) // ROWS_PER_FACTOR, 1, MOST_FACTORS)
        # A few at first, or the weaker ones would settle on the errors of the first fills.
        for count in np.geomspace(1, most, ROUNDS)[:-1].round().astype(int):
            filled = np.where(np.isnan(z), cls.of(filled, count, speaks).guess(z, speaks)[0], z)
        return cls.of(filled, most, speaks)

    @classmethod
    def of(cls, filled: FloatArray, count: int, speaks: BoolArray) -> Self:
        """From complete rows."""
        centred, rows = filled - (centre := filled.mean(axis=0)), len(filled)
        sizes, scores = np.linalg.eigh((heard := centred[:, speaks]) @ heard.T / max(speaks.sum(), 1))
        noise = max(sizes[:-count].sum() / max(rows - count - 1, 1), LEAST_NOISE)
        shrunk = scores[:, -count:] * np.sqrt((1 - noise / sizes[-count:].clip(min=noise)) / rows)
        return cls(centred.T @ shrunk, centre, np.array([noise]))

    def tested(self, filled: FloatArray, speaks: BoolArray) -> FloatArray:
        """Each cell as such factors guess it in a new row, in which a whole stretch of columns is blank."""
        guess, stretch = np.zeros_like(filled), np.arange(len(speaks)) * STRETCHES // len(speaks)
        for fold in range(min(FOLDS, len(filled)) if len(filled) > 1 else 0):
            is_new = np.arange(len(filled)) % FOLDS == fold
            own = self.of(filled[~is_new], self.loadings.shape[1], speaks)
            for lacking in stretch == np.arange(STRETCHES)[:, None]:
                heard = own.loadings * (speaks & ~lacking)[:, None]
                system = heard.T @ heard + own.noise * np.eye(heard.shape[1])
                scores = np.linalg.solve(system, heard.T @ (filled[is_new] - own.centre).T).T
                guess[np.ix_(is_new, lacking)] = scores @ own.loadings[lacking].T + own.centre[lacking]
        return guess

    def guess(self, z: FloatArray, speaks: BoolArray) -> tuple[FloatArray, FloatArray]:
        """Each cell's mean and, for a blank, the variance that comes of not knowing its row's factors."""
        unheard, loadings = np.isnan(z) | ~speaks, self.loadings
        pull = np.where(unheard, 0, z - self.centre) @ loadings
        whole = loadings.T @ loadings + self.noise * np.eye(loadings.shape[1])
        doubt = np.zeros_like(z)
        for row, lacking in enumerate(unheard):
            lost = loadings[lacking]
            inverse = np.linalg.inv(whole - lost.T @ lost)
            pull[row], doubt[row, lacking] = inverse @ pull[row], (lost @ inverse * lost).sum(axis=1)
        return pull @ loadings.T + self.centre, self.noise * doubt.clip(min=0)
