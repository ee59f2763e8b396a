"""What holds of every prediction, whichever method makes it."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from sojourn.core.graph import Graph
from sojourn.models.mixture.mixing import Mixing
from sojourn.models.mixture.prediction import state_distribution

SHARES = [0, 1e-300, 1e-9, 0.02, 0.3, 0.5, 0.9, 1 - 1e-12, 1]
RATES = [0, 1e-300, 1e-9, 0.02, 0.7, 3, 1e4, 1e12]
SPREADS = [0, 1e-12, 1e-3, 0.4, 7, 1e6]
ONE_ROUND = {"tolerance": 1.0}


@dataclass
class Problem:
    graph: Graph
    mean: np.ndarray
    spread: np.ndarray
    start: np.ndarray
    horizons: np.ndarray

    def solve(self, rows=slice(None), seed=3, **options):
        mixing = Mixing(self.graph, self.mean[rows], self.spread[rows])
        key = np.arange(len(self.start), dtype=np.uint64)[rows]
        return state_distribution(
            mixing, self.start[rows], self.horizons, key=key, seed=seed, **options
        )


def problem_on(allowed, continuous, rng):
    states = len(allowed)
    allowed = allowed & ~(continuous & np.eye(states, dtype=bool))
    graph = Graph(tuple(map(str, range(states))), allowed, continuous)
    size = 5, len(graph.edges)
    mean, spread = rng.choice(RATES if continuous else SHARES, size), rng.choice(SPREADS, size)
    start = rng.integers(states, size=5)
    spread[0] = 0
    mean[4], spread[4], start[4] = mean[1], spread[1], start[1]
    horizons = np.array([0, 1e-6, 0.9, 40] if continuous else [0, 1, 2, 5, 130], float)
    return Problem(graph, mean, spread, start, horizons)


@st.composite
def problems(draw, continuous=(False, True)):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    states = draw(st.integers(1, 5))
    allowed = rng.random((states, states)) < draw(st.sampled_from([0.7, 0.4, 1, 0]))
    if draw(st.booleans()):
        order = rng.permutation(states)
        allowed = np.triu(allowed)[order][:, order]
    return problem_on(allowed, draw(st.sampled_from(continuous)), rng)


def assert_distributions(result):
    assert result.dtype == np.float64
    assert (result >= 0).all()
    assert_allclose(result.sum(axis=2), 1, atol=1e-12)


@given(problems())
def test_results_are_distributions_with_zeros_only_where_the_graph_implies_them(problem):
    result = problem.solve()
    assert_distributions(result)
    graph = problem.graph
    step = graph.allowed | np.diag(graph.continuous | ~graph.allowed.any(axis=1))
    for index, horizon in enumerate(problem.horizons):
        steps = len(step) if graph.continuous and horizon else int(horizon)
        assert_array_equal(result[:, index] > 0, np.linalg.matrix_power(step, steps)[problem.start])


@given(problems())
def test_other_users_change_no_bit(problem):
    result = problem.solve()
    assert_array_equal(problem.solve(slice(None, None, -1)), result[::-1])
    for user in range(len(result)):
        assert_array_equal(problem.solve([user])[0], result[user])


@given(problems())
def test_other_horizons_change_only_the_number_of_draws(problem):
    alone = replace(problem, horizons=problem.horizons[3:4]).solve(**ONE_ROUND)
    assert_allclose(alone, problem.solve(**ONE_ROUND)[:, 3:4], atol=2e-4)


@given(problems(continuous=[True]), st.sampled_from([1 / 31_557_600, 86_400.0]))
def test_the_unit_of_time_does_not_matter(problem, unit):
    rescaled = replace(problem, mean=problem.mean / unit, horizons=problem.horizons * unit)
    assert_allclose(rescaled.solve(), problem.solve(), atol=2e-5)


@given(problems())
def test_a_starting_distribution_mixes_the_starting_states(problem):
    states = len(problem.graph.states)
    weights = np.random.default_rng(0).dirichlet(np.ones(states))
    each = [replace(problem, start=np.full(5, state)).solve(**ONE_ROUND) for state in range(states)]
    mixed = replace(problem, start=np.tile(weights, (5, 1))).solve(**ONE_ROUND)
    assert_allclose(mixed, np.tensordot(weights, each, 1), atol=2e-4)


@given(problems())
def test_no_users_give_no_rows(problem):
    shape = 0, len(problem.horizons), len(problem.graph.states)
    assert problem.solve(slice(0)).shape == shape


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize("cycles", [False, True])
def test_a_hundred_states(continuous, cycles):
    rng = np.random.default_rng(0)
    allowed = rng.random((100, 100)) < 0.05
    problem = problem_on(allowed if cycles else np.triu(allowed), continuous, rng)
    assert_distributions(problem.solve([0, 1], **ONE_ROUND))


@pytest.mark.parametrize("continuous", [False, True])
def test_threads_and_read_only_arrays_change_nothing_but_the_seed_does(continuous):
    problem = problem_on(np.ones((4, 4), bool), continuous, np.random.default_rng(0))
    problem.mean[:], problem.spread[:] = 0.3, 0.5
    many = np.arange(2000) % 5
    expected = problem.solve()
    for array in problem.mean, problem.spread, problem.start, problem.horizons:
        array.flags.writeable = False
    assert_array_equal(problem.solve(), expected)
    with ThreadPoolExecutor(3) as pool:
        assert_array_equal(list(pool.map(problem.solve, [many] * 3)), [expected[many]] * 3)
    assert (problem.solve(seed=4) != expected).any()
