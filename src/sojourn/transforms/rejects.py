"""Accounting for rows, and finding them again in their files.

A row's number is known only once the splits before it have been read, so rejects wait beside the
spills until then.
"""

import uuid
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import pyarrow as pa

from sojourn.core.arrays import Ints
from sojourn.core.window import Window
from sojourn.storage import files
from sojourn.storage.batches import read_batch, write_batches
from sojourn.storage.inputs import Events, Split, read_split
from sojourn.storage.tables import write_table

STRAY = "time far from the rest of the log"

_SCHEMA = pa.schema(
    {"file": pa.string(), "row": pa.int64(), "reason": pa.string(), "value": pa.string()}
)


@dataclass(frozen=True)
class Piece:
    """A stretch of a split that was read at once."""

    split: Split
    offset: int
    """The rows before it: in its split, or after `number_pieces` in its file."""
    length: int
    blank: int
    filtered: int
    first: float
    last: float
    rejects: str | None


def keep_rejects(events: Events, split: Split, offset: int, folder: str) -> Piece:
    location = None
    if len(events.rejects):
        location = files.join(folder, "spill", f"{uuid.uuid4().hex}.rejects.arrow")
        write_batches(location, events.rejects.combine_chunks().to_batches())
    first, last = events.time.min(initial=np.inf), events.time.max(initial=-np.inf)
    return Piece(split, offset, events.length, events.blank, events.filtered, first, last, location)


def number_pieces(pieces: Iterable[Piece]) -> list[Piece]:
    rows: Counter[str] = Counter()
    numbered = []
    for piece in sorted(pieces, key=lambda it: (it.split.file, it.split.index, it.offset)):
        numbered.append(replace(piece, offset=rows[piece.split.file]))
        rows[piece.split.file] += piece.length
    return numbered


def reread(pieces: Sequence[Piece], splits: Iterable[Split]) -> Iterator[tuple[Events, Ints, str]]:
    """The events of some splits again, with their row numbers and their file."""
    for file, index in sorted({(split.file, split.index) for split in splits}):
        own = [piece for piece in pieces if (piece.split.file, piece.split.index) == (file, index)]
        for piece, events in zip(own, read_split(own[0].split), strict=True):
            yield events, events.row.astype(np.int64) + piece.offset + 1, file


def rejected_rows(pieces: Sequence[Piece]) -> Iterator[pa.Table]:
    for piece in pieces:
        if piece.rejects:
            kept = read_batch(piece.rejects)
            row = kept["row"].to_numpy().astype(np.int64) + piece.offset + 1
            yield _table(piece.split.file, row, kept["reason"], kept["value"])


def write_rejects(
    pieces: Sequence[Piece], window: Window | None, folder: str, part: int
) -> dict[str, int]:
    """Rows outside `window` are rejected too. Returns the number of rows for each reason."""
    reasons: Counter[str] = Counter()

    def counted(table: pa.Table) -> pa.Table:
        for entry in table["reason"].value_counts().to_pylist():
            reasons[entry["values"]] += entry["counts"]
        return table

    tables = chain(rejected_rows(pieces), _strays(pieces, window) if window else ())
    write_table(folder, "rejects", chain([_SCHEMA.empty_table()], map(counted, tables)), part)
    return dict(sorted(reasons.items()))


def _strays(pieces: Sequence[Piece], window: Window) -> Iterator[pa.Table]:
    splits = [it.split for it in pieces if it.first < window.first or it.last > window.last]
    for events, row, file in reread(pieces, splits):
        stray = (events.time < window.first) | (events.time > window.last)
        values = [window.clock.text(instant) for instant in events.time[stray]]
        yield _table(file, row[stray], pa.repeat(STRAY, len(values)), values)


def _table(file: str, row: Ints, reason: pa.Array, value: Sequence[str] | pa.Array) -> pa.Table:
    return pa.table([pa.repeat(file, len(row)), row, reason, value], schema=_SCHEMA)
