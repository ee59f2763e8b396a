"""A network's structure as kernels take it, and the sufficient statistics of its paths.

A *configuration* is one combination of the states of a variable's parents. Rates, and statistics,
are flat arrays of *cells*: variable v's entry (i, j) under configuration c is at `start[v] + (c *
size[v] + i) * size[v] + j`. On the diagonal, rates hold minus the rate of leaving, and statistics
hold the exposure (the time spent). Off it, statistics count the jumps.

A variable is *watched* while the observations give its whole path.
"""

from typing import NamedTuple

import numpy as np

from sojourn.core.arrays import Bools, Floats, Ints, Keys
from sojourn.core.observations import JUMP, POINT, Observations
from sojourn.kernels.hashing import mix
from sojourn.kernels.jit import inline_kernel, kernel


class Structure(NamedTuple):
    """The graph of a network, and where each variable's cells lie. All arrays are int64."""

    size: Ints
    """(variables,) the number of states."""
    start: Ints
    """(variables + 1,) the first cell of each variable, and then the number of cells."""
    stride: Ints
    """(variables, variables): at [v, u], what a step in u's state adds to v's configuration."""


@inline_kernel
def row_cell(structure: Structure, states: Ints, variable: int) -> int:
    """The first cell of the row of rates that applies to `variable`, given all `states`.

    An unknown state is -1. The result is -1 if the variable or one of its parents is unknown.
    """
    configuration = 0
    known = states[variable] >= 0
    for other in range(len(states)):
        configuration += structure.stride[variable, other] * states[other]
        known &= (states[other] >= 0) | (structure.stride[variable, other] == 0)
    size = structure.size[variable]
    return (
        structure.start[variable] + (configuration * size + states[variable]) * size
        if known
        else -1
    )


@kernel
def tally_paths(structure: Structure, paths: Observations, out: Floats) -> None:
    """Add the counts and exposure of `paths` to `out`, (users, cells), or (1, cells) to pool.

    A variable adds to them only while it and all its parents are watched.
    """
    variables = len(structure.size)
    # For each variable: its state, the first cell of its row, and when that row came to apply.
    states = np.empty(variables, np.int64)
    cell = np.empty(variables, np.int64)
    since = np.empty(variables)
    for user in range(len(paths.end)):
        statistics = out[min(user, len(out) - 1)]
        states.fill(-1)
        cell.fill(-1)
        for row in range(paths.offsets[user], paths.offsets[user + 1]):
            moved = paths.variable[row]
            now = paths.time[row]
            if paths.kind[row] == JUMP and cell[moved] >= 0:
                statistics[cell[moved] + paths.state[row]] += 1
            for variable in range(variables):
                if cell[variable] >= 0 and (variable == moved or structure.stride[variable, moved]):
                    statistics[cell[variable] + states[variable]] += now - since[variable]
            change = paths.state[row] - states[moved]
            states[moved] = -1 if paths.kind[row] == POINT else paths.state[row]
            for variable in range(variables):
                size = structure.size[variable]
                step = 1 if variable == moved else structure.stride[variable, moved] * size
                if step:
                    since[variable] = now
                    if cell[variable] >= 0 and states[moved] >= 0:
                        cell[variable] += step * size * change
                    else:
                        cell[variable] = row_cell(structure, states, variable)
        for variable in range(variables):
            if cell[variable] >= 0:
                statistics[cell[variable] + states[variable]] += paths.end[user] - since[variable]


@kernel
def share_held(marks: Bools, states: Ints) -> Floats:
    """(users, times, events): the share of a user's draws in which every state is marked.

    `marks` is (variables, states, events), and `states` is (users, draws, times, variables).
    """
    users, draws, times, variables = states.shape
    events = marks.shape[2]
    out = np.zeros((users, times, events))
    held = np.empty(events, np.bool_)
    for user in range(users):
        for draw in range(draws):
            for time in range(times):
                held.fill(True)
                for variable in range(variables):
                    marked = marks[variable, states[user, draw, time, variable]]
                    for event in range(events):
                        held[event] &= marked[event]
                for event in range(events):
                    out[user, time, event] += held[event] / draws
    return out


@kernel
def mix_all(words: Keys) -> Keys:
    """Hash each 64-bit word with `mix`."""
    mixed = np.empty_like(words)
    for index in range(len(words)):
        mixed[index] = mix(words[index])
    return mixed
