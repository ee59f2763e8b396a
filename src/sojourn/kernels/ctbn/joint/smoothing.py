"""The backward pass over the joint space: expected statistics, and marginals."""

import numpy as np

from sojourn.core.arrays import Floats, Ints
from sojourn.core.observations import Observations
from sojourn.kernels.ctbn.joint.filtering import LEAP, LEAPS, LOOK, ROW, filter_user
from sojourn.kernels.ctbn.joint.squaring import split_ends, square
from sojourn.kernels.ctbn.joint.steps import (
    Space,
    Step,
    expand,
    link_row,
    link_waiting,
    list_members,
    pull_back,
)
from sojourn.kernels.jit import inline_kernel, kernel


@kernel
def smooth_users(
    space: Space,
    rates: Floats,
    evidence: Observations,
    looks: Floats,
    step: Step,
    statistics: Floats,
    marginals: Floats,
) -> tuple[Floats, Ints]:
    """Each user's log evidence, and first impossible row or -1.

    Adds to `statistics`, (users or 1, cells), and to `marginals`, (variables, looks, states).
    """
    users, watch = len(evidence.end), np.empty(len(space.size), np.int64)
    log_evidence, refused = np.empty(users), np.empty(users, np.int64)
    jumps, scratch = np.zeros(len(step.weight)), np.empty((4, len(space.initial)))
    for user in range(users):
        own, out = rates[min(user, len(rates) - 1)], statistics[min(user, len(statistics) - 1)]
        log_evidence[user], refused[user], belief, tape = filter_user(
            space, own, evidence, user, looks, watch, step, LEAPS
        )
        if refused[user] >= 0:
            continue
        # The chance of the evidence to come, scaled so that its product with the belief sums to 1.
        future = scratch[0, : len(belief)]
        future[:] = 1.0
        for index in range(len(tape) - 1, -1, -1):
            what, row, held, _, length, before = tape[index]
            if what == LOOK:
                for member in range(list_members(space, watch, step.members)):
                    for variable in range(len(watch)):
                        state = space.state[step.members[member], variable]
                        marginals[variable, row, state] += before[member] * future[member]
                continue
            earlier, dwell = scratch[1, : len(before)], scratch[2, : len(before)]
            earlier[:], dwell[:] = 0.0, 0.0
            if what == ROW:
                variable, state = evidence.variable[row], evidence.state[row]
                watch[variable] = held
                link_row(space, own, watch, variable, state, evidence.kind[row], step)
                pull_back(step, before, future, 1.0, earlier, jumps)
            elif what == LEAP:
                fastest, _ = link_waiting(space, own, watch, step)
                powers, weights = square(step, len(before), fastest, length, row)
                ends = split_ends(powers, weights, before, future)
                _integrate_ends(step, ends[1], length * 0.5**row, scratch, jumps)
                for member in range(len(before)):
                    earlier[member] = ends[0, member].sum() / (before[member] or 1.0)
            else:
                link_waiting(space, own, watch, step)
                _integrate(step, before, future, length, scratch, jumps)
            total = 0.0
            for member in range(len(before)):
                total += before[member] * earlier[member]
            for link in range(step.first[len(future)]):
                if step.cell[link] >= 0:
                    out[step.cell[link]] += jumps[link] / total
                jumps[link] = 0.0
            future = scratch[0, : len(before)]
            for member in range(len(before)):
                future[member] = earlier[member] / total if before[member] > 0 else 0.0
                joint, spent = step.members[member], dwell[member] / total
                for variable in range(len(watch) if spent > 0 else 0):
                    out[space.cell[joint, variable] + space.state[joint, variable]] += spent
    return log_evidence, refused


@kernel
def _integrate_ends(
    step: Step, ends: Floats, length: float, scratch: Floats, jumps: Floats
) -> None:
    """Integrate over pieces of one length, given how many have each first and last member."""
    belief, future = np.zeros(len(ends)), np.empty(len(ends))
    for first in range(len(ends)):
        belief[first] = 1.0
        expand(step, belief, length, future)
        for last in range(len(ends)):
            future[last] = ends[first, last] / future[last] if future[last] > 0 else 0.0
        _integrate(step, belief, future, length, scratch, jumps)
        belief[first] = 0.0


@inline_kernel
def _integrate(
    step: Step, belief: Floats, future: Floats, length: float, scratch: Floats, jumps: Floats
) -> None:
    """Carry `future` back over a wait into `scratch[1]`, adding time spent to `scratch[2]`.

    Horner's rule for the backward series yields, at each term, just the partial sum that the
    integral pairs with the same term of the forward series.
    """
    count = len(belief)
    partial, dwell, following = scratch[1, :count], scratch[2, :count], scratch[3, :count]
    last = expand(step, belief, length, partial)
    for member in range(count):
        partial[member] = future[member]
    for number in range(last, 0, -1):
        term, scale = step.terms[(number - 1) * count : number * count], length / number
        for member in range(count):
            following[member] = partial[member]
            dwell[member] += scale * term[member] * partial[member]
            partial[member] = future[member] + scale * step.stay[member] * partial[member]
        pull_back(step, term, following, scale, partial, jumps)
