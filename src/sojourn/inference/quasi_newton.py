"""Limited-memory BFGS, on top of an inverse curvature that the caller knows roughly."""

from collections.abc import Callable

import numpy as np

from sojourn.core.arrays import Floats

Memory = tuple[tuple[Floats, Floats], ...]
"""Recent steps, each with the fall in the gradient along it."""

_LENGTH = 30


def remember(memory: Memory, step: Floats, fall: Floats) -> Memory:
    return (*memory[1 - _LENGTH :], (step, fall))


def lbfgs_direction(
    gradient: Floats, inverse: Callable[[Floats], Floats], memory: Memory
) -> Floats:
    """The two-loop recursion."""
    direction, shares = gradient, []
    for step, fall in reversed(memory):
        shares.append(np.vdot(step, direction) / np.vdot(step, fall))
        direction = direction - shares[-1] * fall
    direction = inverse(direction)
    for step, fall in memory:
        direction += (shares.pop() - np.vdot(fall, direction) / np.vdot(step, fall)) * step
    return direction
