"""Bringing each user's records together, in time order."""

from typing import NamedTuple

import numpy as np

from sojourn.core.arrays import Array, Floats, Ints, Keys
from sojourn.kernels.events.records import NUMERIC_IDS
from sojourn.kernels.hashing import mix
from sojourn.kernels.jit import inline_kernel, kernel
from sojourn.kernels.words import copy_bytes, load_word, low_bytes, prefetch, same_bytes, signed

ROW_BITS, _VALUE_BITS, SOURCE_BITS = 28, 15, 21
"""How an event's tag is shared out."""
_SHORT_RUN = 96
_AHEAD = 32


class Records(NamedTuple):
    """One bucket's part of each spill. Other arrays than `data` have a row for each part."""

    data: Array
    start: Ints
    rows: Ints
    sizes: Ints
    """The first five fields of its `Form`, as are `least`, `origin` and `tick` the rest."""
    least: Keys
    origin: Floats
    tick: Floats
    first_value: Ints
    first_source: Ints
    """Where `codes` says what its own values and sources are in the catalog."""
    codes: Ints


class Found(NamedTuple):
    """Users, as they first appear."""

    key: Keys
    code: Keys
    text: Ints
    """(users, 2): where the id is in the records, and its length."""
    rows: Ints


@kernel
def identify(records: Records, user: Ints, slots: int) -> Found:
    """Fills `user`. If users would crowd a table of `slots`, a power of two, none are returned."""
    data, most = records.data, slots // 3
    keys, codes = np.empty(most, np.uint64), np.empty(most, np.uint64)
    text, counts = np.empty((most, 2), np.int64), np.zeros(most, np.uint32)
    table, mask = np.zeros(slots, np.uint32), np.uint64(slots - 1)
    users = first = 0
    for part in range(len(records.start)):
        sizes, least, at = records.sizes[part], records.least[part], records.start[part]
        before = sizes[0] + sizes[1] + sizes[2] + sizes[3]
        width, code_mask, length_mask = before + sizes[4], low_bytes(sizes[0]), low_bytes(sizes[4])
        for row in range(np.uint64(first), np.uint64(first + records.rows[part])):
            code, size = (load_word(data, at) & code_mask) + least, 0
            if length_mask:
                size = signed(load_word(data, at + before) & length_mask)
                at += size
            at += width
            key = mix(code)
            slot = key & mask
            entry = table[slot]
            while entry and (
                keys[np.uint32(entry - 1)] != key
                or (code >= np.uint64(NUMERIC_IDS) and not _spelled(data, at, size, text, entry))
            ):
                slot = (slot + np.uint64(1)) & mask
                entry = table[slot]
            if not entry:
                if users == most:
                    return Found(keys[:0], codes[:0], text[:0], counts[:0])
                keys[users], codes[users] = key, code
                text[users, 0], text[users, 1] = at - size, size
                users += 1
                entry = table[slot] = np.uint32(users)
            user[row] = entry - 1
        first += records.rows[part]
    for row in range(len(user)):
        counts[user[row]] += 1
    return Found(keys[:users], codes[:users], text[:users], counts[:users])


@inline_kernel
def _spelled(data: Array, end: int, size: int, text: Ints, entry: int) -> bool:
    start, length = text[np.uint32(entry - 1), 0], text[np.uint32(entry - 1), 1]
    return size == length and same_bytes(data, end - size, data, start, size)


@kernel
def spell_ids(data: Array, found: Found, ranking: Ints) -> tuple[Ints, Array]:
    """The buffers of an Arrow string array."""
    offsets = np.zeros(len(ranking) + 1, np.int32)
    text = np.empty(18 * len(ranking) + found.text[:, 1].sum(), np.uint8)
    for rank in range(len(ranking)):
        code, at = found.code[ranking[rank]], signed(offsets[rank])
        if code < np.uint64(NUMERIC_IDS):
            size, power = 1, np.uint64(10)
            while power <= code:
                size, power = size + 1, power * np.uint64(10)
            for digit in range(size):
                text[np.uint64(at + size - 1 - digit)] = np.uint64(48) + code % np.uint64(10)
                code //= np.uint64(10)
        else:
            size = found.text[ranking[rank], 1]
            copy_bytes(data, found.text[ranking[rank], 0], text, at, size)
        offsets[rank + 1] = at + size
    return offsets, text[: offsets[-1]]


@kernel
def gather_events(records: Records, user: Ints, slot: Ints, events: Floats) -> None:
    """Fills (rows, 2) with each event's time and the bits of its tag, from its user's `slot` on.

    Side by side, they cost one cache miss.
    """
    data, codes = records.data, records.codes
    words, first, last = events.view(np.uint64), 0, np.uint64(len(user) - 1)
    for part in range(len(records.start)):
        sizes, at = records.sizes[part], records.start[part]
        time_at = sizes[0]
        value_at = time_at + sizes[1]
        source_at = value_at + sizes[2]
        length_at = source_at + sizes[3]
        width, length_mask = length_at + sizes[4], low_bytes(sizes[4])
        time_mask, value_mask = low_bytes(sizes[1]), low_bytes(sizes[2])
        source_mask, origin, tick = low_bytes(sizes[3]), records.origin[part], records.tick[part]
        values, sources = (
            np.uint64(records.first_value[part]),
            np.uint64(records.first_source[part]),
        )
        for row in range(np.uint64(first), np.uint64(first + records.rows[part])):
            prefetch(words, 2 * signed(slot[user[min(row + np.uint64(_AHEAD), last)]]))
            place = slot[user[row]]
            slot[user[row]] = place + 1
            time = load_word(data, at + time_at) & time_mask
            if tick:
                events[place, 0] = origin + signed(time) * tick
            else:
                words[place, 0] = time
            value = codes[values + (load_word(data, at + value_at) & value_mask)]
            source = codes[sources + (load_word(data, at + source_at) & source_mask)]
            tag = (np.uint64(source) << np.uint64(_VALUE_BITS)) | np.uint64(value)
            words[place, 1] = (tag << np.uint64(ROW_BITS)) | np.uint64(row)
            if length_mask:
                at += signed(load_word(data, at + length_at) & length_mask)
            at += width
        first += records.rows[part]


@kernel
def split_events(events: Floats, value: Ints, source: Ints, row: Ints) -> Floats:
    """Returns the times, and fills the other columns unless they are empty."""
    time, words = np.empty(len(events)), events.view(np.uint64)
    for at in range(len(events)):
        time[at], tag = events[at, 0], words[at, 1]
        value[at] = (tag >> np.uint64(ROW_BITS)) & np.uint64((1 << _VALUE_BITS) - 1)
        source[at] = tag >> np.uint64(ROW_BITS + _VALUE_BITS)
    for at in range(len(row)):
        row[at] = words[at, 1] & np.uint64((1 << ROW_BITS) - 1)
    return time


@kernel
def sort_short_runs(events: Floats, offsets: Ints) -> Ints:
    """Sort each user's events by time in place. Returns the users who are better left to NumPy."""
    left, words = np.empty(len(offsets), np.int64), events.view(np.uint64)
    count = 0
    times, tags = np.empty(_SHORT_RUN, np.float64), np.empty(_SHORT_RUN, np.uint64)
    taken = np.empty(_SHORT_RUN, np.uint32)
    for user in range(len(offsets) - 1):
        begin, size = np.uint64(offsets[user]), offsets[user + 1] - offsets[user]
        descents = 0
        for step in range(size - 1):
            descents += events[begin + np.uint64(step), 0] > events[begin + np.uint64(step + 1), 0]
        if descents and size > _SHORT_RUN:
            left[count] = user
            count += 1
        elif descents:
            padded = (size + 7) & -8
            for step in range(size, padded):
                times[step] = np.inf
            for step in range(size):
                at = begin + np.uint64(step)
                times[step], tags[step], taken[step] = events[at, 0], words[at, 1], 0
            # Counting smaller times has no branch to mispredict, which beats insertion.
            for step in range(size):
                rank = _count_below(times, padded, times[step])
                at = begin + rank + np.uint64(taken[rank])
                taken[rank] += 1
                events[at, 0], words[at, 1] = times[step], tags[step]
    return left[:count]


@inline_kernel
def _count_below(times: Floats, size: int, limit: float) -> np.uint64:
    below = np.uint64(0)
    for block in range(size >> 3):
        for lane in range(8):
            below += np.uint64(times[np.uint64(8 * block + lane)] < limit)
    return below
