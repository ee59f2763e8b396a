"""The default job on real activity logs, beside the paper's model, BG/BB and LightGBM."""

import time

import numpy as np
import pandas as pd

import sojourn

from accuracy_peers import by_bgbb, by_lightgbm
from measure import print_header, print_row
from tasks import ACTIVITY, example_job


def activity(job, as_of, steps):
    """The users known at `as_of`, and their activity before and after it."""
    source = job["input"]
    log = pd.read_csv(source["path"], dtype=str)
    when = pd.to_datetime(log[source["time"]], utc=True, format="ISO8601", errors="coerce")
    known = when.notna() & log[source["user"]].notna()
    unit = job["model"]["period"][0].upper()
    period = when[known].dt.tz_localize(None).dt.to_period(unit).astype("int64").to_numpy()
    user, names = pd.factorize(log[source["user"]][known])
    end = pd.Period(as_of, unit).ordinal - period.min()
    active = np.zeros((len(names), np.ptp(period) + 1), bool)
    active[user, period - period.min()] = True
    seen = active[:, :end].any(axis=1)
    return names[seen], active[seen, :end], active[seen, end : end + steps]


def by_sojourn(job, as_of, names, family):
    run = sojourn.run(job | {"model": job["model"] | {"family": family}}, as_of=as_of)
    users = run.table("users").to_pandas()
    return users.pivot(index="user_id", columns="horizon", values="p_active").loc[names].to_numpy()


def measure(job, as_of, steps):
    """For each method: log loss, error of the total, and seconds."""
    names, past, actual = activity(job, as_of, steps)
    for method in (
        lambda: by_sojourn(job, as_of, names, "auto"),
        lambda: by_sojourn(job, as_of, names, "mixture"),
        lambda: by_bgbb(past, steps),
        lambda: by_lightgbm(past, steps),
    ):
        began, chance = time.perf_counter(), method()
        seconds = time.perf_counter() - began
        error = np.abs(chance.sum(axis=0) - actual.sum(axis=0)).sum() / actual.sum()
        yield -np.log(np.where(actual, chance, 1 - chance)).mean(), error, seconds


def main():
    print_header("Log", "Period", "`as_of`", "sojourn", "Paper", "BG/BB", "LightGBM")
    results = []
    for name, period, steps, dates in ACTIVITY:
        for as_of in dates:
            results.append(list(measure(example_job(name, period, steps), as_of, steps)))
            print_row(
                name,
                period,
                as_of,
                *(f"{loss:.5f} / {error:.3f}" for loss, error, _ in results[-1]),
            )
    losses, errors, seconds = np.transpose(results)
    ratios = np.exp(np.log(losses / losses[-1]).mean(axis=1))
    print_row(
        "**All**",
        "",
        "",
        *(f"{a:.3f} / {b:.3f}" for a, b in zip(ratios, errors.mean(axis=1), strict=True)),
    )
    print_row("Median seconds", "", "", *(f"{it:.2f}" for it in np.median(seconds, axis=1)))


if __name__ == "__main__":
    main()
