"""`sojourn summarize` beside DuckDB and Polars, as whole processes, with their results compared."""

import argparse
import shutil
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sojourn.core.job_file import load_job
from sojourn.pipelines.ledger import resume

from logs import AS_OF, event_log
from measure import DATA, SOJOURN, compare, print_header, print_row, run_once

TASKS = {
    "states": 'state = "state"\n[model]\nperiod = "continuous"',
    "weekly": '[model]\nperiod = "week"',
}
PEERS = Path(__file__).with_name("summarize_peers.py")


def write_job(log, task):
    job = DATA / "job.toml"
    job.write_text(
        f'[input]\npath = "{log.name}"\nuser = "user"\ntime = "time"\n{TASKS[task]}\n'
        '[forecast]\nhorizon = 13\n[output]\npath = "out"\n'
    )
    return job


def agrees(ours, output):
    theirs = pq.read_table(output)
    theirs = theirs.append_column("user_id", theirs["user"].cast(pa.string())).sort_by("user_id")
    return len(ours) == len(theirs) and all(
        np.allclose(ours[name], theirs[name]) for name in theirs.column_names if ":" in name
    )


def measure(events, task, order, ids, repeats):
    log = event_log(events, events // 20, order, ids)
    job = write_job(log, task)
    outputs = {peer: DATA / f"{peer}.parquet" for peer in ("duckdb", "polars")}
    commands = {"sojourn": [*SOJOURN, "summarize", job, "--as-of", AS_OF]} | {
        peer: [sys.executable, PEERS, peer, task, log, AS_OF, output]
        for peer, output in outputs.items()
    }

    def reset():
        shutil.rmtree(DATA / "out", ignore_errors=True)
        for path in log.iterdir():
            path.read_bytes()  # Everyone finds the input in the page cache.

    run_once(commands["sojourn"])  # Compiles the kernels.
    results = compare(commands, repeats, reset)
    run_once(commands["sojourn"])
    ours = resume(load_job(job), AS_OF).table("statistics").sort_by("user_id")
    print_row(
        f"{events / 1e6:g}M, {order} order, {ids} ids",
        task,
        *(f"{seconds:.2f} s, {peak:,.0f} MB" for seconds, peak in results.values()),
        *(f"{results[peer][0] / results['sojourn'][0]:.2f}x" for peer in outputs),
        "yes" if all(agrees(ours, output) for output in outputs.values()) else "NO",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=float, nargs="+", default=[20e6, 100e6])
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--order", choices=["time", "random"], default="time")
    parser.add_argument("--ids", choices=["int", "uuid"], default="int")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print_header("Log", "Task", "sojourn", "DuckDB", "Polars", "v DuckDB", "v Polars", "Equal")
    for events in options.events:
        for task in options.tasks:
            measure(int(events), task, options.order, options.ids, options.repeats)


if __name__ == "__main__":
    main()
