import json
import pickle
import sys
from dataclasses import replace
from subprocess import check_output

import numpy as np
import pytest
from scipy.special import gammaln

from sojourn.core.errors import DataError
from sojourn.kernels.mixture.evidence import split_by_edge
from sojourn.models.mixture.evidence import by_edge
from sojourn.models.mixture.loading import load_mixture

from populations import fitted, graph_of, moments, one_edge, paper_factor, simulated, users

both_times = pytest.mark.parametrize("continuous", [False, True])


def paper_terms(model, statistics):
    """Counts, exposure, alpha and beta of each edge."""
    for edge, (i, j) in zip(model.effects(), model.graph.edges, strict=True):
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
    assert (posterior.mean == moments(model)[0]).all()
    assert not posterior.spread.any()


def featured(continuous):
    statistics, graph = simulated(continuous)
    plans = np.array(["free", "paid", None], object)[np.arange(400) % 3]
    plans[7] = "ada@example.com"
    return replace(statistics, features={"age": np.arange(400.0) % 50, "plan": plans}), graph


def test_dirichlet_scores_are_dirichlet_multinomial_with_features_too():
    statistics, graph = featured(continuous=False)
    model = fitted(statistics, graph, "dirichlet")
    (prior,) = model.posterior(statistics, past=False).segments
    alpha, beta = (np.array([prior.mean, 1 - prior.mean]) / prior.spread).reshape(2, -1, 3, 2)
    alpha = np.dstack([alpha, beta[..., 1]])
    counts, total = statistics.counts, alpha.sum(axis=2)
    rows = (gammaln(alpha + counts) - gammaln(alpha)).sum(axis=2)
    rows += gammaln(total) - gammaln(total + statistics.exposure)
    np.testing.assert_allclose(model.score(statistics), rows.sum(axis=1), atol=1e-10)


@both_times
def test_scores_and_segment_weights_follow_from_the_prior_by_bayes_rule(continuous):
    statistics, graph = featured(continuous)
    model = fitted(statistics, graph, segments=2)
    prior, tallies = (
        model.posterior(statistics, past=False),
        by_edge(statistics, graph, graph.edges, np.arange(len(statistics))),
    )
    joint = prior.weights.T.copy()
    for weights, it in zip(joint, prior.segments, strict=True):
        alpha = (1 if continuous else it.mean) / it.spread
        beta = (1 / it.mean if continuous else 1 - it.mean) / it.spread
        weights *= np.exp(paper_factor(*tallies, alpha.T, beta.T, continuous).sum(axis=0))
    np.testing.assert_allclose(model.score(statistics), np.log(joint.sum(axis=0)), atol=1e-9)
    np.testing.assert_allclose(model.posterior(statistics).weights.T, joint / joint.sum(axis=0))


def test_a_saved_model_is_small_names_nobody_and_scores_the_same_in_a_new_process():
    statistics, graph = featured(continuous=False)
    model = fitted(statistics, graph, "dirichlet", segments=2)
    text = json.dumps(model.to_dict(), allow_nan=False)
    assert len(text) < 20_000
    assert "ada@" not in text
    assert load_mixture(json.loads(text)).to_dict() == model.to_dict()
    script = (
        "import json, pickle, sys; from sojourn.models.mixture.loading import load_mixture;"
        "text, users = pickle.load(sys.stdin.buffer);"
        "print(load_mixture(json.loads(text)).score(users).tolist())"
    )
    scores = check_output([sys.executable, "-c", script], input=pickle.dumps((text, statistics)))
    assert json.loads(scores) == model.score(statistics).tolist()


@both_times
@pytest.mark.parametrize("rich", [False, True])
def test_a_users_numbers_do_not_depend_on_who_else_is_there(continuous, rich):
    statistics, graph = (featured if rich else simulated)(continuous)
    model, horizons = fitted(statistics, graph, segments=1 + rich), np.array([1.0, 2.0])
    for method in model.score, lambda some: model.posterior(some).distribution(horizons, seed=1):
        everyone = method(statistics)
        for chosen in slice(None, None, -3), slice(0):
            np.testing.assert_array_equal(method(statistics[chosen]), everyone[chosen])


def test_the_next_period_is_forecast_from_the_posterior_mean():
    statistics, graph = one_edge([0, 1, 9, 4], [10, 10, 10, 5], continuous=False)
    model = fitted(statistics, graph)
    ((counts, exposure, alpha, beta),) = paper_terms(model, statistics)
    forecast = model.posterior(replace(statistics, state=statistics.state + 1)).distribution([1])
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
    loaded = load_mixture(json.loads(json.dumps(model.to_dict(), allow_nan=False)))
    assert loaded.to_dict() == model.to_dict()
    assert loaded.score(statistics).sum() == pytest.approx(model.log_likelihood, rel=1e-12)
    forecast = loaded.posterior(statistics).distribution(np.arange(1.0, 4.0), seed=0)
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
        ({"format_version": 9}, "format version 9"),
        ({"family": "oracle"}, "family"),
        ({"states": ["a", "a"]}, "different states"),
        ({"allowed": {"a": ["z"], "b": []}}, "different states"),
        ({"continuous": True}, "impossible in continuous time"),
        ({"segments": []}, "segments"),
        ({"coefficients": [0, 0]}, "coefficients are not those"),
        ({"coefficients": [0, "nan", 0, 0]}, "impossible"),
        ({"coefficients": [0, 0, "inf", 0]}, "impossible"),
        ({"encoding": {"features": [{"name": "age"}]}}, "encoding.features.0"),
    ],
)
def test_a_damaged_model_is_refused_with_the_reason(change, message):
    saved = fitted(*one_edge([1], [2], continuous=False)).to_dict()
    with pytest.raises(DataError, match=message):
        load_mixture(saved | change)
