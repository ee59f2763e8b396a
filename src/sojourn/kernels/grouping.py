"""Bringing each user's events together, in time order.

A user is a *code* and a text. An id that is a plain whole number is its own code and needs no text,
whether a file types it as a number or not. Any other id has a hash for its code, and keeps its text
so that two ids never merge.
"""

import numpy as np

from sojourn.core.arrays import Array, Floats, Ints, Keys
from sojourn.kernels.hashing import mix
from sojourn.kernels.jit import inline_kernel, kernel

NUMERIC_IDS = 10**18
_SHORT_RUN = 96


@kernel
def encode_ids(offsets: Ints, text: Array) -> Keys:
    """Codes of ids given as the buffers of an Arrow string array."""
    codes = np.empty(len(offsets) - 1, np.uint64)
    for row in range(len(codes)):
        begin, end = np.uint64(offsets[row]), np.uint64(offsets[row + 1])
        size = end - begin
        plain = size == 1 or (1 < size <= 18 and text[begin] != 48)
        code = np.uint64(0)
        at = begin
        while plain and at < end:
            digit = np.uint64(text[at]) - np.uint64(48)
            plain = digit < 10
            code = code * np.uint64(10) + digit
            at += np.uint64(1)
        if not plain:
            code = size
            at = begin
            while at + np.uint64(8) <= end:
                code = mix(code ^ _word(text, at, 8))
                at += np.uint64(8)
            code = mix(code ^ _word(text, at, int(end - at) & 7)) | np.uint64(1 << 63)
        codes[row] = code
    return codes


@inline_kernel
def _word(text: Array, at: np.uint64, size: int) -> np.uint64:
    word = np.uint64(0)
    for byte in range(size):
        word |= np.uint64(text[at + np.uint64(byte)]) << np.uint64(8 * byte)
    return word


@kernel
def order_by_bucket(codes: Keys, buckets: int) -> tuple[Ints, Ints]:
    """A stable order of rows by the top bits of their user's key, and where each bucket begins."""
    bucket = np.empty(len(codes), np.uint16)
    for row in range(len(codes)):
        bucket[row] = ((mix(codes[row]) >> np.uint64(32)) * np.uint64(buckets)) >> np.uint64(32)
    offsets = np.zeros(buckets + 1, np.int64)
    for row in range(len(codes)):
        offsets[np.uint64(bucket[row]) + np.uint64(1)] += 1
    for index in range(buckets):
        offsets[index + 1] += offsets[index]
    slot = offsets.astype(np.uint32)
    order = np.empty(len(codes), np.uint32)
    for row in range(len(codes)):
        order[slot[bucket[row]]] = row
        slot[bucket[row]] += 1
    return order, offsets


@kernel
def identify(codes: Keys, offsets: Ints, text: Array, slots: int) -> tuple[Ints, Ints, Keys]:
    """Number users as they appear. Returns each row's user, and each user's first row and key.

    `slots` is a power of two. If the users would crowd a table of that size, no rows are returned.
    """
    user = np.empty(len(codes), np.uint32)
    first, keys = np.empty(slots // 2, np.uint32), np.empty(slots // 2, np.uint64)
    table, mask = np.zeros(slots, np.uint32), np.uint64(slots - 1)
    users = 0
    for row in range(len(codes)):
        key = mix(codes[row])
        slot = key & mask
        while table[slot]:
            known = np.uint32(table[slot] - 1)
            if keys[known] == key and (
                codes[row] < NUMERIC_IDS or _same_text(offsets, text, row, first[known])
            ):
                break
            slot = (slot + np.uint64(1)) & mask
        if not table[slot]:
            if users == len(keys):
                return user[:0], first, keys
            first[users], keys[users] = row, key
            users += 1
            table[slot] = users
        user[row] = table[slot] - 1
    return user, first[:users], keys[:users]


@inline_kernel
def _same_text(offsets: Ints, text: Array, row: int, other: int) -> bool:
    size = offsets[row + 1] - offsets[row]
    if size != offsets[other + 1] - offsets[other]:
        return False
    here, there = np.uint64(offsets[row]), np.uint64(offsets[other])
    differ = np.uint8(0)
    for byte in range(size):
        differ |= text[here + np.uint64(byte)] ^ text[there + np.uint64(byte)]
    return differ == 0


@kernel
def order_by_user(user: Ints, ranking: Ints, time: Floats) -> tuple[Ints, Floats, Ints]:
    """Rows by user, as `ranking` lists them: the order, the times in it, and where users begin."""
    slot = np.zeros(len(ranking), np.uint32)
    for row in range(len(user)):
        slot[user[row]] += 1
    offsets = np.zeros(len(ranking) + 1, np.int64)
    for rank in range(len(ranking)):
        offsets[rank + 1] = offsets[rank] + slot[ranking[rank]]
        slot[ranking[rank]] = offsets[rank]
    order = np.empty(len(user), np.uint32)
    grouped = np.empty(len(user), np.float64)
    for row in range(len(user)):
        at = slot[user[row]]
        order[at], grouped[at] = row, time[row]
        slot[user[row]] = at + 1
    return order, grouped, offsets


@kernel
def sort_short_runs(order: Ints, time: Floats, offsets: Ints) -> Ints:
    """Sort each user's rows by time in place. Returns users whose runs are better left to NumPy."""
    left = np.empty(len(offsets), np.int64)
    count = 0
    times, rows = np.empty(_SHORT_RUN, np.float64), np.empty(_SHORT_RUN, np.uint32)
    taken = np.empty(_SHORT_RUN, np.uint32)
    for user in range(len(offsets) - 1):
        begin, size = np.uint64(offsets[user]), offsets[user + 1] - offsets[user]
        descents = 0
        for step in range(size - 1):
            descents += time[begin + np.uint64(step)] > time[begin + np.uint64(step + 1)]
        if descents and size > _SHORT_RUN:
            left[count] = user
            count += 1
        elif descents:
            padded = (size + 7) & -8
            for step in range(size, padded):
                times[step] = np.inf
            for step in range(size):
                at = begin + np.uint64(step)
                times[step], rows[step], taken[step] = time[at], order[at], 0
            # Counting smaller times has no branch to mispredict, which beats insertion.
            for step in range(size):
                rank = _count_below(times, padded, times[step])
                at = begin + rank + np.uint64(taken[rank])
                taken[rank] += 1
                time[at], order[at] = times[step], rows[step]
    return left[:count]


@inline_kernel
def _count_below(times: Floats, size: int, limit: float) -> np.uint64:
    below = np.uint64(0)
    for block in range(size >> 3):
        for lane in range(8):
            below += np.uint64(times[np.uint64(8 * block + lane)] < limit)
    return below
