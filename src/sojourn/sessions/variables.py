"""Several variables' paths and visits, merged into each user's observations."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sojourn.core.arrays import Array, Floats, Ints, Keys, ranges
from sojourn.core.graph import mark_states
from sojourn.core.observations import ARRIVE, HOLD, JUMP, POINT, Observations
from sojourn.history.histories import Histories
from sojourn.kernels.ctbn.network import mix_all
from sojourn.sessions.rules import IGNORED
from sojourn.sessions.spec import SessionSpec
from sojourn.sessions.tracing import trace

# Of a user's follow-up: how far apart jumps that the log puts at one instant are set.
_NUDGE = 1e-9


@dataclass(frozen=True, eq=False)
class Seen:
    """One variable's rows for each user of a bucket: its changes, or its visits."""

    spec: SessionSpec
    user_id: pa.Array
    offsets: Ints
    time: Floats
    state: Ints

    @classmethod
    def of(cls, tables: Mapping[str, Histories], spec: SessionSpec) -> Self:
        histories, window = tables[spec.job.input.section], spec.window
        if spec.job.states.observed == "always":
            paths, _ = trace(histories, spec, np.full(len(histories.key), np.inf))
            return cls(spec, histories.user_id, paths.offsets, paths.position, paths.state)
        state = spec.rules.action[histories.value]
        user = histories.user
        rows = np.flatnonzero(
            (state >= 0) & (histories.time >= spec.axis.first) & (histories.time < window.as_of)
        )
        rows = rows[np.lexsort((state[rows], histories.time[rows], user[rows]))]
        rows = rows[is_last(user[rows], histories.time[rows])]
        offsets = user[rows].searchsorted(np.arange(len(histories.key) + 1))
        return cls(spec, histories.user_id, offsets, histories.time[rows], state[rows])

    def rows(
        self, user_id: pa.Array, start: Floats, end: Floats
    ) -> tuple[Ints, Floats, Ints, Ints]:
        """The user, time from their start, state and kind of each row, for these users."""
        options, rules = self.spec.job.states, self.spec.rules
        match = pc.index_in(user_id, value_set=self.user_id).fill_null(-1).to_numpy()
        lengths = np.append(np.diff(self.offsets), 0)[match]
        rows, user = ranges(self.offsets[match], lengths), np.repeat(np.arange(len(match)), lengths)
        time, state = self.time[rows] - start[user], self.state[rows]
        if (initial := rules.initial) >= 0:
            everyone = np.arange(len(match))
            at = user.searchsorted(everyone)
            user, time, state = (
                np.insert(*it) for it in ((user, at, everyone), (time, at, 0), (state, at, initial))
            )
        if options.observed == "always":
            time = np.maximum(time, 0)
        kept = (time >= 0) & (time <= (end - start)[user])
        user, time, state = user[kept], time[kept], state[kept]
        kept = is_last(user, time)
        user, time, state = user[kept], time[kept], state[kept]

        first = np.diff(user, prepend=-1) != 0
        changed = first | (np.diff(state, prepend=-1) != 0)
        if options.observed == "always":
            return (
                user[changed],
                time[changed],
                state[changed],
                np.where(first, HOLD, JUMP)[changed],
            )
        timed = mark_states(options.timed, rules.states, "timed")[state]
        # The time of entry is known, but what follows is not watched.
        arrives = timed & changed & ~first
        twice = np.repeat(np.arange(len(user)), 1 + arrives)
        kind = np.where(arrives[twice] & (np.diff(twice, prepend=-1) != 0), ARRIVE, POINT)
        return user[twice], time[twice], state[twice], kind


def observe(
    variables: list[Seen], user_id: pa.Array, key: Keys, start: Floats, end: Floats, seed: int
) -> Observations:
    """Jumps at one instant are put in a random order, since a fixed one would invent edges."""
    parts = [it.rows(user_id, start, end) for it in variables]
    user, time, state, kind = (np.concatenate(column) for column in zip(*parts, strict=True))
    variable = np.repeat(np.arange(len(parts)), [len(part[0]) for part in parts])
    stamp = mix_all(mix_all(key[user] + np.uint64(seed)) ^ (time + 0.0).view(np.uint64))
    luck = mix_all(stamp + variable.astype(np.uint64)) | np.uint64(1 << 63)
    jumps = (kind == JUMP) | (kind == ARRIVE)
    # What is seen at an instant follows the jumps of that instant.
    order = np.lexsort((np.where(jumps, luck, variable.astype(np.uint64)), ~jumps, time, user))
    user, time, jumps = user[order], time[order], jumps[order]
    unit, span = variables[0].spec.window.clock.unit, end - start

    # Earlier jumps of a tie move back, so that none passes the end of follow-up.
    last = np.flatnonzero(is_last(user, time))
    tie, count = last.searchsorted(np.arange(len(user))), np.cumsum(jumps)
    later = count[last[tie]] - count
    previous = np.append(-1, last)[tie]
    room = np.where((previous >= 0) & (user[previous] == user), time - time[previous], time)
    time = time - later * np.minimum(_NUDGE * span[user], room / (len(parts) + 1))
    which, state, kind = (it[order].astype(np.int32) for it in (variable, state, kind))
    return Observations(
        user.searchsorted(np.arange(len(key) + 1)), time / unit, which, state, kind, span / unit
    )


def count_rows(histories: Histories, table: str, specs: list[SessionSpec], users: pa.Array) -> Ints:
    """As `trace_paths` does. A row is ignored if no variable uses it, or it is not of `users`."""
    own = [it for it in specs if it.job.input.section == table]
    inside = (histories.time >= own[0].axis.first) & (histories.time < own[0].axis.as_of)
    used = np.any([it.rules.action != IGNORED for it in own], axis=0)[histories.value]
    known = histories.among(users)
    used &= np.repeat(known, np.diff(histories.offsets))
    return np.array([inside.sum(), (inside & ~used).sum(), 0])


def is_last(user: Ints, time: Array) -> Array:
    """Of the rows that share a user and a time."""
    return np.append((np.diff(user) != 0) | (np.diff(time) != 0), True)[: len(user)]
