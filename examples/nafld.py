"""Learn how ten conditions and death go with each other (Allen et al. 2018)."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

import sojourn

DATA = Path(__file__).parents[2] / "shared" / "data"


def job_and_events():
    """People are alive from day 0 until follow-up ends. An onset by day 0 is a starting state."""
    onsets, people = (csv.read_csv(DATA / f"nafld_{name}.csv") for name in ("events", "subjects"))
    follow_up = people.select(["id", "futime"])
    onsets = onsets.join(follow_up, "id").filter(pc.field("days") <= pc.field("futime"))
    ids, ending = people["id"].to_numpy(), np.where(people["status"], "dies", "lives")
    events = {
        "id": np.concatenate([onsets["id"], ids, ids]),
        "day": np.concatenate(
            [np.maximum(onsets["days"], 0), np.zeros_like(ids), people["futime"]]
        ),
        "event": [*onsets["event"].to_pylist(), *["lives"] * len(ids), *ending],
    }
    conditions = sorted(onsets["event"].unique().to_pylist())
    only_entered = {"activity": [], "timeout": 1, "timeout_from": []}
    job = {
        "input": {
            "user": "id",
            "time": "day",
            "event": "event",
            "time_format": "number",
            "follow_up": "last_event",
        },
        "states": only_entered | {"name": "life", "enter": {"lives": "alive", "dies": "dead"}},
        "variables": {
            condition.replace("/", "_").replace(" ", "_"): only_entered
            | {"enter": {condition: "yes"}, "initial": "no"}
            for condition in conditions
        },
        "model": {"period": "continuous", "family": "markov"},
        "forecast": {"horizon": 1826},
    }
    return job, pa.table(events)


def learn():
    run = sojourn.fit(sojourn.summarize(*job_and_events()))
    variables = run.model.network.variables
    return {
        variable.name: [variables[parent].name for parent in variable.parents]
        for variable in variables
    }


if __name__ == "__main__":
    for name, parents in learn().items():
        print(f"{name} <- {', '.join(parents) or 'nothing'}")
