"""Checks on the arguments of a query to a posterior. Each raises `ConfigError` on a bad one."""

import numpy as np
from numpy.typing import ArrayLike

from sojourn.core.arrays import Floats
from sojourn.core.errors import ConfigError
from sojourn.core.graph import Graph, mark_states

LEAST_TOLERANCE = 1e-4


def check_horizons(horizons: ArrayLike, graph: Graph) -> Floats:
    """Return one or more horizons as a float64 vector, if they ascend and suit the graph's time."""
    spans = np.array(horizons, np.float64, ndmin=1)
    if spans.ndim > 1 or not np.isfinite(spans).all() or (np.diff(spans, prepend=0) < 0).any():
        raise ConfigError(f"The horizons {spans} must be finite, ascending and not negative.")
    if not graph.continuous and (spans % 1).any():
        raise ConfigError(f"The horizons {spans} must be whole numbers of periods.")
    return spans


def check_tolerance(tolerance: float) -> None:
    """Refuse a sampling tolerance that is NaN or below `LEAST_TOLERANCE`."""
    if not tolerance >= LEAST_TOLERANCE:
        raise ConfigError(f"The tolerance is {tolerance}. Give {LEAST_TOLERANCE} or more.")


def check_start(start: ArrayLike, users: int, graph: Graph) -> Floats:
    """Return each user's starting distribution, as (users, states).

    `start` is a state's name, states as integers or distributions as floats, either one for
    everyone or one for each user.
    """
    states = len(graph.states)
    if isinstance(start, str):
        start = mark_states(start, graph.states, "The start").argmax()
    given = np.asarray(start)
    if given.dtype.kind in "iu" and given.ndim < 2:
        if given.shape in [(), (users,)] and ((given >= 0) & (given < states)).all():
            return np.eye(states).take(np.broadcast_to(given, users), axis=0)
    elif (
        given.dtype.kind in "iuf"
        and given.shape in [(states,), (users, states)]
        and (given >= 0).all()
    ):
        total = given.sum(axis=-1, keepdims=True)
        if np.allclose(total, 1):
            return np.broadcast_to(given / total, (users, states))
    raise ConfigError(
        f"The start must be a state's name, an integer below {states}, or {states} floats that sum "
        f"to 1. Give one for everyone, or integers or rows of floats for all {users:,} users."
    )
