"""The second half of the shuffle: one bucket's batches become its users' histories."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sojourn.core.arrays import Floats, Ints, Keys
from sojourn.core.time import Clock
from sojourn.kernels.grouping import NUMERIC_IDS, identify, order_by_user, sort_short_runs
from sojourn.storage.batches import read_batch, unpack_time
from sojourn.storage.catalog import Catalog
from sojourn.storage.history import FEATURE, Histories
from sojourn.transforms.spill import locate_batch, text_buffers


@dataclass(frozen=True, eq=False)
class Segment:
    """A spill, and what its own codes are in the catalog."""

    location: str
    value: Ints
    source: Ints


def compact(segments: Sequence[Segment], bucket: int, catalog: Catalog, clock: Clock) -> Histories:
    batches = [read_batch(*locate_batch(it.location, bucket, catalog.buckets)) for it in segments]
    rows = sum(map(len, batches))
    code, time = np.empty(rows, np.uint64), np.empty(rows)
    value, source = (
        np.zeros(rows, np.uint16),
        np.empty(rows, np.min_scalar_type(len(catalog.sources))),
    )
    texts, end = [], 0
    for segment, batch in zip(segments, batches, strict=True):
        columns = dict(zip(batch.schema.names, batch.columns, strict=True))
        part = slice(end, end := end + len(batch))
        code[part] = columns["code"].to_numpy()
        unpack_time(columns["time"], clock, out=time[part])
        for name, codes, out in ("value", segment.value, value), ("source", segment.source, source):
            out[part] = codes.take(columns[name].to_numpy()) if name in columns else codes[0]
        texts.append(columns.get("text", len(batch)))

    text = _join_texts(texts)
    user, first, key = _identify(code, text)
    ranking = np.argsort(key)
    order, ordered, offsets = order_by_user(user, ranking, time)
    _sort_by_time(order, ordered, offsets)
    features = {
        name: pa.chunked_array([batch[FEATURE + name].cast(kind) for batch in batches], kind)
        .combine_chunks()
        .take(order)
        for name, kind in catalog.kinds.items()
    }
    values, sources = (codes.take(order) if codes.any() else codes for codes in (value, source))
    user_id = _user_ids(code, text, first[ranking])
    return Histories(user_id, key[ranking], offsets, ordered, values, sources, features)


def _identify(code: Keys, text: pa.Array) -> tuple[Ints, Ints, Keys]:
    """A table that fits in cache is tried first, since users have several events as a rule."""
    slots = 1 << (len(code) // 3 + 1).bit_length()
    while len((found := identify(code, *text_buffers(text), slots))[0]) < len(code):
        slots *= 4
    return found


def _join_texts(texts: Sequence[pa.Array | int]) -> pa.Array:
    """A number stands for that many rows whose ids are numeric. If all are, no text is needed."""
    if all(isinstance(text, int) for text in texts):
        return pa.array([""])
    return pa.concat_arrays([pa.repeat("", it) if isinstance(it, int) else it for it in texts])


def _sort_by_time(order: Ints, time: Floats, offsets: Ints) -> None:
    for user in sort_short_runs(order, time, offsets):
        run = slice(offsets[user], offsets[user + 1])
        ranking = np.argsort(time[run])
        order[run], time[run] = order[run][ranking], time[run][ranking]


def _user_ids(code: Keys, text: pa.Array, rows: Ints) -> pa.Array:
    numeric = code[rows] < NUMERIC_IDS
    numbers = pa.array(np.where(numeric, code[rows], 0)).cast(pa.string())
    return numbers if numeric.all() else pc.if_else(numeric, numbers, text.take(rows))
