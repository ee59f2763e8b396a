"""Steps on a network's joint space, by uniformization.

`watch` holds each variable's state, or -1 if it is not watched. Vectors run over the joint states
that agree with it, the *members*, so they have one entry while every variable is watched.
"""

from typing import NamedTuple

import numpy as np

from sojourn.core.arrays import Floats, Ints
from sojourn.core.observations import ARRIVE, JUMP, POINT
from sojourn.kernels.jit import inline_kernel

LONGEST_PIECE = 100.0
"""Expected steps in one series, whose sum then stays far from overflow."""
MOST_TERMS = 512


class Space(NamedTuple):
    """Joint states are numbered with the first variable slowest."""

    size: Ints
    place: Ints
    """(variables,) what a step in its state adds to the joint state."""
    state: Ints
    """(joint states, variables)"""
    cell: Ints
    """(joint states, variables): the first cell of the variable's row."""
    initial: Floats


class Step(NamedTuple):
    """A sparse matrix that is not negative, as scratch space.

    The links into member j are those from `first[j]` up to `first[j + 1]`.
    """

    members: Ints
    stay: Floats
    first: Ints
    source: Ints
    weight: Floats
    cell: Ints
    """Of the jump that a link stands for, or -1."""
    terms: Floats
    """The series, one vector after another."""


@inline_kernel
def list_members(space: Space, watch: Ints, members: Ints) -> int:
    count, members[0] = 1, 0
    for variable in range(len(watch)):
        members[0] += max(watch[variable], 0) * space.place[variable]
    for variable in range(len(watch) - 1, -1, -1):
        if watch[variable] < 0:
            for index in range(count, count * space.size[variable]):
                members[index] = members[index - count] + space.place[variable]
            count *= space.size[variable]
    return count


@inline_kernel
def link_waiting(space: Space, rates: Floats, watch: Ints, step: Step) -> tuple[float, float]:
    """Set `step` to the generator while no watched variable jumps, plus `fastest` on its diagonal.

    Returns `fastest`, and the greatest sum of a row: the pace of the series.
    """
    count, links = list_members(space, watch, step.members), 0
    fastest, least_lost = 0.0, np.inf
    for member in range(count):
        joint, inner, leaving, lost = step.members[member], 1, 0.0, 0.0
        step.first[member] = links
        for variable in range(len(watch) - 1, -1, -1):
            row, own = space.cell[joint, variable], space.state[joint, variable]
            size = space.size[variable]
            leaving -= rates[row + own]
            if watch[variable] >= 0:
                lost -= rates[row + own]
                continue
            for other in range(size):
                cell = row + (other - own) * size + own
                if other != own and rates[cell] > 0:
                    step.source[links] = member + (other - own) * inner
                    step.weight[links], step.cell[links] = rates[cell], cell
                    links += 1
            inner *= size
        step.stay[member] = leaving
        fastest, least_lost = max(fastest, leaving), min(least_lost, lost)
    step.first[count] = links
    for member in range(count):
        step.stay[member] = fastest - step.stay[member]
    return fastest, fastest - least_lost


@inline_kernel
def link_row(
    space: Space, rates: Floats, watch: Ints, variable: int, state: int, kind: int, step: Step
) -> int:
    """Set `step` to one row of evidence, from the members before it. Counts the members after."""
    size, held, jumps = space.size[variable], watch[variable], (kind == JUMP) | (kind == ARRIVE)
    before, after = size if held < 0 else 1, size if kind == POINT else 1
    inner, links, target = 1, 0, 0
    for later in range(variable + 1, len(watch)):
        inner *= space.size[later] if watch[later] < 0 else 1
    for outer in range(list_members(space, watch, step.members) // (inner * before)):
        for reached in range(after):
            for rest in range(inner):
                step.first[target] = links
                target += 1
                for left in range(before if after == 1 or reached == state else 0):
                    source = (outer * before + left) * inner + rest
                    if ((left if held < 0 else held) != state) == jumps:
                        cell = space.cell[step.members[source], variable] + state
                        step.source[links], step.cell[links] = source, cell if jumps else -1
                        step.weight[links] = rates[cell] if jumps else 1.0
                        links += 1
    step.first[target] = links
    return target


@inline_kernel
def gather(step: Step, vector: Floats, target: int) -> float:
    total = 0.0
    # Unsigned indices spare the innermost loop its checks for negative ones.
    for link in range(np.uint64(step.first[target]), np.uint64(step.first[target + 1])):
        total += step.weight[link] * vector[step.source[link]]
    return total


@inline_kernel
def expand(step: Step, belief: Floats, length: float, out: Floats) -> int:
    """Set `out` to `belief` times exp(`length` times the matrix). Returns the last term's number.

    Every entry converges relative to itself, since later evidence may pick the least likely.
    """
    count, last, moving = len(belief), 0, True
    for member in range(count):
        out[member] = step.terms[member] = belief[member]
    while moving and last < MOST_TERMS - 1:
        term = step.terms[last * count : (last + 1) * count]
        last, moving = last + 1, False
        scale = length / last
        for member in range(count):
            value = scale * (step.stay[member] * term[member] + gather(step, term, member))
            step.terms[last * count + member] = value
            out[member] += value
            moving |= value > 1e-15 * out[member]
    return last


@inline_kernel
def pull_back(
    step: Step, belief: Floats, future: Floats, scale: float, out: Floats, jumps: Floats
) -> None:
    """Add `scale` times the links times `future` to `out`, and each link's flow to `jumps`."""
    for target in range(len(future)):
        ahead = scale * future[target]
        for link in range(np.uint64(step.first[target]), np.uint64(step.first[target + 1])):
            flow = step.weight[link] * ahead
            out[step.source[link]] += flow
            jumps[link] += flow * belief[step.source[link]]


@inline_kernel
def normalize(belief: Floats) -> float:
    """Returns the sum that it had."""
    total = 0.0
    for value in belief:
        total += value
    for member in range(len(belief)):
        # Smaller chances count as none, so that their reciprocals cannot overflow.
        belief[member] = belief[member] / total if belief[member] > 1e-250 * total else 0.0
    return total
