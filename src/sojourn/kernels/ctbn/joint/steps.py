"""Steps on a network's joint space, by uniformization.

A *joint state* gives every variable a state. `watched` holds each variable's state, or -1 if it is
hidden. Vectors run over the joint states that agree with it, the *members*, so they have one entry
while every variable is watched. A *belief* is a distribution over the members, and a *wait* is the
time between two rows of evidence.
"""

from typing import NamedTuple

import numpy as np

from sojourn.core.arrays import Floats, Ints
from sojourn.core.observations import ARRIVE, JUMP, POINT
from sojourn.kernels.jit import inline_kernel

LONGEST_PIECE = 100.0
"""The most expected steps in one series, whose sum then stays far from overflow."""
MAX_TERMS = 512
_SERIES_TOLERANCE = 1e-15
_LEAST_CHANCE = 1e-250


class JointSpace(NamedTuple):
    """A network's joint states, numbered with the first variable changing slowest."""

    size: Ints
    """(variables,) the number of states of each variable."""
    place: Ints
    """(variables,) what a step in its state adds to the joint state."""
    state: Ints
    """(joint states, variables): each variable's state."""
    cell: Ints
    """(joint states, variables): the first cell of the variable's row."""
    initial: Floats
    """(joint states,) the chances at time 0."""


class SparseMatrix(NamedTuple):
    """A matrix over the members, with no negative entry. It is refilled for each wait or row.

    Its entries, apart from `stay`, are *links*. Those into member j are from `first[j]` up to
    `first[j + 1]`.
    """

    members: Ints
    """The joint state of each member."""
    stay: Floats
    """The diagonal, during a wait."""
    first: Ints
    source: Ints
    """The member that each link comes from."""
    weight: Floats
    """The value of each link."""
    cell: Ints
    """The cell of the jump that each link stands for, or -1 if it is no jump."""
    terms: Floats
    """The terms of the series that `expand` last summed, one vector after another."""


@inline_kernel
def list_members(space: JointSpace, watched: Ints, members: Ints) -> int:
    """Fill `members` with the joint states that agree with `watched`, and return their number."""
    count = 1
    members[0] = 0
    for variable in range(len(watched)):
        members[0] += max(watched[variable], 0) * space.place[variable]
    for variable in range(len(watched) - 1, -1, -1):
        if watched[variable] < 0:
            for index in range(count, count * space.size[variable]):
                members[index] = members[index - count] + space.place[variable]
            count *= space.size[variable]
    return count


@inline_kernel
def link_waiting(
    space: JointSpace, rates: Floats, watched: Ints, matrix: SparseMatrix
) -> tuple[float, float]:
    """Set `matrix` to the generator of a wait, in which no watched variable jumps.

    Its diagonal is raised by `fastest`, the greatest rate of leaving a member. Returns `fastest`,
    and the greatest sum of a row, which is how many steps the series expects in a unit of time.
    """
    count = list_members(space, watched, matrix.members)
    links = 0
    fastest = 0.0
    least_lost = np.inf
    for member in range(count):
        joint = matrix.members[member]
        stride = 1
        leaving = 0.0
        lost = 0.0
        matrix.first[member] = links
        for variable in range(len(watched) - 1, -1, -1):
            row = space.cell[joint, variable]
            state = space.state[joint, variable]
            size = space.size[variable]
            leaving -= rates[row + state]
            if watched[variable] >= 0:
                lost -= rates[row + state]
                continue
            for other in range(size):
                cell = row + (other - state) * size + state
                if other != state and rates[cell] > 0:
                    matrix.source[links] = member + (other - state) * stride
                    matrix.weight[links] = rates[cell]
                    matrix.cell[links] = cell
                    links += 1
            stride *= size
        matrix.stay[member] = leaving
        fastest = max(fastest, leaving)
        least_lost = min(least_lost, lost)
    matrix.first[count] = links
    for member in range(count):
        matrix.stay[member] = fastest - matrix.stay[member]
    return fastest, fastest - least_lost


@inline_kernel
def link_row(
    space: JointSpace,
    rates: Floats,
    watched: Ints,
    variable: int,
    state: int,
    kind: int,
    matrix: SparseMatrix,
) -> int:
    """Set `matrix` to one row of evidence, as links from the members before it to those after.

    Returns the number of members after it.
    """
    size = space.size[variable]
    watched_state = watched[variable]
    is_jump = (kind == JUMP) | (kind == ARRIVE)
    states_before = size if watched_state < 0 else 1
    states_after = size if kind == POINT else 1
    # Members are numbered by (earlier variables, this one, later variables): (outer, _, rest).
    inner = 1
    links = 0
    target = 0
    for later in range(variable + 1, len(watched)):
        inner *= space.size[later] if watched[later] < 0 else 1
    for outer in range(list_members(space, watched, matrix.members) // (inner * states_before)):
        for to_state in range(states_after):
            for rest in range(inner):
                matrix.first[target] = links
                target += 1
                if states_after != 1 and to_state != state:
                    continue
                for from_state in range(states_before):
                    source = (outer * states_before + from_state) * inner + rest
                    if ((from_state if watched_state < 0 else watched_state) != state) == is_jump:
                        cell = space.cell[matrix.members[source], variable] + state
                        matrix.source[links] = source
                        matrix.cell[links] = cell if is_jump else -1
                        matrix.weight[links] = rates[cell] if is_jump else 1.0
                        links += 1
    matrix.first[target] = links
    return target


@inline_kernel
def gather(matrix: SparseMatrix, vector: Floats, target: int) -> float:
    """The entry `target` of `vector` times the links of `matrix`."""
    total = 0.0
    # Unsigned indices spare the innermost loop its checks for negative ones.
    for link in range(np.uint64(matrix.first[target]), np.uint64(matrix.first[target + 1])):
        total += matrix.weight[link] * vector[matrix.source[link]]
    return total


@inline_kernel
def expand(matrix: SparseMatrix, belief: Floats, length: float, out: Floats) -> int:
    """Set `out` to `belief` times exp(`length` times the matrix). Returns the last term's number.

    Every entry converges relative to itself, since later evidence may pick the least likely.
    """
    count = len(belief)
    last = 0
    moving = True
    for member in range(count):
        out[member] = matrix.terms[member] = belief[member]
    while moving and last < MAX_TERMS - 1:
        term = matrix.terms[last * count : (last + 1) * count]
        last = last + 1
        moving = False
        scale = length / last
        for member in range(count):
            value = scale * (matrix.stay[member] * term[member] + gather(matrix, term, member))
            matrix.terms[last * count + member] = value
            out[member] += value
            moving |= value > _SERIES_TOLERANCE * out[member]
    return last


@inline_kernel
def pull_back(
    matrix: SparseMatrix, belief: Floats, future: Floats, scale: float, out: Floats, jumps: Floats
) -> None:
    """Add `scale` times the links times `future` to `out`, and each link's flow to `jumps`."""
    for target in range(len(future)):
        ahead = scale * future[target]
        for link in range(np.uint64(matrix.first[target]), np.uint64(matrix.first[target + 1])):
            flow = matrix.weight[link] * ahead
            out[matrix.source[link]] += flow
            jumps[link] += flow * belief[matrix.source[link]]


@inline_kernel
def normalize(belief: Floats) -> float:
    """Scale `belief` in place to sum to 1, and return the sum that it had."""
    total = 0.0
    for value in belief:
        total += value
    for member in range(len(belief)):
        # Smaller chances count as none, so that their reciprocals cannot overflow.
        belief[member] = belief[member] / total if belief[member] > _LEAST_CHANCE * total else 0.0
    return total
