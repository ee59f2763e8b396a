import json
from dataclasses import replace

import numpy as np
import pytest

from sojourn.core.errors import DataError
from sojourn.kernels.evidence import split_by_edge
from sojourn.models import load_model

from populations import fitted, graph_of, one_edge, paper_factor, simulated, users

both_times = pytest.mark.parametrize("continuous", [False, True])


def paper_terms(model, statistics):
    """Counts, exposure, alpha and beta of each edge."""
    for edge, (i, j) in zip(model.to_dict()["edges"], model.graph.edges, strict=True):
        later = statistics.counts[:, i, j:].sum(axis=1)
        exposure = statistics.exposure[:, i] if model.graph.continuous else later
        yield statistics.counts[:, i, j], exposure, edge["alpha"], edge["beta"]


@both_times
def test_scores_are_the_papers_likelihood_and_add_up_to_the_fits(continuous):
    statistics, graph = simulated(continuous)
    model = fitted(statistics, graph)
    expected = sum(paper_factor(*terms, continuous) for terms in paper_terms(model, statistics))
    np.testing.assert_allclose(model.score(statistics), expected, atol=1e-10)
    assert model.log_likelihood == pytest.approx(expected.sum(), rel=1e-12)


@both_times
def test_the_posterior_adds_the_past_to_alpha_and_beta(continuous):
    statistics, graph = simulated(continuous)
    model = fitted(statistics, graph)
    posterior = model.posterior(statistics).segments[0]
    for edge, (counts, exposure, alpha, beta) in enumerate(paper_terms(model, statistics)):
        a = alpha + counts
        b = beta + (exposure if continuous else exposure - counts)
        np.testing.assert_allclose(posterior.mean[:, edge], a / (b if continuous else a + b))
        np.testing.assert_allclose(posterior.spread[:, edge], 1 / (a if continuous else a + b))


@both_times
def test_a_plain_chain_learns_nothing_from_a_users_past(continuous):
    statistics, graph = simulated(continuous)
    model = fitted(statistics, graph, "markov")
    posterior = model.posterior(statistics).segments[0]
    assert (posterior.mean == model.mean).all()
    assert not posterior.spread.any()


@both_times
def test_a_users_numbers_do_not_depend_on_who_else_is_there(continuous):
    statistics, graph = simulated(continuous)
    model, horizons = fitted(statistics, graph), np.array([1.0, 2.0])
    for method in model.score, lambda some: model.predict(some, horizons, seed=1):
        everyone = method(statistics)
        for chosen in slice(None, None, -3), slice(0):
            np.testing.assert_array_equal(method(statistics[chosen]), everyone[chosen])


def test_the_next_period_is_forecast_from_the_posterior_mean():
    statistics, graph = one_edge([0, 1, 9, 4], [10, 10, 10, 5], continuous=False)
    model = fitted(statistics, graph)
    ((counts, exposure, alpha, beta),) = paper_terms(model, statistics)
    forecast = model.predict(replace(statistics, state=statistics.state + 1), np.ones(1), seed=0)
    np.testing.assert_allclose(
        forecast[:, 0, 0], (alpha + counts) / (alpha + beta + exposure), 1e-5
    )


BOUNDARIES = [
    ([0, 0], [4, 9], False),
    ([0, 0], [4, 9], True),
    ([4, 9], [4, 9], False),
    ([3, 3], [9, 9], True),
    ([4, 0, 0], [4, 9, 0], False),
    ([0, 1, 1], [4, 9, 0], True),
    ([50_000, 0, 9], [100_000, 9, 9], False),
    ([100_000, 0, 9], [3, 9, 9], True),
]


@pytest.mark.parametrize("data", BOUNDARIES)
def test_a_boundary_gives_finite_forecasts_and_survives_strict_json(data):
    statistics, graph = one_edge(*data)
    statistics = replace(statistics, state=statistics.state + 1)
    model = fitted(statistics, graph)
    loaded = load_model(json.loads(json.dumps(model.to_dict(), allow_nan=False)))
    assert loaded.to_dict() == model.to_dict()
    assert loaded.score(statistics).sum() == pytest.approx(model.log_likelihood, rel=1e-12)
    forecast = loaded.predict(statistics, np.arange(1.0, 4.0), seed=0)
    assert (forecast >= 0).all()
    np.testing.assert_allclose(forecast.sum(axis=2), 1, atol=1e-5)


def test_a_move_that_the_model_rules_out_has_no_likelihood_and_teaches_nothing():
    graph = graph_of([[1, 1, 0], [1, 1, 0], [0, 0, 0]])
    counts = np.zeros((4, 3, 3))
    counts[:, 0] = [[9, 1, 0], [1, 9, 0], [9, 1, 5], [9, 1, 0]]
    counts[:, 1, 1] = counts[:, 2, 2] = 2
    counts[3, 1, 0] = 1
    model = fitted(users(counts[:2]), graph)
    assert np.isneginf(model.score(users(counts))).tolist() == [False, False, True, True]
    mean = model.posterior(users(counts)).segments[0].mean
    assert mean[0].tolist() == mean[2].tolist()


def test_stored_and_fresh_arrays_share_one_compiled_kernel():
    statistics, graph = simulated(continuous=False)
    model = fitted(statistics, graph)
    statistics.counts.flags.writeable = False
    model.posterior(statistics)
    model.posterior(statistics[::2])
    assert len(split_by_edge.signatures) == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": None}, "not a saved model"),
        ({"format_version": 2}, "format version 2"),
        ({"family": "oracle"}, "family"),
        ({"states": ["a", "a"]}, "different states"),
        ({"allowed": {"a": ["z"], "b": []}}, "different states"),
        ({"edges": []}, "edges are not those"),
        ({"edges": [{"source": "b", "target": "a", "mean": 2, "spread": 0}]}, "impossible"),
        ({"edges": [{"source": "b", "target": "a", "mean": 0.5, "spread": -1}]}, "edges.0.spread"),
    ],
)
def test_a_damaged_model_is_refused_with_the_reason(change, message):
    saved = fitted(*one_edge([1], [2], continuous=False)).to_dict()
    with pytest.raises(DataError, match=message):
        load_model(saved | change)
