"""A mixture as a Pólya urn: with the chain integrated out, each move makes itself more likely."""

import math

import numpy as np

from sojourn.core.arrays import Floats, Ints, Keys
from sojourn.kernels.hashing import mix, uniform_at
from sojourn.kernels.jit import inline_kernel, kernel
from sojourn.kernels.mixture.moves import Moves

MOST_VISITS = 10_000_000
"""The length at which a path is given up."""


@inline_kernel
def _share(mean: float, spread: float, taken: float, offered: float) -> float:
    """The chance of taking a stick, having taken it in `taken` of `offered` times."""
    return (mean + taken * spread) / (1 + offered * spread)


@inline_kernel
def _step(
    moves: Moves, mean: Floats, spread: Floats, state: int, seen: int, mass: float, out: Floats
) -> None:
    """Add a step from `state` to `out`. It was left once before, for `seen`, or never if -1."""
    for move in range(moves.leaving[state], moves.leaving[state + 1]):
        edge, target = moves.edge[move], moves.target[move]
        share = (
            1.0 if edge < 0 else _share(mean[edge], spread[edge], target == seen, target <= seen)
        )
        out[target] += mass * share
        mass *= 1 - share


@kernel
def first_steps(moves: Moves, mean: Floats, spread: Floats, start: Floats, out: Floats) -> None:
    """Add to `out` (users, 3, states) the exact distributions after 0, 1 and 2 periods."""
    users, states = start.shape
    first = np.empty(states)
    for user in range(users):
        for origin in range(states):
            if start[user, origin] == 0:
                continue
            out[user, 0, origin] = start[user, origin]
            first[:] = 0.0
            _step(moves, mean[user], spread[user], origin, -1, start[user, origin], first)
            for state in range(states):
                out[user, 1, state] += first[state]
                seen = state if state == origin else -1
                _step(moves, mean[user], spread[user], state, seen, first[state], out[user, 2])


@kernel
def choose(chances: Floats, key: Keys, seed: np.uint64, purpose: int) -> Ints:
    """(users,) a column of `chances` for each, independently for each `purpose`."""
    chosen = np.zeros(len(key), np.int64)
    for user in range(len(key)):
        luck = uniform_at(mix(key[user] ^ mix(seed)), -1 - purpose)
        for column in range(chances.shape[1]):
            if luck >= 0 and chances[user, column] > 0:
                chosen[user] = column
                luck -= chances[user, column]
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
    """Fill `out` (visits, 3) with user, time of entry and state, as far as there is room.

    Returns the number of visits, or -1 if a path is longer than MOST_VISITS.
    """
    counts, exposure = np.empty(mean.shape[1]), np.empty(mean.shape[1])
    visits = 0
    for user in range(len(start)):
        counts[:], exposure[:] = 0.0, 0.0
        stream, draw, begun = mix(key[user] ^ mix(seed)), 0, visits
        time, state, before = 0.0, start[user], -1
        while time <= horizon:
            if state != before:
                if visits < len(out):
                    out[visits, 0], out[visits, 1], out[visits, 2] = user, time, state
                visits += 1
                if visits - begun > MOST_VISITS:
                    return -1
            first, last = moves.leaving[state], moves.leaving[state + 1]
            wait, chosen = math.inf if continuous else 1.0, last - 1
            for move in range(first, last):
                edge = moves.edge[move]
                if edge < 0:
                    continue
                draw += 1
                luck, level, width = uniform_at(stream, draw), mean[user, edge], spread[user, edge]
                if continuous:
                    # Each edge has a Lomax clock, and the first to ring wins.
                    shape = max(width / (1 + width * counts[edge]), 1e-100)
                    rate = level * (1 + width * counts[edge]) / (1 + width * level * exposure[edge])
                    rings = math.expm1(-shape * math.log(luck)) / shape / rate
                    if rings < wait:
                        wait, chosen = rings, move
                elif luck < _share(level, width, counts[edge], exposure[edge]):
                    chosen = move
                    break
            for move in range(first, last if continuous else chosen + 1):
                if moves.edge[move] >= 0:
                    exposure[moves.edge[move]] += wait
                    counts[moves.edge[move]] += move == chosen
            time, state, before = time + wait, moves.target[chosen], state
    return visits
