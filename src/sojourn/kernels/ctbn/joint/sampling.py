"""Independent posterior paths, drawn backwards over the joint space."""

import math

import numpy as np

from sojourn.core.arrays import Bools, Floats, Keys
from sojourn.core.observations import Observations
from sojourn.kernels.ctbn.forward import choose, uniform
from sojourn.kernels.ctbn.joint.filtering import ROW, WITHOUT_SQUARING, filter_user
from sojourn.kernels.ctbn.joint.steps import (
    JointSpace,
    SparseMatrix,
    expand,
    gather,
    link_row,
    link_waiting,
)
from sojourn.kernels.jit import inline_kernel, kernel


@kernel
def sample_users(
    space: JointSpace, rates: Floats, evidence: Observations, streams: Keys, matrix: SparseMatrix
) -> tuple[Floats, Bools]:
    """Draw a posterior path for each of `streams`, (users, draws).

    Returns a (3, rows) array, and which users' evidence is impossible. A path's jumps come last
    first, as (path, time, cell of the jump), and then comes (path, 0, -1 - its first joint state).
    The paths of one user are interleaved.
    """
    users, draws = streams.shape
    watched = np.empty(len(space.size), np.int64)
    marginal_times = np.empty(0)
    impossible = np.zeros(users, np.bool_)
    current = np.empty(draws, np.int64)
    rows = [(0, 0.0, 0) for _ in range(0)]
    sums = np.empty(len(space.initial))
    for user in range(users):
        user_rates = rates[min(user, len(rates) - 1)]
        stream = streams[user]
        _, impossible_row, belief, tape = filter_user(
            space, user_rates, evidence, user, marginal_times, watched, matrix, WITHOUT_SQUARING
        )
        impossible[user] = impossible_row >= 0
        if impossible[user]:
            continue
        for draw in range(draws):
            current[draw] = choose(belief, uniform(stream, draw))
        for index in range(len(tape) - 1, -1, -1):
            action, row, watched_before, start, length, before = tape[index]
            count = len(before)
            if action == ROW:
                variable = evidence.variable[row]
                state = evidence.state[row]
                watched[variable] = watched_before
                link_row(space, user_rates, watched, variable, state, evidence.kind[row], matrix)
                for draw in range(draws):
                    threshold = uniform(stream, draw) * gather(matrix, before, current[draw])
                    link = _choose_link(matrix, before, current[draw], threshold)
                    current[draw] = matrix.source[link]
                    if matrix.cell[link] >= 0:
                        rows.append((user * draws + draw, start, matrix.cell[link]))
            elif count > 1:
                link_waiting(space, user_rates, watched, matrix)
                last = expand(matrix, before, length, sums)
                for draw in range(draws):
                    member = current[draw]
                    log_share = 0.0
                    chances = matrix.terms[member : (last + 1) * count : count]
                    steps = choose(chances, uniform(stream, draw) * sums[member])
                    for number in range(steps, 0, -1):
                        # The log of the greatest of `number` uniform shares of the time left.
                        log_share += math.log(uniform(stream, draw)) / number
                        term = matrix.terms[(number - 1) * count : number * count]
                        threshold = uniform(stream, draw) * matrix.terms[number * count + member]
                        threshold = threshold * number / length - matrix.stay[member] * term[member]
                        link = _choose_link(matrix, term, member, threshold)
                        if link >= 0:
                            member = np.int64(matrix.source[link])
                            time = start + length * math.exp(log_share)
                            rows.append((user * draws + draw, time, matrix.cell[link]))
                    current[draw] = member
        for draw in range(draws):
            rows.append((user * draws + draw, 0.0, -1 - current[draw]))
    out = np.empty((3, len(rows)))
    for index, (path, time, cell) in enumerate(rows):
        out[0, index] = path
        out[1, index] = time
        out[2, index] = cell
    return out, impossible


@inline_kernel
def _choose_link(matrix: SparseMatrix, belief: Floats, target: int, threshold: float) -> int:
    """The link into `target` at which the flows from `belief` add up to more than `threshold`.

    The result is -1 if `threshold` is negative.
    """
    chosen = -1
    for link in range(matrix.first[target], matrix.first[target + 1]):
        if threshold < 0:
            break
        chance = matrix.weight[link] * belief[matrix.source[link]]
        if chance > 0:
            chosen = link
            threshold = threshold - chance
    return chosen
