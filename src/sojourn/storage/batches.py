"""Arrow files of record batches, with columns as narrow as their values allow."""

from collections.abc import Iterable
from itertools import chain

import numpy as np
import pyarrow as pa

from sojourn.core.arrays import Array, Floats
from sojourn.core.time import Clock
from sojourn.storage import files

FEATURE = "feature:"
"""What the name of a stored feature's column begins with."""

_PROBE_ROWS = 64


def write_batches(
    location: str, batches: Iterable[pa.RecordBatch], compression: str | None = None
) -> int:
    """Write an Arrow file and return the number of batches. With none, there is no file."""
    batches = iter(batches)
    if (first := next(batches, None)) is None:
        return 0
    options = pa.ipc.IpcWriteOptions(compression=compression, use_threads=False)
    with (
        files.create_file(location) as file,
        pa.ipc.new_file(file, first.schema, options=options) as writer,
    ):
        for batch in chain([first], batches):
            writer.write_batch(batch)
        return writer.stats.num_record_batches


def as_column(values: Array) -> pa.Array:
    """Return a vector of numbers as an Arrow array. Unlike `pa.array`, this imports no pandas."""
    data = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, data])


def read_batch(location: str, index: int = 0) -> pa.RecordBatch:
    """Read one batch of an Arrow file, and none of the others."""
    with files.open_file(location) as file:
        options = pa.ipc.IpcReadOptions(use_threads=False)
        return pa.ipc.open_file(file, options=options).get_batch(index)


def pack_time(time: Floats, clock: Clock) -> Array:
    """Return the times as uint32 ticks if that is exact, and otherwise as they are.

    Most logs count whole seconds or steps, which as integers take half the room.
    """
    tick = _tick(clock)
    for part in (time[:_PROBE_ROWS], time):  # A few rows show most times that cannot be packed.
        with np.errstate(invalid="ignore"):
            ticks = (part / tick).astype(np.uint32)
        if not np.array_equal(ticks * tick, part):
            return time
    return ticks


def unpack_time(packed: pa.Array, clock: Clock, out: Floats | None = None) -> Floats:
    """Undo `pack_time`, into the array `out` if one is given."""
    tick = _tick(clock) if packed.type == pa.uint32() else 1.0
    return np.multiply(packed.to_numpy(), tick, out=out)


def _tick(clock: Clock) -> float:
    """Return a second in microseconds or, on a numeric axis, one step."""
    return 1e6 if clock.timezone else 1.0
