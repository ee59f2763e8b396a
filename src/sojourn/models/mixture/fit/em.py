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


class Climb(NamedTuple):
    point: Floats
    """(segments, blocks + 1, width * columns)"""
    value: float
    """With the prior."""
    likelihood: Derivatives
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
    """Climb until the next step promises less than `tolerance` in log-likelihood."""

    def evaluate(point: Floats) -> tuple[float, Floats, Derivatives]:
        likelihood = sweep(partial(segments_likelihood, point.reshape(*point.shape[:2], width, -1)))
        density = prior(point)
        gradient = (likelihood.gradient + density.gradient) * prior.free
        sound = np.isfinite(likelihood.hessian).all()
        return (
            float(likelihood.value + density.value.sum()) if sound else np.nan,
            gradient,
            likelihood,
        )

    value, gradient, likelihood = evaluate(point)
    step, reach = None, 1.0
    for _ in range(evaluations or MAX_EVALUATIONS):
        if step is None:
            inverse = _m_step(likelihood.hessian, gradient, prior)
            direction = lbfgs_direction(gradient, partial(_times, inverse), memory)
            gain = max(np.vdot(gradient, it) for it in (direction, _times(inverse, gradient))) / 2
            if gain < tolerance:
                return Climb(point, value, likelihood, memory, True)
            step = direction * min(reach, MAX_STEP / np.abs(direction).max())
        higher, slope, there = evaluate(point + step)
        if not higher >= value + 1e-4 * np.vdot(gradient, step):
            step, reach = step / 4, 1.0
            continue
        # Where the slope only steepens, as on leaving a saddle, there is no curvature to learn.
        if np.vdot(step, gradient - slope) > 0.05 * np.vdot(step, gradient):
            memory, reach = remember(memory, step, gradient - slope), 1.0
        else:
            reach *= 3
        point, step, value, gradient, likelihood = point + step, None, higher, slope, there
    return Climb(point, value, likelihood, memory, False)


def _m_step(hessian: Floats, gradient: Floats, prior: Prior) -> Floats:
    """Each block's inverse curvature, shrunk where its Newton step would be too long."""
    # Any block may be flat, so that without this much its step would be unbounded.
    ridge = np.maximum(prior.precision, 1e-6)[..., None] * np.eye(gradient.shape[-1])
    inverse = covariance(hessian - ridge, prior.free)
    length = np.abs(_times(inverse, gradient)).max(axis=-1)
    return inverse / np.maximum(length / (MAX_STEP / 2), 1)[..., None, None]


def _times(inverse: Floats, vector: Floats) -> Floats:
    return np.einsum("sbij,sbj->sbi", inverse, vector)
