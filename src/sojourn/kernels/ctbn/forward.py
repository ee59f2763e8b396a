"""Forward simulation of a network, one jump at a time."""

import math

import numpy as np

from sojourn.core.arrays import Floats, Ints, Keys
from sojourn.core.observations import HOLD, JUMP, POINT, Observations
from sojourn.kernels.ctbn.network import Structure, row_cell
from sojourn.kernels.hashing import GOLDEN, uniform_at
from sojourn.kernels.jit import inline_kernel, kernel


@inline_kernel
def uniform(streams: Keys, index: int) -> float:
    """Advance one SplitMix64 stream. The result is strictly between 0 and 1."""
    streams[index] += GOLDEN
    return uniform_at(streams[index], 0)


@inline_kernel
def choose(chances: Floats, left: float) -> int:
    """Where the running sum of the positive chances passes `left`, or else the last of them."""
    chosen = -1
    for index in range(len(chances)):
        chance = max(chances[index], 0.0)
        chosen = index if (chance > 0) & (left >= 0) else chosen
        left -= chance
    return chosen


@kernel
def draw_starts(initial: Floats, streams: Keys) -> Ints:
    """(users, variables), from (variables, states) probabilities."""
    start = np.empty((len(streams), len(initial)), np.int64)
    for user in range(len(streams)):
        for variable in range(len(initial)):
            start[user, variable] = choose(initial[variable], uniform(streams, user))
    return start


@kernel
def run_users(
    structure: Structure, rates: Floats, start: Ints, streams: Keys, out: Observations, first: int
) -> int:
    """Write whole paths into `out` from the user `first` on. Returns the first that did not fit.

    Equal runs of users share each row of `rates`.
    """
    count, size = len(structure.size), structure.size
    states, cell = np.empty(count, np.int64), np.empty(count, np.int64)
    leaving, stream = np.empty(count), np.empty(1, np.uint64)
    # At [u, v], what a step in u's state adds to the first cell of v's row.
    shift = np.ascontiguousarray(structure.stride.T) * size**2 + np.diag(size)
    for user in range(first, len(start)):
        own, row, now = rates[user * len(rates) // len(start)], out.offsets[user], 0.0
        if row + count > len(out.time):
            return user
        stream[0] = streams[user]
        for variable in range(count):
            states[variable] = start[user, variable]
            _write(out, row + variable, now, variable, states[variable], HOLD)
        for variable in range(count):
            cell[variable] = row_cell(structure, states, variable)
        row, moved, change = row + count, 0, 0
        while True:
            total = 0.0
            for variable in range(count):
                cell[variable] += change * shift[moved, variable]
                leaving[variable] = -own[np.uint64(cell[variable] + states[variable])]
                total += leaving[variable]
            now -= math.log(uniform(stream, 0)) / total
            if not (total > 0 and now < out.end[user]):
                break
            if row == len(out.time):
                return user
            moved = choose(leaving, uniform(stream, 0) * total)
            chances = own[cell[moved] : cell[moved] + size[moved]]
            state = choose(chances, uniform(stream, 0) * leaving[moved])
            change, states[moved] = state - states[moved], state
            _write(out, row, now, moved, state, JUMP)
            row += 1
        out.offsets[user + 1] = row
    return len(start)


@inline_kernel
def _write(out: Observations, row: int, time: float, variable: int, state: int, kind: int) -> None:
    out.time[row], out.variable[row], out.state[row], out.kind[row] = time, variable, state, kind


@kernel
def read_states(paths: Observations, times: Floats, variables: int) -> Ints:
    """(users, times, variables), for `times` ascending; -1 while a variable is not watched."""
    out = np.empty((len(paths.end), len(times), variables), np.int32)
    states = np.empty(variables, np.int32)
    for user in range(len(paths.end)):
        states[:], row = -1, paths.offsets[user]
        for index, time in enumerate(times):
            while row < paths.offsets[user + 1] and paths.time[row] <= time:
                states[paths.variable[row]] = -1 if paths.kind[row] == POINT else paths.state[row]
                row += 1
            for variable in range(variables):
                out[user, index, variable] = states[variable]
    return out
