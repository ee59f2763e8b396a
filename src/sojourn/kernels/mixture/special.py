"""Ratios of gamma functions, in forms that stay exact as the spread between users vanishes."""

import math

from sojourn.kernels.jit import kernel

# Beyond this many factors, four terms of Stirling's series are good to 1e-13.
_DIRECT_FACTORS = 12


@kernel
def log1p_ratio(z: float) -> tuple[float, float]:
    """Return `log(1 + z) / z`, and by how much that exceeds `1 / (1 + z)`, for z >= 0."""
    if z < 1e-3:
        # Subtraction would leave nothing of the excess, which is about z / 2.
        excess = z * (1 / 2 - z * (2 / 3 - z * (3 / 4 - z * (4 / 5 - z * 5 / 6))))
        return 1 / (1 + z) + excess, excess
    ratio = math.log1p(z) / z
    return ratio, ratio - 1 / (1 + z)


@kernel
def _euler_maclaurin(x: float, n: float) -> tuple[float, float, float]:
    """Return `log_rising` for large n, up to terms that do not depend on n."""
    z = n * x
    ratio, excess = log1p_ratio(z)
    q = 1 / (1 + z)
    y = x * q
    square = y * y
    series = y * (1 / 12 - square * (1 / 360 - square * (1 / 1260 - square / 1680)))
    first = y * (1 / 12 - square * (3 / 360 - square * (5 / 1260 - square * 7 / 1680)))
    second = y * (1 / 12 - square * (9 / 360 - square * (25 / 1260 - square * 49 / 1680)))
    return (
        n * (1 + z) * excess - z * ratio / 2 + series,
        n * (z * q - excess) - z * q / 2 + q * first,
        n * excess + q * q * (second - z * first - z / 2),
    )


@kernel
def log_rising(x: float, n: float) -> tuple[float, float, float]:
    """Return the sum of `log(1 + i x)` over whole i < n, and two derivatives by log x.

    That is `lgamma(1 / x + n) - lgamma(1 / x) + n log x`, at a cost that does not grow with n.
    """
    if n < 2 or x == 0:
        return 0.0, 0.0, 0.0
    product, slope, curvature = 1.0, 0.0, 0.0
    for i in range(1, min(int(n), _DIRECT_FACTORS)):
        z = i * x
        q = 1 / (1 + z)
        product *= 1 + z
        slope += z * q
        curvature += z * q * q
    value = math.log(product)
    if n > _DIRECT_FACTORS:
        upper, lower = _euler_maclaurin(x, n), _euler_maclaurin(x, float(_DIRECT_FACTORS))
        value += upper[0] - lower[0]
        slope += upper[1] - lower[1]
        curvature += upper[2] - lower[2]
    return value, slope, curvature
