from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit

from sojourn.models.mixture.fit import population

from populations import column, drawn, fitted, one_edge, paper_factor

both_times = pytest.mark.parametrize("continuous", [False, True])


def customers(continuous, size=1_500, seed=0, strength=1.0):
    """Each year of age adds 0.03 to the level and -0.02 to the log spread; paying adds 0.5."""
    random = np.random.default_rng(seed)
    age, paid = random.uniform(20, 60, size), random.random(size) < 0.3
    level = -1 + strength * (0.03 * (age - age.mean()) + 0.5 * (paid - paid.mean()))
    spread = 0.3 * np.exp(-0.02 * strength * (age - age.mean()))
    if not continuous:
        # That is only the tangent at the average user, if log alpha and log beta are to be linear.
        spread *= expit(-level) / expit(1) * np.exp(expit(-1) * (level + 1))
    statistics, graph = drawn((np.exp if continuous else expit)(level), spread, continuous, random)
    features = {"age": age, "plan": np.where(paid, "paid", "free").astype(object)}
    return replace(statistics, features=features), graph


def having(statistics, **features):
    return replace(statistics, features=statistics.features | features)


@both_times
def test_with_no_penalty_the_fit_is_the_maximum_of_the_papers_likelihood(continuous):
    statistics, graph = customers(continuous, size=300)
    age, plan = statistics.features.values()
    design = np.array([np.ones(300), age / 10 - 4, plan == "paid"], float)

    def loss(point):
        tallies = statistics.counts[:, 1, 0], statistics.exposure[:, 1]
        return -paper_factor(*tallies, *np.exp(point.reshape(2, 3) @ design), continuous).sum()

    best = minimize(loss, np.zeros(6)).fun
    assert fitted(statistics, graph, penalty=0).log_likelihood == pytest.approx(-best, abs=1e-5)


@both_times
def test_standard_errors_cover_the_truth(continuous):
    misses = []
    for seed in range(100):
        statistics, graph = customers(continuous, seed=seed)
        (edge,) = fitted(statistics, graph).effects()
        (age, plan), years = edge["features"], statistics.features["age"].std()
        assert (age["change"], plan["change"]) == (f"+{years:.4g}", "'free' to 'paid'")
        truths = [
            (edge, "mean", np.exp(-1) if continuous else expit(-1)),
            (edge, "spread", 0.3),
            (age, "ratio", np.exp(0.03 * years)),
            (plan, "ratio", np.exp(0.5)),
            (age, "spread_ratio", np.exp(-0.02 * years)),
            (plan, "spread_ratio", 1),
        ]
        misses.append([(it[name] - truth) / it[f"{name}_error"] for it, name, truth in truths])
    # Three deviations of a binomial share, and of a sample's deviation.
    assert ((np.abs(misses) < 1.96).mean(axis=0) > 0.885).all()
    np.testing.assert_allclose(np.std(misses, axis=0), 1, atol=0.22)


def test_the_penalty_is_stronger_for_noise_and_helps_on_new_users():
    assert fitted(*customers(False, strength=0)).penalty > fitted(*customers(False)).penalty
    statistics, graph = customers(False, size=4_000)
    noise = np.random.default_rng(1).normal(size=(20, 4_000))
    statistics = having(statistics, **{f"x{index}": it for index, it in enumerate(noise)})
    chosen, none = (fitted(statistics[:200], graph, penalty=it) for it in (None, 0))
    assert chosen.log_likelihood == pytest.approx(chosen.score(statistics[:200]).sum())
    assert chosen.log_likelihood < none.log_likelihood
    assert chosen.score(statistics[200:]).sum() > none.score(statistics[200:]).sum() + 100


@pytest.mark.parametrize("factor", [1e6, -1e-200, 1e200])
def test_the_unit_of_a_feature_changes_nothing(factor):
    statistics, graph = customers(False)
    scaled = having(statistics, age=factor * statistics.features["age"])
    expected = fitted(statistics, graph).score(statistics)
    np.testing.assert_allclose(fitted(scaled, graph).score(scaled), expected, rtol=1e-8)


@pytest.mark.parametrize("penalty", [None, 0])
def test_collinear_features_share_an_effect_and_useless_ones_are_named(penalty):
    statistics, graph = customers(True)
    more = having(
        statistics,
        months=12 * statistics.features["age"],
        constant=np.ones(1_500),
        empty=np.full(1_500, np.nan),
        email=np.array([f"{user}@example.com" for user in range(1_500)], object),
    )
    model, plain = (fitted(it, graph, penalty=penalty) for it in (more, statistics))
    assert model.converged
    assert model.log_likelihood == pytest.approx(plain.log_likelihood, abs=0.2)
    age, _, months = column(model.effects()[0]["features"], "ratio")
    assert age == pytest.approx(months, rel=1e-3)
    assert any(note.endswith(": 'constant', 'empty', 'email'.") for note in model.notes)


@pytest.mark.parametrize("penalty", [None, 0])
def test_a_group_that_never_moves_converges(penalty):
    statistics, graph = customers(False)
    still = statistics.counts[:, 1, 0] == 0
    flag = still & (still.cumsum() <= 12)
    model = fitted(having(statistics, flag=flag.astype(float)), graph, penalty=penalty)
    assert model.converged
    assert model.effects()[0]["features"][-1]["ratio"] < 0.9


@both_times
def test_a_spread_that_a_feature_explains_is_exactly_zero(continuous):
    statistics, graph = one_edge(50 * [2, 12], 100 * [20], continuous)
    model = fitted(having(statistics, x=np.arange(100.0) % 2), graph)
    assert model.converged
    assert model.effects()[0]["spread"] == 0
    assert any(note.startswith("No spread") for note in model.notes)


def test_a_sample_only_starts_the_fit_to_everyone(monkeypatch):
    data = customers(True, size=9_000)
    whole = fitted(*data, penalty=0)
    monkeypatch.setattr(population, "MAX_SAMPLE", 5_000)
    split = fitted(*data, penalty=0, parts=11, threads=1)
    assert split.log_likelihood == pytest.approx(whole.log_likelihood, abs=1e-6)
    assert fitted(*data, penalty=0, parts=11, threads=3).to_dict() == split.to_dict()
