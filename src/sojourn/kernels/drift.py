"""The hidden level of the drift family: one period's arithmetic, and the filter.

Users lie side by side in lanes, innermost, so that every loop over them is vectorised. A belief is
(levels + 2, lanes): its first and last rows are zero, so that the end levels have neighbours.
"""

import math
from typing import NamedTuple

import numpy as np

from sojourn.core.arrays import Floats, Ints
from sojourn.kernels.jit import inline_kernel, vector_kernel

LANES = 128
# What a user's traits and age multiply: the odds of activity, and the weights of moves.
ACTIVITY, DRIFT, LEAVING = range(3)
DOWN, UP, LEAVE = range(3)
# Keeps any return possible, and arithmetic clear of the slow subnormal numbers.
_FLOOR = 1e-80


class Tables(NamedTuple):
    """What users share. Levels are padded as in a belief."""

    odds: Floats
    """(levels + 2,) of being active."""
    moves: Floats
    """(3, levels + 2) weights against staying."""
    classes: Floats
    """(classes + 1, levels + 2) probabilities, given activity. Row 0 is unused."""
    class_of: Ints
    """(256,) by count of days."""
    momentum: float
    """Multiplies the odds after an active period."""
    calendar: Floats
    """(periods,) multiplies the odds."""
    ageing: Floats
    """(ages, 3) multipliers."""


class Users(NamedTuple):
    """Where each user's entries lie, and what sets them apart."""

    offset: Ints
    length: Ints
    period: Ints
    """Of the first entry, as an index of `Tables.calendar`."""
    age: Ints
    """At the first entry."""
    traits: Floats
    """(3, users) multipliers."""


@inline_kernel
def gather(tables: Tables, users: Users, base: int, lanes: int, step: int, scale: Floats) -> None:
    """Fill (3, lanes) with the multipliers of a period, momentum aside."""
    for lane in range(lanes):
        user = np.uint64(base + lane)
        age, period = np.uint64(users.age[user] + step), np.uint64(users.period[user] + step)
        for channel in range(3):
            scale[channel, lane] = tables.ageing[age, channel] * users.traits[channel, user]
        scale[ACTIVITY, lane] *= tables.calendar[period]


@inline_kernel
def staying(moves: Floats, level: int, drift: float, leaving: float) -> float:
    return 1 / (1 + drift * (moves[DOWN, level] + moves[UP, level]) + leaving * moves[LEAVE, level])


@inline_kernel
def move(
    moves: Floats, scale: Floats, lanes: int, belief: Floats, stays: Floats, moved: Floats
) -> None:
    """Fill `stays` with the mass that stays at each level, and `moved` with all that ends there."""
    for level in range(1, len(belief) - 1):
        for lane in range(lanes):
            share = staying(moves, level, scale[DRIFT, lane], scale[LEAVING, lane])
            stays[level, lane] = belief[level, lane] * share
    for level in range(1, len(belief) - 1):
        down, up = moves[DOWN, level + 1], moves[UP, level - 1]
        for lane in range(lanes):
            arrivals = down * stays[level + 1, lane] + up * stays[level - 1, lane]
            moved[level, lane] = stays[level, lane] + scale[DRIFT, lane] * arrivals + _FLOOR


@inline_kernel
def read(
    tables: Tables, users: Users, days: Ints, base: int, lanes: int, step: int, scale: Floats
) -> None:
    """As `gather`, with momentum, and with the class that was seen in a fourth row."""
    gather(tables, users, base, lanes, step, scale)
    for lane in range(lanes):
        entry = users.offset[np.uint64(base + lane)] + step
        scale[3, lane] = tables.class_of[days[np.uint64(entry)]]
        scale[ACTIVITY, lane] *= tables.momentum if days[np.uint64(entry - 1)] else 1.0


@inline_kernel
def weigh_classes(classes: Floats, scale: Floats, lanes: int, belief: Floats) -> None:
    if len(classes) > 2:
        for lane in range(lanes):
            seen = np.uint64(scale[3, lane])
            if seen:
                for level in range(1, len(belief) - 1):
                    belief[level, lane] *= classes[seen, level]


@vector_kernel
def filter_lanes(
    tables: Tables,
    users: Users,
    days: Ints,
    base: int,
    hidden: Floats,
    scores: Floats,
    beliefs: Floats,
    scales: Floats,
) -> None:
    """Take the lanes from `base` on, longest first, from their first period to their last.

    `hidden` is (levels + 1, users), ending with having left, and is updated in place. `beliefs` and
    `scales` hold each step's results in turn, and wrap around if they are short. A fifth row of the
    scales is the reciprocal of the step's probability.
    """
    width = lanes = min(LANES, len(scores) - base)
    levels = len(hidden) - 1
    stays, gone, total = np.zeros((levels + 2, LANES)), np.empty(LANES), np.empty(LANES)
    product = np.ones(LANES)
    for lane in range(lanes):
        gone[lane] = hidden[levels, base + lane]
        for level in range(levels):
            beliefs[0, level + 1, lane] = hidden[level, base + lane]
    for step in range(1, users.length[base] + 1):
        before, after = beliefs[(step - 1) % len(beliefs)], beliefs[step % len(beliefs)]
        while lanes and users.length[base + lanes - 1] == step:
            lanes -= 1
            hidden[levels, base + lanes] = gone[lanes]
            for level in range(levels):
                hidden[level, base + lanes] = before[level + 1, lanes]
        if not lanes:
            break
        scale = scales[step % len(scales)]
        read(tables, users, days, base, lanes, step, scale)
        move(tables.moves, scale, lanes, before, stays, after)
        weigh_classes(tables.classes, scale, lanes, after)
        total[:] = 0
        for level in range(1, levels + 1):
            own, leave = tables.odds[level], tables.moves[LEAVE, level]
            for lane in range(lanes):
                odds = own * scale[ACTIVITY, lane]
                after[level, lane] *= (odds if scale[3, lane] else 1.0) / (1 + odds)
                total[lane] += after[level, lane]
                gone[lane] += leave * scale[LEAVING, lane] * stays[level, lane]
        for lane in range(lanes):
            gone[lane] *= scale[3, lane] == 0
            product[lane] *= total[lane] + gone[lane]
            scale[4, lane] = 1 / (total[lane] + gone[lane])
            gone[lane] *= scale[4, lane]
        for level in range(1, levels + 1):
            for lane in range(lanes):
                after[level, lane] *= scale[4, lane]
        for lane in range(lanes):
            if product[lane] < 1e-150:
                scores[base + lane] += math.log(product[lane])
                product[lane] = 1
    for lane in range(width):
        scores[base + lane] += math.log(product[lane])
