"""The backward pass of the drift family, which gives each user's gradient."""

from typing import NamedTuple

import numpy as np

from sojourn.core.arrays import Floats, Ints
from sojourn.kernels.drift.filtering import (
    ACTIVITY,
    CLASSES,
    DOWN,
    DRIFT,
    GONE,
    LEAVE,
    LEAVING,
    ROWS,
    SEEN,
    SILENT,
    SURPRISE,
    UP,
    ForwardBuffer,
    Tables,
    Users,
    emission,
    filter_users,
    staying,
)
from sojourn.kernels.jit import inline_kernel, kernel
from sojourn.kernels.lanes import NARROW, Lanes, filled, load, store

# The rows of the sums that each level has: one for each move, and then one for each class.
_MOVES = 3
_SUMS = _MOVES + CLASSES
# The backward pass has no use for the belief in having left, and takes over its row of a step.
_VARIANCE = GONE


class Slopes(NamedTuple):
    """The derivatives of each user's log-likelihood by the logarithms of the tables.

    Users are the last axis, which the shapes below leave out.
    """

    first: Floats
    """(levels + 1,) by the first distribution, which makes it that period's posterior."""
    moves: Floats
    """(3, levels)"""
    classes: Floats
    """(classes, levels)"""
    ageing: Floats
    """(3, age knots): by the multipliers of activity, drifting and leaving at each knot."""
    momentum: Floats
    shared: Floats
    """(period knots,) by the log odds that all users share, at each knot."""


class Interpolation(NamedTuple):
    """How each row of a table lies between two knots."""

    knot: Ints
    """uint64: the knot before it."""
    share: Floats
    """The weight of the knot after it."""


class PeriodSums(NamedTuple):
    """Weighted sums over users for each entry of `Tables.calendar`, given all of each one's log."""

    actual: Floats
    """Of those who were active."""
    expected: Floats
    variance: Floats


@inline_kernel
def _step_back(
    tables: Tables, forward: ForwardBuffer, step: int, gone: Lanes, future: Floats, sums: Floats
) -> None:
    """Turn `future`, each level's likelihood of all that follows a step, into that before it.

    `gone` is the same for having left before it. The step's multipliers give way to their slopes.
    """
    beliefs, steps, ahead = forward
    moves, size, row = tables.moves, len(ahead), step * ROWS
    drift, leaving = load(steps, row + DRIFT), load(steps, row + LEAVING)
    expected = variance = by_drift = by_leaving = filled(steps, 0.0)
    active = 1 - load(steps, row + SILENT)
    for level in range(1, size - 1):
        chance, p_active = emission(tables, steps, row, level)
        posterior = load(beliefs, step * size + level) * load(future, level)
        expected += posterior * p_active
        variance += posterior * p_active * (1 - p_active)
        store(ahead, level, load(future, level) * chance * load(steps, row + SURPRISE))
        for rank in range(CLASSES):
            at = level * _SUMS + _MOVES + rank
            store(sums, at, load(sums, at) + posterior * load(steps, row + SEEN + rank))
    for level in range(1, size - 1):
        share, at = staying(moves, level, drift, leaving), level * _SUMS
        down, up = drift * moves[DOWN, level], drift * moves[UP, level]
        leave = leaving * moves[LEAVE, level]
        below, above = load(ahead, level - 1), load(ahead, level + 1)
        earlier = share * (load(ahead, level) + down * below + up * above + leave * gone)
        store(future, level, earlier)
        stays = share * load(beliefs, (step - 1) * size + level)
        down *= stays * (below - earlier)
        up *= stays * (above - earlier)
        leave *= stays * (gone - earlier)
        store(sums, at + DOWN, load(sums, at + DOWN) + down)
        store(sums, at + UP, load(sums, at + UP) + up)
        store(sums, at + LEAVE, load(sums, at + LEAVE) + leave)
        by_drift += down + up
        by_leaving += leave
    store(steps, row + ACTIVITY, active - expected)
    store(steps, row + _VARIANCE, variance)
    store(steps, row + DRIFT, by_drift)
    store(steps, row + LEAVING, by_leaving)


@inline_kernel
def _sum_steps(
    users: Users,
    days: Ints,
    ages: Interpolation,
    periods: Interpolation,
    steps: Floats,
    user: int,
    lane: int,
    weight: float,
    slopes: Slopes,
    sums: PeriodSums,
) -> None:
    """Collect one user's derivatives by the knots and by momentum, and add to the periods' sums."""
    momentum, one, column = 0.0, np.uint64(1), np.uint64(user)
    for step in range(1, users.length[user]):
        at, entry = np.uint64(step), users.offset[user] + step
        period, age = np.uint64(users.period[user] + step), np.uint64(users.age[user] + step)
        slope, is_active = steps[at, ACTIVITY, lane], days[np.uint64(entry)] > 0
        momentum += slope * (days[np.uint64(entry - 1)] > 0)
        sums.actual[period] += weight * is_active
        sums.expected[period] += weight * (is_active - slope)
        sums.variance[period] += weight * steps[at, _VARIANCE, lane]
        knot, share = periods.knot[period], periods.share[period]
        slopes.shared[knot, column] += slope * (1 - share)
        slopes.shared[knot + one, column] += slope * share
        knot, share = ages.knot[age], ages.share[age]
        for channel in range(3):
            slope = steps[at, channel, lane]
            slopes.ageing[channel, knot, column] += slope * (1 - share)
            slopes.ageing[channel, knot + one, column] += slope * share
    slopes.momentum[user] = momentum


@kernel
def differentiate(
    tables: Tables,
    users: Users,
    days: Ints,
    weight: Floats,
    ages: Interpolation,
    periods: Interpolation,
    hidden: Floats,
    scores: Floats,
    forward: ForwardBuffer,
    slopes: Slopes,
    period_sums: PeriodSums,
) -> None:
    """Run `filter_users` on every user, and add to `slopes` and `period_sums`, both zero so far."""
    levels = len(hidden) - 1
    future, sums = np.empty((levels + 2, NARROW)), np.empty((levels + 2, _SUMS, NARROW))
    for base in range(0, len(scores), NARROW):
        last = min(base + NARROW, len(scores))
        filter_users(tables, users, days, base, last, hidden, scores, forward)
        for level in range(levels + 2):
            store(future, level, 1.0)
            for row in range(_SUMS):
                store(sums, level * _SUMS + row, 0.0)
        gone = filled(future, 1.0)
        for step in range(users.length[base] - 1, 0, -1):
            row = step * ROWS
            gone *= load(forward.steps, row + SURPRISE) * load(forward.steps, row + SILENT)
            _step_back(tables, forward, step, gone, future, sums)
        for user in range(base, last):
            lane, rest = user - base, 1.0
            _sum_steps(
                users,
                days,
                ages,
                periods,
                forward.steps,
                user,
                lane,
                weight[user],
                slopes,
                period_sums,
            )
            for level in range(levels):
                posterior = forward.beliefs[0, level + 1, lane] * future[level + 1, lane]
                slopes.first[level, user], rest = posterior, rest - posterior
                for move in range(_MOVES):
                    slopes.moves[move, level, user] = sums[level + 1, move, lane]
                for rank in range(len(slopes.classes)):
                    slopes.classes[rank, level, user] = sums[level + 1, _MOVES + rank, lane]
            slopes.first[levels, user] = rest
