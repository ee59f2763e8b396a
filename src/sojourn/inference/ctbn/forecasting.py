"""Each user's future under a network, averaged over their own rates and their hidden past."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sojourn.core.arrays import Bools, Floats, Ints, Keys
from sojourn.core.errors import DataError
from sojourn.core.observations import Observations
from sojourn.inference.ctbn.completion import EXACT_STATES, complete, is_whole
from sojourn.kernels.personal_rates import draw_rates
from sojourn.models.ctbn.exact import final_beliefs, propagate
from sojourn.models.ctbn.model import NetworkModel
from sojourn.models.ctbn.network import Network
from sojourn.models.ctbn.query import MAX_STIFFNESS
from sojourn.models.ctbn.simulation import simulate, states_at

CHAINS = 4
_WARM_UP = 3
_MOST_STEPS = 1e6
"""Along one user's path, where paths are drawn. Each is drawn dozens of times."""


class Outlooks(NamedTuple):
    chances: Floats
    """(users, times, events)"""
    error: Floats
    """(users,) the largest Monte Carlo error of those."""
    r_hat: Floats
    """(users,) of the chance that has that error; 1 where nothing is sampled."""
    impossible: Bools
    """(users,) whose past the model rules out. They are forecast from their last rows."""


def forecast_network(
    model: NetworkModel,
    seen: Observations,
    key: Keys,
    times: Floats,
    events: list[Bools],
    draws: int,
    seed: int,
) -> Outlooks:
    """The chance of each event at each time from now. `events[v]` is (events, v's states).

    An event holds when every variable is in a state that it marks.
    """
    network = model.network
    exact = network.joint_size <= EXACT_STATES and not model.spread.any()
    sweeps = 1 if exact else max(2, -(-draws // CHAINS))
    chains = 1 if exact else CHAINS
    sums, squares = np.zeros((2, chains, len(key), len(times), len(events[0])))
    impossible = np.zeros(len(key), np.bool_)
    whole = is_whole(seen, len(network.variables))
    drawn = network.joint_size > EXACT_STATES or not whole.all()
    span = seen.end.max(initial=0) + times[-1]
    if network.pace * span > (_MOST_STEPS if drawn else MAX_STIFFNESS):
        raise DataError(
            f"The model's rates of {network.fastest} are too fast for a time of {span:g}. "
            "Merge states that last only moments, shorten the horizon, or fit the model again."
        )
    for users in filter(len, (np.flatnonzero(whole), np.flatnonzero(~whole))):
        some, hidden = seen.select(users), not whole[users[0]]
        for chain in range(chains):
            first = (seed * CHAINS + chain) * 1_000_003 % 2**62
            for number, (rates, paths, ruled_out) in enumerate(
                _chain(model, some, key[users], hidden, sweeps, first)
            ):
                chances = _chances(
                    network,
                    some if hidden else None,
                    paths,
                    rates,
                    key[users],
                    times,
                    events,
                    first + number,
                )
                sums[chain, users] += chances
                squares[chain, users] += chances**2
                impossible[users] |= ruled_out
    means = sums / sweeps
    if exact:
        return Outlooks(means[0].clip(0, 1), np.zeros(len(key)), np.ones(len(key)), impossible)
    within = (
        (np.maximum(squares - sweeps * means**2, 0) / (sweeps - 1))
        .mean(axis=0)
        .reshape(len(key), -1)
    )
    between = means.var(axis=0, ddof=1).reshape(len(key), -1)
    variance = np.maximum(between, within / sweeps) / CHAINS
    worst = np.arange(len(key)), variance.argmax(axis=1)
    ratio = (within[worst] * (sweeps - 1) / sweeps + between[worst] + 1e-12) / (
        within[worst] + 1e-12
    )
    return Outlooks(
        means.mean(axis=0).clip(0, 1), np.sqrt(variance[worst]), np.sqrt(ratio), impossible
    )


def _chain(
    model: NetworkModel, seen: Observations, key: Keys, hidden: bool, sweeps: int, seed: int
) -> Iterator[tuple[Floats | None, Observations, Bools]]:
    """Yields rates, the paths then drawn under them, and who has no possible path."""
    network, paths, rates = model.network, None if hidden else seen, None
    impossible, belief = np.zeros(len(key), np.bool_), None
    for number in range(-_WARM_UP if hidden and model.spread.any() else 0, sweeps):
        salt = seed + _WARM_UP + number
        if paths is not None and model.spread.any():
            if hidden or belief is None:
                belief = model.personal(network.tally(paths, each=True))
            rates = draw_rates(*belief, network.diagonal, key, salt)
        if hidden:
            paths, impossible = complete(network, seen, key, salt, paths, rates)
        if number >= 0:
            assert paths is not None
            yield rates, paths, impossible


def _chances(
    network: Network,
    hidden: Observations | None,
    paths: Observations,
    rates: Floats | None,
    key: Keys,
    times: Floats,
    events: list[Bools],
    seed: int,
) -> Floats:
    """Given the rates: exactly if the joint space is small, and else from one simulated future."""
    sizes, now = network.structure.size, _last_states(paths, len(events))
    if network.joint_size > EXACT_STATES:
        future = simulate(network, float(times[-1]), ~key, seed, start=now, rates=rates)
        states = states_at(future, times, len(events))
        return np.all([marks.T[states[:, :, at]] for at, marks in enumerate(events)], axis=0) * 1.0
    beliefs = np.eye(network.joint_size)[np.ravel_multi_index(tuple(now.T), sizes.tolist())]
    if hidden:
        smooth = final_beliefs(network, hidden, rates=rates)
        beliefs = np.where(smooth.sum(axis=1, keepdims=True) > 0.5, smooth, beliefs)
    joint = np.unravel_index(np.arange(network.joint_size), sizes.tolist())
    holds = np.all([marks.T[state] for marks, state in zip(events, joint, strict=True)], axis=0)
    return np.einsum("utj,je->ute", propagate(network, beliefs, times, rates=rates), holds * 1.0)


def _last_states(paths: Observations, variables: int) -> Ints:
    """A user whose evidence is impossible has no rows, and gets state 0."""
    user = np.repeat(np.arange(len(paths.end)), np.diff(paths.offsets))
    last = np.full(len(paths.end) * variables, -1)
    np.maximum.at(last, user * variables + paths.variable, np.arange(len(user)))
    return np.append(paths.state, 0)[last].reshape(-1, variables)
