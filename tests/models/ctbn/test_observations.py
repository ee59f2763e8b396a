"""From a log with several variables to each user's observations and conditional statistics."""

from collections import Counter
from itertools import pairwise

import numpy as np
import pytest

import sojourn
from sojourn.core.observations import ARRIVE, HOLD, JUMP, POINT
from sojourn.sessions.snapshot import Snapshot

from support import log_table, make_job

COLUMNS = ["user", "time", "plan", "mood"]


def summarize(rows, as_of=20, **mood):
    job = make_job(
        "continuous",
        input={"time_format": "number", "state": "plan"},
        states={"name": "plan", "parents": ["mood"]},
        variables={"mood": {"state": "mood", "parents": ["plan"]} | mood},
        engine={"buckets": 2},
    )
    return sojourn.summarize(job, log_table(rows, COLUMNS), as_of=as_of)


def observations(run):
    return Snapshot.of(run.work, run.job, run.summary.window).sample(10**6, 10**9).observations


def test_conditional_statistics_equal_a_naive_walk():
    random, rows, expected = np.random.default_rng(0), [], Counter()
    for user in range(30):
        start = random.uniform(0, 5)
        state, times = (
            {"plan": "a", "mood": "x"},
            [start, *np.sort(random.uniform(start, 20, 12)), 20],
        )
        rows.append((user, start, "a", "x"))
        for before, now in pairwise(times):
            name = random.choice(["plan", "mood"])
            new = random.choice(list({"plan": "abc", "mood": "xy"}[name]))
            for variable, parent in ("plan", "mood"), ("mood", "plan"):
                cell = str(user), variable, f"{parent}={state[parent]}", state[variable]
                expected[(*cell, state[variable])] += now - before
                if variable == name and new != state[name] and now < 20:
                    expected[(*cell, new)] += 1
            state[name] = new
            rows.append((user, now, *(new if it == name else None for it in state)))
    run = summarize(rows[::-1])
    found = {
        tuple(row.values())[:5]: row["counts"] + row["exposure"]
        for row in run.table("conditional_statistics").to_pylist()
    }
    assert found == pytest.approx(dict(expected))
    assert not run.manifest.rows.rejected


def test_jumps_at_one_instant_are_ordered_at_random():
    rows = [(user, time, *states) for user in range(400) for time, states in ((0, "ax"), (5, "by"))]
    seen = observations(summarize(rows))
    time, variable = seen.time.reshape(400, 4), seen.variable.reshape(400, 4)
    assert (time[:, 2] < time[:, 3]).all()
    np.testing.assert_allclose(time[:, 2:], 5)
    assert variable[:, 2].mean() == pytest.approx(0.5, abs=0.1)
    np.testing.assert_equal(observations(summarize(rows[::-1])).variable, seen.variable)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [(2, 0, HOLD), (6, 1, JUMP)]),
        ({"initial": "y"}, [(0, 1, HOLD), (2, 0, JUMP), (6, 1, JUMP)]),
        ({"observed": "visits"}, [(2, 0, POINT), (4, 0, POINT), (6, 1, POINT)]),
        (
            {"observed": "visits", "timed": ["y"]},
            [(2, 0, POINT), (4, 0, POINT), (6, 1, ARRIVE), (6, 1, POINT)],
        ),
    ],
)
def test_a_variable_is_hidden_until_it_is_seen(options, expected):
    rows = [("u", 1, "a", None), ("u", 3, None, "x"), ("u", 5, None, "x"), ("u", 7, None, "y")]
    seen = observations(summarize(rows, **options))
    own = seen.variable == 1
    assert list(zip(seen.time[own], seen.state[own], seen.kind[own], strict=True)) == expected
    assert seen.end.tolist() == [19]
