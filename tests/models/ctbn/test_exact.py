"""Exact inference, against stored answers, closed forms and dense matrix exponentials."""

import json
from itertools import product

import numpy as np
import pytest
from scipy.linalg import expm
from scipy.stats import poisson

import sojourn
from sojourn.core.observations import ARRIVE, HOLD, JUMP, POINT, join_observations
from sojourn.models.ctbn import exact
from sojourn.models.ctbn.network import Network, Variable
from sojourn.models.ctbn.simulation import simulate, states_at

from networks import ROWS, cyclic, numbers, seen, single
from support import shared


def dense(network, cells):
    """Joint states and their generator. Each cell, diagonal or not, is a free parameter."""
    sizes = [len(it.states) for it in network.variables]
    joint = list(product(*map(range, sizes)))
    generator = np.zeros((len(joint), len(joint)), cells.dtype)
    for row, states in enumerate(joint):
        for at, own in enumerate(network.by_variable(cells)):
            given = 0
            for parent in network.variables[at].parents:
                given = given * sizes[parent] + states[parent]
            for state in range(sizes[at]):
                column = joint.index((*states[:at], state, *states[at + 1 :]))
                generator[row, column] += own[given, states[at], state]
    return np.array(joint), generator


def dense_filter(network, cells, rows, end):
    """The chance of the evidence and of each last joint state."""
    joint, generator = dense(network, cells)
    differs = joint[:, None] != joint[None]
    belief = np.prod([it.initial[joint[:, at]] for at, it in enumerate(network.variables)], axis=0)
    watched, now = np.zeros(joint.shape[1], bool), 0.0
    for time, variable, state, kind in rows:
        belief = belief @ expm(generator * ~differs[..., watched].any(axis=2) * (time - now))
        if kind in (JUMP, ARRIVE):
            belief = belief @ (generator * differs[..., variable])
        belief, watched[variable], now = belief * (joint[:, variable] == state), kind != POINT, time
    return belief @ expm(generator * ~differs[..., watched].any(axis=2) * (end - now))


@pytest.mark.parametrize("name", ["chain5", "loop4", "stairs1", "trap2"])
def test_stored_answers(name):
    answer = sojourn.ctbn.infer(shared(f"../ctbn/{name}.json"))
    wanted = json.loads(shared(f"../ctbn/{name}_exact.json").read_text())
    for key in ("log_evidence", "marginals", "statistics"):
        assert numbers(answer[key]) == pytest.approx(numbers(wanted[key]), abs=1e-8)


@pytest.mark.parametrize("speeds", [(1, 1, 1), (1, 1e5, 1)], ids=["mild", "stiff"])
def test_statistics_are_the_gradient_of_the_log_evidence(speeds):
    rows = ROWS if max(speeds) == 1 else [it for it in ROWS if it[1] != 1 or it[3] == POINT]
    network = cyclic(speeds=speeds)
    cells, belief = network.rates, dense_filter(network, network.rates, rows, 2)
    nudged = cells + 1e-20j * np.eye(len(cells))
    slope = np.array([np.log(dense_filter(network, it, rows, 2).sum()).imag for it in nudged])
    log_evidence, statistics = exact.expectations(network, seen(rows, 2))
    assert log_evidence[0] == pytest.approx(np.log(belief.sum()), abs=1e-8)
    assert statistics[0] == pytest.approx(1e20 * slope * np.where(cells < 0, 1, cells), rel=1e-7)
    assert exact.final_beliefs(network, seen(rows, 2))[0] == pytest.approx(belief / belief.sum())


def test_marginals_are_ratios_of_evidence():
    network, times = cyclic(), [1.7, 0.0, 0.6]
    total = dense_filter(network, network.rates, ROWS, 2).sum()
    marginals = exact.smooth(network, seen(ROWS, 2), times).marginals
    for time, found in zip(times, marginals[1], strict=True):
        more = [sorted([*ROWS, (time, 1, it, POINT)], key=lambda row: row[0]) for it in range(3)]
        chances = [dense_filter(network, network.rates, it, 2).sum() for it in more]
        assert found == pytest.approx(chances / total)


def test_users_have_their_own_rates_and_the_impossible_add_nothing():
    networks = [cyclic(), cyclic(), cyclic(speeds=(2, 3, 4))]
    users = [seen(ROWS, 2), seen([(1, 0, 0, POINT), (1, 0, 1, POINT)], 2), seen(ROWS[:3], 1)]
    evidence, rates = join_observations(users), np.array([it.rates for it in networks])
    found = exact.smooth(networks[0], evidence, rates=rates, each=True)
    alone = [exact.expectations(*it) for it in zip(networks, users, strict=True)]
    assert found.log_evidence.tolist() == [alone[0][0][0], -np.inf, alone[2][0][0]]
    assert found.statistics == pytest.approx(np.concatenate([it[1] for it in alone]))
    assert not found.statistics[1].any()
    assert found.impossible_row.tolist() == [-1, len(ROWS) + 1, -1]
    paths, impossible = exact.posterior_paths(networks[0], evidence, np.arange(3), 0, rates=rates)
    assert impossible.tolist() == (np.diff(paths.offsets) == 0).tolist() == [False, True, False]


def test_whole_paths_give_their_own_tally():
    network = cyclic()
    paths = simulate(network, 300.0, np.arange(5), 0)
    assert exact.expectations(network, paths)[1] == pytest.approx(network.tally(paths))


def test_very_unlikely_evidence_keeps_its_precision():
    log_evidence, _ = exact.expectations(single(np.eye(30, k=1)), seen([(1e-3, 0, 25, POINT)], 1))
    assert log_evidence[0] == pytest.approx(poisson.logpmf(25, 1e-3), abs=1e-10)


@pytest.mark.parametrize("end", [50, 5_000, 1e9])
def test_long_waits(end):
    _, statistics = exact.expectations(single([[0, 1], [3, 0]]), seen([], end))
    away = end / 4 - 1 / 16
    assert statistics[0] == pytest.approx([end - away, end - away, 3 * away, away], rel=1e-9)


def test_a_long_survival_does_not_underflow():
    parent = Variable("a", ("x", "y"), (), np.array([1.0, 0]), np.array([[[0, 0], [1.0, -1]]]))
    rates = np.array([[[-9.0, 9], [0, 0]], np.zeros((2, 2))])
    network = Network((parent, Variable("b", ("x", "y"), (0,), parent.initial, rates)))
    log_evidence, statistics = exact.expectations(network, seen([(0, 1, 0, HOLD)], 1e4))
    assert log_evidence[0] == pytest.approx(-9e4)
    assert statistics[0, [0, 4]] == pytest.approx(1e4)


@pytest.mark.parametrize(("users", "own"), [(2, False), (20, False), (3, True)])
def test_propagation_is_the_matrix_exponential(users, own):
    network, horizons = cyclic(), [2.0, 0.0, 0.1, 3e3]
    beliefs = np.random.default_rng(1).dirichlet(np.ones(12), users)
    rates = np.array([cyclic(user * own).rates for user in range(users)])
    found = exact.propagate(network, beliefs, horizons, rates=rates if own else None)
    for belief, cells, ahead in zip(beliefs, rates, found, strict=True):
        wanted = [belief @ expm(dense(network, cells)[1] * it) for it in horizons]
        assert ahead == pytest.approx(np.array(wanted), abs=1e-9)


@pytest.mark.parametrize(("users", "draws"), [(4_000, 1), (1, 4_000)])
def test_posterior_paths_have_the_exact_means(users, draws):
    network, evidence = cyclic(), seen(ROWS, 2)
    copies = evidence.select(np.zeros(users, int))
    paths, _ = exact.posterior_paths(network, copies, np.arange(users), 0, draws=draws)
    wanted, tally = exact.smooth(network, evidence, [0.1]), network.tally(paths, each=True)
    error = tally.std(axis=0) / np.sqrt(len(tally)) + 1e-4
    assert (abs(tally.mean(axis=0) - wanted.statistics[0]) < 4.5 * error).all()
    states = states_at(paths, [0.1, *(it[0] for it in ROWS)], 3)
    assert states[:, 0, 2].mean() == pytest.approx(wanted.marginals[2][0, 1], abs=0.035)
    for at, (_, variable, state, _) in enumerate(ROWS, 1):
        assert (states[:, at, variable] == state).all()


def test_a_large_joint_space_is_refused():
    with pytest.raises(sojourn.ConfigError, match="joint states"):
        exact.expectations(Network(single([[0, 1], [1, 0]]).variables * 70), seen([], 1))
