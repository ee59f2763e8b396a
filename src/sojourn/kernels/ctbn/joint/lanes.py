"""The forward pass and the future on the joint space, for many draws of a user's rates at once.

A draw takes a float32 lane. Lanes share one scale, so a lane's total is the weight of its draw.
Vectors have a row of lanes for each member. A scale of NaN says that float32 would not do.
"""

import math
from typing import NamedTuple

import numpy as np

from sojourn.core.arrays import Bools, Floats, Ints
from sojourn.core.observations import POINT, Observations
from sojourn.kernels.ctbn.joint.steps import Space, Step, link_row, link_waiting, list_members
from sojourn.kernels.jit import inline_kernel, kernel
from sojourn.kernels.lanes import Lanes, filled, lane_max, lane_sum, load, store

_LONGEST_PIECE, _LONGEST_WAIT = 16.0, 1e4
"""In expected steps. Rounding costs about 1e-7 for each."""
_FAINTEST = 1e-25
"""A member this unlikely could underflow before later evidence picks it."""


class Draws(NamedTuple):
    mean: Floats
    """(users, cells), with zeros on the diagonal."""
    edge: Ints
    """(cells,) the place of each in `factors`, or -1 if it does not vary."""
    diagonal: Ints
    factors: Floats
    """(users, edges, blocks, lanes) of the mean."""
    weight: Floats
    """(users, blocks, lanes) before any evidence."""


class Vectors(NamedTuple):
    """Scratch space. `rates` has a row of lanes for each cell, and the others for each member."""

    rates: Floats
    belief: Floats
    stay: Floats
    term: Floats
    following: Floats


class Weighed(NamedTuple):
    """Each is (users, blocks, ...), with a block's weights summing to 1."""

    log_scale: Floats
    """What they were divided by."""
    squares: Floats
    """The sum of their squares."""
    belief: Floats
    """(..., times, joint states)"""
    variance: Floats
    """(..., times, events) of an event's chance, were the draws independent."""


@kernel
def weigh_users(
    space: Space,
    draws: Draws,
    evidence: Observations,
    known: Ints,
    times: Floats,
    holds: Bools,
    step: Step,
    vectors: Vectors,
    out: Weighed,
) -> None:
    """`known` is each user's last joint state, or -1 to infer it. `holds` is (events, states)."""
    users, _, blocks, _ = draws.factors.shape
    watch, joint = np.empty(len(space.size), np.int64), len(space.initial)
    for user in range(users):
        mean, unit = draws.mean[user], 1e-300
        # Rates are relative to the fastest, so that float32 holds them in any unit of time.
        for rate in mean:
            unit = max(unit, rate)
        for block in range(blocks):
            _set_rates(draws, user, block, unit, vectors.rates)
            weight = load(draws.weight, user * blocks + block)
            for state in range(joint):
                chance = space.initial[state] if known[user] < 0 else 1.0 * (state == known[user])
                store(vectors.belief, state, weight * chance)
            row, stop = evidence.offsets[user], evidence.offsets[user + 1]
            row, count, now, log_scale = row if known[user] < 0 else stop, joint, 0.0, 0.0
            for variable in range(len(watch)):
                watch[variable] = -1
            # One loop takes the rows, the end and then the times, so `_wait` is compiled once.
            for at in range(row, stop + 1 + len(times)):
                if at <= stop:
                    until = evidence.time[at] if at < stop else evidence.end[user]
                    until *= known[user] < 0
                else:
                    until = times[at - stop - 1]
                if until > now and not math.isnan(log_scale):
                    link_waiting(space, mean, watch, step)
                    log_scale += _wait(space, step, vectors, count, (until - now) * unit)
                now = until
                if at < stop:
                    variable, state = evidence.variable[at], evidence.state[at]
                    count = link_row(space, mean, watch, variable, state, evidence.kind[at], step)
                    log_scale += _observe(step, vectors, count)
                    watch[variable] = -1 if evidence.kind[at] == POINT else state
                elif at == stop:
                    _release(space, watch, step, vectors)
                    count, now, weight = joint, 0.0, _total(vectors.belief, joint)
                    total = lane_sum(weight)
                    out.log_scale[user, block] = log_scale + math.log(total)
                    out.squares[user, block] = lane_sum(weight * weight) / total**2
                else:
                    place = user, block, at - stop - 1
                    _record(vectors.belief, holds, out.belief[place], out.variance[place])
            if math.isnan(log_scale):
                out.log_scale[user, block] = np.nan


@inline_kernel
def _set_rates(draws: Draws, user: int, block: int, unit: float, rates: Floats) -> None:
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
def _wait(space: Space, step: Step, vectors: Vectors, count: int, length: float) -> float:
    rates, belief, stay, term, following = vectors
    greatest = filled(rates, 0.0)
    for member in range(count):
        joint, leaving = step.members[member], filled(rates, 0.0)
        for variable in range(len(space.size)):
            leaving -= load(rates, space.cell[joint, variable] + space.state[joint, variable])
        store(stay, member, leaving)
        greatest = max(greatest, leaving)
    fastest = lane_max(greatest)
    if not max(fastest, 1e-30) * length <= _LONGEST_WAIT:
        return np.nan
    for member in range(count):
        store(stay, member, fastest - load(stay, member))
    pieces, log_scale = math.ceil(fastest * length / _LONGEST_PIECE), -fastest * length
    for _ in range(pieces):
        for member in range(count):
            store(term, member, load(belief, member))
        number, moving = 0, True
        while moving:
            number, excess = number + 1, filled(rates, 0.0)
            scale = length / (pieces * number)
            for member in range(count):
                value = load(stay, member) * load(term, member)
                for link in range(step.first[member], step.first[member + 1]):
                    value += load(rates, step.cell[link]) * load(term, step.source[link])
                value *= scale
                store(following, member, value)
                store(belief, member, load(belief, member) + value)
                excess = max(excess, value - 1e-6 * load(belief, member))
            term, following, moving = following, term, lane_max(excess) > 1e-6 * _FAINTEST
        log_scale += _rescale(belief, count, belief)
        if math.isnan(log_scale):
            break
    return log_scale


@inline_kernel
def _observe(step: Step, vectors: Vectors, count: int) -> float:
    for member in range(count):
        total = filled(vectors.belief, 0.0)
        for link in range(step.first[member], step.first[member + 1]):
            before = load(vectors.belief, step.source[link])
            total += (
                before if step.cell[link] < 0 else before * load(vectors.rates, step.cell[link])
            )
        store(vectors.term, member, total)
    return _rescale(vectors.term, count, vectors.belief)


@inline_kernel
def _release(space: Space, watch: Ints, step: Step, vectors: Vectors) -> None:
    """Watch nothing from now on, so that every joint state is a member."""
    count = list_members(space, watch, step.members)
    for member in range(count):
        store(vectors.term, member, load(vectors.belief, member))
    for state in range(len(space.initial)):
        store(vectors.belief, state, 0.0)
    for member in range(count):
        store(vectors.belief, step.members[member], load(vectors.term, member))
    for variable in range(len(watch)):
        watch[variable] = -1


@inline_kernel
def _record(belief: Floats, holds: Bools, chances: Floats, variance: Floats) -> None:
    total = 0.0
    for state in range(len(chances)):
        chances[state] = lane_sum(load(belief, state))
        total += chances[state]
    for state in range(len(chances)):
        chances[state] /= total
    weight = _total(belief, len(chances))
    for event in range(len(holds)):
        mass, chance = filled(belief, 0.0), 0.0
        for state in range(len(chances)):
            if holds[event, state]:
                mass += load(belief, state)
                chance += chances[state]
        miss = mass - weight * chance
        variance[event] = lane_sum(miss * miss) / total**2
