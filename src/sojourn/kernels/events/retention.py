"""What each user's path shows of them, read from its spells with no sequence built."""

import numpy as np

from sojourn.core.arrays import Bools, Ints
from sojourn.kernels.events.paths import Paths
from sojourn.kernels.jit import kernel


@kernel
def describe_paths(
    paths: Paths, users: Ints, retained: Bools, move_counts: Ints, opening: int, changes: Ints
) -> tuple[Ints, Ints, Ints]:
    """Return each user's number of retained periods, the period after the last, and rarest move.

    A move is a flat index into `move_counts`, (states, states), or -1 if the user made none.
    `changes`, (periods + 1, states), gets the change in the number of users in each state at each
    period from `opening`.
    """
    offsets, position, state, end = paths
    periods, until = np.zeros(len(users), np.int64), np.zeros(len(users), np.int64)
    rarest = np.full(len(users), -1, np.int64)
    for row in range(len(users)):
        first, stop = offsets[users[row]], offsets[users[row] + 1]
        fewest = np.inf
        until[row] = int(position[first])
        for spell in range(first, stop):
            current, begin = state[spell], int(position[spell])
            finish = int(position[spell + 1] if spell + 1 < stop else end[users[row]])
            changes[begin - opening, current] += 1
            changes[finish - opening, current] -= 1
            if retained[current]:
                periods[row] += finish - begin
                until[row] = finish
            if spell > first and move_counts[state[spell - 1], current] < fewest:
                fewest = move_counts[state[spell - 1], current]
                rarest[row] = state[spell - 1] * len(retained) + current
    return periods, until, rarest
