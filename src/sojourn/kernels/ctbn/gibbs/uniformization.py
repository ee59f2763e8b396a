"""Rao and Teh's step: add virtual jumps to a block's path, and redraw its states at all of them."""

import math

from sojourn.kernels.ctbn.forward import uniform
from sojourn.kernels.ctbn.gibbs.blanket import (
    DONE,
    FULL,
    IMPOSSIBLE,
    Blocks,
    Path,
    Workspace,
    list_length,
    next_jump,
)
from sojourn.kernels.ctbn.gibbs.steps import (
    GREATEST_TOTAL,
    LEAST_TOTAL,
    append_jump,
    cross_event,
    draw_first_state,
    draw_state,
    multiply,
    rescale,
)
from sojourn.kernels.jit import inline_kernel


@inline_kernel
def redraw_by_uniformization(
    blocks: Blocks, block: int, spans: int, path: Path, workspace: Workspace
) -> int:
    """Redraw a block's path over the spans in `workspace`. Returns DONE, IMPOSSIBLE or FULL."""
    if not _lay_steps(blocks, block, spans, path, workspace):
        return FULL
    size = blocks.size[block]
    future = workspace.future
    workspace.work[0] += workspace.first_step[spans] * (size * size + 25)
    for span in range(spans - 1, -1, -1):
        cross_event(workspace, span, spans, size)
        matrix = workspace.matrix[span]
        for step in range(workspace.first_step[span + 1] - 2, workspace.first_step[span] - 1, -1):
            total = multiply(matrix, future[step + 1], future[step], size)
            workspace.scale[step] = 1.0 if LEAST_TOTAL < total < GREATEST_TOTAL else total
            rescale(future[step], size, total)
    state = draw_first_state(blocks, block, path, workspace)
    chance = workspace.chance[0]
    if state < 0:
        return IMPOSSIBLE
    for span in range(spans):
        matrix = workspace.matrix[span]
        for step in range(workspace.first_step[span], workspace.first_step[span + 1] - 1):
            stay = matrix[state * (size + 1)] * future[step + 1, state]
            if uniform(path.random, 0) * future[step, state] * workspace.scale[step] < stay:
                continue
            for to in range(size):
                chance[to] = matrix[state * size + to] * future[step + 1, to]
            chance[state] = 0.0
            chosen = draw_state(chance, size, path.random)
            state = state if chosen < 0 else chosen
            if not append_jump(blocks, block, state, workspace.step_time[step], path):
                return FULL
        if workspace.target[span, state] != state:
            state = workspace.target[span, state]
            if not append_jump(blocks, block, state, workspace.span_start[span + 1], path):
                return FULL
    return DONE


@inline_kernel
def _lay_steps(blocks: Blocks, block: int, spans: int, path: Path, workspace: Workspace) -> bool:
    """Lay a step at each of the block's hidden jumps, each new virtual jump and each event.

    Virtual jumps are a Poisson process, drawn by spending unit exponential waits against the hazard
    that builds up. Returns False if the steps do not fit.
    """
    members = blocks.members[block, : list_length(blocks.members[block])]
    size = blocks.size[block]
    state = 0
    for member in members:
        workspace.cursor[member] = 1
        state += blocks.place[block, member] * path.state[member, 0]
    moved, when = next_jump(path, workspace.cursor, members)
    step = 0
    wait = -math.log(uniform(path.random, 0))
    for span in range(spans):
        workspace.first_step[span] = step
        now = workspace.span_start[span]
        end = workspace.span_start[span + 1]
        while True:
            until = min(when, end)
            rate = workspace.matrix[span, state * (size + 1)] if workspace.bound[span] > 0 else 0.0
            hazard = rate * (until - now)
            mean_gap = 1 / rate
            while wait < hazard and step < len(workspace.step_time):
                hazard -= wait
                workspace.step_time[step] = until - hazard * mean_gap
                step = step + 1
                wait = -math.log(uniform(path.random, 0))
            if step + 2 >= len(workspace.step_time):
                return False
            now = until
            wait = wait - hazard
            if when > end:
                break
            # A jump at the very end is the event's own.
            if when < end and workspace.bound[span] > 0:
                workspace.step_time[step] = when
                step += 1
            jump = workspace.cursor[moved]
            change = path.state[moved, jump] - path.state[moved, jump - 1]
            state += blocks.place[block, moved] * change
            workspace.cursor[moved] += 1
            moved, when = next_jump(path, workspace.cursor, members)
        step += 1
    workspace.first_step[spans] = step
    return True
