"""Each user's state distribution, by the best method that the graph allows."""

from collections.abc import Callable

import numpy as np

from sojourn.core.arrays import Floats, Ints, Keys
from sojourn.kernels.mixture.settling import settle
from sojourn.models.mixture.mixing import Mixing
from sojourn.models.mixture.prediction.exact import acyclic, two_periods, two_states
from sojourn.models.mixture.prediction.sampling import mean_chain, sampled
from sojourn.models.mixture.prediction.topology import reachability, topological_order
from sojourn.models.mixture.prediction.users import Users, native, select

TOLERANCE = 0.004


def state_distribution(
    mixing: Mixing,
    start: Ints | Floats,
    horizons: Floats,
    *,
    key: Keys,
    seed: int,
    tolerance: float | Floats = TOLERANCE,
    emphasis: Floats | None = None,
) -> Floats:
    """(users, horizons, states) float64: the chance of being in each state at each horizon.

    `start` is (users,) states or (users, states) distributions. `horizons` ascend, and are whole
    periods or spans of continuous time. A user's result does not depend on other users. It is zero
    only for states that the graph does not let them be in.

    The `tolerance`, one or (users,), bounds the root of a sum of squared errors. Their weights are
    `emphasis` (horizons, states), or else equal.
    """
    graph, states = mixing.graph, len(mixing.graph.states)
    users = Users(
        select(mixing, slice(None)),
        native(np.eye(states).take(np.asarray(start, int), 0) if np.ndim(start) == 1 else start),
        native(key, np.uint64),
        np.broadcast_to(tolerance, len(start)),
    )
    horizons = native(horizons)
    shape = len(horizons), states
    if not len(start) or not len(horizons):
        return np.empty((len(start), *shape))
    emphasis = native(np.full(shape, 1 / np.prod(shape)) if emphasis is None else emphasis)

    if states == 2 and not graph.continuous:
        out = two_states(users.mixing, users.start, horizons)
    elif (mixed := np.einsum("ij->i", users.mixing.spread) > 0).all():
        out = _mixture(users, horizons, emphasis, seed)
    elif not mixed.any():
        out = _plain(users, horizons)
    else:
        out = np.empty((len(start), *shape))
        out[mixed] = _mixture(users[mixed], horizons, emphasis, seed)
        out[~mixed] = _plain(users[~mixed], horizons)
    settle(users.start, *reachability(graph, horizons), out)
    return out


def _plain(users: Users, horizons: Floats) -> Floats:
    return _once_each(users, lambda some: mean_chain(some.mixing, some.start, horizons))


def _mixture(users: Users, horizons: Floats, emphasis: Floats, seed: int) -> Floats:
    graph = users.mixing.graph
    order = topological_order(graph)
    if order is not None:
        out = _once_each(users, lambda some: acyclic(some.mixing, some.start, horizons, order))
        unsolved = np.isnan(out[:, :, 0])
        if unsolved.any():
            rows = np.asarray(unsolved.any(axis=1))
            out[unsolved] = sampled(users[rows], horizons, emphasis, seed)[unsolved[rows]]
        return out

    short = 0 if graph.continuous else int(np.searchsorted(horizons, 2, side="right"))
    if short == len(horizons):
        return two_periods(users.mixing, users.start, horizons)
    out = sampled(users, horizons, emphasis * (np.arange(len(horizons)) >= short)[:, None], seed)
    if short:
        out[:, :short] = two_periods(users.mixing, users.start, horizons[:short])
    return out


def _once_each(users: Users, method: Callable[[Users], Floats]) -> Floats:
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
