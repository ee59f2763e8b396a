"""Limited-memory BFGS, on top of an inverse curvature that the caller knows roughly."""

from collections.abc import Callable

import numpy as np

from sojourn.core.arrays import Floats

Memory = tuple[tuple[Floats, Floats], ...]
"""Recent steps, oldest first, each with the gradient before it less the gradient after it."""

_MEMORY_LENGTH = 30


def remember(memory: Memory, step: Floats, fall: Floats) -> Memory:
    """Return the memory with a step and the gradient's `fall` along it, less the oldest if full."""
    return (*memory[1 - _MEMORY_LENGTH :], (step, fall))


def lbfgs_direction(
    gradient: Floats, inverse: Callable[[Floats], Floats], memory: Memory
) -> Floats:
    """Return the quasi-Newton step towards a maximum, by the two-loop recursion.

    `inverse` multiplies a vector by a rough inverse of minus the Hessian, and returns a new array.
    The `memory` corrects it.
    """
    direction = gradient
    projections = []
    for step, fall in reversed(memory):
        projections.append(np.vdot(step, direction) / np.vdot(step, fall))
        direction = direction - projections[-1] * fall
    direction = inverse(direction)
    for step, fall in memory:
        direction += (projections.pop() - np.vdot(fall, direction) / np.vdot(step, fall)) * step
    return direction
