"""The first half of the shuffle: events go to Arrow files that hold one batch per bucket."""

import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sojourn.core import progress
from sojourn.core.arrays import Array, Floats, Ints, Keys
from sojourn.core.errors import DataError
from sojourn.core.limits import MAX_LABELS
from sojourn.core.sections import END, TO, Table
from sojourn.core.survey import Survey
from sojourn.core.time import DAY, Clock
from sojourn.kernels.grouping import NUMERIC_IDS, encode_ids, order_by_bucket
from sojourn.kernels.survey import first_seen, tally_days
from sojourn.storage import files
from sojourn.storage.batches import narrow, pack_time, write_batches
from sojourn.storage.catalog import Piece
from sojourn.storage.history import FEATURE
from sojourn.storage.inputs import Events, Split, read_split
from sojourn.transforms.rejects import Reading, keep_rejects

SPILL_ROWS = 900_000


@dataclass(frozen=True, eq=False)
class Spill:
    """Its `value` and `source` columns index `labels` and `readings`."""

    table: str
    location: str | None
    readings: list[Reading]
    labels: list[str]


def group_splits(splits: Iterable[Split]) -> Iterator[list[Split]]:
    """Small files share a spill, since the shuffle costs spills times buckets."""
    group: list[Split] = []
    rows = 0
    for split in sorted(splits, key=lambda it: (it.source.section, it.file, it.index)):
        if group and group[0].source.section != split.source.section:
            yield group
            group, rows = [], 0
        group.append(split)
        rows += split.estimated_rows
        if rows >= SPILL_ROWS:
            yield group
            group, rows = [], 0
    if group:
        yield group


def spill_splits(splits: Sequence[Split], clock: Clock, folder: str, buckets: int) -> list[Spill]:
    """Splits of one table."""
    spill = partial(_spill, splits[0].source, clock, folder, buckets)
    spills = []
    chunks: list[Events] = []
    readings: list[Reading] = []
    for split in splits:
        for number, events in enumerate(read_split(split)):
            chunks.append(events)
            readings.append(_reading(events, split, number, clock, folder))
            if sum(len(chunk.time) for chunk in chunks) >= SPILL_ROWS:
                spills.append(spill(chunks, readings))
                chunks, readings = [], []
        progress.advance(split.size)
    return [*spills, spill(chunks, readings)]


def _reading(events: Events, split: Split, number: int, clock: Clock, folder: str) -> Reading:
    time, label = events.time, events.label
    if (target := events.features.get(TO)) is not None and label is not None:
        # A move's end is an event too, of the state that it leads to.
        time = np.append(time, events.features[END].to_numpy())
        label = label.cast(pa.string())
        label = pa.concat_arrays([label, pc.coalesce(target, label)]).dictionary_encode()
    time.flags.writeable = False
    first, last = time.min(initial=np.inf), time.max(initial=-np.inf)
    days: Floats = np.empty((0, 3))
    labels = {"": float(first)} if len(time) else {}
    if label is not None:
        check_labels(len(label.dictionary), split.source)
        seen = first_seen(label.indices.to_numpy(), time, len(label.dictionary))
        labels = dict(zip(label.dictionary.to_pylist(), seen.tolist(), strict=True))
    if len(time) and split.source.time:
        days, origin = np.array([[len(time), first, last]]), first // DAY * DAY
        if clock.timezone:
            days = tally_days(time, origin, DAY, int((last - origin) / DAY) + 1)
    piece = Piece(
        split=split.index,
        length=events.length,
        blank=events.blank,
        filtered=events.filtered,
        first=first,
        last=last,
    )
    texts = frozenset(
        name
        for name, it in events.features.items()
        if it.type == pa.string() and it.null_count < len(it)
    )
    survey = Survey(days[days[:, 0] > 0], labels)
    return Reading(split.file, number, piece, survey, texts, keep_rejects(events, folder))


def _spill(
    table: Table,
    clock: Clock,
    folder: str,
    buckets: int,
    chunks: list[Events],
    readings: list[Reading],
) -> Spill:
    sizes = [len(chunk.time) for chunk in chunks]
    if not any(sizes):
        return Spill(table.section, None, readings, [])
    chunks = [chunk for chunk in chunks if len(chunk.time)]
    time = chunks[0].time if len(chunks) == 1 else np.concatenate([chunk.time for chunk in chunks])
    code, text = _encode_users(unite([chunk.user for chunk in chunks]))
    columns: dict[str, Array | pa.Array] = {"code": narrow(code), "time": pack_time(time, clock)}
    if text is not None:
        columns["text"] = text
    if len(sizes) > 1:
        columns["source"] = np.repeat(narrow(np.arange(len(sizes))), sizes)

    labels = [""]
    if table.label:
        label = unite([chunk.label for chunk in chunks])
        labels, columns["value"] = label.dictionary.to_pylist(), narrow(label.indices.to_numpy())
    features = {name: unite([c.features[name] for c in chunks]) for name in chunks[0].features}
    columns |= {FEATURE + name: values for name, values in features.items()}

    order, offsets = order_by_bucket(code, buckets)
    batch = pc.take(pa.record_batch(columns), order, boundscheck=False)
    location = files.join(folder, "spill", uuid.uuid4().hex)
    batches, size = [batch[a:b] for a, b in pairwise(offsets.tolist())], batches_per_file(buckets)
    for first in range(0, buckets, size):
        write_batches(locate_batch(location, first, buckets)[0], batches[first : first + size])
    return Spill(table.section, location, readings, labels)


def batches_per_file(buckets: int) -> int:
    return max(4, buckets // 8) if buckets > 4 else buckets


def locate_batch(spill: str, bucket: int, buckets: int) -> tuple[str, int]:
    """The file of a spill that holds a bucket, and the index of its batch there."""
    number, index = divmod(bucket, batches_per_file(buckets))
    return files.join(spill, f"{number}.arrow"), index


def check_labels(count: int, table: Table) -> None:
    if count > MAX_LABELS:
        key = "state" if table.state else "event"
        raise DataError(
            f"The column {table.label!r} has more than {MAX_LABELS:,} different values. "
            f"Check that [{table.section}].{key} names the right column."
        )


def unite(parts: Sequence[pa.Array]) -> pa.Array:
    """One array, of text if files disagree on the type."""
    if len({part.type for part in parts}) > 1:
        parts = [part.cast(pa.string()) for part in parts]
    return parts[0] if len(parts) == 1 else pa.concat_arrays(parts)


def text_buffers(text: pa.Array) -> tuple[Ints, Array]:
    """The offsets and bytes of a string array, read-only so that kernels compile once."""
    _, offsets, content = text.buffers()
    return (
        np.frombuffer(memoryview(offsets).toreadonly(), np.int32, len(text) + 1, 4 * text.offset),
        np.frombuffer(memoryview(content or b"").toreadonly(), np.uint8),
    )


def _encode_users(user: pa.Array) -> tuple[Keys, pa.Array | None]:
    """Each row's code, and its text unless all ids are plain numbers."""
    if user.type == pa.int64():
        code = user.to_numpy().view(np.uint64)
        if code.max() < NUMERIC_IDS:
            return code, None
        user = user.cast(pa.string())
    code = encode_ids(*text_buffers(user))
    code.flags.writeable = False
    return code, None if code.max() < NUMERIC_IDS else user
