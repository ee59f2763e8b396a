"""What a chunk of the log holds."""

import numpy as np

from sojourn.core.arrays import Floats, Ints
from sojourn.kernels.jit import kernel


@kernel
def tally_days(time: Floats, origin: float, length: float, days: int) -> Floats:
    """(days, 3): the number of rows in each day from `origin`, and their first and last time."""
    result = np.zeros((days, 3))
    for day in range(days):
        result[day, 1], result[day, 2] = np.inf, -np.inf
    # Logs are mostly in time order, so a block of rows is mostly in one day.
    for begin in range(0, len(time), 64):
        end = min(begin + 64, len(time))
        first = last = time[begin]
        for row in range(np.uint64(begin), np.uint64(end)):
            first, last = min(first, time[row]), max(last, time[row])
        day = int((first - origin) / length)
        if day == int((last - origin) / length):
            result[day, 0] += end - begin
            result[day, 1], result[day, 2] = min(result[day, 1], first), max(result[day, 2], last)
            continue
        for row in range(np.uint64(begin), np.uint64(end)):
            at = np.uint64((time[row] - origin) / length)
            result[at, 0] += 1
            result[at, 1] = min(result[at, 1], time[row])
            result[at, 2] = max(result[at, 2], time[row])
    return result


@kernel
def first_seen(value: Ints, time: Floats, labels: int) -> Floats:
    first = np.full(labels, np.inf)
    for row in range(len(time)):
        if time[row] < first[np.uint32(value[row])]:
            first[np.uint32(value[row])] = time[row]
    return first
