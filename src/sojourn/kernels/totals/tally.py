"""Sums over users, by period."""

import numpy as np

from sojourn.core.arrays import Bools, Floats, Ints
from sojourn.kernels.jit import kernel

NEW, LOST, WEEKLY, MONTHLY, FIRST_STATE = range(5)
"""The columns of a tally. From the last one on, there is a column for each state."""


@kernel
def tally_sequences(
    offsets: Ints,
    states: Ints,
    start: Ints,
    joins: Bools,
    weight: Floats,
    retained: Bools,
    last_retained: Ints,
    table: Floats,
) -> None:
    """Add each user's periods to `table`, from its row `start`.

    WEEKLY and MONTHLY count those retained in the last 7 and 30 periods. `joins` marks users whose
    first entry is their first period. `last_retained` holds a row of the table, and is updated.
    """
    for user in range(len(start)):
        last, share = last_retained[user], weight[user]
        for step in range(min(offsets[user + 1] - offsets[user], len(table) - start[user])):
            row, state = start[user] + step, states[np.uint64(offsets[user] + step)]
            at = np.uint64(row)
            table[at, np.uint64(FIRST_STATE + state)] += share
            table[at, LOST] += share * ((last == row - 1) & ~retained[state])
            last = row if retained[state] else last
            table[at, WEEKLY] += share * (row - last < 7)
            table[at, MONTHLY] += share * (row - last < 30)
        if joins[user] and start[user] < len(table):
            table[start[user], NEW] += share * retained[states[offsets[user]]]
        last_retained[user] = last


@kernel
def add_shifted(values: Floats, weight: Floats, group: Ints, shift: Ints, table: Floats) -> None:
    """Add each user's `values`, (users, steps, columns), to their group's rows from `shift` on."""
    for user in range(len(shift)):
        for step in range(min(values.shape[1], table.shape[1] - shift[user])):
            for column in range(values.shape[2]):
                table[group[user], shift[user] + step, column] += (
                    weight[user] * values[user, step, column]
                )
