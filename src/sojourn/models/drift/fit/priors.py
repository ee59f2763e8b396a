"""What is believed of the drift family's parameters before any data."""

from typing import NamedTuple

import numpy as np

from sojourn.core.arrays import Bools, Floats
from sojourn.models.drift.structure import Structure


class Prior(NamedTuple):
    """A Gaussian."""

    mean: Floats
    precision: Floats
    free: Bools

    def at(self, point: Floats) -> tuple[float, Floats]:
        """The log density, up to a constant, and its gradient."""
        pull = self.precision @ (self.mean - point)
        return float(pull @ (point - self.mean)) / 2, pull


def prior_of(structure: Structure) -> Prior:
    centre, width = np.zeros(structure.size), np.full(structure.size, 1.5)
    mean, deviation, calendar = structure.split(centre), structure.split(width), structure.calendar
    mean.first[:3], mean.spread[:], mean.absent[0] = (-1.5, 0.5, -1), 0.3, -1
    # Busier users move more and leave less, and everyone settles with age. A short log cannot tell
    # these slopes apart, and with wide priors it extrapolates whichever it happens to favour.
    mean.moves[:], deviation.moves[:, 1] = [[-2.0, 1.0], [-3.0, 1.0], [-3.0, -0.2]], 0.3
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
    free = width > 0
    return Prior(centre, np.diag(free / np.where(free, width, 1) ** 2), free)
