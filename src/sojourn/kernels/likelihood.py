"""The likelihood of one edge, each user's own probability or rate integrated out.

Its two parameters are the level (the logit of the mean, or in continuous time its log) and the log
of the spread. A log spread of minus infinity is exactly the plain Markov chain.
"""

import math

import numpy as np

from sojourn.core.arrays import Floats
from sojourn.kernels.jit import kernel
from sojourn.kernels.special import log1p_ratio, log_rising

# The value; derivatives by level and by log spread; second ones by level, by both, by log spread.
Terms = tuple[float, float, float, float, float, float]


@kernel
def _beta_binomial(count: float, exposure: float, mean: float, rest: float, spread: float) -> Terms:
    """One factor of the paper's eq. 2. `rest` is 1 - mean, given apart to keep its precision."""
    misses = exposure - count
    hit = log_rising(spread / mean if spread else 0.0, count)
    miss = log_rising(spread / rest if spread else 0.0, misses)
    both = log_rising(spread, exposure)
    value = hit[0] + miss[0] - both[0]
    if count:
        value += count * math.log(mean)
    if misses:
        value += misses * math.log(rest)
    return (
        value,
        (count - hit[1]) * rest - (misses - miss[1]) * mean,
        hit[1] + miss[1] - both[1],
        hit[2] * rest * rest + miss[2] * mean * mean - mean * rest * (exposure - hit[1] - miss[1]),
        miss[2] * mean - hit[2] * rest,
        hit[2] + miss[2] - both[2],
    )


@kernel
def _gamma_poisson(
    count: float, exposure: float, mean: float, level: float, spread: float
) -> Terms:
    """One factor of the paper's eq. 5. `level` is the log of the mean."""
    expected = mean * exposure
    z = spread * expected
    q = 1 / (1 + z)
    ratio, excess = log1p_ratio(z)
    rising = log_rising(spread, count)
    cross = (expected - count) * z * q * q
    return (
        (count * level if count else 0.0) + rising[0] - (count * z + expected) * ratio,
        (count - expected) * q,
        rising[1] - count * z * q + expected * excess,
        -expected * (1 + spread * count) * q * q,
        cross,
        rising[2] + cross - expected * excess,
    )


@kernel
def edge_likelihood(
    counts: Floats,
    exposure: Floats,
    weights: Floats,
    design: Floats,
    coefficients: Floats,
    continuous: bool,
) -> tuple[Floats, Floats, Floats]:
    """Each row's log-likelihood, and the gradient and Hessian of their weighted sum.

    `design` is (rows, columns). `coefficients` is (2 * columns,): those of the level, then those of
    the log spread. Rows with no exposure count for nothing.
    """
    rows, columns = design.shape
    values = np.zeros(rows)
    gradient = np.zeros(2 * columns)
    hessian = np.zeros((2 * columns, 2 * columns))
    last_level = last_log_spread = mean = rest = spread = math.nan
    for row in range(rows):
        if exposure[row] == 0:
            continue
        level = log_spread = 0.0
        for i in range(columns):
            level += design[row, i] * coefficients[i]
            log_spread += design[row, i] * coefficients[columns + i]
        # Rows that share their parameters share the exponentials, which cost as much as the rest.
        if level != last_level or log_spread != last_log_spread:
            last_level, last_log_spread = level, log_spread
            mean, spread = math.exp(level), math.exp(log_spread)
            if not continuous:
                mean, rest = 1 / (1 + 1 / mean), 1 / (1 + mean)
        if continuous:
            terms = _gamma_poisson(counts[row], exposure[row], mean, level, spread)
        else:
            terms = _beta_binomial(counts[row], exposure[row], mean, rest, spread)
        values[row] = terms[0]
        for i in range(columns):
            weight = weights[row] * design[row, i]
            gradient[i] += weight * terms[1]
            gradient[columns + i] += weight * terms[2]
            for j in range(columns):
                pair = weight * design[row, j]
                hessian[i, j] += pair * terms[3]
                hessian[i, columns + j] += pair * terms[4]
                hessian[columns + i, j] += pair * terms[4]
                hessian[columns + i, columns + j] += pair * terms[5]
    return values, gradient, hessian
