"""The first half of the shuffle: events are written as records, bucket by bucket."""

import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from sojourn.core import progress
from sojourn.core.arrays import Array, Floats, Ints, Keys, read_only
from sojourn.core.sections import Table
from sojourn.core.time import Clock
from sojourn.history.readings import Reading
from sojourn.history.spill_files import SpillFiles
from sojourn.kernels.events.records import (
    NUMERIC_IDS,
    Form,
    are_ticks,
    encode_ids,
    place_rows,
    write_records,
)
from sojourn.sources import Events, Split, buffers, read_split
from sojourn.storage import files

SPILL_ROWS = 750_000


@dataclass(frozen=True, eq=False)
class Spill:
    """The values and sources of its records index `labels` and `paths`."""

    table: str
    files: SpillFiles | None
    readings: list[Reading]
    labels: list[str]
    paths: list[str]


@dataclass(frozen=True)
class Splits:
    """Beam would pickle each item of a list alone, and with it the job that they share."""

    items: Sequence[Split]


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
    spill = partial(_spill, splits[0].source, folder, buckets)
    spills = []
    chunks: list[Events] = []
    readings: list[Reading] = []
    rows = 0
    for split in splits:
        for number, events in enumerate(read_split(split)):
            chunks.append(events)
            readings.append(Reading.of(events, split, number, clock, folder))
            if (rows := rows + len(events.time)) >= SPILL_ROWS:
                spills.append(spill(chunks, readings))
                chunks, readings, rows = [], [], 0
        progress.advance(split.size)
    return [*spills, spill(chunks, readings)]


def _spill(
    table: Table, folder: str, buckets: int, chunks: list[Events], readings: list[Reading]
) -> Spill:
    sizes = [len(chunk.time) for chunk in chunks]
    if not any(sizes):
        return Spill(table.section, None, readings, [], [])
    chunks = [chunk for chunk in chunks if len(chunk.time)]
    time = chunks[0].time if len(chunks) == 1 else np.concatenate([chunk.time for chunk in chunks])
    code, most, (offsets, text) = _encode_users(unite([chunk.user for chunk in chunks]))
    labels, value = [""], np.empty(0, np.int32)
    if table.label:
        label = unite([chunk.label for chunk in chunks])
        labels, value = label.dictionary.to_pylist(), buffers.view(label.indices, np.int32)
    paths = {path: at for at, path in enumerate(dict.fromkeys(it.file for it in readings))}
    source = np.array([paths[it.file] for it in readings], np.int32).repeat(
        sizes if len(paths) > 1 else 0
    )

    least = int(code.min()) if most < NUMERIC_IDS else 0
    origin, tick, ticks = _scale(time, readings)
    longest = int(np.diff(offsets).max(initial=0))
    widths = (most - least, ticks, len(labels) - 1, len(paths) - 1, longest)
    form = Form(*((it.bit_length() + 7) // 8 for it in widths), least, origin, tick)  # type: ignore[call-arg]
    columns = tuple(map(read_only, (code, time, value, source)))
    bucket, rows, starts = place_rows(columns[0], offsets, sum(form[:5]), buckets)
    features = {name: unite([it.features[name] for it in chunks]) for name in chunks[0].features}
    ordered = (
        pa.record_batch(features).take(np.argsort(bucket, kind="stable")) if features else None
    )
    stored = SpillFiles(files.join(folder, "spill", uuid.uuid4().hex), form, rows, starts)
    stored.write(write_records(form, columns, (offsets, text), bucket, starts), ordered)  # type: ignore[arg-type]
    return Spill(table.section, stored, readings, labels, list(paths))


def _scale(time: Floats, readings: list[Reading]) -> tuple[float, float, int]:
    """The origin, the tick and the most ticks. Most logs count whole seconds or steps."""
    first, last = min(it.piece.first for it in readings), max(it.piece.last for it in readings)
    for tick in (1e6, 1e3, 1.0) if last - first < 2**62 else ():
        if are_ticks(read_only(time), first, tick):
            return first, tick, int((last - first) / tick) + 1
    return 0.0, 0.0, 2**63


def unite(parts: Sequence[pa.Array]) -> pa.Array:
    """One array, of text if files disagree on the type."""
    if len({part.type for part in parts}) > 1:
        parts = [part.cast(pa.string()) for part in parts]
    return parts[0] if len(parts) == 1 else pa.concat_arrays(parts)


def _encode_users(user: pa.Array) -> tuple[Keys, int, tuple[Ints, Array]]:
    """Each row's code, the greatest, and the buffers of the text unless all ids are numbers."""
    nothing = read_only(np.empty(0, np.int32)), read_only(np.empty(0, np.uint8))
    if user.type == pa.int64():
        code = buffers.view(user, np.uint64)
        if (most := int(code.max())) < NUMERIC_IDS:
            return code, most, nothing
        user = user.cast(pa.string())
    offsets = read_only(buffers.offsets(user))
    text = read_only(np.frombuffer(user.buffers()[2] or b"", np.uint8))
    code = encode_ids(offsets, text)
    most = int(code.max())
    return code, most, nothing if most < NUMERIC_IDS else (offsets, text)
