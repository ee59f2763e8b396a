"""Large synthetic logs, written once and kept in benchmarks/data."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from measure import DATA

STATES = ["free", "paid", "paused"]
START, AS_OF = "2024-01-01", "2024-12-30"
FILE_ROWS = 5_000_000


def event_log(events, users, order="time", ids="int"):
    """A folder of Parquet files of `user`, `time` and `state`, covering 52 weeks.

    Users' rates are gamma distributed, and no two events share an instant.
    """
    folder = DATA / f"log-{events}-{users}-{order}-{ids}"
    if (folder / "_SUCCESS").exists():
        return folder
    folder.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(0)
    weights = np.cumsum(random.gamma(1.0, size=users))
    names = pa.array(random.permutation(users) + 1_000_000)
    if ids == "uuid":
        digits = random.bytes(16 * users).hex()
        cuts = (0, 8), (8, 12), (12, 16), (16, 20), (20, 32)
        names = pa.array(
            "-".join(digits[at + a : at + b] for a, b in cuts) for at in range(0, len(digits), 32)
        )
    start, stop = (np.datetime64(day, "us").astype(np.int64) for day in (START, AS_OF))
    tick, parts = (stop - start) // events, -(-events // FILE_ROWS)
    for part in range(parts):
        if order == "time":
            slot = np.arange(part * FILE_ROWS, min(events, (part + 1) * FILE_ROWS))
        else:
            slot = random.permutation(np.arange(part, events, parts))
        table = {
            "user": names.take(np.searchsorted(weights, weights[-1] * random.random(len(slot)))),
            "time": (start + slot * tick + random.integers(tick, size=len(slot))).view("M8[us]"),
            "state": pa.array(STATES).take(random.choice(3, len(slot), p=[0.6, 0.3, 0.1])),
        }
        pq.write_table(pa.table(table), folder / f"part-{part:03}.parquet")
    (folder / "_SUCCESS").touch()
    return folder
