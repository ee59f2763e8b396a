"""Forecasts from chains that draw each user's hidden path and their own rates in turn."""

import math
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

_CHAINS = 4
_WARM_UP = 3
_MOST_FUTURES = 8
_FUTURE_STEPS = 1_000
"""About how many jumps are simulated for each draw, over all of its futures."""
_SEED_STRIDE = 1_000_003
"""Keeps apart the seeds of different chains, which go up by one with each sweep."""


class UserForecasts(NamedTuple):
    """Each user's chances of the targets, and how far to trust them."""

    chances: Floats
    """(users, times, events): the chance that each event holds at each time."""
    error: Floats
    """(users,) the largest Monte Carlo standard error among the user's chances."""
    r_hat: Floats
    """(users,) the R-hat of the chance that has that error; 1 where no chains are run."""
    impossible: Bools
    """(users,) whose past the model rules out. They are forecast from their last rows."""


def forecast_by_chains(
    model: NetworkModel,
    observations: Observations,
    key: Keys,
    targets: Targets,
    draws: int,
    seed: int,
) -> UserForecasts:
    """Average the forecast over about `draws` sweeps, shared among a few chains.

    If all users share their rates and the joint space is small, one sweep is exact.
    """
    network = model.network
    users = len(key)
    variables = len(model.network.variables)
    hidden = not is_whole(observations, variables).all()
    exact = is_small(network) and not model.varies
    chains, sweeps = (1, 1) if exact else (_CHAINS, max(2, math.ceil(draws / _CHAINS)))
    sums, squares = np.zeros((2, chains, users, *targets.shape))
    impossible = np.zeros(users, np.bool_)
    last_seen = last_states(observations, variables)
    for chain in range(chains):
        chain_seed = (seed * _CHAINS + chain) * _SEED_STRIDE % 2**62
        for number, (rates, paths, ruled_out) in enumerate(
            _chain(model, observations, key, hidden, sweeps, chain_seed)
        ):
            states_now = last_seen
            if hidden:
                states_now = np.where(ruled_out[:, None], last_seen, last_states(paths, variables))
            if is_small(network):
                chances = _solved(
                    network, observations if hidden else None, states_now, rates, targets
                )
            else:
                chances = _simulated(network, states_now, rates, key, chain_seed + number, targets)
            sums[chain] += chances
            squares[chain] += chances**2
            impossible |= ruled_out
    means = sums / sweeps
    if exact:
        return UserForecasts(means[0], np.zeros(users), np.ones(users), impossible)
    within = np.maximum(squares - sweeps * means**2, 0).mean(axis=0) / (sweeps - 1)
    within = within.reshape(users, -1)
    between = means.var(axis=0, ddof=1).reshape(users, -1)
    variance = np.maximum(between, within / sweeps) / chains
    worst = np.arange(users), variance.argmax(axis=1)
    pooled = within[worst] * (sweeps - 1) / sweeps + between[worst]
    r_hat = np.sqrt((pooled + 1e-12) / (within[worst] + 1e-12))
    return UserForecasts(means.mean(axis=0), np.sqrt(variance[worst]), r_hat, impossible)


def _chain(
    model: NetworkModel, observations: Observations, key: Keys, hidden: bool, sweeps: int, seed: int
) -> Iterator[tuple[Floats | None, Observations, Bools]]:
    """For each sweep after the warm-up, yield the users' rates, their paths and who has no path.

    The rates are None if all users share the network's. `hidden` says whether any path has to be
    drawn.
    """
    network = model.network
    paths = None if hidden else observations
    rates = None
    impossible = np.zeros(len(key), np.bool_)
    rate_posterior = None
    for number in range(-_WARM_UP if hidden and model.varies else 0, sweeps):
        sweep_seed = seed + _WARM_UP + number
        if paths is not None and model.varies:
            if hidden or rate_posterior is None:
                rate_posterior = model.personal(network.tally(paths, each=True))
            rates = draw_rates(*rate_posterior, network.diagonal, key, sweep_seed)
        if hidden:
            paths, impossible = complete(network, observations, key, sweep_seed, paths, rates)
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
    """The exact (users, times, events) chances, given the rates.

    They start from the belief that `evidence` gives, which says more than the drawn states `now`
    do. Those serve where there is no evidence, or it is impossible.
    """
    beliefs = np.eye(network.joint_size)[joint_number(network, now)]
    if evidence:
        filtered = final_beliefs(network, evidence, rates=rates)
        beliefs = np.where(filtered.any(axis=1, keepdims=True), filtered, beliefs)
    return propagate(network, beliefs, targets.times, rates=rates) @ targets.holds(network)


def _simulated(
    network: Network, now: Ints, rates: Floats | None, key: Keys, seed: int, targets: Targets
) -> Floats:
    """The chances given the rates, from a few simulated futures, which are cheap next to a
    sweep.
    """
    horizon = float(targets.times[-1])
    futures = int(np.clip(_FUTURE_STEPS / (1 + network.max_rate * horizon), 1, _MOST_FUTURES))
    paths = simulate(network, horizon, ~key, seed, start=now, rates=rates, draws=futures)
    states = states_at(paths, targets.times, now.shape[1])
    return targets.share(states.reshape(len(key), futures, *states.shape[1:]))
