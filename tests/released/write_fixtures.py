"""Write the files of a release that later ones must open, using the manual's names alone.

    python tests/released/write_fixtures.py tests/released/version_1

Run it once for each new version of a stored format, with that release installed. The files in
`version_1` are from commit 3eec311, and are never written again.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import sojourn

ROOT = "{root}"
"""Stands for the folder that holds the fixtures, wherever a stored file names it."""

LOG = {"path": "events", "user": "user_id", "time": "time"}
SUBSCRIPTIONS = {"enter": {"subscribe": "paid", "cancel": "free"}, "active": "free"}
NIGHTS = "2024-07-01", "2024-07-15", "2024-09-02"


def model_job(period, family, *, states=False, horizon=3, **model):
    job = {
        "input": LOG | ({"event": "event"} if states else {}),
        "model": {"period": period, "family": family, **model},
        "forecast": {"horizon": horizon},
    }
    return job | ({"states": SUBSCRIPTIONS} if states else {})


MODEL_JOBS = {
    "markov": model_job("week", "markov", features=["country"]),
    "dirichlet": model_job("week", "dirichlet", states=True),
    "mixture": model_job("week", "mixture", states=True, features=["country"]),
    "segments": model_job("week", "mixture", segments=2),
    "continuous": model_job("continuous", "mixture", horizon=["7d"]),
    "drift": model_job("day", "drift", features=["country"]),
    "drift_seasons": model_job("month", "drift"),
    "renewal": model_job("day", "renewal", states=True, features=["country"]),
    "renewal_seasons": model_job("month", "renewal", states=True),
    "network": {
        "input": LOG | {"path": "network.parquet", "state": "plan"},
        "variables": {"engagement": {"state": "engagement"}},
        "model": {"period": "continuous"},
        "forecast": {"horizon": ["30d"]},
    },
}
for name in "drift_seasons", "renewal_seasons":
    MODEL_JOBS[name]["input"] = MODEL_JOBS[name]["input"] | {"path": "years.parquet"}

NIGHTLY_JOB = {
    "input": LOG | {"path": "arrived", "amount": "amount"},
    "model": {"period": "week", "features": ["country"], "refit_every": 4},
    "forecast": {"horizon": 4, "split": "country"},
    "output": {"path": "out"},
}


def rooted(job, root):
    """The job, with each of its paths inside `root`."""
    return {
        name: section | {"path": f"{root}/{section['path']}"} if "path" in section else section
        for name, section in job.items()
    }


def write_logs(root):
    events = sojourn.simulate(users=150, days=245, seed=1)
    prices = pc.if_else(pc.equal(events["event"], "subscribe"), 9.5, 0.0)
    events = events.append_column("amount", prices)
    (root / "events").mkdir()
    for night in NIGHTS:
        before = pc.less(events["time"], pa.scalar(night).cast(events["time"].type))
        pq.write_table(events.filter(before), root / "events" / f"{night}.parquet")
        events = events.filter(pc.invert(before))
    pq.write_table(sojourn.simulate(users=60, days=800, seed=2), root / "years.parquet")
    pq.write_table(sojourn.simulate(60, 200, 3, network=True), root / "network.parquet")


def write_models(root):
    (root / "models").mkdir()
    for name, job in MODEL_JOBS.items():
        run = sojourn.forecast(sojourn.fit(sojourn.summarize(rooted(job, root))))
        shutil.copy(f"{run.folder}/model.json", root / "models" / f"{name}.json")
        pq.write_table(run.table("users"), root / "models" / f"{name}.parquet")
    network = sojourn.ctbn.learn(rooted(MODEL_JOBS["network"], root))
    paths = sojourn.ctbn.simulate(network, users=5, horizon=50)
    (root / "models" / "network_file.json").write_text(json.dumps(network))
    pq.write_table(paths, root / "models" / "network_file.parquet")


def write_output(root):
    """Two nights, so that the history has two layers and a forecast has been graded."""
    (root / "arrived").mkdir()
    for night in NIGHTS[:2]:
        shutil.copy(root / "events" / f"{night}.parquet", root / "arrived")
        sojourn.run(rooted(NIGHTLY_JOB, root), as_of=night)
    shutil.rmtree(root / "arrived")
    for report in root.glob("out/runs/*/report.html"):
        report.unlink()
    for record in root.glob("out/**/*.json"):
        record.write_text(record.read_text().replace(str(root), ROOT))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for write in write_logs, write_models, write_output:
            write(Path(scratch))
        shutil.copytree(scratch, sys.argv[1])
