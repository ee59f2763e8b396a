"""EM whose M step is one Newton step, accelerated by limited-memory BFGS.

The M step's curvature lacks only the information that is lost by not knowing each user's segment,
so that is all that BFGS has to learn. With nothing in its memory, a step is plain EM.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from sojourn.core.arrays import Floats
from sojourn.inference.newton import MAX_STEP, Derivatives, covariance
from sojourn.inference.quasi_newton import Memory, lbfgs_direction, remember
from sojourn.models.mixture.fit.objective import Prior, segments_likelihood
from sojourn.models.mixture.fit.population import Sweep

MAX_EVALUATIONS = 2_000
# A step must gain this share of what the gradient promises (Armijo's condition).
_SUFFICIENT_GAIN = 1e-4
# A step is remembered only if the slope along it falls by this share.
_MIN_SLOPE_FALL = 0.05


class Climb(NamedTuple):
    """Where an ascent ended, with what is needed to resume it."""

    point: Floats
    """(segments, blocks + 1, width * columns)"""
    value: float
    """The log-likelihood plus the log prior density."""
    likelihood: Derivatives
    """The result of `segments_likelihood` at the point."""
    memory: Memory
    converged: bool


def ascend(
    sweep: Sweep,
    prior: Prior,
    width: int,
    point: Floats,
    memory: Memory = (),
    *,
    tolerance: float,
    evaluations: int | None = None,
) -> Climb:
    """Climb from `point` until the next step promises less than `tolerance` in log-likelihood.

    `width` is the layout's. `memory` resumes an earlier climb, and `evaluations` limits the passes
    after the first.
    """

    def evaluate(point: Floats) -> tuple[float, Floats, Derivatives]:
        likelihood = sweep(partial(segments_likelihood, point.reshape(*point.shape[:2], width, -1)))
        density = prior(point)
        gradient = (likelihood.gradient + density.gradient) * prior.free
        if not np.isfinite(likelihood.hessian).all():
            return np.nan, gradient, likelihood
        return float(likelihood.value + density.value.sum()), gradient, likelihood

    value, gradient, likelihood = evaluate(point)
    step = None
    step_scale = 1.0
    for _ in range(evaluations or MAX_EVALUATIONS):
        if step is None:
            inverse = _inverse_curvature(likelihood.hessian, gradient, prior)
            direction = lbfgs_direction(gradient, partial(_multiply_blocks, inverse), memory)
            em_direction = _multiply_blocks(inverse, gradient)
            gain = max(np.vdot(gradient, direction), np.vdot(gradient, em_direction)) / 2
            if gain < tolerance:
                return Climb(point, value, likelihood, memory, True)
            step = direction * min(step_scale, MAX_STEP / np.abs(direction).max())
        new_value, new_gradient, new_likelihood = evaluate(point + step)
        if not new_value >= value + _SUFFICIENT_GAIN * np.vdot(gradient, step):
            step = step / 4
            step_scale = 1.0
            continue
        # Where the slope only steepens, as on leaving a saddle, there is no curvature to learn.
        if np.vdot(step, gradient - new_gradient) > _MIN_SLOPE_FALL * np.vdot(step, gradient):
            memory = remember(memory, step, gradient - new_gradient)
            step_scale = 1.0
        else:
            step_scale *= 3
        point = point + step
        value, gradient, likelihood = new_value, new_gradient, new_likelihood
        step = None
    return Climb(point, value, likelihood, memory, False)


def _inverse_curvature(hessian: Floats, gradient: Floats, prior: Prior) -> Floats:
    """Return each block's inverse M-step curvature, shrunk where its step would be too long."""
    # Any block may be flat, so that without this much its step would be unbounded.
    ridge = np.maximum(prior.precision, 1e-6)[..., None] * np.eye(gradient.shape[-1])
    inverse = covariance(hessian - ridge, prior.free)
    length = np.abs(_multiply_blocks(inverse, gradient)).max(axis=-1)
    return inverse / np.maximum(length / (MAX_STEP / 2), 1)[..., None, None]


def _multiply_blocks(inverse: Floats, vector: Floats) -> Floats:
    return np.einsum("sbij,sbj->sbi", inverse, vector)
