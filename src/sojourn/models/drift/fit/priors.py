"""What is believed of the drift family's parameters before any data."""

from typing import NamedTuple

import numpy as np

from sojourn.core.arrays import Bools, Floats
from sojourn.models.drift.structure import Structure


class Prior(NamedTuple):
    """A Gaussian prior on the flat vector of parameters."""

    mean: Floats
    precision: Floats
    free: Bools
    """Which parameters are fitted. The others stay at their mean."""

    def at(self, point: Floats) -> tuple[float, Floats]:
        """The log density, up to a constant, and its gradient."""
        prior_gradient = self.precision @ (self.mean - point)
        return float(prior_gradient @ (point - self.mean)) / 2, prior_gradient


def prior_of(structure: Structure) -> Prior:
    flat_mean, flat_deviation = np.zeros(structure.size), np.full(structure.size, 1.5)
    # These are views, so assigning to them fills in the flat vectors.
    mean, deviation = structure.split(flat_mean), structure.split(flat_deviation)
    calendar = structure.calendar
    mean.first[:3] = -1.5, 0.5, -1
    mean.spread[:] = 0.3
    mean.absent[0] = -1
    # Busier users move more and leave less, and everyone settles with age. A short log cannot tell
    # these slopes apart, and with wide priors it extrapolates whichever it happens to favour.
    mean.moves[:] = [[-2.0, 1.0], [-3.0, 1.0], [-3.0, -0.2]]
    deviation.moves[:, 1] = 0.3
    mean.ageing[1:, 1] = -0.5
    mean.classes[:-1], mean.classes[-1] = -1, 0.7
    deviation.first[4] = 0.3
    # A deviation of zero fixes a parameter. Age changes only how fast users drift and leave.
    deviation.ageing[:] = [[0.0, 0.0], [0.0, 0.7], [0.0, 0.7]]
    deviation.features[:] = [[0.3], [0.0], [0.3]]
    deviation.calendar[:] = 0.05
    # With more room than this, shocks absorb a trend that the forecast then lacks.
    deviation.calendar[: calendar.shocks] = 0.08
    deviation.calendar[calendar.shocks :][: calendar.weekdays] = 1
    free = flat_deviation > 0
    return Prior(flat_mean, np.diag(free / np.where(free, flat_deviation, 1) ** 2), free)
