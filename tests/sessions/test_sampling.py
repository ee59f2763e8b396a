"""The stratified sample, against counts made from the log itself."""

import pickle

import numpy as np
import pandas as pd
import pytest

import sojourn
from sojourn.evaluation.candidates import Candidate, TrainingUsers
from sojourn.inference import passes
from sojourn.sessions import sampling
from sojourn.sessions.sampling import stratified_sample

from support import make_job

USERS, PERIODS, LIMIT = 40_000, 26, 3_000
NUMERIC = {"time_format": "number"}


@pytest.fixture(scope="module", autouse=True)
def small_pilot():
    """A pilot of a tenth of the users, which misses most rare ones as it would in a large log."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sampling, "_FEWEST_IN_PILOT", USERS // 10)
        yield


@pytest.fixture(scope="module")
def log():
    """Casual users, with 3 regulars, 5 large payers and 12 users in a small country."""
    random = np.random.default_rng(0)
    signup = random.integers(0, PERIODS, USERS)
    returning = np.repeat(np.arange(USERS), random.poisson(random.gamma(0.5, 1, USERS)))
    later = signup[returning] + 1 + random.exponential(8, len(returning)).astype(int)
    user = np.concatenate([np.arange(USERS), returning, np.repeat(np.arange(3), PERIODS)])
    time = np.concatenate([signup, later, np.tile(np.arange(PERIODS), 3)])
    kind = np.select([user < 3, user < 8, user < 20], ["regular", "large", "abroad"], "casual")
    rows = {
        "user": user,
        "time": time,
        "amount": np.where(kind == "large", 10_000.0, 20.0),
        "country": np.where(kind == "abroad", "IS", "US"),
        "kind": kind,
        "number": user * 1.0,
    }
    return pd.DataFrame(rows).query(f"time < {PERIODS}")


def summarized(log, buckets=4, **source):
    job = make_job(
        1,
        input=NUMERIC | {"amount": "amount"} | source,
        model={"features": ["kind", "number"]},
        forecast={"split": "country"},
        engine={"buckets": buckets},
    )
    return sojourn.summarize(job, log, as_of=PERIODS)


@pytest.fixture(scope="module")
def run(log):
    return summarized(log)


def draw(run, users=LIMIT, periods=np.inf, snapshot=None, **options):
    counts = np.array(run.summary.counts)
    return stratified_sample(snapshot or run.snapshot, users, periods, counts, **options)


def weighted_active(sample):
    past = sample.sequences
    return np.bincount(past.period, sample.weights[past.user] * (past.days > 0), PERIODS)


def assert_same(first, second):
    np.testing.assert_array_equal(first.key, second.key)
    np.testing.assert_array_equal(first.weights, second.weights)
    np.testing.assert_array_equal(first.sequences.states, second.sequences.states)


@pytest.mark.parametrize(("users", "periods"), [(LIMIT, np.inf), (USERS, 30_000), (20, 10**6)])
def test_the_sample_fills_its_limits_in_key_order(run, users, periods):
    sample = draw(run, users, periods)
    assert 0.9 < max(len(sample) / users, len(sample.sequences.states) / periods) <= 1
    assert (sample.key[1:] > sample.key[:-1]).all()
    assert (sample.weight >= 1).all()


@pytest.mark.parametrize("shift", [0, 10**6, 2 * 10**6])
def test_rare_users_are_all_taken_and_totals_match_whatever_the_ids(log, shift):
    sample = draw(summarized(log.assign(user=log["user"] + shift)), split=("country",))
    for kind, count in {"regular": 3, "large": 5, "abroad": 12}.items():
        assert sample.weight[sample.features["kind"] == kind].tolist() == [1] * count
    active = log.groupby("time")["user"].nunique()
    signups = np.bincount(log.groupby("user")["time"].min())
    # A simple random sample of this size has a standard error of 7% to 9% in each period, and the
    # ridge of the calibration leaves a little of that.
    np.testing.assert_allclose(weighted_active(sample), active, rtol=0.01)
    np.testing.assert_allclose(np.bincount(sample.sequences.first, sample.weight), signups, 0.02)

    # No stratum knows a user's number, so only unbiased weights give its mean.
    error = USERS / np.sqrt(12) * np.sqrt((sample.weight**2).sum()) / USERS
    mean = np.average(sample.features["number"], weights=sample.weight)
    assert mean == pytest.approx(USERS / 2, abs=4 * error)


def test_active_users_are_likelier_to_be_taken_than_long_silent_ones(run, log):
    last = log.groupby("user")["time"].max()
    is_taken = last.index.isin(draw(run).features["number"])
    assert is_taken[last >= PERIODS - 2].mean() > 1.5 * is_taken[last < PERIODS // 2].mean()


def test_every_user_who_made_a_rare_move_is_taken():
    user = np.arange(USERS)
    second = np.select([user < 20, user % 3 == 0], ["enterprise", "cancelled"], "paid")
    rows = {
        "user": np.tile(user, 2),
        "time": np.append(user % 5, user % 5 + 1 + user % 4),
        "plan": np.append(np.full(USERS, "paid"), second),
    }
    job = make_job(1, input=NUMERIC | {"state": "plan"})
    run = sojourn.summarize(job, pd.DataFrame(rows), as_of=10)
    sample, index = draw(run), run.summary.states.index
    moves = sample.counts[:, index("paid")]
    assert sample.weight[moves[:, index("enterprise")] > 0].tolist() == [1] * 20
    cancelled = sample.weight @ moves[:, index("cancelled")]
    assert cancelled == pytest.approx((second == "cancelled").sum(), rel=0.01)


@pytest.mark.parametrize(("buckets", "threads"), [(1, 1), (32, 2)])
def test_buckets_and_threads_change_nothing(run, log, buckets, threads):
    other = draw(summarized(log, buckets), split=("country",), threads=threads)
    assert_same(other, draw(run, split=("country",), threads=1))


def test_the_pass_can_be_sent_to_a_cluster(run, monkeypatch):
    expected = draw(run)
    monkeypatch.setattr(
        sampling, "fold", lambda *arguments: passes.fold(*pickle.loads(pickle.dumps(arguments)))
    )
    assert_same(draw(run), expected)


def test_later_events_do_not_reach_the_sample_of_an_earlier_date(run, log):
    larger = log.assign(amount=log["amount"].where(log["time"] < 20, 1e6))
    changed = summarized(larger)
    assert_same(
        draw(changed, snapshot=changed.snapshot.at(20)), draw(run, snapshot=run.snapshot.at(20))
    )


def test_totals_match_around_an_outage(log):
    sample = draw(summarized(log, outages=[[10, 11]]))
    observed = np.setdiff1d(np.arange(PERIODS), sample.sequences.unobserved)
    assert len(observed) < PERIODS
    active = log.groupby("time")["user"].nunique().to_numpy()
    np.testing.assert_allclose(weighted_active(sample)[observed], active[observed], rtol=0.01)


def test_no_move_into_or_out_of_an_outage_is_counted(log):
    statistics = summarized(log, outages=[[10, 12]]).statistics
    active = pd.crosstab(log["user"], log["time"]).to_numpy() > 0
    joined = active.cumsum(axis=1) > 0
    known = [period for period in range(1, PERIODS) if period not in (10, 11, 12)]
    stayed = sum((active[:, period - 1] & active[:, period]).sum() for period in known)
    assert statistics.counts[:, 0, 0].sum() == stayed
    assert statistics.counts.sum() == sum(joined[:, period - 1].sum() for period in known)


def test_a_snapshot_within_the_limits_gives_its_first_users_unweighted(run, log):
    periods = (PERIODS - log.groupby("user")["time"].min()).sum()
    sample = draw(run, USERS, periods)
    assert sample.weight is None
    assert len(sample) == USERS
    assert_same(sample, run.snapshot.sample(USERS, periods))
    assert len(draw(run, USERS - 1, periods)) < USERS


def test_a_held_snapshot_gives_its_first_users_unweighted(run):
    sample = draw(run, 100, snapshot=run.snapshot.subset(500, np.inf))
    assert_same(sample, run.snapshot.sample(100, np.inf))
    assert sample.weight is None


def test_buckets_with_no_users_do_no_harm(log):
    sample = draw(summarized(log.query("user < 30"), buckets=64), users=25, split=("country",))
    assert 0 < len(sample) <= 25


@pytest.mark.parametrize(("family", "is_weighted"), [("drift", True), ("mixture", False)])
def test_only_families_that_learn_from_sequences_get_weights(family, is_weighted):
    log = pd.DataFrame({"user": np.arange(70_000), "time": np.arange(70_000) % 4})
    run = sojourn.summarize(make_job(1, input=NUMERIC), log)
    users = TrainingUsers.of_summary(run.snapshot, run.summary, threads=1)
    sample = Candidate.plain(family, family, 1).training(users).sample
    assert (sample.weight is not None) == is_weighted
