"""The optional columns and tables of a forecast."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sojourn

from support import log_table, make_job

LOG = sojourn.simulate(users=400, days=200)
STATES = "active", "inactive"


def run(period="week", horizon=4, model=None, **forecast):
    sections = {
        "input": {"user": "user_id"},
        "model": model or {"family": "mixture"},
        "forecast": forecast,
    }
    return sojourn.run(make_job(period, horizon, **sections), LOG)


def by_user(table, column, rows=4):
    return table[column].to_numpy().reshape(-1, rows)


def test_by_default_there_are_only_probabilities():
    plain = run()
    assert plain.table("users").column_names[4:] == ["p_active", "p_inactive"]
    with pytest.raises(sojourn.ConfigError, match="no table 'rates'"):
        plain.table("rates")


def test_the_columns_and_the_rates_agree_with_the_probabilities():
    result = run(reach=["active"], time_in_state=True, rates=True)
    users, rates = result.table("users"), result.table("rates")
    active, reach = by_user(users, "p_active"), by_user(users, "reach_active")
    now = by_user(users, "state")[:, 0] == "active"
    assert_allclose(by_user(users, "time_active"), active.cumsum(axis=1))
    assert_allclose(reach[now], 1)
    assert_allclose(reach[~now, 0], active[~now, 0])
    assert (reach[~now, 1:] > active[~now, 1:]).all()

    assert rates.column_names == ["user_id", "source", "target", "rate"]
    assert_array_equal(by_user(rates, "user_id"), by_user(users, "user_id"))
    assert rates["target"].to_pylist()[:4] == [*STATES, *STATES]
    rate = by_user(rates, "rate")
    assert_allclose(np.where(now, rate[:, 0], rate[:, 2]), active[:, 0])


def test_time_in_all_states_adds_up_to_the_written_horizon():
    users = run("continuous", ["1d", "9d"], time_in_state=True, user_horizons=["9d"]).table("users")
    assert set(users["horizon"].to_pylist()) == {9.0}
    assert_allclose(sum(users[f"time_{state}"].to_numpy() for state in STATES), 9)


def test_without_the_past_users_in_one_state_are_alike():
    assert len(set(by_user(run(past=False).table("users"), "p_active")[:, 3])) == 2


def test_a_tighter_tolerance_brings_seeds_closer():
    rng = np.random.default_rng(0)
    paths = [rng.choice(["a", "b", "c"], 8, p=tastes) for tastes in rng.dirichlet([0.5] * 3, 200)]
    log = log_table([(user, *row) for user, path in enumerate(paths) for row in enumerate(path)])

    def forecast(seed, tolerance):
        source = {"state": "label", "time_format": "number"}
        model = {"family": "mixture", "seed": seed}
        job = make_job(1, 9, input=source, model=model, forecast={"tolerance": tolerance})
        return sojourn.run(job, log).table("users")["p_a"].to_numpy()

    tight, loose = (np.std(forecast(0, it) - forecast(1, it)) / np.sqrt(2) for it in (5e-4, 0.1))
    assert tight < 5e-4 < loose


def test_users_get_their_most_likely_segment():
    users = run(model={"family": "markov", "segments": 2}).table("users")
    segment, active = by_user(users, "segment")[:, 0], by_user(users, "p_active")[:, 3]
    assert set(segment) == {0, 1}
    assert abs(active[segment == 0].mean() - active[segment == 1].mean()) > 0.1


def test_reaching_an_unknown_state_is_refused():
    with pytest.raises(sojourn.ConfigError, match=r"\[forecast\].reach names 'gone'.*inactive"):
        run(reach=["gone"])
