"""Whole paths drawn from a network. A user's path depends only on their key and the seed.

A network's rates are one flat array of *cells*: a cell for each variable, each combination of its
parents' states, and each pair of its own states. `kernels.ctbn.network` gives their order.
"""

import numpy as np
from numpy.typing import ArrayLike

from sojourn.core.arrays import Floats, Ints, Keys
from sojourn.core.errors import ConfigError
from sojourn.core.observations import Observations
from sojourn.kernels.ctbn.forward import draw_starts, read_states, run_users
from sojourn.kernels.ctbn.network import mix_all
from sojourn.models.ctbn.network import Network

_FIRST_CAPACITY = 1 << 16
MAX_ROWS = 30_000_000
"""The most rows that one call may draw. With their table, these take under 2 GB."""


def simulate(
    network: Network,
    horizon: float | Floats,
    key: Keys,
    seed: int,
    *,
    start: Ints | None = None,
    rates: Floats | None = None,
    draws: int = 1,
) -> Observations:
    """Draw `draws` paths for each user in turn, from time 0 to `horizon`.

    `horizon` is one time, or one for each user. `start`, (users, variables), and `rates`, (users,
    cells), stand in for the network's first states and rates.
    """
    users = len(key) * draws
    structure = network.structure
    _check_rows(users * len(structure.size))
    stream = streams(key, seed, draws).ravel()
    if start is None:
        start = draw_starts(network.initial, stream)
    else:
        start = np.repeat(start, draws, axis=0).astype(np.int64, order="C")
    user_rates = rates_by_user(network, rates, len(key))
    end = np.broadcast_to(np.asarray(horizon, np.float64), len(key)).repeat(draws)
    offsets = np.zeros(users + 1, np.int64)
    done = 0
    capacity = _FIRST_CAPACITY
    columns = [np.empty(0, dtype) for dtype in (np.float64, np.int32, np.int32, np.int32)]
    while True:
        written = columns
        columns = [np.empty(capacity, column.dtype) for column in columns]
        for column, old in zip(columns, written, strict=True):
            column[: offsets[done]] = old[: offsets[done]]
        paths = Observations._make([offsets, *columns, end])
        done = run_users(structure, user_rates, start, stream, paths, done)
        if done == users:
            return Observations._make(
                [offsets, *(column[: offsets[-1]] for column in columns), end]
            )
        _check_rows(capacity + 1)
        # The users so far tell how much room the rest need, which saves most of the copying.
        expected = int(1.1 * offsets[done] * users / max(done, 1))
        capacity = min(max(2 * capacity, expected), MAX_ROWS)


def states_at(paths: Observations, times: ArrayLike, variables: int) -> Ints:
    """Return the (users, times, variables) states of `paths` at `times`.

    `variables` is the number of variables. A jump at one of the times counts as made. The state is
    -1 where the observations do not follow the variable continuously, as between two visits.
    """
    ascending, order = np.unique(np.asarray(times, np.float64), return_inverse=True)
    return read_states(paths, ascending, variables)[:, order]


def streams(key: Keys, seed: int, draws: int = 1) -> Keys:
    """Seed an independent stream of random numbers for each draw of each user.

    Returns (users, draws) words. Each is the whole state of a SplitMix64 generator, which kernels
    advance as they draw.
    """
    salt = np.random.SeedSequence(seed).generate_state(draws, np.uint64)
    mixed = mix_all(np.ascontiguousarray(key, np.uint64))
    return mix_all((mixed[:, None] ^ salt).ravel()).reshape(len(key), draws)


def rates_by_user(network: Network, rates: Floats | None, users: int) -> Floats:
    """`rates`, or else the network's, as the (users or 1, cells) array that kernels take."""
    user_rates = np.ascontiguousarray(
        np.atleast_2d(network.rates if rates is None else rates), np.float64
    )
    if user_rates.shape not in ((1, len(network.rates)), (users, len(network.rates))):
        raise ValueError(
            f"Rates have the shape {user_rates.shape}, not {(users, len(network.rates))}."
        )
    return user_rates


def _check_rows(rows: int) -> None:
    if rows > MAX_ROWS:
        raise ConfigError(
            f"The paths have more than {MAX_ROWS:,} rows. Simulate fewer users or a shorter time."
        )
