"""Both samplers, against exact answers and against the joint distribution they must keep."""

import json

import numpy as np
import pytest

import sojourn
from sojourn.core.observations import HOLD, JUMP, POINT, Observations, join_observations
from sojourn.inference.ctbn import gibbs
from sojourn.inference.ctbn.chains import infer_by_gibbs
from sojourn.inference.ctbn.diagnostics import Batches, estimate
from sojourn.kernels.network import tally_paths
from sojourn.models.ctbn import exact
from sojourn.models.ctbn.query import load_query
from sojourn.models.ctbn.simulation import simulate, states_at

from networks import ROWS, cyclic, numbers, seen, single
from support import shared

BOTH = pytest.mark.parametrize("invert", [False, True], ids=["uniformization", "inversion"])


def stored(name):
    return json.loads(shared(f"../ctbn/{name}.json").read_text())


def tallies(network, paths):
    out = np.zeros((len(paths.end), len(network.rates)))
    tally_paths(network.structure, paths, out)
    return out


def scores(samples, wanted):
    error = samples.std(axis=0) / np.sqrt(len(samples))
    return np.abs(samples.mean(axis=0) - wanted) / (error + 1 / len(samples))


@pytest.mark.parametrize("method", ["uniformization", "inversion", "gibbs"])
@pytest.mark.parametrize("name", ["chain5", "loop4", "stairs1", "trap2"])
def test_stored_answers_are_met_within_monte_carlo_error(name, method):
    answer = sojourn.ctbn.infer(stored(name), method=method, tolerance=0.03, chains=2)
    wanted, found = stored(f"{name}_exact"), answer["diagnostics"]
    assert found["converged"]
    assert numbers(answer["marginals"]) == pytest.approx(
        numbers(wanted["marginals"]), abs=4 * found["monte_carlo_error"] + 1e-9
    )
    assert numbers(answer["statistics"]) == pytest.approx(
        numbers(wanted["statistics"]), abs=4 / np.sqrt(found["ess"]), rel=0.1
    )


@BOTH
def test_every_kind_of_evidence_gives_the_exact_expected_statistics(invert):
    network, users = cyclic(), 6000
    evidence = seen(ROWS, 2).select(np.zeros(users, int))
    key = np.arange(users, dtype=np.uint64)
    paths, impossible = gibbs.sample_paths(network, evidence, key, 0, 15, invert=invert)
    assert not impossible.any()
    wanted = exact.expectations(network, seen(ROWS, 2))[1][0]
    assert scores(tallies(network, paths), wanted).max() < 4.5


@BOTH
def test_sweeps_and_fresh_evidence_in_turn_keep_the_joint_distribution(invert):
    """Geweke's test: the result must still be distributed as forward simulation is."""
    network, users = cyclic(seed=1), 3000
    key, random = np.arange(users, dtype=np.uint64), np.random.default_rng(0)
    paths = simulate(network, 2.0, key, 0)
    for turn in range(12):
        variable, time = turn % 3, random.uniform(0.1, 2)
        state = states_at(paths, [time], 3)[:, 0, variable]
        rows = np.full(users, time), *np.int32([[variable] * users, state, [POINT] * users])
        evidence = Observations(np.arange(users + 1), *rows, paths.end)
        paths, _ = gibbs.sample_paths(network, evidence, key, turn, 2, current=paths, invert=invert)
        assert (states_at(paths, [time], 3)[:, 0, variable] == state).all()
    wanted = exact.expectations(network, seen([], 2))[1][0]
    assert scores(tallies(network, paths), wanted).max() < 4.5


def test_a_path_depends_on_neither_other_users_nor_the_room_it_had(monkeypatch):
    network, key = cyclic(speeds=(1, 20, 1)), np.arange(5, dtype=np.uint64)
    evidence = seen(ROWS, 2).select(np.zeros(5, int))
    together = gibbs.sample_paths(network, evidence, key, 3, 4)[0].select(slice(4, 5))
    monkeypatch.setattr(gibbs, "FIRST_JUMPS", 4)
    alone = gibbs.sample_paths(network, seen(ROWS, 2), key[4:], 3, 4)[0]
    assert np.array_equal(together.time, alone.time)


def test_only_the_user_with_impossible_evidence_is_marked():
    rows = [(0.0, 0, 0, HOLD), (0.5, 0, 1, JUMP), (0.6, 0, 1, POINT)]
    evidence = join_observations([seen(rows, 1), seen([*rows, (0.9, 0, 0, POINT)], 1)])
    key = np.arange(2, dtype=np.uint64)
    _, impossible = gibbs.sample_paths(single([[0, 1], [0, 0]]), evidence, key, 0, 2)
    assert impossible.tolist() == [False, True]


def test_the_number_of_workers_changes_nothing():
    query = load_query(stored("loop4"))
    one, two = (infer_by_gibbs(query, sweeps=500, threads=it) for it in (1, 2))
    assert np.array_equal(one.statistics, two.statistics)


def test_a_short_run_says_that_it_has_not_converged():
    found = sojourn.ctbn.infer(stored("chain5"), method="gibbs", sweeps=200)["diagnostics"]
    assert not found["converged"]


def test_the_effective_size_of_an_autoregression_is_its_closed_form():
    draws = np.random.default_rng(0).normal(size=(4, 64_000))
    for step in range(1, draws.shape[1]):
        draws[:, step] += 0.9 * draws[:, step - 1]
    sums = draws.reshape(4, 128, 500, 1).sum(axis=2)
    found = estimate(Batches(np.full(128, 500), sums, np.array([(draws**2).sum()])))
    assert found.ess[0] == pytest.approx(draws.size * 0.1 / 1.9, rel=0.25)
    assert found.r_hat[0] < 1.01
