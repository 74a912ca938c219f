"""The paper's split: shuffled, stratified, and 2,640 of every 20,640 rows to validate."""

import numpy as np

from treb.arrays import FloatArray, IntArray

VALIDATION_SHARE = 2_640 / 20_640
DECILES = np.arange(1, 10) / 10


def strata(values: FloatArray, is_label: bool) -> FloatArray:
    """A label is its own stratum, a number's is its decile, and the blanks make one more."""
    if is_label:
        return values
    deciles = np.nanquantile(values, DECILES, method="lower").searchsorted(values)
    return np.where(np.isnan(values), np.nan, deciles)


def split(row_strata: FloatArray, seed: int) -> tuple[IntArray, IntArray]:
    """Training rows and validation rows, each shuffled."""
    rows = len(row_strata)
    rng = np.random.default_rng(seed)
    shuffled = rng.permutation(rows)
    by_stratum = shuffled[row_strata[shuffled].argsort(kind="stable")]
    # Evenly spaced picks give every stratum its share to within a row, however rare it is.
    count = round(rows * VALIDATION_SHARE)
    validates = np.isin(shuffled, by_stratum[((np.arange(count) + 0.5) * rows / count).astype(int)])
    return shuffled[~validates], shuffled[validates]
