"""The second half of the shuffle: one bucket's records become its users' histories."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sojourn.core.arrays import Floats, Ints
from sojourn.core.errors import DataError
from sojourn.history.catalog import Catalog
from sojourn.history.histories import Histories
from sojourn.history.spill_files import SpillFiles, read_records
from sojourn.kernels.events.grouping import (
    ROW_BITS,
    SOURCE_BITS,
    Found,
    Records,
    gather_events,
    identify,
    sort_short_runs,
    spell_ids,
    split_events,
)


@dataclass(frozen=True, eq=False)
class CodedSpill:
    """A spill, and what its own codes are in the catalog."""

    files: SpillFiles
    value: Ints
    source: Ints


def compact(coded: Sequence[CodedSpill], bucket: int, catalog: Catalog) -> Histories:
    records = _records(coded, bucket)
    rows = int(records.rows.sum())
    if rows >> ROW_BITS or len(catalog.sources) >> SOURCE_BITS:
        raise DataError(
            f"One user has about {rows:,} rows, or there are more than {1 << SOURCE_BITS:,} files. "
            "Filter out that id, or join the files."
        )
    user = np.empty(rows, np.uint32)
    found = _identify(records, user)
    ranking = np.argsort(found.key)
    offsets = np.append(0, np.cumsum(found.rows[ranking], dtype=np.int64))
    slot = np.empty(len(ranking), np.uint32)
    slot[ranking] = offsets[:-1]
    events = np.empty((rows, 2))
    gather_events(records, user, slot, events)
    _sort_by_time(events, offsets)

    value, source = (
        np.empty(rows, np.uint16),
        np.empty(rows, np.min_scalar_type(len(catalog.sources))),
    )
    order = user[: rows * bool(catalog.kinds)]
    time = split_events(events, value, source, order)
    batches = [it.files.read_features(bucket) for it in coded if catalog.kinds]
    features = {
        name: pa.chunked_array([batch[name].cast(kind) for batch in batches], kind)
        .combine_chunks()
        .take(order)
        for name, kind in catalog.kinds.items()
    }
    buffers = map(pa.py_buffer, spell_ids(records.data, found, ranking))
    user_id = pa.StringArray.from_buffers(len(ranking), *buffers)
    return Histories(user_id, found.key[ranking], offsets, time, value, source, features)


def _records(coded: Sequence[CodedSpill], bucket: int) -> Records:
    spills = [it.files for it in coded]
    codes = [codes for it in coded for codes in (it.value, it.source)]
    firsts = np.cumsum([0, *map(len, codes)])
    return Records(
        *read_records(spills, bucket),
        np.array([it.rows[bucket + 1] - it.rows[bucket] for it in spills], np.int64),
        np.array([it.form[:5] for it in spills], np.int64).reshape(-1, 5),
        np.array([it.form.least for it in spills], np.uint64),
        np.array([it.form.origin for it in spills], np.float64),
        np.array([it.form.tick for it in spills], np.float64),
        firsts[:-1:2].copy(),
        firsts[1::2].copy(),
        np.concatenate([np.empty(0, np.uint32), *codes]),
    )


def _identify(records: Records, user: Ints) -> Found:
    """A table that fits in cache is tried first, since users have several events as a rule."""
    slots = 4 << (len(user) // 16).bit_length()
    while not len((found := identify(records, user, slots)).key) and len(user):
        slots *= 4
    return found


def _sort_by_time(events: Floats, offsets: Ints) -> None:
    for user in sort_short_runs(events, offsets):
        run = events[offsets[user] : offsets[user + 1]]
        run[:] = run.take(np.argsort(run[:, 0]), axis=0)
