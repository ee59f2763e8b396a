"""The graphs on which a mixture's state distribution needs no sampling.

Each function returns (users, horizons, states), right up to rounding or a stated tolerance.
"""

import numpy as np

from sojourn.core.arrays import Floats, Ints
from sojourn.kernels.mixture.acyclic import span_acyclic, step_acyclic
from sojourn.kernels.mixture.two_states import step_two_states
from sojourn.kernels.mixture.urn import first_steps
from sojourn.models.mixture.mixing import Mixing
from sojourn.models.mixture.prediction.chebyshev import chebyshev_grid
from sojourn.models.mixture.prediction.topology import list_moves

# The sizes of Chebyshev grid to try, until one is accurate enough.
_NODES = (16, 24, 32, 48, 64, 96, 128)
# Grids end at powers of this, in units of a user's shortest time scale.
_GROWTH = 4.0
_MIN_POWER = -8
_MAX_POWER = 31


def two_states(mixing: Mixing, start: Floats, horizons: Floats) -> Floats:
    """Solve any graph of two states, in discrete time."""
    graph = mixing.graph
    leave = np.tile(graph.allowed[[0, 1], [1, 0]].astype(float), (len(start), 1))
    spread = np.zeros_like(leave)
    for edge, (source, target) in enumerate(graph.edges):
        share = mixing.mean[:, edge]
        leave[:, source] = 1 - share if source == target else share
        spread[:, source] = mixing.spread[:, edge]
    out = np.zeros((len(start), len(horizons), 2))
    step_two_states(leave, spread, start, horizons, out)
    return out


def two_periods(mixing: Mixing, start: Floats, horizons: Floats) -> Floats:
    """Solve any graph in discrete time, for horizons up to 2."""
    out = np.zeros((len(start), 3, start.shape[1]))
    first_steps(list_moves(mixing.graph), mixing.mean, mixing.spread, start, out)
    return out.take(horizons.astype(int), axis=1)


def acyclic(mixing: Mixing, start: Floats, horizons: Floats, order: Ints) -> Floats:
    """Solve a graph whose states have the topological `order`, in either kind of time.

    The result is NaN where a horizon spans too many of a user's time scales for the finest grid.
    """
    problem = list_moves(mixing.graph), order, mixing.mean, mixing.spread, start, horizons
    out = np.full((len(start), len(horizons), len(order)), np.nan)
    if not mixing.graph.continuous:
        step_acyclic(*problem, out)
        return out

    # The grid follows from the user and the horizon alone, whatever else is asked for.
    with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
        pace = (mixing.mean * (1 + mixing.spread)).max(axis=1, initial=1e-280)
        powers = np.ceil(np.log(np.outer(pace, horizons)) / np.log(_GROWTH)).clip(min=_MIN_POWER)
    for power in np.unique(powers[powers <= _MAX_POWER]):
        wanted = powers == power
        for nodes in _NODES:
            users = np.flatnonzero(wanted.any(axis=1))
            if len(users) and nodes >= 3 * power:
                grid = chebyshev_grid(_GROWTH**power, nodes)
                span_acyclic(*problem, grid, pace, wanted, users, out)
    return out
