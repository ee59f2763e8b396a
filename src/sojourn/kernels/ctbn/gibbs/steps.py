"""What both samplers do: carry the likelihood backward, then write a block's path forward."""

import numpy as np

from sojourn.core.arrays import Floats, Keys
from sojourn.kernels.ctbn.forward import choose, uniform
from sojourn.kernels.ctbn.gibbs.blanket import Blocks, Path, Workspace
from sojourn.kernels.jit import inline_kernel

LEAST_TOTAL = 1e-20
GREATEST_TOTAL = 1e20
"""A likelihood is rescaled only when its sum over the states leaves this range."""
_TINY = 1e-200


@inline_kernel
def multiply(matrix: Floats, vector: Floats, out: Floats, size: int) -> float:
    """Set `out` to the flat (size, size) `matrix` times `vector`, and return the sum of `out`."""
    # A size that the compiler knows unrolls the loops, which halves the time.
    if size == 2:
        return _multiply(matrix, vector, out, 2)
    if size == 3:
        return _multiply(matrix, vector, out, 3)
    if size == 4:
        return _multiply(matrix, vector, out, 4)
    if size == 5:
        return _multiply(matrix, vector, out, 5)
    return _multiply(matrix, vector, out, size)


@inline_kernel
def _multiply(matrix: Floats, vector: Floats, out: Floats, size: int) -> float:
    total = 0.0
    for state in range(size):
        value = matrix[np.uint64(state * size)] * vector[0]
        for to in range(1, size):
            value += matrix[np.uint64(state * size + to)] * vector[to]
        out[state] = value
        total += value
    return total


@inline_kernel
def rescale(future: Floats, size: int, total: float) -> None:
    """Keep a likelihood in range. No possible state may underflow into an impossible one."""
    if not LEAST_TOTAL < total < GREATEST_TOTAL:
        for state in range(size):
            if future[state] > 0:
                future[state] = max(future[state] / total, _TINY)


@inline_kernel
def cross_event(workspace: Workspace, span: int, spans: int, size: int) -> None:
    """Carry the likelihood back over the event that ends a span, into the span's last step."""
    step = workspace.first_step[span + 1] - 1
    total = 0.0
    for state in range(size):
        after = workspace.future[step + 1, np.uint64(workspace.target[span, state])]
        workspace.future[step, state] = workspace.weight[span, state] * (
            after if span + 1 < spans else 1.0
        )
        total += workspace.future[step, state]
    rescale(workspace.future[step], size, total)


@inline_kernel
def draw_state(chance: Floats, size: int, random: Keys) -> int:
    """Draw one of the first `size` states in proportion to `chance`; -1 if all are 0."""
    total = 0.0
    for state in range(size):
        total += chance[state]
    return choose(chance[:size], total * uniform(random, 0))


@inline_kernel
def draw_first_state(blocks: Blocks, block: int, path: Path, workspace: Workspace) -> int:
    """Draw the block's state at time 0, and drop its old path.

    If no state is possible, the old path is kept and the result is -1.
    """
    size = blocks.size[block]
    chance = workspace.chance[0]
    for state in range(size):
        chance[state] = workspace.future[0, state]
    for index, member in enumerate(blocks.members[block]):
        if member < 0:
            break
        for state in range(size):
            chance[state] *= blocks.initial[member, blocks.member_state[block, index, state]]
    state = draw_state(chance, size, path.random)
    for index, member in enumerate(blocks.members[block]):
        if member < 0 or state < 0:
            break
        path.state[member, 0] = blocks.member_state[block, index, state]
        path.length[member] = 1
        path.time[member, 1] = np.inf
    return state


@inline_kernel
def append_jump(blocks: Blocks, block: int, state: int, time: float, path: Path) -> bool:
    """Put the block in `state` from `time` on. Returns False if the path is full."""
    for index, member in enumerate(blocks.members[block]):
        if member < 0:
            break
        length = path.length[member]
        member_state = blocks.member_state[block, index, state]
        if member_state != path.state[member, length - 1]:
            if length + 1 == path.time.shape[1]:
                return False
            path.time[member, length] = time
            path.state[member, length] = member_state
            path.time[member, length + 1] = np.inf
            path.length[member] = length + 1
    return True
