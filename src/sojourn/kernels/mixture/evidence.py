"""Reducing users' statistics to the few distinct rows that a block of edges is fitted to."""

import numpy as np

from sojourn.core.arrays import Bools, Floats, Ints
from sojourn.kernels.hashing import mix
from sojourn.kernels.jit import kernel

# This many users' counts stay in the fastest cache while each edge reads its part of them.
_TILE = 256
# The two planes of the result of `split_by_edge`.
_COUNTS, _EXPOSURE = 0, 1


@kernel
def split_by_edge(
    counts: Ints, exposure: Floats, allowed: Bools, edges: Ints, continuous: bool, users: Ints
) -> Floats:
    """Return (2, edges, users): the counts and the exposure of each edge, for the listed users.

    `counts` is (everyone, states, states) and `exposure` is (everyone, states). `edges` is (edges,
    2) sources and targets, and holds all of a state's edges or none.

    In discrete time an edge is exposed to the moves that no earlier edge of its state took.
    """
    result = np.empty((2, len(edges), len(users)))
    for start in range(0, len(users), _TILE):
        tile = range(np.uint64(start), np.uint64(min(start + _TILE, len(users))))
        for edge in range(len(edges)):
            source, target = np.uint64(edges[edge, 0]), np.uint64(edges[edge, 1])
            if edge and edges[edge - 1, 0] == source and not continuous:
                for column in tile:
                    result[_EXPOSURE, edge, column] = (
                        result[_EXPOSURE, edge - 1, column] - result[_COUNTS, edge - 1, column]
                    )
            else:
                for column in tile:
                    result[_EXPOSURE, edge, column] = exposure[np.uint64(users[column]), source]
                for other in range(len(allowed)):
                    # The model can learn nothing from a move that it rules out.
                    if not continuous and not allowed[source, other]:
                        for column in tile:
                            result[_EXPOSURE, edge, column] -= counts[
                                np.uint64(users[column]), source, other
                            ]
            for column in tile:
                result[_COUNTS, edge, column] = counts[np.uint64(users[column]), source, target]
    return result


@kernel
def list_rows(
    counts: Floats, exposure: Floats, weights: Floats, merge: bool
) -> tuple[Floats, Floats, Ints, Ints]:
    """Make a row for each user who has any data. With `merge`, equal users share one.

    `counts` is (edges, users). Returns the (1 + edges, rows) tallies, exposure first; each row's
    summed weight; the users; and the row of each.
    """
    edges, size = counts.shape
    capacity = 16
    while merge and capacity < 2 * size:
        capacity *= 2
    # An open-addressed hash table, whose entries are a row plus 1, or 0 if empty.
    slots = np.zeros(capacity, np.int32)
    tallies, row_weights = np.empty((1 + edges, size)), np.empty(size)
    users, rows = np.empty(size, np.int32), np.empty(size, np.int32)
    user_count = row_count = 0
    # This is a separate loop with no branch, because who has data is unpredictable.
    for index in range(size):
        users[np.uint64(user_count)] = index
        user_count += (exposure[index] != 0) | (counts[0, index] != 0)
    exposure_bits = exposure.view(np.uint64)
    mask = np.uint64(capacity - 1)
    # Unsigned indices spare a test for wrapping around.
    for entry in range(user_count):
        user, row = np.uint64(users[entry]), np.uint64(row_count)
        if merge:
            word = exposure_bits[user]
            for edge in range(edges):
                word = word * np.uint64(1_000_003) + np.uint64(np.int64(counts[edge, user]))
            slot = mix(word) & mask
            while slots[slot]:
                candidate = np.uint64(slots[slot] - 1)
                same = tallies[0, candidate] == exposure[user]
                for edge in range(edges):
                    same &= tallies[1 + edge, candidate] == counts[edge, user]
                if same:
                    row = candidate
                    break
                slot = (slot + np.uint64(1)) & mask
            slots[slot] = row + np.uint64(1)
        if row == np.uint64(row_count):
            tallies[0, row] = exposure[user]
            row_weights[row] = 0
            for edge in range(edges):
                tallies[1 + edge, row] = counts[edge, user]
            row_count += 1
        row_weights[row] += weights[user]
        rows[entry] = row
    packed = np.empty((1 + edges, row_count))
    for column in range(1 + edges):
        for index in range(row_count):
            packed[column, index] = tallies[column, index]
    return (
        packed,
        row_weights[:row_count].copy(),
        users[:user_count].copy(),
        rows[:user_count].copy(),
    )


@kernel
def add_at(totals: Floats, places: Ints, values: Floats, picks: Ints) -> None:
    """Do `totals[:, places] += values[:, picks]`, adding every time that a place repeats."""
    for line in range(len(totals)):
        for entry in range(len(places)):
            totals[line, places[entry]] += values[line, picks[entry]]
