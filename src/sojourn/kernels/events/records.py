"""Packing events into records of as few bytes as their values need, in buckets by user.

A user is identified by a *code* and a text. An id that is a plain whole number is its own code and
needs no text, whether a file types it as a number or not. Any other id has a hash for its code, and
keeps its text so that two ids never merge. The user's *key* is the hash of the code.

A record holds, in this order: the code, the time, the value (the index of the event's label), the
source (the index of its file), the length of the id's text, and the text. `grouping` reads the
records back.
"""

from typing import NamedTuple

import numpy as np

from sojourn.core.arrays import Array, Floats, Ints, Keys
from sojourn.kernels.hashing import mix
from sojourn.kernels.jit import inline_kernel, kernel
from sojourn.kernels.words import WORD, copy_bytes, load_word, prefetch, signed, store_word

MAX_ID_DIGITS = 18
NUMERIC_IDS = 10**MAX_ID_DIGITS
"""Codes below this are the ids themselves. The others are hashes, and have their top bit set."""
ZERO = ord("0")
CODE_FIELD, TIME_FIELD, VALUE_FIELD, SOURCE_FIELD, LENGTH_FIELD = range(5)
"""The position of each fixed-width field in a record, and so in `RecordFormat.widths`."""
FIXED_FIELDS = 5

_BLOCK_ROWS = 1024
_PREFETCH_BYTES = 128


class RecordFormat(NamedTuple):
    """How the records of one spill are packed. A field of zero bytes is left out."""

    code_bytes: int
    time_bytes: int
    value_bytes: int
    source_bytes: int
    length_bytes: int
    least_code: int
    """A record holds its code minus this."""
    origin: float
    tick: float
    """A time is stored as whole ticks from `origin` or, if this is 0, as a float."""

    @property
    def widths(self) -> tuple[int, ...]:
        """The size in bytes of each field that comes before the id's text."""
        return (
            self.code_bytes,
            self.time_bytes,
            self.value_bytes,
            self.source_bytes,
            self.length_bytes,
        )


@kernel
def encode_ids(offsets: Ints, text: Array) -> Keys:
    """Return the code of each id, given the two buffers of an Arrow string array."""
    codes = np.empty(len(offsets) - 1, np.uint64)
    for row in range(len(codes)):
        begin, end = signed(offsets[row]), signed(offsets[row + 1])
        size = end - begin
        is_number = size == 1 or (1 < size <= MAX_ID_DIGITS and text[begin] != ZERO)
        code = np.uint64(0)
        at = begin
        while is_number and at < end:
            digit = np.uint64(text[np.uint64(at)]) - np.uint64(ZERO)
            is_number = digit < 10
            code = code * np.uint64(10) + digit
            at += 1
        if not is_number:
            code = np.uint64(size)
            for at in range(begin, end - WORD + 1, WORD):
                code = mix(code ^ load_word(text, at))
            # The text has no padding, so what follows its last whole word is read byte by byte.
            rest = np.uint64(0)
            for byte in range(size & 7):
                rest |= np.uint64(text[np.uint64(end - (size & 7) + byte)]) << np.uint64(8 * byte)
            code = mix(code ^ rest) | np.uint64(1 << 63)
        codes[row] = code
    return codes


@kernel
def are_ticks(time: Floats, origin: float, tick: float) -> bool:
    """Return whether every time is exactly a whole number of ticks from `origin`."""
    for begin in range(0, len(time), _BLOCK_ROWS):
        misses = 0
        for row in range(np.uint64(begin), np.uint64(min(begin + _BLOCK_ROWS, len(time)))):
            misses += origin + _ticks(time[row], origin, tick) * tick != time[row]
        if misses:
            return False
    return True


@inline_kernel
def _ticks(time: float, origin: float, tick: float) -> float:
    return np.rint((time - origin) * (1 / tick))


@kernel
def place_rows(codes: Keys, offsets: Ints, width: int, buckets: int) -> tuple[Ints, Ints, Ints]:
    """Assign each row to a bucket, by the top bits of its user's key.

    `offsets` are those of the ids' text, and are empty if no text is stored. `width` is the size of
    a record without its text. Returns each row's bucket, and then where the buckets begin in rows
    and in bytes, (buckets + 1,) each. Every bucket ends with a word of padding.
    """
    bucket = np.empty(len(codes), np.uint16)
    for row in range(len(codes)):
        bucket[row] = ((mix(codes[row]) >> np.uint64(32)) * np.uint64(buckets)) >> np.uint64(32)
    rows, starts = np.zeros(buckets + 1, np.int64), np.zeros(buckets + 1, np.int64)
    for row in range(len(codes)):
        rows[np.uint64(bucket[row]) + np.uint64(1)] += 1
    for row in range(len(offsets) - 1):
        starts[np.uint64(bucket[row]) + np.uint64(1)] += offsets[row + 1] - offsets[row]
    for index in range(buckets):
        starts[index + 1] += starts[index] + rows[index + 1] * width + WORD
        rows[index + 1] += rows[index]
    return bucket, rows, starts


@kernel
def write_records(
    record_format: RecordFormat,
    columns: tuple[Keys, Floats, Ints, Ints],
    text: tuple[Ints, Array],
    bucket: Ints,
    starts: Ints,
) -> Array:
    """Pack the rows into records, bucket after bucket, and return the bytes.

    `columns` are each row's code, time, value and source; one that takes no bytes in
    `record_format` is not read. `text` is the offsets and bytes of the ids. `bucket` and `starts`
    (in bytes) come from `place_rows`.
    """
    code, time, value, source = columns
    offsets, characters = text
    records = np.empty(starts[-1], np.uint8)
    ends = starts.copy()
    time_bits = time.view(np.uint64)
    least_code = np.uint64(record_format.least_code)
    for row in range(len(code)):
        # Each field's word overlaps those after it, which are written later.
        at = ends[bucket[row]]
        prefetch(records, at + _PREFETCH_BYTES)
        store_word(records, at, code[row] - least_code)
        at += record_format.code_bytes
        if record_format.tick:
            store_word(
                records, at, signed(_ticks(time[row], record_format.origin, record_format.tick))
            )
        else:
            store_word(records, at, time_bits[row])
        at += record_format.time_bytes
        if record_format.value_bytes:
            store_word(records, at, value[row])
            at += record_format.value_bytes
        if record_format.source_bytes:
            store_word(records, at, source[row])
            at += record_format.source_bytes
        if record_format.length_bytes:
            size = offsets[row + 1] - offsets[row]
            store_word(records, at, size)
            copy_bytes(characters, offsets[row], records, at + record_format.length_bytes, size)
            at += record_format.length_bytes + size
        ends[bucket[row]] = at
    for index in range(len(ends) - 1):
        store_word(records, ends[index], 0)
    return records
