"""Saving small files, and reading them back as events."""

import pickle
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq

from sojourn.core.sections import Input
from sojourn.sources import plan_input, read_split

CLEAN = "user,time,plan\na,2024-03-01,free\nb,2024-03-02,payé\n"
FIRST, SECOND = (datetime(2024, 3, day, tzinfo=UTC).timestamp() * 1e6 for day in (1, 2))


def plan(path, features=(), **options):
    return plan_input(Input(path=str(path), **{"user": "user", "time": "time"} | options), features)


def read(path, features=(), **options):
    """Events and rejects, each led by its row's number in a spreadsheet."""
    events, rejects, above = [], [], 0
    for split in pickle.loads(pickle.dumps(plan(path, features, **options).splits)):
        above = above if split.index else 0
        for chunk in read_split(split):
            assert chunk.length == len(chunk.time) + chunk.blank + len(chunk.rejects)
            extras = [*([chunk.label] if chunk.label is not None else []), *chunk.features.values()]
            events += zip(
                (chunk.row + above + 1).tolist(),
                map(str, chunk.user.to_pylist()),
                chunk.time.tolist(),
                *(column.to_pylist() for column in extras),
                strict=True,
            )
            rejects += [
                (fault["row"] + above + 1, fault["reason"], fault["value"])
                for fault in chunk.rejects.to_pylist()
            ]
            above += chunk.length
    return events, rejects


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, dict):
        pq.write_table(pa.table(content), path)
    else:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path
