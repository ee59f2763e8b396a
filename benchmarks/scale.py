"""`sojourn run` on many users with features, and on many states, as whole processes."""

import argparse
import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.special import expit

from measure import DATA, SHARED, SOJOURN, print_header, print_row, run_once

WEEKS, FILE_USERS = 12, 1_000_000
NUMBERS = [f"x{index}" for index in range(6)]
CATEGORIES = {"country": ["BR", "DE", "IN", "SE", "US"], "plan": ["free", "family", "solo"]}


def customers(users):
    """A job on weekly activity that depends on 8 features, which are in a users table."""
    folder = DATA / f"customers-{users}"
    if not (folder / "_SUCCESS").exists():
        for first in range(0, users, FILE_USERS):
            tables = simulate(np.arange(first, min(first + FILE_USERS, users)))
            for name, columns in tables.items():
                (folder / name).mkdir(parents=True, exist_ok=True)
                pq.write_table(pa.table(columns), folder / name / f"part-{first}.parquet")
        (folder / "_SUCCESS").touch()
    return (
        f'[input]\npath = "{folder.name}/events"\nuser = "user"\ntime = "week"\n'
        f'time_format = "number"\n[users]\npath = "{folder.name}/users"\n'
        f"features = {json.dumps([*NUMBERS, *CATEGORIES])}\n"
        "[forecast]\nhorizon = 13\nuser_horizons = [13]\n[model]\nperiod = 1\n"
    )


def simulate(ids):
    random, size = np.random.default_rng(ids[0]), len(ids)
    features = {name: random.normal(size=size) for name in NUMBERS}
    level = sum(0.1 * (index - 2) * it for index, it in enumerate(features.values()))
    for name, labels in CATEGORIES.items():
        codes = random.integers(len(labels), size=size)
        features[name], level = pa.array(labels).take(codes), level + 0.15 * codes
    # The chance of being active, after a silent week and after an active one.
    means = expit(level + np.array([[-2.5], [-0.5]]))
    chances = random.beta(3 * means, 3 * (1 - means))
    signup, active = random.integers(WEEKS // 2, size=size), np.zeros((WEEKS + 1, size), bool)
    for week in range(WEEKS):
        returns = random.random(size) < np.where(active[week - 1], chances[1], chances[0])
        active[week] = (week == signup) | (week > signup) & returns
    week, user = np.nonzero(active)
    return {"events": {"user": ids[user], "week": week}, "users": {"user": ids} | features}


def msnbc():
    return (
        f'[input]\npath = "{SHARED.as_posix()}/data/msnbc.csv.gz"\nuser = "user_id"\n'
        'time = "step"\nstate = "category"\ntime_format = "number"\nfollow_up = "last_event"\n'
        "[forecast]\nhorizon = 3\n[model]\nperiod = 1\n"
    )


def measure(name, job, family="mixture", segments=1):
    """`job` ends in its [model] section, which is completed here."""
    path, output = DATA / "scale.toml", DATA / "scale-out"
    model = f'family = "{family}"\nsegments = {segments}'
    path.write_text(f'{job}{model}\n[output]\npath = "{output.name}"\n')
    shutil.rmtree(output, ignore_errors=True)
    seconds, peak = run_once([*SOJOURN, "run", path])
    run = output / json.loads((output / "latest.json").read_text())["run"]
    manifest, saved = (json.loads((run / f"{it}.json").read_text()) for it in ("manifest", "model"))
    stages = [manifest["stages"][stage]["seconds"] for stage in ("summarize", "fit", "forecast")]
    print_row(
        f"{name}, {family}" + f", {segments} segments" * (segments > 1),
        f"{manifest['users']:,}",
        *(f"{it:.1f} s" for it in (*stages, seconds)),
        f"{peak:,.0f} MB",
        f"{saved['log_likelihood']:,.1f}",
    )
    shutil.rmtree(output)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--users", type=float, default=10e6)
    parser.add_argument("--only", choices=["features", "states"])
    options = parser.parse_args()
    DATA.mkdir(exist_ok=True)
    print_header(
        "Job", "Users", "Summarize", "Fit", "Forecast", "Whole run", "Peak", "Log-likelihood"
    )
    if options.only != "states":
        measure("8 features", customers(int(options.users)))
    if options.only != "features":
        for model in ("mixture", 1), ("dirichlet", 1), ("mixture", 3):
            measure("msnbc, 17 states", msnbc(), *model)


if __name__ == "__main__":
    main()
