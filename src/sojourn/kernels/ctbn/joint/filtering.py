"""The forward pass over the joint space. `rates` is (users or 1, cells) throughout."""

import math

import numpy as np

from sojourn.core.arrays import Floats, Ints
from sojourn.core.observations import POINT, Observations
from sojourn.kernels.ctbn.joint.squaring import advance, count_halvings, square
from sojourn.kernels.ctbn.joint.steps import (
    LONGEST_PIECE,
    Space,
    Step,
    expand,
    gather,
    link_row,
    link_waiting,
    list_members,
    normalize,
)
from sojourn.kernels.jit import kernel

WAIT, LEAP, ROW, LOOK = range(4)
LEAPS, WALKS = np.True_, np.False_
"""Numba would compile the pass anew for each of Python's own constants."""

Tape = list[tuple[int, int, int, float, float, Floats]]
"""For each step: what it is, the number of its row, look or halvings, how the row's variable was
watched before, its start, its length, and the belief before it."""


@kernel
def filter_user(
    space: Space,
    rates: Floats,
    evidence: Observations,
    user: int,
    looks: Floats,
    watch: Ints,
    step: Step,
    leaps: np.bool_,
) -> tuple[float, int, Floats, Tape]:
    """Log evidence, the first impossible row or -1, the last belief, and the steps to it.

    `looks` are times, ascending, at which to pause. `watch` is left as it is at the end. With
    `leaps`, a long wait may be one step, by squaring.
    """
    watch[:] = -1
    belief, log_evidence, now, look = space.initial, 0.0, 0.0, 0
    tape = [(WAIT, 0, 0, 0.0, 0.0, belief) for _ in range(0)]
    row, stop, end = evidence.offsets[user], evidence.offsets[user + 1], evidence.end[user]
    while True:
        until = evidence.time[row] if row < stop else end
        looking = look < len(looks) and (looks[look] < until or row == stop)
        until = min(looks[look], until) if looking else until
        if until > now:
            fastest, pace = link_waiting(space, rates, watch, step)
            halvings = count_halvings(step, len(belief), pace * (until - now)) if leaps else 0
            pieces = 1 if halvings else max(1, math.ceil(pace * (until - now) / LONGEST_PIECE))
            length = (until - now) / pieces
            for piece in range(pieces):
                what = LEAP if halvings else WAIT
                tape.append((what, halvings, 0, now + piece * length, length, belief))
                before, belief = belief, np.empty(len(belief))
                if halvings:
                    log_evidence += _leap(step, before, fastest, length, halvings, belief)
                else:
                    expand(step, before, length, belief)
                    log_evidence += math.log(normalize(belief)) - fastest * length
            now = until
        if looking:
            tape.append((LOOK, look, 0, now, 0.0, belief))
            look += 1
            continue
        if row == stop:
            return log_evidence, -1, belief, tape
        variable, state, kind = evidence.variable[row], evidence.state[row], evidence.kind[row]
        tape.append((ROW, row, watch[variable], now, 0.0, belief))
        count = link_row(space, rates, watch, variable, state, kind, step)
        before, belief = belief, np.empty(count)
        for member in range(count):
            belief[member] = gather(step, before, member)
        chance = normalize(belief)
        if not chance > 0:
            return -np.inf, row, belief, tape
        log_evidence += math.log(chance)
        watch[variable] = -1 if kind == POINT else state
        row += 1


@kernel
def filter_users(
    space: Space, rates: Floats, evidence: Observations, step: Step, out: Floats
) -> None:
    """Write each user's last belief into `out`, (users, joint states), if there is one."""
    watch, looks = np.empty(len(space.size), np.int64), np.empty(0)
    for user in range(len(evidence.end)):
        own = rates[min(user, len(rates) - 1)]
        _, refused, belief, _ = filter_user(space, own, evidence, user, looks, watch, step, LEAPS)
        if refused < 0:
            for member in range(list_members(space, watch, step.members)):
                out[user, step.members[member]] = belief[member]


@kernel
def propagate_users(
    space: Space, rates: Floats, beliefs: Floats, horizons: Floats, step: Step
) -> Floats:
    """(users, horizons, joint states), for `horizons` ascending."""
    out = np.empty((len(beliefs), len(horizons), len(space.initial)))
    watch, belief, pace = np.full(len(space.size), -1), np.empty(len(space.initial)), 0.0
    for user in range(len(beliefs)):
        if user < len(rates):
            pace, _ = link_waiting(space, rates[user], watch, step)
        belief[:], now = beliefs[user], 0.0
        for index, until in enumerate(horizons):
            halvings = count_halvings(step, len(belief), pace * (until - now))
            pieces = 0 if halvings else math.ceil(pace * (until - now) / LONGEST_PIECE)
            if halvings and belief.any():
                _leap(step, belief.copy(), pace, until - now, halvings, belief)
            for _ in range(pieces):
                expand(step, belief, (until - now) / pieces, belief)
                normalize(belief)
            out[user, index], now = belief, until
    return out


@kernel
def _leap(
    step: Step, belief: Floats, fastest: float, length: float, halvings: int, out: Floats
) -> float:
    powers, weights = square(step, len(belief), fastest, length, halvings)
    return advance(belief, powers[-1], weights[-1], np.empty(len(belief)), out)
