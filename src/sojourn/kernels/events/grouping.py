"""Unpacking one bucket's records, and bringing each user's events together in time order.

The module `records` describes a record, and a user's code and key. The steps are `identify`,
`gather_events`, `sort_short_runs` and `split_events`. Between them an event is two words side by
side: its time, and a *tag* that packs its source, its value and its row among the records. A *run*
is the events of one user.
"""

from typing import NamedTuple

import numpy as np

from sojourn.core.arrays import Array, Floats, Ints, Keys
from sojourn.kernels.events.records import (
    CODE_FIELD,
    LENGTH_FIELD,
    MAX_ID_DIGITS,
    NUMERIC_IDS,
    SOURCE_FIELD,
    TIME_FIELD,
    VALUE_FIELD,
    ZERO,
)
from sojourn.kernels.hashing import mix
from sojourn.kernels.jit import inline_kernel, kernel
from sojourn.kernels.words import copy_bytes, load_word, low_bytes, prefetch, same_bytes, signed

ROW_BITS, _VALUE_BITS, SOURCE_BITS = 28, 15, 21
"""How the 64 bits of a tag are shared out, from the lowest up."""
_SHORT_RUN = 96
_PREFETCH_ROWS = 32
TIME, TAG = range(2)
"""The two columns of an array of events."""
_START, _LENGTH = range(2)
"""The two columns of `BucketUsers.text`."""


class Records(NamedTuple):
    """One bucket's records, in a *part* from each spill.

    Every array but `data` and `codes` has a row for each part.
    """

    data: Array
    """The bytes of all the parts, end to end."""
    start: Ints
    """Where the part begins in `data`."""
    rows: Ints
    """How many records the part has."""
    widths: Ints
    """(parts, 5). This and the next three fields are those of the part's `RecordFormat`."""
    least_code: Keys
    origin: Floats
    tick: Floats
    first_value: Ints
    """Where the translation of the part's values begins in `codes`."""
    first_source: Ints
    """Where the translation of the part's sources begins in `codes`."""
    codes: Ints
    """The catalog's index for each value and source of each part."""


class BucketUsers(NamedTuple):
    """The distinct users of a bucket, in the order in which they first appear."""

    key: Keys
    code: Keys
    text: Ints
    """(users, 2): where the id's text starts in the records, and its length."""
    rows: Ints
    """How many records each user has."""


@kernel
def identify(records: Records, user: Ints, slots: int) -> BucketUsers:
    """Find the distinct users with a hash table, and fill `user` with each record's user.

    `slots` is the size of the table, a power of two. If the users would fill more than a third of
    it, no users are returned, and the caller tries again with a larger table.
    """
    data = records.data
    max_users = slots // 3
    keys, codes = np.empty(max_users, np.uint64), np.empty(max_users, np.uint64)
    text, counts = np.empty((max_users, 2), np.int64), np.zeros(max_users, np.uint32)
    # An entry of the table is a user's index plus one, so that zero marks a free slot.
    table = np.zeros(slots, np.uint32)
    mask = np.uint64(slots - 1)
    users = first_row = 0
    for part in range(len(records.start)):
        widths = records.widths[part]
        least_code = records.least_code[part]
        at = records.start[part]
        length_at = (
            widths[CODE_FIELD] + widths[TIME_FIELD] + widths[VALUE_FIELD] + widths[SOURCE_FIELD]
        )
        width = length_at + widths[LENGTH_FIELD]
        code_mask = low_bytes(widths[CODE_FIELD])
        length_mask = low_bytes(widths[LENGTH_FIELD])
        for row in range(np.uint64(first_row), np.uint64(first_row + records.rows[part])):
            code = (load_word(data, at) & code_mask) + least_code
            text_size = 0
            if length_mask:
                text_size = signed(load_word(data, at + length_at) & length_mask)
                at += text_size
            at += width
            key = mix(code)
            slot = key & mask
            entry = table[slot]
            while entry and (
                keys[np.uint32(entry - 1)] != key
                or (
                    code >= np.uint64(NUMERIC_IDS)
                    and not _has_same_text(data, at, text_size, text, entry)
                )
            ):
                slot = (slot + np.uint64(1)) & mask
                entry = table[slot]
            if not entry:
                if users == max_users:
                    return BucketUsers(keys[:0], codes[:0], text[:0], counts[:0])
                keys[users], codes[users] = key, code
                text[users, _START], text[users, _LENGTH] = at - text_size, text_size
                users += 1
                entry = table[slot] = np.uint32(users)
            user[row] = entry - 1
        first_row += records.rows[part]
    for row in range(len(user)):
        counts[user[row]] += 1
    return BucketUsers(keys[:users], codes[:users], text[:users], counts[:users])


@inline_kernel
def _has_same_text(data: Array, end: int, size: int, text: Ints, entry: int) -> bool:
    """Return whether the `size` bytes before `end` are the id of the user in a table's `entry`."""
    start, length = text[np.uint32(entry - 1), _START], text[np.uint32(entry - 1), _LENGTH]
    return size == length and same_bytes(data, end - size, data, start, size)


@kernel
def spell_ids(data: Array, users: BucketUsers, ranking: Ints) -> tuple[Ints, Array]:
    """Return the users' ids in the order `ranking`, as the buffers of an Arrow string array."""
    offsets = np.zeros(len(ranking) + 1, np.int32)
    text = np.empty(MAX_ID_DIGITS * len(ranking) + users.text[:, _LENGTH].sum(), np.uint8)
    for rank in range(len(ranking)):
        code = users.code[ranking[rank]]
        at = signed(offsets[rank])
        if code < np.uint64(NUMERIC_IDS):
            size, power = 1, np.uint64(10)
            while power <= code:
                size, power = size + 1, power * np.uint64(10)
            for digit in range(size):
                text[np.uint64(at + size - 1 - digit)] = np.uint64(ZERO) + code % np.uint64(10)
                code //= np.uint64(10)
        else:
            size = users.text[ranking[rank], _LENGTH]
            copy_bytes(data, users.text[ranking[rank], _START], text, at, size)
        offsets[rank + 1] = at + size
    return offsets, text[: offsets[-1]]


@kernel
def gather_events(records: Records, user: Ints, next_place: Ints, events: Floats) -> None:
    """Fill `events`, (rows, 2), with each event's time and the bits of its tag, user by user.

    `user` comes from `identify`. `next_place` holds the row at which each user's run begins, and is
    advanced as the run fills. Side by side, a time and a tag cost one cache miss.
    """
    data, codes = records.data, records.codes
    words = events.view(np.uint64)
    first_row = 0
    last_row = np.uint64(len(user) - 1)
    for part in range(len(records.start)):
        widths = records.widths[part]
        at = records.start[part]
        time_at = widths[CODE_FIELD]
        value_at = time_at + widths[TIME_FIELD]
        source_at = value_at + widths[VALUE_FIELD]
        length_at = source_at + widths[SOURCE_FIELD]
        width = length_at + widths[LENGTH_FIELD]
        length_mask = low_bytes(widths[LENGTH_FIELD])
        time_mask = low_bytes(widths[TIME_FIELD])
        value_mask = low_bytes(widths[VALUE_FIELD])
        source_mask = low_bytes(widths[SOURCE_FIELD])
        origin, tick = records.origin[part], records.tick[part]
        first_value = np.uint64(records.first_value[part])
        first_source = np.uint64(records.first_source[part])
        for row in range(np.uint64(first_row), np.uint64(first_row + records.rows[part])):
            prefetch(
                words, 2 * signed(next_place[user[min(row + np.uint64(_PREFETCH_ROWS), last_row)]])
            )
            place = next_place[user[row]]
            next_place[user[row]] = place + 1
            time = load_word(data, at + time_at) & time_mask
            if tick:
                events[place, TIME] = origin + signed(time) * tick
            else:
                words[place, TIME] = time
            value = codes[first_value + (load_word(data, at + value_at) & value_mask)]
            source = codes[first_source + (load_word(data, at + source_at) & source_mask)]
            tag = (np.uint64(source) << np.uint64(_VALUE_BITS)) | np.uint64(value)
            words[place, TAG] = (tag << np.uint64(ROW_BITS)) | np.uint64(row)
            if length_mask:
                at += signed(load_word(data, at + length_at) & length_mask)
            at += width
        first_row += records.rows[part]


@kernel
def split_events(events: Floats, value: Ints, source: Ints, row: Ints) -> Floats:
    """Return the events' times, and unpack their tags into `value`, `source` and `row`.

    `row` may be empty, if the caller has no use for it.
    """
    time = np.empty(len(events))
    words = events.view(np.uint64)
    for at in range(len(events)):
        time[at], tag = events[at, TIME], words[at, TAG]
        value[at] = (tag >> np.uint64(ROW_BITS)) & np.uint64((1 << _VALUE_BITS) - 1)
        source[at] = tag >> np.uint64(ROW_BITS + _VALUE_BITS)
    for at in range(len(row)):
        row[at] = words[at, TAG] & np.uint64((1 << ROW_BITS) - 1)
    return time


@kernel
def sort_short_runs(events: Floats, offsets: Ints) -> Ints:
    """Sort each user's events by time, in place, except in runs that are better left to NumPy.

    User u has the events from `offsets[u]` up to `offsets[u + 1]`. Returns the users whose runs are
    long and still out of order.
    """
    long_runs = np.empty(len(offsets), np.int64)
    words = events.view(np.uint64)
    long_count = 0
    times, tags = np.empty(_SHORT_RUN, np.float64), np.empty(_SHORT_RUN, np.uint64)
    ties_placed = np.empty(_SHORT_RUN, np.uint32)
    for user in range(len(offsets) - 1):
        begin = np.uint64(offsets[user])
        size = offsets[user + 1] - offsets[user]
        descents = 0
        for step in range(size - 1):
            descents += (
                events[begin + np.uint64(step), TIME] > events[begin + np.uint64(step + 1), TIME]
            )
        if descents and size > _SHORT_RUN:
            long_runs[long_count] = user
            long_count += 1
        elif descents:
            padded = (size + 7) & -8  # Rounded up to the blocks of eight that are compared at once.
            for step in range(size, padded):
                times[step] = np.inf
            for step in range(size):
                at = begin + np.uint64(step)
                times[step], tags[step] = events[at, TIME], words[at, TAG]
                ties_placed[step] = 0
            # Counting smaller times has no branch to mispredict, which beats insertion.
            for step in range(size):
                rank = _count_below(times, padded, times[step])
                at = begin + rank + np.uint64(ties_placed[rank])
                ties_placed[rank] += 1
                events[at, TIME], words[at, TAG] = times[step], tags[step]
    return long_runs[:long_count]


@inline_kernel
def _count_below(times: Floats, size: int, limit: float) -> np.uint64:
    """Count the first `size` times, a multiple of eight, that are less than `limit`."""
    below = np.uint64(0)
    for block in range(size >> 3):
        for lane in range(8):
            below += np.uint64(times[np.uint64(8 * block + lane)] < limit)
    return below
