"""The table of rejected rows, and finding rows again in their files.

Rows are numbered from 1 within their file. A row's number is known only once the splits before it
have been read, so rejects wait beside the spills until then. A *stray* is an event whose time is so
far from the rest of the log that it lies outside the window.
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
    """Yield the rejected rows of chunks, which must be in the order of their files' rows."""
    rows_before: Counter[str] = Counter()
    for reading in readings:
        if reading.rejects:
            rejects = read_batch(reading.rejects)
            row = rejects["row"].to_numpy().astype(np.int64) + rows_before[reading.file] + 1
            yield _table(reading.file, row, rejects["reason"], rejects["value"])
        rows_before[reading.file] += reading.piece.length


def stored_rejects(folder: str, sources: Iterable[str]) -> Iterator[pa.Table]:
    """Yield the rejected rows of the files `sources`, from the layer in `folder`."""
    wanted = buffers.texts(list(sources))
    return (
        table.filter(pc.is_in(table["file"], wanted)) for table in scan_table(folder, "rejects")
    )


def write_rejects(folder: str, tables: Iterable[pa.Table], part: int = 0) -> dict[str, int]:
    """Write one part of the table of rejects, and return the number of rows for each reason."""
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
    """Read again each split of a file that has a wanted piece.

    Yields each chunk's events, with the number of each event's row in the file.
    """
    indices = {piece.split for piece in source.pieces if wanted(piece)}
    if not indices:
        return
    features = [name for name in catalog.features if name not in table.payload]
    file = InputFile(source.path, files.size(source.path), modified_ns=0)
    plan = plan_files(table, features, [file], Convention(**catalog.convention))
    first_rows = accumulate((piece.length for piece in source.pieces), initial=1)
    wanted_first_rows = [
        first_row
        for first_row, piece in zip(first_rows, source.pieces, strict=False)
        if piece.split in indices
    ]
    splits = [split for split in plan.splits if split.index in indices]
    chunks = (events for split in splits for events in read_split(split))
    for first_row, events in zip(wanted_first_rows, chunks, strict=False):
        yield events, events.row.astype(np.int64) + first_row


def strays(table: Table, catalog: Catalog, window: Window) -> Iterator[pa.Table]:
    """Yield the events outside the window as rejected rows, by reading their splits again."""
    first, last = window.first, window.last
    for source in catalog.sources:
        for events, row in reread(
            table, catalog, source, lambda piece: piece.first < first or piece.last > last
        ):
            stray = (events.time < first) | (events.time > last)
            values = [window.clock.text(instant) for instant in events.time[stray]]
            yield _table(source.path, row[stray], pa.repeat(STRAY, len(values)), values)


def _table(file: str, row: Ints, reason: pa.Array, value: Sequence[str] | pa.Array) -> pa.Table:
    return pa.table([pa.repeat(file, len(row)), row, reason, value], schema=_SCHEMA)
