"""The drift family's future: its exact distribution, and draws from it.

Here the first entry of `Users` is the last period seen, and `hidden` is the belief at that time.
"""

import numpy as np

from sojourn.core.arrays import Bools, Floats, Ints, Keys
from sojourn.kernels.drift.filtering import (
    ACTIVITY,
    DOWN,
    DRIFT,
    LEAVE,
    LEAVING,
    UP,
    Tables,
    Users,
    arrive,
    depart,
    multipliers,
    staying,
)
from sojourn.kernels.hashing import mix, uniform_at
from sojourn.kernels.jit import kernel
from sojourn.kernels.lanes import NARROW, load, store


@kernel
def propagate_levels(
    tables: Tables, users: Users, hidden: Floats, active: Bools, final: Bools, out: Floats
) -> None:
    """Fill `out` (users, steps) with the probability of being active.

    `final` holds two flags: whether inactivity, and whether activity, is treated as absorbing.
    """
    moves, size, steps = tables.moves, len(hidden) + 1, out.shape[1]
    # A belief for those who were idle in the last period, and then one for those who were active.
    beliefs, stays = np.zeros((2, size, NARROW)), np.zeros((2, size, NARROW))
    after_idle, after_active = stays[0], stays[1]
    factors, totals = np.zeros((steps, 3, NARROW)), np.zeros((steps + 1, NARROW))
    keep_idle, keep_active = 1.0 - final[0], 1.0 - final[1]
    for base in range(0, len(out), NARROW):
        lanes = min(NARROW, len(out) - base)
        for lane in range(lanes):
            user = base + lane
            totals[0, lane] = is_active = active[user]
            for level in range(1, size - 1):
                beliefs[0, level, lane] = hidden[level - 1, user] * (1 - is_active) * keep_idle
                beliefs[1, level, lane] = hidden[level - 1, user] * is_active * keep_active
            for step in range(steps):
                for channel, factor in enumerate(multipliers(tables, users, user, step + 1)):
                    factors[step, channel, lane] = factor
        for step in range(steps):
            activity = load(factors, 3 * step + ACTIVITY)
            drift, leaving = load(factors, 3 * step + DRIFT), load(factors, 3 * step + LEAVING)
            depart(moves, beliefs, 0, drift, leaving, after_idle)
            depart(moves, beliefs, size, drift, leaving, after_active)
            total = load(totals, step) * (1 - keep_active)
            for level in range(1, size - 1):
                odds = activity * tables.odds[level]
                boosted = odds * tables.momentum
                idle = arrive(moves, after_idle, level, drift) / (1 + odds)
                lapsed = arrive(moves, after_active, level, drift) / (1 + boosted)
                p_active = idle * odds + lapsed * boosted
                store(beliefs, level, (idle + lapsed) * keep_idle)
                store(beliefs, size + level, p_active * keep_active)
                total += p_active
            store(totals, step + 1, total)
        for lane in range(lanes):
            for step in range(steps):
                out[base + lane, step] = min(totals[step + 1, lane], 1.0)


@kernel
def draw_activity(
    tables: Tables, users: Users, hidden: Floats, active: Bools, key: Keys, seed: int, out: Ints
) -> None:
    """Mark the active periods of one future each in (users, steps), which starts as zeros."""
    moves = tables.moves
    for user in range(len(out)):
        stream = mix(key[user] ^ mix(np.uint64(seed)))
        chance, level, is_active = uniform_at(stream, 0), 1, active[user]
        while level < len(hidden) and chance >= hidden[level - 1, user]:
            chance -= hidden[level - 1, user]
            level += 1
        if level == len(hidden):
            continue  # The user has already left for good.
        for step in range(1, out.shape[1] + 1):
            activity, drift, leaving = multipliers(tables, users, user, step)
            chance = uniform_at(stream, 2 * step) / staying(moves, level, drift, leaving)
            chance -= leaving * moves[LEAVE, level]
            if chance < 0:
                break
            if chance < drift * (moves[DOWN, level] + moves[UP, level]):
                level += -1 if chance < drift * moves[DOWN, level] else 1
            odds = tables.odds[level] * activity * (tables.momentum if is_active else 1.0)
            is_active = uniform_at(stream, 2 * step + 1) * (1 + odds) < odds
            out[user, step - 1] = is_active
