"""Several tables' users matched with the log's, and several variables' paths joined into one."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sojourn.core.arrays import Floats, Ints, owners
from sojourn.history.histories import Histories
from sojourn.kernels.events.paths import Paths
from sojourn.sessions.profiles import with_users
from sojourn.sessions.rules import Join
from sojourn.sessions.spec import SessionSpec
from sojourn.sessions.variables import VariableRows, is_last_at_time


def count_overlap(tables: Mapping[str, Histories]) -> Ints:
    """(tables after the log, 2): each table's users, and those of them who are in the log."""
    log, *others = tables.values()
    counts = [(len(table.key), table.among(log.user_id).sum()) for table in others]
    return np.array(counts, np.int64).reshape(-1, 2)


def with_joined_users(tables: Mapping[str, Histories], spec: SessionSpec) -> Histories:
    """The log's histories, and empty ones for the users whom only another variable's table has."""
    histories = tables["input"]
    for other in spec.others:
        table = tables[other.source.section]
        new = np.flatnonzero(~table.among(histories.user_id))
        histories = with_users(histories, table.user_id.take(new), table.key[new])
    return histories


def join_paths(
    main: Paths, user_id: pa.Array, tables: Mapping[str, Histories], spec: SessionSpec, join: Join
) -> tuple[Paths, Floats]:
    """Combine `main`, the first variable's path for each of `user_id`, with the other variables'.

    Returns the paths of the joined state, and when each user was first seen in a table other than
    the log, which bounds their signup. That is a position on the time axis (a period's number, or
    an instant). It may precede the log, and is infinite for a user who is in no such table.
    """
    window = spec.window
    users, positions, states = [owners(main.offsets)], [main.position], [main.state]
    first_seen = np.full(len(user_id), np.inf)
    for other in spec.others:
        changes = VariableRows.of(tables, other)
        match = pc.index_in(changes.user_id, value_set=user_id).to_numpy()
        users.append(match[owners(changes.offsets)])
        positions.append(changes.time)
        states.append(changes.state)
        if other.source.section != "input":
            table = tables[other.source.section]
            first = window.positions(table.time[table.offsets[:-1]])
            first_seen[match] = np.minimum(first_seen[match], first)

    # The changes of all variables, in order of user and position.
    user = np.concatenate(users)
    position = np.maximum(np.concatenate(positions), window.opening)
    order = np.lexsort((position, user))
    user, position = user[order], position[order]
    state = np.concatenate(states)[order]
    variable = np.repeat(np.arange(len(users)), [len(part) for part in users])[order]

    # The state of each variable after each of those changes.
    current = []
    for index, variable_spec in enumerate(spec.variables):
        latest = np.maximum.accumulate(np.where(variable == index, np.arange(len(user)), -1))
        known = (latest >= 0) & (user[latest] == user)
        current.append(np.where(known, state[latest], variable_spec.rules.initial))

    rows = np.flatnonzero(is_last_at_time(user, position))
    joined = join.table[tuple(current)][rows]
    changed = (np.diff(user[rows], prepend=-1) != 0) | (np.diff(joined, prepend=-1) != 0)
    rows = rows[changed]
    offsets = user[rows].searchsorted(np.arange(len(user_id) + 1))
    return Paths(offsets, position[rows], joined[changed], main.end), first_seen
