"""A mixture as a Pólya urn: with the chain integrated out, each move makes itself more likely.

`mean` and `spread` are (users, edges), as in `Mixing`.
"""

import math

import numpy as np

from sojourn.core.arrays import Floats, Ints, Keys
from sojourn.kernels.hashing import mix, uniform_at
from sojourn.kernels.jit import inline_kernel, kernel
from sojourn.kernels.mixture.moves import Moves

MOST_VISITS = 10_000_000
"""The length at which a path is given up."""


@inline_kernel
def _share(mean: float, spread: float, count: float, exposure: float) -> float:
    """Return the chance of taking an edge, having taken it in `count` of `exposure` chances."""
    return (mean + count * spread) / (1 + exposure * spread)


@inline_kernel
def _step(
    moves: Moves,
    mean: Floats,
    spread: Floats,
    state: int,
    earlier_target: int,
    mass: float,
    out: Floats,
) -> None:
    """Add one step of `mass` from `state` to `out` (states,).

    `earlier_target` is where the user's one earlier move from `state` led, or -1 if there was none.
    """
    for move in range(moves.leaving[state], moves.leaving[state + 1]):
        edge, target = moves.edge[move], moves.target[move]
        share = (
            1.0
            if edge < 0
            else _share(
                mean[edge], spread[edge], target == earlier_target, target <= earlier_target
            )
        )
        out[target] += mass * share
        mass *= 1 - share


@kernel
def first_steps(moves: Moves, mean: Floats, spread: Floats, start: Floats, out: Floats) -> None:
    """Add to `out` (users, 3, states) the exact distributions after 0, 1 and 2 periods."""
    users, states = start.shape
    after_one = np.empty(states)
    for user in range(users):
        for origin in range(states):
            if start[user, origin] == 0:
                continue
            out[user, 0, origin] = start[user, origin]
            after_one[:] = 0.0
            _step(moves, mean[user], spread[user], origin, -1, start[user, origin], after_one)
            for state in range(states):
                out[user, 1, state] += after_one[state]
                earlier_target = state if state == origin else -1
                _step(
                    moves,
                    mean[user],
                    spread[user],
                    state,
                    earlier_target,
                    after_one[state],
                    out[user, 2],
                )


@kernel
def choose(chances: Floats, key: Keys, seed: np.uint64, purpose: int) -> Ints:
    """Draw a column of `chances` (users, options) for each user.

    Draws with a different `purpose` are independent of each other, and of those of `walk`.
    """
    chosen = np.zeros(len(key), np.int64)
    for user in range(len(key)):
        uniform = uniform_at(mix(key[user] ^ mix(seed)), -1 - purpose)
        for column in range(chances.shape[1]):
            if uniform >= 0 and chances[user, column] > 0:
                chosen[user] = column
                uniform -= chances[user, column]
    return chosen


@kernel
def walk(
    moves: Moves,
    continuous: bool,
    mean: Floats,
    spread: Floats,
    start: Ints,
    horizon: float,
    key: Keys,
    seed: np.uint64,
    out: Floats,
) -> int:
    """Simulate a path for each user, from their `start` state up to `horizon`.

    Fills `out` (visits, 3) with user, time of entry and state, as far as there is room.

    Returns the number of visits, or -1 if a path is longer than MOST_VISITS.
    """
    counts, exposure = np.empty(mean.shape[1]), np.empty(mean.shape[1])
    visits = 0
    for user in range(len(start)):
        counts[:], exposure[:] = 0.0, 0.0
        stream = mix(key[user] ^ mix(seed))
        draw = 0
        first_visit = visits
        time = 0.0
        state, previous = start[user], -1
        while time <= horizon:
            if state != previous:
                if visits < len(out):
                    out[visits, 0], out[visits, 1], out[visits, 2] = user, time, state
                visits += 1
                if visits - first_visit > MOST_VISITS:
                    return -1
            first, last = moves.leaving[state], moves.leaving[state + 1]
            wait = math.inf if continuous else 1.0
            chosen = last - 1
            for move in range(first, last):
                edge = moves.edge[move]
                if edge < 0:
                    continue
                draw += 1
                uniform = uniform_at(stream, draw)
                edge_mean, edge_spread = mean[user, edge], spread[user, edge]
                if continuous:
                    # Each edge has a Lomax clock, and the first to ring wins.
                    inverse_shape = max(edge_spread / (1 + edge_spread * counts[edge]), 1e-100)
                    rate = (
                        edge_mean
                        * (1 + edge_spread * counts[edge])
                        / (1 + edge_spread * edge_mean * exposure[edge])
                    )
                    ring_time = (
                        math.expm1(-inverse_shape * math.log(uniform)) / inverse_shape / rate
                    )
                    if ring_time < wait:
                        wait, chosen = ring_time, move
                elif uniform < _share(edge_mean, edge_spread, counts[edge], exposure[edge]):
                    chosen = move
                    break
            for move in range(first, last if continuous else chosen + 1):
                if moves.edge[move] >= 0:
                    exposure[moves.edge[move]] += wait
                    counts[moves.edge[move]] += move == chosen
            time += wait
            state, previous = moves.target[chosen], state
    return visits
