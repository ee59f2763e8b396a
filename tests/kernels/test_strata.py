"""Stratified draws, against SciPy's distributions."""

import numpy as np
import pytest
from scipy import special

from sojourn.kernels.lanes import WIDE, empty_lanes
from sojourn.kernels.mixture.strata import draw_factors
from sojourn.models.mixture.prediction.strata import digital_net, strata_table

DRAWS = 256
MEDIANS = (np.arange(DRAWS) + 0.5) / DRAWS


def factors_of(mean, spread, continuous):
    strata = empty_lanes(1, DRAWS // WIDE, dtype=np.float32)
    factors = empty_lanes(1, 1, DRAWS // WIDE, dtype=np.float32)
    row = np.full((1, 1), float(mean)), np.full((1, 1), float(spread))
    randomness = np.zeros(1, np.uint64), np.uint64(0)
    tables = strata_table(DRAWS), digital_net(1, DRAWS)[0]
    draw_factors(*row, continuous, *randomness, *tables, strata, factors)
    return np.sort(factors.ravel()).astype(float)


@pytest.mark.parametrize("a", [0.2, 1.3, 17, 1e9])
@pytest.mark.parametrize("b", [0.3, 2.1, 900, 1e9])
def test_beta_draws_sit_in_their_strata(a, b):
    odds = factors_of(a / (a + b), 1 / (a + b), continuous=False) * a / b
    shares = odds / (1 + odds)
    assert np.abs(special.betainc(a, b, shares) - MEDIANS).max() < 0.006
    assert shares.mean() == pytest.approx(a / (a + b), rel=0.003)


@pytest.mark.parametrize("shape", [0.2, 1.3, 17, 1e6])
def test_gamma_draws_sit_in_their_strata_and_have_the_exact_mean(shape):
    factors = factors_of(5.0, 1 / shape, continuous=True)
    assert np.abs(special.gammainc(shape, factors * shape) - MEDIANS).max() < 0.006
    assert factors.mean() == pytest.approx(1, rel=1e-6)


@pytest.mark.parametrize("continuous", [False, True])
def test_no_spread_gives_the_mean_in_every_lane(continuous):
    assert factors_of(0.3, 0, continuous) == pytest.approx(1, rel=1e-6)


def test_the_net_takes_every_stratum_once_and_balances_every_pair_of_edges():
    net, _ = digital_net(12, DRAWS)
    assert (np.sort(net, axis=1) == np.arange(DRAWS)).all()
    halves = np.where(net < DRAWS // 2, 1, -1)
    assert (halves @ halves.T == DRAWS * np.eye(12)).all()
