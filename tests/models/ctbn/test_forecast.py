"""Each user's forecast under their own rates, against plain sampling from the prior."""

from dataclasses import replace

import numpy as np
import pytest

from sojourn.core.observations import HOLD, JUMP, POINT, join_observations
from sojourn.models.ctbn import completion, exact
from sojourn.models.ctbn.forecast import forecasting
from sojourn.models.ctbn.model import NetworkModel
from sojourn.models.ctbn.targets import Targets

from networks import ROWS, cyclic, seen, single

TIMES = np.array([0, 0.3, 2])
WHOLE = [(0, 0, 0, HOLD), (0, 1, 0, HOLD), (0, 2, 1, HOLD), (0.5, 0, 1, JUMP), (1.2, 2, 0, JUMP)]


def model_of(network, spread):
    return NetworkModel(network, spread * (network.rates > 0), 0 * network.rates, 0.0, True)


def forecast(model, evidence, draws=64, times=TIMES):
    """The events are the joint states."""
    sizes = model.network.structure.size
    states = np.indices(sizes).reshape(len(sizes), -1)
    events = [np.eye(size, dtype=bool)[own] for size, own in zip(sizes, states, strict=True)]
    key = np.arange(len(evidence.end), dtype=np.uint64)
    return forecasting.forecast_network(model, evidence, key, Targets.of(times, events), draws, 0)


def from_the_prior(network, spread, evidence, draws=40_000):
    factors = np.random.default_rng(0).gamma(1 / spread, spread, (draws, len(network.rates)))
    rates = np.maximum(network.rates, 0) * factors
    np.subtract.at(rates.T, network.diagonal, rates.T.copy())
    copies = evidence.select(np.zeros(draws, int))
    weights = np.exp(exact.smooth(network, copies, rates=rates).log_evidence)
    beliefs = exact.final_beliefs(network, copies, rates=rates)
    return np.average(exact.propagate(network, beliefs, TIMES, rates=rates), 0, weights)


@pytest.mark.parametrize("rows", [ROWS, WHOLE], ids=["hidden", "whole"])
@pytest.mark.parametrize("method", ["weighing", "chains"])
def test_the_forecast_averages_over_the_posterior_of_the_rates(monkeypatch, rows, method):
    if method == "chains":
        monkeypatch.setattr(forecasting, "_ATTEMPTS", ())
    network, evidence = cyclic(), seen(rows, 2)
    found = forecast(model_of(network, 0.5), evidence.select(np.zeros(100, int)))
    wanted = from_the_prior(network, 0.5, evidence)
    assert found.chances.mean(axis=0) == pytest.approx(wanted, abs=0.004)
    assert found.chances.std(axis=0).max() < 1.2 * found.error.mean()
    assert (found.r_hat == 1).all() == (method == "weighing")


@pytest.mark.parametrize("rows", [ROWS, WHOLE], ids=["hidden", "whole"])
def test_simulated_futures_agree_with_solved_ones(monkeypatch, rows):
    model, evidence = model_of(cyclic(), 0.5), seen(rows, 2)
    wanted = forecast(model, evidence, 2_048).chances[0]
    monkeypatch.setattr(forecasting, "_WEIGHED_STATES", 0)
    monkeypatch.setattr(completion, "EXACT_STATES", 0)
    found = forecast(model, evidence.select(np.zeros(300, int))).chances
    assert found.mean(axis=0) == pytest.approx(wanted, abs=4 * 0.5 / np.sqrt(300 * 64))
    independent = np.sqrt(wanted[-1] * (1 - wanted[-1]) / 64)
    assert (found[:, -1].std(axis=0) < 0.7 * independent).all()


def test_more_draws_than_one_net_holds_all_count():
    model = model_of(cyclic(), 0.5)
    few, many = (forecast(model, seen(ROWS, 2), draws) for draws in (2_048, 8_192))
    assert many.error == pytest.approx(few.error / 2, rel=0.1)
    assert many.chances == pytest.approx(few.chances, abs=few.error[0])


@pytest.mark.parametrize("unit", [1e-60, 1, 1e60])
@pytest.mark.parametrize("speed", [1, 30, 3e4])
def test_a_vanishing_spread_gives_the_exact_forecast(speed, unit):
    network, rows = cyclic(speeds=(1, speed, 1)), [it for it in ROWS if it[1] != 1]
    wanted = exact.propagate(network, exact.final_beliefs(network, seen(rows, 2)), TIMES)
    model = model_of(network.with_rates(network.rates / unit), 1e-12)
    evidence = seen([(it[0] * unit, *it[1:]) for it in rows], 2 * unit)
    assert forecast(model, evidence, 8, TIMES * unit).chances == pytest.approx(wanted, abs=2e-5)


def test_a_state_that_evidence_all_but_ruled_out_can_come_back():
    [hidden] = single([[0, 0], [0, 0]]).variables
    rates = np.array([[[-1.0, 1], [1, -1]], [[-3.0, 3], [3, -3]]])
    child = replace(hidden, name="child", parents=(0,), initial=np.full(2, 0.5), rates=rates)
    network = replace(single([[0]]), variables=(replace(hidden, initial=child.initial), child))
    jumps = [(100 + it / 1e3, 1, (it + 1) % 2, JUMP) for it in range(250)]
    found = forecast(model_of(network, 1e-12), seen([(0, 1, 0, HOLD), *jumps], 101))
    assert found.chances[0, 0, 2] == pytest.approx(1)


@pytest.mark.parametrize("spread", [0, 0.5])
@pytest.mark.parametrize("most_exact", [0, 200])
def test_a_user_whose_past_is_ruled_out_goes_on_from_their_last_row(
    monkeypatch, spread, most_exact
):
    monkeypatch.setattr(completion, "EXACT_STATES", most_exact)
    model = model_of(single([[0, 1, 0], [0, 0, 1], [0, 0, 0]]), spread)
    rows = [(0, 0, 0, POINT), (1, 0, 2, POINT)]
    found = forecast(model, join_observations([seen(rows, 2), seen([*rows, (2, 0, 1, POINT)], 2)]))
    assert found.impossible.tolist() == [False, True]
    assert found.chances[:, 0] == pytest.approx(np.array([[0, 0, 1], [0, 1, 0]]))
