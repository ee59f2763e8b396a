"""The backward pass of the drift family, which gives each user's gradient."""

from typing import NamedTuple

import numpy as np

from sojourn.core.arrays import Floats, Ints
from sojourn.kernels.drift import (
    ACTIVITY,
    DOWN,
    DRIFT,
    LANES,
    LEAVE,
    LEAVING,
    UP,
    Tables,
    Users,
    staying,
    weigh_classes,
)
from sojourn.kernels.jit import vector_kernel


class Slopes(NamedTuple):
    """Of each lane's log-likelihood, by the logarithms of the tables. Lanes are the last axis."""

    first: Floats
    """(levels + 1,) by the first distribution, which makes it that period's posterior."""
    moves: Floats
    """(3, levels)"""
    classes: Floats
    """(classes, levels)"""
    ageing: Floats
    """(3, terms): by each channel, times each function of age."""
    momentum: Floats
    calendar: Floats
    """(periods,)"""


@vector_kernel
def smooth_lanes(
    tables: Tables,
    users: Users,
    days: Ints,
    base: int,
    age_terms: Floats,
    beliefs: Floats,
    scales: Floats,
    slopes: Slopes,
) -> None:
    """Add to `slopes`, from every step of `filter_lanes`. `age_terms` is (ages, terms)."""
    width, lanes, moves = min(LANES, len(users.length) - base), 0, tables.moves
    levels = beliefs.shape[1] - 2
    future, gone = np.ones((levels + 2, LANES)), np.ones(LANES)
    slope, term = np.empty((3, LANES)), np.empty(LANES)
    ahead = np.zeros((levels + 2, LANES))
    by_move, by_age = slopes.moves, slopes.ageing
    for step in range(users.length[base] - 1, 0, -1):
        while lanes < width and users.length[base + lanes] > step:
            lanes += 1
        before, after, scale = beliefs[step - 1], beliefs[step], scales[step]
        slope[:] = 0
        for lane in range(lanes):
            gone[lane] *= scale[4, lane] * (scale[3, lane] == 0)
        for level in range(1, levels + 1):
            own = tables.odds[level]
            for lane in range(lanes):
                odds = own * scale[ACTIVITY, lane]
                silent = future[level, lane] / (1 + odds)
                slope[ACTIVITY, lane] += (
                    after[level, lane] * silent * (1.0 if scale[3, lane] else -odds)
                )
                ahead[level, lane] = silent * (odds if scale[3, lane] else 1.0) * scale[4, lane]
        weigh_classes(tables.classes, scale, lanes, ahead)
        for lane in range(lanes):
            user = np.uint64(base + lane)
            slopes.calendar[np.uint64(users.period[user] + step), lane] = slope[ACTIVITY, lane]
            if days[np.uint64(users.offset[user] + step - 1)]:
                slopes.momentum[lane] += slope[ACTIVITY, lane]
            if len(tables.classes) > 2 and scale[3, lane]:
                seen = np.uint64(scale[3, lane] - 1)
                for level in range(levels):
                    posterior = after[level + 1, lane] * future[level + 1, lane]
                    slopes.classes[seen, level, lane] += posterior
        for level in range(levels):
            at = level + 1
            down, up, leave = moves[DOWN, at], moves[UP, at], moves[LEAVE, at]
            for lane in range(lanes):
                drift, leaving = scale[DRIFT, lane], scale[LEAVING, lane]
                share = staying(moves, at, drift, leaving)
                steps = down * ahead[level, lane] + up * ahead[at + 1, lane]
                leaves = leaving * leave * gone[lane]
                future[at, lane] = share * (ahead[at, lane] + drift * steps + leaves)
                term[lane] = share * before[at, lane]
            for kind in range(3):
                weight, channel = moves[kind, at], LEAVING if kind == LEAVE else DRIFT
                target = gone if kind == LEAVE else ahead[level + 2 * kind]
                for lane in range(lanes):
                    gain = target[lane] - future[at, lane]
                    gain *= term[lane] * weight * scale[channel, lane]
                    by_move[kind, level, lane] += gain
                    slope[channel, lane] += gain
        for column in range(age_terms.shape[1]):
            for lane in range(lanes):
                age = np.uint64(users.age[np.uint64(base + lane)] + step)
                term[lane] = age_terms[age, column]
            for channel in range(3):
                for lane in range(lanes):
                    by_age[channel, column, lane] += slope[channel, lane] * term[lane]
    for lane in range(width):
        rest = 1.0
        for level in range(levels):
            slopes.first[level, lane] = beliefs[0, level + 1, lane] * future[level + 1, lane]
            rest -= slopes.first[level, lane]
        slopes.first[levels, lane] = rest
