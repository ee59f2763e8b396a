"""Simulating one future path for each user, exactly, from their mixture of chains."""

from functools import partial

import numpy as np

from sojourn.core.arrays import Floats, Keys
from sojourn.core.errors import ConfigError
from sojourn.kernels.mixture.urn import MOST_VISITS, choose, walk
from sojourn.models.mixture.mixing import Mixing
from sojourn.models.mixture.prediction.topology import list_moves
from sojourn.models.mixture.prediction.users import kernel_array
from sojourn.models.paths import Paths

# The purposes of a user's two draws before the walk, which keep them independent.
_SEGMENT_DRAW, _START_DRAW = 0, 1


def simulate_paths(
    weights: Floats,
    segments: tuple[Mixing, ...],
    start: Floats,
    horizon: float,
    key: Keys,
    seed: int,
) -> Paths:
    """Draw a path for each user, from time 0 to `horizon`.

    A user's segment is drawn from `weights`, (users, segments), and their first state from the
    chances `start`, (users, states). Each of the `segments` is a `Mixing`: the distribution of each
    user's transition parameters, were they in that segment. It gives each edge of the graph a
    `mean`, and a `spread` that says how uncertain the parameter is; with 0, it is known exactly.
    The draws depend only on the user's `key` and on `seed`.
    """
    graph = segments[0].graph
    randomness = (kernel_array(key, np.uint64), np.uint64(seed))
    segment = choose(kernel_array(weights), *randomness, _SEGMENT_DRAW)
    state = choose(kernel_array(start), *randomness, _START_DRAW)
    mean, spread = np.empty((2, len(key), len(graph.edges)))
    for index, mixing in enumerate(segments):
        rows = segment == index
        mean[rows], spread[rows] = mixing.mean[rows], mixing.spread[rows]
    moves, continuous = list_moves(graph), bool(graph.continuous)
    walk_into = partial(walk, moves, continuous, mean, spread, state, horizon, *randomness)
    # The first walk only counts the visits. The second repeats it, and records them.
    visits = walk_into(np.empty((0, 3)))
    if visits < 0:
        raise ConfigError(f"A path has over {MOST_VISITS:,} moves. Ask for a shorter horizon.")
    out = np.empty((visits, 3))
    walk_into(out)
    users, times, states = out.T
    return Paths(users.astype(np.int64), times.copy(), states.astype(np.int64))
