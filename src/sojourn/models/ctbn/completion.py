"""Filling in the hidden parts of many users' paths, exactly where the joint space is small."""

import numpy as np

from sojourn.core.arrays import Bools, Floats, Ints, Keys
from sojourn.core.observations import HOLD, JUMP, Observations
from sojourn.models.ctbn.exact import posterior_paths
from sojourn.models.ctbn.network import Network

EXACT_STATES = 200
"""Above this many joint states, Gibbs sweeps cost less than exact draws."""

_FIRST_SWEEPS = 40
_SWEEPS = 5
"""Gibbs sweeps from a fresh start, and from an earlier path."""


def is_small(network: Network) -> bool:
    """Whether the joint space is small enough to draw paths and forecast exactly."""
    return network.joint_size <= EXACT_STATES


def last_states(observations: Observations, variables: int) -> Ints:
    """(users, variables): the state in each variable's last row, or 0 if it has no row."""
    user = observations.user
    last = np.full(len(observations.end) * variables, -1)
    np.maximum.at(last, user * variables + observations.variable, np.arange(len(user)))
    return np.append(observations.state, 0)[last].reshape(-1, variables)


def is_whole(observations: Observations, variables: int) -> Bools:
    """(users,) whether every variable is watched from start to end."""
    user = observations.user
    is_first_hold = (observations.kind == HOLD) & (observations.time == 0)
    users = len(observations.end)
    other_rows = np.bincount(user, ~is_first_hold & (observations.kind != JUMP), users)
    return (np.bincount(user, is_first_hold, users) == variables) & (other_rows == 0)


def complete(
    network: Network,
    evidence: Observations,
    key: Keys,
    seed: int,
    current: Observations | None = None,
    rates: Floats | None = None,
) -> tuple[Observations, Bools]:
    """Draw a whole path for each user from the posterior, and say whose evidence is impossible.

    `key` and `seed` fix each user's draws. Gibbs sweeps go on from the paths `current`, if given.
    `rates`, (users, cells), stand in for the network's own.
    """
    if is_small(network):
        return posterior_paths(network, evidence, key, seed, rates=rates)
    from sojourn.models.ctbn.gibbs.sampler import sample_paths

    sweeps = _FIRST_SWEEPS if current is None else _SWEEPS
    return sample_paths(network, evidence, key, seed, sweeps, current=current, rates=rates)
