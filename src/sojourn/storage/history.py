"""The history: every user's events in time order, whatever `as_of` and the period are.

Each table of the job has a catalog and one Arrow file per bucket, with a row per user.
A bucket holds the users whose
keys share their top bits, in key order, so doubling the buckets splits each file in two.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from sojourn.core.arrays import Floats, Ints, Keys
from sojourn.core.survey import Survey
from sojourn.core.time import Clock
from sojourn.storage import files
from sojourn.storage.batches import narrow, pack_time, read_batch, unpack_time, write_batches

FEATURE = "feature:"


@dataclass(frozen=True, eq=False)
class Histories:
    """One bucket. User u has the events from `offsets[u]` up to `offsets[u + 1]`."""

    user_id: pa.Array
    key: Keys
    offsets: Ints
    time: Floats
    value: Ints
    """uint16: an index into the catalog's labels."""
    source: Ints
    """An index into the catalog's sources."""
    features: Mapping[str, pa.Array]


class Catalog(BaseModel, frozen=True):
    version: Literal[1] = 1
    table: str
    buckets: int
    sources: tuple[str, ...]
    labels: dict[str, float]
    days: list[tuple[float, float, float]]
    features: dict[str, Literal["double", "string"]]

    @property
    def survey(self) -> Survey:
        return Survey(np.array(self.days).reshape(-1, 3), self.labels)


def write_catalog(folder: str, catalog: Catalog) -> None:
    files.write_text(
        files.join(folder, "history", catalog.table, "catalog.json"), catalog.model_dump_json()
    )


def read_catalog(folder: str, table: str = "input") -> Catalog:
    return files.read_record(files.join(folder, "history", table, "catalog.json"), Catalog)


def write_histories(
    folder: str, table: str, bucket: int, histories: Histories, clock: Clock
) -> None:
    events = {"time": pack_time(histories.time, clock)}
    for name, codes in (("value", histories.value), ("source", histories.source)):
        if codes.any():
            events[name] = narrow(codes)
    events |= {FEATURE + name: values for name, values in histories.features.items()}
    columns = {
        name: pa.LargeListArray.from_arrays(histories.offsets, values)
        for name, values in events.items()
    }
    batch = pa.record_batch({"user_id": histories.user_id, "key": histories.key, **columns})
    write_batches(_location(folder, table, bucket), [batch])


def read_histories(folder: str, table: str, bucket: int, clock: Clock) -> Histories:
    batch = read_batch(_location(folder, table, bucket))
    events = {name: batch[name].values for name in batch.column_names[2:]}
    time = unpack_time(events.pop("time"), clock)
    value, source = np.zeros(len(time), np.uint16), np.zeros(len(time), np.uint32)
    for name, codes in ("value", value), ("source", source):
        if name in events:
            codes[:] = events.pop(name).to_numpy()
    return Histories(
        batch["user_id"],
        batch["key"].to_numpy(),
        batch["time"].offsets.to_numpy().copy(),
        time,
        value,
        source,
        {name.removeprefix(FEATURE): values for name, values in events.items()},
    )


def _location(folder: str, table: str, bucket: int) -> str:
    return files.join(folder, "history", table, f"bucket-{bucket:05}.arrow")
