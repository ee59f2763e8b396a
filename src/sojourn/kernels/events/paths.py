"""From each user's events to their path: the states they pass through, and when each begins.

Events and paths are ragged: user u has the entries from `offsets[u]` up to `offsets[u + 1]`.
"""

from typing import NamedTuple

import numpy as np

from sojourn.core.arrays import Bools, Floats, Ints
from sojourn.kernels.jit import inline_kernel, kernel


class Axis(NamedTuple):
    """Where instants fall. With no `starts`, time is continuous and a position is an instant."""

    first: float
    as_of: float
    first_period: float
    starts: Floats
    """Of each period, and last `as_of`."""
    lapses: Floats
    """A user whose last event is before `lapses[p]` has timed out by the end of period p."""
    timeout: float
    """Its length on the axis. With periods, zero stands for "a period with no event"."""
    to_last_event: bool


class Machine(NamedTuple):
    """What events do: the fields of `Rules`."""

    action: Ints
    active: int
    inactive: int
    times_out: Bools
    waits: bool
    """Whether a user is inactive from signup to a first event, and not only if there is none."""


class Paths(NamedTuple):
    offsets: Ints
    position: Floats
    state: Ints
    end: Floats
    """Per user: the position at which follow-up stops."""


@kernel
def trace_paths(
    offsets: Ints, time: Floats, value: Ints, signups: Floats, axis: Axis, machine: Machine
) -> tuple[Paths, Ints]:
    """Also counts the rows in the window, those of them ignored, and ties between states.

    `signups` is the position of each signup. With none and no event that matters, a path is empty.
    """
    action, active, inactive, times_out, waits = machine
    starts, lapses = axis.starts, axis.lapses
    users, periodic, lapses_next = len(offsets) - 1, len(starts) > 0, axis.timeout == 0
    pace = (len(starts) - 1) / (starts[-1] - starts[0]) if periodic else 0.0
    bounds, end = np.zeros(users + 1, np.int64), np.zeros(users)
    can_lapse = False
    for own in times_out:
        can_lapse |= own
    room = 2 * len(time) + users + 1
    position, state = np.empty(room), np.empty(room, np.int32)
    size = inside = ignored = ties = 0
    for user in range(users):
        # The standing state holds from the position `since`. It is written once that has passed,
        # because of several states at one position only the last counts.
        signup = max(signups[user], axis.first_period if periodic else axis.first)
        standing, since, now = inactive, signup if waits else np.inf, signup
        written, lapse = -1, np.inf
        entered_at = -np.inf
        for row in range(np.uint64(offsets[user]), np.uint64(offsets[user + 1])):
            instant = time[row]
            if instant < axis.first or instant >= axis.as_of:
                continue
            inside += 1
            now = axis.first_period + last_up_to(starts, pace, instant) if periodic else instant
            effect = action[np.uint32(value[row])]
            if effect < -1:
                ignored += 1
                continue
            size, written = _append(position, state, size, written, since, standing, since < now)
            if can_lapse:
                size, written = _append(
                    position, state, size, written, lapse, inactive, lapse < now
                )
            if effect >= 0:
                # At one instant the state that is last in order wins, whatever the order of rows.
                if instant == entered_at:
                    ties += effect != standing
                    effect = max(effect, standing)
                standing, entered_at = effect, instant
            elif standing == inactive and instant != entered_at:
                standing = active
            since = now
            if not (can_lapse and times_out[standing]):
                lapse = np.inf
            elif not periodic:
                lapse = instant + axis.timeout
            elif lapses_next:
                lapse = now + 1
            else:
                lapse = axis.first_period + last_up_to(lapses, pace, instant) + 1
                since = now if lapse > now else np.inf
        if axis.to_last_event:
            end[user] = now + periodic
        else:
            end[user] = axis.first_period + len(starts) - 1 if periodic else axis.as_of
        since = signup if written < 0 and since == np.inf and lapse == np.inf else since
        size, written = _append(position, state, size, written, since, standing, since < np.inf)
        size, written = _append(position, state, size, written, lapse, inactive, lapse < end[user])
        bounds[user + 1] = size
    return Paths(bounds, position[:size], state[:size], end), np.array([inside, ignored, ties])


@inline_kernel
def last_up_to(edges: Floats, pace: float, instant: float) -> int:
    """The index of the last edge at or before `instant`, or -1. Edges are nearly evenly spaced."""
    index = min(max(int((instant - edges[0]) * pace), 0), len(edges) - 1)
    while index + 1 < len(edges) and edges[np.uint64(index + 1)] <= instant:
        index += 1
    while index >= 0 and edges[np.uint64(index)] > instant:
        index -= 1
    return index


@inline_kernel
def _append(
    position: Floats, state: Ints, size: int, last: int, at: float, new: int, happens: bool
) -> tuple[int, int]:
    """Returns the size and the last state. There is no branch, as none could be predicted."""
    position[np.uint64(size)], state[np.uint64(size)] = at, new
    return size + (happens & (new != last)), last + happens * (new - last)


@kernel
def count_moves(
    paths: Paths, users: Ints, states: int, periodic: bool, unit: float
) -> tuple[Ints, Floats]:
    """Counts and exposure of these users. `unit` is the model's unit of time, in positions."""
    offsets, position, state, end = paths
    counts = np.zeros((len(users), states, states), np.int32)
    exposure = np.zeros((len(users), states))
    for row in range(len(users)):
        last = offsets[users[row] + 1] - 1
        for spell in range(np.uint64(offsets[users[row]]), np.uint64(last)):
            here, there = np.uint32(state[spell]), np.uint32(state[spell + np.uint64(1)])
            counts[row, here, there] += 1
            exposure[row, here] += position[spell + np.uint64(1)] - position[spell]
        # What follows the last period is not yet known, so it is not a period at risk.
        exposure[row, state[last]] += end[users[row]] - position[last] - periodic
        for source in range(states):
            exposure[row, source] /= unit
            if periodic:
                left = 0
                for other in range(states):
                    left += counts[row, source, other]
                counts[row, source, source] = exposure[row, source] - left
    return counts, exposure


@kernel
def count_cohorts(
    paths: Paths, users: Ints, cohort: Ints, step: float, to_last_event: bool, table: Ints
) -> None:
    """Add to `table`, (2, cohorts, ages + 1, states).

    Its first plane gets the change from the age before in the number of users in each state, and
    its second the users who enter their last state.
    """
    offsets, position, state, end = paths
    ages = table.shape[2] - 1
    for row in range(len(users)):
        first, stop = offsets[users[row]], offsets[users[row] + 1]
        group, age, until = cohort[row], 0, 0
        for spell in range(first, stop):
            age = until
            finish = position[spell + 1] if spell + 1 < stop else end[users[row]]
            until = int(min(np.ceil((finish - position[first]) / step), ages))
            if spell + 1 == stop:
                until = max(until, 1)
            table[0, group, np.uint32(age), np.uint32(state[spell])] += 1
            table[0, group, np.uint32(until), np.uint32(state[spell])] -= 1
        table[1, group, age, state[stop - 1]] += to_last_event or age < until


@kernel
def last_known(offsets: Ints, time: Floats, rank: Floats, first: float, as_of: float) -> Ints:
    """Each user's last row in the window whose `rank` is not NaN, or -1. Ties go by rank."""
    found = np.full(len(offsets) - 1, -1, np.int64)
    for user in range(len(found)):
        for row in range(offsets[user + 1] - 1, offsets[user] - 1, -1):
            best = found[user]
            if time[row] < first or (best >= 0 and time[row] < time[best]):
                break
            if (
                time[row] < as_of
                and not np.isnan(rank[row])
                and (best < 0 or rank[row] > rank[best])
            ):
                found[user] = row
    return found
