"""The forward pass and the future on the joint space, for many draws of a user's rates at once.

Each draw takes one float32 *lane* of a SIMD vector, and a *block* is one vector of draws. Lanes
share one scale, so a lane's total is the importance weight of its draw. Vectors have a row of lanes
for each member (see `steps`). A scale of NaN says that float32 would not do.
"""

import math
from typing import NamedTuple

import numpy as np

from sojourn.core.arrays import Bools, Floats, Ints
from sojourn.core.observations import POINT, Observations
from sojourn.kernels.ctbn.joint.steps import (
    JointSpace,
    SparseMatrix,
    link_row,
    link_waiting,
    list_members,
)
from sojourn.kernels.jit import inline_kernel, kernel
from sojourn.kernels.lanes import Lanes, filled, lane_max, lane_sum, load, store

_LONGEST_PIECE = 16.0
_LONGEST_WAIT = 1e4
"""The longest series and the longest wait, in expected steps. Each rounds by about 1e-7."""
_SERIES_TOLERANCE = 1e-6
_FAINTEST = 1e-25
"""A member this unlikely could underflow before later evidence picks it."""


class RateDraws(NamedTuple):
    """Draws of each user's rates, as factors of their mean."""

    mean: Floats
    """(users, cells) mean rates, with zeros on the diagonal."""
    edge: Ints
    """(cells,) each cell's index among the edges of `factors`, or -1 if its rate does not vary."""
    diagonal: Ints
    """(cells,) the diagonal cell of each cell's row."""
    factors: Floats
    """(users, edges, blocks, lanes): each drawn rate over its mean."""
    weight: Floats
    """(users, blocks, lanes): each draw's importance weight before any evidence."""


class LaneWorkspace(NamedTuple):
    """Scratch space. `rates` has a row of lanes for each cell, and the others for each member."""

    rates: Floats
    belief: Floats
    stay: Floats
    term: Floats
    following: Floats


class WeightedBlocks(NamedTuple):
    """Averages over each block of draws, whose weights are scaled to sum to 1."""

    log_scale: Floats
    """(users, blocks): the log of what the weights were divided by."""
    squares: Floats
    """(users, blocks): the sum of the squared weights."""
    belief: Floats
    """(users, blocks, times, joint states): the weighted mean of the forecasts."""
    variance: Floats
    """(users, blocks, times, events): that of an event's chance, were the draws independent."""


@kernel
def weigh_users(
    space: JointSpace,
    draws: RateDraws,
    evidence: Observations,
    known: Ints,
    times: Floats,
    holds: Bools,
    matrix: SparseMatrix,
    vectors: LaneWorkspace,
    out: WeightedBlocks,
) -> None:
    """Weigh each draw by the user's evidence, and write the forecasts at `times` into `out`.

    `known` is each user's last joint state, or -1 to infer it from the evidence. `holds`, (events,
    joint states), says where each event holds.
    """
    users, _, blocks, _ = draws.factors.shape
    watched = np.empty(len(space.size), np.int64)
    joint_size = len(space.initial)
    for user in range(users):
        mean = draws.mean[user]
        unit = 1e-300
        # Rates are relative to the fastest, so that float32 holds them in any unit of time.
        for rate in mean:
            unit = max(unit, rate)
        for block in range(blocks):
            _set_rates(draws, user, block, unit, vectors.rates)
            weight = load(draws.weight, user * blocks + block)
            for state in range(joint_size):
                chance = space.initial[state] if known[user] < 0 else 1.0 * (state == known[user])
                store(vectors.belief, state, weight * chance)
            row = evidence.offsets[user]
            stop = evidence.offsets[user + 1]
            if known[user] >= 0:
                row = stop
            count = joint_size
            now = 0.0
            log_scale = 0.0
            for variable in range(len(watched)):
                watched[variable] = -1
            # One loop takes the rows, the end and then the times, so `_wait` is compiled once.
            for index in range(row, stop + 1 + len(times)):
                if index <= stop:
                    until = evidence.time[index] if index < stop else evidence.end[user]
                    if known[user] >= 0:
                        until = 0.0
                else:
                    until = times[index - stop - 1]
                if until > now and not math.isnan(log_scale):
                    link_waiting(space, mean, watched, matrix)
                    log_scale += _wait(space, matrix, vectors, count, (until - now) * unit)
                now = until
                if index < stop:
                    variable = evidence.variable[index]
                    state = evidence.state[index]
                    count = link_row(
                        space, mean, watched, variable, state, evidence.kind[index], matrix
                    )
                    log_scale += _observe(matrix, vectors, count)
                    watched[variable] = -1 if evidence.kind[index] == POINT else state
                elif index == stop:
                    _release(space, watched, matrix, vectors)
                    count = joint_size
                    now = 0.0
                    weight = _total(vectors.belief, joint_size)
                    total = lane_sum(weight)
                    out.log_scale[user, block] = log_scale + math.log(total)
                    out.squares[user, block] = lane_sum(weight * weight) / total**2
                else:
                    place = user, block, index - stop - 1
                    _record(vectors.belief, holds, out.belief[place], out.variance[place])
            if math.isnan(log_scale):
                out.log_scale[user, block] = np.nan


@inline_kernel
def _set_rates(draws: RateDraws, user: int, block: int, unit: float, rates: Floats) -> None:
    """Fill `rates`, a row of lanes for each cell, with one block of draws divided by `unit`."""
    _, edges, blocks, _ = draws.factors.shape
    for cell in range(len(draws.edge)):
        store(rates, cell, 0.0)
    for cell, edge in enumerate(draws.edge):
        if draws.mean[user, cell] > 0:
            rate = filled(rates, draws.mean[user, cell] / unit)
            if edge >= 0:
                rate *= load(draws.factors, (user * edges + edge) * blocks + block)
            store(rates, cell, rate)
            store(rates, draws.diagonal[cell], load(rates, draws.diagonal[cell]) - rate)


@inline_kernel
def _total(belief: Floats, count: int) -> Lanes:
    total = filled(belief, 0.0)
    for member in range(count):
        total += load(belief, member)
    return total


@inline_kernel
def _rescale(source: Floats, count: int, belief: Floats) -> float:
    """Set `belief` to `source` over the greatest weight, and return the log of that."""
    top = lane_max(_total(source, count))
    if not top > _FAINTEST:
        return np.nan
    for member in range(count):
        chance = load(source, member) * (1 / top)
        if 0 < lane_max(chance) < _FAINTEST:
            return np.nan
        store(belief, member, chance)
    return math.log(top)


@inline_kernel
def _wait(
    space: JointSpace, matrix: SparseMatrix, vectors: LaneWorkspace, count: int, length: float
) -> float:
    """Carry the belief over a wait. Returns the log of what it was divided by, or NaN."""
    rates, belief, stay, term, following = vectors
    greatest = filled(rates, 0.0)
    for member in range(count):
        joint = matrix.members[member]
        leaving = filled(rates, 0.0)
        for variable in range(len(space.size)):
            leaving -= load(rates, space.cell[joint, variable] + space.state[joint, variable])
        store(stay, member, leaving)
        greatest = max(greatest, leaving)
    fastest = lane_max(greatest)
    if not max(fastest, 1e-30) * length <= _LONGEST_WAIT:
        return np.nan
    for member in range(count):
        store(stay, member, fastest - load(stay, member))
    pieces = math.ceil(fastest * length / _LONGEST_PIECE)
    log_scale = -fastest * length
    for _ in range(pieces):
        for member in range(count):
            store(term, member, load(belief, member))
        number = 0
        moving = True
        while moving:
            number = number + 1
            excess = filled(rates, 0.0)
            scale = length / (pieces * number)
            for member in range(count):
                value = load(stay, member) * load(term, member)
                for link in range(matrix.first[member], matrix.first[member + 1]):
                    value += load(rates, matrix.cell[link]) * load(term, matrix.source[link])
                value *= scale
                store(following, member, value)
                store(belief, member, load(belief, member) + value)
                excess = max(excess, value - _SERIES_TOLERANCE * load(belief, member))
            term, following, moving = (
                following,
                term,
                lane_max(excess) > _SERIES_TOLERANCE * _FAINTEST,
            )
        log_scale += _rescale(belief, count, belief)
        if math.isnan(log_scale):
            break
    return log_scale


@inline_kernel
def _observe(matrix: SparseMatrix, vectors: LaneWorkspace, count: int) -> float:
    """Apply the row of evidence in `matrix`. Returns the log of what the belief was divided by."""
    for member in range(count):
        total = filled(vectors.belief, 0.0)
        for link in range(matrix.first[member], matrix.first[member + 1]):
            before = load(vectors.belief, matrix.source[link])
            total += (
                before if matrix.cell[link] < 0 else before * load(vectors.rates, matrix.cell[link])
            )
        store(vectors.term, member, total)
    return _rescale(vectors.term, count, vectors.belief)


@inline_kernel
def _release(
    space: JointSpace, watched: Ints, matrix: SparseMatrix, vectors: LaneWorkspace
) -> None:
    """Watch nothing from now on, so that every joint state is a member."""
    count = list_members(space, watched, matrix.members)
    for member in range(count):
        store(vectors.term, member, load(vectors.belief, member))
    for state in range(len(space.initial)):
        store(vectors.belief, state, 0.0)
    for member in range(count):
        store(vectors.belief, matrix.members[member], load(vectors.term, member))
    for variable in range(len(watched)):
        watched[variable] = -1


@inline_kernel
def _record(belief: Floats, holds: Bools, chances: Floats, variance: Floats) -> None:
    """Write the lanes' weighted mean into `chances`, and each event's sampling `variance`."""
    total = 0.0
    for state in range(len(chances)):
        chances[state] = lane_sum(load(belief, state))
        total += chances[state]
    for state in range(len(chances)):
        chances[state] /= total
    weight = _total(belief, len(chances))
    for event in range(len(holds)):
        mass = filled(belief, 0.0)
        chance = 0.0
        for state in range(len(chances)):
            if holds[event, state]:
                mass += load(belief, state)
                chance += chances[state]
        residual = mass - weight * chance
        variance[event] = lane_sum(residual * residual) / total**2
