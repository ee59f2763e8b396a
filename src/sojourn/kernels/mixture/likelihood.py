"""The likelihood of a block of edges, each user's own probabilities or rate integrated out.

An edge's two parameters are the level (the logit of the mean, or in continuous time its log) and
the log of the spread. A spread of zero is exactly the plain Markov chain.

In discrete time a state's edges break a stick: each takes a share of the probability that the
earlier ones left. A lone stick is a block of one such edge.
"""

import math

import numpy as np

from sojourn.core.arrays import Floats
from sojourn.kernels.jit import inline_kernel, kernel
from sojourn.kernels.mixture.special import log1p_ratio, log_rising

# The value; derivatives by level and by log spread; second ones by level, by both, by log spread.
Terms = tuple[float, float, float, float, float, float]
_TERM_COUNT = 6
_VALUE, _BY_LEVEL, _BY_SPREAD, _BY_LEVEL_TWICE, _BY_BOTH, _BY_SPREAD_TWICE = range(_TERM_COUNT)


@inline_kernel
def _beta_binomial(count: float, exposure: float, mean: float, rest: float, spread: float) -> Terms:
    """Return the terms of one factor of the paper's eq. 2.

    `rest` is 1 - mean, given apart to keep its precision.
    """
    misses = exposure - count
    hit, hit_slope, hit_curvature = log_rising(spread / mean if spread else 0.0, count)
    miss, miss_slope, miss_curvature = log_rising(spread / rest if spread else 0.0, misses)
    total, total_slope, total_curvature = log_rising(spread, exposure)
    value = hit + miss - total
    if count:
        value += count * math.log(mean)
    if misses:
        value += misses * math.log(rest)
    return (
        value,
        (count - hit_slope) * rest - (misses - miss_slope) * mean,
        hit_slope + miss_slope - total_slope,
        hit_curvature * rest * rest
        + miss_curvature * mean * mean
        - mean * rest * (exposure - hit_slope - miss_slope),
        miss_curvature * mean - hit_curvature * rest,
        hit_curvature + miss_curvature - total_curvature,
    )


@inline_kernel
def _lone_stick(count: float, exposure: float, mean: float, rest: float, scale: float) -> Terms:
    """Return `_beta_binomial` with the scale, `1 / sqrt(alpha * beta)`, in place of the spread."""
    value, by_level, by_spread, by_level_twice, by_both, by_spread_twice = _beta_binomial(
        count, exposure, mean, rest, scale * math.sqrt(mean * rest)
    )
    # At a fixed scale, this is the slope of the log spread by the level.
    tilt = 0.5 - mean
    by_level_twice += tilt * (2 * by_both + tilt * by_spread_twice) - mean * rest * by_spread
    return (
        value,
        by_level + tilt * by_spread,
        by_spread,
        by_level_twice,
        by_both + tilt * by_spread_twice,
        by_spread_twice,
    )


@inline_kernel
def _gamma_poisson(count: float, exposure: float, mean: float, spread: float) -> Terms:
    """Return the terms of one factor of the paper's eq. 5."""
    expected = mean * exposure
    z = spread * expected
    q = 1 / (1 + z)
    ratio, excess = log1p_ratio(z)
    rising, rising_slope, rising_curvature = log_rising(spread, count)
    cross = (expected - count) * z * q * q
    return (
        (count * math.log(mean) if count else 0.0) + rising - (count * z + expected) * ratio,
        (count - expected) * q,
        rising_slope - count * z * q + expected * excess,
        -expected * (1 + spread * count) * q * q,
        cross,
        rising_curvature + cross - expected * excess,
    )


@kernel
def block_terms(tallies: Floats, parameters: Floats, continuous: bool) -> Floats:
    """Return (sets, terms, rows): each row's log-likelihood, gradient and lower half Hessian.

    `tallies` is (1 + edges, rows): exposure, then counts. `parameters` is (sets, 1 + edges, rows or
    1): the scale, then each edge's odds or rate. Derivatives are by their logarithms. Rows with no
    exposure count for nothing.

    The scale is the spread, except for a lone stick. Several edges make a Dirichlet row, in which a
    stick's spread is the row's over the mean length left.
    """
    size, rows = tallies.shape
    terms = np.zeros((len(parameters), 1 + size + size * (size + 1) // 2, rows))
    means, sticks = np.zeros(size), np.zeros((size, _TERM_COUNT))
    for set_index in range(len(parameters)):
        set_parameters, out = parameters[set_index], terms[set_index]
        for row in range(rows):
            column = min(row, set_parameters.shape[1] - 1)
            exposure = tallies[0, row]
            spread = set_parameters[0, column]
            reached = 0
            while exposure > 0 and reached < size - 1:
                reached += 1
                count, odds = tallies[reached, row], set_parameters[reached, column]
                if continuous:
                    stick = _gamma_poisson(count, exposure, odds, spread)
                else:
                    rest = 1 / (1 + odds)
                    means[reached] = mean = odds * rest if rest else 1.0
                    if size == 2:
                        stick = _lone_stick(count, exposure, mean, rest, spread)
                    else:
                        # A share that is certain cannot vary.
                        stick_spread = spread if mean * rest else 0.0
                        stick = _beta_binomial(count, exposure, mean, rest, stick_spread)
                    exposure = exposure - count
                    spread = spread * (1 + odds) if rest else 0.0
                for term in range(_TERM_COUNT):
                    sticks[reached, term] = stick[term]
            # The chain rule, backwards: a level moves the log spread of later sticks by its mean.
            value = slope = curvature = 0.0
            for edge in range(reached, 0, -1):
                mean = means[edge]
                hessian_row = 1 + size + edge * (edge + 1) // 2
                out[1 + edge, row] = sticks[edge, _BY_LEVEL] + mean * slope
                out[hessian_row, row] = cross = sticks[edge, _BY_BOTH] + mean * curvature
                for earlier in range(1, edge):
                    out[hessian_row + earlier, row] = means[earlier] * cross
                indirect = (1 - mean) * slope + mean * curvature
                out[hessian_row + edge, row] = sticks[edge, _BY_LEVEL_TWICE] + mean * indirect
                value += sticks[edge, _VALUE]
                slope += sticks[edge, _BY_SPREAD]
                curvature += sticks[edge, _BY_SPREAD_TWICE]
            out[0, row], out[1, row], out[1 + size, row] = value, slope, curvature
    return terms
