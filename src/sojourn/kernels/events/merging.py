"""Two layers of a history as one."""

import numpy as np

from sojourn.core.arrays import Floats, Ints
from sojourn.kernels.jit import kernel


@kernel
def interleave(
    offsets: Ints,
    time: Floats,
    users: Ints,
    more_offsets: Ints,
    more_time: Floats,
    more_users: Ints,
) -> tuple[Ints, Floats, Ints]:
    """Each merged user is `users[u]` of one layer and `more_users[u]` of the other, or -1.

    Returns offsets, times, and each event's place in the two layers laid end to end.
    """
    bounds = np.zeros(len(users) + 1, np.int64)
    merged = np.empty(len(time) + len(more_time))
    order = np.empty(len(merged), np.uint32)
    at = 0
    for user in range(len(users)):
        one, other = users[user], more_users[user]
        row, stop = (offsets[one], offsets[one + 1]) if one >= 0 else (0, 0)
        more, more_stop = (more_offsets[other], more_offsets[other + 1]) if other >= 0 else (0, 0)
        for extra in range(more, more_stop):
            while row < stop and time[row] <= more_time[extra]:
                merged[at], order[at] = time[row], row
                at, row = at + 1, row + 1
            merged[at], order[at] = more_time[extra], len(time) + extra
            at += 1
        for step in range(stop - row):
            merged[np.uint64(at + step)] = time[np.uint64(row + step)]
            order[np.uint64(at + step)] = row + step
        at += stop - row
        bounds[user + 1] = at
    return bounds, merged, order
