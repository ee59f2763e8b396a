"""The state logs of `states.py`, as samples with sequences."""

import tomllib
from pathlib import Path

import numpy as np
import pyarrow as pa

import sojourn

ROOT = Path(__file__).parents[1]
START = np.datetime64("2021-01-01")
EVERYONE = 10**6, 10**8


def subscription_log(users, days, seed):
    """A 14-day trial, then monthly or annual renewals, lapses and returns.

    Hazards are complementary log-log in a gamma frailty and a hidden satisfaction that wanders,
    with refunds, failed payments and a January rush: none of it is the renewal family's own form.
    """
    random = np.random.default_rng(seed)
    signup = (days * random.random(users) ** 0.85).astype(int)
    annual, channel = random.random(users) < 0.35, random.integers(3, size=users)
    frailty = random.gamma(1.5, 1 / 1.5, users) * np.array([0.7, 1.0, 1.6])[channel]
    mood, state, since = random.normal(size=users), np.full(users, -1), signup.copy()
    rows = []
    for day in range(days):
        date, began = START + day, START + since
        month, first = date.astype("M8[M]"), began.astype("M8[M]")
        months, spent = (month - first).astype(int), day - since
        due = np.minimum(month + (began - first), (month + 1).astype("M8[D]") - 1) == date
        mood += -mood / 300 + random.normal(0, (2 / 300) ** 0.5, users)
        risk = frailty * np.exp(-0.6 * mood)
        renewal = np.where(annual, 0.45 * (months % 12 == 0), 0.07 + 0.12 * (months == 1))
        churn = risk * (renewal * due * (months > 0) + 0.002 * (spent < 8)) + 0.00005
        rush = 2.5 if month.astype(int) % 12 == 0 else 1
        comeback = rush * 0.004 * np.exp(0.5 * mood) / (1 + np.maximum(spent, 0) / 40)
        hazard = np.select(
            [state == 0, state == 1, state == 2],
            [np.where(spent == 14, 0.6, 0.01) * risk, churn, comeback],
        )
        happens = random.random(users) < -np.expm1(-hazard)
        new = np.select(
            [signup == day, happens & (state == 2), happens, (state == 0) & (spent == 14)],
            [0, 1, 2, 1],
            state,
        )
        moved = np.flatnonzero(new != state)
        rows.append(np.stack([moved, np.full(len(moved), day), new[moved]]))
        state, since[moved] = new, day
    user, day, state = np.hstack(rows)
    return pa.table(
        {
            "user": user,
            "time": (START + day).astype("M8[s]") + 43_200,
            "state": np.array(["trial", "paid", "lapsed"])[state],
            "plan": np.where(annual, "annual", "monthly")[user],
            "channel": np.array(["search", "social", "ads"])[channel[user]],
        }
    )


def replay(job, log=None, as_of=None):
    """A snapshot of all the users of a job, its states, and its model's options."""
    run = sojourn.summarize(job, log, as_of=as_of)
    return run.snapshot.subset(*EVERYONE), tuple(run.manifest.states), run.job.model


def example(path, **model):
    job = tomllib.loads((ROOT / path).read_text())
    job["input"]["path"] = str((ROOT / path).parent / job["input"]["path"])
    del job["output"]
    return job | {"model": job["model"] | model}


def subscriptions(period, users, features=("plan", "channel")):
    job = {
        "input": {"user": "user", "time": "time", "state": "state"},
        "model": {"period": period, "features": features},
        "forecast": {"horizon": 1},
    }
    return replay(job, subscription_log(users, 1461, seed=0), "2025-01-01")


def demo(period):
    job = example("src/sojourn/cli/demo.toml", period=period)
    del job["input"]["path"]
    return replay(job, sojourn.simulate(10_000))


# Each has a loader, a horizon, and cut-offs as periods before the end of the log.
LOGS = {
    "mvad": (lambda: replay(example("examples/mvad.toml")), 12, (48, 42, 36, 30, 24, 12)),
    "subscriptions, month": (lambda: subscriptions("month", 10_000), 12, (24, 12)),
    "subscriptions, month, no plan": (lambda: subscriptions("month", 10_000, ()), 12, (12,)),
    "subscriptions, week": (lambda: subscriptions("week", 10_000), 26, (78, 26)),
    "subscriptions, day": (lambda: subscriptions("day", 4_000), 90, (90,)),
    "demo, month": (lambda: demo("month"), 6, (12, 6)),
    "demo, week": (lambda: demo("week"), 13, (39, 13)),
    "saas_invoices": (
        lambda: replay(example("examples/saas_invoices.toml"), as_of="2016-06-14"),
        12,
        (36, 24, 12),
    ),
}
