"""What several test modules need."""

import os
import tomllib
from pathlib import Path

import pyarrow as pa
import pytest

ROOT = Path(__file__).parents[1]


def shared(name):
    """The path of a real data set. They are not ours to ship, so tests skip without them."""
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"../shared/data/{name} is absent")
    return path


def make_job(period="month", horizon=3, **sections):
    """A job on the columns `user` and `time`, with keys added by section."""
    job = {
        "input": {"user": "user", "time": "time"},
        "model": {"period": period},
        "forecast": {"horizon": horizon},
    }
    return {name: job.get(name, {}) | sections.get(name, {}) for name in job | sections}


def example_job(name, **sections):
    """A job of `examples/`, with no output folder and with keys added by section."""
    job = tomllib.loads((ROOT / "examples" / f"{name}.toml").read_text())
    job["input"]["path"] = str(shared(Path(job["input"]["path"]).name))
    del job["output"]
    return {key: job.get(key, {}) | sections.get(key, {}) for key in job | sections}


def log_table(rows, columns=("user", "time", "label")):
    return pa.table(dict(zip(columns, map(list, zip(*rows, strict=True)), strict=False)))


def statistics_by_user(run):
    """In the layout of `naive`: zeros left out."""
    users = {}
    for row in run.table("statistics").to_pylist():
        named = [(*name.split(":"), value) for name, value in row.items() if ":" in name and value]
        users[row["user_id"]] = {
            "state": row["state"],
            "counts": {tuple(move.split(">")): n for kind, move, n in named if kind == "counts"},
            "exposure": {state: time for kind, state, time in named if kind == "exposure"},
        }
    return users


def require(present, reason):
    """Skip without a server, except in CI, which must have them all."""
    if not present:
        (pytest.fail if os.environ.get("SOJOURN_REQUIRE_SERVICES") else pytest.skip)(reason)
