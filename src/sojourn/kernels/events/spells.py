"""Turning spells, which may overlap, into changes of state.

A *spell* is a row with a start, an end and a label, such as a subscription. An open spell ends at
infinity. User u has the spells from `offsets[u]` up to `offsets[u + 1]`, in order of start, and
`value` is the index of each one's label.
"""

import numpy as np

from sojourn.core.arrays import Floats, Ints
from sojourn.kernels.jit import kernel


@kernel
def settle_ends(offsets: Ints, start: Floats, end: Floats, value: Ints) -> Floats:
    """Return the spells' ends, after closing each open spell that is listed again with an end.

    The two rows must have the same start and label. Of several such ends, the latest is taken.
    """
    settled = end.copy()
    for user in range(len(offsets) - 1):
        first = offsets[user]
        while first < offsets[user + 1]:
            stop = first + 1
            while stop < offsets[user + 1] and start[stop] == start[first]:
                stop += 1
            for row in range(first, stop):
                if end[row] == np.inf:
                    for twin in range(first, stop):
                        if value[twin] == value[row] and end[twin] < np.inf:
                            has_later_end = settled[row] < np.inf and settled[row] > end[twin]
                            if not has_later_end:
                                settled[row] = end[twin]
            first = stop
    return settled


@kernel
def resolve_spells(
    offsets: Ints,
    start: Floats,
    end: Floats,
    value: Ints,
    rank: Ints,
    lapsed: int,
    bridge: float,
    as_of: float,
) -> tuple[Ints, Floats, Ints]:
    """Return the offsets, times and values of each user's changes of state.

    Of the spells in force, the one that began last counts, and of those the one whose label is
    highest in `rank`. With none in force the value is `lapsed`, unless another spell begins within
    the time `bridge` and before `as_of`.
    """
    bounds = np.zeros(len(offsets), np.int64)
    time, changes = np.empty(2 * len(start)), np.empty(2 * len(start), np.uint16)
    # The spells that have begun, with the one that counts on top.
    stack = np.empty(len(start), np.int64)
    size = 0
    for user in range(len(offsets) - 1):
        depth = 0
        row, stop = offsets[user], offsets[user + 1]
        while row < stop or (depth and end[stack[depth - 1]] < np.inf):
            next_start = start[row] if row < stop else np.inf
            now = min(next_start, end[stack[depth - 1]]) if depth else next_start
            while row < stop and start[row] == now:
                at = depth
                while at and start[stack[at - 1]] == now:
                    if rank[value[stack[at - 1]]] <= rank[value[row]]:
                        break
                    stack[at] = stack[at - 1]
                    at -= 1
                stack[at] = row
                depth += 1
                row += 1
            while depth and end[stack[depth - 1]] <= now:
                depth -= 1
            if depth or row == stop or start[row] > now + bridge or start[row] >= as_of:
                time[size] = now
                changes[size] = value[stack[depth - 1]] if depth else lapsed
                size += 1
        bounds[user + 1] = size
    return bounds, time[:size], changes[:size]
