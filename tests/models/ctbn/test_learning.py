"""Rates and graphs from data, and networks in the job."""

import json
import tomllib
from datetime import datetime
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import pytest
from scipy.linalg import expm

import sojourn
from sojourn.core.sections import ModelOptions
from sojourn.kernels.ctbn.personal_rates import draw_rates
from sojourn.models.ctbn import completion
from sojourn.models.ctbn.declared import DeclaredVariable
from sojourn.models.ctbn.fit.learning import fit_network
from sojourn.models.ctbn.forecast import forecasting
from sojourn.models.ctbn.format import load_network
from sojourn.models.ctbn.simulation import simulate

import nafld
from support import ROOT, example_job, shared

CAV = {
    (0, 1): 0.12787,
    (0, 3): 0.04250,
    (1, 0): 0.22512,
    (1, 2): 0.34261,
    (1, 3): 0.04021,
    (2, 1): 0.13062,
    (2, 3): 0.30648,
}
KEYS = np.random.default_rng(0).integers(2**63, size=4_000).astype(np.uint64)


def options(family):
    return ModelOptions(period="continuous", family=family)


def benchmark(name):
    network = load_network(json.loads(shared(f"../ctbn/{name}.json").read_text()))
    return network, [DeclaredVariable(it.name, it.states, None, None) for it in network.variables]


def test_panel_data_give_the_published_rates_and_their_forecast():
    run = sojourn.run(example_job("cav"))
    [generator] = run.model.network.variables[0].rates
    assert -2 * run.model.log_likelihood == pytest.approx(3968.798, abs=0.002)
    assert {move: generator[move] for move in CAV} == pytest.approx(CAV, abs=2e-4)
    users = run.table("users").to_pandas().query("horizon == 5")
    expected = expm(5 * generator)[users["state"].astype(int) - 1]
    np.testing.assert_allclose(users[["p_1", "p_2", "p_3", "p_4"]], expected, atol=1e-8)


def test_a_gibbs_e_step_finds_the_same_rates(monkeypatch):
    monkeypatch.setattr(completion, "EXACT_STATES", 0)
    monkeypatch.setattr(forecasting, "_WEIGHED_STATES", 0)
    run = sojourn.run(example_job("cav"))
    [generator] = run.model.network.variables[0].rates
    assert {move: generator[move] for move in CAV} == pytest.approx(CAV, abs=0.03)
    users = run.table("users").to_pandas().query("horizon == 5")
    expected = expm(5 * generator)[users["state"].astype(int) - 1, 3]
    assert users["p_4"].mean() == pytest.approx(expected.mean(), abs=0.01)


@pytest.mark.parametrize("name", ["chain5", "loop4"])
def test_the_graph_and_rates_are_recovered_from_simulated_paths(name):
    network, declared = benchmark(name)
    model = fit_network(declared, simulate(network, 5.0, KEYS, 0), KEYS, options("markov"))
    assert [it.parents for it in model.network.variables] == [
        it.parents for it in network.variables
    ]
    often = (network.rates > 0) & (model.statistics > 30)
    errors = (
        np.log(model.network.rates[often] / network.rates[often]) * model.statistics[often] ** 0.5
    )
    assert np.abs(errors).max() < 4.5


def test_the_spread_of_users_own_rates_is_recovered():
    network, declared = benchmark("loop4")
    declared = [
        it._replace(parents=own.parents)
        for it, own in zip(declared, network.variables, strict=True)
    ]
    mean = np.tile(network.rates, (len(KEYS), 1))
    paths = simulate(
        network, 20.0, KEYS, 0, rates=draw_rates(mean, 0 * mean + 0.4, network.diagonal, KEYS, 1)
    )
    model = fit_network(declared, paths, KEYS, options("mixture"))
    often = (network.rates > 0) & (model.statistics > 4_000)
    np.testing.assert_allclose(model.spread[often], 0.4, atol=0.12)
    np.testing.assert_allclose(model.network.rates[often], network.rates[often], rtol=0.1)


def test_the_nafld_network_has_the_known_associations():
    shared("nafld_events.csv")
    parents = nafld.learn()
    assert "heart_failure" in parents["life"]
    assert "dyslipidemia" in parents["htn"]
    assert "heart_failure" in parents["afib"]


@pytest.fixture(scope="module")
def scenario():
    job = tomllib.loads((ROOT / "examples" / "subscriptions.toml").read_text())
    del job["output"], job["input"]["path"]
    log = sojourn.simulate(users=2_500, days=640, network=True)
    return job, log, sojourn.run(job, log, as_of="2025-07-01")


def test_the_network_forecasts_churn_better_than_one_variable(scenario):
    job, log, run = scenario
    alone = {"input": job["input"], "model": job["model"], "forecast": {"horizon": "90d"}}
    gone = log.filter((pc.field("plan") == "churned") & (pc.field("time") < datetime(2025, 9, 29)))
    losses = []
    for forecast in run, sojourn.run(alone, log.filter(log["plan"].is_valid()), as_of="2025-07-01"):
        users = forecast.table("users").to_pandas().query("horizon == 90 and state != 'churned'")
        churns = users["user_id"].astype(int).isin(gone["user_id"].to_pylist())
        losses.append(-np.log(np.where(churns, users["p_churned"], 1 - users["p_churned"])).mean())
    assert losses[0] < 0.96 * losses[1]


def test_the_job_publishes_every_variable_and_shows_the_graph(scenario):
    run = scenario[2]
    users, plan = run.table("users").to_pandas(), run.model.network.variables[0]
    assert plan.parents == (1, 2)
    np.testing.assert_allclose(users["p_payment_ok"] + users["p_payment_failing"], 1)
    assert (
        users["p_paying_but_dormant"]
        <= users[["p_paid", "p_engagement_dormant"]].min(axis=1) + 1e-9
    ).all()
    assert set(users["now_engagement_active"].round(9)) == {0, 1}
    assert (
        0 < users["now_payment_failing"].median() < 0.1 < 0.7 < users["now_payment_failing"].max()
    )
    assert users["monte_carlo_error"].median() < 0.03
    assert users["r_hat"].median() < 1.05
    page = Path(run.folder, "report.html").read_text()
    assert '<td>paid → churned</td><td class="text">engagement</td>' in page
    assert "associations, not causes" in page
    assert "What depends on what" in page


def test_a_saved_network_scores_some_users_as_it_scored_them_among_all(scenario):
    job, log, run = scenario
    some = log.filter(pc.field("user_id") <= 100)
    again = sojourn.run(job, some, as_of="2025-07-01", model=Path(run.folder, "model.json"))
    users = run.table("users").to_pandas()
    expected = users[users["user_id"].astype(int) <= 100]["p_churned"]
    np.testing.assert_allclose(again.table("users")["p_churned"], expected, rtol=1e-9)


def test_a_learned_network_can_be_queried():
    network = sojourn.ctbn.learn(example_job("cav"))
    evidence = [{"type": "point", "variable": "state", "time": 0, "state": "2"}]
    answer = sojourn.ctbn.infer(network | {"T": 4, "evidence": evidence})
    generator = np.array(network["variables"][0]["rates"][0]["Q"])
    np.testing.assert_allclose(answer["marginals"][0]["p"]["state"], expm(generator)[1], atol=1e-8)
