"""Several variables' paths, joined into one state."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sojourn.core.arrays import Floats, Ints, owners
from sojourn.history.histories import Histories
from sojourn.kernels.events.paths import Paths
from sojourn.sessions.profiles import with_users
from sojourn.sessions.spec import SessionSpec
from sojourn.sessions.variables import Seen, is_last


def count_overlap(tables: Mapping[str, Histories]) -> Ints:
    """(tables after the log, 2): each one's users, and those of them who are in the log."""
    log, *others = tables.values()
    counts = [(len(it.key), it.among(log.user_id).sum()) for it in others]
    return np.array(counts, np.int64).reshape(-1, 2)


def with_joined_users(tables: Mapping[str, Histories], spec: SessionSpec) -> Histories:
    """The log's histories, and empty ones for the users whom only another table knows."""
    histories = tables["input"]
    for other in (tables[it.job.input.section] for it in spec.others):
        new = np.flatnonzero(~other.among(histories.user_id))
        histories = with_users(histories, other.user_id.take(new), other.key[new])
    return histories


def join_paths(
    main: Paths, user_id: pa.Array, tables: Mapping[str, Histories], spec: SessionSpec, table: Ints
) -> tuple[Paths, Floats]:
    """Also the position of each user's first row in another table, which may precede the log."""
    window = spec.window
    parts = [(owners(main.offsets), main.position, main.state)]
    began = np.full(len(user_id), np.inf)
    for other in spec.others:
        seen, histories = Seen.of(tables, other), tables[other.job.input.section]
        match = pc.index_in(seen.user_id, value_set=user_id).to_numpy()
        parts.append((match[owners(seen.offsets)], seen.time, seen.state))
        if histories is not tables["input"]:
            first = window.positions(histories.time[histories.offsets[:-1]])
            began[match] = np.minimum(began[match], first)
    user, position, state = (np.concatenate(column) for column in zip(*parts, strict=True))
    variable = np.repeat(np.arange(len(parts)), [len(part[0]) for part in parts])
    position = np.maximum(position, window.opening)
    order = np.lexsort((position, user))
    user, position, state, variable = user[order], position[order], state[order], variable[order]

    standing = []
    for index, it in enumerate([spec, *spec.others]):
        latest = np.maximum.accumulate(np.where(variable == index, np.arange(len(user)), -1))
        known = (latest >= 0) & (user[latest] == user)
        standing.append(np.where(known, state[latest], it.rules.initial))
    rows = np.flatnonzero(is_last(user, position))
    joined = table[tuple(standing)][rows]
    changed = (np.diff(user[rows], prepend=-1) != 0) | (np.diff(joined, prepend=-1) != 0)
    rows = rows[changed]
    offsets = user[rows].searchsorted(np.arange(len(user_id) + 1))
    return Paths(offsets, position[rows], joined[changed], main.end), began
