"""What the rest of a path, and the evidence, say about one block of variables.

A *block* is one or more variables, its *members*, taken as one on the product of their states. Its
evidence and the jumps of its Markov blanket cut time into *spans*. Within a span the block has
constant rates, and its likelihood decays at the rates at which its children and watched members
leave their states. The event that ends a span weighs each state, and may move it. The samplers cut
spans further, into *steps*.
"""

from typing import NamedTuple

import numpy as np

from sojourn.core.arrays import Floats, Ints, Keys
from sojourn.core.observations import ARRIVE, JUMP, POINT, Observations
from sojourn.kernels.ctbn.network import Structure
from sojourn.kernels.jit import inline_kernel

DONE, IMPOSSIBLE, FULL = range(3)
"""How a redraw ends. FULL asks for a rerun, with more space and the same random numbers."""


class Blocks(NamedTuple):
    """The tables that describe every block. Block v is variable v alone; joint blocks follow."""

    members: Ints
    """(blocks, longest + 1) lists of variables, each ended by a -1, as are the next two."""
    children: Ints
    """The variables outside the block that have a parent in it."""
    blanket: Ints
    """The block's Markov blanket: its parents, its children and their other parents."""
    size: Ints
    """(blocks,) the number of joint states."""
    place: Ints
    """(blocks, variables): what a step in a member's state adds to the block's; 0 for others."""
    member_state: Ints
    """(blocks, members, states): each member's state in each state of the block."""
    cell_shift: Ints
    """(blocks, members + children, states): what the block's state adds to each one's row cell."""
    cell_stride: Ints
    """(variables, variables): at [v, u], what a step in u's state adds to v's row cell."""
    initial: Floats
    """(variables, states): the chances at time 0."""


class Path(NamedTuple):
    """One user's path while it is being redrawn, held variable by variable."""

    time: Floats
    """(variables, capacity): time 0, the time of each jump, and then infinity."""
    state: Ints
    """(variables, capacity): the state from each of those times on."""
    length: Ints
    """(variables,) how many entries are in use: one more than the number of jumps."""
    random: Keys
    """(1,) the state of the random stream."""


class Workspace(NamedTuple):
    """Scratch space for redrawing a block. Rows have a slot for each state of the largest one."""

    span_start: Floats
    """(spans + 1,) the time at which each span begins, and then the end."""
    bound: Floats
    """(spans,) the dominating rate; 0 if every member is watched."""
    matrix: Floats
    """(spans, states * states): rates, plus `bound` on the diagonal, so that none is negative."""
    weight: Floats
    """(spans, states): the likelihood of the span's closing event in each state."""
    target: Ints
    """(spans, states): the state to which the closing event takes each state."""
    step_time: Floats
    """(steps,) the time of each step, under uniformization."""
    scale: Floats
    """(steps,) what each row of `future` was divided by."""
    first_step: Ints
    """(spans + 1,) the first step of each span, and then the number of steps."""
    future: Floats
    """(steps, states): the likelihood of all that follows a step, up to a factor."""
    terms: Floats
    """(terms, states): the power series of `future` within one step, under inversion."""
    chance: Floats
    """(2, states): two spare rows, for the chances of a draw or the rates of one span."""
    cursor: Ints
    """(variables,) the index in `Path` of each variable's next jump."""
    watched: Ints
    """(variables,) the state in which the evidence holds each member, or -1 if it is hidden."""
    cell: Ints
    """(variables,) the first cell of each one's row of rates, were the block in its state 0."""
    work: Floats
    """(1,) a count of multiplications, which stands in for the clock and is reproducible."""


@inline_kernel
def next_jump(path: Path, cursor: Ints, variables: Ints) -> tuple[int, float]:
    """Which of `variables` jumps first from its `cursor` on, and when; (-1, infinity) if none."""
    found = -1
    when = np.inf
    for variable in variables:
        if variable < 0:
            break
        time = path.time[variable, cursor[variable]]
        if time < when:
            found = variable
            when = time
    return found, when


@inline_kernel
def list_length(variables: Ints) -> int:
    """The number of variables in a list that is ended by a -1."""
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
    workspace: Workspace,
) -> int:
    """Describe a block's spans in `workspace`. Returns their number, or -1 if they do not fit."""
    members = blocks.members[block, : list_length(blocks.members[block])]
    children = blocks.children[block, : list_length(blocks.children[block])]
    blanket = blocks.blanket[block, : list_length(blocks.blanket[block])]
    size = blocks.size[block]
    for group in (members, children):
        for variable in group:
            workspace.watched[variable] = -1
            workspace.cell[variable] = structure.start[variable]
            for other in blanket:
                workspace.cell[variable] += (
                    blocks.cell_stride[variable, other] * path.state[other, 0]
                )
    for other in blanket:
        workspace.cursor[other] = 1
    row = evidence.offsets[user]
    stop = evidence.offsets[user + 1]
    end = evidence.end[user]
    workspace.span_start[0] = 0.0
    for span in range(len(workspace.bound)):
        while row < stop and blocks.place[block, evidence.variable[row]] == 0:
            row += 1
        moved, when = next_jump(path, workspace.cursor, blanket)
        ends_at_evidence = row < stop and evidence.time[row] <= when
        workspace.span_start[span + 1] = evidence.time[row] if ends_at_evidence else min(when, end)
        _fill_span(structure, blocks, block, members, children, rates, path, workspace, span)
        weight = workspace.weight[span]
        target = workspace.target[span]
        for state in range(size):
            weight[state] = 1.0
            target[state] = state
        for index, member in enumerate(members):
            if workspace.watched[member] >= 0:
                for state in range(size):
                    weight[state] *= (
                        blocks.member_state[block, index, state] == workspace.watched[member]
                    )
        if ends_at_evidence:
            _observe(blocks, block, rates, evidence, row, workspace, span)
            row += 1
        elif moved < 0:
            return span + 1
        else:
            jump = workspace.cursor[moved]
            before = path.state[moved, jump - 1]
            after = path.state[moved, jump]
            for index, child in enumerate(children):
                if child == moved:
                    shift = blocks.cell_shift[block, len(members) + index]
                    for state in range(size):
                        weight[state] *= rates[workspace.cell[child] + shift[state] + after]
            for group in (members, children):
                for variable in group:
                    workspace.cell[variable] += blocks.cell_stride[variable, moved] * (
                        after - before
                    )
            workspace.cursor[moved] += 1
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
    workspace: Workspace,
    span: int,
) -> None:
    """Set the span's `bound` and `matrix`, from the states that the blanket has during it."""
    size = blocks.size[block]
    matrix = workspace.matrix[span]
    length = workspace.span_start[span + 1] - workspace.span_start[span]
    any_hidden = False
    for member in members:
        any_hidden |= workspace.watched[member] < 0
    workspace.bound[span] = 0.0
    if length <= 0 or not any_hidden:
        return
    leaving = workspace.chance[0]
    decay = workspace.chance[1]
    for state in range(size):
        leaving[state] = 0.0
        decay[state] = 0.0
    if len(members) > 1:
        for cell in range(size * size):
            matrix[cell] = 0.0
    for index, member in enumerate(members):
        place = blocks.place[block, member]
        for state in range(size):
            member_state = blocks.member_state[block, index, state]
            row = np.uint64(workspace.cell[member] + blocks.cell_shift[block, index, state])
            if workspace.watched[member] >= 0:
                decay[state] -= rates[row + np.uint64(member_state)]
                continue
            leaving[state] -= rates[row + np.uint64(member_state)]
            corner = state * (size + 1) - member_state * place
            for to in range(structure.size[member]):
                matrix[np.uint64(corner + to * place)] = rates[row + np.uint64(to)]
    for index, child in enumerate(children):
        diagonal = workspace.cell[child] + path.state[child, workspace.cursor[child] - 1]
        shift = blocks.cell_shift[block, len(members) + index]
        for state in range(size):
            decay[state] -= rates[np.uint64(diagonal + shift[state])]
    fastest = 0.0
    least_decay = np.inf
    greatest_total = 0.0
    for state in range(size):
        fastest = max(fastest, leaving[state])
        least_decay = min(least_decay, decay[state])
        greatest_total = max(greatest_total, leaving[state] + decay[state])
    # Twice the fastest rate mixes best. The children's rates are thinned along with the block's,
    # which saves every exponential; and the last term frees jumps that evidence forces on a slow
    # variable.
    bound = max(2 * fastest, greatest_total - least_decay + max(0.1 * fastest, 0.25 / length))
    workspace.bound[span] = bound
    for state in range(size):
        matrix[state * (size + 1)] = bound + least_decay - leaving[state] - decay[state]


@inline_kernel
def _observe(
    blocks: Blocks,
    block: int,
    rates: Floats,
    evidence: Observations,
    row: int,
    workspace: Workspace,
    span: int,
) -> None:
    """Make one row of the evidence on a member the event that closes the span."""
    member = evidence.variable[row]
    observed = evidence.state[row]
    kind = evidence.kind[row]
    index = 0
    while blocks.members[block, index] != member:
        index += 1
    for state in range(blocks.size[block]):
        member_state = blocks.member_state[block, index, state]
        if kind in (JUMP, ARRIVE):
            rate = rates[workspace.cell[member] + blocks.cell_shift[block, index, state] + observed]
            workspace.weight[span, state] *= rate if member_state != observed else 0.0
            workspace.target[span, state] += (observed - member_state) * blocks.place[block, member]
        elif member_state != observed:
            workspace.weight[span, state] = 0.0
    workspace.watched[member] = -1 if kind == POINT else observed
