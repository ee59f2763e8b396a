"""What prediction needs to know of a graph's shape."""

from graphlib import CycleError, TopologicalSorter

import numpy as np

from sojourn.core.arrays import Bools, Floats, Ints
from sojourn.core.graph import Graph
from sojourn.kernels.mixture.moves import Moves


def list_moves(graph: Graph) -> Moves:
    possible = _possible(graph)
    source, target = np.argwhere(possible).T.copy()
    edge = np.full(possible.shape, -1)
    edge[tuple(graph.edges.T)] = np.arange(len(graph.edges))
    by_target = np.argsort(target, kind="stable")
    bounds = np.arange(len(possible) + 1)
    leaving, entering = source.searchsorted(bounds), target[by_target].searchsorted(bounds)
    return Moves(source, target, edge[possible], leaving, by_target, entering)


def topological_order(graph: Graph) -> Ints | None:
    """The states, each before all that can follow it; None if one can be entered twice."""
    jumps = graph.allowed & ~np.eye(len(graph.states), dtype=bool)
    before = {state: np.flatnonzero(column).tolist() for state, column in enumerate(jumps.T)}
    try:
        return np.array(list(TopologicalSorter(before).static_order()))
    except CycleError:
        return None


def reachability(graph: Graph, horizons: Floats) -> tuple[Bools, Ints]:
    """The distinct (from, to) patterns of what is possible, and which holds at each horizon."""
    step = _possible(graph).astype(np.float32)
    periods = ((horizons > 0) * len(step) if graph.continuous else horizons).astype(np.int64)
    pattern = np.eye(len(step), dtype=bool)
    seen: dict[bytes, int] = {}
    while pattern.tobytes() not in seen and len(seen) <= periods[-1]:
        seen[pattern.tobytes()] = len(seen)
        pattern = pattern @ step > 0
    # Once a pattern comes back, so do all that followed it.
    loop = seen.get(pattern.tobytes(), 0)
    index = np.where(periods < loop, periods, loop + (periods - loop) % (len(seen) - loop))
    return np.frombuffer(b"".join(seen), bool).reshape(-1, *step.shape), index


def _possible(graph: Graph) -> Bools:
    return graph.allowed | np.diag(graph.continuous | ~graph.allowed.any(axis=1))
