"""Adding up a user's lanes, and gauging the error of that sum from the same lanes.

On a digital net, the error of the mean is the one Walsh coefficient of the lanes that cannot be
seen. Probes are others that are expected to be about as small, so their size stands in for it.
"""

from typing import NamedTuple

import numpy as np

from sojourn.core.arrays import Floats
from sojourn.kernels.jit import inline_kernel
from sojourn.kernels.lanes import Lanes, filled, lane_sum, load, store


class Tally(NamedTuple):
    draws: int
    sums: Floats
    """(horizons * states, lanes): one user's blocks so far. Zero between users."""
    probes: Floats
    """(probes, lanes) signs. There are none if the lanes are not draws."""
    emphasis: Floats
    """(horizons, states): the weight of each squared error."""
    out: Floats
    """(users, horizons, states): sums over lanes."""
    noise: Floats
    """(users,) the weighted squared error of those sums."""


@inline_kernel
def add(tally: Tally, index: int, state: int, chance: Lanes) -> None:
    row = index * tally.emphasis.shape[1] + state
    store(tally.sums, row, load(tally.sums, row) + chance)


@inline_kernel
def close(tally: Tally, user: int) -> None:
    count, states = tally.emphasis.shape
    probes, lanes = tally.probes.shape
    # Horizons err alike, so they share the probes out.
    each, first = (probes + count - 1) // count, 0
    probed, binary, scatter = 0.0, 0.0, filled(tally.sums, 0.0)
    for index in range(count):
        for state in range(states):
            sums, weight = load(tally.sums, index * states + state), tally.emphasis[index, state]
            store(tally.sums, index * states + state, 0.0)
            tally.out[user, index, state] = total = lane_sum(sums)
            sums -= total * (1 / lanes)
            scatter += sums * sums * weight
            binary += weight * total * (tally.draws - total)
            for probe in range(first, first + each):
                signs = load(tally.probes, probe if probe < probes else probe - probes)
                probed += weight * np.float64(lane_sum(sums * signs)) ** 2
        first = first + each if first + each < probes else 0
    if probes:
        tally.noise[user] = _gauge(probed / each, lane_sum(scatter), binary, tally.draws)


@inline_kernel
def _gauge(probed: float, scatter: float, binary: float, draws: int) -> float:
    """The squared error, from the mean square of the probes and that of all coefficients.

    The probes overstate it in two cases. The constants keep the result above the true error on
    graphs of 2 to 17 states, with shapes from 1e-4 up.
    """
    # Where they are far below the average, a small net's unseen coefficient is lower still.
    steep = max((probed / (scatter + 1e-300)) ** (128 / draws), 1 / 7)
    # Likewise where lanes vary much less than they would if each were 0 or 1.
    smooth = 0.3 + probed * draws / max(binary, 1e-300)
    return probed * min(steep, smooth, 1.0)
