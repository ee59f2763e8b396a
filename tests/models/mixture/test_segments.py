from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from sojourn.models.features import Encoding
from sojourn.models.mixture.evidence import batches
from sojourn.models.mixture.fit import em, information, population, segments
from sojourn.models.mixture.fit.objective import segments_likelihood
from sojourn.models.mixture.layout import Layout

from populations import column, drawn, fitted, moments, one_edge, simulated

both_times = pytest.mark.parametrize("continuous", [False, True])


def two_kinds(continuous, size=2_000, seed=0, slope=0.0):
    """Means of 0.1 and 0.7, with a spread of 0.05. The log odds of the second are -1 + slope x."""
    random = np.random.default_rng(seed)
    x = random.normal(size=size)
    second = random.random(size) < expit(-1 + slope * x)
    statistics, graph = drawn(np.where(second, 0.7, 0.1), 0.05, continuous, random)
    return replace(statistics, features={"x": x} if slope else {}), graph


@pytest.mark.parametrize(("continuous", "family"), [(False, "dirichlet"), (True, "mixture")])
def test_the_gradient_matches_finite_differences(continuous, family):
    statistics, graph = simulated(continuous, size=60)
    statistics = replace(statistics, features={"x": np.arange(60.0)})
    layout = Layout(graph, family)
    (batch,) = batches(statistics, layout, Encoding.learn(statistics, ["x"]))
    point = np.random.default_rng(0).normal(-0.5, 0.3, layout.shape(3, 2))
    steps = 1e-5 * np.eye(point.size).reshape(-1, *point.shape)
    above, below = (
        np.array([segments_likelihood(point + step, batch).value for step in sign * steps])
        for sign in (1, -1)
    )
    gradient = segments_likelihood(point, batch).gradient
    np.testing.assert_allclose(gradient.ravel(), (above - below) / 2e-5, atol=1e-5)


@both_times
def test_segments_are_recovered_with_standard_errors_that_cover(continuous):
    misses = []
    for seed in range(25):
        statistics, graph = two_kinds(continuous, size=1_000, seed=seed, slope=0.8)
        model = fitted(statistics, graph, segments=2, threads=1)
        assert model.converged
        assert model.shares[1] == pytest.approx(0.29, abs=0.06)
        edges, (odds,) = model.effects(), model.segments()[1]["features"]
        truth = np.exp(0.8 * statistics.features["x"].std())
        means = (column(edges, "mean") - [0.1, 0.7]) / column(edges, "mean_error")
        misses += [*means, (odds["ratio"] - truth) / odds["ratio_error"]]
    # Three deviations of a binomial share, and of a sample's deviation.
    assert np.mean(np.abs(misses) < 1.96) > 0.875
    assert np.std(misses) == pytest.approx(1, abs=0.25)


@both_times
def test_auto_finds_two_kinds_of_user_and_does_not_split_one(continuous):
    model = fitted(*two_kinds(continuous), segments="auto")
    assert len(model.shares) == 2
    assert model.notes[-1].startswith("Chose 2 segments on 667 held-out users")
    data = simulated(continuous)
    assert fitted(*data, segments="auto").log_likelihood == fitted(*data).log_likelihood


def test_no_segment_rules_out_a_move_that_was_seen():
    statistics, graph = one_edge(500 * [0, 50], 1_000 * [50], continuous=False)
    model = fitted(statistics, graph, "markov", segments=2)
    assert sorted(moments(model)[0]) == pytest.approx([0, 1], abs=1e-3)
    assert np.isfinite(model.score(one_edge([25], [50], continuous=False)[0])).all()


def test_the_seed_decides_the_fit_and_threads_and_the_order_of_users_do_not():
    statistics, graph = simulated(continuous=True)
    model = fitted(statistics, graph, segments=3, threads=1)
    assert fitted(statistics, graph, segments=3, threads=3).to_dict() == model.to_dict()
    assert fitted(statistics, graph, segments=3, seed=1).to_dict() != model.to_dict()
    reverse = fitted(statistics[::-1], graph, segments=3, parts=4)
    np.testing.assert_allclose(moments(reverse), moments(model), rtol=1e-3)


@pytest.mark.parametrize("unit", [86_400, 1 / 365.25])
def test_the_unit_of_time_only_rescales_the_rates(unit):
    statistics, graph = two_kinds(continuous=True)
    other = fitted(replace(statistics, exposure=statistics.exposure * unit), graph, segments=2)
    expected = moments(fitted(statistics, graph, segments=2))
    np.testing.assert_allclose(moments(other) * [[unit], [1]], expected, rtol=1e-3)


def test_a_sample_only_starts_the_fit_to_everyone(monkeypatch):
    data = two_kinds(continuous=False, size=6_000)
    whole = fitted(*data, segments=2)
    monkeypatch.setattr(segments, "SEARCH_USERS", 500)
    monkeypatch.setattr(population, "MAX_SAMPLE", 2_000)
    split = fitted(*data, segments=2, parts=3)
    assert split.converged
    assert split.log_likelihood == pytest.approx(whole.log_likelihood, abs=0.01)
    np.testing.assert_allclose(split.errors, whole.errors, rtol=0.15)


def test_a_fit_that_is_cut_short_says_so(monkeypatch):
    monkeypatch.setattr(em, "MAX_EVALUATIONS", 2)
    monkeypatch.setattr(segments, "_ROUNDS", [(2, 1)])
    assert not fitted(*two_kinds(continuous=False), segments=2).converged


def test_too_many_coefficients_have_no_standard_errors_and_a_note(monkeypatch):
    monkeypatch.setattr(information, "MAX_COEFFICIENTS", 4)
    model = fitted(*two_kinds(continuous=False), segments=2)
    assert model.effects()[0]["mean_error"] is None
    assert model.notes[-1].startswith("No standard errors")
