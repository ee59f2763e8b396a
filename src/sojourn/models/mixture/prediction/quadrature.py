"""Time in a state is the integral of its probability, and so a weighted sum of distributions."""

import numpy as np
from numpy.polynomial.legendre import leggauss

from sojourn.core.arrays import Floats

_NODES_PER_PANEL = 6
# Each panel ends this many times later than the one before.
_PANEL_GROWTH = 3.0
_PANELS_BEFORE_FIRST_HORIZON = 8


def time_rule(horizons: Floats, continuous: bool) -> tuple[Floats, Floats]:
    """Return ascending times and weights. The integral to a horizon sums over times up to it."""
    spans = horizons[horizons > 0]
    if not len(spans):
        return spans, spans
    if not continuous:
        return np.arange(1, spans[-1] + 1), np.ones(int(spans[-1]))
    # Users move at any pace, and a probability is smooth in log time, so panels shrink towards 0.
    between_horizons = np.ceil(np.log(spans[-1] / spans[0]) / np.log(_PANEL_GROWTH))
    panels = np.arange(_PANELS_BEFORE_FIRST_HORIZON + 1 + between_horizons)
    ends = np.unique([0, *spans[-1] / _PANEL_GROWTH**panels, *spans])
    roots, weights = leggauss(_NODES_PER_PANEL)
    half = np.diff(ends)[:, None] / 2
    return (ends[:-1, None] + half * (roots + 1)).ravel(), (half * weights).ravel()
