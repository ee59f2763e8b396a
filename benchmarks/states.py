"""The default forecast of spell and state logs, beside Kaplan-Meier and LightGBM.

    python benchmarks/states.py [--methods sojourn kaplan_meier lightgbm] [--logs NAME ...]

Each log has four cut-offs, evenly spaced from its middle to one horizon before its end. A forecast
sees only the rows that began before its cut-off, and none of their later ends. A method may also
be the path of a Python that has another release of sojourn.
"""

import argparse
import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from states_data import LOGS
from states_peers import boosted, kaplan_meier
from states_release import TABLES, forecast_tables

import sojourn
from sojourn.core.statistics import Statistics

CUTOFFS = 4
PEERS = {"kaplan_meier": kaplan_meier, "lightgbm": boosted}


class Task(NamedTuple):
    """One cut-off of one log."""

    job: dict
    rows: pd.DataFrame
    """What was known at `as_of`."""
    as_of: str
    states: list[str]
    ids: list[str]
    past: Statistics
    """The users of `ids`, who are those seen before `as_of`."""
    actual: np.ndarray
    """(users, horizon, states) whether each of them was in each state."""
    everyone: np.ndarray
    """(horizon, states) counts that include the users who came later."""


def read_users(job, rows, as_of):
    """The states, the users' ids and their statistics."""
    run = sojourn.summarize(job, rows, as_of=as_of)
    parts = list(run.summary.read_users())
    ids = [user for part in parts for user in part.user_id.to_pylist()]
    statistics = Statistics.concatenate([part.statistics for part in parts])
    return list(run.manifest.states), list(map(str, ids)), statistics


def known_at(rows, as_of):
    rows = rows[rows["time"] < as_of]
    return rows.assign(end=rows["end"].where(rows["end"] < as_of)) if "end" in rows else rows


def tasks(log, cutoffs=CUTOFFS):
    rows = log.rows()
    job = log.job(rows)
    all_states, all_ids, whole = read_users(job, rows, log.end)
    sequences = whole.sequences
    first, end = sequences.first.min(), sequences.end.max()
    state = np.full((len(all_ids), end - first), -1, np.int8)
    state[sequences.user, sequences.period - first] = sequences.states
    for cutoff in np.linspace((first + end) // 2, end - log.horizon, cutoffs).round().astype(int):
        as_of = str(sequences.clock.names(cutoff))
        known = known_at(rows, as_of)
        states, ids, past = read_users(job, known, as_of)
        future = state[:, cutoff - first :][:, : log.horizon, None]
        is_in = future == [all_states.index(name) for name in states]
        actual = is_in[pd.Index(all_ids).get_indexer(ids)]
        yield Task(job, known, as_of, states, ids, past, actual, is_in.sum(axis=0))


def tables_of_release(python, task):
    script = Path(__file__).with_name("states_release.py")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "job.json").write_text(json.dumps(task.job))
        task.rows.to_parquet(Path(folder, "rows.parquet"), index=False)
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        subprocess.run([python, script, folder, task.as_of], check=True, env=environment)
        return [pd.read_parquet(Path(folder, f"{name}.parquet")) for name in TABLES]


def forecast(task, method):
    """The default's chances for each known user, and its totals with new users."""
    if method == "sojourn":
        tables = forecast_tables(task.job, task.rows, task.as_of)
        users, totals = (table.to_pandas() for table in tables)
    else:
        users, totals = tables_of_release(method, task)
    users = users.astype({"user_id": str})
    by_state = [
        users.pivot(index="user_id", columns="horizon", values=f"p_{state}").loc[task.ids]
        for state in task.states
    ]
    totals = totals.pivot(index="horizon", columns="state", values="expected")[task.states]
    return np.stack(by_state, axis=2), totals.to_numpy()


def totals_error(expected, actual):
    return np.abs(expected - actual).sum() / actual.sum()


def score(task, method):
    """Log loss per user and period, and the errors of the known users' totals and of everyone's."""
    all_error = np.nan
    if method in PEERS:
        chances = PEERS[method](task.past, len(task.states), len(task.everyone))
    else:
        chances, totals = forecast(task, method)
        all_error = totals_error(totals, task.everyone)
    loss = -np.log(np.maximum(chances[task.actual], 1e-6)).mean()
    known_error = totals_error(chances.sum(axis=0), task.actual.sum(axis=0))
    return loss, known_error, all_error


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", default=["sojourn", *PEERS])
    parser.add_argument("--logs", nargs="+", default=[log.name for log in LOGS])
    arguments = parser.parse_args()
    print("| Log | Method | Log loss | Totals, known users | Totals, all |")
    print("|---" * 5 + "|")
    for log in (log for log in LOGS if log.name in arguments.logs):
        scores = [[score(task, method) for method in arguments.methods] for task in tasks(log)]
        for method, means in zip(arguments.methods, np.mean(scores, axis=0), strict=True):
            cells = "{:.4f} | {:.4f} | {:.4f}".format(*means).replace("nan", "")
            print(f"| {log.name} | {method} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
