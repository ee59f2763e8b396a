"""Each method of prediction, against an oracle."""

import futures
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

from sojourn.core.graph import Graph
from sojourn.models.mixture.mixing import Mixing
from sojourn.models.mixture.prediction import state_distribution

GRAPHS = {
    "two": "11 11",
    "survival": "11 00",
    "never stays": "01 11",
    "acyclic": "1111 0111 0011 0000",
    "acyclic, out of order": "1000 1111 1011 1000",
    "full": "111 111 111",
    "ring with an exit": "1100 0110 1001 0000",
}
EXACT = ["two", "survival", "never stays", "acyclic", "acyclic, out of order"]


def graph_of(rows, continuous):
    allowed = np.array([list(row) for row in GRAPHS.get(rows, rows).split()]) == "1"
    if continuous:
        np.fill_diagonal(allowed, False)
    return Graph(tuple(map(str, range(len(allowed)))), allowed, continuous)


def someone(graph):
    """Means, spreads and a start."""
    rng, edges = np.random.default_rng(1), len(graph.edges)
    start = rng.dirichlet(np.ones(len(graph.states)))
    return rng.uniform(0.1, 0.9, edges), rng.uniform(0.05, 1.5, edges), start


def predict(graph, mean, spread, start, horizons, copies=1, **options):
    """(copies, horizons, states) for users who differ only in their key."""
    mean, spread, start = (np.tile(row, (copies, 1)) for row in (mean, spread, start))
    key = np.arange(copies, dtype=np.uint64)
    mixing = Mixing(graph, mean, spread)
    return state_distribution(mixing, start, horizons, key=key, seed=0, **options)


def rmse(result, expected):
    return np.sqrt(np.mean((result - expected) ** 2))


@pytest.mark.parametrize("scale", [0, 1e-12, 1, 1e6])
@pytest.mark.parametrize("name", EXACT)
def test_exact_methods_match_every_path_of_the_urn(name, scale):
    graph = graph_of(name, continuous=False)
    mean, spread, start = someone(graph)
    expected = futures.urn(graph.allowed, mean, spread * scale, start, 8)
    assert_allclose(
        predict(graph, mean, spread * scale, start, np.arange(1, 9))[0], expected, atol=1e-12
    )


@pytest.mark.parametrize(("a", "b"), [(0.3, 0.6), (2.0, 60.0), (50.0, 0.5)])
def test_two_states_stay_exact_over_ten_years_of_days(a, b):
    # Gauss-Jacobi quadrature is exact for these polynomials in the two chances of leaving.
    roots, weights = special.roots_jacobi(1900, b - 1, a - 1)
    leave, weights = (1 + roots) / 2, weights / weights.sum()
    total = leave[:, None] + leave
    expected = weights @ (leave[:, None] / total * (1 - (1 - total) ** 3660)) @ weights
    mean, spread = np.array([b, a]) / (a + b), np.full(2, 1 / (a + b))
    result = predict(graph_of("two", False), mean, spread, [1, 0], [3660])
    assert result[0, 0, 1] == pytest.approx(expected, abs=1e-7)


def test_the_first_state_of_an_acyclic_graph_has_beta_geometric_survival():
    horizons = np.array([1, 30, 3660])
    result = predict(graph_of("110 011 000", False), [0.6, 0.5], [0.2, 1], [1, 0, 0], horizons)
    expected = np.exp(special.betaln(3 + horizons, 2) - special.betaln(3, 2))
    assert_allclose(result[0, :, 0], expected, rtol=1e-9)


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize("name", GRAPHS)
def test_a_plain_chain_is_a_matrix_power(name, continuous):
    graph = graph_of(name, continuous)
    mean, spread, start = someone(graph)
    horizons = [0, 0.013, 1.7, 25.1] if continuous else [0, 1, 7, 300]
    expected = futures.chains(graph.allowed, continuous, mean[None], start, horizons)
    assert_allclose(predict(graph, mean, 0 * spread, start, horizons), expected, atol=1e-12)


@pytest.mark.parametrize(("spread", "tolerance"), [(0, 1e-10), (1e-12, 1e-5)])
def test_a_slow_exit_survives_fast_switching(spread, tolerance):
    # Time is split evenly between the first two states, so the exit runs at half its rate.
    horizons = np.array([0.1, 3.0])
    graph = graph_of("010 101 000", True)
    result = predict(graph, [1e12, 1e12, 1.0], np.full(3, spread), [1, 0, 0], horizons)
    assert_allclose(result[0, :, 2], -np.expm1(-horizons / 2), atol=tolerance)


@pytest.mark.parametrize("scale", [0.01, 1, 10, 1e4])
@pytest.mark.parametrize("name", ["full", "ring with an exit"])
def test_sampling_is_close_for_each_user_and_closer_in_total(name, scale):
    graph = graph_of(name, continuous=False)
    mean, spread, start = someone(graph)
    expected = futures.urn(graph.allowed, mean, spread * scale, start, 8)
    result = predict(graph, mean, spread * scale, start, np.arange(1, 9), copies=200)
    assert_allclose(result[0, :2], expected[:2], atol=1e-14)
    assert rmse(result, expected) < 0.004
    assert rmse(result.mean(axis=0), expected) < 0.001


@pytest.mark.parametrize("tolerance", [0.02, 0.008, 0.004, 0.001, 5e-4])
@pytest.mark.parametrize("scale", [0.3, 30, 1e4])
@pytest.mark.parametrize("states", [3, 6])
def test_sampling_meets_the_tolerance_on_dense_graphs(states, scale, tolerance):
    graph = graph_of(" ".join(["1" * states] * states), continuous=False)
    mean, spread, _ = someone(graph)
    problem = mean / 2, spread * scale, np.eye(states)[0]
    expected = futures.urn(graph.allowed, *problem, 5)[2:]
    copies = 100 if tolerance >= 0.001 else 10
    result = predict(graph, *problem, [3, 4, 5], copies, tolerance=tolerance)
    assert rmse(result, expected) < tolerance


def test_sampling_meets_the_tolerance_where_almost_no_one_moves():
    graph = graph_of(" ".join(["1111"] * 4), continuous=True)
    problem = np.full(12, 0.5), np.full(12, 1e4), np.eye(4)[0], [3.0]
    expected, _ = futures.monte_carlo(graph.allowed, True, *problem, draws=20_000)
    assert rmse(predict(graph, *problem, copies=20), expected) < 0.004


@pytest.mark.parametrize("scale", [0.1, 1, 20])
@pytest.mark.parametrize("name", ["two", "acyclic, out of order", "full", "ring with an exit"])
def test_continuous_time_matches_plain_monte_carlo(name, scale):
    graph = graph_of(name, continuous=True)
    mean, spread, start = someone(graph)
    problem = mean, spread * scale, start, [0.3, 7.0]
    expected, error = futures.monte_carlo(graph.allowed, True, *problem, draws=8000)
    result = predict(graph, *problem, copies=100)
    assert (np.abs(result.mean(axis=0) - expected) < 4 * error + 1e-4).all()
    assert rmse(result, result.mean(axis=0)) < 0.004


@pytest.mark.parametrize("span", [1e-3, 1.0, 300.0])
@pytest.mark.parametrize("spread", [(1e-3, 0.5), (30.0, 1e-3), (2.0, 1e5)])
@pytest.mark.parametrize("mean", [(1.0, 0.4), (1e4, 0.01), (0.01, 1e4)])
def test_acyclic_convolution_matches_quadrature(mean, spread, span):
    first, second = (
        stats.lomax(1 / one, scale=1 / (rate * one)) for rate, one in zip(mean, spread, strict=True)
    )
    # Both ends of the integral are steep, so each half is taken in the log of its distance.
    log_time = np.linspace(-45, np.log(span / 2), 4001)
    near, far = np.exp(log_time), span - np.exp(log_time)
    both = np.exp(first.logpdf([near, far]) + second.logsf([far, near])).sum(axis=0)
    between = integrate.simpson(both * near, x=log_time)
    result = predict(graph_of("010 001 000", True), mean, spread, [1, 0, 0], [span])
    assert_allclose(result[0, 0], [first.sf(span), between, first.cdf(span) - between], atol=2e-5)


def test_a_long_line_of_equal_rates_is_poisson():
    graph = Graph(tuple(map(str, range(100))), np.eye(100, k=1, dtype=bool), True)
    result = predict(graph, np.ones(99), np.full(99, 1e-12), np.eye(100)[0], [60.0])
    assert_allclose(result[0, 0, :99], stats.poisson.pmf(np.arange(99), 60), atol=2e-5)


def test_an_acyclic_graph_too_stiff_for_any_grid_is_sampled():
    result = predict(graph_of("010 001 000", True), [1e25, 1.0], [0.1, 0.5], [1, 0, 0], [2.0])
    assert_allclose(result[0, 0], [0, 0.25, 0.75], atol=0.004)


def test_two_rare_moves_in_a_row_keep_a_chance_that_log_loss_can_bear():
    graph = graph_of("110 011 100", False)
    result = predict(graph, [0.999, 0.999], [1e3, 1e3], [1, 0, 0], [3], copies=50)
    assert result[:, 0, 2].min() > 1e-11  # The truth is about 1e-6.
