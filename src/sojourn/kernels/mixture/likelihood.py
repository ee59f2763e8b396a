"""The likelihood of a block of edges, each user's own probabilities or rate integrated out.

An edge's two parameters are the level (the logit of the mean, or in continuous time its log) and
the log of the spread. A spread of zero is exactly the plain Markov chain.
"""

import math

import numpy as np

from sojourn.core.arrays import Floats
from sojourn.kernels.jit import inline_kernel, kernel
from sojourn.kernels.mixture.special import log1p_ratio, log_rising

# The value; derivatives by level and by log spread; second ones by level, by both, by log spread.
Terms = tuple[float, float, float, float, float, float]


@inline_kernel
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


@inline_kernel
def _lone_stick(count: float, exposure: float, mean: float, rest: float, scale: float) -> Terms:
    """`_beta_binomial` in terms of `1 / sqrt(alpha * beta)`, in place of the spread."""
    value, level, spread, levels, both, spreads = _beta_binomial(
        count, exposure, mean, rest, scale * math.sqrt(mean * rest)
    )
    tilt = 0.5 - mean
    levels += tilt * (2 * both + tilt * spreads) - mean * rest * spread
    return value, level + tilt * spread, spread, levels, both + tilt * spreads, spreads


@inline_kernel
def _gamma_poisson(count: float, exposure: float, mean: float, spread: float) -> Terms:
    """One factor of the paper's eq. 5."""
    expected = mean * exposure
    z = spread * expected
    q = 1 / (1 + z)
    ratio, excess = log1p_ratio(z)
    rising = log_rising(spread, count)
    cross = (expected - count) * z * q * q
    return (
        (count * math.log(mean) if count else 0.0) + rising[0] - (count * z + expected) * ratio,
        (count - expected) * q,
        rising[1] - count * z * q + expected * excess,
        -expected * (1 + spread * count) * q * q,
        cross,
        rising[2] + cross - expected * excess,
    )


@kernel
def block_terms(tallies: Floats, parameters: Floats, continuous: bool) -> Floats:
    """(sets, terms, rows): each row's log-likelihood, its gradient and its Hessian's lower half.

    `tallies` is (1 + edges, rows): exposure, then counts. `parameters` is (sets, 1 + edges, rows or
    1): the scale, then each edge's odds or rate. Derivatives are by their logarithms. Rows with no
    exposure count for nothing.

    The scale is the spread, except for a lone stick. Several edges make a Dirichlet row, in which
    a stick's spread is the row's over the mean length left.
    """
    size, rows = tallies.shape
    terms = np.zeros((len(parameters), 1 + size + size * (size + 1) // 2, rows))
    means, sticks = np.zeros(size), np.zeros((size, 6))
    for index in range(len(parameters)):
        given, out = parameters[index], terms[index]
        for row in range(rows):
            at = min(row, given.shape[1] - 1)
            left, spread, reached = tallies[0, row], given[0, at], 0
            while left > 0 and reached < size - 1:
                reached += 1
                count, odds = tallies[reached, row], given[reached, at]
                if continuous:
                    stick = _gamma_poisson(count, left, odds, spread)
                else:
                    rest = 1 / (1 + odds)
                    means[reached] = mean = odds * rest if rest else 1.0
                    if size == 2:
                        stick = _lone_stick(count, left, mean, rest, spread)
                    else:
                        # A share that is certain cannot vary.
                        own = spread if mean * rest else 0.0
                        stick = _beta_binomial(count, left, mean, rest, own)
                    left, spread = left - count, spread * (1 + odds) if rest else 0.0
                for term in range(6):
                    sticks[reached, term] = stick[term]
            # The chain rule, backwards: a level moves the log spread of later sticks by its mean.
            value = slope = curvature = 0.0
            for edge in range(reached, 0, -1):
                mean, first = means[edge], 1 + size + edge * (edge + 1) // 2
                out[1 + edge, row] = sticks[edge, 1] + mean * slope
                out[first, row] = cross = sticks[edge, 4] + mean * curvature
                for earlier in range(1, edge):
                    out[first + earlier, row] = means[earlier] * cross
                bend = (1 - mean) * slope + mean * curvature
                out[first + edge, row] = sticks[edge, 3] + mean * bend
                value += sticks[edge, 0]
                slope += sticks[edge, 2]
                curvature += sticks[edge, 5]
            out[0, row], out[1, row], out[1 + size, row] = value, slope, curvature
    return terms
