"""Filling in the hidden parts of many users' paths, exactly where the joint space is small."""

import numpy as np

from sojourn.core.arrays import Bools, Floats, Ints, Keys
from sojourn.core.observations import HOLD, JUMP, Observations
from sojourn.models.ctbn.exact import posterior_paths
from sojourn.models.ctbn.network import Network

EXACT_STATES = 200
"""Above this many joint states, Gibbs sweeps cost less than exact draws."""

_FIRST_SWEEPS, _SWEEPS = 40, 5


def is_small(network: Network) -> bool:
    return network.joint_size <= EXACT_STATES


def last_states(seen: Observations, variables: int) -> Ints:
    """(users, variables) in each one's last row; 0 if it has none."""
    user = seen.user
    last = np.full(len(seen.end) * variables, -1)
    np.maximum.at(last, user * variables + seen.variable, np.arange(len(user)))
    return np.append(seen.state, 0)[last].reshape(-1, variables)


def is_whole(observations: Observations, variables: int) -> Bools:
    """(users,) whether every variable is watched from start to end."""
    user = observations.user
    opens, users = (observations.kind == HOLD) & (observations.time == 0), len(observations.end)
    other = np.bincount(user, ~opens & (observations.kind != JUMP), users)
    return (np.bincount(user, opens, users) == variables) & (other == 0)


def complete(
    network: Network,
    evidence: Observations,
    key: Keys,
    seed: int,
    current: Observations | None = None,
    rates: Floats | None = None,
) -> tuple[Observations, Bools]:
    """A posterior path for each user, and whose evidence is impossible."""
    if is_small(network):
        return posterior_paths(network, evidence, key, seed, rates=rates)
    from sojourn.models.ctbn.gibbs.sampler import sample_paths

    sweeps = _FIRST_SWEEPS if current is None else _SWEEPS
    return sample_paths(network, evidence, key, seed, sweeps, current=current, rates=rates)
