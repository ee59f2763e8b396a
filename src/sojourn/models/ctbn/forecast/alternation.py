"""Forecasts from chains that draw each user's hidden path and their own rates in turn."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sojourn.core.arrays import Bools, Floats, Ints, Keys
from sojourn.core.observations import Observations
from sojourn.kernels.ctbn.personal_rates import draw_rates
from sojourn.models.ctbn.completion import complete, is_small, is_whole, last_states
from sojourn.models.ctbn.exact import final_beliefs, joint_number, propagate
from sojourn.models.ctbn.model import NetworkModel
from sojourn.models.ctbn.network import Network
from sojourn.models.ctbn.simulation import simulate, states_at
from sojourn.models.ctbn.targets import Targets

_CHAINS, _WARM_UP = 4, 3
_MOST_FUTURES, _FUTURE_STEPS = 8, 1_000


class UserForecasts(NamedTuple):
    chances: Floats
    """(users, times, events)"""
    error: Floats
    """(users,) the largest Monte Carlo error of those."""
    r_hat: Floats
    """(users,) of the chance that has that error; 1 where no chains are run."""
    impossible: Bools
    """(users,) whose past the model rules out. They are forecast from their last rows."""


def alternate(
    model: NetworkModel,
    seen: Observations,
    key: Keys,
    targets: Targets,
    draws: int,
    seed: int,
) -> UserForecasts:
    """With shared rates on a small network, one sweep is exact."""
    network, users, count = model.network, len(key), len(model.network.variables)
    hidden, exact = not is_whole(seen, count).all(), is_small(network) and not model.varies
    chains, sweeps = (1, 1) if exact else (_CHAINS, max(2, -(-draws // _CHAINS)))
    sums, squares = np.zeros((2, chains, users, *targets.shape))
    impossible, last_seen = np.zeros(users, np.bool_), last_states(seen, count)
    for chain in range(chains):
        first = (seed * _CHAINS + chain) * 1_000_003 % 2**62
        for number, (rates, paths, ruled_out) in enumerate(
            _chain(model, seen, key, hidden, sweeps, first)
        ):
            now = last_seen
            if hidden:
                now = np.where(ruled_out[:, None], last_seen, last_states(paths, count))
            if is_small(network):
                chances = _solved(network, seen if hidden else None, now, rates, targets)
            else:
                chances = _simulated(network, now, rates, key, first + number, targets)
            sums[chain] += chances
            squares[chain] += chances**2
            impossible |= ruled_out
    means = sums / sweeps
    if exact:
        return UserForecasts(means[0], np.zeros(users), np.ones(users), impossible)
    within = np.maximum(squares - sweeps * means**2, 0).mean(axis=0) / (sweeps - 1)
    within, between = within.reshape(users, -1), means.var(axis=0, ddof=1).reshape(users, -1)
    variance = np.maximum(between, within / sweeps) / chains
    worst = np.arange(users), variance.argmax(axis=1)
    pooled = within[worst] * (sweeps - 1) / sweeps + between[worst]
    r_hat = np.sqrt((pooled + 1e-12) / (within[worst] + 1e-12))
    return UserForecasts(means.mean(axis=0), np.sqrt(variance[worst]), r_hat, impossible)


def _chain(
    model: NetworkModel, seen: Observations, key: Keys, hidden: bool, sweeps: int, seed: int
) -> Iterator[tuple[Floats | None, Observations, Bools]]:
    """Yields rates, the paths then drawn under them, and who has no possible path."""
    network, paths, rates = model.network, None if hidden else seen, None
    impossible, belief = np.zeros(len(key), np.bool_), None
    for number in range(-_WARM_UP if hidden and model.varies else 0, sweeps):
        salt = seed + _WARM_UP + number
        if paths is not None and model.varies:
            if hidden or belief is None:
                belief = model.personal(network.tally(paths, each=True))
            rates = draw_rates(*belief, network.diagonal, key, salt)
        if hidden:
            paths, impossible = complete(network, seen, key, salt, paths, rates)
        if number >= 0:
            assert paths is not None
            yield rates, paths, impossible


def _solved(
    network: Network,
    evidence: Observations | None,
    now: Ints,
    rates: Floats | None,
    targets: Targets,
) -> Floats:
    """The chances given the rates. Possible evidence says more than the drawn states `now` do."""
    beliefs = np.eye(network.joint_size)[joint_number(network, now)]
    if evidence:
        filtered = final_beliefs(network, evidence, rates=rates)
        beliefs = np.where(filtered.any(axis=1, keepdims=True), filtered, beliefs)
    return propagate(network, beliefs, targets.times, rates=rates) @ targets.holds(network)


def _simulated(
    network: Network, now: Ints, rates: Floats | None, key: Keys, seed: int, targets: Targets
) -> Floats:
    """The chances given the rates, from a few futures, which cost far less than a draw."""
    horizon = float(targets.times[-1])
    futures = int(np.clip(_FUTURE_STEPS / (1 + network.pace * horizon), 1, _MOST_FUTURES))
    paths = simulate(network, horizon, ~key, seed, start=now, rates=rates, draws=futures)
    states = states_at(paths, targets.times, now.shape[1])
    return targets.share(states.reshape(len(key), futures, *states.shape[1:]))
