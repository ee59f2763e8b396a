"""The tables behind stratified sampling: each stratum's value, and which lane takes it.

`sojourn.kernels.mixture.strata` draws from them.
"""

from functools import cache, lru_cache

import numpy as np

from sojourn.core.arrays import Array, Floats
from sojourn.kernels.lanes import WIDE, empty_lanes
from sojourn.kernels.mixture.strata import LOWEST_LOG_SHAPE, RATIO_STEP, RATIOS, SHAPE_STEP, SHAPES

# The cells into which a density is cut, to integrate it.
_CELLS = 384
# The random linear maps from which each row of a net is chosen.
_CANDIDATES = 4096
_PROBES = 16


@cache
def strata_table(draws: int) -> Floats:
    """Equal-probability strata of Beta(a, b), as logits less log(a / b), in rough deviations.

    The table is (SHAPES, RATIOS, blocks, lanes), with `draws` strata in the last two axes.

    On that scale they vary slowly and have a limit in every direction, so a small table serves all
    shapes. A stratum is its median; the last is its mean if that is larger, because with a small
    shape it holds most of the distribution's mean.
    """
    table = empty_lanes(SHAPES, RATIOS, draws // WIDE, dtype=np.float32)
    medians = (np.arange(draws) + 0.5) / draws
    ratio = np.exp(RATIO_STEP * np.arange(RATIOS))[:, None]
    for row, strata in enumerate(table.reshape(SHAPES, RATIOS, draws)):
        a = np.exp(LOWEST_LOG_SHAPE + SHAPE_STEP * row)
        b = a * ratio
        deviation = np.sqrt((1 + a) / a**2 + (1 + b) / b**2)
        # Points crowd round the mode, where the density bends, and thin out along its tails.
        core = np.minimum(deviation, 1)
        reach = np.arcsinh(14 * deviation / core) * np.linspace(-1, 1, 2 * _CELLS + 1)
        ends, offset = core * np.sinh(reach[:, ::2]), core * np.sinh(reach[:, 1::2])
        logit = offset - np.log(ratio)
        log_rest = -np.maximum(logit, 0) - np.log1p(np.exp(-np.minimum(np.abs(logit), 50)))
        log_density = a * logit + (a + b) * log_rest
        log_density -= log_density.max(axis=1, keepdims=True)
        mass = np.exp(np.maximum(log_density, -50)) * np.diff(ends)
        mass /= mass.sum(axis=1, keepdims=True)
        cumulative = mass.cumsum(axis=1)
        for column in range(RATIOS):
            strata[column] = np.interp(medians, cumulative[column], ends[column, 1:])
        last_stratum_mass = np.clip(cumulative - (1 - 1 / draws), 0, mass)
        taken = (last_stratum_mass * np.exp(np.maximum(logit + log_rest, -50))).sum(axis=1)
        untaken = (last_stratum_mass * np.exp(np.maximum(log_rest, -50))).sum(axis=1)
        strata[:, -1] = np.maximum(strata[:, -1], np.log(taken / untaken * ratio[:, 0]))
        strata /= deviation
    return table


@lru_cache(maxsize=64)
def digital_net(edges: int, draws: int) -> tuple[Array, Floats]:
    """Return the net, (edges, draws) uint16, and the probes (probes, lanes) of its error.

    Each row of the net is a permutation, and together they fill the cube evenly. Like Sobol points,
    each row is a linear map of the lane's bits. Choosing each map in turn to minimise the mean
    squared error under a random digital shift suits so few points better.
    """
    # The legacy generator's stream is frozen, so forecasts do not change with NumPy's version.
    columns = np.random.RandomState(0).randint(1, draws, (draws.bit_length() - 1, _CANDIDATES, 1))
    maps = np.zeros((_CANDIDATES, 1), np.uint16)
    for column in columns.astype(np.uint16):
        maps = np.hstack([maps, maps ^ column])
    maps = maps[maps[:, 1:].all(axis=1)]
    # The Walsh kernel of a function with one derivative, times 6 * draws to make it whole.
    octave = np.array([1 << stratum.bit_length() >> 1 for stratum in range(draws)])
    overlap = (draws - 3.0 * octave)[maps]
    net = np.empty((edges, draws), np.uint16)
    crowding = np.ones(draws)
    importance = min(0.5, 2 / max(edges, 1))
    for row in net:
        # Whole numbers add up exactly in any order, so every machine breaks ties alike.
        best = np.argmin(overlap @ np.rint(crowding * 2**20))
        row[:] = maps[best]
        crowding *= 1 + importance * overlap[best] / draws
    walsh = (-1.0) ** np.bitwise_count(np.arange(1, WIDE)[:, None] & np.arange(WIDE))
    energy = walsh @ np.rint(crowding * 2**20).reshape(-1, WIDE).sum(axis=0)
    probes = empty_lanes(_PROBES, dtype=np.float32)
    probes[:] = walsh[np.argsort(energy, kind="stable")[:_PROBES]]
    return net, probes
