"""Events as records of as few bytes as their values need, dealt into buckets by user.

A user is a *code* and a text. An id that is a plain whole number is its own code and needs no text,
whether a file types it as a number or not. Any other id has a hash for its code, and keeps its text
so that two ids never merge.

A record holds the code, the time, the label, the file, the length of the text, and the text.
"""

from typing import NamedTuple

import numpy as np

from sojourn.core.arrays import Array, Floats, Ints, Keys
from sojourn.kernels.hashing import mix
from sojourn.kernels.jit import inline_kernel, kernel
from sojourn.kernels.words import WORD, copy_bytes, load_word, prefetch, signed, store_word

NUMERIC_IDS = 10**18


class Form(NamedTuple):
    """How the records of one spill are written. The first five fields are sizes in bytes."""

    code: int
    time: int
    value: int
    source: int
    length: int
    least: int
    """Codes are counted from this."""
    origin: float
    tick: float
    """Times are whole ticks from `origin` or, if this is 0, floats."""


@kernel
def encode_ids(offsets: Ints, text: Array) -> Keys:
    """Codes of ids given as the buffers of an Arrow string array."""
    codes = np.empty(len(offsets) - 1, np.uint64)
    for row in range(len(codes)):
        begin, end = signed(offsets[row]), signed(offsets[row + 1])
        size = end - begin
        plain = size == 1 or (1 < size <= 18 and text[begin] != 48)
        code = np.uint64(0)
        at = begin
        while plain and at < end:
            digit = np.uint64(text[np.uint64(at)]) - np.uint64(48)
            plain = digit < 10
            code = code * np.uint64(10) + digit
            at += 1
        if not plain:
            code = np.uint64(size)
            for at in range(begin, end - WORD + 1, WORD):
                code = mix(code ^ load_word(text, at))
            rest = np.uint64(0)
            for byte in range(size & 7):
                rest |= np.uint64(text[np.uint64(end - (size & 7) + byte)]) << np.uint64(8 * byte)
            code = mix(code ^ rest) | np.uint64(1 << 63)
        codes[row] = code
    return codes


@kernel
def are_ticks(time: Floats, origin: float, tick: float) -> bool:
    for begin in range(0, len(time), 1024):
        misses = 0
        for row in range(np.uint64(begin), np.uint64(min(begin + 1024, len(time)))):
            misses += origin + _ticks(time[row], origin, tick) * tick != time[row]
        if misses:
            return False
    return True


@inline_kernel
def _ticks(time: float, origin: float, tick: float) -> float:
    return np.rint((time - origin) * (1 / tick))


@kernel
def place_rows(codes: Keys, offsets: Ints, width: int, buckets: int) -> tuple[Ints, Ints, Ints]:
    """Each row's bucket, by the top bits of its user's key, and where buckets begin.

    That is given in rows and in bytes. With no text, `offsets` is empty.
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
    form: Form,
    columns: tuple[Keys, Floats, Ints, Ints],
    text: tuple[Ints, Array],
    bucket: Ints,
    starts: Ints,
) -> Array:
    """The columns are code, time, value and source. Those of size 0 in `form` are not read."""
    (code, time, value, source), (offsets, characters) = columns, text
    records, ends = np.empty(starts[-1], np.uint8), starts.copy()
    raw, least = time.view(np.uint64), np.uint64(form.least)
    for row in range(len(code)):
        # Each field's word overlaps those after it, which are written later.
        at = ends[bucket[row]]
        prefetch(records, at + 128)
        store_word(records, at, code[row] - least)
        at += form.code
        if form.tick:
            store_word(records, at, signed(_ticks(time[row], form.origin, form.tick)))
        else:
            store_word(records, at, raw[row])
        at += form.time
        if form.value:
            store_word(records, at, value[row])
            at += form.value
        if form.source:
            store_word(records, at, source[row])
            at += form.source
        if form.length:
            size = offsets[row + 1] - offsets[row]
            store_word(records, at, size)
            copy_bytes(characters, offsets[row], records, at + form.length, size)
            at += form.length + size
        ends[bucket[row]] = at
    for index in range(len(ends) - 1):
        store_word(records, ends[index], 0)
    return records
