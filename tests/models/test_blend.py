"""A blend of two models is the mixture of them, in its chances and in its draws."""

import numpy as np
import pytest

from sojourn.core.graph import Graph
from sojourn.core.sections import ModelOptions
from sojourn.core.sequences import Sequences
from sojourn.core.statistics import Statistics
from sojourn.core.time import Clock
from sojourn.models.blend import Blend
from sojourn.models.drift.fit.fitting import fit_drift

USERS, PERIODS, WEIGHT = 2_000, 8, 0.3
# Four standard errors of a share of the users.
TOLERANCE = 4 * np.sqrt(0.25 / USERS)


@pytest.fixture(scope="module")
def users():
    random = np.random.default_rng(0)
    days = (random.random(USERS * PERIODS) < 0.4).astype(np.uint8)
    first, offsets = np.zeros(USERS, np.int64), PERIODS * np.arange(USERS + 1)
    sequences = Sequences(Clock("month", "UTC"), first, first, offsets, 1 - days, days)
    return Statistics.of_sequences(sequences, 2, random.integers(2**63, size=USERS, dtype="u8"), {})


@pytest.fixture(scope="module")
def blend(users):
    """Users are far less active under the first model than under the second."""
    graph = Graph(("active", "inactive"), np.ones((2, 2), bool), False)
    model = fit_drift(users, graph, ModelOptions(period="month"))
    return Blend(model.shifted(np.full(12, -2.0)), model.shifted(np.full(12, 2.0)), WEIGHT)


@pytest.mark.parametrize(
    "ask",
    [
        lambda belief: belief.distribution([1, 3]),
        lambda belief: belief.reach("active", [3]),
        lambda belief: belief.time_in_state([3]),
        lambda belief: belief.rates(),
    ],
    ids=["distribution", "reach", "time in state", "rates"],
)
def test_each_answer_is_the_weighted_mean_for_any_subset_of_users(users, blend, ask):
    first, second = (ask(model.posterior(users[5:50])) for model in (blend.first, blend.second))
    expected = np.average([first, second], axis=0, weights=[1 - WEIGHT, WEIGHT])
    np.testing.assert_allclose(ask(blend.posterior(users)[5:50]), expected, atol=1e-4)


def test_each_simulated_future_is_wholly_one_models(users, blend):
    belief = blend.posterior(users)
    drawn = belief.simulate(12, seed=1)
    is_first, is_second = (
        (drawn == part.simulate(12, seed=1)).all(axis=1) for part in (belief.first, belief.second)
    )
    assert (is_first | is_second).all()
    assert is_second.mean() == pytest.approx(WEIGHT, abs=TOLERANCE)


def test_paths_agree_with_the_chances(users, blend):
    belief = blend.posterior(users)
    states = belief.paths(4, seed=2).at(3)
    assert len(states) == USERS
    expected = belief.distribution([3])[:, 0, 0].mean()
    assert (states == 0).mean() == pytest.approx(expected, abs=TOLERANCE)
