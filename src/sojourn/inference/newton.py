"""A safeguarded Newton method for many small problems, which share each pass over the data."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sojourn.core.arrays import Bools, Floats, Ints

MAX_EVALUATIONS = 200
# In log-likelihood, so a maximum is found to about 1e-5 of a standard error.
_TOLERANCE = 1e-10
# Coordinates are logarithms; a longer leap could land on the plateau beyond a maximum.
_MAX_STEP = 3.0


class Derivatives(NamedTuple):
    value: Floats
    """(problems,)"""
    gradient: Floats
    """(problems, size)"""
    hessian: Floats
    """(problems, size, size)"""


class Maxima(NamedTuple):
    points: Floats
    values: Floats
    converged: Bools


def resolution(values: Floats) -> Floats:
    """The difference between log-likelihoods below which rounding may decide their order."""
    return 1e-7 + 1e-12 * np.abs(values)


def maximize(
    objective: Callable[[Ints, Floats], Derivatives], start: Floats, free: Bools
) -> Maxima:
    """Climb from each row of `start`, moving only the coordinates that `free` marks.

    `objective(problems, points)` evaluates the problems that are still unfinished. Where a supremum
    lies at infinity, the climb ends once there is nothing left to gain.
    """
    points, values = start.copy(), np.full(len(start), -np.inf)
    steps, directions = np.zeros_like(start), np.zeros_like(start)
    converged = np.zeros(len(start), bool)
    for _ in range(MAX_EVALUATIONS):
        active = np.flatnonzero(~converged)
        if not len(active):
            break
        value, gradient, hessian = objective(active, points[active] + steps[active])
        sound = np.isfinite(value) & np.isfinite(hessian).all(axis=(1, 2))
        better = sound & (value >= values[active] - resolution(values[active]))
        steps[active[~better]] /= 4

        moved = active[better]
        points[moved] += steps[moved]
        values[moved] = value[better]
        mask = free[moved]
        gradient = gradient[better] * mask
        direction = mask * _ascent(gradient, hessian[better] * mask[:, None] * mask[:, :, None])
        converged[moved] = (gradient * direction).sum(axis=1) < _TOLERANCE
        steps[moved] = _stride(direction, directions[moved], gradient)
        directions[moved] = direction
    return Maxima(points, values, converged)


def _ascent(gradient: Floats, hessian: Floats) -> Floats:
    """Newton's step with every curvature taken as downward, so that it always points uphill."""
    # Near a boundary one curvature is 1e-20 of another, and only rescaling keeps it from rounding.
    scale = np.sqrt(np.abs(hessian.diagonal(axis1=1, axis2=2)))
    scale[scale == 0] = 1
    curvatures, axes = np.linalg.eigh(hessian / scale[:, None] / scale[:, :, None])
    along = np.einsum("pi,pij->pj", gradient / scale, axes) / np.maximum(np.abs(curvatures), 1e-10)
    return np.einsum("pij,pj->pi", axes, along) / scale


def _stride(direction: Floats, previous: Floats, gradient: Floats) -> Floats:
    """The step to try."""
    # Along an exponential tail Newton's step is 1 again and again, and each one costs a pass.
    uphill = np.sign(gradient)
    tail = (np.abs(direction - uphill) < 0.1) & (np.abs(previous - uphill) < 0.1)
    step = np.where(tail, _MAX_STEP * uphill, direction)
    return step / np.maximum(np.abs(step).max(axis=1, keepdims=True) / _MAX_STEP, 1)
