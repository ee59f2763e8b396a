"""Each user's state distribution, by the best method that the graph allows."""

from collections.abc import Callable
from functools import partial

import numpy as np

from sojourn.core.arrays import Array, Floats, Ints, Keys
from sojourn.kernels.settling import settle
from sojourn.models.mixing import Mixing
from sojourn.models.prediction.exact import acyclic, two_states
from sojourn.models.prediction.sampling import mean_chain, sampled
from sojourn.models.prediction.topology import reachability, topological_order


def state_distribution(
    mixing: Mixing, start: Ints | Floats, horizons: Floats, *, key: Keys, seed: int
) -> Floats:
    """(users, horizons, states) float64: the chance of being in each state at each horizon.

    `start` is (users,) states or (users, states) distributions. `horizons` ascend, and are whole
    periods or spans of continuous time. A user's result depends only on their own row, their `key`
    and the `seed`. It is zero only for states that the graph does not let them be in.
    """
    graph, states = mixing.graph, len(mixing.graph.states)
    mixing = Mixing(graph, _native(mixing.mean), _native(mixing.spread))
    start = _native(np.eye(states).take(start, axis=0) if np.ndim(start) == 1 else start)
    horizons, key = _native(horizons), _native(key, np.uint64)
    if not len(start) or not len(horizons):
        return np.empty((len(start), len(horizons), states))

    if states == 2 and not graph.continuous:
        out = two_states(mixing, start, horizons)
    elif (mixed := mixing.spread.any(axis=1)).all():
        out = _mixture(mixing, start, horizons, key, seed)
    else:
        out = np.empty((len(start), len(horizons), states))
        out[~mixed] = _once_each(mean_chain, _rows(mixing, ~mixed), start[~mixed], horizons)
        if mixed.any():
            out[mixed] = _mixture(_rows(mixing, mixed), start[mixed], horizons, key[mixed], seed)
    settle(start, *reachability(graph, horizons), out)
    return out


def _mixture(mixing: Mixing, start: Floats, horizons: Floats, key: Keys, seed: int) -> Floats:
    order = topological_order(mixing.graph)
    if order is None:
        return sampled(mixing, start, horizons, key, seed)
    out = _once_each(partial(acyclic, order=order), mixing, start, horizons)
    unsolved = np.isnan(out[:, :, 0])
    if (rows := unsolved.any(axis=1)).any():
        estimate = sampled(_rows(mixing, rows), start[rows], horizons, key[rows], seed)
        out[unsolved] = estimate[unsolved[rows]]
    return out


def _once_each(
    method: Callable[[Mixing, Floats, Floats], Floats],
    mixing: Mixing,
    start: Floats,
    horizons: Floats,
) -> Floats:
    """Apply an exact method to one of each set of identical users."""
    rows = np.hstack([mixing.mean, mixing.spread, start])
    # Any projection brings equal rows together. Neighbours are then compared in full.
    order = np.argsort(np.einsum("ij,j->i", rows, np.sin(1 + np.arange(rows.shape[1]))))
    rows = rows[order]
    new = np.append(True, (rows[1:] != rows[:-1]).any(axis=1))
    if new.all():
        return method(mixing, start, horizons)
    group = np.empty_like(order)
    group[order] = new.cumsum() - 1
    return method(_rows(mixing, order[new]), start[order[new]], horizons)[group]


def _rows(mixing: Mixing, rows: Array) -> Mixing:
    return Mixing(mixing.graph, mixing.mean[rows], mixing.spread[rows])


def _native(array: Array, dtype: type = np.float64) -> Array:
    """Contiguous and writable, since Numba compiles a kernel anew for each other kind of array."""
    return np.require(array, dtype, "CWA")
