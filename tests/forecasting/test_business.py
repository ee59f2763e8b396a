"""The tables that sum over users agree with each other, and with the log."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import sojourn

from support import make_job

RULES = {"enter": {"subscribe": "paid", "cancel": "free"}, "activity": ["play"], "active": "free"}
AS_OF = "2025-01-01"


@pytest.fixture(scope="module")
def log():
    return sojourn.simulate(users=4_000, days=550)


@pytest.fixture(scope="module")
def run(log):
    job = make_job(
        horizon=6,
        input={"user": "user_id", "event": "event"},
        states=RULES,
        model={"family": "mixture"},
        forecast={"split": "country", "value": {"paid": 10, "free": 0.5}, "lifetime": 6},
        engine={"buckets": 4},
    )
    return sojourn.run(job, log, as_of=AS_OF)


def frame(run, name):
    return run.table(name).to_pandas()


def test_existing_and_new_users_add_up(run):
    totals, flows = frame(run, "totals"), frame(run, "flows")
    np.testing.assert_allclose(totals["existing"] + totals["new"], totals["expected"])
    by_horizon = totals.groupby("horizon")[["existing", "new"]].sum()
    np.testing.assert_allclose(by_horizon["existing"], run.manifest.users)
    np.testing.assert_allclose(by_horizon["new"], flows["signups"][flows["horizon"] > 0].cumsum())
    assert (totals["low"] < totals["expected"]).all()
    assert (totals["expected"] < totals["high"]).all()


def test_flows_balance_and_close_on_the_totals(run):
    flows, totals = frame(run, "flows"), frame(run, "totals")
    np.testing.assert_allclose(flows.eval("opening + new + returned - lost"), flows["closing"])
    np.testing.assert_allclose(flows["opening"][1:], flows["closing"][:-1])
    engaged = totals[totals["state"] != "inactive"].groupby("horizon")["expected"].sum()
    np.testing.assert_allclose(flows["closing"][flows["horizon"] > 0], engaged)
    users = frame(run, "users").query("horizon == 1 and state != 'inactive'")
    assert flows.set_index("horizon")["lost"][1] == pytest.approx(
        users["p_inactive"].sum(), rel=0.03
    )


@pytest.mark.parametrize(
    ("table", "keys", "column"),
    [
        ("totals", ["horizon", "state"], "expected"),
        ("actuals", ["horizon", "state"], "users"),
        ("flows", ["horizon"], "closing"),
        ("revenue", ["horizon"], "revenue"),
        ("cohorts", ["cohort", "age"], "observed"),
    ],
)
def test_groups_add_up_to_the_whole(run, table, keys, column):
    groups = frame(run, f"{table}_by_group")
    assert set(groups["group"]) == {"BR", "DE", "IN", "SE", "US"}
    whole = frame(run, table).groupby(keys)[column].sum()
    np.testing.assert_allclose(groups.groupby(keys)[column].sum(), whole)


def test_revenue_and_lifetime_value_follow_from_the_probabilities(run):
    users, revenue = frame(run, "users"), frame(run, "revenue").query("horizon > 0")
    np.testing.assert_allclose(users["revenue"], users.eval("10 * p_paid + 0.5 * p_free"))
    np.testing.assert_allclose(users.groupby("horizon")["revenue"].sum(), revenue["existing"])
    discounted = users["revenue"] / 1.1 ** ((users["horizon"] - 1) / 12)
    np.testing.assert_allclose(
        discounted.groupby(users["user_id"]).transform("sum"), users["lifetime_value"]
    )


def test_actuals_flows_and_windows_equal_sets_of_users(log):
    job = make_job("day", 45, input={"user": "user_id"})
    run = sojourn.run(job, log, as_of=AS_OF)
    events = log.to_pandas()
    day = (events["time"] - pd.Timestamp(AS_OF)).dt.days + 1
    active, flows = frame(run, "active_users").set_index("horizon"), frame(run, "flows")

    def within(first, last):
        return set(events["user_id"][day.between(first, last)])

    for horizon in (-200, -31, 0):
        counted = [len(within(horizon - span + 1, horizon)) for span in (1, 7, 30)]
        assert active.loc[horizon, ["dau", "wau", "mau"]].tolist() == counted
        today, before = within(horizon, horizon), within(horizon - 1, horizon - 1)
        new = today - within(-999, horizon - 1)
        expected = [len(new), len(today - before - new), len(before - today)]
        assert (
            flows.set_index("horizon").loc[horizon, ["new", "returned", "lost"]].tolist()
            == expected
        )
    assert len(within(-28, 0)) <= active["mau"][1] <= len(within(-28, 0)) + active["dau"][1]
    assert active["wau"][45] == pytest.approx(len(within(39, 45)), rel=0.15)


@pytest.mark.parametrize(("plan", "total"), [(0, [0, 0, 0]), ([10, 0, 30], [10, 10, 40])])
def test_a_plan_replaces_the_forecast_of_signups(log, plan, total):
    run = sojourn.run(make_job(input={"user": "user_id"}, forecast={"signups": plan}), log)
    totals = frame(run, "totals")
    np.testing.assert_allclose(totals.groupby("horizon")["new"].sum(), total)
    assert totals["new"][0] == pytest.approx(total[0])


def test_a_users_own_amounts_count_as_far_as_they_are_credible():
    random = np.random.default_rng(0)
    level = random.gamma(4, 5, 2_000)
    user, period = np.nonzero(random.random((2_000, 20)) < 0.5)
    log = pa.table({"user": user, "time": period, "paid": random.gamma(2, level[user] / 2)})
    job = make_job(1, 1, input={"time_format": "number", "amount": "paid"})
    users = frame(sojourn.run(job, log), "users")
    guess, truth = users["revenue"] / users["p_active"], level[users["user_id"].astype(int)]
    own = log.to_pandas().groupby("user")["paid"].mean()[users["user_id"].astype(int)].to_numpy()
    assert np.mean((guess - truth) ** 2) < 0.92 * np.mean((own - truth) ** 2)
    assert guess.mean() == pytest.approx(20, rel=0.05)


def test_an_id_column_as_the_split_is_refused(log):
    job = make_job(input={"user": "user_id"}, forecast={"split": "user_id"})
    with pytest.raises(sojourn.ConfigError, match="coarser column"):
        sojourn.run(job, log)
