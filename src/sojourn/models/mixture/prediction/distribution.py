"""Each user's state distribution, by the best method that the graph allows."""

from collections.abc import Callable

import numpy as np

from sojourn.core.arrays import Floats, Ints, Keys
from sojourn.kernels.mixture.settling import settle
from sojourn.models.mixture.mixing import Mixing
from sojourn.models.mixture.prediction.exact import acyclic, two_periods, two_states
from sojourn.models.mixture.prediction.sampling import mean_chain, sampled
from sojourn.models.mixture.prediction.topology import reachability, topological_order
from sojourn.models.mixture.prediction.users import Users, kernel_array, select_users

TOLERANCE = 0.004
"""The default root mean squared error that sampling may leave in a probability."""

_EXACT_PERIODS = 2
"""In discrete time, horizons up to this are solved exactly on any graph."""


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
    graph = mixing.graph
    states = len(graph.states)
    if np.ndim(start) == 1:
        start = np.eye(states).take(np.asarray(start, int), axis=0)
    users = Users(
        select_users(mixing, slice(None)),
        kernel_array(start),
        kernel_array(key, np.uint64),
        np.broadcast_to(tolerance, len(start)),
    )
    horizons = kernel_array(horizons)
    shape = len(horizons), states
    if not len(start) or not len(horizons):
        return np.empty((len(start), *shape))
    emphasis = kernel_array(np.full(shape, 1 / np.prod(shape)) if emphasis is None else emphasis)

    if states == 2 and not graph.continuous:
        out = two_states(users.mixing, users.start, horizons)
    else:
        out = _distribution_by_spread(users, horizons, emphasis, seed)
    settle(users.start, *reachability(graph, horizons), out)
    return out


def _distribution_by_spread(users: Users, horizons: Floats, emphasis: Floats, seed: int) -> Floats:
    """Solve users with no spread on any edge as plain chains, and the rest as mixtures."""
    mixed = np.einsum("ij->i", users.mixing.spread) > 0
    if mixed.all():
        return _mixed_distribution(users, horizons, emphasis, seed)
    if not mixed.any():
        return _plain_distribution(users, horizons)
    out = np.empty((len(users.start), len(horizons), users.start.shape[1]))
    out[mixed] = _mixed_distribution(users[mixed], horizons, emphasis, seed)
    out[~mixed] = _plain_distribution(users[~mixed], horizons)
    return out


def _plain_distribution(users: Users, horizons: Floats) -> Floats:
    return _once_per_distinct_user(
        users, lambda distinct: mean_chain(distinct.mixing, distinct.start, horizons)
    )


def _mixed_distribution(users: Users, horizons: Floats, emphasis: Floats, seed: int) -> Floats:
    """Use an exact method wherever one applies, and sample the rest."""
    graph = users.mixing.graph
    order = topological_order(graph)
    if order is not None:
        out = _once_per_distinct_user(
            users, lambda distinct: acyclic(distinct.mixing, distinct.start, horizons, order)
        )
        unsolved = np.isnan(out[:, :, 0])
        if unsolved.any():
            rows = np.asarray(unsolved.any(axis=1))
            out[unsolved] = sampled(users[rows], horizons, emphasis, seed)[unsolved[rows]]
        return out

    exact_count = (
        0 if graph.continuous else int(np.searchsorted(horizons, _EXACT_PERIODS, side="right"))
    )
    if exact_count == len(horizons):
        return two_periods(users.mixing, users.start, horizons)
    sampled_emphasis = emphasis.copy()
    sampled_emphasis[:exact_count] = 0
    out = sampled(users, horizons, sampled_emphasis, seed)
    if exact_count:
        out[:, :exact_count] = two_periods(users.mixing, users.start, horizons[:exact_count])
    return out


def _once_per_distinct_user(users: Users, method: Callable[[Users], Floats]) -> Floats:
    """Apply an exact method to one of each set of identical users."""
    rows = np.hstack([users.mixing.mean, users.mixing.spread, users.start])
    # Any projection brings equal rows together. Neighbours are then compared in full.
    order = np.argsort(np.einsum("ij,j->i", rows, np.sin(1 + np.arange(rows.shape[1]))))
    rows = rows[order]
    starts_group = np.append(True, (rows[1:] != rows[:-1]).any(axis=1))
    if starts_group.all():
        return method(users)
    group = np.empty_like(order)
    group[order] = starts_group.cumsum() - 1
    return method(users[order[starts_group]])[group]
