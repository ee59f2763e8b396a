"""What the reader of each format provides: a file's layout, and its rows before cleaning."""

import lzma
import zipfile
import zlib
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from isal import isal_zlib

from sojourn.core.arrays import Ints, read_only
from sojourn.core.errors import DataError, SojournError
from sojourn.sources.buffers import texts, wrap
from sojourn.sources.values import as_text
from sojourn.storage.files import is_transient

CHUNK_ROWS = 1 << 20
CHUNK_BYTES = 64 << 20
VALUE_LENGTH = 100
_UNREADABLE: tuple[Any, ...] = (
    *(pa.ArrowException, OSError, EOFError, UnicodeError, NotImplementedError),
    *(lzma.LZMAError, zipfile.BadZipFile, zlib.error, isal_zlib.error),
)


class Extent(NamedTuple):
    """A part of a file that can be read alone, in bytes, row groups or record batches."""

    start: int
    stop: int | None
    size: int
    estimated_rows: int


@dataclass(frozen=True)
class Rows:
    """Consecutive rows of a file. Those neither in `columns` nor in `rejects` were blank."""

    columns: Mapping[str, pa.Array]
    row: Ints
    """The position of each row of `columns`."""
    length: int
    rejects: Sequence[pa.Table] = field(default=())

    @classmethod
    def dense(cls, columns: Mapping[str, pa.Array], length: int) -> "Rows":
        return cls(columns, _counting(CHUNK_ROWS)[:length], length)


class Layout(ABC):
    """How one file holds the job's columns."""

    @abstractmethod
    def read(self, start: int, stop: int | None) -> Iterator[Rows]:
        """The rows of one extent, in order."""


class Preview(NamedTuple):
    """What a quick look at a file shows."""

    layout: Layout
    found: Collection[str]
    """The wanted columns that the file itself holds."""
    extents: Sequence[Extent]
    times: Sequence[str]
    """The first few, unless they are typed as dates."""
    commas_likely: bool = False
    """Whether it was saved in a locale that writes decimal commas."""


@cache
def _counting(length: int) -> Ints:
    return read_only(np.arange(length, dtype=np.int32))


def rejects_table(row: Ints | Sequence[int], reason: str, value: pa.Array) -> pa.Table:
    reasons = pa.repeat(texts([reason])[0], len(row))
    return pa.table({"row": wrap(np.asarray(row, np.int32)), "reason": reasons, "value": value})


def gather(pieces: Iterable[Rows]) -> Iterator[Rows]:
    """Join small pieces into chunks, since each chunk has a fixed cost downstream."""
    held: list[Rows] = []
    length = size = 0
    for piece in pieces:
        if held and length + piece.length > CHUNK_ROWS:
            yield _join(held)
            length = size = 0
        held.append(piece)
        length += piece.length
        size += sum(column.get_total_buffer_size() for column in piece.columns.values())
        if length >= CHUNK_ROWS or size >= CHUNK_BYTES:
            yield _join(held)
            length = size = 0
    if held:
        yield _join(held)


@contextmanager
def blaming(place: str) -> Iterator[None]:
    """Name the file in every failure, and turn a library's complaint into ours."""
    try:
        yield
    except SojournError as error:
        raise type(error)(f"{place}: {error}") from None
    except MemoryError:
        raise
    except _UNREADABLE as error:
        if is_transient(error):
            raise
        raise DataError(
            f"Cannot read {place}: {str(error)[:300].strip().rstrip('.')}. "
            "Export it again, or leave it out of [input].path."
        ) from None


def _join(held: list[Rows]) -> Rows:
    """Empties `held`, so that the pieces are freed before the chunk is used."""
    pieces = held.copy()
    held.clear()
    if len(pieces) == 1:
        return pieces[0]
    length, row, rejects = 0, [], []
    for piece in pieces:
        row.append(piece.row + length)
        for table in piece.rejects:
            shifted = np.array(table["row"].to_pylist(), np.int32) + length
            rejects.append(table.set_column(0, "row", wrap(shifted)))
        length += piece.length
    columns = {
        name: _concatenate([piece.columns[name] for piece in pieces]) for name in pieces[0].columns
    }
    return Rows(columns, np.concatenate(row), length, rejects)


def _concatenate(parts: list[pa.Array]) -> pa.Array:
    kinds = {part.type for part in parts if part.null_count < len(part)} or {pa.string()}
    if kinds == {pa.int64(), pa.float64()}:
        return pa.concat_arrays([part.cast(pa.float64(), safe=False) for part in parts])
    if len(kinds) > 1:
        return pa.concat_arrays([as_text(part) for part in parts])
    kind = kinds.pop()
    return pa.concat_arrays(
        [part if part.type == kind else pa.nulls(len(part), kind) for part in parts]
    )
