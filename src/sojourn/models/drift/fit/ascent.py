"""A quasi-Newton ascent whose curvature starts from the spread of users' gradients."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sojourn.core.arrays import Floats
from sojourn.inference.quasi_newton import Memory, lbfgs_direction, remember
from sojourn.models.drift.fit.likelihood import Evaluation
from sojourn.models.drift.fit.priors import Prior

_MAX_STEPS = 300
_MAX_BACKTRACKS = 30
# No parameter moves further in one step, so that no trial overflows.
_MAX_MOVE = 1.5
# The steps that measure the curvature afresh: it changes fastest at the start.
_REFRESH = (1, 2, 3, 4, 6, 9, 14, 30, 60, 120)
# In units of log-likelihood, of which one standard error costs a half.
_TOLERANCE = 0.05
# Armijo's rule: the share of its promised gain that a step must reach, or else be shrunk.
_SUFFICIENT_GAIN = 1e-4
_SHRINK = 0.4


class PosteriorMode(NamedTuple):
    """Where the ascent ended, with the approximate posterior covariance there."""

    point: Floats
    log_likelihood: float
    covariance: Floats
    converged: bool


def ascend(
    likelihood: Callable[[Floats, bool], Evaluation], prior: Prior, point: Floats
) -> PosteriorMode:
    """Maximise the posterior, until a Newton step promises next to nothing."""
    free = np.ix_(prior.free, prior.free)

    def covariance(at: Evaluation) -> Floats:
        inverse = np.zeros_like(prior.precision)
        inverse[free] = np.linalg.inv(at.information + prior.precision[free])
        return inverse

    current = likelihood(point, True)
    log_prior, prior_gradient = prior.at(point)
    inverse = covariance(current)
    memory: Memory = ()
    value = current.value + log_prior
    gradient = current.gradient + prior_gradient
    gain = np.inf
    for iteration in range(1, _MAX_STEPS):
        step = lbfgs_direction(gradient, inverse.dot, memory)
        if gradient @ step / 2 < _TOLERANCE and (gain < _TOLERANCE or iteration == 1):
            return PosteriorMode(point, float(current.value), inverse, True)
        step *= _MAX_MOVE / max(np.abs(step).max(), _MAX_MOVE)
        for _ in range(_MAX_BACKTRACKS):
            trial = likelihood(point + step, iteration in _REFRESH)
            log_prior, prior_gradient = prior.at(point + step)
            gain = trial.value + log_prior - value
            if gain >= _SUFFICIENT_GAIN * (gradient @ step) - 1e-9:
                break
            step *= _SHRINK
        else:
            break
        change = gradient - (trial.gradient + prior_gradient)
        point, current = point + step, trial
        value, gradient = value + gain, gradient - change
        if iteration in _REFRESH:
            inverse, memory = covariance(current), ()
        if step @ change > 0:
            memory = remember(memory, step, change)
    return PosteriorMode(point, float(current.value), inverse, False)
