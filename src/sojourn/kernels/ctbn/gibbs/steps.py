"""What both samplers do: carry the likelihood backward, then write a block's path forward."""

import numpy as np

from sojourn.core.arrays import Floats, Keys
from sojourn.kernels.ctbn.forward import choose, uniform
from sojourn.kernels.ctbn.gibbs.blanket import Blocks, Path, Room
from sojourn.kernels.jit import inline_kernel

_TINY = 1e-200


@inline_kernel
def multiply(matrix: Floats, vector: Floats, out: Floats, size: int) -> float:
    """Returns the sum of the product."""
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
    if not 1e-20 < total < 1e20:
        for state in range(size):
            if future[state] > 0:
                future[state] = max(future[state] / total, _TINY)


@inline_kernel
def cross_event(room: Room, span: int, spans: int, size: int) -> None:
    """Carry the likelihood back over the event that ends a span, into the span's last step."""
    step, total = room.first[span + 1] - 1, 0.0
    for state in range(size):
        after = room.future[step + 1, np.uint64(room.target[span, state])]
        room.future[step, state] = room.weight[span, state] * (after if span + 1 < spans else 1.0)
        total += room.future[step, state]
    rescale(room.future[step], size, total)


@inline_kernel
def draw_state(chance: Floats, size: int, random: Keys) -> int:
    """In proportion to `chance`; -1 if all are 0."""
    total = 0.0
    for state in range(size):
        total += chance[state]
    return choose(chance[:size], total * uniform(random, 0))


@inline_kernel
def begin(blocks: Blocks, block: int, path: Path, room: Room) -> int:
    """Draw the state at time 0 and drop the old path; or keep it, and return -1, if none can be."""
    size, chance = blocks.size[block], room.chance[0]
    for state in range(size):
        chance[state] = room.future[0, state]
    for index, member in enumerate(blocks.members[block]):
        if member < 0:
            break
        for state in range(size):
            chance[state] *= blocks.initial[member, blocks.digit[block, index, state]]
    state = draw_state(chance, size, path.random)
    for index, member in enumerate(blocks.members[block]):
        if member < 0 or state < 0:
            break
        path.state[member, 0], path.length[member] = blocks.digit[block, index, state], 1
        path.time[member, 1] = np.inf
    return state


@inline_kernel
def move(blocks: Blocks, block: int, state: int, time: float, path: Path) -> bool:
    """Put the block in a state from this time on. False if the path is full."""
    for index, member in enumerate(blocks.members[block]):
        if member < 0:
            break
        at, own = path.length[member], blocks.digit[block, index, state]
        if own != path.state[member, at - 1]:
            if at + 1 == path.time.shape[1]:
                return False
            path.time[member, at], path.state[member, at] = time, own
            path.time[member, at + 1], path.length[member] = np.inf, at + 1
    return True
