"""Exact inference, where the joint space is small.

Joint states are numbered with the first variable slowest. `rates`, (users, cells) with their
diagonals, stand in for the network's own.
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
from sojourn.kernels.ctbn.joint.squaring import MOST_SQUARED
from sojourn.kernels.ctbn.joint.steps import LONGEST_PIECE, MOST_TERMS, Space, Step
from sojourn.models.ctbn.network import Network
from sojourn.models.ctbn.simulation import rates_by_user, streams

MAX_JOINT_STATES = 50_000


class Smoothed(NamedTuple):
    """Users whose evidence is impossible add nothing to the sums."""

    log_evidence: Floats
    """(users,) minus infinity if impossible."""
    statistics: Floats
    """(users or 1, cells) expected."""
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
    """Everything from one pass. A time past a user's end counts as that end."""
    space, step = lay_out_space(network)
    looks, order = np.unique(np.asarray(times, np.float64), return_inverse=True)
    users = len(evidence.end)
    statistics = np.zeros((users if each else 1, len(network.rates)))
    sums = np.zeros((len(space.size), len(looks), space.size.max()))
    log_evidence, refused = smooth_users(
        space, rates_by_user(network, rates, users), evidence, looks, step, statistics, sums
    )
    by_variable = [own[order, :size] for own, size in zip(sums, space.size, strict=True)]
    return Smoothed(log_evidence, statistics, by_variable, refused)


def expectations(
    network: Network, evidence: Observations, *, rates: Floats | None = None, each: bool = False
) -> tuple[Floats, Floats]:
    """Log evidence and expected statistics, as in `Smoothed`."""
    return smooth(network, evidence, rates=rates, each=each)[:2]


def final_beliefs(
    network: Network, evidence: Observations, *, rates: Floats | None = None
) -> Floats:
    """(users, joint states): the posterior at each user's end, or zeros if there is none."""
    space, step = lay_out_space(network)
    out = np.zeros((len(evidence.end), network.joint_size))
    filter_users(space, rates_by_user(network, rates, len(out)), evidence, step, out)
    return out


def propagate(
    network: Network, beliefs: Floats, horizons: ArrayLike, *, rates: Floats | None = None
) -> Floats:
    """From (users, joint states) probabilities to (users, horizons, joint states)."""
    space, step = lay_out_space(network)
    ahead, order = np.unique(np.asarray(horizons, np.float64), return_inverse=True)
    own, size = rates_by_user(network, rates, len(beliefs)), network.joint_size
    if len(own) == 1 and size <= min(len(beliefs), 256):
        # Users who share their rates share one matrix for each horizon.
        matrices = propagate_users(space, own, np.eye(size), ahead, step)[:, order]
        return np.tensordot(beliefs, matrices, 1)
    beliefs = np.ascontiguousarray(beliefs, np.float64)
    return propagate_users(space, own, beliefs, ahead, step)[:, order]


def posterior_paths(
    network: Network,
    evidence: Observations,
    key: Keys,
    seed: int,
    *,
    rates: Floats | None = None,
    draws: int = 1,
) -> tuple[Observations, Bools]:
    """`draws` independent whole paths for each user in turn, and which users are impossible.

    The paths of those have no rows.
    """
    space, step = lay_out_space(network)
    own, count = rates_by_user(network, rates, len(evidence.end)), len(space.size)
    rows, impossible = sample_users(space, own, evidence, streams(key, seed, draws), step)
    backwards = rows[:, ::-1]
    rows = backwards[:, np.argsort(backwards[0], kind="stable")]
    # A path's first joint state becomes a row for each variable.
    path, time, code = np.repeat(rows, np.where(rows[2] < 0, count, 1), axis=1)
    cell, begins, start = code.astype(np.int64), code < 0, network.structure.start
    variable = np.searchsorted(start, np.maximum(cell, 0), "right") - 1
    state = (cell - start[variable]) % space.size[variable]
    variable[begins] = np.arange(begins.sum()) % count
    state[begins] = space.state[-1 - cell[begins], variable[begins]]
    end = np.repeat(evidence.end, draws)
    offsets = np.searchsorted(path, np.arange(len(end) + 1))
    codes = np.array([variable, state, np.where(begins, HOLD, JUMP)], np.int32)
    return Observations(offsets, time.copy(), codes[0], codes[1], codes[2], end), impossible


def estimate_cost(
    network: Network, evidence: Observations, times: Floats, draws: int = 0
) -> tuple[float, float]:
    """Roughly the multiplications and the bytes that one user's posterior takes, and its paths."""
    size, watched = network.structure.size, np.zeros(len(network.variables), bool)
    pace, links = network.pace, float(size.sum())
    work = memory = 0.0
    # Each of `times` cuts the stretch between two rows into one more piece.
    cuts = np.bincount(np.searchsorted(evidence.time, times), minlength=len(evidence.time) + 1)
    for row, length in enumerate(np.diff([0, *evidence.time, evidence.end[0]])):
        count, pieces = size[~watched].prod(dtype=float), 1 + cuts[row]
        steps = pace * length * (not watched.all()) / pieces
        walk = 6 * count * links * (steps + 10 * (length > 0) + 1)
        leap = 4 * count**3 * np.log2(2 + steps)
        if count <= MOST_SQUARED and leap < walk and not draws:
            work, memory = work + pieces * leap, memory + pieces * 8 * count
        else:
            work += pieces * (walk + 10 * draws * links * steps)
            memory += pieces * (8 * count + 128) * (1 + steps / LONGEST_PIECE)
        if row < len(evidence.time):
            watched[evidence.variable[row]] = evidence.kind[row] != POINT
    return work, memory


def joint_states(network: Network) -> Ints:
    """(joint states, variables)"""
    return np.arange(network.joint_size)[:, None] // _places(network) % network.structure.size


def joint_number(network: Network, states: Ints) -> Ints:
    """The joint state of each row of (users, variables) states."""
    return states @ _places(network)


def _places(network: Network) -> Ints:
    return network.joint_size // np.cumprod(network.structure.size)


def lay_out_space(network: Network) -> tuple[Space, Step]:
    joint, (size, start, stride) = network.joint_size, network.structure
    if joint > MAX_JOINT_STATES:
        spelled = f"{joint:,}" if joint < 10**15 else f"at least 1e{len(str(joint)) - 1}"
        raise ConfigError(
            f"The network has {spelled} joint states, and exact inference takes at most "
            f"{MAX_JOINT_STATES:,}. Use Gibbs sampling, or fewer variables or states."
        )
    place, state = _places(network), joint_states(network)
    cell = start[:-1] + (state @ stride.T * size + state) * size
    initial = np.prod([it.initial[state[:, at]] for at, it in enumerate(network.variables)], axis=0)
    links = joint * max(1, (size - 1).sum())
    return Space(size, place, state, cell, initial), Step(
        members=np.empty(joint, np.int64),
        stay=np.empty(joint),
        first=np.empty(joint + 1, np.int64),
        source=np.empty(links, np.uint32),
        weight=np.empty(links),
        cell=np.empty(links, np.int64),
        terms=np.empty(joint * MOST_TERMS),
    )
