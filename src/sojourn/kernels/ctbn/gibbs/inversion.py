"""El-Hay, Friedman and Kupferman's step: invert the distribution of a block's next jump time.

A *block* is one or more variables that are redrawn together, given the paths of all the others. A
*span* is a stretch of time in which the block's rates are constant, because no neighbour jumps and
no evidence arrives. The module `blanket` finds the spans, and keeps these in the `Workspace`:

- `bound[span]`, the dominating rate: one that exceeds the rate of leaving any state of the block.
  `matrix[span]` is the block's rates with it added to the diagonal, so that none is negative.
- `future[step, state]`: the likelihood of all that follows a step's start, up to a common factor.
- `work[0]`: a running cost in multiplications, which is used in place of a clock. The constants
  that are added to it here stand for overheads, in the same unit.

The likelihood of the future is a power series in the time left, with no negative term. Spans are
cut into *steps* only to keep that series short: it is summed to rounding error, and jumps fall at
any time. The draw does not depend on the block's old path, so it also serves to start a chain.
"""

import math

from sojourn.core.arrays import Floats
from sojourn.kernels.ctbn.forward import uniform
from sojourn.kernels.ctbn.gibbs.blanket import DONE, FULL, IMPOSSIBLE, Blocks, Path, Workspace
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

_SERIES_TOLERANCE = 1e-15
_ROOT_TOLERANCE = 1e-12
_MAX_NEWTON_STEPS = 100
_MAX_STEP_JUMPS = 4.0
"""The most that a step's length times the dominating rate may be."""
SPARE_TERMS = 34
"""How many terms the series of such a step needs, beyond one for each state."""


@inline_kernel
def redraw_by_inversion(
    blocks: Blocks, block: int, spans: int, path: Path, workspace: Workspace
) -> int:
    """Redraw a block's path over the spans in `workspace`. Returns DONE, IMPOSSIBLE or FULL."""
    size = blocks.size[block]
    workspace.first_step[0] = 0
    for span in range(spans):
        most_jumps = workspace.bound[span] * (
            workspace.span_start[span + 1] - workspace.span_start[span]
        )
        workspace.first_step[span + 1] = (
            workspace.first_step[span] + math.ceil(most_jumps / _MAX_STEP_JUMPS) + 1
        )
    if workspace.first_step[spans] >= len(workspace.step_time):
        return FULL
    for span in range(spans - 1, -1, -1):
        cross_event(workspace, span, spans, size)
        for step in range(workspace.first_step[span + 1] - 2, workspace.first_step[span] - 1, -1):
            count = _expand(workspace, span, step, size)
            total = 0.0
            for state in range(size):
                workspace.future[step, state] = _series(workspace.terms, count, state, 1.0)[0]
                total += workspace.future[step, state]
            workspace.scale[step] = 1.0 if LEAST_TOTAL < total < GREATEST_TOTAL else total
            rescale(workspace.future[step], size, total)
    state = draw_first_state(blocks, block, path, workspace)
    if state < 0:
        return IMPOSSIBLE
    for span in range(spans):
        for step in range(workspace.first_step[span], workspace.first_step[span + 1] - 1):
            state = _draw_jumps(blocks, block, span, step, state, path, workspace)
            if state < 0:
                return FULL
        state = workspace.target[span, state]
        if not append_jump(blocks, block, state, workspace.span_start[span + 1], path):
            return FULL
    return DONE


@inline_kernel
def _step_length(workspace: Workspace, span: int) -> float:
    steps = workspace.first_step[span + 1] - workspace.first_step[span] - 1
    return (workspace.span_start[span + 1] - workspace.span_start[span]) / steps


@inline_kernel
def _expand(workspace: Workspace, span: int, step: int, size: int) -> int:
    """Put in `terms` the likelihood's power series in the share of a step that is left.

    Returns the number of terms.
    """
    length = _step_length(workspace, span)
    terms = workspace.terms
    for state in range(size):
        terms[0, state] = workspace.future[step + 1, state]
    count = 1
    tail = 1.0
    reached = 0
    while tail > _SERIES_TOLERANCE and count < len(terms):
        multiply(workspace.matrix[span], terms[count - 1], terms[count], size)
        factor = length / count
        positive = 0
        for state in range(size):
            terms[count, state] *= factor
            positive += terms[count, state] > 0
        # A state many jumps from the evidence has its first term late, and needs as many after it.
        tail = 1.0 if positive > reached else tail * workspace.bound[span] * factor
        count = count + 1
        reached = max(reached, positive)
    workspace.work[0] += count * (size * size + 10)
    return count


@inline_kernel
def _series(terms: Floats, count: int, state: int, left: float) -> tuple[float, float]:
    """The value and slope of one state's series, when the share `left` of the step remains."""
    value = 0.0
    slope = 0.0
    for power in range(count - 1, -1, -1):
        value, slope = value * left + terms[power, state], slope * left + value
    return value, slope


@inline_kernel
def _draw_jumps(
    blocks: Blocks, block: int, span: int, step: int, state: int, path: Path, workspace: Workspace
) -> int:
    """Draw the jumps within a step. Returns the state at its end, or -1 if the path is full."""
    size = blocks.size[block]
    matrix = workspace.matrix[span]
    chance = workspace.chance[0]
    length = _step_length(workspace, span)
    end = workspace.span_start[span + 1] - (workspace.first_step[span + 1] - 2 - step) * length
    left = 1.0
    count = 0
    value = workspace.future[step, state] * workspace.scale[step]
    while True:
        # By staying in this state for a whole step, the series would grow by exp(growth). So the
        # chance of no jump until a share x is left is proportional to series(x) * exp(-growth * x).
        growth = matrix[state * (size + 1)] * length
        level = uniform(path.random, 0) * value * math.exp(-growth * left)
        if workspace.future[step + 1, state] >= level:
            return state
        if count == 0:
            count = _expand(workspace, span, step, size)
        left = _invert(workspace, count, state, growth, level, left)
        for to in range(size):
            rate = matrix[state * size + to] if to != state else 0.0
            chance[to] = rate * _series(workspace.terms, count, to, left)[0] if rate > 0 else 0.0
        chosen = draw_state(chance, size, path.random)
        if chosen < 0:
            return state
        state, value = chosen, chance[chosen] / matrix[state * size + chosen]
        if not append_jump(blocks, block, state, end - left * length, path):
            return -1


@inline_kernel
def _invert(
    workspace: Workspace, count: int, state: int, growth: float, level: float, high: float
) -> float:
    """The share of the step that is left when the chance of no jump falls to `level`.

    That is the root x of `series(x) * exp(-growth * x) = level`, where `growth` is the state's
    diagonal entry of `matrix` times the step's length, and the series has `count` terms. It is
    found by Newton's method, kept within a bracket that starts as 0 to `high`.
    """
    low = 0.0
    left = high / 2
    for _ in range(_MAX_NEWTON_STEPS):
        workspace.work[0] += 4 * count + 40
        value, slope = _series(workspace.terms, count, state, left)
        excess = math.log(value / level) - growth * left
        low, high = (low, left) if excess > 0 else (left, high)
        change = excess / (slope / value - growth)
        if abs(change) < _ROOT_TOLERANCE * left or high - low < _ROOT_TOLERANCE * left:
            break
        left = left - change if low < left - change < high else (low + high) / 2
    return left
