"""Simulated futures."""

from dataclasses import dataclass

import numpy as np

from sojourn.core.arrays import Floats, Ints, Keys
from sojourn.core.errors import ConfigError
from sojourn.kernels.mixture.urn import MOST_VISITS, choose, walk
from sojourn.models.mixture.mixing import Mixing
from sojourn.models.mixture.prediction.topology import list_moves
from sojourn.models.mixture.prediction.users import native


@dataclass(frozen=True, eq=False)
class Paths:
    """A row for each visit to a state, by user and then time. Each user's first is at time 0."""

    user: Ints
    time: Floats
    """Of entry, in periods or the model's unit from now."""
    state: Ints

    def at(self, time: float) -> Ints:
        """(users,) states at a time from 0 to the horizon."""
        begun = self.time <= time
        followed = np.append(begun[1:] & (self.user[1:] == self.user[:-1]), False)
        return self.state[begun & ~followed[: len(begun)]]


def simulate_paths(
    weights: Floats,
    segments: tuple[Mixing, ...],
    start: Floats,
    horizon: float,
    key: Keys,
    seed: int,
) -> Paths:
    """One path for each user, from `start` (users, states) and in a segment drawn by `weights`."""
    graph, randomness = segments[0].graph, (native(key, np.uint64), np.uint64(seed))
    segment, state = (choose(native(it), *randomness, i) for i, it in enumerate([weights, start]))
    mean, spread = np.empty((2, len(key), len(graph.edges)))
    for index, mixing in enumerate(segments):
        rows = segment == index
        mean[rows], spread[rows] = mixing.mean[rows], mixing.spread[rows]
    problem = list_moves(graph), bool(graph.continuous), mean, spread, state, horizon, *randomness
    visits = walk(*problem, np.empty((0, 3)))
    if visits < 0:
        raise ConfigError(f"A path has over {MOST_VISITS:,} moves. Ask for a shorter horizon.")
    out = np.empty((visits, 3))
    walk(*problem, out)
    return Paths(out[:, 0].astype(np.int64), out[:, 1].copy(), out[:, 2].astype(np.int64))
