"""Backfitting the odds that all users share."""

import numpy as np
import pytest
from scipy.special import expit, logit

from sojourn.core.time import Clock
from sojourn.models.shared_odds import SharedOdds, Tally, backfit


@pytest.mark.parametrize("period", ["day", "week"])
@pytest.mark.parametrize("events", [1, 1_000])
@pytest.mark.parametrize("used", [0.0, 99.0])
def test_a_sparse_tally_gives_odds_that_load_again(period, events, used):
    clock, expected = Clock(period, "UTC"), np.full((1, 200), 2e-4)
    actual = np.zeros((1, 200))
    actual[0, 100] = events
    tally = Tally(actual, expected, expected * (1 - expected))
    fitted = backfit(SharedOdds(), np.full(200, used), tally, 0, clock)
    assert SharedOdds.model_validate_json(fitted.model_dump_json()) == fitted
    assert np.abs(fitted.table(clock, np.arange(250))).max() <= 30


def test_backfitting_converges_on_the_log_odds_of_a_large_sample():
    clock, periods, users = Clock("week", "UTC"), np.arange(60), 1e6
    share = np.where(periods < 30, 0.2, 0.1)
    fitted = SharedOdds()
    for _ in range(3):
        used = fitted.table(clock, periods)
        chance = expit(used)
        tally = Tally(users * share[None], users * chance, users * chance * (1 - chance))
        fitted = backfit(fitted, used[0], tally, 0, clock)
    np.testing.assert_allclose(fitted.table(clock, periods)[0], logit(share), atol=0.01)
