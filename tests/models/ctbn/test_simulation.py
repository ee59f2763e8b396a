"""Forward simulation, against closed forms."""

import numpy as np
import pytest
from scipy.linalg import expm

from sojourn.models.ctbn.network import Network, Variable
from sojourn.models.ctbn.simulation import simulate, states_at

SWITCH = Variable("a", ("x", "y"), (), np.array([0.3, 0.7]), np.array([[[-1.0, 1], [2, -2]]]))
RATES = np.array([[[-1, 1, 0], [3, -4, 1], [0, 0, 0]], [[-5, 2, 3], [1, -1, 0], [0, 2, -2]]], float)
NETWORK = Network((SWITCH, Variable("b", ("x", "y", "z"), (0,), np.array([1.0, 0, 0]), RATES)))


def test_states_follow_the_matrix_exponential():
    generator = np.kron(SWITCH.rates[0], np.eye(3))
    generator[:3, :3] += RATES[0]
    generator[3:, 3:] += RATES[1]
    times = [1.5, 0.0, 0.2]
    joint = states_at(simulate(NETWORK, 2.0, np.arange(40_000), 0), times, 2) @ [3, 1]
    for time, column in zip(times, joint.T, strict=True):
        wanted = np.kron(SWITCH.initial, [1, 0, 0]) @ expm(generator * time)
        assert np.bincount(column, minlength=6) / len(column) == pytest.approx(wanted, abs=0.01)


def test_a_path_depends_only_on_its_key_and_the_seed():
    key = np.arange(3_000, dtype=np.uint64)
    among = simulate(NETWORK, 50.0, key, 7).select(slice(-2, None))
    assert all(map(np.array_equal, among, simulate(NETWORK, 50.0, key[-2:], 7)))
    assert not np.array_equal(among.time, simulate(NETWORK, 50.0, key[-2:], 8).time)


def test_users_have_their_own_start_rates_and_horizon():
    rates, start = NETWORK.rates * np.array([[0], [3], [1]]), np.array([[1, 2], [0, 1], [1, 1]])
    paths = simulate(NETWORK, np.array([9, 2e4, 0]), np.arange(3), 0, start=start, rates=rates)
    assert states_at(paths, [0], 2)[:, 0].tolist() == start.tolist()
    assert np.diff(paths.offsets)[[0, 2]].tolist() == [2, 2]
    # Each cycle of the switch takes a half, and is two jumps.
    assert (paths.variable == 0).sum() == pytest.approx(8e4, rel=0.02)


def test_a_vast_joint_space_costs_nothing():
    paths = simulate(Network((SWITCH,) * 200), 3.0, np.arange(50), 0)
    assert states_at(paths, [3], 200).mean() == pytest.approx(1 / 3, abs=0.02)
