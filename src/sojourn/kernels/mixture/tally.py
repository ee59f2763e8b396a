"""Adding up a user's lanes, and gauging the error of that sum from the same lanes.

On a digital net, the error of the mean is the one Walsh coefficient of the lanes that cannot be
seen. Probes are others that are expected to be about as small, so their size stands in for it.
"""

from typing import NamedTuple

import numpy as np

from sojourn.core.arrays import Floats, Ints
from sojourn.kernels.jit import inline_kernel
from sojourn.kernels.lanes import Lanes, filled, lane_sum, load, store


class Tally(NamedTuple):
    out: Floats
    """(everyone, horizons, states): weighted sums over lanes."""
    noise: Floats
    """(everyone,) the squared error of those sums."""
    emphasis: Floats
    """(horizons, states): the share of each sum in the noise."""
    probes: Floats
    """(probes, lanes) signs. There are none if the lanes are not draws."""
    sums: Floats
    """(horizons * states, lanes): one user's blocks so far. Zero between users."""
    rows: Ints
    """(users,) where each user of this batch is in `out`."""
    draws: int
    weight: float


@inline_kernel
def add(tally: Tally, index: int, state: int, chance: Lanes) -> None:
    row = index * tally.emphasis.shape[1] + state
    store(tally.sums, row, load(tally.sums, row) + chance)


@inline_kernel
def close(tally: Tally, user: int) -> None:
    count, states = tally.emphasis.shape
    (probes, lanes), row = tally.probes.shape, tally.rows[user]
    # Horizons err alike, so they share the probes out.
    each, first = (probes + count - 1) // count, 0
    probed, binary, scatter = 0.0, 0.0, filled(tally.sums, 0.0)
    for index in range(count):
        for state in range(states):
            sums, share = load(tally.sums, index * states + state), tally.emphasis[index, state]
            store(tally.sums, index * states + state, 0.0)
            total = lane_sum(sums)
            tally.out[row, index, state] += tally.weight * total
            sums -= total * (1 / lanes)
            scatter += sums * sums * share
            binary += share * total * (tally.draws - total)
            for probe in range(first, first + each):
                signs = load(tally.probes, probe if probe < probes else probe - probes)
                probed += share * np.float64(lane_sum(sums * signs)) ** 2
        first = first + each if first + each < probes else 0
    if probes:
        noise = _gauge(probed / each, lane_sum(scatter), binary, tally.draws, states)
        tally.noise[row] += tally.weight**2 * noise


@inline_kernel
def _gauge(probed: float, scatter: float, binary: float, draws: int, states: int) -> float:
    """The squared error, from the mean square of the probes and that of all coefficients.

    The probes overstate it in two cases. The constants keep the result above the true error on
    graphs of 2 to 17 states, with shapes from 1e-4 up.
    """
    # First, where lanes vary much less than they would if each were 0 or 1.
    rough = probed * draws / max(binary, 1e-300)
    # Second, where probes are far below the average: a small net's error is then lower still.
    steep = (probed / (scatter + 1e-300)) ** (128 / draws)
    return probed * min(max(steep, 1.25 * rough, 1 / 6 if states == 2 else 1 / 11), 0.3 + rough, 1)
