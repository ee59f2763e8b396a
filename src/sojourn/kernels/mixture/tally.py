"""Adding up a user's lanes, and estimating the error of that sum from the same lanes.

Lanes are draws on a digital net, a quasi-random design. There the error of the mean is the one
Walsh coefficient of the lanes that cannot be seen. Probes are other coefficients that are expected
to be about as small, so their size stands in for it.
"""

from typing import NamedTuple

import numpy as np

from sojourn.core.arrays import Floats, Ints
from sojourn.kernels.jit import inline_kernel
from sojourn.kernels.lanes import Lanes, filled, lane_sum, load, store


class Tally(NamedTuple):
    """The running sums of one round of draws, and what is needed to estimate their error.

    "Everyone" is all the users of a query, and "users" are those of the current batch.
    """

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
    """The number of draws for each user in this round."""
    weight: float
    """The weight of this round's sums in `out`."""


@inline_kernel
def add_chance(tally: Tally, horizon: int, state: int, chance: Lanes) -> None:
    """Add one block's chances of being in `state` at a horizon to the current user's sums."""
    row = horizon * tally.emphasis.shape[1] + state
    store(tally.sums, row, load(tally.sums, row) + chance)


@inline_kernel
def finish_user(tally: Tally, user: int) -> None:
    """Move the current user's sums to `out`, add their squared error to `noise`, and reset."""
    horizons, states = tally.emphasis.shape
    probes, lanes = tally.probes.shape
    row = tally.rows[user]
    # Horizons err alike, so they share the probes out.
    per_horizon = (probes + horizons - 1) // horizons
    first_probe = 0
    probe_energy = binary_scatter = 0.0
    scatter = filled(tally.sums, 0.0)
    for horizon in range(horizons):
        for state in range(states):
            sums = load(tally.sums, horizon * states + state)
            share = tally.emphasis[horizon, state]
            store(tally.sums, horizon * states + state, 0.0)
            total = lane_sum(sums)
            tally.out[row, horizon, state] += tally.weight * total
            sums -= total * (1 / lanes)
            scatter += sums * sums * share
            binary_scatter += share * total * (tally.draws - total)
            for probe in range(first_probe, first_probe + per_horizon):
                signs = load(tally.probes, probe if probe < probes else probe - probes)
                probe_energy += share * np.float64(lane_sum(sums * signs)) ** 2
        first_probe = first_probe + per_horizon if first_probe + per_horizon < probes else 0
    if probes:
        noise = _squared_error(
            probe_energy / per_horizon, lane_sum(scatter), binary_scatter, tally.draws, states
        )
        tally.noise[row] += tally.weight**2 * noise


@inline_kernel
def _squared_error(
    probe_energy: float, scatter: float, binary_scatter: float, draws: int, states: int
) -> float:
    """Estimate the squared error, from the mean square of the probes and of all coefficients.

    These are `probe_energy` and `scatter`. `binary_scatter` measures how much the draws would vary
    if each were 0 or 1.

    The probes overstate it in two cases. The constants keep the result above the true error on
    graphs of 2 to 17 states, with shapes from 1e-4 up.
    """
    # First, where lanes vary much less than they would if each were 0 or 1.
    roughness = probe_energy * draws / max(binary_scatter, 1e-300)
    # Second, where probes are far below the average: a small net's error is then lower still.
    probe_share = (probe_energy / (scatter + 1e-300)) ** (128 / draws)
    least_share = 1 / 6 if states == 2 else 1 / 11
    return probe_energy * min(max(probe_share, 1.25 * roughness, least_share), 0.3 + roughness, 1)
