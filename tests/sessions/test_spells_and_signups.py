"""Spells, signups, amounts and filters, and the sequences that are replayed from the history."""

from datetime import date

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sojourn
from sojourn.sessions.snapshot import Snapshot

from support import example_job, log_table, make_job

SPELLS = st.lists(
    st.tuples(
        st.sampled_from("uv"),
        st.integers(0, 11),
        st.none() | st.integers(0, 9),
        st.sampled_from(["a", "b"]),
    ),
    min_size=1,
    max_size=9,
)


def replayed(run):
    """Each user's (states, days, amounts), period by period."""
    replay, found = Snapshot.of(run.work, run.job, run.summary.window), {}
    for users in (it for bucket in range(replay.buckets) for it in replay.users(bucket)):
        for index, user in enumerate(users.user_id.to_pylist()):
            own = users.statistics.sequences[[index]]
            states = [run.manifest.states[state] for state in own.states]
            found[user] = (
                states,
                own.days.tolist(),
                own.amounts is not None and own.amounts.tolist(),
            )
    return found


def from_text(tmp_path, text, as_of, period="month", users=None, **source):
    (tmp_path / "log.csv").write_text(text)
    job = make_job(period, input={"path": str(tmp_path / "log.csv")} | source)
    return sojourn.summarize(job | ({"users": users} if users else {}), as_of=as_of)


@settings(max_examples=40)
@given(SPELLS)
def test_the_spell_that_began_last_is_in_force(spells):
    rows = [
        (user, start, None if span is None else start + span, it)
        for user, start, span, it in spells
    ]
    job = make_job(1, input={"time_format": "number", "end": "end", "state": "state"})
    run = sojourn.summarize(job, log_table(rows, ["user", "time", "end", "state"]), as_of=14)
    ended = {(user, start, it) for user, start, end, it in rows if end is not None and end < 14}
    known = [(*row[:2], None, row[3]) if (row[2] or 0) >= 14 else row for row in rows]
    known = [row for row in known if row[2] is not None or (*row[:2], row[3]) not in ended]
    for user, (states, _, _) in replayed(run).items():
        own = [
            (start, it, 99 if end is None else end) for who, start, end, it in known if who == user
        ]
        expected = [
            max((it for it in own if it[0] <= time < it[2]), default=(0, "inactive"))[1]
            for time in range(min(own)[0], 14)
        ]
        assert states == expected


def test_spells_as_billing_systems_list_them(tmp_path):
    run = from_text(
        tmp_path,
        "user,time,end\ntwice,2024-01-10,\ntwice,2024-01-10,2024-03-10\nopen,2024-02-01,9999-12-31\n"
        "union,2024-01-05,2024-03-05\nunion,2024-02-05,2024-04-05\nunion,2024-01-20,2024-01-25\n"
        "whole,2024-01-01,2024-01-31\nwhole,2024-02-01,2024-02-29\nwhole,2024-04-01,2024-04-30\n"
        "later,2024-03-01,2025-03-01\nbad,2024-03-01,2024-02-01\nbad,2024-03-01,soon\n",
        "2024-05-01",
        end="end",
    )
    active = {user: [it == "active" for it in found[0]] for user, found in replayed(run).items()}
    assert active == {
        "twice": [1, 1, 0, 0],
        "open": [1, 1, 1],
        "union": [1, 1, 1, 0],
        "whole": [1, 1, 0, 1],
        "later": [1, 1],
    }
    assert run.manifest.rows.rejected == {"ends before it starts": 1, "unreadable end": 1}
    assert run.manifest.rows.used == 10


def test_signups_before_the_log_are_no_new_cohort_and_everyone_is_scored(tmp_path):
    (tmp_path / "users.csv").write_text(
        "user,joined\nold,2020-06-01\nmute,2020-07-01\nnew,2024-02-20\nsoon,2024-09-01\nblank,\n"
    )
    log = "user,time\nfirst,2024-01-02\nold,2024-02-10\nnew,2024-03-01\nblank,2024-03-31\n"
    users = {"path": str(tmp_path / "users.csv"), "signup": "joined"}
    run = from_text(tmp_path, log, None, users=users)
    active = {user: [it == "active" for it in found[0]] for user, found in replayed(run).items()}
    assert active == {
        "first": [1, 0, 0],
        "old": [0, 1, 0],
        "mute": [0, 0, 0],
        "new": [0, 1],
        "blank": [1],
    }
    run = sojourn.forecast(sojourn.fit(run))
    sizes = {row["cohort"]: row["users"] for row in run.table("cohorts").to_pylist()}
    assert sizes == {None: 2} | {date(2024, month, 1): 1 for month in (1, 2, 3)}
    assert set(run.table("users")["user_id"].to_pylist()) == set(active)


def test_days_are_distinct_and_amounts_are_deduplicated_only_by_id(tmp_path):
    log = (
        "user;time;paid;order\n"
        'a;2024-01-02 08:00;"1.200,50 €";7\na;2024-01-02 08:00;"1.200,50 €";7\n'
        "a;2024-01-02 09:00;1,5;\na;2024-01-09;1,5;\na;2024-03-01;;8\na;2024-03-02;free;9\n"
    )
    _, days, amounts = replayed(from_text(tmp_path, log, "2024-04", amount="paid"))["a"]
    assert (days, amounts) == ([2, 0, 1], [2404, 0, 0])
    run = from_text(tmp_path, log, "2024-04", amount="paid", event_id="order")
    assert replayed(run)["a"][2] == [1203.5, 0, 0]
    assert run.manifest.rows.rejected == {"unreadable amount": 1}


@pytest.mark.parametrize(("per", "amounts"), [("row", [10, 5, 0, 0]), ("period", [10, 15, 5, 5])])
def test_a_spells_amount_is_per_row_or_per_period(tmp_path, per, amounts):
    log = "user,time,end,price\na,2024-01-10,2024-03-10,10\na,2024-02-10,,5\n"
    run = from_text(tmp_path, log, "2024-05", end="end", amount="price", amount_per=per)
    assert replayed(run)["a"][2] == amounts


def test_the_valid_invoices_run_as_spells():
    run = sojourn.summarize(example_job("saas_invoices"), as_of="2016-06-14")
    assert (run.manifest.rows.read, run.manifest.rows.ignored) == (3_777, 3_777 - 2_377)


def test_a_sample_is_the_same_for_any_buckets_and_can_be_wound_back():
    log, samples = sojourn.simulate(users=500, days=200), []
    for buckets, as_of in (1, "2024-07"), (8, "2024-07"), (1, "2024-04"):
        job = make_job(input={"user": "user_id"}, engine={"buckets": buckets})
        run = sojourn.summarize(job, log, as_of=as_of)
        replay = Snapshot.of(run.work, run.job, run.summary.window)
        samples.append((replay.sample(100, 10**6), replay, run))
    np.testing.assert_equal(vars(samples[0][0].sequences), vars(samples[1][0].sequences))
    wound_back = samples[1][1].at(int(run.summary.window.end)).sample(10**6, 10**6)
    then = replay.sample(10**6, 10**6)
    for name in ("counts", "exposure", "state", "key"):
        np.testing.assert_equal(getattr(wound_back, name), getattr(then, name))
