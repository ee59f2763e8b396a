"""Paths and events, laid out with one entry for each period of each user."""

import numpy as np

from sojourn.core.arrays import Bools, Floats, Ints
from sojourn.kernels.events.paths import Axis, Paths, last_up_to
from sojourn.kernels.jit import kernel


@kernel
def expand_paths(paths: Paths, users: Ints, bounds: Ints) -> Ints:
    offsets, position, state, end = paths
    states = np.empty(bounds[-1], np.uint8)
    for row in range(len(users)):
        first, stop = offsets[users[row]], offsets[users[row] + 1]
        for spell in range(first, stop):
            finish = position[spell + 1] if spell + 1 < stop else end[users[row]]
            begin = np.uint64(bounds[row] + int(position[spell] - position[first]))
            for step in range(int(finish - position[spell])):
                states[begin + np.uint64(step)] = state[spell]
    return states


@kernel
def place_events(
    offsets: Ints,
    time: Floats,
    counted: Bools,
    users: Ints,
    first: Ints,
    bounds: Ints,
    axis: Axis,
    midnights: Floats,
) -> tuple[Ints, Ints]:
    """The distinct days in each entry, and each event's entry or -1, for the events of `users`.

    `counted` and the second result begin at the first user's events. With no `midnights`, every
    distinct time is a day.
    """
    starts, base = axis.starts, offsets[users[0]]
    pace = (len(starts) - 1) / (starts[-1] - starts[0])
    daily = (len(midnights) - 1) / (midnights[-1] - midnights[0]) if len(midnights) else 0.0
    days, entry = np.zeros(bounds[-1], np.uint8), np.full(len(counted), -1, np.int64)
    for row in range(len(users)):
        shift, last = bounds[row] + int(axis.first_period) - first[row], -np.inf
        for event in range(offsets[users[row]], offsets[users[row] + 1]):
            instant = time[event]
            if axis.first <= instant < axis.as_of and counted[event - base]:
                at = shift + last_up_to(starts, pace, instant)
                if bounds[row] <= at < bounds[row + 1]:
                    day = last_up_to(midnights, daily, instant) if len(midnights) else instant
                    days[at] += (day != last) & (days[at] < 255)
                    entry[event - base], last = at, day
    return days, entry
