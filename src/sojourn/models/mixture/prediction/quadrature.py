"""Time in a state is the integral of its probability, and so a weighted sum of distributions."""

import numpy as np
from numpy.polynomial.legendre import leggauss

from sojourn.core.arrays import Floats

_NODES, _GROWTH, _DEPTH = 6, 3.0, 8


def time_rule(horizons: Floats, continuous: bool) -> tuple[Floats, Floats]:
    """Ascending times and their weights. The integral to a horizon takes the times up to it."""
    spans = horizons[horizons > 0]
    if not len(spans):
        return spans, spans
    if not continuous:
        return np.arange(1, spans[-1] + 1), np.ones(int(spans[-1]))
    # Users move at any pace, and a probability is smooth in log time, so panels shrink towards 0.
    panels = np.arange(_DEPTH + 1 + np.ceil(np.log(spans[-1] / spans[0]) / np.log(_GROWTH)))
    ends = np.unique([0, *spans[-1] / _GROWTH**panels, *spans])
    roots, weights = leggauss(_NODES)
    half = np.diff(ends)[:, None] / 2
    return (ends[:-1, None] + half * (roots + 1)).ravel(), (half * weights).ravel()
