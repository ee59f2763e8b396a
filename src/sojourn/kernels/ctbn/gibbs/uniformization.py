"""Rao and Teh's step: add virtual jumps to a block's path, and redraw its states at all of them."""

import math

from sojourn.kernels.ctbn.forward import uniform
from sojourn.kernels.ctbn.gibbs.blanket import (
    DONE,
    FULL,
    IMPOSSIBLE,
    Blocks,
    Path,
    Room,
    earliest,
    listed,
)
from sojourn.kernels.ctbn.gibbs.steps import begin, cross_event, draw_state, move, multiply, rescale
from sojourn.kernels.jit import inline_kernel


@inline_kernel
def redraw_by_uniformization(blocks: Blocks, block: int, spans: int, path: Path, room: Room) -> int:
    if not _lay_steps(blocks, block, spans, path, room):
        return FULL
    size, future = blocks.size[block], room.future
    room.work[0] += room.first[spans] * (size * size + 25)
    for span in range(spans - 1, -1, -1):
        cross_event(room, span, spans, size)
        matrix = room.matrix[span]
        for step in range(room.first[span + 1] - 2, room.first[span] - 1, -1):
            total = multiply(matrix, future[step + 1], future[step], size)
            room.scale[step] = 1.0 if 1e-20 < total < 1e20 else total
            rescale(future[step], size, total)
    state, chance = begin(blocks, block, path, room), room.chance[0]
    if state < 0:
        return IMPOSSIBLE
    for span in range(spans):
        matrix = room.matrix[span]
        for step in range(room.first[span], room.first[span + 1] - 1):
            stay = matrix[state * (size + 1)] * future[step + 1, state]
            if uniform(path.random, 0) * future[step, state] * room.scale[step] < stay:
                continue
            for to in range(size):
                chance[to] = matrix[state * size + to] * future[step + 1, to]
            chance[state] = 0.0
            chosen = draw_state(chance, size, path.random)
            state = state if chosen < 0 else chosen
            if not move(blocks, block, state, room.time[step], path):
                return FULL
        if room.target[span, state] != state:
            state = room.target[span, state]
            if not move(blocks, block, state, room.edge[span + 1], path):
                return FULL
    return DONE


@inline_kernel
def _lay_steps(blocks: Blocks, block: int, spans: int, path: Path, room: Room) -> bool:
    """A step for each free jump, virtual jump and event. False if they do not fit."""
    members = blocks.members[block, : listed(blocks.members[block])]
    size, state = blocks.size[block], 0
    for member in members:
        room.cursor[member] = 1
        state += blocks.place[block, member] * path.state[member, 0]
    moved, when = earliest(path, room.cursor, members)
    step, wait = 0, -math.log(uniform(path.random, 0))
    for span in range(spans):
        room.first[span] = step
        now, end = room.edge[span], room.edge[span + 1]
        while True:
            until = min(when, end)
            rate = room.matrix[span, state * (size + 1)] if room.bound[span] > 0 else 0.0
            left, pace = rate * (until - now), 1 / rate
            while wait < left and step < len(room.time):
                left -= wait
                room.time[step] = until - left * pace
                step, wait = step + 1, -math.log(uniform(path.random, 0))
            if step + 2 >= len(room.time):
                return False
            now, wait = until, wait - left
            if when > end:
                break
            # A jump at the very end is the event's own.
            if when < end and room.bound[span] > 0:
                room.time[step] = when
                step += 1
            at = room.cursor[moved]
            change = path.state[moved, at] - path.state[moved, at - 1]
            state += blocks.place[block, moved] * change
            room.cursor[moved] += 1
            moved, when = earliest(path, room.cursor, members)
        step += 1
    room.first[spans] = step
    return True
