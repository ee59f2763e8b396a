"""Each query of a posterior with two segments, against brute force."""

from dataclasses import replace
from functools import cache

import futures
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.linalg import expm

from sojourn.core.errors import ConfigError
from sojourn.models.mixture.mixing import Mixing
from sojourn.models.mixture.posterior import Posterior

from populations import graph_of

GRAPHS = {
    "two": [[1, 1], [1, 1]],
    "acyclic": [[1, 1, 1], [0, 1, 1], [0, 0, 0]],
    "full": [[1, 1, 1], [1, 1, 1], [1, 1, 1]],
    "ring with an exit": [[0, 1, 0, 0], [0, 1, 1, 0], [1, 0, 1, 1], [0, 0, 0, 0]],
}
WEIGHTS, STEPS, SPAN, PATHS = np.array([0.3, 0.7]), 5, 2.5, 100_000

each_graph = pytest.mark.parametrize("name", GRAPHS)
both_times = pytest.mark.parametrize("continuous", [False, True])


def copies(name, continuous, users=1):
    """Users who differ only in their key, and a distribution to start them from."""
    allowed = np.array(GRAPHS[name], bool)
    graph = graph_of(allowed & ~(continuous & np.eye(len(allowed), dtype=bool)), continuous)
    rng = np.random.default_rng(0)
    drawn = rng.uniform(0.1, 0.9, (2, 2, 1, len(graph.edges))).repeat(users, axis=2)
    segments = tuple(Mixing(graph, mean, 2 * spread) for mean, spread in drawn)
    state, key = np.zeros(users, np.int32), np.arange(users, dtype=np.uint64)
    posterior = Posterior(np.tile(WEIGHTS, (users, 1)), segments, state, key)
    return posterior, rng.dirichlet(np.ones(len(allowed)))


def every_path(posterior, start):
    found = [
        futures.urn_paths(it.graph.allowed, it.mean[0], it.spread[0], start, STEPS)
        for it in posterior.segments
    ]
    return found[0][0], WEIGHTS @ [chances for _, chances in found]


@cache
def many_paths(name):
    """Time in each state, and the last state, of plain chains drawn from the mixture."""
    posterior, start = copies(name, continuous=True)
    rng, size = np.random.default_rng(1), len(posterior.graph.edges)
    rates = [
        rng.gamma(1 / it.spread, it.mean * it.spread, (round(weight * PATHS), size))
        for weight, it in zip(WEIGHTS, posterior.segments, strict=True)
    ]
    return futures.jump_paths(posterior.graph.allowed, np.vstack(rates), start, SPAN)


def assert_mean_of(samples, result, slack):
    error = samples.std(axis=0) / np.sqrt(len(samples))
    assert (np.abs(result - samples.mean(axis=0)) <= 4 * error + slack).all()


@each_graph
def test_discrete_queries_match_every_path(name):
    posterior, start = copies(name, continuous=False)
    paths, chances = every_path(posterior, start)
    present = np.eye(len(start))[paths]
    horizons, query = np.arange(STEPS + 1), {"start": start, "tolerance": 5e-4}
    close = {"atol": 1e-12 if name in ("two", "acyclic") else 2e-3}
    expected = np.tensordot(chances, present, 1)
    assert_allclose(posterior.distribution(horizons, **query)[0], expected, **close)
    spent = expected.cumsum(axis=0) - expected[0]
    result = posterior.time_in_state([0, 2, STEPS], **query)[0]
    assert_allclose(result / STEPS, spent[[0, 2, STEPS]] / STEPS, **close)
    for names, states in ("a", [0]), ("b", [1]), (["a", "b"], [0, 1]):
        reached = np.logical_or.accumulate(np.isin(paths, states), axis=1)
        assert_allclose(posterior.reach(names, horizons, **query)[0], chances @ reached, **close)


@each_graph
def test_continuous_queries_match_simulated_chains(name):
    posterior, start = copies(name, continuous=True)
    spent, last = many_paths(name)
    query = {"horizons": [0.1, SPAN], "start": start, "tolerance": 5e-4}
    assert_mean_of(np.eye(len(start))[last], posterior.distribution(**query)[0, 1], 1e-3)
    assert_mean_of(spent, posterior.time_in_state(**query)[0, 1], 1e-3 * SPAN)
    for index, state in enumerate(posterior.graph.states):
        assert_mean_of(spent[:, index] > 0, posterior.reach(state, **query)[0, 1], 1e-3)


@pytest.mark.parametrize("pace", [1e-3, 1, 1e3, 1e6])
def test_a_plain_chains_time_in_state_is_the_integral_of_its_exponential(pace):
    posterior, start = copies("ring with an exit", continuous=True)
    mean = posterior.segments[0].mean * pace
    chain = Mixing(posterior.graph, mean, 0 * mean)
    plain = replace(posterior, weights=np.ones((1, 1)), segments=(chain,))
    block = np.eye(8, k=4)
    block[:4, :4][plain.graph.allowed] = mean[0]
    block[range(4), range(4)] = -block[:4, :4].sum(axis=1)
    horizons = np.array([0.02, 1, 30])
    expected = np.array([start @ expm(block * span)[:4, 4:] / span for span in horizons])
    result = plain.time_in_state(horizons, start=start)[0]
    assert_allclose(result / horizons[:, None], expected, atol=1e-5)


@each_graph
def test_the_mean_transition_matrix_is_the_first_step(name):
    posterior, start = copies(name, continuous=False)
    for row, origin in zip(posterior.rates()[0], np.eye(len(start)), strict=True):
        paths, chances = every_path(posterior, origin)
        assert_allclose(row, np.bincount(paths[:, 1], chances, len(row)), atol=1e-14)


@each_graph
def test_the_mean_generator_is_the_slope_at_the_start(name):
    posterior, start = copies(name, continuous=True)
    slope = (posterior.distribution(1e-4, start=start, tolerance=1e-4)[0, 0] - start) / 1e-4
    assert_allclose(start @ posterior.rates()[0], slope, atol=2e-3)


@each_graph
def test_discrete_paths_come_as_often_as_the_urn_says(name):
    posterior, start = copies(name, continuous=False, users=PATHS)
    paths, chances = every_path(posterior, start)
    drawn = posterior.paths(STEPS, start=start)
    digits = len(start) ** np.arange(STEPS + 1)
    codes = digits @ [drawn.at(time) for time in range(STEPS + 1)]
    seen = np.bincount(codes, minlength=digits[-1] * len(start))[paths @ digits]
    assert seen.sum() == PATHS
    assert stats.chisquare(seen, chances * PATHS).pvalue > 1e-4


@each_graph
def test_continuous_paths_spend_time_as_simulated_chains_do(name):
    posterior, start = copies(name, continuous=True, users=PATHS)
    drawn = posterior.paths(SPAN, start=start)
    ends = np.append(np.where(np.diff(drawn.user), SPAN, drawn.time[1:]), SPAN)
    spent = np.zeros((PATHS, len(start)))
    np.add.at(spent, (drawn.user, drawn.state), ends - drawn.time)
    for ours, theirs in zip(spent.T, many_paths(name)[0].T, strict=True):
        assert stats.ks_2samp(ours.round(9), theirs.round(9), method="asymp").pvalue > 1e-4


@both_times
def test_a_path_depends_on_the_key_and_seed_and_a_longer_horizon_continues_it(continuous):
    posterior, _ = copies("full", continuous, users=200)
    states = posterior.paths(9, seed=1).at(4)
    assert_array_equal(posterior[::-3].paths(4, seed=1).at(4), states[::-3])
    assert (posterior.paths(9, seed=2).at(4) != states).any()


@both_times
def test_other_users_change_no_bit_of_any_query(continuous):
    posterior, _ = copies("full", continuous, users=6)
    share = np.array([0, 1e-12, 1e-3, 0.5, 0.9, 1])
    posterior = replace(posterior, weights=np.column_stack([share, 1 - share]))
    for query in Posterior.distribution, Posterior.time_in_state, lambda it, h: it.reach("c", h):
        alone = [query(posterior[[user]], [1, 6])[0] for user in range(6)]
        assert_array_equal(query(posterior, [1, 6]), alone)
        assert len(query(posterior[:0], [1, 6])) == query(posterior, []).shape[1] == 0
    assert len(posterior[:0].paths(3).at(1)) == 0


def test_a_segment_of_negligible_weight_is_not_computed():
    posterior, _ = copies("full", continuous=False)
    kept, other = posterior.segments
    broken = replace(other, mean=other.mean * np.nan)
    both = replace(posterior, weights=np.array([[1, 1e-12]]), segments=(kept, broken))
    alone = replace(posterior, weights=np.ones((1, 1)), segments=(kept,))
    assert_array_equal(both.distribution([5]), alone.distribution([5]))


@pytest.mark.parametrize("start", ["b", 1, [1, 1], [0.0, 1.0, 0.0], [[0, 1, 0]] * 2])
def test_every_way_to_give_a_start(start):
    posterior, _ = copies("full", continuous=False, users=2)
    moved = replace(posterior, state=np.ones(2, np.int32))
    assert_array_equal(posterior.distribution([4], start=start), moved.distribution([4]))


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ({"horizons": [2, 1]}, "ascending"),
        ({"horizons": [-1]}, "negative"),
        ({"horizons": [np.nan]}, "finite"),
        ({"horizons": [1.5]}, "whole"),
        ({"start": "z"}, "Choose from a, b, c"),
        ({"start": 3}, "integer below 3"),
        ({"start": [0, 1, 0]}, "floats"),
        ({"start": [0.5, 0.2, 0.2]}, "sum to 1"),
        ({"tolerance": 0}, "0.0001 or more"),
    ],
)
def test_a_wrong_query_says_how_to_mend_it(query, message):
    with pytest.raises(ConfigError, match=message):
        copies("full", continuous=False)[0].distribution(**{"horizons": [1]} | query)


def test_a_path_that_would_not_fit_in_memory_is_refused():
    chain = Mixing(graph_of([[0, 1], [1, 0]], True), np.full((1, 2), 1e12), np.zeros((1, 2)))
    posterior = Posterior(np.ones((1, 1)), (chain,), np.zeros(1, int), np.zeros(1, np.uint64))
    with pytest.raises(ConfigError, match="shorter horizon"):
        posterior.paths(1.0)
