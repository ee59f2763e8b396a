"""From users' statistics to the few distinct rows that each edge is fitted to."""

import numpy as np

from sojourn.core.arrays import Bools, Floats, Ints
from sojourn.kernels.hashing import mix
from sojourn.kernels.jit import kernel


@kernel
def split_by_edge(
    counts: Ints, exposure: Floats, allowed: Bools, edges: Ints, continuous: bool
) -> Floats:
    """(2, edges, users): counts and exposure. `edges` holds all of a state's edges, or none.

    In discrete time an edge is exposed to the moves that no earlier edge of its state took.
    """
    result = np.zeros((2, len(edges), len(counts)))
    for user in range(len(counts)):
        source, left = -1, 0.0
        for edge in range(len(edges)):
            if edges[edge, 0] != source:
                source = edges[edge, 0]
                left = exposure[user, source]
                if left and not continuous:
                    # The model can learn nothing from a move that it rules out.
                    for target in range(len(allowed)):
                        if not allowed[source, target]:
                            left -= counts[user, source, target]
            if left or continuous:
                count = counts[user, source, edges[edge, 1]]
                result[0, edge, user], result[1, edge, user] = count, left
                if not continuous:
                    left -= count
    return result


@kernel
def merge_rows(counts: Floats, exposure: Floats, weights: Floats) -> Floats:
    """(3, distinct rows): the arguments, with equal rows' weights summed and empty rows dropped."""
    size = 16
    while size < 2 * len(counts):
        size *= 2
    slots = np.zeros(size, np.int32)
    merged = np.empty((3, len(counts)))
    exposure_bits = exposure.view(np.uint64)
    used = 0
    for row in range(len(counts)):
        count, time = counts[row], exposure[row]
        if count == 0 and time == 0:
            continue
        slot = np.int64(mix(exposure_bits[row] + np.uint64(np.int64(count)))) & (size - 1)
        place = slots[slot] - 1
        while place >= 0 and (merged[0, place] != count or merged[1, place] != time):
            slot = (slot + 1) & (size - 1)
            place = slots[slot] - 1
        if place < 0:
            merged[0, used], merged[1, used], merged[2, used] = count, time, weights[row]
            used += 1
            slots[slot] = used
        else:
            merged[2, place] += weights[row]
    return merged[:, :used].copy()
