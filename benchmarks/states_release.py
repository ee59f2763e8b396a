"""One forecast for `states.py`, by whichever release of sojourn this Python has.

    python states_release.py FOLDER AS_OF

It reads job.json and rows.parquet in the folder, and writes users.parquet and totals.parquet there.
"""

import json
import sys
from pathlib import Path

import pyarrow.parquet as pq

import sojourn

TABLES = "users", "totals"


def forecast_tables(job, rows, as_of):
    run = sojourn.forecast(sojourn.fit(sojourn.summarize(job, rows, as_of=as_of)))
    return [run.table(name) for name in TABLES]


if __name__ == "__main__":
    folder, as_of = Path(sys.argv[1]), sys.argv[2]
    job, rows = (
        json.loads((folder / "job.json").read_text()),
        pq.read_table(folder / "rows.parquet"),
    )
    for name, table in zip(TABLES, forecast_tables(job, rows, as_of), strict=True):
        pq.write_table(table, folder / f"{name}.parquet")
