"""A safeguarded Newton method for many small problems, which share each pass over the data."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sojourn.core.arrays import Bools, Floats, Ints

MAX_EVALUATIONS = 200
# Coordinates are logarithms; a longer leap could land on the plateau beyond a maximum.
MAX_STEP = 3.0
_SHORT_STEP = 0.5
_MIN_CURVATURE = 1e-10


class Derivatives(NamedTuple):
    """The value, gradient and Hessian of each problem's objective, at one point each."""

    value: Floats
    """(problems,)"""
    gradient: Floats
    """(problems, size)"""
    hessian: Floats
    """(problems, size, size)"""


class Maxima(NamedTuple):
    """Where each problem's climb ended. The first axis of every field is the problem."""

    points: Floats
    values: Floats
    hessians: Floats
    """At the last point that was evaluated, which may be one short step before `points`."""
    converged: Bools


def resolution(values: Floats) -> Floats:
    """Return the gap between log-likelihoods below which rounding may decide their order."""
    return 1e-7 + 1e-12 * np.abs(values)


def maximize(
    objective: Callable[[Ints, Floats], Derivatives],
    start: Floats,
    free: Bools,
    tolerance: float = 1e-9,
) -> Maxima:
    """Climb from each row of `start`, moving only the coordinates that `free` marks.

    `objective(problems, points)` evaluates the problems that are still unfinished. `tolerance` is
    the error in each value. Where a supremum lies at infinity, the climb ends once there is nothing
    left to gain.
    """
    points = start.copy()
    values = np.full(len(start), -np.inf)
    steps, directions = np.zeros_like(start), np.zeros_like(start)
    hessians = np.zeros((*start.shape, start.shape[1]))
    converged = np.zeros(len(start), bool)
    for _ in range(MAX_EVALUATIONS):
        active = np.flatnonzero(~converged)
        if not len(active):
            break
        value, gradient, hessian = objective(active, points[active] + steps[active])
        finite = np.isfinite(value) & np.isfinite(hessian).all(axis=(1, 2))
        better = finite & (value >= values[active] - resolution(values[active]))
        steps[active[~better]] /= 4

        moved, gradient = active[better], gradient[better]
        points[moved] += steps[moved]
        values[moved], hessians[moved] = value[better], hessian[better]
        direction = _solve(hessians[moved], free[moved], gradient[..., None])[..., 0]
        steps[moved] = _trial_step(direction, directions[moved], gradient)
        directions[moved] = direction

        # A short step's gain is known up to its third-order term, so the last one needs no pass.
        gain = (gradient * direction).sum(axis=1) / 2
        length = np.abs(direction).max(axis=1, initial=0)
        done = gain * np.minimum(length, 1) < tolerance + 1e-14 * np.abs(values[moved])
        short = done & (length < _SHORT_STEP)
        points[moved[short]] += direction[short]
        values[moved[short]] += gain[short]
        converged[moved] = done
    return Maxima(points, values, hessians, converged)


def covariance(hessian: Floats, free: Bools) -> Floats:
    """Return minus the inverse of the Hessian among free coordinates, and zero elsewhere.

    Every curvature is taken as downward, so that a Newton step always points uphill.
    """
    return _solve(hessian, free, np.eye(free.shape[-1]))


def _solve(hessian: Floats, free: Bools, columns: Floats) -> Floats:
    """Return `covariance(hessian, free) @ columns`."""
    mask = free[..., None] & free[..., None, :]
    identity = np.eye(free.shape[-1])
    # Near a boundary one curvature is 1e-20 of another, and only rescaling keeps it from rounding.
    scale = np.sqrt(np.abs(hessian.diagonal(axis1=-2, axis2=-1)))[..., None]
    scale[scale == 0] = 1
    curvature = np.where(mask, -hessian / (scale * scale.swapaxes(-1, -2)), identity)
    columns = np.where(free[..., None], columns / scale, 0)
    try:
        # Where the floor would change nothing, elimination costs a fraction of eigenvectors.
        np.linalg.cholesky(curvature - _MIN_CURVATURE * identity)
        solved = np.linalg.solve(curvature, columns)
    except np.linalg.LinAlgError:
        eigenvalues, eigenvectors = np.linalg.eigh(curvature)
        projected = eigenvectors.swapaxes(-1, -2) @ columns
        solved = eigenvectors @ (
            projected / np.maximum(np.abs(eigenvalues), _MIN_CURVATURE)[..., None]
        )
    return free[..., None] * solved / scale


def _trial_step(direction: Floats, previous: Floats, gradient: Floats) -> Floats:
    """Return the step to try, given Newton's direction now and at the previous point."""
    # Along an exponential tail Newton's step is 1 again and again, and each one costs a pass.
    uphill = np.sign(gradient)
    tail = (np.abs(direction - uphill) < 0.1) & (np.abs(previous - uphill) < 0.1)
    step = np.where(tail, MAX_STEP * uphill, direction)
    return step / np.maximum(np.abs(step).max(axis=1, keepdims=True) / MAX_STEP, 1)
