"""A quasi-Newton ascent whose curvature starts from the spread of users' gradients."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sojourn.core.arrays import Floats
from sojourn.inference.quasi_newton import Memory, lbfgs_direction, remember
from sojourn.models.drift.fit.likelihood import Evaluation
from sojourn.models.drift.fit.priors import Prior

_MAX_BACKTRACKS, _DAMPINGS = 30, 6
# No parameter moves further in one step, so that no trial overflows.
_MAX_MOVE = 1.5
# A longer step shows that the remembered curvature has gone wrong.
_WILD_MOVE = 4.0
# The steps that measure the curvature afresh: it changes fastest at the start.
_REFRESH = (1, 2, 3, 4, 6, 9, 14, 30, 60, 120)
# In units of log-likelihood, of which one standard error costs a half.
_TOLERANCE = 0.05
# In a large log, a gain below this share of the log-likelihood changes no forecast.
_RELATIVE_TOLERANCE = 2e-5
# Armijo's rule: the share of its promised gain that a step must reach, or else be shrunk.
_SUFFICIENT_GAIN = 1e-4
_SHRINK = 0.4


class PosteriorMode(NamedTuple):
    """Where the ascent ended, with the approximate posterior covariance there."""

    point: Floats
    log_likelihood: float
    covariance: Floats
    tally: Floats
    """That of the likelihood's `Evaluation` there."""
    converged: bool


def ascend(
    likelihood: Callable[[Floats, bool], Evaluation], prior: Prior, point: Floats, most_steps: int
) -> PosteriorMode:
    """Maximise the posterior, until a Newton step promises next to nothing."""

    def covariance(at: Evaluation, gradient: Floats) -> Floats:
        """Damped, so that no parameter which the data hardly bind takes up the whole of a step."""
        curvature = at.information + prior.precision
        for _ in range(_DAMPINGS):
            inverse = np.linalg.inv(curvature)
            excess = np.abs(inverse @ gradient) / _MAX_MOVE - 1
            if excess.max() <= 0:
                break
            curvature = curvature + np.diag(np.maximum(2 * excess, 0) / inverse.diagonal())
        return inverse

    current = measured = likelihood(point, True)
    log_prior, prior_gradient = prior.at(point)
    memory: Memory = ()
    value = current.value + log_prior
    gradient = current.gradient + prior_gradient
    inverse = covariance(current, gradient)
    gain, tolerance = np.inf, max(_TOLERANCE, _RELATIVE_TOLERANCE * abs(current.value))
    for iteration in range(1, most_steps + 1):
        step = lbfgs_direction(gradient, inverse.dot, memory)
        if memory and np.abs(step).max() > _WILD_MOVE:
            inverse, memory = covariance(measured, gradient), ()
            step = inverse @ gradient
        if gradient @ step / 2 < tolerance and (gain < tolerance or iteration == 1):
            return PosteriorMode(point, float(current.value), inverse, current.tally, True)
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
            measured, inverse, memory = current, covariance(current, gradient), ()
        if step @ change > 0:
            memory = remember(memory, step, change)
    return PosteriorMode(point, float(current.value), inverse, current.tally, False)
