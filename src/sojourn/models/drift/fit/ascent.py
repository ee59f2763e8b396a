"""A quasi-Newton ascent whose curvature starts from the spread of users' gradients."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sojourn.core.arrays import Floats
from sojourn.inference.quasi_newton import Memory, lbfgs_direction, remember
from sojourn.models.drift.fit.likelihood import Evaluation
from sojourn.models.drift.fit.priors import Prior

_MAX_STEPS = 300
_HALVINGS = 30
# No parameter moves further in one step, so that no trial overflows.
_REACH = 1.5
# The steps that measure the curvature afresh: it changes fastest at the start.
_REFRESH = (1, 2, 3, 4, 6, 9, 14, 30, 60, 120)
# In units of log-likelihood, of which one standard error costs a half.
_TOLERANCE = 0.05


class Summit(NamedTuple):
    point: Floats
    log_likelihood: float
    covariance: Floats
    converged: bool


def ascend(likelihood: Callable[[Floats, bool], Evaluation], prior: Prior, point: Floats) -> Summit:
    """Maximise the posterior, until a Newton step promises next to nothing."""
    free = np.ix_(prior.free, prior.free)

    def covariance(at: Evaluation) -> Floats:
        inverse = np.zeros_like(prior.precision)
        inverse[free] = np.linalg.inv(at.information + prior.precision[free])
        return inverse

    here = likelihood(point, True)
    penalty, pull = prior.at(point)
    inverse = covariance(here)
    memory: Memory = ()
    value, slope, gain = here.value + penalty, here.gradient + pull, np.inf
    for count in range(1, _MAX_STEPS):
        step = lbfgs_direction(slope, inverse.dot, memory)
        if slope @ step / 2 < _TOLERANCE and (gain < _TOLERANCE or count == 1):
            return Summit(point, float(here.value), inverse, True)
        step *= _REACH / max(np.abs(step).max(), _REACH)
        for _ in range(_HALVINGS):
            there = likelihood(point + step, count in _REFRESH)
            penalty, pull = prior.at(point + step)
            gain = there.value + penalty - value
            if gain >= 1e-4 * (slope @ step) - 1e-9:
                break
            step *= 0.4
        else:
            break
        change = slope - (there.gradient + pull)
        point, here, value, slope = point + step, there, value + gain, slope - change
        if count in _REFRESH:
            inverse, memory = covariance(here), ()
        if step @ change > 0:
            memory = remember(memory, step, change)
    return Summit(point, float(here.value), inverse, False)
