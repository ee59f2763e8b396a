"""Accounting for rows, and finding them again in their files.

A row's number is known only once the splits before it have been read, so rejects wait beside the
spills until then.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sojourn.core.arrays import Ints
from sojourn.core.sections import Table
from sojourn.core.window import Window
from sojourn.history.catalog import Catalog, Piece, Source
from sojourn.history.readings import Reading
from sojourn.sources import Events, InputFile, buffers, read_split
from sojourn.sources.plan import plan_files
from sojourn.sources.times import Convention
from sojourn.storage import files
from sojourn.storage.batches import read_batch
from sojourn.storage.tables import empty_table, scan_table, write_table

STRAY = "time far from the rest of the log"

_SCHEMA = pa.schema(
    {"file": pa.string(), "row": pa.int64(), "reason": pa.string(), "value": pa.string()}
)


def rejected_rows(readings: Sequence[Reading]) -> Iterator[pa.Table]:
    """`readings` are in the order of their files' rows."""
    rows: Counter[str] = Counter()
    for reading in readings:
        if reading.rejects:
            kept = read_batch(reading.rejects)
            row = kept["row"].to_numpy().astype(np.int64) + rows[reading.file] + 1
            yield _table(reading.file, row, kept["reason"], kept["value"])
        rows[reading.file] += reading.piece.length


def stored_rejects(folder: str, sources: Iterable[str]) -> Iterator[pa.Table]:
    """Those of some files, from a layer."""
    wanted = buffers.texts(list(sources))
    return (
        table.filter(pc.is_in(table["file"], wanted)) for table in scan_table(folder, "rejects")
    )


def write_rejects(folder: str, tables: Iterable[pa.Table], part: int = 0) -> dict[str, int]:
    """Returns the number of rows for each reason."""
    reasons: Counter[str] = Counter()

    def counted(table: pa.Table) -> pa.Table:
        for entry in table["reason"].value_counts().to_pylist():
            reasons[entry["values"]] += entry["counts"]
        return table

    write_table(folder, "rejects", chain([empty_table(_SCHEMA)], map(counted, tables)), part)
    return dict(sorted(reasons.items()))


def reread(
    table: Table, catalog: Catalog, source: Source, wanted: Callable[[Piece], bool]
) -> Iterator[tuple[Events, Ints]]:
    """The splits of a file that have a wanted piece, again, with the numbers of their rows."""
    if not (indices := {piece.split for piece in source.pieces if wanted(piece)}):
        return
    features = [name for name in catalog.features if name not in table.payload]
    file = InputFile(source.path, files.size(source.path), 0)
    plan = plan_files(table, features, [file], Convention(**catalog.convention))
    offsets = accumulate((piece.length for piece in source.pieces), initial=1)
    chosen = [at for at, it in zip(offsets, source.pieces, strict=False) if it.split in indices]
    chunks = (events for it in plan.splits if it.index in indices for events in read_split(it))
    for offset, events in zip(chosen, chunks, strict=False):
        yield events, events.row.astype(np.int64) + offset


def strays(table: Table, catalog: Catalog, window: Window) -> Iterator[pa.Table]:
    first, last = window.first, window.last
    for source in catalog.sources:
        for events, row in reread(
            table, catalog, source, lambda it: it.first < first or it.last > last
        ):
            stray = (events.time < first) | (events.time > last)
            values = [window.clock.text(instant) for instant in events.time[stray]]
            yield _table(source.path, row[stray], pa.repeat(STRAY, len(values)), values)


def _table(file: str, row: Ints, reason: pa.Array, value: Sequence[str] | pa.Array) -> pa.Table:
    return pa.table([pa.repeat(file, len(row)), row, reason, value], schema=_SCHEMA)
