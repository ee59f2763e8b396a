"""`sojourn summarize` beside DuckDB and Polars, as whole processes, with their results compared."""

import argparse
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sojourn.pipelines.ledger import resume
from sojourn.storage.job_file import load_job

from logs import AS_OF, Log, write_job
from measure import DATA, SOJOURN, clear_output, compare, print_header, print_row, run_once

M = 1_000_000
TASKS = {"states": ('period = "continuous"', 'state = "state"'), "weekly": ('period = "week"', "")}
CASES = {
    "Parquet, 20M": (Log(20 * M), "states"),
    "Parquet, 20M, weekly activity": (Log(20 * M), "weekly"),
    "Parquet, 100M": (Log(100 * M), "states"),
    "CSV, 20M": (Log(20 * M, format="csv"), "states"),
    "JSON Lines, 20M": (Log(20 * M, format="jsonl"), "states"),
    "One gzip CSV, 20M": (Log(20 * M, format="csv.gz", files=1), "states"),
    "5,000 Parquet files, 20M": (Log(20 * M, files=5_000), "states"),
    "5,000 gzip CSV files, 20M": (Log(20 * M, format="csv.gz", files=5_000), "states"),
    "UUIDs, shuffled, 20M": (Log(20 * M, ids="uuid", shuffled=True), "states"),
    "Ten users make half, 20M": (Log(20 * M, heavy=True), "states"),
    "Parquet, 20,000": (Log(20_000), "states"),
}
PEERS = Path(__file__).with_name("summarize_peers.py")


def agrees(ours, output):
    theirs = pq.read_table(output)
    theirs = theirs.append_column("user_id", theirs["user"].cast(pa.string())).sort_by("user_id")
    return len(ours) == len(theirs) and all(
        np.allclose(ours[name], theirs[name]) for name in theirs.column_names if ":" in name
    )


def measure(name, log, task, peers, repeats):
    job, files = write_job(log, *TASKS[task]), f"{log.folder}/*.{log.format}"
    outputs = {peer: DATA / f"{peer}.parquet" for peer in peers}
    commands = {"sojourn": [*SOJOURN, "summarize", job, "--as-of", AS_OF]} | {
        peer: [sys.executable, PEERS, peer, task, files, AS_OF, output]
        for peer, output in outputs.items()
    }
    clear_output()
    run_once(commands["sojourn"])  # Compiles the kernels, and puts the input in the page cache.
    ours = resume(load_job(job), AS_OF).table("statistics").sort_by("user_id")
    results = compare(commands, repeats, clear_output)
    print_row(
        name,
        *(f"{seconds:.2f} s, {peak:,.0f} MB" for seconds, peak in results.values()),
        f"{min(results[peer][0] for peer in peers) / results['sojourn'][0]:.2f}x",
        "yes" if all(agrees(ours, output) for output in outputs.values()) else "NO",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="parts of the names of cases")
    parser.add_argument("--peers", nargs="+", default=["duckdb"], help="and polars")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    print_header("Input", "sojourn", *options.peers, "v the faster", "Equal")
    for name, case in CASES.items():
        if not options.only or any(part in name for part in options.only):
            measure(name, *case, options.peers, options.repeats)


if __name__ == "__main__":
    main()
