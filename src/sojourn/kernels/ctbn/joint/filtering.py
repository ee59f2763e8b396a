"""The forward pass over the joint space: each user's belief, given their evidence so far.

Members, beliefs and waits are defined in `steps`. Kernels that take many users take `rates` as
(users, cells), or as (1, cells) if all share them.
"""

import math

import numpy as np

from sojourn.core.arrays import Floats, Ints
from sojourn.core.observations import POINT, Observations
from sojourn.kernels.ctbn.joint.squaring import advance, count_halvings, square
from sojourn.kernels.ctbn.joint.steps import (
    LONGEST_PIECE,
    JointSpace,
    SparseMatrix,
    expand,
    gather,
    link_row,
    link_waiting,
    list_members,
    normalize,
)
from sojourn.kernels.jit import kernel

WAIT, SQUARED_WAIT, ROW, MARGINAL = range(4)
"""The actions of the pass: a wait by its series or by squaring, a row of evidence, and a pause at a
time for which a marginal is wanted.
"""
WITH_SQUARING = np.True_
WITHOUT_SQUARING = np.False_
"""NumPy's booleans, since Numba would compile the pass anew for each of Python's own constants."""

Tape = list[tuple[int, int, int, float, float, Floats]]
"""The record of a forward pass, which the backward passes replay. Each entry holds:

- the action;
- the index of its row or marginal time, or its number of halvings;
- for a row, what `watched` held for its variable before;
- its start time and its length;
- the belief before it.
"""


@kernel
def filter_user(
    space: JointSpace,
    rates: Floats,
    evidence: Observations,
    user: int,
    marginal_times: Floats,
    watched: Ints,
    matrix: SparseMatrix,
    may_square: np.bool_,
) -> tuple[float, int, Floats, Tape]:
    """Filter one user's evidence, pausing at the ascending `marginal_times`.

    Returns the log evidence, the first impossible row or -1, the last belief, and the tape.
    `watched` is left as it is at the end. With `may_square`, a long wait may be one step.
    """
    watched[:] = -1
    belief = space.initial
    log_evidence = 0.0
    now = 0.0
    next_marginal = 0
    # An empty list, written so that Numba can tell the type of its entries.
    tape = [(WAIT, 0, 0, 0.0, 0.0, belief) for _ in range(0)]
    row = evidence.offsets[user]
    stop = evidence.offsets[user + 1]
    end = evidence.end[user]
    while True:
        until = evidence.time[row] if row < stop else end
        at_marginal = next_marginal < len(marginal_times) and (
            marginal_times[next_marginal] < until or row == stop
        )
        if at_marginal:
            until = min(marginal_times[next_marginal], until)
        if until > now:
            fastest, pace = link_waiting(space, rates, watched, matrix)
            halvings = (
                count_halvings(matrix, len(belief), pace * (until - now)) if may_square else 0
            )
            pieces = 1 if halvings else max(1, math.ceil(pace * (until - now) / LONGEST_PIECE))
            length = (until - now) / pieces
            for piece in range(pieces):
                action = SQUARED_WAIT if halvings else WAIT
                tape.append((action, halvings, 0, now + piece * length, length, belief))
                before = belief
                belief = np.empty(len(belief))
                if halvings:
                    log_evidence += _wait_by_squaring(
                        matrix, before, fastest, length, halvings, belief
                    )
                else:
                    expand(matrix, before, length, belief)
                    log_evidence += math.log(normalize(belief)) - fastest * length
            now = until
        if at_marginal:
            tape.append((MARGINAL, next_marginal, 0, now, 0.0, belief))
            next_marginal += 1
            continue
        if row == stop:
            return log_evidence, -1, belief, tape
        variable = evidence.variable[row]
        state = evidence.state[row]
        kind = evidence.kind[row]
        tape.append((ROW, row, watched[variable], now, 0.0, belief))
        count = link_row(space, rates, watched, variable, state, kind, matrix)
        before = belief
        belief = np.empty(count)
        for member in range(count):
            belief[member] = gather(matrix, before, member)
        chance = normalize(belief)
        if not chance > 0:
            return -np.inf, row, belief, tape
        log_evidence += math.log(chance)
        watched[variable] = -1 if kind == POINT else state
        row += 1


@kernel
def filter_users(
    space: JointSpace, rates: Floats, evidence: Observations, matrix: SparseMatrix, out: Floats
) -> None:
    """Write each user's last belief into `out`, (users, joint states), if there is one."""
    watched = np.empty(len(space.size), np.int64)
    marginal_times = np.empty(0)
    for user in range(len(evidence.end)):
        user_rates = rates[min(user, len(rates) - 1)]
        _, impossible_row, belief, _ = filter_user(
            space, user_rates, evidence, user, marginal_times, watched, matrix, WITH_SQUARING
        )
        if impossible_row < 0:
            for member in range(list_members(space, watched, matrix.members)):
                out[user, matrix.members[member]] = belief[member]


@kernel
def propagate_users(
    space: JointSpace, rates: Floats, beliefs: Floats, horizons: Floats, matrix: SparseMatrix
) -> Floats:
    """Carry `beliefs` forward to ascending `horizons`, giving (users, horizons, joint states)."""
    out = np.empty((len(beliefs), len(horizons), len(space.initial)))
    watched = np.full(len(space.size), -1)
    belief = np.empty(len(space.initial))
    pace = 0.0
    for user in range(len(beliefs)):
        if user < len(rates):
            pace, _ = link_waiting(space, rates[user], watched, matrix)
        belief[:] = beliefs[user]
        now = 0.0
        for index, until in enumerate(horizons):
            halvings = count_halvings(matrix, len(belief), pace * (until - now))
            pieces = 0 if halvings else math.ceil(pace * (until - now) / LONGEST_PIECE)
            if halvings and belief.any():
                _wait_by_squaring(matrix, belief.copy(), pace, until - now, halvings, belief)
            for _ in range(pieces):
                expand(matrix, belief, (until - now) / pieces, belief)
                normalize(belief)
            out[user, index] = belief
            now = until
    return out


@kernel
def _wait_by_squaring(
    matrix: SparseMatrix, belief: Floats, fastest: float, length: float, halvings: int, out: Floats
) -> float:
    """Set `out` to the belief after a wait, and return the log chance of no watched jump in it."""
    powers, weights = square(matrix, len(belief), fastest, length, halvings)
    return advance(belief, powers[-1], weights[-1], np.empty(len(belief)), out)
