"""Each user's state distribution, by the best method that the graph allows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from sojourn.core.arrays import Array, Floats, Ints, Keys
from sojourn.kernels.settling import settle
from sojourn.models.mixing import Mixing
from sojourn.models.prediction.exact import acyclic, two_states
from sojourn.models.prediction.sampling import draws_needed, mean_chain, sampled
from sojourn.models.prediction.topology import reachability, topological_order


@dataclass(frozen=True, eq=False)
class _Users:
    mixing: Mixing
    start: Floats
    key: Keys

    def __getitem__(self, rows: Array) -> Self:
        mixing = Mixing(self.mixing.graph, self.mixing.mean[rows], self.mixing.spread[rows])
        return type(self)(mixing, self.start[rows], self.key[rows])


def state_distribution(
    mixing: Mixing, start: Ints | Floats, horizons: Floats, *, key: Keys, seed: int
) -> Floats:
    """(users, horizons, states) float64: the chance of being in each state at each horizon.

    `start` is (users,) states or (users, states) distributions. `horizons` ascend, and are whole
    periods or spans of continuous time. A user's result depends only on their own row, their `key`
    and the `seed`. It is zero only for states that the graph does not let them be in.
    """
    graph, states = mixing.graph, len(mixing.graph.states)
    users = _Users(
        Mixing(graph, _native(mixing.mean), _native(mixing.spread)),
        _native(np.eye(states).take(np.asarray(start, int), 0) if np.ndim(start) == 1 else start),
        _native(key, np.uint64),
    )
    horizons = _native(horizons)
    if not len(start) or not len(horizons):
        return np.empty((len(start), len(horizons), states))

    if states == 2 and not graph.continuous:
        out = two_states(users.mixing, users.start, horizons)
    else:
        out = _by_kind(
            users,
            np.einsum("ij->i", users.mixing.spread) > 0,
            lambda some, mixed: _mixture(some, horizons, seed) if mixed else _plain(some, horizons),
        )
    settle(users.start, *reachability(graph, horizons), out)
    return out


def _plain(users: _Users, horizons: Floats) -> Floats:
    return _once_each(users, lambda some: mean_chain(some.mixing, some.start, horizons))


def _mixture(users: _Users, horizons: Floats, seed: int) -> Floats:
    order = topological_order(users.mixing.graph)
    if order is None:
        return _sampled(users, horizons, seed)
    out = _once_each(users, lambda some: acyclic(some.mixing, some.start, horizons, order))
    unsolved = np.isnan(out[:, :, 0])
    if unsolved.any():
        rows = np.asarray(unsolved.any(axis=1))
        out[unsolved] = _sampled(users[rows], horizons, seed)[unsolved[rows]]
    return out


def _sampled(users: _Users, horizons: Floats, seed: int) -> Floats:
    return _by_kind(
        users,
        draws_needed(users.mixing),
        lambda some, draws: sampled(some.mixing, some.start, horizons, some.key, seed, draws),
    )


def _by_kind(users: _Users, kind: Array, method: Callable[[_Users, int], Floats]) -> Floats:
    """Apply a method to the users of each kind in turn, and put the results back in order."""
    kinds = np.flatnonzero(np.bincount(kind)).tolist()
    if len(kinds) == 1:
        return method(users, kinds[0])
    groups = [np.flatnonzero(kind == one) for one in kinds]
    parts = [method(users[rows], one) for rows, one in zip(groups, kinds, strict=True)]
    out = np.empty((len(kind), *parts[0].shape[1:]))
    for rows, part in zip(groups, parts, strict=True):
        out[rows] = part
    return out


def _once_each(users: _Users, method: Callable[[_Users], Floats]) -> Floats:
    """Apply an exact method to one of each set of identical users."""
    rows = np.hstack([users.mixing.mean, users.mixing.spread, users.start])
    # Any projection brings equal rows together. Neighbours are then compared in full.
    order = np.argsort(np.einsum("ij,j->i", rows, np.sin(1 + np.arange(rows.shape[1]))))
    rows = rows[order]
    new = np.append(True, (rows[1:] != rows[:-1]).any(axis=1))
    if new.all():
        return method(users)
    group = np.empty_like(order)
    group[order] = new.cumsum() - 1
    return method(users[order[new]])[group]


def _native(array: Array, dtype: type = np.float64) -> Array:
    """Contiguous and writable, since Numba compiles a kernel anew for each other kind of array."""
    return np.require(array, dtype, ["C", "W", "A"])
