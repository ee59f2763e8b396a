"""What prediction needs to know of a graph's shape."""

from graphlib import CycleError, TopologicalSorter

import numpy as np

from sojourn.core.arrays import Bools, Floats, Ints
from sojourn.core.graph import Graph
from sojourn.kernels.mixture.moves import Moves


def list_moves(graph: Graph) -> Moves:
    """Arrange a graph's moves as the prediction kernels take them."""
    possible = _possible(graph)
    source, target = np.argwhere(possible).T.copy()
    edge = np.full(possible.shape, -1)
    edge[tuple(graph.edges.T)] = np.arange(len(graph.edges))
    by_target = np.argsort(target, kind="stable")
    bounds = np.arange(len(possible) + 1)
    leaving, entering = source.searchsorted(bounds), target[by_target].searchsorted(bounds)
    return Moves(source, target, edge[possible], leaving, by_target, entering)


def topological_order(graph: Graph) -> Ints | None:
    """Order the states, each before all that can follow it; None if one can be entered twice."""
    jumps = graph.allowed & ~np.eye(len(graph.states), dtype=bool)
    before = {state: np.flatnonzero(column).tolist() for state, column in enumerate(jumps.T)}
    try:
        return np.array(list(TopologicalSorter(before).static_order()))
    except CycleError:
        return None


def reachability(graph: Graph, horizons: Floats) -> tuple[Bools, Ints]:
    """Return which states can lead to which, at each horizon.

    The result is the distinct (patterns, from, to) matrices, and (horizons,) the index of the one
    that holds at each.
    """
    step = _possible(graph).astype(np.float32)
    # In continuous time, any positive span is long enough to pass through every state.
    periods = ((horizons > 0) * len(step) if graph.continuous else horizons).astype(np.int64)
    pattern = np.eye(len(step), dtype=bool)
    seen: dict[bytes, int] = {}
    while pattern.tobytes() not in seen and len(seen) <= periods[-1]:
        seen[pattern.tobytes()] = len(seen)
        pattern = pattern @ step > 0
    # Once a pattern comes back, so do all that followed it.
    cycle_start = seen.get(pattern.tobytes(), 0)
    index = np.where(
        periods < cycle_start,
        periods,
        cycle_start + (periods - cycle_start) % (len(seen) - cycle_start),
    )
    return np.frombuffer(b"".join(seen), bool).reshape(-1, *step.shape), index


def _possible(graph: Graph) -> Bools:
    """Return the allowed moves, with a stay wherever time is continuous or there is no other."""
    return graph.allowed | np.diag(graph.continuous | ~graph.allowed.any(axis=1))
