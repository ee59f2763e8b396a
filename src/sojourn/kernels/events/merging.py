"""Merging the events of two layers of a history, user by user."""

import numpy as np

from sojourn.core.arrays import Floats, Ints
from sojourn.kernels.jit import kernel


@kernel
def interleave(
    large_offsets: Ints,
    large_time: Floats,
    large_users: Ints,
    small_offsets: Ints,
    small_time: Floats,
    small_users: Ints,
) -> tuple[Ints, Floats, Ints]:
    """Merge each user's events from a large and a small layer, in time order.

    Merged user u is `large_users[u]` of one layer and `small_users[u]` of the other, with -1 where
    the user is absent. At equal times the large layer's events come first.

    Returns the merged offsets and times, and each event's row in the two layers laid end to end.
    """
    offsets = np.zeros(len(large_users) + 1, np.int64)
    time = np.empty(len(large_time) + len(small_time))
    order = np.empty(len(time), np.uint32)
    at = 0
    for user in range(len(large_users)):
        large_user, small_user = large_users[user], small_users[user]
        large_row = large_stop = small_start = small_stop = 0
        if large_user >= 0:
            large_row, large_stop = large_offsets[large_user], large_offsets[large_user + 1]
        if small_user >= 0:
            small_start, small_stop = small_offsets[small_user], small_offsets[small_user + 1]
        for small_row in range(small_start, small_stop):
            while large_row < large_stop and large_time[large_row] <= small_time[small_row]:
                time[at], order[at] = large_time[large_row], large_row
                at, large_row = at + 1, large_row + 1
            time[at], order[at] = small_time[small_row], len(large_time) + small_row
            at += 1
        for step in range(large_stop - large_row):
            time[np.uint64(at + step)] = large_time[np.uint64(large_row + step)]
            order[np.uint64(at + step)] = large_row + step
        at += large_stop - large_row
        offsets[user + 1] = at
    return offsets, time, order
