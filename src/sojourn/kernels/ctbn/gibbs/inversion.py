"""El-Hay, Friedman and Kupferman's step: invert the distribution of a block's next jump time.

The likelihood of the future is a power series in the time left, with no negative term. Spans are
cut into steps only to keep that series short: it is summed to rounding error, and jumps fall at any
time. The draw does not depend on the block's old path, so it also serves to start a chain.
"""

import math

from sojourn.core.arrays import Floats
from sojourn.kernels.ctbn.forward import uniform
from sojourn.kernels.ctbn.gibbs.blanket import DONE, FULL, IMPOSSIBLE, Blocks, Path, Room
from sojourn.kernels.ctbn.gibbs.steps import begin, cross_event, draw_state, move, multiply, rescale
from sojourn.kernels.jit import inline_kernel

_REACH = 4.0
"""The most that a step's length times the dominating rate may be."""
SPARE_TERMS = 34
"""Enough for that reach, beyond one term for each state."""


@inline_kernel
def redraw_by_inversion(blocks: Blocks, block: int, spans: int, path: Path, room: Room) -> int:
    size = blocks.size[block]
    room.first[0] = 0
    for span in range(spans):
        reach = room.bound[span] * (room.edge[span + 1] - room.edge[span])
        room.first[span + 1] = room.first[span] + math.ceil(reach / _REACH) + 1
    if room.first[spans] >= len(room.time):
        return FULL
    for span in range(spans - 1, -1, -1):
        cross_event(room, span, spans, size)
        for step in range(room.first[span + 1] - 2, room.first[span] - 1, -1):
            count, total = _expand(room, span, step, size), 0.0
            for state in range(size):
                room.future[step, state] = _series(room.terms, count, state, 1.0)[0]
                total += room.future[step, state]
            room.scale[step] = 1.0 if 1e-20 < total < 1e20 else total
            rescale(room.future[step], size, total)
    state = begin(blocks, block, path, room)
    if state < 0:
        return IMPOSSIBLE
    for span in range(spans):
        for step in range(room.first[span], room.first[span + 1] - 1):
            state = _walk(blocks, block, span, step, state, path, room)
            if state < 0:
                return FULL
        state = room.target[span, state]
        if not move(blocks, block, state, room.edge[span + 1], path):
            return FULL
    return DONE


@inline_kernel
def _step_length(room: Room, span: int) -> float:
    steps = room.first[span + 1] - room.first[span] - 1
    return (room.edge[span + 1] - room.edge[span]) / steps


@inline_kernel
def _expand(room: Room, span: int, step: int, size: int) -> int:
    """Put in `terms` the likelihood's series in the share of a step left. Returns their number."""
    length, terms = _step_length(room, span), room.terms
    for state in range(size):
        terms[0, state] = room.future[step + 1, state]
    count, tail, reached = 1, 1.0, 0
    while tail > 1e-15 and count < len(terms):
        multiply(room.matrix[span], terms[count - 1], terms[count], size)
        factor, positive = length / count, 0
        for state in range(size):
            terms[count, state] *= factor
            positive += terms[count, state] > 0
        # A state many jumps from the evidence has its first term late, and needs as many after it.
        tail = 1.0 if positive > reached else tail * room.bound[span] * factor
        count, reached = count + 1, max(reached, positive)
    room.work[0] += count * (size * size + 10)
    return count


@inline_kernel
def _series(terms: Floats, count: int, state: int, left: float) -> tuple[float, float]:
    """Its value and slope."""
    value, slope = 0.0, 0.0
    for power in range(count - 1, -1, -1):
        value, slope = value * left + terms[power, state], slope * left + value
    return value, slope


@inline_kernel
def _walk(
    blocks: Blocks, block: int, span: int, step: int, state: int, path: Path, room: Room
) -> int:
    """Draw the jumps within a step. Returns the state at its end, or -1 if the path is full."""
    size, matrix, chance = blocks.size[block], room.matrix[span], room.chance[0]
    length = _step_length(room, span)
    end = room.edge[span + 1] - (room.first[span + 1] - 2 - step) * length
    left, count, value = 1.0, 0, room.future[step, state] * room.scale[step]
    while True:
        # The chance of no jump until x is left is in proportion to series(x) * exp(-growth * x).
        growth = matrix[state * (size + 1)] * length
        level = uniform(path.random, 0) * value * math.exp(-growth * left)
        if room.future[step + 1, state] >= level:
            return state
        if count == 0:
            count = _expand(room, span, step, size)
        left = _invert(room, count, state, growth, level, left)
        for to in range(size):
            rate = matrix[state * size + to] if to != state else 0.0
            chance[to] = rate * _series(room.terms, count, to, left)[0] if rate > 0 else 0.0
        chosen = draw_state(chance, size, path.random)
        if chosen < 0:
            return state
        state, value = chosen, chance[chosen] / matrix[state * size + chosen]
        if not move(blocks, block, state, end - left * length, path):
            return -1


@inline_kernel
def _invert(room: Room, count: int, state: int, growth: float, level: float, high: float) -> float:
    """Where the chance of no jump falls to a level: Newton's method, kept within a bracket."""
    low, left = 0.0, high / 2
    for _ in range(100):
        room.work[0] += 4 * count + 40
        value, slope = _series(room.terms, count, state, left)
        excess = math.log(value / level) - growth * left
        low, high = (low, left) if excess > 0 else (left, high)
        change = excess / (slope / value - growth)
        if abs(change) < 1e-12 * left or high - low < 1e-12 * left:
            break
        left = left - change if low < left - change < high else (low + high) / 2
    return left
