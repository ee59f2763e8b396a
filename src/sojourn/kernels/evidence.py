"""From users' statistics to the few distinct rows that a block of edges is fitted to."""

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
def list_rows(
    counts: Floats, exposure: Floats, weights: Floats, merge: bool
) -> tuple[Floats, Floats, Ints, Ints]:
    """The users who have any data, as rows. With `merge`, equal users share one.

    `counts` is (edges, users). Returns the (1 + edges, rows) tallies, exposure first; each row's
    summed weight; the users; and the row of each.
    """
    edges, size = counts.shape
    capacity = 16
    while merge and capacity < 2 * size:
        capacity *= 2
    slots = np.zeros(capacity, np.int32)
    tallies, sums = np.empty((1 + edges, size)), np.empty(size)
    users, rows = np.empty(size, np.int32), np.empty(size, np.int32)
    bits = exposure.view(np.uint64)
    listed = used = 0
    for user in range(size):
        if exposure[user] == 0 and counts[0, user] == 0:
            continue
        row = -1
        if merge:
            word = bits[user]
            for edge in range(edges):
                word = mix(word + np.uint64(np.int64(counts[edge, user])))
            slot = np.int64(word) & (capacity - 1)
            while slots[slot]:
                other = slots[slot] - 1
                same = tallies[0, other] == exposure[user]
                for edge in range(edges):
                    same &= tallies[1 + edge, other] == counts[edge, user]
                if same:
                    row = other
                    break
                slot = (slot + 1) & (capacity - 1)
            if row < 0:
                slots[slot] = used + 1
        if row < 0:
            row, used = used, used + 1
            tallies[0, row], sums[row] = exposure[user], 0
            for edge in range(edges):
                tallies[1 + edge, row] = counts[edge, user]
        sums[row] += weights[user]
        users[listed], rows[listed] = user, row
        listed += 1
    packed = np.empty((1 + edges, used))
    for column in range(1 + edges):
        for row in range(used):
            packed[column, row] = tallies[column, row]
    return packed, sums[:used].copy(), users[:listed].copy(), rows[:listed].copy()


@kernel
def add_at(totals: Floats, places: Ints, values: Floats, picks: Ints) -> None:
    """`totals[:, places] += values[:, picks]`, where places may repeat."""
    for line in range(len(totals)):
        for entry in range(len(places)):
            totals[line, places[entry]] += values[line, picks[entry]]
