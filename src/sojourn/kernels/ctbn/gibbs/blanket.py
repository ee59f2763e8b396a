"""What the rest of a path, and the evidence, say about one block of variables.

A block is one or more variables, taken as one on the product of their states. Its evidence and the
jumps of its Markov blanket cut time into *spans*. Within a span the block has constant rates, and
pays its children's rates of leaving. The event that ends a span weighs each state, and may move it.
"""

from typing import NamedTuple

import numpy as np

from sojourn.core.arrays import Floats, Ints, Keys
from sojourn.core.observations import ARRIVE, JUMP, POINT, Observations
from sojourn.kernels.ctbn.network import Structure
from sojourn.kernels.jit import inline_kernel

DONE, IMPOSSIBLE, FULL = range(3)
"""How a step ends. After FULL, the caller repeats it with more room and the same random numbers."""


class Blocks(NamedTuple):
    """Block v is variable v alone, and joint blocks follow. Lists of variables end at a -1."""

    members: Ints
    children: Ints
    blanket: Ints
    size: Ints
    """(blocks,) the number of joint states."""
    place: Ints
    """(blocks, variables): what a step in a member's state adds to the block's; 0 for others."""
    digit: Ints
    """(blocks, members, states): each member's state."""
    shift: Ints
    """(blocks, members + children, states): what the block's state adds to each one's row cell."""
    step: Ints
    """(variables, variables): at [v, u], what a step in u's state adds to v's row cell."""
    initial: Floats
    """(variables, states)"""


class Path(NamedTuple):
    """For each variable, its state from time 0, its jumps, and then a time of infinity."""

    time: Floats
    state: Ints
    length: Ints
    random: Keys
    """(1,) the state of the random stream."""


class Room(NamedTuple):
    """Scratch space. Rows have a slot for each state of the largest block."""

    edge: Floats
    """(spans + 1,) where each begins."""
    bound: Floats
    """(spans,) the dominating rate; 0 if every member is watched."""
    matrix: Floats
    """(spans, states * states): rates, plus `bound` on the diagonal, so that none is negative."""
    weight: Floats
    target: Ints
    """(spans, states) as is `weight`: where the closing event takes each state."""
    time: Floats
    scale: Floats
    """(steps,) as is `time`: what `future` was divided by."""
    first: Ints
    """(spans + 1,) the first step of each."""
    future: Floats
    """(steps, states): the likelihood of all that follows a step, up to a factor."""
    terms: Floats
    chance: Floats
    """(2, states)"""
    cursor: Ints
    """(variables,) as are `held` and `cell`."""
    held: Ints
    cell: Ints
    work: Floats
    """(1,) a count of multiplications, which stands in for the clock and is reproducible."""


@inline_kernel
def earliest(path: Path, cursor: Ints, variables: Ints) -> tuple[int, float]:
    """Which of these jumps next, and when."""
    found, when = -1, np.inf
    for variable in variables:
        if variable < 0:
            break
        time = path.time[variable, cursor[variable]]
        if time < when:
            found, when = variable, time
    return found, when


@inline_kernel
def listed(variables: Ints) -> int:
    """How many come before the -1."""
    count = 0
    while variables[count] >= 0:
        count += 1
    return count


@inline_kernel
def cut_spans(
    structure: Structure,
    blocks: Blocks,
    block: int,
    rates: Floats,
    evidence: Observations,
    user: int,
    path: Path,
    room: Room,
) -> int:
    """Describe the spans in `room`. Returns their number, or -1 if they do not fit."""
    members = blocks.members[block, : listed(blocks.members[block])]
    children = blocks.children[block, : listed(blocks.children[block])]
    blanket, size = blocks.blanket[block, : listed(blocks.blanket[block])], blocks.size[block]
    for group in (members, children):
        for variable in group:
            room.held[variable], room.cell[variable] = -1, structure.start[variable]
            for other in blanket:
                room.cell[variable] += blocks.step[variable, other] * path.state[other, 0]
    for other in blanket:
        room.cursor[other] = 1
    row, last, end = evidence.offsets[user], evidence.offsets[user + 1], evidence.end[user]
    room.edge[0] = 0.0
    for span in range(len(room.bound)):
        while row < last and blocks.place[block, evidence.variable[row]] == 0:
            row += 1
        moved, when = earliest(path, room.cursor, blanket)
        seen = row < last and evidence.time[row] <= when
        room.edge[span + 1] = evidence.time[row] if seen else min(when, end)
        _fill_span(structure, blocks, block, members, children, rates, path, room, span)
        weight, target = room.weight[span], room.target[span]
        for state in range(size):
            weight[state], target[state] = 1.0, state
        for index, member in enumerate(members):
            if room.held[member] >= 0:
                for state in range(size):
                    weight[state] *= blocks.digit[block, index, state] == room.held[member]
        if seen:
            _observe(blocks, block, rates, evidence, row, room, span)
            row += 1
        elif moved < 0:
            return span + 1
        else:
            at = room.cursor[moved]
            before, after = path.state[moved, at - 1], path.state[moved, at]
            for index, child in enumerate(children):
                if child == moved:
                    shift = blocks.shift[block, len(members) + index]
                    for state in range(size):
                        weight[state] *= rates[room.cell[child] + shift[state] + after]
            for group in (members, children):
                for variable in group:
                    room.cell[variable] += blocks.step[variable, moved] * (after - before)
            room.cursor[moved] += 1
    return -1


@inline_kernel
def _fill_span(
    structure: Structure,
    blocks: Blocks,
    block: int,
    members: Ints,
    children: Ints,
    rates: Floats,
    path: Path,
    room: Room,
    span: int,
) -> None:
    size, matrix, length = blocks.size[block], room.matrix[span], room.edge[span + 1]
    length -= room.edge[span]
    free = False
    for member in members:
        free |= room.held[member] < 0
    room.bound[span] = 0.0
    if length <= 0 or not free:
        return
    leaving, paying = room.chance[0], room.chance[1]
    for state in range(size):
        leaving[state], paying[state] = 0.0, 0.0
    if len(members) > 1:
        for cell in range(size * size):
            matrix[cell] = 0.0
    for index, member in enumerate(members):
        place = blocks.place[block, member]
        for state in range(size):
            own = blocks.digit[block, index, state]
            row = np.uint64(room.cell[member] + blocks.shift[block, index, state])
            if room.held[member] >= 0:
                paying[state] -= rates[row + np.uint64(own)]
                continue
            leaving[state] -= rates[row + np.uint64(own)]
            corner = state * (size + 1) - own * place
            for to in range(structure.size[member]):
                matrix[np.uint64(corner + to * place)] = rates[row + np.uint64(to)]
    for index, child in enumerate(children):
        diagonal = room.cell[child] + path.state[child, room.cursor[child] - 1]
        shift = blocks.shift[block, len(members) + index]
        for state in range(size):
            paying[state] -= rates[np.uint64(diagonal + shift[state])]
    fastest, least, most = 0.0, np.inf, 0.0
    for state in range(size):
        fastest, least = max(fastest, leaving[state]), min(least, paying[state])
        most = max(most, leaving[state] + paying[state])
    # Twice the fastest rate mixes best. The children's rates are thinned along with the block's,
    # which saves every exponential; and the last term frees jumps that evidence forces on a slow
    # variable.
    bound = max(2 * fastest, most - least + max(0.1 * fastest, 0.25 / length))
    room.bound[span] = bound
    for state in range(size):
        matrix[state * (size + 1)] = bound + least - leaving[state] - paying[state]


@inline_kernel
def _observe(
    blocks: Blocks,
    block: int,
    rates: Floats,
    evidence: Observations,
    row: int,
    room: Room,
    span: int,
) -> None:
    member, seen, kind = evidence.variable[row], evidence.state[row], evidence.kind[row]
    index = 0
    while blocks.members[block, index] != member:
        index += 1
    for state in range(blocks.size[block]):
        own = blocks.digit[block, index, state]
        if kind in (JUMP, ARRIVE):
            rate = rates[room.cell[member] + blocks.shift[block, index, state] + seen]
            room.weight[span, state] *= rate if own != seen else 0.0
            room.target[span, state] += (seen - own) * blocks.place[block, member]
        elif own != seen:
            room.weight[span, state] = 0.0
    room.held[member] = -1 if kind == POINT else seen
