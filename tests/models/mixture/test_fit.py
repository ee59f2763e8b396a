from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest

from sojourn.core import progress
from sojourn.core.errors import ConfigError, DataError
from sojourn.core.sections import ModelOptions
from sojourn.inference import fit, newton
from sojourn.models.mixture.fit import population, survey

from populations import column, fitted, graph_of, moments, one_edge, paper_factor, simulated, users

both_times = pytest.mark.parametrize("continuous", [False, True])


def assert_same(model, other):
    assert model.log_likelihood == pytest.approx(other.log_likelihood, rel=1e-12)
    np.testing.assert_allclose(moments(model), moments(other), rtol=1e-6)


@pytest.mark.parametrize(
    ("continuous", "family"), [(False, "auto"), (False, "dirichlet"), (True, "auto")]
)
def test_simulated_parameters_are_recovered(continuous, family):
    edges = fitted(*simulated(continuous, size=40_000), family).effects()
    truth = 6 * [(2, 4)] if continuous else 3 * [(1, 5), (2, 3)]
    np.testing.assert_allclose([(edge["alpha"], edge["beta"]) for edge in edges], truth, rtol=0.08)


@both_times
@pytest.mark.parametrize("seed", range(15))
def test_no_point_of_a_grid_is_better(continuous, seed):
    random = np.random.default_rng(seed)
    exposure = np.ceil(random.lognormal(1, 2, random.integers(2, 40)))
    chances = random.beta(*random.lognormal(0, 2, 2), len(exposure))
    counts = random.binomial(exposure.astype(int), chances)
    model = fitted(*one_edge(counts, exposure, continuous))
    grid = np.logspace(-3, 5, 60)[:, None]
    best = paper_factor(counts, exposure, grid[:, None], grid, continuous).sum(axis=2).max()
    assert model.converged
    assert model.log_likelihood >= best - 1e-6


@both_times
@pytest.mark.parametrize("max_rows", [0, 700, survey.MAX_ROWS])
def test_threads_change_nothing_and_partitions_only_the_last_digits(
    continuous, max_rows, monkeypatch
):
    data = simulated(continuous)
    whole = fitted(*data)
    monkeypatch.setattr(survey, "MAX_ROWS", max_rows)
    split = fitted(*data, parts=19, threads=1)
    assert_same(split, whole)
    assert fitted(*data, parts=19, threads=4).to_dict() == split.to_dict()


def test_a_small_problem_takes_one_pass_and_empty_partitions_do_no_harm():
    statistics, graph = simulated(continuous=False, size=60)
    with progress.listening(listener := Mock()):
        model = fitted(statistics, graph, parts=70)
    assert len(listener.advance.call_args_list) == 70
    assert_same(model, fitted(statistics, graph))


def test_all_edges_of_a_large_problem_share_a_few_passes(monkeypatch):
    monkeypatch.setattr(survey, "MAX_ROWS", 0)
    monkeypatch.setattr(population, "MAX_SAMPLE", 2_000)
    with progress.listening(listener := Mock()):
        fitted(*simulated(continuous=True, size=6_000))
    assert 2 < listener.advance.call_count <= 6


@pytest.mark.parametrize("unit", [86_400e9, 1 / 365.25])
def test_the_unit_of_time_only_rescales_the_rates(unit):
    statistics, graph = simulated(continuous=True)
    days = fitted(statistics, graph)
    other = fitted(replace(statistics, exposure=statistics.exposure * unit), graph)
    shift = statistics.counts.sum() * np.log(unit)
    assert other.log_likelihood + shift == pytest.approx(days.log_likelihood, rel=1e-12)
    np.testing.assert_allclose(moments(other) * [[unit], [1]], moments(days), rtol=1e-8)


@both_times
@pytest.mark.parametrize("size", [1, 50])
def test_one_user_or_identical_users_make_a_plain_chain(continuous, size):
    model = fitted(*one_edge(size * [3], size * [10], continuous))
    assert model.converged
    assert moments(model)[:, 0].tolist() == [pytest.approx(0.3), 0]
    assert (
        "No spread between users, so fitted as in a plain Markov chain: 'b' to 'a'." in model.notes
    )


@both_times
def test_one_very_long_history_does_not_hide_the_spread_among_the_rest(continuous):
    counts, exposure = np.array([50_000] + 20 * [1, 19]), np.array([100_000] + 40 * [20])
    # This makes no spread a local maximum.
    assert ((counts - exposure / 2) ** 2 - exposure / 4).sum() < 0
    data = one_edge(counts, exposure, continuous)
    model = fitted(*data)
    assert model.converged
    assert model.log_likelihood > fitted(*data, "markov").log_likelihood + 50


def test_a_third_of_users_may_be_active_for_500_days():
    counts = np.append(np.zeros(100), np.random.default_rng(0).binomial(500, 0.4, 200))
    model = fitted(*one_edge(counts, 300 * [500], continuous=False))
    assert model.converged
    assert 0.1 < moments(model)[1, 0] < 10


def test_users_who_always_or_never_move_have_infinite_spread():
    statistics, graph = one_edge([5, 0, 0, 0], [5, 2, 9, 1], continuous=False)
    model = fitted(statistics, graph)
    assert model.converged
    (edge,) = model.effects()
    assert (edge["mean"], edge["spread"]) == (pytest.approx(1 / 4), None)
    assert model.log_likelihood == pytest.approx(np.log(1 / 4 * (3 / 4) ** 3))
    assert any(note.startswith("Infinite spread") for note in model.notes)
    np.testing.assert_allclose(
        model.posterior(statistics).segments[0].mean[:, 0], [1, 0, 0, 0], atol=1e-8
    )


def test_one_step_per_user_is_no_evidence_of_spread():
    model = fitted(*one_edge([1, 0, 0], [1, 1, 1], continuous=False))
    assert moments(model)[:, 0].tolist() == [pytest.approx(1 / 3), 0]


@both_times
def test_if_nobody_ever_churns_nobody_is_forecast_to(continuous):
    model = fitted(*one_edge([0, 0], [4, 9], continuous))
    assert (*moments(model)[:, 0], model.log_likelihood) == (0, 0, 0)
    assert model.converged
    assert model.notes == ("Never left, so whoever is there is forecast to stay: 'a', 'b'.",)


def test_a_move_that_is_always_made_leaves_the_others_unseen():
    model = fitted(users([[[0, 4, 0], [3, 0, 0], [0, 0, 0]]]), graph_of(np.ones((3, 3))))
    assert moments(model)[0, :3].tolist() == [0, 1, 1]
    assert model.notes == (
        "Never left, so whoever is there is forecast to stay: 'c'.",
        "Allowed but never seen, so forecast never to happen: "
        "'a' to 'a', 'a' to 'c', 'b' to 'b', 'b' to 'c'.",
    )


def test_with_no_data_users_stay_where_they_can_and_leave_evenly_where_they_cannot():
    graph = graph_of([[0, 1, 1, 1], [1, 1, 1, 0], [0, 0, 0, 0], [0, 0, 0, 1]])
    model = fitted(users(np.zeros((0, 4, 4))), graph)
    assert moments(model)[0] == pytest.approx([1 / 3, 1 / 2, 0, 1])
    assert column(model.effects(), "probability") == pytest.approx([1 / 3, 1 / 3, 0, 1])
    assert len(model.notes) == 2
    assert model.notes[1].endswith("equally likely: 'a'.")


def test_a_graph_with_no_edges_has_nothing_to_fit():
    model = fitted(users([[[5]], [[2]]]), graph_of([[1]]), parts=2)
    assert (model.converged, model.log_likelihood, model.effects()) == (True, 0, [])


def test_a_jump_with_no_exposure_is_left_out_and_reported():
    counts, exposure = [0, 7, 1], [3, 2, 5]
    model = fitted(*one_edge([*counts, 1], [*exposure, 0], continuous=True))
    assert_same(model, fitted(*one_edge(counts, exposure, continuous=True)))
    assert any("no time at risk" in note for note in model.notes)


def test_a_fit_that_is_cut_short_says_so(monkeypatch):
    monkeypatch.setattr(newton, "MAX_EVALUATIONS", 2)
    assert not fitted(*simulated(continuous=False)).converged


def test_no_partitions_is_an_error():
    with pytest.raises(DataError, match="no partitions"):
        fit([], graph_of([[1]]), ModelOptions(period="day"))


@pytest.mark.parametrize(
    ("continuous", "options", "message"),
    [(True, {"family": "dirichlet"}, "needs periods"), (False, {"penalty": -1}, "0 or more")],
)
def test_impossible_options_are_refused(continuous, options, message):
    with pytest.raises(ConfigError, match=message):
        fitted(*simulated(continuous), **options)


def test_a_model_too_large_for_memory_is_refused_before_any_fitting():
    statistics, graph = simulated(continuous=False)
    features = {f"x{index}": np.arange(400.0) for index in range(100)}
    with pytest.raises(ConfigError, match="fewer features or segments"):
        fitted(replace(statistics, features=features), graph, segments=50)


AWKWARD = {
    "no users": (users(np.zeros((0, 2, 2))), graph_of(np.ones((2, 2)))),
    "no edges": (users(np.full((90, 1, 1), 3)), graph_of([[1]])),
    "one user": one_edge([3], [10], continuous=True),
    "identical users": one_edge(90 * [3], 90 * [10], continuous=False),
    "no churn": one_edge(90 * [0], 90 * [10], continuous=True),
    "one churner": one_edge([1] + 89 * [0], 90 * [10], continuous=True),
    "always or never": one_edge(45 * [0, 7], 90 * [7], continuous=False),
    "a third always active": one_edge(30 * [0, 100, 300], 90 * [500], continuous=False),
    "one long history": one_edge([50_000] + 45 * [1, 19], [100_000] + 90 * [20], continuous=False),
    "one busy user": one_edge([100_000] + 45 * [0, 3], 91 * [20], continuous=True),
    "a last move unseen": (
        users(45 * [[[9, 1, 0]] * 3, [[2, 7, 0]] * 3]),
        graph_of(np.ones((3, 3))),
    ),
}


@pytest.mark.parametrize("name", AWKWARD)
@pytest.mark.parametrize("segments", [1, 3, "auto"])
@pytest.mark.parametrize("featured", [False, True])
def test_awkward_users_converge_on_defaults_in_every_family(name, segments, featured):
    statistics, graph = AWKWARD[name]
    features = {"x": np.arange(len(statistics)) % 6.0} if featured else {}
    statistics = replace(statistics, features=features)
    for family in ["markov", "mixture"] + ["dirichlet"] * (len(graph.states) > 2):
        model = fitted(statistics, graph, family, segments=segments, threads=1)
        assert model.converged
        assert model.score(statistics).sum() == pytest.approx(model.log_likelihood, abs=1e-5)
        posterior = model.posterior(statistics)
        np.testing.assert_allclose(posterior.weights.sum(axis=1), 1)
        assert all(np.isfinite([it.mean, it.spread]).all() for it in posterior.segments)
