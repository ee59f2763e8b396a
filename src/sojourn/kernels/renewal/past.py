"""Summaries of a user's history up to a cut-off, which the renewal family regresses on."""

import math
from typing import NamedTuple

import numpy as np

from sojourn.core.arrays import Floats, Ints
from sojourn.kernels.jit import kernel


class Past(NamedTuple):
    """Users as they stood at some cut-offs, which lie along the last axis."""

    counts: Floats
    """(sources, states, cut-offs) moves so far from each source to each state."""
    shares: Floats
    """(2, states, cut-offs) each state's share of recent time, with a short and a long memory."""
    days: Floats
    """(3, cut-offs): log(1 + active days) in the last period, and with those two memories."""
    spells: Ints
    """(4, cut-offs): the state, the one before it or -1, time in it, and the number of moves."""


@kernel
def recall(
    states: Ints, days: Ints, begins: Ints, cuts: Ints, source: int, memory: Floats, out: Past
) -> None:
    """Summarize the entries from `begins[i]` to `cuts[i]` inclusive, with `cuts` ascending.

    Counts are those out of the states from `source` on. `memory` holds the weight of the newest
    period in the short and in the long moving average.
    """
    size = out.shares.shape[1]
    log_days = np.empty(256)
    for count in range(256):
        log_days[count] = math.log1p(count)
    counts, shares = np.zeros((size, size), np.int32), np.zeros((2, size))
    entry, begin = 0, -1
    state, previous, duration, moves = 0, 0, 0, 0
    short = long = 0.0
    short_rate, long_rate = memory[0], memory[1]
    for cut in range(len(cuts)):
        if begins[cut] != begin:
            entry = begin = begins[cut]
            state = np.int64(states[entry]).item()
            previous, duration, moves = -1, 1, 0
            short = long = log_days[days[entry]]
            for i in range(size):
                shares[0, i] = shares[1, i] = i == state
                for j in range(size):
                    counts[i, j] = 0
        while entry < cuts[cut]:
            entry += 1
            entered = np.int64(states[entry]).item()
            counts[state, entered] += 1
            if entered != state:
                previous, state = state, entered
                duration = 0
                moves += 1
            duration += 1
            short += short_rate * (log_days[days[entry]] - short)
            long += long_rate * (log_days[days[entry]] - long)
            for i in range(size):
                shares[0, i] += short_rate * ((i == state) - shares[0, i])
                shares[1, i] += long_rate * ((i == state) - shares[1, i])
        for j in range(size):
            out.shares[0, j, cut], out.shares[1, j, cut] = shares[0, j], shares[1, j]
            for i in range(out.counts.shape[0]):
                out.counts[i, j, cut] = counts[source + i, j]
        out.days[0, cut], out.days[1, cut], out.days[2, cut] = log_days[days[entry]], short, long
        out.spells[0, cut], out.spells[1, cut] = state, previous
        out.spells[2, cut], out.spells[3, cut] = duration, moves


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
