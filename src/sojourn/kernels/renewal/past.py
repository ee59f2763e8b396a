"""What a user's past amounts to, for the renewal family."""

import math
from typing import NamedTuple

import numpy as np

from sojourn.core.arrays import Floats, Ints
from sojourn.kernels.jit import kernel


class Past(NamedTuple):
    """Users as they stood at some cut-offs, which lie along the last axis."""

    counts: Floats
    """(sources, states, cut-offs)"""
    shares: Floats
    """(2, states, cut-offs) of recent time, with a short memory and a long one."""
    days: Floats
    """(3, cut-offs): log(1 + active days) in the last period, and with those two memories."""
    spells: Ints
    """(4, cut-offs): the state, the one before it or -1, time in it, and the number of moves."""


@kernel
def recall(
    states: Ints, days: Ints, begins: Ints, cuts: Ints, source: int, memory: Floats, out: Past
) -> None:
    """Fill in the past from entry `begins[q]` to `cuts[q]` inclusive, with `cuts` ascending.

    Counts are those out of the states from `source` on.
    """
    size, logs = out.shares.shape[1], np.empty(256)
    for count in range(256):
        logs[count] = math.log1p(count)
    counts, shares = np.zeros((size, size), np.int32), np.zeros((2, size))
    entry, begin, state, previous, duration, moves, short, long = 0, -1, 0, 0, 0, 0, 0.0, 0.0
    quick, slow = memory[0], memory[1]
    for query in range(len(cuts)):
        if begins[query] != begin:
            entry = begin = begins[query]
            state, previous, duration, moves = np.int64(states[entry]).item(), -1, 1, 0
            short = long = logs[days[entry]]
            for i in range(size):
                shares[0, i] = shares[1, i] = i == state
                for j in range(size):
                    counts[i, j] = 0
        while entry < cuts[query]:
            entry += 1
            now = np.int64(states[entry]).item()
            counts[state, now] += 1
            if now != state:
                previous, state, duration, moves = state, now, 0, moves + 1
            duration += 1
            short += quick * (logs[days[entry]] - short)
            long += slow * (logs[days[entry]] - long)
            for i in range(size):
                shares[0, i] += quick * ((i == state) - shares[0, i])
                shares[1, i] += slow * ((i == state) - shares[1, i])
        for j in range(size):
            out.shares[0, j, query], out.shares[1, j, query] = shares[0, j], shares[1, j]
            for i in range(out.counts.shape[0]):
                out.counts[i, j, query] = counts[source + i, j]
        out.days[0, query], out.days[1, query], out.days[2, query] = logs[days[entry]], short, long
        out.spells[0, query], out.spells[1, query] = state, previous
        out.spells[2, query], out.spells[3, query] = duration, moves


@kernel
def weigh_history(coefficients: Floats, history: Floats, out: Floats) -> None:
    """Add each stick's (blocks, columns) coefficients, times its (columns, users), to `out`."""
    sticks, columns, users = history.shape
    for stick in range(sticks):
        for block in range(coefficients.shape[1]):
            for column in range(columns):
                coefficient = coefficients[stick, block, column]
                for user in range(users):
                    out[stick, block, user] += coefficient * history[stick, column, user]
