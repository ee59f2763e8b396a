"""Independent posterior paths, drawn backwards over the joint space."""

import math

import numpy as np

from sojourn.core.arrays import Bools, Floats, Keys
from sojourn.core.observations import Observations
from sojourn.kernels.ctbn.forward import choose, uniform
from sojourn.kernels.ctbn.joint.filtering import ROW, WALKS, filter_user
from sojourn.kernels.ctbn.joint.steps import Space, Step, expand, gather, link_row, link_waiting
from sojourn.kernels.jit import inline_kernel, kernel


@kernel
def sample_users(
    space: Space, rates: Floats, evidence: Observations, streams: Keys, step: Step
) -> tuple[Floats, Bools]:
    """Draw a path for each of `streams`, (users, draws). Also says which users are impossible.

    Each path comes last row first, as (path, time, cell of the jump), and then (path, 0, -1 - its
    first joint state). The paths of one user are interleaved.
    """
    users, draws = streams.shape
    watch, looks = np.empty(len(space.size), np.int64), np.empty(0)
    impossible, at = np.zeros(users, np.bool_), np.empty(draws, np.int64)
    rows, sums = [(0, 0.0, 0) for _ in range(0)], np.empty(len(space.initial))
    for user in range(users):
        own, stream = rates[min(user, len(rates) - 1)], streams[user]
        _, refused, belief, tape = filter_user(
            space, own, evidence, user, looks, watch, step, WALKS
        )
        impossible[user] = refused >= 0
        if impossible[user]:
            continue
        for draw in range(draws):
            at[draw] = choose(belief, uniform(stream, draw))
        for index in range(len(tape) - 1, -1, -1):
            what, row, held, start, length, before = tape[index]
            count = len(before)
            if what == ROW:
                variable, state = evidence.variable[row], evidence.state[row]
                watch[variable] = held
                link_row(space, own, watch, variable, state, evidence.kind[row], step)
                for draw in range(draws):
                    luck = uniform(stream, draw) * gather(step, before, at[draw])
                    link = _choose_link(step, before, at[draw], luck)
                    at[draw] = step.source[link]
                    if step.cell[link] >= 0:
                        rows.append((user * draws + draw, start, step.cell[link]))
            elif count > 1:
                link_waiting(space, own, watch, step)
                last = expand(step, before, length, sums)
                for draw in range(draws):
                    member, back = at[draw], 0.0
                    chances = step.terms[member : (last + 1) * count : count]
                    steps = choose(chances, uniform(stream, draw) * sums[member])
                    for number in range(steps, 0, -1):
                        # The log of the greatest of `number` uniform shares of the time left.
                        back += math.log(uniform(stream, draw)) / number
                        term = step.terms[(number - 1) * count : number * count]
                        luck = uniform(stream, draw) * step.terms[number * count + member]
                        luck = luck * number / length - step.stay[member] * term[member]
                        link = _choose_link(step, term, member, luck)
                        if link >= 0:
                            member = np.int64(step.source[link])
                            time = start + length * math.exp(back)
                            rows.append((user * draws + draw, time, step.cell[link]))
                    at[draw] = member
        for draw in range(draws):
            rows.append((user * draws + draw, 0.0, -1 - at[draw]))
    out = np.empty((3, len(rows)))
    for index, (path, time, cell) in enumerate(rows):
        out[0, index], out[1, index], out[2, index] = path, time, cell
    return out, impossible


@inline_kernel
def _choose_link(step: Step, belief: Floats, target: int, left: float) -> int:
    """The link into `target` at which their running sum passes `left`; -1 if that is negative."""
    chosen = -1
    for link in range(step.first[target], step.first[target + 1]):
        if left < 0:
            break
        chance = step.weight[link] * belief[step.source[link]]
        if chance > 0:
            chosen, left = link, left - chance
    return chosen
