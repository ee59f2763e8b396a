"""The backward pass over the joint space: expected statistics, and marginals."""

import numpy as np

from sojourn.core.arrays import Floats, Ints
from sojourn.core.observations import Observations
from sojourn.kernels.ctbn.joint.filtering import (
    MARGINAL,
    ROW,
    SQUARED_WAIT,
    WITH_SQUARING,
    filter_user,
)
from sojourn.kernels.ctbn.joint.squaring import SHORTEST_PIECES, WHOLE_WAIT, split_ends, square
from sojourn.kernels.ctbn.joint.steps import (
    JointSpace,
    SparseMatrix,
    expand,
    link_row,
    link_waiting,
    list_members,
    pull_back,
)
from sojourn.kernels.jit import inline_kernel, kernel

_FUTURE, _EARLIER, _EXPOSURE, _FOLLOWING = range(4)
"""The rows of `scratch`: the likelihood of the evidence after a step and from before it, the time
spent in each member during it, and a spare vector.
"""


@kernel
def smooth_users(
    space: JointSpace,
    rates: Floats,
    evidence: Observations,
    marginal_times: Floats,
    matrix: SparseMatrix,
    statistics: Floats,
    marginals: Floats,
) -> tuple[Floats, Ints]:
    """Run both passes, and return each user's log evidence and first impossible row, or -1.

    Expected counts and exposure are added to `statistics`, (users or 1, cells), and posterior
    chances to `marginals`, (variables, marginal times, states).
    """
    users = len(evidence.end)
    watched = np.empty(len(space.size), np.int64)
    log_evidence = np.empty(users)
    impossible_row = np.empty(users, np.int64)
    jumps = np.zeros(len(matrix.weight))
    scratch = np.empty((4, len(space.initial)))
    for user in range(users):
        user_rates = rates[min(user, len(rates) - 1)]
        out = statistics[min(user, len(statistics) - 1)]
        log_evidence[user], impossible_row[user], belief, tape = filter_user(
            space, user_rates, evidence, user, marginal_times, watched, matrix, WITH_SQUARING
        )
        if impossible_row[user] >= 0:
            continue
        # The chance of the evidence to come, scaled so that its product with the belief sums to 1.
        future = scratch[_FUTURE, : len(belief)]
        future[:] = 1.0
        for index in range(len(tape) - 1, -1, -1):
            action, number, watched_before, _, length, before = tape[index]
            if action == MARGINAL:
                for member in range(list_members(space, watched, matrix.members)):
                    for variable in range(len(watched)):
                        state = space.state[matrix.members[member], variable]
                        marginals[variable, number, state] += before[member] * future[member]
                continue
            earlier = scratch[_EARLIER, : len(before)]
            exposure = scratch[_EXPOSURE, : len(before)]
            earlier[:] = 0.0
            exposure[:] = 0.0
            if action == ROW:
                row = number
                variable = evidence.variable[row]
                state = evidence.state[row]
                watched[variable] = watched_before
                link_row(space, user_rates, watched, variable, state, evidence.kind[row], matrix)
                pull_back(matrix, before, future, 1.0, earlier, jumps)
            elif action == SQUARED_WAIT:
                halvings = number
                fastest, _ = link_waiting(space, user_rates, watched, matrix)
                powers, weights = square(matrix, len(before), fastest, length, halvings)
                ends = split_ends(powers, weights, before, future)
                _integrate_ends(
                    matrix, ends[SHORTEST_PIECES], length * 0.5**halvings, scratch, jumps
                )
                for member in range(len(before)):
                    earlier[member] = ends[WHOLE_WAIT, member].sum() / (before[member] or 1.0)
            else:
                link_waiting(space, user_rates, watched, matrix)
                _integrate(matrix, before, future, length, scratch, jumps)
            total = 0.0
            for member in range(len(before)):
                total += before[member] * earlier[member]
            for link in range(matrix.first[len(future)]):
                if matrix.cell[link] >= 0:
                    out[matrix.cell[link]] += jumps[link] / total
                jumps[link] = 0.0
            future = scratch[_FUTURE, : len(before)]
            for member in range(len(before)):
                future[member] = earlier[member] / total if before[member] > 0 else 0.0
                joint = matrix.members[member]
                spent = exposure[member] / total
                if spent > 0:
                    for variable in range(len(watched)):
                        out[space.cell[joint, variable] + space.state[joint, variable]] += spent
    return log_evidence, impossible_row


@kernel
def _integrate_ends(
    matrix: SparseMatrix, ends: Floats, length: float, scratch: Floats, jumps: Floats
) -> None:
    """Integrate over pieces of one length, given how many have each first and last member."""
    belief = np.zeros(len(ends))
    future = np.empty(len(ends))
    for first in range(len(ends)):
        belief[first] = 1.0
        expand(matrix, belief, length, future)
        for last in range(len(ends)):
            future[last] = ends[first, last] / future[last] if future[last] > 0 else 0.0
        _integrate(matrix, belief, future, length, scratch, jumps)
        belief[first] = 0.0


@inline_kernel
def _integrate(
    matrix: SparseMatrix,
    belief: Floats,
    future: Floats,
    length: float,
    scratch: Floats,
    jumps: Floats,
) -> None:
    """Carry `future` back over a wait, adding the exposure and the `jumps` within it.

    The results are in the rows `_EARLIER` and `_EXPOSURE` of `scratch`. Horner's rule for the
    backward series yields, at each term, just the partial sum that the integral pairs with the same
    term of the forward series.
    """
    count = len(belief)
    partial = scratch[_EARLIER, :count]
    exposure = scratch[_EXPOSURE, :count]
    following = scratch[_FOLLOWING, :count]
    last = expand(matrix, belief, length, partial)
    for member in range(count):
        partial[member] = future[member]
    for number in range(last, 0, -1):
        term = matrix.terms[(number - 1) * count : number * count]
        scale = length / number
        for member in range(count):
            following[member] = partial[member]
            exposure[member] += scale * term[member] * partial[member]
            partial[member] = future[member] + scale * matrix.stay[member] * partial[member]
        pull_back(matrix, term, following, scale, partial, jumps)
