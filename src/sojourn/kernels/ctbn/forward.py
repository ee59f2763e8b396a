"""Forward simulation of a network, one jump at a time, and the random draws that it needs."""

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
def choose(chances: Floats, threshold: float) -> int:
    """The first index at which the running sum of the positive `chances` passes `threshold`.

    If rounding keeps the sum below it, this is the last positive chance; if there is none, -1.
    """
    chosen = -1
    for index in range(len(chances)):
        chance = max(chances[index], 0.0)
        chosen = index if (chance > 0) & (threshold >= 0) else chosen
        threshold -= chance
    return chosen


@kernel
def draw_starts(initial: Floats, streams: Keys) -> Ints:
    """Draw (users, variables) first states from the (variables, states) chances `initial`."""
    start = np.empty((len(streams), len(initial)), np.int64)
    for user in range(len(streams)):
        for variable in range(len(initial)):
            start[user, variable] = choose(initial[variable], uniform(streams, user))
    return start


@kernel
def run_users(
    structure: Structure, rates: Floats, start: Ints, streams: Keys, out: Observations, first: int
) -> int:
    """Simulate whole paths into `out`, from the user `first` on.

    `start` is (users, variables). The users are divided evenly, in order, among the rows of
    `rates`. Returns the first user whose path did not fit, or else the number of users.
    """
    variables = len(structure.size)
    size = structure.size
    states = np.empty(variables, np.int64)
    cell = np.empty(variables, np.int64)
    leaving = np.empty(variables)
    stream = np.empty(1, np.uint64)
    # At [u, v], what a step in u's state adds to the first cell of v's row.
    shift = np.ascontiguousarray(structure.stride.T) * size**2 + np.diag(size)
    for user in range(first, len(start)):
        user_rates = rates[user * len(rates) // len(start)]
        row = out.offsets[user]
        now = 0.0
        if row + variables > len(out.time):
            return user
        stream[0] = streams[user]
        for variable in range(variables):
            states[variable] = start[user, variable]
            _write(out, row + variable, now, variable, states[variable], HOLD)
        for variable in range(variables):
            cell[variable] = row_cell(structure, states, variable)
        row = row + variables
        moved = 0
        change = 0
        while True:
            total = 0.0
            for variable in range(variables):
                cell[variable] += change * shift[moved, variable]
                leaving[variable] = -user_rates[np.uint64(cell[variable] + states[variable])]
                total += leaving[variable]
            now -= math.log(uniform(stream, 0)) / total
            if not (total > 0 and now < out.end[user]):
                break
            if row == len(out.time):
                return user
            moved = choose(leaving, uniform(stream, 0) * total)
            chances = user_rates[cell[moved] : cell[moved] + size[moved]]
            state = choose(chances, uniform(stream, 0) * leaving[moved])
            change = state - states[moved]
            states[moved] = state
            _write(out, row, now, moved, state, JUMP)
            row += 1
        out.offsets[user + 1] = row
    return len(start)


@inline_kernel
def _write(out: Observations, row: int, time: float, variable: int, state: int, kind: int) -> None:
    out.time[row] = time
    out.variable[row] = variable
    out.state[row] = state
    out.kind[row] = kind


@kernel
def read_states(paths: Observations, times: Floats, variables: int) -> Ints:
    """The (users, times, variables) states at ascending `times`; -1 where one is not watched."""
    out = np.empty((len(paths.end), len(times), variables), np.int32)
    states = np.empty(variables, np.int32)
    for user in range(len(paths.end)):
        states[:] = -1
        row = paths.offsets[user]
        for index, time in enumerate(times):
            while row < paths.offsets[user + 1] and paths.time[row] <= time:
                states[paths.variable[row]] = -1 if paths.kind[row] == POINT else paths.state[row]
                row += 1
            for variable in range(variables):
                out[user, index, variable] = states[variable]
    return out
