import math

import pytest

from sojourn.kernels.mixture.special import log_rising


@pytest.mark.parametrize("x", [0.0, 1e-15, 1e-9, 9e-5, 1e-3, 0.3, 7.0, 1e9, 1e18])
@pytest.mark.parametrize("n", [0, 1, 2, 12, 13, 50, 100_000])
def test_log_rising_and_its_derivatives_equal_their_defining_sums(x, n):
    terms = [i * x for i in range(n)]
    value, slope, curvature = log_rising(x, float(n))
    assert value == pytest.approx(math.fsum(map(math.log1p, terms)), rel=1e-12, abs=1e-14)
    assert slope == pytest.approx(math.fsum(z / (1 + z) for z in terms), rel=1e-11, abs=0)
    assert curvature == pytest.approx(math.fsum(z / (1 + z) ** 2 for z in terms), rel=1e-10, abs=0)
