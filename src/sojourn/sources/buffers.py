"""Converting between Arrow and NumPy by raw buffers, since pyarrow's conversions import pandas."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from sojourn.core.arrays import Array, Bools, Floats, Ints


def view(array: pa.Array, dtype: type[np.generic]) -> Array:
    """Return the values of a numeric array without a copy. Those under nulls are arbitrary."""
    if not len(array):
        return np.empty(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, array.offset + len(array))[array.offset :]


def floats(array: pa.Array) -> Floats:
    """Return numbers as float64, with NaN for null."""
    values = view(array.cast(pa.float64(), safe=False), np.float64)
    return np.where(flags(array.is_valid()), values, np.nan) if array.null_count else values


def flags(array: pa.Array) -> Bools:
    """Return booleans as a NumPy array, with false for null."""
    if not len(array):
        return np.empty(0, np.bool_)
    bits = np.unpackbits(np.frombuffer(array.buffers()[1], np.uint8), bitorder="little")
    values = bits[array.offset : array.offset + len(array)].view(np.bool_)
    return values & flags(array.is_valid()) if array.null_count else values


def wrap(values: Array, valid: Bools | None = None) -> pa.Array:
    """Return numbers or booleans as an Arrow array, which is null where `valid` is false."""
    data = _bits(values) if values.dtype == np.bool_ else pa.py_buffer(np.ascontiguousarray(values))
    validity = None if valid is None else _bits(valid)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [validity, data])


def texts(values: Sequence[str]) -> pa.Array:
    """Return Python strings as an Arrow string array."""
    encoded = [value.encode(errors="replace") for value in values]
    ends = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    buffers = [None, pa.py_buffer(ends), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.string(), len(encoded), buffers)


def blob(data: bytes | memoryview) -> pa.Array:
    """Return bytes as one binary value, which Arrow's functions can search without the GIL."""
    ends = pa.py_buffer(np.array([0, len(data)], np.int32))
    return pa.Array.from_buffers(pa.binary(), 1, [None, ends, pa.py_buffer(data)])


def characters(text: pa.Array) -> Array:
    """Return the bytes of all the strings, end to end."""
    if not len(text):
        return np.empty(0, np.uint8)
    ends = offsets(text)
    return np.frombuffer(text.buffers()[2] or b"", np.uint8)[ends[0] : ends[-1]]


def offsets(text: pa.Array) -> Ints:
    """Return where each string starts in the array's buffer, and then where the last one ends."""
    return np.frombuffer(text.buffers()[1], np.int32, len(text) + 1, 4 * text.offset)


def lengths(text: pa.Array) -> Ints:
    """Return each string's length in bytes. Those under nulls are arbitrary."""
    ends = offsets(text) if len(text) else np.zeros(1, np.int32)
    return ends[1:] - ends[:-1]


def whole(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return a column as one array, which is a copy only if there are several chunks."""
    if not isinstance(column, pa.ChunkedArray):
        return column
    if column.num_chunks == 1:
        return column.chunk(0)
    return pa.concat_arrays(column.chunks) if column.num_chunks else pa.nulls(0, column.type)


def _bits(values: Bools) -> pa.Buffer:
    return pa.py_buffer(np.packbits(values, bitorder="little"))
