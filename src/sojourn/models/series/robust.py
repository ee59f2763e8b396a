"""What a series shows before any model: the size of its changes, its outliers and its jumps.

Each function takes `values` and `noise`, the variance of each value's measurement. That is infinite
where a value is missing.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sojourn.core.arrays import Bools, Floats

# In deviations: where a value begins to count less, and where a change is a jump.
_OUTLIER, _JUMP = 2.5, 4.0
# The usual scale counts as this many changes. No change counts for more than so many variances.
_PRIOR_CHANGES, _LARGEST_CHANGE = 2.0, 5.0
_LEAST_SCALE = 0.015
_SCALE_MEMORY = 400


def running_median(values: Floats, observed: Bools, width: int) -> Floats:
    """The median of the `width` observed values around each period."""
    if not observed.any():
        return np.zeros(len(values))
    kept = values[observed]
    width = min(width, len(kept))
    medians = np.median(sliding_window_view(kept, width), axis=1)
    return medians.take(np.cumsum(observed) - 1 - width // 2, mode="clip")


def change_scale(values: Floats, noise: Floats, usual: float) -> float:
    """How far the series moves in a period, beyond its noise. Few changes leave it `usual`."""
    observed = np.flatnonzero(np.isfinite(noise))[-_SCALE_MEMORY:]
    if len(observed) < 2:
        return usual
    squares = np.diff(values[observed]) ** 2 / 2
    noises = (noise[observed[1:]] + noise[observed[:-1]]) / 2
    # A slow wander can hide under the noise, so the scale never falls far below that.
    least = _LEAST_SCALE**2 + min(np.median(noises) / 12, usual**2)
    variance = max(2 * np.median(squares) - np.median(noises), least)
    for _ in range(3):
        weight = (variance / (variance + noises)) ** 2
        excess = np.minimum(squares, _LARGEST_CHANGE * (variance + noises)) - noises
        variance = max(weight @ excess / weight.sum(), least)
    share = weight.sum() / (weight.sum() + _PRIOR_CHANGES)
    return float(variance ** (share / 2) * usual ** (1 - share))


def find_breaks(values: Floats, noise: Floats, scale: float) -> tuple[Floats, Floats]:
    """(periods,) twice: the variances that excuse each outlier, and each jump of the level.

    An outlier is far from the median of the five values around it, and a jump is a large change in
    that median. The last value may be either, so it is taken as half of each.
    """
    observed = np.isfinite(noise)
    outliers, jumps = np.zeros((2, len(values)))
    kept, usual = values[observed], scale**2 + noise[observed]
    if len(kept) < 3:
        return outliers, jumps
    medians = np.median(sliding_window_view(np.pad(kept, 2, "edge"), 5), axis=1)
    if (medians[-1] - medians[-2]) ** 2 > _OUTLIER**2 * usual[-1]:
        medians[-1] = medians[-2:].mean()
    # A very noisy measurement, such as a count near zero, is skewed and far off by nature.
    is_precise = noise[observed] < 1
    excess = ((kept - medians) ** 2 / usual / _OUTLIER**2) ** 2 - 1
    outliers[observed] = usual * np.maximum(excess, 0) * is_precise
    changes = np.diff(medians, prepend=medians[0])
    jumps[observed] = np.maximum(changes**2 - _JUMP**2 * np.maximum(usual, np.roll(usual, 1)), 0)
    return outliers, jumps
