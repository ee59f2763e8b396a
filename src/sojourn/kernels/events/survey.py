"""Tallies of a chunk of the log: its rows on each day, and when each label first occurs."""

import numpy as np

from sojourn.core.arrays import Floats, Ints
from sojourn.kernels.jit import kernel

ROWS, FIRST, LAST = range(3)
"""The columns of a tally of days."""
_BLOCK_ROWS = 64


@kernel
def tally_days(time: Floats, origin: float, day_length: float, days: int) -> Floats:
    """Return (days, 3): the number of rows in each day, and their first and last time.

    Day 0 begins at `origin`, and every time must fall in one of the days. A day with no rows has
    infinity for its first time and minus infinity for its last.
    """
    tally = np.zeros((days, 3))
    for day in range(days):
        tally[day, FIRST], tally[day, LAST] = np.inf, -np.inf
    # Logs are mostly in time order, so a block of rows is mostly in one day.
    for begin in range(0, len(time), _BLOCK_ROWS):
        end = min(begin + _BLOCK_ROWS, len(time))
        first = last = time[begin]
        for row in range(np.uint64(begin), np.uint64(end)):
            first, last = min(first, time[row]), max(last, time[row])
        day = int((first - origin) / day_length)
        if day == int((last - origin) / day_length):
            tally[day, ROWS] += end - begin
            tally[day, FIRST], tally[day, LAST] = (
                min(tally[day, FIRST], first),
                max(tally[day, LAST], last),
            )
            continue
        for row in range(np.uint64(begin), np.uint64(end)):
            row_day = np.uint64((time[row] - origin) / day_length)
            tally[row_day, ROWS] += 1
            tally[row_day, FIRST] = min(tally[row_day, FIRST], time[row])
            tally[row_day, LAST] = max(tally[row_day, LAST], time[row])
    return tally


@kernel
def first_seen(value: Ints, time: Floats, labels: int) -> Floats:
    """Return the earliest time of each of the `labels` values, or infinity if no row has it."""
    first = np.full(labels, np.inf)
    for row in range(len(time)):
        if time[row] < first[np.uint32(value[row])]:
            first[np.uint32(value[row])] = time[row]
    return first
