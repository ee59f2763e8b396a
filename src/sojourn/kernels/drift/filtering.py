"""The forward filter of the drift family, and the arithmetic of one period.

A user's hidden level sets their odds of being active. In each period it stays, moves one level down
or up, or the user leaves for good. An active period also has a class, which says how many of its
days were active.

Users are processed side by side in SIMD lanes, the last axis. A belief is (levels + 2, lanes): its
first and last rows are zero, so that the end levels have neighbours.
"""

import math
from typing import NamedTuple

import numpy as np

from sojourn.core.arrays import Floats, Ints
from sojourn.kernels.jit import inline_kernel, kernel
from sojourn.kernels.lanes import NARROW, Lanes, filled, load, store, zero_lanes

# What a user's traits and age multiply: the odds of activity, and the weights of moves.
ACTIVITY, DRIFT, LEAVING = range(3)
# The moves of the hidden level, as rows of `Tables.moves`.
DOWN, UP, LEAVE = range(3)
CLASSES = 4
# A step's record starts with those three multipliers. From SEEN on, each class has a row that is 1
# if that class was seen, and SILENT is 1 if the period had no event. SURPRISE is the reciprocal of
# the probability of what was seen, and GONE is the probability of having left for good.
SEEN = 3
SILENT, SURPRISE, GONE, ROWS = range(SEEN + CLASSES, SEEN + CLASSES + 4)
# Keeps any return possible, and arithmetic clear of the slow subnormal numbers.
_FLOOR = 1e-80
# A running product is moved into its logarithm at this size, before it can overflow.
_LARGEST_PRODUCT = 1e150


class Tables(NamedTuple):
    """The parameters that all users share, as look-up tables. Levels are padded as in a belief."""

    odds: Floats
    """(levels + 2,) the odds of being active at each level."""
    moves: Floats
    """(3, levels + 2) the weights of DOWN, UP and LEAVE, where staying has weight 1."""
    classes: Floats
    """(levels + 2, CLASSES) probabilities, given activity."""
    class_of: Ints
    """(256,) the class of a period by its count of active days; 0 is silence."""
    momentum: float
    """Multiplies the odds after an active period."""
    calendar: Floats
    """(periods,) multiplies the odds."""
    ageing: Floats
    """(ages, 3) what age multiplies ACTIVITY, DRIFT and LEAVING by."""


class Users(NamedTuple):
    """Where each user's entries lie, and what sets them apart."""

    offset: Ints
    """The index of each user's first entry in `days`, which has one entry a period."""
    length: Ints
    period: Ints
    """The period of the first entry, as an index of `Tables.calendar`."""
    age: Ints
    """Periods since signup, at the first entry."""
    traits: Floats
    """(3, users) what features multiply ACTIVITY, DRIFT and LEAVING by."""


class ForwardBuffer(NamedTuple):
    """What the filter records of each step for the backward pass, for one set of lanes."""

    beliefs: Floats
    """(steps, levels + 2, lanes)"""
    steps: Floats
    """(steps, ROWS, lanes)"""
    stays: Floats
    """(levels + 2, lanes) scratch space."""


def new_forward_buffer(steps: int, levels: int) -> ForwardBuffer:
    shapes = (steps, levels + 2), (steps, ROWS), (levels + 2,)
    return ForwardBuffer(*(zero_lanes(*shape, dtype=np.float64) for shape in shapes))


@inline_kernel
def multipliers(
    tables: Tables, users: Users, user: int | np.uint64, step: int
) -> tuple[float, float, float]:
    """A user's multipliers of activity, drifting and leaving at a step, without momentum."""
    age, period = np.uint64(users.age[user] + step), np.uint64(users.period[user] + step)
    return (
        tables.ageing[age, ACTIVITY] * users.traits[ACTIVITY, user] * tables.calendar[period],
        tables.ageing[age, DRIFT] * users.traits[DRIFT, user],
        tables.ageing[age, LEAVING] * users.traits[LEAVING, user],
    )


@inline_kernel
def staying(moves: Floats, level: int, drift: Lanes, leaving: Lanes) -> Lanes:
    """The probability of staying at a level for one period."""
    return 1 / (1 + drift * (moves[DOWN, level] + moves[UP, level]) + leaving * moves[LEAVE, level])


@inline_kernel
def depart(
    moves: Floats, beliefs: Floats, row: int, drift: Lanes, leaving: Lanes, stays: Floats
) -> Lanes:
    """Fill `stays` with what stays at each level of the belief at `row`. Returns what leaves."""
    leaves = filled(stays, 0.0)
    for level in range(1, len(stays) - 1):
        stay = load(beliefs, row + level) * staying(moves, level, drift, leaving)
        store(stays, level, stay)
        leaves += stay * moves[LEAVE, level]
    return leaves * leaving


@inline_kernel
def arrive(moves: Floats, stays: Floats, level: int, drift: Lanes) -> Lanes:
    """The probability that ends the period at a level, from the `stays` that `depart` filled."""
    falls = load(stays, level + 1) * moves[DOWN, level + 1]
    rises = load(stays, level - 1) * moves[UP, level - 1]
    return load(stays, level) + drift * (falls + rises) + _FLOOR


@inline_kernel
def emission(tables: Tables, steps: Floats, row: int, level: int) -> tuple[Lanes, Lanes]:
    """At a level, the chance of what the step at `row` saw, and that of activity."""
    odds = load(steps, row + ACTIVITY) * tables.odds[level]
    p_class = load(steps, row + SEEN) * tables.classes[level, 0]
    for rank in range(1, CLASSES):
        p_class += load(steps, row + SEEN + rank) * tables.classes[level, rank]
    idle = 1 / (1 + odds)
    return (load(steps, row + SILENT) + odds * p_class) * idle, odds * idle


@inline_kernel
def _record_steps(
    tables: Tables, users: Users, days: Ints, base: int, lanes: int, steps: Floats
) -> None:
    """Write the multipliers and observations of the users from `base` on into `steps`.

    Past a user's end nothing can happen, which leaves their likelihood as it is.
    """
    for step in range(1, users.length[base]):
        for row in range(SILENT + 1):
            store(steps, step * ROWS + row, 1.0 * (row == SILENT))
    for lane in range(lanes):
        user = np.uint64(base + lane)
        for step in range(1, users.length[user]):
            at, entry = np.uint64(step), users.offset[user] + step
            activity, drift, leaving = multipliers(tables, users, user, step)
            momentum = tables.momentum if days[np.uint64(entry - 1)] else 1.0
            steps[at, ACTIVITY, lane] = activity * momentum
            steps[at, DRIFT, lane], steps[at, LEAVING, lane] = drift, leaving
            seen = tables.class_of[days[np.uint64(entry)]]
            steps[at, np.uint64(SEEN + max(seen, 1) - 1), lane] = seen > 0
            steps[at, SILENT, lane] = seen == 0


@kernel
def filter_users(
    tables: Tables,
    users: Users,
    days: Ints,
    first: int,
    last: int,
    hidden: Floats,
    scores: Floats,
    forward: ForwardBuffer,
) -> None:
    """Take a range of users, longest first, from their first period to their last.

    `hidden` is (levels + 1, users), ending with having left, and is updated in place. `scores`
    receives their log-likelihoods.
    """
    beliefs, steps, stays = forward
    levels, size = len(stays) - 2, len(stays)
    for base in range(first, last, NARROW):
        lanes = min(NARROW, last - base)
        _record_steps(tables, users, days, base, lanes, steps)
        for lane in range(NARROW):
            user = base + min(lane, lanes - 1)
            steps[0, GONE, lane] = hidden[levels, user]
            for level in range(levels):
                beliefs[0, level + 1, lane] = hidden[level, user]
        for step in range(1, users.length[base]):
            row, after = step * ROWS, step * size
            drift, leaving = load(steps, row + DRIFT), load(steps, row + LEAVING)
            gone = depart(tables.moves, beliefs, after - size, drift, leaving, stays)
            total = gone = (gone + load(steps, row - ROWS + GONE)) * load(steps, row + SILENT)
            for level in range(1, levels + 1):
                chance = emission(tables, steps, row, level)[0]
                mass = arrive(tables.moves, stays, level, drift) * chance
                store(beliefs, after + level, mass)
                total += mass
            surprise = 1 / total
            store(steps, row + SURPRISE, surprise)
            store(steps, row + GONE, gone * surprise)
            for level in range(1, levels + 1):
                store(beliefs, after + level, load(beliefs, after + level) * surprise)
        for lane in range(lanes):
            user, score, product = base + lane, 0.0, 1.0
            end = users.length[user] - 1
            for step in range(1, end + 1):
                product *= steps[np.uint64(step), SURPRISE, lane]
                if product > _LARGEST_PRODUCT:
                    score, product = score - math.log(product), 1.0
            scores[user] = score - math.log(product)
            hidden[levels, user] = steps[end, GONE, lane]
            for level in range(levels):
                hidden[level, user] = beliefs[end, level + 1, lane]


@kernel
def filter_to_cutoffs(
    tables: Tables,
    users: Users,
    days: Ints,
    hidden: Floats,
    forward: ForwardBuffer,
    user_of: Ints,
    length_at: Ints,
) -> Floats:
    """(levels + 1, cut-offs): the belief about the user of each cut-off, after so many entries.

    `user_of` must ascend. The other arguments are those of `filter_users`.
    """
    levels, scores = len(hidden) - 1, np.empty(len(users.length))
    beliefs, cutoff = np.empty((levels + 1, len(user_of))), 0
    for base in range(0, len(scores), NARROW):
        last = min(base + NARROW, len(scores))
        filter_users(tables, users, days, base, last, hidden, scores, forward)
        while cutoff < len(user_of) and user_of[cutoff] < last:
            step, lane = length_at[cutoff] - 1, user_of[cutoff] - base
            for level in range(levels):
                beliefs[level, cutoff] = forward.beliefs[step, level + 1, lane]
            beliefs[levels, cutoff] = forward.steps[step, GONE, lane]
            cutoff += 1
    return beliefs
