"""How far a column's numbers may be from those that were worked out, judged by how they are written."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from treb.util.arrays import FloatArray

DOUBLE, SINGLE = 2e-14, 2e-7  # relative; many programs write doubles with 15 digits
SAMPLE = 500
NEARLY_ALL = 0.98
LONGEST_SCALE = 12  # whole numbers that take no more values are counts or codes, and were not rounded


@dataclass(frozen=True)
class Rounding:
    decimal: float = 0  # half of the last decimal
    digit: float = 0  # half of the last significant digit, of a number from 1 to 10
    noise: float = DOUBLE  # that of floats, relative

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, values: FloatArray) -> Self:
        distinct = np.unique(values[np.isfinite(values)][: 10 * SAMPLE])
        numbers = np.abs(distinct[distinct != 0][:: len(distinct) // SAMPLE + 1])
        if (numbers == np.rint(numbers)).all():
            return cls(0.5 * (len(distinct) > LONGEST_SCALE))
        doubles = _half_step(numbers, DOUBLE)
        is_single = doubles < 1e-5 and np.allclose(numbers.astype(np.float32), numbers, DOUBLE, 0)
        noise = SINGLE if is_single else DOUBLE
        return cls(_half_step(numbers, noise), _half_step(numbers / _decade(numbers), noise), noise)

    def error(self, numbers: Any) -> Any:
        written = np.maximum(self.decimal, self.digit * _decade(numbers)) if self.digit else self.decimal
        return written + self.noise * np.abs(numbers)

    @np.errstate(all="ignore")
    def applied(self, numbers: FloatArray) -> FloatArray:
        """As the column would have them written."""
        step = 2 * np.maximum(self.decimal, self.digit * _decade(numbers))
        numbers = np.where(step > 0, np.rint(numbers / step) / (1 / step), numbers)
        return numbers.astype(np.float32).astype(float) if self.noise == SINGLE else numbers

    def times(self, factor: float) -> Self:
        return type(self)(factor * self.decimal, factor * self.digit, self.noise)


@np.errstate(all="ignore")
def _decade(numbers: Any) -> Any:
    return 10.0 ** np.floor(np.log10(np.abs(numbers)))


def _half_step(numbers: FloatArray, noise: float) -> float:
    scales = 10.0 ** np.arange(16)
    scaled = numbers * scales[:, None]
    is_round = (np.abs(scaled - np.rint(scaled)) <= noise / 2 * scaled).mean(axis=1) >= NEARLY_ALL
    return float(0.5 / scales[is_round.argmax()]) if is_round.any() else 0.0
