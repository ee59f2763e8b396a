"""Exact inference, where the joint space is small.

A *joint state* gives every variable a state. They are numbered with the first variable changing
slowest. Wherever a function takes `rates`, (users, cells) with their diagonals, they stand in for
the network's own.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sojourn.core.arrays import Bools, Floats, Ints, Keys
from sojourn.core.errors import ConfigError
from sojourn.core.observations import HOLD, JUMP, POINT, Observations
from sojourn.kernels.ctbn.joint.filtering import filter_users, propagate_users
from sojourn.kernels.ctbn.joint.sampling import sample_users
from sojourn.kernels.ctbn.joint.smoothing import smooth_users
from sojourn.kernels.ctbn.joint.squaring import MAX_SQUARED_MEMBERS
from sojourn.kernels.ctbn.joint.steps import LONGEST_PIECE, MAX_TERMS, JointSpace, SparseMatrix
from sojourn.models.ctbn.network import Network
from sojourn.models.ctbn.simulation import rates_by_user, streams

MAX_JOINT_STATES = 50_000
_MAX_SHARED_STATES = 256
"""The most joint states for which `propagate` forms whole transition matrices."""


class Smoothed(NamedTuple):
    """The posterior given all the evidence. Users whose evidence is impossible add to no sum."""

    log_evidence: Floats
    """(users,) the log likelihood of the evidence; minus infinity if it is impossible."""
    statistics: Floats
    """(users or 1, cells): the expected counts and exposure."""
    marginals: list[Floats]
    """For each variable, (times, states) summed over users. A jump at a time comes before it."""
    impossible_row: Ints
    """(users,) the first row of the evidence that cannot follow those before it, or -1."""


def smooth(
    network: Network,
    evidence: Observations,
    times: ArrayLike = (),
    *,
    rates: Floats | None = None,
    each: bool = False,
) -> Smoothed:
    """Find the evidence's likelihood, the expected statistics and the marginals at `times`.

    Statistics are kept user by user with `each`, and otherwise summed. A time past a user's end
    counts as that end.
    """
    space, matrix = lay_out_space(network)
    ascending, order = np.unique(np.asarray(times, np.float64), return_inverse=True)
    users = len(evidence.end)
    statistics = np.zeros((users if each else 1, len(network.rates)))
    sums = np.zeros((len(space.size), len(ascending), space.size.max()))
    log_evidence, impossible_row = smooth_users(
        space, rates_by_user(network, rates, users), evidence, ascending, matrix, statistics, sums
    )
    by_variable = [chances[order, :size] for chances, size in zip(sums, space.size, strict=True)]
    return Smoothed(log_evidence, statistics, by_variable, impossible_row)


def expectations(
    network: Network, evidence: Observations, *, rates: Floats | None = None, each: bool = False
) -> tuple[Floats, Floats]:
    """Log evidence and expected statistics, as in `Smoothed`."""
    smoothed = smooth(network, evidence, rates=rates, each=each)
    return smoothed.log_evidence, smoothed.statistics


def final_beliefs(
    network: Network, evidence: Observations, *, rates: Floats | None = None
) -> Floats:
    """(users, joint states): the posterior at each user's end, or zeros if there is none."""
    space, matrix = lay_out_space(network)
    out = np.zeros((len(evidence.end), network.joint_size))
    filter_users(space, rates_by_user(network, rates, len(out)), evidence, matrix, out)
    return out


def propagate(
    network: Network, beliefs: Floats, horizons: ArrayLike, *, rates: Floats | None = None
) -> Floats:
    """Carry (users, joint states) `beliefs` forward, giving (users, horizons, joint states)."""
    space, matrix = lay_out_space(network)
    ascending, order = np.unique(np.asarray(horizons, np.float64), return_inverse=True)
    user_rates = rates_by_user(network, rates, len(beliefs))
    size = network.joint_size
    if len(user_rates) == 1 and size <= min(len(beliefs), _MAX_SHARED_STATES):
        # Users who share their rates share one matrix for each horizon.
        matrices = propagate_users(space, user_rates, np.eye(size), ascending, matrix)[:, order]
        return np.tensordot(beliefs, matrices, 1)
    beliefs = np.ascontiguousarray(beliefs, np.float64)
    return propagate_users(space, user_rates, beliefs, ascending, matrix)[:, order]


def posterior_paths(
    network: Network,
    evidence: Observations,
    key: Keys,
    seed: int,
    *,
    rates: Floats | None = None,
    draws: int = 1,
) -> tuple[Observations, Bools]:
    """Draw `draws` independent whole paths for each user in turn.

    Also returns which users' evidence is impossible. Their paths have no rows.
    """
    space, matrix = lay_out_space(network)
    user_rates = rates_by_user(network, rates, len(evidence.end))
    variables = len(space.size)
    rows, impossible = sample_users(space, user_rates, evidence, streams(key, seed, draws), matrix)
    # The kernel interleaves a user's paths, and gives each one's rows last first.
    path, time, code = rows[:, ::-1]
    order = np.argsort(path, kind="stable")
    # A negative code is a path's first joint state, which becomes a row for each variable.
    order = np.repeat(order, np.where(code[order] < 0, variables, 1))
    path = path[order]
    time = time[order]
    code = code[order]
    cell = code.astype(np.int64)
    is_first = code < 0
    start = network.structure.start
    variable = np.searchsorted(start, np.maximum(cell, 0), "right") - 1
    state = (cell - start[variable]) % space.size[variable]
    variable[is_first] = np.arange(is_first.sum()) % variables
    state[is_first] = space.state[-1 - cell[is_first], variable[is_first]]
    end = np.repeat(evidence.end, draws)
    offsets = np.searchsorted(path, np.arange(len(end) + 1))
    variable, state, kind = np.array([variable, state, np.where(is_first, HOLD, JUMP)], np.int32)
    return Observations(offsets, time, variable, state, kind, end), impossible


def estimate_cost(
    network: Network, evidence: Observations, times: Floats, draws: int = 0
) -> tuple[float, float]:
    """Roughly the multiplications and the bytes that one user's posterior takes, and its paths."""
    size = network.structure.size
    watched = np.zeros(len(network.variables), bool)
    max_rate = network.max_rate
    links = float(size.sum())
    work = memory = 0.0
    # Each of `times` cuts the stretch between two rows into one more piece.
    cuts = np.bincount(np.searchsorted(evidence.time, times), minlength=len(evidence.time) + 1)
    for row, length in enumerate(np.diff([0, *evidence.time, evidence.end[0]])):
        members = size[~watched].prod(dtype=float)
        pieces = 1 + cuts[row]
        steps = 0.0 if watched.all() else max_rate * length / pieces
        series_work = 6 * members * links * (steps + 10 * (length > 0) + 1)
        squaring_work = 4 * members**3 * np.log2(2 + steps)
        if members <= MAX_SQUARED_MEMBERS and squaring_work < series_work and not draws:
            work = work + pieces * squaring_work
            memory = memory + pieces * 8 * members
        else:
            work += pieces * (series_work + 10 * draws * links * steps)
            memory += pieces * (8 * members + 128) * (1 + steps / LONGEST_PIECE)
        if row < len(evidence.time):
            watched[evidence.variable[row]] = evidence.kind[row] != POINT
    return work, memory


def joint_states(network: Network) -> Ints:
    """(joint states, variables): each variable's state in each joint state."""
    return np.arange(network.joint_size)[:, None] // _places(network) % network.structure.size


def joint_number(network: Network, states: Ints) -> Ints:
    """The joint state of each row of (users, variables) states."""
    return states @ _places(network)


def _places(network: Network) -> Ints:
    """(variables,) what a step in each variable's state adds to the joint state's number."""
    return network.joint_size // np.cumprod(network.structure.size)


def lay_out_space(network: Network) -> tuple[JointSpace, SparseMatrix]:
    """The joint space as kernels take it, and an empty matrix for them to work in."""
    joint = network.joint_size
    size, start, stride = network.structure
    if joint > MAX_JOINT_STATES:
        spelled = f"{joint:,}" if joint < 10**15 else f"at least 1e{len(str(joint)) - 1}"
        raise ConfigError(
            f"The network has {spelled} joint states, and exact inference takes at most "
            f"{MAX_JOINT_STATES:,}. Use Gibbs sampling, or fewer variables or states."
        )
    place = _places(network)
    state = joint_states(network)
    cell = start[:-1] + (state @ stride.T * size + state) * size
    initial = np.prod(
        [variable.initial[state[:, index]] for index, variable in enumerate(network.variables)],
        axis=0,
    )
    links = joint * max(1, (size - 1).sum())
    return JointSpace(size, place, state, cell, initial), SparseMatrix(
        members=np.empty(joint, np.int64),
        stay=np.empty(joint),
        first=np.empty(joint + 1, np.int64),
        source=np.empty(links, np.uint32),
        weight=np.empty(links),
        cell=np.empty(links, np.int64),
        terms=np.empty(joint * MAX_TERMS),
    )
