"""Stratified draws from Beta and Gamma distributions, one to a lane.

A distribution is cut into strata of equal probability, and each draw stands for one stratum. Their
values are interpolated from `strata_table`, and `digital_net` deals them out to the lanes.
"""

import math

import numpy as np

from sojourn.core.arrays import Array, Floats, Keys
from sojourn.kernels.hashing import mix
from sojourn.kernels.jit import inline_kernel, kernel
from sojourn.kernels.lanes import WIDE, exp_and_expm1, filled, lane_sum, load, store

# The table's grid, over log a and log(b / a) for Beta(a, b) with a <= b. Past its ends, strata in
# units of the logit's deviation no longer change. A Gamma distribution is the limit of large b.
LOWEST_LOG_SHAPE = -10.0
SHAPE_STEP = 0.5
SHAPES = 31
RATIO_STEP = 0.25
RATIOS = 41

# Straight lines between the table's points bias a probability by up to 1e-3. Only nets this large
# could notice, so only they pay for cubics.
_CUBIC_DRAWS = 512


@inline_kernel
def _stencil(position: float, size: int, weights: Floats) -> int:
    """Set Lagrange `weights` for the points round `position`, and return the first of them."""
    position = min(max(position, 0.0), size - 1.0)
    order = len(weights)
    first = min(max(int(position) + 1 - order // 2, 0), size - order)
    x = position - first
    if order == 2:
        weights[0], weights[1] = 1 - x, x
    else:
        weights[0], weights[1] = (1 - x) * (x - 2) * (x - 3) / 6, x * (x - 2) * (x - 3) / 2
        weights[2], weights[3] = x * (1 - x) * (x - 3) / 2, x * (x - 1) * (x - 2) / 6
    return first


@kernel
def draw_factors(
    mean: Floats,
    spread: Floats,
    continuous: bool,
    key: Keys,
    seed: np.uint64,
    table: Floats,
    net: Array,
    strata: Floats,
    factors: Floats,
) -> None:
    """Fill `factors` (users, edges, blocks, lanes): a draw's rate, or odds, over its mean's.

    `mean` and `spread` are (users, edges), as in `Mixing`. A user's draws depend on their `key` and
    the `seed`.

    `table` is (SHAPES, RATIOS, blocks, lanes), `net` (edges, blocks * lanes) gives each lane its
    stratum, and `strata` (edges, blocks, lanes) is scratch space.
    """
    edges, blocks = strata.shape[:2]
    draws = blocks * WIDE
    ordered, shuffled = strata.ravel(), factors.ravel()
    order = 4 if draws >= _CUBIC_DRAWS else 2
    shape_weights, ratio_weights = np.empty(order), np.empty(order)
    # The mean and spread for which each edge's strata were last computed.
    cached = np.zeros((edges, 2))
    for user in range(len(mean)):
        for edge in range(edges):
            # Users who never reached a state are alike there, and the last one's strata will do.
            unchanged = (
                cached[edge, 0] == mean[user, edge] and cached[edge, 1] == spread[user, edge]
            )
            if unchanged or spread[user, edge] == 0:
                continue
            cached[edge, 0], cached[edge, 1] = mean[user, edge], spread[user, edge]
            share = 0.0 if continuous else mean[user, edge]
            lesser = 1.0 if continuous else max(min(share, 1 - share), 1e-300)
            odds = 0.0 if continuous else lesser / (1 - lesser)
            inverse_a = min(spread[user, edge] / lesser, math.exp(-LOWEST_LOG_SHAPE))
            inverse_b = inverse_a * odds
            deviation = math.sqrt(inverse_a * (1 + inverse_a) + inverse_b * (1 + inverse_b))
            if share > 0.5:
                deviation = -deviation
            row = _stencil(
                (-math.log(inverse_a) - LOWEST_LOG_SHAPE) / SHAPE_STEP, SHAPES, shape_weights
            )
            column = _stencil(-math.log(odds + 1e-300) / RATIO_STEP, RATIOS, ratio_weights)

            taken = untaken = filled(table, 0.0)
            for block in range(blocks):
                logit = filled(table, 0.0)
                for i in range(order):
                    for j in range(order):
                        point = (row + i) * RATIOS + column + j
                        logit += load(table, point * blocks + block) * (
                            shape_weights[i] * ratio_weights[j]
                        )
                factor, _ = exp_and_expm1(logit * deviation)
                store(strata, edge * blocks + block, factor)
                weight = 1 / (factor * share + (1 - share))
                taken += factor * weight
                untaken += weight
            # Restore the mean by scaling odds: unlike shares, that keeps 0 at 0 and 1 at 1.
            correction = lane_sum(untaken) / lane_sum(taken)
            for block in range(edge * blocks, (edge + 1) * blocks):
                store(strata, block, load(strata, block) * correction)

        # Each user gets their own digital shift of the net, so that errors cancel in totals.
        stream = mix(key[user] ^ mix(seed))
        for edge in range(edges):
            if spread[user, edge] == 0:
                for block in range(blocks):
                    store(factors, (user * edges + edge) * blocks + block, 1.0)
                continue
            shift = mix(stream + np.uint64(edge)) & np.uint64(draws - 1)
            source, target = np.uint64(edge * draws), np.uint64((user * edges + edge) * draws)
            for lane in range(np.uint64(draws)):
                shuffled[target + lane] = ordered[source + (net[edge, lane] ^ shift)]
