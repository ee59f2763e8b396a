"""From spells, which may overlap, to the rows of a state column."""

import numpy as np

from sojourn.core.arrays import Floats, Ints
from sojourn.kernels.jit import kernel


@kernel
def settle_ends(offsets: Ints, start: Floats, end: Floats, value: Ints) -> Floats:
    """An open spell that is listed again, with the same start and label and an end, has ended."""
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
                            known = settled[row] < np.inf and settled[row] > end[twin]
                            settled[row] = settled[row] if known else end[twin]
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
    """Offsets, times and values of the changes. Spells are in order of start.

    Of the spells in force the one that began last counts, and of those the highest in `rank`. With
    none, the value is `lapsed`, unless another begins within `bridge` and before `as_of`.
    """
    bounds = np.zeros(len(offsets), np.int64)
    time, changes = np.empty(2 * len(start)), np.empty(2 * len(start), np.uint16)
    stack = np.empty(len(start), np.int64)
    size = 0
    for user in range(len(offsets) - 1):
        depth, row, stop = 0, offsets[user], offsets[user + 1]
        while row < stop or (depth and end[stack[depth - 1]] < np.inf):
            following = start[row] if row < stop else np.inf
            now = min(following, end[stack[depth - 1]]) if depth else following
            while row < stop and start[row] == now:
                at = depth
                while at and start[stack[at - 1]] == now:
                    if rank[value[stack[at - 1]]] <= rank[value[row]]:
                        break
                    stack[at] = stack[at - 1]
                    at -= 1
                stack[at] = row
                depth, row = depth + 1, row + 1
            while depth and end[stack[depth - 1]] <= now:
                depth -= 1
            if depth or row == stop or start[row] > now + bridge or start[row] >= as_of:
                time[size], changes[size] = now, value[stack[depth - 1]] if depth else lapsed
                size += 1
        bounds[user + 1] = size
    return bounds, time[:size], changes[:size]
