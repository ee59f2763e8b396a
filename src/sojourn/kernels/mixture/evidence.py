"""From users' statistics to the few distinct rows that a block of edges is fitted to."""

import numpy as np

from sojourn.core.arrays import Bools, Floats, Ints
from sojourn.kernels.hashing import mix
from sojourn.kernels.jit import kernel

# So many users' counts stay in the fastest cache while each edge takes its own.
_TILE = 256


@kernel
def split_by_edge(
    counts: Ints, exposure: Floats, allowed: Bools, edges: Ints, continuous: bool, users: Ints
) -> Floats:
    """(2, edges, users): counts and exposure. `edges` holds all of a state's edges, or none.

    In discrete time an edge is exposed to the moves that no earlier edge of its state took.
    """
    result = np.empty((2, len(edges), len(users)))
    for start in range(0, len(users), _TILE):
        tile = range(np.uint64(start), np.uint64(min(start + _TILE, len(users))))
        for edge in range(len(edges)):
            source, target = np.uint64(edges[edge, 0]), np.uint64(edges[edge, 1])
            if edge and edges[edge - 1, 0] == source and not continuous:
                for at in tile:
                    result[1, edge, at] = result[1, edge - 1, at] - result[0, edge - 1, at]
            else:
                for at in tile:
                    result[1, edge, at] = exposure[np.uint64(users[at]), source]
                for other in range(len(allowed)):
                    # The model can learn nothing from a move that it rules out.
                    if not continuous and not allowed[source, other]:
                        for at in tile:
                            result[1, edge, at] -= counts[np.uint64(users[at]), source, other]
            for at in tile:
                result[0, edge, at] = counts[np.uint64(users[at]), source, target]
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
    listed = used = 0
    # Apart and with no branch, because who has data is unpredictable.
    for index in range(size):
        users[np.uint64(listed)] = index
        listed += (exposure[index] != 0) | (counts[0, index] != 0)
    bits, mask = exposure.view(np.uint64), np.uint64(capacity - 1)
    # Unsigned indices spare a test for wrapping around.
    for entry in range(listed):
        user, row = np.uint64(users[entry]), np.uint64(used)
        if merge:
            word = bits[user]
            for edge in range(edges):
                word = word * np.uint64(1_000_003) + np.uint64(np.int64(counts[edge, user]))
            slot = mix(word) & mask
            while slots[slot]:
                other = np.uint64(slots[slot] - 1)
                same = tallies[0, other] == exposure[user]
                for edge in range(edges):
                    same &= tallies[1 + edge, other] == counts[edge, user]
                if same:
                    row = other
                    break
                slot = (slot + np.uint64(1)) & mask
            slots[slot] = row + np.uint64(1)
        if row == np.uint64(used):
            tallies[0, row], sums[row] = exposure[user], 0
            for edge in range(edges):
                tallies[1 + edge, row] = counts[edge, user]
            used += 1
        sums[row] += weights[user]
        rows[entry] = row
    packed = np.empty((1 + edges, used))
    for column in range(1 + edges):
        for index in range(used):
            packed[column, index] = tallies[column, index]
    return packed, sums[:used].copy(), users[:listed].copy(), rows[:listed].copy()


@kernel
def add_at(totals: Floats, places: Ints, values: Floats, picks: Ints) -> None:
    """`totals[:, places] += values[:, picks]`, where places may repeat."""
    for line in range(len(totals)):
        for entry in range(len(places)):
            totals[line, places[entry]] += values[line, picks[entry]]
