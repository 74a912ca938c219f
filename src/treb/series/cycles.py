"""Find the periods of some series from their values, and the average shape of each cycle.

Arrays are (times, series), on a regular grid of times.
"""

import numpy as np
import scipy

from treb.util.arrays import BoolArray, FloatArray

MAX_PERIODS = 3
MIN_CYCLES = 2.5  # how often a period must fit into the series
CANDIDATES = 12  # the peaks of the autocorrelation that are tried as periods
MIN_CYCLE_Z = 4.5  # for the steps to depend on the phase, or for a line to stand out of their spectrum
MIN_EXPLAINED = 0.01  # of the steps' variance
# The shortest period is taken that explains this share of what the best does. The first may explain less,
# as a day does beside its week.
MIN_SHARE_OF_BEST, MIN_FIRST_SHARE_OF_BEST = 0.8, 0.5
SPIKE_STEPS = 6.0  # in mean steps, so that a few spikes make no cycle
FAR_LAG, MIN_SMOOTH_SHARE = 7, 0.05  # of the series, that differ clearly less at one step than at so many
BACKGROUND_FREQUENCIES = 101  # around a line of the spectrum
PROFILE_SHRINKAGE = 2.5  # a harmonic is dropped if its power is under this many times its sampling variance


def find_periods(values: FloatArray) -> tuple[int, ...]:
    """Return the periods in the order found, each from what the earlier ones leave over. NaN is a blank."""
    periods: list[int] = []
    while len(periods) < MAX_PERIODS and len(values) > 3 * MIN_CYCLES:
        steps = np.diff(values, axis=0)
        steps = steps - column_means(steps)
        steps = (steps / (column_means(np.abs(steps)) + 1e-12)).clip(-SPIKE_STEPS, SPIKE_STEPS)
        period = _next_period(steps, periods)
        if not period:
            break
        periods.append(period)
        shape = profile(interpolate(values), period, np.asarray(~np.isnan(values).all(axis=1)))
        values = values - shape[np.arange(len(values)) % period]
    return tuple(periods)


def has_dynamics(values: FloatArray, measures: int) -> BoolArray:
    """Return the measures whose cells grow less alike over time, or all of them if the series repeat.

    A group's series are adjacent. In rows that were merely sorted, only the sorted columns pass.
    """
    near, far = (column_means(np.abs(values[lag:] / 2 - values[:-lag] / 2)) for lag in (1, FAR_LAG))
    is_smooth = np.log((near + 1e-300) / (far + 1e-300)) < -MIN_CYCLE_Z / np.sqrt(len(values) + 400)
    is_smooth = is_smooth.reshape(-1, measures).mean(axis=0) > MIN_SMOOTH_SHARE
    return np.asarray(is_smooth | (not is_smooth.all() and bool(find_periods(values))))


def column_means(values: FloatArray) -> FloatArray:
    """Return the mean of each column's observed cells, or 0 if it has none."""
    return np.asarray(np.nansum(values, axis=0) / (~np.isnan(values)).sum(axis=0).clip(min=1))


def phase_totals(values: FloatArray, period: int) -> tuple[FloatArray, FloatArray]:
    """Return the sum and the count of the observed cells in each phase, as (period, series)."""
    padded = np.pad(values, ((0, -len(values) % period), (0, 0)), constant_values=np.nan)
    folded = padded.reshape(-1, period, values.shape[1])
    return np.nansum(folded, axis=0), (~np.isnan(folded)).sum(axis=0)


def profile(values: FloatArray, period: int, is_known: BoolArray) -> FloatArray:
    """Return the average cycle about a moving level, as (period, series).

    The values have no blanks, but a cycle is left out if few of its times are known.
    Each harmonic is shrunk by how much it varies between cycles, so that a smooth shape stays smooth.
    """
    level = scipy.ndimage.uniform_filter1d(values, period, axis=0, mode="nearest")
    start = min(period // 2, len(values) - 2 * period)  # the level is unsure near the ends
    cycles = (len(values) - start) // period
    folded = (values - level)[start : start + cycles * period].reshape(cycles, period, -1)
    known_share = is_known[start : start + cycles * period].reshape(cycles, period).mean(axis=1)
    harmonics = np.fft.rfft(folded[known_share >= np.sort(known_share)[-2] / 2], axis=1)
    cycles = len(harmonics)
    mean, variance = harmonics.mean(axis=0), harmonics.var(axis=0, ddof=1) / cycles
    if cycles < 10:  # a few cycles give a noisy variance, so neighbouring harmonics share theirs
        variance = scipy.ndimage.uniform_filter1d(variance, 5, axis=0, mode="nearest")
    kept = (1 - PROFILE_SHRINKAGE * variance / (np.abs(mean) ** 2 + 1e-30)).clip(min=0)
    kept[0] = 0
    return np.roll(np.fft.irfft(mean * kept, period, axis=0), start, axis=0)


def interpolate(values: FloatArray) -> FloatArray:
    """Fill each series' blanks along straight lines. A series with no value is 0."""
    filled, times = np.nan_to_num(values), np.arange(len(values))
    is_blank = np.isnan(values)
    for series in np.flatnonzero(is_blank.any(axis=0) & ~is_blank.all(axis=0)):
        known = ~is_blank[:, series]
        filled[:, series] = np.interp(times, times[known], values[known, series])
    return filled


def _next_period(steps: FloatArray, found: list[int]) -> int:
    """Return a period on whose phase the steps depend, or else a sharp line of their spectrum, or else 0."""
    size = scipy.fft.next_fast_len(4 * len(steps), real=True)
    power = np.square(np.abs(scipy.fft.rfft(np.nan_to_num(steps), size, axis=0))).sum(axis=1)
    possible = np.arange(2, int(len(steps) / MIN_CYCLES) + 1)
    possible = possible[(np.array(found, int)[:, None] % possible > 0).all(axis=0)]
    covariance = scipy.fft.irfft(power, size)
    peaks = possible[covariance[possible] > np.maximum(covariance[possible - 1], covariance[possible + 1])]
    peaks = peaks[(-covariance[peaks]).argsort()[:CANDIDATES]]
    multiples = [period * times for period in found[:1] for times in range(2, CANDIDATES + 1)]
    divisors = [round(peak / parts) for peak in peaks[:3] for parts in (2, 3, 4)]
    candidates = np.intersect1d([*peaks, *multiples, *divisors], possible).astype(int)
    explained = np.array([explained_by_phase(steps, period) for period in candidates])
    if explained.max(initial=0) > MIN_EXPLAINED:
        share = MIN_SHARE_OF_BEST if found else MIN_FIRST_SHARE_OF_BEST
        return int(candidates[explained >= share * explained.max()][0])

    # A long, smooth cycle, such as the seasons, is a small part of each step.
    height = power[1:] / (scipy.ndimage.median_filter(power[1:], BACKGROUND_FREQUENCIES) + 1e-300) * np.log(2)
    periods = np.round(size / np.arange(1, len(power))).astype(int)
    height *= np.isin(periods, possible) & (periods > 2 * max(found, default=2))
    return int(periods[height.argmax()]) if height.max() > np.log(len(steps)) + MIN_CYCLE_Z else 0


def explained_by_phase(steps: FloatArray, period: int) -> float:
    """Return the correlation between steps of the same phase, or 0 if chance could explain it."""
    (total, count), (squares, _), (fourths, _) = (
        phase_totals(each, period) for each in (steps, steps**2, (steps**2) ** 2)
    )
    products = (total**2 - squares).sum(axis=0)
    z = products / np.sqrt(2 * (squares**2 - fourths).sum(axis=0).clip(min=1e-12))
    if z.max() < MIN_CYCLE_Z + np.log(len(z)) / 2:
        return 0.0
    return float(products.sum() / (count * (count - 1)).sum() / np.nanmean(steps**2))
