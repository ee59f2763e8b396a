"""Functions of time as Chebyshev series in log(1 + t), which spans many scales with few nodes."""

from functools import lru_cache

import numpy as np
from numpy.polynomial.chebyshev import chebpts2, chebvander
from numpy.polynomial.legendre import leggauss

from sojourn.core.arrays import Floats
from sojourn.kernels.lanes import NARROW, empty_lanes


@lru_cache(maxsize=48)
def chebyshev_grid(end: float, nodes: int) -> tuple[Floats, Floats, Floats]:
    """Return times from 0 to `end`, and two linear maps of functions given by values there.

    The sum of `g[i] * f[j] * convolution[i, j]` is the convolution of f, a density, with g. `g @
    transform` is the series of g. `nodes` is a multiple of NARROW.
    """
    log_end = np.log1p(end)
    points = chebpts2(nodes)
    times = np.expm1((points + 1) / 2 * log_end)
    transform = np.linalg.inv(chebvander(points, nodes - 1))

    def interpolation(time: Floats) -> Floats:
        return chebvander(2 * np.log1p(time) / log_end - 1, nodes - 1) @ transform

    # Each half of the integral is smooth in the logarithm of the time from its own end.
    roots, weights = leggauss(nodes)
    half = np.log1p(times / 2)[:, None] / 2
    near = np.expm1(half * (roots + 1))
    far = times[:, None] - near
    step = half * weights * (1 + near)
    lag, rest = np.hstack([near, far]), np.hstack([far, near])
    # A density is interpolated per unit of log time, which bounds it however long its tail is.
    density = interpolation(lag) * (np.tile(step, 2) / (1 + lag))[..., None] * (1 + times)
    convolution = empty_lanes(nodes**3 // NARROW, dtype=np.float64).reshape(nodes, nodes, nodes)
    convolution[:] = (interpolation(rest).transpose(0, 2, 1) @ density).transpose(1, 2, 0)
    return times, convolution, transform.T.copy()
