"""Kalman recursions for a series that is a level, a damped slope, a passing swing and noise.

The level is a random walk, to which the slope is added each period. The slope and the swing are
autoregressions that fade by the factors `damping` and `persistence`. The series is the level plus
the swing plus noise. An observation with infinite noise is missing.
"""

import math

import numpy as np

from sojourn.core.arrays import Floats
from sojourn.kernels.jit import inline_kernel, kernel

LEVEL, SLOPE, SWING, NOISE = range(4)
"""The parts of the state, and with NOISE the entries of `variances`. Those of the slope and the
swing are their stationary variances, and that of the level is of one period's change."""

_UNKNOWN_LEVEL = 100.0
# Likelihoods are Student's t, so that one jump does not decide between variances.
_FREEDOM = 6.0


@inline_kernel
def _start(variances: Floats, covariance: Floats) -> None:
    for row in range(3):
        for column in range(3):
            covariance[row, column] = variances[row] if row == column else 0.0
    covariance[LEVEL, LEVEL] = _UNKNOWN_LEVEL


@inline_kernel
def _observe(covariance: Floats, noise: float, gain: Floats) -> float:
    """Fill `gain`, update the state's covariance, and return the precision of the surprise."""
    for row in range(3):
        gain[row] = covariance[row, LEVEL] + covariance[row, SWING]
    precision = 1 / (gain[LEVEL] + gain[SWING] + noise)
    for row in range(3):
        for column in range(3):
            covariance[row, column] -= gain[row] * gain[column] * precision
    for row in range(3):
        gain[row] *= precision
    return precision


@inline_kernel
def _advance(covariance: Floats, variances: Floats, damping: float, persistence: float) -> None:
    """Take the state's covariance one period on."""
    for column in range(3):
        covariance[LEVEL, column] += covariance[SLOPE, column]
        covariance[SLOPE, column] *= damping
        covariance[SWING, column] *= persistence
    for row in range(3):
        covariance[row, LEVEL] += covariance[row, SLOPE]
        covariance[row, SLOPE] *= damping
        covariance[row, SWING] *= persistence
    covariance[LEVEL, LEVEL] += variances[LEVEL]
    covariance[SLOPE, SLOPE] += variances[SLOPE] * (1 - damping**2)
    covariance[SWING, SWING] += variances[SWING] * (1 - persistence**2)


@kernel
def filter_series(
    values: Floats,
    noise: Floats,
    jumps: Floats,
    weight: Floats,
    grid: Floats,
    damping: float,
    persistence: float,
) -> tuple[Floats, Floats, Floats]:
    """Filter one series under each row of `grid`, which is (candidates, 4) variances.

    `noise` and `jumps` are what each period adds to the variances of the noise and of the level's
    change. Returns each candidate's log-likelihood, in which periods count by `weight`, and the
    mean and the covariance of its state in the period after the last.
    """
    scores, means = np.zeros(len(grid)), np.zeros((len(grid), 3))
    covariances, gain = np.empty((len(grid), 3, 3)), np.empty(3)
    for candidate in range(len(grid)):
        variances, mean, covariance = grid[candidate], means[candidate], covariances[candidate]
        _start(variances, covariance)
        has_begun = False
        for period in range(len(values)):
            covariance[LEVEL, LEVEL] += jumps[period]
            precision = _observe(covariance, noise[period] + variances[NOISE], gain)
            surprise = values[period] - mean[LEVEL] - mean[SWING]
            if has_begun and precision > 0:
                misfit = (_FREEDOM + 1) * math.log1p(surprise**2 * precision / (_FREEDOM - 2))
                scores[candidate] += weight[period] * (math.log(precision) - misfit) / 2
            has_begun |= precision > 0
            for row in range(3):
                mean[row] += gain[row] * surprise
            mean[LEVEL] += mean[SLOPE]
            mean[SLOPE] *= damping
            mean[SWING] *= persistence
            _advance(covariance, variances, damping, persistence)
    return scores, means, covariances


@kernel
def solve_series(
    columns: Floats,
    noise: Floats,
    jumps: Floats,
    variances: Floats,
    damping: float,
    persistence: float,
) -> Floats:
    """Multiply each row of `columns`, (rows, periods), by the inverse of the series' covariance.

    This is de Jong's smoother: a filter forward, and then a pass back over its surprises.
    """
    periods = len(noise)
    gains, precisions, covariance = np.empty((periods, 3)), np.empty(periods), np.empty((3, 3))
    _start(variances, covariance)
    for period in range(periods):
        covariance[LEVEL, LEVEL] += jumps[period]
        precisions[period] = _observe(covariance, noise[period] + variances[NOISE], gains[period])
        _advance(covariance, variances, damping, persistence)

    solved = np.empty_like(columns)
    for row in range(len(columns)):
        level = slope = swing = 0.0
        for period in range(periods):
            surprise = columns[row, period] - level - swing
            solved[row, period] = surprise * precisions[period]
            slope += gains[period, SLOPE] * surprise
            level += gains[period, LEVEL] * surprise + slope
            slope *= damping
            swing = (swing + gains[period, SWING] * surprise) * persistence
        # Going back, the three hold what later periods say of each part of the state.
        level = slope = swing = 0.0
        for period in range(periods - 1, -1, -1):
            slope, swing = level + damping * slope, persistence * swing
            solved[row, period] -= (
                gains[period, LEVEL] * level
                + gains[period, SLOPE] * slope
                + gains[period, SWING] * swing
            )
            level += solved[row, period]
            swing += solved[row, period]
    return solved
